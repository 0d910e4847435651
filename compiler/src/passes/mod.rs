//! The pass pipeline: rewrites that keep a graph's meaning and prepare it for fusion.
//!
//! A pass builds a new graph, and [building one](crate::Trace::build) ends with dead code
//! elimination (DCE) and, in debug builds, with the verifier. The body of a loop or a branch goes
//! through the pipeline by itself, when it is lowered.

mod accumulate;
mod argmax;
mod attention;
mod barrier;
mod blocks;
mod control;
mod convolution;
mod layout;
mod loop_state;
mod masks;
mod one_hot;
mod products;
mod relu;
mod scatter;
mod simplify;
mod sort;
mod speculate;
mod split;
mod transposes;

pub(crate) use simplify::simplify;

use crate::legalise::legalise;
use crate::timing::timed;
use crate::{CompileOptions, Graph};
use minxla_toolchain::Result;
use std::borrow::Cow;

/// A rewrite of a graph.
#[derive(Clone, Copy)]
pub struct Pass {
    /// What the log and the file tests call it.
    pub name: &'static str,
    rewrite: fn(&Graph, &CompileOptions) -> Result<Graph>,
}

impl Pass {
    /// The rewritten graph.
    pub fn run(&self, graph: &Graph, options: &CompileOptions) -> Result<Graph> {
        timed(self.name, || (self.rewrite)(graph, options))
    }
}

/// The pass that cleans up after the others.
pub const SIMPLIFY: Pass = Pass { name: "simplify", rewrite: |graph, _| simplify(graph) };

/// Every pass, in the order in which they run.
pub const PASSES: &[Pass] = &[
    SIMPLIFY,
    Pass { name: "control", rewrite: control::inline_and_unroll },
    Pass { name: "loop_state", rewrite: |graph, _| loop_state::trim_state(graph) },
    Pass { name: "accumulate", rewrite: |graph, _| accumulate::accumulate_in_place(graph) },
    Pass { name: "masks", rewrite: |graph, _| masks::sink_masks(graph) },
    Pass { name: "barrier", rewrite: |graph, _| barrier::sink_views(graph) },
    Pass { name: "layout", rewrite: |graph, _| layout::assign_loop_layouts(graph) },
    Pass { name: "attention", rewrite: attention::fuse_attention },
    Pass { name: "relu", rewrite: |graph, _| relu::mask_from_result(graph) },
    Pass { name: "one_hot", rewrite: |graph, _| one_hot::scatters_to_selects(graph) },
    Pass { name: "scatter", rewrite: scatter::expand_scatters },
    Pass { name: "blocks", rewrite: blocks::assemble_in_place },
    Pass { name: "sort", rewrite: sort::plan_sorts },
    Pass { name: "transposes", rewrite: |graph, _| transposes::sink_into_products(graph) },
    Pass { name: "channels_last", rewrite: convolution::assign_layouts },
    // This one makes convolutions and products, which the next two may improve.
    Pass { name: "polyphase", rewrite: convolution::split_into_phases },
    Pass { name: "align", rewrite: convolution::align_channels },
    // These two make reductions, which the last may have to split.
    Pass { name: "argmax", rewrite: argmax::split_argmax },
    Pass { name: "products", rewrite: products::strength_reduce },
    Pass { name: "split", rewrite: split::split },
];

/// The rewrites of a whole program, which come before the pipeline.
pub(crate) fn prepare(program: &Graph) -> Result<Cow<'_, Graph>> {
    let legal = timed("legalise", || legalise(program))?;
    // A guess may fail on one device alone, which would then repeat its collectives.
    if !legal.contains(&|node| node.op.host_call().is_some())
        || legal.contains(&|node| node.op.collective().is_some())
    {
        return Ok(legal);
    }
    let mut speculative = timed("speculate", || speculate::speculate(&legal))?;
    speculative.donated.clone_from(&program.donated);
    Ok(Cow::Owned(speculative))
}

/// Runs the pipeline.
pub(crate) fn run(graph: &Graph, options: &CompileOptions) -> Result<Graph> {
    let mut graph = SIMPLIFY.run(graph, options)?;
    for pass in PASSES.iter().filter(|pass| pass.name != SIMPLIFY.name) {
        // Every pass expects a simplified graph, and none takes care to return one.
        let rewritten = pass.run(&graph, options)?;
        if rewritten != graph {
            graph = SIMPLIFY.run(&rewritten, options)?;
        }
    }
    Ok(graph)
}
