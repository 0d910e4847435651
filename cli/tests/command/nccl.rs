//! Collectives between stand-in GPUs, and NCCL's failures.

use crate::{doctor, doctor_json, host, minxla};
use minxla_tests::machine::Machine;
use minxla_tests::nvidia;
use std::collections::BTreeSet;

/// Each of four devices gives the others its row.
pub const GATHER: &str = r#"module attributes {mhlo.num_replicas = 4 : i32} {
  func.func @main(%x: tensor<1x256xf32>) -> tensor<4x256xf32> {
    %y = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64,
      replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}
      : (tensor<1x256xf32>) -> tensor<4x256xf32>
    return %y : tensor<4x256xf32>
  }
}"#;

#[test]
fn small_sums_share_a_call_on_a_stream_of_its_own() {
    let run = host(&Machine::with_gpus(3).set("MINXLA_PTXAS", "off"), &["sums"]).quietly();
    // Each GPU makes a self-check and three calls.
    assert_eq!(run.logged("ncclCommInitRankConfig").len(), 3);
    assert_eq!(run.logged("ncclGroupEnd").len(), 3 * (1 + 3));
    assert_eq!(run.logged("ncclAllReduce").len(), 3 * (1 + 3 * 2));
    assert_eq!(["ncclCommFinalize", "ncclCommAbort"].map(|it| run.logged(it).len()), [3, 3]);
    let streams = |call| {
        let lines = run.logged(call).into_iter();
        BTreeSet::from_iter(
            lines.filter_map(|it| it.split(' ').find(|it| it.starts_with("stream="))),
        )
    };
    assert_eq!(streams("ncclAllReduce").len(), 3);
    // A small upload is on the stream of the kernels.
    assert!(streams("cuMem").len() >= 3 && streams("ncclAllReduce").is_disjoint(&streams("cuMem")));
}

#[test]
fn one_device_loads_no_nccl() {
    for (count, action) in [(2, "dense"), (1, "sums")] {
        let run = host(&Machine::with_gpus(count), &[action]).ended(0, &[]);
        assert_eq!(run.logged("nccl"), [""; 0]);
    }
}

#[test]
fn a_broken_nccl_is_named_and_done_without() {
    let gpus = || Machine::with_gpus(2).set("MINXLA_PTXAS", "off");
    let flawed = |flaw| gpus().set("STANDIN_NCCL_FLAW", flaw);
    for (machine, code, fix) in [
        (gpus().without("lib/libnccl.so.2"), "nccl-missing", "nvidia-nccl"),
        (gpus().set("STANDIN_NCCL_VERSION", "21304"), "nccl-mismatch", "nvidia-nccl"),
        (flawed("shm"), "nccl-shared-memory", "--shm-size"),
        (flawed("interface"), "nccl-network", "NCCL_SOCKET_IFNAME"),
        (flawed("wrong"), "nccl-peer-access", "NCCL_P2P_DISABLE"),
        (flawed("hang").set("MINXLA_PEER_TIMEOUT", "5"), "nccl-peer-access", "NCCL_P2P_DISABLE"),
    ] {
        host(&machine, &["sums"]).ended(0, &[&format!("warning[{code}]"), "through the host", fix]);
    }
    assert!(host(&gpus().set("MINXLA_NCCL", "off"), &["sums"]).quietly().logged("nccl").is_empty());
    host(&flawed("shm").set("MINXLA_NCCL", "@/lib"), &["sums"])
        .ended(1, &["error[nccl-shared-memory]"]);
}

#[test]
fn a_rank_that_never_comes_is_named_at_the_deadline() {
    let machine = Machine::with_gpus(3).set("MINXLA_PEER_TIMEOUT", "5");
    host(&machine, &["absent"]).ended(1, &["error[rank-lost]: rank 1 has not come"]);
}

#[test]
fn the_doctor_and_selftest_try_it_between_gpus() {
    let machine = Machine::with_gpus(2).set("MINXLA_PTXAS", "off").set("MINXLA_TUNE", "off");
    doctor(&machine, &[]).printed(&["NCCL         2.27.5", "collectives  ran"]);
    assert_eq!(doctor_json(&machine, &[])["nccl"]["version"], "2.27.5");
    let crashing = machine.set("STANDIN_NCCL_FAIL", "ncclGetUniqueId=abort");
    doctor(&crashing, &[]).printed(&["[library-crashed]", "MINXLA_NCCL=off", "kernel       ran"]);
}

/// It stops at its first kernel, for which it needs a real driver.
#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn the_real_library_loads_and_its_accounts_are_read() {
    let real = nvidia::file("nccl", "nvidia/nccl/lib");
    let machine = Machine::with_gpu().set("STANDIN_DEVICES", "2").set("MINXLA_NCCL", real);
    let machine = machine.set("MINXLA_PTXAS", "off").set("NCCL_SOCKET_IFNAME", "lo");
    doctor(&machine, &[])
        .printed(&["NCCL         2.", "error[nccl-failed]: ncclCommInitRankConfig"]);
    doctor(&machine.set("NCCL_SOCKET_IFNAME", "nosuch"), &[])
        .printed(&["error[nccl-network]", "no socket interface"]);
}

#[test]
fn compile_reports_the_bytes_of_each_collective_and_run_refuses_them() {
    let machine = Machine::bare().file("a.mlir", GATHER);
    let report = minxla(&machine, "compile a.mlir --target sm_90 --emit ptx --output out --json");
    let report: serde_json::Value = serde_json::from_str(&report.quietly().stdout).unwrap();
    let expected = serde_json::json!([{
        "kind": "all_gather", "group_size": 4, "arrays": 1, "bytes": 1024, "sent_bytes": 3072, "count": 1
    }]);
    assert_eq!((&report["collectives"], &report["sent_bytes"]), (&expected, &3072.into()));
    minxla(&machine, "run a.mlir --device cpu").ended(1, &["a program for several"]);
}
