//! The Cholesky factorisation.

use super::Blocking;
use super::matrix::{Matrix, repeat};

/// The factor of the lower triangle of `a`, which is all NaN if there is none.
pub(super) fn factor(a: Matrix) -> Matrix {
    let Some(last) = a.rows().checked_sub(1) else { return a };
    let factor = first_columns(a, Blocking::of(a));
    // A pivot that is not positive gives NaN, which reaches all the pivots after it.
    let last_pivot = factor.block(last..last + 1, last..last + 1).real();
    last_pivot.gt(0.0).select(factor, f64::NAN).only_where(!a.above_diagonal())
}

/// The first columns of a factor, from those of its matrix. What is above the diagonal is unspecified.
fn first_columns(a: Matrix, blocking: Blocking) -> Matrix {
    let Some(half) = blocking.split(a.columns()) else { return panel(a) };
    let left = first_columns(a.split_columns(half).0, blocking);
    let below = left.split_rows(half).1;
    let update = below.dot(below.top(a.columns() - half).adjoint());
    let complement = a.block(half..a.rows(), half..a.columns()) - update;
    left.beside(first_columns(complement, blocking).lowered(half))
}

/// Left-looking: each column is updated once, by all those before it. The loop holds columns as rows.
fn panel(a: Matrix) -> Matrix {
    let lower = a.only_where(!a.above_diagonal());
    let [columns] = repeat(a.columns(), [lower.t()], |at, [columns]| {
        let finished = columns.column(at).only_where(columns.row_numbers().lt(at));
        let column = columns.row(at) - finished.adjoint().dot(columns);
        let square = column.column(at).real();
        let pivot = square.gt(0.0).select(square.sqrt(), f64::NAN);
        let is_pivot = column.column_numbers().eq(at);
        let scaled = (column / pivot).only_where(column.column_numbers().gt(at));
        [columns.with_row(at, is_pivot.select(pivot, scaled))]
    });
    columns.t()
}
