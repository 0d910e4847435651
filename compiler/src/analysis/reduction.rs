//! Decides how the threads of a reduction are shared among its results.
//!
//! A *group* of threads shares each result. Global loads coalesce only if neighbouring threads read
//! neighbouring memory, so the arrangement depends on whether the minor axis is reduced. With two
//! groups, `a` and `b`, of two threads each, and vectors of two elements:
//!
//! ```text
//!  row reduction                            column reduction
//!  a0 a0 a1 a1 a0 a0 a1 a1 ─▸ result 0      a0 a0 b0 b0
//!  b0 b0 b1 b1 b0 b0 b1 b1 ─▸ result 1      a1 a1 b1 b1
//!                                           a0 a0 b0 b0
//!                                           ▾  ▾  ▾  ▾   results 0 to 3
//!  threads: a0 a1 b0 b1                     threads: a0 b0 a1 b1
//! ```
//!
//! Each thread folds its elements in registers. Then the threads within a warp are combined by
//! shuffles, and the warps of a group through shared memory.

use crate::index::Rows;
use crate::options::{BLOCK_THREADS, WARP_SIZE};

/// With this many groups a GPU is fully occupied, even if each is a single thread.
const FULL_OCCUPANCY_GROUPS: usize = 1 << 15;
/// How many vectors a thread should fold before its group is made larger. Combining the threads of
/// a group costs more than folding does.
const VECTORS_PER_THREAD: usize = 4;
/// With this many rows, the vector that they share is a sixteenth of the loads.
const MAX_ROWS_PER_GROUP: usize = 16;
/// Bounds the registers of a thread that folds several rows.
const MAX_ELEMENTS_PER_STEP: usize = 128;

/// Which way a reduction runs through memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReductionDirection {
    /// The minor axis is reduced. A group is consecutive threads, and a vector runs along its row.
    Row,
    /// The minor axis is kept. Consecutive threads are in different groups, and a vector holds
    /// elements of several results.
    Column,
}

/// The groups of threads that compute a reduction, in blocks of [`BLOCK_THREADS`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReductionGroups {
    pub results: usize,
    /// How many elements make one result.
    pub length: usize,
    pub direction: ReductionDirection,
    /// How many elements a thread loads at once.
    pub vector_width: usize,
    /// The threads of a group, which are a power of two.
    pub group_size: usize,
    /// How many rows a group of a row reduction folds at once.
    pub rows_per_group: usize,
}

impl ReductionGroups {
    /// The groups for a reduction over axes, with vectors of at most `max_width`.
    pub fn over_axes(rows: &Rows, max_width: usize, sm_count: usize) -> Self {
        if rows.are_contiguous() {
            Self::for_rows(rows.results(), rows.length(), max_width, sm_count)
        } else {
            Self::for_columns(rows.results(), rows.length(), max_width, sm_count)
        }
    }

    /// The same for a reduction whose rows all read one vector, as those of a matrix-vector product do.
    /// A group takes several rows, and loads that vector once for them all.
    pub fn sharing_a_vector(self, sm_count: usize) -> Self {
        let rows_per_group = dividing_width(MAX_ROWS_PER_GROUP, self.results);
        let width = self.vector_width.min(MAX_ELEMENTS_PER_STEP / rows_per_group);
        let fewer = Self::for_rows(self.results / rows_per_group, self.length, width, sm_count);
        Self { results: self.results, rows_per_group, ..fewer }
    }

    /// The groups for a reduction over windows of `taps` elements. Neighbouring results read
    /// neighbouring memory, as they do in a column reduction.
    pub fn over_windows(results: usize, taps: usize, max_width: usize, sm_count: usize) -> Self {
        Self::for_columns(results, taps, max_width, sm_count)
    }

    fn for_rows(results: usize, length: usize, max_width: usize, sm_count: usize) -> Self {
        let vector_width = dividing_width(max_width, length);
        let vectors = (length / vector_width).next_power_of_two();
        // With too few rows to occupy the GPU, latency is all that counts.
        let vectors_per_thread = if results < sm_count { 1 } else { VECTORS_PER_THREAD };
        let group_size =
            (vectors / vectors_per_thread).clamp(WARP_SIZE, BLOCK_THREADS).min(vectors);
        Self {
            results,
            length,
            direction: ReductionDirection::Row,
            vector_width,
            group_size,
            rows_per_group: 1,
        }
    }

    fn for_columns(results: usize, length: usize, max_width: usize, sm_count: usize) -> Self {
        let vector_width = dividing_width(max_width, results);
        let groups = results / vector_width;
        let group_size = if groups >= FULL_OCCUPANCY_GROUPS {
            1
        } else {
            // Fewer groups side by side make more blocks, and a quarter of a warp still reads a
            // whole cache line.
            let side_by_side =
                if groups < sm_count * WARP_SIZE { WARP_SIZE / 4 } else { WARP_SIZE };
            let max_size = BLOCK_THREADS / groups.next_power_of_two().min(side_by_side);
            let useful_size = (length / (2 * VECTORS_PER_THREAD)).max(1);
            max_size.min(1 << useful_size.ilog2())
        };
        Self {
            results,
            length,
            direction: ReductionDirection::Column,
            vector_width,
            group_size,
            rows_per_group: 1,
        }
    }

    pub fn blocks(self) -> usize {
        self.results.div_ceil(self.groups_per_block() * self.results_per_group())
    }

    pub fn groups_per_block(self) -> usize {
        BLOCK_THREADS / self.group_size
    }

    pub fn results_per_group(self) -> usize {
        match self.direction {
            ReductionDirection::Row => self.rows_per_group,
            ReductionDirection::Column => self.vector_width,
        }
    }

    /// How many elements of one vector go to the same result.
    pub fn elements_per_result(self) -> usize {
        self.elements_per_step() / self.results_per_group()
    }

    /// How many elements a thread folds in each iteration.
    pub fn elements_per_step(self) -> usize {
        self.vector_width * self.rows_per_group
    }

    /// How many vectors each thread folds.
    pub fn iterations(self) -> usize {
        self.length.div_ceil(self.group_size * self.elements_per_result())
    }

    /// How far apart in their block two consecutive threads of a group are.
    pub fn thread_stride(self) -> usize {
        match self.direction {
            ReductionDirection::Row => 1,
            ReductionDirection::Column => self.groups_per_block(),
        }
    }

    /// How many threads of a group are in one warp.
    pub fn threads_per_warp(self) -> usize {
        (WARP_SIZE / self.thread_stride()).clamp(1, self.group_size)
    }

    pub fn warps_per_group(self) -> usize {
        self.group_size / self.threads_per_warp()
    }
}

/// The widest vector, up to the power of two `max_width`, that divides an axis of `size`.
pub(crate) fn dividing_width(max_width: usize, size: usize) -> usize {
    debug_assert!(max_width.is_power_of_two());
    max_width.min(1 << size.trailing_zeros())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(shape: [usize; 2], axis: usize) -> ReductionGroups {
        ReductionGroups::over_axes(&Rows::new(&shape, &[axis]), 4, 132)
    }

    #[test]
    fn a_row_gets_more_threads_when_there_are_few_rows() {
        assert_eq!(groups([4096, 1024], 1).group_size, 64);
        assert_eq!(groups([8, 1024], 1).group_size, BLOCK_THREADS);
        assert_eq!(groups([4096, 8], 1).group_size, 2);
    }

    #[test]
    fn enough_columns_get_a_thread_each() {
        assert_eq!(groups([512, 1 << 17], 0).group_size, 1);
        assert_eq!(groups([512, 1024], 0).group_size, 32);
    }

    #[test]
    fn the_groups_cover_every_element() {
        let sizes = [2, 3, 30, 64, 1000, 4100, 1 << 17];
        for (rows, columns, axis) in ndarray::indices((sizes.len(), sizes.len(), 2)) {
            let it = groups([sizes[rows], sizes[columns]], axis);
            assert!(it.group_size.is_power_of_two() && it.group_size <= BLOCK_THREADS, "{it:?}");
            assert!(it.iterations() * it.group_size * it.elements_per_result() >= it.length);
            assert!(it.blocks() * it.groups_per_block() * it.results_per_group() >= it.results);
            assert_eq!(it.length % it.elements_per_result(), 0, "a vector crosses a row: {it:?}");
        }
    }
}
