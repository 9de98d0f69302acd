//! The cost of single calls, and of a new ring's first lap.

use std::time::Instant;

use crate::harness::{
    Better, Measurement, Options, Report, Samples, Scratch, Target, alternate_with,
    nanoseconds_each,
};
use anyhow::{Result, ensure};
use grainline::Definition;

use super::library::{Library, OK, TOO_EARLY};
use super::{add_pair, add_ratio, bare};
use crate::flow::fixture::{RATE, SLOTS};

/// One figure of each round, for each library.
fn column<const N: usize>(rounds: &[Vec<[f64; N]>], figure: usize) -> [Samples; 2] {
    [0, 1].map(|which| rounds[which].iter().map(|round| round[figure]).collect())
}

pub(super) fn cost(both: &[Library; 2], options: &Options, report: &mut Report) -> Result<()> {
    let (scratch, calls) = (Scratch::new()?, options.pick(20_000, 200));
    let mut bare = bare::Ring::open(scratch.path())?;
    let rounds = alternate_with(options.rounds_or(15), 2, |which| {
        let definition = Definition::video(1280, 720, RATE).build()?;
        let mut writer = both[which].writer(scratch.path(), &definition)?;
        let mut reader = both[which].reader(scratch.path(), definition.id())?;
        let (mut head, mut turn, mut wrong) = (RATE.current_index(), 0, 0u64);
        let write = nanoseconds_each(calls, || {
            head += 1;
            wrong += u64::from(writer.write(head, |_| {}).is_err());
        });
        let mut index = head;
        let floor = nanoseconds_each(calls, || {
            index += 1;
            wrong += u64::from(bare.write(index, |_| {}).is_err());
        });
        let wake = nanoseconds_each(calls, || bare.wake());
        let read = nanoseconds_each(calls, || {
            turn += 1;
            wrong += u64::from(reader.try_get(head - turn % 8) != OK);
        });
        let miss = nanoseconds_each(calls, || {
            wrong += u64::from(reader.try_get(head + 1) != TOO_EARLY)
        });
        ensure!(
            wrong == 0,
            "{wrong} calls in {:?} gave the wrong status",
            both[which].path
        );
        Ok([read, miss, write, floor, wake])
    })?;
    for (figure, name) in ["successful read", "non-blocking miss"].iter().enumerate() {
        let ratio = add_pair(report, name, "ns", &column(&rounds, figure));
        let name = format!("{name}, peer / Grainline");
        report.target(Target::at_least(name, ratio, 10.0));
    }
    let ratio = add_pair(report, "open and commit", "ns", &column(&rounds, 2));
    report.target(Target::at_least(
        "open and commit, peer / Grainline",
        ratio,
        1.0,
    ));
    // The floors that were timed in the peer's own rounds.
    let [_, peer] = column(&rounds, 2);
    for (figure, name) in [(3, "bare floor"), (4, "wake-up call alone")] {
        let [_, floor] = column(&rounds, figure);
        let row = format!("open and commit, {name}");
        report.add(Measurement::new(row, "ns", Better::Lower, &floor));
        let row = format!("open and commit, peer / {name}");
        add_ratio(report, row, peer.ratio_to(&floor));
    }
    Ok(())
}

/// Creation is reported too, since that is where Grainline takes the page faults.
pub(super) fn first_lap(both: &[Library; 2], options: &Options, report: &mut Report) -> Result<()> {
    let scratch = Scratch::new()?;
    let (width, height) = options.pick((3840, 2160), (1280, 720));
    let milliseconds = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
    let rounds = alternate_with(options.rounds_or(7), 2, |which| {
        let (definition, start) = (
            Definition::video(width, height, RATE).build()?,
            Instant::now(),
        );
        let mut writer = both[which].writer(scratch.path(), &definition)?;
        let (mut figures, mut indices) = ([milliseconds(start); 3], RATE.current_index()..);
        for lap in &mut figures[1..] {
            let start = Instant::now();
            for index in indices.by_ref().take(SLOTS as usize) {
                writer.write(index, |payload| payload.fill(index as u8 | 1))?;
            }
            *lap = milliseconds(start) / SLOTS as f64;
        }
        Ok(figures)
    })?;
    // Private memory of a ring's size, with its page faults behind it.
    let grain_size = (width.div_ceil(48) * 128 * height) as usize;
    let mut plain = vec![1u8; grain_size * SLOTS as usize];
    let fill_plain = |_| {
        let start = Instant::now();
        for grain in plain.chunks_mut(grain_size) {
            std::hint::black_box(grain).fill(3);
        }
        milliseconds(start) / SLOTS as f64
    };
    let floor: Samples = (0..rounds[1].len()).map(fill_plain).collect();
    add_pair(
        report,
        &format!("create a {height}p ring"),
        "ms",
        &column(&rounds, 0),
    );
    let ratio = add_pair(report, "fill a grain, first lap", "ms", &column(&rounds, 1));
    add_pair(
        report,
        "fill a grain, second lap",
        "ms",
        &column(&rounds, 2),
    );
    let row = "fill a grain, floor in plain memory";
    report.add(Measurement::new(row, "ms", Better::Lower, &floor));
    let [_, peer] = column(&rounds, 1);
    let row = "first lap, peer / floor in plain memory";
    add_ratio(report, row.into(), peer.ratio_to(&floor));
    report.target(Target::at_least("first lap, peer / Grainline", ratio, 5.0));
    Ok(())
}
