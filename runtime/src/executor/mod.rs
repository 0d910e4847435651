//! Loads plans on a device, and runs them. It applies the autotuner's choices, and makes none.
//!
//! | Module | Its job |
//! |---|---|
//! | [`executable`] | A plan with its constants and its [`Kernels`], and one call of it |
//! | [`placement`] | The memory of a call, at the addresses that earlier calls had |
//! | [`frame`] | The interpreter of a plan's loops and branches |
//! | [`host`], [`peer`] | A plan's calls to the host, and to other devices |
//! | [`ptx`], [`cpu`] | The kernels of a GPU or the simulator, and those of the CPU |
//! | [`replay`], [`control`] | Launches, loops and branches as CUDA graphs |
//! | [`routine`] | What the autotuner puts in the place of a kernel |
//! | [`profiler`] | The time of each launch |

mod control;
mod cpu;
mod executable;
mod frame;
mod host;
mod loaded;
mod parallel;
mod peer;
mod placement;
mod profiler;
mod ptx;
mod replay;
pub(crate) mod routine;

pub(crate) use cpu::CpuKernels;
pub(crate) use executable::Executable;
pub(crate) use frame::{IsCancelled, Queue};
pub use host::Callbacks;
pub(crate) use loaded::LoadedKernels;
pub(crate) use parallel::load_kernels;
pub use parallel::parallel_map;
pub(crate) use peer::{Caller, Operand, Peer};
pub use profiler::Span;
pub(crate) use profiler::{Profiler, Spans};
pub(crate) use ptx::PtxKernels;
