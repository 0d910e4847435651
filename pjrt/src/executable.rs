//! Compiling and executing. An executable is always loaded, so one type serves as both
//! `PJRT_Executable` and `PJRT_LoadedExecutable`.

use crate::boundary::{entries, free_nothing, lend, lend_text, list, whole};
use crate::dispatch::Program;
use crate::error::{lack, misuse};
use crate::report::Report;
use crate::shape::{self, Shape};
use crate::sys::*;
use crate::{Buffer, Constant, Device, Event, Handle, Layout, lock, memory};
use minxla::tooling::SavedExecutable;
use minxla::{Precision, Result};
use minxla_compiler::stablehlo::Main;
use minxla_compiler::{Graph, Trace, Type};
use std::ffi::c_char;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

/// A `DeviceAssignmentProto`: one replica, one computation, on device 0.
const ASSIGNMENT: &str = "\x08\x01\x10\x01\x1a\x03\x0a\x01\x00";

static LOGICAL_IDS: PJRT_LogicalDeviceIds = PJRT_LogicalDeviceIds { replica: 0, partition: 0 };

/// The parameters or the outputs of a program, with the parallel lists in which PJRT reports them.
pub struct Signature {
    shapes: Vec<Arc<Shape>>,
    pub layouts: Vec<Handle<Layout>>,
    element_types: Vec<PJRT_Buffer_Type>,
    ranks: Vec<usize>,
    /// The dimensions of all the arrays, concatenated.
    dimensions: Vec<i64>,
    memory_kinds: Constant<Vec<*const c_char>>,
    memory_kind_sizes: Vec<usize>,
}

impl Signature {
    fn new<'a>(types: impl Iterator<Item = &'a Type>, modes: &[Option<String>]) -> Result<Self> {
        let mut shapes = Vec::new();
        for (ty, mode) in types.zip(modes) {
            shapes.push(Arc::new(Shape::new(ty.clone(), Layout::from_mode(ty, mode.as_deref())?)));
        }
        let (memory_kind, memory_kind_size) = lend_text(memory::KIND);
        Ok(Self {
            layouts: shapes.iter().map(|it| Handle::borrowing(&it.layout)).collect(),
            element_types: shapes.iter().map(|it| shape::element_type(it.ty.dtype)).collect(),
            ranks: shapes.iter().map(|it| it.ty.rank()).collect(),
            dimensions: shapes.iter().flat_map(|it| &it.dimensions).copied().collect(),
            memory_kinds: Constant(vec![memory_kind; shapes.len()]),
            memory_kind_sizes: vec![memory_kind_size; shapes.len()],
            shapes,
        })
    }

    fn types(&self) -> Vec<Type> {
        self.shapes.iter().map(|shape| shape.ty.clone()).collect()
    }

    fn is_row_major(&self) -> bool {
        self.shapes.iter().all(|shape| shape.layout.is_row_major())
    }
}

/// `graph` as a function of the arrays as the runtime holds them, each transposed into its layout.
fn apply_layouts(graph: Graph, parameters: &Signature, outputs: &Signature) -> Result<Graph> {
    if parameters.is_row_major() && outputs.is_row_major() {
        return Ok(graph);
    }
    let types = Vec::from_iter(parameters.shapes.iter().map(|it| it.physical_type()));
    let mut physical = Trace::build(&types, |trace, args| {
        let args = args.iter().zip(&parameters.shapes);
        let args = args.map(|(arg, shape)| arg.untranspose(&shape.layout.major_to_minor()));
        let mut results = trace.inline(&graph, &Vec::from_iter(args));
        for (result, shape) in results.iter_mut().zip(&outputs.shapes) {
            *result = result.transpose(&shape.layout.major_to_minor());
        }
        results
    })?;
    physical.donated = graph.donated;
    Ok(physical)
}

pub struct Executable {
    /// `None` once it has been deleted.
    program: Mutex<Option<Arc<Program>>>,
    pub parameters: Signature,
    pub outputs: Signature,
    pub code_bytes: usize,
    /// Its program, with no build.
    saved: SavedExecutable,
    /// It is made when it is first asked for.
    report: OnceLock<Report>,
    device: Arc<Device>,
}

impl Executable {
    fn compile(device: &Arc<Device>, format: &[u8], code: &[u8]) -> Result<Self> {
        if format != b"mlir" {
            return Err(lack(&format!("programs in the format `{}`", format.escape_ascii())));
        }
        // As on XLA's GPU back end, the default precision may use TF32.
        let (saved, main) = SavedExecutable::of_program(
            code.into(),
            Path::new("<program>"),
            Precision::Tf32,
            None,
        )?;
        Self::load(device, saved, main)
    }

    fn deserialize(device: &Arc<Device>, bytes: &[u8]) -> Result<Self> {
        let saved = SavedExecutable::from_bytes(bytes, Path::new("<executable>"))?;
        let main = saved.main()?;
        Self::load(device, saved, main)
    }

    fn load(device: &Arc<Device>, mut saved: SavedExecutable, main: Main) -> Result<Self> {
        let parameters = Signature::new(main.graph.parameters(), &main.argument_layouts)?;
        let outputs = Signature::new(main.graph.results(), &main.result_layouts)?;
        let has_effects = main.with_effects.is_some();
        let graph = apply_layouts(main.with_effects.unwrap_or(main.graph), &parameters, &outputs)?;
        let program = Program::load(device, graph, has_effects, saved.build.take())?;
        Ok(Self {
            code_bytes: program.loaded.code_bytes(),
            program: Mutex::new(Some(program.into())),
            parameters,
            outputs,
            saved,
            report: OnceLock::new(),
            device: device.clone(),
        })
    }

    fn program(&self) -> Result<Arc<Program>> {
        lock(&self.program).clone().ok_or_else(|| misuse("the executable has been deleted"))
    }

    fn serialize(&self) -> Result<Vec<u8>> {
        let loaded = &self.program()?.loaded;
        if loaded.graph().contains(&|node| node.op.is_callback()) {
            return Err(misuse(
                "a program with callbacks cannot be saved: they belong to this process",
            ));
        }
        let build = loaded.build()?;
        Ok(SavedExecutable { build, ..self.saved.clone() }.to_bytes())
    }

    pub fn report(&self) -> Result<&Report> {
        let program = self.program()?;
        let make =
            || Report::new(program.loaded.plan(), &self.parameters.types(), &self.outputs.types());
        Ok(self.report.get_or_init(make))
    }

    fn check_arguments(&self, arguments: &[&Buffer]) -> Result<()> {
        let count = self.parameters.shapes.len();
        if arguments.len() != count {
            let given = arguments.len();
            return Err(misuse(format!("the number of arguments must be {count}, not {given}")));
        }
        for (at, (argument, shape)) in arguments.iter().zip(&self.parameters.shapes).enumerate() {
            if argument.shape != *shape {
                let given = &argument.shape;
                return Err(misuse(format!("argument {at} must be {shape}, not {given}")));
            }
            if !Arc::ptr_eq(&argument.device, &self.device) {
                return Err(misuse(format!("argument {at} is on another device than the program")));
            }
        }
        Ok(())
    }

    /// Starts the program. It takes the arguments that are donated, except the `non_donatable`.
    fn execute(
        &self,
        arguments: &[&Buffer],
        non_donatable: &[i64],
        done: &Arc<Event>,
    ) -> Result<Vec<Buffer>> {
        let program = self.program()?;
        let inputs = arguments.iter().map(|it| it.value()).collect::<Result<_>>()?;
        // This comes before donation, so that a call that is refused takes nothing from its caller.
        self.check_arguments(arguments)?;
        for &at in &program.loaded.graph().donated {
            if !non_donatable.contains(&(at as i64)) {
                arguments[at].delete();
            }
        }
        let results = program.dispatch(inputs, done)?.into_iter().zip(&self.outputs.shapes);
        let buffer = |value, shape| Buffer::new(&self.device, shape, value, done.clone());
        Ok(results.map(|(value, shape)| buffer(value, shape.clone())).collect())
    }
}

fn execute(args: &PJRT_LoadedExecutable_Execute_Args) -> Result<()> {
    let executable = args.executable.get()?;
    if args.num_devices != 1 {
        return Err(misuse(format!("minxla has one device, not {}", args.num_devices)));
    }

    // There is a list of arguments and one of outputs for each device. An empty one may be absent.
    let mut handles: &[Handle<Buffer>] = &[];
    if args.num_args > 0 {
        // SAFETY: the caller vouches for its lists.
        handles = unsafe { list(list(args.argument_lists, 1)?[0], args.num_args) }?;
    }
    let arguments = handles.iter().map(Handle::get).collect::<Result<Vec<_>>>()?;
    let mut output_list = std::ptr::null_mut();
    if !executable.outputs.shapes.is_empty() {
        // SAFETY: the caller vouches for its lists.
        output_list = unsafe { list(args.output_lists, 1) }?[0];
        if output_list.is_null() {
            return Err(misuse("there is no room for the outputs"));
        }
    }
    // SAFETY: the caller vouches for its options, and zeros are a value of every field.
    let non_donatable = unsafe {
        match whole(args.options) {
            None => &[],
            Some((options, _)) => {
                let options = options.assume_init_ref();
                list(options.non_donatable_input_indices, options.num_non_donatable_input_indices)?
            }
        }
    };

    let done = Arc::<Event>::default();
    let outputs = executable.execute(&arguments, non_donatable, &done)?;
    for (at, output) in outputs.into_iter().enumerate() {
        // SAFETY: the caller has made room for every output.
        unsafe { output_list.add(at).write(Handle::owning(output)) };
    }
    if !args.device_complete_events.is_null() {
        // SAFETY: the caller has made room for one device's event.
        unsafe { args.device_complete_events.write(Handle::owning(done)) };
    }
    Ok(())
}

unsafe extern "C" fn free_serialized(bytes: *mut PJRT_SerializedExecutable) {
    // SAFETY: it is the box that `Serialize` made, and the caller gives it up.
    drop(unsafe { Box::from_raw(bytes.cast::<Vec<u8>>()) });
}

entries! {
    PJRT_Executable_Serialize(args) {
        let bytes = args.executable.get()?.serialize()?;
        (args.serialized_bytes, args.serialized_bytes_size) = (bytes.as_ptr().cast(), bytes.len());
        args.serialized_executable = Box::into_raw(Box::new(bytes)).cast();
        args.serialized_executable_deleter = Some(free_serialized)
    }
    PJRT_Executable_DeserializeAndLoad(args) {
        // SAFETY: the caller vouches for its bytes.
        let bytes = unsafe { list(args.serialized_executable.cast(), args.serialized_executable_size) }?;
        let device = &args.client.get()?.device;
        args.loaded_executable = Handle::owning(Executable::deserialize(device, bytes)?)
    }
    PJRT_Client_Compile(args) {
        // SAFETY: the caller vouches for the program and its two texts.
        let (format, code) = unsafe {
            let it = args.program.as_ref().ok_or_else(|| misuse("the program is null"))?;
            (list(it.format.cast(), it.format_size)?, list(it.code.cast(), it.code_size)?)
        };
        let device = &args.client.get()?.device;
        args.executable = Handle::owning(Executable::compile(device, format, code)?)
    }

    PJRT_LoadedExecutable_Execute(args) { execute(args)? }
    PJRT_LoadedExecutable_Destroy(args) {
        // The handles that `GetExecutable` gave must not keep the program on the device.
        if let Ok(executable) = args.executable.get() {
            lock(&executable.program).take();
        }
        // SAFETY: the caller gives up a handle that it owns.
        unsafe { args.executable.destroy() }
    }
    PJRT_LoadedExecutable_Delete(args) { lock(&args.executable.get()?.program).take() }
    PJRT_LoadedExecutable_IsDeleted(args) {
        args.is_deleted = lock(&args.executable.get()?.program).is_none()
    }
    PJRT_LoadedExecutable_GetExecutable(args) {
        args.executable = Handle::owning(args.loaded_executable.share()?)
    }
    PJRT_LoadedExecutable_AddressableDevices(args) {
        (args.addressable_devices, args.num_addressable_devices) =
            lend(args.executable.get()?.device.as_list())
    }
    PJRT_LoadedExecutable_AddressableDeviceLogicalIds(args) {
        args.addressable_device_logical_ids = std::ptr::from_ref(&LOGICAL_IDS).cast_mut();
        args.num_addressable_device_logical_ids = 1
    }
    PJRT_LoadedExecutable_GetDeviceAssignment(args) {
        (args.serialized_bytes, args.serialized_bytes_size) = lend_text(ASSIGNMENT);
        args.serialized_device_assignment = std::ptr::null_mut();
        args.serialized_device_assignment_deleter = Some(free_nothing)
    }

    PJRT_Executable_Destroy(args) {
        // SAFETY: the caller gives up a handle that it owns.
        unsafe { args.executable.destroy() }
    }
    PJRT_Executable_Name(args) { (args.executable_name, args.executable_name_size) = lend_text("main") }
    PJRT_Executable_NumReplicas(args) { args.num_replicas = 1 }
    PJRT_Executable_NumPartitions(args) { args.num_partitions = 1 }
    PJRT_Executable_SizeOfGeneratedCodeInBytes(args) {
        args.size_in_bytes = args.executable.get()?.code_bytes as i64
    }
    PJRT_Executable_NumOutputs(args) {
        args.num_outputs = args.executable.get()?.outputs.shapes.len()
    }
    PJRT_Executable_OutputElementTypes(args) {
        let outputs = &args.executable.get()?.outputs;
        args.output_types = outputs.element_types.as_ptr().cast_mut();
        args.num_output_types = outputs.element_types.len()
    }
    PJRT_Executable_OutputDimensions(args) {
        let outputs = &args.executable.get()?.outputs;
        args.dims = outputs.dimensions.as_ptr();
        (args.dim_sizes, args.num_outputs) = lend(&outputs.ranks)
    }
    PJRT_Executable_OutputMemoryKinds(args) {
        let outputs = &args.executable.get()?.outputs;
        args.memory_kinds = outputs.memory_kinds.0.as_ptr();
        (args.memory_kind_sizes, args.num_outputs) = lend(&outputs.memory_kind_sizes)
    }
    PJRT_Executable_ParameterMemoryKinds(args) {
        let parameters = &args.executable.get()?.parameters;
        args.memory_kinds = parameters.memory_kinds.0.as_ptr();
        (args.memory_kind_sizes, args.num_parameters) = lend(&parameters.memory_kind_sizes)
    }
}
