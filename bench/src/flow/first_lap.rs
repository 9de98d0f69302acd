//! The first lap of a new UHD ring beside a later one, for its writer and for a reader.

use std::time::Instant;

use crate::harness::{Better, Measurement, Options, Report, Samples, Target};
use anyhow::Result;

use crate::flow::fixture::{Fixture, RATE};

/// Milliseconds.
struct Round {
    creation: f64,
    /// For one grain, in each lap.
    write: [f64; LAPS],
    read: [f64; LAPS],
}

const LAPS: usize = 3;

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let fixture = Fixture::new()?;
    let rounds = (0..options.rounds_or(7)).map(|_| round(&fixture));
    let rounds = rounds.collect::<Result<Vec<Round>>>()?;
    let mut add = |name: &str, figure: fn(&Round) -> f64| {
        let samples: Samples = rounds.iter().map(figure).collect();
        report.add(Measurement::new(name, "ms", Better::Lower, &samples));
        samples
    };
    add("create and open a UHD ring", |round| round.creation);
    let writer = add("fill a UHD grain, first lap", |round| round.write[0])
        .ratio_to(&add("fill a UHD grain, third lap", |round| {
            round.write[LAPS - 1]
        }));
    let reader = add("copy a UHD grain out, first lap", |round| round.read[0])
        .ratio_to(&add("copy a UHD grain out, third lap", |round| {
            round.read[LAPS - 1]
        }));
    report.target(Target::at_most(
        "first lap / later lap, writer",
        writer,
        1.5,
    ));
    report.target(Target::at_most(
        "first lap / later lap, reader",
        reader,
        1.5,
    ));
    Ok(())
}

fn round(fixture: &Fixture) -> Result<Round> {
    let milliseconds = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
    let start = Instant::now();
    let (writer, reader) = fixture.video(3840, 2160)?;
    let mut round = Round {
        creation: milliseconds(start),
        write: [0.0; LAPS],
        read: [0.0; LAPS],
    };
    let slots = u64::from(writer.layout().slots);
    let mut copy = vec![1; writer.layout().grain_size];
    let mut first = RATE.current_index();
    for lap in 0..LAPS {
        let start = Instant::now();
        for index in first..first + slots {
            let mut loan = writer.open(index)?;
            loan.fill(index as u8 | 1)?;
            loan.commit()?;
        }
        round.write[lap] = milliseconds(start) / slots as f64;
        let start = Instant::now();
        for index in first..first + slots {
            reader
                .try_get(index)?
                .copy_to(std::hint::black_box(&mut copy))?;
        }
        round.read[lap] = milliseconds(start) / slots as f64;
        first += slots;
    }
    Ok(round)
}
