//! One GPU's primary context, and the stream that orders our work on it.

use super::api::{Api, Failure};
use super::deadline::may_call;
use super::driver::{Driver, Identity};
use super::status::{diagnose, is_a_kernels_fault};
use super::wgmma::WgmmaWatch;
use crate::backend::Findings;
use crate::{Code, Diagnostic, Result, lock};
use cudarc::driver::sys::{CUcontext, CUstream, CUstream_flags};
use minxla_ptx::Target;
use minxla_toolchain::Platform;
use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub(crate) struct Gpu {
    pub(super) driver: Arc<Driver>,
    pub identity: Identity,
    /// How many the driver has, with this one.
    pub(super) count: usize,
    pub(super) context: CUcontext,
    /// The stream that all work but transfers goes on: `own_stream`, unless the host program has lent one.
    pub(super) stream: CUstream,
    own_stream: CUstream,
    /// What libraries' calls are captured on, or null until one is. A library's handle may remember
    /// it, so it lives as long as the context.
    pub(super) capture_stream: Mutex<CUstream>,
    history: Mutex<LaunchHistory>,
    pub(super) wgmma: WgmmaWatch,
    /// The sticky error: a fault after which the driver refuses everything.
    poison: OnceLock<Diagnostic>,
}

#[derive(Default)]
struct LaunchHistory {
    /// The names of the latest launches, newest first.
    names: VecDeque<Arc<str>>,
    /// Identifies the thread that made the latest launch.
    thread: usize,
    /// How often a launch has come from another thread than the one before it.
    thread_switches: u64,
}

// SAFETY: the driver is thread-safe, and its handles belong to the context and not to a thread.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

/// Proof that the GPU's context is current on this thread. The thread's own context comes back
/// afterwards, so a host program that uses CUDA itself is not disturbed.
pub(super) struct ContextGuard<'a> {
    api: &'a Api,
    _on_this_thread: std::marker::PhantomData<*const ()>,
}

impl Drop for ContextGuard<'_> {
    fn drop(&mut self) {
        if may_call().is_ok() {
            // SAFETY: it undoes the push in `enter`, on the same thread.
            let _ = unsafe { self.api.cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}

impl Gpu {
    /// How many launches a fault is traced back over.
    pub(super) const HISTORY_LENGTH: usize = 6;

    /// Opens the GPU numbered `number` among `gpus`, or with no number the first that can be used.
    pub fn choose(
        driver: &Arc<Driver>,
        gpus: &[Identity],
        number: Option<u32>,
        findings: &Findings,
    ) -> Result<Self> {
        let mut failures = Vec::new();
        for identity in gpus {
            if number.is_some_and(|number| number != identity.number) {
                continue;
            }
            let name = format!("cuda:{}", identity.number);
            match Self::open(driver, identity, gpus.len()) {
                Ok(gpu) => {
                    let consequence = format!("using {name} instead");
                    findings.extend(
                        failures
                            .into_iter()
                            .map(|it: Diagnostic| it.with_consequence(&consequence)),
                    );
                    return Ok(gpu);
                }
                Err(error) => {
                    failures.push(error.with_culprit(format!("{name} ({})", identity.name)));
                }
            }
        }
        match (failures.into_iter().next(), number) {
            (Some(first), _) => Err(first),
            (None, Some(number)) => Err(driver.lacks(number, gpus.len())),
            (None, None) => Err(Diagnostic::new(Code::Internal, "a started driver has no GPU")),
        }
    }

    fn open(driver: &Arc<Driver>, identity: &Identity, count: usize) -> Result<Self> {
        if identity.target < Target::OLDEST {
            let message =
                format!("the GPU is {}, and minxla needs {}", identity.target, Target::OLDEST);
            let fix = "use a GTX 10-series card or later, or `export MINXLA_DEVICE=cpu`";
            return Err(Diagnostic::new(Code::GpuTooOld, message).with_fix(fix));
        }
        let mut context = null_mut();
        // SAFETY: it writes one handle, which `drop` releases.
        driver.starting(|api| unsafe {
            api.cuDevicePrimaryCtxRetain(&mut context, identity.device)
        })?;
        // From here on, dropping `gpu` releases the context if the stream cannot be made.
        let mut gpu = Self {
            driver: driver.clone(),
            identity: identity.clone(),
            count,
            context,
            stream: null_mut(),
            own_stream: null_mut(),
            capture_stream: Mutex::new(null_mut()),
            history: Mutex::default(),
            wgmma: WgmmaWatch::default(),
            poison: OnceLock::new(),
        };
        let stream = gpu.create_stream()?;
        gpu.stream = stream;
        gpu.own_stream = stream;
        Ok(gpu)
    }

    /// A stream that does not wait for the host program's default one. The caller must destroy it.
    pub(super) fn create_stream(&self) -> Result<CUstream> {
        let mut stream = null_mut();
        // SAFETY: it writes one handle.
        self.call(|api| unsafe {
            api.cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)
        })?;
        Ok(stream)
    }

    /// What ptxas and cuDNN must suit.
    pub fn platform(&self) -> Platform {
        Platform { sm: Some(self.identity.target.0), driver: Some(self.driver.version) }
    }

    /// Makes the context current on this thread, unless the GPU is lost.
    #[inline(never)]
    pub(super) fn enter(&self) -> Result<ContextGuard<'_>> {
        may_call()?;
        self.health()?;
        self.push()
    }

    fn health(&self) -> Result<()> {
        self.poison.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    fn push(&self) -> Result<ContextGuard<'_>> {
        let api = &self.driver.api;
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { api.cuCtxPushCurrent_v2(self.context) }
            .map_err(|failure| self.diagnose(failure))?;
        Ok(ContextGuard { api, _on_this_thread: std::marker::PhantomData })
    }

    /// Notes that `name` is about to be launched, for the report of a later fault.
    pub(super) fn note_launch(&self, name: &Arc<str>) {
        // In a child of `fork`, a thread that is gone may hold the lock.
        if may_call().is_err() {
            return;
        }
        // The address of a thread-local tells threads apart, and costs less than a `ThreadId`.
        thread_local!(static MARK: u8 = const { 0 });
        let thread = MARK.with(|mark| std::ptr::from_ref(mark).addr());

        let mut history = lock(&self.history);
        history.names.truncate(Self::HISTORY_LENGTH - 1);
        history.names.push_front(name.clone());
        if history.thread != thread {
            history.thread = thread;
            history.thread_switches += 1;
        }
    }

    pub(super) fn thread_switches(&self) -> u64 {
        may_call().map_or(0, |()| lock(&self.history).thread_switches)
    }

    /// Its free and its total bytes.
    pub(super) fn memory(&self) -> Result<(usize, usize)> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: it writes two sizes.
        self.call(|api| unsafe { api.cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok((free, total))
    }

    /// Makes driver calls with the context current.
    pub(super) fn call(&self, calls: impl FnOnce(&Api) -> Result<(), Failure>) -> Result<()> {
        let _current = self.enter()?;
        calls(&self.driver.api).map_err(|failure| self.diagnose(failure))?;
        // A wait may have ended only because a collective was aborted.
        self.health()
    }

    /// Makes `why` the answer to every later call, and to those that are waiting.
    pub(super) fn poison(&self, why: Diagnostic) {
        self.poison.get_or_init(|| why);
    }

    /// Waits for one of its streams even if it is poisoned. After a fault that fails at once.
    pub(super) fn drain(&self, stream: CUstream) {
        if let Ok(_current) = may_call().and_then(|()| self.push()) {
            // SAFETY: the stream is live.
            let _ = unsafe { self.driver.api.cuStreamSynchronize(stream) };
        }
    }

    /// Gives back something that queued work does not need, or that the driver keeps for it.
    pub(super) fn destroy<T>(&self, destroy: impl FnOnce(&Api) -> T) {
        if let Ok(_current) = self.enter().or_else(|_| self.enter()) {
            destroy(&self.driver.api);
        }
    }

    /// Gives something back to the driver, once no queued work can need it. A wait that fails twice
    /// means that the context is lost, and everything in it goes when the context does. Nothing can
    /// be done about a release that fails, so `release` should go on to the next.
    pub(super) fn release<T>(&self, release: impl FnOnce(&Api) -> T) {
        let idle = || self.enter().and_then(|current| self.synchronize().map(|()| current));
        if let Ok(_current) = idle().or_else(|_| idle()) {
            release(&self.driver.api);
        }
    }

    /// Waits for all the work on the stream.
    pub(super) fn synchronize(&self) -> Result<()> {
        let queued = self.wgmma.progress();
        // SAFETY: the stream is live.
        self.call(|api| unsafe { api.cuStreamSynchronize(self.stream) })?;
        self.wgmma.note_finished(queued);
        Ok(())
    }

    /// Whether the stream is the host program's. It then gets all our work, transfers too.
    pub(super) fn is_stream_lent(&self) -> bool {
        self.stream != self.own_stream
    }

    /// The diagnostic for `failure`. A sticky error is kept, to be the answer to every later call.
    pub(super) fn diagnose(&self, failure: Failure) -> Diagnostic {
        let is_a_kernels = is_a_kernels_fault(&failure);
        let mut error = diagnose(&self.driver.api, failure);
        if error.code() != Code::DevicePoisoned {
            return error;
        }
        // Launches are asynchronous, so the call that reports a fault is seldom the guilty one.
        let names = lock(&self.history).names.make_contiguous().join(", ");
        if !names.is_empty() {
            error = error.with_evidence(format!("the latest launches, newest first: {names}"));
        }
        let first_fault = || if is_a_kernels { self.wgmma.record_fault(error) } else { error };
        self.poison.get_or_init(first_fault).clone()
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let capture_stream = *self.capture_stream.get_mut().unwrap_or_else(PoisonError::into_inner);
        if self.poison.take().is_none() {
            for stream in [capture_stream, self.own_stream].into_iter().filter(|it| !it.is_null()) {
                // SAFETY: it is live, and whatever used it held this `Gpu` and so is gone.
                self.release(|api| unsafe { api.cuStreamDestroy_v2(stream) });
            }
        } else {
            // Whether a fault has ended the queued work is for the driver to say.
            self.drain(self.stream);
        }
        if may_call().is_ok() {
            // SAFETY: it balances the retain in `open`, and the context is current on no thread of
            // ours.
            let _ = unsafe { self.driver.api.cuDevicePrimaryCtxRelease_v2(self.identity.device) };
        }
    }
}
