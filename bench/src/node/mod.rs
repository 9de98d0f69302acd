//! `grainline bench node`: replicas on demand, switches, failures and a large network.

mod media;
mod previews;
mod routes;
mod scale;
mod site;

use anyhow::Result;

use crate::harness::{Options, Parent, Report};

/// The benchmark's arguments.
#[derive(Debug, clap::Args)]
#[command(after_help = "Cases, each with a process for every node:
  first-grain  from a reader's request to its first 1080p50 grain, over a new link
  switch       from a take to the destination, for a source that is here and one that is not
  endurance    1,000 switches and 200 failures of the main source, with every byte checked
  previews     the CPU time of the console's pictures of a 1080p50 flow of noise
  scale        50 nodes in network namespaces, with 2,000 flows; needs root

As root the hosts are namespaces on a bridge, and otherwise they meet on loopback.")]
pub struct Args {
    #[command(flatten)]
    common: Options,
}

type Case = fn(&Options, &mut Report) -> Result<()>;

const CASES: [(&str, Case); 5] = [
    ("first-grain", routes::first_grain),
    ("switch", routes::switch),
    ("endurance", routes::endurance),
    ("previews", previews::run),
    ("scale", scale::run),
];

/// Runs the chosen cases and prints the report.
pub fn run(Args { common: options }: &Args) -> Result<()> {
    if let Some(parent) = Parent::of_this_process() {
        return site::work(parent);
    }
    options.require_known(&CASES.map(|(name, _)| name))?;
    let mut report = Report::new("node");
    let network = if site::is_root() { "veth" } else { "loopback" };
    report.describe("network", network);
    for (_, case) in CASES.iter().filter(|(name, _)| options.wants(name)) {
        case(options, &mut report)?;
    }
    report.finish(options)
}
