//! Bulk copies by the tensor memory accelerator (TMA), between global and shared memory.
//!
//! A copy moves 16-byte chunks. In shared memory they follow one another, row after row of the box,
//! and are then [swizzled](Swizzle). The copy is made at issue, and [ends](crate::clock) with a
//! phase of an mbarrier if it is a load, or with its thread's bulk group if it is a store.

use crate::clock::{Agent, Clocks, Event, Lanes};
use crate::counts::SECTOR_BYTES;
use crate::fault::{Actor, Outcome};
use crate::races::{Kind, Operation};
use crate::reduction::combine_in;
use crate::registers::{extend, lanes};
use crate::shared::Location;
use crate::spaces::Spaces;
use minxla_ptx::{Fill, Modifier, Space, Swizzle, TensorMap, Type};
use minxla_toolchain::Code;
use std::collections::BTreeMap;

const CHUNK_BYTES: u32 = 16;
/// The alignment of a box in shared memory.
const BOX_ALIGNMENT: u32 = 128;
/// A chunk that is all NaN as any float.
const NAN_CHUNK: u128 = 0x7ff7_7ff7_7ff7_7ff7_7ff7_7ff7_7ff7_7ff7;

/// The part of global memory that a copy reads or writes.
pub(crate) enum Region<'a> {
    Linear {
        address: u64,
        bytes: u32,
    },
    /// The box of `map` whose first element is at `corner`.
    Box {
        map: &'a TensorMap,
        corner: Vec<i64>,
    },
}

/// One chunk of a copy.
struct Chunk {
    offset: u32,
    address: u64,
    /// How many of its bytes are within the tensor. They are the first ones.
    bytes: u32,
}

/// The `.op` and the type of a `cp.reduce`.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub operation: Modifier,
    pub ty: Type,
}

impl Reduction {
    /// Whether the PTX manual has this operation for this type.
    pub fn exists(self) -> bool {
        use Type::*;
        match self.operation {
            Modifier::Add => matches!(self.ty, U32 | S32 | U64 | F16 | Bf16 | F32 | F64),
            Modifier::Min | Modifier::Max => matches!(self.ty, U32 | S32 | U64 | S64 | F16 | Bf16),
            Modifier::Inc | Modifier::Dec => self.ty == U32,
            _ => self.ty.bits() >= 32 && !self.ty.is_float(),
        }
    }

    /// The chunks `old` and `new`, combined element by element.
    fn apply(self, old: u128, new: u128) -> u128 {
        let bits = self.ty.bits();
        let mut result = 0;
        for shift in (0..128).step_by(bits as usize) {
            let args = [old, new, 0].map(|chunk| extend(self.ty, (chunk >> shift) as u64));
            let element = combine_in(Space::Global, self.operation, self.ty, args);
            result |= u128::from(element & u64::MAX >> (64 - bits)) << shift;
        }
        result
    }
}

impl Region<'_> {
    /// The chunks of a copy that starts at the shared offset `start`. It has `room` bytes at most.
    fn chunks(&self, by: Actor, start: u32, room: u64) -> Outcome<Vec<Chunk>> {
        let bytes = self.bytes();
        if u64::from(start) + bytes > room {
            let what =
                format_args!("copies {bytes} bytes at offset {start} of {room} shared bytes");
            return by.fault(Code::KernelOutOfBounds, what);
        }
        match *self {
            Self::Linear { address, bytes } => {
                if (address | u64::from(start | bytes)) % u64::from(CHUNK_BYTES) != 0 {
                    let what = format_args!(
                        "copies {bytes} bytes between {address:#x} and shared offset {start}, \
                         which are not all multiples of {CHUNK_BYTES}"
                    );
                    return by.fault(Code::KernelMisaligned, what);
                }
                let chunk = |at: u32| Chunk {
                    offset: start + at,
                    address: address.wrapping_add(at.into()),
                    bytes: CHUNK_BYTES,
                };
                Ok((0..bytes).step_by(CHUNK_BYTES as usize).map(chunk).collect())
            }
            Self::Box { map, ref corner } => {
                check_box(by, map, corner, start, bytes)?;
                Ok(box_chunks(map, corner, start))
            }
        }
    }

    /// Its size in shared memory, which counts what is out of bounds too.
    fn bytes(&self) -> u64 {
        match self {
            Self::Linear { bytes, .. } => u64::from(*bytes),
            Self::Box { map, .. } => map.row_bytes() * outer_sides(map).product::<u64>(),
        }
    }
}

/// How many elements a box has along each dimension but the innermost.
fn outer_sides(map: &TensorMap) -> impl Iterator<Item = u64> {
    let sides = map.box_dims.iter().zip(&map.element_strides).skip(1);
    sides.map(|(side, &step)| side.div_ceil(step).into())
}

fn check_box(by: Actor, map: &TensorMap, corner: &[i64], start: u32, bytes: u64) -> Outcome {
    if corner.len() != map.dims.len() {
        let rank = map.dims.len();
        let what = format_args!("gives {} coordinates for a tensor of rank {rank}", corner.len());
        return by.fault(Code::LaunchInvalid, what);
    }
    if map.swizzle != Swizzle::None && map.row_bytes() != u64::from(map.swizzle.width()) {
        let what = format_args!("copies a box narrower than its swizzle, which is not implemented");
        return by.fault(Code::PtxUnsupported, what);
    }
    // A box that is only part of the swizzle's pattern may be a slice of a larger tile.
    let period = map.swizzle.period();
    let alignment = if bytes.is_multiple_of(period.into()) { period } else { BOX_ALIGNMENT };
    if !start.is_multiple_of(alignment) {
        let what = format_args!("has a box at shared offset {start}, no multiple of {alignment}");
        return by.fault(Code::KernelMisaligned, what);
    }
    let first_byte = corner[0] * i64::from(map.element.bytes());
    if first_byte % i64::from(CHUNK_BYTES) != 0 {
        let what = format_args!(
            "has the innermost coordinate {}, which is no multiple of {CHUNK_BYTES} bytes",
            corner[0]
        );
        return by.fault(Code::KernelMisaligned, what);
    }
    Ok(())
}

fn box_chunks(map: &TensorMap, corner: &[i64], start: u32) -> Vec<Chunk> {
    let element_bytes = i64::from(map.element.bytes());
    let tensor_row_bytes = map.dims[0] as i64 * element_bytes;
    let mut chunks = Vec::new();
    for row in 0..outer_sides(map).product() {
        let row_address = row_address(map, corner, row);
        for within in (0..map.row_bytes() as i64).step_by(CHUNK_BYTES as usize) {
            let offset = map.swizzle.apply(start + CHUNK_BYTES * chunks.len() as u32);
            let column = corner[0] * element_bytes + within;
            chunks.push(match row_address {
                Some(address) if (0..tensor_row_bytes).contains(&column) => Chunk {
                    offset,
                    address: address.wrapping_add(column as u64),
                    bytes: (tensor_row_bytes - column).min(CHUNK_BYTES.into()) as u32,
                },
                _ => Chunk { offset, address: 0, bytes: 0 },
            });
        }
    }
    chunks
}

/// The address of the tensor's row in which the `row`th row of the box lies, if it has one.
fn row_address(map: &TensorMap, corner: &[i64], mut row: u64) -> Option<u64> {
    let mut address = map.address;
    for (axis, side) in (1..).zip(outer_sides(map)) {
        let steps = row % side * u64::from(map.element_strides[axis]);
        row /= side;
        let index = steps.checked_add_signed(corner[axis]).filter(|&at| at < map.dims[axis])?;
        address = address.wrapping_add(index.wrapping_mul(map.strides[axis - 1]));
    }
    Some(address)
}

/// Where a load goes.
pub(crate) struct Destination {
    pub at: Location,
    pub mbarrier: Location,
    /// The ranks of the blocks that each get the data and the signal, at these same offsets.
    pub multicast: Option<u32>,
}

/// Copies `from` to shared memory.
pub(crate) fn load(spaces: &mut Spaces, by: Actor, from: &Region, to: Destination) -> Outcome {
    if to.at.rank != to.mbarrier.rank {
        let what = format_args!("copies to one block and signals an mbarrier of another");
        return by.fault(Code::KernelOutOfBounds, what);
    }
    let chunks = from.chunks(by, to.at.offset, spaces.shared.size())?;
    count(spaces, &chunks);
    let fill = match from {
        Region::Box { map, .. } if map.fill == Fill::Nan => NAN_CHUNK,
        _ => 0,
    };
    let mut values = vec![fill; chunks.len()];
    for (value, chunk) in values.iter_mut().zip(&chunks).filter(|(_, chunk)| chunk.bytes > 0) {
        let inside = u128::MAX >> (128 - 8 * chunk.bytes);
        *value = spaces.read_global(by, chunk.address, chunk.bytes)? & inside | fill & !inside;
    }
    if matches!(from, Region::Box { map, .. } if map.element == Type::Tf32) {
        for value in &mut values {
            *value = round_to_tf32(*value);
        }
    }

    let Spaces { shared, mbarriers, .. } = spaces;
    let after = shared.races.clocks.past(Lanes::only(by.thread));
    for rank in lanes(to.multicast.unwrap_or(1 << to.at.rank)) {
        let mbarrier = shared.in_block(by, to.mbarrier, rank as u64)?;
        let end = mbarriers.complete_bytes(shared, by, &after, mbarrier, from.bytes())?;
        let operation = Operation { by, kind: Kind::BulkWrite, after: &after, end };
        for (&value, &Chunk { offset, .. }) in values.iter().zip(&chunks) {
            shared.write_for(&operation, Location { offset, ..mbarrier }, CHUNK_BYTES, value)?;
        }
    }
    Ok(())
}

/// Rounds the finite f32 of a chunk to TF32, to nearest even. The manuals leave that open, and it is
/// what Triton's pull requests 9295 and 11751 report of the hardware.
fn round_to_tf32(chunk: u128) -> u128 {
    let mut rounded = 0;
    for shift in (0..128).step_by(32) {
        let mut bits = (chunk >> shift) as u32;
        if f32::from_bits(bits).is_finite() {
            bits = (bits + 0xfff + (bits >> 13 & 1)) & !0x1fff;
        }
        rounded |= u128::from(bits) << shift;
    }
    rounded
}

/// Copies from shared memory, or reduces into `to`, as part of the thread's `group`th bulk group.
pub(crate) fn store(
    spaces: &mut Spaces,
    by: Actor,
    from: Location,
    to: &Region,
    reduction: Option<Reduction>,
    group: u32,
) -> Outcome {
    if matches!(to, Region::Box { corner, .. } if corner.iter().any(|&index| index < 0)) {
        let what = format_args!("stores a box that starts below zero, as only a load may");
        return by.fault(Code::KernelOutOfBounds, what);
    }
    if matches!(to, Region::Box { map, .. } if map.element == Type::Tf32) {
        let what = format_args!("stores through a map of tf32, which is not implemented");
        return by.fault(Code::PtxUnsupported, what);
    }
    let chunks = to.chunks(by, from.offset, spaces.shared.size())?;
    count(spaces, &chunks);

    let clocks = spaces.clocks();
    let after = clocks.past(Lanes::only(by.thread));
    let read = clocks.event(Agent::BulkReads { thread: by.thread }, group);
    let written = clocks.event(Agent::BulkWrites { thread: by.thread }, group);
    spaces.shared.keep_alive(from.rank, by, read)?;
    let operation = Operation { by, kind: Kind::BulkRead, after: &after, end: read };
    let _exclusive = reduction.map(|_| spaces.memory.lock_atomics());
    for Chunk { offset, address, bytes } in chunks.into_iter().filter(|chunk| chunk.bytes > 0) {
        let value = spaces.shared.read_for(&operation, Location { offset, ..from }, bytes)?;
        match reduction {
            Some(reduction) => spaces.strongly(|spaces| {
                let old = spaces.global.read(by, address, bytes)?;
                spaces.global.write(by, address, bytes, reduction.apply(old, value))
            })?,
            None => spaces.global.write(by, address, bytes, value)?,
        }
        spaces.bulk_stores.insert(address, BulkStore { bytes, end: written, line: by.line });
    }
    Ok(())
}

/// The bulk groups of a warp's lanes. Each lane has its own.
#[derive(Default)]
pub(crate) struct BulkGroups {
    commits: [u32; 32],
    /// The lanes that have ever stored.
    storers: u32,
}

impl BulkGroups {
    /// The number of the group that a store by `lane` joins.
    pub fn join(&mut self, lane: usize) -> u32 {
        self.storers |= 1 << lane;
        self.commits[lane] + 1
    }

    pub fn commit(&mut self, mask: u32) {
        for lane in lanes(mask) {
            self.commits[lane] += 1;
        }
    }

    /// Waits for all but the newest `pending` groups of each of `waiters`: until they have read
    /// their sources if `only_reads`, and otherwise to their end.
    pub fn wait(&self, spaces: &mut Spaces, waiters: Lanes, pending: u32, only_reads: bool) {
        let clocks = spaces.clocks();
        for thread in (Lanes { mask: waiters.mask & self.storers, ..waiters }).threads() {
            let group = self.commits[thread as usize % 32].saturating_sub(pending);
            let read = clocks.event(Agent::BulkReads { thread }, group);
            clocks.see(Lanes::only(thread), read);
            if !only_reads {
                let written = clocks.event(Agent::BulkWrites { thread }, group);
                clocks.see(Lanes::only(thread), written);
            }
        }
    }
}

struct BulkStore {
    bytes: u32,
    end: Event,
    line: u32,
}

/// The chunks of global memory that a cluster's bulk stores have written, by address.
#[derive(Default)]
pub(crate) struct BulkStores {
    chunks: BTreeMap<u64, BulkStore>,
    /// Covers all of them, so that an access elsewhere costs one comparison.
    bounds: std::ops::Range<u64>,
}

impl BulkStores {
    fn insert(&mut self, address: u64, store: BulkStore) {
        let start = if self.chunks.is_empty() { address } else { address.min(self.bounds.start) };
        self.bounds = start..self.bounds.end.max(address + u64::from(CHUNK_BYTES));
        self.chunks.insert(address, store);
    }

    #[inline(always)]
    pub fn may_cover(&self, address: u64) -> bool {
        address < self.bounds.end && address >= self.bounds.start
    }

    /// Checks an access at `address`.
    #[inline(never)]
    pub fn check(&self, by: Actor, clocks: &Clocks, address: u64) -> Outcome {
        let clock = clocks.of(by.thread);
        let within = address % u64::from(CHUNK_BYTES);
        match self.chunks.get(&(address - within)) {
            Some(store) if within < store.bytes.into() && !clock.has_seen(store.end) => {
                let what = format_args!(
                    "accessed global memory at {address:#x} without having seen the end of the \
                     bulk copy of line {}, which writes it",
                    store.line
                );
                by.fault(Code::KernelRace, what)
            }
            _ => Ok(()),
        }
    }
}

fn count(spaces: &mut Spaces, chunks: &[Chunk]) {
    let Some(counts) = &mut spaces.counts else { return };
    let inside = chunks.iter().filter(|chunk| chunk.bytes > 0);
    let mut sectors = Vec::from_iter(inside.map(|chunk| chunk.address / SECTOR_BYTES));
    sectors.dedup();
    counts.sector_bytes += sectors.len() as u64 * SECTOR_BYTES;
    counts.used_bytes += chunks.iter().map(|chunk| u64::from(chunk.bytes)).sum::<u64>();
}
