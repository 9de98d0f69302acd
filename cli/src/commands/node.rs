//! `grainline node`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use grainline_console::preview;
use grainline_media::units::parse_size;
use grainline_mirror::DEFAULT_PORT;
use grainline_nmos::Nmos;
use grainline_node::{Node, NodeBuilder, ReplicaOptions};
use grainline_session::HostPort;

use crate::arguments::{DomainArg, NmosArgs, PullArgs, given};
use crate::daemon;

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
    peers: Vec<HostPort>,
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
    #[arg(long = "pull", visible_alias = "group")]
    #[arg(value_name = "FLOW", help_heading = "Replicas")]
    pulled: Vec<String>,
    /// Keep replicas of every flow, read or not
    #[arg(long, conflicts_with = "pulled", help_heading = "Replicas")]
    all: bool,
    /// Fetch only flows in this group, or GROUP:ROLE; may be repeated [default: any]
    #[arg(long = "fetch-group", value_name = "GROUP", help_heading = "Replicas")]
    fetch_groups: Vec<String>,
    /// The most replicas that readers get
    #[arg(long, value_name = "N", default_value_t = ReplicaOptions::default().max_replicas, help_heading = "Replicas")]
    max_replicas: usize,
    /// The most space that those take, such as 4GB [default: as much as they leave free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Replicas")]
    max_space: Option<u64>,
    #[command(flatten)]
    pull: PullArgs,
    #[command(flatten)]
    nmos: NmosArgs,
}

pub fn run(args: Args) -> Result<()> {
    let (pull, access) = (args.pull.options()?, &args.pull.access);
    let mut node = Node::builder(args.domain.open()?)
        .api(access.api(&args.listen, pull.token.clone())?)
        .service(preview::SERVICE, preview::service())
        .mdns(!args.no_mdns)
        .replicas(ReplicaOptions {
            pull,
            max_replicas: args.max_replicas,
            max_space: args.max_space,
            fetch_groups: args.fetch_groups,
            pulled: args.pulled,
            pulls_all: args.all,
        });
    node = args.peers.into_iter().fold(node, NodeBuilder::peer);
    node = given(node, args.name, NodeBuilder::name);
    node = given(node, args.routes, NodeBuilder::routes_file);
    let interrupt = daemon::prepare()?;
    let node = node.start()?;
    let nmos = args.nmos.start(&node, access.no_auth)?;
    let has_failed = || node.is_finished() || nmos.as_ref().is_some_and(Nmos::is_finished);
    daemon::wait(Some(node.url()), &interrupt, has_failed);
    ensure!(!has_failed(), "a thread of the node has failed");
    Ok(())
}
