//! Extended-precision arithmetic, which passes a carry from one instruction to the next.
//!
//! As in the hardware, a subtraction adds the complement, so its carry is 1 where there is no borrow.

use super::integer::value;
use super::operands::{Decoder, Refusal, Result};
use crate::registers::{Compute, lanes};
use minxla_ptx::{Modifier, Opcode};

pub(super) fn arithmetic(d: &mut Decoder) -> Result<Compute> {
    let [ty] = d.types()?;
    let (opcode, width) = (d.instruction.opcode, ty.bits());
    if ty.is_float() || width < 32 {
        return Err(Refusal::Unknown);
    }
    let takes_carry = matches!(opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc);
    let gives_carry = d.take(Modifier::Cc);
    let subtracts = matches!(opcode, Opcode::Sub | Opcode::Subc);
    // A multiplication gives the first addend, once it is shifted down by this.
    let mut product_shift = None;
    let (to, sources) = if matches!(opcode, Opcode::Mad | Opcode::Madc) {
        product_shift =
            Some(d.choose(&[(Modifier::Lo, 0), (Modifier::Hi, width)]).ok_or(Refusal::Unknown)?);
        d.signature(ty, [ty; 3])?
    } else {
        d.signature(ty, [ty; 2]).map(|(to, [a, b])| (to, [a, a, b]))?
    };
    let (carry, all) = (d.carry(), u64::MAX >> (64 - width));

    Ok(Box::new(move |registers, mask| {
        for lane in lanes(mask) {
            let [a, factor, b] = sources.map(|slot| registers.get(slot, lane));
            let product = |shift| (value(ty, a).wrapping_mul(value(ty, factor)) >> shift) as u64;
            let first = product_shift.map_or(a, product) & all;
            let second = if subtracts { !b } else { b } & all;
            let carried = if takes_carry { registers.get(carry, lane) } else { subtracts.into() };
            let sum = u128::from(first) + u128::from(second) + u128::from(carried);
            registers.set(to, lane, sum as u64);
            if gives_carry {
                registers.set(carry, lane, (sum >> width) as u64);
            }
        }
    }))
}
