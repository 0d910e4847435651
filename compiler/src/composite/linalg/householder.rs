//! Householder reflectors `I - τ v vᴴ`, and the QR factorisation, with LAPACK's choice of signs.

use super::matrix::{Matrix, repeat};
use super::{Blocking, triangular};
use crate::ops::{Binary, Triangle};

/// How many panels' reflectors are applied at once. More would add to the work, which for `k` of them
/// has a term in `k²`.
const PANELS_PER_BLOCK: usize = 4;

/// The reflector whose adjoint takes a vector to a real multiple of a unit vector.
pub(super) struct Reflector<'t> {
    /// `v`, as a row.
    pub vector: Matrix<'t>,
    pub tau: Matrix<'t>,
    /// The element that is left.
    pub beta: Matrix<'t>,
}

impl<'t> Reflector<'t> {
    /// The one that clears the elements of the row `x` after position `at`, and leaves those before.
    pub fn clearing(x: Matrix<'t>, at: Matrix<'t>) -> Self {
        let is_head = x.column_numbers().eq(at);
        let head = x.only_where(is_head).reduce_each_row(Binary::Add);
        let tail = x.only_where(x.column_numbers().gt(at));
        let tail_size = tail.size().reduce_each_row(Binary::Max);
        let is_needless = tail_size.eq(0.0) & head.imaginary().eq(0.0);

        // In units of the largest element, no square overflows, and none that matters underflows.
        let unit = is_needless.select(tail_size.constant(1.0), tail_size.max(head.size()));
        let (alpha, tail) = (head / unit, tail / unit);
        let norm = (alpha.squared_size() + tail.squared_size().reduce_each_row(Binary::Add)).sqrt();
        // The sign opposite to the head's avoids cancellation.
        let beta = alpha.real().lt(0.0).select(norm, -norm);
        let vector =
            is_head.select(x.constant(1.0), (tail / (alpha - beta)).only_where(!is_needless));
        Self {
            vector,
            tau: (-(alpha - beta) / beta).only_where(!is_needless),
            beta: is_needless.select(head.real(), beta * unit),
        }
    }
}

/// The product `Q` of some reflectors, of which each leaves one more row alone than the one before.
#[derive(Clone, Copy)]
pub(super) struct Reflectors<'t> {
    /// A column for each, with ones on the diagonal and zeros above.
    pub vectors: Matrix<'t>,
    /// A row for each.
    pub taus: Matrix<'t>,
}

impl<'t> Reflectors<'t> {
    /// Those whose vectors are below the diagonal of `packed`.
    pub fn unpack(packed: Matrix<'t>, taus: Matrix<'t>) -> Self {
        let packed = packed.split_columns(taus.rows()).0;
        let vectors =
            packed.below_diagonal().select(packed, packed.on_diagonal().convert(packed.dtype()));
        Self { vectors, taus }
    }

    /// Those of `self`, and then `later` ones that work on the rows after theirs.
    pub fn then(self, later: Self) -> Self {
        let vectors = self.vectors.beside(later.vectors.lowered(self.taus.rows()));
        Self { vectors, taus: self.taus.over(later.taus) }
    }

    /// `Q C`
    pub fn times(self, c: Matrix<'t>) -> Matrix<'t> {
        self.times_in_blocks(c, Blocking::of(self.vectors))
    }

    fn times_in_blocks(self, c: Matrix<'t>, blocking: Blocking) -> Matrix<'t> {
        let count = self.taus.rows();
        let block = PANELS_PER_BLOCK * blocking.panel;
        if count <= block {
            return self.apply(c, Triangle::UNIT_LOWER.transposed(), blocking);
        }
        let (first_taus, later_taus) = self.taus.split_rows(block);
        let first = Self { vectors: self.vectors.split_columns(block).0, taus: first_taus };
        let later =
            Self { vectors: self.vectors.block(block..c.rows(), block..count), taus: later_taus };
        let (top, bottom) = c.split_rows(block);
        first.times_in_blocks(top.over(later.times_in_blocks(bottom, blocking)), blocking)
    }

    /// `Qᴴ C`
    fn adjoint_times(self, c: Matrix<'t>, blocking: Blocking) -> Matrix<'t> {
        Self { taus: self.taus.conj(), ..self }.apply(c, Triangle::UNIT_LOWER, blocking)
    }

    /// Applies them all as `C - V Z`, from the first on if the `triangle` is the lower one, and else from
    /// the last. Row `j` of `Z` is `τⱼ vⱼᴴ` times what the ones before have made of `C`, which is a
    /// triangular system. This is the UT transform of Joffrain et al., "Accumulating Householder
    /// Transformations, Revisited" (2006).
    fn apply(self, c: Matrix<'t>, triangle: Triangle, blocking: Blocking) -> Matrix<'t> {
        let projected = |x: Matrix<'t>| self.vectors.adjoint().dot(x) * self.taus;
        c - self.vectors.dot(triangular::solve(
            projected(self.vectors),
            projected(c),
            triangle,
            blocking,
        ))
    }
}

/// `Q`, and the rows of `R` that are not all zero.
pub(super) fn factor(a: Matrix) -> (Reflectors, Matrix) {
    factor_in_blocks(a, Blocking::of(a))
}

fn factor_in_blocks(a: Matrix, blocking: Blocking) -> (Reflectors, Matrix) {
    // The first step takes a block, or half of one, and no more columns than there are rows to clear.
    let half = blocking.split(a.columns()).unwrap_or(a.columns());
    let width = half.min(PANELS_PER_BLOCK * blocking.panel).min(a.rows());
    if width == a.columns() {
        return panel(a);
    }
    let (left, right) = a.split_columns(width);
    let (first, r_left) = factor_in_blocks(left, blocking);
    let (r_right, rest) = first.adjoint_times(right, blocking).split_rows(width);
    if rest.rows() == 0 {
        return (first, r_left.beside(r_right));
    }
    let (later, r_rest) = factor_in_blocks(rest, blocking);
    (first.then(later), r_left.over(a.zeros(r_rest.rows(), width)).beside(r_right.over(r_rest)))
}

/// The loop holds columns as rows.
fn panel(a: Matrix) -> (Reflectors, Matrix) {
    let width = a.columns();
    let [columns, taus] = repeat(width, [a.t(), a.zeros(width, 1)], |at, [columns, taus]| {
        let column = columns.row(at);
        let Reflector { vector, tau, beta } = Reflector::clearing(column, at);
        let weights =
            (columns.dot(vector.adjoint()) * tau.conj()).only_where(columns.row_numbers().gt(at));
        let position = column.column_numbers();
        let packed = position.gt(at).select(vector, position.eq(at).select(beta, column));
        [(columns - weights * vector).with_row(at, packed), taus.with_row(at, tau)]
    });
    let square = columns.t().top(width);
    (Reflectors::unpack(columns.t(), taus), square.only_where(!square.below_diagonal()))
}
