//! A model's chat template, which turns a conversation into the text that the model continues.

use anyhow::{Context, Result};
use minijinja::{Environment, Error, ErrorKind, context};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// The files that it reads, if a model has them.
pub const FILES: [&str; 2] = ["tokenizer_config.json", "chat_template.jinja"];

/// That of a model which has none, and so only continues a text.
const PLAIN: &str = "{{ bos_token }}{% for message in messages %}{{ message.content }}{% endfor %}";

/// One turn of a conversation.
#[derive(Serialize)]
pub struct Message {
    /// `user` or `assistant`.
    pub role: &'static str,
    /// What was said.
    pub content: String,
}

#[derive(Default, Deserialize)]
struct Config {
    chat_template: Option<Templates>,
    bos_token: Option<Token>,
    eos_token: Option<Token>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Templates {
    One(String),
    Named(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Token {
    Text(String),
    Described { content: String },
}

/// A template, in the environment that `transformers` gives it.
pub struct Template(Environment<'static>);

impl Template {
    /// Reads a model's folder.
    pub fn load(folder: &Path) -> Result<Self> {
        let [config, file] = FILES.map(|name| folder.join(name));
        let config: Config = crate::read_optional_json(&config, "a tokenizer")?;
        let source = match config.chat_template {
            _ if file.exists() => crate::read_text(&file)?,
            Some(Templates::One(source)) => source,
            Some(Templates::Named(all)) => {
                let default = all.into_iter().find(|it| it.name == "default");
                default.context("none of its chat templates is the default")?.template
            }
            None => PLAIN.into(),
        };

        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<(), Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        for (name, token) in [("bos_token", config.bos_token), ("eos_token", config.eos_token)] {
            if let Some(Token::Text(text) | Token::Described { content: text }) = token {
                environment.add_global(name, text);
            }
        }
        // Jinja reads any line ending as a line feed.
        let source = source.replace("\r\n", "\n");
        environment.add_template_owned("chat", source).context("its chat template is not valid")?;
        Ok(Self(environment))
    }

    /// The text after which the model gives its next answer.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let text = self
            .0
            .get_template("chat")?
            .render(context! { messages, add_generation_prompt => true });
        text.context("the chat template has failed")
    }
}
