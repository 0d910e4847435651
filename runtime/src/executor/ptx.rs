//! The kernels of a plan on a device that runs PTX.

use super::control::{ControlGraphs, ControlSite};
use super::executable::{Call, Executable, Interpret, Kernels, Site};
use super::frame::{Frame, Queue, total_weight};
use super::loaded::LoadedKernels;
use super::replay::{MAX_UNROLLED_LAUNCHES, Recordings};
use super::routine::Routine;
use crate::backend::{Backend, Buffer, Callee, Findings, Function, Queued, QueuedStep};
use crate::{Code, Diagnostic, Result, Severity};
use minxla_compiler::GpuInfo;
use minxla_compiler::plan::{Kernel, Launch, Plan, Step};
use std::sync::Arc;
use std::time::Instant;

pub(crate) struct PtxKernels {
    backend: Arc<dyn Backend>,
    /// What they were planned for.
    pub gpu: GpuInfo,
    pub planned: Vec<Kernel>,
    /// Those, loaded.
    pub functions: Vec<Arc<dyn Function>>,
    /// For each, the routine that autotuning has put in its place, if any.
    pub replacements: Vec<Option<Routine>>,
    recordings: Recordings,
    control_graphs: ControlGraphs,
    findings: Findings,
}

impl PtxKernels {
    pub fn load(
        planned: Vec<Kernel>,
        gpu: GpuInfo,
        backend: &Arc<dyn Backend>,
        loaded: &LoadedKernels,
        findings: &Findings,
    ) -> Result<Self> {
        let start = Instant::now();
        let functions = loaded.load(backend.as_ref(), &planned)?;
        log::debug!("loading {} kernels took {:.1?}", functions.len(), start.elapsed());
        Ok(Self {
            backend: backend.clone(),
            gpu,
            replacements: planned.iter().map(|_| None).collect(),
            planned,
            functions,
            recordings: Recordings::default(),
            control_graphs: ControlGraphs::default(),
            findings: findings.clone(),
        })
    }

    /// Runs the planned kernels of `executable` one by one. Before each launch, `observer` is called with
    /// its kernel's position and with the addresses of its operands.
    pub fn run_observed(
        &self,
        executable: &Executable,
        inputs: &[Arc<Buffer>],
        observer: impl FnMut(usize, &[u64]) -> Result<()>,
    ) -> Result<()> {
        executable.run_into(inputs, &mut ObservedQueue { kernels: self, observer })
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.backend.download_into(address, bytes, self.backend.record()?)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.backend.upload(address, bytes, self.backend.record()?).map(drop)
    }
}

impl Kernels for PtxKernels {
    fn with_queue(&self, call: &Call, interpret: Interpret) -> Result<()> {
        interpret(&mut BatchingQueue {
            kernels: self,
            workspace: call.workspace,
            batch: Vec::new(),
        })
    }

    fn site(&self, _: &[Arc<Buffer>], _: bool) -> Result<Site<'_>> {
        Ok(Site::Caller)
    }

    /// Routines run in turn, so they can share one.
    fn workspace_bytes(&self) -> usize {
        self.replacements.iter().flatten().map(Routine::workspace_bytes).max().unwrap_or(0)
    }

    /// The driver is taken to hold as much for a kernel as its text takes.
    fn host_bytes(&self) -> usize {
        self.planned.iter().map(|kernel| 2 * kernel.ptx.len()).sum()
    }

    fn replays(&self) -> bool {
        self.backend.tunable().is_some()
    }

    fn is_brief(&self, plan: &Plan<()>) -> bool {
        let launches = total_weight(&plan.steps, &|_| 1);
        // The simulator does each launch as it is made.
        let most = if self.replays() { MAX_UNROLLED_LAUNCHES } else { 0 };
        launches.is_some_and(|count| count <= most.max(plan.launches().len()))
    }
}

/// One of the plan's launches that the device has not been given yet.
struct HeldLaunch {
    /// The address of the plan's [`Launch`], which tells it from all others.
    site: usize,
    kernel: usize,
    addresses: Vec<u64>,
}

/// Applies the autotuner's choices, and gathers launches so that they can be replayed together.
struct BatchingQueue<'a> {
    kernels: &'a PtxKernels,
    workspace: &'a Result<u64>,
    batch: Vec<HeldLaunch>,
}

impl BatchingQueue<'_> {
    /// What the autotuner has chosen for the plan's `kernel`, on the `addresses` of its operands.
    fn chosen(&self, kernel: usize, addresses: &[u64]) -> Result<Vec<Queued>> {
        let Some(routine) = &self.kernels.replacements[kernel] else {
            return Ok(vec![self.planned(kernel, addresses)]);
        };
        let workspace = if routine.workspace_bytes() > 0 { self.workspace.clone()? } else { 0 };
        // Any further address is the planned kernel's workspace.
        let operands = &addresses[..self.kernels.planned[kernel].operands()];
        Ok(routine.in_workspace(operands, workspace))
    }

    fn planned(&self, kernel: usize, addresses: &[u64]) -> Queued {
        let callee = Callee::Kernel(self.kernels.functions[kernel].clone());
        Queued { callee, addresses: addresses.into() }
    }

    /// Queues one launch with no graph. If a routine fails, the planned kernel stands in. It always
    /// can, since it needs no library and no memory outside the arena.
    fn launch_alone(&self, kernel: usize, addresses: &[u64]) -> Result<()> {
        let outcome =
            self.chosen(kernel, addresses).and_then(|all| all.iter().try_for_each(Queued::launch));
        match (outcome, &self.kernels.replacements[kernel]) {
            (Err(error), Some(routine)) if error.code() != Code::DevicePoisoned => {
                self.warn_of_stand_in(error, routine);
                self.planned(kernel, addresses).launch()
            }
            (outcome, _) => outcome,
        }
    }

    fn warn_of_stand_in(&self, error: Diagnostic, routine: &Routine) {
        let warning = error
            .with_culprit(&routine.name)
            .with_consequence("the built-in kernel was used instead")
            .with_severity(Severity::Warning);
        self.kernels.findings.add(warning);
    }

    /// `steps`, with their callees and addresses.
    fn resolve(&self, steps: &[Step], frame: &Frame) -> Result<Vec<QueuedStep>> {
        let mut queued = Vec::new();
        for step in steps {
            let nested = |steps: &[Step]| self.resolve(steps, frame);
            match step {
                Step::Launch(launch) => {
                    let chosen = self.chosen(launch.kernel, &frame.addresses(&launch.operands))?;
                    queued.extend(chosen.into_iter().map(Step::Launch));
                }
                Step::Repeat { count, body } => {
                    queued.push(Step::Repeat { count: *count, body: nested(body)? });
                }
                Step::While { test, flag, body } => {
                    let flag = frame.address(flag);
                    queued.push(Step::While { test: nested(test)?, flag, body: nested(body)? });
                }
                Step::Case { index, branches } => {
                    let branches = branches.iter().map(|it| nested(it)).collect::<Result<_>>()?;
                    queued.push(Step::Case { index: frame.address(index), branches });
                }
                Step::Host(_) => unreachable!("the host steers a step that calls it"),
            }
        }
        Ok(queued)
    }
}

impl Queue for BatchingQueue<'_> {
    fn launch(&mut self, launch: &Launch, addresses: Vec<u64>) -> Result<()> {
        let site = std::ptr::from_ref(launch).addr();
        self.batch.push(HeldLaunch { site, kernel: launch.kernel, addresses });
        Ok(())
    }

    fn launch_now(&mut self, launch: &Launch, addresses: Vec<u64>) -> Result<()> {
        self.launch_alone(launch.kernel, &addresses)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.flush()?;
        self.kernels.read(address, bytes)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.flush()?;
        self.kernels.write(address, bytes)
    }

    fn flush(&mut self) -> Result<()> {
        let PtxKernels { backend, recordings, findings, .. } = self.kernels;
        let batch = std::mem::take(&mut self.batch);
        let chosen = batch.iter().map(|launch| self.chosen(launch.kernel, &launch.addresses));
        if let Ok(chosen) = chosen.collect::<Result<Vec<_>>>() {
            let sites = batch.iter().map(|launch| launch.site).collect();
            let queued = Vec::from_iter(chosen.into_iter().flatten());
            if recordings.try_replay(sites, &queued, backend.as_ref(), findings)? {
                return Ok(());
            }
        }
        batch.iter().try_for_each(|launch| self.launch_alone(launch.kernel, &launch.addresses))
    }

    fn steer(&mut self, step: &Step, frame: &Frame) -> Result<bool> {
        let PtxKernels { backend, planned, control_graphs, findings, .. } = self.kernels;
        let site = ControlSite { step, kernels: planned, backend: backend.as_ref(), findings };
        if control_graphs.is_left_to_host(&site) {
            return Ok(false);
        }
        // With no room for the workspace, the planned kernels will stand in one by one.
        let Ok(queued) = self.resolve(std::slice::from_ref(step), frame) else { return Ok(false) };
        self.flush()?;
        control_graphs.try_replay(&site, &queued[0])
    }

    fn end_iteration(&mut self) -> Result<()> {
        if self.batch.len() >= MAX_UNROLLED_LAUNCHES {
            self.flush()?;
        }
        Ok(())
    }
}

/// Launches each planned kernel at once, after showing it to an observer.
struct ObservedQueue<'a, F> {
    kernels: &'a PtxKernels,
    observer: F,
}

impl<F: FnMut(usize, &[u64]) -> Result<()>> Queue for ObservedQueue<'_, F> {
    fn launch(&mut self, launch: &Launch, addresses: Vec<u64>) -> Result<()> {
        (self.observer)(launch.kernel, &addresses)?;
        self.kernels.functions[launch.kernel].launch_at(&addresses)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.kernels.read(address, bytes)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.kernels.write(address, bytes)
    }
}
