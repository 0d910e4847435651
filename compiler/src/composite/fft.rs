//! The fast Fourier transform, as matrix products.
//!
//! It is Stockham's form of the Cooley-Tukey algorithm, which needs no reordering at the end. Each pass
//! takes one factor of the length, its *radix*: a product with the Fourier matrix of that size, and
//! then twiddle factors. A length with a large prime factor becomes a convolution of a convenient
//! length (Bluestein, "A linear filtering approach to the computation of discrete Fourier
//! transform", 1970).
//!
//! Signals are `[2, length, count]`. The first axis has the real and the imaginary parts, so a complex
//! product is one real one, and the last has the signals side by side, so that access is contiguous.

use super::call;
use crate::ops::{Binary, Dot, FftKind, Movement, Op, Precision, Routine};
use crate::{DType, Literal, Scalar, Term, Trace, Type};
use std::f64::consts::{PI, TAU};

/// A larger radix saves a pass, but spends more on arithmetic than that pass would on memory.
const MAX_RADIX: usize = 32;
/// Up to this prime, one pass costs less than the three transforms of Bluestein's algorithm.
const MAX_PRIME_RADIX: usize = 127;
/// More twiddle factors than this are the products of two smaller tables.
const MAX_TABLE: usize = 1 << 12;

/// What [`Routine::Fft`] says. Each axis of several is a call of its own, for which a device may have
/// a kernel.
pub(super) fn fft<'t>(x: Term<'t>, kind: FftKind, lengths: &[usize]) -> Term<'t> {
    let last = x.ty().rank() - 1;
    if let &[length] = lengths {
        return along_last_axis(x, kind, length);
    }
    let first = last + 1 - lengths.len();
    let along = |x: Term<'t>, axis: usize| {
        let kind = match kind {
            FftKind::RealForward if axis < last => FftKind::Forward,
            FftKind::RealInverse if axis < last => FftKind::Inverse,
            _ => kind,
        };
        let transform =
            call(Routine::Fft(kind, vec![lengths[axis - first]]), &[x.move_axis(axis, last)]);
        // The whole has been checked, so only the size of an array can be at fault, and the trace has that.
        debug_assert!(transform.is_ok() || x.trace().check().is_err());
        transform.map_or(x, |results| results[0].move_axis(last, axis))
    };
    if kind == FftKind::RealInverse {
        (first..=last).fold(x, along)
    } else {
        (first..=last).rfold(x, along)
    }
}

fn along_last_axis(x: Term, kind: FftKind, length: usize) -> Term {
    let last = x.ty().rank() - 1;
    match kind {
        FftKind::Forward | FftKind::Inverse => of_complex(x, kind == FftKind::Inverse),
        FftKind::RealForward => {
            of_complex(x.convert(x.dtype().complex()), false).narrow(last, 0, FftKind::kept(length))
        }
        FftKind::RealInverse => {
            let mirrored = x.narrow(last, length.min(1), length - FftKind::kept(length));
            let whole = x.followed_by(mirrored.apply(Movement::Reverse(vec![last])).conj(), last);
            of_complex(whole, true).real()
        }
    }
}

fn of_complex(x: Term, is_inverse: bool) -> Term {
    let last = x.ty().rank() - 1;
    let length = x.ty().shape[last];
    if x.ty().is_empty() {
        return x;
    }
    let moved = x.move_axis(last, 0);
    let part_shape = [1, length, x.ty().len() / length];
    let [real, imaginary] = [moved.real(), moved.imaginary()].map(|part| part.reshape(&part_shape));
    let signals = real.followed_by(imaginary, 0);
    let spectra = if is_inverse {
        transform(signals, 1.0) * (1.0 / length as f64)
    } else {
        transform(signals, -1.0)
    };
    let [real, imaginary] = [0, 1].map(|at| spectra.narrow(0, at, 1).reshape(&moved.ty().shape));
    real.plus_i(imaginary).move_axis(0, last)
}

/// `Σⱼ xⱼ exp(sign × 2πi j k / length)` for each `k`.
fn transform(signals: Term, sign: f64) -> Term {
    let shape = signals.ty().shape;
    let Some(radices) = radices(shape[1]) else { return bluestein(signals, sign) };
    let mut state = signals;
    let mut length = shape[1];
    for radix in radices {
        state = pass(
            state,
            radix,
            Roots { trace: signals.trace(), dtype: signals.dtype(), order: length, sign },
        );
        length /= radix;
    }
    state.reshape(&shape)
}

/// The factors of `length`, as few and as equal as can be, unless one is too large.
fn radices(mut length: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    while length > 1 {
        let passes = (length - 1).ilog(MAX_RADIX) + 1;
        let divisors = || (2..=MAX_PRIME_RADIX).filter(|&radix| length.is_multiple_of(radix));
        let small = || divisors().take_while(|&radix| radix <= MAX_RADIX);
        let suffices = |radix: &usize| radix.saturating_pow(passes) >= length;
        let radix = small().find(suffices).or(small().last()).or(divisors().next())?;
        radices.push(radix);
        length /= radix;
    }
    Some(radices)
}

/// From signals of some length to `radix` times as many, each that much shorter, whose transforms
/// interleave to give those of the first.
fn pass<'t>(signals: Term<'t>, radix: usize, roots: Roots<'t>) -> Term<'t> {
    let count = signals.ty().shape[2];
    let rest = roots.order / radix;
    let product = Dot {
        batch: Default::default(),
        contracting: [vec![1], vec![0]],
        precision: Precision::Full,
    };
    let matrix = Roots { order: radix, ..roots }.fourier_matrix();
    let mixed = matrix.with(product, signals.reshape(&[2 * radix, rest * count]));
    let mixed = mixed.reshape(&[2, radix, rest, count]);
    let twiddled = if rest > 1 { times(mixed, roots.twiddles(radix, rest)) } else { mixed };
    twiddled.transpose(&[0, 2, 1, 3]).reshape(&[2, rest, radix * count])
}

/// The complex product of arrays whose first axis has the parts. The `factors` are repeated along
/// their axes of length 1.
fn times<'t>(x: Term<'t>, factors: Term<'t>) -> Term<'t> {
    let shape = x.ty().shape;
    let [cosine, sine] = [0, 1].map(|at| factors.narrow(0, at, 1));
    let swapped = x.apply(Movement::Reverse(vec![0]));
    x.fma(cosine.expand(&shape), swapped * (-sine).followed_by(sine, 0).expand(&shape))
}

/// `j k = (j² + k² - (k - j)²) / 2`, so the transform is a convolution with a chirp.
fn bluestein(signals: Term, sign: f64) -> Term {
    let length = signals.ty().shape[1];
    let padded_length = (2 * length - 1).next_power_of_two();
    // The square is reduced exactly, so that the angle loses no digit to whole turns.
    let position = signals.trace().apply(Op::Iota(Type::new(DType::I64, [1, length, 1]), 1), &[]);
    let half_turns = (position * position).with(Binary::Rem, position.like(2.0 * length as f64));
    let angle = half_turns.convert(DType::F64) * (sign * PI / length as f64);
    let chirp = angle.cos().followed_by(angle.sin(), 0).convert(signals.dtype());

    let zero = Scalar::from_int(signals.dtype(), 0);
    let kernel = chirp.narrow(0, 0, 1).followed_by(-chirp.narrow(0, 1, 1), 0);
    let negative_lags = kernel.narrow(1, 1, length - 1).apply(Movement::Reverse(vec![1]));
    let kernel =
        kernel.pad_axis(1, (0, padded_length + 1 - 2 * length), zero).followed_by(negative_lags, 1);

    let padded = times(signals, chirp).pad_axis(1, (0, padded_length - length), zero);
    let spectrum = times(transform(padded, -1.0), transform(kernel, -1.0));
    times(transform(spectrum, 1.0).narrow(1, 0, length) * (1.0 / padded_length as f64), chirp)
}

/// The powers of `exp(sign × 2πi / order)`, as constants.
#[derive(Clone, Copy)]
struct Roots<'t> {
    trace: &'t Trace,
    dtype: DType,
    order: usize,
    sign: f64,
}

impl<'t> Roots<'t> {
    /// One of them, which is exact at each right angle.
    fn power(self, exponent: usize) -> [f64; 2] {
        let quarters = 4 * (exponent % self.order);
        let nearest = (quarters + self.order / 2) / self.order;
        let excess = (quarters as f64 - (nearest * self.order) as f64) / (4 * self.order) as f64;
        let (sine, cosine) = (TAU * excess).sin_cos();
        let [re, im] =
            [[cosine, sine], [-sine, cosine], [-cosine, -sine], [sine, -cosine]][nearest % 4];
        [re, self.sign * im]
    }

    fn constant(self, shape: &[usize], element: impl Fn(usize) -> f64) -> Term<'t> {
        let ty = Type::new(self.dtype, shape);
        let literal = Literal::from_fn(ty, |at| Scalar::from_f64(self.dtype, element(at)).bits());
        self.trace.apply(Op::Constant(literal), &[])
    }

    /// The parts of the power that each row-major position within `shape` has the `exponent` of.
    fn table(self, shape: &[usize], exponent: impl Fn(usize) -> usize) -> Term<'t> {
        let powers = Vec::from_iter((0..shape.iter().product()).map(|at| self.power(exponent(at))));
        self.constant(&[&[2], shape].concat(), |at| powers[at % powers.len()][at / powers.len()])
    }

    /// The real matrix `[[Re F, -Im F], [Im F, Re F]]` of the transform `F`.
    fn fourier_matrix(self) -> Term<'t> {
        let size = 2 * self.order;
        let powers = Vec::from_iter((0..self.order).map(|exponent| self.power(exponent)));
        self.constant(&[size, size], |at| {
            let (row, column) = (at / size, at % size);
            let [re, im] = powers[row * column % self.order];
            [[re, -im], [im, re]][row / self.order][column / self.order]
        })
    }

    /// The power `k j` for each `k` below `radix` and each `j` below `rest`, as `[2, radix, rest, 1]`.
    fn twiddles(self, radix: usize, rest: usize) -> Term<'t> {
        let spaced = |count: usize, step: usize| {
            self.table(&[radix, count, 1], |at| at / count * (at % count) * step)
        };
        if radix * rest <= MAX_TABLE {
            return spaced(rest, 1);
        }
        // `j` is a multiple of `period`, plus less than that.
        let period = (1..=rest.isqrt()).rfind(|&it| rest.is_multiple_of(it)).unwrap_or(1);
        let coarse = spaced(rest / period, period).expand(&[2, radix, rest / period, period]);
        let fine = spaced(period, 1).reshape(&[2, radix, 1, period]);
        times(coarse, fine).reshape(&[2, radix, rest, 1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_takes_few_passes_of_nearly_equal_radices() {
        assert_eq!(radices(1), Some(vec![]));
        assert_eq!(radices(400), Some(vec![20, 20]));
        assert_eq!(radices(2048), Some(vec![16, 16, 8]));
        assert_eq!(radices(1 << 20), Some(vec![32; 4]));
        assert_eq!(radices(6 * 127), Some(vec![6, 127]));
        assert_eq!(radices(2 * 131), None);
    }
}
