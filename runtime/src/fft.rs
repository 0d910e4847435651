//! Discrete Fourier transforms, under the names of `numpy.fft`.
//!
//! Any length takes `n log n` steps. An inverse divides by the number of elements. Results are `c64`,
//! or `c128` for arguments of 64-bit reals or of that type. To transform another length, pad or cut the
//! array first.
//!
//! ```
//! use minxla::{Array, fft};
//!
//! let wave = Array::from_slice([4], &[1f32, 0.0, -1.0, 0.0]);
//! let spectrum = fft::rfft(&wave);
//! assert_eq!(spectrum.abs().to_vec::<f32>()?, [0.0, 2.0, 0.0]);
//! assert_eq!(fft::irfft(&spectrum, 4).to_vec::<f32>()?, wave.to_vec::<f32>()?);
//! # Ok::<(), minxla::Diagnostic>(())
//! ```

use crate::array::{floats, resolve_axes};
use crate::{Array, DType};
use minxla_compiler::ops::{FftKind, Routine};
use minxla_compiler::{Scalar, Term, composite};

/// The transform along the last axis.
#[track_caller]
pub fn fft(x: &Array) -> Array {
    along("fft", x, FftKind::Forward, &[-1], None)
}

/// The inverse of [`fft`].
#[track_caller]
pub fn ifft(x: &Array) -> Array {
    along("ifft", x, FftKind::Inverse, &[-1], None)
}

/// The transform along the last two axes.
#[track_caller]
pub fn fft2(x: &Array) -> Array {
    along("fft2", x, FftKind::Forward, &[-2, -1], None)
}

/// The inverse of [`fft2`].
#[track_caller]
pub fn ifft2(x: &Array) -> Array {
    along("ifft2", x, FftKind::Inverse, &[-2, -1], None)
}

/// The transform along `axes`.
#[track_caller]
pub fn fftn(x: &Array, axes: impl AsRef<[isize]>) -> Array {
    along("fftn", x, FftKind::Forward, axes.as_ref(), None)
}

/// The inverse of [`fftn`].
#[track_caller]
pub fn ifftn(x: &Array, axes: impl AsRef<[isize]>) -> Array {
    along("ifftn", x, FftKind::Inverse, axes.as_ref(), None)
}

/// The first `n / 2 + 1` frequencies of real signals along the last axis. The others mirror those.
#[track_caller]
pub fn rfft(x: &Array) -> Array {
    along("rfft", x, FftKind::RealForward, &[-1], None)
}

/// The real signals of this `length` whose [`rfft`] is `x`. Frequencies are cut off, or taken to be 0,
/// to suit the length.
#[track_caller]
pub fn irfft(x: &Array, length: usize) -> Array {
    along("irfft", x, FftKind::RealInverse, &[-1], Some(length))
}

/// The transform of real signals along `axes`, of which the last is halved as by [`rfft`].
#[track_caller]
pub fn rfftn(x: &Array, axes: impl AsRef<[isize]>) -> Array {
    along("rfftn", x, FftKind::RealForward, axes.as_ref(), None)
}

/// The inverse of [`rfftn`], for signals that have this `length` along the last of `axes`.
#[track_caller]
pub fn irfftn(x: &Array, axes: impl AsRef<[isize]>, length: usize) -> Array {
    along("irfftn", x, FftKind::RealInverse, axes.as_ref(), Some(length))
}

/// The frequency of each element of the [`fft`] of `length` samples that are `spacing` apart.
#[track_caller]
pub fn fftfreq(length: usize, spacing: f64) -> Array {
    let cycles = Array::arange(length, DType::I64);
    in_cycles_per_unit(
        &cycles.less(length.div_ceil(2)).select(&cycles, &cycles - length),
        length,
        spacing,
    )
}

/// The same for [`rfft`].
#[track_caller]
pub fn rfftfreq(length: usize, spacing: f64) -> Array {
    in_cycles_per_unit(&Array::arange(FftKind::kept(length), DType::I64), length, spacing)
}

#[track_caller]
fn in_cycles_per_unit(cycles: &Array, length: usize, spacing: f64) -> Array {
    cycles.astype(DType::F32) / (length as f64 * spacing)
}

/// Moves the frequency 0 to the middle of each of `axes`.
#[track_caller]
pub fn fftshift(x: &Array, axes: impl AsRef<[isize]>) -> Array {
    x.map("fftshift", |x| rotated(x, axes.as_ref(), |length| length.div_ceil(2)))
}

/// The inverse of [`fftshift`].
#[track_caller]
pub fn ifftshift(x: &Array, axes: impl AsRef<[isize]>) -> Array {
    x.map("ifftshift", |x| rotated(x, axes.as_ref(), |length| length / 2))
}

/// `x`, starting along each of `axes` from the position that is `first` for its length.
fn rotated<'t>(x: Term<'t>, axes: &[isize], first: fn(usize) -> usize) -> Result<Term<'t>, String> {
    Ok(resolve_axes(axes, x.ty().rank())?.into_iter().fold(x, |x, axis| {
        let length = x.ty().shape[axis];
        let first = first(length);
        x.narrow(axis, first, length - first).followed_by(x.narrow(axis, 0, first), axis)
    }))
}

#[track_caller]
fn along(
    name: &str,
    x: &Array,
    kind: FftKind,
    axes: &[isize],
    real_length: Option<usize>,
) -> Array {
    x.map(name, |x| {
        let axes = resolve_axes(axes, x.ty().rank())?;
        let order = [x.ty().other_axes(&axes), axes.clone()].concat();
        if order.len() != x.ty().rank() {
            return Err("an axis is named twice".into());
        }
        let dtype = floats(x).dtype().complex();
        if kind == FftKind::RealForward && x.dtype().is_complex() {
            return Err("it takes real signals".into());
        }
        let mut signals = x
            .convert(if kind == FftKind::RealForward { dtype.real() } else { dtype })
            .transpose(&order);

        let mut lengths = x.ty().sizes(&axes);
        if let (Some(length), Some(last)) = (real_length, lengths.last_mut()) {
            let (axis, kept) = (order.len() - 1, FftKind::kept(length));
            let padded =
                signals.pad_axis(axis, (0, kept.saturating_sub(*last)), Scalar::from_int(dtype, 0));
            signals = padded.narrow(axis, 0, kept);
            *last = length;
        }
        Ok(composite::call(Routine::Fft(kind, lengths), &[signals])?[0].untranspose(&order))
    })
}
