//! Code generation for a whole plan. Launches that compute the same thing share one kernel, so a
//! network of many equal layers compiles about as fast as one layer.

use super::buffers::{BufferId, BufferTable, Job, JobStep, LaunchStep, Work};
use super::kernel::Kernel;
use super::schedule::ScheduledStep;
use super::step::{Launch, Step};
use super::summary::Summary;
use crate::kernel::{GroupMember, LaunchGroup, Variant};
use crate::ops::{Call, Compound};
use crate::{GpuInfo, Source, cpu};
use foldhash::HashMap;
use minxla_toolchain::Result;
use std::collections::hash_map::Entry;
use std::ops::Range;

/// The distinct kernels of a program, and its steps in terms of them.
pub(super) struct Generated<K> {
    pub kernels: Vec<K>,
    pub summaries: Vec<Summary>,
    pub steps: Vec<LaunchStep>,
}

pub(super) fn for_gpu(
    steps: Vec<ScheduledStep>,
    buffers: &mut BufferTable,
    gpu: GpuInfo,
) -> Result<Generated<Kernel>> {
    let mut kernels = Vec::new();
    // A group has several kernels if it takes several launches, as a long sort does.
    let mut cache = HashMap::<LaunchGroup, Range<usize>>::default();
    let mut control_cache = HashMap::default();
    let mut custom_cache = HashMap::default();
    let steps = Step::map_launches(steps, &BufferId::clone, &mut |work| {
        let jobs = match work {
            Work::Fused(jobs) => jobs,
            Work::Control(job) => {
                let kernel = *control_cache.entry(job.kernel.clone()).or_insert_with(|| {
                    kernels.push(Kernel::of_control(&job, &kernels.len().to_string(), gpu));
                    kernels.len() - 1
                });
                let operands = job.inputs.iter().chain(&job.outputs).map(|it| it.buffer);
                let mut operands = operands.collect();
                add_workspace(&mut operands, kernels[kernel].workspace_bytes, buffers);
                return Ok(vec![Launch { kernel, operands, source: job.source }]);
            }
        };
        let call = &jobs[0].fusion[jobs[0].fusion.outputs[0]];
        if let Some(Compound::Call(Call::Custom { kernel: custom, decomposition })) =
            call.op.compound()
        {
            let kernel = *custom_cache.entry(jobs[0].fusion.clone()).or_insert_with(|| {
                kernels.push(Kernel::of_custom(custom, decomposition));
                kernels.len() - 1
            });
            let operands = custom_operands(&jobs[0], &kernels[kernel], buffers);
            return Ok(vec![Launch { kernel, operands, source: jobs[0].source.clone() }]);
        }
        let (group, mut operands) = launch_group(&jobs, buffers);
        let numbers = cache.entry(group).or_insert_with_key(|group| {
            // A kernel's name ends in its number in the plan.
            let first = kernels.len();
            let suffix = |stage: usize| (first + stage).to_string();
            kernels.extend(Kernel::generate(group, suffix, Variant::Planned, gpu));
            first..kernels.len()
        });
        add_workspace(&mut operands, kernels[numbers.start].workspace_bytes, buffers);
        let source = main_source(&jobs);
        let launch = |kernel| Launch { kernel, operands: operands.clone(), source: source.clone() };
        Ok(numbers.clone().map(launch).collect())
    })?;
    Ok(Generated { summaries: kernels.iter().map(Summary::of_gpu).collect(), kernels, steps })
}

pub(super) fn for_cpu(
    steps: Vec<JobStep>,
    buffers: &mut BufferTable,
    threads: usize,
) -> Result<Generated<cpu::Kernel>> {
    let mut kernels = Vec::new();
    let mut summaries = Vec::new();
    let mut cache = HashMap::default();
    let steps = Step::map_launches(steps, &BufferId::clone, &mut |job| {
        let kernel = match cache.entry(job.fusion) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(slot) => {
                summaries.push(Summary::of_cpu(slot.key(), kernels.len()));
                kernels.push(cpu::compile(slot.key(), threads)?);
                *slot.insert(kernels.len() - 1)
            }
        };
        let mut operands = [job.inputs, job.outputs].concat();
        add_workspace(&mut operands, kernels[kernel].workspace_bytes, buffers);
        Ok(vec![Launch { kernel, operands, source: job.source }])
    })?;
    Ok(Generated { kernels, summaries, steps })
}

/// A user's `kernel` takes every argument and result of its call. Its `job` has each argument only
/// once, and only the results that are used.
fn custom_operands(job: &Job, kernel: &Kernel, buffers: &mut BufferTable) -> Vec<BufferId> {
    let call = job.fusion.outputs[0];
    let args = &job.fusion[call].args[..kernel.inputs.len()];
    let mut operands = Vec::from_iter(args.iter().map(|arg| job.inputs[arg.index()]));
    let positions = job.fusion.siblings(call).map(|(_, position)| position);
    let used = HashMap::<_, _>::from_iter(positions.zip(job.outputs.iter().copied()));
    for (position, ty) in kernel.outputs.iter().enumerate() {
        operands
            .push(used.get(&position).copied().unwrap_or_else(|| buffers.temporary(ty.bytes())));
    }
    operands
}

/// The source of the one among `jobs` that has the largest array.
fn main_source(jobs: &[Job]) -> Source {
    let largest =
        |job: &&Job| job.fusion.parameters().chain(job.fusion.results()).map(|it| it.bytes()).max();
    jobs.iter().max_by_key(largest).map_or(Source::UNKNOWN, |job| job.source.clone())
}

/// A workspace is a temporary like any other, which lives only for its launches.
fn add_workspace(operands: &mut Vec<BufferId>, bytes: usize, buffers: &mut BufferTable) {
    if bytes > 0 {
        operands.push(buffers.temporary(bytes));
    }
}

/// What decides the kernel of `jobs`, and the operands of that: all inputs, and then all outputs.
fn launch_group(jobs: &[Job], buffers: &BufferTable) -> (LaunchGroup, Vec<BufferId>) {
    let mut operands = Vec::new();
    let mut members = Vec::new();
    for job in jobs {
        // An input that an earlier job has is passed once. One job's own inputs are never merged,
        // so that a lone fusion's kernel takes exactly the fusion's parameters.
        let shareable = operands.len();
        let mut positions = Vec::new();
        for input in job.inputs.iter().map(|&input| buffers.resolve(input)) {
            let shared = operands[..shareable].iter().position(|&operand| operand == input);
            positions.push(shared.unwrap_or_else(|| {
                operands.push(input);
                operands.len() - 1
            }));
        }
        members.push(GroupMember { fusion: job.fusion.clone(), operands: positions });
    }

    let input_count = operands.len();
    for (member, job) in members.iter_mut().zip(jobs) {
        for &output in &job.outputs {
            member.operands.push(operands.len());
            operands.push(buffers.resolve(output));
        }
    }
    let (inputs, outputs) = operands.split_at(input_count);
    let overwrites = outputs.iter().any(|output| inputs.contains(output));
    (LaunchGroup { members, operands: operands.len(), overwrites }, operands)
}
