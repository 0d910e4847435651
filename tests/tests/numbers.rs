//! The wrong numbers that users of other runtimes have reported, each as it must come out here: on
//! the simulator, and by the reference evaluator.

use minxla::{Array, Conv, DType, Device, Padding, Precision, grad, tooling};
use minxla_compiler::ops::{Binary, Compound, Extent, Fold, Op, Relation, Unary};
use minxla_compiler::plan::compile;
use minxla_compiler::{Graph, Literal, Scalar, Term, Trace, Type, reference, stablehlo};
use minxla_ptx::{Argument, Target};
use minxla_sim::{Memory, Options, Program};
use std::sync::Arc;

fn literal(dtype: DType, values: &[f64]) -> Literal {
    Literal::from_fn(Type::new(dtype, [values.len()]), |i| {
        Scalar::from_f64(dtype, values[i]).bits()
    })
}

/// All the elements of all the outputs, as text, so that NaN equals NaN.
#[track_caller]
fn outcome(graph: &Graph, inputs: &[Literal]) -> String {
    let text = |all: Vec<Literal>| {
        Vec::from_iter(all.iter().flat_map(Literal::scalars).map(|it| it.to_string())).join(" ")
    };
    let want = text(reference::evaluate(graph, inputs).unwrap());
    for device in ["sim", "cpu"] {
        let got = tooling::run(&Device::open(device).unwrap(), graph, inputs).unwrap();
        assert_eq!(text(got), want, "on {device}");
    }
    want
}

#[track_caller]
fn of_terms(inputs: &[Literal], body: impl for<'t> FnOnce(&[Term<'t>]) -> Vec<Term<'t>>) -> String {
    outcome(&Trace::build(inputs.iter().map(Literal::ty), |_, x| body(x)).unwrap(), inputs)
}

#[track_caller]
fn of_array(array: &Array) -> String {
    let (graph, inputs) = tooling::graph_of(array).unwrap();
    outcome(&graph, &inputs)
}

fn noise(dtype: DType, shape: &[usize]) -> Array {
    tooling::array_of(Literal::noise(Type::new(dtype, shape), shape.len() as u64, |x| {
        (x * 4.0).round()
    }))
}

/// As JAX writes it.
fn argmax(x: Term) -> Term {
    let trace = x.trace();
    let body = trace.scalar_region(&[DType::F32, DType::I32].repeat(2), |it| {
        let wins = it[0].is(Relation::Gt, it[2]) | it[0].is(Relation::Ne, it[0]);
        let stays = wins | it[0].is(Relation::Eq, it[2]) & it[1].is(Relation::Lt, it[3]);
        vec![wins.select(it[0], it[2]), stays.select(it[1], it[3])]
    });
    let starts = [Scalar::from_f64(DType::F32, f64::NEG_INFINITY), Scalar::from_int(DType::I32, 0)]
        .map(|it| trace.scalar(it));
    trace.apply_all(
        Compound::Fold(Fold { over: Extent::Axes(vec![0]), body }),
        &[x, trace.positions(&x.ty().shape), starts[0], starts[1]],
    )[1]
}

#[test]
fn max_and_argmax_with_nan_and_infinity() {
    let inputs =
        [literal(DType::F32, &[2.0, f64::NAN, 5.0]), literal(DType::F32, &[f64::NEG_INFINITY])];
    assert_eq!(
        of_terms(&inputs, |x| vec![x[0].reduce(Binary::Max, &[0]), argmax(x[0]), argmax(x[1])]),
        "NaN 1 0"
    );
}

#[test]
fn tanh_saturates() {
    let x = Array::from(12f32);
    let gelu = 0.5 * &x * (1.0 + (0.797_884_6 * (&x + 0.044715 * &x * &x * &x)).tanh());
    assert_eq!([of_array(&Array::from(90f32).tanh()), of_array(&gelu)], ["1.0", "12.0"]);
}

#[test]
fn the_sine_of_a_large_number() {
    assert_eq!(
        of_terms(&[literal(DType::F32, &[1e8, 1e20])], |x| vec![x[0].apply(Unary::Sin)]),
        "0.931639 0.6565767"
    );
}

#[test]
fn integers_at_their_edges() {
    let inputs =
        [[7.0, i32::MIN.into(), 1.0], [0.0, -1.0, 32.0]].map(|it| literal(DType::I32, &it));
    let results = of_terms(&inputs, |x| {
        vec![
            (x[0] / x[1]).narrow(0, 0, 2),
            x[0].with(Binary::Rem, x[1]).narrow(0, 0, 1),
            (x[0] << x[1]).narrow(0, 2, 1),
        ]
    });
    assert_eq!(results, "-1 -2147483648 7 0");
    assert_eq!(
        of_terms(&[literal(DType::F32, &[f64::NAN, 3e9])], |x| vec![x[0].convert(DType::I32)]),
        "0 2147483647"
    );
}

#[test]
fn floor_division_of_integers() {
    let inputs = [[3.0, 154.0], [-2.0, 77.0]].map(|it| literal(DType::I32, &it));
    let results = of_terms(&inputs, |x| {
        let signs_differ = x[0].apply(Unary::Sign).is(Relation::Ne, x[1].apply(Unary::Sign));
        let is_inexact = x[0].with(Binary::Rem, x[1]).is(Relation::Ne, x[0].like(0.0));
        vec![(signs_differ & is_inexact).select(x[0] / x[1] - 1.0, x[0] / x[1])]
    });
    assert_eq!(results, "-2 2");
}

#[test]
fn long_sums_of_f16() {
    let ones = |count| tooling::array_of(literal(DType::F16, &vec![1.0; count]));
    assert_eq!(
        [of_array(&ones(5000).sum_all()), of_array(&ones(70_000).mean([0]))],
        ["5000.0", "1.0"]
    );
}

/// A few accumulators, each with a million terms, would be out by 3e-5.
#[test]
fn a_long_sum_on_the_cpu_is_taken_block_by_block() {
    const COUNT: usize = 10_000_000;
    let tenths = Array::from_slice([COUNT], &vec![0.1f32; COUNT]);
    let sum: f32 = tenths.to_device(&Device::open("cpu").unwrap()).sum_all().item().unwrap();
    let exact = f64::from(0.1f32) * COUNT as f64;
    assert!((f64::from(sum) / exact - 1.0).abs() < 1e-6, "{sum}");
}

/// The random graphs have empty arrays too, and the simulator refuses an empty launch.
#[test]
fn empty_arrays_launch_nothing() {
    let (empty, wide) = (noise(DType::F32, &[2, 0]), noise(DType::F32, &[0, 2]));
    assert_eq!(
        [of_array(&empty.sum([1])), of_array(&empty.matmul(&wide))],
        ["0.0 0.0", "0.0 0.0 0.0 0.0"]
    );
    let nothing = tooling::graph_of(&(empty.exp() + 1.0).t()).unwrap().0;
    assert!(compile(&nothing, Target(90)).unwrap().launches().is_empty());
}

#[test]
fn a_batch_of_70000_products() {
    let (a, b) = (noise(DType::F32, &[70_000, 2, 3]), noise(DType::F32, &[70_000, 3, 2]));
    assert_eq!(of_array(&a.matmul(&b)).split(' ').count(), 280_000);
}

/// The last block of each kernel runs alone. Each of its pointers is so far before a small allocation
/// that only the right addresses, which need 64 bits, fall inside that.
#[test]
fn more_than_2_to_the_32_elements() {
    const TAIL: usize = 1 << 16;
    let ty = Type::new(DType::F32, [(1 << 22) + 8, 1024]);
    type Body = for<'t> fn(Term<'t>) -> Term<'t>;
    let cases: [(Body, f32); 3] = [
        (|x| x + x.trace().apply(Op::Iota(x.ty(), 0), &[]), 2.0 + 4_194_311.0),
        (|x| x.reduce(Binary::Add, &[1]), 2048.0),
        (|x| x / x.reduce(Binary::Add, &[1]).broadcast(&x.ty().shape, &[0]), 1.0 / 1024.0),
    ];
    for (body, last) in cases {
        let plan =
            compile(&Trace::build([&ty], |_, x| vec![body(x[0])]).unwrap(), Target(90)).unwrap();
        let ([kernel], memory) = (&plan.kernels[..], Arc::new(Memory::new(1 << 20))) else {
            panic!("{plan}")
        };
        assert!(kernel.geometry.grid[0] < 1 << 31 && kernel.geometry.grid[1..] == [1, 1]);
        let tails = [0, 1].map(|_| memory.allocate(TAIL as u64).unwrap());
        memory.write(tails[0], &2f32.to_le_bytes().repeat(TAIL / 4)).unwrap();
        let pointer =
            |at: usize, ty: &Type| Argument::pointer(tails[at] + TAIL as u64 - ty.bytes() as u64);
        let options = Options {
            only_block: Some((kernel.geometry.grid[0] - 1).into()),
            ..Options::default()
        };
        let function = Program::load(&kernel.ptx, Target(90), &memory)
            .unwrap()
            .function(&kernel.name)
            .unwrap();
        function
            .launch(&kernel.geometry, &[pointer(0, &ty), pointer(1, &kernel.outputs[0])], &options)
            .unwrap();
        let mut bytes = [0; 4];
        memory.read(tails[1] + TAIL as u64 - 4, &mut bytes).unwrap();
        assert_eq!(f32::from_le_bytes(bytes), last);
    }
}

#[test]
fn a_filter_that_is_a_view() {
    let (x, whole) = (noise(DType::F32, &[2, 9, 9, 4]), noise(DType::F32, &[8, 5, 3, 4]));
    let view = whole.slice(1..4, 1).transpose([1, 2, 3, 0]);
    let (graph, inputs) = tooling::graph_of(&view).unwrap();
    let copy = tooling::array_of(reference::evaluate(&graph, &inputs).unwrap().remove(0));
    assert_eq!(of_array(&x.conv(&view, &Conv::new())), of_array(&x.conv(&copy, &Conv::new())));
}

#[test]
fn the_input_gradient_of_a_strided_convolution() {
    let filter = Array::from_slice([4, 1, 1], &[1f32; 4]);
    let gradient = grad(|x: &Array| x.conv(&filter, &Conv::new().stride([4])).sum_all())(&noise(
        DType::F32,
        &[1, 7, 1],
    ));
    assert_eq!(of_array(&gradient), "1.0 1.0 1.0 1.0 0.0 0.0 0.0");
}

/// The loss is linear in the filter and all numbers are whole, so a finite difference is exact.
#[test]
fn the_filter_gradient_of_a_strided_depthwise_convolution() {
    let (x, weights, filter) = (
        noise(DType::F32, &[2, 8, 7, 3]),
        noise(DType::F32, &[4, 4, 3]),
        noise(DType::F32, &[3, 3, 1, 3]),
    );
    let loss = |w: &Array| {
        (x.conv(w, &Conv::new().stride([2]).groups(3).padding(Padding::Same)) * &weights).sum_all()
    };
    let differences = (0..27).map(|at| {
        let step = Array::arange(27, DType::I32).equal(at).astype(DType::F32).reshape([3, 3, 1, 3]);
        of_array(&(loss(&(&filter + step)) - loss(&filter)))
    });
    assert_eq!(of_array(&grad(loss)(&filter)), Vec::from_iter(differences).join(" "));
}

/// The functions that are written in bits, at the values where each is most easily wrong.
#[test]
fn functions_of_bits() {
    let run = |dtype, element: &str, operation: &str, x: &[f64], y: &[f64]| {
        let ty = format!("tensor<{}x{element}>", x.len());
        let text = format!(
            "func.func @main(%x: {ty}, %y: {ty}) {{ %z = {operation} : {ty}\n return %z : {ty} }}"
        );
        outcome(
            &stablehlo::read("", &text, Precision::Full).unwrap(),
            &[literal(dtype, x), literal(dtype, y)],
        )
    };
    let next = run(
        DType::F32,
        "f32",
        "chlo.next_after %x, %y",
        &[0.0, -1.0, f64::INFINITY, 1.0, 0.0],
        &[-1.0, 0.0, 0.0, f64::NAN, -0.0],
    );
    assert_eq!(next, "-1e-45 -0.99999994 3.4028235e38 NaN -0.0");
    let values = [1.00048828125, 1.00146484375, 65520.0, -3e-5, f64::NAN];
    assert_eq!(
        run(DType::F32, "f32", "stablehlo.reduce_precision %x, format = e5m10", &values, &values),
        "1.0 1.0019531 inf -0.0 NaN"
    );
    assert_eq!(
        run(
            DType::I8,
            "i8",
            "stablehlo.power %x, %y",
            &[3.0, -1.0, 2.0, 0.0],
            &[5.0, -3.0, -1.0, 0.0]
        ),
        "-13 -1 0 1"
    );
    assert_eq!(
        run(
            DType::I16,
            "i16",
            "chlo.mulhi %x, %y",
            &[-32768.0, -1.0, 12345.0],
            &[-32768.0, 1.0, -23456.0]
        ),
        "16384 -1 -4419"
    );
    assert_eq!(run(DType::U8, "ui8", "chlo.mulhi %x, %y", &[255.0], &[255.0]), "254");
    let bytes = of_terms(&[literal(DType::F32, &[1.0])], |x| {
        let bytes = minxla_compiler::composite::reinterpret(x[0], DType::I8);
        vec![bytes, minxla_compiler::composite::reinterpret(bytes, DType::F32)]
    });
    assert_eq!(bytes, "0 0 -128 63 1.0");
}

/// Each number is a hair to one side of a tie, which a first rounding to f32 would land on.
#[test]
fn conversions_round_once() {
    let convert = |input: Literal, to: DType| of_terms(&[input], |x| vec![x[0].convert(to)]);
    let hair = 2f64.powi(-40);
    let halves = [65519.9999, 65520.0, 1.0 + 2f64.powi(-11) + hair, -2f64.powi(-25) * (1.0 + hair)];
    assert_eq!(
        convert(literal(DType::F64, &halves), DType::F16),
        "65504.0 inf 1.0009766 -5.9604645e-8"
    );
    let brains = [1.0 + 2f64.powi(-8) + hair, 1.0 + 3.0 / 256.0 - hair, 1e300, -1e-300, f64::NAN];
    assert_eq!(
        convert(literal(DType::F64, &brains), DType::Bf16),
        "1.0078125 1.0078125 inf -0.0 NaN"
    );

    for (dtype, power) in
        [(DType::I32, 30), (DType::U32, 31), (DType::I64, 40), (DType::I64, 62), (DType::U64, 63)]
    {
        let (base, step) = (1i128 << power, 1i128 << (power - 7));
        let sign = if dtype.is_signed() { -1 } else { 1 };
        let given = [base + step / 2, base + step / 2 + 1, sign * (base + 3 * step / 2 - 1), 3];
        let wanted = [base, base + step, sign * (base + step), 3];
        let input = Literal::from_fn(Type::new(dtype, [given.len()]), |at| given[at] as u64);
        let wanted = wanted.map(|integer| format!("{:?}", integer as f32)).join(" ");
        assert_eq!(convert(input, DType::Bf16), wanted, "from {dtype}");
    }
}

#[test]
fn a_contraction_keeps_its_operands_whatever_the_type_of_its_result() {
    let dot = |operand: DType, result: &str, x: &[f64], y: &[f64]| {
        let ty = format!("tensor<2x{operand}>");
        let text = format!(
            "func.func @main(%x: {ty}, %y: {ty}) {{
               %z = stablehlo.dot_general %x, %y, contracting_dims = [0] x [0] : ({ty}, {ty}) -> tensor<{result}>
               return %z : tensor<{result}>
             }}"
        );
        let graph = stablehlo::read("", &text, Precision::Tf32).unwrap();
        outcome(&graph, &[literal(operand, x), literal(operand, y)])
    };
    assert_eq!(dot(DType::Bf16, "f16", &[2f64.powi(20); 2], &[2f64.powi(-20); 2]), "2.0");
    assert_eq!(dot(DType::F16, "bf16", &[1025.0, 1024.0], &[1.0, -1.0]), "1.0");
    assert_eq!(dot(DType::I16, "f16", &[4097.0, 4096.0], &[1.0, -1.0]), "1.0");
    assert_eq!(dot(DType::F32, "i32", &[0.5, 0.5], &[2.0, 4.0]), "3");
}

#[test]
fn integer_operands_do_not_round_to_tf32() {
    let text = "func.func @main(%x: tensor<16x16xi32>, %y: tensor<16x16xi32>) -> tensor<16x16xf32> {
        %z = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : (tensor<16x16xi32>, tensor<16x16xi32>) -> tensor<16x16xf32>
        return %z : tensor<16x16xf32>
    }";
    let graph = stablehlo::read("", text, Precision::Tf32).unwrap();
    let inputs =
        [4097, 1].map(|value| Literal::from_fn(Type::new(DType::I32, [16, 16]), |_| value));
    assert_eq!(outcome(&graph, &inputs), ["65552.0"; 256].join(" "));
}

/// 4,097 needs 13 bits, and TF32 has 11.
#[test]
fn products_with_a_vector_do_not_round_to_tf32() {
    for (m, k, n) in [(1, 8, 1), (40, 8, 1), (1, 8, 40), (40, 1, 40)] {
        let x = Array::full([m, k], 4097f32);
        let y = Array::full([k, n], 1f32);
        let product = of_array(&x.matmul_with(&y, Precision::Tf32));
        assert_eq!(product, vec![format!("{}.0", 4097 * k); m * n].join(" "));
    }
}
