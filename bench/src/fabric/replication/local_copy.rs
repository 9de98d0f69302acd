//! `pull` from a local domain, against `memcpy` between rings of the same size.

use std::time::{Duration, Instant};

use crate::harness::{Better, Measurement, Options, Report, Scratch, Target, alternate};
use anyhow::{Result, ensure};
use grainline::{Definition, Domain, GrainReader, GrainWriter, Rate, WriterOptions};
use grainline_mirror::{Puller, Selection, Source};

/// Grains committed ahead of the copy, so that throughput is measured and not the wake-up.
const AHEAD: u64 = 4;
const PATIENCE: Duration = Duration::from_secs(30);

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    for (name, width, height, grains) in [("1080p", 1920, 1080, 200), ("UHD", 3840, 2160, 50)] {
        let flow = Definition::video(width, height, Rate::hz(50)).build()?;
        compare(options, report, name, &flow, options.pick(grains, 10))?;
    }
    Ok(())
}

fn compare(
    options: &Options,
    report: &mut Report,
    name: &str,
    flow: &Definition,
    grains: u64,
) -> Result<()> {
    let scratch = [Scratch::new()?, Scratch::new()?, Scratch::new()?];
    let [source, target, bare] = scratch
        .each_ref()
        .map(|directory| Domain::open(directory.path()));
    let (source, target) = (source?, target?);
    let writer = source.grain_writer(flow, &WriterOptions::new())?;
    let bare = bare?.grain_writer(flow, &WriterOptions::new())?;
    let (slots, size) = (u64::from(writer.layout().slots), writer.layout().grain_size);
    // Filled once: later laps commit the same bytes again, so that only the copy is timed.
    for index in slots..2 * slots {
        let mut loan = writer.open(index)?;
        loan.fill((index % slots) as u8 + 1)?;
        loan.commit()?;
    }
    let puller = Puller::builder(
        Source::domain(source.path()),
        Selection::all(),
        target.clone(),
    )
    .lanes(1)
    .start()?;
    let mut follower = target.follow(flow.id());
    ensure!(follower.next(PATIENCE)?.is_some(), "no replica appeared");
    let (original, replica) = (
        source.grain_reader(flow.id())?,
        target.grain_reader(flow.id())?,
    );
    replica.get(2 * slots - 1, PATIENCE)?;

    let gigabits =
        |start: Instant| (grains * size as u64 * 8) as f64 / start.elapsed().as_secs_f64() / 1e9;
    let [pulled, copied] = alternate(
        options.rounds_or(9),
        &mut [
            &mut || {
                let start = Instant::now();
                pull(&writer, &replica, grains)?;
                Ok(gigabits(start))
            },
            &mut || {
                let start = Instant::now();
                copy(&original, &bare, grains);
                Ok(gigabits(start))
            },
        ],
    )?;
    let last = writer.head().unwrap_or_default();
    let bytes = replica.try_get(last)?.to_vec()?;
    ensure!(
        bytes.iter().all(|&byte| byte == (last % slots) as u8 + 1),
        "the copy is wrong"
    );
    puller.stop()?;

    report.add(Measurement::new(
        format!("local copy, {name}"),
        "Gbit/s",
        Better::Higher,
        &pulled,
    ));
    report.add(Measurement::new(
        format!("memcpy, {name}"),
        "Gbit/s",
        Better::Higher,
        &copied,
    ));
    report.target(Target::at_least(
        format!("local copy / memcpy, {name}"),
        pulled.ratio_to(&copied),
        0.8,
    ));
    Ok(())
}

fn pull(writer: &GrainWriter, replica: &GrainReader, grains: u64) -> Result<()> {
    let first = writer.head().unwrap_or_default() + 1;
    for index in first..first + grains + AHEAD {
        if index < first + grains {
            writer.open(index)?.commit()?;
        }
        if index >= first + AHEAD {
            ensure!(
                !replica.get(index - AHEAD, PATIENCE)?.is_invalid(),
                "a grain was lost"
            );
        }
    }
    Ok(())
}

fn copy(from: &GrainReader, to: &GrainWriter, grains: u64) {
    let layout = from.layout();
    for slot in (0..layout.slots).cycle().take(grains as usize) {
        let ((source, length), (target, _)) = (from.slot_region(slot), to.slot_region(slot));
        let header = length - layout.grain_size;
        // SAFETY: two rings of one layout, both mapped for as long as they are borrowed here, and
        // nobody else writes to either during this round.
        unsafe {
            std::ptr::copy_nonoverlapping(source.add(header), target.add(header), layout.grain_size)
        };
    }
}
