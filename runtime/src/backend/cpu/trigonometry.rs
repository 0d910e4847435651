//! The circular functions and `pow` of f32, with no branch or call, so that a loop over one becomes
//! vector instructions.
//!
//! Each works in f64, where a Taylor series is accurate enough and nothing cancels. Each gives NaN
//! for the rare arguments that it does not handle, and those go to the standard library.

use super::simd::select;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

/// `π/2 - FRAC_PI_2`
const FRAC_PI_2_LOW: f64 = 6.123_233_995_736_766e-17;
/// Adding `1.5 × 2^52` rounds to an integer, which is then in the low bits of the sum.
const ROUNDING_BIAS: f64 = 6_755_399_441_055_744.0;
const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;

/// `Σ x^i / denominators[i]`, by Horner's rule.
#[inline(always)]
fn series<const N: usize>(x: f64, denominators: [f64; N]) -> f64 {
    let mut sum = 1.0 / denominators[N - 1];
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, 1.0 / denominators[power]);
    }
    sum
}

/// The sine and the cosine of one angle.
struct Circle {
    sine: f64,
    cosine: f64,
}

impl Circle {
    #[inline(always)]
    fn at(angle: f32) -> Self {
        /// Up to this, two parts of π/2 are enough for Cody-Waite reduction.
        const MAX_ANGLE: f64 = 1e9;
        let x = f64::from(angle);
        let x = select(x.abs() <= MAX_ANGLE, x, f64::NAN);

        // x = r + quadrant × π/2, with |r| at most π/4. A zero keeps its sign.
        let biased = x.mul_add(FRAC_2_PI, ROUNDING_BIAS);
        let quadrant = biased - ROUNDING_BIAS;
        let r = quadrant.mul_add(-FRAC_PI_2_LOW, quadrant.mul_add(-FRAC_PI_2, x));
        let sine = r * series(r * r, [1.0, -6.0, 120.0, -5040.0, 362_880.0]);
        let cosine = series(r * r, [1.0, -2.0, 24.0, -720.0, 40_320.0, -3_628_800.0]);

        // A quarter turn takes (sine, cosine) to (cosine, -sine), and a half turn negates both.
        let has_quarter = biased.to_bits() & 1 != 0;
        let half_sign = (biased.to_bits() & 2) << 62;
        let turned = |value: f64| f64::from_bits(value.to_bits() ^ half_sign);
        Self {
            sine: turned(select(has_quarter, cosine, sine)),
            cosine: turned(select(has_quarter, -sine, cosine)),
        }
    }
}

#[inline(always)]
pub(super) fn sin(x: f32) -> f32 {
    Circle::at(x).sine as f32
}

#[inline(always)]
pub(super) fn cos(x: f32) -> f32 {
    Circle::at(x).cosine as f32
}

#[inline(always)]
pub(super) fn tan(x: f32) -> f32 {
    let Circle { sine, cosine } = Circle::at(x);
    (sine / cosine) as f32
}

/// It does not handle two zeros, or two infinities.
#[inline(always)]
pub(super) fn atan2(y: f32, x: f32) -> f32 {
    const TAN_PI_8: f64 = SQRT_2 - 1.0;
    let rise = f64::from(y.abs());
    let run = f64::from(x.abs());
    let is_steep = rise > run;
    let short = select(is_steep, run, rise);
    let long = select(is_steep, rise, run);

    // An angle above π/8 is measured from the diagonal.
    let is_near_diagonal = short > TAN_PI_8 * long;
    let t = select(is_near_diagonal, short - long, short)
        / select(is_near_diagonal, short + long, long);
    let small = t * series(t * t, [1.0, -3.0, 5.0, -7.0, 9.0, -11.0, 13.0, -15.0, 17.0, -19.0]);
    let in_octant = small + select(is_near_diagonal, FRAC_PI_4, 0.0);
    let in_quadrant = select(is_steep, FRAC_PI_2 - in_octant, in_octant);
    (select(x.is_sign_negative(), PI - in_quadrant, in_quadrant) as f32).copysign(y)
}

/// `2^(exponent × log2 base)`. It handles only a base that is positive and finite.
#[inline(always)]
pub(super) fn pow(base: f32, exponent: f32) -> f32 {
    /// Two to this power overflows an f32, and its reciprocal rounds to zero.
    const MAX_POWER: f64 = 200.0;

    // base = m × 2^e with m between √½ and √2, and ln m = 2 artanh s.
    let bits = f64::from(base).to_bits();
    let e = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i64 >> FRACTION_BITS;
    let m = f64::from_bits(bits.wrapping_sub((e << FRACTION_BITS) as u64));
    let s = (m - 1.0) / (m + 1.0);
    let artanh = s * series(s * s, [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0]);
    let power = f64::from(exponent) * artanh.mul_add(2.0 * LOG2_E, f64::from(e as i32));
    let power = select(power.abs() > MAX_POWER, MAX_POWER.copysign(power), power);

    // 2^power = 2^n × e^r
    let biased = power + ROUNDING_BIAS;
    let r = (power - (biased - ROUNDING_BIAS)) * LN_2;
    let factorials = [1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40_320.0, 362_880.0];
    let scale = f64::from_bits(1f64.to_bits().wrapping_add(biased.to_bits() << FRACTION_BITS));
    let is_handled = base > 0.0 && base < f32::INFINITY;
    let result = select(is_handled, series(r, factorials) * scale, f64::NAN);
    // These are 1 whatever the other argument, though the C library makes an exception of a signalling NaN.
    select(base == 1.0 || exponent == 0.0, 1.0, result) as f32
}
