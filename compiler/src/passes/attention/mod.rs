//! Finds attention and its gradient among primitives, and replaces them by [`Attention`] calls.
//!
//! A gradient has no one spelling: each framework's softmax has its own derivative, and each mask,
//! bias or dropout adds to it. So nothing here looks for a fixed pattern. Starting from a maximum
//! that is taken over the result of a product, it goes through these steps:
//!
//! | Module | Its step |
//! |---|---|
//! | [`space`] | Numbers the scores, and follows them forwards |
//! | [`pieces`] | Finds the products and sums that they end in |
//! | [`lift`] | Reads the weights of each of those back as a [`formula`] of one score |
//! | [`polynomial`] | Solves each sum over the keys, in terms of what the forward kernel leaves |
//! | [`mask`] | Finds the conditions that hide a score, and the tiles that they hide |
//! | [`kernels`] | Shares the pieces out among kernels |
//! | [`calls`] | Builds the calls |
//!
//! Formulas are evaluated in f32, whatever narrower types the graph passes through.
//!
//! [`Attention`]: crate::ops::Attention

mod calls;
mod formula;
mod kernels;
mod lift;
mod mask;
mod pieces;
mod polynomial;
mod space;

use crate::analysis::UseGraph;
use crate::ops::{Binary, Movement, Op, Reduce};
use crate::{CompileOptions, Graph, Trace, Value};
use calls::CallBuilder;
use foldhash::HashMap;
use kernels::FoundAttention;
use minxla_toolchain::Result;

/// Why something that looks like attention is not fused.
type Obstacle = &'static str;

/// Bounds the search from the logits back to the scores.
const MAX_ANCESTORS: usize = 64;

pub(super) fn fuse_attention(graph: &Graph, options: &CompileOptions) -> Result<Graph> {
    if !options.fusion {
        return Ok(graph.clone());
    }
    let gpu = options.device.gpu().filter(|gpu| gpu.has_mma_sync());

    let uses = UseGraph::new(graph);
    let mut found = Vec::new();
    // The number of the attention that replaces each value.
    let mut owners = HashMap::default();
    for (max, _) in graph.nodes() {
        let Some(attention) = find(&uses, max, gpu.is_some()) else { continue };
        let replaced = attention.replaced_values();
        if replaced.iter().all(|value| !owners.contains_key(value)) {
            owners.extend(replaced.into_iter().map(|value| (value, found.len())));
            found.push(attention);
        }
    }
    if found.is_empty() {
        return Ok(graph.clone());
    }

    Trace::build(graph.parameters(), |trace, parameters| {
        let mut builders =
            Vec::from_iter(found.into_iter().map(|it| CallBuilder::new(graph, it, trace, gpu)));
        let mut terms = parameters.to_vec();
        for (value, node) in graph.nodes().skip(parameters.len()) {
            let args = Vec::from_iter(node.args.iter().map(|arg| terms[arg.index()]));
            let _scope = node.source.enter();
            terms.push(match owners.get(&value) {
                Some(&owner) => builders[owner].replacement(value, &terms),
                None => trace.apply(node.op.clone(), &args),
            });
        }
        graph.outputs.iter().map(|output| terms[output.index()]).collect()
    })
}

/// The attention whose softmax starts with the reduction `max`, if there is one.
fn find(uses: &UseGraph, max: Value, has_tensor_cores: bool) -> Option<FoundAttention> {
    let node = &uses.graph[max];
    if !matches!(node.op, Op::Reduce(Reduce { combiner: Binary::Max, .. })) {
        return None;
    }
    // A bias may be a product too, so each one in reach is tried.
    for scores in products_behind(uses.graph, node.args[0]) {
        match FoundAttention::new(uses, scores, max, has_tensor_cores) {
            Ok(found) => return Some(found),
            Err(obstacle) => {
                let ty = &uses.graph[scores].ty;
                log::debug!(
                    "the softmax of a product of {ty} is not fused as attention: {obstacle}"
                );
            }
        }
    }
    None
}

/// The products of floats that `logits` are computed from one for one, nearest first. Those in a
/// concatenation count, so that the log can say why they are not fused.
fn products_behind(graph: &Graph, logits: Value) -> Vec<Value> {
    let mut ancestors = vec![logits];
    let mut next = 0;
    while let Some(&value) = ancestors.get(next).filter(|_| next < MAX_ANCESTORS) {
        let node = &graph[value];
        if matches!(node.op, Op::Elementwise(_) | Op::Movement(_)) {
            let is_joined = matches!(node.op, Op::Movement(Movement::Concatenate(_)));
            for &arg in &node.args {
                if (graph[arg].ty.len() == node.ty.len() || is_joined) && !ancestors.contains(&arg)
                {
                    ancestors.push(arg);
                }
            }
        }
        next += 1;
    }
    ancestors.retain(|&it| matches!(graph[it].op, Op::Dot(_)) && graph[it].ty.dtype.is_float());
    ancestors
}
