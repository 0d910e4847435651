//! The plugin and its clients.

use crate::boundary::{entries, lend, lend_text, list};
use crate::error::misuse;
use crate::store::LentStore;
use crate::sys::*;
use crate::{Constant, Device, Handle, Memory};
use minxla::Result;
use minxla::tooling::{Cluster, World};
use minxla_compiler::stablehlo::NEWEST_VERSION;
use std::sync::Arc;

/// The devices of one job.
pub struct Client {
    pub world: Arc<World>,
    process: usize,
    /// By their ids, with those of other processes.
    devices: Vec<Arc<Device>>,
    handles: Vec<Handle<Device>>,
    local_handles: Vec<Handle<Device>>,
    memories: Vec<Handle<Memory>>,
    store: Option<Arc<LentStore>>,
}

impl Client {
    fn create(args: &PJRT_Client_Create_Args) -> Result<Self> {
        let mut builder = minxla::Device::builder();
        let (mut process, mut process_count) = (0, 1);
        // SAFETY: the caller vouches for its options, and the type of each says which member of the union is set.
        unsafe {
            for option in list(args.create_options, args.num_options)? {
                let value = &option.__bindgen_anon_1;
                #[expect(non_upper_case_globals)]
                match (list(option.name.cast::<u8>(), option.name_size)?, option.type_) {
                    (b"quiet", PJRT_NamedValue_kBool) => builder = builder.quiet(value.bool_value),
                    (b"node_id", PJRT_NamedValue_kInt64) => process = value.int64_value as usize,
                    (b"num_nodes", PJRT_NamedValue_kInt64) => {
                        process_count = value.int64_value as usize
                    }
                    (b"visible_devices", PJRT_NamedValue_kInt64List) => {
                        let numbers = list(value.int64_array_value, option.value_size)?;
                        builder = builder.gpus(numbers.iter().map(|&it| it as u32));
                    }
                    // JAX passes every plugin options of its own.
                    _ => {}
                }
            }
        }
        if process >= process_count {
            return Err(misuse(format!("there is no process {process} among {process_count}")));
        }
        let store = (process_count > 1).then(|| LentStore::new(args)).transpose()?;
        let cluster = store.clone().map(|store| Cluster { store, process, process_count });
        let world = World::new(&builder.open_all()?, cluster)?;

        let devices =
            Vec::from_iter(world.members().iter().enumerate().map(|(id, it)| Device::new(id, it)));
        let locals = || devices.iter().filter(|device| device.process == process);
        Ok(Self {
            handles: devices.iter().map(Handle::borrowing).collect(),
            local_handles: locals().map(Handle::borrowing).collect(),
            memories: locals().map(|device| Handle::borrowing(&device.memory)).collect(),
            world,
            process,
            devices,
            store,
        })
    }

    pub fn device(&self, id: usize) -> Result<&Arc<Device>> {
        let count = self.devices.len();
        self.devices.get(id).ok_or_else(|| misuse(format!("there is no device {id} among {count}")))
    }

    fn locals(&self) -> impl Iterator<Item = &Arc<Device>> {
        self.devices.iter().filter(|device| device.process == self.process)
    }

    /// The device of `memory`, or else `device`, or if both are null, the first.
    pub fn destination(
        &self,
        memory: &Handle<Memory>,
        device: &Handle<Device>,
    ) -> Result<Arc<Device>> {
        let first =
            || self.locals().next().cloned().ok_or_else(|| misuse("the client has no device"));
        memory.get().and_then(Memory::device).or_else(|_| device.share()).or_else(|_| first())
    }

    /// The devices for a program that does not say which `count` it wants: this process's, if they suffice.
    pub fn default_ids(&self, count: usize) -> Result<Vec<usize>> {
        if count > self.devices.len() {
            let message =
                format!("the program is for {count} devices, and there are {}", self.devices.len());
            return Err(
                misuse(message).with_fix("set MINXLA_DEVICE_COUNT, to have more of cpu or sim")
            );
        }
        let own = Vec::from_iter(self.locals().map(|device| device.id).take(count));
        Ok(if own.len() == count { own } else { (0..count).collect() })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.store.iter().for_each(|store| store.close());
    }
}

/// A client writes its programs in the StableHLO that this names.
static ATTRIBUTES: Constant<[PJRT_NamedValue; 1]> = {
    let name = "stablehlo_current_version";
    Constant([PJRT_NamedValue {
        struct_size: size_of::<PJRT_NamedValue>(),
        extension_start: std::ptr::null_mut(),
        name: name.as_ptr().cast(),
        name_size: name.len(),
        type_: PJRT_NamedValue_kInt64List,
        __bindgen_anon_1: PJRT_NamedValue__bindgen_ty_1 {
            int64_array_value: NEWEST_VERSION.as_ptr(),
        },
        value_size: NEWEST_VERSION.len(),
    }])
};

entries! {
    PJRT_Plugin_Initialize(_) {}
    PJRT_Plugin_Attributes(args) { (args.attributes, args.num_attributes) = lend(&ATTRIBUTES.0) }
    PJRT_Client_Create(args) { args.client = Handle::owning(Client::create(args)?) }
    PJRT_Client_Destroy(args) {
        // SAFETY: the caller gives up a handle that it owns.
        unsafe { args.client.destroy() }
    }
    PJRT_Client_PlatformName(args) {
        (args.platform_name, args.platform_name_size) = lend_text("minxla")
    }
    PJRT_Client_PlatformVersion(args) {
        let version = concat!("minxla ", env!("CARGO_PKG_VERSION"));
        (args.platform_version, args.platform_version_size) = lend_text(version)
    }
    PJRT_Client_ProcessIndex(args) { args.process_index = args.client.get()?.process as i32 }
    // A roll call tells more than this news of other processes, and XLA aborts if it fails.
    PJRT_Client_UpdateGlobalProcessInfo(_) {}
    PJRT_Client_Devices(args) { (args.devices, args.num_devices) = lend(&args.client.get()?.handles) }
    PJRT_Client_AddressableDevices(args) {
        (args.addressable_devices, args.num_addressable_devices) =
            lend(&args.client.get()?.local_handles)
    }
    PJRT_Client_AddressableMemories(args) {
        (args.addressable_memories, args.num_addressable_memories) = lend(&args.client.get()?.memories)
    }
    PJRT_Client_LookupDevice(args) {
        args.device = Handle::borrowing(args.client.get()?.device(args.id as usize)?)
    }
    PJRT_Client_LookupAddressableDevice(args) {
        let number = args.local_hardware_id;
        let found = args.client.get()?.locals().find(|device| device.ordinal == number);
        let found = found.ok_or_else(|| misuse(format!("this process has no device {number}")))?;
        args.addressable_device = Handle::borrowing(found)
    }
    PJRT_Client_DefaultDeviceAssignment(args) {
        let count = (args.num_replicas as usize).saturating_mul(args.num_partitions as usize);
        let ids = args.client.get()?.default_ids(count)?;
        if args.default_assignment_size < count || args.default_assignment.is_null() {
            return Err(misuse("there is no room for the assignment"));
        }
        for (rank, id) in ids.into_iter().enumerate() {
            // SAFETY: the caller has made room for that many numbers.
            unsafe { args.default_assignment.add(rank).write(id as i32) }
        }
    }
}
