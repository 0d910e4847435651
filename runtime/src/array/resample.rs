//! Operations that give an axis another length: resizing, and padding by reflection or to a bucket.

use super::promotion::floats;
use super::{Array, Node, State, resolve_axis};
use crate::DType;
use crate::host::host_vector;
use minxla_compiler::composite::take;
use minxla_compiler::ops::{Binary, Unary};
use minxla_compiler::{Literal, Scalar, Term, Type};

/// How [`Array::resize`] finds a value between the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest element.
    Nearest,
    /// A triangle filter: bilinear, for an image.
    Linear,
    /// Keys's cubic filter with `a = -0.5`: bicubic, for an image.
    Cubic,
}

/// The least of 8, 16, 24, 32, 48, 64, 96 and so on that is at least `length`. There are two for each
/// doubling, so inputs that are padded to them need few programs.
pub fn bucket(length: usize) -> usize {
    let power = length.max(8).checked_next_power_of_two().unwrap_or(length);
    let between = power / 4 * 3;
    if power > 16 && length <= between { between } else { power }
}

impl Array {
    /// Its values at the centres of a grid of `shape`, as `jax.image.resize` and Pillow give them. Where an
    /// axis shrinks, the filter widens to avoid aliasing. Integers become floats, except for `Nearest`.
    #[track_caller]
    pub fn resize(&self, shape: impl AsRef<[usize]>, interpolation: Interpolation) -> Self {
        let shape = shape.as_ref();
        self.map("resize", |x| {
            let own = x.ty();
            if own.rank() != shape.len() || own.is_empty() && !shape.contains(&0) {
                return Err(format!("it cannot be given the shape {shape:?}"));
            }
            Type::new(own.dtype, shape).check()?;
            let start = if interpolation == Interpolation::Nearest { x } else { floats(x) };
            let mut y = start;
            for (axis, &length) in shape.iter().enumerate() {
                if length != own.shape[axis] {
                    y = resize_axis(y, axis, length, interpolation);
                }
            }
            Ok(y.convert(start.dtype()))
        })
    }

    /// Puts this many elements before and after it along each axis, which mirror it about its edges.
    /// So `[1, 2, 3]` with two before it is `[3, 2, 1, 2, 3]`.
    #[track_caller]
    pub fn pad_reflect(&self, widths: impl AsRef<[(usize, usize)]>) -> Self {
        self.map("pad_reflect", |mut x| {
            let shape = x.ty().shape;
            if widths.as_ref().len() != shape.len() {
                return Err("it needs two widths for each axis".into());
            }
            for (axis, (&(before, after), length)) in widths.as_ref().iter().zip(shape).enumerate()
            {
                if (before, after) == (0, 0) {
                    continue;
                }
                let last =
                    length.checked_sub(1).ok_or("an empty axis has nothing to reflect")? as f64;
                let padded =
                    Type::new(DType::I64, [before.saturating_add(after).saturating_add(length)]);
                padded.check()?;
                let distances = (x.trace().zeros(&padded).positions(0, DType::I64) - before as f64)
                    .apply(Unary::Abs);
                let phases = distances.with(Binary::Rem, distances.like((2.0 * last).max(1.0)));
                x = take(x, phases.above(last).select(-phases + 2.0 * last, phases), axis);
            }
            Ok(x)
        })
    }

    /// Puts copies of `value` after it along one axis, up to a [`bucket`]. An array that has been made on
    /// the host is padded there, so that nothing is compiled for its own length.
    #[track_caller]
    pub fn pad_to_bucket(&self, axis: isize, value: f64) -> Self {
        let padded = self.map("pad_to_bucket", |x| {
            let axis = resolve_axis(axis, x.ty().rank())?;
            let length = x.ty().shape[axis];
            Ok(x.pad_axis(axis, (0, bucket(length) - length), Scalar::from_f64(x.dtype(), value)))
        });
        let (Ok(node), Ok(result)) = (self.node(), padded.node()) else { return padded };
        let State::Host(literal) = node.state() else { return padded };
        let Ok(axis) = resolve_axis(axis, node.ty.rank()) else { return padded };
        let Ok(mut bytes) = host_vector(result.ty.bytes()) else { return padded };

        let size = node.ty.dtype.bytes();
        let [own, longer] =
            [node, result].map(|it| it.ty.shape[axis..].iter().product::<usize>() * size);
        let filler = Vec::from_iter(Scalar::from_f64(node.ty.dtype, value).bytes());
        for line in 0..result.ty.bytes().checked_div(longer).unwrap_or(0) {
            bytes.extend(&literal.bytes()[line * own..][..own]);
            bytes.extend(filler.iter().cycle().take(longer - own));
        }
        let Ok(literal) = Literal::from_bytes(result.ty.clone(), bytes) else { return padded };
        Self::new(Ok(Node::new(result.ty.clone(), node.device.clone(), State::Host(literal))))
    }
}

fn resize_axis(x: Term, axis: usize, length: usize, interpolation: Interpolation) -> Term {
    let own = x.ty().shape[axis] as f64;
    let ratio = own / length.max(1) as f64;
    let grid = |shape: &[usize], axis| {
        x.trace().zeros(&Type::new(DType::F64, shape)).positions(axis, DType::F64)
    };
    let radius = match interpolation {
        Interpolation::Nearest => {
            let nearest = (grid(&[length], 0) + 0.5) * own / length as f64;
            return take(x, nearest.convert(DType::I64), axis);
        }
        Interpolation::Linear => 1.0,
        Interpolation::Cubic => 2.0,
    };

    // Each result is a weighted sum of the *taps* that its filter covers.
    let width = ratio.max(1.0);
    let shape = [length, (2.0 * radius * width).ceil() as usize];
    let centres = (grid(&shape, 0) + 0.5) * ratio - 0.5;
    let taps = (centres - radius * width).apply(Unary::Floor) + 1.0 + grid(&shape, 1);
    let distances = (taps - centres).apply(Unary::Abs) / width;
    let weights = if interpolation == Interpolation::Linear {
        -distances + 1.0
    } else {
        let near = (distances * 1.5 - 2.5) * distances * distances + 1.0;
        let far = ((distances * -0.5 + 2.5) * distances - 4.0) * distances + 2.0;
        distances.below(1.0).select(near, far)
    };
    let counts = distances.below(radius) & taps.above(-1.0) & taps.below(own);
    let weights = counts.select(weights, weights.like(0.0));
    let weights = weights / weights.reduce(Binary::Add, &[1]).broadcast(&shape, &[0]);

    // A tap that has no weight reads one that has, so that it brings in no NaN from elsewhere.
    let positions =
        counts.select(taps, centres.apply(Unary::Round).with(Binary::Max, taps.like(0.0)));
    let values = take(x, positions.convert(DType::I64), axis).convert(x.dtype().accumulator());
    let weights = weights.convert(values.dtype()).broadcast(&values.ty().shape, &[axis, axis + 1]);
    (values * weights).reduce(Binary::Add, &[axis + 1])
}
