//! Lowers symbolic indices to integer arithmetic, and guards to predicates.
//!
//! The terms of a sum are added from the outermost loop inwards. Each partial sum is then invariant
//! in the loops further in, and the builder hoists it out of them.

use super::{Emitter, integer};
use crate::index::{Atom, Guard, Index};
use minxla_ptx::{Address, Modifier, Opcode, Type, Value};
use minxla_toolchain::CompactSort;
use std::ops::RangeInclusive;

/// The narrowest type that holds every value of `index`.
fn index_type(index: &Index) -> Type {
    let (low, high) = index.range();
    if low > i32::MIN.into() && high < i32::MAX.into() { Type::S32 } else { Type::S64 }
}

impl Emitter<'_> {
    /// `index` in a register of 32 bits if its range allows, and otherwise of 64.
    pub fn index_value(&mut self, index: &Index) -> Value {
        let ty = index_type(index);
        let mut terms = Vec::new();
        for (atom, coefficient) in &index.terms {
            terms.push((self.atom_value(atom), *coefficient));
        }
        terms.order_by_key(|(value, _)| value.depth());

        let mut sum = None;
        for (value, coefficient) in terms {
            let value = self.resize(value, ty);
            let factor = Value::int(ty, coefficient);
            sum = Some(match (sum, coefficient) {
                (None, 1) => value,
                (None, _) => self.b.mul(value, factor),
                (Some(sum), 1) => self.b.add(value, sum),
                (Some(sum), _) => self.b.mul_add(value, factor, sum),
            });
        }
        let constant = Value::int(ty, index.constant);
        match sum {
            None => constant,
            Some(sum) if index.constant == 0 => sum,
            Some(sum) => self.b.add(sum, constant),
        }
    }

    /// `index` as an integer of type `ty`, which must hold it.
    pub fn index_value_as(&mut self, index: &Index, ty: Type) -> Value {
        let value = self.index_value(index);
        self.resize(value, ty)
    }

    /// The index that is `if_holds` where `guard` does, and `otherwise` elsewhere. Whichever is
    /// chosen must be in `0..count`.
    pub fn select_index(
        &mut self,
        guard: &Guard,
        if_holds: Index,
        otherwise: Index,
        count: usize,
    ) -> Index {
        if guard.always_holds() {
            return if_holds;
        }
        if guard.never_holds() {
            return otherwise;
        }
        let ty = index_type(&count.into());
        let if_holds = self.index_value_as(&if_holds, ty);
        let otherwise = self.index_value_as(&otherwise, ty);
        let chosen = self.select_where(guard, if_holds, otherwise);
        self.index_variable(chosen, count)
    }

    /// The address of element `index` of an array at `base`, whose elements have `element_bytes`.
    pub fn address(&mut self, base: Value, index: &Index, element_bytes: usize) -> Address {
        let mut terms = Vec::new();
        for (atom, coefficient) in &index.terms {
            let loop_depth = self.atom_value(atom).depth();
            terms.push((loop_depth, (atom.clone(), *coefficient)));
        }
        terms.order_by(Ord::cmp);

        // The constant is free if it fits the immediate offset of a load or a store.
        let mut address = Address { base, offset: 0 };
        match i32::try_from(index.constant.saturating_mul(element_bytes as i64)) {
            Ok(offset) => address.offset = offset,
            Err(_) => {
                let constant = Index::default().plus(index.constant);
                address.base = self.advance(base, &constant, element_bytes);
            }
        }
        // One multiply-add for each loop, so that a loop adds only what it changes.
        for in_one_loop in terms.chunk_by(|(a, _), (b, _)| a == b) {
            let terms = in_one_loop.iter().map(|(_, term)| term.clone()).collect();
            address.base = self.advance(address.base, &Index { terms, constant: 0 }, element_bytes);
        }
        address
    }

    /// `pointer + elements × element_bytes`
    fn advance(&mut self, pointer: Value, elements: &Index, element_bytes: usize) -> Value {
        let elements = self.index_value(elements);
        let size = Value::int(elements.ty(), element_bytes as i64);
        if elements.ty() == pointer.ty() {
            return self.b.mul_add(elements, size, pointer);
        }
        let args = [elements, size, pointer];
        self.b.pure(pointer.ty(), Opcode::Mad, &[Modifier::Wide], &[elements.ty()], &args)
    }

    /// The predicate for `guard`, or `None` if it always holds.
    pub fn predicate(&mut self, guard: &Guard) -> Option<Value> {
        let mut conditions = Vec::from_iter(guard.0.iter().map(|it| self.is_not_negative(it)));
        conditions.order_by_key(|condition| condition.depth());
        conditions.into_iter().reduce(|all, next| self.b.bitwise(Opcode::And, &[all, next]))
    }

    /// `value` where `guard` holds, and `otherwise` elsewhere.
    pub fn select_where(&mut self, guard: &Guard, value: Value, otherwise: Value) -> Value {
        match self.predicate(guard) {
            Some(holds) => self.b.select(holds, value, otherwise),
            None => value,
        }
    }

    fn is_not_negative(&mut self, index: &Index) -> Value {
        let (_, high) = index.range();
        if high < 0 {
            return Value::constant(Type::Pred, 0);
        }
        // The terms are compared with the constant, and their first coefficient is made positive.
        // Then an upper and a lower bound on one index share their sum.
        let sign = index.terms.first().map_or(1, |(_, coefficient)| coefficient.signum());
        let sum = self.index_value(&Index { constant: 0, ..index.clone() }.times(sign));
        let relation = if sign > 0 { Modifier::Ge } else { Modifier::Le };
        self.b.compare(relation, sum, Value::int(sum.ty(), -sign * index.constant))
    }

    /// An index for the integer `value`, which is data, clamped to `range`. That starts at 0, or at
    /// -1 to tell a value that is too low from a valid one.
    pub fn clamped_index(&mut self, value: Value, range: RangeInclusive<i64>) -> Index {
        let (low, high) = range.into_inner();
        debug_assert!(matches!(low, -1 | 0) && low <= high);
        if let Some(known) = value.as_integer() {
            return Index::default().plus(known.clamp(low.into(), high.into()) as i64);
        }
        let count = (high - low) as usize + 1;
        let is_signed = value.ty().is_signed();
        let is_wide = value.ty().bits() == 64 || count >= i32::MAX as usize;
        let (unsigned, signed) =
            if is_wide { (Type::U64, Type::S64) } else { (Type::U32, Type::S32) };

        // The upper bound is applied with the value's own sign. After it the value fits either
        // type.
        let value = self.resize(value, if is_signed { signed } else { unsigned });
        let limit = Value::int(value.ty(), high);
        let mut value = integer::min_or_max(self.b, Opcode::Min, value, limit).cast(signed);
        if is_signed {
            value = integer::min_or_max(self.b, Opcode::Max, value, Value::int(signed, low));
        }
        // A variable counts from 0.
        if low != 0 {
            value = self.b.sub(value, Value::int(signed, low));
        }
        self.index_variable(value, count).plus(low)
    }

    fn atom_value(&mut self, atom: &Atom) -> Value {
        match *atom {
            Atom::Variable { id, .. } => self.variable_register(id),
            Atom::Quotient(ref dividend, divisor) => {
                let dividend = self.index_value(dividend);
                self.quotient(dividend, divisor)
            }
            Atom::Remainder(ref dividend, divisor) => {
                let dividend = self.index_value(dividend);
                self.remainder(dividend, divisor)
            }
            Atom::Xor(ref pair) => {
                let ty = index_type(&atom.clone().into());
                let values = pair.each_ref().map(|it| self.index_value_as(it, ty));
                self.b.bitwise(Opcode::Xor, &values)
            }
        }
    }

    /// Divides by a multiplication and a shift (Granlund and Montgomery, "Division by Invariant
    /// Integers using Multiplication", 1994). The dividend is never negative, and its spare top bit
    /// lets a reciprocal of the register's width give the exact quotient.
    fn quotient(&mut self, dividend: Value, divisor: i64) -> Value {
        let ty = dividend.ty();
        let unsigned = if ty == Type::S32 { Type::U32 } else { Type::U64 };
        let shift = divisor.ilog2();
        let mut scaled = dividend.cast(unsigned);
        if divisor.count_ones() != 1 {
            let reciprocal = (1u128 << (ty.bits() + shift)).div_ceil(divisor as u128);
            let reciprocal = Value::constant(unsigned, reciprocal as u64);
            scaled = self.b.op(Opcode::Mul, &[Modifier::Hi], &[scaled, reciprocal]);
        }
        self.b.op(Opcode::Shr, &[], &[scaled, Value::int(Type::U32, shift.into())]).cast(ty)
    }

    fn remainder(&mut self, dividend: Value, divisor: i64) -> Value {
        let ty = dividend.ty();
        if divisor.count_ones() == 1 {
            return self.b.bitwise(Opcode::And, &[dividend, Value::int(ty, divisor - 1)]);
        }
        let quotient = self.quotient(dividend, divisor);
        self.b.mul_add(quotient, Value::int(ty, -divisor), dividend)
    }

    fn resize(&mut self, value: Value, ty: Type) -> Value {
        if value.ty() == ty { value } else { self.b.convert(ty, &[], value) }
    }
}
