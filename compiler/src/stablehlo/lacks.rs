//! Finds all that a program needs and minxla lacks, so that it can be reported at once.

use super::declared::Declared;
use super::operations::rule;
use super::tree::Operation;
use super::tuples;
use crate::Type;

const STRUCTURE: [&str; 10] = [
    "builtin.module",
    "func.func",
    "func.call",
    "func.return",
    "stablehlo.return",
    "stablehlo.composite",
    "sdy.mesh",
    "sdy.return",
    tuples::TUPLE,
    tuples::MEMBER,
];

/// What users call a family of operations or types, and words in the names of its members.
const FAMILIES: [(&str, &[&str]); 9] = [
    ("quantised types", &["quant"]),
    ("shapes that depend on data", &["?", "<*", "<=", "dynamic_", "set_dimension_size"]),
    ("transfers between devices and hosts", &[".send ", ".recv ", ".infeed ", ".outfeed "]),
    (
        "Pallas kernels",
        &["@mosaic_gpu", "@tpu_custom_call", "xla.gpu.triton", "@triton_kernel_call"],
    ),
    ("callbacks that were lowered for another platform", &["_python_"]),
    ("calls to these routines of cuDNN and cuBLAS", &["@__cudnn$", "@__cublas$"]),
    ("ragged collectives", &["ragged_all_to_all"]),
    ("JAX's hooks into XLA's partitioner", &["@InspectSharding", "@CustomSPMDPartitioning"]),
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

/// The family of a type that minxla lacks.
fn type_family(declared: &Declared) -> Option<String> {
    match declared {
        Declared::TooLarge(_) => Some(format!(
            "arrays of over {} axes or 2^{} elements",
            Type::MAX_RANK,
            Type::MAX_LEN.ilog2()
        )),
        other => family(&other.to_string()).map(String::from),
    }
}

pub(super) fn describe_type(declared: &Declared) -> String {
    with_family(&format!("the type {declared}"), type_family(declared).as_deref())
}

/// Whether the operation `name` is read.
pub(super) fn is_known(name: &str) -> bool {
    STRUCTURE.contains(&name) || rule(name).is_some()
}

/// What `operation` is, if minxla lacks it.
pub(super) fn describe(operation: &Operation) -> Option<String> {
    let name = operation.meaning();
    (!is_known(&operation.name) && !is_known(&name)).then(|| with_family(&name, family(&name)))
}

/// Each operation and each family of types that is lacking, with its first use.
pub(super) fn all(module: &Operation) -> Vec<(String, &Operation)> {
    let mut lacks: Vec<(String, &Operation)> = Vec::new();
    let mut families = Vec::new();
    module.walk(&mut |operation| {
        let parameters = operation.regions.iter().flat_map(|it| &it.parameters).map(|it| &it.1);
        let is_lacking =
            |it: &&Declared| matches!(it, Declared::TooLarge(_) | Declared::Lacking(_));
        for declared in operation.types.iter().chain(parameters).filter(is_lacking) {
            let family = type_family(declared).unwrap_or_else(|| declared.to_string());
            if !families.contains(&family) {
                families.push(family);
                lacks.push((describe_type(declared), operation));
            }
        }
        let what = describe(operation).filter(|what| lacks.iter().all(|it| it.0 != *what));
        lacks.extend(what.map(|what| (what, operation)));
    });
    lacks
}
