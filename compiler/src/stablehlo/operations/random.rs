//! Random numbers.

use super::site::{Lowered, Site, invalid, spread};
use crate::composite::{self, Generator, random_bits};
use crate::ops::{Binary, Call, HostCall, HostFunction, Movement, Relation};
use crate::{DType, Term, Type};

pub(super) fn bit_generator<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let generator = match site.operation.symbol("rng_algorithm") {
        "THREE_FRY" => Generator::Threefry,
        "PHILOX" | "DEFAULT" => Generator::Philox,
        other => return invalid(format!("there is no algorithm `{other}`")),
    };
    let ([state], [_, ty]) = (site.exactly()?, &site.result_types()?[..]) else {
        return invalid("it has two results");
    };
    // IREE also takes the same bits in other integers.
    let own = state.ty();
    let (words, parts) = (own.bytes() / 8, 8 / own.dtype.bytes().min(8));
    if !own.dtype.is_integer()
        || own.dtype.is_narrow()
        || own.shape != [words * parts]
        || !matches!(words, 2 | 3)
    {
        return invalid("its state is not two or three ui64");
    }
    // In four words, IREE has the high half of the counter first.
    let in_order = |state: Term<'t>| {
        if own.shape != [4] {
            return state;
        }
        let counter = state.narrow(0, 2, 2).apply(Movement::Reverse(vec![0]));
        site.trace.apply(Movement::Concatenate(0), &[state.narrow(0, 0, 2), counter])
    };
    let grouped = if parts == 1 { state } else { in_order(state).reshape(&[words, parts]) };
    let [next, bits] = random_bits(generator, composite::reinterpret(grouped, DType::U64), ty);
    Ok(vec![in_order(composite::reinterpret(next, own.dtype).reshape(&own.shape)), bits])
}

/// The threefry that JAX exports for a GPU: two words of keys, and two of counters.
pub(super) fn threefry<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    let [key_0, key_1, high, low] = site.exactly()?;
    Ok(composite::cipher_with_keys([key_0, key_1], [high, low]).to_vec())
}

/// StableHLO gives this no state, so the host has a new one each time.
pub(super) fn stateless<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let (a, b, shape) = match (site.args, site.shape) {
        (&[a, b] | &[a, b, _], Some(shape)) => (a, b, shape.to_vec()),
        (&[a, b, shape], None) => (a, b, super::shapes::lengths(shape)?),
        _ => return invalid("it takes two numbers and a shape"),
    };
    let [a, b] = [a, b].map(|bound| spread(bound, &shape));
    let results = vec![Type::new(DType::U64, [3])];
    let seed = Call::Host(HostCall { function: HostFunction::Seed, results, has_effect: false });
    let state = site.trace.apply_all(seed.into(), &[])[0];
    site.check()?;
    let [_, bits] = random_bits(Generator::Philox, state, &Type::new(DType::U64, shape));

    let dtype = site.dtype;
    let wide = dtype.accumulator();
    // In [0, 1), with as many digits as the type that it is used in can hold.
    let is_uniform = site.operation.symbol("rng_distribution") == "UNIFORM";
    let digits = f64::from(if is_uniform { dtype } else { wide }.fraction_bits());
    let unit = || (bits >> (64.0 - digits)).convert(wide) * 0.5f64.powf(digits);
    let [low, high] = [a, b].map(|bound| bound.convert(wide));
    match site.operation.symbol("rng_distribution") {
        "UNIFORM" if dtype.is_float() => {
            // Rounding could reach the upper bound.
            let uniform = (low + unit() * (high - low)).convert(dtype);
            Ok(uniform.is(Relation::Lt, b).select(uniform, a))
        }
        "UNIFORM" if !dtype.is_complex() => {
            let [low, high] = [a, b].map(|bound| bound.convert(DType::U64));
            Ok((low + bits.with(Binary::Rem, high - low)).convert(dtype))
        }
        "NORMAL" if dtype.is_float() => {
            let centred = unit() * 2.0 + (0.5f64.powf(digits) - 1.0);
            let (mean, deviation) = (low, high);
            Ok((mean + deviation * composite::erf_inv(centred) * std::f64::consts::SQRT_2)
                .convert(dtype))
        }
        other => invalid(format!("there is no distribution `{other}` of {dtype}")),
    }
}
