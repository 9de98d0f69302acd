//! The reference's element at the other end of a flow.

use std::path::PathBuf;

use grainline_test_support::{Process, eventually, pattern};
use gst::prelude::*;

use crate::rig::*;

const DATA: &str = "meta/x-st-2038,alignment=frame,framerate=25/1";

fn reference(line: &str) -> Process {
    let prefix = PathBuf::from(
        std::env::var_os("MXL_REFERENCE").expect("MXL_REFERENCE names the reference's prefix"),
    );
    let plugins = prefix.join("lib/gstreamer-1.0");
    assert!(
        plugins.join("libgstmxl.so").is_file(),
        "the reference has no GStreamer plugin"
    );
    let mut command = with_plugins_in("gst-launch-1.0", plugins, "gst-reference-registry.bin");
    Process::spawn(
        command
            .env("LD_LIBRARY_PATH", prefix.join("lib"))
            .args(line.split_whitespace()),
    )
}

/// Feeds our sink `make(number)` every 40 ms until the reference has saved `buffers` of them.
fn read_by_the_reference(
    kind: &str,
    caps: &str,
    buffers: u32,
    make: impl Fn(u64) -> Vec<u8>,
) -> Vec<u8> {
    let flow = Flow::with_history(30);
    let feeder = Feeder::new(
        Pipeline::play(&format!(
            "mxlsink name=mxl async=false {}",
            flow.properties()
        )),
        "mxl",
        caps,
    );
    let pool = feeder.offered_pool();
    let saved = flow.directory.path().join("saved");
    let properties = flow
        .properties()
        .replace("flow-id", &format!("{kind}-flow-id"));
    let mut reader = reference(&format!(
        "mxlsrc {properties} num-buffers={buffers} ! filesink location={}",
        saved.display()
    ));
    let mut numbers = 0..;
    eventually("the reference to finish", || {
        let number = numbers.next().unwrap();
        let bytes = make(number);
        let mut sent = pool.as_ref().map_or_else(
            || buffer(&bytes, START),
            |pool| pool.acquire_buffer(None).unwrap(),
        );
        sent.make_mut().copy_from_slice(0, &bytes).unwrap();
        sent.make_mut().set_pts(START + FRAME_TIME * number);
        feeder.push(sent);
        !reader.is_running()
    });
    reader.wait().success();
    std::fs::read(saved).unwrap()
}

/// Has the reference play `media` as a file, cut up by `parser`, and gives our source.
fn written_by_the_reference(flow: &Flow, media: &[u8], parser: &str) -> (Pipeline, Process) {
    let file = flow.directory.path().join("media");
    std::fs::write(&file, media).unwrap();
    (
        flow.source(""),
        reference(&format!(
            "filesrc location={} {parser} ! mxlsink {}",
            file.display(),
            flow.properties()
        )),
    )
}

#[test]
#[ignore = "needs the reference"]
fn it_reads_our_video() {
    let saved = read_by_the_reference("video", VIDEO, 10, |number| {
        pattern::bytes(VIDEO_SIZE, 0, number)
    });
    let first = (0..2000)
        .find(|&number| pattern::check(&saved[..VIDEO_SIZE], 0, number).is_ok())
        .unwrap();
    assert!(
        saved
            == (first..first + 10)
                .flat_map(|number| pattern::bytes(VIDEO_SIZE, 0, number))
                .collect::<Vec<u8>>()
    );
}

#[test]
#[ignore = "needs the reference"]
fn it_reads_our_audio() {
    let saved = read_by_the_reference("audio", &audio_caps(2), 200, |number| {
        samples(2, number * 1920..(number + 1) * 1920)
    });
    let first = (0..3_000_000)
        .step_by(48)
        .find(|&first| saved.starts_with(&samples(2, first..first + 4)))
        .unwrap();
    assert!(saved == samples(2, first..first + 200 * 48));
}

#[test]
#[ignore = "needs the reference"]
fn it_reads_our_ancillary_data() {
    assert_eq!(
        read_by_the_reference("data", DATA, 5, |_| ANCILLARY.to_vec()),
        ANCILLARY.repeat(5)
    );
}

#[test]
#[ignore = "needs the reference"]
fn we_read_its_video() {
    let flow = Flow::with_history(30);
    let media: Vec<u8> = (0..1500)
        .flat_map(|number| pattern::bytes(VIDEO_SIZE, 0, number))
        .collect();
    let parser = "! rawvideoparse format=v210 width=96 height=16 framerate=25/1 ! capssetter caps=video/x-raw,colorimetry=bt601";
    let (source, _writer) = written_by_the_reference(&flow, &media, parser);
    let received: Vec<u8> = (0..10).flat_map(|_| bytes(&source.pull())).collect();
    assert!(
        media
            .windows(received.len())
            .step_by(VIDEO_SIZE)
            .any(|frames| frames == received)
    );
    assert_eq!(source.caps().get("colorimetry"), Ok("bt601"));
}

#[test]
#[ignore = "needs the reference"]
fn we_read_its_audio() {
    let flow = Flow::with_history(30);
    let media = samples(2, 0..480_000);
    let parser = "blocksize=3840 ! rawaudioparse pcm-format=f32le sample-rate=48000 num-channels=2";
    let (source, _writer) = written_by_the_reference(&flow, &media, parser);
    // The ring holds silence before the first sample.
    let sound = std::iter::repeat_with(|| bytes(&source.pull()))
        .skip_while(|samples| samples[..8] == [0; 8]);
    let received: Vec<u8> = sound.take(100).flatten().collect();
    assert!(
        media
            .windows(received.len())
            .step_by(8)
            .any(|samples| samples == received)
    );
}

#[test]
#[ignore = "needs the reference"]
fn we_read_its_ancillary_data() {
    // No stock element times ancillary data, so the reference relays a flow of ours.
    let (from, to) = (Flow::with_history(30), Flow::with_history(30));
    let feeder = Feeder::new(
        Pipeline::play(&format!(
            "mxlsink name=mxl async=false {}",
            from.properties()
        )),
        "mxl",
        DATA,
    );
    let source = to.source("");
    let _relay = reference(&format!(
        "mxlsrc {} ! mxlsink {}",
        from.properties().replace("flow-id", "data-flow-id"),
        to.properties()
    ));
    let mut numbers = 0..;
    eventually("five grains", || {
        feeder.push_frame(numbers.next().unwrap(), &ANCILLARY);
        source.stat("buffers") >= 5
    });
    (0..5).for_each(|_| assert_eq!(bytes(&source.pull()), ANCILLARY));
    assert_eq!(to.grain(to.head()), from.grain(from.head()));
}

#[test]
#[ignore = "needs the reference"]
fn it_catches_up_after_falling_behind_a_sink_that_lends_slots() {
    for queue in ["identity", "queue max-size-buffers=2"] {
        let flow = Flow::new();
        let caps = VIDEO.replace("25/1", "50/1");
        let writer = Pipeline::play(&format!(
            "videotestsrc ! {caps} ! {queue} ! mxlsink name=mxl {}",
            flow.properties()
        ));
        let saved = flow.directory.path().join("saved");
        let properties = flow.properties().replace("flow-id", "video-flow-id");
        let mut reader = reference(&format!(
            "mxlsrc {properties} ! filesink sync=false location={}",
            saved.display()
        ));
        let frames = || std::fs::metadata(&saved).map_or(0, |file| file.len() / VIDEO_SIZE as u64);
        eventually("the first frames", || frames() > 0);
        reader.stop();
        let before = frames();
        writer.wait_for_stat("written", writer.stat("written") + 20);
        reader.resume();
        eventually("the reference to catch up", || frames() > before + 100);
        assert!(writer.stat("in-place") > writer.stat("copied"));
    }
}
