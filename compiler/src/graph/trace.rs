//! Builds a graph from ordinary expressions, for derivatives, composite functions and passes.

use super::{Graph, Region, Term, Value};
use crate::ops::{Compound, Op};
use crate::{DType, Scalar, Type};
use foldhash::HashMap;
use minxla_toolchain::{Diagnostic, Result};
use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::Entry;

/// A graph under construction. It keeps the first type error for the end, so rules need no `?`.
pub struct Trace {
    pub(super) graph: RefCell<Graph>,
    error: OnceCell<Diagnostic>,
    /// The operations so far, once CSE is on.
    known: RefCell<Option<HashMap<Application, Value>>>,
}

type Application = (Op, Vec<Value>);
type Body<'b> = Box<dyn for<'t> FnOnce(&'t Trace, &[Term<'t>]) -> Result<Vec<Term<'t>>> + 'b>;

impl Trace {
    /// The graph of `body` over parameters of these types, less what its results do not need.
    pub fn build<'a>(
        parameters: impl IntoIterator<Item = &'a Type>,
        body: impl for<'t> FnOnce(&'t Trace, &[Term<'t>]) -> Vec<Term<'t>>,
    ) -> Result<Graph> {
        Self::try_build(parameters, |trace, parameters| Ok(body(trace, parameters)))
    }

    /// [`build`](Self::build) with a body that can fail.
    pub fn try_build<'a>(
        parameters: impl IntoIterator<Item = &'a Type>,
        body: impl for<'t> FnOnce(&'t Trace, &[Term<'t>]) -> Result<Vec<Term<'t>>>,
    ) -> Result<Graph> {
        Self::build_boxed(&mut parameters.into_iter(), Box::new(body))
    }

    /// Not generic, so that it is compiled once and not for each of a hundred callers.
    fn build_boxed(parameters: &mut dyn Iterator<Item = &Type>, body: Body) -> Result<Graph> {
        let trace =
            Self { graph: RefCell::default(), error: OnceCell::new(), known: RefCell::default() };
        let parameters: Vec<_> =
            parameters.map(|ty| trace.apply(Op::Parameter(ty.clone()), &[])).collect();
        let outputs = body(&trace, &parameters)?.iter().map(|term| term.value).collect();
        trace.check()?;
        let graph = Graph { outputs, ..trace.graph.into_inner() }.pruned();
        if cfg!(debug_assertions) {
            graph.verify()?;
        }
        Ok(graph)
    }

    /// `op(args)`
    #[inline(never)]
    pub fn apply<'t>(&'t self, op: impl Into<Op>, args: &[Term<'t>]) -> Term<'t> {
        self.apply_op(op.into(), args)
    }

    fn apply_op<'t>(&'t self, op: Op, args: &[Term<'t>]) -> Term<'t> {
        let values = Vec::from_iter(args.iter().map(|arg| arg.value));
        let push = |(op, values): &Application| self.graph.borrow_mut().push(op.clone(), values);
        let mut known = self.known.borrow_mut();
        let entry = match known.as_mut() {
            Some(known) if !op.draws_seed() => Some(known.entry((op.clone(), values.clone()))),
            Some(_) | None => None,
        };
        let pushed = match entry {
            Some(Entry::Occupied(known)) => Ok(*known.get()),
            Some(Entry::Vacant(slot)) => push(slot.key()).map(|value| *slot.insert(value)),
            None => self.graph.borrow_mut().push(op, &values),
        };
        drop(known);
        pushed.map(|value| self.term(value)).unwrap_or_else(|error| {
            self.error.get_or_init(|| error);
            args.first().copied().unwrap_or_else(|| self.scalar(Scalar::from_int(DType::Bool, 0)))
        })
    }

    /// Turns on common subexpression elimination, by hash-consing: from now on, applying an
    /// operation to the same arguments again gives the same term.
    pub(crate) fn enable_cse(&self) {
        self.known.borrow_mut().get_or_insert_default();
    }

    /// All the results of `compound`. After a type error, they are its arguments.
    pub fn apply_all<'t>(&'t self, compound: Compound, args: &[Term<'t>]) -> Vec<Term<'t>> {
        let values: Vec<_> = args.iter().map(|arg| arg.value).collect();
        let pushed = self.graph.borrow_mut().push_all(compound, &values);
        let values = pushed.map_err(|error| self.error.get_or_init(|| error)).unwrap_or(values);
        values.into_iter().map(|value| self.term(value)).collect()
    }

    /// A body for an operation of this trace, which shares its failure.
    pub fn region<'a>(
        &self,
        parameters: impl IntoIterator<Item = &'a Type>,
        body: impl for<'u> FnOnce(&'u Trace, &[Term<'u>]) -> Vec<Term<'u>>,
    ) -> Region {
        self.region_of(Self::build(parameters, body))
    }

    #[inline(never)]
    fn region_of(&self, graph: Result<Graph>) -> Region {
        graph.map_err(|error| self.error.get_or_init(|| error)).unwrap_or_default().into()
    }

    /// A [`region`](Self::region) that takes one element of each of `dtypes`.
    pub fn scalar_region(
        &self,
        dtypes: &[DType],
        body: impl for<'u> FnOnce(&[Term<'u>]) -> Vec<Term<'u>>,
    ) -> Region {
        let parameters = Vec::from_iter(dtypes.iter().map(|&dtype| Type::new(dtype, [])));
        self.region(&parameters, |_, elements| body(elements))
    }

    /// A `body` of scalars on each position of `args`, which have one shape.
    pub fn map<'t>(&'t self, body: &Region, args: &[Term<'t>]) -> Vec<Term<'t>> {
        let shape = args.first().map(|arg| arg.ty().shape).unwrap_or_default();
        body.interpret(args, |_, node, args| match (&node.op, node.op.scalar()) {
            (_, Some(scalar)) => self.full(scalar, &shape),
            (Op::Movement(_), _) => args[0],
            (op, _) => self.apply(op.clone(), args),
        })
    }

    /// The array of `shape` in which each element is its own row-major position.
    pub fn positions(&self, shape: &[usize]) -> Term<'_> {
        let len = shape.iter().product();
        let dtype = if len <= i32::MAX as usize { DType::I32 } else { DType::I64 };
        self.apply(Op::Iota(Type::new(dtype, [len]), 0), &[]).reshape(shape)
    }

    /// The outputs of `graph` on `args`.
    pub fn inline<'t>(&'t self, graph: &Graph, args: &[Term<'t>]) -> Vec<Term<'t>> {
        graph.interpret(args, |_, node, args| self.apply(node.op.clone(), args))
    }

    /// A constant with no axes.
    pub fn scalar(&self, scalar: Scalar) -> Term<'_> {
        self.apply(Op::Constant(scalar.into()), &[])
    }

    /// An array of `shape` that is `scalar` throughout.
    pub fn full(&self, scalar: Scalar, shape: &[usize]) -> Term<'_> {
        if shape.is_empty() {
            self.scalar(scalar)
        } else {
            self.scalar(scalar).broadcast(shape, &[])
        }
    }

    /// An array of zeros.
    pub fn zeros(&self, ty: &Type) -> Term<'_> {
        self.full(Scalar::from_int(ty.dtype, 0), &ty.shape)
    }

    pub(crate) fn term(&self, value: Value) -> Term<'_> {
        Term { trace: self, value }
    }

    /// Notes a type error, and returns the first.
    pub(crate) fn fail(&self, error: Diagnostic) -> &Diagnostic {
        self.error.get_or_init(|| error)
    }

    /// Fails with the first type error. From that on, terms do not have the types asked for.
    pub fn check(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }

    /// `first` and the terms made since.
    pub(crate) fn terms_from(&self, first: Term) -> Vec<Term<'_>> {
        let end = self.graph.borrow().nodes.len() as u32;
        (first.value.0..end).map(|index| self.term(Value(index))).collect()
    }

    /// All the results of `op`.
    pub(crate) fn results<'t>(&'t self, op: &Op, args: &[Term<'t>]) -> Result<Vec<Term<'t>>> {
        let results = match op.compound() {
            Some(compound) => self.apply_all(compound.clone(), args),
            None => vec![self.apply(op.clone(), args)],
        };
        self.check().map(|()| results)
    }
}
