//! Complex numbers as a real and an imaginary part, which in memory are a last axis of length 2.

use super::{Lowering, Parts};
use crate::composite::complex::Complex;
use crate::ops::{
    Binary, ComplexOp, Compound, Elementwise, Fold, Op, Pool, Reduce, Relation, Unary,
};
use crate::{DType, Literal, Node, Term, Trace, Type};

pub(super) struct Splitting;

impl Lowering for Splitting {
    fn removes(&self, dtype: DType) -> bool {
        dtype.is_complex()
    }

    fn parts(&self, dtype: DType) -> Vec<DType> {
        vec![dtype.real(); 2]
    }

    fn packed(&self, ty: &Type) -> Type {
        Type::new(ty.dtype.real(), [&ty.shape[..], &[2]].concat())
    }

    fn pack<'t>(&self, parts: &[Term<'t>], _: DType) -> Term<'t> {
        let shape = parts[0].ty().shape;
        let [real, imaginary] = [0, 1].map(|at| parts[at].reshape(&[&shape[..], &[1]].concat()));
        real.followed_by(imaginary, shape.len())
    }

    fn unpack<'t>(&self, packed: Term<'t>, ty: &Type) -> Parts<'t> {
        (0..2).map(|at| packed.narrow(ty.rank(), at, 1).reshape(&ty.shape)).collect()
    }

    fn apply<'t>(
        &self,
        trace: &'t Trace,
        node: &Node,
        args: &[Parts<'t>],
        _: &[DType],
    ) -> Parts<'t> {
        let Node { op, ty, .. } = node;
        let real_type = Type::new(ty.dtype.real(), &ty.shape[..]);
        match op {
            Op::Constant(literal) => {
                let part = |at: usize| literal.real_scalars().skip(at).step_by(2);
                let literals = (0..2).map(|at| Literal::from_scalars(real_type.clone(), part(at)));
                literals.map(|literal| trace.apply(Op::Constant(literal), &[])).collect()
            }
            Op::Iota(_, axis) => {
                vec![trace.apply(Op::Iota(real_type.clone(), *axis), &[]), trace.zeros(&real_type)]
            }
            &Op::Elementwise(op) => elementwise(op, args, ty.dtype),
            Op::Reduce(Reduce { combiner, .. }) | Op::Pool(Pool { combiner, .. })
                if *combiner != Binary::Add =>
            {
                fold(op, *combiner, &args[0])
            }
            Op::Movement(_) | Op::Gather(_) | Op::Reduce(_) | Op::Pool(_) => on_each_part(op, args),
            Op::Dot(_) | Op::Conv(_) => product(op, &args[0], &args[1]),
            Op::Parameter(_) | Op::Compound(..) => unreachable!("the legaliser does these itself"),
        }
    }
}

/// `op` on the real parts, and on the imaginary ones. An argument that is not complex goes to both.
fn on_each_part<'t>(op: &Op, args: &[Parts<'t>]) -> Parts<'t> {
    let part = |at: usize| Vec::from_iter(args.iter().map(|parts| parts[at % parts.len()]));
    (0..2).map(|at| args[0][0].trace().apply(op.clone(), &part(at))).collect()
}

fn number<'t>(parts: &[Term<'t>]) -> Complex<'t> {
    Complex { re: parts[0], im: parts[1] }
}

fn elementwise<'t>(op: Elementwise, args: &[Parts<'t>], result: DType) -> Parts<'t> {
    let x = &args[0];
    let complex = match op {
        Elementwise::Unary(Unary::Abs) => return vec![number(x).abs()],
        Elementwise::Unary(op) => number(x).apply(op),
        Elementwise::Binary(op) => number(x).with(op, number(&args[1])),
        Elementwise::Compare(relation) => return vec![number(x).is(relation, number(&args[1]))],
        Elementwise::Select => return on_each_part(&op.into(), args),
        Elementwise::Convert(DType::Bool) => {
            return vec![number(x).is(Relation::Ne, Complex::real(x[0].like(0.0)))];
        }
        Elementwise::Convert(to) if !to.is_complex() => return vec![x[0].convert(to)],
        Elementwise::Convert(_) => {
            let re = x[0].convert(result.real());
            Complex { re, im: x.get(1).map_or(re.like(0.0), |im| im.convert(result.real())) }
        }
        Elementwise::Bitcast(_) => number(x),
        Elementwise::Complex(ComplexOp::Real) => return vec![x[0]],
        Elementwise::Complex(ComplexOp::Imaginary) => return vec![x[1]],
        Elementwise::Complex(ComplexOp::Join) => return args.concat(),
        Elementwise::Fma => unreachable!("it takes only real floats"),
    };
    vec![complex.re, complex.im]
}

/// A reduction `op` whose combiner needs both parts at once.
fn fold<'t>(op: &Op, combiner: Binary, parts: &[Term<'t>]) -> Parts<'t> {
    let trace = parts[0].trace();
    let dtype = parts[0].dtype();
    let identity = combiner.identity(dtype.complex()).expect("a reduction has an identity");
    let body = trace.scalar_region(&[dtype; 4], |parts| {
        let Complex { re, im } = number(parts).with(combiner, number(&parts[2..]));
        vec![re, im]
    });
    let over = op.extent().expect("it is a reduction");
    let starts = identity.parts().map(|part| trace.scalar(part));
    trace.apply_all(Compound::Fold(Fold { over, body }), &[parts, &starts].concat())
}

/// A contraction as four real ones, or as two if one side is known to be real. The method with three
/// would lose accuracy in the imaginary part.
fn product<'t>(op: &Op, x: &[Term<'t>], y: &[Term<'t>]) -> Parts<'t> {
    let times = |left: usize, right: usize| x[left].with(op.clone(), y[right]);
    let is_real = |parts: &[Term]| parts[1].splat().is_some_and(|it| it.to_f64() == 0.0);
    if is_real(x) {
        vec![times(0, 0), times(0, 1)]
    } else if is_real(y) {
        vec![times(0, 0), times(1, 0)]
    } else {
        vec![times(0, 0) - times(1, 1), times(0, 1) + times(1, 0)]
    }
}
