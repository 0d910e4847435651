//! The f32 functions that networks spend their time in, with no branch or call, so that a loop over
//! one becomes vector instructions.
//!
//! Each is a range reduction, a short polynomial and a reconstruction, after Cody and Waite,
//! "Software Manual for the Elementary Functions" (1980).

use super::simd::select;
use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// `ln 2 - LN_2`. With it, Cody-Waite reduction has `ln 2` to twice the precision of an f32.
const LN_2_LOW: f32 = -1.904_654_3e-9;

const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
const EXPONENT_BIAS: i32 = f32::MAX_EXP - 1;

/// A polynomial by Horner's rule. The coefficients start with the lowest power.
#[inline(always)]
fn horner<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

/// `2^exponent`, for a result that is normal.
#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(EXPONENT_BIAS) as u32) << FRACTION_BITS)
}

/// `e^x = (1 + fraction) × scale × rescale`. The last two are powers of two, which together reach
/// the subnormals and infinity where one could not. A NaN comes through in the fraction.
#[derive(Clone, Copy)]
struct Exponential {
    fraction: f32,
    scale: f32,
    rescale: f32,
}

impl Exponential {
    #[inline(always)]
    fn of(x: f32) -> Self {
        /// Below this, `e^x` rounds to zero.
        const UNDERFLOW: f32 = -104.0;
        /// From this on, `e^x` is infinite.
        const OVERFLOW: f32 = 89.0;
        /// Adding `1.5 × 2^23` rounds to an integer, which is then in the low bits of the sum.
        const ROUNDING_BIAS: f32 = 12_582_912.0;
        /// The Taylor series of `(e^r - 1 - r) / r²`.
        const TAYLOR: [f32; 6] =
            [0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];

        // Underflowing to zero is slow on some processors, and masked logits would do it all the
        // time. So such a lane computes `e^0`, and is multiplied by zero.
        let underflows = x < UNDERFLOW;
        let x = select(underflows, 0.0, select(x > OVERFLOW, OVERFLOW, x));

        // x = n ln 2 + r, with |r| at most ln 2 / 2.
        let biased = x.mul_add(LOG2_E, ROUNDING_BIAS);
        let n = biased - ROUNDING_BIAS;
        let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2, x));

        let exponent = biased.to_bits().wrapping_sub(ROUNDING_BIAS.to_bits()) as i32;
        let half = exponent >> 1;
        Self {
            fraction: (r * r).mul_add(horner(r, TAYLOR), r),
            scale: power_of_two(half),
            rescale: select(underflows, 0.0, power_of_two(exponent.wrapping_sub(half))),
        }
    }

    #[inline(always)]
    fn value(self) -> f32 {
        self.fraction.mul_add(self.scale, self.scale) * self.rescale
    }

    /// `e^x - 1` with no cancellation, as long as the whole scale is finite.
    #[inline(always)]
    fn minus_one(self) -> f32 {
        let scale = self.scale * self.rescale;
        self.fraction.mul_add(scale, scale - 1.0)
    }
}

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    Exponential::of(x).value()
}

#[inline(always)]
pub(super) fn expm1(x: f32) -> f32 {
    /// The scale overflows a little before the result does. Above this the 1 is lost anyway.
    const ONE_IS_NEGLIGIBLE: f32 = 40.0;
    let exponential = Exponential::of(x);
    let result = select(x > ONE_IS_NEGLIGIBLE, exponential.value(), exponential.minus_one());
    // A zero keeps its sign.
    select(x == 0.0, x, result)
}

/// `(e^2x - 1) / (e^2x + 1)`
#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    /// From this on, the result is 1 to the last bit.
    const SATURATION: f32 = 10.0;
    let magnitude = select(x.abs() > SATURATION, SATURATION, x.abs());
    let numerator = Exponential::of(magnitude + magnitude).minus_one();
    (numerator / (numerator + 2.0)).copysign(x)
}

/// With `x = (1 + m) × 2^e`, `ln x = e ln 2 + 2 artanh s` for `s = m / (2 + m)`.
#[inline(always)]
pub(super) fn log(x: f32) -> f32 {
    /// The Taylor series of `(2 artanh s - 2s) / s³`, in `s²`.
    const TAYLOR: [f32; 4] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0];

    // A subnormal is scaled until it is normal, and its exponent corrected below.
    let is_subnormal = x < f32::MIN_POSITIVE;
    let normal = select(is_subnormal, x * (1 << FRACTION_BITS) as f32, x);
    // The exponent is counted from √½, so that `1 + m` is between that and √2.
    let bits = normal.to_bits() as i32;
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as i32) >> FRACTION_BITS;
    let m = f32::from_bits(bits.wrapping_sub(exponent << FRACTION_BITS) as u32) - 1.0;
    let e = exponent as f32 - select(is_subnormal, FRACTION_BITS as f32, 0.0);

    // 2s is m - s × m, so the series is a small correction to m, which is exact.
    let s = m / (m + 2.0);
    let correction = (s * s).mul_add(horner(s * s, TAYLOR), -m);
    let log_of_fraction = s.mul_add(correction, m);
    let finite = e.mul_add(LN_2, e.mul_add(LN_2_LOW, log_of_fraction));

    let if_positive = select(x == f32::INFINITY, x, finite);
    let otherwise = select(x == 0.0, f32::NEG_INFINITY, f32::NAN);
    select(x > 0.0, if_positive, otherwise)
}

/// `ln(1 + x)`, plus the first-order effect of what rounding `1 + x` lost.
#[inline(always)]
pub(super) fn log1p(x: f32) -> f32 {
    let sum = x + 1.0;
    let estimate = log(sum);
    let correction = (x - (sum - 1.0)) / sum;
    // The correction is NaN just where the logarithm is infinite or NaN.
    let result = select(correction.is_nan(), estimate, estimate + correction);
    // A zero keeps its sign.
    select(x == 0.0, x, result)
}
