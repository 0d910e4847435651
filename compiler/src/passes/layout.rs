//! Layout assignment for the state of a loop, so that it is not copied on the way in or out.
//!
//! Everywhere else a view is fused into its users, but a loop needs its state in memory. So a view
//! of a loop invariant is sunk into the loop, and an array that the loop only writes slices of is
//! carried in the layout that its user wants. A scan along any axis but the first needs both:
//!
//! ```text
//! before   xs ─ transpose ─ while { read a slice … write a slice } ─ transpose ─ ys
//! after    xs ─ while { transpose, read a slice … write a transposed slice } ─ ys
//! ```

use crate::ops::{Compound, Movement, Op, Scatter, Slices};
use crate::{Graph, Region, Term, Trace, Value};
use foldhash::HashMap;
use minxla_toolchain::Result;

/// How a loop is to carry one array of its state.
enum CarriedLayout<'g> {
    Unchanged,
    /// The array is this view of another, and the loop carries the other.
    SunkView(Movement),
    /// The loop carries the array transposed into this order.
    Transposed(&'g [usize]),
}

pub(super) fn assign_loop_layouts(graph: &Graph) -> Result<Graph> {
    let wanted_orders = wanted_orders(graph);
    graph.rewrite_compounds(|trace, first_result, compound, args| {
        let Compound::While { condition, body } = compound else { return None };
        let mut orders = vec![None; args.len()];
        for (result, position) in graph.siblings(first_result) {
            orders[position] = wanted_orders.get(&result).copied();
        }
        let layouts = choose_layouts(body, args, &orders);
        if layouts.iter().all(|layout| matches!(layout, CarriedLayout::Unchanged)) {
            return None;
        }
        Some(rebuild_loop(trace, condition, body, args, &layouts))
    })
}

/// The order of `op`, if it is a transposition that keeps the minor axis where it is. Accesses
/// through one of those stay coalesced.
fn order_keeping_minor_axis(op: &Op) -> Option<&[usize]> {
    let Op::Movement(Movement::Transpose(order)) = op else { return None };
    (order.last()? + 1 == order.len()).then_some(order)
}

/// For each value whose only user is such a transposition, the order of that.
fn wanted_orders(graph: &Graph) -> HashMap<Value, &[usize]> {
    let use_counts = graph.users();
    let mut orders = HashMap::default();
    for (_, node) in graph.nodes() {
        if let Some(order) = order_keeping_minor_axis(&node.op)
            && use_counts[node.args[0].index()] == 1
        {
            orders.insert(node.args[0], order);
        }
    }
    orders
}

fn choose_layouts<'g>(
    body: &Region,
    initial_state: &[Term],
    wanted_orders: &[Option<&'g [usize]>],
) -> Vec<CarriedLayout<'g>> {
    let use_counts = body.users();
    // Whether all that the body does with an array is to scatter into it, once.
    let is_write_only = |position: usize| {
        let output = body.outputs[position];
        matches!(body[output].op.compound(), Some(Compound::Scatter(_)))
            && matches!(body[output].args[..], [operand, _, _] if operand.index() == position)
            && use_counts[position] == 1
            && use_counts[output.index()] == 1
    };

    let mut layouts = Vec::new();
    for (position, initial) in initial_state.iter().enumerate() {
        let producer = initial.node().op;
        let is_cheap_view = order_keeping_minor_axis(&producer).is_some()
            || matches!(producer, Op::Movement(Movement::Broadcast { .. }));
        layouts.push(match (producer, wanted_orders[position]) {
            (Op::Movement(view), _) if is_cheap_view && body.keeps(position) => {
                CarriedLayout::SunkView(view)
            }
            (_, Some(order)) if is_write_only(position) => CarriedLayout::Transposed(order),
            _ => CarriedLayout::Unchanged,
        });
    }
    layouts
}

/// The results of the loop, in their original layouts.
fn rebuild_loop<'t>(
    trace: &'t Trace,
    condition: &Region,
    body: &Region,
    initial_state: &[Term<'t>],
    layouts: &[CarriedLayout],
) -> Vec<Term<'t>> {
    let carried = initial_state.iter().zip(layouts).map(|(&initial, layout)| match layout {
        CarriedLayout::Unchanged => initial,
        CarriedLayout::SunkView(_) => trace.term(initial.node().args[0]),
        CarriedLayout::Transposed(order) => initial.transpose(order),
    });
    let carried = Vec::from_iter(carried);
    let types = Vec::from_iter(carried.iter().map(|array| array.ty()));
    let condition = trace.region(&types, |trace, carried| {
        trace.inline(condition, &original_state(carried, layouts))
    });
    let body = trace.region(&types, |trace, carried| rebuild_body(trace, body, carried, layouts));
    let results = trace.apply_all(Compound::While { condition, body }, &carried);
    // The transposition that this adds cancels the one that the result's user wanted.
    original_state(&results, layouts)
}

/// The state as the original loop had it, as views of what is now carried.
fn original_state<'t>(carried: &[Term<'t>], layouts: &[CarriedLayout]) -> Vec<Term<'t>> {
    let views = carried.iter().zip(layouts).map(|(&array, layout)| match layout {
        CarriedLayout::Unchanged => array,
        CarriedLayout::SunkView(view) => array.apply(view.clone()),
        CarriedLayout::Transposed(order) => array.untranspose(order),
    });
    views.collect()
}

/// What is carried after one iteration.
fn rebuild_body<'t>(
    trace: &'t Trace,
    body: &Region,
    carried: &[Term<'t>],
    layouts: &[CarriedLayout],
) -> Vec<Term<'t>> {
    let mut next = body.interpret(&original_state(carried, layouts), |_, node, args| {
        // Parameters are a graph's first values, so only a parameter has a layout.
        if let Some(Compound::Scatter(scatter)) = node.op.compound()
            && let position = node.args[0].index()
            && let Some(CarriedLayout::Transposed(order)) = layouts.get(position)
        {
            return transposed_scatter(scatter, order, carried[position], args);
        }
        trace.apply(node.op.clone(), args)
    });
    for (position, layout) in layouts.iter().enumerate() {
        if let CarriedLayout::SunkView(_) = layout {
            next[position] = carried[position];
        }
    }
    next
}

/// `scatter(args)`, but into `transposed`, which is its operand transposed into `order`.
fn transposed_scatter<'t>(
    scatter: &Scatter,
    order: &[usize],
    transposed: Term<'t>,
    args: &[Term<'t>],
) -> Term<'t> {
    let (operands, &indices, updates) = scatter.split(args);
    let old = &scatter.slices;
    let mut new_axis_of = vec![0; order.len()];
    for (new, &old) in order.iter().enumerate() {
        new_axis_of[old] = new;
    }
    let renumber = |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| new_axis_of[axis]));

    // The operand's collapsed axes and its batch axes must each be listed in increasing order.
    let mut collapsed = renumber(&old.collapsed);
    collapsed.sort_unstable();
    let [operand_batch, indices_batch] = &old.batch;
    let mut batch_pairs = Vec::from_iter(renumber(operand_batch).into_iter().zip(indices_batch));
    batch_pairs.sort_unstable();
    let (operand_batch, indices_batch) = batch_pairs.into_iter().unzip();
    let batch = [operand_batch, indices_batch];
    let slices = Slices { collapsed, batch, starts: renumber(&old.starts), ..old.clone() };

    // The axes of a slice must be in the order of the operand's, so the updates are transposed too.
    let spanned = renumber(&old.spanned(&operands[0].ty()));
    let mut slice_axes = Vec::from_iter(spanned.into_iter().zip(&old.within));
    slice_axes.sort_unstable();
    let mut update_order = Vec::from_iter(0..updates[0].ty().rank());
    for (&axis, (_, &source)) in old.within.iter().zip(slice_axes) {
        update_order[axis] = source;
    }
    let updates = updates[0].transpose(&update_order);

    let scatter = Compound::Scatter(Scatter { slices, ..scatter.clone() });
    transposed.trace().apply_all(scatter, &[transposed, indices, updates])[0]
}
