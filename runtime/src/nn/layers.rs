//! Layers with weights. Their fields have PyTorch's names, and Flax's order of axes.

use super::{Matrix, Weight};
use crate::tree::{Role, Walker};
use crate::{Array, Conv, DType, Precision, Tree, random, stop_gradient, tree};

/// LeCun's initialisation: a variance of `1 / inputs`, from a normal that is cut at two deviations.
#[track_caller]
fn initial(key: &Array, shape: &[usize]) -> Array {
    const DEVIATION_WHEN_CUT: f64 = 0.879_625_661_034_239_8;
    let inputs: f64 = shape[..shape.len() - 1].iter().map(|&size| size as f64).product();
    random::truncated_normal(key, shape, -2.0..2.0) * (inputs.recip().sqrt() / DEVIATION_WHEN_CUT)
}

fn float_type(x: &Array) -> DType {
    x.dtype().ok().filter(|it| it.is_float()).unwrap_or(DType::F32)
}

/// `x` in at least `f32`, which statistics are taken in.
pub(super) fn widen(x: &Array) -> Array {
    x.astype(float_type(x).accumulator())
}

/// `result` in the float type of `x`.
pub(super) fn narrow(result: Array, x: &Array) -> Array {
    result.astype(float_type(x))
}

#[track_caller]
fn shifted(x: Array, bias: &Option<Array>) -> Array {
    match bias {
        Some(bias) => x + bias,
        None => x,
    }
}

/// `x weight + bias`
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dense<W = Array> {
    /// An array of `[inputs, outputs]`, or a [`Weight`] of `[outputs, inputs]`.
    pub weight: W,
    /// `[outputs]`. Set it to `None` for a layer with no bias.
    pub bias: Option<Array>,
    /// Whether f32 may be rounded for tensor cores. It starts as `Full`.
    pub precision: Precision,
}

impl Tree for Dense<Weight> {
    fn walk(&self, walker: &mut Walker) -> Self {
        Self {
            weight: walker.field("weight", &self.weight),
            bias: walker.field("bias", &self.bias),
            precision: walker.setting("precision", &self.precision),
        }
    }
}

impl Tree for Dense {
    fn walk(&self, walker: &mut Walker) -> Self {
        Self {
            weight: walker.array_in_role("weight", Role::OutputsLast, &self.weight),
            bias: walker.field("bias", &self.bias),
            precision: walker.setting("precision", &self.precision),
        }
    }
}

impl Dense {
    /// One with random weights.
    #[track_caller]
    pub fn new(key: &Array, inputs: usize, outputs: usize) -> Self {
        let bias = Array::zeros([outputs], DType::F32);
        Self::from_weights(initial(key, &[inputs, outputs]), Some(bias))
    }
}

impl<W: Matrix> Dense<W> {
    /// The one that has these weights.
    pub fn from_weights(weight: W, bias: Option<Array>) -> Self {
        Self { weight, bias, precision: Precision::Full }
    }

    /// From `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        shifted(self.weight.project(x, self.precision), &self.bias)
    }
}

/// [`Array::conv`] and a bias.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Convolution {
    /// `[spatial.., inputs of a group, outputs]`
    pub weight: Array,
    /// `[outputs]`. Set it to `None` for a layer with no bias.
    pub bias: Option<Array>,
    /// How its window moves.
    pub options: Conv,
}

impl Tree for Convolution {
    fn walk(&self, walker: &mut Walker) -> Self {
        let Conv { is_transposed, groups, .. } = self.options;
        let role = if is_transposed { Role::Transposed { groups } } else { Role::OutputsLast };
        Self {
            weight: walker.array_in_role("weight", role, &self.weight),
            bias: walker.field("bias", &self.bias),
            options: walker.setting("options", &self.options),
        }
    }
}

impl Convolution {
    /// One with random weights, and a window of `size` along each spatial axis.
    #[track_caller]
    pub fn new(
        key: &Array,
        inputs: usize,
        outputs: usize,
        size: impl AsRef<[usize]>,
        options: Conv,
    ) -> Self {
        let shape = [size.as_ref(), &[inputs / options.groups.max(1), outputs]].concat();
        Self {
            weight: initial(key, &shape),
            bias: Some(Array::zeros([outputs], DType::F32)),
            options,
        }
    }

    /// The one that has these weights.
    pub fn from_weights(weight: Array, bias: Option<Array>, options: Conv) -> Self {
        Self { weight, bias, options }
    }

    /// From `[batch, spatial.., inputs]` to `[batch, spatial.., outputs]`.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        shifted(x.conv(&self.weight, &self.options), &self.bias)
    }
}

/// A table with a row of features for each integer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embedding<W = Array> {
    /// An array or a [`Weight`] of `[count, features]`.
    pub weight: W,
}

tree!(Embedding<W> { weight });

impl Embedding {
    /// One with random rows.
    #[track_caller]
    pub fn new(key: &Array, count: usize, features: usize) -> Self {
        Self { weight: random::normal(key, [count, features]) / (features as f64).sqrt() }
    }
}

impl<W: Matrix> Embedding<W> {
    /// The one that has these rows.
    pub fn from_weights(weight: W) -> Self {
        Self { weight }
    }

    /// From `[..]` to `[.., features]`. An id past the last row gives a row of NaN.
    #[track_caller]
    pub fn apply(&self, ids: &Array) -> Array {
        self.weight.rows(ids)
    }
}

/// Gives the features of each example a mean of 0 and a variance of 1, and then its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The scale of each feature.
    pub weight: Array,
    /// The shift of each feature. Set it to `None` for a layer with no bias.
    pub bias: Option<Array>,
    /// What is added to the variance.
    pub epsilon: f64,
}

tree!(LayerNorm { weight, bias; epsilon });

impl LayerNorm {
    /// One with a scale of 1 and no shift. Flax's `epsilon` is 1e-6, and PyTorch's 1e-5.
    #[track_caller]
    pub fn new(features: usize, epsilon: f64) -> Self {
        Self {
            weight: Array::ones([features], DType::F32),
            bias: Some(Array::zeros([features], DType::F32)),
            epsilon,
        }
    }

    /// The one that has these weights.
    pub fn from_weights(weight: Array, bias: Option<Array>, epsilon: f64) -> Self {
        Self { weight, bias, epsilon }
    }

    /// Normalises `x` along its last axis.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        let wide = widen(x);
        let centred = &wide - wide.mean([-1]).expand_dims(-1);
        narrow(shifted(by_root_mean_square(&centred, self.epsilon) * &self.weight, &self.bias), x)
    }
}

#[track_caller]
fn by_root_mean_square(x: &Array, epsilon: f64) -> Array {
    x * (x.square().mean([-1]) + epsilon).rsqrt().expand_dims(-1)
}

/// Gives the features of each example a mean square of 1, and then its own scale.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RmsNorm {
    /// The scale of each feature.
    pub weight: Array,
    /// What is added to the mean square.
    pub epsilon: f64,
}

tree!(RmsNorm { weight; epsilon });

impl RmsNorm {
    /// One with a scale of 1.
    #[track_caller]
    pub fn new(features: usize, epsilon: f64) -> Self {
        Self { weight: Array::ones([features], DType::F32), epsilon }
    }

    /// The one that has this scale.
    pub fn from_weights(weight: Array, epsilon: f64) -> Self {
        Self { weight, epsilon }
    }

    /// Normalises `x` along its last axis.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        narrow(by_root_mean_square(&widen(x), self.epsilon) * &self.weight, x)
    }
}

/// Gives each feature a mean of 0 and a variance of 1 over all other axes, and then its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchNorm {
    /// The scale of each feature.
    pub weight: Array,
    /// The shift of each feature. Set it to `None` for a layer with no bias.
    pub bias: Option<Array>,
    /// The mean that training has seen. Its gradient is zero.
    pub running_mean: Array,
    /// The variance that training has seen. Its gradient is zero.
    pub running_var: Array,
    /// What is added to the variance.
    pub epsilon: f64,
}

impl Tree for BatchNorm {
    fn walk(&self, walker: &mut Walker) -> Self {
        Self {
            weight: walker.field("weight", &self.weight),
            bias: walker.field("bias", &self.bias),
            running_mean: walker.array_in_role("running_mean", Role::Statistic, &self.running_mean),
            running_var: walker.array_in_role("running_var", Role::Statistic, &self.running_var),
            epsilon: walker.setting("epsilon", &self.epsilon),
        }
    }
}

impl BatchNorm {
    /// One with a scale of 1 and no shift.
    #[track_caller]
    pub fn new(features: usize, epsilon: f64) -> Self {
        let (ones, zeros) =
            (Array::ones([features], DType::F32), Array::zeros([features], DType::F32));
        Self {
            weight: ones.clone(),
            bias: Some(zeros.clone()),
            running_mean: zeros,
            running_var: ones,
            epsilon,
        }
    }

    /// The one that has these weights, and has seen this mean and variance.
    pub fn from_weights(
        weight: Array,
        bias: Option<Array>,
        [running_mean, running_var]: [Array; 2],
        epsilon: f64,
    ) -> Self {
        Self { weight, bias, running_mean, running_var, epsilon }
    }

    /// Normalises `x` by what training has seen.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        self.normalise(x, &stop_gradient(&self.running_mean), &stop_gradient(&self.running_var))
    }

    /// Normalises `x` by its own statistics. Also returns the next `running_mean` and `running_var`,
    /// which keep a share `momentum` of the present ones. Set them after the optimiser's update.
    #[track_caller]
    pub fn train(&self, x: &Array, momentum: f64) -> (Array, [Array; 2]) {
        let axes = Vec::from_iter(0..x.shape().map_or(0, <[_]>::len) as isize - 1);
        let (mean, variance) = (widen(x).mean(&axes), widen(x).var(&axes));
        let next = [
            momentum * widen(&self.running_mean) + (1.0 - momentum) * &mean,
            momentum * widen(&self.running_var) + (1.0 - momentum) * &variance,
        ];
        (self.normalise(x, &mean, &variance), stop_gradient(&next))
    }

    #[track_caller]
    fn normalise(&self, x: &Array, mean: &Array, variance: &Array) -> Array {
        let scale = (widen(variance) + self.epsilon).rsqrt() * &self.weight;
        narrow(shifted((widen(x) - mean) * scale, &self.bias), x)
    }
}
