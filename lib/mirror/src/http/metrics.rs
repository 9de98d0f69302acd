//! The status in Prometheus's text format.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::status::printable;
use crate::{ApiExtension, LinkState, LinkStatus, Status, TransferState, TransferStatus};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Something that is measured, with the names and values of its labels.
pub type Labelled<T> = (Vec<(&'static str, String)>, T);

/// The answer to `/metrics`, while it is being written. Each name gets the prefix `grainline_`.
#[derive(Debug)]
pub struct MetricsPage<'a>(DescriptorEncoder<'a>);

impl MetricsPage<'_> {
    /// Adds a gauge, with a sample for each of `all` that `read` gives a value for.
    pub fn gauge<T, V: Into<f64>>(
        &mut self,
        (name, help): (&str, &str),
        all: &[Labelled<T>],
        read: impl Fn(&T) -> Option<V>,
    ) -> fmt::Result {
        self.add((name, help), MetricType::Gauge, all, |one, sample| {
            read(one).map_or(Ok(()), |value| sample.encode_gauge(&value.into()))
        })
    }

    /// Adds a counter, with a sample for each of `all`.
    pub fn counter<T>(
        &mut self,
        (name, help): (&str, &str),
        all: &[Labelled<T>],
        read: impl Fn(&T) -> u64,
    ) -> fmt::Result {
        self.add((name, help), MetricType::Counter, all, |one, sample| {
            sample.encode_counter::<NoLabelSet, _, u64>(&read(one), None)
        })
    }

    fn add<T>(
        &mut self,
        (name, help): (&str, &str),
        kind: MetricType,
        all: &[Labelled<T>],
        encode: impl Fn(&T, &mut MetricEncoder) -> fmt::Result,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, kind)?;
        // The encoder writes a value as it is, so a quote would forge a sample.
        let escape = |value| printable(value).replace('\\', r"\\").replace('"', "\\\"");
        for (labels, one) in all {
            let labels = Vec::from_iter(labels.iter().map(|(name, value)| (*name, escape(value))));
            match labels.is_empty() {
                true => encode(one, &mut metric)?,
                false => encode(one, &mut metric.encode_family(&labels)?)?,
            }
        }
        Ok(())
    }
}

pub(super) fn render(
    status: Status,
    dropped_log_lines: u64,
    extension: Option<Arc<dyn ApiExtension>>,
) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("grainline"), String::new());
    registry.register_collector(Box::new(Snapshot(status, dropped_log_lines, extension)));
    text::encode(&mut page, &registry).expect("writing to a string cannot fail");
    page
}

#[derive(Debug)]
struct Snapshot(Status, u64, Option<Arc<dyn ApiExtension>>);

impl Collector for Snapshot {
    fn encode(&self, page: DescriptorEncoder) -> fmt::Result {
        let (Self(status, dropped_log_lines, extension), page) = (self, &mut MetricsPage(page));
        let help = "Log lines dropped because standard error was not read";
        page.counter(("log_lines_dropped", help), &[(vec![], ())], |()| {
            *dropped_log_lines
        })?;
        add_links(page, &status.links)?;
        add_flows(page, &status.links)?;
        extension.iter().try_for_each(|more| more.add_metrics(page))
    }
}

fn add_links(page: &mut MetricsPage, links: &[LinkStatus]) -> fmt::Result {
    let labelled = links
        .iter()
        .map(|one| (vec![("peer", one.peer.clone())], one));
    let links = &Vec::from_iter(labelled);
    let name = ("link_up", "Whether the peer answers");
    page.gauge(name, links, |link| Some(link.state == LinkState::Up))?;
    let name = ("reconnects", "Times the link came up again");
    page.counter(name, links, |link| link.reconnects)?;
    let name = ("clock_offset_seconds", "The peer's TAI clock minus ours");
    page.gauge(name, links, |link| Some(link.clock_offset_ns? as f64 / 1e9))?;
    let name = ("round_trip_seconds", "Time of a heartbeat there and back");
    page.gauge(name, links, |link| Some(link.round_trip_ns? as f64 / 1e9))?;
    let name = ("needed_bits_per_second", "The flows' rate at the source");
    page.gauge(name, links, |link| Some(link.needed_bps? as f64))?;
    let name = ("available_bits_per_second", "The rate of a too slow link");
    page.gauge(name, links, |link| Some(link.available_bps? as f64))
}

fn add_flows(page: &mut MetricsPage, links: &[LinkStatus]) -> fmt::Result {
    let (mut flows, mut described) = (Vec::new(), Vec::new());
    for link in links {
        for flow in &link.flows {
            let mut labels = vec![("peer", link.peer.clone()), ("flow", flow.id.to_string())];
            flows.push((labels.clone(), flow));
            labels.extend([
                ("label", flow.label.clone()),
                ("state", format!("{:?}", flow.state).to_lowercase()),
                ("provider", link.provider.clone().unwrap_or_default()),
                ("path", flow.path.clone().unwrap_or_default()),
            ]);
            described.push((labels, ()));
        }
    }
    let name = (
        "flowing",
        "Whether media has travelled lately, with no loss",
    );
    page.gauge(name, &flows, |one| {
        Some(one.state == TransferState::Flowing)
    })?;
    let name = ("bytes", "Payload bytes moved");
    page.counter(name, &flows, |flow| flow.totals.bytes)?;
    let name = ("grains", "Grains or samples moved");
    page.counter(name, &flows, |flow| flow.totals.grains)?;
    let name = ("losses", "Grains or samples lost");
    page.counter(name, &flows, |flow| flow.totals.lost)?;
    let help = "The label, state, provider and path of each flow";
    page.gauge(("flow_info", help), &described, |()| Some(1))?;

    flows.retain(|(_, flow)| flow.totals.latency.count() > 0);
    let help = "From the commit at the source to the commit at the replica";
    page.add(
        ("latency_seconds", help),
        MetricType::Histogram,
        &flows,
        encode_latency,
    )
}

fn encode_latency(flow: &&TransferStatus, sample: &mut MetricEncoder) -> fmt::Result {
    let latency = &flow.totals.latency;
    let in_seconds = |(bound, count)| match bound {
        // The encoder spells this as `+Inf`.
        Duration::MAX => (f64::MAX, count),
        bound => (bound.as_secs_f64(), count),
    };
    let buckets = Vec::from_iter(latency.buckets().map(in_seconds));
    let sum = latency.sum().as_secs_f64();
    sample.encode_histogram::<NoLabelSet>(sum, latency.count(), &buckets, None)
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
