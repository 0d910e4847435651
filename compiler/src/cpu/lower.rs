//! Lowers a sweep from symbolic addresses and SSA form to what the interpreter runs.

use super::builder::{IteratorKind, SweepBuilder, VirtualRegister};
use super::horner::fuse_polynomials;
use super::regalloc::{self, RegisterAssignment};
use super::rows::{self, RegularAddress};
use super::sweep::{AccessPattern, Instruction, Loop, Opcode, Sweep};
use super::tiling::{self, LoopNest};
use crate::DType;
use crate::index::{Atom, Index};
use crate::ops::Binary;
use foldhash::HashSet;

/// A shorter run of evenly spaced elements is not worth a loop of its own.
const MIN_RUN_LENGTH: usize = 4;

pub(super) fn lower(mut builder: SweepBuilder) -> Sweep {
    builder.strip_mine();
    let LoopNest { loops, vectorised } = tiling::choose_loop_nest(&builder);
    let is_parallel = |it: &&Loop| builder.variables[it.variable].kind.is_independent();
    let parallel_loops = loops.iter().take_while(is_parallel).count();
    let variable_count = builder.variables.len();
    let has_external_variables =
        builder.variables.iter().any(|it| it.kind == IteratorKind::External);

    let regular = AddressLowering::run(builder, &vectorised);
    let mut regular = rows::compute_once_for_each_row(regular, &vectorised);
    fuse_polynomials(&mut regular);
    let RegisterAssignment { instructions, register_count } = regalloc::allocate(regular);
    let instructions = instructions.into_iter().map(|Instruction { opcode, args, result }| {
        let opcode = opcode.map_address(|it| access_pattern(it, &vectorised, variable_count));
        Instruction { opcode, args, result }
    });
    let instructions = instructions.collect();
    Sweep {
        loops,
        parallel_loops,
        vectorised,
        variable_count,
        has_external_variables,
        register_count,
        instructions,
    }
}

/// Makes each address *regular*: its lanes lie in the same pattern in every block. The terms that
/// would break that are computed in registers, and become the offsets of a gather or a scatter.
struct AddressLowering<'a> {
    builder: SweepBuilder,
    vectorised: &'a [Loop],
    /// The new number of each register so far.
    renamed: Vec<usize>,
    /// The loads and stores that may be out of bounds. That no longer shows in a regular address.
    unbounded: HashSet<usize>,
}

impl<'a> AddressLowering<'a> {
    fn run(mut builder: SweepBuilder, vectorised: &'a [Loop]) -> Vec<Instruction<RegularAddress>> {
        let instructions = builder.take_instructions();
        let mut lowering =
            Self { builder, vectorised, renamed: Vec::new(), unbounded: HashSet::default() };
        for instruction in instructions {
            debug_assert_eq!(instruction.result, lowering.renamed.len());
            let result = lowering.instruction(instruction);
            lowering.renamed.push(result);
        }
        let instructions = lowering.builder.instructions.into_iter();
        let instructions = instructions.map(|Instruction { opcode, args, result }| {
            let is_in_bounds = !lowering.unbounded.contains(&result);
            let opcode = opcode.map_address(|index| RegularAddress::new(index, is_in_bounds));
            Instruction { opcode, args, result }
        });
        instructions.collect()
    }

    fn instruction(&mut self, Instruction { opcode, args, .. }: Instruction<Index>) -> usize {
        if let Opcode::Iota(index) = opcode {
            return self.materialise(index).number;
        }
        let mut args = Vec::from_iter(args.iter().map(|&arg| self.renamed[arg]));
        let is_unbounded = match &opcode {
            Opcode::Load { memory, address } | Opcode::Store { memory, address, .. } => {
                let (lowest, highest) = address.range();
                lowest < 0 || highest >= memory.len as i64
            }
            _ => false,
        };
        let opcode = opcode.map_address(|address| {
            let (regular, offsets) = self.separate(address);
            if let Some(offsets) = offsets {
                args.push(offsets.number);
            }
            regular
        });
        let result = self.builder.push(opcode, args);
        if is_unbounded {
            self.unbounded.insert(result);
        }
        result
    }

    /// The regular part of `index`, and the rest in a register.
    fn separate(&mut self, index: Index) -> (Index, Option<VirtualRegister>) {
        let mut regular = Index { terms: Vec::new(), constant: index.constant };
        let mut rest = None;
        for (atom, coefficient) in index.terms {
            if self.is_regular(&atom) {
                regular.terms.push((atom, coefficient));
            } else {
                let value = self.materialise_atom(atom);
                let term = self.builder.binary_imm(Binary::Mul, value, coefficient);
                rest = Some(self.builder.accumulate(Binary::Add, rest, term));
            }
        }
        (regular, rest)
    }

    fn is_regular(&self, atom: &Atom) -> bool {
        let variables = &self.builder.variables;
        let index = Index::from(atom.clone());
        let mentioned = Vec::from_iter((0..variables.len()).filter(|&id| index.mentions(id)));
        if mentioned.iter().any(|&id| matches!(variables[id].kind, IteratorKind::Indirect { .. })) {
            return false;
        }
        if let Atom::Variable { .. } = atom {
            return true;
        }
        // A quotient or a remainder may vary with the block or with the lane, but not with both.
        let tile = |id: usize| self.vectorised.iter().find(|it| it.variable == id);
        let is_same_in_all_lanes = mentioned.iter().all(|&id| tile(id).is_none());
        let is_same_in_all_blocks =
            mentioned.iter().all(|&id| tile(id).is_some_and(|it| it.trip_count() == 1));
        is_same_in_all_lanes || is_same_in_all_blocks
    }

    /// The value of `index` in a register.
    fn materialise(&mut self, index: Index) -> VirtualRegister {
        match self.separate(index) {
            (regular, None) => self.builder.iota(regular),
            (regular, Some(rest)) if regular == Index::default() => rest,
            (regular, Some(rest)) => {
                let regular = self.builder.iota(regular);
                self.builder.binary(Binary::Add, regular, rest)
            }
        }
    }

    /// Integer division has no vector instruction, so one by a power of two is strength-reduced.
    /// That is sound since the dividend of an atom is never negative.
    fn materialise_atom(&mut self, atom: Atom) -> VirtualRegister {
        let is_power_of_two = |divisor: i64| divisor.count_ones() == 1;
        let (op, dividend, immediate) = match atom {
            Atom::Variable { id, .. } => {
                let IteratorKind::Indirect { register } = self.builder.variables[id].kind else {
                    return self.builder.iota(atom.into());
                };
                return VirtualRegister { number: self.renamed[register], dtype: DType::I64 };
            }
            Atom::Quotient(x, divisor) if is_power_of_two(divisor) => {
                (Binary::ShiftRightLogical, x, divisor.ilog2().into())
            }
            Atom::Remainder(x, divisor) if is_power_of_two(divisor) => {
                (Binary::And, x, divisor - 1)
            }
            Atom::Quotient(x, divisor) => (Binary::Div, x, divisor),
            Atom::Remainder(x, divisor) => (Binary::Rem, x, divisor),
            Atom::Xor(pair) => {
                let [x, y] = pair.each_ref().map(|it| self.materialise(it.clone()));
                return self.builder.binary(Binary::Xor, x, y);
            }
        };
        let dividend = self.materialise(Index::clone(&dividend));
        self.builder.binary_imm(op, dividend, immediate)
    }
}

/// Finds the pattern of a regular address by evaluating it on the first block.
fn access_pattern(
    address: RegularAddress,
    vectorised: &[Loop],
    variable_count: usize,
) -> AccessPattern {
    let RegularAddress { index: origin, is_in_bounds, is_per_row, has_row_offsets } = address;
    let (row, vectorised) = vectorised.split_at(usize::from(is_per_row));
    let lanes_per_position = row.iter().map(|it| it.tile).product();
    let offsets = lane_offsets(&origin, vectorised, variable_count);
    let stride = if offsets.len() > 1 { offsets[1] } else { 0 };
    let is_even = |run: &[i64]| run.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == stride);

    // A run spans as many whole tiles as keep that stride, or just one if offsets move the rows apart.
    let mut run_length = 1;
    for tiled in if has_row_offsets { &vectorised[..1] } else { vectorised } {
        if !offsets.chunks(run_length * tiled.tile).all(is_even) {
            break;
        }
        run_length *= tiled.tile;
    }
    if run_length < MIN_RUN_LENGTH.min(offsets.len()) {
        run_length = 1;
    }
    let run_starts = offsets.into_iter().step_by(run_length).collect();
    AccessPattern { origin, run_starts, run_length, stride, lanes_per_position, is_in_bounds }
}

/// The position of each lane of the first block, relative to its first lane.
fn lane_offsets(address: &Index, vectorised: &[Loop], variable_count: usize) -> Vec<i64> {
    let lanes = vectorised.iter().map(|it| it.tile).product();
    let mut variables = vec![0; variable_count];
    let first = address.evaluate(&variables);
    let mut offsets = Vec::with_capacity(lanes);
    for _ in 0..lanes {
        offsets.push(address.evaluate(&variables).wrapping_sub(first));
        // An odometer: a tile that wraps around carries into the next.
        for tiled in vectorised {
            let value = &mut variables[tiled.variable];
            *value += 1;
            if *value < tiled.tile as i64 {
                break;
            }
            *value = 0;
        }
    }
    offsets
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pattern of a tile of 3 rows, in an array with these strides.
    fn pattern(columns: usize, row_stride: usize, column_stride: usize) -> AccessPattern {
        let address =
            Index::variable(0, 9) * row_stride + Index::variable(1, columns) * column_stride;
        let vectorised = [
            Loop { variable: 1, size: columns, tile: columns },
            Loop { variable: 0, size: 9, tile: 3 },
        ];
        access_pattern(RegularAddress::new(address, true), &vectorised, 2)
    }

    #[test]
    fn rows_with_gaps_between_them_are_a_run_each() {
        let AccessPattern { run_starts, run_length, stride, .. } = pattern(4, 100, 1);
        assert_eq!((run_starts, run_length, stride), (vec![0, 100, 200], 4, 1));
    }

    #[test]
    fn adjacent_rows_and_broadcasts_are_one_run() {
        assert!(pattern(4, 4, 1).is_contiguous());
        assert!(pattern(4, 0, 0).is_uniform());
    }

    #[test]
    fn short_runs_become_a_table_of_positions() {
        assert_eq!(pattern(2, 100, 1).run_starts, [0, 1, 100, 101, 200, 201]);
    }
}
