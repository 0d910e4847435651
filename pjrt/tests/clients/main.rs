//! The plugin under real clients: JAX, with the wheel installed, and a program in C.

use minxla_tests::machine::{Machine, standin};
use minxla_tests::nvidia;
use minxla_tests::run::Run;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

fn python() -> PathBuf {
    nvidia::file("jax", "bin/python3")
}

fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libminxla_pjrt.so")
}

/// A folder in which the wheel of this build is installed.
static SITE: LazyLock<PathBuf> = LazyLock::new(|| {
    let site = Path::new(env!("CARGO_TARGET_TMPDIR")).join("minxla-pjrt");
    let _ = std::fs::remove_dir_all(&site);
    let pip = Command::new(python())
        .args("-m pip install --no-deps --no-index --no-build-isolation --target".split(' '))
        .args([&site, Path::new(env!("CARGO_MANIFEST_DIR"))])
        .env("MINXLA_PJRT_LIBRARY", library())
        .env("PYTHONPATH", nvidia::file("hatchling", ""))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .output()
        .unwrap();
    assert!(pip.status.success(), "{}", String::from_utf8_lossy(&pip.stderr));
    site
});

fn on(device: &str) -> Machine {
    let machine = match device {
        "cuda" => Machine::with_gpu().with_cudnn().with_ptxas(&nvidia::ptxas("ptxas-12")),
        _ => Machine::bare(),
    };
    machine.set("PYTHONPATH", &*SITE).set("JAX_PLATFORMS", "minxla").set("MINXLA_DEVICE", device)
}

#[track_caller]
fn run(machine: &Machine, script: &str, args: &[&str]) -> Run {
    let script = format!("{}/tests/clients/{script}.py", env!("CARGO_MANIFEST_DIR"));
    machine.run(python(), &[&[&*script], args].concat())
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn programs_give_the_results_of_jaxs_own_back_end() {
    let xla = on("cpu").set("JAX_PLATFORMS", "cpu");
    let expected = xla.expand("@/expected.npz");
    run(&xla, "programs", &["save", &expected]).ended(0, &[]);
    for device in ["cpu", "sim", "cuda"] {
        let run = run(&on(device), "programs", &["compare", &expected]).ended(0, &[]);
        let run = run.printed(&[&format!("all match on {device}")]);
        assert!(!run.stderr.contains("warning["), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn buffers_are_copied_donated_deleted_and_shared_by_threads() {
    for device in ["cpu", "cuda"] {
        let checks = ["transfers", "donation", "deletion", "threads", "refusals"];
        run(&on(device), "behaviour", &checks).ended(0, &[]);
    }
}

#[test]
#[ignore = "needs JAX: run scripts/test"]
fn the_oldest_and_the_newest_jax_have_every_feature() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/features.py");
    for piece in ["jax-oldest", "jax"] {
        let run = on("cpu").run(nvidia::file(piece, "bin/python3"), &[script]).ended(0, &[]);
        assert!(!run.stderr.contains("goes without"), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn a_gpu_calls_the_host_and_shares_its_memory() {
    run(&on("cuda"), "features", &["callbacks", "sharing", "narrow_types"]).ended(0, &[]);
}

#[test]
#[ignore = "needs JAX: run scripts/test"]
fn a_missing_private_name_costs_only_its_feature() {
    let program = "import jax, jax._src.compilation_cache as cache\n\
                   used = cache.is_cache_used\n\
                   del cache.is_cache_used\n\
                   jax.devices()\n\
                   cache.is_cache_used = used\n\
                   jax.jit(lambda x: jax.debug.print('{}', x * 21))(2)";
    let run = on("cpu").run(python(), &["-c", program]);
    run.ended(0, &["goes without the persistent cache", "is_cache_used"]).printed(&["42"]);
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn queries_do_not_abort_and_layouts_are_kept() {
    for device in ["cpu", "cuda"] {
        run(&on(device), "behaviour", &["reports", "layouts"]).ended(0, &[]);
    }
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn a_warm_step_is_one_graph_launch_and_no_wait() {
    let with_libraries = on("cuda").set("STANDIN_SLOW", "conv,dot");
    let without = on("cuda").set("MINXLA_TUNE", "off");
    for (machine, calls_libraries) in [(with_libraries, true), (without, false)] {
        let run = run(&machine, "feeding", &[]).ended(0, &[]);
        assert_eq!(!run.stdout.contains(" 0 library calls"), calls_libraries, "{}", run.stdout);
        assert!(!run.stderr.contains("warning["), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn jaxs_profiler_and_analyses_show_our_kernels() {
    for device in ["cpu", "cuda"] {
        run(&on(device), "tools", &[".", "analyses", "profile"]).ended(0, &[]);
    }
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn executables_are_serialised_and_cached() {
    let machine = on("cuda").set("MINXLA_CACHE_DIR", "off");
    run(&machine, "tools", &[".", "save"]).ended(0, &[]);
    run(&machine, "tools", &[".", "cache"]).ended(0, &[]).printed(&["cache_misses"]);
    for check in ["load", "cache"] {
        let run = run(&machine, "tools", &[".", check]).ended(0, &[]);
        assert!(run.logged("cuEventElapsedTime").is_empty(), "{check} made a trial");
        assert!(run.logged("ptxas").iter().all(|it| !it.contains("sm_")), "{check} assembled");
        assert_eq!(run.stdout.contains("cache_hits"), check == "cache");
    }
    run(&machine.set("MINXLA_DEVICE", "cpu"), "tools", &[".", "load"]).ended(0, &[]);
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn ctrl_c_stops_a_loop() {
    for device in ["cpu", "cuda"] {
        run(&on(device), "signals", &[]).ended(0, &[]).printed(&["went on"]);
    }
}

#[test]
#[ignore = "needs JAX: run scripts/test"]
fn it_is_the_default_only_with_a_gpu_that_no_other_plugin_has() {
    let run = |machine: Machine, program: &str| {
        let report = "print('default:', jax.default_backend())";
        let machine = machine.set("PYTHONPATH", &*SITE);
        machine.run(python(), &["-c", &format!("import jax\n{program}\n{report}")])
    };
    // JAX has a warning of its own for a real machine that has NVIDIA's device files.
    let unnoticed = |run: Run| {
        assert!(!run.stderr.contains("minxla"), "{}", run.stderr);
        run.ended(0, &[]).printed(&["default: cpu"])
    };
    let program = "print(jax.device_put(2, jax.devices('minxla')[0]) * 21)";
    unnoticed(run(Machine::bare(), program)).printed(&["42"]);
    run(Machine::with_gpu(), "").ended(0, &[]).printed(&["default: minxla"]);
    unnoticed(run(Machine::with_gpu().set("MINXLA_DEVICE", "cpu"), ""));

    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let job = format!(
        "jax.config.update('jax_cpu_collectives_implementation', None)\n\
         jax.distributed.initialize('{address}', 1, 0, coordinator_bind_address='{address}', \
                                    cluster_detection_method='deactivate')\n\
         import jax.extend\n\
         print(list(jax.extend.backend.backends()))"
    );
    unnoticed(run(Machine::bare(), &job)).printed(&["['cpu']"]);

    let unusable = run(Machine::bare().set("MINXLA_DEVICE", "cuda"), "");
    unusable.ended(0, &["without minxla", "error[driver-"]).printed(&["default: cpu"]);

    // This stands in for JAX's CUDA plugin, with its priority.
    let rival = "from jax._src import xla_bridge as xb\n\
                 xb.register_backend_factory('rival', xb.make_cpu_client, priority=500)";
    run(Machine::with_gpu(), rival).ended(0, &[]).printed(&["default: cpu"]);
}

#[test]
#[ignore = "needs JAX: run scripts/test"]
fn training_converges_in_flat_memory() {
    println!("{}", run(&on("cpu"), "behaviour", &["training"]).ended(0, &[]).stdout);
}

/// The same with `count` devices, whose kernels are not assembled or tuned.
fn on_several(device: &str, count: usize) -> Machine {
    let machine = on(device).set("MINXLA_PTXAS", "off").set("MINXLA_TUNE", "off");
    let count_is = if device == "cuda" { "STANDIN_DEVICES" } else { "MINXLA_DEVICE_COUNT" };
    machine.link("lib/libnccl.so.2", &standin("nccl")).set(count_is, count.to_string())
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn sharded_programs_match_one_device() {
    let checks = ["collectives", "transformer", "memory", "executables"];
    let on_cpu = [&checks[..], &["pitfalls", "callbacks", "checkpoints", "refusals"]].concat();
    run(&on_several("cpu", 4), "sharding", &on_cpu).ended(0, &[]);
    let on_gpus = run(&on_several("cuda", 4), "sharding", &checks).ended(0, &[]);
    assert!(!on_gpus.stderr.contains("warning["), "{}", on_gpus.stderr);
    for call in ["ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclSend"] {
        assert!(!on_gpus.logged(call).is_empty(), "{call}");
    }
}

/// What the first of two processes does, each on a machine with this NCCL `flaw`.
fn first_of_two(fate: &str, flaw: &str, hosts: [&str; 2]) -> Run {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let [first, second] = [0, 1].map(|number| {
        on_several("cuda", 2)
            .set("JOB", address.to_string())
            .set("PROCESS", number.to_string())
            .set("FATE", fate)
            .set("STANDIN_NCCL_FLAW", flaw)
            .set("STANDIN_NCCL_HOST", hosts[number])
            .set("MINXLA_PEER_TIMEOUT", if fate == "killed" { "20" } else { "300" })
    });
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/sharding.py");
    let mut other = second.command(python(), &[script, "process"]);
    let mut other = other.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let run = run(&first, "sharding", &["process"]);
    // JAX ends it when the first process has gone.
    assert_eq!(other.wait().unwrap().success(), run.status == 0, "{}", run.stderr);
    run
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn two_processes_train_together_or_say_why_not() {
    first_of_two("lives", "", ["a", "b"]).ended(0, &[]).printed(&["matches"]);
    first_of_two("astray", "", ["a", "b"]).ended(1, &["error[rank-mismatch]: process 1"]);
    first_of_two("lives", "", ["a", "a"]).ended(1, &["error[nccl-shared-gpu]", "local_device_ids"]);
    for flaw in ["", "silent"] {
        let lost = "error[rank-lost]: process 1 (ranks 2 to 3) has left a collective";
        first_of_two("killed", flaw, ["a", "b"]).ended(1, &[lost]);
    }
}

#[test]
#[ignore = "needs JAX and NVIDIA's software: run scripts/test"]
fn a_python_user_reads_what_is_wrong_with_the_machine() {
    let program = ["-c", "import jax; print(jax.numpy.arange(4).sum())"];
    let stub = on("cpu")
        .link("lib/libcuda.so.1", &nvidia::stubs().join("libcuda.so"))
        .set("LD_LIBRARY_PATH", "@/lib")
        .set("MINXLA_DEVICE", "cuda");
    stub.run(python(), &program)
        .ended(1, &["RuntimeError", "error[driver-stub]", "@/lib", "fix: "]);
    let fallback = stub.set("MINXLA_DEVICE", "auto").run(python(), &program);
    fallback.ended(0, &["using the CPU", "[driver-stub]"]).printed(&["6"]);

    let crashing = on("cuda").fake_ptxas_in("bad", "12.9.86", &[90], "kill -SEGV $$");
    let run = crashing.set("MINXLA_PTXAS", "@/bad").run(python(), &program);
    let run = run.ended(0, &[]).printed(&["6"]);
    assert_eq!(run.stderr.matches("warning[ptxas-crashed]").count(), 1, "{}", run.stderr);
}

#[test]
#[ignore = "needs PJRT's header: run scripts/test"]
fn a_client_in_c_gets_what_the_header_promises() {
    let header = format!("-I{}", nvidia::file("pjrt", "").display());
    for device in ["cpu", "cuda"] {
        let machine = Machine::with_gpu().set("MINXLA_DEVICE", device).set("MINXLA_LOG", "off");
        let machine = machine.compile("client", &[&header, "-ldl"], include_str!("client.c"));
        machine.run(machine.path("client"), &[library().to_str().unwrap()]).quietly();
    }
}
