//! Makes the faults of a round, and ends them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::{Domain, Error, WriterOptions};

use super::member::State;
use super::schedule::{Fault, Target};
use super::supervisor::{Supervisor, TICK};
use crate::media::Flow;
use crate::options::{FaultKind, spelling};
use crate::plant::Plant;
use crate::report::Defect;

const PAGE: u64 = 4096;

/// A file that has been cut short.
pub struct Truncated {
    pub flow: Flow,
    /// The flow's, with its domain's.
    pub name: String,
    pub path: PathBuf,
    pub file: File,
}

/// Makes each route, and gives it its first sources.
pub fn make_routes(supervisor: &mut Supervisor<'_>, patience: Duration) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(supervisor.options.seed);
    for at in 0..supervisor.topology.routes.len() {
        let mut is_switching = false;
        supervisor.topology.routes[at].create();
        let is_made = supervisor.wait(patience, |this| {
            let route = &mut this.topology.routes[at];
            match route.outcome() {
                Some(true) if is_switching => return true,
                Some(_) if route.exists() => {
                    is_switching = true;
                    route.allowed.clear();
                    route.switch(&mut random);
                }
                Some(_) => route.create(),
                None => {}
            }
            false
        })?;
        if !is_made && !supervisor.has_findings() {
            let route = &supervisor.topology.routes[at];
            let detail = format!("it could not be made: {}", route.last_failure);
            supervisor.note(Defect::Hang, name_of(supervisor, Target::Route(at)), detail);
        }
    }
    Ok(())
}

/// Makes each fault at its time, or as soon as its target is free, and for its whole length.
pub fn perform(supervisor: &mut Supervisor<'_>, mut due: Vec<Fault>) -> Result<Vec<Truncated>> {
    let (start, mut truncated) = (Instant::now(), Vec::new());
    // Each with the time of its end, and how long it has been waited for beyond that.
    let mut active: Vec<(Fault, Instant, Duration)> = Vec::new();
    while due.len() + active.len() > 0 && !supervisor.has_findings() {
        let is_free = |fault: &Fault, active: &[(Fault, _, _)]| {
            active
                .iter()
                .all(|(other, ..)| other.target != fault.target)
        };
        while let Some(at) = (due.iter())
            .position(|fault| fault.begins <= start.elapsed() && is_free(fault, &active))
        {
            let fault = due.remove(at);
            if begin(supervisor, &fault, &mut truncated)? {
                record(supervisor, &fault);
                active.push((fault, Instant::now() + fault.length, Duration::ZERO));
            }
        }
        let times =
            (due.iter().map(|fault| start + fault.begins)).chain(active.iter().map(|one| one.1));
        let pause = times.filter_map(|time| time.checked_duration_since(Instant::now()));
        let pause = pause.fold(TICK, Duration::min);
        std::thread::sleep(pause);
        supervisor.listen()?;
        for (fault, ends, overdue) in std::mem::take(&mut active) {
            if Instant::now() < ends {
                active.push((fault, ends, overdue));
            } else if overdue > supervisor.patience() {
                let detail = format!("its {} did not end", spelling(&fault.kind));
                supervisor.note(Defect::Hang, name_of(supervisor, fault.target), detail);
            } else if !end(supervisor, &fault)? {
                active.push((fault, ends, overdue + pause));
            }
        }
    }
    Ok(truncated)
}

fn name_of(Supervisor { topology, .. }: &Supervisor<'_>, target: Target) -> String {
    match target {
        Target::Member(at) | Target::FlowOf(at) | Target::LogOf(at) => {
            topology.members[at].name.clone()
        }
        Target::Route(at) => format!("route {}", topology.routes[at].destination.name()),
        Target::Ring(at) => {
            let (domain, flow) = &topology.truncatable[at];
            format!("{} in {}", flow.name(), domain.display())
        }
        other => format!("{other:?}"),
    }
}

fn record(supervisor: &mut Supervisor<'_>, fault: &Fault) {
    supervisor.report.fault_count += 1;
    *supervisor.report.faults.entry(fault.kind).or_default() += 1;
    if supervisor.options.verbose {
        eprintln!(
            "at grain {}: {} {} for {:?}",
            Flow::Video.rate().current_index(),
            spelling(&fault.kind),
            name_of(supervisor, fault.target),
            fault.length
        );
    }
}

/// Says whether there was anything to strike.
fn begin(
    supervisor: &mut Supervisor<'_>,
    fault: &Fault,
    truncated: &mut Vec<Truncated>,
) -> Result<bool> {
    let Supervisor {
        topology, sandbox, ..
    } = supervisor;
    let random = &mut fastrand::Rng::with_seed(fault.seed);
    match fault.target {
        Target::Wire(host) => sandbox.set_wire(host, false)?,
        Target::Tmpfs => sandbox.set_full(true)?,
        Target::Delay => {
            sandbox.impair(|path| path.round_trip = Duration::from_millis(random.u64(10..=400)))
        }
        Target::Loss => {
            sandbox.impair(|path| path.loss = [0.01, 0.05, 0.3, 1.0][random.usize(..4)])
        }
        Target::Route(at) => topology.routes[at].switch(random),
        Target::LogOf(at) => return Ok(topology.members[at].log.block()),
        Target::FlowOf(at) => return intrude(supervisor, at),
        Target::Ring(at) => {
            let (domain, flow) = &topology.truncatable[at];
            let count = truncated.len();
            truncated.extend(truncate(*flow, domain, random));
            return Ok(truncated.len() > count);
        }
        Target::Member(at) => {
            let member = &mut topology.members[at];
            member.put(match fault.kind {
                FaultKind::Freeze => State::Frozen,
                FaultKind::Restart => State::Leaving,
                _ => State::Gone,
            });
            if fault.kind == FaultKind::Collect {
                supervisor.report.collected +=
                    Domain::open(&member.domain)?.collect_garbage()?.flows.len();
            }
        }
    }
    Ok(true)
}

/// Says whether it is over.
fn end(supervisor: &mut Supervisor<'_>, fault: &Fault) -> Result<bool> {
    let Supervisor {
        topology, sandbox, ..
    } = supervisor;
    match fault.target {
        Target::Wire(host) => sandbox.set_wire(host, true)?,
        Target::Tmpfs => sandbox.set_full(false)?,
        Target::Delay => sandbox.impair(|path| path.round_trip = Duration::ZERO),
        Target::Loss => sandbox.impair(|path| path.loss = 0.0),
        Target::Route(at) => return Ok(topology.routes[at].outcome().is_some()),
        // The calm deals with what these leave.
        Target::LogOf(_) | Target::FlowOf(_) | Target::Ring(_) => {}
        Target::Member(at) => match topology.members[at].state {
            State::Leaving => return Ok(false),
            State::Gone => supervisor.start(at),
            State::Frozen | State::Running => topology.members[at].put(State::Running),
        },
    }
    Ok(true)
}

/// Opens a second writer on a member's flow, which must be refused while the first runs or is frozen.
fn intrude(supervisor: &mut Supervisor<'_>, at: usize) -> Result<bool> {
    let member = &supervisor.topology.members[at];
    let holds_flow = member.has_written && matches!(member.state, State::Running | State::Frozen);
    let Some(flow) = member.flow().filter(|_| holds_flow) else {
        return Ok(false);
    };
    let options = WriterOptions::new().share(supervisor.options.plant == Some(Plant::SecondWriter));
    match Domain::open(&member.domain)?.writer(&flow.definition(), &options) {
        Err(Error::Exclusive { .. } | Error::Conflict { .. }) => {}
        other => {
            let detail = other.map_or_else(
                |error| error.to_string(),
                |_| "a second writer was let in".into(),
            );
            supervisor.blame(at, Defect::SecondWriter, &detail);
        }
    }
    Ok(true)
}

/// Cuts the header or one file of the media. The cut takes the last page at least: a smaller one
/// cannot be told from a write of zeros.
fn truncate(flow: Flow, domain: &Path, random: &mut fastrand::Rng) -> Option<Truncated> {
    let name = match random.u8(..3) {
        0 => "data".to_owned(),
        _ if flow.is_audio() => "channels".to_owned(),
        _ => format!("grains/data.{}", random.u8(..4)),
    };
    let path = flow.directory(domain).join(name);
    let file = File::options().write(true).open(&path).ok()?;
    let last_page = file.metadata().ok()?.len().checked_sub(1)? / PAGE * PAGE;
    let length = if random.bool() {
        0
    } else {
        random.u64(..=last_page)
    };
    file.set_len(length).ok()?;
    let name = format!("{} in {}", flow.name(), domain.file_name()?.display());
    Some(Truncated {
        flow,
        name,
        path,
        file,
    })
}
