//! The autotuner's results, for `minxla tune` to show.

use crate::backend::cuda::Cudnn;
use crate::backend::{Library, Vendor};
use crate::executor::PtxKernels;
use crate::tuner::{self, CandidateResult, Choices, ConfigSet};
use crate::{Device, Diagnostic, Result};
use minxla_compiler::plan::{self, Problem};
use minxla_compiler::{GpuInfo, Graph};
use minxla_toolchain::cache::Cache;
use minxla_toolchain::{Choice, Platform, Settings, cudnn};

/// A problem, and what became of its candidates.
pub struct ProblemReport {
    /// What was to be computed.
    pub problem: Problem,
    /// Its candidates, in the order of their trials.
    pub results: Vec<CandidateResult>,
}

/// Autotunes each problem of `graph` again. Before each, `progress` is called with it, with how many
/// are done, and with how many there are.
pub fn tune(
    device: &Device,
    graph: &Graph,
    configs: ConfigSet,
    mut progress: impl FnMut(&Problem, usize, usize),
) -> Result<Vec<ProblemReport>> {
    let tuner = &device.ptx()?.tuner;
    let mut retune = |_, loaded: PtxKernels| {
        let kernels = &loaded.planned;
        let count = kernels.iter().filter(|kernel| kernel.problem.is_some()).count();
        let mut reports = Vec::new();
        for (kernel, function) in kernels.iter().zip(&loaded.functions) {
            let Some(problem) = &kernel.problem else { continue };
            progress(problem, reports.len(), count);
            let results = tuner.retune(kernel, function, configs)?;
            reports.push(ProblemReport { problem: problem.clone(), results });
        }
        Ok(reports)
    };
    device.watch_graph(graph, None, || {
        device.with_kernels(graph, None, &Default::default(), &mut retune)
    })
}

/// What `device` has chosen.
pub fn choices(device: &Device) -> Choices {
    device.choices()
}

/// The candidates for each problem of `graph` on a GPU that need not be there, and why cuDNN's are
/// not among them if they are not.
pub fn list(
    graph: &Graph,
    configs: ConfigSet,
    gpu: GpuInfo,
    settings: &Settings,
    mut progress: impl FnMut(&Problem, usize, usize),
) -> Result<(Vec<ProblemReport>, Option<Diagnostic>)> {
    let target = gpu.target;
    let mut cudnn = None;
    let mut why_no_cudnn = None;
    let platform = Platform { sm: Some(target.0), driver: None };
    if plan::could_use_cudnn(graph)
        && let Some(survey) = cudnn::survey(settings, platform, &Cache::new(settings))?
    {
        match survey.chosen().and_then(|installation| Cudnn::deviceless(target, installation)) {
            Ok(library) => cudnn = Some(library),
            // A copy that the user named must work.
            Err(error) if settings.cudnn != Choice::Search => return Err(error),
            Err(error) => why_no_cudnn = Some(error),
        }
    }

    let has_cudnn = cudnn.is_some() && !tuner::is_denied(Vendor::Cudnn, settings);
    let gpu = GpuInfo { has_cudnn, ..gpu };
    let plan = plan::compile_for_gpu(graph, gpu, settings.fuses)?;
    let problems = Vec::from_iter(plan.kernels.into_iter().filter_map(|kernel| kernel.problem));

    let library = cudnn.as_ref().map(|cudnn| cudnn as &dyn Library);
    let count = problems.len();
    let mut reports = Vec::new();
    for problem in problems {
        progress(&problem, reports.len(), count);
        let results = tuner::list(&problem, library, configs, settings)?;
        reports.push(ProblemReport { problem, results });
    }
    Ok((reports, why_no_cudnn))
}
