//! Triangular solves by substitution. Inverting the blocks of the diagonal would be faster, but its
//! error grows with their condition numbers.

use super::Blocking;
use super::matrix::{Matrix, repeat};
use crate::ops::Triangle;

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

/// The rows of `x` are zero until they are solved, so that an infinity in a later one spoils none.
fn substitute<'t>(a: Matrix<'t>, b: Matrix<'t>, triangle: Triangle) -> Matrix<'t> {
    let size = a.rows();
    let strict =
        a.only_where(if triangle.is_lower { a.below_diagonal() } else { a.above_diagonal() });
    let start = [strict, a.diagonal(), b, b.zeros(size, b.columns())];
    let [.., x] = repeat(size, start, |step, [strict, diagonal, b, x]| {
        let at = if triangle.is_lower { step } else { -step + (size - 1) as f64 };
        let rest = b.row(at) - strict.row(at).dot(x);
        let row = if triangle.has_unit_diagonal { rest } else { rest / diagonal.row(at) };
        [strict, diagonal, b, x.with_row(at, row)]
    });
    x
}
