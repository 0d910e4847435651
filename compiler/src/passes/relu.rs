//! Takes the mask of a ReLU from its result: `x > c` is `max(x, c) > c`, also for NaN.
//!
//! The gradient of a ReLU needs that mask, and that of a product after it needs the result. So
//! the backward pass can keep one array where it kept two, or three after a residual connection.

use crate::ops::{Binary, Elementwise, Op, Relation};
use crate::{Graph, Value};
use foldhash::HashMap;
use minxla_toolchain::Result;

pub(super) fn mask_from_result(graph: &Graph) -> Result<Graph> {
    let is_multiplied = contraction_operands(graph);
    // The new value of each ReLU so far, by its old arguments. After CSE, equal constants are one.
    let mut results = HashMap::<[Value; 2], Value>::default();
    graph.rewrite(|trace, value, args| {
        let node = &graph[value];
        let mut args = args.to_vec();
        for (arg, &old) in args.iter_mut().zip(&node.args) {
            if let Some((relation, compared)) = as_mask(graph, old)
                && let Some(&result) = results.get(&compared)
            {
                *arg = trace.term(result).is(relation, trace.term(arg.node().args[1]));
            }
        }
        let new = trace.apply(node.op.clone(), &args);
        if is_multiplied[value.index()]
            && let Some(compared) = as_relu(graph, value)
        {
            results.insert(compared, new.value());
        }
        new
    })
}

/// For each value, whether it or a view of it is an operand of a contraction, and so is in memory.
fn contraction_operands(graph: &Graph) -> Vec<bool> {
    let mut marks = vec![false; graph.nodes().len()];
    for (value, node) in graph.nodes().rev() {
        if matches!(node.op, Op::Dot(_) | Op::Conv(_)) || node.op.is_free() && marks[value.index()]
        {
            for arg in &node.args {
                marks[arg.index()] = true;
            }
        }
    }
    marks
}

/// The relation and the arguments of `value`, if it is `x > c` or `x ≤ c` for a constant `c`.
fn as_mask(graph: &Graph, value: Value) -> Option<(Relation, [Value; 2])> {
    let node = &graph[value];
    match (&node.op, &node.args[..]) {
        (
            &Op::Elementwise(Elementwise::Compare(relation @ (Relation::Gt | Relation::Le))),
            &[x, c],
        ) => graph.splat(c).map(|_| (relation, [x, c])),
        _ => None,
    }
}

/// `x` and `c`, if `value` is the greater of them. A NaN must stay a NaN, or both masks could not
/// be false for it.
fn as_relu(graph: &Graph, value: Value) -> Option<[Value; 2]> {
    let node = &graph[value];
    match (&node.op, &node.args[..]) {
        (Op::Elementwise(Elementwise::Binary(Binary::Max)), &[x, c]) => Some([x, c]),
        (Op::Elementwise(Elementwise::Select), &[mask, c, x]) => {
            (as_mask(graph, mask)? == (Relation::Le, [x, c])).then_some([x, c])
        }
        _ => None,
    }
}
