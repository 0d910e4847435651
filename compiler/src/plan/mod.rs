//! What a device must do to run a graph, as plain data, and the phases that work it out.
//!
//! | Phase | Module | What it leaves |
//! |---|---|---|
//! | Passes, fusion, ordering, bufferisation | `lower`, `order`, `aliasing` | Jobs, which are fusions on buffers, within loops and branches |
//! | Overlapping of collectives | `overlap` | A start and a finish for each bucket of them |
//! | Control fusion, for a GPU | `control` | One job in the place of each small loop or branch |
//! | Kernel sharing, for a GPU | `families` | One fusion for all the jobs that differ only in some numbers |
//! | Scheduling, horizontal fusion | `schedule` | The jobs of each launch |
//! | Code generation | `codegen` | Kernels, and launches of them on buffers |
//! | Buffer assignment | `liveness`, `assignment` | A [`Place`] for each buffer, and so the [`Plan`] |

mod aliasing;
mod assignment;
mod buffers;
mod codegen;
mod control;
mod describe;
mod families;
mod kernel;
pub mod library;
mod liveness;
mod lower;
mod operands;
mod order;
mod outline;
mod overlap;
mod problem;
mod schedule;
mod step;
mod summary;

pub use crate::analysis::contraction::{could_use_cudnn, multiply_adds};
pub use kernel::{Kernel, Probe};
pub use problem::{Config, Problem};
pub use step::{Exchange, HostStep, HostWork, Launch, Place, Step};
pub use summary::{ExchangeSummary, LiveArray, Summary};

use crate::timing::timed;
use crate::{CompileOptions, DeviceInfo, GpuInfo, Graph, Literal, Type, cpu};
use buffers::{BufferId, BufferTable};
use codegen::Generated;
use lower::Lowered;
use minxla_ptx::Target;
use minxla_toolchain::Result;

/// Kernels, and the order in which to launch them. `Display` lists the steps.
#[derive(Clone, Debug)]
pub struct Plan<K = Kernel> {
    /// The distinct kernels.
    pub kernels: Vec<K>,
    /// What reports say of each.
    pub summaries: Vec<Summary>,
    /// What to do, in order.
    pub steps: Vec<Step>,
    /// Arrays that must be on the device beforehand.
    pub constants: Vec<Literal>,
    /// The bytes of each array to allocate on each run, for outputs.
    pub results: Vec<usize>,
    /// Where each output of the graph is at the end. None is in the arena.
    pub outputs: Vec<Place>,
    /// The size of the arena, in which all other arrays live for as long as they are needed.
    pub arena_bytes: usize,
}

impl<K> Plan<K> {
    /// Every launch in order, with those in the body of a loop once.
    pub fn launches(&self) -> Vec<&Launch> {
        let nested = self.steps.iter().flat_map(Step::preorder);
        nested.filter_map(Step::launch).collect()
    }

    /// Every start of a collective, in order.
    pub fn exchanges(&self) -> Vec<ExchangeSummary<'_>> {
        let mut found = Vec::new();
        summary::find_exchanges(&self.steps, 1, &mut found);
        found
    }

    /// About how much memory it takes, without its kernels and constants.
    pub fn host_bytes(&self) -> usize {
        // A type's shape is a small allocation.
        const TYPE_BYTES: usize = size_of::<Type>() + 32;
        let launch = |it: &&Launch| size_of::<Step>() + size_of_val(&it.operands[..]);
        let summary =
            |it: &Summary| size_of::<Summary>() + (it.inputs.len() + it.outputs.len()) * TYPE_BYTES;
        self.launches().iter().map(launch).chain(self.summaries.iter().map(summary)).sum()
    }

    /// The plan without its kernels, and those.
    pub fn take_kernels(self) -> (Plan<()>, Vec<K>) {
        let Self { kernels, summaries, steps, constants, results, outputs, arena_bytes } = self;
        let none = vec![(); kernels.len()];
        (
            Plan { kernels: none, summaries, steps, constants, results, outputs, arena_bytes },
            kernels,
        )
    }

    /// Completes a plan by giving each buffer its place.
    fn new(generated: Generated<K>, outputs: &[BufferId], buffers: BufferTable) -> Result<Self> {
        let Generated { kernels, summaries, steps } = generated;
        let assignment = timed("buffer assignment", || assignment::assign(&steps, &buffers));
        let place_of = |&buffer: &BufferId| assignment.place(buffer);
        let steps = Step::map_launches(steps, &place_of, &mut |launch| {
            let Launch { kernel, operands, source } = launch;
            Ok(vec![Launch { kernel, operands: operands.iter().map(place_of).collect(), source }])
        })?;
        Ok(Self {
            kernels,
            summaries,
            steps,
            constants: buffers.constants,
            results: buffers.result_bytes,
            outputs: outputs.iter().map(place_of).collect(),
            arena_bytes: assignment.arena_bytes,
        })
    }
}

impl Plan {
    /// The [traffic](Kernel::traffic_bytes) of all its [launches](Self::launches).
    pub fn traffic_bytes(&self) -> usize {
        let kernels = self.launches().into_iter().map(|launch| &self.kernels[launch.kernel]);
        kernels.map(Kernel::traffic_bytes).fold(0, usize::saturating_add)
    }
}

/// Compiles `graph` for a GPU, with fusion.
pub fn compile(graph: &Graph, target: Target) -> Result<Plan> {
    compile_for_gpu(graph, GpuInfo::new(target), true)
}

/// Compiles `graph` for a GPU. Without `fusion`, each operation but a view has a launch of its own.
pub fn compile_for_gpu(graph: &Graph, gpu: GpuInfo, fusion: bool) -> Result<Plan> {
    let options = CompileOptions { device: DeviceInfo::Gpu(gpu), fusion };
    let mut buffers = BufferTable::default();
    let Lowered { steps, outputs } = lower::lower_program(graph, &mut buffers, &options)?;
    let steps = if fusion {
        let steps = timed("control fusion", || control::fuse_control(steps, &mut buffers, gpu))?;
        let steps = timed("kernel sharing", || families::share_kernels(steps, &mut buffers))?;
        timed("scheduling", || schedule::schedule(steps, &buffers, gpu))?
    } else {
        schedule::one_job_per_launch(steps)?
    };
    let generated = timed("code generation", || codegen::for_gpu(steps, &mut buffers, gpu))?;
    Plan::new(generated, &outputs, buffers)
}

/// Compiles `graph` for a CPU with this many threads. A launch costs it nothing, so jobs keep their
/// order and are not fused horizontally.
pub fn compile_for_cpu(graph: &Graph, threads: usize, fusion: bool) -> Result<Plan<cpu::Kernel>> {
    let options = CompileOptions::for_cpu(fusion);
    let mut buffers = BufferTable::default();
    let Lowered { steps, outputs } = lower::lower_program(graph, &mut buffers, &options)?;
    let generated = timed("code generation", || codegen::for_cpu(steps, &mut buffers, threads))?;
    Plan::new(generated, &outputs, buffers)
}
