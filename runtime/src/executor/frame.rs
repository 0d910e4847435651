//! The addresses of one call of a plan, and the interpreter of its loops and branches.

use super::host::{self, Callbacks};
use super::peer::Caller;
use super::placement::Placement;
use crate::Result;
use crate::backend::Buffer;
use minxla_compiler::plan::{Launch, Place, Step};
use std::sync::Arc;

/// Tells a run that nobody wants its results any more. Once it has returned true, it always must.
/// The run then skips its remaining steps, and leaves its outputs with unspecified contents.
pub(crate) type IsCancelled<'a> = &'a (dyn Fn() -> bool + Sync);

/// Takes a plan's launches. It may hold them back until it is flushed.
pub(crate) trait Queue {
    /// `addresses` are those of the launch's operands.
    fn launch(&mut self, launch: &Launch, addresses: Vec<u64>) -> Result<()>;

    /// As [`launch`](Self::launch), but holds nothing back.
    fn launch_now(&mut self, launch: &Launch, addresses: Vec<u64>) -> Result<()> {
        self.launch(launch, addresses)
    }

    /// Waits for all launches so far, and copies the `bytes` at `address`.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// Copies `bytes` to `address`, after all launches so far and before any later one.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Gives the device all the launches that have been held back.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs a whole loop or branch, if it has code for that. Returns whether it has.
    fn run_whole(&mut self, _step: &Step, _frame: &Frame) -> Result<bool> {
        Ok(false)
    }

    /// Queues a whole branch, or some iterations of a loop whose test has run, each with its next
    /// test. Returns false, and queues none of that, if the host must read the conditions.
    fn steer(&mut self, _step: &Step, _frame: &Frame) -> Result<bool> {
        Ok(false)
    }

    /// Called after each iteration of a counted loop.
    fn end_iteration(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The address of each [`Place`]. It owns no memory: the pool keeps that for the work that is queued.
pub(crate) struct Frame {
    inputs: Vec<u64>,
    constants: Vec<u64>,
    results: Vec<u64>,
    arena: u64,
    pub workspace: Result<u64>,
}

impl Frame {
    pub(super) fn new(
        inputs: &[Arc<Buffer>],
        constants: &[Arc<Buffer>],
        placement: &Placement,
    ) -> Self {
        let addresses = |buffers: &[Arc<Buffer>]| buffers.iter().map(|it| it.address()).collect();
        Self {
            inputs: addresses(inputs),
            constants: addresses(constants),
            results: addresses(&placement.results),
            arena: placement.arena.address(),
            workspace: placement.workspace.as_ref().map(Buffer::address).map_err(Clone::clone),
        }
    }

    pub fn address(&self, place: &Place) -> u64 {
        match *place {
            Place::Input(index) => self.inputs[index],
            Place::Constant(index) => self.constants[index],
            Place::Result(index) => self.results[index],
            Place::Arena(offset) => self.arena + offset as u64,
        }
    }

    pub fn addresses(&self, places: &[Place]) -> Vec<u64> {
        places.iter().map(|place| self.address(place)).collect()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Interpreter<'a> {
    pub frame: &'a Frame,
    pub caller: Caller<'a>,
    pub callbacks: Option<Callbacks>,
}

impl Interpreter<'_> {
    /// Queues all of a plan's `steps`.
    pub fn run(self, queue: &mut dyn Queue, steps: &[Step]) -> Result<()> {
        self.run_steps(queue, steps)?;
        queue.flush()
    }

    fn run_steps(self, queue: &mut dyn Queue, steps: &[Step]) -> Result<()> {
        let Self { frame, caller, callbacks } = self;
        let is_cancelled = caller.is_cancelled;
        for step in steps {
            if is_cancelled() {
                break;
            }
            if step.launch().is_none() && queue.run_whole(step, frame)? {
                continue;
            }
            match step {
                Step::Launch(launch) => queue.launch(launch, frame.addresses(&launch.operands))?,
                Step::Repeat { count, body } => {
                    for _ in 0..*count {
                        if is_cancelled() {
                            break;
                        }
                        self.run_steps(queue, body)?;
                        queue.end_iteration()?;
                    }
                }
                Step::While { test, flag, body } => {
                    self.run_steps(queue, test)?;
                    while !is_cancelled() {
                        let is_steered = queue.steer(step, frame)?;
                        if self.read(queue, flag)? == [0] {
                            break;
                        }
                        if !is_steered {
                            self.run_steps(queue, body)?;
                            self.run_steps(queue, test)?;
                        }
                    }
                }
                Step::Case { index, branches } => {
                    if queue.steer(step, frame)? {
                        continue;
                    }
                    // StableHLO takes the last branch for an index out of range. Read as unsigned,
                    // a negative one is out of range too.
                    let index = u32::from_le_bytes(self.read(queue, index)?) as usize;
                    self.run_steps(queue, &branches[index.min(branches.len() - 1)])?;
                }
                Step::Host(call) => host::take(call, frame, queue, caller, callbacks)?,
            }
        }
        Ok(())
    }

    fn read<const N: usize>(self, queue: &mut dyn Queue, place: &Place) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        queue.read(self.frame.address(place), &mut bytes)?;
        Ok(bytes)
    }
}

/// The sum of `weight` over all the launches that `steps` make, with the dearest of each branch. It is
/// `None` if a loop's trip count is not known.
pub(super) fn total_weight(steps: &[Step], weight: &dyn Fn(&Launch) -> usize) -> Option<usize> {
    let mut total = 0usize;
    for step in steps {
        total = total.saturating_add(match step {
            Step::Launch(launch) => weight(launch),
            // Even an iteration that does nothing takes time.
            Step::Repeat { count, body } => {
                total_weight(body, weight)?.max(1).saturating_mul(*count)
            }
            Step::While { .. } => return None,
            Step::Host(_) => 0,
            Step::Case { branches, .. } => {
                branches.iter().try_fold(0, |most, it| Some(most.max(total_weight(it, weight)?)))?
            }
        });
    }
    Some(total)
}
