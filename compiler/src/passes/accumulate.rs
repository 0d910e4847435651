//! Makes a loop add sparse terms to its accumulators in place.
//!
//! The gradient of `x[i]` is an array of zeros with one row set. A loop that adds such an array to a
//! sum at each step takes time in the square of its length:
//!
//! ```text
//! before   sum + scatter(zeros, i, row)
//! after    scatter_add(sum, i, row)
//! ```
//!
//! A term may also be the result of a branch or of an inner loop, which then takes the sum and adds to
//! that. This changes two things. A -0 in the sum stays, where adding a zero would make it +0. And terms
//! are added one by one, where they were summed first. That could stall a 16-bit sum, in which 256 + 1
//! is 256, so such a sum takes only one term at each step.

use super::simplify;
use crate::ops::{
    Binary, Compound, Elementwise, Movement, Op, Padding, Scatter, Slices, trip_count,
};
use crate::{DType, Graph, Literal, Node, Region, Term, Trace, Type, Value};
use foldhash::{HashMap, HashSet};
use minxla_toolchain::Result;

/// Adding a smaller array whole takes no longer than finding a part of it.
const MIN_ELEMENTS: usize = 256;
/// A sparse term sets at most one element in this many.
const MIN_SPARSITY: usize = 4;

pub(super) fn accumulate_in_place(graph: &Graph) -> Result<Graph> {
    if !graph.nodes().any(|(_, node)| matches!(node.op.compound(), Some(Compound::While { .. }))) {
        return Ok(graph.clone());
    }
    Trace::try_build(graph.parameters(), |trace, parameters| {
        graph.walk(parameters, |_, node, args| {
            let Some(Compound::While { condition, body }) = node.op.compound() else {
                return trace.results(&node.op, args);
            };
            let is_large = |&position: &usize| {
                !body.keeps(position) && graph[node.args[position]].ty.len() >= MIN_ELEMENTS
            };
            let positions = Vec::from_iter((0..args.len()).filter(is_large));
            let body = rewrite_loop_body(body, &positions)?;
            Ok(trace.apply_all(Compound::While { condition: condition.clone(), body }, args))
        })
    })
}

/// `body`, with those of the states at `positions` that are sparse sums added to in place.
fn rewrite_loop_body(body: &Region, positions: &[usize]) -> Result<Region> {
    if positions.is_empty() {
        return Ok(body.clone());
    }
    let simplified = simplify(body)?;
    let finder = TermFinder::new(&simplified);
    let found = positions.iter().filter_map(|&it| Some((it, finder.accumulated_terms(it)?)));
    let found = Vec::from_iter(found);
    let mut rewritten = body.clone();
    if !found.is_empty() {
        let sums = found.iter().map(|(position, terms)| Sum::of_state(*position, terms));
        rewritten = add_in_place(&simplified, &Vec::from_iter(sums))?;
    }
    let current = if found.is_empty() { &simplified } else { &*rewritten };
    Ok(update_recurrences(current, positions)?.unwrap_or(rewritten))
}

/// `body`, if it adds a sparse term to a state that it also reads or updates, with that term added in
/// place. The gradient of `x.at[i].set(f(x[i - 1]))` is such a recurrence.
fn update_recurrences(body: &Graph, positions: &[usize]) -> Result<Option<Region>> {
    let finder = TermFinder::new(body);
    let mut additions = HashMap::default();
    for &position in positions {
        let mut value = body.outputs[position];
        let mut found = Vec::new();
        // The way back from the output to the parameter, through updates of the state.
        while value.index() != position {
            let node = &body[value];
            if let Some(Compound::Scatter(_)) = node.op.compound() {
                value = node.args[0];
            } else if let Some((state, slices)) = finder.scattered_addition(node) {
                found.push((value, (state, slices)));
                value = node.args[state];
            } else {
                found.clear();
                break;
            }
        }
        additions.extend(found);
    }
    if additions.is_empty() {
        return Ok(None);
    }
    let rewritten = body.rewrite(|trace, value, args| {
        let Some((state, slices)) = additions.get(&value) else {
            return trace.apply(body[value].op.clone(), args);
        };
        let scatter = args[1 - state].node();
        let [indices, updates] = [1, 2].map(|position| trace.term(scatter.args[position]));
        Scatter::apply(slices, Some(Binary::Add), [args[*state], indices, updates])
    });
    Ok(Some(rewritten?.into()))
}

fn is_zero(graph: &Graph, value: Value) -> bool {
    graph.splat(value).is_some_and(|scalar| scalar.bits() == 0)
}

/// Sparse values of one graph.
type Terms = Vec<(Value, SparseTerm)>;

/// An output of a body, as a parameter plus sparse terms.
struct Sum<'a> {
    output: usize,
    /// The position of the parameter. That of a branch is past the parameters that it has so far.
    accumulator: usize,
    terms: &'a Terms,
}

impl<'a> Sum<'a> {
    fn of_state(position: usize, terms: &'a Terms) -> Self {
        Self { output: position, accumulator: position, terms }
    }
}

/// An array that is zero but for a few elements.
enum SparseTerm {
    /// A scatter into zeros.
    Scatter(Slices),
    /// A small array that is padded with zeros, and where it starts.
    Padded(Vec<i64>),
    /// A result of a branch, with its terms in each of the branches.
    Branch(Vec<Terms>),
    /// A result of an inner loop, which starts from zeros and only has these terms added to it.
    Loop(Terms),
}

struct TermFinder<'g> {
    graph: &'g Graph,
    use_counts: Vec<usize>,
}

impl<'g> TermFinder<'g> {
    fn new(graph: &'g Graph) -> Self {
        Self { graph, use_counts: graph.users() }
    }

    /// For the body of a loop: the terms that are added to the state at `position`, if they are
    /// sparse and nothing else uses that state.
    fn accumulated_terms(&self, position: usize) -> Option<Terms> {
        let mut addends = self.addends(self.graph.outputs[position]);
        addends.remove(addends.iter().position(|addend| addend.index() == position)?);
        if self.use_counts[position] > 1 || addends.is_empty() {
            return None;
        }
        self.sparse_terms(addends)
    }

    /// If `node` adds a scatter into zeros to another array: the position of that among its arguments,
    /// and the scatter's slices.
    fn scattered_addition(&self, node: &Node) -> Option<(usize, Slices)> {
        if node.op != Op::Elementwise(Elementwise::Binary(Binary::Add)) {
            return None;
        }
        (0..2).find_map(|other| match self.sparse_term(node.args[1 - other])? {
            SparseTerm::Scatter(slices) => Some((other, slices)),
            SparseTerm::Padded(_) | SparseTerm::Branch(_) | SparseTerm::Loop(_) => None,
        })
    }

    fn is_narrow(&self, value: Value) -> bool {
        matches!(self.graph[value].ty.dtype, DType::F16 | DType::Bf16)
    }

    /// The leaves of the tree of additions that `root` is, leaving out zeros.
    fn addends(&self, root: Value) -> Vec<Value> {
        let mut leaves = Vec::new();
        let mut pending = vec![root];
        while let Some(value) = pending.pop() {
            let node = &self.graph[value];
            let is_addition = node.op == Op::Elementwise(Elementwise::Binary(Binary::Add));
            if is_addition && self.use_counts[value.index()] == 1 {
                pending.extend(&node.args);
            } else if !is_zero(self.graph, value) {
                leaves.push(value);
            }
        }
        leaves
    }

    fn sparse_terms(&self, addends: Vec<Value>) -> Option<Terms> {
        // One operation cannot add two of its results to the same total.
        let operations = HashSet::<_>::from_iter(addends.iter().map(|&it| self.first_sibling(it)));
        if operations.len() < addends.len() || addends.len() > 1 && self.is_narrow(addends[0]) {
            return None;
        }
        addends.into_iter().map(|addend| Some((addend, self.sparse_term(addend)?))).collect()
    }

    fn first_sibling(&self, value: Value) -> Option<Value> {
        let earlier = self.graph.nodes().take(value.index() + 1).rev();
        earlier.map(|(value, _)| value).find(|&value| !self.graph.follows_sibling(value))
    }

    fn sparse_term(&self, value: Value) -> Option<SparseTerm> {
        let graph = self.graph;
        let node = &graph[value];
        if self.use_counts[value.index()] > 1 {
            return None;
        }
        let is_small = |part: Value| graph[part].ty.len() <= node.ty.len() / MIN_SPARSITY;
        if let Op::Movement(Movement::Pad(paddings)) = &node.op {
            let only_surrounds = |it: &Padding| it.low >= 0 && it.high >= 0 && it.interior == 0;
            let is_sparse = is_small(node.args[0]) && is_zero(graph, node.args[1]);
            let start = paddings.iter().map(|padding| padding.low).collect();
            return (is_sparse && paddings.iter().all(only_surrounds))
                .then_some(SparseTerm::Padded(start));
        }
        let &Op::Compound(ref compound, position) = &node.op else { return None };
        match &**compound {
            Compound::Scatter(scatter) => {
                let &[operand, _, updates] = &node.args[..] else { return None };
                let adds = scatter.body.combiner(0) == Some(Binary::Add)
                    || scatter.body.overwrites() && scatter.is_unique;
                let is_sparse = adds && is_zero(graph, operand) && is_small(updates);
                is_sparse.then(|| SparseTerm::Scatter(scatter.slices.clone()))
            }
            Compound::Case(branches) => {
                let terms = branches.iter().map(|branch| {
                    let finder = TermFinder::new(branch);
                    finder.sparse_terms(finder.addends(branch.outputs[position]))
                });
                terms.collect::<Option<_>>().map(SparseTerm::Branch)
            }
            Compound::While { condition, body } => {
                // A loop with a term for each element is not sparse, and is more exact by itself.
                let steps = trip_count(condition, body, |at| graph.splat(node.args[at]));
                let is_dense = steps.is_some_and(|steps| steps >= node.ty.len());
                let is_plain_sum =
                    is_zero(graph, node.args[position]) && condition.users()[position] == 0;
                if !is_plain_sum || is_dense || self.is_narrow(value) {
                    return None;
                }
                TermFinder::new(body).accumulated_terms(position).map(SparseTerm::Loop)
            }
            Compound::Fold(_) | Compound::Sort { .. } | Compound::Call(_) => None,
        }
    }
}

/// `body`, with each term of `sums` added to its accumulator where that term was computed.
fn add_in_place(body: &Graph, sums: &[Sum]) -> Result<Region> {
    let own_parameters = body.parameters().count();
    let new_accumulators = sums.iter().filter(|sum| sum.accumulator >= own_parameters);
    let new_parameters = new_accumulators.map(|sum| &body[body.outputs[sum.output]].ty);
    let mut terms = HashMap::default();
    for (number, sum) in sums.iter().enumerate() {
        terms.extend(sum.terms.iter().map(|(value, term)| (*value, (number, term))));
    }

    let graph = Trace::try_build(body.parameters().chain(new_parameters), |trace, parameters| {
        let mut totals = Vec::from_iter(sums.iter().map(|sum| parameters[sum.accumulator]));
        let mut outputs = body.walk(&parameters[..own_parameters], |value, node, args| {
            let additions = body.siblings(value).filter_map(|(result, position)| {
                let &(sum, term) = terms.get(&result)?;
                Some(Addition { position, term, sum, total: totals[sum] })
            });
            let additions = Vec::from_iter(additions);
            if additions.is_empty() {
                return trace.results(&node.op, args);
            }
            let results = add_to_totals(node, args, &additions)?;
            for addition in &additions {
                totals[addition.sum] = results[addition.position];
            }
            Ok(results)
        })?;
        // The trees of additions are left dead.
        for (sum, total) in sums.iter().zip(totals) {
            outputs[sum.output] = total;
        }
        Ok(outputs)
    });
    graph.map(Region::from)
}

/// One result of an operation, which is to be added to the `total` so far of a `sum`.
struct Addition<'a, 't> {
    position: usize,
    term: &'a SparseTerm,
    sum: usize,
    total: Term<'t>,
}

/// The results of `node` on `args`, with the new total in the place of each of the `additions`.
fn add_to_totals<'t>(
    node: &Node,
    args: &[Term<'t>],
    additions: &[Addition<'_, 't>],
) -> Result<Vec<Term<'t>>> {
    let Addition { term, total, .. } = additions[0];
    let trace = total.trace();
    let scatter_add = |slices: &Slices, indices, updates| {
        vec![Scatter::apply(slices, Some(Binary::Add), [total, indices, updates])]
    };
    let mut args = args.to_vec();
    Ok(match (term, node.op.compound()) {
        (SparseTerm::Scatter(slices), _) => scatter_add(slices, args[1], args[2]),
        (SparseTerm::Padded(start), _) => {
            let ty = Type::new(DType::I64, [start.len()]);
            let indices = Op::Constant(Literal::from_fn(ty, |axis| start[axis] as u64));
            scatter_add(&Slices::one(start.len()), trace.apply(indices, &[]), args[0])
        }
        (_, Some(Compound::Case(branches))) => {
            let mut sums = Vec::from_iter(branches.iter().map(|_| Vec::new()));
            for &Addition { position: output, term, total, .. } in additions {
                let SparseTerm::Branch(terms) = term else { unreachable!("it is a branch's") };
                // The first argument is the index, which the branches do not take.
                let accumulator = args.len() - 1;
                args.push(total);
                for (sums, terms) in sums.iter_mut().zip(terms) {
                    sums.push(Sum { output, accumulator, terms });
                }
            }
            let branches = branches.iter().zip(&sums).map(|(it, sums)| add_in_place(it, sums));
            trace.apply_all(Compound::Case(branches.collect::<Result<_>>()?), &args)
        }
        (_, Some(Compound::While { condition, body })) => {
            let mut sums = Vec::new();
            for &Addition { position, term, total, .. } in additions {
                let SparseTerm::Loop(terms) = term else { unreachable!("it is a loop's") };
                args[position] = total;
                sums.push(Sum::of_state(position, terms));
            }
            let body = add_in_place(body, &sums)?;
            trace.apply_all(Compound::While { condition: condition.clone(), body }, &args)
        }
        (SparseTerm::Branch(_) | SparseTerm::Loop(_), _) => unreachable!("it is no control flow"),
    })
}
