//! The Fourier transforms that the CPU has a kernel for: batches of signals that fit its cache.

use crate::DType;
use crate::ops::{Call, FftKind, Routine};

/// The radices that the kernel has butterflies for, in the order in which it prefers them.
const RADICES: [usize; 5] = [4, 2, 3, 5, 7];
/// The kernel works on several signals at once, and longer ones would leave the L2 cache.
const MAX_LENGTH: usize = 4096;
/// With fewer signals, most of its lanes are idle.
const MIN_SIGNALS: usize = 4;

/// The transforms of signals that lie end to end.
#[derive(Clone, Debug)]
pub struct ShortFft {
    /// Which transform.
    pub kind: FftKind,
    /// The elements of each signal.
    pub length: usize,
    /// How many signals there are.
    pub signals: usize,
    /// The factors of the length, or of half that for a real signal, which is taken as pairs.
    pub radices: Vec<usize>,
    /// The type of a real number.
    pub dtype: DType,
}

impl ShortFft {
    /// What `call` is, if it is one.
    pub(crate) fn of(call: &Call) -> Option<Self> {
        let Call::Routine { routine: Routine::Fft(kind, lengths), operands, .. } = call else {
            return None;
        };
        let &[length] = &lengths[..] else { return None };
        let is_real = matches!(kind, FftKind::RealForward | FftKind::RealInverse);
        if is_real && length % 2 == 1 {
            return None;
        }

        let pairs = if is_real { length / 2 } else { length };
        let signals = operands[0].len().checked_div(*operands[0].shape.last()?)?;
        let mut radices = Vec::new();
        let mut rest = pairs;
        while rest > 1 {
            let radix = RADICES.into_iter().find(|&radix| rest.is_multiple_of(radix))?;
            radices.push(radix);
            rest /= radix;
        }
        let suits = pairs <= MAX_LENGTH && signals >= MIN_SIGNALS;
        suits.then_some(Self {
            kind: *kind,
            length,
            signals,
            radices,
            dtype: operands[0].dtype.real(),
        })
    }
}
