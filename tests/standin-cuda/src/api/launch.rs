//! `cuLaunchKernel` and `cuLaunchKernelEx`, and their two ways of passing arguments. Both are copied
//! during the call.

use super::{in_context, tensor_map};
use crate::capture::submit;
use crate::context::Context;
use crate::driver::Driver;
use crate::graph::NodeWork;
use crate::queue::Needs;
use crate::status::{Status, non_null, require};
use minxla_ptx::{Argument, Geometry, TensorMap};
use minxla_sim::{Function, Options};
use minxla_standin_common::{Error, Result};
use std::ops::Range;
use std::slice;
use std::sync::Arc;

const EXTRA_END: usize = 0;
const EXTRA_BUFFER: usize = 1;
const EXTRA_BUFFER_SIZE: usize = 2;

const ATTRIBUTE_IGNORE: u32 = 0;
const ATTRIBUTE_CLUSTER_DIMENSION: u32 = 4;

/// `CUlaunchConfig`
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: usize,
    attributes: *const Attribute,
    attribute_count: u32,
}

/// `CUlaunchAttribute`, with its union as the shape of a cluster.
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    cluster: [u32; 3],
    rest: [u32; 13],
}

impl Config {
    /// The shape of a cluster, if an attribute gives one.
    ///
    /// # Safety
    /// The list of attributes is null, or as long as it says.
    unsafe fn cluster(&self) -> Result<Option<[u32; 3]>> {
        let mut cluster = None;
        for index in 0..self.attribute_count as usize {
            require(!self.attributes.is_null(), "the list of attributes is null")?;
            // SAFETY: the index is within the list.
            let attribute = unsafe { &*self.attributes.add(index) };
            match attribute.id {
                ATTRIBUTE_IGNORE => {}
                ATTRIBUTE_CLUSTER_DIMENSION => cluster = Some(attribute.cluster),
                id => {
                    let what = format_args!("launch attribute {id}");
                    return Err(Error::unmodelled(Status::NotSupported, what));
                }
            }
        }
        Ok(cluster)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: usize,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: usize,
    pointers: *const *const u8,
    extra: *const *const u8,
) -> u32 {
    let config = Config {
        grid: [grid_x, grid_y, grid_z],
        block: [block_x, block_y, block_z],
        shared_bytes,
        stream,
        attributes: std::ptr::null(),
        attribute_count: 0,
    };
    // SAFETY: both lists are the caller's, and there are no attributes.
    unsafe { launch("cuLaunchKernel", Some(&config), function, pointers, extra) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernelEx(
    config: Option<&Config>,
    function: usize,
    pointers: *const *const u8,
    extra: *const *const u8,
) -> u32 {
    // SAFETY: all three lists are the caller's.
    unsafe { launch("cuLaunchKernelEx", config, function, pointers, extra) }
}

/// # Safety
/// As for [`arguments`] and [`Config::cluster`].
unsafe fn launch(
    symbol: &str,
    config: Option<&Config>,
    function: usize,
    pointers: *const *const u8,
    extra: *const *const u8,
) -> u32 {
    let geometry = |config: &Config| Geometry::new(config.grid, config.block, config.shared_bytes);
    let details = config.and_then(|config| {
        let bare = Launch { function, geometry: geometry(config), arguments: Vec::new() };
        Driver::with(|driver| Ok(bare.describe(driver.current()?))).ok()
    });
    in_context(symbol, details.unwrap_or_else(|| "?".into()), |context| {
        let config = non_null(config)?;
        // SAFETY: the caller's.
        let launch = unsafe {
            Launch::new(context, function, geometry(config), config.cluster()?, pointers, extra)
        };
        submit(context, config.stream, NodeWork::Kernel(launch?))
    })
}

/// A kernel and the values of its arguments.
#[derive(Clone)]
pub struct Launch {
    function: usize,
    geometry: Geometry,
    arguments: Vec<Argument>,
}

impl Launch {
    /// # Safety
    /// As for [`arguments`].
    pub(super) unsafe fn new(
        context: &mut Context,
        function: usize,
        geometry: Geometry,
        cluster: Option<[u32; 3]>,
        pointers: *const *const u8,
        extra: *const *const u8,
    ) -> Result<Self> {
        let kernel = context.kernels.get(function)?;
        kernel.check_launch(&geometry)?;
        let geometry = Geometry { cluster: kernel.cluster(geometry.grid, cluster)?, ..geometry };
        let parameters = kernel.parameters()?;
        // SAFETY: the caller's.
        let arguments = unsafe { arguments(context, &parameters, pointers, extra) }?;
        Ok(Self { function, geometry, arguments })
    }

    pub fn describe(&self, context: &mut Context) -> String {
        let Geometry { grid, block, shared_bytes, .. } = self.geometry;
        let name = context.kernels.get(self.function).map_or("?", |it| it.name());
        format!("{name} grid={grid:?} block={block:?} shared={shared_bytes}")
    }

    /// The bits of each argument that is a number or an address.
    pub fn scalars(&self) -> impl Iterator<Item = u64> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Scalar { bits, .. } => Some(*bits),
            Argument::Struct(_) | Argument::TensorMap(_) => None,
        })
    }

    /// Looks up its kernel, and what must outlive a run of that.
    pub fn prepare(self, context: &mut Context) -> Result<(Prepared, Needs)> {
        let kernel = context.kernels.get(self.function)?.clone();
        let allocations = allocations_behind(context, &self.arguments)?;
        let needs = Needs { name: kernel.name().into(), allocations, module: Some(kernel.module) };
        Ok((Prepared { function: kernel.function, launch: self }, needs))
    }

    /// Whether its kernel waits by itself for the one before it.
    pub fn waits(&self, context: &mut Context) -> Result<bool> {
        let module = context.kernels.get(self.function)?.module;
        Ok(context.modules.get(module)?.waits_for_earlier_kernels)
    }
}

/// A launch that needs its context no more.
pub struct Prepared {
    function: Arc<Function>,
    launch: Launch,
}

impl Prepared {
    pub fn run(&self) -> minxla_toolchain::Result<()> {
        let Launch { geometry, arguments, .. } = &self.launch;
        self.function.launch(geometry, arguments, &Options::default()).map(drop)
    }
}

/// # Safety
/// `pointers` is null or has a pointer for each parameter, and `extra` is as for [`packed`] or
/// null.
unsafe fn arguments(
    context: &mut Context,
    parameters: &[Range<usize>],
    pointers: *const *const u8,
    extra: *const *const u8,
) -> Result<Vec<Argument>> {
    if !extra.is_null() {
        require(pointers.is_null(), "the arguments come in both kernelParams and extra")?;
        // SAFETY: `extra` is not null.
        let buffer = unsafe { packed(extra) }?;
        let (given, wanted) = (buffer.len(), parameters.last().map_or(0, |last| last.end));
        require(given == wanted, format_args!("the arguments have {given} bytes, not {wanted}"))?;
        return parameters.iter().map(|place| argument(context, &buffer[place.clone()])).collect();
    }
    require(parameters.is_empty() || !pointers.is_null(), "the kernel needs arguments")?;
    let read = |(index, place): (usize, &Range<usize>)| {
        // SAFETY: there is a pointer for each parameter.
        let value = unsafe { *pointers.add(index) };
        require(!value.is_null(), format_args!("the pointer to argument {index} is null"))?;
        // SAFETY: it points to a value of the parameter's size.
        argument(context, unsafe { slice::from_raw_parts(value, place.len()) })
    };
    parameters.iter().enumerate().map(read).collect()
}

/// The buffer of arguments that `extra` names.
///
/// # Safety
/// `extra` holds keys and valid values in turn, and then [`EXTRA_END`].
unsafe fn packed<'a>(mut extra: *const *const u8) -> Result<&'a [u8]> {
    let (mut buffer, mut size) = (None, None);
    // SAFETY: each key but the last has a value after it, which is null or points to its kind.
    unsafe {
        while (*extra).addr() != EXTRA_END {
            let value = Some(*extra.add(1)).filter(|value| !value.is_null());
            match (*extra).addr() {
                EXTRA_BUFFER => buffer = value,
                EXTRA_BUFFER_SIZE => size = value.map(|size| *size.cast::<usize>()),
                _ => return Err(Status::InvalidValue.violation("a key in extra is unknown")),
            }
            extra = extra.add(2);
        }
        Ok(slice::from_raw_parts(non_null(buffer)?, non_null(size)?))
    }
}

fn argument(context: &mut Context, value: &[u8]) -> Result<Argument> {
    if value.len() as u64 == TensorMap::BYTES {
        return Ok(Argument::TensorMap(Box::new(tensor_map::decode(context, value)?)));
    }
    if value.len() > size_of::<u64>() {
        return Ok(Argument::Struct(value.to_vec()));
    }
    let bits = value.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    Ok(Argument::Scalar { bits, bytes: value.len() as u8 })
}

/// The allocations that the arguments point into. The simulator would let a kernel reach those of
/// other contexts too, so that is refused here.
fn allocations_behind(context: &Context, arguments: &[Argument]) -> Result<Vec<u64>> {
    let mut words = Vec::new();
    for argument in arguments {
        match argument {
            Argument::Scalar { bits, .. } => words.push(*bits),
            Argument::Struct(bytes) => {
                words.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes))
            }
            Argument::TensorMap(map) => {
                words.push(
                    context.holder(map.address, map.span().try_into().unwrap_or(usize::MAX))?,
                );
            }
        }
    }
    let mut allocations = Vec::new();
    for bits in words {
        match context.allocation_at(bits) {
            Some(allocation) => allocations.push(allocation.start),
            None => require(
                context.memory.read(bits, &mut [0]).is_err(),
                format_args!("{bits:#x} belongs to another context"),
            )?,
        }
    }
    Ok(allocations)
}
