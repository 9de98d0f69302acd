//! `grainline console`

use anyhow::Result;
use grainline::Interrupt;
use grainline_console::ConsoleOptions;

use crate::arguments::{DomainArg, NodeArgs};
use crate::{daemon, output};

/// Show every flow, route and link on one web page, with pictures and meters
///
/// It listens on 127.0.0.1 and prints a link, which lets one browser in. Once that is used, it
/// prints another. On a host with no node it shows the domain's own flows.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline console --domain /dev/shm/mxl
  grainline console --node gallery:7440 --token-file token")]
pub struct Args {
    #[command(flatten)]
    domain: DomainArg,
    /// The port on 127.0.0.1, for instance for an SSH tunnel [default: any]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    node: NodeArgs,
}

pub fn run(args: Args) -> Result<()> {
    let domain = (!args.node.is_given()).then(|| args.domain.open());
    let options = ConsoleOptions {
        domain: domain.transpose()?,
        client: args.node.client(|| args.domain.open())?,
        port: args.port.unwrap_or(0),
    };
    if options.domain.is_none() {
        // A wrong address or token is better said here than on the page.
        options.client.network()?;
    }
    serve(options, &daemon::prepare()?)
}

pub fn serve(options: ConsoleOptions, interrupt: &Interrupt) -> Result<()> {
    grainline_console::serve(options, interrupt, |url| {
        let _ = output::line(format_args!("This link lets one browser in: {url}"));
    })
}
