//! Arithmetic on the values of a graph under construction.

use super::{Graph, Node, Trace, Value};
use crate::ops::{
    Binary, ComplexOp, Elementwise, Movement, Op, Padding, Reduce, Relation, Span, Unary,
};
use crate::{DType, Scalar, Type};
use minxla_toolchain::CompactSort;

/// A value of a [`Trace`]. Arithmetic with an `f64` takes that as an array of the term's type.
#[derive(Clone, Copy)]
pub struct Term<'t> {
    pub(super) trace: &'t Trace,
    pub(super) value: Value,
}

impl<'t> Term<'t> {
    /// The trace it belongs to.
    pub fn trace(self) -> &'t Trace {
        self.trace
    }

    /// Its place in the trace.
    pub fn value(self) -> Value {
        self.value
    }

    pub(crate) fn node(self) -> Node {
        self.trace.graph.borrow()[self.value].clone()
    }

    /// Its type.
    #[inline(never)]
    pub fn ty(self) -> Type {
        self.trace.graph.borrow()[self.value].ty.clone()
    }

    /// The type of its elements.
    #[inline(never)]
    pub fn dtype(self) -> DType {
        self.trace.graph.borrow()[self.value].ty.dtype
    }

    /// The one element that it is copies of, if that is a constant.
    pub(crate) fn splat(self) -> Option<Scalar> {
        self.trace.graph.borrow().splat(self.value)
    }

    /// The graph that computes it, if that takes only nodes that are `allowed`, and so no input.
    pub(crate) fn closed_graph(self, allowed: impl Fn(&Node) -> bool) -> Option<Graph> {
        let (graph, inputs) = self.recipe(allowed);
        inputs.is_empty().then_some(graph)
    }

    /// The graph that computes it by nodes that are `allowed`, and the terms that this takes.
    pub(crate) fn recipe(self, allowed: impl Fn(&Node) -> bool) -> (Graph, Vec<Self>) {
        let whole = self.trace.graph.borrow();
        let (graph, inputs) = whole.extract(&[self.value], |value| !allowed(&whole[value]));
        (graph, inputs.into_iter().map(|input| self.trace.term(input)).collect())
    }

    /// An array of its type whose elements have the low ones of `bits`.
    pub(crate) fn like_bits(self, bits: u64) -> Self {
        let ty = self.ty();
        self.trace.full(Scalar::from_bits(ty.dtype, bits), &ty.shape)
    }

    /// An array of its type that is `value` throughout.
    #[inline(never)]
    pub fn like(self, value: f64) -> Self {
        let ty = self.ty();
        self.trace.full(Scalar::from_f64(ty.dtype, value), &ty.shape)
    }

    /// `op(self)`
    pub fn apply(self, op: impl Into<Op>) -> Self {
        self.trace.apply(op, &[self])
    }

    /// `op(self, other)`
    pub fn with(self, op: impl Into<Op>, other: Self) -> Self {
        self.trace.apply(op, &[self, other])
    }

    /// Compares element by element.
    #[inline(never)]
    pub fn is(self, relation: Relation, other: Self) -> Self {
        self.with(Elementwise::Compare(relation), other)
    }

    /// `if self { a } else { b }`, element by element.
    #[inline(never)]
    pub fn select(self, a: Self, b: Self) -> Self {
        self.trace.apply(Elementwise::Select, &[self, a, b])
    }

    /// The same values in another type.
    #[inline(never)]
    pub fn convert(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.apply(Elementwise::Convert(dtype)) }
    }

    /// An array of its shape in which each element is its own position along `axis`.
    pub fn positions(self, axis: usize, dtype: DType) -> Self {
        self.trace().apply(Op::Iota(Type::new(dtype, self.ty().shape), axis), &[])
    }

    /// The same bits in another type of that width.
    pub(crate) fn bitcast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.apply(Elementwise::Bitcast(dtype)) }
    }

    /// The same values, with no derivative.
    pub fn detached(self) -> Self {
        if self.dtype().is_inexact() {
            self.apply(Elementwise::Bitcast(self.dtype()))
        } else {
            self
        }
    }

    /// Its real part. A real number is its own.
    pub fn real(self) -> Self {
        if self.dtype().is_complex() {
            self.apply(Elementwise::Complex(ComplexOp::Real))
        } else {
            self
        }
    }

    /// Its imaginary part, which for a real number is 0.
    pub fn imaginary(self) -> Self {
        let is_complex = self.dtype().is_complex();
        if is_complex {
            self.apply(Elementwise::Complex(ComplexOp::Imaginary))
        } else {
            self.like(0.0)
        }
    }

    /// `self + i × imaginary`
    pub fn plus_i(self, imaginary: Self) -> Self {
        self.with(Elementwise::Complex(ComplexOp::Join), imaginary)
    }

    /// Its complex conjugate.
    pub fn conj(self) -> Self {
        if self.dtype().is_complex() { self.real().plus_i(-self.imaginary()) } else { self }
    }

    /// `self × factor + addend`, rounded once.
    pub(crate) fn fma(self, factor: Self, addend: Self) -> Self {
        self.trace.apply(Elementwise::Fma, &[self, factor, addend])
    }

    /// An array of `shape` in which this one's axes are `axes`.
    #[inline(never)]
    pub fn broadcast(self, shape: &[usize], axes: &[usize]) -> Self {
        self.apply(Movement::Broadcast { shape: shape.into(), axes: axes.into() })
    }

    /// An array of `shape`, which has its rank, in which it is repeated along its axes of length 1.
    pub(crate) fn expand(self, shape: &[usize]) -> Self {
        self.broadcast(shape, &Vec::from_iter(0..shape.len()))
    }

    /// `op(self, other)` for arrays of one rank, each [expanded](Self::expand) to match the other.
    pub(crate) fn with_expanded(self, op: impl Into<Op>, other: Self) -> Self {
        let sizes = self.ty().shape.into_iter().zip(other.ty().shape);
        let shape = Vec::from_iter(sizes.map(|(own, others)| own.max(others)));
        self.expand(&shape).with(op, other.expand(&shape))
    }

    /// The same elements in another shape.
    #[inline(never)]
    pub fn reshape(self, shape: &[usize]) -> Self {
        self.apply(Movement::Reshape(shape.into()))
    }

    /// The array whose axis `i` is this one's `order[i]`.
    #[inline(never)]
    pub fn transpose(self, order: &[usize]) -> Self {
        self.apply(Movement::Transpose(order.into()))
    }

    /// The array whose axis `places[i]` is this one's `i`: the inverse of a transposition.
    pub fn untranspose(self, places: &[usize]) -> Self {
        let mut order: Vec<_> = (0..places.len()).collect();
        order.order_by_key(|&axis| places[axis]);
        self.transpose(&order)
    }

    /// The array in which axis `from` has moved to `to`.
    pub fn move_axis(self, from: usize, to: usize) -> Self {
        let mut order = self.ty().other_axes(&[from]);
        order.insert(to.min(order.len()), from);
        self.transpose(&order)
    }

    /// The elements `start..start + count` along one axis.
    pub fn narrow(self, axis: usize, start: usize, count: usize) -> Self {
        let span =
            |(i, &size)| if i == axis { Span::new(start, count) } else { Span::new(0, size) };
        self.apply(Movement::Slice(self.ty().shape.iter().enumerate().map(span).collect()))
    }

    /// It and then `other`, along `axis`.
    pub fn followed_by(self, other: Self, axis: usize) -> Self {
        self.with(Movement::Concatenate(axis), other)
    }

    /// Surrounds it with `value`.
    pub fn pad(self, padding: Vec<Padding>, value: Scalar) -> Self {
        self.with(Movement::Pad(padding), self.trace.scalar(value))
    }

    /// Puts `value` before and after it along one axis.
    pub fn pad_axis(self, axis: usize, (low, high): (usize, usize), value: Scalar) -> Self {
        let mut padding = vec![Padding::default(); self.ty().rank()];
        padding[axis] = Padding { low: low as i64, high: high as i64, interior: 0 };
        self.pad(padding, value)
    }

    /// Combines the elements along `axes`.
    pub fn reduce(self, combiner: Binary, axes: &[usize]) -> Self {
        self.apply(Reduce { combiner, axes: axes.into() })
    }
}

impl std::ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Unary::Neg)
    }
}

macro_rules! shorthands {
    ($($function:ident $op:ident)*; $($test:ident $relation:ident)*) => {
        impl Term<'_> {
            $(pub(crate) fn $function(self) -> Self { self.apply(Unary::$op) })*
            $(#[doc = concat!("Whether each element is ", stringify!($test), " `bound`.")]
            pub fn $test(self, bound: f64) -> Self {
                self.is(Relation::$relation, self.like(bound))
            })*
        }
    };
}

shorthands! {
    abs Abs floor Floor sqrt Sqrt exp Exp expm1 Expm1 log Log log1p Log1p sin Sin cos Cos;
    below Lt equals Eq above Gt
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl std::ops::$trait for Term<'_> {
            type Output = Self;

            #[inline(never)]
            fn $method(self, other: Self) -> Self {
                self.with(Binary::$op, other)
            }
        }

        impl std::ops::$trait<f64> for Term<'_> {
            type Output = Self;

            #[inline(never)]
            fn $method(self, other: f64) -> Self {
                self.with(Binary::$op, self.like(other))
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical,
}
