//! StableHLO, which is the text form of a [`Graph`].
//!
//! ```text
//! text, bytecode or HLO ▸ a tree of generic operations ▸ lower ▸ Graph ▸ print ▸ text
//! ```
//!
//! What is printed of a graph that was read reads back as an equal graph.

mod bytecode;
mod captures;
mod declared;
mod effects;
mod hlo;
mod lacks;
mod locations;
mod lower;
mod operations;
mod parse;
mod pretty;
mod print;
mod scanner;
mod tree;
mod tuples;

pub use bytecode::{MAGIC as BYTECODE_MAGIC, NEWEST as NEWEST_VERSION};
pub(crate) use print::tensor as tensor_type;

use crate::ops::Precision;
use crate::{Graph, Type};
use declared::Declared;
use foldhash::HashMap;
use locations::{Locations, TextLocations};
use minxla_toolchain::{Code, Diagnostic, Result, text};
use tree::{Flaw, Operation};

/// How many characters of a line are shown on each side of a mistake. A constant can have millions.
const REACH: usize = 70;

/// The graph of the function `main`, or of the only function, in the text, bytecode or HLO of the file
/// `name`. `default` is what a contraction gets if it asks for the default precision.
pub fn read(name: &str, file: impl AsRef<[u8]>, default: Precision) -> Result<Graph> {
    Ok(read_main(name, file, default)?.graph)
}

/// The function `main`, with its annotations.
pub struct Main {
    /// What it computes.
    pub graph: Graph,
    /// If it has callbacks with effects, the graph that also makes those. Its last output is a token.
    pub with_effects: Option<Graph>,
    /// The name of each argument whose location gives one, such as `params['w']`.
    pub argument_names: Vec<Option<String>>,
    /// The `mhlo.layout_mode` of each argument that has one, such as `auto` or `{0,1}`.
    pub argument_layouts: Vec<Option<String>>,
    /// The `mhlo.layout_mode` of each result that has one.
    pub result_layouts: Vec<Option<String>>,
    /// How many devices run it together.
    pub device_count: usize,
    /// How its arrays are spread over those, if each has an `mhlo.sharding`.
    pub shardings: Option<Shardings>,
}

/// How the arrays of a partitioned program are spread over its devices, in HLO's text.
#[derive(Clone)]
pub struct Shardings {
    /// That of each argument, such as `{devices=[2,1]0,1}`.
    pub arguments: Vec<String>,
    /// That of each result.
    pub results: Vec<String>,
}

/// Gives the shape of each argument of a program whose own are dynamic. It is told their types in words.
pub type ArgumentShapes<'a> = &'a dyn Fn(&[String]) -> Result<Vec<Vec<usize>>>;

/// Reads a program as [`read`] does, and keeps its annotations.
pub fn read_main(name: &str, file: impl AsRef<[u8]>, default: Precision) -> Result<Main> {
    read_main_for(name, file.as_ref(), default, None)
}

/// The same, for a program whose arguments may have dynamic shapes.
pub fn read_main_for(
    name: &str,
    file: &[u8],
    default: Precision,
    shapes: Option<ArgumentShapes>,
) -> Result<Main> {
    if !file.starts_with(BYTECODE_MAGIC) {
        let text = text::decode(file);
        let locate = |at| locate(name, &text, at);
        let parsed = match hlo::is_hlo(&text) {
            true => hlo::module(&text).map(|module| (module, HashMap::default())),
            false => parse::module(&text),
        };
        let (module, aliases) = parsed.map_err(|flaw| report(flaw, locate))?;
        return lower(module, &TextLocations::new(name, &text, aliases), default, shapes, &locate);
    }
    let unread = |flaw: Flaw| {
        let fix = match flaw.is_unsupported {
            true => "save the program as text, or with `stablehlo.serialize_portable_artifact`",
            false => "save or copy the program again, in binary mode",
        };
        report(flaw, |at| (format!("{name}, byte {at}"), String::new())).with_fix(fix)
    };
    let tables = bytecode::Tables::read(file).map_err(unread)?;
    let module = bytecode::module(&tables).map_err(unread)?;
    let locate = |at| (tables.place(at).unwrap_or(name.into()), String::new());
    lower(module, &tables, default, shapes, &locate)
}

/// Adds the likely cause to `error`, which refuses `given` arguments for `graph`, if they are too few
/// and JAX has made arguments of constants.
pub fn explain_missing_constants(error: Diagnostic, graph: &Graph, given: usize) -> Diagnostic {
    let count = graph.parameters().count();
    if graph.jax_constants.is_empty() || given >= count {
        return error;
    }
    let hoisted = graph.jax_constants.len();
    error
        .with_evidence(format!(
            "of its {count} arguments, JAX put {hoisted} in front, marked `jax.const`, for arrays \
             that the function closes over"
        ))
        .with_fix(
            "export with `jax.export.export(jax.jit(f, keep_unused=True))(*args)`, which keeps \
             those arrays in the program, or make them arguments of the function",
        )
}

/// A place in words, and the text there if there is any.
type SourceLocation = (String, String);

fn report(
    Flaw { at, why, is_unsupported }: Flaw,
    locate: impl Fn(usize) -> SourceLocation,
) -> Diagnostic {
    let (place, line) = locate(at);
    let code = if is_unsupported { Code::ProgramUnsupported } else { Code::ProgramInvalid };
    Diagnostic::new(code, format!("{place}: {why}")).with_evidence(line)
}

/// Gives the dynamic arguments of `main` their `shapes`. Lowering finds all other shapes from those.
fn specialise(
    main: &mut Operation,
    shapes: Option<ArgumentShapes>,
    locate: &dyn Fn(usize) -> SourceLocation,
) -> Result<()> {
    let parameters = &main.regions[0].parameters;
    let Some((_, first)) = parameters.iter().find(|it| matches!(it.1, Declared::Dynamic(..)))
    else {
        return Ok(());
    };
    let Some(shapes) = shapes else {
        let flaw = main.lacking(&format!("the lengths for dynamic shapes such as {first}"));
        return Err(report(flaw, locate).with_fix(
            "give `run`, `bench` or `reduce` an --input, or read it with `Program::specialise`",
        ));
    };
    let shapes =
        shapes(&Vec::from_iter(parameters.iter().map(|(_, declared)| declared.to_string())))?;
    if shapes.len() != parameters.len() {
        let why = format!("it takes {} arguments, and is given {}", parameters.len(), shapes.len());
        return Err(report(main.invalid(why), locate));
    }
    for (at, shape) in shapes.into_iter().enumerate() {
        let declared = &mut main.regions[0].parameters[at].1;
        let Declared::Dynamic(dtype, _) = *declared else { continue };
        let ty = Type::new(dtype, shape);
        if !declared.admits(&ty) {
            let why =
                format!("arg{at} has the shape {:?}, and the program takes {declared}", ty.shape);
            return Err(report(main.invalid(why), locate));
        }
        *declared = Declared::Array(ty);
    }
    Ok(())
}

fn lower(
    mut module: Operation,
    locations: &dyn Locations,
    default: Precision,
    shapes: Option<ArgumentShapes>,
    locate: &dyn Fn(usize) -> SourceLocation,
) -> Result<Main> {
    tuples::flatten(&mut module).map_err(|flaw| report(flaw, locate))?;
    let has_effects = effects::thread_tokens(&mut module);
    let lacks = lacks::all(&module);
    if lacks.is_empty() {
        let name = module.main().map(|main| main.symbol("sym_name").to_owned());
        let is_main = |it: &&mut Operation| {
            it.regions.len() == 1 && Some(it.symbol("sym_name")) == name.as_deref()
        };
        if let Some(main) = module.functions_mut().into_iter().rfind(is_main) {
            specialise(main, shapes, locate)?;
        }
        let main = lower::main(&module, locations, default, has_effects);
        return main.map_err(|flaw| report(flaw, locate));
    }
    let names = Vec::from_iter(lacks.iter().map(|(what, _)| what.as_str())).join(", ");
    let mut places =
        Vec::from_iter(lacks.iter().map(|(_, operation)| match locate(operation.at) {
            (place, line) if line.is_empty() => format!("{place}: {}", operation.meaning()),
            (place, line) => format!("{place}: {line}"),
        }));
    places.dedup();
    let error = Diagnostic::new(Code::ProgramUnsupported, format!("minxla lacks {names}"));
    Err(places.into_iter().fold(error, Diagnostic::with_evidence))
}

/// The file, line and column of the byte `at`, and the text around it.
fn locate(name: &str, text: &str, at: usize) -> SourceLocation {
    let (before, after) = text.split_at(at);
    let own = before.rsplit('\n').next().unwrap_or_default();
    let (line, column) = (before.matches('\n').count() + 1, own.chars().count() + 1);
    let rest = after.lines().next().unwrap_or_default();
    let start = own
        .char_indices()
        .rev()
        .nth(REACH)
        .map_or(own.into(), |(at, _)| format!("...{}", &own[at..]));
    let end = rest
        .char_indices()
        .nth(2 * REACH)
        .map_or(rest.into(), |(at, _)| format!("{}...", &rest[..at]));
    (format!("{name}:{line}:{column}"), (start + &end).trim().into())
}
