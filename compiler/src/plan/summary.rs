//! What a kernel takes and does, whatever its device, and what that says of a plan's memory.

use super::{Exchange, HostStep, HostWork, Kernel, Place, Plan, Step};
use crate::analysis::contraction::{Contraction, multiply_adds};
use crate::fusion::{FusedComputation, FusionKind};
use crate::ops::Precision;
use crate::{DType, Source, Type};
use foldhash::HashMap;
use minxla_toolchain::CompactSort;
use std::cmp::Reverse;

/// What profiles and diagnostics say of a kernel.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The name of its kind, and its number in the plan.
    pub name: String,
    /// The arrays that it reads.
    pub inputs: Vec<Type>,
    /// The arrays that it writes.
    pub outputs: Vec<Type>,
    /// The sizes of all that it reads and all that it writes.
    pub traffic_bytes: usize,
    /// The products that its contractions sum.
    pub multiply_adds: usize,
    /// The type that it multiplies in, and how exactly.
    pub arithmetic: (DType, Precision),
}

impl Summary {
    pub(super) fn of_gpu(kernel: &Kernel) -> Self {
        // Products that share a launch are no problem for the tuner, but are alike.
        let first_input =
            (kernel.inputs.first().map_or(DType::F32, |it| it.dtype), Precision::Tf32);
        Self {
            name: kernel.name.clone(),
            inputs: kernel.inputs.clone(),
            outputs: kernel.outputs.clone(),
            traffic_bytes: kernel.traffic_bytes(),
            multiply_adds: kernel.multiply_adds,
            arithmetic: kernel.problem.as_ref().map_or(first_input, |it| it.multiplied()),
        }
    }

    /// It has the name that a GPU's kernel would.
    pub(super) fn of_cpu(fusion: &FusedComputation, number: usize) -> Self {
        let mut dtype = DType::F32;
        let kind = match *fusion.kind() {
            FusionKind::Elementwise => "loop",
            FusionKind::Transpose(_) => "transpose",
            FusionKind::Reduction | FusionKind::ReducedMatrix(_) => "reduce",
            FusionKind::Scan { .. } => "scan",
            FusionKind::Scatter { .. } => "scatter",
            FusionKind::Sort { .. } => "sort",
            FusionKind::Contraction { hero } => {
                dtype = fusion[hero].ty.dtype;
                let convolves =
                    Contraction::of(fusion, hero).is_some_and(Contraction::is_convolution);
                if convolves { "conv" } else { "dot" }
            }
            FusionKind::Attention { .. } => "attention",
            FusionKind::Routine | FusionKind::Custom => fusion[fusion.outputs[0]].op.name(),
            FusionKind::Control => "control",
        };
        let arrays = fusion.parameters().chain(fusion.results());
        Self {
            name: format!("{kind}_{number}"),
            inputs: fusion.parameters().cloned().collect(),
            outputs: fusion.results().cloned().collect(),
            traffic_bytes: arrays.map(Type::bytes).fold(0, usize::saturating_add),
            multiply_adds: multiply_adds(fusion),
            arithmetic: (dtype, Precision::Full),
        }
    }
}

/// An array that a run of a plan allocates.
#[derive(Clone, Debug)]
pub struct LiveArray {
    /// Its type.
    pub ty: Type,
    /// The line that computes it.
    pub source: Source,
    /// The positions of the launch that writes it, and of the last that needs it.
    first: usize,
    last: usize,
}

impl<K> Plan<K> {
    /// The results and intermediate arrays that are live when those take the most memory, largest
    /// first. The body of a loop counts once.
    pub fn peak_arrays(&self) -> Vec<LiveArray> {
        let launches = self.launches();
        let mut arrays: Vec<LiveArray> = Vec::new();
        let mut latest_at = HashMap::<Place, usize>::default();
        for (time, launch) in launches.iter().enumerate() {
            let summary = &self.summaries[launch.kernel];
            let (inputs, rest) = launch.operands.split_at(summary.inputs.len());
            for array in inputs.iter().filter_map(|place| latest_at.get(place)) {
                arrays[*array].last = arrays[*array].last.max(time);
            }
            for (place, ty) in rest.iter().zip(&summary.outputs) {
                // A result is allocated before the run, and an update in place is no new array.
                let (first, last) = match place {
                    Place::Result(_) if !latest_at.contains_key(place) => (0, launches.len()),
                    Place::Arena(_) if !inputs.contains(place) => (time, time),
                    _ => continue,
                };
                latest_at.insert(*place, arrays.len());
                arrays.push(LiveArray {
                    ty: ty.clone(),
                    source: launch.source.clone(),
                    first,
                    last,
                });
            }
        }

        let mut changes = vec![0i128; launches.len() + 2];
        for array in &arrays {
            changes[array.first] += array.ty.bytes() as i128;
            changes[array.last + 1] -= array.ty.bytes() as i128;
        }
        let totals = changes.iter().scan(0, |total, change| {
            *total += change;
            Some(*total)
        });
        let peak = totals.enumerate().max_by_key(|&(_, total)| total).map_or(0, |(time, _)| time);
        arrays.retain(|array| (array.first..=array.last).contains(&peak));
        arrays.order_by_key(|array| Reverse(array.ty.bytes()));
        arrays
    }
}

/// What reports say of one call of a collective.
#[derive(Debug)]
pub struct ExchangeSummary<'a> {
    /// What it does.
    pub exchange: &'a Exchange,
    /// The size of each operand on one device.
    pub operand_bytes: Vec<usize>,
    /// How often one run makes it. A loop of unknown length counts once, and so does each branch.
    pub count: usize,
}

impl ExchangeSummary<'_> {
    /// What one device sends each time.
    pub fn sent_bytes(&self) -> usize {
        let each = self.operand_bytes.iter().map(|&it| self.exchange.collective.sent_bytes(it));
        each.fold(0, usize::saturating_add)
    }
}

/// Adds the collectives of `steps`, which run `count` times.
pub(super) fn find_exchanges<'a>(
    steps: &'a [Step],
    count: usize,
    found: &mut Vec<ExchangeSummary<'a>>,
) {
    for step in steps {
        match step {
            Step::Host(HostStep { work: HostWork::Start(exchange), inputs, .. }) => {
                let operand_bytes = inputs.iter().map(|&(_, bytes)| bytes).collect();
                found.push(ExchangeSummary { exchange, operand_bytes, count });
            }
            Step::Launch(_) | Step::Host(_) => {}
            Step::Repeat { count: trips, body } => {
                find_exchanges(body, count.saturating_mul(*trips), found)
            }
            Step::While { test, body, .. } => {
                find_exchanges(test, count, found);
                find_exchanges(body, count, found);
            }
            Step::Case { branches, .. } => {
                for branch in branches {
                    find_exchanges(branch, count, found);
                }
            }
        }
    }
}
