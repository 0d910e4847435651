//! Memory on a device.

use super::{Block, Event, Pool, Stream, Writer};
use crate::host::host_vector;
use crate::{Code, Diagnostic, Result};
use minxla_compiler::{Literal, Type};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Takes the bytes of a download, piece by piece. Each piece but the last is a multiple of 16 bytes.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&[u8]);

/// A device's memory, and copies to and from it. Addresses are those of its own [`Buffer`]s.
///
/// A copy may overtake the stream's work. So each is told the event that it must come `after`.
pub(crate) trait Memory: Stream {
    /// The device's name, and what the device is, for people.
    fn describe(&self) -> String;

    fn pool(&self) -> &Pool;

    /// What writes an upload of this many `bytes`.
    fn uploader(&self, bytes: usize) -> Writer;

    /// Copies `bytes` to the device, before any work that is queued later. They may be reused at once.
    /// Returns the event at which they have arrived.
    fn upload(&self, address: u64, bytes: &[u8], after: Event) -> Result<Event>;

    /// Copies this many `bytes` from the device, and waits for them.
    fn download(&self, address: u64, bytes: usize, after: Event, sink: Sink) -> Result<()>;

    /// Fills `bytes` from the device.
    fn download_into(&self, address: u64, mut bytes: &mut [u8], after: Event) -> Result<()> {
        self.download(address, bytes.len(), after, &mut |piece| {
            bytes.split_off_mut(..piece.len()).expect("the pieces add up").copy_from_slice(piece);
        })
    }

    /// Copies within the device, and returns the event at which that is done.
    fn copy(&self, to: u64, from: u64, bytes: usize, after: Event) -> Result<Event>;

    /// Waits for the work that other libraries have queued on CUDA's default stream.
    fn wait_for_default_stream(&self) -> Result<()> {
        Ok(())
    }

    /// What kernels and NVIDIA's libraries take the start of an array to be a multiple of. Every CUDA
    /// allocation is.
    fn alignment(&self) -> u64 {
        if self.is_on_host() { 16 } else { 256 }
    }

    /// Whether its addresses are the host's own.
    fn is_on_host(&self) -> bool {
        false
    }
}

/// An allocation on a device. An empty one has the address 0, and takes no call to the device.
pub(crate) struct Buffer {
    memory: Arc<dyn Memory>,
    address: u64,
    bytes: usize,
    origin: Origin,
    /// The [`Event`] after the latest work that reads or writes it. Whoever queues work on its address
    /// must [note](Self::note_read) that, or else wait for the work.
    last_use: AtomicU64,
    /// The one after the latest work that writes it, which is all that a reader waits for.
    last_write: AtomicU64,
}

enum Origin {
    Empty,
    Pool(Block),
    /// The host program's memory, and what keeps that alive.
    Borrowed {
        _owner: Box<dyn Send + Sync>,
    },
}

impl Buffer {
    /// Allocates `bytes` bytes for the stream's work to write. They may hold anything.
    pub fn new(memory: Arc<dyn Memory>, bytes: usize) -> Result<Self> {
        Self::for_writer(memory, bytes, Writer::Stream)
    }

    pub fn for_writer(memory: Arc<dyn Memory>, bytes: usize, writer: Writer) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self::unused(memory, 0, bytes, Origin::Empty));
        }
        let block = memory.pool().allocate(bytes, writer)?;
        Ok(Self::in_block(memory, bytes, block))
    }

    /// As [`new`](Self::new), in the block at `address`, if that is idle and suits.
    pub fn at(memory: &Arc<dyn Memory>, bytes: usize, address: u64) -> Option<Self> {
        let block = memory.pool().allocate_at(bytes, address)?;
        Some(Self::in_block(memory.clone(), bytes, block))
    }

    fn in_block(memory: Arc<dyn Memory>, bytes: usize, block: Block) -> Self {
        let buffer = Self::unused(memory, block.address, bytes, Origin::Pool(block));
        buffer.note_write(block.last_use);
        buffer
    }

    fn unused(memory: Arc<dyn Memory>, address: u64, bytes: usize, origin: Origin) -> Self {
        Self { memory, address, bytes, origin, last_use: 0.into(), last_write: 0.into() }
    }

    /// Wraps memory of the host program's, which `owner` keeps alive.
    pub fn borrowed(
        memory: Arc<dyn Memory>,
        address: u64,
        bytes: usize,
        owner: Box<dyn Send + Sync>,
    ) -> Self {
        Self::unused(memory, address, bytes, Origin::Borrowed { _owner: owner })
    }

    /// Allocates a copy of `bytes`.
    pub fn holding(memory: Arc<dyn Memory>, bytes: &[u8]) -> Result<Self> {
        let writer = memory.uploader(bytes.len());
        let buffer = Self::for_writer(memory, bytes.len(), writer)?;
        buffer.upload(bytes)?;
        Ok(buffer)
    }

    /// Overwrites its start with `bytes`.
    pub fn upload(&self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes);
        if !bytes.is_empty() {
            self.note_write(self.memory.upload(self.address, bytes, self.last_use())?);
        }
        Ok(())
    }

    /// Allocates a copy of it, which never leaves the device.
    pub fn duplicate(&self) -> Result<Self> {
        let copy = Self::new(self.memory.clone(), self.bytes)?;
        if self.bytes > 0 {
            let after = self.last_use().max(copy.last_use());
            let copied = self.memory.copy(copy.address, self.address, self.bytes, after)?;
            self.note_read(copied);
            copy.note_write(copied);
        }
        Ok(copy)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its address, for the host program. That cannot order its own reads after the CPU's stream, as
    /// it can after a GPU's.
    pub fn lend(&self) -> Result<u64> {
        if self.memory.is_on_host() {
            self.memory.wait(self.last_write())?;
        }
        Ok(self.address)
    }

    pub fn is_in(&self, memory: &Arc<dyn Memory>) -> bool {
        Arc::ptr_eq(&self.memory, memory)
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.origin, Origin::Borrowed { .. })
    }

    pub fn last_use(&self) -> Event {
        Event(self.last_use.load(Ordering::Acquire))
    }

    pub fn last_write(&self) -> Event {
        Event(self.last_write.load(Ordering::Acquire))
    }

    /// Notes that work before `event` reads it.
    pub fn note_read(&self, event: Event) {
        self.last_use.fetch_max(event.0, Ordering::AcqRel);
    }

    /// Notes that work before `event` writes it.
    pub fn note_write(&self, event: Event) {
        self.note_read(event);
        self.last_write.fetch_max(event.0, Ordering::AcqRel);
    }

    /// Waits for the work that writes it, and for no later work, and gives `sink` its bytes.
    pub fn read(&self, sink: Sink) -> Result<()> {
        if self.bytes == 0 {
            return Ok(());
        }
        self.memory.download(self.address, self.bytes, self.last_write(), sink)
    }

    /// Its contents, which are a `ty`.
    pub fn download(&self, ty: &Type) -> Result<Literal> {
        let mut bytes = host_vector(self.bytes)?;
        self.read(&mut |piece| bytes.extend_from_slice(piece))?;
        Literal::from_bytes(ty.clone(), bytes).map_err(|why| Diagnostic::new(Code::Internal, why))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Origin::Pool(block) = self.origin {
            let block = Block { last_use: self.last_use(), ..block };
            // SAFETY: it came from that pool for this many bytes, and this was its only owner.
            unsafe { self.memory.pool().free(block, self.bytes) };
        }
    }
}
