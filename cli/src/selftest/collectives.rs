//! Every kind of collective, on every type that NCCL adds, against what it should give.
//!
//! They are made here even for one device, so that a machine with one GPU tries its NCCL too.

use minxla::DType::{Bf16, F16, F32, F64, I8, I32, I64};
use minxla::tooling::{Loaded, Resident, World};
use minxla::{Code, Device, Diagnostic, Result};
use minxla_compiler::ops::{Collective, CollectiveKind};
use minxla_compiler::{Literal, Scalar, Trace, Type};
use std::sync::Arc;

const COLUMNS: usize = 1031;

/// An element of the array of `rank`. The sums of these are exact in every type.
fn element(rank: usize, row: usize, column: usize) -> usize {
    (rank + 2 * row + column) % 3
}

/// The element at `position` in what `kind` gives `rank`, among `count` devices.
fn expected(kind: CollectiveKind, rank: usize, count: usize, position: usize) -> usize {
    let (row, column) = (position / COLUMNS, position % COLUMNS);
    let sum = |row| (0..count).map(|other| element(other, row, column)).sum();
    match kind {
        CollectiveKind::AllReduce => sum(row),
        CollectiveKind::AllGather => element(row / count, row % count, column),
        CollectiveKind::ReduceScatter => sum(rank),
        CollectiveKind::AllToAll => element(row, rank, column),
        CollectiveKind::Permute => element((rank + 1) % count, row, column),
    }
}

fn literal(ty: &Type, element: impl Fn(usize) -> usize) -> Literal {
    Literal::from_scalars(
        ty.clone(),
        (0..ty.len()).map(|at| Scalar::from_f64(ty.dtype, element(at) as f64)),
    )
}

pub fn check(devices: &[Device]) -> Result<()> {
    let count = devices.len();
    let ranks = Vec::from_iter(0..count);
    let types = [F32, Bf16, F16, F64, I8, I32, I64].map(|dtype| Type::new(dtype, [count, COLUMNS]));
    let graph = Trace::build(&types, |_, args| {
        let results = CollectiveKind::ALL.map(|kind| {
            let shift = usize::from(kind == CollectiveKind::Permute);
            let group = ranks.iter().map(|rank| (rank + shift) % count).collect();
            let collective = Arc::new(Collective { kind, groups: vec![group] });
            Vec::from_iter(args.iter().map(|&arg| collective.apply(arg)))
        });
        results.concat()
    })?;

    let mut inputs = Vec::new();
    for (rank, device) in devices.iter().enumerate() {
        for ty in &types {
            let own = literal(ty, |at| element(rank, at / COLUMNS, at % COLUMNS));
            inputs.push(Resident::new(device, ty.clone(), own.bytes())?);
        }
    }
    let loaded = Loaded::on(&World::new(devices, None)?, &ranks, graph, None, None)?;
    let results = loaded.run(inputs, &|| false)?;
    let cases = ranks.iter().flat_map(|&rank| CollectiveKind::ALL.map(|kind| (rank, kind)));
    for ((rank, kind), results) in cases.zip(results.chunks(types.len())) {
        for result in results {
            if result.download()? != literal(result.ty(), |at| expected(kind, rank, count, at)) {
                let message = format!(
                    "{} gets a wrong {} of {}",
                    devices[rank],
                    kind.name(),
                    result.ty().dtype
                );
                return Err(Diagnostic::new(Code::WrongResult, message).with_fix(
                    "try NCCL_P2P_DISABLE=1 and MINXLA_NCCL=off, to learn which piece is at fault",
                ));
            }
        }
    }
    Ok(())
}
