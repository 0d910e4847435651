//! Arrays and programs for a client that says itself when each is made, run and freed.

use crate::backend::{Buffer, Event, Memory};
use crate::executor::{Callbacks, Executable, PtxKernels};
use crate::saved::Build;
use crate::team::{Team, World};
use crate::{Code, Device, Diagnostic, Result};
use minxla_compiler::plan::{Place, Plan};
use minxla_compiler::{Graph, Literal, Type};
use std::sync::Arc;

/// An array on a device. Clones share its memory, and so may the constants and outputs of a program.
#[derive(Clone)]
pub struct Resident {
    buffer: Arc<Buffer>,
    /// It is shared, so that a clone allocates nothing.
    ty: Arc<Type>,
}

impl Resident {
    /// Copies the row-major `bytes` of a `ty` to `device`.
    pub fn new(device: &Device, ty: Type, bytes: &[u8]) -> Result<Self> {
        if ty.check().is_err() || bytes.len() != ty.bytes() {
            let message = format!("{} bytes are no {ty}", bytes.len());
            return Err(Diagnostic::new(Code::Internal, message));
        }
        Ok(Self { buffer: Arc::new(device.upload(bytes)?), ty: ty.into() })
    }

    /// The array at `address` on `device`, whose value is there once CUDA's default stream is idle.
    /// It is copied only if kernels cannot read it there. `owner` is dropped after its last use.
    ///
    /// # Safety
    ///
    /// The memory must hold a `ty`, and not change or be freed before `owner` is dropped.
    pub unsafe fn borrow(
        device: &Device,
        ty: Type,
        address: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self> {
        let memory = device.store();
        memory.wait_for_default_stream()?;
        let is_aligned = address.is_multiple_of(memory.alignment());
        let owner = Box::new(AfterLastUse { memory: memory.clone(), _owner: owner });
        let buffer = Buffer::borrowed(memory, address, ty.bytes(), owner);
        let buffer = if is_aligned { buffer } else { buffer.duplicate()? };
        Ok(Self { buffer: buffer.into(), ty: ty.into() })
    }

    /// A copy that shares no memory with it.
    pub fn duplicate(&self) -> Result<Self> {
        Ok(Self { buffer: Arc::new(self.buffer.duplicate()?), ty: self.ty.clone() })
    }

    /// Its type.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// Where it starts in the device's memory.
    pub fn address(&self) -> u64 {
        self.buffer.address()
    }

    /// Waits for its value.
    pub fn download(&self) -> Result<Literal> {
        self.buffer.download(&self.ty)
    }

    /// Waits for its value, and gives `sink` the bytes of that, piece by piece.
    pub fn read(&self, sink: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.buffer.read(sink)
    }

    /// Where it starts, for the host program. On the CPU that waits for its value.
    pub fn lend(&self) -> Result<u64> {
        self.buffer.lend()
    }
}

/// Keeps the owner of borrowed memory until the work that reads it is done.
struct AfterLastUse {
    memory: Arc<dyn Memory>,
    _owner: Box<dyn Send + Sync>,
}

impl Drop for AfterLastUse {
    fn drop(&mut self) {
        // The CPU queues no work on borrowed memory. A GPU that cannot be waited for reads no more.
        if !self.memory.is_on_host() {
            let _ = self.memory.synchronize();
        }
    }
}

/// A point in the work of a device.
pub struct Fence {
    device: Device,
    event: Event,
}

impl Fence {
    /// The point at which all of `arrays`, which are on `device`, have their values.
    pub fn after(device: &Device, arrays: &[Resident]) -> Self {
        let event = arrays.iter().map(|array| array.buffer.last_write()).max().unwrap_or_default();
        Self { device: device.clone(), event }
    }

    /// Whether it is known to have been reached, without asking a GPU.
    pub fn is_behind(&self) -> bool {
        self.event == Event::default()
            || self.device.store().is_on_host() && self.is_reached() == Ok(true)
    }

    /// Whether the device has got that far. It does not wait.
    pub fn is_reached(&self) -> Result<bool> {
        self.device.store().has_reached(self.event)
    }

    /// Waits until the device has got that far.
    pub fn wait(&self) -> Result<()> {
        self.device.store().wait(self.event)
    }
}

/// A compiled graph. Its kernels and constants go when it does.
pub struct Loaded {
    graph: Graph,
    result_types: Vec<Arc<Type>>,
    team: Team,
    /// It keeps the cubins on offer, so that saving it again needs no ptxas.
    _saved: Option<Build>,
}

impl Loaded {
    /// Compiles and tunes `graph` for one device.
    pub fn new(device: &Device, graph: Graph) -> Result<Self> {
        Self::on(&World::new(std::slice::from_ref(device), None)?, &[0], graph, None, None)
    }

    /// The same for the devices `ids` of `world`, with whatever suits them of a `saved` build, and with
    /// what answers its `callbacks`.
    pub fn on(
        world: &Arc<World>,
        ids: &[usize],
        graph: Graph,
        saved: Option<Build>,
        callbacks: Option<Callbacks>,
    ) -> Result<Self> {
        let team = Team::load(world, ids, &graph, saved.as_ref(), callbacks)?;
        let result_types = graph.results().cloned().map(Arc::new).collect();
        Ok(Self { graph, result_types, team, _saved: saved })
    }

    fn first(&self) -> &Executable {
        &self.team.locals[0].executable
    }

    /// What a saved executable needs besides the program. The CPU needs nothing.
    pub fn build(&self) -> Result<Option<Build>> {
        self.team.locals[0].device.build_of(self.first())
    }

    /// Its plan, without the kernels.
    pub fn plan(&self) -> &Plan<()> {
        &self.first().plan
    }

    /// Whether [`run`](Self::run) soon returns. If not, its caller may want to cancel it.
    pub fn is_brief(&self) -> bool {
        self.team.is_brief()
    }

    /// What it computes.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The size of the PTX that was generated for it. The CPU device generates no code.
    pub fn code_bytes(&self) -> usize {
        let kernels = self.first().kernels::<PtxKernels>().into_iter().flat_map(|it| &it.planned);
        kernels.map(|kernel| kernel.ptx.len()).sum()
    }

    /// Says why it cannot run on `inputs`, if it cannot.
    fn check(&self, device: &Device, inputs: &[Resident]) -> Result<()> {
        self.graph.check_inputs(inputs.iter().map(Resident::ty))?;
        let is_foreign = |it: &Resident| !device.holds(&it.buffer);
        inputs.iter().position(is_foreign).map_or(Ok(()), |at| {
            let message = format!("argument {at} is on another device than the program");
            Err(Diagnostic::new(Code::InvalidOperation, message))
        })
    }

    /// Starts it. The inputs and the results are those of each local device in turn.
    ///
    /// A donated input is overwritten only if nothing else shares its memory, and is otherwise copied
    /// first. No result shares the memory of any other input.
    ///
    /// Once `is_cancelled` returns true, which it must then keep doing, the remaining launches are
    /// skipped and the results have unspecified contents.
    pub fn run(
        &self,
        inputs: Vec<Resident>,
        is_cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Resident>> {
        let share = inputs.len().div_ceil(self.team.locals.len());
        let mut inputs = inputs.into_iter();
        let mut buffers = Vec::with_capacity(self.team.locals.len());
        for local in &self.team.locals {
            let own = Vec::from_iter(inputs.by_ref().take(share));
            self.check(&local.device, &own)?;
            buffers.push(own.into_iter().map(|input| input.buffer).collect());
        }
        let mut results = Vec::new();
        for outputs in self.team.run(&self.graph, buffers, is_cancelled)? {
            let described = self.plan().outputs.iter().zip(&self.result_types);
            for (mut buffer, (place, ty)) in outputs.into_iter().zip(described) {
                if matches!(place, Place::Input(at) if !self.graph.donated.contains(at)) {
                    buffer = Arc::new(buffer.duplicate()?);
                }
                results.push(Resident { buffer, ty: ty.clone() });
            }
        }
        Ok(results)
    }
}
