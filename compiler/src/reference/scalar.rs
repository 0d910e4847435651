//! What each elementwise operation means. Floats are computed in f64 and integers in i128.

use crate::ops::{Binary, Elementwise, Relation, Unary};
use crate::{DType, Scalar};

/// `op` on the arguments that `arg` gives by position.
pub(crate) fn apply(op: Elementwise, arg: impl Fn(usize) -> Scalar) -> Scalar {
    match op {
        Elementwise::Unary(op) => unary(op, arg(0)),
        Elementwise::Binary(op) => binary(op, arg(0), arg(1)),
        Elementwise::Compare(relation) => {
            Scalar::from_int(DType::Bool, compare(relation, arg(0), arg(1)).into())
        }
        Elementwise::Select => arg(2 - arg(0).bits() as usize),
        Elementwise::Fma => {
            let (dtype, [a, b, c]) = (arg(0).dtype(), [0, 1, 2].map(|at| arg(at).to_f64()));
            let single = (a as f32).mul_add(b as f32, c as f32).into();
            Scalar::from_f64(dtype, if dtype == DType::F64 { a.mul_add(b, c) } else { single })
        }
        Elementwise::Convert(dtype) => arg(0).convert(dtype),
        Elementwise::Bitcast(dtype) => Scalar::from_bits(dtype, arg(0).bits()),
        Elementwise::Complex(_) => unreachable!("complex numbers have become pairs"),
    }
}

fn unary(op: Unary, x: Scalar) -> Scalar {
    let dtype = x.dtype();
    let float = |f: fn(f64) -> f64| Scalar::from_f64(dtype, f(x.to_f64()));
    let either = |f, int: fn(i128) -> i128| {
        if dtype.is_float() { float(f) } else { Scalar::from_int(dtype, int(x.to_int())) }
    };
    match op {
        Unary::Neg => either(|x| -x, |x| -x),
        Unary::Abs => either(f64::abs, i128::abs),
        Unary::Sign => either(|x| if x == 0.0 { x } else { x.signum() }, i128::signum),
        Unary::Not => {
            Scalar::from_bits(dtype, if dtype == DType::Bool { x.bits() ^ 1 } else { !x.bits() })
        }
        Unary::Floor => float(f64::floor),
        Unary::Ceil => float(f64::ceil),
        Unary::Round => float(f64::round_ties_even),
        Unary::Sqrt => float(f64::sqrt),
        Unary::Rsqrt => float(|x| 1.0 / x.sqrt()),
        Unary::Exp => float(f64::exp),
        Unary::Expm1 => float(f64::exp_m1),
        Unary::Log => float(f64::ln),
        Unary::Log1p => float(f64::ln_1p),
        Unary::Tanh => float(f64::tanh),
        Unary::Sin => float(f64::sin),
        Unary::Cos => float(f64::cos),
        Unary::Tan => float(f64::tan),
        Unary::CountOnes => Scalar::from_int(dtype, x.bits().count_ones().into()),
        Unary::LeadingZeros => {
            Scalar::from_int(dtype, (x.bits().leading_zeros() + dtype.bits() - 64).into())
        }
    }
}

pub(super) fn binary(op: Binary, x: Scalar, y: Scalar) -> Scalar {
    let dtype = x.dtype();
    let int = |value| Scalar::from_int(dtype, value);
    let (a, b, shift) = (x.to_int(), y.to_int(), y.bits().min(64));
    let either = |f: fn(f64, f64) -> f64, integer| {
        if dtype.is_float() {
            Scalar::from_f64(dtype, f(x.to_f64(), y.to_f64()))
        } else {
            int(integer)
        }
    };
    match op {
        Binary::Add => either(|a, b| a + b, a + b),
        Binary::Sub => either(|a, b| a - b, a - b),
        Binary::Mul => either(|a, b| a * b, a.wrapping_mul(b)),
        Binary::Div => either(|a, b| a / b, a.checked_div(b).unwrap_or(-1)),
        Binary::Rem => either(|a, b| a % b, a.checked_rem(b).unwrap_or(a)),
        Binary::Pow => Scalar::from_f64(dtype, x.to_f64().powf(y.to_f64())),
        Binary::Atan2 => Scalar::from_f64(dtype, x.to_f64().atan2(y.to_f64())),
        Binary::Max => either(maximum, a.max(b)),
        Binary::Min => either(|a, b| -maximum(-a, -b), a.min(b)),
        Binary::And => int(a & b),
        Binary::Or => int(a | b),
        Binary::Xor => int(a ^ b),
        Binary::ShiftLeft => int(a << shift),
        Binary::ShiftRightLogical => int(i128::from(x.bits()) >> shift),
        Binary::ShiftRightArithmetic => {
            let unused = 128 - dtype.bits();
            int(a << unused >> unused >> shift)
        }
    }
}

/// NaN if either is, and +0 above -0.
fn maximum(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::max_by(a, b, f64::total_cmp) }
}

fn compare(relation: Relation, x: Scalar, y: Scalar) -> bool {
    let order = match x.dtype().is_float() {
        true => x.to_f64().partial_cmp(&y.to_f64()),
        false => x.to_int().partial_cmp(&y.to_int()),
    };
    order.map_or(relation == Relation::Ne, |order| match relation {
        Relation::Eq => order.is_eq(),
        Relation::Ne => order.is_ne(),
        Relation::Lt => order.is_lt(),
        Relation::Le => order.is_le(),
        Relation::Gt => order.is_gt(),
        Relation::Ge => order.is_ge(),
    })
}
