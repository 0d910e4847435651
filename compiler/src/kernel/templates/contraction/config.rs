//! The configs of a tiled GEMM: its tile, its instructions, its pipeline, and its split along `k`.
//!
//! A config's name is what the autotuner stores, so a name keeps its meaning:
//!
//! | Name | A block |
//! |---|---|
//! | `128x64` | Computes one tile of that size, with `mma.sync` or `fma` |
//! | `wgmma:128x256` | Is persistent, and its two consumer warpgroups share each tile |
//! | `wgmma:128x128:pingpong` | Is persistent, and its consumers take whole tiles in turn |
//! | `wgmma:128x256:pair` | Is one of a cluster of two, which multicast the right operand |

use super::GemmView;
use super::cost::CostModel;
use super::operands::OperandPlan;
use super::split_k::{SplitK, SplitPolicy};
use super::streaming::{MAX_RESIDENT_BLOCKS, Stream, streamed_side};
use super::tiled::specialised::{self, CONSUMERS};
use crate::GpuInfo;
use crate::analysis::contraction::{ContractionShape, MN, MmaType, Side};
use crate::index::Index;
use crate::kernel::emit::VECTOR_BYTES;
use crate::kernel::tile::TileThread;
use crate::kernel::tile::copy::{MIN_ASYNC_BYTES, TileLoader};
use crate::kernel::tile::shared::{TileLayout, TileReader, WGMMA_LINE_BYTES};
use crate::options::{WARP_SIZE, WARPGROUP_SIZE};
use minxla_ptx::Feature;
use minxla_toolchain::CompactSort;
use std::fmt;
use std::rc::Rc;

/// The instruction that multiplies, and the type that tensor cores take the operands as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Multiplier {
    Fma,
    MmaSync(MmaType),
    Wgmma(MmaType),
}

/// A tile of the result, and the grid of *workers* that share it. A worker is what one instruction
/// takes: a thread for `fma`, a warp for `mma.sync`, and a warpgroup for `wgmma`.
#[derive(Clone, Copy)]
pub(super) struct TileShape {
    pub tile: MN<usize>,
    pub workers: MN<usize>,
    /// How many blocks take neighbouring tiles along `m`, and share their right operand.
    pub cluster: usize,
}

const fn shape([m, n]: [usize; 2], workers: [usize; 2]) -> TileShape {
    TileShape { tile: MN { m, n }, workers: MN { m: workers[0], n: workers[1] }, cluster: 1 }
}

const fn paired(shape: TileShape) -> TileShape {
    TileShape { cluster: 2, ..shape }
}

/// A warpgroup has at most 128 × 128 accumulators.
const WGMMA_SHAPES: &[TileShape] = &[
    shape([128, 256], [2, 1]),
    paired(shape([128, 256], [2, 1])),
    shape([256, 128], [2, 1]),
    shape([128, 192], [2, 1]),
    shape([128, 128], [2, 1]),
    shape([256, 64], [2, 1]),
    shape([128, 128], [1, 1]),
    paired(shape([128, 128], [1, 1])),
    shape([64, 256], [1, 1]),
    shape([128, 64], [1, 1]),
    shape([64, 128], [1, 1]),
    shape([64, 64], [1, 1]),
];

/// Largest first. A warp has at most 64 × 64 accumulators.
const MMA_SYNC_SHAPES: &[TileShape] = &[
    shape([128, 256], [2, 4]),
    shape([128, 128], [2, 2]),
    shape([128, 64], [2, 2]),
    shape([64, 128], [2, 2]),
    shape([64, 64], [2, 2]),
    shape([32, 64], [2, 2]),
    shape([32, 32], [2, 2]),
    shape([16, 64], [1, 4]),
    shape([64, 16], [4, 1]),
];

/// Largest first. A thread has at most 8 × 8 accumulators.
const FMA_SHAPES: &[TileShape] = &[
    shape([128, 128], [16, 16]),
    shape([128, 64], [16, 8]),
    shape([64, 64], [8, 16]),
    shape([32, 32], [8, 8]),
];

/// For a [streamed](super::streaming) right operand, and turned round for a left one. Without tensor
/// cores, the products of a tile's padding would take longer than the stream.
const THIN_FMA_SHAPES: &[TileShape] =
    &[shape([32, 128], [4, 32]), shape([16, 128], [4, 32]), shape([8, 128], [2, 32])];

/// The accumulators of a thread in the largest shapes, which leave few registers for anything else.
const MAX_MMA_SYNC_ACCUMULATORS: usize = 128;
const MAX_FMA_ACCUMULATORS: usize = 64;
/// With more than these, `wgmma` leaves room only for an epilogue of few operands.
const MAX_ACCUMULATORS_FOR_ANY_EPILOGUE: usize = 64;

/// The bytes along `k` of one step.
const STEP_BYTES: usize = 64;
const DEEP_STEP_BYTES: usize = 128;
/// A sum needs several deep steps to fill a pipeline.
const MIN_DEEP_SUM_BYTES: usize = 4 * DEEP_STEP_BYTES;
/// The products of an `fma` step are unrolled, so this bounds its code.
const MAX_FMA_TILE_K: usize = 16;

/// `wgmma` works in boxes of 64 on every side, so a shorter side than this is mostly padding.
const MIN_WGMMA_SIDE: usize = 32;
/// A smaller GEMM is over before its tensor maps and mbarriers would have been set up.
const MIN_WGMMA_MULTIPLY_ADDS: usize = 1 << 20;
/// The other operand's rows, for one that `cp.async` cannot copy. They fill the widest tile.
const MIN_ROWS_FOR_REGISTER_COPIES: usize = 256;

/// Bounds the parts of a split sum that a persistent block takes, and so the workspace.
const MAX_SPLIT_TURNS: usize = 3;

/// How many configs of one kind of pipeline are worth timing.
const MAX_CANDIDATES: usize = 4;

/// All the choices in a tiled GEMM.
#[derive(Clone, Debug)]
pub(crate) struct TiledConfig {
    pub(super) multiplier: Multiplier,
    pub(super) tile: MN<usize>,
    pub(super) workers: MN<usize>,
    /// The blocks of a cluster.
    pub(super) cluster: usize,
    pub(super) operands: Rc<OperandPlan>,
    /// The left and the right operand of one step.
    pub(super) layouts: [TileLayout; 2],
    pub(super) stages: usize,
    /// With a multistage pipeline, the operand that is streamed.
    pub(super) stream: Option<Stream>,
    /// How many copies each thread of a producer makes in one step.
    pub(super) producer_rounds: usize,
    /// How many tiles cover one matrix of the result.
    pub(super) grid: MN<usize>,
    /// How many steps along `k` a block takes for each tile.
    pub(super) steps: usize,
    pub(super) split_k: SplitK,
}

/// The configs of one GEMM that have one multiplier.
pub(super) struct ConfigFamily<'g> {
    /// The view in the order of `operands`.
    view: GemmView<'g>,
    multiplier: Multiplier,
    operands: Rc<OperandPlan>,
    gpu: GpuInfo,
}

impl<'g> ConfigFamily<'g> {
    /// Those with a multistage pipeline, which suit every GEMM on every GPU.
    pub fn multistage(view: &GemmView<'g>, gpu: GpuInfo) -> Self {
        let multiplier = view.mma_type(gpu).map_or(Multiplier::Fma, Multiplier::MmaSync);
        let operands = OperandPlan::by_threads(view).into();
        Self { view: view.clone(), multiplier, operands, gpu }
    }

    /// Those with `wgmma`, if the GPU has it and the GEMM is large enough.
    pub fn wgmma(view: &GemmView<'g>, gpu: GpuInfo) -> Option<Self> {
        let ContractionShape { m, n, k, .. } = view.shape;
        let is_small = m.min(n).min(k) < MIN_WGMMA_SIDE
            || view.shape.multiply_adds() < MIN_WGMMA_MULTIPLY_ADDS;
        if is_small || !gpu.has(Feature::Wgmma) {
            return None;
        }
        let ty = view.mma_type(gpu)?;
        let operands = OperandPlan::preferring_tma(view, ty);
        // Only TMA rounds to TF32 on the way.
        if ty == MmaType::Tf32 && !operands.is_all_tma() {
            return None;
        }
        let view = view.with_axes(operands.axes.clone());
        Some(Self { view, multiplier: Multiplier::Wgmma(ty), operands: operands.into(), gpu })
    }

    fn shapes(&self) -> Vec<TileShape> {
        let turned = |it: &TileShape| TileShape {
            tile: it.tile.swapped(),
            workers: it.workers.swapped(),
            ..*it
        };
        match (self.multiplier, streamed_side(&self.view)) {
            (Multiplier::Fma, None) => FMA_SHAPES.into(),
            (Multiplier::Fma, Some(Side::Rhs)) => [FMA_SHAPES, THIN_FMA_SHAPES].concat(),
            (Multiplier::Fma, Some(Side::Lhs)) => {
                FMA_SHAPES.iter().copied().chain(THIN_FMA_SHAPES.iter().map(turned)).collect()
            }
            (Multiplier::MmaSync(_), _) => MMA_SYNC_SHAPES.into(),
            (Multiplier::Wgmma(_), _) => WGMMA_SHAPES.into(),
        }
    }

    /// The first config with this `tile` and no split, if it fits.
    pub fn with_tile(&self, tile: MN<usize>) -> Option<TiledConfig> {
        self.config(*self.shapes().iter().find(|shape| shape.tile == tile)?)
    }

    /// Each shape that fits, with its best split. The cheapest comes first.
    pub fn ranked(&self, policy: SplitPolicy) -> Vec<TiledConfig> {
        let model = CostModel::new(&self.view, self.gpu);
        let mut configs = Vec::new();
        for unsplit in self.shapes().iter().filter_map(|&shape| self.config(shape)) {
            let splits = (1..=unsplit.max_splits(policy, self.gpu)).map(|it| unsplit.split(it));
            configs.extend(splits.min_by_key(|config| model.cost(config)));
        }
        configs.order_by_key(|config| model.cost(config));
        configs
    }

    /// The configs that are worth timing, the likeliest first.
    pub fn candidates(&self, policy: SplitPolicy) -> Vec<TiledConfig> {
        let mut configs = self.ranked(policy);
        // Tiles that cover twice as much as those of the best are mostly padding.
        if let Some(best_area) = configs.first().map(TiledConfig::covered_area) {
            configs.retain(|config| config.covered_area() / 2 < best_area);
        }
        configs.truncate(MAX_CANDIDATES);
        configs
    }

    /// The config of `shape` with no split, if it fits.
    pub fn config(&self, TileShape { tile, workers, cluster }: TileShape) -> Option<TiledConfig> {
        let Self { view, multiplier, operands, gpu } = self;
        let dtype = view.operand_dtype();
        let (reader, worker_threads) = match multiplier {
            Multiplier::Fma => (TileReader::Threads, 1),
            Multiplier::MmaSync(_) => (TileReader::MmaSync, WARP_SIZE),
            Multiplier::Wgmma(_) => (TileReader::Wgmma, WARPGROUP_SIZE),
        };
        let (tile_k, mut stages) = self.step_and_stages(tile);
        let layouts = Side::BOTH.map(|side| {
            let major = operands.feeds[side].major();
            TileLayout { dtype, rows: tile[side], depth: tile_k, major, reader }
        });

        let mut grid = MN::from_fn(|side| view.shape.rows(side).div_ceil(tile[side]));
        grid.m = grid.m.next_multiple_of(cluster);
        let threads = workers.area() * worker_threads;
        let streamed = streamed_side(view).filter(|_| reader != TileReader::Wgmma);
        let stream = streamed.map(|side| {
            let copy_bytes = self.plain_copy_bytes(side, layouts[side], threads);
            Stream {
                tile: layouts[side],
                is_async: gpu.has_async_copy() && copy_bytes >= Some(MIN_ASYNC_BYTES),
            }
        });
        if let Some(wanted) = stream.and_then(|stream| stream.wanted_stages(*gpu)) {
            let stage_bytes: usize = layouts.iter().map(|layout| layout.bytes()).sum();
            stages = stages.max(wanted.min(gpu.target.max_shared_bytes() as usize / stage_bytes));
        }

        let split_k = SplitK {
            dtype: dtype.accumulator(),
            tiles: view.shape.batch * grid.area(),
            splits: 1,
            threads,
            accumulators: tile.area() / threads,
        };
        let config = TiledConfig {
            multiplier: *multiplier,
            tile,
            workers,
            cluster,
            operands: operands.clone(),
            layouts,
            stages,
            stream,
            producer_rounds: if reader == TileReader::Wgmma {
                self.producer_rounds(layouts)?
            } else {
                0
            },
            grid,
            steps: view.shape.k.div_ceil(tile_k),
            split_k,
        };
        let config = config.split(1);
        let has_memory = config.shared_bytes(view) <= gpu.target.max_shared_bytes() as usize;
        (has_memory && self.is_feasible(&config)).then_some(config)
    }

    /// The `k` of one step, and the stages of the pipeline.
    fn step_and_stages(&self, tile: MN<usize>) -> (usize, usize) {
        let element_bytes = self.view.operand_dtype().bytes();
        let shared_bytes = self.gpu.target.max_shared_bytes() as usize;
        let operand_rows = tile.m + tile.n;
        match self.multiplier {
            Multiplier::Fma => {
                // Through registers, only one step can be in flight.
                let stages = if self.gpu.has_async_copy() { 3 } else { 2 };
                (MAX_FMA_TILE_K.min(STEP_BYTES / element_bytes), stages)
            }
            Multiplier::MmaSync(_) => {
                // A small tile takes deep steps to have as many bytes in flight as a middling one.
                // The largest, whose occupancy is one block, takes them to spend less of its time at
                // barriers.
                let is_middling = (129..=256).contains(&operand_rows);
                let is_long_sum = self.view.shape.k * element_bytes >= MIN_DEEP_SUM_BYTES;
                let step_bytes =
                    if is_long_sum && !is_middling { DEEP_STEP_BYTES } else { STEP_BYTES };
                let fitting_stages = shared_bytes / (operand_rows * step_bytes);
                (step_bytes / element_bytes, fitting_stages.clamp(3, 4))
            }
            Multiplier::Wgmma(_) => {
                let stage_bytes = operand_rows * WGMMA_LINE_BYTES;
                let stages = specialised::fitting_stages(&self.view, stage_bytes, shared_bytes);
                (WGMMA_LINE_BYTES / element_bytes, stages)
            }
        }
    }

    /// The copies of one thread for the operands that TMA does not bring, if a producer can keep up.
    fn producer_rounds(&self, layouts: [TileLayout; 2]) -> Option<usize> {
        let mut rounds = 0;
        for side in Side::BOTH {
            if self.operands.feeds[side].tma().is_none() {
                let bytes = self.plain_copy_bytes(side, layouts[side], WARPGROUP_SIZE)?;
                // Copies through registers are so slow that each must serve many products.
                let is_reused = self.operands.feeds[side.other()].tma().is_some()
                    && self.view.shape.rows(side.other()) >= MIN_ROWS_FOR_REGISTER_COPIES;
                if bytes < MIN_ASYNC_BYTES && !is_reused {
                    return None;
                }
                rounds += layouts[side].bytes() / (WARPGROUP_SIZE * bytes);
            }
        }
        Some(rounds)
    }

    /// Whether `config` has what its cluster needs, and is unlikely to spill registers.
    fn is_feasible(&self, config: &TiledConfig) -> bool {
        let SplitK { threads, accumulators, .. } = config.split_k;
        let dtype = self.view.operand_dtype();
        match (self.multiplier, accumulators) {
            (Multiplier::Wgmma(_), _) => {
                let can_multicast =
                    self.operands.is_all_tma() && self.gpu.sm_count >= config.cluster;
                let has_room = accumulators <= MAX_ACCUMULATORS_FOR_ANY_EPILOGUE
                    || specialised::fitting_width(&self.view, config) >= self.view.vector_width();
                has_room && (config.cluster == 1 || can_multicast)
            }
            // Narrow copies need many addresses, and a prologue needs room to work in.
            (Multiplier::MmaSync(_), MAX_MMA_SYNC_ACCUMULATORS..) => {
                Side::BOTH.iter().all(|&side| {
                    self.plain_copy_bytes(side, config.layouts[side], threads) == Some(VECTOR_BYTES)
                })
            }
            (Multiplier::Fma, MAX_FMA_ACCUMULATORS..) => dtype.is_float() && dtype.bytes() <= 4,
            (Multiplier::MmaSync(_) | Multiplier::Fma, _) => true,
        }
    }

    /// The bytes that each of these many `threads` moves at once, if an operand is a plain copy.
    fn plain_copy_bytes(&self, side: Side, layout: TileLayout, threads: usize) -> Option<usize> {
        let view = &self.view;
        // Alignment must hold for any thread and any batch.
        let thread = &TileThread::of_block(&Index::variable(0, threads), threads);
        let batch = Index::variable(1, view.shape.batch);
        let source = |row: Index, k: Index| view.operand_source(side, &batch, &row, &k);
        TileLoader { fused: view.fused, value: view.operand(side), source: &source, thread }
            .plain_copy_bytes(layout)
    }
}

impl TiledConfig {
    pub(super) fn uses_wgmma(&self) -> bool {
        matches!(self.multiplier, Multiplier::Wgmma(_))
    }

    /// How many tiles a block works on at once. A *team* is the workers of one tile.
    pub(super) fn teams(&self) -> usize {
        if self.uses_wgmma() { CONSUMERS / self.workers.area() } else { 1 }
    }

    /// The blocks of the launch. Persistent ones each have a multiprocessor, and take many tiles.
    pub(super) fn blocks(&self, gpu: GpuInfo) -> usize {
        if !self.uses_wgmma() {
            return self.split_k.blocks();
        }
        self.split_k.blocks().min(gpu.sm_count / self.cluster * self.cluster)
    }

    /// The most blocks that are worth giving to one tile: enough to fill each multiprocessor.
    fn max_splits(&self, policy: SplitPolicy, gpu: GpuInfo) -> usize {
        let to_fill = match policy {
            SplitPolicy::Forbidden => 1,
            SplitPolicy::Allowed if self.uses_wgmma() => {
                // Several turns can share out evenly what one turn cannot.
                let turns = if self.split_k.tiles < gpu.sm_count { MAX_SPLIT_TURNS } else { 1 };
                turns * gpu.sm_count / self.split_k.tiles
            }
            SplitPolicy::Allowed => {
                // Rounding the steps of a split up must still leave a stream all the blocks it can use.
                let blocks_per_sm = if self.stream.is_some() { MAX_RESIDENT_BLOCKS + 1 } else { 2 };
                (blocks_per_sm * gpu.sm_count).div_ceil(self.split_k.tiles)
            }
        };
        to_fill.clamp(1, self.steps)
    }

    /// The same config, with its steps shared among at most `splits` blocks.
    fn split(&self, splits: usize) -> Self {
        debug_assert_eq!(self.split_k.splits, 1);
        let steps = self.steps.div_ceil(splits);
        let split_k = SplitK { splits: self.steps.div_ceil(steps), ..self.split_k };
        // A block with one tile has no use for a lookahead of more than its steps.
        let stages = if self.uses_wgmma() { self.stages } else { self.stages.min(steps + 1) };
        Self { steps, split_k, stages, ..self.clone() }
    }

    pub(super) fn tile_k(&self) -> usize {
        self.layouts[Side::Lhs].depth
    }

    /// The part of the tile that one worker has.
    pub(super) fn worker_tile(&self) -> MN<usize> {
        MN::from_fn(|side| self.tile[side] / self.workers[side])
    }

    pub(super) fn shared_bytes(&self, view: &GemmView) -> usize {
        let stage_bytes: usize = self.layouts.iter().map(|layout| layout.bytes()).sum();
        if self.uses_wgmma() {
            return specialised::shared_bytes(view, stage_bytes, self.stages);
        }
        // The epilogue reuses the memory of the pipeline.
        (self.stages * stage_bytes).max(view.staging_bytes(self.tile))
    }

    /// The results that all the tiles have room for.
    fn covered_area(&self) -> usize {
        self.split_k.tiles.saturating_mul(self.tile.area())
    }
}

impl fmt::Display for TiledConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let instruction = if self.uses_wgmma() { "wgmma:" } else { "" };
        let turns = if self.teams() > 1 { ":pingpong" } else { "" };
        let cluster = if self.cluster > 1 { ":pair" } else { "" };
        write!(f, "{instruction}{}x{}{turns}{cluster}", self.tile.m, self.tile.n)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::analysis::testing::{dot, graph};
    use crate::kernel::emit::Fused;
    use crate::kernel::templates::contraction::ContractionConfig;
    use minxla_ptx::Target;

    /// The candidates for a product of `[m, n, k]`, and the shared memory of each.
    fn candidates(
        dtype: DType,
        [m, n, k]: [usize; 3],
        policy: SplitPolicy,
        target: u32,
    ) -> Vec<(TiledConfig, usize)> {
        let graph = graph(dtype, &[&[m, k], &[k, n]], |x| dot(x[0], x[1], [1, 0]));
        let view = GemmView::for_output(Fused { graph: &graph }, graph.outputs[0]);
        let gpu = GpuInfo::new(Target(target));
        let families = ContractionConfig::families(&view, gpu).into_iter();
        let configs = families.flat_map(|family| family.candidates(policy));
        configs.map(|config| (config.clone(), config.shared_bytes(&view))).collect()
    }

    fn best(sizes: [usize; 3], policy: SplitPolicy) -> TiledConfig {
        candidates(DType::Bf16, sizes, policy, 90).remove(0).0
    }

    #[test]
    fn a_large_product_gets_the_largest_tile_and_no_split() {
        let config = best([8192, 8192, 8192], SplitPolicy::Allowed);
        assert_eq!((&config.to_string()[..], config.split_k.splits), ("wgmma:128x256:pair", 1));
    }

    #[test]
    fn rows_that_are_not_aligned_rule_out_the_largest_tiles_of_mma_sync() {
        let (config, _) =
            candidates(DType::Bf16, [8192, 8192, 8191], SplitPolicy::Allowed, 80).remove(0);
        assert!(config.split_k.accumulators < MAX_MMA_SYNC_ACCUMULATORS, "{config:?}");
    }

    #[test]
    fn a_long_sum_with_few_results_is_split_if_it_may_be() {
        assert!(best([64, 64, 65536], SplitPolicy::Allowed).split_k.splits > 1);
        assert_eq!(best([64, 64, 65536], SplitPolicy::Forbidden).split_k.splits, 1);
    }

    #[test]
    fn a_few_rows_keep_enough_of_a_large_matrix_in_flight_on_every_multiprocessor() {
        for (dtype, target) in
            [(DType::Bf16, 90), (DType::F16, 86), (DType::F32, 90), (DType::F32, 70)]
        {
            let gpu = GpuInfo::new(Target(target));
            for rows in [2, 8, 17, 32] {
                for sizes in [[rows, 1024, 4096], [rows, 14336, 4096], [4096, rows, 14336]] {
                    let (config, _) =
                        candidates(dtype, sizes, SplitPolicy::Allowed, target).remove(0);
                    let blocks = config.blocks(gpu) / gpu.sm_count;
                    assert_eq!(
                        config.stream.unwrap().shortfall(blocks, config.stages, gpu),
                        0,
                        "{config:?}"
                    );
                    // Tensor cores keep up with the stream even if half of their tile is padding.
                    let padding = if config.multiplier == Multiplier::Fma { 1 } else { 2 };
                    let thin_side = config.tile.m.min(config.tile.n);
                    assert!(thin_side <= padding * rows.next_power_of_two().max(16), "{config:?}");
                }
            }
        }
    }

    #[test]
    fn every_candidate_fits_its_gpu_and_covers_the_sum() {
        for target in [60, 75, 80, 86, 90] {
            for dtype in [DType::F16, DType::F32, DType::F64, DType::I8] {
                for sizes @ [_, _, k] in [[1, 1, 1], [3, 500, 7000], [4096, 4096, 4096]] {
                    for (config, bytes) in candidates(dtype, sizes, SplitPolicy::Allowed, target) {
                        assert!(bytes <= Target(target).max_shared_bytes() as usize, "{config:?}");
                        assert!(config.split_k.splits * config.steps * config.tile_k() >= k);
                    }
                }
            }
        }
    }
}
