//! Collectives as calls to NCCL.

use super::fabric::Fabric;
use super::pick;
use super::post::Post;
use crate::backend::cuda::Flight;
use crate::executor::{Operand, Peer, Queue};
use crate::{DType, Result, lock};
use minxla_compiler::ops::{Collective, CollectiveKind};
use minxla_nccl::{Call, Element};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

pub(super) struct NcclPeer<'a> {
    rank: usize,
    /// The world's number for each rank.
    ids: &'a [usize],
    fabric: &'a Fabric,
    post: &'a Post,
    /// Whether any rank of this run has called NCCL.
    has_called: &'a AtomicBool,
    unfinished: Mutex<VecDeque<Arc<Flight>>>,
}

impl<'a> NcclPeer<'a> {
    pub fn new(
        rank: usize,
        ids: &'a [usize],
        fabric: &'a Fabric,
        post: &'a Post,
        has_called: &'a AtomicBool,
    ) -> Self {
        Self { rank, ids, fabric, post, has_called, unfinished: Mutex::default() }
    }
}

impl Peer for NcclPeer<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn start(
        &self,
        collective: &Collective,
        operands: &[Operand],
        queue: &mut dyn Queue,
    ) -> Result<()> {
        queue.flush()?;
        // Each rank has the memory of its arrays by now, so running out of that strands nobody within NCCL.
        if !self.has_called.load(Ordering::Relaxed) {
            self.post.meet(self.rank)?;
            self.has_called.store(true, Ordering::Relaxed);
        }
        let group = collective.group_of(self.rank);
        let calls = operands.iter().flat_map(|operand| calls(collective, self.rank, operand));
        // SAFETY: a plan keeps the operands until their finish. A run that stops before that abandons the fabric.
        let flight = unsafe {
            self.fabric.start(self.ids[self.rank], &pick(self.ids, &group), &Vec::from_iter(calls))
        };
        lock(&self.unfinished).push_back(flight?);
        Ok(())
    }

    fn finish(&self, _: &Collective, _: &[Operand], queue: &mut dyn Queue) -> Result<()> {
        // The launches that are still held back are those that overlap with it.
        queue.flush()?;
        let oldest = lock(&self.unfinished).pop_front();
        oldest.map_or(Ok(()), |flight| self.fabric.finish(self.ids[self.rank], &flight))
    }
}

/// What `rank` asks of NCCL for one operand. A peer is a position in the group.
fn calls(collective: &Collective, rank: usize, operand: &Operand) -> Vec<Call> {
    let &Operand { dtype, from, from_bytes, to, to_bytes } = operand;
    let bytes = from_bytes.min(to_bytes);
    match collective.kind {
        CollectiveKind::AllReduce => {
            vec![Call::AllReduce { from, to, bytes, element: element(dtype) }]
        }
        CollectiveKind::ReduceScatter => {
            vec![Call::ReduceScatter { from, to, bytes, element: element(dtype) }]
        }
        CollectiveKind::AllGather => vec![Call::AllGather { from, to, bytes }],
        CollectiveKind::AllToAll => {
            let bytes = bytes / collective.group_size();
            let swap_rows = |peer| {
                let offset = (peer * bytes) as u64;
                [
                    Call::Send { from: from + offset, bytes, peer },
                    Call::Receive { to: to + offset, bytes, peer },
                ]
            };
            (0..collective.group_size()).flat_map(swap_rows).collect()
        }
        CollectiveKind::Permute => {
            let sends =
                collective.targets(rank).into_iter().map(|peer| Call::Send { from, bytes, peer });
            sends.chain([Call::Receive { to, bytes, peer: collective.sources(rank)[0] }]).collect()
        }
    }
}

fn element(dtype: DType) -> Element {
    match (dtype, dtype.bytes()) {
        (DType::F16, _) => Element::F16,
        (DType::Bf16, _) => Element::Bf16,
        (DType::F32, _) => Element::F32,
        (DType::F64, _) => Element::F64,
        (_, 1) => Element::U8,
        (_, 4) => Element::U32,
        _ => Element::U64,
    }
}
