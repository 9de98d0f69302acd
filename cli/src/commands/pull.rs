//! `grainline pull`

use anyhow::{Result, bail};
use grainline::FlowId;
use grainline_mirror::{Puller, Selection, Source};
use grainline_program::arguments::address;

use crate::arguments::{DomainArg, PullArgs, is_like_an_id};
use crate::daemon;

/// Keep replicas of flows from a server, or from another domain on this host
///
/// It waits for the source and for the flows, and reconnects by itself. Replicas stay when it
/// ends, so that their readers carry on once it is back.
#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:
  grainline pull 127.0.0.1:7440 --all --domain /dev/shm/replica
  grainline pull studio:7440 'Camera 1' --domain /dev/shm/mxl --token-file token
  grainline pull studio:7440 5fbec3b1-1b0f-417d-9059-8b94a47197ed --domain /dev/shm/mxl --payload cuda --provider verbs
  grainline pull /dev/shm/studio --all --domain /dev/shm/gallery"
)]
pub struct Args {
    /// A server as HOST:PORT or https://HOST:PORT, or a local domain's path or mxl:// address
    source: String,
    /// The flows to replicate: ids, or labels and groups, each of which gives every flow that has it
    #[arg(value_name = "FLOW")]
    flows: Vec<String>,
    /// Replicate the flows with a hint in this group, or GROUP:ROLE; may be repeated
    #[arg(long = "group", value_name = "HINT")]
    groups: Vec<String>,
    /// Replicate every flow, as they come and go
    #[arg(long, conflicts_with_all = ["flows", "groups"])]
    all: bool,
    #[command(flatten)]
    domain: DomainArg,
    /// Answer /v1/links, /metrics, /healthz and /readyz here
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    #[command(flatten)]
    pull: PullArgs,
}

pub fn run(args: Args) -> Result<()> {
    let (source, addressed) = match address(args.source.as_ref())? {
        Some(address) => (Source::domain(address.domain), address.flows),
        None => (args.source.parse()?, Vec::new()),
    };
    let mut selection = if args.all {
        Selection::all()
    } else {
        Selection::none()
    };
    selection = addressed.into_iter().fold(selection, Selection::flow);
    selection = args.groups.iter().fold(selection, Selection::group);
    for name in &args.flows {
        selection = match name.parse::<FlowId>() {
            Ok(id) => selection.flow(id),
            Err(_) if is_like_an_id(name) => bail!("{name:?} is like a flow's id, but is no UUID"),
            Err(_) => selection.name(name),
        };
    }
    let (domain, access) = (args.domain.open()?, &args.pull.access);
    if let (None, Some(option)) = (&args.listen, access.needs_listen()) {
        bail!("{option} is for --listen; the server is checked by --token-file and --tls-ca");
    }
    let (mut puller, options) = (
        Puller::builder(source, selection, domain),
        args.pull.options()?,
    );
    if let Some(address) = &args.listen {
        puller = puller.api(access.api(address, options.token.clone())?);
    }
    let interrupt = daemon::prepare()?;
    let puller = puller.options(options).start()?;
    daemon::wait(puller.url(), &interrupt, || puller.is_finished());
    Ok(puller.stop()?)
}
