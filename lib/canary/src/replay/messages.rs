//! What the sender tells the receiver. Each message is a flow of one grain, so it travels over the
//! link itself, behind the same port, token and certificate.
//!
//! The receiver answers by what it pulls. It takes the plan; then, for each run, it opens a link
//! for that run's group. The sender sees the run's start signal taken up, creates the flows, waits
//! until those are taken up too, plays, and sends its commit times. A signal after the last run ends it.

use anyhow::{Context, Result, ensure};
use grainline::{Definition, Domain, Error, FlowId, GrainWriter, Rate, WriterOptions};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::player::CommitTimes;
use super::run_plan::RunPlan;
use super::workload::{MAX_RUNS, Workload};
use crate::trace::Trace;

const VERSION: u32 = 1;

pub(super) fn plan_id() -> FlowId {
    FlowId::from_name("grainline canary plan")
}

pub(super) fn start_signal_id(run_plan: RunPlan) -> FlowId {
    run_plan.id_of("cue")
}

pub(super) fn commit_times_id(run_plan: RunPlan) -> FlowId {
    run_plan.id_of("stamps")
}

/// The message stays for as long as its writer.
pub(super) fn publish(
    domain: &Domain,
    id: FlowId,
    group: &str,
    bytes: &[u8],
) -> Result<GrainWriter> {
    // At this rate a replica has the least number of slots, whatever its domain's history.
    let definition = Definition::opaque(bytes.len().max(1), Rate::new(1, 3600)?)
        .id(id)
        .label("canary message")
        .group(group, &id.to_string());
    let writer = domain.grain_writer(&definition.build()?, &WriterOptions::new().slots(2))?;
    writer.write(1, bytes)?;
    Ok(writer)
}

/// The message, if it has come.
pub(super) fn read(domain: &Domain, id: FlowId) -> Result<Option<Vec<u8>>> {
    let attempt = || domain.grain_reader(id)?.try_get(1)?.to_vec();
    match attempt() {
        Err(Error::NotFound { .. } | Error::Gone { .. } | Error::TooEarly { .. }) => Ok(None),
        Err(Error::Overwritten { .. } | Error::InvalidGrain { .. }) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// One line of JSON, which the trace follows.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    version: u32,
    pub session: FlowId,
    pub optimised: bool,
    pub machine: Map<String, Value>,
    runs: u32,
    played: crate::report::Played,
}

impl Plan {
    pub fn encode(workload: &Workload, session: FlowId) -> Result<Vec<u8>> {
        let mut bytes = serde_json::to_vec(&Self {
            version: VERSION,
            session,
            optimised: !cfg!(debug_assertions),
            machine: super::settings::machine(),
            runs: workload.runs,
            played: workload.played.clone(),
        })?;
        bytes.push(b'\n');
        bytes.extend(workload.trace.to_bytes());
        Ok(bytes)
    }

    pub fn decode(mut bytes: Vec<u8>) -> Result<(Self, Workload)> {
        let line = bytes.iter().take(1 << 16).position(|&byte| byte == b'\n');
        let trace = bytes.split_off(line.context("it has no heading")?);
        let heading: Value = serde_json::from_slice(&bytes)?;
        ensure!(
            heading["version"] == VERSION,
            "it is of another version; use one release at both ends"
        );
        let plan = Self::deserialize(heading)?;
        ensure!(
            (1..=MAX_RUNS).contains(&plan.runs),
            "it has {} runs",
            plan.runs
        );
        let workload = Workload {
            trace: Trace::parse(trace)?,
            played: plan.played.clone(),
            runs: plan.runs,
        };
        Ok((plan, workload))
    }
}

pub(super) fn encode_commit_times(commit_times: &CommitTimes) -> Vec<u8> {
    let all = std::iter::once(&commit_times.start).chain(commit_times.flows.iter().flatten());
    all.flat_map(|stamp| stamp.to_le_bytes()).collect()
}

pub(super) fn decode_commit_times(bytes: &[u8], trace: &Trace) -> Result<CommitTimes> {
    ensure!(
        bytes.len() == 8 * (1 + trace.commits()),
        "the sender's times do not fit the trace"
    );
    let mut all = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let start = all.next().unwrap_or(0);
    let flows =
        (trace.flows.iter()).map(|traced| all.by_ref().take(traced.commits.len()).collect());
    Ok(CommitTimes {
        start,
        flows: flows.collect(),
    })
}
