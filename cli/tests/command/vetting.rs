//! `scripts/vet_gpu.py`, rehearsed on the stand-ins under the oldest JAX that the wheel admits.

use crate::{MINXLA, text};
use minxla_tests::machine::Machine;
use minxla_tests::nvidia;
use minxla_tests::run::Run;
use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn python() -> PathBuf {
    nvidia::file("jax-torch", "bin/python3")
}

/// A machine with a driver and nothing else. Its trials are as short as they can be.
fn driver_only() -> Machine {
    Machine::with_gpu()
        .set("MINXLA_DRIVER", "@/lib")
        .set("MINXLA_TUNE_BUDGET", "0.001")
        .set("PYTHONDONTWRITEBYTECODE", "1")
}

/// A machine on which the `libraries` case passes. The JIT is faster than starting ptxas.
fn healthy() -> Machine {
    driver_only().with_cudnn().set("MINXLA_PTXAS", "off")
}

/// Runs the script of the checkout, with the words of `line`.
#[track_caller]
fn vet(machine: &Machine, line: &str) -> Run {
    let script = format!("{ROOT}/scripts/vet_gpu.py");
    let mut args = vec![&*script, "--rehearse", "--minxla", MINXLA, "--out", "out"];
    args.extend(line.split(' '));
    machine.run(python(), &args)
}

/// Packs this build into the machine's folder `pack`, with no network.
fn with_pack(machine: Machine) -> Machine {
    let plugin = std::env::current_exe().unwrap().with_file_name("libminxla_pjrt.so");
    let builder = Machine::bare()
        .link("built/minxla", Path::new(MINXLA))
        .link("built/libminxla_pjrt.so", &plugin)
        .set("PATH", std::env::var_os("PATH").unwrap())
        .set("PYTHON", python())
        .set("PYTHONPATH", nvidia::file("hatchling", ""))
        .set("PYTHONDONTWRITEBYTECODE", "1")
        .set("PIP_NO_INDEX", "1")
        // pip reads this variable as whether to isolate the build.
        .set("PIP_NO_BUILD_ISOLATION", "false");
    let pack = machine.expand("@/pack");
    builder.run(format!("{ROOT}/scripts/pack-vetting"), &[&pack, "built"]).ended(0, &[]);
    machine
}

#[track_caller]
fn vet_from_pack(machine: &Machine, line: &str) -> Run {
    let mut args = vec!["pack/scripts/vet_gpu.py", "--rehearse", "--out", "out"];
    args.extend(line.split(' '));
    machine.run(python(), &args)
}

#[test]
#[ignore = "needs JAX, PyTorch and NVIDIA's software: run scripts/test"]
fn a_pack_vets_a_healthy_machine_in_parts() {
    let machine = driver_only().with_cudnn().with_ptxas(&nvidia::ptxas("ptxas-12"));
    let machine = with_pack(machine).set("OUT", "@/elsewhere");
    vet_from_pack(&machine, "doctor libraries plugin saved fed_step")
        .ended(0, &["plugin, behaviour: ok", "saved, trace: ok", "fed_step, plugin check: ok"])
        .printed(&["REHEARSAL", "`JAX 0.11.2`", "Not run to the end: selftest, "]);

    // The second run adds to the report of the first.
    let machine = machine.set("MINXLA_PTXAS", "off");
    vet_from_pack(&machine, "matmul_8k attention_8k copy softmax_512m")
        .ended(0, &["attention_8k, jax-cudnn check: ok", "attention_8k, torch check: ok"])
        .printed(&["| fed_step |", "| matmul_8k, no libraries | cuBLAS |", "| softmax_512m | a "]);
    let report = text(&machine, "out/vet.md");
    let sweep = report.split_once("| matmul_8k by |").unwrap().1.split_once("\n\n").unwrap().0;
    let rows = Vec::from_iter(sweep.lines().skip(2));
    assert!(rows.iter().all(|row| row.ends_with("% |")), "{sweep}");
    assert_eq!(sweep.matches("builtin:wgmma").count(), 12, "{sweep}");
    assert!(report.contains("| matmul_8k, tuned | "), "{report}");
    let winners = report.split_once("## Winners: matmul_8k, builtin tune").unwrap().1;
    assert!(winners.contains("to bf16[256, 256]` | `builtin:"), "{report}");
    assert!(!machine.path("elsewhere").exists());
}

#[test]
#[ignore = "needs JAX and PyTorch: run scripts/test"]
fn resnet_takes_the_same_step_in_every_framework() {
    let checks = ["minxla check: ok", "builtin check: ok", "plugin check: ok", "torch check: ok"];
    // Which ReLUs flip depends on the winners, so they must not depend on the host's clock.
    let machine = with_pack(healthy()).set("MINXLA_TUNE", "deterministic");
    vet_from_pack(&machine, "resnet").ended(0, &checks);
}

#[test]
#[ignore = "needs JAX: run scripts/test"]
fn every_benchmark_is_in_a_part() {
    let program = "import large, probes; print(*large.BUILDERS, *probes.BUILDERS)";
    let machine = healthy().set("PYTHONPATH", format!("{ROOT}/benchmarks"));
    let names = machine.run(python(), &["-c", program]).ended(0, &[]).stdout;
    let names = Vec::from_iter(names.split_whitespace());
    assert_eq!(names.len(), 21);
    vet(&machine, "--help").printed(&names);
}

/// minxla exits with 0 after each of these faults, and after some it says nothing at all.
#[test]
#[ignore = "needs Python: run scripts/test"]
fn every_fallback_of_a_library_or_a_graph_fails() {
    vet(&healthy(), "libraries").ended(0, &[]).printed(&["4 steps passed and 0 failed"]);
    for (variable, fault, failure) in [
        ("STANDIN_CUDNN_FAIL", "cudnnCreate=1001", "warning[cudnn-init-failed]"),
        ("STANDIN_CUDNN_FAIL", "cudnnBackendExecute=5000", "warning[cudnn-engines-failed]"),
        ("STANDIN_CUDNN_FAIL", "cudnnBackendExecute=3000", "no library ran the conv"),
        ("STANDIN_CUDNN_FLAWS", "2=wrong", "warning[cudnn-wrong-result]"),
        ("STANDIN_CUBLAS_FAIL", "cublasLtCreate=1", "warning[cublas-failed]"),
        ("STANDIN_CUBLAS_FAIL", "cublasLtMatmul=13", "warning[cublas-failed]"),
        ("STANDIN_CUBLAS_FAIL", "cublasLtMatmulAlgoGetHeuristic=15", "NOT_SUPPORTED"),
        ("STANDIN_CUBLAS_FLAWS", "6=wrong", "warning[cublas-wrong-result]"),
        ("STANDIN_FAIL", "cuGraphAddKernelNode=801", "warning[driver-error]: cuGraphAddKernelNode"),
        ("STANDIN_FAIL", "cuGraphLaunch=801", "warning[driver-error]: cuGraphLaunch"),
        ("MINXLA_CUDNN", "off", "none was offered"),
    ] {
        // Nor can a setting hide a warning.
        let machine = healthy().set(variable, fault).set("MINXLA_LOG", "off");
        let run = vet(&machine, "libraries").ended(1, &[]).printed(&[failure]);
        assert!(!run.stdout.contains("exit status"), "{fault}: {}", run.stdout);
    }
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn a_step_down_fails() {
    let machine = healthy().set("MINXLA_TUNE", "deterministic");
    vet(&machine.set("STANDIN_DRIVER_VERSION", "11080"), "libraries")
        .ended(1, &[])
        .printed(&["note[wgmma-unavailable]"]);
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn a_missing_or_crashing_piece_fails() {
    vet(&driver_only(), "doctor libraries").ended(1, &[]).printed(&[
        "there is no usable ptxas",
        "there is no usable cudnn",
        "there is no usable cublas",
        "note[ptxas-missing]",
        "note[cudnn-missing]",
    ]);
    let machine = healthy().fake_ptxas_in("bad", "12.9.86", &[90], "kill -SEGV $$");
    vet(&machine.set("MINXLA_PTXAS", "@/bad"), "libraries")
        .ended(1, &[])
        .printed(&["warning[ptxas-crashed]"]);
}

#[test]
#[ignore = "needs JAX: run scripts/test"]
fn a_fallback_under_the_plugin_fails() {
    let machine = with_pack(healthy()).set("STANDIN_FAIL", "cuGraphLaunch=801");
    vet_from_pack(&machine, "fed_step")
        .ended(1, &["plugin tune: ok", "plugin: FAILED", "plugin check: ok"])
        .printed(&["warning[driver-error]: cuGraphLaunch", " **failed** |"]);
}

#[test]
#[ignore = "needs JAX: run scripts/test"]
fn a_wrong_result_fails_and_its_time_earns_no_ratio() {
    let machine = healthy().set("STANDIN_MISCOMPILE", "add.rn.f32=sub.rn.f32");
    let run = vet(&machine, "bias_gelu_512m")
        .ended(1, &["minxla: ok", "minxla check: FAILED"])
        .printed(&["out0 differs from jax.jit's"]);
    let row = run.stdout.lines().find(|it| it.starts_with("| bias_gelu_512m |")).unwrap();
    let cells = Vec::from_iter(row.split('|').map(str::trim));
    assert!(cells[2].ends_with("**failed**") && cells[8].is_empty(), "{row}");
}

/// The machine has a sound ptxas, so only a step that turns it off can meet the fault.
#[test]
#[ignore = "needs Python and NVIDIA's software: run scripts/test"]
fn a_jit_that_miscompiles_fails() {
    let machine = driver_only()
        .with_ptxas(&nvidia::ptxas("ptxas-12"))
        .set("MINXLA_TUNE", "off")
        .set("STANDIN_MISCOMPILE", "add.rn.f64=sub.rn.f64");
    vet(&machine, "jit").ended(1, &[]).printed(&["error[wrong-result]"]);
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn a_step_that_hangs_or_dies_is_named_and_the_others_go_on() {
    let machine = healthy().set("STANDIN_FAIL", "cuInit=hang");
    vet(&machine, "--deadline 2 libraries")
        .ended(1, &["builtin run: FAILED"])
        .printed(&["killed at its time limit"]);

    // This compute-sanitizer exits with 0 and has run nothing.
    let machine = healthy().script("bin/compute-sanitizer", "true").set("PATH", "@/bin");
    vet(&machine.set("STANDIN_FAIL", "cuInit=abort"), "selftest sanitizer")
        .ended(1, &[])
        .printed(&["killed by signal 6", "selftest did not finish"]);
}

#[test]
#[ignore = "needs JAX: run scripts/test"]
fn results_are_judged_by_their_worst_element_and_their_noise() {
    let machine = healthy().set("PYTHONPATH", format!("{ROOT}/scripts"));
    machine.run(python(), &["-m", "unittest", "vet.compare_test"]).ended(0, &["\nOK"]);
}
