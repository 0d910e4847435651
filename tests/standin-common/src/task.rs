//! The driver's private exports, through which another stand-in puts host code on a stream.

use crate::Out;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

/// `standinCurrentContext`: checks that this thread has a live context, which owns the stream.
pub type CurrentContext = extern "C" fn(context: Out<usize>, stream: usize) -> u32;

/// `standinEnqueue`: queues a task over `count` spans, which must be readable during the call.
pub type Enqueue =
    unsafe extern "C" fn(stream: usize, spans: *const Span, count: usize, task: Task) -> u32;

/// `standinHoldBack`: holds a stream's later work until the task, which is given one byte, sets that.
pub type HoldBack = extern "C" fn(stream: usize, gate: Task) -> u32;

/// A stretch of device memory that queued work touches.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Where it starts.
    pub address: u64,
    /// How long it is.
    pub bytes: usize,
    /// Whether the work changes it.
    pub written: bool,
}

/// A closure over the contents of some spans, which one library makes and another runs or drops.
#[repr(C)]
pub struct Task {
    closure: *mut Closure,
    run: unsafe extern "C" fn(*mut Closure, *const Buffer, usize) -> bool,
    free: unsafe extern "C" fn(*mut Closure),
}

/// Opaque outside the library that made it.
struct Closure(Box<Body>);

type Body = dyn Fn(&mut [&mut [u8]]) + Send;

#[repr(C)]
struct Buffer(*mut c_void, usize);

// SAFETY: a task owns its closure, which is `Send`.
unsafe impl Send for Task {}

impl Task {
    /// `body` will get one buffer for each span, in order.
    pub fn new(body: impl Fn(&mut [&mut [u8]]) + Send + 'static) -> Self {
        Self { closure: Box::into_raw(Box::new(Closure(Box::new(body)))), run, free }
    }

    /// Runs the closure, and says whether it ended without a panic.
    pub fn run(&self, buffers: &mut [Vec<u8>]) -> bool {
        let raw: Vec<_> =
            buffers.iter_mut().map(|it| Buffer(it.as_mut_ptr().cast(), it.len())).collect();
        // SAFETY: the closure lives until `self` drops, and the buffers are distinct and borrowed.
        unsafe { (self.run)(self.closure, raw.as_ptr(), raw.len()) }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        // SAFETY: `free` belongs to the library that boxed the closure, and nothing else frees it.
        unsafe { (self.free)(self.closure) }
    }
}

unsafe extern "C" fn run(closure: *mut Closure, buffers: *const Buffer, count: usize) -> bool {
    // SAFETY: `Task::run` passes a live closure and `count` buffers that it holds exclusively.
    let (closure, mut buffers): (_, Vec<_>) = unsafe {
        let buffers = slice::from_raw_parts(buffers, count).iter();
        (&*closure, buffers.map(|it| slice::from_raw_parts_mut(it.0.cast(), it.1)).collect())
    };
    catch_unwind(AssertUnwindSafe(|| closure.0(&mut buffers))).is_ok()
}

unsafe extern "C" fn free(closure: *mut Closure) {
    // SAFETY: the pointer came from `Box::into_raw` in `Task::new`.
    drop(unsafe { Box::from_raw(closure) });
}
