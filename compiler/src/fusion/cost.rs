//! The cost model for rematerialisation: whether to compute a value again in each place that needs
//! it, or to store it once. It also bounds the code of a kernel. The unit is one simple instruction for one element.

use crate::analysis::{is_given, is_hero};
use crate::ops::{Binary, Elementwise, Movement, Op, Unary};
use crate::{DeviceInfo, Graph, Node};

/// The most work that is worth repeating to save a launch and a round trip through memory.
pub(super) const MAX_RECOMPUTED_COST: u32 = 32;

const LOAD: u32 = 4;
const DIVISION: u32 = 4;
/// A short range reduction and a series.
const EXPONENTIAL: u32 = 32;
/// A long range reduction, or two series.
const TRIGONOMETRIC: u32 = 64;

/// The work that a device does in the time that it takes to move one byte. An H100 runs 33 × 10¹²
/// simple instructions and moves 3.35 × 10¹² bytes in a second. The CPU's interpreter makes a pass
/// over the L1 cache for each instruction.
pub(super) fn work_per_byte(device: &DeviceInfo) -> usize {
    match device {
        DeviceInfo::Gpu(_) => 10,
        DeviceInfo::Cpu => 2,
    }
}

/// The most [code](code_size) that a kernel may have. The time to assemble one grows faster than its
/// length, and the pieces of a long unrolled loop are equal and so are assembled once. Beside this
/// much work, a round trip through memory is hardly felt. The CPU assembles nothing.
pub(super) fn max_code_size(device: &DeviceInfo) -> u32 {
    match device {
        DeviceInfo::Gpu(_) => 1024,
        DeviceInfo::Cpu => u32::MAX,
    }
}

/// The instructions that `node` adds to a kernel, for each element that a thread has at once.
pub(super) fn code_size(node: &Node) -> u32 {
    match &node.op {
        &Op::Elementwise(elementwise) => elementwise_cost(elementwise),
        // Each argument is read at a position of its own.
        Op::Movement(Movement::Slice(_) | Movement::Pad(_)) | Op::Gather(_) => LOAD,
        Op::Movement(Movement::Concatenate(_)) => LOAD.saturating_mul(node.args.len() as u32),
        _ => 0,
    }
}

/// How much code a kernel may have once `node` is in it. A dear operation is refused first, so the
/// cuts through a long chain fall at the same place in each of its steps, and make equal pieces.
pub(super) fn code_limit(node: &Node, device: &DeviceInfo) -> u32 {
    let limit = max_code_size(device);
    if node.op.is_free() {
        u32::MAX
    } else if code_size(node) >= EXPONENTIAL {
        limit - limit / 4
    } else {
        limit
    }
}

/// For each value, the cost of computing one element from the arrays that are in memory anyway.
pub(super) fn recomputation_costs(graph: &Graph) -> Vec<u32> {
    let mut costs: Vec<u32> = Vec::new();
    for (_, node) in graph.nodes() {
        let arg_costs = node.args.iter().map(|arg| costs[arg.index()]);
        let cost = arg_costs.fold(operation_cost(&node.op), u32::saturating_add);

        // What is too dear to repeat will be stored before it is broadcast, and then costs a load.
        let repeats_argument = matches!(node.op, Op::Movement(Movement::Broadcast { .. }))
            && graph[node.args[0]].ty.len() < node.ty.len();
        costs.push(if repeats_argument && cost > MAX_RECOMPUTED_COST { LOAD } else { cost });
    }
    costs
}

pub(super) fn operation_cost(op: &Op) -> u32 {
    match op {
        _ if is_hero(op) => u32::MAX,
        _ if is_given(op) => LOAD,
        _ if op.is_free() => 0,
        &Op::Elementwise(elementwise) => elementwise_cost(elementwise),
        _ => 1,
    }
}

fn elementwise_cost(op: Elementwise) -> u32 {
    use {Binary::*, Unary::*};
    match op {
        Elementwise::Unary(op) => match op {
            Sin | Cos | Tan => TRIGONOMETRIC,
            Exp | Expm1 | Log | Log1p | Tanh => EXPONENTIAL,
            Sqrt | Rsqrt => DIVISION,
            Neg | Abs | Sign | Not | Floor | Ceil | Round | CountOnes | LeadingZeros => 1,
        },
        Elementwise::Binary(op) => match op {
            Pow | Atan2 => TRIGONOMETRIC,
            Div | Rem => DIVISION,
            Add | Sub | Mul | Max | Min | And | Or | Xor => 1,
            ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => 1,
        },
        Elementwise::Compare(_)
        | Elementwise::Select
        | Elementwise::Fma
        | Elementwise::Convert(_)
        | Elementwise::Bitcast(_)
        | Elementwise::Complex(_) => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::testing::graph;
    use crate::{DType, Term};

    fn cost(body: impl for<'t> Fn(&[Term<'t>]) -> Term<'t>) -> u32 {
        let graph = graph(DType::F32, &[&[8, 8]], body);
        recomputation_costs(&graph)[graph.outputs[0].index()]
    }

    #[test]
    fn arithmetic_on_inputs_is_recomputed_and_a_transcendental_is_not() {
        assert_eq!(cost(|x| x[0].transpose(&[1, 0]) + x[0]), 2 * LOAD + 1);
        assert!(cost(|x| x[0].apply(Unary::Exp)) > MAX_RECOMPUTED_COST);
    }

    #[test]
    fn a_broadcast_reduction_costs_a_load() {
        assert_eq!(cost(|x| x[0].reduce(Binary::Add, &[1])), u32::MAX);
        assert_eq!(cost(|x| x[0].reduce(Binary::Add, &[1]).broadcast(&[8, 8], &[0])), LOAD);
    }
}
