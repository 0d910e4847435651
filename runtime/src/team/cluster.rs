//! What the processes of a job tell each other. Their client has found them, and gives them a store.
//!
//! | Key | Value |
//! |---|---|
//! | `devices/PROCESS` | What each of its devices is |
//! | `id/GROUP` | NCCL's id for a communicator, from its first member |
//! | `program/TEAM/N/PROCESS` | The collectives of its Nth new step |
//! | `roll-call` | That some process has waited too long |
//! | `answer/PROCESS` | How many collectives it had started by then |

use crate::executor::IsCancelled;
use crate::{Code, Diagnostic, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A table that all the processes of a job share. A key is set only once.
pub trait Store: Send + Sync {
    /// Sets `key`.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// The value of `key`, if it has been set and the store answers. It does not wait.
    fn get(&self, key: &str) -> Option<Vec<u8>>;
}

/// The processes of a job.
#[derive(Clone)]
pub struct Cluster {
    /// What they share.
    pub store: Arc<dyn Store>,
    /// The number of this one.
    pub process: usize,
    /// How many there are.
    pub process_count: usize,
}

impl Cluster {
    pub(super) fn put(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.store
            .put(key, &serde_json::to_vec(value).expect("it has only text, numbers and lists"))
    }

    /// Waits for the value of `key`, until `deadline`.
    pub(super) fn wait<T: DeserializeOwned>(
        &self,
        key: &str,
        deadline: Instant,
        is_cancelled: IsCancelled,
    ) -> Option<T> {
        let start = Instant::now();
        loop {
            if let Some(value) = self.store.get(key) {
                return serde_json::from_slice(&value).ok();
            }
            if Instant::now() > deadline || is_cancelled() {
                return None;
            }
            std::thread::sleep(MAX_POLL_INTERVAL.min(start.elapsed() / 4));
        }
    }
}

/// The error for `who`, which has not done `what` within `timeout`.
pub(super) fn never_arrived(who: &str, what: &str, timeout: Duration) -> Diagnostic {
    Diagnostic::new(Code::RankLost, format!("{who} has not {what} in {timeout:?}"))
        .with_fix("read that process's log; if it is only slow, raise MINXLA_PEER_TIMEOUT")
}
