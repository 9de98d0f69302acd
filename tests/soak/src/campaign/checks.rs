//! What must hold after each round, and at the end.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::Domain;

use super::audit::Statement;
use super::conductor::Conductor;
use super::member::{Job, Member, State};
use super::usage;
use crate::media::Flow;
use crate::plant::Plant;
use crate::report::Defect;

/// Longer than a puller's status can be old.
const STATEMENT_INTERVAL: Duration = Duration::from_millis(600);
const RELEASE_TIME: Duration = Duration::from_secs(5);

/// Every actor must get media, or finish a step, from after this moment.
pub fn recovery(conductor: &mut Conductor<'_>, patience: Duration) -> Result<()> {
    let since = grainline::time::now();
    let behind = |member: &Member| -> Vec<_> {
        let streams = member.newest.iter().filter(|(_, newest)| **newest <= since);
        streams
            .map(|(flow, _)| flow.map_or("its group", Flow::name))
            .collect()
    };
    conductor.wait(patience, |this| {
        this.cast
            .members
            .iter()
            .all(|member| behind(member).is_empty())
    })?;
    if conductor.has_findings() {
        return Ok(());
    }
    for at in 0..conductor.cast.members.len() {
        let member = &conductor.cast.members[at];
        if behind(member).is_empty() {
            continue;
        }
        let mut detail = format!(
            "no progress on {} in {patience:?}",
            behind(member).join(", ")
        );
        let feeds_it =
            |other: &&Member| matches!(other.job, Job::Puller) && other.domain == member.domain;
        for puller in conductor.cast.members.iter().filter(feeds_it) {
            detail += &puller.last_words();
        }
        conductor.blame(at, Defect::Hang, &detail);
    }
    Ok(())
}

/// A reader of the source may be given silence only where no writer wrote.
pub fn silences(conductor: &mut Conductor<'_>) {
    for (reader, run) in std::mem::take(&mut conductor.silences) {
        let sound = conductor
            .written
            .get(&Flow::Audio)
            .and_then(|written| written.within(run).next());
        if let Some(sound) = sound {
            conductor.blame(
                reader,
                Defect::WrongByte,
                &format!("audio: {sound:?} was written, but read as silence"),
            );
        }
    }
}

/// Settles each audit once its puller runs steadily. `in_peace`: no fault of the round struck a mirror.
pub fn losses(conductor: &mut Conductor<'_>, in_peace: bool) -> Result<()> {
    let (start, since) = (Instant::now(), grainline::time::now());
    let mut open: Vec<(usize, Option<Statement>)> = (0..conductor.cast.audits.len())
        .map(|at| (at, None))
        .collect();
    while !open.is_empty() && !conductor.has_findings() {
        let is_overdue = start.elapsed() > conductor.patience();
        let mut steady = Vec::new();
        for (at, earlier) in std::mem::take(&mut open) {
            let audit = &conductor.cast.audits[at];
            match audit.statement() {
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
                    conductor.blame(
                        audit.member,
                        Defect::Hang,
                        &format!("its status did not settle: {why}"),
                    );
                }
                answer => open.push((at, answer.ok())),
            }
        }
        let caught_up = grainline::time::now();
        conductor.pause(if open.is_empty() {
            Duration::ZERO
        } else {
            STATEMENT_INTERVAL
        })?;
        if steady.is_empty() {
            continue;
        }
        // The writers' word, and the replicas, may be a moment behind the statement.
        let has_written = |flow: &Flow, end| flow.rate().time_of(end) > caught_up;
        conductor.wait(conductor.patience(), |this| {
            this.written
                .iter()
                .all(|(flow, written)| has_written(flow, written.end()))
        })?;
        conductor.look_at_replicas();
        for (at, mut statement) in steady {
            if conductor.options.plant == Some(Plant::UncountedMirrorLoss) {
                statement.forget_losses();
            }
            for (defect, detail) in
                conductor.cast.audits[at].settle(&statement, &conductor.written, in_peace)
            {
                conductor.blame(conductor.cast.audits[at].member, defect, &detail);
            }
        }
    }
    Ok(())
}

/// In the last calm, the processes that ran throughout must hold about what they held early on.
pub fn growth(conductor: &mut Conductor<'_>) -> Result<()> {
    conductor.measure();
    let histories = conductor
        .cast
        .members
        .iter()
        .map(|member| member.usage.len());
    let quarter = histories.max().unwrap_or(0).div_ceil(4);
    let is_lean = |member: &Member| {
        usage::growth(&member.usage, quarter).is_none_or(|growth| usage::leaks(&growth).is_empty())
    };
    // What an old link or flow held may take a moment to go.
    conductor.wait(RELEASE_TIME, |this| this.cast.members.iter().all(is_lean))?;
    for at in 0..conductor.cast.members.len() {
        let member = &conductor.cast.members[at];
        let Some(growth) = usage::growth(&member.usage, quarter) else {
            continue;
        };
        let name = member.name.clone();
        for leak in usage::leaks(&growth) {
            conductor.note(Defect::Leak, name.clone(), leak);
        }
        conductor.report.usage.insert(name, growth);
    }
    Ok(())
}

/// Everyone must leave when asked, and take their files along.
pub fn departure(conductor: &mut Conductor<'_>) -> Result<()> {
    let everyone: Vec<_> = (0..conductor.cast.members.len()).collect();
    conductor
        .cast
        .members
        .iter_mut()
        .for_each(|member| member.put(State::Leaving));
    conductor.see_off(&everyone)?;
    if conductor.has_findings() {
        return Ok(());
    }
    for path in conductor.stage.domains()? {
        let collected = Domain::open(&path)?.collect_garbage()?;
        conductor.report.collected += collected.flows.len() + collected.leftovers;
        let mut left = entries(&path)?;
        // Only a killed rank leaves flows that no successor takes over.
        if !conductor
            .cast
            .members
            .iter()
            .any(|member| member.domain == path && member.group().is_some())
        {
            left.extend(collected.flows.iter().map(ToString::to_string));
        }
        if !left.is_empty() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            conductor.note(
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
