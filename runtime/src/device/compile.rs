//! From a graph to an executable on a device, and from that to a build that can be saved.

use super::{Device, Footprint, Machine};
use crate::backend::{Cubins, Tally};
use crate::executor::{CpuKernels, Executable, Profiler, PtxKernels, parallel_map};
use crate::saved::Build;
use crate::tuner::self_check_modules;
use crate::{Code, Diagnostic, Result, Severity};
use minxla_compiler::plan::{self, Plan};
use minxla_compiler::{GpuInfo, Graph};
use minxla_ptx::Feature;
use minxla_toolchain::cache::digest;
use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

/// An entry of a device's cache.
pub(super) struct Cached {
    executable: Arc<Executable>,
    /// The memory of its graph.
    key: Tally,
}

impl Footprint for Arc<Cached> {
    fn host_bytes(&self) -> usize {
        self.executable.host_bytes() + self.key.bytes
    }
}

/// The plans of one graph for several devices, each with the options that it was made for. The default
/// keeps none.
#[derive(Default)]
pub(crate) struct SharedPlans(Option<RefCell<Vec<Box<dyn Any>>>>);

impl SharedPlans {
    pub fn new(device_count: usize) -> Self {
        Self((device_count > 1).then(RefCell::default))
    }

    fn get<O: PartialEq + 'static, K: Clone + 'static>(
        &self,
        options: O,
        compile: impl FnOnce() -> Result<Plan<K>>,
    ) -> Result<Plan<K>> {
        let Some(known) = &self.0 else { return compile() };
        let mut known = known.borrow_mut();
        let mut alike = known.iter().filter_map(|it| it.downcast_ref::<(O, Plan<K>)>());
        if let Some((_, plan)) = alike.find(|(theirs, _)| *theirs == options) {
            return Ok(plan.clone());
        }
        let plan = compile()?;
        known.push(Box::new((options, plan.clone())));
        Ok(plan)
    }
}

impl Device {
    /// Compiles and autotunes `graph`, unless it has done so before.
    pub(crate) fn compile(&self, graph: &Graph) -> Result<Arc<Executable>> {
        self.compile_saved(graph, None)
    }

    /// As [`compile`](Self::compile), with whatever suits this device of a `saved` build.
    pub(crate) fn compile_saved(
        &self,
        graph: &Graph,
        saved: Option<&Build>,
    ) -> Result<Arc<Executable>> {
        if let Some(known) = self.0.compiled.get(graph) {
            return Ok(known.executable.clone());
        }
        let executable = Arc::new(self.compile_anew(graph, saved, &SharedPlans::default())?);
        let cached = Cached { executable, key: self.store().pool().tally(graph.host_bytes()) };
        Ok(self.0.compiled.insert(graph.clone(), Arc::new(cached)).executable.clone())
    }

    /// As [`compile_saved`](Self::compile_saved), for a caller that keeps the result itself.
    pub(crate) fn compile_anew(
        &self,
        graph: &Graph,
        saved: Option<&Build>,
        plans: &SharedPlans,
    ) -> Result<Executable> {
        let Machine::Ptx(ptx) = &self.0.machine else {
            return self.load_on_cpu(graph, &self.0.profiler, plans);
        };
        if let Some(saved) = saved.filter(|saved| saved.gpu.target == ptx.backend.target()) {
            ptx.backend.offer(&saved.cubins);
        }
        self.with_kernels(graph, saved, plans, |plan, mut kernels| {
            // A build for this very GPU that was not tuned asks for no trial.
            let is_settled = saved.is_some_and(|it| it.gpu == kernels.gpu && it.choices.is_none());
            if !is_settled {
                let choices = saved.and_then(|saved| saved.choices.as_ref());
                let pairs = kernels.planned.iter().zip(&kernels.functions);
                let winners =
                    pairs.map(|(kernel, function)| ptx.tuner.choose(kernel, function, choices));
                kernels.replacements = winners.collect::<Result<_>>()?;
            }
            self.executable(plan, kernels)
        })
    }

    pub(crate) fn executable(&self, plan: Plan<()>, kernels: PtxKernels) -> Result<Executable> {
        Executable::new(plan, kernels, self.store(), &self.0.profiler)
    }

    pub(super) fn load_on_cpu(
        &self,
        graph: &Graph,
        profiler: &Arc<Profiler>,
        plans: &SharedPlans,
    ) -> Result<Executable> {
        let Machine::Cpu(cpu) = &self.0.machine else {
            return Err(Diagnostic::new(Code::Internal, "a GPU was taken for the CPU"));
        };
        let (threads, fuses) = (cpu.threads.count(), self.0.settings.fuses);
        let plan = plans.get((threads, fuses), || plan::compile_for_cpu(graph, threads, fuses))?;
        let (plan, planned) = plan.take_kernels();
        let kernels = CpuKernels::new(&plan, &planned, cpu)?;
        Executable::new(plan, kernels, self.store(), profiler)
    }

    /// Compiles `graph` to PTX, loads that without autotuning, and passes it to `work`. It starts over
    /// if the GPU steps down to older instructions meanwhile, which it can do only a few times.
    pub(crate) fn with_kernels<T>(
        &self,
        graph: &Graph,
        saved: Option<&Build>,
        plans: &SharedPlans,
        mut work: impl FnMut(Plan<()>, PtxKernels) -> Result<T>,
    ) -> Result<T> {
        let backend = &self.ptx()?.backend;
        loop {
            let own = backend.info();
            let gpu = self.gpu_for(graph, own, saved);
            let loaded = gpu.and_then(|gpu| self.load(graph, gpu, plans));
            let outcome = loaded.and_then(|(plan, kernels)| work(plan, kernels));
            if backend.info() == own {
                return outcome;
            }
        }
    }

    /// What to plan `graph` for: that of a `saved` build if this GPU can be taken for it, and otherwise
    /// its `own`, with the libraries that the autotuner will use.
    pub(super) fn gpu_for(
        &self,
        graph: &Graph,
        own: GpuInfo,
        saved: Option<&Build>,
    ) -> Result<GpuInfo> {
        let offers_cudnn = || self.ptx()?.tuner.offers_cudnn(graph);
        if let Some(&Build { gpu, .. }) = saved
            && (gpu.target, gpu.sm_count) == (own.target, own.sm_count)
            && gpu.newest.arch() <= own.newest.arch()
            && (!gpu.has_cudnn || offers_cudnn()?)
        {
            return Ok(gpu);
        }
        Ok(GpuInfo { has_cudnn: offers_cudnn()?, ..own })
    }

    fn load(
        &self,
        graph: &Graph,
        mut gpu: GpuInfo,
        plans: &SharedPlans,
    ) -> Result<(Plan<()>, PtxKernels)> {
        let ptx = self.ptx()?;
        let fuses = self.0.settings.fuses;
        let compile = |gpu| plans.get((gpu, fuses), || plan::compile_for_gpu(graph, gpu, fuses));
        let mut plan = compile(gpu)?;
        match ptx.tuner.self_check(&plan.kernels) {
            // The program itself may still fit, and the next one may find room for the check.
            Err(error) if error.code() == Code::OutOfMemory => {
                let consequence = "wgmma could not be self-checked, so a program uses mma.sync";
                let note = error.with_consequence(consequence).with_severity(Severity::Note);
                self.0.findings.add(note);
                gpu = gpu.limited_to(Feature::Hopper);
                plan = compile(gpu)?;
            }
            outcome => outcome?,
        }
        let (plan, planned) = plan.take_kernels();
        Ok((plan, PtxKernels::load(planned, gpu, &ptx.backend, &ptx.loaded, &self.0.findings)?))
    }

    /// What lets a like GPU load `executable` with no assembler and no trial.
    pub(crate) fn build_of(&self, executable: &Executable) -> Result<Option<Build>> {
        let (Machine::Ptx(ptx), Some(kernels)) =
            (&self.0.machine, executable.kernels::<PtxKernels>())
        else {
            return Ok(None);
        };
        let tuned = kernels.replacements.iter().flatten().flat_map(|routine| &routine.kernels);
        let all_kernels = Vec::from_iter(kernels.planned.iter().chain(tuned));
        let mut modules = self_check_modules(all_kernels.iter().copied())?;
        modules.extend(all_kernels.iter().map(|kernel| kernel.ptx.clone()));

        let mut cubins = Cubins::new();
        let assembled = parallel_map(&modules, String::len, |module| ptx.backend.cubin(module));
        for (module, cubin) in modules.iter().zip(assembled) {
            cubins.extend(cubin?.map(|cubin| (digest(module.as_bytes()), cubin)));
        }
        let choices = ptx.tuner.choices_for(&kernels.planned);
        Ok(Some(Build { gpu: kernels.gpu, choices, cubins: cubins.into() }))
    }
}
