//! What the example programs are made of.

#![forbid(unsafe_code)]

pub mod audio;
pub mod bert;
pub mod fashion;
pub mod gpt2;
pub mod hub;
pub mod llama;
pub mod photo;
pub mod plot;
pub mod resnet;
pub mod template;
pub mod training;
pub mod whisper;

use anyhow::{Context, Result, anyhow};
use minxla::nn::Quantisation;
use minxla::{Array, DType, Device, Severity};
use serde::de::DeserializeOwned;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use tokenizers::Tokenizer;

/// The flag that every example takes.
#[derive(clap::Parser)]
pub struct On {
    /// auto, cuda[:N], cpu or sim[:sm_NN] [default: MINXLA_DEVICE, or auto]
    #[arg(long, value_name = "D")]
    device: Option<String>,
}

/// The values of `--dtype`.
#[derive(Clone, Copy, clap::ValueEnum)]
#[expect(missing_docs, reason = "`--help` would print them")]
pub enum Float {
    F32,
    F16,
    Bf16,
}

impl From<Float> for DType {
    fn from(float: Float) -> Self {
        match float {
            Float::F32 => Self::F32,
            Float::F16 => Self::F16,
            Float::Bf16 => Self::Bf16,
        }
    }
}

/// The values of `--quantize`.
#[derive(Clone, Copy, clap::ValueEnum)]
#[expect(missing_docs, reason = "`--help` would print them")]
pub enum Bits {
    Int8,
    Int4,
}

impl From<Bits> for Quantisation {
    fn from(bits: Bits) -> Self {
        match bits {
            Bits::Int8 => Self::Int8,
            Bits::Int4 => Self::Int4,
        }
    }
}

fn read_text(path: &Path) -> Result<String> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Reads a JSON file that describes `what`.
pub fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} does not describe {what}", path.display()))
}

/// The same, for a file that a model need not have.
pub fn read_optional_json<T: DeserializeOwned + Default>(path: &Path, what: &str) -> Result<T> {
    if path.exists() { read_json(path, what) } else { Ok(T::default()) }
}

/// The tokenizer in a model's folder, without the padding and the truncation that it was saved with.
pub fn tokenizer(folder: &Path) -> Result<Tokenizer> {
    let mut tokenizer: Tokenizer = read_json(&folder.join("tokenizer.json"), "a tokenizer")?;
    tokenizer.with_padding(None).with_truncation(None).map_err(|why| anyhow!(why))?;
    Ok(tokenizer)
}

/// The length of one axis. If `array` holds an error, that comes out where a result is read.
pub fn length(array: &Array, axis: usize) -> usize {
    array.shape().unwrap_or_default().get(axis).copied().unwrap_or(0)
}

/// From `[.., positions, features]` to `[.., heads, positions, depth]`.
fn split_heads(x: &Array, heads: usize) -> Array {
    let (features, leading) = x.shape().unwrap_or_default().split_last().unwrap_or((&0, &[]));
    x.reshape([leading, &[heads, features / heads.max(1)]].concat()).move_axis(-2, -3)
}

/// The inverse of [`split_heads`].
fn join_heads(x: &Array) -> Array {
    x.move_axis(-3, -2).flatten(-2)
}

impl On {
    /// Runs an example on the chosen device. Prints the text that it returns, and on standard
    /// error whatever went wrong or was worked around.
    pub fn run(&self, example: impl FnOnce(&Device) -> Result<String>) -> ExitCode {
        self.run_on(None, |devices| example(&devices[0]))
    }

    /// The same on `count` devices, or else on the chosen one.
    pub fn run_on(
        &self,
        count: Option<usize>,
        example: impl FnOnce(&[Device]) -> Result<String>,
    ) -> ExitCode {
        let run = || {
            let builder =
                self.device.iter().fold(Device::builder(), |builder, name| builder.name(name));
            let devices = match count {
                Some(count) => builder.count(count).open_all()?,
                None => vec![builder.open()?],
            };
            let text = example(&devices);
            let warnings = devices
                .iter()
                .flat_map(Device::findings)
                .filter(|it| it.severity() != Severity::Note);
            warnings.for_each(|warning| eprintln!("{warning}"));
            anyhow::Ok(text?.lines().try_for_each(|line| writeln!(std::io::stdout(), "{line}"))?)
        };
        match run() {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) if error.chain().count() == 1 && error.is::<minxla::Diagnostic>() => {
                eprintln!("{error}")
            }
            Err(error) => eprintln!("error: {error:#}"),
        }
        ExitCode::FAILURE
    }
}
