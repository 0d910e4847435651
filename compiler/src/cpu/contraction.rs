//! Matrix products and convolutions, as calls of a GEMM routine.
//!
//! An operand that lies in memory as a strided matrix is read there. Any other must be packed. For
//! a convolution that is im2col, so the larger operand is packed one *panel* at a time, and its
//! patches never leave the cache.

use super::builder::{Dimension, VirtualRegister};
use super::elemental::{ElementOrder, ElementalEmitter};
use super::gemm::{Gemm, GemmShape, GemmTile, StorageOrder, StridedMatrix};
use super::kernel::KernelBuilder;
use super::lower::lower;
use super::partition::{Partition, Partitioner};
use super::sweep::{Allocation, MemRef, Opcode, Sweep, Update};
use super::weights::{Encoding, WeightProduct};
use super::{reduce, tiling};
use crate::analysis::Dequantised;
use crate::analysis::contraction::{Contraction, ContractionOp, ContractionShape, Side};
use crate::index::{Atom, Index};
use crate::ops::{Binary, Conv, Elementwise, Movement, Op, Padding};
use crate::{DType, Graph, Type, Value};
use minxla_toolchain::{Code, Diagnostic, Result};

/// With no more multiply-adds in each matrix product, a call of the routine costs more than it saves.
const MAX_SWEPT_MULTIPLY_ADDS: usize = 1024;

/// A smaller matrix of weights would not fill the tiles of a [`WeightProduct`].
const MIN_WEIGHT_SIDE: usize = 64;
/// A longer sum has few results beside it, so threads must share it, as only a [`Gemm`]'s can.
const MAX_WEIGHT_DEPTH: usize = 1 << 15;
/// More rows repay a copy of the weights, and their own panels would take much memory.
const MAX_WEIGHT_ROWS: usize = 1 << 12;
/// Up to this many rows, a product in bf16 is bound by reading its weights.
const MAX_BF16_ROWS: usize = 32;

// The dimensions of a sweep over an operand.
const BATCH: usize = GemmTile::BATCH_VARIABLE;
const ROW: usize = 1;
const K: usize = 2;

pub(super) fn emit(kernel: &mut KernelBuilder, hero: Value) -> Result<()> {
    let fusion = kernel.fusion;
    let node = &fusion[hero];
    let Some(mut contraction) = Contraction::of(fusion, hero) else {
        let message = format!("{} is not a contraction", node.op.name());
        return Err(Diagnostic::new(Code::Internal, message));
    };
    let ContractionShape { batch, m, n, k } = contraction.shape();
    let accumulator = node.ty.dtype.accumulator();
    // The routine has no use for a second format unless both operands are in it.
    let has_bf16_operands = node.args.iter().all(|&arg| holds_bf16(fusion, arg));
    let dtype =
        if has_bf16_operands && accumulator == DType::F32 { DType::Bf16 } else { accumulator };

    let mut lhs_source = OperandSource::Fused(node.args[0]);
    let padded = if let Op::Conv(conv) = &node.op {
        pad_input(kernel, conv, node.args[0], dtype, (batch * m).saturating_mul(k))
    } else {
        None
    };
    if let Some(padded) = &padded {
        contraction.op = ContractionOp::Conv(&padded.conv);
        contraction.operands[Side::Lhs.position()] = &padded.ty;
        lhs_source = OperandSource::Padded(padded.memory);
    }
    let lhs =
        GemmOperand { contraction, side: Side::Lhs, source: lhs_source, dtype, batch, rows: m, k };
    let rhs =
        GemmOperand { side: Side::Rhs, source: OperandSource::Fused(node.args[1]), rows: n, ..lhs };
    if let Some((weights, encoding)) = stored_weights(kernel, hero, rhs, m) {
        emit_with_weights(kernel, hero, lhs, weights, encoding);
        return Ok(());
    }
    let lhs = lhs.analyse(kernel);
    let rhs = rhs.analyse(kernel);

    // A product with a vector uses each element of its matrix once, which would not repay packing.
    let is_packed = |it: &AnalysedOperand| it.matrix.is_none() || dtype != accumulator;
    let packs_in_vain = (n == 1 && is_packed(&lhs)) || (m == 1 && is_packed(&rhs));
    let is_small = k == 1 || (m * n).saturating_mul(k) <= MAX_SWEPT_MULTIPLY_ADDS;
    if !dtype.is_float() || is_small || packs_in_vain {
        emit_as_reduction(kernel, hero, lhs.operand, rhs.operand);
    } else if rhs.rows_to_pack() > lhs.rows_to_pack() {
        // Only the left operand can be packed in panels, so compute the transposed product.
        emit_as_gemm(kernel, hero, &rhs, &lhs, StorageOrder::ColumnMajor);
    } else {
        emit_as_gemm(kernel, hero, &lhs, &rhs, StorageOrder::RowMajor);
    }
    Ok(())
}

/// The right operand of `hero` as it is stored, if it is better multiplied so by this many `rows`.
fn stored_weights(
    kernel: &KernelBuilder,
    hero: Value,
    rhs: GemmOperand,
    rows: usize,
) -> Option<(StridedMatrix, Encoding)> {
    let fusion = kernel.fusion;
    let Op::Dot(dot) = &fusion[hero].op else { return None };
    let is_large = rhs.rows.min(rhs.k) >= MIN_WEIGHT_SIDE;
    if rhs.batch != 1 || rhs.dtype.accumulator() != DType::F32 || !is_large {
        return None;
    }

    let operand = &fusion[fusion[hero].args[1]];
    if let Op::Movement(Movement::Reshape(shape)) = &operand.op
        && let Some(unpacked) = Dequantised::of(fusion, operand.args[0])
        && *shape == [fusion[unpacked.codes].ty.shape[0], rhs.k]
        && dot.contracting[Side::Rhs] == [1]
    {
        let codes = kernel.parameter(unpacked.codes)?;
        let encoding =
            Encoding::Quantised(unpacked.quantisation, kernel.parameter(unpacked.scales)?);
        let shape = [rhs.rows, codes.len / rhs.rows];
        return Some((StridedMatrix::packed(codes, 1, shape, StorageOrder::RowMajor), encoding));
    }

    // A conversion that undoes a widening is no instruction, so this finds a bare load.
    let stored_as = |dtype| {
        let matrix = GemmOperand { dtype, ..rhs }.analyse(kernel).matrix;
        matrix.filter(|matrix| matrix.memory.dtype == dtype)
    };
    let matrix = [DType::F32, DType::Bf16, DType::F16].into_iter().find_map(stored_as)?;
    let is_narrow = matrix.memory.dtype != DType::F32;
    let is_few = rows <= WeightProduct::MAX_DOTTED_ROWS;
    // Some processors multiply bf16 by bf16 at twice the rate, which the GEMM routine uses.
    let most_rows = if rhs.dtype == DType::Bf16 { MAX_BF16_ROWS } else { MAX_WEIGHT_ROWS };
    let suits = match (matrix.row_stride, matrix.column_stride) {
        (_, 1) => rhs.k <= MAX_WEIGHT_DEPTH && rows <= most_rows,
        (1, _) => is_narrow && is_few,
        _ => false,
    };
    suits.then_some((matrix, Encoding::Floats))
}

fn emit_with_weights(
    kernel: &mut KernelBuilder,
    hero: Value,
    lhs: GemmOperand,
    weights: StridedMatrix,
    encoding: Encoding,
) {
    let mut lhs = GemmOperand { dtype: DType::F32, ..lhs }.analyse(kernel);
    lhs.order = StorageOrder::RowMajor;
    let in_place = lhs.matrix.take().filter(|matrix| matrix.column_stride == 1);
    let activations = in_place.unwrap_or_else(|| pack_whole(kernel, &lhs));

    let ContractionShape { m, n, k, .. } = lhs.operand.contraction.shape();
    let panels = (m > WeightProduct::MAX_DOTTED_ROWS)
        .then(|| kernel.temporary(DType::F32, m.next_multiple_of(WeightProduct::PANEL_ROWS) * k));
    let result = kernel.materialise(hero, DType::F32, ElementOrder::Gemm);
    let shape = GemmShape { m, n, k };
    kernel.weight_product(WeightProduct { shape, activations, weights, encoding, panels, result });
}

/// Whether `value` is bf16, or is that widened.
fn holds_bf16(fusion: &Graph, value: Value) -> bool {
    let node = &fusion[value];
    let is_view = matches!(node.op, Op::Movement(_)) && node.args.len() == 1;
    let widens = node.op == Op::Elementwise(Elementwise::Convert(DType::F32));
    node.ty.dtype == DType::Bf16 || (is_view || widens) && holds_bf16(fusion, node.args[0])
}

/// One side of a contraction, seen as a `[batch, rows, k]` array of `dtype`.
#[derive(Clone, Copy)]
struct GemmOperand<'a> {
    contraction: Contraction<'a>,
    side: Side,
    source: OperandSource,
    dtype: DType,
    batch: usize,
    rows: usize,
    k: usize,
}

#[derive(Clone, Copy)]
enum OperandSource {
    /// A value of the fusion.
    Fused(Value),
    /// A copy of a convolution's input that includes its padding.
    Padded(MemRef),
}

/// An operand, and how it lies in memory.
struct AnalysedOperand<'a> {
    operand: GemmOperand<'a>,
    /// The operand itself, if the routine can read it where it is.
    matrix: Option<StridedMatrix>,
    /// The order in which its elements are fastest to read, and so to pack.
    order: StorageOrder,
    /// The [digits](super::builder::Variable) of its rows, in which its addresses are affine.
    row_digits: Vec<usize>,
    /// The digits of `k`.
    k_digits: Vec<usize>,
}

impl AnalysedOperand<'_> {
    fn rows_to_pack(&self) -> usize {
        if self.matrix.is_some() { 0 } else { self.operand.rows }
    }
}

impl<'a> GemmOperand<'a> {
    fn dimensions(&self) -> [Dimension; 3] {
        [self.batch, self.rows, self.k].map(Dimension::parallel)
    }

    /// The element at `[batch, row, k]`.
    fn element(&self, emitter: &mut ElementalEmitter, at: [&Index; 3]) -> VirtualRegister {
        let ty = self.contraction.operands[self.side];
        let [batch, row, k] = at;
        let source = self.contraction.operand(self.side, batch, row, k);
        match self.source {
            OperandSource::Padded(memory) => {
                emitter.builder.load(memory, Index::flatten(&source.point, &ty.shape))
            }
            OperandSource::Fused(value) => {
                let zero = emitter.builder.constant(ty.dtype, 0);
                let element = emitter.element_or(value, &source, zero);
                emitter.builder.convert(element, self.dtype)
            }
        }
    }

    /// Emits a sweep over the operand that is never run, and reads its layout from the addresses.
    fn analyse(self, kernel: &KernelBuilder) -> AnalysedOperand<'a> {
        let mut matrix = None;
        let mut sweep = kernel.emit(self.dimensions(), |emitter, [batch, row, k]| {
            let element = self.element(emitter, [&batch, &row, &k]);
            let definition = &emitter.builder.instructions[element.number];
            if let Opcode::Load { memory, address } = &definition.opcode {
                matrix = self.as_strided_matrix(*memory, address);
            }
        });
        sweep.strip_mine();

        let by_locality = tiling::vectorisable_by_locality(&sweep);
        let mut dimensions = by_locality.iter().filter_map(|&id| sweep.variables[id].dimension);
        let order = if dimensions.find(|&dimension| dimension != BATCH) == Some(ROW) {
            StorageOrder::ColumnMajor
        } else {
            StorageOrder::RowMajor
        };
        let row_digits = sweep.digits(ROW);
        let k_digits = sweep.digits(K);
        AnalysedOperand { operand: self, matrix, order, row_digits, k_digits }
    }

    /// The matrices that a load reads, if its address is affine in the row and in `k`.
    fn as_strided_matrix(&self, memory: MemRef, address: &Index) -> Option<StridedMatrix> {
        let mut start = address.clone();
        start.terms.retain(|(atom, _)| !matches!(atom, Atom::Variable { id: ROW | K, .. }));
        // Unlike a sweep, the routine checks no bounds.
        let (lowest, highest) = address.range();
        if !start.only_mentions(BATCH) || lowest < 0 || highest >= memory.len as i64 {
            return None;
        }
        let stride = |dimension: usize, size: usize| match address.stride(dimension) {
            _ if size == 1 => Some(1),
            // A broadcast or a reversed axis is packed.
            ..=0 => None,
            stride => Some(stride as usize),
        };
        let row_stride = stride(ROW, self.rows)?;
        let column_stride = stride(K, self.k)?;
        Some(StridedMatrix { memory, start, row_stride, column_stride })
    }
}

/// A convolution's input with its padding applied, and the convolution that is left to do.
struct PaddedInput {
    memory: MemRef,
    ty: Type,
    conv: Conv,
}

/// Copies `input` into its padding, so that im2col needs no bounds checks. That is not done if
/// there is no padding, or if the copy would have more elements than the patches do.
fn pad_input(
    kernel: &mut KernelBuilder,
    conv: &Conv,
    input: Value,
    dtype: DType,
    patch_elements: usize,
) -> Option<PaddedInput> {
    let input_ty = &kernel.fusion[input].ty;
    let mut conv = conv.clone();
    let mut ty = input_ty.clone();
    let mut paddings = vec![Padding::default(); ty.rank()];
    for (window, &axis) in conv.windows.iter_mut().zip(&conv.input.spatial) {
        // Negative padding only crops, which needs no check, so the convolution keeps it.
        let Padding { low, high, interior } = window.padding;
        paddings[axis] = Padding { low: low.max(0), high: high.max(0), interior };
        window.padding = Padding { low: low.min(0), high: high.min(0), interior: 0 };
        ty.shape[axis] = paddings[axis].apply(input_ty.shape[axis]).ok()?;
    }
    if ty == *input_ty || ty.check().is_err() || ty.len() > patch_elements {
        return None;
    }

    let memory = kernel.temporary(dtype, ty.len());
    kernel.fill_with_zeros(memory);
    kernel.sweep([Dimension::parallel(input_ty.len())], |emitter, [i]| {
        let mut point = i.unflatten(&input_ty.shape);
        for (coordinate, padding) in point.iter_mut().zip(&paddings) {
            *coordinate = (coordinate.clone() * (padding.interior + 1)).plus(padding.low);
        }
        let element = emitter.flat_element(input, &i);
        let element = emitter.builder.convert(element, memory.dtype);
        emitter.builder.store(memory, Index::flatten(&point, &ty.shape), element);
    });
    Some(PaddedInput { memory, ty, conv })
}

/// Multiplies and adds in a sweep.
fn emit_as_reduction(kernel: &mut KernelBuilder, hero: Value, lhs: GemmOperand, rhs: GemmOperand) {
    let shape = &kernel.fusion[hero].ty.shape;
    let result = kernel.materialise(hero, lhs.dtype.accumulator(), ElementOrder::RowMajor);
    let factors = |emitter: &mut ElementalEmitter, position: &Index, k: &Index| {
        let at = lhs.contraction.locate(&position.unflatten(shape));
        let a = lhs.element(emitter, [&at.batch, &at.m, k]);
        let b = rhs.element(emitter, [&at.batch, &at.n, k]);
        [a, b].map(|it| emitter.builder.convert(it, result.dtype))
    };

    if reduce::is_unrolled(kernel.fusion, result.len, lhs.k) {
        return kernel.sweep([Dimension::parallel(result.len)], |emitter, [position]| {
            let mut sum = emitter.builder.constant(result.dtype, 0);
            for k in 0..lhs.k {
                let [a, b] = factors(emitter, &position, &k.into());
                sum = if result.dtype.is_float() {
                    emitter.builder.apply(Elementwise::Fma, &[a, b, sum])
                } else {
                    let product = emitter.builder.binary(Binary::Mul, a, b);
                    emitter.builder.binary(Binary::Add, sum, product)
                };
            }
            emitter.builder.store(result, position, sum);
        });
    }
    kernel.fill_with_zeros(result);
    let dimensions = [Dimension::parallel(result.len), Dimension::reduction(lhs.k)];
    kernel.sweep(dimensions, |emitter, [position, k]| {
        let [a, b] = factors(emitter, &position, &k);
        let product = emitter.builder.binary(Binary::Mul, a, b);
        emitter.builder.update(result, position, product, Update::Combine(Binary::Add));
    });
}

fn emit_as_gemm(
    kernel: &mut KernelBuilder,
    hero: Value,
    lhs: &AnalysedOperand,
    rhs: &AnalysedOperand,
    result_order: StorageOrder,
) {
    let GemmOperand { batch, rows: m, k, .. } = lhs.operand;
    let dtype = lhs.operand.dtype.accumulator();
    let shape = GemmShape { m, n: rhs.operand.rows, k };
    let Partition { tile, k_splits } = partition(lhs, rhs, shape, kernel.threads);

    // The first row and column of a tile, in terms of its coordinates.
    let tiles = shape.tile_counts(tile);
    let m_start = Index::variable(GemmTile::M_VARIABLE, tiles.m) * tile.m;
    let n_start = Index::variable(GemmTile::N_VARIABLE, tiles.n) * tile.n;
    let k_start = Index::variable(GemmTile::K_VARIABLE, tiles.k) * tile.k;

    let rhs_matrix = rhs.matrix.clone().unwrap_or_else(|| pack_whole(kernel, rhs));
    let (lhs_tile, pack_lhs) = match &lhs.matrix {
        Some(matrix) => (matrix.starting_at(&m_start, &k_start), None),
        None => {
            let (panel, pack) = pack_panel(kernel, lhs, tile, tiles);
            (panel, Some(pack))
        }
    };

    let result = kernel.materialise(hero, dtype, ElementOrder::Gemm);
    let partials =
        if k_splits == 1 { result } else { kernel.temporary(dtype, k_splits * result.len) };
    let mut partial = StridedMatrix::packed(partials, batch, [shape.m, shape.n], result_order);
    partial.start =
        partial.start + Index::variable(GemmTile::SPLIT_VARIABLE, k_splits) * result.len;
    kernel.gemm(Gemm {
        batch,
        shape,
        tile,
        k_splits,
        lhs: lhs_tile,
        rhs: rhs_matrix.starting_at(&n_start, &k_start),
        result: partial.starting_at(&m_start, &n_start),
        pack_lhs,
    });

    // The partial results are added in a fixed order, so that a result repeats bit for bit.
    if k_splits > 1 {
        kernel.fill_with_zeros(result);
        let dimensions = [Dimension::parallel(result.len), Dimension::sequential(k_splits)];
        kernel.sweep(dimensions, |emitter, [position, split]| {
            let term = emitter.builder.load(partials, split * result.len + position.clone());
            emitter.builder.update(result, position, term, Update::Combine(Binary::Add));
        });
    }
}

fn partition(
    lhs: &AnalysedOperand,
    rhs: &AnalysedOperand,
    shape: GemmShape,
    threads: usize,
) -> Partition {
    let partitioner = Partitioner::new(lhs.operand.batch, shape, threads);
    if lhs.matrix.is_none() {
        return partitioner.panels(&lhs.row_digits, &lhs.k_digits);
    }
    // A product with a vector is as fast as its matrix streams in. If the matrix is column-major,
    // only a cut along `k` gives each thread a contiguous part of it.
    let streams_along_k = (shape.m == 1 && rhs.order == StorageOrder::ColumnMajor)
        || (shape.n == 1 && lhs.order == StorageOrder::ColumnMajor);
    if lhs.operand.batch == 1 && streams_along_k {
        partitioner.split_k()
    } else {
        partitioner.square_tiles()
    }
}

/// Adds a stage that packs all of an operand into the workspace.
fn pack_whole(kernel: &mut KernelBuilder, analysed: &AnalysedOperand) -> StridedMatrix {
    let operand = analysed.operand;
    let GemmOperand { dtype, batch, rows, k, .. } = operand;
    let memory = kernel.temporary(dtype, batch * rows * k);
    let matrix = StridedMatrix::packed(memory, batch, [rows, k], analysed.order);
    kernel.sweep(operand.dimensions(), |emitter, [batch, row, k]| {
        let element = operand.element(emitter, [&batch, &row, &k]);
        emitter.builder.store(memory, matrix.position(&row, &k), element);
    });
    matrix
}

/// A panel, and the sweep that packs one of the `tiles` of the left operand into it.
fn pack_panel(
    kernel: &KernelBuilder,
    analysed: &AnalysedOperand,
    tile: GemmShape,
    tiles: GemmShape,
) -> (StridedMatrix, Sweep) {
    let operand = analysed.operand;
    let len = tile.m * tile.k;
    let memory = MemRef { allocation: Allocation::Panel, offset: 0, len, dtype: operand.dtype };
    let panel = StridedMatrix::packed(memory, 1, [tile.m, tile.k], analysed.order);
    let dimensions = [
        Dimension::external(operand.batch),
        Dimension::external(tiles.m),
        Dimension::external(tiles.k),
        Dimension::parallel(tile.m),
        Dimension::parallel(tile.k),
    ];
    let sweep = kernel.emit(dimensions, |emitter, [batch, m_tile, k_tile, row, column]| {
        let i = m_tile * tile.m + row.clone();
        let k = k_tile * tile.k + column.clone();
        let element = operand.element(emitter, [&batch, &i, &k]);
        emitter.builder.store(memory, panel.position(&row, &column), element);
    });
    (panel, lower(sweep))
}
