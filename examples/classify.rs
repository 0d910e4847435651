//! Says what a photo shows, with a pretrained ResNet-50.

use anyhow::Context;
use clap::Parser;
use minxla::{DType, Device};
use minxla_examples::resnet::{self, ResNet};
use minxla_examples::{Float, On, hub, photo};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

/// Print the five likeliest labels of a photo.
#[derive(Parser)]
#[command(name = "classify")]
struct Args {
    /// A PNG, JPEG or WebP file [default: a cup of coffee]
    photo: Option<PathBuf>,
    #[command(flatten)]
    on: On,
    /// The type of the weights and activations
    #[arg(long, value_enum, default_value_t = Float::F32)]
    dtype: Float,
    /// A folder with config.json and model.safetensors [default: fetch microsoft/resnet-50]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
}

fn classify(args: &Args, device: &Device) -> anyhow::Result<String> {
    let pixels = match &args.photo {
        None => photo::pixels(photo::COFFEE)?,
        Some(path) => {
            let pixels =
                std::fs::read(path).map_err(Into::into).and_then(|file| photo::pixels(&file));
            pixels.with_context(|| {
                format!("cannot read {} as a PNG, JPEG or WebP photo", path.display())
            })?
        }
    };
    let folder =
        args.model.clone().map_or_else(|| hub::fetch(resnet::REPOSITORY, &resnet::FILES), Ok)?;
    let dtype = DType::from(args.dtype);
    let model = ResNet::load(&folder, dtype)?;

    eprintln!("running in {dtype} on {device}");
    let start = Instant::now();
    let labels = model.classify(device, &pixels, 5)?;
    eprintln!("compiled and ran in {:.1} s", start.elapsed().as_secs_f32());
    Ok(labels
        .iter()
        .map(|(label, probability)| format!("{probability:.4}  {label}"))
        .collect::<Vec<_>>()
        .join("\n"))
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.on.run(|device| classify(&args, device))
}
