//! Loops and branches. What their regions use from outside becomes arguments.

use super::host::HAS_TOKEN;
use super::site::{Lowered, Site, invalid};
use crate::ops::{Call, Compound};
use crate::{DType, Graph, Region, Term, Type};
use minxla_toolchain::Result;

pub(super) fn repeat<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let ([condition, body], count) = (site.regions, site.args.len()) else {
        return invalid("it needs a condition and a body");
    };
    let body = site.trace.region(body.parameters(), |trace, state| {
        [&trace.inline(body, state), &state[state.len() - site.captured.len()..]].concat()
    });
    let state = [site.args, site.captured].concat();
    body.check(&Vec::from_iter(condition.parameters()), &Vec::from_iter(body.parameters()))
        .or_else(invalid)?;
    let has_token = site.is_set(HAS_TOKEN) && count > 0;
    let mut results = match condition.outputs[..] {
        // The last of the loop's own state is the token, which a condition with no effects returns.
        [_, token] if has_token && token.index() != count - 1 => {
            with_effects_in_condition(site, condition, &body, state)?
        }
        _ => {
            let mut condition = Graph::clone(condition);
            if has_token {
                condition.outputs.pop();
            }
            site.trace.apply_all(Compound::While { condition: condition.into(), body }, &state)
        }
    };
    results.truncate(count);
    Ok(results)
}

/// Loop rotation, for a `condition` that returns a new token after its answer. It is evaluated before
/// the loop and at the end of each iteration, and its answer becomes the last of the state.
fn with_effects_in_condition<'t>(
    site: &Site<'_, 't>,
    condition: &Region,
    body: &Region,
    state: Vec<Term<'t>>,
) -> Lowered<Vec<Term<'t>>> {
    fn tested<'u>(condition: &Region, mut state: Vec<Term<'u>>, token_at: usize) -> Vec<Term<'u>> {
        let results = state[0].trace().inline(condition, &state);
        state[token_at] = results[1];
        state.push(results[0]);
        state
    }
    let count = state.len();
    if !state.iter().map(|it| it.ty()).eq(body.parameters().cloned()) {
        return invalid("its operands do not match its body");
    }
    let token_at = site.args.len() - 1;
    let start = tested(condition, state, token_at);
    let types = Vec::from_iter(start.iter().map(|it| it.ty()));
    let body = site.trace.region(&types, |trace, state| {
        tested(condition, trace.inline(body, &state[..count]), token_at)
    });
    let condition = site.trace.region(&types, |_, state| vec![state[count]]);
    Ok(site.trace.apply_all(Compound::While { condition, body }, &start))
}

pub(super) fn case<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    branch(site, site.exactly::<1>()?[0])
}

pub(super) fn either<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    match site.exactly()? {
        [condition] if condition.dtype() == DType::Bool && site.regions.len() == 2 => {
            branch(site, condition.equals(0.0).convert(DType::I32))
        }
        _ => invalid("it needs a bool and two branches"),
    }
}

/// The arguments are what the branches do need, in order of first use.
fn branch<'t>(site: &Site<'_, 't>, index: Term<'t>) -> Lowered<Vec<Term<'t>>> {
    let (count, mut needed) = (site.captured.len(), Vec::new());
    for region in site.regions {
        if region.parameters().count() != count {
            return invalid("a branch has parameters");
        }
        for used in region
            .nodes()
            .flat_map(|(_, node)| &node.args)
            .chain(&region.outputs)
            .map(|it| it.index())
        {
            needed.extend((used < count && !needed.contains(&used)).then_some(used));
        }
    }
    let types = Vec::<Type>::from_iter(needed.iter().map(|&at| site.captured[at].ty()));
    let narrowed = |region: &Region| {
        site.trace.region(&types, |trace, args| {
            let arg = |(at, ty)| {
                needed
                    .iter()
                    .position(|&it| it == at)
                    .map_or_else(|| trace.zeros(ty), |it| args[it])
            };
            trace.inline(region, &Vec::from_iter(region.parameters().enumerate().map(arg)))
        })
    };
    let args =
        Vec::from_iter([index].into_iter().chain(needed.iter().map(|&at| site.captured[at])));
    Ok(site.trace.apply_all(Compound::Case(site.regions.iter().map(narrowed).collect()), &args))
}

/// If-conversion: `body` with each branch replaced by all of its cases and a select among their
/// results. That lets a thread evaluate a body of scalars that has branches.
pub(super) fn if_convert(body: &Region) -> Result<Region> {
    let converted = body.rewrite_compounds(|trace, _, compound, args| {
        // Within one thread there is nothing for a barrier to keep apart.
        if *compound == Compound::Call(Call::OptimizationBarrier) {
            return Some(args.to_vec());
        }
        let Compound::Case(branches) = compound else { return None };
        let (index, args) = args.split_first()?;
        // An index out of range takes the last branch.
        let (last, others) = branches.split_last()?;
        let mut results = trace.inline(&*if_convert(last).ok()?, args);
        for (number, branch) in others.iter().enumerate() {
            let is_taken = index.equals(number as f64);
            let own = trace.inline(&*if_convert(branch).ok()?, args);
            for (result, own) in results.iter_mut().zip(own) {
                *result = is_taken.broadcast(&own.ty().shape, &[]).select(own, *result);
            }
        }
        Some(results)
    })?;
    Ok(converted.into())
}
