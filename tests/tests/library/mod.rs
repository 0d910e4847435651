//! The public interface.

mod arrays;
mod calls;
mod checkpoints;
mod custom_kernels;
mod devices;
mod files;
mod jax;
mod mistakes;
mod networks;
mod numerics;
mod released;
mod sequences;
mod state;
mod transforms;
mod types;
mod weights;

use minxla::{Array, DType, Device, tooling};
use minxla_compiler::{Literal, Type};
use std::sync::LazyLock;

static CPU: LazyLock<Device> = LazyLock::new(|| Device::open("cpu").unwrap());
static SIM: LazyLock<Device> = LazyLock::new(|| Device::open("sim").unwrap());

fn on_sim(array: impl Into<Array>) -> Array {
    array.into().to_device(&SIM)
}

fn floats(array: &Array) -> Vec<f32> {
    array.to_vec().unwrap()
}

fn noise(shape: &[usize], seed: u64) -> Array {
    tooling::array_of(Literal::noise(Type::new(DType::F32, shape), seed, |x| x / 4.0))
}

/// Asserts that no element is further from `want` than this share of the largest.
#[track_caller]
fn assert_close(got: &Array, want: &Array, share: f32) {
    assert_eq!(got.shape().unwrap(), want.shape().unwrap());
    let [got, want] = [got, want].map(|it| floats(&it.astype(DType::F32)));
    let allowed = share * want.iter().fold(0f32, |most, it| most.max(it.abs()));
    let wrong = got.iter().zip(&want).find(|(a, b)| a.is_nan() || (*a - *b).abs() > allowed);
    assert_eq!(wrong, None, "{allowed} is allowed");
}

fn counting(shape: &[usize]) -> Array {
    on_sim(Array::arange(shape.iter().product(), DType::F32).reshape(shape))
}
