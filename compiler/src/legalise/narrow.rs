//! Narrow floats and integers as bytes.
//!
//! | Type | Is held as | Arithmetic |
//! |---|---|---|
//! | A float of 8 bits or fewer | Its code, in a `u8` | Decodes to f32, and encodes the result |
//! | An integer of fewer than 8 | Its value, in an `i8` or a `u8` | Wraps the result |

use super::{Lowering, Parts};
use crate::composite::float8::{decode, encode};
use crate::ops::{Binary, Elementwise, Op, Pool, Reduce, Unary};
use crate::{DType, Node, Term, Trace, Type};

pub(super) struct Widening;

impl Lowering for Widening {
    fn removes(&self, dtype: DType) -> bool {
        dtype.is_narrow()
    }

    fn parts(&self, dtype: DType) -> Vec<DType> {
        vec![byte_type(dtype)]
    }

    fn packed(&self, ty: &Type) -> Type {
        Type::new(byte_type(ty.dtype), &ty.shape[..])
    }

    fn pack<'t>(&self, parts: &[Term<'t>], dtype: DType) -> Term<'t> {
        low_bits(parts[0], dtype)
    }

    fn unpack<'t>(&self, packed: Term<'t>, ty: &Type) -> Parts<'t> {
        vec![wrap(packed, ty.dtype)]
    }

    fn apply<'t>(
        &self,
        trace: &'t Trace,
        node: &Node,
        args: &[Parts<'t>],
        types: &[DType],
    ) -> Parts<'t> {
        let Node { op, ty, .. } = node;
        let held = args.concat();
        let values =
            || Vec::from_iter(held.iter().zip(types).map(|(&x, &dtype)| value_of(x, dtype)));
        vec![match op {
            Op::Constant(literal) => {
                let bytes = Op::Constant(literal.reinterpreted(self.packed(ty)));
                wrap(trace.apply(bytes, &[]), ty.dtype)
            }
            Op::Iota(_, axis) => convert(
                trace.apply(Op::Iota(Type::new(DType::I64, &ty.shape[..]), *axis), &[]),
                ty.dtype,
            ),
            Op::Movement(_) | Op::Gather(_) | Op::Elementwise(Elementwise::Select) => {
                trace.apply(op.clone(), &held)
            }
            &Op::Elementwise(Elementwise::Bitcast(to)) => {
                let bits = low_bits(held[0], types[0]);
                if to.is_narrow() {
                    wrap(bits.bitcast(byte_type(to)), to)
                } else {
                    bits.bitcast(to)
                }
            }
            &Op::Elementwise(Elementwise::Convert(to)) => convert(values()[0], to),
            // These see the bits above a negative number's own.
            Op::Elementwise(
                Elementwise::Unary(Unary::CountOnes)
                | Elementwise::Binary(Binary::ShiftRightLogical),
            ) => {
                let bits = Vec::from_iter(held.iter().map(|&x| low_bits(x, ty.dtype)));
                wrap(trace.apply(op.clone(), &bits), ty.dtype)
            }
            Op::Elementwise(Elementwise::Binary(Binary::ShiftRightArithmetic)) => {
                let signed = wrap(held[0].bitcast(DType::I8), ty.dtype.as_integer(true));
                wrap(signed.bitcast(byte_type(ty.dtype)).with(op.clone(), held[1]), ty.dtype)
            }
            Op::Elementwise(Elementwise::Unary(Unary::LeadingZeros)) => {
                let count = low_bits(held[0], ty.dtype).apply(Unary::LeadingZeros);
                wrap(count - f64::from(8 - ty.dtype.bits()), ty.dtype)
            }
            // The extreme of no elements is that of the wider type.
            Op::Reduce(Reduce { combiner: combiner @ (Binary::Max | Binary::Min), .. })
            | Op::Pool(Pool { combiner: combiner @ (Binary::Max | Binary::Min), .. }) => {
                let extreme = trace.apply(op.clone(), &values());
                let identity = combiner.identity(ty.dtype).expect("an extreme has one").to_f64();
                convert(extreme.with(*combiner, extreme.like(identity)), ty.dtype)
            }
            // bf16 holds every narrow float, and lets tensor cores multiply them.
            Op::Dot(_) | Op::Conv(_) if ty.dtype.is_float() => {
                let widen = |x: Term<'t>| x.convert(DType::Bf16).convert(DType::F32);
                let operands = Vec::from_iter(values().into_iter().map(widen));
                convert(trace.apply(op.clone(), &operands), ty.dtype)
            }
            Op::Elementwise(_) | Op::Reduce(_) | Op::Pool(_) | Op::Dot(_) | Op::Conv(_) => {
                convert(trace.apply(op.clone(), &values()), ty.dtype)
            }
            Op::Parameter(_) | Op::Compound(..) => unreachable!("the legaliser does these itself"),
        }]
    }
}

fn byte_type(narrow: DType) -> DType {
    if narrow.is_signed() { DType::I8 } else { DType::U8 }
}

/// `byte` with zeros above the bits of a `dtype`.
fn low_bits(byte: Term, dtype: DType) -> Term {
    if dtype.bits() < 8 { byte & byte.like_bits((1 << dtype.bits()) - 1) } else { byte }
}

/// How the `dtype` that is the low bits of `byte` is held.
fn wrap(byte: Term, dtype: DType) -> Term {
    if !dtype.is_signed() {
        return low_bits(byte, dtype);
    }
    let spare_bits = byte.like(f64::from(8 - dtype.bits()));
    (byte << spare_bits).with(Binary::ShiftRightArithmetic, spare_bits)
}

/// The `dtype` that is held as `x`, in a native type.
fn value_of(x: Term, dtype: DType) -> Term {
    match dtype.format() {
        Some(format) if dtype.is_narrow() => decode(x, format),
        _ => x,
    }
}

/// How `x`, which has a native type, is held once it has been converted to `to`.
fn convert(x: Term, to: DType) -> Term {
    if !to.is_narrow() {
        return x.convert(to);
    }
    if let Some(format) = to.format() {
        let fits_f32 = x.dtype() == DType::F32 || x.dtype().bytes() < 4;
        return encode(x.convert(if fits_f32 { DType::F32 } else { DType::F64 }), format);
    }
    let byte = x.convert(byte_type(to));
    if !x.dtype().is_float() {
        return wrap(byte, to);
    }
    let (least, greatest) = to.range();
    byte.with(Binary::Max, byte.like(least as f64)).with(Binary::Min, byte.like(greatest as f64))
}
