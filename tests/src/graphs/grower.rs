//! The random operations that have no body.

use super::{Choices, INEXACT, MAX_ELEMENTS, wild};
use minxla_compiler::ops::*;
use minxla_compiler::{DType, Literal, Scalar, Term, Type};
use std::collections::HashSet;

/// Adds random operations to a graph.
pub struct Grower<'a> {
    pub(super) choices: &'a mut Choices,
    /// Whether to stay with f64 arithmetic on generic values, for finite differences.
    pub(super) smooth: bool,
    /// The values known to hold small integers.
    small: HashSet<usize>,
}

impl<'a> Grower<'a> {
    /// With `smooth`, it makes graphs that can be differentiated numerically.
    pub fn new(choices: &'a mut Choices, smooth: bool) -> Self {
        Self { choices, smooth, small: HashSet::new() }
    }

    /// An operation on `x` and perhaps on `others`, unless the one chosen does not fit.
    pub fn step<'t>(&mut self, x: Term<'t>, others: &[Term<'t>]) -> Option<Term<'t>> {
        match self.choices.below(21) {
            0..3 => self.elementwise(x, others),
            3..6 => self.movement(x),
            6 => self.reduce(x),
            7 => self.pool(x),
            8 => self.dot(x),
            9 => self.conv(x),
            10..13 => self.against_its_rows(x),
            13 => self.gather(x),
            14 => self.scatter(x),
            15 => self.sort(x),
            16 => self.fold(x),
            17..19 => self.control(x),
            _ => self.call(x, others),
        }
    }

    pub(super) fn apply<'t>(&mut self, op: impl Into<Op>, args: &[Term<'t>]) -> Option<Term<'t>> {
        let (op, types): (Op, Vec<_>) = (op.into(), args.iter().map(|arg| arg.ty()).collect());
        op.infer(&types.iter().collect::<Vec<_>>())
            .ok()
            .filter(|ty| ty.len() <= 2 * MAX_ELEMENTS)?;
        let stays_small = matches!(op, Op::Movement(_))
            && args.iter().all(|arg| self.small.contains(&arg.value().index()));
        let result = args[0].trace().apply(op, args);
        self.small.extend(stays_small.then(|| result.value().index()));
        Some(result)
    }

    /// A new array of `shape` with the element type of `like`, from a seed below 1000.
    pub(super) fn fresh<'t>(&mut self, like: Term<'t>, shape: &[usize], small: bool) -> Term<'t> {
        let (ty, seed) = (Type::new(like.ty().dtype, shape), self.choices.below(1000) as u64);
        let literal = match (self.smooth, small && ty.dtype.is_float()) {
            (true, _) => Literal::noise(ty, seed, |x| x),
            (_, true) => Literal::noise(ty, seed, |x| (x * 3.0).round() + 0.0),
            _ => wild(ty, seed),
        };
        let term = like.trace().apply(Op::Constant(literal), &[]);
        self.small.extend(small.then(|| term.value().index()));
        term
    }

    /// `x`, made fit for summing.
    pub(super) fn tame<'t>(&mut self, x: Term<'t>) -> Term<'t> {
        if self.smooth || !x.ty().dtype.is_float() || self.small.contains(&x.value().index()) {
            return x;
        }
        let number = x.is(Relation::Eq, x).select(x, x.like(1.0));
        number.with(Binary::Min, x.like(3.0)).with(Binary::Max, x.like(-3.0)).apply(Unary::Floor)
            + 0.0
    }

    pub(super) fn elementwise<'t>(&mut self, x: Term<'t>, others: &[Term<'t>]) -> Option<Term<'t>> {
        let (ty, kept) = (x.ty(), self.choices.some(x.ty().rank()));
        let y = match others.iter().find(|other| other.ty() == ty && other.value() != x.value()) {
            Some(&other) if !self.smooth && self.choices.below(2) == 1 => other,
            _ => self.fresh(x, &ty.sizes(&kept), false).broadcast(&ty.shape, &kept),
        };
        let (unary, binary) = (self.choices.pick(Unary::ALL), self.choices.pick(Binary::ALL));
        let (relation, dtype) =
            (self.choices.pick(Relation::ALL), self.choices.pick(DType::NATIVE));
        match self.choices.below(8) {
            0 | 1 if self.smooth => self.apply(unary, &[x * x + 0.5]),
            0 | 1 if INEXACT.contains(&Elementwise::Unary(unary)) => None,
            0 | 1 => self.apply(unary, &[x]),
            2 | 3 if self.smooth && binary == Binary::Pow => {
                self.apply(binary, &[x * x + 0.3, x * y])
            }
            2 | 3 if self.smooth => self.apply(binary, &[x * y, x * x + 0.3]),
            2 | 3 if INEXACT.contains(&Elementwise::Binary(binary)) => {
                self.apply(Elementwise::Fma, &[x, y, x])
            }
            2 | 3 => self.apply(binary, &[x, y]),
            4 => self.apply(Elementwise::Select, &[x.is(relation, y), y, x]),
            _ if self.smooth => self.apply(Elementwise::Fma, &[x, x * y, x]),
            5 => self.apply(Elementwise::Convert(dtype), &[x]),
            // The bits of a NaN are not defined.
            6 => self.apply(
                Elementwise::Bitcast(dtype),
                &[x.is(Relation::Eq, x).select(x, x.like(0.0))],
            ),
            _ if ty.rank() == 0 || ty.dtype == DType::Bool => None,
            _ => {
                Some(x + x.trace().apply(Op::Iota(ty.clone(), self.choices.below(ty.rank())), &[]))
            }
        }
    }

    pub(super) fn movement<'t>(&mut self, x: Term<'t>) -> Option<Term<'t>> {
        let (Type { mut shape, .. }, rank, c) = (x.ty(), x.ty().rank(), &mut *self.choices);
        let op = match c.below(7) {
            0 => Movement::Transpose(c.order(rank)),
            1 => Movement::Reverse(c.some(rank)),
            2 => {
                let (mut left, mut sizes) = (x.ty().len(), Vec::new());
                for _ in 0..c.below(4) {
                    let divisors: Vec<_> =
                        (1..=left.max(3)).filter(|&size| left % size == 0).collect();
                    sizes.push(c.pick(&divisors));
                    left /= sizes[sizes.len() - 1];
                }
                Movement::Reshape([sizes, vec![left]].concat())
            }
            3 => {
                let new = c.below(rank + 1);
                shape.insert(new, 1);
                let shape =
                    shape.iter().map(|&size| if size == 1 { c.size(8) } else { size }).collect();
                Movement::Broadcast {
                    shape,
                    axes: (0..=rank).filter(|&axis| axis != new).collect(),
                }
            }
            4 => Movement::Slice(
                shape
                    .iter()
                    .map(|&size| {
                        let (start, step) = (c.below(size / 2), c.pick(&[1, 1, 2, 3]));
                        Span { start, count: (size - start).div_ceil(step), step }
                    })
                    .collect(),
            ),
            5 => {
                let padding = (0..rank).map(|_| c.padding()).collect();
                let value = match c.below(3) {
                    0 => x.trace().scalar(Scalar::from_int(x.ty().dtype, 0)),
                    1 if self.smooth => x.reduce(Binary::Add, &x.ty().other_axes(&[])),
                    _ => self.fresh(x, &[], true),
                };
                self.small.extend((!self.smooth).then(|| value.value().index()));
                return self.apply(Movement::Pad(padding), &[x, value]);
            }
            _ => {
                let axis = c.below(rank);
                *shape.get_mut(axis)? = c.size(17);
                let other = self.fresh(x, &shape, true);
                let parts = self.choices.pick(&[vec![x, other], vec![other, x, x]]);
                return self.apply(Movement::Concatenate(axis), &parts);
            }
        };
        self.apply(op, &[x])
    }

    pub(super) fn reduce<'t>(&mut self, x: Term<'t>) -> Option<Term<'t>> {
        use Binary::*;
        let (combiner, axes) = (
            self.choices.pick(&[Add, Add, Mul, Max, Min, And, Or, Xor]),
            self.choices.some(x.ty().rank()),
        );
        let x = match combiner {
            Mul if x.ty().dtype.is_float() && !self.smooth => self.tame(x).apply(Unary::Sign),
            Add => self.tame(x),
            _ => x,
        };
        self.apply(Reduce { combiner, axes }, &[x])
    }

    pub(super) fn pool<'t>(&mut self, x: Term<'t>) -> Option<Term<'t>> {
        let (c, rank) = (&mut *self.choices, x.ty().rank());
        let combiner = c.pick(&[Binary::Max, Binary::Add, Binary::Min]);
        let (mut sizes, mut windows) = (vec![1; rank], vec![Window::default(); rank]);
        for axis in c.order(rank).into_iter().take(2) {
            (sizes[axis], windows[axis]) = (c.pick(&[1, 2, 3, 5]), c.window());
        }
        let x = if combiner == Binary::Add { self.tame(x) } else { x };
        let y = self.apply(Pool { combiner, sizes, windows }, &[x])?;
        // A window that is all padding gives an infinity, which has no slope.
        Some(if self.smooth {
            y.apply(Unary::Abs).is(Relation::Lt, y.like(f64::MAX)).select(y, y.like(1.0))
        } else {
            y
        })
    }

    /// A new operand of `shape`, which may be a view of an array in another layout.
    pub(super) fn operand<'t>(&mut self, like: Term<'t>, shape: &[usize]) -> Option<Term<'t>> {
        let (ty, order) = (Type::new(DType::F32, shape), self.choices.order(shape.len()));
        (ty.len() <= MAX_ELEMENTS)
            .then(|| self.fresh(like, &ty.sizes(&order), true).untranspose(&order))
    }

    pub(super) fn dot<'t>(&mut self, x: Term<'t>) -> Option<Term<'t>> {
        let (c, ty) = (&mut *self.choices, x.ty());
        let (order, batches) = (c.order(ty.rank()), c.below(ty.rank()).min(c.below(3)));
        let matched = &order[..batches + (ty.rank() - batches).min(c.pick(&[1, 1, 2, 0]))];
        let free = c.below(3);
        let sizes = [ty.sizes(matched), c.shape(free, 140)].concat();
        let (places, precision, swap) =
            (c.order(sizes.len()), c.pick(&[Precision::Full, Precision::Tf32]), c.below(2));
        let mut shape = vec![0; sizes.len()];
        places.iter().zip(sizes).for_each(|(&place, size)| shape[place] = size);

        let mut sides =
            [(self.tame(x), matched), (self.operand(x, &shape)?, &places[..matched.len()])];
        sides.rotate_left(swap);
        let (batch, contracting) = (
            sides.map(|(_, axes)| axes[..batches].to_vec()),
            sides.map(|(_, axes)| axes[batches..].to_vec()),
        );
        self.apply(Dot { batch, contracting, precision }, &sides.map(|(term, _)| term))
    }

    /// With `x` as the input or as the filter.
    pub(super) fn conv<'t>(&mut self, x: Term<'t>) -> Option<Term<'t>> {
        let (c, shape) = (&mut *self.choices, x.ty().shape);
        let rank = Some(shape.len()).filter(|&rank| rank >= 2)?;
        let (own, other, output, is_filter) =
            (c.axes(rank), c.axes(rank), c.axes(rank), c.below(3) == 2);
        let (groups, by_batch) = (c.pick(&[1, 1, 2, 4]), c.below(3) == 2);
        let (feature_groups, batch_groups) = if by_batch { (1, groups) } else { (groups, 1) };
        let mut sizes = vec![0; rank];
        sizes[other.batch] =
            c.size(if is_filter { 3 } else { 17 }) * if is_filter { batch_groups } else { groups };
        sizes[other.feature] = if is_filter {
            shape[own.feature] * feature_groups
        } else {
            shape[own.feature] / feature_groups
        };
        for (&axis, &beside) in other.spatial.iter().zip(&own.spatial) {
            sizes[axis] = c.pick(&[1, 2, 3]) + if is_filter { 2 * shape[beside] } else { 0 };
        }
        let (windows, precision) =
            ((2..rank).map(|_| c.window()).collect(), c.pick(&[Precision::Full, Precision::Tf32]));

        let mut sides = [(self.tame(x), own), (self.operand(x, &sizes)?, other)];
        sides.rotate_left(is_filter.into());
        let [(x, input), (w, filter)] = sides;
        self.apply(
            Conv { input, filter, output, windows, feature_groups, batch_groups, precision },
            &[x, w],
        )
    }
}
