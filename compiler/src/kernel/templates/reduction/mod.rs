//! The template for reductions and pooling.
//!
//! A [group](ReductionGroups) of threads shares each result. Its *row* is the elements that go into
//! that result, wherever they lie in memory. A fusion may have many reductions of the same rows,
//! and the group makes a [pass](schedule) over its row for each level of dependence among them:
//!
//! ```text
//! for each pass:
//!     collect the totals of the pass before           cross_thread
//!     for each of this thread's vectors of the row:
//!         fold it into this thread's accumulators
//!         write the outputs that are as large as the input
//!     reduce within the warp, publish, synchronise    cross_thread
//! one thread collects the last totals, and writes the outputs for each result
//! ```
//!
//! The inner loops are [unrolled](super::memory_bound), to keep loads in flight. If a row fits the
//! group's registers they are unrolled fully, and each element is loaded only once however many
//! passes there are.
//!
//! Reductions down the columns can come along, as in the gradient of a layer norm. Then a group
//! takes a *stack* of consecutive rows in turn, and each thread keeps a sum for each of its own
//! columns.

mod cross_thread;
mod schedule;

use super::Template;
use super::memory_bound::{Loads, MemoryBound, MemoryConfig, UnrolledLoop};
use crate::analysis::reduction::{ReductionDirection, ReductionGroups};
use crate::index::maps::{SourcePoint, reshape};
use crate::index::{Guard, Index, Rows};
use crate::kernel::emit::reducer::{Tuple, TupleReducer};
use crate::kernel::emit::{Emitter, Fused, FusionEvaluator, GuardedIndex, Unroll};
use crate::ops::{Binary, Elementwise, Extent, Movement, Op, Window};
use crate::options::{BLOCK_THREADS, WARP_SIZE};
use crate::{GpuInfo, Graph, Value};
use cross_thread::{GroupReduction, ThreadPosition, exchange_bytes};
use minxla_ptx::Target;
use schedule::{ReductionSchedule, RowPass};

/// How many elements of each array a thread may keep in registers from one pass to the next.
const MAX_CACHED_ELEMENTS: usize = 32;
/// The largest window whose taps are unrolled, so that their offsets are constants.
const MAX_UNROLLED_TAPS: usize = 9;
/// The groups of a column reduction that a block has side by side. Their vectors fill two sectors.
const MIN_COLUMN_GROUPS: usize = 4;
/// A smaller matrix has too few rows to give each group several.
const MIN_MATRIX_SIDE: usize = 128;

/// Which elements go into each result.
enum ReductionDomain {
    Axes(Rows),
    Windows { sizes: Vec<usize>, windows: Vec<Window> },
}

impl ReductionDomain {
    fn of(graph: &Graph, reducers: &[TupleReducer]) -> Self {
        // If rows and columns are both reduced, the groups follow the rows.
        let all_rows = reducers.iter().filter_map(|reducer| Rows::of(graph, reducer.hero));
        if let Some(rows) = all_rows.max_by_key(Rows::are_contiguous) {
            return Self::Axes(rows);
        }
        debug_assert_eq!(reducers.len(), 1, "a reduction over windows shares no fusion");
        match graph[reducers[0].hero].op.extent() {
            Some(Extent::Windows(sizes, windows)) => Self::Windows { sizes, windows },
            Some(Extent::Axes(_)) | None => unreachable!("a reduction with no rows has windows"),
        }
    }

    fn rows(&self) -> Option<&Rows> {
        match self {
            Self::Axes(rows) => Some(rows),
            Self::Windows { .. } => None,
        }
    }
}

/// An element of the input, by the result that it goes into.
struct RowElement {
    result: Index,
    /// Its place among the elements of that result.
    offset: Index,
}

/// A thread's accumulators for one column reduction: a tuple for each element of each of its
/// vectors.
type ColumnAccumulators = Vec<Vec<Tuple>>;

/// A reduction whose warps have published their totals, with those of this warp.
struct Published<'a> {
    reduction: &'a GroupReduction<'a>,
    warp_totals: Vec<Tuple>,
}

pub(super) struct ReductionTemplate<'g> {
    fused: Fused<'g>,
    domain: ReductionDomain,
    groups: ReductionGroups,
    schedule: ReductionSchedule<'g>,
    /// How many rows a group takes in turn. It is 1 unless columns are reduced too.
    stack_height: usize,
    /// How many of its vectors a thread loads together.
    unroll: usize,
}

impl<'g> ReductionTemplate<'g> {
    pub fn new(fused: Fused<'g>, gpu: GpuInfo) -> Self {
        let graph = fused.graph;
        let reducers = TupleReducer::all(graph);
        let domain = ReductionDomain::of(graph, &reducers);
        let results = match &domain {
            ReductionDomain::Axes(rows) => rows.results(),
            ReductionDomain::Windows { .. } => graph[reducers[0].hero].ty.len(),
        };
        let schedule = ReductionSchedule::new(graph, reducers, domain.rows(), results);
        let stack_height = schedule
            .column_reducers
            .first()
            .and_then(|columns| domain.rows()?.stacked_by(&Rows::of(graph, columns.hero)?));
        debug_assert_eq!(stack_height.is_some(), !schedule.column_reducers.is_empty());

        let first = &graph[schedule.passes[0].reductions[0].reducer.hero];
        let max_width = fused.vector_width(&graph[first.args[0]].ty);
        let mut groups = match &domain {
            // To keep the order, each thread takes a stretch of the row for itself. Its neighbours
            // then read elsewhere, so it needs two vectors to use a whole sector.
            ReductionDomain::Axes(rows) if rows.are_contiguous() && !schedule.is_commutative() => {
                ReductionGroups::over_axes(rows, 2 * max_width, gpu.sm_count)
            }
            ReductionDomain::Axes(rows) if is_matrix_vector_product(graph, &schedule, rows) => {
                ReductionGroups::over_axes(rows, max_width, gpu.sm_count)
                    .sharing_a_vector(gpu.sm_count)
            }
            ReductionDomain::Axes(rows) => {
                ReductionGroups::over_axes(rows, max_width, gpu.sm_count)
            }
            ReductionDomain::Windows { sizes, .. } => {
                let taps = sizes.iter().product();
                ReductionGroups::over_windows(results, taps, max_width, gpu.sm_count)
            }
        };
        if stack_height.is_some() {
            // The largest group leaves each thread the fewest columns to keep sums for.
            let vectors = groups.length / groups.vector_width;
            groups.group_size = vectors.next_power_of_two().min(BLOCK_THREADS);
        } else if domain.rows().is_none() && !schedule.is_commutative() {
            // A window that must be folded in order is left to one thread.
            groups.group_size = 1;
        }

        // Give up vector width, and then threads, until the exchanges fit any GPU's shared memory.
        while !exchanges_fit(&schedule, groups) {
            if groups.rows_per_group > 1 {
                groups.rows_per_group /= 2;
            } else if groups.results_per_group() > 1 {
                groups.vector_width /= 2;
            } else {
                groups.group_size /= 2;
            }
        }
        let stack_height = stack_height.unwrap_or(1);
        let mut template = Self { fused, domain, groups, schedule, stack_height, unroll: 1 };

        // Narrow elements make for few vectors of columns, and so perhaps for too few blocks.
        if template.loads().fill(gpu) && template.blocks() < gpu.sm_count {
            template.resize_groups(2 * groups.group_size);
        }
        template.unroll = template.planned_unroll(gpu);
        template
    }

    fn loads(&self) -> Loads<'g> {
        let ReductionGroups { results, length, .. } = self.groups;
        let vector_width = self.groups.elements_per_step();
        Loads { fused: self.fused, elements: results.saturating_mul(length), vector_width }
    }

    /// Gives each group the nearest number of threads to `wanted` that suits the fusion.
    fn resize_groups(&mut self, wanted: usize) {
        let groups = self.groups;
        let is_ordered_window = self.domain.rows().is_none() && !self.schedule.is_commutative();
        if is_ordered_window || !self.schedule.column_reducers.is_empty() {
            return;
        }
        let (min_size, max_size) = match groups.direction {
            ReductionDirection::Row => (WARP_SIZE, BLOCK_THREADS),
            ReductionDirection::Column => (1, BLOCK_THREADS / MIN_COLUMN_GROUPS),
        };
        let vectors = (groups.length / groups.elements_per_result()).next_power_of_two();
        let min_size = min_size.min(groups.group_size);
        let max_size = max_size.min(vectors).max(groups.group_size);
        let resized = ReductionGroups { group_size: wanted.clamp(min_size, max_size), ..groups };
        if exchanges_fit(&self.schedule, resized) {
            self.groups = resized;
        }
    }

    /// Unrolls fully where that keeps a row in registers, or makes the offsets of taps constant.
    fn planned_unroll(&self, gpu: GpuInfo) -> usize {
        let iterations = self.groups.iterations();
        let unrolls_fully = match self.domain {
            ReductionDomain::Axes(_) => {
                let fits_registers = iterations * self.groups.vector_width <= MAX_CACHED_ELEMENTS;
                let has_columns = !self.schedule.column_reducers.is_empty();
                has_columns || self.schedule.passes.len() > 1 && fits_registers
            }
            ReductionDomain::Windows { .. } => iterations <= MAX_UNROLLED_TAPS,
        };
        if unrolls_fully {
            return iterations.max(1);
        }
        self.loads().planned_unroll(self.blocks(), gpu).min(iterations).max(1)
    }

    /// The elements of this thread's vector number `iteration`, if its group starts at
    /// `first_result`.
    fn vector_elements(
        &self,
        at: &ThreadPosition,
        first_result: &Index,
        iteration: &Index,
    ) -> Vec<RowElement> {
        let groups = self.groups;
        // Threads take vectors in turn, so that loads coalesce, unless that would mix up the order.
        let vector = if self.schedule.is_commutative() {
            iteration * groups.group_size + &at.rank
        } else {
            &at.rank * groups.iterations() + iteration
        };
        let per_result = groups.elements_per_result();
        let element = |number: usize| RowElement {
            result: first_result + number % groups.results_per_group(),
            offset: &vector * per_result + number / groups.results_per_group(),
        };
        (0..groups.elements_per_step()).map(element).collect()
    }

    /// Where `elements` are in the input of `reducer`. A guard fails past the end of a row, and in
    /// the padding of a window.
    fn sources(&self, reducer: &TupleReducer, elements: &[RowElement]) -> Vec<SourcePoint> {
        let shape = reducer.input_shape();
        let source = |RowElement { result, offset }: &RowElement| {
            let mut source = match &self.domain {
                ReductionDomain::Axes(rows) => {
                    SourcePoint::new(reshape(&rows.point(result, offset), &rows.shape, shape))
                }
                ReductionDomain::Windows { sizes, windows } => {
                    let window = result.unflatten(&self.fused.graph[reducer.hero].ty.shape);
                    let mut source = SourcePoint::new(window);
                    for (axis, tap) in offset.unflatten(sizes).iter().enumerate() {
                        source = source.slide(axis, windows[axis], tap, shape[axis]);
                    }
                    source
                }
            };
            source.guard = source.guard.within(offset, self.groups.length);
            source
        };
        elements.iter().map(source).collect()
    }

    /// Whether what one pass has loaded or computed is still in registers for the next.
    fn is_fully_unrolled(&self) -> bool {
        self.unroll >= self.groups.iterations()
    }

    /// Where `elements` are in an output that is as large as the input.
    fn positions(&self, elements: &[RowElement]) -> Vec<GuardedIndex> {
        let Some(rows) = self.domain.rows() else { return Vec::new() };
        elements.iter().map(|element| input_position(rows, element)).collect()
    }

    /// Starts the loads that `pass` needs for one vector of `elements`.
    fn prefetch(
        &self,
        e: &mut Emitter,
        evaluator: &mut FusionEvaluator,
        pass: &RowPass,
        elements: &[RowElement],
    ) {
        for GroupReduction { reducer, .. } in &pass.reductions {
            let sources = self.sources(reducer, elements);
            reducer.prefetch(e, evaluator, &Vec::from_iter(sources.into_iter().map(|it| it.point)));
        }
        evaluator.prefetch_outputs(e, &pass.outputs, &self.positions(elements));
    }

    /// All the passes for the results from `first_result`.
    fn emit_row(
        &self,
        e: &mut Emitter,
        at: &ThreadPosition,
        first_result: &Index,
        columns: &[ColumnAccumulators],
    ) {
        let mut evaluator = self.fused.evaluator();
        // A load that only a later pass needs would otherwise wait for a barrier.
        if self.is_fully_unrolled() {
            e.repeat(self.groups.iterations(), Unroll::Always, |e, iteration| {
                let elements = self.vector_elements(at, first_result, &iteration);
                for pass in &self.schedule.passes {
                    self.prefetch(e, &mut evaluator, pass, &elements);
                }
            });
        }
        let mut published = Vec::new();
        for pass in &self.schedule.passes {
            collect_totals(e, &mut evaluator, at, published);
            published = self.emit_pass(e, &mut evaluator, at, first_result, pass);
        }

        for (reducer, accumulators) in self.schedule.column_reducers.iter().zip(columns) {
            for (iteration, accumulators) in accumulators.iter().enumerate() {
                let elements = self.vector_elements(at, first_result, &iteration.into());
                reducer.accumulate(
                    e,
                    &mut evaluator,
                    &self.sources(reducer, &elements),
                    accumulators,
                );
            }
        }

        // Only the thread that writes the results needs the totals of the last pass.
        let is_writer = Guard::is_zero(&at.rank).within(first_result, self.groups.results);
        e.when(&is_writer, |e| {
            collect_totals(e, &mut evaluator, at, published);
            let results = 0..self.groups.results_per_group();
            let positions = Vec::from_iter(results.map(|it| GuardedIndex::from(first_result + it)));
            evaluator.store(e, &self.schedule.result_outputs, &positions);
        });
    }

    /// One pass over a row, up to the point where its totals can be collected.
    fn emit_pass<'a>(
        &self,
        e: &mut Emitter,
        evaluator: &mut FusionEvaluator,
        at: &ThreadPosition,
        first_result: &Index,
        pass: &'a RowPass,
    ) -> Vec<Published<'a>> {
        let mut accumulators = Vec::new();
        for GroupReduction { reducer, .. } in &pass.reductions {
            accumulators.push(reducer.accumulators(e, evaluator, self.groups.results_per_group()));
        }

        let groups = self.groups;
        let elements_per_iteration = groups.group_size * groups.elements_per_result();
        let vectors = UnrolledLoop {
            iterations: groups.iterations(),
            is_ragged: !groups.length.is_multiple_of(elements_per_iteration),
            unroll: self.unroll,
        };
        vectors.emit(e, |e, iterations| {
            // What is evaluated inside a loop must be forgotten at its end.
            let evaluator =
                if self.is_fully_unrolled() { &mut *evaluator } else { &mut evaluator.fork() };
            let vector = |iteration| self.vector_elements(at, first_result, iteration);
            let vectors = Vec::from_iter(iterations.iter().map(vector));
            for elements in &vectors {
                self.prefetch(e, evaluator, pass, elements);
            }
            for elements in &vectors {
                for (reduction, own) in pass.reductions.iter().zip(&accumulators) {
                    let sources = self.sources(&reduction.reducer, elements);
                    reduction.reducer.accumulate(e, evaluator, &sources, own);
                }
                evaluator.store(e, &pass.outputs, &self.positions(elements));
            }
        });

        let mut published = Vec::new();
        for (reduction, partials) in pass.reductions.iter().zip(accumulators) {
            published
                .push(Published { reduction, warp_totals: reduction.publish(e, at, partials) });
        }
        if !published.is_empty() {
            at.sync(e);
        }
        published
    }

    /// Writes the outputs of the column reductions, once the group has finished its `stack`.
    fn store_columns(
        &self,
        e: &mut Emitter,
        at: &ThreadPosition,
        stack: &Index,
        columns: &[ColumnAccumulators],
    ) {
        let ReductionGroups { results: rows, length, .. } = self.groups;
        for iteration in 0..self.groups.iterations() {
            let mut evaluator = self.fused.evaluator();
            for (reducer, accumulators) in self.schedule.column_reducers.iter().zip(columns) {
                evaluator.define_heroes(reducer.results(e, &accumulators[iteration]));
            }
            // These outputs have one row for each stack.
            let position = |RowElement { offset, .. }| GuardedIndex {
                guard: Guard::below(stack, rows / self.stack_height).within(&offset, length),
                index: stack * length + offset,
            };
            let elements = self.vector_elements(at, stack, &iteration.into());
            let positions = Vec::from_iter(elements.into_iter().map(position));
            evaluator.store(e, &self.schedule.column_outputs, &positions);
        }
    }
}

/// Whether a fusion only sums many long `rows` of products, each with one and the same vector.
fn is_matrix_vector_product(graph: &Graph, schedule: &ReductionSchedule, rows: &Rows) -> bool {
    let [RowPass { reductions, outputs }] = &schedule.passes[..] else { return false };
    let is_vector = |factor: &Value| {
        matches!(graph[*factor].op, Op::Movement(Movement::Broadcast { .. }))
            && graph[graph[*factor].args[0]].ty.len() == rows.length()
    };
    let is_product = |reduction: &GroupReduction| {
        let terms = &graph[graph[reduction.reducer.hero].args[0]];
        terms.op == Op::Elementwise(Elementwise::Binary(Binary::Mul))
            && terms.args.iter().any(is_vector)
    };
    let is_large = rows.results().min(rows.length()) >= MIN_MATRIX_SIDE;
    is_large && rows.are_contiguous() && outputs.is_empty() && reductions.iter().all(is_product)
}

/// Makes the results of some reductions known to `evaluator`.
fn collect_totals(
    e: &mut Emitter,
    evaluator: &mut FusionEvaluator,
    at: &ThreadPosition,
    published: Vec<Published>,
) {
    for Published { reduction, warp_totals } in published {
        let totals = reduction.collect(e, at, warp_totals);
        evaluator.define_heroes(reduction.reducer.results(e, &totals));
    }
}

/// The row-major position of `element` in an array as large as the input.
fn input_position(rows: &Rows, RowElement { result, offset }: &RowElement) -> GuardedIndex {
    GuardedIndex {
        index: rows.position(result, offset),
        guard: Guard::below(result, rows.results()).within(offset, rows.length()),
    }
}

/// Whether the exchanges of `groups` fit any GPU's shared memory.
fn exchanges_fit(schedule: &ReductionSchedule, groups: ReductionGroups) -> bool {
    schedule.exchanges * exchange_bytes(groups) <= Target::DEFAULT_SHARED_BYTES as usize
}

impl MemoryBound for ReductionTemplate<'_> {
    fn config(&self) -> MemoryConfig {
        MemoryConfig { group_size: self.groups.group_size, unroll: self.unroll }
    }

    fn configure(&mut self, wanted: MemoryConfig) {
        // The accumulators of columns are registers, which only unrolled code can name.
        if self.schedule.column_reducers.is_empty() {
            let max_unroll = self.loads().max_unroll().max(self.unroll);
            self.resize_groups(wanted.group_size);
            self.unroll = wanted.unroll.min(max_unroll).min(self.groups.iterations()).max(1);
        }
    }
}

impl Template for ReductionTemplate<'_> {
    fn name(&self) -> &'static str {
        match self.domain {
            ReductionDomain::Axes(_) => "reduce",
            ReductionDomain::Windows { .. } => "pool",
        }
    }

    fn blocks(&self) -> usize {
        self.groups.blocks().div_ceil(self.stack_height)
    }

    fn shared_bytes(&self) -> usize {
        self.schedule.exchanges * exchange_bytes(self.groups)
    }

    fn emit(&self, e: &mut Emitter, block: &Index, thread: &Index) {
        let groups = self.groups;
        let at = ThreadPosition::new(groups, thread);
        let group = block * groups.groups_per_block() + &at.group;

        let evaluator = self.fused.evaluator();
        let mut columns: Vec<ColumnAccumulators> = Vec::new();
        for reducer in &self.schedule.column_reducers {
            let for_vector = |_| reducer.accumulators(e, &evaluator, groups.vector_width);
            columns.push((0..groups.iterations()).map(for_vector).collect());
        }

        e.repeat(self.stack_height, Unroll::Never, |e, row_in_stack| {
            let first_result =
                (&group * self.stack_height + row_in_stack) * groups.results_per_group();
            self.emit_row(e, &at, &first_result, &columns);
            // The next row publishes its totals in the same exchanges.
            if self.stack_height > 1 {
                at.sync(e);
            }
        });
        if !columns.is_empty() {
            self.store_columns(e, &at, &group, &columns);
        }
    }
}
