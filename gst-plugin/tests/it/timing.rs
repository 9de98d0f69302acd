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
    let (flow, data) = (Flow::with_history(20), FlowId::random());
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
    assert!(relay.stat("in-place") >= 6);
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

#[test]
fn sound_moves_with_its_picture_onto_the_frame_grid() {
    // Each start falls at another place between two frames.
    for (late_ms, live) in [(3, false), (17, false), (29, false), (11, true), (23, true)] {
        let (flow, audio) = (Flow::with_history(4), FlowId::random());
        let offset = format!("is-live={live} timestamp-offset={late_ms}000000 num-buffers=2");
        let writer = Pipeline::play(&format!(
            "audiotestsrc {offset} samplesperbuffer=1920 ! {} ! mxlsink name=mxl domain={} flow-id={audio} \
             videotestsrc {offset} ! {VIDEO} ! tee name=video ! mxlsink {}",
            audio_caps(1),
            flow.directory.arg(),
            flow.properties()
        ));
        writer.wait_for_end();
        let end = |name: &str| {
            let sink = writer
                .pipeline
                .iterate_sinks()
                .into_iter()
                .flatten()
                .find(|sink| (sink.name() == "mxl") == (name == "audio"));
            let last = sink
                .unwrap()
                .property::<gst::Sample>("last-sample")
                .buffer_owned()
                .unwrap();
            (last.pts().unwrap() + last.duration().unwrap()).nseconds() as i64
        };
        let in_flows = Rate::hz(48_000).time_of(writer.stat("index")) as i64
            - Rate::hz(25).time_of(flow.head() + 1) as i64;
        let error = in_flows - (end("audio") - end("video"));
        assert!(error.abs() < 50_000, "{error} ns at {late_ms} ms");
        assert_eq!(
            (writer.stat("written"), writer.stat("discarded")),
            (3840, 0)
        );
    }
}

#[test]
fn the_source_asks_for_the_latency_of_a_late_writer() {
    let flow = Flow::new();
    let source = Pipeline::play(&format!(
        "mxlsrc name=mxl {} ! fakesink name=out sync=true",
        flow.properties()
    ));
    let _writer = Pipeline::play(&format!(
        "videotestsrc is-live=true ! {VIDEO} ! mxlsink sync=false index-offset=-8 {}",
        flow.properties()
    ));
    let sink = source
        .element("out")
        .downcast::<gst_base::BaseSink>()
        .unwrap();
    // Nothing here handles the bus, as in many applications.
    eventually("the latency to cover the writer's", || {
        gst_base::prelude::BaseSinkExt::latency(&sink) >= FRAME_TIME * 15 / 2
    });
}

#[test]
fn both_elements_follow_a_clock_that_runs_off_tai() {
    let flow = Flow::with_history(4);
    let clock: gst::SystemClock = gst::glib::Object::new();
    let pipeline = Pipeline::new(&format!(
        "mxlsink name=mxl sync=false async=false {0} mxlsrc {0} ! appsink name=out sync=false async=false",
        flow.properties()
    ));
    pipeline.pipeline.use_clock(Some(&clock));
    pipeline.set_state(gst::State::Playing);
    let feeder = Feeder::new(pipeline, "mxl", VIDEO);
    // Writes a frame stamped with the time, and gives how far from now it went and came back.
    let errors = || {
        std::thread::sleep(FRAME_TIME.into());
        let (pts, now) = (
            feeder.sink.element("mxl").current_running_time().unwrap(),
            Rate::hz(25).current_index(),
        );
        feeder.push(buffer(&[0; VIDEO_SIZE], pts));
        let back = feeder.sink.try_sample("out", FRAME_TIME)?.buffer()?.pts()?;
        Some((flow.head().abs_diff(now), back.absdiff(pts)))
    };
    let in_step = || errors().is_some_and(|(frames, time)| frames <= 1 && time <= FRAME_TIME);
    eventually("a frame", in_step);
    // What 100 ppm comes to in three hours. The unit tests take it up as it comes.
    let (internal, external) = (clock.internal_time(), clock.time());
    clock.set_calibration(internal, external + ClockTime::from_mseconds(1080), 1, 1);
    eventually("the elements to be in step again", in_step);
}

#[test]
fn newer_pipelines_may_name_the_timestamp_mode() {
    let flow = Flow::new();
    let feeder = flow.sink("timestamp-mode=running-time", VIDEO);
    assert_eq!(
        feeder.push_frame(0, &[0; VIDEO_SIZE]) + 1,
        feeder.push_frame(1, &[0; VIDEO_SIZE])
    );
}

#[test]
fn a_movie_recorded_across_an_outage_plays_in_sync() {
    let (flow, audio) = (Flow::new(), FlowId::random());
    let (video, audio) = (
        flow.properties(),
        format!("domain={} flow-id={audio}", flow.directory.arg()),
    );
    let movie = flow.directory.path().join("outage.mov");
    let recorder = Pipeline::play(&format!(
        "mxlsrc name=mxl {video} ! queue ! qtmux name=mux ! filesink location={} \
         mxlsrc name=sound {audio} ! audioconvert ! queue max-size-buffers=0 max-size-time=0 ! mux.",
        movie.display()
    ));
    for outage in [1200, 0] {
        let writer = Pipeline::play(&format!(
            "videotestsrc num-buffers=10 timestamp-offset=200000000 ! {VIDEO} ! mxlsink name=mxl {video} \
             audiotestsrc num-buffers=10 timestamp-offset=200000000 samplesperbuffer=1920 ! {} ! mxlsink name=sound {audio}",
            audio_caps(2)
        ));
        writer.wait_for_end();
        let index = |pipeline: &Pipeline, name| {
            pipeline
                .element(name)
                .property::<gst::Structure>("stats")
                .get::<u64>("index")
                .unwrap()
        };
        eventually("the recorder to have it all", || {
            index(&recorder, "mxl") >= index(&writer, "mxl")
                && index(&recorder, "sound") + 96 > index(&writer, "sound")
        });
        drop(writer);
        std::thread::sleep(std::time::Duration::from_millis(outage));
    }
    recorder.pipeline.send_event(gst::event::Eos::new());
    recorder.wait_for_end();
    let ends = ["v", "a"].map(|stream| {
        let mut probe = std::process::Command::new("ffprobe");
        probe.args([
            "-v",
            "error",
            "-count_frames",
            "-of",
            "csv=p=0",
            "-select_streams",
            stream,
        ]);
        let said = grainline_test_support::run(
            probe
                .args(["-show_entries", "stream=start_time,duration"])
                .arg(&movie),
        )
        .success();
        assert_eq!(said.stderr, "");
        said.text()
            .trim()
            .split(',')
            .map(|time| time.parse::<f64>().unwrap())
            .sum::<f64>()
    });
    assert!(
        ends[0] > 2.0 && (ends[0] - ends[1]).abs() < 0.002,
        "{ends:?}"
    );
}
