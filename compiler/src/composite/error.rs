//! The error function, its complement and its inverse.

use super::bits::odd;
use super::{factorial, in_single, polynomial, terms};
use crate::ops::Binary;
use crate::{DType, Term};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

/// `erf x` for `|x| ≤ 1`, by its Taylor series.
fn near_zero(x: Term) -> Term {
    let coefficient = |i: u32| {
        let exact = FRAC_2_SQRT_PI * (-1f64).powi(i as i32) / factorial(i) / f64::from(2 * i + 1);
        // The first, less 1, to more bits than the difference would have.
        if i == 0 { 0.128_379_167_095_512_57 } else { exact }
    };
    let x = x.abs().above(1.0).select(x.like(1.0), x);
    polynomial(x * x, terms(x, [11, 19]).map(coefficient)).fma(x, x)
}

/// The trapezoid rule at a step of ½ for `e^(x²) erfc x = (2x / π) ∫ e^(-t²) / (t² + x²) dt` gives
/// `Σ weight × x / (node + x²)`. Its one visible error is the pole's, which is known.
fn trapezoids() -> impl Iterator<Item = (f64, f64)> {
    (0..14).rev().map(|k| {
        let node = f64::from(k * k) / 4.0;
        (node, (-node).exp() / PI / if k == 0 { 2.0 } else { 1.0 })
    })
}

/// `e^(x²) erfc x` for a positive `x`, by that rule.
fn scaled_erfc(x: f64) -> f64 {
    let sum: f64 = trapezoids().map(|(node, weight)| weight * x / (node + x * x)).sum();
    let pole = if x < 2.0 * PI { 2.0 * (x * x).exp() / (4.0 * PI * x).exp_m1() } else { 0.0 };
    sum - pole
}

/// The coefficients of the polynomial that meets `f` at the Chebyshev points of [-1, 1].
fn interpolate<const N: usize>(f: impl Fn(f64) -> f64) -> [f64; N] {
    let points: [f64; N] = std::array::from_fn(|i| (PI * (i as f64 + 0.5) / N as f64).cos());
    let mut c = points.map(f);
    // Newton's divided differences, and then his form multiplied out.
    for order in 1..N {
        (order..N).rev().for_each(|i| c[i] = (c[i] - c[i - 1]) / (points[i] - points[i - order]));
    }
    for start in (0..N - 1).rev() {
        (start..N - 1).for_each(|i| c[i] -= points[start] * c[i + 1]);
    }
    c
}

/// `erfc x` for `x ≥ ½`.
fn tail(x: Term) -> Term {
    let x = x
        .below(0.5)
        .select(x.like(0.5), x)
        .with(Binary::Min, x.like(if x.dtype() == DType::F64 { 28.0 } else { 11.0 }));
    let (square, zero) = (x * x, x.like(0.0));
    let (scaled, pole) = if x.dtype() == DType::F64 {
        let sum =
            trapezoids().fold(zero, |sum, (node, weight)| sum + x.like(weight) / (square + node));
        (sum * x, x.below(2.0 * PI).select(x.like(2.0) / (x * (4.0 * PI)).expm1(), zero))
    } else {
        // A polynomial in `(x - 2.5) / (x + 2.5)` spares all but two of the divisions.
        const REACH: f64 = 2.0 / 3.0;
        let fitted: [f64; 10] = interpolate(|u| {
            let x = 2.5 * (1.0 + REACH * u) / (1.0 - REACH * u);
            scaled_erfc(x) * (x + 0.5)
        });
        let coefficients = (0..fitted.len()).map(|i| fitted[i] / REACH.powi(i as i32));
        (polynomial((x - 2.5) / (x + 2.5), coefficients) / (x + 0.5), zero)
    };
    let lost = (-x).fma(x, square);
    scaled.fma(lost, scaled).fma((-square).exp(), -pole)
}

/// The error function.
pub fn erf(x: Term) -> Term {
    in_single(x, |x| x.abs().below(1.0).select(near_zero(x), odd(x, |size| -tail(size) + 1.0)))
}

/// `1 - erf x`
pub fn erfc(x: Term) -> Term {
    in_single(x, |x| {
        let tail = tail(x.abs());
        x.abs().below(0.5).select(-near_zero(x) + 1.0, x.below(0.0).select(-tail + 2.0, tail))
    })
}

/// `Φ`, the standard normal distribution function.
///
/// Unlike [`erf`], it is not small near 0. So in f32 one formula serves each side, at half the work.
pub fn normal_cdf(x: Term) -> Term {
    if x.dtype() == DType::F64 {
        return erfc(x * -FRAC_1_SQRT_2) * 0.5;
    }
    // The tail is `e^(-x²/2) r P(u)`, where `r = 1 / (|x| + SHIFT)`, and `u` goes from -1 to 1 as that falls.
    const SHIFT: f64 = 4.0;
    let fitted: [f64; 10] = interpolate(|u| {
        let shifted = 2.0 * SHIFT / (1.0 - u);
        0.5 * scaled_erfc((shifted - SHIFT) * FRAC_1_SQRT_2) * shifted
    });
    in_single(x, |x| {
        // Unlike `abs`, this has a slope at 0.
        let is_negative = x.below(0.0);
        let r = x.like(1.0) / (is_negative.select(-x, x) + SHIFT);
        let u = r.fma(x.like(-2.0 * SHIFT), x.like(1.0));
        let tail = polynomial(u, fitted.into_iter()) * r * (x * -0.5 * x).exp();
        is_negative.select(tail, x.like(1.0) - tail)
    })
}

/// `erf⁻¹ x / x` to the precision of an f32, from `w = -ln(1 - x²)`, by the two polynomials of
/// Giles, "Approximating the erfinv function". They hold as far as an f32 goes, which is `w < 16`.
fn giles(w: Term) -> Term {
    const CENTRE_AND_TAIL: [(f64, f64); 9] = [
        (2.81022636e-8, -0.000200214257),
        (3.43273939e-7, 0.000100950558),
        (-3.5233877e-6, 0.00134934322),
        (-4.39150654e-6, -0.00367342844),
        (0.00021858087, 0.00573950773),
        (-0.00125372503, -0.0076224613),
        (-0.00417768164, 0.00943887047),
        (0.246640727, 1.00167406),
        (1.50140941, 2.83297682),
    ];
    let central = w.below(5.0);
    let offset = central.select(w - 2.5, central.select(w.like(5.0), w).sqrt() - 3.0);
    let [first, rest @ ..] =
        CENTRE_AND_TAIL.map(|(centre, tail)| central.select(w.like(centre), w.like(tail)));
    rest.into_iter().fold(first, |sum, coefficient| sum.fma(offset, coefficient))
}

/// The inverse error function. An f64 gets two steps of Halley's method.
pub fn erf_inv(x: Term) -> Term {
    in_single(x, |x| {
        odd(x, |size| {
            let w = -(-size).fma(size, x.like(1.0)).log();
            let mut y = giles(w) * size;
            if x.dtype() == DType::F64 {
                let rest = -size + 1.0;
                let depth = w.below(16.0).select(w.like(1.0), -rest.log());
                y = w.below(16.0).select(y, (depth - (depth * PI).log() * 0.5).sqrt());
                for _ in 0..2 {
                    let excess = y.below(0.5).select(near_zero(y) - size, rest - tail(y));
                    let step = excess * (y * y).exp() / FRAC_2_SQRT_PI;
                    y = y - step / step.fma(y, x.like(1.0));
                }
            }
            size.equals(1.0).select(x.like(f64::INFINITY), y)
        })
    })
}
