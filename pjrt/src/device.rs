//! Devices. A device also serves as its own `PJRT_DeviceDescription`.

use crate::boundary::{entries, free_nothing, lend, lend_text};
use crate::error::misuse;
use crate::sys::*;
use crate::watcher::Watcher;
use crate::{Event, Handle, Memory, lock, profiler};
use minxla::tooling::{self, Fence, Member, Resident};
use minxla::{Diagnostic, Result};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

/// One of the job's devices, with what PJRT asks of it.
pub struct Device {
    pub id: usize,
    pub process: usize,
    /// It is `None` for one of another process.
    runtime: Option<minxla::Device>,
    pub is_cpu: bool,
    /// CUDA's number for it, or else its id.
    pub ordinal: i32,
    pub watcher: Watcher,
    pub memory: Arc<Memory>,
    /// The memories that it can address.
    pub memories: [Handle<Memory>; 1],
    /// JAX's `device_kind`, `str` and `repr`.
    kind: String,
    name: String,
    representation: String,
    /// The findings that have been printed.
    shown: Mutex<Vec<Diagnostic>>,
}

impl Device {
    pub fn new(id: usize, member: &Member) -> Arc<Self> {
        let runtime = member.device.as_ref();
        let number = runtime.and_then(|it| tooling::name(it).strip_prefix("cuda:")?.parse().ok());
        let device = Arc::new_cyclic(|this| {
            let memory = Arc::new(Memory::new(this, id));
            Self {
                id,
                process: member.process,
                runtime: runtime.cloned(),
                is_cpu: runtime.is_some_and(|it| tooling::target(it).is_none()),
                ordinal: number.unwrap_or(id as i32),
                watcher: Watcher::new(runtime.is_some_and(is_gpu)),
                memories: [Handle::borrowing(&memory)],
                memory,
                kind: member.description.clone(),
                name: format!("minxla:{id}"),
                representation: format!("MinxlaDevice(id={id})"),
                shown: Mutex::default(),
            }
        });
        device.show_findings();
        profiler::register(&device);
        device
    }

    pub fn runtime(&self) -> Result<&minxla::Device> {
        self.runtime
            .as_ref()
            .ok_or_else(|| misuse(format!("{} belongs to process {}", self.name, self.process)))
    }

    /// Completes `event` once all of `arrays` have their values.
    pub fn complete_after(&self, arrays: &[Resident], event: &Arc<Event>) -> Result<()> {
        self.watcher.complete_at(Fence::after(self.runtime()?, arrays), event);
        Ok(())
    }

    /// Prints each new finding to standard error, since PJRT has no channel for warnings.
    pub fn show_findings(&self) {
        let Some(runtime) = &self.runtime else { return };
        let mut shown = lock(&self.shown);
        for finding in runtime.findings() {
            if !shown.contains(&finding) {
                tooling::show(runtime, &finding);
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
    PJRT_DeviceDescription_Id(args) { args.id = args.device_description.get()?.id as i32 }
    PJRT_DeviceDescription_ProcessIndex(args) {
        args.process_index = args.device_description.get()?.process as i32
    }
    PJRT_DeviceDescription_Attributes(args) { (args.attributes, args.num_attributes) = lend(&[]) }
    PJRT_DeviceDescription_Kind(args) {
        (args.device_kind, args.device_kind_size) =
            lend_text(&args.device_description.get()?.kind)
    }
    PJRT_DeviceDescription_DebugString(args) {
        (args.debug_string, args.debug_string_size) = lend_text(&args.device_description.get()?.name)
    }
    PJRT_DeviceDescription_ToString(args) {
        (args.to_string, args.to_string_size) =
            lend_text(&args.device_description.get()?.representation)
    }

    PJRT_Device_GetDescription(args) {
        args.device_description = Handle::borrowing(&args.device.share()?)
    }
    PJRT_Device_GetAttributes(args) {
        (args.attributes, args.num_attributes) = lend(&[]);
        args.device_attributes = null_mut();
        args.attributes_deleter = Some(free_nothing)
    }
    PJRT_Device_IsAddressable(args) { args.is_addressable = args.device.get()?.runtime.is_some() }
    PJRT_Device_LocalHardwareId(args) { args.local_hardware_id = args.device.get()?.ordinal }
    PJRT_Device_AddressableMemories(args) {
        (args.memories, args.num_memories) = lend(&args.device.get()?.memories)
    }
    PJRT_Device_DefaultMemory(args) { args.memory = Handle::borrowing(&args.device.get()?.memory) }
    PJRT_Device_MemoryStats(args) {
        let device = args.device.share()?;
        let usage = device.runtime()?.memory();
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
