//! Rotary position embeddings (Su and others, "RoFormer", 2021).

use crate::array::{stretch, widened};
use crate::{Array, DType};
use minxla_compiler::ops::{Movement, Op, Unary};
use minxla_compiler::{Literal, Term, Type};

/// Turns pairs of features by angles that grow with their position (RoPE).
///
/// ```
/// # use minxla::{Array, DType, nn};
/// let queries = Array::ones([3, 2], DType::F32);
/// let turned = nn::Rotary::new(2, 10_000.0).apply(&queries, &Array::arange(3, DType::I32));
/// assert!((turned.get((1, 0)).item::<f32>()? - (1f32.cos() - 1f32.sin())).abs() < 1e-6);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rotary {
    /// The angle of each pair at position 1. Change them to stretch a model's context.
    pub frequencies: Vec<f32>,
    /// Whether a pair is two neighbours, as in GPT-J. If not, it has a feature from each half, as in Llama.
    pub is_interleaved: bool,
}

impl Rotary {
    /// The one for the first `features`, whose frequencies fall from 1 towards `1 / base`.
    pub fn new(features: usize, base: f32) -> Self {
        let frequency = |pair: usize| base.powf((2 * pair) as f32 / features as f32).recip();
        Self { frequencies: (0..features / 2).map(frequency).collect(), is_interleaved: false }
    }

    /// Turns an `x` of `[.., depth]`. `positions` broadcasts to its leading axes.
    #[track_caller]
    pub fn apply(&self, x: &Array, positions: &Array) -> Array {
        Array::compose("Rotary::apply", &[x, positions], |_, args| {
            let shape = args[0].ty().shape;
            let turned = 2 * self.frequencies.len();
            let Some((&depth, leading)) = shape.split_last().filter(|it| *it.0 >= turned) else {
                return Err(format!("it needs at least {turned} features"));
            };
            if args[1].ty().rank() > leading.len() {
                return Err("the positions have too many axes".into());
            }
            let last = leading.len();
            let head = widened(args[0].narrow(last, 0, turned), |x| self.turn(x, args[1]));
            let rest = args[0].narrow(last, turned, depth - turned).convert(head.dtype());
            Ok(head.followed_by(rest, last))
        })
    }

    fn turn<'t>(&self, x: Term<'t>, positions: Term<'t>) -> Term<'t> {
        let shape = x.ty().shape;
        let (last, pairs) = (shape.len() - 1, self.frequencies.len());
        let (pair_shape, within) =
            if self.is_interleaved { ([pairs, 2], last + 1) } else { ([2, pairs], last) };
        let paired = x.reshape(&[&shape[..last], &pair_shape].concat());

        // A constant, so that all the layers of a network share their sines and cosines.
        let bits = |pair: usize| self.frequencies[pair].to_bits().into();
        let frequencies = Op::Constant(Literal::from_fn(Type::new(DType::F32, [pairs]), bits));
        let frequencies = x.trace().apply(frequencies, &[]).convert(x.dtype());
        let own = positions.ty().shape;
        let table = [&own[..], &[pairs]].concat();
        let positions =
            positions.convert(x.dtype()).broadcast(&table, &Vec::from_iter(0..own.len()));
        let angles = positions * stretch(frequencies, &table);

        let spread = |function| {
            let values = angles.apply(function);
            let unit_shape = if self.is_interleaved { [pairs, 1] } else { [1, pairs] };
            stretch(values.reshape(&[&own[..], &unit_shape].concat()), &paired.ty().shape)
        };
        let partners = paired.apply(Movement::Reverse(vec![within]));
        let is_first = paired.positions(within, DType::I32).equals(0.0);
        let sines = spread(Unary::Sin);
        (paired * spread(Unary::Cos) + partners * is_first.select(-sines, sines)).reshape(&shape)
    }
}
