//! The derivatives of calls.

use super::forward::{self, Duals};
use super::reverse::{self, Linearised};
use super::routines::Application;
use super::{can_vary, conducts, filled, picked, placed, types};
use crate::ops::{Call, Routine, invalid};
use crate::{Region, Term, Trace};
use minxla_toolchain::{Diagnostic, Result};

/// Which results of `call` can change when the `active` arguments do. It is `None` if all can.
pub(super) fn active_results(call: &Call, active: &[bool]) -> Option<Vec<bool>> {
    match call {
        Call::OptimizationBarrier => Some(active.to_vec()),
        Call::Checkpoint(function)
        | Call::Attention { decomposition: function, .. }
        | Call::Custom { decomposition: function, .. }
        | Call::Routine { routine: Routine::Lapack(_), decomposition: function, .. } => {
            Some(function.spread(active, conducts))
        }
        // Its derivative need not be the true one: that of a rounding may be 1.
        Call::CustomVjp { .. } => None,
        Call::Routine { .. } | Call::Host(_) | Call::Collective(_) => None,
    }
}

pub(super) fn forward<'t>(
    trace: &'t Trace,
    call: &Call,
    args: &[Term<'t>],
    tangents: &[Option<Term<'t>>],
) -> Result<Duals<'t>> {
    let active = Vec::from_iter(tangents.iter().map(Option::is_some));
    let (extended, to) = match call {
        Call::OptimizationBarrier => (call.clone(), active.clone()),
        Call::Checkpoint(function)
        | Call::Attention { decomposition: function, .. }
        | Call::Custom { decomposition: function, .. }
        | Call::Routine { routine: Routine::Lapack(_), decomposition: function, .. } => {
            let to = function.spread(&active, conducts);
            (Call::Checkpoint(forward::region(function, &active, &to)?), to)
        }
        Call::CustomVjp { function, pullback } => {
            check_captures(function, pullback, args, &active)?;
            let results = trace.apply_all(call.clone().into(), args);
            trace.check()?;
            // The derivative is the transpose of the pullback, which reverse mode works out.
            let zeros = Vec::from_iter(results.iter().map(|result| result.like(0.0)));
            let inputs = [args, &results, &zeros].concat();
            let first_seed = inputs.len() - zeros.len();
            let is_seed = |at: usize| at >= first_seed && can_vary(&inputs[at].ty());
            let seeds = Vec::from_iter((0..inputs.len()).map(is_seed));
            let (_, transpose) = reverse::run(trace, pullback, &inputs, &seeds)?;
            return Ok((results, transpose(tangents)?.split_off(first_seed)));
        }
        Call::Routine { routine, .. } => {
            let results = trace.apply_all(call.clone().into(), args);
            let application = Application { routine: routine.clone(), args: args.into(), results };
            let tangents = application.forward(tangents)?;
            return Ok((application.results, tangents));
        }
        Call::Host(_) => return Err(no_derivative_on_host(args)),
        Call::Collective(_) => return Err(no_derivative_across_devices(args)),
    };
    let changes = Vec::from_iter(tangents.iter().flatten().copied());
    let mut results = trace.apply_all(extended.into(), &[args, &changes].concat());
    trace.check()?;
    let changes = results.split_off(to.len());
    Ok((results, placed(&changes, &to)))
}

pub(super) fn reverse<'t>(
    trace: &'t Trace,
    call: &Call,
    args: Vec<Term<'t>>,
    active: Vec<bool>,
) -> Result<Linearised<'t>> {
    let results = trace.apply_all(call.clone().into(), &args);
    trace.check()?;
    let call = call.clone();
    let outputs = results.clone();
    let pull_back = move |cotangents: &[Option<Term<'t>>]| {
        let given = Vec::from_iter(cotangents.iter().map(Option::is_some));
        let seeds = Vec::from_iter(cotangents.iter().flatten().copied());
        match &call {
            Call::OptimizationBarrier => Ok(placed(&Call::barrier(&seeds), &given)),
            Call::Checkpoint(function)
            | Call::Attention { decomposition: function, .. }
            | Call::Custom { decomposition: function, .. }
            | Call::Routine { routine: Routine::Lapack(_), decomposition: function, .. } => {
                // The barrier keeps the second run apart from the first, and holds it back until
                // the cotangents are there.
                let mut args = behind_barrier(&[&args[..], &seeds].concat());
                let seeds = args.split_off(active.len());
                let (_, pull_back) = reverse::run(trace, function, &args, &active)?;
                pull_back(&placed(&seeds, &given))
            }
            Call::CustomVjp { function, pullback } => {
                check_captures(function, pullback, &args, &active)?;
                let inputs = [&args[..], &outputs, &filled(cotangents, &outputs)].concat();
                Ok(trace.inline(pullback, &inputs).into_iter().map(Some).collect())
            }
            Call::Routine { routine, .. } => {
                Application { routine: routine.clone(), args, results: outputs }.reverse(cotangents)
            }
            Call::Host(_) => Err(no_derivative_on_host(&args)),
            Call::Collective(_) => Err(no_derivative_across_devices(&args)),
        }
    };
    Ok((results, Box::new(pull_back)))
}

fn no_derivative_on_host(args: &[Term]) -> Diagnostic {
    invalid("callback", &Vec::from_iter(&types(args)), "a call to the host has no derivative")
}

fn no_derivative_across_devices(args: &[Term]) -> Diagnostic {
    invalid("collective", &Vec::from_iter(&types(args)), "it has no derivative")
        .with_fix("take each device's own gradient, and then the `mean` or `sum` of those")
}

/// `terms` through a barrier, except for constants: one may give a loop its trip count.
fn behind_barrier<'t>(terms: &[Term<'t>]) -> Vec<Term<'t>> {
    let varies = Vec::from_iter(terms.iter().map(|term| term.splat().is_none()));
    let held = placed(&Call::barrier(&picked(terms, &varies)), &varies);
    held.into_iter().zip(terms).map(|(held, &own)| held.unwrap_or(own)).collect()
}

/// Fails if a derivative is wanted for an argument of `function` to which `pullback` gives none.
fn check_captures(
    function: &Region,
    pullback: &Region,
    args: &[Term],
    active: &[bool],
) -> Result<()> {
    let mut captured = active.to_vec();
    captured[..pullback.outputs.len()].fill(false);
    if !function.spread(&captured, conducts).contains(&true) {
        return Ok(());
    }
    let culprits = picked(&types(args), &captured);
    let why = "its function captures an array that is being differentiated";
    Err(invalid("custom_vjp", &Vec::from_iter(&culprits), why)
        .with_fix("make that array part of its argument, or capture its `stop_gradient`"))
}
