//! `grainline pull`

use std::time::Duration;

use anyhow::{Result, bail};
use grainline::{Address, FlowId};
use grainline_media::units::parse_duration;
use grainline_mirror::{Puller, PullerBuilder, Selection, Source};

use crate::arguments::{DomainArg, PayloadArgs};
use crate::daemon::{self, AccessArgs, PullLinkArgs, TransportArgs, given};

/// Keep replicas of flows from a server, or from another domain on this host
///
/// It waits for the source and for the flows, and reconnects by itself. Replicas stay when it
/// ends, so that their readers carry on once it is back.
#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:
  grainline pull 127.0.0.1:7440 --all --domain /dev/shm/replica
  grainline pull studio:7440 --group 'Camera 1' --domain /dev/shm/mxl --token-file token
  grainline pull studio:7440 5fbec3b1-1b0f-417d-9059-8b94a47197ed --domain /dev/shm/mxl --payload cuda --provider verbs
  grainline pull /dev/shm/studio --all --domain /dev/shm/gallery"
)]
pub struct Args {
    /// A server as HOST:PORT or https://HOST:PORT, or a local domain's path or mxl:// address
    source: String,
    /// The flows to replicate
    #[arg(value_name = "UUID")]
    flows: Vec<FlowId>,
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
    payload: PayloadArgs,
    /// How long a replica outlives its source, in seconds or such as 5min [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Replicas")]
    grace: Option<Duration>,
    /// Remove the replicas at the end
    #[arg(long, help_heading = "Replicas")]
    remove_on_exit: bool,

    #[command(flatten)]
    transport: TransportArgs,
    #[command(flatten)]
    link: PullLinkArgs,

    #[command(flatten)]
    access: AccessArgs,
}

pub fn run(args: Args) -> Result<()> {
    let puller = args.puller()?;
    let interrupt = daemon::prepare()?;
    let puller = puller.start()?;
    daemon::wait(puller.url(), &interrupt, || puller.is_finished());
    Ok(puller.stop()?)
}

impl Args {
    fn source_and_selection(&self) -> Result<(Source, Selection)> {
        let (source, addressed) = if self.source.starts_with("mxl:") {
            let address: Address = self.source.parse()?;
            (Source::domain(address.domain), address.flows)
        } else {
            (self.source.parse()?, Vec::new())
        };
        let selection = if self.all {
            Selection::all()
        } else {
            Selection::none()
        };
        let selection = self
            .flows
            .iter()
            .copied()
            .chain(addressed)
            .fold(selection, Selection::flow);
        Ok((source, self.groups.iter().fold(selection, Selection::group)))
    }

    fn puller(&self) -> Result<PullerBuilder> {
        let (source, selection) = self.source_and_selection()?;
        let mut puller = Puller::builder(source, selection, self.domain.open()?)
            .payload(self.payload.choice()?)
            .remove_on_stop(self.remove_on_exit);
        puller = given(puller, self.grace, PullerBuilder::grace);

        if let (None, Some(option)) = (&self.listen, self.access.needs_listen()) {
            bail!("{option} is for --listen; the server is checked by --token-file and --tls-ca");
        }
        let token = self.access.token()?;
        let api = self
            .listen
            .as_ref()
            .map(|address| self.access.api(address, token.clone()));
        puller = given(puller, api.transpose()?, PullerBuilder::api);
        Ok(self.link.settings(&self.transport, token)?(puller))
    }
}
