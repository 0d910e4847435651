//! minxla behind PJRT's C interface, which JAX and other clients of XLA speak.
//!
//! The interface is a table of functions, each of which takes one struct of arguments and results.
//! Each module fills in the entries for its own kind of object, and `boundary` makes them safe to
//! call from C.
//!
//! ```text
//! Client ─────┐
//! Buffer ─────┼─ own ▸ Device ─ owns ▸ Memory
//! Executable ─┘
//! ```
//!
//! So a buffer or an executable may outlive its client.

mod assignment;
mod boundary;
mod buffer;
mod callbacks;
mod client;
mod device;
mod dispatch;
mod error;
mod event;
mod executable;
mod lacks;
mod layout;
mod memory;
mod partitioner;
mod profiler;
mod report;
mod shape;
mod sharing;
mod store;
mod strides;
mod watcher;
mod worker;
mod xspace;

/// bindgen's output for `pjrt_c_api.h` and its layouts extension (the OpenXLA Authors, Apache-2.0),
/// with handles in place of pointers to our objects. Enums are plain integers, so no value is
/// undefined behaviour.
#[allow(warnings, clippy::all)]
#[rustfmt::skip]
mod sys;

use boundary::Handle;
use buffer::Buffer;
use client::Client;
use device::Device;
use event::Event;
use executable::Executable;
use layout::Layout;
use memory::Memory;
use std::ffi::c_void;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use sys::PJRT_Api as Api;

/// Data that points only at what never changes.
struct Constant<T>(T);

// SAFETY: nothing is written through its pointers, and what they point at outlives it.
unsafe impl<T> Send for Constant<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Constant<T> {}

static API: LazyLock<Constant<Api>> = LazyLock::new(|| {
    // SAFETY: it holds only numbers, pointers and optional functions.
    let mut api: Api = unsafe { std::mem::zeroed() };
    api.struct_size = size_of::<Api>();
    api.extension_start = layout::extension();
    api.pjrt_api_version = sys::PJRT_Api_Version {
        struct_size: size_of::<sys::PJRT_Api_Version>(),
        major_version: sys::PJRT_API_MAJOR as i32,
        minor_version: sys::PJRT_API_MINOR as i32,
        ..api.pjrt_api_version
    };
    for fill in [
        error::fill,
        event::fill,
        client::fill,
        device::fill,
        memory::fill,
        buffer::fill,
        executable::fill,
        sharing::fill,
        report::fill,
        lacks::fill,
    ] {
        fill(&mut api);
    }
    Constant(api)
});

/// The `PJRT_Api`, which lives as long as the library.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const c_void {
    std::ptr::from_ref(&API.0).cast()
}

/// Whether a client created now would run on a GPU. The wheel asks before it registers the plugin,
/// since JAX needs a plugin's priority before it creates a client.
#[unsafe(no_mangle)]
pub extern "C" fn MinxlaHasUsableGpu() -> bool {
    let opened = boundary::catch_panic(|| minxla::Device::builder().quiet(true).open());
    opened.is_ok_and(|runtime| device::is_gpu(&runtime))
}

/// Locks a mutex whose contents are sound even if a thread panicked while holding it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
