//! Functions of the bits of numbers.

use crate::ops::{Binary, Movement, Op, Relation};
use crate::types::Specials;
use crate::{DType, Term, Type};

fn bits(x: Term) -> Term {
    x.bitcast(x.dtype().as_integer(false))
}

fn sign_bit(dtype: DType) -> u64 {
    1 << (dtype.bits() - 1)
}

fn bias(exponent_bits: u32) -> u64 {
    (1 << (exponent_bits - 1)) - 1
}

fn exponent_bits(dtype: DType) -> u32 {
    dtype.bits() - 1 - dtype.fraction_bits()
}

/// `magnitude`, which is not negative, with the sign of `x`.
pub(super) fn with_sign_of<'t>(x: Term<'t>, magnitude: Term<'t>) -> Term<'t> {
    let sign = bits(x) & bits(x).like_bits(sign_bit(x.dtype()));
    (bits(magnitude) | sign).bitcast(x.dtype())
}

/// The odd function that is `f` where the sign bit is clear. Unlike bits, it has a derivative.
pub(super) fn odd<'t>(x: Term<'t>, f: impl FnOnce(Term<'t>) -> Term<'t>) -> Term<'t> {
    let is_negative = x.bitcast(x.dtype().as_integer(true)).below(0.0);
    let flipped = |it: Term<'t>| is_negative.select(-it, it);
    flipped(f(flipped(x)))
}

/// `2^n`, for a whole `n` that makes it a normal number.
pub(super) fn power_of_two(n: Term) -> Term {
    let dtype = n.dtype();
    let exponent = n.convert(dtype.as_integer(true)) + bias(exponent_bits(dtype)) as f64;
    (exponent << f64::from(dtype.fraction_bits())).bitcast(dtype)
}

/// Integers that compare as floats do in their total order: -NaN, -∞, …, -0, 0, …, ∞, NaN.
pub fn in_total_order(x: Term) -> Term {
    // Not every narrow float has a sign bit and a negative zero.
    let x = if x.dtype().is_narrow() { x.convert(DType::F32) } else { x };
    let signed = x.bitcast(x.dtype().as_integer(true));
    signed.below(0.0).select(signed ^ signed.like_bits(sign_bit(x.dtype()) - 1), signed)
}

/// The float next to `x` in the direction of `y`.
pub fn next_after<'t>(x: Term<'t>, y: Term<'t>) -> Term<'t> {
    let grows = x.is(Relation::Lt, y).is(Relation::Eq, x.above(0.0));
    let next = grows.select(bits(x) + 1.0, bits(x) - 1.0).bitcast(x.dtype());
    // The code before the least negative number may be NaN, and not -0.
    let has_one_zero =
        x.dtype().format().is_some_and(|it| it.specials == Specials::NanForNegativeZero);
    let next = if has_one_zero {
        x.is(Relation::Eq, -x.like_bits(1)).select(grows.select(next, x.like(0.0)), next)
    } else {
        next
    };
    let next = x.equals(0.0).select(with_sign_of(y, x.like_bits(1)), next);
    let are_ordered = x.is(Relation::Lt, y) | x.is(Relation::Gt, y);
    are_ordered.select(next, x.is(Relation::Eq, y).select(y, x + y))
}

/// `x` as a format with these bits of exponent and fraction would hold it, without subnormals.
pub fn reduce_precision(x: Term, exponent: u32, fraction: u32) -> Term {
    if x.dtype().is_narrow() {
        return reduce_precision(x.convert(DType::F32), exponent, fraction).convert(x.dtype());
    }
    let (dtype, mut rounded) = (x.dtype(), bits(x.abs()));
    let (own_exponent, own_fraction) = (exponent_bits(dtype), dtype.fraction_bits());
    if let lost @ 1.. = own_fraction.saturating_sub(fraction) {
        let odd = (rounded >> f64::from(lost)) & 1.0;
        rounded = (rounded + odd + odd.like_bits((1 << (lost - 1)) - 1))
            & odd.like_bits(u64::MAX << lost);
    }
    let mut size = rounded.bitcast(dtype);
    if (1..own_exponent).contains(&exponent) {
        let (field, middle) = (rounded >> f64::from(own_fraction), bias(own_exponent));
        size = field.above((middle + bias(exponent)) as f64).select(x.like(f64::INFINITY), size);
        size = field.above((middle - bias(exponent)) as f64).select(size, x.like(0.0));
    }
    // A format with no fraction has no NaN.
    let nan = if fraction == 0 { x.like(f64::INFINITY) } else { x };
    x.is(Relation::Eq, x).select(with_sign_of(x, size), nan)
}

/// `x^n` for integers, by repeated squaring. With a negative `n` it is 0, unless `x` is ±1.
pub fn integer_power<'t>(x: Term<'t>, n: Term<'t>) -> Term<'t> {
    let (mut power, mut square) = (x.like(1.0), x);
    for bit in 0..x.dtype().bits() {
        power = ((n >> f64::from(bit)) & 1.0).equals(1.0).select(power * square, power);
        square = square * square;
    }
    let is_unit = x.equals(1.0) | x.equals(-1.0);
    n.below(0.0).select(is_unit.select(power, x.like(0.0)), power)
}

/// The high half of the double-width product of two integers, from the products of their halves.
pub fn multiply_high<'t>(x: Term<'t>, y: Term<'t>) -> Term<'t> {
    let half = f64::from(x.dtype().bits() / 2);
    let shift = if x.dtype().is_signed() {
        Binary::ShiftRightArithmetic
    } else {
        Binary::ShiftRightLogical
    };
    let (low, high) =
        (|it: Term<'t>| (it << half) >> half, |it: Term<'t>| it.with(shift, it.like(half)));
    let first = high(x) * low(y) + ((low(x) * low(y)) >> half);
    high(x) * high(y) + high(first) + high(low(x) * high(y) + low(first))
}

/// The bytes of `x` as elements of `dtype`. Narrower ones get a last axis, and wider ones take it.
pub fn reinterpret(x: Term, dtype: DType) -> Term {
    let (from, shape) = (x.dtype(), x.ty().shape);
    if from == dtype {
        return x;
    }
    if from.is_complex() {
        let column = [&shape[..], &[1]].concat();
        let parts =
            x.real().reshape(&column).followed_by(x.imaginary().reshape(&column), shape.len());
        let result = reinterpret(parts, dtype);
        // Narrower elements have one new axis, which runs over both parts.
        let count = (from.bits() / width(dtype)) as usize;
        return if count > 2 { result.reshape(&[&shape[..], &[count]].concat()) } else { result };
    }
    if dtype.is_complex() {
        let kept = &shape[..shape.len().saturating_sub((width(from) < dtype.bits()).into())];
        let count = (dtype.real().bits() / width(from)) as usize;
        let halves = if count > 1 { x.reshape(&[kept, &[2, count]].concat()) } else { x };
        let parts = reinterpret(halves, dtype.real());
        let [re, im] = [0, 1].map(|at| parts.narrow(kept.len(), at, 1).reshape(kept));
        return re.plus_i(im);
    }
    let (narrow, wide) = if width(from) < width(dtype) { (from, dtype) } else { (dtype, from) };
    let (count, word) = ((width(wide) / width(narrow)) as usize, wide.as_integer(false));
    let shifts = |shape: &[usize]| {
        let part = Op::Iota(Type::new(word, shape), shape.len().saturating_sub(1));
        x.trace().apply(part, &[]) * f64::from(width(narrow))
    };
    match count {
        1 => x.bitcast(dtype),
        _ if from == narrow => {
            let own = if from == DType::Bool { x } else { bits(x) };
            let placed = own.convert(word) << shifts(&shape);
            placed.reduce(Binary::Or, &[shape.len().saturating_sub(1)]).bitcast(dtype)
        }
        _ => {
            let (axes, shape) = ((0..shape.len()).collect(), [&shape[..], &[count]].concat());
            let parts =
                bits(x).apply(Movement::Broadcast { shape: shape.clone(), axes }) >> shifts(&shape);
            match dtype {
                DType::Bool => (parts & 1.0).convert(dtype),
                _ => parts.convert(dtype.as_integer(false)).bitcast(dtype),
            }
        }
    }
}

/// The bits that an element has in a bitcast.
fn width(dtype: DType) -> u32 {
    if dtype == DType::Bool { 1 } else { dtype.bits() }
}
