//! The operations that have any number of results. All but the barrier have a body.
//!
//! A node has one result, so such an operation is a run of *siblings*: adjacent nodes that differ
//! only in which result they stand for. A result that nothing needs has no node.

use super::{Call, Member, Op, Scatter, Window, distinct, prefixed, reduce, require, shifted};
use crate::{DType, Region, Term, Type};
use minxla_toolchain::Result;

/// An operation with any number of results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Compound {
    /// A reduction by any function.
    Fold(Fold),
    /// A write at positions that are data.
    Scatter(Scatter),
    /// A stable sort of arrays of one shape, all into the same order.
    Sort {
        /// Along which they are sorted.
        axis: usize,
        /// From two elements of each array in turn, to whether the first goes before the second.
        before: Region,
        /// How many of the first elements it returns, if not all. Only a pass sets this, since
        /// StableHLO and the derivatives have a slice for it.
        limit: Option<usize>,
    },
    /// Replaces its arguments by what `body` makes of them, for as long as `condition` holds.
    While {
        /// Returns one `bool`.
        condition: Region,
        /// Returns the types that it takes.
        body: Region,
    },
    /// Gives its other arguments to the branch that the first, an `i32`, numbers. If there is no
    /// such branch, the last gets them.
    Case(Vec<Region>),
    /// A named operation.
    Call(Call),
}

/// Takes some arrays of one shape and then a start for each, and combines elements of all together.
/// They stay in row-major order, but the body must be associative and the starts its identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    /// Which elements make one result.
    pub over: Extent,
    /// From two tuples of elements to one.
    pub body: Region,
}

/// Which elements of an array are combined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// All along these axes, which are in increasing order.
    Axes(Vec<usize>),
    /// Those in a window of these sizes that moves in this way. Padding is passed over.
    Windows(Vec<usize>, Vec<Window>),
}

impl Op {
    /// Which elements make one result, if it is a reduction of any kind.
    pub(crate) fn extent(&self) -> Option<Extent> {
        match (self, self.compound()) {
            (Self::Reduce(op), _) => Some(Extent::Axes(op.axes.clone())),
            (Self::Pool(op), _) => Some(Extent::Windows(op.sizes.clone(), op.windows.clone())),
            (_, Some(Compound::Fold(op))) => Some(op.over.clone()),
            _ => None,
        }
    }

    /// The operation that it is a result of, if that may have several.
    pub fn compound(&self) -> Option<&Compound> {
        match self {
            Self::Compound(compound, _) => Some(compound),
            _ => None,
        }
    }
}

/// The element types of arrays that have one shape, of which there is at least one.
fn alike(arrays: &[&Type]) -> Result<Vec<DType>, String> {
    require!(!arrays.is_empty(), "it needs an array");
    require!(arrays.iter().all(|it| it.shape == arrays[0].shape), "the arrays differ in shape");
    Ok(arrays.iter().map(|it| it.dtype).collect())
}

impl Compound {
    /// The most elements in a row of a sort.
    pub(crate) const MAX_SORTED: usize = 1 << 29;

    /// A sort that returns every element.
    pub fn sort(axis: usize, before: Region) -> Self {
        Self::Sort { axis, before, limit: None }
    }

    /// Its name in StableHLO.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fold(Fold { over: Extent::Axes(_), .. }) => "reduce",
            Self::Fold(_) => "reduce_window",
            Self::Scatter(_) => "scatter",
            Self::Sort { .. } => "sort",
            Self::While { .. } => "while",
            Self::Case(_) => "case",
            Self::Call(call) => call.name(),
        }
    }

    /// Its bodies, in StableHLO's order.
    pub fn regions(&self) -> Vec<&Region> {
        match self {
            Self::Fold(Fold { body, .. }) | Self::Scatter(Scatter { body, .. }) => vec![body],
            Self::Sort { before, .. } => vec![before],
            Self::While { condition, body } => vec![condition, body],
            Self::Case(branches) => branches.iter().collect(),
            Self::Call(call) => call.decomposition().into_iter().collect(),
        }
    }

    /// The same operation with each of its bodies rewritten.
    pub fn map_regions(&self, rewrite: impl Fn(&Region) -> Result<Region>) -> Result<Self> {
        Ok(match self {
            Self::Fold(op) => Self::Fold(Fold { body: rewrite(&op.body)?, ..op.clone() }),
            Self::Scatter(op) => Self::Scatter(Scatter { body: rewrite(&op.body)?, ..op.clone() }),
            &Self::Sort { axis, ref before, limit } => {
                Self::Sort { axis, before: rewrite(before)?, limit }
            }
            Self::While { condition, body } => {
                Self::While { condition: rewrite(condition)?, body: rewrite(body)? }
            }
            Self::Case(branches) => {
                Self::Case(branches.iter().map(rewrite).collect::<Result<_>>()?)
            }
            Self::Call(call) => Self::Call(call.map_regions(rewrite)?),
        })
    }

    /// The types of its results, or why the arguments will not do.
    pub(crate) fn infer(&self, args: &[&Type]) -> Result<Vec<Type>, String> {
        let same = || args.iter().copied().cloned().collect();
        match self {
            Self::Fold(Fold { over, body }) => {
                let (arrays, starts) = args.split_at(args.len() / 2);
                let dtypes = alike(arrays)?;
                let elements = dtypes.iter().map(|&dtype| Type::new(dtype, []));
                require!(
                    elements.eq(starts.iter().copied().cloned()),
                    "each array needs one element of its type to start from"
                );
                body.check_scalar(&dtypes.repeat(2), &dtypes)?;
                let shape = match over {
                    Extent::Axes(axes) => reduce::without_axes(arrays[0], axes)?,
                    Extent::Windows(sizes, windows) => reduce::counts(arrays[0], sizes, windows)?,
                };
                Ok(dtypes.into_iter().map(|dtype| Type::new(dtype, &shape[..])).collect())
            }
            Self::Scatter(scatter) => scatter.infer(args),
            Self::Sort { axis, before, limit } => {
                let pairs = Vec::from_iter(alike(args)?.into_iter().flat_map(|dtype| [dtype; 2]));
                distinct(&[*axis], args[0].rank())?;
                require!(
                    args[0].shape[*axis] <= Self::MAX_SORTED,
                    "it sorts at most 2^29 elements in a row"
                );
                before.check_scalar(&pairs, &[DType::Bool])?;
                let mut shape = args[0].shape.clone();
                if let Some(limit) = *limit {
                    require!(limit <= shape[*axis], "a row has fewer than {limit} elements");
                    shape[*axis] = limit;
                }
                Ok(args.iter().map(|arg| Type::new(arg.dtype, &shape[..])).collect())
            }
            Self::While { condition, body } => {
                condition.check(args, &[&Type::new(DType::Bool, [])])?;
                body.check(args, args).map(|()| same())
            }
            Self::Case(branches) => {
                let index = Type::new(DType::I32, []);
                require!(args.first() == Some(&&index), "the index is not one i32");
                let results = Vec::from_iter(branches.first().ok_or("it has no branch")?.results());
                branches.iter().try_for_each(|branch| branch.check(&args[1..], &results))?;
                Ok(results.into_iter().cloned().collect())
            }
            Self::Call(call) => call.infer(args),
        }
    }

    /// What [`Rules::batch`](super::Rules::batch) says, for all its results. Loops, branches and
    /// calls are left to [`batching`](crate::batching), which can transform their bodies.
    pub(crate) fn batch<'t>(&self, size: usize, args: &[Member<'t>]) -> Option<Vec<Term<'t>>> {
        let mut terms = Vec::from_iter(args.iter().map(|arg| arg.mapped(size)));
        let middle = args.len() / 2;
        let op = match self.clone() {
            Self::Fold(Fold { over, body }) => {
                // The starts are the identity in every member.
                for (term, start) in terms.iter_mut().zip(args).skip(middle) {
                    *term = if start.is_mapped {
                        term.narrow(0, 0, 1).reshape(&[])
                    } else {
                        start.term
                    };
                }
                let over = match over {
                    Extent::Axes(axes) => Extent::Axes(shifted(&axes)),
                    Extent::Windows(sizes, windows) => {
                        Extent::Windows(prefixed(1, &sizes), prefixed(Window::default(), &windows))
                    }
                };
                Self::Fold(Fold { over, body })
            }
            Self::Scatter(op) => {
                terms[middle] = args[middle].term;
                Self::Scatter(Scatter {
                    slices: op.slices.batched(true, args[middle].is_mapped),
                    ..op
                })
            }
            Self::Sort { axis, before, limit } => Self::Sort { axis: axis + 1, before, limit },
            Self::While { .. } | Self::Case(_) | Self::Call(_) => return None,
        };
        Some(args[0].term.trace().apply_all(op, &terms))
    }
}
