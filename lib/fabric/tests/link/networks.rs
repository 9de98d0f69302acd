//! A live programme on the stream, over paths that are slow, far or lossy.

use std::thread;
use std::time::{Duration, Instant};

use grainline::{Definition, PixelFormat, Rate, WriterOptions};
use grainline_fabric::*;
use grainline_session::{Dialer, ListenOptions, Listener};
use grainline_test_support::network::{self, Impairment};
use grainline_test_support::{DEADLINE, eventually, pattern, role, role_command, run};

use crate::rig::*;

const PERIOD: Duration = Duration::from_millis(20);
const BATCH: u64 = 960;

/// Leaves the number of lanes to the link.
fn unfixed() -> LinkOptions {
    LinkOptions::new()
        .timeout(DEADLINE)
        .connect_timeout(DEADLINE)
}

/// Runs the test in a process of its own, since one thread makes all of a process's dials and stays
/// in the namespace where it started.
fn alone(test: impl FnOnce()) {
    match role("alone") {
        Some(_) => test(),
        None => print!("{}", run(&mut role_command("alone", "")).success().text()),
    }
}

/// A link from the first host to the second, which dials.
fn across(hosts: &[network::Host; 2], sending: &LinkOptions, receiving: &LinkOptions) -> Rig {
    let listen = |at: usize, address| {
        hosts[at].run(|| Listener::bind(ListenOptions::new(address).no_auth()))
    };
    let (_starts_the_thread, listener) =
        (listen(1, "127.0.0.1:0"), listen(0, "10.9.0.1:0").unwrap());
    let dialer = Dialer::new(listener.address().into()).bind([10, 9, 0, 2].into());
    let ((sending, sender_events), (receiving, receiver_events)) =
        (Events::of(sending), Events::of(receiving));
    let link = Link {
        sender: Sender::accept(&sending, &listener, "link").unwrap(),
        receiver: Receiver::dial(&receiving, dialer, "link").unwrap(),
        sender_events,
        receiver_events,
    };
    Rig {
        link,
        source: Host::new(),
        target: Host::new(),
    }
}

/// Plays 320×180p50 (65 Mbit/s) until `is_enough` says so of the number of frames and the video's status.
/// Stereo and data beside it must lose nothing. Gives the video's status once all is accounted for.
fn play(
    rig: &Rig,
    has_sound: bool,
    mut is_enough: impl FnMut(u64, FlowStatus) -> bool,
) -> FlowStatus {
    // Half a second, so that a busy machine loses nothing by itself.
    let ring = WriterOptions::new().history(Duration::from_millis(500));
    let picture = rig.grains(&video(320, 180, PixelFormat::V210), &ring, &ring);
    let data = rig.grains(
        &Definition::ancillary(Rate::hz(50)).build().unwrap(),
        &ring,
        &ring,
    );
    let sound = rig.samples(&audio(2), &ring, &ring);
    let (bytes, started) = (
        pattern::bytes(picture.writer.layout().grain_size, SEED, 0),
        Instant::now(),
    );
    let mut frames = 0;
    while !is_enough(frames, picture.incoming.status()) {
        let index = frames;
        thread::sleep((started + PERIOD * index as u32).saturating_duration_since(Instant::now()));
        picture.writer.write(index, &bytes).unwrap();
        if has_sound {
            write_grain(&data.writer, index);
            write_samples(&sound.writer, (index + 100) * BATCH..(index + 101) * BATCH);
        }
        frames += 1;
    }
    let beside = frames * u64::from(has_sound);
    for (flow, count) in [
        (&sound.incoming, beside * BATCH),
        (&data.incoming, beside),
        (&picture.incoming, frames),
    ] {
        eventually("all to be delivered or counted", || {
            flow.status().grains + flow.status().lost == count
        });
    }
    assert_eq!(
        [sound.incoming.status().lost, data.incoming.status().lost],
        [0, 0]
    );
    assert!(
        picture
            .reader
            .try_get(frames - 1)
            .unwrap()
            .to_vec()
            .unwrap()
            == bytes
    );
    let status = picture.incoming.status();
    let delay = status.latency.sum() / status.latency.count() as u32;
    let lanes = rig.link.sender.status().lanes;
    println!(
        "{} frames, {} lost, {delay:?} late on average, {lanes} lanes",
        status.grains, status.lost
    );
    status
}

/// 11 frames a second fit beside the audio and data.
#[test]
fn a_maximum_rate_that_is_too_low_costs_only_video() {
    let rig = &Rig::new(&unfixed().max_rate(20_000_000));
    let (mut has_filled_the_rate, started) = (false, Instant::now());
    // A busy machine may leave some of the rate unused for a while, but not in every second.
    let status = play(rig, true, |frames, video| {
        let link = rig.link.receiver.status();
        assert!(started.elapsed() < DEADLINE, "{link:?} {video:?}");
        has_filled_the_rate |= (69_000_000..70_000_000).contains(&link.rate_needed)
            && (10_000_000..21_000_000).contains(&link.rate_available.unwrap_or(0));
        frames >= 250 && has_filled_the_rate && video.grains >= 25 && video.lost > 100
    });
    assert_eq!(status.state, FlowState::TooSlow);
    assert!(8.0 * status.bytes as f64 / started.elapsed().as_secs_f64() < 20e6);

    for events in [&rig.link.sender_events, &rig.link.receiver_events] {
        while !matches!(events.next(), Event::TooSlow { .. }) {}
    }
}

/// With `congctl lock`, the link cannot choose BBR, as on a host that has not loaded it.
#[test]
#[ignore = "needs root and a quiet machine"]
fn needs_root_full_only_more_lanes_make_up_for_stray_losses_without_bbr() {
    alone(|| {
        let path = network::Path::new(Impairment {
            round_trip: Duration::from_millis(20),
            loss: 0.01,
        });
        path.hosts[0].shell("ip route replace 10.9.0.0/24 dev wire congctl lock cubic");
        let rig = across(&path.hosts, &unfixed(), &unfixed());
        let status = play(&rig, false, |frames, _| frames == 1000);
        assert!(
            status.lost < 10 && rig.link.sender.status().lanes > 4,
            "{status:?}"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn needs_root_the_receivers_code_point_marks_every_packet_and_none_shows_media() {
    alone(|| {
        let path = network::Path::new(Impairment::default());
        let rig = across(&path.hosts, &unfixed(), &unfixed().lanes(2).dscp(34));
        let flow = rig.grains(&video(320, 180, PixelFormat::V210), &slots(4), &slots(4));
        eventually("both lanes", || {
            [
                rig.link.sender.status().lanes,
                rig.link.receiver.status().lanes,
            ] == [2; 2]
        });
        let packets = path.capture(|| pass_grains(&flow.writer, &flow.reader, 0..3));
        let full: Vec<_> = packets
            .iter()
            .filter(|packet| packet[0] >> 4 == 4 && packet.len() > 1000)
            .collect();
        assert!(full.len() > 300 && full.iter().all(|packet| packet[1] >> 2 == 34));
        let media = &pattern::bytes(10_000, SEED, 1)[5000..5016];
        assert!(
            !packets
                .iter()
                .any(|packet| packet.windows(16).any(|bytes| bytes == media))
        );
    });
}

#[test]
fn lanes_follow_the_rate_that_live_flows_need() {
    let rig = Rig::new(&unfixed());
    let cores = thread::available_parallelism().unwrap().get();
    // It claims 10 Gbit/s, which takes two lanes, but commits far more seldom.
    let definition = Definition::video(1920, 240, Rate::hz(1000))
        .build()
        .unwrap();
    let (flow, mut index) = (rig.grains(&definition, &slots(2), &slots(2)), 0);
    eventually("a second lane", || {
        index += 1;
        pass_grains(&flow.writer, &flow.reader, index..index + 1);
        let status = rig.link.receiver.status();
        status.rate_needed == 8 * 5120 * 240 * 1000 && status.lanes >= cores.min(2)
    });
}

#[test]
fn a_provider_that_no_frame_fits_counts_the_losses_as_they_happen() {
    let rig = Rig::new(&tcp().max_rate(10_000_000));
    let (flow, mut index) = (
        rig.grains(&video(1920, 270, PixelFormat::V210), &slots(4), &slots(4)),
        0,
    );
    eventually("the state and the losses", || {
        thread::sleep(PERIOD);
        index += 1;
        flow.writer.open(index).unwrap().commit().unwrap();
        let status = flow.incoming.status();
        status.state == FlowState::TooSlow && status.lost > 20
    });
    eventually("the rate", || {
        rig.link.receiver.status().rate_available.is_some()
    });
}
