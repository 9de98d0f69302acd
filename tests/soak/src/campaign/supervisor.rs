//! Starts the processes, listens to them, and notes the findings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::audit::Written;
use super::member::State;
use super::ranges::Ranges;
use super::route::BackupAudit;
use super::sandbox::Sandbox;
use super::topology::Topology;
use super::usage;
use crate::media::Flow;
use crate::message::Message;
use crate::options::Options;
use crate::report::{Defect, Finding, Report};

pub const TICK: Duration = Duration::from_millis(40);
const LOOK_INTERVAL: Duration = Duration::from_millis(400);
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FINDINGS: usize = 20;

pub struct Supervisor<'a> {
    pub options: &'a Options,
    pub report: Report,
    // Declared before the sandbox, which can be cleared only once they have left it.
    pub topology: Topology,
    pub sandbox: Sandbox,
    pub written: Written,
    /// The grains that the programme's local source committed on time.
    pub punctual: Ranges,
    /// The silence that each reader of the source was given.
    pub silences: Vec<(usize, Range<u64>)>,
    /// Whether all have come up, so that what they hold says something of leaks.
    pub is_measuring: bool,
    epochs: BTreeMap<String, u64>,
    looked_at: Instant,
    measured_at: Instant,
    interrupted: Arc<AtomicBool>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        options: &'a Options,
        report: Report,
        topology: Topology,
        sandbox: Sandbox,
    ) -> Result<Self> {
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        Ok(Self {
            options,
            report,
            topology,
            sandbox,
            written: Written::new(),
            punctual: Ranges::default(),
            silences: Vec::new(),
            is_measuring: false,
            epochs: BTreeMap::new(),
            looked_at: Instant::now(),
            measured_at: Instant::now(),
            interrupted,
        })
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.options.patience)
    }

    pub fn has_findings(&self) -> bool {
        !self.report.findings.is_empty()
    }

    pub fn note(&mut self, defect: Defect, actor: String, detail: String) {
        if self.report.findings.len() < MAX_FINDINGS {
            let round = self.report.rounds;
            self.report.findings.push(Finding {
                defect,
                actor,
                round,
                detail,
            });
        }
    }

    pub fn blame(&mut self, member: usize, defect: Defect, detail: &str) {
        let member = &mut self.topology.members[member];
        let (name, detail) = (member.name.clone(), format!("{detail}{}", member.log.end()));
        self.note(defect, name, detail);
    }

    /// Listens until `is_done`, and says whether that came within `limit` and before any finding.
    /// Only the time in which the supervisor chose to sleep counts, so a slow machine gets longer.
    pub fn wait(
        &mut self,
        mut limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> Result<bool> {
        loop {
            self.listen()?;
            if self.has_findings() {
                return Ok(false);
            }
            let done = is_done(self);
            if done || limit.is_zero() {
                return Ok(done);
            }
            std::thread::sleep(limit.min(TICK));
            limit = limit.saturating_sub(TICK);
        }
    }

    pub fn listen(&mut self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        self.sandbox.top_up()?;
        for at in 0..self.topology.members.len() {
            if let Err(how) = self.topology.members[at].check_exit() {
                self.blame(at, Defect::Crash, &how);
            }
            self.hear_all(at);
        }
        if self.looked_at.elapsed() >= LOOK_INTERVAL {
            self.look_at_replicas();
            (self.topology.members.iter_mut()).for_each(|member| member.log.drain());
        }
        if self.measured_at.elapsed() >= MEASURE_INTERVAL {
            self.measure();
        }
        Ok(())
    }

    pub fn look_at_replicas(&mut self) {
        self.looked_at = Instant::now();
        for at in 0..self.topology.audits.len() {
            if let Err(wrong) = self.topology.audits[at].look() {
                self.blame(self.topology.audits[at].member, Defect::WrongByte, &wrong);
            }
        }
        if let Some(Err(wrong)) = self.topology.backup_audit.as_mut().map(BackupAudit::look) {
            self.note(Defect::WrongByte, "route programme".into(), wrong);
        }
    }

    pub fn measure(&mut self) {
        self.measured_at = Instant::now();
        for member in self
            .topology
            .members
            .iter_mut()
            .filter(|member| member.spared && self.is_measuring)
        {
            member
                .usage
                .extend(member.process_id().and_then(usage::measure));
        }
    }

    fn hear_all(&mut self, at: usize) {
        for message in self.topology.members[at].messages() {
            self.hear(at, message);
        }
    }

    fn hear(&mut self, at: usize, message: Message) {
        let (member, checked) = (&mut self.topology.members[at], &mut self.report.checked);
        match message {
            Message::Wrote(flow, indices) => {
                member
                    .newest
                    .insert(Some(flow), flow.rate().time_of(indices.start));
                member.has_written = true;
                self.written.entry(flow).or_default().insert(indices);
            }
            Message::Yielded(flow, index) => {
                member.newest.insert(Some(flow), flow.rate().time_of(index));
                checked.conflicts += 1;
            }
            Message::Punctual(index) => self.punctual.insert(index..index + 1),
            Message::Holding => member.is_holding = true,
            Message::Refused => self.report.refusals += 1,
            Message::Read {
                flow,
                source,
                newest,
                received,
                lost,
            } => {
                member.newest.insert(Some(flow), newest);
                let before = member.sources.insert(flow, source).unwrap_or(source);
                checked.source_changes += u64::from(before != source && flow != Flow::Shared);
                let (all_received, all_lost) = match flow {
                    _ if flow.is_audio() => (&mut checked.samples, &mut checked.samples_lost),
                    _ => (&mut checked.grains, &mut checked.grains_lost),
                };
                *all_received += received;
                *all_lost += lost;
            }
            Message::Silence(run) if member.domain == self.topology.source => {
                self.silences.push((at, run))
            }
            // In a replica it is a loss, which the audit deals with.
            Message::Silence(_) => {}
            Message::Stepped { steps, newest } => {
                member.newest.insert(None, newest);
                checked.steps += steps;
            }
            Message::Ended(epoch) => {
                if member
                    .group()
                    .is_some_and(|group| self.epochs.get(group) == Some(&epoch))
                {
                    checked.failed_epochs += 1;
                    self.announce_epoch(at);
                }
            }
            Message::Found(defect, detail) => self.blame(at, defect, &detail),
        }
    }

    /// Has the group of a member meet anew, if it has one.
    fn announce_epoch(&mut self, member: usize) {
        let Some(group) = self.topology.members[member].group().map(str::to_owned) else {
            return;
        };
        let epoch = self.epochs.entry(group.clone()).or_default();
        *epoch += 1;
        for rank in self
            .topology
            .members
            .iter_mut()
            .filter(|member| member.group() == Some(&group))
        {
            rank.tell(&epoch.to_string());
        }
    }

    pub fn start(&mut self, member: usize) {
        let audit = self
            .topology
            .audits
            .iter_mut()
            .find(|audit| audit.member == member);
        if let Some(Err(wrong)) = audit.map(|audit| audit.start_over()) {
            self.blame(member, Defect::WrongByte, &wrong);
        }
        self.hear_all(member);
        let new = &mut self.topology.members[member];
        self.sandbox.on(new.host, || new.start());
        self.announce_epoch(member);
    }

    /// Waits for members that have been told to leave.
    pub fn see_off(&mut self, members: &[usize]) -> Result<()> {
        let lingerer = |this: &Self| {
            members
                .iter()
                .copied()
                .find(|&at| this.topology.members[at].state != State::Gone)
        };
        self.wait(self.patience(), |this| lingerer(this).is_none())?;
        if let Some(member) = lingerer(self).filter(|_| !self.has_findings()) {
            self.blame(member, Defect::Hang, "it did not exit on SIGTERM");
        }
        Ok(())
    }
}
