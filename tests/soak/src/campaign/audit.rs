//! Sets a puller's counts of losses against what the writers wrote and its replicas hold.
//!
//! It uses no counter of Grainline's but the one under test: writers report each commit, and the
//! supervisor reads the long replicas itself. It leaves out what a puller lost between the last audit
//! and its own death, and what precedes a new replica's first audit.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use grainline::Domain;
use serde::Deserialize;

use super::ranges::{Ranges, total};
use super::replica_log::ReplicaLog;
use super::sandbox::TOKEN;
use crate::media::Flow;
use crate::report::{Defect, Losses, MirrorLosses};

/// The indices that each flow's writers say they committed whole.
pub type Written = BTreeMap<Flow, Ranges>;

pub struct Audit {
    /// The puller's place in the topology.
    pub member: usize,
    pub losses: MirrorLosses,
    address: String,
    domain: Domain,
    flows: BTreeMap<Flow, FlowAudit>,
    reconnects: u64,
}

struct FlowAudit {
    log: ReplicaLog,
    /// Where the last audit ended. Absent for a replica that starts afresh, which owes no past.
    settled: Option<Reading>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Reading {
    head: u64,
    lost: u64,
}

/// A puller's status at one moment.
#[derive(Debug)]
pub struct PullerStatus {
    reconnects: u64,
    readings: BTreeMap<Flow, Reading>,
}

impl PullerStatus {
    /// Whether it has come as far as the source on every flow.
    pub fn has_reached(&self, heads: &BTreeMap<Flow, u64>) -> bool {
        (self.readings.iter()).all(|(flow, reading)| heads.get(flow) == Some(&reading.head))
    }

    pub fn forget_losses(&mut self) {
        self.readings
            .values_mut()
            .for_each(|reading| reading.lost = 0);
    }
}

#[derive(Default)]
pub struct Comparison {
    pub findings: Vec<(Defect, String)>,
    losses: Vec<(Flow, Losses)>,
}

impl Audit {
    pub fn new(member: usize, address: String, domain: &Path, flows: &[Flow]) -> Result<Self> {
        let audit = |&flow| {
            (
                flow,
                FlowAudit {
                    log: ReplicaLog::new(flow),
                    settled: None,
                },
            )
        };
        Ok(Self {
            member,
            losses: MirrorLosses::default(),
            address,
            domain: Domain::open(domain)?,
            flows: flows.iter().map(audit).collect(),
            reconnects: 0,
        })
    }

    /// Fails on wrong media.
    pub fn look(&mut self) -> Result<(), String> {
        (self.flows.values_mut()).try_for_each(|audit| audit.log.look(&self.domain))
    }

    /// A new puller counts from nothing, and answers for all that follows the replicas' heads.
    pub fn start_over(&mut self) -> Result<(), String> {
        self.look()?;
        for audit in self.flows.values_mut() {
            audit.settled = audit
                .log
                .first_missing()
                .map(|head| Reading { head, lost: 0 });
        }
        Ok(())
    }

    pub fn status(&self) -> Result<PullerStatus> {
        #[derive(Deserialize)]
        struct Link {
            reconnects: u64,
            flows: Vec<Transfer>,
        }
        #[derive(Deserialize)]
        struct Transfer {
            id: String,
            head: Option<u64>,
            lost: u64,
        }
        let link = Link::deserialize(&self.get("/v1/links")?["links"][0])?;
        let reading = |&flow: &Flow| {
            let found = link
                .flows
                .iter()
                .find(|found| found.id == flow.id().to_string())?;
            Some((
                flow,
                Reading {
                    head: found.head?,
                    lost: found.lost,
                },
            ))
        };
        let readings = self.flows.keys().map(reading).collect::<Option<_>>();
        Ok(PullerStatus {
            reconnects: link.reconnects,
            readings: readings.context("a flow has no head")?,
        })
    }

    fn get(&self, path: &str) -> Result<serde_json::Value> {
        let patience = Duration::from_secs(20);
        let mut stream = TcpStream::connect_timeout(&self.address.parse()?, patience)?;
        stream.set_read_timeout(Some(patience))?;
        let request = format!(
            "GET {path} HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {TOKEN}\r\nconnection: close\r\n\r\n",
            self.address
        );
        stream.write_all(request.as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        Ok(serde_json::from_str(
            answer.split_once("\r\n\r\n").context("no body")?.1,
        )?)
    }

    /// Compares the counts up to `status`. `undisturbed`: no fault struck a mirror since the last time.
    pub fn compare(
        &self,
        status: &PullerStatus,
        written: &Written,
        undisturbed: bool,
    ) -> Comparison {
        let same_link = self.reconnects == status.reconnects;
        let mut comparison = Comparison::default();
        for (flow, audit) in &self.flows {
            let (Some(then), now) = (audit.settled, status.readings[flow]) else {
                continue;
            };
            let (window, counted) = (then.head..now.head, now.lost.wrapping_sub(then.lost));
            let gaps = audit.log.held.gaps(window.clone());
            let part_of = |set: &Ranges, runs: &[Range<u64>]| -> Vec<_> {
                runs.iter()
                    .flat_map(|run| set.within(run.clone()))
                    .collect()
            };
            let unseen_or_missing = part_of(&written[flow], &gaps);
            let missing = part_of(&audit.log.seen, &unseen_or_missing);
            // A mirror that was away cannot always tell what it missed from what never was. One that
            // was there may miscount its backlog, but not a jump over the source's ring of a second.
            let most = match undisturbed && same_link && unseen_or_missing.is_empty() {
                true => total(&gaps).min(u64::from(flow.rate().numerator()) / 2),
                false => total(&gaps),
            };
            let defect = match counted {
                _ if counted < total(&missing) => Some(Defect::UncountedLoss),
                _ => (counted > most).then_some(Defect::OvercountedLoss),
            };
            comparison.findings.extend(defect.map(|defect| {
                let name = flow.name();
                let detail = format!(
                    "{name}: {counted} were counted as lost in {window:?}, not {} to {most}; the replica lacks {gaps:?}, of which the source had {missing:?}",
                    total(&missing)
                );
                (defect, detail)
            }));
            let (missing, gaps) = (total(&missing), total(&gaps));
            comparison.losses.push((
                *flow,
                Losses {
                    missing,
                    counted,
                    gaps,
                },
            ));
        }
        comparison
    }

    /// Makes `status` the start of the next comparison.
    pub fn settle(&mut self, status: &PullerStatus, comparison: &Comparison) {
        self.reconnects = status.reconnects;
        for (flow, audit) in &mut self.flows {
            audit.settled = Some(status.readings[flow]);
        }
        for (flow, new) in &comparison.losses {
            let losses = match flow {
                Flow::Audio => &mut self.losses.samples,
                _ => &mut self.losses.grains,
            };
            losses.missing += new.missing;
            losses.counted = losses.counted.saturating_add(new.counted);
            losses.gaps += new.gaps;
        }
    }
}
