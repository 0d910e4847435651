//! The plugin and its clients.

use crate::boundary::{entries, lend, lend_text, list};
use crate::error::{lack, misuse};
use crate::sys::*;
use crate::{Constant, Device, Handle};
use minxla::Result;
use minxla_compiler::stablehlo::NEWEST_VERSION;
use std::sync::Arc;

/// A client, which has one device.
pub struct Client {
    pub device: Arc<Device>,
}

impl Client {
    fn create(args: &PJRT_Client_Create_Args) -> Result<Self> {
        let mut builder = minxla::Device::builder();
        // SAFETY: the caller vouches for its options.
        for option in unsafe { list(args.create_options, args.num_options) }? {
            // SAFETY: the caller vouches for their names too.
            let name = unsafe { list(option.name.cast::<u8>(), option.name_size) }?;
            // JAX passes every plugin options of its own, so an unknown one is no error.
            if name == b"quiet" && option.type_ == PJRT_NamedValue_kBool {
                // SAFETY: the type says which member of the union is set.
                builder = builder.quiet(unsafe { option.__bindgen_anon_1.bool_value });
            }
        }
        Ok(Self { device: Device::new(builder.open()?) })
    }

    fn lookup_device(&self, id: i32) -> Result<Handle<Device>> {
        if id != 0 {
            return Err(misuse(format!("minxla has one device, and its number is 0, not {id}")));
        }
        Ok(Handle::borrowing(&self.device))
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
    PJRT_Client_ProcessIndex(args) { args.process_index = 0 }
    // Only collectives need news of other processes, and XLA aborts if this fails.
    PJRT_Client_UpdateGlobalProcessInfo(_) {}
    PJRT_Client_Devices(args) {
        (args.devices, args.num_devices) = lend(args.client.get()?.device.as_list())
    }
    PJRT_Client_AddressableDevices(args) {
        (args.addressable_devices, args.num_addressable_devices) =
            lend(args.client.get()?.device.as_list())
    }
    PJRT_Client_AddressableMemories(args) {
        (args.addressable_memories, args.num_addressable_memories) =
            lend(&args.client.get()?.device.memories)
    }
    PJRT_Client_LookupDevice(args) { args.device = args.client.get()?.lookup_device(args.id)? }
    PJRT_Client_LookupAddressableDevice(args) {
        let client = args.client.get()?;
        args.addressable_device = client.lookup_device(args.local_hardware_id.saturating_sub(client.device.ordinal))?
    }
    PJRT_Client_DefaultDeviceAssignment(args) {
        if [args.num_replicas, args.num_partitions] != [1, 1] {
            return Err(lack("programs for several devices"));
        }
        if args.default_assignment_size == 0 || args.default_assignment.is_null() {
            return Err(misuse("there is no room for the assignment"));
        }
        // SAFETY: the caller has made room for at least one number.
        unsafe { args.default_assignment.write(0) }
    }
}
