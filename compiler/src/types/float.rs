//! Binary floating-point formats, and how the host converts those of 8 bits or fewer.
//!
//! A *code* is the bits of an element. What has no code converts as it does in `ml_dtypes`, which
//! is what JAX holds such arrays in on the host.

/// Which codes are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Specials {
    /// The greatest exponent holds the infinities and the NaNs.
    Ieee,
    /// The greatest magnitude is NaN, which an overflow gives too.
    NanOnly,
    /// The code of -0 is NaN, which an overflow gives too.
    NanForNegativeZero,
    /// An overflow saturates, and NaN becomes a zero.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FloatFormat {
    pub exponent_bits: u32,
    pub fraction_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

impl FloatFormat {
    /// Whether it holds only positive powers of two: no sign, no zero and no subnormal.
    pub fn is_scale(self) -> bool {
        self.fraction_bits == 0
    }

    /// The bit above those of the magnitude.
    pub fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The code of the greatest finite number.
    pub fn max_code(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - (1 << self.fraction_bits) - 1,
            Specials::NanOnly => self.sign_bit() - 2,
            Specials::NanForNegativeZero | Specials::None => self.sign_bit() - 1,
        }
    }

    /// The code of a positive number that is too large.
    pub fn overflow_code(self) -> u64 {
        self.max_code() + u64::from(self.specials != Specials::None)
    }

    /// The code of a NaN whose sign bit is clear.
    pub fn nan_code(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.overflow_code() | 1 << (self.fraction_bits - 1),
            Specials::NanOnly => self.overflow_code(),
            Specials::NanForNegativeZero | Specials::None => self.sign_bit(),
        }
    }

    /// The distance between subnormal numbers.
    pub fn quantum(self) -> f64 {
        2f64.powi(1 - self.bias - self.fraction_bits as i32)
    }

    pub fn decode(self, code: u64) -> f64 {
        let magnitude = code & (self.sign_bit() - 1);
        let is_negative = code & self.sign_bit() != 0;
        let size = match self.specials {
            Specials::NanForNegativeZero if is_negative && magnitude == 0 => f64::NAN,
            Specials::Ieee if magnitude == self.overflow_code() => f64::INFINITY,
            _ if magnitude > self.max_code() => f64::NAN,
            _ => self.size_of(magnitude),
        };
        if is_negative { -size } else { size }
    }

    /// What the code `magnitude` would stand for if the format went on for ever.
    fn size_of(self, magnitude: u64) -> f64 {
        let exponent = (magnitude >> self.fraction_bits) as i32;
        let one = 1 << self.fraction_bits;
        if exponent == 0 && !self.is_scale() {
            return magnitude as f64 * self.quantum();
        }
        (one + magnitude % one) as f64 * 2f64.powi(exponent - 1) * self.quantum()
    }

    /// The code nearest to `value`. A tie goes to the even one, and in a scale, to the greater.
    pub fn encode(self, value: f64) -> u64 {
        if self.is_scale() && (value.is_nan() || value <= 0.0) {
            return self.nan_code();
        }
        let rounds_past = |&code: &u64| {
            let middle = self.size_of(code).midpoint(self.size_of(code + 1));
            value.abs() > middle || value.abs() == middle && (code % 2 == 1 || self.is_scale())
        };
        let nearest = (0..self.overflow_code()).take_while(rounds_past).count() as u64;
        let magnitude = if value.is_nan() { self.nan_code() } else { nearest };
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        match self.specials {
            Specials::NanForNegativeZero if magnitude == 0 => 0,
            Specials::NanForNegativeZero => magnitude | sign,
            Specials::Ieee | Specials::NanOnly | Specials::None => magnitude ^ sign,
        }
    }
}
