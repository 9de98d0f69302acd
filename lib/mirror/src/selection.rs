//! Which flows of a domain to replicate.

use std::collections::BTreeSet;

use grainline::FlowId;
use serde::{Deserialize, Serialize};

use crate::FlowSummary;

/// A choice of flows. Flows that match later are picked up when they appear.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    all: bool,
    ids: BTreeSet<FlowId>,
    groups: Vec<String>,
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

    /// Why this selection cannot be used, if it cannot.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        if *self == Self::none() {
            Some("no flow is selected: give flow ids, --group or --all")
        } else if self.ids.len() > crate::status::MAX_FLOWS {
            Some("more than 4096 flows are selected")
        } else if self.groups.len() > 256 {
            Some("more than 256 groups are selected")
        } else if self
            .groups
            .iter()
            .any(|group| group.is_empty() || group.len() > 512)
        {
            Some("a group hint must have 1 to 512 bytes")
        } else {
            None
        }
    }

    /// The flows asked for by id, which are waited for by name.
    pub(crate) fn ids(&self) -> &BTreeSet<FlowId> {
        &self.ids
    }

    /// Whether `flow` is one of those chosen.
    pub fn includes(&self, flow: &FlowSummary) -> bool {
        let in_group = |hint: &String| {
            self.groups.iter().any(|group| {
                hint.strip_prefix(group)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
            })
        };
        self.all || self.ids.contains(&flow.id) || flow.group_hints.iter().any(in_group)
    }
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
