//! Matrix products and convolutions.

use super::movement;
use super::site::{Lowered, Site, invalid, unsupported};
use crate::ops::{Axes, Binary, Conv, Cumulation, Dot, Movement, Op, Pool, Precision, Relation};
use crate::stablehlo::tree::{Attribute, field};
use crate::{DType, Term, composite};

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

/// The types that a contraction asks to be computed in, by their names in MLIR.
struct Algorithm<'a> {
    /// There are none for several passes over parts of the operands, which stand for one over all their bits.
    operands: [Option<&'a str>; 2],
    accumulator: Option<&'a str>,
}

impl<'a> Algorithm<'a> {
    fn of(site: &Site<'a, '_>) -> Option<Self> {
        let Attribute::Record(fields) = site.operation.attribute("algorithm")? else { return None };
        let word = |name| field(fields, name).and_then(Attribute::word);
        let operands = match word("num_primitive_operations") {
            Some("1") => ["lhs_precision_type", "rhs_precision_type"].map(word),
            _ => [None; 2],
        };
        Some(Self { operands, accumulator: word("accumulation_type") })
    }
}

/// `side` in the type that an [`Algorithm`] names for it.
fn rounded<'t>(side: Term<'t>, name: Option<&str>) -> Lowered<Term<'t>> {
    let Some(name) = name.filter(|&it| it != "tf32" && it != "f64") else { return Ok(side) };
    match DType::from_mlir_name(name).filter(|it| it.is_float()) {
        Some(_) if side.dtype().is_complex() => Ok(side),
        Some(dtype) => Ok(side.convert(dtype)),
        None => unsupported(&format!("with an algorithm in {name}")),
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
    let algorithm = Algorithm::of(site);
    if let Some(algorithm) = &algorithm {
        precision =
            if algorithm.operands == [Some("tf32"); 2] { site.default } else { Precision::Full };
        for (side, name) in sides.iter_mut().zip(algorithm.operands) {
            *side = rounded(*side, name)?;
        }
    }
    let accumulates_in_f64 = algorithm.is_some_and(|it| it.accumulator == Some("f64"));
    // bf16 holds every narrow float, and lets tensor cores multiply them.
    let sides = sides.map(|side| match side.dtype() {
        narrow if narrow.is_narrow() && narrow.is_float() => side.convert(DType::Bf16),
        narrow if narrow.is_narrow() => side.convert(DType::I8),
        _ => side,
    });
    let result = match site.dtype {
        _ if accumulates_in_f64 => DType::F64,
        narrow if narrow.is_narrow() => narrow.accumulator(),
        other => other,
    };
    let dtype = working_type(sides.map(Term::dtype), result);
    let [x, y] = sides.map(|it| it.convert(dtype));
    Ok(x.with(op(precision), y).convert(site.dtype))
}

/// The axes of a convolution's input, filter and result.
fn convolution_axes(site: &Site) -> Lowered<[Axes; 3]> {
    let labelled = |roles: &Attribute, batch, feature| {
        let roles = roles.words();
        let find = |role: &str| roles.iter().position(|&it| it == role);
        let spatial = (0..roles.len().checked_sub(2)?).map(|i| find(&i.to_string()));
        Some(Axes {
            batch: find(batch)?,
            feature: find(feature)?,
            spatial: spatial.collect::<Option<_>>()?,
        })
    };
    let raw = |array: &str, batch: &str, feature: &str| {
        let axes = |role: &str| site.within("dimension_numbers", &format!("{array}_{role}")).ok();
        let axis =
            |role: &str| Some(axes(&format!("{role}_dimension"))?.first().copied().unwrap_or(0));
        Some(Axes {
            batch: axis(batch)?,
            feature: axis(feature)?,
            spatial: axes("spatial_dimensions")?,
        })
    };
    let all = match site.operation.attribute("dimension_numbers").map(Attribute::items) {
        Some([x, w, y]) => [labelled(x, "b", "f"), labelled(w, "o", "i"), labelled(y, "b", "f")],
        _ => [
            raw("input", "batch", "feature"),
            raw("kernel", "output_feature", "input_feature"),
            raw("output", "batch", "feature"),
        ],
    };
    match all {
        [Some(input), Some(filter), Some(output)] => Ok([input, filter, output]),
        _ => invalid("its axes are not like [b, 0, f]x[0, i, o]->[b, 0, f]"),
    }
}

/// The axis of a convolution's result that has its features.
pub(super) fn feature_axis(site: &Site) -> Lowered<usize> {
    convolution_axes(site).map(|[_, _, output]| output.feature)
}

pub(super) fn convolution<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [input, filter, output] = convolution_axes(site)?;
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

/// The batch axes and then the contracting axes of both operands.
fn dot_axes(site: &Site, record: &str) -> Lowered<[[Vec<usize>; 2]; 2]> {
    let axes = |name| site.within(record, name);
    let batch = [axes("lhs_batching_dimensions")?, axes("rhs_batching_dimensions")?];
    Ok([batch, [axes("lhs_contracting_dimensions")?, axes("rhs_contracting_dimensions")?]])
}

pub(super) fn dot<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [batch, contracting] = dot_axes(site, "dot_dimension_numbers")?;
    contract(site, site.exactly()?, |precision| Dot { batch, contracting, precision }.into())
}

/// The older form, for matrices and vectors.
pub(super) fn matrix_product<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [x, y] = site.exactly()?;
    let contracting = [vec![x.ty().rank().saturating_sub(1)], vec![0]];
    contract(site, [x, y], |precision| {
        Dot { batch: Default::default(), contracting, precision }.into()
    })
}

pub(super) fn einsum<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let args = Vec::from_iter(site.args.iter().map(|arg| arg.convert(site.dtype)));
    composite::einsum(site.operation.symbol("einsum_config"), &args, site.default).or_else(invalid)
}

/// A product in which one axis of the left operand is cut into groups, whose sizes are data. That operand is
/// repeated for each group with zeros outside it, as in XLA's own decomposition.
pub(super) fn ragged_dot<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    const RECORD: &str = "ragged_dot_dimension_numbers";
    let [x, y, sizes] = site.exactly()?;
    let [mut batch, mut contracting] = dot_axes(site, RECORD)?;
    let (ty, rhs_group) = (x.ty(), site.within(RECORD, "rhs_group_dimensions")?);
    let &[ragged] = &site.within(RECORD, "lhs_ragged_dimensions")?[..] else {
        return invalid("it needs one ragged axis");
    };
    if batch[0].contains(&ragged) {
        return contract(site, [x, y], |precision| Dot { batch, contracting, precision }.into());
    }

    // The sizes may differ along the batch, and along the axes of the ragged one's kind that come before it.
    let is_summed = contracting[0].contains(&ragged);
    let kind = if is_summed {
        contracting[0].clone()
    } else {
        ty.other_axes(&[&batch[0][..], &contracting[0]].concat())
    };
    let before = batch[0].iter().chain(kind.iter().take_while(|&&axis| axis != ragged));
    let (Some(last), true) = (sizes.ty().rank().checked_sub(1), kind.contains(&ragged)) else {
        return invalid("its groups do not suit it");
    };
    let places = Vec::from_iter(before.copied().take(last));
    let sizes = sizes.convert(DType::I64);
    let (lengths, windows) = Cumulation { axis: last, is_reversed: false }.windows(&sizes.ty());
    let ends = sizes.apply(Pool { combiner: Binary::Add, sizes: lengths, windows });
    // The groups become the last axis of `side`.
    let masked = |side: Term<'t>, places: &[usize], ragged: usize| {
        let group_axis = side.ty().rank();
        let shape = [&side.ty().shape[..], &sizes.ty().shape[last..]].concat();
        let places = [places, &[group_axis]].concat();
        let [start, end] =
            [ends - sizes, ends].map(|it| movement::placed(it, &shape, places.clone()));
        let repeated = side.broadcast(&shape, &Vec::from_iter(0..group_axis));
        site.check()?;
        let position = repeated.positions(ragged, DType::I64);
        let is_inside = position.is(Relation::Ge, start) & position.is(Relation::Lt, end);
        Ok(is_inside.select(repeated, repeated.like(0.0)))
    };

    let mut sides = [masked(x, &places, ragged)?, y];
    if is_summed {
        // Zeros on one side would not hide a NaN on the other.
        let [left, right] = [0, 1].map(|side| [&batch[side][..], &contracting[side]].concat());
        let partner = |axis: &usize| right.get(left.iter().position(|it| it == axis)?).copied();
        let partners: Option<Vec<_>> = places.iter().map(partner).collect();
        let (Some(places), Some(ragged)) = (partners, partner(&ragged)) else {
            return invalid("its operands have different numbers of shared axes");
        };
        sides[1] = masked(y, &places, ragged)?;
        batch[0].insert(0, ty.rank());
        batch[1].insert(0, y.ty().rank());
    } else {
        contracting[0].push(ty.rank());
        contracting[1].extend(rhs_group);
    }
    contract(site, sides, |precision| Dot { batch, contracting, precision }.into())
}
