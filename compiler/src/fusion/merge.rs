//! Multi-output fusion: greedily joins pieces into kernels with several outputs.
//!
//! Two pieces are joined if one feeds the other (producer-consumer fusion) or if they read the same
//! array (sibling fusion), provided that they fit one [`IterationSpace`] and that no cycle results.

use super::cost::{code_size, max_code_size};
use super::dag::KernelDag;
use super::space::IterationSpace;
use super::{FusionPiece, MAX_OPERANDS, projections};
use crate::analysis::heroes;
use crate::ops::{Movement, Op};
use crate::{DeviceInfo, Graph, Value};
use foldhash::{HashMap, HashSet};
use minxla_toolchain::CompactSort;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Bound the register pressure of a kernel, and the recursion of the emitter.
pub(super) const MAX_NODES: usize = 512;
const MAX_PIECES: usize = 24;
/// How many of the latest readers of an array a new reader is tried with.
const MAX_SIBLINGS: usize = 4;

/// Whether pieces are merged for the first time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Round {
    First,
    /// Only single reductions can be checked for a stack of rows, so this round leaves those alone.
    Second,
}

/// Merges `pieces`. The result is as nearly in their order as it can be.
pub(super) fn merge(
    graph: &Graph,
    pieces: Vec<FusionPiece>,
    round: Round,
    device: &DeviceInfo,
) -> Vec<FusionPiece> {
    let mut merger = Merger::new(graph, &pieces, round, max_code_size(device));
    for piece in 0..pieces.len() {
        merger.add(piece);
    }
    let kernels = merger.finish();

    let mut pieces = Vec::from_iter(pieces.into_iter().map(Some));
    let build = |Kernel { pieces: numbers, outputs }| {
        let members = Vec::from_iter(numbers.into_iter().filter_map(|it| pieces[it].take()));
        combine(graph, members, outputs)
    };
    kernels.into_iter().map(build).collect()
}

/// The piece that does the work of `members`, and writes `outputs`.
fn combine(graph: &Graph, mut members: Vec<FusionPiece>, outputs: Vec<Value>) -> FusionPiece {
    if members.len() == 1 {
        return members.remove(0);
    }
    let computed = HashSet::<&Value>::from_iter(members.iter().flat_map(|it| &it.outputs));
    let read = HashSet::<&Value>::from_iter(members.iter().flat_map(|it| &it.inputs));
    let is_input = |value: Value| read.contains(&value) && !computed.contains(&value);
    let (graph, inputs) = graph.extract(&outputs, is_input);
    FusionPiece { graph, inputs, outputs }
}

/// What joining two pieces would save.
#[derive(Clone, Copy)]
enum Saving {
    /// A round trip through memory, since one feeds the other.
    RoundTrip,
    /// A second read of this array.
    SharedRead(Value),
}

/// Pieces that will be one kernel.
struct Cluster {
    pieces: Vec<usize>,
    space: IterationSpace,
}

/// A finished cluster.
struct Kernel {
    pieces: Vec<usize>,
    /// The outputs of those that something else reads.
    outputs: Vec<Value>,
}

/// Pieces and clusters are known by their positions. A cluster has the number of its first piece.
struct Merger<'a> {
    graph: &'a Graph,
    pieces: &'a [FusionPiece],
    round: Round,
    max_code_size: u32,
    /// The piece that computes each root.
    producer_of: HashMap<Value, usize>,
    /// The pieces so far that read each array.
    readers_of: HashMap<Value, Vec<usize>>,
    /// The cluster of each piece so far.
    cluster_of: Vec<usize>,
    clusters: Vec<Cluster>,
    /// The dependencies between the clusters.
    dag: KernelDag,
}

impl<'a> Merger<'a> {
    fn new(graph: &'a Graph, pieces: &'a [FusionPiece], round: Round, max_code_size: u32) -> Self {
        let mut producer_of = HashMap::default();
        for (number, piece) in pieces.iter().enumerate() {
            producer_of.extend(piece.outputs.iter().map(|&output| (output, number)));
        }
        Self {
            graph,
            pieces,
            round,
            max_code_size,
            producer_of,
            readers_of: HashMap::default(),
            cluster_of: Vec::new(),
            clusters: Vec::new(),
            dag: KernelDag::default(),
        }
    }

    /// Starts a cluster for the next piece, and joins it to every earlier one that it can.
    fn add(&mut self, piece: usize) {
        // The largest arrays come first, since joining on those saves the most traffic.
        let mut inputs = self.pieces[piece].inputs.clone();
        inputs.order_by_key(|&input| Reverse((self.graph[input].ty.bytes(), input)));
        let producers =
            Vec::from_iter(inputs.iter().filter_map(|input| self.producer_of.get(input).copied()));

        let cluster = self.dag.add(producers.iter().map(|&it| self.cluster_of[it]).collect());
        debug_assert_eq!(cluster, piece, "pieces are added in order");
        let space = IterationSpace::of_merged(&self.pieces[piece].graph);
        self.clusters.push(Cluster { pieces: vec![piece], space });
        self.cluster_of.push(cluster);

        for producer in producers {
            self.try_join(piece, producer, Saving::RoundTrip);
        }
        for input in inputs {
            let readers = self.readers_of.entry(input).or_default();
            let siblings = Vec::from_iter(readers.iter().rev().take(MAX_SIBLINGS).copied());
            readers.push(piece);
            for sibling in siblings {
                self.try_join(piece, sibling, Saving::SharedRead(input));
            }
        }
    }

    /// Joins the clusters of the newest `piece` and an `earlier` one, if that is legal and pays.
    fn try_join(&mut self, piece: usize, earlier: usize, saving: Saving) {
        let a = self.cluster_of[piece];
        let b = self.cluster_of[earlier];
        if a == b {
            return;
        }
        let Some(space) = self.clusters[a].space.join(&self.clusters[b].space) else { return };
        if self.round == Round::Second && space.is_stacked() {
            return;
        }
        let numbers = self.clusters[a].pieces.iter().chain(&self.clusters[b].pieces);
        let members = Vec::from_iter(numbers.map(|&number| &self.pieces[number]));
        if !fits_one_kernel(&members) {
            return;
        }
        let nodes = members.iter().flat_map(|member| member.graph.nodes());
        if nodes.map(|(_, node)| code_size(node)).sum::<u32>() > self.max_code_size {
            return;
        }

        let root = self.pieces[piece].outputs[0];
        if members.iter().any(|it| projections::would_serialise(self.graph, it.outputs[0], root)) {
            return;
        }
        if let Saving::SharedRead(input) = saving
            && !self.saves_a_read(&space, input, [piece, earlier])
        {
            return;
        }
        if self.dag.would_cycle(a, b) {
            return;
        }
        if members.iter().all(|member| self.can_run_in(&space, member, [a, b])) {
            self.join(a.min(b), a.max(b), space);
        }
    }

    /// Sharing a read pays only if the array is as large as the iteration space, and both `readers`
    /// want the same element in the same thread.
    fn saves_a_read(&self, space: &IterationSpace, input: Value, readers: [usize; 2]) -> bool {
        let len = self.graph[input].ty.len();
        let spans_space = match space {
            IterationSpace::Elements(elements) => len == *elements,
            IterationSpace::Rows { rows, .. } => len == rows.len(),
            IterationSpace::HeroResults(_) | IterationSpace::Closed => false,
        };
        let reads_locally = |reader| !space.non_local_inputs(&self.pieces[reader]).contains(&input);
        spans_space && readers.into_iter().all(reads_locally)
    }

    /// Whether `member` can be computed in a kernel over `space` that is made of two `clusters`.
    fn can_run_in(
        &self,
        space: &IterationSpace,
        member: &FusionPiece,
        clusters: [usize; 2],
    ) -> bool {
        let output_len = self.graph[member.outputs[0]].ty.len();
        if !space.is_column_reduction(member) && space.position(output_len).is_none() {
            return false;
        }

        // The contraction template takes a transposition in its epilogue as the layout of its
        // result, which one from another piece is not.
        let mut ops = member.graph.nodes().map(|(_, node)| &node.op);
        if matches!(space, IterationSpace::HeroResults(_))
            && heroes(&member.graph).next().is_none()
            && ops.any(|op| matches!(op, Op::Movement(Movement::Transpose(_))))
        {
            return false;
        }

        // What it gets from within the kernel must be in this thread's registers in time.
        let mut passed = Vec::new();
        for input in &member.inputs {
            if let Some(&producer) = self.producer_of.get(input)
                && clusters.contains(&self.cluster_of[producer])
            {
                if space.is_column_reduction(&self.pieces[producer]) {
                    return false;
                }
                passed.push(input);
            }
        }
        if passed.is_empty() {
            return true;
        }
        let non_local = space.non_local_inputs(member);
        !passed.into_iter().any(|input| non_local.contains(input))
    }

    fn join(&mut self, kept: usize, removed: usize, space: IterationSpace) {
        let moved = std::mem::take(&mut self.clusters[removed].pieces);
        for &piece in &moved {
            self.cluster_of[piece] = kept;
        }
        self.clusters[kept].pieces.extend(moved);
        self.clusters[kept].space = space;
        self.dag.contract(kept, removed);
    }

    /// The clusters whose results are needed, in an order in which they can run.
    fn finish(self) -> Vec<Kernel> {
        let returned = HashSet::<&Value>::from_iter(&self.graph.outputs);
        let last_piece = |cluster: usize| self.clusters[cluster].pieces.iter().max();
        let mut merged = Vec::new();
        for cluster in self.dag.topological_order(last_piece) {
            let members = self.clusters[cluster].pieces.iter().map(|&piece| &self.pieces[piece]);
            let computed = BTreeSet::from_iter(members.flat_map(|it| &it.outputs).copied());

            // A root that only its own cluster reads no longer needs to go to memory.
            let is_read_outside = |root: &Value| {
                let mut readers = self.readers_of.get(root).into_iter().flatten();
                readers.any(|&reader| self.cluster_of[reader] != cluster)
            };
            let outputs = computed.iter().filter(|it| returned.contains(it) || is_read_outside(it));
            let outputs = Vec::from_iter(outputs.copied());
            if !outputs.is_empty() {
                merged.push(Kernel { pieces: self.clusters[cluster].pieces.clone(), outputs });
            }
        }
        merged
    }
}

pub(super) fn fits_one_kernel(pieces: &[&FusionPiece]) -> bool {
    let nodes: usize = pieces.iter().map(|piece| piece.graph.nodes().len()).sum();
    let operands: usize = pieces.iter().map(|piece| piece.inputs.len() + piece.outputs.len()).sum();
    pieces.len() <= MAX_PIECES && nodes <= MAX_NODES && operands < MAX_OPERANDS
}
