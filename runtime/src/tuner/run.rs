//! One run of the autotuner: a trial for each candidate of a problem, and the choice of a winner.
//!
//! A candidate counts only if it gives the reference kernel's results. Its time includes the kernels
//! that it needs around it, for layout and for an epilogue that it cannot fuse.

use super::ban::CrashWatch;
use super::candidate::Candidate;
use super::choices::TuningKey;
use super::compare::Mismatch;
use super::harness::{TrialHarness, Verification};
use super::{CandidateResult, Loss, Tuner, TuningTask};
use crate::backend::Vendor;
use crate::executor::routine::Routine;
use crate::{Code, Diagnostic, Result, Severity, Tuning};
use minxla_toolchain::CompactSort;
use minxla_toolchain::cache::Key;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A candidate that needs more temporary memory than this is not worth what it would save.
const MAX_WORKSPACE_BYTES: usize = 4 << 30;
const MAX_FINALISTS: usize = 3;
const MAX_FINALIST_SLOWDOWN: f64 = 1.25;

pub(super) struct TuningOutcome {
    /// One for each candidate, in the order of their trials.
    pub results: Vec<CandidateResult>,
    pub winner: Routine,
}

impl TuningOutcome {
    /// The names of the few candidates that came near the best time.
    pub fn finalists(&self) -> Vec<String> {
        let mut timed =
            Vec::from_iter(self.results.iter().filter_map(|it| Some((it.time?, &it.name))));
        timed.order_by(Ord::cmp);
        let limit = timed.first().map(|(best, _)| best.mul_f64(MAX_FINALIST_SLOWDOWN));
        let near = timed.into_iter().take(MAX_FINALISTS).filter(|&(time, _)| Some(time) <= limit);
        near.map(|(_, name)| name.clone()).collect()
    }

    /// Whether any candidate had this `loss`.
    pub fn has_loss(&self, loss: &Loss) -> bool {
        self.results.iter().any(|result| result.loss.as_ref() == Some(loss))
    }
}

pub(super) struct TuningRun<'a> {
    tuner: &'a Tuner,
    task: TuningTask<'a>,
    harness: TrialHarness<'a>,
    /// The names of those that did best on a problem of a similar shape, if that is to be used.
    finalists: Option<&'a [String]>,
    /// False in deterministic mode, where timing must not sway the choice.
    is_timed: bool,
    results: Vec<CandidateResult>,
    leader: Option<Leader>,
    /// Whether one of the library's engines has passed its trial.
    has_engine_passed: bool,
    /// Whether one on a route that is no fallback has.
    has_fused_engine_passed: bool,
    /// How many of the library's engines failed with each message.
    engine_failures: BTreeMap<String, usize>,
}

/// The best candidate so far.
struct Leader {
    routine: Routine,
    time: Option<Duration>,
}

impl<'a> TuningRun<'a> {
    pub fn new(
        tuner: &'a Tuner,
        task: TuningTask<'a>,
        finalists: Option<&'a [String]>,
    ) -> Result<Self> {
        let kernel = task.loader.planned;
        let step = task.problem.sample_step();
        let harness =
            TrialHarness::new(&tuner.instruments, task.device, kernel, task.problem, step)?;
        Ok(Self {
            tuner,
            task,
            harness,
            finalists,
            is_timed: tuner.settings.tuning == Tuning::On,
            results: Vec::new(),
            leader: None,
            has_engine_passed: false,
            has_fused_engine_passed: false,
            engine_failures: BTreeMap::new(),
        })
    }

    pub fn try_all(mut self, candidates: &[Candidate]) -> Result<TuningOutcome> {
        // Deterministic mode tries few candidates, so it assembles their kernels as it goes.
        if self.is_timed {
            let is_likely = |it: &&Candidate| {
                it.objection.is_none() && !it.is_fallback() && self.is_finalist(it)
            };
            let eligible = Vec::from_iter(candidates.iter().filter(is_likely)).into_iter();
            // A kernel that cannot be loaded fails again at its own trial, and is judged there.
            let _ = self.task.loader.preload(eligible);
        }

        let start = Instant::now();
        for candidate in candidates {
            let mut result = CandidateResult::untried(candidate);
            // Self-checks are made once for a machine, and would starve the first problem's trials.
            let elapsed = start.elapsed().saturating_sub(self.task.loader.self_check_time);
            result.loss = self.reason_to_skip(candidate, elapsed);
            if result.loss.is_none() {
                log::debug!("trying {} for the {}", candidate.name, self.task.problem);
                result.loss = self.guarded_trial(candidate, &mut result)?;
            }
            if candidate.vendor.is_some() && result.loss.is_none() {
                self.has_engine_passed = true;
                self.has_fused_engine_passed |= !candidate.is_fallback();
            }
            self.results.push(result);
        }

        if let Some(library) = self.task.library
            && !self.has_engine_passed
            && !self.engine_failures.is_empty()
        {
            self.warn_of_engine_failures(library.vendor);
        }
        self.finish()
    }

    fn is_finalist(&self, candidate: &Candidate) -> bool {
        candidate.is_planned() || self.finalists.is_none_or(|names| names.contains(&candidate.name))
    }

    /// Why `candidate` gets no trial, when those before it have taken `elapsed`.
    fn reason_to_skip(&self, candidate: &Candidate, elapsed: Duration) -> Option<Loss> {
        if let Some(objection) = candidate.objection {
            return Some(Loss::Excluded(objection));
        }
        if self.leader.is_some() && !self.is_finalist(candidate) {
            return Some(Loss::SlowerOnSimilar);
        }
        // Whatever the budget, trials go on until something is right, and until an engine is.
        let awaits_an_engine = candidate.vendor.is_some() && !self.has_engine_passed;
        if self.leader.is_none() || awaits_an_engine {
            return None;
        }
        if !self.is_timed {
            return Some(Loss::NotNeeded);
        }
        let budget = self.tuner.settings.tuning_budget;
        if candidate.is_fallback() && self.has_fused_engine_passed && budget != Duration::MAX {
            return Some(Loss::Unfused);
        }
        if candidate.is_ranked_low() && budget != Duration::MAX {
            return Some(Loss::RankedLow);
        }
        // Routes may differ greatly in speed, so the first engine of each is always tried.
        let is_first_of_route = candidate.rank == 1;
        (elapsed > budget && !is_first_of_route).then_some(Loss::OutOfTime)
    }

    /// A [`trial`](Self::trial), unless the candidate is banned for this problem. It becomes so if
    /// the process or the GPU does not survive the trial.
    fn guarded_trial(
        &mut self,
        candidate: &Candidate,
        result: &mut CandidateResult,
    ) -> Result<Option<Loss>> {
        // The planned kernel stands in for all others, so banning it would gain nothing.
        let mut watch = None;
        if !candidate.is_planned() {
            let key = self.ban_key(candidate);
            if self.tuner.cache.get(key).is_some() {
                self.warn_of_ban(candidate);
                return Ok(Some(Loss::Banned));
            }
            watch = self.tuner.cache.prepare(key).map(CrashWatch::start);
        }

        match self.trial(candidate, result) {
            Ok(loss) => Ok(loss),
            Err(error) if error.code() == Code::DevicePoisoned => {
                let remedy = if watch.is_some_and(CrashWatch::ban) {
                    "the next process will skip it"
                } else {
                    "MINXLA_TUNE_DENY can skip it"
                };
                let culprit = format!("{} was being tried, and {remedy}", candidate.name);
                Err(error.with_culprit(culprit).with_fix("run the program again"))
            }
            // The whole program is about to be planned again, with other candidates.
            Err(error) if self.tuner.backend.info().newest < self.task.problem.gpu().newest => {
                Err(error)
            }
            Err(error) => self.loss_by_error(candidate, error).map(Some),
        }
    }

    /// A ban holds for one configuration on one problem, GPU model and library version, in any mode.
    /// The kernels in and around a candidate are ours, so it also ends with this release.
    fn ban_key(&self, candidate: &Candidate) -> Key {
        let TuningKey { problem, gpu, library, mode: _ } = &self.task.key;
        let parts: [&str; 5] = [&candidate.name, problem, gpu, library, env!("CARGO_PKG_VERSION")];
        Key::new("ban", &parts.map(str::as_bytes))
    }

    /// Loads, checks and times `candidate`, and fills in what that shows of its `result`. Returns
    /// its loss, unless it is right.
    fn trial(
        &mut self,
        candidate: &Candidate,
        result: &mut CandidateResult,
    ) -> Result<Option<Loss>> {
        let routine = self.task.loader.load(candidate)?;
        let workspace_bytes = routine.temporaries.iter().copied().fold(0, usize::saturating_add);
        result.workspace_bytes = Some(workspace_bytes);
        if workspace_bytes > MAX_WORKSPACE_BYTES {
            return Ok(Some(Loss::TooLarge));
        }

        // A library may report a kernel's fault as its own failure. Only the driver can tell.
        self.check_and_time(candidate, routine, result)
            .or_else(|error| self.harness.synchronize().and(Err(error)))
    }

    fn check_and_time(
        &mut self,
        candidate: &Candidate,
        routine: Routine,
        result: &mut CandidateResult,
    ) -> Result<Option<Loss>> {
        let buffers = self.harness.allocate(&routine)?;
        let Verification { mismatch, discredits_earlier } =
            self.harness.verify(&routine, &buffers, candidate.is_inexact)?;
        if discredits_earlier {
            self.disqualify_earlier();
        }
        match mismatch {
            Some(Mismatch::Wrong(why)) => {
                self.warn_of_wrong_result(result, &why);
                return Ok(Some(Loss::Mismatch(why)));
            }
            Some(Mismatch::Imprecise(why)) => return Ok(Some(Loss::Mismatch(why))),
            None => {}
        }

        if self.is_timed {
            result.time = Some(self.harness.time(&routine, &buffers)?);
        }
        // With no times the latest leads, which is how an engine comes before the planned kernel.
        let takes_the_lead = match (&self.leader, result.time) {
            (Some(Leader { time: Some(best), .. }), Some(time)) => time < *best,
            _ => true,
        };
        if takes_the_lead {
            self.leader = Some(Leader { routine, time: result.time });
        }
        Ok(None)
    }

    /// The loss of a candidate whose trial gave `error`, unless that error ends all autotuning.
    fn loss_by_error(&mut self, candidate: &Candidate, error: Diagnostic) -> Result<Loss> {
        let message = error.message().to_owned();
        match error.code() {
            Code::OutOfMemory => return Ok(Loss::OutOfMemory),
            Code::JitTimeout | Code::ForkedProcess => return Err(error),
            // A note means that the engine only declined this problem.
            _ if candidate.is_library_failure(&error) => {
                if error.severity() != Severity::Note {
                    *self.engine_failures.entry(message.clone()).or_default() += 1;
                }
            }
            _ => {
                let consequence = format!("{} is not used", candidate.name);
                self.tuner.findings.add(error.with_consequence(consequence));
            }
        }
        Ok(Loss::Failed(message))
    }

    /// Takes back every pass so far, because the result that they all matched is wrong.
    fn disqualify_earlier(&mut self) {
        let why = "it disagrees with the reference kernel";
        self.leader = None;
        for index in 0..self.results.len() {
            if self.results[index].loss.is_none() {
                self.results[index].loss = Some(Loss::Mismatch(why.into()));
                self.warn_of_wrong_result(&self.results[index], why);
            }
        }
    }

    fn finish(mut self) -> Result<TuningOutcome> {
        let winner = match self.leader.take() {
            Some(leader) => leader.routine,
            None => self.fall_back_to_reference()?,
        };
        let loss = if self.is_timed { Loss::Slower } else { Loss::NotPreferred };
        for result in &mut self.results {
            if result.loss.is_none() && result.name != winner.name {
                result.loss = Some(loss.clone());
            }
        }
        debug_assert_eq!(self.results.iter().filter(|result| result.loss.is_none()).count(), 1);
        Ok(TuningOutcome { results: self.results, winner })
    }

    /// The winner when no candidate is right.
    fn fall_back_to_reference(&mut self) -> Result<Routine> {
        // The reference kernel is far too slow to choose just because memory was short.
        if self.results.iter().any(|result| result.loss == Some(Loss::OutOfMemory)) {
            let message = "there is no room to try any candidate";
            return Err(Diagnostic::new(Code::OutOfMemory, message));
        }
        let reference = Candidate::reference(self.task.problem);
        let mut result = CandidateResult::untried(&reference);
        result.workspace_bytes = Some(reference.temporaries(None).iter().sum());
        self.results.push(result);
        self.task.loader.load(&reference)
    }

    fn warn_of_ban(&self, candidate: &Candidate) {
        let name = &candidate.name;
        let message = format!("{name} is skipped, since a process did not survive trying it");
        let fix = format!(
            "`minxla cache clear` lets it be tried again; `export MINXLA_TUNE_DENY={name}` does without it"
        );
        let warning = Diagnostic::new(Code::TrialFatal, message).with_evidence(
            "meanwhile no choice is stored or exported, so each process tunes this again",
        );
        self.warn(warning.with_fix(fix));
    }

    fn warn_of_wrong_result(&self, result: &CandidateResult, why: &str) {
        let code = result.vendor.map_or(Code::WrongResult, Vendor::wrong_result_code);
        let message = format!("{} is not used: {why}", result.name);
        let fix = "none is needed for right results; `minxla tune` shows every candidate";
        self.warn(Diagnostic::new(code, message).with_fix(fix));
    }

    fn warn_of_engine_failures(&self, vendor: Vendor) {
        let name = vendor.name();
        let message = format!("no {name} engine works here, so the built-in kernel is used");
        let mut warning = Diagnostic::new(vendor.failure_code(), message);
        for (why, &count) in &self.engine_failures {
            let engines = if count == 1 { "engine" } else { "engines" };
            warning = warning.with_evidence(format!("{count} {engines}: {why}"));
        }
        self.warn(warning.with_fix(format!(
            "none is needed for right results; try another version, or `export MINXLA_TUNE_DENY={name}`"
        )));
    }

    fn warn(&self, warning: Diagnostic) {
        self.tuner.findings.add(warning.with_culprit(format!("for the {}", self.task.problem)));
    }
}
