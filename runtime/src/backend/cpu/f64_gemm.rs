//! The product of two f64 matrices. The `gemm` crate is faster on thin ones, but its kernels would add
//! 250 KB to every program.
//!
//! It is blocked for the caches as [the bf16 product](super::bf16_gemm) is. A product with a few vectors
//! would not repay packing, so that streams its matrix instead.

use super::gemm::{RawMatrix, RawProduct, ResultUpdate};
use super::scratch::Scratch;
use minxla_compiler::cpu::GemmShape;
use pulp::bytemuck::cast_slice_mut;
use pulp::{Arch, Simd, WithSimd};
use std::slice::from_raw_parts;

/// A block of the right operand stays in the L2 cache, and a few rows of the left one in the L1.
const BLOCK: GemmShape = GemmShape { m: 1026, n: 128, k: 256 };
/// The rows of the microkernel's tile. Each is two vectors, which makes twelve accumulators.
const ROWS: usize = 6;
/// A right operand of up to this many rows is taken as vectors.
const MAX_VECTORS: usize = 3;
/// The part of each vector, or of each column of the result, that stays in the L1 cache.
const STRIP: usize = 1024;

type Product = RawProduct<f64, f64>;

impl Product {
    /// # Safety
    ///
    /// The matrices must be live and of its shape, and nothing else may use the result.
    pub unsafe fn multiply(self) {
        Arch::new().dispatch(LiveProduct(self));
    }

    /// Adds `sum` to an element of the result, or sets it to that.
    ///
    /// # Safety
    ///
    /// As for [`multiply`](Self::multiply), and the element must be within the result.
    #[inline(always)]
    unsafe fn store(self, row: usize, column: usize, sum: f64) {
        // SAFETY: as the caller has promised.
        let element = unsafe { &mut *self.result.element(row, column) };
        *element = if self.update == ResultUpdate::Accumulate { *element + sum } else { sum };
    }
}

/// A product that meets the conditions of [`Product::multiply`].
struct LiveProduct(Product);

impl WithSimd for LiveProduct {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self(product) = self;
        let tall = if product.shape.m < product.shape.n { product.transposed() } else { product };
        let is_thin = tall.shape.n <= MAX_VECTORS;
        let by_rows =
            if product.result.column_stride == 1 { product } else { product.transposed() };
        // SAFETY: a transposed product has the same matrices, and each arm checks the stride that it needs.
        unsafe {
            if is_thin && tall.lhs.column_stride == 1 {
                dot_rows(simd, tall);
            } else if is_thin && tall.lhs.row_stride == 1 {
                combine_columns(tall);
            } else {
                match S::F64_LANES {
                    8 => multiply_packed::<S, 16>(simd, by_rows),
                    4 => multiply_packed::<S, 8>(simd, by_rows),
                    _ => multiply_packed::<S, 4>(simd, by_rows),
                }
            }
        }
    }
}

/// # Safety
///
/// As for [`Product::multiply`]. The rows of the left operand must also be contiguous.
#[inline(always)]
unsafe fn dot_rows<S: Simd>(simd: S, product: Product) {
    let mut copies = Scratch::take(MAX_VECTORS * STRIP * size_of::<f64>());
    let copies: &mut [[f64; 1]] = cast_slice_mut(&mut copies);
    for (block, _) in product.blocks(GemmShape { k: STRIP, ..product.shape }) {
        let GemmShape { m, n, k } = block.shape;
        // SAFETY: the block is within the product, as is each of its rows.
        unsafe {
            if block.rhs.column_stride != 1 {
                pack(block.rhs, n, k, copies);
            }
            for row in 0..m {
                let line = from_raw_parts(block.lhs.element(row, 0), k);
                for column in 0..n {
                    let vector = match block.rhs.column_stride {
                        1 => from_raw_parts(block.rhs.element(column, 0), k),
                        _ => &copies.as_flattened()[column * k..][..k],
                    };
                    block.store(row, column, dot(simd, line, vector));
                }
            }
        }
    }
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    /// Several vectors, so that no sum waits for the one before.
    const LANES: usize = 16;
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        let factors = S::as_simd_f64s(a).0.iter().zip(S::as_simd_f64s(b).0);
        for (sum, (&a, &b)) in S::as_mut_simd_f64s(&mut sums).0.iter_mut().zip(factors) {
            *sum = simd.mul_add_e_f64s(a, b, *sum);
        }
    }
    let vectors = S::as_simd_f64s(&sums).0.iter();
    let total = vectors.fold(simd.splat_f64s(0.0), |total, &sum| simd.add_f64s(total, sum));
    a_rest.iter().zip(b_rest).fold(simd.reduce_sum_f64s(total), |sum, (a, b)| sum + a * b)
}

/// # Safety
///
/// As for [`Product::multiply`]. The columns of the left operand must also be contiguous.
#[inline(always)]
unsafe fn combine_columns(product: Product) {
    let mut sums = Scratch::take(MAX_VECTORS * STRIP * size_of::<f64>());
    let sums: &mut [f64] = cast_slice_mut(&mut sums);
    for (block, _) in product.blocks(GemmShape { m: STRIP, ..product.shape }) {
        let GemmShape { m, n, k } = block.shape;
        let sums = &mut sums[..n * m];
        sums.fill(0.0);
        // SAFETY: the block is within the product, as is each of its columns.
        unsafe {
            for term in 0..k {
                let line = from_raw_parts(block.lhs.element(0, term), m);
                for (column, sums) in sums.chunks_exact_mut(m).enumerate() {
                    let factor = *block.rhs.element(column, term);
                    for (sum, element) in sums.iter_mut().zip(line) {
                        *sum += element * factor;
                    }
                }
            }
            for (column, sums) in sums.chunks_exact(m).enumerate() {
                for (row, &sum) in sums.iter().enumerate() {
                    block.store(row, column, sum);
                }
            }
        }
    }
}

/// # Safety
///
/// As for [`Product::multiply`].
#[inline(always)]
unsafe fn multiply_packed<S: Simd, const COLUMNS: usize>(simd: S, product: Product) {
    let GemmShape { m, n, k } = product.shape;
    let row_bytes = k.min(BLOCK.k) * size_of::<f64>();
    let mut lhs_block = Scratch::take(m.min(BLOCK.m).next_multiple_of(ROWS) * row_bytes);
    let mut rhs_block = Scratch::take(n.min(BLOCK.n).next_multiple_of(COLUMNS) * row_bytes);
    let lhs_panels: &mut [[f64; ROWS]] = cast_slice_mut(&mut lhs_block);
    let rhs_panels: &mut [[f64; COLUMNS]] = cast_slice_mut(&mut rhs_block).as_chunks_mut().0;

    for (block, has_new_lhs) in product.blocks(BLOCK) {
        let GemmShape { m, n, k } = block.shape;
        // SAFETY: the block is within the product, and each tile within the block.
        unsafe {
            if has_new_lhs {
                pack(block.lhs, m, k, lhs_panels);
            }
            pack(block.rhs, n, k, rhs_panels);
            for (row, lhs) in (0..m).step_by(ROWS).zip(lhs_panels.chunks(k)) {
                for (column, rhs) in (0..n).step_by(COLUMNS).zip(rhs_panels.chunks(k)) {
                    let tile = microkernel(simd, lhs, rhs);
                    for (row, sums) in (row..m).zip(&tile) {
                        store_row(block, row, column, sums);
                    }
                }
            }
        }
    }
}

/// Copies `matrix` into *panels* of `N` rows, each with one column after another. The rows past the last
/// are zeros, since what was there may be subnormal, which is slow.
///
/// # Safety
///
/// The matrix must have these `rows` and `columns`.
#[inline(always)]
unsafe fn pack<const N: usize>(
    matrix: RawMatrix<f64>,
    rows: usize,
    columns: usize,
    panels: &mut [[f64; N]],
) {
    for (first, panel) in (0..rows).step_by(N).zip(panels.chunks_exact_mut(columns)) {
        let count = N.min(rows - first);
        for (column, line) in panel.iter_mut().enumerate() {
            // SAFETY: only elements of the matrix are read.
            *line = unsafe {
                let element = |row| *matrix.element(first + row, column);
                if count == N && matrix.row_stride == 1 {
                    matrix.element(first, column).cast::<[f64; N]>().read()
                } else if count == N {
                    std::array::from_fn(element)
                } else {
                    std::array::from_fn(|row| if row < count { element(row) } else { 0.0 })
                }
            };
        }
    }
}

/// Each element of the left panel is broadcast, and multiplies a whole line of the right one.
#[inline(always)]
fn microkernel<S: Simd, const COLUMNS: usize>(
    simd: S,
    lhs: &[[f64; ROWS]],
    rhs: &[[f64; COLUMNS]],
) -> [[f64; COLUMNS]; ROWS] {
    let mut accumulators = [[0.0; COLUMNS]; ROWS];
    for (lhs, rhs) in lhs.iter().zip(rhs) {
        for (sums, &factor) in accumulators.iter_mut().zip(lhs) {
            for (sum, &x) in S::as_mut_simd_f64s(sums).0.iter_mut().zip(S::as_simd_f64s(rhs).0) {
                *sum = simd.mul_add_e_f64s(simd.splat_f64s(factor), x, *sum);
            }
        }
    }
    accumulators
}

/// Stores those of `sums`, from the column `first` on, that are within the result.
///
/// # Safety
///
/// As for [`Product::multiply`], and the row must be within the result.
#[inline(always)]
unsafe fn store_row<const N: usize>(block: Product, row: usize, first: usize, sums: &[f64; N]) {
    // SAFETY: only columns of the result are written.
    unsafe {
        if first + N <= block.shape.n && block.result.column_stride == 1 {
            let line = &mut *block.result.element(row, first).cast::<[f64; N]>();
            let before = if block.update == ResultUpdate::Accumulate { *line } else { [0.0; N] };
            *line = std::array::from_fn(|column| before[column] + sums[column]);
        } else {
            for (column, &sum) in (first..block.shape.n).zip(sums) {
                block.store(row, column, sum);
            }
        }
    }
}
