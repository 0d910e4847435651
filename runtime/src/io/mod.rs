//! Arrays in files: trees as `.safetensors`, and single arrays as `.npy`.
//!
//! [`Checkpoint`] reads the models that others have trained. A file that is there already is replaced only by a whole new one.
//!
//! ```
//! use minxla::{io, nn, random};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("dense.safetensors");
//! io::save(&path, &nn::Dense::new(&random::key(0), 4, 2))?;
//! assert_eq!(io::load(&path)?["weight"].shape()?, [4, 2]);
//! let dense = io::restore(&path, &nn::Dense::new(&random::key(1), 4, 2))?;
//! # Ok::<(), minxla::Diagnostic>(())
//! ```

mod checkpoint;
mod pytorch;
mod shard;

pub use checkpoint::{Checkpoint, Layout};

use crate::formats::file::{self, Sniffed};
use crate::formats::{npy, safetensors};
use crate::tree::{self, Leaf, Role, Tree};
use crate::{Array, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::path::Path;

/// What the array at `path` in a tree is called in a file.
fn name(path: &str) -> &str {
    if path.is_empty() { "array" } else { path }
}

/// Writes each array of `tree` under its path, such as `layers.0.bias`. A lone array is `array`.
pub fn save(path: impl AsRef<Path>, tree: &impl Tree) -> Result<()> {
    let path = path.as_ref();
    tree::eval(tree)?;
    let mut arrays = BTreeMap::new();
    for leaf in tree::leaves(tree) {
        let name = name(&leaf.path);
        if name == "__metadata__" || arrays.contains_key(name) {
            return Err(file::unwritable(path, format!("the name `{name}` is taken")));
        }
        arrays.insert(name.to_string(), leaf.array.node()?.literal()?);
    }
    file::write_with(path, |file| safetensors::write(&Vec::from_iter(arrays), file))
}

/// All the arrays of a `.safetensors` file, by name. One of a type that minxla lacks holds an error.
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, Array>> {
    let path = path.as_ref();
    file::parsed(path, |mut file| {
        let header = safetensors::Header::read(&mut file)?;
        let mut arrays = BTreeMap::new();
        for name in header.names() {
            if let Err(why) = header.ty(&name) {
                arrays.insert(name, Array::new(Err(file::blame(path, why))));
            }
        }
        let known = header.read_arrays(file, |name| !arrays.contains_key(name))?;
        arrays.extend(known.into_iter().map(|(name, it)| (name, Array::from_literal(it))));
        Ok(arrays)
    })
}

/// A tree like `template` with the arrays that a `.safetensors` file has under its paths. Each must
/// have the template's shape and type, and is tied to the same device. The template is not computed,
/// and the file may hold other arrays too.
///
/// PyTorch orders the axes of a layer's weight differently, which the shape of a square
/// [`Dense`](crate::nn::Dense) does not show. So that is refused if the file's metadata says that
/// PyTorch wrote it. Read such a file with [`Checkpoint`].
pub fn restore<T: Tree>(path: impl AsRef<Path>, template: &T) -> Result<T> {
    let path = path.as_ref();
    let blame = |why| file::blame(path, why);
    let mut file = Sniffed::open(path)?.into_reader();
    let header = safetensors::Header::read(&mut file).map_err(blame)?;

    let leaves = tree::leaves(template);
    for leaf in &leaves {
        check_stored(path, &header, leaf)?;
    }
    let names = BTreeSet::from_iter(leaves.iter().map(|leaf| name(&leaf.path)));
    let stored = header.read_arrays(file, |name| names.contains(name)).map_err(blame)?;

    let mut nodes = Vec::new();
    for leaf in &leaves {
        let wanted = leaf.array.node()?;
        let mut array = match stored.get(name(&leaf.path)) {
            Some(literal) => Array::from_literal(literal.clone()),
            // Only an optional array can be missing.
            None => Array::zeros(&wanted.ty.shape, wanted.ty.dtype),
        };
        if let Some(device) = &wanted.device {
            array = array.to_device(device);
        }
        nodes.push(array.node()?.clone());
    }
    Ok(tree::rebuild(template, Ok(nodes), Location::caller()))
}

/// Checks that the file at `path`, which has `header`, can give `leaf` its values.
fn check_stored(path: &Path, header: &safetensors::Header, leaf: &Leaf) -> Result<()> {
    let name = name(&leaf.path);
    let wanted = &leaf.array.node()?.ty;
    if leaf.role == Role::Optional && !header.contains(name) {
        return Ok(());
    }
    let stored = header.ty(name).map_err(|why| file::blame(path, why))?;
    if leaf.role == Role::OutputsLast
        && let Some(order) = pytorch::transposition(&stored.shape, &wanted.shape)
        // Where the shape fits as it is, only the file's own word tells the two orders apart.
        && (stored.shape != wanted.shape || header.is_from_pytorch())
    {
        let why = format!("`{name}` is {stored}, which may be in PyTorch's order of axes");
        let fix = format!(
            "read the file with `io::Checkpoint`, which applies `transpose({order:?})` to a weight of \
             PyTorch's Linear or ConvNd; the Conv1D of GPT-2 needs none"
        );
        return Err(file::invalid(path, why)
            .with_evidence(format!(
                "that has the outputs first; the layer takes {wanted}, with them last"
            ))
            .with_fix(fix));
    }
    if matches!(leaf.role, Role::Transposed { .. }) && header.is_from_pytorch() {
        let why = format!("`{name}` is {stored}, which may be in PyTorch's order of axes");
        return Err(file::invalid(path, why).with_fix("read the file with `io::Checkpoint`"));
    }
    if stored != *wanted {
        return Err(file::invalid(path, format!("`{name}` is {stored}, not {wanted}")));
    }
    Ok(())
}

/// Writes a `.npy` file. As JAX does, it stores `bf16` as two bytes of no type. It refuses the types
/// of 8-bit floats and narrower, which the format cannot tell apart.
pub fn save_npy(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    let dtype = array.dtype()?;
    if dtype.is_narrow() {
        let why = format!("a .npy file cannot say that it holds {dtype}");
        return Err(file::unwritable(path.as_ref(), why).with_fix("use `io::save`, or `astype`"));
    }
    let array = array.node()?.literal()?;
    file::write_with(path.as_ref(), |file| npy::write(&array, file))
}

/// Reads a `.npy` file, in either order of axes and of bytes.
pub fn load_npy(path: impl AsRef<Path>) -> Result<Array> {
    file::parsed(path.as_ref(), npy::read).map(Array::from_literal)
}
