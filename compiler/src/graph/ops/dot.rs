//! The batched matrix product.

use super::{Member, Rules, Site, distinct, exactly, require, shifted};
use crate::{Term, Type};
use minxla_toolchain::CompactSort;

/// How exactly a matrix product or a convolution of f32 arrays is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// With every bit of the inputs.
    #[default]
    Full,
    /// The inputs may be rounded to TF32's 11 significant bits, so that tensor cores can be used.
    Tf32,
}

/// Sums products over pairs of axes. The result has the batch axes, then the other axes of the
/// left argument, then those of the right. The 16-bit floats are summed in f32 and rounded once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    /// For each argument, the axes that are matched and kept.
    pub batch: [Vec<usize>; 2],
    /// For each argument, the axes that are matched and summed over.
    pub contracting: [Vec<usize>; 2],
    /// How exact it must be.
    pub precision: Precision,
}

impl Dot {
    /// The axes of argument `side` that are not matched with any of the other's.
    pub(crate) fn free(&self, side: usize, ty: &Type) -> Vec<usize> {
        ty.other_axes(&[&self.batch[side][..], &self.contracting[side]].concat())
    }
}

impl Rules for Dot {
    fn name(&self) -> &'static str {
        "dot_general"
    }

    fn infer(&self, args: &[&Type]) -> Result<Type, String> {
        let ([x, y], Self { batch, contracting, .. }) = (exactly(args)?, self);
        require!(x.dtype == y.dtype, "the element types differ");
        for (side, ty) in args.iter().enumerate() {
            distinct(&[&batch[side][..], &contracting[side]].concat(), ty.rank())?;
        }
        for [left, right] in [batch, contracting] {
            require!(
                x.sizes(left) == y.sizes(right),
                "axes {left:?} and {right:?} differ in length"
            );
        }
        let shape = [x.sizes(&batch[0]), x.sizes(&self.free(0, x)), y.sizes(&self.free(1, y))];
        Ok(Type::new(x.dtype, shape.concat()))
    }

    fn derivative<'t>(&self, site: &Site<'_, 't>, index: usize, t: Term<'t>) -> Option<Term<'t>> {
        Some(site.replacing(index, t))
    }

    fn transpose<'t>(&self, site: &Site<'_, 't>, side: usize, ct: Term<'t>) -> Option<Term<'t>> {
        let (other, batches) = (1 - side, self.batch[0].len());
        let free = [0, 1].map(|side| self.free(side, &site.args[side].ty()));
        let first = batches + if other == 0 { 0 } else { free[0].len() };
        let dot = Self {
            batch: [(0..batches).collect(), self.batch[other].clone()],
            contracting: [(first..first + free[other].len()).collect(), free[other].clone()],
            precision: self.precision,
        };
        // The axes that were summed over come back in the order that the other argument has them.
        let mut pairs: Vec<_> =
            self.contracting[other].iter().zip(&self.contracting[side]).collect();
        pairs.order_by(Ord::cmp);
        let summed = pairs.into_iter().map(|(_, own)| own);
        let places: Vec<_> =
            self.batch[side].iter().chain(&free[side]).chain(summed).copied().collect();
        Some(ct.with(dot, site.args[other]).untranspose(&places))
    }

    /// The new axis is a batch axis if both arguments have it, and else a free one.
    fn batch<'t>(&self, _: usize, args: &[Member<'t>]) -> Term<'t> {
        let mut dot = self.clone();
        for side in (0..2).filter(|&side| args[side].is_mapped) {
            dot.batch[side] = shifted(&self.batch[side]);
            dot.contracting[side] = shifted(&self.contracting[side]);
        }
        let place = match [args[0].is_mapped, args[1].is_mapped] {
            [true, true] => {
                dot.batch.iter_mut().for_each(|axes| axes.insert(0, 0));
                0
            }
            [true, false] => self.batch[0].len(),
            [false, _] => self.batch[0].len() + self.free(0, &args[0].term.ty()).len(),
        };
        args[0].term.with(dot, args[1].term).move_axis(place, 0)
    }
}
