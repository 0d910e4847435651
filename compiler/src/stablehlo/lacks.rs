//! Finds all that a program needs and minxla lacks, so that it can be reported at once.

use super::operations::rule;
use super::tree::Operation;
use crate::Type;

const STRUCTURE: [&str; 8] = [
    "builtin.module",
    "func.func",
    "func.call",
    "func.return",
    "stablehlo.return",
    "stablehlo.composite",
    "sdy.mesh",
    "sdy.return",
];

/// What users call a family of operations or types, and words in the names of its members.
const FAMILIES: [(&str, &[&str]); 6] = [
    ("quantised types", &["quant"]),
    ("dynamic shapes", &["?", "<*", "dynamic_", "set_dimension_size", "shape_assertion"]),
    ("transfers between devices and hosts", &[".send ", ".recv ", ".infeed ", ".outfeed "]),
    (
        "Pallas kernels",
        &["@mosaic_gpu", "@tpu_custom_call", "xla.gpu.triton", "@triton_kernel_call"],
    ),
    ("callbacks that were lowered for another platform", &["_python_"]),
    ("foreign custom calls, such as those of jax.ffi", &["@"]),
];

/// The family of the operation or type that is written as `text`.
fn family(text: &str) -> Option<&'static str> {
    let spaced = format!("{text} ");
    let found = FAMILIES.iter().find(|(_, words)| words.iter().any(|word| spaced.contains(word)));
    found.map(|&(family, _)| family)
}

fn with_family(text: &str, family: Option<&str>) -> String {
    family.map_or(text.into(), |family| format!("{family} ({text})"))
}

/// The family of a type that minxla lacks. One that can be parsed is just too large.
fn type_family(text: &str) -> Option<String> {
    match super::parse::tensor(text) {
        Some(_) => Some(format!(
            "arrays of over {} axes or 2^{} elements",
            Type::MAX_RANK,
            Type::MAX_LEN.ilog2()
        )),
        None => family(text).map(String::from),
    }
}

pub(super) fn describe_type(text: &str) -> String {
    with_family(&format!("the type {text}"), type_family(text).as_deref())
}

/// What `operation` is, if minxla lacks it.
pub(super) fn describe(operation: &Operation) -> Option<String> {
    let name = operation.meaning();
    let is_known = STRUCTURE.contains(&&*operation.name) || rule(&name).is_some();
    (!is_known).then(|| with_family(&name, family(&name)))
}

/// Each operation and each family of types that is lacking, with its first use.
pub(super) fn all(module: &Operation) -> Vec<(String, &Operation)> {
    let mut lacks: Vec<(String, &Operation)> = Vec::new();
    let mut families = Vec::new();
    module.walk(&mut |operation| {
        let parameters = operation.regions.iter().flat_map(|it| &it.parameters).map(|it| &it.1);
        for text in operation.types.iter().chain(parameters).filter_map(|it| it.as_ref().err()) {
            let family = type_family(text).unwrap_or_else(|| text.to_string());
            if !families.contains(&family) {
                families.push(family);
                lacks.push((describe_type(text), operation));
            }
        }
        let what = describe(operation).filter(|what| lacks.iter().all(|it| it.0 != *what));
        lacks.extend(what.map(|what| (what, operation)));
    });
    lacks
}
