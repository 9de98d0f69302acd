//! A campaign: rounds of faults, each followed by a calm in which all must recover and add up.

mod audit;
mod checks;
mod faults;
mod log;
mod member;
mod ranges;
mod replica_log;
mod route;
mod sandbox;
mod schedule;
mod supervisor;
mod topology;
mod usage;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::options::{FaultKind, Options};
use crate::report::{self, Report};
use sandbox::Sandbox;
use schedule::Schedule;
use supervisor::Supervisor;

/// Runs until the options are satisfied, or to the first finding.
pub fn run(options: &Options) -> Result<Report> {
    grainline::os::guard_against_truncation();
    let sandbox = Sandbox::new(!options.no_namespaces)?;
    let topology = topology::assemble(&sandbox, options)?;
    let mut report = Report {
        version: report::VERSION,
        seed: options.seed,
        plant: options.plant,
        ..Report::default()
    };
    let mut kinds = Vec::new();
    for &kind in FaultKind::value_variants() {
        let obstacle = match kind {
            FaultKind::Cut | FaultKind::Fill | FaultKind::Delay | FaultKind::Loss => {
                sandbox.limitation()
            }
            _ => schedule::targets(kind, &topology, false)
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

    let mut supervisor = Supervisor::new(options, report, topology, sandbox)?;
    (0..supervisor.topology.members.len()).for_each(|member| supervisor.start(member));
    let patience = Duration::from_secs(options.patience.max(60));
    faults::make_routes(&mut supervisor, patience)?;
    checks::recovery(&mut supervisor, patience)?;
    checks::losses(&mut supervisor, false, patience)?;
    checks::baseline(&mut supervisor)?;
    let schedule = Schedule::new(options.seed, &kinds, options.round, options.rate);
    rounds(&mut supervisor, schedule)?;
    if !supervisor.has_findings() {
        checks::growth(&mut supervisor)?;
        checks::demand(&mut supervisor)?;
        checks::departure(&mut supervisor)?;
    }

    let Supervisor {
        mut report,
        topology,
        sandbox,
        ..
    } = supervisor;
    for audit in topology.audits {
        report
            .mirrors
            .insert(topology.members[audit.member].name.clone(), audit.losses);
    }
    drop((topology.members, sandbox));
    report.passed = report.findings.is_empty();
    Ok(report)
}

/// Whether every kind of fault has been made, and every check has had something to judge.
fn is_thorough(
    Supervisor {
        report, topology, ..
    }: &Supervisor<'_>,
) -> bool {
    report.faults.len() + report.skipped.len() == FaultKind::value_variants().len()
        && report.checked.has_all()
        && (topology.audits.iter()).any(|audit| audit.losses.grains.missing > 0)
}

fn rounds(supervisor: &mut Supervisor<'_>, mut schedule: Schedule) -> Result<()> {
    let (options, start) = (supervisor.options, Instant::now());
    while !supervisor.has_findings() {
        supervisor.report.rounds += 1;
        let round = supervisor.report.rounds;
        let faults = schedule.round(round, &supervisor.topology);
        let truncated = faults::perform(supervisor, faults)?;
        let files = checks::replacement(supervisor, &truncated)?;
        let media = checks::recovery(supervisor, supervisor.patience())?;
        let recovery = (files.length + media.length).as_secs_f64();
        let slowest = files.max(media).slowest;
        checks::silences(supervisor);
        checks::routes(supervisor)?;
        checks::losses(
            supervisor,
            schedule::spares_mirrors(round),
            supervisor.patience(),
        )?;
        // Only now, so that all of that has had to work with the logs blocked.
        (supervisor.topology.members.iter_mut()).for_each(|member| member.log.unblock());
        let is_thorough = is_thorough(supervisor);

        let report = &mut supervisor.report;
        report.seconds = start.elapsed().as_secs_f64();
        if recovery > report.slowest_recovery_seconds {
            report.slowest_recovery_seconds = recovery;
            report.slowest_to_recover.clone_from(&slowest);
        }
        eprintln!(
            "round {round}: {} faults in {:.0} s; the calm took {recovery:.1} s (slowest: {slowest})",
            report.fault_count, report.seconds
        );
        if start.elapsed().as_secs() >= options.duration
            && report.fault_count >= options.faults
            && (is_thorough || !options.thorough)
        {
            break;
        }
    }
    Ok(())
}
