//! Servers and pullers.

use std::process::Command;
use std::time::Duration;

use grainline::{Domain, FlowId, FlowState};
use grainline_mirror::{LinkState, LinkStatus, Status, TransferState, TransferStatus};
use grainline_test_support::{Process, TempDomain, eventually, eventually_some, grainline};

use super::http;

/// For tests that count reconnects or losses: a loaded machine must not break the link.
pub const PATIENT: [&str; 2] = ["--timeout", "60"];

/// A temporary domain.
pub struct Site {
    pub directory: TempDomain,
    pub domain: Domain,
}

impl Site {
    /// With rings deep enough for a loaded machine.
    pub fn new() -> Self {
        Self::with_history(Duration::from_secs(2))
    }

    pub fn with_history(history: Duration) -> Self {
        let directory = TempDomain::with_history(history);
        Self {
            domain: Domain::open(directory.path()).unwrap(),
            directory,
        }
    }

    pub fn path(&self) -> &str {
        self.directory.arg()
    }

    pub fn serve(&self) -> End {
        self.serve_on("127.0.0.1:0")
    }

    pub fn serve_on(&self, address: &str) -> End {
        End::start(&mut serve_command(self, address))
    }

    /// Pulls into this domain, with a status API.
    pub fn pull(&self, source: &str, arguments: &[&str]) -> End {
        End::start(
            pull_command(self, source)
                .args(["--listen", "127.0.0.1:0"])
                .args(arguments),
        )
    }

    pub fn has(&self, id: FlowId) -> bool {
        self.domain.flow_path(id).exists()
    }

    #[track_caller]
    pub fn wait_until_writerless(&self, id: FlowId) {
        eventually("the replica to lose its writer", || {
            self.domain.status(id).unwrap().state == FlowState::Writerless
        });
    }
}

pub fn serve_command(site: &Site, address: &str) -> Command {
    let mut command = grainline();
    command.args(["serve", "--domain", site.path(), "--listen", address]);
    command
}

/// The grace time outlasts any test that does not give its own.
pub fn pull_command(site: &Site, source: &str) -> Command {
    let mut command = grainline();
    command
        .args(["pull", source, "--domain", site.path(), "--grace", "600"])
        .env_remove("GRAINLINE_LANES");
    command
}

/// A running server or puller.
pub struct End {
    pub process: Process,
    /// Of its API.
    pub address: String,
}

impl End {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let line = process.wait_for_stdout("listening on ");
        Self {
            address: line.split_once("://").unwrap().1.to_owned(),
            process,
        }
    }

    pub fn get(&self, path: &str) -> http::Answer {
        http::get(&self.address, path)
    }

    pub fn links(&self) -> Vec<LinkStatus> {
        // Waiting on the status can run into the limit on requests.
        eventually_some("the status", || {
            serde_json::from_str::<Status>(&self.get("/v1/links").body).ok()
        })
        .links
    }

    #[track_caller]
    pub fn link_where(&self, what: &str, test: impl Fn(&LinkStatus) -> bool) -> LinkStatus {
        eventually_some(what, || self.links().into_iter().find(&test))
    }

    #[track_caller]
    pub fn link_in(&self, state: LinkState) -> LinkStatus {
        self.link_where(&format!("a link that is {state:?}"), |link| {
            link.state == state
        })
    }

    #[track_caller]
    pub fn flow_where(
        &self,
        id: FlowId,
        what: &str,
        test: impl Fn(&TransferStatus) -> bool,
    ) -> TransferStatus {
        eventually_some(what, || {
            let mut flows = self.links().into_iter().flat_map(|link| link.flows);
            flows.find(|flow| flow.id == id && test(flow))
        })
    }

    #[track_caller]
    pub fn flow_in(&self, id: FlowId, state: TransferState) -> TransferStatus {
        self.flow_where(id, &format!("the flow to be {state:?}"), |flow| {
            flow.state == state
        })
    }
}
