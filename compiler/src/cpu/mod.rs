//! Compiles a fusion for a CPU, to plain data that the runtime interprets.
//!
//! The runtime is a vectorised interpreter, as in Boncz, Zukowski and
//! Nes, "MonetDB/X100: Hyper-Pipelining Query Execution" (CIDR 2005). A [`Sweep`] walks an
//! iteration space in *blocks* of about a thousand *lanes*. Each of its instructions is one
//! precompiled SIMD loop over registers that hold a block and stay in the L1 cache, so the cost of
//! interpreting is shared by all those lanes. Products, sorts by keys, decoding and short FFTs are
//! [stages](Stage) of their own.
//!
//! ```text
//! fusion ─ compile ┬─ contraction ─ partition ─────────────────────▸ Gemm or WeightProduct
//!                  └─ reduce, sort, scatter ─ elemental ─ builder ─ tiling ─ lower ─▸ Sweep
//! ```
//!
//! The runtime relies on one promise for its soundness: blocks and tasks that are said to be
//! independent do not write what another reads or writes.

mod attention;
mod builder;
mod compile;
mod contraction;
mod conversion;
mod elemental;
mod gemm;
mod horner;
mod kernel;
mod lower;
mod partition;
mod ranges;
mod reduce;
mod regalloc;
mod rows;
mod scatter;
mod sort;
mod sweep;
mod tiling;
mod weights;

pub use crate::analysis::ShortFft;
pub use crate::index::{Atom, Index};
pub use attention::{CacheMatrix, DecodingAttention, HiddenColumns, ScoreProduct};
pub(crate) use compile::compile;
pub use gemm::{Gemm, GemmShape, GemmTile, StridedMatrix};
pub use kernel::{FftStage, Kernel, Stage};
pub use sort::{KeySort, SortMethod};
pub use sweep::{
    AccessPattern, Allocation, Instruction, LineScan, Loop, MemRef, Opcode, Sweep, Update,
};
pub use weights::{Encoding, WeightProduct};
