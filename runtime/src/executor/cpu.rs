//! The kernels of a plan on the CPU.

use super::executable::{Call, Interpret, Kernels, Site};
#[cfg(feature = "cranelift")]
use super::frame::Frame;
use super::frame::{Queue, total_weight};
use crate::Result;
#[cfg(feature = "cranelift")]
use crate::backend::cpu::CompiledLoop;
use crate::backend::cpu::{Cpu, LoadedKernel, shareable_cost};
use crate::backend::{Buffer, Event, Memory, Stream};
use minxla_compiler::cpu::Kernel;
use minxla_compiler::plan::{Launch, Plan, Step};
use minxla_toolchain::Parallelism;
use std::sync::Arc;

/// About what a function of machine code takes: a few pages, and Cranelift's record of them.
const FUNCTION_BYTES: usize = 16 << 10;
/// The iterations that a loop is expected to take, if its trip count is not known.
const ASSUMED_TRIP_COUNT: usize = 16;
/// A run of this [cost](LoadedKernel::cost) takes about a millisecond. Beside that, handing it to
/// another thread costs little.
const LONG_RUN_COST: usize = 1 << 25;
/// What a launch costs besides its kernel.
const LAUNCH_COST: usize = 1 << 10;

pub(crate) struct CpuKernels {
    cpu: Arc<Cpu>,
    kernels: Vec<LoadedKernel>,
    /// The loops and branches that are machine code, by the address of their steps.
    #[cfg(feature = "cranelift")]
    loops: std::collections::HashMap<usize, CompiledLoop>,
    /// The cost that threads could share in one run, which decides whether they are woken.
    shareable_cost: usize,
    /// Whether its calls go to the stream. One with a loop does not, since that may have to be
    /// cancelled, and would hold up all others.
    is_queued: bool,
    is_brief: bool,
    /// Such a call is never queued, since its callback may fail, or wait for the stream.
    calls_host: bool,
    host_bytes: usize,
}

impl CpuKernels {
    /// `planned` are the kernels of `plan`, whose steps must stay where they are.
    pub fn new(plan: &Plan<()>, planned: &[Kernel], cpu: &Arc<Cpu>) -> Result<Self> {
        let kernels = planned.iter().map(|kernel| LoadedKernel::new(&kernel.stages));
        let kernels = kernels.collect::<Result<Vec<_>>>()?;
        let cost_of = |launch: &Launch| kernels[launch.kernel].cost().saturating_add(LAUNCH_COST);
        let is_long = total_weight(&plan.steps, &cost_of).is_none_or(|it| it >= LONG_RUN_COST);
        let mut all_steps = plan.steps.iter().flat_map(Step::preorder);
        let has_loop = all_steps.any(|it| matches!(it, Step::Repeat { .. } | Step::While { .. }));
        let planned_bytes: usize = planned.iter().map(Kernel::host_bytes).sum();
        let function_count: usize = kernels.iter().map(LoadedKernel::compiled_count).sum();

        #[cfg(feature = "cranelift")]
        let compile = |step: &Step| {
            Some((std::ptr::from_ref(step).addr(), CompiledLoop::new(step, planned, &kernels)?))
        };
        #[cfg(feature = "cranelift")]
        let loops = std::collections::HashMap::from_iter(plan.steps.iter().filter_map(compile));
        #[cfg(feature = "cranelift")]
        let function_count = function_count + loops.len();
        Ok(Self {
            cpu: cpu.clone(),
            #[cfg(feature = "cranelift")]
            loops,
            shareable_cost: shareable(&plan.steps, &kernels),
            is_queued: is_long && !has_loop,
            is_brief: !(is_long && has_loop),
            calls_host: plan.steps.iter().any(Step::calls_host),
            host_bytes: planned_bytes + function_count * FUNCTION_BYTES,
            kernels,
        })
    }
}

fn shareable(steps: &[Step], kernels: &[LoadedKernel]) -> usize {
    let costs = steps.iter().map(|step| match step {
        Step::Launch(launch) => shareable_cost(kernels[launch.kernel].cost()),
        Step::Repeat { count, body } => shareable(body, kernels).saturating_mul(*count),
        Step::While { body, .. } => shareable(body, kernels).saturating_mul(ASSUMED_TRIP_COUNT),
        Step::Case { branches, .. } => {
            branches.iter().map(|branch| shareable(branch, kernels)).fold(0, usize::max)
        }
        Step::Host(_) => 0,
    });
    costs.fold(0, usize::saturating_add)
}

impl Kernels for CpuKernels {
    fn with_queue(&self, call: &Call, interpret: Interpret) -> Result<()> {
        let run = |parallelism| interpret(&mut CpuQueue { kernels: self, parallelism, call });
        self.cpu.threads.run(self.shareable_cost, run)
    }

    fn site(&self, inputs: &[Arc<Buffer>], may_queue: bool) -> Result<Site<'_>> {
        let stream = &self.cpu.stream;
        let ready = inputs.iter().map(|input| input.last_use()).max().unwrap_or_default();
        // A short run that would have to wait for its inputs takes its place behind them instead.
        let wants_queue = self.is_queued || self.is_brief && ready > stream.reached();
        // The host program may change or free its own memory as soon as a call returns.
        let borrows = || inputs.iter().any(|input| input.is_borrowed());
        if wants_queue && may_queue && !self.calls_host && !borrows() && stream.is_available() {
            return Ok(Site::Stream(stream));
        }
        stream.wait(ready)?;
        Ok(Site::Inline(stream.reached()))
    }

    fn host_bytes(&self) -> usize {
        self.host_bytes
    }

    fn is_brief(&self, _: &Plan<()>) -> bool {
        self.is_brief
    }
}

/// Runs each launch at once.
struct CpuQueue<'a> {
    kernels: &'a CpuKernels,
    parallelism: Parallelism,
    #[cfg_attr(
        not(feature = "cranelift"),
        expect(dead_code, reason = "every loop is interpreted")
    )]
    call: &'a Call<'a>,
}

impl Queue for CpuQueue<'_> {
    fn launch(&mut self, launch: &Launch, addresses: Vec<u64>) -> Result<()> {
        // SAFETY: the frame has given each operand of the plan its place, which stays allocated until
        // the run is over. A plan writes only what it has allocated or been donated.
        unsafe { self.kernels.kernels[launch.kernel].run(self.parallelism, &addresses) };
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.kernels.cpu.download_into(address, bytes, Event::default())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.kernels.cpu.upload(address, bytes, Event::default()).map(drop)
    }

    #[cfg(feature = "cranelift")]
    fn run_whole(&mut self, step: &Step, frame: &Frame) -> Result<bool> {
        let compiled = self.kernels.loops.get(&std::ptr::from_ref(step).addr());
        // A profile should show the large kernels within a loop.
        let Some(compiled) = compiled.filter(|it| !(self.call.is_profiled && it.calls_stages()))
        else {
            return Ok(false);
        };
        let addresses = frame.addresses(compiled.operands());
        // SAFETY: as for a launch.
        unsafe { compiled.run(self.parallelism, &addresses, self.call.is_cancelled) };
        Ok(true)
    }
}
