//! A [textbook](Textbook) attention as cuDNN's fused attention.
//!
//! cuDNN is offered a forward kernel that has only its output, and the backward kernel for dK and dV.
//! It has no unrounded output, which the forward kernel of a gradient must keep. Its backward pass sums
//! dQ atomically, in an order that varies from run to run. So that dQ is dropped, and ours stays.

use super::route::{CallResult, RouteBuilder};
use super::sample::sample;
use super::strided::Strided;
use super::{Call, Route};
use crate::ops::{Attention, AttentionArgs, Binary, Softmax, Textbook, Unary};
use crate::plan::Problem;
use crate::{DType, Region, Scalar, Term, Type, Value};
use minxla_toolchain::Result;

/// cuDNN needs every row to start at a multiple of this many elements.
const ROW_ALIGNMENT: usize = 8;
/// Scales this close differ only by the rounding of f32.
const SCALE_TOLERANCE: f64 = 1e-6;

/// `O = softmax(scale × Q Kᵀ) V`, or its gradients. Heads of queries that share one of keys are
/// neighbours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FusedAttention {
    /// The type of all matrices, which has 16 bits.
    pub dtype: DType,
    /// An f32.
    pub scale: Scalar,
    /// Whether a query sees no key after its own position.
    pub is_causal: bool,
    /// Its inputs and then its outputs: Q, K, V and O, and for the gradients also dO, the log-sum-exp of
    /// each row in f32, dQ, dK and dV.
    pub arrays: Vec<Heads>,
}

/// Where an array of batch, heads, positions and features is in its buffer, counted in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// The length of each axis.
    pub shape: [usize; 4],
    /// The distance between neighbours along each.
    pub strides: [usize; 4],
    /// The position of the first element.
    pub offset: usize,
}

impl Heads {
    fn packed(shape: [usize; 4]) -> Self {
        let strides = std::array::from_fn(|axis| shape[axis + 1..].iter().product());
        Self { shape, strides, offset: 0 }
    }

    /// `view`, if cuDNN can take that.
    fn of(view: &Strided) -> Option<Self> {
        let shape = std::array::from_fn(|axis| view.axes[axis].len);
        let packed = Self::packed(shape);
        // An axis of one element has no stride of its own.
        let stride = |axis: usize| {
            if shape[axis] == 1 { packed.strides[axis] } else { view.axes[axis].stride }
        };
        let strides @ [outer @ .., 1] = std::array::from_fn::<_, 4, _>(stride) else { return None };
        let is_aligned = |&count: &usize| count > 0 && count.is_multiple_of(ROW_ALIGNMENT);
        (outer.iter().all(is_aligned) && is_aligned(&shape[3])).then_some(Self {
            shape,
            strides,
            offset: view.offset,
        })
    }
}

pub(in crate::plan) fn routes(problem: &Problem, attention: &Attention) -> Result<Vec<Route>> {
    let Some(lowering) = Lowering::new(problem, attention) else { return Ok(Vec::new()) };
    let route = match attention.softmax {
        Softmax::Online { .. } => lowering.forward()?,
        Softmax::Given => lowering.backward()?,
    };
    Ok(route.into_iter().collect())
}

/// Whose positions the rows of a matrix are.
#[derive(Clone, Copy)]
enum Rows {
    Queries,
    Keys,
}

struct Lowering<'a> {
    problem: &'a Problem,
    attention: &'a Attention,
    args: AttentionArgs<Value>,
    dtype: DType,
    /// The axes of the scores: those that the keys vary along too, those of the heads that share keys,
    /// and the positions of the queries and of the keys.
    own_heads: Vec<usize>,
    shared_heads: Vec<usize>,
    query: usize,
    key: usize,
}

impl<'a> Lowering<'a> {
    fn new(problem: &'a Problem, attention: &'a Attention) -> Option<Self> {
        attention.textbook?;
        let Attention { axes, shape, softmax, stores, .. } = attention;
        let args = attention.split(&problem.node().args);
        let ty = |matrix: Value| &problem.fusion[matrix].ty;
        let dtype = ty(args.row_matrices[0]).dtype;
        let suits =
            dtype.bytes() == 2 && args.matrices().into_iter().all(|it| ty(it).dtype == dtype);
        if !suits || !stores.is_empty() || !problem.gpu.has_mma_sync() {
            return None;
        }

        let is_forward = *softmax != Softmax::Given;
        let (queries, keys) =
            if is_forward { (&axes.rows, &axes.columns) } else { (&axes.columns, &axes.rows) };
        let (&query, &[key]) = (queries.last()?, &keys[..]) else { return None };
        let is_shared = |&axis: &usize| {
            let mut of_keys = args.column_matrices.iter().chain(&args.values);
            if is_forward {
                of_keys.all(|&it| ty(it).shape[axis] == 1)
            } else {
                axes.summed().contains(&axis)
            }
        };
        let heads = (0..shape.len()).filter(|&axis| axis != query && axis != key);
        let (shared_heads, own_heads) = heads.partition(is_shared);
        Some(Self { problem, attention, args, dtype, own_heads, shared_heads, query, key })
    }

    /// The order of a matrix's axes for cuDNN, and its shape there.
    fn layout(&self, rows: Rows, features: usize) -> (Vec<usize>, [usize; 4]) {
        let len_of = |axes: &[usize]| self.attention.len_of(axes);
        let (batch, heads) = self.own_heads.split_at(self.own_heads.len().saturating_sub(1));
        let (sharers, position) = match rows {
            Rows::Queries => (len_of(&self.shared_heads), self.query),
            Rows::Keys => (1, self.key),
        };
        let last = [self.query, self.key, self.attention.shape.len()];
        let order = [&self.own_heads[..], &self.shared_heads, &last].concat();
        (order, [len_of(batch), len_of(heads) * sharers, len_of(&[position]), features])
    }

    fn features(&self, matrix: Value) -> usize {
        self.problem.fusion[matrix].ty.shape[self.attention.shape.len()]
    }

    /// Gives the library each of `matrices`. It is `None` unless they all suit it.
    fn add_matrices(
        &self,
        builder: &mut RouteBuilder,
        matrices: &[(Value, Rows)],
    ) -> Result<Option<Vec<Heads>>> {
        let mut all = Vec::new();
        for &(matrix, rows) in matrices {
            let (order, shape) = self.layout(rows, self.features(matrix));
            if self.problem.fusion[matrix].ty.len() != shape.iter().product::<usize>() {
                return Ok(None);
            }
            all.push(builder.add_strided(matrix, (&order, &shape), Heads::of)?);
        }
        Ok(all.into_iter().collect())
    }

    /// The weighted sum at `position` as a result of the library, if it can write it as it is.
    fn result(&self, position: usize, rows: Rows) -> Option<(CallResult, Heads)> {
        let fusion = &self.problem.fusion;
        let (value, _) = fusion.siblings(self.problem.hero).find(|&(_, at)| at == position)?;
        let ty = Some(fusion[value].ty.clone()).filter(|ty| ty.dtype == self.dtype)?;
        let (order, shape) = self.layout(rows, *ty.shape.last()?);
        let own_order = &self.attention.sums[position].layout.order;
        let place = |axis: &usize| own_order.iter().position(|own| own == axis);
        let order = Vec::from_iter(order.iter().filter_map(place).chain([own_order.len()]));
        let heads = Heads::of(&Strided::row_major(&ty.shape).transposed(&order).reshaped(&shape)?)?;
        Some((CallResult { ty, replaces: Some(value) }, heads))
    }

    fn finish(
        &self,
        builder: RouteBuilder,
        arrays: Vec<Heads>,
        results: Vec<CallResult>,
    ) -> Result<Option<Route>> {
        let is_causal = self.attention.textbook == Some(Textbook::Causal);
        let call =
            FusedAttention { dtype: self.dtype, scale: self.attention.scale, is_causal, arrays };
        builder.finish(Vec::new(), Call::Attention(call), results, |result| result)
    }

    fn forward(&self) -> Result<Option<Route>> {
        let Problem { fusion, hero, .. } = self.problem;
        let Some((result, out)) = self.result(0, Rows::Queries) else { return Ok(None) };
        let needs_statistics = fusion.siblings(*hero).count() > 1;
        if needs_statistics || !is_about(self.attention.sums[0].scale.to_f64(), 1.0) {
            return Ok(None);
        }
        let AttentionArgs { row_matrices, column_matrices, values, .. } = &self.args;
        let inputs = [
            (row_matrices[0], Rows::Queries),
            (column_matrices[0], Rows::Keys),
            (values[0], Rows::Keys),
        ];
        let mut builder = RouteBuilder::new(self.problem);
        let Some(mut arrays) = self.add_matrices(&mut builder, &inputs)? else { return Ok(None) };
        arrays.push(out);
        self.finish(builder, arrays, vec![result])
    }

    fn backward(&self) -> Result<Option<Route>> {
        let Some(gradient) = Gradient::of(self) else { return Ok(None) };
        let results =
            [gradient.of_keys, gradient.of_values].map(|sum| self.result(sum, Rows::Keys));
        let [Some((dk, dk_heads)), Some((dv, dv_heads))] = results else { return Ok(None) };
        let AttentionArgs { row_matrices, column_matrices, max, inputs, .. } = &self.args;
        let [q, cotangent] = gradient.products.map(|product| column_matrices[product]);
        let [k, v] = gradient.products.map(|product| row_matrices[product]);

        let mut builder = RouteBuilder::new(self.problem);
        let matrices = [(q, Rows::Queries), (k, Rows::Keys), (v, Rows::Keys)];
        let Some(mut arrays) = self.add_matrices(&mut builder, &matrices)? else { return Ok(None) };
        let (order, out_shape) = self.layout(Rows::Queries, self.features(v));
        let sources =
            Vec::from_iter([cotangent].into_iter().chain(*max).chain(inputs.iter().copied()));
        let rows = &self.problem.fusion[cotangent].ty.shape[..self.attention.shape.len()];

        let output = builder.prepared_from(&sources, |terms| {
            let mean = gradient.statistics(rows, &terms[2..]).mean;
            stand_in_output(terms[0], mean).transpose(&order)
        })?;
        let log_sum_exp = builder.prepared_from(&sources, |terms| {
            let reciprocal = gradient.statistics(rows, &terms[2..]).reciprocal;
            let max = terms[1].expand(rows) * self.attention.scale.to_f64();
            (max - reciprocal.apply(Unary::Log)).transpose(&order[..rows.len()])
        })?;
        builder.add_input(&output);
        arrays.push(Heads::packed(out_shape));
        let Some(heads) = self.add_matrices(&mut builder, &[(cotangent, Rows::Queries)])? else {
            return Ok(None);
        };
        builder.add_input(&log_sum_exp);

        let dq = CallResult { ty: Type::new(self.dtype, arrays[0].shape), replaces: None };
        let statistics = Heads::packed(self.layout(Rows::Queries, 1).1);
        arrays.extend([heads[0], statistics, Heads::packed(arrays[0].shape), dk_heads, dv_heads]);
        self.finish(builder, arrays, vec![dq, dk, dv])
    }
}

fn is_about(a: f64, b: f64) -> bool {
    (a - b).abs() <= SCALE_TOLERANCE * b.abs()
}

/// Rows whose products with those of `cotangent` are `mean`. cuDNN takes O only to form `D = dO · O`, and
/// our kernel has D in place of O, so this stands in. Of all such rows it has the smallest largest
/// element, so it is in range if O is.
fn stand_in_output<'t>(cotangent: Term<'t>, mean: Term<'t>) -> Term<'t> {
    let ty = cotangent.ty();
    let rows = Vec::from_iter(0..ty.rank() - 1);
    let wide = cotangent.convert(DType::F32);
    let norm = wide.apply(Unary::Abs).reduce(Binary::Add, &[rows.len()]);
    let magnitude = norm.equals(0.0).select(norm, mean / norm);
    (wide.apply(Unary::Sign) * magnitude.broadcast(&ty.shape, &rows)).convert(ty.dtype)
}

/// The roles within a backward kernel whose weights are those of the textbook:
///
/// ```text
/// for dV:  power × reciprocal
/// for dK:  power × reciprocal × (dO·V - mean) × slope
/// ```
struct Gradient<'a> {
    function: &'a Region,
    /// The positions of Q·K and of dO·V.
    products: [usize; 2],
    /// Those of the two sums.
    of_keys: usize,
    of_values: usize,
    slope: f64,
}

/// One number for each query.
struct Statistics<'t> {
    reciprocal: Term<'t>,
    mean: Term<'t>,
}

impl<'a> Gradient<'a> {
    fn of(lowering: &Lowering<'a>) -> Option<Self> {
        let Lowering { attention, args, problem, .. } = lowering;
        let function = attention.mask.as_ref().map_or(&attention.function, |it| &it.unmasked);
        let &[logit, _, _] = &function.outputs[..] else { return None };
        // The parameters are the power, the scores and the inputs.
        let products = [[0, 1], [1, 0]].into_iter().find(|it| it[0] + 1 == logit.index())?;
        let view = |value| Strided::of(&problem.fusion, value);
        let sum_with = |product: usize| {
            let matrix = view(*args.column_matrices.get(product)?);
            args.values.iter().position(|&values| view(values) == matrix)
        };
        let (of_keys, of_values) = (sum_with(products[0])?, sum_with(products[1])?);
        let slope = attention.scale.to_f64() / attention.sums[of_keys].scale.to_f64();
        let gradient = Self { function, products, of_keys, of_values, slope };

        let is_of_queries = |(position, input): (usize, &Value)| {
            let is_used = function
                .parameters_behind(&function.outputs)
                .iter()
                .any(|it| it.index() == 3 + position);
            !is_used || problem.fusion[*input].ty.shape[lowering.key] == 1
        };
        let suits = attention.products == 2
            && of_keys != of_values
            && is_about(attention.sums[of_values].scale.to_f64(), 1.0)
            && args.inputs.iter().enumerate().all(is_of_queries);
        (suits && (1..4).all(|seed| gradient.holds_at(seed) == Some(true))).then_some(gradient)
    }

    /// Whether the weights have their form at one arbitrary point.
    fn holds_at(&self, seed: usize) -> Option<bool> {
        let arbitrary = |value: Value| (value, ((seed * 7 + value.index() * 3 + 2) as f64).sqrt());
        let parameters = self.function.nodes().take(self.function.parameters().count());
        let mut point = Vec::from_iter(parameters.map(|(value, _)| arbitrary(value)));
        let weight = |point: &[(Value, f64)], sum: usize| {
            sample(self.function, point, self.function.outputs[1 + sum])
        };
        let (power, score) = (point[0].1, point[1 + self.products[1]].1);
        let (for_keys, for_values) =
            (weight(&point, self.of_keys)?, weight(&point, self.of_values)?);

        (point[0].1, point[1].1, point[2].1) = (1.0, 0.0, 0.0);
        let (offset, reciprocal) = (weight(&point, self.of_keys)?, weight(&point, self.of_values)?);
        let expected_for_keys = power * (reciprocal * score * self.slope + offset);
        Some(is_about(for_values, power * reciprocal) && is_about(for_keys, expected_for_keys))
    }

    /// They have the shape `rows`, and come from the weights at a power of 1 and scores of 0.
    fn statistics<'t>(&self, rows: &[usize], inputs: &[Term<'t>]) -> Statistics<'t> {
        let trace = inputs[0].trace();
        let zeros = trace.zeros(&Type::new(DType::F32, rows));
        let mut args = vec![zeros.like(1.0), zeros, zeros];
        for input in inputs {
            // One that varies with the key is only for the mask.
            let fits = input.ty().shape.iter().zip(rows).all(|(&own, &len)| own == 1 || own == len);
            args.push(if fits { input.expand(rows) } else { zeros.convert(input.dtype()) });
        }
        let outputs = trace.map(self.function, &args);
        let (offset, reciprocal) = (outputs[1 + self.of_keys], outputs[1 + self.of_values]);
        Statistics { reciprocal, mean: offset / (reciprocal * -self.slope) }
    }
}
