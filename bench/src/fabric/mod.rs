//! `grainline bench fabric`: replication between two processes, beside the bare transport.

mod audio_latency;
mod bands;
mod bare;
mod calls;
mod footprint;
mod pair;
mod peer;
mod replication;
mod ring;
mod socket;
mod target;
mod throughput;

use std::path::PathBuf;

use crate::harness::{Options, Parent, Report};
use anyhow::{Result, bail};

/// The benchmark's arguments.
#[derive(Debug, clap::Args)]
#[command(after_help = "Cases:
  encrypted   one lane of the stream beside bare rustls and a plain socket
  audio       the latency of audio beside video that saturates 1 Gbit/s
  throughput  one lane of tcp beside a plain socket and bare libfabric
  lanes       several lanes beside one
  bands       a grain committed in bands beside one committed whole
  footprint   each end's allocations and own memory
  local-copy  a local pull beside memcpy
  many-flows  200 small flows beside 20
  500-flows   the server's CPU time for 500 small flows
  uhd-flows   six UHD50 flows through serve and pull, and the most that fit
  idle        CPU time with nothing to send
  recovery    the time until media flows again after each kind of fault
  scale       8K, 2,000 flows and 64 pullers beside the usual load")]
pub struct Args {
    #[command(flatten)]
    common: Options,
    /// Compare with this libmxl-fabrics.so instead, on the libfabric that it loads
    #[arg(long, value_name = "PATH", conflicts_with = "only")]
    peer: Option<PathBuf>,
}

type Case = fn(&Options, &mut Report) -> Result<()>;

const CASES: &[(&str, Case)] = &[
    ("encrypted", throughput::encrypted),
    ("audio", audio_latency::run),
    ("throughput", throughput::one_lane),
    ("lanes", throughput::lanes),
    ("bands", bands::run),
    ("footprint", footprint::run),
    ("local-copy", replication::local_copy::run),
    ("many-flows", replication::many_flows::run),
    ("500-flows", replication::many_flows::five_hundred),
    ("uhd-flows", replication::uhd_flows::run),
    ("idle", replication::idle::run),
    ("recovery", replication::recovery::run),
    ("scale", replication::scale::run),
];

/// Runs the chosen cases and prints the report.
pub fn run(args: &Args) -> Result<()> {
    args.peer.as_deref().map(calls::load).transpose()?;
    if let Some(parent) = Parent::of_this_process() {
        return match parent.role() {
            target::ROLE => target::serve(parent),
            replication::ROLE => replication::work(parent),
            other => bail!("unknown role {other:?}"),
        };
    }
    let options = &args.common;
    options.require_known(&CASES.iter().map(|&(name, _)| name).collect::<Vec<_>>())?;
    let mut report = Report::new("fabric");
    if let Ok(version) = grainline_ofi::version() {
        report.describe("libfabric", version.to_string());
    }
    if let Some(path) = &args.peer {
        peer::run(path, options, &mut report)?;
        return report.finish(options);
    }
    for (name, case) in CASES {
        if options.wants(name) {
            case(options, &mut report)?;
        }
    }
    report.finish(options)
}
