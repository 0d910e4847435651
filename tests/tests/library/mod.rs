//! The public interface.

mod arrays;
mod calls;
mod files;
mod jax;
mod mistakes;
mod networks;
mod numerics;
mod released;
mod transforms;
mod types;

use minxla::{Array, DType, Device};
use std::sync::LazyLock;

static CPU: LazyLock<Device> = LazyLock::new(|| Device::open("cpu").unwrap());
static SIM: LazyLock<Device> = LazyLock::new(|| Device::open("sim").unwrap());

fn on_sim(array: impl Into<Array>) -> Array {
    array.into().to_device(&SIM)
}

fn floats(array: &Array) -> Vec<f32> {
    array.to_vec().unwrap()
}

fn counting(shape: &[usize]) -> Array {
    on_sim(Array::arange(shape.iter().product(), DType::F32).reshape(shape))
}
