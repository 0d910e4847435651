//! `train`, on made-up photos of bars.

use crate::{assert_near, numbers};
use minxla_tests::machine::{Machine, example};
use minxla_tests::run::Run;
use std::fs;
use std::io::Write;

const COUNT: u32 = 40;

/// A photo of kind `k` has a bright row `2k`.
fn with_data(machine: Machine) -> Machine {
    let idx = |header: &[u32], bytes: &[u8]| {
        Vec::from_iter(header.iter().flat_map(|it| it.to_be_bytes()).chain(bytes.iter().copied()))
    };
    let pixel =
        |at: u32| if at / 28 % 28 == at / 784 % 10 * 2 { 255 } else { (at * at % 61) as u8 };
    let photos = idx(&[0x803, COUNT, 28, 28], &Vec::from_iter((0..COUNT * 784).map(pixel)));
    let labels = idx(&[0x801, COUNT], &Vec::from_iter((0..COUNT as u8).map(|it| it % 10)));
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzipped.write_all(&photos).unwrap();
    machine
        .file("data/train-images-idx3-ubyte.gz", gzipped.finish().unwrap())
        .file("data/train-labels-idx1-ubyte", &labels)
        .file("data/t10k-images.idx3-ubyte", photos)
        .file("data/t10k-labels-idx1-ubyte.gz", labels)
}

fn train(machine: &Machine, args: &str) -> Run {
    machine.run(
        example("train"),
        &Vec::from_iter(["--data", "data", "--batch", "8"].into_iter().chain(args.split(' '))),
    )
}

#[test]
fn it_learns_and_a_resumed_run_ends_as_an_unbroken_one_does() {
    let [whole, broken] = [(); 2].map(|()| with_data(Machine::bare()));
    train(&whole, "--device cpu --epochs 8").printed(&["accuracy 100.00% after 40 steps"]);
    train(&broken, "--device cpu --steps 7").ended(0, &["step 7 of 7"]);
    train(&broken, "--device cpu --epochs 8 --seed 1").ended(0, &["resuming from step 7"]);
    for name in ["fashion.safetensors", "fashion-loss.svg"] {
        assert!(
            fs::read(whole.path(name)).unwrap() == fs::read(broken.path(name)).unwrap(),
            "{name}"
        );
    }
    assert!(fs::read_to_string(whole.path("fashion-loss.svg")).unwrap().contains("cross entropy"));
}

#[test]
fn every_device_gives_the_same_losses() {
    let [cpu, sim, cuda] = ["cpu", "sim", "cuda"].map(|device| {
        let machine =
            with_data(Machine::with_gpu().with_cudnn().set("MINXLA_TUNE_BUDGET", "0.001"));
        let run = train(&machine, &format!("--device {device} --steps 4 --test 2")).ended(0, &[]);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
        Vec::from_iter(run.stderr.lines().filter(|it| it.starts_with("step")).flat_map(numbers))
    });
    assert_eq!(cpu.len(), 4);
    assert_near(&sim, &cpu, 1e-4);
    assert_near(&cuda, &cpu, 1e-4);
}

#[test]
fn two_devices_give_the_losses_of_one() {
    let losses = |args: &str| {
        let machine = with_data(Machine::with_gpus(2).set("MINXLA_TUNE", "off"));
        let run = train(&machine, &format!("{args} --steps 3 --test 2")).ended(0, &[]);
        assert_eq!(run.logged("ncclAllReduce").is_empty(), args.contains("cpu"));
        Vec::from_iter(run.stderr.lines().filter(|it| it.starts_with("step")).flat_map(numbers))
    };
    let alone = losses("--device cpu");
    assert_near(&losses("--device cpu --devices 2"), &alone, 1e-4);
    assert_near(&losses("--device cuda --devices 2"), &alone, 1e-4);
    let machine = with_data(Machine::with_gpus(2));
    train(&machine, "--device cpu --devices 3").ended(1, &["cannot share a batch of 8"]);
    train(&machine, "--device cuda --devices 4").ended(1, &["`cuda` has 2"]);
}

#[test]
fn bad_files_are_explained_and_left_alone() {
    let fails = |machine: Machine, text| train(&machine, "--device cpu").ended(1, &[text]);
    let ready = || with_data(Machine::bare());
    fails(Machine::bare(), "dataset-fashion-mnist");
    fails(
        ready().file("data/train-labels-idx1-ubyte", [0, 0, 8, 1, 255, 0, 0, 0]),
        "items that its header counts",
    );
    fails(ready().file("data/train-images-idx3-ubyte.gz", "<html>"), "no IDX file");
    let machine = ready().file("fashion.safetensors", "notes");
    train(&machine, "--device cpu").ended(1, &["not a whole .safetensors file"]);
    assert_eq!(fs::read(machine.path("fashion.safetensors")).unwrap(), b"notes");
}
