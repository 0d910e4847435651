//! Calls the built library as C would, over the stand-in driver, and does what the real one might let pass.

use minxla_standin_common::call;
use minxla_standin_common::harness::{Library, assert_violation, isolated, load, logged, made};
use std::sync::LazyLock;

static CUDA: LazyLock<Library> = LazyLock::new(|| load("cuda"));
static NCCL: LazyLock<Library> = LazyLock::new(|| load("nccl"));

const INVALID_ARGUMENT: u32 = 4;
const INVALID_USAGE: u32 = 5;
const IN_PROGRESS: u32 = 7;
const U32: u32 = 3;
const SUM: u32 = 0;

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: i32,
}

/// One GPU, with four words of memory.
struct Rank {
    context: usize,
    stream: usize,
    memory: u64,
    communicator: usize,
}

impl Rank {
    fn enter(&self) -> &Self {
        assert_eq!(call!(CUDA, cuCtxPushCurrent_v2(self.context)), 0);
        self
    }

    /// Sums `count` words from the start of its memory into those at `offset`.
    fn sum(&self, count: usize, offset: u64, stream: usize) -> u32 {
        let (from, to) = (self.memory, self.memory + offset);
        call!(NCCL, ncclAllReduce(from, to, count, U32, SUM, self.communicator, stream))
    }

    /// Waits until its last call is no longer in progress.
    fn settle(&self) -> u32 {
        loop {
            match made(|out| call!(NCCL, ncclCommGetAsyncError(self.communicator, out))) {
                IN_PROGRESS => std::thread::yield_now(),
                status => return status,
            }
        }
    }
}

fn two_ranks(body: impl FnOnce([Rank; 2])) {
    isolated(&[("STANDIN_DEVICES", "2")], || {
        assert_eq!(call!(CUDA, cuInit(0)), 0);
        let mut id = UniqueId([0; 128]);
        assert_eq!(call!(NCCL, ncclGetUniqueId(&raw mut id)), 0);
        let config =
            Config { size: size_of::<Config>(), magic: 0xcafe_beef, version: 21400, blocking: 0 };
        let ranks = [0, 1].map(|rank: i32| {
            let context = made(|out| call!(CUDA, cuDevicePrimaryCtxRetain(out, rank)));
            assert_eq!(call!(CUDA, cuCtxPushCurrent_v2(context)), 0);
            let stream = made(|out| call!(CUDA, cuStreamCreate(out, 1)));
            let memory = made(|out| call!(CUDA, cuMemAlloc_v2(out, 16_usize)));
            assert_eq!(call!(CUDA, cuMemcpyHtoD_v2(memory, [rank + 1; 4].as_ptr(), 16_usize)), 0);
            assert_eq!(call!(CUDA, cuCtxSynchronize()), 0);
            let mut communicator = 0;
            let status = call!(
                NCCL,
                ncclCommInitRankConfig(&raw mut communicator, 2, id, rank, &raw const config)
            );
            assert_eq!(status, IN_PROGRESS);
            Rank { context, stream, memory, communicator }
        });
        assert_violation(ranks[1].sum(1, 8, ranks[1].stream), INVALID_USAGE, "still in progress");
        assert_eq!(ranks.each_ref().map(Rank::settle), [0; 2]);
        body(ranks);
    });
}

/// Has each rank sum its count of words, and gives whether both streams have come to their ends.
fn exchange(ranks: &[Rank; 2], counts: [usize; 2]) -> bool {
    for (rank, count) in ranks.iter().zip(counts) {
        assert_eq!(rank.enter().sum(count, 8, rank.stream), IN_PROGRESS);
        assert_eq!(rank.settle(), 0);
    }
    let ends = ranks.each_ref().map(|rank| {
        rank.enter();
        let event: usize = made(|out| call!(CUDA, cuEventCreate(out, 2)));
        assert_eq!(call!(CUDA, cuEventRecord(event, rank.stream)), 0);
        (rank, event)
    });
    loop {
        let are_idle = ends.map(|(rank, event)| {
            rank.enter();
            call!(CUDA, cuEventQuery(event)) == 0
        });
        if are_idle == [true; 2] || ranks.iter().any(|it| it.settle() != 0) {
            return are_idle == [true; 2];
        }
    }
}

#[test]
fn ranks_must_agree_on_each_count() {
    two_ranks(|ranks| {
        assert!(exchange(&ranks, [2, 2]));
        let mut words = [0_u32; 4];
        assert_eq!(
            call!(CUDA, cuMemcpyDtoH_v2(words.as_mut_ptr(), ranks[1].enter().memory, 16_usize)),
            0
        );
        assert_eq!(words, [2, 2, 3, 3]);
        assert!(!exchange(&ranks, [1, 2]));
        assert!(logged("violation:").iter().any(|it| it.contains("and this one in AllReduce")));
    });
}

#[test]
fn a_call_needs_its_gpu_its_stream_and_operands_apart() {
    two_ranks(|[rank, other]| {
        assert_violation(rank.sum(1, 8, other.stream), INVALID_USAGE, "another GPU");
        assert_violation(rank.enter().sum(1, 8, 0), INVALID_USAGE, "default stream");
        assert_violation(rank.sum(0, 8, rank.stream), INVALID_ARGUMENT, "count is 0");
        assert_violation(rank.sum(2, 4, rank.stream), INVALID_ARGUMENT, "overlaps");
        let send = |peer: i32| {
            call!(NCCL, ncclSend(rank.memory, 1_usize, U32, peer, rank.communicator, rank.stream))
        };
        assert_violation(send(1), INVALID_USAGE, "outside a group");
        assert_eq!(call!(NCCL, ncclGroupStart()), 0);
        assert_violation(send(2), INVALID_ARGUMENT, "no member");
        assert_eq!(send(1), 0);
        assert_violation(other.enter().sum(1, 8, other.stream), INVALID_USAGE, "two communicators");
        assert_eq!(call!(NCCL, ncclCommAbort(rank.communicator)), 0);
        assert_violation(call!(NCCL, ncclGroupEnd()), INVALID_ARGUMENT, "no live communicator");
    });
}
