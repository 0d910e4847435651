//! The singular value decomposition, from the eigenproblem of Jordan and Wielandt.
//!
//! `[[0, Aᴴ], [A, 0]]` has the eigenvalues `±σ`, and the vectors `[v; ±u] / √2`. Unlike `Aᴴ A` it does
//! not square the condition number. Where `σ` is small, the vectors of `σ` and `-σ` mix, and their halves
//! are no longer orthogonal. Orthogonalising them from the largest `σ` down mends that, and changes
//! `U Σ Vᴴ` only by rounding errors.

use super::matrix::Matrix;
use super::{eigh, householder};
use crate::ops::Binary;

pub(super) struct Factors<'t> {
    pub left: Matrix<'t>,
    pub values: Matrix<'t>,
    pub right: Matrix<'t>,
}

impl<'t> Factors<'t> {
    /// Which values are more than `max(m, n)` rounding errors of the largest.
    pub fn are_significant(&self) -> Matrix<'t> {
        let size = self.left.rows().max(self.right.rows());
        let floor = self.values.reduce_each_column(Binary::Max)
            * (size as f64 * self.values.dtype().epsilon());
        // A NaN is kept, so that it shows.
        !self.values.le(floor)
    }
}

pub(super) fn decompose(a: Matrix, is_complete: bool) -> Factors {
    let (rows, columns) = (a.rows(), a.columns());
    if rows < columns {
        let Factors { left, values, right } = decompose(a.adjoint(), is_complete);
        return Factors { left: right, values, right: left };
    }
    if rows == columns {
        return of_square(a);
    }
    let (q, r) = householder::factor(a);
    let factors = of_square(r);
    let count = if is_complete { rows } else { columns };
    let padded = factors.left.padded(rows, count);
    let left = padded.column_numbers().lt(columns as f64).select(padded, a.identity(rows, count));
    Factors { left: q.times(left), ..factors }
}

fn of_square(a: Matrix) -> Factors {
    let size = a.rows();
    let (eigenvalues, eigenvectors) = eigh::decompose(a.lowered(size).padded(2 * size, 2 * size));
    let (negative, positive) = eigenvalues.split_rows(size);
    let values = positive.upside_down() * 0.5 - negative * 0.5;

    let descending = eigenvectors.split_columns(size).1.t().upside_down().t();
    let (q, r) = householder::factor(descending.halved());
    let orthogonal = q.times(r.identity(size, size));
    let aligned = r.diagonal().real().t().lt(0.0).select(-orthogonal, orthogonal);
    let (right, left) = aligned.rejoined().split_rows(size);
    Factors { left, values, right }
}
