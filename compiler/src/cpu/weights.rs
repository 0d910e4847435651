//! The product of activations with a matrix of weights that is read as it is stored.
//!
//! A GEMM routine first copies both operands into its own layout, and knows only wide floats. With few
//! activations that copy is most of the work, and a network's weights are most of its memory traffic.
//! So this stage streams the weights once, and widens each where it is multiplied.

use super::gemm::{GemmShape, StridedMatrix};
use super::sweep::MemRef;
use crate::composite::quantised::Quantisation;

/// `result[i, j] = Σk activations[i, k] × weights[j, k]`, in f32.
#[derive(Clone, Debug)]
pub struct WeightProduct {
    /// `m` counts the rows of the activations, and `n` those of the weights.
    pub shape: GemmShape,
    /// They are f32, and contiguous along `k`.
    pub activations: StridedMatrix,
    /// Its strides count stored elements, so a byte of two 4-bit codes counts once. It is contiguous along
    /// `k`, unless it is floats and `m` is at most [`MAX_DOTTED_ROWS`](Self::MAX_DOTTED_ROWS).
    pub weights: StridedMatrix,
    /// How the weights are stored.
    pub encoding: Encoding,
    /// Room for the activations as [panels](Self::PANEL_ROWS), if there are too many to be dotted.
    pub panels: Option<MemRef>,
    /// It is packed, in row-major order.
    pub result: MemRef,
}

/// How weights are stored.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    /// As floats of the type that their memory has.
    Floats,
    /// As codes, with these scales.
    Quantised(Quantisation, MemRef),
}

impl WeightProduct {
    /// Up to this many rows of activations are each multiplied by the weights in turn.
    pub const MAX_DOTTED_ROWS: usize = 4;
    /// More are transposed into *panels* of this many rows, so that each is in a lane of its own.
    pub const PANEL_ROWS: usize = 16;
}
