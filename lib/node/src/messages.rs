//! What nodes and clients say to each other. Unknown keys are ignored, so a version can grow.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use grainline::FlowId;
use grainline_mirror::SourceFlow;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Feed, Route};

/// The service on which a node tells another of its flows and routes.
pub(crate) const WATCH: &str = "node-watch/1";
/// The service on which it takes commands.
pub(crate) const COMMANDS: &str = "node-commands/1";

/// The heartbeat of a node that is watched, and of its clients.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// A node that is silent for this long has gone.
pub(crate) const GONE_AFTER: Duration = Duration::from_secs(3);
/// The same for a client, which a debugger or a terminal may have stopped.
pub(crate) const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// All that a watching node says.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Subscribe {
    pub id: String,
    /// Where it can be watched in turn.
    pub port: u16,
}

/// What a watched node says: `Hello`, what it has, `Listed`, and then each change.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Update {
    Hello {
        id: String,
        name: String,
    },
    Flow {
        flow: Arc<SourceFlow>,
    },
    FlowGone {
        id: FlowId,
    },
    Routes {
        routes: Arc<Vec<Route>>,
        withheld: Arc<BTreeSet<FlowId>>,
    },
    /// The nodes that it watches, so that one `--peer` is enough to join.
    Peers {
        peers: Arc<Vec<(String, SocketAddr)>>,
    },
    Listed,
    #[serde(other)]
    Unknown,
}

/// A request to give a destination, or a group of them, other sources.
///
/// Flows are given by [name](crate::names). A source may end in `@HOST:PORT`, to fetch it through
/// that address. A destination that does not exist is made in the source's format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Take {
    /// A name among this node's routes, or the id of a route of any node.
    pub destination: String,
    /// With none, the destination is no longer filled.
    pub source: Option<String>,
    /// What covers for the source.
    pub backup: Option<String>,
    /// The TAI time of the switch, in nanoseconds. With none, or one that has passed, it is now.
    pub at: Option<u64>,
    /// Gives the destination the source's format if that differs. Its readers must open it again.
    pub replace: bool,
    /// How long the source must be sound before it is on air again. The default is 10 s.
    pub return_after_ms: Option<u64>,
    /// Takes an id that no host has at present, and waits for that flow.
    pub allow_absent: bool,
    /// Answers once the route is changed, without waiting for the switch to be on air.
    pub no_wait: bool,
}

impl Take {
    /// Switches `destination` to `source` now, with no backup.
    pub fn new(destination: impl ToString, source: impl ToString) -> Self {
        Self {
            source: Some(source.to_string()),
            ..Self::nothing(destination)
        }
    }

    /// Leaves `destination` without a source.
    pub fn nothing(destination: impl ToString) -> Self {
        Self {
            destination: destination.to_string(),
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Answers once the version is not `unless`, or `wait` is over.
    Network {
        unless: Option<u64>,
        wait: Duration,
    },
    /// Of this node.
    Report,
    /// Of every node.
    Reports,
    Call {
        host: Option<String>,
        service: String,
        input: Value,
    },
    Change(Change),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    Take(Take),
    Restore {
        destination: String,
        feed: Feed,
    },
    Create {
        definition: String,
    },
    Cancel {
        destination: String,
        at: Option<u64>,
    },
    Remove {
        destination: String,
    },
    Withhold {
        flow: FlowId,
        withhold: bool,
    },
}

/// What a node says to a client.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    /// Comes first. A client in the domain shows that it may write there by making a file with the
    /// [name](proof_name) of this secret.
    Welcome {
        secret: FlowId,
    },
    /// Part of an answer's JSON, which may be longer than a message.
    Part(String),
    End(Result<(), crate::Error>),
}

pub(crate) fn proof_name(secret: FlowId) -> String {
    format!(".grainline-proof-{secret}")
}
