//! Programs as StableHLO: those that JAX exports, and ours for XLA and IREE.
//!
//! ```
//! use minxla::{Array, Precision, stablehlo};
//!
//! let x = Array::from_slice([2], &[1f32, 2.0]);
//! let text = stablehlo::export(|x: &Array| x.square().sum_all(), &x)?;
//! let program = stablehlo::Program::parse(&text, Precision::Full)?;
//! let slopes = minxla::grad(|x: &Array| program.call(&[x.clone()]).remove(0))(&x);
//! assert_eq!(slopes.to_vec::<f32>()?, [2.0, 4.0]);
//! # Ok::<(), minxla::Diagnostic>(())
//! ```

use crate::array::Flattened;
use crate::formats::file;
use crate::saved::SavedExecutable;
use crate::transform::{Function, trace};
use crate::tree::{Tree, nodes};
use crate::{Array, DType, Precision, Result};
use minxla_compiler::Trace;
use minxla_compiler::ops::{Op, invalid};
use minxla_compiler::stablehlo::{self, ArgumentShapes, Main};
use std::fmt;
use std::panic::Location;
use std::path::Path;

/// The text of `f` for arguments of the types of `args`. Its `main` takes their arrays in order, and
/// returns those of the result. Arrays that `f` captures become constants.
pub fn export<A: Tree, R: Tree>(f: impl FnOnce(&A) -> R, args: &A) -> Result<String> {
    let Flattened { graph, leaves, .. } = trace(f, args).1?;
    let constants = leaves.iter().map(|leaf| leaf.literal()).collect::<Result<Vec<_>>>()?;
    let closed = Trace::build(graph.parameters().take(nodes(args)?.len()), |trace, args| {
        let constants = constants.into_iter().map(|it| trace.apply(Op::Constant(it), &[]));
        trace.inline(&graph, &Vec::from_iter(args.iter().copied().chain(constants)))
    });
    Ok(closed?.to_string())
}

/// A function that has been read. It is compiled at its first call, and can be transformed.
pub struct Program {
    function: Function,
    names: Vec<Option<String>>,
}

impl Program {
    /// Reads text, bytecode, HLO or a saved executable. `default` is what its f32 contractions get if they ask
    /// for the default precision. A saved executable keeps the one that it was compiled with.
    pub fn parse(program: impl AsRef<[u8]>, default: Precision) -> Result<Self> {
        Self::read(program.as_ref(), Path::new("<program>"), default, None)
    }

    /// Reads a program whose arguments have dynamic shapes, for those of `args`.
    pub fn specialise(
        program: impl AsRef<[u8]>,
        default: Precision,
        args: &[Array],
    ) -> Result<Self> {
        let shapes = |_: &[String]| args.iter().map(|arg| Ok(arg.shape()?.to_vec())).collect();
        Self::read(program.as_ref(), Path::new("<program>"), default, Some(&shapes))
    }

    /// Reads a file, as [`parse`](Self::parse) does.
    pub fn load(path: impl AsRef<Path>, default: Precision) -> Result<Self> {
        Self::read(&file::read_source(path.as_ref())?, path.as_ref(), default, None)
    }

    fn read(
        bytes: &[u8],
        path: &Path,
        default: Precision,
        shapes: Option<ArgumentShapes>,
    ) -> Result<Self> {
        let (Main { mut graph, argument_names, .. }, build) = if SavedExecutable::starts(bytes) {
            let saved = SavedExecutable::from_bytes(bytes, path)?;
            (saved.main()?, saved.build)
        } else {
            (stablehlo::read_main_for(&path.display().to_string(), bytes, default, shapes)?, None)
        };
        // An array never changes, so no result can take over its memory. A saved build has planned
        // on that, and so gets copies.
        if build.is_none() {
            graph.donated.clear();
        }
        let mut function =
            Function::new(Flattened { graph, leaves: Vec::new(), device: None }, None);
        function.build = build;
        Ok(Self { function, names: argument_names })
    }

    /// The name of each parameter that has one, such as `params['w']` in a program from JAX.
    pub fn parameter_names(&self) -> Vec<Option<&str>> {
        self.names.iter().map(Option::as_deref).collect()
    }

    /// The shape and the element type of each parameter.
    pub fn parameters(&self) -> Vec<(&[usize], DType)> {
        self.function.source.graph.parameters().map(|ty| (&ty.shape[..], ty.dtype)).collect()
    }

    /// Its results on `args`, which must have exactly the types of its parameters.
    #[track_caller]
    pub fn call(&self, args: &[Array]) -> Vec<Array> {
        let (graph, caller) = (&self.function.source.graph, Location::caller());
        let results = nodes(&args.to_vec()).and_then(|args| {
            let (given, count) =
                (Vec::from_iter(args.iter().map(|it| &it.ty)), graph.parameters().count());
            let mut pairs = graph.parameters().zip(&given).enumerate();
            let error = match pairs.find(|(_, (own, given))| own != *given) {
                Some((at, (own, given))) => {
                    invalid("main", &[given], &format!("argument {at} must be {own}"))
                }
                None if args.len() != count => {
                    invalid("main", &given, &format!("the number of arguments must be {count}"))
                }
                None => return self.function.call(args),
            };
            Err(stablehlo::explain_missing_constants(error, graph, given.len()))
        });
        let result = |at: usize| results.as_ref().map(|all| all[at].clone()).map_err(Clone::clone);
        (0..graph.outputs.len()).map(|at| Array::at(caller, result(at))).collect()
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.parameters()).finish()
    }
}
