//! What the doctor has found, in the shape that `--json` prints.

use minxla::{Code, Diagnostic, Severity};
use minxla_ptx::Target;
use minxla_toolchain::{Candidate, Host, Platform, Survey, Verdict, Version};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub minxla: String,
    pub host: String,
    pub kernel_module: Option<String>,
    /// Its version is the CUDA release that it is for.
    pub driver: Option<Chosen>,
    pub ptxas: Option<Chosen>,
    pub cudnn: Option<Chosen>,
    pub cublas: Option<Chosen>,
    pub nccl: Option<Chosen>,
    pub gpus: Vec<Gpu>,
    /// The GPU that pieces are chosen for, such as `sm_90`.
    pub target: Option<String>,
    pub candidates: Vec<Copy>,
    pub cache: String,
    pub trials: Vec<Trial>,
    findings: Vec<Finding>,
    pub usable: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Chosen {
    pub path: String,
    pub version: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gpu {
    /// Such as `cuda:0`.
    pub device: String,
    pub name: String,
    pub target: String,
    pub chosen: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Piece {
    Driver,
    Ptxas,
    Cudnn,
    Cublas,
    Nccl,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Copy {
    pub piece: Piece,
    pub path: String,
    /// The path again, with where it leads and what led to it.
    pub found: String,
    /// `None` for the chosen one.
    pub lost_because: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub name: String,
    pub passed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Finding {
    code: String,
    severity: String,
    message: String,
    evidence: Vec<String>,
    fix: Option<String>,
}

impl Report {
    pub fn new(host: Host, target: Option<Target>) -> Self {
        Self {
            minxla: env!("CARGO_PKG_VERSION").into(),
            host: host.to_string(),
            kernel_module: host.kernel_module(),
            target: target.map(|target| target.to_string()),
            ..Self::default()
        }
    }

    pub fn platform(&self) -> Platform {
        Platform {
            sm: self.target.as_deref().and_then(Target::parse).map(|target| target.0),
            driver: self.driver.as_ref().and_then(|driver| Version::parse(&driver.version)),
        }
    }

    pub fn chosen_gpu(&self) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.chosen)
    }

    /// Whether there is a GPU on which nothing has failed yet.
    pub fn can_try(&self) -> bool {
        self.chosen_gpu().is_some() && self.trials.iter().all(|trial| trial.passed)
    }

    fn chosen_mut(&mut self, piece: Piece) -> &mut Option<Chosen> {
        match piece {
            Piece::Driver => &mut self.driver,
            Piece::Ptxas => &mut self.ptxas,
            Piece::Cudnn => &mut self.cudnn,
            Piece::Cublas => &mut self.cublas,
            Piece::Nccl => &mut self.nccl,
        }
    }

    pub fn choose(&mut self, piece: Piece, location: &Candidate, version: String) {
        *self.chosen_mut(piece) =
            Some(Chosen { path: location.path.display().to_string(), version });
    }

    /// Records that the best copy of `piece` has turned out to be unusable, unless it got as far as
    /// being chosen.
    pub fn disqualify(&mut self, piece: Piece, why: &str) {
        if self.chosen_mut(piece).is_none() {
            let best = self
                .candidates
                .iter_mut()
                .find(|it| it.piece == piece && it.lost_because.is_none());
            best.into_iter().for_each(|copy| copy.lost_because = Some(why.into()));
        }
    }

    pub fn copies(&self, piece: Piece) -> impl Iterator<Item = &Copy> {
        self.candidates.iter().filter(move |copy| copy.piece == piece)
    }

    /// Replaces the copies of `piece` with those of `survey`.
    pub fn list<T>(&mut self, piece: Piece, survey: &Survey<T>) {
        self.candidates.retain(|copy| copy.piece != piece);
        self.candidates.extend(survey.verdicts().map(|(location, verdict)| Copy {
            piece,
            path: location.path.display().to_string(),
            found: location.to_string(),
            lost_because: match verdict {
                Verdict::Chosen => None,
                Verdict::Outranked(why) => Some(why.into()),
                Verdict::Unusable(why) => Some(why.message().into()),
            },
        }));
    }

    /// Adds the findings that it does not have yet, as a trial repeats those of the steps before
    /// it.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Diagnostic>) {
        for it in findings {
            if self.findings().all(|known| known.in_brief() != it.in_brief()) {
                self.findings.push(Finding {
                    code: it.code().to_string(),
                    severity: it.severity().to_string(),
                    message: it.message().into(),
                    evidence: it.evidence().into(),
                    fix: it.fix().map(String::from),
                });
            }
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = Diagnostic> {
        self.findings.iter().map(|Finding { code, severity, message, evidence, fix }| {
            let milder = [Severity::Note, Severity::Warning]
                .into_iter()
                .find(|it| it.to_string() == *severity);
            let finding = Diagnostic::new(Code::parse(code).unwrap_or(Code::Internal), message)
                .with_severity(milder.unwrap_or(Severity::Error))
                .with_evidence(evidence.join("\n"));
            fix.iter().fold(finding, Diagnostic::with_fix)
        })
    }
}
