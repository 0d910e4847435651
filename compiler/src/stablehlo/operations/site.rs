//! An operation that is being lowered, and how its attributes are read.

use super::Devices;
use crate::ops::{Op, Padding, Precision, Window};
use crate::stablehlo::declared::Declared;
use crate::stablehlo::tree::{Attribute, Operation, field};
use crate::{DType, Region, Term, Trace, Type};
use std::str::FromStr;

pub(in crate::stablehlo) enum Refusal {
    Invalid(String),
    /// It finishes "minxla lacks this operation …".
    Unsupported(String),
}

pub(super) type Lowered<T> = Result<T, Refusal>;

/// An operation, with all that it needs from around it.
#[derive(Clone, Copy)]
pub(in crate::stablehlo) struct Site<'a, 't> {
    pub trace: &'t Trace,
    pub operation: &'a Operation,
    pub args: &'a [Term<'t>],
    /// Each takes its own parameters, and then `captured`.
    pub regions: &'a [Region],
    /// The values from outside that its regions use.
    pub captured: &'a [Term<'t>],
    /// What its first result is declared to have. A dynamic shape is `None`.
    pub dtype: DType,
    pub rank: usize,
    pub shape: Option<&'a [usize]>,
    pub default: Precision,
    pub devices: &'a Devices<'a>,
}

pub(super) fn invalid<T>(why: impl Into<String>) -> Lowered<T> {
    Err(Refusal::Invalid(why.into()))
}

pub(super) fn unsupported<T>(what: &str) -> Lowered<T> {
    Err(Refusal::Unsupported(what.into()))
}

fn numbers<T: FromStr>(name: &str, attribute: &Attribute) -> Lowered<Vec<T>> {
    let parse =
        |word: &str| word.parse().or_else(|_| invalid(format!("`{name}` cannot hold {word}")));
    let mut words = attribute.words();
    // One number may stand for all.
    if let (&[word], Attribute::Dense(_, Declared::Array(ty))) = (&words[..], attribute) {
        words = vec![word; ty.len().min(2 * Type::MAX_RANK + 1)];
    }
    words.into_iter().map(parse).collect()
}

/// `term`, or if it has no axes, copies of it in `shape`.
pub(super) fn spread<'t>(term: Term<'t>, shape: &[usize]) -> Term<'t> {
    if term.ty().rank() == 0 && !shape.is_empty() { term.broadcast(shape, &[]) } else { term }
}

fn dynamic<T>() -> Lowered<T> {
    unsupported("with a dynamic result")
}

impl<'t> Site<'_, 't> {
    pub(super) fn apply(&self, op: impl Into<Op>) -> Term<'t> {
        self.trace.apply(op, self.args)
    }

    pub(super) fn exactly<const N: usize>(&self) -> Lowered<[Term<'t>; N]> {
        self.args.try_into().or_else(|_| invalid(format!("it takes {N} operands")))
    }

    /// The type of its first result, for an operation whose operands do not give that.
    pub(super) fn ty(&self) -> Lowered<Type> {
        self.shape.map_or_else(dynamic, |shape| Ok(Type::new(self.dtype, shape)))
    }

    /// The same of all its results.
    pub(super) fn result_types(&self) -> Lowered<Vec<Type>> {
        self.operation.types.iter().map(|it| it.ty().cloned().map_or_else(dynamic, Ok)).collect()
    }

    /// `results`, and zeros for any more that it declares, such as a status or a workspace.
    pub(super) fn with_spare_results(&self, mut results: Vec<Term<'t>>) -> Lowered<Vec<Term<'t>>> {
        let spare = self.result_types()?.into_iter().skip(results.len());
        results.extend(spare.map(|ty| self.trace.zeros(&ty)));
        Ok(results)
    }

    /// What the operation `name` gives in its place.
    pub(super) fn as_operation(&self, name: &str) -> Lowered<Vec<Term<'t>>> {
        super::rule(name)
            .map_or_else(|| unsupported(&format!("by {name}")), |rule| rule.apply(self))
    }

    /// The result of its one region on its operands.
    pub(super) fn inlined(&self) -> Option<Vec<Term<'t>>> {
        let [body] = self.regions else { return None };
        // A region with no parameters of its own uses the operands by their names.
        let has_own = body.parameters().count() > self.captured.len();
        let args = [if has_own { self.args } else { &[] }, self.captured].concat();
        let is_suited = body.parameters().cloned().eq(args.iter().map(|arg| arg.ty()));
        is_suited.then(|| self.trace.inline(body, &args))
    }

    /// One of the options of a custom call.
    pub(super) fn configuration(&self, name: &str) -> Option<&str> {
        ["backend_config", "mhlo.backend_config"].into_iter().find_map(|record| {
            let Attribute::Record(fields) = self.operation.attribute(record)? else { return None };
            field(fields, name)?.word()
        })
    }

    pub(super) fn required(&self, name: &str) -> Lowered<&Attribute> {
        self.operation.attribute(name).map_or_else(|| invalid(format!("it needs `{name}`")), Ok)
    }

    pub(super) fn list<T: FromStr>(&self, name: &str) -> Lowered<Vec<T>> {
        numbers(name, self.required(name)?)
    }

    /// `count` numbers, which are all `default` if there is one and the attribute is absent.
    pub(super) fn each<T: FromStr + Clone>(
        &self,
        name: &str,
        count: usize,
        default: Option<T>,
    ) -> Lowered<Vec<T>> {
        if let (None, Some(default)) = (self.operation.attribute(name), default) {
            return Ok(vec![default; count]);
        }
        match self.list::<T>(name)? {
            list if list.len() == count => Ok(list),
            _ => invalid(format!("`{name}` needs {count} numbers")),
        }
    }

    pub(super) fn float(&self, name: &str, default: Option<f64>) -> Lowered<f64> {
        // MLIR writes an f32 in hex if it has no short decimal form.
        let hex = self.operation.symbol(name).strip_prefix("0x");
        match hex.and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
            Some(bits) => Ok(f32::from_bits(bits).into()),
            None => Ok(self.each(name, 1, default)?[0]),
        }
    }

    pub(super) fn number(&self, name: &str, default: Option<usize>) -> Lowered<usize> {
        Ok(self.each(name, 1, default)?[0])
    }

    pub(super) fn windows(
        &self,
        rank: usize,
        [base_dilation, dilation]: [&str; 2],
    ) -> Lowered<Vec<Window>> {
        let (strides, edges) =
            (self.each("window_strides", rank, Some(1))?, self.each("padding", 2 * rank, Some(0))?);
        let (gaps, dilations) =
            (self.each(base_dilation, rank, Some(1usize))?, self.each(dilation, rank, Some(1))?);
        let window = |i: usize| {
            let Some(interior) = gaps[i].checked_sub(1) else { return invalid("a dilation is 0") };
            let padding = Padding { low: edges[2 * i], high: edges[2 * i + 1], interior };
            Ok(Window { stride: strides[i], dilation: dilations[i], padding })
        };
        (0..rank).map(window).collect()
    }

    /// The list `name` within the attribute `record`, which is empty if it is left out. The pretty
    /// forms have such lists among the operation's own attributes.
    pub(super) fn within(&self, record: &str, name: &str) -> Lowered<Vec<usize>> {
        let fields = match self.operation.attribute(record) {
            Some(Attribute::Record(fields)) => fields,
            _ => &self.operation.attributes,
        };
        field(fields, name).map_or(Ok(Vec::new()), |axes| numbers(name, axes))
    }

    pub(super) fn is_set(&self, name: &str) -> bool {
        let own = self.operation.attribute(name).and_then(Attribute::word);
        own.or_else(|| self.configuration(name)) == Some("true")
    }

    /// An axis of an array of `rank`, which is counted from the end if it is negative.
    pub(super) fn axis(&self, name: &str, default: Option<isize>, rank: usize) -> Lowered<usize> {
        let axis = self.each(name, 1, default)?[0];
        let axis =
            (if axis < 0 { rank } else { 0 }).checked_add_signed(axis).filter(|&it| it < rank);
        axis.map_or_else(|| invalid(format!("`{name}` is no axis")), Ok)
    }

    /// Its regions, which must be functions of single elements.
    pub(super) fn scalar_bodies<const N: usize>(&self) -> Lowered<[Region; N]> {
        if !self.captured.is_empty() {
            return unsupported("with a body that uses more than its own elements and constants");
        }
        let bodies = self.regions.iter().map(super::control::if_convert);
        let bodies: Vec<_> =
            bodies.collect::<Result<_, _>>().or_else(|error| invalid(error.message()))?;
        if !bodies.iter().all(Region::is_scalar) {
            return unsupported(
                "with a body that has a loop, or works on more than single elements",
            );
        }
        bodies.try_into().or_else(|_| invalid(format!("it needs {N} regions")))
    }

    /// Stops at a type error, after which terms do not have the types that a rule counts on.
    pub(super) fn check(&self) -> Lowered<()> {
        self.trace.check().or_else(|error| invalid(error.message()))
    }
}
