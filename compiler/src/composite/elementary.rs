//! Roots, inverse and hyperbolic functions, and other near kin of the primitives.

use super::bits::{odd, power_of_two, with_sign_of};
use super::complex::Function;
use super::{factorial, in_single, polynomial, terms};
use crate::ops::{Binary, Unary};
use crate::{DType, Term};
use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

/// Above this, `x² + 1` is `x²` in every type.
const LARGE: f64 = 1e9;

/// Whether it is neither infinite nor NaN.
pub fn is_finite(x: Term) -> Term {
    if x.dtype().is_complex() {
        return is_finite(x.real()) & is_finite(x.imaginary());
    }
    x.convert(if x.dtype().is_narrow() { DType::F32 } else { x.dtype() }).abs().below(f64::INFINITY)
}

/// The nearest integer, with ties away from zero.
pub fn round_away(x: Term) -> Term {
    let whole = x.abs().floor();
    with_sign_of(x, (x.abs() - whole).below(0.5).select(whole, whole + 1.0))
}

/// `1 / (1 + e^-x)`
pub fn logistic(x: Term) -> Term {
    if x.dtype().is_complex() {
        return x.like(1.0) / ((-x).exp() + 1.0);
    }
    in_single(x, |x| {
        let small = (-x.abs()).exp();
        x.below(0.0).select(small, x.like(1.0)) / (small + 1.0)
    })
}

/// The cube root: `e^(ln x / 3)`, and a step of Newton's method for what the logarithm lost.
pub fn cbrt(x: Term) -> Term {
    if x.dtype().is_complex() {
        return x.with(Binary::Pow, x.like(1.0 / 3.0));
    }
    in_single(x, |x| {
        let root = odd(x, |size| {
            let rough = (size.log() / 3.0).exp();
            (size / (rough * rough) - rough).fma(x.like(1.0 / 3.0), rough)
        });
        is_finite(root).select(root, x)
    })
}

/// `2^x`
pub fn exp2(x: Term) -> Term {
    x.like(2.0).with(Binary::Pow, x)
}

/// The decimal logarithm. It is computed in f64, so that narrower powers of ten come out exact.
pub fn log10(x: Term) -> Term {
    if x.dtype().is_complex() {
        return (x.log().real() * LOG10_E).plus_i(x.log().imaginary() * LOG10_E);
    }
    super::in_double(x, |x| x.log() * LOG10_E)
}

/// The binary logarithm. The nearest power of two is divided out first, so those come out exact.
pub fn log2(x: Term) -> Term {
    if x.dtype().is_complex() {
        return (x.log().real() * LOG2_E).plus_i(x.log().imaginary() * LOG2_E);
    }
    in_single(x, |x| {
        let whole = (x.log() * LOG2_E).apply(Unary::Round);
        let half = (whole * 0.5).floor();
        let rest = x * power_of_two(-half) * power_of_two(half - whole);
        is_finite(whole).select(rest.log().fma(x.like(LOG2_E), whole), whole)
    })
}

/// `√(1 - x²)`
fn other_side(x: Term) -> Term {
    (-x).fma(x, x.like(1.0)).sqrt()
}

/// The inverse sine.
pub fn asin(x: Term) -> Term {
    if x.dtype().is_complex() {
        return Function::Asin.of(x);
    }
    in_single(x, |x| x.with(Binary::Atan2, other_side(x)))
}

/// The inverse cosine.
pub fn acos(x: Term) -> Term {
    if x.dtype().is_complex() {
        return Function::Acos.of(x);
    }
    in_single(x, |x| other_side(x).with(Binary::Atan2, x))
}

/// The inverse tangent.
pub fn atan(x: Term) -> Term {
    if x.dtype().is_complex() {
        return Function::Atan.of(x);
    }
    x.with(Binary::Atan2, x.like(1.0))
}

/// `(e^|x| + sign × e^-|x|) / 2`. The exponential overflows first, so a large one is squared.
fn hyperbolic(x: Term, sign: f64) -> Term {
    let is_large = x.abs().above(80.0);
    let power = is_large.select(x.abs() * 0.5, x.abs()).exp();
    is_large.select(power * 0.5 * power, power.fma(x.like(0.5), x.like(0.5 * sign) / power))
}

/// The hyperbolic cosine.
pub fn cosh(x: Term) -> Term {
    if x.dtype().is_complex() {
        return Function::Cosh.of(x);
    }
    in_single(x, |x| hyperbolic(x, 1.0))
}

/// The hyperbolic sine.
pub fn sinh(x: Term) -> Term {
    if x.dtype().is_complex() {
        return Function::Sinh.of(x);
    }
    in_single(x, |x| {
        let tail = polynomial(x * x, terms(x, [5, 9]).map(|i| 1.0 / factorial(2 * i + 3)));
        x.abs().below(1.0).select((x * x * tail).fma(x, x), odd(x, |size| hyperbolic(size, -1.0)))
    })
}

/// `ln(1 + excess)`, where that is `ln 2x` for a large `x`.
fn area<'t>(x: Term<'t>, excess: Term<'t>) -> Term<'t> {
    let is_large = x.above(LARGE);
    is_large.select(x - 1.0, excess).log1p() + is_large.select(x.like(LN_2), x.like(0.0))
}

/// The inverse hyperbolic sine.
pub fn asinh(x: Term) -> Term {
    if x.dtype().is_complex() {
        return Function::Asinh.of(x);
    }
    in_single(x, |x| {
        let root = x.fma(x, x.like(1.0)).sqrt();
        odd(x, |size| area(size, size.fma(size / (root + 1.0), size)))
    })
}

/// The inverse hyperbolic cosine.
pub fn acosh(x: Term) -> Term {
    if x.dtype().is_complex() {
        return Function::Acosh.of(x);
    }
    in_single(x, |x| {
        let excess = x - 1.0 + x.fma(x, x.like(-1.0)).sqrt();
        x.below(1.0).select(x.like(f64::NAN), area(x, excess))
    })
}

/// The inverse hyperbolic tangent.
pub fn atanh(x: Term) -> Term {
    if x.dtype().is_complex() {
        return Function::Atanh.of(x);
    }
    in_single(x, |x| odd(x, |size| (size * 2.0 / (-size + 1.0)).log1p() * 0.5))
}
