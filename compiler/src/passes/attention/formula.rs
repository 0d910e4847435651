//! Formulas: what a graph computes for one score, as expressions of scalars.
//!
//! Expressions are hash-consed, so equal ones have one [`Id`] however often the graph spells them.
//! One that depends on a product is *scored*. Its floats are f32, and it is simplified as real
//! numbers would be. Any other keeps the types and the rounding that the graph gives it.

use super::space::{Digits, Element, ScoreSpace};
use crate::index::Index;
use crate::ops::{Binary, Elementwise, Unary};
use crate::reference::scalar;
use crate::{DType, Scalar};
use foldhash::HashMap;
use std::collections::BTreeSet;

pub(super) const ADD: Elementwise = Elementwise::Binary(Binary::Add);
pub(super) const SUB: Elementwise = Elementwise::Binary(Binary::Sub);
pub(super) const MUL: Elementwise = Elementwise::Binary(Binary::Mul);
pub(super) const DIV: Elementwise = Elementwise::Binary(Binary::Div);
pub(super) const NOT: Elementwise = Elementwise::Unary(Unary::Not);
pub(super) const SELECT: Elementwise = Elementwise::Select;

/// Dividing a smaller constant by a scale does not overflow.
const HUGE: f64 = 1e31;

/// An expression of a [`Formula`]. Its arguments have lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id(usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Expr {
    Constant(Scalar),
    /// An element of an array that is computed outside.
    Input(Element, DType),
    /// An affine function of the digits, as an iota gives.
    Position(Index, DType),
    Product(Product),
    Apply(Elementwise, Vec<Id>),
    /// The exponential of the logit less its row's maximum.
    Power,
    /// The sum of a row's powers.
    Total,
    /// The mean over a row of `factor × product`, weighted by the softmax. It is FlashAttention's
    /// `D`, and comes from the forward kernel's output with no second look at the scores:
    ///
    /// ```text
    /// Σ_key P × factor × (dO·V) = dO · Σ_key P × factor × V = dO · O
    /// ```
    Mean {
        product: Product,
        factor: Id,
    },
    /// A reduction over the keys that no kernel computes. It may yet turn out not to be needed.
    Reduce(Binary, Id),
}

/// One operand of a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Matrix {
    /// Its point includes the feature.
    pub element: Element,
    pub width: usize,
    /// The type that it is multiplied in.
    pub dtype: DType,
    /// Whether tensor cores can take it, which for f32 means that it may be rounded to TF32.
    pub suits_tensor_cores: bool,
    /// Whether it has a row for each key, and not for each query.
    pub is_of_keys: bool,
}

/// A sum over features, of a matrix with a row for each query times one with a row for each key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Product {
    pub queries: Matrix,
    pub keys: Matrix,
}

pub(super) struct FormulaNode {
    pub expr: Expr,
    pub dtype: DType,
    /// The digits that it varies with.
    pub digits: Digits,
    pub is_scored: bool,
}

pub(super) struct Formula {
    pub space: ScoreSpace,
    nodes: Vec<FormulaNode>,
    ids: HashMap<Expr, Id>,
}

impl std::ops::Index<Id> for Formula {
    type Output = FormulaNode;

    fn index(&self, id: Id) -> &FormulaNode {
        &self.nodes[id.0]
    }
}

impl Formula {
    pub fn new(space: ScoreSpace) -> Self {
        Self { space, nodes: Vec::new(), ids: HashMap::default() }
    }

    /// `expr`, just as it is.
    pub fn intern(&mut self, expr: Expr) -> Id {
        if let Some(&id) = self.ids.get(&expr) {
            return id;
        }
        let all = Digits::from_iter(0..self.space.rank());
        let of_rows = Digits::from_iter(0..self.space.keys().start);
        let (dtype, digits, is_scored) = match &expr {
            Expr::Constant(scalar) => (scalar.dtype(), Digits::new(), false),
            Expr::Input(element, dtype) => (*dtype, self.space.digits(&element.point), false),
            Expr::Position(index, dtype) => (*dtype, self.space.digits([index]), false),
            Expr::Product(_) | Expr::Power => (DType::F32, all, true),
            Expr::Total | Expr::Mean { .. } => (DType::F32, of_rows, true),
            &Expr::Reduce(_, arg) => (self[arg].dtype, of_rows, true),
            Expr::Apply(op, args) => {
                let dtype = match *op {
                    Elementwise::Compare(_) => DType::Bool,
                    Elementwise::Convert(to) | Elementwise::Bitcast(to) => to,
                    _ => self[args[args.len() - 1]].dtype,
                };
                let digits = args.iter().flat_map(|&arg| self[arg].digits.clone()).collect();
                (dtype, digits, self.any_is_scored(args))
            }
        };
        let id = Id(self.nodes.len());
        self.ids.insert(expr.clone(), id);
        self.nodes.push(FormulaNode { expr, dtype, digits, is_scored });
        id
    }

    pub fn any_is_scored(&self, ids: &[Id]) -> bool {
        ids.iter().any(|&id| self[id].is_scored)
    }

    pub fn has_keys(&self, id: Id) -> bool {
        self.space.has_keys(&self[id].digits)
    }

    /// A constant f32.
    pub fn float(&mut self, value: f64) -> Id {
        self.intern(Expr::Constant(Scalar::from_f64(DType::F32, value)))
    }

    pub fn boolean(&mut self, value: bool) -> Id {
        self.intern(Expr::Constant(Scalar::from_int(DType::Bool, value.into())))
    }

    pub fn constant(&self, id: Id) -> Option<f64> {
        match self[id].expr {
            Expr::Constant(scalar) => Some(scalar.to_f64()),
            _ => None,
        }
    }

    /// The arguments of `id`, if it applies `op`.
    pub fn args_of<const N: usize>(&self, op: Elementwise, id: Id) -> Option<[Id; N]> {
        match &self[id].expr {
            Expr::Apply(own, args) if *own == op => args[..].try_into().ok(),
            _ => None,
        }
    }

    /// `op(args)`, simplified.
    pub fn apply(&mut self, op: Elementwise, args: &[Id]) -> Id {
        let mut args = args.to_vec();
        let is_scored = self.any_is_scored(&args);
        // A scored argument may have been simplified to a constant, which is then still f32.
        let is_f32 = |&arg: &Id| self[arg].dtype == DType::F32;
        if is_scored || args.iter().any(is_f32) {
            for arg in &mut args {
                if self[*arg].dtype.is_float() && self[*arg].dtype != DType::F32 {
                    *arg = self.apply(Elementwise::Convert(DType::F32), &[*arg]);
                }
            }
        }
        let op = match op {
            Elementwise::Convert(to) if is_scored && to.is_float() => {
                Elementwise::Convert(DType::F32)
            }
            other => other,
        };
        // The rules then have one place to look for a constant.
        if matches!(op, ADD | MUL | Elementwise::Binary(Binary::And | Binary::Or))
            && self.constant(args[0]).is_some()
        {
            args.swap(0, 1);
        }
        if let Some(exact) = self.simplify_exactly(op, &args) {
            return exact;
        }
        if is_scored
            && self[args[0]].dtype == DType::F32
            && let Some(simpler) = self.simplify_as_reals(op, &args)
        {
            return simpler;
        }
        self.intern(Expr::Apply(op, args))
    }

    fn simplify_exactly(&mut self, op: Elementwise, args: &[Id]) -> Option<Id> {
        let scalar_of = |&arg: &Id| match self[arg].expr {
            Expr::Constant(scalar) => Some(scalar),
            _ => None,
        };
        if let Some(scalars) = args.iter().map(scalar_of).collect::<Option<Vec<_>>>() {
            return Some(self.intern(Expr::Constant(scalar::apply(op, |arg| scalars[arg]))));
        }
        if let Some(select) = self.as_select_of_constants(op, args) {
            return Some(select);
        }
        let is_bool = self[args[args.len() - 1]].dtype == DType::Bool;
        match (op, args) {
            (Elementwise::Convert(to), &[x]) if self[x].dtype == to => Some(x),
            (Elementwise::Binary(logic @ (Binary::And | Binary::Or)), &[x, known]) if is_bool => {
                let is_identity = (self.constant(known)? != 0.0) == (logic == Binary::And);
                Some(if is_identity { x } else { known })
            }
            (MUL, &[x, one]) if self.constant(one) == Some(1.0) => Some(x),
            (SELECT, &[condition, a, b]) => {
                if let Some(known) = self.constant(condition) {
                    return Some(if known != 0.0 { a } else { b });
                }
                if is_bool && [a, b].map(|it| self.constant(it)) == [Some(1.0), Some(0.0)] {
                    return Some(condition);
                }
                match self.args_of(SELECT, a) {
                    Some([inner, a, _]) if inner == condition => {
                        Some(self.apply(op, &[inner, a, b]))
                    }
                    _ => (a == b).then_some(a),
                }
            }
            _ => None,
        }
    }

    /// `op(args)` as a choice between two constants, if that is what its one variable argument is. So a
    /// mask that is converted to floats and scaled stays a mask.
    fn as_select_of_constants(&mut self, op: Elementwise, args: &[Id]) -> Option<Id> {
        let variables =
            Vec::from_iter((0..args.len()).filter(|&at| self.constant(args[at]).is_none()));
        let &[at] = &variables[..] else { return None };
        let is_conversion = matches!(op, Elementwise::Convert(to) if to != DType::Bool);
        let [condition, a, b] = if is_conversion && self[args[at]].dtype == DType::Bool {
            [args[at], self.boolean(true), self.boolean(false)]
        } else {
            self.choice_of_constants(args[at])?
        };
        let [a, b] = [a, b].map(|constant| {
            let mut args = args.to_vec();
            args[at] = constant;
            self.apply(op, &args)
        });
        Some(self.apply(SELECT, &[condition, a, b]))
    }

    /// The arguments of `id`, if it selects one of two constants.
    pub fn choice_of_constants(&self, id: Id) -> Option<[Id; 3]> {
        self.args_of(SELECT, id)
            .filter(|&[_, a, b]| self.constant(a).and(self.constant(b)).is_some())
    }

    fn simplify_as_reals(&mut self, op: Elementwise, args: &[Id]) -> Option<Id> {
        let &[x, y] = args else { return None };
        match (op, self.constant(x), self.constant(y)) {
            (ADD | SUB, _, Some(0.0)) | (DIV, Some(0.0), _) => Some(x),
            (MUL, _, Some(0.0)) => Some(y),
            (MUL, _, Some(outer)) => {
                let [inner, factor] = self.args_of(MUL, x)?;
                let both = self.float(self.constant(factor)? * outer);
                Some(self.apply(MUL, &[inner, both]))
            }
            // The reciprocal is worked out once for a whole row.
            (DIV, ..) if self.has_keys(x) && !self.has_keys(y) => {
                let one = self.float(1.0);
                let reciprocal = self.apply(DIV, &[one, y]);
                Some(self.apply(MUL, &[x, reciprocal]))
            }
            _ => None,
        }
    }

    /// `id` as a positive constant times another expression, so that the constant can be applied
    /// once and not to each score.
    pub fn factor_out(&mut self, id: Id) -> (f64, Id) {
        // Two different masks near the end of f32's range would be clamped to the same logit.
        let constants = self.parts(&[id]).into_iter().filter_map(|part| self.constant(part));
        if constants.filter(|it| it.is_finite() && it.abs() > HUGE).count() > 1 {
            return (1.0, id);
        }
        if let Some([x, factor]) = self.args_of(MUL, id)
            && let Some(factor) = self.constant(factor).filter(|it| it.is_normal() && *it > 0.0)
        {
            let (inner, rest) = self.factor_out(x);
            return (inner * factor, rest);
        }
        if let Some(mut args) = self.args_of::<3>(SELECT, id)
            && let Some((fixed, varying)) =
                [(1, 2), (2, 1)].into_iter().find(|&(at, _)| self.constant(args[at]).is_some())
            && let Some(constant) = self.constant(args[fixed])
        {
            let (factor, rest) = self.factor_out(args[varying]);
            // A finite mask must stay finite, or a row that it hides throughout would give NaN.
            let limit = f64::from(f32::MAX).max(constant.abs());
            args[fixed] = self.float((constant / factor).clamp(-limit, limit));
            args[varying] = rest;
            return (factor, self.apply(SELECT, &args));
        }
        (1.0, id)
    }

    /// `id` with each expression in `known` replaced by what that has for it.
    pub fn substitute(&mut self, id: Id, known: &[(Id, Id)]) -> Id {
        let mut replaced = HashMap::<Id, Id>::from_iter(known.iter().copied());
        for part in self.parts(&[id]) {
            if let (Expr::Apply(op, args), None) = (self[part].expr.clone(), replaced.get(&part)) {
                let args = Vec::from_iter(args.iter().map(|arg| *replaced.get(arg).unwrap_or(arg)));
                replaced.insert(part, self.apply(op, &args));
            }
        }
        *replaced.get(&id).unwrap_or(&id)
    }

    /// `roots` and all that they apply operations to, arguments first.
    pub fn parts(&self, roots: &[Id]) -> BTreeSet<Id> {
        self.parts_above(roots, |_| false)
    }

    /// [`parts`](Self::parts), but nothing that is only behind one that `is_leaf`.
    pub fn parts_above(&self, roots: &[Id], is_leaf: impl Fn(Id) -> bool) -> BTreeSet<Id> {
        let mut parts = BTreeSet::new();
        let mut stack = roots.to_vec();
        while let Some(id) = stack.pop() {
            if let (true, Expr::Apply(_, args)) = (parts.insert(id), &self[id].expr)
                && !is_leaf(id)
            {
                stack.extend(args);
            }
        }
        parts
    }

    /// The products among the [parts](Self::parts) of `roots`.
    pub fn products(&self, roots: &[Id]) -> Vec<(Id, Product)> {
        let product = |id: Id| match &self[id].expr {
            Expr::Product(product) => Some((id, product.clone())),
            _ => None,
        };
        self.parts(roots).into_iter().filter_map(product).collect()
    }
}
