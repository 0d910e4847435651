//! The memory that one call of a plan allocates.
//!
//! A CUDA graph holds the addresses of its operands, and updating a node takes about as long as a
//! launch. So on a GPU a call asks the pool for the very blocks that earlier calls had. A training step
//! that donates its state then has one set of addresses, and one that does not alternates between two.

use crate::backend::{Buffer, Memory, Writer};
use crate::{Code, Result, lock};
use minxla_compiler::plan::Plan;
use minxla_toolchain::CompactSort;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// How many calls are remembered.
const MAX_REMEMBERED: usize = 4;

/// A plan, and the bytes of the workspace that its kernels would like.
pub(super) type Sizes<'a> = (&'a Plan<()>, usize);

pub(super) struct Placement {
    pub results: Vec<Arc<Buffer>>,
    /// Holds every intermediate array, at the offset that buffer assignment gave it.
    pub arena: Buffer,
    /// The plan can do without it.
    pub workspace: Result<Buffer>,
}

impl Placement {
    pub fn anywhere(memory: &Arc<dyn Memory>, sizes: Sizes, writer: Writer) -> Result<Self> {
        Self::new(sizes, |_, bytes| Buffer::for_writer(memory.clone(), bytes, writer))
    }

    /// `allocate` is given the position of each buffer in [`all_sizes`], and its size.
    fn new(sizes: Sizes, mut allocate: impl FnMut(usize, usize) -> Result<Buffer>) -> Result<Self> {
        let (plan, workspace_bytes) = sizes;
        let count = plan.results.len();
        let results = plan.results.iter().enumerate();
        let results = results.map(|(at, &bytes)| allocate(at, bytes).map(Arc::new));
        let results = results.collect::<Result<_>>()?;
        let arena = allocate(count, plan.arena_bytes)?;
        Ok(Self { results, arena, workspace: allocate(count + 1, workspace_bytes) })
    }

    /// The buffers that end with the call.
    pub fn scratch(&self) -> impl Iterator<Item = &Buffer> {
        std::iter::once(&self.arena).chain(&self.workspace)
    }
}

/// The results, the arena and the workspace.
fn all_sizes((plan, workspace_bytes): Sizes) -> impl Iterator<Item = usize> {
    plan.results.iter().copied().chain([plan.arena_bytes, workspace_bytes])
}

/// The addresses that one call had.
#[derive(PartialEq)]
struct Addresses {
    inputs: Vec<u64>,
    allocated: Vec<u64>,
}

/// The latest distinct placements of one plan, newest first.
#[derive(Default)]
pub(super) struct Placements(Mutex<VecDeque<Arc<Addresses>>>);

impl Placements {
    /// Takes each block from the earlier call whose inputs were most like these, if it is idle.
    pub fn as_before(
        &self,
        memory: &Arc<dyn Memory>,
        sizes: Sizes,
        inputs: &[Arc<Buffer>],
    ) -> Result<Placement> {
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.address()));
        let mut earlier = Vec::from_iter(lock(&self.0).iter().cloned());
        let likeness =
            |call: &Addresses| call.inputs.iter().zip(&inputs).filter(|(a, b)| a == b).count();
        earlier.order_by_key(|call| Reverse(likeness(call)));

        // All of those are claimed first, since any other allocation might take one.
        let claim = |(at, bytes): (usize, usize)| {
            earlier.iter().find_map(|call| Buffer::at(memory, bytes, *call.allocated.get(at)?))
        };
        let mut claimed = Vec::from_iter(all_sizes(sizes).enumerate().map(claim));
        let placement = Placement::new(sizes, |at, bytes| {
            claimed[at].take().map_or_else(|| Buffer::new(memory.clone(), bytes), Ok)
        });
        // The claims may have taken room that the results need, for a workspace that is optional.
        drop(claimed);
        let placement = placement.or_else(|error| match error.code() {
            Code::OutOfMemory => Placement::anywhere(memory, sizes, Writer::Stream),
            _ => Err(error),
        })?;

        let buffers = placement.results.iter().map(Arc::as_ref).chain(placement.scratch());
        let call = Addresses { inputs, allocated: buffers.map(Buffer::address).collect() };
        let mut remembered = lock(&self.0);
        remembered.retain(|other| **other != call);
        remembered.truncate(MAX_REMEMBERED - 1);
        remembered.push_front(call.into());
        Ok(placement)
    }
}
