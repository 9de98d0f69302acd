//! Keeps the [`Facility`](crate::facility::Facility) up to date: from the node, or from the domain
//! while no node has answered.

use std::collections::HashMap;
use std::sync::Weak;
use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::{Domain, Error, FlowState, time};
use grainline_node::State;

use crate::api::Api;
use crate::facility::{FlowKey, Listing};
use crate::history::Reading;

/// How often the node is asked whether flows or routes have changed.
const STEP: Duration = Duration::from_millis(200);
/// How often counters are read.
const READING_INTERVAL: Duration = Duration::from_secs(1);
/// The host of a domain that has no node.
const THIS_HOST: &str = "this host";

/// Runs for as long as the console does.
pub(crate) fn run(api: &Weak<Api>) {
    let (mut version, mut next_reading) = (0, Instant::now());
    while let Some(api) = api.upgrade() {
        let is_due = Instant::now() >= next_reading;
        if is_due {
            next_reading = Instant::now() + READING_INTERVAL;
        }
        let mut outcome = ask_node(&api, &mut version, is_due);
        let has_node = api.facility.lock().has_node;
        if let Some(domain) = api.domain.as_ref().filter(|_| !has_node) {
            outcome = Ok(());
            if is_due {
                outcome = read_domain(&api, domain);
            }
        }
        if let Err(cause) = outcome {
            version = 0;
            api.facility.lock().fail(format!("{cause:#}"));
        }
        drop(api);
        std::thread::sleep(STEP);
    }
}

fn ask_node(api: &Api, version: &mut u64, with_counters: bool) -> Result<()> {
    if let Some(network) = api.client.wait_for_change(*version, Duration::ZERO)? {
        *version = network.version;
        api.facility.lock().set_network(network);
    }
    if with_counters {
        let reports = api.client.reports()?;
        api.facility.lock().set_reports(reports);
    }
    Ok(())
}

fn read_domain(api: &Api, domain: &Domain) -> Result<()> {
    let (mut listings, mut readings) = (Vec::new(), HashMap::new());
    for id in domain.flows()? {
        let host = THIS_HOST.into();
        let key = FlowKey { host, id };
        let status = match domain.status(id) {
            Err(Error::NotFound { .. } | Error::Gone { .. }) => continue,
            status => status.ok(),
        };
        let definition = status.as_ref().and_then(|it| it.definition.as_ref());
        let state = match status.as_ref().filter(|_| definition.is_some()) {
            Some(status) if status.state == FlowState::Live => State::Live,
            Some(status) if status.state == FlowState::Writerless => State::Writerless,
            Some(_) => State::Stalled,
            None => State::Damaged,
        };
        listings.push(Listing {
            key: key.clone(),
            state,
            is_replica: domain.replica_marker_path(id).exists(),
            is_withheld: false,
            definition: definition.map_or("", |it| it.json()).into(),
        });
        if let Some(status) = status {
            let (time, head) = (time::now(), status.runtime.head);
            let age = |head| i128::from(time) - i128::from(status.info.rate.time_of(head));
            // The indices of an intermittent flow count steps, not time.
            let timed_head = head.filter(|_| !status.intermittent);
            let reading = Reading {
                time,
                head,
                latency_ms: timed_head.map(|head| age(head) as f64 / 1e6),
                lost: status.runtime.lost,
            };
            readings.insert(key, reading);
        }
    }
    let mut facility = api.facility.lock();
    facility.set_flows(listings);
    facility.set_readings(&readings);
    Ok(())
}
