//! Values on the host: one element, or a whole array.

use crate::{DType, Type};
use half::{bf16, f16};
use std::fmt;
use std::sync::Arc;

/// One element. Equality compares bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    /// Those of a complex number are its real part's.
    bits: u64,
    imaginary_bits: u64,
}

impl Scalar {
    /// The element whose bits are the low ones of `bits`. Any byte but 0 is `true`. A complex
    /// number has them as its real part.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & u64::MAX >> (64 - dtype.real().bits());
        let bits = if dtype == DType::Bool { bits.min(1) } else { bits };
        Self { dtype, bits, imaginary_bits: 0 }
    }

    /// The element that lies in memory as these little-endian `bytes`.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let (real, imaginary) = bytes.split_at(dtype.real().bytes());
        Self { imaginary_bits: word(imaginary), ..Self::from_bits(dtype, word(real)) }
    }

    /// The complex number with these parts, which have one type.
    pub fn from_parts([real, imaginary]: [Self; 2]) -> Self {
        Self { dtype: real.dtype.complex(), bits: real.bits, imaginary_bits: imaginary.bits }
    }

    /// Converts a float as XLA does: to an integer by truncating and saturating, with NaN as 0.
    /// To another float it rounds once, to the nearest.
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::Bool => (value != 0.0).into(),
            DType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::Bf16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            DType::C64 | DType::C128 => Self::from_f64(dtype.real(), value).bits,
            _ => match dtype.format() {
                Some(narrow) => narrow.encode(value),
                None => (value as i128).clamp(dtype.range().0, dtype.range().1) as u64,
            },
        };
        Self::from_bits(dtype, bits)
    }

    /// Converts an integer. One that does not fit an integer type wraps.
    pub fn from_int(dtype: DType, value: i128) -> Self {
        match dtype.real() {
            DType::F32 => Self::from_f64(dtype, (value as f32).into()),
            DType::F64 | DType::Bool => Self::from_f64(dtype, value as f64),
            float if float.is_float() => Self::from_f64(dtype, integer_to_odd(value)),
            _ => Self::from_bits(dtype, value as u64),
        }
    }

    /// Its type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// Its bits, with zeros above them.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// Its real and its imaginary part.
    pub fn parts(self) -> [Self; 2] {
        [self.bits, self.imaginary_bits].map(|bits| Self::from_bits(self.dtype.real(), bits))
    }

    /// Its little-endian bytes.
    pub fn bytes(self) -> impl Iterator<Item = u8> {
        let size = self.dtype.real().bytes();
        let parts = [self.bits, self.imaginary_bits].into_iter();
        parts
            .flat_map(move |bits| bits.to_le_bytes().into_iter().take(size))
            .take(self.dtype.bytes())
    }

    /// Its value or its real part, which is exact for every float.
    pub fn to_f64(self) -> f64 {
        match self.dtype.real() {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::Bf16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            other => other.format().map_or(self.to_int() as f64, |narrow| narrow.decode(self.bits)),
        }
    }

    /// The value of an integer or a `bool`.
    pub fn to_int(self) -> i128 {
        let (bits, width) = (i128::from(self.bits), self.dtype.bits());
        if self.dtype.is_signed() && bits >> (width - 1) == 1 { bits - (1 << width) } else { bits }
    }

    /// The same value in another type.
    pub fn convert(self, dtype: DType) -> Self {
        match self.dtype {
            same if same == dtype => self,
            complex if complex.is_complex() && dtype.is_complex() => {
                Self::from_parts(self.parts().map(|part| part.convert(dtype.real())))
            }
            complex if complex.is_complex() && dtype == DType::Bool => {
                Self::from_bits(dtype, self.parts().iter().any(|it| it.to_f64() != 0.0).into())
            }
            float if float.is_inexact() => Self::from_f64(dtype, self.to_f64()),
            _ => Self::from_int(dtype, self.to_int()),
        }
    }
}

/// Rounds to odd: an inexact `value` becomes whichever of its two neighbours has an odd last bit.
///
/// That bit is a sticky bit, so a second rounding to a type with at least two bits fewer gives what
/// one rounding would (Boldo and Melquiond, "Emulation of FMA and correctly rounded sums: proved
/// algorithms using rounding to odd", 2008). Rounding to nearest twice can make a false tie.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let overshoots = f64::from(nearest).abs() > value.abs();
    let truncated = nearest.to_bits() - u32::from(overshoots);
    f32::from_bits(truncated | 1)
}

/// [`round_to_odd`], from an integer to an f64.
fn integer_to_odd(value: i128) -> f64 {
    let magnitude = value.unsigned_abs();
    let width = u128::BITS - magnitude.leading_zeros();
    let dropped_bits = width.saturating_sub(f64::MANTISSA_DIGITS);
    let is_inexact = magnitude.trailing_zeros() < dropped_bits;
    let kept = (magnitude >> dropped_bits) | u128::from(is_inexact);
    ((kept << dropped_bits) as f64).copysign(value as f64)
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => fmt::Display::fmt(&(self.bits == 1), f),
            DType::F64 => fmt::Debug::fmt(&self.to_f64(), f),
            DType::C64 | DType::C128 => {
                let [real, imaginary] = self.parts();
                real.fmt(f)?;
                if imaginary.to_f64().is_sign_positive() && !f.sign_plus() {
                    f.write_str("+")?;
                }
                imaginary.fmt(f)?;
                f.write_str("i")
            }
            float if float.is_float() => fmt::Debug::fmt(&(self.to_f64() as f32), f),
            _ => fmt::Display::fmt(&self.to_int(), f),
        }
    }
}

/// An array as little-endian bytes in row-major order, which is also how devices hold it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    ty: Type,
    bytes: Bytes,
}

/// The memory of a literal.
#[derive(Clone)]
enum Bytes {
    Own(Arc<Vec<u8>>),
    Shared(SharedBytes),
}

/// Bytes that never change, such as those of a mapped file.
pub type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(bytes) => bytes.as_ref().as_ref(),
        }
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Bytes {}

impl std::hash::Hash for Bytes {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Literal {
    /// The array of type `ty` held in `bytes`, or why there is none.
    pub fn from_bytes(ty: Type, bytes: Vec<u8>) -> Result<Self, String> {
        Self::new(ty, Bytes::Own(Arc::new(bytes)))
    }

    /// The same, for bytes that the CPU should use where they are.
    pub fn from_shared(ty: Type, bytes: SharedBytes) -> Result<Self, String> {
        Self::new(ty, Bytes::Shared(bytes))
    }

    /// Whether it was made [`from_shared`](Self::from_shared) bytes.
    pub fn is_shared(&self) -> bool {
        matches!(self.bytes, Bytes::Shared(_))
    }

    fn new(ty: Type, bytes: Bytes) -> Result<Self, String> {
        ty.check()?;
        if bytes.len() != ty.bytes() {
            return Err(format!("{ty} takes {} bytes, not {}", ty.bytes(), bytes.len()));
        }
        Ok(Self { ty, bytes })
    }

    /// The array whose element at each row-major position has the bits that `element` gives. The
    /// parts of complex numbers count as elements.
    pub fn from_fn(ty: Type, mut element: impl FnMut(usize) -> u64) -> Self {
        let mut bytes = Vec::with_capacity(ty.bytes());
        let size = ty.dtype.real().bytes();
        for position in 0..ty.bytes() / size {
            bytes.extend(&element(position).to_le_bytes()[..size]);
        }
        Self { ty, bytes: Bytes::Own(Arc::new(bytes)) }
    }

    /// The array of these `elements` in row-major order, which must be as many as a `ty` has.
    pub fn from_scalars(ty: Type, elements: impl IntoIterator<Item = Scalar>) -> Self {
        let bytes = Vec::from_iter(elements.into_iter().flat_map(Scalar::bytes));
        debug_assert_eq!(bytes.len(), ty.bytes());
        Self { ty, bytes: Bytes::Own(Arc::new(bytes)) }
    }

    /// The same bytes as another type of that size.
    pub fn reinterpreted(&self, ty: Type) -> Self {
        debug_assert_eq!(ty.bytes(), self.ty.bytes());
        Self { ty, bytes: self.bytes.clone() }
    }

    /// An array of what `value` makes of numbers that are evenly spread over [-1, 1], and are the
    /// same for the same `seed`.
    pub fn noise(ty: Type, seed: u64, value: impl Fn(f64) -> f64) -> Self {
        let (dtype, mut state) = (ty.dtype, seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        Self::from_fn(ty, |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            Scalar::from_f64(dtype, value(state as i64 as f64 / i64::MAX as f64)).bits()
        })
    }

    /// Its type.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its elements in row-major order.
    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        let dtype = self.ty.dtype;
        self.bytes.chunks_exact(dtype.bytes()).map(move |bytes| Scalar::from_bytes(dtype, bytes))
    }

    /// The same, with each complex number as its two parts.
    pub fn real_scalars(&self) -> impl Iterator<Item = Scalar> {
        let dtype = self.ty.dtype.real();
        self.bytes.chunks_exact(dtype.bytes()).map(move |bytes| Scalar::from_bytes(dtype, bytes))
    }

    /// Its element, if it has exactly one.
    pub fn only(&self) -> Option<Scalar> {
        self.scalars().next().filter(|_| self.ty.len() == 1)
    }

    /// The largest difference from `expected`, as a share of the largest finite magnitude there.
    /// It is infinite if the types differ, or an integer, an infinity or a NaN does.
    pub fn error_against(&self, expected: &Self) -> f64 {
        let magnitudes = expected.real_scalars().map(|scalar| scalar.to_f64().abs());
        let scale = magnitudes.filter(|value| value.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
        let error = |(got, want): (Scalar, Scalar)| match (got.to_f64(), want.to_f64()) {
            (a, b) if got == want || a.is_nan() && b.is_nan() => 0.0,
            (a, b) if got.dtype.is_float() && a.is_finite() && b.is_finite() => {
                (a - b).abs() / scale
            }
            _ => f64::INFINITY,
        };
        let start = if self.ty == expected.ty { 0.0 } else { f64::INFINITY };
        self.real_scalars().zip(expected.real_scalars()).map(error).fold(start, f64::max)
    }
}

impl From<Scalar> for Literal {
    fn from(scalar: Scalar) -> Self {
        Self::from_scalars(Type::new(scalar.dtype, []), [scalar])
    }
}
