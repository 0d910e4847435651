//! Issues the loads of a fusion ahead of its arithmetic, so that they are all in flight together.
//!
//! ptxas moves no load across a barrier, a store that may alias it, or the branch within a division.
//! So where loads are written as they are needed, a thread often waits for each in turn.

use super::{DynamicSlices, FusionEvaluator, InternedPoints, OutOfBounds};
use crate::analysis::is_hero;
use crate::index::maps::{Point, source};
use crate::index::reads;
use crate::kernel::emit::{Emitter, GuardedIndex, VECTOR_BYTES};
use crate::ops::{Movement, Op};
use crate::{GpuInfo, Type, Value};
use foldhash::HashSet;

/// The most that a thread loads ahead, which takes 64 registers.
const MAX_PREFETCHED_BYTES: usize = 256;
/// An array with less for each multiprocessor is soon in its cache, and would only hold registers.
const MIN_ARRAY_BYTES_PER_SM: usize = 512;

fn is_worth_prefetching(array: &Type, gpu: GpuInfo) -> bool {
    array.bytes() >= gpu.sm_count * MIN_ARRAY_BYTES_PER_SM
}

/// What an evaluator has loaded ahead.
#[derive(Default)]
pub(super) struct Prefetched {
    /// Each value whose loads are issued, with the number of its points.
    visited: HashSet<(Value, usize)>,
    bytes: usize,
}

impl FusionEvaluator<'_> {
    /// Issues the loads that `value` needs at `points`. Its evaluation later finds them.
    pub fn prefetch(
        &mut self,
        e: &mut Emitter,
        value: Value,
        points: impl IntoIterator<Item = Point>,
    ) {
        if self.fused.graph.parameters().any(|array| is_worth_prefetching(array, e.gpu)) {
            self.prefetch_at(e, value, points);
        }
    }

    /// Issues the loads that [`store`](Self::store) needs for the same arguments.
    pub fn prefetch_outputs(
        &mut self,
        e: &mut Emitter,
        outputs: &[usize],
        positions: &[GuardedIndex],
    ) {
        let graph = self.fused.graph;
        for value in outputs.iter().map(|&output| graph.outputs[output]) {
            let points = positions.iter().map(|it| it.index.unflatten(&graph[value].ty.shape));
            self.prefetch(e, value, points);
        }
    }

    fn prefetch_at(
        &mut self,
        e: &mut Emitter,
        value: Value,
        points: impl IntoIterator<Item = Point>,
    ) {
        let at = self.intern(points);
        self.prefetch_interned(e, value, &at);
    }

    fn prefetch_interned(&mut self, e: &mut Emitter, value: Value, at: &InternedPoints) {
        let is_full = self.prefetched.bytes >= MAX_PREFETCHED_BYTES;
        if is_full || !self.prefetched.visited.insert((value, at.id)) {
            return;
        }
        let graph = self.fused.graph;
        let node = &graph[value];
        match &node.op {
            Op::Parameter(_) if is_worth_prefetching(&node.ty, e.gpu) => {
                let registers = HashSet::<_>::from_iter(self.evaluate_interned(e, value, at));
                self.prefetched.bytes += registers.len() * node.ty.dtype.bytes();
                // Left to itself, ptxas would move the later loads back down to save registers.
                if self.prefetched.bytes > VECTOR_BYTES {
                    e.b.favour_registers();
                }
            }
            Op::Elementwise(_) => {
                for &arg in &node.args {
                    self.prefetch_interned(e, arg, at);
                }
            }
            Op::Movement(movement) => {
                // The second argument of a pad is only its padding.
                let count = if let Movement::Pad(_) = movement { 1 } else { node.args.len() };
                let mut start = 0;
                for &arg in &node.args[..count] {
                    let from = &graph[arg].ty.shape;
                    let moved = |point| source(movement, point, &node.ty.shape, from, start);
                    let sources = Vec::from_iter(at.points.iter().map(moved));
                    if !sources.iter().all(|source| source.guard.never_holds()) {
                        self.prefetch_at(e, arg, sources.into_iter().map(|source| source.point));
                    }
                    if let &Movement::Concatenate(axis) = movement {
                        start += from[axis];
                    }
                }
            }
            Op::Gather(gather) => {
                let slices = DynamicSlices::of_gather(gather, &node.args);
                let behind_starts = reads(graph, slices.indices, None);
                if !behind_starts.iter().any(|&(read, _)| is_hero(&graph[read].op)) {
                    let sources = self.slice_sources(e, &slices, &at.points, OutOfBounds::Clamp);
                    self.prefetch_at(e, slices.operand, sources.into_iter().map(|it| it.point));
                }
            }
            // A hero's template prefetches its arguments.
            Op::Parameter(_)
            | Op::Constant(_)
            | Op::Iota(..)
            | Op::Reduce(_)
            | Op::Pool(_)
            | Op::Dot(_)
            | Op::Conv(_)
            | Op::Compound(..) => {}
        }
    }
}
