//! `mxl-gst-testsrc`: writes a test pattern and tones to flows.

mod run;

use std::f64::consts::TAU;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gst::glib;
use gst::prelude::*;
use gstmxl::pipeline_parts::{chain, element, pad};
use serde_json::{Value, json};

const GROUP_HINT_TAG: &str = "urn:x-nmos:tag:grouphint/v1.0";
const GROUP: &str = "mxl-gst-testsrc-group";
const MAX_FILE_SIZE: u64 = 1 << 20;
/// How far a source that cannot keep up may lag before it leaves buffers out.
const MAX_LAG: gst::ClockTime = gst::ClockTime::from_mseconds(100);

/// Writes a test pattern and tones to flows, until interrupted.
#[derive(Parser)]
#[command(name = "mxl-gst-testsrc", version, allow_negative_numbers = true)]
#[command(group = clap::ArgGroup::new("flows").required(true).multiple(true))]
struct Args {
    /// The domain directory
    #[arg(short, long, env = "MXL_DOMAIN")]
    domain: String,
    /// The video flow's definition
    #[arg(short, long, value_name = "JSON_FILE", group = "flows")]
    video_config_file: Option<PathBuf>,
    /// The audio flow's definition; channel c, counted from 0, gets a sine of 100 (c + 1) Hz
    #[arg(short, long, value_name = "JSON_FILE", group = "flows")]
    audio_config_file: Option<PathBuf>,
    /// The video flow's options: batch sizes, or a payload on the GPU
    #[arg(long, value_name = "JSON_FILE")]
    video_options_file: Option<PathBuf>,
    /// The audio flow's options
    #[arg(long, value_name = "JSON_FILE")]
    audio_options_file: Option<PathBuf>,
    /// Frames to subtract from each index
    #[arg(long, value_name = "FRAMES", default_value_t = 0)]
    video_offset: i64,
    /// Samples to subtract from each index
    #[arg(long, value_name = "SAMPLES", default_value_t = 0)]
    audio_offset: i64,
    /// One of videotestsrc's patterns
    #[arg(short, long, default_value = "smpte")]
    pattern: String,
    /// Text to draw on the picture, along with a clock
    #[arg(short = 't', long, value_name = "TEXT", default_value = "EBU DMF MXL")]
    overlay_text: String,
    /// Replaces the definitions' group hints by NAME:video and NAME:audio
    #[arg(short, long, value_name = "NAME", default_value = GROUP)]
    group_hint: String,
}

fn main() -> ExitCode {
    let args = Args::parse();
    run::main(|pipeline| {
        if let Some(path) = &args.video_config_file {
            let flow = Flow::load(path, &args.video_options_file, "video", &args.group_hint)?;
            let mut elements = vec![pattern(&args.pattern)?];
            elements.extend(overlays(&args.overlay_text));
            // The fill alone is quicker to draw, and gets an opaque key.
            let fill = element("capsfilter caps=video/x-raw,format={v210,NV12,P010_10LE,RGBA}")?;
            elements.extend([fill, flow.sink(&args.domain, args.video_offset)?]);
            chain(pipeline, &elements)?;
        }
        if let Some(path) = &args.audio_config_file {
            let flow = Flow::load(path, &args.audio_options_file, "audio", &args.group_hint)?;
            let sink = flow.sink(&args.domain, args.audio_offset)?;
            chain(pipeline, &[tones(&flow)?, sink])?;
        }
        Ok(())
    })
}

struct Flow {
    definition: Value,
    options: Value,
}

impl Flow {
    fn load(path: &Path, options: &Option<PathBuf>, kind: &str, group: &str) -> Result<Self> {
        let mut definition = read_object(path)?;
        let format = format!("urn:x-nmos:format:{kind}");
        ensure!(
            definition["format"] == format,
            "{}: the format is not {format}",
            path.display()
        );
        if !definition["tags"].is_object() {
            definition["tags"] = json!({});
        }
        definition["tags"][GROUP_HINT_TAG] = json!([format!("{group}:{kind}")]);
        Ok(Self {
            definition,
            options: options.as_deref().map_or(Ok(json!({})), read_object)?,
        })
    }

    /// The sink asks upstream for the format that the definition describes.
    fn sink(&self, domain: &str, offset: i64) -> Result<gst::Element> {
        // The live source sets the pace; waiting again would only add latency.
        let sink = element("mxlsink sync=false exclusive=false provide-clock=true")?;
        sink.set_property("domain", domain);
        sink.set_property("flow-def", self.definition.to_string());
        sink.set_property("flow-options", self.options.to_string());
        sink.set_property("index-offset", offset.saturating_neg());
        Ok(sink)
    }
}

fn read_object(path: &Path) -> Result<Value> {
    let read = || -> Result<Value> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?
            .take(MAX_FILE_SIZE + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE_SIZE,
            "it is larger than 1 MiB"
        );
        let value: Value = serde_json::from_str(&grainline::text::decode(&bytes)?)?;
        ensure!(value.is_object(), "it is not a JSON object");
        Ok(value)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn pattern(name: &str) -> Result<gst::Element> {
    let source = live_source("videotestsrc")?;
    let patterns = source
        .property_type("pattern")
        .and_then(glib::EnumClass::with_type);
    let patterns = patterns.context("videotestsrc has no patterns")?;
    let pattern = patterns
        .to_value_by_nick(name)
        .or_else(|| patterns.to_value(name.parse().ok()?));
    let pattern = pattern.with_context(|| {
        let names: Vec<_> = patterns
            .values()
            .iter()
            .map(glib::EnumValue::nick)
            .collect();
        format!("no pattern {name:?}; choose from {}", names.join(", "))
    })?;
    source.set_property_from_value("pattern", &pattern);
    Ok(source)
}

fn overlays(text: &str) -> Vec<gst::Element> {
    let (Ok(caption), Ok(clock)) = (element("textoverlay"), element("clockoverlay")) else {
        println!("WARNING: drawing no text, because GStreamer's pango plugin is not installed");
        return Vec::new();
    };
    // The property takes Pango markup.
    caption.set_property("text", glib::markup_escape_text(text));
    caption.set_property("font-desc", "Sans 36");
    vec![caption, clock]
}

fn tones(flow: &Flow) -> Result<gst::Element> {
    let source = live_source("audiotestsrc")?;
    let rate = &flow.definition["sample_rate"];
    let rate =
        rate["numerator"].as_f64().unwrap_or(0.0) / rate["denominator"].as_f64().unwrap_or(1.0);
    let channels = flow.definition["channel_count"].as_f64().unwrap_or(1.0) as usize;
    let wide = flow.definition["bit_depth"].as_f64() == Some(64.0);
    let batch = flow.options["maxCommitBatchSizeHint"]
        .as_f64()
        .unwrap_or(rate / 100.0);
    source.set_property("samplesperbuffer", (batch.min(rate) as i32).max(1));

    // audiotestsrc keeps time, but can only put the same wave on every channel.
    pad(&source, "src").add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        let buffer = info
            .buffer_mut()
            .expect("the probe is for buffers")
            .make_mut();
        let first = buffer.offset();
        let mut bytes = buffer.map_writable().expect("the buffer is ours");
        for (n, sample) in bytes.chunks_exact_mut(if wide { 8 } else { 4 }).enumerate() {
            let seconds = ((first + (n / channels) as u64) as f64 % rate) / rate;
            let value = 0.8 * (TAU * 100.0 * (n % channels + 1) as f64 * seconds).sin();
            match wide {
                true => sample.copy_from_slice(&value.to_le_bytes()),
                false => sample.copy_from_slice(&(value as f32).to_le_bytes()),
            }
        }
        gst::PadProbeReturn::Ok
    });
    Ok(source)
}

/// A test source that skips ahead when it falls behind, as a camera would.
fn live_source(factory: &'static str) -> Result<gst::Element> {
    let source = element(factory)?;
    source.set_property("is-live", true);
    pad(&source, "src").add_probe(gst::PadProbeType::BUFFER, |pad, info| {
        if let Some(source) = pad.parent_element()
            && let Some(now) = source.current_running_time()
            && let Some((pts, duration)) = info
                .buffer()
                .and_then(|buffer| buffer.pts().zip(buffer.duration()))
            && now > pts + duration + MAX_LAG
        {
            let missed = (now - pts - duration).nseconds();
            let skip = missed - missed % duration.nseconds().max(1);
            let offset: i64 = source.property("timestamp-offset");
            source.set_property("timestamp-offset", offset.saturating_add_unsigned(skip));
        }
        gst::PadProbeReturn::Ok
    });
    Ok(source)
}
