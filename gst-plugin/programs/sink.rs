//! `mxl-gst-sink`: shows and plays flows.

mod run;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gst::prelude::*;
use gstmxl::pipeline_parts::{chain, element, pad};

/// Shows video flows, each in a window, and plays an audio flow.
#[derive(Parser)]
#[command(name = "mxl-gst-sink", version, allow_negative_numbers = true)]
#[command(group = clap::ArgGroup::new("flows").required(true).multiple(true))]
struct Args {
    /// The domain directory
    #[arg(short, long, env = "MXL_DOMAIN")]
    domain: String,
    /// Video flows to show
    #[arg(short, long, value_name = "UUID", num_args = 1.., group = "flows")]
    video_flow_id: Vec<String>,
    /// The audio flow to play
    #[arg(short, long, value_name = "UUID", group = "flows")]
    audio_flow_id: Option<String>,
    /// The channels to play, counted from 0 [default: the first two]
    #[arg(short, long, value_name = "CHANNEL", num_args = 1..=64, value_delimiter = ',')]
    listen_channels: Vec<usize>,
    /// How late the writers may commit, in nanoseconds
    #[arg(long, value_name = "NS", default_value_t = 40_000_000)]
    read_delay: i64,
    /// Delays all playback, in nanoseconds
    #[arg(long, value_name = "NS", default_value_t = 0)]
    playback_delay: i64,
    /// Delays audio against video, or video if negative, in nanoseconds
    #[arg(long, value_name = "NS", default_value_t = 0)]
    av_delay: i64,
    /// Is added to every timestamp, in nanoseconds
    #[arg(long, value_name = "NS", default_value_t = 0)]
    pts_offset: i64,
    /// Where video goes, in gst-launch-1.0's syntax
    #[arg(long, value_name = "PIPELINE", default_value = "autovideosink")]
    video_sink: String,
    /// Where audio goes, in gst-launch-1.0's syntax
    #[arg(long, value_name = "PIPELINE", default_value = "autoaudiosink")]
    audio_sink: String,
}

fn main() -> ExitCode {
    let args = Args::parse();
    run::main(|pipeline| {
        for id in &args.video_flow_id {
            let source = source(&args, "video-flow-id", id, args.av_delay.saturating_neg())?;
            let output = output(&format!("videoconvert ! videoscale ! {}", args.video_sink))?;
            chain(pipeline, &[source, queue()?, output])?;
        }
        if let Some(id) = &args.audio_flow_id {
            let source = source(&args, "audio-flow-id", id, args.av_delay)?;
            let picker = channel_picker(args.listen_channels.clone())?;
            let sink = &args.audio_sink;
            let output = output(&format!("audioconvert ! audioresample ! {sink}"))?;
            chain(pipeline, &[source, picker, queue()?, output])?;
        }
        Ok(())
    })
}

fn source(args: &Args, property: &str, id: &str, delay: i64) -> Result<gst::Element> {
    let source = element("mxlsrc provide-clock=true")?;
    source.set_property("domain", &args.domain);
    source.set_property(property, id);

    source.set_property("latency", args.read_delay.max(0).unsigned_abs());
    let delay = delay
        .max(0)
        .saturating_add(args.playback_delay)
        .saturating_add(args.pts_offset);
    pad(&source, "src").set_offset(delay);
    Ok(source)
}

/// Holds what the delays keep waiting, which may be more than the flow's ring does.
fn queue() -> Result<gst::Element> {
    element("queue max-size-buffers=0 max-size-bytes=1073741824 max-size-time=10000000000")
}

fn output(description: &str) -> Result<gst::Element> {
    let bin = gst::parse::bin_from_description(description, true);
    Ok(bin
        .with_context(|| format!("cannot build \"{description}\""))?
        .upcast())
}

/// Keeps `wanted` of however many channels the source offers, which a restart can change.
fn channel_picker(wanted: Vec<usize>) -> Result<gst::Element> {
    let picker = element("audioconvert")?;
    let kind = gst::PadProbeType::QUERY_DOWNSTREAM | gst::PadProbeType::PUSH;
    pad(&picker, "sink").add_probe(kind, move |pad, info| {
        if let Some(gst::QueryView::Caps(query)) = info.query().map(|query| query.view())
            && let Some(offer) = query.filter().and_then(|caps| caps.structure(0))
            && let Ok(channels) = offer.get::<i32>("channels")
            && let Some(picker) = pad.parent_element()
        {
            match mix_matrix(&wanted, channels as usize) {
                Ok(matrix) => picker.set_property("mix-matrix", matrix),
                Err(error) => {
                    gst::element_error!(picker, gst::ResourceError::Settings, ("{error}"))
                }
            }
        }
        gst::PadProbeReturn::Ok
    });
    Ok(picker)
}

fn mix_matrix(wanted: &[usize], channels: usize) -> Result<gst::Array> {
    let wanted = if wanted.is_empty() {
        &[0, 1][..channels.min(2)]
    } else {
        wanted
    };
    for &channel in wanted {
        ensure!(
            channel < channels,
            "no channel {channel} to listen to: the flow has {channels}, counted from 0"
        );
    }
    let row = |&wanted: &usize| {
        gst::Array::new((0..channels).map(|channel| f32::from(channel == wanted)))
    };
    Ok(gst::Array::new(wanted.iter().map(row)))
}
