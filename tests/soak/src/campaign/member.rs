//! One member of the topology, over all its restarts.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ChildStdin, Command};

use grainline_test_support::Process;
use rustix::process::Signal;

use super::log::Log;
use super::sandbox::Host;
use crate::media::Flow;
use crate::message::{Message, Role};
use crate::report::Usage;

#[derive(Debug)]
pub enum Job {
    Client(Role),
    Server,
    Puller,
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    Frozen,
    /// It has been sent SIGTERM.
    Leaving,
    Gone,
}

pub struct Member {
    pub name: String,
    pub job: Job,
    pub host: Host,
    pub domain: PathBuf,
    /// It is frozen at most, so that it lives long enough to show a leak.
    pub spared: bool,
    pub never_waits_for_log: bool,
    pub state: State,
    /// The TAI time of its newest good media on each flow, or of a rank's last step.
    pub newest: BTreeMap<Option<Flow>, u64>,
    /// Of the current process, once a second.
    pub usage: Vec<Usage>,
    /// The source of its newest good media on each flow.
    pub sources: BTreeMap<Flow, Flow>,
    /// Whether the current process has committed something, and so holds its flow.
    pub has_written: bool,
    pub is_holding: bool,
    pub log: Log,
    command: Command,
    process: Option<Process>,
    input: Option<ChildStdin>,
}

impl Member {
    pub fn new(
        name: &str,
        job: Job,
        host: Host,
        domain: PathBuf,
        mut command: Command,
    ) -> std::io::Result<Self> {
        let streams = match &job {
            Job::Client(Role::Writer(flow)) => vec![Some(*flow)],
            Job::Client(Role::Reader(_, flows)) => flows.iter().copied().map(Some).collect(),
            Job::Client(Role::Rank(_)) => vec![None],
            // The readers of their replicas show their progress.
            Job::Server | Job::Puller | Job::Node => Vec::new(),
        };
        Ok(Self {
            name: name.to_owned(),
            never_waits_for_log: !matches!(job, Job::Client(_)),
            job,
            host,
            domain,
            spared: false,
            state: State::Gone,
            newest: streams.into_iter().map(|stream| (stream, 0)).collect(),
            usage: Vec::new(),
            sources: BTreeMap::new(),
            has_written: false,
            is_holding: false,
            log: Log::of(&mut command)?,
            command,
            process: None,
            input: None,
        })
    }

    pub fn group(&self) -> Option<&str> {
        match &self.job {
            Job::Client(Role::Rank(settings)) => Some(&settings.group),
            _ => None,
        }
    }

    /// The flow that it writes.
    pub fn flow(&self) -> Option<Flow> {
        match self.job {
            Job::Client(Role::Writer(flow)) => Some(flow),
            _ => None,
        }
    }

    pub fn is_writer(&self) -> bool {
        self.flow().is_some()
    }

    pub fn process_id(&self) -> Option<u32> {
        self.process
            .as_ref()
            .filter(|_| self.state != State::Gone)
            .map(Process::id)
    }

    pub fn start(&mut self) {
        let process = self
            .process
            .insert(Process::spawn_with_stdin(&mut self.command));
        self.input = Some(process.take_stdin());
        self.usage.clear();
        self.has_written = false;
        self.state = State::Running;
    }

    /// Sends the signal that leads to `state`. A process that has died is left for `check_exit`.
    pub fn put(&mut self, state: State) {
        let Some(process) = self
            .process
            .as_mut()
            .and_then(|process| process.is_running().then_some(process))
        else {
            return;
        };
        match state {
            State::Running => process.resume(),
            State::Frozen => process.stop(),
            State::Leaving => process.terminate(),
            State::Gone => process.kill(),
        }
        self.state = state;
    }

    pub fn tell(&mut self, line: &str) {
        if let Some(input) = &mut self.input {
            // A dead process hears nothing, and its successor is told anew.
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
    }

    pub fn messages(&mut self) -> Vec<Message> {
        let lines = self.process.iter_mut().flat_map(Process::take_stdout_lines);
        lines
            .filter_map(|line| serde_json::from_str(&line).ok())
            .collect()
    }

    /// Fails if the process has ended unasked, or badly.
    pub fn check_exit(&mut self) -> Result<(), String> {
        let Some(process) = self.process.as_mut().filter(|_| self.state != State::Gone) else {
            return Ok(());
        };
        if process.is_running() {
            return Ok(());
        }
        let status = process.wait().status;
        // The signal can come before the program has a handler for it.
        let is_orderly = status.success() || status.signal() == Some(Signal::TERM.as_raw());
        match std::mem::replace(&mut self.state, State::Gone) {
            State::Leaving if is_orderly => Ok(()),
            _ => Err(format!("it ended with {status}")),
        }
    }
}
