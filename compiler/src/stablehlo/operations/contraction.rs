//! Matrix products and convolutions.

use super::site::{Lowered, Site, invalid, unsupported};
use crate::ops::{Axes, Conv, Dot, Movement, Op, Precision};
use crate::stablehlo::tree::{Attribute, field};
use crate::{DType, Term};

/// The type in which to contract `operands` for a `result`: the widest of them, unless that would
/// lose some of an operand's values.
fn working_type(operands: [DType; 2], result: DType) -> DType {
    if result.is_complex() || operands.iter().any(|it| it.is_complex()) {
        return working_type(operands.map(DType::real), result.real()).complex();
    }
    let wider =
        |widest: DType, next: DType| if next.bytes() > widest.bytes() { next } else { widest };
    let widest = operands.into_iter().fold(result, wider);
    let is_lossy = |operand: DType| match widest {
        // Of the 16-bit types, none holds all the values of another.
        DType::F16 | DType::Bf16 => operand != widest && operand.bytes() == 2,
        _ => operand.is_float() && !widest.is_float(),
    };
    match operands.into_iter().any(is_lossy) {
        true if widest.bytes() == 8 => DType::F64,
        true => DType::F32,
        false => widest,
    }
}

/// Applies a contraction in its [`working_type`], and converts the result.
fn contract<'t>(
    site: &Site<'_, 't>,
    mut sides: [Term<'t>; 2],
    op: impl FnOnce(Precision) -> Op,
) -> Lowered<Term<'t>> {
    let asked =
        site.operation.attribute("precision_config").map(Attribute::words).unwrap_or_default();
    let mut precision =
        if asked.iter().all(|&word| word == "DEFAULT") { site.default } else { Precision::Full };
    // The default precision lets floats be rounded. Integers are not, though they become floats.
    if sides.iter().any(|side| side.dtype().is_integer() && side.dtype().bytes() > 1) {
        precision = Precision::Full;
    }
    let mut accumulates_in_f64 = false;
    if let Some(Attribute::Record(algorithm)) = site.operation.attribute("algorithm") {
        let word =
            |name: &str| field(algorithm, name).and_then(Attribute::word).unwrap_or_default();
        // Several passes over parts of the operands stand for one over all their bits.
        let types = ["lhs_precision_type", "rhs_precision_type"]
            .map(word)
            .map(|it| if word("num_primitive_operations") == "1" { it } else { "" });
        precision = if types == ["tf32"; 2] { site.default } else { Precision::Full };
        for (side, name) in sides.iter_mut().zip(types) {
            *side = match name {
                "" | "tf32" | "f64" => *side,
                other => match DType::from_mlir_name(other).filter(|it| it.is_float()) {
                    // A complex operand has no such type.
                    Some(dtype) => {
                        if side.dtype().is_complex() {
                            *side
                        } else {
                            side.convert(dtype)
                        }
                    }
                    None => return unsupported(&format!("with an algorithm in {other}")),
                },
            };
        }
        accumulates_in_f64 = word("accumulation_type") == "f64";
    }
    // bf16 holds every narrow float, and lets tensor cores multiply them.
    let sides = sides.map(|side| match side.dtype() {
        narrow if narrow.is_narrow() && narrow.is_float() => side.convert(DType::Bf16),
        narrow if narrow.is_narrow() => side.convert(DType::I8),
        _ => side,
    });
    let result = match site.ty.dtype {
        _ if accumulates_in_f64 => DType::F64,
        narrow if narrow.is_narrow() => narrow.accumulator(),
        other => other,
    };
    let dtype = working_type(sides.map(Term::dtype), result);
    let [x, y] = sides.map(|it| it.convert(dtype));
    Ok(x.with(op(precision), y).convert(site.ty.dtype))
}

pub(super) fn convolution<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let axes = |roles: &Attribute, batch, feature| {
        let roles = roles.words();
        let find = |role: &str| roles.iter().position(|&it| it == role);
        let spatial = (0..roles.len().checked_sub(2)?).map(|i| find(&i.to_string()));
        Some(Axes {
            batch: find(batch)?,
            feature: find(feature)?,
            spatial: spatial.collect::<Option<_>>()?,
        })
    };
    let all = match site.required("dimension_numbers")?.items() {
        [x, w, y] => [axes(x, "b", "f"), axes(w, "o", "i"), axes(y, "b", "f")],
        _ => [None, None, None],
    };
    let [Some(input), Some(filter), Some(output)] = all else {
        return invalid("its axes are not like [b, 0, f]x[0, i, o]->[b, 0, f]");
    };
    let ([x, w], rank) = (site.exactly()?, filter.spatial.len());
    let reversals = site.each("window_reversal", rank, Some("false".to_owned()))?;
    let reversed = filter.spatial.iter().zip(reversals).filter(|(_, it)| it == "true" || it == "1");
    let reversed: Vec<_> = reversed.map(|(&axis, _)| axis).collect();
    let w = if reversed.is_empty() { w } else { w.apply(Movement::Reverse(reversed)) };

    let windows = site.windows(rank, ["lhs_dilation", "rhs_dilation"])?;
    let (feature_groups, batch_groups) =
        (site.number("feature_group_count", Some(1))?, site.number("batch_group_count", Some(1))?);
    contract(site, [x, w], |precision| {
        Conv { input, filter, output, windows, feature_groups, batch_groups, precision }.into()
    })
}

pub(super) fn dot<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let axes = |name| site.within("dot_dimension_numbers", name);
    let batch = [axes("lhs_batching_dimensions")?, axes("rhs_batching_dimensions")?];
    let contracting = [axes("lhs_contracting_dimensions")?, axes("rhs_contracting_dimensions")?];
    contract(site, site.exactly()?, |precision| Dot { batch, contracting, precision }.into())
}
