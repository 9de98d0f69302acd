//! A node's routes: makes each change to them, saves it, and keeps their switches running.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{Definition, FlowId, time};
use parking_lot::Mutex;

use super::destination::{Destination, Destinations};
use super::file::{Contents, RoutesFile, Save, SavedRoute};
use super::plan::{self, Planned};
use super::switch::{Switch, SwitchControl};
use super::timed_take::PATIENCE;
use super::{limits, schedule, successor};
use crate::context::Context;
use crate::fetch::{self, Replicas};
use crate::messages::Change;
use crate::{Error, Feed, Network, Result, Route, Scheduled};

const RETRY: Duration = Duration::from_secs(1);

/// What a change has done, and what shows when it is on air.
pub(crate) struct Changed {
    pub destinations: Vec<FlowId>,
    switches: Vec<Arc<SwitchControl>>,
}

impl Changed {
    pub fn wait_until_on_air(&self) {
        let until = Instant::now() + PATIENCE + RETRY;
        self.switches.iter().for_each(|switch| switch.wait(until));
    }
}

pub(crate) struct Routes {
    context: Arc<Context>,
    replicas: Arc<Mutex<Replicas>>,
    pub file: RoutesFile,
    entries: Destinations,
    pub withheld: BTreeSet<FlowId>,
    is_saved: bool,
    /// Whether the log has been told that the last changes cannot be saved.
    has_warned: bool,
    retried_at: Instant,
    /// The version of the table of hosts in which sources' names were last looked up.
    looked_up: u64,
}

impl Routes {
    pub fn open(
        path: Option<PathBuf>,
        context: Arc<Context>,
        replicas: Arc<Mutex<Replicas>>,
    ) -> Result<Self> {
        let (file, Contents { routes, withheld }) = RoutesFile::open(path)?;
        let entry = |saved: SavedRoute| (saved.definition.id(), Destination::new(saved));
        let mut entries = BTreeMap::from_iter(routes.into_iter().map(entry));
        let is_saved = !schedule::follow(&mut entries);
        let mut routes = Self {
            context,
            replicas,
            file,
            entries,
            withheld,
            is_saved,
            has_warned: false,
            retried_at: Instant::now(),
            looked_up: 0,
        };
        routes.restart();
        Ok(routes)
    }

    pub fn describe(&self) -> Vec<Route> {
        let mut routes = Vec::from_iter(self.entries.values().map(Destination::describe));
        routes.sort_by(|a, b| a.label.cmp(&b.label));
        routes
    }

    pub fn has(&self, destination: FlowId) -> bool {
        self.entries.contains_key(&destination)
    }

    /// Makes a change and saves it. `network` must show this node's routes as they are.
    pub fn change(&mut self, change: &Change, network: &Network) -> Result<Changed> {
        let ours = Vec::from_iter(self.entries.values().map(|entry| &entry.route.definition));
        let named = |name| {
            let found = plan::destinations(name, &ours)?.into_iter();
            Ok::<_, Error>(Vec::from_iter(found.map(Definition::id)))
        };
        let (save, destinations) = match change {
            Change::Take(take) => {
                let mut take = take.clone();
                take.at = take.at.filter(|&at| at > time::now());
                let planned = plan::plan(&take, &ours, network)?;
                (self.file.begin()?, self.take(planned, take.at)?)
            }
            Change::Restore { destination, feed } => {
                let planned = plan::restore(destination, feed, &ours, network)?;
                (self.file.begin()?, self.take(planned, None)?)
            }
            Change::Create { definition } => {
                let definition = Definition::parse(definition)?;
                if named(definition.label()).is_ok() || self.has(definition.id()) {
                    let label = definition.label();
                    return Err(Error::Conflict(format!(
                        "the route {label:?} exists already"
                    )));
                }
                plan::check_is_new(&definition, Some(definition.label()), network)?;
                let (save, feed) = (self.file.begin()?, Feed::default());
                (save, self.take(vec![Planned { definition, feed }], None)?)
            }
            Change::Cancel { destination, at } => {
                let found = named(destination)?;
                let save = self.file.begin()?;
                found.iter().for_each(|id| self.entry(id).cancel(*at));
                (save, found)
            }
            Change::Remove { destination } => {
                let found = named(destination)?;
                let save = self.file.begin()?;
                for id in &found {
                    let label = self.entries[id].route.definition.label();
                    self.context
                        .events
                        .info(format!("route {label} is removed"));
                    self.remove(*id);
                }
                (save, found)
            }
            Change::Withhold { flow, withhold } => {
                let save = self.file.begin()?;
                self.withheld.retain(|id| id != flow);
                self.withheld.extend(withhold.then_some(*flow));
                (save, Vec::new())
            }
        };
        // The media does not wait for the disk.
        self.fetch();
        self.save(save)?;
        let entries = destinations.iter().filter_map(|id| self.entries.get(id));
        let switches = entries.flat_map(|entry| &entry.switch);
        Ok(Changed {
            switches: switches.map(|switch| switch.control.clone()).collect(),
            destinations,
        })
    }

    fn entry(&mut self, id: &FlowId) -> &mut Destination {
        self.entries.get_mut(id).expect("a route that was found")
    }

    fn take(&mut self, planned: Vec<Planned>, at: Option<u64>) -> Result<Vec<FlowId>> {
        limits::check(&self.context, &self.entries, &planned, at.is_some())?;
        let demand = self.replicas.lock().demand().1;
        limits::check_space(&self.context, &self.entries, &planned, demand)?;
        let destinations = Vec::from_iter(planned.iter().map(|one| one.definition.id()));
        // What it takes to put back the routes that are made or replaced.
        let mut undo = Vec::new();
        for Planned { definition, .. } in &planned {
            let old = self.entries.get(&definition.id());
            if old.is_none_or(|old| old.route.definition.difference(definition).is_some()) {
                undo.push((definition.id(), old.map(|old| old.route.clone())));
            }
            if let Err(cause) = self.prepare(definition) {
                for (id, old) in undo {
                    self.remove(id);
                    self.entries
                        .extend(old.map(|old| (id, Destination::new(old))));
                }
                self.restart();
                return Err(cause);
            }
        }
        let replaced = undo.iter().flat_map(|(_, old)| old);
        for old in replaced.filter(|old| !old.scheduled.is_empty()) {
            let (label, what) = (
                old.definition.label(),
                "its scheduled takes go with its old format",
            );
            self.context.events.warn(format!("route {label}: {what}"));
        }
        for Planned {
            definition,
            mut feed,
        } in planned
        {
            let news = self.announcement(&definition, &feed, at);
            self.context.events.info(news);
            let entry = self.entry(&definition.id());
            feed.keep_names_of(&entry.route.feed);
            match at {
                Some(at) => entry.schedule(Scheduled { at, feed }),
                None => entry.route.feed = feed,
            }
        }
        match at {
            Some(_) => self.is_saved &= !schedule::follow(&mut self.entries),
            None => schedule::queue(&mut self.entries, &destinations, None),
        }
        Ok(destinations)
    }

    fn announcement(&self, definition: &Definition, feed: &Feed, at: Option<u64>) -> String {
        let mut names = feed.sources().map(|source| {
            let found = self.context.hosts.locate(source.flow);
            let name = found.map_or(source.flow.to_string(), |at| at.flow.summary.label.clone());
            (source.via.iter()).fold(name, |name, via| format!("{name} through {via}"))
        });
        let source = names.next().unwrap_or("no source".into());
        let backup = (names.next()).map_or(String::new(), |name| format!(", backed by {name}"));
        let when = at.map_or(String::new(), |at| {
            format!(" in {:.1} s", at.saturating_sub(time::now()) as f64 / 1e9)
        });
        format!("route {} takes {source}{when}{backup}", definition.label())
    }

    /// Makes sure that the destination exists in this format, and has a switch.
    fn prepare(&mut self, definition: &Definition) -> Result<()> {
        let id = definition.id();
        let old = self.entries.get(&id);
        if old.is_none_or(|old| old.route.definition.difference(definition).is_some()) {
            // Its readers must not take the new media for the old, even if the ring is the same.
            self.remove(id);
            let route = SavedRoute::new(definition.clone());
            self.entries.insert(id, Destination::new(route));
        }
        if self.entries[&id].switch.is_err() {
            let started = self.start(definition);
            let outcome = started.as_ref().map(drop).map_err(Error::clone);
            let entry = self.entry(&id);
            entry.switch = started.map_err(|cause| cause.to_string());
            entry.queued.clear();
            outcome?;
            schedule::queue(&mut self.entries, &[id], None);
        }
        Ok(())
    }

    fn start(&self, definition: &Definition) -> Result<Switch> {
        let domain = &self.context.domain;
        let options = self.context.options.pull.writer_options(definition);
        if !domain.flow_path(definition.id()).exists() {
            let bytes = domain.space_needed(definition, &options)?;
            self.replicas.lock().make_room(bytes);
        }
        let writer = domain.writer(definition, &options)?;
        Switch::start(self.context.clone(), definition.clone(), writer)
    }

    /// Removes a route and its flow.
    fn remove(&mut self, id: FlowId) {
        let switch = self.entries.remove(&id).and_then(|old| old.switch.ok());
        if switch.map(drop).is_some()
            && let Err(cause) = self.context.domain.collect_flow(id)
        {
            self.context.events.warn(cause.to_string());
        }
    }

    /// Starts the switches that are not running.
    fn restart(&mut self) {
        let mut stopped = Vec::new();
        for entry in self.entries.values_mut() {
            if entry.switch.as_ref().is_ok_and(Switch::is_finished) {
                entry.switch = Err("its flow was deleted".into());
            }
            let fault = entry.switch.as_ref().err().cloned();
            stopped.extend(fault.map(|fault| (entry.route.definition.clone(), fault)));
        }
        for (definition, before) in stopped {
            match self.prepare(&definition) {
                Ok(()) => {}
                Err(cause) if cause.to_string() == before => {}
                Err(cause) => {
                    (self.context.events).warn(format!("route {}: {cause}", definition.label()))
                }
            }
        }
    }

    /// Does what is due.
    pub fn step(&mut self) {
        self.is_saved &= !schedule::follow(&mut self.entries);
        let version = self.context.hosts.version();
        if std::mem::replace(&mut self.looked_up, version) != version || !self.is_saved {
            self.is_saved &= !successor::follow(&self.context, &mut self.entries);
        }
        if self.retried_at.elapsed() >= RETRY {
            self.retried_at = Instant::now();
            self.restart();
            if !self.is_saved
                && let Err(cause) = self.file.begin().and_then(|save| self.save(save))
                && !std::mem::replace(&mut self.has_warned, true)
            {
                self.context.events.warn(cause.to_string());
            }
        }
        self.fetch();
    }

    fn fetch(&self) {
        let mut needed = BTreeSet::new();
        for take in self.entries.values().flat_map(Destination::takes) {
            needed.extend(take.feed.lock().sources().map(fetch::key));
        }
        self.replicas.lock().step(needed);
    }

    fn save(&mut self, save: Save) -> Result<()> {
        let routes = self.entries.values().map(|entry| entry.route.clone());
        let (routes, withheld) = (routes.collect(), self.withheld.clone());
        let saved = save.finish(&Contents { routes, withheld });
        self.is_saved = saved.is_ok();
        self.has_warned &= !self.is_saved;
        saved.map_err(|cause| Error::Unavailable(format!("it is done but not saved: {cause}")))
    }

    /// Stops every switch. The destinations stay for the next run, unless a setting says no.
    pub fn stop(&mut self) {
        if !self.is_saved {
            let _ = self.file.begin().and_then(|save| self.save(save));
        }
        if self.context.options.pull.remove_on_stop {
            while let Some(&id) = self.entries.keys().next() {
                self.remove(id);
            }
        }
        self.entries.clear();
        self.file.close();
    }
}
