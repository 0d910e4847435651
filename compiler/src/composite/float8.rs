//! Exact conversions between f32 and the floats of 8 bits or fewer, whose codes are bytes.

use crate::ops::{Binary, Relation, Unary};
use crate::types::{FloatFormat, Specials};
use crate::{DType, Term};

/// The f32 that each `code` stands for.
pub(crate) fn decode(code: Term, format: FloatFormat) -> Term {
    let code = code.convert(DType::U32);
    let magnitude = code & code.like_bits(format.sign_bit() - 1);
    let Alignment { shift, rebias } = Alignment::new(format, DType::F32);
    let normal =
        ((magnitude + magnitude.like_bits(rebias)) << f64::from(shift)).bitcast(DType::F32);
    let subnormal = if format.is_scale() {
        normal.like(format.decode(0))
    } else {
        magnitude.convert(DType::F32) * format.quantum()
    };
    let finite = magnitude.below(f64::from(1 << format.fraction_bits)).select(subnormal, normal);

    let overflow = format.overflow_code() as f64;
    let nan = finite.like(f64::NAN);
    let size = match format.specials {
        Specials::Ieee => {
            let special = magnitude.equals(overflow).select(finite.like(f64::INFINITY), nan);
            magnitude.below(overflow).select(finite, special)
        }
        Specials::NanOnly | Specials::NanForNegativeZero => {
            let own = if format.specials == Specials::NanOnly { magnitude } else { code };
            own.equals(overflow).select(nan, finite)
        }
        Specials::None => finite,
    };
    let sign = (code ^ magnitude) << f64::from(31 - format.sign_bit().ilog2());
    (size.bitcast(DType::U32) | sign).bitcast(DType::F32)
}

/// The code nearest to each f32 or f64 of `x`, as [`FloatFormat::encode`] gives it.
pub(crate) fn encode(x: Term, format: FloatFormat) -> Term {
    let word = x.dtype().as_integer(false);
    let bits = x.abs().bitcast(word);
    let Alignment { shift, rebias } = Alignment::new(format, x.dtype());

    // Just under half a unit rounds a tie down, unless the last bit that is kept adds to it.
    let last_bit =
        if format.is_scale() { bits.like(1.0) } else { (bits >> f64::from(shift)) & 1.0 };
    let rounded = (bits + last_bit + bits.like_bits((1 << (shift - 1)) - 1)) >> f64::from(shift);
    let normal = rounded - rounded.like_bits(rebias);
    let (least_normal, subnormal) = if format.is_scale() {
        (1.5 * format.decode(0), bits.like(0.0))
    } else {
        let quanta = (x.abs() * format.quantum().recip()).apply(Unary::Round);
        (format.decode(1 << format.fraction_bits), quanta.convert(word))
    };
    let nearest = x.abs().below(least_normal).select(subnormal, normal);
    let bounded = nearest.with(Binary::Min, bits.like_bits(format.overflow_code()));

    let nan = bits.like_bits(format.nan_code());
    if format.is_scale() {
        return x.above(0.0).select(bounded, nan).convert(DType::U8);
    }
    let magnitude = x.is(Relation::Eq, x).select(bounded, nan);
    let sign = (x.bitcast(word) ^ bits) >> f64::from(word.bits() - 1 - format.sign_bit().ilog2());
    let code = match format.specials {
        Specials::NanForNegativeZero => magnitude.equals(0.0).select(magnitude, magnitude | sign),
        Specials::Ieee | Specials::NanOnly | Specials::None => magnitude ^ sign,
    };
    code.convert(DType::U8)
}

/// How a normal code becomes the bits of a wider float: `(code + rebias) << shift`.
struct Alignment {
    rebias: u64,
    shift: u32,
}

impl Alignment {
    fn new(format: FloatFormat, wide: DType) -> Self {
        let wide = wide.format().expect("it is f32 or f64");
        let rebias = ((wide.bias - format.bias) as u64) << format.fraction_bits;
        Self { rebias, shift: wide.fraction_bits - format.fraction_bits }
    }
}
