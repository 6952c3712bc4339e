//! What a run of the suite found.

use std::fmt;
use std::time::Duration;

/// How one case ended.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// The device behaved as it should.
    Passed,
    /// It did not, in this way.
    Failed(String),
    /// The case cannot run on this device, for this reason.
    Skipped(String),
}

impl Outcome {
    /// `passed`, `failed` or `skipped`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed(_) => "failed",
            Self::Skipped(_) => "skipped",
        }
    }

    /// Why the case failed or was skipped.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Passed => None,
            Self::Failed(reason) | Self::Skipped(reason) => Some(reason),
        }
    }
}

/// One case's result. It displays as one line, unless its reason has several.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CaseReport {
    /// Such as `copies::rows_go_in_every_direction`.
    pub name: String,
    /// How it ended.
    pub outcome: Outcome,
    /// How long it took.
    pub duration: Duration,
}

impl fmt::Display for CaseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<8} {}", self.outcome.label(), self.name)?;
        self.outcome.reason().map_or(Ok(()), |reason| write!(f, ": {reason}"))
    }
}

/// The results of a run. It displays as a line for each case that did not pass, and the totals.
#[derive(Clone, Debug)]
#[must_use = "a failed case is only reported, unless `assert_passed` is called"]
pub struct Report {
    pub(crate) cases: Vec<CaseReport>,
}

impl Report {
    /// Every case, in the order of the run.
    pub fn cases(&self) -> &[CaseReport] {
        &self.cases
    }

    /// How many cases passed.
    pub fn passed(&self) -> usize {
        self.count(|outcome| *outcome == Outcome::Passed)
    }

    /// How many failed.
    pub fn failed(&self) -> usize {
        self.count(|outcome| matches!(outcome, Outcome::Failed(_)))
    }

    /// How many were skipped.
    pub fn skipped(&self) -> usize {
        self.count(|outcome| matches!(outcome, Outcome::Skipped(_)))
    }

    /// Prints the report, for a test.
    ///
    /// # Panics
    /// If a case failed, or none passed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.failed() == 0 && self.passed() > 0, "the suite did not pass:\n{self}");
        print!("{self}");
    }

    fn count(&self, is_counted: impl Fn(&Outcome) -> bool) -> usize {
        self.cases.iter().filter(|case| is_counted(&case.outcome)).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for case in self.cases.iter().filter(|case| case.outcome != Outcome::Passed) {
            writeln!(f, "{case}")?;
        }
        writeln!(
            f,
            "{} passed, {} failed, {} skipped",
            self.passed(),
            self.failed(),
            self.skipped()
        )
    }
}
