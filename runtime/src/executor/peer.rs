//! What a run knows of the other devices that run its program.

use super::frame::{Frame, IsCancelled, Queue};
use crate::{Code, Diagnostic, Result};
use minxla_compiler::DType;
use minxla_compiler::ops::Collective;
use minxla_compiler::plan::{Exchange, HostStep};

/// Whoever has asked for a run.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub is_cancelled: IsCancelled<'a>,
    pub peer: Option<&'a dyn Peer>,
}

impl<'a> Caller<'a> {
    /// One that has no other device, and waits for the end.
    pub const PATIENT: Self = Self { is_cancelled: &|| false, peer: None };

    pub(super) fn peer(self) -> Result<&'a dyn Peer> {
        self.peer.ok_or_else(|| {
            Diagnostic::new(
                Code::ProgramUnsupported,
                "the program is one device's part of a program for several",
            )
            .with_fix("run it under JAX or within `pmap`; `minxla compile` needs no devices")
        })
    }
}

/// One of the devices that run a program together.
pub(crate) trait Peer: Sync {
    fn rank(&self) -> usize;

    /// Starts `collective` on each of the `operands`, after the launches so far.
    fn start(
        &self,
        collective: &Collective,
        operands: &[Operand],
        queue: &mut dyn Queue,
    ) -> Result<()>;

    /// Makes later launches see the results of the oldest start that is not finished, which had these arguments.
    fn finish(
        &self,
        collective: &Collective,
        operands: &[Operand],
        queue: &mut dyn Queue,
    ) -> Result<()>;
}

/// One array of a collective, and its result.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub from: u64,
    pub from_bytes: usize,
    pub to: u64,
    pub to_bytes: usize,
}

impl Operand {
    pub(super) fn all(exchange: &Exchange, step: &HostStep, frame: &Frame) -> Vec<Self> {
        let arrays = exchange.dtypes.iter().zip(step.inputs.iter().zip(&step.outputs));
        let operands = arrays.map(|(&dtype, (&(from, from_bytes), &(to, to_bytes)))| Self {
            dtype,
            from: frame.address(&from),
            from_bytes,
            to: frame.address(&to),
            to_bytes,
        });
        operands.filter(|operand| operand.to_bytes > 0).collect()
    }
}
