//! What a release promises of the command: its flags, JSON fields and codes, and that the files in
//! `released/` still open. Add to that folder, and never change what is in it.

use crate::nccl::GATHER;
use crate::xla::FORWARD;
use crate::{minxla, text};
use minxla::Code;
use minxla_tests::assert_file_holds;
use minxla_tests::machine::Machine;
use serde_json::Value;
use std::collections::BTreeSet;

/// Gives `machine` a copy of each stored file.
pub fn stored(machine: Machine) -> Machine {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/.");
    let copy = std::process::Command::new("cp")
        .args(["-r", samples])
        .arg(machine.path("here").parent().unwrap())
        .status();
    assert!(copy.unwrap().success());
    machine
}

/// Lists the flags of `command` and its subcommands, each with the words that it takes.
fn flags(machine: &Machine, command: &str, surface: &mut BTreeSet<String>) {
    let help = minxla(machine, format!("{command} -h").trim_start()).quietly().stdout;
    let name = format!("minxla {command}").trim_end().to_owned();
    let (mut heading, mut flag) = ("", "");
    for line in help.lines() {
        let mut words = line.split_whitespace();
        match (heading, words.clone().next()) {
            _ if !line.starts_with(' ') => (heading, flag) = (line, ""),
            ("Commands:", Some(word)) if word != "help" && !line.starts_with("   ") => {
                flags(machine, format!("{command} {word}").trim_start(), surface);
            }
            (_, Some(word)) if word.starts_with('-') => {
                flag = words.find(|it| it.starts_with("--")).unwrap();
                surface.insert(format!("{name} {}", word.trim_end_matches(',')));
                surface.insert(format!("{name} {flag}"));
            }
            _ => {}
        }
        let values = line.split_once("[possible values: ").and_then(|it| it.1.split_once(']'));
        for value in values.into_iter().flat_map(|it| it.0.split(", ")) {
            surface.insert(format!("{name} {flag} {value}").replace("  ", " "));
        }
    }
    surface.insert(name);
}

/// The fields whose values scripts match on.
const WORDS: [&str; 3] = [".severity", ".piece", ".verdict"];

/// Lists the path and the kind of each value in `json`.
fn fields(path: &str, json: &Value, surface: &mut BTreeSet<String>) {
    let kind = match json {
        Value::Object(all) => {
            return all.iter().for_each(|(key, it)| fields(&format!("{path}.{key}"), it, surface));
        }
        Value::Array(all) => {
            all.iter().for_each(|it| fields(&format!("{path}[]"), it, surface));
            ": list"
        }
        Value::Null => "",
        Value::Bool(_) => ": boolean",
        Value::Number(_) => ": number",
        Value::String(word) if WORDS.iter().any(|it| path.ends_with(it)) => &format!(" = {word}"),
        Value::String(_) => ": string",
    };
    surface.insert(format!("{path}{kind}"));
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn no_flag_field_or_code_is_lost() {
    let gpu = stored(Machine::with_gpu().with_cudnn()).set("MINXLA_PTXAS", "off");
    let ptxas = minxla_tests::nvidia::ptxas("ptxas-12");
    let host = stored(Machine::bare()).set("MINXLA_PTXAS", ptxas).file("gather.mlir", GATHER);
    let troubled = Machine::with_gpu()
        .file("proc/driver/nvidia/version", "NVRM version: NVIDIA Kernel Module  550.54.15  Tue")
        .fake_ptxas_in("opt/cuda/bin", "11.0.1", &[70], "exit 1");
    let xla = |machine: Machine| machine.set("MINXLA_PTXAS", "off").file("xla.txt", FORWARD);
    let cudnn = || xla(Machine::with_gpu().with_cudnn());
    let mut surface = BTreeSet::from_iter(Code::ALL.iter().map(|it| format!("code {}", it.name())));
    flags(&host, "", &mut surface);
    for (machine, name, line) in [
        (&gpu, "doctor", "doctor"),
        (&host, "doctor", "doctor --target sm_90"),
        (&troubled, "doctor", "doctor"),
        (&Machine::with_gpus(2).set("MINXLA_PTXAS", "off"), "doctor", "doctor"),
        (&gpu, "tune", "tune tuned.mlir --device cuda"),
        (&cudnn(), "tune", "tune --xla-error xla.txt"),
        (&cudnn().set("STANDIN_CUDNN_FLAWS", "0=wrong"), "tune", "tune --xla-error xla.txt"),
        (&xla(Machine::with_gpu()), "tune", "tune --xla-error xla.txt"),
        (&host, "bench", "bench tuned.mlir --device sim"),
        (&host, "compile", "compile tuned.mlir --target sm_90 --emit cubin"),
        (&host, "compile", "compile gather.mlir --target sm_90 --emit cubin"),
        (&host, "compile-launch", "compile bundle/launch.json --target sm_90"),
        (&host, "compile-ptx", "compile bundle/kernel.ptx --target sm_90"),
    ] {
        let report = minxla(machine, &format!("{line} --json")).stdout;
        fields(&format!("json {name} "), &serde_json::from_str(&report).unwrap(), &mut surface);
    }
    let released = text(&host, "surface.txt");
    let lost = Vec::from_iter(released.lines().filter(|it| !surface.contains(*it)));
    assert!(lost.is_empty(), "these were released, and must stay: {lost:#?}");
    let list = String::from_iter(surface.into_iter().map(|it| it + "\n"));
    assert_file_holds("cli/tests/released/surface.txt", &list);
}

#[test]
fn the_exit_statuses_stay() {
    let machine = stored(Machine::bare());
    let lines = ["run tuned.mlir", "run gone.mlir", "run tuned.mlir --no-such-flag"];
    assert_eq!(lines.map(|line| minxla(&machine, line).status), [0, 1, 2]);
}

#[test]
fn a_stored_bundle_replays() {
    let machine = stored(Machine::with_gpu());
    minxla(&machine, "run bundle").ended(0, &[]);
    minxla(&machine, "run bundle/launch.json --device sim").quietly();
    let broken = machine.set("STANDIN_MISCOMPILE", "max.NaN=min.NaN");
    minxla(&broken, "run bundle").ended(1, &["with cuda, and"]);
}

const TUNED: &str = "run tuned.mlir --device cuda --precision highest";

#[test]
fn stored_choices_are_used_with_no_trial() {
    let machine = stored(Machine::with_gpu().with_cudnn());
    let choices = machine.path("choices.txt");
    let run = minxla(&machine.set("MINXLA_TUNE_FILE", choices), TUNED).ended(0, &[]);
    let calls = ["cudnnBackendExecute", "cublasLtMatmul "].map(|it| run.logged(it).len());
    assert_eq!(calls, [1, 1]);
}

#[test]
fn files_of_a_later_format_are_refused() {
    let machine = stored(Machine::with_gpu().with_cudnn());
    let manifest = text(&machine, "bundle/bundle.json").replace("\"version\": 1", "\"version\": 9");
    let choices = text(&machine, "choices.txt").replace("tuning 1", "tuning 9");
    let machine = machine.file("bundle/bundle.json", manifest).file("choices.txt", choices);
    for line in ["run bundle", "compile bundle --target sm_90", "bench bundle"] {
        minxla(&machine, line).ended(1, &["upgrade minxla"]);
    }
    let choices = machine.path("choices.txt");
    minxla(&machine.set("MINXLA_TUNE_FILE", choices), TUNED).ended(1, &["upgrade minxla"]);
}

/// A bundle with no data counts on getting the same inputs from every release.
#[test]
fn seeded_inputs_stay_the_same() {
    let types = "tensor<4xf32>, tensor<4xi32>, tensor<4xi1>, tensor<4xbf16>";
    let parameters = "%a: tensor<4xf32>, %b: tensor<4xi32>, %c: tensor<4xi1>, %d: tensor<4xbf16>";
    let program =
        format!("func.func @main({parameters}) -> ({types}) {{ return %a, %b, %c, %d : {types} }}");
    let machine = stored(Machine::bare()).file("a.mlir", program);
    let run = minxla(&machine, "run a.mlir --device cpu").quietly();
    assert_eq!(run.stdout, text(&machine, "seeded.txt"));
}
