//! Which flows of a domain to replicate.

use std::collections::BTreeSet;

use grainline::FlowId;
use serde::{Deserialize, Serialize};

use crate::{Catalog, FlowSummary};

/// A choice of flows. Flows that match later are picked up when they appear.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    all: bool,
    ids: BTreeSet<FlowId>,
    groups: Vec<String>,
    names: Vec<String>,
}

impl Selection {
    /// Every flow.
    pub fn all() -> Self {
        Self {
            all: true,
            ..Self::default()
        }
    }

    /// No flow; add some with [`flow`](Self::flow) and [`group`](Self::group).
    pub fn none() -> Self {
        Self::default()
    }

    /// Adds one flow.
    #[must_use]
    pub fn flow(mut self, id: FlowId) -> Self {
        self.ids.insert(id);
        self
    }

    /// Adds the flows with a group hint in `group`, or with `group:role`.
    #[must_use]
    pub fn group(mut self, hint: impl Into<String>) -> Self {
        self.groups.push(hint.into());
        self
    }

    /// Adds the flows with this label, group or `group:role`.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// Why this selection cannot be used, if it cannot.
    pub fn fault(&self) -> Option<&'static str> {
        let mut texts = self.groups.iter().chain(&self.names);
        if *self == Self::none() {
            Some("no flow is selected: give ids, labels, --group or --all")
        } else if self.ids.len() > crate::status::MAX_FLOWS {
            Some("more than 4096 flows are selected")
        } else if texts.clone().count() > 256 {
            Some("more than 256 labels and groups are selected")
        } else if texts.any(|text| text.is_empty() || text.len() > 512) {
            Some("a label or group hint must have 1 to 512 bytes")
        } else {
            None
        }
    }

    /// The flows asked for by id, which are waited for by name.
    pub(crate) fn ids(&self) -> &BTreeSet<FlowId> {
        &self.ids
    }

    /// One of its names that no flow of `catalog` has.
    pub(crate) fn unmatched_name(&self, catalog: &Catalog) -> Option<&String> {
        let is_matched = |name| catalog.values().any(|flow| has_name(&flow.summary, name));
        self.names.iter().find(|&name| !is_matched(name))
    }

    /// Whether `flow` is one of those chosen.
    pub fn includes(&self, flow: &FlowSummary) -> bool {
        self.all
            || self.ids.contains(&flow.id)
            || self.groups.iter().any(|group| is_in(flow, group))
            || self.names.iter().any(|name| has_name(flow, name))
    }
}

fn has_name(flow: &FlowSummary, name: &str) -> bool {
    flow.label == name || is_in(flow, name)
}

fn is_in(flow: &FlowSummary, group: &str) -> bool {
    let mut rests = (flow.group_hints.iter()).filter_map(|hint| hint.strip_prefix(group));
    rests.any(|rest| rest.is_empty() || rest.starts_with(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_match_whole_parts_of_a_hint() {
        let flow = FlowSummary {
            id: "5fbec3b1-1b0f-417d-9059-8b94a47197ed".parse().unwrap(),
            label: String::new(),
            media_type: String::new(),
            rate: String::new(),
            group_hints: vec!["other:Audio".into(), "Camera 1:Video:node".into()],
            state: crate::SourceState::Live,
        };
        let matches = |group| Selection::none().group(group).includes(&flow);
        assert!(matches("Camera 1") && matches("Camera 1:Video") && matches("Camera 1:Video:node"));
        assert!(!matches("Camera") && !matches("Camera 1:Audio") && !matches("Video"));
        assert!(
            Selection::all().includes(&flow) && Selection::none().flow(flow.id).includes(&flow)
        );
        assert!(Selection::none().fault().is_some());
    }
}
