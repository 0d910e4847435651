//! `minxla tune`: every candidate for each tunable kernel of a program.

use crate::output::say;
use crate::program::{Exactness, Program};
use crate::xla::{self, Call};
use crate::{DeviceChoice, files};
use indicatif::{ProgressBar, ProgressStyle};
use minxla::tooling::{self, CandidateResult, Choices, ConfigSet, Loss, ProblemReport, Vendor};
use minxla::{Code, Device, Diagnostic, Result, Severity, Tuning};
use minxla_compiler::plan::Problem;
use minxla_compiler::{GpuInfo, Graph, Trace};
use minxla_ptx::Target;
use minxla_toolchain::text::Bytes;
use minxla_toolchain::{Settings, Verbosity};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Tune {
    /// A StableHLO file or a bundle's folder
    #[arg(value_name = "PROGRAM", required_unless_present = "xla_error")]
    path: Option<PathBuf>,
    /// Take the convolutions from a message of XLA's in this file, and try every engine on them
    #[arg(long, value_name = "FILE", conflicts_with = "path")]
    xla_error: Option<PathBuf>,
    /// Whether f32 contractions that ask for the default precision may use TF32
    #[arg(long, default_value = "default")]
    precision: Exactness,
    #[command(flatten)]
    on: DeviceChoice,
    /// Try every configuration of the built-in kernel and every engine, however long that takes
    #[arg(long)]
    exhaustive: bool,
    /// List the candidates without running any
    #[arg(long)]
    list: bool,
    /// List them for such a GPU, as in sm_90, with no GPU or driver
    #[arg(long, value_name = "sm_NN", value_parser = crate::target)]
    #[arg(requires = "list", conflicts_with = "device")]
    target: Option<Target>,
    /// Add the winners to this file, for MINXLA_TUNE_FILE
    #[arg(long, value_name = "FILE", conflicts_with = "list")]
    export: Option<PathBuf>,
    /// Print the table as JSON
    #[arg(long)]
    json: bool,
}

impl Tune {
    pub fn run(&self, settings: &Settings, verbosity: Verbosity) -> Result<()> {
        settings.check()?;
        let graph = self.graph(verbosity)?;
        let list = |gpu| {
            let (reports, lack) = with_progress(|progress| {
                tooling::list(&graph, self.configs(), gpu, settings, progress)
            })?;
            lack.into_iter().for_each(|it| it.with_severity(Severity::Warning).show(verbosity));
            self.print(&reports, false, None)
        };
        if let Some(target) = self.target {
            return list(GpuInfo::new(target).with_settings(settings));
        }
        let mut builder = Device::builder();
        if self.xla_error.is_some() {
            builder = builder.tuning(Tuning::On);
        }
        if self.xla_error.is_some() || self.exhaustive {
            builder = builder.tuning_budget(Duration::MAX);
        }
        self.on.with_builder(builder, verbosity, |device| match tooling::target(device) {
            Some(_) if self.list => tooling::gpu(device).map_or(Ok(()), list),
            Some((_, true)) if settings.tuning != Tuning::Off || self.xla_error.is_some() => {
                self.tune(device, &graph)
            }
            gpu => {
                let (target, why) = match gpu {
                    Some((target, true)) => (target, "MINXLA_TUNE is off"),
                    Some((target, false)) => (target, "the simulator's times mean nothing"),
                    None => (Target(90), "the CPU has one way to do each thing"),
                };
                let error = Diagnostic::new(
                    Code::SettingInvalid,
                    format!("there is nothing to tune: {why}"),
                );
                Err(error.with_fix(format!(
                    "tune on a GPU, or list the candidates with `--target {target} --list`"
                )))
            }
        })
    }

    fn configs(&self) -> ConfigSet {
        if self.exhaustive { ConfigSet::All } else { ConfigSet::Likeliest }
    }

    /// The program, or all the convolutions of XLA's message side by side.
    fn graph(&self, verbosity: Verbosity) -> Result<Graph> {
        let Some(path) = &self.xla_error else {
            return Program {
                path: self.path.clone().unwrap_or_default(),
                precision: self.precision,
            }
            .read(&[])
            .map(|function| function.graph);
        };
        let (mut graphs, mut failures) = (Vec::new(), Vec::new());
        for call in xla::calls(&files::read_text(path)?, self.precision.into()) {
            match call {
                Ok(Call { graph, is_guessed }) => {
                    let lack = files::invalid(
                        path,
                        "a call lacks the shapes of its operands, so some lengths are made up",
                    );
                    failures.extend(is_guessed.then(|| {
                        lack.with_fix(
                            "write each shape before its operand, as in `f32[8,64,64,3] %a`",
                        )
                    }));
                    graphs.push(graph);
                }
                Err(why) => failures.push(files::invalid(path, why)),
            }
        }
        if graphs.is_empty() {
            let none = || {
                files::invalid(path, "it holds no cuDNN custom call")
                    .with_fix("paste the whole line with `custom-call(` and `__cudnn$conv` in it")
            };
            return Err(failures.pop().unwrap_or_else(none));
        }
        failures.into_iter().for_each(|it| it.with_severity(Severity::Warning).show(verbosity));
        Trace::build(graphs.iter().flat_map(Graph::parameters), |trace, all| {
            let mut all = all.iter().copied();
            graphs
                .iter()
                .flat_map(|it| {
                    trace.inline(it, &Vec::from_iter(all.by_ref().take(it.parameters().count())))
                })
                .collect()
        })
    }

    fn tune(&self, device: &Device, graph: &Graph) -> Result<()> {
        // A file that holds anything else is refused before the trials, and is left as it is.
        let existing = self
            .export
            .as_deref()
            .filter(|path| has_content(path))
            .map(Choices::read)
            .transpose()?;
        let reports =
            with_progress(|progress| tooling::tune(device, graph, self.configs(), progress))?;
        self.print(&reports, true, self.xla_error.as_ref().map(|_| blame(&reports, device)))?;
        let mut choices = existing.unwrap_or_default();
        choices.merge(tooling::choices(device));
        self.export.iter().try_for_each(|path| files::write(path, choices.to_string().as_bytes()))
    }

    fn print(
        &self,
        reports: &[ProblemReport],
        was_run: bool,
        verdict: Option<[&str; 2]>,
    ) -> Result<()> {
        if self.json {
            let problems = reports.iter().map(|report| as_json(report, was_run));
            let mut report = json!({"problems": Vec::from_iter(problems)});
            verdict.inspect(|[name, _]| report["verdict"] = json!(name));
            return say(format_args!("{report:#}"));
        }
        if reports.is_empty() {
            return say("The program has no convolution, matrix product or large kernel to tune.");
        }
        reports.iter().try_for_each(|report| say(table(report, was_run)))?;
        verdict.map_or(Ok(()), |[_, text]| say(text))
    }
}

/// Who is at fault for a convolution that fails under XLA, in a word and in full.
fn blame(reports: &[ProblemReport], device: &Device) -> [&'static str; 2] {
    fn engines(report: &ProblemReport) -> impl Iterator<Item = &CandidateResult> {
        report.results.iter().filter(|result| result.vendor == Some(Vendor::Cudnn))
    }
    if reports.iter().flat_map(engines).next().is_none() {
        [
            "untried",
            "No engine of cuDNN's could be tried. `minxla doctor` says whether there is a cuDNN that suits this GPU.",
        ]
    } else if reports.iter().flat_map(engines).any(|engine| engine.loss == Some(Loss::Banned)) {
        [
            "cudnn",
            "cuDNN is at fault: one of its engines has killed a process, with no XLA involved.",
        ]
    } else if reports.iter().any(|report| engines(report).all(|engine| engine.time.is_none())) {
        ["cudnn", "cuDNN is at fault: none of its engines works here, with no XLA involved."]
    } else if device.findings().iter().any(|it| it.code() == Code::CudnnWrongResult) {
        [
            "cudnn",
            "cuDNN is at fault: some of its engines give wrong results, with no XLA involved.",
        ]
    } else {
        [
            "xla",
            "cuDNN works here, so look to XLA. It may load another cuDNN than `minxla doctor` chooses, or \
            leave it no memory, which XLA_PYTHON_CLIENT_PREALLOCATE=false cures.",
        ]
    }
}

fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
}

fn as_json(ProblemReport { problem, results }: &ProblemReport, was_run: bool) -> serde_json::Value {
    let winner = results.iter().find(|it| was_run && it.loss.is_none()).map(|it| &it.name);
    let candidates = Vec::from_iter(results.iter().map(|it| {
        json!({
            "name": it.name,
            "workspace_bytes": it.workspace_bytes,
            "time_ms": it.time.map(|time| time.as_secs_f64() * 1e3),
            "lost_because": it.loss.as_ref().map(Loss::to_string),
        })
    }));
    json!({"problem": problem.to_string(), "multiply_adds": problem.products(), "winner": winner, "candidates": candidates})
}

fn table(ProblemReport { problem, results }: &ProblemReport, was_run: bool) -> String {
    let mut results = Vec::from_iter(results);
    results.sort_by_key(|it| (it.loss.is_some(), it.time.is_none(), it.time));
    let width = results.iter().map(|it| it.name.len()).max().unwrap_or(0);
    let row = |name: &str, time: &str, workspace: &str, verdict: &str| {
        format!("  {name:<width$} {time:>12} {workspace:>12}  {verdict}").trim_end().to_owned()
            + "\n"
    };
    let rows = results.iter().map(|it| {
        let time = it.time.map_or("-".into(), |time| format!("{:.3} ms", time.as_secs_f64() * 1e3));
        let workspace =
            it.workspace_bytes.map_or("-".into(), |bytes| Bytes(bytes as u64).to_string());
        let verdict = match &it.loss {
            Some(loss) => &loss.to_string(),
            None if was_run => "wins",
            None => "",
        };
        row(&it.name, &time, &workspace, verdict)
    });
    format!("{problem}\n{}{}", row("candidate", "time", "workspace", ""), String::from_iter(rows))
}

/// Shows a bar on standard error, if that is a terminal.
fn with_progress<T>(work: impl FnOnce(&mut dyn FnMut(&Problem, usize, usize)) -> T) -> T {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}");
    let bar =
        ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let outcome = work(&mut |problem, done, all| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
        bar.set_message(problem.to_string());
    });
    bar.finish_and_clear();
    outcome
}
