//! The share of a core that an element takes while media flows at its real rate.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::harness::usage::CpuMeter;
use crate::harness::{
    Better, Measurement, Options, Report, Samples, Scratch, Target, alternate_with,
};
use anyhow::{Context, Result, ensure};

use crate::gstreamer::pipeline::Pipeline;

pub const FLOW: &str = "5fbec3b1-1b0f-417d-9059-8b94a47197ed";
const UHD50: &str = "video/x-raw,format=v210,width=3840,height=2160,framerate=50/1";
const UHD50_BYTES_A_SECOND: f64 = 10240.0 * 2160.0 * 50.0;
const STEREO_BYTES_A_SECOND: f64 = 48000.0 * 2.0 * 4.0;

pub type Case = fn(&Plugins, &Options, &mut Report) -> Result<()>;

pub struct Plugins {
    pub ours: PathBuf,
    pub peer: Option<PathBuf>,
}

/// A way to run an element, and the most that it may cost beside the reference's.
struct Variant {
    name: &'static str,
    properties: &'static str,
    limit: Option<f64>,
}

const VIDEO: [Variant; 2] = [
    Variant {
        name: "no copy",
        properties: "zero-copy=true",
        limit: Some(0.2),
    },
    Variant {
        name: "copying",
        properties: "zero-copy=false",
        limit: Some(1.0),
    },
];

pub fn sink(plugins: &Plugins, options: &Options, report: &mut Report) -> Result<()> {
    compare(
        "UHD50 sink",
        &VIDEO,
        plugins,
        options,
        report,
        |plugin, properties| {
            let domain = Scratch::new()?;
            let mut sink = video_sink(plugin, domain.path(), properties)?;
            steady_cpu(&mut sink, UHD50_BYTES_A_SECOND, options)
        },
    )
    .map(drop)
}

pub fn source(plugins: &Plugins, options: &Options, report: &mut Report) -> Result<()> {
    let domain = Scratch::new()?;
    let _writer = video_sink(&plugins.ours, domain.path(), "")?;
    compare(
        "UHD50 source",
        &VIDEO,
        plugins,
        options,
        report,
        |plugin, properties| {
            let description =
                format!("mxlsrc video-flow-id={FLOW} {properties} ! fakesink name=counted");
            let mut source = Pipeline::start(plugin, domain.path(), &description, None)?;
            steady_cpu(&mut source, UHD50_BYTES_A_SECOND, options)
        },
    )
    .map(drop)
}

pub fn audio(plugins: &Plugins, options: &Options, report: &mut Report) -> Result<()> {
    let domain = Scratch::new()?;
    let tone = "audiotestsrc is-live=true samplesperbuffer=480 ! audio/x-raw,rate=48000,channels=2";
    let description = format!("{tone} ! mxlsink name=counted flow-id={FLOW}");
    let _writer = Pipeline::start(&plugins.ours, domain.path(), &description, None)?;
    let variants = [Variant {
        name: "48 kHz stereo",
        properties: "",
        limit: None,
    }];
    let costs = compare(
        "audio source",
        &variants,
        plugins,
        options,
        report,
        |plugin, _| {
            let description = format!("mxlsrc audio-flow-id={FLOW} ! fakesink name=counted");
            let mut source = Pipeline::start(plugin, domain.path(), &description, None)?;
            steady_cpu(&mut source, STEREO_BYTES_A_SECOND, options)
        },
    )?;
    report.target(Target::at_most(
        "audio source, % of a core",
        costs[0].median(),
        3.0,
    ));
    Ok(())
}

fn video_sink(plugin: &Path, domain: &Path, properties: &str) -> Result<Pipeline> {
    let description = format!("mxlsink name=counted flow-id={FLOW} {properties}");
    Pipeline::start(plugin, domain, &description, Some(UHD50))
}

/// Measures our variants and the peer's element in alternating rounds.
fn compare(
    case: &str,
    variants: &[Variant],
    plugins: &Plugins,
    options: &Options,
    report: &mut Report,
    cost: impl Fn(&Path, &str) -> Result<Cost>,
) -> Result<Vec<Samples>> {
    let ours = variants
        .iter()
        .map(|variant| (variant.name, &plugins.ours, variant.properties));
    let contenders: Vec<_> = ours
        .chain(plugins.peer.iter().map(|peer| ("reference", peer, "")))
        .collect();
    let rounds = alternate_with(options.rounds_or(5), contenders.len(), |contender| {
        let (name, plugin, properties) = contenders[contender];
        cost(plugin, properties).with_context(|| format!("measuring {case}, {name}"))
    })?;

    let mut costs = Vec::new();
    for ((name, ..), rounds) in contenders.iter().zip(rounds) {
        let percent: Samples = rounds.iter().map(|cost| cost.percent).collect();
        let delivered: Samples = rounds.iter().map(|cost| cost.delivered).collect();
        let measurement = Measurement::new(
            format!("{case}, {name}"),
            "% of a core",
            Better::Lower,
            &percent,
        );
        report.add(measurement.with("share_of_media_delivered", delivered.median()));
        // An element that drops media would look cheap.
        report.target(Target::at_least(
            format!("{case}, {name}: share of media delivered"),
            delivered.median(),
            0.95,
        ));
        costs.push(percent);
    }
    for (variant, cost) in variants.iter().zip(&costs) {
        let name = format!("{case}, {} / reference", variant.name);
        match (variant.limit, costs.get(variants.len())) {
            (Some(limit), Some(peer)) => {
                report.target(Target::at_most(name, cost.ratio_to(peer), limit))
            }
            (Some(_), None) => report.skip(name, "no --peer"),
            (None, _) => {}
        }
    }
    Ok(costs)
}

struct Cost {
    percent: f64,
    /// The share of the flow's media that went through.
    delivered: f64,
}

fn steady_cpu(pipeline: &mut Pipeline, bytes_a_second: f64, options: &Options) -> Result<Cost> {
    // A second of media takes every ring round several times, so no first lap is counted.
    let deadline = Instant::now() + Duration::from_secs(60);
    while (pipeline.bytes()? as f64) < bytes_a_second {
        ensure!(Instant::now() < deadline, "no media flows");
        std::thread::sleep(Duration::from_millis(100));
    }
    let (before, start, meter) = (
        pipeline.bytes()?,
        Instant::now(),
        CpuMeter::of(pipeline.id())?,
    );
    std::thread::sleep(Duration::from_secs(options.pick(3, 1)));
    let (percent, seconds) = (meter.percent()?, start.elapsed().as_secs_f64());
    Ok(Cost {
        percent,
        delivered: (pipeline.bytes()? - before) as f64 / (bytes_a_second * seconds),
    })
}
