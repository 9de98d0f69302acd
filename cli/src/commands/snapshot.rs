//! `grainline snapshot`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use grainline_health::status::{self, State};
use grainline_media::units::parse_duration;
use grainline_media::{raw::Output, snapshot};

use crate::arguments::FlowOperand;
use crate::flow_table::Cells;
use crate::{output, shutdown};

/// Save the newest frame of a video flow as a PNG
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline snapshot --domain /dev/shm/mxl $ID --output frame.png")]
pub struct Args {
    #[command(flatten)]
    flow: FlowOperand,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How long to wait for the flow and a complete frame
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,
    /// Print the frame's index and size as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        !(args.json && args.output.as_os_str() == "-"),
        "--json and --output - both need standard output"
    );
    let (domain, id) = args.flow.wait(Some(args.timeout))?;
    let destination = Output::open(&args.output)?;
    let interrupt = shutdown::interrupt()?;
    let taken = snapshot::take(&domain, id, destination, args.timeout, &interrupt)?;
    if let Ok(flow) = status::describe(&domain, id)
        && flow.state != State::Live
    {
        let Cells { state, latency, .. } = Cells::of(&flow);
        output::note(format_args!(
            "the flow is {state}, so this picture is {latency} old"
        ));
    }
    if args.json {
        output::json(&taken)?;
    }
    Ok(())
}
