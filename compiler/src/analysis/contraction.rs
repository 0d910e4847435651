//! A matrix product or a convolution, seen as a batched GEMM:
//!
//! ```text
//! result[batch, m, n] = Σk lhs[batch, m, k] × rhs[batch, n, k]
//! ```
//!
//! Both operands are indexed by a *row* (`m` or `n`) and `k`, so that code for one side serves the
//! other.
//!
//! For a convolution this is the *implicit GEMM* (Chetlur et al., "cuDNN: Efficient Primitives for
//! Deep Learning", 2014): the batch is the group, `m` an output pixel, `n` an output feature, and
//! `k` a filter tap and an input feature. The im2col matrix of patches never exists in memory.

use crate::index::Index;
use crate::index::maps::{Point, SourcePoint, place};
use crate::ops::{Compound, Conv, Dot, Elementwise, Op, Precision};
use crate::{DType, GpuInfo, Graph, Node, Type, Value};

/// One of the two operands of a contraction. It indexes a pair, and an [`MN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Lhs,
    Rhs,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Lhs, Self::Rhs];

    pub fn other(self) -> Self {
        match self {
            Self::Lhs => Self::Rhs,
            Self::Rhs => Self::Lhs,
        }
    }

    /// The position of this operand among the arguments of its node.
    pub fn position(self) -> usize {
        self as usize
    }
}

impl<T> std::ops::Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side.position()]
    }
}

/// A size or a coordinate along each axis of a GEMM's result. `m` goes with the rows of the left
/// operand, and `n` with those of the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MN<T> {
    pub m: T,
    pub n: T,
}

impl<T> MN<T> {
    pub fn from_fn(mut of_side: impl FnMut(Side) -> T) -> Self {
        Self { m: of_side(Side::Lhs), n: of_side(Side::Rhs) }
    }

    pub fn swapped(self) -> Self {
        Self { m: self.n, n: self.m }
    }
}

impl MN<usize> {
    pub fn area(self) -> usize {
        self.m * self.n
    }
}

impl<T> std::ops::Index<Side> for MN<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Lhs => &self.m,
            Side::Rhs => &self.n,
        }
    }
}

/// The sizes of a batched GEMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ContractionShape {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl ContractionShape {
    /// The rows of one operand.
    pub fn rows(self, side: Side) -> usize {
        MN { m: self.m, n: self.n }[side]
    }

    pub fn multiply_adds(self) -> usize {
        [self.batch, self.m, self.n, self.k].into_iter().fold(1, usize::saturating_mul)
    }
}

/// An element of a batched GEMM's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GemmPoint {
    pub batch: Index,
    pub m: Index,
    pub n: Index,
}

impl GemmPoint {
    /// The row of one operand that this element is summed from.
    pub fn row(&self, side: Side) -> &Index {
        match side {
            Side::Lhs => &self.m,
            Side::Rhs => &self.n,
        }
    }

    pub fn swapped(self) -> Self {
        Self { batch: self.batch, m: self.n, n: self.m }
    }
}

/// The operations that are contractions.
#[derive(Clone, Copy)]
pub(crate) enum ContractionOp<'g> {
    Dot(&'g Dot),
    Conv(&'g Conv),
}

/// The index maps between a contraction's arrays and its GEMM.
#[derive(Clone, Copy)]
pub(crate) struct Contraction<'g> {
    pub op: ContractionOp<'g>,
    /// The types of the left and the right operand.
    pub operands: [&'g Type; 2],
    pub result: &'g Type,
}

impl<'g> Contraction<'g> {
    /// The GEMM that `value` is, if it is a contraction.
    pub fn of(graph: &'g Graph, value: Value) -> Option<Self> {
        let node = &graph[value];
        let op = match &node.op {
            Op::Dot(dot) => ContractionOp::Dot(dot),
            Op::Conv(conv) => ContractionOp::Conv(conv),
            Op::Parameter(_)
            | Op::Constant(_)
            | Op::Iota(..)
            | Op::Elementwise(_)
            | Op::Movement(_)
            | Op::Reduce(_)
            | Op::Pool(_)
            | Op::Gather(_)
            | Op::Compound(..) => return None,
        };
        let operands = Side::BOTH.map(|side| &graph[node.args[side.position()]].ty);
        Some(Self { op, operands, result: &node.ty })
    }

    pub fn is_convolution(self) -> bool {
        matches!(self.op, ContractionOp::Conv(_))
    }

    pub fn precision(self) -> Precision {
        match self.op {
            ContractionOp::Dot(dot) => dot.precision,
            ContractionOp::Conv(conv) => conv.precision,
        }
    }

    pub fn shape(self) -> ContractionShape {
        let count = |side: Side, axes: &[usize]| self.operands[side].sizes(axes).iter().product();
        match self.op {
            ContractionOp::Dot(dot) => ContractionShape {
                batch: count(Side::Lhs, &dot.batch[Side::Lhs]),
                m: count(Side::Lhs, &self.free_axes(dot, Side::Lhs)),
                n: count(Side::Rhs, &self.free_axes(dot, Side::Rhs)),
                k: count(Side::Lhs, &dot.contracting[Side::Lhs]),
            },
            ContractionOp::Conv(conv) => ContractionShape {
                batch: conv.groups(),
                m: self.result.len() / self.result.shape[conv.output.feature],
                n: self.features_per_group(conv),
                k: count(Side::Rhs, &summed_axes(conv)),
            },
        }
    }

    /// Where the element `[batch, row, k]` of an operand is in its array. The guard fails in a
    /// convolution's padding, where the element is zero.
    pub fn operand(self, side: Side, batch: &Index, row: &Index, k: &Index) -> SourcePoint {
        match (self.op, side) {
            (ContractionOp::Dot(dot), _) => {
                let shape = &self.operands[side].shape;
                let mut point = vec![Index::default(); shape.len()];
                place(&mut point, &dot.batch[side], shape, batch);
                place(&mut point, &self.free_axes(dot, side), shape, row);
                place(&mut point, &dot.contracting[side], shape, k);
                SourcePoint::new(point)
            }
            (ContractionOp::Conv(conv), Side::Lhs) => self.patch_element(conv, batch, row, k),
            (ContractionOp::Conv(conv), Side::Rhs) => {
                let mut point = self.tap(conv, k);
                point[conv.filter.batch] = batch * self.features_per_group(conv) + row;
                SourcePoint::new(point)
            }
        }
    }

    /// Where an element of the GEMM's result is in the result array.
    pub fn result_point(self, at: &GemmPoint) -> Point {
        match self.op {
            ContractionOp::Dot(dot) => {
                let [batch, m, n] = self.result_axes(dot).map(|axes| &self.result.shape[axes]);
                [at.batch.unflatten(batch), at.m.unflatten(m), at.n.unflatten(n)].concat()
            }
            ContractionOp::Conv(conv) => {
                let mut point = self.pixel(conv, &at.m);
                point[conv.output.feature] = &at.batch * self.features_per_group(conv) + &at.n;
                point
            }
        }
    }

    /// The inverse of [`result_point`](Self::result_point).
    pub fn locate(self, point: &[Index]) -> GemmPoint {
        match self.op {
            ContractionOp::Dot(dot) => {
                let [batch, m, n] = self
                    .result_axes(dot)
                    .map(|axes| Index::flatten(&point[axes.clone()], &self.result.shape[axes]));
                GemmPoint { batch, m, n }
            }
            ContractionOp::Conv(conv) => {
                let (batch, n) = point[conv.output.feature].divide(self.features_per_group(conv));
                let axes = self.result.other_axes(&[conv.output.feature]);
                let pixel = Point::from_iter(axes.iter().map(|&axis| point[axis].clone()));
                GemmPoint { batch, m: Index::flatten(&pixel, &self.result.sizes(&axes)), n }
            }
        }
    }

    fn free_axes(self, dot: &Dot, side: Side) -> Vec<usize> {
        dot.free(side.position(), self.operands[side])
    }

    /// The axes of a matrix product's result that make up the batch, `m` and `n`.
    fn result_axes(self, dot: &Dot) -> [std::ops::Range<usize>; 3] {
        let m_start = dot.batch[Side::Lhs].len();
        let n_start = self.operands[Side::Lhs].rank() - dot.contracting[Side::Lhs].len();
        [0..m_start, m_start..n_start, n_start..self.result.rank()]
    }

    fn features_per_group(self, conv: &Conv) -> usize {
        self.result.shape[conv.output.feature] / conv.groups()
    }

    /// The point of the result for pixel `m`, with the feature left at 0.
    fn pixel(self, conv: &Conv, m: &Index) -> Point {
        let mut point = vec![Index::default(); self.result.rank()];
        place(&mut point, &self.result.other_axes(&[conv.output.feature]), &self.result.shape, m);
        point
    }

    /// The point of the filter for `k`, with the output feature left at 0.
    fn tap(self, conv: &Conv, k: &Index) -> Point {
        let filter = self.operands[Side::Rhs];
        let mut point = vec![Index::default(); filter.rank()];
        place(&mut point, &summed_axes(conv), &filter.shape, k);
        point
    }

    /// The element `[m, k]` of a group's im2col matrix: the input under tap `k` of pixel `m`.
    fn patch_element(self, conv: &Conv, group: &Index, m: &Index, k: &Index) -> SourcePoint {
        let input = self.operands[Side::Lhs];
        let pixel = self.pixel(conv, m);
        let tap = self.tap(conv, k);

        // The groups divide either the images or their features. The other axis has one group.
        let group_start = |groups: usize, axis: usize| match groups {
            1 => Index::default(),
            _ => group * (input.shape[axis] / groups),
        };
        let mut source = SourcePoint::new(vec![Index::default(); input.rank()]);
        source.point[conv.input.batch] =
            group_start(conv.batch_groups, conv.input.batch) + &pixel[conv.output.batch];
        source.point[conv.input.feature] =
            group_start(conv.feature_groups, conv.input.feature) + &tap[conv.filter.feature];

        for (dimension, &window) in conv.windows.iter().enumerate() {
            let axis = conv.input.spatial[dimension];
            let offset = &tap[conv.filter.spatial[dimension]];
            source.point[axis] = pixel[conv.output.spatial[dimension]].clone();
            source = source.slide(axis, window, offset, input.shape[axis]);
        }
        source
    }
}

/// The filter's axes that `k` runs over. They are in the order that the input has them in memory,
/// so that consecutive values of `k` read neighbouring elements of it.
fn summed_axes(conv: &Conv) -> Vec<usize> {
    // The first pair is the input's batch and the filter's output feature, which are not summed.
    let mut pairs = Vec::from_iter(conv.input.order().into_iter().zip(conv.filter.order()).skip(1));
    pairs.sort_unstable();
    pairs.into_iter().map(|(_, filter_axis)| filter_axis).collect()
}

/// The array of 16-bit floats that `value` converts to f32, if that is all that it does.
pub(crate) fn widened_from(graph: &Graph, value: Value) -> Option<Value> {
    let node = &graph[value];
    if node.op != Op::Elementwise(Elementwise::Convert(DType::F32)) {
        return None;
    }
    let narrow = node.args[0];
    matches!(graph[narrow].ty.dtype, DType::F16 | DType::Bf16).then_some(narrow)
}

/// The values that a kernel multiplies for `contraction`. If both arguments were widened from one
/// 16-bit type, these are the narrow arrays: their products are exact in f32 all the same.
pub(crate) fn multiplicands(graph: &Graph, contraction: Value) -> [Value; 2] {
    let args = Side::BOTH.map(|side| graph[contraction].args[side.position()]);
    match args.map(|arg| widened_from(graph, arg)) {
        [Some(lhs), Some(rhs)] if graph[lhs].ty.dtype == graph[rhs].ty.dtype => [lhs, rhs],
        _ => args,
    }
}

/// The parameters of a fusion that only the operations after its `contraction` read.
pub(crate) fn epilogue_parameters(graph: &Graph, contraction: Value) -> Vec<Value> {
    let is_parameter = |value: Value| matches!(graph[value].op, Op::Parameter(_));
    let contracted = graph.parameters_behind(&[contraction]);
    let parameters = graph.nodes().map(|(value, _)| value).filter(|&value| is_parameter(value));
    parameters.filter(|parameter| !contracted.contains(parameter)).collect()
}

/// A type in which tensor cores take their operands. They accumulate in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MmaType {
    F16,
    Bf16,
    Tf32,
}

impl MmaType {
    /// The type in which the tensor cores of `gpu` can compute `contraction`, if there is one.
    pub fn of(graph: &Graph, contraction: Value, gpu: GpuInfo) -> Option<Self> {
        if !gpu.has_mma_sync() {
            return None;
        }
        let precision = Contraction::of(graph, contraction)?.precision();
        match graph[multiplicands(graph, contraction)[Side::Lhs]].ty.dtype {
            DType::F16 => Some(Self::F16),
            DType::Bf16 => Some(Self::Bf16),
            DType::F32 => (precision == Precision::Tf32).then_some(Self::Tf32),
            _ => None,
        }
    }
}

/// cuDNN convolves over no more spatial axes than this.
pub(crate) const MAX_CUDNN_SPATIAL_AXES: usize = 3;

/// Whether `node` is a convolution of a kind that cuDNN computes.
pub(crate) fn suits_cudnn(node: &Node) -> bool {
    let Op::Conv(conv) = &node.op else { return false };
    node.ty.dtype.is_float() && conv.windows.len() <= MAX_CUDNN_SPATIAL_AXES
}

/// Whether a graph, or a body within it, has a convolution of a kind that cuDNN computes.
pub fn could_use_cudnn(graph: &Graph) -> bool {
    graph.nodes().filter(|&(value, _)| !graph.follows_sibling(value)).any(|(_, node)| {
        let mut regions = node.op.compound().into_iter().flat_map(Compound::regions);
        suits_cudnn(node) || regions.any(|region| could_use_cudnn(region))
    })
}

/// The products that the contractions of a graph sum, with those in the body of a loop once.
pub fn multiply_adds(graph: &Graph) -> usize {
    let mut total: usize = 0;
    for (value, node) in graph.nodes().filter(|&(value, _)| !graph.follows_sibling(value)) {
        if let Some(contraction) = Contraction::of(graph, value) {
            total = total.saturating_add(contraction.shape().multiply_adds());
        }
        for region in node.op.compound().into_iter().flat_map(Compound::regions) {
            total = total.saturating_add(multiply_adds(region));
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::testing::{dot, graph};
    use minxla_ptx::Target;

    #[test]
    fn a_product_with_several_free_axes_is_one_gemm() {
        let graph = graph(DType::F32, &[&[2, 7, 3, 4], &[2, 5, 7]], |x| {
            let batch = [vec![0], vec![0]];
            let contracting = [vec![1], vec![2]];
            x[0].with(Dot { batch, contracting, precision: Precision::Full }, x[1])
        });
        let contraction = Contraction::of(&graph, graph.outputs[0]).unwrap();
        assert_eq!(contraction.shape(), ContractionShape { batch: 2, m: 12, n: 5, k: 7 });
        assert_eq!(multiply_adds(&graph), 2 * 12 * 5 * 7);

        let lhs = contraction.operand(Side::Lhs, &1.into(), &9.into(), &6.into());
        assert_eq!(lhs.point, [1, 6, 2, 1].map(Index::from));

        let [batch, m, n] = Index::variables(&[2, 12, 5]).try_into().unwrap();
        let element = GemmPoint { batch, m, n };
        assert_eq!(contraction.locate(&contraction.result_point(&element)), element);
    }

    #[test]
    fn tensor_cores_take_the_operands_from_before_a_widening() {
        let mma_type = |from: DType, target: u32| {
            let graph = graph(from, &[&[8, 8], &[8, 8]], |x| {
                dot(x[0].convert(DType::F32), x[1].convert(DType::F32), [1, 0])
            });
            MmaType::of(&graph, graph.outputs[0], GpuInfo::new(Target(target)))
        };
        assert_eq!(mma_type(DType::Bf16, 80), Some(MmaType::Bf16));
        assert_eq!(mma_type(DType::Bf16, 75), None);
        assert_eq!(mma_type(DType::I8, 80), None);
    }
}
