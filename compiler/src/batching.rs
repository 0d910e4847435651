//! `vmap`: a graph for one set of arguments becomes the graph for many.
//!
//! A value that differs between the sets has a further first axis, and any other stays as it is.

use crate::ops::{Binary, Call, Compound, Member, Op, invalid, prefixed};
use crate::{Graph, Region, Term, Trace, Type, composite};
use minxla_toolchain::Result;

/// `graph` for `size` sets of its first `count` parameters. Those and all its outputs have a further
/// first axis.
pub fn vmap(graph: &Graph, count: usize, size: usize) -> Result<Graph> {
    let from = Vec::from_iter((0..graph.parameters().count()).map(|at| at < count));
    Batch(size).graph(graph, &from, &vec![true; graph.outputs.len()])
}

/// The number of sets.
#[derive(Clone, Copy)]
struct Batch(usize);

fn members<'t>(terms: &[Term<'t>], marks: &[bool]) -> Vec<Member<'t>> {
    terms.iter().zip(marks).map(|(&term, &is_mapped)| Member { term, is_mapped }).collect()
}

fn marks(members: &[Member]) -> Vec<bool> {
    members.iter().map(|it| it.is_mapped).collect()
}

/// `a` for the sets in which `choice` holds, and `b` for the others.
fn choose<'t>(choice: Term<'t>, a: Term<'t>, b: Term<'t>) -> Term<'t> {
    choice.broadcast(&a.ty().shape, &[0]).select(a, b)
}

impl Batch {
    fn ty(self, ty: &Type, is_mapped: bool) -> Type {
        if is_mapped { Type::new(ty.dtype, prefixed(self.0, &ty.shape)) } else { ty.clone() }
    }

    /// The terms of `members`, with the further axis where `marks` ask for it.
    fn terms<'t>(self, members: &[Member<'t>], marks: &[bool]) -> Vec<Term<'t>> {
        let term = |(it, &is_mapped): (&Member<'t>, _)| {
            if is_mapped { it.mapped(self.0) } else { it.term }
        };
        members.iter().zip(marks).map(term).collect()
    }

    /// The graph of `body` over the parameters of `graph`, of which `from` are mapped.
    fn build(
        self,
        graph: &Graph,
        from: &[bool],
        body: impl for<'t> FnOnce(&'t Trace, &[Member<'t>]) -> Result<Vec<Term<'t>>>,
    ) -> Result<Graph> {
        let types = Vec::from_iter(graph.parameters().zip(from).map(|(ty, &it)| self.ty(ty, it)));
        Trace::try_build(&types, |trace, terms| {
            trace.check()?;
            body(trace, &members(terms, from))
        })
    }

    /// `graph` with the parameters `from` and the outputs `to` mapped.
    fn graph(self, graph: &Graph, from: &[bool], to: &[bool]) -> Result<Graph> {
        self.build(graph, from, |trace, args| match self.0 {
            0 => Ok(graph.results().map(|ty| trace.zeros(&self.ty(ty, true))).collect()),
            _ => Ok(self.terms(&self.run(trace, graph, args)?, to)),
        })
    }

    fn run<'t>(
        self,
        trace: &'t Trace,
        graph: &Graph,
        args: &[Member<'t>],
    ) -> Result<Vec<Member<'t>>> {
        graph.walk(args, |_, node, args| {
            let is_mapped = args.iter().any(|arg| arg.is_mapped);
            self.ty(&node.ty, is_mapped)
                .check()
                .map_err(|why| invalid("vmap", &[&node.ty], &why))?;
            let results = match (&node.op, node.op.compound()) {
                (op, _) if !is_mapped => trace.results(op, &self.terms(args, &marks(args)))?,
                (_, Some(Compound::While { condition, body })) => {
                    return self.repeat(trace, condition, body, args);
                }
                (_, Some(Compound::Case(branches))) => return self.branch(trace, branches, args),
                (_, Some(Compound::Call(call))) => return self.call(trace, call, args),
                (_, Some(compound)) => compound.batch(self.0, args).unwrap_or_default(),
                (op, None) => Vec::from_iter(Op::rules(op).map(|rules| rules.batch(self.0, args))),
            };
            trace.check().map(|()| members(&results, &vec![is_mapped; results.len()]))
        })
    }

    /// A call stays a call, so that reverse mode still finds it.
    fn call<'t>(
        self,
        trace: &'t Trace,
        call: &Call,
        args: &[Member<'t>],
    ) -> Result<Vec<Member<'t>>> {
        let from = marks(args);
        let (call, to) = match call {
            Call::OptimizationBarrier => (call.clone(), from.clone()),
            Call::Checkpoint(function)
            | Call::Attention { decomposition: function, .. }
            | Call::Custom { decomposition: function, .. } => {
                let to = function.spread(&from, |_| true);
                (Call::Checkpoint(self.graph(function, &from, &to)?.into()), to)
            }
            Call::CustomVjp { function, pullback } => {
                // The pullback need not be linear, so each set must keep its own cotangents.
                let to = vec![true; function.outputs.len()];
                let function = self.graph(function, &from, &to)?.into();
                let pullback = self.pullback(pullback, &from)?.into();
                (Call::CustomVjp { function, pullback }, to)
            }
            Call::Routine { routine, .. } => {
                let batches = Vec::from_iter(args.iter().map(|arg| arg.mapped(self.0)));
                let results = composite::call(routine.clone(), &batches)
                    .map_err(|why| invalid("vmap", &[&batches[0].ty()], &why))?;
                return Ok(members(&results, &vec![true; results.len()]));
            }
            Call::Collective(_) => return Err(invalid("vmap", &[], "it cannot map a collective")),
            Call::Host(_) => return Err(invalid("vmap", &[], "it cannot map a call to the host")),
        };
        let results = trace.apply_all(call.into(), &self.terms(args, &from));
        trace.check().map(|()| members(&results, &to))
    }

    /// The pullback of a call whose results are mapped, and whose arguments are where `from` says.
    fn pullback(self, pullback: &Graph, from: &[bool]) -> Result<Graph> {
        let mut mapped = from.to_vec();
        mapped.resize(pullback.parameters().count(), true);
        self.build(pullback, &mapped, |trace, args| {
            let mut cotangents = Vec::new();
            for (cotangent, arg) in self.run(trace, pullback, args)?.into_iter().zip(args) {
                let each = cotangent.mapped(self.0);
                // An argument that the sets share gets the sum of their cotangents.
                cotangents.push(if arg.is_mapped {
                    each
                } else if each.dtype().is_inexact() {
                    each.reduce(Binary::Add, &[0])
                } else {
                    arg.term.like(0.0)
                });
            }
            Ok(cotangents)
        })
    }

    /// If the sets can end at different times, the loop runs until all have, and leaves alone those
    /// that are done.
    fn repeat<'t>(
        self,
        trace: &'t Trace,
        condition: &Region,
        body: &Region,
        args: &[Member<'t>],
    ) -> Result<Vec<Member<'t>>> {
        let mut mapped = body.closure(&marks(args), |_| true);
        let diverges = condition.spread(&mapped, |_| true)[0];
        mapped.iter_mut().enumerate().for_each(|(at, it)| *it |= diverges && !body.keeps(at));
        let goes_on = self.graph(condition, &mapped, &[diverges])?;
        let condition = self.build(condition, &mapped, |trace, state| {
            let each = trace.inline(&goes_on, &self.terms(state, &mapped))[0];
            Ok(vec![if diverges { each.reduce(Binary::Or, &[0]) } else { each }])
        })?;
        let step = self.build(body, &mapped, |trace, state| {
            let (old, mut new) =
                (self.terms(state, &mapped), self.terms(&self.run(trace, body, state)?, &mapped));
            let each = trace.inline(&goes_on, &old)[0];
            for at in (0..new.len()).filter(|&at| diverges && !body.keeps(at)) {
                new[at] = choose(each, new[at], old[at]);
            }
            Ok(new)
        })?;
        let op = Compound::While { condition: condition.into(), body: step.into() };
        let results = trace.apply_all(op, &self.terms(args, &mapped));
        trace.check().map(|()| members(&results, &mapped))
    }

    /// If the sets can take different branches, all are run.
    fn branch<'t>(
        self,
        trace: &'t Trace,
        branches: &[Region],
        args: &[Member<'t>],
    ) -> Result<Vec<Member<'t>>> {
        let (index, to) = (args[0], vec![true; branches[0].outputs.len()]);
        let from = Vec::from_iter(
            args[1..]
                .iter()
                .map(|it| it.is_mapped || index.is_mapped && it.term.dtype().is_inexact()),
        );
        let terms = self.terms(&args[1..], &from);
        let branches =
            branches.iter().map(|branch| self.graph(branch, &from, &to).map(Region::from));
        let branches = branches.collect::<Result<Vec<_>>>()?;
        let results = if index.is_mapped {
            let last = index.term.like((branches.len() - 1) as f64);
            let chosen = index.term.below(0.0).select(last, index.term.with(Binary::Min, last));
            let each = branches.iter().enumerate().map(|(number, branch)| {
                // A branch may have a slope of NaN where it is not taken.
                let is_taken = chosen.equals(number as f64);
                let guarded = |&it: &Term<'t>| {
                    if it.dtype().is_inexact() { choose(is_taken, it, it.detached()) } else { it }
                };
                (is_taken, trace.inline(branch, &Vec::from_iter(terms.iter().map(guarded))))
            });
            let joined = each.reduce(|(_, others), (is_taken, own)| {
                (
                    is_taken,
                    own.into_iter().zip(others).map(|(a, b)| choose(is_taken, a, b)).collect(),
                )
            });
            joined.map(|it| it.1).unwrap_or_default()
        } else {
            trace.apply_all(Compound::Case(branches), &prefixed(index.term, &terms))
        };
        trace.check().map(|()| members(&results, &to))
    }
}
