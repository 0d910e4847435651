//! Einstein's notation for sums of products.

use crate::ops::{Binary, Dot, Precision, Relation};
use crate::{DType, Term};
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under the ellipsis, counted back from its end.
    Unnamed(isize),
    Letter(char),
}

/// The labels in `text`, where an ellipsis stands for `count(letters)` axes.
fn labels(text: &str, count: impl Fn(usize) -> usize) -> Result<Vec<Label>, String> {
    let letters = |text: &str| -> Result<Vec<_>, _> {
        let label = |c: char| {
            c.is_alphabetic().then_some(Label::Letter(c)).ok_or(format!("`{c}` is no letter"))
        };
        text.chars().filter(|c| !c.is_whitespace()).map(label).collect()
    };
    let Some((before, after)) = text.split_once("...") else { return letters(text) };
    let (before, after) = (letters(before)?, letters(after)?);
    let unnamed = (-(count(before.len() + after.len()) as isize)..0).map(Label::Unnamed);
    Ok(before.into_iter().chain(unnamed).chain(after).collect())
}

/// An operand, with the label of each axis.
struct Factor<'t>(Term<'t>, Vec<Label>);

impl<'t> Factor<'t> {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.1.iter().position(|own| own == label)).collect()
    }

    /// Sums over the axes for which `is_summed` holds.
    fn without(self, is_summed: impl Fn(usize, Label) -> bool) -> Self {
        let (gone, kept): (Vec<_>, Vec<_>) =
            (0..self.1.len()).partition(|&axis| is_summed(axis, self.1[axis]));
        let sum = if gone.is_empty() { self.0 } else { self.0.reduce(Binary::Add, &gone) };
        Self(sum, kept.into_iter().map(|axis| self.1[axis]).collect())
    }

    /// The diagonal of the axes that share a label.
    fn diagonal(self) -> Self {
        let (x, firsts) = (self.0, self.axes(&self.1));
        let position = |axis| x.positions(axis, DType::I64);
        let repeats = firsts.iter().enumerate().filter(|&(axis, &first)| axis != first);
        let masked = repeats.fold(x, |x, (axis, &first)| {
            position(axis).is(Relation::Eq, position(first)).select(x, x.like(0.0))
        });
        Self(masked, self.1).without(|axis, _| firsts[axis] != axis)
    }

    /// The product, summed over the shared labels that are not `needed`.
    fn times(self, other: Self, needed: &[Label], precision: Precision) -> Self {
        let (shared, own): (Vec<_>, Vec<_>) = self.1.iter().partition(|it| other.1.contains(it));
        let (batch, summed): (Vec<_>, Vec<_>) = shared.iter().partition(|it| needed.contains(it));
        let dot = Dot {
            batch: [self.axes(&batch), other.axes(&batch)],
            contracting: [self.axes(&summed), other.axes(&summed)],
            precision,
        };
        let theirs = other.1.iter().copied().filter(|it| !shared.contains(it));
        Self(self.0.with(dot, other.0), batch.into_iter().chain(own).chain(theirs).collect())
    }
}

/// NumPy's `einsum` of arrays with one element type. The two with the smallest product are multiplied first.
pub fn einsum<'t>(
    formula: &str,
    args: &[Term<'t>],
    precision: Precision,
) -> Result<Term<'t>, String> {
    let (inputs, output) = formula.split_once("->").map_or((formula, None), |(a, b)| (a, Some(b)));
    if inputs.split(',').count() != args.len() {
        return Err(format!("`{formula}` is for {} arrays", inputs.split(',').count()));
    }
    let (mut factors, mut sizes) = (Vec::new(), BTreeMap::new());
    for (text, arg) in inputs.split(',').zip(args) {
        let (shape, own) =
            (arg.ty().shape, labels(text, |letters| arg.ty().rank().saturating_sub(letters))?);
        if own.len() != shape.len() {
            return Err(format!("`{}` does not name the axes of {}", text.trim(), arg.ty()));
        }
        for (&label, &size) in own.iter().zip(&shape) {
            match sizes.entry(label).or_insert(size) {
                known if *known == 1 => *known = size,
                known if *known == size || size == 1 => {}
                known => {
                    return Err(format!(
                        "an axis of `{}` has length {size}, and elsewhere {known}",
                        text.trim()
                    ));
                }
            }
        }
        factors.push(Factor(*arg, own));
    }
    let is_unnamed = |label: &&Label| matches!(label, Label::Unnamed(_));
    let uses =
        |label: &Label| factors.iter().flat_map(|it| &it.1).filter(|&own| own == label).count();
    let output = match output {
        Some(text) => labels(text, |_| sizes.keys().filter(is_unnamed).count())?,
        None => sizes.keys().filter(|it| is_unnamed(it) || uses(it) == 1).copied().collect(),
    };
    if output.iter().enumerate().any(|(at, label)| uses(label) == 0 || output[..at].contains(label))
    {
        return Err("each letter of the result must be there once, and in an operand".into());
    }

    // An axis of length 1 that stands for a longer one is dropped.
    let simple = |factor: Factor<'t>| {
        let shape = factor.0.ty().shape;
        factor.without(|axis, label| shape[axis] != sizes[&label]).diagonal()
    };
    let mut factors = Vec::from_iter(factors.into_iter().map(simple));
    loop {
        let needed = |factors: &[Factor], but: &[usize]| {
            let others = factors.iter().enumerate().filter(|(at, _)| !but.contains(at));
            Vec::from_iter(others.flat_map(|(_, it)| &it.1).chain(&output).copied())
        };
        // The pair with the smallest product goes first.
        let size = |pair: &[usize; 2]| {
            let needed = needed(&factors, pair);
            let is_left = |label: &Label| {
                needed.contains(label) && pair.iter().any(|&at| factors[at].1.contains(label))
            };
            sizes
                .iter()
                .filter(|it| is_left(it.0))
                .fold(1, |product, (_, size)| size.saturating_mul(product))
        };
        let pairs = (0..factors.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
        let Some(pair) = pairs.min_by_key(size) else { break };
        let (needed, b, a) =
            (needed(&factors, &pair), factors.remove(pair[1]), factors.remove(pair[0]));
        let is_idle = |other: &[Label], label| !needed.contains(&label) && !other.contains(&label);
        let a = a.without(|_, label| is_idle(&b.1, label));
        let b = b.without(|_, label| is_idle(&a.1, label));
        factors.insert(pair[0], a.times(b, &needed, precision));
    }
    let last = factors.remove(0).without(|_, label| !output.contains(&label));
    Ok(last.0.transpose(&last.axes(&output)))
}
