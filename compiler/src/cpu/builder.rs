//! Builds the instructions of a sweep, in SSA form and on symbolic addresses.

use super::sweep::{Instruction, LineScan, MemRef, Opcode, Update};
use crate::index::{Guard, Index, VariableSplit};
use crate::ops::{Binary, Elementwise, Op, Relation, Unary};
use crate::{DType, Graph, Scalar};
use foldhash::HashMap;
use minxla_toolchain::CompactSort;

/// How the values of a variable may be distributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IteratorKind {
    /// Over lanes and over threads.
    Parallel,
    /// Over threads but not lanes, so that there is work to share however short the other loops are.
    Distributed,
    /// Over lanes but not threads, since two values may store to one element.
    Reduction,
    /// Over lanes that keep the order of the values, since that shows in what is stored.
    Ordered,
    /// Not at all, since each value may load what the one before has stored.
    Sequential,
    /// It is not a loop: whoever runs the sweep sets it.
    External,
    /// It is not a loop: it is the data in this register, as the index of a gather is.
    Indirect { register: usize },
}

impl IteratorKind {
    pub fn is_loop(self) -> bool {
        match self {
            Self::Parallel
            | Self::Distributed
            | Self::Reduction
            | Self::Ordered
            | Self::Sequential => true,
            Self::External | Self::Indirect { .. } => false,
        }
    }

    /// Whether threads may share out its values.
    pub fn is_independent(self) -> bool {
        matches!(self, Self::Parallel | Self::Distributed)
    }
}

/// One axis of the iteration space of a sweep.
#[derive(Clone, Copy)]
pub(super) struct Dimension {
    pub size: usize,
    pub kind: IteratorKind,
}

impl Dimension {
    pub fn parallel(size: usize) -> Self {
        Self { size, kind: IteratorKind::Parallel }
    }

    pub fn distributed(size: usize) -> Self {
        Self { size, kind: IteratorKind::Distributed }
    }

    pub fn ordered(size: usize) -> Self {
        Self { size, kind: IteratorKind::Ordered }
    }

    pub fn reduction(size: usize) -> Self {
        Self { size, kind: IteratorKind::Reduction }
    }

    pub fn sequential(size: usize) -> Self {
        Self { size, kind: IteratorKind::Sequential }
    }

    pub fn external(size: usize) -> Self {
        Self { size, kind: IteratorKind::External }
    }
}

/// A variable of a sweep's addresses. [Strip mining](SweepBuilder::strip_mine) may cut a dimension
/// into several, which are then the *digits* of a mixed-radix number.
#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub size: usize,
    pub kind: IteratorKind,
    /// The dimension that it is a digit of. An indirect variable has none.
    pub dimension: Option<usize>,
    /// How far a step of it moves along that dimension.
    pub weight: usize,
}

/// An SSA value with an element for each lane.
#[derive(Clone, Copy)]
pub(super) struct VirtualRegister {
    /// The position of the instruction that defines it.
    pub number: usize,
    pub dtype: DType,
}

/// A sweep under construction.
///
/// Instructions are hash-consed, which gives CSE. That merges equal loads too, so no load may be
/// built after a store.
pub(super) struct SweepBuilder {
    pub variables: Vec<Variable>,
    pub instructions: Vec<Instruction<Index>>,
    cse: HashMap<(Opcode<Index>, Vec<usize>), usize>,
}

impl SweepBuilder {
    /// An empty sweep over `dimensions`, and the position along each of them.
    pub fn new<const N: usize>(dimensions: [Dimension; N]) -> (Self, [Index; N]) {
        let mut variables = Vec::new();
        for (id, &Dimension { size, kind }) in dimensions.iter().enumerate() {
            variables.push(Variable { size, kind, dimension: Some(id), weight: 1 });
        }
        let positions = std::array::from_fn(|id| Index::variable(id, dimensions[id].size));
        (Self { variables, instructions: Vec::new(), cse: HashMap::default() }, positions)
    }

    /// Appends an instruction unless an equal one exists, and returns its register's number.
    pub fn push(&mut self, opcode: Opcode<Index>, args: Vec<usize>) -> usize {
        *self.cse.entry((opcode, args)).or_insert_with_key(|(opcode, args)| {
            let result = self.instructions.len();
            let instruction = Instruction { opcode: opcode.clone(), args: args.clone(), result };
            self.instructions.push(instruction);
            result
        })
    }

    /// Removes all instructions and keeps the variables.
    pub fn take_instructions(&mut self) -> Vec<Instruction<Index>> {
        self.cse.clear();
        std::mem::take(&mut self.instructions)
    }

    /// The register, of type `dtype`, that an instruction defines.
    pub fn define(
        &mut self,
        opcode: Opcode<Index>,
        args: &[VirtualRegister],
        dtype: DType,
    ) -> VirtualRegister {
        let args = args.iter().map(|arg| arg.number).collect();
        VirtualRegister { number: self.push(opcode, args), dtype }
    }

    pub fn splat(&mut self, scalar: Scalar) -> VirtualRegister {
        self.define(Opcode::Splat(scalar), &[], scalar.dtype())
    }

    pub fn constant(&mut self, dtype: DType, value: i64) -> VirtualRegister {
        self.splat(Scalar::from_int(dtype, value.into()))
    }

    /// The value of `index` in each lane.
    pub fn iota(&mut self, index: Index) -> VirtualRegister {
        self.define(Opcode::Iota(index), &[], DType::I64)
    }

    /// An index that stands for `value`, which must be in `0..count`. It undoes [`Self::iota`].
    /// Memory safety rests on that range, since compiled code checks no access that it bounds.
    pub fn indirect(&mut self, value: VirtualRegister, count: usize) -> Index {
        let kind = IteratorKind::Indirect { register: self.convert(value, DType::I64).number };
        let existing = self.variables.iter().position(|it| it.kind == kind && it.size == count);
        let id = existing.unwrap_or_else(|| {
            self.variables.push(Variable { size: count, kind, dimension: None, weight: 1 });
            self.variables.len() - 1
        });
        Index::variable(id, count)
    }

    pub fn load(&mut self, memory: MemRef, address: Index) -> VirtualRegister {
        let loaded = self.define(Opcode::Load { memory, address }, &[], memory.dtype);
        // In memory any byte but 0 is true, and in a register only 1 is.
        if memory.dtype == DType::Bool { self.compare_imm(Relation::Ne, loaded, 0) } else { loaded }
    }

    pub fn store(&mut self, memory: MemRef, address: Index, value: VirtualRegister) {
        self.update(memory, address, value, Update::Overwrite);
    }

    /// A store of any kind.
    pub fn update(
        &mut self,
        memory: MemRef,
        address: Index,
        value: VirtualRegister,
        mut update: Update,
    ) {
        debug_assert_eq!(value.dtype, memory.dtype);
        if let Update::Combine(combiner) | Update::Cumulate(LineScan { combiner, .. }) = &mut update
        {
            *combiner = legalise_for_bool(*combiner, memory.dtype);
        }
        self.push(Opcode::Store { memory, address, update }, vec![value.number]);
    }

    /// `address`, moved past the end of `memory` in the lanes where `is_masked` holds, so that a
    /// store passes over them.
    pub fn mask_off(
        &mut self,
        memory: MemRef,
        address: Index,
        is_masked: VirtualRegister,
    ) -> Index {
        address + self.indirect(is_masked, 2) * memory.len
    }

    /// `value` in the lanes where `guard` holds, and `otherwise` in the rest.
    pub fn guarded(
        &mut self,
        guard: &Guard,
        value: VirtualRegister,
        otherwise: VirtualRegister,
    ) -> VirtualRegister {
        let mut all_hold = None;
        for index in &guard.0 {
            let index = self.iota(index.clone());
            let holds = self.compare_imm(Relation::Ge, index, 0);
            all_hold = Some(self.accumulate(Binary::And, all_hold, holds));
        }
        match all_hold {
            Some(condition) => self.select(condition, value, otherwise),
            None => value,
        }
    }

    pub fn select(
        &mut self,
        condition: VirtualRegister,
        on_true: VirtualRegister,
        on_false: VirtualRegister,
    ) -> VirtualRegister {
        self.apply(Elementwise::Select, &[condition, on_true, on_false])
    }

    pub fn unary(&mut self, op: Unary, x: VirtualRegister) -> VirtualRegister {
        self.apply(Elementwise::Unary(op), &[x])
    }

    pub fn binary(
        &mut self,
        op: Binary,
        a: VirtualRegister,
        b: VirtualRegister,
    ) -> VirtualRegister {
        self.apply(Elementwise::Binary(op), &[a, b])
    }

    /// `op(x, immediate)`
    pub fn binary_imm(
        &mut self,
        op: Binary,
        x: VirtualRegister,
        immediate: i64,
    ) -> VirtualRegister {
        if op == Binary::Mul && immediate == 1 {
            return x;
        }
        let immediate = self.constant(x.dtype, immediate);
        self.binary(op, x, immediate)
    }

    /// `op(total, term)`, or just `term` if it is the first.
    pub fn accumulate(
        &mut self,
        op: Binary,
        total: Option<VirtualRegister>,
        term: VirtualRegister,
    ) -> VirtualRegister {
        match total {
            Some(total) => self.binary(op, total, term),
            None => term,
        }
    }

    pub fn compare(
        &mut self,
        relation: Relation,
        a: VirtualRegister,
        b: VirtualRegister,
    ) -> VirtualRegister {
        self.apply(Elementwise::Compare(relation), &[a, b])
    }

    pub fn compare_imm(
        &mut self,
        relation: Relation,
        x: VirtualRegister,
        immediate: i64,
    ) -> VirtualRegister {
        let immediate = self.constant(x.dtype, immediate);
        self.compare(relation, x, immediate)
    }

    /// `op(args)`, legalised to the instructions that the interpreter has.
    pub fn apply(&mut self, op: Elementwise, args: &[VirtualRegister]) -> VirtualRegister {
        // The last argument has the type of the operation even if the first is a condition.
        let dtype = args[args.len() - 1].dtype;
        let (op, result_dtype) = match op {
            Elementwise::Convert(to) => return self.convert(args[0], to),
            Elementwise::Bitcast(to) => return VirtualRegister { dtype: to, ..args[0] },
            Elementwise::Select => return self.define(Opcode::Apply { op, dtype }, args, dtype),
            Elementwise::Unary(Unary::Not) if dtype == DType::Bool => {
                return self.binary_imm(Binary::Xor, args[0], 1);
            }
            Elementwise::Compare(_) => (op, DType::Bool),
            Elementwise::Binary(op) => (Elementwise::Binary(legalise_for_bool(op, dtype)), dtype),
            Elementwise::Unary(_) | Elementwise::Fma => (op, dtype),
            Elementwise::Complex(_) => unreachable!("complex numbers have become pairs"),
        };
        // Arithmetic on 16-bit floats is done in f32, and rounded after each operation.
        let compute_dtype = dtype.accumulator();
        let args = Vec::from_iter(args.iter().map(|&arg| self.convert(arg, compute_dtype)));
        let opcode = Opcode::Apply { op, dtype: compute_dtype };
        let result = self.define(opcode, &args, result_dtype.accumulator());
        self.convert(result, result_dtype)
    }

    /// Inlines the body of a reduction, a scatter or a sort.
    pub fn inline(&mut self, body: &Graph, args: &[VirtualRegister]) -> Vec<VirtualRegister> {
        body.interpret(args, |_, node, args| {
            if let Some(scalar) = node.op.scalar() {
                return self.splat(scalar);
            }
            if let Op::Elementwise(op) = node.op {
                return self.apply(op, args);
            }
            // All that the verifier allows besides is to give one element another shape.
            debug_assert!(matches!(node.op, Op::Movement(_)) && node.ty.len() == 1);
            args[0]
        })
    }

    /// Strip mining: splits loops in two for as long as that takes a division out of an address.
    ///
    /// With `i` in `0..600`, the address `i / 100 + 8 × (i % 100)` becomes `hi + 8 × lo`, with `hi`
    /// in `0..6` and `lo` in `0..100`.
    pub fn strip_mine(&mut self) {
        loop {
            let mut addresses = self.instructions.iter().filter_map(|it| it.opcode.address());
            let Some(split) = addresses.find_map(|address| self.find_split(address)) else {
                return;
            };
            self.split_variable(split);
        }
    }

    /// A split of a loop variable that would remove a division from `index`.
    fn find_split(&self, index: &Index) -> Option<VariableSplit> {
        index.find_split(&|id| self.variables[id].kind.is_loop())
    }

    fn split_variable(&mut self, VariableSplit { id: high, low_count: low_size }: VariableSplit) {
        // The variable keeps its number as the high digit, and the low digit is new.
        let whole = self.variables[high];
        let low = self.variables.len();
        self.variables[high].size = whole.size / low_size;
        self.variables[high].weight = whole.weight * low_size;
        self.variables.push(Variable { size: low_size, ..whole });

        let variables = self.variables.iter().enumerate();
        let mut replacements =
            Vec::from_iter(variables.map(|(id, it)| Index::variable(id, it.size)));
        replacements[high] = replacements[high].clone() * low_size + replacements[low].clone();
        for instruction in &mut self.instructions {
            let opcode = instruction.opcode.clone();
            instruction.opcode = opcode.map_address(|address| address.substitute(&replacements));
        }
    }

    /// The sizes of the digits of `dimension`, lowest first.
    pub fn digits(&self, dimension: usize) -> Vec<usize> {
        let mut digits = self.variables.clone();
        digits.retain(|variable| variable.dimension == Some(dimension));
        digits.order_by_key(|digit| digit.weight);
        digits.iter().map(|digit| digit.size).collect()
    }
}

/// A `bool` is held as a byte that is 0 or 1, which a sum of bytes would not keep.
fn legalise_for_bool(op: Binary, dtype: DType) -> Binary {
    if op == Binary::Add && dtype == DType::Bool { Binary::Or } else { op }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_instructions_are_built_once() {
        let (mut builder, [i]) = SweepBuilder::new([Dimension::parallel(8)]);
        let mut build = || {
            let position = builder.iota(i.clone());
            builder.binary_imm(Binary::Add, position, 3).number
        };
        assert_eq!(build(), build());
        assert_eq!(builder.instructions.len(), 3);
    }

    #[test]
    fn strip_mining_takes_the_division_out_of_a_transposed_address() {
        let (mut builder, [i]) = SweepBuilder::new([Dimension::parallel(600)]);
        let (row, column) = i.divide(100);
        builder.iota(row + column * 8);
        builder.strip_mine();
        assert_eq!(builder.digits(0), [100, 6]);
        let affine = Index::variable(0, 6) + Index::variable(1, 100) * 8;
        assert_eq!(builder.instructions[0].opcode, Opcode::Iota(affine));
    }
}
