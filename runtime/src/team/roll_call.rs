//! Finds out which rank a collective is waiting for.
//!
//! A call to the store of a coordinator that has died may never return. So each is made on a thread that
//! nobody joins.

use super::cluster::Cluster;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// How long a process has to answer.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// How often it looks for a call.
const LISTEN_INTERVAL: Duration = Duration::from_millis(500);

/// How many collectives each GPU of a process has started: its id, the group, and the count.
pub(super) type Counts = Vec<(usize, Vec<usize>, u64)>;

/// The counts of all the other processes, or else the first that does not answer.
pub(super) fn hold(cluster: &Cluster, own: Counts) -> Result<Counts, usize> {
    let others = Vec::from_iter((0..cluster.process_count).filter(|&it| it != cluster.process));
    let deadline = Instant::now() + ANSWER_TIME;
    let (sender, answers) = mpsc::channel();
    let (cluster, asked) = (cluster.clone(), others.clone());
    let ask = move || {
        answer(&cluster, &own);
        // Another process may have set it already.
        let _ = cluster.put("roll-call", &());
        let wait =
            |process| cluster.wait::<Counts>(&format!("answer/{process}"), deadline, &|| false);
        asked.into_iter().map_while(wait).try_for_each(|counts| sender.send(counts))
    };
    if std::thread::Builder::new().name("minxla-roll-call".into()).spawn(ask).is_err() {
        return Ok(Counts::new());
    }
    let mut counts = Counts::new();
    for process in others {
        let time_left = deadline.saturating_duration_since(Instant::now());
        counts.extend(answers.recv_timeout(time_left).map_err(|_| process)?);
    }
    Ok(counts)
}

/// Answers the first call with this process's `counts`, unless those have gone by then.
pub(super) fn listen(cluster: &Cluster, counts: impl Fn() -> Option<Counts>) {
    while let Some(counts) = counts() {
        if cluster.store.get("roll-call").is_some() {
            return answer(cluster, &counts);
        }
        std::thread::sleep(LISTEN_INTERVAL);
    }
}

fn answer(cluster: &Cluster, counts: &Counts) {
    // Only its first answer counts, and with no store there is nobody to tell.
    let _ = cluster.put(&format!("answer/{}", cluster.process), counts);
}
