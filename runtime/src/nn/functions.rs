//! Activations and losses. A loss is for each example: take its mean.

use super::layers::narrow;
use crate::array::widened;
use crate::{Array, DType, random};
use minxla_compiler::composite::{logistic, normal_cdf};
use minxla_compiler::ops::{Binary, Relation, Unary};
use std::f64::consts::FRAC_2_PI;

/// `x Φ(x)`, where `Φ` is the standard normal distribution function.
#[track_caller]
pub fn gelu(x: &Array) -> Array {
    x.map("gelu", |x| Ok(widened(x, |x| x * normal_cdf(x))))
}

/// The approximation of [`gelu`] by `tanh`, which is JAX's default and GPT-2's.
#[track_caller]
pub fn gelu_tanh(x: &Array) -> Array {
    x.map("gelu_tanh", |x| {
        Ok(widened(x, |x| {
            x * 0.5 * (((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).apply(Unary::Tanh) + 1.0)
        }))
    })
}

/// `x sigmoid(x)`
#[track_caller]
pub fn silu(x: &Array) -> Array {
    x.map("silu", |x| Ok(widened(x, |x| x * logistic(x))))
}

/// `log(1 + e^x)`, with no overflow on the way.
#[track_caller]
pub fn softplus(x: &Array) -> Array {
    x.map("softplus", |x| {
        Ok(widened(x, |x| {
            let positive = x.is(Relation::Lt, x.like(0.0)).select(x.like(0.0), x);
            positive + (-x.apply(Unary::Abs)).apply(Unary::Exp).apply(Unary::Log1p)
        }))
    })
}

/// Zeroes a random share `rate` of the elements, and scales up the others to keep the mean.
#[track_caller]
pub fn dropout(key: &Array, x: &Array, rate: f64) -> Array {
    let kept = random::bernoulli(key, x.shape().unwrap_or_default(), 1.0 - rate);
    Array::compose("dropout", &[x, &kept], |_, args| match rate {
        0.0..1.0 => Ok(widened(args[0], |x| args[1].select(x / (1.0 - rate), x.like(0.0)))),
        _ => Err(format!("a rate of {rate} is not from 0 to below 1")),
    })
}

/// Integer `labels` as `f32` rows of length `classes`, each with a 1 at its label.
#[track_caller]
pub fn one_hot(labels: &Array, classes: usize) -> Array {
    labels.expand_dims(-1).equal(Array::arange(classes, DType::I32)).astype(DType::F32)
}

/// `-log softmax(logits)` at each of the integer `labels`, which lack the last axis. A negative label
/// marks padding, and has no loss. A label past the last class gives NaN.
#[track_caller]
pub fn cross_entropy(logits: &Array, labels: &Array) -> Array {
    Array::compose("cross_entropy", &[&logits.log_softmax(-1), labels], |_, args| {
        let (x, mut labels) = (args[0], args[1]);
        let ty = x.ty();
        let last = ty.rank() - 1;
        if !labels.dtype().is_integer() || labels.ty().shape != ty.shape[..last] {
            return Err(format!("the labels must be integers of shape {:?}", &ty.shape[..last]));
        }
        let class_count = ty.shape[last] as f64;
        if labels.dtype() == DType::U64 {
            // Or else the largest would wrap around to padding.
            labels = labels.with(Binary::Min, labels.like(class_count));
        }
        if labels.dtype() != DType::I32 {
            labels = labels.convert(DType::I64);
        }

        let classes = x.positions(last, labels.dtype());
        let is_label =
            classes.is(Relation::Eq, labels.broadcast(&ty.shape, &ty.other_axes(&[last])));
        let loss = is_label.select(-x, x.like(0.0)).reduce(Binary::Add, &[last]);
        Ok(labels.is(Relation::Lt, labels.like(class_count)).select(loss, loss.like(f64::NAN)))
    })
}

/// `x`, if it has the shape of `other`. Where this is asked, a broadcast would be a mistake.
#[track_caller]
pub(super) fn shaped_like(name: &str, other: &Array, x: &Array) -> Array {
    Array::compose(name, &[other, x], |_, args| {
        if args[0].ty().shape != args[1].ty().shape {
            return Err("the shapes differ".into());
        }
        Ok(args[1])
    })
}

/// The cross entropy of `sigmoid(logits)` with `targets` from 0 to 1, which have the same shape.
#[track_caller]
pub fn binary_cross_entropy(logits: &Array, targets: &Array) -> Array {
    let targets = narrow(shaped_like("binary_cross_entropy", logits, targets), logits);
    &targets * softplus(&-logits) + (1.0 - &targets) * softplus(logits)
}

/// `(predictions - targets)²`, for arrays of one shape.
#[track_caller]
pub fn squared_error(predictions: &Array, targets: &Array) -> Array {
    (predictions - shaped_like("squared_error", predictions, targets)).square()
}
