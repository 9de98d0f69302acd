//! How a flow on a link can end.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a flow stopped crossing a link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum End {
    /// The source flow was deleted or replaced.
    SourceGone,
    /// The peer dropped its handle.
    Closed,
    /// The sender would not start it.
    Refused(String),
    /// It could not go on, or the link broke.
    Failed(String),
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SourceGone => f.write_str("the source flow is gone"),
            Self::Closed => f.write_str("the peer closed it"),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
            Self::Failed(reason) => f.write_str(reason),
        }
    }
}
