//! A batch of matrices, written as if it were one.
//!
//! It is an array of `[outer, rows, columns, inner]`, and the batch is one of the two ends. Large
//! matrices have it outside, where products want it. Many small ones have it inside, so that each lane
//! or thread has a matrix of its own, and neighbours read neighbouring memory.
//!
//! A vector is a matrix of one row or column, and a scalar has one of each. Arithmetic repeats an
//! operand along its axes of length 1.

use crate::composite::rows::put;
use crate::composite::take;
use crate::ops::{Binary, Compound, Dot, Elementwise, Gather, Movement, Op, Padding, Precision};
use crate::ops::{Relation, Scatter, Slices, Unary};
use crate::{DType, Scalar, Term, Type};
use std::ops::Range;

const OUTER: usize = 0;
const ROWS: usize = 1;
const COLUMNS: usize = 2;
const INNER: usize = 3;

/// The batch is inside if it has at least this many matrices, of at most this many rows or columns.
const MIN_INNER_BATCH: usize = 16;
const MAX_INNER_SIZE: usize = 16;

/// How the arrays of one call become matrices, and back.
pub(super) struct Batch {
    shape: Vec<usize>,
    is_inner: bool,
    /// The caller's type. Floats of fewer than 32 bits are computed in f32.
    dtype: DType,
}

impl Batch {
    pub fn of(array: Term) -> (Self, Matrix) {
        let Type { dtype, mut shape } = array.ty();
        let own = shape.split_off(shape.len() - 2);
        let count: usize = shape.iter().product();
        let is_inner = count >= MIN_INNER_BATCH && own[0].min(own[1]) <= MAX_INNER_SIZE;
        let batch = Self { shape, is_inner, dtype };
        let matrix = batch.matrix(array);
        (batch, matrix)
    }

    /// Another array with the same batch. A vector becomes a column.
    pub fn matrix<'t>(&self, array: Term<'t>) -> Matrix<'t> {
        let own = array.ty().shape.split_off(self.shape.len());
        let columns = own.get(1).copied().unwrap_or(1);
        let outer = array.reshape(&[self.shape.iter().product(), own[0], columns, 1]);
        let laid_out =
            if self.is_inner { outer.transpose(&[INNER, ROWS, COLUMNS, OUTER]) } else { outer };
        Matrix(laid_out.convert(array.dtype().accumulator()))
    }

    pub fn matrices<'t>(&self, matrix: Matrix<'t>) -> Term<'t> {
        self.array(matrix, &[matrix.rows(), matrix.columns()])
    }

    pub fn vectors<'t>(&self, column: Matrix<'t>) -> Term<'t> {
        self.array(column, &[column.rows()])
    }

    fn array<'t>(&self, Matrix(term): Matrix<'t>, own: &[usize]) -> Term<'t> {
        let outer =
            if self.is_inner { term.transpose(&[INNER, ROWS, COLUMNS, OUTER]) } else { term };
        let dtype =
            if term.dtype() == self.dtype.accumulator() { self.dtype } else { term.dtype() };
        outer.reshape(&[&self.shape, own].concat()).convert(dtype)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Matrix<'t>(Term<'t>);

/// Shapes and views.
impl<'t> Matrix<'t> {
    /// After a type error, which the trace has noted, it may have any rank, and counts as empty.
    #[inline(never)]
    fn shape(self) -> [usize; 4] {
        self.0.ty().shape.try_into().unwrap_or_default()
    }

    pub fn rows(self) -> usize {
        self.shape()[ROWS]
    }

    pub fn columns(self) -> usize {
        self.shape()[COLUMNS]
    }

    pub fn dtype(self) -> DType {
        self.0.dtype()
    }

    /// A scalar of its type, for all the batch.
    pub fn constant(self, value: f64) -> Self {
        Self(self.0.trace().full(Scalar::from_f64(self.dtype(), value), &[1; 4]))
    }

    /// It, repeated to this size for each matrix of the batch of `other`.
    pub fn filling(self, other: Self, rows: usize, columns: usize) -> Self {
        let [outer, _, _, inner] = other.shape();
        Self(self.0.expand(&[outer, rows, columns, inner]))
    }

    /// Zeros of its type and its batch.
    pub fn zeros(self, rows: usize, columns: usize) -> Self {
        self.constant(0.0).filling(self, rows, columns)
    }

    pub fn identity(self, rows: usize, columns: usize) -> Self {
        self.zeros(rows, columns).on_diagonal().convert(self.dtype()).filling(self, rows, columns)
    }

    pub fn t(self) -> Self {
        Self(self.0.transpose(&[OUTER, COLUMNS, ROWS, INNER]))
    }

    pub fn adjoint(self) -> Self {
        self.t().conj()
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self(self.0.narrow(ROWS, rows.start, rows.len()).narrow(
            COLUMNS,
            columns.start,
            columns.len(),
        ))
    }

    pub fn top(self, count: usize) -> Self {
        self.split_rows(count).0
    }

    pub fn split_rows(self, at: usize) -> (Self, Self) {
        let columns = 0..self.columns();
        (self.block(0..at, columns.clone()), self.block(at..self.rows(), columns))
    }

    pub fn split_columns(self, at: usize) -> (Self, Self) {
        let rows = 0..self.rows();
        (self.block(rows.clone(), 0..at), self.block(rows, at..self.columns()))
    }

    /// It on top of `lower`.
    pub fn over(self, lower: Self) -> Self {
        Self(self.0.followed_by(lower.0, ROWS))
    }

    /// It on the left of `right`.
    pub fn beside(self, right: Self) -> Self {
        Self(self.0.followed_by(right.0, COLUMNS))
    }

    /// It with zeros after it, or cut short, to be of this size.
    pub fn padded(self, rows: usize, columns: usize) -> Self {
        let mut padding = vec![Padding::default(); 4];
        padding[ROWS].high = rows as i64 - self.rows() as i64;
        padding[COLUMNS].high = columns as i64 - self.columns() as i64;
        Self(self.0.pad(padding, Scalar::from_int(self.dtype(), 0)))
    }

    /// It under this many rows of zeros.
    pub fn lowered(self, rows: usize) -> Self {
        Self(self.0.pad_axis(ROWS, (rows, 0), Scalar::from_int(self.dtype(), 0)))
    }

    pub fn upside_down(self) -> Self {
        Self(self.0.apply(Movement::Reverse(vec![ROWS])))
    }

    /// A batch of twice as many, in which each matrix has become its top half and its bottom half.
    pub fn halved(self) -> Self {
        let [outer, rows, columns, inner] = self.shape();
        Self(self.0.reshape(&[2 * outer, rows / 2, columns, inner]))
    }

    /// The inverse of [`halved`](Self::halved).
    pub fn rejoined(self) -> Self {
        let [outer, rows, columns, inner] = self.shape();
        Self(self.0.reshape(&[outer / 2, 2 * rows, columns, inner]))
    }
}

/// Positions.
impl<'t> Matrix<'t> {
    /// The column that has the number of each row.
    pub fn row_numbers(self) -> Self {
        let ty = Type::new(DType::I32, [1, self.rows(), 1, 1]);
        Self(self.0.trace().apply(Op::Iota(ty, ROWS), &[]))
    }

    /// The row that has the number of each column.
    pub fn column_numbers(self) -> Self {
        let ty = Type::new(DType::I32, [1, 1, self.columns(), 1]);
        Self(self.0.trace().apply(Op::Iota(ty, COLUMNS), &[]))
    }

    pub fn on_diagonal(self) -> Self {
        self.row_numbers().eq(self.column_numbers())
    }

    pub fn below_diagonal(self) -> Self {
        self.row_numbers().gt(self.column_numbers())
    }

    pub fn above_diagonal(self) -> Self {
        self.row_numbers().lt(self.column_numbers())
    }

    /// Its diagonal, as a column.
    pub fn diagonal(self) -> Self {
        self.only_where(self.on_diagonal()).reduce_each_row(Binary::Add)
    }

    /// Its row `at`, which is the same for the whole batch.
    pub fn row(self, at: Self) -> Self {
        self.line(ROWS, at)
    }

    pub fn column(self, at: Self) -> Self {
        self.line(COLUMNS, at)
    }

    #[inline(never)]
    fn line(self, axis: usize, at: Self) -> Self {
        let mut shape = self.shape();
        shape[axis] = 1;
        Self(take(self.0, at.0.reshape(&[]), axis).reshape(&shape))
    }

    /// It with `row` as its row `at`, which is the same for the whole batch.
    pub fn with_row(self, at: Self, row: Self) -> Self {
        let [outer, _, columns, inner] = self.shape();
        let row =
            row.convert(self.dtype()).filling(self, 1, columns).0.reshape(&[outer, columns, inner]);
        Self(put(self.0, at.0.reshape(&[]), ROWS, row))
    }

    /// How a column of `numbers` picks rows or columns, in each matrix its own.
    fn picking(self, axis: usize, numbers: Self) -> (Slices, Term<'t>) {
        let slices = Slices {
            within: vec![ROWS + COLUMNS - axis],
            collapsed: vec![axis],
            batch: [vec![OUTER, INNER], vec![0, 2]],
            starts: vec![axis],
            components: 3,
        };
        let [outer, count, _, inner] = numbers.shape();
        (slices, numbers.0.reshape(&[outer, count, inner]))
    }

    fn take(self, axis: usize, numbers: Self) -> Self {
        let (slices, indices) = self.picking(axis, numbers);
        let mut sizes = vec![1, self.rows(), self.columns(), 1];
        sizes[axis] = 1;
        Self(self.0.with(Gather { slices, sizes }, indices))
    }

    /// The rows that a column of `numbers` names.
    pub fn take_rows(self, numbers: Self) -> Self {
        self.take(ROWS, numbers)
    }

    /// The columns that a column of `numbers` names.
    pub fn take_columns(self, numbers: Self) -> Self {
        self.take(COLUMNS, numbers)
    }

    /// The inverse of the permutation that this column is.
    pub fn inverse_permutation(self) -> Self {
        let (slices, indices) = self.picking(ROWS, self);
        let trace = self.0.trace();
        let body = trace.scalar_region(&[self.dtype(); 2], |pair| vec![pair[1]]);
        let scatter = Compound::Scatter(Scatter { slices, is_unique: true, body });
        let numbers = self.row_numbers().filling(self, self.rows(), 1);
        Self(trace.apply_all(scatter, &[self.0.like(0.0), indices, numbers.0])[0])
    }
}

macro_rules! elementwise {
    ($($unary:ident $function:expr,)*; $($comparison:ident $relation:ident)*; $($operator:ident $method:ident $op:ident)*) => {
        impl<'t> Matrix<'t> {
            $(pub fn $unary(self) -> Self { Self($function(self.0)) })*
            $(pub fn $comparison(self, other: impl Operand<'t>) -> Self {
                self.with(Elementwise::Compare(Relation::$relation), other)
            })*
        }

        $(impl<'t, T: Operand<'t>> std::ops::$operator<T> for Matrix<'t> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with(Elementwise::Binary(Binary::$op), other)
            }
        })*
    };
}

elementwise! {
    conj Term::conj, real Term::real, imaginary Term::imaginary, abs Term::abs, sqrt Term::sqrt,;
    eq Eq lt Lt le Le gt Gt ge Ge;
    Add add Add Sub sub Sub Mul mul Mul Div div Div BitAnd bitand And BitOr bitor Or Shr shr ShiftRightLogical
}

impl std::ops::Neg for Matrix<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl std::ops::Not for Matrix<'_> {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.apply(Unary::Not))
    }
}

/// A matrix, or a number that takes the real type of the other operand.
pub(super) trait Operand<'t> {
    fn to_meet(self, other: Matrix<'t>) -> Matrix<'t>;
}

impl<'t> Operand<'t> for Matrix<'t> {
    fn to_meet(self, _: Self) -> Self {
        self
    }
}

impl<'t> Operand<'t> for f64 {
    fn to_meet(self, other: Matrix<'t>) -> Matrix<'t> {
        other.real().constant(self)
    }
}

/// `matrices`, repeated to one shape.
fn aligned<const N: usize>(matrices: [Matrix; N]) -> [Term; N] {
    let size = |axis: usize| matrices.iter().map(|it| it.shape()[axis]).find(|&size| size != 1);
    let shape = Vec::from_iter((0..4).map(|axis| size(axis).unwrap_or(1)));
    matrices.map(|Matrix(term)| if term.ty().shape == shape { term } else { term.expand(&shape) })
}

/// Arithmetic.
impl<'t> Matrix<'t> {
    pub fn convert(self, dtype: DType) -> Self {
        Self(self.0.convert(dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        Self(self.0.bitcast(dtype))
    }

    /// A real operand may meet a complex one, and then scales each of its parts.
    fn with(self, op: Elementwise, other: impl Operand<'t>) -> Self {
        let [x, y] = aligned([self, other.to_meet(self)]);
        Self(match (op, x.dtype().is_complex(), y.dtype().is_complex()) {
            (Elementwise::Binary(Binary::Mul | Binary::Div), true, false) => {
                x.real().with(op, y).plus_i(x.imaginary().with(op, y))
            }
            (_, true, false) => x.with(op, y.convert(x.dtype())),
            (_, false, true) => x.convert(y.dtype()).with(op, y),
            _ => x.with(op, y),
        })
    }

    pub fn max(self, other: impl Operand<'t>) -> Self {
        self.with(Elementwise::Binary(Binary::Max), other)
    }

    pub fn min(self, other: impl Operand<'t>) -> Self {
        self.with(Elementwise::Binary(Binary::Min), other)
    }

    /// `a` where it is true, and `b` elsewhere.
    pub fn select(self, a: Self, b: impl Operand<'t>) -> Self {
        let [condition, a, b] = aligned([self, a, b.to_meet(a)]);
        let dtype = if a.dtype().is_complex() { a.dtype() } else { b.dtype() };
        Self(condition.select(a.convert(dtype), b.convert(dtype)))
    }

    /// It with zeros where `condition` does not hold.
    pub fn only_where(self, condition: Self) -> Self {
        condition.select(self, 0.0)
    }

    /// `|re| + |im|`, by which LAPACK chooses pivots.
    pub fn size(self) -> Self {
        if self.dtype().is_complex() {
            self.real().abs() + self.imaginary().abs()
        } else {
            self.abs()
        }
    }

    /// `|x|²`
    pub fn squared_size(self) -> Self {
        (self * self.conj()).real()
    }

    /// The column in which each row has been combined.
    pub fn reduce_each_row(self, combiner: Binary) -> Self {
        self.reduce(combiner, COLUMNS)
    }

    /// The row in which each column has been combined.
    pub fn reduce_each_column(self, combiner: Binary) -> Self {
        self.reduce(combiner, ROWS)
    }

    fn reduce(self, combiner: Binary, axis: usize) -> Self {
        let mut shape = self.shape();
        shape[axis] = 1;
        Self(self.0.reduce(combiner, &[axis]).reshape(&shape))
    }

    /// The matrix product.
    pub fn dot(self, other: Self) -> Self {
        let [outer, rows, depth, inner] = self.shape();
        let columns = other.columns();
        if inner > 1 {
            let all = [outer, rows, depth, columns, inner];
            let terms =
                self.0.broadcast(&all, &[0, 1, 2, 4]) * other.0.broadcast(&all, &[0, 2, 3, 4]);
            return Self(terms.reduce(Binary::Add, &[2]));
        }
        let left = self.0.reshape(&[outer, rows, depth]);
        let right = other.0.reshape(&[outer, depth, columns]);
        let dot = Dot {
            batch: [vec![0], vec![0]],
            contracting: [vec![2], vec![1]],
            precision: Precision::Full,
        };
        Self(left.with(dot, right).reshape(&[outer, rows, columns, inner]))
    }
}

/// The `state` after `step` has been applied for each number below `count`, in order.
pub(super) fn repeat<'t, const N: usize>(
    count: usize,
    state: [Matrix<'t>; N],
    step: impl for<'u> FnOnce(Matrix<'u>, [Matrix<'u>; N]) -> [Matrix<'u>; N],
) -> [Matrix<'t>; N] {
    if count == 0 {
        return state;
    }
    let trace = state[0].0.trace();
    let counter = trace.scalar(Scalar::from_int(DType::I32, 0));
    let start = Vec::from_iter([counter].into_iter().chain(state.map(|matrix| matrix.0)));
    let types = Vec::from_iter(start.iter().map(|term| term.ty()));
    let condition = trace.region(&types, |_, state| vec![state[0].below(count as f64)]);
    let body = trace.region(&types, |_, state| {
        let next = step(
            Matrix(state[0].reshape(&[1; 4])),
            std::array::from_fn(|at| Matrix(state[at + 1])),
        );
        [state[0] + 1.0].into_iter().chain(next.map(|matrix| matrix.0)).collect()
    });
    let end = trace.apply_all(Compound::While { condition, body }, &start);
    std::array::from_fn(|at| Matrix(end[at + 1]))
}
