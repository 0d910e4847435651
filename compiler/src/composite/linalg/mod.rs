//! Dense linear algebra. Each function works on the last two axes, and the others are a batch.
//!
//! The algorithms are LAPACK's, and so is their backward stability. Each factorisation splits its
//! matrix recursively, so that most of the work is matrix products, down to a *panel* of a few
//! columns, which a loop takes one column at a time. See Elmroth, Gustavson, Jonsson and Kågström,
//! "Recursive Blocked Algorithms and Hybrid Data Structures for Dense Matrix Library Software" (2004).
//!
//! Every loop has a fixed trip count, so no input can make one hang, and a GPU never waits for the
//! host. [`Routine`](crate::ops::Routine) says what each function returns.

pub mod arrays;
mod cholesky;
mod eigh;
mod householder;
mod lu;
mod matrix;
mod secular;
mod svd;
mod triangular;
mod tridiagonal;

use crate::ops::{Binary, Triangle};
use crate::{DType, Term};
use householder::Reflectors;
use matrix::{Batch, Matrix};

/// The columns of a panel. With more, its loop does work that products would do faster.
const MIN_PANEL: usize = 32;
/// Panels get wider rather than more than this, since each has kernels of its own.
const MAX_PANELS: usize = 32;

/// How the matrices of one call are split.
#[derive(Clone, Copy)]
struct Blocking {
    panel: usize,
}

impl Blocking {
    fn of(matrix: Matrix) -> Self {
        let size = matrix.rows().min(matrix.columns());
        Self { panel: size.div_ceil(MAX_PANELS).next_multiple_of(MIN_PANEL).max(MIN_PANEL) }
    }

    /// The size of the first half, in whole panels, unless `size` is only one panel.
    fn split(self, size: usize) -> Option<usize> {
        (size > self.panel).then(|| size.div_ceil(self.panel) / 2 * self.panel)
    }
}

pub(super) fn cholesky(a: Term) -> Term {
    let (batch, a) = Batch::of(a);
    batch.matrices(cholesky::factor(a))
}

pub(super) fn triangular_solve<'t>(a: Term<'t>, b: Term<'t>, triangle: Triangle) -> Term<'t> {
    let (batch, a) = Batch::of(a);
    batch.matrices(triangular::solve(a, batch.matrix(b), triangle, Blocking::of(a)))
}

pub(super) fn lu(a: Term) -> [Term; 3] {
    let (batch, a) = Batch::of(a);
    let lu::Factors { packed, pivots, order } = lu::factor(a, Blocking::of(a));
    [batch.matrices(packed), batch.vectors(pivots), batch.vectors(order)]
}

pub(super) fn qr(a: Term, is_complete: bool) -> [Term; 2] {
    let (batch, a) = Batch::of(a);
    let (reflectors, r) = householder::factor(a);
    let size = if is_complete { a.rows() } else { a.rows().min(a.columns()) };
    let q = reflectors.times(a.identity(a.rows(), size));
    [q, r.padded(size, a.columns())].map(|matrix| batch.matrices(matrix))
}

pub(super) fn eigh(a: Term) -> [Term; 2] {
    let (batch, a) = Batch::of(a);
    let (values, vectors) = eigh::decompose(a);
    [batch.vectors(values), batch.matrices(vectors)]
}

pub(super) fn svd(a: Term, is_complete: bool) -> [Term; 3] {
    let (batch, a) = Batch::of(a);
    let svd::Factors { left, values, right } = svd::decompose(a, is_complete);
    [batch.matrices(left), batch.vectors(values), batch.matrices(right.adjoint())]
}

pub(super) fn pseudoinverse(a: Term) -> Term {
    let (batch, a) = Batch::of(a);
    let factors = svd::decompose(a, false);
    let scaled = (factors.left.adjoint() / factors.values).only_where(factors.are_significant());
    batch.matrices(factors.right.dot(scaled))
}

/// How many singular values the pseudoinverse keeps, for a batch of matrices of floats.
pub fn rank(a: Term) -> Term {
    let (batch, matrix) = Batch::of(a);
    let is_kept = svd::decompose(matrix, false).are_significant();
    let count = is_kept.convert(DType::I32).reduce_each_column(Binary::Add);
    batch.vectors(count).reshape(&a.ty().shape[..a.ty().rank() - 2])
}

pub(super) fn geqrf(a: Term) -> [Term; 2] {
    let (batch, a) = Batch::of(a);
    let (Reflectors { vectors, taus }, r) = householder::factor(a);
    let padded = |part| Matrix::padded(part, a.rows(), a.columns());
    [batch.matrices(a.below_diagonal().select(padded(vectors), padded(r))), batch.vectors(taus)]
}

pub(super) fn orgqr<'t>(packed: Term<'t>, taus: Term<'t>) -> Term<'t> {
    let (batch, a) = Batch::of(packed);
    let reflectors = Reflectors::unpack(a, batch.matrix(taus));
    batch.matrices(reflectors.times(a.identity(a.rows(), a.columns())))
}

pub(super) fn sytrd(a: Term) -> [Term; 4] {
    let (batch, a) = Batch::of(a);
    let reduction = eigh::Tridiagonalisation::of(a);
    let subdiagonal = reduction.subdiagonal.top(a.rows().saturating_sub(1));
    let [diagonal, subdiagonal, taus] =
        [reduction.diagonal, subdiagonal, reduction.reflectors.taus].map(|it| batch.vectors(it));
    [batch.matrices(reduction.packed(a)), diagonal, subdiagonal, taus]
}

pub(super) fn gtsv<'t>(b: Term<'t>, diagonals: [Term<'t>; 3], perturbs: bool) -> Term<'t> {
    let (batch, b) = Batch::of(b);
    batch.matrices(tridiagonal::solve(diagonals.map(|it| batch.matrix(it)), b, perturbs))
}

/// The order that this many `rows` are in, once each in turn has been swapped with its pivot.
pub(crate) fn order_after_swaps(pivots: Term, rows: usize) -> Term {
    let (batch, pivots) = Batch::of(pivots.reshape(&[&pivots.ty().shape[..], &[1]].concat()));
    batch.vectors(lu::order_after_swaps(pivots, rows))
}
