//! The flows of a source domain, as a puller is told of them.

mod changes;
mod scanner;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use grainline::payload::Device;
use grainline::text::clip;
use grainline::{Definition, Domain, FlowId, Reader, ReaderOptions};
use serde::{Deserialize, Serialize};

use crate::status::{MAX_CHARS, MAX_FLOWS};
use crate::{FlowSummary, SourceState};
pub use changes::{CatalogChange, CatalogSender};
pub(crate) use scanner::{SCAN_INTERVAL, Scanner};

const MAX_TEXT_BYTES_IN_ALL: usize = 64 << 20;
const MAX_GROUP_HINTS: usize = 64;
/// More than a puller takes, so that it can refuse the one flow and keep its session.
const MAX_LISTED_HOPS: usize = 128;

/// All that a puller needs to make and keep a replica.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceFlow {
    /// Its names and state.
    pub summary: FlowSummary,
    /// Differs each time the flow is created anew.
    pub generation: u64,
    /// The text of its definition.
    pub definition: String,
    pub(crate) commit_batch: u32,
    pub(crate) sync_batch: u32,
    /// As of this listing, and so the last while it has no writer.
    pub(crate) head: Option<u64>,
    /// Whether its writer follows no clock, so that a pause is no stall.
    pub intermittent: bool,
    /// The domains that the media has been through, this one last. It keeps two hosts that pull
    /// from each other from feeding a flow back to where it came from.
    pub via: Vec<String>,
    /// The scanner's own reader, while the flow is listed.
    #[serde(skip)]
    mapped: Weak<Reader>,
}

impl SourceFlow {
    /// A flow that has a definition, and nothing else that can be used.
    fn damaged(definition: &Definition) -> Self {
        Self {
            summary: summarize(definition, SourceState::Damaged),
            generation: 0,
            definition: definition.json().into(),
            commit_batch: 0,
            sync_batch: 0,
            head: None,
            intermittent: false,
            via: Vec::new(),
            mapped: Weak::new(),
        }
    }

    /// A reader for one more link. Links share a host flow's mappings, since each slot takes one
    /// and Linux gives a process 65,530. A device flow's imports are to end with their link.
    pub(crate) fn reader(&self, domain: &Domain) -> grainline::Result<Reader> {
        match self.mapped.upgrade() {
            Some(reader) if reader.info().device_index.is_none() && !reader.is_gone() => {
                Ok(Reader::clone(&reader))
            }
            _ => domain.reader_with(self.summary.id, &ReaderOptions::new().fetch(false)),
        }
    }

    /// Where its grains are, if not in host memory.
    pub(crate) fn device(&self, domain: &Domain) -> Option<Device> {
        self.mapped.upgrade()?.info().device_index?;
        let reader = self.reader(domain).ok()?.into_grains().ok()?;
        reader.device_ring()?.device().ok()
    }

    /// Its counters now, and its rate, if it is a flow of this process's server.
    pub fn runtime(&self) -> Option<(grainline::Runtime, grainline::Rate)> {
        let reader = self.mapped.upgrade()?;
        Some((reader.runtime(), reader.info().rate))
    }

    /// The memory that its text takes, all of which a peer chooses.
    fn text_bytes(&self) -> usize {
        let summary = &self.summary;
        let single = [
            &self.definition,
            &summary.label,
            &summary.media_type,
            &summary.rate,
        ];
        let texts = single
            .into_iter()
            .chain(&summary.group_hints)
            .chain(&self.via);
        texts.map(|text| size_of::<String>() + text.len()).sum()
    }
}

/// Flows by their ids, within the limits of what a puller takes.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    flows: BTreeMap<FlowId, Arc<SourceFlow>>,
    text_bytes: usize,
}

impl Catalog {
    /// Lists `flow` in place of any with its id. Past a limit it changes nothing.
    pub fn insert(&mut self, flow: Arc<SourceFlow>) -> Result<(), String> {
        let old = self.flows.get(&flow.summary.id);
        let text_bytes =
            self.text_bytes - old.map_or(0, |old| old.text_bytes()) + flow.text_bytes();
        if old.is_none() && self.flows.len() >= MAX_FLOWS {
            Err(format!("there are more than {MAX_FLOWS} flows"))
        } else if flow.summary.group_hints.len() > MAX_GROUP_HINTS
            || flow.via.len() > MAX_LISTED_HOPS
        {
            Err("a flow lists too many group hints or domains".into())
        } else if text_bytes > MAX_TEXT_BYTES_IN_ALL {
            Err("the flows' definitions and labels take more than 64 MiB".into())
        } else {
            self.text_bytes = text_bytes;
            self.flows.insert(flow.summary.id, flow);
            Ok(())
        }
    }

    /// Says whether the flow was listed.
    pub fn remove(&mut self, id: FlowId) -> bool {
        let removed = self.flows.remove(&id);
        self.text_bytes -= removed.as_ref().map_or(0, |flow| flow.text_bytes());
        removed.is_some()
    }

    /// The flows that `keep` takes.
    pub fn filtered(&self, keep: impl Fn(&SourceFlow) -> bool) -> Self {
        let mut flows = self.flows.clone();
        flows.retain(|_, flow| keep(flow));
        let text_bytes = flows.values().map(|flow| flow.text_bytes()).sum();
        Self { flows, text_bytes }
    }
}

impl Deref for Catalog {
    type Target = BTreeMap<FlowId, Arc<SourceFlow>>;

    fn deref(&self) -> &Self::Target {
        &self.flows
    }
}

/// Names a directory on a running kernel, the same from every container.
pub fn identity(domain: &Domain) -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let place = std::fs::metadata(domain.path())
        .map(|m| (m.dev(), m.ino(), m.created().ok()))
        .unwrap_or_default();
    FlowId::from_name(&format!("{boot}{place:?}")).to_string()
}

/// How long a flow goes without a commit before it counts as quiet.
pub(crate) fn quiet_after(rate: grainline::Rate) -> Duration {
    (rate.period() * 3).max(Duration::from_millis(500))
}

pub(crate) fn summarize(definition: &Definition, state: SourceState) -> FlowSummary {
    let short = |text: &str| clip(text, MAX_CHARS).to_owned();
    let media_type = definition.get("media_type").and_then(|name| name.as_str());
    let hints = definition.group_hints().iter().take(MAX_GROUP_HINTS);
    FlowSummary {
        id: definition.id(),
        label: short(definition.label()),
        media_type: short(media_type.unwrap_or_default()),
        rate: definition.rate().to_string(),
        group_hints: hints.map(|hint| short(hint)).collect(),
        state,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_does_not_hide_the_media_type() {
        let plain = Definition::ancillary(grainline::Rate::hz(50))
            .build()
            .unwrap();
        let marked = Definition::parse(format!("\u{feff}{}", plain.json())).unwrap();
        assert_eq!(
            summarize(&marked, SourceState::Live).media_type,
            "video/smpte291"
        );
    }

    #[test]
    fn all_of_a_peers_text_counts_towards_the_limit() {
        let definition = Definition::ancillary(grainline::Rate::hz(50))
            .build()
            .unwrap();
        let plain = SourceFlow::damaged(&definition);
        let places: [fn(&mut SourceFlow, String); 6] = [
            |flow, text| flow.definition = text,
            |flow, text| flow.summary.label = text,
            |flow, text| flow.summary.media_type = text,
            |flow, text| flow.summary.rate = text,
            |flow, text| flow.summary.group_hints.push(text),
            |flow, text| flow.via.push(text),
        ];
        for place in places {
            let mut flow = plain.clone();
            place(&mut flow, "x".repeat(1 << 20));
            let mut catalog = Catalog::default();
            let mut add = |catalog: &mut Catalog, name: u32| {
                flow.summary.id = FlowId::from_name(&name.to_string());
                catalog.insert(Arc::new(flow.clone())).is_ok()
            };
            assert!((0..63).all(|name| add(&mut catalog, name)));
            assert!(!add(&mut catalog, 63) && add(&mut catalog, 0));
            assert!(catalog.remove(FlowId::from_name("0")) && add(&mut catalog, 63));
            assert_eq!(catalog.filtered(|_| false).text_bytes, 0);
        }
    }
}
