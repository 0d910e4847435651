//! The LU factorisation with partial pivoting, in the recursive form of Toledo, "Locality of Reference
//! in LU Decomposition with Partial Pivoting" (1997).

use super::matrix::{Matrix, repeat};
use super::{Blocking, triangular};
use crate::DType;
use crate::ops::{Binary, Triangle};

/// Greater than the number of any row.
const NO_ROW: f64 = i32::MAX as f64;

pub(super) struct Factors<'t> {
    /// `L` below the diagonal, and `U`.
    pub packed: Matrix<'t>,
    /// The row that each step has swapped with.
    pub pivots: Matrix<'t>,
    /// The row of the matrix that each row of `L U` is.
    pub order: Matrix<'t>,
}

pub(super) fn factor(a: Matrix, blocking: Blocking) -> Factors {
    let is_wide = a.columns() > a.rows();
    // The columns of a wide matrix that have no pivot need only a solve.
    let half = if is_wide { a.rows() } else { blocking.split(a.columns()).unwrap_or(a.columns()) };
    if half == a.columns() {
        return panel(a);
    }
    let (left, right) = a.split_columns(half);
    let first = factor(left, blocking);
    let (l_top, l_bottom) = first.packed.split_rows(half);
    let (right_top, right_bottom) = right.take_rows(first.order).split_rows(half);
    let u = triangular::solve(l_top, right_top, Triangle::UNIT_LOWER, blocking);
    if is_wide {
        return Factors { packed: l_top.beside(u), ..first };
    }

    let second = factor(right_bottom - l_bottom.dot(u), blocking);
    let (order_top, order_bottom) = first.order.split_rows(half);
    Factors {
        packed: l_top.beside(u).over(l_bottom.take_rows(second.order).beside(second.packed)),
        pivots: first.pivots.over(second.pivots + half as f64),
        order: order_top.over(order_bottom.take_rows(second.order)),
    }
}

/// Crout's order: a step finishes one column of `L` and one row of `U`, and touches no other. The loop
/// holds columns as rows, and moves none of the matrix's rows: it only notes where each belongs.
fn panel(a: Matrix) -> Factors {
    let width = a.columns();
    let positions = a.t().column_numbers().filling(a, 1, a.rows());
    let start = [a.t(), a.zeros(width, width), positions, positions.zeros(width, 1)];
    let [columns, u, positions, pivots] =
        repeat(width, start, |at, [columns, u, positions, pivots]| {
            let column = columns.row(at) - u.column(at).t().dot(columns);

            // The first of the largest, or with a NaN among them, the row that is there.
            let sizes = positions.ge(at).select(column.size(), -1.0);
            let is_largest = sizes.eq(sizes.reduce_each_row(Binary::Max));
            let first_largest = is_largest.select(positions, NO_ROW).reduce_each_row(Binary::Min);
            let swapped_with = first_largest.lt(NO_ROW).select(first_largest, at);
            let is_pivot = positions.eq(swapped_with);
            let pivot_row =
                positions.column_numbers().only_where(is_pivot).reduce_each_row(Binary::Add);

            // The pivot's row has finished elements of `L`, and then untouched ones of the matrix.
            let row = columns.take_columns(pivot_row).t();
            let pivot = column.take_columns(pivot_row);
            let u_row = (row - row.dot(u)).only_where(u.column_numbers().gt(at));
            let u_row = u.column_numbers().eq(at).select(pivot, u_row);

            let positions = is_pivot.select(at, positions.eq(at).select(swapped_with, positions));
            let multipliers =
                pivot.eq(0.0).select(column, column / pivot).only_where(positions.gt(at));
            [
                columns.with_row(at, multipliers),
                u.with_row(at, u_row),
                positions,
                pivots.with_row(at, swapped_with),
            ]
        });
    let order = positions.t().inverse_permutation();
    let packed = a.below_diagonal().select(columns.t().take_rows(order), u.padded(a.rows(), width));
    Factors { packed, pivots, order }
}

/// The order that this many `rows` are in, once each in turn has been swapped with its pivot.
pub(super) fn order_after_swaps(pivots: Matrix, rows: usize) -> Matrix {
    let start = pivots.convert(DType::I32).zeros(rows, 1);
    let start = start.row_numbers().filling(start, rows, 1);
    let [_, order] =
        repeat(pivots.rows(), [pivots.convert(DType::I32), start], |at, [pivots, order]| {
            let other = pivots.row(at);
            let swapped = order.row_numbers().eq(other).select(order.row(at), order);
            [pivots, order.row_numbers().eq(at).select(order.take_rows(other), swapped)]
        });
    order
}
