//! The structure of a plan: launches, within loops and branches.

use crate::ops::{Collective, HostFunction};
use crate::{DType, Source};
use minxla_toolchain::Result;
use std::sync::Arc;

/// One thing to do. While a plan is being made, its launches are `L`s and its places `P`s.
#[derive(Clone, Debug)]
pub enum Step<L = Launch, P = Place> {
    /// Queues a kernel.
    Launch(L),
    /// A loop with a known trip count. The host need not wait for the device.
    Repeat {
        /// The trip count.
        count: usize,
        /// One iteration.
        body: Vec<Self>,
    },
    /// A loop whose end only the device knows.
    While {
        /// Sets the flag, before each iteration and after the last.
        test: Vec<Self>,
        /// A byte, which the host reads. The loop goes on unless it is 0.
        flag: P,
        /// One iteration.
        body: Vec<Self>,
    },
    /// A branch.
    Case {
        /// An `i32`, which the host reads. If it is out of range, it means the last branch.
        index: P,
        /// The steps of each branch.
        branches: Vec<Vec<Self>>,
    },
    /// Something that only the host can do or queue.
    Host(HostStep<P>),
}

/// The host's work and its operands.
#[derive(Clone, Debug)]
pub struct HostStep<P = Place> {
    /// What the host does.
    pub work: HostWork,
    /// Where each array is that it reads, and the size of that.
    pub inputs: Vec<(P, usize)>,
    /// The same for those that it writes.
    pub outputs: Vec<(P, usize)>,
}

/// What the host does between two launches.
#[derive(Clone, Debug)]
pub enum HostWork {
    /// Calls a function, once the device has computed its arguments.
    Call(HostFunction),
    /// Starts a collective, which runs beside the launches that follow.
    Start(Exchange),
    /// Makes later launches wait for the oldest collective that is not finished. It has the same operands.
    Finish(Exchange),
}

/// One collective on each of several arrays, in one call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Exchange {
    /// What is done with each.
    pub collective: Arc<Collective>,
    /// The type of the elements of each.
    pub dtypes: Vec<DType>,
}

/// A kernel and its operands.
#[derive(Clone, Debug)]
pub struct Launch<P = Place> {
    /// Its position in [`Plan::kernels`](super::Plan::kernels).
    pub kernel: usize,
    /// Where each of its operands is, and then any workspace.
    pub operands: Vec<P>,
    /// The line that its main work comes from.
    pub source: Source,
}

/// Where an array is. Each starts at a multiple of 256 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// An argument of the graph. Only one that is donated is ever written.
    Input(usize),
    /// One of [`Plan::constants`](super::Plan::constants).
    Constant(usize),
    /// One of [`Plan::results`](super::Plan::results).
    Result(usize),
    /// This many bytes into the arena.
    Arena(usize),
}

impl<L, P> Step<L, P> {
    /// Its launch, if it is one.
    pub fn launch(&self) -> Option<&L> {
        match self {
            Self::Launch(launch) => Some(launch),
            Self::Repeat { .. } | Self::While { .. } | Self::Case { .. } | Self::Host(_) => None,
        }
    }

    /// Whether it is or holds a call to the host.
    pub fn calls_host(&self) -> bool {
        self.preorder().into_iter().any(|step| matches!(step, Self::Host(_)))
    }

    /// The places that the host reads or writes for this very step.
    pub(super) fn host_operands(&self) -> Vec<&P> {
        match self {
            Self::While { flag, .. } => vec![flag],
            Self::Case { index, .. } => vec![index],
            Self::Host(call) => {
                call.inputs.iter().chain(&call.outputs).map(|(place, _)| place).collect()
            }
            Self::Launch(_) | Self::Repeat { .. } => Vec::new(),
        }
    }

    /// This step and all the steps within it, in the order in which they are written.
    pub fn preorder(&self) -> Vec<&Self> {
        let children: Vec<&Self> = match self {
            Self::Launch(_) | Self::Host(_) => Vec::new(),
            Self::Repeat { body, .. } => body.iter().collect(),
            Self::While { test, body, .. } => test.iter().chain(body).collect(),
            Self::Case { branches, .. } => branches.iter().flatten().collect(),
        };
        std::iter::once(self).chain(children.into_iter().flat_map(Self::preorder)).collect()
    }

    /// The same control flow, around what `map_block` makes of each *basic block*: each longest run
    /// of launches with no loop or branch between them. Blocks are visited in order.
    pub(super) fn map_basic_blocks<M, Q>(
        steps: Vec<Self>,
        map_place: &dyn Fn(&P) -> Q,
        map_block: &mut dyn FnMut(Vec<L>) -> Result<Vec<M>>,
    ) -> Result<Vec<Step<M, Q>>> {
        let mut mapped = Vec::new();
        let mut steps = steps.into_iter().peekable();
        let mut block = Vec::new();
        while let Some(step) = steps.next() {
            let mut map_nested = |nested| Self::map_basic_blocks(nested, map_place, map_block);
            match step {
                Self::Launch(launch) => {
                    block.push(launch);
                    if steps.peek().and_then(Self::launch).is_none() {
                        let launches = map_block(std::mem::take(&mut block))?;
                        mapped.extend(launches.into_iter().map(Step::Launch));
                    }
                }
                Self::Repeat { count, body } => {
                    mapped.push(Step::Repeat { count, body: map_nested(body)? });
                }
                Self::While { test, flag, body } => {
                    let test = map_nested(test)?;
                    let body = map_nested(body)?;
                    mapped.push(Step::While { test, flag: map_place(&flag), body });
                }
                Self::Case { index, branches } => {
                    let branches = branches.into_iter().map(map_nested).collect::<Result<_>>()?;
                    mapped.push(Step::Case { index: map_place(&index), branches });
                }
                Self::Host(HostStep { work, inputs, outputs }) => {
                    let [inputs, outputs] = [inputs, outputs].map(|operands| {
                        operands.iter().map(|(place, bytes)| (map_place(place), *bytes)).collect()
                    });
                    mapped.push(Step::Host(HostStep { work, inputs, outputs }));
                }
            }
        }
        Ok(mapped)
    }

    /// The same control flow, with each launch replaced by any number.
    pub(super) fn map_launches<M, Q>(
        steps: Vec<Self>,
        map_place: &dyn Fn(&P) -> Q,
        map_launch: &mut dyn FnMut(L) -> Result<Vec<M>>,
    ) -> Result<Vec<Step<M, Q>>> {
        Self::map_basic_blocks(steps, map_place, &mut |block| {
            let mut launches = Vec::new();
            for launch in block {
                launches.extend(map_launch(launch)?);
            }
            Ok(launches)
        })
    }
}
