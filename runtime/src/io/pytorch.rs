//! How PyTorch stores the weight of a layer.
//!
//! Our layers have PyTorch's names, but not its order of axes:
//!
//! | | minxla | PyTorch |
//! |---|---|---|
//! | Dense | `[inputs, outputs]` | `[outputs, inputs]` |
//! | Convolution | `[spatial.., inputs, outputs]` | `[outputs, inputs, spatial..]` |
//! | Transposed convolution | The same | `[inputs, outputs of a group, spatial..]` |
//!
//! A file from PyTorch cannot simply be transposed, since it does not name the class of a layer, and
//! some, such as the `Conv1D` of GPT-2 in `transformers`, store ours.

use crate::{Array, Conv};

/// Our form of the `weight` of PyTorch's layer, which is a `Linear` or a convolution with these `options`.
#[track_caller]
pub(super) fn outputs_last(weight: &Array, options: &Conv) -> Array {
    weight.map("transpose", |mut x| {
        let shape = x.ty().shape;
        let [first, second, ref spatial @ ..] = shape[..] else {
            return Err("the weight of a layer has at least two axes".into());
        };
        if options.is_transposed {
            let groups = options.groups.max(1);
            let grouped = x.reshape(&[&[groups, first / groups, second], spatial].concat());
            x = grouped
                .move_axis(2, 1)
                .reshape(&[&[groups * second, first / groups], spatial].concat());
        }
        Ok(x.transpose(&order(shape.len())))
    })
}

fn order(rank: usize) -> Vec<usize> {
    (2..rank).chain([1, 0]).collect()
}

/// If a weight of shape `stored` can be PyTorch's form of one of shape `wanted`, the transposition
/// that would turn it into that. There is none if it would change nothing.
pub(super) fn transposition(stored: &[usize], wanted: &[usize]) -> Option<Vec<usize>> {
    if stored.len() < 2 {
        return None;
    }
    let order = order(stored.len());
    let fits = order.iter().map(|&axis| &stored[axis]).eq(wanted);
    let moves_elements = !order.iter().filter(|&&axis| stored[axis] > 1).is_sorted();
    (fits && (moves_elements || stored != wanted)).then_some(order)
}
