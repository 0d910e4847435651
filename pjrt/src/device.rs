//! Devices. A device also serves as its own `PJRT_DeviceDescription`.

use crate::boundary::{entries, free_nothing, lend, lend_text};
use crate::sys::*;
use crate::watcher::Watcher;
use crate::{Event, Handle, Memory, lock, profiler};
use minxla::Diagnostic;
use minxla::tooling::{self, Fence, Resident};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

/// One of the runtime's devices, with what PJRT asks of it.
pub struct Device {
    pub runtime: minxla::Device,
    pub is_cpu: bool,
    /// CUDA's number for it, or 0.
    pub ordinal: i32,
    pub watcher: Watcher,
    pub memory: Arc<Memory>,
    /// The memories that it can address.
    pub memories: [Handle<Memory>; 1],
    /// JAX's `device_kind`.
    kind: String,
    /// The findings that have been printed.
    shown: Mutex<Vec<Diagnostic>>,
}

impl Device {
    pub fn new(runtime: minxla::Device) -> Arc<Self> {
        let device = Arc::new_cyclic(|this| {
            let memory = Arc::new(Memory::new(this));
            Self {
                is_cpu: tooling::target(&runtime).is_none(),
                ordinal: tooling::name(&runtime)
                    .strip_prefix("cuda:")
                    .and_then(|it| it.parse().ok())
                    .unwrap_or(0),
                watcher: Watcher::new(&runtime),
                memories: [Handle::borrowing(&memory)],
                memory,
                kind: runtime.to_string(),
                shown: Mutex::default(),
                runtime,
            }
        });
        device.show_findings();
        profiler::register(&device);
        device
    }

    /// Completes `event` once all of `arrays` have their values.
    pub fn complete_after(&self, arrays: &[Resident], event: &Arc<Event>) {
        self.watcher.complete_at(Fence::after(&self.runtime, arrays), event);
    }

    /// A list of this device alone.
    pub fn as_list(&self) -> &[Handle<Self>] {
        &self.memory.devices
    }

    /// Prints each new finding to standard error, since PJRT has no channel for warnings.
    pub fn show_findings(&self) {
        let mut shown = lock(&self.shown);
        for finding in self.runtime.findings() {
            if !shown.contains(&finding) {
                tooling::show(&self.runtime, &finding);
                shown.push(finding);
            }
        }
    }
}

/// Whether `runtime` is a real GPU, and not the CPU or the simulator.
pub fn is_gpu(runtime: &minxla::Device) -> bool {
    tooling::target(runtime).is_some_and(|(_, is_real)| is_real)
}

entries! {
    PJRT_DeviceDescription_Id(args) { args.id = 0 }
    PJRT_DeviceDescription_ProcessIndex(args) { args.process_index = 0 }
    PJRT_DeviceDescription_Attributes(args) { (args.attributes, args.num_attributes) = lend(&[]) }
    PJRT_DeviceDescription_Kind(args) {
        (args.device_kind, args.device_kind_size) =
            lend_text(&args.device_description.get()?.kind)
    }
    PJRT_DeviceDescription_DebugString(args) {
        (args.debug_string, args.debug_string_size) = lend_text("minxla:0")
    }
    PJRT_DeviceDescription_ToString(args) {
        (args.to_string, args.to_string_size) = lend_text("MinxlaDevice(id=0)")
    }

    PJRT_Device_GetDescription(args) {
        args.device_description = Handle::borrowing(&args.device.share()?)
    }
    PJRT_Device_GetAttributes(args) {
        (args.attributes, args.num_attributes) = lend(&[]);
        args.device_attributes = null_mut();
        args.attributes_deleter = Some(free_nothing)
    }
    PJRT_Device_IsAddressable(args) { args.is_addressable = true }
    PJRT_Device_LocalHardwareId(args) { args.local_hardware_id = args.device.get()?.ordinal }
    PJRT_Device_AddressableMemories(args) {
        (args.memories, args.num_memories) = lend(&args.device.get()?.memories)
    }
    PJRT_Device_DefaultMemory(args) { args.memory = Handle::borrowing(&args.device.get()?.memory) }
    PJRT_Device_MemoryStats(args) {
        let device = args.device.share()?;
        let usage = device.runtime.memory();
        *args = PJRT_Device_MemoryStats_Args {
            struct_size: args.struct_size,
            extension_start: args.extension_start,
            device: Handle::borrowing(&device),
            bytes_in_use: usage.in_use as i64,
            peak_bytes_in_use: usage.peak as i64,
            peak_bytes_in_use_is_set: true,
            pool_bytes: (usage.in_use + usage.idle) as i64,
            pool_bytes_is_set: true,
            bytes_limit: usage.limit.unwrap_or(0).try_into().unwrap_or(i64::MAX),
            bytes_limit_is_set: usage.limit.is_some(),
            // SAFETY: it holds only numbers, flags and pointers.
            ..unsafe { std::mem::zeroed() }
        }
    }

    // A null event means that the device tracks nothing. XLA aborts if either of these fails.
    PJRT_Device_CreateAsyncTrackingEvent(args) { args.event = null_mut() }
    PJRT_AsyncTrackingEvent_Destroy(_) {}
}
