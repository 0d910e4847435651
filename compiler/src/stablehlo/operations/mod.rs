//! What each operation of StableHLO, CHLO and their neighbours is in a graph. The graph's own type rules check the rest.

mod batch_norm;
pub(super) mod collectives;
mod constant;
mod contraction;
mod control;
mod groups;
pub(super) mod host;
mod libraries;
mod linalg;
mod movement;
mod random;
mod reduction;
mod shapes;
mod site;
mod sorting;

pub(super) use groups::Devices;
pub(super) use site::{Refusal, Site};

use crate::composite;
use crate::ops::{
    Binary, Call, Collective, ComplexOp, Elementwise, HostFunction, Movement, Op, Relation, Unary,
};
use crate::stablehlo::tree::Attribute;
use crate::{DType, Scalar, Term};
use site::{Lowered, invalid, spread, unsupported};

#[derive(Clone, Copy)]
pub(super) enum Rule {
    Elementwise(Elementwise),
    /// A composite function of one float, or of two.
    Function(fn(Term) -> Term),
    /// One of one float or complex number.
    Analytic(fn(Term) -> Term),
    Function2(for<'t> fn(Term<'t>, Term<'t>) -> Term<'t>),
    One(for<'t> fn(&Site<'_, 't>) -> Lowered<Term<'t>>),
    Many(for<'t> fn(&Site<'_, 't>) -> Lowered<Vec<Term<'t>>>),
}

/// The full name of the operation that HLO and MHLO call `stem`, if minxla has it.
pub(super) fn qualified(stem: &str) -> Option<String> {
    let stem = if stem == "topk" { "top_k" } else { stem };
    let names = ["stablehlo", "chlo", "mhlo"].map(|dialect| format!("{dialect}.{stem}"));
    names.into_iter().find(|name| super::lacks::is_known(name))
}

/// `name`, or if it is one of MHLO's, that of the operation that has taken its place.
pub(super) fn modern_name(name: &str) -> String {
    name.strip_prefix("mhlo.").and_then(qualified).unwrap_or_else(|| name.into())
}

/// The rule for an operation, or for a custom call by `@` and its target.
pub(super) fn rule(name: &str) -> Option<Rule> {
    use Rule::{Analytic, Function, Function2, Many, One};
    // Custom calls are how older exports keep CHLO's operations.
    if let Some(name) = name.strip_prefix("@mhlo.") {
        return rule(&format!("chlo.{}", name.replace("topk", "top_k")));
    }
    Some(match name {
        // These only say where an array should lie.
        "builtin.unrealized_conversion_cast"
        | "mhlo.copy"
        | "mhlo.domain"
        | "sdy.all_gather"
        | "sdy.all_reduce"
        | "sdy.all_slice"
        | "sdy.all_to_all"
        | "sdy.collective_permute"
        | "sdy.data_flow_edge"
        | "sdy.func_data_flow_edge"
        | "sdy.propagation_barrier"
        | "sdy.reduce_scatter"
        | "sdy.replicated_to_unreduced"
        | "sdy.reshard"
        | "sdy.sharded_to_unreduced"
        | "sdy.sharding_constraint"
        | "tensor.cast"
        | "@LayoutConstraint"
        | "@MoveToDevice"
        | "@MoveToHost"
        | "@SPMDFullToShardShape"
        | "@SPMDShardToFullShape"
        | "@Sharding"
        | "@annotate_device_placement"
        | "@xla.sdy.FuncResultSharding"
        | "@xla.sdy.GlobalToLocalShape"
        | "@xla.sdy.LocalToGlobalShape"
        | "@xla.sdy.PropagationBarrier" => Many(|it| Ok(it.args.to_vec())),
        // These have no result. The first keeps XLA from dropping work that nothing uses.
        "@dce_sink" | "@xla.sdy.ShardingGroup" | "sdy.sharding_group" => Many(|_| Ok(Vec::new())),
        "mhlo.add_dependency" => {
            Many(|it| Ok(it.args.split_last().map_or(&[][..], |it| it.1).to_vec()))
        }
        "mhlo.bitcast" => One(libraries::bitcast),
        "mhlo.fusion" | "sdy.named_computation" => Many(inlined),
        "sdy.manual_computation" => Many(collectives::manual_computation),
        "arith.constant" | "chlo.constant" | "sdy.constant" => One(constant::constant),
        // With these, torch-mlir and TensorFlow compute shapes.
        "arith.addi" => Rule::Elementwise(Elementwise::Binary(Binary::Add)),
        "arith.subi" => Rule::Elementwise(Elementwise::Binary(Binary::Sub)),
        "arith.muli" => Rule::Elementwise(Elementwise::Binary(Binary::Mul)),
        "arith.divsi" => Rule::Elementwise(Elementwise::Binary(Binary::Div)),
        "arith.index_cast" | "arith.extsi" | "arith.trunci" => One(|it| {
            // To these a bool is an integer of one bit, which is its sign.
            let [x] = it.exactly()?;
            Ok(match (x.dtype(), it.dtype) {
                (DType::Bool, to) => x.convert(to).apply(Unary::Neg),
                (_, DType::Bool) => (x & x.like(1.0)).convert(DType::Bool),
                (_, to) => x.convert(to),
            })
        }),
        "shape.broadcast" => One(shapes::broadcast_shapes),
        "shape.shape_of" => One(shapes::shape_of),
        "tensor.dim" => One(shapes::dimension),
        "tensor.from_elements" => One(shapes::from_elements),
        "@shape_assertion" => Many(shapes::assertion),
        "@stablehlo.dynamic_approx_top_k" => {
            Many(|it| shapes::with_attributes(it, "@ApproxTopK", &["k"]))
        }
        "@stablehlo.dynamic_reduce_window" => Many(|it| {
            let attributes = [
                "window_dimensions",
                "window_strides",
                "base_dilations",
                "window_dilations",
                "padding",
            ];
            shapes::with_attributes(it, "stablehlo.reduce_window", &attributes)
        }),
        "@stablehlo.dynamic_rng_bit_generator" => Many(|it| {
            let [state, shape] = it.exactly()?;
            let shapes = vec![state.ty().shape, shapes::lengths(shape)?];
            shapes::refined(&Site { args: &[state], ..*it }, shapes, Many(random::bit_generator))
        }),
        "@stablehlo.dynamic_top_k" => Many(|it| shapes::with_attributes(it, "chlo.top_k", &["k"])),
        host::CALLBACK => Many(host::callback),
        collectives::COLLECTIVE => One(collectives::printed),
        host::RANK => One(|it| Ok(Collective::own_rank(it.trace))),
        host::SEED => Many(|it| host::call(it, HostFunction::Seed)),
        "@cu_threefry2x32_ffi" => Many(random::threefry),
        "@ApproxTopK" => Many(sorting::approximate_top_k),
        "chlo._asin_acos_kernel" => Analytic(|z| {
            let angle = composite::asin(z);
            let (re, im) = (angle.real(), angle.imaginary());
            (composite::cosh(im) * re.cos()).plus_i(im.abs())
        }),
        "chlo.acos" => Analytic(composite::acos),
        "chlo.acosh" => Analytic(composite::acosh),
        "chlo.asin" => Analytic(composite::asin),
        "chlo.asinh" => Analytic(composite::asinh),
        "chlo.atan" => Analytic(composite::atan),
        "chlo.atanh" => Analytic(composite::atanh),
        "chlo.bessel_i1e" => Function(composite::bessel_i1e),
        "chlo.conj" => Analytic(|x| x.conj()),
        "chlo.constant_like" => One(constant::like),
        "chlo.cosh" => Analytic(composite::cosh),
        "chlo.digamma" | "@cpu_digamma_ffi" => Function(composite::digamma),
        "chlo.erf" => Function(composite::erf),
        "chlo.erf_inv" => Function(composite::erf_inv),
        "chlo.erfc" => Function(composite::erfc),
        "chlo.is_inf" => Function(|x| widened(x).abs().equals(f64::INFINITY)),
        "chlo.is_neg_inf" => Function(|x| widened(x).equals(f64::NEG_INFINITY)),
        "chlo.is_pos_inf" => Function(|x| widened(x).equals(f64::INFINITY)),
        "chlo.lgamma" | "@cpu_lgamma_ffi" => Function(composite::lgamma),
        "chlo.mulhi" => One(|it| it.exactly().map(|[x, y]| composite::multiply_high(x, y))),
        "chlo.next_after" => Function2(composite::next_after),
        "chlo.polygamma" => Function2(composite::polygamma),
        "chlo.ragged_dot" => One(contraction::ragged_dot),
        "chlo.scan" => Many(reduction::scan),
        "chlo.sinh" => Analytic(composite::sinh),
        "chlo.square" => One(|it| it.exactly().map(|[x]| x * x)),
        "chlo.tan" => Rule::Elementwise(Elementwise::Unary(Unary::Tan)),
        "chlo.top_k" => Many(sorting::top_k),
        "chlo.zeta" => Function2(composite::zeta),
        _ if name.strip_prefix("chlo.broadcast_").is_some_and(is_broadcasting) => {
            Many(shapes::broadcasting)
        }
        _ if name.starts_with('@') => {
            return linalg::library_rule(&name[1..]).or_else(|| libraries::rule(&name[1..]));
        }
        _ => return stablehlo(name.strip_prefix("stablehlo.")?),
    })
}

/// Whether CHLO has a form of the operation `stem` that broadcasts.
fn is_broadcasting(stem: &str) -> bool {
    matches!(elementwise(stem), Some(Elementwise::Binary(_)))
        || matches!(stem, "compare" | "complex" | "next_after" | "polygamma" | "select" | "zeta")
}

/// `x` in a type that has infinities.
fn widened(x: Term) -> Term {
    x.convert(x.dtype().accumulator())
}

fn inlined<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    site.inlined().map_or_else(|| invalid("its body does not suit its operands"), Ok)
}

fn stablehlo(name: &str) -> Option<Rule> {
    use Rule::{Analytic, Function, Many, One};
    Some(match name {
        "after_all" | "create_token" => One(|it| Ok(it.trace.zeros(&it.ty()?))),
        "all_gather" => Many(collectives::all_gather),
        "all_reduce" | "cross-replica-sum" => Many(collectives::all_reduce),
        "all_to_all" => Many(collectives::all_to_all),
        "async_done" => Many(|it| Ok(it.args.to_vec())),
        "async_start" => Many(inlined),
        "batch_norm_grad" => Many(batch_norm::gradient),
        "batch_norm_inference" => One(batch_norm::inference),
        "batch_norm_training" => Many(batch_norm::training),
        "bitcast_convert" => One(|it| it.exactly().map(|[x]| composite::reinterpret(x, it.dtype))),
        "broadcast" => One(movement::broadcast_leading),
        "broadcast_in_dim" => One(movement::broadcast),
        "case" => Many(control::case),
        "cbrt" => Analytic(composite::cbrt),
        "cholesky" => One(linalg::cholesky),
        "clamp" => One(|it| {
            let [low, x, high] = it.exactly()?;
            let [low, high] = [low, high].map(|bound| spread(bound, &x.ty().shape));
            Ok(x.with(Binary::Max, low).with(Binary::Min, high))
        }),
        "collective_broadcast" => Many(collectives::broadcast),
        "collective_permute" => Many(collectives::permute),
        "collective_reduce" => Many(collectives::reduce_to_root),
        "compare" => One(compare),
        "complex" => Rule::Elementwise(Elementwise::Complex(ComplexOp::Join)),
        "concatenate" => {
            One(|it| Ok(it.apply(Movement::Concatenate(it.number("dimension", None)?))))
        }
        "constant" => One(constant::constant),
        "convert" => One(|it| match it.exactly()? {
            // Only its real part counts, even for a bool.
            [z] if z.dtype().is_complex() && !it.dtype.is_complex() => {
                Ok(z.real().convert(it.dtype))
            }
            [_] => Ok(it.apply(Elementwise::Convert(it.dtype))),
        }),
        "convolution" => One(contraction::convolution),
        "dot" => One(contraction::matrix_product),
        "dot_general" => One(contraction::dot),
        "dynamic_broadcast_in_dim" => {
            Many(|it| shapes::with_shape(it, "stablehlo.broadcast_in_dim"))
        }
        "dynamic_conv" => {
            Many(|it| shapes::with_attributes(it, "stablehlo.convolution", &["padding"]))
        }
        "dynamic_gather" => {
            Many(|it| shapes::with_attributes(it, "stablehlo.gather", &["slice_sizes"]))
        }
        "dynamic_iota" => Many(|it| shapes::with_shape(it, "stablehlo.iota")),
        "dynamic_pad" => Many(|it| {
            let attributes = ["edge_padding_low", "edge_padding_high", "interior_padding"];
            shapes::with_attributes(it, "stablehlo.pad", &attributes)
        }),
        "dynamic_reshape" => Many(|it| shapes::with_shape(it, "stablehlo.reshape")),
        "dynamic_slice" => One(movement::dynamic_slice),
        "dynamic_update_slice" => One(movement::dynamic_update_slice),
        "einsum" | "unary_einsum" => One(contraction::einsum),
        "exp2" => Analytic(composite::exp2),
        "fft" => Many(linalg::fft),
        "fma" => Rule::Elementwise(Elementwise::Fma),
        "gather" => One(movement::gather),
        "get_dimension_size" => One(|it| {
            let [ty] = it.exactly()?.map(Term::ty);
            let size = ty.shape[it.axis("dimension", None, ty.rank())?];
            Ok(it.trace.scalar(Scalar::from_int(DType::I32, size as i128)))
        }),
        "if" => Many(control::either),
        "imag" => Analytic(|x| x.imaginary()),
        "iota" => One(|it| Ok(it.apply(Op::Iota(it.ty()?, it.number("iota_dimension", None)?)))),
        "is_finite" => Function(composite::is_finite),
        "log2" => Analytic(composite::log2),
        "logistic" => Analytic(composite::logistic),
        "map" => Many(|it| {
            let [body] = it.scalar_bodies()?;
            let dtypes = Vec::from_iter(it.args.iter().map(|arg| arg.dtype()));
            body.check_scalar(&dtypes, &[it.dtype]).or_else(invalid)?;
            if it.args.is_empty()
                || it.args.iter().any(|arg| arg.ty().shape != it.args[0].ty().shape)
            {
                return invalid("it takes arrays of one shape");
            }
            Ok(it.trace.map(&body, it.args))
        }),
        "optimization_barrier" => Many(|it| Ok(Call::barrier(it.args))),
        "pad" => One(movement::pad),
        "partition_id" => One(collectives::partition_id),
        "power" => One(|it| {
            let [x, y] = it.exactly()?;
            Ok(if x.dtype().is_integer() {
                composite::integer_power(x, y)
            } else {
                x.with(Binary::Pow, y)
            })
        }),
        "real" => Analytic(|x| x.real()),
        "real_dynamic_slice" => Many(shapes::slice),
        "reduce" => Many(reduction::reduce),
        "reduce_precision" => One(|it| {
            match (
                it.exactly()?,
                ["exponent_bits", "mantissa_bits"].map(|name| it.each::<u32>(name, 1, None)),
            ) {
                ([x], [Ok(exponent), Ok(fraction)]) if x.dtype().is_float() => {
                    Ok(composite::reduce_precision(x, exponent[0], fraction[0]))
                }
                _ => invalid("it takes floats, and a format like e8m7"),
            }
        }),
        "reduce_scatter" => Many(collectives::reduce_scatter),
        "reduce_window" => Many(reduction::reduce_window),
        "replica_id" => One(collectives::replica_id),
        "reshape" => One(|it| Ok(it.apply(Movement::Reshape(it.ty()?.shape)))),
        "reverse" => One(|it| Ok(it.apply(Movement::Reverse(it.list("dimensions")?)))),
        "rng" => One(random::stateless),
        "rng_bit_generator" => Many(random::bit_generator),
        "round_nearest_afz" => Function(composite::round_away),
        "scatter" => Many(movement::scatter),
        "select" => One(|it| {
            it.exactly().map(|[condition, a, b]| spread(condition, &a.ty().shape).select(a, b))
        }),
        "select_and_scatter" => One(reduction::select_and_scatter),
        "slice" => One(movement::slice),
        "sort" => Many(sorting::sort),
        "torch_index_select" => One(movement::index_select),
        "transpose" => One(|it| Ok(it.apply(Movement::Transpose(it.list("permutation")?)))),
        "triangular_solve" => One(linalg::triangular_solve),
        "while" => Many(control::repeat),
        _ => return elementwise(name).map(Rule::Elementwise),
    })
}

fn elementwise(name: &str) -> Option<Elementwise> {
    let unary = Unary::ALL.iter().find(|op| op.name() == name).map(|&op| Elementwise::Unary(op));
    unary.or_else(|| {
        Binary::ALL.iter().find(|op| op.name() == name).map(|&op| Elementwise::Binary(op))
    })
}

impl Rule {
    pub fn apply<'t>(self, site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
        if site.operation.attribute(shapes::SHAPE_OPERANDS).is_some() {
            return shapes::with_shape_operands(site, self);
        }
        let are_floats =
            site.args.iter().all(|arg| arg.dtype().is_float() && arg.ty() == site.args[0].ty());
        let result = match self {
            Self::Many(rule) => return rule(site),
            Self::One(rule) => rule(site)?,
            Self::Elementwise(op) => site.apply(op),
            Self::Analytic(function) if matches!(site.args, [z] if z.dtype().is_complex()) => {
                function(site.args[0])
            }
            _ if !are_floats => return invalid("it takes floats of one type"),
            Self::Function(function) | Self::Analytic(function) => {
                site.exactly().map(|[x]| function(x))?
            }
            Self::Function2(function) => site.exactly().map(|[x, y]| function(x, y))?,
        };
        Ok(vec![result])
    }
}

fn compare<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let is_total = match site.operation.attribute("compare_type").and_then(Attribute::word) {
        None | Some("NOTYPE" | "FLOAT" | "SIGNED" | "UNSIGNED") => false,
        Some("TOTALORDER") => true,
        Some(other) => return unsupported(&format!("in the order {other}")),
    };
    let [x, y] = site.exactly()?.map(|it| {
        if is_total && it.dtype().is_float() { composite::in_total_order(it) } else { it }
    });
    let direction = site.required("comparison_direction")?.word();
    let relation = Relation::ALL.iter().find(|it| Some(it.name()) == direction);
    relation.map_or_else(|| invalid("its direction is unknown"), |&it| Ok(x.is(it, y)))
}
