//! Single kernels: those of a plan with their operands, and any PTX.

use super::upload;
use crate::backend::{Buffer, KernelSource};
use crate::executor::PtxKernels;
use crate::{Code, DType, Device, Diagnostic, Result};
use minxla_compiler::{Graph, Literal, Type, plan};
use minxla_ptx::{Argument, Geometry, OperandMap};
use std::collections::btree_map::{BTreeMap, Entry};

/// A kernel, the buffers that it is launched on, and its arguments.
pub type Snapshot = (plan::Kernel, Vec<Literal>, Vec<RawArgument>);

/// Runs `graph` with the built-in kernels, and shows each as it is about to be launched for the first
/// time. A launch that fails is the last.
pub fn snapshots(device: &Device, graph: &Graph, inputs: &[Literal]) -> Result<Vec<Snapshot>> {
    let executable = device.with_kernels(graph, None, &Default::default(), |plan, kernels| {
        device.executable(plan, kernels)
    })?;
    let kernels = executable.kernels::<PtxKernels>().expect("it was made of those");
    let mut snapshots = BTreeMap::new();
    let inputs = upload(device, graph, inputs)?;
    let outcome = kernels.run_observed(&executable, &inputs, |kernel, addresses| {
        if let Entry::Vacant(entry) = snapshots.entry(kernel) {
            entry.insert(snapshot(device, &kernels.planned[kernel], addresses)?);
        }
        Ok(())
    });
    // A failure is what the caller is looking for, once there is a kernel to show for it.
    if snapshots.is_empty() {
        outcome?;
    }
    Ok(snapshots.into_values().collect())
}

/// Copies what `kernel` is about to read at `addresses`.
fn snapshot(device: &Device, kernel: &plan::Kernel, addresses: &[u64]) -> Result<Snapshot> {
    let workspace = Type::new(DType::F32, [kernel.workspace_bytes / size_of::<f32>()]);
    let types = kernel.inputs.iter().chain(&kernel.outputs).chain([&workspace]);
    let outputs = kernel.inputs.len()..kernel.operands();
    let mut buffers = Vec::new();
    let mut buffer_of = Vec::new();
    for (position, (ty, address)) in types.zip(addresses).enumerate() {
        // Operands that alias, as those of an update in place do, must share a buffer here too.
        if let Some(alias) = addresses[..position].iter().position(|earlier| earlier == address) {
            buffer_of.push(buffer_of[alias]);
            continue;
        }
        // Nothing has written an output yet, and the simulator refuses to read such memory.
        let mut bytes = Vec::new();
        if !outputs.contains(&position) && !ty.is_empty() {
            let memory = device.store();
            memory.download(*address, ty.bytes(), memory.record()?, &mut |piece| {
                bytes.extend(piece)
            })?;
        }
        bytes.resize(ty.bytes(), 0);
        let literal = Literal::from_bytes(ty.clone(), bytes);
        buffer_of.push(buffers.len());
        buffers.push(literal.map_err(|why| Diagnostic::new(Code::Internal, why))?);
    }
    Ok((kernel.clone(), buffers, arguments(kernel, &buffer_of)))
}

/// The arguments of `kernel`, given the position of the buffer that holds each of its operands.
fn arguments(kernel: &plan::Kernel, buffer_of: &[usize]) -> Vec<RawArgument> {
    let mut args = Vec::from_iter(buffer_of.iter().copied().map(RawArgument::Buffer));
    for OperandMap { operand, map } in &kernel.tensor_maps {
        let over_buffer = OperandMap { operand: buffer_of[*operand], map: map.clone() };
        args.push(RawArgument::TensorMap(over_buffer));
    }
    args
}

/// An argument of a raw kernel.
#[derive(Clone, Debug)]
pub enum RawArgument {
    /// The address of the buffer at this position.
    Buffer(usize),
    /// A number.
    Value(Argument),
    /// A tensor map whose operand is the position of a buffer.
    TensorMap(OperandMap),
}

impl RawArgument {
    /// The argument, given the `address` of the buffer at each position.
    pub fn resolve(&self, address: impl Fn(usize) -> u64) -> Argument {
        match self {
            Self::Buffer(at) => Argument::pointer(address(*at)),
            Self::Value(value) => value.clone(),
            Self::TensorMap(map) => Argument::TensorMap(Box::new(map.at(address(map.operand)))),
        }
    }
}

/// Launches the kernel `entry` of any PTX on copies of `buffers`, and returns them as it left them.
pub fn launch(
    device: &Device,
    (ptx, entry): (&str, &str),
    geometry: Geometry,
    args: &[RawArgument],
    buffers: &[Literal],
) -> Result<Vec<Literal>> {
    let source = KernelSource { ptx, entry, geometry, tensor_maps: &[], is_generated: false };
    let function = device.ptx()?.backend.load(source)?;
    let copies =
        buffers.iter().map(|it| device.upload(it.bytes())).collect::<Result<Vec<Buffer>>>()?;
    let resolve = |arg: &RawArgument| arg.resolve(|at| copies.get(at).map_or(0, Buffer::address));
    function.launch(
        &minxla_ptx::signature(ptx, entry)?.group_fields(args.iter().map(resolve).collect()),
    )?;
    device.synchronize()?;
    copies.iter().zip(buffers).map(|(copy, original)| copy.download(original.ty())).collect()
}

/// Launches a plan's `kernel` on `inputs`, and returns its outputs. Those and its workspace start
/// with all bits set, which as a float is NaN.
pub fn launch_planned(
    device: &Device,
    kernel: &plan::Kernel,
    inputs: &[Literal],
) -> Result<Vec<Literal>> {
    let mut blanks = kernel.outputs.clone();
    if kernel.workspace_bytes > 0 {
        blanks.push(Type::new(DType::U8, [kernel.workspace_bytes]));
    }
    let mut buffers = inputs.to_vec();
    buffers.extend(blanks.into_iter().map(|ty| Literal::from_fn(ty, |_| !0)));
    let args = arguments(kernel, &Vec::from_iter(0..buffers.len()));
    let mut buffers =
        launch(device, (&kernel.ptx, &kernel.name), kernel.geometry, &args, &buffers)?;
    Ok(buffers.drain(inputs.len()..kernel.operands()).collect())
}
