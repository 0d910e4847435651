//! Trains a small convolutional network on Fashion-MNIST.

use anyhow::Context;
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use minxla::Device;
use minxla_examples::fashion::{self, Examples};
use minxla_examples::training::State;
use minxla_examples::{On, plot};
use std::path::PathBuf;
use std::process::ExitCode;

/// How many steps lie between checkpoints.
const INTERVAL: usize = 100;

/// Train a network with Adam, and print its accuracy on the test photos.
#[derive(Parser)]
#[command(name = "train")]
struct Args {
    #[command(flatten)]
    on: On,
    /// A folder with the four files of Fashion-MNIST
    #[arg(long, value_name = "DIR", default_value = fashion::FOLDER)]
    data: PathBuf,
    /// Stop after this many passes over the photos, those of the checkpoint included
    #[arg(long, default_value_t = 1)]
    epochs: usize,
    /// Stop after this many steps instead
    #[arg(long, conflicts_with = "epochs")]
    steps: Option<usize>,
    /// The photos in a step
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,
    /// Share each step among this many devices
    #[arg(long, value_name = "N")]
    devices: Option<usize>,
    /// The learning rate
    #[arg(long, default_value_t = 1e-3)]
    rate: f32,
    /// What the first weights and the order of the photos follow from
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where the run is saved. If the file exists, its run goes on, with its own batch, rate and seed
    #[arg(long, value_name = "FILE", default_value = "fashion.safetensors")]
    checkpoint: PathBuf,
    /// Where the loss is plotted, as SVG
    #[arg(long, value_name = "FILE", default_value = "fashion-loss.svg")]
    plot: PathBuf,
    /// How many test photos to use
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    test: u32,
}

fn train(args: &Args, devices: &[Device]) -> anyhow::Result<String> {
    let (training, test) =
        (Examples::load(&args.data, "train")?, Examples::load(&args.data, "t10k")?);
    let mut state = State::new(&devices[0], args.seed, args.batch, args.rate);
    if args.checkpoint.exists() {
        state = state.restore(&args.checkpoint)?;
        eprintln!("resuming from step {} of {}", state.losses.len(), args.checkpoint.display());
    }
    let save = |state: &State| {
        state.save(&args.checkpoint)?;
        std::fs::write(&args.plot, plot::losses(&state.losses)?)
            .with_context(|| format!("cannot write {}", args.plot.display()))
    };

    let steps = args
        .steps
        .unwrap_or(args.epochs.saturating_mul(training.count / state.batch()?.max(1)).max(1));
    devices.iter().for_each(|device| eprintln!("training on {device}"));
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg} {eta}")?;
    let bar =
        ProgressBar::new(steps as u64).with_style(style).with_position(state.losses.len() as u64);
    state.train(&training, devices, steps, |state| {
        let (done, loss) = (state.losses.len(), state.losses[state.losses.len() - 1]);
        bar.set_message(format!("loss {loss:.4}"));
        bar.inc(1);
        if bar.is_hidden() && (done <= 10 || done % INTERVAL == 0) {
            eprintln!("step {done} of {steps}: loss {loss:.6}");
        }
        // The first save shows early whether the files can be written.
        if done == 1 || done % INTERVAL == 0 { save(state) } else { Ok(()) }
    })?;
    bar.finish_and_clear();
    save(&state)?;
    eprintln!(
        "trained in {:.1} s; wrote {} and {}",
        bar.elapsed().as_secs_f32(),
        args.checkpoint.display(),
        args.plot.display()
    );
    let accuracy = state.model.accuracy(&test, args.test as usize)?;
    Ok(format!("test accuracy {:.2}% after {} steps", 100.0 * accuracy, state.losses.len()))
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.on.run_on(args.devices, |devices| train(&args, devices))
}
