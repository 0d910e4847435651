//! Buffer assignment: gives each temporary an offset in one arena, so that those that are never
//! live together share their bytes.
//!
//! Two heuristics are tried, and the smaller arena wins. One places the largest buffers first, as
//! XLA's heap simulator does, so that small ones fill the holes. The other is a linear scan
//! (Poletto and Sarkar, "Linear Scan Register Allocation", TOPLAS 1999) over bytes in place of
//! registers: buffers are taken in the order in which they become live, and each gets the first gap
//! that fits.
//!
//! ```text
//! offset  1280 │ .  .  c  e     e takes the bytes of c,
//!         1024 │ .  b  b  b
//!            0 │ a  a  d  d     and d those of a, but c did not fit there
//!              └────────────
//!         time   0  1  2  3
//! ```

use super::buffers::{BufferId, BufferTable, LaunchStep, Storage};
use super::liveness::{LiveRange, live_ranges};
use super::step::Place;
use minxla_toolchain::CompactSort;
use std::cmp::Reverse;
use std::ops::Range;

/// What CUDA's own allocations are aligned to, and so what the libraries can count on.
const ALIGNMENT: usize = 256;
/// Placing by size takes quadratic time, so any smaller buffers than these go above them.
const MAX_PLACED_BY_SIZE: usize = 2048;

pub(super) struct BufferAssignment {
    places: Vec<Place>,
    pub arena_bytes: usize,
}

impl BufferAssignment {
    pub fn place(&self, buffer: BufferId) -> Place {
        self.places[buffer.index()]
    }
}

#[derive(Clone, Copy)]
struct Temporary {
    id: BufferId,
    bytes: usize,
    live: LiveRange,
}

pub(super) fn assign(steps: &[LaunchStep], buffers: &BufferTable) -> BufferAssignment {
    let mut temporaries = Vec::new();
    for (id, live) in buffers.ids().zip(live_ranges(steps, buffers)) {
        if let Some(live) = live
            && let Some(bytes) = buffers.arena_bytes(id)
        {
            temporaries.push(Temporary { id, bytes, live });
        }
    }
    let scanned = Packing::default().with_linear_scan(temporaries.clone());

    temporaries.order_by_key(|it| (Reverse(it.bytes), it.live.first, it.id));
    let small = temporaries.split_off(temporaries.len().min(MAX_PLACED_BY_SIZE));
    let by_size = Packing::in_order(&temporaries).with_linear_scan(small);
    let packing = if by_size.bytes < scanned.bytes { by_size } else { scanned };

    // A temporary that nothing uses needs no bytes, so offset 0 will do for it.
    let mut offsets = vec![0; buffers.ids().len()];
    for (offset, temporary) in packing.placed {
        offsets[temporary.id.index()] = offset;
    }

    let places = buffers.ids().map(|id| {
        let id = buffers.resolve(id);
        match buffers.storage(id) {
            Storage::Fixed(place) => place,
            Storage::Temporary { .. } => Place::Arena(offsets[id.index()]),
            Storage::Alias(_) => unreachable!("a resolved buffer is no alias"),
        }
    });
    BufferAssignment { places: places.collect(), arena_bytes: packing.bytes }
}

/// Temporaries with their offsets, and the bytes that they span.
#[derive(Default)]
struct Packing {
    placed: Vec<(usize, Temporary)>,
    bytes: usize,
}

impl Packing {
    /// Gives each in turn the lowest offset that is free for as long as it lives.
    fn in_order(temporaries: &[Temporary]) -> Self {
        let mut packing = Self::default();
        for &new in temporaries {
            // The list is kept in order of offset.
            let mut offset = 0;
            for (start, old) in &packing.placed {
                if *start >= offset + new.bytes {
                    break;
                }
                if old.live.first <= new.live.last && new.live.first <= old.live.last {
                    offset = offset.max((start + old.bytes).next_multiple_of(ALIGNMENT));
                }
            }
            let position = packing.placed.partition_point(|&(start, _)| start <= offset);
            packing.placed.insert(position, (offset, new));
            packing.bytes = packing.bytes.max(offset + new.bytes);
        }
        packing
    }

    /// Adds `temporaries`, above all that it has.
    fn with_linear_scan(mut self, mut temporaries: Vec<Temporary>) -> Self {
        // Of those that start together, the longest-lived goes lowest, where it leaves no hole.
        temporaries.order_by_key(|it| (it.live.first, Reverse(it.live.last), it.id));
        let base = self.bytes.next_multiple_of(ALIGNMENT);
        let mut arena = Arena::default();
        for temporary in temporaries {
            self.placed.push((base + arena.allocate(temporary.bytes, temporary.live), temporary));
            self.bytes = base + arena.peak_bytes;
        }
        self
    }
}

/// A first-fit allocator.
#[derive(Default)]
struct Arena {
    /// The allocations that may still be live, in order of offset.
    active: Vec<ActiveRange>,
    peak_bytes: usize,
}

struct ActiveRange {
    bytes: Range<usize>,
    last_use: usize,
}

impl Arena {
    /// The lowest offset at which `bytes` are free throughout `live`. Calls must come in order of
    /// their first use.
    fn allocate(&mut self, bytes: usize, live: LiveRange) -> usize {
        // A launch's outputs must not overlap its inputs, so a range expires only after its last
        // use.
        self.active.retain(|active| active.last_use >= live.first);

        let mut offset = 0;
        let mut position = 0;
        for active in &self.active {
            let gap = active.bytes.start - offset;
            if gap >= bytes {
                break;
            }
            offset = active.bytes.end.next_multiple_of(ALIGNMENT);
            position += 1;
        }
        let end = offset + bytes;
        self.active.insert(position, ActiveRange { bytes: offset..end, last_use: live.last });
        self.peak_bytes = self.peak_bytes.max(end);
        offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Launch, Step};

    #[test]
    fn bytes_are_reused_once_their_last_reader_has_run() {
        let mut arena = Arena::default();
        let requests = [(1000, 0, 1), (10, 1, 3), (2000, 2, 2), (300, 2, 3), (700, 3, 3)];
        let offsets =
            requests.map(|(bytes, first, last)| arena.allocate(bytes, LiveRange { first, last }));
        assert_eq!(offsets, [0, 1024, 1280, 0, 1280]);
        assert_eq!(arena.peak_bytes, 3280);
    }

    #[test]
    fn a_small_buffer_does_not_split_the_room_of_a_large_one() {
        let mut buffers = BufferTable::default();
        let [first, small, large] = [1024, 256, 2048].map(|bytes| buffers.temporary(bytes));
        let launch = |used: &[BufferId]| {
            Step::Launch(Launch { kernel: 0, operands: used.into(), source: Default::default() })
        };
        let steps = [launch(&[first]), launch(&[first, small]), launch(&[small, large])];

        let assignment = assign(&steps, &buffers);
        let places = [first, small, large].map(|buffer| assignment.place(buffer));
        assert_eq!(places, [0, 2048, 0].map(Place::Arena));
        assert_eq!(assignment.arena_bytes, 2304);
    }

    #[test]
    fn buffers_that_are_live_together_never_overlap() {
        const COUNT: usize = MAX_PLACED_BY_SIZE + 100;
        let mut buffers = BufferTable::default();
        let bytes = |number: usize| 1 + number * 7919 % 5000;
        let ids = Vec::from_iter((0..COUNT).map(|number| buffers.temporary(bytes(number))));
        let launches = ids.windows(4).map(|used| Launch {
            kernel: 0,
            operands: used.into(),
            source: Default::default(),
        });

        let assignment = assign(&Vec::from_iter(launches.map(Step::Launch)), &buffers);
        for used in ids.windows(4) {
            let mut ranges = Vec::from_iter(used.iter().map(|&id| match assignment.place(id) {
                Place::Arena(offset) => offset..offset + bytes(id.index()),
                place => panic!("{place}"),
            }));
            ranges.sort_by_key(|range| range.start);
            assert!(ranges.is_sorted_by(|a, b| a.end <= b.start), "{ranges:?}");
            assert!(ranges[3].end <= assignment.arena_bytes);
        }
    }

    #[test]
    fn a_chain_of_launches_alternates_between_two_places() {
        let mut buffers = BufferTable::default();
        let mut chain = vec![buffers.input(0)];
        chain.extend([(); 4].map(|()| buffers.temporary(100)));
        buffers.make_result(chain[4], 100);
        let launches = chain.windows(2).map(|pair| Launch {
            kernel: 0,
            operands: pair.into(),
            source: Default::default(),
        });

        let assignment = assign(&Vec::from_iter(launches.map(Step::Launch)), &buffers);
        let places =
            Vec::from_iter(chain.iter().map(|&buffer| assignment.place(buffer).to_string()));
        assert_eq!(places, ["arg0", "arena+0", "arena+256", "arena+0", "result0"]);
        assert_eq!(assignment.arena_bytes, 356);
    }
}
