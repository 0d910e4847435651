//! Bundles: folders that hold a failure, for a bug report and to be replayed elsewhere.
//!
//! | File | |
//! |---|---|
//! | `bundle.json` | The [`Manifest`] |
//! | `program.mlir`, `inputs.safetensors` | The program, and its inputs unless seeded ones will do |
//! | `kernel.ptx`, `launch.json`, `buffers.safetensors` | One kernel that fails by itself |
//! | The others | For people, and never read back |

mod dump;
mod manifest;
mod report;

pub use dump::Dump;
pub use manifest::{Failure, Manifest};
pub use report::{DeviceReport, report, set_doctor};

use crate::Result;
use crate::formats::{file, safetensors};
use minxla_compiler::ops::{Compound, Op};
use minxla_compiler::{GpuInfo, Graph, Literal, Region, plan};
use minxla_toolchain::Settings;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;

/// The name of a bundle's program.
pub const PROGRAM: &str = "program.mlir";
/// The name of that program's inputs.
pub const INPUTS: &str = "inputs.safetensors";
/// The name of a bundle's kernel.
pub const KERNEL: &str = "kernel.ptx";
/// The name of that kernel's launch.
pub const LAUNCH: &str = "launch.json";
/// The name of that launch's buffers.
pub const BUFFERS: &str = "buffers.safetensors";

/// An integer constant with no more elements is taken to be part of a program's structure.
const STRUCTURAL: usize = 16;

/// The contents of files, by their paths within a bundle.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Writes `files` into `folder`.
pub fn write(folder: &Path, files: &Files) -> Result<()> {
    files.iter().try_for_each(|(name, bytes)| {
        let path = folder.join(name);
        file::make_folder(path.parent().unwrap_or(folder))?;
        file::write(&path, bytes)
    })
}

/// `graph` with noise in the place of the constants that may be the user's data.
pub fn anonymous(graph: &Graph) -> Result<Graph> {
    let region = |it: &Region| anonymous(it).map(Region::from);
    let (mut result, mut latest) = (Graph::default(), None);
    for (value, node) in graph.nodes() {
        let op = match &node.op {
            Op::Constant(it)
                if it.ty().len() > if it.ty().dtype.is_inexact() { 1 } else { STRUCTURAL } =>
            {
                let is_float = it.ty().dtype.is_inexact();
                Op::Constant(Literal::noise(it.ty().clone(), value.index() as u64, |x| {
                    if is_float { x } else { x.abs() * 4.0 }
                }))
            }
            Op::Compound(old, position) => {
                let new = match (latest.take().filter(|(known, _)| *known == old), &**old) {
                    (Some((_, new)), _) => new,
                    (_, Compound::While { .. } | Compound::Case(_) | Compound::Call(_)) => {
                        old.map_regions(region)?.into()
                    }
                    _ => old.clone(),
                };
                Op::Compound(latest.insert((old, new)).1.clone(), *position)
            }
            other => other.clone(),
        };
        result.push(op, &node.args)?;
    }
    (result.outputs, result.donated) = (graph.outputs.clone(), graph.donated.clone());
    Ok(result)
}

/// The file `name`, which holds `arrays`.
pub fn of_arrays(name: &str, arrays: &[(String, Literal)]) -> Result<Files> {
    let mut bytes = Growing::default();
    safetensors::write(arrays, &mut bytes).map_err(|why| file::unwritable(name.as_ref(), why))?;
    Ok([(name.into(), bytes.0)].into())
}

/// Bytes that fail to grow where a `Vec` would abort.
#[derive(Default)]
struct Growing(Vec<u8>);

impl io::Write for Growing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The files of a program and of any inputs.
pub fn of_program(graph: &Graph, inputs: Option<&[Literal]>) -> Result<Files> {
    let mut files = Files::from([(PROGRAM.into(), graph.to_string().into())]);
    if let Some(inputs) = inputs.filter(|it| !it.is_empty()) {
        let named = Vec::from_iter(
            inputs.iter().enumerate().map(|(at, it)| (format!("arg{at}"), it.clone())),
        );
        files.extend(of_arrays(INPUTS, &named)?);
    }
    Ok(files)
}

/// The files of a program, with as much of the user's data as `settings` allow, and the PTX of its
/// plan for `gpu`.
pub fn of_graph(
    graph: &Graph,
    inputs: Option<&[Literal]>,
    gpu: Option<GpuInfo>,
    settings: &Settings,
) -> Result<Files> {
    let graph = if settings.dumps_data { graph.clone() } else { anonymous(graph)? };
    let mut files = of_program(&graph, inputs.filter(|_| settings.dumps_data))?;
    // Planning may be the very thing that has failed.
    let plan = gpu.and_then(|gpu| plan::compile_for_gpu(&graph, gpu, settings.fuses).ok());
    let kernels = plan.into_iter().flat_map(|it| it.kernels);
    files.extend(kernels.map(|it| (format!("ptx/{}.ptx", it.name), it.ptx.into())));
    Ok(files)
}
