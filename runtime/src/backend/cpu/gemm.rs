//! Runs the tiles of a matrix product, through the `gemm` crate in f32, and our routines in
//! [bf16](super::bf16_gemm) and [f64](super::f64_gemm).

use super::interpreter::LoadedSweep;
use super::operands::OperandMemory;
use super::scratch::Scratch;
use crate::{Code, DType, Diagnostic, Result};
use minxla_compiler::cpu::{Gemm, GemmShape, GemmTile, StridedMatrix};
use std::ops::Range;

/// Up to this length, `gemm` starts a sum from its first product and not from zero, so that it
/// can end as -0.
const MAX_UNZEROED_K: usize = 2;

/// A *task* is one tile of one partial result, with all the tiles along `k` that add to it.
pub(super) struct LoadedGemm {
    gemm: Gemm,
    /// How many tiles there are along each axis.
    tiles: GemmShape,
    pack_lhs: Option<LoadedSweep>,
    float: GemmFloat,
}

/// The type of the operands.
#[derive(Clone, Copy)]
enum GemmFloat {
    Bf16,
    F32,
    F64,
}

/// What a tile does to its part of the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ResultUpdate {
    Overwrite,
    Accumulate,
}

/// A [`StridedMatrix`] at one tile.
#[derive(Clone, Copy)]
pub(super) struct RawMatrix<T> {
    pub first: *mut T,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<T> RawMatrix<T> {
    pub fn element(&self, row: usize, column: usize) -> *mut T {
        self.first.wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    pub fn starting_at(self, row: usize, column: usize) -> Self {
        Self { first: self.element(row, column), ..self }
    }

    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

/// `result[i, j] = Σk lhs[i, k] × rhs[j, k]`, for one tile.
#[derive(Clone, Copy)]
pub(super) struct RawProduct<Operand, Sum> {
    pub shape: GemmShape,
    pub lhs: RawMatrix<Operand>,
    pub rhs: RawMatrix<Operand>,
    pub result: RawMatrix<Sum>,
    pub update: ResultUpdate,
}

impl<Operand: Copy, Sum: Copy> RawProduct<Operand, Sum> {
    /// The same work with the operands swapped.
    pub fn transposed(self) -> Self {
        let Self { shape: GemmShape { m, n, k }, lhs, rhs, result, update } = self;
        let shape = GemmShape { m: n, n: m, k };
        Self { shape, lhs: rhs, rhs: lhs, result: result.transposed(), update }
    }

    /// Its blocks, none larger than `most`. Those that share a block of the left operand are together, and
    /// each comes with whether it is the first of those.
    pub fn blocks(self, most: GemmShape) -> impl Iterator<Item = (Self, bool)> {
        let Self { shape, lhs, rhs, result, update } = self;
        let starts = |length: usize, step: usize| (0..length).step_by(step);
        let lhs_blocks =
            starts(shape.k, most.k).flat_map(move |k| starts(shape.m, most.m).map(move |m| (m, k)));
        lhs_blocks.flat_map(move |(m, k)| {
            starts(shape.n, most.n).map(move |n| {
                let block = Self {
                    shape: GemmShape {
                        m: most.m.min(shape.m - m),
                        n: most.n.min(shape.n - n),
                        k: most.k.min(shape.k - k),
                    },
                    lhs: lhs.starting_at(m, k),
                    rhs: rhs.starting_at(n, k),
                    result: result.starting_at(m, n),
                    update: if k == 0 { update } else { ResultUpdate::Accumulate },
                };
                (block, n == 0)
            })
        })
    }
}

impl LoadedGemm {
    pub fn new(gemm: &Gemm) -> Result<Self> {
        // An operand's memory may have another type of the same width, if it is read by a bitcast.
        let float = match gemm.result.memory.dtype {
            DType::F32 if gemm.lhs.memory.dtype.bytes() == 2 => GemmFloat::Bf16,
            DType::F32 => GemmFloat::F32,
            DType::F64 => GemmFloat::F64,
            other => return Err(Diagnostic::new(Code::Internal, format!("a GEMM in {other}"))),
        };
        let mut gemm = gemm.clone();
        let pack_lhs = gemm.pack_lhs.take().as_ref().map(LoadedSweep::new).transpose()?;
        Ok(Self { tiles: gemm.shape.tile_counts(gemm.tile), gemm, pack_lhs, float })
    }

    /// How many independent tasks it has.
    pub fn task_count(&self) -> usize {
        self.gemm.batch * self.tiles.m * self.tiles.n * self.gemm.k_splits
    }

    /// Runs some of the tasks.
    pub fn run(&self, memory: OperandMemory, tasks: Range<usize>) {
        let lhs = self.gemm.lhs.memory;
        let panel_bytes = if self.pack_lhs.is_some() { lhs.len * lhs.dtype.bytes() } else { 0 };
        let mut panel = Scratch::take(panel_bytes);
        // SAFETY: if the product has a panel, that is its left matrix.
        let memory = unsafe { memory.with_panel(&mut panel) };

        for task in tasks {
            let first = self.first_tile(task);
            for k in (first.k..self.tiles.k).step_by(self.gemm.k_splits) {
                let tile = GemmTile { k, ..first };
                if let Some(pack) = &self.pack_lhs {
                    pack.run(memory, &tile.panel_variables(), 0..pack.task_count());
                }
                let update =
                    if k == first.k { ResultUpdate::Overwrite } else { ResultUpdate::Accumulate };
                // SAFETY: the compiler has placed each tile within an array of its type. The result's
                // overlaps neither the others nor that of another task.
                unsafe {
                    match self.float {
                        GemmFloat::Bf16 => self.product(memory, tile, update).multiply_bf16(),
                        GemmFloat::F32 => self.product::<f32, f32>(memory, tile, update).multiply(),
                        GemmFloat::F64 => self.product::<f64, f64>(memory, tile, update).multiply(),
                    }
                }
            }
        }
    }

    /// Tasks are numbered in row-major order over `[batch, m, n, split]`.
    fn first_tile(&self, task: usize) -> GemmTile {
        let split = task % self.gemm.k_splits;
        let result_tile = task / self.gemm.k_splits;
        let n = result_tile % self.tiles.n;
        let row_of_tiles = result_tile / self.tiles.n;
        let m = row_of_tiles % self.tiles.m;
        GemmTile { batch: row_of_tiles / self.tiles.m, m, n, k: split, split }
    }

    fn product<Operand, Sum>(
        &self,
        memory: OperandMemory,
        tile: GemmTile,
        update: ResultUpdate,
    ) -> RawProduct<Operand, Sum> {
        // The last tile along an axis may be short.
        let Gemm { shape, tile: whole, .. } = self.gemm;
        let shape = GemmShape {
            m: whole.m.min(shape.m - tile.m * whole.m),
            n: whole.n.min(shape.n - tile.n * whole.n),
            k: whole.k.min(shape.k - tile.k * whole.k),
        };
        let lhs = locate(memory, &self.gemm.lhs, tile);
        let rhs = locate(memory, &self.gemm.rhs, tile);
        let result = locate(memory, &self.gemm.result, tile);
        RawProduct { shape, lhs, rhs, result, update }
    }
}

fn locate<T>(memory: OperandMemory, matrix: &StridedMatrix, tile: GemmTile) -> RawMatrix<T> {
    let start = matrix.start.evaluate(&tile.variables()) as usize;
    RawMatrix {
        first: memory.pointer::<T>(matrix.memory).wrapping_add(start),
        row_stride: matrix.row_stride,
        column_stride: matrix.column_stride,
    }
}

impl RawProduct<f32, f32> {
    /// # Safety
    ///
    /// The matrices must be live and of its shape, and nothing else may use the result.
    pub unsafe fn multiply(self) {
        let Self { shape: GemmShape { m, n, k }, lhs, rhs, result, mut update } = self;
        if update == ResultUpdate::Overwrite && k <= MAX_UNZEROED_K {
            for row in 0..m {
                for column in 0..n {
                    // SAFETY: the element is in the result.
                    unsafe { result.element(row, column).write(0.0) };
                }
            }
            update = ResultUpdate::Accumulate;
        }

        // The crate takes each column stride first, and wants `rhs` as `[k, n]`, so transposed.
        let reads_result = update == ResultUpdate::Accumulate;
        let conjugate = false;
        // SAFETY: as the caller has promised.
        unsafe {
            #[rustfmt::skip]
            gemm::gemm(
                m, n, k,
                result.first, result.column_stride as isize, result.row_stride as isize, reads_result,
                lhs.first, lhs.column_stride as isize, lhs.row_stride as isize,
                rhs.first, rhs.row_stride as isize, rhs.column_stride as isize,
                1.0, 1.0, conjugate, conjugate, conjugate, gemm::Parallelism::None,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Small integers, whose products sum exactly in any order.
    fn integers(len: usize, seed: usize) -> Vec<f32> {
        (0..len).map(|at| ((at * seed + at / 5) % 7) as f32 - 3.0).collect()
    }

    fn matrix<T>(elements: &mut [T], [row_stride, column_stride]: [usize; 2]) -> RawMatrix<T> {
        RawMatrix { first: elements.as_mut_ptr(), row_stride, column_stride }
    }

    /// Checks `routine` in every storage order, on thin shapes and across the edges of its blocks.
    fn check<Operand: Copy, Sum: Copy + From<f32> + PartialEq + std::fmt::Debug>(
        routine: unsafe fn(RawProduct<Operand, Sum>),
        encode: fn(f32) -> Operand,
    ) {
        let shapes = [
            (7, 5, 1),
            (13, 70, 33),
            (5, 300, 1027),
            (1030, 20, 4),
            (1030, 2, 19),
            (3, 9, 1043),
            (1, 1, 40),
        ];
        for (m, n, k) in shapes {
            for (orders, update) in (0..8).flat_map(|orders| {
                [(orders, ResultUpdate::Overwrite), (orders, ResultUpdate::Accumulate)]
            }) {
                let strides = |bit: usize, rows, columns| {
                    if orders >> bit & 1 == 0 { [columns, 1] } else { [1, rows] }
                };
                let [lhs_strides, rhs_strides, result_strides] =
                    [strides(0, m, k), strides(1, n, k), strides(2, m, n)];
                let at = |[by_row, by_column]: [usize; 2], row, column| {
                    row * by_row + column * by_column
                };
                let (a, b) = (integers(m * k, 3), integers(n * k, 5));
                let mut expected = vec![f32::from(update == ResultUpdate::Accumulate); m * n];
                for (i, j, term) in ndarray::indices((m, n, k)) {
                    expected[at(result_strides, i, j)] +=
                        a[at(lhs_strides, i, term)] * b[at(rhs_strides, j, term)];
                }

                let [mut a, mut b] = [a, b].map(|it| Vec::from_iter(it.into_iter().map(encode)));
                let mut result = vec![Sum::from(1.0); m * n];
                let product = RawProduct {
                    shape: GemmShape { m, n, k },
                    lhs: matrix(&mut a, lhs_strides),
                    rhs: matrix(&mut b, rhs_strides),
                    result: matrix(&mut result, result_strides),
                    update,
                };
                // SAFETY: the vectors have the product's shape.
                unsafe { routine(product) };
                let expected = Vec::from_iter(expected.into_iter().map(Sum::from));
                assert_eq!(result, expected, "{m}x{n}x{k} in orders {orders:03b}");
            }
        }
    }

    #[test]
    fn both_routines_for_bf16_multiply() {
        for routine in [RawProduct::multiply_bf16, RawProduct::multiply_widened] {
            check(routine, |single| (single.to_bits() >> 16) as u16);
        }
    }

    #[test]
    fn the_routine_for_f64_multiplies() {
        check(RawProduct::<f64, f64>::multiply, f64::from);
    }
}
