//! The flows of a source domain, as a puller is told of them.

mod scanner;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use grainline::{Definition, Domain, FlowId};
use serde::{Deserialize, Serialize};

use crate::status::MAX_FLOWS;
use crate::text::clip;
use crate::{FlowSummary, SourceState};
pub(crate) use scanner::Scanner;

const MAX_TEXT_BYTES_IN_ALL: usize = 64 << 20;
const MAX_GROUP_HINTS: usize = 64;
/// More than a puller takes, so that it can refuse the one flow and keep its session.
const MAX_LISTED_HOPS: usize = 128;

pub(crate) type Catalog = BTreeMap<FlowId, Arc<SourceFlow>>;

/// All that a puller needs to make and keep a replica.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SourceFlow {
    pub summary: FlowSummary,
    /// Differs each time the flow is created anew.
    pub generation: u64,
    pub definition: String,
    pub commit_batch: u32,
    pub sync_batch: u32,
    /// The domains that the media has been through, this one last. It keeps two hosts that pull
    /// from each other from feeding a flow back to where it came from.
    pub via: Vec<String>,
}

impl SourceFlow {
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

/// Refuses a flow that would take `catalog` past its limits.
pub(crate) fn check_room(catalog: &Catalog, flow: &SourceFlow) -> Result<(), String> {
    let bytes: usize = catalog.values().map(|listed| listed.text_bytes()).sum();
    if catalog.len() >= MAX_FLOWS {
        Err(format!("there are more than {MAX_FLOWS} flows"))
    } else if flow.summary.group_hints.len() > MAX_GROUP_HINTS || flow.via.len() > MAX_LISTED_HOPS {
        Err("a flow lists too many group hints or domains".into())
    } else if bytes + flow.text_bytes() > MAX_TEXT_BYTES_IN_ALL {
        Err("the flows' definitions and labels take more than 64 MiB".into())
    } else {
        Ok(())
    }
}

/// Names a directory on a running kernel, the same from every container.
pub(crate) fn identity(domain: &Domain) -> String {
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
    let text = definition.json().trim_start_matches('\u{feff}');
    let keys: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let hints = definition.group_hints().iter().take(MAX_GROUP_HINTS);
    FlowSummary {
        id: definition.id(),
        label: clip(definition.label()).into(),
        media_type: clip(keys["media_type"].as_str().unwrap_or_default()).into(),
        rate: definition.rate().to_string(),
        group_hints: hints.map(|hint| clip(hint).into()).collect(),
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
        let plain = SourceFlow {
            summary: summarize(&definition, SourceState::Live),
            generation: 0,
            definition: definition.json().into(),
            commit_batch: 1,
            sync_batch: 1,
            via: Vec::new(),
        };
        assert!(check_room(&Catalog::new(), &plain).is_ok());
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
            let flow = Arc::new(flow);
            let catalog = (0..63).map(|_| (FlowId::random(), flow.clone())).collect();
            assert!(check_room(&catalog, &flow).is_err());
        }
    }
}
