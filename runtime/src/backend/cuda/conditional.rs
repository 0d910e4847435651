//! A loop or a branch as a CUDA graph with conditional nodes.
//!
//! Such a node runs a graph of its own, *if* or *while* a condition is set. Only a kernel can set
//! that, by calling a function that the driver supplies.
//!
//! ```text
//! loop     continue_loop ▸ WHILE [ body ▸ test ▸ continue_loop ]
//! branch   choose_branch 0 ▸ choose_branch 1 ▸ IF [ branch 0 ] ▸ IF [ branch 1 ]
//! ```
//!
//! Drivers before CUDA 12.3 lack the functions, so those are optional symbols. Their types are
//! declared here because cudarc has them only under a later version feature than ours.

use super::Cuda;
use super::api::{Failure, symbol};
use super::gpu::Gpu;
use super::graph::{Chain, CudaGraph};
use crate::backend::{Callee, Function, Queued, QueuedStep, Recording};
use crate::{Code, Diagnostic, Result};
use cudarc::driver::sys::{CUcontext, CUgraph, CUgraphNode};
use libloading::Library;
use minxla_compiler::plan::Step;
use minxla_ptx::Geometry;
use minxla_toolchain::Version;
use std::ffi::c_uint;
use std::ptr::null_mut;
use std::sync::Arc;

/// The first release that has conditional nodes.
const FIRST_RELEASE: Version = Version(12, 3, 0);

const CREATE_HANDLE: &str = "cuGraphConditionalHandleCreate";
const ADD_NODE: &str = "cuGraphAddNode";

const NODE_TYPE_CONDITIONAL: c_uint = 13;

type CreateHandle = unsafe extern "C" fn(
    handle: *mut u64,
    graph: CUgraph,
    context: CUcontext,
    default: c_uint,
    flags: c_uint,
) -> u32;

type AddNode = unsafe extern "C" fn(
    node: *mut CUgraphNode,
    graph: CUgraph,
    dependencies: *const CUgraphNode,
    count: usize,
    parameters: *mut NodeParameters,
) -> u32;

/// `CUgraphConditionalNodeType`
#[derive(Clone, Copy)]
#[repr(u32)]
enum Kind {
    If = 0,
    While = 1,
}

/// `CUgraphNodeParams`, with its union as a `CUDA_CONDITIONAL_NODE_PARAMS`.
#[repr(C)]
struct NodeParameters {
    node_type: c_uint,
    reserved: [c_uint; 3],
    handle: u64,
    kind: Kind,
    body_count: c_uint,
    bodies: *mut CUgraph,
    context: CUcontext,
    unused: [u64; 26],
}

const _: () = assert!(size_of::<NodeParameters>() == 256);

/// The optional functions of a driver.
#[derive(Clone, Copy)]
pub(super) struct Functions {
    create_handle: CreateHandle,
    add_node: AddNode,
}

impl Functions {
    /// # Safety
    /// `library` must be a CUDA driver, and stay loaded.
    pub unsafe fn resolve(library: &Library) -> Option<Self> {
        // SAFETY: each field has the type that the driver's header gives its function.
        unsafe {
            let create_handle = symbol(library, CREATE_HANDLE).ok()?;
            Some(Self { create_handle, add_node: symbol(library, ADD_NODE).ok()? })
        }
    }

    /// A new condition, for a node of `chain`. It is undefined until a kernel sets it.
    fn new_condition(self, gpu: &Gpu, chain: &Chain) -> Result<u64> {
        let mut handle = 0;
        gpu.call(|_| {
            // SAFETY: the graph and the context are live, and it writes one handle.
            let code = unsafe { (self.create_handle)(&mut handle, chain.graph, gpu.context, 0, 0) };
            Failure::check(CREATE_HANDLE, code)
        })?;
        Ok(handle)
    }

    /// Adds a conditional node to `chain`, and returns its body. The node owns that.
    fn add_conditional(
        self,
        gpu: &Gpu,
        chain: &mut Chain,
        handle: u64,
        kind: Kind,
    ) -> Result<Chain> {
        let mut parameters = NodeParameters {
            node_type: NODE_TYPE_CONDITIONAL,
            reserved: [0; 3],
            handle,
            kind,
            body_count: 1,
            bodies: null_mut(),
            context: gpu.context,
            unused: [0; 26],
        };
        let mut node = null_mut();
        let (dependencies, count) = chain.dependencies();
        gpu.call(|_| {
            // SAFETY: the graph is live, and `count` of its nodes are at `dependencies`. The bytes
            // that the parameters do not use are zero. It writes one handle, and `bodies`.
            let code = unsafe {
                (self.add_node)(&mut node, chain.graph, dependencies, count, &mut parameters)
            };
            Failure::check(ADD_NODE, code)
        })?;
        chain.last = Some(node);
        // SAFETY: unless it is null, it points to one graph for as long as the node lives.
        let body = unsafe { parameters.bodies.as_ref() };
        let no_body = || Diagnostic::new(Code::DriverError, format!("{ADD_NODE} gave no body"));
        Ok(Chain { graph: *body.ok_or_else(no_body)?, last: None })
    }
}

/// The two kernels that set a condition. Each takes its handle first.
#[derive(Clone)]
pub(super) struct Setters {
    choose_branch: Arc<dyn Function>,
    continue_loop: Arc<dyn Function>,
}

impl Cuda {
    /// Records a loop or a branch, if the driver has conditional nodes and a JIT.
    pub(super) fn record_conditional(
        &self,
        step: &QueuedStep,
        max_iterations: u32,
    ) -> Result<Option<ControlGraph>> {
        let driver = &self.gpu.driver;
        let Some(functions) = driver.api.conditional else { return Ok(None) };
        if driver.version < FIRST_RELEASE {
            return Ok(None);
        }
        let setters = match self.setters.get_or_init(|| self.load_setters()) {
            Ok(setters) => setters,
            Err(error) if error.code() == Code::NoAssembler => return Ok(None),
            Err(error) => return Err(error.clone()),
        };
        let record = || ControlGraph::new(&self.gpu, functions, setters, step, max_iterations);
        self.pool.with_room("a CUDA graph", record).map(Some)
    }

    /// Only the driver's own JIT is sure to know the function that they call.
    fn load_setters(&self) -> Result<Setters> {
        let assemblers = self.assemblers()?;
        let load = |entry: &str| -> Result<Arc<dyn Function>> {
            let ptx = include_str!("conditions.ptx");
            let kernel = minxla_ptx::signature(ptx, entry)?;
            Ok(Arc::new(assemblers.by_jit(ptx, &kernel, Geometry::new([1; 3], [1; 3], 0))?))
        };
        Ok(Setters { choose_branch: load("choose_branch")?, continue_loop: load("continue_loop")? })
    }
}

/// One thing to add to a graph. Conditions are numbered in the order in which they are first set.
enum Item {
    Launch(Queued),
    /// A launch of a setter, which lacks the handle of this condition.
    Set(usize, Queued),
    /// A conditional node, whose body lasts until the matching `End`.
    Begin(usize, Kind),
    End,
}

/// The items of a graph, in order.
struct Outline<'a> {
    setters: &'a Setters,
    max_iterations: u32,
    items: Vec<Item>,
    conditions: usize,
}

impl<'a> Outline<'a> {
    fn items(setters: &'a Setters, step: &QueuedStep, max_iterations: u32) -> Vec<Item> {
        let mut outline = Self { setters, max_iterations, items: Vec::new(), conditions: 0 };
        outline.add(std::slice::from_ref(step));
        outline.items
    }

    fn add(&mut self, steps: &[QueuedStep]) {
        for step in steps {
            match step {
                Step::Launch(launch) => self.items.push(Item::Launch(launch.clone())),
                Step::Repeat { count, body } => {
                    for _ in 0..*count {
                        self.add(body);
                    }
                }
                Step::While { test, flag, body } => self.add_loop(test, *flag, body),
                Step::Case { index, branches } => self.add_branches(*index, branches),
                Step::Host(_) => unreachable!("the host steers a step that calls it"),
            }
        }
    }

    fn new_condition(&mut self) -> usize {
        self.conditions += 1;
        self.conditions - 1
    }

    fn add_loop(&mut self, test: &[QueuedStep], flag: u64, body: &[QueuedStep]) {
        let condition = self.new_condition();
        let set = |outline: &mut Self, is_first: bool| {
            let callee = Callee::Kernel(outline.setters.continue_loop.clone());
            let addresses = vec![flag, outline.max_iterations.into(), is_first.into()];
            outline.items.push(Item::Set(condition, Queued { callee, addresses }));
        };
        set(self, true);
        self.items.push(Item::Begin(condition, Kind::While));
        self.add(body);
        self.add(test);
        set(self, false);
        self.items.push(Item::End);
    }

    fn add_branches(&mut self, index: u64, branches: &[Vec<QueuedStep>]) {
        // A branch may reuse the memory of the index, so all the conditions are set first.
        let mut chosen = Vec::new();
        for (number, branch) in branches.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            let condition = self.new_condition();
            let callee = Callee::Kernel(self.setters.choose_branch.clone());
            let addresses = vec![index, number as u64, branches.len() as u64 - 1];
            self.items.push(Item::Set(condition, Queued { callee, addresses }));
            chosen.push((condition, branch));
        }
        for (condition, branch) in chosen {
            self.items.push(Item::Begin(condition, Kind::If));
            self.add(branch);
            self.items.push(Item::End);
        }
    }
}

fn with_handle(mut setter: Queued, handle: u64) -> Queued {
    setter.addresses.insert(0, handle);
    setter
}

pub(super) struct ControlGraph {
    graph: CudaGraph,
    setters: Setters,
    max_iterations: u32,
    /// The handle of each condition.
    handles: Vec<u64>,
}

impl ControlGraph {
    fn new(
        gpu: &Arc<Gpu>,
        functions: Functions,
        setters: &Setters,
        step: &QueuedStep,
        max_iterations: u32,
    ) -> Result<Self> {
        let (mut graph, mut chain) = CudaGraph::empty(gpu)?;
        let mut outer_chains = Vec::new();
        let mut handles = Vec::new();
        for item in Outline::items(setters, step, max_iterations) {
            match item {
                Item::Launch(launch) => graph.add(&mut chain, &launch)?,
                Item::Set(condition, setter) => {
                    if condition == handles.len() {
                        handles.push(functions.new_condition(gpu, &chain)?);
                    }
                    graph.add(&mut chain, &with_handle(setter, handles[condition]))?;
                }
                Item::Begin(condition, kind) => {
                    let body =
                        functions.add_conditional(gpu, &mut chain, handles[condition], kind)?;
                    outer_chains.push(std::mem::replace(&mut chain, body));
                }
                Item::End => chain = outer_chains.pop().expect("each body has begun"),
            }
        }
        graph.instantiate()?;
        Ok(Self { graph, setters: setters.clone(), max_iterations, handles })
    }

    /// What each node but the conditional ones does for `step`.
    fn launches(&self, step: &QueuedStep) -> Vec<Queued> {
        let items = Outline::items(&self.setters, step, self.max_iterations);
        let launches = items.into_iter().filter_map(|item| match item {
            Item::Launch(launch) => Some(launch),
            Item::Set(condition, setter) => Some(with_handle(setter, self.handles[condition])),
            Item::Begin(..) | Item::End => None,
        });
        launches.collect()
    }
}

impl Recording<QueuedStep> for ControlGraph {
    fn replay(&mut self, step: &QueuedStep) -> Result<()> {
        self.graph.replay(&self.launches(step))
    }

    fn moved(&self, step: &QueuedStep) -> usize {
        self.graph.moved(&self.launches(step))
    }
}
