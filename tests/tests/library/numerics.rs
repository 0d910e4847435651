//! `fft` and `linalg`, against their definitions.

use super::{CPU, SIM};
use minxla::DType::{self, C64, C128, F32, F64};
use minxla::num_complex::Complex64;
use minxla::{Array, Code, Device, fft, grad, jvp, linalg, tooling, vmap};
use minxla_compiler::plan::compile;
use minxla_compiler::{GpuInfo, Literal, Type};
use minxla_ptx::Target;
use std::f64::consts::TAU;

fn noise(dtype: DType, shape: &[usize], device: &Device) -> Array {
    let seed = shape.iter().fold(1, |seed, &size| seed * 1009 + size as u64);
    tooling::array_of(Literal::noise(Type::new(dtype, shape), seed, |x| x)).to_device(device)
}

fn values(x: &Array) -> Vec<Complex64> {
    x.astype(C128).to_vec().unwrap()
}

/// In f64 on the CPU, so that a check adds no error of its own.
fn exact(x: &Array) -> Array {
    Array::from_slice(x.shape().unwrap(), &values(x)).to_device(&CPU)
}

fn adjoint(a: &Array) -> Array {
    a.move_axis(-1, -2).conj()
}

/// Asserts that no element is off by more than `allowed`, as a share of the largest.
#[track_caller]
fn assert_close(got: &Array, want: &Array, allowed: f64, what: &str) {
    assert_eq!(got.shape().unwrap(), want.shape().unwrap(), "{what}");
    let want = values(want);
    let scale = want.iter().map(|z| z.norm()).fold(f64::MIN_POSITIVE, f64::max);
    for (got, want) in values(got).into_iter().zip(want) {
        let error = (got - want).norm() / scale;
        assert!(error <= allowed, "{what}: {got}, not {want}, which is off by {error:e}");
    }
}

#[track_caller]
fn assert_orthonormal(q: &Array, allowed: f64, what: &str) {
    let gram = adjoint(&exact(q)).matmul(&exact(q));
    let shape = gram.shape().unwrap();
    assert_close(&gram, &identity(shape[shape.len() - 1]).broadcast_to(shape), allowed, what);
}

fn identity(size: usize) -> Array {
    let positions = Array::arange(size, DType::I32);
    positions.reshape([size, 1]).equal(&positions).astype(F64).to_device(&CPU)
}

#[test]
fn transforms_of_any_length_match_the_definition() {
    // With few signals the CPU has the GPU's products, and with more its own kernel.
    let runs = [(&CPU, C128, 9), (&CPU, C64, 17), (&CPU, C128, 1), (&SIM, C64, 2)];
    for length in [1, 2, 6, 14, 45, 64, 127, 131, 400, 4200] {
        let roots =
            Vec::from_iter((0..length).map(|k| Complex64::cis(-TAU * k as f64 / length as f64)));
        let definition = |x: &Array| {
            let frequency = |signal: &[Complex64], k: usize| -> Complex64 {
                signal.iter().enumerate().map(|(j, x)| x * roots[j * k % length]).sum()
            };
            let signals = values(x);
            let spectra =
                signals.chunks(length).flat_map(|it| (0..length).map(|k| frequency(it, k)));
            Array::from_slice(x.shape().unwrap(), &Vec::from_iter(spectra)).to_device(&CPU)
        };
        for (device, dtype, count) in runs.into_iter().filter(|run| run.2 * length < 10_000) {
            let what = format!("{count} of {length} as {dtype} on {}", **device);
            let allowed =
                40.0 * dtype.epsilon() * if dtype == C128 { (length as f64).sqrt() } else { 1.0 };
            let x = noise(dtype, &[count, length], device);
            assert_close(&fft::fft(&x), &definition(&x), allowed, &what);
            assert_close(&fft::ifft(&fft::fft(&x)), &x, allowed, &what);
            let half = fft::rfft(&x.real());
            assert_close(&half, &definition(&x.real()).get((.., ..length / 2 + 1)), allowed, &what);
            assert_close(&fft::irfft(&half, length), &x.real(), allowed, &what);
        }
    }
}

#[test]
fn transforms_of_several_axes_are_those_of_each() {
    let x = noise(F64, &[6, 5, 8], &CPU);
    let each = fft::fftn(&fft::fft(&x), [0]);
    assert_close(&fft::fftn(&x, [2, 0]), &each, 1e-14, "fftn");
    assert_close(&fft::rfftn(&x, [0, 2]), &each.get((.., .., ..5)), 1e-14, "rfftn");
    assert_close(&fft::irfftn(&fft::rfftn(&x, [2, 1]), [2, 1], 5), &x, 1e-14, "irfftn");
    assert_close(&vmap(fft::fft2)(&x), &fft::fftn(&x, [1, 2]), 1e-14, "vmap");
    let frequencies = fft::fftshift(&fft::fftfreq(5, 0.2).to_device(&CPU), [0]);
    assert_eq!(frequencies.to_vec::<f32>().unwrap(), [-2.0, -1.0, 0.0, 1.0, 2.0]);
}

/// Checks the residual of each factorisation of `a`, and that its orthogonal factors are so.
fn assert_factors(a: &Array) {
    let shape = a.shape().unwrap();
    let &[.., rows, columns] = shape else { unreachable!() };
    // Where rounding errors all go one way, as in a matrix of ones, LAPACK's too grow with the size.
    let allowed = (12 + 2 * rows.max(columns)) as f64 * a.dtype().unwrap().epsilon();
    let what = |name: &str| format!("{name} of {a:?}");
    let scaled = |x: &Array, by: &Array| exact(x) * exact(by).expand_dims(-2);

    let (q, r) = linalg::qr(a);
    assert_close(&exact(&q).matmul(&exact(&r)), a, allowed, &what("qr"));
    assert_orthonormal(&q, allowed, &what("q"));
    let (u, singular, vh) = linalg::svd(a);
    assert_close(&scaled(&u, &singular).matmul(&exact(&vh)), a, 4.0 * allowed, &what("svd"));
    assert_orthonormal(&u, allowed, &what("u"));
    assert_orthonormal(&adjoint(&vh), allowed, &what("v"));
    if rows != columns {
        return;
    }

    let hermitian = a + adjoint(a);
    let (eigenvalues, vectors) = linalg::eigh(&hermitian);
    let rebuilt = scaled(&vectors, &eigenvalues).matmul(&adjoint(&exact(&vectors)));
    assert_close(&rebuilt, &hermitian, 4.0 * allowed, &what("eigh"));
    assert_orthonormal(&vectors, allowed, &what("eigenvectors"));
    assert_eq!(values(&eigenvalues), values(&eigenvalues.sort(-1)));
}

#[test]
fn factorisations_are_backward_stable() {
    // These cross the edges of panels and of blocks, and have the batch on either side.
    let shapes: [&[usize]; 9] = [
        &[1, 1],
        &[0, 3],
        &[7, 7],
        &[2, 9, 4],
        &[3, 70],
        &[17, 5, 5],
        &[2, 33, 33],
        &[40, 35],
        &[150, 150],
    ];
    for (shape, dtype) in shapes.into_iter().zip([F32, F64, C128, C64, F32, C64, F64, C128, F32]) {
        assert_factors(&noise(dtype, shape, &CPU));
    }
    assert_factors(&noise(C64, &[3, 3], &SIM));
    assert_factors(&noise(F32, &[16, 4, 4], &SIM));
}

#[test]
fn a_batch_of_small_matrices_is_one_kernel_whose_last_slice_may_be_short() {
    let launches = |x: &Array| {
        let plan = compile(&tooling::graph_of(x).unwrap().0, Target(90)).unwrap();
        assert!(plan.steps.iter().all(|step| step.launch().is_some()), "{plan}");
        plan.steps.len()
    };
    let many = noise(F32, &[100_000, 8, 8], &CPU);
    assert_eq!(launches(&linalg::qr(&many).0), 1);
    assert_eq!(launches(&linalg::solve_triangular(&many, &many, true)), 1);
    // The other takes the Hermitian part.
    assert_eq!([linalg::cholesky(&many), linalg::eigh(&many).1].each_ref().map(launches), [2, 2]);

    // With one multiprocessor, a block has several slices.
    let small = GpuInfo { sm_count: 1, ..GpuInfo::new(Target(80)) };
    let a = noise(F32, &[700, 3, 3], &tooling::simulator(small, true).unwrap());
    let (q, r) = linalg::qr(&a);
    assert_close(&exact(&q).matmul(&exact(&r)), &a, 1e-6, "qr");
    assert_factors(&noise(C64, &[33, 2, 2], &SIM));
    let halves = noise(DType::F16, &[37, 3, 3], &SIM);
    assert_close(&linalg::det(&halves), &linalg::det(&exact(&halves)), 4e-3, "det");
}

#[test]
fn ill_conditioning_costs_no_stability() {
    let size = 42;
    let matrix = |element: &dyn Fn(usize, usize) -> f64| {
        Vec::from_iter((0..size * size).map(|at| element(at / size, at % size)))
    };
    let wilkinson = |i: usize, j: usize| match i.abs_diff(j) {
        0 => (i % 21).abs_diff(10) as f64,
        1 => {
            if i.max(j) == 21 {
                1e-9
            } else {
                1.0
            }
        }
        _ => 0.0,
    };
    let hard = [
        matrix(&|i, j| 1.0 / (i + j + 1) as f64),
        matrix(&|_, _| 1.0),
        matrix(&|_, _| 0.0),
        matrix(&|i, j| f64::from(i == j) + 1e-8 / (i + j + 1) as f64),
        matrix(&|i, j| 0.3f64.powi((i + j) as i32) * (1.0 + f64::from(i == j))),
        matrix(&|i, j| 1e30 * ((i * j) as f64).sin()),
        matrix(&|i, j| 1e-30 * ((i * j) as f64).sin()),
        matrix(&wilkinson),
    ];
    for dtype in [F32, F64] {
        for elements in &hard {
            assert_factors(
                &Array::from_slice([size, size], elements).astype(dtype).to_device(&CPU),
            );
        }
    }
}

#[test]
fn solves_have_small_residuals() {
    let runs: [(_, _, &[usize]); 5] = [
        (&CPU, F32, &[150, 150]),
        (&CPU, C128, &[2, 40, 40]),
        (&CPU, F64, &[20, 6, 6]),
        (&SIM, F32, &[35, 35]),
        (&SIM, C64, &[16, 3, 3]),
    ];
    for (device, dtype, shape) in runs {
        let a = noise(dtype, shape, device);
        let x = noise(dtype, &[shape[shape.len() - 1], 3], device);
        let allowed = 100.0 * dtype.epsilon();
        let b = a.matmul(&x);
        assert_close(&exact(&a).matmul(&exact(&linalg::solve(&a, &b))), &b, allowed, "solve");

        let positive = a.matmul(&adjoint(&a))
            + identity(shape[shape.len() - 1]).astype(dtype).to_device(device);
        let l = linalg::cholesky(&positive);
        assert_close(&exact(&l).matmul(&adjoint(&exact(&l))), &positive, allowed, "cholesky");
        let upper = adjoint(&l);
        assert_close(
            &upper.matmul(&linalg::solve_triangular(&upper, &b, false)),
            &b,
            allowed,
            "upper",
        );
    }
}

#[test]
fn singular_and_wrong_arguments_give_nan_or_an_error() {
    let matrix = |elements: [f32; 4]| Array::from_slice([2, 2], &elements).to_device(&CPU);
    let singular = matrix([1.0, 2.0, 2.0, 4.0]);
    assert!(linalg::cholesky(&singular).to_vec::<f32>().unwrap()[0].is_nan());
    assert_eq!(linalg::det(&singular).item::<f32>().unwrap(), 0.0);
    assert_eq!(linalg::det(&matrix([0.0, 2.0, 3.0, 0.0])).item::<f32>().unwrap(), -6.0);
    assert_eq!(linalg::matrix_rank(&singular).item::<i32>().unwrap(), 1);
    assert_close(&linalg::pinv(&singular), &(&singular / 25.0), 1e-6, "pinv");
    assert_eq!(
        linalg::eigvalsh(&matrix([3.0, 0.0, 0.0, 0.0])).to_vec::<f32>().unwrap(),
        [0.0, 3.0]
    );
    assert!(
        linalg::svdvals(&matrix([f32::NAN, 0.0, 0.0, 1.0])).to_vec::<f32>().unwrap()[0].is_nan()
    );

    let halves = identity(130).astype(DType::Bf16);
    assert_eq!(linalg::matrix_rank(&halves).item::<i32>().unwrap(), 130);
    let slopes = grad(|a: &Array| linalg::pinv(a).sum_all())(&identity(2));
    assert_close(&slopes, &-identity(2).ones_like(), 1e-14, "the gradient of pinv");

    let tall = noise(F32, &[3, 2], &CPU);
    let mistakes = [
        (linalg::inv(&tall), "square"),
        (linalg::qr(&tall.get(0)).0, "matrix"),
        (linalg::solve(&singular, &tall), "right-hand side"),
        (fft::rfft(&tall.astype(C64)), "real"),
        (fft::fftn(&tall, [0, 0]), "twice"),
        (fft::fft(&Array::from(1f32)), "axis"),
    ];
    for (array, expected) in mistakes {
        let error = array.shape().unwrap_err();
        assert!(
            error.code() == Code::InvalidOperation && error.message().contains(expected),
            "{error}"
        );
    }
}

#[test]
fn derivatives_match_finite_differences() {
    // What is returned does not depend on the phases of vectors.
    let squared = |x: Array| x.abs().square();
    type Function<'a> = &'a dyn Fn(&Array) -> Array;
    let of_any_shape: [(&str, Function); 9] = [
        ("q", &|a| linalg::qr(a).0),
        ("r", &|a| linalg::qr(a).1),
        ("u", &|a| squared(linalg::svd(a).0)),
        ("svdvals", &linalg::svdvals),
        ("polar", &|a| linalg::svd(a).0.matmul(&linalg::svd(a).2)),
        ("lstsq", &|a| linalg::lstsq(a, &a.sum([-1]).expand_dims(-1).sin())),
        ("fft", &|a| fft::ifft(&fft::fft2(a).square())),
        ("rfft", &|a| fft::rfftn(&a.real(), [-2, -1])),
        ("irfft", &|a| fft::irfft(a, 4) + fft::irfft(a, 5).get((.., .., ..4))),
    ];
    let of_squares: [(&str, Function); 7] = [
        ("cholesky", &|a| linalg::cholesky(&a.matmul(&adjoint(a)))),
        ("solve", &|a| linalg::solve(a, &a.sin())),
        ("upper", &|a| linalg::solve_triangular(a, &a.sin(), false)),
        ("det", &linalg::det),
        ("eigenvalues", &linalg::eigvalsh),
        ("eigenvectors", &|a| squared(linalg::eigh(a).1)),
        ("second derivative", &|a| grad(|a: &Array| linalg::slogdet(a).1.sum_all())(a)),
    ];
    for (dtype, [rows, columns]) in [(C128, [3, 3]), (F64, [4, 2]), (C128, [2, 3])] {
        let a = noise(dtype, &[2, rows, columns], &CPU);
        let direction = (&a * 7.0).sin() * 0.01;
        for (name, f) in of_any_shape.iter().chain(of_squares.iter().filter(|_| rows == columns)) {
            let what = format!("{name} of {a:?}");
            let step = 1e-6;
            let tangent = jvp(f, &a, &direction).1;
            let difference =
                (f(&(&a + &direction * step)) - f(&(&a - &direction * step))) / (2.0 * step);
            assert_close(&tangent, &difference, 1e-6, &what);

            let weights = noise(tangent.dtype().unwrap(), tangent.shape().unwrap(), &CPU).exp();
            let gradient = grad(|a: &Array| (f(a) * &weights).real().sum_all())(&a);
            let along = |x: Array| x.real().sum_all();
            assert_close(&along(gradient * &direction), &along(tangent * &weights), 1e-10, &what);
        }
    }
}
