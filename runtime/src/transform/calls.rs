//! Functions that compute what they did, and differ in how they are differentiated.

use super::trace;
use crate::Result;
use crate::array::Flattened;
use crate::tree::{Outline, Tree, copy, nodes, rebuild};
use minxla_compiler::ops::Call;
use minxla_compiler::{Graph, Trace};
use std::collections::HashMap;
use std::panic::Location;

/// The same function, whose gradient computes it a second time in place of keeping its intermediate
/// arrays. So only its arguments stay in memory between the forward and the backward pass. It is
/// also known as rematerialisation, or gradient checkpointing.
///
/// ```
/// # use minxla::{Array, checkpoint, grad};
/// let block = checkpoint(|x: &Array| x.square().square());
/// let slope = grad(|x: &Array| block(&block(x)));
/// assert_eq!(slope(&Array::from(1f32)).item::<f32>()?, 16.0);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn checkpoint<A: Tree, R: Tree>(f: impl Fn(&A) -> R) -> impl Fn(&A) -> R {
    let caller = Location::caller();
    move |args| {
        let (template, function) = trace(&f, args);
        let results = function.and_then(|function| {
            let call = Call::Checkpoint(function.graph.clone().into());
            function.apply(&calling(&function.graph, call)?, &nodes(args)?, &[])
        });
        rebuild(&template, results, caller)
    }
}

/// A function with a gradient of your own. `forward` returns its result, and *residuals*: whatever
/// the gradient needs. `backward` takes those and a cotangent of the result, and returns the
/// cotangent of the argument, which must be like the argument. Only its floats count.
///
/// An array that `forward` captures has no gradient, and to ask for one is an error. The result's
/// [`jvp`](crate::jvp) is the transpose of `backward`, at a cotangent of zero.
///
/// ```
/// # use minxla::{Array, custom_vjp, grad};
/// // The straight-through estimator, cut off outside -1 to 1.
/// let quantise = custom_vjp(
///     |x: &Array| (x.sign(), x.abs().less(1)),
///     |is_inside: &Array, cotangent: &Array| is_inside.select(cotangent, 0),
/// );
/// let slopes = grad(|x: &Array| quantise(x).sum_all());
/// assert_eq!(slopes(&Array::from_slice([2], &[0.5f32, 2.0])).to_vec::<f32>()?, [1.0, 0.0]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn custom_vjp<A: Tree, R: Tree, S: Tree>(
    forward: impl Fn(&A) -> (R, S),
    backward: impl Fn(&S, &R) -> A,
) -> impl Fn(&A) -> R {
    let caller = Location::caller();
    move |args| {
        let (outputs, forth) = trace(&forward, args);
        let template = copy(&outputs.0);
        let (cotangents, back) = trace(|(seed, saved): &(R, S)| backward(saved, seed), &outputs);
        let results = forth.and_then(|forth| {
            let back = back?;
            let complaint = "custom_vjp: the cotangents are not like the argument";
            Outline::of(args).require(&Outline::of(&cotangents), complaint)?;

            let graph = with_pullback(&forth.graph, &back, nodes(&template)?.len())?;
            forth.apply(&graph, &nodes(args)?, &back.leaves)
        });
        rebuild(&template, results, caller)
    }
}

/// The graph that passes parameters like those of `like` to `call`.
pub(super) fn calling(like: &Graph, call: Call) -> Result<Graph> {
    Trace::build(like.parameters(), |trace, args| trace.apply_all(call.into(), args))
}

/// The custom call whose results are the first `count` outputs of `forward`. It takes the
/// parameters of that, and then the arrays that `backward` captures.
fn with_pullback(forward: &Graph, backward: &Flattened, count: usize) -> Result<Graph> {
    let forward_count = forward.parameters().count();
    let captured = backward.leaves.iter().map(|leaf| &leaf.ty);
    let args = Vec::from_iter(forward.parameters().chain(captured));
    let function = Trace::build(args.iter().copied(), |trace, args| {
        trace.inline(forward, &args[..forward_count])[..count].to_vec()
    })?;

    let results = Vec::from_iter(function.results());
    let pullback = Trace::build([&args[..], &results, &results].concat(), |trace, terms| {
        let (args, rest) = terms.split_at(args.len());
        let (results, cotangents) = rest.split_at(count);
        // The residuals repeat the forward pass, and CSE will merge the two. One that is a result
        // is taken from the call, so that higher derivatives follow the custom rule too.
        let mut residuals = trace.inline(forward, &args[..forward_count]).split_off(count);
        let result_of = HashMap::<_, _>::from_iter(forward.outputs.iter().zip(results));
        for (residual, value) in residuals.iter_mut().zip(&forward.outputs[count..]) {
            if value.index() >= forward_count
                && let Some(&&result) = result_of.get(value)
            {
                *residual = result;
            }
        }
        trace.inline(&backward.graph, &[cotangents, &residuals, &args[forward_count..]].concat())
    })?;
    let call = Call::CustomVjp { function: function.clone().into(), pullback: pullback.into() };
    calling(&function, call)
}
