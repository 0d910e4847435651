//! Collections of arrays, as transformed functions take and return them: JAX's pytrees.

mod containers;
mod outline;

pub(crate) use outline::Outline;

use crate::array::{Nodes, Recording, evaluate, placement};
use crate::{Array, Device, Result};
use std::fmt::{Debug, Display, Write};
use std::panic::Location;

/// An array, or tuples, Rust arrays, vectors, options, boxes and maps of them to any depth.
/// [`tree!`](crate::tree!) makes a struct one.
pub trait Tree: Sized {
    /// A copy in which each part has gone through `walker`, always in the same order.
    fn walk(&self, walker: &mut Walker) -> Self;
}

/// What goes through the parts of a [`Tree`].
pub struct Walker<'a> {
    /// The names that lead to the current part, joined by dots.
    path: String,
    /// The role of the current part.
    role: Role,
    on_array: &'a mut dyn FnMut(&str, Role, &Array) -> Array,
    on_setting: &'a mut dyn FnMut(&str, &dyn Debug),
}

/// What optimisers and checkpoints must know of an array, besides its path and its type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// The weight of a layer, as `[spatial.., inputs, outputs]`. PyTorch has another order of axes.
    OutputsLast,
    /// The same of a transposed convolution, for which PyTorch has a third order.
    Transposed {
        groups: usize,
    },
    /// A running statistic, which stands among the weights and is not one.
    Statistic,
    /// State that a checkpoint may lack, and that then starts from zeros.
    Optional,
}

/// An array of a tree.
pub(crate) struct Leaf {
    pub path: String,
    pub role: Role,
    pub array: Array,
}

impl<'a> Walker<'a> {
    fn new(
        on_array: &'a mut dyn FnMut(&str, Role, &Array) -> Array,
        on_setting: &'a mut dyn FnMut(&str, &dyn Debug),
    ) -> Self {
        Self { path: String::new(), role: Role::Plain, on_array, on_setting }
    }

    /// Walks an array that has a special role.
    pub(crate) fn array_in_role(&mut self, name: &str, role: Role, array: &Array) -> Array {
        self.role = role;
        let result = self.field(name, array);
        self.role = Role::Plain;
        result
    }

    /// Walks a part that holds arrays.
    pub fn field<T: Tree>(&mut self, name: impl Display, tree: &T) -> T {
        self.within(name, |walker| tree.walk(walker))
    }

    /// Copies a part that holds none. [`jit`](crate::jit) compiles again for one that prints
    /// differently.
    pub fn setting<T: Clone + Debug>(&mut self, name: impl Display, value: &T) -> T {
        self.within(name, |walker| (walker.on_setting)(&walker.path, value));
        value.clone()
    }

    fn within<T>(&mut self, name: impl Display, f: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.path.len();
        // Writing to a string fails only if the name's own `Display` does.
        let _ = write!(self.path, "{}{name}", if length > 0 { "." } else { "" });
        let result = f(self);
        self.path.truncate(length);
        result
    }
}

/// Makes a struct a [`Tree`]. Its fields that are trees come first, and after a semicolon any others,
/// which must be `Clone` and `Debug`.
///
/// ```
/// use minxla::{Array, grad, tree};
///
/// struct Line { slope: Array, offset: Array, name: &'static str }
/// tree!(Line { slope, offset; name });
///
/// let line = Line { slope: Array::from(2f32), offset: Array::from(1f32), name: "first" };
/// let gradient = grad(|line: &Line| (&line.slope * 3.0 + &line.offset).square())(&line);
/// assert_eq!(gradient.slope.item::<f32>()?, 42.0);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[macro_export]
macro_rules! tree {
    ($name:ident $(<$($generic:ident),+>)? { $($field:ident),* $(,)? $(; $($setting:ident),* $(,)?)? }) => {
        impl $(<$($generic: $crate::Tree),+>)? $crate::Tree for $name $(<$($generic),+>)? {
            fn walk(&self, walker: &mut $crate::tree::Walker) -> Self {
                Self {
                    $($field: walker.field(stringify!($field).trim_start_matches("r#"), &self.$field),)*
                    $($($setting: walker.setting(stringify!($setting), &self.$setting),)*)?
                }
            }
        }
    };
}

/// The same tree with `f` of each array's path, such as `layers.0.bias`, and the array.
pub fn map_with_path<T: Tree>(tree: &T, mut f: impl FnMut(&str, &Array) -> Array) -> T {
    tree.walk(&mut Walker::new(&mut |path, _, array| f(path, array), &mut |_, _| ()))
}

/// The same tree with `f` of each array.
pub fn map<T: Tree>(tree: &T, mut f: impl FnMut(&Array) -> Array) -> T {
    map_with_path(tree, |_, array| f(array))
}

/// The tree of `f` of each two arrays that stand at the same path in `a` and `b`. It has the
/// settings of `a`, and those of `b` may differ.
///
/// ```
/// # use minxla::{Array, grad, tree};
/// let weights = vec![Array::from(1f32), Array::from(2f32)];
/// let gradients = grad(|w: &Vec<Array>| &w[0] * &w[1])(&weights);
/// let next = tree::zip_map(&weights, &gradients, |w, g| w - 0.5 * g);
/// assert_eq!(next[1].item::<f32>()?, 1.5);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn zip_map<T: Tree>(a: &T, b: &T, mut f: impl FnMut(&Array, &Array) -> Array) -> T {
    let mut others = arrays(b).into_iter();
    match Outline::of(a).require_paths(Outline::of(b), "zip_map: the trees differ") {
        Ok(()) => map(a, |own| f(own, &others.next().unwrap_or_else(|| own.clone()))),
        Err(error) => rebuild(a, Err(error), Location::caller()),
    }
}

/// Its arrays in order.
pub fn arrays(tree: &impl Tree) -> Vec<Array> {
    let mut arrays = Vec::new();
    map(tree, |array| {
        arrays.push(array.clone());
        array.clone()
    });
    arrays
}

/// Its arrays in order, with their paths and roles.
pub(crate) fn leaves(tree: &impl Tree) -> Vec<Leaf> {
    let mut leaves = Vec::new();
    let mut collect = |path: &str, role, array: &Array| {
        leaves.push(Leaf { path: path.into(), role, array: array.clone() });
        array.clone()
    };
    tree.walk(&mut Walker::new(&mut collect, &mut |_, _| ()));
    leaves
}

/// The same tree with each array [tied](Array::to_device) to `device`.
pub fn to_device<T: Tree>(tree: &T, device: &Device) -> T {
    map(tree, |array| array.to_device(device))
}

/// Computes all its arrays together, so that they share their work, and waits for them. Those that
/// are tied to a device are then in its memory. Within a transformed function it does nothing.
pub fn eval(tree: &impl Tree) -> Result<()> {
    let mut nodes = nodes(tree)?;
    nodes.retain(|node| node.traced || node.is_pending() || node.device.is_some());
    if nodes.is_empty() || Recording::defers(&[]) {
        return Ok(());
    }
    let (device, _) = placement(&nodes, None)?;
    evaluate(&nodes, &device)?;
    nodes.iter().try_for_each(|node| node.buffer(&device).map(drop))?;
    device.synchronize()
}

/// The nodes of `tree` in order, or the first error in it.
pub(crate) fn nodes(tree: &impl Tree) -> Result<Nodes> {
    arrays(tree).iter().map(|array| array.node().cloned()).collect()
}

/// A tree like `template` that holds `nodes`, or their error throughout.
pub(crate) fn rebuild<T: Tree>(template: &T, nodes: Result<Nodes>, caller: &Location) -> T {
    let mut nodes = nodes.map(Vec::into_iter);
    map(template, |own| {
        let next = nodes.as_mut().map(Iterator::next).map_err(|error| error.clone());
        next.transpose().map_or_else(|| own.clone(), |node| Array::at(caller, node))
    })
}

/// A copy, for trees that are not `Clone`.
pub(crate) fn copy<T: Tree>(tree: &T) -> T {
    map(tree, Array::clone)
}
