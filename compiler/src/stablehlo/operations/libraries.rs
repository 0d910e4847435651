//! What XLA's compiler adds to a program: calls to cuDNN and cuBLAS, and bitcasts between layouts.
//!
//! A call's options are attributes of its own. Its last result may be a workspace.

use super::site::{Lowered, Site, invalid, unsupported};
use super::{Rule, contraction, linalg, sorting};
use crate::composite::{self, ConvEpilogue};
use crate::ops::{Binary, Unary};
use crate::{DType, Term, Trace, Type, autodiff};

/// The rule for a custom call to `target`.
pub(super) fn rule(target: &str) -> Option<Rule> {
    Some(Rule::Many(match target {
        "__cudnn$convForward" | "__cudnn$convBiasActivationForward" => forward,
        "__cudnn$convBackwardInput" => |site| backward(site, INPUT),
        "__cudnn$convBackwardFilter" => |site| backward(site, FILTER),
        "__cublas$gemm" | "__cublas$lt$matmul" => matmul,
        "__cublas$triangularSolve" => {
            |site| site.with_spare_results(vec![linalg::triangular_solve(site)?])
        }
        "__cub$DeviceRadixSort" | "xla.gpu.ext.cub_sort_keys" | "xla.gpu.ext.cub_sort_pairs" => {
            sorting::radix_sort
        }
        "TopK" | "__gpu$TopK" => |site| site.with_spare_results(sorting::top_k(site)?),
        "AllocateBuffer" => |site| site.with_spare_results(Vec::new()),
        _ => return None,
    }))
}

/// The positions of a convolution's operands.
const INPUT: usize = 0;
const FILTER: usize = 1;

fn forward<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let Some((operands, rest)) = site.args.split_at_checked(2) else {
        return invalid("it needs an input and a filter");
    };
    let dtype = site.dtype.accumulator();
    let scale = site.float("conv_result_scale", Some(1.0))?;
    if site.operation.meaning() == "@__cudnn$convForward" {
        let sums = contraction::convolution(site)?;
        return site.with_spare_results(vec![scaled(site, sums)?]);
    }
    let Some(&bias) = rest.first() else { return invalid("it needs a bias") };
    if !site.dtype.is_float() {
        return unsupported("of integers");
    }
    let sums = contraction::convolution(&Site { args: operands, dtype, ..*site })?;
    site.check()?;
    let epilogue = ConvEpilogue {
        scale,
        side_scale: site.float("side_input_scale", Some(0.0))?,
        activation: site.operation.symbol("activation_mode"),
        leak: site.float("leakyrelu_alpha", Some(0.0))?,
        feature_axis: contraction::feature_axis(site)?,
    };
    let result = epilogue.apply(sums, bias, rest.get(1).copied()).or_else(invalid)?;
    site.with_spare_results(vec![result.convert(site.dtype)])
}

/// The gradient of one operand of the convolution that its attributes describe.
fn backward<'t>(site: &Site<'_, 't>, wanted: usize) -> Lowered<Vec<Term<'t>>> {
    let [first, second] = site.exactly()?;
    let (other, cotangent) = if wanted == INPUT { (second, first) } else { (first, second) };
    let mut types = [other.ty(), other.ty()];
    types[wanted] = site.ty()?;

    let mut refusal = None;
    let convolution = Trace::build(&types, |trace, args| {
        let result = contraction::convolution(&Site { trace, args, captured: &[], ..*site });
        Vec::from_iter(result.map_err(|it| refusal = Some(it)))
    });
    let convolution = refusal.map_or(Ok(convolution), Err)?;
    let gradient =
        convolution.and_then(|it| autodiff::transpose_bilinear(&it, wanted, other, cotangent));
    let gradient = gradient.or_else(|error| invalid(error.message()))?;
    site.with_spare_results(vec![scaled(site, gradient)?])
}

/// The `sums` of a convolution that has no epilogue, times cuDNN's alpha.
fn scaled<'t>(site: &Site<'_, 't>, sums: Term<'t>) -> Lowered<Term<'t>> {
    let scale = site.float("conv_result_scale", Some(1.0))?;
    Ok(if scale == 1.0 { sums } else { sums * scale })
}

/// `activation(alpha × a b + beta × c + bias)`, and with `_AUX` also what the activation is applied to.
fn matmul<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let Some((operands, rest)) = site.args.split_at_checked(2) else {
        return invalid("it needs two matrices");
    };
    let mut rest = rest.iter();
    let dtype = site.dtype.accumulator();
    let mut next = || {
        rest.next().map_or_else(|| invalid("it has too few operands"), |it| Ok(it.convert(dtype)))
    };
    let product = contraction::dot(&Site { args: operands, dtype, ..*site })?;
    site.check()?;
    let mut sum = product * site.float("alpha_real", Some(1.0))?;
    if dtype.is_complex() {
        let imaginary = product.real().like(site.float("alpha_imag", Some(0.0))?);
        sum = sum + product * imaginary.like(0.0).plus_i(imaginary);
    }
    let beta = site.float("beta", Some(0.0))?;
    if beta != 0.0 {
        sum = sum + next()? * beta;
    }

    let mut result = sum;
    let mut has_auxiliary = false;
    for step in site.operation.symbol("epilogue").split('_') {
        match step {
            "" | "DEFAULT" => {}
            "BIAS" => {
                // It lies along the axes that are innermost in memory.
                let bias = next()?;
                let mut axes = site.list::<usize>("result_layout")?;
                axes.truncate(bias.ty().rank());
                axes.sort_unstable();
                sum = sum + bias.broadcast(&sum.ty().shape, &axes);
                result = sum;
            }
            "RELU" => result = sum.with(Binary::Max, sum.like(0.0)),
            "GELU" => {
                let cubic =
                    (sum + sum * sum * sum * 0.044715) * (2.0 / std::f64::consts::PI).sqrt();
                result = sum * (cubic.apply(Unary::Tanh) + 1.0) * 0.5;
            }
            "SILU" => result = sum * composite::logistic(sum),
            "AUX" => has_auxiliary = true,
            other => return unsupported(&format!("with the epilogue {other}")),
        }
    }
    let results = [Some(result), has_auxiliary.then_some(sum)].into_iter().flatten();
    site.with_spare_results(results.map(|it| it.convert(site.dtype)).collect())
}

/// The axes of an array of `rank` as they lie in memory, outermost first.
fn memory_order(site: &Site, layout: &str, rank: usize) -> Lowered<Vec<usize>> {
    let mut order = site.each::<usize>(layout, rank, None)?;
    order.reverse();
    if (0..rank).all(|axis| order.contains(&axis)) {
        Ok(order)
    } else {
        invalid(format!("`{layout}` does not name each axis"))
    }
}

/// The same bytes as another type in another layout.
pub(super) fn bitcast<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let ([x], ty) = (site.exactly()?, site.ty()?);
    let from = memory_order(site, "source_layout", x.ty().rank())?;
    let to = memory_order(site, "result_layout", ty.rank())?;
    // XLA keeps a bool in a byte.
    let in_memory = |dtype| if dtype == DType::Bool { DType::U8 } else { dtype };
    let (source, target) = (in_memory(x.dtype()), in_memory(ty.dtype));
    // The body of a sort or a reduction can have no reshape.
    if from.is_empty() && to.is_empty() {
        return Ok(composite::reinterpret(x.convert(source), target).convert(ty.dtype));
    }
    let mut stored = x.transpose(&from);
    if ty.dtype != x.dtype() {
        let parts = (target.bits() / source.bits()) as usize;
        let grouped = if parts > 1 { vec![ty.len(), parts] } else { vec![x.ty().len()] };
        Type::new(source, &grouped[..]).check().or_else(invalid)?;
        stored = stored.convert(source).reshape(&grouped);
        site.check()?;
        stored = composite::reinterpret(stored, target).convert(ty.dtype);
    }
    Ok(stored.reshape(&ty.sizes(&to)).untranspose(&to))
}
