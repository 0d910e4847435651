//! Loops and branches that are one kernel, on the simulator against the reference evaluator.

use minxla::tooling::{self, Loaded, Resident};
use minxla::{Array, DType, Device, cond, random, scan, while_loop};
use minxla_compiler::plan::{Plan, Step, compile};
use minxla_compiler::{Graph, Literal, Type, reference};
use minxla_ptx::Target;
use minxla_tests::nvidia::{self, assemble, probe};
use rayon::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Whole numbers from -2 to 2, whose sums are exact in any order.
fn whole(dtype: DType, shape: &[usize]) -> Array {
    let seed = shape.iter().sum::<usize>() as u64;
    tooling::array_of(Literal::noise(Type::new(dtype, shape), seed, |x| (x * 2.0).round() + 0.0))
}

/// A number that the compiler does not know.
fn hidden(number: i32) -> Array {
    Array::from_slice([2], &[number, 0]).get(0)
}

/// `step` on `x` and on its own number, for a `count` of steps that only the device knows.
fn steps(count: &Array, x: &Array, step: impl FnOnce(&Array, &Array) -> Array) -> Array {
    let goes_on = |(number, _): &(Array, Array)| number.less(count);
    while_loop(goes_on, |(number, x)| (number + 1, step(x, number)), &(hidden(0), x.clone())).1
}

/// `step` on `x`, `count` times.
fn counted(count: usize, x: &Array, step: impl FnOnce(&Array, &Array) -> Array) -> Array {
    let numbers = Array::arange(count, DType::I32);
    scan(|x: &Array, number: &Array| (step(x, number), ()), x, &numbers).0
}

/// A graph and its inputs.
type Program = (Graph, Vec<Literal>);

/// The program of each array that `build` makes. Outside a trace, a loop would run at once.
fn programs(build: impl FnOnce() -> Vec<Array>) -> Vec<Program> {
    let mut programs = Vec::new();
    let record = |(): &()| programs.extend(build().iter().map(|it| tooling::graph_of(it).unwrap()));
    minxla::stablehlo::export(record, &()).unwrap();
    programs
}

fn program(build: impl FnOnce() -> Array) -> Program {
    programs(|| vec![build()]).remove(0)
}

fn plan((graph, _): &Program) -> Plan {
    compile(graph, Target(90)).unwrap()
}

/// Whether the host's only part in any loop or branch of `plan` is to launch one kernel again.
fn runs_on_the_device(plan: &Plan) -> bool {
    let is_one_kernel = |steps: &[Step]| match steps {
        [Step::Launch(launch)] => plan.kernels[launch.kernel].name.starts_with("control"),
        _ => false,
    };
    let has_control = plan.kernels.iter().any(|kernel| kernel.name.starts_with("control"));
    has_control
        && plan.steps.iter().all(|step| match step {
            Step::Launch(_) => true,
            Step::Repeat { body, .. } => is_one_kernel(body),
            Step::While { test, body, .. } => is_one_kernel(test) && body.is_empty(),
            Step::Case { .. } | Step::Host(_) => false,
        })
}

#[track_caller]
fn assert_exact(program @ (graph, inputs): &Program, device: &str) {
    let got = tooling::run(&Device::open(device).unwrap(), graph, inputs).unwrap();
    assert!(got == reference::evaluate(graph, inputs).unwrap(), "{}", plan(program));
}

/// Loops with each kind of fusion in them, at ragged sizes.
fn small_loops() -> Vec<Array> {
    use DType::{Bf16, F32, F64, I8, I32};
    let count = hidden(5);
    let rows = whole(F32, &[3000, 37]);
    vec![
        // Products with a short sum, with a long one, and with a transposed result.
        steps(&count, &whole(F32, &[5, 7]), |x, _| x.matmul(&whole(F32, &[7, 7])).sign()),
        steps(&count, &whole(Bf16, &[1, 300]), |x, _| {
            let tall = whole(Bf16, &[300, 3]);
            x.matmul(&tall).sign().matmul(&tall.t()).sign()
        }),
        steps(&count, &whole(I32, &[2, 40, 2]), |x, _| {
            x + x.transpose([0, 2, 1]).matmul(x).transpose([0, 2, 1]).slice(0..1, 1).sign()
        }),
        // Reductions through shared memory, of several blocks, and in both directions.
        steps(&count, &whole(F64, &[3, 301]), |x, _| {
            (x + x.sum([1]).reshape([3, 1]) - x.max([0]) * x.sum_all()).sign()
        }),
        steps(&count, &whole(I8, &[33, 17]), |x, _| x.cumsum(1) + x.reshape([17, 33]).t()),
        steps(&count, &whole(I32, &[71]), |x, number| (x * 5 + number).sort(0) ^ x.argsort(0)),
        // Updates that collide, and a state too large for shared memory.
        steps(&count, &whole(I32, &[19]), |x, _| x.add_at(&(x & 7), 1)),
        steps(&count, &whole(I32, &[19]), |x, number| x.set(&(x & 7), x.cumsum(0) + number)),
        steps(&count, &whole(Bf16, &[19]), |x, _| x.add_at(x.abs().astype(I32), 1).sign()),
        steps(&count, &whole(F32, &[90]), |x, _| x - x.top_k(3)[0].sum_all()),
        steps(&count, &rows, |x, number| x.set(&(number * 7), x.get(number) + 1)),
        scan(|sum: &Array, row: &Array| (sum + row, sum.clone()), &rows.get(0), &rows.get(..50)).1,
        steps(&count, &random::key(3), |key, number| random::fold_in(key, number)),
        steps(&count, &whole(F32, &[9]).greater(0), |x, _| x ^ x.flip([0]).get(0)),
        steps(&hidden(0), &whole(F32, &[9]), |x, _| x + 1),
        cond(&count.greater(2), || whole(F32, &[700]).cumsum(0), || whole(F32, &[700])),
        counted(20, &whole(I32, &[6]), |x, number| {
            cond(&(number & 3).greater(0), || steps(number, x, |x, _| x * 3 + 1), || x - x.max([0]))
        }),
    ]
}

#[test]
fn small_loops_and_branches_are_one_kernel() {
    for program in programs(small_loops) {
        assert!(runs_on_the_device(&plan(&program)), "{}", plan(&program));
        for device in ["sim:sm_90", "sim:sm_60"] {
            assert_exact(&program, device);
        }
    }
}

#[test]
fn a_large_loop_keeps_its_launches_and_a_small_one_within_it_does_not() {
    let step = |x: &Array, number: &Array| x + steps(number, &x.get(0), |row, _| row * 3 + 1);
    let program = program(|| steps(&hidden(3), &whole(DType::I32, &[300, 400]), step));
    let plan = plan(&program);
    assert!(!runs_on_the_device(&plan), "{plan}");
    assert_eq!(plan.kernels.iter().filter(|it| it.name.starts_with("control")).count(), 1);
    assert_exact(&program, "sim");
}

/// The next state. A long branch that is never taken counts as work, so few steps use up a launch.
fn dear_step(x: &Array, number: &Array) -> Array {
    let never = || counted(250, x, |x, _| x.cumsum(0));
    cond(&number.less(0), never, || x * 3 + number)
}

/// Loops that take several launches, and stop in the middle of all kinds of steps.
fn long_loops() -> Vec<Array> {
    let x = whole(DType::I32, &[5]);
    let nested = |x: &Array, number: &Array| {
        let odd = || counted(700, &(x + 1), dear_step);
        let even = || steps(&(number + 500), x, dear_step) - x;
        cond(&(number & 1).greater(0), odd, even) ^ x
    };
    let has_loop_in_test = |(number, x): &(Array, Array)| {
        let key = steps(&hidden(900), x, dear_step).sum_all() & 1;
        (number + key).less(3)
    };
    vec![
        counted(2500, &x, dear_step),
        counted(4, &x, nested),
        while_loop(has_loop_in_test, |(number, x)| (number + 1, x + 1), &(hidden(0), x.clone())).1,
    ]
}

/// Runs a program on `device`, and gives it up once it has been asked to that many times.
/// Returns how often it asked.
fn run_until((graph, inputs): &Program, device: &str, patience: usize) -> usize {
    let device = Device::open(device).unwrap();
    let upload = |input: &Literal| Resident::new(&device, input.ty().clone(), input.bytes());
    let inputs = inputs.iter().map(|input| upload(input).unwrap()).collect();
    let asked = AtomicUsize::new(0);
    let is_cancelled = || asked.fetch_add(1, Ordering::Relaxed) >= patience;
    Loaded::new(&device, graph.clone()).unwrap().run(inputs, &is_cancelled).unwrap();
    asked.into_inner()
}

#[test]
fn a_long_loop_goes_on_where_its_last_launch_stopped() {
    for program in programs(long_loops) {
        assert!(runs_on_the_device(&plan(&program)), "{}", plan(&program));
        assert_exact(&program, "sim");
        // The executor asks before each step, and twice for each launch of a loop's kernel.
        assert!(run_until(&program, "sim", usize::MAX) >= plan(&program).steps.len() + 6);
    }
}

#[test]
fn a_counted_loop_does_not_make_the_host_wait() {
    let plan = plan(&programs(long_loops)[0]);
    assert!(!plan.steps.iter().any(|step| matches!(step, Step::While { .. })), "{plan}");
}

#[test]
fn an_inner_loop_that_never_ends_can_be_given_up() {
    let endless = |x: &Array, number: &Array| {
        while_loop(|_: &Array| number.greater(-1), |x| dear_step(x, number), x)
    };
    let program = program(|| steps(&hidden(2), &whole(DType::I32, &[5]), endless));
    assert!(runs_on_the_device(&plan(&program)));
    for device in ["sim", "cpu"] {
        assert!(run_until(&program, device, 12) > 12);
    }
}

#[test]
fn nested_sparse_sums_of_16_bits_do_not_stall() {
    let program = program(|| {
        let zeros = Array::zeros([512], DType::Bf16);
        let inner = || {
            counted(64, &zeros, |sum, number| {
                sum + zeros.add_at((number / 64).astype(DType::I32), 1)
            })
        };
        counted(64, &zeros, |sum, _| sum + inner())
    });
    assert_exact(&program, "cpu");
}

#[test]
fn a_recurrence_and_its_gradient_update_their_state_in_place() {
    let program = program(|| {
        let step = |x: &Array, number: &Array| x.set(&(number + 1), x.get(number) * -1);
        let backward = |x: &Array, number: &Array| {
            step(x, number) + x.zeros_like().add_at(&(number * 2), x.get(number))
        };
        counted(40, &(whole(DType::I32, &[50_000]) + 1), backward)
    });
    assert_exact(&program, "cpu");
    let plan = minxla_compiler::plan::compile_for_cpu(&program.0, 1, true).unwrap();
    assert!(plan.arena_bytes < 50_000, "{}", plan.arena_bytes);
}

#[test]
fn a_compiled_loop_converts_every_16_bit_float_as_the_reference_does() {
    for dtype in [DType::F16, DType::Bf16] {
        let every = Literal::from_fn(Type::new(dtype, [1 << 14, 4]), |bits| bits as u64);
        // These reach ties, subnormals and overflow.
        let factors = Array::from_slice([4, 1], &[1f32, 1.5, 0.37, 1e-3]);
        let step = |(): &(), x: &Array| ((), (x.astype(DType::F32) * &factors).astype(dtype));
        let (graph, inputs) = program(|| scan(step, &(), &tooling::array_of(every)).1);
        let got = tooling::run(&Device::open("cpu").unwrap(), &graph, &inputs).unwrap();
        let expected = reference::evaluate(&graph, &inputs).unwrap();
        for (got, want) in got[0].scalars().zip(expected[0].scalars()) {
            assert!(got == want || got.to_f64().is_nan() && want.to_f64().is_nan(), "{got} {want}");
        }
    }
}

#[test]
fn the_cpu_runs_a_small_loop_as_machine_code() {
    let count = 100_000;
    let program = program(|| steps(&hidden(count), &whole(DType::I32, &[5]), |x, it| x * 3 + it));
    // The interpreter would ask before each launch.
    let asked = run_until(&program, "cpu", usize::MAX);
    assert!(asked < count as usize / 100, "{asked}");
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn every_ptxas_assembles_them_without_spills() {
    let all = [programs(small_loops), programs(long_loops)].concat();
    nvidia::PTXAS.map(probe).par_iter().for_each(|ptxas| {
        let targets = ptxas.targets.iter().map(|&sm| Target(sm)).filter(|&it| it >= Target::OLDEST);
        for ((graph, _), target) in all.iter().zip(targets.cycle()) {
            let kernels = compile(graph, target).unwrap().kernels;
            let kernel = kernels.iter().find(|it| it.name.starts_with("control")).unwrap();
            let cubin = assemble(ptxas, &kernel.ptx, target).unwrap();
            assert_eq!(cubin.spill_bytes(), Some(0), "{target}\n{}", kernel.ptx);
        }
    });
}
