//! The nodes' routes: switching them, and what their destinations must then hold.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use grainline::{Domain, Reader, ReaderOptions};
use grainline_test_support::{Process, binary};

use super::ranges::{Ranges, total};
use super::replica_log::ReplicaLog;
use super::sandbox::{Sandbox, dependent};
use crate::media::Flow;
use crate::plant::Plant;

/// It is on the programme's host, is never killed, and is one of the programme's two sources.
const LOCAL_SOURCE: Flow = Flow::CameraC;
/// A route waits half a second for a source that has been delivering. This many grains take longer.
const STEADY_GRAINS: u64 = 10;

pub struct Route {
    pub destination: Flow,
    /// The sources of the last switch that was acknowledged, and of those that have failed since.
    pub allowed: Vec<Flow>,
    pub last_failure: String,
    domain: PathBuf,
    definition: PathBuf,
    plant: Option<Plant>,
    /// A command that is running, and the sources that it asks for.
    command: Option<(Process, Vec<Flow>)>,
}

impl Route {
    pub fn new(
        destination: Flow,
        domain: &Path,
        sandbox: &Sandbox,
        plant: Option<Plant>,
    ) -> Result<Self> {
        let definition = sandbox.file(&format!("{}.json", destination.name()));
        std::fs::write(&definition, destination.definition().json())?;
        Ok(Self {
            destination,
            allowed: Vec::new(),
            last_failure: String::new(),
            domain: domain.to_owned(),
            definition,
            plant,
            command: None,
        })
    }

    fn route(&self) -> Command {
        let mut command = dependent(binary("grainline"));
        command.args(["route", "--domain"]).arg(&self.domain);
        command
    }

    pub fn exists(&self) -> bool {
        self.destination.directory(&self.domain).exists()
    }

    /// Starts the command that makes the destination.
    pub fn create(&mut self) {
        let mut command = self.route();
        command.args(["--create", self.destination.name(), "--def"]);
        self.command = Some((Process::spawn(command.arg(&self.definition)), Vec::new()));
    }

    /// Starts the command that switches to a source, and perhaps a backup.
    pub fn switch(&mut self, random: &mut fastrand::Rng) {
        let mut sources = self.destination.sources().to_vec();
        random.shuffle(&mut sources);
        match self.destination {
            Flow::Programme if self.plant == Some(Plant::NoBackup) => sources = vec![Flow::CameraB],
            Flow::Programme if sources[2] == LOCAL_SOURCE => drop(sources.remove(1)),
            Flow::Programme => sources.truncate(2),
            _ => sources.truncate(random.usize(1..=2)),
        }
        let mut command = self.route();
        command.args([self.destination, sources[0]].map(|flow| flow.id().to_string()));
        command.arg("--allow-absent");
        if let Some(backup) = sources.get(1) {
            command.args([
                "--return-after",
                "100ms",
                "--backup",
                &backup.id().to_string(),
            ]);
        }
        if self.plant == Some(Plant::LostSwitch) && !self.allowed.is_empty() {
            command = dependent("true");
        }
        self.command = Some((Process::spawn(&mut command), sources));
    }

    /// Whether the last command succeeded, once it is over.
    pub fn outcome(&mut self) -> Option<bool> {
        let (mut process, sources) = self.command.take_if(|(process, _)| !process.is_running())?;
        let finished = process.wait();
        match finished.status.success() {
            true => self.allowed = sources,
            // The node may have been killed between the switch and its answer.
            false => {
                self.allowed.extend(sources);
                self.last_failure = finished.stderr;
            }
        }
        Some(finished.status.success())
    }
}

/// Whatever becomes of the programme's other source, it must lack nothing that the local one had in time.
pub struct BackupAudit {
    domain: Domain,
    programme: ReplicaLog,
    source: Option<Reader>,
    /// Missing from the programme while the source's ring still held them.
    missed: Ranges,
    /// Where the last audit ended.
    settled: Option<u64>,
}

impl BackupAudit {
    pub fn new(domain: &Path) -> Result<Self> {
        Ok(Self {
            domain: Domain::open(domain)?,
            programme: ReplicaLog::new(Flow::Programme),
            source: None,
            missed: Ranges::default(),
            settled: None,
        })
    }

    /// Fails on wrong media.
    pub fn look(&mut self) -> Result<(), String> {
        self.programme.look(&self.domain)?;
        let open = || {
            self.domain
                .reader_with(LOCAL_SOURCE.id(), &ReaderOptions::new().fetch(false))
        };
        self.source = self.source.take().or_else(|| open().ok());
        let (Some(Reader::Grains(source)), Some(start)) = (&self.source, self.settled) else {
            return Ok(());
        };
        let log = &self.programme;
        for index in log
            .seen
            .within(start..u64::MAX)
            .flat_map(|run| log.held.gaps(run))
            .flatten()
        {
            if source.try_get(index).is_ok_and(|grain| !grain.is_invalid()) {
                self.missed.insert(index..index + 1);
            }
        }
        Ok(())
    }

    /// Gives how many grains the programme had to have since the last time, or fails on those that it lacks.
    pub fn settle(&mut self, punctual: &Ranges) -> Result<u64, String> {
        let end = self.programme.seen.end();
        let Some(start) = self.settled.filter(|_| end > 0) else {
            self.settled = Some(end).filter(|_| end > 0);
            return Ok(0);
        };
        self.settled = Some(end);
        let steady = punctual
            .within(start - STEADY_GRAINS..end)
            .map(|run| run.start + STEADY_GRAINS..run.end);
        let steady: Vec<Range<u64>> = steady.filter(|run| !run.is_empty()).collect();
        let missed: Vec<_> = steady
            .iter()
            .flat_map(|run| self.missed.within(run.clone()))
            .collect();
        match missed.is_empty() {
            true => Ok(total(&steady)),
            false => Err(format!(
                "it lacks {missed:?}, which {} had in time",
                LOCAL_SOURCE.name()
            )),
        }
    }
}
