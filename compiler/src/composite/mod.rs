//! Functions written once in primitives, so that every back end has them.
//!
//! Floats of fewer than 32 bits are computed in f32. The gamma and Bessel families, which are seldom hot and
//! cancel badly, are computed in f64 whatever their type.
//!
//! They are differentiated as they are written. So where one selects between formulas, each is given
//! an argument at which it is finite: zero times infinity would make the derivative NaN.

mod bessel;
mod bits;
pub(crate) mod complex;
mod einsum;
mod elementary;
mod epilogue;
mod error;
mod fft;
pub(crate) mod float8;
mod gamma;
pub mod linalg;
pub mod quantised;
mod random;
mod routine;
mod rows;

pub use bessel::bessel_i1e;
pub use bits::{
    in_total_order, integer_power, multiply_high, next_after, reduce_precision, reinterpret,
};
pub use einsum::einsum;
pub use elementary::{
    acos, acosh, asin, asinh, atan, atanh, cbrt, cosh, exp2, is_finite, log2, log10, logistic,
    round_away, sinh,
};
pub use epilogue::ConvEpilogue;
pub use error::{erf, erf_inv, erfc, normal_cdf};
pub use gamma::{digamma, lgamma, polygamma, zeta};
pub(crate) use random::{Generator, cipher_with_keys, random_bits};
pub use random::{cipher, threefry};
pub use routine::call;
pub use rows::{Scan, take, take_along_axis};

use crate::{DType, Term};

/// `f` in at least f32.
fn in_single<'t>(x: Term<'t>, f: impl FnOnce(Term<'t>) -> Term<'t>) -> Term<'t> {
    f(x.convert(x.dtype().accumulator())).convert(x.dtype())
}

/// `f` in f64.
fn in_double<'t>(x: Term<'t>, f: impl FnOnce(Term<'t>) -> Term<'t>) -> Term<'t> {
    f(x.convert(DType::F64)).convert(x.dtype())
}

/// How many terms of a series an f32 or an f64 needs.
fn terms(x: Term, [single, double]: [u32; 2]) -> std::ops::Range<u32> {
    0..if x.dtype() == DType::F64 { double } else { single }
}

/// `c0 + c1 x + c2 x² + …`
fn polynomial<'t>(x: Term<'t>, coefficients: impl DoubleEndedIterator<Item = f64>) -> Term<'t> {
    let constants = coefficients.rev().map(|coefficient| x.like(coefficient));
    constants.reduce(|sum, constant| sum.fma(x, constant)).unwrap_or(x)
}

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}
