//! What `minxla compile` says of a plan.

use minxla::Result;
use minxla_compiler::plan::library::{Activation, Call, Route, RouteLaunch};
use minxla_compiler::plan::{self, ExchangeSummary, Plan, Problem};
use minxla_compiler::{Graph, Type};
use minxla_ptx::{Cubin, Geometry};
use minxla_toolchain::text::{Bytes, table};
use serde_json::{Value, json};

/// What is known of any kernel, whoever wrote it.
pub fn kernel_as_json(launch: Option<(&str, Geometry)>, cubin: Option<&Cubin>) -> Value {
    let (name, geometry) = launch.unzip();
    json!({
        "name": name,
        "grid": geometry.map(|it| it.grid),
        "cluster": geometry.filter(Geometry::has_clusters).map(|it| it.cluster),
        "block": geometry.map(|it| it.block),
        "shared_bytes": geometry.map(|it| it.shared_bytes),
        "registers": cubin.and_then(Cubin::registers),
        "spill_bytes": cubin.and_then(Cubin::spill_bytes),
    })
}

pub fn as_json(graph: &Graph, plan: &Plan, cubins: &[Cubin]) -> Result<Value> {
    let kernels = plan.kernels.iter().enumerate().map(|(at, it)| {
        let mut figures = kernel_as_json(Some((&it.name, it.geometry)), cubins.get(at));
        figures["traffic_bytes"] = it.traffic_bytes().into();
        figures["multiply_adds"] = it.multiply_adds.into();
        let routes = it.problem.as_ref().map_or(Ok(Vec::new()), Problem::routes)?;
        figures["routes"] = routes.iter().map(route_as_json).collect();
        Ok(figures)
    });
    let kernels = kernels.collect::<Result<Vec<_>>>()?;
    let products = plan.launches().into_iter().map(|it| plan.kernels[it.kernel].multiply_adds);
    Ok(json!({
        "launches": plan.launches().len(),
        "traffic_bytes": plan.traffic_bytes(),
        "scratch_bytes": plan.arena_bytes,
        "multiply_adds": products.fold(0, usize::saturating_add),
        "program_multiply_adds": plan::multiply_adds(graph),
        "kernels": kernels,
        "sent_bytes": sent_bytes(plan),
        "collectives": Vec::from_iter(plan.exchanges().iter().map(exchange_as_json)),
    }))
}

/// What each device sends to the others in one run.
fn sent_bytes(plan: &Plan) -> usize {
    let each = plan.exchanges().into_iter().map(|it| it.sent_bytes().saturating_mul(it.count));
    each.fold(0, usize::saturating_add)
}

fn exchange_as_json(summary: &ExchangeSummary) -> Value {
    let collective = &summary.exchange.collective;
    json!({
        "kind": collective.kind.name(),
        "group_size": collective.group_size(),
        "arrays": summary.operand_bytes.len(),
        "bytes": summary.operand_bytes.iter().copied().fold(0, usize::saturating_add),
        "sent_bytes": summary.sent_bytes(),
        "count": summary.count,
    })
}

/// One way for a library to do a kernel's work.
fn route_as_json(route: &Route) -> Value {
    let (library, fused) = match &route.call {
        Call::Convolution(conv) => (
            "cudnn",
            vec![("residual", conv.residual.is_some()), ("bias", conv.bias), ("relu", conv.relu)],
        ),
        Call::Attention(attention) => ("cudnn", vec![("causal mask", attention.is_causal)]),
        Call::Matmul(matmul) => {
            let has = |activation| matmul.activation == Some(activation);
            let sums = [("residual", matmul.residual), ("bias", matmul.bias)];
            (
                "cublas",
                [sums, [("relu", has(Activation::Relu)), ("gelu", has(Activation::Gelu))]].concat(),
            )
        }
    };
    json!({
        "library": library,
        "traits": route.traits,
        "fallback": route.is_fallback,
        "fused": Vec::from_iter(fused.iter().filter(|(_, is_fused)| *is_fused).map(|(name, _)| name)),
        "copies": Vec::from_iter(route.before.iter().map(launch_as_json)),
        "epilogue": route.after.as_ref().map(launch_as_json),
    })
}

fn launch_as_json(RouteLaunch { kernel, operations, .. }: &RouteLaunch) -> Value {
    let names = |types: &[Type]| Vec::from_iter(types.iter().map(Type::to_string));
    json!({
        "inputs": names(&kernel.inputs),
        "outputs": names(&kernel.outputs),
        "operations": operations,
        "traffic_bytes": kernel.traffic_bytes(),
    })
}

pub fn as_text(plan: &Plan, cubins: &[Cubin]) -> String {
    let (launches, bytes) = (plan.launches(), |count: usize| Bytes(count as u64).to_string());
    let known = |figure: Option<u32>| figure.map_or("-".into(), |it| it.to_string());
    let heading =
        ["kernel", "launches", "blocks", "threads", "shared", "traffic", "registers", "spills"];
    let rows = plan.kernels.iter().enumerate().map(|(at, it)| {
        vec![
            it.name.clone(),
            launches.iter().filter(|launch| launch.kernel == at).count().to_string(),
            it.geometry.grid[0].to_string(),
            it.geometry.block[0].to_string(),
            bytes(it.geometry.shared_bytes as usize),
            bytes(it.traffic_bytes()),
            known(cubins.get(at).and_then(Cubin::registers)),
            known(cubins.get(at).and_then(Cubin::spill_bytes)),
        ]
    });
    let table =
        table(&Vec::from_iter([heading.map(String::from).to_vec()].into_iter().chain(rows)));
    let (traffic, scratch) = (bytes(plan.traffic_bytes()), bytes(plan.arena_bytes));
    let mut totals =
        format!("launches: {}, traffic: {traffic}, scratch: {scratch}", launches.len());
    if let count @ 1.. = plan.exchanges().len() {
        totals += &format!(", collectives: {count}, sent: {}", bytes(sent_bytes(plan)));
    }
    format!("{table}\n\n{totals}")
}
