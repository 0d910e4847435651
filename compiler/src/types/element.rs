//! The table of element types.

use super::float::{FloatFormat, Specials};
use std::fmt;

/// What the bits of an element mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float(FloatFormat),
    /// A real part and then an imaginary one, each of this type.
    Complex(DType),
}

const fn float(exponent_bits: u32, fraction_bits: u32, bias: i32, specials: Specials) -> Kind {
    Kind::Float(FloatFormat { exponent_bits, fraction_bits, bias, specials })
}

struct Row {
    /// What MLIR calls it.
    mlir_name: &'static str,
    bits: u32,
    kind: Kind,
}

macro_rules! element_types {
    ($($name:ident $mlir_name:literal $bits:literal $kind:expr, $doc:literal;)*) => {
        /// The type of an array's elements. One of fewer than 8 bits is the low bits of a byte.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $name,)*
        }

        impl DType {
            /// Every element type.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }

        const TABLE: &[Row] = {
            use {Kind::*, Specials::*};
            &[$(Row { mlir_name: $mlir_name, bits: $bits, kind: $kind }),*]
        };
    };
}

// The native types come first.
element_types! {
    Bool "i1" 8 Bool, "`bool`";
    I8 "i8" 8 Signed, "`i8`";
    I16 "i16" 16 Signed, "`i16`";
    I32 "i32" 32 Signed, "`i32`";
    I64 "i64" 64 Signed, "`i64`";
    U8 "ui8" 8 Unsigned, "`u8`";
    U16 "ui16" 16 Unsigned, "`u16`";
    U32 "ui32" 32 Unsigned, "`u32`";
    U64 "ui64" 64 Unsigned, "`u64`";
    F16 "f16" 16 float(5, 10, 15, Ieee), "`half::f16`";
    Bf16 "bf16" 16 float(8, 7, 127, Ieee), "`half::bf16`";
    F32 "f32" 32 float(8, 23, 127, Ieee), "`f32`";
    F64 "f64" 64 float(11, 52, 1023, Ieee), "`f64`";

    C64 "complex<f32>" 64 Complex(DType::F32), "`Complex<f32>`, which is NumPy's `complex64`";
    C128 "complex<f64>" 128 Complex(DType::F64), "`Complex<f64>`, which is NumPy's `complex128`";
    I2 "i2" 2 Signed, "An integer from -2 to 1";
    I4 "i4" 4 Signed, "An integer from -8 to 7";
    U2 "ui2" 2 Unsigned, "An integer from 0 to 3";
    U4 "ui4" 4 Unsigned, "An integer from 0 to 15";
    F8E4M3Fn "f8E4M3FN" 8 float(4, 3, 7, NanOnly), "JAX's `float8_e4m3fn`, which goes up to 448";
    F8E5M2 "f8E5M2" 8 float(5, 2, 15, Ieee), "JAX's `float8_e5m2`, which goes up to 57,344";
    F8E4M3 "f8E4M3" 8 float(4, 3, 7, Ieee), "JAX's `float8_e4m3`";
    F8E3M4 "f8E3M4" 8 float(3, 4, 3, Ieee), "JAX's `float8_e3m4`";
    F8E4M3Fnuz "f8E4M3FNUZ" 8 float(4, 3, 8, NanForNegativeZero), "JAX's `float8_e4m3fnuz`";
    F8E5M2Fnuz "f8E5M2FNUZ" 8 float(5, 2, 16, NanForNegativeZero), "JAX's `float8_e5m2fnuz`";
    F8E4M3B11Fnuz "f8E4M3B11FNUZ" 8 float(4, 3, 11, NanForNegativeZero), "JAX's `float8_e4m3b11fnuz`";
    F8E8M0Fnu "f8E8M0FNU" 8 float(8, 0, 127, NanOnly), "JAX's `float8_e8m0fnu`, a power of two";
    F6E2M3Fn "f6E2M3FN" 6 float(2, 3, 1, None), "JAX's `float6_e2m3fn`";
    F6E3M2Fn "f6E3M2FN" 6 float(3, 2, 3, None), "JAX's `float6_e3m2fn`";
    F4E2M1Fn "f4E2M1FN" 4 float(2, 1, 1, None), "JAX's `float4_e2m1fn`";
}

impl DType {
    /// The types that kernels work in. [`legalise`](crate::legalise) turns all others into these.
    #[doc(hidden)]
    pub const NATIVE: &[Self] = Self::ALL.split_at(Self::C64 as usize).0;

    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    /// The size of an element. A `bool` takes a byte, as does a type of fewer than 8 bits.
    #[inline]
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    #[inline]
    pub(crate) fn bits(self) -> u32 {
        self.row().bits
    }

    /// Whether it is a real floating-point type.
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self.row().kind, Kind::Float(_))
    }

    /// Whether it is a complex type.
    pub fn is_complex(self) -> bool {
        matches!(self.row().kind, Kind::Complex(_))
    }

    /// Whether it is a floating-point type, real or complex. Only those have derivatives.
    pub fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// Whether it is an integer type, which `bool` is not.
    pub fn is_integer(self) -> bool {
        matches!(self.row().kind, Kind::Signed | Kind::Unsigned)
    }

    /// Whether it is a signed integer type.
    #[doc(hidden)]
    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self.row().kind, Kind::Signed)
    }

    /// Whether it is a float of 8 bits or fewer, or an integer of fewer than 8.
    #[doc(hidden)]
    pub fn is_narrow(self) -> bool {
        self.bits() < 8 || self.is_float() && self.bits() == 8
    }

    /// The type of a complex number's parts. Any other type is its own.
    #[doc(hidden)]
    pub fn real(self) -> Self {
        if let Kind::Complex(part) = self.row().kind { part } else { self }
    }

    /// The least complex type that has the precision of this one.
    #[doc(hidden)]
    pub fn complex(self) -> Self {
        if self.real().bytes() == 8 { Self::C128 } else { Self::C64 }
    }

    /// The type in which sums of this one are kept: f32 for any narrower float, and else itself.
    #[doc(hidden)]
    pub fn accumulator(self) -> Self {
        if self.is_float() && self.bytes() < 4 { Self::F32 } else { self }
    }

    /// Whether converting to `to` by way of the nearest f32 could round twice. An integer that f32
    /// cannot hold is past the range of f16, where it makes no difference.
    pub(crate) fn rounds_twice_through_f32(self, to: Self) -> bool {
        match to {
            Self::F16 => self == Self::F64,
            Self::Bf16 => self != Self::F32 && self.bytes() >= 4,
            _ => false,
        }
    }

    /// The narrowest integer type that has as many bits, up to 64.
    pub(crate) fn as_integer(self, is_signed: bool) -> Self {
        use DType::*;
        let types = if is_signed { [I2, I4, I8, I16, I32] } else { [U2, U4, U8, U16, U32] };
        let widest = if is_signed { I64 } else { U64 };
        types.into_iter().find(|it| it.bits() >= self.bits()).unwrap_or(widest)
    }

    /// Its format, if it is a real float.
    pub(crate) fn format(self) -> Option<FloatFormat> {
        if let Kind::Float(format) = self.row().kind { Some(format) } else { None }
    }

    /// The bits of the fraction of a float, or of a complex number's parts.
    pub(crate) fn fraction_bits(self) -> u32 {
        self.real().format().map_or(0, |format| format.fraction_bits)
    }

    /// The distance from 1 to the next float.
    #[doc(hidden)]
    pub fn epsilon(self) -> f64 {
        0.5f64.powi(self.fraction_bits() as i32)
    }

    /// The least and greatest value of an integer type or `bool`.
    pub(crate) fn range(self) -> (i128, i128) {
        match self {
            Self::Bool => (0, 1),
            _ if self.is_signed() => (-1 << (self.bits() - 1), (1 << (self.bits() - 1)) - 1),
            _ => (0, (1 << self.bits()) - 1),
        }
    }

    pub(crate) fn mlir_name(self) -> &'static str {
        self.row().mlir_name
    }

    pub(crate) fn from_mlir_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.mlir_name() == name)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
