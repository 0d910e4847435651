//! Converses with a language model of the Llama family.

use anyhow::{Result, anyhow, bail};
use clap::Parser;
use minxla::random::{self, Sampling};
use minxla::{Array, Device, jit};
use minxla_examples::llama::{self, Llama, Reader};
use minxla_examples::template::{self, Message, Template};
use minxla_examples::{Bits, Float, On, hub, read_optional_json, tokenizer};
use serde::Deserialize;
use std::io::{BufRead, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

/// The longest answer, unless `--tokens` is given.
const USUAL_TOKENS: usize = 512;

/// Answer a prompt, or with none, each line of standard input in turn.
#[derive(Parser)]
#[command(name = "chat")]
struct Args {
    #[command(flatten)]
    on: On,
    /// A repository on the hub, or a folder, with a Llama, Mistral, Qwen2 or Qwen3 for `transformers`
    #[arg(long, default_value = llama::REPOSITORY)]
    model: String,
    /// What to ask
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The most tokens of an answer [default: 512, or what the cache has room for]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// The most tokens of the whole conversation [default: the model's context]
    #[arg(long, value_name = "N")]
    cache: Option<usize>,
    /// The type of the weights, the activations and the cache
    #[arg(long, value_name = "T", default_value = "f32")]
    dtype: Float,
    /// Keep the matrices in fewer bits
    #[arg(long, value_name = "BITS")]
    quantize: Option<Bits>,
    /// 0 takes the likeliest token, and 1 draws from the model's own probabilities
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temperature: f64,
    /// Draw only from this many of the likeliest tokens
    #[arg(long, value_name = "K", default_value_t = 50)]
    top_k: usize,
    /// Draw only from the likeliest tokens that have this probability together
    #[arg(long, value_name = "P", default_value_t = 1.0)]
    top_p: f64,
    /// The same seed gives the same draws
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

/// The tokens that end an answer.
fn endings(folder: &Path) -> Result<Vec<u64>> {
    #[derive(Default, Deserialize)]
    struct Config {
        #[serde(default)]
        eos_token_id: serde_json::Value,
    }
    let mut tokens = Vec::new();
    for name in ["config.json", "generation_config.json"] {
        let Config { eos_token_id } = read_optional_json(&folder.join(name), "a model")?;
        let several = eos_token_id.as_array().into_iter().flatten();
        tokens.extend(several.chain([&eos_token_id]).filter_map(|it| it.as_u64()));
    }
    Ok(tokens)
}

fn chat(args: &Args, device: &Device) -> Result<String> {
    let sampling = Sampling::with_temperature(args.temperature).top_k(args.top_k).top_p(args.top_p);
    let draw = jit(|(key, logits): &(Array, Array)| {
        let [next, own] = random::split(key);
        (next, random::sample(&own, logits, sampling))
    });
    let mut key = random::key(args.seed);
    // A bad option is refused before the download.
    random::sample(&key, &Array::from_slice([1], &[0f32]), sampling).shape()?;

    let optional = [&template::FILES[..], &["generation_config.json"]].concat();
    let folder = hub::model(&args.model, &optional)?;
    let (tokenizer, template) = (tokenizer(&folder)?, Template::load(&folder)?);
    let endings = endings(&folder)?;
    let model = Llama::load(&folder, args.dtype.into(), args.quantize.map(Bits::into), device)?;
    let slots = args.cache.unwrap_or(usize::MAX).min(model.context());
    let mut reader = Reader::new(model);
    eprintln!("running on {device}");

    let (mut messages, mut out) = (Vec::new(), std::io::stdout());
    let mut answer = |question: String| -> Result<()> {
        messages.push(Message { role: "user", content: question });
        let encoding =
            tokenizer.encode(template.render(&messages)?, false).map_err(|why| anyhow!(why))?;
        let mut text = encoding.get_ids().to_vec();
        let (asked, room) = (text.len(), slots.saturating_sub(text.len()));
        let most = args.tokens.unwrap_or(USUAL_TOKENS.min(room).max(1));
        if most > room {
            messages.pop();
            bail!("{asked} tokens so far and {most} more exceed the cache of {slots}");
        }

        let (mut said, mut words) = (String::new(), tokenizer.decode_stream(true));
        let (mut steps, mut read) = (Vec::new(), 0);
        while steps.len() < most {
            let start = Instant::now();
            let (logits, count) = reader.read(&text)?;
            let token;
            (key, token) = draw(&(key.clone(), logits));
            let token = token.item::<i32>()? as u32;
            steps.push(start.elapsed().as_secs_f64());
            read = read.max(count);
            if endings.contains(&token.into()) {
                break;
            }
            text.push(token);
            // A character can take several tokens, and comes out with the last.
            let piece = words.step(token).map_err(|why| anyhow!(why))?.unwrap_or_default();
            write!(out, "{piece}").and_then(|()| out.flush())?;
            said += &piece;
        }
        writeln!(out)?;
        messages.push(Message { role: "assistant", content: said });
        report(read, text.len() - asked, &mut steps);
        Ok(())
    };

    if let Some(prompt) = &args.prompt {
        return answer(prompt.clone()).map(|()| String::new());
    }
    let is_terminal = std::io::stdin().is_terminal();
    let mut lines = std::io::stdin().lock().split(b'\n');
    loop {
        if is_terminal {
            eprint!("> ");
        }
        let Some(line) = lines.next().transpose()? else { return Ok(String::new()) };
        let outcome = match String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').trim() {
            "" => Ok(()),
            question => answer(question.into()),
        };
        match outcome {
            // The conversation so far is still there for a shorter question.
            Err(why) if is_terminal => eprintln!("{why:#}"),
            outcome => outcome?,
        }
    }
}

/// `steps` are the seconds that each token took. The median leaves out those that were compiled.
fn report(read: usize, written: usize, steps: &mut [f64]) {
    let Some((first, rest)) = steps.split_first_mut() else { return };
    rest.sort_by(f64::total_cmp);
    let rate = rest.get(rest.len() / 2).unwrap_or(first).recip();
    eprintln!(
        "read {read} tokens in {first:.2} s, and wrote {written} at {rate:.1} tokens a second"
    );
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.on.run(|device| chat(&args, device))
}
