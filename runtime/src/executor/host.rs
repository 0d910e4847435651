//! The host's part of a plan. A call waits for the device, and copies its operands there and back.

use super::frame::{Frame, Queue};
use super::peer::{Caller, Operand};
use crate::host::host_zeros;
use crate::{Code, Diagnostic, Result};
use minxla_compiler::ops::HostFunction;
use minxla_compiler::plan::{HostStep, HostWork, Place};
use std::hash::{BuildHasher, RandomState};

/// Calls the function that a program's client knows by a number. That reads the bytes of its arguments,
/// and fills those of its results.
pub type Callbacks = fn(u64, &[Vec<u8>], &mut [Vec<u8>]) -> Result<()>;

pub(super) fn take(
    step: &HostStep,
    frame: &Frame,
    queue: &mut dyn Queue,
    caller: Caller,
    callbacks: Option<Callbacks>,
) -> Result<()> {
    let function = match &step.work {
        HostWork::Call(function) => *function,
        HostWork::Start(it) => {
            return caller.peer()?.start(&it.collective, &Operand::all(it, step, frame), queue);
        }
        HostWork::Finish(it) => {
            return caller.peer()?.finish(&it.collective, &Operand::all(it, step, frame), queue);
        }
    };
    let mut args = room_for(&step.inputs)?;
    for ((place, _), bytes) in step.inputs.iter().zip(&mut args).filter(|(_, it)| !it.is_empty()) {
        queue.read(frame.address(place), bytes)?;
    }
    let mut results = room_for(&step.outputs)?;
    match function {
        HostFunction::Rank => {
            results[0].copy_from_slice(&(caller.peer()?.rank() as u32).to_le_bytes())
        }
        HostFunction::Seed => results.iter_mut().flatten().for_each(|byte| *byte = random_byte()),
        HostFunction::Callback(number) => {
            callbacks.ok_or_else(no_client)?(number, &args, &mut results)?
        }
    }
    for ((place, _), bytes) in step.outputs.iter().zip(&results).filter(|(_, it)| !it.is_empty()) {
        queue.write(frame.address(place), bytes)?;
    }
    Ok(())
}

fn room_for(operands: &[(Place, usize)]) -> Result<Vec<Vec<u8>>> {
    operands.iter().map(|&(_, bytes)| host_zeros(bytes)).collect()
}

/// Each `RandomState` has new keys, the first of which are from the operating system.
fn random_byte() -> u8 {
    RandomState::new().hash_one(()) as u8
}

fn no_client() -> Diagnostic {
    Diagnostic::new(
        Code::CallbackFailed,
        "the program calls a function of the process that lowered it",
    )
    .with_fix("run it under JAX in that process, or lower it without its callbacks")
}
