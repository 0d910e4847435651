//! The space of the scores, and which element of each array belongs to one score.
//!
//! A score is numbered by *digits*, which are the axes of the product, split wherever a reshape
//! splits them. Digit `i` is the index variable `i`, and the variable after the last is a matrix's
//! feature. So it does not matter how a graph arranges its axes, or which side of a product an
//! operand is on.

use super::{Obstacle, UseGraph};
use crate::analysis::contraction::{Contraction, Side, widened_from};
use crate::index::maps::{Point, reshape, source};
use crate::index::{Atom, Index, VariableSplit};
use crate::ops::{Attention, Movement, Op, Reduce};
use crate::{Graph, Term, Value};
use minxla_toolchain::CompactSort;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Bounds the values that are computed from the scores one for one.
const MAX_FOLLOWED: usize = 512;
/// A digit of the queries that is this long fills tiles alone.
const TILE_QUERIES: usize = 128;

pub(super) type Digits = BTreeSet<usize>;

/// The digits of the scores: first those of the batch, then the queries', and last the keys'. A
/// single query has none.
#[derive(Clone)]
pub(super) struct ScoreSpace {
    pub shape: Vec<usize>,
    pub queries: Range<usize>,
}

/// The element of a value that belongs to one score.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Element {
    pub value: Value,
    pub point: Point,
}

impl ScoreSpace {
    /// The space of the product `scores`, whose keys are what the reduction `max` runs over. Also
    /// the point of each value that is computed from the scores one for one.
    pub fn find(
        uses: &UseGraph,
        scores: Value,
        max: Value,
    ) -> Result<(Self, BTreeMap<Value, Point>), Obstacle> {
        let graph = uses.graph;
        let mut shape = Vec::from_iter(graph[scores].ty.shape.iter().copied().filter(|&it| it > 1));
        let (mut points, DigitRoles { batch, mut queries, keys, .. }) = loop {
            let VariableSplit { id, low_count } = match follow(uses, scores, &shape) {
                Ok(points) => match DigitRoles::of(graph, scores, max, &shape, &points)? {
                    DigitRoles { split: Some(split), .. } => split,
                    roles => break (points, roles),
                },
                Err(split) => split,
            };
            shape.splice(id..=id, [shape[id] / low_count, low_count]);
        };

        // Any other digits of the queries are then heads that share their keys.
        let longest = (0..queries.len()).max_by_key(|&at| shape[queries[at]]);
        let mut tiled_digits = queries.len();
        if let Some(at) = longest.filter(|&at| shape[queries[at]] >= TILE_QUERIES) {
            queries[at..].rotate_left(1);
            tiled_digits = 1;
        }

        let queries_end = batch.len() + queries.len();
        let order = [batch, queries, Vec::from_iter(keys)].concat();
        let mut renamed = vec![Index::default(); shape.len()];
        for (new, &old) in order.iter().enumerate() {
            renamed[old] = Index::variable(new, shape[old]);
        }
        for coordinate in points.values_mut().flatten() {
            *coordinate = coordinate.substitute(&renamed);
        }
        let shape = order.iter().map(|&digit| shape[digit]).collect();
        Ok((Self { shape, queries: queries_end - tiled_digits..queries_end }, points))
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn keys(&self) -> Range<usize> {
        self.queries.end..self.rank()
    }

    /// How many positions some `digits` have together.
    #[inline(never)]
    pub fn len_of(&self, digits: impl IntoIterator<Item = usize>) -> usize {
        digits.into_iter().map(|digit| self.shape[digit]).product()
    }

    /// See [`Attention::has_few_queries`].
    pub fn has_few_queries(&self) -> bool {
        Attention::has_few_queries(self.len_of(self.queries.clone()), self.len_of(self.keys()))
    }

    /// The number of a score's key.
    pub fn key(&self) -> Index {
        Index::flatten(&Index::variables(&self.shape)[self.keys()], &self.shape[self.keys()])
    }

    /// The feature of a matrix that has `width` of them.
    pub fn feature(&self, width: usize) -> Index {
        Index::variable(self.rank(), width)
    }

    /// The digits that some `indices` depend on.
    pub fn digits<'i>(&self, indices: impl IntoIterator<Item = &'i Index>) -> Digits {
        mentioned(indices, self.rank())
    }

    pub fn has_keys(&self, digits: &Digits) -> bool {
        self.keys().any(|digit| digits.contains(&digit))
    }

    pub fn has_queries(&self, digits: &Digits) -> bool {
        self.queries.clone().any(|digit| digits.contains(&digit))
    }

    /// The shape of an array that varies only along `digits`.
    pub fn shape_of(&self, digits: &Digits) -> Vec<usize> {
        let extent = |digit: usize| if digits.contains(&digit) { self.shape[digit] } else { 1 };
        (0..self.rank()).map(extent).collect()
    }
}

/// What each digit of a product of scores stands for.
struct DigitRoles {
    batch: Vec<usize>,
    queries: Vec<usize>,
    keys: Digits,
    /// A split of a digit of the batch, which would set apart the heads that share their keys.
    split: Option<VariableSplit>,
}

impl DigitRoles {
    fn of(
        graph: &Graph,
        scores: Value,
        max: Value,
        shape: &[usize],
        points: &BTreeMap<Value, Point>,
    ) -> Result<Self, Obstacle> {
        let (Op::Reduce(Reduce { axes, .. }), Some(logits), Some(product)) =
            (&graph[max].op, points.get(&graph[max].args[0]), Contraction::of(graph, scores))
        else {
            return Err("the scores are rearranged by more than reshapes and transpositions");
        };
        let keys = mentioned(axes.iter().map(|&axis| &logits[axis]), shape.len());
        let at = product.locate(&points[&scores]);
        let digits_of = |index: &Index| mentioned([index], shape.len());
        let key_side = Side::BOTH
            .into_iter()
            .find(|&it| !keys.is_empty() && digits_of(at.row(it)).is_superset(&keys));
        let key_side = key_side.ok_or("it does not run over the rows of one operand")?;

        // Queries that a whole batch shares leave that batch on the side of the keys.
        let beside_keys = &digits_of(at.row(key_side)) - &keys;
        let batch = Vec::from_iter(&digits_of(&at.batch) | &beside_keys);
        let queries = Vec::from_iter(digits_of(at.row(key_side.other())));
        let mut roles = Self { batch, queries, keys, split: None };
        if roles.has_few_queries(shape, &[]) {
            let point = product.operand(key_side, &at.batch, at.row(key_side), &0.into()).point;
            let key = Element { value: graph[scores].args[key_side.position()], point };
            roles.gather_heads(shape, &key.stored(graph).position(graph));
        }
        Ok(roles)
    }

    /// Whether the queries would be few if they had some `more` digits.
    fn has_few_queries(&self, shape: &[usize], more: &[usize]) -> bool {
        let queries = self.queries.iter().chain(more).map(|&digit| shape[digit]).product();
        Attention::has_few_queries(queries, self.keys.iter().map(|&digit| shape[digit]).product())
    }

    /// Makes queries of the heads for which a key at `position` is merely repeated, so that the
    /// cache is read once for them all.
    fn gather_heads(&mut self, shape: &[usize], position: &Index) {
        self.split = position.find_split(&|digit| self.batch.contains(&digit));
        let (own, repeated): (_, Vec<_>) =
            self.batch.iter().copied().partition(|&digit| position.mentions(digit));
        if self.has_few_queries(shape, &repeated) {
            self.batch = own;
            self.queries.splice(..0, repeated);
        }
    }
}

fn mentioned<'i>(indices: impl IntoIterator<Item = &'i Index>, rank: usize) -> Digits {
    let digits = |index: &'i Index| (0..rank).filter(|&digit| index.mentions(digit));
    indices.into_iter().flat_map(digits).collect()
}

/// The point of each value that `scores` become, or a split that their digits of `shape` need first.
fn follow(
    uses: &UseGraph,
    scores: Value,
    shape: &[usize],
) -> Result<BTreeMap<Value, Point>, VariableSplit> {
    let graph = uses.graph;
    let point = reshape(&Index::variables(shape), shape, &graph[scores].ty.shape);
    let mut stack = vec![Element { value: scores, point }];
    let mut points = BTreeMap::new();
    while points.len() < MAX_FOLLOWED
        && let Some(element) = stack.pop()
    {
        if !element.point.iter().all(Index::is_affine) {
            match element.point.iter().find_map(|index| index.find_split(&|_| true)) {
                Some(split) => return Err(split),
                None => continue,
            }
        }
        if let Entry::Vacant(slot) = points.entry(element.value) {
            slot.insert(element.point.clone());
            stack.extend(
                uses.users(element.value).iter().filter_map(|&it| element.ahead(graph, it)),
            );
        }
    }
    Ok(points)
}

impl Element {
    /// The element of `user` that this one becomes, if that is done one for one.
    pub fn ahead(&self, graph: &Graph, user: Value) -> Option<Self> {
        let point = match &graph[user].op {
            Op::Elementwise(_) => self.point.clone(),
            Op::Movement(Movement::Reshape(to)) => {
                reshape(&self.point, &graph[self.value].ty.shape, to)
            }
            Op::Movement(Movement::Transpose(order)) => {
                order.iter().map(|&axis| self.point[axis].clone()).collect()
            }
            _ => return None,
        };
        Some(Self { value: user, point })
    }

    /// The same element in the array that this is a view of, if it is a view.
    pub fn behind_view(&self, graph: &Graph) -> Option<Self> {
        let node = &graph[self.value];
        let Op::Movement(movement) = &node.op else { return None };
        if !node.op.is_free() {
            return None;
        }
        let value = node.args[0];
        let point = source(movement, &self.point, &node.ty.shape, &graph[value].ty.shape, 0).point;
        Some(Self { value, point })
    }

    /// The same element behind all views and widenings.
    fn stored(mut self, graph: &Graph) -> Self {
        loop {
            if let Some(viewed) = self.behind_view(graph) {
                self = viewed;
            } else if let Some(narrow) = widened_from(graph, self.value) {
                self.value = narrow;
            } else {
                return self;
            }
        }
    }

    /// Its row-major position.
    pub fn position(&self, graph: &Graph) -> Index {
        Index::flatten(&self.point, &graph[self.value].ty.shape)
    }

    /// If its array is just some variables' axes, reshaped: those variables in row-major order.
    pub fn axes(&self, graph: &Graph) -> Option<Vec<Axis>> {
        let mut position = self.position(graph);
        position.terms.order_by_key(|&(_, stride)| stride);
        let mut axes = Vec::new();
        let mut len = 1;
        for &(ref atom, stride) in &position.terms {
            let &Atom::Variable { id, count } = atom else { return None };
            if stride != len {
                return None;
            }
            axes.insert(0, Axis { variable: id, extent: count as usize });
            len *= count;
        }
        (position.constant == 0 && len as usize == graph[self.value].ty.len()).then_some(axes)
    }
}

/// An axis along which one variable runs.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub variable: usize,
    pub extent: usize,
}

/// An `array` that has these `axes` in row-major order, with an axis for each of `rank` variables in
/// their own order.
pub(super) fn to_space<'t>(array: Term<'t>, axes: &[Axis], rank: usize) -> Term<'t> {
    let mut shape = vec![1; rank];
    for axis in axes {
        shape[axis.variable] = axis.extent;
    }
    let extents = Vec::from_iter(axes.iter().map(|axis| axis.extent));
    let variables = Vec::from_iter(axes.iter().map(|axis| axis.variable));
    array.reshape(&extents).untranspose(&variables).reshape(&shape)
}
