//! Compares the meanings of texts, by their sentence embeddings.

use anyhow::Result;
use clap::Parser;
use minxla::Device;
use minxla_examples::bert::{self, Embedder};
use minxla_examples::{On, hub};
use std::fmt::Write;
use std::process::ExitCode;

/// The characters of a text that the table shows.
const LABEL_LEN: usize = 50;

/// Print how alike each two texts are, from -1 to 1.
#[derive(Parser)]
#[command(name = "embed")]
struct Args {
    #[command(flatten)]
    on: On,
    /// A repository on the hub, or a folder, with a BERT for `sentence-transformers`
    #[arg(long, default_value = bert::REPOSITORY)]
    model: String,
    /// Print a list of the normalised vectors
    #[arg(long)]
    json: bool,
    /// The texts. The model reads only the start of a long one
    #[arg(required = true, value_name = "TEXT")]
    texts: Vec<String>,
}

fn embed(args: &Args, device: &Device) -> Result<String> {
    let embedder = Embedder::load(&hub::model(&args.model, &bert::FILES)?, device)?;
    let tokens = args.texts.iter().map(|text| embedder.tokenise(text));
    let vectors = embedder.embed(&tokens.collect::<Result<Vec<_>>>()?)?;
    if args.json {
        return Ok(serde_json::to_string(&vectors)?);
    }

    let mut table = String::from("   ");
    (1..=vectors.len()).try_for_each(|number| write!(table, "{number:7}"))?;
    for (number, (vector, text)) in (1..).zip(vectors.iter().zip(&args.texts)) {
        write!(table, "\n{number:3}")?;
        for other in &vectors {
            write!(table, "{:7.3}", vector.iter().zip(other).map(|(a, b)| a * b).sum::<f32>())?;
        }
        let label = text.chars().take(LABEL_LEN).map(|it| if it.is_control() { ' ' } else { it });
        write!(table, "  {}", String::from_iter(label))?;
    }
    Ok(table)
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.on.run(|device| embed(&args, device))
}
