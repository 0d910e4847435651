//! The instructions by which the lanes of a warp exchange values.

use super::operands::{Decoder, Refusal, Result};
use super::{Action, Work};
use crate::reduction::combine;
use crate::registers::{Compute, Slot, groups, lanes};
use minxla_ptx::Modifier::*;
use minxla_ptx::{Opcode, Operand, Type};
use minxla_toolchain::Code;

pub(super) fn shuffle(d: &mut Decoder) -> Result<Action> {
    d.need(&[Sync])?;
    let (mode, line) = (d.need(&[Up, Down, Bfly, Idx])?, d.line);
    let ([Type::B32], [to, value, which, bounds, members]) = (d.types()?, d.operands()?) else {
        return Err(Refusal::Unknown);
    };
    let (to, found) = destinations(d, to)?;
    let mut word = |operand| d.source(operand, Type::B32);
    let sources = [word(value)?, word(which)?, word(bounds)?, word(members)?];
    let work: Work = Box::new(move |warp, _, active| {
        let [values, which, bounds, members] = sources.map(|slot| warp.registers.read(slot));
        for lane in lanes(active) {
            let (own, which) = (lane as i64, which[lane] as i64 & 31);
            let (clamp, segment) = (bounds[lane] as i64 & 31, bounds[lane] as i64 >> 8 & 31);
            let limit = own & segment | clamp & !segment;
            let wanted = match mode {
                Up => own - which,
                Down => own + which,
                Bfly => own ^ which,
                _ => own & segment | which & !segment,
            };
            let within = if mode == Up { wanted >= limit } else { wanted <= limit };
            let from = if within { wanted as usize } else { lane };
            if (members[lane] as u32 & active) >> from & 1 == 0 {
                let what = format_args!("shuffles from lane {from}, which does not take part");
                return warp.actor(lane, line).fault(Code::KernelDivergent, what);
            }
            warp.registers.set(to, lane, values[from]);
            warp.registers.set(found, lane, within.into());
        }
        Ok(())
    });
    Ok(Action::Collective(Some(sources[3]), work))
}

/// `vote` and `redux`.
pub(super) fn reduce(d: &mut Decoder) -> Result<Action> {
    // A vote of before sm_70 is among whichever lanes are there.
    let has_members = d.take(Sync);
    let [ty] = d.types()?;
    let (operation, from) = match d.instruction.opcode {
        Opcode::Vote => (d.need(&[All, Any, Uni, Ballot])?, Type::Pred),
        _ if ty.is_float() => return Err(Refusal::Unknown),
        _ => (d.need(&[Add, Min, Max, And, Or, Xor])?, ty),
    };
    let (to, sources) = if has_members {
        d.signature(ty, [from, Type::B32])?
    } else {
        let (to, [value]) = d.signature(ty, [from])?;
        (to, [value, d.source(&Operand::Int(-1), Type::B32)?])
    };
    let work: Work = Box::new(move |warp, _, active| {
        let [values, members] = sources.map(|slot| warp.registers.read(slot));
        for lane in lanes(active) {
            let group = members[lane] as u32 & active;
            let ayes =
                lanes(group).fold(0, |ayes, other| ayes | (values[other] as u32 & 1) << other);
            let result = match operation {
                All => (ayes == group).into(),
                Any => (ayes != 0).into(),
                Uni => (ayes == group || ayes == 0).into(),
                Ballot => ayes.into(),
                _ => lanes(group & !(1 << lane)).fold(values[lane], |sum, other| {
                    combine(operation, ty, [sum, values[other], 0])
                }),
            };
            warp.registers.set(to, lane, result);
        }
        Ok(())
    });
    Ok(if has_members { Action::Collective(Some(sources[1]), work) } else { Action::Access(work) })
}

pub(super) fn active_mask(d: &mut Decoder) -> Result<Compute> {
    let (to, []) = d.signature(Type::B32, [])?;
    Ok(Box::new(move |registers, mask| registers.write(to, mask, &[mask.into(); 32])))
}

/// `match.any` gives the lanes that have a lane's own value. `match.all` gives them only if that is all.
pub(super) fn matching(d: &mut Decoder) -> Result<Action> {
    d.need(&[Sync])?;
    let needs_all = d.need(&[Any, All])? == All;
    let ([ty], [to, value, members]) = (d.types()?, d.operands()?);
    let (to, all_match) = destinations(d, to)?;
    let sources = [d.source(value, ty)?, d.source(members, Type::B32)?];
    let work: Work = Box::new(move |warp, _, active| {
        let [values, members] = sources.map(|slot| warp.registers.read(slot));
        for lane in lanes(active) {
            let group = members[lane] as u32 & active;
            let equal: u32 =
                lanes(group).filter(|&it| values[it] == values[lane]).map(|it| 1 << it).sum();
            warp.registers.set(
                to,
                lane,
                if needs_all && equal != group { 0 } else { equal.into() },
            );
            warp.registers.set(all_match, lane, (equal == group).into());
        }
        Ok(())
    });
    Ok(Action::Collective(Some(sources[1]), work))
}

/// A word, and the predicate that may be written beside it.
fn destinations(d: &mut Decoder, operand: &Operand) -> Result<(Slot, Slot)> {
    let (word, predicate) = match *operand {
        Operand::Pair(word, predicate) => {
            (word.map_or(Operand::Sink, Operand::Reg), Operand::Reg(predicate))
        }
        _ => (operand.clone(), Operand::Sink),
    };
    Ok((d.destination(&word, Type::B32)?, d.destination(&predicate, Type::Pred)?))
}

/// `elect.sync`. The lowest lane wins, so the same members always elect the same one.
pub(super) fn elect(d: &mut Decoder) -> Result<Action> {
    d.need(&[Sync])?;
    let [Operand::Pair(leader, is_leader), members] = d.operands()? else {
        return Err(Refusal::Malformed("needs two destinations".into()));
    };
    let leader = d.destination(&leader.map_or(Operand::Sink, Operand::Reg), Type::B32)?;
    let is_leader = d.destination(&Operand::Reg(*is_leader), Type::Pred)?;
    let members = d.source(members, Type::B32)?;
    let work: Work = Box::new(move |warp, _, active| {
        for (_, mask) in groups(active, warp.registers.read(members)) {
            let lowest = mask.trailing_zeros();
            warp.registers.write_row(leader.row, mask, |_| lowest);
            warp.registers.write_row(is_leader.row, mask, |lane| (lane as u32 == lowest).into());
        }
        Ok(())
    });
    Ok(Action::Collective(Some(members), work))
}
