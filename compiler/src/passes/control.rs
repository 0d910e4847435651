//! Inlining, branch folding and loop unrolling. Fusion cannot cross the edge of a body, so this
//! replaces a call by its decomposition unless the device has a kernel for it, inlines a branch whose index is a constant, and fully
//! unrolls a short loop of cheap work. Last, it [vectorises](stacks) what unrolled loops have stacked.

mod stacks;

use super::simplify;
use crate::analysis::{ShortFft, SmallBatch, is_hero};
use crate::ops::{Call, Compound, trip_count};
use crate::{CompileOptions, DeviceInfo, Graph, Region, Term, Trace};
use minxla_toolchain::Result;

const MAX_UNROLLED_ITERATIONS: usize = 16;
/// Bounds the nodes of all the iterations together.
const MAX_UNROLLED_NODES: usize = 1024;

pub(super) fn inline_and_unroll(graph: &Graph, options: &CompileOptions) -> Result<Graph> {
    let mut has_changed = false;
    let graph = graph.rewrite_compounds(|trace, _, compound, args| {
        let results = match compound {
            Compound::Case(branches) => inline_constant_branch(trace, branches, args)?,
            Compound::While { condition, body } => unroll(trace, condition, body, args)?,
            Compound::Call(call) if has_kernel(call, options) => {
                return None;
            }
            Compound::Call(call) => trace.inline(call.decomposition()?, args),
            Compound::Fold(_) | Compound::Scatter(_) | Compound::Sort { .. } => return None,
        };
        has_changed = true;
        Some(results)
    })?;
    // What was inlined may hold control flow whose operands are constants now. So this runs to a
    // fixed point, which it reaches since each round removes a level of nesting.
    if has_changed {
        inline_and_unroll(&simplify(&graph)?, options)
    } else {
        stacks::vectorise_stacks(&graph)
    }
}

fn has_kernel(call: &Call, options: &CompileOptions) -> bool {
    match (options.device, call) {
        (DeviceInfo::Cpu, _) => ShortFft::of(call).is_some(),
        (DeviceInfo::Gpu(gpu), Call::Custom { kernel, .. }) => kernel.arch.runs_on(gpu.target),
        (DeviceInfo::Gpu(_), _) => options.fusion && SmallBatch::of(call).is_some(),
    }
}

fn inline_constant_branch<'t>(
    trace: &'t Trace,
    branches: &[Region],
    args: &[Term<'t>],
) -> Option<Vec<Term<'t>>> {
    // An index that is out of range means the last branch. Read as unsigned, so does a negative
    // one.
    let index = args[0].splat()?.bits() as usize;
    Some(trace.inline(&branches[index.min(branches.len() - 1)], &args[1..]))
}

fn unroll<'t>(
    trace: &'t Trace,
    condition: &Region,
    body: &Region,
    initial_state: &[Term<'t>],
) -> Option<Vec<Term<'t>>> {
    let iterations = trip_count(condition, body, |position| initial_state[position].splat())?;
    if !is_worth_unrolling(body, iterations) {
        return None;
    }
    let mut state = initial_state.to_vec();
    for _ in 0..iterations {
        state = trace.inline(body, &state);
    }
    Some(state)
}

fn is_worth_unrolling(body: &Graph, iterations: usize) -> bool {
    // No code is duplicated.
    if iterations <= 1 {
        return true;
    }
    // A hero needs a launch in each iteration either way, so unrolling would only add kernels.
    iterations <= MAX_UNROLLED_ITERATIONS
        && cheap_nodes(body).is_some_and(|nodes| iterations * nodes <= MAX_UNROLLED_NODES)
}

/// How many nodes `graph` has once its calls are inlined, if none of them is a hero.
fn cheap_nodes(graph: &Graph) -> Option<usize> {
    let mut count = 0;
    for (value, node) in graph.nodes() {
        count += match node.op.compound() {
            Some(Compound::Call(_)) if graph.follows_sibling(value) => 0,
            Some(Compound::Call(call)) => cheap_nodes(call.decomposition()?)?,
            _ if is_hero(&node.op) => return None,
            _ => 1,
        };
    }
    Some(count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Binary;
    use crate::{DType, Type};

    #[test]
    fn only_short_loops_of_few_nodes_and_no_hero_are_unrolled() {
        let ty = Type::new(DType::F32, [8]);
        let squares = |count| Trace::build([&ty], |_, x| vec![(0..count).fold(x[0], |x, _| x * x)]);
        let short = squares(1).unwrap();
        assert!(is_worth_unrolling(&short, MAX_UNROLLED_ITERATIONS));
        assert!(!is_worth_unrolling(&short, MAX_UNROLLED_ITERATIONS + 1));
        assert!(!is_worth_unrolling(&short, usize::MAX));
        assert!(!is_worth_unrolling(&squares(MAX_UNROLLED_NODES / 2).unwrap(), 2));

        let sum = Trace::build([&ty], |_, x| vec![x[0].reduce(Binary::Add, &[0])]).unwrap();
        assert!(is_worth_unrolling(&sum, 1));
        assert!(!is_worth_unrolling(&sum, 2));
    }
}
