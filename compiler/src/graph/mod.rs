//! The graph: a list of operations, each with one result.
//!
//! A node's arguments come before it, its type is the one that its op infers, and the parameters
//! are the first nodes, in order. [`Graph::verify`] checks all three.
//!
//! The [operations](ops) are part of this module because the two are one recursive type: a node has
//! an op, and an op may have a graph as its body.

pub mod ops;
mod region;
mod source;
mod term;
mod trace;

pub use region::Region;
pub use source::{Source, SourceScope};
pub use term::Term;
pub use trace::Trace;

use crate::ops::{Compound, Op, invalid};
use crate::{Scalar, Type};
use foldhash::{HashMap, HashSet};
use minxla_toolchain::{Code, Diagnostic, Result};
use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The result of a node, which prints as it does in StableHLO.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

impl Value {
    /// The position of its node.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// An operation applied to earlier values.
#[derive(Debug)]
pub struct Node {
    /// What it does.
    pub op: Op,
    /// What it does it to.
    pub args: Vec<Value>,
    /// The type of its result.
    pub ty: Type,
    /// The line that it comes from. Equality ignores this, so equal layers still share their kernels.
    pub source: Source,
}

impl Node {
    fn new(op: Op, args: &[Value], ty: Type) -> Self {
        Self { op, args: args.to_vec(), ty, source: Source::current() }
    }
}

// A derived `clone` would be inlined, with that of every kind of operation.
impl Clone for Node {
    #[inline(never)]
    fn clone(&self) -> Self {
        let Self { op, args, ty, source } = self;
        Self { op: op.clone(), args: args.clone(), ty: ty.clone(), source: source.clone() }
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.op == other.op && self.args == other.args && self.ty == other.ty
    }
}

impl Eq for Node {}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.op, &self.args, &self.ty).hash(state);
    }
}

/// A function from arrays to arrays. `Display` writes it as StableHLO.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    nodes: Vec<Node>,
    /// What it returns.
    pub outputs: Vec<Value>,
    /// The parameters whose memory the caller gives up, so that results can take it over.
    pub donated: Vec<usize>,
    /// The parameters marked `jax.const`: arrays that the exported function closed over, which JAX
    /// made into arguments. Only diagnostics use this.
    pub jax_constants: Vec<usize>,
}

impl Graph {
    /// About how much memory it takes.
    pub fn host_bytes(&self) -> usize {
        // A node's arguments, its shape and its operation's attributes are each a small allocation.
        const ALLOCATED_BYTES: usize = 3 * 32;
        let own = |node: &Node| match &node.op {
            Op::Constant(literal) => literal.bytes().len(),
            Op::Compound(compound, _) => compound.regions().iter().map(|it| it.host_bytes()).sum(),
            _ => 0,
        };
        self.nodes.iter().map(|node| size_of::<Node>() + ALLOCATED_BYTES + own(node)).sum()
    }

    /// Appends `op(args)`, if the types allow it.
    pub fn push(&mut self, op: Op, args: &[Value]) -> Result<Value> {
        let ty = op.infer(&args.iter().map(|&arg| &self[arg].ty).collect::<Vec<_>>())?;
        self.nodes.push(Node::new(op, args, ty));
        Ok(Value(self.nodes.len() as u32 - 1))
    }

    /// Appends the siblings for all the results of `compound`.
    fn push_all(&mut self, compound: Compound, args: &[Value]) -> Result<Vec<Value>> {
        let given = Vec::from_iter(args.iter().map(|&arg| &self[arg].ty));
        let checked = |types: Vec<Type>| types.iter().try_for_each(Type::check).map(|()| types);
        let types = compound.infer(&given).and_then(checked);
        let types = types.map_err(|why| invalid(compound.name(), &given, &why))?;
        let (compound, first) = (Arc::new(compound), self.nodes.len() as u32);
        for (position, ty) in types.into_iter().enumerate() {
            let op = Op::Compound(compound.clone(), position);
            self.nodes.push(Node::new(op, args, ty));
        }
        Ok((first..self.nodes.len() as u32).map(Value).collect())
    }

    /// Its nodes in order.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index as u32), node))
    }

    /// The types of its parameters.
    pub fn parameters(&self) -> impl Iterator<Item = &Type> {
        self.nodes.iter().map_while(|node| matches!(node.op, Op::Parameter(_)).then_some(&node.ty))
    }

    /// The types of its outputs.
    pub fn results(&self) -> impl Iterator<Item = &Type> {
        self.outputs.iter().map(|&output| &self[output].ty)
    }

    /// For each value, how many arguments and outputs are that value.
    pub(crate) fn users(&self) -> Vec<usize> {
        let mut users = vec![0; self.nodes.len()];
        let uses = self.nodes.iter().flat_map(|node| &node.args).chain(&self.outputs);
        uses.for_each(|value| users[value.index()] += 1);
        users
    }

    /// Whether `value` is a later result of the same operation as the node before it.
    pub(crate) fn follows_sibling(&self, value: Value) -> bool {
        match &self.nodes[value.index().saturating_sub(1)..=value.index()] {
            [
                before @ Node { op: Op::Compound(a, i), .. },
                own @ Node { op: Op::Compound(b, j), .. },
            ] => i < j && a == b && before.args == own.args,
            _ => false,
        }
    }

    /// `first` and the siblings that follow it, each with its position among the results.
    pub(crate) fn siblings(&self, first: Value) -> impl Iterator<Item = (Value, usize)> {
        let values = (first.0..self.nodes.len() as u32).map(Value);
        let run = values.take_while(move |&value| value == first || self.follows_sibling(value));
        run.map(|value| match self[value].op {
            Op::Compound(_, position) => (value, position),
            _ => (value, 0),
        })
    }

    /// The one element that `value` is copies of, if that is a constant.
    pub(crate) fn splat(&self, mut value: Value) -> Option<Scalar> {
        while let (Op::Movement(_), true) = (&self[value].op, self[value].op.is_free()) {
            value = self[value].args[0];
        }
        self[value].op.scalar()
    }

    /// Whether some node `matches`, here or within a body.
    pub fn contains(&self, matches: &dyn Fn(&Node) -> bool) -> bool {
        self.nodes().any(|(value, node)| {
            let compound = node.op.compound().filter(|_| !self.follows_sibling(value));
            let mut regions = compound.into_iter().flat_map(Compound::regions);
            matches(node) || regions.any(|region| region.contains(matches))
        })
    }

    /// Checks that `inputs` have the types of its parameters.
    pub fn check_inputs<'a>(&self, inputs: impl Iterator<Item = &'a Type> + Clone) -> Result<()> {
        if !self.parameters().eq(inputs.clone()) {
            let given = Vec::from_iter(inputs);
            return Err(invalid("main", &given, "these are not the types of its parameters"));
        }
        Ok(())
    }

    /// Checks the invariants that every pass must keep.
    pub fn verify(&self) -> Result<()> {
        let broken =
            |what: String| Err(Diagnostic::new(Code::Internal, format!("broken graph: {what}")));
        let parameters = self.parameters().count();
        for (value, node) in self.nodes() {
            if let Some(arg) = node.args.iter().find(|&&arg| arg >= value) {
                return broken(format!("{value} uses {arg}, which does not come before it"));
            }
            if matches!(node.op, Op::Parameter(_)) && value.index() >= parameters {
                return broken(format!("the parameter {value} follows an operation"));
            }
            match node.op.infer(&node.args.iter().map(|&arg| &self[arg].ty).collect::<Vec<_>>()) {
                Ok(ty) if ty == node.ty => {}
                Ok(ty) => {
                    return broken(format!("{value} is {ty}, and is recorded as {}", node.ty));
                }
                Err(error) => return broken(format!("{value}: {}", error.message())),
            }
        }
        match self.outputs.iter().find(|output| output.index() >= self.nodes.len()) {
            Some(output) => broken(format!("the output {output} does not exist")),
            None => Ok(()),
        }
    }

    /// Computes something for each node from what its arguments gave, and returns the outputs'.
    /// The parameters take `inputs` and are not visited.
    pub fn interpret<T: Clone>(
        &self,
        inputs: &[T],
        mut visit: impl FnMut(Value, &Node, &[T]) -> T,
    ) -> Vec<T> {
        self.interpret_dyn(inputs, &mut visit)
    }

    #[inline(never)]
    fn interpret_dyn<T: Clone>(
        &self,
        inputs: &[T],
        visit: &mut dyn FnMut(Value, &Node, &[T]) -> T,
    ) -> Vec<T> {
        let mut results = inputs.to_vec();
        for (value, node) in self.nodes().skip(inputs.len()) {
            let args: Vec<_> = node.args.iter().map(|arg| results[arg.index()].clone()).collect();
            let _scope = node.source.enter();
            results.push(visit(value, node, &args));
        }
        self.outputs.iter().map(|output| results[output.index()].clone()).collect()
    }

    /// As [`interpret`](Self::interpret), but an operation is visited once however many results it
    /// has, and gives them all. The first failure ends it.
    pub(crate) fn walk<T: Clone>(
        &self,
        inputs: &[T],
        mut visit: impl FnMut(Value, &Node, &[T]) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let mut results = inputs.to_vec();
        for (value, node) in self.nodes().skip(inputs.len()) {
            if !self.follows_sibling(value) {
                let args = Vec::from_iter(node.args.iter().map(|arg| results[arg.index()].clone()));
                let _scope = node.source.enter();
                let all = visit(value, node, &args)?;
                results.extend(self.siblings(value).map(|(_, position)| all[position].clone()));
            }
        }
        Ok(self.outputs.iter().map(|output| results[output.index()].clone()).collect())
    }

    /// Which outputs may depend on the `marked` parameters, by way of nodes that `conduct`.
    pub(crate) fn spread(&self, marked: &[bool], conduct: fn(&Node) -> bool) -> Vec<bool> {
        self.interpret(marked, |_, node, args| args.contains(&true) && conduct(node))
    }

    /// The graph with the same parameters in which `rule` says what each node becomes.
    pub fn rewrite(
        &self,
        mut rule: impl for<'t> FnMut(&'t Trace, Value, &[Term<'t>]) -> Term<'t>,
    ) -> Result<Self> {
        Trace::build(self.parameters(), |trace, parameters| {
            self.interpret(parameters, |value, _, args| rule(trace, value, args))
        })
    }

    /// The graph in which each operation with a body has become what `rule` makes of it, if `rule`
    /// makes anything. That is also told the first of its siblings.
    pub(crate) fn rewrite_compounds(
        &self,
        mut rule: impl for<'t> FnMut(&'t Trace, Value, &Compound, &[Term<'t>]) -> Option<Vec<Term<'t>>>,
    ) -> Result<Self> {
        if self.nodes.iter().all(|node| node.op.compound().is_none()) {
            return Ok(self.clone());
        }
        let mut latest: Option<Vec<Value>> = None;
        self.rewrite(|trace, value, args| {
            let op = &self[value].op;
            let Op::Compound(compound, position) = op else { return trace.apply(op.clone(), args) };
            if !self.follows_sibling(value) {
                let results = rule(trace, value, compound, args);
                latest = results.map(|terms| terms.iter().map(|term| term.value()).collect());
            }
            let result = latest.as_ref().and_then(|results| results.get(*position));
            result.map_or_else(|| trace.apply(op.clone(), args), |&result| trace.term(result))
        })
    }

    /// The part of the graph that computes `outputs` from the values for which `is_input` holds,
    /// and the inputs that it takes. Those are in order of first use, outputs first, so that the
    /// same computation gives the same graph wherever it stands.
    pub fn extract(
        &self,
        outputs: &[Value],
        is_input: impl Fn(Value) -> bool,
    ) -> (Self, Vec<Value>) {
        self.extract_dyn(outputs, &is_input)
    }

    fn extract_dyn(
        &self,
        outputs: &[Value],
        is_input: &dyn Fn(Value) -> bool,
    ) -> (Self, Vec<Value>) {
        let (mut needed, mut stack) = (BTreeSet::new(), outputs.to_vec());
        while let Some(value) = stack.pop() {
            if needed.insert(value) && !is_input(value) {
                stack.extend(&self[value].args);
            }
        }
        let inner: Vec<_> = needed.into_iter().filter(|&value| !is_input(value)).collect();
        let used = outputs.iter().chain(inner.iter().flat_map(|&value| &self[value].args));
        let mut seen = HashSet::default();
        let inputs: Vec<_> = used.copied().filter(|&it| is_input(it) && seen.insert(it)).collect();
        let names: HashMap<_, _> =
            inputs.iter().chain(&inner).copied().zip((0..).map(Value)).collect();
        let renamed = |value: &Value| names[value];
        let parameters = inputs.iter().map(|&input| {
            let ty = self[input].ty.clone();
            Node::new(Op::Parameter(ty.clone()), &[], ty)
        });
        let operations = inner.iter().map(|&value| Node {
            args: self[value].args.iter().map(renamed).collect(),
            ..self[value].clone()
        });
        let (nodes, outputs) =
            (parameters.chain(operations).collect(), outputs.iter().map(renamed).collect());
        (Self { nodes, outputs, ..Self::default() }, inputs)
    }

    /// As [`extract`](Self::extract), all the way back to the parameters.
    pub(crate) fn extract_from_parameters(&self, outputs: &[Value]) -> (Self, Vec<Value>) {
        self.extract(outputs, |value| matches!(self[value].op, Op::Parameter(_)))
    }

    /// The parameters that some `values` are computed from.
    pub(crate) fn parameters_behind(&self, values: &[Value]) -> Vec<Value> {
        self.extract_from_parameters(values).1
    }

    /// Dead code elimination (DCE): the same function without the nodes that no output needs.
    fn pruned(&self) -> Self {
        let parameters = self.parameters().count();
        let kept: Vec<_> = self.nodes().take(parameters).map(|(value, _)| value).collect();
        let (mut graph, _) =
            self.extract(&[&kept, &self.outputs[..]].concat(), |value| value.index() < parameters);
        graph.outputs.drain(..parameters);
        graph
    }
}

impl std::ops::Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn the_verifier_finds_each_broken_invariant() {
        let ty = Type::new(DType::F32, [3]);
        let good = Trace::build([&ty], |_, x| vec![x[0] * x[0] + x[0]]).unwrap();
        type Damage = fn(&mut Graph);
        let breaks: [(Damage, &str); 5] = [
            (|graph| graph.nodes[1].args[0] = Value(2), "%1 uses %2"),
            (|graph| graph.nodes[2].ty.shape = vec![4], "%2 is f32[3]"),
            (|graph| graph.nodes[2].args.truncate(1), "%2: add"),
            (|graph| graph.nodes.push(graph.nodes[0].clone()), "the parameter %3"),
            (|graph| graph.outputs[0] = Value(9), "the output %9"),
        ];
        good.verify().unwrap();
        for (damage, expected) in breaks {
            let mut graph = good.clone();
            damage(&mut graph);
            let error = graph.verify().unwrap_err();
            assert!(error.message().contains(expected), "{error}");
        }
    }
}
