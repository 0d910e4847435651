//! What cuDNN does to a convolution's sums, as XLA asks for it.

use super::logistic;
use crate::Term;
use crate::ops::{Binary, Unary};

/// `activation(scale × sums + side_scale × side + bias)`
pub struct ConvEpilogue<'a> {
    /// XLA's `conv_result_scale`.
    pub scale: f64,
    /// XLA's `side_input_scale`.
    pub side_scale: f64,
    /// XLA's `activation_mode`, by name or by number.
    pub activation: &'a str,
    /// The slope of a leaky ReLU below 0.
    pub leak: f64,
    /// The axis along which the bias lies.
    pub feature_axis: usize,
}

impl ConvEpilogue<'_> {
    /// Its result, in the type of `sums`.
    pub fn apply<'t>(
        &self,
        sums: Term<'t>,
        bias: Term<'t>,
        side: Option<Term<'t>>,
    ) -> Result<Term<'t>, String> {
        let mut y = sums * self.scale;
        if let Some(side) = side {
            y = y + side.convert(y.dtype()) * self.side_scale;
        }
        let y = y + bias.convert(y.dtype()).broadcast(&y.ty().shape, &[self.feature_axis]);
        let above = y.with(Binary::Max, y.like(0.0));
        let below = y.with(Binary::Min, y.like(0.0));
        Ok(match self.activation {
            "" | "0" | "kNone" => y,
            "1" | "kSigmoid" => logistic(y),
            "2" | "kRelu" => above,
            "3" | "kRelu6" => above.with(Binary::Min, y.like(6.0)),
            "5" | "kTanh" => y.apply(Unary::Tanh),
            "kElu" => above + below.apply(Unary::Expm1),
            "kLeakyRelu" => above + below * self.leak,
            other => return Err(format!("minxla does not know the activation {other}")),
        })
    }
}
