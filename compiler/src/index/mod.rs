//! Symbolic integers for indices and addresses.
//!
//! An index is a constant plus multiples of variables, quotients, remainders and exclusive ors, each
//! with a known range. It is kept in a normal form, so that the questions which decide a kernel's speed are
//! comparisons: whether eight addresses are neighbours, whether they are aligned, and whether a
//! bounds check can fail. Division rounds down, and is exact whatever the signs.

pub(crate) mod maps;
mod reads;
mod rows;

pub(crate) use reads::reads;
pub(crate) use rows::Rows;

use minxla_toolchain::CompactSort;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

/// `constant + Σ coefficient × atom`, with the atoms in order and no coefficient zero.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    /// Each atom, with its coefficient.
    pub terms: Vec<(Atom, i64)>,
    /// What is added to those.
    pub constant: i64,
}

/// No index inside an atom is ever negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// Takes the values `0..count`.
    Variable {
        /// Its number.
        id: usize,
        /// How many values it takes.
        count: i64,
    },
    /// An index divided by a constant.
    Quotient(Arc<Index>, i64),
    /// What that division leaves.
    Remainder(Arc<Index>, i64),
    /// The exclusive or of two indices.
    Xor(Arc<[Index; 2]>),
}

/// A way to write one variable as two: `high × low_count + low`.
#[derive(Clone, Copy)]
pub(crate) struct VariableSplit {
    pub id: usize,
    pub low_count: usize,
}

pub(crate) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Atom {
    fn range(&self) -> (i64, i64) {
        match self {
            Self::Variable { count, .. } => (0, count - 1),
            Self::Quotient(x, divisor) => (0, x.range().1 / divisor),
            Self::Remainder(_, divisor) => (0, divisor - 1),
            Self::Xor(pair) => {
                let highest = pair[0].range().1.max(pair[1].range().1);
                (0, (highest as u64 + 1).next_power_of_two() as i64 - 1)
            }
        }
    }

    /// The indices inside it.
    fn operands(&self) -> &[Index] {
        match self {
            Self::Variable { .. } => &[],
            Self::Quotient(x, _) | Self::Remainder(x, _) => std::slice::from_ref(x),
            Self::Xor(pair) => &pair[..],
        }
    }
}

// A derived `clone` would be inlined in hundreds of places.
impl Clone for Index {
    #[inline(never)]
    fn clone(&self) -> Self {
        Self { terms: self.terms.clone(), constant: self.constant }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Self { terms: vec![(atom, 1)], constant: 0 }
    }
}

impl From<usize> for Index {
    fn from(constant: usize) -> Self {
        Self::default().plus(constant as i64)
    }
}

impl Index {
    /// Its value, given that of each variable.
    pub fn evaluate(&self, variables: &[i64]) -> i64 {
        self.terms.iter().fold(self.constant, |sum, (atom, coefficient)| {
            let value = match atom {
                Atom::Variable { id, .. } => variables[*id],
                Atom::Quotient(x, divisor) => x.evaluate(variables) / divisor,
                Atom::Remainder(x, divisor) => x.evaluate(variables) % divisor,
                Atom::Xor(pair) => pair[0].evaluate(variables) ^ pair[1].evaluate(variables),
            };
            sum.wrapping_add(value.wrapping_mul(*coefficient))
        })
    }

    #[inline(never)]
    pub(crate) fn variable(id: usize, count: usize) -> Self {
        if count == 1 { 0.into() } else { Atom::Variable { id, count: count as i64 }.into() }
    }

    /// A variable for each axis of `shape`, numbered as the axes are.
    pub(crate) fn variables(shape: &[usize]) -> Vec<Self> {
        shape.iter().enumerate().map(|(id, &size)| Self::variable(id, size)).collect()
    }

    /// Bounds on its value, both included.
    pub(crate) fn range(&self) -> (i64, i64) {
        self.terms.iter().fold(
            (self.constant, self.constant),
            |(low, high), (atom, coefficient)| {
                let reach = atom.range().1.saturating_mul(*coefficient);
                (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)))
            },
        )
    }

    pub(crate) fn plus(mut self, constant: i64) -> Self {
        self.constant = self.constant.wrapping_add(constant);
        self
    }

    #[inline(never)]
    pub(crate) fn times(mut self, factor: i64) -> Self {
        self.terms
            .iter_mut()
            .for_each(|(_, coefficient)| *coefficient = coefficient.wrapping_mul(factor));
        self.terms.retain(|&(_, coefficient)| coefficient != 0);
        Self { constant: self.constant.wrapping_mul(factor), ..self }
    }

    pub(crate) fn is_multiple_of(&self, factor: usize) -> bool {
        self.terms
            .iter()
            .map(|&(_, coefficient)| coefficient)
            .chain([self.constant])
            .all(|n| n % factor as i64 == 0)
    }

    /// How far it moves when variable `id` moves by 1, leaving quotients and remainders aside.
    pub(crate) fn stride(&self, id: usize) -> i64 {
        let own = self
            .terms
            .iter()
            .find(|(atom, _)| matches!(atom, Atom::Variable { id: own, .. } if *own == id));
        own.map_or(0, |&(_, coefficient)| coefficient)
    }

    /// How far it moves when variable `id` moves by 1, if that is the same everywhere.
    pub fn slope(&self, id: usize) -> Option<i64> {
        let mut inner = self.terms.iter().flat_map(|(atom, _)| atom.operands());
        (!inner.any(|x| x.mentions(id))).then(|| self.stride(id))
    }

    /// Whether variable `id` is anywhere in it.
    pub fn mentions(&self, id: usize) -> bool {
        self.terms.iter().any(|(atom, _)| match atom {
            Atom::Variable { id: own, .. } => *own == id,
            _ => atom.operands().iter().any(|x| x.mentions(id)),
        })
    }

    /// Whether it has no variable but `id`.
    pub(crate) fn only_mentions(&self, id: usize) -> bool {
        self.terms.iter().all(|(atom, _)| match atom {
            Atom::Variable { id: own, .. } => *own == id,
            _ => atom.operands().iter().all(|x| x.only_mentions(id)),
        })
    }

    /// Whether it is a sum of multiples of variables, and nothing else.
    pub(crate) fn is_affine(&self) -> bool {
        self.terms.iter().all(|(atom, _)| matches!(atom, Atom::Variable { .. }))
    }

    /// A split of a variable under a division, whose high digit the divisor would then divide. Only
    /// variables that `may_split` are considered.
    pub(crate) fn find_split(&self, may_split: &impl Fn(usize) -> bool) -> Option<VariableSplit> {
        self.terms.iter().find_map(|(atom, _)| {
            let (Atom::Quotient(dividend, divisor) | Atom::Remainder(dividend, divisor)) = atom
            else {
                return None;
            };
            // Inner divisions go first, since removing one may remove this one too.
            let inner = dividend.find_split(may_split);
            inner.or_else(|| dividend.split_for_division(*divisor, may_split))
        })
    }

    fn split_for_division(
        &self,
        divisor: i64,
        may_split: &impl Fn(usize) -> bool,
    ) -> Option<VariableSplit> {
        self.terms.iter().find_map(|(atom, coefficient)| {
            let &Atom::Variable { id, count } = atom else { return None };
            let low_count = divisor / gcd(*coefficient, divisor);
            let is_proper_divisor = 1 < low_count && low_count < count && count % low_count == 0;
            let split = VariableSplit { id, low_count: low_count as usize };
            (may_split(id) && is_proper_divisor).then_some(split)
        })
    }

    /// The same expression of `variables`, which stand in the places of those numbered from 0.
    pub(crate) fn substitute(&self, variables: &[Self]) -> Self {
        self.terms.iter().fold(Self::default().plus(self.constant), |sum, (atom, coefficient)| {
            let value = match atom {
                Atom::Variable { id, .. } => variables[*id].clone(),
                Atom::Quotient(x, by) => x.substitute(variables).divide(*by as usize).0,
                Atom::Remainder(x, by) => x.substitute(variables).divide(*by as usize).1,
                Atom::Xor(pair) => pair[0].substitute(variables).xor(pair[1].substitute(variables)),
            };
            sum + value.times(*coefficient)
        })
    }

    /// `self - other`, if that is a constant.
    pub(crate) fn distance_from(&self, other: &Self) -> Option<i64> {
        (self.terms == other.terms).then(|| self.constant.wrapping_sub(other.constant))
    }

    /// `(whole, rest)` with `self = divisor × whole + rest`, and the least `rest` in `0..divisor`.
    fn split(&self, divisor: i64) -> (Self, Self) {
        let (whole, rest): (Vec<_>, _) =
            self.terms.iter().cloned().partition(|(_, coefficient)| coefficient % divisor == 0);
        let rest = Self { terms: rest, constant: self.constant };
        let constant = rest.range().0.div_euclid(divisor);
        let terms =
            whole.into_iter().map(|(atom, coefficient)| (atom, coefficient / divisor)).collect();
        (Self { terms, constant }, rest.plus(constant.wrapping_mul(-divisor)))
    }

    /// The quotient and the remainder.
    pub(crate) fn divide(&self, divisor: usize) -> (Self, Self) {
        let divisor = divisor as i64;
        let (whole, rest) = self.split(divisor);
        if rest.range().1 < divisor {
            return (whole, rest);
        }
        // What is finer than a common factor passes into the remainder: (4x + 3) / 8 is x / 2.
        let mut factors: Vec<_> =
            rest.terms.iter().map(|&(_, coefficient)| gcd(coefficient, divisor)).collect();
        factors.order_by_key(|factor| -factor);
        for factor in factors.into_iter().filter(|&factor| factor > 1) {
            let (coarse, fine) = rest.split(factor);
            if fine.range().1 < factor {
                let (quotient, remainder) = coarse.divide((divisor / factor) as usize);
                return (whole + quotient, remainder.times(factor) + fine);
            }
        }
        let rest = Arc::new(rest);
        (
            whole + Self::from(Atom::Quotient(rest.clone(), divisor)),
            Atom::Remainder(rest, divisor).into(),
        )
    }

    #[inline(never)]
    pub(crate) fn quotient(&self, divisor: usize) -> Self {
        self.divide(divisor).0
    }

    #[inline(never)]
    pub(crate) fn remainder(&self, divisor: usize) -> Self {
        self.divide(divisor).1
    }

    /// The exclusive or of two indices that are never negative.
    pub(crate) fn xor(self, other: Self) -> Self {
        debug_assert!(self.range().0 >= 0 && other.range().0 >= 0);
        let zero = Self::default();
        if self.terms.is_empty() && other.terms.is_empty() {
            zero.plus(self.constant ^ other.constant)
        } else if self == zero || other == zero {
            self + other
        } else {
            Atom::Xor(Arc::new([self, other])).into()
        }
    }

    /// Its digits in a mixed radix, most significant first.
    pub(crate) fn digits<const N: usize>(&self, radices: [usize; N]) -> [Self; N] {
        self.unflatten(&radices).try_into().expect("there is a coordinate for each axis")
    }

    /// The coordinates of a row-major position. One past the end shows in the first that can vary.
    pub(crate) fn unflatten(&self, shape: &[usize]) -> Vec<Self> {
        let (mut coordinates, mut rest) = (vec![Self::default(); shape.len()], self.clone());
        let Some(first) = shape.iter().position(|&size| size != 1) else { return coordinates };
        for axis in (first + 1..shape.len()).rev() {
            (rest, coordinates[axis]) = rest.divide(shape[axis]);
        }
        coordinates[first] = rest;
        coordinates
    }

    /// The row-major position of some coordinates.
    pub(crate) fn flatten(coordinates: &[Self], shape: &[usize]) -> Self {
        let varying = coordinates.iter().zip(shape).filter(|&(_, &size)| size != 1);
        varying.fold(Self::default(), |flat, (coordinate, &size)| flat * size + coordinate.clone())
    }

    /// Turns `d × (x / d) + x % d` back into `x`.
    fn recombined(mut self) -> Self {
        let pair = self.terms.iter().enumerate().find_map(|(at, (atom, coefficient))| {
            let Atom::Remainder(x, divisor) = atom else { return None };
            let quotient =
                (Atom::Quotient(x.clone(), *divisor), coefficient.checked_mul(*divisor)?);
            Some((
                self.terms.binary_search(&quotient).ok()?,
                at,
                Self::clone(x).times(*coefficient),
            ))
        });
        let Some((quotient, remainder, whole)) = pair else { return self };
        self.terms.remove(remainder);
        self.terms.remove(quotient);
        self + whole
    }
}

impl Add for Index {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        for (atom, coefficient) in other.terms {
            match self.terms.binary_search_by(|(own, _)| own.cmp(&atom)) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(coefficient),
                Err(at) => self.terms.insert(at, (atom, coefficient)),
            }
        }
        self.terms.retain(|&(_, coefficient)| coefficient != 0);
        self.plus(other.constant).recombined()
    }
}

impl Sub for Index {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(other.times(-1))
    }
}

impl Add<usize> for Index {
    type Output = Self;

    fn add(self, constant: usize) -> Self {
        self.plus(constant as i64)
    }
}

impl Mul<usize> for Index {
    type Output = Self;

    #[inline(never)]
    fn mul(self, factor: usize) -> Self {
        self.times(factor as i64)
    }
}

// The same operators on references, so that a formula need not clone what it names.

impl Add<&Index> for Index {
    type Output = Self;

    #[inline(never)]
    fn add(self, other: &Self) -> Self {
        self + other.clone()
    }
}

impl<T> Add<T> for &Index
where
    Index: Add<T, Output = Index>,
{
    type Output = Index;

    #[inline(never)]
    fn add(self, other: T) -> Index {
        self.clone() + other
    }
}

impl Mul<usize> for &Index {
    type Output = Index;

    #[inline(never)]
    fn mul(self, factor: usize) -> Index {
        self.clone() * factor
    }
}

/// A conjunction of conditions `index >= 0`, none of which is known to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Guard(pub Vec<Index>);

impl Guard {
    /// The condition that `index` is in `0..count`.
    pub fn below(index: &Index, count: usize) -> Self {
        Self::default().within(index, count)
    }

    pub fn is_zero(index: &Index) -> Self {
        Self::below(index, 1)
    }

    pub fn is_not_negative(index: &Index) -> Self {
        Self::default().and(index.clone())
    }

    /// Adds the condition that `index` is in `0..count`.
    pub fn within(self, index: &Index, count: usize) -> Self {
        self.and(index.clone()).and((Index::from(count) - index.clone()).plus(-1))
    }

    pub fn and_all(self, other: Self) -> Self {
        other.0.into_iter().fold(self, Self::and)
    }

    /// The coefficients lose their common factor, so that the lanes of a vector get one condition.
    fn and(mut self, index: Index) -> Self {
        let factor =
            index.terms.iter().fold(0, |factor, &(_, coefficient)| gcd(factor, coefficient));
        let (index, _) = index.split(factor.max(1));
        if index.range().0 < 0 && !self.0.contains(&index) {
            self.0.push(index);
        }
        self
    }

    pub fn always_holds(&self) -> bool {
        self.0.is_empty()
    }

    pub fn never_holds(&self) -> bool {
        self.0.iter().any(|index| index.range().1 < 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(index: &Index, variables: [i64; 2]) -> i64 {
        let atom = |atom: &Atom| match atom {
            Atom::Variable { id, .. } => variables[*id],
            // The kernel divides without a sign, which the checked conversion stands for.
            Atom::Quotient(x, d) => u32::try_from(evaluate(x, variables)).unwrap() as i64 / d,
            Atom::Remainder(x, d) => u32::try_from(evaluate(x, variables)).unwrap() as i64 % d,
            Atom::Xor(pair) => evaluate(&pair[0], variables) ^ evaluate(&pair[1], variables),
        };
        index.terms.iter().map(|(it, coefficient)| atom(it) * coefficient).sum::<i64>()
            + index.constant
    }

    #[test]
    fn division_and_guards_are_exact() {
        let small = [-7, -4, 0, 1, 2, 3, 4, 12];
        for at in ndarray::indices([8; 5]) {
            let (a, b, c) = (small[at.0], small[at.1], small[at.2]);
            let index = (Index::variable(0, 5).times(a) + Index::variable(1, 3).times(b)).plus(c);
            let (first, second) = (at.3 + 1, at.4 + 1);
            let (quotient, remainder) = index.divide(first);
            let (nested, _) = (quotient.clone() * 3 + remainder.clone()).divide(second);
            let guard = Guard::default().within(&index, second);
            for (x, y) in ndarray::indices([5, 3]) {
                let variables = [x as i64, y as i64];
                let value = a * variables[0] + b * variables[1] + c;
                let (q, r) = (value.div_euclid(first as i64), value.rem_euclid(first as i64));
                assert_eq!([&quotient, &remainder].map(|it| evaluate(it, variables)), [q, r]);
                assert_eq!(evaluate(&nested, variables), (q * 3 + r).div_euclid(second as i64));
                let holds = guard.0.iter().all(|it| evaluate(it, variables) >= 0);
                assert_eq!(holds, (0..second as i64).contains(&value));
            }
        }
    }

    #[test]
    fn an_exclusive_or_stays_in_its_range() {
        let index = Index::variable(0, 5).xor(Index::variable(1, 3));
        assert_eq!(index.range(), (0, 7));
        assert_eq!(index.evaluate(&[4, 2]), 6);
        assert_eq!(index.substitute(&[3.into(), 1.into()]), Index::from(2));
    }

    #[test]
    fn flattening_undoes_unflattening() {
        let position = Index::variable(0, 1000) * 64 + Index::variable(1, 16) * 4 + 3;
        for shape in [&[7, 9, 1, 1016][..], &[1, 250, 16, 16], &[21, 3, 5, 7, 30]] {
            assert_eq!(Index::flatten(&position.unflatten(shape), shape), position);
        }
    }

    #[test]
    fn lanes_stay_neighbours_through_a_broadcast() {
        let column = |lane: usize| (Index::variable(0, 999) * 4 + lane).divide(100).1;
        assert!(column(0).is_multiple_of(4));
        assert_eq!(column(3).distance_from(&column(0)), Some(3));
    }
}
