//! Tensor maps and cluster launches, which came with sm_90.
//!
//! Drivers before CUDA 12.0 lack their functions, so those are optional symbols. Their types are
//! declared here because cudarc has them only under a later version feature than ours.

use super::api::{Failure, symbol};
use super::gpu::Gpu;
use crate::{Code, Diagnostic, Result};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS_st, CUfunction, CUstream};
use libloading::Library;
use minxla_ptx::{Argument, Fill, Swizzle, TensorMap};
use minxla_toolchain::{Version, driver};
use std::ffi::{c_uint, c_void};

const ENCODE: &str = "cuTensorMapEncodeTiled";
const LAUNCH: &str = "cuLaunchKernelEx";

const INTERLEAVE_NONE: c_uint = 0;
const L2_PROMOTION_128_BYTES: c_uint = 2;
const ATTRIBUTE_CLUSTER_DIMENSION: c_uint = 4;

type Encode = unsafe extern "C" fn(
    map: *mut EncodedMap,
    data_type: c_uint,
    rank: u32,
    address: u64,
    dims: *const u64,
    strides: *const u64,
    box_dims: *const u32,
    element_strides: *const u32,
    interleave: c_uint,
    swizzle: c_uint,
    l2_promotion: c_uint,
    fill: c_uint,
) -> u32;

type Launch = unsafe extern "C" fn(
    config: *const LaunchConfig,
    function: CUfunction,
    args: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> u32;

/// `CUtensorMap`
#[repr(C, align(128))]
pub(super) struct EncodedMap([u64; 16]);

/// `CUlaunchConfig`
#[repr(C)]
struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: CUstream,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
}

/// `CUlaunchAttribute`, whose value is a union of 64 bytes.
#[repr(C, align(8))]
struct LaunchAttribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 16],
}

/// The optional functions of a driver.
pub(super) struct Functions {
    encode: Option<Encode>,
    launch: Option<Launch>,
}

impl Functions {
    /// # Safety
    /// `library` must be a CUDA driver, and stay loaded.
    pub unsafe fn resolve(library: &Library) -> Self {
        // SAFETY: each field has the type that the driver's header gives its function.
        unsafe {
            Self { encode: symbol(library, ENCODE).ok(), launch: symbol(library, LAUNCH).ok() }
        }
    }

    /// Fails if the driver cannot encode tensor maps.
    pub fn require_tensor_maps(&self) -> Result<()> {
        self.encode.map(drop).ok_or_else(|| lacking(ENCODE))
    }
}

fn lacking(name: &str) -> Diagnostic {
    Diagnostic::new(Code::DriverTooOld, format!("the driver lacks {name}, which the kernel needs"))
        .with_fix(driver::UPGRADE_TO_12)
}

/// An argument in the form that the driver copies into a parameter.
pub(super) enum Parameter {
    Scalar(u64),
    Struct(Vec<u8>),
    TensorMap(Box<EncodedMap>),
}

impl Parameter {
    pub fn new(gpu: &Gpu, argument: &Argument) -> Result<Self> {
        Ok(match argument {
            Argument::Scalar { bits, .. } => Self::Scalar(bits.to_le()),
            Argument::Struct(bytes) => Self::Struct(bytes.clone()),
            Argument::TensorMap(map) => Self::TensorMap(encode(gpu, map)?),
        })
    }

    pub fn as_mut_ptr(&mut self) -> *mut c_void {
        match self {
            Self::Scalar(bits) => std::ptr::from_mut(bits).cast(),
            Self::Struct(bytes) => bytes.as_mut_ptr().cast(),
            Self::TensorMap(map) => map.0.as_mut_ptr().cast(),
        }
    }
}

fn encode(gpu: &Gpu, map: &TensorMap) -> Result<Box<EncodedMap>> {
    let encode = gpu.driver.api.hopper.encode.ok_or_else(|| lacking(ENCODE))?;
    map.check()?;
    let data_type = map.data_type().expect("`check` accepts only elements that have a data type");
    let swizzle = match map.swizzle {
        Swizzle::None => 0,
        Swizzle::Bytes32 => 1,
        Swizzle::Bytes64 => 2,
        Swizzle::Bytes128 => 3,
    };
    let fill = match map.fill {
        Fill::Zero => 0,
        Fill::Nan => 1,
    };
    let mut encoded = Box::new(EncodedMap([0; 16]));
    gpu.call(|_| {
        // SAFETY: `check` has shown that each list is as long as the rank demands. The call
        // writes one map, which is aligned.
        Failure::check(ENCODE, unsafe {
            encode(
                &raw mut *encoded,
                data_type,
                map.dims.len() as u32,
                map.address,
                map.dims.as_ptr(),
                map.strides.as_ptr(),
                map.box_dims.as_ptr(),
                map.element_strides.as_ptr(),
                INTERLEAVE_NONE,
                swizzle,
                L2_PROMOTION_128_BYTES,
                fill,
            )
        })
    })?;
    // CUTLASS and Triton clear this bit for small tensors, to work around these drivers.
    if gpu.driver.version <= Version(13, 1, 0) && map.span() < 128 << 10 {
        encoded.0[1] &= !(1 << 21);
    }
    Ok(encoded)
}

/// Queues `launch` on `stream`, with its blocks in clusters of the shape `cluster`.
///
/// # Safety
/// As for `cuLaunchKernel`.
pub(super) unsafe fn launch_clusters(
    gpu: &Gpu,
    stream: CUstream,
    launch: &CUDA_KERNEL_NODE_PARAMS_st,
    cluster: [u32; 3],
) -> Result<()> {
    let launch_ex = gpu.driver.api.hopper.launch.ok_or_else(|| lacking(LAUNCH))?;
    let mut attribute =
        LaunchAttribute { id: ATTRIBUTE_CLUSTER_DIMENSION, padding: 0, value: [0; 16] };
    attribute.value[..3].copy_from_slice(&cluster);
    let config = LaunchConfig {
        grid: [launch.gridDimX, launch.gridDimY, launch.gridDimZ],
        block: [launch.blockDimX, launch.blockDimY, launch.blockDimZ],
        shared_bytes: launch.sharedMemBytes,
        stream,
        attributes: &attribute,
        attribute_count: 1,
    };
    gpu.call(|_| {
        // SAFETY: the configuration and its attribute outlive the call. The rest is the caller's.
        Failure::check(LAUNCH, unsafe {
            launch_ex(&config, launch.func, launch.kernelParams, launch.extra)
        })
    })
}
