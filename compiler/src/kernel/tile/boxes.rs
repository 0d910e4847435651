//! The order in which tiles take the positions along one axis of a GEMM.
//!
//! An axis can stand for several axes of an array, as `m` does for a convolution's images, rows and
//! columns. Those are its *digits*. Consecutive positions run along the last digit and wrap round,
//! which is no shape that TMA can copy. So a *boxed* axis visits them a box at a time:
//!
//! ```text
//!   4 × 6 pixels, in runs of 8       in boxes of 2 × 4
//!   ┌─────────────┐                  ┌─────────┬─────┬╌╌╌╌┐
//!   │ a a a a a a │                  │ a a a a │ b b │ b b┆
//!   │ a a b b b b │                  │ a a a a │ b b │ b b┆
//!   │ b b b b c c │                  ├─────────┼─────┼╌╌╌╌┤
//!   │ c c c c c c │                  │ c c c c │ d d │ d d┆
//!   └─────────────┘                  │ c c c c │ d d │ d d┆
//!                                    └─────────┴─────┴╌╌╌╌┘
//! ```
//!
//! Boxes may overhang a digit, which makes the axis longer by positions that hold no element.

use crate::index::{Guard, Index};
use minxla_toolchain::CompactSort;

/// One digit of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BoxDigit {
    pub extent: usize,
    /// How far a box reaches along it.
    pub side: usize,
}

impl BoxDigit {
    fn boxes(self) -> usize {
        self.extent.div_ceil(self.side)
    }

    /// Whether its last box overhangs it.
    pub fn is_ragged(self) -> bool {
        !self.extent.is_multiple_of(self.side)
    }
}

/// An axis whose positions go box by box. With one digit that is the plain order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BoxedAxis {
    /// From the most significant to the least.
    pub digits: Vec<BoxDigit>,
}

impl BoxedAxis {
    pub fn plain(len: usize) -> Self {
        Self { digits: vec![BoxDigit { extent: len, side: 1 }] }
    }

    /// Every way to cut digits of these `extents` into boxes of `box_len`, which is a power of two.
    /// Those with the fewest boxes come first, and among them those that keep closest to the plain
    /// order.
    pub fn all(extents: &[usize], box_len: usize) -> Vec<Self> {
        let mut axes = Self::with_any_sides(extents, box_len);
        axes.order_by_key(Self::boxes);
        axes
    }

    fn with_any_sides(extents: &[usize], box_len: usize) -> Vec<Self> {
        let Some((&extent, outer)) = extents.split_last() else {
            return if box_len == 1 { vec![Self { digits: Vec::new() }] } else { Vec::new() };
        };
        let mut axes = Vec::new();
        for side in (0..=box_len.ilog2()).rev().map(|bits| 1 << bits) {
            for mut axis in Self::with_any_sides(outer, box_len / side) {
                axis.digits.push(BoxDigit { extent, side });
                axes.push(axis);
            }
        }
        axes
    }

    /// How many boxes cover it.
    pub fn boxes(&self) -> usize {
        self.digits.iter().map(|digit| digit.boxes()).fold(1, usize::saturating_mul)
    }

    /// How many positions it has. With one digit, those past its end are left out.
    pub fn len(&self) -> usize {
        match self.digits[..] {
            [only] => only.extent,
            _ => self.boxes() * self.box_len(),
        }
    }

    pub fn box_len(&self) -> usize {
        self.digits.iter().map(|digit| digit.side).product()
    }

    /// The value of each digit at `position`.
    pub fn coordinates(&self, position: &Index) -> Vec<Index> {
        if self.digits.len() == 1 {
            return vec![position.clone()];
        }
        let (number, offset) = position.divide(self.box_len());
        let corner = number.unflatten(&Vec::from_iter(self.digits.iter().map(|it| it.boxes())));
        let in_box = offset.unflatten(&Vec::from_iter(self.digits.iter().map(|it| it.side)));
        let digits = self.digits.iter().zip(corner).zip(in_box);
        digits.map(|((digit, corner), in_box)| corner * digit.side + in_box).collect()
    }

    /// Where in the plain order the element at `position` is, and the condition that there is one.
    pub fn element(&self, position: &Index) -> (Index, Guard) {
        let mut guard = Guard::below(position, self.len());
        let mut plain = Index::default();
        for (digit, coordinate) in self.digits.iter().zip(self.coordinates(position)) {
            if digit.is_ragged() {
                guard = guard.within(&coordinate, digit.extent);
            }
            plain = plain * digit.extent + coordinate;
        }
        (plain, guard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_boxing_visits_each_element_once() {
        let axes = BoxedAxis::all(&[3, 5, 6], 8);
        assert_eq!(axes.len(), 10);
        for axis in axes {
            let elements = (0..axis.len() + 20).map(|position| axis.element(&position.into()));
            let present = elements.filter(|(_, guard)| guard.always_holds());
            let mut visited = Vec::from_iter(present.map(|(plain, _)| plain.evaluate(&[])));
            visited.sort();
            assert_eq!(visited, Vec::from_iter(0..90), "{axis:?}");
        }
    }

    #[test]
    fn the_first_boxing_wastes_least() {
        let sides = |extents: &[usize]| {
            Vec::from_iter(BoxedAxis::all(extents, 64)[0].digits.iter().map(|digit| digit.side))
        };
        assert_eq!(sides(&[128, 56, 56]), [1, 8, 8]);
        assert_eq!(sides(&[128, 14, 14]), [16, 2, 2]);
        assert_eq!(sides(&[3, 3, 256]), [1, 1, 64]);
    }
}
