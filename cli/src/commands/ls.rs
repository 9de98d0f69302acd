//! `grainline ls`

use anyhow::Result;
use grainline_health::status;

use crate::arguments::{DomainOperand, NodeArgs};
use crate::flow_table::{self, Cells};
use crate::network_view::NetworkView;
use crate::{output, table};

/// List the flows of a domain, or of every host
///
/// A flow is live, stalled (its writer has stopped committing), writerless or damaged. Latency is
/// the age of its newest grain. Losses are the grains or samples that its writers left out.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline ls --domain /dev/shm/mxl
  grainline ls --network
  grainline ls --json | jq -r '.[] | select(.state != \"live\") | .label'")]
pub struct Args {
    #[command(flatten)]
    domain: DomainOperand,
    /// List the flows, hosts and links that the domain's node knows of
    #[arg(long)]
    network: bool,
    /// Print a JSON array, or with --network an object
    #[arg(long)]
    json: bool,
    /// Print only the ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    node: NodeArgs,
}

pub fn run(args: Args) -> Result<()> {
    if args.network || args.node.is_given() {
        let view = NetworkView::look(&args.node.client(|| Ok(args.domain.open()?.0))?, None)?;
        let lines = match (args.json, args.quiet) {
            (true, _) => return output::json(&view),
            (_, true) => view.flows.iter().map(|flow| flow.id.to_string()).collect(),
            _ => view.lines("ID,HOST,STATE,MEDIA,LATENCY,LOST,LABEL"),
        };
        return table::print(lines);
    }
    let (domain, selected) = args.domain.open()?;
    let flows = status::list(&domain, &selected, |_| true)?;
    if args.json {
        return output::json(&flows);
    }
    if args.quiet {
        return Ok(flows.iter().try_for_each(|flow| output::line(flow.id))?);
    }
    if flows.is_empty() {
        output::note(format_args!("no flows in {}", domain.path().display()));
        return Ok(());
    }
    let (heading, rows) = (
        "ID,STATE,MEDIA,PAYLOAD,LATENCY,LOST,LABEL",
        flows.iter().map(Cells::of),
    );
    table::print(flow_table::lines(heading, &Vec::from_iter(rows), true))
}
