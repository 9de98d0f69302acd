//! What must hold after each round, and at the end.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use grainline::{Domain, ReaderOptions};

use super::faults::Truncated;
use super::member::{Job, Member, State};
use super::supervisor::Supervisor;
use super::usage;
use crate::media::Flow;
use crate::message::{GO, HOLD};
use crate::plant::Plant;
use crate::report::Defect;

const STATUS_INTERVAL: Duration = Duration::from_millis(80);
const MOST_DISAGREEMENTS: u32 = 40;
/// Well beyond a node's grace time, and the time that a switch waits for its source.
const LASTING_TIME: Duration = Duration::from_secs(8);
const LASTING_RECOVERIES: u32 = 25;

/// How long something took to come right, and what was the last to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub length: Duration,
    pub slowest: String,
}

/// Waits until `awaited` names nothing.
fn wait_for_all(
    supervisor: &mut Supervisor<'_>,
    patience: Duration,
    awaited: impl Fn(&Supervisor<'_>) -> Option<String>,
) -> Result<Wait> {
    let (start, mut slowest) = (Instant::now(), String::new());
    supervisor.wait(patience, |this| {
        awaited(this).map(|name| slowest = name).is_none()
    })?;
    let length = start.elapsed();
    Ok(Wait { length, slowest })
}

/// Every actor must get media, or finish a step, from after this moment.
pub fn recovery(supervisor: &mut Supervisor<'_>, patience: Duration) -> Result<Wait> {
    let since = grainline::time::now();
    let behind = |member: &Member| -> Vec<_> {
        let streams = member.newest.iter().filter(|(_, newest)| **newest <= since);
        streams
            .filter(|_| member.state != State::Gone)
            .map(|(flow, _)| flow.map_or("its group", Flow::name))
            .collect()
    };
    let wait = wait_for_all(supervisor, patience, |this| {
        let mut members = this.topology.members.iter();
        members.find_map(|one| Some(format!("{} on {}", one.name, behind(one).first()?)))
    })?;
    if supervisor.has_findings() {
        return Ok(wait);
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
        let domain = member.domain.clone();
        for other in &mut supervisor.topology.members {
            if matches!(other.job, Job::Puller | Job::Node) && other.domain == domain {
                detail += &other.log.end();
            }
        }
        supervisor.blame(at, Defect::Hang, &detail);
    }
    Ok(wait)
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

/// Each flow whose file was cut short must be made anew, by its writer, puller or node.
pub fn replacement(supervisor: &mut Supervisor<'_>, truncated: &[Truncated]) -> Result<Wait> {
    let is_there = |cut: &&Truncated| cut.file.metadata().is_ok_and(|file| file.nlink() > 0);
    let wait = wait_for_all(supervisor, supervisor.patience(), |_| {
        let cut = truncated.iter().find(is_there)?;
        Some(format!("the replacement of {}", cut.name))
    })?;
    if let Some(cut) = truncated
        .iter()
        .find(is_there)
        .filter(|_| !supervisor.has_findings())
    {
        let detail = format!("{:?} was cut short, and never replaced", cut.path);
        supervisor.note(Defect::Hang, format!("flow {}", cut.flow.name()), detail);
    }
    Ok(wait)
}

/// Whether something stays wrong for some seconds, and while every actor makes progress many times
/// over. A slow machine then takes longer to judge, and judges the same.
fn persists(
    supervisor: &mut Supervisor<'_>,
    is_wrong: impl Fn(&Supervisor<'_>) -> bool,
) -> Result<bool> {
    let (start, mut recoveries) = (Instant::now(), 0);
    while is_wrong(supervisor) && !supervisor.has_findings() {
        if recoveries >= LASTING_RECOVERIES && start.elapsed() >= LASTING_TIME {
            return Ok(true);
        }
        recovery(supervisor, supervisor.patience())?;
        supervisor.measure();
        recoveries += 1;
    }
    Ok(false)
}

/// Each destination must show what was last taken, and the programme all that its backup had.
pub fn routes(supervisor: &mut Supervisor<'_>) -> Result<()> {
    let wrong_source = |this: &Supervisor<'_>| {
        this.topology.routes.iter().find_map(|route| {
            let readers = this.topology.members.iter();
            let mut shown = readers.filter_map(|reader| reader.sources.get(&route.destination));
            let source = shown.find(|source| !route.allowed.contains(source))?;
            let detail = format!(
                "it shows {source:?}, but was switched to {:?}",
                route.allowed
            );
            Some((format!("route {}", route.destination.name()), detail))
        })
    };
    if persists(supervisor, |this| wrong_source(this).is_some())?
        && let Some((route, detail)) = wrong_source(supervisor)
    {
        supervisor.note(Defect::WrongSource, route, detail);
    }
    if let Some(audit) = &mut supervisor.topology.backup_audit {
        match audit.settle(&supervisor.punctual) {
            Ok(covered) => supervisor.report.covered += covered,
            Err(missed) => supervisor.note(Defect::MissedBackup, "route programme".into(), missed),
        }
    }
    Ok(())
}

/// Holds the source's writers, so that each puller comes to rest however slow it is, and settles its
/// audit there. `undisturbed`: no fault of the round struck a mirror.
pub fn losses(
    supervisor: &mut Supervisor<'_>,
    undisturbed: bool,
    patience: Duration,
) -> Result<()> {
    if supervisor.topology.audits.is_empty() {
        return Ok(());
    }
    let source = supervisor.topology.source.clone();
    let is_held = |member: &Member| member.is_writer() && member.domain == source;
    let tell = |supervisor: &mut Supervisor<'_>, line| {
        for writer in (supervisor.topology.members.iter_mut()).filter(|member| is_held(member)) {
            writer.is_holding = false;
            writer.tell(line);
        }
    };
    let runner = |this: &Supervisor<'_>| {
        (this.topology.members.iter()).position(|member| is_held(member) && !member.is_holding)
    };
    tell(supervisor, HOLD);
    supervisor.wait(patience, |this| runner(this).is_none())?;
    match runner(supervisor) {
        _ if supervisor.has_findings() => return Ok(()),
        Some(writer) => supervisor.blame(writer, Defect::Hang, "it never finished a commit"),
        None => {}
    }
    let (domain, options) = (Domain::open(&source)?, ReaderOptions::new().fetch(false));
    let head = |&flow: &Flow| Some((flow, domain.reader_with(flow.id(), &options).ok()?.head()?));
    let heads = supervisor.written.keys().filter_map(head).collect();
    for at in 0..supervisor.topology.audits.len() {
        settle(supervisor, at, &heads, undisturbed, patience)?;
    }
    tell(supervisor, GO);
    Ok(())
}

fn settle(
    supervisor: &mut Supervisor<'_>,
    at: usize,
    heads: &BTreeMap<Flow, u64>,
    undisturbed: bool,
    patience: Duration,
) -> Result<()> {
    let puller = supervisor.topology.audits[at].member;
    let (mut outcome, mut disagreements) = (Err(anyhow!("it never answered")), 0);
    for _ in 0..patience.as_millis() / STATUS_INTERVAL.as_millis() {
        let (host, audit) = (
            supervisor.topology.members[puller].host,
            &supervisor.topology.audits[at],
        );
        let status = supervisor.sandbox.on(host, || audit.status());
        outcome = status.and_then(|mut status| {
            ensure!(status.has_reached(heads), "{status:?} is not at {heads:?}");
            if supervisor.options.plant == Some(Plant::UncountedMirrorLoss) {
                status.forget_losses();
            }
            supervisor.look_at_replicas();
            let audit = &supervisor.topology.audits[at];
            Ok((
                audit.compare(&status, &supervisor.written, undisturbed),
                status,
            ))
        });
        // A count may be a moment behind its head.
        if let Ok((comparison, _)) = &outcome {
            disagreements += 1;
            if comparison.findings.is_empty() || disagreements > MOST_DISAGREEMENTS {
                break;
            }
        }
        supervisor.wait(STATUS_INTERVAL, |_| false)?;
        if supervisor.has_findings() {
            return Ok(());
        }
    }
    match outcome {
        Ok((comparison, status)) => {
            supervisor.topology.audits[at].settle(&status, &comparison);
            for (defect, detail) in comparison.findings {
                supervisor.blame(puller, defect, &detail);
            }
        }
        Err(why) => supervisor.blame(
            puller,
            Defect::Hang,
            &format!("it did not catch up: {why:#}"),
        ),
    }
    Ok(())
}

/// Takes the first measure of what the long-lived processes hold. It is the most of several, each
/// just after all have made progress, since a rank between two epochs holds next to nothing.
pub fn baseline(supervisor: &mut Supervisor<'_>) -> Result<()> {
    supervisor.is_measuring = true;
    for _ in 0..5 {
        recovery(supervisor, supervisor.patience())?;
        supervisor.measure();
    }
    for member in &mut supervisor.topology.members {
        member.usage = Vec::from_iter(usage::most(&member.usage));
    }
    Ok(())
}

/// In the last calm, the processes that ran throughout must hold about what they held early on.
pub fn growth(supervisor: &mut Supervisor<'_>) -> Result<()> {
    supervisor.measure();
    for at in 0..supervisor.topology.members.len() {
        let quarter = supervisor.topology.members[at].usage.len().div_ceil(4);
        let growth =
            |this: &Supervisor<'_>| usage::growth(&this.topology.members[at].usage, quarter);
        let leaks =
            |this: &Supervisor<'_>| growth(this).as_ref().map(usage::leaks).unwrap_or_default();
        let name = supervisor.topology.members[at].name.clone();
        // What an old link or flow held may take a moment to go.
        if persists(supervisor, |this| !leaks(this).is_empty())? {
            for leak in leaks(supervisor) {
                supervisor.note(Defect::Leak, name.clone(), leak);
            }
        }
        let growth = growth(supervisor);
        supervisor
            .report
            .usage
            .extend(growth.map(|growth| (name, growth)));
    }
    Ok(())
}

/// A replica on demand must go once its reader has died.
pub fn demand(supervisor: &mut Supervisor<'_>) -> Result<()> {
    let Some((at, flow)) = supervisor.topology.on_demand else {
        return Ok(());
    };
    let reader = &mut supervisor.topology.members[at];
    let replica = flow.directory(&reader.domain);
    reader.put(State::Gone);
    if persists(supervisor, |_| replica.exists())? {
        let detail = format!("the replica of {} outlives its reader", flow.name());
        supervisor.note(Defect::Leak, "gallery".into(), detail);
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
    // The node's folder stays for the next node.
    names.retain(|name| name != "options.json" && name != ".grainline-node");
    Ok(names)
}
