//! Complex numbers, and the floats and integers that are narrower than kernels work in.

use super::{CPU, SIM};
use minxla::num_complex::{Complex, Complex64};
use minxla::{Array, DType, Precision, grad, jvp, stablehlo, tooling, vmap};
use minxla_compiler::ops::{Binary, Relation, Unary};
use minxla_compiler::{Graph, Literal, Scalar, Trace, Type, reference};

fn narrow_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| dtype.is_narrow())
}

/// The reference evaluator has narrow types itself, and finds the nearest code by a search.
#[track_caller]
fn assert_matches_reference(graph: &Graph, inputs: &[Literal]) {
    let expected = reference::evaluate(graph, inputs).unwrap();
    let printed =
        minxla_compiler::stablehlo::read("printed", graph.to_string(), Precision::Full).unwrap();
    for (device, graph) in [(&CPU, &printed), (&SIM, graph)] {
        let results = tooling::run(device, graph, inputs).unwrap();
        for (number, (got, want)) in results.iter().zip(&expected).enumerate() {
            for (at, (a, b)) in got.scalars().zip(want.scalars()).enumerate() {
                let is_same = a == b || a.to_f64().is_nan() && b.to_f64().is_nan();
                assert!(is_same, "{} result {number}, element {at}: {a}, not {b}", inputs[0].ty());
            }
        }
    }
}

#[test]
fn narrow_floats_have_the_codes_of_their_standards() {
    use DType::*;
    let codes =
        |dtype| [0.0, 1.5, 6.0, -1.0, f64::INFINITY].map(|x| Scalar::from_f64(dtype, x).bits());
    assert_eq!(codes(F8E4M3Fn), [0, 0x3c, 0x4c, 0xb8, 0x7f]);
    assert_eq!(codes(F8E5M2), [0, 0x3e, 0x46, 0xbc, 0x7c]);
    assert_eq!(codes(F8E4M3Fnuz), [0, 0x44, 0x54, 0xc0, 0x80]);
    assert_eq!(codes(F8E8M0Fnu), [0xff, 0x80, 0x82, 0xff, 0xff]);
    assert_eq!(codes(F4E2M1Fn), [0, 3, 7, 10, 7]);
    assert_eq!([464.0, 465.0].map(|x| Scalar::from_f64(F8E4M3Fn, x).bits()), [0x7e, 0x7f]);
}

#[test]
fn every_code_and_every_tie_converts_exactly() {
    for dtype in narrow_types() {
        let codes = Literal::from_fn(Type::new(dtype, [256]), |code| code as u64);
        let values = Vec::from_iter(codes.scalars().map(Scalar::to_f64));
        let mut hard =
            vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, 1e-30, 464.0, 61440.0];
        for pair in values.windows(2).filter(|pair| pair.iter().all(|it| it.is_finite())) {
            let tie = pair[0].midpoint(pair[1]);
            let nudges = [0.0, 1e-7, -1e-7, 1e-15, -1e-15];
            hard.extend(nudges.map(|nudge| tie * (1.0 + nudge)).into_iter().chain([pair[0]]));
        }
        let mut inputs = vec![codes];
        for wide in [DType::F32, DType::F64, DType::Bf16, DType::I32] {
            let ty = Type::new(wide, [hard.len()]);
            inputs.push(Literal::from_scalars(ty, hard.iter().map(|&x| Scalar::from_f64(wide, x))));
        }
        let graph = Trace::build(inputs.iter().map(Literal::ty), |_, x| {
            let others = [DType::F32, DType::F16, DType::I8, DType::Bool, DType::I4, DType::F8E5M2];
            let from_wide = x[1..].iter().map(|x| x.convert(dtype));
            from_wide.chain(others.map(|to| x[0].convert(to))).collect()
        });
        assert_matches_reference(&graph.unwrap(), &inputs);
    }
}

#[test]
fn narrow_arithmetic_rounds_or_wraps_after_each_operation() {
    for dtype in [DType::I4, DType::U4, DType::I2, DType::F8E4M3Fn, DType::F4E2M1Fn] {
        let spread = if dtype == DType::F8E4M3Fn { 13 } else { 1 };
        let ty = Type::new(dtype, [16, 16]);
        let inputs =
            [16, 1].map(|step| Literal::from_fn(ty.clone(), |at| (at / step % 16 * spread) as u64));
        let graph = Trace::build([&ty, &ty], |_, x| {
            use {Binary::*, Unary::*};
            let binary =
                [Add, Sub, Mul, Max, Xor, ShiftLeft, ShiftRightLogical, ShiftRightArithmetic];
            let unary =
                [Neg, Abs, Not, CountOnes, LeadingZeros].into_iter().filter(|op| op.takes(dtype));
            let mut results = Vec::from_iter(unary.map(|op| x[1].apply(op)));
            results.extend(
                binary.into_iter().filter(|op| op.takes(dtype)).map(|op| x[0].with(op, x[1])),
            );
            results.extend(dtype.is_integer().then(|| x[0] / x[1]));
            results.extend([
                x[0].is(Relation::Lt, x[1]),
                x[1].reduce(Min, &[1]),
                x[0].transpose(&[1, 0]),
            ]);
            results
        });
        assert_matches_reference(&graph.unwrap(), &inputs);
    }
}

#[test]
fn complex_functions_match_the_hosts() {
    type Pair = (fn(&Array) -> Array, fn(Complex64) -> Complex64);
    let functions: [Pair; 20] = [
        (Array::sqrt, Complex::sqrt),
        (Array::rsqrt, |z| z.sqrt().inv()),
        (Array::exp, Complex::exp),
        (Array::expm1, |z| z.exp() - 1.0),
        (Array::log, Complex::ln),
        (Array::log1p, |z| (z + 1.0).ln()),
        (Array::sin, Complex::sin),
        (Array::cos, Complex::cos),
        (Array::tan, Complex::tan),
        (Array::sinh, Complex::sinh),
        (Array::tanh, Complex::tanh),
        (Array::asin, Complex::asin),
        (Array::acos, Complex::acos),
        (Array::atan, Complex::atan),
        (Array::asinh, Complex::asinh),
        (Array::acosh, Complex::acosh),
        (Array::atanh, Complex::atanh),
        (|z| z.pow(z.conj()), |z| z.powc(z.conj())),
        (|z| z / (z.conj() + 0.5), |z| z / (z.conj() + 0.5)),
        (|z| z.sign() * z.abs() * Complex::new(0.0, 2.0), |z| z * Complex::new(0.0, 2.0)),
    ];
    let parts = [-3.1, -0.9, -0.2, 0.3, 1.1, 2.7];
    let points = Vec::from_iter(parts.iter().flat_map(|&re| parts.map(|im| Complex::new(re, im))));
    let z = Array::from_slice([points.len()], &points);
    for (device, dtype, allowed) in [(&CPU, DType::C128, 1e-13), (&SIM, DType::C64, 1e-5)] {
        let z = z.astype(dtype).to_device(device);
        for (number, (function, expected)) in functions.iter().enumerate() {
            let results = function(&z).astype(DType::C128).to_vec::<Complex64>().unwrap();
            for (got, &point) in results.into_iter().zip(&points) {
                let error = (got / expected(point) - 1.0).norm();
                assert!(
                    error < allowed,
                    "function {number} of {point} as {dtype} is off by {error}"
                );
            }
        }
    }
}

#[test]
fn complex_functions_neither_overflow_early_nor_lose_the_sign_of_zero() {
    let of = |f: fn(&Array) -> Array, re: f32, im: f32| {
        f(&Array::from(Complex::new(re, im)).to_device(&CPU)).item::<Complex<f32>>().unwrap()
    };
    assert_eq!(of(Array::sqrt, -4.0, 0.0), Complex::new(0.0, 2.0));
    assert_eq!(of(Array::sqrt, -4.0, -0.0), Complex::new(0.0, -2.0));
    assert_eq!(of(|z| z / z, 1e30, 1e30), Complex::new(1.0, 0.0));
    assert_eq!(of(Array::tanh, 100.0, 1.0).re, 1.0);
    assert!(of(Array::sqrt, f32::MAX, f32::MAX).is_finite());
    assert!(of(Array::exp, 89.0, 0.8).is_finite());
    assert!((of(Array::log1p, 1e-20, 1e-20).re / 1e-20 - 1.0).abs() < 1e-6);
}

#[test]
fn complex_arrays_go_through_products_sorts_loops_and_derivatives() {
    let i = Complex::<f32>::i();
    for device in [&CPU, &SIM] {
        let z = Array::from_slice([2, 2], &[2.0 + i, 1.0 - i, 2.0 - i, 3.0 * i]).to_device(device);
        let read = |x: Array| x.to_vec::<Complex<f32>>().unwrap();
        assert_eq!(read(z.matmul(&z)), [4.0 + i, 6.0 + 2.0 * i, 8.0 + 6.0 * i, -8.0 - 3.0 * i]);
        assert_eq!(read(z.reshape([4]).sort(0)), [3.0 * i, 1.0 - i, 2.0 - i, 2.0 + i]);
        assert_eq!(read(vmap(|row: &Array| row.prod([0]))(&z)), [3.0 - i, 3.0 + 6.0 * i]);
        let (product, _) = minxla::scan(
            |acc: &Array, x: &Array| (acc * x, ()),
            &Array::from(1.0 + 0.0 * i),
            &z.reshape([4]),
        );
        assert_eq!(read(product), [15.0 + 15.0 * i]);

        // As in JAX, the gradient of a real function is the conjugate of its steepest direction.
        assert_eq!(
            read(grad(|z: &Array| (z * z.conj()).real().sum_all())(&z)),
            read(z.conj() * 2.0)
        );
        assert_eq!(read(jvp(|z: &Array| z * z, &z, &z.conj()).1), read(&z * z.conj() * 2.0));

        let text = stablehlo::export(|x: &Array| (x * &z).imag(), &z).unwrap();
        let program = stablehlo::Program::parse(text, Precision::Full).unwrap();
        assert_eq!(program.call(&[z]).remove(0).to_vec::<f32>().unwrap(), [4.0, -2.0, -4.0, 0.0]);
    }
}
