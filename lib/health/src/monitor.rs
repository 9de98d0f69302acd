//! Watches a domain over time, for what one look cannot tell: real rates, and flows that went.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::{Domain, FlowId};

use crate::status::{self, Details, FlowHealth, State};

/// How long a flow that went stays in view.
const REMEMBERED: Duration = Duration::from_secs(10);

/// A flow with what it delivered since the previous look.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Activity {
    /// The flow as it is now, or as it was last seen.
    #[serde(flatten)]
    pub flow: FlowHealth,
    /// Good grains or samples a second.
    pub measured_rate: Option<f64>,
    /// The same in bits. An opaque grain counts at its largest size.
    pub bits_per_second: Option<f64>,
}

impl Activity {
    fn new(flow: FlowHealth, rates: Option<(f64, f64)>) -> Self {
        let (measured_rate, bits_per_second) = rates.unzip();
        Self {
            flow,
            measured_rate,
            bits_per_second,
        }
    }
}

/// Remembers each flow's last counters.
#[derive(Debug)]
pub struct Monitor {
    domain: Domain,
    selected: Vec<FlowId>,
    seen: HashMap<FlowId, (Instant, FlowHealth)>,
}

impl Monitor {
    /// A monitor of the flows that are `selected`, or of all if none is.
    pub fn new(domain: Domain, selected: Vec<FlowId>) -> Self {
        Self {
            domain,
            selected,
            seen: HashMap::new(),
        }
    }

    /// Looks at every flow. Rates are known from a flow's second look on.
    pub fn look(&mut self) -> Result<Vec<Activity>> {
        // Mapping every ring at every look would be costly, so a live flow is trusted.
        let suspect = |id| {
            self.seen
                .get(&id)
                .is_none_or(|(_, flow)| flow.state != State::Live)
        };
        let flows = status::list(&self.domain, &self.selected, suspect)?;
        let now = Instant::now();
        let mut earlier = std::mem::take(&mut self.seen);
        let mut activities = Vec::new();
        for flow in flows {
            self.seen.insert(flow.id, (now, flow.clone()));
            let rates = earlier.remove(&flow.id).and_then(|(_, before)| {
                let before = before.details.filter(|_| before.state != State::Gone)?;
                let after = flow.details.as_ref()?;
                let rate = rate_between(&before, after)?;
                Some((rate, (rate * after.bytes_per_index as f64 * 8.0).round()))
            });
            activities.push(Activity::new(flow, rates));
        }
        for (id, (then, mut flow)) in earlier {
            if now - then < REMEMBERED || flow.state != State::Gone {
                (flow.state, flow.error) = (State::Gone, None);
                activities.push(Activity::new(flow.clone(), None));
                self.seen.insert(id, (then, flow));
            }
        }
        activities.sort_by_cached_key(|activity| activity.flow.rank());
        Ok(activities)
    }
}

fn rate_between(before: &Details, after: &Details) -> Option<f64> {
    let advance = after.head?.checked_sub(before.head?)?;
    let good = advance.saturating_sub(after.lost.checked_sub(before.lost)?);
    // Commit times avoid the jitter of counting whole grains, but would hide a stall.
    let between_commits = after.last_write_ns.saturating_sub(before.last_write_ns) as f64 / 1e9;
    let elapsed = (after.observed - before.observed).as_secs_f64();
    let steady = (between_commits - elapsed).abs() < elapsed / 10.0;
    let seconds = if steady { between_commits } else { elapsed };
    Some((good as f64 / seconds * 100.0).round() / 100.0)
}
