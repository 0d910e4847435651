//! Prints a graph as a StableHLO module. Operations take MLIR's generic form, which has not changed
//! between versions as the pretty forms have.

use super::operations::{collectives, host};
use crate::ops::{
    Axes, Binary, Call, Collective, Compound, Conv, Dot, Elementwise, Extent, HostCall,
    HostFunction, Movement, Op, Pool, Precision, Reduce, Slices, Window,
};
use crate::{DType, Graph, Literal, Scalar, Trace, Type};
use std::fmt::{self, Display, Formatter, Write};

/// A larger constant is printed in hex.
const MAX_DECIMAL: usize = 100;

/// The names of the fields of [`Slices`], in its order.
pub(super) const GATHER_FIELDS: [&str; 5] = [
    "offset_dims",
    "collapsed_slice_dims",
    "operand_batching_dims",
    "start_indices_batching_dims",
    "start_index_map",
];
pub(super) const SCATTER_FIELDS: [&str; 5] = [
    "update_window_dims",
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
    "scatter_dims_to_operand_dims",
];

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn tensor(ty: &Type) -> String {
    let element = ty.dtype.mlir_name();
    format!(
        "tensor<{}{element}>",
        ty.shape.iter().map(|size| format!("{size}x")).collect::<String>()
    )
}

fn array<T: Display>(name: &str, items: impl IntoIterator<Item = T>) -> String {
    match list(items) {
        items if items.is_empty() => format!("{name} = array<i64>"),
        items => format!("{name} = array<i64: {items}>"),
    }
}

fn element(scalar: Scalar) -> String {
    if scalar.dtype().is_complex() {
        return format!("({})", scalar.parts().map(element).join(","));
    }
    // MLIR reads every float as an f64 first, which in rare cases rounds it differently.
    let text = scalar.to_string();
    let is_exact = |it: f64| it.is_finite() && Scalar::from_f64(scalar.dtype(), it) == scalar;
    if scalar.dtype().is_float() && !text.parse().is_ok_and(is_exact) {
        return format!("{:#X}", scalar.bits());
    }
    // MLIR wants a point in every float.
    if scalar.dtype().is_float() && !text.contains('.') { text.replace('e', ".0e") } else { text }
}

fn dense(literal: &Literal) -> String {
    if literal.ty().len() > MAX_DECIMAL && literal.ty().dtype != DType::Bool {
        let digits = literal.bytes().iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let hex = String::from_iter(
            digits.map(|digit| char::from(b"0123456789ABCDEF"[usize::from(digit)])),
        );
        return format!("value = dense<\"0x{hex}\"> : {}", tensor(literal.ty()));
    }
    let mut level: Vec<_> = literal.scalars().map(element).collect();
    for &size in literal.ty().shape.iter().rev().filter(|_| !literal.ty().is_empty()) {
        level = level.chunks(size).map(|row| format!("[{}]", list(row))).collect();
    }
    format!("value = dense<{}> : {}", level.concat(), tensor(literal.ty()))
}

fn precision(precision: Precision) -> String {
    let name = if precision == Precision::Full { "HIGHEST" } else { "DEFAULT" };
    format!("precision_config = [#stablehlo<precision {name}>, #stablehlo<precision {name}>]")
}

fn windows(windows: &[Window], [base_dilation, dilation]: [&str; 2]) -> Vec<String> {
    let edges = list(windows.iter().map(|it| format!("[{}, {}]", it.padding.low, it.padding.high)));
    let edges = if windows.is_empty() { edges } else { format!("[{edges}]") };
    vec![
        array("window_strides", windows.iter().map(|it| it.stride)),
        format!("padding = dense<{edges}> : tensor<{}x2xi64>", windows.len()),
        array(base_dilation, windows.iter().map(|it| it.padding.interior + 1)),
        array(dilation, windows.iter().map(|it| it.dilation)),
    ]
}

fn dot(dot: &Dot) -> Vec<String> {
    let numbers = [("batching", &dot.batch), ("contracting", &dot.contracting)]
        .into_iter()
        .flat_map(|(role, axes)| {
            let sides = ["lhs", "rhs"].into_iter().zip(axes).filter(|(_, axes)| !axes.is_empty());
            sides.map(move |(side, axes)| format!("{side}_{role}_dimensions = {axes:?}"))
        });
    vec![
        format!("dot_dimension_numbers = #stablehlo.dot<{}>", list(numbers)),
        precision(dot.precision),
    ]
}

fn conv(conv: &Conv) -> Vec<String> {
    let roles = |axes: &Axes, batch: &str, feature: &str| {
        list((0..axes.spatial.len() + 2).map(|axis| {
            match axes.spatial.iter().position(|&it| it == axis) {
                Some(number) => number.to_string(),
                None => if axis == axes.batch { batch } else { feature }.into(),
            }
        }))
    };
    let (x, w, y) = (
        roles(&conv.input, "b", "f"),
        roles(&conv.filter, "o", "i"),
        roles(&conv.output, "b", "f"),
    );
    let own = vec![
        format!("dimension_numbers = #stablehlo.conv<[{x}]x[{w}]->[{y}]>"),
        format!("feature_group_count = {} : i64", conv.feature_groups),
        format!("batch_group_count = {} : i64", conv.batch_groups),
        precision(conv.precision),
    ];
    [own, windows(&conv.windows, ["lhs_dilation", "rhs_dilation"])].concat()
}

fn slices(slices: &Slices, names: [&str; 5]) -> String {
    let Slices { within, collapsed, batch, starts, components } = slices;
    let fields = names.iter().zip([within, collapsed, &batch[0], &batch[1], starts]);
    let fields = fields
        .filter(|(_, axes)| !axes.is_empty())
        .map(|(name, axes)| format!("{name} = {axes:?}"));
    list(fields.chain([format!("index_vector_dim = {components}")]))
}

fn host_call(call: &HostCall) -> Vec<String> {
    let (target, number) = match call.function {
        HostFunction::Seed => (host::SEED, 0),
        HostFunction::Rank => (host::RANK, 0),
        HostFunction::Callback(number) => (host::CALLBACK, number),
    };
    vec![
        format!("call_target_name = \"{}\"", target.trim_start_matches('@')),
        format!("backend_config = \"{number}\""),
        format!("{} = {}", host::HAS_TOKEN, call.has_effect),
    ]
}

/// StableHLO's own collectives would need a module that says how many devices there are.
fn collective(Collective { kind, groups }: &Collective) -> Vec<String> {
    vec![
        format!("call_target_name = \"{}\"", collectives::COLLECTIVE.trim_start_matches('@')),
        format!("minxla.kind = \"{}\"", kind.name()),
        format!("minxla.groups = {groups:?}"),
    ]
}

fn attributes(op: &Op, operands: &[&Type]) -> Vec<String> {
    match op {
        Op::Constant(literal) => vec![dense(literal)],
        Op::Iota(_, axis) => vec![format!("iota_dimension = {axis} : i64")],
        Op::Elementwise(Elementwise::Compare(relation)) => {
            vec![format!(
                "comparison_direction = #stablehlo<comparison_direction {}>",
                relation.name()
            )]
        }
        Op::Parameter(_) | Op::Elementwise(_) | Op::Movement(Movement::Reshape(_)) => Vec::new(),
        Op::Movement(Movement::Broadcast { axes, .. }) => vec![array("broadcast_dimensions", axes)],
        Op::Movement(Movement::Transpose(order)) => vec![array("permutation", order)],
        Op::Movement(Movement::Reverse(axes)) => vec![array("dimensions", axes)],
        Op::Movement(Movement::Concatenate(axis)) => vec![format!("dimension = {axis} : i64")],
        Op::Movement(Movement::Slice(spans)) => vec![
            array("start_indices", spans.iter().map(|span| span.start)),
            array("limit_indices", spans.iter().map(|span| span.end())),
            array("strides", spans.iter().map(|span| span.step)),
        ],
        Op::Movement(Movement::Pad(padding)) => vec![
            array("edge_padding_low", padding.iter().map(|it| it.low)),
            array("edge_padding_high", padding.iter().map(|it| it.high)),
            array("interior_padding", padding.iter().map(|it| it.interior)),
        ],
        Op::Dot(op) => dot(op),
        Op::Conv(op) => conv(op),
        Op::Gather(op) => vec![
            format!("dimension_numbers = #stablehlo.gather<{}>", slices(&op.slices, GATHER_FIELDS)),
            // StableHLO wants 0 along an empty batch axis, where we have 1.
            array("slice_sizes", op.sizes.iter().zip(&operands[0].shape).map(|(a, b)| a.min(b))),
        ],
        Op::Reduce(_) | Op::Pool(_) | Op::Compound(..) => match (op.extent(), op.compound()) {
            (Some(Extent::Axes(axes)), _) => vec![array("dimensions", axes)],
            (Some(Extent::Windows(sizes, motion)), _) => [
                vec![array("window_dimensions", sizes)],
                windows(&motion, ["base_dilations", "window_dilations"]),
            ]
            .concat(),
            (_, Some(Compound::Scatter(op))) => vec![
                format!(
                    "scatter_dimension_numbers = #stablehlo.scatter<{}>",
                    slices(&op.slices, SCATTER_FIELDS)
                ),
                format!("unique_indices = {}", op.is_unique),
            ],
            (_, Some(Compound::Sort { axis, .. })) => {
                vec![format!("dimension = {axis} : i64"), "is_stable = true".into()]
            }
            (_, Some(Compound::Call(Call::Host(call)))) => host_call(call),
            (_, Some(Compound::Call(Call::Collective(it)))) => collective(it),
            _ => Vec::new(),
        },
    }
}

/// A value's name and its type.
type Named = (String, String);

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    /// How many names there are so far. MLIR does not let an inner one hide an outer.
    count: usize,
    indent: usize,
}

fn declarations(values: &[Named]) -> String {
    list(values.iter().map(|(name, ty)| format!("{name}: {ty}")))
}

impl Printer<'_, '_> {
    fn name(&mut self, ty: &Type) -> Named {
        self.count += 1;
        (format!("%{}", self.count - 1), tensor(ty))
    }

    fn line(&mut self) -> fmt::Result {
        write!(self.f, "\n{:1$}", "", self.indent)
    }

    /// The block of `graph`, whose parameters are `names`.
    fn body(&mut self, graph: &Graph, names: Vec<Named>, terminator: &str) -> fmt::Result {
        self.indent += 2;
        let (names, types): (Vec<_>, Vec<_>) = self.operations(graph, names)?.into_iter().unzip();
        self.line()?;
        write!(self.f, "\"{terminator}\"({}) : ({}) -> ()", list(names), list(types))?;
        self.indent -= 2;
        self.line()?;
        self.f.write_char('}')
    }

    /// Writes the operations of `graph`, whose parameters are `names`, and returns its outputs.
    fn operations(
        &mut self,
        graph: &Graph,
        mut names: Vec<Named>,
    ) -> Result<Vec<Named>, fmt::Error> {
        let mut latest = Vec::new();
        for (value, node) in graph.nodes().skip(names.len()) {
            if !graph.follows_sibling(value) {
                let args = Vec::from_iter(node.args.iter().map(|arg| names[arg.index()].clone()));
                let types = Vec::from_iter(node.args.iter().map(|&arg| &graph[arg].ty));
                let results =
                    node.op.compound().map_or(Ok(vec![node.ty.clone()]), |it| it.infer(&types));
                latest =
                    self.operation(&node.op, args, &types, &results.map_err(|_| fmt::Error)?)?;
            }
            names.push(
                latest[if let Op::Compound(_, position) = node.op { position } else { 0 }].clone(),
            );
        }
        Ok(graph.outputs.iter().map(|output| names[output.index()].clone()).collect())
    }

    fn operation(
        &mut self,
        op: &Op,
        mut args: Vec<Named>,
        operands: &[&Type],
        results: &[Type],
    ) -> Result<Vec<Named>, fmt::Error> {
        // StableHLO has no derivatives, so to it such a call is only what it computes.
        if let Some(Compound::Call(call)) = op.compound()
            && let Some(decomposition) = call.decomposition()
        {
            return self.operations(decomposition, args);
        }
        if let Some(&Compound::Sort { axis, ref before, limit: Some(limit) }) = op.compound() {
            let sort_and_slice = Trace::build(operands.iter().copied(), |trace, arrays| {
                let sorted = trace.apply_all(Compound::sort(axis, before.clone()), arrays);
                sorted.iter().map(|array| array.narrow(axis, 0, limit)).collect()
            });
            return self.operations(&sort_and_slice.map_err(|_| fmt::Error)?, args);
        }
        let mut regions =
            Vec::from_iter(op.compound().into_iter().flat_map(Compound::regions).map(|it| &**it));
        let plain: Graph;
        if let &(Op::Reduce(Reduce { combiner, .. }) | Op::Pool(Pool { combiner, .. })) = op {
            let (start, ty) = (
                Binary::identity(combiner, results[0].dtype).ok_or(fmt::Error)?,
                Type::new(results[0].dtype, []),
            );
            plain = Trace::build([&ty, &ty], |_, x| vec![x[0].with(combiner, x[1])])
                .map_err(|_| fmt::Error)?;
            regions.push(&plain);
            args.extend(self.operation(&Op::Constant(start.into()), Vec::new(), &[], &[ty])?);
        }
        // A branch takes nothing, and uses what is around it.
        let captured = matches!(op.compound(), Some(Compound::Case(_))).then(|| args.split_off(1));
        let (name, (names, types)): (_, (Vec<_>, Vec<_>)) =
            (self.name(&results[0]).0, args.into_iter().unzip());
        let count = if results.len() == 1 { String::new() } else { format!(":{}", results.len()) };
        self.line()?;
        write!(self.f, "{name}{count} = \"stablehlo.{}\"({})", op.name(), list(names))?;
        let attributes = list(attributes(op, operands));
        if !attributes.is_empty() {
            write!(self.f, " <{{{attributes}}}>")?;
        }
        for (at, region) in regions.iter().enumerate() {
            self.f.write_str(if at == 0 { " ({" } else { ", {" })?;
            let parameters = captured
                .clone()
                .unwrap_or_else(|| region.parameters().map(|ty| self.name(ty)).collect());
            if captured.is_none() {
                self.line()?;
                write!(self.f, "^bb0({}):", declarations(&parameters))?;
            }
            self.body(region, parameters, "stablehlo.return")?;
        }
        let (end, own) =
            (if regions.is_empty() { "" } else { ")" }, list(results.iter().map(tensor)));
        if results.len() == 1 {
            return write!(self.f, "{end} : ({}) -> {own}", list(types))
                .map(|()| vec![(name, own)]);
        }
        write!(self.f, "{end} : ({}) -> ({own})", list(types))?;
        Ok(results
            .iter()
            .enumerate()
            .map(|(at, ty)| (format!("{name}#{at}"), tensor(ty)))
            .collect())
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut printer = Printer { f, count: 0, indent: 0 };
        let names = Vec::from_iter(self.parameters().map(|ty| printer.name(ty)));
        let mut parameters = names.clone();
        let marks = [("jax.buffer_donor", &self.donated), ("jax.const", &self.jax_constants)];
        for (at, (_, declaration)) in parameters.iter_mut().enumerate() {
            let own = marks.iter().filter(|(_, positions)| positions.contains(&at));
            let attributes = list(own.map(|(name, _)| format!("{name} = true")));
            if !attributes.is_empty() {
                write!(declaration, " {{{attributes}}}")?;
            }
        }
        let results = list(self.results().map(tensor));
        write!(printer.f, "func.func @main({}) -> ({results}) {{", declarations(&parameters))?;
        printer.body(self, names, "func.return")?;
        writeln!(f)
    }
}
