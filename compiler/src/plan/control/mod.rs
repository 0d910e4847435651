//! Chooses the loops and branches that become [one kernel](crate::kernel::ControlKernel).
//!
//! One block is slower than a GPU at anything large, but needs no launch between two steps, and no
//! wait for the host at a condition. A model of both ways decides, from the outermost step inwards.
//!
//! A kernel that may stop before it has finished is launched again, by a loop of the plan:
//!
//! | Its work is | The plan |
//! |---|---|
//! | Known to be short | Launches it once |
//! | Known to fit a few launches | Launches it that often, and does not wait |
//! | Longer, or unknown | Reads its status after each launch, and so can give it up |

mod batches;

use super::buffers::{BufferId, BufferTable, Job, JobStep, Work, WorkStep};
use super::schedule::share_launches;
use super::step::Step;
use crate::analysis::contraction::multiply_adds;
use crate::fusion::{FusedComputation, FusionKind, MAX_OPERANDS};
use crate::kernel::{ArrayRole, ControlArray, ControlKernel, ControlStep, STATUS_AT_START};
use crate::kernel::{Task, TaskCode};
use crate::{DType, GpuInfo, Scalar, Source, Trace, Type};
use foldhash::HashMap;
use minxla_toolchain::Result;

/// The time of a launch in a CUDA graph, in the instructions of one thread. It is about 2 µs.
const LAUNCH_TIME: f64 = 1000.0;
/// The time that a GPU stands idle while the host reads a condition and launches what follows.
const WAIT_TIME: f64 = 8.0 * LAUNCH_TIME;
/// The iterations that a loop is expected to take, if its trip count is not known.
const ASSUMED_TRIP_COUNT: f64 = 16.0;
/// Bounds the code of one kernel, and so the time to assemble it.
const MAX_INSTRUCTIONS: u64 = 1 << 16;
/// More launches than this are not queued at once, since nothing could call them back.
const MAX_QUEUED_LAUNCHES: u64 = 16;

/// A loop or a branch as a kernel, and its operands.
#[derive(Clone)]
pub(super) struct ControlJob {
    pub kernel: ControlKernel,
    /// What it reads and what it writes. The state of a loop is both.
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// The products that its contractions sum, with those in the body of a loop once.
    pub multiply_adds: usize,
    /// That of the job with the most products, or else of the last.
    pub source: Source,
}

#[derive(Clone)]
pub(super) struct Operand {
    pub buffer: BufferId,
    pub ty: Type,
}

/// `steps`, with a kernel in the place of each loop or branch that is faster so.
pub(super) fn fuse_control(
    steps: Vec<JobStep>,
    buffers: &mut BufferTable,
    gpu: GpuInfo,
) -> Result<Vec<WorkStep<Job>>> {
    let mut fuser =
        Fuser { buffers, gpu, use_counts: HashMap::default(), codes: HashMap::default() };
    fuser.count_uses(&steps);
    fuser.steps(steps)
}

/// One mention of a buffer in a step.
struct Usage {
    operand: Operand,
    is_write: bool,
}

/// Each mention of a buffer within `step`, by the name that it resolves to.
fn usages(step: &JobStep, buffers: &BufferTable) -> Vec<Usage> {
    let mut usages = Vec::new();
    let mut add = |buffer: BufferId, ty: Type, is_write: bool| {
        usages.push(Usage { operand: Operand { buffer: buffers.resolve(buffer), ty }, is_write });
    };
    for nested in step.preorder() {
        match nested {
            Step::Launch(job) => {
                for (&input, ty) in job.inputs.iter().zip(job.fusion.parameters()) {
                    add(input, ty.clone(), false);
                }
                for (&output, ty) in job.outputs.iter().zip(job.fusion.results()) {
                    add(output, ty.clone(), true);
                }
            }
            Step::Repeat { .. } => {}
            Step::Host(call) => {
                for &(buffer, bytes) in call.inputs.iter().chain(&call.outputs) {
                    add(buffer, Type::new(DType::U8, [bytes]), true);
                }
            }
            Step::While { flag, .. } => add(*flag, Type::new(DType::Bool, []), false),
            Step::Case { index, .. } => add(*index, Type::new(DType::I32, []), false),
        }
    }
    usages
}

struct Fuser<'a> {
    buffers: &'a mut BufferTable,
    gpu: GpuInfo,
    /// How often the whole plan mentions each buffer.
    use_counts: HashMap<BufferId, usize>,
    /// Each fusion so far as the work of one block, if it can be that.
    codes: HashMap<FusedComputation, Option<TaskCode>>,
}

impl Fuser<'_> {
    fn count_uses(&mut self, steps: &[JobStep]) {
        for usage in steps.iter().flat_map(|step| usages(step, self.buffers)) {
            *self.use_counts.entry(usage.operand.buffer).or_default() += 1;
        }
    }

    fn steps(&mut self, steps: Vec<JobStep>) -> Result<Vec<WorkStep<Job>>> {
        let mut fused = Vec::new();
        for step in steps {
            if step.launch().is_none()
                && !step.calls_host()
                && let Some(job) = self.as_one_kernel(&step)?
            {
                fused.extend(self.launches(job)?);
                continue;
            }
            if let Some(job) =
                step.launch().filter(|job| matches!(job.fusion.kind(), FusionKind::Routine))
            {
                fused.extend(self.small_batch(job)?);
                continue;
            }
            fused.push(match step {
                Step::Launch(job) => Step::Launch(Work::Fused(job)),
                Step::Host(call) => Step::Host(call),
                Step::Repeat { count, body } => Step::Repeat { count, body: self.steps(body)? },
                Step::While { test, flag, body } => {
                    Step::While { test: self.steps(test)?, flag, body: self.steps(body)? }
                }
                Step::Case { index, branches } => {
                    let branches = branches.into_iter().map(|branch| self.steps(branch));
                    Step::Case { index, branches: branches.collect::<Result<_>>()? }
                }
            });
        }
        Ok(fused)
    }

    /// `step` as the work of one block, with its arrays, if one block can do it.
    fn on_one_block(&mut self, step: &JobStep) -> Result<Option<(ControlStep, ArrayTable)>> {
        for Job { fusion, .. } in step.preorder().into_iter().filter_map(Step::launch) {
            let code = self.codes.entry(fusion.clone());
            if code.or_insert_with(|| TaskCode::new(fusion, self.gpu)).is_none() {
                let ty = &fusion[fusion.outputs[0]].ty;
                return refusal(format_args!("one block cannot compute a {ty} within it"));
            }
        }

        let arrays = ArrayTable::new(step, self.buffers, &self.use_counts);
        let scheduled =
            Step::map_basic_blocks(vec![step.clone()], &BufferId::clone, &mut |jobs| {
                Ok(share_launches(&jobs, self.buffers, self.gpu))
            })?;
        let root = self.control_step(&scheduled[0], &arrays);
        if root.instructions() > MAX_INSTRUCTIONS {
            return refusal(format_args!("it has {} instructions", root.instructions()));
        }
        Ok(Some((root, arrays)))
    }

    /// The kernel for a loop or a branch, if it can have one and gains by that.
    fn as_one_kernel(&mut self, step: &JobStep) -> Result<Option<ControlJob>> {
        let Some((root, mut arrays)) = self.on_one_block(step)? else { return Ok(None) };
        let times = Times::of(&root);
        if times.on_one_block > times.launched {
            let ratio = times.on_one_block / times.launched;
            return refusal(format_args!("one block would take {ratio:.1} times as long"));
        }

        let mut status = None;
        if root.launches() > 1 {
            let operand = Operand { buffer: self.buffers.temporary(1), ty: status_type() };
            status = Some(arrays.inputs.len());
            arrays.inputs.push(operand.clone());
            arrays.outputs.push(operand);
        }
        let operands = arrays.inputs.len() + arrays.outputs.len();
        if operands > MAX_OPERANDS {
            return refusal(format_args!("it has {operands} operands"));
        }
        let kernel =
            ControlKernel { root, arrays: arrays.describe(), operands, status, slicing: None };
        let ArrayTable { inputs, outputs, .. } = arrays;
        let jobs = Vec::from_iter(step.preorder().into_iter().filter_map(Step::launch));
        let total_multiply_adds =
            jobs.iter().map(|job| multiply_adds(&job.fusion)).fold(0, usize::saturating_add);
        let main_job = jobs.iter().max_by_key(|job| multiply_adds(&job.fusion));
        let source = main_job.map_or(Source::UNKNOWN, |job| job.source.clone());
        Ok(Some(ControlJob { kernel, inputs, outputs, multiply_adds: total_multiply_adds, source }))
    }

    fn control_step(&self, step: &Step<Vec<Job>, BufferId>, arrays: &ArrayTable) -> ControlStep {
        let array = |buffer: &BufferId| arrays.numbers[&self.buffers.resolve(*buffer)];
        let nested =
            |steps: &Vec<_>| steps.iter().map(|it| self.control_step(it, arrays)).collect();
        let task = |job: &Job| Task {
            code: self.codes[&job.fusion].clone().expect("every job has been found to fit"),
            arrays: job.inputs.iter().chain(&job.outputs).map(array).collect(),
        };
        match step {
            Step::Launch(jobs) => ControlStep::Tasks(jobs.iter().map(task).collect()),
            Step::Repeat { count, body } => {
                ControlStep::Repeat { count: *count, body: nested(body) }
            }
            Step::While { test, flag, body } => {
                ControlStep::While { test: nested(test), flag: array(flag), body: nested(body) }
            }
            Step::Case { index, branches } => ControlStep::Case {
                index: array(index),
                branches: branches.iter().map(nested).collect(),
            },
            Step::Host(_) => unreachable!("a step that calls the host is no kernel"),
        }
    }

    /// The steps that launch `job` until it has finished. Nothing else runs between those launches,
    /// so its workspace keeps its contents.
    fn launches(&self, job: ControlJob) -> Result<Vec<WorkStep<Job>>> {
        let count = job.kernel.root.launches();
        let status = job.kernel.status.map(|position| job.inputs[position].buffer);
        let launch = vec![Step::Launch(Work::Control(job.into()))];
        let Some(status) = status else { return Ok(launch) };

        let at_start = Scalar::from_int(status_type().dtype, STATUS_AT_START.into());
        let fusion = Trace::build([], |trace, _| vec![trace.scalar(at_start)])?;
        let start = Step::Launch(Work::Fused(Job::new(fusion.into(), Vec::new(), vec![status])));
        if count <= MAX_QUEUED_LAUNCHES {
            return Ok(vec![start, Step::Repeat { count: count as usize, body: launch }]);
        }
        Ok(vec![start, Step::While { test: launch, flag: status, body: Vec::new() }])
    }
}

fn refusal<T>(reason: std::fmt::Arguments) -> Result<Option<T>> {
    log::debug!("a loop or a branch is not one kernel, since {reason}");
    Ok(None)
}

fn status_type() -> Type {
    Type::new(DType::U8, [])
}

/// The buffers that a loop or a branch mentions, numbered in the order of their first mentions.
struct ArrayTable {
    numbers: HashMap<BufferId, usize>,
    arrays: Vec<Operand>,
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
}

impl ArrayTable {
    fn new(step: &JobStep, buffers: &BufferTable, use_counts: &HashMap<BufferId, usize>) -> Self {
        let mut numbers = HashMap::default();
        let mut summaries: Vec<(Usage, usize)> = Vec::new();
        for Usage { operand, is_write } in usages(step, buffers) {
            let number = *numbers.entry(operand.buffer).or_insert(summaries.len());
            if number == summaries.len() {
                summaries.push((Usage { operand, is_write }, 0));
            }
            let (summary, count) = &mut summaries[number];
            summary.is_write |= is_write;
            *count += 1;
        }

        let mut table =
            Self { numbers, arrays: Vec::new(), inputs: Vec::new(), outputs: Vec::new() };
        // All that a loop writes for others is its state. A branch also writes new arrays.
        let is_loop = !matches!(step, Step::Case { .. });
        for (Usage { operand, is_write }, count) in summaries {
            let is_temporary = buffers.arena_bytes(operand.buffer).is_some();
            let is_local = is_temporary && count == use_counts[&operand.buffer];
            if !is_local && (is_loop || !is_write) {
                table.inputs.push(operand.clone());
            }
            if !is_local && is_write {
                table.outputs.push(operand.clone());
            }
            table.arrays.push(operand);
        }
        table
    }

    fn describe(&self) -> Vec<ControlArray> {
        let describe = |array: &Operand| {
            let position = |list: &[Operand]| list.iter().position(|it| it.buffer == array.buffer);
            let role = match (position(&self.inputs), position(&self.outputs)) {
                (Some(input), Some(_)) => ArrayRole::State(input),
                (Some(input), None) => ArrayRole::Operand(input),
                (None, Some(output)) => ArrayRole::Operand(self.inputs.len() + output),
                (None, None) => ArrayRole::Local,
            };
            ControlArray { bytes: array.ty.bytes(), role }
        };
        self.arrays.iter().map(describe).collect()
    }
}

/// How long some steps are expected to take, in the instructions of one thread.
#[derive(Clone, Copy, Default)]
struct Times {
    on_one_block: f64,
    launched: f64,
}

impl Times {
    const WAIT: Self = Self { on_one_block: 0.0, launched: WAIT_TIME };

    fn of(step: &ControlStep) -> Self {
        let all =
            |steps: &[ControlStep]| steps.iter().map(Self::of).fold(Self::default(), Self::plus);
        match step {
            ControlStep::Tasks(tasks) => {
                let total: u64 = tasks.iter().map(|task| task.code.work).sum();
                let longest = tasks.iter().map(|task| task.code.launched_work).fold(0, u64::max);
                Self { on_one_block: total as f64, launched: LAUNCH_TIME + longest as f64 }
            }
            ControlStep::Repeat { count, body } => all(body).times(*count as f64),
            ControlStep::While { test, body, .. } => {
                all(test).plus(Self::WAIT).plus(all(body)).times(ASSUMED_TRIP_COUNT)
            }
            // Each branch is taken to be as likely as any other.
            ControlStep::Case { branches, .. } => {
                let total = branches.iter().map(|it| all(it)).fold(Self::default(), Self::plus);
                total.times(1.0 / branches.len() as f64).plus(Self::WAIT)
            }
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            on_one_block: self.on_one_block + other.on_one_block,
            launched: self.launched + other.launched,
        }
    }

    fn times(self, factor: f64) -> Self {
        Self { on_one_block: self.on_one_block * factor, launched: self.launched * factor }
    }
}
