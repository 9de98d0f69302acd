//! One route: what is saved of it, and the switch that fills its flow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grainline::FlowId;

use super::file::SavedRoute;
use super::switch::Switch;
use super::timed_take::TimedTake;
use crate::{Route, RouteStatus, Scheduled};

pub(super) type Destinations = BTreeMap<FlowId, Destination>;

pub(super) struct Destination {
    pub route: SavedRoute,
    /// The times of the scheduled takes that the switch has been given.
    pub queued: BTreeSet<u64>,
    /// Or why there is none.
    pub switch: Result<Switch, String>,
}

impl Destination {
    /// Its switch is yet to be started.
    pub fn new(route: SavedRoute) -> Self {
        Self {
            route,
            queued: BTreeSet::new(),
            switch: Err(String::new()),
        }
    }

    /// The one on air, and those that are pending.
    pub fn takes(&self) -> Vec<Arc<TimedTake>> {
        let state = self.switch.iter().map(|switch| switch.control.state.lock());
        let takes =
            state.flat_map(|state| [state.pending.clone(), Vec::from_iter(state.current.clone())]);
        takes.flatten().collect()
    }

    /// Adds a take, in place of any for the same time.
    pub fn schedule(&mut self, take: Scheduled) {
        self.queued.remove(&take.at);
        self.route.scheduled.retain(|old| old.at != take.at);
        self.route.scheduled.push(take);
        self.route.scheduled.sort_by_key(|take| take.at);
    }

    /// Drops the take that is scheduled `at` a time, or all.
    pub fn cancel(&mut self, at: Option<u64>) {
        let is_meant = |take: &mut Scheduled| at.is_none_or(|at| take.at == at);
        let dropped = Vec::from_iter(self.route.scheduled.extract_if(.., is_meant));
        let is_listed = |at| dropped.iter().any(|take| take.at == at);
        if let Ok(switch) = &self.switch {
            switch
                .control
                .queue(None, |take| take.at.is_some_and(is_listed));
        }
        self.queued.retain(|&at| !is_listed(at));
    }

    pub fn describe(&self) -> Route {
        let status = match &self.switch {
            Ok(switch) => {
                let state = switch.control.state.lock();
                RouteStatus {
                    is_switching: state.is_switching(),
                    ..state.status.clone()
                }
            }
            Err(fault) => RouteStatus {
                destination_fault: Some(fault.clone()),
                ..RouteStatus::default()
            },
        };
        Route {
            destination: self.route.definition.id(),
            label: self.route.definition.label().into(),
            group_hints: self.route.definition.group_hints().into(),
            host: String::new(),
            feed: self.route.feed.clone(),
            scheduled: self.route.scheduled.clone(),
            status,
        }
    }
}
