//! `checkpoint` and `custom_vjp`.

use super::{counting, floats, noise, on_sim};
use minxla::{
    Array, Code, Device, Precision, checkpoint, custom_vjp, grad, jit, jvp, scan, stop_gradient,
    tooling, vjp, vmap,
};
use minxla_compiler::plan::{compile, compile_for_cpu};
use minxla_compiler::{Graph, stablehlo};
use minxla_ptx::Target;

fn block((x, w): &(Array, Array)) -> Array {
    x + x.matmul(w).tanh().matmul(&w.t())
}

/// The gradient with respect to the input of `depth` layers, each 64 times as wide inside.
fn network_gradient(depth: u64, layer: impl Fn(&(Array, Array)) -> Array) -> Array {
    let loss = |x: &Array| {
        let last = (0..depth).fold(x.clone(), |x, seed| layer(&(x, noise(&[4, 256], seed))));
        last.square().sum_all()
    };
    grad(loss)(&noise(&[64, 4], 100))
}

fn graph(array: &Array) -> Graph {
    tooling::graph_of(array).unwrap().0
}

#[test]
fn a_checkpoint_keeps_only_its_arguments() {
    let hidden_bytes = 64 * 256 * 4;
    let kept = graph(&network_gradient(12, block));
    let recomputed = graph(&network_gradient(12, checkpoint(block)));
    let printed = stablehlo::read("printed", recomputed.to_string(), Precision::Full).unwrap();

    let arenas = |graph: &Graph| {
        let gpu = compile(graph, Target(80)).unwrap();
        [gpu.arena_bytes, compile_for_cpu(graph, 1, true).unwrap().arena_bytes]
    };
    assert!(arenas(&kept).iter().all(|&bytes| bytes >= 12 * hidden_bytes));
    for graph in [&recomputed, &printed] {
        let bytes = arenas(graph);
        assert!(bytes.iter().all(|&bytes| bytes < 4 * hidden_bytes), "{bytes:?}");
    }
}

#[test]
fn a_checkpoint_changes_no_value_under_any_transform() {
    type Layer<'a> = &'a dyn Fn(&(Array, Array)) -> Array;
    for device in ["cpu", "sim"] {
        let device = Device::open(device).unwrap();
        let x = noise(&[3, 4], 1).to_device(&device);
        let stack = noise(&[2, 4, 8], 2).to_device(&device);
        let results = |layer: Layer| {
            let once = |w: &Array| layer(&(x.clone(), w.clone())).square().sum_all();
            let looped = |stack: &Array| {
                let step = |x: &Array, w: &Array| (layer(&(x.clone(), w.clone())), ());
                scan(step, &x, stack).0.square().sum_all()
            };
            let w = stack.get(0);
            [
                grad(looped)(&stack),
                vmap(grad(once))(&stack),
                grad(|stack: &Array| vmap(once)(stack).sum_all())(&stack),
                jvp(grad(once), &w, &w).1,
                vjp(once, &w).1(&Array::from(2f32)),
            ]
        };
        for (got, want) in results(&checkpoint(block)).iter().zip(&results(&block)) {
            for (got, want) in floats(got).into_iter().zip(floats(want)) {
                assert!((got - want).abs() < 1e-6, "{got} is not {want}");
            }
        }
    }
}

#[test]
fn a_barrier_in_a_loop_copies_no_weights() {
    let launches = |layer: &dyn Fn(&(Array, Array)) -> Array| {
        let loss = |x: &Array| {
            let step = |x: &Array, w: &Array| (layer(&(x.clone(), w.clone())), ());
            scan(step, x, &noise(&[5, 16, 32], 1)).0.square().sum_all()
        };
        compile(&graph(&grad(loss)(&noise(&[8, 16], 2))), Target(80)).unwrap().launches().len()
    };
    assert_eq!(launches(&checkpoint(block)), launches(&block));
}

/// Computes `x × w`, and claims that the slopes are `10 × w` and `100 × x`.
fn scaled_product(args: &(Array, Array)) -> Array {
    let forward = |(x, w): &(Array, Array)| (x * w, (x.clone(), w.clone()));
    let backward = |(x, w): &(Array, Array), seed: &Array| (seed * w * 10, seed * x * 100);
    custom_vjp(forward, backward)(args)
}

#[test]
fn a_custom_gradient_holds_under_every_transform() {
    let (x, w) = (on_sim(2f32), on_sim(3f32));
    let args = (x.clone(), w.clone());
    assert_eq!(floats(&scaled_product(&args)), [6.0]);
    let slopes = grad(jit(checkpoint(scaled_product)))(&args);
    assert_eq!([floats(&slopes.0), floats(&slopes.1)], [[30.0], [200.0]]);
    assert_eq!(floats(&jvp(scaled_product, &args, &(on_sim(1f32), on_sim(1f32))).1), [230.0]);

    // The rows share `w`, whose gradient is the sum over them.
    let rows = counting(&[3]);
    let mapped = |w: &Array| vmap(|x: &Array| scaled_product(&(x.clone(), w.clone())))(&rows);
    assert_eq!(floats(&grad(|w: &Array| mapped(w).sum_all())(&w)), [300.0]);

    let step = |x: &Array, w: &Array| (scaled_product(&(x.clone(), w.clone())), ());
    assert_eq!(floats(&grad(|x: &Array| scan(step, x, &(&rows + 1)).0)(&x)), [6000.0]);
}

#[test]
fn a_result_that_is_a_residual_has_the_custom_gradient_too() {
    let grow = custom_vjp(
        |x: &Array| {
            let y = x.floor();
            (y.clone(), y)
        },
        |y: &Array, seed: &Array| y * seed * 2,
    );
    assert_eq!(floats(&grad(grad(&grow))(&on_sim(3.5f32))), [12.0]);
}

#[test]
fn a_custom_gradient_may_capture_only_what_has_no_slope() {
    let x = on_sim(2f32);
    let times = |factor: Array, x: &Array| {
        custom_vjp(|x: &Array| (x * &factor, ()), |(), seed: &Array| seed * &factor)(x)
    };
    assert_eq!(floats(&grad(|x: &Array| times(stop_gradient(x), x))(&x)), [2.0]);
    let error = grad(|x: &Array| times(x * 1, x))(&x).item::<f32>().unwrap_err();
    assert_eq!(error.code(), Code::InvalidOperation);
    assert!(error.message().contains("captures an array"), "{error}");

    let misshapen = custom_vjp(|x: &Array| (x.clone(), ()), |(), seed: &Array| seed.reshape([1]));
    let error = misshapen(&x).item::<f32>().unwrap_err();
    assert!(error.message().contains("not like the argument"), "{error}");
}
