//! The arithmetic and the elementary functions of complex numbers, in terms of their parts.
//!
//! Branch cuts respect the sign of zero, and no square of a part can overflow, except in `atan2`. The square
//! root, `tanh` and the inverse functions follow Kahan, "Branch Cuts for Complex Elementary
//! Functions, or Much Ado About Nothing's Sign Bit" (1987).

use super::bits::with_sign_of;
use super::{asinh, cosh, is_finite, sinh};
use crate::Term;
use crate::ops::{Binary, Relation, Unary};
use std::ops::{Add, Div, Mul, Neg, Sub};

#[derive(Clone, Copy)]
pub(crate) struct Complex<'t> {
    pub re: Term<'t>,
    pub im: Term<'t>,
}

fn is_infinite(x: Term) -> Term {
    x.abs().equals(f64::INFINITY)
}

/// `x × y`, which is 0 if `y` is, even for an infinite `x`.
fn keeping_zero<'t>(x: Term<'t>, y: Term<'t>) -> Term<'t> {
    y.equals(0.0).select(y * with_sign_of(x, x.like(1.0)), x * y)
}

impl<'t> Complex<'t> {
    pub fn real(re: Term<'t>) -> Self {
        Self { re, im: re.like(0.0) }
    }

    fn map(self, f: impl Fn(Term<'t>) -> Term<'t>) -> Self {
        Self { re: f(self.re), im: f(self.im) }
    }

    fn constant(self, re: f64, im: f64) -> Self {
        Self { re: self.re.like(re), im: self.re.like(im) }
    }

    /// `other` where `condition` holds, and it elsewhere.
    fn replaced_where(self, condition: Term<'t>, other: Self) -> Self {
        Self { re: condition.select(other.re, self.re), im: condition.select(other.im, self.im) }
    }

    fn is_zero(self) -> Term<'t> {
        self.re.equals(0.0) & self.im.equals(0.0)
    }

    fn is_infinite(self) -> Term<'t> {
        is_infinite(self.re) | is_infinite(self.im)
    }

    fn is_finite(self) -> Term<'t> {
        is_finite(self.re) & is_finite(self.im)
    }

    fn conj(self) -> Self {
        Self { im: -self.im, ..self }
    }

    fn times_i(self) -> Self {
        Self { re: -self.im, im: self.re }
    }

    fn over_i(self) -> Self {
        Self { re: self.im, im: -self.re }
    }

    /// It plus a real number, which keeps the sign of an imaginary 0.
    fn plus(self, real: f64) -> Self {
        Self { re: self.re + real, ..self }
    }

    /// The greater magnitude of its parts, and the lesser.
    fn legs(self) -> (Term<'t>, Term<'t>) {
        let Self { re, im } = self.map(Term::abs);
        (re.with(Binary::Max, im), re.with(Binary::Min, im))
    }

    /// The square of the lesser leg over the greater.
    fn squared_slope(self) -> Term<'t> {
        let (long, short) = self.legs();
        let slope = long.is(Relation::Eq, short).select(long.like(1.0), short / long);
        slope * slope
    }

    pub fn abs(self) -> Term<'t> {
        let size = self.legs().0 * (self.squared_slope() + 1.0).sqrt();
        self.is_infinite().select(size.like(f64::INFINITY), size)
    }

    fn angle(self) -> Term<'t> {
        self.im.with(Binary::Atan2, self.re)
    }

    pub fn is(self, relation: Relation, other: Self) -> Term<'t> {
        let is_tie = self.re.is(Relation::Eq, other.re);
        is_tie.select(self.im.is(relation, other.im), self.re.is(relation, other.re))
    }

    pub fn apply(self, op: Unary) -> Self {
        match op {
            Unary::Neg => -self,
            Unary::Abs => Self::real(self.abs()),
            Unary::Sign => self.map(|part| part / self.abs()).replaced_where(self.is_zero(), self),
            Unary::Sqrt => self.sqrt(),
            Unary::Rsqrt => self.rsqrt(),
            Unary::Exp => self.exp(),
            Unary::Expm1 => self.expm1(),
            Unary::Log => self.log(),
            Unary::Log1p => self.log1p(),
            Unary::Tanh => self.tanh(),
            Unary::Sin => self.times_i().sinh().over_i(),
            Unary::Cos => self.times_i().cosh(),
            Unary::Tan => self.times_i().tanh().over_i(),
            Unary::Not
            | Unary::Floor
            | Unary::Ceil
            | Unary::Round
            | Unary::CountOnes
            | Unary::LeadingZeros => {
                unreachable!("{} takes no complex number", op.name())
            }
        }
    }

    pub fn with(self, op: Binary, other: Self) -> Self {
        use Binary::*;
        let is_nan = || self.is(Relation::Ne, self);
        match op {
            Add => self + other,
            Sub => self - other,
            Mul => self * other,
            Div => self / other,
            Pow => self.pow(other),
            Atan2 => {
                ((other + self.times_i()) / (self * self + other * other).sqrt()).log().over_i()
            }
            Max => other.replaced_where(self.is(Relation::Ge, other) | is_nan(), self),
            Min => other.replaced_where(self.is(Relation::Le, other) | is_nan(), self),
            Rem | And | Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => {
                unreachable!("{} takes no complex number", op.name())
            }
        }
    }

    fn sqrt(self) -> Self {
        let Self { re, im } = self;
        // An even power of two keeps `|re| + |z|` from overflowing, and from being subnormal.
        let is_large = self.legs().0.above(1.0);
        let root_of_scale = is_large.select(re.like(0.25), re.like(2f64.powi(26)));
        let scaled = self.map(|part| part * (root_of_scale * root_of_scale));
        let long = ((scaled.re.abs() + scaled.abs()) * 0.5).sqrt() / root_of_scale;
        let short = self.is_zero().select(long, im.abs() / (long * 2.0));

        let is_left = re.below(0.0);
        let root = Self {
            re: is_left.select(short, long),
            im: with_sign_of(im, is_left.select(long, short)),
        };
        root.replaced_where(is_infinite(im), Self { re: im.abs(), im })
    }

    fn rsqrt(self) -> Self {
        let root = self.sqrt();
        let size = root.abs();
        let inverse = root.conj().map(|part| part / size / size);
        let at_zero = self.constant(f64::INFINITY, f64::NAN);
        inverse
            .replaced_where(self.is_infinite(), self.constant(0.0, 0.0))
            .replaced_where(self.is_zero(), at_zero)
    }

    fn exp(self) -> Self {
        // The size may overflow although its product with a sine does not.
        let size = self.re.exp();
        let overflows = is_infinite(size);
        let half = (self.re * 0.5).exp();
        let first = overflows.select(half, size);
        let second = overflows.select(half, size.like(1.0));
        let direction = Self { re: self.im.cos(), im: self.im.sin() };
        let result = direction.map(|part| keeping_zero(second, keeping_zero(first, part)));
        result.replaced_where(
            size.equals(0.0) & is_finite(self.im).apply(Unary::Not),
            self.constant(0.0, 0.0),
        )
    }

    fn expm1(self) -> Self {
        let Self { re, im } = self;
        let half_sine = (im * 0.5).sin();
        let near_zero = re.expm1() * im.cos() - half_sine * half_sine * 2.0;
        let power = self.exp();
        Self { re: re.below(1.0).select(near_zero, power.re - 1.0), im: power.im }
    }

    fn log(self) -> Self {
        let (long, short) = self.legs();
        let near_circle = short.fma(short, long.fma(long, long.like(-1.0))).log1p() * 0.5;
        let elsewhere = long.log() + self.squared_slope().log1p() * 0.5;
        let re = (long.above(0.5) & long.below(2.0)).select(near_circle, elsewhere);
        Self { re: self.is_infinite().select(re.like(f64::INFINITY), re), im: self.angle() }
    }

    fn log1p(self) -> Self {
        let Self { re, im } = self;
        let near_zero = re.fma(re, im.fma(im, re * 2.0)).log1p() * 0.5;
        let elsewhere = self.plus(1.0).log();
        Self { re: self.legs().0.below(0.5).select(near_zero, elsewhere.re), im: elsewhere.im }
    }

    fn pow(self, exponent: Self) -> Self {
        let power = (exponent * self.log()).exp();
        let is_one = self.re.equals(1.0) & self.im.equals(0.0);
        power
            .replaced_where(self.is_zero() & exponent.re.above(0.0), self.constant(0.0, 0.0))
            .replaced_where(exponent.is_zero() | is_one, self.constant(1.0, 0.0))
    }

    fn sinh(self) -> Self {
        let Self { re, im } = self;
        Self { re: keeping_zero(im.cos(), sinh(re)), im: keeping_zero(cosh(re), im.sin()) }
    }

    fn cosh(self) -> Self {
        let Self { re, im } = self;
        Self { re: cosh(re) * im.cos(), im: keeping_zero(sinh(re), im.sin()) }
    }

    fn tanh(self) -> Self {
        let Self { re, im } = self;
        let tangent = im.apply(Unary::Tan);
        let squared_secant = tangent.fma(tangent, re.like(1.0));
        let denominator = squared_secant * sinh(re) * sinh(re) + 1.0;
        let near = Self { re: squared_secant * cosh(re) * sinh(re), im: tangent };
        // Beyond this the real part is ±1 in f64, and within it nothing overflows in f32.
        let is_far = re.abs().above(20.0);
        let swing = is_finite(im).select(im.sin() * im.cos(), im.like(0.0));
        let far = Self { re: re.apply(Unary::Sign), im: swing * 4.0 * (re.abs() * -2.0).exp() };
        near.map(|part| part / denominator).replaced_where(is_far, far)
    }
}

impl Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|part| -part)
    }
}

impl Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl Sub for Complex<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    /// With no fused step, so that `z × conj(z)` is real.
    fn mul(self, other: Self) -> Self {
        Self {
            re: self.re * other.re - self.im * other.im,
            im: self.re * other.im + self.im * other.re,
        }
    }
}

impl<'t> Div for Complex<'t> {
    type Output = Self;

    /// Smith's algorithm (CACM 5(8), 1962), with the infinities of Annex G of the C standard.
    fn div(self, divisor: Self) -> Self {
        // Turning both by a right angle makes the divisor's real part its longer one.
        let is_steep = divisor.re.abs().is(Relation::Lt, divisor.im.abs());
        let x = self.replaced_where(is_steep, self.over_i());
        let y = divisor.replaced_where(is_steep, divisor.over_i());
        let slope = y.im / y.re;
        let denominator = y.im.fma(slope, y.re);
        let numerator = Self { re: x.im.fma(slope, x.re), im: x.re.fma(-slope, x.im) };
        let quotient = numerator.map(|part| part / denominator);

        let is_lost =
            quotient.re.is(Relation::Ne, quotient.re) & quotient.im.is(Relation::Ne, quotient.im);
        let direction = |z: Self| z.map(|it| with_sign_of(it, is_infinite(it).convert(it.dtype())));
        let infinite = (direction(self) * divisor.conj()).map(|part| part * f64::INFINITY);
        quotient
            .replaced_where(is_lost & self.is_infinite() & divisor.is_finite(), infinite)
            .replaced_where(
                is_lost & self.is_finite() & divisor.is_infinite(),
                self.constant(0.0, 0.0),
            )
            .replaced_where(divisor.is_zero(), self.map(|part| part / divisor.re))
    }
}

/// A composite function of complex numbers, whose derivative must be that of the whole. So the square
/// roots and logarithms within it stay operations of the graph.
#[derive(Clone, Copy)]
pub(super) enum Function {
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

fn split(z: Term) -> Complex {
    Complex { re: z.real(), im: z.imaginary() }
}

fn join(z: Complex) -> Term {
    z.re.plus_i(z.im)
}

impl Function {
    pub fn of<'t>(self, z: Term<'t>) -> Term<'t> {
        let parts = split(z);
        let root = |z: Complex<'t>| split(join(z).sqrt());
        let turned = |function: Self| split(function.of(join(parts.times_i()))).over_i();
        join(match self {
            Self::Sinh => split(join(parts.times_i()).sin()).over_i(),
            Self::Cosh => split(join(parts.times_i()).cos()),
            Self::Asin => {
                let (below, above) = (root((-parts).plus(1.0)), root(parts.plus(1.0)));
                let re = parts.re.with(Binary::Atan2, (below * above).re);
                Complex { re, im: asinh((below.conj() * above).im) }
            }
            Self::Acos => {
                let (below, above) = (root((-parts).plus(1.0)), root(parts.plus(1.0)));
                let re = below.re.with(Binary::Atan2, above.re) * 2.0;
                Complex { re, im: asinh((above.conj() * below).im) }
            }
            Self::Acosh => {
                let (below, above) = (root(parts.plus(-1.0)), root(parts.plus(1.0)));
                let im = below.im.with(Binary::Atan2, above.re) * 2.0;
                Complex { re: asinh((below.conj() * above).re), im }
            }
            Self::Atanh => split(z.log1p() - (-z).log1p()).map(|part| part * 0.5),
            Self::Asinh => turned(Self::Asin),
            Self::Atan => turned(Self::Atanh),
        })
    }
}
