//! Fourier transforms and linear algebra: StableHLO's own operations, XLA's custom calls, and the calls
//! to LAPACK and cuSOLVER that JAX exports for a CPU or a GPU.
//!
//! Those libraries count pivots from 1, and end their results with a status, which is 0 for success.

use super::Rule;
use super::site::{Lowered, Site, invalid, unsupported};
use crate::composite;
use crate::composite::linalg;
use crate::composite::linalg::arrays::{adjoint, transposed};
use crate::ops::{Binary, FftKind, Lapack, Movement, Relation, Routine, Triangle};
use crate::{DType, Term};

/// The rule for a custom call to `target`.
pub(super) fn library_rule(target: &str) -> Option<Rule> {
    // LAPACK's names start with a letter for the element type.
    let lapack = target.strip_prefix("lapack_").and_then(|name| name.get(1..));
    let name = lapack.or(target.strip_prefix("cusolver_")).and_then(|it| it.strip_suffix("_ffi"));
    Some(Rule::Many(match name.unwrap_or(target) {
        "potrf" => potrf,
        "trsm" => trsm,
        "getrf" => getrf,
        "LuDecomposition" => |site| call(Routine::Lu, site.args),
        "cu_lu_pivots_to_permutation" => pivots_to_permutation,
        "geqrf" | "Qr" => |site| call(Routine::Lapack(Lapack::Geqrf), site.args),
        "orgqr" | "ungqr" | "ProductOfElementaryHouseholderReflectors" => {
            |site| call(Routine::Lapack(Lapack::Orgqr), site.args)
        }
        "syevd" | "heevd" => syevd,
        "sytrd" | "hetrd" => sytrd,
        "gesdd" | "gesvd" => |site| gesvd(site, |vh| vh),
        "gesvdj" | "gesvdp" => |site| gesvd(site, adjoint),
        "gtsv" | "cusparse_gtsv2_ffi" => |site| gtsv(site, Lapack::Gtsv { perturbs: false }),
        "cu_tridiagonal_solve_perturbed" | "tridiagonal_solve_perturbed_ffi" => {
            |site| gtsv(site, Lapack::Gtsv { perturbs: true })
        }
        _ => return None,
    }))
}

fn call<'t>(routine: Routine, args: &[Term<'t>]) -> Lowered<Vec<Term<'t>>> {
    composite::call(routine, args).or_else(invalid)
}

/// The character that one of LAPACK's options is.
fn option(site: &Site, name: &str) -> Option<char> {
    site.configuration(name)?.parse::<u8>().ok().map(char::from)
}

fn reads_lower(site: &Site) -> bool {
    option(site, "uplo") == Some('L') || site.is_set("lower")
}

pub(super) fn fft<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let kind = match site.operation.symbol("fft_type") {
        "FFT" => FftKind::Forward,
        "IFFT" => FftKind::Inverse,
        "RFFT" => FftKind::RealForward,
        "IRFFT" => FftKind::RealInverse,
        other => return invalid(format!("there is no transform `{other}`")),
    };
    call(Routine::Fft(kind, site.list("fft_length")?), site.args)
}

pub(super) fn cholesky<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [a] = site.exactly()?;
    let oriented = |a| if reads_lower(site) { a } else { adjoint(a) };
    Ok(oriented(call(Routine::Cholesky, &[oriented(a)])?[0]))
}

fn potrf<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let factor = cholesky(site)?;
    let rank = factor.ty().rank();
    let has_failed = factor.is(Relation::Ne, factor).reduce(Binary::Or, &[rank - 2, rank - 1]);
    Ok(vec![factor, has_failed.convert(DType::I32)])
}

/// `op(A) X = B`, or `X op(A) = B`.
struct Solve {
    triangle: Triangle,
    is_on_left: bool,
    transposes: bool,
    conjugates: bool,
}

impl Solve {
    fn apply<'t>(self, site: &Site<'_, 't>) -> Lowered<Term<'t>> {
        let [a, b] = site.exactly()?;
        let a = if self.conjugates { a.conj() } else { a };
        // Transposing the whole equation brings `A` to the left.
        let (a, triangle) = if self.transposes == self.is_on_left {
            (transposed(a), self.triangle.transposed())
        } else {
            (a, self.triangle)
        };
        let oriented = |x| if self.is_on_left { x } else { transposed(x) };
        Ok(oriented(call(Routine::TriangularSolve(triangle), &[a, oriented(b)])?[0]))
    }
}

pub(super) fn triangular_solve<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let transposition = site.operation.symbol("transpose_a");
    if !matches!(transposition, "NO_TRANSPOSE" | "TRANSPOSE" | "ADJOINT") {
        return invalid("`transpose_a` is unknown");
    }
    Solve {
        triangle: Triangle {
            is_lower: reads_lower(site),
            has_unit_diagonal: site.is_set("unit_diagonal"),
        },
        is_on_left: site.is_set("left_side"),
        transposes: transposition != "NO_TRANSPOSE",
        conjugates: transposition == "ADJOINT",
    }
    .apply(site)
}

fn trsm<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let solve = Solve {
        triangle: Triangle {
            is_lower: reads_lower(site),
            has_unit_diagonal: option(site, "diag") == Some('U'),
        },
        is_on_left: option(site, "side") == Some('L'),
        transposes: option(site, "trans_x") != Some('N'),
        conjugates: option(site, "trans_x") == Some('C'),
    };
    Ok(vec![solve.apply(site)?])
}

fn getrf<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let results = call(Routine::Lu, site.args)?;
    site.with_spare_results(vec![results[0], results[1] + 1.0])
}

fn pivots_to_permutation<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    match (site.exactly()?, site.ty()?.shape.last()) {
        ([pivots], Some(&rows)) if pivots.ty().shape.last().is_some_and(|&count| count <= rows) => {
            Ok(vec![linalg::order_after_swaps(pivots, rows)])
        }
        _ => invalid("it takes a vector of at most as many pivots as rows"),
    }
}

fn syevd<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let [a] = site.exactly()?;
    let results = call(Routine::Eigh, &[if reads_lower(site) { a } else { adjoint(a) }])?;
    site.with_spare_results(vec![results[1], results[0]])
}

fn sytrd<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let [a] = site.exactly()?;
    // The upper triangle is reduced from the last column, which is the same with every axis reversed.
    let batch_rank = a.ty().rank().saturating_sub(2);
    let oriented = |x: Term<'t>| {
        if reads_lower(site) {
            x
        } else {
            x.apply(Movement::Reverse((batch_rank..x.ty().rank()).collect()))
        }
    };
    let results = call(Routine::Lapack(Lapack::Sytrd), &[oriented(a)])?;
    site.with_spare_results(results.into_iter().map(oriented).collect())
}

/// The results are the matrix, the values, `U`, and what `right` makes of `Vᴴ`.
fn gesvd<'t>(site: &Site<'_, 't>, right: fn(Term<'t>) -> Term<'t>) -> Lowered<Vec<Term<'t>>> {
    let ([a], [_, _, first, second, _]) = (site.exactly()?, &site.result_types()?[..]) else {
        return invalid("it has five results");
    };
    let is_complete = option(site, "mode") == Some('A') || site.is_set("full_matrices");
    let results = call(Routine::Svd { is_complete }, &[a])?;
    let (u, values, vh) = (results[0], results[1], results[2]);
    let vectors =
        if option(site, "mode") == Some('N') || site.configuration("compute_uv") == Some("false") {
            [first, second].map(|ty| site.trace.zeros(ty))
        } else if site.is_set("transposed") {
            [vh, u]
        } else {
            [u, right(vh)]
        };
    site.with_spare_results([[a, values], vectors].concat())
}

/// LAPACK's also returns what it has left of the diagonals, which JAX does not use.
fn gtsv<'t>(site: &Site<'_, 't>, routine: Lapack) -> Lowered<Vec<Term<'t>>> {
    let [lower, diagonal, upper, b] = site.exactly()?;
    let x = call(Routine::Lapack(routine), &[b, lower, diagonal, upper])?[0];
    match site.operation.types.len() {
        1 => Ok(vec![x]),
        5 => site.with_spare_results(vec![lower, diagonal, upper, x]),
        _ => unsupported("with these results"),
    }
}
