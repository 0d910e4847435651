//! Matrices of small integers, with a scale for each group of a row.
//!
//! The groups and the rounding are those of ggml's Q8_0 and Q4_0. The scales are bf16, which unlike
//! f16 has the range of any weights.
//!
//! | Bits | Codes | An element is |
//! |---|---|---|
//! | 8 | `i8[rows, groups, 32]` | `code × scale` |
//! | 4 | `u8[rows, groups, 16]`: the first half of a group in the low bits, and the second in the high | `(code - 8) × scale` |

use crate::ops::{Binary, Unary};
use crate::{DType, Term};
use std::ops::RangeInclusive;

/// How many elements share a scale.
pub const GROUP_LEN: usize = 32;
/// The 4-bit code of zero.
pub const NIBBLE_ZERO: u8 = 8;

/// How many bits a quantised weight keeps of each element. Each 32 elements share a 16-bit scale too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantisation {
    /// From -127 to 127, as in llama.cpp's Q8_0.
    Int8,
    /// From -8 to 7, as in llama.cpp's Q4_0.
    Int4,
}

impl Quantisation {
    /// The one whose codes have this type.
    pub(crate) fn of_codes(dtype: DType) -> Option<Self> {
        [(DType::I8, Self::Int8), (DType::U8, Self::Int4)]
            .into_iter()
            .find_map(|(codes, quantisation)| (codes == dtype).then_some(quantisation))
    }
}

/// The codes and the scales of `groups`, which are `[rows, groups, 32]`.
pub fn quantise(groups: Term, quantisation: Quantisation) -> [Term; 2] {
    let x = groups.convert(DType::F32);
    let scales = match quantisation {
        Quantisation::Int8 => x.abs().reduce(Binary::Max, &[2]) / f64::from(i8::MAX),
        Quantisation::Int4 => {
            // There is one more negative code, so that goes to the element of greatest magnitude.
            let greatest = x.reduce(Binary::Max, &[2]);
            let least = x.reduce(Binary::Min, &[2]);
            (greatest + least).below(0.0).select(least, greatest) / -f64::from(NIBBLE_ZERO)
        }
    };
    // The codes are chosen for the scale as it is stored.
    let scales = scales.convert(DType::Bf16);
    let codes = match quantisation {
        Quantisation::Int8 => steps(x, scales, -127.0..=127.0).convert(DType::I8),
        Quantisation::Int4 => {
            let [low, high] = [0, GROUP_LEN / 2].map(|first| {
                let half = steps(x.narrow(2, first, GROUP_LEN / 2), scales, -8.0..=7.0);
                (half + f64::from(NIBBLE_ZERO)).convert(DType::U8)
            });
            low | high << 4.0
        }
    };
    [codes, scales]
}

/// The multiple of its scale that each element is nearest to, within `range`.
fn steps<'t>(x: Term<'t>, scales: Term<'t>, range: RangeInclusive<f64>) -> Term<'t> {
    let scales = scales.convert(DType::F32).broadcast(&x.ty().shape, &[0, 1]);
    let nearest = scales.equals(0.0).select(scales, x / scales).apply(Unary::Round);
    nearest.with(Binary::Max, x.like(*range.start())).with(Binary::Min, x.like(*range.end()))
}

/// The f32 elements that `codes` and `scales` stand for, as `[rows, groups, ..]`.
///
/// Fusion finds this in a graph, so it must be written as `simplify` would leave it.
pub fn dequantise<'t>(codes: Term<'t>, scales: Term<'t>) -> Term<'t> {
    let steps = if Quantisation::of_codes(codes.dtype()) == Some(Quantisation::Int4) {
        let shape = [&scales.ty().shape[..], &[2, GROUP_LEN / 2]].concat();
        let bytes = codes.broadcast(&shape, &[0, 1, 3]).convert(DType::I32);
        let nibbles = bytes >> (bytes.positions(2, DType::I32) << 2.0) & 15.0;
        (nibbles - f64::from(NIBBLE_ZERO)).convert(DType::F32)
    } else {
        codes.convert(DType::F32)
    };
    steps * scales.convert(DType::F32).broadcast(&steps.ty().shape, &[0, 1])
}
