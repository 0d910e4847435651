//! Random numbers from explicit keys, with the same bits as JAX's default generator.
//!
//! A key is a `u32[2]`. The same key always gives the same numbers, so [`split`] it for each use.
//!
//! ```
//! use minxla::random;
//!
//! let [a, b] = random::split(&random::key(0));
//! assert_eq!(a.to_vec::<u32>()?, [1797259609, 2579123966]);
//! let noise = random::normal(&b, [3]) * 0.1;
//! # assert_eq!(noise.shape()?, [3]);
//! # Ok::<(), minxla::Diagnostic>(())
//! ```

use crate::array::Side;
use crate::{Array, DType, Operand};
use minxla_compiler::composite::{cipher, erf, erf_inv, threefry};
use minxla_compiler::ops::{Binary, Elementwise, Movement, Unary};
use minxla_compiler::{Scalar, Term, Type};
use std::f64::consts::SQRT_2;
use std::ops::Range;

/// The key for `seed`.
pub fn key(seed: u64) -> Array {
    Array::from_slice([2], &[(seed >> 32) as u32, seed as u32])
}

fn checked(key: Term) -> Result<Term, String> {
    match key.ty() == Type::new(DType::U32, [2]) {
        true => Ok(key),
        false => Err("a key is a u32[2], as `key` and `split` make".into()),
    }
}

fn hash<'t>(key: Term<'t>, shape: &[usize]) -> Result<[Term<'t>; 2], String> {
    Type::new(DType::U32, shape).check()?;
    Ok(threefry(checked(key)?, shape))
}

/// `N` keys that are independent of each other and of `key`.
#[track_caller]
pub fn split<const N: usize>(key: &Array) -> [Array; N] {
    let keys = keys(key, N);
    std::array::from_fn(|i| keys.get(i))
}

/// The keys of [`split`] as the rows of one array, for [`vmap`](crate::vmap) or [`scan`](crate::scan).
#[track_caller]
pub fn keys(key: &Array, count: usize) -> Array {
    key.map("split", |key| {
        Ok(key.trace().apply(Movement::Concatenate(1), &hash(key, &[count, 1])?))
    })
}

/// Another key for each `number`, which is an integer or an array of one, and is taken as a `u32`.
#[track_caller]
pub fn fold_in(key: &Array, number: impl Operand) -> Array {
    let number = match number.side() {
        Side::Array(array) => array,
        Side::Complex(number) => number.into(),
        Side::Float(number) => number.into(),
        Side::Integer(number) => (number as u32).into(),
    };
    Array::compose("fold_in", &[key, &number], |trace, args| {
        if !args[1].dtype().is_integer() {
            return Err("the number must be an integer".into());
        }
        let low = args[1].convert(DType::U32).reshape(&[1]);
        Ok(trace.apply(Movement::Concatenate(0), &cipher(checked(args[0])?, [low.like(0.0), low])))
    })
}

fn words<'t>(key: Term<'t>, shape: &[usize]) -> Result<Term<'t>, String> {
    hash(key, shape).map(|[a, b]| a ^ b)
}

/// Uniform in [0, 1): 23 random bits are made the fraction of a float in [1, 2).
fn unit<'t>(key: Term<'t>, shape: &[usize]) -> Result<Term<'t>, String> {
    Ok(((words(key, shape)? >> 9.0) | f64::from(1f32.to_bits()))
        .apply(Elementwise::Bitcast(DType::F32))
        - 1.0)
}

/// `unit` stretched over the range from `low` to `high`.
fn between<'t>(unit: Term<'t>, low: Term<'t>, high: Term<'t>) -> Term<'t> {
    (unit * (high - low) + low).with(Binary::Max, low)
}

/// A `u32` array of random bits.
#[track_caller]
pub fn bits(key: &Array, shape: impl AsRef<[usize]>) -> Array {
    key.map("bits", |key| words(key, shape.as_ref()))
}

/// An `f32` array that is uniform in [0, 1).
#[track_caller]
pub fn uniform(key: &Array, shape: impl AsRef<[usize]>) -> Array {
    key.map("uniform", |key| unit(key, shape.as_ref()))
}

/// An `f32` array from the standard normal distribution.
#[track_caller]
pub fn normal(key: &Array, shape: impl AsRef<[usize]>) -> Array {
    key.map("normal", |key| {
        let unit = unit(key, shape.as_ref())?;
        Ok(erf_inv(between(unit, unit.like((-1f32).next_up().into()), unit.like(1.0))) * SQRT_2)
    })
}

/// An `f32` array from the part of the standard normal distribution that lies within `range`.
#[track_caller]
pub fn truncated_normal(key: &Array, shape: impl AsRef<[usize]>, range: Range<f32>) -> Array {
    key.map("truncated_normal", |key| {
        let unit = unit(key, shape.as_ref())?;
        if range.is_empty() {
            return Err(format!("the range {range:?} is empty"));
        }
        let edge = |at: f32| {
            erf(key.trace().scalar(Scalar::from_f64(DType::F32, at.into())) / SQRT_2)
                .broadcast(shape.as_ref(), &[])
        };
        let x = erf_inv(between(unit, edge(range.start), edge(range.end))) * SQRT_2;
        Ok(x.with(Binary::Max, x.like(range.start.next_up().into()))
            .with(Binary::Min, x.like(range.end.next_down().into())))
    })
}

/// A `bool` array that is true with this `probability`.
#[track_caller]
pub fn bernoulli(key: &Array, shape: impl AsRef<[usize]>, probability: impl Operand) -> Array {
    uniform(key, shape).less(probability)
}

/// An `i32` array that is uniform in `range`.
#[track_caller]
pub fn randint(key: &Array, shape: impl AsRef<[usize]>, range: Range<i32>) -> Array {
    let [a, b] = split(key);
    Array::compose("randint", &[&a, &b], |_, keys| {
        if range.is_empty() {
            return Err(format!("the range {range:?} is empty"));
        }
        // The remainder of 64 bits, from those of their halves.
        let span = range.end.abs_diff(range.start);
        let [high, low] = [words(keys[0], shape.as_ref())?, words(keys[1], shape.as_ref())?];
        let (weight, span) = (((1 << 16) % span).wrapping_pow(2) % span, low.like(span.into()));
        let both = high.with(Binary::Rem, span) * f64::from(weight) + low.with(Binary::Rem, span);
        Ok(both.with(Binary::Rem, span).convert(DType::I32) + f64::from(range.start))
    })
}

/// A position along the last axis, drawn with the probabilities that are the softmax of `logits`.
#[track_caller]
pub fn categorical(key: &Array, logits: &Array) -> Array {
    let noisy = Array::compose("categorical", &[key, logits], |_, args| {
        let unit = unit(args[0], &args[1].ty().shape)?;
        let open = between(unit, unit.like(f32::MIN_POSITIVE.into()), unit.like(1.0));
        Ok(args[1].convert(DType::F32) - (-open.apply(Unary::Log)).apply(Unary::Log))
    });
    noisy.argmax(-1)
}

/// How [`sample`] draws a token from a language model's logits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f64,
    top_k: Option<usize>,
    top_p: f64,
}

impl Sampling {
    /// Divides the logits by `temperature`. At 0 the likeliest always wins.
    pub fn with_temperature(temperature: f64) -> Self {
        Self { temperature, top_k: None, top_p: 1.0 }
    }

    /// Keeps only this many of the likeliest.
    pub fn top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Of those, keeps the fewest whose probabilities add up to this `share` (nucleus sampling).
    pub fn top_p(self, share: f64) -> Self {
        Self { top_p: share, ..self }
    }

    fn check(self) -> Result<(), String> {
        if !(0.0..f64::INFINITY).contains(&self.temperature) {
            return Err(format!(
                "a temperature of {} is not finite and at least 0",
                self.temperature
            ));
        }
        if self.top_k == Some(0) || !(self.top_p > 0.0 && self.top_p <= 1.0) {
            return Err("top_k must be at least 1, and top_p above 0 and at most 1".into());
        }
        Ok(())
    }
}

/// A position along the last axis of `logits`, drawn as `sampling` says.
///
/// ```
/// # use minxla::{Array, random};
/// let logits = Array::from_slice([4], &[0f32, 9.0, 1.0, 2.0]);
/// let sampling = random::Sampling::with_temperature(0.7).top_k(3).top_p(0.9);
/// assert_eq!(random::sample(&random::key(0), &logits, sampling).item::<i32>()?, 1);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn sample(key: &Array, logits: &Array, sampling: Sampling) -> Array {
    let logits = logits.map("sample", |x| sampling.check().map(|()| x.convert(DType::F32)));
    // A temperature that an f32 takes for 0 would give NaN.
    if sampling.temperature < f32::MIN_POSITIVE.into() {
        return logits.argmax(-1);
    }
    let cooled = (&logits - logits.max([-1]).expand_dims(-1)) / sampling.temperature;
    let all = logits.shape().unwrap_or_default().last().copied().unwrap_or(0);
    let count = sampling.top_k.map_or(all, |count| count.min(all));
    if count == all && sampling.top_p == 1.0 {
        return categorical(key, &cooled);
    }
    let [mut likeliest, positions] = cooled.top_k(count);
    if sampling.top_p < 1.0 {
        let probabilities = likeliest.softmax(-1);
        let before = probabilities.cumsum(-1) - &probabilities;
        likeliest = before.less(sampling.top_p).select(likeliest, f64::NEG_INFINITY);
    }
    positions.take_along_axis(&categorical(key, &likeliest).expand_dims(-1), -1).squeeze(-1)
}

/// The `i32` numbers `0..count` in a random order.
#[track_caller]
pub fn permutation(key: &Array, count: usize) -> Array {
    // Enough sorts by 32 bits that a tie in all of them is unlikely.
    let rounds = (3.0 * (count.max(1) as f64).ln() / f64::from(u32::MAX).ln()).ceil() as usize;
    let (mut key, mut order) = (key.clone(), Array::arange(count, DType::I32));
    for _ in 0..rounds.max(1) {
        let [next, own] = split(&key);
        (key, order) = (next, order.take(&bits(&own, [count]).argsort(0), 0));
    }
    order
}
