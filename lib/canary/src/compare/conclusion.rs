//! The three answers of a comparison.

use std::fmt;

use serde::Serialize;

/// An answer. The greater of two is the one that stands for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Conclusion {
    /// Shown to be no worse.
    Pass,
    /// Shown neither way.
    Inconclusive,
    /// Shown to be worse.
    Fail,
}

impl fmt::Display for Conclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        })
    }
}
