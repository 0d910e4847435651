//! Completes events as a device reaches their fences, on a thread, so that callers can go on queueing.

use crate::Event;
use minxla::Result;
use minxla::tooling::Fence;
use std::process;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// For this long a GPU is asked again at once, since a sleep would outlast a short run.
const SPIN_TIME: Duration = Duration::from_micros(200);
/// After that it is asked this many times while the wait doubles.
const POLLS_PER_DOUBLING: u32 = 64;
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);

type Watch = (Fence, Arc<Event>);

pub struct Watcher {
    is_gpu: bool,
    /// It is started by the first fence that is still ahead, and is `None` if that failed.
    thread: OnceLock<Option<Thread>>,
}

struct Thread {
    /// A child of `fork` does not have it.
    process: u32,
    inbox: Sender<Watch>,
    handle: JoinHandle<()>,
}

impl Watcher {
    pub fn new(is_gpu: bool) -> Self {
        Self { is_gpu, thread: OnceLock::new() }
    }

    pub fn complete_at(&self, fence: Fence, event: &Arc<Event>) {
        if fence.is_behind() {
            return event.complete(&Ok(()));
        }
        let thread = self.thread.get_or_init(|| Thread::start(self.is_gpu));
        let Some(thread) = thread.as_ref().filter(|it| it.process == process::id()) else {
            return event.complete(&fence.wait());
        };
        if let Err(mpsc::SendError((fence, event))) = thread.inbox.send((fence, event.clone())) {
            event.complete(&fence.wait());
        }
    }
}

impl Thread {
    fn start(is_gpu: bool) -> Option<Self> {
        let (inbox, watches): (_, Receiver<Watch>) = mpsc::channel();
        let watch = move || {
            for (fence, event) in watches {
                event.complete(&if is_gpu { poll(&fence) } else { fence.wait() });
            }
        };
        let handle = thread::Builder::new().name("minxla-events".into()).spawn(watch).ok()?;
        Some(Self { process: process::id(), inbox, handle })
    }
}

/// The driver's own wait would spin, and so keep a core busy for as long as the GPU is.
fn poll(fence: &Fence) -> Result<()> {
    let start = Instant::now();
    while !fence.is_reached()? {
        match start.elapsed() {
            waited if waited < SPIN_TIME => thread::yield_now(),
            waited => thread::sleep(MAX_POLL_INTERVAL.min(waited / POLLS_PER_DOUBLING)),
        }
    }
    Ok(())
}

impl Drop for Watcher {
    /// Joins the thread, so that no callback runs afterwards.
    fn drop(&mut self) {
        let Some(Thread { process, inbox, handle }) = self.thread.take().flatten() else { return };
        if process != process::id() {
            return std::mem::forget((inbox, handle));
        }
        drop(inbox);
        // A callback may be what drops the device.
        if handle.thread().id() != thread::current().id() {
            let _ = handle.join();
        }
    }
}
