//! Finds and vets NVIDIA's software, says what is wrong with it, and remembers results on disk.
//!
//! Nothing here loads a library. Every copy of a piece is inspected on disk and one is chosen
//! first, because loading the wrong one can abort the process and cannot be undone. The outcome is
//! a [`Survey`], which keeps the reason that each other copy lost.

#![forbid(unsafe_code)]

pub mod cache;
mod code;
pub mod cublas;
pub mod cudnn;
mod diagnostic;
pub mod driver;
mod elf;
mod environment;
mod host;
pub mod logging;
pub mod nccl;
mod platform;
pub mod process;
pub mod ptxas;
mod search;
mod settings;
mod sorting;
mod survey;
pub mod text;
mod version;
mod workers;

pub use code::Code;
pub use diagnostic::{Diagnostic, Result, Severity};
pub use environment::Environment;
pub use host::Host;
pub use platform::Platform;
pub use search::Candidate;
pub use settings::{Choice, Settings, Tuning, Verbosity};
pub use sorting::CompactSort;
pub use survey::{Survey, Verdict};
pub use version::Version;
pub use workers::{Parallelism, Workers};
