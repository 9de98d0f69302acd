//! Servers and pullers.

use std::process::Command;
use std::time::Duration;

use grainline::{Domain, FlowId, FlowState};
use grainline_mirror::{LinkState, LinkStatus, Status, TransferState, TransferStatus};
use grainline_test_support::{Process, Rig, eventually, eventually_some, grainline};

use super::http;

/// For tests that count reconnects or losses: a loaded machine must not break the link.
pub const PATIENT: [&str; 2] = ["--timeout", "60"];

/// With rings deep enough for a loaded machine.
pub fn rig() -> Rig {
    Rig::with_history(Duration::from_secs(2))
}

/// What these tests do with a rig's domain.
pub trait Replication {
    fn open(&self) -> Domain;
    fn serve(&self) -> End;
    fn serve_on(&self, address: &str) -> End;
    /// Pulls into this domain, with a status API.
    fn pull(&self, source: &str, arguments: &[&str]) -> End;
    fn has(&self, id: FlowId) -> bool;
    fn wait_until(&self, id: FlowId, state: FlowState);
}

impl Replication for Rig {
    fn open(&self) -> Domain {
        Domain::open(&self.domain).unwrap()
    }

    fn serve(&self) -> End {
        self.serve_on("127.0.0.1:0")
    }

    fn serve_on(&self, address: &str) -> End {
        End::start(&mut serve_command(self, address))
    }

    fn pull(&self, source: &str, arguments: &[&str]) -> End {
        End::start(
            pull_command(self, source)
                .args(["--listen", "127.0.0.1:0"])
                .args(arguments),
        )
    }

    fn has(&self, id: FlowId) -> bool {
        self.open().flow_path(id).exists()
    }

    #[track_caller]
    fn wait_until(&self, id: FlowId, state: FlowState) {
        eventually(&format!("the replica to be {state}"), || {
            self.open().status(id).unwrap().state == state
        });
    }
}

pub fn serve_command(host: &Rig, address: &str) -> Command {
    let mut command = grainline();
    command.args(["serve", "--domain", host.domain.arg(), "--listen", address]);
    command
}

/// The grace time outlasts any test that does not give its own.
pub fn pull_command(host: &Rig, source: &str) -> Command {
    let mut command = grainline();
    command
        .args([
            "pull",
            source,
            "--domain",
            host.domain.arg(),
            "--grace",
            "600",
        ])
        .env_remove("GRAINLINE_LANES");
    command
}

/// A running server or puller.
pub struct End {
    pub process: Process,
    /// Of its API.
    pub address: String,
    headers: String,
}

impl End {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        Self {
            address: process.listening_address(),
            process,
            headers: String::new(),
        }
    }

    /// Presents `token` to its API from now on.
    pub fn with_token(self, token: &str) -> Self {
        let headers = format!("authorization: Bearer {token}\r\n");
        Self { headers, ..self }
    }

    pub fn get(&self, path: &str) -> http::Answer {
        http::get_with(&self.address, path, &self.headers)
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
