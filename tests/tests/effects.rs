//! Calls to the host: their order, their failures, and the loops that only might make one.

use minxla::tooling::{Loaded, Resident, World};
use minxla::{Code, DType, Device, Diagnostic, Precision, Result, tooling};
use minxla_compiler::plan::{Step, compile};
use minxla_compiler::{Graph, Type, stablehlo};
use minxla_ptx::Target;
use std::sync::Mutex;

/// Counts to 40, and from the count that is its argument on, gives each to the callback `NUMBER`. Its
/// answer is how many steps an inner loop takes, which with no answer would never end.
const GUARDED: &str = r#"
func.func @main(%first: tensor<i32>) -> tensor<i32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %end = stablehlo.constant dense<40> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %sum = %zero) : tensor<i32>, tensor<i32> cond {
    %go = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %calls = stablehlo.compare GE, %i, %first : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %step = "stablehlo.if"(%calls) ({
      %answer = func.call @tell(%i) : (tensor<i32>) -> tensor<i32>
      stablehlo.return %answer : tensor<i32>
    }, {
      stablehlo.return %one : tensor<i32>
    }) : (tensor<i1>) -> tensor<i32>
    %inner:2 = stablehlo.while(%j = %zero, %count = %sum) : tensor<i32>, tensor<i32> cond {
      %go = stablehlo.compare LT, %j, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    } do {
      %next = stablehlo.add %j, %step : tensor<i32>
      %more = stablehlo.add %count, %one : tensor<i32>
      stablehlo.return %next, %more : tensor<i32>, tensor<i32>
    }
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %inner#1 : tensor<i32>, tensor<i32>
  }
  %unused = func.call @tell(%one) : (tensor<i32>) -> tensor<i32>
  %again = func.call @tell(%one) : (tensor<i32>) -> tensor<i32>
  return %r#1 : tensor<i32>
}
func.func private @tell(%x: tensor<i32>) -> tensor<i32> {
  %y = stablehlo.custom_call @minxla.callback(%x) {backend_config = "NUMBER", has_side_effect = true}
    : (tensor<i32>) -> tensor<i32>
  return %y : tensor<i32>
}"#;

const RECORDING: u64 = 1;
const FAILING: u64 = 2;

static HEARD: Mutex<Vec<u8>> = Mutex::new(Vec::new());

fn answer(number: u64, args: &[Vec<u8>], results: &mut [Vec<u8>]) -> Result<()> {
    if number == FAILING {
        return Err(Diagnostic::new(Code::CallbackFailed, "it was meant to"));
    }
    HEARD.lock().unwrap().push(args[0][0]);
    results[0][0] = 20;
    Ok(())
}

fn guarded(number: u64) -> Graph {
    let text = GUARDED.replace("NUMBER", &number.to_string());
    stablehlo::read_main("guarded", text, Precision::Full).unwrap().with_effects.unwrap()
}

fn run(program: &Loaded, device: &Device, first: i32) -> Result<i128> {
    let first = Resident::new(device, Type::new(DType::I32, []), &first.to_le_bytes())?;
    Ok(program.run(vec![first], &|| false)?[0].download()?.only().unwrap().to_int())
}

#[test]
fn each_effect_happens_once_and_in_order() {
    let printed =
        stablehlo::read("printed", guarded(RECORDING).to_string(), Precision::Full).unwrap();
    for (device, graph) in [("cpu", guarded(RECORDING)), ("sim", printed)] {
        let device = Device::open(device).unwrap();
        let program = Loaded::on(
            &World::new(std::slice::from_ref(&device), None).unwrap(),
            &[0],
            graph,
            None,
            Some(answer),
        )
        .unwrap();
        for (first, sum, heard) in
            [(40, 1600, &[1, 1][..]), (37, 37 * 40 + 3 * 2, &[37, 38, 39, 1, 1])]
        {
            assert_eq!(run(&program, &device, first).unwrap(), sum);
            assert_eq!(std::mem::take(&mut *HEARD.lock().unwrap()), heard);
        }
    }
}

#[test]
fn a_loop_that_may_call_the_host_is_first_tried_as_one_kernel() {
    let plan = compile(&guarded(RECORDING), Target(90)).unwrap();
    let fallback = plan.steps.iter().position(Step::calls_host).unwrap();
    assert!(matches!(plan.steps[fallback], Step::Case { .. }), "{plan}");
    let is_steered = |step: &Step| match step {
        Step::While { body, .. } => !body.is_empty(),
        other => matches!(other, Step::Case { .. }),
    };
    assert!(!plan.steps[..fallback].iter().any(is_steered), "{plan}");
}

#[test]
fn a_failed_or_missing_callback_is_an_error_and_spoils_nothing() {
    let device = Device::open("cpu").unwrap();
    for (callbacks, expected) in
        [(Some(answer as _), "meant to"), (None, "process that lowered it")]
    {
        let program = Loaded::on(
            &World::new(std::slice::from_ref(&device), None).unwrap(),
            &[0],
            guarded(FAILING),
            None,
            callbacks,
        )
        .unwrap();
        let error = run(&program, &device, 3).unwrap_err();
        assert!(
            error.code() == Code::CallbackFailed && error.message().contains(expected),
            "{error}"
        );
    }
    device.synchronize().unwrap();
}

#[test]
fn rng_draws_anew_for_each_operation_and_each_run() {
    let text = "func.func @main(%low: tensor<f32>, %high: tensor<f32>) -> (tensor<64xf32>, tensor<64xf32>) {
      %shape = stablehlo.constant dense<64> : tensor<1xi64>
      %a = stablehlo.rng %low, %high, %shape, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<64xf32>
      %b = stablehlo.rng %low, %high, %shape, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<64xf32>
      return %a, %b : tensor<64xf32>, tensor<64xf32>
    }";
    let graph = stablehlo::read("rng", text, Precision::Full).unwrap();
    let bounds = [2.0, 3.0].map(|it| minxla_compiler::Scalar::from_f64(DType::F32, it).into());
    for device in ["cpu", "sim"] {
        let device = Device::open(device).unwrap();
        let draws = [(); 2].map(|()| tooling::run(&device, &graph, &bounds).unwrap()).concat();
        assert_eq!(std::collections::HashSet::<_>::from_iter(&draws).len(), 4);
        assert!(
            draws.iter().flat_map(|it| it.scalars()).all(|it| (2.0..3.0).contains(&it.to_f64()))
        );
    }
}
