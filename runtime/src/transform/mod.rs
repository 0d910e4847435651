//! Transformations of functions.
//!
//! Each calls the function on fresh placeholders, and takes what it made as a graph. Older arrays
//! that the function used become further parameters of that graph. To an inner transform the
//! placeholders of an outer one are just such arrays, which is all that nesting needs.

mod calls;
mod control;
mod derivatives;
mod function;
mod jit;
mod kernel;
mod pmap;

pub use calls::{checkpoint, custom_vjp};
pub use control::{cond, scan, while_loop};
pub use derivatives::{grad, jvp, stop_gradient, value_and_grad, vjp};
pub(crate) use function::Function;
pub use jit::{jit, jit_mut};
pub use kernel::PtxKernel;
pub use pmap::{Axis, pmap};

use crate::array::{Flattened, Node, Nodes, Recording, State, evaluate, placement, replay};
use crate::tree::{self, Tree, nodes, rebuild};
use crate::{Array, Result};
use minxla_compiler::ops::invalid;
use minxla_compiler::{Graph, Type, batching};
use std::panic::Location;
use std::sync::Arc;

/// What `f` returns on placeholders for `args`, and that as a graph.
pub(crate) fn trace<A: Tree, R: Tree>(f: impl FnOnce(&A) -> R, args: &A) -> (R, Result<Flattened>) {
    let recording = Recording::start();
    let placeholders =
        tree::map(args, |arg| Array::new(arg.node().map(|node| placeholder(node.ty.clone()))));
    let result = f(&placeholders);
    let graph = nodes(&placeholders)
        .and_then(|parameters| Flattened::new(&nodes(&result)?, &parameters, recording.first));
    (result, graph)
}

fn placeholder(ty: Type) -> Arc<Node> {
    Node::new(ty, None, State::Placeholder)
}

impl Flattened {
    /// `graph`, which is a transformation of this one's, on `before`, the leaves and `after`. Several
    /// results are started together, or reading each would repeat the work that they share.
    fn apply(&self, graph: &Graph, before: &[Arc<Node>], after: &[Arc<Node>]) -> Result<Nodes> {
        let results = replay(graph, &[before, &self.leaves, after].concat(), self.device.as_ref())?;
        if results.len() > 1 && !Recording::defers(&results) {
            evaluate(&results, &placement(&results, None)?.0)?;
        }
        Ok(results)
    }
}

/// A tree with the type of a row of each array of `stacks`, and how many rows each has.
fn rows<T: Tree>(name: &str, stacks: &T, caller: &Location) -> (T, Result<usize>) {
    let count = nodes(stacks).and_then(|nodes| {
        let types = Vec::from_iter(nodes.iter().map(|node| &node.ty));
        let count = types.first().and_then(|ty| ty.shape.first());
        let count = count.filter(|&count| types.iter().all(|ty| ty.shape.first() == Some(count)));
        count.copied().ok_or_else(|| {
            invalid(name, &types, "it needs arrays whose first axes have one length")
        })
    });
    let row = |stack: &Array| {
        let node = count.clone().and_then(|_| stack.node());
        Array::at(
            caller,
            node.map(|node| placeholder(Type::new(node.ty.dtype, &node.ty.shape[1..]))),
        )
    };
    (tree::map(stacks, row), count)
}

/// The function that applies `f` to each row of its arrays at once, and stacks the results. Arrays
/// that `f` captures are the same for every row. For another axis, use [`Array::move_axis`].
///
/// ```
/// # use minxla::{Array, grad, vmap};
/// let weight = Array::from(3f32);
/// let slopes = vmap(grad(|x: &Array| x.square() * &weight));
/// assert_eq!(slopes(&Array::from_slice([2], &[1f32, 2.0])).to_vec::<f32>()?, [6.0, 12.0]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn vmap<A: Tree, R: Tree>(f: impl Fn(&A) -> R) -> impl Fn(&A) -> R {
    let caller = Location::caller();
    move |args| {
        let (rows, count) = rows("vmap", args, caller);
        let (template, function) = trace(&f, &rows);
        let results = count.and_then(|count| {
            let (function, args) = (function?, nodes(args)?);
            function.apply(&batching::vmap(&function.graph, args.len(), count)?, &args, &[])
        });
        rebuild(&template, results, caller)
    }
}
