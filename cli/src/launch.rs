//! One raw PTX kernel, as a `launch.json` describes it.

use crate::files::{self, invalid};
use minxla::tooling::bundle::{self, BUFFERS, Files, KERNEL, LAUNCH};
use minxla::tooling::{self, RawArgument, Snapshot};
use minxla::{Code, Device, Diagnostic, Result};
use minxla_compiler::Literal;
use minxla_ptx::{Argument, Geometry};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A `launch.json`. Its paths are relative to its own folder.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Description {
    ptx: PathBuf,
    entry: String,
    grid: Vec<u32>,
    block: Vec<u32>,
    #[serde(default)]
    shared_bytes: u32,
    #[serde(default)]
    args: Vec<Arg>,
    /// The buffers, unless the user names others.
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<PathBuf>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Arg {
    Buffer(String),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    F32(f32),
    F64(f64),
}

type Buffers = BTreeMap<String, Literal>;

/// A launch whose files have all been read.
#[derive(Clone)]
pub struct Job {
    pub ptx: String,
    pub entry: String,
    pub geometry: Geometry,
    args: Vec<Arg>,
    pub buffers: Buffers,
}

impl Job {
    /// Whether `text`, which the file at `path` holds, is meant as a `launch.json`.
    pub fn is_described_by(path: &Path, text: &str) -> bool {
        files::has_extension(path, "json") || text.trim_start().starts_with('{')
    }

    /// `text` is what the file at `path` holds.
    pub fn read(path: &Path, text: &str, inputs: &[PathBuf]) -> Result<Self> {
        let Description { ptx, entry, grid, block, shared_bytes, args, input } =
            serde_json::from_str(text).map_err(|error| invalid(path, error))?;
        let sizes = |name, sizes: &[u32]| match sizes.len() {
            1..=3 => Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))),
            _ => Err(invalid(path, format!("`{name}` needs from one to three sizes"))),
        };
        let geometry =
            Geometry { grid: sizes("grid", &grid)?, block: sizes("block", &block)?, shared_bytes };

        let beside = |name: PathBuf| path.parent().unwrap_or(path).join(name);
        let inputs = if inputs.is_empty() { &Vec::from_iter(input.map(beside)) } else { inputs };
        let buffers = files::read_all_arrays(inputs, |_, path| {
            path.file_stem().unwrap_or_default().display().to_string()
        })?;
        let buffers = buffers.into_iter().map(|(name, (_, array))| (name, array)).collect();
        Ok(Self { ptx: files::read_text(&beside(ptx))?, entry, geometry, args, buffers })
    }

    pub fn args(&self) -> Result<Vec<RawArgument>> {
        self.args.iter().map(|arg| arg.resolve(&self.buffers)).collect()
    }

    /// The same launch on zeros.
    pub fn anonymous(&self) -> Self {
        let zeros = |(name, it): (&String, &Literal)| {
            (name.clone(), Literal::from_fn(it.ty().clone(), |_| 0))
        };
        Self { buffers: self.buffers.iter().map(zeros).collect(), ..self.clone() }
    }

    /// It as part of a bundle.
    pub fn files(&self) -> Result<Files> {
        let Self { ptx, entry, geometry: Geometry { grid, block, shared_bytes }, args, buffers } =
            self.clone();
        let input = (!buffers.is_empty()).then(|| BUFFERS.into());
        let description = Description {
            ptx: KERNEL.into(),
            entry,
            grid: grid.into(),
            block: block.into(),
            shared_bytes,
            args,
            input,
        };
        let mut files = Files::from([
            (KERNEL.into(), ptx.into()),
            (LAUNCH.into(), format!("{}\n", serde_json::json!(description)).into()),
        ]);
        if !buffers.is_empty() {
            files.extend(bundle::of_arrays(BUFFERS, &Vec::from_iter(buffers))?);
        }
        Ok(files)
    }

    /// The CPU runs it through the simulator.
    pub fn run(&self, device: &Device, output: Option<&Path>) -> Result<()> {
        let device =
            &tooling::target(device).map_or_else(|| Device::open("sim"), |_| Ok(device.clone()))?;
        let (args, buffers) = (self.args()?, Vec::from_iter(self.buffers.values().cloned()));
        let launch =
            || tooling::launch(device, (&self.ptx, &self.entry), self.geometry, &args, &buffers);
        let results = tooling::watch(
            device,
            |has_data| if has_data { self.files() } else { self.anonymous().files() },
            launch,
        )?;
        files::deliver(&Vec::from_iter(self.buffers.keys().cloned().zip(results)), output)
    }
}

impl From<Snapshot> for Job {
    fn from((kernel, buffers, args): Snapshot) -> Self {
        let name = |at: usize| format!("buffer{at}");
        Self {
            ptx: kernel.ptx,
            entry: kernel.name,
            geometry: kernel.geometry,
            args: args.into_iter().map(|at| Arg::Buffer(name(at))).collect(),
            buffers: buffers.into_iter().enumerate().map(|(at, it)| (name(at), it)).collect(),
        }
    }
}

impl Arg {
    fn resolve(&self, buffers: &Buffers) -> Result<RawArgument> {
        let (bits, bytes) = match *self {
            Self::Buffer(ref name) => return position(buffers, name).map(RawArgument::Buffer),
            Self::I8(value) => (value as u64, 1),
            Self::U8(value) => (value.into(), 1),
            Self::I16(value) => (value as u64, 2),
            Self::U16(value) => (value.into(), 2),
            Self::I32(value) => (value as u64, 4),
            Self::U32(value) => (value.into(), 4),
            Self::I64(value) => (value as u64, 8),
            Self::U64(value) => (value, 8),
            Self::F32(value) => (value.to_bits().into(), 4),
            Self::F64(value) => (value.to_bits(), 8),
        };
        Ok(RawArgument::Value(Argument { bits, bytes }))
    }
}

fn position(buffers: &Buffers, name: &str) -> Result<usize> {
    buffers.keys().position(|known| known == name).ok_or_else(|| {
        Diagnostic::new(Code::LaunchInvalid, format!("no input holds the buffer `{name}`"))
            .with_evidence(format!("the inputs hold {:?}", Vec::from_iter(buffers.keys())))
            .with_fix("pass --input with a .safetensors file of every buffer, outputs too")
    })
}
