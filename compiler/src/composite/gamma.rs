//! The logarithm of the gamma function, its derivatives, and the zeta function.
//!
//! Each moves its argument up by [`SHIFT`] with its recurrence, and sums an asymptotic series there.

use super::{factorial, in_double, is_finite, polynomial};
use crate::ops::{Binary, Relation, Unary};
use crate::{DType, Term};
use std::f64::consts::{PI, TAU};

const SHIFT: u32 = 10;

/// The Bernoulli numbers B₂ to B₁₆, each with its index.
fn bernoulli() -> impl DoubleEndedIterator<Item = (u32, f64)> {
    let numerators = [1.0, -1.0, 1.0, -1.0, 5.0, -691.0, 7.0, -3617.0];
    let denominators = [6.0, 30.0, 42.0, 30.0, 66.0, 2730.0, 6.0, 510.0];
    (0..8).map(move |i| (2 * i as u32 + 2, numerators[i] / denominators[i]))
}

fn is_whole(x: Term) -> Term {
    x.floor().is(Relation::Eq, x)
}

fn is_pole(x: Term) -> Term {
    is_whole(x) & x.below(0.5)
}

/// `πx`, less whole multiples of π, where `x` is small enough to be reflected.
fn angle(x: Term) -> Term {
    x.below(0.5).select(x - x.apply(Unary::Round), x.like(0.25)) * PI
}

/// `ln |Γ(x)|`
pub fn lgamma(x: Term) -> Term {
    in_double(x, |x| {
        let z = x.below(0.5).select(-x + 1.0, x);
        let is_small = z.below(SHIFT.into());
        let rising = (1..SHIFT).fold(z, |product, i| product * (z + f64::from(i)));
        let (far, one) = (is_small.select(z + f64::from(SHIFT), z), x.like(1.0));
        let series =
            polynomial(one / (far * far), bernoulli().map(|(n, b)| b / f64::from(n * (n - 1))));
        let stirling = (far - 0.5).fma(far.log() - 1.0, series / far + (TAU.ln() - 1.0) / 2.0);
        let direct = stirling - is_small.select(rising, one).log();
        let reflected = -angle(x).apply(Unary::Sin).abs().log() + PI.ln() - direct;
        let finite = (x.equals(1.0) | x.equals(2.0)).select(direct - direct.detached(), direct);
        is_finite(x).select(x.below(0.5).select(reflected, finite), x.abs())
    })
}

/// The derivative of [`lgamma`]. It is NaN at its poles.
pub fn digamma(x: Term) -> Term {
    in_double(x, |x| {
        let (z, one) = (x.below(0.5).select(-x + 1.0, x), x.like(1.0));
        let far = z + f64::from(SHIFT);
        let square = one / (far * far);
        let series = polynomial(square, bernoulli().map(|(n, b)| b / f64::from(n)));
        let small = series.fma(square, x.like(0.5) / far);
        let direct = far.log() - (0..SHIFT).rfold(small, |sum, i| sum + one / (z + f64::from(i)));
        let reflected = direct - x.like(PI) / angle(x).apply(Unary::Tan);
        is_pole(x).select(x.like(f64::NAN), x.below(0.5).select(reflected, direct))
    })
}

/// `Σ (q + k)^-s` for a positive `q`, by the formula of Euler and Maclaurin.
fn powers<'t>(s: Term<'t>, q: Term<'t>) -> Term<'t> {
    let (far, power) = (q + f64::from(SHIFT), |base: Term<'t>| base.with(Binary::Pow, -s));
    let series = bernoulli().rfold(s.like(0.0), |sum, (n, b)| {
        let rising = (s + f64::from(n - 1)) * (s + f64::from(n));
        sum.fma(rising / (far * far), s.like(b / factorial(n)))
    });
    let rest = power(far) * (far / (s - 1.0) + series.fma(s / far, s.like(0.5)));
    let rest = power(far).equals(0.0).select(s.like(0.0), rest);
    (0..SHIFT).rfold(rest, |sum, i| sum + power(q + f64::from(i)))
}

/// Hurwitz's `ζ(s, q) = Σ (q + k)^-s`. Below zero it is NaN unless `s` is whole.
pub fn zeta<'t>(s: Term<'t>, q: Term<'t>) -> Term<'t> {
    let q = q.convert(DType::F64);
    in_double(s, |s| {
        let (is_negative, is_even) = (q.below(0.0), is_whole(s * 0.5));
        let (infinity, nan) = (s.like(f64::INFINITY), s.like(f64::NAN));
        // The terms with a negative base are the start of another such sum, mirrored.
        let mirrored = is_negative.select(-q, q.like(0.5));
        let start = powers(s, mirrored - mirrored.floor()) - powers(s, mirrored + 1.0);
        let start = is_even.select(start, is_whole(s).select(-start, nan));
        let others = powers(s, is_negative.select(q - q.floor(), q));
        let sum = is_negative.select(others + start, others);
        let sum = is_pole(q).select(is_even.select(infinity, nan), sum);
        s.equals(1.0).select(infinity, s.below(1.0).select(nan, sum))
    })
}

/// Derivative number `n` of [`digamma`].
pub fn polygamma<'t>(n: Term<'t>, x: Term<'t>) -> Term<'t> {
    let x = x.convert(DType::F64);
    in_double(n, |n| {
        let size = lgamma(n + 1.0).exp() * zeta(n + 1.0, x);
        let value = n.equals(0.0).select(digamma(x), is_whole(n * 0.5).select(-size, size));
        (is_whole(n) & n.above(-1.0)).select(value, n.like(f64::NAN))
    })
}
