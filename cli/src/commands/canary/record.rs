//! `grainline canary record`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use grainline_canary::{Destination, record};
use grainline_media::units::{counted, parse_duration, span};

use crate::arguments::DomainOperand;
use crate::{output, shutdown};

/// Save a domain's shape and commit timing, without its media, as a trace
///
/// It only reads the flows' headers. A signal ends it, and keeps what was recorded.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline canary record /dev/shm/mxl --duration 1min --output show.trace
  grainline canary record \"mxl:///dev/shm/mxl?id=$ID\" --output camera.trace")]
pub struct Args {
    #[command(flatten)]
    domain: DomainOperand,
    /// The trace to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Stop after this long, such as 30s [default: at a signal, or when the trace is full]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (domain, flows) = args.domain.open()?;
    let destination = Destination::new(&args.output)?;
    // Writing the largest trace to a slow disk takes a while, and must not be cut off.
    let interrupt = shutdown::interrupt_within(Duration::from_secs(120))?;
    let started = || output::note(format_args!("recording {}", domain.path().display()));
    let trace = record(&domain, &flows, args.duration, &interrupt, started)?;
    trace.save(&destination)?;
    let summary = trace.summary();
    if summary.device_flows > 0 {
        let flows = counted(summary.device_flows as u64, "GPU flow");
        output::note(format_args!("{flows} will be replayed in host memory"));
    }
    if args.json {
        return output::json(&summary);
    }
    output::line(format_args!(
        "{}, {} in {} ({} with an estimated time)",
        counted(summary.flows as u64, "flow"),
        counted(summary.commits as u64, "commit"),
        span(summary.duration_us as f64 / 1e6),
        summary.estimated,
    ))?;
    Ok(output::line(summary.hash)?)
}
