//! `minxla selftest`: every kernel template, on a device, against the reference evaluator.

pub mod collectives;

use crate::output::say;
use minxla::DType::{self, Bf16, C64, F8E4M3Fn, F16, F32, F64, I4, I8, I32, I64};
use minxla::nn::Quantisation;
use minxla::{
    Array, Code, Conv, Device, Diagnostic, Padding, Precision, Result, Severity, fft, grad, linalg,
    nn, random, tooling,
};
use minxla_compiler::ops::{Compound, Relation};
use minxla_compiler::plan::{Kernel, compile_for_gpu};
use minxla_compiler::{GpuInfo, Graph, Literal, Trace, Type, reference, stablehlo};

/// A name, the error allowed as a share of the largest value, and what to compute.
pub struct Case(&'static str, f64, Work);

#[derive(Clone, Copy)]
enum Work {
    Array(fn() -> Array),
    /// One kernel by the config of this name, which the cost model or the tuner might pass
    /// over. A device that has no such config computes it as it likes.
    Config(&'static str, fn() -> Array),
    /// A graph that is too long to write as text, on random arguments.
    Graph(fn() -> Result<Graph>),
    /// StableHLO, on random arguments. It is run twice, since a GPU replays the second run as a
    /// CUDA graph, and that finds what the first has left behind.
    Program(&'static str),
}

/// The case for a file beside this one.
macro_rules! program {
    ($name:literal, $allowed:expr) => {
        Case($name, $allowed, Work::Program(include_str!(concat!($name, ".mlir"))))
    };
}

const fn case(name: &'static str, allowed: f64, compute: fn() -> Array) -> Case {
    Case(name, allowed, Work::Array(compute))
}

/// The two that `minxla doctor` runs as well.
pub const KERNEL: Case = case("softmax", 2e-6, || (data(F32, [37, 1000]) * 9.0).softmax(-1));
pub const CONVOLUTION: Case =
    case("conv f32, 3 features", 1e-5, || convolve(F32, [8, 64, 64, 3], 64));

/// Sizes cross the edges of vectors and tiles. The large products get the largest tiles.
const CASES: &[Case] = &[
    case("arithmetic f32", 0.0, || {
        (data(F32, [1031, 67]) * data(F32, [67]) + 3.0) / data(F32, [1031, 1])
    }),
    case("arithmetic bf16", 0.0, || (data(Bf16, [300, 64]) * data(Bf16, [64]) - 0.1).relu()),
    case("integers", 0.0, || {
        (data(F32, [4099]) * 99.0).astype(I8) * (data(F32, [4099]) * 3e9).astype(I32).astype(I8)
    }),
    case("rounding once", 0.0, near_ties),
    case("exp, log, tanh f32", 1e-6, || transcendental(F32)),
    case("exp, log, tanh f64", 2e-15, || transcendental(F64)),
    case("exp, log, tanh bf16", 8e-3, || {
        let x = data(Bf16, [5000]) * 3.0;
        Array::concatenate(&[&x.exp(), &(x.abs().log() * 3.0), &(x.tanh() * 16.0)], 0)
    }),
    case("division f16", 0.0, || data(F16, [4099]) / (data(F16, [2, 4099]).abs() + 0.01)),
    Case("unrolled loop", 0.0, Work::Config("unroll4", || data(F32, [131, 1003]) * 3.0)),
    Case("unrolled transpose", 0.0, Work::Config("unroll8", || data(F32, [360, 368]).t() * 3.0)),
    Case("unrolled sum", 1e-5, Work::Config("group32:unroll8", || data(F32, [1027, 260]).sum([0]))),
    case("transpose, join", 0.0, || {
        Array::concatenate(&[&data(F16, [65, 130]).t(), &data(F16, [130, 7])], 1)
    }),
    case("random normal", 1e-6, || random::normal(&random::key(7), [10_001])),
    KERNEL,
    case("column sum f16", 1e-3, || data(F16, [3001, 72]).sum([0])),
    case("long max i64", 0.0, || (data(F64, [300_007]) * 1e15).astype(I64).max([0])),
    case("max pool", 0.0, || data(F32, [2, 31, 33, 12]).max_pool([3], [2], Padding::Same)),
    case("matmul f32", 1e-5, || data(F32, [131, 257]).matmul(&data(F32, [77, 257]).t())),
    case("matmul f64", 1e-13, || data(F64, [3, 50, 70]).matmul(&data(F64, [3, 70, 41]))),
    case("matmul tf32", 2e-3, || {
        data(F32, [260, 100]).t().matmul_with(&data(F32, [260, 76]), Precision::Tf32)
    }),
    case("matmul bf16", 8e-3, || data(Bf16, [150, 264]).matmul(&data(Bf16, [72, 264]).t())),
    case("large matmul f32", 1e-5, || data(F32, [1410, 52]).matmul(&data(F32, [52, 1412]))),
    case("large matmul f16", 1e-3, || data(F16, [1410, 104]).matmul(&data(F16, [104, 1416]))),
    case("matmul tf32, by rows", 2e-3, || {
        data(F32, [260, 136]).matmul_with(&data(F32, [120, 136]).t(), Precision::Tf32)
    }),
    case("matmul, odd rows", 1e-3, || data(F16, [140, 67]).matmul(&data(F16, [67, 264]))),
    case("matmul, split-K", 1e-3, || data(F16, [40, 8376]).matmul(&data(F16, [8376, 72]))),
    Case("matmul in pairs", 8e-3, Work::Config("wgmma:128x256:pair", ragged_product)),
    Case("matmul in turns", 8e-3, Work::Config("wgmma:128x128:pingpong", ragged_product)),
    Case("matmul by mma.sync", 8e-3, Work::Config("128x128", ragged_product)),
    case("matrix by vector", 1e-3, || data(F16, [1, 520]).matmul(&data(F16, [520, 264]))),
    case("vector by rows", 1e-5, || data(F32, [1, 520]).matmul(&data(F32, [264, 520]).t())),
    case("vector by int4", 1e-5, || quantised_product(Quantisation::Int4, 1)),
    case("matmul by int8", 1e-5, || quantised_product(Quantisation::Int8, 70)),
    case("streamed matrix", 1e-5, || data(F32, [2, 1460]).matmul(&data(F32, [1460, 1444]))),
    CONVOLUTION,
    case("depthwise conv", 1e-5, || {
        data(F32, [2, 19, 20, 24]).conv(&data(F32, [3, 3, 1, 24]), &Conv::new().groups(24))
    }),
    case("conv f16, epilogue", 2e-3, || {
        (convolve(F16, [2, 29, 28, 32], 48) + data(F16, [48])).relu()
    }),
    case("conv bf16, boxes", 8e-3, || {
        data(Bf16, [2, 8, 8, 64]).conv(&data(Bf16, [3, 3, 64, 72]), &same_size())
    }),
    case("filter gradient bf16", 8e-3, || {
        let input = data(Bf16, [2, 8, 8, 64]);
        let cotangent = data(Bf16, [2, 8, 8, 72]);
        let loss = |filter: &Array| (input.conv(filter, &same_size()) * &cotangent).sum_all();
        grad(loss)(&data(Bf16, [3, 3, 64, 72]))
    }),
    case("conv gradient", 1e-5, || {
        let (filter, options) = (data(F32, [3, 3, 4, 12]), Conv::new().stride([2]).groups(2));
        grad(|x: &Array| x.conv(&filter, &options).tanh().sum_all())(&data(F32, [2, 14, 15, 8]))
    }),
    case("stride 2 gradient", 8e-3, || data_gradient([2, 16, 16, 32], [3, 3, 32, 40], 2, 1)),
    case("stride 16 gradient", 8e-3, || data_gradient([2, 48, 48, 3], [16, 16, 3, 40], 16, 1)),
    case("depthwise gradient", 8e-3, || data_gradient([2, 15, 16, 8], [3, 3, 1, 8], 2, 8)),
    case("conv bf16, 3 features", 8e-3, || {
        let options = Conv::new().stride([2]).padding(Padding::Same);
        data(Bf16, [1, 48, 48, 3]).conv(&data(Bf16, [7, 7, 3, 16]), &options)
    }),
    case("nearest by product", 2e-3, || {
        (data(F16, [300, 24]).matmul(&data(F16, [90, 24]).t()) + data(F16, [90])).min([1])
    }),
    case("nearest by distance", 1e-6, || {
        (data(F32, [300, 1, 4]) - data(F32, [70, 4])).square().sum([2]).min([1])
    }),
    program!("thin", 2e-3),
    program!("attention", 1e-2),
    Case("attention in turns", 1e-2, Work::Config("wgmma:128x128", long_attention)),
    case("attention gradient", 2e-2, || attention_gradient(Bf16, [4, 2], 150, 128)),
    case("padded attention gradient", 4e-3, || attention_gradient(F16, [1, 1], 520, 20)),
    case("decoding bf16", 1e-2, || decoding(Bf16)),
    case("decoding f32", 1e-5, || decoding(F32)),
    case("matmul fp8", 1e-5, || {
        let operand = |rows| data(F8E4M3Fn, [rows, 264]).astype(Bf16).astype(F32);
        operand(150).matmul(&operand(72).t())
    }),
    case("to fp8 and int4", 0.0, || {
        let x = data(F32, [4099]) * 9.0;
        x.astype(F8E4M3Fn).astype(F32) + x.astype(I4).astype(F32)
    }),
    case("fft", 1e-5, || fft::fft(&data(C64, [3, 400]).exp())),
    case("solve", 1e-4, || {
        linalg::solve(&(data(F32, [70, 70]) + Array::eye(70, F32) * 9.0), &data(F32, [70, 3]))
    }),
    case("small matrices", 1e-4, || linalg::eigvalsh(&data(F32, [130, 4, 4]))),
    program!("circular", 1e-6),
    program!("indexing", 1e-6),
    program!("sorting", 0.0),
    Case("sort of 260 arrays", 0.0, Work::Graph(wide_sort)),
    program!("scans", 1e-5),
    program!("control", 1e-5),
    program!("long-loop", 0.0),
    program!("large-control", 0.0),
];

/// Values in (-1, 1) from the host, so that they do not depend on the device being tested.
fn data<const N: usize>(dtype: DType, shape: [usize; N]) -> Array {
    let seed = shape.iter().fold(0, |seed, &size| seed * 1009 + size as u64);
    tooling::array_of(Literal::noise(Type::new(dtype, shape), seed, |x| x))
}

/// Causal attention with enough keys for whole steps, with a mask and without, and a partial one.
fn long_attention() -> Array {
    let tokens = 600;
    let [queries, keys, values] = [1, 2, 3].map(|seed| {
        tooling::array_of(Literal::noise(Type::new(Bf16, [2, tokens, 128]), seed, |x| x))
    });
    nn::attention(&queries, &keys, &values, Some(&nn::causal_mask(tokens)))
}

/// Attention for one token of eight heads, over a cache of two heads that is partly filled.
fn decoding(dtype: DType) -> Array {
    let slots = 700;
    let is_filled = Array::from_slice([slots], &Vec::from_iter((0..slots).map(|slot| slot < 450)));
    let [keys, values] = [1, 2].map(|seed| {
        tooling::array_of(Literal::noise(Type::new(dtype, [2, slots, 64]), seed, |x| x))
    });
    nn::attention(&data(dtype, [8, 1, 64]), &keys, &values, Some(&is_filled))
}

/// The gradients of causal attention with these `heads` of queries and of keys, of which a quarter
/// are padding.
fn attention_gradient(dtype: DType, heads: [usize; 2], tokens: usize, width: usize) -> Array {
    let is_token =
        Array::from_slice([tokens], &Vec::from_iter((0..tokens).map(|at| at >= tokens / 4)));
    let mask = nn::causal_mask(tokens) & is_token;
    let cotangent = data(dtype, [1, heads[0], tokens, width]);
    let loss = |x: &Array| {
        let [queries, keys, values] =
            [0..heads[0], 1..1 + heads[1], 2..2 + heads[1]].map(|own| x.get(own));
        (nn::attention(&queries, &keys, &values, Some(&mask)) * &cotangent).sum_all()
    };
    grad(loss)(&data(dtype, [heads[0] + 2, tokens, width]))
}

/// The product of some `rows` with weights that are unpacked as they are read.
fn quantised_product(quantisation: Quantisation, rows: usize) -> Array {
    let codes = match quantisation {
        Quantisation::Int8 => (data(F32, [144, 9, 32]) * 127.0).astype(I8),
        _ => (data(F32, [144, 9, 16]).abs() * 255.0).astype(DType::U8),
    };
    let weight = nn::Weight::from_codes(codes, data(Bf16, [144, 9]));
    nn::Dense::from_weights(weight, None).apply(&data(F32, [rows, 288]))
}

fn transcendental(dtype: DType) -> Array {
    let x = data(dtype, [5000]) * 3.0;
    x.exp() + (x.abs() + 1e-3).log() + x.tanh() * 10.0
}

/// Numbers that are next to a tie between two bf16 values, and that f32 would round onto it.
fn near_ties() -> Array {
    let near = |dtype, tie: f64, distance: f64| {
        let values = Literal::noise(Type::new(dtype, [64]), 1, |x| tie + x * distance);
        tooling::array_of(values).astype(Bf16)
    };
    let large_tie = 257.0 * 2f64.powi(22);
    let parts = [near(F64, large_tie, 0.5), near(I32, large_tie, 9.0), near(I64, large_tie, 9.0)];
    Array::concatenate(&parts, 0)
}

/// A lexicographic sort with more arrays than a kernel has parameters for, and more keys than its
/// shared memory holds.
fn wide_sort() -> Result<Graph> {
    const ARRAYS: usize = 260;
    const KEYS: usize = 64;
    Trace::build(&vec![Type::new(I64, [9]); ARRAYS], |trace, arrays| {
        let before = trace.scalar_region(&[I64; 2 * ARRAYS], |elements| {
            let mut is_less = elements[0].is(Relation::Lt, elements[1]);
            for pair in elements.chunks(2).take(KEYS).rev() {
                let is_tie = pair[0].is(Relation::Eq, pair[1]);
                is_less = is_tie.select(is_less, pair[0].is(Relation::Lt, pair[1]));
            }
            vec![is_less]
        });
        trace.apply_all(Compound::sort(0, before), arrays)
    })
}

fn ragged_product() -> Array {
    data(Bf16, [200, 136]).matmul(&data(Bf16, [136, 264]))
}

fn same_size() -> Conv {
    Conv::new().padding(Padding::Same)
}

fn convolve(dtype: DType, input: [usize; 4], features: usize) -> Array {
    data(dtype, input).conv(&data(dtype, [3, 3, input[3], features]), &same_size().stride([2]))
}

/// The one tunable kernel of `graph`, if `gpu` has a config of that `name` for it.
fn configured_kernel(graph: &Graph, gpu: GpuInfo, name: &str) -> Result<Option<Kernel>> {
    // On so few multiprocessors, a persistent block takes several tiles even of a small product.
    let gpu = GpuInfo { sm_count: 2, ..gpu };
    let kernels = compile_for_gpu(graph, gpu, true)?.kernels;
    let Some(problem) = kernels.into_iter().find_map(|kernel| kernel.problem) else {
        return Ok(None);
    };
    let config = problem.all_configs().into_iter().find(|config| config.to_string() == name);
    Ok(config.map(|config| problem.kernel(&config)))
}

impl Work {
    fn graph_and_inputs(self) -> Result<(Graph, Vec<Literal>)> {
        let graph = match self {
            Self::Array(compute) | Self::Config(_, compute) => {
                return tooling::graph_of(&compute());
            }
            Self::Graph(build) => build()?,
            Self::Program(text) => stablehlo::read("selftest", text, Precision::Tf32)?,
        };
        let inputs = crate::arguments::arguments(&graph, &[])?;
        Ok((graph, inputs))
    }

    fn run(self, device: &Device, graph: &Graph, inputs: &[Literal]) -> Result<Vec<Literal>> {
        match (self, tooling::gpu(device)) {
            (Self::Config(name, _), Some(gpu)) => {
                if let Some(kernel) = configured_kernel(graph, gpu, name)? {
                    return tooling::launch_planned(device, &kernel, inputs);
                }
            }
            (Self::Program(_), _) => drop(tooling::run(device, graph, inputs)?),
            _ => {}
        }
        tooling::run(device, graph, inputs)
    }
}

/// The gradient of a strided convolution's input, which is a transposed convolution.
fn data_gradient(input: [usize; 4], filter: [usize; 4], stride: usize, groups: usize) -> Array {
    let filter = data(Bf16, filter);
    let options = Conv::new().stride([stride]).groups(groups);
    grad(|x: &Array| x.conv(&filter, &options).sum_all())(&data(Bf16, input))
}

fn error_of(device: &Device, work: Work) -> Result<f64> {
    let (graph, inputs) = work.graph_and_inputs()?;
    let got = work.run(device, &graph, &inputs)?;
    let want = reference::evaluate(&graph, &inputs)?;
    Ok(got.iter().zip(&want).map(|(got, want)| got.error_against(want)).fold(0.0, f64::max))
}

impl Case {
    /// The device's error, if it gave a result, and whether that is within what is allowed.
    pub fn check(&self, device: &Device) -> (Option<f64>, Result<()>) {
        let Self(name, allowed, work) = *self;
        match error_of(device, work) {
            Ok(error) if error <= allowed => (Some(error), Ok(())),
            Ok(error) => {
                let wrong = Diagnostic::new(
                    Code::WrongResult,
                    format!("{device} computes `{name}` wrongly"),
                );
                let fix =
                    "try MINXLA_PTXAS=off and MINXLA_TUNE=off, to learn which piece is at fault";
                (Some(error), Err(wrong.with_fix(fix)))
            }
            Err(error) => (None, Err(error)),
        }
    }
}

/// Every GPU if `device` is one, and otherwise a few of its kind.
fn team_of(device: &Device) -> Result<Vec<Device>> {
    match tooling::target(device) {
        Some((_, true)) => Device::builder().name("cuda").open_all(),
        _ => Device::builder().name(tooling::name(device)).count(3).open_all(),
    }
}

pub fn run(device: &Device) -> Result<()> {
    say(format_args!("{device}\n\n{:<22} {:>8} {:>8}", "case", "error", "allowed"))?;
    let mut failures = Vec::new();
    for case @ Case(name, allowed, _) in CASES {
        let (error, verdict) = case.check(device);
        let error = error.map_or("-".into(), |error| format!("{error:.0e}"));
        let word = verdict.as_ref().map_or_else(|error| error.code().name(), |()| "ok");
        say(format_args!("{name:<22} {error:>8} {allowed:>8.0e}  {word}"))?;
        failures.extend(verdict.err());
    }
    let devices = team_of(device)?;
    let verdict = collectives::check(&devices);
    let word = verdict.as_ref().map_or_else(|error| error.code().name(), |()| "ok");
    let name = format!("collectives on {}", devices.len());
    say(format_args!("{name:<22} {:>8} {:>8}  {word}", "-", "0e0"))?;
    failures.extend(verdict.err());
    let is_news = |it: &Diagnostic| it.code() != Code::NcclMissing || devices.len() > 1;
    for warning in devices[0]
        .findings()
        .into_iter()
        .filter(|it| it.severity() != Severity::Note && is_news(it))
    {
        if !device.findings().contains(&warning) {
            tooling::show(device, &warning);
        }
    }

    for note in device.findings().iter().filter(|it| it.severity() == Severity::Note) {
        say(format_args!("\n{note}"))?;
    }
    say(format_args!("\n{} passed, {} failed", CASES.len() + 1 - failures.len(), failures.len()))?;
    failures.into_iter().next().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use minxla_ptx::Target;

    /// The tunable kernel that an H100 runs for the case called `name`, with tuning off.
    fn kernel_of(name: &str) -> Kernel {
        let &Case(_, _, work) = CASES.iter().find(|case| case.0 == name).unwrap();
        let (graph, _) = work.graph_and_inputs().unwrap();
        let gpu = GpuInfo::new(Target(90));
        if let Work::Config(config, _) = work {
            return configured_kernel(&graph, gpu, config).unwrap().unwrap();
        }
        let kernels = compile_for_gpu(&graph, gpu, true).unwrap().kernels;
        kernels.into_iter().find(|kernel| kernel.problem.is_some()).unwrap()
    }

    #[test]
    fn the_unrolled_cases_have_their_configs() {
        for name in ["unrolled loop", "unrolled transpose", "unrolled sum"] {
            assert!(kernel_of(name).name.contains("unroll"), "{name}");
        }
    }

    #[test]
    fn the_cases_reach_each_way_of_multiplying_on_sm_90() {
        for (name, instructions) in [
            ("matmul tf32", &["mma.sync.aligned.m16n8k8"][..]),
            ("matmul by mma.sync", &["mma.sync.aligned.m16n8k16"]),
            ("matmul tf32, by rows", &["wgmma", "tf32.tf32", "bulk.tensor.2d"]),
            ("matmul, odd rows", &["wgmma", "st.shared.b16"]),
            ("matmul, split-K", &["wgmma", "atom."]),
            ("matmul in pairs", &["wgmma", "multicast"]),
            ("matmul in turns", &["wgmma", "bar.arrive"]),
            ("conv f16, epilogue", &["wgmma", "cp.async.cg"]),
            ("conv bf16, boxes", &["wgmma", "bulk.tensor.4d"]),
            ("filter gradient bf16", &["wgmma", "bulk.tensor.4d"]),
            ("attention in turns", &["wgmma", "bar.arrive", "ex2"]),
        ] {
            let ptx = kernel_of(name).ptx;
            for instruction in instructions {
                assert!(ptx.contains(instruction), "`{name}` has no {instruction}");
            }
        }
    }
}
