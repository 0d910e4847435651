//! Closure conversion: what the regions of an operation use of the values around them.
//!
//! A graph's regions are closed, so each such value becomes a further parameter. A constant is sunk
//! into the region instead. MLIR's folder hoists constants to the top of their function, out of any
//! depth of regions, and the body of a sort, a scatter or a reduction can take no further parameter.

use super::tree::Operation;
use crate::ops::Op;
use crate::{Node, Scalar, Term, Trace, Type, reference};
use foldhash::HashMap;

/// A value's name, and its position among those of that name.
pub(super) type Name<'a> = (&'a str, usize);
pub(super) type Scope<'a, 't> = HashMap<Name<'a>, Term<'t>>;

/// How a region comes by a value from outside.
enum Capture {
    /// It is this one of [`Captures::values`].
    Parameter(usize),
    /// It is this element throughout an array of this type.
    Constant(Scalar, Type),
}

#[derive(Default)]
pub(super) struct Captures<'a, 't> {
    /// What each region takes after its own parameters, in order of first use.
    pub values: Vec<Term<'t>>,
    uses: Vec<(Name<'a>, Capture)>,
}

impl<'a, 't> Captures<'a, 't> {
    /// What the regions of `operation`, and the regions within those, use of `scope`.
    pub fn of(operation: &'a Operation, scope: &Scope<'a, 't>) -> Self {
        let mut captures = Self::default();
        for inner in operation.regions.iter().flat_map(|region| &region.body) {
            inner.walk(&mut |user| {
                for (name, position) in &user.operands {
                    let name = (name.as_str(), *position);
                    if let Some(&term) = scope.get(&name) {
                        let capture = captures.capture(term);
                        captures.uses.push((name, capture));
                    }
                }
            });
        }
        captures
    }

    fn capture(&mut self, term: Term<'t>) -> Capture {
        if let Some(at) = self.values.iter().position(|it| it.value() == term.value()) {
            return Capture::Parameter(at);
        }
        if let Some(scalar) = term.splat().or_else(|| fold_scalar(term)) {
            return Capture::Constant(scalar, term.ty());
        }
        self.values.push(term);
        Capture::Parameter(self.values.len() - 1)
    }

    /// The outer names as a region sees them, where `parameters` stand for [`Self::values`].
    pub fn scope<'u>(&self, trace: &'u Trace, parameters: &[Term<'u>]) -> Scope<'a, 'u> {
        let resolve = |capture: &Capture| match capture {
            Capture::Parameter(at) => parameters[*at],
            Capture::Constant(scalar, ty) => trace.full(*scalar, &ty.shape),
        };
        self.uses.iter().map(|(name, capture)| (*name, resolve(capture))).collect()
    }
}

/// The value of `term`, if it is scalar arithmetic on constants. A client's CSE can move that out of
/// a body too, once the constants are outside.
pub(super) fn fold_scalar(term: Term) -> Option<Scalar> {
    let is_foldable = |node: &Node| {
        let is_simple = matches!(node.op, Op::Constant(_) | Op::Elementwise(_) | Op::Movement(_));
        is_simple && node.ty.len() == 1
    };
    let results = reference::evaluate(&term.closed_graph(is_foldable)?, &[]).ok()?;
    results.first()?.scalars().next()
}
