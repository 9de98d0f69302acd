//! The time from killing a rank until every other rank has an error that names it.

use crate::harness::{Better, Measurement, Parent, Report, Samples, Target, usage};
use anyhow::{Context, Result, ensure};
use grainline_collective::{Element, Error, Operation, Spec};

use crate::collective::args::Args;
use crate::collective::ranks;

pub(crate) const ROLE: &str = "failing rank";
/// A 1080p frame's worth, so that the victim has mappings to tear down before its lock goes.
const COUNT: usize = 5_529_600 / 4;

pub(crate) fn measure(args: &Args, report: &mut Report) -> Result<()> {
    ensure!(args.ranks > 1, "a failure needs at least two ranks");
    let mut times_ms = Samples::new();
    for round in 0..args.common.rounds_or(10) {
        let mut ranks = ranks::start(args, ROLE)?;
        ranks
            .workers
            .iter_mut()
            .try_for_each(|worker| worker.receive::<()>())?;
        let victim = round % ranks.workers.len();
        let (killed, mut last) = (usage::monotonic_ns(), 0);
        drop(ranks.workers.remove(victim));
        for mut worker in ranks.workers {
            let (blamed, noticed): (usize, u64) = worker.receive()?;
            ensure!(
                blamed == victim,
                "rank {victim} was killed, but rank {blamed} was named"
            );
            last = last.max(noticed);
            worker.finish()?;
        }
        times_ms.push(
            last.checked_sub(killed)
                .context("a rank failed before the kill")? as f64
                / 1e6,
        );
    }
    report.add(Measurement::new(
        "kill to last error",
        "ms",
        Better::Lower,
        &times_ms,
    ));
    report.target(Target::at_most(
        "kill to last error, worst, ms",
        times_ms.max(),
        if args.nodes > 1 { 2000.0 } else { 100.0 },
    ));
    Ok(())
}

pub(crate) fn serve(args: &Args, parent: &mut Parent) -> Result<()> {
    let (group, count) = (ranks::join(args)?, args.common.pick(COUNT, 1000));
    let spec = Spec::new(Operation::AllReduce, Element::F32, count);
    let exchange = group.exchange(&args.device(0)?.into_iter().fold(spec, Spec::device))?;
    let step = || exchange.loan(count, group.timeout())?.run().map(drop);
    (0..8).try_for_each(|_| step())?;
    parent.send(&())?;
    loop {
        match step() {
            Err(Error::PeerLost { rank, .. }) => {
                return parent.send(&(rank, usage::monotonic_ns()));
            }
            other => other?,
        }
    }
}
