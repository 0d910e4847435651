//! Times the models of `chat` and `embed`, and prints each figure as JSON. `benchmarks/peers.py` runs this
//! beside other runtimes.

use anyhow::{Context, Result, anyhow};
use clap::{Parser, Subcommand};
use minxla::{Array, Device, jit, nn};
use minxla_examples::bert::{self, Embedder};
use minxla_examples::llama::{self, Llama, Reader};
use minxla_examples::{Bits, Float, On, hub, tokenizer};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

const PROMPT_TOKENS: u32 = 512;
const DECODED_TOKENS: u32 = 64;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    on: On,
    #[command(subcommand)]
    figure: Figure,
    /// Cargo passes this
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Figure {
    /// The milliseconds of a token and of a prompt, and the perplexity of the start of a text
    Chat {
        text: PathBuf,
        #[arg(long, default_value = "f32")]
        dtype: Float,
        #[arg(long)]
        quantize: Option<Bits>,
        #[arg(long, default_value_t = 128)]
        slots: usize,
    },
    /// The milliseconds of a batch
    Embed { texts: usize, tokens: u32 },
    /// The peak memory after this many requests of random lengths, from eight threads
    Serve {
        requests: usize,
        #[arg(long, default_value_t = 256)]
        max_tokens: usize,
    },
}

/// The median milliseconds of `work`, which is given its number. The first run compiles, and is left out.
fn median(runs: u32, mut work: impl FnMut(u32) -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for run in 0..=runs {
        let start = Instant::now();
        work(run)?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + runs as usize / 2])
}

fn peak_megabytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

fn perplexity(model: &Llama, tokens: &[u32]) -> Result<f32> {
    let losses = jit(|tokens: &Array| {
        let mut cache = model.cache(PROMPT_TOKENS as usize);
        let features = model.features(&mut cache, &tokens.get(..-1), &Array::from(0));
        nn::cross_entropy(&model.logits(&features).astype(minxla::DType::F32), &tokens.get(1..))
    });
    Ok(losses(&Array::from_slice([tokens.len()], tokens)).mean_all().exp().item()?)
}

fn measure(figure: &Figure, device: &Device) -> Result<Value> {
    let embedder = || Embedder::load(&hub::model(bert::REPOSITORY, &bert::FILES)?, device);
    match *figure {
        Figure::Chat { ref text, dtype, quantize, slots } => {
            let folder = hub::model(llama::REPOSITORY, &[])?;
            let load = || Llama::load(&folder, dtype.into(), quantize.map(Bits::into), device);
            let before = peak_megabytes()?;
            let mut reader = Reader::new(load()?);
            let loading = peak_megabytes()? - before;
            let mut read = |text: &[u32], slots| {
                reader.reserve(slots);
                anyhow::Ok(reader.read(text)?.0.argmax(-1).item::<i32>().map(drop)?)
            };
            let token = median(DECODED_TOKENS, |run| read(&vec![100; run as usize + 1], slots))?;
            let prompt = median(3, |run| read(&Vec::from_iter(run..run + PROMPT_TOKENS), 0))?;

            let encoding = tokenizer(&folder)?.encode(std::fs::read_to_string(text)?, false);
            let mut tokens = encoding.map_err(|why| anyhow!(why))?.get_ids().to_vec();
            tokens.truncate(PROMPT_TOKENS as usize);
            let perplexity = perplexity(&load()?, &tokens)?;
            Ok(
                json!({ "token": token, "prompt": prompt, "perplexity": perplexity, "loading_mb": loading }),
            )
        }
        Figure::Embed { texts, tokens } => {
            let (embedder, batch) = (embedder()?, vec![Vec::from_iter(1000..1000 + tokens); texts]);
            Ok(median(31, |_| embedder.embed(&batch).map(drop))?.into())
        }
        Figure::Serve { requests, max_tokens } => {
            let embedder = embedder()?;
            let serve = |thread: usize| {
                let key = minxla::random::key(thread as u64);
                let lengths =
                    minxla::random::randint(&key, [requests / 8], 1..max_tokens as i32 + 1);
                let request = |length| embedder.embed(&[vec![1000; length as usize]]).map(drop);
                lengths.to_vec::<i32>()?.into_iter().try_for_each(request)
            };
            std::thread::scope(|scope| {
                let threads = Vec::from_iter((0..8).map(|it| scope.spawn(move || serve(it))));
                threads.into_iter().try_for_each(|it| it.join().expect("no request panics"))
            })?;
            Ok(
                json!({ "peak_mb": peak_megabytes()?, "programs_mb": device.memory().programs as f64 / 1e6 }),
            )
        }
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.on.run(|device| Ok(measure(&args.figure, device)?.to_string()))
}
