//! Stores a register, or folds it into memory. Lanes that are out of bounds are masked off.

use super::elementwise::{CombinerConsumer, with_combiner};
use super::operands::{LanePositions, LaneRun, OperandMemory};
use super::scan::ScanTo;
use super::simd::{by_width, vectorised};
use minxla_compiler::cpu::{MemRef, Update};
use pulp::Arch;
use pulp::bytemuck::{Pod, cast_slice};
use std::any::TypeId;

/// A horizontal reduction keeps this many independent accumulators, which hides the latency of the
/// combiner. It also decides the order of a sum, so it is the same for every instruction set.
const ACCUMULATORS: usize = 32;

/// Stores the lanes of a register at some positions of its array.
pub(super) type StoreOp = Box<dyn Fn(OperandMemory, LanePositions, &[u8]) + Send + Sync>;

/// The store that makes this `update` to `array`. It is `None` if no store can apply its combiner.
pub(super) fn store_op(array: MemRef, update: Update) -> Option<StoreOp> {
    match update {
        Update::Overwrite => {
            Some(by_width!(array.dtype.bytes(), T => StoreTo(array).consume(|_: T, new| new)))
        }
        Update::Combine(op) => with_combiner(op, array.dtype, StoreTo(array)),
        Update::Cumulate(scan) => with_combiner(scan.combiner, array.dtype, ScanTo { array, scan }),
    }
}

struct StoreTo(MemRef);

impl CombinerConsumer for StoreTo {
    type Output = StoreOp;

    fn consume<T: Pod>(
        self,
        combine: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    ) -> StoreOp {
        let Self(array) = self;
        let loops = Combining { arch: Arch::new(), combine };
        store_op_with(array, Box::new(loops))
    }
}

/// The loops over one run. There are dozens of combiners, so nothing else is compiled for each.
trait RunLoops<T>: Send + Sync {
    /// Combines all of `lanes` with one element.
    fn fold_into(&self, element: &mut T, lanes: &[T]);

    /// Combines each lane with the element in its place.
    fn zip_into(&self, elements: &mut [T], lanes: &[T]);

    /// Combines each lane of `run` with the element at its position, if that is in bounds.
    fn scatter(&self, to: Destination, run: LaneRun, register: &[T]);
}

#[derive(Clone, Copy)]
struct Destination<'a> {
    memory: OperandMemory<'a>,
    array: MemRef,
    positions: LanePositions<'a>,
}

struct Combining<F> {
    arch: Arch,
    combine: F,
}

impl<T: Pod, F: Fn(T, T) -> T + Copy + Send + Sync> RunLoops<T> for Combining<F> {
    fn fold_into(&self, element: &mut T, lanes: &[T]) {
        *element = (self.combine)(*element, fold(self.arch, lanes, self.combine));
    }

    fn zip_into(&self, elements: &mut [T], lanes: &[T]) {
        vectorised(
            self.arch,
            #[inline(always)]
            || {
                for (old, &new) in elements.iter_mut().zip(lanes) {
                    *old = (self.combine)(*old, new);
                }
            },
        );
    }

    fn scatter(&self, to: Destination, run: LaneRun, register: &[T]) {
        to.positions.for_each_lane(run, |lane, position| {
            let combine = |old: &mut [T]| old[0] = (self.combine)(old[0], register[lane]);
            to.memory.update(to.array, position, 1, combine);
        });
    }
}

#[inline(never)]
fn store_op_with<T: Pod>(array: MemRef, loops: Box<dyn RunLoops<T>>) -> StoreOp {
    Box::new(move |memory, positions, register| {
        let register: &[T] = cast_slice(register);
        positions.for_each_run(register.len(), |run| {
            let lanes = &register[run.first_lane..][..run.len];
            let first = run.first_position;
            let is_stored = match positions.run_stride() {
                Some(0) => {
                    memory.update(array, first, 1, |old| loops.fold_into(&mut old[0], lanes))
                }
                Some(1) => memory.update(array, first, run.len, |old| loops.zip_into(old, lanes)),
                Some(_) | None => false,
            };
            // The run is strided or scattered, or some of it is out of bounds.
            if !is_stored {
                loops.scatter(Destination { memory, array, positions }, run, register);
            }
        });
    })
}

/// Combines all of `lanes`, of which there is at least one.
#[inline(always)]
fn fold<T: Pod>(arch: Arch, lanes: &[T], combine: impl Fn(T, T) -> T) -> T {
    let mut total = lanes[0];
    vectorised(
        arch,
        #[inline(always)]
        || {
            // Integers may be combined in any order, which rustc vectorises best by itself.
            total = if TypeId::of::<T>() == TypeId::of::<f32>()
                || TypeId::of::<T>() == TypeId::of::<f64>()
            {
                horizontal_reduce(lanes, combine)
            } else {
                lanes[1..].iter().copied().fold(lanes[0], combine)
            };
        },
    );
    total
}

/// The same, in an order that vectorises and is the same on every processor.
#[inline(always)]
fn horizontal_reduce<T: Pod>(lanes: &[T], combine: impl Fn(T, T) -> T) -> T {
    let ([first, chunks @ ..], remainder) = lanes.as_chunks::<ACCUMULATORS>() else {
        return lanes[1..].iter().fold(lanes[0], |total, &lane| combine(total, lane));
    };
    let mut accumulators = *first;
    for chunk in chunks {
        for lane in 0..ACCUMULATORS {
            accumulators[lane] = combine(accumulators[lane], chunk[lane]);
        }
    }
    // A tree reduction, which folds the upper half onto the lower until one is left.
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            accumulators[lane] = combine(accumulators[lane], accumulators[lane + half]);
        }
    }
    remainder.iter().fold(accumulators[0], |total, &lane| combine(total, lane))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_horizontal_reduction_takes_each_lane_once() {
        let lanes = Vec::from_iter((0..128).map(|bit| 1u128 << bit));
        for len in 1..=lanes.len() {
            assert_eq!(horizontal_reduce(&lanes[..len], |a, b| a + b), u128::MAX >> (128 - len));
        }
    }
}
