//! Forward and reverse differentiation.

use super::trace;
use crate::array::{Flattened, Nodes};
use crate::tree::{self, Outline, Tree, copy, nodes, rebuild};
use crate::{Array, Code, Diagnostic, Result};
use minxla_compiler::autodiff;
use std::panic::Location;

/// The gradient of a function that returns one float with no axes, with respect to every array of
/// its argument. To hold an array constant, capture it. It nests: `grad(grad(f))` is the second
/// derivative.
///
/// ```
/// # use minxla::{Array, grad};
/// let curvature = grad(grad(|x: &Array| x.pow(3)));
/// assert_eq!(curvature(&Array::from(2f32)).item::<f32>()?, 12.0);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn grad<A: Tree>(f: impl Fn(&A) -> Array) -> impl Fn(&A) -> A {
    let caller = Location::caller();
    move |args| {
        let gradients = trace(&f, args).1.and_then(|function| {
            let args = float_nodes(args)?;
            function.apply(&autodiff::gradient(&function.graph, args.len())?, &args, &[])
        });
        rebuild(args, gradients, caller)
    }
}

/// Returns what `f` does, and the [`grad`] of the first array of that. So `f` returns a loss, or a
/// tuple of a loss and anything else.
///
/// ```
/// # use minxla::{Array, value_and_grad};
/// let step = value_and_grad(|x: &Array| (x.square().sum_all(), x.argmax(0)));
/// let ((loss, worst), gradient) = step(&Array::from_slice([2], &[1f32, 3.0]));
/// assert_eq!((loss.item::<f32>()?, worst.item::<i32>()?), (10.0, 1));
/// assert_eq!(gradient.to_vec::<f32>()?, [2.0, 6.0]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn value_and_grad<A: Tree, R: Tree>(f: impl Fn(&A) -> R) -> impl Fn(&A) -> (R, A) {
    let caller = Location::caller();
    move |args| {
        let (template, function) = trace(&f, args);
        let results = function.and_then(|function| {
            let args = float_nodes(args)?;
            function.apply(&autodiff::value_and_gradient(&function.graph, args.len())?, &args, &[])
        });
        rebuild(&(template, copy(args)), results, caller)
    }
}

/// The nodes of `args`, which must all be floats.
fn float_nodes(args: &impl Tree) -> Result<Nodes> {
    for leaf in tree::leaves(args) {
        let ty = &leaf.array.node()?.ty;
        if !ty.dtype.is_inexact() {
            let culprit = match leaf.path.as_str() {
                "" => "the argument".into(),
                path => format!("`{path}`"),
            };
            let why = format!("grad: only floats can be differentiated, and {culprit} is {ty}");
            return Err(Diagnostic::new(Code::InvalidOperation, why)
                .with_fix("let the function capture that array, or convert it with `astype`"));
        }
    }
    nodes(args)
}

/// The nodes of `changes`, which must have the types of `values`.
fn nodes_like<T: Tree>(changes: &T, values: &T, complaint: &str) -> Result<Nodes> {
    let nodes = nodes(changes)?;
    Outline::of(values).require(&Outline::of(changes), complaint).map(|()| nodes)
}

/// `f(args)`, and how fast that changes as `args` move along `tangents`.
///
/// ```
/// # use minxla::{Array, jvp};
/// let (y, slope) = jvp(|x: &Array| x.square(), &Array::from(3f32), &Array::from(0.5f32));
/// assert_eq!((y.item::<f32>()?, slope.item::<f32>()?), (9.0, 3.0));
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn jvp<A: Tree, R: Tree>(f: impl FnOnce(&A) -> R, args: &A, tangents: &A) -> (R, R) {
    let (template, function) = trace(f, args);
    let results = function.and_then(|function| {
        let tangents = nodes_like(tangents, args, "jvp: the tangents are not like the arguments")?;
        function.apply(&autodiff::jvp(&function.graph, tangents.len())?, &nodes(args)?, &tangents)
    });
    rebuild(&(copy(&template), template), results, Location::caller())
}

/// `f(args)`, and the function from a cotangent of that to the cotangents of `args`.
///
/// ```
/// # use minxla::{Array, vjp};
/// let (y, pull_back) = vjp(|x: &Array| x.square(), &Array::from_slice([2], &[1f32, 2.0]));
/// assert_eq!(pull_back(&y.ones_like()).to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn vjp<A: Tree, R: Tree, F: FnOnce(&A) -> R>(
    f: F,
    args: &A,
) -> (R, impl Fn(&R) -> A + use<A, R, F>) {
    let (caller, args, (template, function)) = (Location::caller(), copy(args), trace(f, args));
    let halves = function.and_then(|function| {
        let inputs = nodes(&args)?;
        let [forth, graph] = autodiff::vjp(&function.graph, inputs.len())?;
        let mut results = function.apply(&forth, &inputs, &[])?;
        let leaves = results.split_off(function.graph.outputs.len());
        Ok((results, Flattened { graph, leaves, ..function }))
    });
    let result =
        rebuild(&template, halves.as_ref().map(|it| it.0.clone()).map_err(Clone::clone), caller);
    let back = halves.map(|it| it.1);
    let pull_back = move |cotangents: &R| {
        let results = back.as_ref().map_err(Clone::clone).and_then(|back| {
            let seeds =
                nodes_like(cotangents, &template, "vjp: the cotangents are not like the result")?;
            back.apply(&back.graph, &[], &seeds)
        });
        rebuild(&args, results, caller)
    };
    (result, pull_back)
}

/// The same values, through which no derivative passes.
pub fn stop_gradient<T: Tree>(tree: &T) -> T {
    tree::map(tree, |array| array.map("stop_gradient", |x| Ok(x.detached())))
}
