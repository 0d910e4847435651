//! The tiles of an attention kernel: which sizes fit a GPU, and which are likely to be fastest.

use super::split::ColumnSplit;
use super::tiles::SharedTiles;
use super::view::{AttentionView, Operand};
use crate::analysis::contraction::MN;
use crate::kernel::tile::atom::WgmmaAtom;
use crate::kernel::tile::epilogue::EpilogueStaging;
use crate::kernel::tile::pipeline::{MultistagePipeline, SpecialisedPipeline};
use crate::kernel::tile::shared::WGMMA_LINE_BYTES;
use crate::kernel::tile::wgmma::WarpgroupMma;
use crate::ops::{Attention, Precision};
use crate::options::{WARP_SIZE, WARPGROUP_SIZE};
use crate::{DType, GpuInfo};
use minxla_ptx::Feature;
use minxla_toolchain::CompactSort;
use std::fmt;

/// The rows of a warp: one atom's. With `mma.sync` it may have twice as many, which halves the reads
/// of shared memory for each product.
pub(super) const WARP_ROWS: usize = WarpgroupMma::WARP_ROWS;
pub(super) const FRAGMENT_LEN: usize = Attention::FRAGMENT_LEN;
const MAX_COLUMNS: [usize; 4] = [128, 64, 32, 16];
/// A row of up to this many steps is cut into steps that are as narrow as they can be.
const MAX_BALANCED_STEPS: usize = 4;
const MAX_STAGES: usize = 4;

/// The registers that a thread has for fragments. The rest are for addresses and inputs.
const WGMMA_FRAGMENT_REGISTERS: usize = 192;
/// Fewer, where products in flight pin their registers, or operands pass through them.
pub(super) const BUSY_FRAGMENT_REGISTERS: usize = 168;
/// With more scores to a thread, ptxas works on too many at once and spills.
const MAX_MMA_SYNC_SCORES: usize = 64;
/// An estimate of the registers that hold no fragment, and all that a multiprocessor has.
const OTHER_REGISTERS: usize = 56;
const SM_REGISTERS: usize = 65_536;
/// The system takes this much shared memory for each block.
const BLOCK_RESERVED_BYTES: usize = 1024;

/// Below this, `wgmma` cannot repay the time that its pipeline takes to start.
const MIN_WGMMA_SCORES: usize = 1 << 14;
/// How many configs the autotuner times.
const MAX_CANDIDATES: usize = 4;

/// What one of an H100's multiprocessors does in a cycle, by published figures.
const WGMMA_MULTIPLY_ADDS: f64 = 2048.0;
const MMA_SYNC_MULTIPLY_ADDS: f64 = 0.63 * WGMMA_MULTIPLY_ADDS;
const EXPONENTIALS: f64 = 16.0;
const SCHEDULERS: f64 = 4.0;
/// Estimates of the cycles that a step spends on barriers, and a block on its first loads and its
/// last stores.
const STEP_CYCLES: f64 = 100.0;
const BLOCK_CYCLES: f64 = 3000.0;

/// A way to compute an attention that the autotuner can time. It prints as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AttentionConfig {
    /// The rows of a block, and the columns of a step.
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) stages: usize,
    pub(super) multiplier: Multiplier,
    /// With none, one warp takes all the columns of its rows.
    pub(super) split: Option<ColumnSplit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Multiplier {
    /// If it `overlaps`, a step's weights are worked out while the sums of the step before run.
    Wgmma {
        overlaps: bool,
    },
    MmaSync {
        warp_rows: usize,
    },
    /// Each warp has all the rows of its block, and nothing passes through shared memory.
    Fma,
}

/// The registers of one thread's fragments.
pub(super) struct FragmentRegisters {
    pub sums: usize,
    pub scores: usize,
    pub weights: usize,
    pub row_matrices: usize,
}

impl AttentionConfig {
    /// The configs that are worth timing, the planned one first.
    pub fn candidates(view: &AttentionView, gpu: GpuInfo) -> Vec<Self> {
        let mut configs = Self::all(view, gpu);
        configs.truncate(MAX_CANDIDATES);
        configs
    }

    /// Every config that fits, the likeliest to be fastest first. There is at least one.
    pub fn all(view: &AttentionView, gpu: GpuInfo) -> Vec<Self> {
        if !view.attention.is_decoding() {
            return Self::unsplit(view, gpu);
        }
        let split = Self::with_splits(view, gpu);
        if view.attention.precision == Precision::Full {
            return split;
        }
        let unsplit = Self::unsplit(view, gpu);
        let fills_tiles_and_gpu =
            view.rows > WgmmaAtom::M / 2 && unsplit[0].blocks(view) >= gpu.sm_count;
        if fills_tiles_and_gpu { [unsplit, split].concat() } else { [split, unsplit].concat() }
    }

    fn unsplit(view: &AttentionView, gpu: GpuInfo) -> Vec<Self> {
        let mut configs = Vec::new();
        for columns in MAX_COLUMNS.map(|most| step_columns(view.columns, most)) {
            let wgmma =
                [2, 1].map(|consumers| Self::wgmma(view, consumers * WgmmaAtom::M, columns, gpu));
            let mma_sync = [(4, 2), (4, 1), (2, 1)].map(|(warps, atoms)| {
                let config = Self::mma_sync(warps, atoms * WARP_ROWS, columns);
                config.fits(view, gpu.target.max_shared_bytes() as usize).then_some(config)
            });
            for config in wgmma.into_iter().chain(mma_sync).flatten() {
                if !configs.contains(&config) {
                    configs.push(config);
                }
            }
        }
        configs.order_by_key(|config| config.cycles(view, gpu) as u64);
        configs
    }

    /// The smallest config, which fits any attention on any GPU, and which the others are checked
    /// against.
    pub fn plainest(view: &AttentionView) -> Self {
        match view.attention.precision {
            Precision::Tf32 => Self::mma_sync(2, WARP_ROWS, FRAGMENT_LEN),
            Precision::Full => Self::fma(view, 1, 1),
        }
    }

    pub(super) fn mma_sync(warps: usize, warp_rows: usize, columns: usize) -> Self {
        let stages = MultistagePipeline::DOUBLE_BUFFERED.stages();
        Self {
            rows: warps * warp_rows,
            columns,
            stages,
            multiplier: Multiplier::MmaSync { warp_rows },
            split: None,
        }
    }

    fn wgmma(view: &AttentionView, rows: usize, columns: usize, gpu: GpuInfo) -> Option<Self> {
        let scores =
            [view.batches, view.rows, view.groups, view.columns].into_iter().product::<usize>();
        let streamed = view.streamed_matrices();
        let is_possible = gpu.has(Feature::Wgmma)
            && scores >= MIN_WGMMA_SCORES
            && view.row_matrices().into_iter().all(|matrix| view.tma(matrix, rows).is_some())
            && streamed.into_iter().all(|matrix| view.tma(matrix, columns).is_some());
        if !is_possible {
            return None;
        }
        // One consumer cannot keep the tensor cores busy, so it should leave room for a second block.
        let max_blocks = if rows == WgmmaAtom::M { 2 } else { 1 };
        for blocks in (1..=max_blocks).rev() {
            for stages in (2..=MAX_STAGES).rev() {
                for overlaps in [true, false] {
                    // With overlap a consumer holds two stages, and the producer needs a third.
                    let has_stages = stages > 2 || !overlaps;
                    let multiplier = Multiplier::Wgmma { overlaps };
                    let config = Self { rows, columns, stages, multiplier, split: None };
                    if has_stages && config.fits(view, shared_bytes_of(blocks, gpu)) {
                        return Some(config);
                    }
                }
            }
        }
        None
    }

    pub fn uses_wgmma(self) -> bool {
        matches!(self.multiplier, Multiplier::Wgmma { .. })
    }

    pub(super) fn warp_rows(self) -> usize {
        match self.multiplier {
            Multiplier::Wgmma { .. } => WARP_ROWS,
            Multiplier::MmaSync { warp_rows } => warp_rows,
            Multiplier::Fma => self.rows,
        }
    }

    /// The columns that one warp has of each step.
    pub(super) fn warp_columns(self) -> usize {
        self.columns / self.split.map_or(1, |split| split.warps)
    }

    /// The warps that have different rows.
    pub(super) fn row_warps(self) -> usize {
        self.rows / self.warp_rows()
    }

    /// The warps that multiply.
    pub(super) fn warps(self) -> usize {
        self.row_warps() * self.columns / self.warp_columns()
    }

    pub(super) fn threads(self) -> usize {
        let producers = if self.uses_wgmma() { WARPGROUP_SIZE } else { 0 };
        producers + self.warps() * WARP_SIZE
    }

    pub(super) fn row_tiles(self, view: &AttentionView) -> usize {
        view.batches * view.rows.div_ceil(self.rows)
    }

    pub(super) fn blocks(self, view: &AttentionView) -> usize {
        self.row_tiles(view) * self.split.map_or(1, |split| split.blocks)
    }

    /// The features that a tile of `matrix` has.
    pub(super) fn tile_width(self, matrix: Operand) -> usize {
        let unit =
            if self.uses_wgmma() { WGMMA_LINE_BYTES / matrix.dtype.bytes() } else { FRAGMENT_LEN };
        matrix.width.next_multiple_of(unit)
    }

    /// What one warp stages of a sum with these `values`, whose result is of `dtype`.
    pub(super) fn staging(self, values: Operand, dtype: DType) -> EpilogueStaging {
        let features = values.width.next_multiple_of(FRAGMENT_LEN);
        EpilogueStaging::new(dtype, MN { m: self.warp_rows(), n: features })
    }

    /// The shared memory that one warp has for staging its sums.
    pub(super) fn staging_bytes(self, view: &AttentionView) -> usize {
        let values = view.values();
        let stagings =
            view.stored_sums().into_iter().map(|it| self.staging(values[it.sum], it.layout.dtype));
        stagings.map(|staging| staging.bytes()).fold(0, usize::max)
    }

    /// The shared memory of the tiles, which the epilogue then reuses.
    pub(super) fn tile_bytes(self, view: &AttentionView) -> usize {
        let staging =
            if self.split.is_some() { 0 } else { self.warps() * self.staging_bytes(view) };
        SharedTiles::new(view, self).bytes.max(staging)
    }

    pub(super) fn shared_bytes(self, view: &AttentionView) -> usize {
        // The resident tiles are a pipeline of one stage.
        let guarded_stages = if self.uses_wgmma() { self.stages + 1 } else { 0 };
        self.tile_bytes(view) + guarded_stages * SpecialisedPipeline::BYTES_PER_STAGE
    }

    pub(super) fn registers(self, view: &AttentionView) -> FragmentRegisters {
        let words =
            |columns: usize, bytes: usize| self.warp_rows() * columns * bytes / (4 * WARP_SIZE);
        let of_each = |matrices: Vec<Operand>, count: &dyn Fn(Operand) -> usize| {
            matrices.into_iter().map(count).sum()
        };
        FragmentRegisters {
            sums: of_each(view.values(), &|it| words(self.tile_width(it), 4)),
            scores: of_each(view.row_matrices(), &|_| words(self.warp_columns(), 4)),
            weights: of_each(view.values(), &|it| words(self.warp_columns(), it.dtype.bytes())),
            row_matrices: of_each(view.row_matrices(), &|it| {
                words(self.tile_width(it), it.dtype.bytes())
            }),
        }
    }

    pub(super) fn fits(self, view: &AttentionView, shared_bytes: usize) -> bool {
        let FragmentRegisters { sums, scores, weights, .. } = self.registers(view);
        // Unless they are in flight, the weights take the registers of the scores.
        let has_registers = match self.multiplier {
            Multiplier::Wgmma { overlaps: true } => {
                sums + scores + weights <= BUSY_FRAGMENT_REGISTERS
            }
            Multiplier::Wgmma { overlaps: false } => sums + scores <= WGMMA_FRAGMENT_REGISTERS,
            Multiplier::MmaSync { .. } => {
                sums + scores <= BUSY_FRAGMENT_REGISTERS && scores <= MAX_MMA_SYNC_SCORES
            }
            Multiplier::Fma => true,
        };
        has_registers && self.shared_bytes(view) <= shared_bytes
    }

    /// About how many blocks a multiprocessor has the registers and the shared memory for.
    fn resident_blocks(self, view: &AttentionView, gpu: GpuInfo) -> usize {
        let FragmentRegisters { sums, scores, row_matrices, .. } = self.registers(view);
        let by_registers = match self.multiplier {
            Multiplier::Wgmma { .. } => 2 * WgmmaAtom::M / self.rows,
            Multiplier::MmaSync { .. } | Multiplier::Fma => {
                SM_REGISTERS / self.threads() / (sums + scores + row_matrices + OTHER_REGISTERS)
            }
        };
        let bytes = self.shared_bytes(view);
        (1..=by_registers).rfind(|&blocks| bytes <= shared_bytes_of(blocks, gpu)).unwrap_or(1)
    }

    /// A rough model of the kernel's time. Its only job is to rank configs.
    fn cycles(self, view: &AttentionView, gpu: GpuInfo) -> f64 {
        let matrices = [view.row_matrices(), view.values()].concat();
        let features: usize = matrices.into_iter().map(|matrix| self.tile_width(matrix)).sum();
        let scores = (self.rows * self.columns) as f64;
        // Small fragments reuse less of what is read from shared memory.
        let (rate, reads) = match self.multiplier {
            Multiplier::Wgmma { .. } => (WGMMA_MULTIPLY_ADDS, 8.0 / self.columns as f64),
            Multiplier::MmaSync { warp_rows } => (MMA_SYNC_MULTIPLY_ADDS, 4.0 / warp_rows as f64),
            Multiplier::Fma => unreachable!("only configs with no split are ranked"),
        };
        let products = scores * features as f64 / rate * (1.0 + reads);
        let softmax = scores / EXPONENTIALS;

        let blocks = self.blocks(view).div_ceil(gpu.sm_count);
        let resident = blocks.min(self.resident_blocks(view, gpu));
        let warps_per_scheduler = (resident * self.warps()) as f64 / SCHEDULERS;
        // A softmax hides behind its own warp's products, and behind those of another warp.
        let overlaps = self.multiplier == Multiplier::Wgmma { overlaps: true };
        let hidden_share = (f64::from(overlaps) + f64::from(warps_per_scheduler >= 2.0)) / 2.0;
        let busy = products + softmax - hidden_share * products.min(softmax);
        let step = busy / warps_per_scheduler.min(1.0);
        let steps = (view.groups * view.columns.div_ceil(self.columns)) as f64;
        blocks as f64 * (steps * (step + STEP_CYCLES) + BLOCK_CYCLES / resident as f64)
    }
}

impl fmt::Display for AttentionConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let prefix = match self.multiplier {
            Multiplier::Wgmma { .. } => "wgmma:",
            Multiplier::MmaSync { .. } => "",
            Multiplier::Fma => "fma:",
        };
        let suffix = if self.split.is_some() { ":split" } else { "" };
        write!(f, "{prefix}{}x{}{suffix}", self.rows, self.columns)
    }
}

/// The columns of a step, of which there may be at `most`, in a row of `columns`.
fn step_columns(columns: usize, most: usize) -> usize {
    let steps = columns.div_ceil(most);
    if steps > MAX_BALANCED_STEPS {
        most
    } else {
        columns.div_ceil(steps).next_multiple_of(FRAGMENT_LEN)
    }
}

/// The shared memory of each block, if a multiprocessor is to hold these many `blocks`.
fn shared_bytes_of(blocks: usize, gpu: GpuInfo) -> usize {
    (gpu.target.max_shared_bytes() as usize + BLOCK_RESERVED_BYTES) / blocks - BLOCK_RESERVED_BYTES
}
