//! Stores the running totals of a register, along the contiguous lines of an array.

use super::elementwise::CombinerConsumer;
use super::operands::OperandMemory;
use super::store::StoreOp;
use minxla_compiler::cpu::{LineScan, MemRef};
use pulp::bytemuck::{Pod, cast_slice, pod_read_unaligned};

/// A scan of this many lanes does not wait for the total before them, so several are in flight. It
/// also decides the order of a sum.
const PIECE_LANES: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct ScanTo {
    pub array: MemRef,
    pub scan: LineScan,
}

impl CombinerConsumer for ScanTo {
    type Output = StoreOp;

    fn consume<T: Pod>(
        self,
        combine: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    ) -> StoreOp {
        self.store_op(Box::new(move |carry, terms, totals| scan(carry, terms, totals, combine)))
    }
}

/// [`scan`] with one combiner. There are dozens of those, so nothing else is compiled for each.
type Scanner<T> = dyn Fn(T, &[T], &mut [T]) + Send + Sync;

impl ScanTo {
    #[inline(never)]
    fn store_op<T: Pod>(self, scan: Box<Scanner<T>>) -> StoreOp {
        Box::new(move |memory, to, register| {
            let register: &[T] = cast_slice(register);
            to.for_each_run(register.len(), |run| {
                let lanes = &register[run.first_lane..][..run.len];
                self.store_run(memory, run.first_position as usize, lanes, &scan);
            });
        })
    }

    /// Stores `lanes` from `position` on, in the direction of the scan. They may span several lines.
    fn store_run<T: Pod>(
        self,
        memory: OperandMemory,
        position: usize,
        lanes: &[T],
        scan: &Scanner<T>,
    ) {
        let LineScan { identity, length, is_reversed, .. } = self.scan;
        let identity: T = pod_read_unaligned(&identity.bits().to_le_bytes()[..size_of::<T>()]);
        let (left_in_line, before, lowest) = if is_reversed {
            (position % length + 1, position as i64 + 1, position + 1 - lanes.len())
        } else {
            (length - position % length, position as i64 - 1, position)
        };
        let total_before =
            if left_in_line < length { memory.read(self.array, before, 1) } else { None };
        let carry = total_before.map_or(identity, |total| total[0]);

        let is_stored = memory.update(self.array, lowest as i64, lanes.len(), |totals| {
            let (rest_of_line, lines) = totals.split_at_mut(left_in_line.min(lanes.len()));
            let (first_lanes, other_lanes) = lanes.split_at(rest_of_line.len());
            scan(carry, first_lanes, rest_of_line);
            for (line, lanes) in lines.chunks_mut(length).zip(other_lanes.chunks(length)) {
                scan(identity, lanes, line);
            }
            if is_reversed {
                totals.reverse();
            }
        });
        debug_assert!(is_stored, "a scan is never masked");
    }
}

/// An inclusive scan of `terms`, after `carry`.
#[inline(never)]
fn scan<T: Pod>(mut carry: T, terms: &[T], totals: &mut [T], combine: impl Fn(T, T) -> T) {
    let (pieces, last_terms) = terms.as_chunks::<PIECE_LANES>();
    let (piece_totals, last_totals) = totals.as_chunks_mut::<PIECE_LANES>();
    for (&(mut local), totals) in pieces.iter().zip(piece_totals) {
        for lane in 1..PIECE_LANES {
            local[lane] = combine(local[lane - 1], local[lane]);
        }
        *totals = local.map(|total| combine(carry, total));
        carry = totals[PIECE_LANES - 1];
    }
    for (&term, total) in last_terms.iter().zip(last_totals) {
        carry = combine(carry, term);
        *total = carry;
    }
}
