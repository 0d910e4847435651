//! Keeps a driver that has deadlocked, or that belongs to the parent of a `fork`, from being
//! called.

use crate::{Code, Diagnostic, Result};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Waiting is counted in these, so that a job that is suspended does not use up its time.
const TICK: Duration = Duration::from_millis(100);
/// The JIT recurses as deeply as ptxas, which has a main thread's stack.
const STACK_BYTES: usize = 16 << 20;

/// The process that called `cuInit`, which a child of `fork` is not.
static STARTER: OnceLock<u32> = OnceLock::new();
/// Why a thread was left inside the driver, where it may hold any lock.
static ABANDONED: OnceLock<Diagnostic> = OnceLock::new();

/// Notes that this process is about to call `cuInit`.
pub(super) fn note_start() {
    STARTER.get_or_init(std::process::id);
}

/// Runs `work` on a thread of its own. Past `limit` that thread is abandoned, with the error that
/// `overdue` gives, and no driver is called again.
pub(super) fn within<T: Send + 'static>(
    limit: Duration,
    overdue: impl FnOnce() -> Diagnostic,
    work: impl FnOnce() -> Result<T> + Clone + Send + 'static,
) -> Result<T> {
    /// The driver may take such work in turn, so it counts as stuck only while none at all ends.
    static ENDED: AtomicU64 = AtomicU64::new(0);

    may_call()?;
    let (sender, receiver) = mpsc::channel();
    let spare = work.clone();
    let thread = std::thread::Builder::new().name("minxla-driver".into()).stack_size(STACK_BYTES);
    let spawned = thread.spawn(move || {
        let outcome = work();
        ENDED.fetch_add(1, Ordering::Relaxed);
        sender.send(outcome).is_ok()
    });
    if spawned.is_err() {
        // With no thread to be had, there is no deadline.
        return spare();
    }
    let mut last_ended = 0;
    let mut waited = Duration::ZERO;
    while waited < limit {
        match receiver.recv_timeout(TICK) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => may_call()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Diagnostic::new(
                    Code::Internal,
                    "a thread that calls the driver panicked",
                ));
            }
        }
        let ended = ENDED.load(Ordering::Relaxed);
        if ended != last_ended {
            last_ended = ended;
            waited = Duration::ZERO;
        }
        waited += TICK;
    }
    let why = overdue().with_evidence("it may hold locks, so this process will not call it again");
    Err(abandon(why))
}

/// Must pass before every call to any driver, in `Drop` too.
#[inline(never)]
pub(super) fn may_call() -> Result<()> {
    if STARTER.get().is_some_and(|&starter| starter != std::process::id()) {
        return Err(minxla_toolchain::driver::forked());
    }
    ABANDONED.get().cloned().map_or(Ok(()), Err)
}

/// Ends all use of drivers in this process, and returns the first reason given for that.
fn abandon(why: Diagnostic) -> Diagnostic {
    let first = || {
        #[cfg(target_env = "gnu")]
        skip_exit_handlers();
        why
    };
    ABANDONED.get_or_init(first).clone()
}

/// The driver's own exit handlers would wait for its locks. The newest handler runs first, so this
/// one ends the process before them, with the status that it was given.
#[cfg(target_env = "gnu")]
fn skip_exit_handlers() {
    use std::ffi::{c_int, c_void};
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        fn fflush(stream: *mut c_void) -> c_int;
        safe fn _exit(status: c_int) -> !;
    }
    extern "C" fn leave(status: c_int, _: *mut c_void) {
        // SAFETY: a null stream stands for all of them.
        unsafe { fflush(std::ptr::null_mut()) };
        _exit(status)
    }
    // SAFETY: the handler ignores its argument, and stays loaded as long as the abandoned thread
    // must.
    unsafe { on_exit(leave, std::ptr::null_mut()) };
}
