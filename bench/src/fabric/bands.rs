//! How long after its last commit a UHD grain is complete at the replica, when it was committed
//! whole and when it was committed in bands spread over its period.

use std::thread;
use std::time::Instant;

use crate::harness::{Better, Measurement, Options, Report, Samples, Target, alternate_with};
use anyhow::Result;
use grainline_fabric::Provider;

use crate::fabric::pair::Pair;
use crate::fabric::ring::{PATIENCE, UHD};

const BANDS: u16 = 30;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut pair = Pair::new(UHD)?;
    let link = pair.link(Provider::Tcp, 1)?;
    let ways = [(1, "whole".to_owned()), (BANDS, format!("{BANDS} bands"))];
    let times = alternate_with(options.rounds_or(50), ways.len(), |which| {
        microseconds_to_complete(&mut pair, ways[which].0)
    })?;
    pair.finish(Some(link))?;

    let times: Vec<Samples> = times.into_iter().map(Samples::from).collect();
    for ((_, way), time) in ways.iter().zip(&times) {
        report.add(Measurement::new(
            format!("2160p, last commit to replica: {way}"),
            "µs",
            Better::Lower,
            time,
        ));
    }
    report.target(Target::at_most(
        format!("{BANDS} bands / whole grain"),
        times[1].ratio_to(&times[0]),
        0.2,
    ));
    Ok(())
}

fn microseconds_to_complete(pair: &mut Pair, bands: u16) -> Result<f64> {
    let index = pair.take_index();
    let (period, total) = (
        pair.source.info().rate.period(),
        u32::from(pair.source.layout().total_slices),
    );
    let (mut loan, opened) = (pair.source.open(index)?, Instant::now());
    let mut committed = opened;
    for band in 1..=u32::from(bands) {
        thread::sleep(
            (opened + period * band / u32::from(bands)).saturating_duration_since(Instant::now()),
        );
        committed = Instant::now();
        loan.commit_slices((total * band / u32::from(bands)) as u16)?;
    }
    pair.replica.get(index, PATIENCE)?;
    Ok(committed.elapsed().as_secs_f64() * 1e6)
}
