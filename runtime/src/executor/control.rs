//! Leaves the conditions of a large loop or branch to the device, which records it as a CUDA graph
//! with conditional nodes. The host then does not wait at each one.
//!
//! A graph that has been launched cannot be called back. So a loop's graph stops after a bounded
//! number of iterations, and the host launches it again. A `while` within another step could not
//! stop in that way, so the host steers what holds one.

use crate::backend::{Backend, Findings, QueuedStep, Recording};
use crate::{Code, Result, Severity, lock};
use minxla_compiler::plan::{Kernel, Step};
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Mutex;

/// Bounds the nodes of one graph, in which counted loops are unrolled. Beside more launches than
/// this, a wait costs nothing.
const MAX_LAUNCHES: usize = 4096;
/// About how long a loop may run before the host can give it up.
const SECONDS_PER_GRAPH: f64 = 0.1;
/// A modest GPU.
const SECONDS_PER_LAUNCH: f64 = 4e-6;
const BYTES_PER_SECOND: f64 = 1e12;
const MULTIPLY_ADDS_PER_SECOND: f64 = 5e13;
const INSTRUCTIONS_PER_SECOND: f64 = 3e8;

/// What one pass through some steps takes, at most.
#[derive(Clone, Copy, Default)]
struct Extent {
    launches: usize,
    seconds: f64,
}

impl Extent {
    /// It is `None` if there is a `while` or a call to the host among `steps`.
    fn of<'a>(steps: impl IntoIterator<Item = &'a Step>, kernels: &[Kernel]) -> Option<Self> {
        let mut total = Self::default();
        for step in steps {
            let (own, count) = match step {
                Step::Launch(launch) => (Self::of_kernel(&kernels[launch.kernel]), 1),
                Step::Repeat { count, body } => (Self::of(body, kernels)?, *count),
                Step::While { .. } | Step::Host(_) => return None,
                Step::Case { branches, .. } => (Self::of(branches.iter().flatten(), kernels)?, 1),
            };
            // Even a step with no launch takes time to unroll.
            total.launches =
                total.launches.saturating_add(own.launches.max(1).saturating_mul(count));
            total.seconds += own.seconds * count as f64;
        }
        Some(total)
    }

    fn of_kernel(kernel: &Kernel) -> Self {
        let moving = kernel.traffic_bytes() as f64 / BYTES_PER_SECOND;
        let multiplying = kernel.multiply_adds as f64 / MULTIPLY_ADDS_PER_SECOND;
        let looping = kernel.loop_instructions as f64 / INSTRUCTIONS_PER_SECOND;
        Self { launches: 1, seconds: SECONDS_PER_LAUNCH + moving + multiplying + looping }
    }
}

/// If the device can steer `step`, how many of its iterations one graph may run.
fn iterations_per_graph(step: &Step, kernels: &[Kernel]) -> Option<u32> {
    let extent = match step {
        // With no body, it only resumes a kernel that has run for long.
        Step::While { body, .. } if body.is_empty() => return None,
        Step::While { test, body, .. } => Extent::of(test.iter().chain(body), kernels)?,
        Step::Launch(_) | Step::Repeat { .. } | Step::Case { .. } | Step::Host(_) => {
            Extent::of([step], kernels)?
        }
    };
    let iterations = SECONDS_PER_GRAPH / extent.seconds.max(SECONDS_PER_LAUNCH);
    (extent.launches <= MAX_LAUNCHES).then_some((iterations as u32).max(1))
}

type Graph = Box<dyn Recording<QueuedStep>>;

/// The graph of each loop and branch of one executable, by the address of its step. It is `None`
/// where the host steers.
#[derive(Default)]
pub(crate) struct ControlGraphs(Mutex<HashMap<usize, Option<Graph>>>);

/// One loop or branch of a run.
pub(crate) struct ControlSite<'a> {
    pub step: &'a Step,
    pub kernels: &'a [Kernel],
    pub backend: &'a dyn Backend,
    pub findings: &'a Findings,
}

impl ControlGraphs {
    /// Whether the step at `site` is known to be left to the host.
    pub fn is_left_to_host(&self, site: &ControlSite) -> bool {
        match lock(&self.0).entry(site.id()) {
            Entry::Occupied(known) => known.get().is_none(),
            Entry::Vacant(unknown) => {
                let is_unfit = iterations_per_graph(site.step, site.kernels).is_none();
                if is_unfit {
                    unknown.insert(None);
                }
                is_unfit
            }
        }
    }

    fn leave_to_host(&self, site: &ControlSite) {
        lock(&self.0).insert(site.id(), None);
    }

    /// Returns whether a graph has queued `queued`, which is the step at `site`. If not, none of it
    /// is queued.
    pub fn try_replay(&self, site: &ControlSite, queued: &QueuedStep) -> Result<bool> {
        match self.record_and_replay(site, queued) {
            // A graph only saves time, so the run goes on without one unless the GPU is lost.
            Err(error) if error.code() != Code::DevicePoisoned => {
                let consequence = "reading a condition on the host, with no CUDA graph";
                let warning = error.with_consequence(consequence).with_severity(Severity::Warning);
                site.findings.add(warning);
                self.leave_to_host(site);
                Ok(false)
            }
            outcome => outcome,
        }
    }

    fn record_and_replay(&self, site: &ControlSite, queued: &QueuedStep) -> Result<bool> {
        let mut graphs = lock(&self.0);
        let graph = match graphs.entry(site.id()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let Some(iterations) = iterations_per_graph(site.step, site.kernels) else {
                    return Ok(false);
                };
                unknown.insert(site.backend.record_control(queued, iterations)?)
            }
        };
        let Some(graph) = graph else { return Ok(false) };
        graph.replay(queued)?;
        Ok(true)
    }
}

impl ControlSite<'_> {
    fn id(&self) -> usize {
        std::ptr::from_ref(self.step).addr()
    }
}
