//! A kernel of a plan for a GPU: its PTX, and all that the runtime must know to launch or tune it.

use super::control::{ControlJob, Operand};
use super::problem::Problem;
use crate::analysis::contraction::multiply_adds;
use crate::fusion::FusedComputation;
use crate::kernel::{self, LaunchGroup, Variant};
use crate::ops::CustomKernel;
use crate::{GpuInfo, Graph, Type};
use minxla_ptx::{Geometry, OperandMap};
use minxla_toolchain::Result;

/// A module of PTX with one entry. That takes the address of each input, then of each output, and
/// then of a workspace if it needs one. Its tensor maps come last.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The entry's name.
    pub name: String,
    /// The module's text.
    pub ptx: String,
    /// How it must be launched.
    pub geometry: Geometry,
    /// The arrays that it reads.
    pub inputs: Vec<Type>,
    /// The arrays that it writes.
    pub outputs: Vec<Type>,
    /// The size of its workspace.
    pub workspace_bytes: usize,
    /// The tensor maps that it takes, in order.
    pub tensor_maps: Vec<OperandMap>,
    /// The products that its contractions sum, not counting those that only fill a tile.
    pub multiply_adds: usize,
    /// If it is a whole loop or branch, about the most instructions that a thread runs in one launch.
    pub loop_instructions: u64,
    /// What it computes, if there are other ways to do that.
    pub problem: Option<Problem>,
    /// What a real GPU must pass before it is trusted with this kernel. Those with `wgmma` have one.
    pub probe: Option<Probe>,
    /// Whether the user has written it.
    pub is_custom: bool,
}

/// A small problem that asks the same of the hardware as some kernel does.
#[derive(Clone, Debug)]
pub struct Probe(kernel::Probe);

impl Probe {
    /// What it shows to work. Probes of one kind are the same.
    pub fn kind(&self) -> String {
        self.0.to_string()
    }

    /// Its kernel, whose [`problem`](Kernel::problem) has the reference kernel to compare with.
    pub fn kernel(&self) -> Result<Kernel> {
        let (fusion, config, gpu) = self.0.problem()?;
        Ok(Kernel::single(&fusion, "probe", Variant::Tuned(&config), gpu))
    }
}

impl Kernel {
    /// The kernels of `group`, in launch order. The name of each ends in the `suffix` of its
    /// position among them.
    pub(super) fn generate(
        group: &LaunchGroup,
        suffix: impl Fn(usize) -> String,
        variant: Variant,
        gpu: GpuInfo,
    ) -> Vec<Self> {
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        let mut total_multiply_adds = 0usize;
        for member in &group.members {
            for (ty, &operand) in member.fusion.parameters().zip(&member.operands) {
                // A lower number is an input that an earlier member has too.
                if operand == inputs.len() {
                    inputs.push(ty.clone());
                }
            }
            outputs.extend(member.fusion.results().cloned());
            total_multiply_adds = total_multiply_adds.saturating_add(multiply_adds(&member.fusion));
        }
        debug_assert_eq!(inputs.len() + outputs.len(), group.operands);
        // The tuner replaces whole launches, so it cannot tune a fusion that shares one.
        let problem = match &group.members[..] {
            [only] => Problem::of(&only.fusion, group.overwrites, gpu),
            _ => None,
        };

        let emitted = group.generate(suffix, variant, gpu).into_iter();
        let kernels = emitted.map(|emitted| Self {
            name: emitted.name,
            ptx: emitted.ptx,
            geometry: emitted.geometry,
            inputs: inputs.clone(),
            outputs: outputs.clone(),
            workspace_bytes: emitted.workspace_bytes,
            tensor_maps: emitted.tensor_maps,
            multiply_adds: total_multiply_adds,
            loop_instructions: 0,
            problem: problem.clone(),
            probe: emitted.probe.map(Probe),
            is_custom: false,
        });
        kernels.collect()
    }

    /// The kernel of a fusion that takes one launch, as any but a sort does.
    pub(super) fn single(
        fusion: &FusedComputation,
        suffix: &str,
        variant: Variant,
        gpu: GpuInfo,
    ) -> Self {
        let group = LaunchGroup::of(fusion.clone());
        let mut kernels = Self::generate(&group, |_| suffix.into(), variant, gpu);
        debug_assert_eq!(kernels.len(), 1);
        kernels.remove(0)
    }

    /// The kernel of a whole loop or branch.
    pub(super) fn of_control(job: &ControlJob, suffix: &str, gpu: GpuInfo) -> Self {
        let types = |operands: &[Operand]| operands.iter().map(|it| it.ty.clone()).collect();
        let emitted = job.kernel.generate(suffix, gpu);
        Self {
            name: emitted.name,
            ptx: emitted.ptx,
            geometry: emitted.geometry,
            inputs: types(&job.inputs),
            outputs: types(&job.outputs),
            workspace_bytes: emitted.workspace_bytes,
            tensor_maps: emitted.tensor_maps,
            multiply_adds: job.multiply_adds,
            loop_instructions: job.kernel.root.work_per_launch(),
            problem: None,
            probe: None,
            is_custom: false,
        }
    }

    /// A user's `kernel`, in the call that has this `decomposition`.
    pub(super) fn of_custom(kernel: &CustomKernel, decomposition: &Graph) -> Self {
        Self {
            name: kernel.entry.clone(),
            ptx: kernel.ptx.clone(),
            geometry: kernel.geometry,
            inputs: decomposition.parameters().take(kernel.inputs).cloned().collect(),
            outputs: decomposition.results().cloned().collect(),
            workspace_bytes: 0,
            tensor_maps: Vec::new(),
            multiply_adds: multiply_adds(decomposition),
            loop_instructions: 0,
            problem: None,
            probe: None,
            is_custom: true,
        }
    }

    /// How many inputs and outputs it has.
    pub fn operands(&self) -> usize {
        self.inputs.len() + self.outputs.len()
    }

    /// The sizes of all that it reads and all that it writes. A workspace is both.
    pub fn traffic_bytes(&self) -> usize {
        let arrays = self.inputs.iter().chain(&self.outputs).map(Type::bytes);
        arrays.fold(2 * self.workspace_bytes, usize::saturating_add)
    }
}
