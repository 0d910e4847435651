//! Fork-join parallelism for a CPU device, with a grain size that follows from a stage's
//! [cost](minxla_compiler::cpu::Stage::cost).

use minxla_toolchain::{Parallelism, Workers};
use rayon::prelude::*;
use std::ops::Range;

/// A cheaper run is over before sleeping threads would have woken.
const MIN_COST_TO_WAKE: usize = 1 << 22;
/// A cheaper chunk is not worth handing to another thread, even one that is awake.
const MIN_CHUNK_COST: usize = 1 << 17;
/// Several chunks for each thread let the others steal from one that is slow.
const MAX_CHUNKS_PER_THREAD: usize = 8;

pub(crate) struct Threads {
    workers: Workers,
}

impl Threads {
    /// This many threads, or else one for each core.
    pub fn new(count: Option<usize>) -> Self {
        let workers = match count {
            Some(count) => Workers::new("minxla", count),
            None => Workers::for_each_core("minxla"),
        };
        Self { workers }
    }

    pub fn count(&self) -> usize {
        self.workers.count()
    }

    /// Runs `job`, in the pool if its `cost` is worth that. A whole run enters the pool once, so
    /// that its threads stay awake from stage to stage.
    pub fn run<T: Send>(&self, cost: usize, job: impl Fn(Parallelism) -> T + Sync) -> T {
        if cost < MIN_COST_TO_WAKE { job(Parallelism::Serial) } else { self.workers.run(job) }
    }
}

/// `cost`, if that is enough for two threads, and otherwise nothing.
pub(crate) fn shareable_cost(cost: usize) -> usize {
    if cost < 2 * MIN_CHUNK_COST { 0 } else { cost }
}

/// Calls `body` on ranges that together cover `0..tasks`, and waits for them all. `cost` is that of
/// all the tasks.
pub(super) fn parallel_for(
    parallelism: Parallelism,
    tasks: usize,
    cost: usize,
    body: impl Fn(Range<usize>) + Sync,
) {
    share_out(parallelism, tasks, cost, &body);
}

/// Not generic, so that rayon's recursion is compiled once.
fn share_out(
    parallelism: Parallelism,
    tasks: usize,
    cost: usize,
    body: &(dyn Fn(Range<usize>) + Sync),
) {
    let chunks = match parallelism {
        Parallelism::Serial => 1,
        Parallelism::Pool(threads) => chunk_count(tasks, cost, threads),
    };
    if chunks <= 1 {
        return body(0..tasks);
    }
    let run_chunk = |chunk| body(tasks * chunk / chunks..tasks * (chunk + 1) / chunks);
    (0..chunks).into_par_iter().with_max_len(1).for_each(run_chunk);
}

fn chunk_count(tasks: usize, cost: usize, threads: usize) -> usize {
    let chunks = (cost / MIN_CHUNK_COST).min(tasks).min(threads * MAX_CHUNKS_PER_THREAD);
    // A last round that occupies only some of the threads would take as long as a full one.
    if chunks > threads { chunks - chunks % threads } else { chunks }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_worth_a_thread_and_come_in_whole_rounds() {
        assert_eq!(chunk_count(1000, 3 * MIN_CHUNK_COST, 4), 3);
        assert_eq!(chunk_count(1000, 11 * MIN_CHUNK_COST, 4), 8);
        assert_eq!(chunk_count(2, usize::MAX, 4), 2);
        assert_eq!(chunk_count(1000, usize::MAX, 4), 4 * MAX_CHUNKS_PER_THREAD);
    }
}
