//! The elemental emitter: computes one element of a value of a fusion, at a symbolic point, from
//! the elements of its arguments. This is what fuses operations, since nothing is stored on the
//! way.
//!
//! A point may be out of range, and its element is then arbitrary.

use super::builder::{SweepBuilder, VirtualRegister};
use super::sweep::MemRef;
use crate::analysis::contraction::{Contraction, ContractionShape};
use crate::index::Index;
use crate::index::maps::{Point, SourcePoint, source};
use crate::ops::{Binary, Movement, Op, Relation, Slices};
use crate::{DType, Graph, Node, Value};
use foldhash::HashMap;

/// A value that is in memory, perhaps in a wider type.
#[derive(Clone, Copy)]
pub(super) struct Materialised {
    pub memory: MemRef,
    pub order: ElementOrder,
}

/// The order in which the elements of a value lie in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ElementOrder {
    RowMajor,
    /// `[batch, m, n]`, as a GEMM writes the result of a contraction.
    Gemm,
}

impl ElementOrder {
    /// The position of the element of `value` at `point`.
    pub fn position(self, graph: &Graph, value: Value, point: &Point) -> Index {
        if self == Self::Gemm
            && let Some(contraction) = Contraction::of(graph, value)
        {
            let ContractionShape { batch, m, n, .. } = contraction.shape();
            let at = contraction.locate(point);
            return Index::flatten(&[at.batch, at.m, at.n], &[batch, m, n]);
        }
        debug_assert!(self == Self::RowMajor, "only a contraction is written by a GEMM");
        Index::flatten(point, &graph[value].ty.shape)
    }
}

/// What a gather and a scatter share: slices of `operand` whose starts are in `indices`.
pub(super) struct IndexedSlices<'a> {
    pub slices: &'a Slices,
    pub slice_sizes: &'a [usize],
    pub operand: Value,
    pub indices: Value,
}

/// A point of the operand of a gather or a scatter.
pub(super) struct ClampedPoint {
    pub point: Point,
    /// The lanes whose slice stuck out of the operand. There are none if no start can be out of range.
    pub was_clamped: Option<VirtualRegister>,
}

pub(super) struct ElementalEmitter<'a> {
    pub builder: SweepBuilder,
    graph: &'a Graph,
    /// The parameters, and the heroes that earlier stages have computed.
    materialised: &'a HashMap<Value, Materialised>,
    /// Without this memo, a graph that reuses its values would take exponential time.
    emitted: HashMap<(Value, Point), VirtualRegister>,
}

impl<'a> ElementalEmitter<'a> {
    pub fn new(
        builder: SweepBuilder,
        graph: &'a Graph,
        materialised: &'a HashMap<Value, Materialised>,
    ) -> Self {
        Self { builder, graph, materialised, emitted: HashMap::default() }
    }

    /// The element of `value` at `point`.
    pub fn element(&mut self, value: Value, point: &Point) -> VirtualRegister {
        let key = (value, point.clone());
        if let Some(&register) = self.emitted.get(&key) {
            return register;
        }
        let node = &self.graph[value];
        let register = match &node.op {
            &Op::Elementwise(op) => {
                let args = Vec::from_iter(node.args.iter().map(|&arg| self.element(arg, point)));
                self.builder.apply(op, &args)
            }
            Op::Movement(movement) => self.moved_element(movement, node, point),
            Op::Gather(gather) => {
                let slices = IndexedSlices {
                    slices: &gather.slices,
                    slice_sizes: &gather.sizes,
                    operand: node.args[0],
                    indices: node.args[1],
                };
                let clamped = self.operand_point(&slices, point);
                self.element(slices.operand, &clamped.point)
            }
            &Op::Iota(_, axis) => self.builder.iota(point[axis].clone()),
            Op::Constant(literal) => match literal.only() {
                Some(scalar) => self.builder.splat(scalar),
                None => self.load(value, point),
            },
            Op::Parameter(_)
            | Op::Reduce(_)
            | Op::Pool(_)
            | Op::Dot(_)
            | Op::Conv(_)
            | Op::Compound(..) => self.load(value, point),
        };
        // An iota is an i64 so far, and a hero may be stored in the type of its accumulators.
        let register = self.builder.convert(register, node.ty.dtype);
        self.emitted.insert(key, register);
        register
    }

    /// The element of `value` at a row-major position.
    pub fn flat_element(&mut self, value: Value, position: &Index) -> VirtualRegister {
        self.element(value, &position.unflatten(&self.graph[value].ty.shape))
    }

    /// The element of `value` at `source`, and `otherwise` in the lanes where its guard fails.
    pub fn element_or(
        &mut self,
        value: Value,
        source: &SourcePoint,
        otherwise: VirtualRegister,
    ) -> VirtualRegister {
        if source.guard.never_holds() {
            return otherwise;
        }
        let element = self.element(value, &source.point);
        self.builder.guarded(&source.guard, element, otherwise)
    }

    /// The point of the operand that `point`, of a gather's result or a scatter's updates, stands
    /// for. As in StableHLO's gather, each start is clamped so that the whole slice is in bounds.
    pub fn operand_point(&mut self, indexed: &IndexedSlices, point: &Point) -> ClampedPoint {
        let &IndexedSlices { slices, slice_sizes, operand, indices } = indexed;
        let operand_ty = &self.graph[operand].ty;
        let indices_ty = &self.graph[indices].ty;
        let mut operand_point = slices.offset(point, operand_ty, indices_ty);
        let mut was_clamped = None;
        for (component, &axis) in slices.starts.iter().enumerate() {
            let mut start = self.element(indices, &slices.index(point, indices_ty, component));
            let builder = &mut self.builder;
            // A huge unsigned start must not wrap around to a negative one.
            if start.dtype == DType::U64 {
                start = builder.binary_imm(Binary::Min, start, i64::MAX);
            }
            let start = builder.convert(start, DType::I64);

            let max_start = operand_ty.shape[axis].saturating_sub(slice_sizes[axis].max(1));
            let mut clamped = start;
            // The start of a dynamic update has been clamped already.
            if !builder.is_within(start, 0..=max_start as i128) {
                clamped = builder.binary_imm(Binary::Max, clamped, 0);
                clamped = builder.binary_imm(Binary::Min, clamped, max_start as i64);
                let differs = builder.compare(Relation::Ne, start, clamped);
                was_clamped = Some(builder.accumulate(Binary::Or, was_clamped, differs));
            }
            let start = builder.indirect(clamped, max_start + 1);
            operand_point[axis] = operand_point[axis].clone() + start;
        }
        ClampedPoint { point: operand_point, was_clamped }
    }

    fn load(&mut self, value: Value, point: &Point) -> VirtualRegister {
        let Materialised { memory, order } = self.materialised[&value];
        self.builder.load(memory, order.position(self.graph, value, point))
    }

    /// A movement is only a change of point, and a choice among arguments if it has several.
    fn moved_element(
        &mut self,
        movement: &Movement,
        node: &Node,
        point: &Point,
    ) -> VirtualRegister {
        let graph = self.graph;
        let source_in = |arg: Value, start| {
            source(movement, point, &node.ty.shape, &graph[arg].ty.shape, start)
        };
        let first = node.args[0];
        match movement {
            Movement::Reshape(_)
            | Movement::Broadcast { .. }
            | Movement::Transpose(_)
            | Movement::Reverse(_)
            | Movement::Slice(_) => self.element(first, &source_in(first, 0).point),
            Movement::Pad(_) => {
                let padding_value = self.element(node.args[1], &Point::new());
                self.element_or(first, &source_in(first, 0), padding_value)
            }
            &Movement::Concatenate(axis) => {
                // The first argument needs no guard: it keeps the lanes that no other one claims.
                let mut element = self.element(first, &source_in(first, 0).point);
                let mut start = graph[first].ty.shape[axis];
                for &arg in &node.args[1..] {
                    element = self.element_or(arg, &source_in(arg, start), element);
                    start += graph[arg].ty.shape[axis];
                }
                element
            }
        }
    }
}
