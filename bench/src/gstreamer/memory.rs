//! Whether the elements' own memory stays flat while they run, and while writers come and go.

use std::path::Path;
use std::time::Duration;

use crate::harness::{Better, Measurement, Options, Report, Samples, Scratch, Target};
use anyhow::{Context, Result, ensure};

use crate::gstreamer::cpu::FLOW;
use crate::gstreamer::pipeline::Pipeline;

const AUDIO: &str = "b3bb5be7-9fe9-4324-a5bb-4c70e1084449";
const RESTARTED: &str = "db3bd465-2772-484f-8fac-830b0471258b";
const VIDEO_CAPS: &str = "video/x-raw,format=v210,width=1280,height=720,framerate=50/1";
const READINGS: usize = 60;
/// Readings that are averaged at each end of the run.
const WINDOW: usize = 6;

pub fn measure(plugin: &Path, options: &Options, report: &mut Report) -> Result<()> {
    let domain = Scratch::new()?;
    let start =
        |description: String, feed| Pipeline::start(plugin, domain.path(), &description, feed);
    let sink = |id: &str| format!("mxlsink name=counted flow-id={id}");
    let source =
        |id: &str, more: &str| format!("mxlsrc flow-id={id} {more} ! fakesink name=counted");
    let tone = "audiotestsrc is-live=true samplesperbuffer=480 ! audio/x-raw,rate=48000,channels=2";
    let mut pipelines = [
        ("video sink", start(sink(FLOW), Some(VIDEO_CAPS))?),
        ("video source, copying", start(source(FLOW, ""), None)?),
        (
            "video source, no copy",
            start(source(FLOW, "zero-copy=true"), None)?,
        ),
        (
            "audio sink",
            start(format!("{tone} ! {}", sink(AUDIO)), None)?,
        ),
        ("audio source", start(source(AUDIO, ""), None)?),
        (
            "source whose writer is killed again and again",
            start(source(RESTARTED, ""), None)?,
        ),
    ];

    let interval = options.pick(Duration::from_secs(10), Duration::from_secs(1));
    let readings = options.pick(READINGS, 2 * WINDOW);
    let mut megabytes = vec![Vec::new(); pipelines.len()];
    let mut bytes = vec![0; pipelines.len()];
    // The first interval is for starting up.
    for reading in 0..=readings {
        // Each new width replaces the flow, so its reader attaches and negotiates again.
        let caps = VIDEO_CAPS.replace("1280", ["96", "144"][reading % 2]);
        let _writer = Pipeline::start(plugin, domain.path(), &sink(RESTARTED), Some(&caps))?;
        std::thread::sleep(interval);
        for (n, (name, pipeline)) in pipelines.iter_mut().enumerate() {
            let before = std::mem::replace(&mut bytes[n], pipeline.bytes()?);
            if reading > 0 {
                ensure!(bytes[n] > before, "the {name} has stalled");
                megabytes[n].push(anonymous_megabytes(pipeline.id())?);
            }
        }
    }

    let seconds = interval.as_secs() * readings as u64;
    for ((name, _), megabytes) in pipelines.iter().zip(megabytes) {
        let level = |readings: &[f64]| Samples::from(readings.to_vec()).median();
        let growth = level(&megabytes[readings - WINDOW..]) - level(&megabytes[..WINDOW]);
        let measurement = Measurement::new(
            format!("anonymous memory, {name}"),
            "MB",
            Better::Lower,
            &megabytes.into(),
        );
        report.add(measurement.with("seconds", seconds));
        report.target(Target::at_most(
            format!("growth in MB over {seconds} s, {name}"),
            growth,
            0.5,
        ));
    }
    Ok(())
}

/// Heaps, stacks and private buffers. Code is left out: the kernel drops its pages when memory is
/// short, which could hide a leak.
fn anonymous_megabytes(pid: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    let kilobytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kilobytes.context("no RssAnon")?.parse::<f64>()? * 1024.0 / 1e6)
}
