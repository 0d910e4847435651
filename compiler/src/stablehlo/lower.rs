//! Turns a tree of operations into a graph: resolves names, inlines calls, closes regions and checks
//! declared types.

use super::captures::{Captures, Scope, fold_scalar};
use super::declared::Declared;
use super::locations::{Locations, Sources};
use super::operations::{self, Devices, Refusal, Site};
use super::tree::{Attribute, Block, Flaw, MAX_OPERATIONS, Operation, field};
use super::{Main, Shardings, lacks};
use crate::ops::{Collective, Precision};
use crate::{DType, Graph, Region, Scalar, Term, Trace, Type};
use foldhash::HashMap;
use std::cell::Cell;
use std::ops::Range;

/// Of calls. Recursion exceeds it.
const MAX_DEPTH: usize = 100;

pub(super) fn main(
    module: &Operation,
    locations: &dyn Locations,
    default: Precision,
    returns_token: bool,
) -> Result<Main, Flaw> {
    let mut functions = HashMap::default();
    let devices = Devices::of(module);
    let too_many =
        || module.lacking(&format!("programs for over {} devices", Collective::MAX_RANKS));
    let devices = devices.ok_or_else(too_many)?;
    module.walk(&mut |operation| {
        if let ("func.func", [body]) = (&*operation.name, &operation.regions[..]) {
            functions.insert(operation.symbol("sym_name"), body);
        }
    });
    let main = module.main().ok_or_else(|| module.invalid("there is no function `main`"))?;
    let body = &main.regions[0];
    let lowering = Lowering {
        functions,
        sources: Sources::new(locations),
        default,
        devices,
        operations: Cell::new(0),
        depth: Cell::new(0),
    };
    let mut graph = lowering.close(main, body, &Captures::default(), &[])?;

    let argument = |at, name| annotation(main, "arg_attrs", at, name);
    let is_marked = |at, name| argument(at, name).and_then(Attribute::word) == Some("true");
    let text = |list, at, name| annotation(main, list, at, name)?.word().map(String::from);
    let layout_mode = |list, at| text(list, at, "mhlo.layout_mode");
    let shardings = |list, all: &Range<usize>| {
        all.clone().map(|at| text(list, at, "mhlo.sharding")).collect::<Option<_>>()
    };
    let arguments = 0..body.parameters.len();
    let results = 0..graph.outputs.len().saturating_sub(returns_token.into());
    for at in arguments.clone() {
        if argument(at, "tf.aliasing_output").is_some() || is_marked(at, "jax.buffer_donor") {
            graph.donated.push(at);
        }
        if is_marked(at, "jax.const") {
            graph.jax_constants.push(at);
        }
    }
    let name = |at: usize| lowering.sources.name((*body.parameter_locations.get(at)?)?);
    let with_effects = returns_token.then(|| graph.clone());
    graph.outputs.truncate(results.len());
    Ok(Main {
        graph,
        with_effects,
        device_count: lowering.devices.count(),
        shardings: shardings("arg_attrs", &arguments)
            .zip(shardings("res_attrs", &results))
            .map(|(arguments, results)| Shardings { arguments, results }),
        argument_names: arguments.clone().map(name).collect(),
        argument_layouts: arguments.map(|at| layout_mode("arg_attrs", at)).collect(),
        result_layouts: results.map(|at| layout_mode("res_attrs", at)).collect(),
    })
}

/// The attribute `name` of one argument or result of `function`, as `list` says which.
fn annotation<'a>(
    function: &'a Operation,
    list: &str,
    position: usize,
    name: &str,
) -> Option<&'a Attribute> {
    match function.attribute(list)?.items().get(position)? {
        Attribute::Record(attributes) => field(attributes, name),
        _ => None,
    }
}

fn check_types<'a>(
    operation: &Operation,
    terms: &[Term],
    declared: impl Iterator<Item = &'a Declared>,
) -> Result<(), Flaw> {
    let declared = Vec::from_iter(declared);
    if declared.len() == terms.len()
        && declared.iter().zip(terms).all(|(it, term)| it.admits(&term.ty()))
    {
        return Ok(());
    }
    let actual = Vec::from_iter(terms.iter().map(|term| term.ty().to_string())).join(", ");
    let declared = Vec::from_iter(declared.iter().map(|it| it.to_string())).join(", ");
    Err(operation.invalid(format!("the types are ({actual}), and are declared as ({declared})")))
}

/// What is known of a region's parameter from the operand in its position.
struct Refinement {
    ty: Type,
    /// Its value, if that is a length that a loop only passes on.
    length: Option<Scalar>,
}

/// Shape refinement for the regions of `operation`. There is none unless it has a dynamic shape.
fn refinements(operation: &Operation, args: &[Term]) -> Vec<Refinement> {
    let mut is_dynamic = false;
    if !operation.regions.is_empty() {
        operation.walk(&mut |it| {
            is_dynamic |= it.types.iter().any(|ty| matches!(ty, Declared::Dynamic(..)))
        });
    }
    let is_passed_on = |at: usize| {
        let [_, body] = &operation.regions[..] else { return None };
        let (returned, position) = body.body.last()?.operands.get(at)?;
        Some(
            operation.name == "stablehlo.while"
                && *position == 0
                && *returned == body.parameters.get(at)?.0,
        )
    };
    let refine = |(at, &arg): (usize, &Term)| {
        let may_be_length = arg.dtype().is_integer() && is_passed_on(at) == Some(true);
        Refinement { ty: arg.ty(), length: may_be_length.then(|| fold_scalar(arg)).flatten() }
    };
    if is_dynamic { args.iter().enumerate().map(refine).collect() } else { Vec::new() }
}

struct Lowering<'a> {
    functions: HashMap<&'a str, &'a Block>,
    sources: Sources<'a>,
    default: Precision,
    devices: Devices<'a>,
    operations: Cell<usize>,
    depth: Cell<usize>,
}

impl<'a> Lowering<'a> {
    /// `block` as a graph that takes its own parameters and then the values of `captures`.
    fn close(
        &self,
        owner: &Operation,
        block: &'a Block,
        captures: &Captures<'a, '_>,
        refinements: &[Refinement],
    ) -> Result<Graph, Flaw> {
        let own = block.parameters.iter().enumerate().map(|(at, (_, declared))| {
            let ty = declared.ty().or(refinements.get(at).map(|it| &it.ty));
            ty.ok_or_else(|| owner.lacking(&lacks::describe_type(declared)))
        });
        let own = own.collect::<Result<Vec<_>, _>>()?;
        let captured = Vec::from_iter(captures.values.iter().map(|it| it.ty()));
        let mut flaw = None;
        let graph = Trace::build(own.iter().copied().chain(&captured), |trace, parameters| {
            let (args, captured) = parameters.split_at(own.len());
            let mut args = args.to_vec();
            for (arg, refinement) in args.iter_mut().zip(refinements) {
                if let Some(length) = refinement.length {
                    *arg = trace.full(length, &refinement.ty.shape);
                }
            }
            self.run(trace, owner, block, &args, captures.scope(trace, captured))
                .map_err(|it| flaw = Some(it))
                .unwrap_or_default()
        });
        flaw.map_or_else(|| graph.map_err(|error| owner.invalid(error.message())), Err)
    }

    fn function(&self, caller: &Operation, name: &str) -> Result<&'a Block, Flaw> {
        let name = name.trim_start_matches('@');
        self.functions
            .get(name)
            .copied()
            .ok_or_else(|| caller.invalid(format!("there is no function `{name}`")))
    }

    fn run<'t>(
        &self,
        trace: &'t Trace,
        owner: &Operation,
        block: &'a Block,
        args: &[Term<'t>],
        mut scope: Scope<'a, 't>,
    ) -> Result<Vec<Term<'t>>, Flaw> {
        check_types(owner, args, block.parameters.iter().map(|(_, declared)| declared))?;
        scope
            .extend(block.parameters.iter().zip(args).map(|((name, _), &arg)| ((&**name, 0), arg)));
        let depth = self.depth.get();
        for operation in &block.body {
            self.operations.set(self.operations.get() + 1);
            if depth > MAX_DEPTH || self.operations.get() > MAX_OPERATIONS {
                let why = format!(
                    "calls go over {MAX_DEPTH} deep, or make over {MAX_OPERATIONS} operations"
                );
                return Err(Flaw { is_unsupported: true, ..owner.invalid(why) });
            }
            let args = operation.operands.iter().map(|(name, position)| {
                let value = scope.get(&(&**name, *position)).copied();
                value.ok_or_else(|| operation.invalid(format!("{name} is not defined")))
            });
            let args = args.collect::<Result<Vec<_>, _>>()?;
            if operation.is_terminator() {
                return Ok(args);
            }
            let _scope = self.sources.of(operation).enter();
            self.depth.set(depth + 1);
            let results = self.results(trace, operation, &args, &scope)?;
            self.depth.set(depth);
            check_types(operation, &results, operation.types.iter())?;
            let names = operation
                .results
                .iter()
                .flat_map(|(name, count)| (0..*count).map(|i| (&**name, i)));
            scope.extend(names.zip(results));
        }
        Err(owner.invalid("a block does not return"))
    }

    fn results<'t>(
        &self,
        trace: &'t Trace,
        operation: &'a Operation,
        args: &[Term<'t>],
        scope: &Scope<'a, 't>,
    ) -> Result<Vec<Term<'t>>, Flaw> {
        let call = |attribute| {
            self.run(
                trace,
                operation,
                self.function(operation, operation.symbol(attribute))?,
                args,
                Scope::default(),
            )
        };
        match &*operation.name {
            "func.call" => call("callee"),
            // Ours may be more exact or more parallel than the decomposition that comes with it.
            "stablehlo.composite" => match self.apply(trace, operation, args, scope) {
                Err(flaw) if flaw.is_unsupported => call("decomposition"),
                outcome => outcome,
            },
            _ => self.apply(trace, operation, args, scope),
        }
    }

    fn apply<'t>(
        &self,
        trace: &'t Trace,
        operation: &'a Operation,
        args: &[Term<'t>],
        scope: &Scope<'a, 't>,
    ) -> Result<Vec<Term<'t>>, Flaw> {
        let name = operation.meaning();
        let rule = operations::rule(&name).ok_or_else(|| operation.lacking(&name))?;
        let (regions, captured) = self.regions(operation, args, scope)?;
        let (dtype, rank, shape) = match operation.types.first() {
            None => (DType::Bool, 0, None),
            Some(Declared::Array(ty)) => (ty.dtype, ty.rank(), Some(&ty.shape[..])),
            Some(Declared::Dynamic(dtype, sizes)) => (*dtype, sizes.len(), None),
            Some(other) => return Err(operation.lacking(&lacks::describe_type(other))),
        };
        let site = Site {
            trace,
            operation,
            args,
            regions: &regions,
            captured: &captured,
            dtype,
            rank,
            shape,
            default: self.default,
            devices: &self.devices,
        };
        match (rule.apply(&site), trace.check().err()) {
            (_, Some(error)) => Err(operation.invalid(error.message())),
            (Err(Refusal::Invalid(why)), _) => Err(operation.invalid(format!("{name}: {why}"))),
            (Err(Refusal::Unsupported(what)), _) => {
                Err(operation.lacking(&format!("{name} {what}")))
            }
            (Ok(results), _) => Ok(results),
        }
    }

    /// The regions of `operation` and any functions that it names, and what they use of `scope`.
    fn regions<'t>(
        &self,
        operation: &'a Operation,
        args: &[Term<'t>],
        scope: &Scope<'a, 't>,
    ) -> Result<(Vec<Region>, Vec<Term<'t>>), Flaw> {
        let captures = Captures::of(operation, scope);
        let refinements = refinements(operation, args);
        let mut regions = Vec::new();
        for block in &operation.regions {
            regions.push(self.close(operation, block, &captures, &refinements)?.into());
        }
        let named = operation.attribute("called_computations").map(Attribute::words);
        for name in named.unwrap_or_default() {
            let block = self.function(operation, name)?;
            regions.push(self.close(operation, block, &Captures::default(), &[])?.into());
        }
        Ok((regions, captures.values))
    }
}
