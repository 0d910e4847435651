//! Sorting, and taking the first few in order.

use super::site::{Lowered, Site, invalid};
use crate::composite::in_total_order;
use crate::ops::{Compound, Relation};
use crate::{DType, Term};

pub(super) fn sort<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let ([before], axis) = (site.scalar_bodies()?, site.axis("dimension", Some(-1), site.rank)?);
    Ok(site.trace.apply_all(Compound::sort(axis, before), site.args))
}

pub(super) fn top_k<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let [x] = site.exactly()?;
    let Some(axis) = site.rank.checked_sub(1) else { return invalid("it needs an axis") };
    let order =
        if site.operation.symbol("largest") == "false" { Relation::Lt } else { Relation::Gt };
    first(site, by_first(&[x, x.positions(axis, DType::I32)], axis, order), axis)
}

/// XLA's call to CUB, which sorts keys and any values along their last axis.
pub(super) fn radix_sort<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let (Some(axis), [_] | [_, _]) = (site.rank.checked_sub(1), site.args) else {
        return invalid("it needs keys with an axis");
    };
    let order = if site.is_set("descending") { Relation::Gt } else { Relation::Lt };
    site.with_spare_results(by_first(site.args, axis, order))
}

/// `arrays`, sorted by the total order of the first.
fn by_first<'t>(arrays: &[Term<'t>], axis: usize, order: Relation) -> Vec<Term<'t>> {
    let trace = arrays[0].trace();
    let dtypes = Vec::from_iter(arrays.iter().flat_map(|array| [array.dtype(); 2]));
    let before = trace.scalar_region(&dtypes, |it| {
        let [a, b] =
            [it[0], it[1]].map(|it| if it.dtype().is_float() { in_total_order(it) } else { it });
        vec![a.is(order, b)]
    });
    trace.apply_all(Compound::sort(axis, before), arrays)
}

/// It may miss some, and ours does not.
pub(super) fn approximate_top_k<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let ([before], &[axis]) =
        (site.scalar_bodies()?, &site.within("mhlo.backend_config", "reduction_dim")?[..])
    else {
        return invalid("it needs `reduction_dim`");
    };
    let sorted =
        site.trace.apply_all(Compound::sort(axis, before), &site.args[..site.args.len() / 2]);
    first(site, sorted, axis)
}

/// As many of each as the results are declared to have.
fn first<'t>(site: &Site<'_, 't>, sorted: Vec<Term<'t>>, axis: usize) -> Lowered<Vec<Term<'t>>> {
    let count = match site.shape {
        Some(shape) => shape.get(axis).copied().unwrap_or(0),
        None => site.number("k", None)?,
    };
    Ok(sorted.into_iter().map(|it| it.narrow(axis, 0, count)).collect())
}
