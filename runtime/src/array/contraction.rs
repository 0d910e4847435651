//! Matrix products, and the operations that slide a window over images.

use super::Array;
use super::promotion::{common_shape, floats, promote, stretch};
use crate::DType;
use crate::Precision;
use minxla_compiler::Term;
use minxla_compiler::composite;
use minxla_compiler::ops::{self, Axes, Binary, Dot, Pool, Window};
use std::borrow::Borrow;

/// What is put around an image before a window slides over it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// Nothing.
    #[default]
    Valid,
    /// Just enough for one result for each stride of the input, with the odd element at the end.
    Same,
    /// This much before and after, for each spatial axis or once for all.
    Explicit(Vec<(usize, usize)>),
}

/// How a convolution is done. A list gives one value for each spatial axis, or one for all.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv {
    strides: Vec<usize>,
    dilations: Vec<usize>,
    padding: Padding,
    pub(crate) groups: usize,
    precision: Precision,
    pub(crate) is_transposed: bool,
    output_padding: Vec<usize>,
}

impl Default for Conv {
    fn default() -> Self {
        Self {
            strides: vec![1],
            dilations: vec![1],
            padding: Padding::Valid,
            groups: 1,
            precision: Precision::Full,
            is_transposed: false,
            output_padding: vec![0],
        }
    }
}

impl Conv {
    /// Stride 1, no dilation, no padding, one group and full precision.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance from one window to the next.
    pub fn stride(self, strides: impl Into<Vec<usize>>) -> Self {
        Self { strides: strides.into(), ..self }
    }

    /// The distance between the filter's taps.
    pub fn dilation(self, dilations: impl Into<Vec<usize>>) -> Self {
        Self { dilations: dilations.into(), ..self }
    }

    /// The zeros around the input.
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// Cuts the input and the output features into groups that are convolved apart.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Whether f32 may be rounded for tensor cores.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Makes it PyTorch's and Keras's transposed convolution: each element of the input adds the filter to a
    /// window of the result. The stride is then the result's, and the padding is cut from the result.
    /// `Same` gives a stride of results for each input.
    pub fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }

    /// For a transposed convolution, how much longer each axis of the result is at its end.
    pub fn output_padding(self, lengths: impl Into<Vec<usize>>) -> Self {
        Self { output_padding: lengths.into(), ..self }
    }

    /// The windows of the ordinary convolution that a transposed one is, once its filter is reversed.
    fn transposed_windows(
        &self,
        lengths: &[usize],
        sizes: &[usize],
    ) -> Result<Vec<Window>, String> {
        let rank = lengths.len();
        let strides = each(&self.strides, rank, "strides")?;
        let extra = each(&self.output_padding, rank, "output paddings")?;
        if strides.contains(&0) {
            return Err("a stride must be positive".into());
        }
        let results =
            Vec::from_iter(lengths.iter().zip(strides).map(|(it, by)| it.saturating_mul(by)));
        let signed = |size: usize| i64::try_from(size).unwrap_or(i64::MAX);

        let mut windows = self.windows(&results, sizes)?;
        for (axis, window) in windows.iter_mut().enumerate() {
            let reach = signed(window.extent(sizes[axis])) - 1;
            // A filter that is shorter than the stride leaves a gap after its last window too.
            let gap =
                if self.padding == Padding::Same { signed(window.stride) - 1 - reach } else { 0 };
            let ops::Padding { low, high, .. } = window.padding;
            let high =
                (reach - high).saturating_add(gap.max(0)).saturating_add(signed(extra[axis]));
            window.padding = ops::Padding { low: reach - low, high, interior: window.stride - 1 };
            window.stride = 1;
        }
        Ok(windows)
    }

    /// The motion of windows of `sizes` over spatial axes of `lengths`.
    fn windows(&self, lengths: &[usize], sizes: &[usize]) -> Result<Vec<Window>, String> {
        let rank = lengths.len();
        let (strides, dilations) =
            (each(&self.strides, rank, "strides")?, each(&self.dilations, rank, "dilations")?);
        let window = |axis: usize| {
            let window =
                Window { stride: strides[axis], dilation: dilations[axis], ..Window::default() };
            let (low, high) = match &self.padding {
                Padding::Valid => (0, 0),
                Padding::Explicit(edges) => each(edges, rank, "paddings")?[axis],
                Padding::Same => {
                    let last_start =
                        lengths[axis].saturating_sub(1) / window.stride.max(1) * window.stride;
                    let total = last_start
                        .saturating_add(window.extent(sizes[axis]))
                        .saturating_sub(lengths[axis].max(1));
                    (total / 2, total - total / 2)
                }
            };
            let [low, high] = [low, high].map(|edge| edge.try_into().unwrap_or(i64::MAX));
            Ok(Window { padding: ops::Padding { low, high, interior: 0 }, ..window })
        };
        (0..rank).map(window).collect()
    }
}

fn each<T: Copy>(values: &[T], rank: usize, what: &str) -> Result<Vec<T>, String> {
    match values {
        &[one] => Ok(vec![one; rank]),
        _ if values.len() == rank => Ok(values.to_vec()),
        _ => Err(format!("{} {what} were given for {rank} spatial axes", values.len())),
    }
}

/// The lengths of the axes between the batch and the features.
fn spatial(x: Term) -> Result<Vec<usize>, String> {
    match &x.ty().shape[..] {
        [_, lengths @ .., _] if !lengths.is_empty() => Ok(lengths.to_vec()),
        _ => Err("the input needs a batch axis, spatial axes and a feature axis".into()),
    }
}

fn promoted<'t>(args: &[Term<'t>]) -> [Term<'t>; 2] {
    let dtype = promote(args[0].ty().dtype, args[1].ty().dtype);
    [args[0].convert(dtype), args[1].convert(dtype)]
}

impl Array {
    /// NumPy's matrix product: over the last two axes, broadcast over the others, with a vector
    /// taken as a row on the left and as a column on the right.
    #[track_caller]
    pub fn matmul(&self, other: &Array) -> Self {
        self.matmul_with(other, Precision::Full)
    }

    /// [`matmul`](Self::matmul) at a chosen precision.
    #[track_caller]
    pub fn matmul_with(&self, other: &Array, precision: Precision) -> Self {
        Self::compose("matmul", &[self, other], |_, args| {
            let [mut x, mut y] = promoted(args);
            let (left, right, mut batch) = (x.ty().shape, y.ty().shape, Vec::new());
            if left.is_empty() || right.is_empty() {
                return Err("each argument needs an axis".into());
            }
            // With no batch on the right, the left one is only more rows.
            if let ([own @ .., m, k], [others @ .., l, n]) = (&left[..], &right[..])
                && !others.is_empty()
            {
                let shape = common_shape(own, others)?;
                (x, y) = (
                    stretch(x, &[&shape[..], &[*m, *k]].concat()),
                    stretch(y, &[&shape[..], &[*l, *n]].concat()),
                );
                batch = (0..shape.len()).collect();
            }
            let contracting = [vec![x.ty().rank() - 1], vec![y.ty().rank().saturating_sub(2)]];
            Ok(x.with(Dot { batch: [batch.clone(), batch], contracting, precision }, y))
        })
    }

    /// Correlates an input of `[batch, spatial.., features]` with a filter of
    /// `[spatial.., input features of a group, output features]`, as Flax and Haiku do.
    #[track_caller]
    pub fn conv(&self, filter: &Array, options: &Conv) -> Self {
        Self::compose("conv", &[self, filter], |_, args| {
            let ([x, mut w], lengths) = (promoted(args), spatial(args[0])?);
            let rank = lengths.len();
            if w.ty().rank() != rank + 2 {
                return Err(format!("the filter needs {} axes", rank + 2));
            }
            let windows = if options.is_transposed {
                w = w.apply(ops::Movement::Reverse((0..rank).collect()));
                options.transposed_windows(&lengths, &w.ty().shape)?
            } else if options.output_padding.iter().any(|&it| it > 0) {
                return Err("only a transposed convolution has an output padding".into());
            } else {
                options.windows(&lengths, &w.ty().shape)?
            };
            let conv = ops::Conv {
                input: Axes::features_last(rank),
                filter: Axes { batch: rank + 1, feature: rank, spatial: (0..rank).collect() },
                output: Axes::features_last(rank),
                windows,
                feature_groups: options.groups,
                batch_groups: 1,
                precision: options.precision,
            };
            Ok(x.with(conv, w))
        })
    }

    /// The greatest element of each window of an input of `[batch, spatial.., features]`. `size`
    /// and `stride` have one value for each spatial axis, or one for all. Padding never wins.
    #[track_caller]
    pub fn max_pool(
        &self,
        size: impl AsRef<[usize]>,
        stride: impl AsRef<[usize]>,
        padding: Padding,
    ) -> Self {
        self.map("max_pool", |x| pool(x, Binary::Max, size.as_ref(), stride.as_ref(), padding))
    }

    /// The mean of each window, as [`max_pool`](Self::max_pool) has them. Padding counts as zeros.
    #[track_caller]
    pub fn avg_pool(
        &self,
        size: impl AsRef<[usize]>,
        stride: impl AsRef<[usize]>,
        padding: Padding,
    ) -> Self {
        self.map("avg_pool", |x| {
            let sums = pool(floats(x), Binary::Add, size.as_ref(), stride.as_ref(), padding)?;
            Ok(sums
                / each(size.as_ref(), spatial(x)?.len(), "sizes")?
                    .iter()
                    .map(|&it| it as f64)
                    .product::<f64>())
        })
    }
}

fn pool<'t>(
    x: Term<'t>,
    combiner: Binary,
    size: &[usize],
    stride: &[usize],
    padding: Padding,
) -> Result<Term<'t>, String> {
    let lengths = spatial(x)?;
    let sizes = each(size, lengths.len(), "sizes")?;
    let windows = Conv::new().stride(stride).padding(padding).windows(&lengths, &sizes)?;
    let trimmed = |(axis, window): (usize, Window)| window.trimmed(lengths[axis], sizes[axis]);
    let spatial = windows.into_iter().enumerate().map(trimmed).collect::<Result<Vec<_>, _>>()?;
    let still = [(1, Window::default())];
    let (sizes, windows) = [&still, &spatial[..], &still].concat().into_iter().unzip();
    Ok(x.apply(Pool { combiner, sizes, windows }))
}

impl Array {
    /// NumPy's `einsum`, with `...`, repeated letters, and the result left implicit or not. Of several
    /// arrays, the two with the smallest product are multiplied first.
    ///
    /// ```
    /// # use minxla::{Array, DType};
    /// let x = Array::arange(4, DType::F32).reshape([2, 2]);
    /// assert_eq!(Array::einsum("ij,kj->ik", &[&x, &x]).to_vec::<f32>()?, [1.0, 3.0, 3.0, 13.0]);
    /// assert_eq!(Array::einsum("ii->i", &[&x]).to_vec::<f32>()?, [0.0, 3.0]);
    /// # Ok::<(), minxla::Diagnostic>(())
    /// ```
    #[track_caller]
    pub fn einsum(formula: &str, arrays: &[impl Borrow<Array>]) -> Self {
        let arrays = Vec::from_iter(arrays.iter().map(Borrow::borrow));
        Self::compose("einsum", &arrays, |_, args| {
            let dtype = args.iter().map(|arg| arg.dtype()).fold(DType::Bool, promote);
            let args = Vec::from_iter(args.iter().map(|arg| arg.convert(dtype)));
            composite::einsum(formula, &args, Precision::Full)
        })
    }
}
