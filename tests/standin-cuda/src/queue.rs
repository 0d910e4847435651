//! The work that a context has accepted and not yet done.
//!
//! Nothing runs until the host waits, and then only what the ordering rules force to come first.

use crate::device::MACHINE;
use crate::status::Status;
use minxla_sim::Memory;
use minxla_standin_common::{Error, Result, Task, complain};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Legacy,
    Blocking(usize),
    NonBlocking(usize),
}

impl Stream {
    /// Whether work on the two streams runs in the order in which it was queued.
    fn is_ordered_with(self, other: Self) -> bool {
        use Stream::{Blocking, Legacy};
        self == other || matches!((self, other), (Legacy, Blocking(_)) | (Blocking(_), Legacy))
    }
}

/// One recording of an event: the device's clock when it was reached.
pub type Stamp = Arc<OnceLock<Duration>>;

type Job = dyn FnOnce(&Memory) -> minxla_toolchain::Result<()> + Send;

enum Action {
    Run(Box<Job>),
    Record(Stamp),
    /// Later work on its stream comes after that recording.
    Wait(Stamp),
    /// Later work on its stream waits until this says that something outside the GPU has happened.
    Gate(Task),
}

const AT_GATE: &str = "the stream is held at a gate";

/// Whether a wait has failed only because a gate is still shut.
pub fn is_at_gate(error: &Error) -> bool {
    error.why == AT_GATE
}

impl Action {
    fn is_shut(&self) -> bool {
        let Self::Gate(gate) = self else { return false };
        let mut answer = [vec![0]];
        gate.run(&mut answer) && answer[0] == [0]
    }
}

/// What must outlive a piece of work.
#[derive(Default)]
pub struct Needs {
    /// How a violation refers to the work.
    pub name: String,
    /// The starts of the allocations that it touches.
    pub allocations: Vec<u64>,
    pub module: Option<usize>,
}

struct Work {
    /// How much was queued before it.
    number: u64,
    stream: Stream,
    needs: Option<Needs>,
    action: Action,
}

pub struct Queue {
    memory: Arc<Memory>,
    /// The work of all streams, oldest first.
    pending: Vec<Work>,
    queued: u64,
    /// The time spent on work so far.
    clock: Duration,
    fault: Option<Status>,
}

impl Queue {
    pub fn new(memory: &Arc<Memory>) -> Self {
        let memory = memory.clone();
        Self { memory, pending: Vec::new(), queued: 0, clock: Duration::ZERO, fault: None }
    }

    /// Fails if any work ever did.
    pub fn health(&self) -> Result {
        self.fault.map_or(Ok(()), |status| Err(Error::new(status, "earlier work faulted")))
    }

    /// Queues `job`. With no `needs`, the caller has no reason to know that it is pending.
    pub fn push(
        &mut self,
        stream: Stream,
        needs: Option<Needs>,
        job: impl FnOnce(&Memory) -> minxla_toolchain::Result<()> + Send + 'static,
    ) {
        self.add(stream, needs, Action::Run(Box::new(job)));
    }

    fn add(&mut self, stream: Stream, needs: Option<Needs>, action: Action) {
        self.pending.push(Work { number: self.queued, stream, needs, action });
        self.queued += 1;
    }

    pub fn hold_back(&mut self, stream: Stream, stamp: &Stamp) {
        self.add(stream, None, Action::Wait(stamp.clone()));
    }

    pub fn add_gate(&mut self, stream: Stream, gate: Task) {
        self.add(stream, None, Action::Gate(gate));
    }

    /// Runs all that comes before the first gate that is shut.
    pub fn approach_gates(&mut self) {
        while let Some(gate) =
            self.pending.iter().find(|work| matches!(work.action, Action::Gate(_)))
            && self.run_before(gate.number + 1, gate.stream).is_ok()
        {}
    }

    pub fn record(&mut self, stream: Stream) -> Stamp {
        let stamp = Stamp::default();
        self.add(stream, None, Action::Record(stamp.clone()));
        stamp
    }

    /// A violation if any pending work `uses` the thing that the caller is ending.
    pub fn check_unneeded(&self, thing: &str, uses: impl Fn(&Needs) -> bool) -> Result {
        let user = self.pending.iter().filter_map(|work| work.needs.as_ref()).find(|it| uses(it));
        user.map_or(Ok(()), |Needs { name, .. }| {
            let rule = format!("queued work ({name}) still needs {thing}; synchronise first");
            Err(Status::InvalidValue.violation(rule))
        })
    }

    pub fn wait_for_stream(&mut self, stream: Stream) -> Result {
        self.run_before(self.queued, stream)
    }

    pub fn wait_for_stamp(&mut self, stamp: &Stamp) -> Result {
        let records =
            |work: &Work| matches!(&work.action, Action::Record(it) if Arc::ptr_eq(it, stamp));
        match self.pending.iter().find(|work| records(work)) {
            Some(&Work { number, stream, .. }) => self.run_before(number + 1, stream),
            None => Ok(()),
        }
    }

    /// Runs the newest stream first, which exposes a caller who relies on the order of queueing.
    pub fn wait_for_all(&mut self) -> Result {
        while let Some(newest) = self.pending.last() {
            self.wait_for_stream(newest.stream)?;
        }
        Ok(())
    }

    /// The positions of the pending work that the order of streams puts before the work on `stream`
    /// with this `number`, newest first.
    fn ordered_before(&self, number: u64, stream: Stream) -> Vec<usize> {
        let mut waiting = vec![stream];
        let mut positions = Vec::new();
        for (position, work) in self.pending.iter().enumerate().rev() {
            if work.number < number && waiting.iter().any(|it| it.is_ordered_with(work.stream)) {
                if !waiting.contains(&work.stream) {
                    waiting.push(work.stream);
                }
                positions.push(position);
            }
        }
        positions
    }

    /// Runs what must precede the work on `stream` with this `number`. What that awaits on other
    /// streams runs first, and so overtakes all that it was not itself told to wait for.
    fn run_before(&mut self, number: u64, stream: Stream) -> Result {
        let awaited = |position: usize| match &self.pending[position].action {
            Action::Wait(stamp) => Some(stamp.clone()),
            Action::Run(_) | Action::Record(_) | Action::Gate(_) => None,
        };
        let positions = self.ordered_before(number, stream).into_iter();
        for stamp in Vec::from_iter(positions.filter_map(awaited)) {
            self.wait_for_stamp(&stamp)?;
        }
        let positions = self.ordered_before(number, stream).into_iter();
        let mut due = Vec::from_iter(positions.map(|position| self.pending.remove(position)));
        while let Some(work) = due.pop_if(|work| !work.action.is_shut()) {
            if let Err(fault) = self.perform(work) {
                complain(format_args!("{fault:#}"));
                self.fault = Some(Status::of_fault(fault.code()));
                self.pending.clear();
                due.clear();
            }
        }
        if !due.is_empty() {
            self.pending.extend(due);
            self.pending.sort_by_key(|work| work.number);
            return Err(Error::new(Status::NotReady, AT_GATE));
        }
        self.health()
    }

    fn perform(&mut self, work: Work) -> minxla_toolchain::Result<()> {
        if work.needs.is_some_and(|it| MACHINE.slow.iter().any(|word| it.name.contains(word))) {
            self.clock += Duration::from_secs(3600);
        }
        match work.action {
            Action::Run(job) => {
                let start = Instant::now();
                job(&self.memory)?;
                self.clock += start.elapsed();
            }
            Action::Record(stamp) => _ = stamp.set(self.clock),
            Action::Wait(_) | Action::Gate(_) => {}
        }
        Ok(())
    }
}
