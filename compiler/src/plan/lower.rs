//! Bufferisation: turns the fusions of a graph into jobs on buffers, and its loops and branches
//! into steps.
//!
//! A scatter and a loop work in place, so each needs a buffer that it may destroy. A buffer is
//! *owned* if nothing outside the graph needs it. Such an operation takes over an owned buffer at
//! its last use, and otherwise gets a copy, which XLA calls copy insertion.

use super::aliasing::{self, InPlace, Interference, TypedBuffer, forwarded_parameter};
use super::buffers::{BufferId, BufferTable, Job, JobStep, Storage};
use super::operands::split_to_fit;
use super::order::order_for_memory;
use super::overlap::overlap_collectives;
use super::step::{Exchange, HostStep, HostWork, Step};
use crate::fusion::{FusedComputation, Fusion, fuse};
use crate::ops::{Call, Compound, HostCall, Op, trip_count};
use crate::timing::timed;
use crate::{CompileOptions, DeviceInfo, Graph, Region, Trace, Type, Value, passes};
use foldhash::{HashMap, HashSet};
use minxla_toolchain::{Code, Diagnostic, Result};
use std::collections::BTreeSet;
use std::rc::Rc;

/// The steps of a graph, and where they leave its outputs.
pub(super) struct Lowered {
    pub steps: Vec<JobStep>,
    pub outputs: Vec<BufferId>,
}

/// Lowers a whole program. None of its outputs is left in the arena.
pub(super) fn lower_program(
    graph: &Graph,
    buffers: &mut BufferTable,
    options: &CompileOptions,
) -> Result<Lowered> {
    let graph = &*passes::prepare(graph)?;
    let mut arguments = Arguments::default();
    let mut donors = Vec::new();
    for (position, ty) in graph.parameters().enumerate() {
        let buffer = buffers.input(position);
        arguments.buffers.push(buffer);
        if graph.donated.contains(&position) {
            arguments.owned.insert(buffer);
            donors.push(TypedBuffer { buffer, ty });
        }
    }
    let lowered = lower(graph, &arguments, buffers, options)?;
    let outputs = lowered.outputs.iter().zip(graph.results());
    let outputs = Vec::from_iter(outputs.map(|(&buffer, ty)| TypedBuffer { buffer, ty }));
    let in_place = match options.device {
        DeviceInfo::Gpu(_) => InPlace::Epilogues,
        DeviceInfo::Cpu => InPlace::Elementwise,
    };
    aliasing::place_outputs(&lowered.steps, &outputs, donors, in_place, buffers);
    Ok(Lowered { steps: overlap_collectives(lowered.steps, buffers), ..lowered })
}

/// Where the parameters of a graph are.
#[derive(Default)]
pub(super) struct Arguments {
    pub buffers: Vec<BufferId>,
    /// Those that the graph may destroy.
    pub owned: HashSet<BufferId>,
}

/// Optimises, fuses and bufferises a program, or the body of a loop or a branch.
pub(super) fn lower(
    graph: &Graph,
    arguments: &Arguments,
    buffers: &mut BufferTable,
    options: &CompileOptions,
) -> Result<Lowered> {
    let graph = &passes::run(graph, options)?;
    let fusions = timed("fusion", || fuse(graph, options));
    let mut fusions = timed("ordering", || order_for_memory(graph, fusions));
    sink_scatters(graph, &mut fusions);

    let mut use_counts = HashMap::default();
    for &value in fusions.iter().flat_map(|fusion| &fusion.inputs).chain(&graph.outputs) {
        *use_counts.entry(value).or_default() += 1;
    }
    let mut bufferiser = Bufferiser {
        graph,
        buffers,
        options,
        steps: Vec::new(),
        bindings: HashMap::default(),
        owned: arguments.owned.clone(),
        use_counts,
        remaining_uses: HashMap::default(),
        rematerialisable: HashMap::default(),
        awaited: HashMap::default(),
    };
    for ((parameter, _), &buffer) in graph.nodes().zip(&arguments.buffers) {
        bufferiser.bind(parameter, buffer);
    }
    for fusion in fusions {
        bufferiser.lower_fusion(fusion)?;
    }
    let outputs = graph.outputs.iter().map(|&output| bufferiser.buffer_of(output)).collect();
    Ok(Lowered { steps: bufferiser.steps, outputs })
}

/// Lowers `body` so that it leaves its outputs in `destinations`.
pub(super) fn lower_into(
    body: &Graph,
    arguments: &Arguments,
    destinations: &[BufferId],
    buffers: &mut BufferTable,
    options: &CompileOptions,
) -> Result<Vec<JobStep>> {
    let first_local = buffers.next_id();
    let Lowered { mut steps, outputs } = lower(body, arguments, buffers, options)?;

    // Copy coalescing: an output that the body allocated is written straight to its destination, if
    // what is there is dead by then and is not returned itself.
    let interference = Interference::new(&steps, InPlace::Elementwise, buffers);
    for (&output, &destination) in outputs.iter().zip(destinations) {
        let is_local =
            output >= first_local && matches!(buffers.storage(output), Storage::Temporary { .. });
        if is_local
            && !outputs.contains(&destination)
            && interference.can_overwrite(destination, output, buffers)
        {
            buffers.alias(output, destination);
        }
    }

    let mut moves = Vec::new();
    for ((&output, &to), ty) in outputs.iter().zip(destinations).zip(body.results()) {
        let from = buffers.resolve(output);
        if from != to && !ty.is_empty() {
            moves.push(Move { from, to, ty });
        }
    }
    steps.extend(sequentialise(&moves, buffers)?);
    Ok(steps)
}

#[derive(Clone, Copy)]
struct Move<'a> {
    from: BufferId,
    to: BufferId,
    ty: &'a Type,
}

impl Move<'_> {
    fn into_step(self) -> Result<JobStep> {
        let fusion = Trace::build([self.ty], |_, parameters| parameters.to_vec())?.into();
        Ok(Step::Launch(Job::new(fusion, vec![self.from], vec![self.to])))
    }
}

/// The steps of a parallel copy, which reads all its sources before it writes any destination. A
/// source that is also a destination, as in a swap, is first saved in a temporary.
fn sequentialise(moves: &[Move], buffers: &mut BufferTable) -> Result<Vec<JobStep>> {
    let mut saves = Vec::new();
    let mut writes = Vec::new();
    for &wanted in moves {
        if moves.iter().any(|other| other.to == wanted.from) {
            let saved = buffers.temporary(wanted.ty.bytes());
            saves.push(Move { to: saved, ..wanted });
            writes.push(Move { from: saved, ..wanted });
        } else {
            writes.push(wanted);
        }
    }
    saves.into_iter().chain(writes).map(Move::into_step).collect()
}

fn is_scatter(graph: &Graph, value: Value) -> bool {
    matches!(graph[value].op.compound(), Some(Compound::Scatter(_)))
}

/// Moves each scatter after the other readers of its operand, as far as its own users allow, so
/// that it is the last use and needs no copy.
fn sink_scatters(graph: &Graph, fusions: &mut [Fusion]) {
    for position in (0..fusions.len()).rev() {
        let result = fusions[position].outputs[0];
        if !is_scatter(graph, result) {
            continue;
        }
        let operand = graph[result].args[0];
        let mut last_reader = position;
        for (later, fusion) in fusions.iter().enumerate().skip(position + 1) {
            if fusion.inputs.contains(&result) {
                break;
            }
            if fusion.inputs.contains(&operand) {
                last_reader = later;
            }
        }
        fusions[position..=last_reader].rotate_left(1);
    }
}

/// The parameter of `branch` that its output at `position` is, or is an update of by scatters.
fn updated_parameter(branch: &Graph, position: usize) -> Option<usize> {
    let output = branch.outputs[position];
    let mut value = output;
    while is_scatter(branch, value) {
        value = branch[value].args[0];
    }
    let is_parameter = matches!(branch[value].op, Op::Parameter(_));
    (is_parameter && branch[value].ty == branch[output].ty).then_some(value.index())
}

/// The state of lowering one graph.
struct Bufferiser<'a> {
    graph: &'a Graph,
    buffers: &'a mut BufferTable,
    options: &'a CompileOptions,
    steps: Vec<JobStep>,
    /// The buffer of each parameter, and of each output of the fusions so far.
    bindings: HashMap<Value, BufferId>,
    owned: HashSet<BufferId>,
    /// How many fusions and outputs use each value.
    use_counts: HashMap<Value, usize>,
    /// How many of those uses are still to come, over all the values in each buffer.
    remaining_uses: HashMap<BufferId, usize>,
    /// The buffers that a fusion made from nothing, such as zeros. Running that again is cheaper
    /// than a copy.
    rematerialisable: HashMap<BufferId, FusedComputation>,
    /// For each result of a barrier, what its readers [wait for](Job::awaited).
    awaited: HashMap<Value, Rc<BTreeSet<BufferId>>>,
}

impl Bufferiser<'_> {
    fn lower_fusion(&mut self, fusion: Fusion) -> Result<()> {
        let Fusion { computation, inputs, outputs } = fusion;
        let graph = self.graph;
        let input_buffers = Vec::from_iter(inputs.iter().map(|&input| self.buffer_of(input)));

        let mut awaited = self.awaited_by_reader_of(&inputs);
        let first_step = self.steps.len();

        let root = &graph[outputs[0]];
        // The copies that it needs come from the same line.
        let _scope = root.source.enter();
        // Of the results of control flow, only those that are used have a value.
        let used = |all: Vec<BufferId>| {
            Vec::from_iter(graph.siblings(outputs[0]).map(|(_, position)| all[position]))
        };
        let output_buffers = match root.op.compound() {
            Some(Compound::While { condition, body }) => {
                used(self.lower_loop(condition, body, &root.args)?)
            }
            Some(Compound::Case(branches)) => used(self.lower_case(branches, &root.args)?),
            // A barrier is no step. Its results are the buffers of its arguments.
            Some(Compound::Call(Call::OptimizationBarrier)) => {
                awaited.extend(&input_buffers);
                used(root.args.iter().map(|&arg| self.buffer_of(arg)).collect())
            }
            Some(Compound::Call(Call::Host(call))) => used(self.lower_host_call(call, &root.args)),
            // It gets its finish once the whole program has been lowered.
            Some(Compound::Call(Call::Collective(collective))) => {
                let result = self.allocate(&root.ty);
                let exchange =
                    Exchange { collective: collective.clone(), dtypes: vec![root.ty.dtype] };
                self.steps.push(Step::Host(HostStep {
                    work: HostWork::Start(exchange),
                    inputs: vec![(input_buffers[0], graph[root.args[0]].ty.bytes())],
                    outputs: vec![(result, root.ty.bytes())],
                }));
                vec![result]
            }
            Some(Compound::Call(call @ (Call::Checkpoint(_) | Call::CustomVjp { .. }))) => {
                let message = format!("a {} was not inlined", call.name());
                return Err(Diagnostic::new(Code::Internal, message));
            }
            Some(Compound::Scatter(_)) => {
                let result = self.scatter_destination(&computation, root.args[0])?;
                self.push_job(computation, input_buffers, vec![result])?
            }
            Some(
                Compound::Fold(_)
                | Compound::Sort { .. }
                | Compound::Call(Call::Attention { .. } | Call::Routine { .. } | Call::Custom { .. }),
            )
            | None => {
                if let Some(parameter) = forwarded_parameter(&computation) {
                    vec![input_buffers[parameter]]
                } else {
                    let results = computation.results().map(|ty| self.allocate(ty)).collect();
                    self.push_job(computation, input_buffers, results)?
                }
            }
        };

        self.impose(awaited, first_step, &outputs);

        // A constant is not bound, though a view of it may be.
        for buffer in inputs.iter().filter_map(|input| self.bindings.get(input)) {
            self.remaining_uses.entry(*buffer).and_modify(|count| *count -= 1);
        }
        debug_assert_eq!(outputs.len(), output_buffers.len());
        for (value, buffer) in outputs.into_iter().zip(output_buffers) {
            self.bind(value, buffer);
        }
        Ok(())
    }

    fn awaited_by_reader_of(&self, values: &[Value]) -> BTreeSet<BufferId> {
        let mut sets = Vec::from_iter(values.iter().filter_map(|value| self.awaited.get(value)));
        sets.dedup_by(|a, b| Rc::ptr_eq(a, b));
        sets.into_iter().flat_map(|set| set.iter().copied()).collect()
    }

    /// Makes the jobs from `first_step` on wait for `awaited`. If a fusion took no step, whatever
    /// reads its `outputs` waits in its place.
    fn impose(&mut self, awaited: BTreeSet<BufferId>, first_step: usize, outputs: &[Value]) {
        if awaited.is_empty() {
            return;
        }
        for step in &mut self.steps[first_step..] {
            if let Step::Launch(job) = step {
                job.awaited.clone_from(&awaited);
            }
        }
        if self.steps.len() == first_step {
            let awaited = Rc::new(awaited);
            self.awaited.extend(outputs.iter().map(|&output| (output, awaited.clone())));
        }
    }

    /// Adds a job, and returns its `outputs`.
    fn push_job(
        &mut self,
        fusion: FusedComputation,
        inputs: Vec<BufferId>,
        outputs: Vec<BufferId>,
    ) -> Result<Vec<BufferId>> {
        if inputs.is_empty()
            && let [output] = outputs[..]
        {
            self.rematerialisable.insert(output, fusion.clone());
        }
        let job = Job::new(fusion, inputs, outputs.clone());
        let jobs = match self.options.device {
            DeviceInfo::Gpu(_) => split_to_fit(job, self.buffers)?,
            DeviceInfo::Cpu => vec![job],
        };
        self.steps.extend(jobs.into_iter().map(Step::Launch));
        Ok(outputs)
    }

    /// The buffer that a scatter updates, which holds its `operand`.
    fn scatter_destination(&mut self, fusion: &Graph, operand: Value) -> Result<BufferId> {
        // If the indices or the updates are computed from the operand, they must see it unchanged.
        let parameter = fusion[fusion.outputs[0]].args[0];
        let is_read_meanwhile = fusion.users()[parameter.index()] > 1;
        if is_read_meanwhile { self.copy_of(operand) } else { self.take_or_copy(operand) }
    }

    /// Adds a loop, and returns the buffers of its state. Every iteration updates those in place.
    fn lower_loop(
        &mut self,
        condition: &Region,
        body: &Region,
        initial_state: &[Value],
    ) -> Result<Vec<BufferId>> {
        let mut state = Arguments::default();
        for (position, &initial) in initial_state.iter().enumerate() {
            if body.keeps(position) {
                // A loop invariant is only read.
                state.buffers.push(self.buffer_of(initial));
                continue;
            }
            // Of several parts of the state that start equal, only the last may take the buffer,
            // and only if no invariant is in it.
            let is_shared = initial_state
                .iter()
                .enumerate()
                .any(|(other, &value)| value == initial && (other > position || body.keeps(other)));
            let buffer =
                if is_shared { self.copy_of(initial)? } else { self.take_or_copy(initial)? };
            state.buffers.push(buffer);
            state.owned.insert(buffer);
        }

        let iteration = lower_into(body, &state, &state.buffers, self.buffers, self.options)?;
        let constant = |position: usize| self.graph.splat(initial_state[position]);
        if let Some(count) = trip_count(condition, body, constant) {
            self.steps.push(Step::Repeat { count, body: iteration });
        } else {
            // The condition only reads the state.
            state.owned.clear();
            let test = lower(condition, &state, self.buffers, self.options)?;
            self.steps.push(Step::While {
                test: test.steps,
                flag: test.outputs[0],
                body: iteration,
            });
        }
        Ok(state.buffers)
    }

    /// Adds a branch, and returns the buffers of its results, which all the branches write.
    fn lower_case(&mut self, branches: &[Region], args: &[Value]) -> Result<Vec<BufferId>> {
        let arg_buffers = Vec::from_iter(args.iter().map(|&arg| self.buffer_of(arg)));
        let index = arg_buffers[0];
        let mut arguments =
            Arguments { buffers: arg_buffers[1..].to_vec(), owned: HashSet::default() };

        // A result takes over an argument that some branch returns or updates for it, so that this
        // branch copies nothing.
        let mut results = Vec::new();
        for (position, ty) in branches[0].results().enumerate() {
            let parameters = branches.iter().filter_map(|it| updated_parameter(it, position));
            let taken = parameters.map(|parameter| arguments.buffers[parameter]).find(|buffer| {
                let is_passed_once = arg_buffers.iter().filter(|&arg| arg == buffer).count() == 1;
                self.is_last_use(*buffer) && is_passed_once && !arguments.owned.contains(buffer)
            });
            if let Some(buffer) = taken {
                self.rematerialisable.remove(&buffer);
                arguments.owned.insert(buffer);
                results.push(buffer);
            } else {
                results.push(self.allocate(ty));
            }
        }

        let mut lowered = Vec::new();
        for branch in branches {
            lowered.push(lower_into(branch, &arguments, &results, self.buffers, self.options)?);
        }
        self.steps.push(Step::Case { index, branches: lowered });
        Ok(results)
    }

    /// Adds a call to the host, and returns the buffers of its results. A token is only passed on.
    fn lower_host_call(&mut self, call: &HostCall, args: &[Value]) -> Vec<BufferId> {
        let graph = self.graph;
        let mut inputs =
            Vec::from_iter(args.iter().map(|&arg| (self.buffer_of(arg), graph[arg].ty.bytes())));
        let token = if call.has_effect { inputs.pop() } else { None };
        let outputs = Vec::from_iter(call.results.iter().map(|ty| (self.allocate(ty), ty.bytes())));
        let results = outputs.iter().chain(&token).map(|&(buffer, _)| buffer).collect();
        let work = HostWork::Call(call.function);
        self.steps.push(Step::Host(HostStep { work, inputs, outputs }));
        results
    }

    fn bind(&mut self, value: Value, buffer: BufferId) {
        self.bindings.insert(value, buffer);
        if let Some(uses) = self.use_counts.get(&value) {
            *self.remaining_uses.entry(buffer).or_default() += uses;
        }
    }

    fn buffer_of(&mut self, value: Value) -> BufferId {
        if let Some(&buffer) = self.bindings.get(&value) {
            return buffer;
        }
        // No fusion makes a constant or an empty array.
        let node = &self.graph[value];
        if let Op::Constant(literal) = &node.op {
            return self.buffers.constant(literal);
        }
        debug_assert!(node.ty.is_empty(), "{value} is used before a fusion computes it");
        self.buffers.temporary(0)
    }

    fn allocate(&mut self, ty: &Type) -> BufferId {
        let buffer = self.buffers.temporary(ty.bytes());
        self.owned.insert(buffer);
        buffer
    }

    /// Whether nothing needs `buffer` after the fusion that is being lowered.
    fn is_last_use(&self, buffer: BufferId) -> bool {
        self.remaining_uses.get(&buffer) == Some(&1) && self.owned.contains(&buffer)
    }

    /// A buffer that holds `value`, and that the fusion being lowered may destroy.
    fn take_or_copy(&mut self, value: Value) -> Result<BufferId> {
        let buffer = self.buffer_of(value);
        if !self.is_last_use(buffer) {
            return self.copy_of(value);
        }
        self.rematerialisable.remove(&buffer);
        Ok(buffer)
    }

    /// A new buffer that holds `value`.
    fn copy_of(&mut self, value: Value) -> Result<BufferId> {
        let ty = &self.graph[value].ty;
        let from = self.buffer_of(value);
        let to = self.allocate(ty);
        if ty.is_empty() {
            return Ok(to);
        }
        let step = match self.rematerialisable.get(&from) {
            Some(fusion) => Step::Launch(Job::new(fusion.clone(), Vec::new(), vec![to])),
            None => Move { from, to, ty }.into_step()?,
        };
        self.steps.push(step);
        Ok(to)
    }
}
