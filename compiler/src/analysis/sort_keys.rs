//! Finds the integer keys whose order is that of a sort's comparator.
//!
//! With such keys a sort can select, go by radix, or call a library. No spelling of a comparator is
//! matched. A *field* is any function of one element that the comparator compares with the same
//! function of the other. The comparator is then run on samples of some fields, with the rest
//! unknown, in Kleene's three-valued logic. The first key is the field that decides the result by
//! itself wherever it differs. The next is the one that does so where the first ties, and so on.
//!
//! ```text
//! a.x < b.x | a.x == b.x & a.y > b.y      x less: true     x greater: false     so x ascends
//!                            x ties, and  y less: false    y greater: true      so y descends
//!                            both tie: false                                    so that is all
//! ```
//!
//! A plain `<` on floats is no order if there is a NaN, and a sort may then give any permutation.
//! Its keys put NaN last, or first where only the end of a sort is used.

use crate::composite::in_total_order;
use crate::ops::{Binary, Elementwise, Op, Relation};
use crate::reference::scalar;
use crate::{DType, Graph, Node, Region, Scalar, Term, Trace, Type, Value};
use foldhash::HashMap;
use std::collections::BTreeSet;

/// Bounds the search, which doubles with each field that can tie in two ways.
const MAX_FIELDS: usize = 12;

/// Unsigned keys that are in lexicographic order just when a comparator's elements are in order.
pub(crate) struct SortKeys {
    /// The numbers of the arrays that the comparator looks at.
    pub arrays: Vec<usize>,
    /// From an element of each of those to the `u32` words of its key, from the most significant.
    pub words: Graph,
    /// How many of the low bits of each word are used.
    pub word_bits: Vec<u32>,
}

impl SortKeys {
    /// The keys of `comparator`, if it can be shown to have some.
    pub fn of(comparator: &Graph) -> Option<Self> {
        let fields = ComparedFields::find(comparator)?;
        let keys = fields.remaining_keys(&vec![None; fields.values.len()])?;
        if keys.is_empty() {
            return None;
        }
        let mut field_graph = comparator.clone();
        field_graph.outputs = keys.iter().map(|key| fields.values[key.field]).collect();
        let field_graph = Region::from(field_graph);

        let arrays = compared_arrays(comparator);
        let dtypes = Vec::from_iter(comparator.parameters().map(|ty| ty.dtype));
        let types = Vec::from_iter(arrays.iter().map(|&array| Type::new(dtypes[2 * array], [])));
        let mut word_bits = Vec::new();
        let words = Trace::build(&types, |trace, elements| {
            // A field needs only one of the two elements, so the same can stand for both.
            let parameters = dtypes.iter().enumerate().map(|(parameter, &dtype)| {
                match arrays.binary_search(&(parameter / 2)) {
                    Ok(position) => elements[position],
                    Err(_) => trace.zeros(&Type::new(dtype, [])),
                }
            });
            let values = trace.map(&field_graph, &Vec::from_iter(parameters));
            let mut words = Vec::new();
            for (key, value) in keys.iter().zip(values) {
                let unsigned = key.encode(value);
                let bits = unsigned.dtype().bits();
                if bits > u32::BITS {
                    words.push((unsigned >> f64::from(u32::BITS)).convert(DType::U32));
                }
                words.push(unsigned.convert(DType::U32));
                word_bits.resize(words.len(), bits.min(u32::BITS));
            }
            words
        });
        Some(Self { arrays, words: words.ok()?, word_bits })
    }
}

/// The numbers of the arrays that `comparator` looks at, in order. The rest are only payload.
pub(crate) fn compared_arrays(comparator: &Graph) -> Vec<usize> {
    let parameters = comparator.parameters_behind(&comparator.outputs);
    Vec::from_iter(BTreeSet::from_iter(parameters.iter().map(|parameter| parameter.index() / 2)))
}

/// How the comparator orders one field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct FieldOrder {
    field: usize,
    is_descending: bool,
    puts_nan_first: bool,
}

impl FieldOrder {
    /// The unsigned integer that ascends as `value` goes in this order.
    fn encode(self, value: Term<'_>) -> Term<'_> {
        let dtype = value.dtype();
        let integer = match dtype {
            DType::Bool => value.convert(DType::U8),
            // The sum turns -0 into 0, with which it ties.
            _ if dtype.is_float() => in_total_order(value + 0.0),
            _ => value,
        };
        let mut flipped_bits = if self.is_descending { u64::MAX } else { 0 };
        if integer.dtype().is_signed() {
            flipped_bits ^= 1 << (dtype.bits() - 1);
        }
        let unsigned = integer.bitcast(dtype.as_integer(false));
        let key = unsigned ^ unsigned.like_bits(flipped_bits);
        if !dtype.is_float() {
            return key;
        }
        let nan_key = key.like_bits(if self.puts_nan_first { 0 } else { u64::MAX });
        value.is(Relation::Ne, value).select(nan_key, key)
    }
}

/// Which of the two elements a value of a comparator is computed from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Neither,
    First,
    Second,
    Both,
}

impl Side {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Neither, side) | (side, Self::Neither) => side,
            _ if self == other => self,
            _ => Self::Both,
        }
    }
}

/// A value of a comparator. Two have one `formula` if they differ at most in their sides.
#[derive(Clone, Copy)]
struct Expression {
    formula: usize,
    side: Side,
}

/// Numbers the formulas of `comparator`, by hash-consing.
fn expressions(comparator: &Graph) -> Vec<Expression> {
    let mut formulas = HashMap::default();
    let mut expressions: Vec<Expression> = Vec::new();
    for (value, node) in comparator.nodes() {
        let args = Vec::from_iter(node.args.iter().map(|arg| expressions[arg.index()]));
        let (operands, side) = match node.op {
            // It only gives one element another shape.
            Op::Movement(_) => {
                expressions.push(args[0]);
                continue;
            }
            Op::Parameter(_) => {
                (vec![value.index() / 2], [Side::First, Side::Second][value.index() % 2])
            }
            _ => (
                args.iter().map(|arg| arg.formula).collect(),
                args.iter().map(|arg| arg.side).fold(Side::Neither, Side::join),
            ),
        };
        let formula = *formulas.entry((&node.op, operands)).or_insert(value.index());
        expressions.push(Expression { formula, side });
    }
    expressions
}

/// A field of the first element and of the second, or `None` if it is unknown.
type Sample = Option<[Scalar; 2]>;

/// Where a value of a comparator is in the samples.
#[derive(Clone, Copy)]
struct FieldUse {
    field: usize,
    /// 0 for the first element, and 1 for the second.
    element: usize,
}

struct ComparedFields<'g> {
    comparator: &'g Graph,
    /// A value that computes each field.
    values: Vec<Value>,
    /// For each value of the comparator, the field that it is, if any.
    uses: Vec<Option<FieldUse>>,
}

impl<'g> ComparedFields<'g> {
    fn find(comparator: &'g Graph) -> Option<Self> {
        let expressions = expressions(comparator);
        let mut formulas = Vec::new();
        let mut values = Vec::new();
        for (_, node) in comparator.nodes() {
            let Op::Elementwise(Elementwise::Compare(_)) = node.op else { continue };
            let [x, y] = [0, 1].map(|position| expressions[node.args[position].index()]);
            let are_opposite = matches!(
                (x.side, y.side),
                (Side::First, Side::Second) | (Side::Second, Side::First)
            );
            if are_opposite && x.formula == y.formula && !formulas.contains(&x.formula) {
                formulas.push(x.formula);
                values.push(node.args[0]);
            }
        }
        if values.len() > MAX_FIELDS {
            return None;
        }
        let uses = expressions.iter().map(|expression| {
            let field = formulas.iter().position(|&formula| formula == expression.formula)?;
            let element =
                [Side::First, Side::Second].iter().position(|&it| it == expression.side)?;
            Some(FieldUse { field, element })
        });
        Some(Self { comparator, values, uses: uses.collect() })
    }

    fn dtype(&self, field: usize) -> DType {
        self.comparator[self.values[field]].ty.dtype
    }

    /// The keys that order two elements whose known `samples` are all ties.
    fn remaining_keys(&self, samples: &[Sample]) -> Option<Vec<FieldOrder>> {
        if self.evaluate(samples) == Some(false) {
            return Some(Vec::new());
        }
        let mut unknown_fields = (0..samples.len()).filter(|&field| samples[field].is_none());
        let key = unknown_fields.find_map(|field| self.deciding_order(samples, field))?;

        // Two NaNs and two `true`s can be told from other ties, and must lead to the same keys.
        let after_tie = |tie| self.remaining_keys(&self.with_sample(samples, key.field, [tie; 2]));
        let mut keys = after_tie(0.0)?;
        let special_tie = match self.dtype(key.field) {
            DType::Bool => Some(1.0),
            dtype => dtype.is_float().then_some(f64::NAN),
        };
        if let Some(tie) = special_tie
            && after_tie(tie)? != keys
        {
            return None;
        }
        keys.insert(0, key);
        Some(keys)
    }

    /// The order of `field`, if it decides the result by itself wherever it differs.
    fn deciding_order(&self, samples: &[Sample], field: usize) -> Option<FieldOrder> {
        let goes_before = |pair| self.evaluate(&self.with_sample(samples, field, pair));
        let is_descending = goes_before([1.0, 0.0])?;
        if goes_before([0.0, 1.0])? == is_descending {
            return None;
        }
        let mut puts_nan_first = false;
        if self.dtype(field).is_float() {
            puts_nan_first = goes_before([f64::NAN, 0.0])?;
            let puts_nan_last = goes_before([0.0, f64::NAN])?;
            if puts_nan_first && puts_nan_last {
                return None;
            }
        }
        Some(FieldOrder { field, is_descending, puts_nan_first })
    }

    fn with_sample(&self, samples: &[Sample], field: usize, pair: [f64; 2]) -> Vec<Sample> {
        let mut samples = samples.to_vec();
        samples[field] = Some(pair.map(|value| Scalar::from_f64(self.dtype(field), value)));
        samples
    }

    /// The comparator's result, if it is the same for all elements that compare as `samples` do.
    fn evaluate(&self, samples: &[Sample]) -> Option<bool> {
        let mut known: Vec<Option<Scalar>> = Vec::new();
        for (value, node) in self.comparator.nodes() {
            known.push(match (self.uses[value.index()], &node.op) {
                (Some(FieldUse { field, element }), _) => samples[field].map(|pair| pair[element]),
                (None, &Op::Elementwise(op)) => apply(op, &self.arguments(op, node, &known)),
                (None, Op::Movement(_)) => known[node.args[0].index()],
                (None, op) => op.scalar(),
            });
        }
        known[self.comparator.outputs[0].index()].map(|result| result.bits() != 0)
    }

    /// What is known of the arguments of `node`. A sample of a number stands for all that compare as
    /// it does, so only a comparison within its field may see it.
    fn arguments(
        &self,
        op: Elementwise,
        node: &Node,
        known: &[Option<Scalar>],
    ) -> Vec<Option<Scalar>> {
        let field_of = |value: Value| self.uses[value.index()].map(|it| it.field);
        let is_within_field = matches!(op, Elementwise::Compare(_))
            && field_of(node.args[0]) == field_of(node.args[1]);
        let is_visible = |arg: Value| {
            is_within_field || field_of(arg).is_none_or(|field| self.dtype(field) == DType::Bool)
        };
        node.args
            .iter()
            .map(|&arg| if is_visible(arg) { known[arg.index()] } else { None })
            .collect()
    }
}

/// `op(args)`, if the arguments that are known settle it.
fn apply(op: Elementwise, args: &[Option<Scalar>]) -> Option<Scalar> {
    if let Some(args) = args.iter().copied().collect::<Option<Vec<_>>>() {
        return Some(scalar::apply(op, |position| args[position]));
    }
    let if_any_is = |truth: bool| {
        let absorbing = Some(Scalar::from_int(DType::Bool, truth.into()));
        if args.contains(&absorbing) { absorbing } else { None }
    };
    match op {
        Elementwise::Binary(Binary::And) => if_any_is(false),
        Elementwise::Binary(Binary::Or) => if_any_is(true),
        Elementwise::Select => match args[0] {
            Some(condition) if condition.bits() != 0 => args[1],
            Some(_) => args[2],
            None if args[1] == args[2] => args[1],
            None => None,
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Relation::{Eq, Ge, Gt, Le, Lt, Ne};
    use crate::ops::Unary;

    type Comparator = for<'t> fn(&[Term<'t>]) -> Term<'t>;

    fn word_bits(dtypes: [DType; 2], body: Comparator) -> Option<Vec<u32>> {
        let types = [0, 0, 1, 1].map(|array| Type::new(dtypes[array], []));
        let comparator = Trace::build(&types, |_, x| vec![body(x)]).unwrap();
        SortKeys::of(&comparator).map(|keys| keys.word_bits)
    }

    #[test]
    fn an_order_is_found_however_it_is_spelt() {
        let single: [Comparator; 4] = [
            |x| x[1].is(Gt, x[0]),
            |x| x[0].is(Ge, x[1]).apply(Unary::Not) & x[0].is(Eq, x[0]),
            |x| x[0].is(Lt, x[1]) | x[0].is(Eq, x[0]) & x[1].is(Ne, x[1]),
            |x| in_total_order(x[0].abs()).is(Gt, in_total_order(x[1].abs())),
        ];
        for body in single {
            assert_eq!(word_bits([DType::F16, DType::I32], body), Some(vec![16]));
        }
        let lexicographic: [Comparator; 3] = [
            |x| x[2].is(Lt, x[3]) | x[2].is(Eq, x[3]) & x[0].is(Gt, x[1]),
            |x| x[2].is(Ne, x[3]).select(x[2].is(Le, x[3]), x[0].is(Lt, x[1])),
            |x| x[2].is(Le, x[3]) & (x[3].is(Gt, x[2]) | x[0].is(Lt, x[1])),
        ];
        for body in lexicographic {
            assert_eq!(word_bits([DType::I64, DType::U8], body), Some(vec![8, 32, 32]));
        }
    }

    #[test]
    fn what_is_no_order_on_keys_has_none() {
        let others: [Comparator; 6] = [
            |x| x[0].is(Le, x[1]),
            |x| x[0].is(Ne, x[1]),
            |x| x[0].is(Lt, x[3]),
            |x| x[0].is(Lt, x[1]) & x[2].is(Lt, x[3]),
            |x| (x[0] * x[3]).is(Lt, x[1] * x[2]),
            // The samples alone would not tell this from a plain `<`.
            |x| x[0].is(Lt, x[1]) & x[0].below(5.0),
        ];
        for body in others {
            assert_eq!(word_bits([DType::I32; 2], body), None);
        }
    }
}
