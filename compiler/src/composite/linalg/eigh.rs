//! The Hermitian eigenproblem: a reduction to real tridiagonal form, which is then solved by
//! [divide and conquer](super::secular).

use super::householder::{Reflector, Reflectors};
use super::matrix::{Matrix, repeat};
use super::{Blocking, secular};
use crate::ops::Binary;

/// The eigenvalues in ascending order, and the eigenvectors, of the lower triangle of `a`.
pub(super) fn decompose(a: Matrix) -> (Matrix, Matrix) {
    if a.rows() == 0 {
        return (a.real().zeros(0, 1), a);
    }
    let Tridiagonalisation { diagonal, subdiagonal, reflectors } = Tridiagonalisation::of(a);
    let (values, vectors) = secular::decompose(diagonal, subdiagonal);
    let (first_row, other_rows) = vectors.convert(a.dtype()).split_rows(1);
    (values, first_row.over(reflectors.times(other_rows)))
}

/// `A = Q T Qᴴ`
#[derive(Clone, Copy)]
pub(super) struct Tridiagonalisation<'t> {
    pub diagonal: Matrix<'t>,
    /// It has a 0 at its end, to be as long as the diagonal.
    pub subdiagonal: Matrix<'t>,
    /// `Q`, without its first row and column, which are those of the identity.
    pub reflectors: Reflectors<'t>,
}

impl<'t> Tridiagonalisation<'t> {
    pub fn of(a: Matrix<'t>) -> Self {
        let hermitian = a.below_diagonal().select(a, a.on_diagonal().select(a.real(), a.adjoint()));
        Self::in_panels(hermitian, Blocking::of(a))
    }

    /// LAPACK's `latrd`: within a panel the matrix is not updated, but is known to be `A - V Wᴴ - W Vᴴ`.
    /// The loop holds the columns of `V` and `W` as rows.
    fn in_panels(a: Matrix<'t>, blocking: Blocking) -> Self {
        let size = a.rows();
        let width = size.min(blocking.panel);
        let [no_vectors, no_taus] = [a.zeros(width, size), a.zeros(width, 1)];
        let start = [a, no_vectors, no_vectors, no_taus, no_taus.real(), no_taus.real()];
        let [_, v, w, taus, diagonal, subdiagonal] = repeat(width, start, |at, state| {
            let [a, v, w, taus, diagonal, subdiagonal] = state;
            let column =
                a.row(at).conj() - w.column(at).adjoint().dot(v) - v.column(at).adjoint().dot(w);
            let Reflector { vector, tau, beta } = Reflector::clearing(column, at + 1.0);

            let correction = vector.dot(w.adjoint()).dot(v) + vector.dot(v.adjoint()).dot(w);
            let image =
                ((a.dot(vector.t()).t() - correction) * tau).only_where(a.column_numbers().gt(at));
            let along_vector = (image.conj() * vector).reduce_each_row(Binary::Add) * tau * 0.5;
            [
                a,
                v.with_row(at, vector),
                w.with_row(at, image - vector * along_vector),
                taus.with_row(at, tau),
                diagonal.with_row(at, column.column(at).real()),
                subdiagonal.with_row(at, beta),
            ]
        });

        // The last column has nothing to clear.
        let rows = size.saturating_sub(1);
        let count = width.min(rows);
        let reflectors =
            Reflectors { vectors: v.t().block(size - rows..size, 0..count), taus: taus.top(count) };
        if width == size {
            return Self { diagonal, subdiagonal, reflectors };
        }
        let [v, w] = [v, w].map(|vectors| vectors.split_columns(width).1);
        let rest = a.block(width..size, width..size) - v.over(w).t().dot(w.over(v).conj());
        let later = Self::in_panels(rest, blocking);
        Self {
            diagonal: diagonal.over(later.diagonal),
            subdiagonal: subdiagonal.over(later.subdiagonal),
            reflectors: reflectors.then(later.reflectors),
        }
    }

    /// `a` with `T` on its diagonal and the next, and the reflectors' vectors below those.
    pub fn packed(self, a: Matrix<'t>) -> Matrix<'t> {
        let depth = a.row_numbers() - a.column_numbers();
        let vectors = self.reflectors.vectors.lowered(1).padded(a.rows(), a.rows());
        let t = depth.eq(0.0).select(self.diagonal, self.subdiagonal.t());
        depth.lt(0.0).select(a, depth.gt(1.0).select(vectors, t))
    }
}
