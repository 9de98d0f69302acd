//! `grainline serve`

use anyhow::Result;
use grainline_mirror::{DEFAULT_PORT, Server};

use crate::arguments::{AccessArgs, DomainArg, TransportArgs};
use crate::daemon;

/// Offer a domain's flows to `grainline pull` on other hosts
///
/// Pullers dial its one port, and their media is encrypted unless either end names a --provider.
/// The same port answers /v1/flows, /v1/links, /metrics, /healthz and /readyz.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline serve --domain /dev/shm/mxl
  grainline serve --domain /dev/shm/mxl --listen 0.0.0.0:7440 --token-file /etc/grainline/token
  curl http://127.0.0.1:7440/v1/links")]
pub struct Args {
    #[command(flatten)]
    domain: DomainArg,
    /// Where pullers connect. Beyond loopback it needs --token-file or --no-auth
    #[arg(long, value_name = "HOST:PORT", default_value_t = format!("127.0.0.1:{DEFAULT_PORT}"))]
    listen: String,
    #[command(flatten)]
    transport: TransportArgs,
    #[command(flatten)]
    access: AccessArgs,
}

pub fn run(args: Args) -> Result<()> {
    let api = args.access.api(&args.listen, args.access.token()?)?;
    let server = Server::builder(args.domain.open()?).api(api);
    let interrupt = daemon::prepare()?;
    let server = server.media(args.transport.options()).start()?;
    daemon::wait(Some(server.url()), &interrupt, || server.is_finished());
    Ok(server.stop()?)
}
