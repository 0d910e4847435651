//! A caching allocator: a device's memory, taken from its source on demand and kept for reuse.
//!
//! It frees by stream. A block is idle as soon as its owner is dropped, with the event after the work
//! that is still queued on it. The next [`Writer`] decides whether it may have the block yet.
//!
//! The driver's own pool does that too, but promises no addresses, and a CUDA graph needs them again.

use super::idle::{Block, IdleBlocks, Writer};
use crate::{Code, Diagnostic, Result, lock};
use minxla_toolchain::text::Bytes;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// Where sizes creep up, each new block is rounded up to one of this many steps for each doubling.
const SIZES_PER_DOUBLING: usize = 8;
/// When more lies idle than this, and than was ever in use at once, it all goes back to the source
/// before any more is taken.
const MAX_IDLE_BYTES: usize = 64 << 20;

/// Where a pool gets its blocks.
pub(crate) trait Source: Send + Sync + 'static {
    /// The address of `bytes` bytes, which is a multiple of 256 and not 0.
    fn take(&self, bytes: usize) -> Result<u64>;

    /// # Safety
    ///
    /// Each must be from `take`, and be used only by the work before its `last_use`.
    unsafe fn give_back(&self, blocks: &[Block]);

    /// Fails if the device must not be touched.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a block may have a second owner.
    fn is_reusable(&self) -> bool {
        true
    }

    /// Adds what it knows to the error that it is `full`, while arrays hold this many bytes.
    fn explain(&self, full: Diagnostic, _in_use: usize) -> Diagnostic {
        full
    }
}

/// The bytes of a [`Device`](crate::Device)'s memory that minxla has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// What arrays and running functions hold.
    pub in_use: usize,
    /// What is kept for reuse.
    pub idle: usize,
    /// The most that has been in use at once, since the device was opened or its memory released.
    pub peak: usize,
    /// The most that it will hold, in use and idle together.
    pub limit: Option<usize>,
    /// About how much of the host's memory the programs that were compiled for it take.
    pub programs: usize,
}

/// Some bytes that count as [`MemoryUsage::programs`] until this is dropped.
pub(crate) struct Tally {
    total: Arc<AtomicUsize>,
    pub bytes: usize,
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

pub(crate) struct Pool {
    source: Box<dyn Source>,
    state: Mutex<PoolState>,
    /// Held until blocks are really back, so that no thread takes them for gone and finds no room.
    releasing: Mutex<()>,
    program_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct PoolState {
    usage: MemoryUsage,
    /// `usage.idle` counts these, and the part of each block in use that was not asked for.
    idle: IdleBlocks,
}

impl PoolState {
    /// Counts `bytes` of a block that was idle as in use.
    fn reuse(&mut self, bytes: usize) {
        self.usage.idle -= bytes;
        self.usage.in_use += bytes;
        self.usage.peak = self.usage.peak.max(self.usage.in_use);
    }
}

impl Pool {
    pub fn new(source: impl Source, limit: Option<usize>) -> Self {
        let usage = MemoryUsage { limit, ..MemoryUsage::default() };
        let state = Mutex::new(PoolState { usage, idle: IdleBlocks::default() });
        Self {
            source: Box::new(source),
            state,
            releasing: Mutex::default(),
            program_bytes: Arc::default(),
        }
    }

    /// All zero if the device must not be touched.
    pub fn usage(&self) -> MemoryUsage {
        if self.source.check().is_err() {
            return MemoryUsage::default();
        }
        let programs = self.program_bytes.load(Ordering::Relaxed);
        MemoryUsage { programs, ..lock(&self.state).usage }
    }

    pub fn tally(&self, bytes: usize) -> Tally {
        self.program_bytes.fetch_add(bytes, Ordering::Relaxed);
        Tally { total: self.program_bytes.clone(), bytes }
    }

    /// The block at `address` for the stream to write, if it is idle and suits `bytes`.
    pub fn allocate_at(&self, bytes: usize, address: u64) -> Option<Block> {
        self.source.check().ok()?;
        let mut state = lock(&self.state);
        let block = state.idle.take_at(bytes, address)?;
        state.reuse(bytes);
        Some(Block { was_uploaded: false, ..block })
    }

    /// A block of at least `bytes`.
    pub fn allocate(&self, bytes: usize, writer: Writer) -> Result<Block> {
        // In a child of `fork`, a thread that is gone may hold the lock.
        self.source.check()?;
        let was_uploaded = writer.uploads();
        let what = || format!("an array of {}", Bytes(bytes as u64));
        let mut state = lock(&self.state);
        if let Some(block) = state.idle.take(bytes, writer) {
            state.reuse(bytes);
            return Ok(Block { was_uploaded, ..block });
        }

        let MemoryUsage { in_use, idle, peak, limit, .. } = state.usage;
        let limit = limit.unwrap_or(usize::MAX);
        let wanted = in_use.saturating_add(bytes);
        if wanted > limit {
            let [limit, in_use] = [limit, in_use].map(|bytes| Bytes(bytes as u64));
            let figures =
                format!("its limit (MINXLA_MEMORY_LIMIT) is {limit}, and arrays hold {in_use}");
            return Err(no_room_for(&what()).with_evidence(figures));
        }
        // The bytes count as in use from here, so that the limit holds while the lock is released.
        state.usage.in_use = wanted;
        let roomy_bytes = if state.idle.has_smaller(bytes) { rounded_up(bytes) } else { bytes };
        drop(state);

        let is_hoarding = idle > peak.max(MAX_IDLE_BYTES);
        let would_pass_limit = idle.saturating_add(roomy_bytes - bytes) > limit - wanted;
        let mut taken = None;
        if is_hoarding || would_pass_limit {
            self.release();
        } else if roomy_bytes > bytes {
            taken = Some(self.take(roomy_bytes)).filter(|it| !is_out_of_memory(it));
        }
        let block = taken.unwrap_or_else(|| self.retry(&what(), bytes, || self.take(bytes)));

        let usage = &mut lock(&self.state).usage;
        match &block {
            Ok(block) => {
                usage.peak = usage.peak.max(wanted);
                usage.idle += block.bytes - bytes;
            }
            Err(_) => {
                usage.in_use -= bytes;
                // A release restarts the peak from what is in use, which included these bytes.
                usage.peak = usage.peak.min(peak.max(usage.in_use));
            }
        }
        block.map(|block| Block { was_uploaded, ..block })
    }

    fn take(&self, bytes: usize) -> Result<Block> {
        Ok(Block { address: self.source.take(bytes)?, bytes, ..Block::default() })
    }

    /// Makes an attempt at `what`. If that runs out of memory, gives back all that lies idle and
    /// makes another.
    pub fn with_room<T>(&self, what: &str, attempt: impl Fn() -> Result<T>) -> Result<T> {
        self.retry(what, 0, attempt)
    }

    /// As `with_room`, when `reserved` bytes have been counted as in use for the attempt.
    fn retry<T>(&self, what: &str, reserved: usize, attempt: impl Fn() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(error) if error.code() == Code::OutOfMemory => self.release(),
            outcome => return outcome,
        }
        match attempt() {
            Err(error) if error.code() == Code::OutOfMemory => {
                let held = self.usage().in_use.saturating_sub(reserved);
                let full = self.source.explain(no_room_for(what), held);
                Err(error.evidence().iter().fold(full, Diagnostic::with_evidence))
            }
            outcome => outcome,
        }
    }

    /// # Safety
    ///
    /// The block must have been allocated for `bytes`, and be used only by the work before its
    /// `last_use`.
    pub unsafe fn free(&self, block: Block, bytes: usize) {
        if self.source.check().is_err() {
            return;
        }
        let mut state = lock(&self.state);
        state.usage.in_use -= bytes;
        if self.source.is_reusable() {
            state.usage.idle += bytes;
            state.idle.insert(block);
        } else {
            // SAFETY: as the caller has promised.
            unsafe { self.source.give_back(&[block]) };
        }
    }

    /// Gives back all that lies idle, and starts the peak afresh.
    pub fn release(&self) {
        if self.source.check().is_err() {
            return;
        }
        let _releasing = lock(&self.releasing);
        let mut state = lock(&self.state);
        let blocks = state.idle.take_all();
        state.usage.idle -= blocks.iter().map(|block| block.bytes).sum::<usize>();
        state.usage.peak = state.usage.in_use;
        // The source waits for the device, and other threads may allocate meanwhile.
        drop(state);

        // SAFETY: each came from `take`, and has no owner.
        unsafe { self.source.give_back(&blocks) };
    }
}

fn rounded_up(bytes: usize) -> usize {
    let step = (1usize << bytes.ilog2()).div_ceil(SIZES_PER_DOUBLING);
    bytes.checked_next_multiple_of(step).unwrap_or(bytes)
}

fn is_out_of_memory<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.code() == Code::OutOfMemory)
}

fn no_room_for(what: &str) -> Diagnostic {
    Diagnostic::new(Code::OutOfMemory, format!("the device has no room for {what}"))
        .with_fix("use smaller arrays or a 16-bit type, and drop those that are no longer needed")
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has room for 1,000 bytes, and never gives one address twice.
    #[derive(Default)]
    struct SmallSource {
        taken: Mutex<usize>,
        last_address: Mutex<u64>,
    }

    impl Source for SmallSource {
        fn take(&self, bytes: usize) -> Result<u64> {
            let mut taken = lock(&self.taken);
            if *taken + bytes > 1000 {
                return Err(Diagnostic::new(Code::OutOfMemory, "full"));
            }
            *taken += bytes;
            let mut address = lock(&self.last_address);
            *address += 1024;
            Ok(*address)
        }

        unsafe fn give_back(&self, blocks: &[Block]) {
            *lock(&self.taken) -= blocks.iter().map(|block| block.bytes).sum::<usize>();
        }
    }

    fn allocate_and_free(pool: &Pool, bytes: usize) -> u64 {
        let block = pool.allocate(bytes, Writer::Stream).unwrap();
        // SAFETY: it has just come from `allocate`, and nothing uses it.
        unsafe { pool.free(block, bytes) };
        block.address
    }

    #[test]
    fn a_block_is_reused_for_a_size_that_is_not_much_smaller() {
        let pool = Pool::new(SmallSource::default(), None);
        let first = allocate_and_free(&pool, 300);
        assert_ne!(allocate_and_free(&pool, 100), first);
        assert_eq!(pool.allocate(200, Writer::Stream).unwrap().address, first);
        assert_eq!(
            pool.usage(),
            MemoryUsage { in_use: 200, idle: 200, peak: 300, limit: None, programs: 0 }
        );
    }

    #[test]
    fn sizes_that_creep_up_share_a_block() {
        let pool = Pool::new(SmallSource::default(), None);
        let mut addresses = Vec::from_iter((260..280).map(|bytes| allocate_and_free(&pool, bytes)));
        addresses.dedup();
        assert_eq!(addresses.len(), 2);
    }

    #[test]
    fn idle_blocks_make_room_and_a_failure_holds_nothing() {
        for limit in [None, Some(800)] {
            let pool = Pool::new(SmallSource::default(), limit);
            allocate_and_free(&pool, 600);
            pool.allocate(700, Writer::Stream).unwrap();
            assert_eq!(pool.allocate(400, Writer::Stream).unwrap_err().code(), Code::OutOfMemory);
            assert_eq!(
                pool.usage(),
                MemoryUsage { in_use: 700, idle: 0, peak: 700, limit, programs: 0 }
            );
        }
    }
}
