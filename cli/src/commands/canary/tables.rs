//! Reports and verdicts for people.

use anyhow::Result;
use grainline_canary::compare::{Comparison, Outcome, Ranking, Spread};
use grainline_canary::report::{DEFAULT_LATENESS, Medium, Report};
use grainline_media::units::{counted, span};

use crate::output::line;
use crate::table::aligned;

fn print(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let heading = heading.iter().map(|&cell| cell.to_owned()).collect();
    let rows: Vec<_> = std::iter::once(heading).chain(rows).collect();
    Ok(aligned(&rows).iter().try_for_each(line)?)
}

fn micros(microseconds: f64) -> String {
    span(microseconds / 1e6)
}

pub fn report(report: &Report) -> Result<()> {
    let (trace, runs) = (&report.trace, &report.runs);
    line(format_args!("trace {}", trace.hash))?;
    line(format_args!(
        "{}: {} of {}, from a trace of {}",
        report.name,
        counted(runs.len() as u64, "run"),
        micros(trace.played_us as f64),
        micros(trace.duration_us as f64),
    ))?;
    let heading = [
        "MEDIUM",
        "COMMITS",
        "LOST",
        "WRONG BYTES",
        "P50",
        "P99",
        "P99 BY RUN",
        "MAX",
        "LATENESS P99",
    ];
    let rows = runs
        .iter()
        .take(1)
        .flat_map(|run| run.media.keys())
        .map(|name| {
            let each = || runs.iter().filter_map(|run| run.media.get(name));
            let sum = |count: fn(&Medium) -> u64| each().map(count).sum::<u64>().to_string();
            // The least, the median and the greatest of the runs.
            let range = |value: fn(&Medium) -> Option<f64>| {
                let mut values: Vec<f64> = each().filter_map(value).collect();
                values.sort_by(f64::total_cmp);
                let last = values.len().checked_sub(1)?;
                let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
                Some([values[0], median, values[last]].map(micros))
            };
            let times = |value| range(value).unwrap_or_else(|| ["-"; 3].map(String::from));
            let [_, median, _] = times(|medium| Some(medium.latency_us?.p50));
            let [least_tail, tail, greatest_tail] = times(|medium| Some(medium.latency_us?.p99));
            let [.., worst] = times(|medium| Some(medium.latency_us?.max));
            let [.., lateness] = times(|medium| Some(medium.lateness_us?.p99));
            vec![
                name.clone(),
                sum(|medium| medium.commits),
                sum(|medium| medium.lost),
                sum(|medium| medium.wrong_bytes),
                median,
                tail,
                format!("{least_tail} to {greatest_tail}"),
                worst,
                lateness,
            ]
        });
    print(&heading, rows)?;

    let faithful = runs.iter().filter(|run| run.is_faithful(DEFAULT_LATENESS));
    line(format_args!(
        "{} of {} kept the trace's timing to within {DEFAULT_LATENESS:?}",
        faithful.count(),
        counted(runs.len() as u64, "run"),
    ))?;
    if let Some(join) = runs.iter().filter_map(|run| run.join_us).reduce(f64::max) {
        line(format_args!(
            "a new flow took up to {} to come through",
            micros(join)
        ))?;
    }
    let uncertainty = runs
        .iter()
        .map(|run| run.clock_uncertainty_us)
        .fold(0.0, f64::max);
    if uncertainty > 0.0 {
        line(format_args!(
            "two clocks: latencies may be off by {}",
            micros(uncertainty)
        ))?;
    }
    if let reconnects @ 1.. = runs.iter().map(|run| run.reconnects).sum() {
        line(format_args!(
            "the link broke {}",
            counted(reconnects, "time")
        ))?;
    }
    if !report.optimised {
        line("this build is not optimised: its times mean little")?;
    }
    Ok(())
}

pub fn outcome(outcome: &Outcome) -> Result<()> {
    outcome.comparisons.iter().try_for_each(comparison)?;
    outcome.rankings.iter().try_for_each(ranking)?;
    Ok(line(outcome.verdict)?)
}

fn comparison(comparison: &Comparison) -> Result<()> {
    let (candidate, baseline) = (&comparison.candidate, &comparison.baseline);
    line(format_args!(
        "{candidate} against {baseline}: {}",
        comparison.verdict
    ))?;
    let rows = comparison.figures.iter().map(|figure| {
        let ratio = figure
            .candidate
            .map(|theirs| theirs.mean / figure.baseline.mean);
        let change = ratio.filter(|ratio| ratio.is_finite());
        vec![
            figure.name.clone(),
            spread(Some(figure.baseline)),
            spread(figure.candidate),
            figure.unit.clone(),
            change.map_or(String::new(), |ratio| {
                format!("{:+.0}%", (ratio - 1.0) * 100.0)
            }),
            figure.verdict.to_string(),
        ]
    });
    if !comparison.figures.is_empty() {
        print(
            &[
                "FIGURE",
                "BASELINE",
                "CANDIDATE",
                "UNIT",
                "CHANGE",
                "VERDICT",
            ],
            rows,
        )?;
    }
    comparison.reasons.iter().try_for_each(line)?;
    Ok(line("")?)
}

fn ranking(ranking: &Ranking) -> Result<()> {
    let length = ranking
        .played_us
        .map(|played| format!(", over {}", micros(played as f64)));
    let (figure, unit) = (&ranking.figure, &ranking.unit);
    line(format_args!(
        "ranked by {figure} ({unit}){}",
        length.unwrap_or_default()
    ))?;
    let rows = ranking.places.iter().map(|place| {
        vec![
            place.rank.to_string(),
            spread(place.value),
            if place.clean { "yes" } else { "no" }.into(),
            place.file.clone(),
            place.name.clone(),
        ]
    });
    print(&["RANK", "VALUE", "CLEAN", "FILE", "CONFIGURATION"], rows)?;
    ranking.doubts.iter().try_for_each(line)?;
    if let Some(agreement) = &ranking.agreement {
        line(format_args!("the shortened trace: {}", agreement.reason))?;
    }
    Ok(line("")?)
}

/// The mean and the standard deviation, to three significant digits of the mean.
fn spread(spread: Option<Spread>) -> String {
    let Some(Spread {
        mean, deviation, ..
    }) = spread.filter(|spread| spread.mean.is_finite())
    else {
        return "missing".into();
    };
    let decimals = match mean {
        0.0 => 0,
        _ => (2.0 - mean.abs().log10().floor()).clamp(0.0, 6.0) as usize,
    };
    match deviation.is_finite() {
        true => format!("{mean:.decimals$} ± {deviation:.decimals$}"),
        false => format!("{mean:.decimals$}"),
    }
}
