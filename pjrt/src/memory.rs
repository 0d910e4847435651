//! A device's memory space.

use crate::boundary::{entries, lend, lend_text};
use crate::error::misuse;
use crate::sys::*;
use crate::{Constant, Device, Handle, lock};
use minxla::Result;
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};

/// The memory kind, as JAX's shardings name it.
pub const KIND: &str = "device";

/// The one memory space of a device.
#[repr(C)]
pub struct Memory {
    /// The header requires a memory to start with its vtable.
    vtable: &'static Constant<PJRT_Memory_FunctionTable>,
    /// What the caller has attached, by the address that is its key.
    user_data: Mutex<HashMap<usize, UserData>>,
    device: Weak<Device>,
    id: usize,
    /// JAX's `str` and `repr`.
    name: String,
    representation: String,
    /// The devices that can address it.
    pub devices: [Handle<Device>; 1],
}

impl Memory {
    pub fn new(device: &Weak<Device>, id: usize) -> Self {
        Self {
            vtable: &VTABLE,
            user_data: Mutex::default(),
            device: device.clone(),
            id,
            name: format!("minxla:{id}:{KIND}"),
            representation: format!("MinxlaMemory(id={id})"),
            devices: [Handle::borrowing_weak(device)],
        }
    }

    pub fn device(&self) -> Result<Arc<Device>> {
        self.device.upgrade().ok_or_else(|| misuse("the memory's device has been destroyed"))
    }
}

type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

struct UserData {
    pointer: *mut c_void,
    destructor: Destructor,
}

// SAFETY: the pointer is only handed back, and the header ties it to no thread.
unsafe impl Send for UserData {}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the caller gave the two together, for this one call.
            unsafe { destructor(self.pointer) }
        }
    }
}

static VTABLE: Constant<PJRT_Memory_FunctionTable> = Constant(PJRT_Memory_FunctionTable {
    struct_size: size_of::<PJRT_Memory_FunctionTable>(),
    extension_start: null_mut(),
    instance_struct_size: size_of::<usize>(),
    get_user_data: Some(get_user_data),
    set_user_data: Some(set_user_data),
});

extern "C" fn get_user_data(memory: Handle<Memory>, key: *const c_void) -> *mut c_void {
    let Ok(memory) = memory.get() else { return null_mut() };
    lock(&memory.user_data).get(&key.addr()).map_or(null_mut(), |data| data.pointer)
}

extern "C" fn set_user_data(
    memory: Handle<Memory>,
    key: *const c_void,
    pointer: *mut c_void,
    destructor: Destructor,
) {
    let data = UserData { pointer, destructor };
    let Ok(memory) = memory.get() else { return };
    let replaced = lock(&memory.user_data).insert(key.addr(), data);
    // Its destructor may call back into the plugin, so it runs after the lock is released.
    drop(replaced);
}

entries! {
    PJRT_Memory_Id(args) { args.id = args.memory.get()?.id as i32 }
    PJRT_Memory_Kind(args) { (args.kind, args.kind_size) = lend_text(KIND) }
    PJRT_Memory_Kind_Id(args) { args.kind_id = 0 }
    PJRT_Memory_DebugString(args) {
        (args.debug_string, args.debug_string_size) = lend_text(&args.memory.get()?.name)
    }
    PJRT_Memory_ToString(args) {
        (args.to_string, args.to_string_size) = lend_text(&args.memory.get()?.representation)
    }
    PJRT_Memory_AddressableByDevices(args) {
        (args.devices, args.num_devices) = lend(&args.memory.get()?.devices)
    }
}
