//! Integer arithmetic, and operations on bits.
//!
//! Operands arrive extended to 64 bits by their type and results are cut to theirs, so one
//! definition serves every width.

use super::operands::{Decoder, Refusal, Result};
use crate::registers::{Compute, POISON, extend};
use minxla_ptx::{Modifier, Opcode, Type};

/// The value of an extended integer.
#[inline(always)]
pub(super) fn value(ty: Type, bits: u64) -> i128 {
    if ty.is_signed() { (bits as i64).into() } else { bits.into() }
}

/// A key that orders extended integers of `ty` as unsigned numbers.
#[inline(always)]
pub(super) fn rank(ty: Type) -> impl Fn(u64) -> u64 + Copy {
    let sign = u64::from(ty.is_signed()) << 63;
    move |bits| bits ^ sign
}

pub(super) fn arithmetic(d: &mut Decoder) -> Result<Compute> {
    let [ty] = d.types()?;
    let (opcode, rank, width) = (d.instruction.opcode, rank(ty), ty.bits());
    if ty == ty.untyped() || width < 16 {
        return Err(Refusal::Unknown);
    }
    // What a division by zero gives is up to the machine, so no kernel may depend on it.
    let divide = move |f: fn(i128, i128) -> Option<i128>| {
        move |[a, b]: [u64; 2]| f(value(ty, a), value(ty, b)).unwrap_or(POISON.into()) as u64
    };
    let saturated = |sum: i128| sum.clamp(i32::MIN.into(), i32::MAX.into()) as u64;
    match opcode {
        Opcode::Add if d.take(Modifier::Sat) => {
            d.map(ty, [ty; 2], move |[a, b]| saturated(value(ty, a) + value(ty, b)))
        }
        Opcode::Sub if d.take(Modifier::Sat) => {
            d.map(ty, [ty; 2], move |[a, b]| saturated(value(ty, a) - value(ty, b)))
        }
        Opcode::Sad => d.map(ty, [ty; 3], move |[a, b, c]| {
            c.wrapping_add(value(ty, a).abs_diff(value(ty, b)) as u64)
        }),
        Opcode::Mul24 | Opcode::Mad24 => {
            let shift =
                d.choose(&[(Modifier::Lo, 0), (Modifier::Hi, 16)]).ok_or(Refusal::Unknown)?;
            let low = move |bits: u64| {
                if ty.is_signed() { (bits as i64) << 40 >> 40 } else { (bits & 0xff_ffff) as i64 }
            };
            let product = move |a, b| ((low(a) * low(b)) >> shift) as u64;
            match opcode {
                Opcode::Mul24 => d.map(ty, [ty; 2], move |[a, b]| product(a, b)),
                _ => d.map(ty, [ty; 3], move |[a, b, c]| product(a, b).wrapping_add(c)),
            }
        }
        Opcode::Add => d.map(ty, [ty; 2], |[a, b]| a.wrapping_add(b)),
        Opcode::Sub => d.map(ty, [ty; 2], |[a, b]| a.wrapping_sub(b)),
        Opcode::Div => d.map(ty, [ty; 2], divide(i128::checked_div)),
        Opcode::Rem => d.map(ty, [ty; 2], divide(i128::checked_rem)),
        Opcode::Neg => d.map(ty, [ty], |[a]| a.wrapping_neg()),
        Opcode::Abs => d.map(ty, [ty], |[a]| (a as i64).unsigned_abs()),
        Opcode::Min => d.map(ty, [ty; 2], move |[a, b]| if rank(a) < rank(b) { a } else { b }),
        Opcode::Max => d.map(ty, [ty; 2], move |[a, b]| if rank(a) > rank(b) { a } else { b }),
        _ => {
            let part = d.need(&[Modifier::Lo, Modifier::Hi, Modifier::Wide])?;
            let to = match (part, width) {
                (Modifier::Wide, 16) => Type::B32,
                (Modifier::Wide, 32) => Type::B64,
                (Modifier::Wide, _) => return Err(Refusal::Unknown),
                _ => ty,
            };
            let high = move |a, b| (value(ty, a).wrapping_mul(value(ty, b)) >> width) as u64;
            match (opcode, part) {
                (Opcode::Mul, Modifier::Hi) => d.map(to, [ty; 2], move |[a, b]| high(a, b)),
                (Opcode::Mul, _) => d.map(to, [ty; 2], |[a, b]| a.wrapping_mul(b)),
                (_, Modifier::Hi) => {
                    d.map(to, [ty; 3], move |[a, b, c]| high(a, b).wrapping_add(c))
                }
                _ => d.map(to, [ty, ty, to], |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
            }
        }
    }
}

/// The lowest `count` bits.
fn low_bits(count: u64) -> u64 {
    if count < 64 { (1 << count) - 1 } else { u64::MAX }
}

/// How `.wrap` or `.clamp` brings a number of bits into a word.
fn bounded_position(d: &mut Decoder) -> Result<impl Fn(u64) -> u64 + Copy + use<>> {
    let wraps = d.need(&[Modifier::Wrap, Modifier::Clamp])? == Modifier::Wrap;
    Ok(move |position: u64| if wraps { position % 32 } else { position.min(32) })
}

/// The selectors that each mode of `prmt` has for the four values of its last operand.
const PERMUTATIONS: [(Modifier, [u64; 4]); 6] = [
    (Modifier::F4e, [0x3210, 0x4321, 0x5432, 0x6543]),
    (Modifier::B4e, [0x5670, 0x6701, 0x7012, 0x0123]),
    (Modifier::Rc8, [0x0000, 0x1111, 0x2222, 0x3333]),
    (Modifier::Ecl, [0x3210, 0x3211, 0x3222, 0x3333]),
    (Modifier::Ecr, [0x0000, 0x1110, 0x2210, 0x3210]),
    (Modifier::Rc16, [0x1010, 0x3232, 0x1010, 0x3232]),
];

pub(super) fn bits(d: &mut Decoder) -> Result<Compute> {
    use Type::U32;
    let [ty] = d.types()?;
    let (width, signed) = (u64::from(ty.bits()), ty.is_signed());
    match d.instruction.opcode {
        _ if ty.is_float() => Err(Refusal::Unknown),
        Opcode::And => d.map(ty, [ty; 2], |[a, b]| a & b),
        Opcode::Or => d.map(ty, [ty; 2], |[a, b]| a | b),
        Opcode::Xor => d.map(ty, [ty; 2], |[a, b]| a ^ b),
        Opcode::Not => d.map(ty, [ty], |[a]| !a),
        Opcode::Cnot => d.map(ty, [ty], |[a]| (a == 0).into()),
        Opcode::Bmsk => {
            let bounded = bounded_position(d)?;
            d.map(ty, [U32; 2], move |[start, length]| low_bits(bounded(length)) << bounded(start))
        }
        Opcode::Szext => {
            let bounded = bounded_position(d)?;
            d.map(ty, [ty, U32], move |[a, length]| {
                let kept = low_bits(bounded(length));
                let is_negative = signed && a & kept > kept >> 1;
                if is_negative { a | !kept } else { a & kept }
            })
        }
        // The position of the `count`th set bit from `base`, upwards or downwards.
        Opcode::Fns => d.map(ty, [U32, U32, Type::S32], |[mask, base, count]| {
            let count = count as i64;
            let positions = (0..if count == 0 { 1 } else { 32 })
                .map(|step| base as i64 + step * count.signum());
            let mut set = positions.filter(|at| (0..32).contains(at) && mask >> at & 1 == 1);
            set.nth(count.unsigned_abs().saturating_sub(1) as usize).unwrap_or(-1) as u64
        }),
        Opcode::Lop3 => d.map(ty, [ty; 4], |[a, b, c, table]| {
            let pick = |x: u64, on| if on == 0 { !x } else { x };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |sum, row| sum | pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1))
        }),
        Opcode::Shl => d.map(ty, [ty, U32], |[a, by]| if by < 64 { a << by } else { 0 }),
        Opcode::Shr if signed => d.map(ty, [ty, U32], |[a, by]| (a as i64 >> by.min(63)) as u64),
        Opcode::Shr => d.map(ty, [ty, U32], |[a, by]| if by < 64 { a >> by } else { 0 }),
        Opcode::Shf => {
            let left = d.need(&[Modifier::L, Modifier::R])? == Modifier::L;
            let bounded = bounded_position(d)?;
            d.map(ty, [U32; 3], move |[low, high, by]| {
                let (both, by) = (high << 32 | low, bounded(by));
                if left { both << by >> 32 } else { both >> by }
            })
        }
        Opcode::Popc => d.map(U32, [ty], |[a]| a.count_ones().into()),
        Opcode::Clz => {
            d.map(U32, [ty.untyped()], move |[a]| u64::from(a.leading_zeros()) + width - 64)
        }
        Opcode::Brev => d.map(ty, [ty], move |[a]| a.reverse_bits() >> (64 - width)),
        Opcode::Bfind => {
            let as_shift = d.take(Modifier::Shiftamt);
            d.map(U32, [ty], move |[a]| {
                match (if value(ty, a) < 0 { !a } else { a }).checked_ilog2() {
                    Some(position) if as_shift => width - 1 - u64::from(position),
                    Some(position) => position.into(),
                    None => u64::MAX,
                }
            })
        }
        Opcode::Bfe => d.map(ty, [ty, U32, U32], move |[a, start, length]| {
            let (start, length) = (start & 0xff, length & 0xff);
            let kept = low_bits(length.min(width.saturating_sub(start)));
            let negative =
                signed && length > 0 && a >> (start + length - 1).min(width - 1) & 1 == 1;
            a >> start.min(63) & kept | if negative { !kept } else { 0 }
        }),
        Opcode::Bfi => d.map(ty, [ty, ty, U32, U32], |[field, base, start, length]| {
            let shifted = |bits: u64| bits.checked_shl(start as u32 & 0xff).unwrap_or(0);
            let mask = shifted(low_bits(length & 0xff));
            base & !mask | shifted(field) & mask
        }),
        Opcode::Prmt => {
            let mode = d.choose(&PERMUTATIONS);
            d.map(ty, [U32; 3], move |[low, high, selectors]| {
                let selectors = mode.map_or(selectors, |mode| mode[selectors as usize % 4]);
                (0..4).fold(0, |result, i| {
                    let selector = selectors >> (4 * i);
                    let byte = extend(Type::S8, (high << 32 | low) >> (8 * (selector & 7)));
                    // The top bit of a selector asks for the byte's sign in place of the byte.
                    result | (byte >> (selector & 8) & 0xff) << (8 * i)
                })
            })
        }
        _ => Err(Refusal::Unknown),
    }
}
