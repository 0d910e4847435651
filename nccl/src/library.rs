//! Loads one installation of NCCL.

use crate::sys;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use minxla_toolchain::nccl::{Installation, diagnose};
use minxla_toolchain::text::reason;
use minxla_toolchain::{Code, Result, Version};
use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;

/// A loaded NCCL. It is never unloaded, since it has threads and handlers that run at exit.
#[derive(Clone, Copy)]
pub struct Nccl {
    pub(crate) api: &'static sys::Api,
    version: Version,
}

/// What lets the members of a new communicator find each other.
pub type UniqueId = [u8; size_of::<sys::ncclUniqueId>()];

impl Nccl {
    /// Loads it with all its symbols bound at once, so that a missing one cannot end the process later.
    pub fn load(installation: &Installation) -> Result<Self> {
        let broken = |error: libloading::Error| {
            installation
                .error(Code::LibraryBroken, "this NCCL cannot be loaded")
                .with_evidence(reason(&error))
        };
        let path = &installation.location.path;
        // SAFETY: it was vetted as an NCCL, and this handle is never closed.
        let open = || unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(broken);
        let library = ManuallyDrop::new(open()?);

        // An old release lacks some functions, and its version says so better.
        let mut number = 0;
        // SAFETY: that is its type in every release, and it writes one number.
        unsafe {
            library.get::<extern "C" fn(&mut i32) -> u32>("ncclGetVersion").map_err(broken)?(
                &mut number,
            )
        };
        let version = Version::of_library(number as u32, 10_000);
        installation.confirm(version)?;

        // SAFETY: the signatures were generated from NCCL's header, and have not changed since 2.14.
        let api = unsafe { sys::Api::from_library(open()?) }.map_err(broken)?;
        Ok(Self { api: Box::leak(Box::new(api)), version })
    }

    /// Its version.
    pub fn version(self) -> Version {
        self.version
    }

    /// Starts listening for the members of a new communicator.
    pub fn unique_id(self) -> Result<UniqueId> {
        let mut id = sys::ncclUniqueId { internal: [0; _] };
        // SAFETY: it writes one id.
        self.check("ncclGetUniqueId", unsafe { self.api.ncclGetUniqueId(&mut id) })?;
        Ok(id.internal.map(|byte| byte.to_ne_bytes()[0]))
    }

    /// Fails unless `action` has succeeded, or is still in progress.
    pub(crate) fn check(self, action: &str, status: sys::ncclResult_t) -> Result<()> {
        if status == sys::ncclSuccess || status == sys::ncclInProgress {
            return Ok(());
        }
        // SAFETY: each returns a string that lives as long as the library. The second ignores its argument.
        let (name, account) = unsafe {
            (
                text(self.api.ncclGetErrorString(status)),
                text(self.api.ncclGetLastError(std::ptr::null_mut())),
            )
        };
        let name = name.split(" (run with").next().unwrap_or_default();
        Err(diagnose(
            &format!("{action} of NCCL {:#} gave: {name} ({status})", self.version),
            &account,
        ))
    }
}

/// # Safety
/// `string` must be null or a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into()
}
