//! How the types and shapes of two operands are made one.

use super::Array;
use crate::DType;
use crate::sealed::Sealed;
use minxla_compiler::{Scalar, Term};
use num_complex::Complex;

/// An array or a Rust number, as one side of an operation. A number takes the array's element
/// type, except that a float makes integers `f32`, an integer makes `bool` `i32`, and a complex number
/// makes any type complex.
pub trait Operand: Sealed {
    #[doc(hidden)]
    fn side(self) -> Side;
}

#[doc(hidden)]
pub enum Side {
    Array(Array),
    Complex(Complex<f64>),
    Float(f64),
    Integer(i128),
}

impl Sealed for Array {}
impl Sealed for &Array {}
impl Sealed for usize {}

macro_rules! operands {
    ($($($ty:ty),* => $side:expr;)*) => {$($(
        impl Operand for $ty {
            fn side(self) -> Side {
                $side(self)
            }
        }
    )*)*};
}

operands! {
    Array => Side::Array;
    &Array => |array| Side::Array(Array::clone(array));
    f32 => |number| Side::Float(f64::from(number));
    f64 => Side::Float;
    Complex<f32> => |number: Complex<f32>| Side::Complex(Complex::new(number.re.into(), number.im.into()));
    Complex<f64> => Side::Complex;
    i32, i64, u32, u64 => |number| Side::Integer(i128::from(number));
    usize => |number| Side::Integer(number as i128);
}

/// The least type that JAX's lattice has above both. JAX refuses to mix a narrow type with another,
/// and here that counts as the narrowest ordinary type that holds it.
pub(crate) fn promote(a: DType, b: DType) -> DType {
    use DType::*;
    let (narrow, wide) = if a.bytes() <= b.bytes() { (a, b) } else { (b, a) };
    let ordinary = |dtype: DType| match dtype {
        _ if !dtype.is_narrow() => dtype,
        _ if dtype.is_float() => Bf16,
        _ if dtype.is_signed() => I8,
        _ => U8,
    };
    match (a, b) {
        (Bool, other) | (other, Bool) => other,
        _ if a == b => a,
        _ if a.is_narrow() || b.is_narrow() => promote(ordinary(a), ordinary(b)),
        _ if a.is_complex() || b.is_complex() => promote(a.real(), b.real()).complex(),
        (F16, Bf16) | (Bf16, F16) => F32,
        _ if a.is_float() != b.is_float() => {
            if a.is_float() {
                a
            } else {
                b
            }
        }
        _ if a.is_signed() == b.is_signed()
            || wide.is_signed() && narrow.bytes() < wide.bytes() =>
        {
            wide
        }
        // A signed integer meets an unsigned one that is at least as wide.
        _ => [I16, I32, I64, F64][wide.bytes().ilog2() as usize],
    }
}

/// `x` as floats, which it is converted to unless it holds real or complex ones.
pub(crate) fn floats(x: Term) -> Term {
    match x.ty().dtype {
        dtype if dtype.is_inexact() => x,
        dtype => x.convert(if dtype.bytes() == 8 { DType::F64 } else { DType::F32 }),
    }
}

/// The shape that NumPy broadcasts `a` and `b` to.
pub(crate) fn common_shape(a: &[usize], b: &[usize]) -> Result<Vec<usize>, String> {
    let rank = a.len().max(b.len());
    let size = |shape: &[usize], axis: usize| {
        (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis])
    };
    (0..rank)
        .map(|axis| match (size(a, axis), size(b, axis)) {
            (1, size) | (size, 1) => Ok(size),
            (a, b) if a == b => Ok(a),
            _ => Err(format!("the shapes {a:?} and {b:?} do not broadcast together")),
        })
        .collect()
}

/// Repeats `x` to `shape`, matching axes from the last.
pub(crate) fn stretch<'t>(x: Term<'t>, shape: &[usize]) -> Term<'t> {
    let own = x.ty().shape;
    let axes: Vec<_> = (shape.len().saturating_sub(own.len())..shape.len()).collect();
    if own == shape { x } else { x.broadcast(shape, &axes) }
}

impl Side {
    pub(super) fn array(&self) -> Option<&Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// It as a `dtype`, if it is a number.
    pub(super) fn scalar(&self, dtype: DType) -> Result<Option<Scalar>, String> {
        match *self {
            Self::Array(_) => Ok(None),
            Self::Complex(Complex { re, im }) if dtype.is_complex() => Ok(Some(
                Scalar::from_parts([re, im].map(|part| Scalar::from_f64(dtype.real(), part))),
            )),
            Self::Complex(number) => Err(format!("{number} does not fit {dtype}")),
            Self::Float(number) => Ok(Some(Scalar::from_f64(dtype, number))),
            Self::Integer(number) => match Scalar::from_int(dtype, number) {
                it if dtype.is_integer() && it.to_int() != number => {
                    Err(format!("{number} does not fit {dtype}"))
                }
                it => Ok(Some(it)),
            },
        }
    }

    /// The element type of an operation on this and on arrays of `dtype`.
    fn widen(&self, dtype: DType) -> DType {
        match self {
            Self::Float(_) if !dtype.is_inexact() => DType::F32,
            Self::Complex(_) if dtype.is_inexact() => dtype.complex(),
            Self::Complex(_) => DType::C64,
            Self::Integer(_) if dtype == DType::Bool => DType::I32,
            _ => dtype,
        }
    }
}

impl Array {
    /// The function `name` of two operands, which `body` gets with one type and one shape. `with`
    /// is a further array that takes part in the broadcast only, and comes after them.
    #[track_caller]
    pub(super) fn combine(
        name: &str,
        sides: [Side; 2],
        with: Option<&Array>,
        body: impl for<'t> FnOnce(&[Term<'t>]) -> Term<'t>,
    ) -> Self {
        let arrays: Vec<_> = with.into_iter().chain(sides.iter().filter_map(Side::array)).collect();
        Self::compose(name, &arrays, |trace, args| {
            let (with, own) = args.split_at(usize::from(with.is_some()));
            let dtype = own.iter().map(|arg| arg.ty().dtype).fold(DType::Bool, promote);
            let dtype = sides.iter().fold(dtype, |dtype, side| side.widen(dtype));
            let shape = args
                .iter()
                .try_fold(Vec::new(), |shape, arg| common_shape(&shape, &arg.ty().shape))?;
            let (mut own, mut terms) = (own.iter(), Vec::new());
            for side in &sides {
                let number = side.scalar(dtype)?.map(|it| trace.scalar(it));
                terms.extend(number.or_else(|| own.next().map(|arg| arg.convert(dtype))));
            }
            Ok(body(
                &terms.iter().chain(with).map(|&term| stretch(term, &shape)).collect::<Vec<_>>(),
            ))
        })
    }
}
