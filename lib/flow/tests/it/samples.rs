//! A ring of samples gives what was committed, or silence, or an error.

use grainline::{Definition, Rate, WriterOptions};
use proptest::prelude::*;

use crate::fixture::*;

const HALF: u64 = RING_LEN / 2;
const START: u64 = 100 * RING_LEN;

#[test]
fn windows_wrap_and_reach_back_half_a_ring() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    let head = START + 300;
    play(&writer, START - 2 * RING_LEN, head);
    let window = reader.try_get(head, 480).unwrap();
    assert_eq!(heard(&window), sound(head - 480, head));
    assert_eq!(
        (window.fragments().first_len, window.fragments().second_len),
        (180 * 4, 300 * 4)
    );
    assert_eq!(
        heard(&reader.try_get(head, HALF as usize).unwrap()),
        sound(head - HALF, head)
    );
    assert_eq!(reader.oldest(), Some(head - HALF));
    fails!(reader.try_get(head, HALF as usize + 1), TooLate);
    fails!(reader.try_get(head + 1, 1), TooEarly);
    assert!(reader.try_get(head, 0).unwrap().is_empty());
}

#[test]
fn a_gap_reads_as_silence_on_every_channel() {
    for (gap_start, gap) in [
        (START + 1000, 960),
        (START - 500, 960),
        (START, 3 * RING_LEN + 7),
        (START, 1 << 40),
    ] {
        let fixture = Fixture::new();
        let (writer, reader) = fixture.audio();
        play(&writer, gap_start - RING_LEN, gap_start);
        let resumed = gap_start + gap;
        play(&writer, resumed, resumed + 480);
        let readable = gap.min(HALF - 480) as usize;
        assert_eq!(
            heard(&reader.try_get(resumed, readable).unwrap()),
            vec![0.0; readable * 2]
        );
        assert_eq!(
            heard(&reader.try_get(resumed + 480, 480).unwrap()),
            sound(resumed, resumed + 480)
        );
        assert_eq!(reader.runtime().lost, gap);
    }
}

#[test]
fn a_held_window_is_intact_until_the_writer_comes_round() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    play(&writer, START, START + 480);
    let window = reader.try_get(START + 480, 480).unwrap();
    play(&writer, START + 480, START + RING_LEN);
    assert!(window.is_intact());
    let _loan = writer.open(START + RING_LEN + 1, 1).unwrap();
    fails!(window.copy_interleaved(&mut [0f32; 960]), Overwritten);
}

#[test]
fn behind_a_stock_writer_only_half_the_ring_is_trusted() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    play(&writer, START, START + 480);
    let window = reader.try_get(START + 480, 480).unwrap();
    fixture.set_head(START + HALF);
    assert!(window.is_intact());
    fixture.set_head(START + HALF + 1);
    assert!(!window.is_intact());
}

#[test]
fn a_stock_writer_that_went_back_in_time_is_still_a_stock_writer() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    play(&writer, START, START + 480);
    fixture.set_head(50_480);
    let window = reader.try_get(50_480, 480).unwrap();
    fixture.set_head(50_000 + HALF);
    assert!(window.is_intact());
    fixture.set_head(50_000 + HALF + 1);
    assert!(!window.is_intact());
}

#[test]
fn rewriting_spoils_only_the_windows_that_it_touches() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    play(&writer, START, START + 960);
    let [early, late] = [480, 960].map(|end| reader.try_get(START + end, 480).unwrap());
    play(&writer, START + 959, START + 1439);
    assert!(early.is_intact() && !late.is_intact());
    assert_eq!(
        heard(&reader.try_get(START + 1439, 1439).unwrap()),
        sound(START, START + 1439)
    );
}

#[test]
fn going_far_back_leaves_no_sound_from_the_other_time() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    play(&writer, START, START + RING_LEN);
    let held = reader.try_get(START + RING_LEN, 480).unwrap();
    play(&writer, 50_000, 50_480);
    assert!(!held.is_intact());
    assert_eq!(heard(&reader.try_get(50_000, 4800).unwrap()), [0.0; 9600]);
    assert_eq!(reader.oldest(), Some(50_000));
}

#[test]
fn samples_that_a_fabric_landed_are_not_taken_for_a_gap() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    play(&writer, START, START + 480);
    for end in [START + 960, START + 1440] {
        let samples = sound(end - 480, end);
        let planar = (0..2).flat_map(|channel| samples.iter().skip(channel).step_by(2));
        let bytes: Vec<_> = planar.flat_map(|sample| sample.to_ne_bytes()).collect();
        writer.land_planar_bytes(end, 480, &bytes).unwrap();
    }
    assert_eq!(reader.head(), Some(START + 480));
    writer.open(START + 1440, 480).unwrap().commit().unwrap();
    assert_eq!(
        heard(&reader.try_get(START + 1440, 1440).unwrap()),
        sound(START, START + 1440)
    );
    assert_eq!((reader.runtime().lost, reader.next_gap(0)), (0, None));
}

#[test]
fn copies_convert_and_cross_rings_of_other_lengths() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    play(&writer, START - 100, START + 100);
    let window = reader.try_get(START + 100, 200).unwrap();
    let open = |bits| {
        let definition = Definition::audio(2, Rate::hz(48_000))
            .bit_depth(bits)
            .build()
            .unwrap();
        let options = WriterOptions::new().history(std::time::Duration::from_millis(30));
        let writer = fixture.domain.sample_writer(&definition, &options).unwrap();
        (fixture.domain.sample_reader(writer.id()).unwrap(), writer)
    };
    let (short, short_writer) = open(32);
    let mut loan = short_writer.open(3072 + 30, 200).unwrap();
    loan.copy_from(&window).unwrap();
    loan.commit().unwrap();
    assert_eq!(
        heard(&short.try_get(3072 + 30, 200).unwrap()),
        heard(&window)
    );

    let (wide, wide_writer) = open(64);
    wide_writer
        .write_interleaved(2, &[0.25f32, -1.5, 0.5, 2.0])
        .unwrap();
    let (mut right, mut bytes) = ([0f64; 2], [0; 32]);
    wide.try_get(2, 2)
        .unwrap()
        .copy_channel(1, &mut right)
        .unwrap();
    wide.try_get(2, 2)
        .unwrap()
        .copy_planar_bytes(&mut bytes)
        .unwrap();
    assert_eq!(
        (right, &bytes[8..16]),
        ([-1.5, 2.0], &0.5f64.to_ne_bytes()[..])
    );
    fails!(
        wide_writer.open(300, 200).unwrap().copy_from(&window),
        InvalidArgument
    );
}

#[test]
fn bad_ranges_are_refused() {
    let fixture = Fixture::new();
    let (writer, _) = fixture.audio();
    fails!(writer.open(START, HALF as usize + 1), InvalidArgument);
    fails!(writer.write_interleaved(START, &[0f32; 3]), InvalidArgument);
    let mut loan = writer.open(START, 4).unwrap();
    fails!(writer.open(START + 4, 4), Busy);
    fails!(loan.write_channel(2, &[0f32; 4]), InvalidArgument);
    fails!(loan.write_channel(0, &[0f32; 5]), InvalidArgument);
    fails!(fixture.domain.grain_reader(ID), WrongKind);
}

#[test]
fn commits_move_the_write_time() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    let before = grainline::time::now();
    play(&writer, START, START + 480);
    assert!(reader.runtime().last_write >= before);
}

proptest! {
    #![proptest_config(grainline_property::seeded(128))]

    /// Commits and cancelled writes that overlap, jump and go back, in a ring of 1024.
    #[test]
    fn any_history_reads_only_committed_samples(steps in prop::collection::vec((-1500i64..1500, 1usize..=512, 0..5), 1..20)) {
        let fixture = Fixture::new();
        let definition = Definition::audio(1, Rate::hz(1000)).id(ID).build().unwrap();
        let writer = fixture.domain.sample_writer(&definition, &WriterOptions::new()).unwrap();
        let reader = fixture.domain.sample_reader(ID).unwrap();
        let (mut head, mut held) = (100_000u64, Vec::new());
        for (step, (jump, count, cancel)) in steps.into_iter().enumerate() {
            let start = head.saturating_add_signed(if jump % 3 == 0 { jump } else { jump / 20 });
            let end = start + count as u64;
            let mut loan = writer.open(end, count).unwrap();
            // A sample tells its index, and in its fraction the step that wrote it. Cancelled ones are negative.
            let value = |index| (index as f32 + step as f32 / 32.0) * if cancel == 0 { -1.0 } else { 1.0 };
            loan.write_channel(0, &(start..end).map(value).collect::<Vec<_>>()).unwrap();
            if cancel == 0 {
                drop(loan);
            } else {
                loan.commit().unwrap();
                head = end;
            }
            let fresh = (0..8).filter_map(|part| reader.try_get(head - part * 64, 64).ok());
            held.extend(fresh.map(|window| (window, None)));
            held.retain_mut(|(window, first_read)| {
                let mut samples = [0f32; 64];
                let intact = window.copy_channel(0, &mut samples).is_ok();
                if intact {
                    for (index, sample) in (window.start()..).zip(samples) {
                        assert!(sample == 0.0 || sample.floor() == index as f32, "{sample} at {index}");
                    }
                    assert_eq!(*first_read.get_or_insert(samples), samples);
                }
                intact
            });
        }
    }
}
