//! Runs a program so that Ctrl-C can stop it.
//!
//! Python raises `KeyboardInterrupt` only once a call into the plugin has returned, and a loop may
//! run for ever. So a program with a long loop runs on a worker thread, while the caller waits in a way
//! that a signal interrupts:
//!
//! - With no signal, the call returns its results or its error, as any other call does.
//! - After a signal it returns at once, with *pending* results. If Python's handler raises, Python
//!   drops them, and the run is cancelled at the end of the loop's current iteration.
//! - If the handler does not raise, the results are used as any future is. A call that takes a
//!   pending input goes to a worker too.
//! - A program with effects must run even if its results are dropped. So its call has Python run the
//!   handler, and goes on waiting unless that raises.

use crate::boundary::catch_panic;
use crate::{Device, Event, callbacks, lock, worker};
use minxla::tooling::{Fence, Loaded, Resident};
use minxla::{Code, Diagnostic, Result};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

/// How often a run that waits for a pending input checks whether it is still wanted.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Where a worker leaves one result.
type Slot = OnceLock<Resident>;

/// The contents of a buffer.
#[derive(Clone)]
pub enum Value {
    /// It has its memory, and any work that writes it is in the device's queue.
    Queued(Resident),
    /// A worker is making it. `launched` completes after the slot is filled, or with the error.
    Pending { slot: Arc<Slot>, launched: Arc<Event> },
}

impl Value {
    /// Whether [`Self::wait`] would block.
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending { launched, .. } if !launched.is_ready())
    }

    pub fn wait(self) -> Result<Resident> {
        match self {
            Self::Queued(resident) => Ok(resident),
            Self::Pending { slot, launched } => {
                launched.wait()?;
                let unfilled = || Diagnostic::new(Code::Internal, "a run left no result");
                slot.get().cloned().ok_or_else(unfilled)
            }
        }
    }
}

/// A loaded program.
pub struct Program {
    pub loaded: Loaded,
    /// If so, its last output is a token.
    pub has_effects: bool,
    /// Those of this process.
    pub devices: Vec<Arc<Device>>,
    /// Whether other processes run it too.
    pub is_shared: bool,
}

impl Program {
    /// Starts it and returns its results. Both they and the inputs are those of each device in turn, and
    /// that one's event in `done` completes when it has computed them.
    pub fn dispatch(
        self: Arc<Self>,
        inputs: Vec<Value>,
        done: &[Arc<Event>],
    ) -> Result<Vec<Value>> {
        if self.loaded.is_brief() && !inputs.iter().any(Value::is_pending) {
            let results = self.launch(inputs, &|| false)?;
            self.complete_at(self.fences(&results)?, done);
            return Ok(results.into_iter().map(Value::Queued).collect());
        }

        let count = self.loaded.graph().outputs.len() * self.devices.len();
        let slots = Vec::from_iter((0..count).map(|_| Arc::default()));
        let launched = Arc::<Event>::default();
        let has_effects = self.has_effects;
        // All processes must launch those in one order, even if one of them returns early here.
        static LATEST_SHARED: Mutex<Option<Arc<Event>>> = Mutex::new(None);
        let after =
            self.is_shared.then(|| lock(&LATEST_SHARED).replace(launched.clone())).flatten();
        let job = Job {
            after,
            program: self,
            slots: slots.iter().map(Arc::downgrade).collect(),
            launched: launched.clone(),
            done: done.into(),
        };
        let pending = |slot| Value::Pending { slot, launched: launched.clone() };
        let results = Vec::from_iter(slots.into_iter().map(pending));
        worker::spawn(move || job.run(inputs));
        loop {
            match launched.wait_interruptibly() {
                Some(outcome) => return outcome.map(|()| results),
                None if has_effects => callbacks::run_signal_handlers()?,
                None => return Ok(results),
            }
        }
    }

    fn launch(
        &self,
        inputs: Vec<Value>,
        is_cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Resident>> {
        let inputs = inputs.into_iter().map(Value::wait).collect::<Result<_>>()?;
        let results = self.loaded.run(inputs, is_cancelled);
        self.devices.iter().for_each(|device| device.show_findings());
        results
    }

    /// The point at which each device has its share of `results`.
    fn fences(&self, results: &[Resident]) -> Result<Vec<Fence>> {
        let mut shares = results.chunks(self.loaded.graph().outputs.len().max(1));
        let fence = |device: &Arc<Device>| {
            Ok(Fence::after(device.runtime()?, shares.next().unwrap_or_default()))
        };
        self.devices.iter().map(fence).collect()
    }

    fn complete_at(&self, fences: Vec<Fence>, done: &[Arc<Event>]) {
        for ((device, fence), event) in self.devices.iter().zip(fences).zip(done) {
            device.watcher.complete_at(fence, event);
        }
    }
}

/// One run on a worker thread.
struct Job {
    program: Arc<Program>,
    /// These are weak, so that the job can tell when nobody wants its results.
    slots: Vec<Weak<Slot>>,
    /// The launch of a job that must come before it.
    after: Option<Arc<Event>>,
    launched: Arc<Event>,
    done: Vec<Arc<Event>>,
}

impl Job {
    fn is_cancelled(&self) -> bool {
        worker::is_exiting() || self.slots.iter().all(|slot| slot.strong_count() == 0)
    }

    fn run(self, inputs: Vec<Value>) {
        while inputs.iter().any(Value::is_pending) || self.after.iter().any(|it| !it.is_ready()) {
            if self.is_cancelled() {
                return self.finish(Ok(Vec::new()));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        let results = catch_panic(|| self.program.launch(inputs, &|| self.is_cancelled()));
        if self.is_cancelled() {
            // Its caller has given it up, so skipping the rest of it is no failure.
            return self.finish(Ok(Vec::new()));
        }
        self.finish(results);
    }

    fn fill_slots(&self, results: &[Resident]) {
        for (slot, result) in self.slots.iter().zip(results) {
            if let Some(slot) = slot.upgrade() {
                slot.get_or_init(|| result.clone());
            }
        }
    }

    fn finish(&self, results: Result<Vec<Resident>>) {
        // The callbacks would run in a client that has shut down.
        if worker::is_exiting() {
            return;
        }
        let outcome = results.and_then(|results| {
            self.fill_slots(&results);
            // The results are dropped here, so that the caller finds them unshared and can donate them.
            self.program.fences(&results)
        });
        // `done` comes second, since its callbacks may wait for `launched`.
        self.launched.complete(&outcome.as_ref().map(drop).map_err(Clone::clone));
        match outcome {
            Ok(fences) => self.program.complete_at(fences, &self.done),
            Err(error) => self.done.iter().for_each(|done| done.complete(&Err(error.clone()))),
        }
    }
}
