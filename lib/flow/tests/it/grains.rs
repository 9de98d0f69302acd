//! A ring of grains never gives one grain's bytes for another's.

use std::sync::atomic::{AtomicBool, Ordering};

use grainline::{Definition, Error, Payload, PixelFormat, Rate, WriterOptions};
use grainline_test_support::{eventually, pattern};
use proptest::prelude::*;

use crate::fixture::*;

#[test]
fn the_ring_holds_the_last_grains() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    assert_eq!((reader.head(), reader.oldest()), (None, None));
    fails!(reader.try_get(0), TooEarly);
    commit(&writer, 0..8);
    assert_eq!((reader.head(), reader.oldest()), (Some(7), Some(3)));
    fails!(reader.try_get(2), TooLate);
    fails!(reader.try_get(8), TooEarly);
    for index in 3..8 {
        let grain = reader.try_get(index).unwrap();
        assert_eq!(
            (grain.to_vec().unwrap(), grain.timestamp()),
            (picture(index), index * 40_000_000)
        );
    }
}

#[test]
fn indices_that_are_jumped_over_are_invalid_until_their_slots_are_reused() {
    for (jump, new_writer) in [
        (2, false),
        (SLOTS, false),
        (54, false),
        (1 << 40, false),
        (54, true),
    ] {
        let fixture = Fixture::new();
        let (mut writer, reader) = fixture.video();
        commit(&writer, 42..=46);
        if new_writer {
            writer.set_keep_on_release(true);
            drop(writer);
            writer = fixture.video_writer();
        }
        let to = 46 + jump;
        commit(&writer, [to]);
        for index in (to - SLOTS + 1).max(47)..to {
            let grain = reader.try_get(index).unwrap();
            assert!(
                grain.is_invalid() && grain.valid_slices() == 0,
                "{index} after a jump of {jump}"
            );
            fails!(grain.to_vec(), InvalidGrain);
            // Stock readers do not compare the index, so the flag must be in the file.
            assert_eq!(
                fixture.peek(&format!("grains/data.{}", index % SLOTS), 16),
                1u32.to_ne_bytes()
            );
        }
        assert_eq!(reader.runtime().lost, jump - 1);
        commit(&writer, to + 1..to + SLOTS);
        assert_eq!(
            reader.try_get(to + SLOTS - 1).unwrap().to_vec().unwrap(),
            picture(to + SLOTS - 1)
        );
    }
}

#[test]
fn a_jump_after_a_rewind_flags_the_slots_of_the_later_time() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, (100..105).chain([10, 13]));
    for index in [11, 12] {
        assert!(reader.try_get(index).unwrap().is_invalid());
        assert_eq!(
            fixture.peek(&format!("grains/data.{}", index % SLOTS), 16),
            1u32.to_ne_bytes()
        );
    }
}

#[test]
fn an_older_lap_left_by_a_stock_writer_reads_as_invalid() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, 42..=46);
    fixture.place_grain(100, 0, SLICES);
    fixture.set_head(100);
    assert!(reader.try_get(99).unwrap().is_invalid());
    assert_eq!(reader.try_get(100).unwrap().to_vec().unwrap(), picture(100));
}

#[test]
fn a_skipped_index_can_still_be_filled_in() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, [10, 12]);
    assert_eq!(writer.open(11).unwrap().flags(), 0);
    commit(&writer, [11]);
    assert_eq!(reader.head(), Some(11), "the latest commit sets the head");
    commit(&writer, [13]);
    for index in 10..=13 {
        assert_eq!(
            reader.try_get(index).unwrap().to_vec().unwrap(),
            picture(index)
        );
    }
}

#[test]
fn opening_clears_the_old_lap_but_keeps_the_same_grain() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, 10..15);
    let mut loan = writer.open(15).unwrap();
    assert_eq!(
        (loan.valid_slices(), fixture.peek("grains/data.0", 26)),
        (0, [0, 0])
    );
    loan.write_at(0, &picture(15)[..512]).unwrap();
    loan.commit_slices(2).unwrap();
    fails!(reader.try_get(15), TooEarly);
    let half = reader.try_get_slices(15, 2).unwrap();
    assert_eq!(
        half.to_vec().unwrap(),
        [&picture(15)[..512], &[0; 512]].concat(),
        "no byte of the old lap"
    );
    fails!(half.read_at(511, &mut [0; 2]), InvalidArgument);
    loan.commit_slices(3).unwrap();
    assert!(half.is_intact(), "later slices do not disturb earlier ones");
    drop(loan);
    let mut loan = writer.open(15).unwrap();
    assert_eq!(loan.valid_slices(), 3);
    loan.clear();
    fails!(reader.try_get_slices(15, 1), TooEarly);
}

#[test]
fn a_grain_that_a_fabric_delivered_survives_open_and_commit() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, 10..15);
    fixture.place_grain(15, 0, SLICES);
    fixture.place_grain(16, 1, 0);
    fixture.place_grain(17, 0, SLICES);
    writer.open(16).unwrap().commit().unwrap();
    writer.open(17).unwrap().commit().unwrap();
    assert_eq!(reader.try_get(15).unwrap().to_vec().unwrap(), picture(15));
    assert!(reader.try_get(16).unwrap().is_invalid());
    assert_eq!(reader.try_get(17).unwrap().to_vec().unwrap(), picture(17));
}

#[test]
fn landing_mends_the_header_and_refuses_a_grain_in_the_wrong_slot() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    let writer = writer.slot_writer().unwrap();
    fixture.place_grain(15, 0, SLICES);
    fixture.poke("grains/data.0", 20, &[0xff; 6]);
    assert_eq!(writer.land(0, 0, 2).unwrap(), 15);
    assert_eq!(fixture.peek("grains/data.0", 20), [0, 4, 0, 0, 4, 0, 2, 0]);
    writer.open(15).unwrap().commit_slices(2).unwrap();
    let half = reader.try_get_slices(15, 2).unwrap();
    writer.land(0, 0, SLICES).unwrap();
    writer.open(15).unwrap().commit().unwrap();
    assert!(half.is_intact());
    fixture.poke("grains/data.1", 8, &15u64.to_ne_bytes());
    fails!(writer.land(1, 0, SLICES), InvalidArgument);
    fails!(writer.land(5, 0, SLICES), InvalidArgument);
}

#[test]
fn the_holder_of_the_oldest_grain_can_tell_when_it_goes() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, 10..15);
    let oldest = reader.try_get(10).unwrap();
    assert!(oldest.is_intact());
    let _loan = writer.open(15).unwrap();
    assert!(!oldest.is_intact());
    fails!(oldest.to_vec(), Overwritten);
    fails!(reader.try_get(10), TooLate);
}

#[test]
fn rewriting_the_same_index_is_noticed_before_during_and_after() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, [10]);
    let before = reader.try_get(10).unwrap();
    let mut loan = writer.open(10).unwrap();
    loan.fill(7).unwrap();
    let during = reader.try_get(10).unwrap();
    assert!(!before.is_intact() && !during.is_intact());
    loan.commit().unwrap();
    assert!(!before.is_intact() && !during.is_intact());
    assert_eq!(
        reader.try_get(10).unwrap().to_vec().unwrap(),
        [7; GRAIN_SIZE]
    );

    drop(writer.open(10).unwrap());
    assert!(
        reader.try_get(10).unwrap().is_intact(),
        "a loan that wrote nothing spoils nothing"
    );
    writer.open(10).unwrap().write_at(0, &[1]).unwrap();
    fails!(reader.try_get(10).unwrap().to_vec(), Overwritten);
    // Nor does such a loan mend anything: only a commit does.
    drop(writer.open(10).unwrap());
    fails!(reader.try_get(10).unwrap().to_vec(), Overwritten);
    commit(&writer, [10]);
    assert_eq!(reader.try_get(10).unwrap().to_vec().unwrap(), picture(10));
}

#[test]
fn loans_overlap_and_finish_in_any_order() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, [9]);
    let [first, second, third] = [10, 11, 12].map(|index| writer.open(index).unwrap());
    assert!(fails!(writer.open(15), Busy).contains("index 10"));
    third.commit().unwrap();
    fails!(reader.try_get(10), TooEarly);
    std::thread::spawn(move || first.commit().unwrap())
        .join()
        .unwrap();
    assert_eq!(reader.head(), Some(12));
    assert!(reader.try_get(10).unwrap().is_complete());
    drop(second);
    assert!(reader.try_get(11).unwrap().is_invalid());
    assert_eq!(reader.runtime().lost, 1);
}

#[test]
fn a_loan_fails_if_a_stock_writer_took_the_slot() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, [14]);
    let mut loan = writer.open(10).unwrap();
    fixture.place_grain(15, 0, SLICES);
    fixture.set_head(15);
    fails!(loan.write_at(0, &picture(10)), Overwritten);
    fails!(loan.fill(7), Overwritten);
    fails!(
        loan.copy_from(&reader.try_get(14).unwrap(), 0..SLICES),
        Overwritten
    );
    fails!(loan.commit(), Overwritten);
    assert_eq!(reader.try_get(15).unwrap().to_vec().unwrap(), picture(15));
    assert_eq!(writer.head(), Some(15));
}

#[test]
fn the_largest_indices_verify_until_they_are_rewritten() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    for index in [u64::MAX - 1, u64::MAX] {
        commit(&writer, [index]);
        let grain = reader.try_get(index).unwrap();
        assert_eq!(grain.to_vec().unwrap(), picture(index));
        let mut loan = writer.open(index).unwrap();
        loan.fill(0).unwrap();
        fails!(grain.verify(), Overwritten);
        fails!(reader.try_get(index).unwrap().verify(), Overwritten);
        loan.commit().unwrap();
        reader.try_get(index).unwrap().verify().unwrap();
    }
}

#[test]
fn a_bad_length_is_refused_before_anything_is_retired() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, [10]);
    fails!(writer.write(15, &[0; GRAIN_SIZE - 1]), InvalidArgument);
    fails!(writer.write(15, &[0; GRAIN_SIZE + 1]), InvalidArgument);
    let grain = reader.try_get(10).unwrap();
    fails!(grain.copy_to(&mut [0; 8]), InvalidArgument);
    let mut loan = writer.open(11).unwrap();
    fails!(loan.write_at(usize::MAX, &[0]), InvalidArgument);
    fails!(loan.commit_slices(SLICES + 1), InvalidArgument);
    fails!(loan.set_user_data(&[0; 4069]), InvalidArgument);
}

#[test]
fn slices_cover_every_plane_and_copy_between_flows() {
    let fixture = Fixture::new();
    let open = || {
        let definition = Definition::video(100, 4, Rate::hz(25))
            .pixel_format(PixelFormat::V210a)
            .build()
            .unwrap();
        let writer = fixture
            .domain
            .grain_writer(&definition, &WriterOptions::new())
            .unwrap();
        (fixture.domain.grain_reader(writer.id()).unwrap(), writer)
    };
    let ((source, source_writer), (copy, copy_writer)) = (open(), open());
    assert_eq!(
        source.layout().byte_ranges(1..3).collect::<Vec<_>>(),
        [384..1152, 1672..1944]
    );
    let bytes = pattern::bytes(2080, 3, 7);
    source_writer.write(7, &bytes).unwrap();
    let mut loan = copy_writer.open(7).unwrap();
    loan.copy_from(&source.try_get(7).unwrap(), 0..1).unwrap();
    loan.set_user_data(b"tally").unwrap();
    loan.commit_slices(1).unwrap();
    let (grain, mut key, mut note) = (copy.try_get_slices(7, 1).unwrap(), [0; 136], [0; 5]);
    grain.read_at(1536, &mut key).unwrap();
    grain.read_user_data(&mut note).unwrap();
    assert_eq!((&key[..], &note), (&bytes[1536..1672], b"tally"));
}

#[test]
fn opaque_grains_keep_their_own_lengths() {
    let fixture = Fixture::new();
    let definition = Definition::opaque(1000, Rate::hz(25))
        .id(ID)
        .build()
        .unwrap();
    let writer = fixture
        .domain
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    let reader = fixture.domain.grain_reader(ID).unwrap();
    for (index, len) in [1000, 0, 17, 999, 1, 3, 1000].into_iter().enumerate() {
        let bytes = pattern::bytes(len, 2, index as u64);
        writer.write(index as u64, &bytes).unwrap();
        assert_eq!(
            reader.try_get(index as u64).unwrap().to_vec().unwrap(),
            bytes
        );
    }
    fails!(writer.write(7, &[0; 1001]), InvalidArgument);
    writer.open(5).unwrap().commit().unwrap();
    assert_eq!(
        reader.try_get(5).unwrap().len(),
        3,
        "an untouched grain keeps its length"
    );
}

#[test]
fn only_an_exclusive_writer_borrows_a_slice() {
    let fixture = Fixture::new();
    fails!(
        fixture.video_writer().open(1).unwrap().payload_mut(),
        InvalidArgument
    );
    let writer = fixture
        .domain
        .grain_writer(&video(), &WriterOptions::new().exclusive(true))
        .unwrap();
    let mut loan = writer.open(1).unwrap();
    loan.payload_mut().unwrap().copy_from_slice(&picture(1));
    loan.commit().unwrap();
    assert_eq!(
        fixture
            .domain
            .grain_reader(ID)
            .unwrap()
            .try_get(1)
            .unwrap()
            .to_vec()
            .unwrap(),
        picture(1)
    );
}

#[test]
fn a_placeholder_flow_opens_but_has_no_memory() {
    let fixture = Fixture::new();
    let options = WriterOptions::new().payload(Payload::placeholder());
    let writer = fixture.domain.grain_writer(&video(), &options).unwrap();
    assert_eq!(
        fixture.domain.grain_reader(ID).unwrap().info().device_index,
        Some(0)
    );
    fails!(writer.open(1).unwrap().as_mut_ptr(), NotHostMemory);
    assert!(
        writer
            .write(1, &picture(1))
            .unwrap_err()
            .to_string()
            .contains("placeholder")
    );
    fails!(
        fixture.domain.grain_writer(&video(), &WriterOptions::new()),
        Conflict
    );
    fails!(
        fixture
            .domain
            .grain_writer(&video(), &options.keep_on_release(true)),
        Options
    );
}

#[test]
fn a_racing_reader_never_accepts_a_torn_grain() {
    let fixture = Fixture::new();
    let definition = Definition::opaque(1 << 16, Rate::hz(25))
        .id(ID)
        .build()
        .unwrap();
    let writer = fixture
        .domain
        .grain_writer(&definition, &WriterOptions::new().slots(2))
        .unwrap();
    let (reader, done) = (
        fixture.domain.grain_reader(ID).unwrap(),
        AtomicBool::new(false),
    );
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut bytes = vec![0; 1 << 16];
            for index in (1..).take_while(|_| !done.load(Ordering::Relaxed)) {
                pattern::fill(&mut bytes, 5, index);
                writer.write(index, &bytes).unwrap();
            }
        });
        let outcome = scope.spawn(|| {
            let (mut bytes, mut accepted, mut caught) = (vec![0; 1 << 16], 0, 0);
            eventually("both good and overwritten reads", || {
                for _ in 0..5000 {
                    let index = reader.head().unwrap_or(0).saturating_sub(accepted % 2);
                    match reader
                        .try_get(index)
                        .and_then(|grain| grain.copy_to(&mut bytes))
                    {
                        Ok(_) => {
                            pattern::check(&bytes, 5, index).unwrap();
                            accepted += 1;
                        }
                        Err(Error::Overwritten { .. }) => caught += 1,
                        Err(_) => {}
                    }
                }
                accepted > 100 && caught > 0
            });
        });
        let outcome = outcome.join();
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

proptest! {
    #![proptest_config(grainline_property::seeded(64))]

    /// Opens, partial commits, cancels and jumps in both directions, against a record of what was committed.
    #[test]
    fn any_history_reads_only_committed_bytes(steps in prop::collection::vec((0u64..20, 0u16..=5), 1..40)) {
        let fixture = Fixture::new();
        let (writer, reader) = fixture.video();
        let (mut committed, mut held) = (std::collections::HashMap::new(), Vec::new());
        for (step, (index, slices)) in steps.into_iter().enumerate() {
            let bytes = pattern::bytes(GRAIN_SIZE, step as u64, index);
            let mut loan = writer.open(index).unwrap();
            loan.write_at(0, &bytes).unwrap();
            if slices <= SLICES {
                loan.commit_slices(slices).unwrap();
                committed.insert(index, bytes[..usize::from(slices) * 256].to_vec());
            }
            drop(loan);
            held.extend((0..20).filter_map(|index| reader.try_get_slices(index, 1).ok()));
            held.retain(|grain| match grain.to_vec() {
                Ok(read) => {
                    assert_eq!(read[..usize::from(grain.valid_slices()) * 256], committed[&grain.index()]);
                    true
                }
                Err(_) => false,
            });
        }
    }
}
