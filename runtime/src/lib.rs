//! A small XLA-style GPU array runtime.
//!
//! Operations on an [`Array`] build a graph. When a result is read, the graph is fused into a few
//! kernels and run on a [`Device`]: an NVIDIA GPU, the CPU, or a simulated GPU.
//!
//! ```
//! use minxla::{Array, grad, jit, random};
//!
//! fn tanh(x: &Array) -> Array {
//!     let y = (-2.0 * x).exp();
//!     (1.0 - &y) / (1.0 + &y)
//! }
//!
//! let slope: f32 = grad(tanh)(&Array::from(1.0f32)).item()?;
//! assert!((slope - 0.419974).abs() < 1e-6);
//!
//! let x = random::normal(&random::key(0), [100, 100]);
//! let gram = jit(|x: &Array| x.matmul(&x.t()));
//! let host: ndarray::ArrayD<f32> = gram(&x).to_ndarray()?;
//! assert!((host[[0, 0]] - 89.8312).abs() < 1e-3);
//! # Ok::<(), minxla::Diagnostic>(())
//! ```
//!
//! Nothing panics on bad input. A mistake travels in the array, with its operation, its shapes and
//! the caller's line, and comes out as an `Err` at the next read.
//!
//! | | |
//! |---|---|
//! | Transforms | [`jit`], [`jit_mut`], [`grad`], [`value_and_grad`], [`jvp`], [`vjp`], [`vmap`], [`stop_gradient`] |
//! | Several devices | [`pmap`], [`DeviceBuilder::open_all`] |
//! | Control flow | [`scan`], [`cond`], [`while_loop`] |
//! | What they take and return | [`Tree`], [`tree!`] |
//! | Networks | [`nn`], [`random`] |
//! | Numerics | [`linalg`], [`fft`] |
//! | Your own kernels | [`PtxKernel`] |
//! | Files | [`io`], [`stablehlo`] |

mod array;
mod backend;
mod bundle;
mod device;
mod executor;
pub mod fft;
mod formats;
mod host;
pub mod io;
pub mod linalg;
pub mod nn;
pub mod random;
mod saved;
pub mod stablehlo;
mod team;
#[doc(hidden)]
pub mod tooling;
mod transform;
pub mod tree;
mod tuner;

pub use array::{Array, Conv, Element, Interpolation, Operand, Padding, bucket, index};
pub use backend::MemoryUsage;
pub use device::{Device, DeviceBuilder, Profile};
pub use minxla_compiler::DType;
pub use minxla_compiler::ops::Precision;
pub use minxla_toolchain::{Code, Diagnostic, Result, Severity, Tuning};
pub use transform::{
    Axis, PtxKernel, checkpoint, cond, custom_vjp, grad, jit, jit_mut, jvp, pmap, scan,
    stop_gradient, value_and_grad, vjp, vmap, while_loop,
};
pub use tree::Tree;
pub use {half, ndarray, num_complex};

/// Locks a mutex whose contents are sound even if a thread panicked while holding it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

mod sealed {
    /// Keeps a public trait from being implemented outside, so that it can still change.
    pub trait Sealed {}
}
