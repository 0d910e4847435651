//! What minxla emits, through real copies of ptxas.

use minxla_compiler::ops::{Axes, Binary, Conv, Dot, Pool, Precision, Relation, Unary, Window};
use minxla_compiler::plan::{Kernel, compile};
use minxla_compiler::{DType, Graph, Term, Trace, Type};
use minxla_ptx::Target;
use minxla_tests::attention::{Attention, Masking};
use minxla_tests::graphs;
use minxla_tests::nvidia::{self, assemble, probe};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use rayon::prelude::*;

fn graph(
    dtype: DType,
    shape: &[usize],
    body: impl for<'t> FnOnce(Term<'t>, Term<'t>) -> Term<'t>,
) -> Graph {
    let ty = Type::new(dtype, shape);
    Trace::build([&ty, &ty], |_, x| vec![body(x[0], x[1])]).unwrap()
}

fn product(summed: [usize; 2], precision: Precision) -> Dot {
    Dot { batch: [vec![], vec![]], contracting: summed.map(|axis| vec![axis]), precision }
}

fn matmul(dtype: DType, size: usize, precision: Precision) -> Graph {
    graph(dtype, &[size, size], |a, b| a.with(product([1, 0], precision), b))
}

/// One kernel with every elementwise operation that `dtype` has.
fn all_operations(dtype: DType) -> Graph {
    graph(dtype, &[], |x, y| {
        let x = Unary::ALL.iter().filter(|op| op.takes(dtype)).fold(x, |x, &op| x.apply(op));
        let x = Binary::ALL.iter().filter(|op| op.takes(dtype)).fold(x, |x, &op| x.with(op, y));
        let x = Relation::ALL.iter().fold(x, |x, &relation| x.is(relation, y).select(y, x));
        DType::NATIVE.iter().fold(x, |x, &other| x.convert(other).convert(dtype))
    })
}

/// Every template, in the forms that differ between targets.
fn templates() -> Vec<Graph> {
    let (axes, windows) = (Axes::features_last(2), vec![Window::default(); 2]);
    let (input, filter, output) = (axes.clone(), axes.clone(), axes);
    let conv = Conv {
        input,
        filter,
        output,
        windows,
        feature_groups: 1,
        batch_groups: 1,
        precision: Precision::Full,
    };
    let pool =
        Pool { combiner: Binary::Max, sizes: vec![3, 1], windows: vec![Window::default(); 2] };
    vec![
        graph(DType::F32, &[300, 1000], |x, y| (x * y).reduce(Binary::Max, &[1])),
        graph(DType::Bf16, &[300, 64], |x, _| x.apply(pool).reduce(Binary::Add, &[0])),
        graph(DType::F16, &[16, 9, 9, 8], |x, w| x.with(conv, w.narrow(1, 0, 3))),
        matmul(DType::Bf16, 40, Precision::Full),
        matmul(DType::F32, 37, Precision::Tf32),
        graph(DType::F32, &[8, 4000], |x, y| x.with(product([1, 1], Precision::Tf32), y)),
        Attention { masking: Masking::Given, ..Attention::new(DType::F16, [40, 70], 16) }.graph(),
    ]
}

fn kernels(graph: &Graph, target: Target) -> Vec<Kernel> {
    compile(graph, target).unwrap().kernels
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn every_ptxas_accepts_the_kernels_for_every_target_it_knows() {
    let (mut runner, mut jobs) = (TestRunner::new(graphs::config(5)), Vec::new());
    let assemblers = nvidia::PTXAS.map(probe);
    for ptxas in &assemblers {
        let targets: Vec<_> =
            ptxas.targets.iter().map(|&sm| Target(sm)).filter(|&it| it >= Target::OLDEST).collect();
        assert!(targets.contains(&Target(75)) && targets.contains(&Target(86)), "{ptxas:?}");
        for &target in &targets {
            let random = (0..runner.config().cases)
                .map(|_| graphs::cases().new_tree(&mut runner).unwrap().current().graph);
            let is_extreme = [targets[0], targets[targets.len() - 1]].contains(&target);
            let operations =
                DType::NATIVE.iter().filter(|_| is_extreme).map(|&dtype| all_operations(dtype));
            jobs.extend(
                random.chain(operations).chain(templates()).map(|graph| (ptxas, target, graph)),
            );
        }
    }
    let covered = |sm| jobs.iter().any(|(_, target, _)| *target == Target(sm));
    assert!(covered(60) && covered(90) && covered(120));
    jobs.par_iter().for_each(|(ptxas, target, graph)| {
        for kernel in kernels(graph, *target) {
            assemble(ptxas, &kernel.ptx, *target)
                .unwrap_or_else(|error| panic!("{error}\n{}", kernel.ptx));
        }
    });
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn the_largest_tiles_fit_the_registers() {
    let ptxas = probe("ptxas-12");
    let kinds = [
        (DType::F16, Precision::Full),
        (DType::F32, Precision::Full),
        (DType::F32, Precision::Tf32),
        (DType::F64, Precision::Full),
    ];
    [60, 75, 80, 90, 120].map(Target).par_iter().for_each(|&target| {
        let products = kinds.iter().flat_map(|&(dtype, precision)| {
            [4096, 4095].map(|size| matmul(dtype, size, precision))
        });
        let attention = [(DType::Bf16, 64), (DType::F16, 128), (DType::F32, 32), (DType::F32, 128)]
            .map(|(dtype, width)| {
                let masking = Masking::Causal(0, -6e4);
                Attention { heads: [24, 1], masking, ..Attention::new(dtype, [1024; 2], width) }
                    .graph()
            });
        for graph in products.chain(attention) {
            for kernel in kernels(&graph, target) {
                let cubin = assemble(&ptxas, &kernel.ptx, target).unwrap();
                assert_eq!(cubin.spill_bytes(), Some(0), "{:?} on {target}", kernel.inputs);
                assert!(cubin.registers().unwrap() * kernel.geometry.block[0] <= 1 << 16);
                assert!(kernel.geometry.shared_bytes <= target.max_shared_bytes());
            }
        }
    });
}

/// Written with the obvious instructions, each of these loses part of its input in some ptxas.
#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn known_miscompilations_are_avoided() {
    fn is_negative(x: Term) -> Term {
        x.is(Relation::Lt, x.like(0.0))
    }
    for ptxas in nvidia::PTXAS.map(probe) {
        let target = Target(if ptxas.targets.contains(&90) { 90 } else { 80 });
        let graphs = [
            graph(DType::I64, &[], |x, _| is_negative(-x)),
            graph(DType::I64, &[], |x, _| is_negative(x.like(0.0) - x)),
            graph(DType::I64, &[], |x, _| is_negative(x.like(1.0) - x - x.like(1.0))),
            graph(DType::I64, &[], |x, y| is_negative(y - (y + x))),
            graph(DType::I64, &[], |x, _| is_negative(x * -1.0)),
            graph(DType::I64, &[], |x, _| is_negative(x / -1.0)),
            graph(DType::I64, &[], |x, _| is_negative(x.apply(Unary::Abs))),
            graph(DType::I32, &[], |x, _| is_negative(x.apply(Unary::Abs))),
            graph(DType::I32, &[], |x, y| x.with(Binary::Max, x * -1.0).with(Binary::Max, y)),
        ];
        let texts = graphs.each_ref().map(|graph| kernels(graph, target).remove(0).ptx);
        let (_, codes) = nvidia::machine_code(&ptxas, &texts.each_ref().map(|it| &**it), target);
        let [wide @ .., narrow, nested] = &codes[..] else { unreachable!() };
        for (code, graph) in wide.iter().zip(&graphs) {
            assert!(code.contains("LDG.E.64"), "{} ignores a word in\n{graph}", ptxas.version);
        }
        assert!(narrow.contains("LDG") && !nested.contains("VIMNMX3"), "{}", ptxas.version);
    }
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn every_candidate_of_the_tuner_assembles() {
    let (ptxas, mut runner) = (probe("ptxas-12"), TestRunner::deterministic());
    let mut graphs =
        Vec::from_iter([DType::F16, DType::F32].map(|dtype| matmul(dtype, 256, Precision::Full)));
    graphs.extend((0..4).map(|_| {
        minxla_tests::contractions::convolutions().new_tree(&mut runner).unwrap().current().graph
    }));
    [60, 90].map(Target).par_iter().for_each(|&target| {
        for problem in
            graphs.iter().flat_map(|graph| kernels(graph, target)).filter_map(|it| it.problem)
        {
            let tiled = problem.configs().into_iter().map(|config| problem.kernel(&config));
            for kernel in tiled.chain([problem.reference(7)]) {
                assemble(&ptxas, &kernel.ptx, target).unwrap();
            }
        }
    });
}
