//! Reading along one axis at positions that are data, and the loop over rows.

use crate::ops::{Compound, Gather, Relation, Scatter, Slices, prefixed};
use crate::{DType, Graph, Scalar, Term, Trace, Type};
use minxla_toolchain::Result;

/// The slices of an operand of `rank` that each have one position along `axis`, for indices of
/// `numbering` axes. Those take the place of `axis` in the stack.
fn across(rank: usize, axis: usize, numbering: usize) -> Slices {
    let within = (0..axis).chain(axis + numbering..(rank + numbering).saturating_sub(1)).collect();
    Slices {
        within,
        collapsed: vec![axis],
        starts: vec![axis],
        components: numbering,
        ..Slices::default()
    }
}

/// NumPy's `take`. A position outside `axis` is moved inside.
pub fn take<'t>(x: Term<'t>, positions: Term<'t>, axis: usize) -> Term<'t> {
    let sizes =
        x.ty().shape.into_iter().enumerate().map(|(own, size)| if own == axis { 1 } else { size });
    let slices = across(x.ty().rank(), axis, positions.ty().rank());
    x.with(Gather { slices, sizes: sizes.collect() }, positions)
}

/// `x` with `row` in the place of its slice at one `position` along `axis`.
pub(super) fn put<'t>(x: Term<'t>, position: Term<'t>, axis: usize, row: Term<'t>) -> Term<'t> {
    Scatter::apply(&across(x.ty().rank(), axis, 0), None, [x, position, row])
}

/// NumPy's `take_along_axis`, for `positions` that differ in shape from `x` only along `axis`.
pub fn take_along_axis<'t>(x: Term<'t>, positions: Term<'t>, axis: usize) -> Term<'t> {
    let (rank, others) = (x.ty().rank(), x.ty().other_axes(&[axis]));
    let slices =
        Slices { within: Vec::new(), batch: [others.clone(), others], ..across(rank, axis, rank) };
    x.with(Gather { slices, sizes: vec![1; rank] }, positions)
}

/// A loop over the first axis of some arrays.
#[derive(Clone, Copy)]
pub struct Scan {
    /// The length of that axis.
    pub count: usize,
    /// Whether it starts from the last row.
    pub is_reversed: bool,
}

impl Scan {
    /// `step` takes the `carry`, a row of each of the `stacks`, and the `fixed` arrays. It returns
    /// the next carry and any further rows. The results are the last carry and those rows stacked.
    pub fn apply<'t>(
        self,
        trace: &'t Trace,
        step: &Graph,
        [carry, stacks, fixed]: [&[Term<'t>]; 3],
    ) -> Result<Vec<Term<'t>>> {
        let stacked =
            |row: &Type| trace.zeros(&Type::new(row.dtype, prefixed(self.count, &row.shape)));
        let start = Vec::from_iter(
            carry.iter().copied().chain(step.results().skip(carry.len()).map(stacked)),
        );
        trace.check()?;
        if self.count == 0 {
            return Ok(start);
        }
        let dtype = if self.count <= i32::MAX as usize { DType::I32 } else { DType::I64 };
        let state =
            [&[trace.scalar(Scalar::from_int(dtype, 0))], &start[..], stacks, fixed].concat();
        let types = Vec::from_iter(state.iter().map(|it| it.ty()));
        let condition = trace.region(&types, |_, state| {
            vec![state[0].is(Relation::Lt, state[0].like(self.count as f64))]
        });
        let body = trace.region(&types, |trace, state| {
            let at = if self.is_reversed { -state[0] + (self.count - 1) as f64 } else { state[0] };
            let (changing, kept) = state[1..].split_at(start.len());
            let rows = Vec::from_iter(kept[..stacks.len()].iter().map(|&stack| take(stack, at, 0)));
            let mut next = trace
                .inline(step, &[&changing[..carry.len()], &rows, &kept[stacks.len()..]].concat());
            for (row, &stack) in next.iter_mut().zip(changing).skip(carry.len()) {
                *row = put(stack, at, 0, *row);
            }
            [&[state[0] + 1.0], &next[..], kept].concat()
        });
        let results = trace.apply_all(Compound::While { condition, body }, &state);
        trace.check().map(|()| results[1..=start.len()].to_vec())
    }
}
