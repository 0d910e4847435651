//! What the executor and the autotuner need from a device, and its three implementations.
//!
//! Each has a [`Memory`], with a [`Stream`] that orders its work. Those that run PTX are a [`Backend`].

mod buffer;
pub(crate) mod cpu;
pub(crate) mod cuda;
mod findings;
mod idle;
mod library;
mod pool;
#[cfg(feature = "sim")]
pub(crate) mod sim;
mod stream;

pub(crate) use buffer::{Buffer, Memory, Sink};
pub(crate) use findings::Findings;
use idle::Block;
pub(crate) use idle::Writer;
pub use library::Vendor;
pub(crate) use library::{Engine, Library, Offer, Prepare, Recurrence, SelfChecks, Tunable};
pub use pool::MemoryUsage;
pub(crate) use pool::Tally;
use pool::{Pool, Source};
pub(crate) use stream::{Event, Stream};

use crate::Result;
use minxla_compiler::{GpuInfo, plan};
use minxla_ptx::{Argument, Geometry, OperandMap, Target};
use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

/// A GPU, or a simulator of one.
pub(crate) trait Backend: Memory {
    /// Its architecture.
    fn target(&self) -> Target;

    /// What the compiler plans its kernels for. A GPU steps down to older instructions when newer
    /// ones fail, and whatever was being compiled must then be planned again.
    fn info(&self) -> GpuInfo;

    /// Prepares a kernel for its launches.
    fn load(&self, source: KernelSource) -> Result<Box<dyn Function>>;

    /// Records `launches` so that one call can replay them, if it has a way to.
    fn record_launches(&self, launches: &[Queued]) -> Result<Option<Box<dyn Recording>>>;

    /// Records a branch, or up to `max_iterations` of a loop whose test has run, if it has a way to
    /// follow their conditions itself. No `while` is within `step`.
    fn record_control(
        &self,
        step: &QueuedStep,
        max_iterations: u32,
    ) -> Result<Option<Box<dyn Recording<QueuedStep>>>>;

    /// What the autotuner needs of it, if its kernels are worth timing.
    fn tunable(&self) -> Option<&dyn Tunable>;

    /// Loads a kernel from `cubins` if they have it, for as long as the caller keeps them.
    fn offer(&self, _cubins: &Arc<Cubins>) {}

    /// The machine code that it loads for `ptx`, unless it has no ptxas or runs no machine code.
    fn cubin(&self, _ptx: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// How many GPUs its driver has, if it is one.
    fn gpu_count(&self) -> Option<usize> {
        None
    }

    /// A new connection to other GPUs, if it is one and NCCL is not turned off.
    fn link(&self) -> Result<Option<cuda::Link>> {
        Ok(None)
    }

    /// The fastest that it can work, if its times mean something.
    fn roofline(&self) -> Option<Roofline> {
        None
    }
}

/// Machine code for one architecture, by the [digest](minxla_toolchain::cache::digest) of its PTX.
pub type Cubins = HashMap<String, Vec<u8>>;

/// A device's peak rates, each for a second.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Roofline {
    pub bytes: f64,
    /// Multiply-adds of f16 and bf16, of TF32, of f32 and of f64.
    pub half: f64,
    pub tf32: f64,
    pub single: f64,
    pub double: f64,
}

/// A kernel for a backend to load.
#[derive(Clone, Copy)]
pub(crate) struct KernelSource<'a> {
    pub ptx: &'a str,
    /// The kernel's name in that module.
    pub entry: &'a str,
    pub geometry: Geometry,
    /// What [`Function::launch_at`] passes after the addresses.
    pub tensor_maps: &'a [OperandMap],
    /// Whether our compiler wrote it. Only then can its failure make a GPU step down.
    pub is_generated: bool,
}

impl<'a> From<&'a plan::Kernel> for KernelSource<'a> {
    fn from(kernel: &'a plan::Kernel) -> Self {
        Self {
            ptx: &kernel.ptx,
            entry: &kernel.name,
            geometry: kernel.geometry,
            tensor_maps: &kernel.tensor_maps,
            is_generated: !kernel.is_custom,
        }
    }
}

/// A kernel that a backend has loaded.
pub(crate) trait Function: Any + Send + Sync {
    /// Queues one launch.
    fn launch(&self, args: &[Argument]) -> Result<()>;

    /// The tensor maps that it was loaded with.
    fn tensor_maps(&self) -> &[OperandMap];

    /// The arguments of a plan's kernel: the addresses of its operands, and then its tensor maps.
    fn arguments_at(&self, addresses: &[u64]) -> Vec<Argument> {
        let mut args = Vec::from_iter(addresses.iter().copied().map(Argument::pointer));
        for map in self.tensor_maps() {
            args.push(Argument::TensorMap(Box::new(map.at(addresses[map.operand]))));
        }
        args
    }

    /// Queues one launch of a plan's kernel on the operands at `addresses`.
    fn launch_at(&self, addresses: &[u64]) -> Result<()> {
        self.launch(&self.arguments_at(addresses))
    }

    /// What its launches have done since this was last asked, if it is simulated. Counting starts
    /// at the first asking.
    #[cfg(feature = "sim")]
    fn take_counts(&self) -> Option<minxla_sim::Counts> {
        None
    }
}

/// A kernel of ours, or a library's engine.
#[derive(Clone)]
pub(crate) enum Callee {
    Kernel(Arc<dyn Function>),
    Engine(Arc<dyn Engine>),
}

/// A launch or a library's call that is still to be made.
#[derive(Clone)]
pub(crate) struct Queued {
    pub callee: Callee,
    /// An engine's end with that of its workspace.
    pub addresses: Vec<u64>,
}

impl Queued {
    /// Queues it.
    pub fn launch(&self) -> Result<()> {
        match &self.callee {
            Callee::Kernel(function) => function.launch_at(&self.addresses),
            Callee::Engine(engine) => engine.run(&self.addresses, None),
        }
    }
}

/// A step that is still to be taken, with the addresses of its conditions.
pub(crate) type QueuedStep = plan::Step<Queued, u64>;

/// Some launches that the device can repeat, which on a GPU is a CUDA graph.
pub(crate) trait Recording<Launches: ?Sized = [Queued]>: Send {
    /// Queues launches of the recorded functions, on any addresses. If it fails, none is queued.
    fn replay(&mut self, launches: &Launches) -> Result<()>;

    /// How many of `launches` have other addresses than last time. Each costs a replay some
    /// microseconds.
    fn moved(&self, launches: &Launches) -> usize;
}
