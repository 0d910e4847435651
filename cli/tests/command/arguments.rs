//! Which array of which file becomes which argument.

use crate::programs::{npy, zip};
use crate::{MINXLA, capped, minxla};
use minxla_tests::machine::Machine;
use minxla_tests::run::{RANDOM_INPUTS, Run};

/// A program that returns its arguments, which are scalars of these `types`.
fn identity(types: &[&str]) -> Machine {
    let types = Vec::from_iter(types.iter().map(|dtype| format!("tensor<{dtype}>")));
    let names = Vec::from_iter((0..types.len()).map(|at| format!("%{at}")));
    let typed = Vec::from_iter(names.iter().zip(&types).map(|(name, ty)| format!("{name}: {ty}")));
    let [types, names, typed] = [types, names, typed].map(|list| list.join(", "));
    let program = format!("func.func @main({typed}) -> ({types}) {{ return {names} : {types} }}");
    Machine::bare().set("MINXLA_DEVICE", "cpu").file("a.mlir", program)
}

fn number(value: i32) -> Vec<u8> {
    npy("<i4", false, "()", &value.to_le_bytes())
}

/// The results of a run of an [`identity`].
#[track_caller]
fn results(run: Run) -> String {
    let stdout = run.quietly().stdout;
    Vec::from_iter(stdout.lines().map(|line| line.split_once(" = ").unwrap().1)).concat()
}

#[test]
fn inputs_fill_the_arguments_in_the_order_given_and_none_is_dropped() {
    let with_files = |machine: Machine| {
        machine
            .file("x.npy", number(1))
            .file("two.npz", zip(&[("arr_1.npy", number(3)), ("arr_0.npy", number(2))]))
            .file("first.npz", zip(&[("arg0.npy", number(4))]))
            .file("gap.npz", zip(&[("arr_0.npy", number(2)), ("arr_2.npy", number(3))]))
            .file("other.npz", zip(&[("weights.npy", number(6))]))
            .file("far.npz", zip(&[("arg7.npy", number(5))]))
    };
    let three = with_files(identity(&["i32"; 3]));
    for (inputs, expected) in [
        ("x.npy --input two.npz", "[1][2][3]"),
        ("two.npz --input x.npy", "[2][3][1]"),
        ("gap.npz --input x.npy", "[2][1][3]"),
        ("first.npz --input two.npz", "[4][2][3]"),
    ] {
        assert_eq!(results(minxla(&three, &format!("run a.mlir --input {inputs}"))), expected);
    }
    let two = with_files(identity(&["i32"; 2]));
    for (inputs, expected) in [
        ("x.npy --input two.npz", "`arr_1` is left over"),
        ("two.npz --input far.npz", "there is an arg7, and the program takes only 2"),
        ("two.npz --input other.npz", "other.npz: none of its arrays is an argument"),
        ("x.npy --input first.npz", "arg0 comes from x.npy"),
    ] {
        minxla(&two, &format!("run a.mlir --input {inputs}")).ended(1, &[expected]);
    }
}

#[test]
fn an_unused_member_does_not_matter_even_through_a_pipe() {
    let labels = npy("<U1", false, "(1,)", b"a\0\0\0");
    let archive = zip(&[("labels.npy", labels), ("arg0.npy", number(7))]);
    let machine = identity(&["i32"]).file("all.npz", archive);
    assert_eq!(results(minxla(&machine, "run a.mlir --input all.npz")), "[7]");
    let piped = format!("/bin/cat all.npz | '{MINXLA}' run a.mlir --input /dev/stdin");
    assert_eq!(results(machine.run("/bin/sh", &["-c", &piped])), "[7]");
}

#[test]
fn a_python_number_fills_a_narrower_argument_that_can_hold_it() {
    let float = |value: f64| npy("<f8", false, "()", &value.to_le_bytes());
    let integer = |value: i64| npy("<i8", false, "()", &value.to_le_bytes());
    let run =
        |dtype, file| minxla(&identity(&[dtype]).file("x.npy", file), "run a.mlir --input x.npy");
    assert_eq!(results(run("f32", float(0.1))), "[0.1]");
    assert_eq!(results(run("i32", integer(-3))), "[-3]");
    assert_eq!(results(run("bf16", integer(2))), "[2.0]");
    run("ui8", integer(256)).ended(1, &["arg0 is 256, which does not fit"]);
    run("f16", float(1e6)).ended(1, &["arg0 is 1000000.0, which does not fit"]);
}

#[test]
fn an_array_of_the_wrong_type_is_refused_by_its_header() {
    // Neither file has its elements, so reading them would give another error.
    let large = npy("<f4", false, "(1000000000,)", &[]);
    let header = r#"{"arg0":{"dtype":"F32","shape":[1000000000],"data_offsets":[0,4000000000]}}"#;
    let machine = identity(&["f32"])
        .file("x.npz", zip(&[("arg0.npy", large.clone())]))
        .file("x.npy", large)
        .file("x.safetensors", [&header.len().to_le_bytes(), header.as_bytes()].concat());
    for name in ["x.npy", "x.npz", "x.safetensors"] {
        capped(&machine, &format!("run a.mlir --input {name}"))
            .ended(1, &["arg0 is f32[1000000000], and the program takes f32[]"]);
    }
}

#[test]
fn a_run_on_random_inputs_says_so() {
    let machine = identity(&["i32"]).file("x.npy", number(1));
    assert_eq!(minxla(&machine, "run a.mlir").stderr, RANDOM_INPUTS);
    assert_eq!(minxla(&machine, "bench a.mlir").stderr, RANDOM_INPUTS);
    assert_eq!(minxla(&machine, "run a.mlir --input x.npy").stderr, "");
}

#[test]
fn an_output_suffix_that_is_not_written_is_refused() {
    let machine = identity(&["i32"]);
    for verb in ["run", "bench"] {
        let run = minxla(&machine, &format!("{verb} a.mlir --output out.csv"));
        assert_eq!(run.ended(1, &["does not write .csv files"]).stdout, "");
        assert!(!machine.path("out.csv").exists());
    }
}

#[test]
fn a_file_of_another_format_is_called_by_its_name() {
    let index = r#"{"metadata": {"total_size": 8}, "weight_map": {"w": "model-1.safetensors"}}"#;
    let old_pytorch = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
    for (bytes, what, fix) in [
        (b"\x08\x08\x12\x07pytorch\x00".to_vec(), "an ONNX model", "StableHLO"),
        (b"GGUF\x03\0\0\0\x01\0\0\0".to_vec(), "a GGUF model", ".safetensors"),
        (zip(&[("model/data.pkl", vec![0x80, 2])]), "a PyTorch file", "safetensors.torch"),
        (old_pytorch.to_vec(), "a PyTorch file", "safetensors.torch"),
        (b"\x80\x04\x95\0".to_vec(), "a Python pickle", "safetensors.numpy"),
        (b"\x89HDF\r\n\x1a\n\0".to_vec(), "an HDF5 file", "h5py"),
        (b"\x1c\0\0\0TFL3".to_vec(), "a TensorFlow Lite model", "StableHLO"),
        (b"\x1f\x8b\x08\0".to_vec(), "compressed with gzip", "gunzip"),
        (b"<!DOCTYPE html>\n<html>".to_vec(), "a web page", "download"),
        (index.into(), "the index of a sharded checkpoint", "weight_map"),
        (
            b"version https://git-lfs.github.com/spec/v1\n".to_vec(),
            "a Git LFS pointer",
            "git lfs pull",
        ),
    ] {
        let machine = identity(&["i32"]).file("model", bytes);
        for line in ["run model", "run a.mlir --input model"] {
            minxla(&machine, line).ended(1, &[&format!("model: it is {what}"), fix]);
        }
        let refusal = minxla::io::load(machine.path("model")).unwrap_err();
        assert!(refusal.message().contains(what), "{refusal}");
    }
}

#[test]
fn a_file_in_the_wrong_place_says_where_it_belongs() {
    let machine = identity(&["i32"])
        .file("x.npy", number(1))
        .file("m.keras", zip(&[("config.json", b"{}".to_vec())]));
    minxla(&machine, "run x.npy").ended(1, &["arrays, and not a program", "--input"]);
    minxla(&machine, "run a.mlir --input m.keras").ended(1, &["a zip archive with no .npy file"]);
}

#[test]
fn hlo_with_a_dynamic_shape_takes_that_from_its_input() {
    let text = "ENTRY f {\n x = s32[?] parameter(0)\n ROOT y = s32[?] add(x, x)\n}";
    let machine = Machine::bare().file("a.hlo", text);
    minxla::io::save_npy(machine.path("x.npy"), &minxla::Array::from_slice([3], &[1, 2, 4]))
        .unwrap();
    minxla(&machine, "run a.hlo --input x.npy --device cpu").printed(&["[2, 4, 8]"]);
    minxla(&machine, "run a.hlo --device cpu").ended(1, &["i32[?]", "--input"]);
}
