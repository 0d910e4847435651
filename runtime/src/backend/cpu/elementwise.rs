//! The vector loop of each elementwise operation, for each type that registers hold.
//!
//! A lookup gives `None` for what the compiler never asks for: an operation on a type that it does
//! not take, or one that was legalised away.

use super::simd::{
    VectorOp, binary, by_width, on_slices, scalarised, ternary, transcendental, unary,
};
use super::{maths, trigonometry};
use crate::DType;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};
use minxla_compiler::ops::{Binary, Elementwise, Relation, Unary};
use pulp::bytemuck::Pod;

/// Evaluates `$body` with `$ty` as the Rust type of an integer, or of a `bool` in a register.
macro_rules! by_integer {
    ($dtype:expr, $ty:ident => $body:expr) => {
        by_width!($dtype.bytes(), Unsigned, Signed => if $dtype.is_signed() {
            type $ty = Signed;
            $body
        } else {
            type $ty = Unsigned;
            $body
        })
    };
}

/// Evaluates `$body` with `$ty` as f32 or f64. For any other type it returns `None`.
macro_rules! by_float {
    ($dtype:expr, $ty:ident => $body:expr) => {
        if $dtype == DType::F32 {
            type $ty = f32;
            $body
        } else if $dtype == DType::F64 {
            type $ty = f64;
            $body
        } else {
            return None;
        }
    };
}

macro_rules! by_number {
    ($dtype:expr, $ty:ident => $body:expr) => {
        if $dtype.is_float() {
            by_float!($dtype, $ty => $body)
        } else {
            by_integer!($dtype, $ty => $body)
        }
    };
}

/// One of our vectorised functions for f32, and the standard library's scalar one for f64. Where
/// there is a third, it takes the f32s that ours leaves.
macro_rules! transcendental {
    ($dtype:expr, |$a:pat_param, $b:pat_param| $single:expr, $double:expr $(, $fallback:expr)?) => {
        if $dtype == DType::F32 {
            // Passed by name, so long a function would stay a call, and the loop would be scalar.
            transcendental(
                #[inline(always)]
                |$a, $b| $single,
                None$(.or(Some::<fn(f32, f32) -> f32>(|$a, $b| $fallback)))?,
            )
        } else if $dtype == DType::F64 {
            scalarised(|$a: f64, $b| $double)
        } else {
            return None;
        }
    };
}

/// `op` on arguments of `dtype`.
pub(super) fn vector_op(op: Elementwise, dtype: DType) -> Option<VectorOp> {
    Some(match op {
        Elementwise::Unary(op) => unary_op(op, dtype)?,
        Elementwise::Binary(op) => binary_op(op, dtype)?,
        Elementwise::Compare(relation) => by_number!(dtype, T => compare::<T>(relation)),
        Elementwise::Select => by_width!(dtype.bytes(), T => {
            ternary(|condition: u8, a: T, b| if condition != 0 { a } else { b })
        }),
        Elementwise::Fma => by_float!(dtype, T => ternary(T::mul_add)),
        Elementwise::Convert(to) => convert(dtype, to)?,
        Elementwise::Bitcast(_) | Elementwise::Complex(_) => return None,
    })
}

/// The type that `op` makes of arguments of `dtype`.
pub(super) fn result_dtype(op: Elementwise, dtype: DType) -> DType {
    match op {
        Elementwise::Compare(_) => DType::Bool,
        Elementwise::Convert(to) | Elementwise::Bitcast(to) => to,
        Elementwise::Unary(_)
        | Elementwise::Binary(_)
        | Elementwise::Select
        | Elementwise::Fma
        | Elementwise::Complex(_) => dtype,
    }
}

fn unary_op(op: Unary, dtype: DType) -> Option<VectorOp> {
    let is_float = dtype.is_float();
    let bytes = dtype.bytes();
    Some(match op {
        Unary::Neg if is_float => by_float!(dtype, T => unary(|x: T| -x)),
        Unary::Neg => by_width!(bytes, U => unary(U::wrapping_neg)),
        Unary::Abs if is_float => by_float!(dtype, T => unary(T::abs)),
        Unary::Abs => by_width!(bytes, _U, S => unary(S::wrapping_abs)),
        // The sign of a zero is that zero, where Rust's is ±1.
        Unary::Sign if is_float => {
            by_float!(dtype, T => unary(|x: T| if x == 0.0 { x } else { x.signum() }))
        }
        Unary::Sign => by_width!(bytes, _U, S => unary(S::signum)),

        Unary::Not => by_width!(bytes, U => unary(|x: U| !x)),
        Unary::CountOnes => by_width!(bytes, U => unary(|x: U| x.count_ones() as U)),
        Unary::LeadingZeros => by_width!(bytes, U => unary(|x: U| x.leading_zeros() as U)),

        Unary::Floor => by_float!(dtype, T => unary(T::floor)),
        Unary::Ceil => by_float!(dtype, T => unary(T::ceil)),
        Unary::Round => by_float!(dtype, T => unary(T::round_ties_even)),
        Unary::Sqrt => by_float!(dtype, T => unary(T::sqrt)),
        Unary::Rsqrt => by_float!(dtype, T => unary(|x: T| 1.0 / x.sqrt())),

        Unary::Exp => transcendental!(dtype, |x, _| maths::exp(x), x.exp()),
        Unary::Expm1 => transcendental!(dtype, |x, _| maths::expm1(x), x.exp_m1()),
        Unary::Log => transcendental!(dtype, |x, _| maths::log(x), x.ln()),
        Unary::Log1p => transcendental!(dtype, |x, _| maths::log1p(x), x.ln_1p()),
        Unary::Tanh => transcendental!(dtype, |x, _| maths::tanh(x), x.tanh()),
        Unary::Sin => transcendental!(dtype, |x, _| trigonometry::sin(x), x.sin(), x.sin()),
        Unary::Cos => transcendental!(dtype, |x, _| trigonometry::cos(x), x.cos(), x.cos()),
        Unary::Tan => transcendental!(dtype, |x, _| trigonometry::tan(x), x.tan(), x.tan()),
    })
}

fn binary_op(op: Binary, dtype: DType) -> Option<VectorOp> {
    let is_float = dtype.is_float();
    let bytes = dtype.bytes();
    Some(match op {
        Binary::Add
        | Binary::Mul
        | Binary::Max
        | Binary::Min
        | Binary::And
        | Binary::Or
        | Binary::Xor => with_combiner(op, dtype, AsVectorOp)?,

        Binary::Sub if is_float => by_float!(dtype, T => binary(|a: T, b| a - b)),
        Binary::Sub => by_width!(bytes, U => binary(U::wrapping_sub)),
        Binary::Div if is_float => by_float!(dtype, T => binary(|a: T, b| a / b)),
        Binary::Rem if is_float => by_float!(dtype, T => scalarised(|a: T, b| a % b)),
        // As in XLA, integer division never traps.
        Binary::Div if bytes < size_of::<u64>() => by_integer!(dtype, T => {
            binary(|a: T, b| if b == 0 { !0 } else { quotient(a as f64, b as f64) as T })
        }),
        Binary::Rem if bytes < size_of::<u64>() => by_integer!(dtype, T => {
            binary(|a: T, b| a.wrapping_sub(b.wrapping_mul(quotient(a as f64, b as f64) as T)))
        }),
        Binary::Div => by_integer!(dtype, T => {
            scalarised(|a: T, b| if b == 0 { !0 } else { a.wrapping_div(b) })
        }),
        Binary::Rem => by_integer!(dtype, T => {
            scalarised(|a: T, b| if b == 0 { a } else { a.wrapping_rem(b) })
        }),
        Binary::Pow => transcendental!(dtype, |a, b| trigonometry::pow(a, b), a.powf(b), a.powf(b)),
        Binary::Atan2 => {
            transcendental!(dtype, |y, x| trigonometry::atan2(y, x), y.atan2(x), y.atan2(x))
        }

        // A shift by the width or more shifts every bit out.
        Binary::ShiftLeft => {
            by_width!(bytes, U => binary(|a: U, b| if b < U::BITS as U { a << b } else { 0 }))
        }
        Binary::ShiftRightLogical => {
            by_width!(bytes, U => binary(|a: U, b| if b < U::BITS as U { a >> b } else { 0 }))
        }
        Binary::ShiftRightArithmetic => {
            by_width!(bytes, U, S => binary(|a: U, b: U| a as S >> b.min(U::BITS as U - 1)))
        }
    })
}

/// The quotient of two integers of up to 32 bits, in the low bits of the result. Unlike a division of
/// integers this has vector instructions, and it is exact since an f64 has 21 bits to spare.
#[inline(always)]
fn quotient(dividend: f64, divisor: f64) -> u64 {
    /// Adding `1.5 × 2^52` to an integer puts it in the low bits of the sum.
    const BIAS: f64 = 6_755_399_441_055_744.0;
    ((dividend / divisor).trunc() + BIAS).to_bits()
}

/// Builds something around the function of a reduction. It stands in for a generic closure, so that
/// the function is inlined into what is built.
pub(super) trait CombinerConsumer {
    type Output;

    fn consume<T: Pod>(
        self,
        combine: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    ) -> Self::Output;
}

struct AsVectorOp;

impl CombinerConsumer for AsVectorOp {
    type Output = VectorOp;

    fn consume<T: Pod>(
        self,
        combine: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    ) -> VectorOp {
        binary(combine)
    }
}

/// What `consumer` builds around `op`, if that is associative and commutative.
pub(super) fn with_combiner<C: CombinerConsumer>(
    op: Binary,
    dtype: DType,
    consumer: C,
) -> Option<C::Output> {
    let is_float = dtype.is_float();
    let bytes = dtype.bytes();
    Some(match op {
        Binary::Add if is_float => by_float!(dtype, T => consumer.consume(|a: T, b| a + b)),
        Binary::Add => by_width!(bytes, U => consumer.consume(U::wrapping_add)),
        Binary::Mul if is_float => by_float!(dtype, T => consumer.consume(|a: T, b| a * b)),
        Binary::Mul => by_width!(bytes, U => consumer.consume(U::wrapping_mul)),
        // IEEE 754's `maximum` and `minimum`: a NaN propagates, and +0 is above -0.
        Binary::Max if is_float => by_float!(dtype, T => consumer.consume(|a: T, b: T| {
            let greater = if a > b || a.is_nan() { a } else { b };
            if a == b { T::from_bits(a.to_bits() & b.to_bits()) } else { greater }
        })),
        Binary::Min if is_float => by_float!(dtype, T => consumer.consume(|a: T, b: T| {
            let lesser = if a < b || a.is_nan() { a } else { b };
            if a == b { T::from_bits(a.to_bits() | b.to_bits()) } else { lesser }
        })),
        Binary::Max => by_integer!(dtype, T => consumer.consume(T::max)),
        Binary::Min => by_integer!(dtype, T => consumer.consume(T::min)),
        Binary::And => by_width!(bytes, U => consumer.consume(|a: U, b| a & b)),
        Binary::Or => by_width!(bytes, U => consumer.consume(|a: U, b| a | b)),
        Binary::Xor => by_width!(bytes, U => consumer.consume(|a: U, b| a ^ b)),
        Binary::Sub
        | Binary::Div
        | Binary::Rem
        | Binary::Pow
        | Binary::Atan2
        | Binary::ShiftLeft
        | Binary::ShiftRightLogical
        | Binary::ShiftRightArithmetic => return None,
    })
}

fn compare<T: Pod + PartialOrd>(relation: Relation) -> VectorOp {
    // Two relations reuse the loops of their converses, which is less code to compile.
    let converse = |relation| -> VectorOp {
        let op = compare::<T>(relation);
        Box::new(move |result, [a, b, c], lanes| op(result, [b, a, c], lanes))
    };
    match relation {
        Relation::Eq => binary(|a: T, b| u8::from(a == b)),
        Relation::Ne => binary(|a: T, b| u8::from(a != b)),
        Relation::Lt => binary(|a: T, b| u8::from(a < b)),
        Relation::Le => binary(|a: T, b| u8::from(a <= b)),
        Relation::Gt => converse(Relation::Lt),
        Relation::Ge => converse(Relation::Le),
    }
}

/// Rust's casts truncate, saturate and wrap just as XLA's do.
#[allow(clippy::unnecessary_cast, reason = "some of the pairs are of one type")]
fn convert(from: DType, to: DType) -> Option<VectorOp> {
    Some(match (from, to) {
        (DType::F16, DType::F32) => on_slices(|bits: &[u16], singles| {
            bits.reinterpret_cast::<f16>().convert_to_f32_slice(singles);
        }),
        (DType::F32, DType::F16) => on_slices(|singles, bits: &mut [u16]| {
            bits.reinterpret_cast_mut::<f16>().convert_from_f32_slice(singles);
        }),
        // A bf16 is the upper half of an f32.
        (DType::Bf16, DType::F32) => unary(|bits: u16| u32::from(bits) << 16),
        (DType::F32, DType::Bf16) => unary(|x: f32| {
            // Round to nearest, ties to even: a tie carries only if the last bit kept is odd.
            let is_odd = x.to_bits() >> 16 & 1;
            let rounded = x.to_bits().wrapping_add(0x7fff + is_odd) >> 16;
            if x.is_nan() { bf16::NAN.to_bits() } else { rounded as u16 }
        }),
        _ if to.is_float() => by_number!(from, A => by_float!(to, R => unary(|x: A| x as R))),
        // No vector instruction of x86's saturates.
        _ if from.is_float() => {
            by_float!(from, A => by_integer!(to, R => scalarised(|x: A, _| x as R)))
        }
        // The bits of an integer result do not depend on whether it is signed.
        _ => by_integer!(from, A => by_width!(to.bytes(), R => unary(|x: A| x as R))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operation_has_a_loop_for_each_type_that_it_computes_in() {
        for dtype in DType::NATIVE.iter().map(|dtype| dtype.accumulator()) {
            for &op in Unary::ALL.iter().filter(|op| op.takes(dtype)) {
                assert!(unary_op(op, dtype).is_some(), "{op:?} of {dtype}");
            }
            for &op in Binary::ALL.iter().filter(|op| op.takes(dtype)) {
                assert!(binary_op(op, dtype).is_some(), "{op:?} of {dtype}");
            }
        }
    }
}
