//! Speculation, for a loop that calls the host only within branches, as an error check does.
//!
//! The host must steer such a loop, and so wait for the device in each iteration, even if the call is
//! never made. So a copy of the loop with no calls runs first, which the device can run by itself. It
//! stops if it reaches a call, and only then does the original run, from the start:
//!
//! ```text
//! before   result = while (state) { … if (p) call … }
//! after    guess, failed = while (state, not failed) { … if (p) failed = true … }
//!          result = if (failed) while (state) { … if (p) call … } else guess
//! ```
//!
//! The copy has no effects, so nothing has to be undone. The price is a copy of the initial state, and
//! doing twice the iterations before the first call.

use crate::ops::{Call, Compound, Op, Unary, trip_count};
use crate::{DType, Graph, Node, Region, Scalar, Term, Trace, Type};
use minxla_toolchain::Result;

/// It is for a whole program, since a second run would speculate on the originals again.
pub(crate) fn speculate(graph: &Graph) -> Result<Graph> {
    Trace::try_build(graph.parameters(), |trace, args| {
        graph.walk(args, |_, node, args| {
            let Some(compound) = node.op.compound().filter(|it| calls_host_within(it)) else {
                return trace.results(&node.op, args);
            };
            let original = compound.map_regions(|region| speculate(region).map(Region::from))?;
            let results = match compound {
                Compound::While { condition, body }
                    if !condition.contains(&is_call) && !always_calls(body) =>
                {
                    with_guess(trace, compound, original, args)?
                }
                _ => trace.apply_all(original, args),
            };
            trace.check().map(|()| results)
        })
    })
}

fn is_call(node: &Node) -> bool {
    node.op.host_call().is_some()
}

fn calls_host_within(compound: &Compound) -> bool {
    compound.regions().into_iter().any(|region| region.contains(&is_call))
}

/// Whether `graph` has a call that no branch guards.
fn always_calls(graph: &Graph) -> bool {
    graph.nodes().any(|(_, node)| match node.op.compound() {
        None | Some(Compound::Case(_)) => false,
        Some(compound) => {
            is_call(node) || compound.regions().into_iter().any(|it| always_calls(it))
        }
    })
}

/// The results of a loop: those of a guess at `repetition`, or if that fails, of the `original`.
fn with_guess<'t>(
    trace: &'t Trace,
    repetition: &Compound,
    original: Compound,
    state: &[Term<'t>],
) -> Result<Vec<Term<'t>>> {
    let mut guess = Guess { trace, has_failed: None };
    let guessed = guess.compound(repetition, state)?;

    // A constant must stay visible to the original, to which it may give a trip count.
    let args = [&guessed, state].concat();
    let types = Vec::from_iter(args.iter().map(|arg| arg.ty()));
    let keep = trace.region(&types, |_, args| args[..state.len()].to_vec());
    let redo = trace.region(&types, |inner, args| {
        let initial = state.iter().zip(&args[state.len()..]).map(|(outer, &arg)| {
            outer.splat().map_or(arg, |constant| inner.full(constant, &arg.ty().shape))
        });
        inner.apply_all(original, &Vec::from_iter(initial))
    });
    let index = guess.flag().convert(DType::I32);
    Ok(trace.apply_all(Compound::Case(vec![keep, redo]), &[&[index], &args[..]].concat()))
}

/// Copies operations, with a flag in the place of each call.
struct Guess<'t> {
    trace: &'t Trace,
    /// Whether a call has been reached, unless that is known to be false.
    has_failed: Option<Term<'t>>,
}

impl<'t> Guess<'t> {
    fn flag(&self) -> Term<'t> {
        self.has_failed.unwrap_or_else(|| self.trace.scalar(Scalar::from_int(DType::Bool, 0)))
    }

    fn inline(&mut self, graph: &Graph, args: &[Term<'t>]) -> Result<Vec<Term<'t>>> {
        graph.walk(args, |_, node, args| match &node.op {
            Op::Compound(compound, _) => self.compound(compound, args),
            other => self.trace.results(other, args),
        })
    }

    fn compound(&mut self, compound: &Compound, args: &[Term<'t>]) -> Result<Vec<Term<'t>>> {
        let trace = self.trace;
        // After a failure the values are garbage, on which a loop might never end.
        let needs_flag =
            calls_host_within(compound) || self.has_failed.is_some() && may_not_end(compound, args);
        let flagged = match compound {
            Compound::Call(Call::Host(call)) => {
                self.has_failed = Some(self.flag().like(1.0));
                let token = if call.has_effect { args.last().copied() } else { None };
                return Ok(call.results.iter().map(|ty| trace.zeros(ty)).chain(token).collect());
            }
            Compound::Call(call) if needs_flag => {
                return self.inline(call.decomposition().expect("it has a region"), args);
            }
            Compound::While { condition, body } if needs_flag => {
                let condition = with_flag(condition, |guess, state| {
                    Ok(vec![
                        guess.trace.inline(condition, state)[0] & guess.flag().apply(Unary::Not),
                    ])
                })?;
                let body = with_flag(body, |guess, state| {
                    // The condition has just said so.
                    guess.has_failed = None;
                    Ok([guess.inline(body, state)?, vec![guess.flag()]].concat())
                })?;
                Compound::While { condition, body }
            }
            Compound::Case(branches) if needs_flag => {
                let flagged = branches.iter().map(|branch| {
                    with_flag(branch, |guess, args| {
                        Ok([guess.inline(branch, args)?, vec![guess.flag()]].concat())
                    })
                });
                Compound::Case(flagged.collect::<Result<_>>()?)
            }
            _ => return trace.results(&Op::Compound(compound.clone().into(), 0), args),
        };
        let mut results = trace.apply_all(flagged, &[args, &[self.flag()]].concat());
        self.has_failed = results.pop();
        trace.check().map(|()| results)
    }
}

/// Whether it is or holds a loop that is not known to be counted.
fn may_not_end(compound: &Compound, args: &[Term]) -> bool {
    let is_loop = |node: &Node| matches!(node.op.compound(), Some(Compound::While { .. }));
    match compound {
        Compound::While { condition, body }
            if trip_count(condition, body, |at| args[at].splat()).is_none() =>
        {
            true
        }
        _ => compound.regions().into_iter().any(|region| region.contains(&is_loop)),
    }
}

/// A region that takes the parameters of `region`, and then the flag.
fn with_flag(
    region: &Region,
    body: impl for<'u> FnOnce(&mut Guess<'u>, &[Term<'u>]) -> Result<Vec<Term<'u>>>,
) -> Result<Region> {
    let flag = Type::new(DType::Bool, []);
    let graph = Trace::try_build(region.parameters().chain([&flag]), |trace, args| {
        body(&mut Guess { trace, has_failed: args.last().copied() }, &args[..args.len() - 1])
    });
    graph.map(Region::from)
}
