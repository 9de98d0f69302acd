//! Indices, timestamps and clocks.

use grainline::{Definition, FlowId, Rate, WriterOptions};
use grainline_test_support::{eventually, pattern};
use gst::ClockTime;
use gst::prelude::*;

use crate::rig::*;

fn both(flow: &Flow, audio: FlowId, element: &str, video_tail: &str, audio_tail: &str) -> Pipeline {
    let audio = flow
        .properties()
        .replace(&flow.id.to_string(), &audio.to_string());
    Pipeline::play(&format!(
        "{element} {} {video_tail} {element} {audio} {audio_tail}",
        flow.properties()
    ))
}

#[test]
fn a_flash_and_a_beep_stay_together_for_a_reader_ten_seconds_late() {
    let (flow, audio) = (Flow::with_history(4), FlowId::random());
    let reader = both(
        &flow,
        audio,
        "mxlsrc",
        "! appsink name=video sync=false",
        "samples-per-buffer=1920 ! appsink name=audio sync=false",
    );
    let writer = both(
        &flow,
        audio,
        "mxlsink sync=false async=false provide-clock=true",
        "name=video",
        "name=audio",
    );
    let (video_pad, audio_pad) = (
        feed(&writer.element("video"), VIDEO),
        feed(&writer.element("audio"), &audio_caps(1)),
    );
    // The writer's running time began ten seconds ago, on a frame boundary.
    let started = Rate::hz(25).time_of(Rate::hz(25).current_index() - 250);
    for name in ["video", "audio"] {
        writer
            .element(name)
            .set_base_time(ClockTime::from_nseconds(started));
    }
    let first = 252;

    let (mut flash, mut beep) = (None, None);
    for number in 0..6 {
        let pts = FRAME_TIME * (first + number);
        let mut sound = vec![0; 1920 * 4];
        sound[..4].copy_from_slice(&f32::from(number == 3).to_le_bytes());
        video_pad
            .push(buffer(&[u8::from(number == 3); VIDEO_SIZE], pts))
            .unwrap();
        audio_pad.push(buffer(&sound, pts)).unwrap();

        let picture = reader.sample_of("video").buffer_owned().unwrap();
        flash = flash.or((bytes(&picture)[0] == 1).then(|| picture.pts().unwrap()));
        let sound = reader.sample_of("audio").buffer_owned().unwrap();
        let position = bytes(&sound).chunks(4).position(|sample| sample != [0; 4]);
        beep =
            beep.or(position.map(|position| sound.pts().unwrap() + sample_time(position as u64)));
    }
    assert_eq!(flash.unwrap(), beep.unwrap());
}

#[test]
fn one_index_has_one_timestamp_on_every_flow() {
    let (flow, data) = (Flow::new(), FlowId::random());
    let reader = both(
        &flow,
        data,
        "mxlsrc",
        "! appsink name=video sync=false",
        "! appsink name=data sync=false",
    );
    let rate = Rate::new(30_000, 1001).unwrap();
    let (video, index) = flow.writer(Definition::video(96, 16, rate));
    let data = flow
        .domain()
        .grain_writer(
            &Definition::ancillary(rate).id(data).build().unwrap(),
            &WriterOptions::new(),
        )
        .unwrap();
    for index in index..index + 4 {
        commit(&video, index);
        data.write(index, &[0; 4096]).unwrap();
        let [video, data] =
            ["video", "data"].map(|name| reader.sample_of(name).buffer_owned().unwrap());
        assert_eq!(video.pts(), data.pts());
        assert_eq!(video.duration(), Some(ClockTime::from_nseconds(33_366_666)));
    }
}

#[test]
fn with_the_tai_clock_a_timestamp_is_exactly_the_index_time() {
    let flow = Flow::new();
    let source = flow.source("provide-clock=true");
    let feeder = flow.sink("provide-clock=true index-offset=7", VIDEO);
    let index = feeder.push_frame(0, &[0; VIDEO_SIZE]);
    let base = |pipeline: &Pipeline| pipeline.element("mxl").base_time().unwrap();
    assert_eq!(
        index,
        Rate::hz(25).index_at((base(&feeder.sink) + START).nseconds()) + 7
    );
    assert_eq!(
        (base(&source) + source.pull().pts().unwrap()).nseconds(),
        Rate::hz(25).time_of(index)
    );
    assert_eq!(source.pipeline.clock().unwrap().name(), "MxlTaiClock");
    assert_ne!(
        flow.source("").pipeline.clock().unwrap().name(),
        "MxlTaiClock"
    );
}

#[test]
fn a_relay_keeps_indices() {
    let (from, to) = (Flow::new(), Flow::new());
    let relay = Pipeline::play(&format!(
        "mxlsrc {} ! mxlsink name=mxl sync=false {}",
        from.properties(),
        to.properties()
    ));
    let (writer, first) = from.video_writer(96);
    for (count, index) in (1..=8).zip(first..) {
        commit(&writer, index);
        relay.wait_for_stat("written", count);
        assert_eq!(to.head(), index);
        pattern::check(&to.grain(index), 0, index).unwrap();
    }
    // The source copies straight into the sink's slots.
    assert_eq!(relay.stat("in-place"), 7);
}

#[test]
fn the_sink_goes_by_running_time() {
    let flow = Flow::new();
    let feeder = flow.sink("", VIDEO);
    let first = feeder.push_frame(0, &[0; VIDEO_SIZE]);
    let hour = ClockTime::from_seconds(3600);
    let mut segment = gst::FormattedSegment::<ClockTime>::new();
    segment.set_start(hour);
    segment.set_base(START + FRAME_TIME);
    feeder.pad.push_event(gst::event::Segment::new(&segment));
    feeder.push(buffer(&[0; VIDEO_SIZE], hour));
    assert_eq!(flow.head(), first + 1);
}

#[test]
fn audio_with_rounded_timestamps_has_no_gap_or_overlap() {
    let flow = Flow::with_history(1);
    let feeder = flow.sink("", &audio_caps(1));
    for first in (0..20_480).step_by(1024) {
        let rounded = ClockTime::from_mseconds(sample_time(first).mseconds());
        feeder.push(buffer(&samples(1, first..first + 1024), START + rounded));
    }
    let mut ring = vec![0f32; 20_480];
    flow.domain()
        .sample_reader(flow.id)
        .unwrap()
        .try_get(flow.head(), ring.len())
        .unwrap()
        .copy_channel(0, &mut ring)
        .unwrap();
    assert!(
        ring.iter()
            .flat_map(|sample| sample.to_le_bytes())
            .eq(samples(1, 0..20_480))
    );
}

#[test]
fn a_file_fed_without_sync_warns_that_it_is_far_from_now() {
    let flow = Flow::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pattern::bytes(VIDEO_SIZE * 2000, 0, 0)).unwrap();
    let parse = "rawvideoparse format=v210 width=96 height=16 framerate=25/1";
    let sink = Pipeline::play(&format!(
        "filesrc location={} ! {parse} ! mxlsink name=mxl sync=false {}",
        file.path().display(),
        flow.properties()
    ));
    sink.wait_for_end();
    sink.wait_for_warning("far from now");
    assert!(sink.warnings().len() < 15);
    assert_eq!((sink.stat("written"), sink.stat("rendered")), (2000, 2000));
}

#[test]
fn media_from_before_the_pipeline_started_is_skipped() {
    let flow = Flow::with_history(4);
    let (writer, soon) = flow.video_writer(96);
    commit(&writer, soon - 50);
    let source = flow.source("");
    eventually("the source to attach", || source.stat("attachments") == 1);
    let now = Rate::hz(25).current_index() + 1;
    commit(&writer, now);
    assert_eq!(source.pull().offset(), now);
}

#[test]
fn a_writer_whose_clock_is_behind_is_reported() {
    let flow = Flow::new();
    let source = flow.source("");
    let (writer, soon) = flow.video_writer(96);
    let mut indices = soon - 25 * 3700..;
    eventually("a warning", || {
        commit(&writer, indices.next().unwrap());
        source
            .warnings()
            .concat()
            .contains("before this pipeline started")
    });
    assert_eq!(source.stat("buffers"), 0);
}
