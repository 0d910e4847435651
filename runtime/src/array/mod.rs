//! The lazy array.
//!
//! An array is a node in a graph of pending operations. Nodes are numbered as they are made, so a
//! node comes after its arguments, and cannot depend on anything numbered after it. Reading an
//! array runs what it depends on and replaces its operation by the result, which frees the rest.

mod arithmetic;
mod contraction;
mod creation;
mod foreign;
mod graph;
mod host;
pub mod index;
mod indexing;
mod order;
mod promotion;
mod reduction;
mod resample;
mod shape;

pub use contraction::{Conv, Padding};
pub(crate) use graph::{Flattened, Nodes, Recording, evaluate, placement, replay};
pub use host::Element;
pub use promotion::Operand;
pub(crate) use promotion::{Side, common_shape, floats, promote, stretch};
pub(crate) use reduction::widened;
pub use resample::{Interpolation, bucket};

use crate::backend::Buffer;
use crate::{DType, Device, Diagnostic, Result, lock};
use minxla_compiler::ops::{Op, invalid};
use minxla_compiler::{Literal, Source, Term, Trace, Type};
use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// An n-dimensional array of any element type, with NumPy's broadcasting and JAX's promotion.
///
/// It is immutable, cheap to clone, and computed only when it is read. An operation that cannot be
/// done gives an array that holds the error, as does every operation on that one.
///
/// ```
/// use minxla::{Array, DType};
///
/// let x = Array::arange(6, DType::F32).reshape([2, 3]);
/// let centred = &x - x.mean([0]);
/// assert_eq!(centred.get((1, ..2)).to_vec::<f32>()?, [1.5, 1.5]);
/// assert!(x.matmul(&x).sum_all().item::<f32>().is_err());
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[derive(Clone)]
#[must_use = "an array is not computed, and its error not seen, until it is read"]
pub struct Array(Result<Arc<Node>>);

pub(crate) struct Node {
    number: u64,
    pub ty: Type,
    /// The device that it has been put on, or that something it comes from has.
    pub device: Option<Device>,
    /// Whether it depends on the argument of a function that is being transformed.
    pub traced: bool,
    /// At least the length of the longest chain of pending operations that ends in it.
    depth: AtomicUsize,
    /// Whether it has been computed on the way to something else, and not kept.
    has_run: AtomicBool,
    /// The line that made it.
    source: Source,
    state: Mutex<State>,
}

#[derive(Clone)]
pub(crate) enum State {
    /// The argument of a function that is being transformed.
    Placeholder,
    Pending(Op, Vec<Arc<Node>>),
    Host(Literal),
    Resident(Arc<Buffer>),
}

impl Node {
    pub fn new(ty: Type, device: Option<Device>, state: State) -> Arc<Self> {
        let (traced, depth) = match &state {
            State::Pending(_, args) => {
                (args.iter().any(|arg| arg.traced), Self::depth_after(args).into())
            }
            other => (matches!(other, State::Placeholder), 0.into()),
        };
        let (has_run, state) = (AtomicBool::new(false), Mutex::new(state));
        let number = graph::next_number();
        let source = Source::current();
        Arc::new(Self { number, ty, device, traced, depth, has_run, source, state })
    }

    fn depth_after(args: &[Arc<Self>]) -> usize {
        args.iter().map(|arg| arg.depth.load(Ordering::Relaxed)).max().unwrap_or(0) + 1
    }

    fn state(&self) -> State {
        lock(&self.state).clone()
    }

    pub fn is_pending(&self) -> bool {
        matches!(*lock(&self.state), State::Pending(..))
    }

    fn take_args(&mut self) -> Vec<Arc<Self>> {
        match self.state.get_mut() {
            Ok(State::Pending(_, args)) => std::mem::take(args),
            _ => Vec::new(),
        }
    }
}

/// Frees a long chain in a loop, where the derived drop would overflow the stack.
impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans = self.take_args();
        while let Some(orphan) = orphans.pop() {
            orphans.extend(Arc::into_inner(orphan).iter_mut().flat_map(Self::take_args));
        }
    }
}

impl Array {
    /// The array of `node`, or of its error, which is given the line of `caller` unless it has one.
    pub(crate) fn at(caller: &Location, node: Result<Arc<Node>>) -> Self {
        Self(node.map_err(|error| error.with_caller(caller)))
    }

    #[track_caller]
    pub(crate) fn new(node: Result<Arc<Node>>) -> Self {
        Self::at(Location::caller(), node)
    }

    pub(crate) fn node(&self) -> Result<&Arc<Node>> {
        self.0.as_ref().map_err(Diagnostic::clone)
    }

    /// The function `name`, which `body` writes in primitives, or else says what is wrong with its
    /// arguments. Every operation on arrays is made this way.
    #[track_caller]
    pub(crate) fn compose(
        name: &str,
        args: &[&Array],
        body: impl for<'t> FnOnce(&'t Trace, &[Term<'t>]) -> Result<Term<'t>, String>,
    ) -> Self {
        let [result] = Self::compose_all(name, args, |trace, terms| Ok([body(trace, terms)?]));
        result
    }

    /// [`compose`](Self::compose) for a function with several results.
    #[track_caller]
    pub(crate) fn compose_all<const N: usize>(
        name: &str,
        args: &[&Array],
        body: impl for<'t> FnOnce(&'t Trace, &[Term<'t>]) -> Result<[Term<'t>; N], String>,
    ) -> [Self; N] {
        let caller = Location::caller();
        let _scope = Source::from(caller).enter();
        let results =
            args.iter().map(|arg| arg.node().cloned()).collect::<Result<Nodes>>().and_then(
                |nodes| {
                    let (types, mut complaint) =
                        (Vec::from_iter(nodes.iter().map(|node| &node.ty)), None);
                    let graph = Trace::build(types.iter().copied(), |trace, terms| {
                        body(trace, terms)
                            .map_err(|why| complaint = Some(why))
                            .map_or(Vec::new(), Vec::from)
                    });
                    // A primitive's complaint is put in the words of the function that the user called.
                    let reason = |error: Diagnostic| error.reason().to_owned();
                    let graph =
                        graph.map_err(reason).and_then(|graph| complaint.map_or(Ok(graph), Err));
                    replay(&graph.map_err(|why| invalid(name, &types, &why))?, &nodes, None)
                },
            );
        std::array::from_fn(|at| {
            Self::at(caller, results.as_ref().map(|it| it[at].clone()).map_err(Clone::clone))
        })
    }

    /// [`compose`](Self::compose) for a function of this array alone.
    #[track_caller]
    pub(crate) fn map(&self, name: &str, body: impl FnOnce(Term) -> Result<Term, String>) -> Self {
        Self::compose(name, &[self], |_, args| body(args[0]))
    }

    /// The length of each axis, or the error that it holds. Nothing is computed.
    pub fn shape(&self) -> Result<&[usize]> {
        Ok(&self.node()?.ty.shape)
    }

    /// The type of its elements, or the error that it holds. Nothing is computed.
    pub fn dtype(&self) -> Result<DType> {
        Ok(self.node()?.ty.dtype)
    }
}

/// Shows the type or the error, and computes nothing. `{:#?}` adds a number that only its clones
/// share, so that `jit` can tell arrays apart even within a tree's settings.
impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(node) if f.alternate() => write!(f, "Array({} #{})", node.ty, node.number),
            Ok(node) => write!(f, "Array({})", node.ty),
            Err(error) => write!(f, "Array({})", error.message()),
        }
    }
}

/// Computes it and shows its elements, or shows its error.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scalars() {
            Ok(scalars) => scalars.fmt(f),
            Err(error) => error.fmt(f),
        }
    }
}

/// The axis that `axis` names among `rank`, counting from the end if it is negative.
pub(crate) fn resolve_axis(axis: isize, rank: usize) -> Result<usize, String> {
    let resolved = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
    resolved.filter(|&axis| axis < rank).ok_or_else(|| format!("there is no axis {axis}"))
}

pub(crate) fn resolve_axes(axes: &[isize], rank: usize) -> Result<Vec<usize>, String> {
    axes.iter().map(|&axis| resolve_axis(axis, rank)).collect()
}
