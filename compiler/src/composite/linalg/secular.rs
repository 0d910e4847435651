//! The symmetric tridiagonal eigenproblem, by Cuppen's divide and conquer, as Gu and Eisenstat made it
//! stable: "A Divide-and-Conquer Algorithm for the Symmetric Tridiagonal Eigenproblem" (1995).
//!
//! A matrix is its two halves plus a term of rank one. In the halves' eigenvectors it is `D + y yᵀ`,
//! whose eigenvalues are the roots of the *secular equation* `1 + Σ yⱼ² / (dⱼ - λ) = 0`. There is one
//! after each *pole* `dⱼ`. The halves are solved together, as a batch of twice the size.
//!
//! LAPACK *deflates* equal poles and small `yⱼ`, which makes the shapes depend on the data. Here the
//! problem is perturbed instead, by less than a rounding error, so that it has none. Each `yⱼ²` is
//! given a floor. And the pole of rank `k` is moved by `k δ`, which is too little to be stored with it.
//! But the method needs only differences of poles, and to those it can be added.

use super::matrix::{Matrix, repeat};
use crate::ops::Binary;

/// Above every eigenvalue of a part of a matrix whose elements are below 2.
const BEYOND_SPECTRUM: f64 = 16.0;

/// The eigenvalues in ascending order, and the eigenvectors. The `subdiagonal` ends in a further 0.
pub(super) fn decompose<'t>(
    diagonal: Matrix<'t>,
    subdiagonal: Matrix<'t>,
) -> (Matrix<'t>, Matrix<'t>) {
    let largest = diagonal.abs().max(subdiagonal.abs()).reduce_each_column(Binary::Max);
    let unit = power_of_two_below(largest);
    let (values, vectors) = divide(diagonal / unit, subdiagonal / unit, BEYOND_SPECTRUM);
    let is_finite = largest.lt(f64::INFINITY);
    (is_finite.select(values * unit, f64::NAN), is_finite.select(vectors, f64::NAN))
}

/// The greatest power of two that is at most `x`, or else the least normal number.
fn power_of_two_below(x: Matrix) -> Matrix {
    let word = x.dtype().as_integer(true);
    let least_normal = 2f64.powi(x.dtype().fraction_bits() as i32);
    (x.bitcast(word) & -least_normal).max(least_normal).bitcast(x.dtype())
}

/// `filler` is above all the eigenvalues.
fn divide<'t>(
    diagonal: Matrix<'t>,
    subdiagonal: Matrix<'t>,
    filler: f64,
) -> (Matrix<'t>, Matrix<'t>) {
    let size = diagonal.rows();
    if size == 1 {
        return (diagonal, diagonal.identity(1, 1));
    }
    if size % 2 == 1 {
        // A further element that is coupled to no other has the last eigenvalue to itself.
        let extended = diagonal.over(diagonal.constant(filler).filling(diagonal, 1, 1));
        let (values, vectors) = divide(extended, subdiagonal.padded(size + 1, 1), filler + 1.0);
        return (values.top(size), vectors.block(0..size, 0..size));
    }

    let half = size / 2;
    let coupling = subdiagonal.block(half - 1..half, 0..1);
    let row = diagonal.row_numbers();
    let is_above_cut = row.eq((half - 1) as f64);
    let torn = diagonal - coupling.abs().only_where(is_above_cut | row.eq(half as f64));
    let (poles, vectors) =
        divide(torn.halved(), subdiagonal.only_where(!is_above_cut).halved(), filler);

    // The term of rank one has only the rows on both sides of the cut.
    let (above_cut, below_cut) =
        vectors.rejoined().block(half - 1..half + 1, 0..half).split_rows(1);
    let direction = above_cut.beside(coupling.lt(0.0).select(-below_cut, below_cut)).t();
    let (values, rotation) = conquer(poles.rejoined(), direction, coupling.abs());
    (values, vectors.dot(rotation.halved()).rejoined())
}

/// The eigenvalues and eigenvectors of `D + ρ z zᵀ`, where `D` has the column of `poles`, in any order.
///
/// In the matrices here, a row belongs to a pole and a column to a root.
fn conquer<'t>(poles: Matrix<'t>, z: Matrix<'t>, rho: Matrix<'t>) -> (Matrix<'t>, Matrix<'t>) {
    let size = poles.rows();
    let dtype = poles.dtype();
    let spacing = dtype.epsilon() / (8 * size) as f64;
    let weights = (z * z * rho).max(spacing * dtype.epsilon() / 8.0);

    // Sorting by counting costs no more than the rest, and moves nothing.
    let others = poles.t();
    let is_earlier =
        poles.lt(others) | poles.eq(others) & poles.row_numbers().lt(others.column_numbers());
    let ranks = is_earlier.convert(dtype).reduce_each_column(Binary::Add).t();
    let roots = others.column_numbers().convert(dtype);
    let is_last = roots.eq((size - 1) as f64);
    let left_poles = poles.only_where(ranks.eq(roots)).reduce_each_column(Binary::Add);
    let right_poles = left_poles.split_columns(1).1.padded(1, size);
    let from_left = poles - left_poles + (ranks - roots) * spacing;
    let from_right = poles - right_poles + (ranks - roots - 1.0) * spacing;

    // Each root is found as an offset from the nearer pole, so that its distance to that is accurate.
    let half_gap = (right_poles - left_poles + spacing) * 0.5;
    let reach = is_last.select(weights.reduce_each_column(Binary::Add) * 2.0, half_gap);
    let is_near_left = is_last | secular(weights, from_left - reach).gt(0.0);
    let from_origin = is_near_left.select(from_left, from_right);
    let offsets = bisect(weights, from_origin, is_near_left.select(reach, -reach));
    let from_root = from_origin - offsets;

    // Löwner's formula gives the `y` for which these roots are exact, so its vectors are orthogonal.
    // Each root is paired with the pole beyond it, so that no partial product overflows or underflows.
    let from_partner =
        roots.lt(ranks).select(from_left, is_last.select(z.constant(-1.0), from_right));
    let exact_size = (from_root / from_partner).reduce_each_row(Binary::Mul).sqrt();
    let exact = z.lt(0.0).select(-exact_size, exact_size);
    let unscaled = exact * (offsets.abs() / from_root);
    let vectors = unscaled / (unscaled * unscaled).reduce_each_column(Binary::Add).sqrt();
    // Products of such small elements would be subnormal, which some CPUs are slow at.
    let vectors = vectors.only_where(vectors.abs().gt(dtype.epsilon().powi(2)));

    // Without the poles' perturbation, a root may be just outside its interval.
    let values = is_near_left.select(left_poles, right_poles) + offsets;
    let values = is_last.select(values, values.min(right_poles)).max(left_poles);
    let is_uncoupled = rho.eq(0.0);
    let permutation = ranks.eq(roots).convert(dtype);
    (is_uncoupled.select(left_poles, values).t(), is_uncoupled.select(permutation, vectors))
}

/// The secular function at the points from which the poles have these `distances`. It increases.
fn secular<'t>(weights: Matrix<'t>, distances: Matrix<'t>) -> Matrix<'t> {
    (weights / distances).reduce_each_column(Binary::Add) + 1.0
}

/// The offset of each root, which is between 0 and `reach`. Floats are ordered as their bits are, so
/// halving the range of those finds every digit of it, however small it is.
fn bisect<'t>(weights: Matrix<'t>, from_origin: Matrix<'t>, reach: Matrix<'t>) -> Matrix<'t> {
    let dtype = reach.dtype();
    let beyond = reach.bitcast(dtype.as_integer(false));
    let sign_bit = 2f64.powi(dtype.bits() as i32 - 1);
    let start = [weights, from_origin, beyond & sign_bit, beyond];
    let [.., beyond] =
        repeat(dtype.bits() as usize - 1, start, |_, [weights, from_origin, short, beyond]| {
            let middle = beyond - ((beyond - short) >> 1.0);
            let offsets = middle.bitcast(dtype);
            let is_beyond = secular(weights, from_origin - offsets).gt(0.0).eq(middle.lt(sign_bit));
            [
                weights,
                from_origin,
                is_beyond.select(short, middle),
                is_beyond.select(middle, beyond),
            ]
        });
    beyond.bitcast(dtype)
}
