//! The private exports of the stand-in driver that the process has loaded.

use crate::INVALID_USAGE;
use libloading::os::unix::{Library, RTLD_NOW};
use minxla_standin_common::{CurrentContext, Enqueue, Error, HoldBack, Result, Span, Task};
use std::ffi::c_int;
use std::mem::MaybeUninit;

const RTLD_NOLOAD: c_int = 4;

#[derive(Clone, Copy)]
pub struct Driver {
    current_context: CurrentContext,
    enqueue: Enqueue,
    hold_back: HoldBack,
    current_device: extern "C" fn(&mut i32) -> u32,
}

impl Driver {
    pub fn loaded() -> Result<Self> {
        // SAFETY: nothing new is loaded, the exports have these types, and a library that has them
        // is never unmapped.
        let find = || unsafe {
            let library = Library::open(Some("libcuda.so.1"), RTLD_NOW | RTLD_NOLOAD).ok()?;
            Some(Self {
                current_context: *library.get("standinCurrentContext").ok()?,
                enqueue: *library.get("standinEnqueue").ok()?,
                hold_back: *library.get("standinHoldBack").ok()?,
                current_device: *library.get("cuCtxGetDevice").ok()?,
            })
        };
        find().ok_or_else(|| Error::violation(INVALID_USAGE, "the stand-in driver is not loaded"))
    }

    /// The number of the current GPU, which must own `stream`.
    pub fn device(self, stream: usize) -> Result<i32> {
        check((self.current_context)(Some(&mut MaybeUninit::uninit()), stream))?;
        let mut device = 0;
        check((self.current_device)(&mut device)).map(|()| device)
    }

    pub fn enqueue(self, stream: usize, spans: &[Span], task: Task) -> Result {
        // SAFETY: the spans outlive the call.
        check(unsafe { (self.enqueue)(stream, spans.as_ptr(), spans.len(), task) })
    }

    /// Holds the later work of `stream` until `is_open`.
    pub fn hold_back(self, stream: usize, is_open: impl Fn() -> bool + Send + 'static) -> Result {
        check((self.hold_back)(stream, Task::new(move |answer| answer[0][0] = is_open().into())))
    }
}

/// The driver logs its own violations.
fn check(result: u32) -> Result {
    const UNHANDLED_CUDA_ERROR: u32 = 1;
    match result {
        0 => Ok(()),
        code => Err(Error::new(UNHANDLED_CUDA_ERROR, format_args!("Cuda failure {code}"))),
    }
}
