//! Arrays that follow a pattern. They take no memory until they are read.

use super::host::scalar_of;
use super::{Array, Element};
use crate::DType;
use minxla_compiler::ops::{Op, Relation, Unary};
use minxla_compiler::{Scalar, Type};

impl Array {
    /// An array that is `value` throughout.
    #[track_caller]
    pub fn full<T: Element>(shape: impl AsRef<[usize]>, value: T) -> Self {
        let value = scalar_of(value);
        Self::compose("full", &[], |trace, _| Ok(trace.full(value, shape.as_ref())))
    }

    /// An array of zeros.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        Self::compose("zeros", &[], |trace, _| Ok(trace.zeros(&Type::new(dtype, shape.as_ref()))))
    }

    /// The numbers `0..count`.
    #[track_caller]
    pub fn arange(count: usize, dtype: DType) -> Self {
        Self::compose("arange", &[], |trace, _| {
            Ok(trace.apply(Op::Iota(Type::new(dtype, [count]), 0), &[]))
        })
    }

    /// An array of ones.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        Self::compose("ones", &[], |trace, _| {
            Ok(trace.full(Scalar::from_int(dtype, 1), shape.as_ref()))
        })
    }

    /// Zeros of its shape and type.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        self.map("zeros_like", |x| Ok(x.like(0.0)))
    }

    /// Ones of its shape and type.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        self.map("ones_like", |x| Ok(x.like(1.0)))
    }

    /// The identity matrix.
    #[track_caller]
    pub fn eye(size: usize, dtype: DType) -> Self {
        Self::compose("eye", &[], |trace, _| {
            let position =
                |axis| trace.apply(Op::Iota(Type::new(DType::I64, [size; 2]), axis), &[]);
            Ok(position(0).is(Relation::Eq, position(1)).convert(dtype))
        })
    }

    /// `count` evenly spaced numbers from `first` to `last`.
    #[track_caller]
    pub fn linspace(first: f64, last: f64, count: usize, dtype: DType) -> Self {
        Self::compose("linspace", &[], |trace, _| {
            let (position, steps) = (
                trace.apply(Op::Iota(Type::new(DType::F64, [count]), 0), &[]),
                (count.max(2) - 1) as f64,
            );
            // Dividing last keeps whole numbers whole.
            let x = position
                .is(Relation::Eq, position.like(steps))
                .select(position.like(last), position * (last - first) / steps + first);
            Ok(if dtype.is_integer() { x.apply(Unary::Floor) } else { x }.convert(dtype))
        })
    }
}
