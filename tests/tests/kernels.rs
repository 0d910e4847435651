//! The simulator and the CPU device against the reference evaluator.

mod cpu;

use minxla::{Device, tooling};
use minxla_compiler::CompileOptions;
use minxla_compiler::ops::{
    Binary, Compound, Elementwise, Extent, Fold, Movement, Op, Pool, Relation, Span, Unary,
};
use minxla_compiler::passes::{PASSES, SIMPLIFY};
use minxla_compiler::plan::compile;
use minxla_compiler::{DType, Graph, Literal, Scalar, Term, Trace, Type, reference};
use minxla_ptx::Target;
use minxla_tests::distance;
use minxla_tests::graphs::{self, Case, INEXACT};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use std::num::Wrapping;

/// One for each way in which kernels differ.
const DEVICES: [&str; 4] = ["sim:sm_90", "cpu", "sim:sm_60", "sim:sm_75"];

/// The greatest distance between each output on `device` and the reference's, and where it is.
fn worst(device: &str, graph: &Graph, inputs: &[Literal]) -> Vec<(u64, String)> {
    against(&reference::evaluate(graph, inputs).unwrap(), device, graph, inputs)
}

fn against(
    expected: &[Literal],
    device: &str,
    graph: &Graph,
    inputs: &[Literal],
) -> Vec<(u64, String)> {
    let results = tooling::run(&Device::open(device).unwrap(), graph, inputs).unwrap();
    let compare = |(got, want): (&Literal, &Literal)| {
        assert_eq!(got.ty(), want.ty());
        let pairs = got.scalars().zip(want.scalars()).enumerate();
        let worst = pairs.max_by_key(|&(_, (got, want))| distance(got, want));
        worst.map_or_else(Default::default, |(at, (got, want))| {
            (distance(got, want), format!("[{at}] is {got}, not {want}"))
        })
    };
    results.iter().zip(expected).map(compare).collect()
}

#[track_caller]
pub(crate) fn assert_exact(
    devices: &[&str],
    inputs: &[Literal],
    body: impl for<'t> FnOnce(&[Term<'t>]) -> Vec<Term<'t>>,
) {
    let graph = Trace::build(inputs.iter().map(Literal::ty), |_, args| body(args)).unwrap();
    for device in devices {
        for ((distance, place), &output) in
            worst(device, &graph, inputs).into_iter().zip(&graph.outputs)
        {
            assert_eq!(
                distance,
                0,
                "{:?} of {} on {device}: {place}",
                graph[output].op,
                inputs[0].ty()
            );
        }
    }
}

pub(crate) fn small(dtype: DType, shape: &[usize], seed: u64) -> Literal {
    Literal::noise(Type::new(dtype, shape), seed, |x| (x * 3.0).round() + 0.0)
}

#[test]
fn random_graphs() {
    let cases = (graphs::cases(), prop::sample::select(vec![DEVICES[0], DEVICES[2], DEVICES[3]]));
    let check = |(Case { graph, inputs }, simulator)| {
        let expected = reference::evaluate(&graph, &inputs).unwrap();
        for device in [simulator, "cpu"] {
            let distances = against(&expected, device, &graph, &inputs);
            for ((distance, place), &output) in distances.into_iter().zip(&graph.outputs) {
                let rounds = INEXACT.iter().any(|&op| graph[output].op == op.into());
                prop_assert!(distance <= if rounds { 3 } else { 0 }, "{device}: {output}{place}");
            }
        }
        Ok(())
    };
    TestRunner::new(graphs::config(2000)).run(&cases, check).unwrap();
}

#[test]
fn every_exact_operation_on_every_type() {
    for (device, &dtype) in DEVICES[..3]
        .iter()
        .flat_map(|device| DType::NATIVE.iter().map(move |dtype| (device, dtype)))
    {
        let inputs = [1, 2].map(|seed| graphs::wild(Type::new(dtype, [20_003]), seed));
        assert_exact(&[device], &inputs, |x| {
            let unary = Unary::ALL
                .iter()
                .filter(|op| op.takes(dtype) && !INEXACT.contains(&Elementwise::Unary(**op)))
                .map(|&op| x[0].apply(op));
            let binary = Binary::ALL
                .iter()
                .filter(|op| op.takes(dtype) && !INEXACT.contains(&Elementwise::Binary(**op)))
                .map(|&op| x[0].with(op, x[1]));
            let compared = Relation::ALL.iter().map(|&relation| x[0].is(relation, x[1]));
            unary
                .chain(binary)
                .chain(compared)
                .chain(DType::NATIVE.iter().map(|&to| x[0].convert(to)))
                .collect()
        });
    }
}

#[test]
fn long_reductions_in_every_direction() {
    let cases: [(&[usize], &[usize]); 6] = [
        (&[300_007], &[0]),
        (&[3, 70_001], &[1]),
        (&[50_001, 6], &[0]),
        (&[130, 5, 200], &[0, 2]),
        (&[9, 140_000], &[0]),
        (&[300, 8200], &[1]),
    ];
    for (shape, axes) in cases {
        for dtype in [DType::F16, DType::F32, DType::I8] {
            assert_exact(&DEVICES[..2], &[small(dtype, shape, 1)], |x| {
                vec![x[0].reduce(Binary::Add, axes), x[0].reduce(Binary::Min, axes)]
            });
        }
    }
}

#[test]
fn many_reductions_of_narrow_columns_fit_shared_memory() {
    assert_exact(&["sim:sm_60"], &[small(DType::I8, &[300, 128], 1)], |x| {
        (0..12).map(|it| (x[0] + f64::from(it)).reduce(Binary::Max, &[0])).collect()
    });
}

/// `count` arrays of two types, with many ties.
fn many_arrays(count: usize, shape: &[usize]) -> Vec<Literal> {
    let dtypes = [DType::F32, DType::I64].into_iter().cycle();
    dtypes.zip(0..count as u64).map(|(dtype, seed)| small(dtype, shape, seed)).collect()
}

/// A kernel's parameters hold 512 addresses, and 48 KiB of shared memory 64 entries of 190 keys.
#[test]
fn any_number_of_arrays_can_be_sorted_together() {
    for (count, keys, shape) in [(260, 1, [2, 10]), (520, 1, [1, 3]), (200, 200, [3, 9])] {
        assert_exact(&DEVICES[1..3], &many_arrays(count, &shape), |x| {
            let dtypes = Vec::from_iter(x.iter().flat_map(|array| [array.dtype(); 2]));
            let before = x[0].trace().scalar_region(&dtypes, |elements| {
                let pairs = elements.chunks(2).take(keys).rev();
                let is_less =
                    pairs.fold(elements[0].is(Relation::Lt, elements[0]), |rest, pair| {
                        pair[0]
                            .is(Relation::Eq, pair[1])
                            .select(rest, pair[0].is(Relation::Lt, pair[1]))
                    });
                vec![is_less]
            });
            x[0].trace().apply_all(Compound::sort(1, before), x)
        });
    }
}

/// Each keeps the elements at the first greatest of the first array.
#[test]
fn any_number_of_arrays_can_be_reduced_together() {
    let (sizes, windows) = graphs::cumulative(&[2, 5], 1, false);
    for (count, shape, over) in [
        (260, [5, 2], Extent::Axes(vec![0])),
        (260, [2, 5], Extent::Windows(sizes, windows)),
        (800, [1, 300], Extent::Axes(vec![1])),
    ] {
        assert_exact(&DEVICES[1..3], &many_arrays(count, &shape), |x| {
            let trace = x[0].trace();
            let dtypes = Vec::from_iter(x.iter().map(|array| array.dtype()));
            let body = trace.scalar_region(&dtypes.repeat(2), |elements| {
                let (earlier, later) = elements.split_at(count);
                let stays = earlier[0].is(Relation::Ge, later[0]);
                earlier.iter().zip(later).map(|(&a, &b)| stays.select(a, b)).collect()
            });
            let starts = dtypes.iter().map(|&dtype| trace.scalar(Scalar::from_int(dtype, -9)));
            let args = Vec::from_iter(x.iter().copied().chain(starts));
            trace.apply_all(Compound::Fold(Fold { over: over.clone(), body }), &args)
        });
    }
}

/// Sizes that take several launches, with a body that shows any change of order.
#[test]
fn long_folds_and_scans_keep_their_order() {
    for (shape, axis) in [(&[70_001][..], 0), (&[2, 5000], 1), (&[9001, 3], 0)] {
        let inputs = [1, 2].map(|seed| graphs::wild(Type::new(DType::U32, shape), seed));
        assert_exact(&DEVICES[..2], &inputs, |x| {
            graphs::compose(x[0] | 1.0, x[1], Extent::Axes(vec![axis]))
        });
        // The reference would take quadratic time.
        for (device, is_reversed) in DEVICES[..2].iter().flat_map(|it| [(it, false), (it, true)]) {
            let graph = Trace::build(inputs.iter().map(Literal::ty), |_, x| {
                let (sizes, windows) = graphs::cumulative(shape, axis, is_reversed);
                let sums = x[1].apply(Pool {
                    combiner: Binary::Add,
                    sizes: sizes.clone(),
                    windows: windows.clone(),
                });
                vec![graphs::compose(x[0] | 1.0, x[1], Extent::Windows(sizes, windows))[1], sums]
            });
            let got =
                tooling::run(&Device::open(device).unwrap(), &graph.unwrap(), &inputs).unwrap();
            let [a, b, offsets, sums] = [&inputs[0], &inputs[1], &got[0], &got[1]]
                .map(|it| Vec::from_iter(it.scalars().map(|it| Wrapping(it.bits() as u32))));
            let stride: usize = shape[axis + 1..].iter().product();
            let mut factors = Vec::from_iter(a.iter().map(|&it| it | Wrapping(1)));
            for at in (0..a.len()).map(|at| if is_reversed { a.len() - 1 - at } else { at }) {
                let expected = match (at / stride % shape[axis], is_reversed) {
                    (1.., false) => {
                        (offsets[at - stride] * factors[at] + b[at], sums[at - stride] + b[at])
                    }
                    (step, true) if step + 1 < shape[axis] => {
                        let later = factors[at + stride];
                        factors[at] *= later;
                        (b[at] * later + offsets[at + stride], sums[at + stride] + b[at])
                    }
                    _ => (b[at], b[at]),
                };
                assert_eq!((offsets[at], sums[at]), expected, "[{at}] of {shape:?}");
            }
        }
    }
}

#[test]
fn long_sorts_are_stable() {
    for (shape, axis) in [(&[20_011][..], 0), (&[3, 4097], 1), (&[2500, 2], 0), (&[2, 4096], 1)] {
        let keys = Literal::noise(Type::new(DType::F16, shape), 1, |x| (x * 300.0).round());
        assert_exact(&DEVICES[..2], &[keys], |x| graphs::sorted(x[0], axis, Relation::Gt));
    }
}

/// Layer normalisation's gradient has this form.
#[test]
fn columns_are_summed_in_the_kernel_of_their_rows() {
    for shape in [[2048, 520], [8192, 36]] {
        let input = [small(DType::I32, &shape, 1)];
        let graph = Trace::build([input[0].ty()], |_, x| {
            let centred = x[0] - x[0].reduce(Binary::Max, &[1]).broadcast(&shape, &[0]);
            let scaled = centred * centred.reduce(Binary::Add, &[1]).broadcast(&shape, &[0]);
            vec![
                scaled,
                (scaled * x[0]).reduce(Binary::Add, &[0]),
                centred.reduce(Binary::Min, &[0]),
            ]
        });
        let graph = graph.unwrap();
        assert_eq!(compile(&graph, Target(90)).unwrap().launches().len(), 2);
        assert!(worst("sim", &graph, &input).iter().all(|it| it.0 == 0));
    }
}

#[test]
fn graphs_too_wide_or_too_deep_for_one_kernel() {
    let inputs: Vec<_> = (0..1100).map(|seed| small(DType::F32, &[6], seed)).collect();
    assert_exact(&DEVICES[..2], &inputs, |x| {
        let mut level = x.to_vec();
        while level.len() > 1 {
            level = level.chunks(2).map(|pair| pair[0] + pair[pair.len() - 1]).collect();
        }
        let chain = x.iter().copied().reduce(|sum, term| sum + term).unwrap();
        vec![level[0], chain, x[0].trace().apply(Movement::Concatenate(0), x)]
    });
    assert_exact(&DEVICES[..2], &[small(DType::I32, &[6, 35], 1)], |x| {
        let stencil = (0..30).fold(x[0], |x, _| {
            x.narrow(1, 0, x.ty().shape[1] - 1) + x.narrow(1, 1, x.ty().shape[1] - 1)
        });
        let shapes = [[10, 21], [14, 15], [6, 35]].into_iter().cycle().take(60);
        vec![stencil, shapes.fold(x[0], |x, shape| x.transpose(&[1, 0]).reshape(&shape))]
    });
}

/// A broadcast array takes no memory, however large its indices are.
#[test]
fn indices_beyond_32_bits() {
    let (len, step) = (1 << 40, (1 << 33) + 7);
    let graph = Trace::build([], |trace, _| {
        let positions = trace
            .apply(Op::Iota(Type::new(DType::I64, [1 << 20, 3, 1 << 20]), 0), &[])
            .reshape(&[3 * len]);
        vec![positions.apply(Movement::Slice(vec![Span { start: 5, count: 300, step }]))]
    });
    for device in &DEVICES[..2] {
        let got =
            tooling::run(&Device::open(device).unwrap(), graph.as_ref().unwrap(), &[]).unwrap();
        assert!(
            got[0]
                .scalars()
                .map(|it| it.bits() as usize)
                .eq((0..300).map(|i| (5 + i * step) / (3 << 20)))
        );
    }
}

/// Such scatters become selects where they can, so the slices take every form.
#[test]
fn scatters_into_computed_arrays() {
    let one_hot = PASSES.iter().find(|pass| pass.name == "one_hot").unwrap();
    let converted = std::cell::Cell::new(0);
    let check = |mut choices: graphs::Choices| {
        let rank = 1 + choices.below(3);
        let input = small(DType::I32, &choices.shape(rank, 60), 1);
        let graph = Trace::build([input.ty()], |_, x| {
            Vec::from_iter(graphs::Grower::new(&mut choices, false).scatter(-x[0]))
        });
        let before = SIMPLIFY.run(&graph.unwrap(), &CompileOptions::for_cpu(true)).unwrap();
        let after = one_hot.run(&before, &CompileOptions::for_cpu(true)).unwrap();
        converted.set(converted.get() + usize::from(after != before));
        let [got, want] =
            [&after, &before].map(|it| reference::evaluate(it, std::slice::from_ref(&input)));
        proptest::prop_assert!(got.unwrap() == want.unwrap(), "{before}");
        Ok(())
    };
    TestRunner::new(graphs::config(500)).run(&graphs::choices(), check).unwrap();
    assert!(converted.get() > 0);
}
