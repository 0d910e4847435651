//! Loads, stores, atomics and asynchronous copies.

use super::Work;
use super::floating::per_element;
use super::operands::{Decoder, Pointer, Refusal, Result};
use crate::clock::Lanes;
use crate::fault::{Actor, Outcome};
use crate::reduction::combine_in;
use crate::registers::{Row, Slot, extend, lanes};
use crate::spaces::{MemoryAccess, Spaces};
use crate::warp::Copy;
use minxla_ptx::Modifier::{self, *};
use minxla_ptx::{Class, Opcode, Operand, Space, Type};
use minxla_toolchain::Code;

/// Takes the modifiers about caches and scopes. The simulator has no cache, and reorders nothing.
fn take_hints(d: &mut Decoder) {
    #[rustfmt::skip]
    const HINTS: &[Modifier] = &[
        Nc, Ca, Cg, Cs, Lu, Cv, Wb, Wt, Weak, Cta, Cluster, Gpu, Sys, L1, L2, Prefetch64, Prefetch128,
        Prefetch256, L1EvictNormal, L1EvictUnchanged, L1EvictFirst, L1EvictLast, L1NoAllocate,
        L2EvictNormal, L2EvictFirst, L2EvictLast,
    ];
    while d.take_any(HINTS).is_some() {}
}

/// Whether the access is [strong](Spaces::strongly).
fn take_ordering(d: &mut Decoder) -> bool {
    d.take_any(&[Volatile, Relaxed, Acquire, Release, AcqRel]).is_some()
}

/// The type and number of the elements that `ld` or `st` moves, and the place less its address.
fn shape(d: &mut Decoder) -> Result<(Type, usize, MemoryAccess)> {
    take_hints(d);
    let [ty] = d.types()?;
    let count = d.choose(&[(V2, 2), (V4, 4), (V8, 8)]).unwrap_or(1);
    let place = MemoryAccess { space: d.space_of_address(), address: 0, bytes: ty.bytes() * count };
    if place.bytes > 2 * MAX_PIECE_BYTES || ty == Type::Pred {
        return Err(Refusal::Unknown);
    }
    Ok((ty, count as usize, place))
}

/// A longer access is made in two pieces.
const MAX_PIECE_BYTES: u32 = 16;

/// The whole of an access to `place`, given what does each piece of it with its share of the `slots`.
fn in_pieces(
    place: MemoryAccess,
    pointer: Pointer,
    slots: &[Slot],
    piece: impl Fn(MemoryAccess, Pointer, Vec<Slot>) -> Work,
) -> Work {
    if place.bytes <= MAX_PIECE_BYTES {
        return piece(place, pointer, slots.to_vec());
    }
    let half = MemoryAccess { bytes: MAX_PIECE_BYTES, ..place };
    let (low, high) = slots.split_at(slots.len() / 2);
    let first = piece(half, pointer, low.to_vec());
    let second = piece(half, pointer.plus(MAX_PIECE_BYTES), high.to_vec());
    Box::new(move |warp, spaces, mask| {
        first(warp, spaces, mask)?;
        second(warp, spaces, mask)
    })
}

/// `work` as a strong access. After one that `acquires` from global memory, a cluster may be ordered after another.
fn strong(work: Work, place: MemoryAccess, acquires: bool) -> Work {
    Box::new(move |warp, spaces, mask| {
        spaces.strongly(|spaces| work(warp, spaces, mask))?;
        spaces.global.visitor.has_acquired |=
            acquires && matches!(place.space, None | Some(Space::Global));
        Ok(())
    })
}

pub(super) fn prefetch(d: &mut Decoder) -> Result<Work> {
    take_hints(d);
    d.space();
    let [address] = d.operands()?;
    d.pointer(address)?;
    Ok(Box::new(|_, _, _| Ok(())))
}

pub(super) fn load(d: &mut Decoder) -> Result<Work> {
    let (ty, count, place) = shape(d)?;
    let [to, from] = d.operands()?;
    let (to, from, line) = (d.destinations(to, count, ty)?, d.pointer(from)?, d.line);
    // The first piece would overwrite the address of the second.
    if place.bytes > MAX_PIECE_BYTES && to[..count / 2].iter().any(|&slot| from.is_based_on(slot)) {
        return Err(Refusal::Unknown);
    }
    let work = in_pieces(place, from, &to, |place, from, to| load_piece(ty, place, from, to, line));
    // A loop around a compare-and-swap starts from a plain load, whose value is only a guess.
    let is_ordered = take_ordering(d);
    Ok(if is_ordered || d.layout.has_cas { strong(work, place, is_ordered) } else { work })
}

fn load_piece(ty: Type, place: MemoryAccess, from: Pointer, to: Vec<Slot>, line: u32) -> Work {
    let width = ty.bits() as usize;
    Box::new(move |warp, spaces, mask| {
        let addresses = from.addresses(&warp.registers);
        spaces.count(place, &addresses, mask);
        // A constant space gives the loads of a matrix product a loop that knows no other.
        let words = match place.space {
            Some(Space::Shared) => {
                let place = MemoryAccess { space: Some(Space::Shared), ..place };
                gather(spaces, warp.some(mask), line, place, &addresses)?
            }
            _ => gather(spaces, warp.some(mask), line, place, &addresses)?,
        };
        for (element, &slot) in to.iter().enumerate() {
            let (word, shift) = (element * width / 32, element * width % 32);
            let (low, high) = (&words[word].0, &words[word | 1].0);
            if width == 32 && !slot.wide {
                warp.registers.write_row(slot.row, mask, |lane| low[lane]);
            } else {
                let bits =
                    |lane: usize| (u64::from(high[lane]) << 32 | u64::from(low[lane])) >> shift;
                warp.registers.write(slot, mask, &std::array::from_fn(bits));
            }
        }
        Ok(())
    })
}

/// The four words that each of `readers` loads, from its own address, by an access like `place`.
#[inline(always)]
fn gather(
    spaces: &mut Spaces,
    readers: Lanes,
    line: u32,
    place: MemoryAccess,
    addresses: &[u64; 32],
) -> Outcome<[Row; 4]> {
    let mut words = [Row([0; 32]); 4];
    for lane in lanes(readers.mask) {
        let by = Actor { thread: readers.first + lane as u32, line };
        let value = spaces.read(by, MemoryAccess { address: addresses[lane], ..place })?;
        for (word, row) in words.iter_mut().enumerate() {
            row.0[lane] = (value >> (32 * word)) as u32;
        }
    }
    Ok(words)
}

pub(super) fn store(d: &mut Decoder) -> Result<Work> {
    let (ty, count, place) = shape(d)?;
    let [to, from] = d.operands()?;
    let bits = if ty.is_signed() { ty.untyped() } else { ty };
    let (to, from, line) = (d.pointer(to)?, d.sources(from, count, bits)?, d.line);
    let work =
        in_pieces(place, to, &from, |place, to, from| store_piece(ty, place, to, from, line));
    Ok(if take_ordering(d) { strong(work, place, false) } else { work })
}

fn store_piece(ty: Type, place: MemoryAccess, to: Pointer, from: Vec<Slot>, line: u32) -> Work {
    Box::new(move |warp, spaces, mask| {
        let addresses = to.addresses(&warp.registers);
        spaces.count(place, &addresses, mask);
        lanes(mask).try_for_each(|lane| {
            let elements = from.iter().map(|&slot| u128::from(warp.registers.get(slot, lane)));
            let value = elements.rfold(0, |value, element| value << ty.bits() | element);
            spaces.write(
                warp.actor(lane, line),
                MemoryAccess { address: addresses[lane], ..place },
                value,
            )
        })
    })
}

pub(super) fn atomic(d: &mut Decoder) -> Result<Work> {
    take_ordering(d);
    let (ty, 1, place) = shape(d)? else { return Err(Refusal::Unknown) };
    let operation = match ty {
        Type::F32 | Type::F64 => d.need(&[Add])?,
        _ if ty.is_float() => d.need(&[Noftz]).and_then(|_| d.need(&[Add]))?,
        _ => d.need(&[Add, Min, Max, And, Or, Xor, Inc, Dec, Cas, Exch])?,
    };
    let (to, at, b, c) = match (d.instruction.opcode, operation) {
        (Opcode::Red, _) => d.operands().map(|[at, b]| (&Operand::Sink, at, b, b))?,
        (_, Cas) => d.operands().map(|[to, at, b, c]| (to, at, b, c))?,
        _ => d.operands().map(|[to, at, b]| (to, at, b, b))?,
    };
    let (to, at, line) = (d.destination(to, ty)?, d.pointer(at)?, d.line);
    let args = [d.source(b, ty)?, d.source(c, ty)?];
    let has_result = d.instruction.opcode == Opcode::Atom;
    Ok(Box::new(move |warp, spaces, mask| {
        let addresses = at.addresses(&warp.registers);
        spaces.count(place, &addresses, mask);
        // Lanes take turns in no promised order, so use the one that is least expected.
        for lane in (0..32).rev().filter(|lane| mask >> lane & 1 == 1) {
            let (by, place) =
                (warp.actor(lane, line), MemoryAccess { address: addresses[lane], ..place });
            let [b, c] = args.map(|slot| warp.registers.get(slot, lane));
            let (space, _) = place.resolve(by)?;
            let change = |old: u128| {
                let combine = |args| combine_in(space, operation, ty, args);
                per_element(ty, [extend(ty, old as u64), b, c], combine).into()
            };
            warp.registers.set(to, lane, spaces.atomic(by, place, change)? as u64);
            spaces.global.visitor.has_acquired |= has_result && space == Space::Global;
        }
        Ok(())
    }))
}

/// The `cp.async` family. A copy reads its source at once, and lands only when it is waited for.
pub(super) fn copy(d: &mut Decoder) -> Result<Work> {
    d.need(&[Async])?;
    match d.need(&[Ca, Cg, CommitGroup, WaitGroup, WaitAll])? {
        CommitGroup => Ok(Box::new(|warp, _, mask| {
            lanes(mask).for_each(|lane| warp.commits[lane] += 1);
            Ok(())
        })),
        WaitAll => Ok(wait(-1)),
        WaitGroup => Ok(wait(d.group_count()?.into())),
        cache => start(d, cache),
    }
}

fn start(d: &mut Decoder, cache: Modifier) -> Result<Work> {
    d.take_any(&[Prefetch64, Prefetch128, Prefetch256]);
    if (d.space(), d.space()) != (Some(Space::Shared), Some(Space::Global)) {
        return Err(Refusal::Unknown);
    }
    let (to, from, size, taken) = match &d.instruction.operands[..] {
        [to, from, size] => (to, from, size, size),
        _ => d.operands().map(|[to, from, size, taken]| (to, from, size, taken))?,
    };
    let bytes = match (size, cache) {
        (&Operand::Int(bytes @ 16), _) | (&Operand::Int(bytes @ (4 | 8)), Ca) => bytes as u32,
        _ => return Err(Refusal::Malformed(format!("cannot copy {size} bytes"))),
    };
    let (to, from, line) = (d.pointer(to)?, d.pointer(from)?, d.line);
    if matches!(taken, Operand::Reg(reg) if reg.class == Class::Pred) {
        return Err(Refusal::Unknown);
    }
    let taken = d.source(taken, Type::U32)?;
    Ok(Box::new(move |warp, spaces, mask| {
        let (to, from) = (to.addresses(&warp.registers), from.addresses(&warp.registers));
        if let Some(counts) = &mut spaces.counts {
            let within = |space| MemoryAccess { space: Some(space), address: 0, bytes };
            let readers = lanes(mask).filter(|&lane| warp.registers.get(taken, lane) as u32 != 0);
            counts.access(within(Space::Global), &from, readers.map(|lane| 1 << lane).sum());
            counts.access(within(Space::Shared), &to, mask);
        }
        for lane in lanes(mask) {
            let (by, to, from) = (warp.actor(lane, line), to[lane], from[lane]);
            let aligned =
                |address| MemoryAccess { space: Some(Space::Global), address, bytes }.resolve(by);
            let value = match warp.registers.get(taken, lane) as u32 {
                0 => 0,
                taken if taken <= bytes => {
                    aligned(from)?;
                    spaces.read_global(by, from, taken)? & u128::MAX >> (128 - 8 * taken)
                }
                taken => {
                    return by.fault(
                        Code::KernelOutOfBounds,
                        format_args!("copies {taken} bytes into {bytes}"),
                    );
                }
            };
            aligned(to)?;
            spaces.shared.start_copy(by, to, bytes)?;
            warp.copies.push(Copy { by, group: warp.commits[lane], to, bytes, value });
        }
        Ok(())
    }))
}

/// Lands all but each lane's latest `pending` groups. With -1, what is not committed lands too.
fn wait(pending: i64) -> Work {
    Box::new(move |warp, spaces, mask| {
        let mut outcome = Ok(());
        warp.copies.retain(|copy| {
            let lane = copy.by.thread as usize % 32;
            let due = mask >> lane & 1 == 1 && i64::from(warp.commits[lane] - copy.group) > pending;
            if due && outcome.is_ok() {
                outcome = spaces.shared.finish_copy(copy.by, copy.to, copy.bytes, copy.value);
            }
            !due
        });
        outcome
    })
}
