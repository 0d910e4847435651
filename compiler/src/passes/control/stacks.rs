//! Vectorises a concatenation of many parts that are all computed alike, as the results of an
//! unrolled loop over rows are. It is superword-level parallelism (Larsen and Amarasinghe, 2000) on
//! whole arrays.
//!
//! ```text
//! concatenate(sin(x[0]) * 1, sin(x[1]) * 2, …)  ▸  sin(x) * broadcast([1, 2, …])
//! ```
//!
//! The parts are followed back together for as long as they are one operation. Each way must end in
//! something whose stack is at hand: one array, evenly spaced slices of one, or constants. Otherwise
//! the concatenation stays, so this never adds one.

use crate::ops::{Movement, Op, Reduce, Span};
use crate::{Graph, Literal, Node, Term, Trace, Type, Value};
use foldhash::HashMap;
use minxla_toolchain::Result;

/// Fewer parts are computed within the kernel that reads them, at little cost.
const MIN_PARTS: usize = 9;
/// An intermediate stack may be this large, or this many times the concatenation. Its parts would each
/// have been freed before the next was computed.
const MAX_INTERMEDIATE_BYTES: usize = 16 << 20;
const MAX_GROWTH: usize = 4;
/// Bounds the work on a chain of concatenations, each of which adds one part.
const MAX_NESTING: usize = 3;
/// Bounds the recursion.
const MAX_DEPTH: usize = 256;

pub(super) fn vectorise_stacks(graph: &Graph) -> Result<Graph> {
    let use_counts = graph.users();
    let mut stacks = HashMap::default();
    for (value, node) in graph.nodes() {
        if let Op::Movement(Movement::Concatenate(axis)) = node.op
            && let Some(parts) = parts_of(graph, node, &use_counts)
            && parts.len() >= MIN_PARTS
        {
            stacks.insert(value, (axis, parts));
        }
    }
    if stacks.is_empty() {
        return Ok(graph.clone());
    }

    let mut renamed = HashMap::default();
    graph.rewrite(|trace, value, args| {
        let node = &graph[value];
        renamed.extend(node.args.iter().zip(args).map(|(&old, new)| (old, new.value())));
        if let Some((axis, parts)) = stacks.get(&value) {
            let parts = Vec::from_iter(parts.iter().map(|part| renamed[part]));
            let max_bytes = MAX_INTERMEDIATE_BYTES.max(node.ty.bytes().saturating_mul(MAX_GROWTH));
            let mut stacker = Stacker { trace, max_bytes, known: HashMap::default() };
            if let Some(stack) = stacker.stack(parts, 0) {
                return stack.move_axis(0, *axis).reshape(&node.ty.shape);
            }
        }
        trace.apply(node.op.clone(), args)
    })
}

/// The parts of a `concatenation`, in order. JAX writes a wide one as a tree, 16 parts at a time, so
/// this looks through a few levels. It is `None` if a part has another use, and so would be computed
/// twice.
fn parts_of(graph: &Graph, concatenation: &Node, use_counts: &[usize]) -> Option<Vec<Value>> {
    let mut parts = concatenation.args.clone();
    for _ in 0..MAX_NESTING {
        let flatten = |part: Value| {
            let is_nested = graph[part].op == concatenation.op && use_counts[part.index()] == 1;
            if is_nested { graph[part].args.clone() } else { vec![part] }
        };
        parts = parts.into_iter().flat_map(flatten).collect();
    }
    parts.iter().all(|part| use_counts[part.index()] == 1).then_some(parts)
}

struct Stacker<'t> {
    trace: &'t Trace,
    max_bytes: usize,
    known: HashMap<Vec<Value>, Term<'t>>,
}

impl<'t> Stacker<'t> {
    /// The array whose rows along a new first axis are `parts`, if it needs no concatenation.
    fn stack(&mut self, parts: Vec<Value>, depth: usize) -> Option<Term<'t>> {
        if let Some(&known) = self.known.get(&parts) {
            return Some(known);
        }
        let terms = Vec::from_iter(parts.iter().map(|&part| self.trace.term(part)));
        let part_type = terms[0].ty();
        let ty = Type::new(part_type.dtype, [&[parts.len()], &part_type.shape[..]].concat());
        let fits = depth <= MAX_DEPTH && ty.check().is_ok();
        if !fits || ty.is_empty() || terms.iter().any(|term| term.ty() != part_type) {
            return None;
        }

        let stack = if parts.iter().all(|&part| part == parts[0]) {
            terms[0].broadcast(&ty.shape, &Vec::from_iter(1..ty.rank()))
        } else if let Some(scalars) = terms.iter().map(|it| it.splat()).collect::<Option<Vec<_>>>()
        {
            let column =
                Literal::from_fn(Type::new(ty.dtype, [parts.len()]), |at| scalars[at].bits());
            self.trace.apply(Op::Constant(column), &[]).broadcast(&ty.shape, &[0])
        } else {
            let nodes = Vec::from_iter(terms.iter().map(|term| term.node()));
            if nodes.iter().all(|node| node.op == nodes[0].op) {
                if ty.bytes() > self.max_bytes && !nodes[0].op.is_free() {
                    return None;
                }
                self.stack_results(&nodes, &ty, depth)?
            } else {
                self.stack_slices(&nodes)?
            }
        };
        self.known.insert(parts, stack);
        Some(stack)
    }

    /// The stack of `nodes` that are one operation, which is a `ty`.
    fn stack_results(&mut self, nodes: &[Node], ty: &Type, depth: usize) -> Option<Term<'t>> {
        let shifted = |axes: &[usize]| Vec::from_iter(axes.iter().map(|axis| axis + 1));
        let after_first = |axes: &[usize]| [vec![0], shifted(axes)].concat();
        let op = match &nodes[0].op {
            Op::Elementwise(op) => Op::Elementwise(*op),
            Op::Movement(Movement::Reshape(_)) => Movement::Reshape(ty.shape.clone()).into(),
            Op::Movement(Movement::Broadcast { axes, .. }) => {
                Movement::Broadcast { shape: ty.shape.clone(), axes: after_first(axes) }.into()
            }
            Op::Movement(Movement::Transpose(order)) => {
                Movement::Transpose(after_first(order)).into()
            }
            Op::Movement(Movement::Reverse(axes)) => Movement::Reverse(shifted(axes)).into(),
            Op::Movement(Movement::Slice(spans)) => {
                Movement::Slice([&[Span::new(0, nodes.len())], &spans[..]].concat()).into()
            }
            Op::Reduce(reduce) => Reduce { axes: shifted(&reduce.axes), ..*reduce }.into(),
            Op::Movement(Movement::Pad(_) | Movement::Concatenate(_))
            | Op::Parameter(_)
            | Op::Constant(_)
            | Op::Iota(..)
            | Op::Pool(_)
            | Op::Dot(_)
            | Op::Conv(_)
            | Op::Gather(_)
            | Op::Compound(..) => return None,
        };
        let mut args = Vec::new();
        for position in 0..nodes[0].args.len() {
            args.push(
                self.stack(nodes.iter().map(|node| node.args[position]).collect(), depth + 1)?,
            );
        }
        Some(self.trace.apply(op, &args))
    }

    /// The stack of `nodes`, if they are slices of one array that follow each other along one axis,
    /// with no gap or with one element each.
    fn stack_slices(&self, nodes: &[Node]) -> Option<Term<'t>> {
        let (Op::Movement(Movement::Slice(first)), Op::Movement(Movement::Slice(second))) =
            (&nodes[0].op, &nodes[1].op)
        else {
            return None;
        };
        let axis = (0..first.len()).find(|&axis| first[axis] != second[axis])?;
        let Span { start, count, step } = first[axis];
        let distance = second[axis].start.checked_sub(start).filter(|&distance| distance > 0)?;
        let with_span = |span: Span| {
            let mut spans = first.clone();
            spans[axis] = span;
            Op::Movement(Movement::Slice(spans))
        };
        let is_in_step = |(number, node): (usize, &Node)| {
            let start = start.saturating_add(number.saturating_mul(distance));
            node.args == nodes[0].args && node.op == with_span(Span { start, count, step })
        };
        if !nodes.iter().enumerate().all(is_in_step) || count > 1 && distance != count * step {
            return None;
        }

        let all = Span { start, count: count * nodes.len(), step: distance / count };
        let mut shape = nodes[0].ty.shape.clone();
        shape.insert(axis, nodes.len());
        let source = self.trace.term(nodes[0].args[0]);
        Some(source.apply(with_span(all)).reshape(&shape).move_axis(axis, 0))
    }
}
