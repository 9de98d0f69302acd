//! `grainline bench flow`: what flows cost on one host.

mod commit_latency;
mod cost;
mod first_lap;
mod fixture;
mod memory;
mod paced_writer;
mod peer;
mod scale;
mod steady;
mod wake;

use crate::harness::{Options, Parent, Report};
use anyhow::{Result, bail};

/// The benchmark's arguments.
#[derive(Debug, clap::Args)]
#[command(after_help = "Cases:
  cost       the time of each call in a hot loop
  steady     allocations and system calls, hot and at 50 Hz
  first-lap  a new UHD ring beside a later lap
  memory     a UHD writer's and reader's own memory over time
  wake       latency and CPU time of each wait policy
  scale      8K, 64 readers and 2,000 flows beside the usual load (only when named in --only)")]
pub struct Args {
    #[command(flatten)]
    common: Options,

    #[command(flatten)]
    peer: peer::Args,
}

type Case = fn(&Options, &mut Report) -> Result<()>;

const CASES: [(&str, Case); 6] = [
    ("cost", cost::run),
    ("steady", steady::run),
    ("first-lap", first_lap::run),
    ("memory", memory::run),
    ("wake", wake::run),
    (ON_REQUEST, scale::run),
];

/// This case needs a gigabyte of tmpfs, and thousands of descriptors.
const ON_REQUEST: &str = "scale";

/// Runs the chosen cases and prints the report.
pub fn run(args: &Args) -> Result<()> {
    if let Some(mut parent) = Parent::of_this_process() {
        return match parent.role() {
            paced_writer::ROLE => paced_writer::work(&mut parent),
            memory::WRITER => memory::write(&mut parent),
            memory::READER => memory::read(&mut parent),
            peer::ROLE => peer::work(&mut parent),
            scale::ROLE => scale::work(&mut parent),
            other => bail!("this benchmark has no {other} worker"),
        };
    }
    let options = &args.common;
    if let Some(outcome) = args.peer.run(options) {
        return outcome;
    }
    options.require_known(&CASES.map(|(name, _)| name))?;
    let mut report = Report::new("flow");
    for (name, case) in CASES {
        if !options.wants(name) || (name == ON_REQUEST && options.only.is_empty()) {
            continue;
        }
        match case(options, &mut report) {
            Err(error) if fixture::lacks_room(&error) => report.skip(name, error),
            result => result?,
        }
    }
    report.finish(options)
}
