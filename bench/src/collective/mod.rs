//! `grainline bench collective`: collective operations, beside MPI and PyTorch.

mod args;
mod bare;
mod check;
mod cublas;
mod device;
mod failure;
mod peers;
mod ranks;
mod steps;
mod table;

use crate::harness::{Parent, Report};
use anyhow::{Result, ensure};

pub use args::Args;
use steps::Timing;
use table::{Row, Subject};

const TIMED_RANK: &str = "timed rank";

/// Runs the benchmark and prints its report.
pub fn run(args: &Args) -> Result<()> {
    if let Some(mut parent) = Parent::of_this_process() {
        return match parent.role() {
            TIMED_RANK => parent.send(&steps::round(args, &ranks::join(args)?)?),
            _ => failure::serve(args, &mut parent),
        };
    }
    let options = &args.common;
    options.require_known(&["steps", "failure", "fold", "overlap"])?;
    ensure!(
        args.nodes <= args.ranks,
        "{} ranks cannot fill {} nodes",
        args.ranks,
        args.nodes
    );
    let asked = |case: &str| options.only.iter().any(|only| only == case);
    let mut report = Report::new("collective");
    report.describe("payload", args.payload.as_str());

    if args.join {
        ensure!(
            options.only.iter().all(|only| only == "steps"),
            "--join only times steps"
        );
        let group = ranks::join(args)?;
        let rounds = (0..options.rounds_or(3))
            .map(|_| steps::round(args, &group))
            .collect::<Result<_>>()?;
        if group.rank() != 0 {
            return Ok(());
        }
        report.describe(
            "ranks",
            format!(
                "{} on {} nodes",
                group.size(),
                group.topology().nodes().len()
            ),
        );
        table::record(
            args,
            group.size(),
            &own_rows(args, group.size(), rounds),
            &mut report,
        );
    } else if options.wants("steps") {
        compare(args, &mut report)?;
    }

    for (case, measure) in [
        ("failure", failure::measure as fn(_, &mut _) -> _),
        ("fold", device::fold),
        ("overlap", device::overlap),
    ] {
        if asked(case) {
            measure(args, &mut report)?;
        }
    }

    report.finish(options)
}

/// Turns each round's timings into each case's.
fn by_case(rounds: Vec<Vec<Timing>>) -> impl Iterator<Item = Vec<Timing>> {
    let mut rounds: Vec<_> = rounds.into_iter().map(Vec::into_iter).collect();
    std::iter::from_fn(move || rounds.iter_mut().map(Iterator::next).collect())
        .take_while(|timings: &Vec<_>| !timings.is_empty())
}

fn own_rows(args: &Args, ranks: usize, rounds: Vec<Vec<Timing>>) -> Vec<Row> {
    let cases = args.cases(ranks).into_iter().zip(by_case(rounds));
    cases
        .map(|(case, rounds)| Row {
            subject: Subject::Grainline(case),
            size: case.size,
            rounds,
        })
        .collect()
}

fn own_round(args: &Args) -> Result<Vec<Timing>> {
    let mut ranks = ranks::start(args, TIMED_RANK)?;
    let mut timings = Vec::new();
    for mut worker in ranks.workers.drain(..) {
        timings = worker.receive()?;
        worker.finish()?;
    }
    Ok(timings)
}

/// Times Grainline and its peers in rounds, taking turns to go first.
fn compare(args: &Args, report: &mut Report) -> Result<()> {
    let ranks = usize::from(args.ranks);
    let crowded = if ranks > ranks::cores() {
        ", oversubscribed"
    } else {
        ""
    };
    let spread = if args.nodes > 1 {
        format!(" on {} nodes over loopback", args.nodes)
    } else {
        String::new()
    };
    report.describe("ranks", format!("{ranks}{spread}{crowded}"));
    if let Some(device) = args.device(0)? {
        report.describe("gpu", format!("{}, shared by all ranks", device.name()));
    }
    let mut peers = if args.peers {
        peers::available(args, report)
    } else {
        Vec::new()
    };
    let contenders = peers.len() + 1;
    let mut timings: Vec<Vec<_>> = (0..contenders).map(|_| Vec::new()).collect();
    let mut bare_rounds = Vec::new();
    for round in 0..args.common.rounds_or(if args.peers { 5 } else { 3 }) {
        for turn in (0..contenders).map(|turn| (turn + round) % contenders) {
            timings[turn].push(
                peers
                    .get_mut(turn)
                    .map_or_else(|| own_round(args), peers::Peer::round)?,
            );
        }
        if args.peers {
            bare_rounds.push(bare::round(args, &timings[contenders - 1][round])?);
        }
    }
    let mut rows = own_rows(args, ranks, timings.pop().unwrap_or_default());
    for (peer, rounds) in peers.iter().zip(timings) {
        let sizes = peer.sizes.iter().zip(by_case(rounds));
        rows.extend(sizes.map(|(&size, rounds)| Row {
            subject: Subject::Peer(peer.name),
            size,
            rounds,
        }));
    }
    let bare = bare::cases(args).into_iter().zip(by_case(bare_rounds));
    rows.extend(bare.map(|((size, form), rounds)| Row {
        subject: Subject::Bare(form),
        size,
        rounds,
    }));
    let sizes = args.sizes(ranks);
    rows.sort_by_key(|row| sizes.iter().position(|&size| size == row.size));
    table::judge(args, &rows, report);
    table::record(args, ranks, &rows, report);
    Ok(())
}
