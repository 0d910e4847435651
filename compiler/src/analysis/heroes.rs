//! Classifies operations by what they ask of a kernel.
//!
//! A *hero*, as XLA calls it, is an operation that needs threads to work together, and so decides
//! how a kernel spreads its work. Any other operation can be evaluated one element at a time.

use crate::ops::{Compound, Op};
use crate::{Graph, Value};

/// Whether `op` is a reduction, a contraction, a sort, a scatter, a loop, a branch or a call.
pub(crate) fn is_hero(op: &Op) -> bool {
    match op {
        Op::Reduce(_) | Op::Pool(_) | Op::Dot(_) | Op::Conv(_) | Op::Compound(..) => true,
        Op::Parameter(_)
        | Op::Constant(_)
        | Op::Iota(..)
        | Op::Elementwise(_)
        | Op::Movement(_)
        | Op::Gather(_) => false,
    }
}

/// Whether `op` is control flow, which the host carries out by choosing which kernels to launch.
/// Any call but attention counts, since it too has its arguments and results in memory.
pub(crate) fn is_control(op: &Op) -> bool {
    op.compound().is_some_and(|compound| match compound {
        Compound::Call(_) => op.attention().is_none(),
        Compound::While { .. } | Compound::Case(_) => true,
        Compound::Fold(_) | Compound::Scatter(_) | Compound::Sort { .. } => false,
    })
}

/// Whether the result of `op` is in memory before any kernel runs. A constant of one element is
/// not: it becomes an immediate operand.
pub(crate) fn is_given(op: &Op) -> bool {
    match op {
        Op::Constant(literal) => literal.only().is_none(),
        other => matches!(other, Op::Parameter(_)),
    }
}

/// The heroes of `graph`, in order. One with several results is named by its first.
pub(crate) fn heroes(graph: &Graph) -> impl Iterator<Item = Value> {
    let values = graph.nodes().map(|(value, _)| value);
    values.filter(|&value| is_hero(&graph[value].op) && !graph.follows_sibling(value))
}
