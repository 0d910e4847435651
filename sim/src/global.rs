//! Global memory: separate allocations, far apart, that remember which bytes were written.

use crate::fault::{Actor, Outcome};
use crate::visits::{Conflict, Visitor};
use minxla_toolchain::{Code, Diagnostic, Result};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// What the host reads where nothing was written: NaN as any float.
const POISON: u32 = u32::MAX;
pub(crate) const FIRST_ADDRESS: u64 = 0x7000_0000_0000;
const ALIGNMENT: u64 = 256;
const GAP: u64 = 1 << 20;
/// A larger allocation gets its shadows only once a kernel writes to it, so that weights never do.
const ALWAYS_SHADOWED_BYTES: u64 = 1 << 20;

/// The memory of one simulated GPU. Addresses are never reused, so a stale one always faults.
pub struct Memory {
    capacity: u64,
    table: Mutex<Table>,
    /// Held across each atomic instruction.
    atomics: Mutex<()>,
}

struct Table {
    allocations: BTreeMap<u64, Arc<Allocation>>,
    next: u64,
    used: u64,
    /// The number of the next cluster to be launched.
    next_cluster: u64,
}

/// Blocks run on several threads and may race, so the words are atomic.
pub(crate) struct Allocation {
    base: u64,
    bytes: u64,
    words: Vec<AtomicU32>,
    /// For each word, a bit for each byte that was written.
    written: Vec<AtomicU8>,
    /// For each word, its latest [visit](crate::visits). There are none if the host has no room.
    shadows: OnceLock<Vec<AtomicU64>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn filled<T>(length: usize, element: impl FnMut() -> T) -> Option<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(length).ok()?;
    vector.resize_with(length, element);
    Some(vector)
}

impl Memory {
    /// A memory that holds at most `capacity` bytes.
    pub fn new(capacity: u64) -> Self {
        let table =
            Table { allocations: BTreeMap::new(), next: FIRST_ADDRESS, used: 0, next_cluster: 1 };
        Self { capacity, table: Mutex::new(table), atomics: Mutex::new(()) }
    }

    /// The address of `bytes` unwritten bytes, a multiple of 256.
    pub fn allocate(&self, bytes: u64) -> Result<u64> {
        let mut table = lock(&self.table);
        let (base, used, length) = (table.next, table.used, bytes.div_ceil(4) as usize);
        let allocation = Some(()).filter(|_| bytes <= self.capacity - used).and_then(|_| {
            let words = filled(length, || AtomicU32::new(POISON))?;
            let written = filled(length, AtomicU8::default)?;
            Some(Allocation { base, bytes, words, written, shadows: OnceLock::new() })
        });
        let allocation = allocation.ok_or_else(|| {
            Diagnostic::new(
                Code::OutOfMemory,
                format!("the simulator has no room for {bytes} bytes"),
            )
            .with_evidence(format!("{used} of its {} bytes are in use", self.capacity))
        })?;
        table.allocations.insert(base, Arc::new(allocation));
        table.next += bytes.next_multiple_of(ALIGNMENT) + GAP;
        table.used += bytes;
        Ok(base)
    }

    /// Ends an allocation, and says whether one started at `address`.
    pub fn free(&self, address: u64) -> bool {
        let mut table = lock(&self.table);
        table.allocations.remove(&address).map(|gone| table.used -= gone.bytes).is_some()
    }

    /// Copies from the host.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let allocation = self.holding(address, bytes.len())?;
        let start = (address - allocation.base) as usize;
        let (head, rest) = bytes.split_at((start.wrapping_neg() % 4).min(bytes.len()));
        let mut offset = start;
        for piece in std::iter::once(head).filter(|head| !head.is_empty()).chain(rest.chunks(4)) {
            let word = piece.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
            allocation.store(offset, piece.len() as u32, word);
            offset += piece.len();
        }
        Ok(())
    }

    /// Copies to the host. Bytes that were never written read as `0xff`.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let allocation = self.holding(address, bytes.len())?;
        for (byte, offset) in bytes.iter_mut().zip((address - allocation.base) as usize..) {
            *byte = allocation.words[offset / 4].load(Relaxed).to_le_bytes()[offset % 4];
        }
        Ok(())
    }

    fn holding(&self, address: u64, bytes: usize) -> Result<Arc<Allocation>> {
        let table = lock(&self.table);
        let nearest = table.allocations.range(..=address).next_back().map(|(_, nearest)| nearest);
        nearest.filter(|it| it.holds(address, bytes as u64)).cloned().ok_or_else(|| {
            let message = format!("a copy of {bytes} bytes at {address:#x} leaves its allocation");
            Diagnostic::new(Code::KernelOutOfBounds, message)
        })
    }

    /// The allocations that a launch sees, in order of address.
    pub(crate) fn snapshot(&self) -> Vec<Arc<Allocation>> {
        lock(&self.table).allocations.values().cloned().collect()
    }

    /// Numbers for the clusters of a launch, which no others have.
    pub(crate) fn number_clusters(&self, count: u64) -> Range<u64> {
        let mut table = lock(&self.table);
        let first = table.next_cluster;
        table.next_cluster = first.saturating_add(count);
        first..table.next_cluster
    }

    pub(crate) fn lock_atomics(&self) -> MutexGuard<'_, ()> {
        lock(&self.atomics)
    }
}

impl Allocation {
    fn holds(&self, address: u64, bytes: u64) -> bool {
        address.checked_sub(self.base).is_some_and(|at| at.saturating_add(bytes) <= self.bytes)
    }

    #[inline(always)]
    fn shadows(&self, is_write: bool) -> &[AtomicU64] {
        if is_write || self.bytes <= ALWAYS_SHADOWED_BYTES {
            self.shadows
                .get_or_init(|| filled(self.words.len(), AtomicU64::default).unwrap_or_default())
        } else {
            self.shadows.get().map_or(&[], Vec::as_slice)
        }
    }

    #[cold]
    fn race(&self, by: Actor, verb: &str, offset: usize, conflict: Conflict) -> Outcome {
        let other = match conflict {
            Conflict::Read => "read",
            Conflict::Wrote => "wrote",
        };
        let size = self.bytes;
        let what = format_args!(
            "{verb} global memory that another block {other}, at offset {offset} of {size} bytes, \
             and nothing orders them"
        );
        by.fault(Code::KernelRace, what)
    }

    /// Does a [`store`](Self::store) in one step, and says whether that changed the word.
    #[inline(always)]
    fn exchange(&self, offset: usize, bytes: u32, value: u32) -> bool {
        let (word, written) = (&self.words[offset / 4], &self.written[offset / 4]);
        if bytes == 4 {
            written.store(0b1111, Relaxed);
            return word.swap(value, Relaxed) != value;
        }
        let shift = offset % 4 * 8;
        let mask = ((1 << (8 * bytes)) - 1) << shift;
        let merged = |old: u32| old & !mask | value << shift & mask;
        written.fetch_or(((1 << bytes) - 1) << (offset % 4), Relaxed);
        word.fetch_update(Relaxed, Relaxed, |old| Some(merged(old)).filter(|&new| new != old))
            .is_ok()
    }

    /// Stores up to four bytes that lie within one word.
    fn store(&self, offset: usize, bytes: u32, value: u32) {
        let (word, written) = (&self.words[offset / 4], &self.written[offset / 4]);
        if bytes == 4 {
            word.store(value, Relaxed);
            written.store(0b1111, Relaxed);
        } else {
            let (shift, mask) = (offset % 4 * 8, (1 << (8 * bytes)) - 1);
            word.fetch_and(!(mask << shift), Relaxed);
            word.fetch_or((value & mask) << shift, Relaxed);
            written.fetch_or(((1 << bytes) - 1) << (offset % 4), Relaxed);
        }
    }
}

/// One worker's way into global memory. Accesses are aligned and at most 16 bytes.
pub(crate) struct View<'a> {
    allocations: &'a [Arc<Allocation>],
    last: Option<&'a Allocation>,
    pub visitor: Visitor,
}

impl<'a> View<'a> {
    pub fn new(allocations: &'a [Arc<Allocation>], visitor: Visitor) -> Self {
        Self { allocations, last: None, visitor }
    }

    #[inline(always)]
    fn locate(&mut self, by: Actor, address: u64, bytes: u32) -> Outcome<(&'a Allocation, usize)> {
        let allocation = match self.last {
            Some(last) if last.holds(address, bytes.into()) => last,
            _ => self.search(by, address, bytes)?,
        };
        Ok((allocation, (address - allocation.base) as usize))
    }

    #[cold]
    fn search(&mut self, by: Actor, address: u64, bytes: u32) -> Outcome<&'a Allocation> {
        let after = self.allocations.partition_point(|allocation| allocation.base <= address);
        let place = match self.allocations[..after].last() {
            Some(it) if it.holds(address, bytes.into()) => return Ok(self.last.insert(it)),
            Some(it) if address - it.base < it.bytes + GAP => {
                format!("offset {} of a {}-byte allocation", address - it.base, it.bytes)
            }
            _ => format!("{address:#x}, in no allocation"),
        };
        let what = format_args!("accessed {bytes} bytes of global memory at {place}");
        by.fault(Code::KernelOutOfBounds, what)
    }

    #[inline(always)]
    pub fn read(&mut self, by: Actor, address: u64, bytes: u32) -> Outcome<u128> {
        let (allocation, offset) = self.locate(by, address, bytes)?;
        let (mut value, mut written) = (0, 0);
        for word in (offset / 4..(offset + bytes as usize).div_ceil(4)).rev() {
            value = value << 32 | u128::from(allocation.words[word].load(Relaxed));
            written = written << 4 | u32::from(allocation.written[word].load(Relaxed));
        }
        if (written >> (offset % 4)).trailing_ones() < bytes {
            let size = allocation.bytes;
            let what =
                format_args!("read unwritten global memory, at offset {offset} of {size} bytes");
            return by.fault(Code::KernelUninitialized, what);
        }
        if !self.visitor.is_alone() && !self.visitor.is_in_place {
            let words = offset / 4..(offset + bytes as usize).div_ceil(4);
            for (word, shadow) in
                allocation.shadows(false).get(words).unwrap_or_default().iter().enumerate()
            {
                let mask = (((1u32 << bytes) - 1) << (offset % 4) >> (4 * word)) as u8 & 15;
                self.visitor
                    .visit(shadow, mask, 0)
                    .or_else(|it| allocation.race(by, "read", offset, it))?;
            }
        }
        Ok(value >> (offset % 4 * 8))
    }

    #[inline(always)]
    pub fn write(&mut self, by: Actor, address: u64, bytes: u32, value: u128) -> Outcome {
        let (allocation, offset) = self.locate(by, address, bytes)?;
        let shadows = if self.visitor.is_alone() { &[] } else { allocation.shadows(true) };
        for at in (0..bytes).step_by(4) {
            let (offset, bytes) = (offset + at as usize, (bytes - at).min(4));
            let value = (value >> (8 * at)) as u32;
            let Some(shadow) = shadows.get(offset / 4) else {
                allocation.store(offset, bytes, value);
                continue;
            };
            // To store what is there already harms nobody, as when all blocks set one flag.
            if allocation.exchange(offset, bytes, value) {
                let visit = self.visitor.visit(shadow, 0, ((1 << bytes) - 1) << (offset % 4));
                visit.or_else(|it| allocation.race(by, "wrote", offset, it))?;
            }
        }
        Ok(())
    }
}
