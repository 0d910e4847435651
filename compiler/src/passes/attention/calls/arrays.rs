//! The arrays that the calls take: matrices, and expressions that involve no single score.

use super::{CallBuilder, CallResult, Terms};
use crate::index::{Atom, Index};
use crate::ops::{Attention, Binary, Call, Op, ScoreAxes};
use crate::passes::attention::formula::{Expr, Id, Matrix, Product};
use crate::passes::attention::space::{Element, to_space};
use crate::{DType, GpuInfo, Scalar, Term, Type};
use foldhash::HashMap;
use minxla_ptx::Feature;

/// With this many scores, `wgmma` repays a copy of a matrix that TMA cannot read as it is.
const MIN_COPIED_SCORES: usize = 1 << 24;
/// The 16-bit elements to which TMA needs each row aligned.
const ROW_ALIGNMENT: usize = 8;

impl<'t> CallBuilder<'_, 't> {
    /// An [array](Self::array) that a call takes. One that comes from the forward kernel is kept in
    /// memory, since a kernel whose columns are queries would compute it again for every tile.
    pub(super) fn input(&mut self, id: Id, terms: Terms<'_, 't>) -> Term<'t> {
        if !self.inputs.contains_key(&id) {
            let array = self.array(id, terms);
            let input = if self.formula()[id].is_scored { stored(array) } else { array };
            self.inputs.insert(id, input);
        }
        self.inputs[&id]
    }

    /// An expression that involves no single score, as an array with the axes of the space.
    pub(super) fn array(&mut self, root: Id, terms: Terms<'_, 't>) -> Term<'t> {
        let mut arrays = HashMap::<Id, Term<'t>>::default();
        for id in self.formula().parts(&[root]) {
            let shape = self.formula().space.shape_of(&self.formula()[id].digits);
            let array = match self.formula()[id].expr.clone() {
                Expr::Constant(scalar) => self.trace.full(scalar, &shape),
                Expr::Input(element, _) => self.viewed(&element, shape.len(), terms),
                Expr::Position(index, dtype) => self.positions(&index, &shape).convert(dtype),
                Expr::Apply(op, args) => self
                    .trace
                    .apply(op, &Vec::from_iter(args.iter().map(|it| arrays[it].expand(&shape)))),
                Expr::Total => self.statistics(terms).total,
                Expr::Mean { product, factor } => {
                    self.mean(&product, factor, terms).reshape(&shape)
                }
                other @ (Expr::Product(_) | Expr::Power | Expr::Reduce(..)) => {
                    unreachable!("{other:?} is no array")
                }
            };
            arrays.insert(id, array);
        }
        arrays[&root]
    }

    /// The array of `element`, with an axis for each of `rank` variables.
    fn viewed(&self, element: &Element, rank: usize, terms: Terms<'_, 't>) -> Term<'t> {
        let axes = element.axes(self.graph).expect("only elements with axes are lifted");
        to_space(terms[element.value.index()], &axes, rank)
    }

    /// The value of an affine `index` at each position of `shape`.
    fn positions(&self, index: &Index, shape: &[usize]) -> Term<'t> {
        let (low, high) = index.range();
        let is_narrow = i32::try_from(low.abs() + high.abs()).is_ok();
        let ty = Type::new(if is_narrow { DType::I32 } else { DType::I64 }, shape);
        let mut sum = self.trace.zeros(&ty) + index.constant as f64;
        for (atom, stride) in &index.terms {
            let &Atom::Variable { id, .. } = atom else { unreachable!("a position is affine") };
            sum = sum + self.trace.apply(Op::Iota(ty.clone(), id), &[]) * *stride as f64;
        }
        sum
    }

    fn mean(&mut self, product: &Product, factor: Id, terms: Terms<'_, 't>) -> Term<'t> {
        let kernel = self.found.forward_kernel(&product.keys, factor).expect("it has been added");
        let features = self.formula().space.rank();
        // Where one key has nearly all the weight, the mean cancels against that key's product. So its
        // operands must be rounded just as those of that product are, and no more.
        let results = self.results(kernel, terms);
        let is_rounded = results[0].array.dtype() != DType::F32;
        let CallResult { array, axes } =
            &results[if is_rounded { Attention::UNROUNDED_RESULT } else { 0 }];
        let output = to_space(*array, axes, features + 1);
        let mut cotangent = self.matrix(&product.queries, terms).convert(DType::F32);
        if product.queries.dtype == DType::F32 {
            cotangent =
                round_to_tf32(cotangent, self.gpu.is_some_and(GpuInfo::rounds_tf32_to_even));
        }
        let sum = output.with_expanded(Binary::Mul, cotangent).reduce(Binary::Add, &[features]);
        sum * self.found.kernels[kernel].sums[0].scale.recip()
    }

    /// The `values` of a sum with these `axes`. If it has none they are ones, as many to a row as TMA
    /// needs and so each a share of 1, in a type that has the range of f32 and suits these `keys`.
    pub(super) fn values(
        &mut self,
        values: Option<&Matrix>,
        keys: &Matrix,
        axes: &ScoreAxes,
        terms: Terms<'_, 't>,
    ) -> Term<'t> {
        if let Some(values) = values {
            return self.matrix(values, terms);
        }
        let dtype = if keys.dtype == DType::F32 { DType::F32 } else { DType::Bf16 };
        let mut shape = self.formula().space.shape_of(&axes.columns.iter().copied().collect());
        shape.push(ROW_ALIGNMENT);
        let shares =
            self.trace.full(Scalar::from_f64(dtype, (ROW_ALIGNMENT as f64).recip()), &shape);
        if self.is_worth_copying(dtype) { stored(shares) } else { shares }
    }

    /// Whether `wgmma` would repay a copy of a matrix of `dtype`, made for TMA's sake.
    fn is_worth_copying(&self, dtype: DType) -> bool {
        let space = &self.formula().space;
        self.gpu.is_some_and(|gpu| gpu.has(Feature::Wgmma))
            && !space.has_few_queries()
            && dtype != DType::F32
            && space.len_of(0..space.rank()) >= MIN_COPIED_SCORES
    }

    pub(super) fn matrix(&mut self, matrix: &Matrix, terms: Terms<'_, 't>) -> Term<'t> {
        if let Some(&known) = self.matrices.get(matrix) {
            return known;
        }
        let space = &self.formula().space;
        let mut array = self.viewed(&matrix.element, space.rank() + 1, terms);
        let mut shape = array.ty().shape;
        shape[space.rank()] = matrix.width;

        let rows = if matrix.is_of_keys { space.keys() } else { space.queries.clone() };
        let could_use_tma =
            self.is_worth_copying(matrix.dtype) && matrix.width.is_multiple_of(ROW_ALIGNMENT);
        if could_use_tma && !self.has_aligned_rows(matrix, rows.clone()) {
            shape[rows.clone()].copy_from_slice(&space.shape[rows]);
            array = stored(array.expand(&shape));
        }
        let array = array.expand(&shape).convert(matrix.dtype);
        self.matrices.insert(matrix.clone(), array);
        array
    }

    /// Whether the features of `matrix` are contiguous, in aligned `rows` that have one stride.
    fn has_aligned_rows(&self, matrix: &Matrix, rows: std::ops::Range<usize>) -> bool {
        let space = &self.formula().space;
        let mut element = matrix.element.clone();
        while let Some(viewed) = element.behind_view(self.graph) {
            element = viewed;
        }
        let row_start = element.position(self.graph) - space.feature(matrix.width);
        let stride = |digit: usize| row_start.stride(digit);
        let has_one_stride = (rows.start + 1..rows.end)
            .all(|it| stride(it - 1) == stride(it) * space.shape[it] as i64);
        !row_start.mentions(space.rank())
            && row_start.is_multiple_of(ROW_ALIGNMENT)
            && stride(rows.end - 1) > 0
            && has_one_stride
    }
}

/// `array`, which fusion must now put in memory as it is.
fn stored(array: Term<'_>) -> Term<'_> {
    Call::barrier(&[array])[0]
}

/// `x` as tensor cores are given it, with ties to even or else away from zero.
fn round_to_tf32(x: Term<'_>, ties_to_even: bool) -> Term<'_> {
    const DROPPED_BITS: u64 = 13;
    let bits = x.bitcast(DType::U32);
    let is_odd = (bits >> DROPPED_BITS as f64) & 1.0;
    let tie_breaker = if ties_to_even { is_odd } else { bits.like(1.0) };
    let rounded = bits + bits.like_bits((1 << (DROPPED_BITS - 1)) - 1) + tie_breaker;
    (rounded & bits.like_bits(u64::MAX << DROPPED_BITS)).bitcast(DType::F32)
}
