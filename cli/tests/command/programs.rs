//! `minxla run`, `compile` and `bench` on StableHLO, and NumPy's files.

use crate::MINXLA;
use minxla_tests::machine::Machine;
use minxla_tests::nvidia;
use serde_json::Value;
use std::io::{Cursor, Write};

/// Its names would be harmful in a path or in PTX.
pub const PROGRAM: &str = r#"module @"../../evil" {
  // A comment.
  func.func @main(%x: tensor<2x3xf32> loc("a;b"), %y: tensor<i16>) -> tensor<2x3xf32> {
    %0 = call @"../x y{}"(%x, %y) : (tensor<2x3xf32>, tensor<i16>) -> tensor<2x3xf32>
    return %0 : tensor<2x3xf32>
  }
  func.func private @"../x y{}"(%x: tensor<2x3xf32>, %y: tensor<i16>) -> tensor<2x3xf32> {
    %0 = stablehlo.convert %y : (tensor<i16>) -> tensor<f32>
    %1 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<f32>) -> tensor<2x3xf32>
    %2 = stablehlo.multiply %x, %1 : tensor<2x3xf32>
    return %2 : tensor<2x3xf32>
  }
}
"#;
const RESULT: &str = "out0: f32[2, 3] = [10.0, 20.0, 30.0, 40.0, 50.0, 60.0]\n";

pub fn npy(descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

pub fn x() -> Vec<u8> {
    npy("<f4", false, "(2, 3)", &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_le_bytes).concat())
}

pub fn y() -> Vec<u8> {
    npy("<i2", false, "()", &[10, 0])
}

pub fn npz(names: [&str; 2]) -> Vec<u8> {
    zip(&[(&format!("{}.npy", names[0]), x()), (&format!("{}.npy", names[1]), y())])
}

pub fn zip(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default()
        .compression_method(zip::CompressionMethod::Deflated);
    for (name, bytes) in members {
        archive.start_file(*name, options).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn machine() -> Machine {
    Machine::bare()
        .set("MINXLA_DEVICE", "sim")
        .file("a.mlir", PROGRAM)
        .file("x.npy", x())
        .file("y.npy", y())
}

const RUN: [&str; 6] = ["run", "a.mlir", "--input", "x.npy", "--input", "y.npy"];

#[test]
fn files_read_the_same_however_they_were_saved() {
    let by_columns = [1f32, 4.0, 2.0, 5.0, 3.0, 6.0].map(f32::to_be_bytes).concat();
    let windows = format!("\u{feff}{}", PROGRAM.replace('\n', "\r\n"));
    for (name, bytes) in [
        ("x.npy", x()),
        ("x.npy", npy(">f4", true, "(2, 3)", &by_columns)),
        ("y.npy", npy(">i2", false, "()", &[0, 10])),
        ("a.mlir", windows.into()),
    ] {
        assert_eq!(machine().file(name, bytes).run(MINXLA, &RUN).quietly().stdout, RESULT);
    }
    for names in [["arg0", "arg1"], ["arr_0", "arr_1"]] {
        let run = machine()
            .file("all.npz", npz(names))
            .run(MINXLA, &["run", "a.mlir", "--input", "all.npz"]);
        assert_eq!(run.quietly().stdout, RESULT);
    }
}

#[test]
fn results_are_written_in_the_format_of_their_name() {
    let machine = machine();
    machine.run(MINXLA, &[&RUN[..], &["--output", "x.npy"]].concat()).quietly();
    machine.run(MINXLA, &RUN).quietly().printed(&["[100.0, 200.0, 300.0,"]);
    machine.run(MINXLA, &[&RUN[..], &["--output", "out.npz"]].concat()).quietly();
    machine
        .run(MINXLA, &["run", "a.mlir", "--input", "out.npz"])
        .ended(1, &["there is no arg0", "the inputs hold: out0"]);
}

#[test]
fn the_argument_that_is_off_is_named() {
    let whole = npz(["arg0", "arg1"]);
    for (bytes, expected) in [
        (npy("<f8", false, "()", &[0; 8]), "y.npy: arg1 is f64[], and the program takes i16[]"),
        (npy("<M8", false, "()", &[0; 8]), "y.npy: it holds '<M8', which minxla lacks"),
        (npy("<i2", false, "()", &[0]), "y.npy: i16[] takes 2 bytes, not 1"),
        (npy("<i2", true, "(99999999999, 99999999999)", &[]), "more than 2^48 elements"),
        (y()[..20].to_vec(), "y.npy: its header is damaged"),
        (whole[..whole.len() / 2].to_vec(), "y.npy: not a whole .npz file"),
    ] {
        machine()
            .file("y.npy", bytes)
            .run(MINXLA, &RUN)
            .ended(1, &["error[file-invalid]", expected]);
    }
    machine().run(MINXLA, &[&RUN[..], &RUN[4..]].concat()).ended(1, &["there is an arg2"]);
}

fn json(machine: &Machine, args: &[&str]) -> Value {
    serde_json::from_str(&machine.run(MINXLA, args).ended(0, &[]).stdout).unwrap()
}

#[test]
fn compile_needs_no_gpu_and_takes_no_name_from_the_program() {
    let (machine, compile) = (machine(), ["compile", "a.mlir", "--target", "sm_90"]);
    let report = json(
        &machine,
        &[&compile[..], &["--emit", "ptx", "--output", "out/ptx", "--json"]].concat(),
    );
    assert_eq!(
        ["launches", "traffic_bytes", "scratch_bytes"].map(|it| report[it].as_u64().unwrap()),
        [1, 50, 0]
    );
    assert_eq!(
        (&report["kernels"][0]["name"], &report["kernels"][0]["registers"]),
        (&"loop_0".into(), &Value::Null)
    );
    assert!(
        std::fs::read_to_string(machine.path("out/ptx/loop_0.ptx"))
            .unwrap()
            .contains(".entry loop_0(")
    );

    let emit =
        |machine: &Machine, form| machine.run(MINXLA, &[&compile[..], &["--emit", form]].concat());
    emit(&machine, "plan").quietly().printed(&["loop_0<1, 256>(", "return result0"]);
    emit(&machine, "cubin").ended(1, &["error[ptxas-missing]"]);
    let printed = emit(&machine, "stablehlo").quietly().stdout;
    assert_eq!(emit(&machine.file("a.mlir", &printed), "stablehlo").quietly().stdout, printed);
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn a_cubin_comes_with_its_registers() {
    let machine = machine().set("MINXLA_PTXAS", nvidia::ptxas("ptxas-12"));
    let report = json(
        &machine,
        &["compile", "a.mlir", "--target", "sm_90", "--emit", "cubin", "--output", ".", "--json"],
    );
    assert!(
        report["kernels"][0]["registers"].as_u64() > Some(0)
            && report["kernels"][0]["spill_bytes"] == 0
    );
    assert!(std::fs::read(machine.path("loop_0.cubin")).unwrap().starts_with(b"\x7fELF"));
}

#[test]
fn bench_says_whether_its_times_are_a_gpu_s() {
    let machine = Machine::with_gpu().file("a.mlir", PROGRAM);
    for (device, is_simulated) in [("sim", true), ("cuda", false)] {
        let report = json(&machine, &["bench", "a.mlir", "--device", device, "--json"]);
        assert!(
            report["median_ms"].is_f64()
                && report["compile_ms"].is_f64()
                && report["simulated"] == is_simulated
        );
    }
}

#[test]
fn the_simulator_shows_its_counts() {
    let kernel = &json(&machine(), &["bench", "a.mlir", "--json"])["kernels"][0];
    let counts = ["used_bytes", "sector_bytes", "bank_conflicts"].map(|it| kernel[it].as_u64());
    assert_eq!(counts, [50, 96, 0].map(Some));
    machine()
        .run(MINXLA, &["bench", "a.mlir"])
        .quietly()
        .printed(&["no measure of a GPU's time", "52%"]);
}

#[test]
fn the_driver_sees_the_launches_that_are_reported() {
    // The loop's body has two launches, and is reported once for its seven passes.
    let looping = include_str!("../../../tests/tests/passes/plan-loop.mlir");
    let programs = [
        (include_str!("../../src/selftest/sorting.mlir"), 0),
        (include_str!("../../src/selftest/indexing.mlir"), 0),
        (include_str!("../../src/selftest/thin.mlir"), 0),
        (looping, 2 * 6),
    ];
    for (program, repeats) in programs {
        let machine = || Machine::with_gpu().set("MINXLA_TUNE", "off").file("a.mlir", program);
        let report = json(&machine(), &["compile", "a.mlir", "--target", "sm_90", "--json"]);
        let launches = report["launches"].as_u64().unwrap() as usize + repeats;
        assert_eq!(
            machine().run(MINXLA, &["run", "a.mlir"]).quietly().logged("cuLaunchKernel").len(),
            launches
        );

        let bench = machine().run(MINXLA, &["bench", "a.mlir", "--json"]).quietly();
        let count = |call| bench.logged(call).len();
        let runs = serde_json::from_str::<Value>(&bench.stdout).unwrap()["runs"].as_u64().unwrap()
            as usize
            + 3;
        assert_eq!(count("cuLaunchKernel") + count("replayed"), launches * runs);
        assert_eq!(count("cuGraphLaunch"), if launches < 3 { 0 } else { runs - 1 });
    }
}
