//! `minxla tune --xla-error`, on calls in the spellings that XLA has had.

use crate::minxla;
use minxla_tests::machine::Machine;
use minxla_tests::run::Run;

pub const FORWARD: &str = r#"(f32[1,32,32,64]{2,1,3,0}, u8[0]{0}) custom-call(f32[1,65,65,3]{2,1,3,0} %a, f32[3,3,3,64]{1,0,2,3} %b), window={size=3x3 stride=2x2}, dim_labels=b01f_01io->b01f, custom_call_target="__cudnn$convForward""#;

/// The other kinds, each with the problem that it is.
pub const CALLS: [(&str, &str); 3] = [
    (
        r#"Conv: (f16[2,8,12,12]{1,3,2,0}, u8[0]{0}) custom-call(f16[2,16,6,6]{1,3,2,0}, f16[16,4,3,3]{1,3,2,0}), window={size=3x3 stride=2x2 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01, feature_group_count=2, custom_call_target="__cudnn$convBackwardInput", backend_config="{\"conv_result_scale\":1,\"activation_mode\":\"0\",\"side_input_scale\":0}""#,
        "data gradient of f16[2, 6, 6, 16]",
    ),
    (
        r#"%x = f32[4,3,20]{2,1,0} parameter(0) %dy = f32[4,5,16]{2,1,0} parameter(1)
            %w = (f32[5,3,3]{2,1,0}, u8[64]{0}) custom-call(%x, %dy), window={size=3 rhs_dilate=2}, dim_labels=bf0_oi0->bf0, custom_call_target="__cudnn$convBackwardFilter", operand_precision={highest,highest}"#,
        "filter gradient of f32[4, 3, 20] and f32[4, 5, 16] to f32[5, 3, 3]\"",
    ),
    (
        r#"(bf16[2,6,6,8]{3,2,1,0}, u8[0]{0}) custom-call(bf16[2,6,6,8]{3,2,1,0} %x, bf16[8,3,3,8]{3,2,1,0} %w, bf16[8]{0} %b, bf16[2,6,6,8]{3,2,1,0} %z), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_o01i->b01f, custom_call_target="__cudnn$convBiasActivationForward", backend_config={"operation_queue_id":"0","cudnn_conv_backend_config":{"conv_result_scale":1,"activation_mode":"kRelu","side_input_scale":1,"leakyrelu_alpha":0}}"#,
        "to bf16[2, 6, 6, 8], with an epilogue",
    ),
];

fn tune(machine: Machine, message: &str, flags: &str) -> Run {
    minxla(&machine.file("error.txt", message), &format!("tune --xla-error error.txt{flags}"))
}

fn healthy() -> Machine {
    Machine::with_gpu().with_cudnn().set("MINXLA_TUNE_BUDGET", "0.000001")
}

#[test]
fn each_kind_is_rebuilt_in_its_own_layout_and_every_engine_is_tried() {
    let forward: [(String, _); 3] = [
        (
            FORWARD.replace("65,65", "34,34").replace("stride=2x2", "rhs_reversal=1x1"),
            "convolution of f32[1, 3, 34, 34]",
        ),
        (
            FORWARD.into(),
            "convolution of f32[1, 3, 65, 65] and f32[64, 3, 3, 3] to f32[1, 64, 32, 32] in TF32",
        ),
        // Wrapped by a terminal, within Python's repr, and said twice.
        (
            format!(
                "XlaRuntimeError('UNKNOWN: failed for:\\n%cudnn-conv.1 = {0} {0} is slow')",
                FORWARD.replace('"', "\\\"").replace("dim_la", "dim_\r\nla")
            ),
            "convolution of f32[1, 3, 65, 65]",
        ),
    ];
    for (message, problem) in
        forward.into_iter().chain(CALLS.map(|(it, problem)| (it.into(), problem)))
    {
        let run = tune(healthy(), &message, " --json").quietly().printed(&[
            problem,
            "\"cudnn:1",
            "\"verdict\": \"xla\"",
        ]);
        assert!(
            run.stdout.matches("\"problem\"").count() == 1 && !run.stdout.contains("ran out"),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn operands_with_no_shapes_are_made_up_aloud() {
    for (kind, shape, problem) in [
        ("convForward", "2,7,7,4", "convolution of f32[2, 13, 13, 4]"),
        ("convBackwardInput", "2,14,14,4", "to f32[2, 14, 14, 4]"),
        ("convBackwardFilter", "6,3,3,4", "filter gradient of f32[8, 31, 31, 4]"),
    ] {
        let message = format!(
            "%c = (f32[{shape}]{{3,2,1,0}}, u8[0]{{0}}) custom-call(%p.1, %q), window={{size=3x3 stride=2x2 pad=1_1x1_1}}, dim_labels=b01f_o01i->b01f, custom_call_target=\"__cudnn${kind}\""
        );
        tune(healthy(), &message, "")
            .ended(0, &["some lengths are made up"])
            .printed(&[problem, "cuDNN works here"]);
    }
}

#[test]
fn the_verdict_says_who_is_at_fault() {
    let verdict = |machine, text| tune(machine, FORWARD, "").ended(0, &[]).printed(&[text]);
    verdict(
        healthy().set("STANDIN_CUDNN_FAIL", "cudnnBackendExecute=5000"),
        "none of its engines works",
    );
    verdict(healthy().set("STANDIN_CUDNN_FLAWS", "0=wrong-at-stride-2"), "give wrong results");
    let fatal = healthy().set("STANDIN_CUDNN_FLAWS", "2=fault").file("error.txt", FORWARD);
    minxla(&fatal, "tune --xla-error error.txt").ended(1, &["cudnn:2"]);
    verdict(fatal.set("STANDIN_CUDNN_FLAWS", ""), "has killed a process");
    verdict(Machine::with_gpu(), "No engine of cuDNN's could be tried");
}

#[test]
fn a_message_that_will_not_do_is_explained() {
    for (from, to, said) in [
        ("custom-call", "fusion", "it holds no cuDNN custom call"),
        ("f32", "s8", "it is of s8"),
        ("convForward", "convForwardGraph", "minxla rebuilds"),
        ("stride=2x2", "stride=2", "not for 2 axes"),
        ("stride=2x2", "stride=0x0", "strides and dilations"),
        ("1,32,32,64", "1,33,32,64", "its shapes do not agree"),
        ("b01f_01io", "b01f?_01io", "dim_labels"),
        ("{1,0,2,3}", "{1,1,2,3}", "does not name each axis"),
        ("3,3,3,64]{1,0,2,3}", "3]{0}", "its operands do not suit it"),
    ] {
        tune(Machine::bare(), &FORWARD.replace(from, to), " --list --target sm_90")
            .ended(1, &["error[file-invalid]", said]);
    }
    for (at, _) in FORWARD.char_indices() {
        let damaged = format!("{}{}", &FORWARD[..at], &FORWARD[at + 1..]);
        assert!(tune(Machine::bare(), &damaged, " --list --target sm_90").status <= 1, "{damaged}");
    }
}
