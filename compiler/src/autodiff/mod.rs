//! Derivatives. Each result is an ordinary graph, so it can be transformed again.
//!
//! An op states only its forward derivative. Reverse mode applies that to a placeholder, and
//! transposes the few linear ops that come of it. A tangent or cotangent that is known to be zero is
//! `None`.

mod calls;
mod expand;
mod forward;
mod reverse;
mod routines;

use crate::ops::{Binary, Compound, Elementwise, Op, invalid};
use crate::{Graph, Node, Term, Trace, Type, Value};
use minxla_toolchain::Result;

/// Takes the parameters of `graph` and tangents for the first `count`, and returns its outputs and
/// then their tangents. Only floats have any but zero.
pub fn jvp(graph: &Graph, count: usize) -> Result<Graph> {
    let active = first_floats(graph, count);
    Trace::try_build(graph.parameters().chain(graph.parameters().take(count)), |trace, terms| {
        let (args, tangents) = terms.split_at(active.len());
        let tangents = Vec::from_iter((0..args.len()).map(|at| active[at].then(|| tangents[at])));
        let (outputs, tangents) = forward::run(trace, graph, args, &tangents)?;
        Ok([outputs.clone(), filled(&tangents, &outputs)].concat())
    })
}

/// Reverse mode in two halves. The first takes the parameters of `graph`, and returns its outputs and
/// then what the second needs. That takes those and cotangents for the outputs, and returns the
/// cotangents of the first `count` parameters.
pub fn vjp(graph: &Graph, count: usize) -> Result<[Graph; 2]> {
    let (active, outputs) = (first_floats(graph, count), graph.outputs.len());
    let mut both = Trace::try_build(graph.parameters().chain(graph.results()), |trace, terms| {
        let (args, cotangents) = terms.split_at(active.len());
        let (outputs, pull_back) = reverse::run(trace, graph, args, &active)?;
        let cotangents = pull_back(&Vec::from_iter(cotangents.iter().copied().map(Some)))?;
        Ok([outputs, filled(&cotangents, &args[..count])].concat())
    })?;
    let (seeds, mut is_late) = (active.len()..active.len() + outputs, Vec::new());
    for (value, node) in both.nodes() {
        is_late
            .push(seeds.contains(&value.index()) || node.args.iter().any(|it| is_late[it.index()]));
    }
    // Views and constants are made again, and not stored.
    let is_kept = |value: Value| !is_late[value.index()] && !both[value].op.is_free();
    let (back, inputs) =
        both.extract(&both.outputs[outputs..], |it| seeds.contains(&it.index()) || is_kept(it));
    let kept = Vec::from_iter(inputs.iter().copied().filter(|&it| is_kept(it)));
    let back = Trace::build(
        kept.iter().map(|&it| &both[it].ty).chain(graph.results()),
        |trace, terms| {
            let mut next = 0..;
            let place = |input: &Value| match is_kept(*input) {
                true => next.next().unwrap_or(0),
                false => kept.len() + input.index() - seeds.start,
            };
            trace.inline(&back, &Vec::from_iter(inputs.iter().map(place).map(|at| terms[at])))
        },
    )?;
    both.outputs.splice(outputs.., kept);
    let forth = Trace::build(graph.parameters(), |trace, args| {
        let unused = graph.results().map(|ty| trace.zeros(ty));
        trace.inline(&both, &Vec::from_iter(args.iter().copied().chain(unused)))
    })?;
    Ok([forth, back])
}

/// The cotangent of parameter `wanted` of a `graph` that is linear in each of its two, from the `other` one.
pub fn transpose_bilinear<'t>(
    graph: &Graph,
    wanted: usize,
    other: Term<'t>,
    cotangent: Term<'t>,
) -> Result<Term<'t>> {
    let (trace, given) = (other.trace(), cotangent.ty());
    if let Some(result) = graph.results().find(|&ty| *ty != given) {
        let why = format!("its shapes do not agree: they give {result}, and not {given}");
        return Err(invalid("transpose", &[&given], &why));
    }
    let [forth, back] = vjp(graph, 2)?;
    let arg = |(at, ty)| if at == wanted { trace.zeros(ty) } else { other };
    let kept = trace.inline(&forth, &Vec::from_iter(graph.parameters().enumerate().map(arg)));
    Ok(trace.inline(&back, &[&kept[1..], &[cotangent]].concat())[wanted])
}

/// Takes the parameters of `graph`, and returns its outputs and then the gradient of the first
/// output with respect to each of the first `count` parameters.
pub fn value_and_gradient(graph: &Graph, count: usize) -> Result<Graph> {
    let inputs = Vec::from_iter(graph.parameters().take(count));
    if !inputs.iter().all(|ty| ty.dtype.is_inexact()) {
        return Err(invalid("grad", &inputs, "only floats can be differentiated"));
    }
    if !graph.results().next().is_some_and(|ty| ty.rank() == 0 && ty.dtype.is_float()) {
        let ty = graph.results().next().map_or("nothing".into(), Type::to_string);
        let why = format!("the function must return one float with no axes, not {ty}");
        return Err(invalid("grad", &inputs, &why));
    }
    Trace::try_build(graph.parameters(), |trace, args| {
        let (outputs, pull_back) = reverse::run(trace, graph, args, &first_floats(graph, count))?;
        let seeds = outputs.iter().enumerate().map(|(at, it)| (at == 0).then(|| it.like(1.0)));
        let gradients = filled(&pull_back(&Vec::from_iter(seeds))?, &args[..count]);
        Ok([outputs, gradients].concat())
    })
}

/// [`value_and_gradient`] without the value.
pub fn gradient(graph: &Graph, count: usize) -> Result<Graph> {
    let both = value_and_gradient(graph, count)?;
    Trace::build(graph.parameters(), |trace, args| {
        trace.inline(&both, args).split_off(graph.outputs.len())
    })
}

fn can_vary(ty: &Type) -> bool {
    ty.dtype.is_inexact() && !ty.is_empty()
}

/// Whether a change in its arguments can change it smoothly.
fn conducts(node: &Node) -> bool {
    can_vary(&node.ty) && !matches!(node.op, Op::Elementwise(Elementwise::Bitcast(_)))
}

/// Whether that holds for any result of the operation that starts at `first`.
fn any_conducts(graph: &Graph, first: Value) -> bool {
    graph.siblings(first).any(|(value, _)| conducts(&graph[value]))
}

fn first_floats(graph: &Graph, count: usize) -> Vec<bool> {
    graph.parameters().enumerate().map(|(at, ty)| at < count && can_vary(ty)).collect()
}

/// `changes`, with zeros like `terms` where there are none.
fn filled<'t>(changes: &[Option<Term<'t>>], terms: &[Term<'t>]) -> Vec<Term<'t>> {
    changes.iter().zip(terms).map(|(it, term)| it.unwrap_or_else(|| term.like(0.0))).collect()
}

/// Those of `all` that are `marked`.
fn picked<T: Clone>(all: &[T], marked: &[bool]) -> Vec<T> {
    all.iter().zip(marked).filter(|(_, is_marked)| **is_marked).map(|(it, _)| it.clone()).collect()
}

/// The inverse of [`picked`].
fn placed<T: Clone>(some: &[T], marked: &[bool]) -> Vec<Option<T>> {
    let mut some = some.iter().cloned();
    marked.iter().map(|&is_marked| if is_marked { some.next() } else { None }).collect()
}

fn types(terms: &[Term]) -> Vec<Type> {
    terms.iter().map(|term| term.ty()).collect()
}

/// `a + b`. What one of them scatters into zeros is scattered into the other instead, so that a loop
/// which reads one row at a time has a derivative that writes one row at a time.
fn sum<'t>(a: Option<Term<'t>>, b: Option<Term<'t>>) -> Option<Term<'t>> {
    let onto = |base: Term<'t>, addend: Term<'t>| {
        let (node, trace) = (addend.node(), addend.trace());
        let (Some(Compound::Scatter(op)), &[zeros, indices, updates]) =
            (node.op.compound(), &node.args[..])
        else {
            return None;
        };
        let adds =
            op.body.combiner(0) == Some(Binary::Add) && trace.term(zeros).splat()?.bits() == 0;
        adds.then(|| {
            trace.apply(node.op.clone(), &[base, trace.term(indices), trace.term(updates)])
        })
    };
    a.into_iter().chain(b).reduce(|a, b| onto(a, b).or_else(|| onto(b, a)).unwrap_or_else(|| a + b))
}
