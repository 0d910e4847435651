//! Programs that others than JAX write: older dialects, HLO, and dynamic shapes.

use minxla::stablehlo::Program;
use minxla::{Array, Code, DType, Device, Precision, grad, random};

const PRODUCERS: &str = include_str!("programs/producers.mlir");
const OPTIMISED: &str = include_str!("programs/optimised.hlo");
const DOCS: &str = include_str!("../../docs/stablehlo.md");

fn numbers(arrays: &[Array]) -> Vec<Vec<f32>> {
    arrays.iter().map(|it| it.astype(DType::F32).to_vec().unwrap()).collect()
}

/// `text` gives `expected` for `[[1, 2], [3, 4]]`.
fn check(text: &str, expected: &[&[f32]]) {
    let program = Program::parse(text, Precision::Full).unwrap();
    for device in ["cpu", "sim"] {
        let x = Array::from_slice([2, 2], &[1f32, 2.0, 3.0, 4.0]);
        let results = program.call(&[x.to_device(&Device::open(device).unwrap())]);
        assert_eq!(numbers(&results), expected, "on {device}");
    }
}

#[test]
fn older_operations_and_other_dialects() {
    check(
        PRODUCERS,
        &[
            &[8.0, 6.0, 12.0, 14.0],
            &[2.0, 3.0],
            &[1.0, 1.0],
            &[3.0, 4.0, 7.0, 8.0],
            &[10.0, 22.0],
            &[10.0, 14.0, 14.0, 20.0],
            &[2.0, 4.0, 2.0, 4.0],
            &[2.0, 3.0],
            &[-1.0, -2.0, 1.0, 0.0],
            &[6.0, 4.0, 60.0, 16.0],
            &[1.0, 2.0, 4.0, 3.0],
            &[1.0, 2.0, 3.0, 4.0],
            &[30.0],
            &[0.0, 1.0, 0.0],
        ],
    );
}

#[test]
fn hlo_with_layouts_fusions_and_library_calls() {
    check(
        OPTIMISED,
        &[
            &[1.0, 3.0, 2.0, 4.0],
            &[24.0, 56.0],
            &[f32::NEG_INFINITY, 3.0],
            &[0.0, 14.0, 9.0, 32.0],
            &[0.0, 13.0],
            &[10.0, 1.0, 100.0, 10.0],
            &[31.0, 42.0],
        ],
    );
}

/// HLO whose entry takes `x` and has these `lines`.
fn entry(lines: &str) -> String {
    format!("ENTRY main {{\n x = f32[2,2] parameter(0)\n{lines}\n}}")
}

#[test]
fn options_of_custom_calls_in_mlirs_syntax() {
    let solve = |uplo: u8| {
        entry(&format!(
            r#"y = f32[2,2] custom-call(x, x), custom_call_target="lapack_strsm_ffi",
               backend_config={{diag = 85 : ui8, side = 76 : ui8, trans_x = 78 : ui8, uplo = {uplo} : ui8}}"#
        ))
    };
    check(&solve(b'L'), &[&[1.0, 2.0, 0.0, -2.0]]);
    check(&solve(b'U'), &[&[-5.0, -6.0, 3.0, 4.0]]);
}

#[test]
fn hlos_constants_and_bitcasts() {
    let constants = "c = (s32[2], (f32[])) constant(({0x10, 3}, (2.5)))";
    check(&entry(constants), &[&[16.0, 3.0], &[2.5]]);
    let flags = "p = pred[4] constant({1, 1, 0, 0})\n y = s32[1] bitcast(p)";
    check(&entry(flags), &[&[257.0]]);
    let by_bits =
        "before {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n i = s32[] bitcast(a)
        j = s32[] bitcast(b)\n r = pred[] compare(i, j), direction=GT\n}\n";
    let sort = entry("y = f32[2,2] sort(x), dimensions={1}, to_apply=before");
    check(&format!("{by_bits}{sort}"), &[&[2.0, 1.0, 4.0, 3.0]]);

    for (lines, expected) in [
        ("c = s32[3] constant({7})", "1 numbers do not fill"),
        ("u = f32[] async-update(u)\n d = f32[] async-done(u)", "`u` is not defined"),
        (
            r#"y = f32[2,2] custom-call(x, x), custom_call_target="__cublas$gemm", backend_config={"beta":1,}"#,
            "`backend_config` cannot be read",
        ),
    ] {
        let error = Program::parse(entry(lines), Precision::Full).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn custom_calls_with_shapes_for_operands() {
    let text = r#"func.func @main(%x: tensor<2x2xf32>) -> (tensor<?x?xf32>, tensor<?x?xf32>) {
      %k = stablehlo.constant dense<1> : tensor<i32>
      %top:2 = stablehlo.custom_call @stablehlo.dynamic_top_k(%x, %k)
        : (tensor<2x2xf32>, tensor<i32>) -> (tensor<?x?xf32>, tensor<?x?xi32>)
      %shape = stablehlo.constant dense<2> : tensor<2xi32>
      %none = stablehlo.constant dense<> : tensor<0xi32>
      %a = stablehlo.constant dense<[[4.0, 2.0], [2.0, 5.0]]> : tensor<2x2xf32>
      %l:2 = stablehlo.custom_call @lapack_spotrf_ffi(%a, %shape, %none)
        {indices_of_shape_operands = dense<[1, 2]> : tensor<2xi64>, mhlo.backend_config = {uplo = 76 : ui8}}
        : (tensor<2x2xf32>, tensor<2xi32>, tensor<0xi32>) -> (tensor<?x?xf32>, tensor<i32>)
      return %top#0, %l#0 : tensor<?x?xf32>, tensor<?x?xf32>
    }"#;
    check(text, &[&[2.0, 4.0], &[2.0, 0.0, 1.0, 2.0]]);
}

#[test]
fn a_ragged_product_ignores_what_is_in_no_group() {
    let text = r#"func.func @main(%x: tensor<2x2xf32>) -> tensor<1x2x1xf32> {
      %y = stablehlo.constant dense<[[10.0], [0x7FC00000]]> : tensor<2x1xf32>
      %sizes = stablehlo.constant dense<1> : tensor<1xi32>
      %z = "mhlo.ragged_dot"(%x, %y, %sizes) <{ragged_dot_dimension_numbers = #mhlo.ragged_dot<
        dot_dimension_numbers = <lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>,
        lhs_ragged_dimensions = [1]>}> : (tensor<2x2xf32>, tensor<2x1xf32>, tensor<1xi32>) -> tensor<1x2x1xf32>
      return %z : tensor<1x2x1xf32>
    }"#;
    check(text, &[&[10.0, 30.0]]);
}

#[test]
fn a_mistake_in_hlo_is_shown_in_its_place() {
    for (from, to, code, expected) in [
        ("negate(x)", "negate(z)", Code::ProgramInvalid, ":41:19: `z` is not defined"),
        ("{-12, 0}", "{...}", Code::ProgramInvalid, "--xla_dump_large_constants"),
        ("%loop#1, %x", "%loop#2, %x", Code::ProgramInvalid, "`loop` has no member 2"),
        ("{0,1} copy", "{0,1:T(8,128)} copy", Code::ProgramUnsupported, "tiled arrays"),
        ("convBackwardFilter", "fmhaSoftmax", Code::ProgramUnsupported, "@__cudnn$fmhaSoftmax"),
        ("negate(", "infeed(", Code::ProgramUnsupported, "transfers between devices and hosts"),
    ] {
        let error = Program::parse(OPTIMISED.replacen(from, to, 1), Precision::Full).unwrap_err();
        assert!(error.code() == code && error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn the_gradient_of_a_batch_norm_is_the_derivative_of_its_training() {
    let (whole, row) = ("tensor<5x3x2xf32>", "tensor<3xf32>");
    let options = "{epsilon = 0.25 : f32, feature_index = 1 : i64}";
    let text = format!(
        r#"func.func @main(%x: {whole}, %scale: {row}, %dy: {whole}) -> ({whole}, {whole}, {row}) {{
          %t:3 = "stablehlo.batch_norm_training"(%x, %scale, %scale) {options} : ({whole}, {row}, {row}) -> ({whole}, {row}, {row})
          %g:3 = "stablehlo.batch_norm_grad"(%x, %scale, %t#1, %t#2, %dy) {options} : ({whole}, {row}, {row}, {row}, {whole}) -> ({whole}, {row}, {row})
          %both = stablehlo.add %g#1, %g#2 : {row}
          return %t#0, %g#0, %both : {whole}, {whole}, {row}
        }}"#
    );
    let program = Program::parse(text, Precision::Full).unwrap();
    let [x, dy] = [0, 1].map(|seed| random::normal(&random::key(seed), [5, 3, 2]));
    let scale = random::normal(&random::key(2), [3]);
    let call = |(x, scale): &(Array, Array)| program.call(&[x.clone(), scale.clone(), dy.clone()]);
    let args = (x, scale);
    let (of_x, of_scale) = grad(|args: &(Array, Array)| (&call(args)[0] * &dy).sum_all())(&args);
    for (got, want) in call(&args)[1..].iter().zip([of_x, of_scale]) {
        assert!((got - want).abs().flatten(0).max([0]).item::<f32>().unwrap() < 1e-5);
    }
}

#[test]
fn dynamic_shapes_come_from_the_arguments() {
    let text = r#"func.func @main(%x: tensor<?x2xf32>) -> tensor<?xf32> {
      %zero = arith.constant 0 : index
      %rows = tensor.dim %x, %zero : tensor<?x2xf32>
      %wide = arith.index_cast %rows : index to i64
      %len = arith.addi %wide, %wide : i64
      %shape = tensor.from_elements %len : tensor<1xi64>
      %flat = stablehlo.dynamic_reshape %x, %shape : (tensor<?x2xf32>, tensor<1xi64>) -> tensor<?xf32>
      %n = stablehlo.get_dimension_size %flat, dim = 0 : (tensor<?xf32>) -> tensor<i32>
      %most = stablehlo.constant dense<6> : tensor<i32>
      %fits = stablehlo.compare LE, %n, %most : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.custom_call @shape_assertion(%fits, %n) {error_message = "{0} is too many"} : (tensor<i1>, tensor<i32>) -> ()
      %start = stablehlo.constant dense<0> : tensor<i32>
      %r:3 = stablehlo.while(%i = %start, %m = %n, %y = %flat) : tensor<i32>, tensor<i32>, tensor<?xf32>
      cond {
        %goes = stablehlo.compare LT, %i, %m : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %goes : tensor<i1>
      } do {
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %i, %one : tensor<i32>
        %own = stablehlo.reshape %m : (tensor<i32>) -> tensor<1xi32>
        %ramp = stablehlo.dynamic_iota %own, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
        %sum = stablehlo.add %y, %ramp : tensor<?xf32>
        stablehlo.return %next, %m, %sum : tensor<i32>, tensor<i32>, tensor<?xf32>
      }
      return %r#2 : tensor<?xf32>
    }"#;
    let run = |shape: [usize; 2]| {
        let args = [Array::ones(shape, DType::F32)];
        Program::specialise(text, Precision::Full, &args).map(|it| numbers(&it.call(&args)))
    };
    assert_eq!(run([1, 2]).unwrap(), [[1.0, 3.0]]);
    assert_eq!(run([2, 2]).unwrap(), [[1.0, 5.0, 9.0, 13.0]]);
    assert!(run([4, 2]).unwrap_err().message().contains("8 is too many"));
    assert!(run([2, 3]).unwrap_err().message().contains("the program takes f32[?, 2]"));
    assert!(Program::parse(text, Precision::Full).unwrap_err().to_string().contains("--input"));
}

/// The operations in StableHLO's specification, and those that its dialect has besides.
const STABLEHLO: &str = "abs add after_all all_gather all_reduce all_to_all and async_done async_start \
    atan2 batch_norm_grad batch_norm_inference batch_norm_training bitcast_convert broadcast \
    broadcast_in_dim case cbrt ceil cholesky clamp collective_broadcast collective_permute \
    collective_reduce compare complex composite concatenate constant convert convolution cosine \
    count_leading_zeros create_token cross-replica-sum divide dot dot_general dynamic_broadcast_in_dim \
    dynamic_conv dynamic_gather dynamic_iota dynamic_pad dynamic_reshape dynamic_slice \
    dynamic_update_slice einsum exponential exponential_minus_one fft floor gather get_dimension_size \
    get_tuple_element if imag infeed iota is_finite log log_plus_one logistic map maximum minimum \
    multiply negate not optimization_barrier or outfeed pad partition_id popcnt power real \
    real_dynamic_slice recv reduce reduce_precision reduce_scatter reduce_window remainder replica_id \
    reshape reverse rng rng_bit_generator round_nearest_afz round_nearest_even rsqrt scatter select \
    select_and_scatter send set_dimension_size shift_left shift_right_arithmetic shift_right_logical \
    sign sine slice sort sqrt subtract tan tanh torch_index_select transpose triangular_solve tuple \
    unary_einsum uniform_dequantize uniform_quantize while xor";

const CHLO: &str = "_asin_acos_kernel acos acosh asin asinh atan atanh bessel_i1e broadcast_add \
    broadcast_and broadcast_atan2 broadcast_compare broadcast_complex broadcast_divide broadcast_maximum \
    broadcast_minimum broadcast_multiply broadcast_next_after broadcast_or broadcast_polygamma \
    broadcast_power broadcast_remainder broadcast_select broadcast_shift_left \
    broadcast_shift_right_arithmetic broadcast_shift_right_logical broadcast_subtract broadcast_xor \
    broadcast_zeta conj constant constant_like cosh digamma erf erf_inv erfc is_inf is_neg_inf \
    is_pos_inf lgamma mulhi next_after polygamma ragged_dot scan sinh square tan top_k zeta";

#[test]
fn the_docs_list_just_the_operations_that_are_refused() {
    let refused = DOCS.split("## What is refused").nth(1).unwrap().split("\n## ").next().unwrap();
    for (dialect, names) in [("stablehlo", STABLEHLO), ("chlo", CHLO)] {
        for name in names.split_whitespace() {
            // With no operands, one that is known gets as far as being found invalid.
            let text = format!("func.func @main() {{ \"{dialect}.{name}\"() : () -> () return }}");
            let error = Program::parse(text, Precision::Full).err();
            let is_lacking = error.is_some_and(|it| it.message().starts_with("minxla lacks"));
            assert_eq!(is_lacking, refused.contains(&format!("`{name}`")), "{dialect}.{name}");
        }
    }
}
