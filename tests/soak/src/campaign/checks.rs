//! What must hold after each round, and at the end.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::Domain;

use super::audit::PullerStatus;
use super::member::{Job, Member, State};
use super::supervisor::Supervisor;
use super::usage;
use crate::media::Flow;
use crate::plant::Plant;
use crate::report::Defect;

/// Longer than a puller's status can be old.
const STATEMENT_INTERVAL: Duration = Duration::from_millis(600);
const RELEASE_TIME: Duration = Duration::from_secs(5);

/// Every actor must get media, or finish a step, from after this moment.
pub fn recovery(supervisor: &mut Supervisor<'_>, patience: Duration) -> Result<()> {
    let since = grainline::time::now();
    let behind = |member: &Member| -> Vec<_> {
        let streams = member.newest.iter().filter(|(_, newest)| **newest <= since);
        streams
            .map(|(flow, _)| flow.map_or("its group", Flow::name))
            .collect()
    };
    supervisor.wait(patience, |this| {
        this.topology
            .members
            .iter()
            .all(|member| behind(member).is_empty())
    })?;
    if supervisor.has_findings() {
        return Ok(());
    }
    for at in 0..supervisor.topology.members.len() {
        let member = &supervisor.topology.members[at];
        if behind(member).is_empty() {
            continue;
        }
        let mut detail = format!(
            "no progress on {} in {patience:?}",
            behind(member).join(", ")
        );
        let feeds_it =
            |other: &&Member| matches!(other.job, Job::Puller) && other.domain == member.domain;
        for puller in supervisor.topology.members.iter().filter(feeds_it) {
            detail += &puller.last_words();
        }
        supervisor.blame(at, Defect::Hang, &detail);
    }
    Ok(())
}

/// A reader of the source may be given silence only where no writer wrote.
pub fn silences(supervisor: &mut Supervisor<'_>) {
    for (reader, run) in std::mem::take(&mut supervisor.silences) {
        let sound = supervisor
            .written
            .get(&Flow::Audio)
            .and_then(|written| written.within(run).next());
        if let Some(sound) = sound {
            supervisor.blame(
                reader,
                Defect::WrongByte,
                &format!("audio: {sound:?} was written, but read as silence"),
            );
        }
    }
}

/// Settles each audit once its puller runs steadily. `undisturbed`: no fault of the round struck a mirror.
pub fn losses(supervisor: &mut Supervisor<'_>, undisturbed: bool) -> Result<()> {
    let (start, since) = (Instant::now(), grainline::time::now());
    let mut open: Vec<(usize, Option<PullerStatus>)> = (0..supervisor.topology.audits.len())
        .map(|at| (at, None))
        .collect();
    while !open.is_empty() && !supervisor.has_findings() {
        let is_overdue = start.elapsed() > supervisor.patience();
        let mut steady = Vec::new();
        for (at, earlier) in std::mem::take(&mut open) {
            let audit = &supervisor.topology.audits[at];
            match audit.status() {
                Ok(now)
                    if now.is_newer_than(since)
                        && earlier.is_some_and(|then| now.is_steady_since(&then)) =>
                {
                    steady.push((at, now));
                }
                answer if is_overdue => {
                    let why = answer.map_or_else(
                        |error| format!("{error:#}"),
                        |_| "it stands still or loses media".into(),
                    );
                    supervisor.blame(
                        audit.member,
                        Defect::Hang,
                        &format!("its status did not settle: {why}"),
                    );
                }
                answer => open.push((at, answer.ok())),
            }
        }
        let caught_up = grainline::time::now();
        supervisor.pause(if open.is_empty() {
            Duration::ZERO
        } else {
            STATEMENT_INTERVAL
        })?;
        if steady.is_empty() {
            continue;
        }
        // The writers' word, and the replicas, may be a moment behind the status.
        let has_written = |flow: &Flow, end| flow.rate().time_of(end) > caught_up;
        supervisor.wait(supervisor.patience(), |this| {
            this.written
                .iter()
                .all(|(flow, written)| has_written(flow, written.end()))
        })?;
        supervisor.look_at_replicas();
        for (at, mut status) in steady {
            if supervisor.options.plant == Some(Plant::UncountedMirrorLoss) {
                status.forget_losses();
            }
            for (defect, detail) in
                supervisor.topology.audits[at].settle(&status, &supervisor.written, undisturbed)
            {
                supervisor.blame(supervisor.topology.audits[at].member, defect, &detail);
            }
        }
    }
    Ok(())
}

/// In the last calm, the processes that ran throughout must hold about what they held early on.
pub fn growth(supervisor: &mut Supervisor<'_>) -> Result<()> {
    supervisor.measure();
    let histories = supervisor
        .topology
        .members
        .iter()
        .map(|member| member.usage.len());
    let quarter = histories.max().unwrap_or(0).div_ceil(4);
    let is_lean = |member: &Member| {
        usage::growth(&member.usage, quarter).is_none_or(|growth| usage::leaks(&growth).is_empty())
    };
    // What an old link or flow held may take a moment to go.
    supervisor.wait(RELEASE_TIME, |this| {
        this.topology.members.iter().all(is_lean)
    })?;
    for at in 0..supervisor.topology.members.len() {
        let member = &supervisor.topology.members[at];
        let Some(growth) = usage::growth(&member.usage, quarter) else {
            continue;
        };
        let name = member.name.clone();
        for leak in usage::leaks(&growth) {
            supervisor.note(Defect::Leak, name.clone(), leak);
        }
        supervisor.report.usage.insert(name, growth);
    }
    Ok(())
}

/// Everyone must leave when asked, and take their files along.
pub fn departure(supervisor: &mut Supervisor<'_>) -> Result<()> {
    let everyone: Vec<_> = (0..supervisor.topology.members.len()).collect();
    supervisor
        .topology
        .members
        .iter_mut()
        .for_each(|member| member.put(State::Leaving));
    supervisor.see_off(&everyone)?;
    if supervisor.has_findings() {
        return Ok(());
    }
    for path in supervisor.sandbox.domains()? {
        let collected = Domain::open(&path)?.collect_garbage()?;
        supervisor.report.collected += collected.flows.len() + collected.leftovers;
        let mut left = entries(&path)?;
        // Only a killed rank leaves flows that no successor takes over.
        if !supervisor
            .topology
            .members
            .iter()
            .any(|member| member.domain == path && member.group().is_some())
        {
            left.extend(collected.flows.iter().map(ToString::to_string));
        }
        if !left.is_empty() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            supervisor.note(
                Defect::Leak,
                format!("domain {name}"),
                format!("left behind: {}", left.join(", ")),
            );
        }
    }
    Ok(())
}

fn entries(domain: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(domain)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| name != "options.json");
    Ok(names)
}
