//! One warp's rows: turning their scores into weights, and storing their sums. `wgmma` and `mma.sync`
//! lay out a warp's accumulators alike, and `fma` has [a layout of its own](FmaLanes).

use super::config::Multiplier;
use super::fma::FmaLanes;
use super::softmax::{SoftmaxRow, float, power, reduce_across_lanes};
use super::view::StoredSum;
use super::walk::Visit;
use super::{AttentionTemplate, RowTile};
use crate::analysis::attention::ScoreIndex;
use crate::analysis::contraction::{MN, MmaType};
use crate::analysis::reduction::dividing_width;
use crate::index::{Guard, Index};
use crate::kernel::emit::{
    ArrayPointer, Emitter, GuardedIndex, PtxValue, VECTOR_BYTES, Vector, scalar,
};
use crate::kernel::tile::Mma;
use crate::kernel::tile::atom::{MmaAtom, QUAD};
use crate::kernel::tile::epilogue::StagedReader;
use crate::kernel::tile::mma_sync::{AccumulatorRow, OperandFragments, WarpMma};
use crate::ops::{Attention, Binary, Softmax};
use crate::options::WARP_SIZE;
use crate::{DType, Graph, Value};
use foldhash::HashMap;
use minxla_ptx::{Modifier, Opcode, Type};

pub(super) struct WarpRows<'a> {
    template: &'a AttentionTemplate<'a>,
    tile: &'a RowTile,
    /// Its number among the warps with other rows, and among those with other columns of its own.
    warp: Index,
    pub column_warp: Index,
    lane: Index,
    /// Its layout, unless that is the tensor cores'.
    fma: Option<FmaLanes>,
    /// For an online softmax, the state of each of the lane's rows.
    softmax: Vec<SoftmaxRow>,
    /// The accumulators of each sum.
    pub sums: Vec<Vector>,
}

/// Which scores a lane has in one step.
struct StepScores<'a> {
    indices: &'a [ScoreIndex],
    stage: Index,
}

/// What the scores of one step come to.
pub(super) struct StepWeights {
    /// Those of each sum, in f32.
    pub weights: Vec<Vector>,
    /// For an online softmax, what each row's sums must be multiplied by before these are added.
    corrections: Vector,
}

/// The state of an online softmax in one row, over the columns that a warp has seen.
pub(super) struct PartialRow {
    /// The row, within the block's tile.
    pub row: Index,
    pub max: PtxValue,
    pub total: PtxValue,
    /// Whether this is the one lane that speaks for those two.
    pub leads: Guard,
    /// Some features of the sum. Of all the lanes for which `has_sums` holds, one has each.
    pub features: Vec<Index>,
    pub sums: Vector,
    pub has_sums: Guard,
}

impl<'a> WarpRows<'a> {
    pub fn new(
        e: &mut Emitter,
        template: &'a AttentionTemplate,
        tile: &'a RowTile,
        warp: Index,
        lane: Index,
    ) -> Self {
        let AttentionTemplate { view, config, .. } = template;
        let (column_warp, warp) = match config.split {
            Some(_) => warp.divide(config.row_warps()),
            None => (0.into(), warp),
        };
        let fma = (config.multiplier == Multiplier::Fma).then(|| FmaLanes::new(view, config.rows));
        let mut rows = Self {
            template,
            tile,
            warp,
            column_warp,
            lane,
            fma,
            softmax: Vec::new(),
            sums: Vec::new(),
        };
        if view.attention.softmax != Softmax::Given {
            let lane_bits = fma.map_or(0..QUAD.ilog2(), FmaLanes::column_bits);
            let own = rows.score_rows().into_iter();
            rows.softmax = own.map(|row| SoftmaxRow::new(e, row, lane_bits.clone())).collect();
        }
        for sum in 0..view.values().len() {
            let count = rows.sum_positions(sum).len();
            rows.sums.push(e.variables(float(0.0), count));
        }
        rows
    }

    /// The first of this warp's columns in a step.
    pub fn first_column(&self) -> Index {
        &self.column_warp * self.template.config.warp_columns()
    }

    fn mma(&self, ty: MmaType, first_column: Index, columns: usize) -> WarpMma {
        let rows = self.template.config.warp_rows();
        WarpMma {
            atom: MmaAtom::of(ty),
            origin: MN { m: &self.warp * rows, n: first_column },
            extent: MN { m: rows, n: columns },
            lane: self.lane.clone(),
        }
    }

    /// This warp's part of one `product` that gives scores.
    pub fn score_mma(&self, product: usize) -> WarpMma {
        let ty = self.template.tiles.resident[product].matrix.mma_type();
        self.mma(ty, self.first_column(), self.template.config.warp_columns())
    }

    /// Where a lane's scores are in a step, which is the same for every product.
    fn score_positions(&self) -> Vec<MN<Index>> {
        match self.fma {
            Some(lanes) => lanes.score_positions(&self.lane, &self.first_column()),
            None => self.score_mma(0).accumulator_positions(),
        }
    }

    fn score_rows(&self) -> Vec<AccumulatorRow> {
        AccumulatorRow::all(self.score_positions())
    }

    /// This warp's part of one `sum`.
    pub fn sum_mma(&self, sum: usize) -> WarpMma {
        let ty = self.template.view.values()[sum].mma_type();
        self.mma(ty, 0.into(), self.template.tiles.values[sum].layout.rows)
    }

    /// The row and the feature of each of a lane's accumulators for one `sum`.
    fn sum_positions(&self, sum: usize) -> Vec<MN<Index>> {
        match self.fma {
            Some(lanes) => lanes.sum_positions(&self.lane, self.template.view.values()[sum]),
            None => self.sum_mma(sum).accumulator_positions(),
        }
    }

    /// The first score in a `row` of the block's tile.
    fn row_start(&self, row: &Index) -> ScoreIndex {
        ScoreIndex {
            batch: self.tile.batch.clone(),
            row: &self.tile.first_row + row,
            ..ScoreIndex::default()
        }
    }

    /// Applies the attention's function to the `scores` of each product in one `visit`.
    pub fn weigh(&self, e: &mut Emitter, scores: &[Vector], visit: &Visit) -> StepWeights {
        let view = &self.template.view;
        let attention = view.attention;
        let scale = attention.scale.to_f64();
        let function = match &attention.mask {
            Some(mask) if !visit.is_masked => &mask.unmasked,
            _ => &attention.function,
        };
        let mut indices = Vec::new();
        for at in self.score_positions() {
            let column = &visit.step * self.template.config.columns + at.n;
            indices.push(ScoreIndex {
                group: visit.group.clone(),
                column,
                ..self.row_start(&at.m)
            });
        }
        let step = StepScores { indices: &indices, stage: self.template.stage(visit) };

        // The columns that only fill the last step must get no weight.
        let within_row = |e: &mut Emitter, elements: &mut [PtxValue], otherwise: f64| {
            if !visit.is_masked {
                return;
            }
            for (element, at) in elements.iter_mut().zip(&indices) {
                let exists = Guard::below(&at.column, view.columns);
                *element = e.select_where(&exists, *element, float(otherwise));
            }
        };

        // The power is not known yet, and the logit does not need it.
        let mut known = vec![Vector::new()];
        known.extend(scores.iter().map(|all| all.iter().map(|&score| e.b.settle(score)).collect()));
        let mut logits = self.evaluate(e, function, 0, &known, &step);

        let mut corrections = Vector::new();
        if let Some(max) = view.args.max {
            let maxima = self.load(e, max, &step);
            for (logit, max) in logits.iter_mut().zip(maxima) {
                *logit = power(e.b, *logit, max, scale);
            }
        } else {
            within_row(e, &mut logits, f64::NEG_INFINITY);
            corrections.extend(self.softmax.iter().map(|row| row.update(e.b, &mut logits, scale)));
        }
        known[0] = logits;

        let outputs = 1..function.outputs.len();
        let mut weights =
            Vec::from_iter(outputs.map(|it| self.evaluate(e, function, it, &known, &step)));
        for (number, stored) in weights.split_off(self.sums.len()).into_iter().enumerate() {
            self.store_scores(e, number, &stored, &indices);
        }
        for weights in &mut weights {
            // An online softmax has made those powers 0 already.
            if view.args.max.is_some() || *weights != known[0] {
                within_row(e, weights, 0.0);
            }
        }
        if view.keeps_zeros() {
            // This `max` drops a NaN, which would spoil a sum of zeros.
            for correction in &mut corrections {
                *correction = e.b.op(Opcode::Max, &[], &[*correction, float(0.0)]);
            }
        }
        StepWeights { weights, corrections }
    }

    /// One `output` of `function` for each score. `known` has its leading parameters, and the rest
    /// are the attention's inputs.
    fn evaluate(
        &self,
        e: &mut Emitter,
        function: &Graph,
        output: usize,
        known: &[Vector],
        step: &StepScores,
    ) -> Vector {
        let (part, parameters) = function.extract_from_parameters(&[function.outputs[output]]);
        let mut args = Vec::new();
        for parameter in parameters.into_iter().map(Value::index) {
            args.push(match known.get(parameter) {
                Some(elements) => elements.clone(),
                None => self.load(e, self.template.view.args.inputs[parameter - known.len()], step),
            });
        }
        let at = |score: usize| Vec::from_iter(args.iter().map(|arg| arg[score]));
        (0..step.indices.len()).map(|score| scalar::call(e.b, &part, &at(score))[0]).collect()
    }

    /// The element of `arg` for each score.
    fn load(&self, e: &mut Emitter, arg: Value, step: &StepScores) -> Vector {
        let AttentionTemplate { view, tiles, .. } = self.template;
        if let Some(staged) = tiles.inputs.iter().find(|input| input.value == arg) {
            let positions = self.score_positions();
            // A lane's two rows have the same columns, and so share their loads.
            let own_row = positions.iter().filter(|at| at.m == positions[0].m);
            let columns = Vec::from_iter(own_row.map(|at| &at.n));
            let elements =
                Vec::from_iter(columns.iter().map(|column| staged.position(&step.stage, column)));
            let loaded = ArrayPointer::shared(e, staged.dtype).load(e, &elements);
            let by_column = HashMap::<_, _>::from_iter(columns.into_iter().zip(loaded));
            return positions.iter().map(|at| by_column[&at.n]).collect();
        }
        view.fused.evaluator().evaluate(e, arg, step.indices.iter().map(|at| view.point(arg, at)))
    }

    fn store_scores(
        &self,
        e: &mut Emitter,
        number: usize,
        elements: &[PtxValue],
        indices: &[ScoreIndex],
    ) {
        let view = &self.template.view;
        let Some(output) = view.output(self.sums.len() + number) else { return };
        let layout = &view.attention.stores[number];
        let destination = |at: &ScoreIndex| GuardedIndex {
            index: view.position(layout, at),
            guard: Guard::below(&at.row, view.rows).within(&at.column, view.columns),
        };
        let from = if layout.dtype.is_float() { DType::F32 } else { layout.dtype };
        let rounded =
            Vec::from_iter(elements.iter().map(|&it| scalar::convert(e.b, it, from, layout.dtype)));
        view.fused.output(e, output).store(
            e,
            &Vec::from_iter(indices.iter().map(destination)),
            &rounded,
        );
    }

    /// Makes the sums ready for the weights of one more `step`, and returns those as left operands:
    /// for each sum, the fragments of each atom along the columns.
    pub fn prepare_sums(&self, e: &mut Emitter, step: &StepWeights) -> Vec<Vec<OperandFragments>> {
        let mut operands = Vec::new();
        for (sum, weights) in step.weights.iter().enumerate() {
            self.correct_sum(e, sum, step);
            let mma = self.sum_mma(sum);
            let dtype = self.template.tiles.values[sum].layout.dtype;
            let offsets = mma.k_offsets(self.template.config.warp_columns());
            operands
                .push(offsets.map(|k| mma.lhs_from_accumulators(e, weights, dtype, k)).collect());
        }
        operands
    }

    /// Makes one `sum` ready for the weights of one more `step`.
    pub fn correct_sum(&self, e: &mut Emitter, sum: usize, step: &StepWeights) {
        self.scale_rows(e, sum, &step.corrections);
    }

    fn scale_rows(&self, e: &mut Emitter, sum: usize, factors: &[PtxValue]) {
        for (row, &factor) in AccumulatorRow::all(self.sum_positions(sum)).iter().zip(factors) {
            for &register in &row.registers {
                let accumulator = self.sums[sum][register];
                e.b.update(accumulator, |b| b.mul(accumulator, factor));
            }
        }
    }

    /// Whether a row of this lane would give weight to the steps that its mask hides.
    pub fn weighs_hidden_steps(&self, e: &mut Emitter) -> PtxValue {
        let view = &self.template.view;
        let logit = self.template.finite_hidden_logit().map_or(f64::NEG_INFINITY, |it| it.to_f64());
        let mut any = PtxValue::constant(Type::Pred, 0);
        for (state, row) in self.softmax.iter().zip(self.score_rows()) {
            let is_done = state.gives_no_weight(e.b, logit, view.attention.scale.to_f64());
            let mut weighs = e.b.bitwise(Opcode::Not, &[is_done]);
            if let Some(exists) = e.predicate(&Guard::below(&self.row_start(&row.m).row, view.rows))
            {
                weighs = e.b.bitwise(Opcode::And, &[weighs, exists]);
            }
            any = e.b.bitwise(Opcode::Or, &[any, weighs]);
        }
        any
    }

    /// What the warp has found so far in each of this lane's rows. It can go on afterwards.
    pub fn partial_rows(&self, e: &mut Emitter) -> Vec<PartialRow> {
        // Tensor cores have summed over the columns of all lanes already.
        let (row_lanes, summed_bits, has_sums) = match self.fma {
            Some(lanes) => {
                (WARP_SIZE, lanes.column_bits(), Guard::below(&self.lane, lanes.per_column))
            }
            None => (QUAD, 0..0, Guard::default()),
        };
        let positions = self.sum_positions(0);
        let mut partials = Vec::new();
        for (state, row) in self.softmax.iter().zip(AccumulatorRow::all(positions.clone())) {
            let mut sums = Vector::new();
            for &register in &row.registers {
                let own = e.b.settle(self.sums[0][register]);
                sums.push(reduce_across_lanes(e.b, Binary::Add, own, summed_bits.clone()));
            }
            partials.push(PartialRow {
                row: row.m,
                max: state.max,
                total: state.total(e.b),
                leads: Guard::is_zero(&self.lane.remainder(row_lanes)),
                features: row.registers.iter().map(|&it| positions[it].n.clone()).collect(),
                sums,
                has_sums: has_sums.clone(),
            });
        }
        partials
    }

    /// The epilogue. It stages the sums in the place of the tiles, which every warp must be done with.
    pub fn finish(&self, e: &mut Emitter) {
        let attention = self.template.view.attention;
        let totals = Vec::from_iter(self.softmax.iter().map(|row| row.total(e.b)));
        let maxima = Vec::from_iter(self.softmax.iter().map(|row| row.max));
        if !self.softmax.is_empty() {
            self.store_statistic(e, Attention::MAX_RESULT, &maxima);
            self.store_statistic(e, Attention::TOTAL_RESULT, &totals);
        }

        for (number, sum) in attention.sums.iter().enumerate() {
            let scale = float(sum.scale.to_f64());
            let mut factors = vec![scale; self.score_rows().len()];
            for (factor, &total) in factors.iter_mut().zip(&totals) {
                let reciprocal = e.b.op(Opcode::Rcp, &[Modifier::Rn], &[total]);
                *factor = e.b.mul(reciprocal, scale);
            }
            let unscaled = Vec::from_iter(self.sums[number].iter().map(|&it| e.b.settle(it)));
            self.scale_rows(e, number, &factors);
            if self.template.view.keeps_zeros() {
                for (&accumulator, before) in self.sums[number].iter().zip(unscaled) {
                    let is_zero = e.b.compare(Modifier::Eq, before, float(0.0));
                    e.b.update(accumulator, |b| b.select(is_zero, before, accumulator));
                }
            }
        }
        for stored in self.template.view.stored_sums() {
            self.store_sum(e, &stored);
        }
    }

    /// Stores one element for each of the lane's rows, if that `result` is used.
    fn store_statistic(&self, e: &mut Emitter, result: usize, elements: &[PtxValue]) {
        let view = &self.template.view;
        let Some(output) = view.output(result) else { return };
        let layout = view.statistics_layout();
        for (row, &element) in self.score_rows().iter().zip(elements) {
            let at = self.row_start(&row.m);
            let guard = Guard::below(&at.row, view.rows).within(&self.lane.remainder(QUAD), 1);
            let destination = GuardedIndex { index: view.position(&layout, &at), guard };
            view.fused.output(e, output).store_scalar(e, destination, element);
        }
    }

    fn store_sum(&self, e: &mut Emitter, &StoredSum { sum, output, ref layout }: &StoredSum) {
        let AttentionTemplate { view, config, .. } = self.template;
        let values = view.values()[sum];
        let mut staging = config.staging(values, layout.dtype);
        staging.start = &self.warp * (config.staging_bytes(view) / layout.dtype.bytes());

        // A tile of values may have more padding than is worth staging.
        let mma = WarpMma { origin: MN::from_fn(|_| 0.into()), ..self.sum_mma(sum) };
        let mut positions = Vec::new();
        let mut results = Vector::new();
        for (at, &accumulator) in mma.accumulator_positions().into_iter().zip(&self.sums[sum]) {
            if Guard::below(&at.n, staging.extent.n).always_holds() {
                results.push(scalar::convert(e.b, accumulator, DType::F32, layout.dtype));
                positions.push(at);
            }
        }
        staging.write(e, &positions, &results);
        e.b.warp_barrier();

        let max_width = dividing_width(VECTOR_BYTES / layout.dtype.bytes(), values.width);
        let reader = StagedReader {
            thread: &self.lane,
            threads: WARP_SIZE,
            max_width,
            max_batch: 4 * max_width,
        };
        staging.for_each_batch(e, &reader, |e, positions, results| {
            let destination = |at: &MN<Index>| {
                let row = self.row_start(&(&self.warp * config.warp_rows() + &at.m));
                GuardedIndex {
                    index: view.position(layout, &row) * values.width + &at.n,
                    guard: Guard::below(&row.row, view.rows).within(&at.n, values.width),
                }
            };
            view.fused.output(e, output).store(
                e,
                &Vec::from_iter(positions.iter().map(destination)),
                &results,
            );
        });
        e.b.warp_barrier();
    }
}
