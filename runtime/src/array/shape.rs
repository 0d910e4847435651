//! Rearranging elements. None of this costs a kernel unless it is the last thing done.

use super::promotion::{promote, stretch};
use super::{Array, resolve_axes, resolve_axis};
use crate::DType;
use minxla_compiler::ops::{Movement, Padding, Relation};
use minxla_compiler::{Scalar, Term};
use std::borrow::Borrow;
use std::ops::Range;

/// `x` where the column less the row has this `relation` to `diagonal`, and zero elsewhere.
fn triangle(x: Term, relation: Relation, diagonal: isize) -> Result<Term, String> {
    let rows = resolve_axis(-2, x.ty().rank())?;
    let position = |axis| x.positions(axis, DType::I64);
    let offset = position(rows + 1) - position(rows);
    Ok(offset.is(relation, offset.like(diagonal as f64)).select(x, x.like(0.0)))
}

impl Array {
    /// The same elements, in row-major order, in another shape.
    #[track_caller]
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Self {
        self.map("reshape", |x| Ok(x.reshape(shape.as_ref())))
    }

    /// The array whose axis `i` is this one's axis `order[i]`.
    #[track_caller]
    pub fn transpose(&self, order: impl AsRef<[isize]>) -> Self {
        self.map("transpose", |x| Ok(x.transpose(&resolve_axes(order.as_ref(), x.ty().rank())?)))
    }

    /// Its axes in reverse order: the transpose of a matrix.
    #[track_caller]
    pub fn t(&self) -> Self {
        self.map("t", |x| Ok(x.transpose(&(0..x.ty().rank()).rev().collect::<Vec<_>>())))
    }

    /// Repeats it along its axes of length 1, and along new first axes.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Self {
        self.map("broadcast_to", |x| match shape.as_ref() {
            shape if shape.len() < x.ty().rank() => Err(format!("{shape:?} has fewer axes")),
            shape => Ok(stretch(x, shape)),
        })
    }

    /// The array in which axis `from` has moved to `to`.
    #[track_caller]
    pub fn move_axis(&self, from: isize, to: isize) -> Self {
        self.map("move_axis", |x| {
            Ok(x.move_axis(resolve_axis(from, x.ty().rank())?, resolve_axis(to, x.ty().rank())?))
        })
    }

    /// The same elements with a new axis of length 1, which is `axis` of the result.
    #[track_caller]
    pub fn expand_dims(&self, axis: isize) -> Self {
        self.map("expand_dims", |x| {
            let mut shape = x.ty().shape;
            shape.insert(resolve_axis(axis, shape.len() + 1)?, 1);
            Ok(x.reshape(&shape))
        })
    }

    /// The same elements without an axis of length 1.
    #[track_caller]
    pub fn squeeze(&self, axis: isize) -> Self {
        self.map("squeeze", |x| {
            let mut shape = x.ty().shape;
            match shape.remove(resolve_axis(axis, shape.len())?) {
                1 => Ok(x.reshape(&shape)),
                length => Err(format!("axis {axis} has length {length}, not 1")),
            }
        })
    }

    /// The same elements with `axis` and all after it made one.
    #[track_caller]
    pub fn flatten(&self, axis: isize) -> Self {
        self.map("flatten", |x| {
            let shape = x.ty().shape;
            let (kept, rest) = shape.split_at(resolve_axis(axis, shape.len().max(1))?);
            Ok(x.reshape(&[kept, &[rest.iter().product()]].concat()))
        })
    }

    /// `axes` backwards.
    #[track_caller]
    pub fn flip(&self, axes: impl AsRef<[isize]>) -> Self {
        self.map("flip", |x| {
            Ok(x.apply(Movement::Reverse(resolve_axes(axes.as_ref(), x.ty().rank())?)))
        })
    }

    /// Puts this many copies of `value` before and after it along each axis.
    #[track_caller]
    pub fn pad(&self, widths: impl AsRef<[(usize, usize)]>, value: f64) -> Self {
        self.map("pad", |x| {
            let edge = |width: usize| width.try_into().unwrap_or(i64::MAX);
            let padding = widths.as_ref().iter().map(|it| Padding {
                low: edge(it.0),
                high: edge(it.1),
                interior: 0,
            });
            Ok(x.pad(padding.collect(), Scalar::from_f64(x.dtype(), value)))
        })
    }

    /// Zeroes what is above a `diagonal` of the last two axes. The main one is 0, and the next above 1.
    #[track_caller]
    pub fn tril(&self, diagonal: isize) -> Self {
        self.map("tril", |x| triangle(x, Relation::Le, diagonal))
    }

    /// Zeroes what is below a `diagonal` of the last two axes.
    #[track_caller]
    pub fn triu(&self, diagonal: isize) -> Self {
        self.map("triu", |x| triangle(x, Relation::Ge, diagonal))
    }

    /// The positions `range` along one axis.
    #[track_caller]
    pub fn slice(&self, range: Range<usize>, axis: isize) -> Self {
        self.map("slice", |x| {
            Ok(x.narrow(resolve_axis(axis, x.ty().rank())?, range.start, range.len()))
        })
    }

    /// Cuts an axis into `N` equal parts.
    #[track_caller]
    pub fn split<const N: usize>(&self, axis: isize) -> [Self; N] {
        Self::compose_all("split", &[self], |_, args| {
            let axis = resolve_axis(axis, args[0].ty().rank())?;
            match args[0].ty().shape[axis] {
                length if length.is_multiple_of(N) => Ok(std::array::from_fn(|at| {
                    args[0].narrow(axis, at * (length / N), length / N)
                })),
                length => Err(format!("a length of {length} does not divide into {N} parts")),
            }
        })
    }

    /// Joins arrays of one shape along a new axis.
    #[track_caller]
    pub fn stack(arrays: &[impl Borrow<Array>], axis: isize) -> Self {
        let mut parts = Vec::new();
        for array in arrays {
            parts.push(array.borrow().expand_dims(axis));
        }
        Self::concatenate(&parts, axis)
    }

    /// Joins arrays along an axis that they have.
    #[track_caller]
    pub fn concatenate(arrays: &[impl Borrow<Array>], axis: isize) -> Self {
        let arrays = Vec::from_iter(arrays.iter().map(Borrow::borrow));
        Self::compose("concatenate", &arrays, |trace, parts| {
            let axis =
                resolve_axis(axis, parts.first().ok_or("there is nothing to join")?.ty().rank())?;
            let dtype = parts.iter().map(|part| part.ty().dtype).fold(DType::Bool, promote);
            Ok(trace.apply(
                Movement::Concatenate(axis),
                &parts.iter().map(|part| part.convert(dtype)).collect::<Vec<_>>(),
            ))
        })
    }
}
