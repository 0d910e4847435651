//! The `minxla` command. It exits with 0 on success, 1 on a diagnosed failure and 2 on wrong usage.

#![forbid(unsafe_code)]

mod arguments;
mod bench;
mod cache;
mod compile;
mod doctor;
mod explain;
mod files;
mod launch;
mod output;
mod program;
mod reduce;
mod selftest;
mod trial;
mod tune;
mod xla;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use minxla::{Code, Device, DeviceBuilder, Result, tooling};
use minxla_ptx::Target;
use minxla_toolchain::{Environment, Settings, Verbosity, logging};
use program::Source;
use std::path::PathBuf;
use std::process::ExitCode;

/// A small XLA-style GPU array runtime.
#[derive(Parser)]
#[command(name = "minxla", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show notes too, and all of each diagnostic's evidence
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Write every diagnostic as a record, for the process that has started this one
    #[arg(long, hide = true)]
    records: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a StableHLO program or one PTX kernel as a launch.json describes it, or replay a bundle
    Run {
        #[command(flatten)]
        run: Run,
        /// Replay a bundle's difference between these set-ups, and not its own
        #[arg(long, num_args = 2, value_names = ["A", "B"], allow_hyphen_values = true)]
        differs: Vec<trial::Setup>,
    },
    /// Time a StableHLO program, with its inputs already on the device
    Bench(bench::Bench),
    /// Compile a StableHLO program for a GPU that need not be there, and report on its kernels
    Compile(compile::Compile),
    /// Try every way to compute each convolution and matrix product of a program
    Tune(tune::Tune),
    /// Shrink a program that fails to the few operations and PTX instructions that it takes
    Reduce(reduce::Reduce),
    /// Check a spread of kernels on a device against the reference evaluator
    Selftest {
        #[command(flatten)]
        on: DeviceChoice,
    },
    /// Report on the driver, ptxas, cuDNN, cuBLAS and NCCL, and try the GPUs
    Doctor {
        /// Choose for such a GPU, as in sm_86, whatever this machine has
        #[arg(long, value_name = "sm_NN", value_parser = target)]
        target: Option<Target>,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Explain a diagnostic's code, or list all codes
    Explain {
        /// Such as driver-stub
        #[arg(value_parser = explain::parse)]
        code: Option<Code>,
    },
    /// Show or clear the disk cache
    Cache {
        #[arg(default_value = "show")]
        action: cache::Action,
    },
    /// One of the doctor's steps
    #[command(hide = true)]
    Probe { step: doctor::Probe },
    /// Print the name of a device, and of a GPU its target, its SMs and its newest usable architecture
    #[command(hide = true)]
    Device {
        #[command(flatten)]
        on: DeviceChoice,
    },
}

#[derive(Args)]
#[group(skip)]
struct Run {
    #[command(flatten)]
    program: program::Program,
    /// The arguments, in order: .npy files, or .safetensors or .npz files that hold arg0, arg1 and so on
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Where to write the results, or every buffer: a .safetensors, .npz or .npy file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    on: DeviceChoice,
}

#[derive(Args)]
struct DeviceChoice {
    /// auto, cuda[:N], cpu or sim[:sm_NN] [default: MINXLA_DEVICE, or auto]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    /// Neither read nor write the disk cache
    #[arg(long)]
    no_cache: bool,
}

impl DeviceChoice {
    /// Runs `work` on the device, and then shows what the device had to work around.
    fn with(&self, verbosity: Verbosity, work: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
        self.with_builder(Device::builder(), verbosity, work)
    }

    fn with_builder(
        &self,
        builder: DeviceBuilder,
        verbosity: Verbosity,
        work: impl FnOnce(&Device) -> Result<()>,
    ) -> Result<()> {
        let builder = self.device.iter().fold(builder, |builder, name| builder.name(name));
        let device = if self.no_cache { builder.cache_dir("off") } else { builder }.open()?;
        let outcome = work(&device);
        device.findings().iter().for_each(|finding| finding.show(verbosity));
        outcome
    }
}

fn wrong_usage(why: &str) -> ! {
    Cli::command().error(ErrorKind::ArgumentConflict, why).exit()
}

fn target(text: &str) -> Result<Target, String> {
    let target = Target::parse(&text.to_lowercase()).filter(|&target| target >= Target::OLDEST);
    target.ok_or_else(|| format!("a target is like sm_86, and at least {}", Target::OLDEST))
}

impl Command {
    fn run(self, settings: Result<Settings>, verbosity: Verbosity) -> Result<ExitCode> {
        match self {
            Self::Run { run, differs } if run.program.is_bundle() => {
                return trial::replay(&run, differs, &settings?);
            }
            Self::Run { differs, .. } if !differs.is_empty() => {
                wrong_usage("--differs is for a bundle's folder")
            }
            Self::Run { run: Run { program, input, output, on }, .. } => {
                match program.source(&input)? {
                    Source::Launch(job) => {
                        job.args()?;
                        files::check_output(output.as_deref(), job.buffers.len())?;
                        on.with(verbosity, |device| job.run(device, output.as_deref()))?;
                    }
                    Source::Graph(function) => {
                        let arguments =
                            program::prepare(&function, &input, output.as_deref(), verbosity)?;
                        on.with(verbosity, |device| {
                            program::run(device, &function, &arguments, output.as_deref())
                        })?;
                    }
                }
            }
            Self::Reduce(reduce) => reduce.run(&settings?, verbosity)?,
            Self::Device { on } => on.with(verbosity, |device| {
                let mut line = tooling::name(device).to_owned();
                if let Some(gpu) = tooling::gpu(device) {
                    line += &format!(" {} {} {}", gpu.target, gpu.sm_count, gpu.newest.arch());
                }
                output::say(line)
            })?,
            Self::Bench(bench) => bench.run(verbosity)?,
            Self::Compile(compile) => compile.run(settings?, verbosity)?,
            Self::Tune(tune) => tune.run(&settings?, verbosity)?,
            Self::Selftest { on } => on.with(verbosity, selftest::run)?,
            Self::Doctor { target, json } => {
                return doctor::run(&settings?, target, json, verbosity.is_verbose());
            }
            Self::Explain { code } => explain::run(code)?,
            Self::Cache { action } => cache::run(&settings?, action)?,
            Self::Probe { step } => doctor::probe(&settings?, step)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    let Cli { command, verbose, records } = Cli::parse();
    let settings = Settings::new(Environment::current());
    let mut verbosity = settings.as_ref().map(|it| it.verbosity).unwrap_or_default();
    if records {
        verbosity = Verbosity::Records;
    } else if verbose && !verbosity.is_verbose() {
        verbosity = Verbosity::Verbose;
    }
    logging::install(verbosity);
    tooling::bundle::set_doctor(doctor::report);
    let outcome = command.run(settings, verbosity);
    outcome.inspect_err(|error| error.show(verbosity)).unwrap_or(ExitCode::FAILURE)
}
