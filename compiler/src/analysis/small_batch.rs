//! The batches of small matrices that a GPU factors in one kernel, with a slice for each block.

use crate::legalise::legalise;
use crate::ops::{Call, Routine};
use crate::{Graph, Trace, Type, composite};
use minxla_toolchain::{Code, Diagnostic, Result};

/// With fewer matrices, a loop around the call may become one kernel with it, which is better still.
const MIN_MATRICES: usize = 32;
const MAX_MATRIX_ELEMENTS: usize = 16 * 16;
/// A slice should fill the threads of a block a few times over, and leave room in its shared memory.
const SLICE_ELEMENTS: usize = 2048;
/// Enough for each matrix of a slice to have lanes of its own.
const MIN_SLICE: usize = 16;

pub(crate) struct SmallBatch<'a> {
    routine: &'a Routine,
    operands: &'a [Type],
    batch_rank: usize,
    /// How many matrices it has, and how many make a slice.
    pub matrices: usize,
    pub slice: usize,
}

impl<'a> SmallBatch<'a> {
    pub fn of(call: &'a Call) -> Option<Self> {
        let Call::Routine { routine, operands, .. } = call else { return None };
        if matches!(routine, Routine::Fft(..)) || operands.iter().any(Type::is_empty) {
            return None;
        }
        let batch_rank = operands[0].rank() - 2;
        let matrices: usize = operands[0].shape[..batch_rank].iter().product();
        let elements = operands.iter().map(Type::len).max()? / matrices;
        let slice = (SLICE_ELEMENTS / elements.next_power_of_two()).max(MIN_SLICE).min(matrices);
        let suits = matrices >= MIN_MATRICES && elements <= MAX_MATRIX_ELEMENTS;
        suits.then_some(Self { routine, operands, batch_rank, matrices, slice })
    }

    /// The routine's results at these `positions`, for one slice and in native types.
    pub fn graph_of_slice(&self, positions: &[usize]) -> Result<Graph> {
        let sliced =
            |ty: &Type| Type::new(ty.dtype, [&[self.slice], &ty.shape[self.batch_rank..]].concat());
        let graph =
            Trace::try_build(&Vec::from_iter(self.operands.iter().map(sliced)), |_, args| {
                let results = composite::call(self.routine.clone(), args);
                let results = results.map_err(|why| Diagnostic::new(Code::Internal, why))?;
                Ok(positions.iter().map(|&position| results[position]).collect())
            })?;
        Ok(legalise(&graph)?.into_owned())
    }
}
