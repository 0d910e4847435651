//! The instructions of each elementwise operation.
//!
//! In registers, `bool` is a predicate, an integer of 8 or 16 bits is extended to 32, and a 16-bit
//! float stays as its bits. Those floats are computed in f32 and rounded after every operation, by
//! [approximate formulas](approximate) where there are any. From sm_90, a sum or a product of two such
//! pairs is one instruction, which gives the same bits.

use super::maths::approximate;
use super::{Vector, integer, maths};
use crate::ops::{Binary, Elementwise, Op, Relation, Unary};
use crate::{DType, Graph, Node, Scalar};
use minxla_ptx::{Builder, Feature, Modifier, Opcode, Type, Value};

/// The type of the register that holds an element of `dtype`.
pub(crate) fn register_type(dtype: DType) -> Type {
    match dtype {
        DType::Bool => Type::Pred,
        DType::I8 | DType::I16 | DType::I32 => Type::S32,
        DType::U8 | DType::U16 | DType::U32 => Type::U32,
        DType::I64 => Type::S64,
        DType::U64 => Type::U64,
        DType::F16 => Type::F16,
        DType::Bf16 => Type::Bf16,
        DType::F32 => Type::F32,
        DType::F64 => Type::F64,
        other => unreachable!("{other} is not native, and was not legalised"),
    }
}

pub(crate) fn constant(scalar: Scalar) -> Value {
    Value::constant(register_type(scalar.dtype()), scalar.to_int() as u64)
}

pub(crate) fn zero(dtype: DType) -> Value {
    constant(Scalar::from_int(dtype, 0))
}

/// 1 where `predicate` is true, and 0 elsewhere.
pub(super) fn predicate_to_word(b: &mut Builder, predicate: Value) -> Value {
    b.select(predicate, word(1), word(0))
}

fn word(value: i64) -> Value {
    Value::int(Type::U32, value)
}

/// [`apply`] on each element of some vectors.
pub(super) fn apply_each(
    b: &mut Builder,
    op: Elementwise,
    dtype: DType,
    args: &[Vector],
) -> Vector {
    let mut results = Vector::new();
    if let Some((opcode, ty)) = packed_instruction(b, op, dtype) {
        for (x, y) in args[0].chunks_exact(2).zip(args[1].chunks_exact(2)) {
            let pairs = [x, y].map(|pair| b.pack([pair[0], pair[1]]).cast(ty));
            let result = b.op(opcode, &[Modifier::Rn], &pairs);
            results.extend(b.unpack(result).map(|half| half.cast(register_type(dtype))));
        }
    }
    for element in results.len()..args[0].len() {
        let scalars = Vec::from_iter(args.iter().map(|arg| arg[element]));
        results.push(apply(b, op, dtype, &scalars));
    }
    results
}

/// The instruction that does `op` on a pair of `dtype`, and the type of that pair.
fn packed_instruction(b: &Builder, op: Elementwise, dtype: DType) -> Option<(Opcode, Type)> {
    let ty = match dtype {
        DType::F16 => Type::F16x2,
        DType::Bf16 => Type::Bf16x2,
        _ => return None,
    };
    let opcode = match op {
        Elementwise::Binary(Binary::Add) => Opcode::Add,
        Elementwise::Binary(Binary::Sub) => Opcode::Sub,
        Elementwise::Binary(Binary::Mul) => Opcode::Mul,
        _ => return None,
    };
    b.has(Feature::Hopper).then_some((opcode, ty))
}

/// `op` on arguments of `dtype`, which for a select is the type of its last two.
pub(crate) fn apply(b: &mut Builder, op: Elementwise, dtype: DType, args: &[Value]) -> Value {
    let wide = dtype.accumulator();
    let widened = |b: &mut Builder, arg: usize| convert(b, args[arg], dtype, wide);
    if matches!(dtype, DType::F16 | DType::Bf16)
        && let Some(formula) = approximate::formula_for_16_bits(op)
    {
        let args = Vec::from_iter((0..args.len()).map(|arg| widened(b, arg)));
        let result = formula(b, &args);
        return convert(b, result, wide, dtype);
    }
    let result = match op {
        Elementwise::Select => return b.select(args[0], args[1], args[2]),
        Elementwise::Convert(to) => return convert(b, args[0], dtype, to),
        Elementwise::Bitcast(to) => return bitcast(b, args[0], to),
        Elementwise::Complex(_) => unreachable!("complex numbers have become pairs"),
        Elementwise::Compare(relation) => {
            let x = widened(b, 0);
            let y = widened(b, 1);
            return compare(b, relation, x, y);
        }
        Elementwise::Fma => {
            let [x, y, z] = [0, 1, 2].map(|arg| widened(b, arg));
            b.mul_add(x, y, z)
        }
        Elementwise::Unary(op) => {
            let x = widened(b, 0);
            unary(b, op, wide, x)
        }
        Elementwise::Binary(op) => {
            let x = widened(b, 0);
            let y = widened(b, 1);
            binary(b, op, wide, x, y)
        }
    };
    convert(b, result, wide, dtype)
}

/// Inlines a scalar `body`, such as a comparator or a combiner, on `args`.
pub(crate) fn call(b: &mut Builder, body: &Graph, args: &[Value]) -> Vec<Value> {
    body.interpret(args, |_, node, args| match &node.op {
        &Op::Elementwise(op) => apply(b, op, operand_type(body, node), args),
        Op::Constant(literal) => constant(literal.only().expect("a scalar body has only scalars")),
        // A reshape or a broadcast, of one element to one element.
        Op::Movement(_) => args[0],
        Op::Parameter(_)
        | Op::Iota(..)
        | Op::Reduce(_)
        | Op::Pool(_)
        | Op::Dot(_)
        | Op::Conv(_)
        | Op::Gather(_)
        | Op::Compound(..) => unreachable!("a scalar body has no {}", node.op.name()),
    })
}

/// The type that an elementwise `node` works on. The first argument of a select has another.
pub(super) fn operand_type(graph: &Graph, node: &Node) -> DType {
    graph[node.args[node.args.len() - 1]].ty.dtype
}

/// Extends the low bits of `x` as an integer of `bits` and of the sign of `x`'s type.
fn extend(b: &mut Builder, x: Value, bits: u32) -> Value {
    if bits >= 32 { x } else { b.op(Opcode::Bfe, &[], &[x, word(0), word(bits.into())]) }
}

/// The integer `x` of `dtype`, with its bits read as signed or as unsigned.
fn with_sign(b: &mut Builder, x: Value, dtype: DType, signed: bool) -> Value {
    if signed == dtype.is_signed() {
        return x;
    }
    let ty = register_type(dtype.as_integer(signed));
    extend(b, x.cast(ty), dtype.bits())
}

fn unary(b: &mut Builder, op: Unary, dtype: DType, x: Value) -> Value {
    let [zero, one, minus_one] = [0, 1, -1].map(|value| constant(Scalar::from_int(dtype, value)));
    let result = match op {
        Unary::Neg if dtype.is_float() => b.op(Opcode::Neg, &[], &[x]),
        Unary::Neg => integer::negate(b, x),
        Unary::Abs if dtype.is_float() => b.op(Opcode::Abs, &[], &[x]),
        Unary::Abs => integer::abs(b, x),
        Unary::Sign => {
            // A zero keeps its sign, and a NaN stays one.
            let is_positive = b.compare(Modifier::Gt, x, zero);
            let is_negative = b.compare(Modifier::Lt, x, zero);
            let unless_positive = b.select(is_negative, minus_one, x);
            b.select(is_positive, one, unless_positive)
        }
        Unary::Not => b.bitwise(Opcode::Not, &[x]),
        Unary::Floor => b.convert(x.ty(), &[Modifier::Rmi], x),
        Unary::Ceil => b.convert(x.ty(), &[Modifier::Rpi], x),
        Unary::Round => b.convert(x.ty(), &[Modifier::Rni], x),
        Unary::Sqrt => b.op(Opcode::Sqrt, &[Modifier::Rn], &[x]),
        Unary::Rsqrt => {
            let root = b.op(Opcode::Sqrt, &[Modifier::Rn], &[x]);
            b.op(Opcode::Rcp, &[Modifier::Rn], &[root])
        }
        Unary::Exp => maths::on(b, [x], maths::exp),
        Unary::Expm1 => maths::on(b, [x], maths::expm1),
        Unary::Log => maths::on(b, [x], maths::log),
        Unary::Log1p => maths::on(b, [x], maths::log1p),
        Unary::Tanh => maths::on(b, [x], maths::tanh),
        Unary::Sin => maths::on(b, [x], maths::sin),
        Unary::Cos => maths::on(b, [x], maths::cos),
        Unary::Tan => maths::on(b, [x], maths::tan),
        Unary::CountOnes => count_bits(b, Opcode::Popc, dtype, x, 0),
        // A narrow integer has more leading zeros in its register than of its own.
        Unary::LeadingZeros => count_bits(b, Opcode::Clz, dtype, x, x.ty().bits() - dtype.bits()),
    };
    wrap(b, result, dtype)
}

/// `popc` or `clz` of the zero-extended `x`, less `excess`.
fn count_bits(b: &mut Builder, opcode: Opcode, dtype: DType, x: Value, excess: u32) -> Value {
    let bits = with_sign(b, x, dtype, false);
    let count = b.pure(Type::U32, opcode, &[], &[x.ty().untyped()], &[bits]);
    let count = b.sub(count, word(excess.into()));
    convert(b, count, DType::U32, dtype)
}

/// Restores the extension of a narrow integer that may have overflowed.
fn wrap(b: &mut Builder, x: Value, dtype: DType) -> Value {
    if dtype.is_integer() { extend(b, x.cast(register_type(dtype)), dtype.bits()) } else { x }
}

/// `op` on two elements of `dtype`, which is no 16-bit float.
pub(crate) fn binary(b: &mut Builder, op: Binary, dtype: DType, x: Value, y: Value) -> Value {
    debug_assert_eq!(dtype, dtype.accumulator());
    let result = match op {
        Binary::Add | Binary::Max if dtype == DType::Bool => b.bitwise(Opcode::Or, &[x, y]),
        Binary::Mul | Binary::Min if dtype == DType::Bool => b.bitwise(Opcode::And, &[x, y]),
        Binary::Add => b.add(x, y),
        Binary::Sub if dtype.is_float() => b.sub(x, y),
        Binary::Sub => integer::subtract(b, x, y),
        Binary::Mul if dtype.is_float() => b.mul(x, y),
        Binary::Mul => integer::multiply(b, x, y),
        Binary::Div if dtype.is_float() => b.div(x, y),
        Binary::Div => integer::divide(b, Opcode::Div, x, y),
        Binary::Pow => maths::on(b, [x, y], maths::pow),
        Binary::Atan2 => maths::on(b, [x, y], maths::atan2),
        Binary::Rem if dtype.is_float() => maths::on(b, [x, y], maths::remainder),
        Binary::Rem => integer::divide(b, Opcode::Rem, x, y),
        Binary::Max => return min_or_max(b, Opcode::Max, x, y),
        Binary::Min => return min_or_max(b, Opcode::Min, x, y),
        Binary::And => return b.bitwise(Opcode::And, &[x, y]),
        Binary::Or => return b.bitwise(Opcode::Or, &[x, y]),
        Binary::Xor => return b.bitwise(Opcode::Xor, &[x, y]),
        Binary::ShiftLeft => {
            let distance = shift_distance(b, y);
            b.bitwise(Opcode::Shl, &[x, distance])
        }
        Binary::ShiftRightLogical | Binary::ShiftRightArithmetic => {
            let distance = shift_distance(b, y);
            let x = with_sign(b, x, dtype, op == Binary::ShiftRightArithmetic);
            b.op(Opcode::Shr, &[], &[x, distance])
        }
    };
    wrap(b, result, dtype)
}

/// PTX takes the distance of a shift in 32 bits, and shifts everything out if that is large.
fn shift_distance(b: &mut Builder, distance: Value) -> Value {
    if distance.ty().bits() != 64 {
        return distance.cast(Type::U32);
    }
    let capped = b.op(Opcode::Min, &[], &[distance.cast(Type::U64), Value::int(Type::U64, 64)]);
    b.convert(Type::U32, &[], capped)
}

/// `sum + x × y` in `dtype`, which is no 16-bit float. Floats are rounded once.
pub(crate) fn multiply_add(b: &mut Builder, dtype: DType, x: Value, y: Value, sum: Value) -> Value {
    debug_assert_eq!(dtype, dtype.accumulator());
    if dtype == DType::Bool {
        let product = b.bitwise(Opcode::And, &[x, y]);
        return b.bitwise(Opcode::Or, &[sum, product]);
    }
    let sum = b.mul_add(x, y, sum);
    wrap(b, sum, dtype)
}

/// A `min` or `max` that propagates a NaN, which PTX's plain instructions pass over.
fn min_or_max(b: &mut Builder, opcode: Opcode, x: Value, y: Value) -> Value {
    if !x.ty().is_float() {
        return integer::min_or_max(b, opcode, x, y);
    }
    if x.ty() == Type::F32 && b.has(Feature::Ampere) {
        return b.op(opcode, &[Modifier::NaN], &[x, y]);
    }
    let result = b.op(opcode, &[], &[x, y]);
    let either_is_nan = b.compare(Modifier::Nan, x, y);
    b.select(either_is_nan, Value::float(x.ty(), f64::NAN), result)
}

fn compare(b: &mut Builder, relation: Relation, x: Value, y: Value) -> Value {
    // `setp` does not take predicates.
    let [x, y] = [x, y].map(|it| if it.ty() == Type::Pred { predicate_to_word(b, it) } else { it });
    let relation = match relation {
        Relation::Eq => Modifier::Eq,
        Relation::Ne if x.ty().is_float() => Modifier::Neu,
        Relation::Ne => Modifier::Ne,
        Relation::Lt => Modifier::Lt,
        Relation::Le => Modifier::Le,
        Relation::Gt => Modifier::Gt,
        Relation::Ge => Modifier::Ge,
    };
    b.compare(relation, x, y)
}

/// The bits of `x` as an element of `to`.
fn bitcast(b: &mut Builder, x: Value, to: DType) -> Value {
    let ty = register_type(to);
    // A 16-bit float has a register of 16 bits, and a 16-bit integer one of 32.
    match (x.ty().bits(), ty.bits()) {
        (16, 32) => b.convert(ty, &[], x.cast(if to.is_signed() { Type::S16 } else { Type::U16 })),
        (32, 16) => b.convert(Type::U16, &[], x).cast(ty),
        _ => wrap(b, x.cast(ty), to),
    }
}

/// Converts as [`Scalar::convert`] does.
pub(crate) fn convert(b: &mut Builder, x: Value, from: DType, to: DType) -> Value {
    use DType::{Bf16, Bool, F16, F32, F64};
    let ty = register_type(to);
    let number = |dtype, value| constant(Scalar::from_int(dtype, value));
    match (from, to) {
        _ if from == to => x,
        (F16, F32) | (F32, F64) => b.convert(ty, &[], x),
        (Bf16, F32) => b.pack([Value::constant(Type::B16, 0), x]).cast(ty),
        (F32, Bf16) if !b.has(Feature::Ampere) => round_to_bf16(b, x),
        (F32, F16 | Bf16) | (F64, F32) => b.convert(ty, &[Modifier::Rn], x),
        (Bool, _) => b.select(x, number(to, 1), number(to, 0)),
        _ if from.rounds_twice_through_f32(to) => {
            let single = round_to_odd(b, x);
            convert(b, single, F32, to)
        }
        (F16 | Bf16, _) | (_, F16 | Bf16) => {
            let single = convert(b, x, from, F32);
            convert(b, single, F32, to)
        }
        (_, Bool) => compare(b, Relation::Ne, x, number(from, 0)),
        (_, F32 | F64) => b.convert(ty, &[Modifier::Rn], x),
        (F32 | F64, _) => {
            // PTX saturates at the register's width, and turns some NaNs into the least integer.
            let mut integer = b.convert(ty, &[Modifier::Rzi], x);
            if to.bits() < 32 {
                integer = min_or_max(b, Opcode::Max, integer, number(to, to.range().0));
                integer = min_or_max(b, Opcode::Min, integer, number(to, to.range().1));
            }
            let is_nan = b.compare(Modifier::Nan, x, x);
            b.select(is_nan, number(to, 0), integer)
        }
        _ => {
            let resized = if x.ty().bits() == ty.bits() { x } else { b.convert(ty, &[], x) };
            wrap(b, resized, to)
        }
    }
}

/// `x` as an f32 that is rounded to odd: truncated, with its last bit set if that lost anything. A
/// second rounding to 16 bits then gives what one rounding would.
fn round_to_odd(b: &mut Builder, x: Value) -> Value {
    let truncated = b.convert(Type::F32, &[Modifier::Rz], x);
    let below = b.convert(Type::F32, &[Modifier::Rm], x);
    let above = b.convert(Type::F32, &[Modifier::Rp], x);
    let is_inexact = b.compare(Modifier::Lt, below, above);
    let sticky = b.select(is_inexact, word(1), word(0));
    b.bitwise(Opcode::Or, &[truncated.cast(Type::U32), sticky]).cast(Type::F32)
}

/// To the nearest, with ties to even, on a GPU that has no instruction for it.
fn round_to_bf16(b: &mut Builder, x: Value) -> Value {
    let bits = b.in_register(x).cast(Type::U32);
    // Just under half a unit of the result is added, or exactly half if the result would be odd.
    let is_odd = b.op(Opcode::Bfe, &[], &[bits, word(16), word(1)]);
    let bias = b.add(is_odd, word(0x7fff));
    let rounded = b.add(bits, bias);
    // That could carry a NaN over into an infinity or a zero.
    let is_nan = b.compare(Modifier::Nan, x, x);
    let bits = b.select(is_nan, word(0x7fff_0000), rounded);
    let [_, high_half] = b.unpack(bits);
    high_half.cast(Type::Bf16)
}

/// A butterfly shuffle: the `x` of the lane whose number differs from this one's in `lane_mask`.
/// The instruction moves exactly 32 bits.
pub(super) fn shuffle_xor(b: &mut Builder, x: Value, lane_mask: u32) -> Value {
    match x.ty().bits() {
        1 => {
            let own = predicate_to_word(b, x);
            let other = b.shuffle_xor(own, lane_mask);
            b.compare(Modifier::Ne, other, word(0))
        }
        16 => {
            let own = b.pack([x, x]);
            let other = b.shuffle_xor(own, lane_mask);
            b.unpack(other)[0].cast(x.ty())
        }
        64 => {
            let halves = b.unpack(x).map(|half| b.shuffle_xor(half, lane_mask));
            b.pack(halves).cast(x.ty())
        }
        _ => b.shuffle_xor(x, lane_mask),
    }
}
