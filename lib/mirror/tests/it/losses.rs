//! What a puller counts as lost, which is the same over a link and in a local copy.

use std::ops::RangeInclusive;
use std::time::Duration;

use grainline::{Definition, Rate, Writer, WriterOptions};
use grainline_mirror::TransferState;
use grainline_test_support::eventually;

use crate::support::{End, PATIENT, Producer, Replication, Rig, audio, rig, video};

/// Video and audio in steps of a grain or 480 samples. Their rings hold 10 and 20 steps.
struct Scene {
    puller: End,
    server: Option<End>,
    writers: Vec<Writer>,
    flows: [(Definition, u64); 2],
    source: Rig,
    target: Rig,
}

impl Scene {
    /// Has carried step 1000.
    fn new(is_linked: bool) -> Self {
        let (source, target) = (Rig::with_history(Duration::from_millis(200)), rig());
        let server = is_linked.then(|| source.serve());
        let mut scene = Self {
            puller: pull(&source, server.as_ref(), &target),
            server,
            writers: Vec::new(),
            flows: [(video(), 1), (audio(), 480)],
            source,
            target,
        };
        scene.create_flows();
        scene.write(1000..=1000);
        assert_eq!(scene.steps_lost_by(1000), [0, 0]);
        scene
    }

    fn create_flows(&mut self) {
        self.writers.clear();
        let open = |(flow, _): &(Definition, u64)| {
            self.source
                .open()
                .writer(flow, &WriterOptions::new())
                .unwrap()
        };
        self.writers = self.flows.iter().map(open).collect();
    }

    fn write(&self, steps: RangeInclusive<u64>) {
        for (writer, (_, size)) in self.writers.iter().zip(&self.flows) {
            steps
                .clone()
                .for_each(|step| Producer::write(writer, step * size));
        }
    }

    /// Does something while the process that reads the source is frozen.
    fn unseen(&mut self, change: impl FnOnce(&mut Self)) {
        self.server
            .as_mut()
            .unwrap_or(&mut self.puller)
            .process
            .stop();
        change(self);
        self.server
            .as_mut()
            .unwrap_or(&mut self.puller)
            .process
            .resume();
    }

    #[track_caller]
    fn steps_lost_by(&self, step: u64) -> [u64; 2] {
        self.flows.each_ref().map(|(flow, size)| {
            let status = self
                .puller
                .flow_where(flow.id(), "the head", |flow| flow.head == Some(step * size));
            assert_eq!(status.totals.lost % size, 0, "{status:?}");
            status.totals.lost / size
        })
    }
}

fn pull(source: &Rig, server: Option<&End>, target: &Rig) -> End {
    let from = server.map_or(source.domain.arg(), |server| &server.address);
    target.pull(from, &["--all", PATIENT[0], PATIENT[1]])
}

#[test]
fn a_writers_jump_is_no_loss_but_what_it_overwrites_is() {
    for is_linked in [false, true] {
        let mut scene = Scene::new(is_linked);
        scene.unseen(|scene| scene.write(2000..=2001));
        assert_eq!(scene.steps_lost_by(2001), [0, 0]);
        scene.unseen(|scene| {
            scene.write(2002..=2004);
            scene.write(3000..=3001);
        });
        assert_eq!(scene.steps_lost_by(3001), [3, 3]);
    }
}

#[test]
fn a_puller_that_is_losing_says_so_and_is_not_ready() {
    for is_linked in [false, true] {
        let mut scene = Scene::new(is_linked);
        let (id, mut next) = (scene.flows[0].0.id(), 1001);
        eventually("a loss to show", || {
            scene.unseen(|scene| scene.write(next..=next + 29));
            next += 30;
            scene.steps_lost_by(next - 1);
            let flows = scene.puller.links().remove(0).flows;
            flows.iter().all(|flow| flow.state == TransferState::Losing)
                && scene.puller.get("/readyz").status == 503
        });
        scene.puller.flow_in(id, TransferState::Idle);
        eventually("readiness", || scene.puller.get("/readyz").status == 200);
    }
}

#[test]
fn a_new_puller_counts_the_gap_even_if_the_oldest_grain_is_invalid() {
    for is_linked in [false, true] {
        let mut scene = Scene::new(is_linked);
        scene.puller.process.kill();
        scene.write(1001..=1040);
        scene.write(1042..=1050);
        scene.puller = pull(&scene.source, scene.server.as_ref(), &scene.target);
        assert_eq!(scene.steps_lost_by(1050), [41, 49]);
    }
}

#[test]
fn the_gap_between_a_flow_and_its_successor_is_counted() {
    for is_linked in [false, true] {
        let mut scene = Scene::new(is_linked);
        scene.puller.process.kill();
        scene.write(1001..=1002);
        scene.create_flows();
        scene.write(1005..=1006);
        scene.puller = pull(&scene.source, scene.server.as_ref(), &scene.target);
        assert_eq!(scene.steps_lost_by(1006), [4, 4]);

        // This time the puller is there before the first commit.
        scene.create_flows();
        for (flow, _) in &scene.flows {
            scene.puller.flow_in(flow.id(), TransferState::Idle);
        }
        scene.write(1100..=1101);
        assert_eq!(scene.steps_lost_by(1101), [97, 97]);
    }
}

#[test]
fn the_last_frames_of_a_source_that_has_ended_are_delivered_or_counted_on_a_slow_link() {
    for is_removed in [false, true] {
        let (source, target) = (rig(), rig());
        let flow = Definition::video(320, 180, Rate::hz(50)).build().unwrap();
        let options = WriterOptions::new().keep_on_release(!is_removed);
        let writer = source.open().writer(&flow, &options).unwrap();
        let server = source.serve();
        // A frame takes 0.7 s.
        let arguments = ["--all", "--max-rate", "2M", PATIENT[0], PATIENT[1]];
        let puller = target.pull(&server.address, &arguments);
        puller.flow_in(flow.id(), TransferState::Idle);
        (1000..1010).for_each(|index| Producer::write(&writer, index));
        drop(writer);
        let last = puller.flow_where(flow.id(), "the last frame", |flow| flow.head == Some(1009));
        assert_eq!(last.totals.grains + last.totals.lost, 10);
    }
}

#[test]
fn a_gap_is_counted_once_though_no_frame_follows_it_on_the_link_that_found_it() {
    let (source, target) = (Rig::with_history(Duration::from_millis(200)), rig());
    let flow = Definition::video(640, 360, Rate::hz(50)).build().unwrap();
    let writer = source.open().writer(&flow, &WriterOptions::new()).unwrap();
    let server = source.serve();
    Producer::write(&writer, 1000);
    let first = pull(&source, Some(&server), &target);
    first.flow_where(flow.id(), "a frame", |flow| flow.head == Some(1000));
    drop(first);
    (1001..=1050).for_each(|index| Producer::write(&writer, index));
    // A frame takes nearly a minute.
    let arguments = ["--all", "--max-rate", "100k", PATIENT[0], PATIENT[1]];
    let mut slow = target.pull(&server.address, &arguments);
    let gap = slow.flow_where(flow.id(), "the gap", |flow| flow.totals.lost > 0);
    slow.process.terminate();
    slow.process.wait().success();
    let next = pull(&source, Some(&server), &target);
    let rest = next.flow_where(flow.id(), "the last frame", |flow| flow.head == Some(1050));
    assert_eq!(gap.totals.lost + rest.totals.lost + rest.totals.grains, 50);
}

#[test]
fn last_frames_that_take_too_long_are_counted() {
    let (source, target) = (rig(), rig());
    let flow = Definition::video(320, 180, Rate::hz(50)).build().unwrap();
    let options = WriterOptions::new().keep_on_release(true);
    let writer = source.open().writer(&flow, &options).unwrap();
    let server = source.serve();
    // A frame takes 13 s.
    let arguments = ["--all", "--max-rate", "100k", PATIENT[0], PATIENT[1]];
    let puller = target.pull(&server.address, &arguments);
    puller.flow_in(flow.id(), TransferState::Idle);
    (1000..1010).for_each(|index| Producer::write(&writer, index));
    drop(writer);
    let last = puller.flow_in(flow.id(), TransferState::Waiting);
    assert_eq!(last.totals.grains + last.totals.lost, 10);
}
