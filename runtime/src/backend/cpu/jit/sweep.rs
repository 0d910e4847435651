//! Compiles a sweep to a loop nest.
//!
//! Its tiles are the interpreter's concern, and are ignored. The loop along which lanes vary fastest
//! goes innermost, and is cut into *groups* of a few lanes whose registers are machine registers.
//! What does not vary along it is computed before it.

use super::access::{Access, Group, Linear, operand_number};
use super::arithmetic::needs_routine;
use super::emitter::Emitter;
use super::host::Location;
use super::lanes::{Lanes, VECTOR_LANES, packs};
use super::profit::unfused_len;
use crate::DType;
use crate::backend::cpu::simd::{CHUNK_LANES, TRANSCENDENTAL_LANES};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_frontend::Variable;
use minxla_compiler::cpu::{AccessPattern, Instruction, Loop, MemRef, Opcode, Sweep, Update};
use minxla_compiler::ops::Elementwise;

/// The lanes of a group. More would not fit the registers.
const GROUP_LANES: usize = 2 * VECTOR_LANES;
/// A group that calls routines spills the registers anyway. Each call first waits for the stores of
/// its arguments, so it is given from this many lanes to a whole chunk, as far as the code stays small.
const MIN_CALLING_LANES: usize = TRANSCENDENTAL_LANES;
const MAX_CALLING_INSTRUCTION_LANES: usize = 1024;
/// A loop is unrolled if that leaves at most this many instructions for each lane of a group.
const MAX_UNROLLED_INSTRUCTIONS: usize = 48;

/// An instruction in SSA form.
struct Definition<'s> {
    opcode: &'s Opcode,
    /// The positions of the definitions of its arguments.
    args: Vec<usize>,
    /// Whether it is the same all along the innermost loop.
    is_invariant: bool,
}

/// A sweep that is being compiled.
struct Nest<'s> {
    operands: &'s [Location],
    definitions: Vec<Definition<'s>>,
    /// See [`unfused_len`].
    unfused_len: usize,
    innermost: Option<Loop>,
    /// The value of each variable, in the first lane of the current group.
    variables: Vec<Linear>,
    /// What each definition has given most recently.
    values: Vec<Option<Lanes>>,
    /// For each store that reduces the innermost loop to one element, a vector of partial results.
    partials: Vec<Option<Variable>>,
}

impl Emitter<'_> {
    pub fn sweep(&mut self, sweep: &Sweep, operands: &[Location]) {
        let (mut nest, outer) = Nest::new(sweep, operands);
        nest.outer_loops(self, &outer);
    }

    /// Emits the function's range of the tasks of `sweep`, and returns how many tasks there are. The
    /// function's operands are those of the kernel.
    pub fn sweep_in_tasks(&mut self, sweep: &Sweep) -> usize {
        let arrays = sweep.instructions.iter().filter_map(|it| match it.opcode {
            Opcode::Load { memory, .. } | Opcode::Store { memory, .. } => Some(memory.allocation),
            _ => None,
        });
        let last_operand = arrays.map(operand_number).fold(0, usize::max);
        let operands =
            Vec::from_iter((0..=last_operand).map(|operand| Location { operand, offset: 0 }));
        let (mut nest, outer) = Nest::new(sweep, &operands);

        let parallel = &sweep.loops[..sweep.parallel_loops];
        match (&outer[..], nest.innermost) {
            ([first, inner @ ..], _) if parallel.contains(first) => {
                self.loop_between(self.tasks, |e, task| {
                    nest.variables[first.variable] = task.into();
                    nest.outer_loops(e, inner);
                });
                first.size
            }
            ([], Some(only)) if parallel.contains(&only) && only.size >= nest.group_lanes() => {
                nest.only_loop_in_tasks(self, only)
            }
            _ => {
                nest.outer_loops(self, &outer);
                1
            }
        }
    }
}

/// Undoes register allocation, since hoisting an instruction changes what is live.
fn definitions(sweep: &Sweep, innermost: Option<Loop>) -> Vec<Definition<'_>> {
    let mut defined_at = vec![0; sweep.register_count];
    let mut definitions: Vec<Definition> = Vec::new();
    for Instruction { opcode, args, result } in &sweep.instructions {
        let args = Vec::from_iter(args.iter().map(|&arg| defined_at[arg]));
        let moves = opcode.address().zip(innermost);
        let moves = moves.is_some_and(|(pattern, along)| pattern.origin.mentions(along.variable));
        let is_invariant =
            !moves && !opcode.is_store() && args.iter().all(|&arg| definitions[arg].is_invariant);
        defined_at[*result] = definitions.len();
        definitions.push(Definition { opcode, args, is_invariant });
    }
    definitions
}

impl<'s> Nest<'s> {
    /// It comes with the loops around the innermost one.
    fn new(sweep: &'s Sweep, operands: &'s [Location]) -> (Self, Vec<Loop>) {
        let innermost = sweep.vectorised.first().copied();
        let nest = Self {
            operands,
            definitions: definitions(sweep, innermost),
            unfused_len: unfused_len(sweep),
            innermost,
            variables: vec![Linear::default(); sweep.variable_count],
            values: vec![None; sweep.instructions.len()],
            partials: vec![None; sweep.instructions.len()],
        };
        (nest, sweep.loops.iter().copied().filter(|&it| Some(it) != innermost).collect())
    }

    fn outer_loops(&mut self, e: &mut Emitter, loops: &[Loop]) {
        let Some((&Loop { variable, size, .. }, inner)) = loops.split_first() else {
            return self.innermost_loop(e);
        };
        let groups = self.innermost.map_or(1, |it| it.size.div_ceil(VECTOR_LANES));
        let copies = loops.iter().map(|it| it.size).fold(groups, usize::saturating_mul);
        self.repeat(e, size, copies, |nest, e, counter| {
            nest.variables[variable] = counter;
            nest.outer_loops(e, inner);
        });
    }

    fn innermost_loop(&mut self, e: &mut Emitter) {
        self.instructions(e, 1, true);
        let Some(along) = self.innermost else { return self.instructions(e, 1, false) };
        if along.size >= GROUP_LANES {
            self.start_partials(e, along);
        }
        let groups = along.size / self.group_lanes();
        self.repeat(e, groups, groups, |nest, e, group| nest.whole_group(e, along, group));
        self.last_groups(e, along);
        self.finish_partials(e);
    }

    /// A task is a whole group, and the last task also takes what is left. Returns how many there are.
    fn only_loop_in_tasks(&mut self, e: &mut Emitter, along: Loop) -> usize {
        self.instructions(e, 1, true);
        e.loop_between(e.tasks, |e, group| self.whole_group(e, along, group.into()));
        let groups = along.size / self.group_lanes();
        let [_, end] = e.tasks;
        let is_not_last = e.b.ins().icmp_imm(IntCC::NotEqual, end, groups as i64);
        e.return_if(is_not_last);
        self.last_groups(e, along);
        groups
    }

    fn group_lanes(&self) -> usize {
        let calls = self.definitions.iter().any(|it| match *it.opcode {
            Opcode::Apply { op, dtype } => !it.is_invariant && needs_routine(op, dtype),
            _ => false,
        });
        if !calls {
            return GROUP_LANES;
        }
        let affordable = MAX_CALLING_INSTRUCTION_LANES / self.unfused_len;
        affordable.next_power_of_two().clamp(MIN_CALLING_LANES, CHUNK_LANES)
    }

    fn whole_group(&mut self, e: &mut Emitter, along: Loop, number: Linear) {
        let lanes = self.group_lanes();
        self.variables[along.variable] = e.scaled(number, lanes as i64);
        self.instructions(e, lanes, false);
    }

    /// What is left after the whole groups is a group of vectors, and then one of scalars.
    fn last_groups(&mut self, e: &mut Emitter, Loop { variable, size, .. }: Loop) {
        let in_groups = size - size % self.group_lanes();
        let in_vectors = size - size % VECTOR_LANES;
        for rest in [in_groups..in_vectors, in_vectors..size] {
            if !rest.is_empty() {
                self.variables[variable] = Linear::constant(rest.start as i64);
                self.instructions(e, rest.len(), false);
            }
        }
    }

    /// Gives each reduction along the loop a vector of accumulators, if its type goes in one.
    fn start_partials(&mut self, e: &mut Emitter, along: Loop) {
        for (definition, partial) in self.definitions.iter().zip(&mut self.partials) {
            if let Opcode::Store { memory, address, update: Update::Combine(combiner) } =
                definition.opcode
                && definition.args.len() == 1
                && !address.origin.mentions(along.variable)
                && packs(memory.dtype, VECTOR_LANES)
                && let Some(identity) = combiner.identity(memory.dtype)
            {
                let identity = Lanes::Uniform(e.constant(identity));
                let vector = e.vectors(&identity, memory.dtype, VECTOR_LANES)[0];
                let variable = e.b.declare_var(e.type_of(vector));
                e.b.def_var(variable, vector);
                *partial = Some(variable);
            }
        }
    }

    fn finish_partials(&mut self, e: &mut Emitter) {
        for position in 0..self.definitions.len() {
            if let Some(partial) = self.partials[position].take()
                && let Opcode::Store { memory, address, update } = self.definitions[position].opcode
            {
                let vector = Lanes::Vectors(vec![e.b.use_var(partial)]);
                e.store(&self.access(*memory, address, None, VECTOR_LANES), &vector, *update);
            }
        }
    }

    /// Emits `body` for each of `0..count`. Unrolling that would make this many `copies` of the
    /// instructions.
    fn repeat(
        &mut self,
        e: &mut Emitter,
        count: usize,
        copies: usize,
        body: impl Fn(&mut Self, &mut Emitter, Linear),
    ) {
        if count <= 1 || copies.saturating_mul(self.unfused_len) <= MAX_UNROLLED_INSTRUCTIONS {
            for counter in 0..count {
                body(self, e, Linear::constant(counter as i64));
            }
        } else {
            e.counted_loop(count, |e, counter| body(self, e, counter.into()));
        }
    }

    /// Emits either the invariant instructions or the others, for a group of `lanes`.
    fn instructions(&mut self, e: &mut Emitter, lanes: usize, are_invariant: bool) {
        for position in 0..self.definitions.len() {
            if self.definitions[position].is_invariant == are_invariant {
                self.values[position] = self.instruction(e, position, lanes);
            }
        }
    }

    /// The result of the instruction at `position`, unless it is a store.
    fn instruction(&self, e: &mut Emitter, position: usize, lanes: usize) -> Option<Lanes> {
        let Definition { opcode, args, .. } = &self.definitions[position];
        let value = |&arg: &usize| self.values[arg].as_ref().expect("it was defined before");
        let args = Vec::from_iter(args.iter().map(value));
        Some(match opcode {
            &&Opcode::Splat(scalar) => Lanes::Uniform(e.constant(scalar)),
            Opcode::Iota(pattern) => {
                let positions = e.positions(&pattern.origin, self.group(lanes));
                Lanes::of(positions.into_iter().map(|it| e.materialise(it)).collect())
            }
            Opcode::Load { memory, address } => {
                e.load(&self.access(*memory, address, args.first().copied(), lanes))
            }
            &&Opcode::Apply { op, dtype } => e.apply(op, dtype, &args, lanes),
            Opcode::Polynomial(coefficients) => {
                let mut sum = Lanes::Uniform(e.constant(coefficients[0]));
                for &coefficient in &coefficients[1..] {
                    let addend = Lanes::Uniform(e.constant(coefficient));
                    sum = e.apply(Elementwise::Fma, DType::F32, &[&sum, args[0], &addend], lanes);
                }
                sum
            }
            Opcode::Repeat { .. } => args[0].clone(),
            Opcode::Store { memory, address, update } => {
                match (self.partials[position], *update) {
                    (Some(partial), Update::Combine(combiner)) if packs(memory.dtype, lanes) => {
                        let vectors = e.vectors(args[0], memory.dtype, lanes);
                        let terms =
                            vec![e.b.use_var(partial), e.reduce(combiner, memory.dtype, vectors)];
                        let total = e.reduce(combiner, memory.dtype, terms);
                        e.b.def_var(partial, total);
                    }
                    _ => e.store(
                        &self.access(*memory, address, args.get(1).copied(), lanes),
                        args[0],
                        *update,
                    ),
                }
                return None;
            }
        })
    }

    fn group(&self, lanes: usize) -> Group<'_> {
        Group { variables: &self.variables, along: self.innermost.map(|it| it.variable), lanes }
    }

    fn access<'a>(
        &'a self,
        memory: MemRef,
        pattern: &'a AccessPattern,
        offsets: Option<&'a Lanes>,
        lanes: usize,
    ) -> Access<'a> {
        Access { memory, operands: self.operands, pattern, offsets, group: self.group(lanes) }
    }
}
