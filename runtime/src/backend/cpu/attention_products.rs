//! The two products of [attention](super::attention), for one step of columns.
//!
//! Both take a *block* of a few lines of keys or values at a time. That is read from the cache once,
//! widened to f32 in the L1 cache, and then used by every row.

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use minxla_compiler::cpu::DecodingAttention;
use pulp::{Simd, WithSimd};

/// The distance from one row of scores or weights to the next.
const STEP: usize = DecodingAttention::STEP;
const MAX_WIDTH: usize = DecodingAttention::MAX_WIDTH;
/// The lines of a block, each of which has a vector register.
const BLOCK_LINES: usize = 8;
/// How many lines before its turn one is asked for.
const PREFETCHED_LINES: usize = 2 * BLOCK_LINES;

/// The keys or the values of some columns.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    pub elements: Elements<'a>,
    pub count: usize,
    pub stride: usize,
    pub width: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Elements<'a> {
    F32(&'a [f32]),
    F16(&'a [u16]),
    Bf16(&'a [u16]),
}

#[repr(align(64))]
struct Block([[f32; MAX_WIDTH]; BLOCK_LINES]);

impl Lines<'_> {
    /// Calls `body` with each block and its first column. Lines past the last are zeros.
    #[inline(always)]
    fn for_each_block(self, mut body: impl FnMut(&Block, usize)) {
        let mut block = Block([[0.0; MAX_WIDTH]; BLOCK_LINES]);
        for column in 0..PREFETCHED_LINES {
            self.prefetch(column);
        }
        for first in (0..self.count).step_by(BLOCK_LINES) {
            for (column, line) in (first..).zip(&mut block.0) {
                self.prefetch(column + PREFETCHED_LINES);
                self.widen(column, &mut line[..self.width]);
            }
            body(&block, first);
        }
    }

    #[inline(always)]
    fn line<T>(self, elements: &[T], column: usize) -> &[T] {
        &elements[column * self.stride..][..self.width]
    }

    #[inline(always)]
    fn widen(self, column: usize, line: &mut [f32]) {
        match self.elements {
            _ if column >= self.count => line.fill(0.0),
            Elements::F32(all) => line.copy_from_slice(self.line(all, column)),
            Elements::F16(all) => {
                self.line(all, column).reinterpret_cast::<f16>().convert_to_f32_slice(line)
            }
            Elements::Bf16(all) => {
                for (wide, &bits) in line.iter_mut().zip(self.line(all, column)) {
                    *wide = f32::from_bits(u32::from(bits) << 16);
                }
            }
        }
    }

    /// The other heads lie between one line and the next, and a processor does not see that pattern.
    #[inline(always)]
    fn prefetch(self, column: usize) {
        match self.elements {
            _ if column >= self.count => {}
            Elements::F32(all) => prefetch(self.line(all, column)),
            Elements::F16(all) | Elements::Bf16(all) => prefetch(self.line(all, column)),
        }
    }
}

#[inline(never)]
fn prefetch<T>(line: &[T]) {
    for part in line.chunks(super::scratch::CACHE_LINE_BYTES / size_of::<T>()) {
        super::simd::prefetch(part.as_ptr().cast());
    }
}

impl Block {
    /// The vector of this `number` in one `line`.
    #[inline(always)]
    fn vector<S: Simd>(&self, line: usize, number: usize) -> S::f32s {
        S::as_simd_f32s(&self.0[line]).0[number]
    }
}

/// `scores[row, column] = Σ queries[row, feature] × keys[column, feature]`
pub(super) struct Scores<'a> {
    pub queries: &'a [f32],
    pub keys: Lines<'a>,
    pub scores: &'a mut [f32],
}

/// `sums[row, feature] += Σ weights[row, column] × values[column, feature]`, where the weights past
/// the last column are finite.
pub(super) struct WeightedSums<'a> {
    pub weights: &'a [f32],
    pub values: Lines<'a>,
    pub sums: &'a mut [f32],
}

impl WithSimd for Scores<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { queries, keys, scores } = self;
        keys.for_each_block(
            #[inline(always)]
            |block, first| {
                for (query, scores) in
                    queries.chunks_exact(keys.width).zip(scores.chunks_exact_mut(STEP))
                {
                    let (vectors, rest) = S::as_simd_f32s(query);
                    let mut sums = [simd.splat_f32s(0.0); BLOCK_LINES];
                    for (number, &vector) in vectors.iter().enumerate() {
                        for (line, sum) in sums.iter_mut().enumerate() {
                            *sum =
                                simd.mul_add_e_f32s(vector, block.vector::<S>(line, number), *sum);
                        }
                    }
                    let scores = &mut scores[first..][..BLOCK_LINES];
                    for line in 0..BLOCK_LINES {
                        scores[line] = simd.reduce_sum_f32s(sums[line]);
                    }
                    for (feature, x) in (keys.width - rest.len()..).zip(rest) {
                        for (score, line) in scores.iter_mut().zip(&block.0) {
                            *score += x * line[feature];
                        }
                    }
                }
            },
        );
    }
}

impl WithSimd for WeightedSums<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { weights, values, sums } = self;
        values.for_each_block(
            #[inline(always)]
            |block, first| {
                for (sums, weights) in
                    sums.chunks_exact_mut(values.width).zip(weights.chunks_exact(STEP))
                {
                    let weights = &weights[first..][..BLOCK_LINES];
                    let (vectors, rest) = S::as_mut_simd_f32s(sums);
                    for (number, vector) in vectors.iter_mut().enumerate() {
                        let mut sum = *vector;
                        for (line, &weight) in weights.iter().enumerate() {
                            sum = simd.mul_add_e_f32s(
                                simd.splat_f32s(weight),
                                block.vector::<S>(line, number),
                                sum,
                            );
                        }
                        *vector = sum;
                    }
                    for (feature, sum) in (values.width - rest.len()..).zip(rest) {
                        for (weight, line) in weights.iter().zip(&block.0) {
                            *sum += weight * line[feature];
                        }
                    }
                }
            },
        );
    }
}
