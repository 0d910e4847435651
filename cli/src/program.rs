//! A StableHLO program, and `minxla run` for one.

use crate::arguments::{self, named_arguments};
use crate::files;
use crate::launch::Job;
use crate::output::note;
use minxla::tooling::SavedExecutable;
use minxla::tooling::bundle::{INPUTS, LAUNCH, Manifest, PROGRAM};
use minxla::{Device, Precision, Result, tooling};
use minxla_compiler::{Graph, Literal, stablehlo};
use minxla_toolchain::Verbosity;
use minxla_toolchain::text::decode;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Program {
    /// StableHLO text or bytecode, HLO text, a saved executable, or a bundle's folder; for `run`, `compile` and `reduce`, a launch.json too
    #[arg(value_name = "PROGRAM")]
    pub path: PathBuf,
    /// Whether f32 contractions that ask for the default precision may use TF32
    #[arg(long, default_value = "default")]
    pub precision: Exactness,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Exactness {
    Default,
    Highest,
}

impl From<Exactness> for Precision {
    fn from(exactness: Exactness) -> Self {
        match exactness {
            Exactness::Default => Self::Tf32,
            Exactness::Highest => Self::Full,
        }
    }
}

/// What the user calls a program.
pub enum Source {
    Graph(Function),
    Launch(Job),
}

/// A program that has been read.
pub struct Function {
    pub graph: Graph,
    /// Its file, and what compiling it gave if it was saved.
    pub saved: SavedExecutable,
    /// The names by which inputs may call its arguments. Only a saved executable has any.
    pub input_names: Vec<Option<String>>,
}

impl Program {
    /// The file that it is, or the first of a folder.
    fn file(&self) -> PathBuf {
        let within = [PROGRAM, LAUNCH, SavedExecutable::FILE_NAME]
            .map(|name| self.path.join(name))
            .into_iter()
            .find(|it| it.is_file());
        within.unwrap_or_else(|| self.path.clone())
    }

    /// Those `given`, or else a bundle's own.
    pub fn inputs(&self, given: &[PathBuf]) -> Vec<PathBuf> {
        let own = Some(self.path.join(INPUTS)).filter(|it| given.is_empty() && it.is_file());
        given.iter().cloned().chain(own).collect()
    }

    /// Whether it is a folder, other than one that `compile` has saved an executable in.
    pub fn is_bundle(&self) -> bool {
        self.path.is_dir() && !self.file().ends_with(SavedExecutable::FILE_NAME)
    }

    pub fn read(&self, inputs: &[PathBuf]) -> Result<Function> {
        match self.source(inputs)? {
            Source::Graph(function) => Ok(function),
            Source::Launch(_) => Err(files::invalid(
                &self.file(),
                "it is a launch.json, and this command takes StableHLO",
            )),
        }
    }

    /// A launch takes its buffers from `inputs`, and a program any shapes that are dynamic.
    pub fn source(&self, inputs: &[PathBuf]) -> Result<Source> {
        if self.path.join(Manifest::NAME).is_file() {
            // A later format may lay its files out in another way.
            Manifest::read(&self.path)?;
        }
        let path = self.file();
        let bytes = files::read_source(&path)?;
        if SavedExecutable::starts(&bytes) || files::has_extension(&path, "minxla") {
            let saved = SavedExecutable::from_bytes(&bytes, &path)?;
            let input_names = saved.argument_names.clone();
            return Ok(Source::Graph(Function { graph: saved.main()?.graph, saved, input_names }));
        }
        if path.extension().is_some_and(|it| it == "ptx") {
            return Err(files::invalid(&path, "PTX does not say how it is launched")
                .with_fix("name a launch.json that describes it"));
        }
        if !bytes.starts_with(stablehlo::BYTECODE_MAGIC)
            && let text = decode(&bytes)
            && Job::is_described_by(&path, &text)
        {
            return Job::read(&path, &text, inputs).map(Source::Launch);
        }
        let shapes = |types: &[String]| arguments::shapes(types, inputs);
        let shapes = (!inputs.is_empty()).then_some(&shapes as stablehlo::ArgumentShapes);
        let (saved, main) =
            SavedExecutable::of_program(bytes.into(), &path, self.precision.into(), shapes)?;
        Ok(Source::Graph(Function { graph: main.graph, saved, input_names: Vec::new() }))
    }
}

/// The arguments for a run of `function`, once it is sure that `output` can take its results.
pub fn prepare(
    function: &Function,
    inputs: &[PathBuf],
    output: Option<&Path>,
    verbosity: Verbosity,
) -> Result<Vec<Literal>> {
    files::check_output(output, function.graph.outputs.len())?;
    let arguments = named_arguments(&function.graph, &function.input_names, inputs)?;
    if inputs.is_empty() && !arguments.is_empty() && verbosity != Verbosity::Quiet {
        note("note: there is no --input, so the arguments are seeded random values");
    }
    Ok(arguments)
}

pub fn run(
    device: &Device,
    Function { graph, saved, .. }: &Function,
    arguments: &[Literal],
    output: Option<&Path>,
) -> Result<()> {
    let results = tooling::run_saved(device, graph, saved.build.as_ref(), arguments)?;
    let results = results.into_iter().enumerate();
    files::deliver(&Vec::from_iter(results.map(|(i, array)| (format!("out{i}"), array))), output)
}
