//! Builds the calls for one attention.
//!
//! An expression that varies along both the queries and the keys is evaluated by the kernel, for
//! each score. Any other is an [array](arrays) of its own shape, which is an input of the call.

mod arrays;
mod bounds;
mod textbook;

use super::formula::{ADD, Expr, Formula, Id, MUL, Matrix, Product};
use super::kernels::FoundAttention;
use super::mask::{self, MaskCondition};
use super::pieces::{Destination, KernelPlan};
use super::polynomial::selection;
use super::space::Axis;
use crate::ops::{
    Attention, AttentionArgs, AttentionMask, Binary, ResultLayout, ScoreAxes, Softmax, WeightedSum,
};
use crate::{DType, GpuInfo, Graph, Region, Scalar, Term, Trace, Type, Value};
use foldhash::HashMap;

pub(super) struct CallBuilder<'g, 't> {
    graph: &'g Graph,
    found: FoundAttention,
    trace: &'t Trace,
    /// The device, if it has tensor cores.
    gpu: Option<GpuInfo>,
    conditions: Vec<MaskCondition>,
    /// The results of each kernel that has been built.
    results: HashMap<usize, Vec<CallResult<'t>>>,
    inputs: HashMap<Id, Term<'t>>,
    matrices: HashMap<Matrix, Term<'t>>,
}

/// A result of a call, and the variable that runs along each of its axes.
#[derive(Clone)]
struct CallResult<'t> {
    array: Term<'t>,
    axes: Vec<Axis>,
}

struct Statistics<'t> {
    max: Term<'t>,
    total: Term<'t>,
}

/// The new graph's term for each value of the old one so far.
type Terms<'a, 't> = &'a [Term<'t>];

impl<'g, 't> CallBuilder<'g, 't> {
    pub fn new(
        graph: &'g Graph,
        mut found: FoundAttention,
        trace: &'t Trace,
        gpu: Option<GpuInfo>,
    ) -> Self {
        let conditions = mask::conditions(&mut found.formula, found.logit);
        Self {
            graph,
            found,
            trace,
            gpu,
            conditions,
            results: HashMap::default(),
            inputs: HashMap::default(),
            matrices: HashMap::default(),
        }
    }

    /// What takes the place of `value`, which is in the destination of some kernel.
    pub fn replacement(&mut self, value: Value, terms: Terms<'_, 't>) -> Term<'t> {
        let mut places = Vec::new();
        for (kernel, plan) in self.found.kernels.iter().enumerate() {
            for (result, destination) in plan.destinations().enumerate() {
                let own = destination.values.iter().filter(|(own, _)| *own == value);
                places.extend(own.map(|(_, axes)| (kernel, result, axes.clone())));
            }
        }
        let (kernel, result, axes) = places.swap_remove(0);
        let ty = &self.graph[value].ty;
        let CallResult { array, axes: own } = &self.results(kernel, terms)[result];
        let place = |wanted: &Axis| own.iter().position(|axis| axis.variable == wanted.variable);
        let kept = Vec::from_iter(axes.iter().filter_map(place));
        let summed = array.ty().other_axes(&kept);
        let arranged = array.transpose(&[&summed[..], &kept].concat());
        let sum = if summed.is_empty() {
            arranged
        } else {
            arranged.reduce(Binary::Add, &Vec::from_iter(0..summed.len()))
        };
        sum.reshape(&ty.shape).convert(ty.dtype)
    }

    fn formula(&self) -> &Formula {
        &self.found.formula
    }

    fn results(&mut self, kernel: usize, terms: Terms<'_, 't>) -> Vec<CallResult<'t>> {
        if !self.results.contains_key(&kernel) {
            let results = self.build(kernel, terms);
            self.results.insert(kernel, results);
        }
        self.results[&kernel].clone()
    }

    /// What the first forward kernel has found out about each query's logits.
    fn statistics(&mut self, terms: Terms<'_, 't>) -> Statistics<'t> {
        let results = self.results(0, terms);
        Statistics {
            max: results[Attention::MAX_RESULT].array,
            total: results[Attention::TOTAL_RESULT].array,
        }
    }

    fn build(&mut self, kernel: usize, terms: Terms<'_, 't>) -> Vec<CallResult<'t>> {
        let plan = &self.found.kernels[kernel];
        let axes = self.found.axes(plan);
        let softmax = match &plan.forward {
            Some(weights) => {
                Softmax::Online { keeps_zeros: selection(self.formula(), weights.factor).is_some() }
            }
            None => Softmax::Given,
        };
        let (sums, stores) = self.result_layouts(plan, &axes);
        let values = Vec::from_iter(plan.sums.iter().map(|sum| sum.values.clone()));

        let outputs = [vec![self.found.logit], plan.expressions()].concat();
        let known_mask = self.known_mask(&axes, terms);
        let unmasked =
            known_mask.as_ref().map_or(Vec::new(), |known| self.where_shown(&outputs, known));
        let (scores, products): (Vec<Id>, Vec<Product>) =
            self.formula().products(&outputs).into_iter().unzip();
        let inputs = self.input_expressions(&[&outputs[..], &unmasked].concat());

        let max = (softmax == Softmax::Given).then(|| self.statistics(terms).max);
        let mut args = AttentionArgs {
            row_matrices: products.iter().map(|it| self.matrix(&it.queries, terms)).collect(),
            column_matrices: products.iter().map(|it| self.matrix(&it.keys, terms)).collect(),
            values: values
                .iter()
                .map(|it| self.values(it.as_ref(), &products[0].keys, &axes, terms))
                .collect(),
            max,
            bounds: known_mask.as_ref().map(|known| self.bounds(known, kernel, &axes, max)),
            inputs: inputs.iter().map(|&id| self.input(id, terms)).collect(),
        };
        if axes.rows.iter().copied().eq(self.formula().space.keys()) {
            std::mem::swap(&mut args.row_matrices, &mut args.column_matrices);
        }

        let parameters = [vec![self.found.formula.intern(Expr::Power)], scores, inputs].concat();
        let mask = known_mask.map(|known| AttentionMask {
            unmasked: self.function(&parameters, &unmasked),
            hidden_logit: Scalar::from_f64(DType::F32, known.hidden_logit()),
        });
        let attention = Attention {
            shape: self.formula().space.shape.clone(),
            axes,
            products: products.len(),
            function: self.function(&parameters, &outputs),
            scale: Scalar::from_f64(DType::F32, self.found.scale),
            softmax,
            precision: self.found.precision,
            mask,
            sums,
            stores,
            textbook: self.textbook(kernel),
        };
        self.call(attention, &args)
    }

    fn result_layouts(
        &self,
        plan: &KernelPlan,
        axes: &ScoreAxes,
    ) -> (Vec<WeightedSum>, Vec<ResultLayout>) {
        let rank = self.formula().space.rank();
        let sums = plan.sums.iter().map(|sum| WeightedSum {
            scale: Scalar::from_f64(DType::F32, sum.scale),
            layout: layout(&sum.destination, axes.kept(rank)),
        });
        let stores =
            plan.stores.iter().map(|store| layout(&store.destination, (0..rank).collect()));
        (sums.collect(), stores.collect())
    }

    fn call(&self, attention: Attention, args: &AttentionArgs<Term<'t>>) -> Vec<CallResult<'t>> {
        let feature = self.formula().space.rank();
        let layouts = attention.sums.iter().map(|sum| &sum.layout).chain(&attention.stores);
        let mut orders = Vec::from_iter(layouts.map(|layout| layout.order.clone()));
        // A forward kernel also has two statistics, with the axes of the space, and its unrounded sum.
        orders.extend([(0..feature).collect(), (0..feature).collect(), orders[0].clone()]);
        let labelled = |(array, order): (Term<'t>, Vec<usize>)| {
            let variables = order.into_iter().chain([feature]);
            let axes =
                variables.zip(array.ty().shape).map(|(variable, extent)| Axis { variable, extent });
            CallResult { array, axes: axes.collect() }
        };
        attention.apply(self.trace, args).into_iter().zip(orders).map(labelled).collect()
    }

    /// The expressions that are inputs of a kernel with these `outputs`.
    fn input_expressions(&self, outputs: &[Id]) -> Vec<Id> {
        let formula = self.formula();
        let is_input = |id: Id| {
            let node = &formula[id];
            // A single query has no digit.
            let has_queries = node.is_scored || formula.space.has_queries(&node.digits);
            let varies_both_ways = formula.space.has_keys(&node.digits) && has_queries;
            match node.expr {
                Expr::Constant(_) | Expr::Product(_) | Expr::Power => false,
                Expr::Apply(..) => !varies_both_ways,
                _ => true,
            }
        };
        formula.parts_above(outputs, is_input).into_iter().filter(|&id| is_input(id)).collect()
    }

    /// The scalar function from `parameters` to `outputs`.
    fn function(&self, parameters: &[Id], outputs: &[Id]) -> Region {
        let formula = self.formula();
        let types = Vec::from_iter(parameters.iter().map(|&id| Type::new(formula[id].dtype, [])));
        self.trace.region(&types, |trace, elements| {
            let mut terms =
                HashMap::<Id, Term>::from_iter(parameters.iter().copied().zip(elements.to_vec()));
            for id in formula.parts_above(outputs, |id| parameters.contains(&id)) {
                let term = match &formula[id].expr {
                    _ if parameters.contains(&id) => continue,
                    &Expr::Constant(scalar) => trace.scalar(scalar),
                    Expr::Apply(op, args) => match fused_multiply_add(formula, id) {
                        Some([a, b, c]) => terms[&a].fma(terms[&b], terms[&c]),
                        None => {
                            trace.apply(*op, &Vec::from_iter(args.iter().map(|arg| terms[arg])))
                        }
                    },
                    other => unreachable!("{other:?} is a parameter"),
                };
                terms.insert(id, term);
            }
            let widened =
                |term: Term| if term.dtype().is_float() { DType::F32 } else { term.dtype() };
            outputs.iter().map(|id| terms[id].convert(widened(terms[id]))).collect()
        })
    }
}

/// The layout of a result for `destination`, which has the digits that are `kept`.
fn layout(destination: &Destination, kept: Vec<usize>) -> ResultLayout {
    let axes = destination.values.last().into_iter().flat_map(|(_, axes)| axes);
    let wanted = Vec::from_iter(axes.map(|axis| axis.variable).filter(|it| kept.contains(it)));
    let others = kept.into_iter().filter(|digit| !wanted.contains(digit));
    let order = others.chain(wanted.iter().copied()).collect();
    ResultLayout { order, dtype: destination.dtype }
}

/// The factors and the addend of `id`, if it adds something to a product that varies with the score.
fn fused_multiply_add(formula: &Formula, id: Id) -> Option<[Id; 3]> {
    let [x, y] = formula.args_of(ADD, id)?;
    [(x, y), (y, x)].into_iter().find_map(|(product, addend)| {
        let [a, b] = formula.args_of(MUL, product)?;
        let node = &formula[product];
        (node.is_scored && node.dtype == DType::F32 && formula.has_keys(product))
            .then_some([a, b, addend])
    })
}
