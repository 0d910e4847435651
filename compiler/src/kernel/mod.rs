//! Code generation: writes the PTX of a kernel. There are three layers, each built on the one
//! below.
//!
//! | Module | Its job |
//! |---|---|
//! | [`templates`] | Decides which thread handles which elements, in terms of symbolic indices |
//! | [`tile`] | What contraction and attention share: swizzled shared memory, `mma`, software pipelining |
//! | [`emit`] | Evaluates the fused operations at those indices, and vectorises their accesses |
//!
//! So no template knows what has been fused into it. A [`LaunchGroup`] puts the templates of one or
//! more fusions into a kernel, and a [`ControlKernel`] those of a whole loop.
//!
//! Throughout, `e` is the [`Emitter`](emit::Emitter) and `b` the PTX builder inside it. A *lane* is
//! a thread of a warp, and a *vector* is the elements that one thread handles together.

mod control;
mod emit;
mod launch_group;
mod templates;
mod tile;

pub(crate) use control::{
    ArrayRole, ControlArray, ControlKernel, ControlStep, STATUS_AT_START, SlicedOperand, Slicing,
};
pub(crate) use control::{Task, TaskCode};
pub(crate) use launch_group::{GroupMember, LaunchGroup};
pub(crate) use templates::{KernelConfig, LaunchSharing, Probe, Search, Variant, configs};

use crate::GpuInfo;
use crate::fusion::{FusedComputation, FusionKind};

/// The global memory that a fusion needs besides its inputs and outputs. Its launches share that.
pub(crate) fn workspace_bytes(fusion: &FusedComputation, variant: Variant, gpu: GpuInfo) -> usize {
    templates::instantiate(fusion, variant, gpu)[0].workspace_bytes()
}

/// With which others a fusion can share a launch.
pub(crate) fn launch_sharing(fusion: &FusedComputation, gpu: GpuInfo) -> LaunchSharing {
    if matches!(fusion.kind(), FusionKind::Custom) {
        return LaunchSharing::Alone;
    }
    templates::instantiate(fusion, Variant::Shared, gpu)[0].launch_sharing()
}
