//! Makes optimisation barriers free.
//!
//! What passes through a barrier is in memory. A view or a constant would be stored only for that,
//! so the barrier takes the array that is viewed, and the view follows it:
//!
//! ```text
//! before   w ─ transpose ─ barrier ─ dot
//! after    w ─ barrier ─ transpose ─ dot
//! ```
//!
//! An argument whose result nothing reads is dropped, as in XLA.

use crate::analysis::is_given;
use crate::ops::{Call, Compound, Op};
use crate::{Graph, Node, Term};
use foldhash::HashMap;
use minxla_toolchain::Result;
use std::collections::BTreeSet;

/// A slice of a temporary array is stored if it is this many times smaller, to let the array go.
const MIN_SHRINKAGE: usize = 8;

pub(super) fn sink_views(graph: &Graph) -> Result<Graph> {
    graph.rewrite_compounds(|trace, first_result, compound, args| {
        if *compound != Compound::Call(Call::OptimizationBarrier) {
            return None;
        }
        let used = graph.siblings(first_result).map(|(_, position)| position);
        let chains = Vec::from_iter(used.map(|at| (at, ViewChain::ending_in(args[at]))));

        let stored = chains.iter().filter(|(_, chain)| chain.needs_memory());
        let sources = BTreeSet::from_iter(stored.map(|(_, chain)| chain.source.value()));
        let terms = Vec::from_iter(sources.iter().map(|&source| trace.term(source)));
        let held = HashMap::<_, _>::from_iter(sources.into_iter().zip(Call::barrier(&terms)));

        let mut results = args.to_vec();
        for (position, chain) in chains {
            if let Some(&source) = held.get(&chain.source.value()) {
                results[position] = chain.apply_to(source);
            }
        }
        Some(results)
    })
}

/// An array, as views of another.
struct ViewChain<'t> {
    source: Term<'t>,
    /// The last view comes first. Each takes the array that it views as its first argument.
    views: Vec<Node>,
}

impl<'t> ViewChain<'t> {
    fn ending_in(array: Term<'t>) -> Self {
        let mut source = array;
        let mut views = Vec::new();
        while let node = source.node()
            && is_view(&node, source)
        {
            source = array.trace().term(node.args[0]);
            views.push(node);
        }
        let chain = Self { source, views };
        let is_temporary = chain.needs_memory() && !is_given(&source.node().op);
        if is_temporary && array.ty().len() <= source.ty().len() / MIN_SHRINKAGE {
            return Self { source: array, views: Vec::new() };
        }
        chain
    }

    /// Whether the source is more than a scalar constant or an iota, which any kernel can make.
    fn needs_memory(&self) -> bool {
        let op = self.source.node().op;
        is_given(&op) || !op.is_free()
    }

    fn apply_to(&self, source: Term<'t>) -> Term<'t> {
        let trace = source.trace();
        self.views.iter().rev().fold(source, |viewed, view| {
            let mut args = Vec::from_iter(view.args.iter().map(|&arg| trace.term(arg)));
            args[0] = viewed;
            trace.apply(view.op.clone(), &args)
        })
    }
}

/// Whether `node`, which makes `term`, only rearranges its first argument. One dynamic slice does,
/// as when a loop takes a layer's weights from a stack.
fn is_view(node: &Node, term: Term) -> bool {
    match &node.op {
        Op::Movement(_) => node.op.is_free(),
        Op::Gather(gather) => {
            term.trace().term(node.args[1]).ty().len() == gather.slices.starts.len()
        }
        Op::Parameter(_)
        | Op::Constant(_)
        | Op::Iota(..)
        | Op::Elementwise(_)
        | Op::Reduce(_)
        | Op::Pool(_)
        | Op::Dot(_)
        | Op::Conv(_)
        | Op::Compound(..) => false,
    }
}
