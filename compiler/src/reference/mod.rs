//! Evaluates a graph in the plainest way, to say what every back end should compute.
//!
//! It shares no index arithmetic with the kernels. Sums of floats are kept in f64, so it is a
//! little more exact than they are. It takes complex numbers as the pairs that kernels get.

mod compound;
mod indexing;
pub(crate) mod scalar;
mod sums;

use crate::legalise::without_complex;
use crate::ops::{Movement, Op, Padding};
use crate::{Graph, Literal, Node, Scalar, Type};
use minxla_toolchain::{Code, Diagnostic, Result};
use ndarray::{ArrayD, Axis, Dimension, IxDyn, Slice};
use std::rc::Rc;

type Tensor = ArrayD<Scalar>;

/// The outputs of `graph` on `inputs`.
pub fn evaluate(graph: &Graph, inputs: &[Literal]) -> Result<Vec<Literal>> {
    graph.check_inputs(inputs.iter().map(Literal::ty))?;
    if graph.contains(&|node| node.op.host_call().is_some() || node.op.collective().is_some()) {
        let message = "the reference evaluator has no host to call, and no other device";
        return Err(Diagnostic::new(Code::ProgramUnsupported, message));
    }
    let real = without_complex(graph)?;
    let input = |(input, ty): (&Literal, &Type)| Rc::new(tensor(&input.reinterpreted(ty.clone())));
    let outputs = run(&real, &Vec::from_iter(inputs.iter().zip(real.parameters()).map(input)));
    let literal = |(ty, tensor): (&Type, Rc<Tensor>)| {
        Literal::from_scalars(ty.clone(), tensor.iter().copied())
    };
    Ok(graph.results().zip(outputs).map(literal).collect())
}

fn run(graph: &Graph, inputs: &[Rc<Tensor>]) -> Vec<Rc<Tensor>> {
    let mut latest = Vec::new();
    graph.interpret(inputs, |value, node, args| match &node.op {
        Op::Compound(op, position) => {
            if !graph.follows_sibling(value) {
                latest = compound::apply(op, args, &node.ty.shape);
            }
            latest[*position].clone()
        }
        _ => Rc::new(apply(node, &args.iter().map(Rc::as_ref).collect::<Vec<_>>())),
    })
}

/// A scalar `body` on `elements`.
pub(crate) fn call(body: &Graph, elements: &[Scalar]) -> Vec<Scalar> {
    body.interpret(elements, |_, node, args| match node.op {
        Op::Elementwise(op) => scalar::apply(op, |arg| args[arg]),
        _ => node.op.scalar().unwrap_or_else(|| args[0]),
    })
}

fn tensor(literal: &Literal) -> Tensor {
    reshaped(literal.scalars().collect(), &literal.ty().shape)
}

fn reshaped(elements: Vec<Scalar>, shape: &[usize]) -> Tensor {
    let mut positions = 0..;
    Tensor::from_shape_simple_fn(shape, || elements[positions.next().unwrap_or(0)])
}

fn apply(node: &Node, args: &[&Tensor]) -> Tensor {
    let (dtype, shape) = (node.ty.dtype, &node.ty.shape[..]);
    match &node.op {
        Op::Parameter(_) | Op::Compound(..) => Tensor::from_elem(shape, Scalar::from_int(dtype, 0)),
        Op::Constant(literal) => tensor(literal),
        Op::Iota(_, axis) => {
            Tensor::from_shape_fn(shape, |at| Scalar::from_int(dtype, at[*axis] as i128))
        }
        Op::Elementwise(op) => {
            Tensor::from_shape_fn(shape, |at| scalar::apply(*op, |arg| args[arg][&at]))
        }
        Op::Movement(op) => movement(op, args, shape),
        Op::Gather(op) => indexing::gather(op, args[0], args[1], &node.ty),
        Op::Reduce(op) => sums::reduce(op, args[0], &node.ty),
        Op::Pool(op) => sums::pool(op, args[0], &node.ty),
        Op::Dot(op) => sums::dot(op, args[0], args[1], &node.ty),
        Op::Conv(op) => sums::conv(op, args[0], args[1], &node.ty),
    }
}

fn movement(op: &Movement, args: &[&Tensor], shape: &[usize]) -> Tensor {
    let x = args[0];
    match op {
        Movement::Broadcast { axes, .. } => Tensor::from_shape_fn(shape, |at| {
            let from: Vec<_> =
                axes.iter().zip(x.shape()).map(|(&axis, size)| at[axis] % size).collect();
            x[&from[..]]
        }),
        Movement::Reshape(_) => reshaped(x.iter().copied().collect(), shape),
        Movement::Transpose(order) => x.clone().permuted_axes(&order[..]),
        Movement::Slice(spans) => {
            let slice = |axis: usize| {
                Slice::from(spans[axis].start..spans[axis].end()).step_by(spans[axis].step as isize)
            };
            x.slice_each_axis(|it| slice(it.axis.index())).to_owned()
        }
        Movement::Reverse(axes) => {
            let mut reversed = x.clone();
            axes.iter().for_each(|&axis| reversed.invert_axis(Axis(axis)));
            reversed
        }
        Movement::Pad(padding) => padded(x, padding, args[1][IxDyn(&[])]),
        &Movement::Concatenate(axis) => Tensor::from_shape_fn(shape, |mut at| {
            let mut part = 0;
            while at[axis] >= args[part].shape()[axis] {
                at[axis] -= args[part].shape()[axis];
                part += 1;
            }
            args[part][at]
        }),
    }
}

fn padded(x: &Tensor, padding: &[Padding], value: Scalar) -> Tensor {
    let shape: Vec<_> =
        padding.iter().zip(x.shape()).map(|(it, &size)| it.apply(size).unwrap_or(0)).collect();
    let mut result = Tensor::from_elem(shape, value);
    for (at, &element) in x.indexed_iter() {
        let places =
            at.slice().iter().zip(padding).map(|(&i, it)| it.low + (i * (it.interior + 1)) as i64);
        let places: Option<Vec<_>> = places.map(|place| usize::try_from(place).ok()).collect();
        if let Some(slot) = places.and_then(|places| result.get_mut(&places[..])) {
            *slot = element;
        }
    }
    result
}
