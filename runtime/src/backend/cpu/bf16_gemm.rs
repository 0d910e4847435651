//! The product of two bf16 matrices, in f32. Neither is ever widened whole.
//!
//! It is blocked for the caches as in Goto and van de Geijn, "Anatomy of High-Performance Matrix
//! Multiplication" (ACM TOMS, 2008). With AVX-512 BF16, a microkernel multiplies pairs of elements
//! as they are, at twice the rate of f32. That instruction takes subnormals as zero. On other
//! processors each block is widened for the f32 routine.

use super::gemm::{RawMatrix, RawProduct};
use super::scratch::Scratch;
use minxla_compiler::cpu::GemmShape;
use pulp::bytemuck::cast_slice_mut;

/// A block of the right operand stays in the L2 cache, and a few rows of the left one in the L1.
const BLOCK: GemmShape = GemmShape { m: 1026, n: 256, k: 1024 };

impl RawProduct<u16, f32> {
    /// # Safety
    ///
    /// The matrices must be live and of its shape, and nothing else may use the result.
    pub unsafe fn multiply_bf16(self) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw") {
            let by_rows = if self.result.column_stride == 1 { self } else { self.transposed() };
            if by_rows.result.column_stride == 1 {
                // SAFETY: the processor has the instructions, and the caller promises the rest.
                return unsafe { avx512::multiply(by_rows) };
            }
        }
        // SAFETY: as the caller has promised.
        unsafe { self.multiply_widened() };
    }

    /// # Safety
    ///
    /// As for [`multiply_bf16`](Self::multiply_bf16).
    pub unsafe fn multiply_widened(self) {
        let depth = self.shape.k.min(BLOCK.k);
        let mut lhs_block = Scratch::take(self.shape.m.min(BLOCK.m) * depth * size_of::<f32>());
        let mut rhs_block = Scratch::take(self.shape.n.min(BLOCK.n) * depth * size_of::<f32>());
        let mut widened_lhs = None;
        for (Self { shape, lhs, rhs, result, update }, has_new_lhs) in self.blocks(BLOCK) {
            // SAFETY: each block is within its matrix, and the widened ones have its shape.
            unsafe {
                let lhs = match widened_lhs {
                    Some(widened) if !has_new_lhs => widened,
                    _ => widen(lhs, shape.m, shape.k, cast_slice_mut(&mut lhs_block)),
                };
                widened_lhs = Some(lhs);
                let rhs = widen(rhs, shape.n, shape.k, cast_slice_mut(&mut rhs_block));
                RawProduct { shape, lhs, rhs, result, update }.multiply();
            }
        }
    }
}

/// A copy of `matrix` in `singles`, in the same storage order.
///
/// # Safety
///
/// It must have these `rows` and `columns`.
unsafe fn widen(
    matrix: RawMatrix<u16>,
    rows: usize,
    columns: usize,
    singles: &mut [f32],
) -> RawMatrix<f32> {
    if matrix.row_stride < matrix.column_stride {
        // SAFETY: the transposed matrix has the same elements.
        return unsafe { widen(matrix.transposed(), columns, rows, singles) }.transposed();
    }
    for (row, line) in singles.chunks_exact_mut(columns).take(rows).enumerate() {
        for (column, single) in line.iter_mut().enumerate() {
            // SAFETY: the element is within the matrix.
            let bits = unsafe { matrix.element(row, column).read() };
            *single = f32::from_bits(u32::from(bits) << 16);
        }
    }
    RawMatrix { first: singles.as_mut_ptr(), row_stride: columns, column_stride: 1 }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use super::super::gemm::ResultUpdate;
    use super::{BLOCK, RawMatrix, RawProduct, Scratch, cast_slice_mut};
    use std::arch::x86_64::{
        __m512bh, __m512i, _mm512_add_ps, _mm512_dpbf16_ps, _mm512_mask_storeu_ps,
        _mm512_maskz_loadu_ps, _mm512_set1_epi32, _mm512_setzero_ps,
    };
    use std::mem::transmute;

    const LANES: usize = 16;
    /// The microkernel's tile of the result, which takes 24 of the 32 registers.
    const ROWS: usize = 6;
    const COLUMNS: usize = 4 * LANES;

    /// # Safety
    ///
    /// As for [`RawProduct::multiply_bf16`]. The result must also be contiguous along its rows.
    #[target_feature(enable = "avx512bf16,avx512bw")]
    pub unsafe fn multiply(product: RawProduct<u16, f32>) {
        let pair_bytes = product.shape.k.min(BLOCK.k).div_ceil(2) * size_of::<u32>();
        let mut lhs_block =
            Scratch::take(product.shape.m.min(BLOCK.m).next_multiple_of(ROWS) * pair_bytes);
        let mut rhs_block =
            Scratch::take(product.shape.n.min(BLOCK.n).next_multiple_of(COLUMNS) * pair_bytes);
        let lhs_panels: &mut [[u32; ROWS]] = cast_slice_mut(&mut lhs_block);
        let rhs_panels: &mut [[u32; COLUMNS]] = cast_slice_mut(&mut rhs_block);

        for (RawProduct { shape, lhs, rhs, result, update }, has_new_lhs) in product.blocks(BLOCK) {
            // SAFETY: each block is within its matrix.
            unsafe {
                if has_new_lhs {
                    pack(lhs, shape.m, shape.k, lhs_panels);
                }
                pack(rhs, shape.n, shape.k, rhs_panels);
            }
            let pairs = shape.k.div_ceil(2);
            for (row, lhs) in (0..shape.m).step_by(ROWS).zip(lhs_panels.chunks(pairs)) {
                for (column, rhs) in (0..shape.n).step_by(COLUMNS).zip(rhs_panels.chunks(pairs)) {
                    let tile = Tile {
                        result: result.starting_at(row, column),
                        rows: ROWS.min(shape.m - row),
                        columns: COLUMNS.min(shape.n - column),
                        update,
                    };
                    // SAFETY: the tile is within the result.
                    unsafe {
                        match tile.columns.div_ceil(LANES) {
                            1 => microkernel::<1>(lhs, rhs, tile),
                            2 => microkernel::<2>(lhs, rhs, tile),
                            _ => microkernel::<4>(lhs, rhs, tile),
                        }
                    }
                }
            }
        }
    }

    /// Copies `matrix` into *panels* of `N` rows. A panel has each pair of columns in turn, and in that
    /// the pair of each row. The rows past the last are left as they were, since their results are not stored.
    ///
    /// # Safety
    ///
    /// The matrix must have these `rows` and `columns`.
    #[target_feature(enable = "avx512bf16,avx512bw")]
    unsafe fn pack<const N: usize>(
        matrix: RawMatrix<u16>,
        rows: usize,
        columns: usize,
        panels: &mut [[u32; N]],
    ) {
        let pairs = columns.div_ceil(2);
        let whole_pairs = columns / 2;
        // SAFETY: it is only given elements of the matrix.
        let read = |row, column| u32::from(unsafe { matrix.element(row, column).read() });
        if matrix.column_stride == 1 {
            for row in 0..rows {
                let words = matrix.element(row, 0).cast::<u32>();
                for (pair, line) in panels[row / N * pairs..][..whole_pairs].iter_mut().enumerate()
                {
                    // SAFETY: both halves are elements of this row.
                    line[row % N] = unsafe { words.add(pair).read_unaligned() };
                }
            }
        } else if matrix.row_stride != 1 {
            for (row, pair) in
                (0..rows).flat_map(|row| (0..whole_pairs).map(move |pair| (row, pair)))
            {
                panels[row / N * pairs + pair][row % N] =
                    read(row, 2 * pair) | read(row, 2 * pair + 1) << 16;
            }
        } else {
            for pair in 0..whole_pairs {
                for (panel, first) in (0..rows).step_by(N).enumerate() {
                    let line = &mut panels[panel * pairs + pair][..N.min(rows - first)];
                    // SAFETY: these are elements of the matrix, which are neighbours down a column.
                    let [low, high] = [2 * pair, 2 * pair + 1].map(|column| unsafe {
                        std::slice::from_raw_parts(matrix.element(first, column), line.len())
                    });
                    for ((word, &low), &high) in line.iter_mut().zip(low).zip(high) {
                        *word = u32::from(low) | u32::from(high) << 16;
                    }
                }
            }
        }
        // An odd column is paired with zero.
        if pairs > whole_pairs {
            for row in 0..rows {
                panels[row / N * pairs + whole_pairs][row % N] = read(row, columns - 1);
            }
        }
    }

    struct Tile {
        result: RawMatrix<f32>,
        rows: usize,
        columns: usize,
        update: ResultUpdate,
    }

    /// Multiplies two panels, of which the right one is used for this many vectors.
    ///
    /// # Safety
    ///
    /// Nothing else may use the `tile`, which must be live and contiguous along its rows.
    #[target_feature(enable = "avx512bf16,avx512bw")]
    unsafe fn microkernel<const VECTORS: usize>(
        lhs: &[[u32; ROWS]],
        rhs: &[[u32; COLUMNS]],
        tile: Tile,
    ) {
        let mut accumulators = [[_mm512_setzero_ps(); VECTORS]; ROWS];
        for (lhs, &rhs) in lhs.iter().zip(rhs) {
            // SAFETY: any bits are a vector of bf16.
            let rhs = unsafe { transmute::<[u32; COLUMNS], [__m512bh; COLUMNS / LANES]>(rhs) };
            for row in 0..ROWS {
                // SAFETY: likewise.
                let lhs =
                    unsafe { transmute::<__m512i, __m512bh>(_mm512_set1_epi32(lhs[row] as i32)) };
                for vector in 0..VECTORS {
                    accumulators[row][vector] =
                        _mm512_dpbf16_ps(accumulators[row][vector], lhs, rhs[vector]);
                }
            }
        }

        let in_use = u64::MAX >> (COLUMNS - tile.columns);
        for (row, sums) in accumulators.into_iter().enumerate().take(tile.rows) {
            for (vector, mut sum) in sums.into_iter().enumerate() {
                let mask = (in_use >> (vector * LANES)) as u16;
                let first = tile.result.element(row, vector * LANES);
                // SAFETY: the mask keeps the accesses within the tile.
                unsafe {
                    if tile.update == ResultUpdate::Accumulate {
                        sum = _mm512_add_ps(sum, _mm512_maskz_loadu_ps(mask, first));
                    }
                    _mm512_mask_storeu_ps(first, mask, sum);
                }
            }
        }
    }
}
