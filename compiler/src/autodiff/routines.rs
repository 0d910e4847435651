//! The derivatives of Fourier transforms and of linear algebra.
//!
//! The formulas are those of Giles, "An extended collection of matrix derivative results for forward
//! and reverse mode algorithmic differentiation" (2008), and of Townsend, "Differentiating the Singular
//! Value Decomposition" (2016), with adjoints in the place of transposes.

use super::{filled, reverse, types};
use crate::composite::call;
use crate::composite::linalg::arrays::{
    adjoint, diagonal, identity, masked, permuted, product, transposed,
};
use crate::ops::{FftKind, Relation, Routine, Triangle, invalid};
use crate::{DType, Scalar, Term, Trace};
use minxla_toolchain::Result;

/// One call of a routine.
pub(super) struct Application<'t> {
    pub routine: Routine,
    pub args: Vec<Term<'t>>,
    pub results: Vec<Term<'t>>,
}

type Changes<'t> = Vec<Option<Term<'t>>>;

impl<'t> Application<'t> {
    /// The tangents of its results.
    pub fn forward(&self, tangents: &[Option<Term<'t>>]) -> Result<Changes<'t>> {
        let Self { routine, args, results } = self;
        let (a, da) = (args[0], filled(tangents, args)[0]);
        let is_square = rows(a) == columns(a);
        let changes = match *routine {
            Routine::Fft(..) => vec![self.call(routine.clone(), &[da])?],
            Routine::Cholesky => {
                let l = results[0];
                let half = self.solve(l, hermitian(da), Triangle::LOWER)?;
                let inner = self.solve(l, adjoint(half), Triangle::LOWER)?;
                vec![product(l, strictly_lower(inner) + diagonal_part(inner) * 0.5)]
            }
            Routine::TriangularSolve(triangle) => {
                let from_a = tangents[0].map(|da| -product(within(triangle, da), results[0]));
                let total = from_a.into_iter().chain(tangents[1]).reduce(|x, y| x + y);
                vec![self.solve(a, total.unwrap_or(args[1].like(0.0)), triangle)?]
            }
            Routine::Lu => vec![self.lu(da)?],
            Routine::Qr { is_complete } if !is_complete || rows(a) <= columns(a) => self.qr(da)?,
            Routine::Eigh => eigh(results[0], results[1], hermitian(da)),
            Routine::Svd { is_complete } if !is_complete || is_square => svd(results, da),
            Routine::Pseudoinverse => vec![pseudoinverse(a, results[0], da)],
            Routine::Lapack(_) => unreachable!("it is differentiated as it is computed"),
            Routine::Qr { .. } | Routine::Svd { .. } => {
                let why =
                    "a complete factorisation of this shape is not unique, so it has no derivative";
                return Err(
                    invalid(routine.name(), &[&a.ty()], why).with_fix("use the reduced one")
                );
            }
        };
        let mut changes = Vec::from_iter(changes.into_iter().map(Some));
        changes.resize(results.len(), None);
        Ok(changes)
    }

    /// The cotangents of its arguments.
    pub fn reverse(&self, cotangents: &[Option<Term<'t>>]) -> Result<Changes<'t>> {
        let Self { routine, args, results } = self;
        let cotangent = filled(cotangents, results)[0];
        match *routine {
            Routine::Fft(kind, ref lengths) => Ok(vec![Some(self.fft(kind, lengths, cotangent)?)]),
            Routine::TriangularSolve(triangle) => {
                let of_b = self.solve(transposed(args[0]), cotangent, triangle.transposed())?;
                Ok(vec![Some(within(triangle, -product(of_b, transposed(results[0])))), Some(of_b)])
            }
            Routine::Lapack(_) => unreachable!("it is differentiated as it is computed"),
            // Each of these has one argument, and a forward derivative of products and solves, which
            // can be transposed.
            Routine::Pseudoinverse
            | Routine::Cholesky
            | Routine::Lu
            | Routine::Qr { .. }
            | Routine::Eigh
            | Routine::Svd { .. } => {
                let inputs = [&[args[0].like(0.0)], &args[..], results].concat();
                let linear = Trace::try_build(&types(&inputs), |_, terms| {
                    let (args, results) = (terms[1..2].to_vec(), terms[2..].to_vec());
                    let inner = Application { routine: routine.clone(), args, results };
                    Ok(filled(&inner.forward(&[Some(terms[0])])?, &inner.results))
                })?;
                let is_tangent = Vec::from_iter((0..inputs.len()).map(|at| at == 0));
                let (_, transpose) =
                    reverse::run(cotangent.trace(), &linear, &inputs, &is_tangent)?;
                Ok(vec![transpose(cotangents)?[0]])
            }
        }
    }

    fn call(&self, routine: Routine, args: &[Term<'t>]) -> Result<Term<'t>> {
        let refusal = |why: String| invalid(self.routine.name(), &[&self.args[0].ty()], &why);
        Ok(call(routine, args).map_err(refusal)?[0])
    }

    /// `A⁻¹ B`
    fn solve(&self, a: Term<'t>, b: Term<'t>, triangle: Triangle) -> Result<Term<'t>> {
        self.call(Routine::TriangularSolve(triangle), &[a, b])
    }

    /// `B U⁻¹`, for an upper triangular `U`.
    fn divide(&self, b: Term<'t>, u: Term<'t>) -> Result<Term<'t>> {
        self.solve(transposed(u), transposed(b), Triangle::LOWER).map(transposed)
    }

    /// The transpose of a transform. The Fourier matrix is symmetric.
    fn fft(&self, kind: FftKind, lengths: &[usize], cotangent: Term<'t>) -> Result<Term<'t>> {
        let transform = |kind, x| self.call(Routine::Fft(kind, lengths.to_vec()), &[x]);
        let last = cotangent.ty().rank() - 1;
        let length = lengths[lengths.len() - 1];
        Ok(match kind {
            FftKind::Forward | FftKind::Inverse => transform(kind, cotangent)?,
            FftKind::RealForward => {
                let zero = Scalar::from_int(cotangent.dtype(), 0);
                let whole = cotangent.pad_axis(last, (0, length - FftKind::kept(length)), zero);
                transform(FftKind::Forward, whole)?.real()
            }
            FftKind::RealInverse => {
                // Each frequency but the zeroth and Nyquist's stands for its mirror image too.
                let spectrum = transform(FftKind::RealForward, cotangent)?.conj();
                let frequency = spectrum.positions(last, DType::I64);
                let is_single = frequency.equals(0.0) | (frequency * 2.0).equals(length as f64);
                let scale = 1.0 / lengths.iter().product::<usize>() as f64;
                spectrum * is_single.select(spectrum.like(scale), spectrum.like(2.0 * scale))
            }
        })
    }

    /// `L⁻¹ P dA U⁻¹` is `L⁻¹ dL`, which is strictly lower, plus `dU U⁻¹`, which is upper.
    fn lu(&self, da: Term<'t>) -> Result<Term<'t>> {
        let (packed, order) = (self.results[0], self.results[2]);
        let row_axis = da.ty().rank() - 2;

        // The factors of a rectangular matrix are made square with the identity.
        let l = strictly_lower(resized(packed, rows(da), rows(da)));
        let l = l + identity(l);
        let u = within(Triangle::UPPER, resized(packed, columns(da), columns(da)));
        let is_added = u.positions(row_axis, DType::I32).above(rows(da) as f64 - 1.0);
        let u = is_added.select(identity(u), u);
        let inner = self.divide(self.solve(l, permuted(da, order), Triangle::UNIT_LOWER)?, u)?;
        Ok(product(l, strictly_lower(inner)) + product(within(Triangle::UPPER, inner), u))
    }

    /// `Qᴴ dA R⁻¹` is `Qᴴ dQ`, which is skew-Hermitian, plus `dR R⁻¹`, which is upper with a real diagonal.
    fn qr(&self, da: Term<'t>) -> Result<Vec<Term<'t>>> {
        let (q, r) = (self.results[0], self.results[1]);
        let rank = rows(r);
        let divided = self.divide(resized(da, rows(da), rank), resized(r, rank, rank))?;
        let inner = product(adjoint(q), divided);
        let lower = strictly_lower(inner) + diagonal_part(inner) * 0.5;
        let skew = lower - adjoint(lower);
        let dr = within(Triangle::UPPER, product(adjoint(q), da) - product(skew, r));
        Ok(vec![product(q, skew - inner) + divided, dr])
    }
}

fn eigh<'t>(values: Term<'t>, vectors: Term<'t>, da: Term<'t>) -> Vec<Term<'t>> {
    let inner = product(adjoint(vectors), product(da, vectors));
    vec![diagonal(inner).real(), product(vectors, inner * inverse_gaps(along_rows(values, inner)))]
}

fn svd<'t>(results: &[Term<'t>], da: Term<'t>) -> Vec<Term<'t>> {
    let (u, v) = (results[0], adjoint(results[2]));
    let inner = product(adjoint(u), product(da, v));
    let values = along_rows(results[1], inner);
    let inverse_gaps = inverse_gaps(values * values);
    let mixing = |x: Term<'t>| (x + adjoint(x)) * inverse_gaps;
    let over_values = |x: Term<'t>| {
        let values = along_rows(results[1], x);
        x * values.equals(0.0).select(values, values.like(1.0) / values)
    };
    // The phase of a complex pair of vectors could change in either.
    let phases = over_values(diagonal_part(inner - adjoint(inner))) * 0.5;
    let mut du = product(u, mixing(inner * values) + phases);
    let mut dv = product(v, mixing(inner * transposed(values)));
    if rows(da) > columns(da) {
        du = du + over_values(product(da, v) - product(u, inner));
    } else if rows(da) < columns(da) {
        dv = dv + over_values(product(adjoint(da), u) - product(v, adjoint(inner)));
    }
    vec![du, diagonal(inner).real(), adjoint(dv)]
}

/// Golub and Pereyra's formula (SIAM J. Numer. Anal. 10(2), 1973). Unlike the derivative of the SVD, it
/// holds where singular values repeat.
fn pseudoinverse<'t>(a: Term<'t>, p: Term<'t>, da: Term<'t>) -> Term<'t> {
    let left = product(product(p, adjoint(p)), adjoint(da));
    let right = product(product(adjoint(da), adjoint(p)), p);
    let within_ranges =
        product(product(p, da) + product(left, a), p) + product(product(p, a), right);
    left + right - within_ranges
}

fn rows(a: Term) -> usize {
    a.ty().shape[a.ty().rank() - 2]
}

fn columns(a: Term) -> usize {
    a.ty().shape[a.ty().rank() - 1]
}

/// `a`, cut short or with zeros after it.
fn resized(a: Term, rows: usize, columns: usize) -> Term {
    let rank = a.ty().rank();
    [(rank - 2, rows), (rank - 1, columns)].into_iter().fold(a, |a, (axis, size)| {
        let extra = size.saturating_sub(a.ty().shape[axis]);
        a.pad_axis(axis, (0, extra), Scalar::from_int(a.dtype(), 0)).narrow(axis, 0, size)
    })
}

fn within(triangle: Triangle, a: Term) -> Term {
    let relation = match (triangle.is_lower, triangle.has_unit_diagonal) {
        (true, false) => Relation::Ge,
        (true, true) => Relation::Gt,
        (false, false) => Relation::Le,
        (false, true) => Relation::Lt,
    };
    masked(a, relation)
}

fn strictly_lower(a: Term) -> Term {
    masked(a, Relation::Gt)
}

fn diagonal_part(a: Term) -> Term {
    masked(a, Relation::Eq)
}

/// The Hermitian matrix that has the lower triangle of `a`.
fn hermitian(a: Term) -> Term {
    let lower = strictly_lower(a) + diagonal_part(a) * 0.5;
    lower + adjoint(lower)
}

/// A matrix `like` another, each of whose rows is `vector`.
fn along_rows<'t>(vector: Term<'t>, like: Term<'t>) -> Term<'t> {
    let ty = like.ty();
    vector.convert(ty.dtype).broadcast(&ty.shape, &ty.other_axes(&[ty.rank() - 2]))
}

/// `1 / (xⱼ - xᵢ)` off the diagonal, where each row of `values` is `x`.
fn inverse_gaps(values: Term) -> Term {
    masked(values.like(1.0) / (values - transposed(values) + identity(values)), Relation::Ne)
}
