//! Flows that come, go, skip and outrun their reader, and pipelines that change state meanwhile.

use std::sync::{Arc, Mutex};

use grainline::{Definition, Interlace, Rate, WriterOptions};
use grainline_test_support::{Process, eventually, eventually_some, pattern};
use gst::State::{Null, Paused, Playing, Ready};
use gst::prelude::*;

use crate::rig::*;

fn flush(source: &Pipeline) {
    let element = source.element("mxl");
    assert!(element.send_event(gst::event::FlushStart::new()));
    assert!(element.send_event(gst::event::FlushStop::new(false)));
}

/// Commits grains until one comes through, and checks it.
fn comes_through(source: &Pipeline, writer: &grainline::GrainWriter) -> gst::Buffer {
    let received = eventually_some("a buffer", || {
        commit(
            writer,
            (writer.info().rate.current_index() + 1).max(writer.head().unwrap_or(0) + 1),
        );
        source.try_sample("out", FRAME_TIME)?.buffer_owned()
    });
    pattern::check(&bytes(&received), 0, received.offset()).unwrap();
    received
}

#[test]
fn an_absent_flow_is_waited_for_through_any_state_change() {
    let flow = Flow::new();
    let source = flow.source("");
    for state in [Paused, Playing, Ready, Playing, Null, Paused, Null, Playing] {
        source.set_state(state);
        if state > Ready {
            flush(&source);
        }
    }
    assert_eq!(source.stat("attachments"), 0);
    let (writer, _) = flow.video_writer(96);
    assert!(is_discont(&comes_through(&source, &writer)));
}

#[test]
fn a_waiting_source_ends_on_request() {
    let flow = Flow::new();
    let source = Pipeline::play(&format!("mxlsrc {} ! fakesink", flow.properties()));
    assert!(source.pipeline.send_event(gst::event::Eos::new()));
    source.wait_for_end();
}

#[test]
fn state_changes_and_flushes_do_no_harm_while_media_flows() {
    let flow = Flow::new();
    let sink = Pipeline::play(&format!(
        "videotestsrc is-live=true ! {} ! queue ! mxlsink {}",
        VIDEO.replace("25/1", "500/1"),
        flow.properties()
    ));
    let source = flow.source("");
    for round in 0..60 {
        match round % 6 {
            0 => flush(&source),
            1 => source.set_state(Paused),
            2 => sink.set_state(Paused),
            3 => source.set_state(Null),
            4 => sink.set_state(Null),
            _ => drop(source.pull()),
        }
        sink.set_state(Playing);
        source.set_state(Playing);
    }
    assert_eq!(sink.errors(), [""; 0]);
}

#[test]
fn a_flush_is_followed_by_discont() {
    let flow = Flow::with_history(20);
    let source = flow.source("");
    let (writer, index) = flow.video_writer(96);
    commit(&writer, index);
    source.pull();
    flush(&source);
    commit(&writer, index + 1);
    let received = source.pull();
    assert!(received.offset() == index + 1 && is_discont(&received));
}

#[test]
fn running_time_never_goes_back_after_a_pause() {
    let flow = Flow::with_history(10);
    let source = flow.source("");
    let (writer, first) = flow.video_writer(96);
    commit(&writer, first);
    let before = source.pull().pts().unwrap();
    source.set_state(Paused);
    commit(&writer, first + 1);
    std::thread::sleep(std::time::Duration::from_millis(200));
    source.set_state(Playing);
    let after = comes_through(&source, &writer);
    assert!(after.pts().unwrap() > before && is_discont(&after));
}

#[test]
fn the_source_goes_on_after_running_time_is_reset() {
    let flow = Flow::new();
    let source = flow.source("");
    let (writer, _) = flow.video_writer(96);
    let hour = gst::ClockTime::from_seconds(3600);
    let restart_at = |running_time| {
        source.set_state(Paused);
        source.pipeline.set_start_time(running_time);
        source.set_state(Playing);
    };
    comes_through(&source, &writer);
    // The monotonic clock of a machine that has just booted has not run for an hour.
    source.pipeline.use_clock(Some(
        &gst::glib::Object::builder::<gst::SystemClock>()
            .property("clock-type", gst::ClockType::Realtime)
            .build(),
    ));
    restart_at(hour * 2);
    eventually("a late timestamp", || {
        comes_through(&source, &writer).pts() > Some(hour)
    });
    restart_at(gst::ClockTime::ZERO);
    eventually("an early timestamp", || {
        comes_through(&source, &writer).pts() < Some(hour)
    });
}

#[test]
fn a_slot_overwritten_during_a_pause_is_not_lent() {
    let flow = Flow::new();
    let source = flow.source("zero-copy=true");
    let (writer, soon) = flow.video_writer(96);
    source.wait_for_stat("attachments", 1);
    source.set_state(Paused);
    // However long the pause, these are not skipped as too old.
    let first = soon + 25 * 3600;
    commit(&writer, first);
    // The source should take the grain now; if it is slower, the outcome is the same.
    std::thread::sleep(std::time::Duration::from_millis(200));
    (1..=5).for_each(|n| commit(&writer, first + n));
    source.set_state(Playing);
    let received = source.pull();
    pattern::check(&bytes(&received), 0, received.offset()).unwrap();
}

#[test]
fn a_sink_in_ready_takes_new_properties_and_formats() {
    let (flow, other) = (Flow::new(), Flow::new());
    let sink = Pipeline::new("mxlsink name=mxl sync=false async=false");
    let element = sink.element("mxl");
    let name = |flow: &Flow| {
        element.set_property("domain", flow.directory.path().to_str());
        element.set_property("flow-id", flow.id.to_string());
    };
    let play = |caps: &str, size: usize| {
        sink.set_state(Playing);
        let pad = feed(&element, caps);
        let pushed = pad.push(buffer(&vec![1; size], START));
        assert!(pushed.is_ok(), "{:?}", sink.errors());
        sink.set_state(Ready);
        pad.unlink(&sink.pad("sink")).unwrap();
    };
    sink.set_state(Ready);
    name(&flow);
    play(VIDEO, VIDEO_SIZE);
    let reader = flow.domain().reader(flow.id).unwrap();
    play(VIDEO, VIDEO_SIZE);
    assert!(!reader.is_gone());

    let taller = VIDEO.replace("height=16", "height=32");
    play(&taller, 2 * VIDEO_SIZE);
    assert_eq!(flow.grain(flow.head()), [1; 2 * VIDEO_SIZE]);

    name(&other);
    play(&taller, 2 * VIDEO_SIZE);
    assert_eq!(other.grain(other.head()), [1; 2 * VIDEO_SIZE]);
    assert_eq!(flow.domain().flows().unwrap(), []);
}

#[test]
fn a_restarted_writer_is_followed_with_discont_and_new_caps() {
    let flow = Flow::new();
    let source = flow.source("");
    for width in [96, 96, 144] {
        let (writer, index) = flow.video_writer(width);
        for index in index..index + 2 {
            commit(&writer, index);
        }
        let first = source.pull();
        assert!(is_discont(&first));
        assert_eq!(bytes(&first), flow.grain(first.offset()));
        assert_eq!(source.caps().get("width"), Ok(width as i32));
        if first.offset() == index {
            assert!(!is_discont(&source.pull()));
        }
    }
    assert_eq!(source.stat("attachments"), 3);
}

#[test]
fn a_killed_producer_is_replaced_without_the_reader_restarting() {
    let flow = Flow::new();
    let source = flow.source("");
    for (pattern, word) in [("black", 0x2001_0200u32), ("white", 0x200e_b200)] {
        let line = format!(
            "videotestsrc is-live=true pattern={pattern} ! {VIDEO} ! mxlsink {}",
            flow.properties()
        );
        let mut producer = Process::spawn(with_plugin("gst-launch-1.0").args(line.split(' ')));
        // The top bits of luma tell the two apart.
        let luma = |word: u32| word >> 18 & 3;
        let is_new = |frame: &gst::Buffer| {
            luma(u32::from_le_bytes(bytes(frame)[..4].try_into().unwrap())) == luma(word)
        };
        let first = std::iter::repeat_with(|| source.pull())
            .find(is_new)
            .unwrap();
        assert!(is_discont(&first));
        producer.kill();
        let last = flow.head();
        eventually("a frame to be missed", || {
            Rate::hz(25).current_index() > last + 2
        });
    }
}

#[test]
fn a_flow_removed_under_the_sink_is_created_again() {
    let flow = Flow::new();
    let feeder = flow.sink("", VIDEO);
    std::fs::remove_dir_all(flow.domain().flow_path(flow.id)).unwrap();
    let mut numbers = 0..;
    eventually("the flow to return", || {
        feeder.push_frame(numbers.next().unwrap(), &[1; VIDEO_SIZE]);
        flow.domain().flows().unwrap() == [flow.id]
    });
    assert_eq!(flow.grain(flow.head()), [1; VIDEO_SIZE]);
    feeder.sink.wait_for_warning("created again");
}

fn record_gaps(source: &Pipeline) -> Arc<Mutex<Vec<(gst::ClockTime, gst::ClockTime)>>> {
    let gaps = Arc::new(Mutex::new(Vec::new()));
    let seen = gaps.clone();
    source
        .pad("src")
        .add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
            if let Some(gst::EventView::Gap(gap)) = info.event().map(|event| event.view()) {
                seen.lock()
                    .unwrap()
                    .push((gap.get().0, gap.get().0 + gap.get().1.unwrap()));
            }
            gst::PadProbeReturn::Ok
        });
    gaps
}

fn assert_gaps_fill(
    gaps: &[(gst::ClockTime, gst::ClockTime)],
    before: &gst::Buffer,
    after: &gst::Buffer,
) {
    let end = gaps.iter().fold(
        before.pts().unwrap() + FRAME_TIME,
        |covered, &(start, end)| {
            assert_eq!(start, covered);
            end
        },
    );
    assert!(
        !gaps.is_empty() && Some(end) == after.pts() && is_discont(after),
        "{gaps:?}"
    );
}

#[test]
fn invalid_and_skipped_grains_become_gaps() {
    let flow = Flow::with_history(20);
    let source = flow.source("");
    let gaps = record_gaps(&source);
    let (writer, index) = flow.video_writer(96);
    commit(&writer, index);
    let before = source.pull();
    writer.write_invalid(index + 1).unwrap();
    commit(&writer, index + 4);
    let after = source.pull();
    assert_eq!(bytes(&after), flow.grain(index + 4));
    assert_gaps_fill(&gaps.lock().unwrap(), &before, &after);
    assert_eq!(
        (
            source.stat("invalid"),
            source.stat("lost"),
            source.stat("buffers")
        ),
        (3, 0, 2)
    );
}

#[test]
fn one_invalid_field_costs_its_frame() {
    for bad in [2, 3] {
        let flow = Flow::with_history(20);
        let source = flow.source("");
        let gaps = record_gaps(&source);
        let (writer, index) = flow
            .writer(Definition::video(96, 16, Rate::hz(25)).interlace(Interlace::TopFieldFirst));
        let first = index.next_multiple_of(2);
        (0..2).for_each(|field| commit(&writer, first + field));
        let before = source.pull();
        (2..6)
            .filter(|&field| field != bad)
            .for_each(|field| commit(&writer, first + field));
        let after = source.pull();
        assert_eq!(after.offset(), first + 4);
        assert_gaps_fill(&gaps.lock().unwrap(), &before, &after);
    }
}

/// Holds the source's next buffer at its pad until the result is dropped.
fn stall(source: &Pipeline, commit: impl FnOnce()) -> impl Drop {
    struct Stall(gst::Pad, Option<gst::PadProbeId>);
    impl Drop for Stall {
        fn drop(&mut self) {
            self.0.remove_probe(self.1.take().unwrap());
        }
    }
    let pad = source.pad("src");
    let probe = pad.add_probe(
        gst::PadProbeType::BLOCK | gst::PadProbeType::BUFFER,
        |_, _| gst::PadProbeReturn::Ok,
    );
    commit();
    eventually("the source to block", || pad.is_blocking());
    Stall(pad, probe)
}

#[test]
fn a_slow_video_reader_skips_ahead_and_counts_the_loss() {
    let flow = Flow::new();
    let source = flow.source("");
    let (writer, index) = flow.video_writer(96);
    let stalled = stall(&source, || commit(&writer, index));
    (1..=20).for_each(|n| commit(&writer, index + n));
    drop(stalled);
    pattern::check(&bytes(&source.pull()), 0, index).unwrap();
    let next = source.pull();
    pattern::check(&bytes(&next), 0, next.offset()).unwrap();
    assert!(is_discont(&next) && next.offset() > index + 15);
    assert_eq!(source.stat("lost"), next.offset() - index - 1);
}

/// The next buffer of media, having checked that flagged silence leads up to it from `last`.
fn after_silence(source: &Pipeline, last: &gst::Buffer) -> gst::Buffer {
    let mut last = last.clone();
    loop {
        let next = source.pull();
        assert_eq!(next.offset(), last.offset_end());
        assert_eq!(next.pts(), last.pts().opt_add(last.duration()));
        assert_eq!(next.size() as u64, 4 * (next.offset_end() - next.offset()));
        if !next.flags().contains(gst::BufferFlags::GAP) {
            return next;
        }
        assert!(bytes(&next).iter().all(|&byte| byte == 0));
        last = next;
    }
}

#[test]
fn audio_goes_on_as_silence_while_its_writer_is_away() {
    let flow = Flow::new();
    let source = flow.source("samples-per-buffer=480");
    let speak = || {
        let feeder = flow.sink("", &audio_caps(1));
        feeder.push(buffer(&samples(1, 0..480), START));
        feeder
    };
    let feeder = speak();
    let first = source.pull();
    drop(feeder);
    let silence = source.pull();
    assert!(
        silence.flags().contains(gst::BufferFlags::GAP) && silence.offset() == first.offset_end()
    );
    source.wait_for_warning("its writer has stopped");
    let _feeder = speak();
    let next = after_silence(&source, &silence);
    assert_eq!(bytes(&next), samples(1, 0..480));
    assert_eq!(source.stat("lost"), next.offset() - first.offset_end());
}

#[test]
fn a_slow_audio_reader_skips_ahead_at_half_the_ring() {
    let flow = Flow::new();
    let (source, feeder) = (flow.source(""), flow.sink("", &audio_caps(1)));
    let stalled = stall(&source, || feeder.push(buffer(&samples(1, 0..48), START)));
    feeder.push(buffer(&samples(1, 48..12_000), START + sample_time(48)));
    drop(stalled);
    let first = source.pull();
    let next = after_silence(&source, &first);
    source.wait_for_warning("the ring moved on");
    let position = next.offset() - first.offset();
    assert!(is_discont(&next) && source.stat("lost") == position - 48);
    assert_eq!(bytes(&next), samples(1, position..position + 48));
}

#[test]
fn resent_audio_caps_may_add_a_channel_mask() {
    let flow = Flow::new();
    let feeder = flow.sink("", &audio_caps(2));
    feeder.push(buffer(&samples(2, 0..48), START));
    feeder.set_caps(&(audio_caps(2) + ",channel-mask=(bitmask)0x3"));
    feeder.push(buffer(&samples(2, 48..96), START + sample_time(48)));
    assert_eq!(feeder.sink.stat("written"), 96);
}

#[test]
fn starting_deletes_no_flow_unless_asked() {
    let (flow, other) = (Flow::new(), grainline::FlowId::random());
    let definition = Definition::ancillary(Rate::hz(25))
        .id(other)
        .build()
        .unwrap();
    drop(
        flow.domain()
            .writer(&definition, &WriterOptions::new().keep_on_release(true))
            .unwrap(),
    );
    drop((flow.source(""), flow.sink("", VIDEO)));
    assert_eq!(flow.domain().flows().unwrap(), [other]);
    drop(flow.source("collect-garbage=true"));
    assert_eq!(flow.domain().flows().unwrap(), []);
}

#[test]
fn the_latency_is_one_buffer_and_what_the_property_adds() {
    let latency = |source: &Pipeline| {
        source.wait_for_stat("attachments", 1);
        let mut query = gst::query::Latency::new();
        assert!(source.pad("src").query(&mut query));
        query.result()
    };
    let flow = Flow::new();
    let video = flow.sink("", VIDEO);
    assert_eq!(latency(&flow.source("")), (true, FRAME_TIME, None));
    assert_eq!(
        latency(&flow.source("latency=80000000")),
        (true, FRAME_TIME * 3, None)
    );
    drop(video);
    let _audio = flow.sink("", &audio_caps(2));
    assert_eq!(latency(&flow.source("")), (true, sample_time(480), None));
}
