//! A GPU's connection to others: NCCL, and the stream that its kernels run on.
//!
//! ```text
//! main stream     work ─ ready ─ more work ──────── wait ─ work that needs the result
//! NCCL's stream            └ wait ─ collective ─ done ┘
//! ```
//!
//! Two communicators that ran at once on a GPU could deadlock. So those of a link share its stream, and a
//! program finishes all its collectives before the next one starts any.

use super::Cuda;
use super::gpu::Gpu;
use super::handles::{CudaEvent, CudaStream};
use crate::{Diagnostic, Result, lock};
use minxla_nccl::{Call, Communicator, Nccl, Patience, UniqueId};
use minxla_toolchain::nccl;
use std::sync::{Arc, Mutex};

pub(crate) struct Link {
    gpu: Arc<Gpu>,
    nccl: Nccl,
    stream: Mutex<CudaStream>,
}

/// A collective that has been queued.
pub(crate) struct Flight {
    ready: CudaEvent,
    done: CudaEvent,
}

impl Flight {
    /// Whether the GPU has computed its operands, and so waits only for other ranks.
    pub fn is_ready(&self) -> Result<bool> {
        self.ready.is_reached()
    }

    pub fn is_done(&self) -> Result<bool> {
        self.done.is_reached()
    }
}

impl Cuda {
    /// Loads NCCL, unless it is turned off.
    pub(super) fn open_link(&self) -> Result<Option<Link>> {
        let Some(survey) = nccl::survey(&self.settings, self.gpu.platform())? else {
            return Ok(None);
        };
        let nccl = Nccl::load(survey.chosen()?)?;
        self.findings.extend(survey.findings());
        Ok(Some(Link { gpu: self.gpu.clone(), nccl, stream: CudaStream::new(&self.gpu)?.into() }))
    }
}

impl Link {
    pub fn unique_id(&self) -> Result<UniqueId> {
        self.nccl.unique_id()
    }

    pub fn join(
        &self,
        id: &UniqueId,
        position: usize,
        size: usize,
        patience: Patience,
    ) -> Result<Communicator> {
        let _current = self.gpu.enter()?;
        Communicator::join(self.nccl, id, position, size, patience)
    }

    /// Queues `calls` after the main stream's work so far.
    ///
    /// # Safety
    ///
    /// Their memory must stay allocated until the flight is done or [finished](Self::finish), or the GPU is
    /// [abandoned](Self::abandon).
    pub unsafe fn start(
        &self,
        communicator: &mut Communicator,
        calls: &[Call],
        patience: Patience,
    ) -> Result<Flight> {
        let stream = lock(&self.stream);
        let flight = Flight { ready: CudaEvent::new(&self.gpu)?, done: CudaEvent::new(&self.gpu)? };
        flight.ready.record(self.gpu.stream)?;
        flight.ready.hold_back(stream.raw)?;
        let _current = self.gpu.enter()?;
        // SAFETY: the stream is live, and the caller vouches for the memory.
        unsafe { communicator.queue(calls, stream.raw.cast(), patience) }?;
        flight.done.record(stream.raw)?;
        Ok(flight)
    }

    /// Makes the main stream's later work wait for `flight`.
    pub fn finish(&self, flight: &Flight) -> Result<()> {
        flight.done.hold_back(self.gpu.stream)
    }

    /// Makes `why` the answer to every later call on the GPU. This comes before a collective is aborted,
    /// since the work behind that then runs on garbage.
    pub fn abandon(&self, why: Diagnostic) {
        self.gpu.poison(why);
    }

    /// Waits for collectives that have been aborted.
    pub fn drain(&self) {
        self.gpu.drain(lock(&self.stream).raw);
    }
}
