//! Linear algebra, under the names of `numpy.linalg`.
//!
//! Each function works on the last two axes, and the others are a batch. All have derivatives. Integers
//! become floats, and the 16-bit floats are computed in f32. As in JAX, a matrix that is singular or not
//! positive definite gives infinities or NaN, and no error.
//!
//! ```
//! use minxla::{Array, grad, linalg};
//!
//! let a = Array::from_slice([2, 2], &[4f32, 2.0, 2.0, 2.0]);
//! assert_eq!(linalg::cholesky(&a).to_vec::<f32>()?, [2.0, 0.0, 1.0, 1.0]);
//! let b = Array::from_slice([2], &[2f32, 0.0]);
//! assert_eq!(linalg::solve(&a, &b).to_vec::<f32>()?, [1.0, -1.0]);
//! let slopes = grad(|a: &Array| linalg::slogdet(a).1)(&a);
//! assert_eq!(slopes.to_vec::<f32>()?, [0.5, -0.5, -0.5, 1.0]);
//! # Ok::<(), minxla::Diagnostic>(())
//! ```

use crate::array::{common_shape, floats, promote, resolve_axes, stretch};
use crate::{Array, DType};
use minxla_compiler::Term;
use minxla_compiler::composite::linalg::arrays::{adjoint, diagonal, identity, permuted, product};
use minxla_compiler::composite::{call, linalg};
use minxla_compiler::ops::{Binary, Relation, Routine, Triangle, Unary};

type Outcome<T> = Result<T, String>;

/// The function `name`, whose `body` gets its arguments as floats of one type, of at least 32 bits.
#[track_caller]
fn compose<const N: usize>(
    name: &str,
    args: &[&Array],
    body: impl for<'t> FnOnce(&[Term<'t>]) -> Outcome<[Term<'t>; N]>,
) -> [Array; N] {
    Array::compose_all(name, args, |_, args| {
        let common = args.iter().map(|arg| arg.dtype()).fold(DType::Bool, promote);
        let dtype = floats(args[0].convert(common)).dtype();
        let wide = dtype.accumulator();
        let results = body(&Vec::from_iter(args.iter().map(|arg| arg.convert(wide))))?;
        Ok(results
            .map(|result| if result.dtype() == wide { result.convert(dtype) } else { result }))
    })
}

/// [`compose`], for one argument and one result.
#[track_caller]
fn map(name: &str, a: &Array, body: impl FnOnce(Term) -> Outcome<Term>) -> Array {
    let [result] = compose(name, &[a], |args| Ok([body(args[0])?]));
    result
}

/// The first `N` results of `routine` on the matrices `a`.
fn factors<const N: usize>(routine: Routine, a: Term) -> Outcome<[Term; N]> {
    let results = call(routine, &[a])?;
    Ok(std::array::from_fn(|at| results[at]))
}

/// `a`, if it is a batch of square matrices.
fn square(a: Term) -> Outcome<Term> {
    match a.ty().shape[..] {
        [.., rows, columns] if rows == columns => Ok(a),
        _ => Err("it needs a square matrix".into()),
    }
}

/// `(A + Aᴴ) / 2`, so that a gradient is Hermitian too.
fn hermitian_part(a: Term) -> Outcome<Term> {
    let half = square(a)? * 0.5;
    Ok(half + adjoint(half))
}

fn last_axis(x: Term) -> usize {
    x.ty().rank() - 1
}

/// The lower triangular `L` for which `L Lᴴ` is the Hermitian part of `a`.
#[track_caller]
pub fn cholesky(a: &Array) -> Array {
    map("cholesky", a, |a| Ok(call(Routine::Cholesky, &[hermitian_part(a)?])?[0]))
}

/// `Q`, which has orthonormal columns, and the upper triangular `R` for which `Q R` is `a`. For `m` rows
/// and `n` columns, `Q` has `min(m, n)` columns.
#[track_caller]
pub fn qr(a: &Array) -> (Array, Array) {
    compose("qr", &[a], |a| factors::<2>(Routine::Qr { is_complete: false }, a[0])).into()
}

/// The eigenvalues of the Hermitian part of `a` in ascending order, and the eigenvectors as columns.
#[track_caller]
pub fn eigh(a: &Array) -> (Array, Array) {
    compose("eigh", &[a], |a| factors::<2>(Routine::Eigh, hermitian_part(a[0])?)).into()
}

/// The eigenvalues of [`eigh`].
#[track_caller]
pub fn eigvalsh(a: &Array) -> Array {
    eigh(a).0
}

/// `U`, the singular values in descending order, and `Vᴴ`. For `m` rows and `n` columns there are
/// `min(m, n)` values and pairs of vectors, as with NumPy's `full_matrices=False`.
#[track_caller]
pub fn svd(a: &Array) -> (Array, Array, Array) {
    compose("svd", &[a], |a| factors::<3>(Routine::Svd { is_complete: false }, a[0])).into()
}

/// The singular values of [`svd`].
#[track_caller]
pub fn svdvals(a: &Array) -> Array {
    svd(a).1
}

/// The `x` for which `a x` is `b`, by LU with partial pivoting. `b` is one vector, or else matrices whose
/// batch broadcasts with that of `a`.
#[track_caller]
pub fn solve(a: &Array, b: &Array) -> Array {
    system("solve", a, b, solve_by_lu)
}

/// As [`solve`], for the triangle of `a` that is its `lower` one, or else its upper. The other is not read.
#[track_caller]
pub fn solve_triangular(a: &Array, b: &Array, lower: bool) -> Array {
    let triangle = if lower { Triangle::LOWER } else { Triangle::UPPER };
    system("solve_triangular", a, b, |a, b| substitute(a, b, triangle))
}

/// The shortest `x` for which `a x - b` is shortest. Singular values are cut off as in [`pinv`].
#[track_caller]
pub fn lstsq(a: &Array, b: &Array) -> Array {
    system("lstsq", a, b, |a, b| Ok(product(call(Routine::Pseudoinverse, &[a])?[0], b)))
}

/// Gives `solver` the two sides of a system as matrices of one batch.
#[track_caller]
fn system(
    name: &str,
    a: &Array,
    b: &Array,
    solver: impl for<'t> FnOnce(Term<'t>, Term<'t>) -> Outcome<Term<'t>>,
) -> Array {
    let [x] = compose(name, &[a, b], |args| {
        let is_vector = args[1].ty().rank() == 1;
        let a = args[0];
        let b = if is_vector { args[1].reshape(&[args[1].ty().len(), 1]) } else { args[1] };
        let ([a_batch @ .., rows, unknowns], [b_batch @ .., equations, count]) =
            (&a.ty().shape[..], &b.ty().shape[..])
        else {
            return Err("it needs a matrix, and a vector or a matrix".into());
        };
        if rows != equations {
            return Err(format!("the matrix has {rows} rows, and the right-hand side {equations}"));
        }
        let batch = common_shape(a_batch, b_batch)?;
        let batched = |own: &[usize]| [&batch, own].concat();
        let x = solver(
            stretch(a, &batched(&[*rows, *unknowns])),
            stretch(b, &batched(&[*rows, *count])),
        )?;
        Ok([if is_vector { x.reshape(&batched(&[*unknowns])) } else { x }])
    });
    x
}

fn substitute<'t>(a: Term<'t>, b: Term<'t>, triangle: Triangle) -> Outcome<Term<'t>> {
    Ok(call(Routine::TriangularSolve(triangle), &[a, b])?[0])
}

fn solve_by_lu<'t>(a: Term<'t>, b: Term<'t>) -> Outcome<Term<'t>> {
    let [packed, _, order] = factors(Routine::Lu, square(a)?)?;
    let y = substitute(packed, permuted(b, order), Triangle::UNIT_LOWER)?;
    substitute(packed, y, Triangle::UPPER)
}

/// The inverse.
#[track_caller]
pub fn inv(a: &Array) -> Array {
    map("inv", a, |a| solve_by_lu(a, identity(square(a)?)))
}

/// The pivots of an LU factorisation, and the sign of its permutation.
fn pivots_and_parity(a: Term) -> Outcome<[Term; 2]> {
    let [packed, swaps] = factors(Routine::Lu, square(a)?)?;
    let axis = last_axis(swaps);
    let is_odd =
        swaps.is(Relation::Ne, swaps.positions(axis, DType::I32)).reduce(Binary::Xor, &[axis]);
    Ok([diagonal(packed), is_odd.convert(packed.dtype()) * -2.0 + 1.0])
}

/// The determinant. It has no derivative where it is 0.
#[track_caller]
pub fn det(a: &Array) -> Array {
    map("det", a, |a| {
        let [pivots, parity] = pivots_and_parity(a)?;
        Ok(pivots.reduce(Binary::Mul, &[last_axis(pivots)]) * parity)
    })
}

/// The sign of the determinant, and the logarithm of its magnitude, which does not overflow.
#[track_caller]
pub fn slogdet(a: &Array) -> (Array, Array) {
    let results = compose("slogdet", &[a], |a| {
        let [pivots, parity] = pivots_and_parity(a[0])?;
        let axis = [last_axis(pivots)];
        let sign = pivots.apply(Unary::Sign).reduce(Binary::Mul, &axis) * parity;
        Ok([sign, pivots.apply(Unary::Abs).apply(Unary::Log).reduce(Binary::Add, &axis)])
    });
    results.into()
}

/// The Moore-Penrose pseudoinverse. A singular value counts as 0 unless it is more than `max(m, n)`
/// rounding errors of the largest.
#[track_caller]
pub fn pinv(a: &Array) -> Array {
    map("pinv", a, |a| Ok(call(Routine::Pseudoinverse, &[a])?[0]))
}

/// How many singular values [`pinv`] keeps, as an `i32`.
#[track_caller]
pub fn matrix_rank(a: &Array) -> Array {
    map("matrix_rank", a, |a| {
        Routine::Pseudoinverse.check(&[a.ty()])?;
        Ok(linalg::rank(a.detached()))
    })
}

/// The Euclidean length along `axes`, which for the two of a matrix is its Frobenius norm.
#[track_caller]
pub fn norm(x: &Array, axes: impl AsRef<[isize]>) -> Array {
    map("norm", x, |x| {
        let mut axes = resolve_axes(axes.as_ref(), x.ty().rank())?;
        axes.sort_unstable();
        Ok((x * x.conj()).real().reduce(Binary::Add, &axes).apply(Unary::Sqrt))
    })
}
