//! The command and a program that embeds the library, run as a user would on machines that the
//! tests build.

mod arguments;
mod assembler;
mod bundles;
mod cache;
mod codes;
mod cudnn;
mod doctor;
mod driver;
mod founding;
mod fuzz;
mod hopper;
mod layouts;
mod limits;
mod nccl;
mod programs;
mod recipe;
mod reduce;
mod released;
mod run;
mod saved;
mod selftest;
mod stress;
mod trace;
mod tuning;
mod vetting;
mod wgmma;
mod xla;

use minxla::{Array, Conv, DType, Padding, stablehlo, value_and_grad};
use minxla_tests::machine::{Machine, example};
use minxla_tests::run::Run;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

const MINXLA: &str = env!("CARGO_BIN_EXE_minxla");

/// `x[thread] *= factor`
const PTX: &str = ".version 6.0\n.target sm_60\n.address_size 64
.visible .entry scale(.param .u64 x, .param .f32 factor)
{
    .reg .b32 %t, %f<2>;
    .reg .b64 %x;
    mov.u32 %t, %tid.x;
    ld.param.u64 %x, [x];
    ld.param.f32 %f0, [factor];
    mad.wide.u32 %x, %t, 4, %x;
    ld.global.f32 %f1, [%x];
    mul.rn.f32 %f1, %f1, %f0;
    st.global.f32 [%x], %f1;
    ret;
}
";

const LAUNCH: &str = r#"{"ptx": "kernel.ptx", "entry": "scale", "grid": [1, 1, 1], "block": [3, 1, 1],
"shared_bytes": 0, "args": [{"buffer": "x"}, {"f32": 2.5}]}"#;

/// Gives `machine` the files of a job that scales [1, 2, 3].
fn with_job(machine: Machine) -> Machine {
    let x = [1f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
    let input =
        safetensors::serialize([("x", TensorView::new(Dtype::F32, vec![3], &x).unwrap())], None);
    machine
        .file("job/kernel.ptx", PTX)
        .file("job/launch.json", LAUNCH)
        .file("in.safetensors", input.unwrap())
}

/// Runs the job, and checks its result if it succeeds.
#[track_caller]
fn scale(machine: &Machine, device: &str) -> Run {
    let args =
        ["run", "job/launch.json", "--input", "in.safetensors", "--output", "out.safetensors"];
    let run = machine.run(MINXLA, &[&args[..], &["--device", device]].concat());
    if run.status == 0 {
        let output = std::fs::read(machine.path("out.safetensors")).unwrap();
        let x = SafeTensors::deserialize(&output).unwrap().tensor("x").unwrap();
        assert_eq!(x.data(), [2.5f32, 5.0, 7.5].map(f32::to_le_bytes).concat());
    }
    run
}

/// Runs `programs/host.rs`, on `cuda` unless the machine names a device.
#[track_caller]
fn host(machine: &Machine, actions: &[&str]) -> Run {
    machine.run(example("host"), actions)
}

/// Runs the command with the words of `line`.
#[track_caller]
fn minxla(machine: &Machine, line: &str) -> Run {
    machine.run(MINXLA, &Vec::from_iter(line.split(' ')))
}

/// The same, with 2 GiB of address space and 20 seconds of a processor.
#[track_caller]
fn capped(machine: &Machine, line: &str) -> Run {
    let script = format!("ulimit -v 2097152; ulimit -t 20; exec '{MINXLA}' {line}");
    machine.run("/bin/sh", &["-c", &script])
}

#[track_caller]
fn text(machine: &Machine, name: &str) -> String {
    std::fs::read_to_string(machine.path(name)).unwrap_or_else(|why| panic!("{name}: {why}"))
}

/// Gives `machine` a `net.mlir`: the loss and the gradients of a small network with a stride of 2.
fn with_network(machine: Machine) -> Machine {
    let loss = |[x, a, b, c]: &[Array; 4]| {
        let y = x.conv(a, &Conv::new().padding(Padding::Same)).relu();
        let y = y.conv(b, &Conv::new().stride([2])).tanh().max_pool([2], [2], Padding::Valid);
        y.flatten(1).matmul(c).log_softmax(-1).mean_all()
    };
    let shapes = [&[2, 13, 13, 3][..], &[3, 3, 3, 8], &[3, 3, 8, 16], &[144, 10]];
    let program =
        stablehlo::export(value_and_grad(loss), &shapes.map(|it| Array::zeros(it, DType::F32)));
    machine.file("net.mlir", program.unwrap())
}

#[track_caller]
fn doctor(machine: &Machine, args: &[&str]) -> Run {
    machine.run(MINXLA, &[&["doctor"], args].concat())
}

#[track_caller]
fn doctor_json(machine: &Machine, args: &[&str]) -> serde_json::Value {
    let run = doctor(machine, &[args, &["--json"]].concat());
    let report: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!((report["usable"] == true, &*run.stderr), (run.status == 0, ""));
    report
}

fn wsl() -> Machine {
    Machine::bare().file("proc/sys/kernel/osrelease", "5.15.153.1-microsoft-standard-WSL2\n")
}

/// How many modules the driver was given as `cubin`, or as `ptx`.
fn loaded(run: &Run, form: &str) -> usize {
    run.logged(&format!("cuModuleLoadDataEx {form}")).len()
}

/// The folders of the copies of ptxas that assembled something.
fn assembled_by(run: &Run) -> Vec<&str> {
    let lines = run.logged("ptxas ").into_iter();
    let mut folders: Vec<_> =
        lines.filter_map(|line| Some(line[6..].split_once(" --verbose")?.0)).collect();
    folders.dedup();
    folders
}

fn used_cudnn(run: &Run) -> bool {
    !run.logged("cudnnBackendExecute").is_empty()
}
