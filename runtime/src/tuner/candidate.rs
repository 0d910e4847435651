//! The autotuner's search space: the ways to compute one problem, in the order of their trials.
//!
//! A name has colons between its parts: `builtin:wgmma:128x256`, `cublas:21`, `cudnn:28:nhwc:fused`. A
//! later configuration of the same engine ends in its ordinal, as in `cudnn:28:nhwc:2`. Names are
//! stored in exported choices, so they must not change.

use crate::backend::{Engine, Library, Prepare, Vendor};
use crate::{Diagnostic, Result};
use minxla_compiler::plan::library::Route;
use minxla_compiler::plan::{Config, Problem};
use minxla_ptx::Target;
use minxla_toolchain::CompactSort;
use std::collections::HashMap;
use std::rc::Rc;

/// How many of a library's suggestions for each route are tried, once one engine has worked.
const MAX_RANK: usize = 10;

/// A library that is loaded, and whose it is.
#[derive(Clone, Copy)]
pub(super) struct VendorLibrary<'a> {
    pub vendor: Vendor,
    pub library: &'a dyn Library,
}

/// Which configs of the built-in kernel are candidates.
#[derive(Clone, Copy, Debug)]
pub enum ConfigSet {
    /// The few that the cost model ranks best.
    Likeliest,
    /// All that fit the problem, which shows how good that ranking is.
    All,
}

/// One way to compute a problem.
pub(super) struct Candidate {
    pub name: String,
    /// `None` for a built-in kernel.
    pub vendor: Option<Vendor>,
    /// Why it must not even be tried.
    pub objection: Option<&'static str>,
    /// Its position, from 1, among the suggestions for its route that have no objection. A built-in
    /// kernel has 0.
    pub rank: usize,
    /// Whether it rounds by design, as FFT and Winograd convolutions do, and a reduction whose terms
    /// are not exact and are summed in another order.
    pub is_inexact: bool,
    pub implementation: Implementation,
}

/// What does a candidate's work.
pub(super) enum Implementation {
    /// The built-in kernel that the plan already has.
    Planned { workspace_bytes: usize },
    /// The built-in kernel with another config.
    Builtin { config: Config, workspace_bytes: usize },
    /// The reference kernel, with one thread for each result.
    Reference { workspace_bytes: usize },
    /// A library's engine, with the kernels that its route needs before and after.
    Library { route: Rc<Route>, prepare: Prepare },
}

/// Lists the planned kernel, then the library's first suggestion for each route, its second for
/// each and so on, and last the other built-in configs. So the likeliest winners fall within any budget.
///
/// The library is asked only about routes for which `is_wanted` holds.
pub(super) fn enumerate(
    problem: &Problem,
    library: Option<VendorLibrary>,
    configs: ConfigSet,
    denied: &[String],
    is_wanted: impl Fn(&Route) -> bool,
) -> Result<Vec<Candidate>> {
    let mut engines = Vec::new();
    if let Some(library) = library {
        for route in problem.routes()?.into_iter().filter(is_wanted) {
            engines.extend(library.candidates(Rc::new(route), problem.target(), denied));
        }
    }
    // The sort is stable, so routes keep their order within each rank.
    engines.order_by_key(|engine| (engine.objection.is_some(), engine.is_fallback(), engine.rank));

    let mut candidates = builtin_candidates(problem, configs, denied);
    debug_assert!(candidates.first().is_some_and(Candidate::is_planned));
    candidates.splice(1..1, engines);
    Ok(candidates)
}

/// One candidate for each of `configs`, starting with the planned one.
fn builtin_candidates(problem: &Problem, configs: ConfigSet, denied: &[String]) -> Vec<Candidate> {
    let configs = match configs {
        ConfigSet::Likeliest => problem.configs(),
        ConfigSet::All => problem.all_configs(),
    };
    let builtin = |config| Candidate::builtin(problem, config, denied);
    let mut candidates = Vec::from_iter(configs.into_iter().map(builtin));
    if let Implementation::Builtin { workspace_bytes, .. } = candidates[0].implementation {
        candidates[0].implementation = Implementation::Planned { workspace_bytes };
    }
    candidates
}

impl VendorLibrary<'_> {
    /// The library's suggestions for `route`, best first.
    fn candidates(self, route: Rc<Route>, target: Target, denied: &[String]) -> Vec<Candidate> {
        let candidate = |number, ordinal, prepare| {
            let name = engine_name(self.vendor, number, &route.traits, ordinal);
            let implementation = Implementation::Library { route: route.clone(), prepare };
            Candidate::new(name, Some(self.vendor), implementation, denied)
        };
        let offers = match self.library.offers(&route.call) {
            Ok(offers) => offers,
            // The refusal becomes a candidate that fails, and so is reported like any engine's.
            Err(error) => return vec![candidate(None, 1, Box::new(move || Err(error.clone())))],
        };

        let mut candidates = Vec::new();
        let mut configurations: HashMap<i64, usize> = HashMap::new();
        let mut rank = 0;
        for offer in offers {
            let ordinal = configurations.entry(offer.number).or_default();
            *ordinal += 1;
            let mut candidate = candidate(Some(offer.number), *ordinal, offer.prepare);
            let known_fault = self.known_fault(offer.number, target);
            candidate.objection = candidate.objection.or(offer.objection).or(known_fault);
            if candidate.objection.is_none() {
                rank += 1;
            }
            candidate.rank = rank;
            candidate.is_inexact = offer.is_inexact;
            candidates.push(candidate);
        }
        candidates
    }

    /// XLA's tracker records wrong results from cuDNN 9's engine 14 below sm_80.
    fn known_fault(self, engine: i64, target: Target) -> Option<&'static str> {
        let is_cudnn_9 = self.vendor == Vendor::Cudnn && self.library.version().0 == 9;
        let is_faulty = is_cudnn_9 && engine == 14 && target < Target::AMPERE;
        is_faulty.then_some("it is known to be wrong on this GPU")
    }
}

/// The name of the `ordinal`th configuration, from 1, of an engine on a route with `traits`.
fn engine_name(vendor: Vendor, number: Option<i64>, traits: &[&str], ordinal: usize) -> String {
    let mut parts = vec![vendor.name().to_owned()];
    if let Some(number) = number {
        parts.push(number.to_string());
    }
    parts.extend(traits.iter().map(ToString::to_string));
    if ordinal > 1 {
        parts.push(ordinal.to_string());
    }
    parts.join(":")
}

/// Whether an entry of `denied` is `name`, or is some of its leading parts.
pub(super) fn is_denied(name: &str, denied: &[String]) -> bool {
    let mut remainders = denied.iter().filter_map(|entry| name.strip_prefix(entry));
    remainders.any(|rest| rest.is_empty() || rest.starts_with(':'))
}

impl Candidate {
    fn new(
        name: String,
        vendor: Option<Vendor>,
        implementation: Implementation,
        denied: &[String],
    ) -> Self {
        let objection = is_denied(&name, denied).then_some("it is in MINXLA_TUNE_DENY");
        Self { name, vendor, objection, rank: 0, is_inexact: false, implementation }
    }

    fn builtin(problem: &Problem, config: Config, denied: &[String]) -> Self {
        let name = format!("builtin:{config}");
        let workspace_bytes = problem.workspace_bytes(&config);
        let implementation = Implementation::Builtin { config, workspace_bytes };
        Self { is_inexact: problem.reduces(), ..Self::new(name, None, implementation, denied) }
    }

    /// The reference kernel. It wins only if all others are wrong, so it cannot be denied.
    pub fn reference(problem: &Problem) -> Self {
        let workspace_bytes = problem.reference_workspace_bytes();
        Self::new("builtin:plain".into(), None, Implementation::Reference { workspace_bytes }, &[])
    }

    /// Whether it is tried only if all the library's better suggestions fail.
    pub fn is_ranked_low(&self) -> bool {
        self.rank > MAX_RANK
    }

    /// Whether its route is only for when no engine fuses the epilogue.
    pub fn is_fallback(&self) -> bool {
        matches!(&self.implementation, Implementation::Library { route, .. } if route.is_fallback)
    }

    pub fn is_planned(&self) -> bool {
        matches!(self.implementation, Implementation::Planned { .. })
    }

    /// Whether `error` is its library's refusal or failure, and no trouble of the device's.
    pub fn is_library_failure(&self, error: &Diagnostic) -> bool {
        self.vendor.is_some_and(|vendor| error.code() == vendor.failure_code())
    }

    /// Builds its engine, if it has one. The library may have to compile a kernel for that.
    pub fn prepare(&self) -> Result<Option<Box<dyn Engine>>> {
        match &self.implementation {
            Implementation::Library { prepare, .. } => prepare().map(Some),
            _ => Ok(None),
        }
    }

    /// The sizes of its [temporaries](crate::executor::routine::Routine::temporaries), given the
    /// `engine` that [`prepare`](Self::prepare) made.
    pub fn temporaries(&self, engine: Option<&dyn Engine>) -> Vec<usize> {
        match self.implementation {
            Implementation::Planned { workspace_bytes }
            | Implementation::Builtin { workspace_bytes, .. }
            | Implementation::Reference { workspace_bytes } => {
                if workspace_bytes == 0 {
                    Vec::new()
                } else {
                    vec![workspace_bytes]
                }
            }
            Implementation::Library { ref route, .. } => {
                let scratch = route.scratch.iter().map(|ty| ty.bytes());
                scratch.chain(engine.map(Engine::workspace_bytes)).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_engine_the_route_and_a_later_ordinal() {
        let fused = ["nhwc", "fused"];
        assert_eq!(engine_name(Vendor::Cudnn, Some(28), &fused, 1), "cudnn:28:nhwc:fused");
        assert_eq!(engine_name(Vendor::Cudnn, Some(28), &["nchw"], 3), "cudnn:28:nchw:3");
        assert_eq!(engine_name(Vendor::Cublas, Some(21), &[], 1), "cublas:21");
        assert_eq!(engine_name(Vendor::Cudnn, None, &["nhwc"], 1), "cudnn:nhwc");
    }

    #[test]
    fn the_denylist_matches_whole_parts() {
        let denied = ["cudnn:2", "cublas"].map(String::from);
        for name in ["cudnn:2", "cudnn:2:nhwc", "cublas:21"] {
            assert!(is_denied(name, &denied), "{name}");
        }
        for name in ["cudnn", "cudnn:28:nhwc", "builtin:32x32"] {
            assert!(!is_denied(name, &denied), "{name}");
        }
    }
}
