//! A campaign: rounds of faults, each followed by a calm in which all must recover and add up.

mod audit;
mod cast;
mod checks;
mod conductor;
mod member;
mod ranges;
mod schedule;
mod stage;
mod usage;
mod witness;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::options::{FaultKind, Options};
use crate::report::{self, Report};
use conductor::Conductor;
use schedule::Schedule;
use stage::Stage;

/// Runs until the options are satisfied, or to the first finding.
pub fn run(options: &Options) -> Result<Report> {
    let stage = Stage::new(!options.no_namespaces)?;
    let cast = cast::assemble(&stage, options)?;
    let mut report = Report {
        version: report::VERSION,
        seed: options.seed,
        plant: options.plant,
        ..Report::default()
    };
    let mut kinds = Vec::new();
    for &kind in FaultKind::value_variants() {
        let obstacle = match kind {
            FaultKind::Cut | FaultKind::Fill => stage.limitation(),
            _ => schedule::targets(kind, &cast.members, false)
                .is_empty()
                .then_some("--parts leaves it no target"),
        };
        match obstacle {
            _ if !options.kinds.is_empty() && !options.kinds.contains(&kind) => {}
            Some(why) => drop(report.skipped.insert(kind, why.to_owned())),
            None => kinds.push(kind),
        }
    }
    ensure!(
        !kinds.is_empty(),
        "none of the kinds of fault can be made: {:?}",
        report.skipped
    );

    let mut conductor = Conductor::new(options, report, cast, stage)?;
    (0..conductor.cast.members.len()).for_each(|member| conductor.start(member));
    checks::recovery(
        &mut conductor,
        Duration::from_secs(options.patience.max(60)),
    )?;
    checks::losses(&mut conductor, false)?;
    conductor.is_measuring = true;
    conductor.measure();
    rounds(
        &mut conductor,
        Schedule::new(options.seed, &kinds, options.round),
    )?;
    if !conductor.has_findings() {
        checks::growth(&mut conductor)?;
        checks::departure(&mut conductor)?;
    }

    let Conductor {
        mut report,
        cast,
        stage,
        ..
    } = conductor;
    for audit in cast.audits {
        report
            .mirrors
            .insert(cast.members[audit.member].name.clone(), audit.losses);
    }
    drop((cast.members, stage));
    report.passed = report.findings.is_empty();
    Ok(report)
}

fn rounds(conductor: &mut Conductor<'_>, mut schedule: Schedule) -> Result<()> {
    let (options, start) = (conductor.options, Instant::now());
    while !conductor.has_findings() {
        conductor.report.rounds += 1;
        let round = conductor.report.rounds;
        conductor.perform(&schedule.round(round, &conductor.cast.members))?;
        let calm = Instant::now();
        checks::recovery(conductor, conductor.patience())?;
        let recovery = calm.elapsed().as_secs_f64();
        checks::silences(conductor);
        checks::losses(conductor, schedule::spares_mirrors(round))?;

        let report = &mut conductor.report;
        report.seconds = start.elapsed().as_secs_f64();
        report.slowest_recovery_seconds = report.slowest_recovery_seconds.max(recovery);
        eprintln!(
            "round {round}: {} faults in {:.0} s; the calm took {recovery:.1} s",
            report.fault_count, report.seconds
        );
        if start.elapsed().as_secs() >= options.duration && report.fault_count >= options.faults {
            break;
        }
    }
    Ok(())
}
