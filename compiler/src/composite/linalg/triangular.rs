//! Triangular solves by substitution. Inverting the blocks of the diagonal would be faster, but its
//! error grows with their condition numbers.

use super::Blocking;
use super::matrix::{Matrix, repeat};
use crate::ops::{Binary, Triangle};

/// The `X` for which `A X = B`.
pub(super) fn solve<'t>(
    a: Matrix<'t>,
    b: Matrix<'t>,
    triangle: Triangle,
    blocking: Blocking,
) -> Matrix<'t> {
    let size = a.rows();
    let Some(half) = blocking.split(size) else { return substitute(a, b, triangle) };
    let solve_part =
        |part: std::ops::Range<usize>, b| solve(a.block(part.clone(), part), b, triangle, blocking);
    let (b_top, b_bottom) = b.split_rows(half);
    if triangle.is_lower {
        let top = solve_part(0..half, b_top);
        top.over(solve_part(half..size, b_bottom - a.block(half..size, 0..half).dot(top)))
    } else {
        let bottom = solve_part(half..size, b_bottom);
        solve_part(0..half, b_top - a.block(0..half, half..size).dot(bottom)).over(bottom)
    }
}

fn substitute<'t>(a: Matrix<'t>, b: Matrix<'t>, triangle: Triangle) -> Matrix<'t> {
    let size = a.rows();
    let [_, x] = repeat(size, [a, b], |step, [a, x]| {
        let at = if triangle.is_lower { step } else { -step + (size - 1) as f64 };
        let is_solved =
            if triangle.is_lower { x.row_numbers().lt(at) } else { x.row_numbers().gt(at) };
        let coefficients = a.row(at);
        let rest =
            x.row(at) - (coefficients.t() * x).only_where(is_solved).reduce_columns(Binary::Add);
        let row = if triangle.has_unit_diagonal { rest } else { rest / coefficients.column(at) };
        [a, x.with_row(at, row)]
    });
    x
}
