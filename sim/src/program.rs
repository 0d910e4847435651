//! Loads a module and launches its kernels.

use crate::decode::{Decoded, Symbols, decode};
use crate::fault::Fault;
use crate::global::{FIRST_ADDRESS, View};
use crate::grid::Grid;
use crate::mbarrier::Mbarriers;
use crate::schedule::Scheduler;
use crate::shared::Shared;
use crate::spaces::Spaces;
use crate::tma::BulkStores;
use crate::visits::Visitor;
use crate::{Counts, Memory};
use minxla_ptx::{Arch, Argument, Geometry, Kernel, Module, Space, Target, Variable};
use minxla_toolchain::{Code, Diagnostic, Parallelism, Result, Workers};
use rayon::prelude::*;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

/// The local memory that a thread can have on any GPU.
const MAX_LOCAL_BYTES: u64 = 512 << 10;

/// How a launch is simulated.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Decides the order of clusters and of warps.
    pub seed: u64,
    /// How many instructions the warps of a block, in equal shares, may run in loops.
    pub loop_limit: u64,
    /// The one block to run, by its position in the grid, if not all. The rest of its cluster runs
    /// too.
    pub only_block: Option<u64>,
    /// Whether to keep [`Counts`], which takes longer.
    pub counts: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { seed: 0, loop_limit: 1 << 29, only_block: None, counts: false }
    }
}

/// A module loaded into a [`Memory`].
pub struct Program {
    functions: Vec<Arc<Function>>,
}

/// A kernel that is ready to run.
pub struct Function {
    module: Arc<Loaded>,
    signature: Kernel,
    code: Decoded,
    parameter_offsets: Vec<u64>,
    static_shared_bytes: u64,
    local_bytes: u64,
}

/// What the kernels of a module share.
struct Loaded {
    text: String,
    target: Target,
    memory: Arc<Memory>,
    /// The addresses of its global variables, each under its name and that of the kernel that declares it, if any.
    globals: HashMap<(String, String), u64>,
    /// Launches that share those take turns, as they would on one stream.
    turn: Mutex<()>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        for address in self.globals.values() {
            self.memory.free(*address);
        }
    }
}

impl Program {
    /// Parses `text` and decodes all its kernels for a GPU of `target`.
    pub fn load(text: &str, target: Target, memory: &Arc<Memory>) -> Result<Self> {
        let Module { target: needed, variables, kernels, .. } = Module::parse(text)?;
        if !needed.runs_on(target) {
            let message = format!("the PTX needs {needed}, and the simulated GPU is {target}");
            return Err(Diagnostic::new(Code::PtxUnsupported, message));
        }
        let mut module = Loaded {
            text: text.into(),
            target,
            memory: memory.clone(),
            globals: HashMap::new(),
            turn: Mutex::new(()),
        };
        let owned =
            kernels.iter().flat_map(|kernel| kernel.variables.iter().map(|it| (&*kernel.name, it)));
        for (owner, variable) in variables.iter().map(|it| ("", it)).chain(owned) {
            if !matches!(variable.space, Space::Global | Space::Const) {
                continue;
            }
            let Entry::Vacant(entry) = module.globals.entry((variable.name.clone(), owner.into()))
            else {
                continue;
            };
            let address = *entry.insert(memory.allocate(variable.bytes())?);
            let size = variable.ty.bytes() as usize;
            let initial =
                variable.initial.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(size));
            let bytes = initial.chain(std::iter::repeat(0)).take(variable.bytes() as usize);
            memory.write(address, &bytes.collect::<Vec<_>>())?;
        }
        let module = Arc::new(module);
        let functions =
            kernels.into_iter().map(|kernel| Function::new(&module, needed, &variables, kernel));
        Ok(Self {
            functions: functions.map(|function| function.map(Arc::new)).collect::<Result<_>>()?,
        })
    }

    /// The kernel called `name`.
    pub fn function(&self, name: &str) -> Result<Arc<Function>> {
        self.functions.iter().find(|it| it.signature.name == name).cloned().ok_or_else(|| {
            Diagnostic::new(Code::KernelMissing, format!("the PTX has no kernel called `{name}`"))
        })
    }
}

/// Places variables one after the other from `start`, and returns where they end.
fn lay_out<'a>(
    variables: impl Iterator<Item = &'a Variable>,
    start: u64,
    symbols: &mut Symbols<'a>,
) -> u64 {
    variables.fold(start, |end, variable| {
        let address = end.next_multiple_of(variable.align.into());
        symbols.insert(&variable.name, (variable.space, address));
        address + variable.bytes()
    })
}

/// Whether an input is also an output.
fn repeats_an_address(args: &[Argument]) -> bool {
    let is_address =
        |it: &Argument| matches!(it, Argument::Scalar { bits: FIRST_ADDRESS.., bytes: 8 });
    args.iter().enumerate().any(|(at, arg)| is_address(arg) && args[..at].contains(arg))
}

impl Function {
    fn new(module: &Arc<Loaded>, arch: Arch, outer: &[Variable], kernel: Kernel) -> Result<Self> {
        let visible = module
            .globals
            .iter()
            .filter(|((_, owner), _)| owner.is_empty() || *owner == kernel.name);
        let mut symbols =
            visible.map(|((name, _), at)| (name.as_str(), (Space::Global, *at))).collect();
        let of = |space, sized| {
            let variables = outer.iter().chain(&kernel.variables);
            variables.filter(move |it| it.space == space && it.length.is_some() == sized)
        };
        lay_out(kernel.parameters.iter(), 0, &mut symbols);
        let parameter_offsets =
            kernel.parameters.iter().map(|it| symbols[it.name.as_str()].1).collect();
        let local_bytes = lay_out(of(Space::Local, true), 0, &mut symbols);
        let sized = lay_out(of(Space::Shared, true), 0, &mut symbols);
        let static_shared_bytes = lay_out(of(Space::Shared, false), sized, &mut symbols);
        if local_bytes > MAX_LOCAL_BYTES
            || static_shared_bytes > Target::DEFAULT_SHARED_BYTES.into()
        {
            let message =
                format!("`{}` declares more local or shared memory than a GPU has", kernel.name);
            return Err(Diagnostic::new(Code::PtxInvalid, message));
        }
        let code = decode(&kernel, arch, &symbols)?;
        let (module, signature) = (module.clone(), Kernel { body: Vec::new(), ..kernel });
        Ok(Self { module, signature, code, parameter_offsets, static_shared_bytes, local_bytes })
    }

    /// The kernel, without its body.
    pub fn signature(&self) -> &Kernel {
        &self.signature
    }

    /// The shared memory that it declares with a size.
    pub fn static_shared_bytes(&self) -> u32 {
        self.static_shared_bytes as u32
    }

    /// Runs the kernel to its end, or to its first fault. The counts are zero unless asked for.
    pub fn launch(
        &self,
        geometry: &Geometry,
        args: &[Argument],
        options: &Options,
    ) -> Result<Counts> {
        let shared_bytes = geometry.shared_bytes.saturating_add(self.static_shared_bytes());
        self.signature.check_launch(
            self.module.target,
            &Geometry { shared_bytes, ..*geometry },
            args,
        )?;
        let mut parameters = Vec::new();
        let mut tensor_maps = Vec::new();
        for (argument, &offset) in args.iter().zip(&self.parameter_offsets) {
            parameters.resize(offset as usize, 0);
            match argument {
                &Argument::Scalar { bits, bytes } => {
                    parameters.extend(bits.to_le_bytes().iter().take(bytes.into()));
                }
                Argument::Struct(bytes) => parameters.extend(bytes),
                // A map is opaque, so its bytes mean nothing.
                Argument::TensorMap(map) => {
                    parameters.resize((offset + argument.bytes()) as usize, 0);
                    tensor_maps.push((offset, &**map));
                }
            }
        }

        let grid = Grid(*geometry);
        let memory = &*self.module.memory;
        let allocations = memory.snapshot();
        let visitor =
            Visitor::new(memory.number_clusters(grid.clusters()), repeats_an_address(args));
        let local_bytes = self.local_bytes as usize;
        let new_scheduler = || {
            let blocks = grid.blocks_per_cluster();
            let spaces = Spaces {
                memory,
                global: View::new(&allocations, visitor.clone()),
                bulk_stores: BulkStores::default(),
                shared: Shared::new(blocks, shared_bytes.into(), grid.lanes_per_block()),
                mbarriers: Mbarriers::default(),
                parameters: &parameters,
                tensor_maps: &tensor_maps,
                local: vec![None; local_bytes * (blocks * grid.lanes_per_block()) as usize],
                local_bytes,
                counts: None,
            };
            Scheduler::new(&self.code, grid, options, spaces)
        };
        let only_cluster = options.only_block.map(|block| grid.cluster_of(block));
        let clusters = if only_cluster.is_some() { 1 } else { grid.clusters() };
        let order = Shuffle::new(clusters, options.seed);
        let run = |scheduler: &mut Scheduler, turn| {
            let cluster = only_cluster.unwrap_or_else(|| order.at(turn));
            scheduler.run(cluster).map_err(|fault| self.report(*fault, grid, cluster))
        };
        let add = |mut sum: Counts, counts| {
            sum += counts;
            Ok(sum)
        };
        let _turn = (!self.module.globals.is_empty())
            .then(|| self.module.turn.lock().unwrap_or_else(PoisonError::into_inner));
        let run_all = |parallelism| match parallelism {
            Parallelism::Pool(_) => {
                let each = (0..clusters).into_par_iter().map_init(new_scheduler, run);
                each.try_reduce(Counts::default, add)
            }
            Parallelism::Serial => (0..clusters).try_fold(Counts::default(), |sum, turn| {
                add(sum, run(&mut new_scheduler(), turn)?)
            }),
        };
        if clusters == 1 { run_all(Parallelism::Serial) } else { WORKERS.run(run_all) }
    }

    fn report(&self, fault: Fault, grid: Grid, cluster: u64) -> Diagnostic {
        let Fault { code, what, thread, line, evidence } = fault;
        let block = grid.block_id(cluster, thread);
        let thread = grid.thread_id(thread);
        let source =
            self.module.text.lines().nth((line as usize).wrapping_sub(1)).unwrap_or_default();
        let diagnostic =
            Diagnostic::new(code, format!("a thread of `{}` {what}", self.signature.name))
                .with_evidence(format!("PTX line {line}: {}", source.trim()))
                .with_evidence(format!("thread {thread:?} of block {block:?}"));
        evidence.into_iter().fold(diagnostic, Diagnostic::with_evidence)
    }
}

/// The threads that run blocks.
static WORKERS: LazyLock<Workers> = LazyLock::new(|| Workers::for_each_core("minxla-sim"));

/// A permutation of `0..count` that takes no memory: a stride coprime to `count`, from an offset.
pub(crate) struct Shuffle {
    count: u128,
    stride: u128,
    offset: u128,
}

impl Shuffle {
    pub fn new(count: u64, seed: u64) -> Self {
        // SplitMix64. Only the low bits choose among a few warps, and neighbouring seeds must
        // change those too.
        let mix = |x: u64| {
            let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            x ^ x >> 31
        };
        let coprime = |&stride: &u64| {
            let (mut a, mut b) = (stride, count);
            while b != 0 {
                (a, b) = (b, a % b);
            }
            a == 1
        };
        let stride = (mix(seed) % count..).find(coprime).unwrap_or(1);
        Self { count: count.into(), stride: stride.into(), offset: mix(mix(seed)).into() }
    }

    pub fn at(&self, turn: u64) -> u64 {
        ((u128::from(turn) * self.stride + self.offset) % self.count) as u64
    }
}

#[test]
fn a_few_seeds_give_every_order_of_four_warps_that_a_stride_can() {
    let order = |seed| [0, 1, 2, 3].map(|turn| Shuffle::new(4, seed).at(turn));
    assert_eq!(std::collections::HashSet::<_>::from_iter((0..64).map(order)).len(), 8);
}
