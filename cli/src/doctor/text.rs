//! The doctor's report for people.

use super::report::{Chosen, Piece, Report};
use minxla::{Code, Severity};
use minxla_toolchain::Version;
use std::fmt;

pub struct Text<'a> {
    pub report: &'a Report,
    pub verbose: bool,
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.report;
        let version = |chosen: &Option<Chosen>| chosen.as_ref().map(|it| it.version.clone());
        writeln!(f, "minxla {}, {}\n", report.minxla, report.host)?;

        let driver =
            version(&report.driver).map_or("none".into(), |cuda| format!("for CUDA {cuda}"));
        let module = report.kernel_module.as_ref().map(|it| format!(", with kernel module {it}"));
        self.piece(f, "driver", Piece::Driver, &(driver + &module.unwrap_or_default()))?;
        for gpu in &report.gpus {
            let chosen = if gpu.chosen && report.gpus.len() > 1 { ", chosen" } else { "" };
            row(f, &gpu.device, &format!("{} ({}){chosen}", gpu.name, gpu.target))?;
        }
        if let Some(target) = report
            .target
            .as_ref()
            .filter(|&it| report.chosen_gpu().is_none_or(|gpu| gpu.target != *it))
        {
            row(f, "target", &format!("{target}, which the pieces below are chosen for"))?;
        }
        self.piece(f, "ptxas", Piece::Ptxas, &self.assembler())?;
        row(f, "libdevice", "not needed, nor nvcc or headers: minxla has its own maths functions")?;
        let cudnn =
            version(&report.cudnn).unwrap_or("none; convolutions use the built-in kernels".into());
        self.piece(f, "cuDNN", Piece::Cudnn, &cudnn)?;
        let cublas = version(&report.cublas)
            .unwrap_or("none; matrix products use the built-in kernels".into());
        self.piece(f, "cuBLAS", Piece::Cublas, &cublas)?;
        let nccl =
            version(&report.nccl).unwrap_or("none; only collectives between GPUs use it".into());
        self.piece(f, "NCCL", Piece::Nccl, &nccl)?;
        row(f, "cache", &report.cache)?;
        for trial in &report.trials {
            row(
                f,
                &trial.name,
                if trial.passed { "ran, and gave the right result" } else { "failed" },
            )?;
        }

        // The lists above say all that there is to say about a file that is no library.
        let mut findings: Vec<_> = report.findings().collect();
        findings.retain(|it| (it.code(), it.severity()) != (Code::LibraryBroken, Severity::Note));
        findings.sort_by_key(|it| {
            (it.severity() == Severity::Error, it.severity() == Severity::Warning)
        });
        for finding in &findings {
            if self.verbose { writeln!(f, "\n{finding:#}") } else { writeln!(f, "\n{finding}") }?;
        }
        match report.chosen_gpu() {
            Some(gpu) if report.usable => write!(f, "\n{} is usable.", gpu.device)?,
            Some(gpu) => {
                write!(f, "\n{} is not usable until the errors above are mended.", gpu.device)?
            }
            None => write!(f, "\nNo GPU is usable.")?,
        }
        findings
            .last()
            .iter()
            .try_for_each(|it| write!(f, " For more, run `minxla explain {}`.", it.code()))
    }
}

impl Text<'_> {
    fn piece(
        &self,
        f: &mut fmt::Formatter<'_>,
        name: &str,
        piece: Piece,
        summary: &str,
    ) -> fmt::Result {
        row(f, name, summary)?;
        self.report.copies(piece).try_for_each(|copy| match &copy.lost_because {
            None => writeln!(f, "  * {}", copy.found),
            Some(why) => writeln!(f, "  - {}: {why}", copy.found),
        })
    }

    /// A ptxas that is chosen suits the driver, but people doubt it when the two releases differ.
    fn assembler(&self) -> String {
        let Some(Chosen { version, .. }) = &self.report.ptxas else {
            return "none; the driver's JIT assembles kernels".into();
        };
        match (Version::parse(version), self.report.platform().driver) {
            (Some(Version(major, minor, _)), Some(driver))
                if (major, minor) != (driver.0, driver.1) =>
            {
                format!(
                    "{version}, which is fine with this driver: it loads cubins from up to CUDA {}.x",
                    driver.0
                )
            }
            _ => version.clone(),
        }
    }
}

fn row(f: &mut fmt::Formatter<'_>, name: &str, text: &str) -> fmt::Result {
    writeln!(f, "{name:<12} {text}")
}
