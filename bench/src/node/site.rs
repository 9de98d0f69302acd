//! Hosts on one network, each with a domain and a node in a process of its own.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use grainline::{Domain, FlowId};
use grainline_console::preview;
use grainline_mirror::{ApiOptions, Token};
use grainline_node::{Client, Node, NodeBuilder, State};
use grainline_test_support::network::Host;
use serde::{Deserialize, Serialize};

use crate::harness::usage::monotonic_ns;
use crate::harness::{Parent, Scratch, Worker};

pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Namespaces on a bridge, or without root none.
pub struct Lan {
    hosts: Vec<Host>,
    _bridge: Option<Host>,
    token: String,
}

impl Lan {
    pub fn new(count: usize) -> Self {
        let bridge = is_root().then(Host::new);
        let mac = |number: usize| format!("02:00:00:00:00:{number:02x}");
        let plug = |bridge: &Host, number| {
            let (host, wire) = (Host::new(), format!("wire{number}"));
            bridge.join(&host, &wire, "10.8.0");
            bridge.shell(&format!(
                "ip address flush {wire} && ip link set {wire} master lan"
            ));
            // All namespaces share one table of learnt neighbours, which is too small for 50 hosts.
            let others = (1..=count).filter(|&other| other != number);
            let neighbours = others.map(|other| {
                format!(
                    "neigh add 10.9.0.{other} lladdr {} dev {wire}\n",
                    mac(other)
                )
            });
            host.shell(&format!(
                "ip address flush {wire} && ip link set {wire} address {} &&
                 ip address add 10.9.0.{number}/24 dev {wire} && printf '{}' | ip -batch -",
                mac(number),
                String::from_iter(neighbours),
            ));
            host
        };
        let hosts = bridge.iter().flat_map(|bridge| {
            bridge.shell("ip link add lan type bridge mcast_snooping 0 && ip link set lan up");
            (1..=count).map(move |number| plug(bridge, number))
        });
        Self {
            hosts: hosts.collect(),
            _bridge: bridge,
            token: Token::generate().expose().into(),
        }
    }

    /// Starts the node of a host, in an empty domain. With no `peer` it relies on mDNS.
    pub fn site(&self, number: usize, peer: Option<&Site>) -> Result<Site> {
        let (scratch, state) = (Scratch::new()?, tempfile::tempdir()?);
        let spawn =
            || Worker::spawn_with("node", |command| _ = command.env("MXL_LOG_LEVEL", "error"));
        let (mut worker, listen) = match self.hosts.get(number) {
            Some(host) => (host.run(spawn)?, format!("10.9.0.{}:7440", number + 1)),
            None => (spawn()?, "127.0.0.1:0".into()),
        };
        worker.send(&Settings {
            domain: scratch.path().into(),
            routes: state.path().join("routes.json"),
            name: format!("host{number}"),
            listen,
            peer: peer.map(|peer| peer.address.clone()),
            token: self.token.clone(),
        })?;
        Ok(Site {
            address: worker.receive()?,
            domain: Domain::open(scratch.path())?,
            worker,
            _files: (scratch, state),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Settings {
    domain: PathBuf,
    routes: PathBuf,
    name: String,
    listen: String,
    peer: Option<String>,
    token: String,
}

pub struct Site {
    pub worker: Worker,
    pub domain: Domain,
    address: String,
    _files: (Scratch, tempfile::TempDir),
}

impl Site {
    /// One that has yet to connect, as a command's has.
    pub fn client(&self) -> Client {
        Client::local(&self.domain)
    }

    /// Has the node's process watch its listing for these flows to be live.
    pub fn watch_for(&mut self, flows: &[FlowId]) -> Result<()> {
        self.worker.send(&flows)?;
        self.worker.receive()
    }

    /// The monotonic time at which it saw them.
    pub fn listed_at(&mut self) -> Result<u64> {
        self.worker.receive()
    }

    pub fn wait_for(&mut self, flows: &[FlowId]) -> Result<()> {
        self.watch_for(flows)?;
        self.listed_at().map(drop)
    }
}

/// The body of a node's process. The node has its default settings.
pub fn work(mut parent: Parent) -> Result<()> {
    let settings: Settings = parent.receive()?;
    let node = Node::builder(Domain::open(settings.domain)?)
        .name(settings.name)
        .service(preview::SERVICE, preview::service())
        .routes_file(settings.routes)
        .api(ApiOptions::new(settings.listen).token(Token::new(settings.token)?));
    let peer = settings.peer.map(|peer| peer.parse()).transpose()?;
    let node = peer.into_iter().fold(node, NodeBuilder::peer).start()?;
    parent.send(&node.address())?;
    while let Some(wanted) = parent.receive_or_end::<Vec<FlowId>>()? {
        let (began, mut network) = (Instant::now(), node.client().network()?);
        parent.send(&())?;
        loop {
            let live = network
                .flows
                .iter()
                .filter(|flow| flow.state == State::Live);
            let live = std::collections::HashSet::<_>::from_iter(live.map(|flow| flow.id));
            if wanted.iter().all(|id| live.contains(id)) {
                break;
            }
            ensure!(
                began.elapsed() < PATIENCE,
                "only {} flows are listed",
                live.len()
            );
            let change = node.client().wait_for_change(network.version, PATIENCE)?;
            network = change.unwrap_or(network);
        }
        parent.send(&monotonic_ns())?;
    }
    Ok(())
}
