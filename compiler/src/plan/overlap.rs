//! Lets collectives overlap with other work, and lets small ones share a call.
//!
//! Lowering leaves a start for each collective. Here like ones are gathered in a *bucket* until that is
//! full or one of them is needed, as PyTorch's DistributedDataParallel does with gradients. The finish
//! of each bucket then comes as late as it can:
//!
//! ```text
//! before   a = f()   start A(a)   b = g()   start B(b)   c = h()   use(A, B, c)
//! after    a = f()   b = g()   start A(a), B(b)   c = h()   finish A, B   use(A, B, c)
//! ```

use super::buffers::{BufferId, BufferTable, JobStep};
use super::step::{Exchange, HostStep, HostWork, Step};
use foldhash::HashSet;
use std::collections::VecDeque;

/// From about this size a collective's time is that of its bytes, and sharing a call saves nothing.
const BUCKET_BYTES: usize = 4 << 20;
/// An unfinished collective keeps its operands in memory, and they run in turn anyway.
const MAX_UNFINISHED: usize = 2;

pub(super) fn overlap_collectives(steps: Vec<JobStep>, buffers: &BufferTable) -> Vec<JobStep> {
    if !steps.iter().any(Step::calls_host) {
        return steps;
    }
    let mut block = Block { steps: Vec::new(), held: Vec::new(), started: VecDeque::new() };
    let nested = |steps| overlap_collectives(steps, buffers);
    for step in steps {
        let access = Access::of(&step, buffers);
        // Collectives finish in the order in which they start, so none may stay open around others.
        let holds_calls = step.calls_host() && !matches!(step, Step::Host(_));
        block.finish_all_that(|bucket| holds_calls || access.conflicts_with(&bucket.access));
        let step = match step {
            Step::Host(HostStep { work: HostWork::Start(exchange), inputs, outputs }) => {
                block.hold(Bucket { exchange, inputs, outputs, access });
                continue;
            }
            Step::Launch(_) | Step::Host(_) => step,
            Step::Repeat { count, body } => Step::Repeat { count, body: nested(body) },
            Step::While { test, flag, body } => {
                Step::While { test: nested(test), flag, body: nested(body) }
            }
            Step::Case { index, branches } => {
                Step::Case { index, branches: branches.into_iter().map(nested).collect() }
            }
        };
        block.steps.push(step);
    }
    block.finish_all_that(|_| true);
    block.steps
}

/// The buffers that some steps use, by the names that they resolve to.
#[derive(Default)]
struct Access {
    reads: HashSet<BufferId>,
    writes: HashSet<BufferId>,
}

impl Access {
    fn of(step: &JobStep, buffers: &BufferTable) -> Self {
        let mut access = Self::default();
        let resolve = |buffer: &BufferId| buffers.resolve(*buffer);
        for nested in step.preorder() {
            access.reads.extend(nested.host_operands().into_iter().map(resolve));
            if let Step::Host(call) = nested {
                access.writes.extend(call.outputs.iter().map(|(buffer, _)| resolve(buffer)));
            }
            if let Step::Launch(job) = nested {
                access.reads.extend(job.inputs.iter().chain(&job.awaited).map(resolve));
                access.writes.extend(job.outputs.iter().map(resolve));
            }
        }
        access
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        !self.reads.is_disjoint(&other.writes)
            || !self.writes.is_disjoint(&other.writes)
            || !self.writes.is_disjoint(&other.reads)
    }
}

/// One collective on several arrays.
struct Bucket {
    exchange: Exchange,
    inputs: Vec<(BufferId, usize)>,
    outputs: Vec<(BufferId, usize)>,
    access: Access,
}

impl Bucket {
    fn step(&self, work: fn(Exchange) -> HostWork) -> JobStep {
        let Self { exchange, inputs, outputs, .. } = self;
        let work = work(exchange.clone());
        Step::Host(HostStep { work, inputs: inputs.clone(), outputs: outputs.clone() })
    }
}

struct Block {
    steps: Vec<JobStep>,
    /// Those that may still grow. No two have the same collective.
    held: Vec<Bucket>,
    started: VecDeque<Bucket>,
}

impl Block {
    fn hold(&mut self, mut bucket: Bucket) {
        let is_like = |it: &Bucket| it.exchange.collective == bucket.exchange.collective;
        if let Some(at) = self.held.iter().position(is_like) {
            let added = std::mem::replace(&mut bucket, self.held.remove(at));
            bucket.exchange.dtypes.extend(added.exchange.dtypes);
            bucket.inputs.extend(added.inputs);
            bucket.outputs.extend(added.outputs);
            bucket.access.reads.extend(added.access.reads);
            bucket.access.writes.extend(added.access.writes);
        }
        let sizes = bucket.inputs.iter().zip(&bucket.outputs).map(|(from, to)| from.1.max(to.1));
        if sizes.fold(0, usize::saturating_add) >= BUCKET_BYTES {
            self.start(bucket);
        } else {
            self.held.push(bucket);
        }
    }

    fn start(&mut self, bucket: Bucket) {
        self.finish_oldest((self.started.len() + 1).saturating_sub(MAX_UNFINISHED));
        self.steps.push(bucket.step(HostWork::Start));
        self.started.push_back(bucket);
    }

    fn finish_oldest(&mut self, count: usize) {
        self.steps.extend(self.started.drain(..count).map(|it| it.step(HostWork::Finish)));
    }

    fn finish_all_that(&mut self, is_needed: impl Fn(&Bucket) -> bool) {
        for bucket in Vec::from_iter(self.held.extract_if(.., |it| is_needed(it))) {
            self.start(bucket);
        }
        self.finish_oldest(self.started.iter().rposition(is_needed).map_or(0, |last| last + 1));
    }
}
