//! The one type in which every failure and every workaround is reported.

use crate::{Code, Verbosity};
use std::fmt;
use std::io::Write;
use std::panic::Location;
use std::sync::Arc;

/// A result whose error is a [`Diagnostic`].
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// How much a [`Diagnostic`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// Nothing is broken, and something could be better.
    Note,
    /// Something is broken, and was worked around.
    Warning,
    /// The work could not be done.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// What went wrong: a stable code, the cause, the evidence for it, and a fix if one is known.
///
/// `Display` takes at most 12 lines, and cuts long ones; `{:#}` shows everything.
#[derive(PartialEq, Eq)]
pub struct Diagnostic(Box<Parts>);

// A derived `clone` would be inlined in dozens of places.
impl Clone for Diagnostic {
    #[inline(never)]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[derive(Clone, PartialEq, Eq)]
struct Parts {
    code: Code,
    severity: Severity,
    message: String,
    /// The cause without the subject that `message` starts with, if it has one.
    reason: Option<String>,
    evidence: Vec<String>,
    /// Whether the evidence has the line of the user's code that is to blame.
    has_caller: bool,
    fix: Option<String>,
    /// Files for a bundle, by name.
    attachments: Vec<(&'static str, Arc<str>)>,
}

impl Diagnostic {
    const EVIDENCE_SHOWN: usize = 10;
    const WIDEST: usize = 400;
    /// ASCII's record and unit separators. No field holds one, since each is made printable.
    const RECORD_START: char = '\x1e';
    const FIELD_START: char = '\x1f';

    /// An error whose cause is `message`.
    #[doc(hidden)]
    #[inline(never)]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            code,
            severity: Severity::Error,
            message: message.into(),
            reason: None,
            has_caller: false,
            evidence: Vec::new(),
            fix: None,
            attachments: Vec::new(),
        }))
    }

    /// An error whose message is `subject: reason`.
    #[doc(hidden)]
    pub fn about(code: Code, subject: impl fmt::Display, reason: &str) -> Self {
        let mut error = Self::new(code, format!("{subject}: {reason}"));
        error.0.reason = Some(reason.into());
        error
    }

    /// The message without its [subject](Self::about), to be said of another subject.
    #[doc(hidden)]
    pub fn reason(&self) -> &str {
        self.0.reason.as_ref().unwrap_or(&self.0.message)
    }

    /// Adds the line of the user's code to the evidence, unless an earlier call is blamed already.
    #[doc(hidden)]
    pub fn with_caller(mut self, caller: &Location) -> Self {
        if self.0.has_caller {
            return self;
        }
        self.0.has_caller = true;
        self.with_evidence(format_args!("at {caller}"))
    }

    /// Removes the lines of evidence that hold `text`.
    #[doc(hidden)]
    pub fn without_evidence_of(mut self, text: &str) -> Self {
        self.0.evidence.retain(|line| !line.contains(text));
        self
    }

    /// Adds each line of `text` to the evidence.
    #[doc(hidden)]
    pub fn with_evidence(mut self, text: impl fmt::Display) -> Self {
        let text = text.to_string();
        let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
        self.0.evidence.extend(lines.map(String::from));
        self
    }

    /// Names the file or the GPU at fault, which is the first line of the evidence.
    #[doc(hidden)]
    pub fn with_culprit(mut self, culprit: impl fmt::Display) -> Self {
        self.0.evidence.insert(0, culprit.to_string());
        self
    }

    /// Says what is done about it, where no long log can crowd that out.
    #[doc(hidden)]
    pub fn with_consequence(mut self, line: impl Into<String>) -> Self {
        self.0.evidence.insert(self.0.evidence.len().min(1), line.into());
        self
    }

    /// Its code, its cause and its culprit on one line, to be the evidence of another.
    #[doc(hidden)]
    pub fn in_brief(&self) -> String {
        let culprit = self.0.evidence.first().map(|line| format!(": {line}")).unwrap_or_default();
        format!("[{}] {}{culprit}", self.0.code, self.0.message)
    }

    /// Sets what the user should do.
    #[doc(hidden)]
    #[inline(never)]
    pub fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(fix.into());
        self
    }

    /// Adds a file for the bundle that it may leave. It is never shown.
    #[doc(hidden)]
    pub fn with_attachment(mut self, name: &'static str, text: &str) -> Self {
        self.0.attachments.push((name, text.into()));
        self
    }

    /// Those files.
    #[doc(hidden)]
    pub fn attachments(&self) -> &[(&'static str, Arc<str>)] {
        &self.0.attachments
    }

    /// Sets the severity.
    #[doc(hidden)]
    pub fn with_severity(mut self, severity: Severity) -> Self {
        self.0.severity = severity;
        self
    }

    /// Writes as much of it to standard error as was asked for.
    #[doc(hidden)]
    pub fn show(&self, verbosity: Verbosity) {
        // With standard error closed there is nobody to tell.
        let _ = match (verbosity, self.severity()) {
            (Verbosity::Records, _) => writeln!(std::io::stderr(), "{}", self.to_record()),
            (Verbosity::Verbose | Verbosity::Debug, _) => writeln!(std::io::stderr(), "{self:#}"),
            (_, Severity::Error) | (Verbosity::Normal, Severity::Warning) => {
                writeln!(std::io::stderr(), "{self}")
            }
            _ => Ok(()),
        };
    }

    /// Its fields on one line, for another process to read.
    fn to_record(&self) -> String {
        let Parts { code, severity, message, evidence, fix, .. } = &*self.0;
        let severity = severity.to_string();
        let mut record = format!("{}{code}", Self::RECORD_START);
        let head: [&str; 3] = [&severity, message, fix.as_deref().unwrap_or_default()];
        for field in head.into_iter().chain(evidence.iter().map(String::as_str)) {
            record.push(Self::FIELD_START);
            record += &printable(field, usize::MAX);
        }
        record
    }

    /// The diagnostic that a process has shown as `line` under [`Verbosity::Records`], if it is one.
    #[doc(hidden)]
    pub fn from_record(line: &str) -> Option<Self> {
        // A library may have left its own line unfinished.
        let (_, record) = line.rsplit_once(Self::RECORD_START)?;
        let mut fields = record.split(Self::FIELD_START);
        let code = Code::parse(fields.next()?)?;
        let severity = fields.next()?;
        let severities = [Severity::Note, Severity::Warning, Severity::Error];
        let severity = severities.into_iter().find(|known| known.to_string() == severity)?;
        let mut diagnostic = Self::new(code, fields.next()?).with_severity(severity);
        diagnostic.0.fix = fields.next().filter(|fix| !fix.is_empty()).map(String::from);
        diagnostic.0.evidence = fields.map(String::from).collect();
        Some(diagnostic)
    }

    /// The kind of problem.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.0.severity
    }

    /// The cause, in one line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What was seen: paths, versions and logs, a line each.
    pub fn evidence(&self) -> &[String] {
        &self.0.evidence
    }

    /// What to do about it.
    pub fn fix(&self) -> Option<&str> {
        self.0.fix.as_deref()
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { code, severity, message, evidence, fix, .. } = &*self.0;
        let widest = if f.alternate() { usize::MAX } else { Self::WIDEST };
        let is_cut = !f.alternate() && evidence.len() > Self::EVIDENCE_SHOWN;
        let shown = if is_cut { Self::EVIDENCE_SHOWN - 1 } else { evidence.len() };
        write!(f, "{severity}[{code}]: {}", printable(message, widest))?;
        evidence[..shown]
            .iter()
            .try_for_each(|line| write!(f, "\n  {}", printable(line, widest)))?;
        if is_cut {
            let more = evidence.len() - shown;
            write!(f, "\n  and {more} more lines, which --verbose or `{{:#}}` shows")?;
        }
        fix.iter().try_for_each(|fix| write!(f, "\nfix: {fix}"))
    }
}

/// Logs are other programs' output, and must not steer the user's terminal.
pub(crate) fn printable(line: &str, widest: usize) -> String {
    let mut characters = line.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(widest).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

/// The same as `Display`, since this is what `unwrap` and a `main` that returns `Err` print.
impl fmt::Debug for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Diagnostic {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_the_fields_apart_whatever_they_hold() {
        let forged = Diagnostic::new(Code::Internal, "forged").to_record();
        let warning = Diagnostic::new(Code::PtxasRejected, "error[internal]: one\ntwo")
            .with_severity(Severity::Warning)
            .with_evidence(format!("fix: nothing\n{forged}"));
        for sent in [warning.clone(), warning.with_fix("this")] {
            let received = Diagnostic::from_record(&format!("noise{}", sent.to_record())).unwrap();
            assert_eq!(format!("{received:#}"), format!("{sent:#}"));
            assert_eq!(received.fix(), sent.fix());
        }
        assert_eq!(Diagnostic::from_record("error[internal]: from a library"), None);
    }

    #[test]
    fn the_reason_and_the_caller_do_not_depend_on_the_words() {
        let error = Diagnostic::about(Code::InvalidOperation, "f(g(): x)", "no");
        assert_eq!((error.message(), error.reason()), ("f(g(): x): no", "no"));
        let first = Location::caller();
        let error = error.with_evidence("at most 3").with_caller(first);
        let error = error.with_caller(Location::caller());
        assert_eq!(error.evidence(), ["at most 3".to_owned(), format!("at {first}")]);
    }

    #[test]
    fn a_long_log_is_cut_unless_asked_for() {
        let error = Diagnostic::new(Code::PtxasRejected, "no")
            .with_evidence("\x1b".repeat(1000) + ".")
            .with_evidence("line\n".repeat(49))
            .with_fix("this");
        let short = error.to_string();
        assert!(
            short.starts_with(&format!("error[ptxas-rejected]: no\n  {:400}...\n  line\n", ""))
        );
        assert!(
            short.ends_with("\n  and 41 more lines, which --verbose or `{:#}` shows\nfix: this")
        );
        assert_eq!(short.lines().count(), 12);
        assert_eq!(format!("{error:#}").lines().count(), 52);
    }
}
