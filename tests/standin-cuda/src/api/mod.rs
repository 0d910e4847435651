//! The exported functions. Handles are `usize`, and enumerations and results are `u32`.
//!
//! The `unsafe` ones rely on what the driver's manual asks of their pointers, except that any
//! pointer may be null.

mod context;
mod device;
mod graph;
pub mod launch;
pub mod library;
mod memory;
mod module;
mod stream;
mod tensor_map;

use crate::context::Context;
use crate::driver::Driver;
use crate::queue::is_at_gate;
use crate::status::{Status, non_null};
use minxla_standin_common::{Boundary, Out, Result};
use std::fmt::Display;
use std::sync::LazyLock;
use std::time::Duration;

static BOUNDARY: LazyLock<Boundary> =
    LazyLock::new(|| Boundary::new("STANDIN_FAIL", Status::Unknown));

/// A call that works before `cuInit`.
fn at_any_time(symbol: &str, details: impl Display, body: impl FnOnce() -> Result) -> u32 {
    BOUNDARY.call(symbol, details, |injected| injected.and_then(|()| body()))
}

/// A call that needs `cuInit`.
fn in_driver(symbol: &str, details: impl Display, body: impl FnOnce(&mut Driver) -> Result) -> u32 {
    at_any_time(symbol, details, || Driver::with(body))
}

/// A call that needs a current context with no fault.
fn in_context(
    symbol: &str,
    details: impl Display,
    body: impl FnOnce(&mut Context) -> Result,
) -> u32 {
    at_any_time(symbol, details, || with_healthy_context(body))
}

/// A call that waits, and so fails by injection only once it has waited.
fn waiting(symbol: &str, details: impl Display, body: impl Fn(&mut Context) -> Result) -> u32 {
    BOUNDARY.call(symbol, details, |injected| {
        loop {
            match with_healthy_context(&body) {
                // What opens the gate may need the driver's lock.
                Err(error) if is_at_gate(&error) => {
                    approach_gates();
                    std::thread::sleep(Duration::from_micros(100));
                }
                outcome => return outcome.and(injected),
            }
        }
    })
}

fn approach_gates() {
    // The caller has just used the driver, so it is initialised.
    let _ = Driver::with(|driver| {
        driver.approach_gates();
        Ok(())
    });
}

/// A call that ends an object. It reports a fault but still works, so that leaks stay countable.
fn ending(symbol: &str, details: impl Display, body: impl FnOnce(&mut Context) -> Result) -> u32 {
    in_driver(symbol, details, |driver| {
        let context = driver.current()?;
        body(context).and(context.queue.health())
    })
}

fn with_healthy_context(body: impl FnOnce(&mut Context) -> Result) -> Result {
    Driver::with(|driver| {
        let context = driver.current()?;
        context.queue.health()?;
        body(context)
    })
}

/// Returns a value through a pointer. A null pointer is caught before `value` has any effect.
fn give<T>(out: Out<T>, value: impl FnOnce() -> Result<T>) -> Result {
    non_null(out)?.write(value()?);
    Ok(())
}
