//! StableHLO's collectives, in terms of the graph's [own](crate::ops::Collective).

use super::groups;
use super::site::{Lowered, Site, invalid, spread, unsupported};
use crate::ops::{Binary, Collective, CollectiveKind, Gather, Op, Slices};
use crate::{DType, Literal, Region, Scalar, Term, Type};
use CollectiveKind::{AllGather, AllReduce, AllToAll, Permute, ReduceScatter};
use std::sync::Arc;

/// The custom call that a graph's collective is printed as.
pub(in crate::stablehlo) const COLLECTIVE: &str = "@minxla.collective";

pub(super) fn printed<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let name = site.operation.symbol("minxla.kind");
    let Some(kind) = CollectiveKind::ALL.into_iter().find(|kind| kind.name() == name) else {
        return invalid("its kind is unknown");
    };
    let groups = groups::rows(site, "minxla.groups")?;
    site.exactly().map(|[x]| Arc::new(Collective { kind, groups }).apply(x))
}

/// What `one` makes of each operand and the groups, unless nothing would move.
fn each_operand<'t>(
    site: &Site<'_, 't>,
    groups: &[Vec<usize>],
    one: impl Fn(Term<'t>, &Group) -> Lowered<Term<'t>>,
) -> Lowered<Vec<Term<'t>>> {
    if groups.iter().map(Vec::len).sum::<usize>() != site.devices.count() {
        return invalid(format!(
            "its groups must hold each of the {} devices",
            site.devices.count()
        ));
    }
    let group = Group { all: groups, size: groups.iter().map(Vec::len).max().unwrap_or(0) };
    let result = |(&x, ty): (&Term<'t>, Type)| match ty.len() {
        0 => Ok(site.trace.zeros(&ty)),
        _ if group.size == 1 => Ok(x.convert(ty.dtype)),
        _ => one(x, &group),
    };
    site.args.iter().zip(site.result_types()?).map(result).collect()
}

struct Group<'a> {
    all: &'a [Vec<usize>],
    size: usize,
}

impl Group<'_> {
    fn apply<'t>(&self, kind: CollectiveKind, x: Term<'t>) -> Term<'t> {
        Arc::new(Collective { kind, groups: self.all.to_vec() }).apply(x)
    }

    /// `x` with the axis `name` cut into a row for each member.
    fn split<'t>(&self, site: &Site<'_, 't>, x: Term<'t>, name: &str) -> Lowered<Term<'t>> {
        let mut shape = x.ty().shape;
        let axis = site.axis(name, None, shape.len())?;
        shape[axis] /= self.size;
        shape.insert(axis, self.size);
        let cut = x.reshape(&shape);
        site.check().map(|()| cut.move_axis(axis, 0))
    }

    /// The `rows` of the members, end to end along the axis `name`.
    fn join<'t>(&self, site: &Site<'_, 't>, rows: Term<'t>, name: &str) -> Lowered<Term<'t>> {
        site.check()?;
        let mut shape = rows.ty().shape.split_off(1);
        let axis = site.axis(name, None, shape.len())?;
        shape[axis] *= self.size;
        Ok(rows.move_axis(0, axis).reshape(&shape))
    }

    /// The members' `x`, combined by the body of `site`. For a sum `summing` does that. Any other
    /// body is applied to the rows that `moving` brings, so that it treats NaN as it does elsewhere.
    fn combine<'t>(
        &self,
        site: &Site<'_, 't>,
        x: Term<'t>,
        [summing, moving]: [CollectiveKind; 2],
    ) -> Lowered<Term<'t>> {
        let body = body(site, x.dtype())?;
        let x = x.convert(body.results().next().map_or(x.dtype(), |ty| ty.dtype));
        body.check_scalar(&[x.dtype(); 2], &[x.dtype()]).or_else(invalid)?;
        if body.combiner(0) == Some(Binary::Add) && Collective::can_sum(x.dtype()) {
            return Ok(self.apply(summing, x));
        }
        let rows = self.apply(moving, x);
        site.check()?;
        if let Some(combiner) = body.combiner(0) {
            return Ok(rows.reduce(combiner, &[0]));
        }
        let row = |at| rows.narrow(0, at, 1).reshape(&rows.ty().shape[1..]);
        Ok((1..self.size).fold(row(0), |so_far, at| site.trace.map(&body, &[so_far, row(at)])[0]))
    }
}

fn body(site: &Site, dtype: DType) -> Lowered<Region> {
    if site.regions.is_empty() {
        // The oldest form always sums.
        return Ok(site.trace.scalar_region(&[dtype; 2], |x| vec![x[0] + x[1]]));
    }
    site.scalar_bodies().map(|[body]| body)
}

pub(super) fn all_reduce<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let groups = groups::with_any_ids(site)?;
    each_operand(site, &groups, |x, group| group.combine(site, x, [AllReduce, AllGather]))
}

pub(super) fn all_gather<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let groups = groups::with_any_ids(site)?;
    each_operand(site, &groups, |x, group| {
        group.join(site, group.apply(AllGather, x), "all_gather_dim")
    })
}

pub(super) fn reduce_scatter<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let groups = groups::with_any_ids(site)?;
    each_operand(site, &groups, |x, group| {
        group.combine(site, group.split(site, x, "scatter_dimension")?, [ReduceScatter, AllToAll])
    })
}

pub(super) fn all_to_all<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let groups = groups::along_one_axis(site, "replica_groups")?;
    each_operand(site, &groups, |x, group| {
        let rows = group.split(site, x, "split_dimension")?;
        group.join(site, group.apply(AllToAll, rows), "concat_dimension")
    })
}

pub(super) fn permute<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let pairs = groups::along_one_axis(site, "source_target_pairs")?;
    if pairs.iter().any(|pair| pair.len() != 2) {
        return invalid("it takes pairs of devices");
    }
    send(site, pairs.iter().map(|pair| (pair[0], pair[1])))
}

/// The first member of each group sends to all.
pub(super) fn broadcast<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    if site.is_set("has_dynamic_root") && site.devices.count() > 1 {
        return unsupported("from a device that depends on data");
    }
    let groups = groups::along_one_axis(site, "replica_groups")?;
    send(site, groups.iter().flat_map(|group| group.iter().map(|&target| (group[0], target))))
}

/// Sends the operands along `routes`, from a source to a target. A device that is no target gets zeros.
fn send<'t>(
    site: &Site<'_, 't>,
    routes: impl Iterator<Item = (usize, usize)>,
) -> Lowered<Vec<Term<'t>>> {
    let count = site.devices.count();
    let mut sources = Vec::from_iter(0..count);
    let mut receives = vec![false; count];
    for (source, target) in routes {
        sources[target] = source;
        if std::mem::replace(&mut receives[target], true) {
            return invalid("a device is the target of two others");
        }
    }
    let stays = sources.iter().copied().eq(0..count);
    let permute = Arc::new(Collective { kind: Permute, groups: vec![sources] });
    let result = |&x: &Term<'t>| {
        let moved = if stays || x.ty().is_empty() { x } else { permute.apply(x) };
        if !receives.contains(&false) {
            return moved;
        }
        let table = Literal::from_fn(Type::new(DType::Bool, [count]), |at| receives[at].into());
        let own = Gather { slices: Slices::one(1), sizes: vec![1] };
        let own = site.trace.apply(Op::Constant(table), &[]).with(own, rank(site).reshape(&[1]));
        spread(own.reshape(&[]), &x.ty().shape).select(moved, x.like(0.0))
    };
    Ok(site.args.iter().take(site.operation.types.len()).map(result).collect())
}

fn rank<'t>(site: &Site<'_, 't>) -> Term<'t> {
    match site.devices.count() {
        1 => site.trace.scalar(Scalar::from_int(DType::U32, 0)),
        _ => Collective::own_rank(site.trace),
    }
}

pub(super) fn partition_id<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let rank = rank(site);
    Ok(rank.with(Binary::Rem, rank.like(site.devices.partitions as f64)))
}

pub(super) fn replica_id<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let rank = rank(site);
    Ok(rank.with(Binary::Div, rank.like(site.devices.partitions as f64)))
}

/// A reduction to one device of each group.
pub(super) fn reduce_to_root<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    if site.devices.count() > 1 { unsupported("among several devices") } else { all_reduce(site) }
}

/// The body of a `shard_map`, whose one shard is the whole.
pub(super) fn manual_computation<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    site.inlined().map_or_else(|| unsupported("in a program that has not been partitioned"), Ok)
}
