//! Keeps all of a puller's replicas in step with what is known of the source.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{FlowId, Interrupt};
use grainline_fabric::Receiver;

use super::State;
use super::client::{Failure, SLICE};
use super::replica::{Context, Replica};
use crate::Selection;
use crate::catalog::Catalog;
use crate::http::StatusSource;
use crate::link_report::REPORT_INTERVAL;

pub(super) struct Replicas {
    context: Context,
    state: Arc<State>,
    selection: Arc<Selection>,
    /// All that the source has listed, while the link is up.
    listed: Catalog,
    stop: Interrupt,
    replicas: BTreeMap<FlowId, Replica>,
    due_at: Instant,
}

impl Replicas {
    /// `left`: the replicas that an earlier run has left in the domain.
    pub fn new(context: Context, state: Arc<State>, left: Vec<FlowId>, stop: Interrupt) -> Self {
        let selection = state.selection.lock().clone();
        let named = selection
            .ids()
            .iter()
            .map(|&id| (id, Replica::new(id, false)));
        let left = (left.into_iter()).map(|id| (id, Replica::left_behind(id, &context.store)));
        Self {
            replicas: named.chain(left).collect(),
            context,
            state,
            selection,
            listed: Catalog::default(),
            stop,
            due_at: Instant::now(),
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_raised()
    }

    pub fn link_was_up(&self) -> bool {
        self.state.report.lock().was_up
    }

    pub fn link_is_up(&mut self, receiver: &Receiver, catalog: &Catalog) {
        self.take_in(catalog, false);
        self.state.report.lock().up(&receiver.status());
        // It may be a slip, and no flow's status can say so.
        if let Some(name) = self.selection.unmatched_name(&self.state.catalog()) {
            let line = format!("waiting: the source has no flow with the label or group {name:?}");
            self.context.faults.warn(line);
        }
    }

    /// Takes in a change at the source while the link is up.
    pub fn set_catalog(&mut self, catalog: &Catalog) {
        self.take_in(catalog, true);
    }

    /// `wake` is called when the selection changes.
    pub fn wake_with(&self, wake: impl Fn() + Send + 'static) {
        *self.state.wake.lock() = Some(Box::new(wake));
    }

    fn follow_selection(&mut self) {
        let selection = self.state.selection.lock().clone();
        if Arc::ptr_eq(&selection, &self.selection) {
            return;
        }
        self.selection = selection;
        let listed = std::mem::take(&mut self.listed);
        self.take_in(&listed, false);
        let (catalog, named) = (self.state.catalog(), self.selection.ids());
        let is_dropped = |id: &_, _: &mut _| !catalog.contains_key(id) && !named.contains(id);
        let mut dropped: Vec<_> = self.replicas.extract_if(.., is_dropped).collect();
        // Each release waits a round trip from the end of its transfer, so all end first.
        for (_, replica) in &mut dropped {
            replica.detach();
        }
        for (_, mut replica) in dropped {
            replica.release(&self.context);
        }
        for &id in named {
            (self.replicas.entry(id)).or_insert_with(|| Replica::new(id, false));
        }
    }

    fn take_in(&mut self, catalog: &Catalog, from_oldest: bool) {
        self.listed = catalog.clone();
        let here = self.context.store.identity();
        let catalog = catalog.filtered(|flow| {
            self.selection.includes(&flow.summary) && !flow.via.iter().any(|hop| hop == here)
        });
        // The sender would go on for good with a flow that is there but no longer wanted.
        for (id, replica) in &mut self.replicas {
            if self.listed.contains_key(id) && !catalog.contains_key(id) {
                replica.detach();
            }
        }
        for &id in catalog.keys() {
            let replica = || Replica::new(id, from_oldest);
            self.replicas.entry(id).or_insert_with(replica);
        }
        *self.state.catalog.lock() = Arc::new(catalog);
        self.due_at = Instant::now();
    }

    /// Ends every transfer, and looks after the replicas until it is time to try again.
    pub fn link_is_down(&mut self, reason: &str, until: Instant) {
        self.replicas.values_mut().for_each(Replica::lose_link);
        if self.is_stopping() {
            return;
        }
        self.listed = Catalog::default();
        *self.state.catalog.lock() = Arc::default();
        self.state.report.lock().broken(reason);
        while self.step(None).is_ok()
            && let Some(left) = until.checked_duration_since(Instant::now())
        {
            let _ = self.stop.sleep(left.min(REPORT_INTERVAL));
        }
    }

    /// How soon [`step`](Self::step) has something to do.
    pub fn due_in(&self) -> Duration {
        self.due_at.saturating_duration_since(Instant::now())
    }

    /// Does what is due, and brings the status up to date. It fails once the puller is to stop.
    pub fn step(&mut self, receiver: Option<&Receiver>) -> Result<(), Failure> {
        self.follow_selection();
        let began = Instant::now();
        if self.is_stopping() {
            return Err(Failure::Transient("the puller is stopping".into()));
        } else if began < self.due_at {
            return Ok(());
        }
        let catalog = self.state.catalog();
        self.due_at = began + REPORT_INTERVAL;
        for (id, replica) in &mut self.replicas {
            let changed = replica.step(&self.context, receiver, catalog.get(id));
            // Creating many large rings takes seconds, which neither a stop nor a dead link waits for.
            if changed && began.elapsed() > SLICE {
                self.due_at = began;
                break;
            }
        }
        let named = self.selection.ids();
        self.replicas
            .retain(|id, replica| replica.owned || catalog.contains_key(id) || named.contains(id));
        let flows = self.replicas.values().map(|one| one.status().clone());
        let (link, flows) = (receiver.map(Receiver::status), flows.collect());
        self.state.report.lock().update(link, flows);
        Ok(())
    }

    pub fn remove_all(&mut self) {
        for replica in self.replicas.values_mut() {
            replica.remove(&self.context);
        }
    }
}
