//! From a graph of array operations to a plan of kernels, in PTX or for a [CPU](cpu).
//! Nothing here touches a device.
//!
//! ```text
//! Graph ▸ passes ▸ fusion ▸ one kernel for each distinct fusion ▸ Plan
//! ```
//!
//! A [`Graph`] has StableHLO's semantics and is read and printed as StableHLO.
//! [`reference`](mod@reference) evaluates one in the plainest way, and is what every kernel is
//! tested against.

#![forbid(unsafe_code)]

mod analysis;
pub mod autodiff;
pub mod batching;
pub mod composite;
pub mod cpu;
mod fusion;
mod graph;
mod index;
mod kernel;
pub mod legalise;
mod literal;
mod options;
pub mod passes;
pub mod plan;
pub mod reference;
pub mod stablehlo;
mod timing;
mod types;

pub use graph::{Graph, Node, Region, Source, SourceScope, Term, Trace, Value, ops};
pub use literal::{Literal, Scalar, SharedBytes};
pub use options::{CompileOptions, DeviceInfo, GpuInfo};
pub use types::{DType, Type};
