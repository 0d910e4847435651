//! Random graphs whose results are defined to the bit.
//!
//! A graph is made from a list of choices, so proptest shrinks it by shrinking those. Floats are
//! made small integers before they are summed, which makes the order of summing irrelevant.
//! Transcendental functions come only at the very end, where their rounding can be allowed for.

mod compound;
mod grower;

pub use compound::{compose, cumulative, sorted};
pub use grower::Grower;

use minxla_compiler::ops::*;
use minxla_compiler::{DType, Graph, Literal, Scalar, Trace, Type};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::collections::BTreeSet;
use std::fmt;

const SIZES: &[usize] =
    &[1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 17, 32, 33, 40, 64, 130, 1, 2, 3, 4, 260, 1031];
const MAX_ELEMENTS: usize = 20_000;

/// The operations whose results are not correctly rounded.
pub const INEXACT: &[Elementwise] = {
    use {Binary::*, Elementwise::Binary as Two, Elementwise::Unary as One, Unary::*};
    &[
        One(Rsqrt),
        One(Exp),
        One(Expm1),
        One(Log),
        One(Log1p),
        One(Tanh),
        One(Sin),
        One(Cos),
        One(Tan),
        Two(Pow),
        Two(Atan2),
    ]
};

/// A fixed seed and `cases` cases, unless `PROPTEST_RNG_SEED` and `PROPTEST_CASES` say otherwise.
pub fn config(cases: u32) -> Config {
    let (given, is_set) = (Config::default(), |name| std::env::var_os(name).is_some());
    Config {
        cases: if is_set("PROPTEST_CASES") { given.cases } else { cases },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { given.rng_seed } else { RngSeed::Fixed(1) },
        failure_persistence: None,
        ..given
    }
}

/// A source of decisions. When it runs out, it takes the first of everything.
#[derive(Clone)]
pub struct Choices(std::vec::IntoIter<u16>);

/// The numbers would say nothing: a failing test shows the graph.
impl fmt::Debug for Choices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Choices")
    }
}

/// Enough decisions for a graph.
pub fn choices() -> impl Strategy<Value = Choices> {
    prop::collection::vec(any::<u16>(), 600).prop_map(|choices| Choices(choices.into_iter()))
}

impl Choices {
    /// A number in `0..count`.
    pub fn below(&mut self, count: usize) -> usize {
        (usize::from(self.0.next().unwrap_or(0)) * count) >> 16
    }

    /// One of `options`.
    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// The numbers `0..count` in some order.
    pub fn order(&mut self, count: usize) -> Vec<usize> {
        let mut left: Vec<_> = (0..count).collect();
        (0..count).map(|_| left.remove(self.below(left.len()))).collect()
    }

    fn some(&mut self, count: usize) -> Vec<usize> {
        (0..count).filter(|_| self.below(2) == 1).collect()
    }

    fn size(&mut self, most: usize) -> usize {
        let sizes: Vec<_> = SIZES.iter().copied().filter(|&size| size <= most.max(1)).collect();
        if self.below(50) == 49 { 0 } else { self.pick(&sizes) }
    }

    /// A shape of `rank` with at most `most` elements.
    pub fn shape(&mut self, rank: usize, mut most: usize) -> Vec<usize> {
        let mut shape = vec![1; rank];
        for axis in self.order(rank) {
            shape[axis] = self.size(most);
            most /= shape[axis].max(1);
        }
        shape
    }

    fn padding(&mut self) -> Padding {
        let edges = [0, 0, 1, 1, 2, 4, -1];
        Padding {
            low: self.pick(&edges),
            high: self.pick(&edges),
            interior: self.pick(&[0, 0, 0, 1, 2]),
        }
    }

    fn window(&mut self) -> Window {
        Window {
            stride: self.pick(&[1, 1, 2, 3]),
            dilation: self.pick(&[1, 1, 2]),
            padding: self.padding(),
        }
    }

    fn axes(&mut self, rank: usize) -> Axes {
        let order = self.order(rank);
        Axes { batch: order[0], feature: order[rank - 1], spatial: order[1..rank - 1].to_vec() }
    }
}

/// An array of extremes, special values and ordinary numbers.
pub fn wild(ty: Type, seed: u64) -> Literal {
    let draws = Literal::noise(Type::new(DType::F64, [ty.len()]), seed, |x| x);
    let (dtype, mut draws) = (ty.dtype, draws.scalars());
    let specials = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        2.5,
        31.0,
        32.0,
        64.0,
        3e9,
        1e-40,
        f64::NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
    ];
    Literal::from_fn(ty, |_| {
        let draw = draws.next().unwrap();
        match (draw.bits() >> 8) as usize % (3 * specials.len()) {
            i if i < specials.len() => Scalar::from_f64(dtype, specials[i]),
            i if i < 2 * specials.len() => Scalar::from_bits(
                dtype,
                draw.bits().wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32),
            ),
            _ => Scalar::from_f64(dtype, draw.to_f64() * 20.0),
        }
        .bits()
    })
}

/// A graph with its inputs. Its last output may be a few units in the last place off.
pub struct Case {
    /// The graph.
    pub graph: Graph,
    /// Its inputs.
    pub inputs: Vec<Literal>,
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.graph.to_string().lines().try_for_each(|line| writeln!(f, "{line:.400}"))
    }
}

/// Any graph.
pub fn cases() -> impl Strategy<Value = Case> {
    choices().prop_map(|mut choices| {
        let (dtype, rank) =
            (choices.pick(&[DType::NATIVE, &[DType::F32, DType::F16]].concat()), choices.below(5));
        let input =
            wild(Type::new(dtype, choices.shape(rank, MAX_ELEMENTS)), choices.below(1000) as u64);
        let graph = Trace::build([input.ty()], |_, parameters| {
            let (mut grower, mut terms) = (Grower::new(&mut choices, false), parameters.to_vec());
            for _ in 0..=grower.choices.below(9) {
                let from =
                    terms.len() - 1 - grower.choices.pick(&[0, 0, 0, 1, 2]).min(terms.len() - 1);
                terms.extend(grower.step(terms[from], &terms));
            }
            let [last, second, third] =
                [terms[terms.len() - 1], choices.pick(&terms), choices.pick(&terms)];
            let inexact = match choices.pick(INEXACT) {
                _ if !third.dtype().is_float() || choices.below(2) == 0 => third,
                op @ Elementwise::Unary(_) => third.apply(op),
                op => third.with(op, third),
            };
            vec![last, second, inexact]
        });
        Case { graph: graph.unwrap(), inputs: vec![input] }
    })
}

/// A graph of f64 arithmetic on generic values, with one output.
pub fn smooth_cases() -> impl Strategy<Value = Case> {
    choices().prop_map(|mut choices| {
        let rank = choices.below(5);
        let input = Literal::noise(Type::new(DType::F64, choices.shape(rank, 200)), 1001, |x| x);
        let graph = Trace::build([input.ty()], |_, x| {
            let mut grower = Grower::new(&mut choices, true);
            let step = |x, _| grower.step(x, &[]).filter(|y| y.ty().len() < 3000).unwrap_or(x);
            vec![(0..3).fold(x[0], step)]
        });
        Case { graph: graph.unwrap(), inputs: vec![input] }
    })
}

impl Case {
    /// The same with its constants as further inputs, except those of one element.
    pub fn opened(&self) -> Self {
        let constant = |op: &Op| {
            if let Op::Constant(it) = op {
                Some(it.clone()).filter(|it| it.ty().len() > 1)
            } else {
                None
            }
        };
        let constants = self.graph.nodes().filter_map(|(_, node)| constant(&node.op));
        let inputs = Vec::from_iter(self.inputs.iter().cloned().chain(constants));
        let graph = Trace::build(inputs.iter().map(Literal::ty), |trace, terms| {
            let (own, mut rest) = (&terms[..self.inputs.len()], terms[self.inputs.len()..].iter());
            self.graph.interpret(own, |_, node, args| match constant(&node.op) {
                Some(_) => *rest.next().unwrap(),
                None => trace.apply(node.op.clone(), args),
            })
        });
        Self { graph: graph.unwrap(), inputs }
    }
}

/// The names of the operations of `graph` that its parameters reach, each with the number of an
/// argument that they reach it by.
pub fn reached(graph: &Graph, parameters: &[bool]) -> BTreeSet<(&'static str, usize)> {
    let mut found = BTreeSet::new();
    graph.interpret(parameters, |_, node, args| {
        found.extend((0..args.len()).filter(|&at| args[at]).map(|at| (node.op.name(), at)));
        args.contains(&true)
    });
    found
}
