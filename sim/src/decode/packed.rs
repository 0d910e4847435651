//! Instructions on bytes and halves that are packed into a word.

use super::operands::{Decoder, Refusal, Result};
use crate::float::Format;
use crate::registers::{Compute, extend};
use minxla_ptx::{Modifier, Opcode, Type};
use rustc_apfloat::Round;

/// `dp4a` multiplies four bytes by four bytes, and `dp2a` two halves by two of the bytes.
pub(super) fn dot(d: &mut Decoder) -> Result<Compute> {
    let [left, right] = d.types()?;
    let (count, first_byte) = match d.instruction.opcode {
        Opcode::Dp4a => (4, 0),
        _ => (2, d.choose(&[(Modifier::Lo, 0), (Modifier::Hi, 2)]).ok_or(Refusal::Unknown)?),
    };
    let left = match (count, left.is_signed()) {
        (4, true) => Type::S8,
        (4, false) => Type::U8,
        (_, true) => Type::S16,
        (_, false) => Type::U16,
    };
    let right = if right.is_signed() { Type::S8 } else { Type::U8 };
    d.map(Type::B32, [Type::B32; 3], move |[a, b, c]| {
        let product = |at: u32| {
            extend(left, a >> (at * left.bits()))
                .wrapping_mul(extend(right, b >> (8 * (first_byte + at))))
        };
        (0..count).map(product).fold(c, u64::wrapping_add)
    })
}

/// `cvt.pack.sat` narrows two integers. Bytes are shifted into a third word.
pub(super) fn pack(d: &mut Decoder) -> Result<Compute> {
    d.need(&[Modifier::Pack])?;
    d.need(&[Modifier::Sat])?;
    let (to, has_rest) = match d.instruction.types[..] {
        [to @ (Type::U16 | Type::S16), Type::S32] => (to, false),
        [to @ (Type::U8 | Type::S8), Type::S32, Type::B32] => (to, true),
        _ => return Err(Refusal::Unknown),
    };
    let (width, count) = (to.bits(), 1i64 << to.bits());
    let least = if to.is_signed() { -count / 2 } else { 0 };
    let narrow =
        move |bits: u64| ((bits as i64).clamp(least, least + count - 1) & (count - 1)) as u64;
    let both = move |a, b| narrow(a) << width | narrow(b);
    if has_rest {
        d.map(Type::B32, [Type::S32, Type::S32, Type::B32], move |[a, b, rest]| {
            rest << 16 | both(a, b)
        })
    } else {
        d.map(Type::B32, [Type::S32; 2], move |[a, b]| both(a, b))
    }
}

/// An 8-bit float.
#[derive(Clone, Copy)]
struct Fp8 {
    fraction_bits: u32,
    bias: i32,
    /// The code of its largest finite value.
    largest: u64,
    infinity: Option<u64>,
}

impl Fp8 {
    const NAN: u64 = 0x7f;

    fn of(ty: Type) -> Option<Self> {
        match ty {
            Type::E4m3x2 => Some(Self { fraction_bits: 3, bias: 7, largest: 0x7e, infinity: None }),
            Type::E5m2x2 => {
                Some(Self { fraction_bits: 2, bias: 15, largest: 0x7b, infinity: Some(0x7c) })
            }
            _ => None,
        }
    }

    /// The distance between the values whose exponent field is `field`.
    fn step(self, field: u64) -> f64 {
        2f64.powi(field.max(1) as i32 - self.bias - self.fraction_bits as i32)
    }

    fn value(self, byte: u64) -> f64 {
        let code = byte & 0x7f;
        let field = code >> self.fraction_bits;
        let size = match code {
            _ if Some(code) == self.infinity => f64::INFINITY,
            _ if code > self.largest => f64::NAN,
            _ => (code - (field.saturating_sub(1) << self.fraction_bits)) as f64 * self.step(field),
        };
        if byte & 0x80 == 0 { size } else { -size }
    }

    /// The nearest finite value.
    fn round(self, value: f64) -> u64 {
        if value.is_nan() {
            return Self::NAN;
        }
        let size = value.abs().min(self.value(self.largest));
        let exponent = (size.to_bits() >> 52) as i32 - 1023;
        let field = (exponent + self.bias).max(1) as u64;
        let code = ((field - 1) << self.fraction_bits)
            + (size / self.step(field)).round_ties_even() as u64;
        u64::from(value.is_sign_negative()) << 7 | code
    }
}

/// `cvt` to or from a pair of 8-bit floats.
pub(super) fn convert_fp8(d: &mut Decoder) -> Result<Compute> {
    let [to, from] = d.types()?;
    d.need(&[Modifier::Rn])?;
    let has_relu = d.take(Modifier::Relu);
    let relu = move |value: f64| if has_relu && value <= 0.0 { 0.0 } else { value };
    if let (Type::F16x2, Some(fp8)) = (to, Fp8::of(from)) {
        let widen = move |byte| Format::F16.round(relu(fp8.value(byte)), Round::NearestTiesToEven);
        return d.map(to, [from], move |[pair]| widen(pair >> 8) << 16 | widen(pair));
    }
    d.need(&[Modifier::Satfinite])?;
    let (fp8, format) = Fp8::of(to).zip(Format::of(from)).ok_or(Refusal::Unknown)?;
    let narrow = move |bits| fp8.round(relu(format.value(bits)));
    match from {
        Type::F32 => d.map(to, [from; 2], move |[high, low]| narrow(high) << 8 | narrow(low)),
        _ => d.map(to, [from], move |[pair]| narrow(pair >> 16) << 8 | narrow(pair)),
    }
}
