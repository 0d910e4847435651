//! Buffers, and copies to and from the host.

use crate::boundary::{catch_panic, entries, lend, list};
use crate::dispatch::Value;
use crate::error::misuse;
use crate::shape::{self, Shape};
use crate::strides::Strides;
use crate::sys::*;
use crate::{Device, Event, Handle, Layout, lock, sharing};
use minxla::Result;
use minxla::tooling::{Resident, host_vector};
use std::sync::{Arc, Mutex};

pub struct Buffer {
    pub shape: Arc<Shape>,
    pub device: Arc<Device>,
    /// `None` once it has been deleted or donated.
    value: Mutex<Option<Value>>,
    ready: Arc<Event>,
    /// One for each external reference. Memory that is shared is never overwritten by a donation.
    lent: Mutex<Vec<Resident>>,
}

impl Buffer {
    pub fn new(device: &Arc<Device>, shape: Arc<Shape>, value: Value, ready: Arc<Event>) -> Self {
        Self {
            shape,
            device: device.clone(),
            value: Mutex::new(Some(value)),
            ready,
            lent: Mutex::default(),
        }
    }

    /// A buffer of `bytes`, which are in the layout of `shape`.
    fn upload(device: &Arc<Device>, shape: Arc<Shape>, bytes: &[u8]) -> Result<Self> {
        let resident = Resident::new(device.runtime()?, shape.physical_type(), bytes)?;
        Self::holding(device, shape, resident)
    }

    pub fn holding(device: &Arc<Device>, shape: Arc<Shape>, resident: Resident) -> Result<Self> {
        let ready = Arc::default();
        device.complete_after(std::slice::from_ref(&resident), &ready)?;
        Ok(Self::new(device, shape, Value::Queued(resident), ready))
    }

    /// Whether the caller should read it in place. Ctrl-C cannot stop a wait for its address.
    fn is_on_cpu(&self) -> bool {
        let is_launched = lock(&self.value).as_ref().is_some_and(|value| !value.is_pending());
        self.device.is_cpu && self.shape.layout.is_row_major() && is_launched
    }

    fn address(&self) -> Result<usize> {
        let lent = lock(&self.lent).last().cloned();
        let resident = lent.map_or_else(|| self.value()?.wait(), Ok)?;
        sharing::offer(&resident);
        Ok(resident.lend()? as usize)
    }

    pub fn value(&self) -> Result<Value> {
        let gone = || misuse(format!("this {} has been deleted or donated", self.shape.ty));
        lock(&self.value).clone().ok_or_else(gone)
    }

    pub fn delete(&self) {
        lock(&self.value).take();
    }

    /// The header would allow refusing a copy on the same device, and one to another client.
    fn copy_to(&self, device: &Arc<Device>) -> Result<Self> {
        let value = self.value()?;
        if Arc::ptr_eq(device, &self.device) {
            return Self::holding(device, self.shape.clone(), value.wait()?.duplicate()?);
        }
        Self::upload(device, self.shape.clone(), value.wait()?.download()?.bytes())
    }
}

fn from_host(args: &PJRT_Client_BufferFromHostBuffer_Args) -> Result<Buffer> {
    let device = &args.client.get()?.destination(&args.memory, &args.device)?;
    // SAFETY: the caller vouches for its dimensions.
    let ty = shape::array_type(args.type_, unsafe { list(args.dims, args.num_dims) }?)?;
    // SAFETY: the caller vouches for its layout.
    let layout = unsafe { Layout::from_c(&ty, args.device_layout) }?;
    let layout = layout.unwrap_or_else(|| Layout::row_major(ty.rank()));
    let size = ty.bytes();
    let shape = Arc::new(Shape::new(ty, layout));
    // SAFETY: the caller vouches for its strides.
    let strides =
        Strides::given(&shape, unsafe { list(args.byte_strides, args.num_byte_strides) }?)?;

    let data = args.data.cast::<u8>();
    if strides.is_contiguous() || data.is_null() {
        // SAFETY: unless it is null, the caller has these bytes there.
        return Buffer::upload(device, shape, unsafe { list(data, size) }?);
    }
    let mut bytes = host_vector(size)?;
    for (offset, length) in strides.runs() {
        // SAFETY: the caller has an element wherever its strides lead.
        bytes.extend(unsafe { list(data.offset(offset), length) }?);
    }
    Buffer::upload(device, shape, &bytes)
}

/// A copy to the caller's memory, which stays valid until the copy's event completes.
struct Download {
    value: Value,
    destination: *mut u8,
    strides: Strides,
}

// SAFETY: the caller leaves the destination alone until the event completes, on whichever thread.
unsafe impl Send for Download {}

impl Download {
    fn run(self) -> Result<()> {
        let mut runs = self.strides.runs();
        // What is left of the current run.
        let (mut offset, mut length) = (0, 0);
        self.value.wait()?.read(&mut |mut piece| {
            while !piece.is_empty() {
                if length == 0 {
                    (offset, length) = runs.next().expect("the runs cover the array");
                }
                let part;
                (part, piece) = piece.split_at(length.min(piece.len()));
                // SAFETY: a layout has no gaps, so the run lies within the size that `to_host` checked.
                unsafe { self.destination.offset(offset).copy_from(part.as_ptr(), part.len()) };
                offset += part.len() as isize;
                length -= part.len();
            }
        })
    }
}

fn to_host(args: &mut PJRT_Buffer_ToHostBuffer_Args) -> Result<()> {
    let buffer = args.src.get()?;
    let Shape { ty, layout, .. } = &*buffer.shape;
    // SAFETY: the caller vouches for its layout.
    let host_layout = unsafe { Layout::from_c(ty, args.host_layout) }?;
    if args.dst.is_null() {
        // The caller asks only for the size.
        args.dst_size = ty.bytes();
        args.event = Handle::NULL;
        return Ok(());
    }
    if args.dst_size < ty.bytes() {
        return Err(misuse(format!("a {ty} does not fit in {} bytes", args.dst_size)));
    }

    let download = Download {
        value: buffer.value()?,
        destination: args.dst.cast(),
        strides: Strides::dense(&buffer.shape, host_layout.as_ref().unwrap_or(layout)),
    };
    let copied = Arc::<Event>::default();
    if !buffer.ready.is_ready() {
        // JAX checks for Ctrl-C while it waits for an event, but cannot while it is in this call.
        let copied = copied.clone();
        buffer.ready.on_ready(move |_| copied.complete(&catch_panic(|| download.run())));
    } else {
        download.run()?;
        copied.complete(&Ok(()));
    }
    args.event = Handle::owning(copied);
    Ok(())
}

entries! {
    PJRT_Client_BufferFromHostBuffer(args) {
        args.buffer = Handle::owning(from_host(args)?);
        args.done_with_host_buffer = Handle::owning(Event::completed(Ok(())))
    }
    PJRT_Buffer_ToHostBuffer(args) { to_host(args)? }
    PJRT_Buffer_CopyToDevice(args) {
        args.dst_buffer = Handle::owning(args.buffer.get()?.copy_to(&args.dst_device.share()?)?)
    }
    PJRT_Buffer_CopyToMemory(args) {
        let device = args.dst_memory.get()?.device()?;
        args.dst_buffer = Handle::owning(args.buffer.get()?.copy_to(&device)?)
    }
    PJRT_Buffer_Destroy(args) {
        // SAFETY: the caller gives up a handle that it owns.
        unsafe { args.buffer.destroy() }
    }
    PJRT_Buffer_Delete(args) { args.buffer.get()?.delete() }
    PJRT_Buffer_IsDeleted(args) { args.is_deleted = lock(&args.buffer.get()?.value).is_none() }
    PJRT_Buffer_ReadyEvent(args) {
        let buffer = args.buffer.get()?;
        let ready = buffer.value().map(|_| buffer.ready.clone());
        args.event = Handle::owning(ready.unwrap_or_else(|gone| Event::completed(Err(gone)).into()))
    }
    PJRT_Buffer_ElementType(args) {
        args.type_ = shape::element_type(args.buffer.get()?.shape.ty.dtype)
    }
    PJRT_Buffer_Dimensions(args) {
        (args.dims, args.num_dims) = lend(&args.buffer.get()?.shape.dimensions)
    }
    PJRT_Buffer_UnpaddedDimensions(args) {
        (args.unpadded_dims, args.num_dims) = lend(&args.buffer.get()?.shape.dimensions)
    }
    PJRT_Buffer_DynamicDimensionIndices(args) {
        (args.dynamic_dim_indices, args.num_dynamic_dims) = lend(&[])
    }
    PJRT_Buffer_GetMemoryLayout(args) {
        let layout = &args.buffer.get()?.shape.layout;
        let (minor_to_major, minor_to_major_size) = lend(&layout.minor_to_major);
        args.layout.struct_size = size_of_val(&args.layout);
        args.layout.extension_start = std::ptr::null_mut();
        args.layout.type_ = PJRT_Buffer_MemoryLayout_Type_Tiled;
        args.layout.__bindgen_anon_1.tiled = PJRT_Buffer_MemoryLayout_Tiled {
            struct_size: size_of::<PJRT_Buffer_MemoryLayout_Tiled>(),
            extension_start: std::ptr::null_mut(),
            minor_to_major,
            minor_to_major_size,
            tile_dims: std::ptr::null(),
            tile_dim_sizes: std::ptr::null(),
            num_tiles: 0,
        }
    }
    PJRT_Buffer_OnDeviceSizeInBytes(args) {
        args.on_device_size_in_bytes = args.buffer.get()?.shape.ty.bytes()
    }
    PJRT_Buffer_Device(args) { args.device = Handle::borrowing(&args.buffer.get()?.device) }
    PJRT_Buffer_Memory(args) {
        args.memory = Handle::borrowing(&args.buffer.get()?.device.memory)
    }
    PJRT_Buffer_IsOnCpu(args) { args.is_on_cpu = args.buffer.get()?.is_on_cpu() }
    PJRT_Buffer_UnsafePointer(args) { args.buffer_pointer = args.buffer.get()?.address()? }
    PJRT_Buffer_OpaqueDeviceMemoryDataPointer(args) {
        args.device_memory_ptr = std::ptr::with_exposed_provenance_mut(args.buffer.get()?.address()?)
    }
    PJRT_Buffer_IncreaseExternalReferenceCount(args) {
        let buffer = args.buffer.get()?;
        let resident = buffer.value()?.wait()?;
        lock(&buffer.lent).push(resident)
    }
    PJRT_Buffer_DecreaseExternalReferenceCount(args) {
        let resident = lock(&args.buffer.get()?.lent).pop();
        resident.ok_or_else(|| misuse("the buffer has no external reference"))?
    }
}
