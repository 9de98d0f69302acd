//! A follower accounts for every index, through absences, restarts and losses.

use std::time::Duration;

use grainline::{Event, Follower, Start};
use grainline_test_support::DEADLINE;

use crate::fixture::*;

fn describe(event: Event) -> String {
    match event {
        Event::Attached(_) => "attached".into(),
        Event::Detached => "detached".into(),
        Event::Grain(grain) => {
            assert_eq!(grain.to_vec().unwrap(), picture(grain.index()));
            grain.index().to_string()
        }
        Event::Samples(window) => {
            assert_eq!(heard(&window), sound(window.start(), window.end()));
            format!("{}..{}", window.start(), window.end())
        }
        Event::Skipped(skip) => format!("{:?} {}+{}", skip.cause, skip.first, skip.count),
        Event::Rewound { to, .. } => format!("back to {to}"),
        other => panic!("{other:?}"),
    }
}

/// Everything that can be had without waiting.
fn drain(follower: &mut Follower) -> String {
    std::iter::from_fn(|| follower.next(Duration::ZERO).unwrap())
        .map(describe)
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn it_starts_at_the_head_or_the_oldest() {
    let fixture = Fixture::new();
    let writer = fixture.video_writer();
    commit(&writer, 10..13);
    assert_eq!(drain(&mut fixture.domain.follow(ID)), "attached, 12");
    assert_eq!(
        drain(&mut fixture.domain.follow(ID).start(Start::Oldest)),
        "attached, 10, 11, 12"
    );
}

#[test]
fn it_waits_for_the_flow_and_outlasts_a_restart() {
    let fixture = Fixture::new();
    let mut follower = fixture.domain.follow(ID);
    assert!(follower.next(Duration::from_millis(30)).unwrap().is_none());
    let writer = fixture.video_writer();
    commit(&writer, 10..12);
    assert_eq!(drain(&mut follower), "attached, 10, 11");
    commit(&writer, [12]);
    drop(writer);
    let writer = fixture.video_writer();
    assert_eq!(drain(&mut follower), "12, detached, attached");
    commit(&writer, 20..22);
    assert_eq!(drain(&mut follower), "Restart 13+7, 20, 21");
    drop(writer);
    let writer = fixture.video_writer();
    commit(&writer, [0]);
    assert_eq!(drain(&mut follower), "detached, attached, back to 0, 0");
    assert_eq!(follower.skipped(), 7);
}

#[test]
fn it_names_each_kind_of_loss() {
    let fixture = Fixture::new();
    let writer = fixture.video_writer();
    let mut follower = fixture.domain.follow(ID);
    commit(&writer, [10]);
    assert_eq!(drain(&mut follower), "attached, 10");
    writer.write_invalid(11).unwrap();
    commit(&writer, [14]);
    assert_eq!(drain(&mut follower), "Invalid 11+3, 14");
    commit(&writer, 15..30);
    assert_eq!(drain(&mut follower), "Overrun 15+14, 29");
    writer.open(30).unwrap().commit_slices(1).unwrap();
    commit(&writer, 31..34);
    assert_eq!(drain(&mut follower), "Incomplete 30+1, 31, 32, 33");
    writer.open(34).unwrap().commit_slices(1).unwrap();
    commit(&writer, [35]);
    assert_eq!(
        describe(follower.next(DEADLINE).unwrap().unwrap()),
        "Incomplete 34+1"
    );
    assert_eq!(drain(&mut follower), "35");
    commit(&writer, [3]);
    assert_eq!(drain(&mut follower), "back to 3, 3");
}

#[test]
fn it_passes_slots_that_a_stock_writer_never_opened() {
    let fixture = Fixture::new();
    let writer = fixture.video_writer();
    let mut follower = fixture.domain.follow(ID);
    commit(&writer, [10]);
    assert_eq!(drain(&mut follower), "attached, 10");
    fixture.place_grain(13, 0, SLICES);
    fixture.set_head(13);
    assert_eq!(drain(&mut follower), "Invalid 11+2, 13");
}

#[test]
fn it_follows_audio_as_committed_or_in_batches() {
    let fixture = Fixture::new();
    let (mut eager, mut batched) = (
        fixture.domain.follow(ID),
        fixture.domain.follow(ID).batch(300),
    );
    assert_eq!(drain(&mut eager) + &drain(&mut batched), "");
    let (writer, _) = fixture.audio();
    play(&writer, 100_000, 100_700);
    assert_eq!(drain(&mut eager), "attached, 100000..100700");
    assert_eq!(
        drain(&mut batched),
        "attached, 100000..100300, 100300..100600"
    );
    assert_eq!(
        drain(&mut fixture.domain.follow(ID)),
        "attached, 100220..100700"
    );
    play(&writer, 100_700, 150_000);
    assert_eq!(drain(&mut eager), "Overrun 100700+48820, 149520..150000");
    play(&writer, 1000, 1100);
    assert_eq!(drain(&mut eager), "back to 1000, 1000..1100");
}

#[test]
fn it_reads_past_an_unfinished_grain_of_a_deleted_flow() {
    for is_marked in [true, false] {
        let fixture = Fixture::new();
        let writer = fixture.video_writer();
        let mut follower = fixture.domain.follow(ID).start(Start::Oldest);
        writer.open(10).unwrap().commit_slices(1).unwrap();
        commit(&writer, [11]);
        // A write time in the future keeps the follower's patience from running out.
        fixture.poke("data", 208, &u64::MAX.to_ne_bytes());
        assert_eq!(
            describe(follower.next(DEADLINE).unwrap().unwrap()),
            "attached"
        );
        if !is_marked {
            std::fs::remove_dir_all(fixture.domain.flow_path(ID)).unwrap();
        }
        drop(writer);
        assert_eq!(drain(&mut follower), "Incomplete 10+1, 11, detached");
    }
}

#[test]
fn it_waits_out_an_undefined_head() {
    let fixture = Fixture::new();
    let (writer, _) = fixture.audio();
    let (mut follower, mut newcomer) = (fixture.domain.follow(ID), fixture.domain.follow(ID));
    play(&writer, 1000, 1480);
    assert_eq!(drain(&mut follower), "attached, 1000..1480");
    fixture.set_head(u64::MAX);
    assert_eq!(drain(&mut follower) + &drain(&mut newcomer), "attached");
    fixture.set_head(1480);
    play(&writer, 1480, 1960);
    assert_eq!(drain(&mut follower), "1480..1960");

    let fixture = Fixture::new();
    let writer = fixture.video_writer();
    let mut follower = fixture.domain.follow(ID);
    commit(&writer, [10]);
    assert_eq!(drain(&mut follower), "attached, 10");
    fixture.set_head(u64::MAX);
    assert!(follower.next(Duration::ZERO).unwrap().is_none());
}

#[test]
fn lasting_damage_is_an_error_and_not_an_endless_wait() {
    let fixture = Fixture::new();
    fixture.orphan(&video());
    fixture.truncate("grains/data.1", 0);
    let mut follower = fixture.domain.follow(ID);
    fails!(follower.next(DEADLINE), Damaged);
    let _writer = fixture.video_writer();
    assert_eq!(drain(&mut follower), "attached");
}
