//! Gives the attributes of an HLO instruction the names and the forms that StableHLO has.

use super::syntax::element_name;
use crate::ops::Collective;
use crate::stablehlo::scanner::Parser;
use crate::stablehlo::tree::{Attribute, Record};
use serde_json::Value;

/// The opcode, or nothing for any; HLO's name; and StableHLO's. The first row that fits counts.
const NAMES: &[(&str, &str, &str)] = &[
    ("all-gather", "dimensions", "all_gather_dim"),
    ("broadcast", "dimensions", "broadcast_dimensions"),
    ("call", "to_apply", "callee"),
    ("compare", "direction", "comparison_direction"),
    ("compare", "type", "compare_type"),
    ("concatenate", "dimensions", "dimension"),
    ("get-dimension-size", "dimensions", "dimension"),
    ("reduce-scatter", "dimensions", "scatter_dimension"),
    ("rng", "distribution", "rng_distribution"),
    ("rng-bit-generator", "algorithm", "rng_algorithm"),
    ("scan", "dimensions", "dimension"),
    ("sort", "dimensions", "dimension"),
    ("transpose", "dimensions", "permutation"),
    ("", "calls", "callee"),
    ("", "custom_call_target", "call_target_name"),
    ("", "dynamic_slice_sizes", "slice_sizes"),
    ("", "lhs_batch_dims", "lhs_batching_dimensions"),
    ("", "lhs_contracting_dims", "lhs_contracting_dimensions"),
    ("", "lhs_ragged_dims", "lhs_ragged_dimensions"),
    ("", "operand_precision", "precision_config"),
    ("", "rhs_batch_dims", "rhs_batching_dimensions"),
    ("", "rhs_contracting_dims", "rhs_contracting_dimensions"),
    ("", "rhs_group_dims", "rhs_group_dimensions"),
    // These are in a `backend_config`.
    ("", "lhs_batch_dimensions", "lhs_batching_dimensions"),
    ("", "rhs_batch_dimensions", "rhs_batching_dimensions"),
];

/// The numbers, names and strings in `text`, without its brackets and comments.
pub(super) fn words(text: &str) -> Vec<&str> {
    let is_separator = |c: char| c.is_whitespace() || "(){}[],\"%/".contains(c);
    let mut parser = Parser::new(text);
    let mut words = Vec::new();
    while let Some(first) = parser.rest().chars().next() {
        let word = parser.rest().split(is_separator).next().unwrap_or_default();
        parser.at += word.len().max(first.len_utf8());
        if !word.is_empty() {
            words.push(word);
        }
    }
    words
}

/// The name that the computation `name` has as a function. None of them is `main`.
pub(super) fn function_name(name: &str) -> String {
    format!("%{}", name.trim_start_matches('%'))
}

fn word(text: impl Into<String>) -> Attribute {
    Attribute::Word(text.into())
}

/// The attribute `name=text` of an instruction.
pub(super) fn translate(opcode: &str, name: &str, text: &str, into: &mut Record) {
    let fits = |row: &&(&str, &str, &str)| (row.0.is_empty() || row.0 == opcode) && row.1 == name;
    let name = NAMES.iter().find(fits).map_or(name, |row| row.2);
    let value = match name {
        "metadata" | "sharding" | "frontend_attributes" | "called_computations" => return,
        "window" => return window(opcode, text, into),
        "padding" => {
            let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
            return columns(names, text.split('x').map(|axis| axis.split('_')), "0", into);
        }
        "slice" => {
            let ranges = words(text).into_iter().map(|range| range.split(':'));
            return columns(["start_indices", "limit_indices", "strides"], ranges, "1", into);
        }
        "dim_labels" => {
            let labels = |array: &str| Attribute::of_numbers(array.chars());
            let arrays = text.split("->").flat_map(|side| side.split('_')).map(labels);
            return into.push(("dimension_numbers".into(), Attribute::List(arrays.collect())));
        }
        "order" if text == "TOTAL" => {
            return into.push(("compare_type".into(), word("TOTALORDER")));
        }
        "dimensions" if opcode == "all-to-all" => {
            let axis = || Attribute::of_numbers(words(text));
            return into
                .extend(["split_dimension", "concat_dimension"].map(|it| (it.into(), axis())));
        }
        "replica_groups" | "source_target_pairs" => groups(text).unwrap_or(Attribute::Opaque),
        "algorithm" => algorithm(text),
        "callee" => word(function_name(text)),
        "call_target_name" => word(text.trim_matches('"')),
        "precision_config" => Attribute::of_numbers(words(&text.to_uppercase())),
        "rng_algorithm" | "rng_distribution" => {
            word(text.trim_start_matches("rng_").to_uppercase())
        }
        _ if text.starts_with(['{', '[']) => Attribute::of_numbers(words(text)),
        _ => word(text),
    };
    into.push((name.into(), value));
}

/// The options of a library's routine, in JSON or as an MLIR dictionary. `None` if they are neither.
pub(super) fn backend_config(text: &str, into: &mut Record) -> Option<()> {
    // It used to be a string.
    let text = serde_json::from_str::<String>(text).unwrap_or_else(|_| text.into());
    match serde_json::from_str(&text) {
        Ok(json) => options("", &json, into),
        // Anything but braces is private to some routine that minxla lacks.
        Err(_) => {
            let fields = Parser::new(&text).dictionary().ok()?;
            into.push(("backend_config".into(), Attribute::Record(fields)));
        }
    }
    Some(())
}

/// Each leaf of a `backend_config` becomes an attribute, under its own key.
fn options(key: &str, json: &Value, into: &mut Record) {
    match json {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| options(key, value, into)),
        Value::String(text) => translate("", key, text, into),
        // As JSON, a list is written much as HLO writes one.
        other => translate("", key, &other.to_string(), into),
    }
}

/// A list of each name, with the entry in that position of each row, or else the `usual` one.
fn columns<'a>(
    names: [&str; 3],
    rows: impl Iterator<Item = impl Iterator<Item = &'a str>>,
    usual: &str,
    into: &mut Record,
) {
    let rows = Vec::from_iter(rows.map(Vec::from_iter));
    for (at, name) in names.into_iter().enumerate() {
        let column = rows.iter().map(|row| row.get(at).copied().unwrap_or(usual));
        into.push((name.into(), Attribute::of_numbers(column)));
    }
}

/// Such as `{{0,2},{1,3}}`, or `[2,2]<=[2,2]T(1,0)`, which reshapes, transposes and reshapes an iota.
fn groups(text: &str) -> Option<Attribute> {
    let Some((shape, iota)) = text.split_once("<=") else {
        let rows = text.strip_prefix('{')?.split('}').map(|row| Attribute::of_numbers(words(row)));
        return Some(Attribute::List(rows.collect()));
    };
    let numbers =
        |text| words(text).iter().map(|it| it.parse().ok()).collect::<Option<Vec<usize>>>();
    let (sizes, order) = iota.split_once('T').unwrap_or((iota, ""));
    let (shape, sizes, order) = (numbers(shape)?, numbers(sizes)?, numbers(order)?);
    let count = sizes.iter().try_fold(1, |count: usize, &size| count.checked_mul(size))?;
    let &[_, width @ (1..)] = &shape[..] else { return None };
    let is_order = order.len() == sizes.len() && (0..sizes.len()).all(|axis| order.contains(&axis));
    if count > Collective::MAX_RANKS || !(is_order || order.is_empty()) {
        return None;
    }
    let ranks = ndarray::ArrayD::from_shape_vec(sizes, (0..count).collect()).ok()?;
    let ranks = Vec::from_iter(if is_order { ranks.permuted_axes(order) } else { ranks });
    Some(Attribute::List(ranks.chunks(width).map(Attribute::of_numbers).collect()))
}

/// Such as `{size=3x3 stride=2x2 pad=0_1x0_1}`.
fn window(opcode: &str, text: &str, into: &mut Record) {
    let is_pool = opcode == "reduce-window";
    for (key, axes) in words(text).into_iter().filter_map(|field| field.split_once('=')) {
        let name = match key {
            "size" => "window_dimensions",
            "stride" => "window_strides",
            "pad" => "padding",
            "lhs_dilate" if is_pool => "base_dilations",
            "lhs_dilate" => "lhs_dilation",
            "rhs_dilate" if is_pool => "window_dilations",
            "rhs_dilate" => "rhs_dilation",
            "rhs_reversal" => "window_reversal",
            other => other,
        };
        into.push((name.into(), Attribute::of_numbers(axes.split(['x', '_']))));
    }
}

/// Such as `dot_bf16_bf16_f32_x3`, which names both operands' types, the sums', and the passes.
fn algorithm(text: &str) -> Attribute {
    let text = text.to_lowercase();
    let parts = Vec::from_iter(text.trim_start_matches("alg_").split('_'));
    let ["dot", lhs, rhs, sums, ref passes @ ..] = parts[..] else { return Attribute::Opaque };
    if lhs == "any" {
        return Attribute::Opaque;
    }
    let passes = passes.first().map_or("1", |it| it.trim_start_matches('x'));
    let fields = [
        ("lhs_precision_type", element_name(lhs)),
        ("rhs_precision_type", element_name(rhs)),
        ("accumulation_type", element_name(sums)),
        ("num_primitive_operations", passes.into()),
    ];
    Attribute::Record(fields.map(|(name, value)| (name.into(), word(value))).into())
}
