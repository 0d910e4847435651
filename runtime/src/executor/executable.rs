//! A plan that is ready to run on its device.

use super::frame::{Frame, Interpreter, IsCancelled, Queue};
use super::host::Callbacks;
use super::peer::Caller;
use super::placement::{Placement, Placements};
use super::profiler::{Profiler, ProfilingQueue};
use crate::backend::cpu::HostStream;
use crate::backend::{Buffer, Event, Memory, Tally, Writer};
use crate::{Code, Diagnostic, Result};
use minxla_compiler::Literal;
use minxla_compiler::plan::{Place, Plan};
use minxla_toolchain::text::Bytes;
use std::any::Any;
use std::sync::Arc;

/// How many arrays an error names, when a plan does not fit.
const MAX_NAMED_ARRAYS: usize = 5;

/// Interprets a plan into the queue that it is given.
pub(super) type Interpret<'a> = &'a (dyn Fn(&mut dyn Queue) -> Result<()> + Sync);

/// The kernels of a plan, loaded on one kind of device.
pub(crate) trait Kernels: Any + Send + Sync {
    /// Makes a queue for the launches of one `call`, and has the plan interpreted into that.
    fn with_queue(&self, call: &Call, interpret: Interpret) -> Result<()>;

    /// Where a call on these `inputs` does the host's part of the work.
    fn site(&self, inputs: &[Arc<Buffer>], may_queue: bool) -> Result<Site<'_>>;

    /// The memory that a call would like besides the plan's own.
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// About how much of the host's memory they take.
    fn host_bytes(&self) -> usize;

    /// Whether a call is faster at the addresses that an earlier one had.
    fn replays(&self) -> bool {
        false
    }

    /// Whether a call soon returns, whatever its inputs.
    fn is_brief(&self, plan: &Plan<()>) -> bool;
}

/// Where the host's part of a call is done.
pub(crate) enum Site<'a> {
    /// On the caller's thread, which queues it on a GPU.
    Caller,
    /// On the caller's thread, all of it. The CPU's stream has reached this event.
    Inline(Event),
    /// On the thread of the CPU's stream.
    Stream(&'a HostStream),
}

/// What a queue knows of the call that it is for.
#[cfg_attr(not(feature = "cranelift"), expect(dead_code, reason = "only compiled loops ask"))]
pub(crate) struct Call<'a> {
    /// The address of the workspace, unless there was no room for that.
    pub workspace: &'a Result<u64>,
    pub is_cancelled: IsCancelled<'a>,
    pub is_profiled: bool,
}

pub(crate) struct Executable {
    memory: Arc<dyn Memory>,
    pub plan: Plan<()>,
    kernels: Box<dyn Kernels>,
    constants: Vec<Arc<Buffer>>,
    placements: Placements,
    profiler: Arc<Profiler>,
    footprint: Tally,
    /// What answers its calls to the host, if its client has any.
    pub callbacks: Option<Callbacks>,
}

impl Executable {
    /// Uploads the constants of `plan`.
    pub fn new(
        mut plan: Plan<()>,
        kernels: impl Kernels,
        memory: Arc<dyn Memory>,
        profiler: &Arc<Profiler>,
    ) -> Result<Self> {
        let upload = |constant: Literal| Buffer::holding(memory.clone(), constant.bytes());
        let constants = std::mem::take(&mut plan.constants).into_iter();
        let constants = constants.map(|it| upload(it).map(Arc::new)).collect::<Result<_>>()?;
        let footprint = memory.pool().tally(plan.host_bytes() + kernels.host_bytes());
        let kernels = Box::new(kernels);
        let placements = Placements::default();
        let profiler = profiler.clone();
        Ok(Self {
            memory,
            plan,
            kernels,
            constants,
            placements,
            profiler,
            footprint,
            callbacks: None,
        })
    }

    /// About how much of the host's memory it takes.
    pub fn host_bytes(&self) -> usize {
        self.footprint.bytes
    }

    /// Its kernels, if they are of this kind.
    pub fn kernels<K: Kernels>(&self) -> Option<&K> {
        (self.kernels.as_ref() as &dyn Any).downcast_ref()
    }

    /// Whether a call soon returns. If not, its caller may want to cancel it.
    pub fn is_brief(&self) -> bool {
        self.kernels.is_brief(&self.plan)
    }

    /// Starts the plan, and returns the buffers that its outputs will be in. The inputs must have the
    /// types of the graph's parameters, and those that it donates no other owner.
    pub fn run(
        self: &Arc<Self>,
        inputs: &[Arc<Buffer>],
        caller: Caller,
    ) -> Result<Vec<Arc<Buffer>>> {
        let site = self.kernels.site(inputs, !self.profiler.is_on())?;
        let writer = match site {
            Site::Inline(reached) => Writer::Host(reached),
            Site::Caller | Site::Stream(_) => Writer::Stream,
        };
        let placement = self.place(inputs, writer)?;
        let frame = Frame::new(inputs, &self.constants, &placement);
        let buffer_of = |place: &Place| match *place {
            Place::Input(index) => inputs[index].clone(),
            Place::Constant(index) => self.constants[index].clone(),
            Place::Result(index) => placement.results[index].clone(),
            Place::Arena(_) => unreachable!("no output is in the arena"),
        };
        let outputs = Vec::from_iter(self.plan.outputs.iter().map(buffer_of));

        // Even a call that fails may have queued work.
        let (outcome, end) = match site {
            Site::Inline(_) => (self.interpret(&frame, caller), Ok(Event::default())),
            Site::Caller => (self.interpret(&frame, caller), self.memory.record()),
            Site::Stream(stream) => {
                let this = self.clone();
                (Ok(()), stream.queue(move || this.interpret(&frame, Caller::PATIENT)))
            }
        };
        if let Ok(end) = end
            && end > Event::default()
        {
            // Nothing else that it writes can be read afterwards.
            outputs.iter().for_each(|output| output.note_write(end));
            let shared = inputs.iter().chain(&self.constants).chain(&placement.results);
            for buffer in shared.map(Arc::as_ref).chain(placement.scratch()) {
                buffer.note_read(end);
            }
        }
        outcome.and(end).map(|_| outputs)
    }

    /// Interprets the plan into another `queue` than its kernels', and waits for the device.
    pub(super) fn run_into(&self, inputs: &[Arc<Buffer>], queue: &mut dyn Queue) -> Result<()> {
        let placement = self.place(inputs, Writer::Stream)?;
        let frame = Frame::new(inputs, &self.constants, &placement);
        let outcome =
            Interpreter { frame: &frame, caller: Caller::PATIENT, callbacks: self.callbacks }
                .run(queue, &self.plan.steps);
        outcome.and(self.memory.synchronize())
    }

    fn place(&self, inputs: &[Arc<Buffer>], writer: Writer) -> Result<Placement> {
        let sizes = (&self.plan, self.kernels.workspace_bytes());
        let placed = if self.kernels.replays() {
            self.placements.as_before(&self.memory, sizes, inputs)
        } else {
            Placement::anywhere(&self.memory, sizes, writer)
        };
        placed.map_err(|error| self.explain(error))
    }

    /// Adds to an `error` that the plan does not fit, what takes the room.
    fn explain(&self, error: Diagnostic) -> Diagnostic {
        if error.code() != Code::OutOfMemory {
            return error;
        }
        let largest = self.plan.peak_arrays().into_iter().take(MAX_NAMED_ARRAYS);
        largest.fold(error, |error, array| {
            let size = Bytes(array.ty.bytes() as u64);
            error.with_evidence(format!("it needs {size} for a {} from {}", array.ty, array.source))
        })
    }

    fn interpret(&self, frame: &Frame, caller: Caller) -> Result<()> {
        let interpreter = Interpreter { frame, caller, callbacks: self.callbacks };
        let is_profiled = self.profiler.is_on();
        let call =
            Call { workspace: &frame.workspace, is_cancelled: caller.is_cancelled, is_profiled };
        self.kernels.with_queue(&call, &|queue| {
            if !is_profiled {
                return interpreter.run(queue, &self.plan.steps);
            }
            let mut timed =
                ProfilingQueue::new(queue, &self.plan, self.memory.as_ref(), &self.profiler);
            interpreter.run(&mut timed, &self.plan.steps)
        })
    }
}
