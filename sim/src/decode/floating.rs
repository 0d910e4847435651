//! Floating-point arithmetic.
//!
//! An `.approx` instruction on f32 gives the [worst result](super::approximate) that it may. On any
//! other type it gives the nearest.

use super::approximate::worst_result;
use super::operands::{Decoder, Refusal, Result};
use crate::float::Format;
use crate::registers::{Compute, lanewise_f32};
use minxla_ptx::{Modifier, Opcode, Type};
use rustc_apfloat::Round;
use std::array::from_fn;

const NEAREST: Round = Round::NearestTiesToEven;

/// `f` on a value of `ty`, or on both halves if that is a pair.
#[inline(always)]
pub(super) fn per_element<const N: usize>(
    ty: Type,
    args: [u64; N],
    f: impl Fn([u64; N]) -> u64,
) -> u64 {
    if matches!(ty, Type::F16x2 | Type::Bf16x2) {
        f(args.map(|pair| pair >> 16)) << 16 | f(args.map(|pair| pair & 0xffff))
    } else {
        f(args)
    }
}

/// What surrounds the operation itself.
#[derive(Clone, Copy)]
struct Form {
    ty: Type,
    format: Format,
    flush: bool,
    saturate: bool,
}

impl Form {
    fn map<const N: usize>(
        self,
        d: &mut Decoder,
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result<Compute> {
        let Self { ty, format, flush, saturate } = self;
        let flush = move |bits| if flush { format.flush(bits) } else { bits };
        d.map(ty, [ty; N], move |args| {
            per_element(ty, args, |args| {
                let result = flush(f(args.map(flush)));
                if saturate { format.saturate(result) } else { result }
            })
        })
    }

    /// An approximation of `exact`.
    fn approximate<const N: usize>(
        self,
        d: &mut Decoder,
        exact: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Result<Compute> {
        let (opcode, format) = (d.instruction.opcode, self.format);
        self.map(d, move |args| {
            let operands = args.map(|bits| format.value(bits));
            let mut result = exact(operands);
            if format == Format::F32 {
                result = worst_result(opcode, &operands, result).into();
            }
            format.round(result, NEAREST)
        })
    }

    /// A correctly rounded operation, by the host's own instructions where they do the same.
    fn exact<const N: usize>(
        self,
        d: &mut Decoder,
        mode: Round,
        single: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
        double: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Result<Compute> {
        let (opcode, format) = (d.instruction.opcode, self.format);
        match self.ty {
            Type::F32 if mode == NEAREST && !self.flush && !self.saturate => {
                d.signature(self.ty, [self.ty; N]).map(|(to, from)| lanewise_f32(to, from, single))
            }
            // An f32 has over twice their bits, so rounding twice is harmless for all but `fma`.
            Type::F16x2 | Type::Bf16x2 if mode == NEAREST && N < 3 => self.map(d, move |args| {
                let result = single(args.map(|bits| format.value(bits) as f32));
                format.round(result.into(), NEAREST)
            }),
            Type::F64 if mode == NEAREST => {
                self.map(d, move |args| double(args.map(f64::from_bits)).to_bits())
            }
            _ => self.map(d, move |args: [u64; N]| {
                format.arithmetic(opcode, mode, from_fn(|i| args[i % N]))
            }),
        }
    }
}

/// `testp`
pub(super) fn classify(d: &mut Decoder) -> Result<Compute> {
    type Test = fn(f64, bool) -> bool;
    let [ty] = d.types()?;
    let format = Format::of(ty).ok_or(Refusal::Unknown)?;
    let tests: [(Modifier, Test); 6] = [
        (Modifier::Finite, |x, _| x.is_finite()),
        (Modifier::Infinite, |x, _| x.is_infinite()),
        (Modifier::Number, |x, _| !x.is_nan()),
        (Modifier::Notanumber, |x, _| x.is_nan()),
        // Zero counts as normal.
        (Modifier::Normal, |x, is_subnormal| x.is_finite() && !is_subnormal),
        (Modifier::Subnormal, |_, is_subnormal| is_subnormal),
    ];
    let test = d.choose(&tests).ok_or(Refusal::Unknown)?;
    d.map(Type::Pred, [ty], move |[a]| test(format.value(a), format.flush(a) != a).into())
}

pub(super) fn arithmetic(d: &mut Decoder) -> Result<Compute> {
    use Opcode::*;
    let [ty] = d.types()?;
    let (opcode, format) = (d.instruction.opcode, Format::of(ty).ok_or(Refusal::Unknown)?);
    let form = Form { ty, format, flush: d.take(Modifier::Ftz), saturate: d.take(Modifier::Sat) };
    let approximate = |d: &mut Decoder, f: fn(f64) -> f64| {
        d.need(&[Modifier::Approx])?;
        form.approximate(d, move |[a]| f(a))
    };
    let mode = match opcode {
        Add | Sub | Mul => d.rounding().unwrap_or(NEAREST),
        Div if d.take_any(&[Modifier::Approx, Modifier::Full]).is_some() => {
            return form.approximate(d, |[a, b]| a / b);
        }
        Rcp if d.take(Modifier::Approx) => return form.approximate(d, |[a]| 1.0 / a),
        Sqrt if d.take(Modifier::Approx) => return form.approximate(d, |[a]| a.sqrt()),
        Div | Rcp | Sqrt | Fma | Mad => d.rounding().ok_or(Refusal::Unknown)?,
        _ => NEAREST,
    };
    let (sign, is_nan) = (format.sign(), move |bits| format.value(bits).is_nan());
    match opcode {
        Add => form.exact(d, mode, |[a, b]| a + b, |[a, b]| a + b),
        Sub => form.exact(d, mode, |[a, b]| a - b, |[a, b]| a - b),
        Mul => form.exact(d, mode, |[a, b]| a * b, |[a, b]| a * b),
        Div => form.exact(d, mode, |[a, b]| a / b, |[a, b]| a / b),
        Rcp => form.exact(d, mode, |[a]| 1.0 / a, |[a]| 1.0 / a),
        Fma | Mad => form.exact(d, mode, |[a, b, c]| a.mul_add(b, c), |[a, b, c]| a.mul_add(b, c)),
        Sqrt => form.map(d, move |[a]| format.sqrt(mode, a)),
        // Neither need keep the bits of a NaN, but for `abs.f64`, which keeps even its sign.
        Neg => form.map(d, move |[a]| if is_nan(a) { format.nan() } else { a ^ sign }),
        Abs if ty == Type::F64 => form.map(d, move |[a]| if is_nan(a) { a } else { a & !sign }),
        Abs => form.map(d, move |[a]| if is_nan(a) { format.nan() } else { a & !sign }),
        Copysign => form.map(d, move |[from, to]| from & sign | to & !sign),
        Min | Max => {
            let keep_nan = d.take(Modifier::NaN);
            form.map(d, move |[a, b]| match [a, b].map(|bits| format.value(bits)) {
                [x, y] if x.is_nan() && y.is_nan() || keep_nan && (x.is_nan() || y.is_nan()) => {
                    format.nan()
                }
                [x, y]
                    if x.is_nan() || !y.is_nan() && x.total_cmp(&y).is_lt() == (opcode == Max) =>
                {
                    b
                }
                _ => a,
            })
        }
        Rsqrt => approximate(d, |x| 1.0 / x.sqrt()),
        Sin => approximate(d, f64::sin),
        Cos => approximate(d, f64::cos),
        Lg2 => approximate(d, f64::log2),
        Ex2 => approximate(d, f64::exp2),
        Tanh => approximate(d, f64::tanh),
        _ => Err(Refusal::Unknown),
    }
}
