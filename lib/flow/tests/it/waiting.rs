//! Waits end when data comes, when the flow goes, on their deadline, and on request.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use grainline::{
    Definition, FlowId, Interrupt, Rate, ReaderOptions, SyncGroup, WaitPolicy, WriterOptions,
};
use grainline_test_support::DEADLINE;

use crate::fixture::*;

const POLICIES: [WaitPolicy; 3] = [WaitPolicy::Sleep, WaitPolicy::Poll, WaitPolicy::Paced];
/// Gives the other thread time to start waiting. No outcome depends on it.
const MOMENT: Duration = Duration::from_millis(20);

/// Runs `act` while `wait` is probably blocked.
fn during<T: Send>(wait: impl FnOnce() -> T + Send, act: impl FnOnce()) -> T {
    scope(|scope| {
        let waiter = scope.spawn(wait);
        sleep(MOMENT);
        act();
        waiter.join().unwrap()
    })
}

#[test]
fn every_policy_sees_the_commit_the_deadline_and_the_interrupt() {
    for policy in POLICIES {
        let fixture = Fixture::new();
        let (writer, reader) = fixture.video();
        reader.set_wait_policy(policy);
        commit(&writer, [9]);
        let grain = during(|| reader.get(10, Duration::MAX), || commit(&writer, [10]));
        assert_eq!(grain.unwrap().to_vec().unwrap(), picture(10));

        let began = Instant::now();
        fails!(reader.get(u64::MAX, MOMENT), TooEarly);
        assert!(began.elapsed() >= MOMENT);

        fails!(
            during(|| reader.get(11, DEADLINE), || reader.interrupt().raise()),
            Interrupted
        );
        assert!(
            reader.get(10, DEADLINE).is_ok(),
            "what is there needs no wait"
        );
        reader.interrupt().clear();
        fails!(reader.get(11, MOMENT), TooEarly);
    }
}

#[test]
fn a_long_wait_ends_when_the_flow_is_recreated_by_us_or_deleted_by_anyone() {
    for policy in POLICIES {
        let fixture = Fixture::new();
        let (writer, reader) = fixture.video();
        reader.set_wait_policy(policy);
        let (mut successor, began) = (None, Instant::now());
        let recreate = || {
            drop(writer);
            successor = Some(fixture.video());
        };
        fails!(during(|| reader.get(10, DEADLINE), recreate), Gone);
        let (_writer, reader) = successor.unwrap();
        fails!(
            during(
                || reader.get(10, DEADLINE),
                || std::fs::remove_dir_all(fixture.file("")).unwrap()
            ),
            Gone
        );
        assert!(
            began.elapsed() < DEADLINE,
            "it was not the timeout that found out"
        );
    }
}

#[test]
fn audio_that_is_committed_without_a_wake_is_still_found() {
    let fixture = Fixture::new();
    let (_writer, reader) = fixture.audio();
    let began = Instant::now();
    during(|| reader.get(480, 480, DEADLINE), || fixture.set_head(480)).unwrap();
    assert!(began.elapsed() < DEADLINE);
}

#[test]
fn one_interrupt_ends_waits_for_absent_flows_and_watches() {
    let (fixture, interrupt) = (Fixture::new(), Interrupt::new());
    let mut follower = fixture
        .domain
        .follow(ID)
        .options(ReaderOptions::new().interrupt(interrupt.clone()));
    fails!(
        during(|| follower.next(DEADLINE), || interrupt.raise()),
        Interrupted
    );
    fails!(
        fixture
            .domain
            .watch()
            .interrupt(interrupt.clone())
            .next(Duration::MAX),
        Interrupted
    );
    fails!(interrupt.sleep(Duration::MAX), Interrupted);
}

#[test]
fn every_wait_of_a_group_covers_every_member() {
    for audio_is_late in [true, false] {
        let fixture = Fixture::new();
        let (pictures, picture_reader) = fixture.video();
        let definition = Definition::audio(2, Rate::hz(48_000))
            .id(FlowId::random())
            .build()
            .unwrap();
        let sounds = fixture
            .domain
            .sample_writer(&definition, &WriterOptions::new())
            .unwrap();
        let mut group = SyncGroup::new();
        group.add(picture_reader);
        group.add(fixture.domain.reader(sounds.id()).unwrap());
        for frame in 10..13 {
            let (video, audio) = (
                || commit(&pictures, [frame]),
                || play(&sounds, (frame - 1) * 1920, frame * 1920),
            );
            let (early, late, late_id): (&dyn Fn(), &dyn Fn(), _) = if audio_is_late {
                (&video, &audio, sounds.id())
            } else {
                (&audio, &video, ID)
            };
            early();
            let time = frame * 40_000_000;
            assert!(fails!(group.wait(time, MOMENT), TooEarly).contains(&late_id.to_string()));
            during(|| group.wait(time, DEADLINE), late).unwrap();
        }
        group
            .wait(0, Duration::ZERO)
            .expect("an instant long past passes");
    }
}

#[test]
fn a_group_applies_each_members_slice_threshold() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    writer.open(10).unwrap().commit_slices(2).unwrap();
    let (mut group, time) = (SyncGroup::new(), 400_000_000);
    group.add(reader.clone());
    fails!(group.wait(time, Duration::ZERO), TooEarly);
    group.add_partial(reader.clone(), 2);
    group.wait(time, Duration::ZERO).unwrap();
    drop(writer);
    fails!(group.wait(2 * time, DEADLINE), Gone);
    group.remove(&reader.into());
    group.wait(2 * time, Duration::ZERO).unwrap();
}
