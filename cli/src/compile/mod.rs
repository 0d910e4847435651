//! `minxla compile`: the plan and the kernels of a program, for a GPU that need not be there.

mod executable;
mod report;
mod toolchain;

use crate::launch::Job;
use crate::output::say;
use crate::program::{Function, Source};
use crate::{DeviceChoice, files};
use minxla::Result;
use minxla::tooling::SavedExecutable;
use minxla::tooling::bundle::{self, Files};
use minxla_compiler::{GpuInfo, plan};
use minxla_ptx::Target;
use minxla_toolchain::{Choice, Settings, Verbosity};
use report::{as_json, as_text, kernel_as_json};
use serde_json::json;
use std::path::PathBuf;
use toolchain::Toolchain;

#[derive(clap::Args)]
pub struct Compile {
    #[command(flatten)]
    program: crate::program::Program,
    /// The GPU, as in sm_90
    #[arg(long, value_name = "sm_NN", value_parser = crate::target, required_unless_present = "device")]
    target: Option<Target>,
    /// For an executable: compile and tune on this device, and keep its choices
    #[arg(long, value_name = "D", conflicts_with_all = ["target", "json"], requires = "output")]
    device: Option<String>,
    /// What to produce besides the report
    #[arg(long)]
    emit: Option<Form>,
    /// The folder to write that in [default: text takes the place of the report]
    #[arg(long, value_name = "DIR", required_if_eq("emit", "executable"))]
    output: Option<PathBuf>,
    /// Neither read nor write the disk cache
    #[arg(long)]
    no_cache: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Form {
    /// The program as it was read, in primitives
    Stablehlo,
    /// The launches and their operands
    Plan,
    /// The text of each kernel
    Ptx,
    /// Each kernel as ptxas assembles it
    Cubin,
    /// One file with the program and its cubins, which `run` and `bench` load
    Executable,
}

impl Compile {
    pub fn run(&self, mut settings: Settings, verbosity: Verbosity) -> Result<()> {
        if self.no_cache {
            settings.cache_dir = Choice::Off;
        }
        let Some(target) = self.target else { return self.on_device(verbosity) };
        let is_bare = self.program.path.extension().is_some_and(|it| it == "ptx");
        let source = (!is_bare).then(|| self.program.source(&[])).transpose()?;
        let Function { graph, mut saved, .. } = match source {
            Some(Source::Graph(function)) => function,
            Some(Source::Launch(job)) => {
                return self.one_kernel(&job.ptx, Some(&job), target, &settings, verbosity);
            }
            None => {
                let ptx = files::read_text(&self.program.path)?;
                return self.one_kernel(&ptx, None, target, &settings, verbosity);
            }
        };
        let gpu = GpuInfo::new(target).with_settings(&settings);
        let form = self.emit.or(self.output.as_ref().map(|_| Form::Ptx));
        let (plan, cubins) = if matches!(form, Some(Form::Cubin | Form::Executable)) {
            let toolchain = Toolchain::find(target, &settings, verbosity)?;
            let built = toolchain.build(&graph, gpu)?;
            if form == Some(Form::Executable) {
                saved.build = Some(executable::untuned_build(&toolchain, &built)?);
            }
            (built.plan, built.cubins)
        } else {
            (plan::compile_for_gpu(&graph, gpu, settings.fuses)?, Vec::new())
        };
        // A kernel's name is its template's and a number, so nothing from the program is in it.
        let products: Vec<(String, Vec<u8>)> = match form {
            None => Vec::new(),
            Some(Form::Executable) => vec![(SavedExecutable::FILE_NAME.into(), saved.to_bytes())],
            Some(Form::Stablehlo) => vec![("program.mlir".into(), graph.to_string().into())],
            Some(Form::Plan) => vec![("plan.txt".into(), plan.to_string().into())],
            Some(Form::Ptx) => plan
                .kernels
                .iter()
                .map(|it| (format!("{}.ptx", it.name), it.ptx.clone().into()))
                .collect(),
            Some(Form::Cubin) => plan
                .kernels
                .iter()
                .zip(&cubins)
                .map(|(it, cubin)| (format!("{}.cubin", it.name), cubin.image.clone()))
                .collect(),
        };
        if let Some(folder) = &self.output {
            files::make_folder(folder)?;
            products
                .iter()
                .try_for_each(|(name, bytes)| files::write(&folder.join(name), bytes))?;
        } else if !self.json && form.is_some_and(|it| it != Form::Cubin) {
            return products
                .iter()
                .try_for_each(|(_, text)| say(String::from_utf8_lossy(text).trim_end()));
        }
        say(if self.json {
            format!("{:#}", as_json(&graph, &plan, &cubins)?)
        } else {
            as_text(&plan, &cubins)
        })
    }

    fn on_device(&self, verbosity: Verbosity) -> Result<()> {
        let (Some(Form::Executable), Some(folder)) = (self.emit, &self.output) else {
            crate::wrong_usage("--device is for --emit executable; anything else takes --target")
        };
        let function = self.program.read(&[])?;
        files::make_folder(folder)?;
        let on = DeviceChoice { device: self.device.clone(), no_cache: self.no_cache };
        on.with(verbosity, |device| executable::save_tuned(device, function, folder))
    }

    /// PTX from elsewhere can only be assembled.
    fn one_kernel(
        &self,
        ptx: &str,
        job: Option<&Job>,
        target: Target,
        settings: &Settings,
        verbosity: Verbosity,
    ) -> Result<()> {
        if self.emit.is_some_and(|it| it != Form::Cubin) {
            return Err(files::invalid(
                &self.program.path,
                "it is PTX already, so only a cubin can be emitted",
            ));
        }
        let files = |_| job.map_or(Ok(Files::new()), |it| it.anonymous().files());
        let cubin = Toolchain::find(target, settings, verbosity)?.assemble_one(ptx, &files)?;
        let figures = kernel_as_json(job.map(|it| (&*it.entry, it.geometry)), Some(&cubin));
        self.output.iter().try_for_each(|folder| {
            bundle::write(folder, &[("kernel.cubin".into(), cubin.image.clone())].into())
        })?;
        say(if self.json {
            format!("{:#}", json!({"kernels": [figures]}))
        } else {
            cubin.log.trim_end().into()
        })
    }
}
