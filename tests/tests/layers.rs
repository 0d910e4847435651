//! The modules of a crate form layers: each uses only those listed before it.
//!
//! Paths are read from tokens rather than from the syntax tree, so that those in macros count too.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use syn::{Item, UseTree};

const COMPILER: &[&str] = &[
    "timing",
    "types",
    "literal",
    "graph",
    "options",
    "index",
    "composite",
    "legalise",
    "reference",
    "autodiff",
    "batching",
    "stablehlo",
    "analysis",
    "passes",
    "fusion",
    "kernel",
    "cpu",
    "plan",
];

const RUNTIME: &[&str] = &[
    "host",
    "formats",
    "backend",
    "executor",
    "tuner",
    "saved",
    "bundle",
    "device",
    "team",
    "array",
    "tree",
    "transform",
    "fft",
    "linalg",
    "random",
    "nn",
    "io",
    "stablehlo",
    "tooling",
];

#[test]
fn the_compiler_is_layered() {
    assert_layered("compiler", COMPILER);
}

#[test]
fn the_runtime_is_layered() {
    assert_layered("runtime", RUNTIME);
}

#[test]
fn every_way_to_name_a_later_module_is_seen() {
    let root = "mod low; mod high; pub use high::{Thing, Other as Renamed}; pub use std::fmt;";
    let violations_in = |path: &str, text: &str| {
        let files = [("lib.rs", root), (path, text)].map(|(path, text)| (path.into(), text.into()));
        violations(&files, &["low", "high"])
    };
    for (path, text) in [
        ("low.rs", "use crate::high::Thing;"),
        ("low.rs", "use crate::{fmt, high::{Thing, Other}};"),
        ("low.rs", "use crate::Thing;"),
        ("low.rs", "use crate::{Renamed as Again};"),
        ("low.rs", "fn f() { println!(\"{}\", crate::high::g()); }"),
        ("low.rs", "mod tests { use super::super::high; }"),
        ("low/mod.rs", "fn f(_: super::Thing) {}"),
        ("low/deep.rs", "use super::{super::high::Thing, Near};"),
    ] {
        assert_eq!(violations_in(path, text), [format!("{path} uses `high`")], "{text}");
    }
    assert_eq!(violations_in("low.rs", "use super::*;"), ["low.rs uses all of the root"]);
    for (path, text) in [
        ("high.rs", "use crate::{high::Thing, low::Near};"),
        ("low.rs", "/// See [`crate::high`].\npub(crate) use crate::fmt;"),
        ("low.rs", "mod tests { use super::*; use super::high; }"),
        ("low/deep.rs", "pub(super) use super::high;"),
    ] {
        assert_eq!(violations_in(path, text), [""; 0], "{text}");
    }
    let unlisted = violations(&[("lib.rs".into(), root.into())], &["low"]);
    assert_eq!(unlisted, [r#"the crate's modules are {"high", "low"}"#]);
}

fn assert_layered(folder: &str, layers: &[&str]) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder).join("src");
    let mut files = Vec::new();
    let mut folders = vec![source.clone()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|it| it == "rs") {
                let name = path.strip_prefix(&source).unwrap().display().to_string();
                files.push((name, std::fs::read_to_string(&path).unwrap()));
            }
        }
    }
    let violations = violations(&files, layers);
    assert!(violations.is_empty(), "the order is {layers:?}, but:\n{}", violations.join("\n"));
}

/// How `files`, which are paths under `src/` with their text, break the order of `layers`.
fn violations(files: &[(String, String)], layers: &[&str]) -> Vec<String> {
    let (_, root) = files.iter().find(|(path, _)| path == "lib.rs").unwrap();
    let owners = owners(root);
    let modules = BTreeSet::from_iter(owners.values().map(String::as_str));
    if modules != BTreeSet::from_iter(layers.iter().copied()) {
        return vec![format!("the crate's modules are {modules:?}")];
    }

    let rank = |module: &str| layers.iter().position(|&layer| layer == module).unwrap();
    let mut found = BTreeSet::new();
    for (path, text) in files.iter().filter(|(path, _)| path != "lib.rs") {
        let module_path = path.trim_end_matches(".rs").trim_end_matches("/mod");
        let module_path = Vec::from_iter(module_path.split('/'));
        let mut names = Vec::new();
        names_at_root(text.parse().unwrap(), module_path.len(), &mut names);
        for name in names {
            if name == "*" {
                found.insert(format!("{path} uses all of the root"));
            } else if let Some(owner) = owners.get(&name)
                && rank(owner) > rank(module_path[0])
            {
                found.insert(format!("{path} uses `{owner}`"));
            }
        }
    }
    found.into_iter().collect()
}

/// For each name at the crate's root that is a module or is re-exported from one, that module.
fn owners(root: &str) -> HashMap<String, String> {
    let items = syn::parse_file(root).unwrap().items;
    let mut owners = HashMap::new();
    for item in &items {
        if let Item::Mod(module) = item
            && module.content.is_none()
        {
            owners.insert(module.ident.to_string(), module.ident.to_string());
        }
    }
    for item in &items {
        if let Item::Use(item) = item {
            add_reexports(&item.tree, None, &mut owners);
        }
    }
    owners
}

/// `source` is the first segment of the path that leads to `tree`.
fn add_reexports(tree: &UseTree, source: Option<String>, owners: &mut HashMap<String, String>) {
    let owner = source.as_ref().and_then(|it| owners.get(it)).cloned();
    match tree {
        UseTree::Path(path) if path.ident == "crate" || path.ident == "self" => {
            add_reexports(&path.tree, source, owners);
        }
        UseTree::Path(path) => {
            add_reexports(&path.tree, source.or(Some(path.ident.to_string())), owners);
        }
        UseTree::Group(group) => {
            for tree in &group.items {
                add_reexports(tree, source.clone(), owners);
            }
        }
        UseTree::Name(syn::UseName { ident: name })
        | UseTree::Rename(syn::UseRename { rename: name, .. }) => {
            if let Some(owner) = owner {
                owners.insert(name.to_string(), owner);
            }
        }
        UseTree::Glob(_) => assert!(owner.is_none(), "the root must name what it re-exports"),
    }
}

/// Collects the names that `tokens`, in a module `depth` levels down, look up at the crate's root.
fn names_at_root(tokens: TokenStream, depth: usize, names: &mut Vec<String>) {
    let tokens = Vec::from_iter(tokens);
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && is_word(&tokens[at - 2], "mod");
            names_at_root(group.stream(), depth + usize::from(is_module), names);
        } else if is_word(token, "crate") || is_word(token, "super") {
            follow_path(&tokens[at..], depth, names);
        }
    }
}

/// Follows the path that starts `tokens` for as long as it climbs, from `depth` levels down.
fn follow_path(tokens: &[TokenTree], depth: usize, names: &mut Vec<String>) {
    match tokens {
        [word, TokenTree::Punct(_), TokenTree::Punct(_), rest @ ..] if is_word(word, "crate") => {
            follow_path(rest, 0, names);
        }
        [word, TokenTree::Punct(_), TokenTree::Punct(_), rest @ ..] if is_word(word, "super") => {
            follow_path(rest, depth - 1, names);
        }
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let members = Vec::from_iter(group.stream());
            for member in members.split(|token| is_word(token, ",")) {
                follow_path(member, depth, names);
            }
        }
        [name, ..] if depth == 0 => names.push(name.to_string()),
        _ => {}
    }
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == word
}
