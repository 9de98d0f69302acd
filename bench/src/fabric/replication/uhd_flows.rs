//! UHD50 flows through one server and one puller with their defaults: six for a minute, and the
//! most that fit.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use grainline::{Definition, Error, GrainReader, GrainWriter, Rate, time};
use grainline_mirror::Transport;

use super::rig::{Load, Rig};
use crate::harness::{Better, Measurement, Options, Report, Samples, Target};

const RATE: Rate = Rate::hz(50);
const WANTED: usize = 6;
const MOST_TRIED: usize = 24;
/// Each frame has its index this many bytes apart, so that no lane's share of it can be stale.
const STAMP_STRIDE: usize = 64 << 10;
/// A writer that falls this many frames behind skips a frame, which then counts as lost.
const MOST_BEHIND: u64 = 5;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let wanted = options.pick(WANTED, 1);
    let (lost, [server, puller]) = trial(rig(wanted)?, options.pick(60, 1))?;
    let once = |figure| Samples::from(vec![figure]);
    for (end, cost) in [("server", server), ("puller", puller)] {
        let name = format!("{wanted} UHD50 flows: CPU of the {end}");
        report.add(Measurement::new(
            name,
            "% of a core",
            Better::Lower,
            &once(cost),
        ));
    }
    let name = format!("{wanted} UHD50 flows: frames lost");
    report.target(Target::at_most(name, lost as f64, 0.0));

    if options.quick {
        return Ok(());
    }
    let mut fit = if lost == 0 { wanted } else { 0 };
    let most = if lost == 0 { MOST_TRIED } else { wanted - 1 };
    while fit < most {
        let Ok(rig) = rig(fit + 1).inspect_err(|cause| {
            report.skip(format!("{} UHD50 flows", fit + 1), cause.to_string());
        }) else {
            break;
        };
        if trial(rig, 10)?.0 > 0 {
            break;
        }
        fit += 1;
    }
    let name = "the most UHD50 flows that lose nothing in 10 s";
    report.add(Measurement::new(
        name,
        "flows",
        Better::Higher,
        &once(fit as f64),
    ));
    Ok(())
}

fn rig(flows: usize) -> Result<Rig> {
    let load = Load {
        media: Definition::video(3840, 2160, RATE),
        ..Load::small(flows)
    };
    Rig::new(&load, "127.0.0.1", Transport::Stream, None)
}

/// The frames lost, and the share of a core that each end took.
fn trial(mut rig: Rig, seconds: u64) -> Result<(u64, [f64; 2])> {
    let size = rig.writers[0].layout().grain_size;
    let picture: Vec<u8> = (0..size).map(|at| (at * 31 + at / 4099) as u8).collect();
    for _ in 0..rig.writers[0].layout().slots {
        rig.frame(|loan| loan.write_at(0, &picture))?;
    }
    let (indices, start) = (rig.next..rig.next + 50 * seconds, time::now());
    let mut lost = 0;
    let cost = rig.cost(|rig| {
        thread::scope(|scope| {
            let readers = rig.replicas.iter().map(|replica| {
                let (indices, picture) = (indices.clone(), &picture);
                scope.spawn(move || {
                    let lost = indices.map(|index| Ok(u64::from(!check(replica, index, picture)?)));
                    lost.sum::<Result<u64>>()
                })
            });
            let readers: Vec<_> = readers.collect();
            let writers = rig.writers.iter().map(|writer| {
                let (indices, picture) = (indices.clone(), &picture);
                scope.spawn(move || play(writer, indices, start, picture))
            });
            for writer in Vec::from_iter(writers) {
                writer.join().expect("a writer panicked")?;
            }
            for reader in readers {
                lost += reader.join().expect("a reader panicked")?;
            }
            Ok(())
        })
    })?;
    Ok((lost, cost))
}

/// Writes every byte of each frame, in real time from `start`.
fn play(writer: &GrainWriter, indices: Range<u64>, start: u64, picture: &[u8]) -> Result<()> {
    for (frame, index) in (0..).zip(indices.clone()) {
        time::sleep_until(start + RATE.time_of(frame));
        // The reader waits for the last frame, so that one is always written.
        if time::now() > start + RATE.time_of(frame + MOST_BEHIND) && index + 1 < indices.end {
            continue;
        }
        let mut loan = writer.open(index)?;
        loan.write_at(0, picture)?;
        for at in (0..picture.len()).step_by(STAMP_STRIDE) {
            loan.write_at(at, &index.to_le_bytes())?;
        }
        loan.commit()?;
    }
    Ok(())
}

/// Whether the frame arrived. Every byte is checked.
fn check(replica: &GrainReader, index: u64, picture: &[u8]) -> Result<bool> {
    let mut bytes = vec![0; STAMP_STRIDE];
    let is_right = replica
        .get(index, Duration::from_secs(2))
        .and_then(|grain| {
            for (number, stretch) in picture.chunks(STAMP_STRIDE).enumerate() {
                let bytes = &mut bytes[..stretch.len()];
                grain.read_at(number * STAMP_STRIDE, bytes)?;
                if bytes[..8] != index.to_le_bytes() || bytes[8..] != stretch[8..] {
                    return Ok(false);
                }
            }
            Ok(true)
        });
    match is_right {
        Ok(is_right) => ensure!(is_right, "frame {index} has wrong bytes"),
        Err(
            Error::InvalidGrain { .. }
            | Error::TooEarly { .. }
            | Error::TooLate { .. }
            | Error::Overwritten { .. },
        ) => {
            return Ok(false);
        }
        Err(other) => return Err(other.into()),
    }
    Ok(true)
}
