//! The networks of Whisper, from weights in the layout of Hugging Face's `transformers`.

use anyhow::{Result, ensure};
use minxla::io::Checkpoint;
use minxla::nn::{self, Convolution, Dense, Embedding, LayerNorm, Weight};
use minxla::{Array, Conv, DType, Device, Padding};
use serde::Deserialize;
use std::path::Path;

/// That of PyTorch's `LayerNorm`.
const EPSILON: f64 = 1e-5;

#[derive(Deserialize)]
struct Config {
    model_type: String,
    num_mel_bins: usize,
    encoder_layers: usize,
    encoder_attention_heads: usize,
    decoder_layers: usize,
    decoder_attention_heads: usize,
}

/// The keys and the values of each block of the decoder, each `[heads, positions, depth]`.
pub type Cache = Vec<[Array; 2]>;

struct Attention {
    norm: LayerNorm,
    queries: Dense<Weight>,
    keys_and_values: [Dense<Weight>; 2],
    output: Dense<Weight>,
    heads: usize,
}

impl Attention {
    fn load(layer: &Checkpoint, name: &str, heads: usize) -> minxla::Result<Self> {
        let own = layer.at(name);
        Ok(Self {
            norm: layer.layer_norm(format!("{name}_layer_norm"), EPSILON)?,
            queries: own.dense("q_proj")?,
            keys_and_values: [own.dense("k_proj")?, own.dense("v_proj")?],
            output: own.dense("out_proj")?,
            heads,
        })
    }

    fn keys_and_values(&self, x: &Array) -> [Array; 2] {
        self.keys_and_values.each_ref().map(|it| crate::split_heads(&it.apply(x), self.heads))
    }

    fn apply(&self, x: &Array, [keys, values]: &[Array; 2], mask: Option<&Array>) -> Array {
        let queries = crate::split_heads(&self.queries.apply(&self.norm.apply(x)), self.heads);
        x + self.output.apply(&crate::join_heads(&nn::attention(&queries, keys, values, mask)))
    }
}

struct Block {
    attention: Attention,
    mlp_norm: LayerNorm,
    up: Dense<Weight>,
    down: Dense<Weight>,
}

impl Block {
    fn load(layer: &Checkpoint, heads: usize) -> minxla::Result<Self> {
        Ok(Self {
            attention: Attention::load(layer, "self_attn", heads)?,
            mlp_norm: layer.layer_norm("final_layer_norm", EPSILON)?,
            up: layer.dense("fc1")?,
            down: layer.dense("fc2")?,
        })
    }

    fn mlp(&self, x: &Array) -> Array {
        x + self.down.apply(&nn::gelu(&self.up.apply(&self.mlp_norm.apply(x))))
    }
}

/// A model on a device.
pub struct Whisper {
    /// How many bands its spectrogram has.
    pub bands: usize,
    convolutions: [Convolution; 2],
    encoder_positions: Array,
    encoder: Vec<Block>,
    encoder_norm: LayerNorm,
    embedding: Embedding<Weight>,
    decoder_positions: Array,
    /// Each block, and its attention to the sound.
    decoder: Vec<(Block, Attention)>,
    decoder_norm: LayerNorm,
}

impl Whisper {
    /// Reads a model's folder.
    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let config: Config = crate::read_json(&folder.join("config.json"), "a Whisper")?;
        ensure!(config.model_type == "whisper", "it is a {}, not a whisper", config.model_type);
        let weights = Checkpoint::open(folder)?.cast(DType::F32).to_device(device).at("model");
        let (encoder, decoder) = (weights.at("encoder"), weights.at("decoder"));

        let padded = Conv::new().padding(Padding::Explicit(vec![(1, 1)]));
        let first = encoder.convolution("conv1", padded.clone())?;
        ensure!(
            crate::length(&first.weight, 1) == config.num_mel_bins,
            "its weights have other bands than its config"
        );
        let encoder_block =
            |number| Block::load(&encoder.at("layers").at(number), config.encoder_attention_heads);
        let decoder_block = |number| {
            let (layer, heads) = (decoder.at("layers").at(number), config.decoder_attention_heads);
            Ok((Block::load(&layer, heads)?, Attention::load(&layer, "encoder_attn", heads)?))
        };
        Ok(Self {
            bands: config.num_mel_bins,
            convolutions: [first, encoder.convolution("conv2", padded.stride([2]))?],
            encoder_positions: encoder.array("embed_positions.weight")?,
            encoder: (0..config.encoder_layers).map(encoder_block).collect::<Result<_, _>>()?,
            encoder_norm: encoder.layer_norm("layer_norm", EPSILON)?,
            embedding: decoder.embedding("embed_tokens")?,
            decoder_positions: decoder.array("embed_positions.weight")?,
            decoder: (0..config.decoder_layers).map(decoder_block).collect::<Result<_>>()?,
            decoder_norm: decoder.layer_norm("layer_norm", EPSILON)?,
        })
    }

    /// The most tokens that the decoder takes.
    pub fn context(&self) -> usize {
        crate::length(&self.decoder_positions, 0)
    }

    /// What the decoder hears of a window of `[frames, bands]`, and an empty cache for its own tokens.
    pub fn encode(&self, window: &Array) -> [Cache; 2] {
        let convolve = |x: Array, layer: &Convolution| nn::gelu(&layer.apply(&x));
        let x = self.convolutions.iter().fold(window.expand_dims(0), convolve);
        let mut x = x.squeeze(0) + &self.encoder_positions;
        for block in &self.encoder {
            let own = block.attention.keys_and_values(&block.attention.norm.apply(&x));
            x = block.mlp(&block.attention.apply(&x, &own, None));
        }
        let x = self.encoder_norm.apply(&x);
        let sound = Vec::from_iter(self.decoder.iter().map(|(_, cross)| cross.keys_and_values(&x)));
        let empty = |like: &Array| {
            Array::zeros(
                [crate::length(like, 0), self.context(), crate::length(like, 2)],
                DType::F32,
            )
        };
        let cache = minxla::tree::map(&sound, empty);
        [sound, cache]
    }

    /// The logits after one `token`, which goes into the `cache` at `position`.
    pub fn decode(
        &self,
        cache: &mut Cache,
        sound: &Cache,
        token: &Array,
        position: &Array,
    ) -> Array {
        let mask = Array::arange(self.context(), DType::I32).less_equal(position);
        let mut x =
            self.embedding.apply(token) + self.decoder_positions.dynamic_slice(position, 1, 0);
        for (((block, cross), own), sound) in self.decoder.iter().zip(cache).zip(sound) {
            let new = block.attention.keys_and_values(&block.attention.norm.apply(&x));
            *own = [0, 1].map(|at| own[at].dynamic_update_slice(&new[at], position, 1));
            x = block.attention.apply(&x, own, Some(&mask));
            x = block.mlp(&cross.apply(&x, sound, None));
        }
        Dense::from_weights(self.embedding.weight.clone(), None).apply(&self.decoder_norm.apply(&x))
    }
}
