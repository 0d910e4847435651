//! Where the slices of a scatter land in its operand, as arrays of a graph.
//!
//! The *stack* is the array of updates. If its slices are laid out as *rows*, it is a matrix with one
//! of them in each, in the order in which they are applied.

use super::super::one_hot::{component, evaluate_if_constant};
use super::{NO_UPDATE, ScatterTargets};
use crate::ops::{Op, Relation};
use crate::{DType, Scalar, Term, Type};
use foldhash::HashSet;

pub(super) struct Placement<'a, 't> {
    pub targets: ScatterTargets<'a, 't>,
    operand: Type,
    stack: Type,
    /// The size of a slice along each axis of the operand.
    pub sizes: Vec<usize>,
    /// The axes of the indices that number the slices, and their lengths.
    numbering: Vec<usize>,
    counts: Vec<usize>,
}

/// The places that slices can have, if those are disjoint.
pub(super) struct Slots<'t> {
    pub count: usize,
    /// The slot of each slice, or -1 if it is dropped.
    pub of_slices: Term<'t>,
}

impl<'a, 't> Placement<'a, 't> {
    pub fn new(targets: ScatterTargets<'a, 't>, operand: Type, stack: Type) -> Self {
        let indices = targets.indices.ty();
        let sizes = targets.slices.sizes(&operand, &stack);
        let numbering = targets.slices.numbering(&indices);
        let counts = indices.sizes(&numbering);
        Self { targets, operand, stack, sizes, numbering, counts }
    }

    fn slice_count(&self) -> usize {
        self.counts.iter().product()
    }

    /// Whether what is known while compiling keeps all slices apart, as the `arange` does in
    /// `x.at[arange(n), places]`.
    pub fn is_provably_unique(&self) -> bool {
        let ScatterTargets { slices, indices } = self.targets;
        // Slices that differ along a batch axis never meet.
        let is_batch = |position: usize| slices.batch[1].contains(&self.numbering[position]);
        let positions = 0..self.counts.len();
        if positions.clone().all(|position| is_batch(position) || self.counts[position] == 1) {
            return true;
        }

        let mut coordinates = Vec::new();
        for (number, &axis) in slices.starts.iter().enumerate() {
            if self.sizes[axis] == 1 {
                let start = component(indices, slices.components, number);
                coordinates.extend(evaluate_if_constant(start));
            }
        }
        if coordinates.is_empty() {
            return false;
        }
        for position in positions.filter(|&position| is_batch(position)) {
            coordinates.extend(evaluate_if_constant(self.slice_numbers(position, DType::I64)));
        }
        let mut columns = Vec::from_iter(coordinates.iter().map(|literal| literal.scalars()));
        let mut seen = HashSet::default();
        (0..self.slice_count())
            .all(|_| seen.insert(Vec::from_iter(columns.iter_mut().map(Iterator::next))))
    }

    /// The slots, unless two slices may overlap in part, or no index could drop a slice.
    pub fn slots(&self) -> Option<Slots<'t>> {
        let starts = &self.targets.slices.starts;
        let is_aligned = |&axis: &usize| self.sizes[axis] == 1 || self.is_whole(axis);
        if starts.is_empty() || !starts.iter().all(is_aligned) {
            return None;
        }
        let mut strides = vec![0; self.operand.rank()];
        let mut count = 1;
        for axis in self.slot_axes().into_iter().rev() {
            strides[axis] = count;
            count *= self.operand.shape[axis];
        }
        let of_slices = self.linear_starts(&strides).reshape(&[self.slice_count()]);
        let narrowest = if count <= i32::MAX as usize { DType::I32 } else { DType::I64 };
        Some(Slots { count, of_slices: of_slices.convert(narrowest) })
    }

    /// Whether every element of the operand is in some slot.
    pub fn slots_cover_operand(&self) -> bool {
        self.operand.other_axes(&self.slot_axes()).into_iter().all(|axis| self.is_whole(axis))
    }

    /// The operand that has `rows` in its slots, which must cover it.
    pub fn slots_to_operand(&self, rows: Term<'t>) -> Term<'t> {
        let mut order = self.slot_axes();
        order.extend(self.operand.other_axes(&order));
        rows.reshape(&self.operand.sizes(&order)).untranspose(&order)
    }

    /// The operand that has one of `values` throughout each slot.
    pub fn spread_over_slots(&self, values: Term<'t>) -> Term<'t> {
        let axes = self.slot_axes();
        values.reshape(&self.operand.sizes(&axes)).broadcast(&self.operand.shape, &axes)
    }

    pub fn stack_to_rows(&self, stack: Term<'t>) -> Term<'t> {
        let shape = [self.slice_count(), self.stack.len() / self.slice_count()];
        stack.transpose(&self.row_order()).reshape(&shape)
    }

    pub fn rows_to_stack(&self, rows: Term<'t>) -> Term<'t> {
        let order = self.row_order();
        rows.reshape(&self.stack.sizes(&order)).untranspose(&order)
    }

    /// For each element of the flattened stack, its position in the flattened operand. That is -1 if
    /// its slice is dropped.
    pub fn element_positions(&self) -> Term<'t> {
        let slices = self.targets.slices;
        let shape = &self.operand.shape;
        let strides = Vec::from_iter((1..=shape.len()).map(|next| shape[next..].iter().product()));
        let starts = self.linear_starts(&strides);
        let starts = starts.broadcast(&self.stack.shape, &self.stack.other_axes(&slices.within));
        let mut positions = starts;
        for (&within, axis) in slices.within.iter().zip(slices.spanned(&self.operand)) {
            positions = positions + starts.positions(within, starts.dtype()) * strides[axis] as f64;
        }
        starts.below(0.0).select(starts, positions).reshape(&[self.stack.len()])
    }

    /// The indices, with those out of range whose slice `is_kept` does not hold for.
    pub fn indices_where(&self, is_kept: Term<'t>) -> Term<'t> {
        let indices = self.targets.indices.convert(self.index_dtype());
        let is_kept = is_kept.reshape(&self.counts).broadcast(&indices.ty().shape, &self.numbering);
        is_kept.select(indices, indices.like(NO_UPDATE))
    }

    fn is_whole(&self, axis: usize) -> bool {
        self.sizes[axis] == self.operand.shape[axis]
    }

    /// The axes of the operand along which slots differ.
    fn slot_axes(&self) -> Vec<usize> {
        let slices = self.targets.slices;
        let is_placed = |axis| slices.starts.contains(&axis) || slices.batch[0].contains(&axis);
        (0..self.operand.rank()).filter(|&axis| is_placed(axis) && !self.is_whole(axis)).collect()
    }

    /// The axes of the stack: those that number the slices, and then those within one.
    fn row_order(&self) -> Vec<usize> {
        let within = &self.targets.slices.within;
        [&self.stack.other_axes(within)[..], within].concat()
    }

    /// A signed type that holds every position in the operand. An index that wraps round in it is
    /// negative, and so out of range as before.
    fn index_dtype(&self) -> DType {
        let is_narrow = self.targets.indices.dtype().bytes() <= 4;
        if is_narrow && self.operand.len() <= i32::MAX as usize { DType::I32 } else { DType::I64 }
    }

    /// For each slice, its position along one of the axes that number them.
    fn slice_numbers(&self, position: usize, dtype: DType) -> Term<'t> {
        let iota = Op::Iota(Type::new(dtype, &self.counts[..]), position);
        self.targets.indices.trace().apply(iota, &[])
    }

    /// For each slice, the sum of its start along each axis times these `strides`, or -1 if it sticks
    /// out of the operand.
    fn linear_starts(&self, strides: &[usize]) -> Term<'t> {
        let ScatterTargets { slices, indices } = self.targets;
        let dtype = self.index_dtype();
        let mut sum = indices.trace().full(Scalar::from_int(dtype, 0), &self.counts);
        let mut fits = indices.trace().full(Scalar::from_int(DType::Bool, 1), &self.counts);
        for (number, &axis) in slices.starts.iter().enumerate() {
            let start = component(indices, slices.components, number);
            let start = start.reshape(&self.counts).convert(dtype);
            let last_start = start.like((self.operand.shape[axis] - self.sizes[axis]) as f64);
            fits = fits & start.above(-1.0) & start.is(Relation::Le, last_start);
            sum = sum + start * strides[axis] as f64;
        }
        for (&axis, &batch_axis) in slices.batch[0].iter().zip(&slices.batch[1]) {
            let position = self.numbering.partition_point(|&other| other < batch_axis);
            sum = sum + self.slice_numbers(position, dtype) * strides[axis] as f64;
        }
        fits.select(sum, sum.like(NO_UPDATE))
    }
}
