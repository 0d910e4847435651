//! The instruction set of the interpreter: a tiled loop nest around straight-line vector code.

use crate::index::Index;
use crate::ops::{Binary, Elementwise};
use crate::{DType, Scalar};

/// The cost of a load or a store, in units of an arithmetic instruction.
const MEMORY_COST: usize = 3;

/// A list of instructions to run on each block of a tiled loop nest.
///
/// For a `[5, 300]` array, with tiles of 3 rows and 300 columns:
///
/// ```text
///            ┌──────────────────────────┐
///  block 0   │ lanes    0 ..  300       │
///            │        300 ..  600       │
///            │        600 ..  900       │
///            ├──────────────────────────┤
///  block 1   │ lanes    0 ..  300       │   The rows are the ragged loop: their
///            │        300 ..  600       │   last tile uses only the first 600 lanes.
///            └──────────────────────────┘
/// ```
#[derive(Clone, Debug)]
pub struct Sweep {
    /// The loops, outermost first.
    pub loops: Vec<Loop>,
    /// How many of the outermost loops have independent blocks.
    pub parallel_loops: usize,
    /// The loops whose tiles make up a block, from the one along which lanes vary fastest. Only the
    /// last can be *ragged*, with a short last tile, so the lanes in use are always the first.
    pub vectorised: Vec<Loop>,
    /// How many variables its indices have.
    pub variable_count: usize,
    /// Whether whoever runs it sets some of those, as a GEMM does for the sweep that packs its panels.
    pub has_external_variables: bool,
    /// How many registers it needs.
    pub register_count: usize,
    /// What to do on each block. The stores come last.
    pub instructions: Vec<Instruction>,
}

impl Sweep {
    /// The lanes of a whole block.
    pub fn lanes(&self) -> usize {
        self.loops.iter().map(|it| it.tile).product()
    }

    /// How many points its loops have.
    pub fn points(&self) -> usize {
        self.loops.iter().map(|it| it.size).fold(1, usize::saturating_mul)
    }

    /// See [`Stage::cost`](super::Stage::cost).
    pub fn cost(&self) -> usize {
        self.points().saturating_mul(self.instructions.iter().map(|it| it.opcode.cost()).sum())
    }
}

/// A tiled loop: `for variable in (0..size).step_by(tile)`, with a lane for each value of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    /// The number of its induction variable.
    pub variable: usize,
    /// How many values the variable takes.
    pub size: usize,
    /// How many of those values one block covers.
    pub tile: usize,
}

impl Loop {
    /// How many tiles it has.
    pub fn trip_count(&self) -> usize {
        self.size.div_ceil(self.tile)
    }
}

/// One loop over the lanes of a block. An address is an [`Index`] until the tiles are chosen.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction<Address = AccessPattern> {
    /// What it does.
    pub opcode: Opcode<Address>,
    /// The registers that it reads.
    pub args: Vec<usize>,
    /// The register that it writes, which is none of its arguments.
    pub result: usize,
}

/// What an instruction does.
///
/// A load or a store may have a last argument of `i64` offsets. Those are added to its positions,
/// which makes it a gather or a scatter.
///
/// A *row* is the lanes of one tile of the fastest loop. A register that is the same all along each
/// row may hold one lane for each, as the starts of a gather's slices do. Such offsets move whole rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Opcode<Address = AccessPattern> {
    /// One value in every lane.
    Splat(Scalar),
    /// The positions themselves, as `i64`s.
    Iota(Address),
    /// Reads elements. A lane whose position is outside the array gets an arbitrary value.
    Load {
        /// The array to read.
        memory: MemRef,
        /// The position of each lane.
        address: Address,
    },
    /// An elementwise function. There is no bitcast, since registers are untyped.
    Apply {
        /// The function.
        op: Elementwise,
        /// The type of its arguments. A `bool` counts as a `u8` that is 0 or 1, and a 16-bit float
        /// is only ever selected, or converted to or from f32.
        dtype: DType,
    },
    /// A polynomial of one f32, by Horner's rule with fused multiply-adds. The coefficients start
    /// with the highest power.
    Polynomial(Vec<Scalar>),
    /// Spreads a register that has a lane for each row over all lanes.
    Repeat {
        /// The lanes of a row.
        times: usize,
    },
    /// Writes its first argument, lane after lane. A lane is masked off by an offset that takes it
    /// past the end of the array.
    Store {
        /// The array to write.
        memory: MemRef,
        /// The position of each lane.
        address: Address,
        /// What becomes of each element.
        update: Update,
    },
}

/// What a store makes of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Update {
    /// The lane itself.
    Overwrite,
    /// The lane combined with the element that is there.
    Combine(Binary),
    /// The lane combined with the element before it, which has been stored already.
    Cumulate(LineScan),
}

/// An inclusive scan of each contiguous line of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LineScan {
    /// An associative and commutative operation.
    pub combiner: Binary,
    /// What each line starts from.
    pub identity: Scalar,
    /// The elements of a line.
    pub length: usize,
    /// Whether it starts from the end of each line.
    pub is_reversed: bool,
}

impl<Address> Opcode<Address> {
    /// Whether it writes memory, which is the only side effect that there is.
    pub fn is_store(&self) -> bool {
        matches!(self, Self::Store { .. })
    }

    /// The positions that it reads, writes or counts.
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::Iota(address) | Self::Load { address, .. } | Self::Store { address, .. } => {
                Some(address)
            }
            Self::Splat(_) | Self::Apply { .. } | Self::Polynomial(_) | Self::Repeat { .. } => None,
        }
    }

    pub(super) fn map_address<New>(self, map: impl FnOnce(Address) -> New) -> Opcode<New> {
        match self {
            Self::Splat(scalar) => Opcode::Splat(scalar),
            Self::Iota(address) => Opcode::Iota(map(address)),
            Self::Load { memory, address } => Opcode::Load { memory, address: map(address) },
            Self::Apply { op, dtype } => Opcode::Apply { op, dtype },
            Self::Polynomial(coefficients) => Opcode::Polynomial(coefficients),
            Self::Repeat { times } => Opcode::Repeat { times },
            Self::Store { memory, address, update } => {
                Opcode::Store { memory, address: map(address), update }
            }
        }
    }

    fn cost(&self) -> usize {
        match self {
            // A splat is not spread over the block.
            Self::Splat(_) => 0,
            Self::Iota(_) | Self::Apply { .. } | Self::Repeat { .. } => 1,
            // With no load or store, a step takes half as long as an instruction.
            Self::Polynomial(coefficients) => coefficients.len() / 2,
            Self::Load { .. } | Self::Store { .. } => MEMORY_COST,
        }
    }
}

/// The position of each lane of a block, as *runs* of evenly spaced positions.
///
/// A tile of 3 × 4 elements in a matrix whose rows have 100:
///
/// ```text
/// lane       0  1  2  3    4   5   6   7     8   9  10  11
/// position   0  1  2  3  100 101 102 103   200 201 202 203   + origin
///
/// run_starts = [0, 100, 200]    run_length = 4    stride = 1
/// ```
///
/// Every block has the same pattern. Only the origin moves.
#[derive(Clone, Debug)]
pub struct AccessPattern {
    /// The position of the first lane, given the variables of that lane.
    pub origin: Index,
    /// The first position of each run, relative to the origin.
    pub run_starts: Vec<i64>,
    /// The lanes in a run.
    pub run_length: usize,
    /// The distance from each position of a run to the next.
    pub stride: i64,
    /// How many lanes of the block each position stands for: one, or a row.
    pub lanes_per_position: usize,
    /// Whether each position, with any offset, is known to be within its array. Compiled code
    /// then makes no check.
    pub is_in_bounds: bool,
}

impl AccessPattern {
    /// Whether all lanes have one position.
    pub fn is_uniform(&self) -> bool {
        self.run_starts.len() == 1 && self.stride == 0
    }

    /// Whether the lanes are neighbours in memory.
    pub fn is_contiguous(&self) -> bool {
        self.run_starts.len() == 1 && self.stride == 1
    }
}

/// A flat array in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemRef {
    /// What holds it.
    pub allocation: Allocation,
    /// How many bytes into the allocation it starts.
    pub offset: usize,
    /// How many elements it has.
    pub len: usize,
    /// The type of its elements.
    pub dtype: DType,
}

/// A block of memory whose address is known only when a kernel runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Allocation {
    /// This operand of the kernel.
    Operand(usize),
    /// The running thread's own [panel](super::Gemm::pack_lhs).
    Panel,
}
