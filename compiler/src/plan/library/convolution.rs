//! Canonicalises a general convolution to one of cuDNN's three: forward, backward data and backward
//! filter.
//!
//! JAX, and our own `grad`, write both gradients as convolutions again. That of the input has a
//! dilated left operand and a reversed filter. That of the filter sums over the batch, so batch and
//! features have changed places in all three arrays. Here that is undone. Each form is right
//! wherever it applies, so recognising the wrong one only costs time.

use super::epilogue::{Activation, Epilogue};
use super::route::{CallResult, MAX_LIBRARY_ELEMENTS, RouteBuilder};
use super::strided::Strided;
use super::{Call, Route};
use crate::analysis::contraction::{MAX_CUDNN_SPATIAL_AXES, suits_cudnn};
use crate::ops::{Axes, Conv, Movement, Op, Padding, Precision, Window, regroup};
use crate::plan::Problem;
use crate::{DType, Scalar, Term, Type, Value};
use minxla_toolchain::Result;

/// cuDNN convolves over no fewer spatial axes than this.
const MIN_SPATIAL_AXES: usize = 2;
/// In [`ConvolutionShapes`], the batch and the features come before this.
const FIRST_SPATIAL_AXIS: usize = 2;

/// Which of the three arrays of `y = x ⋆ w` is computed from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// `y`, from `x` and `w`.
    Forward,
    /// The gradient of `x`, from that of `y` and from `w`.
    Data,
    /// The gradient of `w`, from `x` and from that of `y`.
    Filter,
}

impl Direction {
    pub(in crate::plan) fn of(problem: &Problem, conv: &Conv) -> Self {
        let is_swapped = |axes: &Axes| axes.feature < axes.batch;
        let sums_over_batch =
            conv.feature_groups == 1 && is_swapped(&conv.input) && is_swapped(&conv.filter);
        if conv.batch_groups > 1 || sums_over_batch {
            return Self::Filter;
        }
        let filter = &problem.fusion[problem.node().args[1]];
        let is_reversed = matches!(filter.op, Op::Movement(Movement::Reverse(_)));
        let is_dilated = conv.windows.iter().any(|window| window.padding.interior > 0);
        let is_unstrided = conv.windows.iter().all(|window| window.stride == 1);
        if (is_reversed || is_dilated) && is_unstrided { Self::Data } else { Self::Forward }
    }

    pub(in crate::plan) fn name(self) -> &'static str {
        match self {
            Self::Forward => "convolution",
            Self::Data => "data gradient",
            Self::Filter => "filter gradient",
        }
    }
}

/// The shapes of `y = x ⋆ w`, in the order NCHW whatever their layout in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConvolutionShapes {
    /// The batch, the input features, and the spatial axes.
    pub x: Vec<usize>,
    /// The output features, the input features of one group, and the spatial axes.
    pub w: Vec<usize>,
    /// The batch, the output features, and the spatial axes.
    pub y: Vec<usize>,
}

/// A convolution over two or three spatial axes. Its inputs are the two that its direction names,
/// then any residual, and then any bias.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Convolution {
    /// What it computes.
    pub direction: Direction,
    /// The type of every array.
    pub dtype: DType,
    /// How exact it must be.
    pub precision: Precision,
    /// The shapes of its arrays.
    pub shapes: ConvolutionShapes,
    /// Whether the features come last in memory (NHWC), and not second (NCHW).
    pub features_last: bool,
    /// The motion of `w` over `x`. Padding is only at the edges, and is not negative.
    pub windows: Vec<Window>,
    /// The shape of an array that is added, if one is. It is that of `y`, or 1 where it is repeated.
    pub residual: Option<Vec<usize>>,
    /// Whether a number for each feature is added.
    pub bias: bool,
    /// Whether what is negative then becomes 0.
    pub relu: bool,
}

impl Convolution {
    /// Puts spatial axes of length 1 in front, if there are too few.
    fn with_enough_axes(mut self) -> Self {
        while self.windows.len() < MIN_SPATIAL_AXES {
            self.windows.insert(0, Window::default());
            let ConvolutionShapes { x, w, y } = &mut self.shapes;
            for shape in [x, w, y].into_iter().chain(&mut self.residual) {
                shape.insert(FIRST_SPATIAL_AXIS, 1);
            }
        }
        self
    }
}

/// A route for each combination of layout, padding and epilogue that might be the fastest.
pub(in crate::plan) fn routes(problem: &Problem, conv: &Conv) -> Result<Vec<Route>> {
    if !suits_cudnn(problem.node()) {
        return Ok(Vec::new());
    }
    let canonical = CanonicalConv::new(problem, conv);

    // Most engines take only symmetric padding, so it may pay to pad a copy.
    let mut paddings = vec![LibraryPadding::AnyEdges];
    let is_asymmetric = |it: &Window| it.padding.low.max(0) != it.padding.high.max(0);
    if canonical.windows.iter().any(is_asymmetric) {
        paddings.push(LibraryPadding::Symmetric);
    }
    let mut epilogues = vec![None];
    if canonical.direction == Direction::Forward
        && let Some(fused) = ConvEpilogue::find(problem, conv.output.feature)
    {
        epilogues.insert(0, Some(fused));
    }

    let mut routes = Vec::new();
    for layout in [TensorLayout::Nhwc, TensorLayout::Nchw] {
        for &padding in &paddings {
            for epilogue in &epilogues {
                let is_fallback = epilogue.is_none() && epilogues.len() > 1;
                let route = canonical.route(layout, padding, epilogue.as_ref())?;
                routes.extend(route.map(|route| Route { is_fallback, ..route }));
            }
        }
    }
    Ok(routes)
}

/// An epilogue that cuDNN can fuse.
#[derive(Clone)]
struct ConvEpilogue {
    /// The value that it ends in, which has the convolution's elements in their order.
    output: Value,
    /// So has this, in a shape with 1 for each axis that it is repeated along.
    residual: Option<(Value, Vec<usize>)>,
    /// An array with one element for each feature.
    bias: Option<Value>,
    relu: bool,
}

impl ConvEpilogue {
    fn find(problem: &Problem, feature_axis: usize) -> Option<Self> {
        let Problem { fusion, hero, overwrites, .. } = problem;
        let ty = &problem.node().ty;
        let Epilogue { output, destination, addends, activation, dtypes } =
            Epilogue::find(fusion, *hero)?;
        let is_in_order =
            |view: &Strided| view.packed_shape().is_some_and(|shape| shape == ty.shape);
        let is_plain = is_in_order(&destination) && dtypes.iter().all(|&dtype| dtype == ty.dtype);
        if !is_plain || addends.is_empty() || activation == Some(Activation::Gelu) {
            return None;
        }

        let mut epilogue = Self { output, residual: None, bias: None, relu: activation.is_some() };
        for addend in addends {
            let source = &fusion[addend.source].ty;
            // cuDNN does not promise to read an input before it writes the output.
            let may_alias = *overwrites && source.len() == ty.len();
            if source.dtype != ty.dtype || may_alias {
                return None;
            }
            if epilogue.bias.is_none() && addend.is_vector_along(feature_axis, fusion) {
                epilogue.bias = Some(addend.source);
                continue;
            }
            let shape = addend
                .view
                .packed_shape()
                .filter(|it| source.len() == it.iter().product::<usize>())?;
            if epilogue.residual.replace((addend.source, shape)).is_some() {
                return None;
            }
        }
        Some(epilogue)
    }
}

/// The order of an array's axes in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TensorLayout {
    Nhwc,
    Nchw,
}

impl TensorLayout {
    /// The transposition that puts an array with `axes` in this layout.
    fn order(self, axes: &Axes) -> Vec<usize> {
        match self {
            Self::Nhwc => axes.order(),
            Self::Nchw => [&[axes.batch, axes.feature], &axes.spatial[..]].concat(),
        }
    }

    fn name(self, spatial_axes: usize) -> &'static str {
        match (self, spatial_axes == MAX_CUDNN_SPATIAL_AXES) {
            (Self::Nhwc, false) => "nhwc",
            (Self::Nhwc, true) => "ndhwc",
            (Self::Nchw, false) => "nchw",
            (Self::Nchw, true) => "ncdhw",
        }
    }
}

/// How much of the padding cuDNN is asked to do. It never crops, and never dilates `x`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LibraryPadding {
    AnyEdges,
    Symmetric,
}

/// The padding of a convolution, shared between cuDNN and a kernel of ours.
struct PaddingSplit {
    /// The windows that cuDNN gets.
    windows: Vec<Window>,
    /// The shapes that cuDNN gets, in which `x` has our part of the padding.
    shapes: ConvolutionShapes,
    /// What we add to each spatial axis of `x`, or take from that of its gradient.
    ours: Vec<Padding>,
}

impl PaddingSplit {
    fn pad<'t>(&self, x: Term<'t>, axes: &Axes) -> Term<'t> {
        pad_spatial_axes(x, axes, self.ours.iter().copied())
    }

    fn unpad<'t>(&self, gradient: Term<'t>, axes: &Axes) -> Term<'t> {
        let inverse = self.ours.iter().map(|&it| Padding { low: -it.low, high: -it.high, ..it });
        pad_spatial_axes(gradient, axes, inverse)
    }
}

fn pad_spatial_axes<'t>(
    x: Term<'t>,
    axes: &Axes,
    spatial: impl Iterator<Item = Padding>,
) -> Term<'t> {
    let mut paddings = vec![Padding::default(); x.ty().rank()];
    for (&axis, padding) in axes.spatial.iter().zip(spatial) {
        paddings[axis] = padding;
    }
    x.pad(paddings, Scalar::from_int(x.dtype(), 0))
}

/// A convolution in cuDNN's terms, before a layout is chosen.
struct CanonicalConv<'a> {
    problem: &'a Problem,
    conv: &'a Conv,
    direction: Direction,
    /// The axes of the operation's arrays, in the roles that cuDNN gives them.
    lhs_axes: Axes,
    rhs_axes: Axes,
    result_axes: Axes,
    shapes: ConvolutionShapes,
    /// The motion of `w` over `x`, with padding of any kind.
    windows: Vec<Window>,
}

impl<'a> CanonicalConv<'a> {
    fn new(problem: &'a Problem, conv: &'a Conv) -> Self {
        let direction = Direction::of(problem, conv);
        let [lhs_axes, rhs_axes, result_axes] = match direction {
            Direction::Forward => [conv.input.clone(), conv.filter.clone(), conv.output.clone()],
            Direction::Data => [conv.input.clone(), conv.filter.swapped(), conv.output.clone()],
            Direction::Filter => {
                [conv.input.swapped(), conv.filter.swapped(), conv.output.swapped()]
            }
        };

        let node = problem.node();
        let shape_of = |ty: &Type, axes| ty.sizes(&TensorLayout::Nchw.order(axes));
        let lhs = shape_of(&problem.fusion[node.args[0]].ty, &lhs_axes);
        let mut rhs = shape_of(&problem.fusion[node.args[1]].ty, &rhs_axes);
        let result = shape_of(&node.ty, &result_axes);
        let shapes = match direction {
            Direction::Forward => ConvolutionShapes { x: lhs, w: rhs, y: result },
            Direction::Data => {
                // The gradient's filter has the groups along its other feature axis.
                rhs[0] *= conv.feature_groups;
                rhs[1] /= conv.feature_groups;
                ConvolutionShapes { y: lhs, w: rhs, x: result }
            }
            Direction::Filter => ConvolutionShapes { x: lhs, y: rhs, w: result },
        };

        let mut windows = Vec::new();
        for (axis, &given) in (FIRST_SPATIAL_AXIS..).zip(&conv.windows) {
            let lengths = [shapes.x[axis], shapes.w[axis], shapes.y[axis]];
            windows.push(forward_window(direction, given, lengths));
        }
        Self { problem, conv, direction, lhs_axes, rhs_axes, result_axes, shapes, windows }
    }

    fn route(
        &self,
        layout: TensorLayout,
        padding: LibraryPadding,
        epilogue: Option<&ConvEpilogue>,
    ) -> Result<Option<Route>> {
        let Some(split) = self.split_padding(padding) else { return Ok(None) };
        let node = self.problem.node();
        let result_order = layout.order(&self.result_axes);
        // In the data gradient `x` is the result, and in the others the left operand.
        let computes_x = self.direction == Direction::Data;

        let mut builder = RouteBuilder::new(self.problem);
        let lhs = builder.prepared(node.args[0], |lhs| {
            let lhs = if computes_x { lhs } else { split.pad(lhs, &self.lhs_axes) };
            lhs.transpose(&layout.order(&self.lhs_axes))
        })?;
        builder.add_input(&lhs);
        let rhs = builder.prepared(node.args[1], |rhs| {
            let rhs = if computes_x { self.forward_filter(rhs) } else { rhs };
            rhs.transpose(&layout.order(&self.rhs_axes))
        })?;
        builder.add_input(&rhs);
        let bare =
            ConvEpilogue { output: self.problem.hero, residual: None, bias: None, relu: false };
        let &ConvEpilogue { output: replaces, ref residual, bias, relu } =
            epilogue.unwrap_or(&bare);
        if let Some((residual, shape)) = residual {
            let laid_out =
                builder.prepared(*residual, |it| it.reshape(shape).transpose(&result_order))?;
            builder.add_input(&laid_out);
        }
        if let Some(bias) = bias {
            builder.add_input(&builder.prepared(bias, |it| it)?);
        }

        let mut traits = vec![layout.name(self.windows.len())];
        if padding == LibraryPadding::Symmetric {
            traits.push("padded");
        }
        if epilogue.is_some() {
            traits.push("fused");
        }

        let mut result_shape = match self.direction {
            Direction::Forward => split.shapes.y.clone(),
            Direction::Data => split.shapes.x.clone(),
            Direction::Filter => split.shapes.w.clone(),
        };
        if layout == TensorLayout::Nhwc {
            result_shape[1..].rotate_left(1);
        }
        let result =
            CallResult { ty: Type::new(node.ty.dtype, result_shape), replaces: Some(replaces) };
        let convolution = Convolution {
            direction: self.direction,
            dtype: node.ty.dtype,
            precision: self.conv.precision,
            shapes: split.shapes.clone(),
            features_last: layout == TensorLayout::Nhwc,
            windows: split.windows.clone(),
            residual: residual.as_ref().map(|(_, shape)| {
                TensorLayout::Nchw
                    .order(&self.result_axes)
                    .iter()
                    .map(|&axis| shape[axis])
                    .collect()
            }),
            bias: bias.is_some(),
            relu,
        };
        builder.finish(
            traits,
            Call::Convolution(convolution.with_enough_axes()),
            vec![result],
            |result| {
                let result = result.untranspose(&result_order);
                let result =
                    if computes_x { split.unpad(result, &self.result_axes) } else { result };
                result.reshape(&self.problem.fusion[replaces].ty.shape)
            },
        )
    }

    /// The filter of the forward convolution, from that of its data gradient.
    fn forward_filter<'t>(&self, filter: Term<'t>) -> Term<'t> {
        let axes = &self.conv.filter;
        let unreversed = filter.apply(Movement::Reverse(axes.spatial.clone()));
        regroup(unreversed, axes.batch, axes.feature, self.conv.feature_groups)
    }

    /// It is `None` if our part of the padding leaves nothing of `x`, or too much for cuDNN.
    fn split_padding(&self, library: LibraryPadding) -> Option<PaddingSplit> {
        let mut split =
            PaddingSplit { windows: Vec::new(), shapes: self.shapes.clone(), ours: Vec::new() };
        for (&window, length) in self.windows.iter().zip(&mut split.shapes.x[FIRST_SPATIAL_AXIS..])
        {
            let whole = window.padding;
            let mut theirs =
                Padding { low: whole.low.max(0), high: whole.high.max(0), interior: 0 };
            if library == LibraryPadding::Symmetric {
                theirs.low = theirs.low.min(theirs.high);
                theirs.high = theirs.low;
            }
            let ours =
                Padding { low: whole.low - theirs.low, high: whole.high - theirs.high, ..whole };
            *length = ours.apply(*length).ok().filter(|&length| length > 0)?;
            split.windows.push(Window { padding: theirs, ..window });
            split.ours.push(ours);
        }
        let elements = split.shapes.x.iter().copied().fold(1, usize::saturating_mul);
        (elements <= MAX_LIBRARY_ELEMENTS).then_some(split)
    }
}

/// The window of `y = x ⋆ w` along one axis, on which those arrays have these lengths. `given` is
/// the window of the operation that computes `direction` of it.
fn forward_window(direction: Direction, given: Window, [x, w, y]: [usize; 3]) -> Window {
    let mut window = given;
    match direction {
        Direction::Forward => {}
        // The forward stride dilates the gradient of `y`, which is padded for a full convolution.
        Direction::Data => {
            window.stride = given.padding.interior + 1;
            window.padding.interior = 0;
            window.padding.low = given.extent(w) as i64 - 1 - given.padding.low;
        }
        // The gradient of `y` is the filter, so stride and dilation have changed places.
        Direction::Filter => std::mem::swap(&mut window.stride, &mut window.dilation),
    }

    // The last window decides the high padding only to within a stride. Of those values, take the
    // nearest to the low padding.
    let Padding { low, interior, .. } = window.padding;
    let last_read = (y - 1) * window.stride + (w - 1) * window.dilation;
    let last_element = (x - 1) * (interior + 1);
    let min_high = last_read as i64 - last_element as i64 - low;
    let max_high = min_high + window.stride as i64 - 1;
    window.padding.high = low.max(0).clamp(min_high, max_high);
    window
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(stride: usize, dilation: usize, [low, high]: [i64; 2], interior: usize) -> Window {
        Window { stride, dilation, padding: Padding { low, high, interior } }
    }

    #[test]
    fn both_gradients_lead_back_to_the_forward_window() {
        // A filter of 3 with stride 2 and padding 1 makes 4 elements of 8.
        let lengths = [8, 3, 4];
        let forward = window(2, 1, [1, 1], 0);
        assert_eq!(forward_window(Direction::Forward, window(2, 1, [1, 0], 0), lengths), forward);
        assert_eq!(forward_window(Direction::Data, window(1, 1, [1, 2], 1), lengths), forward);
        assert_eq!(forward_window(Direction::Filter, window(1, 2, [1, 0], 0), lengths), forward);
    }
}
