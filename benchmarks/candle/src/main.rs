//! `candle-peer FOLDER f32|f16|q8_0|q4_0 TOKENS.json OUT.gguf` prints what the `chat` figure of
//! `examples/benches/models.rs` does, for candle. It leaves the weights as a GGUF file, for llama.cpp.

use anyhow::{Result, bail};
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Config, Llama, LlamaConfig};
use candle_transformers::models::quantized_llama::ModelWeights;
use std::fs::File;
use std::path::Path;
use std::time::Instant;

const NAMES: [(&str, &str); 12] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

fn write_gguf(weights: &Path, config: &Config, kind: GgmlDType, path: &str) -> Result<()> {
    let depth = config.hidden_size / config.num_attention_heads;
    let mut tensors = Vec::new();
    for (name, mut tensor) in candle_core::safetensors::load(weights, &Device::Cpu)? {
        // The rotary embedding of GGUF pairs neighbours.
        if name.contains("q_proj") || name.contains("k_proj") {
            let halves = tensor.reshape(((), 2, depth / 2, config.hidden_size))?;
            tensor = halves.transpose(1, 2)?.reshape(tensor.shape())?;
        }
        let kind = if tensor.rank() == 2 { kind } else { GgmlDType::F32 };
        let name = NAMES.iter().fold(name, |name, (from, to)| name.replace(from, to));
        tensors.push((name, QTensor::quantize(&tensor, kind)?));
    }
    let count = |count: usize| Value::U32(count as u32);
    let metadata = [
        ("general.architecture", Value::String("llama".into())),
        ("tokenizer.ggml.model", Value::String("none".into())),
        ("llama.vocab_size", count(config.vocab_size)),
        ("llama.context_length", count(config.max_position_embeddings)),
        ("llama.block_count", count(config.num_hidden_layers)),
        ("llama.embedding_length", count(config.hidden_size)),
        ("llama.feed_forward_length", count(config.intermediate_size)),
        ("llama.attention.head_count", count(config.num_attention_heads)),
        ("llama.attention.head_count_kv", count(config.num_key_value_heads)),
        ("llama.attention.layer_norm_rms_epsilon", Value::F32(config.rms_norm_eps as f32)),
        ("llama.rope.dimension_count", count(depth)),
        ("llama.rope.freq_base", Value::F32(config.rope_theta)),
    ];
    let metadata = Vec::from_iter(metadata.iter().map(|(key, value)| (*key, value)));
    let tensors = Vec::from_iter(tensors.iter().map(|(name, tensor)| (&name[..], tensor)));
    Ok(gguf_file::write(&mut File::create(path)?, &metadata, &tensors)?)
}

fn median(runs: usize, mut work: impl FnMut(usize) -> Result<Tensor>) -> Result<f64> {
    let mut times = Vec::new();
    for run in 0..=runs {
        let start = Instant::now();
        work(run)?.argmax(0)?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + runs / 2])
}

/// `forward` takes some tokens and their position. At position 0 it forgets the earlier ones.
fn measure(
    text: &[u32],
    mut forward: impl FnMut(&Tensor, usize) -> candle_core::Result<Tensor>,
) -> Result<()> {
    let mut logits = |tokens: &[u32], position| {
        let tokens = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
        anyhow::Ok(forward(&tokens, position)?.flatten_all()?.to_dtype(DType::F32)?)
    };
    let token = median(64, |position| logits(&[100], position))?;
    let prompt = median(1, |_| logits(&Vec::from_iter(0..512), 0))?;
    let mut loss = 0.0;
    for (position, pair) in text.windows(2).enumerate() {
        let logarithms = candle_nn::ops::log_softmax(&logits(&pair[..1], position)?, 0)?;
        loss -= logarithms.get(pair[1] as usize)?.to_scalar::<f32>()? / (text.len() - 1) as f32;
    }
    println!(
        "{}",
        serde_json::json!({ "token": token, "prompt": prompt, "perplexity": loss.exp() })
    );
    Ok(())
}

fn main() -> Result<()> {
    let [_, folder, kind, text, gguf] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: candle-peer FOLDER f32|f16|q8_0|q4_0 TOKENS.json OUT.gguf")
    };
    let (kind, dtype) = match &kind[..] {
        "f32" => (GgmlDType::F32, Some(DType::F32)),
        "f16" => (GgmlDType::F16, Some(DType::F16)),
        "q8_0" => (GgmlDType::Q8_0, None),
        "q4_0" => (GgmlDType::Q4_0, None),
        other => bail!("{other} is no kind of weights"),
    };
    let [config, weights] =
        ["config.json", "model.safetensors"].map(|it| Path::new(folder).join(it));
    let config = serde_json::from_reader::<_, LlamaConfig>(File::open(config)?)?.into_config(false);
    let text: Vec<u32> = serde_json::from_reader(File::open(text)?)?;
    write_gguf(&weights, &config, kind, gguf)?;

    let cpu = &Device::Cpu;
    let Some(dtype) = dtype else {
        let mut file = File::open(gguf)?;
        let mut model =
            ModelWeights::from_gguf(gguf_file::Content::read(&mut file)?, &mut file, cpu)?;
        return measure(&text, |tokens, position| model.forward(tokens, position));
    };
    let variables =
        candle_nn::VarBuilder::from_buffered_safetensors(std::fs::read(weights)?, dtype, cpu)?;
    let model = Llama::load(variables, &config)?;
    let empty = Cache::new(true, dtype, &config, cpu)?;
    let mut cache = empty.clone();
    measure(&text, |tokens, position| {
        if position == 0 {
            cache = empty.clone();
        }
        model.forward(tokens, position, &mut cache)
    })
}
