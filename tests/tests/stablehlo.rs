//! Reading StableHLO.

use minxla::{Code, Precision};
use minxla_compiler::{Graph, Literal, reference, stablehlo};
use minxla_tests::graphs::{self, Case};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

fn read(text: &str) -> minxla::Result<Graph> {
    stablehlo::read("a.mlir", text, Precision::Tf32)
}

/// The pretty forms, with what JAX puts around them.
const PRETTY: &str = include_str!("programs/pretty.mlir");

/// Those with bodies, and the other ways in which JAX writes constants and calls.
const BODIES: &str = include_str!("programs/bodies.mlir");

#[test]
fn the_forms_with_bodies() {
    let graph = read(BODIES).unwrap();
    let input = [Literal::from_fn(graph.parameters().next().unwrap().clone(), |i| {
        (i as f32 + 1.0).to_bits().into()
    })];
    let expected = [&[100.0, 100.0, 9.0, 16.0][..], &[3.0], &[0.0, 1.0], &[11.0, 10.0, 8.0, 5.0]];
    let device = minxla::Device::open("sim").unwrap();
    for results in
        [reference::evaluate(&graph, &input), minxla::tooling::run(&device, &graph, &input)]
    {
        let numbers = results
            .unwrap()
            .into_iter()
            .map(|it| Vec::from_iter(it.scalars().map(|it| it.to_f64())));
        assert_eq!(Vec::from_iter(numbers), expected);
    }
    assert_eq!((&graph.donated[..], &read(&graph.to_string()).unwrap()), (&[0][..], &graph));
}

#[test]
fn constants_that_were_hoisted_out_of_bodies_go_back_in() {
    let graph = read(include_str!("programs/hoisted.mlir")).unwrap();
    let ty = graph.parameters().next().unwrap().clone();
    let input = [Literal::from_fn(ty, |i| [3, 1, 4, 2][i])];
    let results = reference::evaluate(&graph, &input).unwrap();
    let numbers = results.iter().map(|it| Vec::from_iter(it.scalars().map(|it| it.to_f64())));
    assert_eq!(Vec::from_iter(numbers), [&[4.0, 3.0, 2.0, 1.0][..], &[3.0]]);
    assert_eq!(read(&graph.to_string()).unwrap(), graph);
}

/// The body keeps the element of greater magnitude, by a branch within a branch.
#[test]
fn a_body_of_scalars_may_branch() {
    let text = r#"func.func @main(%x: tensor<4xi32>) -> tensor<i32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %y = "stablehlo.reduce"(%x, %zero) ({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %held = stablehlo.optimization_barrier %a : tensor<i32>
        %p = stablehlo.abs %held : tensor<i32>
        %q = stablehlo.abs %b : tensor<i32>
        %d = stablehlo.subtract %p, %q : tensor<i32>
        %c = "stablehlo.case"(%d) ({ stablehlo.return %a : tensor<i32> }, {
          %less = stablehlo.compare LT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
          %e = "stablehlo.if"(%less) ({ stablehlo.return %b : tensor<i32> }, {
            stablehlo.return %a : tensor<i32> }) : (tensor<i1>) -> tensor<i32>
          stablehlo.return %e : tensor<i32> }) : (tensor<i32>) -> tensor<i32>
        stablehlo.return %c : tensor<i32>
      }) {dimensions = array<i64: 0>} : (tensor<4xi32>, tensor<i32>) -> tensor<i32>
      return %y : tensor<i32>
    }"#;
    let program = minxla::stablehlo::Program::parse(text, Precision::Full).unwrap();
    for device in ["cpu", "sim"] {
        let x = minxla::Array::from_slice([4], &[3, -7, 5, 1]);
        let results = program.call(&[x.to_device(&minxla::Device::open(device).unwrap())]);
        assert_eq!(results[0].item::<i32>().unwrap(), -7);
    }
}

#[test]
fn a_call_without_the_arrays_that_jax_hoisted_names_them() {
    let text =
        "func.func @main(%w: tensor<2xf32> {jax.const = true}, %x: tensor<f32>) -> tensor<2xf32> {
        return %w : tensor<2xf32>
    }";
    let graph = read(text).unwrap();
    assert_eq!((&graph.jax_constants[..], &read(&graph.to_string()).unwrap()), (&[0][..], &graph));

    let program = minxla::stablehlo::Program::parse(text, Precision::Full).unwrap();
    let x = minxla::Array::from(1f32);
    let complaint = |args: &[_]| program.call(args)[0].to_vec::<f32>().unwrap_err().to_string();
    let too_few = complaint(std::slice::from_ref(&x));
    assert!(too_few.contains("`jax.const`") && too_few.contains("jax.export"), "{too_few}");
    assert!(!complaint(&[x.clone(), x]).contains("jax.const"));
}

#[test]
fn what_is_out_of_scope_is_refused_by_name_and_at_once() {
    let error = read(
        r#"func.func @main(%c: tensor<*xf32>, %q: tensor<2x!quant.uniform<i8:f32, 0.5>>, %x: tensor<2xf32>) {
        %0 = stablehlo.uniform_dequantize %x : tensor<2xf32>
        %1 = "stablehlo.recv"(%x) : (tensor<2xf32>) -> tensor<2xf32>
        %2 = stablehlo.custom_call @mine(%x) : (tensor<2xf32>) -> tensor<2xi3>
        return
    }"#,
    );
    let error = error.unwrap_err();
    for what in [
        "shapes that depend on data",
        "quantised types",
        "transfers between devices and hosts (stablehlo.recv)",
        "foreign custom calls, such as those of jax.ffi (@mine)",
        "the type tensor<2xi3>",
    ] {
        assert!(
            error.code() == Code::ProgramUnsupported && error.message().contains(what),
            "{error}"
        );
    }
    assert!(error.evidence()[1].starts_with("a.mlir:2:14: %0 = stablehlo.uniform_deq"), "{error}");
}

#[test]
fn the_pretty_forms() {
    let graph = read(PRETTY).unwrap();
    let input = Literal::from_fn(graph.parameters().next().unwrap().clone(), |i| {
        (i as f32 + 1.0).to_bits().into()
    });
    let results = reference::evaluate(&graph, &[input]).unwrap();
    let numbers = results.iter().map(|it| Vec::from_iter(it.scalars().map(|it| it.to_f64())));
    assert_eq!(Vec::from_iter(numbers), [[32.0, 1.0], [4.0, 46.0]]);
    assert_eq!(graph.to_string().matches("precision DEFAULT").count(), 2, "the convolution's");
}

#[test]
fn printing_and_reading_keep_the_function_and_then_the_very_graph() {
    let check = |Case { graph, inputs }| {
        let again =
            read(&graph.to_string()).map_err(|error| TestCaseError::fail(error.to_string()))?;
        prop_assert!(read(&again.to_string()).unwrap() == again);
        let [got, want] = [&again, &graph].map(|it| reference::evaluate(it, &inputs).unwrap());
        prop_assert!(
            got.len() == want.len()
                && got.iter().zip(&want).all(|(a, b)| a.error_against(b) == 0.0)
        );
        Ok(())
    };
    TestRunner::new(graphs::config(1000)).run(&graphs::cases(), check).unwrap();
}

#[test]
fn a_mistake_is_shown_in_its_place() {
    for (from, to, code, expected) in [
        ("dim = 0", "dim = 1", Code::ProgramInvalid, "a.mlir:8:10: "),
        (
            "%3, %1, %2",
            "%3, %1, %22",
            Code::ProgramInvalid,
            "a.mlir:11:10: %22 is not defined\n  %4 = stablehlo.select",
        ),
        (
            "0:3:2",
            "0:3:1",
            Code::ProgramInvalid,
            "the types are (f32[3, 1]), and are declared as (f32[2, 1])",
        ),
        ("[1] x [0]", "[1] x [0", Code::ProgramInvalid, "a.mlir:20:"),
        (
            "@main(%arg0: tensor<2x3",
            "@main(%arg0: tensor<?x3",
            Code::ProgramUnsupported,
            "dynamic shapes such as f32[?, 3]",
        ),
        (
            "stablehlo.transpose %arg0, dims = [1, 0]",
            "call @main(%arg0)",
            Code::ProgramUnsupported,
            "calls go over 100 deep",
        ),
    ] {
        let error = read(&PRETTY.replacen(from, to, 1)).unwrap_err();
        assert!(error.code() == code && error.to_string().contains(expected), "{error}");
    }
    let error =
        read(&PRETTY.replace("iota", "send").replace("stablehlo.select", "chlo.new")).unwrap_err();
    assert_eq!(
        (error.message(), error.evidence().len()),
        ("minxla lacks transfers between devices and hosts (stablehlo.send), chlo.new", 2)
    );
    assert!(
        read(&format!("#a = {}", "[".repeat(100_000)))
            .unwrap_err()
            .message()
            .contains("levels of nesting")
    );
}
