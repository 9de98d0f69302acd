//! Keeps the replicas in step with what is known of the source. Runs on a thread of its own, since
//! creating and registering a ring blocks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use grainline::FlowId;

use super::replica::{Context, Replica};
use super::upstream::{Upstream, View};
use crate::protocol::HEARTBEAT;
use crate::rate::Log;
use crate::sync::lock;
use crate::text::printable;
use crate::{LinkState, LinkStatus, Selection};

/// A clock offset beyond this is worth a warning: a frame at 100 Hz.
const NOTABLE_OFFSET_NS: u64 = 10_000_000;

pub(super) struct Keeper {
    context: Context,
    selection: Selection,
    replicas: BTreeMap<FlowId, Replica>,
    view: View,
    link: LinkStatus,
    was_up: bool,
    offset_reported: bool,
    link_log: Log,
}

impl Keeper {
    pub fn new(context: Context, selection: Selection, peer: String) -> grainline::Result<Self> {
        let waited_for = selection.ids().iter().map(|&id| (id, false));
        let left = context
            .store
            .left_behind(&selection)?
            .into_iter()
            .map(|id| (id, true));
        Ok(Self {
            replicas: waited_for
                .chain(left)
                .map(|(id, owned)| (id, Replica::new(id, owned)))
                .collect(),
            context,
            selection,
            view: View::default(),
            link: LinkStatus {
                peer,
                ..LinkStatus::default()
            },
            was_up: false,
            offset_reported: false,
            link_log: Log::with_burst(20),
        })
    }

    /// Runs until the view says to stop, keeping `status` current.
    pub fn run(mut self, upstream: &Upstream, status: &Mutex<LinkStatus>, remove_at_end: bool) {
        loop {
            if let Some(view) = upstream.wait(HEARTBEAT) {
                if view.stopping {
                    break;
                }
                self.take_in(view);
            }
            self.step(upstream);
            let flows = self
                .replicas
                .values()
                .map(|replica| replica.status().clone())
                .collect();
            *lock(status) = LinkStatus {
                flows,
                ..self.link.clone()
            };
        }
        if remove_at_end {
            for replica in self.replicas.values_mut() {
                replica.remove(&self.context);
            }
        }
    }

    fn take_in(&mut self, mut view: View) {
        let here = self.context.store.identity();
        view.catalog.retain(|flow| {
            self.selection.includes(&flow.summary) && !flow.via.iter().any(|hop| hop == here)
        });
        let same_link = match (&self.view.carrier, &view.carrier) {
            (Some(old), Some(new)) => Arc::ptr_eq(old, new),
            (old, new) => old.is_none() && new.is_none(),
        };
        for &id in view.catalog.keys() {
            self.replicas
                .entry(id)
                .or_insert_with(|| Replica::new(id, false).awaited(same_link));
        }
        if !same_link {
            self.replicas.values_mut().for_each(Replica::detach);
        }
        let link = &mut self.link;
        if let Some(carrier) = view.carrier.as_ref().filter(|_| !same_link) {
            carrier.describe(link);
            link.reconnects += u64::from(std::mem::replace(&mut self.was_up, true));
            (link.state, link.reason) = (LinkState::Up, None);
            let provider = link.provider.as_deref().unwrap_or_default();
            self.link_log.info(format!(
                "link to {} is up: {provider}, {} lane(s)",
                link.peer, link.lanes
            ));
        } else if let Some(fault) = view.fault.as_deref().map(printable)
            && link.reason.as_ref() != Some(&fault)
        {
            let verb = if link.state == LinkState::Up {
                "lost the link to"
            } else {
                "waiting for"
            };
            self.link_log.warn(format!("{verb} {}: {fault}", link.peer));
            (link.state, link.reason) = (LinkState::Broken, Some(fault));
            (link.round_trip_ns, link.clock_offset_ns) = (None, None);
        }
        self.view = view;
    }

    fn step(&mut self, upstream: &Upstream) {
        let View {
            carrier, catalog, ..
        } = &self.view;
        for (id, replica) in &mut self.replicas {
            // Creating many large rings takes seconds, which neither a stop nor a dead link waits for.
            if !upstream.still_has(carrier.as_ref()) {
                return;
            }
            replica.step(
                &self.context,
                carrier.as_deref(),
                catalog.get(id).map(Arc::as_ref),
            );
        }
        self.replicas.retain(|id, replica| {
            replica.is_on_disk() || catalog.contains_key(id) || self.selection.ids().contains(id)
        });
        if let Some(carrier) = carrier {
            carrier.describe(&mut self.link);
            self.report_clock_offset();
        }
    }

    fn report_clock_offset(&mut self) {
        let (Some(offset), Some(round_trip)) = (self.link.clock_offset_ns, self.link.round_trip_ns)
        else {
            return;
        };
        // The measurement is only as good as the round trip is short.
        if offset.unsigned_abs() > NOTABLE_OFFSET_NS.saturating_add(round_trip)
            && !self.offset_reported
        {
            self.offset_reported = true;
            self.link_log.warn(format!(
                "the clock of {} differs from ours by {:+.3} s; indices are copied as they are, so \
                 readers here find its grains that much early or late",
                self.link.peer,
                offset as f64 / 1e9
            ));
        }
    }
}
