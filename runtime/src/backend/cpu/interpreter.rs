//! Runs a sweep: for each block of its loop nest, each instruction in turn on all the lanes.

use super::elementwise::{result_dtype, vector_op};
use super::load;
use super::operands::{LanePositions, OperandMemory};
use super::scratch::{CACHE_LINE_BYTES, Scratch};
use super::simd::{CHUNK_LANES, VectorOp, by_width, polynomial};
use super::store::{StoreOp, store_op};
use crate::{Code, DType, Diagnostic, Result};
use minxla_compiler::Scalar;
use minxla_compiler::cpu::{AccessPattern, Instruction, Loop, MemRef, Opcode, Sweep};
use pulp::bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

/// An odd number of cache lines between registers keeps them from mapping to the same cache sets.
const REGISTER_PADDING_BYTES: usize = 5 * CACHE_LINE_BYTES;

/// A sweep whose instructions are decoded. A *task* is one block of its parallel loops, with all
/// the blocks of the loops inside those.
pub(super) struct LoadedSweep {
    /// The loops that have more than one tile, outermost first.
    loops: Vec<Loop>,
    ragged_loop: Option<Loop>,
    task_count: usize,
    blocks_per_task: usize,
    /// The lanes of a whole block.
    lanes: usize,
    variable_count: usize,
    register_count: usize,
    instructions: Vec<DecodedInstruction>,
}

impl LoadedSweep {
    pub fn new(sweep: &Sweep) -> Result<Self> {
        let mut instructions = Vec::new();
        for (position, instruction) in sweep.instructions.iter().enumerate() {
            let later = &sweep.instructions[position + 1..];
            instructions.push(DecodedInstruction::new(instruction, later)?);
        }
        let (parallel, serial) = sweep.loops.split_at(sweep.parallel_loops);
        let blocks =
            |loops: &[Loop]| loops.iter().map(Loop::trip_count).fold(1, usize::saturating_mul);
        Ok(Self {
            loops: sweep.loops.iter().copied().filter(|it| it.trip_count() > 1).collect(),
            ragged_loop: sweep.vectorised.last().copied(),
            task_count: blocks(parallel),
            blocks_per_task: blocks(serial),
            lanes: sweep.lanes(),
            variable_count: sweep.variable_count,
            register_count: sweep.register_count,
            instructions,
        })
    }

    /// How many independent tasks it has.
    pub fn task_count(&self) -> usize {
        self.task_count
    }

    /// Runs some of the tasks. Its first variables are `external`.
    pub fn run(&self, memory: OperandMemory, external: &[i64], tasks: Range<usize>) {
        let mut variables = vec![0; self.variable_count];
        variables[..external.len()].copy_from_slice(external);
        self.seek(&mut variables, tasks.start.saturating_mul(self.blocks_per_task));

        // Every register has room for the widest type.
        let register_bytes =
            self.lanes.next_multiple_of(CHUNK_LANES) * size_of::<u64>() + REGISTER_PADDING_BYTES;
        let mut scratch = Scratch::take(self.register_count * register_bytes);
        let slots = scratch.chunks_exact_mut(register_bytes);
        let mut registers = Vec::from_iter(slots.map(VectorRegister::new));

        for _ in 0..tasks.len().saturating_mul(self.blocks_per_task) {
            let block =
                ActiveBlock { memory, variables: &variables, lanes: self.active_lanes(&variables) };
            for instruction in &self.instructions {
                instruction.execute(&block, &mut registers);
            }
            self.advance(&mut variables);
        }
    }

    /// Sets the induction variables to the first lane of this block of the nest.
    fn seek(&self, variables: &mut [i64], mut block: usize) {
        for level in self.loops.iter().rev() {
            let trip_count = level.trip_count();
            variables[level.variable] = (block % trip_count * level.tile) as i64;
            block /= trip_count;
        }
    }

    /// Moves to the next block, like an odometer: a loop that wraps around carries into the next.
    fn advance(&self, variables: &mut [i64]) {
        for level in self.loops.iter().rev() {
            let value = &mut variables[level.variable];
            *value += level.tile as i64;
            if *value < level.size as i64 {
                return;
            }
            *value = 0;
        }
    }

    fn active_lanes(&self, variables: &[i64]) -> usize {
        let Some(Loop { variable, size, tile }) = self.ragged_loop else { return 1 };
        let remaining = size - variables[variable] as usize;
        if remaining < tile { self.lanes / tile * remaining } else { self.lanes }
    }
}

/// The block that is being run.
struct ActiveBlock<'a, 'm> {
    memory: OperandMemory<'m>,
    /// The variables of its first lane.
    variables: &'a [i64],
    /// How many lanes are in use.
    lanes: usize,
}

impl ActiveBlock<'_, '_> {
    /// The positions of `pattern` in this block, plus `offsets` if there are any.
    fn positions<'p>(
        &self,
        pattern: &'p AccessPattern,
        offsets: Option<&'p VectorRegister>,
    ) -> LanePositions<'p> {
        let origin = pattern.origin.evaluate(self.variables);
        let offsets: &[i64] = match offsets {
            Some(register) => &cast_slice(register.chunks())[..register.lanes],
            None => &[],
        };
        let positions = LanePositions { pattern, origin, offsets: &[], run_offsets: &[] };
        match *offsets {
            // A uniform offset, as in a dynamic slice, only moves the origin, and runs stay whole.
            [offset] => LanePositions { origin: origin.wrapping_add(offset), ..positions },
            _ if offsets.len() * pattern.lanes_per_position < self.lanes => {
                LanePositions { run_offsets: offsets, ..positions }
            }
            _ => LanePositions { offsets, ..positions },
        }
    }

    /// How many lanes it takes to hold a value for each position of `pattern`.
    fn lanes_for(&self, pattern: &AccessPattern) -> usize {
        if pattern.is_uniform() { 1 } else { self.lanes / pattern.lanes_per_position }
    }
}

struct VectorRegister<'m> {
    storage: &'m mut [u8],
    /// The memory that it stands for, if a load did not have to copy that.
    borrowed: Option<&'m [u8]>,
    /// How many lanes it holds. With 1 it is uniform, and that lane fills a chunk.
    lanes: usize,
    element_bytes: usize,
}

impl<'m> VectorRegister<'m> {
    fn new(storage: &'m mut [u8]) -> Self {
        Self { storage, borrowed: None, lanes: 1, element_bytes: 0 }
    }

    /// Its lanes, rounded up to whole chunks.
    fn chunks(&self) -> &[u8] {
        self.borrowed.unwrap_or_else(|| &self.storage[..self.chunk_bytes()])
    }

    fn chunk_bytes(&self) -> usize {
        self.lanes.next_multiple_of(CHUNK_LANES) * self.element_bytes
    }

    fn lanes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[..self.lanes * self.element_bytes]
    }

    /// Copies the first lane to this many.
    fn broadcast(&mut self, lanes: usize) {
        let bytes = &mut self.storage[..lanes * self.element_bytes];
        by_width!(self.element_bytes, T => {
            let elements = cast_slice_mut::<u8, T>(bytes);
            elements.fill(elements[0]);
        });
    }
}

/// An instruction whose vector loop has been looked up.
struct DecodedInstruction {
    handler: Handler,
    args: Vec<usize>,
    result: usize,
    /// The size of an element of the result, or of what is stored.
    element_bytes: usize,
}

enum Handler {
    Splat(Scalar),
    Iota(AccessPattern),
    Load {
        array: MemRef,
        pattern: AccessPattern,
        /// Whether the register may point into the array instead of holding a copy.
        may_borrow: bool,
    },
    Apply(VectorOp),
    Repeat(usize),
    Store {
        pattern: AccessPattern,
        store: StoreOp,
    },
}

impl DecodedInstruction {
    /// Decodes `instruction`, which is followed by `later`.
    fn new(instruction: &Instruction, later: &[Instruction]) -> Result<Self> {
        let Instruction { opcode, args, result } = instruction;
        let unsupported =
            || Diagnostic::new(Code::Internal, format!("the CPU has no instruction {opcode:?}"));
        let (handler, dtype) = match opcode.clone() {
            Opcode::Splat(scalar) => (Handler::Splat(scalar), scalar.dtype()),
            Opcode::Iota(pattern) => (Handler::Iota(pattern), DType::I64),
            Opcode::Load { memory: array, address: pattern } => {
                // Stores come last and may change the array, so none may read a borrowed register.
                let mut live_range = later.iter().take_while(|it| it.result != *result);
                let is_stored =
                    live_range.any(|it| it.opcode.is_store() && it.args.contains(result));
                let may_borrow = pattern.is_contiguous() && !is_stored;
                (Handler::Load { array, pattern, may_borrow }, array.dtype)
            }
            Opcode::Apply { op, dtype } => {
                let handler = Handler::Apply(vector_op(op, dtype).ok_or_else(unsupported)?);
                (handler, result_dtype(op, dtype))
            }
            Opcode::Polynomial(coefficients) => {
                let floats = coefficients.iter().map(|it| f32::from_bits(it.bits() as u32));
                (Handler::Apply(polynomial(floats.collect())), DType::F32)
            }
            // Its elements have the width of its argument's, whatever that is.
            Opcode::Repeat { times } => (Handler::Repeat(times), DType::U8),
            Opcode::Store { memory: array, address: pattern, update } => {
                let store = store_op(array, update).ok_or_else(unsupported)?;
                (Handler::Store { pattern, store }, array.dtype)
            }
        };
        Ok(Self { handler, args: args.clone(), result: *result, element_bytes: dtype.bytes() })
    }

    fn execute<'m>(&self, block: &ActiveBlock<'_, 'm>, registers: &mut [VectorRegister<'m>]) {
        if let Handler::Store { .. } = self.handler {
            let value = &mut registers[self.args[0]];
            debug_assert!(value.borrowed.is_none());
            if value.lanes < block.lanes {
                value.broadcast(block.lanes);
            }
        }
        // The result is none of the arguments, so they can be borrowed together.
        let (before, rest) = registers.split_at_mut(self.result);
        let (result, after) = rest.split_first_mut().expect("the sweep has that register");
        let register = |&number: &usize| {
            before.get(number).unwrap_or_else(|| &after[number - self.result - 1])
        };
        result.borrowed = None;
        result.lanes = 1;
        result.element_bytes = self.element_bytes;

        match &self.handler {
            Handler::Splat(scalar) => {
                result.storage[..size_of::<u64>()].copy_from_slice(&scalar.bits().to_le_bytes());
            }
            Handler::Iota(pattern) => {
                result.lanes = block.lanes_for(pattern);
                let origin = pattern.origin.evaluate(block.variables);
                load::iota(pattern, origin, cast_slice_mut(result.lanes_mut()));
            }
            Handler::Load { array, pattern, may_borrow } => {
                let from = block.positions(pattern, self.args.first().map(register));
                result.lanes = block.lanes_for(pattern).max(from.offsets.len());
                // Vector loops read whole chunks, which must not run past the borrowed elements.
                if *may_borrow && !from.has_offsets() && result.lanes.is_multiple_of(CHUNK_LANES) {
                    result.borrowed = block.memory.read_bytes(*array, from.origin, result.lanes);
                }
                if result.borrowed.is_none() {
                    load::load(block.memory, *array, from, result.lanes_mut());
                }
            }
            Handler::Apply(apply) => {
                // An operation of fewer than three arguments ignores the repeats of its last.
                let arg = |position: usize| register(&self.args[position.min(self.args.len() - 1)]);
                let [a, b, c] = [arg(0), arg(1), arg(2)];
                result.lanes = a.lanes.max(b.lanes).max(c.lanes);
                let bytes = result.chunk_bytes();
                apply(
                    &mut result.storage[..bytes],
                    [a.chunks(), b.chunks(), c.chunks()],
                    result.lanes,
                );
            }
            Handler::Repeat(times) => {
                let rows = register(&self.args[0]);
                result.element_bytes = rows.element_bytes;
                // A register of one row is uniform, and can stay so.
                if rows.lanes > 1 {
                    result.lanes = block.lanes;
                }
                load::repeat(rows.chunks(), *times, rows.element_bytes, result.lanes_mut());
            }
            Handler::Store { pattern, store } => {
                let to = block.positions(pattern, self.args.get(1).map(register));
                let lanes = &register(&self.args[0]).storage[..block.lanes * self.element_bytes];
                store(block.memory, to, lanes);
            }
        }
        // A uniform register must fill its chunk, as a vector loop has already seen to.
        let needs_filling = match self.handler {
            Handler::Splat(_) | Handler::Iota(_) | Handler::Load { .. } | Handler::Repeat(_) => {
                result.lanes == 1
            }
            Handler::Apply(_) | Handler::Store { .. } => false,
        };
        if needs_filling {
            result.broadcast(CHUNK_LANES);
        }
    }
}
