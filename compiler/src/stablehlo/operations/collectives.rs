//! Collectives among one device, where they have nothing to exchange.

use super::site::{Lowered, Site, unsupported};
use crate::{DType, Scalar, Term, Type};

pub(super) fn exchange<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let named =
        ["replica_groups", "source_target_pairs"].map(|name| site.operation.attribute(name));
    let devices = Vec::from_iter(named.iter().flatten().flat_map(|it| it.words()));
    if site.device_count > 1 || devices.iter().any(|&device| device != "0") {
        return unsupported("among several devices");
    }
    // A device that is no pair's target gets zeros.
    let receives = named[1].is_none() || !devices.is_empty();
    let result = |(&arg, ty): (&Term<'t>, Type)| {
        if receives { arg.convert(ty.dtype) } else { arg.like(0.0) }
    };
    Ok(site.args.iter().zip(site.result_types()?).map(result).collect())
}

pub(super) fn own_number<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    if site.device_count > 1 {
        return unsupported("among several devices");
    }
    Ok(site.trace.scalar(Scalar::from_int(DType::U32, 0)))
}

/// The body of a `shard_map`, whose one shard is the whole.
pub(super) fn manual_computation<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    site.inlined().map_or_else(|| unsupported("among several devices"), Ok)
}
