//! Decoding: a few rows have too little work for a GPU, unless their columns are shared out. See Dao
//! et al., "Flash-Decoding for long-context inference", 2023.
//!
//! It is the steps that a mask shows that are shared, so a cache that is mostly empty is spread as
//! evenly as a full one, and a block with no step ends at once. Warps share the columns of each step:
//!
//! ```text
//!  step      0       1       2       3       4       5       6
//!        │ shown │ shown │ shown │ shown │ shown │hidden │hidden │
//!  block │       0       │       1       │   2   │
//!  warp  │0 1 2 3│0 1 2 3│0 1 2 3│0 1 2 3│0 1 2 3│
//! ```
//!
//! Each warp leaves its [partial results](super::partials) in the workspace, and the block that
//! arrives last combines them. Only that block knows the maximum of a whole row, so if a
//! [second pass](super::walk) is needed it makes that alone, and combines again.

use super::config::{AttentionConfig, FRAGMENT_LEN, Multiplier, WARP_ROWS};
use super::fma::{FmaBlock, FmaLanes};
use super::multistage::MultistageBlock;
use super::partials::Partials;
use super::view::{AttentionView, Operand};
use super::walk::Walk;
use super::warp::WarpRows;
use super::{AttentionTemplate, RowTile};
use crate::GpuInfo;
use crate::index::{Guard, Index};
use crate::kernel::emit::{Emitter, PtxValue};
use crate::kernel::tile::TileThread;
use crate::kernel::tile::arrival::arrive;
use crate::kernel::tile::pipeline::in_flight_bytes;
use crate::ops::Precision;
use crate::options::WARP_SIZE;
use minxla_ptx::Type;
use minxla_toolchain::CompactSort;

const MAX_WARPS: usize = 4;
/// The blocks that keep a multiprocessor's loads in flight between them. One with `fma` has half as
/// many bytes in a step, and does not prefetch.
const MMA_SYNC_BLOCKS_PER_SM: usize = 2;
const FMA_BLOCKS_PER_SM: usize = 4;
/// Bounds the work of a block, so that one long sequence among short ones does not hold up the launch.
const MAX_BLOCK_BYTES: usize = 1 << 20;

/// How the columns of a tile of rows are shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ColumnSplit {
    /// The warps that share each step.
    pub warps: usize,
    /// The blocks that share the steps.
    pub blocks: usize,
}

/// The loop over a block's steps.
pub(super) trait MainLoop {
    /// The state of this thread's warp.
    fn rows(&self) -> &WarpRows<'_>;

    /// Emits the `pass` of this number.
    fn run_pass(&self, e: &mut Emitter, walk: &Walk, pass: &Index);
}

impl AttentionConfig {
    /// The configs that split the columns, the likeliest to be fastest first. With `fma` there is at
    /// least one.
    pub(super) fn with_splits(view: &AttentionView, gpu: GpuInfo) -> Vec<Self> {
        let configs = match view.attention.precision {
            Precision::Full => {
                let rows = FmaLanes::rows_for(view);
                vec![Self::fma(view, rows, MAX_WARPS), Self::fma(view, rows, MAX_WARPS / 2)]
            }
            Precision::Tf32 => Self::split_mma_sync(view, gpu),
        };
        configs.into_iter().map(|config| config.filling(view, gpu)).collect()
    }

    /// One block of these many `warps` for each tile of `rows`.
    pub(super) fn fma(view: &AttentionView, rows: usize, warps: usize) -> Self {
        Self {
            rows,
            columns: warps * FmaLanes::new(view, rows).warp_columns(),
            stages: 1,
            multiplier: Multiplier::Fma,
            split: Some(ColumnSplit { warps, blocks: 1 }),
        }
    }

    fn split_mma_sync(view: &AttentionView, gpu: GpuInfo) -> Vec<Self> {
        let row_warps = view.rows.div_ceil(WARP_ROWS).next_power_of_two().min(MAX_WARPS);
        let mut configs = Vec::new();
        for columns in [1, 2, 4, 8].map(|fragments| fragments * FRAGMENT_LEN) {
            let warps = (MAX_WARPS / row_warps).min(columns / FRAGMENT_LEN);
            let split = Some(ColumnSplit { warps, blocks: 1 });
            let config = Self { split, ..Self::mma_sync(row_warps, WARP_ROWS, columns) };
            if config.warps() > 1 && config.fits(view, gpu.target.max_shared_bytes() as usize) {
                configs.push(config);
            }
        }
        // The narrowest step that has enough in flight leaves room for the most blocks.
        configs.order_by_key(|config| {
            let bytes = config.columns * column_bytes(view);
            (bytes < in_flight_bytes(gpu), bytes.abs_diff(in_flight_bytes(gpu)))
        });
        configs
    }

    /// The same config, with as many blocks for each tile as are worth having.
    fn filling(self, view: &AttentionView, gpu: GpuInfo) -> Self {
        let split = ColumnSplit { warps: self.columns / self.warp_columns(), blocks: 1 };
        let blocks_per_sm = if self.multiplier == Multiplier::Fma {
            FMA_BLOCKS_PER_SM
        } else {
            MMA_SYNC_BLOCKS_PER_SM
        };
        let tile_bytes = view.columns * column_bytes(view);
        let to_fill = blocks_per_sm * gpu.sm_count / self.row_tiles(view);
        let wanted = to_fill.max(tile_bytes.div_ceil(MAX_BLOCK_BYTES));
        // With any more, the last block would read more partial results than keys and values.
        let balanced = (tile_bytes / Partials::new(view, self, split).block_bytes()).isqrt();
        let blocks = wanted.min(balanced).clamp(1, view.columns.div_ceil(self.columns));
        Self { split: Some(ColumnSplit { blocks, ..split }), ..self }
    }
}

/// What is read for one column.
fn column_bytes(view: &AttentionView) -> usize {
    let line_bytes = |matrix: Operand| matrix.width * matrix.dtype.bytes();
    view.streamed_matrices().into_iter().map(line_bytes).sum()
}

impl AttentionTemplate<'_> {
    pub(super) fn emit_split(
        &self,
        e: &mut Emitter,
        split: ColumnSplit,
        block: &Index,
        thread: &Index,
    ) {
        // Blocks that run together then read neighbouring heads at the same places in the cache.
        let tiles = self.config.row_tiles(&self.view);
        let (share, tile_number) = block.divide(tiles);
        let (batch, in_batch) = tile_number.divide(tiles / self.view.batches);
        let tile = &RowTile { batch, first_row: in_batch * self.config.rows };

        let mut shown = self.first_pass(e, tile, &thread.remainder(WARP_SIZE));
        if self.finite_hidden_logit().is_some() {
            // Rows that see nothing are sure to need their hidden steps, so all blocks share those.
            shown = shown.or_whole_row(e);
        }
        let (walk, active) = shown.share(e, &share, split.blocks);
        let partials = Partials::new(&self.view, self.config, split);

        e.when(&Guard::is_not_negative(&(active.clone() - (&share + 1))), |e| {
            let main_loop: Box<dyn MainLoop> = if self.config.multiplier == Multiplier::Fma {
                Box::new(FmaBlock::new(e, self, tile, thread))
            } else {
                Box::new(MultistageBlock::new(e, self, tile, thread, &walk))
            };
            let thread = &TileThread::of_block(thread, self.config.threads());
            let is_last = e.b.variable(PtxValue::constant(Type::Pred, 1));
            let weighs_hidden = e.b.variable(PtxValue::constant(Type::Pred, 0));

            let run_pass = |e: &mut Emitter, walk: &Walk, pass: &Index| {
                main_loop.run_pass(e, walk, pass);
                partials.store(e, &tile_number, &share, main_loop.rows());
                e.b.barrier();
                if split.blocks > 1 {
                    e.when(&Guard::is_zero(pass), |e| {
                        let came_last = arrive(e, thread, &tile_number, tiles, &active);
                        e.b.assign(&[is_last], &[came_last]);
                    });
                }
                let is_last = e.b.settle(is_last);
                e.when_true(is_last, |e| {
                    partials.combine(e, &tile_number, &active, thread, |e, combined| {
                        self.finish_combined(e, tile, combined, weighs_hidden);
                    });
                });
            };
            self.for_each_pass(e, &walk, run_pass, |e| e.b.barrier_with_vote(None, weighs_hidden));
        });
    }
}
