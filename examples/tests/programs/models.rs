//! `chat`, `embed` and `transcribe`, with their real models. What they should give is from PyTorch, with
//! `transformers` and `sentence-transformers`.

use super::assert_near;
use minxla::{DType, Device};
use minxla_examples::audio::Recording;
use minxla_examples::llama::{self, Llama};
use minxla_examples::template::{self, Message, Template};
use minxla_examples::{bert, hub};
use minxla_tests::machine::{Machine, example};
use minxla_tests::run::Run;
use std::f32::consts::TAU;

fn run(program: &str, repository: &str, files: &[&str], args: &[&str]) -> Run {
    let folder = hub::model(repository, files).unwrap();
    Machine::bare().run(example(program), &[&["--model", folder.to_str().unwrap()], args].concat())
}

fn chat(args: &[&str]) -> Run {
    run("chat", llama::REPOSITORY, &template::FILES, &[&["--device", "cpu"], args].concat())
}

#[test]
#[ignore = "fetches SmolLM2: run scripts/test"]
fn chat_answers_as_transformers_does_and_stays_within_its_cache() {
    let start = "A compiler is a software tool that translates the code written in a programming language\n";
    for flags in [["--dtype", "f32"], ["--dtype", "bf16"], ["--quantize", "int8"]] {
        let run =
            chat(&[&["--prompt", "What is a compiler?", "--tokens", "15"], &flags[..]].concat());
        assert_eq!(run.ended(0, &["read 35 tokens", "tokens a second"]).stdout, start);
    }
    chat(&["--prompt", "Hi", "--tokens", "20", "--cache", "40"])
        .ended(1, &["exceed the cache of 40"]);
    chat(&["--prompt", "Hi", "--temperature=-1"]).ended(1, &["temperature"]);
}

#[test]
#[ignore = "fetches SmolLM2: run scripts/test"]
fn a_reader_that_keeps_its_cache_gives_the_logits_of_a_fresh_one() {
    let folder = hub::model(llama::REPOSITORY, &[]).unwrap();
    let device = Device::open("cpu").unwrap();
    let reader = || llama::Reader::new(Llama::load(&folder, DType::F32, None, &device).unwrap());
    let (text, mut kept) = (Vec::from_iter(1000..1300), reader());
    _ = kept.read(&[&text[..200], &[7, 8, 9]].concat()).unwrap();
    let (logits, count) = kept.read(&text).unwrap();
    let difference = (logits - reader().read(&text).unwrap().0).abs().max([0, 1]);
    assert!(count == 100 && difference.item::<f32>().unwrap() < 1e-3, "{count} {difference}");
}

#[test]
fn a_token_of_a_small_llama_is_the_same_on_a_gpu() {
    let names =
        ["q_proj", "k_proj", "v_proj", "o_proj"].map(|it| format!("layers.0.self_attn.{it}"));
    let more = ["gate_proj", "up_proj", "down_proj"].map(|it| format!("layers.0.mlp.{it}"));
    let matrices = names
        .into_iter()
        .chain(more)
        .chain(["embed_tokens".into()])
        .map(|it| (it, &[128, 128][..]));
    let norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"];
    let arrays = matrices.chain(norms.map(|it| (it.into(), &[128][..]))).zip(0..).map(
        |((name, shape), seed)| {
            (
                format!("model.{name}.weight"),
                minxla::random::normal(&minxla::random::key(seed), shape) / 8.0,
            )
        },
    );
    let config = r#"{"model_type": "llama", "hidden_act": "silu", "hidden_size": 128, "vocab_size": 128,
        "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64, "rms_norm_eps": 1e-5,
        "tie_word_embeddings": true, "rope_scaling": {"type": "linear", "factor": 2}}"#;
    let machine = Machine::bare().file("m/config.json", config);
    let arrays = std::collections::BTreeMap::from_iter(arrays);
    minxla::io::save(machine.path("m/model.safetensors"), &arrays).unwrap();

    for quantisation in [None, Some(minxla::nn::Quantisation::Int4)] {
        let [on_cpu, on_gpu] = ["cpu", "sim"].map(|name| {
            let model = Llama::load(
                &machine.path("m"),
                DType::F32,
                quantisation,
                &Device::open(name).unwrap(),
            );
            let mut reader = llama::Reader::new(model.unwrap());
            reader.read(&[1, 2, 3]).unwrap().0.shape().unwrap();
            reader.read(&[1, 2, 3, 4]).unwrap().0.astype(DType::F64).to_vec::<f64>().unwrap()
        });
        assert_near(&on_gpu, &on_cpu, 1e-5);
    }
}

#[test]
fn a_template_may_be_in_a_file_of_its_own_and_what_a_user_says_stays_text() {
    let source = "\u{feff}{% for it in messages %}\r\n{{ bos_token + it.content.strip() }}\r\n{% endfor %}\r\n";
    let machine = Machine::bare()
        .file("m/chat_template.jinja", source)
        .file("m/tokenizer_config.json", r#"{"bos_token": {"content": "<s>"}}"#);
    let message = Message { role: "user", content: " {{ 1 + 1 }} <b> ".into() };
    let text = Template::load(&machine.path("m")).unwrap().render(&[message]).unwrap();
    assert_eq!(text, "<s>{{ 1 + 1 }} <b>\n");
}

#[test]
#[ignore = "fetches MiniLM: run scripts/test"]
fn embed_gives_the_vectors_of_sentence_transformers() {
    let texts = ["A cat sits on the mat.", "", "A kitten rests on a rug."];
    let starts = [0.1265353, -0.0328507, -0.1188384, 0.0482986, 0.0744527, 0.0145733];
    for device in ["cpu", "sim"] {
        let args = [&["--device", device, "--json"], &texts[..]].concat();
        let json = run("embed", bert::REPOSITORY, &bert::FILES, &args).ended(0, &[]).stdout;
        let vectors: Vec<Vec<f64>> = serde_json::from_str(&json).unwrap();
        assert_near(&Vec::from_iter(vectors.iter().flat_map(|it| [it[0], it[1]])), &starts, 1e-6);
    }
    let table =
        run("embed", bert::REPOSITORY, &bert::FILES, &[&["--device", "cpu"], &texts[..]].concat());
    assert!(table.ended(0, &[]).stdout.contains("0.665  A cat sits"));
}

/// A WAV file of integers, with a list before its samples and the length that a stream has.
fn wav(rate: u32, bytes: u16, frames: &[Vec<f32>]) -> Vec<u8> {
    let channels = frames[0].len() as u16;
    let frame = channels * bytes;
    let mut file = b"RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0\x01\0".to_vec();
    file.extend(channels.to_le_bytes());
    file.extend([rate, rate * u32::from(frame)].map(u32::to_le_bytes).concat());
    file.extend([frame, 8 * bytes].map(u16::to_le_bytes).concat());
    file.extend(b"LIST\x04\0\0\0INFOdata\xff\xff\xff\xff");
    for sample in frames.iter().flatten() {
        file.extend(&((sample * i32::MAX as f32) as i32).to_le_bytes()[4 - usize::from(bytes)..]);
    }
    file
}

#[test]
fn a_tone_has_one_spectrogram_at_any_rate_and_in_two_channels() {
    let spectrogram = |rate: u32, bytes, gains: &[f32]| {
        let tone = |at: u32| (TAU * (at * 440 % rate) as f32 / rate as f32).sin();
        let frames = Vec::from_iter(
            (0..rate).map(|at| Vec::from_iter(gains.iter().map(|it| it * tone(at)))),
        );
        let machine = Machine::bare().file("a.wav", wav(rate, bytes, &frames));
        let bands = Recording::read(&machine.path("a.wav"))
            .unwrap()
            .log_mel(80, &Device::open("cpu").unwrap());
        assert_eq!(bands.shape().unwrap(), [3000, 80]);
        bands.get((50, 5..18)).astype(DType::F64).to_vec::<f64>().unwrap()
    };
    let plain = spectrogram(16_000, 2, &[0.5]);
    assert!(plain[6] > 1.3 && plain[0] < 0.0, "{plain:?}");
    assert_near(&spectrogram(44_100, 3, &[0.25, 0.75]), &plain, 1e-2);
    assert_near(&spectrogram(8_000, 2, &[0.5]), &plain, 1e-2);
}

#[test]
#[ignore = "fetches Whisper: run scripts/test"]
fn transcribe_writes_down_speech_however_late_it_comes() {
    let speech = concat!(env!("CARGO_MANIFEST_DIR"), "/speech/fox.wav");
    let transcribe = |file: &str| {
        run(
            "transcribe",
            "openai/whisper-tiny",
            &["generation_config.json"],
            &["--device", "cpu", file],
        )
    };
    assert_eq!(
        transcribe(speech).ended(0, &[]).stdout,
        "The quick brown fox jumps over the rainy dog.\n"
    );

    let Recording { samples, rate } = Recording::read(speech.as_ref()).unwrap();
    let twice = [&samples[..], &vec![0.0; 28 * rate], &samples].concat();
    let frames = Vec::from_iter(twice.into_iter().map(|it| vec![it]));
    let machine =
        Machine::bare().file("long.wav", wav(rate as u32, 2, &frames)).file("text.wav", "hello");
    let path = |name| machine.path(name).display().to_string();
    assert_eq!(
        transcribe(&path("long.wav")).ended(0, &[]).stdout.matches("quick brown").count(),
        2
    );
    transcribe(&path("text.wav")).ended(1, &["no WAV file"]);
}
