//! A whole frame, drawn in one GStreamer process and read in another, beside what a user would pick instead.
//!
//! Every process on the way is charged, and so are the drawing and the reading. Latency runs from
//! when a frame's drawing is due until its last byte has been read.

use std::net::UdpSocket;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use grainline_test_support::Process;

use crate::gstreamer::cpu::{FLOW, Plugins};
use crate::gstreamer::pipeline::{Job, Pipeline};
use crate::harness::{
    Better, CpuMeter, Measurement, Options, Report, Samples, Scratch, Target, alternate_with,
};

/// At 50 frames a second, RTP's two processes would each need most of a core.
const RATE: u64 = 25;
/// How long after the last frame was due it still counts as delivered.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Route<'a> {
    /// Through a plugin's elements, with properties for the source.
    Flow(&'a Path, &'static str),
    /// Through `serve` and `pull`.
    Replica,
    Shm,
    /// In packets of this many bytes.
    Rtp(u32),
}

struct Round {
    percent: f64,
    latency_ms: f64,
    lost: f64,
}

pub fn measure(plugins: &Plugins, options: &Options, report: &mut Report) -> Result<()> {
    let mut on_host = vec![
        ("Grainline", Route::Flow(&plugins.ours, "")),
        ("shmsink", Route::Shm),
    ];
    match &plugins.peer {
        Some(stock) => on_host.push(("stock MXL", Route::Flow(stock, ""))),
        None => report.skip("one host, stock MXL", "no --peer, and no MXL_REFERENCE"),
    }
    let peers = on_host.len() - 1;
    on_host.push((
        "Grainline with zero-copy=true (opt-in)",
        Route::Flow(&plugins.ours, "zero-copy=true"),
    ));
    compare("one host", &on_host, peers, plugins, options, report)?;
    let linked = [
        ("Grainline", Route::Replica),
        ("rtpvrawpay", Route::Rtp(1400)),
        ("rtpvrawpay with jumbo frames", Route::Rtp(8960)),
    ];
    compare("across loopback", &linked, 2, plugins, options, report)
}

/// The first route is ours, and it has targets against the `peers` that follow.
fn compare(
    case: &str,
    routes: &[(&str, Route)],
    peers: usize,
    plugins: &Plugins,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let rounds = alternate_with(options.rounds_or(5), routes.len(), |which| {
        let (name, route) = routes[which];
        round(route, &plugins.ours, options).with_context(|| format!("measuring {case}, {name}"))
    })?;
    let figure =
        |which: usize, of: fn(&Round) -> f64| rounds[which].iter().map(of).collect::<Samples>();
    for (what, unit, limit, of) in [
        (
            "CPU time",
            "% of a core",
            Some(0.5),
            (|round| round.percent) as fn(&Round) -> f64,
        ),
        ("latency", "ms", Some(1.0), |round| round.latency_ms),
        ("frames lost", "%", None, |round| round.lost),
    ] {
        for (which, (name, _)) in routes.iter().enumerate() {
            let samples = figure(which, of);
            report.add(Measurement::new(
                format!("1080p{RATE} {case}, {what}, {name}"),
                unit,
                Better::Lower,
                &samples,
            ));
            if let Some(limit) = limit.filter(|_| (1..=peers).contains(&which)) {
                let ratio = figure(0, of).ratio_to(&samples);
                report.target(Target::at_most(
                    format!("{case}, {what} / {name}"),
                    ratio,
                    limit,
                ));
            }
        }
    }
    let lost = figure(0, |round| round.lost).median();
    report.target(Target::at_most(
        format!("{case}, % of our frames lost"),
        lost,
        0.0,
    ));
    Ok(())
}

fn round(route: Route, ours: &Path, options: &Options) -> Result<Round> {
    let (near, far) = (Scratch::new()?, Scratch::new()?);
    let elements = |properties| {
        (
            format!("mxlsink name=counted flow-id={FLOW}"),
            format!("mxlsrc video-flow-id={FLOW} {properties}"),
        )
    };
    // Each gets the 10-bit 4:2:2 format that it carries without conversion.
    let (plugin, format, (sink, source)) = match route {
        Route::Flow(plugin, properties) => (plugin, "v210", elements(properties)),
        Route::Replica => (ours, "v210", elements("")),
        Route::Shm => {
            let socket = format!("socket-path={:?}", near.path().join("socket"));
            (
                ours,
                "v210",
                (
                    format!("shmsink name=counted {socket}"),
                    format!("shmsrc is-live=true {socket}"),
                ),
            )
        }
        Route::Rtp(mtu) => (ours, "UYVP", rtp(mtu)?),
    };
    let start = |description: String, domain: &Scratch, feed| {
        Pipeline::of(Job {
            plugin: plugin.into(),
            description,
            domain: domain.path().into(),
            feed,
            whole_frames: true,
        })
    };
    let caps = format!(
        "video/x-raw,format={format},width=1920,height=1080,framerate={RATE}/1,colorimetry=bt709,interlace-mode=progressive"
    );
    let mut sender = start(sink, &near, Some(caps))?;
    // It answers once its socket exists.
    sender.progress()?;
    let (link, domain) = match route {
        Route::Replica => (link(near.path(), far.path())?, &far),
        _ => (Vec::new(), &near),
    };
    let mut receiver = start(format!("{source} ! fakesink name=counted"), domain, None)?;

    // A second of media takes every ring round several times, so no first lap is counted.
    let began = Instant::now();
    while receiver.progress()?.buffers < RATE {
        ensure!(began.elapsed() < Duration::from_secs(60), "no media flows");
        std::thread::sleep(Duration::from_millis(100));
    }
    let ids = link
        .iter()
        .map(Process::id)
        .chain([sender.id(), receiver.id()]);
    let meters = ids.map(CpuMeter::of).collect::<Result<Vec<_>>>()?;
    let (first, seconds) = (sender.progress()?.buffers, options.pick(4, 1));
    std::thread::sleep(Duration::from_secs(seconds));
    let percent = meters.iter().map(CpuMeter::percent).sum::<Result<f64>>()?;
    std::thread::sleep(GRACE);

    let mut arrivals = receiver.progress()?.arrivals;
    arrivals.retain(|frame| (first..first + seconds * RATE).contains(&frame.number));
    arrivals.dedup_by_key(|frame| frame.number);
    let latencies: Samples = arrivals.iter().map(|frame| frame.latency_ms).collect();
    Ok(Round {
        percent,
        latency_ms: latencies.median(),
        lost: 100.0 - 100.0 * arrivals.len() as f64 / (seconds * RATE) as f64,
    })
}

/// The receiver's socket holds several frames if the system allows that. The default would lose most of each.
fn rtp(mtu: u32) -> Result<(String, String)> {
    let port = UdpSocket::bind("127.0.0.1:0")?.local_addr()?.port();
    let caps = "application/x-rtp,media=video,clock-rate=90000,encoding-name=RAW,sampling=YCbCr-4:2:2,\
        depth=(string)10,width=(string)1920,height=(string)1080,colorimetry=BT709-2";
    Ok((
        format!("rtpvrawpay name=counted mtu={mtu} ! udpsink host=127.0.0.1 port={port}"),
        format!(
            "udpsrc address=127.0.0.1 port={port} mtu={mtu} buffer-size=33554432 caps=\"{caps}\" ! rtpvrawdepay"
        ),
    ))
}

/// `grainline serve` and `grainline pull`, which encrypt the media.
fn link(near: &Path, far: &Path) -> Result<Vec<Process>> {
    let program = std::env::current_exe()?.with_file_name("grainline");
    ensure!(program.is_file(), "no command at {}", program.display());
    let start = |arguments: &[&str], domain: &Path| {
        Process::spawn(
            Command::new(&program)
                .args(arguments)
                .env("MXL_DOMAIN", domain),
        )
    };
    let mut server = start(&["serve", "--listen", "127.0.0.1:0"], near);
    let address = server.listening_address();
    Ok(vec![start(&["pull", &address, FLOW], far), server])
}
