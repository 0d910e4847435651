//! Calls to the host, which are custom calls of our own.

use super::site::{Lowered, Site, invalid};
use crate::Term;
use crate::ops::{Call, HostCall, HostFunction};

pub(in crate::stablehlo) const CALLBACK: &str = "@minxla.callback";
pub(in crate::stablehlo) const RANK: &str = "@minxla.rank";
pub(in crate::stablehlo) const SEED: &str = "@minxla.seed";
/// The attribute that says that the last operand and result are tokens.
pub(in crate::stablehlo) const HAS_TOKEN: &str = "minxla.has_token";

pub(super) fn callback<'t>(site: &Site<'_, 't>) -> Lowered<Vec<Term<'t>>> {
    match site.operation.symbol("backend_config").parse() {
        Ok(number) => call(site, HostFunction::Callback(number)),
        Err(_) => invalid("its `backend_config` is no number"),
    }
}

pub(super) fn call<'t>(site: &Site<'_, 't>, function: HostFunction) -> Lowered<Vec<Term<'t>>> {
    let has_effect = site.is_set(HAS_TOKEN);
    let mut results = site.result_types()?;
    results.truncate(results.len().saturating_sub(has_effect.into()));
    Ok(site
        .trace
        .apply_all(Call::Host(HostCall { function, results, has_effect }).into(), site.args))
}
