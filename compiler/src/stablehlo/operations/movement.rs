//! The operations that move elements, to fixed places or to places that are data.

use super::site::{Lowered, Site, invalid};
use crate::ops::{Binary, Compound, Gather, Movement, Padding, Scatter, Slices, Span};
use crate::stablehlo::print::{GATHER_FIELDS, SCATTER_FIELDS};
use crate::{DType, Term, Type};
use minxla_toolchain::CompactSort;

pub(super) fn broadcast<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [x] = site.exactly()?;
    Ok(placed(x, &site.ty()?.shape, site.list("broadcast_dimensions")?))
}

/// An array of `shape` in which the axes of `x` are `axes`, in any order.
pub(super) fn placed<'t>(x: Term<'t>, shape: &[usize], mut axes: Vec<usize>) -> Term<'t> {
    let mut order = Vec::from_iter(0..axes.len());
    order.order_by_key(|&axis| axes[axis]);
    axes.sort_unstable();
    if order.is_sorted() { x } else { x.transpose(&order) }.broadcast(shape, &axes)
}

/// The older form, whose new axes come first.
pub(super) fn broadcast_leading<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let ([x], leading) = (site.exactly()?, site.list::<usize>("broadcast_sizes")?);
    let shape = [&leading[..], &x.ty().shape].concat();
    Ok(x.broadcast(&shape, &Vec::from_iter(leading.len()..shape.len())))
}

/// NumPy's `take`, where the first axes of the operand and of the positions go in step.
pub(super) fn index_select<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [x, positions] = site.exactly()?;
    let (rank, components) = (x.ty().rank(), positions.ty().rank());
    let axis = site.axis("dim", None, rank)?;
    let batch = site.each::<isize>("batch_dims", 1, None)?[0];
    let batch = if batch < 0 { components } else { 0 }.checked_add_signed(batch);
    let Some(batch) = batch.filter(|&it| it <= axis.min(components)) else {
        return invalid("`batch_dims` is too many");
    };
    let numbering = components - batch;
    let slices = Slices {
        within: (batch..axis).chain(axis + numbering..rank + numbering - 1).collect(),
        collapsed: vec![axis],
        batch: [(0..batch).collect(), (0..batch).collect()],
        starts: vec![axis],
        components,
    };
    let mut sizes = x.ty().shape;
    sizes[..batch].fill(1);
    sizes[axis] = 1;
    Ok(site.apply(Gather { slices, sizes }))
}

pub(super) fn pad<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let rank = site.rank;
    let (low, high) =
        (site.each("edge_padding_low", rank, None)?, site.each("edge_padding_high", rank, None)?);
    let interior = site.each("interior_padding", rank, None)?;
    let padding = (0..rank).map(|i| Padding { low: low[i], high: high[i], interior: interior[i] });
    Ok(site.apply(Movement::Pad(padding.collect())))
}

pub(super) fn slice<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let each = |name| site.each::<usize>(name, site.rank, None);
    let (starts, limits, steps) =
        (each("start_indices")?, each("limit_indices")?, each("strides")?);
    let span = |i: usize| match (limits[i].checked_sub(starts[i]), steps[i]) {
        (Some(length), step @ 1..) => {
            Ok(Span { start: starts[i], count: length.div_ceil(step), step })
        }
        _ => invalid("a range runs backwards, or has a stride of 0"),
    };
    Ok(site.apply(Movement::Slice((0..site.rank).map(span).collect::<Lowered<_>>()?)))
}

fn slices(site: &Site, record: &str, names: [&str; 5]) -> Lowered<Slices> {
    let [within, collapsed, own, beside, starts] = names.map(|name| site.within(record, name));
    let components = site.within(record, "index_vector_dim")?.first().copied().unwrap_or(0);
    Ok(Slices {
        within: within?,
        collapsed: collapsed?,
        batch: [own?, beside?],
        starts: starts?,
        components,
    })
}

pub(super) fn gather<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let slices = slices(site, "dimension_numbers", GATHER_FIELDS)?;
    let mut sizes: Vec<usize> = site.list("slice_sizes")?;
    // Along an axis that a slice does not span, 0 says no more than 1.
    for (axis, size) in sizes.iter_mut().enumerate() {
        if slices.collapsed.contains(&axis) || slices.batch[0].contains(&axis) {
            *size = 1.max(*size);
        }
    }
    Ok(site.apply(Gather { slices, sizes }))
}

pub(super) fn scatter<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let (slices, [body]) =
        (slices(site, "scatter_dimension_numbers", SCATTER_FIELDS)?, site.scalar_bodies()?);
    let scatter = Scatter { slices, is_unique: site.is_set("unique_indices"), body };
    Ok(site.trace.apply_all(Compound::Scatter(scatter), site.args))
}

/// One index for `x`, from a number for each of its axes.
fn index<'t>(x: Term<'t>, starts: &[Term<'t>]) -> Lowered<Term<'t>> {
    if starts.len() != x.ty().rank() {
        return invalid("it needs a start for each axis");
    }
    let components = Vec::from_iter(starts.iter().map(|it| it.reshape(&[1])));
    Ok(match components.is_empty() {
        true => x.trace().zeros(&Type::new(DType::I32, [0])),
        false => x.trace().apply(Movement::Concatenate(0), &components),
    })
}

pub(super) fn dynamic_slice<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [x, starts @ ..] = site.args else { return invalid("it needs an operand") };
    let gather = Gather { slices: Slices::one(starts.len()), sizes: site.list("slice_sizes")? };
    Ok(x.with(gather, index(*x, starts)?))
}

pub(super) fn dynamic_update_slice<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [x, update, starts @ ..] = site.args else {
        return invalid("it needs an operand and an update");
    };
    let room = x
        .ty()
        .shape
        .into_iter()
        .zip(update.ty().shape)
        .map(|(whole, part)| whole.saturating_sub(part));
    let inside = starts.iter().zip(room.chain(std::iter::repeat(0))).map(|(start, room)| {
        start.with(Binary::Max, start.like(0.0)).with(Binary::Min, start.like(room as f64))
    });
    let (index, body) = (
        index(*x, &Vec::from_iter(inside))?,
        site.trace.scalar_region(&[x.dtype(); 2], |it| vec![it[1]]),
    );
    let scatter = Scatter { slices: Slices::one(starts.len()), is_unique: true, body };
    Ok(site.trace.apply_all(Compound::Scatter(scatter), &[*x, index, *update])[0])
}
