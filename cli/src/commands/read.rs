//! `grainline read`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use grainline::Start;
use grainline_media::raw::{Capture, LossPolicy, Output};
use grainline_media::units::{counted, parse_duration, size, span};

use crate::arguments::{FlowOperand, Wait};
use crate::{output, shutdown};

/// Copy a flow out as raw media
///
/// Output is raw frames, or interleaved 32-bit floats for audio. The command waits for the flow
/// and carries on when its writer restarts. Whatever is lost is counted, and replaced by black or
/// silence so that the output keeps time. For a file that players open, see `grainline record`.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline read --domain /dev/shm/mxl $ID --count 250 --output clip.v210
  grainline read \"mxl:///dev/shm/mxl?id=$ID\" --from oldest --once --output take.f32
  grainline read $ID --output - | ffplay -f v210 -video_size 1920x1080 -framerate 50 -")]
pub struct Args {
    #[command(flatten)]
    flow: FlowOperand,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Stop when the output has this many frames, or samples of audio
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Where in the ring to start
    #[arg(long, value_enum, default_value_t = From::Head)]
    from: From,
    /// Stop when the writer has left and all is read, instead of waiting for the next one
    #[arg(long)]
    once: bool,
    /// Fail if nothing arrives for this long, such as 5s [default: wait for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// What takes the place of media that is lost
    #[arg(long, value_enum, default_value_t = Fill::Blank)]
    missing: Fill,
    /// Fail at the first loss
    #[arg(long)]
    strict: bool,
    /// How to wait for each commit
    #[arg(long, value_enum, default_value_t = Wait::Sleep)]
    wait: Wait,
    /// Read a GPU flow through this GPU, which needs peer access to the writer's
    #[arg(long, value_name = "N")]
    device: Option<u32>,
    /// Print the summary as JSON (to standard error with --output -)
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum From {
    /// The newest frame
    Head,
    /// The oldest that the ring still holds
    Oldest,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Fill {
    /// Black, silence, or ancillary grains with no packets
    #[value(alias = "black")]
    Blank,
    /// The last frame again; for audio and ancillary data, the same as blank
    Last,
    /// Nothing, so the output is shorter
    Skip,
}

pub fn run(args: Args) -> Result<()> {
    let (domain, flow) = args.flow.wait(args.timeout)?;
    let destination = Output::open(&args.output)?;
    // A reader has nothing to release, so a blocked pipe need not hold it for long.
    let interrupt = shutdown::interrupt_within(Duration::from_secs(3))?;
    let capture = Capture {
        flow,
        start: match args.from {
            From::Head => Start::Head,
            From::Oldest => Start::Oldest,
        },
        wait: args.wait.policy(),
        device: args.device,
        count: args.count,
        timeout: args.timeout,
        once: args.once,
        missing: match args.missing {
            _ if args.strict => LossPolicy::Fail,
            Fill::Blank => LossPolicy::Blank,
            Fill::Last => LossPolicy::Last,
            Fill::Skip => LossPolicy::Skip,
        },
    };
    let captured = capture.run(&domain, destination, &interrupt)?;

    if !args.json {
        let (read, bytes) = (counted(captured.read, &captured.unit), size(captured.bytes));
        let latency = captured.latency.map(|latency| span(latency.p50_ms / 1e3));
        let latency = latency.map_or(String::new(), |median| format!(", median latency {median}"));
        let filled = match captured.filled {
            0 => String::new(),
            filled => format!(", filled in {filled}"),
        };
        output::note(format_args!(
            "read {read} ({bytes}), lost {}{filled}{latency}",
            captured.lost
        ));
    } else if args.output.as_os_str() == "-" {
        output::json_note(&captured)?;
    } else {
        output::json(&captured)?;
    }
    Ok(())
}
