//! Where a thread is in its launch.
//!
//! The threads of a cluster are numbered block after block, by rank, and each block takes a whole
//! number of warps. A launch without clusters has clusters of one block.

use minxla_ptx::{Geometry, Special};
use std::array::from_fn;

/// The x, y and z of element `index` in a box of `sizes`.
fn coordinates(index: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [index % x, index / x % y, index / (x * y)].map(|coordinate| coordinate as u32)
}

/// A launch that has been checked, so that its sizes are in range and its cluster divides its grid.
#[derive(Clone, Copy)]
pub(crate) struct Grid(pub Geometry);

impl Grid {
    fn shape_in_clusters(self) -> [u32; 3] {
        from_fn(|axis| self.0.grid[axis] / self.0.cluster[axis])
    }

    pub fn clusters(self) -> u64 {
        self.shape_in_clusters().map(u64::from).iter().product()
    }

    pub fn blocks_per_cluster(self) -> u32 {
        self.0.cluster.iter().product()
    }

    pub fn threads_per_block(self) -> u32 {
        self.0.block.iter().product()
    }

    /// The same, rounded up to whole warps.
    pub fn lanes_per_block(self) -> u32 {
        self.threads_per_block().next_multiple_of(32)
    }

    /// The cluster of the block at position `block` in the grid.
    pub fn cluster_of(self, block: u64) -> u64 {
        let block = coordinates(block, self.0.grid);
        let shape = self.shape_in_clusters();
        (0..3).rev().fold(0, |index, axis| {
            index * u64::from(shape[axis]) + u64::from(block[axis] / self.0.cluster[axis])
        })
    }

    /// The `%tid` of a thread, given by its number in its cluster.
    pub fn thread_id(self, thread: u32) -> [u32; 3] {
        coordinates((thread % self.lanes_per_block()).into(), self.0.block)
    }

    /// The `%ctaid` of a thread of the `cluster`th cluster.
    pub fn block_id(self, cluster: u64, thread: u32) -> [u32; 3] {
        let cluster = coordinates(cluster, self.shape_in_clusters());
        let within = coordinates((thread / self.lanes_per_block()).into(), self.0.cluster);
        from_fn(|axis| cluster[axis] * self.0.cluster[axis] + within[axis])
    }

    /// A special register in each lane of the warp that starts with the thread `first`.
    pub fn special(self, special: Special, cluster: u64, first: u32) -> [u32; 32] {
        use Special::*;
        // The registers with an x, a y and a z are declared first, in that order.
        let axis = special as usize % 3;
        let rank = first / self.lanes_per_block();
        let value = match special {
            Laneid => return from_fn(|lane| lane as u32),
            LanemaskEq => return from_fn(|lane| 1 << lane),
            LanemaskLt => return from_fn(|lane| !(u32::MAX << lane)),
            LanemaskLe => return from_fn(|lane| u32::MAX >> (31 - lane)),
            LanemaskGt => return from_fn(|lane| !(u32::MAX >> (31 - lane))),
            LanemaskGe => return from_fn(|lane| u32::MAX << lane),
            Warpid => first % self.lanes_per_block() / 32,
            Nwarpid => 64,
            Smid => rank,
            DynamicSmemSize => self.0.shared_bytes,
            TidX | TidY | TidZ => {
                let first = u64::from(first % self.lanes_per_block());
                return from_fn(|lane| coordinates(first + lane as u64, self.0.block)[axis]);
            }
            NtidX | NtidY | NtidZ => self.0.block[axis],
            CtaidX | CtaidY | CtaidZ => self.block_id(cluster, first)[axis],
            NctaidX | NctaidY | NctaidZ => self.0.grid[axis],
            ClusteridX | ClusteridY | ClusteridZ => {
                coordinates(cluster, self.shape_in_clusters())[axis]
            }
            NclusteridX | NclusteridY | NclusteridZ => self.shape_in_clusters()[axis],
            ClusterCtaidX | ClusterCtaidY | ClusterCtaidZ => {
                coordinates(rank.into(), self.0.cluster)[axis]
            }
            ClusterNctaidX | ClusterNctaidY | ClusterNctaidZ => self.0.cluster[axis],
            ClusterCtarank => rank,
            ClusterNctarank => self.blocks_per_cluster(),
        };
        [value; 32]
    }
}

#[test]
fn clusters_tile_the_grid() {
    let grid = Grid(Geometry { cluster: [2, 2, 1], ..Geometry::new([4, 6, 2], [40, 1, 1], 0) });
    // The block at [3, 4, 1] has rank 1 in the cluster at [1, 2, 1].
    let cluster = grid.cluster_of(3 + 4 * 4 + 24);
    assert_eq!((grid.clusters(), cluster), (12, 1 + 2 * 2 + 6));
    assert_eq!((grid.block_id(cluster, 64 + 33), grid.thread_id(64 + 33)), ([3, 4, 1], [33, 0, 0]));
    let special = |special| grid.special(special, cluster, 64 + 32)[1];
    let specials =
        [Special::ClusteridY, Special::NclusteridY, Special::ClusterCtaidX, Special::TidX];
    assert_eq!(specials.map(special), [2, 3, 1, 33]);
}
