//! NCCL from 2.14 on, loaded at run time.
//!
//! Every communicator is of the kind that never blocks. Where NCCL has to wait for other ranks, it is
//! polled, and between polls the caller may give up.

mod communicator;
mod library;

/// bindgen's output for `nccl.h`. Enums are plain integers, so no value is undefined behaviour.
#[allow(warnings, missing_docs, unsafe_op_in_unsafe_fn, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod sys;

pub use communicator::{Call, Communicator, Element, Patience};
pub use library::{Nccl, UniqueId};
