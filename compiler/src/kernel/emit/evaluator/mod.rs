//! Evaluates the values of a fusion at symbolic points, as XLA's elemental emitter does. Every
//! template's prologue and epilogue is made here.
//!
//! All the elements of a thread's vector are evaluated together, so that their loads can be
//! vectorised. A point may be out of range: each load has its own bounds check, and the value is
//! then arbitrary.

mod prefetch;

use super::maths::approximate::{self, Formula};
use super::{Emitter, Fused, GuardedIndex, Vector, scalar, tolerance};
use crate::index::maps::{Point, SourcePoint, source};
use crate::ops::{Elementwise, Gather, Movement, Op, Slices};
use crate::{DType, Graph, Node, Value};
use foldhash::HashMap;
use std::cell::OnceCell;
use std::rc::Rc;

/// Evaluates a fusion and remembers the registers of what it has evaluated. So it must not outlive
/// the loop or the conditional in which it is first used.
pub(crate) struct FusionEvaluator<'g> {
    fused: Fused<'g>,
    /// The results of heroes, which the template has computed.
    heroes: HashMap<Value, Vector>,
    /// A number for each distinct list of points, which is cheaper to hash than the list.
    point_ids: HashMap<Rc<[Point]>, usize>,
    memo: HashMap<(Value, usize), Vector>,
    /// Which values [may be approximated](tolerance). Few fusions need to know.
    approximable: OnceCell<Vec<bool>>,
    prefetched: prefetch::Prefetched,
}

/// The points of the elements of a vector.
struct InternedPoints {
    id: usize,
    points: Rc<[Point]>,
}

/// The slices of an array that a gather reads or a scatter updates, whose starts are data.
pub(crate) struct DynamicSlices<'a> {
    pub slices: &'a Slices,
    /// The size of a slice along each axis of the operand.
    pub sizes: &'a [usize],
    pub operand: Value,
    pub indices: Value,
}

impl<'a> DynamicSlices<'a> {
    pub(super) fn of_gather(gather: &'a Gather, args: &[Value]) -> Self {
        Self { slices: &gather.slices, sizes: &gather.sizes, operand: args[0], indices: args[1] }
    }

    /// The point of the operand that `point` of the stack of slices has if its slice starts at 0.
    pub(super) fn offset(&self, graph: &Graph, point: &Point) -> Point {
        self.slices.offset(point, &graph[self.operand].ty, &graph[self.indices].ty)
    }
}

/// What becomes of a slice that sticks out of its array.
#[derive(Clone, Copy)]
pub(crate) enum OutOfBounds {
    /// It is moved inside, as in a gather.
    Clamp,
    /// Its guard fails, as in a scatter.
    Skip,
}

impl<'g> FusionEvaluator<'g> {
    pub(super) fn new(fused: Fused<'g>) -> Self {
        Self {
            fused,
            heroes: HashMap::default(),
            point_ids: HashMap::default(),
            memo: HashMap::default(),
            approximable: OnceCell::new(),
            prefetched: prefetch::Prefetched::default(),
        }
    }

    /// An evaluator for an inner scope. It knows the same heroes, and nothing else.
    pub fn fork(&self) -> Self {
        Self { heroes: self.heroes.clone(), ..Self::new(self.fused) }
    }

    /// Supplies the results of heroes, for the elements that will be evaluated. Fusion has made
    /// sure that no other position of a hero is ever wanted. A single result stands for a whole
    /// vector, as that of a row reduction does.
    pub fn define_heroes(&mut self, results: impl IntoIterator<Item = (Value, Vector)>) {
        self.heroes.extend(results);
    }

    /// `value` at each of `points`.
    pub fn evaluate(
        &mut self,
        e: &mut Emitter,
        value: Value,
        points: impl IntoIterator<Item = Point>,
    ) -> Vector {
        let at = self.intern(points);
        self.evaluate_interned(e, value, &at)
    }

    fn intern(&mut self, points: impl IntoIterator<Item = Point>) -> InternedPoints {
        let points = Rc::<[Point]>::from_iter(points);
        let next_id = self.point_ids.len();
        let id = *self.point_ids.entry(points.clone()).or_insert(next_id);
        InternedPoints { id, points }
    }

    /// `value` at each of `sources` whose guard holds, and the element of `otherwise` at the rest.
    pub fn evaluate_or(
        &mut self,
        e: &mut Emitter,
        value: Value,
        sources: &[SourcePoint],
        otherwise: Vector,
    ) -> Vector {
        if sources.iter().all(|source| source.guard.never_holds()) {
            return otherwise;
        }
        let mut values = self.evaluate(e, value, sources.iter().map(|it| it.point.clone()));
        for ((value, source), otherwise) in values.iter_mut().zip(sources).zip(otherwise) {
            *value = e.select_where(&source.guard, *value, otherwise);
        }
        values
    }

    /// Computes and stores the `outputs` with these numbers, at row-major `positions`.
    pub fn store(&mut self, e: &mut Emitter, outputs: &[usize], positions: &[GuardedIndex]) {
        let graph = self.fused.graph;
        // All loads come before the first store, since an output may be in the place of an input.
        let mut results = Vec::new();
        for &output in outputs {
            let value = graph.outputs[output];
            let points = positions.iter().map(|it| it.index.unflatten(&graph[value].ty.shape));
            results.push(self.evaluate(e, value, points));
        }
        for (&output, values) in outputs.iter().zip(results) {
            self.fused.output(e, output).store(e, positions, &values);
        }
    }

    /// Where `points` of a stack of slices are in the array that the slices are taken from.
    pub fn slice_sources(
        &mut self,
        e: &mut Emitter,
        dynamic: &DynamicSlices,
        points: &[Point],
        out_of_bounds: OutOfBounds,
    ) -> Vec<SourcePoint> {
        let graph = self.fused.graph;
        let indices_type = &graph[dynamic.indices].ty;
        let mut sources = Vec::from_iter(
            points.iter().map(|point| SourcePoint::new(dynamic.offset(graph, point))),
        );

        for (component, &axis) in dynamic.slices.starts.iter().enumerate() {
            let length = graph[dynamic.operand].ty.shape[axis];
            let last_start = length.saturating_sub(dynamic.sizes[axis].max(1));
            // One step past either end is enough to fail the guard, and keeps the index narrow.
            let range = match out_of_bounds {
                OutOfBounds::Clamp => 0..=last_start as i64,
                OutOfBounds::Skip => -1..=last_start as i64 + 1,
            };
            let wanted = points.iter().map(|it| dynamic.slices.index(it, indices_type, component));
            let starts = self.evaluate(e, dynamic.indices, wanted);

            for (source, start) in sources.iter_mut().zip(starts) {
                let start = e.clamped_index(start, range.clone());
                source.guard = source.guard.clone().within(&start, last_start + 1);
                // If 0 is the only valid start, the guard says all, and the alignment stays known.
                if last_start > 0 {
                    source.point[axis] = &source.point[axis] + start;
                }
            }
        }
        sources
    }

    fn evaluate_interned(&mut self, e: &mut Emitter, value: Value, at: &InternedPoints) -> Vector {
        if let Some(known) = self.memo.get(&(value, at.id)) {
            return known.clone();
        }
        let node = &self.fused.graph[value];
        let points = &at.points[..];
        let values = match &node.op {
            Op::Parameter(_) => self.load(e, value, points),
            Op::Constant(literal) => {
                let only = literal.only().expect("fusion makes any other constant a parameter");
                vec![scalar::constant(only); points.len()]
            }
            &Op::Iota(_, axis) => iota(e, node.ty.dtype, axis, points),
            &Op::Elementwise(op) => self.elementwise(e, op, value, at),
            Op::Movement(movement) => self.movement(e, movement, node, points),
            Op::Gather(gather) => {
                let slices = DynamicSlices::of_gather(gather, &node.args);
                let sources = self.slice_sources(e, &slices, points, OutOfBounds::Clamp);
                self.evaluate(e, slices.operand, sources.into_iter().map(|it| it.point))
            }
            Op::Reduce(_) | Op::Pool(_) | Op::Dot(_) | Op::Conv(_) | Op::Compound(..) => {
                let results = &self.heroes[&value];
                debug_assert!(results.len() == 1 || results.len() == points.len());
                results.iter().copied().cycle().take(points.len()).collect()
            }
        };
        self.memo.insert((value, at.id), values.clone());
        values
    }

    fn load(&self, e: &mut Emitter, parameter: Value, points: &[Point]) -> Vector {
        let shape = &self.fused.graph[parameter].ty.shape;
        let element = |point: &Point| GuardedIndex::checked(SourcePoint::new(point.clone()), shape);
        self.fused.input(e, parameter).load(e, &Vec::from_iter(points.iter().map(element)))
    }

    fn elementwise(
        &mut self,
        e: &mut Emitter,
        op: Elementwise,
        value: Value,
        at: &InternedPoints,
    ) -> Vector {
        let node = &self.fused.graph[value];
        let args = Vec::from_iter(node.args.iter().map(|&arg| self.evaluate_interned(e, arg, at)));
        if let Some(formula) = self.approximation(op, value) {
            let operands = |element: usize| Vec::from_iter(args.iter().map(|arg| arg[element]));
            return (0..at.points.len()).map(|element| formula(e.b, &operands(element))).collect();
        }
        let dtype = scalar::operand_type(self.fused.graph, node);
        scalar::apply_each(e.b, op, dtype, &args)
    }

    /// The approximate formula for `value`, which is an `op`, if it is an f32 that tolerates that.
    fn approximation(&self, op: Elementwise, value: Value) -> Option<Formula> {
        let formula = approximate::formula(op)?;
        let approximable =
            self.approximable.get_or_init(|| tolerance::approximable(self.fused.graph));
        approximable[value.index()].then_some(formula)
    }

    /// A movement emits no instruction of its own unless it has to choose between arguments.
    fn movement(
        &mut self,
        e: &mut Emitter,
        op: &Movement,
        node: &Node,
        points: &[Point],
    ) -> Vector {
        let graph = self.fused.graph;
        let sources_in = |arg: Value, start: usize| {
            let from = &graph[arg].ty.shape;
            Vec::from_iter(
                points.iter().map(|point| source(op, point, &node.ty.shape, from, start)),
            )
        };
        let first = node.args[0];
        if let Movement::Pad(_) = op {
            let padding = self.evaluate(e, node.args[1], vec![Point::new(); points.len()]);
            return self.evaluate_or(e, first, &sources_in(first, 0), padding);
        }

        let mut values =
            self.evaluate(e, first, sources_in(first, 0).into_iter().map(|it| it.point));
        if let &Movement::Concatenate(axis) = op {
            // Each later argument takes over the points that fall within it.
            let mut start = graph[first].ty.shape[axis];
            for &arg in &node.args[1..] {
                values = self.evaluate_or(e, arg, &sources_in(arg, start), values);
                start += graph[arg].ty.shape[axis];
            }
        }
        values
    }
}

fn iota(e: &mut Emitter, dtype: DType, axis: usize, points: &[Point]) -> Vector {
    let mut values = Vector::new();
    for point in points {
        let position = e.index_value(&point[axis]);
        let index_dtype = if position.ty().bits() == 64 { DType::I64 } else { DType::I32 };
        values.push(scalar::convert(e.b, position, index_dtype, dtype));
    }
    values
}
