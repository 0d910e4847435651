//! Writes down speech, with Whisper.
//!
//! A recording of over 30 s is read as in Radford and others, "Robust Speech Recognition via Large-Scale
//! Weak Supervision" (2022): the model marks each segment with two timestamps, and the next window starts
//! where the last whole segment ends.

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use minxla::{Array, Device, jit, jit_mut};
use minxla_examples::audio::{Recording, WINDOW_FRAMES};
use minxla_examples::whisper::{Cache, Whisper};
use minxla_examples::{On, hub, length, read_json, tokenizer};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

const FRAMES_PER_TIMESTAMP: usize = 2;

/// Print what is said in a recording.
#[derive(Parser)]
#[command(name = "transcribe")]
struct Args {
    #[command(flatten)]
    on: On,
    /// A repository on the hub, or a folder, with a Whisper for `transformers`
    #[arg(long, default_value = "openai/whisper-tiny")]
    model: String,
    /// The language's code, such as en [default: detect it]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// A WAV file of any length, rate and number of channels
    #[arg(value_name = "FILE.wav")]
    file: PathBuf,
}

/// A model's special tokens. Words are numbered below `eos_token_id`, and timestamps come last.
#[derive(Deserialize)]
struct Tokens {
    decoder_start_token_id: usize,
    eos_token_id: usize,
    no_timestamps_token_id: usize,
    max_initial_timestamp_index: usize,
    suppress_tokens: Vec<usize>,
    begin_suppress_tokens: Vec<usize>,
    /// A model that knows only English has neither.
    #[serde(default)]
    lang_to_id: BTreeMap<String, usize>,
    #[serde(default)]
    task_to_id: BTreeMap<String, usize>,
}

fn likeliest(logits: &[f32], among: impl Iterator<Item = usize>) -> Option<usize> {
    among.filter(|&it| it < logits.len()).min_by(|&a, &b| logits[b].total_cmp(&logits[a]))
}

fn forbid(logits: &mut [f32], tokens: Range<usize>) {
    logits.iter_mut().take(tokens.end).skip(tokens.start).for_each(|it| *it = f32::NEG_INFINITY);
}

impl Tokens {
    fn is_timestamp(&self, token: usize) -> bool {
        token > self.no_timestamps_token_id
    }

    /// The token to follow those that have been `said`.
    fn choose(&self, mut logits: Vec<f32>, said: &[usize], has_timestamps: bool) -> Option<usize> {
        let at_start = self.begin_suppress_tokens.iter().filter(|_| said.is_empty());
        for &token in self.suppress_tokens.iter().chain(at_start) {
            forbid(&mut logits, token..token + 1);
        }
        if has_timestamps {
            self.keep_timestamps_in_order(&mut logits, said);
        }
        likeliest(&logits, 0..logits.len())
    }

    fn keep_timestamps_in_order(&self, logits: &mut [f32], said: &[usize]) {
        let (zero, end) = (self.no_timestamps_token_id + 1, logits.len());
        let latest = said.iter().copied().rfind(|&it| self.is_timestamp(it)).unwrap_or(0);
        forbid(logits, zero - 1..zero);
        match *said {
            [] => {
                forbid(logits, 0..zero);
                forbid(logits, zero + self.max_initial_timestamp_index + 1..end);
            }
            // Within a segment, which must take some time.
            [.., last] if !self.is_timestamp(last) => forbid(logits, zero..latest + 1),
            // After its end, another starts or the window ends.
            [.., before, _] if !self.is_timestamp(before) => {
                forbid(logits, 0..self.eos_token_id);
                forbid(logits, zero..latest);
            }
            // After its start, words.
            _ => forbid(logits, zero..end),
        }
        // Neighbouring timestamps share their probability, so they are weighed together.
        let best_word = logits.iter().take(zero).copied().fold(f32::NEG_INFINITY, f32::max);
        if logits.iter().skip(zero).map(|it| (it - best_word).exp()).sum::<f32>() > 1.0 {
            forbid(logits, 0..zero);
        }
    }

    /// Drops a last segment that the window may have cut. Returns the frame at which that starts.
    fn drop_unfinished(&self, said: &mut Vec<usize>) -> Option<usize> {
        let marks = Vec::from_iter(said.iter().map(|&it| self.is_timestamp(it)));
        let seam = marks
            .windows(2)
            .rposition(|it| it == [true; 2])
            .filter(|_| !marks.ends_with(&[false, true]))?;
        said.truncate(seam + 1);
        Some((said[seam] - self.no_timestamps_token_id - 1) * FRAMES_PER_TIMESTAMP)
    }
}

fn transcribe(args: &Args, device: &Device) -> Result<String> {
    let recording = Recording::read(&args.file)?;
    let folder = hub::model(&args.model, &["generation_config.json"])?;
    let tokens: Tokens = read_json(&folder.join("generation_config.json"), "Whisper's tokens")?;
    let mut language = None;
    let code = args.language.as_deref().map(str::to_lowercase);
    if let Some(code) = code.filter(|it| it != "en" || !tokens.lang_to_id.is_empty()) {
        let token = tokens.lang_to_id.get(&format!("<|{code}|>"));
        let known =
            Vec::from_iter(tokens.lang_to_id.keys().map(|it| it.trim_matches(['<', '|', '>'])));
        let unknown =
            || format!("the model does not know the language {code}, only {}", known.join(" "));
        language = Some(*token.with_context(unknown)?);
    }
    let (model, tokenizer) = (Whisper::load(&folder, device)?, tokenizer(&folder)?);
    eprintln!("running on {device}");

    let spectrogram = recording.log_mel(model.bands, device);
    let frames = length(&spectrogram, 0);
    let has_timestamps = frames > WINDOW_FRAMES;
    let padded = spectrogram.pad([(0, WINDOW_FRAMES), (0, 0)], 0.0);
    padded.shape()?;
    let encode = jit(|start: &Array| model.encode(&padded.dynamic_slice(start, WINDOW_FRAMES, 0)));
    let decode = jit_mut(|cache: &mut Cache, (sound, token, position): &(Cache, Array, Array)| {
        model.decode(cache, sound, token, position)
    });

    let (mut start, mut words) = (0, Vec::new());
    while start < frames {
        let [sound, mut cache] = encode(&Array::from(start as i64));
        let mut position = 0;
        let mut read = |token: usize| {
            let args = (sound.clone(), Array::from(token as i32), Array::from(position));
            position += 1;
            decode(&mut cache, &args)?.to_vec::<f32>()
        };

        let mut logits = read(tokens.decoder_start_token_id)?;
        language = language.or(likeliest(&logits, tokens.lang_to_id.values().copied()));
        let task = tokens.task_to_id.get("transcribe").copied();
        let plain = (!has_timestamps).then_some(tokens.no_timestamps_token_id);
        let prompt = Vec::from_iter([language, task, plain].into_iter().flatten());
        for &token in &prompt {
            logits = read(token)?;
        }
        let mut said = Vec::new();
        while 1 + prompt.len() + said.len() < model.context() {
            let token = tokens.choose(logits, &said, has_timestamps);
            let Some(token) = token.filter(|&it| it != tokens.eos_token_id) else { break };
            said.push(token);
            logits = read(token)?;
        }

        start += tokens.drop_unfinished(&mut said).filter(|&it| it > 0).unwrap_or(WINDOW_FRAMES);
        words.extend(said.into_iter().filter(|&it| it < tokens.eos_token_id).map(|it| it as u32));
    }
    Ok(tokenizer.decode(&words, true).map_err(|why| anyhow!(why))?.trim().into())
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.on.run(|device| transcribe(&args, device))
}
