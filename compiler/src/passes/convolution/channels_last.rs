//! Layout assignment: keeps the arrays of an NCHW network as NHWC, and its OIHW filters as OHWI.
//!
//! Each tap shifts a window along the last axis. If that is a spatial one, no load is aligned.
//!
//! Values that are joined by elementwise work, pooling and the like form a *region*, which has one
//! layout. If a region is to have its channels last, each of its operations is put between two
//! transpositions. Simplification cancels all but those at the region's edge:
//!
//! ```text
//! before   conv ─ scale ─ relu ─ conv
//! after    conv ─ back ─ forth ─ scale ─ back ─ forth ─ relu ─ back ─ forth ─ conv
//! ```

use super::{VECTOR_BYTES, goes_to_cudnn};
use crate::analysis::contraction::{Contraction, MmaType, multiplicands};
use crate::analysis::is_given;
use crate::ops::{Axes, Call, Compound, Conv, Extent, Fold, Movement, Op, Pool, Reduce};
use crate::{CompileOptions, GpuInfo, Graph, Node, Term, Value};
use foldhash::HashSet;
use minxla_toolchain::Result;

/// A smaller convolution takes as long as its launch in any layout.
const MIN_MULTIPLY_ADDS: usize = 1 << 20;
/// From this size on, it is worth a launch to copy an argument of the program into the layout.
const MIN_MULTIPLY_ADDS_FOR_COPY: usize = 1 << 25;
const CHANNELS: usize = 1;

pub(super) fn assign_layouts(graph: &Graph, options: &CompileOptions) -> Result<Graph> {
    let Some(gpu) = options.device.gpu() else { return Ok(graph.clone()) };
    let Layouts { is_moved, copied } = Layouts::choose(graph, gpu);
    if !is_moved.contains(&true) && copied.is_empty() {
        return Ok(graph.clone());
    }
    graph.rewrite(|trace, value, args| {
        let node = &graph[value];
        if let Op::Conv(conv) = &node.op {
            let mut conv = conv.clone();
            let mut operands = args.to_vec();
            let axes = [&mut conv.input, &mut conv.filter];
            for ((operand, axes), &old) in operands.iter_mut().zip(axes).zip(&node.args) {
                if is_moved[old.index()] || copied.contains(&old) {
                    *axes = moved_axes(axes);
                    *operand = forth(*operand);
                }
                if copied.contains(&old) {
                    // What passes through a barrier is in memory.
                    *operand = Call::barrier(&[*operand])[0];
                }
            }
            if !is_moved[value.index()] {
                return trace.apply(conv, &operands);
            }
            return back(trace.apply(Conv { output: moved_axes(&conv.output), ..conv }, &operands));
        }
        if let Op::Reduce(reduce) = &node.op
            && is_moved[node.args[0].index()]
        {
            return reduce_moved(reduce, args[0]);
        }
        match moved_op(node).filter(|_| is_moved[value.index()]) {
            Some(op) => back(trace.apply(op, &Vec::from_iter(args.iter().copied().map(forth)))),
            None => trace.apply(node.op.clone(), args),
        }
    })
}

struct Layouts {
    /// For each value, whether its region has the channels last.
    is_moved: Vec<bool>,
    /// The views of the program's arguments that are copied, to have their channels last.
    copied: HashSet<Value>,
}

impl Layouts {
    /// A region is moved if convolutions read more of it than must be transposed back.
    fn choose(graph: &Graph, gpu: GpuInfo) -> Self {
        let regions = regions(graph);
        let mut gains = vec![0i128; regions.len()];
        let mut add_gain = |value: Value, sign: i128| {
            if let Some(region) = regions[value.index()] {
                gains[region] += sign * graph[value].ty.bytes() as i128;
            }
        };
        let mut copied = HashSet::default();
        for (value, node) in graph.nodes() {
            if let Op::Conv(conv) = &node.op {
                for operand in misplaced_operands(graph, value, conv, gpu) {
                    if !is_view_of_argument(graph, operand) {
                        add_gain(operand, 1);
                    } else if is_worth_a_copy(graph, value, conv) {
                        copied.insert(operand);
                    }
                }
            } else if regions[value.index()].is_none()
                && !matches!(node.op, Op::Reduce(_) | Op::Movement(Movement::Broadcast { .. }))
            {
                for &arg in &node.args {
                    add_gain(arg, -1);
                }
            }
        }
        for &output in &graph.outputs {
            add_gain(output, -1);
        }
        let is_moved =
            regions.iter().map(|it| it.is_some_and(|region| gains[region] > 0)).collect();
        Self { is_moved, copied }
    }
}

/// The region of each value that could be computed in either layout, by union-find.
fn regions(graph: &Graph) -> Vec<Option<usize>> {
    fn root(parents: &mut [Option<usize>], mut member: usize) -> Option<usize> {
        while let parent = parents[member]?
            && parent != member
        {
            parents[member] = parents[parent];
            member = parent;
        }
        Some(member)
    }

    let mut parents = Vec::new();
    for (value, node) in graph.nodes() {
        let is_convolution = matches!(node.op, Op::Conv(_));
        let is_member = node.ty.rank() > 2 && (is_convolution || moved_op(node).is_some());
        parents.push(is_member.then_some(value.index()));
        // A convolution takes each of its arrays in any layout.
        if is_member && !is_convolution {
            for &arg in &node.args {
                if let Some(other) = root(&mut parents, before_upsampling(graph, arg).index()) {
                    parents[other] = Some(value.index());
                }
            }
        }
    }
    (0..parents.len()).map(|member| root(&mut parents, member)).collect()
}

/// The array that `value` repeats along its spatial axes, as the gradient of a pool does, or else
/// `value` itself. Those views cost nothing, but coalesce only if both have one layout.
fn before_upsampling(graph: &Graph, value: Value) -> Value {
    let node = &graph[value];
    if let Op::Movement(Movement::Reshape(shape)) = &node.op
        && let Node { op: Op::Movement(Movement::Broadcast { .. }), args, .. } =
            &graph[node.args[0]]
        && let source = &graph[args[0]].ty.shape
        && source.len() == shape.len()
        && source.get(CHANNELS) == shape.get(CHANNELS)
    {
        return args[0];
    }
    value
}

/// The operands of a convolution that would be loaded in whole vectors with their channels last.
fn misplaced_operands(graph: &Graph, value: Value, conv: &Conv, gpu: GpuInfo) -> Vec<Value> {
    let node = &graph[value];
    let is_worthwhile = MmaType::of(graph, value, gpu).is_some()
        && conv.groups() == 1
        && multiply_adds(graph, value) >= MIN_MULTIPLY_ADDS
        && !goes_to_cudnn(graph, node, gpu);
    if !is_worthwhile {
        return Vec::new();
    }
    let element_bytes = graph[multiplicands(graph, value)[0]].ty.dtype.bytes();
    let is_misplaced = |&(&operand, axes): &(&Value, &Axes)| {
        let shape = &graph[operand].ty.shape;
        axes.batch.max(axes.feature) == CHANNELS
            && shape[CHANNELS + 1..].iter().any(|&size| size > 1)
            && (shape[CHANNELS] * element_bytes).is_multiple_of(VECTOR_BYTES)
    };
    let operands = node.args.iter().zip([&conv.input, &conv.filter]);
    operands.filter(is_misplaced).map(|(&operand, _)| operand).collect()
}

fn multiply_adds(graph: &Graph, value: Value) -> usize {
    Contraction::of(graph, value).map_or(0, |it| it.shape().multiply_adds())
}

fn is_view_of_argument(graph: &Graph, mut value: Value) -> bool {
    while graph[value].op.is_free()
        && let &[source] = &graph[value].args[..]
    {
        value = source;
    }
    is_given(&graph[value].op)
}

/// With one tap, nothing shifts the loads. In the gradient of a filter, the results are the taps.
fn is_worth_a_copy(graph: &Graph, value: Value, conv: &Conv) -> bool {
    let node = &graph[value];
    let has_several = |sizes: Vec<usize>| sizes.iter().any(|&size| size > 1);
    multiply_adds(graph, value) >= MIN_MULTIPLY_ADDS_FOR_COPY
        && has_several(graph[node.args[1]].ty.sizes(&conv.filter.spatial))
        && has_several(node.ty.sizes(&conv.output.spatial))
}

/// The operation of `node` on arrays with their channels last, if it keeps their axes.
fn moved_op(node: &Node) -> Option<Op> {
    let rank = node.ty.rank();
    if rank <= CHANNELS {
        return None;
    }
    Some(match &node.op {
        Op::Elementwise(_) => node.op.clone(),
        Op::Movement(movement) => Op::Movement(match movement {
            Movement::Slice(spans) => Movement::Slice(moved(spans)),
            Movement::Pad(paddings) => Movement::Pad(moved(paddings)),
            Movement::Reverse(axes) => Movement::Reverse(moved_set(axes, rank)),
            &Movement::Concatenate(axis) => Movement::Concatenate(moved_axis(axis, rank)),
            Movement::Broadcast { .. } | Movement::Reshape(_) | Movement::Transpose(_) => {
                return None;
            }
        }),
        Op::Pool(Pool { combiner, sizes, windows }) => {
            Op::Pool(Pool { combiner: *combiner, sizes: moved(sizes), windows: moved(windows) })
        }
        Op::Compound(compound, position) => {
            let Compound::Fold(Fold { over: Extent::Windows(sizes, windows), body }) = &**compound
            else {
                return None;
            };
            // The elements of a window must stay in their order.
            if sizes[CHANNELS] > 1 {
                return None;
            }
            let over = Extent::Windows(moved(sizes), moved(windows));
            Op::Compound(Compound::Fold(Fold { over, body: body.clone() }).into(), *position)
        }
        Op::Parameter(_)
        | Op::Constant(_)
        | Op::Iota(..)
        | Op::Reduce(_)
        | Op::Dot(_)
        | Op::Conv(_)
        | Op::Gather(_) => return None,
    })
}

fn reduce_moved<'t>(reduce: &Reduce, x: Term<'t>) -> Term<'t> {
    let rank = x.ty().rank();
    let totals = forth(x).reduce(reduce.combiner, &moved_set(&reduce.axes, rank));
    if reduce.axes.contains(&CHANNELS) {
        return totals;
    }
    let kept_before = (0..CHANNELS).filter(|axis| !reduce.axes.contains(axis)).count();
    totals.move_axis(totals.ty().rank() - 1, kept_before)
}

/// `x` with its channels last. A broadcast stays one, since fusion takes those to be cheap.
fn forth(x: Term) -> Term {
    let node = x.node();
    let rank = node.ty.rank();
    match &node.op {
        // The value of a padding, or the identity of a fold.
        _ if rank == 0 => x,
        Op::Movement(Movement::Broadcast { shape, axes }) => {
            let mut source = x.trace().term(node.args[0]);
            if let Some(position) = axes.iter().position(|&axis| axis == CHANNELS) {
                source = source.move_axis(position, axes.len() - 1);
            }
            source.broadcast(&moved(shape), &moved_set(axes, rank))
        }
        _ => x.move_axis(CHANNELS, rank - 1),
    }
}

fn back(x: Term) -> Term {
    x.move_axis(x.ty().rank() - 1, CHANNELS)
}

/// A list with an item for each axis, with that of the channels last.
fn moved<T: Clone>(items: &[T]) -> Vec<T> {
    let mut items = items.to_vec();
    items[CHANNELS..].rotate_left(1);
    items
}

fn moved_axis(axis: usize, rank: usize) -> usize {
    if axis == CHANNELS { rank - 1 } else { axis - usize::from(axis > CHANNELS) }
}

fn moved_set(axes: &[usize], rank: usize) -> Vec<usize> {
    let mut moved = Vec::from_iter(axes.iter().map(|&axis| moved_axis(axis, rank)));
    moved.sort_unstable();
    moved
}

fn moved_axes(axes: &Axes) -> Axes {
    let moved = |&axis: &usize| moved_axis(axis, axes.spatial.len() + 2);
    let spatial = axes.spatial.iter().map(moved).collect();
    Axes { batch: moved(&axes.batch), feature: moved(&axes.feature), spatial }
}
