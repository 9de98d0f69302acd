//! The status in Prometheus's text format.

use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use serde::Serialize;

use crate::{ApiExtension, LinkState, LinkStatus, Status, TransferState, TransferStatus};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn render(
    status: Status,
    dropped_log_lines: u64,
    extension: Option<&dyn ApiExtension>,
) -> String {
    let mut registry = Registry::with_prefix("grainline");
    extension.inspect(|extension| extension.register_metrics(&mut registry));
    let help = "Log lines dropped because standard error was not read";
    registry.register(
        "log_lines_dropped",
        help,
        ConstCounter::new(dropped_log_lines),
    );
    registry.register_collector(Box::new(Snapshot(status)));
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("writing to a string cannot fail");
    page
}

#[derive(Debug)]
struct Snapshot(Status);

enum Value {
    Counter(u64),
    Gauge(f64),
}

type Labels = Vec<(&'static str, String)>;
/// A metric's name, help text and kind, and how to read it from a `T`.
type Metric<T> = (
    &'static str,
    &'static str,
    MetricType,
    fn(&T) -> Option<Value>,
);

const LINK_METRICS: [Metric<LinkStatus>; 6] = [
    ("link_up", "Whether the peer answers", Gauge, |link| {
        flag(link.state == LinkState::Up)
    }),
    (
        "reconnects",
        "Times the link came up again",
        Counter,
        |link| Some(Value::Counter(link.reconnects)),
    ),
    (
        "clock_offset_seconds",
        "The peer's TAI clock minus ours",
        Gauge,
        |link| link.clock_offset_ns.map(|ns| Value::Gauge(ns as f64 / 1e9)),
    ),
    (
        "round_trip_seconds",
        "Time of a heartbeat there and back",
        Gauge,
        |link| link.round_trip_ns.map(|ns| Value::Gauge(ns as f64 / 1e9)),
    ),
    (
        "needed_bits_per_second",
        "The rate of the flows at the source",
        Gauge,
        |link| link.needed_bps.map(|rate| Value::Gauge(rate as f64)),
    ),
    (
        "available_bits_per_second",
        "The rate of a link that is too slow",
        Gauge,
        |link| link.available_bps.map(|rate| Value::Gauge(rate as f64)),
    ),
];

const FLOW_METRICS: [Metric<TransferStatus>; 4] = [
    (
        "flowing",
        "Whether media has travelled lately, with no loss",
        Gauge,
        |flow| flag(flow.state == TransferState::Flowing),
    ),
    ("bytes", "Payload bytes moved", Counter, |flow| {
        Some(Value::Counter(flow.totals.bytes))
    }),
    ("grains", "Grains or samples moved", Counter, |flow| {
        Some(Value::Counter(flow.totals.grains))
    }),
    ("losses", "Grains or samples lost", Counter, |flow| {
        Some(Value::Counter(flow.totals.lost))
    }),
];

fn flag(set: bool) -> Option<Value> {
    Some(Value::Gauge(f64::from(u8::from(set))))
}

impl Snapshot {
    fn flows(&self) -> impl Iterator<Item = (Labels, &LinkStatus, &TransferStatus)> {
        self.0.links.iter().flat_map(|link| {
            link.flows.iter().map(move |flow| {
                (
                    vec![
                        ("peer", metric_label(&link.peer)),
                        ("flow", flow.id.to_string()),
                    ],
                    link,
                    flow,
                )
            })
        })
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        for (name, help, kind, read) in LINK_METRICS {
            let mut metric = page.encode_descriptor(name, help, None, kind)?;
            for link in &self.0.links {
                sample(
                    &mut metric,
                    &vec![("peer", metric_label(&link.peer))],
                    read(link),
                )?;
            }
        }
        for (name, help, kind, read) in FLOW_METRICS {
            let mut metric = page.encode_descriptor(name, help, None, kind)?;
            for (labels, _, flow) in self.flows() {
                sample(&mut metric, &labels, read(flow))?;
            }
        }

        let help = "The label, state, provider and path of each flow";
        let mut metric = page.encode_descriptor("flow_info", help, None, Gauge)?;
        for (mut labels, link, flow) in self.flows() {
            let optional =
                |text: &Option<String>| metric_label(text.as_deref().unwrap_or_default());
            labels.extend([
                ("label", metric_label(&flow.label)),
                ("state", name_of(flow.state)),
                ("provider", optional(&link.provider)),
                ("path", optional(&flow.path)),
            ]);
            sample(&mut metric, &labels, flag(true))?;
        }

        let help = "From the commit at the source to the commit at the replica";
        let mut metric = page.encode_descriptor("latency_seconds", help, None, Histogram)?;
        for (labels, _, flow) in self.flows() {
            let latency = &flow.totals.latency;
            if latency.count() > 0 {
                // The encoder spells `f64::MAX` as `+Inf`.
                let seconds = |bound| {
                    if bound == Duration::MAX {
                        f64::MAX
                    } else {
                        Duration::as_secs_f64(&bound)
                    }
                };
                let buckets: Vec<_> = latency
                    .buckets()
                    .map(|(bound, count)| (seconds(bound), count))
                    .collect();
                metric
                    .encode_family(&labels)?
                    .encode_histogram::<NoLabelSet>(
                        latency.sum().as_secs_f64(),
                        latency.count(),
                        &buckets,
                        None,
                    )?;
            }
        }
        Ok(())
    }
}

fn sample(metric: &mut MetricEncoder, labels: &Labels, value: Option<Value>) -> fmt::Result {
    match value {
        Some(Value::Counter(count)) => metric
            .encode_family(labels)?
            .encode_counter::<NoLabelSet, _, u64>(&count, None),
        Some(Value::Gauge(level)) => metric.encode_family(labels)?.encode_gauge(&level),
        None => Ok(()),
    }
}

/// Escapes a label's value. The encoder writes it as it is, so a quote would forge a sample.
pub fn metric_label(value: &str) -> String {
    crate::status::printable(value)
        .replace('\\', r"\\")
        .replace('"', "\\\"")
}

fn name_of(state: impl Serialize) -> String {
    let name = serde_json::to_value(state).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "5fbec3b1-1b0f-417d-9059-8b94a47197ed";

    fn page(flow: TransferStatus) -> String {
        let link = LinkStatus {
            peer: "a:1".into(),
            clock_offset_ns: Some(-37_000_000_000),
            flows: vec![flow],
            ..LinkStatus::default()
        };
        render(Status { links: vec![link] }, 0, None)
    }

    #[test]
    fn counts_and_cumulative_buckets_are_shown() {
        let mut flow = TransferStatus::new(ID.parse().unwrap());
        flow.totals.lost = 7;
        for millis in [1, 1, 5000] {
            flow.totals.latency.record(Duration::from_millis(millis));
        }
        let page = page(flow);
        let labels = format!(r#"peer="a:1",flow="{ID}""#);
        for line in [
            r#"grainline_clock_offset_seconds{peer="a:1"} -37.0"#.to_owned(),
            format!("grainline_losses_total{{{labels}}} 7"),
            format!("grainline_latency_seconds_count{{{labels}}} 3"),
            format!(r#"grainline_latency_seconds_bucket{{le="+Inf",{labels}}} 3"#),
        ] {
            assert!(
                page.lines().any(|shown| shown == line),
                "no {line} in\n{page}"
            );
        }
    }

    #[test]
    fn a_label_cannot_forge_a_sample() {
        let mut flow = TransferStatus::new(ID.parse().unwrap());
        flow.label = "\\\"} 1\nforged 1".into();
        let page = page(flow);
        assert!(page.contains(r#"label="\\\"} 1\\nforged 1","#), "{page}");
        assert!(
            page.lines().all(|line| line.starts_with(['#', 'g'])),
            "{page}"
        );
    }
}
