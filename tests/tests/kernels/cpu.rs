//! What only the CPU device has: loops as machine code, and its own scans, gathers and scatters.

use super::{against, assert_exact, small};
use minxla::{Device, Precision, tooling};
use minxla_compiler::composite::{Scan, take};
use minxla_compiler::ops::{
    Binary, Compound, Cumulation, Dot, Elementwise, Extent, Fold, Pool, Relation, Scatter, Slices,
    Unary,
};
use minxla_compiler::{DType, Graph, Literal, Scalar, Term, Trace, Type, reference, stablehlo};
use minxla_tests::graphs::{self, Case, INEXACT};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

/// `graph` as the body of a loop that runs once, though the compiler cannot tell.
fn in_a_loop(graph: &Graph) -> Graph {
    let looped = Trace::build(graph.parameters(), |trace, inputs| {
        let results = graph.results().map(|ty| trace.zeros(ty));
        let goes_on = trace.scalar(Scalar::from_int(DType::Bool, 1));
        let state = Vec::from_iter(results.chain([goes_on]).chain(inputs.iter().copied()));
        let types = Vec::from_iter(state.iter().map(|it| it.ty()));
        let flag = graph.outputs.len();
        let condition = trace.region(&types, |_, state| vec![state[flag]]);
        let body = trace.region(&types, |trace, state| {
            let inputs = &state[flag + 1..];
            [&trace.inline(graph, inputs), &[state[flag].like(0.0)][..], inputs].concat()
        });
        trace.apply_all(Compound::While { condition, body }, &state)[..flag].to_vec()
    });
    looped.unwrap()
}

/// Asserts that the CPU gives the reference's results, both interpreted and compiled.
#[track_caller]
fn assert_exact_both_ways(
    inputs: &[Literal],
    body: impl for<'t> FnOnce(&[Term<'t>]) -> Vec<Term<'t>>,
) {
    let graph = Trace::build(inputs.iter().map(Literal::ty), |_, args| body(args)).unwrap();
    let expected = reference::evaluate(&graph, inputs).unwrap();
    for form in [&graph, &in_a_loop(&graph)] {
        for (distance, place) in against(&expected, "cpu", form, inputs) {
            assert_eq!(distance, 0, "{place} in\n{form}");
        }
    }
}

#[test]
fn random_graphs_in_a_loop() {
    let check = |Case { graph, inputs }| {
        let expected = reference::evaluate(&graph, &inputs).unwrap();
        let distances = against(&expected, "cpu", &in_a_loop(&graph), &inputs);
        for ((distance, place), &output) in distances.into_iter().zip(&graph.outputs) {
            let rounds = INEXACT.iter().any(|&op| graph[output].op == op.into());
            prop_assert!(distance <= if rounds { 3 } else { 0 }, "{output}{place}");
        }
        Ok(())
    };
    TestRunner::new(graphs::config(150)).run(&graphs::cases(), check).unwrap();
}

/// The interpreter is held to the reference by the tests of every operation and of accuracy.
#[test]
fn every_operation_gives_the_same_bits_compiled_as_interpreted() {
    for &dtype in DType::NATIVE.iter() {
        // There are whole groups, then a vector, and then a scalar.
        let ty = Type::new(dtype, [2021]);
        let inputs = [1, 2].map(|seed| graphs::wild(ty.clone(), seed));
        let graph = Trace::build([&ty, &ty], |trace, x| {
            let (a, b) = (x[0], x[1]);
            let unary = Unary::ALL.iter().filter(|op| op.takes(dtype)).map(|&op| a.apply(op));
            let mut results = Vec::from_iter(unary);
            for &op in Binary::ALL.iter().filter(|op| op.takes(dtype)) {
                results.push(a.with(op, b));
            }
            for op in [Binary::ShiftLeft, Binary::ShiftRightLogical, Binary::ShiftRightArithmetic] {
                let counts = [3.0, 32.0].into_iter().filter(|_| op.takes(dtype));
                results.extend(counts.map(|count| a.with(op, a.like(count))));
            }
            if dtype.is_float() {
                results.push(trace.apply(Elementwise::Fma, &[a, b, a]));
            }
            let is_less = a.is(Relation::Lt, b);
            results
                .extend([is_less.select(b, a), (is_less | a.is(Relation::Ne, a)).convert(dtype)]);
            results.extend(Relation::ALL.iter().map(|&relation| a.is(relation, b)));
            results.extend(DType::NATIVE.iter().map(|&to| a.convert(to)));
            results
        });
        let graph = graph.unwrap();
        let interpreted = tooling::run(&Device::open("cpu").unwrap(), &graph, &inputs).unwrap();
        let distances = against(&interpreted, "cpu", &in_a_loop(&graph), &inputs);
        for ((distance, place), &output) in distances.into_iter().zip(&graph.outputs) {
            assert_eq!(distance, 0, "{:?} of {dtype}: {place}", graph[output].op);
        }
    }
}

#[test]
fn scans_along_lines_of_any_length_in_both_directions() {
    for shape in [[70, 5], [9, 37], [1, 1100]] {
        for dtype in [DType::F32, DType::Bf16, DType::I8] {
            assert_exact_both_ways(&[small(dtype, &shape, 1)], |x| {
                let scan = |combiner, is_reversed| {
                    let (sizes, windows) = Cumulation { axis: 1, is_reversed }.windows(&x[0].ty());
                    x[0].apply(Pool { combiner, sizes, windows })
                };
                vec![scan(Binary::Add, false), scan(Binary::Add, true), scan(Binary::Max, true)]
            });
        }
    }
}

/// Many of them repeat, and some are outside `0..rows`.
fn row_numbers(count: usize, rows: usize) -> Literal {
    Literal::noise(Type::new(DType::I32, [count]), 3, |x| ((x + 1.0) * rows as f64 / 2.0).round())
}

#[test]
fn rows_are_gathered_and_scattered_whole_and_the_last_duplicate_wins() {
    // The last has enough updates for threads to share its columns.
    for (rows, count, width) in [(11, 30, 7), (11, 30, 12), (5, 129, 8), (50, 130, 512)] {
        let inputs = [
            small(DType::F32, &[rows, width], 1),
            row_numbers(count, rows),
            small(DType::F32, &[count, width], 2),
        ];
        assert_exact_both_ways(&inputs, |x| {
            let slices = Slices {
                within: vec![1],
                collapsed: vec![0],
                starts: vec![0],
                components: 1,
                ..Slices::default()
            };
            let scatter = |combiner| Scatter::apply(&slices, combiner, [x[0], x[1], x[2]]);
            vec![take(x[0], x[1], 0) * x[2], scatter(None), scatter(Some(Binary::Add))]
        });
    }
}

/// These are large enough to be compiled by themselves, and shared among threads.
#[test]
fn large_sweeps_of_elements_that_are_not_neighbours() {
    let count = 70_001;
    let inputs =
        [small(DType::F32, &[100], 1), row_numbers(count, 100), small(DType::F32, &[count], 2)];
    assert_exact(&["cpu"], &inputs, |x| {
        let slices =
            Slices { collapsed: vec![0], starts: vec![0], components: 1, ..Slices::default() };
        let scatter = |combiner| Scatter::apply(&slices, combiner, [x[0], x[1], x[2]]);
        vec![take(x[0], x[1], 0), scatter(None), scatter(Some(Binary::Max))]
    });
    assert_exact(&["cpu"], &[1, 2].map(|seed| small(DType::F32, &[3001, 3, 5], seed)), |x| {
        let dot = Dot {
            batch: [vec![0], vec![0]],
            contracting: [vec![2], vec![2]],
            precision: Precision::Full,
        };
        vec![x[0].with(dot, x[1])]
    });
}

/// An argmax or an argmin as JAX spells it, but with ties that go to the position for which `tie` holds.
fn arg_extreme(x: Term, combiner: Binary, tie: Relation) -> Term {
    let (trace, dtype) = (x.trace(), x.dtype());
    let body = trace.scalar_region(&[dtype, DType::I32, dtype, DType::I32], |it| {
        let &[a, i, b, j] = it else { unreachable!() };
        let better = if combiner == Binary::Max { Relation::Gt } else { Relation::Lt };
        let keeps_value = a.is(better, b) | a.is(Relation::Ne, a);
        let keeps_position = keeps_value | a.is(Relation::Eq, b) & i.is(tie, j);
        vec![keeps_value.select(a, b), keeps_position.select(i, j)]
    });
    let starts = [combiner.identity(dtype).unwrap(), Scalar::from_int(DType::I32, 0)];
    let args = [x, x.positions(1, DType::I32), trace.scalar(starts[0]), trace.scalar(starts[1])];
    trace.apply_all(Compound::Fold(Fold { over: Extent::Axes(vec![1]), body }), &args)[1]
}

#[test]
fn an_argmax_finds_the_first_nan_or_else_the_tie_that_its_body_asks_for() {
    for dtype in [DType::F32, DType::Bf16, DType::I32] {
        let ty = Type::new(dtype, [40, 50]);
        let with_nans =
            Literal::noise(ty.clone(), 1, |x| if x > 0.98 { f64::NAN } else { (3.0 * x).round() });
        for input in [with_nans, Literal::noise(ty, 1, |_| f64::NEG_INFINITY)] {
            assert_exact(&["cpu"], &[input], |x| {
                let forms = [
                    (Binary::Max, Relation::Lt),
                    (Binary::Min, Relation::Lt),
                    (Binary::Max, Relation::Gt),
                ];
                forms.map(|(combiner, tie)| arg_extreme(x[0], combiner, tie)).to_vec()
            });
        }
    }
}

#[test]
fn a_compiled_loop_calls_the_interpreter_for_its_large_stages() {
    let inputs = [small(DType::F32, &[70, 48], 1), small(DType::F32, &[48, 48], 2)];
    assert_exact(&["cpu"], &inputs, |x| {
        let row = Type::new(DType::F32, [48]);
        let step = Trace::build([&row, &row, &x[1].ty()], |_, it| {
            let &[carry, row, weights] = it else { unreachable!() };
            let sums = (weights * carry.broadcast(&[48, 48], &[1])).reduce(Binary::Add, &[1]);
            let next = (sums + row).with(Binary::Rem, row.like(5.0));
            vec![next, next]
        });
        let start = x[0].trace().zeros(&row);
        let scan = Scan { count: 70, is_reversed: false };
        scan.apply(x[0].trace(), &step.unwrap(), [&[start], &x[..1], &x[1..]]).unwrap()
    });
}

#[test]
fn the_gradient_of_indexing_in_nested_loops_and_branches_keeps_one_array() {
    let text = include_str!("../passes/accumulate-nested.mlir");
    let graph = stablehlo::read("nested", text, Precision::Full).unwrap();
    let plan = minxla_compiler::plan::compile_for_cpu(&graph, 1, true).unwrap();
    let sum_bytes = graph.results().next().unwrap().bytes();
    assert!(plan.arena_bytes < sum_bytes, "{}", plan.arena_bytes);
}
