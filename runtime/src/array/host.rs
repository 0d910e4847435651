//! Moving elements to and from the host, and between devices.

use super::{Array, Node, State};
use crate::host::host_vector;
use crate::sealed::Sealed;
use crate::{Code, DType, Device, Diagnostic, Result};
use half::{bf16, f16};
use minxla_compiler::ops::{Movement, invalid};
use minxla_compiler::{Literal, Scalar, Type};
use ndarray::{ArrayBase, ArrayD, Data, Dimension};
use num_complex::Complex;

/// A Rust type that the elements of an array can have.
pub trait Element: Copy + Sealed {
    /// Its element type.
    const DTYPE: DType;

    #[doc(hidden)]
    fn into_bits(self) -> u128;

    #[doc(hidden)]
    fn with_bits(bits: u128) -> Self;
}

macro_rules! elements {
    ($($ty:ty: $dtype:ident, $into:expr, $with:expr;)*) => {$(
        impl Sealed for $ty {}

        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;

            fn into_bits(self) -> u128 {
                $into(self) as u128
            }

            fn with_bits(bits: u128) -> Self {
                $with(bits as _)
            }
        }

        impl From<$ty> for Array {
            fn from(value: $ty) -> Self {
                Self::from_literal(scalar_of(value).into())
            }
        }
    )*};
}

elements! {
    bool: Bool, u8::from, |bits: u8| bits != 0;
    i8: I8, i8::cast_unsigned, u8::cast_signed;
    i16: I16, i16::cast_unsigned, u16::cast_signed;
    i32: I32, i32::cast_unsigned, u32::cast_signed;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    u8: U8, u8::from, |bits: u8| bits;
    u16: U16, u16::from, |bits: u16| bits;
    u32: U32, u32::from, |bits: u32| bits;
    u64: U64, u64::from, |bits: u64| bits;
    f16: F16, f16::to_bits, f16::from_bits;
    bf16: Bf16, bf16::to_bits, bf16::from_bits;
    f32: F32, f32::to_bits, f32::from_bits;
    f64: F64, f64::to_bits, f64::from_bits;
    Complex<f32>: C64, pair_into_bits, pair_with_bits;
    Complex<f64>: C128, pair_into_bits, pair_with_bits;
}

pub(super) fn scalar_of<T: Element>(value: T) -> Scalar {
    Scalar::from_bytes(T::DTYPE, &value.into_bits().to_le_bytes()[..size_of::<T>()])
}

fn pair_into_bits<T: Element>(Complex { re, im }: Complex<T>) -> u128 {
    re.into_bits() | im.into_bits() << (8 * size_of::<T>())
}

fn pair_with_bits<T: Element>(bits: u128) -> Complex<T> {
    Complex { re: T::with_bits(bits), im: T::with_bits(bits >> (8 * size_of::<T>())) }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> From<ArrayBase<S, D>> for Array {
    #[track_caller]
    fn from(array: ArrayBase<S, D>) -> Self {
        Self::collect("from", array.shape(), array.iter())
    }
}

fn shaped<T>(shape: &[usize], elements: Vec<T>) -> Result<ArrayD<T>> {
    ArrayD::from_shape_vec(shape, elements)
        .map_err(|error| Diagnostic::new(Code::Internal, error.to_string()))
}

impl Array {
    pub(crate) fn from_literal(literal: Literal) -> Self {
        Self(Ok(Node::new(literal.ty().clone(), None, State::Host(literal))))
    }

    #[track_caller]
    fn collect<'a, T: Element + 'a>(
        name: &str,
        shape: &[usize],
        elements: impl ExactSizeIterator<Item = &'a T>,
    ) -> Self {
        let (ty, given) = (Type::new(T::DTYPE, shape), Type::new(T::DTYPE, [elements.len()]));
        let literal =
            host_vector(elements.len().saturating_mul(size_of::<T>())).and_then(|mut bytes| {
                elements.for_each(|element| {
                    bytes.extend(&element.into_bits().to_le_bytes()[..size_of::<T>()])
                });
                Literal::from_bytes(ty, bytes).map_err(|why| invalid(name, &[&given], &why))
            });
        Self::new(literal.and_then(|literal| Self::from_literal(literal).0))
    }

    /// The array of `shape` that has these elements in row-major order.
    #[track_caller]
    pub fn from_slice<T: Element>(shape: impl AsRef<[usize]>, elements: &[T]) -> Self {
        Self::collect("from_slice", shape.as_ref(), elements.iter())
    }

    /// The same array tied to `device`, as everything computed from it will be. An array that is
    /// tied to no device is computed on the one that `MINXLA_DEVICE` names.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Self {
        Self::new(self.node().and_then(|node| {
            let state = match (&node.device, node.state()) {
                (Some(own), _) if own == device => return Ok(node.clone()),
                (None, State::Placeholder | State::Pending(..)) => State::Pending(
                    Movement::Reshape(node.ty.shape.clone()).into(),
                    vec![node.clone()],
                ),
                (_, State::Resident(buffer)) if device.holds(&buffer) => State::Resident(buffer),
                _ => State::Host(node.literal()?),
            };
            Ok(Node::new(node.ty.clone(), Some(device.clone()), state))
        }))
    }

    /// Computes it and returns its elements in row-major order. `T` must be its element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let node = self.node()?;
        if node.ty.dtype != T::DTYPE {
            let message = format!("a {} was read as {}", node.ty, T::DTYPE);
            let fix = match node.ty.dtype {
                narrow if narrow.is_narrow() => {
                    format!("Rust has no {narrow}, so convert it with `astype`")
                }
                own => format!("read it as {own}, or convert it with `astype`"),
            };
            return Err(Diagnostic::new(Code::InvalidOperation, message).with_fix(fix));
        }
        let mut elements = host_vector(node.ty.len())?;
        node.read(&mut |piece| {
            elements.extend(piece.chunks_exact(size_of::<T>()).map(|bytes| {
                let mut word = [0; size_of::<u128>()];
                word[..size_of::<T>()].copy_from_slice(bytes);
                T::with_bits(u128::from_le_bytes(word))
            }));
        })?;
        Ok(elements)
    }

    pub(super) fn scalars(&self) -> Result<ArrayD<Scalar>> {
        let literal = self.node()?.literal()?;
        let mut scalars = host_vector(literal.ty().len())?;
        scalars.extend(literal.scalars());
        shaped(self.shape()?, scalars)
    }

    /// Computes it and returns it on the host. `T` must be its element type.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        shaped(self.shape()?, self.to_vec()?)
    }

    /// Computes it and returns its only element. `T` must be its element type.
    pub fn item<T: Element>(&self) -> Result<T> {
        match &self.node()?.ty {
            ty if ty.len() == 1 => Ok(self.to_vec()?[0]),
            ty => Err(invalid("item", &[ty], "it must have exactly one element")),
        }
    }
}
