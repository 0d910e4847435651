//! How a reduction or a scan combines its elements, whether by a single operation or by a body.
//!
//! A variadic reduction, such as an argmax, combines several arrays at once. So everything here
//! works on *tuples*, with one element of each array.

use super::{Emitter, FusionEvaluator, PtxValue, Vector, scalar};
use crate::analysis::heroes;
use crate::index::maps::{Point, SourcePoint, reshape};
use crate::index::{Guard, Index, Rows};
use crate::ops::{Binary, Compound, Fold, Op, Pool, Reduce};
use crate::{DType, Graph, Value};
use minxla_ptx::Builder;

/// One element of each of a reduction's arrays.
pub(crate) type Tuple = Vec<PtxValue>;

enum CombineRule<'g> {
    /// An operation that is associative and commutative.
    Binary(Binary),
    /// A function that is only known to be associative, and the values that are its identity.
    Body { body: &'g Graph, identity: &'g [Value] },
}

/// One reduction of a fusion.
pub(crate) struct TupleReducer<'g> {
    graph: &'g Graph,
    /// The node of its first result.
    pub hero: Value,
    arrays: &'g [Value],
    combiner: CombineRule<'g>,
    /// The types in which a tuple is accumulated.
    pub dtypes: Vec<DType>,
}

impl<'g> TupleReducer<'g> {
    /// A reducer for each hero of `graph`, all of which must be reductions.
    pub fn all(graph: &'g Graph) -> Vec<Self> {
        heroes(graph).map(|hero| Self::new(graph, hero)).collect()
    }

    /// The reducer of `hero`, which must be a reduction.
    pub fn new(graph: &'g Graph, hero: Value) -> Self {
        let node = &graph[hero];
        match (&node.op, node.op.compound()) {
            (&(Op::Reduce(Reduce { combiner, .. }) | Op::Pool(Pool { combiner, .. })), _) => Self {
                graph,
                hero,
                arrays: &node.args,
                combiner: CombineRule::Binary(combiner),
                dtypes: vec![node.ty.dtype.accumulator()],
            },
            (_, Some(Compound::Fold(Fold { body, .. }))) => {
                let (arrays, identity) = node.args.split_at(body.outputs.len());
                let dtypes = body.results().map(|ty| ty.dtype).collect();
                Self { graph, hero, arrays, combiner: CombineRule::Body { body, identity }, dtypes }
            }
            (other, _) => unreachable!("{} is no reduction", other.name()),
        }
    }

    /// The shape of the arrays that are reduced.
    pub fn input_shape(&self) -> &'g [usize] {
        &self.graph[self.arrays[0]].ty.shape
    }

    /// Where the element at `offset` in the row of `result` is in those arrays. The guard fails past
    /// the end of the row.
    pub fn source(&self, rows: &Rows, result: &Index, offset: &Index) -> SourcePoint {
        let point = reshape(&rows.point(result, offset), &rows.shape, self.input_shape());
        SourcePoint { point, guard: Guard::below(offset, rows.length()) }
    }

    /// Whether elements may be combined in any order.
    pub fn is_commutative(&self) -> bool {
        matches!(self.combiner, CombineRule::Binary(_))
    }

    /// `count` accumulators, each a tuple of variables that hold the identity.
    pub fn accumulators(
        &self,
        e: &mut Emitter,
        evaluator: &FusionEvaluator,
        count: usize,
    ) -> Vec<Tuple> {
        let mut accumulators = self.identities(e, evaluator, count);
        for value in accumulators.iter_mut().flatten() {
            *value = e.b.variable(*value);
        }
        accumulators
    }

    /// The identity, `count` times.
    pub fn identities(
        &self,
        e: &mut Emitter,
        evaluator: &FusionEvaluator,
        count: usize,
    ) -> Vec<Tuple> {
        let identities: Vec<Vector> = match self.combiner {
            CombineRule::Binary(op) => {
                let identity = op.identity(self.dtypes[0]).expect("a combiner has an identity");
                vec![vec![scalar::constant(identity); count]]
            }
            CombineRule::Body { identity, .. } => {
                let points = vec![Point::new(); count];
                identity
                    .iter()
                    .map(|&it| evaluator.fork().evaluate(e, it, points.clone()))
                    .collect()
            }
        };
        (0..count).map(|number| identities.iter().map(|it| it[number]).collect()).collect()
    }

    /// Starts the loads that the tuples at `points` need.
    pub fn prefetch(&self, e: &mut Emitter, evaluator: &mut FusionEvaluator, points: &[Point]) {
        for &array in self.arrays {
            evaluator.prefetch(e, array, points.iter().cloned());
        }
    }

    /// The tuple at each of `points`, in the types of the accumulators.
    pub fn load(
        &self,
        e: &mut Emitter,
        evaluator: &mut FusionEvaluator,
        points: &[Point],
    ) -> Vec<Tuple> {
        let mut tuples = vec![Tuple::new(); points.len()];
        for (&array, &dtype) in self.arrays.iter().zip(&self.dtypes) {
            let values = evaluator.evaluate(e, array, points.iter().cloned());
            for (tuple, value) in tuples.iter_mut().zip(values) {
                tuple.push(scalar::convert(e.b, value, self.graph[array].ty.dtype, dtype));
            }
        }
        tuples
    }

    /// Combines two tuples, of which `left` stands for the earlier elements.
    pub fn combine(&self, b: &mut Builder, left: &[PtxValue], right: &[PtxValue]) -> Tuple {
        match self.combiner {
            CombineRule::Binary(op) => {
                vec![scalar::binary(b, op, self.dtypes[0], left[0], right[0])]
            }
            CombineRule::Body { body, .. } => scalar::call(b, body, &[left, right].concat()),
        }
    }

    /// Folds in the elements at those `sources` whose guards hold. Either each has an accumulator
    /// of its own, or they all share one.
    pub fn accumulate(
        &self,
        e: &mut Emitter,
        evaluator: &mut FusionEvaluator,
        sources: &[SourcePoint],
        accumulators: &[Tuple],
    ) {
        debug_assert!(sources.len().is_multiple_of(accumulators.len()));
        if sources.iter().all(|source| source.guard.never_holds()) {
            return;
        }
        let points = Vec::from_iter(sources.iter().map(|source| source.point.clone()));
        let elements = self.load(e, evaluator, &points);
        for (number, (source, element)) in sources.iter().zip(elements).enumerate() {
            let accumulator = &accumulators[number % accumulators.len()];
            let in_bounds = e.predicate(&source.guard);
            let mut combined = self.combine(e.b, accumulator, &element);
            if let Some(in_bounds) = in_bounds {
                combined = select(e.b, in_bounds, &combined, accumulator);
            }
            e.b.assign(accumulator, &combined);
        }
    }

    /// Each result of the reduction in its own type, as a vector with an element for each of
    /// `totals`.
    pub fn results(&self, e: &mut Emitter, totals: &[Tuple]) -> Vec<(Value, Vector)> {
        let mut results = Vec::new();
        for (value, position) in self.graph.siblings(self.hero) {
            let dtype = self.graph[value].ty.dtype;
            let mut vector = Vector::new();
            for total in totals {
                let settled = e.b.settle(total[position]);
                vector.push(scalar::convert(e.b, settled, self.dtypes[position], dtype));
            }
            results.push((value, vector));
        }
        results
    }
}

/// `if condition { then } else { otherwise }`
pub(crate) fn select(
    b: &mut Builder,
    condition: PtxValue,
    then: &Tuple,
    otherwise: &Tuple,
) -> Tuple {
    then.iter().zip(otherwise).map(|(&x, &y)| b.select(condition, x, y)).collect()
}

/// A butterfly shuffle: the tuple of the lane whose number differs from this one's in `lane_mask`.
pub(crate) fn shuffle_xor(b: &mut Builder, tuple: &Tuple, lane_mask: usize) -> Tuple {
    tuple.iter().map(|&value| scalar::shuffle_xor(b, value, lane_mask as u32)).collect()
}

/// One thread's reduction of a whole row, in order.
///
/// In a long sum of floats, small terms would vanish beside what has been summed already. So now and
/// then that is [carried](Self::carry) into an f64.
pub(crate) struct RunningTotal<'g> {
    pub reducer: TupleReducer<'g>,
    pub accumulator: Vec<Tuple>,
    carried: Option<PtxValue>,
}

impl<'g> RunningTotal<'g> {
    pub fn new(e: &mut Emitter, evaluator: &FusionEvaluator, reducer: TupleReducer<'g>) -> Self {
        let is_float_sum = matches!(reducer.combiner, CombineRule::Binary(Binary::Add))
            && reducer.dtypes[0].is_float();
        let carried = is_float_sum.then(|| e.b.variable(scalar::zero(DType::F64)));
        Self { accumulator: reducer.accumulators(e, evaluator, 1), reducer, carried }
    }

    pub fn carry(&self, e: &mut Emitter) {
        let Some(carried) = self.carried else { return };
        let (dtype, partial) = (self.reducer.dtypes[0], self.accumulator[0][0]);
        let widened = scalar::convert(e.b, partial, dtype, DType::F64);
        e.b.update(carried, |b| b.add(carried, widened));
        e.b.assign(&[partial], &[scalar::zero(dtype)]);
    }

    /// Gives `evaluator` the reduction's results.
    pub fn finish(&self, e: &mut Emitter, evaluator: &mut FusionEvaluator) {
        self.carry(e);
        if let Some(carried) = self.carried {
            let total = scalar::convert(e.b, carried, DType::F64, self.reducer.dtypes[0]);
            e.b.assign(&self.accumulator[0], &[total]);
        }
        evaluator.define_heroes(self.reducer.results(e, &self.accumulator));
    }
}
