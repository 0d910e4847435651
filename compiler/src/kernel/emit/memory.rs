//! Vectorised loads and stores.
//!
//! A caller names the elements that it wants, one by one. Those whose indices are provably aligned
//! neighbours, under one guard, become a single access of up to 16 bytes. Coalescing across the
//! lanes of a warp is up to the template.

use super::{Emitter, Vector, scalar};
use crate::DType;
use crate::index::maps::SourcePoint;
use crate::index::{Guard, Index};
use minxla_ptx::{Address, Builder, Modifier, Opcode, Type, Value};
use minxla_toolchain::CompactSort;

/// The widest access that a thread can make, and the alignment of every array.
pub(crate) const VECTOR_BYTES: usize = 16;

/// The position of an element in an array, and the condition under which it may be touched.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GuardedIndex {
    pub index: Index,
    pub guard: Guard,
}

impl GuardedIndex {
    /// The element at `source` of a row-major array of `shape`, with a bounds check on each axis.
    pub fn checked(source: SourcePoint, shape: &[usize]) -> Self {
        let mut guard = source.guard;
        for (coordinate, &size) in source.point.iter().zip(shape) {
            // The coordinate along an axis of length 1 plays no part in the position.
            if size != 1 {
                guard = guard.within(coordinate, size);
            }
        }
        Self { index: Index::flatten(&source.point, shape), guard }
    }
}

impl From<Index> for GuardedIndex {
    fn from(index: Index) -> Self {
        Self { index, guard: Guard::default() }
    }
}

/// Cuts `elements` into runs, each of which one aligned access can move.
pub(crate) fn vector_accesses(dtype: DType, mut elements: &[GuardedIndex]) -> Vec<&[GuardedIndex]> {
    let mut accesses = Vec::new();
    while let Some(first) = elements.first() {
        let is_at = |element: &GuardedIndex, distance: i64| {
            element.index.distance_from(&first.index) == Some(distance)
                && element.guard == first.guard
        };
        let neighbours = elements.iter().zip(0..).take_while(|&(it, at)| is_at(it, at)).count();

        // An access has a power of two of elements, and is aligned to its own size.
        let mut width = 1 << neighbours.min(VECTOR_BYTES / dtype.bytes()).ilog2();
        while !first.index.is_multiple_of(width) {
            width /= 2;
        }
        let (access, rest) = elements.split_at(width);
        accesses.push(access);
        elements = rest;
    }
    accesses
}

/// An array in global or shared memory.
#[derive(Clone, Copy)]
pub(crate) struct ArrayPointer {
    base: Value,
    dtype: DType,
    /// Whether loads from global memory must see what this kernel has written.
    is_coherent: bool,
}

/// How the elements of one access are held in registers. Narrow ones are packed into words.
#[derive(Clone, Copy)]
struct Packing {
    register_type: Type,
    elements_per_register: usize,
}

impl ArrayPointer {
    /// The block's shared memory.
    pub fn shared(e: &mut Emitter, dtype: DType) -> Self {
        Self { base: e.b.shared(), dtype, is_coherent: false }
    }

    /// An operand of the current fusion.
    pub(super) fn operand(e: &Emitter, position: usize, dtype: DType) -> Self {
        Self { base: e.operand(position), dtype, is_coherent: false }
    }

    /// The same array, for a kernel that reads what it writes. Its loads bypass the L1 cache, and
    /// are neither shared nor hoisted.
    pub fn coherent(self) -> Self {
        Self { is_coherent: true, ..self }
    }

    /// The array that starts `bytes` further on.
    pub fn offset(self, e: &mut Emitter, bytes: usize) -> Self {
        debug_assert!(bytes.is_multiple_of(VECTOR_BYTES), "vector accesses would be misaligned");
        if bytes == 0 {
            return self;
        }
        let base = e.b.add(self.base, Value::int(self.base.ty(), bytes as i64));
        Self { base, ..self }
    }

    pub fn address(self, e: &mut Emitter, index: &Index) -> Address {
        e.address(self.base, index, self.dtype.bytes())
    }

    /// Loads `elements`, with zero for each whose guard fails.
    pub fn load(self, e: &mut Emitter, elements: &[GuardedIndex]) -> Vector {
        // Sorting brings neighbours together in whatever order they were asked for.
        let mut distinct = elements.to_vec();
        distinct.order_by(Ord::cmp);
        distinct.dedup();

        let mut values = Vector::new();
        for access in vector_accesses(self.dtype, &distinct) {
            values.extend(self.load_access(e, &access[0], access.len()));
        }
        let position = |element: &GuardedIndex| distinct.partition_point(|other| other < element);
        elements.iter().map(|element| values[position(element)]).collect()
    }

    /// Loads one element.
    pub fn load_scalar(self, e: &mut Emitter, index: Index) -> Value {
        self.load(e, &[index.into()])[0]
    }

    /// Loads the `width` elements from `first` by one instruction.
    fn load_access(self, e: &mut Emitter, first: &GuardedIndex, width: usize) -> Vector {
        if first.guard.never_holds() {
            return vec![scalar::zero(self.dtype); width];
        }
        let packing = self.packing(width);
        let address = self.address(e, &first.index);
        let predicate = e.predicate(&first.guard);
        let registers = (packing.register_type, width / packing.elements_per_register);

        let mut values = Vector::new();
        for register in e.b.load(registers, address, predicate, self.is_coherent) {
            for position in 0..packing.elements_per_register {
                values.push(self.unpack(e.b, register, position, packing));
            }
        }
        values
    }

    /// Stores each of `values` whose element's guard holds.
    pub fn store(self, e: &mut Emitter, elements: &[GuardedIndex], mut values: &[Value]) {
        debug_assert_eq!(elements.len(), values.len());
        for access in vector_accesses(self.dtype, elements) {
            let (own, rest) = values.split_at(access.len());
            self.store_access(e, &access[0], own);
            values = rest;
        }
    }

    /// Stores one element.
    pub fn store_scalar(self, e: &mut Emitter, element: impl Into<GuardedIndex>, value: Value) {
        self.store_access(e, &element.into(), &[value]);
    }

    /// Stores `values` from `first` on by one instruction.
    fn store_access(self, e: &mut Emitter, first: &GuardedIndex, values: &[Value]) {
        if first.guard.never_holds() {
            return;
        }
        let packing = self.packing(values.len());
        let address = self.address(e, &first.index);
        let predicate = e.predicate(&first.guard);
        let chunks = values.chunks(packing.elements_per_register);
        let registers = Vec::from_iter(chunks.map(|chunk| self.pack(e.b, chunk)));
        e.b.store(packing.register_type, &registers, address, predicate);
    }

    fn packing(self, width: usize) -> Packing {
        let element_bytes = self.dtype.bytes();
        let register_bytes = element_bytes.max((width * element_bytes).min(4));
        // A load of a signed type extends the sign, as a register of a narrow integer must have it.
        let register_type = match (register_bytes, self.dtype.is_signed()) {
            (1, true) => Type::S8,
            (1, false) => Type::U8,
            (2, _) if self.dtype.is_float() => Type::B16,
            (2, true) => Type::S16,
            (2, false) => Type::U16,
            (4, _) => Type::B32,
            _ => Type::B64,
        };
        Packing { register_type, elements_per_register: register_bytes / element_bytes }
    }

    /// The first bit and the length of the element at `position` within a register.
    fn bit_field(self, position: usize) -> [Value; 2] {
        let bits = 8 * self.dtype.bytes();
        [position * bits, bits].map(|count| Value::int(Type::U32, count as i64))
    }

    fn unpack(self, b: &mut Builder, register: Value, position: usize, packing: Packing) -> Value {
        // A `bool` is a byte in memory and a predicate in a register.
        let is_bool = self.dtype == DType::Bool;
        let ty = if is_bool { Type::U32 } else { scalar::register_type(self.dtype) };
        let value = if packing.elements_per_register == 1 {
            register.cast(ty)
        } else if ty.is_float() {
            b.unpack(register)[position].cast(ty)
        } else {
            let [start, length] = self.bit_field(position);
            b.op(Opcode::Bfe, &[], &[register.cast(ty), start, length])
        };
        if is_bool { b.compare(Modifier::Ne, value, Value::int(ty, 0)) } else { value }
    }

    fn pack(self, b: &mut Builder, values: &[Value]) -> Value {
        if let &[low, high] = values
            && low.ty().is_float()
        {
            return b.pack([low, high]);
        }
        let as_bits = |b: &mut Builder, value: Value| {
            if self.dtype == DType::Bool { scalar::predicate_to_word(b, value) } else { value }
        };
        let mut register = as_bits(b, values[0]);
        for (position, &value) in values.iter().enumerate().skip(1) {
            let [start, length] = self.bit_field(position);
            let bits = as_bits(b, value);
            register = b.bitwise(Opcode::Bfi, &[bits, register, start, length]);
        }
        register
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The widths of the accesses to eight neighbours from `stride × thread + first`.
    fn widths(dtype: DType, stride: usize, first: usize) -> Vec<usize> {
        let start = Index::variable(0, 256) * stride + first;
        let elements = Vec::from_iter((0..8).map(|offset: usize| (&start + offset).into()));
        vector_accesses(dtype, &elements).iter().map(|access| access.len()).collect()
    }

    #[test]
    fn an_access_is_as_wide_as_its_alignment_allows() {
        assert_eq!(widths(DType::F16, 8, 0), [8]);
        assert_eq!(widths(DType::F32, 8, 0), [4, 4]);
        assert_eq!(widths(DType::F32, 8, 1), [1, 2, 4, 1]);
        assert_eq!(widths(DType::F32, 10, 0), [2, 2, 2, 2]);
    }

    #[test]
    fn a_bound_inside_a_vector_splits_it() {
        let accesses = |len: usize| {
            let start = Index::variable(0, 256) * 4;
            let element = |offset: usize| SourcePoint::new(vec![&start + offset]);
            let elements = [0, 1, 2, 3].map(|it| GuardedIndex::checked(element(it), &[len]));
            vector_accesses(DType::F32, &elements).len()
        };
        assert_eq!(accesses(1000), 1);
        assert_eq!(accesses(1002), 2);
    }
}
