//! The inner loops of a product with stored weights.

use super::decode::{Group, Visitor, Weights};
use minxla_compiler::composite::quantised::GROUP_LEN;
use minxla_compiler::cpu::WeightProduct;
use pulp::{Simd, WithSimd};
use std::ops::Range;

pub(super) const PANEL: usize = WeightProduct::PANEL_ROWS;
/// The rows of weights in a task. They are whole tiles, and their results are whole cache lines.
pub(super) const TASK_ROWS: usize = 48;
/// The widened weights of a tile, of this many columns, stay in the L1 cache.
const DEPTH: usize = 512;
/// A core reads memory faster from several places in turn, since its prefetcher runs ahead in each.
const STREAMS: usize = 2;

/// `sums[j] = Σk x[k] × weights[first + j, k]`
pub(super) struct Dots<'a> {
    pub weights: Weights<'a>,
    pub first: usize,
    pub x: &'a [f32],
    pub sums: &'a mut [f32],
}

struct Dot<'a, S: Simd> {
    simd: S,
    x: &'a [Group],
    /// The activations after the whole groups, and then zeros.
    rest: &'a Group,
    sum: S::f32s,
}

impl<S: Simd> Visitor for Dot<'_, S> {
    /// A group is summed by itself, so that the next need not wait for it.
    #[inline(always)]
    fn visit(&mut self, number: usize, group: Group, scale: Option<f32>) {
        let simd = self.simd;
        let x = S::as_simd_f32s(self.x.get(number).unwrap_or(self.rest)).0;
        let weights = S::as_simd_f32s(&group).0;
        let mut part = simd.mul_f32s(weights[0], x[0]);
        for vector in 1..weights.len() {
            part = simd.mul_add_e_f32s(weights[vector], x[vector], part);
        }
        self.sum = match scale {
            Some(scale) => simd.mul_add_e_f32s(part, simd.splat_f32s(scale), self.sum),
            None => simd.add_f32s(part, self.sum),
        };
    }
}

impl WithSimd for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (x, last) = self.x.as_chunks();
        let mut rest = [0.0; GROUP_LEN];
        rest[..last.len()].copy_from_slice(last);
        let count = self.sums.len();
        let stream_len = count.div_ceil(STREAMS);
        for step in 0..stream_len {
            for row in (step..count).step_by(stream_len) {
                let mut dot = Dot { simd, x, rest: &rest, sum: simd.splat_f32s(0.0) };
                self.weights.scan::<S>(self.first + row, 0, self.x.len(), &mut dot);
                self.sums[row] = simd.reduce_sum_f32s(dot.sum);
            }
        }
    }
}

/// `sums[j] = Σk x[k] × weights[k, first + j]`, for weights that are floats.
pub(super) struct Combination<'a> {
    pub weights: Weights<'a>,
    pub first: usize,
    pub x: &'a [f32],
    pub sums: &'a mut [f32],
}

struct Axpy<'a, S: Simd> {
    simd: S,
    factor: f32,
    sums: &'a mut [Group],
    rest: &'a mut Group,
}

impl<S: Simd> Visitor for Axpy<'_, S> {
    #[inline(always)]
    fn visit(&mut self, number: usize, group: Group, _: Option<f32>) {
        let sums = S::as_mut_simd_f32s(self.sums.get_mut(number).unwrap_or(self.rest)).0;
        for (sum, &weights) in sums.iter_mut().zip(S::as_simd_f32s(&group).0) {
            *sum = self.simd.mul_add_e_f32s(weights, self.simd.splat_f32s(self.factor), *sum);
        }
    }
}

impl WithSimd for Combination<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let count = self.sums.len();
        self.sums.fill(0.0);
        let (sums, last) = self.sums.as_chunks_mut();
        let mut rest = [0.0; GROUP_LEN];
        // A group may start at any float.
        let size = self.weights.element_bits() / 8;
        let weights = Weights { bytes: &self.weights.bytes[self.first * size..], ..self.weights };
        for (line, &factor) in self.x.iter().enumerate() {
            weights.scan::<S>(line, 0, count, &mut Axpy { simd, factor, sums, rest: &mut rest });
        }
        last.copy_from_slice(&rest[..last.len()]);
    }
}

/// `sums[panel][j][lane] = Σk panels[panel][k][lane] × weights[rows.start + j, k]`
pub(super) struct Multiplication<'a> {
    pub weights: Weights<'a>,
    pub rows: Range<usize>,
    pub panels: &'a [[f32; PANEL]],
    pub sums: &'a mut [[[f32; PANEL]; TASK_ROWS]],
}

#[repr(align(64))]
struct Tile<const ROWS: usize>([[Group; DEPTH / GROUP_LEN]; ROWS]);

impl Visitor for [Group; DEPTH / GROUP_LEN] {
    #[inline(always)]
    fn visit(&mut self, number: usize, mut group: Group, scale: Option<f32>) {
        if let Some(scale) = scale {
            for element in &mut group {
                *element *= scale;
            }
        }
        self[number] = group;
    }
}

impl WithSimd for Multiplication<'_> {
    type Output = ();

    /// Twelve accumulators keep two multipliers busy, and leave registers for the operands.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        if S::F32_LANES == PANEL { self.run::<S, 12>(simd) } else { self.run::<S, 6>(simd) }
    }
}

impl Multiplication<'_> {
    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { weights, rows, panels, sums } = self;
        let mut tile = Tile([[[0.0; GROUP_LEN]; DEPTH / GROUP_LEN]; ROWS]);
        let k = weights.len;
        let step = k.div_ceil(k.div_ceil(DEPTH)).next_multiple_of(GROUP_LEN);
        for first in (0..k).step_by(step) {
            let depth = step.min(k - first);
            for start in rows.clone().step_by(ROWS) {
                // Rows past the last keep what they had, and their results are not stored.
                for (line, widened) in (start..rows.end).zip(&mut tile.0) {
                    weights.scan::<S>(line, first, depth, widened);
                }
                for (panel, sums) in panels.chunks(k).zip(&mut *sums) {
                    let prefetch =
                        |row, column| weights.prefetch(start + ROWS + row, first + column);
                    let parts = microkernel(simd, &tile, &panel[first..][..depth], prefetch);
                    for (sums, part) in sums[start - rows.start..].iter_mut().zip(parts) {
                        for (sum, part) in sums.iter_mut().zip(part) {
                            *sum = if first == 0 { part } else { *sum + part };
                        }
                    }
                }
            }
        }
    }
}

/// Each weight is broadcast, and multiplies a whole line of the panel. Meanwhile `prefetch` is given the
/// same places in the next tile, a few at a time, so that nothing waits for memory.
#[inline(always)]
fn microkernel<S: Simd, const ROWS: usize>(
    simd: S,
    tile: &Tile<ROWS>,
    panel: &[[f32; PANEL]],
    prefetch: impl Fn(usize, usize),
) -> [[f32; PANEL]; ROWS] {
    /// The f32 weights of a cache line.
    const RUN: usize = 16;
    let mut accumulators = [[0.0; PANEL]; ROWS];
    for (first, lines) in (0..DEPTH / RUN).map(|run| run * RUN).zip(panel.chunks(RUN)) {
        for row in 0..ROWS {
            prefetch(row, first);
        }
        for (column, line) in (first..first + RUN).zip(lines) {
            let activations = S::as_simd_f32s(line).0;
            for (sums, weights) in accumulators.iter_mut().zip(&tile.0) {
                let weight = simd.splat_f32s(weights.as_flattened()[column]);
                for (sum, &x) in S::as_mut_simd_f32s(sums).0.iter_mut().zip(activations) {
                    *sum = simd.mul_add_e_f32s(weight, x, *sum);
                }
            }
        }
    }
    accumulators
}

/// `columns[j][i] = rows[i][j]`
pub(super) fn transpose<const N: usize>(rows: [&[f32]; N], columns: &mut [[f32; N]]) {
    let (blocks, rest) = columns.as_chunks_mut::<4>();
    for (first, rows) in (0..).step_by(4).zip(rows.as_chunks::<4>().0) {
        let [a, b, c, d] = rows.map(|row| &row.as_chunks::<4>().0[..blocks.len()]);
        for (at, block) in blocks.iter_mut().enumerate() {
            for (column, four) in block.iter_mut().zip(transposed([a[at], b[at], c[at], d[at]])) {
                column[first..][..4].copy_from_slice(&four);
            }
        }
    }
    for (position, column) in (4 * blocks.len()..).zip(rest) {
        *column = rows.map(|row| row[position]);
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transposed(square: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    let [mut a, mut b, mut c, mut d] = pulp::cast(square);
    // SAFETY: every x86-64 processor has SSE.
    unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
    pulp::cast([a, b, c, d])
}

#[cfg(not(target_arch = "x86_64"))]
fn transposed(square: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    std::array::from_fn(|column| square.map(|row| row[column]))
}
