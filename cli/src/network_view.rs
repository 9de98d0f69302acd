//! The network as `ls --network` and `top --network` show it.

use std::collections::HashMap;

use anyhow::Result;
use grainline::FlowId;
use grainline_media::shorthand;
use grainline_media::units::{counted, span};
use grainline_mirror::LinkStatus;
use grainline_node::{Client, Host, State};
use serde::Serialize;

use crate::flow_table::{self, Cells, NOTHING, cell, figure, short};
use crate::table;

/// One look. The field names are those of the JSON output.
#[derive(Serialize)]
pub struct NetworkView {
    hosts: Vec<Host>,
    pub flows: Vec<Flow>,
    links: Vec<Link>,
}

#[derive(Serialize)]
pub struct Flow {
    pub id: FlowId,
    host: String,
    state: State,
    label: String,
    group_hints: Vec<String>,
    media: String,
    is_replica: bool,
    is_withheld: bool,
    head: Option<u64>,
    latency_ms: Option<f64>,
    lost: Option<u64>,
    /// Good grains or samples a second, from the second look on.
    measured_rate: Option<f64>,
    #[serde(skip)]
    seen_at: u64,
}

#[derive(Serialize)]
struct Link {
    from: String,
    to: String,
    #[serde(flatten)]
    status: LinkStatus,
}

impl NetworkView {
    pub fn look(client: &Client, before: Option<&Self>) -> Result<Self> {
        let (reports, network) = (client.reports()?, client.network()?);
        let counters: HashMap<_, _> = (reports.iter())
            .flat_map(|report| report.counters.iter().map(move |one| (report, one)))
            .map(|(report, one)| ((report.host.as_str(), one.id), (report.time, one)))
            .collect();
        let earlier = before.iter().flat_map(|view| &view.flows);
        let earlier: HashMap<_, _> = earlier
            .map(|one| ((one.host.as_str(), one.id), one))
            .collect();
        let flows = network.flows.iter().map(|flow| {
            let key = (flow.host.as_str(), flow.id);
            let (seen_at, now) = counters.get(&key).copied().unzip();
            let rate = earlier.get(&key).and_then(|before| {
                let advance = now?.head?.checked_sub(before.head?)?;
                let good = advance.saturating_sub(now?.lost.checked_sub(before.lost?)?);
                let nanoseconds = seen_at?.checked_sub(before.seen_at).filter(|&n| n > 0)?;
                Some((good as f64 * 1e11 / nanoseconds as f64).round() / 100.0)
            });
            Flow {
                id: flow.id,
                host: flow.host.clone(),
                state: flow.state,
                label: flow.label.clone(),
                group_hints: flow.group_hints.clone(),
                media: (flow.parse()).map_or(NOTHING.into(), |found| shorthand::describe(&found)),
                is_replica: flow.is_replica,
                is_withheld: flow.is_withheld,
                head: now.and_then(|now| now.head),
                latency_ms: now.and_then(|now| now.latency_ms),
                lost: now.map(|now| now.lost),
                measured_rate: rate,
                seen_at: seen_at.unwrap_or(0),
            }
        });
        let links = reports.iter().flat_map(|report| {
            let link = |status: &LinkStatus, from: &str, to: &str| Link {
                from: from.into(),
                to: to.into(),
                status: status.clone(),
            };
            let incoming = (report.incoming.iter())
                .map(move |one| link(one, one.peer.trim_start_matches("node "), &report.host));
            // Those to nodes are listed at their other ends.
            let to_pullers = (report.outgoing.iter()).filter(|one| !one.peer.starts_with("node "));
            incoming.chain(to_pullers.map(move |one| link(one, &report.host, &one.peer)))
        });
        Ok(Self {
            flows: flows.collect(),
            links: links.collect(),
            hosts: network.hosts,
        })
    }

    pub fn summary(&self) -> String {
        let gone = self.hosts.iter().filter(|host| host.is_gone).count();
        let live = self.flows.iter().filter(|flow| flow.state == State::Live);
        let hosts = counted(self.hosts.len() as u64, "host");
        let flows = counted(self.flows.len() as u64, "flow");
        format!("{hosts}, {gone} gone; {flows}, {} live", live.count())
    }

    pub fn cells(&self) -> Vec<Cells> {
        let cells = self.flows.iter().map(|flow| {
            let replica = if flow.is_replica { " (replica)" } else { "" };
            let withheld = if flow.is_withheld { " (withheld)" } else { "" };
            Cells {
                id: flow.id.to_string(),
                host: flow.host.clone(),
                state: word(flow.state),
                media: flow.media.clone(),
                rate: figure(flow.measured_rate),
                latency: cell(flow.latency_ms, |milliseconds| span(milliseconds / 1e3)),
                lost: cell(flow.lost, |lost| lost.to_string()),
                label: short(&flow.label) + replica + withheld,
                ..Cells::default()
            }
        });
        cells.collect()
    }

    /// A heading, and a line for each link. There are none while no media crosses the network.
    pub fn link_lines(&self) -> Vec<String> {
        let rows = self.links.iter().map(|Link { from, to, status }| {
            vec![
                from.clone(),
                to.clone(),
                word(status.state),
                cell(status.provider.clone(), |name| name),
                status.flows.len().to_string(),
                figure(status.needed_bps.map(|bits| bits as f64 / 1e6)),
                cell(status.round_trip_ns, |time| span(time as f64 / 1e9)),
                cell(status.clock_offset_ns, |time| span(time as f64 / 1e9)),
                status.reason.clone().unwrap_or_default(),
            ]
        });
        match self.links.is_empty() {
            true => Vec::new(),
            false => table::headed(
                "FROM,TO,STATE,CARRIER,FLOWS,MBIT/S,ROUND TRIP,OFFSET,",
                rows,
            ),
        }
    }

    /// The tables of flows, with these columns, and of hosts and links.
    pub fn lines(&self, heading: &str) -> Vec<String> {
        let hosts = self.hosts.iter().map(|host| {
            let state = if host.is_gone { "gone" } else { "up" };
            let address = cell(host.address, |address| address.to_string());
            vec![host.name.clone(), state.into(), address]
        });
        let flows = flow_table::lines(heading, &self.cells(), true);
        let mut tables = vec![flows, table::headed("HOST,STATE,ADDRESS", hosts)];
        tables.extend(Some(self.link_lines()).filter(|lines| !lines.is_empty()));
        tables.join(&String::new())
    }
}

/// A state as the JSON spells it.
fn word(state: impl std::fmt::Debug) -> String {
    format!("{state:?}").to_lowercase()
}
