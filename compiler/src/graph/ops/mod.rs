//! The primitive operations. Each family has a file in which its rules stand together.

mod attention;
mod call;
mod collective;
mod compound;
mod conv;
mod custom;
mod dot;
mod elementwise;
mod gather;
mod loops;
mod movement;
mod reduce;
mod routine;
mod scatter;
mod slices;
mod window;

pub use attention::Attention;
pub(crate) use attention::{
    AttentionArgs, AttentionMask, MaskBounds, ResultLayout, ScoreAxes, Softmax, Textbook,
    WeightedSum,
};
pub use call::{Call, HostCall, HostFunction};
pub use collective::{Collective, CollectiveKind};
pub use compound::{Compound, Extent, Fold};
pub(crate) use conv::regroup;
pub use conv::{Axes, Conv};
pub use custom::CustomKernel;
pub use dot::{Dot, Precision};
pub use elementwise::{Binary, ComplexOp, Elementwise, Relation, Unary};
pub use gather::Gather;
pub(crate) use loops::trip_count;
pub use movement::{Movement, Padding, Span};
pub use reduce::{Pool, Reduce};
pub use routine::{FftKind, Lapack, Routine, Triangle};
pub use scatter::Scatter;
pub use slices::Slices;
pub use window::{Cumulation, Window};

use crate::{Literal, Scalar, Term, Type};
use minxla_toolchain::{Code, Diagnostic, Result};
use std::sync::Arc;

/// What a node does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// An argument of the graph.
    Parameter(Type),
    /// An array known in advance.
    Constant(Literal),
    /// The array in which each element is its own position along an axis.
    Iota(Type, usize),
    /// A function of the elements at one position.
    Elementwise(Elementwise),
    /// A rearrangement of elements.
    Movement(Movement),
    /// A reduction over whole axes.
    Reduce(Reduce),
    /// A reduction over sliding windows.
    Pool(Pool),
    /// A batched matrix product.
    Dot(Dot),
    /// A convolution.
    Conv(Conv),
    /// A read at positions that are data.
    Gather(Gather),
    /// The result at this position of an operation that may have several.
    Compound(Arc<Compound>, usize),
}

/// A node that is being differentiated.
pub(crate) struct Site<'a, 't> {
    pub op: &'a Op,
    pub args: &'a [Term<'t>],
    pub result: Term<'t>,
}

impl<'t> Site<'_, 't> {
    /// The same op with one argument replaced, which is the derivative of an op linear in it.
    pub fn replacing(&self, index: usize, term: Term<'t>) -> Term<'t> {
        let mut args = self.args.to_vec();
        args[index] = term;
        term.trace().apply(self.op.clone(), &args)
    }

    /// What [`Rules::derivative`] says, for a scatter too.
    pub fn derivative(&self, index: usize, tangent: Term<'t>) -> Result<Option<Term<'t>>> {
        let lacking = || {
            let types = Vec::from_iter(self.args.iter().map(|arg| arg.ty()));
            invalid(self.op.name(), &Vec::from_iter(&types), "with this body it has no derivative")
        };
        let derivative = match self.op.compound() {
            Some(Compound::Scatter(op)) => {
                Some(op.derivative(self, index, tangent).ok_or_else(lacking)?)
            }
            Some(_) => return Err(lacking()),
            None => self.op.rules().and_then(|rules| rules.derivative(self, index, tangent)),
        };
        tangent.trace().check().map(|()| derivative)
    }

    /// What [`Rules::transpose`] says, for a scatter too.
    pub fn transpose(&self, index: usize, cotangent: Term<'t>) -> Option<Term<'t>> {
        match self.op.compound() {
            Some(Compound::Scatter(op)) => Some(op.transpose(self, index, cotangent)),
            _ => self.op.rules()?.transpose(self, index, cotangent),
        }
    }
}

/// A value under `vmap`. One that is *mapped* has a further first axis.
#[derive(Clone, Copy)]
pub(crate) struct Member<'t> {
    pub term: Term<'t>,
    pub is_mapped: bool,
}

impl<'t> Member<'t> {
    /// It with the further axis, of `size`, which it is repeated along if it lacks it.
    pub fn mapped(self, size: usize) -> Term<'t> {
        let ty = self.term.ty();
        match self.is_mapped {
            true => self.term,
            false => self.term.broadcast(&prefixed(size, &ty.shape), &shifted(&ty.other_axes(&[]))),
        }
    }
}

/// `first` and then `rest`.
pub(crate) fn prefixed<T: Clone>(first: T, rest: &[T]) -> Vec<T> {
    [&[first], rest].concat()
}

/// What `axes` become when there is a new first one.
fn shifted(axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|axis| axis + 1).collect()
}

/// What an op with no body must say about itself.
pub(crate) trait Rules {
    /// Its name in StableHLO.
    fn name(&self) -> &'static str;

    /// The type of the result, or why the arguments will not do.
    fn infer(&self, args: &[&Type]) -> Result<Type, String>;

    /// How the result changes when argument `index` changes by `tangent`, or `None` if it does
    /// not. It is asked only of floats, and must use `tangent` only in ops that can be transposed.
    fn derivative<'t>(
        &self,
        site: &Site<'_, 't>,
        index: usize,
        tangent: Term<'t>,
    ) -> Option<Term<'t>>;

    /// The transpose of an op that is linear in argument `index`, applied to `cotangent`.
    fn transpose<'t>(
        &self,
        site: &Site<'_, 't>,
        index: usize,
        cotangent: Term<'t>,
    ) -> Option<Term<'t>>;

    /// The op on each of `size` sets of arguments, with the results along a new first axis. At least
    /// one argument is mapped, and `size` is not 0.
    fn batch<'t>(&self, size: usize, args: &[Member<'t>]) -> Term<'t>;
}

/// Returns the formatted message as an error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}
use require;

fn exactly<'a, const N: usize>(args: &[&'a Type]) -> Result<[&'a Type; N], String> {
    args.try_into().map_err(|_| format!("it takes {N} arguments"))
}

/// Checks that `axes` are axes of an array of `rank`, and that none is named twice.
fn distinct(axes: &[usize], rank: usize) -> Result<(), String> {
    for (i, axis) in axes.iter().enumerate() {
        require!(*axis < rank, "there is no axis {axis}");
        require!(!axes[..i].contains(axis), "axis {axis} is named twice");
    }
    Ok(())
}

impl Op {
    pub(crate) fn rules(&self) -> Option<&dyn Rules> {
        match self {
            Self::Parameter(_) | Self::Constant(_) | Self::Iota(..) => None,
            Self::Compound(..) => None,
            Self::Gather(op) => Some(op),
            Self::Elementwise(op) => Some(op),
            Self::Movement(op) => Some(op),
            Self::Reduce(op) => Some(op),
            Self::Pool(op) => Some(op),
            Self::Dot(op) => Some(op),
            Self::Conv(op) => Some(op),
        }
    }

    /// Its name in StableHLO.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "constant",
            Self::Iota(..) => "iota",
            Self::Compound(compound, _) => compound.name(),
            _ => self.rules().map_or("parameter", Rules::name),
        }
    }

    /// The element that it is, if it is a constant with only one.
    pub(crate) fn scalar(&self) -> Option<Scalar> {
        match self {
            Self::Constant(literal) => literal.only(),
            _ => None,
        }
    }

    /// Whether an element of its result costs only index arithmetic.
    pub fn is_free(&self) -> bool {
        match self {
            Self::Movement(op) => !matches!(op, Movement::Pad(_) | Movement::Concatenate(_)),
            other => matches!(other, Self::Constant(_) | Self::Iota(..)),
        }
    }

    /// The attention that it is a result of, if it is one.
    pub(crate) fn attention(&self) -> Option<&Attention> {
        match self.compound()? {
            Compound::Call(Call::Attention { attention, .. }) => Some(attention),
            _ => None,
        }
    }

    /// The call to the host that it is a result of, if it is one.
    pub(crate) fn host_call(&self) -> Option<&HostCall> {
        match self.compound()? {
            Compound::Call(Call::Host(call)) => Some(call),
            _ => None,
        }
    }

    /// Whether it asks the host for a seed, here or in a body. It then gives something new each time.
    pub(crate) fn draws_seed(&self) -> bool {
        let mut regions = self.compound().into_iter().flat_map(Compound::regions);
        self.host_call().is_some_and(|call| call.function == HostFunction::Seed)
            || regions.any(|region| region.draws_seed)
    }

    /// Whether it calls a function of the program's client.
    pub fn is_callback(&self) -> bool {
        self.host_call().is_some_and(|call| matches!(call.function, HostFunction::Callback(_)))
    }

    /// The collective that it is, if it is one.
    pub fn collective(&self) -> Option<&Collective> {
        match self.compound()? {
            Compound::Call(Call::Collective(collective)) => Some(collective),
            _ => None,
        }
    }

    /// The type of its result on arguments of these types.
    pub fn infer(&self, args: &[&Type]) -> Result<Type> {
        let source = |ty: &Type| exactly(args).map(|[]| ty.clone());
        let ty = match self {
            Self::Parameter(ty) => source(ty),
            Self::Constant(literal) => source(literal.ty()),
            Self::Iota(ty, _) if ty.dtype == crate::DType::Bool => {
                Err("it cannot count in bool".into())
            }
            Self::Iota(ty, axis) => distinct(&[*axis], ty.rank()).and_then(|()| source(ty)),
            Self::Compound(compound, position) => compound.infer(args).and_then(|types| {
                types
                    .into_iter()
                    .nth(*position)
                    .ok_or_else(|| format!("it has no result {position}"))
            }),
            _ => self.rules().map_or(Err(String::new()), |rules| rules.infer(args)),
        };
        ty.and_then(|ty| ty.check().map(|()| ty)).map_err(|why| invalid(self.name(), args, &why))
    }
}

/// The error for an operation called `name` that cannot take `args`.
pub fn invalid(name: &str, args: &[&Type], why: &str) -> Diagnostic {
    let args: Vec<_> = args.iter().map(|ty| ty.to_string()).collect();
    Diagnostic::about(Code::InvalidOperation, format_args!("{name}({})", args.join(", ")), why)
}

macro_rules! into_op {
    ($($family:ident: $wrap:expr,)*) => {$(
        impl From<$family> for Op {
            fn from(op: $family) -> Self {
                $wrap(op)
            }
        }
    )*};
}

into_op! {
    Unary: |op| Op::Elementwise(Elementwise::Unary(op)),
    Binary: |op| Op::Elementwise(Elementwise::Binary(op)),
    Elementwise: Op::Elementwise,
    Movement: Op::Movement,
    Reduce: Op::Reduce,
    Pool: Op::Pool,
    Dot: Op::Dot,
    Conv: Op::Conv,
    Gather: Op::Gather,
}
