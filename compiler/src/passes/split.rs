//! Splits an operation that one kernel could not do well into several that it can.
//!
//! | Operation | Becomes |
//! |---|---|
//! | A long reduction with few results | A tree reduction of two levels, as in XLA's `TreeReductionRewriter` |
//! | A long scan of few lines | A blocked scan, as in Blelloch, "Prefix Sums and Their Applications" (1990) |
//! | A concatenation of many arrays | A tree of concatenations |
//!
//! The levels are separate launches. So no block waits for another, and the order in which elements
//! are combined stays fixed.

use crate::analysis::reduction::{ReductionGroups, dividing_width};
use crate::index::Rows;
use crate::ops::{Binary, Compound, Cumulation, Extent, Fold, Movement, Op, Padding, Pool, Reduce};
use crate::options::{BLOCK_THREADS, WARP_SIZE};
use crate::{CompileOptions, DeviceInfo, Graph, Region, Scalar, Term, Type};
use foldhash::HashSet;
use minxla_toolchain::Result;
use std::cmp::Reverse;

/// Keeps a concatenation well within the parameters that a kernel can have.
const MAX_CONCATENATED: usize = 64;

pub(super) fn split(graph: &Graph, options: &CompileOptions) -> Result<Graph> {
    let model = SplitModel::new(graph, options.device);
    let graph = graph.rewrite_compounds(|_, _, compound, args| {
        let Compound::Fold(Fold { over, body }) = compound else { return None };
        let (inputs, identities) = args.split_at(args.len() / 2);
        ReductionBody::Region { body, identities }.split(over, inputs, &model)
    })?;
    graph.rewrite(|trace, value, args| {
        let op = &graph[value].op;
        if let Op::Movement(Movement::Concatenate(_)) = op {
            return concatenate_as_tree(op, args);
        }
        split_built_in(op, args, &model).unwrap_or_else(|| trace.apply(op.clone(), args))
    })
}

fn concatenate_as_tree<'t>(op: &Op, parts: &[Term<'t>]) -> Term<'t> {
    let concatenate = |parts: &[Term<'t>]| parts[0].trace().apply(op.clone(), parts);
    if parts.len() <= MAX_CONCATENATED {
        return concatenate(parts);
    }
    concatenate_as_tree(op, &Vec::from_iter(parts.chunks(MAX_CONCATENATED).map(concatenate)))
}

/// Splits `op`, if it is a reduction or a scan by a built-in combiner and is worth it.
fn split_built_in<'t>(op: &Op, args: &[Term<'t>], model: &SplitModel) -> Option<Term<'t>> {
    let &(Op::Reduce(Reduce { combiner, .. }) | Op::Pool(Pool { combiner, .. })) = op else {
        return None;
    };
    // Partial results stay in the type of the accumulators, so that the total is rounded once.
    let dtype = args[0].dtype();
    let input = args[0].convert(dtype.accumulator());
    let body = ReductionBody::BuiltIn { combiner, identity: combiner.identity(input.dtype())? };
    let results = body.split(&op.extent()?, &[input], model)?;
    Some(results[0].convert(dtype))
}

/// The length of about `count` pieces of `length`. It is one that needs no padding if possible,
/// since nothing else can share the kernel of a padded reduction.
fn piece_length(length: usize, count: usize) -> usize {
    let counts = (3 * count).div_ceil(4)..(3 * count).div_ceil(2);
    let divisors = counts.filter(|&it| length.is_multiple_of(it)).map(|it| length / it);
    // Factors of two make for wide vectors and cheap indices.
    let best = divisors.min_by_key(|divisor| Reverse(divisor.trailing_zeros()));
    best.unwrap_or(length.div_ceil(count).next_power_of_two())
}

/// The cost model. One launch is enough if it has the blocks to occupy the device.
struct SplitModel {
    sm_count: usize,
    is_for_cpu: bool,
    /// The shapes of the arrays that the graph reduces along their rows.
    row_reduced_shapes: HashSet<Vec<usize>>,
}

/// When a reduction is long enough to split, and how finely.
struct SplitThresholds {
    /// The elements for each result from which it is split, however small the array.
    min_length: usize,
    /// The fewest elements that are worth a piece of their own.
    min_piece: usize,
}

impl SplitModel {
    const ROW_REDUCTION: SplitThresholds = SplitThresholds { min_length: 1 << 14, min_piece: 1024 };
    const COLUMN_REDUCTION: SplitThresholds =
        SplitThresholds { min_length: 1 << 11, min_piece: 32 };
    /// With fewer elements, and short rows, a kernel is over before a second would have started.
    const MIN_ELEMENTS: usize = 1 << 20;
    /// The lanes of a vector, if the elements are f32.
    const VECTOR_LANES: usize = 4;
    const VECTORS_PER_LINE: usize = 8;
    /// The blocks that each multiprocessor should get from the first level.
    const BLOCKS_PER_SM: usize = 3;
    /// The same, if that level is fused with a reduction along the rows.
    const FUSED_BLOCKS_PER_SM: usize = 2;

    /// A CPU takes a shorter row whole, on one thread. Cutting a longer one keeps a sum accurate.
    const MAX_CPU_ROW: usize = 1 << 16;

    const ROW_SCAN_PIECE: usize = 1024;
    const COLUMN_SCAN_PIECE: usize = 64;

    fn new(graph: &Graph, device: DeviceInfo) -> Self {
        let reductions = graph.nodes().filter_map(|(value, _)| Rows::of(graph, value));
        let row_reduced_shapes = reductions.filter(Rows::are_contiguous).map(|rows| rows.shape);
        Self {
            sm_count: device.sm_count(),
            is_for_cpu: device == DeviceInfo::Cpu,
            row_reduced_shapes: row_reduced_shapes.collect(),
        }
    }

    /// Into about how many pieces to cut each result of a reduction, if into more than one.
    fn reduction_pieces(&self, rows: &Rows) -> Option<usize> {
        let is_along_rows = rows.are_contiguous();
        let thresholds = if is_along_rows { Self::ROW_REDUCTION } else { Self::COLUMN_REDUCTION };
        let blocks = ReductionGroups::over_axes(rows, Self::VECTOR_LANES, self.sm_count).blocks();
        let is_short = rows.length() < thresholds.min_length && rows.len() < Self::MIN_ELEMENTS;
        if blocks >= self.sm_count || is_short {
            return None;
        }
        let row_vectors = rows.results() / dividing_width(Self::VECTOR_LANES, rows.results());
        let wanted = if is_along_rows {
            Self::BLOCKS_PER_SM * self.sm_count / blocks
        } else if self.row_reduced_shapes.contains(&rows.shape) {
            // Columns whose rows are reduced too can share that kernel. It has a thread for each
            // vector of a row, so a block takes one piece of long rows, or several of short ones.
            let pieces_per_block = (BLOCK_THREADS / row_vectors.next_power_of_two()).max(1);
            Self::FUSED_BLOCKS_PER_SM * self.sm_count * pieces_per_block
        } else {
            // A block takes several pieces side by side, if one is narrower than a line of the cache.
            let pieces_per_block = (Self::VECTORS_PER_LINE / row_vectors).max(1);
            Self::BLOCKS_PER_SM * self.sm_count * pieces_per_block / blocks
        };
        let pieces = wanted.min(rows.length() / thresholds.min_piece);
        (pieces > 1).then_some(pieces)
    }

    /// The length of the pieces of a scan of `[outer, length, inner]` along its middle axis, if it
    /// is to be cut.
    fn scan_piece(&self, [outer, length, inner]: [usize; 3]) -> Option<usize> {
        // The template gives a row a warp, and a column a thread.
        let (threads_per_line, piece) = if inner == 1 {
            (WARP_SIZE, Self::ROW_SCAN_PIECE)
        } else {
            (1, Self::COLUMN_SCAN_PIECE)
        };
        let occupies_device = outer * inner * threads_per_line >= BLOCK_THREADS * self.sm_count;
        (!occupies_device && length > 2 * piece).then_some(piece)
    }
}

/// How a reduction or a scan combines its elements. It may take several arrays together.
#[derive(Clone, Copy)]
enum ReductionBody<'a, 't> {
    BuiltIn { combiner: Binary, identity: Scalar },
    Region { body: &'a Region, identities: &'a [Term<'t>] },
}

impl<'t> ReductionBody<'_, 't> {
    /// The results of combining `inputs` `over` an extent in two levels, if that is worth it.
    fn split(
        self,
        over: &Extent,
        inputs: &[Term<'t>],
        model: &SplitModel,
    ) -> Option<Vec<Term<'t>>> {
        let ty = inputs[0].ty();
        let (results, shape) = match over {
            Extent::Axes(axes) => {
                let results = self.tree_reduction(&Rows::new(&ty.shape, axes), inputs, model)?;
                (results, ty.sizes(&ty.other_axes(axes)))
            }
            Extent::Windows(sizes, windows) => {
                let cumulation = Cumulation::of(&ty, sizes, windows)?;
                (self.blocked_scan(cumulation, inputs, model)?, ty.shape)
            }
        };
        Some(results.into_iter().map(|result| result.reshape(&shape)).collect())
    }

    /// Whether the device is a CPU that vectorises along rows of this `length`, and so gains no lanes
    /// from their pieces.
    fn is_whole_on_cpu(self, is_along_rows: bool, length: usize, model: &SplitModel) -> bool {
        let is_vectorised = is_along_rows && matches!(self, Self::BuiltIn { .. });
        model.is_for_cpu && is_vectorised && length <= SplitModel::MAX_CPU_ROW
    }

    /// `[.., length, ..]` ▸ `[.., pieces, piece, ..]` ▸ `[.., pieces, ..]` ▸ the results.
    fn tree_reduction(
        self,
        rows: &Rows,
        inputs: &[Term<'t>],
        model: &SplitModel,
    ) -> Option<Vec<Term<'t>>> {
        let Rows { shape, axes } = rows;
        if self.is_whole_on_cpu(rows.are_contiguous(), rows.length(), model) {
            return None;
        }
        let piece_count = model.reduction_pieces(rows)?;
        let axis = match self {
            // Cut the longest axis, and of several the outermost.
            Self::BuiltIn { .. } => *axes.iter().rev().max_by_key(|&&axis| shape[axis])?,
            // A body need not be commutative, and only a cut of the outermost axis keeps the order.
            Self::Region { .. } => *axes.first()?,
        };
        let piece = piece_length(shape[axis], piece_count);
        let pieces = self.cut(inputs, shape, axis, piece)?;

        // The cut has put a new axis at `axis`, which is the one that the first level keeps.
        let within_piece = axes.iter().map(|&old| if old >= axis { old + 1 } else { old });
        let partials = self.reduce(Extent::Axes(within_piece.collect()), &pieces);
        let across_pieces = axis - axes.iter().filter(|&&reduced| reduced < axis).count();
        Some(self.reduce(Extent::Axes(vec![across_pieces]), &partials))
    }

    /// Scans each piece, scans the totals of the pieces, and gives each piece the total before it.
    ///
    /// ```text
    /// input      1  2  3 │ 4  5  6 │ 7  8  9
    /// local      1  3  6 │ 4  9 15 │ 7 15 24
    /// carry      0       │ 6       │ 21          the exclusive scan of 6, 15, 24
    /// result     1  3  6 │10 15 21 │28 36 45
    /// ```
    fn blocked_scan(
        self,
        Cumulation { axis, is_reversed }: Cumulation,
        inputs: &[Term<'t>],
        model: &SplitModel,
    ) -> Option<Vec<Term<'t>>> {
        // The pieces have the axes `[outer, pieces, piece, inner]`, and their totals lack the
        // third.
        const PIECES: usize = 1;
        const WITHIN_PIECE: usize = 2;
        const AXES_OF_TOTALS: [usize; 3] = [0, PIECES, 3];

        let shape = inputs[0].ty().shape;
        let outer = shape[..axis].iter().product();
        let length = shape[axis];
        let inner = shape[axis + 1..].iter().product();
        if self.is_whole_on_cpu(inner == 1, length, model) {
            return None;
        }
        let piece = model.scan_piece([outer, length, inner])?;
        let pieces = self.cut(inputs, &[outer, length, inner], PIECES, piece)?;

        let local = self.scan(Cumulation { axis: WITHIN_PIECE, is_reversed }, &pieces);
        let totals = self.reduce(Extent::Axes(vec![WITHIN_PIECE]), &pieces);
        let across = Cumulation { axis: PIECES, is_reversed };
        let inclusive =
            self.blocked_scan(across, &totals, model).unwrap_or_else(|| self.scan(across, &totals));

        // Shifting by one piece makes the scan exclusive.
        let shift = if is_reversed { -1 } else { 1 };
        let exclusive =
            self.pad(&inclusive, PIECES, Padding { low: shift, high: -shift, interior: 0 });
        let pieces_shape = pieces[0].ty().shape;
        let carries = exclusive.iter().map(|carry| carry.broadcast(&pieces_shape, &AXES_OF_TOTALS));
        let carries = Vec::from_iter(carries);

        // The operands keep the order that they have in the array.
        let results = if is_reversed {
            self.combine(&local, &carries)
        } else {
            self.combine(&carries, &local)
        };
        let padded_shape = [outer, length.next_multiple_of(piece), inner];
        Some(
            results
                .iter()
                .map(|result| result.reshape(&padded_shape).narrow(1, 0, length))
                .collect(),
        )
    }

    /// The inputs as arrays of `shape`, with `axis` padded and cut into `[pieces, piece]`. It is
    /// `None` if that is too large or has too many axes.
    fn cut(
        self,
        inputs: &[Term<'t>],
        shape: &[usize],
        axis: usize,
        piece: usize,
    ) -> Option<Vec<Term<'t>>> {
        let piece_count = shape[axis].div_ceil(piece);
        let mut cut_shape = shape.to_vec();
        cut_shape.splice(axis..=axis, [piece_count, piece]);
        Type::new(inputs[0].dtype(), &cut_shape[..]).check().ok()?;

        let reshaped = Vec::from_iter(inputs.iter().map(|input| input.reshape(shape)));
        let high = (piece_count * piece - shape[axis]) as i64;
        let padded = self.pad(&reshaped, axis, Padding { low: 0, high, interior: 0 });
        Some(padded.into_iter().map(|input| input.reshape(&cut_shape)).collect())
    }

    /// Pads each array with its identity, along one axis.
    fn pad(self, arrays: &[Term<'t>], axis: usize, padding: Padding) -> Vec<Term<'t>> {
        let mut paddings = vec![Padding::default(); arrays[0].ty().rank()];
        paddings[axis] = padding;
        let padded = arrays.iter().enumerate().map(|(position, array)| match self {
            Self::BuiltIn { identity, .. } => array.pad(paddings.clone(), identity),
            Self::Region { identities, .. } => {
                array.with(Movement::Pad(paddings.clone()), identities[position])
            }
        });
        padded.collect()
    }

    fn reduce(self, over: Extent, arrays: &[Term<'t>]) -> Vec<Term<'t>> {
        match (self, over) {
            (Self::BuiltIn { combiner, .. }, Extent::Axes(axes)) => {
                vec![arrays[0].reduce(combiner, &axes)]
            }
            (Self::BuiltIn { combiner, .. }, Extent::Windows(sizes, windows)) => {
                vec![arrays[0].apply(Pool { combiner, sizes, windows })]
            }
            (Self::Region { body, identities }, over) => {
                let fold = Compound::Fold(Fold { over, body: body.clone() });
                arrays[0].trace().apply_all(fold, &[arrays, identities].concat())
            }
        }
    }

    fn scan(self, cumulation: Cumulation, arrays: &[Term<'t>]) -> Vec<Term<'t>> {
        let (sizes, windows) = cumulation.windows(&arrays[0].ty());
        self.reduce(Extent::Windows(sizes, windows), arrays)
    }

    /// Combines element by element.
    fn combine(self, left: &[Term<'t>], right: &[Term<'t>]) -> Vec<Term<'t>> {
        match self {
            Self::BuiltIn { combiner, .. } => vec![left[0].with(combiner, right[0])],
            Self::Region { body, .. } => left[0].trace().map(body, &[left, right].concat()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SM_COUNT: usize = 100;

    fn model() -> SplitModel {
        SplitModel { sm_count: SM_COUNT, is_for_cpu: false, row_reduced_shapes: HashSet::default() }
    }

    #[test]
    fn a_reduction_is_split_only_if_it_is_long_and_leaves_the_device_idle() {
        let pieces = |shape: [usize; 2]| model().reduction_pieces(&Rows::new(&shape, &[1]));
        assert_eq!(pieces([1, 1 << 24]), Some(3 * SM_COUNT));
        assert_eq!(pieces([1, 1 << 14]), Some(16));
        assert_eq!(pieces([1, 1 << 13]), None);
        assert_eq!(pieces([SM_COUNT, 1 << 20]), None);
    }

    #[test]
    fn pieces_divide_the_length_if_they_can() {
        assert_eq!(piece_length(1 << 14, 24), 512);
        assert_eq!(piece_length(128 * 7 * 7, 24), 224);
        assert_eq!(piece_length(10007, 24), 512);
    }

    #[test]
    fn columns_are_cut_to_fit_a_reduction_of_their_rows() {
        let columns = Rows::new(&[1 << 16, 768], &[0]);
        let mut model = model();
        assert!(model.reduction_pieces(&columns).is_some_and(|pieces| pieces < SM_COUNT));
        model.row_reduced_shapes.insert(columns.shape.clone());
        assert_eq!(model.reduction_pieces(&columns), Some(2 * SM_COUNT));

        let narrow = Rows::new(&[1 << 20, 21], &[0]);
        model.row_reduced_shapes.insert(narrow.shape.clone());
        assert_eq!(model.reduction_pieces(&narrow), Some(8 * 2 * SM_COUNT));
    }

    #[test]
    fn a_scan_is_split_only_if_it_has_few_long_lines() {
        assert_eq!(model().scan_piece([4, 1 << 20, 1]), Some(1024));
        assert_eq!(model().scan_piece([1, 1000, 16]), Some(64));
        assert_eq!(model().scan_piece([4, 2048, 1]), None);
        assert_eq!(model().scan_piece([8 * SM_COUNT, 1 << 20, 1]), None);
    }
}
