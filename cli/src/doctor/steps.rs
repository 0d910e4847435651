//! The doctor's steps, each of which runs in a process of its own.

use super::Message;
use super::report::{Gpu, Piece, Report, Trial};
use crate::selftest;
use clap::ValueEnum;
use minxla::tooling::{self, Driver, Identity};
use minxla::{Code, Device, Diagnostic, Result, Severity};
use minxla_cudnn::Cudnn;
use minxla_nccl::Nccl;
use minxla_ptx::{Feature, Target};
use minxla_toolchain::cache::Cache;
use minxla_toolchain::{Choice, Settings, cublas, cudnn, driver, nccl, ptxas};
use std::fmt;

/// In the order in which they are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Probe {
    Driver,
    Ptxas,
    Cudnn,
    Cublas,
    Nccl,
    Kernel,
    Convolution,
    Collectives,
    /// Whether an earlier process has recorded a failure of `wgmma`.
    Wgmma,
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Probe {
    /// Whether it has anything to find, after the steps that gave `report`.
    pub(super) fn applies(self, report: &Report) -> bool {
        match self {
            Self::Driver | Self::Ptxas | Self::Cudnn | Self::Cublas | Self::Nccl => true,
            Self::Collectives => report.can_try() && report.gpus.len() > 1 && report.nccl.is_some(),
            Self::Kernel | Self::Convolution => report.can_try(),
            Self::Wgmma => {
                let target = report.chosen_gpu().and_then(|gpu| Target::parse(&gpu.target));
                report.can_try() && target.is_some_and(|target| target.has(Feature::Wgmma))
            }
        }
    }

    /// What to blame if its process dies, and the fix.
    pub(super) fn culprit(self) -> (&'static str, &'static str) {
        let driver = "if `nvidia-smi` fails too, reboot; otherwise reinstall NVIDIA's driver, or set MINXLA_DRIVER";
        let cudnn = "reinstall it, or `export MINXLA_CUDNN=off`";
        match self {
            Self::Driver | Self::Wgmma => ("the driver", driver),
            Self::Ptxas => ("the search for ptxas", "set MINXLA_PTXAS to a ptxas, or to `off`"),
            Self::Cudnn => ("cuDNN", cudnn),
            Self::Cublas => {
                ("cuBLAS", "reinstall it, or `export MINXLA_CUDNN=off MINXLA_TUNE_DENY=cublas`")
            }
            Self::Nccl | Self::Collectives => ("NCCL", "reinstall it, or `export MINXLA_NCCL=off`"),
            Self::Kernel => ("a kernel", driver),
            Self::Convolution => ("a convolution", cudnn),
        }
    }
}

pub(super) fn take(step: Probe, settings: &Settings, out: &mut Message) -> Result<()> {
    match step {
        Probe::Driver => examine_driver(settings, out),
        Probe::Ptxas => examine_ptxas(settings, &mut out.report),
        Probe::Cudnn => examine_cudnn(settings, out),
        Probe::Cublas => examine_cublas(settings, out),
        Probe::Nccl => examine_nccl(settings, out),
        Probe::Collectives => try_collectives(out),
        Probe::Kernel => trial(step, &selftest::KERNEL, Piece::Driver, out),
        Probe::Convolution => trial(step, &selftest::CONVOLUTION, Piece::Cudnn, out),
        Probe::Wgmma => examine_wgmma(&mut out.report),
    }
}

/// Records the failure that ended a step.
pub(super) fn give_up(step: Probe, report: &mut Report, error: Diagnostic) {
    match step {
        Probe::Driver => report.disqualify(Piece::Driver, error.message()),
        Probe::Ptxas | Probe::Wgmma => {}
        Probe::Cudnn => report.disqualify(Piece::Cudnn, error.message()),
        Probe::Cublas => report.disqualify(Piece::Cublas, error.message()),
        Probe::Nccl => report.disqualify(Piece::Nccl, error.message()),
        Probe::Kernel | Probe::Convolution | Probe::Collectives => {
            report.trials.retain(|trial| trial.name != step.to_string());
            report.trials.push(Trial { name: step.to_string(), passed: false });
        }
    }
    report.add([error]);
}

fn examine_driver(settings: &Settings, out: &mut Message) -> Result<()> {
    let mut survey = driver::survey(settings)?;
    out.report.list(Piece::Driver, &survey);
    let loaded = driver::adopt(&mut survey, settings, |library| {
        out.before_using(&library.location)?;
        Driver::load(library, settings)
    });
    out.report.list(Piece::Driver, &survey);
    let (driver, location) = (loaded?, &survey.chosen()?.location);
    out.report.choose(Piece::Driver, location, driver.version.to_string());
    out.report.add(survey.findings());
    out.before_using(location)?;

    let gpus = driver.start().map_err(|error| driver::with_runner_up(&survey, error))?;
    let describe = |Identity { number, name, target, .. }: &Identity| Gpu {
        device: format!("cuda:{number}"),
        name: name.clone(),
        target: target.to_string(),
        chosen: false,
    };
    out.report.gpus = gpus.iter().map(describe).collect();
    out.before_using(location)?;
    let (chosen, passed_over) = tooling::chosen_gpu(driver, &gpus)?;
    out.report.gpus[chosen.number as usize].chosen = true;
    out.report.target.get_or_insert(chosen.target.to_string());
    out.report.add(passed_over);
    Ok(())
}

fn examine_ptxas(settings: &Settings, report: &mut Report) -> Result<()> {
    let platform = report.platform();
    let survey = ptxas::survey(settings, platform, &Cache::new(settings))?;
    report.add(ptxas::findings(survey.as_ref(), platform));
    let chosen = survey.as_ref().and_then(|survey| survey.chosen().ok());
    report.add(ptxas::too_old_for_wgmma(chosen, platform));
    if let Some(survey) = survey {
        report.list(Piece::Ptxas, &survey);
        if let Ok(ptxas) = survey.chosen() {
            report.choose(Piece::Ptxas, &ptxas.program.location, format!("{:#}", ptxas.version));
        }
    }
    Ok(())
}

fn examine_cudnn(settings: &Settings, out: &mut Message) -> Result<()> {
    let Some(survey) = cudnn::survey(settings, out.report.platform(), &Cache::new(settings))?
    else {
        return Ok(());
    };
    let is_named = settings.cudnn != Choice::Search;
    out.report.list(Piece::Cudnn, &survey);
    if is_named {
        survey.chosen()?;
    }
    out.report.add(survey.findings());
    let Ok(installation) = survey.chosen() else { return Ok(()) };

    let location = &installation.library.location;
    out.before_using(location)?;
    let severity = if is_named { Severity::Error } else { Severity::Warning };
    let cudnn = Cudnn::load(installation).map_err(|error| error.with_severity(severity))?;
    out.report.choose(Piece::Cudnn, location, format!("{:#}", cudnn.version()));
    Ok(())
}

fn examine_cublas(settings: &Settings, out: &mut Message) -> Result<()> {
    let platform = out.report.platform();
    let cudnns = cudnn::survey(settings, platform, &Cache::new(settings)).ok().flatten();
    let survey = match cudnns.as_ref().and_then(|survey| survey.chosen().ok()) {
        Some(installation) => installation.cublas.clone(),
        None => cublas::survey(settings, platform)?,
    };
    out.report.list(Piece::Cublas, &survey);
    let Ok(cublas) = survey.chosen() else { return Ok(()) };
    out.before_using(&cublas.lt)?;
    let version = tooling::check_cublas(cublas, &[])
        .map_err(|error| error.with_severity(Severity::Warning))?;
    out.report.choose(Piece::Cublas, &cublas.lt, format!("{version:#}"));
    Ok(())
}

/// Nothing about it matters on a machine with one GPU, unless the user has named a copy.
fn examine_nccl(settings: &Settings, out: &mut Message) -> Result<()> {
    let Some(survey) = nccl::survey(settings, out.report.platform())? else { return Ok(()) };
    let severity = match settings.nccl {
        Choice::Path(_) => Severity::Error,
        _ if out.report.gpus.len() > 1 => Severity::Warning,
        _ => Severity::Note,
    };
    out.report.list(Piece::Nccl, &survey);
    let installation = match survey.chosen() {
        Err(error) if error.code() == Code::NcclMissing && severity == Severity::Note => {
            return Ok(());
        }
        chosen => chosen.map_err(|error| error.with_severity(severity))?,
    };
    out.before_using(&installation.location)?;
    let nccl = Nccl::load(installation).map_err(|error| error.with_severity(severity))?;
    out.report.choose(Piece::Nccl, &installation.location, format!("{:#}", nccl.version()));
    // This is where it looks for a network interface.
    nccl.unique_id().map(drop).map_err(|error| error.with_severity(severity))
}

fn try_collectives(out: &mut Message) -> Result<()> {
    out.before_using(out.report.nccl.as_ref().map(|it| it.path.clone()).unwrap_or_default())?;
    let devices = Device::builder().name("cuda").open_all()?;
    let verdict = selftest::collectives::check(&devices);
    out.report.add(devices.iter().flat_map(Device::findings));
    verdict.map(|()| {
        out.report.trials.push(Trial { name: Probe::Collectives.to_string(), passed: true })
    })
}

fn examine_wgmma(report: &mut Report) -> Result<()> {
    let device = Device::open(report.chosen_gpu().map_or("cuda", |gpu| &gpu.device))?;
    // Asking what it plans for makes it look for a record.
    tooling::gpu(&device);
    report.add(device.findings().into_iter().filter(|it| it.code() == Code::WgmmaFailed));
    Ok(())
}

fn trial(step: Probe, case: &selftest::Case, suspect: Piece, out: &mut Message) -> Result<()> {
    let suspect = out.report.copies(suspect).find(|copy| copy.lost_because.is_none());
    let suspect = suspect.map(|copy| copy.found.clone()).unwrap_or_default();
    out.before_using(suspect)?;
    let device = Device::open(out.report.chosen_gpu().map_or("cuda", |gpu| &gpu.device))?;
    let verdict = case.check(&device).1;
    out.report.add(device.findings());
    verdict.map(|()| out.report.trials.push(Trial { name: step.to_string(), passed: true }))
}
