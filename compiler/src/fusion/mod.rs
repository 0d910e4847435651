//! Operator fusion: decides what each kernel computes, and so which values go to memory.
//!
//! 1. [`roots`] does producer-consumer fusion. It cuts the graph into *pieces*, each with one
//!    result and at most one [hero](crate::analysis::is_hero).
//! 2. [`reduced_matrices`] joins a matrix to the reductions that are its only readers.
//! 3. [`merge`] does multi-output fusion. It joins pieces that one thread, or one group of threads,
//!    can compute together.
//! 4. [`recompute`] takes back the stores that cost more than it does to compute the array again.
//!    Pieces may then read the same arrays, so they are merged once more.
//! 5. [`kind`] labels each result, so that no back end has to recognise it again.
//!
//! Horizontal fusion, in which independent kernels share a launch, is left to the plan's scheduler.

mod cost;
mod dag;
mod kind;
mod merge;
mod projections;
mod recompute;
mod reduced_matrices;
mod roots;
mod space;
mod uses;

pub(crate) use kind::{FusedComputation, FusionKind};

use crate::analysis::is_hero;
use crate::{CompileOptions, Graph, Value};
use foldhash::HashSet;
use merge::Round;
use roots::Roots;

/// Bounds the arrays that a kernel touches, so that their addresses fit its parameters.
pub(crate) const MAX_OPERANDS: usize = 500;

/// Bounds a search through what could be one kernel.
const MAX_VISITS: usize = 256;

/// The work of one kernel, or else one loop, branch or barrier.
pub(crate) struct Fusion {
    /// Computes the outputs from the inputs.
    pub computation: FusedComputation,
    /// The values of the whole graph that it reads.
    pub inputs: Vec<Value>,
    /// The values of the whole graph that it writes.
    pub outputs: Vec<Value>,
}

/// A part of the graph that one kernel could compute. It may yet be merged with others.
struct FusionPiece {
    graph: Graph,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
}

impl From<FusionPiece> for Fusion {
    fn from(FusionPiece { graph, inputs, outputs }: FusionPiece) -> Self {
        Self { computation: graph.into(), inputs, outputs }
    }
}

/// The fusions of a simplified graph, in an order in which they can run.
pub(crate) fn fuse(graph: &Graph, options: &CompileOptions) -> Vec<Fusion> {
    let roots = Roots::choose(graph, options);
    let mut pieces = roots.pieces();
    if options.fusion {
        if let Some(gpu) = options.device.gpu() {
            pieces = reduced_matrices::fuse(graph, &roots, pieces, gpu);
        }
        pieces = merge::merge(graph, pieces, Round::First, &options.device);
        pieces = recompute::recompute(graph, &roots, pieces, &options.device);
        pieces = merge::merge(graph, pieces, Round::Second, &options.device);
    }
    pieces.into_iter().map(Fusion::from).collect()
}

/// Whether `value` is, or is computed from, one that `is_wanted`, close by and with no hero
/// between.
fn depends_nearby(graph: &Graph, value: Value, is_wanted: impl Fn(Value) -> bool) -> bool {
    let mut stack = vec![value];
    let mut visited = HashSet::default();
    while visited.len() < MAX_VISITS
        && let Some(value) = stack.pop()
    {
        if is_wanted(value) {
            return true;
        }
        if visited.insert(value) && !is_hero(&graph[value].op) {
            stack.extend(&graph[value].args);
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::analysis::testing::{dot, graph, softmax};
    use crate::ops::Unary;
    use minxla_ptx::Target;

    fn fuse_for_gpu(graph: &Graph) -> Vec<Fusion> {
        fuse(graph, &CompileOptions::for_gpu(Target(80), true))
    }

    fn kinds(fusions: &[Fusion]) -> Vec<&FusionKind> {
        fusions.iter().map(|fusion| fusion.computation.kind()).collect()
    }

    #[test]
    fn a_contraction_takes_an_epilogue_and_no_prologue() {
        let graph = graph(DType::F32, &[&[64, 64], &[64, 64]], |x| {
            dot(x[0] + x[0], x[1], [1, 0]).apply(Unary::Tanh)
        });
        let fusions = fuse_for_gpu(&graph);
        assert!(matches!(
            kinds(&fusions)[..],
            [FusionKind::Elementwise, FusionKind::Contraction { .. }]
        ));
        assert_eq!(fusions[1].outputs, graph.outputs);
    }

    #[test]
    fn reductions_of_the_same_rows_are_one_fusion() {
        let graph = graph(DType::F32, &[&[64, 100]], |x| softmax(x[0], 1));
        assert!(matches!(kinds(&fuse_for_gpu(&graph))[..], [FusionKind::Reduction]));
    }
}
