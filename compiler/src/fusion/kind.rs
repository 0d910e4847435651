//! The kind of a fusion, which is decided once and tells a back end which template to use.

use crate::analysis::heroes;
use crate::analysis::reduced_matrix::ReducedMatrix;
use crate::analysis::transpose::TransposedRead;
use crate::ops::{Call, Compound, Cumulation, Extent, Op, Scatter};
use crate::{Graph, Region, Value};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// What a fusion is built around. Each `Value` is one of the fusion's own graph.
#[derive(Debug)]
pub(crate) enum FusionKind {
    /// No hero: each output element is computed on its own.
    Elementwise,
    /// No hero, and an input that is read across its rows.
    Transpose(TransposedRead),
    /// Any number of reductions over the same axes, or one over windows.
    Reduction,
    /// A cumulative reduction.
    Scan { hero: Value, cumulation: Cumulation },
    /// A scatter, whose output already holds its operand.
    Scatter { hero: Value, scatter: Scatter },
    /// A sort along `axis`.
    Sort { hero: Value, axis: usize, comparator: Region },
    /// A matrix product or a convolution.
    Contraction { hero: Value },
    /// A matrix product or a pairwise reduction, and reductions that are its only readers.
    ReducedMatrix(ReducedMatrix),
    /// Attention, or a part of its gradient.
    Attention { hero: Value },
    /// A routine that has a kernel to itself: short FFTs on the CPU, or small matrices on a GPU.
    Routine,
    /// A kernel that the user has written.
    Custom,
    /// A loop, a branch, a barrier or a call to the host, which shapes the plan and is never a kernel.
    Control,
}

impl FusionKind {
    fn of(graph: &Graph) -> Self {
        let Some(hero) = heroes(graph).next() else {
            return TransposedRead::find(graph).map_or(Self::Elementwise, Self::Transpose);
        };
        if let Some(pattern) = ReducedMatrix::find(graph) {
            return Self::ReducedMatrix(pattern);
        }
        match &graph[hero].op {
            Op::Dot(_) | Op::Conv(_) => {
                debug_assert_eq!(heroes(graph).count(), 1, "a contraction shares no fusion");
                Self::Contraction { hero }
            }
            Op::Reduce(_) | Op::Pool(_) => Self::of_reduction(graph, hero),
            Op::Compound(compound, _) => match &**compound {
                Compound::Fold(_) => Self::of_reduction(graph, hero),
                Compound::Scatter(scatter) => Self::Scatter { hero, scatter: scatter.clone() },
                Compound::Sort { axis, before, .. } => {
                    Self::Sort { hero, axis: *axis, comparator: before.clone() }
                }
                Compound::Call(Call::Attention { .. }) => Self::Attention { hero },
                Compound::Call(Call::Routine { .. }) => Self::Routine,
                Compound::Call(Call::Custom { .. }) => Self::Custom,
                Compound::While { .. } | Compound::Case(_) | Compound::Call(_) => Self::Control,
            },
            Op::Parameter(_)
            | Op::Constant(_)
            | Op::Iota(..)
            | Op::Elementwise(_)
            | Op::Movement(_)
            | Op::Gather(_) => unreachable!("{hero} is a hero"),
        }
    }

    /// StableHLO writes a scan as a reduction over windows that grow along one axis.
    fn of_reduction(graph: &Graph, hero: Value) -> Self {
        let node = &graph[hero];
        if let Some(Extent::Windows(sizes, windows)) = node.op.extent()
            && let Some(cumulation) = Cumulation::of(&graph[node.args[0]].ty, &sizes, &windows)
        {
            return Self::Scan { hero, cumulation };
        }
        Self::Reduction
    }
}

/// The graph of a fusion, with its kind. It is cheap to clone, hash and compare, so that equal
/// fusions can share a kernel.
#[derive(Clone, Debug)]
pub(crate) struct FusedComputation {
    graph: Region,
    kind: Arc<FusionKind>,
}

impl FusedComputation {
    pub fn kind(&self) -> &FusionKind {
        &self.kind
    }
}

impl From<Graph> for FusedComputation {
    /// Classifies a graph that one kernel can compute.
    fn from(graph: Graph) -> Self {
        let kind = Arc::new(FusionKind::of(&graph));
        Self { graph: graph.into(), kind }
    }
}

impl std::ops::Deref for FusedComputation {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

// The kind follows from the graph, so the graph alone identifies a computation.
impl PartialEq for FusedComputation {
    fn eq(&self, other: &Self) -> bool {
        self.graph == other.graph
    }
}

impl Eq for FusedComputation {}

impl Hash for FusedComputation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.graph.hash(state);
    }
}
