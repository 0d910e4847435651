//! Sentence embeddings by a BERT, from a folder in the layout of `sentence-transformers`.

use anyhow::{Result, anyhow, ensure};
use minxla::io::Checkpoint;
use minxla::nn::{self, Dense, Embedding, LayerNorm, Weight};
use minxla::{Array, DType, Device, bucket, jit};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::Path;
use tokenizers::{Tokenizer, TruncationParams};

/// The model that `embed` uses unless it is given another.
pub const REPOSITORY: &str = "sentence-transformers/all-MiniLM-L6-v2";
/// The files that it reads, if a model has them.
pub const FILES: [&str; 3] = ["sentence_bert_config.json", "1_Pooling/config.json", "modules.json"];

/// The most tokens of one batch.
const MAX_BATCH_TOKENS: usize = 1024;

#[derive(Deserialize)]
struct Config {
    model_type: String,
    hidden_act: String,
    position_embedding_type: Option<String>,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    max_position_embeddings: usize,
    layer_norm_eps: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SentenceConfig {
    max_seq_length: Option<usize>,
    do_lower_case: bool,
}

struct Block {
    /// For the queries, the keys and the values.
    inputs: [Dense<Weight>; 3],
    output: Dense<Weight>,
    attention_norm: LayerNorm,
    up: Dense<Weight>,
    down: Dense<Weight>,
    mlp_norm: LayerNorm,
}

struct Bert {
    words: Embedding<Weight>,
    positions: Array,
    segments: Array,
    norm: LayerNorm,
    blocks: Vec<Block>,
    heads: usize,
    /// Whether a text's vector is that of its first token, and not the mean of all.
    pools_first: bool,
}

impl Bert {
    fn load(weights: &Checkpoint, config: &Config, pools_first: bool) -> minxla::Result<Self> {
        let epsilon = config.layer_norm_eps;
        let block = |number| {
            let layer = weights.at("encoder.layer").at(number);
            let inputs = layer.at("attention.self");
            Ok(Block {
                inputs: [inputs.dense("query")?, inputs.dense("key")?, inputs.dense("value")?],
                output: layer.dense("attention.output.dense")?,
                attention_norm: layer.layer_norm("attention.output.LayerNorm", epsilon)?,
                up: layer.dense("intermediate.dense")?,
                down: layer.dense("output.dense")?,
                mlp_norm: layer.layer_norm("output.LayerNorm", epsilon)?,
            })
        };
        let embeddings = weights.at("embeddings");
        Ok(Self {
            words: embeddings.embedding("word_embeddings")?,
            positions: embeddings.array("position_embeddings.weight")?,
            segments: embeddings.array("token_type_embeddings.weight")?,
            norm: embeddings.layer_norm("LayerNorm", epsilon)?,
            blocks: (0..config.num_hidden_layers).map(block).collect::<minxla::Result<_>>()?,
            heads: config.num_attention_heads,
            pools_first,
        })
    }

    /// The unit vector of each row of `tokens`, which is padded after its length.
    fn apply(&self, tokens: &Array, lengths: &Array) -> Array {
        let width = crate::length(tokens, 1);
        let is_token = Array::arange(width, DType::I32).less(lengths.expand_dims(1));
        let mask = is_token.expand_dims(1).expand_dims(1);
        let x = self.words.apply(tokens) + self.segments.get(0) + self.positions.get(..width);
        let mut x = self.norm.apply(&x);
        for block in &self.blocks {
            let [queries, keys, values] =
                block.inputs.each_ref().map(|it| crate::split_heads(&it.apply(&x), self.heads));
            let mixed = crate::join_heads(&nn::attention(&queries, &keys, &values, Some(&mask)));
            x = block.attention_norm.apply(&(block.output.apply(&mixed) + x));
            x = block.mlp_norm.apply(&(block.down.apply(&nn::gelu(&block.up.apply(&x))) + x));
        }
        // The sum has the direction of the mean.
        let pooled = if self.pools_first {
            x.get((.., 0))
        } else {
            is_token.expand_dims(2).select(x, 0).sum([1])
        };
        &pooled / pooled.square().sum([1]).sqrt().maximum(1e-12).expand_dims(1)
    }
}

/// From padded tokens and their lengths to vectors.
type Model = Box<dyn Fn(&[Array; 2]) -> Array + Send + Sync>;

/// A model on a device, which threads can share.
pub struct Embedder {
    tokenizer: Tokenizer,
    config: SentenceConfig,
    max_tokens: usize,
    model: Model,
}

impl Embedder {
    /// Reads a model's folder.
    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let config: Config = crate::read_json(&folder.join("config.json"), "a BERT")?;
        let positions = config.position_embedding_type.as_deref().unwrap_or("absolute");
        let kind = [&config.model_type[..], &config.hidden_act, positions];
        ensure!(
            kind == ["bert", "gelu", "absolute"],
            "it is a {kind:?}, not a BERT with gelu and absolute positions"
        );

        let [sentences, pooling, modules] = FILES.map(|name| folder.join(name));
        let modules: Vec<serde_json::Value> =
            crate::read_optional_json(&modules, "a list of modules")?;
        for name in modules.iter().filter_map(|it| it["type"].as_str()?.rsplit('.').next()) {
            ensure!(
                ["Transformer", "Pooling", "Normalize"].contains(&name),
                "it has a {name} module"
            );
        }
        let pooling: BTreeMap<String, serde_json::Value> =
            crate::read_optional_json(&pooling, "a pooling")?;
        let modes =
            pooling.iter().filter_map(|(key, value)| match key.strip_prefix("pooling_mode")? {
                "" => value.as_str(),
                mode => (*value == true).then_some(&mode[1..]),
            });
        let pools_first = match Vec::from_iter(modes)[..] {
            [] | ["mean" | "mean_tokens"] => false,
            ["cls" | "cls_token"] => true,
            ref other => anyhow::bail!("it pools by {other:?}, not by the mean or the first token"),
        };

        // A model that was saved with a head has `bert.` before each name, and an old one has other names for norms.
        let weights =
            Checkpoint::open(folder)?.cast(DType::F32).to_device(device).rename(|name| {
                name.trim_start_matches("bert.")
                    .replace(".gamma", ".weight")
                    .replace(".beta", ".bias")
            })?;
        let bert = Bert::load(&weights, &config, pools_first)?;
        let model =
            Box::new(jit(move |[tokens, lengths]: &[Array; 2]| bert.apply(tokens, lengths)));

        let sentences: SentenceConfig = crate::read_optional_json(&sentences, "an embedder")?;
        let max_tokens =
            sentences.max_seq_length.unwrap_or(usize::MAX).min(config.max_position_embeddings);
        ensure!(max_tokens > 2, "it takes only {max_tokens} tokens");
        let truncation = TruncationParams { max_length: max_tokens, ..Default::default() };
        let mut tokenizer = crate::tokenizer(folder)?;
        tokenizer.with_truncation(Some(truncation)).map_err(|why| anyhow!(why))?;
        Ok(Self { tokenizer, config: sentences, max_tokens, model })
    }

    /// The tokens of as much of `text` as the model takes.
    pub fn tokenise(&self, text: &str) -> Result<Vec<u32>> {
        let text =
            if self.config.do_lower_case { text.trim().to_lowercase() } else { text.trim().into() };
        Ok(self.tokenizer.encode(text, true).map_err(|why| anyhow!(why))?.get_ids().to_vec())
    }

    /// The unit vector of each text. Those of about one length go together, and batches have a few fixed
    /// sizes, so any number of requests needs few programs.
    pub fn embed(&self, texts: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let mut by_width = BTreeMap::<usize, Vec<usize>>::new();
        for (number, text) in texts.iter().enumerate() {
            ensure!(text.len() <= self.max_tokens, "a text has over {} tokens", self.max_tokens);
            by_width.entry(bucket(text.len()).min(self.max_tokens)).or_default().push(number);
        }

        let mut vectors = vec![Vec::new(); texts.len()];
        for (width, mut waiting) in by_width {
            while !waiting.is_empty() {
                let rows = 1 << waiting.len().min(MAX_BATCH_TOKENS / width).max(1).ilog2();
                let batch = waiting.split_off(waiting.len() - rows);
                let mut tokens = vec![0; rows * width];
                for (row, &number) in tokens.chunks_mut(width).zip(&batch) {
                    row[..texts[number].len()].copy_from_slice(&texts[number]);
                }
                let lengths =
                    Vec::from_iter(batch.iter().map(|&number| texts[number].len() as i32));
                let args = [
                    Array::from_slice([rows, width], &tokens),
                    Array::from_slice([rows], &lengths),
                ];
                let results = (self.model)(&args).to_ndarray::<f32>()?;
                for (number, vector) in batch.into_iter().zip(results.outer_iter()) {
                    vectors[number] = vector.iter().copied().collect();
                }
            }
        }
        Ok(vectors)
    }
}
