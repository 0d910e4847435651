//! Calls: named operations with any number of results.
//!
//! Most have a *decomposition*, a graph of other operations that computes the same. That gives them
//! their types, their reference results, their StableHLO and their kernels, so a new one states
//! only where it differs, such as in its derivative.

use super::{Attention, Collective, Compound, CustomKernel, Routine, require};
use crate::{DType, Region, Term, Type};
use minxla_toolchain::Result;
use std::sync::Arc;

/// A named operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// Returns its arguments. No work is shared or fused across it, and what reads one of its
    /// results runs after all of them have been computed.
    OptimizationBarrier,
    /// A function whose intermediates reverse mode computes again, in place of keeping them.
    Checkpoint(Region),
    /// A function with a reverse derivative of its own.
    CustomVjp {
        /// The decomposition.
        function: Region,
        /// From the arguments, the results and the cotangents of those, to the cotangents of the
        /// leading arguments. The other arguments have none.
        pullback: Region,
    },
    /// A fused kernel of attention, or of its gradient.
    Attention {
        /// What the kernel does.
        attention: Arc<Attention>,
        /// The same, with the scores in memory.
        decomposition: Region,
    },
    /// A Fourier transform, or a factorisation or solve.
    Routine {
        /// Which, so that it is differentiated as a whole.
        routine: Routine,
        /// The types that it was made for. Once it is legalised, its arguments have only their bytes.
        operands: Vec<Type>,
        /// The algorithm.
        decomposition: Region,
    },
    /// A user's own kernel.
    Custom {
        /// What a GPU runs.
        kernel: Arc<CustomKernel>,
        /// What any other device runs, and what is differentiated and mapped.
        decomposition: Region,
    },
    /// Work that the device waits for the host to do.
    Host(HostCall),
    /// An exchange with the other devices that run the program.
    Collective(Arc<Collective>),
}

/// A call to the host.
///
/// One with an effect takes a [token](Self::token) as its last argument, and returns the next as its
/// last result. The tokens form a chain through loops and branches that ends in an output. So such
/// a call is never merged, dropped or reordered, and no pass has to know about effects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostCall {
    /// What the host does.
    pub function: HostFunction,
    /// The types that it returns, without the token.
    pub results: Vec<Type>,
    /// Whether it takes and returns a token.
    pub has_effect: bool,
}

/// What the host can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostFunction {
    /// Random bytes that differ at each call.
    Seed,
    /// The device's number among those that run the program, as a `u32`.
    Rank,
    /// A call to the function that the program's client knows by this number.
    Callback(u64),
}

impl HostCall {
    /// The type of a token. Its value means nothing.
    pub fn token() -> Type {
        Type::new(DType::U8, [])
    }
}

impl Call {
    /// Its name, which for one with no decomposition is StableHLO's.
    pub fn name(&self) -> &'static str {
        match self {
            Self::OptimizationBarrier => "optimization_barrier",
            Self::Checkpoint(_) => "checkpoint",
            Self::CustomVjp { .. } => "custom_vjp",
            Self::Attention { .. } => "attention",
            Self::Routine { routine, .. } => routine.name(),
            Self::Custom { .. } => "custom_kernel",
            Self::Host(_) | Self::Collective(_) => "custom_call",
        }
    }

    /// A graph that computes its results from its arguments, and that may take its place.
    pub fn decomposition(&self) -> Option<&Region> {
        match self {
            Self::OptimizationBarrier | Self::Host(_) | Self::Collective(_) => None,
            Self::Checkpoint(function) | Self::CustomVjp { function, .. } => Some(function),
            Self::Attention { decomposition, .. }
            | Self::Routine { decomposition, .. }
            | Self::Custom { decomposition, .. } => Some(decomposition),
        }
    }

    /// The same call with each graph that is the user's rewritten.
    pub fn map_regions(&self, rewrite: impl Fn(&Region) -> Result<Region>) -> Result<Self> {
        Ok(match self {
            Self::OptimizationBarrier
            | Self::Routine { .. }
            | Self::Host(_)
            | Self::Collective(_) => self.clone(),
            Self::Checkpoint(function) => Self::Checkpoint(rewrite(function)?),
            Self::CustomVjp { function, pullback } => {
                Self::CustomVjp { function: rewrite(function)?, pullback: rewrite(pullback)? }
            }
            // The kernel would no longer do what the graph says.
            Self::Attention { decomposition, .. } => Self::Checkpoint(rewrite(decomposition)?),
            Self::Custom { kernel, decomposition } => {
                Self::Custom { kernel: kernel.clone(), decomposition: rewrite(decomposition)? }
            }
        })
    }

    pub(super) fn infer(&self, args: &[&Type]) -> Result<Vec<Type>, String> {
        if let Self::Host(HostCall { results, has_effect, .. }) = self {
            let token = has_effect.then(HostCall::token);
            require!(token.iter().all(|it| args.last() == Some(&it)), "it needs a token");
            return Ok(results.iter().cloned().chain(token).collect());
        }
        if let Self::Collective(collective) = self {
            return collective.infer(args).map(|ty| vec![ty]);
        }
        let Some(function) = self.decomposition() else {
            return Ok(args.iter().copied().cloned().collect());
        };
        let results = Vec::from_iter(function.results());
        function.check(args, &results)?;
        if let Self::CustomVjp { pullback, .. } = self {
            let count = pullback.outputs.len();
            require!(count <= args.len(), "it has more cotangents than arguments");
            pullback.check(&[args, &results, &results].concat(), &args[..count])?;
        }
        Ok(results.into_iter().cloned().collect())
    }

    /// `terms`, through one [barrier](Self::OptimizationBarrier).
    pub fn barrier<'t>(terms: &[Term<'t>]) -> Vec<Term<'t>> {
        let Some(first) = terms.first() else { return Vec::new() };
        first.trace().apply_all(Compound::Call(Self::OptimizationBarrier), terms)
    }
}

impl From<Call> for Compound {
    fn from(call: Call) -> Self {
        Self::Call(call)
    }
}
