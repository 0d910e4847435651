//! The arguments of a program, from the user's files or at random.
//!
//! Files are taken in the order given. An array named `argN` is argument `N`. An array that has no
//! name of its own fills the first argument that is still free: that of a `.npy` file, and those that
//! `numpy.savez` calls `arr_0`, `arr_1` and so on. A saved executable also knows its arguments by
//! their own names. Arrays with other names are never read.

use crate::files::{ArrayFile, invalid};
use minxla::{DType, Diagnostic, Result, tooling};
use minxla_compiler::{Graph, Literal, Type, stablehlo};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const NAME_THEM: &str = "give an array for each argument, named arg0, arg1 and so on";

/// The arguments of `graph` from `inputs`, or with no inputs seeded random ones.
pub fn arguments(graph: &Graph, inputs: &[PathBuf]) -> Result<Vec<Literal>> {
    named_arguments(graph, &[], inputs)
}

/// As [`arguments`], where an array may also have one of the arguments' own `names`.
pub fn named_arguments(
    graph: &Graph,
    names: &[Option<String>],
    inputs: &[PathBuf],
) -> Result<Vec<Literal>> {
    if inputs.is_empty() {
        return graph.parameters().zip(1..).map(|(ty, seed)| random(ty, seed)).collect();
    }
    let types = Vec::from_iter(graph.parameters());
    let mut slots = Slots::new(types.iter().map(|ty| ty.to_string()).collect(), names);
    let mut arguments = BTreeMap::new();
    for (index, path) in inputs.iter().enumerate() {
        // All that can be wrong with a file's names and types is found before it is read.
        let mut file = ArrayFile::open(path)?;
        let positions = slots.assign(path, &file)?;
        let later_inputs = inputs.len() - (index + 1);
        // Arguments that JAX put in front shift the others, so a wrong type may have that cause too.
        let given = slots.filled() + later_inputs;
        let explain = |error| stablehlo::explain_missing_constants(error, graph, given);
        if later_inputs == 0 {
            slots.check_filled(path).map_err(explain)?;
        }
        if positions.is_empty() && !slots.types.is_empty() {
            return Err(invalid(path, "none of its arrays is an argument")
                .with_evidence(format!("it holds: {}", file.names().join(", ")))
                .with_fix(NAME_THEM));
        }
        for (name, &position) in &positions {
            check_type(path, position, &file.ty(name)?, types[position]).map_err(explain)?;
        }

        for (name, array) in file.read(|name| positions.contains_key(name))? {
            let position = positions[&name];
            arguments.insert(position, narrow(path, position, array, types[position])?);
        }
    }
    Ok(arguments.into_values().collect())
}

/// The shape of the array that `inputs` have for each argument. Its `types` are in words.
pub fn shapes(types: &[String], inputs: &[PathBuf]) -> Result<Vec<Vec<usize>>> {
    let mut slots = Slots::new(types.to_vec(), &[]);
    let mut shapes = BTreeMap::new();
    for path in inputs {
        let mut file = ArrayFile::open(path)?;
        for (name, position) in slots.assign(path, &file)? {
            shapes.insert(position, file.ty(&name)?.shape);
        }
    }
    inputs.last().map(|path| slots.check_filled(path)).transpose()?;
    Ok(shapes.into_values().collect())
}

fn random(ty: &Type, seed: u64) -> Result<Literal> {
    tooling::host_vector::<u8>(ty.bytes())?;
    Ok(Literal::noise(ty.clone(), seed, |x| {
        if ty.dtype.is_inexact() { x } else { (x.abs() * 4.0).floor() }
    }))
}

/// Which arguments have an array so far.
struct Slots<'a> {
    /// In words.
    types: Vec<String>,
    own_names: &'a [Option<String>],
    /// For each argument, the file that fills it.
    sources: Vec<Option<&'a Path>>,
    /// The names of the arrays in all files so far.
    seen: Vec<String>,
}

impl<'a> Slots<'a> {
    fn new(types: Vec<String>, own_names: &'a [Option<String>]) -> Self {
        Self { sources: vec![None; types.len()], types, own_names, seen: Vec::new() }
    }

    /// The position among the arguments of each array of `file` that is one, by its name.
    fn assign(&mut self, path: &'a Path, file: &ArrayFile) -> Result<BTreeMap<String, usize>> {
        let names = file.names();
        let (mut named, mut unnamed) = if file.is_npy() {
            (Vec::new(), vec![(0, &names[0])])
        } else {
            (numbered(&names, "arg"), numbered(&names, "arr_"))
        };
        // `savez` counts from 0 with no gap. Any other numbers were chosen, and so are positions.
        if !unnamed.iter().map(|&(number, _)| number).eq(0..unnamed.len()) {
            named.append(&mut unnamed);
        }
        // A number decides, so that a file means the same to a saved executable as to its program.
        let is_by_number = !named.is_empty() || !unnamed.is_empty();
        if !is_by_number {
            let position = |name| self.own_names.iter().position(|own| own.as_ref() == Some(name));
            named.extend(names.iter().filter_map(|name| Some((position(name)?, name))));
        }
        let mut positions = BTreeMap::new();
        for (position, name) in named {
            self.fill(path, name, position)?;
            positions.insert(name.clone(), position);
        }
        for (_, name) in unnamed {
            let position = self.first_free().unwrap_or(self.types.len());
            self.fill(path, name, position)?;
            positions.insert(name.clone(), position);
        }
        self.seen.extend(names);
        Ok(positions)
    }

    fn filled(&self) -> usize {
        self.sources.iter().flatten().count()
    }

    fn first_free(&self) -> Option<usize> {
        self.sources.iter().position(Option::is_none)
    }

    fn fill(&mut self, path: &'a Path, name: &str, position: usize) -> Result<()> {
        let count = self.types.len();
        let Some(source) = self.sources.get_mut(position) else {
            let why = format!("there is an arg{position}, and the program takes only {count}");
            return Err(invalid(path, why).with_evidence(format!("`{name}` is left over")));
        };
        match source.replace(path) {
            Some(earlier) => Err(invalid(path, format!("an earlier input holds `{name}` too"))
                .with_evidence(format!("arg{position} comes from {}", earlier.display()))),
            None => Ok(()),
        }
    }

    fn check_filled(&self, last_input: &Path) -> Result<()> {
        let Some(position) = self.first_free() else {
            return Ok(());
        };
        let ty = &self.types[position];
        let why = format!("there is no arg{position}, which the program takes as {ty}");
        Err(invalid(last_input, why)
            .with_evidence(format!("the inputs hold: {}", self.seen.join(", ")))
            .with_fix(NAME_THEM))
    }
}

/// Those of `names` that are `prefix` and a number, in the order of those numbers.
fn numbered<'n>(names: &'n [String], prefix: &str) -> Vec<(usize, &'n String)> {
    let with_number = |name: &'n String| {
        let number: usize = name.strip_prefix(prefix)?.parse().ok()?;
        (*name == format!("{prefix}{number}")).then_some((number, name))
    };
    let mut numbered = Vec::from_iter(names.iter().filter_map(with_number));
    numbered.sort();
    numbered
}

fn mismatch(
    path: &Path,
    position: usize,
    given: impl std::fmt::Display,
    wanted: &Type,
) -> Diagnostic {
    invalid(path, format!("arg{position} is {given}, and the program takes {wanted}"))
}

/// NumPy saves a Python number in 64 bits, where JAX gives it the type that the program needs.
fn check_type(path: &Path, position: usize, given: &Type, wanted: &Type) -> Result<()> {
    let is_python_number = match given.dtype {
        DType::F64 => wanted.dtype.is_inexact(),
        DType::C128 => wanted.dtype.is_complex(),
        DType::I64 => wanted.dtype != DType::Bool,
        _ => false,
    };
    // NumPy has no name for a narrow type either, and saves its bytes.
    let is_raw =
        given.dtype == DType::U8 && wanted.dtype.is_narrow() && given.shape == wanted.shape;
    if given == wanted || is_raw || is_python_number && given.rank() == 0 && wanted.rank() == 0 {
        return Ok(());
    }
    Err(mismatch(path, position, given, wanted))
}

/// `array`, which has passed [`check_type`], in the type that is `wanted`.
fn narrow(path: &Path, position: usize, array: Literal, wanted: &Type) -> Result<Literal> {
    if array.ty().dtype == DType::U8 {
        return Ok(array.reinterpreted(wanted.clone()));
    }
    let Some(given) = array.only().filter(|_| array.ty() != wanted) else {
        return Ok(array);
    };
    let narrowed = given.convert(wanted.dtype);
    let fits = if wanted.dtype.is_inexact() {
        narrowed.to_f64().is_finite() == given.to_f64().is_finite()
    } else {
        narrowed.to_int() == given.to_int()
    };
    if !fits {
        return Err(mismatch(path, position, format!("{given}, which does not fit"), wanted));
    }
    Ok(narrowed.into())
}
