//! Elementwise operations, on scalars and on vectors. Each gives the bits that the interpreter does,
//! but for the payload of a NaN.

use super::access::Pointer;
use super::emitter::Emitter;
use super::host::{self, Context, Routine};
use super::lanes::{Lanes, VECTOR_LANES, packs, scalar_type, vector_type};
use crate::DType;
use crate::backend::cpu::elementwise::{result_dtype, vector_op};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, Value, types};
use minxla_compiler::Scalar;
use minxla_compiler::ops::{Binary, Elementwise, Relation, Unary};

/// Whether `op` is more than a few instructions, and so is left to the interpreter's loop.
pub(super) fn needs_routine(op: Elementwise, dtype: DType) -> bool {
    use Unary::{Cos, Exp, Expm1, Log, Log1p, Sin, Tan, Tanh};
    match op {
        Elementwise::Unary(op) => matches!(op, Exp | Expm1 | Log | Log1p | Tanh | Sin | Cos | Tan),
        Elementwise::Binary(op) => {
            matches!(op, Binary::Pow | Binary::Atan2 | Binary::Rem) && dtype.is_float()
        }
        Elementwise::Convert(to) => {
            is_half(dtype) && to != DType::F32 || is_half(to) && dtype != DType::F32
        }
        Elementwise::Compare(_)
        | Elementwise::Select
        | Elementwise::Fma
        | Elementwise::Bitcast(_)
        | Elementwise::Complex(_) => false,
    }
}

pub(super) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::Bf16)
}

fn is_shift(op: Elementwise) -> bool {
    use Binary::{ShiftLeft, ShiftRightArithmetic, ShiftRightLogical};
    matches!(op, Elementwise::Binary(ShiftLeft | ShiftRightLogical | ShiftRightArithmetic))
}

/// Whether to do `op` on vectors.
fn is_vectorised(op: Elementwise, dtype: DType, args: &[&Lanes], lanes: usize) -> bool {
    let has_packed_argument = args.iter().any(|arg| arg.is_packed());
    if dtype == DType::Bool {
        let takes_masks = match op {
            Elementwise::Binary(op) => matches!(op, Binary::And | Binary::Or | Binary::Xor),
            Elementwise::Convert(to) => packs(to, lanes),
            _ => false,
        };
        return takes_masks && has_packed_argument;
    }
    let has_vector_form = match op {
        Elementwise::Unary(op) => {
            !matches!(op, Unary::Sign | Unary::CountOnes | Unary::LeadingZeros)
        }
        Elementwise::Binary(Binary::Div | Binary::Rem) => dtype.is_float(),
        Elementwise::Binary(_) => !is_shift(op) || args[1].is_uniform(),
        Elementwise::Convert(to) | Elementwise::Bitcast(to) => packs(to, lanes),
        Elementwise::Compare(_) | Elementwise::Select | Elementwise::Fma => true,
        Elementwise::Complex(_) => false,
    };
    // Packing takes an instruction for each lane, which a single vector does not repay.
    has_vector_form && packs(dtype, lanes) && (has_packed_argument || lanes > VECTOR_LANES)
}

impl Emitter<'_> {
    /// `op` on a group of `lanes`. Its arguments are of `dtype`, but for the condition of a select.
    pub fn apply(&mut self, op: Elementwise, dtype: DType, args: &[&Lanes], lanes: usize) -> Lanes {
        let lanes = if args.iter().all(|arg| arg.is_uniform()) { 1 } else { lanes };
        if needs_routine(op, dtype) {
            return self.call_routine(op, dtype, args, lanes);
        }
        let is_vectorised = is_vectorised(op, dtype, args, lanes);
        let mut columns = Vec::new();
        for (position, arg) in args.iter().enumerate() {
            let dtype =
                if op == Elementwise::Select && position == 0 { DType::Bool } else { dtype };
            // A vector is shifted by a scalar.
            let stays_scalar = !is_vectorised || is_shift(op) && position == 1;
            columns.push(if stays_scalar {
                self.scalars(arg, dtype, lanes)
            } else {
                self.vectors(arg, dtype, lanes)
            });
        }
        let results = (0..columns[0].len()).map(|part| {
            self.operation(op, dtype, &Vec::from_iter(columns.iter().map(|column| column[part])))
        });
        let results = results.collect();
        match result_dtype(op, dtype) {
            _ if !is_vectorised => Lanes::of(results),
            DType::Bool => Lanes::Masks(results),
            _ => Lanes::Vectors(results),
        }
    }

    fn call_routine(
        &mut self,
        op: Elementwise,
        dtype: DType,
        args: &[&Lanes],
        lanes: usize,
    ) -> Lanes {
        let result = result_dtype(op, dtype);
        let routines = &mut self.linkage.routines;
        let number = *self.routine_numbers.entry((op, dtype)).or_insert_with(|| {
            let op = vector_op(op, dtype).expect("the interpreter has loaded the same sweep");
            routines.push(Routine {
                op,
                argument_bytes: dtype.bytes(),
                result_bytes: result.bytes(),
            });
            routines.len() - 1
        });
        let base = self.context;
        let in_context = |offset: usize| Pointer { base, offset: offset as i32 };
        for (position, arg) in args.iter().enumerate() {
            self.store_contiguous(in_context(Context::argument(position)), dtype, arg, lanes);
        }
        // Only a panic asks to stop here, and the next poll will find that.
        self.call_host(host::call_routine, [number, lanes]);
        self.load_contiguous(in_context(Context::RESULT), result, lanes)
    }

    /// `op` on scalars or on vectors.
    pub fn operation(&mut self, op: Elementwise, dtype: DType, args: &[Value]) -> Value {
        match op {
            Elementwise::Unary(op) if dtype.is_float() => self.float_unary(op, dtype, args[0]),
            Elementwise::Unary(op) => self.integer_unary(op, dtype, args[0]),
            Elementwise::Binary(op) if dtype.is_float() => self.float_binary(op, args[0], args[1]),
            Elementwise::Binary(op) => self.integer_binary(op, dtype, args[0], args[1]),
            Elementwise::Compare(relation) => self.compare(relation, dtype, args[0], args[1]),
            Elementwise::Select => self.select(args[0], args[1], args[2]),
            Elementwise::Fma => self.b.ins().fma(args[0], args[1], args[2]),
            Elementwise::Convert(to) => self.convert(args[0], dtype, to),
            Elementwise::Bitcast(_) => unreachable!("registers are untyped"),
            Elementwise::Complex(_) => unreachable!("complex numbers have become pairs"),
        }
    }

    /// A tree reduction of scalars or of vectors.
    pub fn reduce(&mut self, combiner: Binary, dtype: DType, mut terms: Vec<Value>) -> Value {
        while terms.len() > 1 {
            let pair = Vec::from_iter(terms.drain(..2));
            terms.push(self.operation(Elementwise::Binary(combiner), dtype, &pair));
        }
        terms[0]
    }

    /// A constant of `dtype`, which is a vector if `model` is.
    fn like(&mut self, model: Value, dtype: DType, value: i128) -> Value {
        let scalar = self.constant(Scalar::from_int(dtype, value));
        if self.type_of(model).is_vector() {
            self.b.ins().splat(vector_type(dtype), scalar)
        } else {
            scalar
        }
    }

    fn select(&mut self, condition: Value, on_true: Value, on_false: Value) -> Value {
        if !self.type_of(condition).is_vector() {
            return self.b.ins().select(condition, on_true, on_false);
        }
        let mask = self.reinterpret(condition, self.type_of(on_true));
        self.b.ins().bitselect(mask, on_true, on_false)
    }

    fn compare(&mut self, relation: Relation, dtype: DType, a: Value, b: Value) -> Value {
        let (float, signed) = match relation {
            Relation::Eq => (FloatCC::Equal, IntCC::Equal),
            Relation::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
            Relation::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
            Relation::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            Relation::Gt => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
            Relation::Ge => (FloatCC::GreaterThanOrEqual, IntCC::SignedGreaterThanOrEqual),
        };
        if dtype.is_float() {
            return self.b.ins().fcmp(float, a, b);
        }
        self.b.ins().icmp(if dtype.is_signed() { signed } else { signed.unsigned() }, a, b)
    }

    fn float_unary(&mut self, op: Unary, dtype: DType, x: Value) -> Value {
        match op {
            Unary::Neg => self.b.ins().fneg(x),
            Unary::Abs => self.b.ins().fabs(x),
            Unary::Floor => self.b.ins().floor(x),
            Unary::Ceil => self.b.ins().ceil(x),
            Unary::Round => self.b.ins().nearest(x),
            Unary::Sqrt => self.b.ins().sqrt(x),
            Unary::Rsqrt => {
                let one = self.like(x, dtype, 1);
                let root = self.b.ins().sqrt(x);
                self.b.ins().fdiv(one, root)
            }
            // A zero and a NaN are their own signs.
            Unary::Sign => {
                let [zero, one] = [0, 1].map(|it| self.like(x, dtype, it));
                let magnitude = self.b.ins().fabs(x);
                let has_sign = self.compare(Relation::Gt, dtype, magnitude, zero);
                let sign = self.b.ins().fcopysign(one, x);
                self.select(has_sign, sign, x)
            }
            _ => unreachable!("{op:?} is a routine, or takes no floats"),
        }
    }

    fn integer_unary(&mut self, op: Unary, dtype: DType, x: Value) -> Value {
        match op {
            Unary::Neg => self.b.ins().ineg(x),
            Unary::Abs => {
                let negated = self.b.ins().ineg(x);
                self.b.ins().smax(x, negated)
            }
            Unary::Sign => self.clamp(x, dtype, -1, 1),
            Unary::Not => self.b.ins().bnot(x),
            Unary::CountOnes => self.b.ins().popcnt(x),
            Unary::LeadingZeros => self.b.ins().clz(x),
            _ => unreachable!("{op:?} takes no integers"),
        }
    }

    /// A signed integer, brought within bounds.
    fn clamp(&mut self, x: Value, dtype: DType, low: i128, high: i128) -> Value {
        let [low, high] = [low, high].map(|it| self.like(x, dtype, it));
        let raised = self.b.ins().smax(x, low);
        self.b.ins().smin(raised, high)
    }

    /// IEEE 754's `maximum` or `minimum` of vectors, in half the latency of Cranelift's own. Each of the
    /// two selects is one instruction. They differ only for two zeros, or with a NaN.
    fn vector_extreme(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let [one_way, other_way] = [(a, b), (b, a)].map(|(x, y)| {
            let (less, greater) = if op == Binary::Max { (y, x) } else { (x, y) };
            let takes_x = self.b.ins().fcmp(FloatCC::LessThan, less, greater);
            self.select(takes_x, x, y)
        });
        if op == Binary::Min {
            return self.b.ins().bor(one_way, other_way);
        }
        let greater = self.b.ins().band(one_way, other_way);
        let has_nan = self.b.ins().fcmp(FloatCC::Unordered, a, b);
        let nan = self.reinterpret(has_nan, types::F32X4);
        self.b.ins().bor(greater, nan)
    }

    fn float_binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        if matches!(op, Binary::Max | Binary::Min) && self.type_of(a).is_vector() {
            return self.vector_extreme(op, a, b);
        }
        let ins = self.b.ins();
        match op {
            Binary::Add => ins.fadd(a, b),
            Binary::Sub => ins.fsub(a, b),
            Binary::Mul => ins.fmul(a, b),
            Binary::Div => ins.fdiv(a, b),
            Binary::Max => ins.fmax(a, b),
            Binary::Min => ins.fmin(a, b),
            _ => unreachable!("{op:?} is a routine, or takes no floats"),
        }
    }

    fn integer_binary(&mut self, op: Binary, dtype: DType, a: Value, b: Value) -> Value {
        match op {
            Binary::Add => self.b.ins().iadd(a, b),
            Binary::Sub => self.b.ins().isub(a, b),
            Binary::Mul => self.b.ins().imul(a, b),
            Binary::Div | Binary::Rem => self.divide(op, dtype, a, b),
            Binary::Max if dtype.is_signed() => self.b.ins().smax(a, b),
            Binary::Max => self.b.ins().umax(a, b),
            Binary::Min if dtype.is_signed() => self.b.ins().smin(a, b),
            Binary::Min => self.b.ins().umin(a, b),
            Binary::And => self.b.ins().band(a, b),
            Binary::Or => self.b.ins().bor(a, b),
            Binary::Xor => self.b.ins().bxor(a, b),
            Binary::ShiftLeft | Binary::ShiftRightLogical | Binary::ShiftRightArithmetic => {
                self.shift(op, dtype, a, b)
            }
            Binary::Pow | Binary::Atan2 => unreachable!("{op:?} takes no integers"),
        }
    }

    /// A quotient or a remainder. The instruction would trap on a divisor of 0, and may on -1, so it
    /// divides by 1 in their place.
    fn divide(&mut self, op: Binary, dtype: DType, a: Value, b: Value) -> Value {
        let [all_ones, zero, one] = [-1, 0, 1].map(|it| self.like(a, dtype, it));
        let is_by_zero = self.compare(Relation::Eq, dtype, b, zero);
        let mut dividend = a;
        let mut divisor = self.select(is_by_zero, one, b);
        if dtype.is_signed() {
            let negates = self.compare(Relation::Eq, dtype, b, all_ones);
            let negated = self.b.ins().ineg(a);
            dividend = self.select(negates, negated, a);
            divisor = self.select(negates, one, divisor);
        }
        let result = match (op, dtype.is_signed()) {
            (Binary::Div, true) => self.b.ins().sdiv(dividend, divisor),
            (Binary::Div, false) => self.b.ins().udiv(dividend, divisor),
            (_, true) => self.b.ins().srem(dividend, divisor),
            (_, false) => self.b.ins().urem(dividend, divisor),
        };
        self.select(is_by_zero, if op == Binary::Div { all_ones } else { a }, result)
    }

    /// The instruction takes its count modulo the width, where ours shifts every bit out.
    fn shift(&mut self, op: Binary, dtype: DType, x: Value, count: Value) -> Value {
        let max_count = self.like(count, dtype, 8 * dtype.bytes() as i128 - 1);
        if op == Binary::ShiftRightArithmetic {
            let count = self.b.ins().umin(count, max_count);
            return self.b.ins().sshr(x, count);
        }
        let shifted = if op == Binary::ShiftLeft {
            self.b.ins().ishl(x, count)
        } else {
            self.b.ins().ushr(x, count)
        };
        let keeps_bits = self.b.ins().icmp(IntCC::UnsignedLessThanOrEqual, count, max_count);
        let zero = self.like(x, dtype, 0);
        self.select(keeps_bits, shifted, zero)
    }

    fn convert(&mut self, x: Value, from: DType, to: DType) -> Value {
        let is_vector = self.type_of(x).is_vector();
        let ty = if is_vector { vector_type(to) } else { scalar_type(to) };
        if is_vector && from == DType::Bool {
            let [zero, one] = [0, 1].map(|it| self.like(x, to, it));
            return self.select(x, one, zero);
        }
        match (from.is_float(), to.is_float()) {
            _ if is_half(from) => self.widen(x, from),
            _ if is_half(to) => self.narrow(x, to),
            (true, true) if to == DType::F64 => self.b.ins().fpromote(ty, x),
            (true, true) => self.b.ins().fdemote(ty, x),
            (false, true) if from.bytes() < size_of::<i32>() => {
                let word = self.convert(x, from, DType::I32);
                self.b.ins().fcvt_from_sint(ty, word)
            }
            (false, true) if from.is_signed() => self.b.ins().fcvt_from_sint(ty, x),
            (false, true) => self.b.ins().fcvt_from_uint(ty, x),
            // There are instructions that saturate to 32 and to 64 bits.
            (true, false) if to.bytes() < size_of::<i32>() => {
                let bound = |value| Scalar::from_f64(to, value).to_int();
                let word = self.b.ins().fcvt_to_sint_sat(types::I32, x);
                let word = self.clamp(word, DType::I32, bound(f64::MIN), bound(f64::MAX));
                self.b.ins().ireduce(ty, word)
            }
            (true, false) if to.is_signed() => self.b.ins().fcvt_to_sint_sat(ty, x),
            (true, false) => self.b.ins().fcvt_to_uint_sat(ty, x),
            (false, false) if to.bytes() == from.bytes() => x,
            (false, false) if to.bytes() < from.bytes() => self.b.ins().ireduce(ty, x),
            (false, false) if from.is_signed() => self.b.ins().sextend(ty, x),
            (false, false) => self.b.ins().uextend(ty, x),
        }
    }
}
