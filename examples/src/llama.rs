//! Llama and the models that are built like it, from weights in the layout of Hugging Face's `transformers`.

use anyhow::{Result, bail, ensure};
use minxla::io::Checkpoint;
use minxla::nn::{self, Dense, Embedding, RmsNorm, Rotary, Weight};
use minxla::{Array, DType, Device, bucket, jit_mut};
use serde::Deserialize;
use std::f32::consts::TAU;
use std::path::Path;
use std::rc::Rc;

/// The model that `chat` uses unless it is given another.
pub const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The most tokens that are read in one step. It bounds the scores of attention.
const MAX_STEP: usize = 128;
/// The slots that a cache starts with. Their number doubles as it fills.
const MIN_SLOTS: usize = 256;

#[derive(Deserialize)]
struct Config {
    model_type: String,
    hidden_act: String,
    hidden_size: usize,
    vocab_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    rms_norm_eps: f64,
    rope_theta: Option<f32>,
    #[serde(alias = "rope_parameters")]
    rope_scaling: Option<Rope>,
    sliding_window: Option<usize>,
    #[serde(default)]
    use_sliding_window: bool,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl Config {
    fn rotary(&self, depth: usize) -> Result<Rotary> {
        let rope = self.rope_scaling.clone().unwrap_or_default();
        let mut rotary = Rotary::new(depth, rope.rope_theta.or(self.rope_theta).unwrap_or(1e4));
        for frequency in &mut rotary.frequencies {
            // How much of a frequency is kept. The rest is slowed down.
            let kept = match rope.rope_type.as_deref().or(rope.r#type.as_deref()) {
                None | Some("default") => continue,
                Some("linear") => 0.0,
                Some("llama3") => {
                    let turns = rope.original_max_position_embeddings * *frequency / TAU;
                    let range = rope.high_freq_factor - rope.low_freq_factor;
                    ((turns - rope.low_freq_factor) / range).clamp(0.0, 1.0)
                }
                Some(other) => {
                    bail!("its rotary embedding is {other}, not default, linear or llama3")
                }
            };
            *frequency *= kept + (1.0 - kept) / rope.factor;
        }
        Ok(rotary)
    }
}

struct Block {
    attention_norm: RmsNorm,
    /// For the queries, the keys and the values.
    inputs: [Dense<Weight>; 3],
    /// For each head of the queries and the keys, in Qwen3.
    head_norms: [Option<RmsNorm>; 2],
    output: Dense<Weight>,
    mlp_norm: RmsNorm,
    gate: Dense<Weight>,
    up: Dense<Weight>,
    down: Dense<Weight>,
}

impl Block {
    fn load(weights: &Checkpoint, epsilon: f64) -> minxla::Result<Self> {
        let (attention, mlp) = (weights.at("self_attn"), weights.at("mlp"));
        let head_norm = |name| {
            let is_there = attention.at(name).contains("weight");
            is_there.then(|| attention.rms_norm(name, epsilon)).transpose()
        };
        Ok(Self {
            attention_norm: weights.rms_norm("input_layernorm", epsilon)?,
            inputs: [
                attention.dense("q_proj")?,
                attention.dense("k_proj")?,
                attention.dense("v_proj")?,
            ],
            head_norms: [head_norm("q_norm")?, head_norm("k_norm")?],
            output: attention.dense("o_proj")?,
            mlp_norm: weights.rms_norm("post_attention_layernorm", epsilon)?,
            gate: mlp.dense("gate_proj")?,
            up: mlp.dense("up_proj")?,
            down: mlp.dense("down_proj")?,
        })
    }
}

/// The keys and the values of each block, each `[heads, slots, depth]`.
pub type Cache = Vec<[Array; 2]>;

/// A model on a device.
pub struct Llama {
    config: Config,
    embedding: Embedding<Weight>,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Dense<Weight>,
    rotary: Rotary,
    /// How many heads the queries, the keys and the values have.
    heads: [usize; 3],
    depth: usize,
    /// That of the activations and the cache.
    dtype: DType,
    device: Device,
}

impl Llama {
    /// Reads a model's folder.
    pub fn load(
        folder: &Path,
        dtype: DType,
        quantisation: Option<nn::Quantisation>,
        device: &Device,
    ) -> Result<Self> {
        let mut config: Config = crate::read_json(&folder.join("config.json"), "a Llama")?;
        let kinds = ["llama", "mistral", "qwen2", "qwen3"];
        ensure!(
            kinds.contains(&&config.model_type[..]),
            "it is a {}, not one of {kinds:?}",
            config.model_type
        );
        ensure!(config.hidden_act == "silu", "its activation is {}, not silu", config.hidden_act);
        ensure!(!config.use_sliding_window, "only some of its layers have a sliding window");
        config.sliding_window.take_if(|_| config.model_type != "mistral");
        let queries = config.num_attention_heads;
        let shared = config.num_key_value_heads.unwrap_or(queries);
        let depth = config.head_dim.unwrap_or(config.hidden_size / queries.max(1));
        ensure!(depth <= 1 << 16, "its heads have {depth} features");

        let weights =
            Checkpoint::open(folder)?.cast(dtype).quantise(quantisation).to_device(device);
        let (model, epsilon) = (weights.at("model"), config.rms_norm_eps);
        let embedding = model.embedding("embed_tokens")?;
        let head = if config.tie_word_embeddings {
            Dense::from_weights(embedding.weight.clone(), None)
        } else {
            weights.dense("lm_head")?
        };
        let block = |number| Block::load(&model.at("layers").at(number), epsilon);
        Ok(Self {
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_, _>>()?,
            norm: model.rms_norm("norm", epsilon)?,
            rotary: config.rotary(depth)?,
            heads: [queries, shared, shared],
            device: device.clone(),
            config,
            embedding,
            head,
            depth,
            dtype,
        })
    }

    /// The most tokens that it was trained on.
    pub fn context(&self) -> usize {
        self.config.max_position_embeddings
    }

    /// A cache with nothing in it.
    pub fn cache(&self, slots: usize) -> Cache {
        let zeros =
            Array::zeros([self.heads[1], slots, self.depth], self.dtype).to_device(&self.device);
        vec![[zeros.clone(), zeros]; self.blocks.len()]
    }

    /// The features of `tokens`, which go into the `cache` from position `start`.
    pub fn features(&self, cache: &mut Cache, tokens: &Array, start: &Array) -> Array {
        let count = crate::length(tokens, 0);
        let slots = cache.first().map_or(0, |[keys, _]| crate::length(keys, 1));
        let positions = start + Array::arange(count, DType::I32);
        let ages = positions.expand_dims(1) - Array::arange(slots, DType::I32);
        let mut mask = ages.greater_equal(0);
        if let Some(window) = self.config.sliding_window.filter(|&window| window < slots) {
            mask = mask & ages.less(window);
        }

        let mut x = self.embedding.apply(tokens).astype(self.dtype);
        for (block, [keys, values]) in self.blocks.iter().zip(cache) {
            let normalised = block.attention_norm.apply(&x);
            let [queries, new_keys, new_values] = [0, 1, 2].map(|at| {
                let heads =
                    crate::split_heads(&block.inputs[at].apply(&normalised), self.heads[at]);
                match block.head_norms.get(at) {
                    Some(Some(norm)) => self.rotary.apply(&norm.apply(&heads), &positions),
                    Some(None) => self.rotary.apply(&heads, &positions),
                    None => heads,
                }
            });
            *keys = keys.dynamic_update_slice(&new_keys, start, 1);
            *values = values.dynamic_update_slice(&new_values, start, 1);
            let mixed = nn::attention(&queries, keys, values, Some(&mask));
            x = x + block.output.apply(&crate::join_heads(&mixed));

            let normalised = block.mlp_norm.apply(&x);
            let hidden = nn::silu(&block.gate.apply(&normalised)) * block.up.apply(&normalised);
            x = x + block.down.apply(&hidden);
        }
        x
    }

    /// The logits of the tokens that follow those with these `features`.
    pub fn logits(&self, features: &Array) -> Array {
        self.head.apply(&self.norm.apply(features))
    }
}

/// From a cache, some tokens, their start, and which is the last before any padding, to the next logits.
type Step = Box<dyn Fn(&mut Cache, &[Array; 3]) -> minxla::Result<Array>>;

/// A model, and the text that it has read.
pub struct Reader {
    model: Rc<Llama>,
    step: Step,
    cache: Cache,
    slots: usize,
    /// Those that are in the cache.
    tokens: Vec<u32>,
}

impl Reader {
    /// One that has read nothing.
    pub fn new(model: Llama) -> Self {
        let model = Rc::new(model);
        let own = model.clone();
        let step = jit_mut(move |cache: &mut Cache, [tokens, start, last]: &[Array; 3]| {
            own.logits(&own.features(cache, tokens, start).dynamic_slice(last, 1, 0))
        });
        Self { cache: model.cache(0), model, step: Box::new(step), slots: 0, tokens: Vec::new() }
    }

    /// Makes room for this many tokens.
    pub fn reserve(&mut self, count: usize) {
        let slots = count.next_power_of_two().max(MIN_SLOTS);
        if slots > self.slots {
            let more = [(0, 0), (0, slots - self.slots), (0, 0)];
            self.cache = minxla::tree::map(&self.cache, |array| array.pad(more, 0.0));
            self.slots = slots;
        }
    }

    /// The logits of the token after `text`, as `[1, vocabulary]`. Whatever start that shares with the
    /// last text is not read again. Also returns how many tokens were read.
    pub fn read(&mut self, text: &[u32]) -> Result<(Array, usize)> {
        let vocabulary = self.model.config.vocab_size;
        ensure!(
            text.iter().all(|&it| (it as usize) < vocabulary),
            "the model lacks a token of the text"
        );
        let Some((_, earlier)) = text.split_last() else { bail!("the text is empty") };
        let known = self.tokens.iter().zip(earlier).take_while(|(a, b)| a == b).count();
        self.tokens.truncate(known);

        // Padding goes into slots that are masked until later tokens overwrite them.
        let padded = |count: usize| if count == 1 { 1 } else { bucket(count) };
        let rest = (text.len() - known - 1) % MAX_STEP + 1;
        self.reserve(text.len() - rest + padded(rest));
        let mut logits = Array::from(0f32);
        for chunk in text[known..].chunks(MAX_STEP) {
            let mut tokens = chunk.to_vec();
            tokens.resize(padded(chunk.len()), 0);
            let [start, last] =
                [self.tokens.len(), chunk.len() - 1].map(|it| Array::from(it as i32));
            let tokens = Array::from_slice([tokens.len()], &tokens);
            logits = (self.step)(&mut self.cache, &[tokens, start, last])?;
            self.tokens.extend(chunk);
        }
        Ok((logits, text.len() - known))
    }
}
