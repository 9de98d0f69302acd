//! `--peer`: Grainline beside another `libmxl-fabrics.so`, on the same rings and the same libfabric.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::{Better, Measurement, Options, Report, Samples, Target, alternate_with};
use anyhow::{Result, ensure};
use grainline_fabric::Provider;

use crate::fabric::calls::{Calls, Sending, initiator};
use crate::fabric::pair::Pair;
use crate::fabric::ring::{AHEAD, HD, PATIENCE, SLOTS};
use crate::fabric::target::Job;

/// Grains of 4 KiB, the size of ancillary data.
const SMALL: (u32, u32) = (48, 32);

/// Sends `grains` after a lap to warm up, waiting for delivery after every `batch`.
fn send(pair: &mut Pair, calls: Calls, grains: u64, batch: u64) -> Result<Duration> {
    let last = pair.next_index() + u64::from(SLOTS) + grains - 1;
    pair.target.send(&Job::Mxl { calls, last })?;
    let info: String = pair.target.receive()?;
    let mut end = initiator(calls, &pair.domain, pair.source.id(), &info)?;
    let deliver = |end: &mut dyn Sending| {
        let started = Instant::now();
        while !end.progress()? {
            ensure!(started.elapsed() < PATIENCE, "the target does not answer");
        }
        Ok(())
    };
    deliver(&mut *end)?;
    let mut stream = |grains: u64| {
        let started = Instant::now();
        for sent in 1..=grains {
            let index = pair.take_index();
            pair.source.open(index)?.commit()?;
            end.transfer(index, pair.source.layout().total_slices)?;
            if sent % batch == 0 || sent == grains {
                deliver(&mut *end)?;
            }
        }
        pair.replica.get(pair.next_index() - 1, PATIENCE)?;
        anyhow::Ok(started.elapsed())
    };
    stream(SLOTS.into())?;
    let elapsed = stream(grains)?;
    pair.target.send(&())?;
    pair.finish(None)?;
    Ok(elapsed)
}

/// Grains a second for each contender: `None` is a link, and the others are calls with their batch.
fn race(
    picture: (u32, u32),
    grains: u64,
    contenders: &[Option<(Calls, u64)>],
    options: &Options,
    report: &mut Report,
) -> Result<Vec<Samples>> {
    let mut pair = Pair::new(picture)?;
    let rates = alternate_with(options.rounds_or(15), contenders.len(), |which| {
        let elapsed = match contenders[which] {
            Some((calls, batch)) => send(&mut pair, calls, grains, batch)?,
            None => {
                let link = pair.link(Provider::Tcp, 1)?;
                let elapsed = pair.stream(grains)?;
                pair.finish(Some(link))?;
                elapsed
            }
        };
        Ok(grains as f64 / elapsed.as_secs_f64())
    })?;
    let rates: Vec<Samples> = rates.into_iter().map(Samples::from).collect();
    let bytes = pair.source.layout().grain_size;
    for (contender, rate) in contenders.iter().zip(&rates) {
        let name = match contender {
            None => "link".into(),
            Some((Calls::Ours, batch)) => format!("our calls, {batch} at a time"),
            Some((Calls::Unguarded, batch)) => format!("our calls, guard off, {batch} at a time"),
            Some((Calls::Peer, batch)) => format!("peer's calls, {batch} at a time"),
        };
        report.add(
            Measurement::new(
                format!("{} KiB: {name}", bytes >> 10),
                "grains/s",
                Better::Higher,
                rate,
            )
            .with("bytes", bytes),
        );
    }
    Ok(rates)
}

pub fn run(peer: &Path, options: &Options, report: &mut Report) -> Result<()> {
    report.describe("peer", peer.display().to_string());
    let calls = [
        (Calls::Ours, 1),
        (Calls::Peer, 1),
        (Calls::Ours, AHEAD),
        (Calls::Peer, AHEAD),
        (Calls::Unguarded, 1),
        (Calls::Unguarded, AHEAD),
    ]
    .map(Some);
    let hd = race(
        HD,
        options.pick(100, 20),
        &[&calls[..], &[None]].concat(),
        options,
        report,
    )?;
    let small = race(SMALL, options.pick(5000, 500), &calls, options, report)?;
    let peers_best = if hd[1].median() > hd[3].median() {
        &hd[1]
    } else {
        &hd[3]
    };
    report.target(Target::at_least(
        "1080p: link / peer's best",
        hd[calls.len()].ratio_to(peers_best),
        1.0,
    ));
    for (name, rates) in [("1080p", &hd), ("4 KiB", &small)] {
        for (batch, ours, peers, unguarded) in [(1, 0, 1, 4), (AHEAD, 2, 3, 5)] {
            for (whose, at) in [("our calls", ours), ("guard off", unguarded)] {
                let name = format!("{name}: {whose} / peer's, {batch} at a time");
                let ratio = rates[at].ratio_to(&rates[peers]);
                report.target(Target::at_least(name, ratio, 1.0));
            }
        }
    }
    Ok(())
}
