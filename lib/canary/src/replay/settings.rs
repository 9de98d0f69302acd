//! What every route of a replay is given, and how each waits and reports.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use grainline::{Domain, Interrupt, WaitPolicy};
use serde_json::{Map, Value};

use super::workload::Workload;
use crate::file::Format;
use crate::report::{Configuration, Report, Run};

/// How far a replay has come.
#[derive(Debug)]
pub enum Progress<'a> {
    /// The sender waits for its receiver at this URL.
    Listening(&'a str),
    /// A run starts: its number, from 1, and the number of runs.
    Playing(u32, u32),
    /// That run is over.
    Checked(u32, &'a Run),
}

/// The settings of a replay. Each route is a method.
///
/// A replay that is interrupted or fails still gives a report if it has finished a run.
#[derive(Clone)]
pub struct Replay<'a> {
    /// The replay's flows live in a hidden folder of this domain. Replicas get its history.
    pub domain: Domain,
    /// How the readers wait.
    pub wait: WaitPolicy,
    /// The configuration's name. By default it is made from the hosts and the settings.
    pub name: Option<String>,
    /// How long to wait for the other end.
    pub patience: Duration,
    /// Ends the replay.
    pub interrupt: Interrupt,
    /// Is told how far it has come.
    pub progress: &'a (dyn Fn(Progress) + Sync),
}

impl Replay<'_> {
    /// Tries `attempt` until it gives a value. `awaited` says what for, once `limit` has passed.
    pub(super) fn wait_for<T>(
        &self,
        limit: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
        awaited: impl FnOnce() -> String,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            let is_late = began.elapsed() > limit;
            match attempt()? {
                Some(value) => return Ok(value),
                None if is_late => bail!("gave up after {limit:?} waiting for {}", awaited()),
                None => self.interrupt.sleep(Duration::from_millis(50))?,
            }
        }
    }

    /// A report without runs.
    pub(super) fn report(&self, workload: &Workload, route: &str) -> Report {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Report {
            format: Format::Report.key().into(),
            version: Format::VERSION,
            grainline: env!("CARGO_PKG_VERSION").into(),
            optimised: !cfg!(debug_assertions),
            started_unix: now.unwrap_or_default().as_secs(),
            name: String::new(),
            trace: workload.played.clone(),
            configuration: Configuration {
                route: route.into(),
                wait: format!("{:?}", self.wait).to_lowercase(),
                link: None,
                sender: machine(),
                receiver: machine(),
            },
            runs_wanted: workload.runs,
            cut_short: None,
            runs: Vec::new(),
        }
    }

    /// Fills `report` by calling `run` with each run's number.
    pub(super) fn repeat(
        &self,
        mut report: Report,
        mut run: impl FnMut(u32, &mut Configuration) -> Result<Run>,
    ) -> Result<Report> {
        for number in 1..=report.runs_wanted {
            match run(number, &mut report.configuration) {
                Ok(run) => {
                    (self.progress)(Progress::Checked(number, &run));
                    report.runs.push(run);
                }
                Err(error) if report.runs.is_empty() => return Err(error),
                Err(error) => {
                    report.cut_short = Some(match is_interruption(&error) {
                        true => "interrupted".into(),
                        false => format!("{error:#}"),
                    });
                    break;
                }
            }
        }
        report.name = (self.name.clone()).unwrap_or_else(|| name_of(&report.configuration));
        Ok(report)
    }
}

fn name_of(configuration: &Configuration) -> String {
    let host = |machine: &Map<String, Value>| {
        let name = machine.get("host").and_then(Value::as_str);
        name.unwrap_or("unknown").to_owned()
    };
    let mut name = host(&configuration.sender);
    name += &match configuration.route.as_str() {
        "remote" => format!(" to {}", host(&configuration.receiver)),
        route => format!(" {route}"),
    };
    if let Some(link) = &configuration.link {
        name += &format!(" {} x{}", link.provider, link.lanes);
    }
    format!("{name} {}", configuration.wait)
}

pub(super) fn machine() -> Map<String, Value> {
    grainline_health::hardware::describe()
}

pub(super) fn is_interruption(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(grainline::Error::Interrupted))
}
