//! Collectives as programs spell them, and their place in a plan.

use minxla::tooling::{Loaded, Resident, World};
use minxla::{Code, DType, Device, Precision, Result};
use minxla_compiler::ops::{Collective, CollectiveKind};
use minxla_compiler::plan::{HostWork, Step, compile};
use minxla_compiler::{Graph, Trace, Type, stablehlo};
use minxla_ptx::Target;
use std::sync::Arc;

const ADD: &str = "({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32> })";
const CHANNEL: &str = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>";

/// A program for two replicas of two partitions, which gives `length` numbers for two.
fn read(operation: &str, attributes: &str, length: usize) -> Result<Graph> {
    let (name, body) = operation.split_once(' ').unwrap_or((operation, ""));
    let text = format!(
        r#"module attributes {{mhlo.num_replicas = 2 : i32, mhlo.num_partitions = 2 : i32}} {{
          sdy.mesh @mesh = <["x"=2, "y"=2]>
          func.func @main(%x: tensor<2xi32>) -> tensor<{length}xi32> {{
            %y = "stablehlo.{name}"(%x) {body} {{{attributes}}} : (tensor<2xi32>) -> tensor<{length}xi32>
            return %y : tensor<{length}xi32>
          }}
        }}"#
    );
    stablehlo::read("test", text, Precision::Full)
}

/// The results of four devices in a row. Device `d` is given `[d + 1, 10 * (d + 1)]`.
fn run(device: &str, graph: Graph) -> Vec<i32> {
    let devices = Device::builder().name(device).count(4).open_all().unwrap();
    let upload = |(device, own): (&Device, i32)| {
        let bytes = [own, 10 * own].map(i32::to_le_bytes).concat();
        Resident::new(device, Type::new(DType::I32, [2]), &bytes).unwrap()
    };
    let world = World::new(&devices, None).unwrap();
    let program = Loaded::on(&world, &[0, 1, 2, 3], graph, None, None).unwrap();
    let results = program.run(devices.iter().zip(1..).map(upload).collect(), &|| false).unwrap();
    let bytes =
        Vec::from_iter(results.iter().flat_map(|it| it.download().unwrap().bytes().to_vec()));
    bytes.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it)).collect()
}

#[test]
fn groups_mean_what_the_specification_says_and_survive_printing() {
    let pair = "replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>";
    let global =
        |groups: &str| format!("replica_groups = {groups}, {CHANNEL}, use_global_device_ids");
    let crossed = global("dense<[[3, 0], [1, 2]]> : tensor<2x2xi64>");
    let ragged = global("dense<[[0, 1, 3], [2, -1, -1]]> : tensor<2x3xi64>");
    let along_y = global(
        r#"#stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "y">]>"#,
    );
    let (sum, scatter) = (format!("all_reduce {ADD}"), format!("reduce_scatter {ADD}"));
    let swap = "split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = 2 : i64";
    let one_way = "source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>";
    let cases: [(&str, String, &[i32]); 12] = [
        (&sum, pair.into(), &[4, 40, 6, 60, 4, 40, 6, 60]),
        (&sum, format!("{pair}, {CHANNEL}"), &[10, 100, 10, 100, 10, 100, 10, 100]),
        (&sum, ragged, &[7, 70, 7, 70, 3, 30, 7, 70]),
        (&sum, along_y, &[3, 30, 3, 30, 7, 70, 7, 70]),
        (&sum.replace(".add", ".maximum"), crossed.clone(), &[4, 40, 3, 30, 3, 30, 4, 40]),
        (&scatter, format!("scatter_dimension = 0 : i64, {crossed}"), &[50, 5, 50, 5]),
        (
            "all_gather",
            format!("all_gather_dim = 0 : i64, {crossed}"),
            &[4, 40, 1, 10, 2, 20, 3, 30, 2, 20, 3, 30, 4, 40, 1, 10],
        ),
        ("all_to_all", format!("{swap}, {pair}"), &[30, 10, 40, 20, 3, 1, 4, 2]),
        ("all_to_all", format!("{swap}, {pair}, {CHANNEL}"), &[20, 10, 2, 1, 40, 30, 4, 3]),
        ("collective_permute", one_way.into(), &[0, 0, 0, 0, 1, 10, 2, 20]),
        ("collective_permute", format!("{one_way}, {CHANNEL}"), &[0, 0, 1, 10, 0, 0, 3, 30]),
        ("collective_broadcast", pair.into(), &[3, 30, 4, 40, 3, 30, 4, 40]),
    ];
    for (operation, attributes, expected) in cases {
        let graph = read(operation, &attributes, expected.len() / 4).unwrap();
        let printed = stablehlo::read("printed", graph.to_string(), Precision::Full).unwrap();
        assert_eq!(run("cpu", graph), expected, "{operation} {attributes}");
        assert_eq!(run("sim", printed), expected, "{operation} {attributes}");
    }
}

#[test]
fn groups_must_hold_each_device_once() {
    for groups in ["[[0, 1], [1, 2]]", "[[0, 1], [2, 4]]", "[[0, 1], [-1, -1]]"] {
        let attributes = format!(
            "replica_groups = dense<{groups}> : tensor<2x2xi64>, {CHANNEL}, use_global_device_ids"
        );
        let error = read(&format!("all_reduce {ADD}"), &attributes, 2).unwrap_err();
        assert_eq!(error.code(), Code::ProgramInvalid, "{error}");
    }
}

/// The steps of a chain of four products of this `side`, each of which is also summed over two devices.
fn schedule(side: usize) -> String {
    let sum = Arc::new(Collective { kind: CollectiveKind::AllReduce, groups: vec![vec![0, 1]] });
    let text = format!(
        "func.func @main(%x: tensor<{side}x{side}xf32>) -> tensor<{side}x{side}xf32> {{
          %y = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
            : (tensor<{side}x{side}xf32>, tensor<{side}x{side}xf32>) -> tensor<{side}x{side}xf32>
          return %y : tensor<{side}x{side}xf32>
        }}"
    );
    let square = stablehlo::read("square", text, Precision::Full).unwrap();
    let graph = Trace::build(&[Type::new(DType::F32, [side, side])], |trace, args| {
        let mut x = args[0];
        let link = |_| {
            x = trace.inline(&square, &[x])[0];
            sum.apply(x)
        };
        (0..4).map(link).collect()
    });
    let plan = compile(&graph.unwrap(), Target(80)).unwrap();
    let letter = |step: &Step| match step {
        Step::Host(call) if matches!(call.work, HostWork::Start(_)) => '(',
        Step::Host(_) => ')',
        _ => 'k',
    };
    plan.steps.iter().map(letter).collect()
}

#[test]
fn small_collectives_share_a_call_and_large_ones_overlap_with_kernels() {
    assert_eq!(schedule(32), "kkkk()");
    assert_eq!(schedule(1024), "k(k(k)(k)())");
}
