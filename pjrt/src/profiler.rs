//! PJRT's extension through which `jax.profiler` collects our kernels.
//!
//! Its types are those of version 1 of XLA's `profiler_c_api.h`. XLA leaves the size in each record
//! unset, so no record is read through the [`boundary`](crate::boundary)'s copies. No call fails: a
//! profile that could not be taken is empty.

use crate::boundary::catch_panic;
use crate::sys::{PJRT_Extension_Base, PJRT_Extension_Type_Profiler};
use crate::{Constant, Device, lock, xspace};
use minxla::tooling::Profiling;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex, Weak};

/// The devices of all clients. A profiler belongs to none of them.
static DEVICES: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Profiler {
    running: Vec<Profiling>,
    collected: Vec<u8>,
}

/// Has later profiles include `device`.
pub fn register(device: &Arc<Device>) {
    let mut devices = lock(&DEVICES);
    devices.retain(|other| other.strong_count() > 0);
    devices.push(Arc::downgrade(device));
}

#[repr(C)]
struct CreateArgs {
    struct_size: usize,
    options: *const u8,
    options_size: usize,
    profiler: *mut Profiler,
}

#[repr(C)]
struct Args {
    struct_size: usize,
    profiler: *mut Profiler,
}

#[repr(C)]
struct CollectArgs {
    common: Args,
    buffer: *mut u8,
    buffer_size: usize,
}

/// Each returns an error, or null.
type Entry<A> = unsafe extern "C" fn(&mut A) -> *mut c_void;

#[repr(C)]
struct Api {
    struct_size: usize,
    private: *mut c_void,
    /// The three functions on errors, of which there are none.
    on_errors: [Option<unsafe extern "C" fn()>; 3],
    create: Entry<CreateArgs>,
    destroy: Entry<Args>,
    start: Entry<Args>,
    stop: Entry<Args>,
    collect: Entry<CollectArgs>,
}

#[repr(C)]
struct Extension {
    base: PJRT_Extension_Base,
    api: *const Api,
    trace_context: i64,
}

static API: Constant<Api> = Constant(Api {
    struct_size: size_of::<Api>(),
    private: null_mut(),
    on_errors: [None; 3],
    create,
    destroy,
    start,
    stop,
    collect,
});

/// The extension's table, which lives as long as the library. The caller only reads it.
pub fn extension() -> *mut PJRT_Extension_Base {
    static EXTENSION: LazyLock<Constant<Extension>> = LazyLock::new(|| {
        let struct_size = size_of::<Extension>();
        let base = PJRT_Extension_Base {
            struct_size,
            type_: PJRT_Extension_Type_Profiler,
            next: null_mut(),
        };
        Constant(Extension { base, api: &API.0, trace_context: 0 })
    });
    std::ptr::from_ref(&EXTENSION.0).cast_mut().cast()
}

/// # Safety
/// The profiler of `args` must be null, or be from [`create`] and not destroyed.
unsafe fn with_profiler(args: &Args, work: impl FnOnce(&mut Profiler)) -> *mut c_void {
    // SAFETY: as the caller has promised, and a profiler is used by one thread at a time.
    let profiler = unsafe { args.profiler.as_mut() };
    let _ = catch_panic(|| Ok(profiler.map(work)));
    null_mut()
}

extern "C" fn create(args: &mut CreateArgs) -> *mut c_void {
    args.profiler = Box::into_raw(Box::default());
    null_mut()
}

unsafe extern "C" fn destroy(args: &mut Args) -> *mut c_void {
    // SAFETY: the caller gives up the box that `create` made.
    unsafe { with_profiler(args, |profiler| drop(Box::from_raw(profiler))) }
}

unsafe extern "C" fn start(args: &mut Args) -> *mut c_void {
    let devices = Vec::from_iter(lock(&DEVICES).iter().filter_map(Weak::upgrade));
    let start = |profiler: &mut Profiler| {
        profiler.running =
            devices.iter().filter_map(|it| it.runtime().ok()).map(Profiling::start).collect();
    };
    // SAFETY: the caller vouches for its profiler.
    unsafe { with_profiler(args, start) }
}

unsafe extern "C" fn stop(args: &mut Args) -> *mut c_void {
    let stop = |profiler: &mut Profiler| {
        let profiles = Vec::from_iter(profiler.running.drain(..).map(Profiling::stop_timing));
        profiler.collected = xspace::encode(&profiles);
    };
    // SAFETY: the caller vouches for its profiler.
    unsafe { with_profiler(args, stop) }
}

/// A caller with no buffer is lent ours. It may then call again with one of that size.
unsafe extern "C" fn collect(args: &mut CollectArgs) -> *mut c_void {
    let CollectArgs { common, buffer, buffer_size } = args;
    *buffer_size = 0;
    let collect = |Profiler { collected, .. }: &mut Profiler| {
        *buffer_size = collected.len();
        if buffer.is_null() {
            *buffer = collected.as_mut_ptr();
        } else {
            // SAFETY: the caller has made room for the size that it was told.
            unsafe { buffer.copy_from(collected.as_ptr(), collected.len()) };
        }
    };
    // SAFETY: the caller vouches for its profiler.
    unsafe { with_profiler(common, collect) }
}
