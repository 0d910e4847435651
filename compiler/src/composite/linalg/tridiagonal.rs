//! Tridiagonal solves, by Gaussian elimination with partial pivoting.
//!
//! An equation is one row: three coefficients, from its first unknown that is not yet eliminated, and
//! then its right-hand sides.

use super::matrix::{Matrix, repeat};
use crate::ops::Binary;

const COEFFICIENTS: usize = 3;

pub(super) fn solve<'t>(
    [lower, diagonal, upper]: [Matrix<'t>; 3],
    b: Matrix<'t>,
    perturbs: bool,
) -> Matrix<'t> {
    let size = b.rows();
    let Some(last) = size.checked_sub(1) else { return b };
    let equations = lower.beside(diagonal).beside(upper.top(last).padded(size, 1)).beside(b);

    // Each step chooses between what is left of the equations before, and the next.
    let start = [equations, without_first_unknown(equations.top(1))];
    let [equations, remainder] = repeat(last, start, |at, [equations, remainder]| {
        let next = equations.row(at + 1.0);
        let swaps = leading(next).size().gt(leading(remainder).size());
        let pivot = swaps.select(next, remainder);
        let other = swaps.select(remainder, next);
        let multiplier = (leading(other) / leading(pivot)).only_where(!leading(other).eq(0.0));
        [equations.with_row(at, pivot), without_first_unknown(other - pivot * multiplier)]
    });
    let (coefficients, b) = equations.top(last).over(remainder).split_columns(COEFFICIENTS);
    let coefficients = if perturbs { with_pivots_raised(coefficients) } else { coefficients };

    // Two rows of zeros stand for the unknowns after the last.
    let [_, x] =
        repeat(size, [coefficients, b.padded(size + 2, b.columns())], |step, [coefficients, x]| {
            let at = -step + last as f64;
            let coefficient = |offset: usize| coefficients.row(at).block(0..1, offset..offset + 1);
            let rest =
                x.row(at) - x.row(at + 1.0) * coefficient(1) - x.row(at + 2.0) * coefficient(2);
            [coefficients, x.with_row(at, rest / coefficient(0))]
        });
    x.top(size)
}

fn leading(equation: Matrix) -> Matrix {
    equation.split_columns(1).0
}

fn without_first_unknown(equation: Matrix) -> Matrix {
    let (coefficients, b) = equation.split_columns(COEFFICIENTS);
    coefficients.split_columns(1).1.padded(1, COEFFICIENTS).beside(b)
}

/// No pivot is left smaller than a rounding error of the largest coefficient.
fn with_pivots_raised(coefficients: Matrix) -> Matrix {
    let largest = coefficients.size().reduce_each_row(Binary::Max).reduce_each_column(Binary::Max);
    let floor = largest.gt(0.0).select(largest, 1.0) * coefficients.dtype().epsilon();
    let (pivots, others) = coefficients.split_columns(1);
    let raised = pivots + pivots.real().lt(0.0).select(-floor, floor);
    pivots.size().lt(floor).select(raised, pivots).beside(others)
}
