//! Continues a text with GPT-2.

use anyhow::{Context, anyhow};
use clap::Parser;
use minxla::Device;
use minxla_examples::gpt2::{self, Gpt2};
use minxla_examples::{On, hub, tokenizer};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

/// Print a prompt and its likeliest continuation, token by token.
#[derive(Parser)]
#[command(name = "generate")]
struct Args {
    #[command(flatten)]
    on: On,
    /// The text to continue
    #[arg(long, default_value = "Once upon a time, a compiler")]
    prompt: String,
    /// How many tokens to add, unless the text ends sooner
    #[arg(long, default_value_t = 24)]
    tokens: usize,
    /// A folder with config.json, model.safetensors and tokenizer.json [default: fetch openai-community/gpt2]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Time each kernel: write a trace for Perfetto, and print the slowest
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn generate(args: &Args, device: &Device) -> anyhow::Result<String> {
    let folder =
        args.model.clone().map_or_else(|| hub::fetch(gpt2::REPOSITORY, &gpt2::FILES), Ok)?;
    let tokenizer = tokenizer(&folder)?;
    let model = Gpt2::load(&folder, device)?;
    let mut prompt =
        tokenizer.encode(&args.prompt[..], false).map_err(|why| anyhow!(why))?.get_ids().to_vec();
    prompt.extend(prompt.is_empty().then(|| model.boundary()));

    eprintln!("running on {device}");
    let (mut text, mut unsaid, mut count) =
        (tokenizer.decode_stream(false), args.prompt.clone(), 0);
    let (start, mut out) = (Instant::now(), std::io::stdout());
    model.generate(&prompt, args.tokens, |token| {
        // A character can take several tokens, and comes out with the last.
        unsaid.extend(text.step(token).map_err(|why| anyhow!(why))?);
        count += 1;
        write!(out, "{}", std::mem::take(&mut unsaid))?;
        Ok(out.flush()?)
    })?;
    writeln!(out, "{unsaid}")?;
    eprintln!("{count} tokens in {:.2} s, compiling included", start.elapsed().as_secs_f32());
    Ok(String::new())
}

fn profile(args: &Args, device: &Device, trace: &Path) -> anyhow::Result<String> {
    let (outcome, profile) = device.profile(|| generate(args, device));
    let report = outcome?;
    std::fs::write(trace, profile.chrome_trace())
        .with_context(|| format!("cannot write {}", trace.display()))?;
    eprintln!("{profile}");
    Ok(report)
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.on.run(|device| match &args.trace {
        Some(trace) => profile(&args, device, trace),
        None => generate(&args, device),
    })
}
