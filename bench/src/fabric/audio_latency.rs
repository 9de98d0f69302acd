//! How much later stereo is readable at a replica when 1080p50 (2.2 Gbit/s) shares its link of
//! 1 Gbit/s. The bottleneck is a router with a queue of 50 ms, between hosts that run CUBIC.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use grainline::{Definition, Domain, GrainWriter, Rate, SampleReader, SampleWriter, WriterOptions};
use grainline_fabric::{LinkOptions, ReceiveOptions, Receiver, SendOptions, Sender};
use grainline_session::{Dialer, ListenOptions, Listener};
use grainline_test_support::network::Host;

use crate::fabric::ring::{HD, PATIENCE, definition};
use crate::harness::{Better, Measurement, Options, Report, Samples, Scratch, Target};

const SERVICE: &str = "bench";
/// A millisecond.
const BATCH: usize = 48;
/// The link takes a second to give up its backlog, and a little more to find its pace.
const SETTLING: Duration = Duration::from_secs(4);

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let batches = options.pick(20_000, 2000);
    let paced = LinkOptions::new().max_rate(1_000_000_000);
    let listener = Listener::bind(ListenOptions::new("127.0.0.1:0"))?;
    let dialer = Dialer::new(listener.address().into());
    measure(
        "loopback paced to 1 Gbit/s",
        &paced,
        listener,
        dialer,
        batches,
        report,
    )?;

    const ROUTED: &str = "1 Gbit/s router";
    let probe = Command::new("unshare")
        .args(["--net", "tc", "qdisc", "add", "dev", "lo", "root", "tbf"])
        .args(BOTTLENECK.split(' '))
        .output();
    if !probe.is_ok_and(|output| output.status.success()) {
        report.skip(ROUTED, "it needs root, network namespaces and tc");
        return Ok(());
    }
    let [source, router, target] = [(); 3].map(|()| Host::new());
    source.join(&router, "near", "10.9.0");
    router.join(&target, "far", "10.9.1");
    source.shell("ip route add default via 10.9.0.2 congctl cubic");
    target.shell("ip route add default via 10.9.1.1 congctl cubic");
    router.shell(&format!(
        "echo 1 >/proc/sys/net/ipv4/ip_forward && tc qdisc add dev far root tbf {BOTTLENECK}"
    ));
    // The thread that dials starts with the first listener, and stays in its namespace.
    let _first = target.run(|| Listener::bind(ListenOptions::new("127.0.0.1:0")))?;
    let listener = source.run(|| Listener::bind(ListenOptions::new("10.9.0.1:0").no_auth()))?;
    let dialer = Dialer::new(listener.address().into()).bind([10, 9, 1, 2].into());
    measure(
        ROUTED,
        &LinkOptions::new(),
        listener,
        dialer,
        batches,
        report,
    )
}

const BOTTLENECK: &str = "rate 1gbit burst 128k latency 50ms";

fn measure(
    name: &str,
    options: &LinkOptions,
    listener: Listener,
    dialer: Dialer,
    batches: usize,
    report: &mut Report,
) -> Result<()> {
    let directories = [Scratch::new()?, Scratch::new()?];
    let (here, there) = (
        Domain::open(directories[0].path())?,
        Domain::open(directories[1].path())?,
    );
    let sender = Sender::accept(options, &listener, SERVICE)?;
    let receiver = Receiver::dial(options, dialer, SERVICE)?;
    let (sound, picture) = (
        Definition::audio(2, Rate::hz(48_000)).build()?,
        definition(HD)?,
    );
    let ring = WriterOptions::new();
    let (microphone, camera) = (
        here.sample_writer(&sound, &ring)?,
        here.grain_writer(&picture, &ring)?,
    );
    let carry = |flow: &Definition| {
        let outgoing = sender.add(here.reader(flow.id())?, SendOptions::new())?;
        anyhow::Ok((
            receiver.add(there.writer(flow, &ring)?, ReceiveOptions::new())?,
            outgoing,
        ))
    };
    let ((audio, _audio), (video, _video)) = (carry(&sound)?, carry(&picture)?);
    let speaker = there.sample_reader(sound.id())?;

    delays(&microphone, &speaker, 100)?;
    let (alone, is_over) = (
        delays(&microphone, &speaker, batches / 4)?,
        AtomicBool::new(false),
    );
    let (beside, rate) = thread::scope(|scope| {
        let filming = scope.spawn(|| film(&camera, &is_over));
        let measured =
            delays(&microphone, &speaker, SETTLING.as_millis() as usize).and_then(|_| {
                let (started, before) = (Instant::now(), video.status().bytes);
                let beside = delays(&microphone, &speaker, batches)?;
                let bits = 8.0 * (video.status().bytes - before) as f64;
                Ok((beside, bits / started.elapsed().as_secs_f64()))
            });
        is_over.store(true, Relaxed);
        filming.join().expect("the camera's thread").and(measured)
    })?;
    ensure!(
        video.status().lost > 0,
        "the video did not saturate the link"
    );

    for (what, delays) in [("alone", &alone), ("beside video", &beside)] {
        for percent in [50.0, 99.0] {
            let name = format!("{name}: audio {what}, p{percent}");
            report.add(Measurement::single(
                name,
                "ms",
                Better::Lower,
                delays.percentile(percent),
            ));
        }
    }
    report.add(Measurement::single(
        format!("{name}: whole frames"),
        "Mbit/s",
        Better::Higher,
        rate / 1e6,
    ));
    let lost = audio.status().lost as f64;
    report.target(Target::at_most(format!("{name}: samples lost"), lost, 0.0));
    let added = beside.percentile(99.0) - alone.percentile(99.0);
    report.target(Target::at_most(
        format!("{name}: added p99, ms"),
        added,
        5.0,
    ));
    Ok(())
}

fn film(camera: &GrainWriter, is_over: &AtomicBool) -> Result<()> {
    let (started, period) = (Instant::now(), camera.info().rate.period());
    for index in (0..).take_while(|_| !is_over.load(Relaxed)) {
        thread::sleep((started + period * index).saturating_duration_since(Instant::now()));
        camera.open(index.into())?.commit()?;
    }
    Ok(())
}

/// Commits a batch each millisecond, and gives the milliseconds until each could be read.
fn delays(microphone: &SampleWriter, speaker: &SampleReader, batches: usize) -> Result<Samples> {
    let (first, started) = (microphone.head().unwrap_or(1 << 20), Instant::now());
    let end_of = |batch: usize| first + ((batch + 1) * BATCH) as u64;
    thread::scope(|scope| {
        let listening = scope.spawn(|| {
            let hear = |batch| match speaker.get(end_of(batch), BATCH, PATIENCE) {
                // A listener that was held up itself.
                Ok(_) | Err(grainline::Error::TooLate { .. }) => Ok(Instant::now()),
                Err(error) => Err(error),
            };
            (0..batches).map(hear).collect::<Result<Vec<_>, _>>()
        });
        let speak = |batch| {
            let due = started + Duration::from_millis(batch as u64);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let at = Instant::now();
            microphone
                .write_interleaved(end_of(batch), &[0.5f32; 2 * BATCH])
                .map(|()| at)
        };
        let spoken = (0..batches).map(speak).collect::<Result<Vec<_>, _>>()?;
        let heard = listening.join().expect("the listener's thread")?;
        let delay = |(spoken, heard): (Instant, Instant)| (heard - spoken).as_secs_f64() * 1e3;
        Ok(spoken
            .into_iter()
            .zip(heard)
            .map(delay)
            .collect::<Vec<_>>()
            .into())
    })
}
