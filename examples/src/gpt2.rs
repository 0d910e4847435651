//! GPT-2, from weights in the layout of Hugging Face's `transformers`, whose names its fields have.

use anyhow::{Result, ensure};
use minxla::io::{Checkpoint, Layout};
use minxla::nn::{self, Dense, Embedding, LayerNorm};
use minxla::{Array, DType, Device, jit_mut, random, tree};
use serde::Deserialize;
use std::path::Path;

/// The model that `generate` uses unless it is given another.
pub const REPOSITORY: &str = "openai-community/gpt2";
/// The files that a model's folder must hold.
pub const FILES: [&str; 3] = ["config.json", "model.safetensors", "tokenizer.json"];

/// Far more than any GPT-2 has.
const MAX_LAYERS: usize = 1000;

#[derive(Deserialize)]
struct Config {
    n_layer: usize,
    n_head: usize,
    n_embd: usize,
    n_inner: Option<usize>,
    n_positions: usize,
    vocab_size: usize,
    layer_norm_epsilon: f64,
    activation_function: String,
    eos_token_id: u32,
    scale_attn_weights: Option<bool>,
    scale_attn_by_inverse_layer_idx: Option<bool>,
    tie_word_embeddings: Option<bool>,
}

impl Config {
    /// Refuses the variants whose weights would load, and then give another text than they should.
    fn check_variant(&self) -> Result<()> {
        let options = [
            ("scale_attn_weights", self.scale_attn_weights, true),
            ("scale_attn_by_inverse_layer_idx", self.scale_attn_by_inverse_layer_idx, false),
            ("tie_word_embeddings", self.tie_word_embeddings, true),
        ];
        for (name, value, usual) in options {
            ensure!(value.unwrap_or(usual) == usual, "only a GPT-2 whose {name} is {usual} is run");
        }
        Ok(())
    }
}

struct Attention {
    c_attn: Dense,
    c_proj: Dense,
}

struct Mlp {
    c_fc: Dense,
    c_proj: Dense,
}

struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: Mlp,
}

struct Weights {
    wte: Embedding,
    wpe: Embedding,
    h: Vec<Block>,
    ln_f: LayerNorm,
}

tree!(Attention { c_attn, c_proj });
tree!(Mlp { c_fc, c_proj });
tree!(Block { ln_1, attn, ln_2, mlp });
tree!(Weights { wte, wpe, h, ln_f });

/// The keys and the values of one block, each `[heads, positions, depth]`.
type Cache = [Array; 2];

impl Block {
    /// `x` is `[count, features]`, for the positions from `start`.
    fn apply(&self, x: &Array, cache: &mut Cache, start: &Array, mask: &Array) -> Array {
        let heads = crate::length(&cache[0], 0);
        let projected: [_; 3] = self.attn.c_attn.apply(&self.ln_1.apply(x)).split(-1);
        let [queries, new @ ..] = projected.map(|it| crate::split_heads(&it, heads));
        *cache = [0, 1].map(|at| cache[at].dynamic_update_slice(&new[at], start, 1));
        let mixed = crate::join_heads(&nn::attention(&queries, &cache[0], &cache[1], Some(mask)));
        let x = x + self.attn.c_proj.apply(&mixed);
        let hidden = nn::gelu_tanh(&self.mlp.c_fc.apply(&self.ln_2.apply(&x)));
        x + self.mlp.c_proj.apply(&hidden)
    }
}

impl Weights {
    /// Weights of the right shapes. They are never computed.
    fn template(config: &Config) -> Self {
        let (key, width) = (random::key(0), config.n_embd);
        let (dense, norm) = (
            |inputs, outputs| Dense::new(&key, inputs, outputs),
            || LayerNorm::new(width, config.layer_norm_epsilon),
        );
        let inner = config.n_inner.unwrap_or(width.saturating_mul(4));
        let attention = [dense(width, width.saturating_mul(3)), dense(width, width)];
        let mlp = [dense(width, inner), dense(inner, width)];
        let block = |_| {
            let ([c_attn, c_proj], [c_fc, back]) = (attention.clone(), mlp.clone());
            Block {
                ln_1: norm(),
                attn: Attention { c_attn, c_proj },
                ln_2: norm(),
                mlp: Mlp { c_fc, c_proj: back },
            }
        };
        let [wte, wpe] =
            [config.vocab_size, config.n_positions].map(|count| Embedding::new(&key, count, width));
        Self { wte, wpe, h: (0..config.n_layer).map(block).collect(), ln_f: norm() }
    }

    /// Some files put `transformer.` before each name, and some hold 16-bit floats.
    fn load(path: &Path, config: &Config, device: &Device) -> Result<Self> {
        let stored = Checkpoint::open(path)?.cast(DType::F32).to_device(device);
        let stored = stored.rename(|name| name.trim_start_matches("transformer.").into())?;
        let blocks = stored.names().filter(|name| name.ends_with(".ln_1.weight")).count();
        ensure!(
            blocks == config.n_layer,
            "{} has {blocks} blocks, and config.json describes {}",
            path.display(),
            config.n_layer
        );
        Ok(stored.restore(&Self::template(config), Layout::OutputsLast)?)
    }
}

/// A model on a device.
pub struct Gpt2 {
    config: Config,
    weights: Weights,
}

impl Gpt2 {
    /// Reads a model's folder.
    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let config: Config = crate::read_json(&folder.join(FILES[0]), "a GPT-2")?;
        config.check_variant()?;
        ensure!(
            config.activation_function == "gelu_new",
            "its activation is {}, not gelu_new",
            config.activation_function
        );
        ensure!(
            config.n_head > 0 && config.n_layer <= MAX_LAYERS,
            "it has {} heads and {} layers",
            config.n_head,
            config.n_layer
        );
        let weights = Weights::load(&folder.join(FILES[1]), &config, device)?;
        Ok(Self { config, weights })
    }

    /// The token that stands before and after a text.
    pub fn boundary(&self) -> u32 {
        self.config.eos_token_id
    }

    /// Puts `tokens` into `caches` of `room` positions from `start`, and returns the likeliest next one.
    fn step(&self, caches: &mut [Cache], [tokens, start]: &[Array; 2], room: usize) -> Array {
        let weights = &self.weights;
        let positions = start + Array::arange(crate::length(tokens, 0), DType::I32);
        let mask = positions.expand_dims(1).greater_equal(Array::arange(room, DType::I32));
        let mut x = weights.wte.apply(tokens) + weights.wpe.apply(&positions);
        for (block, cache) in weights.h.iter().zip(caches) {
            x = block.apply(&x, cache, start, &mask);
        }
        let logits = weights.ln_f.apply(&x.get(-1..)).matmul(&weights.wte.weight.t());
        logits.argmax(-1).astype(DType::U32)
    }

    /// Continues `prompt` by up to `count` tokens, each the likeliest, and hands them to `emit`. The
    /// prompt takes one compilation, and all later steps share another.
    pub fn generate(
        &self,
        prompt: &[u32],
        count: usize,
        mut emit: impl FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        let (Config { n_head, n_embd, n_layer, n_positions, vocab_size, .. }, room) =
            (&self.config, prompt.len().saturating_add(count));
        ensure!(
            room <= *n_positions,
            "the prompt's {} tokens and {count} more exceed the model's {n_positions}",
            prompt.len()
        );
        ensure!(
            prompt.iter().all(|&it| (it as usize) < *vocab_size),
            "the tokenizer has tokens that the model lacks"
        );
        let empty = Array::zeros([*n_head, room, n_embd / n_head], DType::F32);
        let mut caches = vec![[empty.clone(), empty]; *n_layer];
        // The prompt has a function of its own, so that neither compiles again.
        let jitted = || jit_mut(|caches: &mut Vec<Cache>, args| self.step(caches, args, room));
        let (read, write) = (jitted(), jitted());
        let mut tokens = Array::from_slice([prompt.len()], prompt);
        for position in prompt.len()..room {
            let start = position - crate::length(&tokens, 0);
            let step = if start == 0 { &read } else { &write };
            tokens = step(&mut caches, &[tokens, Array::from(start as i32)])?;
            match tokens.item()? {
                token if token == self.boundary() => break,
                token => emit(token)?,
            }
        }
        Ok(())
    }
}
