//! `minxla run` and its files.

use crate::{LAUNCH, MINXLA, PTX, scale, with_job};
use minxla_tests::machine::Machine;

#[test]
fn without_an_output_file_the_buffers_are_shown() {
    let run = with_job(Machine::bare())
        .run(MINXLA, &["run", "job/launch.json", "--input", "in.safetensors", "--device", "sim"]);
    assert_eq!(run.ended(0, &[]).stdout, "x: f32[3] = [2.5, 5.0, 7.5]\n");
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let utf16: Vec<u8> =
        format!("\u{feff}{LAUNCH}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let machine = with_job(Machine::bare()).file("job/launch.json", utf16);
    scale(&machine.file("job/kernel.ptx", format!("\u{feff}{}", PTX.replace('\n', "\r\n"))), "sim")
        .ended(0, &[]);
}

#[test]
fn a_bad_launch_is_explained_on_either_device_and_the_old_output_stays() {
    for (from, to, expected) in [
        ("\"scale\"", "\"scales\"", "error[kernel-missing]"),
        ("\"x\"", "\"y\"", "no input holds the buffer `y`"),
        (
            "{\"f32\": 2.5}",
            "{\"f64\": 2.5}",
            "its parameters have [8, 4] bytes, and the arguments have [8, 8]",
        ),
        (", {\"f32\": 2.5}", "", "error[launch-invalid]"),
        ("[3, 1, 1]", "[2000]", "over its limit of 1024 threads"),
        ("[1, 1, 1]", "[1, 0]", "a grid of [1, 0, 1] is empty"),
        ("\": 0", "\": 4000000000", "bytes of shared memory for a block"),
        ("shared_bytes", "shared", "unknown field `shared`"),
        ("kernel.ptx", "gone.ptx", "error[file-unreadable]: cannot read job/gone.ptx"),
        ("{\"ptx\"", "// Ours\n{\"ptx\"", "job/launch.json: expected value at line 1"),
    ] {
        let machine = with_job(Machine::with_gpu())
            .file("job/launch.json", LAUNCH.replace(from, to))
            .file("out.safetensors", "old");
        for device in ["sim", "cuda"] {
            scale(&machine, device).ended(1, &[expected]);
        }
        assert_eq!(std::fs::read(machine.path("out.safetensors")).unwrap(), b"old");
    }
}

#[test]
fn an_input_that_is_cut_off_is_refused() {
    let machine = with_job(Machine::bare());
    let whole = std::fs::read(machine.path("in.safetensors")).unwrap();
    scale(&machine.file("in.safetensors", &whole[..whole.len() - 1]), "sim")
        .ended(1, &["error[file-invalid]: in.safetensors"]);
}

#[test]
fn a_fault_is_located_on_the_simulator_and_poisons_a_gpu() {
    let machine =
        with_job(Machine::with_gpu()).file("job/launch.json", LAUNCH.replace("[3, 1, 1]", "[4]"));
    scale(&machine, "sim").ended(
        1,
        &["error[kernel-out-of-bounds]", "`scale`", "PTX line 12: ld.global", "thread [3, 0, 0]"],
    );
    scale(&machine, "cuda").ended(1, &["error[device-poisoned]", "gave 700"]);
}

#[test]
fn wrong_usage_and_wrong_settings_differ() {
    let machine = with_job(Machine::bare());
    machine.run(MINXLA, &["run"]).ended(2, &["PROGRAM"]);
    for device in ["gpu", "sim:sm_35", "cuda:x"] {
        scale(&machine, device).ended(1, &["error[setting-invalid]", "fix: use auto, cuda"]);
    }
}

#[test]
fn a_stablehlo_program_takes_arguments_by_name() {
    let program = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
        %y = stablehlo.multiply %x, %x : tensor<3xf32>
        return %y : tensor<3xf32>
    }";
    let (machine, args) = (
        with_job(Machine::with_gpu()).file("a.mlir", program),
        ["run", "a.mlir", "--input", "in.safetensors"],
    );
    machine.run(MINXLA, &args[..2]).quietly().printed(&["out0: f32[3] = [0."]);
    machine
        .run(MINXLA, &args)
        .ended(1, &["in.safetensors: there is no arg0, which the program takes as f32[3]"]);

    let x = [1f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
    let input = |shape: &[usize]| {
        let view = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, shape.into(), &x);
        safetensors::serialize([("arg0", view.unwrap())], None).unwrap()
    };
    let machine = machine.file("in.safetensors", input(&[3]));
    machine.run(MINXLA, &args).quietly().printed(&["out0: f32[3] = [1.0, 4.0, 9.0]"]);
    machine
        .file("in.safetensors", input(&[1, 3]))
        .run(MINXLA, &args)
        .ended(1, &["arg0 is f32[1, 3], and the program takes f32[3]"]);
}
