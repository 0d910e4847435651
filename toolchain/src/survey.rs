//! Every copy of one piece on a machine: which is chosen, and why each other one lost.

use crate::text::word;
use crate::{Candidate, Code, CompactSort, Diagnostic, Result, Severity};

/// One respect in which a usable copy can be better than another, and what to say of a copy that
/// has the lower score.
pub(crate) type Merit = (u64, &'static str);

/// The merit of lying in an installation that the user asked for.
pub(crate) fn preferred(location: &Candidate) -> Merit {
    (location.is_preferred().into(), "not under MINXLA_CUDA_ROOT")
}

/// The merit of being the copy that the loader would hand out anyway.
pub(crate) fn loaded(location: &Candidate) -> Merit {
    (location.is_loaded().into(), "this process has loaded another")
}

/// What became of one copy.
#[derive(Clone, Copy, Debug)]
pub enum Verdict<'a> {
    /// It is the best.
    Chosen,
    /// It would do, and another is better for this reason.
    Outranked(&'static str),
    /// It cannot be used.
    Unusable(&'a Diagnostic),
}

/// The copies of one piece, in the order in which they were found.
#[derive(Clone, Debug)]
pub struct Survey<T> {
    /// The setting by which the user can choose.
    setting: &'static str,
    entries: Vec<Entry<T>>,
    /// What to say if no copy is worth a mention.
    missing: Diagnostic,
}

#[derive(Clone, Debug)]
struct Entry<T> {
    location: Candidate,
    outcome: Result<T>,
    /// The most important first.
    merits: Vec<Merit>,
}

impl<T> Survey<T> {
    /// A rejection that is a note marks a file that is beside the point, such as a 32-bit library.
    pub(crate) fn new(
        setting: &'static str,
        vetted: impl IntoIterator<Item = (Candidate, Result<T>)>,
        merits: impl Fn(&T) -> Vec<Merit>,
        missing: Diagnostic,
    ) -> Self {
        let entries = vetted.into_iter().map(|(location, outcome)| Entry {
            merits: outcome.as_ref().map(&merits).unwrap_or_default(),
            location,
            outcome,
        });
        Self { setting, entries: entries.collect(), missing }
    }

    /// The positions of the usable copies, best first.
    fn ranking(&self) -> Vec<usize> {
        let mut usable = Vec::from_iter(0..self.entries.len());
        usable.retain(|&i| self.entries[i].outcome.is_ok());
        usable.order_by(|&a, &b| self.entries[b].merits.cmp(&self.entries[a].merits));
        usable
    }

    /// The usable copies, best first.
    pub fn usable(&self) -> impl Iterator<Item = &T> {
        self.ranking().into_iter().flat_map(|i| &self.entries[i].outcome)
    }

    /// The best copy, or the main reason that there is none.
    pub fn chosen(&self) -> Result<&T> {
        self.usable().next().ok_or_else(|| self.failure())
    }

    /// What `open` makes of the best copy that it accepts. The better ones become unusable.
    pub fn adopt<U>(&mut self, mut open: impl FnMut(&T) -> Result<U>) -> Result<U> {
        for i in self.ranking() {
            let outcome = &mut self.entries[i].outcome;
            match outcome.as_ref().map_err(Clone::clone).and_then(&mut open) {
                Ok(opened) => return Ok(opened),
                Err(error) => *outcome = Err(error),
            }
        }
        Err(self.failure())
    }

    /// Each copy, with what became of it.
    pub fn verdicts(&self) -> impl Iterator<Item = (&Candidate, Verdict<'_>)> {
        let best = self.ranking().first().map(|&i| &self.entries[i]);
        self.entries.iter().map(move |entry| {
            let verdict = match (&entry.outcome, best) {
                (Err(why), _) => Verdict::Unusable(why),
                (Ok(_), Some(best)) if !std::ptr::eq(entry, best) => {
                    let worse = entry.merits.iter().zip(&best.merits).find(|(a, b)| a != b);
                    Verdict::Outranked(worse.map_or("as good, and found later", |(it, _)| it.1))
                }
                (Ok(_), _) => Verdict::Chosen,
            };
            (&entry.location, verdict)
        })
    }

    /// Why each unusable copy is not used, or that there is no copy at all. If another is chosen,
    /// that is a warning only where a variable puts this one first, so that other programs may take
    /// it.
    pub fn findings(&self) -> Vec<Diagnostic> {
        let best = self.ranking().first().copied();
        let mut findings = Vec::new();
        for (i, why) in self.rejections() {
            let (mut finding, is_from_variable) =
                (why.clone(), self.entries[i].location.is_from_variable());
            if let Some(best) = best {
                let path = word(&self.entries[best].location.path);
                finding = finding.with_consequence(format!("using {path} instead"));
                if why.severity() == Severity::Error {
                    let setting = self.setting;
                    finding = finding.with_fix(format!(
                        "none is needed; `export {setting}={path}` ends this message"
                    ));
                }
            }
            findings.push(finding.with_severity(match why.severity() {
                Severity::Error if best.is_some_and(|best| best < i || !is_from_variable) => {
                    Severity::Note
                }
                Severity::Error => Severity::Warning,
                given => given,
            }));
        }
        if best.is_none() && findings.iter().all(|it| it.severity() == Severity::Note) {
            findings.push(self.missing.clone());
        }
        findings
    }

    fn rejections(&self) -> impl Iterator<Item = (usize, &Diagnostic)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(|(i, entry)| Some((i, entry.outcome.as_ref().err()?)))
    }

    /// The first rejection that matters, with the others as its evidence.
    fn failure(&self) -> Diagnostic {
        let named = self.entries.first().and_then(|entry| entry.location.setting());
        let main = self.rejections().find(|(_, why)| why.severity() != Severity::Note);
        let failure = match (main, named) {
            (Some((_, why)), _) => why.clone(),
            (None, Some(setting)) => {
                Diagnostic::new(Code::SettingInvalid, format!("{setting} names nothing usable"))
                    .with_fix(format!("correct it, or `unset {setting}`"))
            }
            (None, None) => self.missing.clone(),
        };
        let others = self.rejections().filter(|&(i, _)| main.is_none_or(|(main, _)| main != i));
        let others =
            others.map(|(i, why)| format!("{}: {}", self.entries[i].location, why.message()));
        others.fold(failure, Diagnostic::with_evidence).with_severity(Severity::Error)
    }
}
