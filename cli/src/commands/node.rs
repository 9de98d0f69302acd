//! `grainline node`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use grainline_console::preview;
use grainline_media::units::{parse_duration, parse_size};
use grainline_mirror::DEFAULT_PORT;
use grainline_nmos::Nmos;
use grainline_node::{Node, NodeBuilder};
use grainline_session::Address;

use crate::arguments::{DomainArg, PayloadArgs, given};
use crate::daemon::{self, AccessArgs, PullLinkArgs, TransportArgs};
use crate::nmos_arguments::NmosArgs;

/// Join this host to the others: offer its flows, fetch theirs for its readers, and keep its routes
///
/// Nodes that share a token find each other by mDNS or through --peer. A reader that asks for a
/// flow of another host then gets a replica. See also `grainline route` and `ls --network`.
#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:
  grainline node --domain /dev/shm/mxl --listen 0.0.0.0:7440 --token-file /etc/grainline/token
  grainline node --listen 0.0.0.0:7440 --token-file token --peer studio:7440 --fetch-group 'Camera 1'"
)]
pub struct Args {
    #[command(flatten)]
    domain: DomainArg,
    /// Where nodes, pullers and commands connect. Beyond loopback it needs --token-file or --no-auth
    #[arg(long, value_name = "HOST:PORT", default_value_t = format!("127.0.0.1:{DEFAULT_PORT}"))]
    listen: String,
    /// Another node, or a name with the addresses of many; may be repeated
    #[arg(long = "peer", value_name = "HOST:PORT")]
    peers: Vec<Address>,
    /// Neither announce this node nor look for others by mDNS
    #[arg(long)]
    no_mdns: bool,
    /// What listings call this host [default: its host name]
    #[arg(long)]
    name: Option<String>,
    /// Where routes are saved [default: a file in $STATE_DIRECTORY or ~/.local/state/grainline]
    #[arg(long, value_name = "FILE")]
    routes: Option<PathBuf>,

    /// Keep replicas of this id, label or group, read or not, as stock MXL's readers need; may be repeated
    #[arg(
        long = "pull",
        visible_alias = "group",
        value_name = "FLOW",
        help_heading = "Replicas"
    )]
    pulled: Vec<String>,
    /// Keep replicas of every flow, read or not
    #[arg(long, conflicts_with = "pulled", help_heading = "Replicas")]
    all: bool,
    /// Fetch only flows in this group, or GROUP:ROLE; may be repeated [default: any]
    #[arg(long = "fetch-group", value_name = "GROUP", help_heading = "Replicas")]
    fetch_groups: Vec<String>,
    /// The most replicas that readers get [default: 256]
    #[arg(long, value_name = "N", help_heading = "Replicas")]
    max_replicas: Option<usize>,
    /// The most space that those take, such as 4GB [default: as much as they leave free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Replicas")]
    max_space: Option<u64>,
    /// How long a replica outlives its last reader, or its source [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Replicas")]
    grace: Option<Duration>,
    /// Remove replicas and destinations at the end; the routes stay saved
    #[arg(long, help_heading = "Replicas")]
    remove_on_exit: bool,

    #[command(flatten)]
    payload: PayloadArgs,
    #[command(flatten)]
    transport: TransportArgs,
    #[command(flatten)]
    link: PullLinkArgs,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    nmos: NmosArgs,
}

pub fn run(args: Args) -> Result<()> {
    let node = args.node()?;
    let interrupt = daemon::prepare()?;
    let node = node.start()?;
    let nmos = args.nmos.start(&node, args.access.no_auth)?;
    let has_failed = || node.is_finished() || nmos.as_ref().is_some_and(Nmos::is_finished);
    daemon::wait(Some(node.url()), &interrupt, has_failed);
    ensure!(!has_failed(), "a thread of the node has failed");
    Ok(())
}

impl Args {
    fn node(&self) -> Result<NodeBuilder> {
        let mut node = Node::builder(self.domain.open()?)
            .api(self.access.api(&self.listen, self.access.token()?)?)
            .service(preview::SERVICE, preview::service())
            .mdns(!self.no_mdns)
            .media(self.transport.options())
            .pullers(self.link.lanes_and_timeouts())
            .payload(self.payload.choice()?)
            .pull_all(self.all)
            .remove_on_stop(self.remove_on_exit);
        node = self.peers.iter().cloned().fold(node, NodeBuilder::peer);
        node = self.pulled.iter().fold(node, NodeBuilder::pull);
        node = self
            .fetch_groups
            .iter()
            .fold(node, NodeBuilder::fetch_group);
        node = given(node, self.link.trust()?, NodeBuilder::tls);
        node = given(node, self.name.as_ref(), NodeBuilder::name);
        node = given(node, self.routes.as_ref(), NodeBuilder::routes_file);
        node = given(node, self.max_replicas, NodeBuilder::max_replicas);
        node = given(node, self.max_space, NodeBuilder::max_space);
        Ok(given(node, self.grace, NodeBuilder::grace))
    }
}
