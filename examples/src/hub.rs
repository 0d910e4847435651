//! Fetches files from the Hugging Face hub, into the cache that its other clients use.
//!
//! It honours the system's certificates, the proxy variables, and `HF_ENDPOINT`, `HF_TOKEN`,
//! `HF_HOME`, `HF_HUB_CACHE`, `HF_HUB_OFFLINE`, `HF_HUB_DOWNLOAD_TIMEOUT` and
//! `HF_HUB_DISABLE_PROGRESS_BARS`. The hub's own crate, `hf-hub` 1.0, does not read the timeout,
//! and would bring an asynchronous runtime and a second HTTP stack for three requests.

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::Permissions;
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder, typestate::WithoutBody};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name)
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn cache() -> Result<PathBuf> {
    let under = |name, rest| variable(name).map(|path| Path::new(&path).join(rest));
    under("HF_HUB_CACHE", "")
        .or_else(|| under("HF_HOME", "hub"))
        .or_else(|| under("XDG_CACHE_HOME", "huggingface/hub"))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface/hub")))
        .context("there is no home folder to keep models in; set HF_HOME")
}

/// The folder of a model for `transformers`, whose `name` is that of a folder or of a repository. It has
/// `config.json`, `tokenizer.json`, the weights, and those of the `optional` files that the model has.
pub fn model(name: &str, optional: &[&str]) -> Result<PathBuf> {
    #[derive(Default, serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    const INDEX: &str = "model.safetensors.index.json";

    if Path::new(name).is_dir() {
        return Ok(name.into());
    }
    let is_plain = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_repository = name.split('/').count() <= 2 && name.split('/').all(is_plain);
    ensure!(is_repository, "{name} is neither a folder nor the name of a repository");

    let mut files = vec!["config.json", "tokenizer.json"];
    let optional = [optional, &[INDEX]].concat();
    let folder = fetch_some(name, &files, &optional)?;
    let index: Index = crate::read_optional_json(&folder.join(INDEX), "the shards of a model")?;
    let shards = BTreeSet::from_iter(index.weight_map.values().map(String::as_str));
    ensure!(
        shards.iter().all(|shard| is_plain(shard)),
        "the index of {name} names a file that is not beside it"
    );
    files.extend(if shards.is_empty() { ["model.safetensors"].into() } else { shards });
    fetch_some(name, &files, &optional)
}

/// The folder that holds `files` of the model `repository`. Only those not yet cached are fetched.
pub fn fetch(repository: &str, files: &[&str]) -> Result<PathBuf> {
    fetch_some(repository, files, &[])
}

/// The same, with those of the `optional` files that the hub has.
fn fetch_some(repository: &str, files: &[&str], optional: &[&str]) -> Result<PathBuf> {
    let root = cache()?.join(format!("models--{}", repository.replace('/', "--")));
    let snapshot = |commit: &str| root.join("snapshots").join(commit.trim());
    // An empty file there notes one that the hub does not have.
    let absences = |commit: &str| root.join(".no_exist").join(commit.trim());
    let missing = |commit: &str| {
        let unknown = optional.iter().filter(|file| !absences(commit).join(file).exists());
        Vec::from_iter(
            files.iter().chain(unknown).filter(|file| !snapshot(commit).join(file).is_file()),
        )
    };
    if let Ok(commit) = std::fs::read_to_string(root.join("refs/main"))
        && missing(&commit).is_empty()
    {
        return Ok(snapshot(&commit));
    }
    if is_on("HF_HUB_OFFLINE") {
        bail!("{repository} is not in {}, and HF_HUB_OFFLINE is set", root.display());
    }

    let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let url = |revision: &str, file: &str| {
        format!("{}/{repository}/resolve/{revision}/{file}", endpoint.trim_end_matches('/'))
    };
    let fetch = || {
        let agent = agent();
        // The hub names the commit before it redirects, and all files must be of that one.
        let answer = send(agent.head(url("main", files[0])).config().max_redirects(0).build())?;
        let commit = answer.headers().get("x-repo-commit").and_then(|value| value.to_str().ok());
        let commit = commit
            .filter(|it| !it.is_empty() && it.bytes().all(|c| c.is_ascii_hexdigit()))
            .context("the answer names no commit")?;
        for file in missing(commit) {
            let response = match send(agent.get(url(commit, file))) {
                Err(ureq::Error::StatusCode(404)) if optional.contains(file) => {
                    save(&absences(commit).join(file), io::empty())?;
                    continue;
                }
                response => response.with_context(|| format!("while asking for {file}"))?,
            };
            let bar = progress(file, response.body().content_length())?;
            save(&snapshot(commit).join(file), bar.wrap_read(response.into_body().into_reader()))?;
            bar.finish_and_clear();
        }
        save(&root.join("refs/main"), commit.as_bytes())?;
        anyhow::Ok(snapshot(commit))
    };
    fetch().with_context(|| {
        format!("cannot fetch {repository} from {endpoint} (with a copy at hand, pass --model DIR)")
    })
}

fn agent() -> Agent {
    let seconds =
        variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u32>().ok()).unwrap_or(30);
    let patience = Some(Duration::from_secs(seconds.into()));
    #[expect(deprecated, reason = "the post-quantum provider takes minutes to build")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crypto);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(patience)
        .timeout_connect(patience)
        .timeout_recv_response(patience)
        // For each read and write, so that a stalled transfer fails and a slow one does not.
        .timeout_per_read(patience)
        .timeout_per_write(patience);
    config.build().into()
}

/// The token is not passed on to where the hub redirects.
fn send(mut request: RequestBuilder<WithoutBody>) -> Result<Response<Body>, ureq::Error> {
    if let Some(token) = variable("HF_TOKEN") {
        request = request.header("Authorization", format!("Bearer {}", token.trim()));
    }
    request.call()
}

fn progress(file: &str, bytes: Option<u64>) -> Result<ProgressBar> {
    if is_on("HF_HUB_DISABLE_PROGRESS_BARS") {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = bytes.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
    if bar.is_hidden() {
        eprintln!("fetching {file}");
    }
    Ok(bar.with_message(file.to_owned()))
}

/// Writes a whole file or none. A download goes to a file with no name, so that nothing is left of
/// it even if the process is killed.
fn save(path: &Path, mut content: impl Read) -> Result<()> {
    let mut save = || {
        let folder = path.parent().context("it is no file")?;
        std::fs::create_dir_all(folder)?;
        let mut download = tempfile::tempfile_in(folder)?;
        io::copy(&mut content, &mut download)?;
        download.rewind()?;

        // The umask decides who may read it, as for any other file. Users often share this cache.
        let permissions = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        io::copy(&mut download, file.as_file_mut())?;
        // A file in the cache is never checked again, so a power cut must not leave half of one.
        file.as_file().sync_all()?;
        file.persist(path)?;
        anyhow::Ok(())
    };
    save().with_context(|| format!("while saving {}", path.display()))
}
