//! Reads and writes the user's files.

mod npz;

pub use minxla::tooling::files::{invalid, make_folder, read_source, read_text, write};

use minxla::Result;
use minxla::tooling::files::{
    NPY_MAGIC, parsed, read_npy, read_safetensors, unwritable, write_npy, write_safetensors,
    write_with,
};
use minxla_compiler::Literal;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

/// How many elements of each array are shown.
const SHOWN: usize = 6;

/// Arrays by name, each with the file that it came from.
pub type Arrays = BTreeMap<String, (PathBuf, Literal)>;

/// The arrays of several files, of which no two may share a name. The format is told by the content.
/// A .npy file has no name for its array, and gets what `name` makes of its position among those.
pub fn read_all_arrays(paths: &[PathBuf], name: impl Fn(usize, &Path) -> String) -> Result<Arrays> {
    let (mut arrays, mut unnamed) = (Arrays::new(), 0..);
    for path in paths {
        let own = parsed(path, |file| {
            let mut start = Vec::new();
            (&file).take(NPY_MAGIC.len() as u64).read_to_end(&mut start)?;
            let whole = start.chain(file);
            match &start[..] {
                NPY_MAGIC => Ok(vec![(name(unnamed.next().unwrap_or(0), path), read_npy(whole)?)]),
                [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => npz::read(whole),
                _ => read_safetensors(whole).map_err(|why| match why.is::<std::io::Error>() {
                    true => why,
                    false => {
                        why.to_string().replace(".safetensors", ".safetensors, .npy or .npz").into()
                    }
                }),
            }
        });
        for (name, array) in own? {
            if arrays.insert(name.clone(), (path.clone(), array)).is_some() {
                return Err(invalid(path, format!("an earlier input holds `{name}` too")));
            }
        }
    }
    Ok(arrays)
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

/// Checks, before any work is done, that `output` can hold `count` arrays.
pub fn check_output(output: Option<&Path>, count: usize) -> Result<()> {
    match output.filter(|path| has_extension(path, "npy") && count != 1) {
        Some(path) => {
            Err(unwritable(path, format!("a .npy file holds one array, and there are {count}"))
                .with_fix("name a .npz or .safetensors file"))
        }
        None => Ok(()),
    }
}

/// Writes results in the format of the file's extension, or with no `output` shows the start of each.
pub fn deliver(arrays: &[(String, Literal)], output: Option<&Path>) -> Result<()> {
    check_output(output, arrays.len())?;
    if let Some(path) = output {
        return write_with(path, |file| match arrays {
            [(_, only)] if has_extension(path, "npy") => write_npy(only, file),
            _ if has_extension(path, "npz") => npz::write(arrays, file),
            _ => write_safetensors(arrays, file),
        });
    }
    arrays.iter().try_for_each(|(name, array)| {
        let first: Vec<_> = array.scalars().take(SHOWN).map(|scalar| scalar.to_string()).collect();
        let more = if array.ty().len() > SHOWN { ", ..." } else { "" };
        crate::output::say(format_args!("{name}: {} = [{}{more}]", array.ty(), first.join(", ")))
    })
}
