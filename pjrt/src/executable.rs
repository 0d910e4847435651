//! Compiling and executing. An executable is always loaded, so one type serves as both
//! `PJRT_Executable` and `PJRT_LoadedExecutable`.

use crate::assignment::Assignment;
use crate::boundary::{entries, free_nothing, lend, lend_text, list, whole};
use crate::dispatch::Program;
use crate::error::{lack, misuse};
use crate::report::Report;
use crate::shape::{self, Shape};
use crate::sys::*;
use crate::{
    Buffer, Client, Constant, Device, Event, Handle, Layout, callbacks, lock, memory, partitioner,
};
use minxla::tooling::{Loaded, SavedExecutable};
use minxla::{Precision, Result};
use minxla_compiler::stablehlo::{Main, Shardings};
use minxla_compiler::{Graph, Trace, Type};
use std::ffi::c_char;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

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
    assignment: Assignment,
    serialized_assignment: Vec<u8>,
    shardings: Option<Shardings>,
}

impl Executable {
    fn compile(client: &Client, format: &[u8], code: &[u8], options: &[u8]) -> Result<Self> {
        if format != b"mlir" {
            return Err(lack(&format!("programs in the format `{}`", format.escape_ascii())));
        }
        let assignment = Assignment::new(client, options, &client.default_ids(1)?)?;
        let code = if assignment.partitions > 1 {
            partitioner::partition(code)?.into()
        } else {
            code.into()
        };
        // As on XLA's GPU back end, the default precision may use TF32.
        let (saved, main) =
            SavedExecutable::of_program(code, Path::new("<program>"), Precision::Tf32, None)?;
        Self::load(client, assignment, saved, main)
    }

    fn deserialize(client: &Client, bytes: &[u8], options: &[u8]) -> Result<Self> {
        let saved = SavedExecutable::from_bytes(bytes, Path::new("<executable>"))?;
        let main = saved.main()?;
        let assignment = match &saved.devices[..] {
            [] => Assignment::new(client, options, &client.default_ids(main.device_count)?),
            ids => Assignment::new(client, options, ids),
        }?;
        Self::load(client, assignment, saved, main)
    }

    fn load(
        client: &Client,
        assignment: Assignment,
        mut saved: SavedExecutable,
        main: Main,
    ) -> Result<Self> {
        let Assignment { ids, devices, .. } = &assignment;
        if main.device_count > 1 && main.device_count != ids.len() {
            return Err(misuse(format!(
                "the program is for {} devices, not {}",
                main.device_count,
                ids.len()
            )));
        }
        let parameters = Signature::new(main.graph.parameters(), &main.argument_layouts)?;
        let outputs = Signature::new(main.graph.results(), &main.result_layouts)?;
        let has_effects = main.with_effects.is_some();
        let graph = apply_layouts(main.with_effects.unwrap_or(main.graph), &parameters, &outputs)?;
        let loaded =
            Loaded::on(&client.world, ids, graph, saved.build.take(), Some(callbacks::call));
        devices.iter().for_each(|device| device.show_findings());
        let is_shared = devices.len() < ids.len();
        let program = Program { loaded: loaded?, has_effects, devices: devices.clone(), is_shared };
        Ok(Self {
            code_bytes: program.loaded.code_bytes(),
            program: Mutex::new(Some(program.into())),
            parameters,
            outputs,
            saved,
            report: OnceLock::new(),
            serialized_assignment: assignment.serialize(),
            assignment,
            shardings: main.shardings,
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
        let devices = self.assignment.ids.clone();
        Ok(SavedExecutable { build, devices, ..self.saved.clone() }.to_bytes())
    }

    pub fn report(&self) -> Result<&Report> {
        let program = self.program()?;
        let make = || {
            Report::new(
                program.loaded.plan(),
                &self.parameters.types(),
                &self.outputs.types(),
                self.shardings.as_ref(),
            )
        };
        Ok(self.report.get_or_init(make))
    }

    fn check_arguments(&self, arguments: &[&Buffer], device: &Arc<Device>) -> Result<()> {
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
            if !Arc::ptr_eq(&argument.device, device) {
                return Err(misuse(format!("argument {at} is on another device than the program")));
            }
        }
        Ok(())
    }

    /// Starts the program on the `arguments` of each device, and returns the outputs of each. It takes the
    /// arguments that are donated, except the `non_donatable`.
    fn execute(
        &self,
        arguments: &[Vec<&Buffer>],
        non_donatable: &[i64],
        done: &[Arc<Event>],
    ) -> Result<Vec<Vec<Buffer>>> {
        let (program, devices) = (self.program()?, &self.assignment.devices);
        let inputs = arguments.iter().flatten().map(|it| it.value()).collect::<Result<_>>()?;
        // This comes before donation, so that a call that is refused takes nothing from its caller.
        arguments
            .iter()
            .zip(devices)
            .try_for_each(|(own, device)| self.check_arguments(own, device))?;
        for &at in &program.loaded.graph().donated {
            if !non_donatable.contains(&(at as i64)) {
                arguments.iter().for_each(|own| own[at].delete());
            }
        }
        let has_token = program.has_effects;
        let mut results = program.dispatch(inputs, done)?.into_iter();
        let outputs = |(device, done): (_, &Arc<Event>)| {
            let own = self.outputs.shapes.iter().zip(&mut results);
            let buffers = own
                .map(|(shape, value)| Buffer::new(device, shape.clone(), value, done.clone()))
                .collect();
            if has_token {
                results.next();
            }
            buffers
        };
        Ok(devices.iter().zip(done).map(outputs).collect())
    }
}

fn execute(args: &PJRT_LoadedExecutable_Execute_Args) -> Result<()> {
    let executable = args.executable.get()?;
    let count = executable.assignment.devices.len();
    if args.num_devices != count {
        return Err(misuse(format!(
            "the number of devices must be {count}, not {}",
            args.num_devices
        )));
    }

    // There is a list of arguments and one of outputs for each device. Empty ones may be absent.
    let mut arguments = vec![Vec::new(); count];
    for (at, own) in arguments.iter_mut().enumerate().filter(|_| args.num_args > 0) {
        // SAFETY: the caller vouches for its lists.
        let handles = unsafe { list(list(args.argument_lists, count)?[at], args.num_args) }?;
        *own = handles.iter().map(Handle::get).collect::<Result<_>>()?;
    }
    let has_outputs = !executable.outputs.shapes.is_empty();
    // SAFETY: the caller vouches for its lists.
    let output_lists = unsafe { list(args.output_lists, if has_outputs { count } else { 0 }) }?;
    if output_lists.iter().any(|it| it.is_null()) {
        return Err(misuse("there is no room for the outputs"));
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

    let done = Vec::from_iter((0..count).map(|_| Arc::<Event>::default()));
    for (output_list, outputs) in
        output_lists.iter().zip(executable.execute(&arguments, non_donatable, &done)?)
    {
        for (at, output) in outputs.into_iter().enumerate() {
            // SAFETY: the caller has made room for every output.
            unsafe { output_list.add(at).write(Handle::owning(output)) };
        }
    }
    for (at, done) in
        done.into_iter().enumerate().filter(|_| !args.device_complete_events.is_null())
    {
        // SAFETY: the caller has made room for each device's event.
        unsafe { args.device_complete_events.add(at).write(Handle::owning(done)) };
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
        let (bytes, options) = unsafe {
            let options = args.overridden_serialized_compile_options.cast();
            let options = list(options, args.overridden_serialized_compile_options_size)?;
            (list(args.serialized_executable.cast(), args.serialized_executable_size)?, options)
        };
        let executable = Executable::deserialize(args.client.get()?, bytes, options)?;
        args.loaded_executable = Handle::owning(executable)
    }
    PJRT_Client_Compile(args) {
        // SAFETY: the caller vouches for the program, its two texts and the options.
        let (format, code, options) = unsafe {
            let it = args.program.as_ref().ok_or_else(|| misuse("the program is null"))?;
            let options = list(args.compile_options.cast(), args.compile_options_size)?;
            (list(it.format.cast(), it.format_size)?, list(it.code.cast(), it.code_size)?, options)
        };
        args.executable = Handle::owning(Executable::compile(args.client.get()?, format, code, options)?)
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
            lend(&args.executable.get()?.assignment.handles)
    }
    PJRT_LoadedExecutable_AddressableDeviceLogicalIds(args) {
        let ids = &args.executable.get()?.assignment.logical_ids;
        args.addressable_device_logical_ids = ids.as_ptr().cast_mut();
        args.num_addressable_device_logical_ids = ids.len()
    }
    PJRT_LoadedExecutable_GetDeviceAssignment(args) {
        let bytes = &args.executable.get()?.serialized_assignment;
        (args.serialized_bytes, args.serialized_bytes_size) = (bytes.as_ptr().cast(), bytes.len());
        args.serialized_device_assignment = std::ptr::null_mut();
        args.serialized_device_assignment_deleter = Some(free_nothing)
    }

    PJRT_Executable_Destroy(args) {
        // SAFETY: the caller gives up a handle that it owns.
        unsafe { args.executable.destroy() }
    }
    PJRT_Executable_Name(args) { (args.executable_name, args.executable_name_size) = lend_text("main") }
    PJRT_Executable_NumReplicas(args) { args.num_replicas = args.executable.get()?.assignment.replicas }
    PJRT_Executable_NumPartitions(args) {
        args.num_partitions = args.executable.get()?.assignment.partitions
    }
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
