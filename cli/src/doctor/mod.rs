//! `minxla doctor`: what this machine has, what minxla would choose, and whether that works.
//!
//! Any library may abort or hang, so this process loads none. It hands the report to one child
//! after another, and each adds what one step finds. A child sends the report back before it loads
//! anything, naming that file, so one that dies still leaves all that it had learnt and the
//! culprit.

mod report;
mod steps;
mod text;

pub use steps::Probe;

use crate::output::say;
use clap::ValueEnum;
use minxla::{Code, Diagnostic, Result, Severity};
use minxla_ptx::Target;
use minxla_toolchain::cache::Cache;
use minxla_toolchain::process::{self, Ending};
use minxla_toolchain::{Host, Settings};
use report::Report;
use std::process::{Command, ExitCode};
use std::time::Duration;

/// The longest that one step may take. Within it, ptxas, the JIT and NCCL each get a third.
const STEP_LIMIT: Duration = Duration::from_secs(24);
/// Tells a child's reports from whatever its libraries print.
const MARK: &str = "minxla-report ";

pub fn run(
    settings: &Settings,
    target: Option<Target>,
    json: bool,
    verbose: bool,
) -> Result<ExitCode> {
    let mut report = Report::new(Host(&settings.environment), target);
    let cache = Cache::new(settings);
    report.cache = crate::cache::describe(&cache);
    report.add(settings.check().err().or_else(|| cache.check().cloned()));

    let is_set = settings.environment.variable("MINXLA_TIMEOUT").is_some();
    let limit = if is_set { settings.timeout.saturating_mul(3) } else { STEP_LIMIT };
    // The later steps do without a library that has killed an earlier one.
    let mut workarounds = Vec::new();
    for &step in Probe::value_variants() {
        if !step.applies(&report) {
            continue;
        }
        let mut child = Command::new(std::env::current_exe().map_err(cannot_probe)?);
        child.args(["probe", &step.to_string()]).env_remove("MINXLA_DUMP");
        // What is remembered may be stale, and is the very thing that the other steps check.
        if step != Probe::Wgmma {
            child.env("MINXLA_CACHE_DIR", "off");
        }
        for setting in ["MINXLA_TIMEOUT", "MINXLA_PEER_TIMEOUT"] {
            child.env(setting, (limit / 3).as_secs_f64().to_string());
        }
        child.envs(workarounds.iter().copied());
        let survived = in_child(&mut child, step, &mut report, limit)?;
        match step {
            Probe::Cudnn if !survived => workarounds.push(("MINXLA_CUDNN", "off")),
            // cuDNN loads cuBLASLt too.
            Probe::Cublas if !survived => {
                workarounds.extend([("MINXLA_CUDNN", "off"), ("MINXLA_TUNE_DENY", "cublas")])
            }
            Probe::Nccl if !survived => workarounds.push(("MINXLA_NCCL", "off")),
            _ => {}
        }
    }

    report.usable =
        report.can_try() && report.findings().all(|it| it.severity() != Severity::Error);
    match json {
        true => say(serde_json::to_string_pretty(&report).map_err(cannot_probe)?)?,
        false => say(text::Text { report: &report, verbose })?,
    }
    Ok(if report.usable { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What it prints, for a bundle.
pub fn report() -> Option<String> {
    let mut doctor = Command::new(std::env::current_exe().ok()?);
    let finished = process::run(doctor.arg("doctor"), b"", Duration::MAX).ok()?;
    Some(String::from_utf8_lossy(&finished.stdout).into_owned()).filter(|it| !it.is_empty())
}

/// Has `child` add to `report`, and says whether it survived.
fn in_child(
    child: &mut Command,
    step: Probe,
    report: &mut Report,
    limit: Duration,
) -> Result<bool> {
    let input = serde_json::to_vec(report).map_err(cannot_probe)?;
    let finished = process::run(child, &input, limit).map_err(cannot_probe)?;
    let stdout = String::from_utf8_lossy(&finished.stdout);
    let mut messages = stdout.lines().rev().filter_map(|line| line.strip_prefix(MARK));
    let latest = messages.find_map(|json| serde_json::from_str::<Message>(json).ok());
    let Message { report: latest, suspect, is_last } = latest.unwrap_or(Message {
        report: report.clone(),
        suspect: String::new(),
        is_last: false,
    });
    *report = latest;

    let (code, how) = match finished.ending {
        Ending::Exited(0) | Ending::Unknown if is_last => return Ok(true),
        Ending::TimedOut => (Code::LibraryHung, format!("gave no answer in {limit:?}")),
        Ending::Died(status) => (Code::LibraryCrashed, format!("killed its process with {status}")),
        _ => (Code::LibraryCrashed, "ended its process".into()),
    };
    let (what, fix) = step.culprit();
    let last_words = Vec::from_iter(finished.stderr.lines().rev().take(5)).into_iter().rev();
    let error = Diagnostic::new(code, format!("{what} {how}")).with_evidence(suspect).with_fix(fix);
    steps::give_up(step, report, last_words.fold(error, Diagnostic::with_evidence));
    Ok(false)
}

fn cannot_probe(why: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(
        Code::Internal,
        format!("the doctor cannot talk to a process of its own: {why}"),
    )
}

/// What a child sends.
#[derive(serde::Serialize, serde::Deserialize)]
struct Message {
    report: Report,
    /// The library that it has loaded last, or is about to.
    suspect: String,
    is_last: bool,
}

impl Message {
    fn send(&self) -> Result<()> {
        say(format_args!("\n{MARK}{}", serde_json::to_string(self).map_err(cannot_probe)?))
    }

    /// Sends the report so far, before something that may be fatal.
    fn before_using(&mut self, suspect: impl ToString) -> Result<()> {
        self.suspect = suspect.to_string();
        self.send()
    }
}

/// The child's side: `minxla probe STEP`.
pub fn probe(settings: &Settings, step: Probe) -> Result<()> {
    process::die_with_parent();
    let report = serde_json::from_reader(std::io::stdin().lock()).map_err(cannot_probe)?;
    let mut message = Message { report, suspect: String::new(), is_last: false };
    if let Err(error) = steps::take(step, settings, &mut message) {
        steps::give_up(step, &mut message.report, error);
    }
    message.is_last = true;
    message.send()
}
