//! `grainline demo`

use std::io::{IsTerminal, Write};
use std::path::Path;

use crate::demo::{Demo, Outcome, Step, with_facility};
use anyhow::Result;
use grainline::payload::Backend;
use grainline_console::ConsoleOptions;
use grainline_media::units::{size, span};

use crate::{output, shutdown};

/// Send video through a writer, a server, a puller and a reader, and check every byte
///
/// The four are separate processes, in temporary domains. The flows live on a GPU if there is
/// one. Without libfabric, the writer and the reader share one domain.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline demo
  grainline demo --frames 3000 --payload host
  grainline demo --console")]
pub struct Args {
    /// How many frames to check, at 50 a second
    #[arg(long, value_name = "N", default_value_t = 250, value_parser = clap::value_parser!(u64).range(2..))]
    frames: u64,
    /// Where grains live [default: cuda if there is a GPU, otherwise host]
    #[arg(long, value_name = "NAME")]
    payload: Option<grainline::Payload>,
    /// Print only the result, as JSON
    #[arg(long)]
    json: bool,
    /// Instead, run two nodes with sources and routes, and show them in the console until Ctrl-C.
    /// One source stalls once a minute. Flows are in host memory unless --payload is given
    #[arg(long, conflicts_with_all = ["frames", "json"])]
    console: bool,
}

pub fn run(args: Args) -> Result<()> {
    let interrupt = shutdown::interrupt()?;
    if args.console {
        return with_facility(args.payload.unwrap_or_default(), |client| {
            let (domain, port) = (None, 0);
            let options = ConsoleOptions {
                client,
                domain,
                port,
            };
            super::console::serve(options, &interrupt)
        });
    }
    let payload = args
        .payload
        .as_ref()
        .map_or_else(best_payload, ToString::to_string);
    let fabric = grainline_fabric::survey(None);
    if let Err(missing) = &fabric {
        output::note(format_args!("showing the local part only: {missing}"));
    }
    let demo = Demo {
        frames: args.frames,
        payload: &payload,
        replicate: fabric.is_ok(),
    };
    let outcome = demo.run(&interrupt, |step| {
        if !args.json {
            let _ = show(&step, args.frames);
        }
    });
    match outcome {
        // Ctrl-C reaches the children too, so whatever failed after it is no news.
        Err(_) if interrupt.is_raised() => Ok(()),
        outcome if args.json => output::json(&outcome?),
        outcome => Ok(conclude(&outcome?)?),
    }
}

fn best_payload() -> String {
    const GPU: &str = "cuda";
    match Backend::load(GPU).and_then(|backend| backend.device(0)) {
        Ok(device) => {
            output::note(format_args!("using {device}"));
            return GPU.to_owned();
        }
        Err(missing) if Path::new("/dev/nvidiactl").exists() => {
            output::note(format_args!("leaving the GPU out: {missing}"));
        }
        Err(missing) => tracing::debug!("no GPU: {missing}"),
    }
    "host".to_owned()
}

fn show(step: &Step<'_>, frames: u64) -> std::io::Result<()> {
    const WIDTH: u64 = 40;
    let mut stdout = std::io::stdout();
    match *step {
        Step::Starting(line) => output::line(format_args!("$ grainline {line}")),
        Step::Checked(checked) if stdout.is_terminal() => {
            let bar = "#".repeat((u128::from(checked * WIDTH) / u128::from(frames)) as usize);
            let end = if checked == frames { "\n" } else { "" };
            write!(
                stdout,
                "\r[{bar:.<40}] {checked} of {frames} frames checked{end}"
            )?;
            stdout.flush()
        }
        Step::Checked(checked) if checked % 50 == 0 || checked == frames => {
            output::line(format_args!("{checked} of {frames} frames checked"))
        }
        Step::Checked(_) => Ok(()),
    }
}

fn conclude(outcome: &Outcome) -> std::io::Result<()> {
    let (video, payload) = (outcome.video, &outcome.payload);
    let (frames, lost) = (outcome.frames, outcome.lost);
    let path = match outcome.replicated {
        true => format!("{payload} memory -> libfabric tcp -> {payload} memory"),
        false => format!("{payload} memory, one domain"),
    };
    let (rate, gigabits) = (outcome.frames_per_second, outcome.gigabits_per_second);
    output::line("")?;
    output::line(format_args!("Video    {video} v210 through {path}"))?;
    output::line(format_args!(
        "Rate     {rate:.1} frames/s, {gigabits:.2} Gbit/s"
    ))?;
    if let Some(latency) = outcome.latency {
        let (median, tail) = (span(latency.p50_ms / 1e3), span(latency.p99_ms / 1e3));
        output::line(format_args!(
            "Latency  {median} median, {tail} at the 99th percentile, writer to reader"
        ))?;
    }
    let excuse = if lost > 0 {
        " (this machine could not keep up)"
    } else {
        ""
    };
    output::line(format_args!("Lost     {lost} frames{excuse}"))?;
    output::line(format_args!(
        "Checked  {frames} frames, {}: every byte is correct",
        size(outcome.bytes)
    ))
}
