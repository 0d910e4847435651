//! Finds the *pieces* of one attention: each thing that the rest of the graph takes from the scores.
//!
//! That is a product with some values, a plain sum, which is a product with ones, or else a whole
//! array with an element for each score.

use super::formula::{Expr, Formula, Id, Matrix};
use super::lift::{Lifter, in_f32, matrix};
use super::polynomial::{SoftmaxWeights, weighted};
use super::space::{Axis, Digits, Element};
use super::{Obstacle, UseGraph};
use crate::analysis::contraction::{Contraction, GemmPoint, Side, widened_from};
use crate::index::Index;
use crate::index::maps::Point;
use crate::ops::{Binary, Elementwise, Op, Reduce};
use crate::{DType, Graph, Value};
use minxla_toolchain::CompactSort;
use std::collections::{BTreeMap, BTreeSet};

/// How far from a product its result may be rounded, for that to count.
const MAX_ROUNDING_DISTANCE: usize = 6;

/// Where the result of a kernel goes: to one value of the graph, and to the views and narrowings of
/// that which are its only use. The result is stored as the last of them has it, and is then summed
/// along any axes that they lack.
pub(super) struct Destination {
    pub values: Vec<(Value, Vec<Axis>)>,
    pub dtype: DType,
}

/// A product of weights and values.
pub(super) struct Sum {
    pub weights: Id,
    pub scale: f64,
    /// With none, it sums the weights alone.
    pub values: Option<Matrix>,
    /// A sum that is made only for a [mean](Expr::Mean) replaces no value.
    pub destination: Destination,
}

/// An array with an element for each score, which something else needs.
pub(super) struct Store {
    pub element: Id,
    pub destination: Destination,
}

/// The work of one call.
pub(super) struct KernelPlan {
    /// The summed digits. Until all kernels are known, the queries' need not be those of the space.
    pub summed: Digits,
    /// If it is a forward kernel, what its one sum weighs by.
    pub forward: Option<SoftmaxWeights>,
    pub sums: Vec<Sum>,
    pub stores: Vec<Store>,
}

impl KernelPlan {
    pub fn forward(
        formula: &mut Formula,
        softmax: SoftmaxWeights,
        values: Matrix,
        destination: Destination,
    ) -> Self {
        let power = formula.intern(Expr::Power);
        let weights = weighted(formula, power, softmax.factor);
        let sums =
            vec![Sum { weights, scale: softmax.coefficient, values: Some(values), destination }];
        Self {
            summed: formula.space.keys().collect(),
            forward: Some(softmax),
            sums,
            stores: Vec::new(),
        }
    }

    fn backward(
        formula: &mut Formula,
        weights: Id,
        values: Option<Matrix>,
        summed: Digits,
        destination: Destination,
    ) -> Self {
        let (scale, weights) = formula.factor_out(weights);
        let sums = vec![Sum { weights, scale, values, destination }];
        Self { summed, forward: None, sums, stores: Vec::new() }
    }

    /// The matrices that its sums multiply by.
    pub fn values(&self) -> impl Iterator<Item = &Matrix> {
        self.sums.iter().filter_map(|sum| sum.values.as_ref())
    }

    /// The weight of each sum, and then the element of each store.
    pub fn expressions(&self) -> Vec<Id> {
        self.sums
            .iter()
            .map(|sum| sum.weights)
            .chain(self.stores.iter().map(|it| it.element))
            .collect()
    }

    /// Those of the sums, and then those of the stores.
    pub fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.sums
            .iter()
            .map(|sum| &sum.destination)
            .chain(self.stores.iter().map(|it| &it.destination))
    }

    pub fn replaced_values(&self) -> impl Iterator<Item = Value> {
        self.destinations().flat_map(|it| &it.values).map(|&(value, _)| value)
    }

    pub fn first_replaced(&self) -> Option<Value> {
        self.replaced_values().min()
    }
}

/// A kernel for each piece, in the order of the graph. `points` has the values that are computed from
/// the scores one for one.
pub(super) fn find(
    uses: &UseGraph,
    lifter: &mut Lifter,
    points: &BTreeMap<Value, Point>,
) -> Result<Vec<KernelPlan>, Obstacle> {
    let mut readers = BTreeMap::new();
    for (&value, point) in points {
        for &user in uses.users(value) {
            readers.insert(user, Element { value, point: point.clone() });
        }
    }

    let mut pieces = Vec::new();
    let mut replaced = BTreeSet::new();
    for (&user, weights) in &readers {
        if matches!(uses.graph[user].op, Op::Dot(_)) {
            pieces.push(product_piece(uses, lifter, weights, user)?);
            replaced.insert(user);
        }
    }
    if pieces.is_empty() {
        return Err("no product takes its result");
    }
    // A sum that a later piece is computed from has been solved by then.
    for (&user, summand) in readers.iter().rev() {
        if !lifter.scored_values.contains(&user)
            && let Some(piece) = plain_sum_piece(uses, lifter, summand, user)?
        {
            pieces.push(piece);
            replaced.insert(user);
        }
    }
    pieces.extend(store_pieces(uses, lifter, points, &replaced)?);
    pieces.order_by_key(KernelPlan::first_replaced);
    Ok(pieces)
}

/// The kernel that would compute only `product`, one of whose operands has the element `weights`.
fn product_piece(
    uses: &UseGraph,
    lifter: &mut Lifter,
    weights: &Element,
    product: Value,
) -> Result<KernelPlan, Obstacle> {
    let graph = uses.graph;
    let node = &graph[product];
    let (Op::Dot(dot), Some(contraction)) = (&node.op, Contraction::of(graph, product)) else {
        return Err("its result is not multiplied");
    };
    let side = if node.args[Side::Lhs.position()] == weights.value { Side::Lhs } else { Side::Rhs };
    let weights_id = lifter.lift(weights)?;
    let space = &lifter.formula.space;

    let weights_type = &graph[weights.value].ty;
    let along = |axes: &[usize]| {
        let coordinates = Point::from_iter(axes.iter().map(|&axis| weights.point[axis].clone()));
        Index::flatten(&coordinates, &weights_type.sizes(axes))
    };
    let batch = along(&dot.batch[side]);
    let row = along(&dot.free(side.position(), weights_type));
    let k = along(&dot.contracting[side]);
    let contracted = space.digits([&k]);
    let is_over_keys = space.keys().all(|digit| contracted.contains(&digit));
    let is_over_queries = !space.has_keys(&space.digits([&k, &batch]));
    if is_over_keys == is_over_queries || is_over_keys && space.has_queries(&contracted) {
        return Err("a product sums over neither the keys nor the queries");
    }

    let width = contraction.shape().rows(side.other());
    let feature = space.feature(width);
    let value = node.args[side.other().position()];
    let point = contraction.operand(side.other(), &batch, &feature, &k).point;
    let mut values = matrix(graph, Element { value, point }, width, is_over_keys)?;
    // Weights are rounded to the type of the values only if the graph rounds as much anyway.
    let narrow_weights = widened_from(graph, weights.value).unwrap_or(weights.value);
    let may_round = graph[narrow_weights].ty.dtype == values.dtype
        || is_rounded_to(uses, product, values.dtype, MAX_ROUNDING_DISTANCE);
    if values.dtype.bytes() != 2 || !may_round {
        values = in_f32(values, contraction, space)?;
    }

    let at = GemmPoint { batch, m: row, n: feature };
    let point = contraction.result_point(&if side == Side::Lhs { at } else { at.swapped() });
    let mut destination =
        destination(uses, Element { value: product, point }, uses.users(product))?;
    let summed = summed_in_kernel(lifter, weights_id, &contracted);
    if summed != contracted {
        destination.dtype = DType::F32;
    }

    let formula = &mut lifter.formula;
    if !formula[weights_id].is_scored {
        return Err("the weights of a product do not depend on the scores");
    }
    if is_over_keys && let Some(softmax) = SoftmaxWeights::of(formula, weights_id) {
        return Ok(KernelPlan::forward(formula, softmax, values, destination));
    }
    Ok(KernelPlan::backward(formula, weights_id, Some(values), summed, destination))
}

/// The kernel for `sum`, if that adds up `summand` over all the keys or all the queries, as the
/// gradient of a temperature does.
fn plain_sum_piece(
    uses: &UseGraph,
    lifter: &mut Lifter,
    summand: &Element,
    sum: Value,
) -> Result<Option<KernelPlan>, Obstacle> {
    let Op::Reduce(Reduce { combiner: Binary::Add, axes }) = &uses.graph[sum].op else {
        return Ok(None);
    };
    let space = &lifter.formula.space;
    let reduced = space.digits(axes.iter().map(|&axis| &summand.point[axis]));
    let covers = |mut digits: std::ops::Range<usize>| digits.all(|digit| reduced.contains(&digit));
    let is_over_queries = covers(space.queries.clone()) && !space.has_keys(&reduced);
    if !(covers(space.keys()) || is_over_queries) || !uses.graph[sum].ty.dtype.is_float() {
        return Ok(None);
    }

    let weights = lifter.lift(summand)?;
    let kept = uses.graph[summand.value].ty.other_axes(axes);
    let point = kept.into_iter().map(|axis| summand.point[axis].clone()).collect();
    let destination = destination(uses, Element { value: sum, point }, uses.users(sum))?;
    let destination = Destination { dtype: DType::F32, ..destination };
    let summed = summed_in_kernel(lifter, weights, &reduced);
    Ok(Some(KernelPlan::backward(&mut lifter.formula, weights, None, summed, destination)))
}

/// Of the digits that the graph sums `weights` over, those that a kernel can. The matrices of its
/// rows must stay the same throughout.
fn summed_in_kernel(lifter: &Lifter, weights: Id, contracted: &Digits) -> Digits {
    let Lifter { formula, logit, .. } = lifter;
    if formula.space.has_keys(contracted) {
        return formula.space.keys().collect();
    }
    let mut summed = contracted.clone();
    for (_, product) in formula.products(&Vec::from_iter(logit.iter().copied().chain([weights]))) {
        summed = &summed - &formula.space.digits(&product.keys.element.point);
    }
    summed
}

/// Whether all that is done with `value` is to scale it, add it up and round it to `dtype`.
fn is_rounded_to(uses: &UseGraph, value: Value, dtype: DType, distance: usize) -> bool {
    let rounds = |&user: &Value| match &uses.graph[user].op {
        &Op::Elementwise(Elementwise::Convert(to)) => to == dtype,
        Op::Elementwise(Elementwise::Binary(Binary::Add | Binary::Mul | Binary::Div))
        | Op::Movement(_)
        | Op::Reduce(_) => is_rounded_to(uses, user, dtype, distance - 1),
        _ => false,
    };
    distance > 0 && !uses.is_output(value) && uses.users(value).iter().all(rounds)
}

/// A kernel for each value between the scores and the `replaced` ones that anything else needs.
fn store_pieces(
    uses: &UseGraph,
    lifter: &mut Lifter,
    points: &BTreeMap<Value, Point>,
    replaced: &BTreeSet<Value>,
) -> Result<Vec<KernelPlan>, Obstacle> {
    let inside = lifter.scored_values.clone();
    let mut pieces = Vec::new();
    for &value in &inside {
        let is_outside = |user: &Value| !inside.contains(user) && !replaced.contains(user);
        let outside = Vec::from_iter(uses.users(value).iter().copied().filter(is_outside));
        if outside.is_empty() && !uses.is_output(value) {
            continue;
        }
        let point = points.get(&value).ok_or("its maximum or its sum is used elsewhere too")?;
        let element = Element { value, point: point.clone() };
        let store = Store {
            element: lifter.lift(&element)?,
            destination: destination(uses, element, &outside)?,
        };
        let summed = lifter.formula.space.keys().collect();
        pieces.push(KernelPlan { summed, forward: None, sums: Vec::new(), stores: vec![store] });
    }
    Ok(pieces)
}

/// The destination that starts at `element`, which has these `users`.
fn destination<'u>(
    uses: &'u UseGraph,
    mut element: Element,
    mut users: &'u [Value],
) -> Result<Destination, Obstacle> {
    let graph = uses.graph;
    let axes = element.axes(graph).ok_or("the features of a head are not one axis")?;
    let mut values = vec![(element.value, axes)];
    while let (&[user], false) = (users, uses.is_output(element.value))
        && is_view_or_narrowing(graph, user)
        && let Some(next) = element.ahead(graph, user)
        && let Some(axes) = next.axes(graph)
    {
        values.push((user, axes));
        element = next;
        users = uses.users(user);
    }
    Ok(Destination { values, dtype: graph[element.value].ty.dtype })
}

fn is_view_or_narrowing(graph: &Graph, value: Value) -> bool {
    let node = &graph[value];
    let is_narrowing =
        matches!(node.op, Op::Elementwise(Elementwise::Convert(DType::F16 | DType::Bf16)))
            && graph[node.args[0]].ty.dtype == DType::F32;
    node.op.is_free() || is_narrowing
}
