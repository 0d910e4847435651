//! Assembles an array of several large blocks in place, for the CPU.
//!
//! Its vector code has no branches, so it evaluates every part of a concatenation for every element.
//! A tree of concatenations and paddings, as a recursive factorisation makes, would cost the size of
//! the whole for each leaf. Here each leaf becomes an update of its own block.

use crate::ops::{Movement, Op, Padding, Scatter, Slices};
use crate::{CompileOptions, DType, DeviceInfo, Graph, Literal, Term, Type, Value};
use minxla_toolchain::Result;

/// With fewer, the selects cost less than filling the array first.
const MIN_BLOCKS: usize = 3;
/// A smaller block is not worth a launch.
const MIN_MEAN_BLOCK: usize = 4096;
/// A block whose rows are shorter than this shares its cache lines with others.
const MIN_MEAN_WIDTH: usize = 16;

pub(super) fn assemble_in_place(graph: &Graph, options: &CompileOptions) -> Result<Graph> {
    let has_concatenation =
        graph.nodes().any(|(_, node)| matches!(node.op, Op::Movement(Movement::Concatenate(_))));
    if options.device != DeviceInfo::Cpu || !has_concatenation {
        return Ok(graph.clone());
    }
    let use_counts = graph.users();
    let mut terms: Vec<Value> =
        graph.nodes().map(|(value, _)| value).take(graph.parameters().count()).collect();
    // The assembly of an inner node is dead if its user takes the same blocks.
    graph.rewrite(|trace, value, args| {
        let mut tree = Tree { graph, use_counts: &use_counts, blocks: Vec::new() };
        let ty = &graph[value].ty;
        let term = if tree.add_parts(value, vec![0; ty.rank()]) && tree.is_worth_assembling(ty) {
            let block = |block: &Block| trace.term(terms[block.value.index()]);
            tree.blocks
                .iter()
                .fold(trace.zeros(ty), |whole, it| update(whole, block(it), &it.start))
        } else {
            trace.apply(graph[value].op.clone(), args)
        };
        terms.push(term.value());
        term
    })
}

fn update<'t>(whole: Term<'t>, block: Term<'t>, start: &[usize]) -> Term<'t> {
    let indices = Literal::from_fn(Type::new(DType::I64, [start.len()]), |axis| start[axis] as u64);
    let indices = whole.trace().apply(Op::Constant(indices), &[]);
    Scatter::apply(&Slices::one(start.len()), None, [whole, indices, block])
}

struct Block {
    value: Value,
    start: Vec<usize>,
}

/// The leaves of an array that is zero elsewhere.
struct Tree<'a> {
    graph: &'a Graph,
    use_counts: &'a [usize],
    blocks: Vec<Block>,
}

impl Tree<'_> {
    /// Adds the parts of `value`, which is at `start`. Returns whether it is made of parts.
    fn add_parts(&mut self, value: Value, mut start: Vec<usize>) -> bool {
        let node = &self.graph[value];
        let only_adds = |edge: &Padding| edge.low >= 0 && edge.high >= 0 && edge.interior == 0;
        match &node.op {
            &Op::Movement(Movement::Concatenate(axis)) => {
                for &part in &node.args {
                    self.add(part, start.clone());
                    start[axis] += self.graph[part].ty.shape[axis];
                }
            }
            Op::Movement(Movement::Pad(edges))
                if edges.iter().all(only_adds) && self.is_zero(node.args[1]) =>
            {
                let inner = start.iter().zip(edges).map(|(start, edge)| start + edge.low as usize);
                self.add(node.args[0], inner.collect());
            }
            _ => return false,
        }
        true
    }

    fn add(&mut self, value: Value, start: Vec<usize>) {
        let is_inner = self.use_counts[value.index()] == 1 && self.add_parts(value, start.clone());
        if !is_inner && !self.is_zero(value) {
            self.blocks.push(Block { value, start });
        }
    }

    fn is_zero(&self, value: Value) -> bool {
        self.graph.splat(value).is_some_and(|scalar| scalar.bits() == 0)
    }

    fn is_worth_assembling(&self, whole: &Type) -> bool {
        let count = self.blocks.len();
        let types = || self.blocks.iter().map(|block| &self.graph[block.value].ty);
        // The elements of a block that are neighbours in the whole.
        let width = |ty: &Type| {
            let cut = (0..ty.rank()).rfind(|&axis| ty.shape[axis] != whole.shape[axis]);
            ty.shape[cut.unwrap_or(0)..].iter().product::<usize>()
        };
        count >= MIN_BLOCKS
            && whole.len() >= count * MIN_MEAN_BLOCK
            && types().map(width).sum::<usize>() >= count * MIN_MEAN_WIDTH
    }
}
