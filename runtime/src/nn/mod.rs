//! Layers, losses and optimisers.
//!
//! A layer is a [`Tree`](crate::Tree) of its weights, so a network is a struct of layers. Features
//! are the last axis. Weights start as `f32`, from the same distributions as Flax's.
//!
//! ```
//! use minxla::{Array, jit, nn, random, value_and_grad};
//!
//! let x = random::normal(&random::key(0), [32, 2]);
//! let y = x.matmul(&Array::from_slice([2, 1], &[2f32, -1.0])) + 0.5;
//!
//! let step = jit(|(model, optimiser): &(nn::Dense, nn::Sgd<nn::Dense>)| {
//!     let loss = |model: &nn::Dense| nn::squared_error(&model.apply(&x), &y).mean_all();
//!     let (loss, gradients) = value_and_grad(loss)(model);
//!     (optimiser.update(model, &gradients), loss)
//! });
//! let model = nn::Dense::new(&random::key(1), 2, 1);
//! let mut state = (model.clone(), nn::Sgd::new(&model, 0.2));
//! for _ in 0..50 {
//!     state = step(&state).0;
//! }
//! let at_zero = state.0.apply(&Array::from_slice([2], &[0f32; 2]));
//! assert!((at_zero.item::<f32>()? - 0.5).abs() < 1e-3);
//! # Ok::<(), minxla::Diagnostic>(())
//! ```

mod attention;
mod functions;
mod layers;
mod master;
mod optimisers;
mod rotary;
mod weight;

pub use attention::{Attention, attention, attention_with_bias, causal_mask};
pub use functions::{
    binary_cross_entropy, cross_entropy, dropout, gelu, gelu_tanh, one_hot, silu, softplus,
    squared_error,
};
pub use layers::{BatchNorm, Convolution, Dense, Embedding, LayerNorm, RmsNorm};
pub use minxla_compiler::composite::quantised::Quantisation;
pub use optimisers::{AdamW, Sgd};
pub use rotary::Rotary;
pub use weight::{Matrix, Weight};
