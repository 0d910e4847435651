//! Legalises conversions. The interpreter converts a 16-bit float only to or from f32.

use super::builder::{SweepBuilder, VirtualRegister};
use super::sweep::Opcode;
use crate::DType;
use crate::ops::{Binary, Elementwise, Relation, Unary};

impl SweepBuilder {
    /// The values of `x` as a `to`, rounded once.
    pub fn convert(&mut self, x: VirtualRegister, to: DType) -> VirtualRegister {
        let from = x.dtype;
        if from == to {
            return x;
        }
        if let Some(narrow) = self.widened_from(x).filter(|narrow| narrow.dtype == to) {
            return narrow;
        }
        if to == DType::Bool {
            return self.compare_imm(Relation::Ne, x, 0);
        }
        if is_native(from, to) {
            let opcode = Opcode::Apply { op: Elementwise::Convert(to), dtype: from };
            return self.define(opcode, &[x], to);
        }
        let single = if from.rounds_twice_through_f32(to) {
            self.round_to_odd(x)
        } else {
            self.convert(x, DType::F32)
        };
        self.convert(single, to)
    }

    /// The 16-bit register that `x` is a conversion of, if it still holds that as an f32.
    fn widened_from(&self, x: VirtualRegister) -> Option<VirtualRegister> {
        let definition = &self.instructions[x.number];
        let Opcode::Apply {
            op: Elementwise::Convert(DType::F32),
            dtype: dtype @ (DType::Bf16 | DType::F16),
        } = definition.opcode
        else {
            return None;
        };
        (x.dtype == DType::F32).then(|| VirtualRegister { number: definition.args[0], dtype })
    }

    /// `x` as an f32 that is rounded to odd: truncated, with its last bit set if that lost
    /// anything. A second rounding to 16 bits then gives what one rounding would.
    fn round_to_odd(&mut self, x: VirtualRegister) -> VirtualRegister {
        let double = if matches!(x.dtype, DType::I64 | DType::U64) {
            self.long_to_odd(x)
        } else {
            self.convert(x, DType::F64)
        };
        let nearest = self.convert(double, DType::F32);
        let rounded = self.convert(nearest, DType::F64);
        let wanted_magnitude = self.unary(Unary::Abs, double);
        let rounded_magnitude = self.unary(Unary::Abs, rounded);
        let overshoots = self.compare(Relation::Gt, rounded_magnitude, wanted_magnitude);
        let is_inexact = self.compare(Relation::Ne, rounded, double);

        let bits = self.apply(Elementwise::Bitcast(DType::U32), &[nearest]);
        let excess = self.convert(overshoots, DType::U32);
        let truncated = self.binary(Binary::Sub, bits, excess);
        let sticky = self.convert(is_inexact, DType::U32);
        let odd = self.binary(Binary::Or, truncated, sticky);
        self.apply(Elementwise::Bitcast(DType::F32), &[odd])
    }

    /// A 64-bit integer as an f64: exactly if it fits, and else rounded to an odd multiple of 2^11.
    fn long_to_odd(&mut self, x: VirtualRegister) -> VirtualRegister {
        const LOW_BITS: i64 = (1 << (64 - f64::MANTISSA_DIGITS)) - 1;
        let nearest = self.convert(x, DType::F64);
        let magnitude = self.unary(Unary::Abs, nearest);
        let fits = self.compare_imm(Relation::Lt, magnitude, 1 << f64::MANTISSA_DIGITS);

        // The sum carries into the first bit that is kept, unless all the low bits are zero.
        let low = self.binary_imm(Binary::And, x, LOW_BITS);
        let sticky = self.binary_imm(Binary::Add, low, LOW_BITS);
        let marked = self.binary(Binary::Or, x, sticky);
        let odd = self.binary_imm(Binary::And, marked, !LOW_BITS);
        let odd = self.convert(odd, DType::F64);
        self.select(fits, nearest, odd)
    }
}

/// Whether one instruction of the interpreter does the conversion.
fn is_native(from: DType, to: DType) -> bool {
    let is_half = |dtype: DType| dtype.accumulator() != dtype;
    from == DType::F32 || to == DType::F32 || !(is_half(from) || is_half(to))
}
