//! Two writers never make a mixture: refusing, sharing and standing by.

use std::time::Duration;

use grainline::{Domain, Error, Event, FlowState, Interrupt, SkipCause, WriterOptions};
use grainline_test_support::{DEADLINE, Process, role};

use crate::fixture::*;

/// What each of two racing writers fills its media with.
const MARKS: [u8; 2] = [1, 2];

/// Starts a process for each mark, lets them go together, and gives the list that each prints.
fn race(fixture: &Fixture) -> ([Process; 2], [Vec<u64>; 2]) {
    let mut racers = MARKS.map(|mark| fixture.spawn(&mark.to_string()));
    racers.iter_mut().for_each(|racer| racer.send_line("go"));
    let won = racers.each_mut().map(|racer| {
        let line = racer.wait_for_stdout("won ");
        serde_json::from_str(line.split_once("won ").unwrap().1).unwrap()
    });
    (racers, won)
}

fn racer() -> Option<(u8, Domain)> {
    let is_us = |mark: u8| Some((mark, Domain::open(role(&mark.to_string())?).unwrap()));
    MARKS.into_iter().find_map(is_us)
}

/// Prints the indices that `write` got, and stays until the test ends.
fn report(indices: impl Iterator<Item = u64>, mut write: impl FnMut(u64) -> grainline::Result<()>) {
    ready();
    let won = indices.filter(|&index| match write(index) {
        Ok(()) => true,
        Err(Error::Conflict { .. } | Error::Exclusive { .. }) => false,
        Err(error) => panic!("{error}"),
    });
    println!("won {:?}", won.collect::<Vec<_>>());
    ready();
}

#[test]
fn of_two_writers_that_start_together_one_is_refused() {
    if let Some((_, domain)) = racer() {
        let mut held = Vec::new();
        return report(0..100, |number| {
            let id = grainline::FlowId::from_name(&number.to_string());
            held.push(domain.writer(&video().with_id(id), &WriterOptions::new())?);
            Ok(())
        });
    }
    let fixture = Fixture::new();
    // Half of the flows are there already, without a writer.
    for number in (0..100).step_by(2) {
        fixture.orphan(&video().with_id(grainline::FlowId::from_name(&number.to_string())));
    }
    let mut won = race(&fixture).1.concat();
    won.sort();
    assert_eq!(won, Vec::from_iter(0..100));
}

#[test]
fn each_grain_of_a_shared_flow_is_written_by_one_writer() {
    if let Some((mark, domain)) = racer() {
        let writer = domain.grain_writer(&video(), &sharing()).unwrap();
        return report(1..400, |index| {
            let mut loan = writer.open(index)?;
            for slice in 0..SLICES {
                loan.write_at(usize::from(slice) * 256, &[mark; 256])?;
                std::thread::sleep(Duration::from_micros(20));
                loan.commit_slices(slice + 1)?;
            }
            Ok(())
        });
    }
    let fixture = Fixture::new();
    let options = WriterOptions::new().slots(512);
    let writer = fixture.domain.grain_writer(&video(), &options).unwrap();
    let (_racers, won) = race(&fixture);
    commit(&writer, [400]);
    let reader = fixture.domain.grain_reader(ID).unwrap();
    assert_eq!(won.concat().len(), 399);
    for (mark, indices) in MARKS.into_iter().zip(won) {
        for index in indices {
            let bytes = reader.try_get(index).unwrap().to_vec().unwrap();
            assert_eq!(bytes, [mark; GRAIN_SIZE], "grain {index}");
        }
    }
}

#[test]
fn each_run_of_shared_samples_is_written_by_one_writer() {
    if let Some((mark, domain)) = racer() {
        let writer = domain.sample_writer(&audio(), &sharing()).unwrap();
        return report((16..=6400).step_by(16), |end| {
            let mut loan = writer.open(end, 16)?;
            for channel in 0..2 {
                loan.write_channel(channel, &[f32::from(mark); 16])?;
                std::thread::sleep(Duration::from_micros(20));
            }
            loan.commit()
        });
    }
    let fixture = Fixture::new();
    let (_writer, reader) = fixture.audio();
    let (_racers, won) = race(&fixture);
    assert!(!won.concat().is_empty());
    for (mark, ends) in MARKS.into_iter().zip(won) {
        for end in ends {
            let samples = heard(&reader.try_get(end, 16).unwrap());
            assert_eq!(samples, [f32::from(mark); 32], "samples before {end}");
        }
    }
}

#[test]
fn a_claim_on_a_slot_lasts_as_long_as_its_owner() {
    if let Some(path) = role("owner") {
        let domain = Domain::open(path).unwrap();
        let writer = domain.grain_writer(&video(), &sharing()).unwrap();
        commit(&writer, [10]);
        let mut loan = writer.open(11).unwrap();
        loan.fill(0xee).unwrap();
        return ready();
    }
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    let mut owner = fixture.spawn("owner");
    owner.stop();
    for index in [10, 11, 11 + SLOTS] {
        assert!(fails!(writer.open(index), Conflict).contains(&format!("index {index}")));
    }
    fails!(writer.slot_writer(), Conflict);
    commit(&writer, [12]);
    assert_eq!(reader.try_get(10).unwrap().to_vec().unwrap(), picture(10));
    owner.kill();
    owner.wait();
    commit(&writer, [10, 11]);
    assert_eq!(reader.try_get(11).unwrap().to_vec().unwrap(), picture(11));
}

#[test]
fn a_claim_on_samples_lasts_as_long_as_its_owner() {
    if let Some(path) = role("owner") {
        let domain = Domain::open(path).unwrap();
        let writer = domain.sample_writer(&audio(), &sharing()).unwrap();
        play(&writer, 0, 480);
        let _loan = writer.open(960, 480).unwrap();
        return ready();
    }
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    let mut owner = fixture.spawn("owner");
    fails!(writer.open(960, 480), Conflict);
    owner.kill();
    owner.wait();
    play(&writer, 400, 960);
    assert_eq!(heard(&reader.try_get(960, 960).unwrap()), sound(0, 960));
}

#[test]
fn a_late_commit_does_not_hide_another_writers_newer_grain() {
    let fixture = Fixture::new();
    let ((first, reader), second) = (fixture.video(), fixture.sharing_writer());
    commit(&first, [10]);
    let slow = first.open(11).unwrap();
    commit(&second, [12]);
    slow.commit().unwrap();
    assert_eq!((reader.head(), reader.runtime().lost), (Some(12), 0));
}

#[test]
fn a_grain_that_a_stock_writer_committed_during_the_loan_is_dropped() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    let mut loan = writer.open(11).unwrap();
    fixture.place_grain(11, 0, SLICES);
    fixture.set_head(11);
    loan.write_at(0, &[0xee; 100]).unwrap();
    fails!(loan.commit(), Conflict);
    fails!(reader.try_get(11), TooEarly);
}

#[test]
fn a_standby_takes_over_when_the_writer_is_killed_or_leaves() {
    if let Some(path) = role("writer") {
        let domain = Domain::open(path).unwrap();
        let options = WriterOptions::new().exclusive(true);
        let writer = domain.grain_writer(&video(), &options).unwrap();
        commit(&writer, [10]);
        return ready();
    }
    for is_killed in [true, false] {
        let fixture = Fixture::new();
        let mut first = fixture.spawn("writer");
        let options = WriterOptions::new().standby(true);
        let standby = std::thread::scope(|scope| {
            let standby = scope.spawn(|| fixture.domain.grain_writer(&video(), &options));
            std::thread::sleep(Duration::from_millis(50));
            assert!(!standby.is_finished());
            match is_killed {
                true => first.kill(),
                false => first.send_line("leave"),
            }
            standby.join().unwrap().unwrap()
        });
        assert_eq!(standby.head(), is_killed.then_some(10));
        commit(&standby, [11]);
        assert_eq!(fixture.domain.reader(ID).unwrap().head(), Some(11));

        let interrupt = Interrupt::new();
        interrupt.raise();
        let options = options.interrupt(interrupt);
        fails!(fixture.domain.writer(&video(), &options), Interrupted);
    }
}

#[test]
fn a_borrowed_payload_and_a_fabric_exclude_each_other() {
    let fixture = Fixture::new();
    let options = WriterOptions::new().exclusive(true);
    let writer = fixture.domain.grain_writer(&video(), &options).unwrap();
    let mut loan = writer.open(1).unwrap();
    let slots = writer.slot_writer().unwrap();
    fails!(loan.payload_mut(), InvalidArgument);
    drop(slots);
    let bytes = loan.payload_mut().unwrap();
    fails!(writer.slot_writer(), Busy);
    bytes.fill(1);
    loan.commit().unwrap();
    writer.slot_writer().unwrap();
}

#[test]
fn writing_to_committed_slices_fails_the_check_of_their_readers() {
    let fixture = Fixture::new();
    let options = WriterOptions::new().exclusive(true);
    let writer = fixture.domain.grain_writer(&video(), &options).unwrap();
    let reader = fixture.domain.grain_reader(ID).unwrap();
    let changes: [fn(&mut grainline::GrainLoan); 4] = [
        |loan| loan.write_at(511, &[9, 9]).unwrap(),
        |loan| loan.fill(9).unwrap(),
        |loan| loan.bytes_mut(0..1).unwrap().fill(9),
        |loan| _ = loan.read_from(std::fs::File::open("/dev/zero").unwrap(), 0..8),
    ];
    for (index, change) in (1..).zip(changes) {
        let mut loan = writer.open(index).unwrap();
        loan.commit_slices(2).unwrap();
        let held = reader.try_get_slices(index, 2).unwrap();
        loan.write_at(512, &[7; 512]).unwrap();
        assert!(held.is_intact());
        change(&mut loan);
        fails!(held.to_vec(), Overwritten);
        fails!(
            reader.try_get_slices(index, 2).unwrap().to_vec(),
            Overwritten
        );
        loan.commit().unwrap();
        assert!(!held.is_intact() && reader.try_get(index).unwrap().is_intact());
    }
}

#[test]
fn an_outage_longer_than_the_ring_is_not_blamed_on_the_reader() {
    let fixture = Fixture::new();
    let mut follower = fixture.domain.follow(ID);
    let mut skips = Vec::new();
    for indices in [10..12, 87..89] {
        let writer = fixture.video_writer();
        writer.set_keep_on_release(true);
        commit(&writer, indices);
        while let Some(event) = follower.next(Duration::ZERO).unwrap() {
            if let Event::Skipped(skip) = event {
                skips.push((skip.first, skip.count, skip.cause));
            }
        }
    }
    assert_eq!(skips, [(12, 75, SkipCause::Outage)]);
}

#[test]
fn only_a_replicas_writer_keeps_the_marker() {
    let fixture = Fixture::new();
    fixture.orphan(&video());
    let marker = fixture.domain.replica_marker_path(ID);
    std::fs::write(&marker, "{}").unwrap();
    let options = WriterOptions::new().keep_on_release(true);
    fixture
        .domain
        .writer(&video(), &options.clone().replica())
        .unwrap();
    assert!(marker.exists());
    fixture.domain.writer(&video(), &options).unwrap();
    assert!(!marker.exists());
}

#[test]
fn an_intermittent_writer_never_counts_as_stalled() {
    for (intermittent, state) in [(false, FlowState::Stalled), (true, FlowState::Live)] {
        let fixture = Fixture::new();
        let options = WriterOptions::new().intermittent(intermittent);
        let _writer = fixture.domain.writer(&video(), &options).unwrap();
        // The last write was at the epoch.
        fixture.poke("data", 208, &[0; 8]);
        assert_eq!(fixture.domain.status(ID).unwrap().state, state);
    }
}

#[test]
fn the_audio_between_a_killed_writer_and_the_next_is_reported_as_lost() {
    if let Some(path) = role("writer") {
        let domain = Domain::open(path).unwrap();
        let writer = domain
            .sample_writer(&audio(), &WriterOptions::new())
            .unwrap();
        play(&writer, 48_000, 48_960);
        return ready();
    }
    // Within the ring, and far longer than it.
    for gap in [3000, 144_000] {
        let fixture = Fixture::new();
        let mut first = fixture.spawn("writer");
        let mut follower = fixture.domain.follow(ID);
        while follower.next(Duration::ZERO).unwrap().is_some() {}
        first.kill();
        first.wait();
        let (second, reader) = fixture.audio();
        let resumed = 48_960 + gap;
        play(&second, resumed, resumed + 480);
        let mut next = || follower.next(DEADLINE).unwrap().unwrap();
        let (Event::Skipped(skip), Event::Samples(window)) = (next(), next()) else {
            panic!("a gap of {gap} was not reported");
        };
        assert_eq!(
            (skip.first, skip.count, skip.cause),
            (48_960, gap, SkipCause::Outage)
        );
        assert_eq!(heard(&window), sound(resumed, resumed + 480));
        assert_eq!((follower.skipped(), reader.runtime().lost), (gap, gap));
    }
}
