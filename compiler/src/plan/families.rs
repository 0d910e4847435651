//! Lets fusions share a kernel if they differ only in their constants and in where their slices
//! start, as those of the steps of an unrolled loop do.
//!
//! Such fusions are a *family*. What differs among them becomes data: each job gets a small table
//! of its own numbers for each type, and the family's one fusion reads those.
//!
//! ```text
//! tanh(h + x[3:4]) * 0.5  ┐                                       starts = [3], constants = [0.5]
//! tanh(h + x[4:5]) * 0.7  ┴▸  tanh(h + x[starts[0]]) * constants[0]        [4]              [0.7]
//! ```

use super::buffers::{BufferId, BufferTable, Job, Work, WorkStep};
use super::step::Step;
use crate::analysis::contraction::multiply_adds;
use crate::fusion::{FusedComputation, FusionKind, MAX_OPERANDS};
use crate::ops::{Gather, Movement, Op, Slices, Span};
use crate::{DType, Graph, Literal, Node, Scalar, Term, Trace, Type, Value};
use foldhash::{HashMap, HashSet};
use minxla_toolchain::Result;

/// A number that is data costs a little time in each launch, so a few fusions keep their own kernels.
const MIN_MEMBERS: usize = 4;
/// So do more, if they have [`LARGE_RESULT`] elements, and so take longer than a launch.
const MIN_LARGE_MEMBERS: usize = 16;
const LARGE_RESULT: usize = 1 << 20;
/// From this many products, a contraction needs operands that TMA and the libraries can read.
const LARGE_CONTRACTION: usize = 1 << 28;
/// The most elements of one vector access.
const MAX_VECTOR_LEN: usize = 16;

/// `steps`, with the one fusion of its family in each job that has one.
pub(super) fn share_kernels(
    steps: Vec<WorkStep<Job>>,
    buffers: &mut BufferTable,
) -> Result<Vec<WorkStep<Job>>> {
    let mut replacements = HashMap::default();
    for members in families(&steps) {
        let Some(family) = Family::new(&members) else { continue };
        for (number, &member) in members.iter().enumerate() {
            let tables = Vec::from_iter(family.tables(number).map(|it| buffers.constant(&it)));
            replacements.insert(member.clone(), (family.fusion.clone(), tables));
        }
    }
    Step::map_launches(steps, &BufferId::clone, &mut |mut work| {
        if let Work::Fused(job) = &mut work
            && let Some((fusion, tables)) = replacements.get(&job.fusion)
        {
            job.fusion = fusion.clone();
            job.inputs.extend(tables);
        }
        Ok(vec![work])
    })
}

/// The distinct fusions of `steps`, grouped by their [`skeleton`].
fn families(steps: &[WorkStep<Job>]) -> Vec<Vec<&FusedComputation>> {
    let mut seen = HashSet::default();
    let mut numbers = HashMap::default();
    let mut families: Vec<Vec<_>> = Vec::new();
    for work in steps.iter().flat_map(Step::preorder).filter_map(Step::launch) {
        if let Work::Fused(Job { fusion, .. }) = work
            && takes_tables(fusion.kind())
            && seen.insert(fusion)
        {
            let number = *numbers.entry(skeleton(fusion)).or_insert(families.len());
            families.resize_with(families.len().max(number + 1), Vec::new);
            families[number].push(fusion);
        }
    }
    families
}

/// Whether a template leaves all the constants and slices of a fusion to the evaluator.
fn takes_tables(kind: &FusionKind) -> bool {
    !matches!(
        kind,
        FusionKind::ReducedMatrix(_) | FusionKind::Attention { .. } | FusionKind::Custom
    )
}

/// The nodes and outputs of `fusion`, with 0 for each number that may become data.
fn skeleton(fusion: &FusedComputation) -> (Vec<Node>, Vec<Value>) {
    let mut fixed = HashSet::<Value>::default();
    if let &FusionKind::Contraction { hero } = fusion.kind()
        && multiply_adds(fusion) >= LARGE_CONTRACTION
    {
        for (value, node) in fusion.nodes().rev() {
            if value == hero || fixed.contains(&value) {
                fixed.extend(&node.args);
            }
        }
    }
    let blank = |(value, node): (Value, &Node)| {
        let mut node = node.clone();
        match &mut node.op {
            _ if fixed.contains(&value) => {}
            Op::Constant(literal) => *literal = Literal::from_fn(node.ty.clone(), |_| 0),
            Op::Movement(Movement::Slice(spans)) => {
                for span in spans {
                    span.start = 0;
                }
            }
            _ => {}
        }
        node
    };
    (fusion.nodes().map(blank).collect(), fusion.outputs.clone())
}

/// A number that differs among the members of a family.
struct Variable {
    /// The constant or the slice that it belongs to.
    value: Value,
    /// Which start of a slice it is, if it is one.
    start: Option<Start>,
    /// What it is in each member.
    numbers: Vec<Scalar>,
    /// Its position in the table of its type.
    slot: usize,
}

#[derive(Clone, Copy)]
struct Start {
    axis: usize,
    /// It is counted in this many elements, so that accesses are still known to be aligned.
    unit: usize,
}

impl Variable {
    fn dtype(&self) -> DType {
        self.numbers[0].dtype()
    }
}

struct Family {
    variables: Vec<Variable>,
    table_types: Vec<Type>,
    /// It takes the parameters of any member, and then that member's tables.
    fusion: FusedComputation,
}

impl Family {
    /// The family of `members`, which have one skeleton, if they gain by sharing a kernel.
    fn new(members: &[&FusedComputation]) -> Option<Self> {
        let first = members[0];
        let is_large = first.results().any(|ty| ty.len() >= LARGE_RESULT);
        let is_scatter = matches!(first.kind(), FusionKind::Scatter { .. });
        if members.len() < if is_large && !is_scatter { MIN_LARGE_MEMBERS } else { MIN_MEMBERS } {
            return None;
        }

        let mut variables = variables(members)?;
        let mut table_types = Vec::new();
        for &dtype in DType::NATIVE.iter() {
            let mut len = 0;
            for variable in variables.iter_mut().filter(|it| it.dtype() == dtype) {
                variable.slot = len;
                len += 1;
            }
            if len > 0 {
                table_types.push(Type::new(dtype, [len]));
            }
        }
        if first.parameters().count() + table_types.len() + first.outputs.len() > MAX_OPERANDS {
            return None;
        }
        // A slice may now have more axes than an array can.
        let fusion = generalise(first, &variables, &table_types).ok()?.into();
        Some(Self { variables, table_types, fusion })
    }

    /// The tables of the member with this number.
    fn tables(&self, member: usize) -> impl Iterator<Item = Literal> {
        self.table_types.iter().map(move |ty| {
            let own = Vec::from_iter(self.variables.iter().filter(|it| it.dtype() == ty.dtype));
            Literal::from_fn(ty.clone(), |slot| own[slot].numbers[member].bits())
        })
    }
}

/// What differs among `members`, in the order of their nodes. None has its slot yet.
fn variables(members: &[&FusedComputation]) -> Option<Vec<Variable>> {
    let mut variables = Vec::new();
    for (value, node) in members[0].nodes() {
        let ops = || members.iter().map(|member| &member[value].op);
        if ops().all(|op| *op == node.op) {
            continue;
        }
        let Some(spans) = ops().map(slice_spans).collect::<Option<Vec<_>>>() else {
            let numbers = ops().map(Op::scalar).collect::<Option<_>>()?;
            variables.push(Variable { value, start: None, numbers, slot: 0 });
            continue;
        };
        let shape = &members[0][node.args[0]].ty.shape;
        for (axis, &len) in shape.iter().enumerate() {
            let starts = || spans.iter().map(|own| own[axis].start);
            if starts().all(|start| start == spans[0][axis].start) {
                continue;
            }
            // Along any other axis, the length of a row decides the alignment.
            let mut unit = 1;
            if axis + 1 == shape.len() {
                let multiples = starts().chain([len, extent(spans[0][axis]), MAX_VECTOR_LEN]);
                unit = 1 << multiples.map(usize::trailing_zeros).min()?;
            }
            let number =
                |start| Some(Scalar::from_int(DType::I32, i32::try_from(start).ok()?.into()));
            let numbers = starts().map(|start| number(start / unit)).collect::<Option<_>>()?;
            variables.push(Variable { value, start: Some(Start { axis, unit }), numbers, slot: 0 });
        }
    }
    Some(variables)
}

fn slice_spans(op: &Op) -> Option<&[Span]> {
    if let Op::Movement(Movement::Slice(spans)) = op { Some(spans) } else { None }
}

/// The distance from the first element of `span` to just past its last.
fn extent(span: Span) -> usize {
    span.end() - span.start
}

/// `member`, with its `variables` read from further parameters of these `table_types`.
fn generalise(member: &Graph, variables: &[Variable], table_types: &[Type]) -> Result<Graph> {
    Trace::build(member.parameters().chain(table_types), |trace, parameters| {
        let (inputs, tables) = parameters.split_at(parameters.len() - table_types.len());
        member.interpret(inputs, |value, node, args| {
            let own = Vec::from_iter(variables.iter().filter(|it| it.value == value));
            let Some(first) = own.first() else { return trace.apply(node.op.clone(), args) };
            let table = tables.iter().find(|table| table.dtype() == first.dtype());
            let numbers = table.expect("each type has a table").narrow(0, first.slot, own.len());
            let Some(spans) = slice_spans(&node.op) else { return numbers.reshape(&node.ty.shape) };
            let starts = Vec::from_iter(own.iter().filter_map(|variable| variable.start));
            dynamic_slice(args[0], spans, &starts, numbers)
        })
    })
}

/// The slice `spans` of `operand`, except that `indices` has its `starts` along some axes.
fn dynamic_slice<'t>(
    operand: Term<'t>,
    spans: &[Span],
    starts: &[Start],
    indices: Term<'t>,
) -> Term<'t> {
    let shape = operand.ty().shape;
    let mut sizes = shape.clone();
    let mut remaining = spans.to_vec();
    for &Start { axis, .. } in starts {
        sizes[axis] = extent(spans[axis]);
        remaining[axis].start = 0;
    }

    // The last axis is cut into units. Only its start can have one that is not 1.
    let unit = starts.iter().map(|start| start.unit).fold(1, usize::max);
    let in_units = |shape: &[usize]| match shape {
        [outer @ .., last] if unit > 1 => [outer, &[last / unit, unit]].concat(),
        _ => shape.to_vec(),
    };
    let axes = starts.iter().map(|start| start.axis).collect();
    let slices = Slices { starts: axes, ..Slices::one(in_units(&shape).len()) };
    let gather = Gather { slices, sizes: in_units(&sizes) };
    let window = operand.reshape(&in_units(&shape)).with(gather, indices);
    window.reshape(&sizes).apply(Movement::Slice(remaining))
}
