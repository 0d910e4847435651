//! Instructions that move, choose, compare and convert values of any type.

use super::floating::per_element;
use super::integer::{rank, value};
use super::operands::{Decoder, Refusal, Result};
use crate::float::Format;
use crate::registers::{Compute, vectorised};
use crate::spaces::{MemoryAccess, window};
use minxla_ptx::{Modifier, Opcode, Operand, Space, Type};
use rustc_apfloat::Round;

pub(super) fn mov(d: &mut Decoder) -> Result<Compute> {
    let [ty] = d.types()?;
    let [to, from] = d.operands()?;
    if let Some(count) = d.choose(&[(Modifier::V2, 2), (Modifier::V4, 4)]) {
        let (to, from) = (d.destinations(to, count, ty)?, d.sources(from, count, ty)?);
        return Ok(Box::new(move |registers, mask| {
            let values = Vec::from_iter(from.iter().map(|&slot| registers.read(slot)));
            to.iter().zip(&values).for_each(|(&slot, values)| registers.write(slot, mask, values));
        }));
    }
    let ((Operand::Vector(parts), _) | (_, Operand::Vector(parts))) = (to, from) else {
        return d.map(ty, [ty], |[a]| a);
    };
    let (count, width) = (parts.len(), ty.bits() as usize / parts.len().max(1));
    let part = match width * count == ty.bits() as usize {
        true if width == 16 => Type::B16,
        true if width == 32 => Type::B32,
        _ => return Err(Refusal::Unknown),
    };
    if matches!(to, Operand::Vector(_)) {
        let (parts, whole) = (d.destinations(to, count, part)?, d.source(from, ty)?);
        return Ok(vectorised(move |registers, mask| {
            let whole = registers.read(whole);
            for (i, &part) in parts.iter().enumerate() {
                registers.write(part, mask, &whole.map(|bits| bits >> (i * width)));
            }
        }));
    }
    let (whole, parts) = (d.destination(to, ty)?, d.sources(from, count, part)?);
    Ok(vectorised(move |registers, mask| {
        let mut bits = [0; 32];
        for (i, &part) in parts.iter().enumerate() {
            bits.iter_mut()
                .zip(registers.read(part))
                .for_each(|(bits, part)| *bits |= part << (i * width));
        }
        registers.write(whole, mask, &bits);
    }))
}

pub(super) fn selp(d: &mut Decoder) -> Result<Compute> {
    let [ty] = d.types()?;
    d.map(ty, [ty, ty, Type::Pred], |[a, b, condition]| if condition == 1 { a } else { b })
}

/// A choice by the sign of a number.
pub(super) fn slct(d: &mut Decoder) -> Result<Compute> {
    let [ty, by] = d.types()?;
    let (format, flushes) = (Format::of(by), d.take(Modifier::Ftz));
    d.map(ty, [ty, ty, by], move |[a, b, c]| {
        let is_first = match format {
            Some(format) => format.value(if flushes { format.flush(c) } else { c }) >= 0.0,
            None => c as i64 >= 0,
        };
        if is_first { a } else { b }
    })
}

pub(super) fn isspacep(d: &mut Decoder) -> Result<Compute> {
    let wanted = d.space().filter(|&it| it != Space::Const).ok_or(Refusal::Unknown)?;
    d.map(Type::Pred, [Type::U64], move |[address]| {
        (MemoryAccess { space: None, address, bytes: 1 }.locate().0 == wanted).into()
    })
}

pub(super) fn cvta(d: &mut Decoder) -> Result<Compute> {
    let [ty] = d.types()?;
    let base = window(d.space().ok_or(Refusal::Unknown)?);
    let change = if d.take(Modifier::To) { base.wrapping_neg() } else { base };
    d.map(ty, [ty], move |[address]| address.wrapping_add(change))
}

/// `set` and `setp`.
pub(super) fn compare(d: &mut Decoder) -> Result<Compute> {
    use Modifier::*;
    const LESS: u8 = 1;
    const EQUAL: u8 = 2;
    const MORE: u8 = 4;
    const NAN: u8 = 8;
    #[rustfmt::skip]
    const RELATIONS: &[(Modifier, u8)] = &[
        (Eq, EQUAL), (Ne, LESS | MORE), (Num, !NAN), (Nan, NAN),
        (Lt, LESS), (Le, LESS | EQUAL), (Gt, MORE), (Ge, MORE | EQUAL),
        (Lo, LESS), (Ls, LESS | EQUAL), (Hi, MORE), (Hs, MORE | EQUAL),
        (Ltu, LESS | NAN), (Leu, !MORE), (Gtu, MORE | NAN), (Geu, !LESS),
        (Equ, EQUAL | NAN), (Neu, !EQUAL),
    ];
    #[inline(always)]
    fn outcome<T: PartialOrd>(a: T, b: T) -> u8 {
        let ordered = u8::from(a < b) * LESS + u8::from(a == b) * EQUAL + u8::from(a > b) * MORE;
        if ordered == 0 { NAN } else { ordered }
    }

    let [to, ty] = match d.instruction.opcode {
        Opcode::Setp => d.types().map(|[ty]| [Type::Pred, ty])?,
        _ => d.types()?,
    };
    let is_packed = matches!(ty, Type::F16x2 | Type::Bf16x2);
    let has_two_results = matches!(d.instruction.operands.first(), Some(Operand::Pair(..)));
    if is_packed && to != ty && !has_two_results {
        return Err(Refusal::Unknown);
    }
    let accepted = d.choose(RELATIONS).ok_or(Refusal::Unknown)?;
    let truth = Format::of(to).map_or(u64::MAX, |format| format.round(1.0, Round::TowardZero));
    let result = move |holds| if holds { truth } else { 0 };
    let (rank, format, flush) = (rank(ty), Format::of(ty), d.take(Ftz));
    let holds = move |a, b| match format {
        None => outcome(rank(a), rank(b)) & accepted != 0,
        Some(format) => {
            let value = |bits| format.value(if flush { format.flush(bits) } else { bits });
            outcome(value(a), value(b)) & accepted != 0
        }
    };
    let with = d.take_any(&[And, Or, Xor]);
    if has_two_results && to == Type::Pred {
        // They are the outcomes of the two halves, or else the outcome and its opposite.
        return into_two_predicates(d, ty, with, move |a, b| {
            if is_packed {
                [holds(a & 0xffff, b & 0xffff), holds(a >> 16, b >> 16)]
            } else {
                [holds(a, b), !holds(a, b)]
            }
        });
    }
    match with {
        None if format.is_none() => {
            d.map(to, [ty; 2], move |[a, b]| result(outcome(rank(a), rank(b)) & accepted != 0))
        }
        None => d.map(to, [ty; 2], move |args| per_element(ty, args, |[a, b]| result(holds(a, b)))),
        Some(with) if !is_packed => d.map(to, [ty, ty, Type::Pred], move |[a, b, c]| {
            result(combined(with, holds(a, b), c == 1))
        }),
        Some(_) => Err(Refusal::Unknown),
    }
}

/// `with` is `and`, `or` or `xor`.
#[inline(always)]
fn combined(with: Modifier, outcome: bool, other: bool) -> bool {
    match with {
        Modifier::And => outcome & other,
        Modifier::Or => outcome | other,
        _ => outcome ^ other,
    }
}

/// `setp p|q`, whose `outcomes` are each combined `with` a third operand if it has one.
fn into_two_predicates(
    d: &mut Decoder,
    ty: Type,
    with: Option<Modifier>,
    outcomes: impl Fn(u64, u64) -> [bool; 2] + Send + Sync + 'static,
) -> Result<Compute> {
    // With no third operand, an outcome stays as it is by `or` with false.
    let (to, a, b, other) = match with {
        Some(_) => d.operands().map(|[to, a, b, other]| (to, a, b, other))?,
        None => d.operands().map(|[to, a, b]| (to, a, b, &Operand::Int(0)))?,
    };
    let &Operand::Pair(p, q) = to else { return Err(Refusal::Unknown) };
    let p = d.destination(&p.map_or(Operand::Sink, Operand::Reg), Type::Pred)?;
    let q = d.destination(&Operand::Reg(q), Type::Pred)?;
    let sources = [d.source(a, ty)?, d.source(b, ty)?, d.source(other, Type::Pred)?];
    let with = with.unwrap_or(Modifier::Or);
    Ok(Box::new(move |registers, mask| {
        let [a, b, other] = sources.map(|slot| registers.read(slot));
        for (which, to) in [p, q].into_iter().enumerate() {
            registers.write_row(to.row, mask, |lane| {
                combined(with, outcomes(a[lane], b[lane])[which], other[lane] == 1).into()
            });
        }
    }))
}

pub(super) fn cvt(d: &mut Decoder) -> Result<Compute> {
    let [to, from] = d.types()?;
    if (to, from) == (Type::Tf32, Type::F32) {
        let is_to_even = d.need(&[Modifier::Rna, Modifier::Rn])? == Modifier::Rn;
        let round = move |bits: u64| match f32::from_bits(bits as u32).is_nan() {
            true if is_to_even => u64::MAX >> 33,
            true => bits,
            false if is_to_even => bits + 0xfff + (bits >> 13 & 1),
            false => bits + 0x1000,
        };
        return d.map(to, [from], move |[bits]| round(bits) & !0x1fff);
    }
    if [to, from].iter().any(|&ty| ty == ty.untyped() || ty == Type::Tf32)
        || matches!(from, Type::F16x2 | Type::Bf16x2)
    {
        return Err(Refusal::Unknown);
    }
    let saturate = d.take(Modifier::Sat);
    let sign_bit = 1i128 << (to.bits() - 1);
    let (least, most) =
        if to.is_signed() { (-sign_bit, sign_bit - 1) } else { (0, 2 * sign_bit - 1) };
    let Some(source) = Format::of(from) else {
        return match Format::of(to) {
            None if saturate => {
                d.map(to, [from], move |[a]| value(from, a).clamp(least, most) as u64)
            }
            None => d.map(to, [from], |[a]| a),
            Some(_) if saturate => Err(Refusal::Unknown),
            Some(format) => {
                let mode = d.rounding().ok_or(Refusal::Unknown)?;
                d.map(to, [from], move |[a]| format.round_integer(value(from, a), mode))
            }
        };
    };

    let to_integer = d.choose::<fn(f64) -> f64>(&[
        (Modifier::Rni, f64::round_ties_even),
        (Modifier::Rzi, f64::trunc),
        (Modifier::Rmi, f64::floor),
        (Modifier::Rpi, f64::ceil),
    ]);
    let ftz = d.take(Modifier::Ftz);
    let flush = move |format: Format, bits| {
        if ftz && format == Format::F32 { format.flush(bits) } else { bits }
    };
    let read = move |bits| {
        let value = source.value(flush(source, bits));
        to_integer.map_or(value, |round| round(value))
    };
    let Some(format) = Format::of(to) else {
        to_integer.ok_or(Refusal::Unknown)?;
        let nan = if from == Type::F64 || to.bits() == 64 { sign_bit } else { 0 };
        return d.map(to, [from], move |[a]| match read(a) {
            value if value.is_nan() => nan as u64,
            value => (value as i128).clamp(least, most) as u64,
        });
    };
    let narrows = format.sign() < source.sign();
    let mode =
        if narrows { d.rounding().ok_or(Refusal::Unknown)? } else { Round::NearestTiesToEven };
    let (has_relu, stays_finite) = (d.take(Modifier::Relu), d.take(Modifier::Satfinite));
    let convert = move |bits| {
        let value = read(bits);
        let value = if has_relu && value <= 0.0 { 0.0 } else { value };
        let bits = flush(format, format.round(value, mode));
        // The largest finite value has the code before infinity's.
        let bits = bits - u64::from(stays_finite && format.value(bits).is_infinite());
        if saturate { format.saturate(bits) } else { bits }
    };
    match to {
        Type::F16x2 | Type::Bf16x2 => {
            d.map(to, [from; 2], move |[high, low]| convert(high) << 16 | convert(low))
        }
        _ => d.map(to, [from], move |[a]| convert(a)),
    }
}
