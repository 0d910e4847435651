//! Scaled dot-product attention.

use super::layers::{narrow, widen};
use crate::{Array, DType, Precision};

/// The mask for [`attention`] in which each of `length` positions sees itself and those before it.
#[track_caller]
pub fn causal_mask(length: usize) -> Array {
    let positions = Array::arange(length, DType::I32);
    positions.expand_dims(1).greater_equal(positions)
}

/// The score of a key that a query does not see. With infinity, a query that sees no key would give
/// NaN, and so would every gradient.
const MASKED_SCORE: f32 = -0.7 * f32::MAX;

/// `softmax(queries keysᵀ / √depth) values`, for arrays of `[.., positions, depth]`. Heads are one
/// of the leading axes. If they are the last of those, `keys` and `values` may have fewer heads than
/// `queries`, and each then serves a group of consecutive heads (grouped-query attention).
///
/// `mask` broadcasts to `[.., queries, keys]`, and is true where a query sees a key. A query that
/// sees none gets the mean of all values. A mask of floats is refused, since 0 means "seen" in an
/// additive one: pass that to [`attention_with_bias`].
#[track_caller]
pub fn attention(queries: &Array, keys: &Array, values: &Array, mask: Option<&Array>) -> Array {
    Attention { mask, ..Attention::new() }.apply(queries, keys, values)
}

/// [`attention`] with the floats of `bias` added to the scores before the softmax, as in T5 and
/// ALiBi. It broadcasts to `[.., queries, keys]`, and -∞ in it hides a key.
#[track_caller]
pub fn attention_with_bias(
    queries: &Array,
    keys: &Array,
    values: &Array,
    bias: &Array,
    mask: Option<&Array>,
) -> Array {
    Attention { mask, bias: Some(bias), ..Attention::new() }.apply(queries, keys, values)
}

/// [`attention`] with all its options.
///
/// ```
/// # use minxla::{Precision, nn, random};
/// let x = random::normal(&random::key(0), [2, 8, 16]);
/// let mask = nn::causal_mask(8);
/// let mixed = nn::Attention::new().mask(&mask).precision(Precision::Tf32).apply(&x, &x, &x);
/// assert_eq!(mixed.shape()?, [2, 8, 16]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Attention<'a> {
    mask: Option<&'a Array>,
    bias: Option<&'a Array>,
    scale: Option<f64>,
    precision: Precision,
}

impl Default for Attention<'_> {
    fn default() -> Self {
        Self { mask: None, bias: None, scale: None, precision: Precision::Full }
    }
}

impl<'a> Attention<'a> {
    /// No mask, no bias, a scale of `1 / √depth`, and full precision.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where a query sees a key, as in [`attention`].
    pub fn mask(self, mask: &'a Array) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// What is added to the scores, as in [`attention_with_bias`].
    pub fn bias(self, bias: &'a Array) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// What the products of the queries and the keys are multiplied by.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Whether f32 may be rounded for tensor cores.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The mix of `values` for each of the `queries`.
    #[track_caller]
    pub fn apply(self, queries: &Array, keys: &Array, values: &Array) -> Array {
        let depth = queries.shape().unwrap_or_default().last().copied().unwrap_or(1);
        let scale = self.scale.unwrap_or((depth as f64).sqrt().recip());
        // Widened last, so that tensor cores are seen to need no more than the narrow type.
        let keys = widen(&keys.move_axis(-1, -2));
        let mut scores = grouped_matmul(&widen(queries), &keys, self.precision) * scale;
        if let Some(bias) = self.bias {
            let bias = bias.map("attention_with_bias", |bias| {
                if !bias.dtype().is_float() {
                    return Err("the bias must be floats; a mask goes in the last argument".into());
                }
                Ok(bias)
            });
            scores = scores + widen(&bias).maximum(MASKED_SCORE);
        }
        if let Some(mask) = self.mask {
            let mask = mask.map("attention", |mask| {
                if mask.dtype().is_float() {
                    return Err("the mask must be bools, true where a query sees a key; \
                                pass an additive mask to `attention_with_bias`"
                        .into());
                }
                Ok(mask)
            });
            scores = mask.select(scores, MASKED_SCORE);
        }
        grouped_matmul(&narrow(scores.softmax(-1), values), values, self.precision)
    }
}

/// The product of `[.., heads, rows, depth]` and `[.., groups, depth, columns]`. The heads of a group
/// become further rows, so that nothing is repeated.
#[track_caller]
fn grouped_matmul(lhs: &Array, rhs: &Array, precision: Precision) -> Array {
    let (lhs_shape, rhs_shape) = (lhs.shape().unwrap_or_default(), rhs.shape().unwrap_or_default());
    let (&[ref leading @ .., heads, rows, depth], &[.., groups, _, _]) = (lhs_shape, rhs_shape)
    else {
        return lhs.matmul_with(rhs, precision);
    };
    if groups == 0 || groups >= heads || heads % groups != 0 {
        return lhs.matmul_with(rhs, precision);
    }
    let product = lhs
        .reshape([leading, &[groups, heads / groups * rows, depth]].concat())
        .matmul_with(rhs, precision);
    match product.shape().unwrap_or_default()[..] {
        [ref leading @ .., _, _, columns] => {
            product.reshape([leading, &[heads, rows, columns]].concat())
        }
        _ => product,
    }
}
