//! Sharing device memory with the program that embeds minxla.

use super::{Array, Node, State, evaluate};
use crate::backend::Buffer;
use crate::{DType, Device, Result};
use minxla_compiler::Type;
use minxla_compiler::ops::invalid;
use std::sync::Arc;

impl Array {
    /// The array whose elements lie in row-major order at `address` on `device`, with no copy. It is
    /// tied to `device`. `owner` is dropped once no more work on that memory will be queued. The
    /// address must be a multiple of 256, as the start of every CUDA allocation is, or on the CPU of 16.
    /// Any other gives an error.
    ///
    /// # Safety
    ///
    /// The memory must be readable by `device` and large enough, and each `bool` in it 0 or 1. It must
    /// not change or be freed before `owner` is dropped and the work queued by then is done. Work on
    /// the device's [stream](crate::DeviceBuilder::stream) is in order with that; for any other,
    /// [synchronise](Device::synchronize).
    #[track_caller]
    pub unsafe fn from_device_address(
        device: &Device,
        address: u64,
        shape: impl AsRef<[usize]>,
        dtype: DType,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let ty = Type::new(dtype, shape.as_ref());
        let alignment = device.store().alignment();
        let checked = match address.is_multiple_of(alignment) && address > 0 || ty.is_empty() {
            true => ty.check(),
            false => {
                Err(format!("the address {address:#x} is not a positive multiple of {alignment}"))
            }
        };
        Self::new(checked.map_err(|why| invalid("from_device_address", &[&ty], &why)).map(|()| {
            let buffer = Buffer::borrowed(device.store(), address, ty.bytes(), Box::new(owner));
            Node::new(ty, Some(device.clone()), State::Resident(Arc::new(buffer)))
        }))
    }

    /// Queues its computation, and returns where its elements will lie in row-major order. It must be
    /// [tied](Self::to_device) to a device. The memory is to be read only, and is reused by work that
    /// is queued after the last clone of this array is dropped.
    pub fn device_address(&self) -> Result<u64> {
        let node = self.node()?;
        let untied = || {
            invalid("device_address", &[&node.ty], "it is tied to no device")
                .with_fix("call `to_device`")
        };
        let device = node.device.as_ref().ok_or_else(untied)?;
        evaluate(std::slice::from_ref(node), device)?;
        node.buffer(device)?.lend()
    }
}
