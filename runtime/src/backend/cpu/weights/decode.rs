//! Widens stored weights to f32, a group at a time. All of it is inlined into the
//! [kernels](super::kernels), where a group is a few vector registers.

use crate::backend::cpu::simd::prefetch;
use half::f16;
use minxla_compiler::composite::quantised::{GROUP_LEN, NIBBLE_ZERO};
use pulp::Simd;
use pulp::bytemuck::pod_read_unaligned;

pub(super) type Group = [f32; GROUP_LEN];

/// How many bytes before its turn a code is asked for. Floats come faster if that is left to the processor.
const PREFETCH_DISTANCE: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    F32,
    F16,
    Bf16,
    Int8,
    Int4,
}

/// A matrix whose *lines* are contiguous.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub format: Format,
    pub bytes: &'a [u8],
    /// The bf16 scale of each group of each line, if it is quantised.
    pub scales: &'a [u16],
    /// The bytes from one line to the next.
    pub stride: usize,
    /// The elements of a line.
    pub len: usize,
}

/// What is done with each group of a line.
pub(super) trait Visitor {
    /// Takes the group of this `number`. If it has a `scale`, that is not applied yet.
    fn visit(&mut self, number: usize, group: Group, scale: Option<f32>);
}

impl Weights<'_> {
    /// Visits the groups that hold `count` elements of a `line` from `first`, which starts a group. If
    /// the last is short, it ends in zeros.
    #[inline(always)]
    pub fn scan<S: Simd>(
        self,
        line: usize,
        first: usize,
        count: usize,
        visitor: &mut impl Visitor,
    ) {
        let part = Part { weights: self, line, first, count };
        match self.format {
            Format::F32 => part.floats::<128>(
                visitor,
                #[inline(always)]
                |bytes| pod_read_unaligned(bytes),
            ),
            Format::F16 => part.floats(visitor, widen_f16::<S>),
            Format::Bf16 => part.floats(visitor, widen_bf16),
            Format::Int8 => part.codes(visitor, widen_int8),
            Format::Int4 => part.codes(visitor, widen_int4),
        }
    }

    #[inline(always)]
    pub fn element_bits(self) -> usize {
        match self.format {
            Format::F32 => 32,
            Format::F16 | Format::Bf16 => 16,
            Format::Int8 => 8,
            Format::Int4 => 4,
        }
    }

    /// Asks for the cache line of an element, which may be past the last.
    #[inline(always)]
    pub fn prefetch(self, line: usize, position: usize) {
        let offset = line * self.stride + position * self.element_bits() / 8;
        prefetch(self.bytes.as_ptr().wrapping_add(offset));
    }
}

#[derive(Clone, Copy)]
struct Part<'a> {
    weights: Weights<'a>,
    line: usize,
    first: usize,
    count: usize,
}

impl<'a> Part<'a> {
    /// Its whole groups, which have `BYTES` each, and the rest.
    #[inline(always)]
    fn groups<const BYTES: usize>(self) -> (&'a [[u8; BYTES]], &'a [u8]) {
        let start = self.line * self.weights.stride + self.first / GROUP_LEN * BYTES;
        self.weights.bytes[start..][..self.count * BYTES / GROUP_LEN].as_chunks()
    }

    #[inline(always)]
    fn floats<const BYTES: usize>(
        self,
        visitor: &mut impl Visitor,
        widen: impl Fn(&[u8; BYTES]) -> Group,
    ) {
        let (groups, rest) = self.groups();
        for (number, bytes) in groups.iter().enumerate() {
            visitor.visit(number, widen(bytes), None);
        }
        if !rest.is_empty() {
            let mut padded = [0; BYTES];
            padded[..rest.len()].copy_from_slice(rest);
            visitor.visit(groups.len(), widen(&padded), None);
        }
    }

    #[inline(always)]
    fn codes<const BYTES: usize>(
        self,
        visitor: &mut impl Visitor,
        widen: impl Fn(&[u8; BYTES]) -> Group,
    ) {
        let first_scale = (self.line * self.weights.len + self.first) / GROUP_LEN;
        let scaled = self.groups().0.iter().zip(&self.weights.scales[first_scale..]);
        for (number, (bytes, &scale)) in scaled.enumerate() {
            prefetch(bytes.as_ptr().wrapping_add(PREFETCH_DISTANCE));
            visitor.visit(number, widen(bytes), Some(from_bf16(scale)));
        }
    }
}

#[inline(always)]
fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// `std::array::from_fn`, in a form that is always inlined.
#[inline(always)]
fn group(element: impl Fn(usize) -> f32) -> Group {
    let mut group = [0.0; GROUP_LEN];
    for (position, wide) in group.iter_mut().enumerate() {
        *wide = element(position);
    }
    group
}

#[inline(always)]
fn widen_bf16(bytes: &[u8; 2 * GROUP_LEN]) -> Group {
    let halves: [u16; GROUP_LEN] = pod_read_unaligned(bytes);
    group(
        #[inline(always)]
        |at| from_bf16(halves[at]),
    )
}

#[inline(always)]
fn widen_f16<S: Simd>(bytes: &[u8; 2 * GROUP_LEN]) -> Group {
    #[cfg(target_arch = "x86_64")]
    if S::F32_LANES >= 8 {
        // SAFETY: vectors this wide mean AVX2, and every processor that has that has F16C.
        return unsafe { widen_f16c(bytes) };
    }
    let halves: [u16; GROUP_LEN] = pod_read_unaligned(bytes);
    group(|at| f16::from_bits(halves[at]).to_f32())
}

/// This is assembly since `pulp` does not enable F16C, so the intrinsic would be a call.
///
/// # Safety
///
/// The processor must have AVX and F16C.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
#[inline]
unsafe fn widen_f16c(bytes: &[u8; 2 * GROUP_LEN]) -> Group {
    use std::arch::x86_64::{__m128i, __m256};
    let halves: [__m128i; 4] = pod_read_unaligned(bytes);
    let mut singles: [__m256; 4] = pulp::cast([0f32; GROUP_LEN]);
    for (single, half) in singles.iter_mut().zip(halves) {
        // SAFETY: the processor has the instruction, which uses only these registers.
        unsafe {
            std::arch::asm!(
                "vcvtph2ps {}, {}",
                lateout(ymm_reg) *single,
                in(xmm_reg) half,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
    }
    pulp::cast(singles)
}

#[inline(always)]
fn widen_int8(bytes: &[u8; GROUP_LEN]) -> Group {
    group(
        #[inline(always)]
        |at| f32::from(bytes[at].cast_signed()),
    )
}

#[inline(always)]
fn widen_int4(bytes: &[u8; GROUP_LEN / 2]) -> Group {
    const HALF: usize = GROUP_LEN / 2;
    // Widening the bytes first takes half as many shuffles.
    let mut words = [0; HALF];
    for (word, &byte) in words.iter_mut().zip(bytes) {
        *word = i32::from(byte);
    }
    // A float whose last bits are a code takes no conversion.
    const CARRIER: f32 = (1 << 23) as f32;
    let value = |code: i32| {
        f32::from_bits(CARRIER.to_bits() | code as u32) - (CARRIER + f32::from(NIBBLE_ZERO))
    };
    let mut group = [0.0; GROUP_LEN];
    for at in 0..HALF {
        group[at] = value(words[at] & 15);
    }
    for at in 0..HALF {
        group[HALF + at] = value(words[at] >> 4);
    }
    group
}
