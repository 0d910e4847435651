//! Finds races in global memory between the clusters of a launch.
//!
//! Each word has a *shadow*: the last cluster to use it, and how. Nothing orders two clusters unless the later has
//! read something by a strong access, which is an atomic or volatile one. From then on that cluster is trusted.
//! So a report is always a race, and a missing fence in a protocol with atomics is not seen.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A shadow, whose masks have a bit for each byte of the word.
#[derive(Clone, Copy, PartialEq)]
struct Visit {
    /// Clusters are numbered on from launch to launch, so the shadows of an earlier one need no clearing.
    cluster: u64,
    read: u8,
    written: u8,
    /// Another cluster has read all those bytes too.
    is_shared: bool,
    /// All those accesses were strong.
    is_strong: bool,
}

impl Visit {
    #[inline(always)]
    fn unpack(bits: u64) -> Self {
        Self {
            cluster: bits >> 10,
            read: bits as u8 & 15,
            written: bits as u8 >> 4,
            is_shared: bits >> 8 & 1 == 1,
            is_strong: bits >> 9 & 1 == 1,
        }
    }

    #[inline(always)]
    fn pack(self) -> u64 {
        let flags = u64::from(self.is_strong) << 9 | u64::from(self.is_shared) << 8;
        self.cluster << 10 | flags | u64::from(self.written << 4 | self.read)
    }
}

/// What the other cluster of a race has done.
#[derive(Clone, Copy)]
pub(crate) enum Conflict {
    Read,
    Wrote,
}

/// The cluster that a worker is running.
#[derive(Clone)]
pub(crate) struct Visitor {
    /// The numbers of the launch's clusters.
    launch: Range<u64>,
    cluster: u64,
    /// Whether the launch updates an array in place. Its reads are then not followed, since the lanes past
    /// the edge of a tile may load the elements of another, and discard them.
    pub is_in_place: bool,
    /// Whether it may have seen a signal from another.
    pub has_acquired: bool,
    /// Whether the access that it is making is strong.
    pub is_strong: bool,
}

impl Visitor {
    pub fn new(launch: Range<u64>, is_in_place: bool) -> Self {
        Self { cluster: launch.start, launch, is_in_place, has_acquired: false, is_strong: false }
    }

    pub fn start(&mut self, cluster: u64) {
        self.cluster = self.launch.start + cluster;
        self.has_acquired = false;
    }

    pub fn is_alone(&self) -> bool {
        self.launch.end - self.launch.start == 1
    }

    /// Notes that it has `read` and `written` these bytes of a word.
    #[inline(always)]
    pub fn visit(&self, shadow: &AtomicU64, read: u8, written: u8) -> Result<(), Conflict> {
        let last = Visit::unpack(shadow.load(Relaxed));
        let own = Visit {
            cluster: self.cluster,
            read,
            written,
            is_shared: false,
            is_strong: self.is_strong,
        };
        let may_race = !(self.has_acquired || last.is_strong && own.is_strong);
        let is_strong = last.is_strong && own.is_strong;
        let next = if !self.launch.contains(&last.cluster) {
            own
        } else if last.cluster == self.cluster && !last.is_shared {
            Visit { read: last.read | read, written: last.written | written, is_strong, ..own }
        } else if may_race && last.written & (read | written) != 0 {
            return Err(Conflict::Wrote);
        } else if may_race && last.read & written != 0 {
            return Err(Conflict::Read);
        } else if last.read & read != 0 && last.written == 0 {
            Visit { read: last.read & read, is_shared: true, is_strong, ..last }
        } else {
            own
        };
        if next != last {
            shadow.store(next.pack(), Relaxed);
        }
        Ok(())
    }
}
