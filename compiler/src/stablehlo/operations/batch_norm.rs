//! Batch normalisation, by the formulas of StableHLO's specification. Narrow floats are worked on in f32.

use super::site::{Lowered, Site, invalid};
use crate::Term;
use crate::ops::Binary;

/// The operand, and how its features lie.
struct Batch<'t> {
    x: Term<'t>,
    feature_axis: usize,
    epsilon: f64,
}

impl<'t> Batch<'t> {
    /// It, and the other operands in its type.
    fn of<const N: usize>(site: &Site<'_, 't>) -> Lowered<(Self, [Term<'t>; N])> {
        let operands = site.exactly::<N>()?;
        let ty = operands[0].ty();
        if !ty.dtype.is_float() {
            return invalid("it takes floats");
        }
        let wide = operands.map(|it| it.convert(ty.dtype.accumulator()));
        let feature_axis = site.axis("feature_index", None, ty.rank())?;
        Ok((Self { x: wide[0], feature_axis, epsilon: site.float("epsilon", None)? }, wide))
    }

    /// A number for each feature, in the operand's shape.
    fn spread(&self, features: Term<'t>) -> Term<'t> {
        features.broadcast(&self.x.ty().shape, &[self.feature_axis])
    }

    fn sum(&self, array: Term<'t>) -> Term<'t> {
        array.reduce(Binary::Add, &self.x.ty().other_axes(&[self.feature_axis]))
    }

    fn average(&self, sum: Term<'t>) -> Term<'t> {
        let ty = self.x.ty();
        sum / (ty.len() / ty.shape[self.feature_axis].max(1)) as f64
    }

    fn deviation(&self, variance: Term<'t>) -> Term<'t> {
        (variance + self.epsilon).sqrt()
    }

    fn normalised(
        &self,
        [scale, offset]: [Term<'t>; 2],
        [mean, variance]: [Term<'t>; 2],
    ) -> Term<'t> {
        let factor = scale / self.deviation(variance);
        (self.x - self.spread(mean)) * self.spread(factor) + self.spread(offset)
    }
}

pub(super) fn inference<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let (batch, [_, scale, offset, mean, variance]) = Batch::of(site)?;
    Ok(batch.normalised([scale, offset], [mean, variance]).convert(site.dtype))
}

pub(super) fn training<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let (batch, [x, scale, offset]) = Batch::of(site)?;
    let mean = batch.average(batch.sum(x));
    let centred = x - batch.spread(mean);
    let variance = batch.average(batch.sum(centred * centred));
    Ok(narrowed(site, [batch.normalised([scale, offset], [mean, variance]), mean, variance]))
}

/// The gradients of the operand, the scale and the offset.
pub(super) fn gradient<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let (batch, [x, scale, mean, variance, cotangent]) = Batch::of(site)?;
    let deviation = batch.deviation(variance);
    let standard = (x - batch.spread(mean)) / batch.spread(deviation);
    let of_offset = batch.sum(cotangent);
    let of_scale = batch.sum(cotangent * standard);
    let through_statistics =
        batch.spread(batch.average(of_offset)) + standard * batch.spread(batch.average(of_scale));
    let of_operand = (cotangent - through_statistics) * batch.spread(scale / deviation);
    Ok(narrowed(site, [of_operand, of_scale, of_offset]))
}

/// An array like the operand, and two like the scale, in their types.
fn narrowed<'t>(site: &Site<'_, 't>, [whole, first, second]: [Term<'t>; 3]) -> Vec<Term<'t>> {
    let scale = site.args[1].dtype();
    vec![whole.convert(site.dtype), first.convert(scale), second.convert(scale)]
}
