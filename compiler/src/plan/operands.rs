//! Splits a job that has more operands than a kernel has room for parameters.
//!
//! Fusion keeps within [`MAX_OPERANDS`] wherever it has a choice. It has none for a variadic sort or
//! reduction, which is one operation on any number of arrays. Such a job's inputs are first packed
//! into a few flat arrays, and it is then run once for each batch of its outputs:
//!
//! ```text
//!  inputs 0..250   ▸ concatenate ▸ packed 0 ─┬▸ fusion ▸ outputs 0..250
//!  inputs 250..300 ▸ concatenate ▸ packed 1 ─┴▸ fusion ▸ outputs 250..300
//! ```
//!
//! The runs agree with each other, since sorts and reductions are deterministic.

use super::buffers::{BufferTable, Job};
use crate::fusion::MAX_OPERANDS;
use crate::ops::Movement;
use crate::{DType, Trace, Type};
use minxla_toolchain::Result;

/// How many inputs, and how many outputs, each of the new jobs has at most.
const BATCH: usize = MAX_OPERANDS / 2;

/// Jobs that do the work of `job` when run in order, and that each fit a kernel.
pub(super) fn split_to_fit(mut job: Job, buffers: &mut BufferTable) -> Result<Vec<Job>> {
    if job.inputs.len() + job.outputs.len() <= MAX_OPERANDS {
        return Ok(vec![job]);
    }
    let mut jobs = Vec::new();
    while job.inputs.len() > BATCH {
        job = pack_inputs(&job, buffers, &mut jobs)?;
    }
    for (batch, outputs) in job.outputs.chunks(BATCH).enumerate() {
        let fusion = Trace::build(job.fusion.parameters(), |trace, inputs| {
            trace.inline(&job.fusion, inputs)[batch * BATCH..][..outputs.len()].to_vec()
        })?;
        jobs.push(Job::new(fusion.into(), job.inputs.clone(), outputs.to_vec()));
    }
    Ok(jobs)
}

/// Adds to `jobs` the concatenation of each batch of `job`'s inputs. Returns the job that reads
/// slices of those in their place, which fuse into its loads.
fn pack_inputs(job: &Job, buffers: &mut BufferTable, jobs: &mut Vec<Job>) -> Result<Job> {
    let types = Vec::from_iter(job.fusion.parameters());
    let mut packed_types = Vec::new();
    let mut packed_buffers = Vec::new();
    let mut locations = vec![PackedLocation::default(); types.len()];
    for &dtype in DType::NATIVE.iter() {
        let positions = Vec::from_iter((0..types.len()).filter(|&at| types[at].dtype == dtype));
        for batch in positions.chunks(BATCH) {
            let mut len = 0;
            for &position in batch {
                locations[position] = PackedLocation { array: packed_types.len(), start: len };
                len += types[position].len();
            }
            let fusion = Trace::build(batch.iter().map(|&at| types[at]), |trace, arrays| {
                let flat = Vec::from_iter(arrays.iter().map(|x| x.reshape(&[x.ty().len()])));
                vec![trace.apply(Movement::Concatenate(0), &flat)]
            })?;
            let ty = Type::new(dtype, [len]);
            let buffer = buffers.temporary(ty.bytes());
            let inputs = batch.iter().map(|&at| job.inputs[at]).collect();
            jobs.push(Job::new(fusion.into(), inputs, vec![buffer]));
            packed_types.push(ty);
            packed_buffers.push(buffer);
        }
    }

    let fusion = Trace::build(&packed_types, |trace, packed| {
        let unpack = |(at, ty): (&PackedLocation, &&Type)| {
            packed[at.array].narrow(0, at.start, ty.len()).reshape(&ty.shape)
        };
        trace.inline(&job.fusion, &Vec::from_iter(locations.iter().zip(&types).map(unpack)))
    })?;
    Ok(Job::new(fusion.into(), packed_buffers, job.outputs.clone()))
}

/// Where an input's elements are among the packed arrays.
#[derive(Clone, Copy, Default)]
struct PackedLocation {
    array: usize,
    start: usize,
}
