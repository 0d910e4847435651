//! What the `minxla` command, the PJRT plugin and the project's own tests need from the runtime. It
//! is not part of the promised interface.

mod kernels;
mod resident;
mod timing;
mod tuning;

use crate::array::Flattened;
use crate::backend::cuda::Gpu;
use crate::backend::{Buffer, Findings};
use crate::{Array, Device, Diagnostic, Result};
use minxla_compiler::{GpuInfo, Graph, Literal};
use minxla_ptx::Target;
use std::sync::Arc;

pub use kernels::{RawArgument, Snapshot, launch, launch_planned, snapshots};
pub use resident::{Fence, Loaded, Resident};
pub use timing::TimedProgram;
pub use tuning::{ProblemReport, choices, list, tune};

pub use crate::backend::Vendor;
pub use crate::backend::cuda::{Driver, Identity, attention_for_cudnn, check_cublas, for_cudnn};
pub use crate::device::Profiling;
pub use crate::executor::{Callbacks, Span, parallel_map};
pub use crate::host::host_vector;
pub use crate::saved::{Build, SavedExecutable};
pub use crate::team::{Cluster, Member, Store, World};
pub use crate::tuner::{CandidateResult, Choices, ConfigSet, Loss, self_check_modules};
#[cfg(feature = "sim")]
pub use minxla_sim::Counts;

/// The file formats, on literals.
pub mod files {
    pub use crate::formats::file::{
        Outcome, Reader, Sniffed, blame, invalid, make_folder, read_source, read_text, unwritable,
        write, write_with,
    };
    pub use crate::formats::{npy, safetensors};
}

/// What bundles are made of.
pub mod bundle {
    pub use crate::bundle::*;
}

/// Does `work` on `device`, and if that fails and bundles are wanted, leaves one of `files`. That is
/// told whether the user's data may go in.
pub fn watch<T>(
    device: &Device,
    files: impl Fn(bool) -> Result<bundle::Files>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    device.watch(|_, has_data| files(has_data), work)
}

fn upload(device: &Device, graph: &Graph, inputs: &[Literal]) -> Result<Vec<Arc<Buffer>>> {
    graph.check_inputs(inputs.iter().map(Literal::ty))?;
    inputs.iter().map(|input| device.upload(input.bytes()).map(Arc::new)).collect()
}

/// The array that holds `literal`.
pub fn array_of(literal: Literal) -> Array {
    Array::from_literal(literal)
}

/// The graph that reading `array` would run, and its inputs.
pub fn graph_of(array: &Array) -> Result<(Graph, Vec<Literal>)> {
    let Flattened { graph, leaves, .. } =
        Flattened::new(std::slice::from_ref(array.node()?), &[], 0)?;
    Ok((graph, leaves.iter().map(|leaf| leaf.literal()).collect::<Result<_>>()?))
}

/// The outputs of `graph` on `inputs`, which must have the types of its parameters.
pub fn run(device: &Device, graph: &Graph, inputs: &[Literal]) -> Result<Vec<Literal>> {
    run_saved(device, graph, None, inputs)
}

/// As [`run`], with whatever suits the device of a `saved` build.
pub fn run_saved(
    device: &Device,
    graph: &Graph,
    saved: Option<&Build>,
    inputs: &[Literal],
) -> Result<Vec<Literal>> {
    let outputs =
        device.run(graph, upload(device, graph, inputs)?, || device.compile_saved(graph, saved))?;
    outputs
        .iter()
        .zip(&graph.outputs)
        .map(|(buffer, &output)| buffer.download(&graph[output].ty))
        .collect()
}

/// The one among `gpus` that the environment's device would use, and why it would pass over others.
pub fn chosen_gpu(driver: Driver, gpus: &[Identity]) -> Result<(Identity, Vec<Diagnostic>)> {
    let findings = Findings::default();
    let gpu = Gpu::choose(&Arc::new(driver), gpus, Device::builder().gpu()?, &findings)?;
    Ok((gpu.identity.clone(), findings.all()))
}

/// The GPU that `device` is or simulates, unless it is the CPU, and whether it is a real one.
pub fn target(device: &Device) -> Option<(Target, bool)> {
    let backend = &device.ptx().ok()?.backend;
    Some((backend.target(), backend.tunable().is_some()))
}

/// What `device` plans its kernels for, unless it is the CPU.
pub fn gpu(device: &Device) -> Option<GpuInfo> {
    device.gpu()
}

/// A simulator whose plans are those of `gpu`.
pub fn simulator(gpu: GpuInfo, fuses: bool) -> Result<Device> {
    Device::builder().simulating(gpu).fusion(fuses).open()
}

/// The name that would open `device`, such as `cuda:0`.
pub fn name(device: &Device) -> &str {
    device.name()
}

/// Writes as much of `diagnostic` to standard error as the settings of `device` ask for.
pub fn show(device: &Device, diagnostic: &Diagnostic) {
    diagnostic.show(device.verbosity());
}
