//! Finds the conditions that hide a score.
//!
//! A condition *hides* if assuming one outcome of it folds the logit to something very negative. So
//! it does not matter whether a mask is selected or added, negated, combined with others or passed
//! through floats. A comparison of positions is also a [threshold](Threshold) on the column.

use super::formula::{ADD, Expr, Formula, Id, MUL, SELECT, SUB};
use crate::DType;
use crate::index::Index;
use crate::ops::{Binary, Elementwise, Relation, ScoreAxes};
use foldhash::HashMap;

/// A logit that is any greater is taken to be a value, and no mask.
const MAX_HIDDEN_LOGIT: f64 = -1e3;
/// A constant this negative is taken to outweigh any score or bias that it is added to. One of half its
/// size has a rounding error of whole units, so its softmax means nothing.
pub(super) const MAX_ADDITIVE_MASK: f64 = -1e8;

/// A condition that hides each score for which it is not `shows`.
#[derive(Clone, Copy)]
pub(super) struct MaskCondition {
    pub id: Id,
    pub shows: bool,
    /// No logit that it hides is greater.
    pub hidden_logit: f64,
}

/// The conditions that hide scores from a softmax of `logit`, without their conjunctions.
pub(super) fn conditions(formula: &mut Formula, logit: Id) -> Vec<MaskCondition> {
    let mut found: Vec<MaskCondition> = Vec::new();
    for id in formula.parts(&[logit]) {
        let is_condition = formula[id].dtype == DType::Bool && !formula[id].is_scored;
        let parts = formula.parts(&[id]);
        if !is_condition || found.iter().any(|inner| parts.contains(&inner.id)) {
            continue;
        }
        found.extend([true, false].into_iter().find_map(|shows| {
            Some(MaskCondition {
                id,
                shows,
                hidden_logit: hidden_logit(formula, logit, id, !shows)?,
            })
        }));
    }
    for id in formula.parts(&[logit]) {
        for addend in formula.args_of::<2>(ADD, id).into_iter().flatten() {
            found.extend(additive_condition(formula, logit, addend));
        }
    }
    found
}

/// The condition that `addend` hides a score, if it is an array that heads share, and so may be a mask
/// of zeros and huge negative numbers.
fn additive_condition(formula: &mut Formula, logit: Id, addend: Id) -> Option<MaskCondition> {
    let array = formula.args_of(Elementwise::Convert(DType::F32), addend).map_or(addend, |[it]| it);
    let is_shared = formula[array].digits.len() < formula.space.rank();
    let is_array =
        matches!(formula[array].expr, Expr::Input(..)) && formula[addend].dtype == DType::F32;
    if !(is_array && is_shared && formula.has_keys(array)) {
        return None;
    }
    let limit = formula.float(MAX_ADDITIVE_MASK);
    let hidden_logit = bound_where(formula, logit, (addend, limit))?;
    let id = formula.apply(Elementwise::Compare(Relation::Le), &[addend, limit]);
    Some(MaskCondition { id, shows: false, hidden_logit })
}

/// A bound on `logit` where `condition` has this `outcome`, if that hides it.
pub(super) fn hidden_logit(
    formula: &mut Formula,
    logit: Id,
    condition: Id,
    outcome: bool,
) -> Option<f64> {
    let outcome = formula.boolean(outcome);
    bound_where(formula, logit, (condition, outcome))
}

/// A bound on `logit` where one expression has a `known` value, if that hides it.
fn bound_where(formula: &mut Formula, logit: Id, known: (Id, Id)) -> Option<f64> {
    let assumed = formula.substitute(logit, &[known]);
    let mut bounds = HashMap::default();
    for id in formula.parts(&[assumed]) {
        bounds.insert(id, upper_bound(formula, id, |arg| bounds[&arg]));
    }
    Some(bounds[&assumed]).filter(|&bound| bound <= MAX_HIDDEN_LOGIT)
}

/// A bound on `id` given that of each argument, which is infinite if nothing is known.
fn upper_bound(formula: &Formula, id: Id, bound: impl Fn(Id) -> f64) -> f64 {
    let Expr::Apply(op, args) = &formula[id].expr else {
        return formula.constant(id).filter(|it| !it.is_nan()).unwrap_or(f64::INFINITY);
    };
    match (*op, &args[..]) {
        (SELECT, &[_, a, b]) | (Elementwise::Binary(Binary::Max), &[a, b]) => {
            bound(a).max(bound(b))
        }
        (ADD, &[a, b]) if bound(a).max(bound(b)) < f64::INFINITY => bound(a) + bound(b),
        (ADD, &[a, b]) if bound(a).min(bound(b)) <= MAX_ADDITIVE_MASK => {
            bound(a).min(bound(b)) / 2.0
        }
        (MUL, &[x, factor]) if formula.constant(factor).is_some_and(|it| it > 0.0) => {
            bound(x) * bound(factor)
        }
        (Elementwise::Convert(DType::F32), &[x]) => bound(x),
        _ => f64::INFINITY,
    }
}

/// A condition that shows the columns from some one on, or those before it.
pub(super) struct Threshold {
    /// That column, as an i64 that may lie outside the row.
    pub column: Id,
    pub shows_later: bool,
}

impl Threshold {
    /// That of `condition`, if it compares the column with something that is fixed for a row.
    pub fn of(formula: &mut Formula, condition: MaskCondition, axes: &ScoreAxes) -> Option<Self> {
        let node = &formula[condition.id];
        let (Expr::Apply(Elementwise::Compare(relation), sides), &[column]) =
            (node.expr.clone(), &axes.columns[..])
        else {
            return None;
        };
        if axes.groups.iter().any(|digit| node.digits.contains(digit)) {
            return None;
        }
        let (left_slope, left) = split_column(formula, sides[0], column)?;
        let (right_slope, right) = split_column(formula, sides[1], column)?;
        let slope = left_slope - right_slope;
        if slope.abs() != 1 {
            return None;
        }

        // The comparison is `column relation limit`, or its mirror image if the slope is negative.
        let limit = formula.apply(SUB, &if slope == 1 { [right, left] } else { [left, right] });
        let (holds_if_greater, holds_at_limit) = match relation {
            Relation::Ge => (true, true),
            Relation::Gt => (true, false),
            Relation::Le => (false, true),
            Relation::Lt => (false, false),
            Relation::Eq | Relation::Ne => return None,
        };
        let holds_later = holds_if_greater == (slope == 1);
        let past_limit = Index::from(usize::from(holds_later != holds_at_limit));
        let past_limit = formula.intern(Expr::Position(past_limit, DType::I64));
        Some(Self {
            column: formula.apply(ADD, &[limit, past_limit]),
            shows_later: holds_later == condition.shows,
        })
    }
}

/// The integer `id` as a multiple of the digit `column`, and an i64 that does not depend on that.
fn split_column(formula: &mut Formula, id: Id, column: usize) -> Option<(i64, Id)> {
    if let Some(index) = exact_position(formula, id) {
        let slope = index.stride(column);
        let rest = index - Index::variable(column, formula.space.shape[column]).times(slope);
        return Some((slope, formula.intern(Expr::Position(rest, DType::I64))));
    }
    let node = &formula[id];
    if node.digits.contains(&column) || !node.dtype.is_integer() || node.dtype.bytes() > 4 {
        return None;
    }
    Some((0, formula.apply(Elementwise::Convert(DType::I64), &[id])))
}

/// The integer `id` as a function of the digits, if it is one that never wraps round.
pub(super) fn exact_position(formula: &Formula, id: Id) -> Option<Index> {
    let mut positions = HashMap::<Id, Index>::default();
    for part in formula.parts(&[id]) {
        let node = &formula[part];
        if !node.dtype.is_integer() {
            return None;
        }
        let index = match &node.expr {
            Expr::Position(index, _) => index.clone(),
            Expr::Constant(scalar) => {
                Index::default().plus(i32::try_from(scalar.to_int()).ok()?.into())
            }
            Expr::Apply(Elementwise::Convert(_), args) => positions[&args[0]].clone(),
            Expr::Apply(ADD, args) => &positions[&args[0]] + &positions[&args[1]],
            Expr::Apply(SUB, args) => positions[&args[0]].clone() - positions[&args[1]].clone(),
            _ => return None,
        };
        let (min, max) = node.dtype.range();
        let (low, high) = index.range();
        if min.max(i32::MIN.into()) > low.into() || max.min(i32::MAX.into()) < high.into() {
            return None;
        }
        positions.insert(part, index);
    }
    positions.remove(&id)
}
