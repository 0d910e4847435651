//! Lifts the arrays of a graph to [formulas](super::formula), by following one symbolic element down
//! through views, elementwise operations and reductions over the keys.

use super::Obstacle;
use super::formula::{Expr, Formula, Id, Matrix, Product, SUB};
use super::polynomial::sum_over_keys;
use super::space::{Element, ScoreSpace};
use crate::analysis::contraction::{Contraction, Side, widened_from};
use crate::index::Index;
use crate::ops::{Attention, Binary, Elementwise, Op, Precision, Reduce, Unary};
use crate::{DType, Graph, Value};
use foldhash::HashMap;
use std::collections::BTreeSet;

/// Bounds the recursion. What lies deeper is an input.
const MAX_DEPTH: usize = 96;
/// Bounds the work for one attention.
const MAX_ELEMENTS: usize = 1 << 14;
const TOO_WIDE: Obstacle = "a head is wider than 256 features, or 128 in f32";

pub(super) struct Lifter<'g> {
    graph: &'g Graph,
    pub formula: Formula,
    /// The argument of the softmax, once that has been met.
    pub logit: Option<Id>,
    /// The products that have been lifted, and the lifted values that are computed from them.
    pub scored_values: BTreeSet<Value>,
    lifted: HashMap<Element, Id>,
}

impl<'g> Lifter<'g> {
    pub fn new(graph: &'g Graph, formula: Formula) -> Self {
        Self {
            graph,
            formula,
            logit: None,
            scored_values: BTreeSet::new(),
            lifted: HashMap::default(),
        }
    }

    /// The expression of an `element` that has [axes](Element::axes).
    pub fn lift(&mut self, element: &Element) -> Result<Id, Obstacle> {
        self.lift_within(element, MAX_DEPTH)
    }

    fn lift_within(&mut self, element: &Element, depth: usize) -> Result<Id, Obstacle> {
        if let Some(&id) = self.lifted.get(element) {
            return Ok(id);
        }
        if self.lifted.len() >= MAX_ELEMENTS {
            return Err("too much is done to each score");
        }
        let node = &self.graph[element.value];
        let inside = match depth.checked_sub(1) {
            Some(depth) => self.look_inside(element, depth)?,
            None => None,
        };
        let input = || Expr::Input(element.clone(), node.ty.dtype);
        let id = inside.unwrap_or_else(|| self.formula.intern(input()));

        let has_scored_arg = node.args.iter().any(|arg| self.scored_values.contains(arg));
        if inside.is_some() && (has_scored_arg || self.formula[id].is_scored) {
            self.scored_values.insert(element.value);
        }
        self.lifted.insert(element.clone(), id);
        Ok(id)
    }

    /// The expression of `element` in terms of its arguments, unless it is better taken as an input.
    fn look_inside(&mut self, element: &Element, depth: usize) -> Result<Option<Id>, Obstacle> {
        let graph = self.graph;
        let node = &graph[element.value];
        if let Some(scalar) = graph.splat(element.value) {
            return Ok(Some(self.formula.intern(Expr::Constant(scalar))));
        }
        Ok(match &node.op {
            &Op::Iota(_, axis) => Some(
                self.formula.intern(Expr::Position(element.point[axis].clone(), node.ty.dtype)),
            ),
            Op::Movement(_) => match behind_plain_view(graph, element) {
                Some(viewed) => Some(self.lift_within(&viewed, depth)?),
                None => None,
            },
            &Op::Elementwise(op) => self.elementwise(op, element, depth)?,
            Op::Reduce(reduce) => self.reduction(reduce, element, depth)?,
            Op::Dot(_) => {
                self.product(element).ok().map(|it| self.formula.intern(Expr::Product(it)))
            }
            Op::Parameter(_)
            | Op::Constant(_)
            | Op::Pool(_)
            | Op::Conv(_)
            | Op::Gather(_)
            | Op::Compound(..) => None,
        })
    }

    fn elementwise(
        &mut self,
        op: Elementwise,
        element: &Element,
        depth: usize,
    ) -> Result<Option<Id>, Obstacle> {
        let node = &self.graph[element.value];
        let mut args = Vec::new();
        for &value in &node.args {
            args.push(self.lift_within(&Element { value, point: element.point.clone() }, depth)?);
        }
        if !node.args.iter().any(|arg| self.scored_values.contains(arg)) {
            let id = self.formula.apply(op, &args);
            let is_cheap = op.is_cheap() || self.formula.choice_of_constants(id).is_some();
            return Ok((is_cheap && !self.reads_array_as_large(id, element)).then_some(id));
        }

        if node.ty.dtype == DType::F64 || matches!(op, Elementwise::Bitcast(_)) {
            return Err("the scores pass through f64, or their bits are read");
        }
        if op == Elementwise::Unary(Unary::Exp)
            && let Some([logit, max]) = self.formula.args_of(SUB, args[0])
            && self.formula[max].expr == Expr::Reduce(Binary::Max, logit)
            && *self.logit.get_or_insert(logit) == logit
        {
            return Ok(Some(self.formula.intern(Expr::Power)));
        }
        Ok(Some(self.formula.apply(op, &args)))
    }

    /// Whether `id` reads an array with as many bytes as that of `element`. It is then cheaper to read
    /// the latter, as for the mask of a dropout, which is made from an array of random bits.
    fn reads_array_as_large(&self, id: Id, element: &Element) -> bool {
        let digits = self.formula.space.digits(&element.point);
        let bytes = self.graph[element.value].ty.dtype.bytes();
        self.formula.parts(&[id]).into_iter().any(|part| {
            let part = &self.formula[part];
            matches!(part.expr, Expr::Input(..))
                && part.digits == digits
                && part.dtype.bytes() >= bytes
        })
    }

    /// The expression of a reduction, if it runs over exactly the keys of something scored.
    fn reduction(
        &mut self,
        &Reduce { ref axes, combiner }: &Reduce,
        element: &Element,
        depth: usize,
    ) -> Result<Option<Id>, Obstacle> {
        let space = &self.formula.space;
        let value = self.graph[element.value].args[0];
        let mut axes = axes.clone();
        axes.sort_unstable();
        let sizes = self.graph[value].ty.sizes(&axes);
        let is_over_keys = sizes.iter().product::<usize>() == space.len_of(space.keys())
            && !space.has_keys(&space.digits(&element.point));
        if !is_over_keys {
            return Ok(None);
        }

        let mut point = element.point.clone();
        for (&axis, coordinate) in axes.iter().zip(space.key().unflatten(&sizes)) {
            point.insert(axis, coordinate);
        }
        if !point.iter().all(Index::is_affine) {
            return Ok(None);
        }
        let arg = self.lift_within(&Element { value, point }, depth)?;
        if !self.formula[arg].is_scored {
            return Ok(None);
        }
        let logit = self.logit.filter(|_| combiner == Binary::Add);
        let solved = logit.and_then(|logit| sum_over_keys(&mut self.formula, arg, logit));
        Ok(Some(solved.unwrap_or_else(|| self.formula.intern(Expr::Reduce(combiner, arg)))))
    }

    /// The operands of the matrix product that `element` is of, if it gives a matrix of scores.
    pub fn product(&self, element: &Element) -> Result<Product, Obstacle> {
        let graph = self.graph;
        let space = &self.formula.space;
        let unlike_scores = "a product does not pair each query with each key";
        let contraction = Contraction::of(graph, element.value).ok_or(unlike_scores)?;
        let at = contraction.locate(&element.point);
        let width = contraction.shape().k;
        let has_keys = |index: &Index| space.has_keys(&space.digits([index]));
        let key_side = if has_keys(&at.m) { Side::Lhs } else { Side::Rhs };
        // A few queries may include heads that the product has as its batch, with repeated keys.
        let last_query = space.queries.clone().last().filter(|_| !space.has_few_queries());
        let keys_vary_with =
            |digit: usize| at.batch.mentions(digit) || at.row(key_side).mentions(digit);
        let is_like_scores = contraction.result.len() == space.len_of(0..space.rank())
            && !has_keys(&at.batch)
            && !has_keys(at.row(key_side.other()))
            && !last_query.is_some_and(keys_vary_with);
        if !is_like_scores {
            return Err(unlike_scores);
        }

        let operand = |side: Side| {
            let source = contraction.operand(side, &at.batch, at.row(side), &space.feature(width));
            let value = graph[element.value].args[side.position()];
            matrix(graph, Element { value, point: source.point }, width, side == key_side)
        };
        let mut queries = operand(key_side.other())?;
        let mut keys = operand(key_side)?;
        if queries.dtype != keys.dtype || keys.dtype.bytes() != 2 {
            queries = in_f32(queries, contraction, space)?;
            keys = in_f32(keys, contraction, space)?;
        }
        Ok(Product { queries, keys })
    }
}

/// The element that `element` views, unless the view leaves some out or reverses them.
fn behind_plain_view(graph: &Graph, element: &Element) -> Option<Element> {
    let viewed = element.behind_view(graph)?;
    (viewed.point.iter().all(Index::is_affine) && viewed.axes(graph).is_some()).then_some(viewed)
}

/// The matrix that `element` is of, behind any views and widening, in its own type.
pub(super) fn matrix(
    graph: &Graph,
    mut element: Element,
    width: usize,
    is_of_keys: bool,
) -> Result<Matrix, Obstacle> {
    if width == 1 || element.axes(graph).is_none() {
        return Err("the features of a head are not one axis");
    }
    loop {
        if let Some(viewed) = behind_plain_view(graph, &element) {
            element = viewed;
        } else if let Some(narrow) = widened_from(graph, element.value) {
            element.value = narrow;
        } else {
            let dtype = graph[element.value].ty.dtype;
            if !matches!(dtype, DType::F16 | DType::Bf16 | DType::F32) {
                return Err("a product is of integers or of f64");
            }
            if width > Attention::MAX_FEATURES {
                return Err(TOO_WIDE);
            }
            return Ok(Matrix { element, width, dtype, suits_tensor_cores: true, is_of_keys });
        }
    }
}

/// `matrix` as an operand of `contraction` in f32. Only a few queries can do without tensor cores.
pub(super) fn in_f32(
    matrix: Matrix,
    contraction: Contraction,
    space: &ScoreSpace,
) -> Result<Matrix, Obstacle> {
    let may_round =
        contraction.result.dtype == DType::F32 && contraction.precision() == Precision::Tf32;
    let suits_tensor_cores = may_round && matrix.width <= Attention::MAX_FEATURES / 2;
    if suits_tensor_cores || space.has_few_queries() {
        Ok(Matrix { dtype: DType::F32, suits_tensor_cores, ..matrix })
    } else if may_round {
        Err(TOO_WIDE)
    } else {
        Err("a product asks for more precision than tensor cores have")
    }
}
