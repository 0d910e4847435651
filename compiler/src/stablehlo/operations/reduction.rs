//! Reductions over axes and over windows. One whose body is a plain operation for each array becomes
//! the graph's own `Reduce` or `Pool`, and any other a `Fold`.

use super::site::{Lowered, Site, invalid, spread, unsupported};
use crate::composite::Scan;
use crate::ops::{Binary, Compound, Cumulation, Elementwise, Extent, Fold, Op, Padding, Pool};
use crate::ops::{Relation, Scatter, Slices, Window};
use crate::stablehlo::tree::Attribute;
use crate::{DType, Region, Scalar, Term, Type};
use ndarray::IxDyn;

pub(super) fn reduce<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let mut axes = site.list::<usize>("dimensions")?;
    axes.sort_unstable();
    let body = match site.operation.attribute("applies").and_then(Attribute::word) {
        None => site.scalar_bodies::<1>()?[0].clone(),
        Some(name) => match name.split_once('.').and_then(|(_, stem)| super::elementwise(stem)) {
            Some(op) => site.trace.scalar_region(&[site.dtype; 2], |x| vec![x[0].with(op, x[1])]),
            None => return unsupported(&format!("by {name}")),
        },
    };
    fold(site, Extent::Axes(axes), body, site.args)
}

fn windows(site: &Site) -> Lowered<(Vec<usize>, Vec<Window>)> {
    let rank = site.rank;
    Ok((
        site.each("window_dimensions", rank, None)?,
        site.windows(rank, ["base_dilations", "window_dilations"])?,
    ))
}

pub(super) fn reduce_window<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let ((sizes, windows), [body]) = (windows(site)?, site.scalar_bodies()?);
    fold(site, Extent::Windows(sizes, windows), body, site.args)
}

fn fold<'t>(
    site: &Site<'_, 't>,
    over: Extent,
    body: Region,
    args: &[Term<'t>],
) -> Lowered<Vec<Term<'t>>> {
    // The body may be wider than the arrays.
    let wide = Vec::from_iter(body.results().map(|ty| ty.dtype));
    let args = Vec::from_iter(
        args.iter()
            .enumerate()
            .map(|(at, arg)| wide.get(at % wide.len().max(1)).map_or(*arg, |&it| arg.convert(it))),
    );
    let general = site
        .trace
        .apply_all(Compound::Fold(Fold { over: over.clone(), body: body.clone() }), &args);
    site.check()?;
    let (arrays, starts) = args.split_at(general.len());
    let plain = |at: usize| {
        let combiner = body.combiner(at)?;
        let result = match over.clone() {
            Extent::Axes(axes) => arrays[at].reduce(combiner, &axes),
            Extent::Windows(sizes, windows) => {
                matches!(combiner, Binary::Add | Binary::Max | Binary::Min)
                    .then(|| arrays[at].apply(Pool { combiner, sizes, windows }))?
            }
        };
        // Those start from the identity, so any other start is combined in afterwards.
        let is_identity = starts[at].splat() == combiner.identity(result.dtype());
        Some(if is_identity {
            result
        } else {
            result.with(combiner, spread(starts[at], &result.ty().shape))
        })
    };
    Ok((0..arrays.len()).map(plain).collect::<Option<_>>().unwrap_or(general))
}

/// A loop along one axis of some arrays. Its body takes a slice of each and the carries, and returns a slice of
/// each result and the next carries.
pub(super) fn scan<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let [body] = site.regions else { return invalid("it needs a body") };
    if let &[x, start] = site.args
        && let Some((combiner, identity)) = plain_step(body, x.dtype())
        && x.ty().rank() > start.ty().rank()
    {
        return cumulative(site, [x, start], combiner, identity);
    }

    // An input has one more axis than its parameter.
    let parameters = Vec::from_iter(body.parameters());
    let is_input = |(arg, ty): &(&Term, &&Type)| arg.ty().rank() > ty.rank();
    let input_count = site.args.iter().zip(&parameters).take_while(is_input).count();
    let (inputs, starts) = site.args.split_at(input_count);
    let (Some(output_count), true) = (
        body.outputs.len().checked_sub(starts.len()),
        parameters.len() == site.args.len() + site.captured.len(),
    ) else {
        return invalid("its body does not suit its operands");
    };
    let axis = site.number("dimension", None)?;
    let stacked_ranks = body.results().take(output_count).map(|ty| ty.rank() + 1);
    if inputs.iter().map(|it| it.ty().rank()).chain(stacked_ranks).any(|rank| axis >= rank) {
        return invalid("`dimension` is no axis");
    }
    let count = match inputs.first() {
        Some(input) => input.ty().shape[axis],
        None => site.number("scan_dim_size", None)?,
    };
    if inputs.iter().any(|input| input.ty().shape[axis] != count) {
        return invalid("its inputs differ in length");
    }

    let mut carries_first = parameters.clone();
    carries_first[..site.args.len()].rotate_left(input_count);
    let step = site.trace.region(carries_first, |trace, args| {
        let mut args = args.to_vec();
        args[..site.args.len()].rotate_right(input_count);
        let mut results = trace.inline(body, &args);
        results.rotate_left(output_count);
        results
    });
    let stacks = Vec::from_iter(inputs.iter().map(|input| input.move_axis(axis, 0)));
    let rows = stacks.iter().map(|it| Type::new(it.dtype(), &it.ty().shape[1..]));
    let given = Vec::from_iter(starts.iter().map(|it| it.ty()).chain(rows));
    site.check()?;
    if !given.iter().eq(step.parameters().take(given.len()))
        || !given.iter().zip(step.results()).take(starts.len()).all(|(a, b)| a == b)
    {
        return invalid("its body does not suit its operands");
    }
    let scan = Scan { count, is_reversed: site.is_set("is_reverse") };
    let results = scan.apply(site.trace, &step, [starts, &stacks, site.captured]);
    let results = results.or_else(|error| invalid(error.message()))?;
    let (carries, outputs) = results.split_at(starts.len());
    Ok(outputs.iter().map(|it| it.move_axis(0, axis)).chain(carries.iter().copied()).collect())
}

/// The operation and its identity, if the body of a scan is just that.
fn plain_step(body: &Region, dtype: DType) -> Option<(Binary, Scalar)> {
    let step = &body[*body.outputs.first().filter(|&&it| body.outputs == [it; 2])?];
    match (&step.op, &step.args[..]) {
        (&Op::Elementwise(Elementwise::Binary(op)), [a, b]) if a.index() + b.index() == 1 => {
            Some((op, op.identity(dtype)?))
        }
        _ => None,
    }
}

/// The cumulative sum that JAX lowers to for a GPU, and its kin, which need no loop.
fn cumulative<'t>(
    site: &Site<'_, 't>,
    [x, start]: [Term<'t>; 2],
    combiner: Binary,
    identity: Scalar,
) -> Lowered<Vec<Term<'t>>> {
    let ty = x.ty();
    let cumulation = Cumulation {
        axis: site.axis("dimension", None, ty.rank())?,
        is_reversed: site.is_set("is_reverse"),
    };
    let ((sizes, windows), others) = (cumulation.windows(&ty), ty.other_axes(&[cumulation.axis]));
    let body = site.trace.scalar_region(&[ty.dtype; 2], |x| vec![x[0].with(combiner, x[1])]);
    let running =
        fold(site, Extent::Windows(sizes, windows), body, &[x, site.trace.scalar(identity)])?[0];
    let total = x.reduce(combiner, &[cumulation.axis]).with(combiner, start);
    let is_identity = start.splat() == Some(identity);
    Ok(vec![
        if is_identity {
            running
        } else {
            running.with(combiner, start.broadcast(&ty.shape, &others))
        },
        total,
    ])
}

/// The most windows that an element may lie in, if it is to ask each of them.
const MAX_OVERLAPS: usize = 27;

/// A fold finds the position that each window selects. Then each element asks the windows that it
/// lies in whether they chose it, unless there are so many that a scatter is better.
pub(super) fn select_and_scatter<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let ([x, source, start], [prefers, body], (sizes, windows)) =
        (site.exactly()?, site.scalar_bodies()?, windows(site)?);
    let (trace, Type { dtype, shape }) = (site.trace, x.ty());
    prefers.check_scalar(&[dtype; 2], &[DType::Bool]).or_else(invalid)?;
    body.check_scalar(&[source.dtype(); 2], &[start.dtype()]).or_else(invalid)?;
    // A pool checks the windows, and counts them.
    let pool = Pool { combiner: Binary::Max, sizes: sizes.clone(), windows: windows.clone() };
    let counts = x.apply(pool).ty().shape;
    site.check()?;
    if source.ty().shape != counts {
        return invalid("the source needs an element for each window");
    }

    let overlaps = Vec::from_iter(
        sizes.iter().zip(&windows).map(|(&size, it)| it.extent(size).div_ceil(it.stride)),
    );
    let are_few =
        overlaps.iter().fold(1, |count: usize, &it| count.saturating_mul(it)) <= MAX_OVERLAPS;
    let cells =
        Vec::from_iter(counts.iter().zip(&windows).flat_map(|(&count, it)| [count, it.stride]));
    let can_ask = are_few
        && windows.iter().all(|it| it.padding.interior == 0)
        && Type::new(dtype, &cells[..]).check().is_ok();
    let reaches = overlaps.iter().zip(&windows).map(|(count, it)| count.saturating_mul(it.stride));
    let positions = can_ask
        .then(|| local_positions(x, &Vec::from_iter(reaches)))
        .flatten()
        .unwrap_or_else(|| trace.positions(&shape));

    let choose = trace.scalar_region(&[dtype, positions.dtype()].repeat(2), |it| {
        let stays = it[3].below(0.0)
            | it[1].above(-1.0) & it[0].trace().inline(&prefers, &[it[0], it[2]])[0];
        vec![stays.select(it[0], it[2]), stays.select(it[1], it[3])]
    });
    let [zero, none] = [Scalar::from_int(dtype, 0), Scalar::from_int(positions.dtype(), -1)];
    let fold = Fold { over: Extent::Windows(sizes.clone(), windows.clone()), body: choose };
    let chosen = trace
        .apply_all(Compound::Fold(fold), &[x, positions, trace.scalar(zero), trace.scalar(none)])
        [1];
    let start = start.broadcast(&shape, &[]);
    site.check()?;

    if !can_ask {
        let slices = Slices {
            collapsed: vec![0],
            starts: vec![0],
            components: shape.len(),
            ..Slices::default()
        };
        let scatter = Compound::Scatter(Scatter { slices, is_unique: false, body });
        return Ok(trace.apply_all(scatter, &[start.reshape(&[x.ty().len()]), chosen, source])[0]
            .reshape(&shape));
    }
    let covered = Vec::from_iter(cells.chunks(2).map(|it| it[0] * it[1]));
    let ask = |sum: Term<'t>, turn: IxDyn| {
        let edges = Vec::from_iter((0..shape.len()).map(|axis| {
            let low = ((overlaps[axis] - 1 - turn[axis]) * windows[axis].stride) as i64
                - windows[axis].padding.low;
            Padding { low, high: shape[axis] as i64 - covered[axis] as i64 - low, interior: 0 }
        }));
        let [chosen, source] = [chosen, source].map(|it| {
            let repeated = it.broadcast(&cells, &Vec::from_iter((0..cells.len()).step_by(2)));
            repeated.reshape(&covered).pad(edges.clone(), none.convert(it.dtype()))
        });
        chosen.is(Relation::Eq, positions).select(trace.map(&body, &[sum, source])[0], sum)
    };
    Ok(ndarray::indices(&overlaps[..]).into_iter().fold(start, ask))
}

/// A byte for each element of `x`, which differs between any two that are within these `reaches`
/// along each axis. The backward pass keeps one for each window, in place of a whole position.
fn local_positions<'t>(x: Term<'t>, reaches: &[usize]) -> Option<Term<'t>> {
    let mut code = x.trace().zeros(&Type::new(DType::I32, x.ty().shape));
    let mut codes = 1usize;
    for (axis, &reach) in reaches.iter().enumerate().filter(|&(_, &reach)| reach > 1) {
        let period = reach.checked_next_power_of_two()?;
        codes = codes.checked_mul(period).filter(|&codes| codes <= i8::MAX as usize + 1)?;
        let position = x.positions(axis, DType::I32);
        code = code * period as f64 + (position & position.like((period - 1) as f64));
    }
    Some(code.convert(DType::I8))
}
