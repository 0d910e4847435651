//! Constant folding, algebraic simplification and common subexpression elimination (CSE).
//!
//! It is one forward walk, so each rule sees arguments that are already simplified. No rule changes
//! a bit of any result: `x + 0.0` stays, since it turns -0 into +0.
//!
//! It also eliminates empty arrays. Afterwards only control flow has one, so no kernel has to.

use crate::ops::{Binary, Compound, Elementwise, Movement, Op, Padding, Pool, Reduce, Span, Unary};
use crate::reference::scalar;
use crate::{Graph, Term, Trace, Type};
use minxla_toolchain::Result;

pub(crate) fn simplify(graph: &Graph) -> Result<Graph> {
    let use_counts = graph.users();
    graph.rewrite(|trace, value, args| {
        trace.enable_cse();
        let node = &graph[value];
        if let Some(term) = eliminate_empty_arrays(trace, &node.op, args, &node.ty) {
            return term;
        }
        // If the product had another user, it would be computed twice.
        if let Op::Movement(Movement::Transpose(order)) = &node.op
            && use_counts[node.args[0].index()] == 1
            && let Some(term) = fold_transpose_into_dot(args[0], order)
        {
            return term;
        }
        simplify_op(&node.op, args, &node.ty).unwrap_or_else(|| trace.apply(node.op.clone(), args))
    })
}

/// Something simpler than `op(args)`, which is a `ty`.
fn simplify_op<'t>(op: &Op, args: &[Term<'t>], ty: &Type) -> Option<Term<'t>> {
    match op {
        &Op::Elementwise(op) => {
            fold_constants(op, args, ty).or_else(|| apply_identities(op, args, ty))
        }
        Op::Movement(Movement::Pad(padding)) => {
            padding.iter().all(|&it| it == Padding::default()).then_some(args[0])
        }
        &Op::Movement(Movement::Concatenate(axis)) if args.len() > 1 => {
            rejoin_slices(args, axis, ty)
        }
        Op::Movement(movement) => {
            (args.len() == 1).then(|| simplify_view(movement.clone(), args[0], ty))
        }
        // A reduction over axes of length 1 combines nothing.
        Op::Reduce(_) => (args[0].ty().len() == ty.len())
            .then(|| simplify_view(Movement::Reshape(ty.shape.clone()), args[0], ty)),
        Op::Parameter(_)
        | Op::Constant(_)
        | Op::Iota(..)
        | Op::Pool(_)
        | Op::Dot(_)
        | Op::Conv(_)
        | Op::Gather(_)
        | Op::Compound(..) => None,
    }
}

/// What replaces `op(args)`, if its result or one of its arguments is empty.
fn eliminate_empty_arrays<'t>(
    trace: &'t Trace,
    op: &Op,
    args: &[Term<'t>],
    ty: &Type,
) -> Option<Term<'t>> {
    let is_empty = |term: &Term| term.ty().is_empty();
    if ty.is_empty() {
        return Some(trace.zeros(ty));
    }
    if !args.iter().any(is_empty) {
        return None;
    }
    match op {
        Op::Movement(Movement::Concatenate(_)) => {
            let non_empty = Vec::from_iter(args.iter().copied().filter(|arg| !is_empty(arg)));
            Some(trace.apply(op.clone(), &non_empty))
        }
        Op::Movement(Movement::Pad(_)) => Some(args[1].broadcast(&ty.shape, &[])),
        Op::Reduce(Reduce { combiner, .. }) | Op::Pool(Pool { combiner, .. }) => {
            Some(trace.full(combiner.identity(ty.dtype)?, &ty.shape))
        }
        Op::Dot(_) | Op::Conv(_) => Some(trace.zeros(ty)),
        // If only the indices are empty, each has no components, and so none is ever read.
        Op::Gather(_) => is_empty(&args[0]).then(|| trace.zeros(ty)),
        Op::Compound(compound, position) => match &**compound {
            Compound::Fold(_) => {
                let identities = &args[args.len() / 2..];
                Some(identities[*position].broadcast(&ty.shape, &[]))
            }
            Compound::Scatter(scatter) => {
                let (operands, _, updates) = scatter.split(args);
                is_empty(&updates[0]).then_some(operands[*position])
            }
            Compound::Sort { .. }
            | Compound::While { .. }
            | Compound::Case(_)
            | Compound::Call(_) => None,
        },
        // With an empty argument, each of these has an empty result.
        Op::Parameter(_)
        | Op::Constant(_)
        | Op::Iota(..)
        | Op::Elementwise(_)
        | Op::Movement(_) => None,
    }
}

/// Constant folding, of splats only, so that it never makes a large literal.
fn fold_constants<'t>(op: Elementwise, args: &[Term<'t>], ty: &Type) -> Option<Term<'t>> {
    if !is_same_on_every_device(op) {
        return None;
    }
    let constants = args.iter().map(|arg| arg.splat()).collect::<Option<Vec<_>>>()?;
    let result = scalar::apply(op, |position| constants[position]);
    Some(args[0].trace().full(result, &ty.shape))
}

/// Whether `op` is exact or correctly rounded. If not, the host would fold it to other bits than a
/// device computes.
fn is_same_on_every_device(op: Elementwise) -> bool {
    use {Binary::*, Unary::*};
    match op {
        Elementwise::Unary(Rsqrt | Exp | Expm1 | Log | Log1p | Tanh | Sin | Cos | Tan)
        | Elementwise::Binary(Pow | Atan2) => false,
        Elementwise::Unary(Neg | Abs | Sign | Floor | Ceil | Round | Sqrt)
        | Elementwise::Unary(Not | CountOnes | LeadingZeros)
        | Elementwise::Binary(Add | Sub | Mul | Div | Rem | Max | Min | And | Or | Xor)
        | Elementwise::Binary(ShiftLeft | ShiftRightLogical | ShiftRightArithmetic)
        | Elementwise::Compare(_)
        | Elementwise::Select
        | Elementwise::Fma
        | Elementwise::Convert(_)
        | Elementwise::Bitcast(_) => true,
        Elementwise::Complex(_) => false,
    }
}

/// The argument that `op` returns unchanged, if there is one.
fn apply_identities<'t>(op: Elementwise, args: &[Term<'t>], ty: &Type) -> Option<Term<'t>> {
    match op {
        Elementwise::Convert(_) | Elementwise::Bitcast(_) => {
            (args[0].dtype() == ty.dtype).then_some(args[0])
        }
        Elementwise::Select if args[1].value() == args[2].value() => Some(args[1]),
        Elementwise::Select => Some(if args[0].splat()?.bits() != 0 { args[1] } else { args[2] }),
        Elementwise::Binary(Binary::Add) if ty.dtype.is_float() => None,
        Elementwise::Binary(op) => {
            // An operation that has an identity is commutative.
            let identity = Some(op.identity(ty.dtype)?);
            if args[1].splat() == identity {
                Some(args[0])
            } else {
                (args[0].splat() == identity).then_some(args[1])
            }
        }
        Elementwise::Unary(_)
        | Elementwise::Compare(_)
        | Elementwise::Fma
        | Elementwise::Complex(_) => None,
    }
}

/// The array that `parts` are all the slices of, in order along `axis`. So a complex array that is
/// taken apart and put together again is not copied.
fn rejoin_slices<'t>(parts: &[Term<'t>], axis: usize, ty: &Type) -> Option<Term<'t>> {
    let whole = *parts[0].node().args.first()?;
    let mut start = 0;
    for part in parts {
        let node = part.node();
        let Op::Movement(Movement::Slice(spans)) = &node.op else { return None };
        if node.args[0] != whole || spans[axis] != Span::new(start, spans[axis].count) {
            return None;
        }
        start += spans[axis].count;
    }
    Some(parts[0].trace().term(whole)).filter(|whole| whole.ty() == *ty)
}

/// `(A·B)ᵀ = Bᵀ·Aᵀ`. An epilogue can be fused with the second form, which ends in the product.
fn fold_transpose_into_dot<'t>(product: Term<'t>, order: &[usize]) -> Option<Term<'t>> {
    let node = product.node();
    let Op::Dot(mut dot) = node.op else { return None };
    let lhs = product.trace().term(node.args[0]);
    let rhs = product.trace().term(node.args[1]);

    // The axes of a product are the batch, then the free ones of `lhs`, then those of `rhs`.
    let lhs_start = dot.batch[0].len();
    let rhs_start = lhs_start + dot.free(0, &lhs.ty()).len();
    let swapped = (0..lhs_start).chain(rhs_start..order.len()).chain(lhs_start..rhs_start);
    if order.is_sorted() || !order.iter().copied().eq(swapped) {
        return None;
    }
    dot.batch.reverse();
    dot.contracting.reverse();
    Some(rhs.with(dot, lhs))
}

/// The canonical form of `view(x)`, which is a `ty`: as few and as plain movements as can be.
fn simplify_view<'t>(view: Movement, x: Term<'t>, ty: &Type) -> Term<'t> {
    if let Some(scalar) = x.splat() {
        return x.trace().full(scalar, &ty.shape);
    }
    if !is_reshape(&view, &x.ty(), ty) {
        return compose_with_producer(&view, x, ty).unwrap_or_else(|| x.apply(view));
    }
    let producer = x.node();
    if producer.ty == *ty {
        x
    } else if let Op::Movement(Movement::Reshape(_)) = producer.op {
        simplify_view(Movement::Reshape(ty.shape.clone()), x.trace().term(producer.args[0]), ty)
    } else {
        x.reshape(&ty.shape)
    }
}

/// Whether `view` keeps all the elements of its argument, and in their row-major order.
fn is_reshape(view: &Movement, from: &Type, to: &Type) -> bool {
    match view {
        Movement::Transpose(order) => {
            order.iter().filter(|&&axis| from.shape[axis] != 1).is_sorted()
        }
        Movement::Reverse(axes) => axes.iter().all(|&axis| from.shape[axis] == 1),
        Movement::Reshape(_)
        | Movement::Broadcast { .. }
        | Movement::Slice(_)
        | Movement::Concatenate(_) => from.len() == to.len(),
        Movement::Pad(_) => false,
    }
}

/// `view(x)` as one operation, if it merges with the one that produces `x`.
fn compose_with_producer<'t>(view: &Movement, x: Term<'t>, ty: &Type) -> Option<Term<'t>> {
    let producer = x.node();
    let source = || x.trace().term(producer.args[0]);
    Some(match (view, &producer.op) {
        (Movement::Slice(spans), &Op::Movement(Movement::Concatenate(axis))) => {
            let mut spans = spans.clone();
            for part in producer.args.iter().map(|&arg| x.trace().term(arg)) {
                let size = part.ty().shape[axis];
                if spans[axis].end() <= size {
                    return Some(simplify_view(Movement::Slice(spans), part, ty));
                }
                spans[axis].start = spans[axis].start.checked_sub(size)?;
            }
            return None;
        }
        (Movement::Slice(spans), Op::Constant(literal)) if ty.len() == 1 => {
            let mut position = 0;
            for (span, size) in spans.iter().zip(&producer.ty.shape) {
                position = position * size + span.start;
            }
            x.trace().full(literal.scalars().nth(position)?, &ty.shape)
        }
        (Movement::Reverse(outer), Op::Movement(Movement::Reverse(inner))) => {
            let once = (0..ty.rank()).filter(|axis| outer.contains(axis) != inner.contains(axis));
            simplify_view(Movement::Reverse(once.collect()), source(), ty)
        }
        (Movement::Transpose(outer), Op::Movement(Movement::Transpose(inner))) => {
            let order = outer.iter().map(|&axis| inner[axis]).collect();
            simplify_view(Movement::Transpose(order), source(), ty)
        }
        (
            Movement::Broadcast { shape, axes: outer },
            Op::Movement(Movement::Broadcast { axes: inner, .. }),
        ) => {
            let axes = Vec::from_iter(inner.iter().map(|&axis| outer[axis]));
            source().broadcast(shape, &axes)
        }
        _ => return None,
    })
}
