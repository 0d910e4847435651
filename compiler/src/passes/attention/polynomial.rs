//! Solves sums over the keys.
//!
//! The derivative of a softmax sums over each row, which a kernel that sees one tile at a time cannot
//! do. Multiplied out, every spelling of that sum has only two kinds of term. Each is a value of the
//! row, times either the power alone or the power and one product. The first kind sums to the
//! [total](Expr::Total), and the second to a [mean](Expr::Mean).

use super::formula::{ADD, DIV, Expr, Formula, Id, MUL, NOT, SELECT, SUB};
use super::mask;
use crate::ops::{Elementwise, Unary};
use foldhash::HashMap;
use std::collections::BTreeMap;

/// An expression with more terms than this, or with a higher power, is not multiplied out.
const MAX_TERMS: usize = 16;
const MAX_EXPONENT: i32 = 4;
/// Two terms cancel if they leave this share of one, which the rounding of their constants explains.
const CANCELLATION: f64 = 1e-6;

/// A constant times powers of expressions.
#[derive(Clone)]
pub(super) struct Monomial {
    pub coefficient: f64,
    pub exponents: BTreeMap<Id, i32>,
}

type Polynomial = Vec<Monomial>;

impl Monomial {
    fn constant(coefficient: f64) -> Self {
        Self { coefficient, exponents: BTreeMap::new() }
    }

    fn of(id: Id) -> Self {
        Self { coefficient: 1.0, exponents: [(id, 1)].into() }
    }

    /// `self × otherᵉ`, for an `exponent` of 1 or -1.
    fn times(&self, other: &Self, exponent: i32, formula: &Formula) -> Self {
        let mut exponents = self.exponents.clone();
        for (&id, &own) in &other.exponents {
            let sum = exponents.entry(id).or_default();
            *sum += own * exponent;
            if indicated(formula, id).is_some() {
                *sum = 1.min(*sum);
            }
        }
        exponents.retain(|_, exponent| *exponent != 0);
        Self { coefficient: self.coefficient * other.coefficient.powi(exponent), exponents }
    }

    /// Removes the factors that are `wanted`, and returns their product.
    fn take(&mut self, wanted: impl Fn(Id) -> bool) -> Self {
        let all = std::mem::take(&mut self.exponents);
        let taken;
        (taken, self.exponents) = all.into_iter().partition(|&(id, _)| wanted(id));
        Self { coefficient: 1.0, exponents: taken }
    }

    /// Its indicators become selects again, which unlike a product drop a NaN or an infinity.
    fn expression(&self, formula: &mut Formula) -> Id {
        let mut product = formula.float(self.coefficient);
        let mut conditions = Vec::new();
        for (&id, &exponent) in &self.exponents {
            if let (Some(condition), 1) = (indicated(formula, id), exponent) {
                conditions.push(condition);
                continue;
            }
            for _ in 0..exponent.abs() {
                product = formula.apply(if exponent > 0 { MUL } else { DIV }, &[product, id]);
            }
        }
        let zero = formula.float(0.0);
        for condition in conditions {
            product = formula.apply(SELECT, &[condition, product, zero]);
        }
        product
    }
}

/// The condition of `id`, if it is an *indicator*: 1 where that holds, and 0 elsewhere.
fn indicated(formula: &Formula, id: Id) -> Option<Id> {
    let [condition, kept, _] = selection(formula, id)?;
    (formula.constant(kept) == Some(1.0)).then_some(condition)
}

/// The weights of a forward product: `coefficient × factor × softmax`.
pub(super) struct SoftmaxWeights {
    pub coefficient: f64,
    /// What does not depend on the scores, such as the mask of a dropout.
    pub factor: Id,
}

/// `factor × x`, where any zeros that `factor` selects are selected from the product.
pub(super) fn weighted(formula: &mut Formula, x: Id, factor: Id) -> Id {
    match selection(formula, factor) {
        Some([condition, kept, zero]) => {
            let product = weighted(formula, x, kept);
            formula.apply(SELECT, &[condition, product, zero])
        }
        None => formula.apply(MUL, &[x, factor]),
    }
}

/// The arguments of `id`, if it selects zero where its condition fails.
pub(super) fn selection(formula: &Formula, id: Id) -> Option<[Id; 3]> {
    formula
        .args_of(SELECT, id)
        .filter(|&[_, _, otherwise]| formula.constant(otherwise) == Some(0.0))
}

impl SoftmaxWeights {
    /// Those that `weights` are, if they have that form.
    pub fn of(formula: &mut Formula, weights: Id) -> Option<Self> {
        let [mut term] = expand(formula, weights, &mut HashMap::default()).try_into().ok()?;
        let factor = term.take(|id| !formula[id].is_scored);
        let softmax = [(formula.intern(Expr::Power), 1), (formula.intern(Expr::Total), -1)];
        let factor = factor.expression(formula);
        (term.exponents == softmax.into()).then_some(Self { coefficient: term.coefficient, factor })
    }
}

/// The sum of `summand` over the keys, if it can be solved for a softmax of `logit`.
pub(super) fn sum_over_keys(formula: &mut Formula, summand: Id, logit: Id) -> Option<Id> {
    let mut solved = Polynomial::new();
    for term in expand(formula, summand, &mut HashMap::default()) {
        add_term(&mut solved, solve_term(formula, term, logit)?);
    }
    let mut sum = formula.float(0.0);
    for term in solved {
        let term = term.expression(formula);
        sum = formula.apply(ADD, &[sum, term]);
    }
    Some(sum)
}

fn solve_term(formula: &mut Formula, mut term: Monomial, logit: Id) -> Option<Monomial> {
    let power = formula.intern(Expr::Power);
    let total = Monomial::of(formula.intern(Expr::Total));
    let mut scored = term.take(|id| formula[id].is_scored && formula.has_keys(id)).exponents;
    if scored.remove(&power) != Some(1) {
        return None;
    }

    let sum = match Vec::from_iter(scored)[..] {
        [] => {
            // An indicator adds nothing to a mask that has made the power 0 already.
            for (id, exponent) in term.take(|id| formula.has_keys(id)).exponents {
                let condition = indicated(formula, id).filter(|_| exponent == 1)?;
                mask::hidden_logit(formula, logit, condition, false)
                    .filter(|&logit| logit == f64::NEG_INFINITY)?;
            }
            total
        }
        [(id, 1)] => {
            let Expr::Product(product) = formula[id].expr.clone() else { return None };
            let factor = term.take(|id| !formula[id].is_scored).expression(formula);
            total.times(&Monomial::of(formula.intern(Expr::Mean { product, factor })), 1, formula)
        }
        _ => return None,
    };
    Some(term.times(&sum, 1, formula))
}

fn add_term(sum: &mut Polynomial, term: Monomial) {
    let Some(at) = sum.iter().position(|like| like.exponents == term.exponents) else {
        return sum.push(term);
    };
    sum[at].coefficient += term.coefficient;
    if sum[at].coefficient.abs() <= CANCELLATION * term.coefficient.abs() {
        sum.remove(at);
    }
}

/// Multiplies `id` out, as far as it is scored.
fn expand(formula: &mut Formula, id: Id, memo: &mut HashMap<Id, Polynomial>) -> Polynomial {
    if let Some(known) = memo.get(&id) {
        return known.clone();
    }
    let expanded = match formula[id].expr.clone() {
        Expr::Constant(scalar) => Some(vec![Monomial::constant(scalar.to_f64())]),
        Expr::Apply(op, args) if formula[id].is_scored => {
            expand_operation(formula, op, &args, memo)
        }
        _ => None,
    };
    let is_low = |term: &Monomial| term.exponents.values().all(|it| it.abs() <= MAX_EXPONENT);
    let expanded = expanded.filter(|terms| terms.len() <= MAX_TERMS && terms.iter().all(is_low));
    let expanded = expanded.unwrap_or_else(|| vec![Monomial::of(id)]);
    memo.insert(id, expanded.clone());
    expanded
}

fn expand_operation(
    formula: &mut Formula,
    op: Elementwise,
    args: &[Id],
    memo: &mut HashMap<Id, Polynomial>,
) -> Option<Polynomial> {
    let mut expanded = |formula: &mut Formula, arg: usize| expand(formula, args[arg], memo);
    let minus_one = [Monomial::constant(-1.0)];
    match op {
        Elementwise::Unary(Unary::Neg) => Some(product(&expanded(formula, 0), &minus_one, formula)),
        ADD | SUB => {
            let mut sum = expanded(formula, 0);
            let sign = [Monomial::constant(if op == ADD { 1.0 } else { -1.0 })];
            for term in product(&expanded(formula, 1), &sign, formula) {
                add_term(&mut sum, term);
            }
            Some(sum)
        }
        MUL => Some(product(&expanded(formula, 0), &expanded(formula, 1), formula)),
        DIV => {
            let [divisor] = expanded(formula, 1).try_into().ok()?;
            let reciprocal = Monomial::constant(1.0).times(&divisor, -1, formula);
            Some(product(&expanded(formula, 0), &[reciprocal], formula))
        }
        SELECT => {
            let (condition, kept) = match [args[1], args[2]].map(|it| formula.constant(it)) {
                [_, Some(0.0)] => (args[0], 1),
                [Some(0.0), _] => (formula.apply(NOT, &[args[0]]), 2),
                _ => return None,
            };
            let choices = [condition, formula.float(1.0), formula.float(0.0)];
            let indicator = Monomial::of(formula.apply(SELECT, &choices));
            Some(product(&expanded(formula, kept), &[indicator], formula))
        }
        _ => None,
    }
}

fn product(a: &[Monomial], b: &[Monomial], formula: &Formula) -> Polynomial {
    let mut terms = Polynomial::new();
    for x in a {
        for y in b {
            add_term(&mut terms, x.times(y, 1, formula));
        }
    }
    terms
}
