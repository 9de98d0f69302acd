//! Slots lent upstream by the sink and downstream by the source.

use grainline_test_support::{eventually, pattern};
use gst::prelude::*;

use crate::rig::*;

/// One index in this many is not lent, for the sake of stock readers.
const COPY_INTERVAL: u64 = 51;

/// A sink, and the pool that it offers. The first frame has gone through, so indices are known.
struct Renderer {
    flow: Flow,
    feeder: Feeder,
    pool: gst::BufferPool,
    first: u64,
    /// The timestamp of that frame.
    start: gst::ClockTime,
}

impl Renderer {
    fn new() -> Self {
        let flow = Flow::new();
        let feeder = flow.sink("", VIDEO);
        let pool = feeder.offered_pool().unwrap();
        // The next fifty indices can all be lent.
        let skipped = COPY_INTERVAL - feeder.push_frame(0, &picture(0)) % COPY_INTERVAL;
        let first = feeder.push_frame(skipped, &picture(0));
        Self {
            flow,
            feeder,
            pool,
            first,
            start: START + FRAME_TIME * skipped,
        }
    }

    fn draw(&self, number: u64) -> gst::Buffer {
        let mut buffer = self.pool.acquire_buffer(None).unwrap();
        buffer.make_mut().set_pts(self.start + FRAME_TIME * number);
        buffer
            .make_mut()
            .copy_from_slice(0, &picture(number))
            .unwrap();
        buffer
    }

    fn show(&self, number: u64, buffer: gst::Buffer) {
        self.feeder.push(buffer);
        assert_eq!(self.flow.head(), self.first + number);
        assert_eq!(self.flow.grain(self.first + number), picture(number));
    }

    fn run(&self, numbers: std::ops::Range<u64>) {
        numbers.for_each(|number| self.show(number, self.draw(number)));
    }

    fn counts(&self) -> (u64, u64) {
        (
            self.feeder.sink.stat("in-place"),
            self.feeder.sink.stat("copied") - 1,
        )
    }

    fn is_invalid(&self, number: u64) -> bool {
        self.flow
            .domain()
            .grain_reader(self.flow.id)
            .unwrap()
            .try_get(self.first + number)
            .unwrap()
            .is_invalid()
    }
}

fn picture(number: u64) -> Vec<u8> {
    pattern::bytes(VIDEO_SIZE, 0, number)
}

#[test]
fn upstream_draws_straight_into_the_flow() {
    let renderer = Renderer::new();
    renderer.run(1..20);
    assert_eq!(renderer.counts(), (19, 1));

    let unpublished = renderer.draw(20);
    assert!(
        renderer
            .flow
            .domain()
            .grain_reader(renderer.flow.id)
            .unwrap()
            .try_get(renderer.first + 20)
            .is_err()
    );
    renderer.show(20, unpublished);
}

#[test]
fn the_oldest_grain_is_readable_again_and_again() {
    let renderer = Renderer::new();
    let reader = renderer
        .flow
        .domain()
        .grain_reader(renderer.flow.id)
        .unwrap();
    let mut whole = Vec::new();
    for number in 1..120 {
        let frame = renderer.draw(number);
        if number > 4 && reader.try_get(renderer.first + number - 5).is_ok() {
            whole.push(number);
        }
        renderer.show(number, frame);
    }
    assert_eq!(whole, [51, 102]);
}

#[test]
fn real_elements_use_the_pool_and_draw_the_same() {
    for upstream in [
        "videotestsrc num-buffers=20 pattern=ball",
        "videotestsrc num-buffers=20 pattern=ball ! video/x-raw,format=UYVY ! videoconvert",
    ] {
        let frames = |properties: &str| {
            let flow = Flow::with_history(1);
            let sink = Pipeline::play(&format!(
                "{upstream} ! {VIDEO} ! mxlsink name=mxl sync=false {} {properties}",
                flow.properties()
            ));
            sink.wait_for_end();
            (
                (0..20)
                    .map(|back| flow.grain(flow.head() - back))
                    .collect::<Vec<_>>(),
                sink.stat("in-place"),
            )
        };
        let (lent, copied) = (frames(""), frames("zero-copy=false"));
        assert!(lent.0 == copied.0 && lent.0[0] != lent.0[1]);
        assert!((18..=19).contains(&lent.1) && copied.1 == 0);
    }
}

#[test]
fn a_frame_for_another_index_is_copied_there() {
    let renderer = Renderer::new();
    renderer.run(1..3);
    // The second is in the slot that the first turns out to need.
    let (late, next) = (renderer.draw(4), renderer.draw(5));
    renderer.show(4, late);
    assert!(renderer.is_invalid(3));
    renderer.show(5, next);
    renderer.run(6..9);
    assert_eq!(renderer.counts(), (5, 3));

    // A whole ring later is the same slot.
    renderer.show(14, renderer.draw(14));
}

#[test]
fn a_slot_is_not_taken_while_upstream_draws_in_it() {
    let renderer = Renderer::new();
    let late = renderer.draw(2);
    let mut next = renderer.draw(3).into_mapped_buffer_writable().unwrap();
    next[..100].fill(0);
    let pad = renderer.feeder.pad.clone();
    let pusher = std::thread::spawn(move || pad.push(late));
    eventually("the sink to take the frame", || {
        renderer
            .feeder
            .sink
            .element("mxl")
            .property::<Option<gst::Sample>>("last-sample")
            .is_some_and(|sample| sample.buffer().unwrap().pts() > Some(renderer.start))
    });
    next.copy_from_slice(&picture(3));
    let next = next.into_buffer();
    pusher.join().unwrap().unwrap();
    // On a machine so slow that the sink gave up waiting, the frame is dropped, never mixed.
    renderer.show(3, next);
    assert!(renderer.is_invalid(2) || renderer.flow.grain(renderer.first + 2) == picture(2));
}

#[test]
fn a_frame_that_never_arrives_leaves_an_invalid_grain() {
    let renderer = Renderer::new();
    let (dropped, next) = (renderer.draw(1), renderer.draw(2));
    drop(dropped);
    renderer.show(2, next);
    assert!(renderer.is_invalid(1));
    assert_eq!(renderer.counts(), (1, 1));
}

#[test]
fn frames_that_upstream_keeps_stay_as_they_were() {
    let renderer = Renderer::new();
    let kept = renderer.draw(1);
    let mapped = kept.map_readable().unwrap();
    renderer.show(1, kept.clone());
    renderer.run(2..20);
    assert_eq!(*mapped, picture(1));
    // Having met one such frame, the sink copies for a while.
    assert_eq!(renderer.counts(), (5, 15));
}

#[test]
fn writing_to_a_frame_after_it_is_published_leaves_the_flow_alone() {
    let renderer = Renderer::new();
    let mut reused = renderer.draw(1);
    renderer.show(1, reused.clone());
    renderer.run(2..3);
    assert!(reused.is_writable());
    reused.make_mut().map_writable().unwrap()[100..].fill(0);
    assert_eq!(renderer.flow.grain(renderer.first + 1), picture(1));
    assert_eq!(bytes(&reused)[..100], picture(1)[..100]);
    renderer.run(3..12);
}

#[test]
fn a_deep_queue_leaves_readers_most_of_the_ring() {
    let renderer = Renderer::new();
    renderer.run(1..5);
    let queued: Vec<_> = (5..25)
        .map(|number| (number, renderer.draw(number)))
        .collect();
    (2..5).for_each(|number| {
        assert_eq!(
            renderer.flow.grain(renderer.first + number),
            picture(number)
        )
    });
    queued
        .into_iter()
        .for_each(|(number, frame)| renderer.show(number, frame));
}

#[test]
fn a_frame_outlives_the_sink_and_does_not_keep_its_flow() {
    let renderer = Renderer::new();
    let held = renderer.draw(1);
    renderer.feeder.sink.set_state(gst::State::Null);
    assert_eq!(renderer.flow.directory.entries(), [""; 0]);
    assert_eq!(bytes(&held), picture(1));
    assert_eq!(bytes(&renderer.draw(2)), picture(2));
    let part = held
        .copy_region(gst::BufferCopyFlags::MEMORY, 10..20)
        .unwrap();
    assert_eq!(
        (bytes(&part), bytes(&held.copy_deep().unwrap())),
        (picture(1)[10..20].to_vec(), picture(1))
    );
}

#[test]
fn the_source_copies_into_a_pool_by_default() {
    let flow = Flow::new();
    let source = flow.source("");
    let (writer, first) = flow.video_writer(96);
    commit(&writer, first);
    let held = source.pull();
    let mut addresses = std::collections::HashSet::new();
    for index in first + 1..first + 30 {
        commit(&writer, index);
        addresses.insert(source.pull().map_readable().unwrap().as_ptr());
    }
    pattern::check(&bytes(&held), 0, first).unwrap();
    assert!(addresses.len() <= 4);
}

#[test]
fn the_source_lends_slots_and_reports_one_held_too_long() {
    let flow = Flow::new();
    let source = flow.source("zero-copy=true");
    let (writer, first) = flow.video_writer(96);
    commit(&writer, first);
    let held = source.pull();
    assert!(
        held.peek_memory(0)
            .flags()
            .contains(gst::MemoryFlags::READONLY)
    );
    for index in first + 1..=first + 5 {
        commit(&writer, index);
        pattern::check(&bytes(&source.pull()), 0, index).unwrap();
    }
    // It is the slot itself, which now holds the next lap.
    pattern::check(&bytes(&held), 0, first + 5).unwrap();
    assert_eq!(
        (source.stat("overwritten"), source.warnings().len()),
        (0, 0)
    );
    drop(held);
    source.wait_for_warning("until it was overwritten");
    assert_eq!(source.stat("overwritten"), 1);
}
