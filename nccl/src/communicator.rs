//! One rank's part in a group of GPUs.

use crate::{Nccl, UniqueId, sys};
use minxla_toolchain::Result;
use std::ffi::{c_char, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::time::{Duration, Instant};

/// For this long NCCL is asked again at once, since a sleep would outlast the queueing of a kernel.
const SPIN_TIME: Duration = Duration::from_millis(1);

/// Is told how long a wait has lasted, and ends it by failing.
pub type Patience<'a> = &'a dyn Fn(Duration) -> Result<()>;

/// What NCCL adds. Two's complement needs no sign for that.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub enum Element {
    U8,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    /// NCCL's name for it, and how many fill so many `bytes`.
    fn counted(self, bytes: usize) -> (sys::ncclDataType_t, usize) {
        let (name, size) = match self {
            Self::U8 => (sys::ncclUint8, 1),
            Self::U32 => (sys::ncclUint32, 4),
            Self::U64 => (sys::ncclUint64, 8),
            Self::F16 => (sys::ncclFloat16, 2),
            Self::Bf16 => (sys::ncclBfloat16, 2),
            Self::F32 => (sys::ncclFloat32, 4),
            Self::F64 => (sys::ncclFloat64, 8),
        };
        (name, bytes / size)
    }
}

/// One of NCCL's operations, on addresses of the GPU. `bytes` are those of its smaller side.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub enum Call {
    AllReduce { from: u64, to: u64, bytes: usize, element: Element },
    ReduceScatter { from: u64, to: u64, bytes: usize, element: Element },
    AllGather { from: u64, to: u64, bytes: usize },
    Send { from: u64, bytes: usize, peer: usize },
    Receive { to: u64, bytes: usize, peer: usize },
}

/// Dropping it aborts it, which ends its kernels at once, whatever they have done.
pub struct Communicator {
    nccl: Nccl,
    raw: sys::ncclComm_t,
}

// SAFETY: any thread may use a communicator, if only one does at a time.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Joins the `size` members that have `id`, as the one at `position`, with the GPU whose context is current.
    pub fn join(
        nccl: Nccl,
        id: &UniqueId,
        position: usize,
        size: usize,
        patience: Patience,
    ) -> Result<Self> {
        // SAFETY: it holds only numbers and pointers.
        let mut config: sys::ncclConfig_t = unsafe { std::mem::zeroed() };
        // It is declared as 2.14's, which ends at `blocking`. Later releases then default the rest.
        config.size = (std::mem::offset_of!(sys::ncclConfig_t, blocking) + size_of::<i32>())
            .next_multiple_of(8);
        config.version = 21400;
        config.magic = sys::NCCL_API_MAGIC;
        config.blocking = 0;

        let id = sys::ncclUniqueId { internal: id.map(|byte| c_char::from_ne_bytes([byte])) };
        let mut this = Self { nccl, raw: null_mut() };
        // SAFETY: it reads the config, and writes one handle.
        let status = unsafe {
            nccl.api.ncclCommInitRankConfig(
                &mut this.raw,
                size as i32,
                id,
                position as i32,
                &mut config,
            )
        };
        nccl.check("ncclCommInitRankConfig", status)?;
        this.settle("joining", patience).map(|()| this)
    }

    /// Queues `calls` on `stream`, as one kernel.
    ///
    /// # Safety
    ///
    /// The stream must be live, and the memory must stay allocated until it has passed the calls.
    pub unsafe fn queue(
        &mut self,
        calls: &[Call],
        stream: *mut c_void,
        patience: Patience,
    ) -> Result<()> {
        let nccl = self.nccl;
        // SAFETY: as the caller has promised. The group is ended even if a call fails.
        unsafe {
            nccl.check("ncclGroupStart", nccl.api.ncclGroupStart())?;
            let added = calls.iter().try_for_each(|&call| self.add(call, stream.cast()));
            added.and(nccl.check("ncclGroupEnd", nccl.api.ncclGroupEnd()))?;
        }
        // Only then is the kernel on the stream.
        self.settle("a collective", patience)
    }

    /// Lets it deliver what its finished kernels have left with its threads, for at most `limit`.
    pub fn finish(mut self, limit: Duration) {
        let start = Instant::now();
        // SAFETY: it is live, and gets no more work.
        unsafe { self.nccl.api.ncclCommFinalize(self.raw) };
        while self.poll("finishing") == Ok(false) && start.elapsed() < limit {
            std::thread::sleep(SPIN_TIME);
        }
    }

    /// Fails if NCCL has noticed that work in the background has.
    pub fn check(&mut self) -> Result<()> {
        self.poll("a collective").map(drop)
    }

    /// # Safety
    /// As for [`queue`](Self::queue).
    unsafe fn add(&mut self, call: Call, stream: sys::cudaStream_t) -> Result<()> {
        let (api, own) = (self.nccl.api, self.raw);
        let at = |address: u64| with_exposed_provenance_mut::<c_void>(address as usize);
        // SAFETY: the communicator is live, and the caller vouches for the rest.
        let status = unsafe {
            match call {
                Call::AllReduce { from, to, bytes, element } => {
                    let (element, count) = element.counted(bytes);
                    api.ncclAllReduce(at(from), at(to), count, element, sys::ncclSum, own, stream)
                }
                Call::ReduceScatter { from, to, bytes, element } => {
                    let (element, count) = element.counted(bytes);
                    api.ncclReduceScatter(
                        at(from),
                        at(to),
                        count,
                        element,
                        sys::ncclSum,
                        own,
                        stream,
                    )
                }
                Call::AllGather { from, to, bytes } => {
                    api.ncclAllGather(at(from), at(to), bytes, sys::ncclUint8, own, stream)
                }
                Call::Send { from, bytes, peer } => {
                    api.ncclSend(at(from), bytes, sys::ncclUint8, peer as i32, own, stream)
                }
                Call::Receive { to, bytes, peer } => {
                    api.ncclRecv(at(to), bytes, sys::ncclUint8, peer as i32, own, stream)
                }
            }
        };
        self.nccl.check("a collective", status)
    }

    /// Whether the latest `action` is over.
    fn poll(&mut self, action: &str) -> Result<bool> {
        let mut state = sys::ncclSuccess;
        // SAFETY: the communicator is live, and it writes one status.
        let status = unsafe { self.nccl.api.ncclCommGetAsyncError(self.raw, &mut state) };
        self.nccl.check("ncclCommGetAsyncError", status)?;
        self.nccl.check(action, state).map(|()| state == sys::ncclSuccess)
    }

    fn settle(&mut self, action: &str, patience: Patience) -> Result<()> {
        let start = Instant::now();
        while !self.poll(action)? {
            patience(start.elapsed())?;
            if start.elapsed() < SPIN_TIME {
                std::thread::yield_now();
            } else {
                std::thread::sleep(SPIN_TIME);
            }
        }
        Ok(())
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // `ncclCommDestroy` would wait for ranks that may be gone.
        if !self.raw.is_null() {
            // SAFETY: it is live, and not used again.
            unsafe { self.nccl.api.ncclCommAbort(self.raw) };
        }
    }
}
