//! A template for each [kind of fusion](FusionKind). A template spreads the work of a fusion over a
//! grid, and leaves the fused operations to [`emit`](super::emit).

mod attention;
mod contraction;
mod elementwise;
mod memory_bound;
mod pairwise;
mod reduction;
mod scan;
mod scatter;
mod sort;
mod transposition;
mod tuning;

use super::emit::{Emitter, Fused};
use crate::GpuInfo;
use crate::analysis::reduced_matrix::MatrixSource;
use crate::fusion::{FusedComputation, FusionKind};
use crate::index::Index;
use crate::options::BLOCK_THREADS;
use attention::{AttentionConfig, AttentionTemplate, AttentionView};
use contraction::GemmView;
use minxla_ptx::OperandMap;

pub(crate) use tuning::{KernelConfig, Probe, Search, configs};

/// A way to spread one fusion over a one-dimensional grid.
pub(super) trait Template {
    /// What a kernel's name starts with.
    fn name(&self) -> &'static str;

    fn blocks(&self) -> usize;

    /// The blocks of a cluster. They divide [`blocks`](Self::blocks).
    fn cluster_blocks(&self) -> usize {
        1
    }

    /// The threads of a block.
    fn threads(&self) -> usize {
        BLOCK_THREADS
    }

    /// The dynamic shared memory of a block.
    fn shared_bytes(&self) -> usize {
        0
    }

    /// The global memory that it needs besides its inputs and outputs.
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// The tensor maps over the fusion's parameters, in the order in which it declares them.
    fn tensor_maps(&self) -> Vec<OperandMap> {
        Vec::new()
    }

    /// What a GPU must pass before it is trusted with this kernel, if anything.
    fn probe(&self) -> Option<Probe> {
        None
    }

    fn launch_sharing(&self) -> LaunchSharing {
        LaunchSharing::Light
    }

    /// Emits the work of one `thread` of one `block`. Under horizontal fusion that is not the
    /// block's number in the grid, so a template must not read the special registers itself.
    fn emit(&self, e: &mut Emitter, block: &Index, thread: &Index);
}

/// With which others a fusion can share a launch, by horizontal fusion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaunchSharing {
    /// With all that are light too. They have the usual number of threads, and no workspace.
    Light,
    /// With matrix products that also leave most of a GPU idle, and have this many threads in a
    /// block.
    Products(usize),
    Alone,
}

/// Which kernel to write for a fusion that has several configs.
#[derive(Clone, Copy)]
pub(crate) enum Variant<'a> {
    /// The cost model's choice.
    Planned,
    /// The cost model's choice among those that can share a launch, which rules out split-K and `wgmma`.
    Shared,
    /// A candidate for autotuning.
    Tuned(&'a KernelConfig),
    /// The reference kernel, for at least one result in this many.
    Reference(usize),
}

/// The templates that compute a fusion, one launch after another. Only a long sort has several.
pub(super) fn instantiate<'g>(
    fusion: &'g FusedComputation,
    variant: Variant,
    gpu: GpuInfo,
) -> Vec<Box<dyn Template + 'g>> {
    let fused = Fused { graph: fusion };
    let template: Box<dyn Template> = match fusion.kind() {
        FusionKind::Elementwise
        | FusionKind::Transpose(_)
        | FusionKind::Reduction
        | FusionKind::Scan { .. } => memory_bound::template(fusion, variant, gpu),
        FusionKind::Scatter { hero, scatter } => {
            Box::new(scatter::ScatterTemplate::new(fused, *hero, scatter))
        }
        FusionKind::Sort { hero, axis, comparator } => {
            return sort::launches(fused, *hero, *axis, comparator, gpu);
        }
        FusionKind::Contraction { hero } => {
            contraction::template(GemmView::for_output(fused, *hero), variant, gpu)
        }
        FusionKind::ReducedMatrix(pattern) => match &pattern.source {
            &MatrixSource::Product { kept } => {
                Box::new(contraction::ReducedProductTemplate::new(fused, pattern, kept, gpu))
            }
            MatrixSource::Pairwise(inner_rows) => {
                Box::new(pairwise::PairwiseTemplate { fused, pattern, inner_rows })
            }
        },
        FusionKind::Attention { hero } => {
            let view = AttentionView::new(fused, *hero);
            let config = match variant {
                Variant::Planned | Variant::Shared => AttentionConfig::all(&view, gpu)[0],
                Variant::Tuned(&KernelConfig::Attention(config)) => config,
                Variant::Tuned(_) => unreachable!("it is another problem's"),
                Variant::Reference(_) => AttentionConfig::plainest(&view),
            };
            Box::new(AttentionTemplate::new(view, config, gpu))
        }
        FusionKind::Control => unreachable!("control flow is lowered to steps of the plan"),
        FusionKind::Custom => unreachable!("it has its own PTX"),
        FusionKind::Routine => unreachable!("it has become a control kernel, or its decomposition"),
    };
    vec![template]
}
