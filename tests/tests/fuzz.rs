//! Damaged programs and PTX. Each is refused with a diagnostic, or else compiles. The command's tests
//! do the same to the other kinds of file.

use minxla::{Code, Precision, Result};
use minxla_compiler::{plan, stablehlo};
use minxla_ptx::{Module, Target};
use minxla_tests::damage::damage;
use minxla_tests::{contractions, graphs, sweep};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use rayon::prelude::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

/// Tries `read` on damaged copies of `seeds`, and keeps those that it fails on.
fn fuzz(kind: &str, seeds: &[Vec<u8>], cases: usize, read: impl Fn(&[u8]) -> Result<()> + Sync) {
    let attempt = |case: usize| {
        let file = damage(&seeds[case % seeds.len()], case);
        match catch_unwind(AssertUnwindSafe(|| read(&file))) {
            Ok(Ok(())) => Ok(true),
            Ok(Err(error)) if error.code() != Code::Internal => Ok(false),
            failure => {
                let path = format!("{}/fuzz-{case}.{kind}", env!("CARGO_TARGET_TMPDIR"));
                std::fs::write(&path, file).unwrap();
                Err(format!("{path}: {:?}", failure.map_err(|_| "a panic")))
            }
        }
    };
    let outcomes = Vec::from_par_iter((0..sweep(cases)).into_par_iter().map(attempt));
    let failures = Vec::from_iter(outcomes.iter().filter_map(|it| it.as_ref().err()));
    assert!(failures.is_empty(), "{failures:#?}");
    let accepted = outcomes.iter().filter(|&it| *it == Ok(true)).count();
    println!("{kind}: {accepted} of {} accepted", outcomes.len());
    assert!((outcomes.len() / 50..outcomes.len() / 2).contains(&accepted));
}

/// The repository's programs with this extension.
fn files(extension: &str) -> Vec<Vec<u8>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = ["tests/programs", "tests/passes", "../cli/src/selftest"];
    let entries = folders.iter().flat_map(|it| root.join(it).read_dir().unwrap());
    let mut paths = Vec::from_iter(entries.map(|it| it.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|it| it == extension));
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

/// Those, and random ones of every kind.
fn texts() -> Vec<Vec<u8>> {
    let kinds = [
        graphs::cases().boxed(),
        contractions::convolutions().boxed(),
        contractions::products().boxed(),
    ];
    let mut runner = TestRunner::deterministic();
    let random = [0, 0, 0, 0, 0, 1, 2].iter().cycle().take(80);
    let random = random.map(|&kind| kinds[kind].new_tree(&mut runner).unwrap().current());
    let is_code = |line: &&str| !line.starts_with("//");
    let own = files("mlir")
        .into_iter()
        .map(|it| Vec::from_iter(str::from_utf8(&it).unwrap().lines().filter(is_code)).join("\n"));
    own.chain(random.map(|case| case.opened().graph.to_string())).map(String::into_bytes).collect()
}

fn compile(program: &[u8]) -> Result<()> {
    let graph = stablehlo::read("a", program, Precision::Tf32)?;
    assert!(stablehlo::read("a", graph.to_string(), Precision::Tf32).is_ok());
    plan::compile(&graph, Target(90))?;
    plan::compile_for_cpu(&graph, 2, true).map(drop)
}

#[test]
fn stablehlo_text() {
    fuzz("mlir", &texts(), 10_000, compile);
}

#[test]
fn hlo_text() {
    fuzz("hlo", &files("hlo"), 10_000, compile);
}

#[test]
fn stablehlo_bytecode() {
    fuzz("mlirbc", &files("mlirbc"), 10_000, compile);
}

#[test]
fn ptx() {
    let graphs = texts().into_iter().map(|it| stablehlo::read("a", it, Precision::Tf32).unwrap());
    let kernels = graphs.flat_map(|it| plan::compile(&it, Target(90)).unwrap().kernels);
    let seeds = kernels.map(|it| it.ptx.into_bytes()).filter(|it| it.len() < 30_000);
    fuzz("ptx", &Vec::from_iter(seeds), 10_000, |file| {
        let text = String::from_utf8_lossy(file);
        Module::parse(&Module::parse(&text)?.to_string()).unwrap();
        let memory = minxla_sim::Memory::new(1 << 30).into();
        minxla_sim::Program::load(&text, Target(90), &memory).map(drop)
    });
}
