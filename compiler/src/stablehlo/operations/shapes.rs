//! Operations that take shapes as operands, or compute them.
//!
//! Once the arguments of a program have their shapes, such an operand is a function of constants. So it is
//! evaluated here, and the operation becomes its static form.

use super::Rule;
use super::site::{Lowered, Site, invalid, unsupported};
use crate::ops::{Binary, Elementwise, Gather, Movement, Op, Slices};
use crate::stablehlo::declared::Declared;
use crate::stablehlo::tree::{Attribute, Operation};
use crate::{DType, Literal, Node, Scalar, Term, Type, reference};

/// A longer array is no part of a shape's computation.
const MAX_FOLDED_LEN: usize = 1024;

/// The attribute of a custom call that says which operands are the shapes of its results.
pub(super) const SHAPE_OPERANDS: &str = "indices_of_shape_operands";

/// The elements of `term`, if it is computed from constants.
fn evaluate(term: Term) -> Option<Vec<i128>> {
    let is_foldable = |node: &Node| {
        let is_simple = !matches!(node.op, Op::Parameter(_)) && node.op.compound().is_none();
        is_simple && node.ty.len() <= MAX_FOLDED_LEN
    };
    let results = reference::evaluate(&term.closed_graph(is_foldable)?, &[]).ok()?;
    (!term.dtype().is_inexact()).then(|| results[0].scalars().map(Scalar::to_int).collect())
}

fn integers(term: Term) -> Lowered<Vec<i128>> {
    evaluate(term).map_or_else(|| unsupported("with a shape that depends on data"), Ok)
}

/// The shape that `term` holds.
pub(super) fn lengths(term: Term) -> Lowered<Vec<usize>> {
    let lengths = integers(term)?.into_iter().map(usize::try_from).collect::<Result<Vec<_>, _>>();
    let shape = lengths.or_else(|_| invalid("a length is negative"))?;
    Type::new(DType::Bool, &shape[..]).check().or_else(invalid)?;
    Ok(shape)
}

/// The operation `name`, whose result has the shape that is its last operand.
pub(super) fn with_shape<'t>(site: &Site<'_, 't>, name: &str) -> Lowered<Vec<Term<'t>>> {
    let Some((&last, args)) = site.args.split_last() else { return invalid("it needs a shape") };
    let shape = match site.shape {
        Some(declared) if evaluate(last).is_none() => declared.to_vec(),
        _ => lengths(last)?,
    };
    Site { args, shape: Some(&shape), ..*site }.as_operation(name)
}

/// What `rule` gives for a custom call, once its [`SHAPE_OPERANDS`] have become the types of its results.
pub(super) fn with_shape_operands<'t>(site: &Site<'_, 't>, rule: Rule) -> Lowered<Vec<Term<'t>>> {
    let positions = site.list::<usize>(SHAPE_OPERANDS)?;
    let shape = |&at: &usize| match site.args.get(at) {
        Some(&operand) => lengths(operand),
        None => invalid(format!("it has no operand {at}")),
    };
    let shapes = positions.iter().map(shape).collect::<Lowered<_>>()?;
    let others = (0..site.args.len()).filter(|at| !positions.contains(at));
    let args = Vec::from_iter(others.map(|at| site.args[at]));
    refined(&Site { args: &args, ..*site }, shapes, rule)
}

/// What `rule` gives for a `site` whose results have these `shapes`.
pub(super) fn refined<'t>(
    site: &Site<'_, 't>,
    shapes: Vec<Vec<usize>>,
    rule: Rule,
) -> Lowered<Vec<Term<'t>>> {
    if shapes.len() != site.operation.types.len() {
        return invalid("it needs a shape for each result");
    }
    let mut operation = Operation { name: site.operation.name.clone(), ..Operation::default() };
    let attributes = site.operation.attributes.iter().filter(|(name, _)| name != SHAPE_OPERANDS);
    operation.attributes.extend(attributes.cloned());
    for (declared, shape) in site.operation.types.iter().zip(&shapes) {
        operation.types.push(match declared {
            Declared::Dynamic(dtype, _) => Declared::Array(Type::new(*dtype, &shape[..])),
            other => other.clone(),
        });
    }
    let shape = operation.types.first().and_then(Declared::ty).map(|ty| &ty.shape[..]);
    rule.apply(&Site { operation: &operation, shape, ..*site })
}

/// The operation `name`, whose `attributes` are its last operands.
pub(super) fn with_attributes<'t>(
    site: &Site<'_, 't>,
    name: &str,
    attributes: &[&str],
) -> Lowered<Vec<Term<'t>>> {
    let Some(count) = site.args.len().checked_sub(attributes.len()) else {
        return invalid("it has too few operands");
    };
    let (args, values) = site.args.split_at(count);
    let mut operation = Operation::default();
    for (&attribute, &value) in attributes.iter().zip(values) {
        operation.attributes.push((attribute.into(), Attribute::of_numbers(integers(value)?)));
    }
    operation.attributes.extend_from_slice(&site.operation.attributes);
    Site { operation: &operation, args, ..*site }.as_operation(name)
}

/// Its start may be data, if its limit is that start plus a constant.
pub(super) fn slice<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let [x, start, limit, strides] = site.exactly()?;
    let Node { op, args, .. } = limit.node();
    let is_sum = op == Op::Elementwise(Elementwise::Binary(Binary::Add));
    if is_sum
        && let Some(at) = args.iter().position(|&it| it == start.value())
        && evaluate(start).is_none()
        && integers(strides)?.iter().all(|&it| it == 1)
    {
        let sizes = lengths(site.trace.term(args[1 - at]))?;
        return Ok(vec![x.with(Gather { slices: Slices::one(sizes.len()), sizes }, start)]);
    }
    with_attributes(site, "stablehlo.slice", &["start_indices", "limit_indices", "strides"])
}

/// JAX's check that the arguments have shapes that it exported for. Its message has places for the other operands.
pub(super) fn assertion<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let [condition, values @ ..] = site.args else { return invalid("it needs a condition") };
    if !integers(*condition)?.contains(&0) {
        return Ok(Vec::new());
    }
    let mut message = site.operation.symbol("error_message").to_owned();
    for (at, &value) in values.iter().enumerate().take(Type::MAX_RANK) {
        let text = integers(value)?.first().map(i128::to_string).unwrap_or_default();
        message = message.replace(&format!("{{{at}}}"), &text);
    }
    invalid(message)
}

fn constant<'t>(site: &Site<'_, 't>, numbers: &[usize]) -> Term<'t> {
    let literal = Literal::from_fn(Type::new(DType::I64, [numbers.len()]), |at| numbers[at] as u64);
    site.trace.apply(Op::Constant(literal), &[])
}

pub(super) fn shape_of<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    site.exactly().map(|[x]| constant(site, &x.ty().shape))
}

/// The length of the axis that its second operand names.
pub(super) fn dimension<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [x, axis] = site.exactly()?;
    let size = lengths(axis)?.first().and_then(|&axis| x.ty().shape.get(axis).copied());
    size.map_or_else(
        || invalid("there is no such axis"),
        |it| Ok(constant(site, &[it]).reshape(&[])),
    )
}

pub(super) fn from_elements<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let elements = Vec::from_iter(site.args.iter().map(|it| it.reshape(&[1])));
    Ok(site.trace.apply(Movement::Concatenate(0), &elements).reshape(&site.ty()?.shape))
}

/// The shape that NumPy gives the sum of arrays of these `shapes`, if they suit each other.
fn common_shape(shapes: &[Vec<usize>]) -> Vec<usize> {
    let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
    let mut common = vec![1; rank];
    for shape in shapes {
        for (size, &own) in common[rank - shape.len()..].iter_mut().zip(shape) {
            *size = if *size == 1 { own } else { *size };
        }
    }
    common
}

pub(super) fn broadcast_shapes<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let shapes = site.args.iter().map(|&arg| lengths(arg)).collect::<Lowered<Vec<_>>>()?;
    Ok(constant(site, &common_shape(&shapes)))
}

/// CHLO's `broadcast_add` and its kin. An operand of lower rank has the last axes, unless it is told others.
pub(super) fn broadcasting<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let rank = site.args.iter().map(|arg| arg.ty().rank()).max().unwrap_or(0);
    let named = site.within("", "broadcast_dimensions")?;
    let mut aligned = Vec::new();
    for arg in site.args {
        let own = arg.ty().shape;
        let last = Vec::from_iter(rank - own.len()..rank);
        let axes = if own.len() == named.len() && own.len() < rank { &named } else { &last };
        let size = |axis| axes.iter().position(|&it| it == axis).map_or(1, |at| own[at]);
        aligned.push(super::movement::placed(
            *arg,
            &Vec::from_iter((0..rank).map(size)),
            axes.clone(),
        ));
    }
    let shape = common_shape(&Vec::from_iter(aligned.iter().map(|it| it.ty().shape)));
    let args = Vec::from_iter(aligned.iter().map(|it| it.expand(&shape)));
    site.check()?;
    let stem = site.operation.meaning().replace("chlo.broadcast_", "");
    Site { args: &args, ..*site }.as_operation(&super::qualified(&stem).unwrap_or(stem))
}
