//! The outcome of one check.

use std::fmt;

use serde::Serialize;

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Nothing to do.
    Ok,
    /// Something optional is absent.
    Note,
    /// Something will fail or be slow in some set-ups.
    Warning,
    /// Something that was asked about cannot work.
    Failure,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Failure => "failure",
        })
    }
}

/// What one check found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The name of the check, such as `memlock`.
    pub check: &'static str,
    /// How much it matters.
    pub level: Level,
    /// What was found.
    pub message: String,
    /// How to mend it; present unless the level is [`Level::Ok`].
    pub remedy: Option<String>,
}

/// A named check, which makes its findings.
#[derive(Clone, Copy)]
pub(super) struct Check(pub &'static str);

impl Check {
    pub fn ok(self, message: impl Into<String>) -> Finding {
        Finding {
            check: self.0,
            level: Level::Ok,
            message: message.into(),
            remedy: None,
        }
    }

    pub fn found(
        self,
        level: Level,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding {
        Finding {
            check: self.0,
            level,
            message: message.into(),
            remedy: Some(remedy.into()),
        }
    }
}
