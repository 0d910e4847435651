//! A StableHLO program, and `minxla run` for one.

use crate::files;
use crate::launch::Job;
use minxla::tooling::bundle::{INPUTS, LAUNCH, Manifest, PROGRAM};
use minxla::{Device, Precision, Result, tooling};
use minxla_compiler::{Graph, Literal, Type, stablehlo};
use minxla_toolchain::text::decode;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Program {
    /// StableHLO text or bytecode, or a bundle's folder; for `run`, `compile` and `reduce`, a launch.json too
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
    Graph(Graph),
    Launch(Job),
}

impl Program {
    /// The file that it is, or the first of a bundle.
    fn file(&self) -> PathBuf {
        let within =
            [PROGRAM, LAUNCH].map(|name| self.path.join(name)).into_iter().find(|it| it.is_file());
        within.unwrap_or_else(|| self.path.clone())
    }

    /// Those `given`, or else a bundle's own.
    pub fn inputs(&self, given: &[PathBuf]) -> Vec<PathBuf> {
        let own = Some(self.path.join(INPUTS)).filter(|it| given.is_empty() && it.is_file());
        given.iter().cloned().chain(own).collect()
    }

    pub fn read(&self) -> Result<Graph> {
        match self.source(&[])? {
            Source::Graph(graph) => Ok(graph),
            Source::Launch(_) => Err(files::invalid(
                &self.file(),
                "it is a launch.json, and this command takes StableHLO",
            )),
        }
    }

    /// A launch takes its buffers from `inputs`.
    pub fn source(&self, inputs: &[PathBuf]) -> Result<Source> {
        if self.path.join(Manifest::NAME).is_file() {
            // A later format may lay its files out in another way.
            Manifest::read(&self.path)?;
        }
        let path = self.file();
        let bytes = files::read_source(&path)?;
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
        stablehlo::read(&path.display().to_string(), bytes, self.precision.into())
            .map(Source::Graph)
    }
}

/// The arguments `arg0`, `arg1` and so on from `inputs`, or with no inputs seeded random ones.
pub fn arguments(graph: &Graph, inputs: &[PathBuf]) -> Result<Vec<Literal>> {
    let Some(last) = inputs.last() else {
        return graph.parameters().zip(1..).map(|(ty, seed)| random(ty, seed)).collect();
    };
    let mut arrays = files::read_all_arrays(inputs, |position, _| format!("arg{position}"))?;
    let names = Vec::from_iter(arrays.keys().cloned()).join(", ");
    // The second name is what `numpy.savez` gives an array that has none.
    let mut take = |at: usize| {
        arrays.remove(&format!("arg{at}")).or_else(|| arrays.remove(&format!("arr_{at}")))
    };
    let argument = |(at, ty): (usize, &Type)| match take(at) {
        Some((_, array)) if array.ty() == ty => Ok(array),
        Some((path, array)) => Err(files::invalid(
            &path,
            format!("arg{at} is {}, and the program takes {ty}", array.ty()),
        )),
        None => Err(files::invalid(
            last,
            format!("there is no arg{at}, which the program takes as {ty}"),
        )
        .with_evidence(format!("the inputs hold: {names}"))),
    };
    let arguments = graph.parameters().enumerate().map(argument).collect::<Result<Vec<_>>>()?;
    match (take(arguments.len()), arguments.len()) {
        (Some((path, _)), count) => Err(files::invalid(
            &path,
            format!("there is an arg{count}, and the program takes only {count}"),
        )),
        (None, _) => Ok(arguments),
    }
}

fn random(ty: &Type, seed: u64) -> Result<Literal> {
    tooling::host_vector::<u8>(ty.bytes())?;
    Ok(Literal::noise(ty.clone(), seed, |x| {
        if ty.dtype.is_float() { x } else { (x.abs() * 4.0).floor() }
    }))
}

pub fn run(
    device: &Device,
    graph: &Graph,
    arguments: &[Literal],
    output: Option<&Path>,
) -> Result<()> {
    files::check_output(output, graph.outputs.len())?;
    let results = tooling::run(device, graph, arguments)?.into_iter().enumerate();
    files::deliver(&Vec::from_iter(results.map(|(i, array)| (format!("out{i}"), array))), output)
}
