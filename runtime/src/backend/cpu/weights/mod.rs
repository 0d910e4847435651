//! Runs a [`WeightProduct`]. A *task* is some rows of the weights, and so some columns of the result.

mod decode;
mod kernels;

use super::operands::OperandMemory;
use super::scratch::Scratch;
use super::threads::parallel_for;
use crate::DType;
use decode::{Format, Weights};
use kernels::{Combination, Dots, Multiplication, PANEL, TASK_ROWS, transpose};
use minxla_compiler::composite::quantised::Quantisation;
use minxla_compiler::cpu::{Encoding, GemmShape, MemRef, StridedMatrix, WeightProduct};
use minxla_toolchain::Parallelism;
use pulp::Arch;
use pulp::bytemuck::{Pod, cast_slice_mut};
use std::ops::Range;

/// The rows of activations whose panels stay in the L2 cache while the weights go by.
const BLOCK_ROWS: usize = 8 * PANEL;

/// A product, and the memory of one launch of it.
#[derive(Clone, Copy)]
struct Launch<'a> {
    product: &'a WeightProduct,
    memory: OperandMemory<'a>,
    arch: Arch,
}

pub(super) fn run(
    product: &WeightProduct,
    parallelism: Parallelism,
    memory: OperandMemory,
    cost: usize,
) {
    let launch = Launch { product, memory, arch: Arch::new() };
    let GemmShape { m, n, k } = product.shape;
    if let Some(panels) = product.panels {
        parallel_for(parallelism, m.div_ceil(PANEL), 4 * m * k, |numbers| {
            numbers.for_each(|number| launch.pack(panels, number));
        });
    }
    // Weights that lie along `n` are read in as few pieces as there are threads.
    let rows_per_task = match parallelism {
        _ if product.weights.column_stride == 1 => TASK_ROWS,
        Parallelism::Serial => n,
        Parallelism::Pool(threads) => n.div_ceil(threads).next_multiple_of(TASK_ROWS),
    };
    parallel_for(parallelism, n.div_ceil(rows_per_task), cost, |tasks| {
        let rows = tasks.start * rows_per_task..n.min(tasks.end * rows_per_task);
        match product.panels {
            Some(panels) => launch.multiply(panels, rows),
            None => launch.dot(rows),
        }
    });
}

impl<'a> Launch<'a> {
    /// Transposes some rows of the activations into one panel.
    fn pack(self, panels: MemRef, number: usize) {
        let GemmShape { m, k, .. } = self.product.shape;
        // The lanes past the last row repeat it, and their results are not stored.
        let rows: [_; PANEL] =
            std::array::from_fn(|lane| self.activations((number * PANEL + lane).min(m - 1)));
        self.update(panels, number * PANEL * k..(number + 1) * PANEL * k, |panel| {
            transpose(rows, panel.as_chunks_mut().0);
        });
    }

    /// Multiplies all the panels by some `rows` of the weights.
    fn multiply(self, panels: MemRef, rows: Range<usize>) {
        let GemmShape { m, k, .. } = self.product.shape;
        let panels: &[[f32; PANEL]] = self.read(panels, 0).as_chunks().0;
        let mut sums = Scratch::take(TASK_ROWS * BLOCK_ROWS * size_of::<f32>());
        let sums: &mut [[[f32; PANEL]; TASK_ROWS]] = cast_slice_mut(&mut sums);
        for first in (0..m).step_by(BLOCK_ROWS) {
            let count = BLOCK_ROWS.min(m - first);
            let panels = &panels[first / PANEL * k..][..count.div_ceil(PANEL) * k];
            for start in rows.clone().step_by(TASK_ROWS) {
                let rows = start..rows.end.min(start + TASK_ROWS);
                let weights = self.weights();
                self.arch.dispatch(Multiplication { weights, rows: rows.clone(), panels, sums });
                for (first, sums) in (first..first + count).step_by(PANEL).zip(&*sums) {
                    self.store(first, rows.clone(), sums);
                }
            }
        }
    }

    /// Stores the `sums` of the panel that starts at row `first`, in these `columns` of the result.
    fn store(self, first: usize, columns: Range<usize>, sums: &[[f32; PANEL]; TASK_ROWS]) {
        let GemmShape { m, n, .. } = self.product.shape;
        let mut lines = [[0.0; TASK_ROWS]; PANEL];
        transpose(std::array::from_fn(|column| &sums[column][..]), &mut lines);
        for (row, line) in (first..m).zip(&lines) {
            let positions = row * n + columns.start..row * n + columns.end;
            self.update(self.product.result, positions, |result| {
                result.copy_from_slice(&line[..columns.len()]);
            });
        }
    }

    /// Multiplies each row of the activations in turn by some `rows` of the weights.
    fn dot(self, rows: Range<usize>) {
        let GemmShape { m, n, .. } = self.product.shape;
        let weights = self.weights();
        let is_along_k = self.product.weights.column_stride == 1;
        // A few rows of the weights stay in the cache for the next activations.
        let step = if is_along_k && m > 1 { TASK_ROWS } else { rows.len() };
        for first in rows.clone().step_by(step) {
            let end = rows.end.min(first + step);
            for row in 0..m {
                let x = self.activations(row);
                self.update(self.product.result, row * n + first..row * n + end, |sums| {
                    if is_along_k {
                        self.arch.dispatch(Dots { weights, first, x, sums });
                    } else {
                        self.arch.dispatch(Combination { weights, first, x, sums });
                    }
                });
            }
        }
    }

    fn activations(self, row: usize) -> &'a [f32] {
        let matrix = &self.product.activations;
        &self.read(matrix.memory, start(matrix) + row * matrix.row_stride)[..self.product.shape.k]
    }

    fn weights(self) -> Weights<'a> {
        let WeightProduct { weights: matrix, encoding, shape, .. } = self.product;
        let (format, scales) = match (*encoding, matrix.memory.dtype) {
            (Encoding::Quantised(Quantisation::Int8, scales), _) => (Format::Int8, Some(scales)),
            (Encoding::Quantised(_, scales), _) => (Format::Int4, Some(scales)),
            (Encoding::Floats, DType::F16) => (Format::F16, None),
            (Encoding::Floats, DType::Bf16) => (Format::Bf16, None),
            (Encoding::Floats, _) => (Format::F32, None),
        };
        let first = start(matrix);
        let bytes = self.memory.read_bytes(matrix.memory, first as i64, matrix.memory.len - first);
        let (stride, len) = match matrix.column_stride {
            1 => (matrix.row_stride, shape.k),
            stride => (stride, shape.n),
        };
        Weights {
            format,
            bytes: bytes.expect("the compiler has sized the array"),
            scales: scales.map_or(&[], |scales| self.read(scales, 0)),
            stride: stride * matrix.memory.dtype.bytes(),
            len,
        }
    }

    /// The elements of `array` from `first` on.
    fn read<T: Pod>(self, array: MemRef, first: usize) -> &'a [T] {
        let elements = self.memory.read(array, first as i64, array.len - first);
        elements.expect("the compiler has sized the array")
    }

    fn update(self, array: MemRef, positions: Range<usize>, change: impl FnOnce(&mut [f32])) {
        let is_within = self.memory.update(array, positions.start as i64, positions.len(), change);
        debug_assert!(is_within, "the compiler has sized the array");
    }
}

/// There is no batch and no tile, so the start of a matrix is a constant.
fn start(matrix: &StridedMatrix) -> usize {
    matrix.start.evaluate(&[0]) as usize
}
