//! Executes PTX on the CPU, a warp at a time, and is harsher than a GPU.
//!
//! Whatever PTX leaves undefined and a card might let pass is an error here, reported with the
//! kernel, the line and the thread:
//!
//! - an access that is out of bounds or misaligned, and a read of memory that was never written;
//! - two accesses to shared memory, one a write, with no barrier between them, even within a warp;
//! - the same in global memory, between blocks that nothing orders;
//! - touching what a `cp.async`, a bulk copy or a `wgmma` uses before seeing its end;
//! - a missing `wgmma.fence` or proxy fence, and an mbarrier whose phases can be confused;
//! - a barrier that some threads miss, and a member mask that does not match the lanes present;
//! - a loop or a wait that does not end, and any instruction or modifier that is not implemented.
//!
//! Clusters run on all cores, in an order drawn from a seed, as do the warps of a cluster. Without
//! clusters, each block is one.

mod accumulate;
mod barriers;
mod clock;
mod counts;
mod decode;
mod fault;
mod float;
mod global;
mod grid;
mod mbarrier;
mod program;
mod races;
mod reduction;
mod registers;
mod schedule;
mod shared;
mod spaces;
mod tma;
mod visits;
mod warp;
mod wgmma;

pub use counts::Counts;
pub use global::Memory;
pub use program::{Function, Options, Program};
