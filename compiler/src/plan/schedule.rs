//! List scheduling with horizontal fusion: jobs that do not depend on each other share a launch.
//!
//! Heavy jobs, which are contractions and sorts, keep their order. A light job is put off until a
//! heavy one needs it, and then all the light jobs that are ready go together, as all the updates
//! of an optimiser do. But they are not put off while they keep much memory alive. Small matrix
//! products that are ready and read one array, as the projections of attention do, go together too.
//! Nothing leaves its basic block.

use super::buffers::{BufferId, BufferTable, Job, JobStep, Work, WorkStep};
use super::step::Step;
use crate::GpuInfo;
use crate::fusion::MAX_OPERANDS;
use crate::kernel::{self, LaunchSharing};
use foldhash::{HashMap, HashSet};
use minxla_toolchain::Result;
use std::collections::BTreeSet;

/// A job that runs before its turn keeps its outputs live for longer, so they must be this small.
const MAX_HOISTED_BYTES: usize = 64 << 10;
/// Bounds the arena that postponed jobs keep alive. To read this much takes longer than a launch.
const MAX_HELD_BYTES: usize = 16 << 20;
/// Bounds the code of one kernel.
const MAX_NODES_PER_LAUNCH: usize = 1024;

/// A step whose launch has all the jobs that share it.
pub(super) type ScheduledStep = WorkStep<Vec<Job>>;

pub(super) fn schedule(
    steps: Vec<WorkStep<Job>>,
    buffers: &BufferTable,
    gpu: GpuInfo,
) -> Result<Vec<ScheduledStep>> {
    Step::map_basic_blocks(steps, &BufferId::clone, &mut |block| {
        let shared = |jobs: &[Job]| share_launches(jobs, buffers, gpu).into_iter().map(Work::Fused);
        let mut launches = Vec::new();
        let mut jobs = Vec::new();
        for work in block {
            match work {
                Work::Fused(job) => jobs.push(job),
                // No job moves past a loop or a branch, even if that is one kernel.
                Work::Control(control) => {
                    launches.extend(shared(&std::mem::take(&mut jobs)));
                    launches.push(Work::Control(control));
                }
            }
        }
        launches.extend(shared(&jobs));
        Ok(launches)
    })
}

/// The launches of the `jobs` of one basic block, in order.
pub(super) fn share_launches(jobs: &[Job], buffers: &BufferTable, gpu: GpuInfo) -> Vec<Vec<Job>> {
    // The layers of a network repeat their fusions, and a template is dear to choose.
    let mut known = HashMap::default();
    let sharing = jobs.iter().map(|Job { fusion, .. }| {
        *known.entry(fusion).or_insert_with(|| kernel::launch_sharing(fusion, gpu))
    });
    let launches = Scheduler::new(jobs, sharing.collect(), buffers).run();
    let jobs_of = |launch: Vec<usize>| launch.into_iter().map(|job| jobs[job].clone()).collect();
    launches.into_iter().map(jobs_of).collect()
}

/// The schedule with no horizontal fusion.
pub(super) fn one_job_per_launch(steps: Vec<JobStep>) -> Result<Vec<ScheduledStep>> {
    Step::map_launches(steps, &BufferId::clone, &mut |job| Ok(vec![Work::Fused(vec![job])]))
}

/// For each job, the earlier jobs that it must follow.
fn dependences(jobs: &[Job], buffers: &BufferTable) -> Vec<BTreeSet<usize>> {
    let mut last_writer = HashMap::default();
    let mut readers_since_write = HashMap::<_, Vec<usize>>::default();
    let mut dependences = Vec::new();
    for (number, job) in jobs.iter().enumerate() {
        let awaited = job.awaited.iter().map(|&buffer| buffers.resolve(buffer));
        let mut predecessors =
            BTreeSet::from_iter(awaited.filter_map(|buffer| last_writer.get(&buffer).copied()));
        for input in job.inputs.iter().map(|&input| buffers.resolve(input)) {
            // Read after write.
            if let Some(&writer) = last_writer.get(&input) {
                predecessors.insert(writer);
            }
            readers_since_write.entry(input).or_default().push(number);
        }
        for output in job.outputs.iter().map(|&output| buffers.resolve(output)) {
            // Write after write, and write after read, since some buffers are updated in place.
            if let Some(writer) = last_writer.insert(output, number) {
                predecessors.insert(writer);
            }
            if let Some(readers) = readers_since_write.remove(&output) {
                predecessors.extend(readers);
            }
        }
        predecessors.remove(&number);
        dependences.push(predecessors);
    }
    dependences
}

/// The scheduling of one basic block. Jobs are known by their positions in it.
struct Scheduler<'a> {
    jobs: &'a [Job],
    sharing: Vec<LaunchSharing>,
    buffers: &'a BufferTable,
    successors: Vec<Vec<usize>>,
    /// How many predecessors of each job are not scheduled yet.
    pending_predecessors: Vec<usize>,
    /// The ready list: the unscheduled jobs that have none.
    ready: BTreeSet<usize>,
    /// For each light job that is past its turn, how much more of the arena it reads than it writes.
    held_bytes: HashMap<usize, usize>,
    total_held_bytes: usize,
    launches: Vec<Vec<usize>>,
}

impl<'a> Scheduler<'a> {
    fn new(jobs: &'a [Job], sharing: Vec<LaunchSharing>, buffers: &'a BufferTable) -> Self {
        let dependences = dependences(jobs, buffers);
        let mut successors = vec![Vec::new(); jobs.len()];
        for (job, predecessors) in dependences.iter().enumerate() {
            for &predecessor in predecessors {
                successors[predecessor].push(job);
            }
        }
        let pending_predecessors = dependences.iter().map(BTreeSet::len).collect();
        let ready = (0..jobs.len()).filter(|&job| dependences[job].is_empty()).collect();
        Self {
            jobs,
            sharing,
            buffers,
            successors,
            pending_predecessors,
            ready,
            held_bytes: HashMap::default(),
            total_held_bytes: 0,
            launches: Vec::new(),
        }
    }

    /// The jobs of each launch, in order.
    fn run(mut self) -> Vec<Vec<usize>> {
        for job in 0..self.jobs.len() {
            if self.sharing[job] == LaunchSharing::Light {
                self.postpone(job);
                continue;
            }
            // Every earlier heavy job is scheduled, so only light ones can hold this one up.
            while self.pending_predecessors[job] > 0 || self.total_held_bytes > MAX_HELD_BYTES {
                self.launch_light_jobs(job);
            }
            // It may have shared the launch of an earlier product already.
            if self.ready.contains(&job) {
                self.launch_with_siblings(job);
            }
        }
        while !self.ready.is_empty() {
            self.launch_light_jobs(self.jobs.len());
        }
        debug_assert_eq!(self.launches.iter().map(Vec::len).sum::<usize>(), self.jobs.len());
        self.launches
    }

    fn arena_bytes(&self, operands: &[BufferId]) -> usize {
        operands.iter().filter_map(|&operand| self.buffers.arena_bytes(operand)).sum()
    }

    /// Passes over a light job whose turn has come, unless it was hoisted.
    fn postpone(&mut self, job: usize) {
        if self.pending_predecessors[job] > 0 || self.ready.contains(&job) {
            let Job { inputs, outputs, .. } = &self.jobs[job];
            let bytes = self.arena_bytes(inputs).saturating_sub(self.arena_bytes(outputs));
            self.held_bytes.insert(job, bytes);
            self.total_held_bytes += bytes;
        }
    }

    /// Launches the light jobs that are ready, and that come before `next_heavy` or are cheap to
    /// hoist above it.
    fn launch_light_jobs(&mut self, next_heavy: usize) {
        let is_cheap_to_hoist =
            |job: usize| self.arena_bytes(&self.jobs[job].outputs) <= MAX_HOISTED_BYTES;
        let candidates = self.ready.iter().copied().filter(|&job| {
            self.sharing[job] == LaunchSharing::Light
                && (job < next_heavy || is_cheap_to_hoist(job))
        });
        self.launch(candidates.collect());
    }

    /// Launches a heavy job, with the ready ones of its kind that read one of its inputs.
    fn launch_with_siblings(&mut self, heavy: usize) {
        if self.sharing[heavy] == LaunchSharing::Alone {
            return self.launch(vec![heavy]);
        }
        let inputs = &self.jobs[heavy].inputs;
        let is_sibling = |job: usize| {
            let shares_input = self.jobs[job].inputs.iter().any(|input| inputs.contains(input));
            self.sharing[job] == self.sharing[heavy] && shares_input
        };
        let candidates = self.ready.iter().copied().filter(|&job| job == heavy || is_sibling(job));
        self.launch(candidates.collect());
    }

    /// Launches the first of `candidates`, and as many more as one kernel can hold.
    fn launch(&mut self, candidates: Vec<usize>) {
        debug_assert!(!candidates.is_empty(), "the scheduler must make progress");
        let mut launch = Vec::new();
        let mut distinct_fusions = HashSet::default();
        let mut operands = 0;
        let mut nodes = 0;
        for candidate in candidates {
            let job = &self.jobs[candidate];
            operands += job.inputs.len() + job.outputs.len();
            // Equal fusions share their code.
            if distinct_fusions.insert(&job.fusion) {
                nodes += job.fusion.nodes().len();
            }
            if !launch.is_empty() && (operands > MAX_OPERANDS || nodes > MAX_NODES_PER_LAUNCH) {
                break;
            }
            launch.push(candidate);
            self.retire(candidate);
        }
        self.launches.push(launch);
    }

    fn retire(&mut self, job: usize) {
        self.ready.remove(&job);
        self.total_held_bytes -= self.held_bytes.remove(&job).unwrap_or(0);
        for &successor in &self.successors[job] {
            self.pending_predecessors[successor] -= 1;
            if self.pending_predecessors[successor] == 0 {
                self.ready.insert(successor);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Trace, Type};
    use LaunchSharing::{Alone, Light, Products};

    /// The launches of jobs that each read one numbered buffer and write another.
    fn launches(bytes: usize, jobs: &[(LaunchSharing, usize, usize)]) -> Vec<Vec<usize>> {
        let mut buffers = BufferTable::default();
        let ids = [(); 8].map(|()| buffers.temporary(bytes));
        let copy = Trace::build([&Type::new(DType::U8, [bytes])], |_, x| x.to_vec()).unwrap();
        let job = |&(_, input, output): &(_, usize, usize)| {
            Job::new(copy.clone().into(), vec![ids[input]], vec![ids[output]])
        };
        let sharing = jobs.iter().map(|&(sharing, ..)| sharing).collect();
        Scheduler::new(&Vec::from_iter(jobs.iter().map(job)), sharing, &buffers).run()
    }

    #[test]
    fn light_jobs_wait_for_each_other_unless_a_heavy_one_needs_them() {
        let jobs = [(Light, 0, 1), (Alone, 0, 2), (Light, 2, 3)];
        assert_eq!(launches(4, &jobs), [vec![1], vec![0, 2]]);
    }

    #[test]
    fn only_a_job_with_small_outputs_is_hoisted() {
        let jobs = [(Light, 0, 1), (Alone, 1, 2), (Light, 0, 3)];
        assert_eq!(launches(MAX_HOISTED_BYTES, &jobs), [vec![0, 2], vec![1]]);
        assert_eq!(launches(MAX_HOISTED_BYTES + 1, &jobs), [[0], [1], [2]]);
    }

    #[test]
    fn a_write_waits_for_the_reads_before_it() {
        assert_eq!(launches(4, &[(Light, 0, 1), (Light, 2, 0)]), [[0], [1]]);
    }

    #[test]
    fn products_share_a_launch_if_they_share_an_input_and_a_block_size() {
        let jobs = [
            (Products(128), 0, 1),
            (Products(128), 2, 3),
            (Products(64), 0, 4),
            (Products(128), 0, 5),
        ];
        assert_eq!(launches(4, &jobs), [vec![0, 3], vec![1], vec![2]]);
    }
}
