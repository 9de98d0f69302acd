//! A node's routes: what each is to show, the thread that fills it, and the file that keeps it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{Definition, FlowId, Media, Rate, time};
use parking_lot::Mutex;

use super::cue::{Cue, PATIENCE};
use super::file::{Contents, RoutesFile, Save, SavedRoute};
use super::plan::{self, Planned};
use super::switch::{Shared, Switch};
use crate::directory::Directory;
use crate::events::Events;
use crate::fetch::{self, Key, Replicas};
use crate::messages::Change;
use crate::names::{self, Named};
use crate::settings::Settings;
use crate::{
    Error, Feed, Flow, Network, Result, Route, RouteStatus, Scheduled, Source, State, Take,
};

const MAX_ROUTES: usize = 1024;
const MAX_SCHEDULED: usize = 1024;
/// How long before its time a take's sources are fetched.
const LEAD: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

struct Entry {
    definition: Definition,
    feed: Feed,
    scheduled: Vec<Scheduled>,
    /// The times of the scheduled takes that the switch has been given.
    cued: BTreeSet<u64>,
    /// Or why there is none.
    switch: Result<Switch, String>,
}

/// What a change has done, and what shows when it is on air.
pub(crate) struct Changed {
    pub destinations: Vec<FlowId>,
    switches: Vec<Arc<Shared>>,
}

impl Changed {
    pub fn wait_until_on_air(&self) {
        let until = Instant::now() + PATIENCE + RETRY;
        self.switches.iter().for_each(|switch| switch.wait(until));
    }
}

pub(crate) struct Routes {
    settings: Arc<Settings>,
    directory: Arc<Directory>,
    events: Arc<Events>,
    replicas: Arc<Mutex<Replicas>>,
    pub file: RoutesFile,
    entries: BTreeMap<FlowId, Entry>,
    pub withheld: BTreeSet<FlowId>,
    is_saved: bool,
    retried_at: Instant,
    /// The version of the directory in which sources' names were last looked up.
    looked_up: u64,
    /// What the settings name, as of that version.
    pulled: BTreeSet<Key>,
}

impl Routes {
    pub fn open(
        path: Option<PathBuf>,
        settings: Arc<Settings>,
        directory: Arc<Directory>,
        events: Arc<Events>,
        replicas: Arc<Mutex<Replicas>>,
    ) -> Result<Self> {
        let (file, Contents { routes, withheld }) = RoutesFile::open(path.clone())?;
        let mut entries = BTreeMap::new();
        for saved in routes {
            let definition = Definition::parse(saved.definition.to_string()).map_err(|cause| {
                let path = path.clone().unwrap_or_default();
                Error::Invalid(format!("a route in {path:?} has a {cause}"))
            })?;
            let entry = Entry {
                scheduled: saved.scheduled,
                feed: saved.feed,
                ..Entry::new(definition)
            };
            entries.insert(entry.definition.id(), entry);
        }
        let mut routes = Self {
            settings,
            directory,
            events,
            replicas,
            file,
            entries,
            withheld,
            is_saved: true,
            retried_at: Instant::now(),
            looked_up: 0,
            pulled: BTreeSet::new(),
        };
        routes.follow_schedule();
        routes.restart();
        Ok(routes)
    }

    pub fn describe(&self) -> Vec<Route> {
        let mut routes = Vec::from_iter(self.entries.values().map(Entry::describe));
        routes.sort_by(|a, b| a.label.cmp(&b.label));
        routes
    }

    pub fn has(&self, destination: FlowId) -> bool {
        self.entries.contains_key(&destination)
    }

    /// Makes a change and saves it. `network` must show this node's routes as they are.
    pub fn change(&mut self, change: &Change, network: &Network) -> Result<Changed> {
        let ours = Vec::from_iter(self.entries.values().map(|entry| &entry.definition));
        let named = |name| Ok::<_, Error>(ids(plan::destinations(name, &ours)?));
        let (save, destinations) = match change {
            Change::Take(take) => {
                let mut take = take.clone();
                take.at = take.at.filter(|&at| at > time::now());
                let planned = plan::plan(&take, &ours, network)?;
                (self.file.begin()?, self.take(&take, planned)?)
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
                let (take, feed) = (Take::default(), Feed::default());
                let save = self.file.begin()?;
                (save, self.take(&take, vec![Planned { definition, feed }])?)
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
                    let label = self.remove(*id);
                    self.events.info(format!("route {label} is removed"));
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
            switches: switches.map(|switch| switch.shared.clone()).collect(),
            destinations,
        })
    }

    fn entry(&mut self, id: &FlowId) -> &mut Entry {
        self.entries.get_mut(id).expect("a route that was found")
    }

    fn take(&mut self, take: &Take, planned: Vec<Planned>) -> Result<Vec<FlowId>> {
        self.check_limits(take, &planned)?;
        self.check_space(&planned)?;
        let destinations = ids(planned.iter().map(|one| &one.definition));
        // What it takes to put back the routes that are made or replaced.
        let mut undo = Vec::new();
        for Planned { definition, .. } in &planned {
            let old = self.entries.get(&definition.id());
            if old.is_none_or(|old| old.definition.difference(definition).is_some()) {
                undo.push((definition.id(), old.map(Entry::as_saved)));
            }
            if let Err(cause) = self.prepare(definition) {
                for (id, old) in undo {
                    self.remove(id);
                    self.entries.extend(old.map(|old| (id, old)));
                }
                self.restart();
                return Err(cause);
            }
        }
        for old in undo
            .iter()
            .flat_map(|(_, old)| old)
            .filter(|old| !old.scheduled.is_empty())
        {
            let label = old.definition.label();
            (self.events).warn(format!(
                "route {label}: its scheduled takes go with its old format"
            ));
        }
        for Planned { definition, feed } in planned {
            let news = self.announcement(&definition, &feed, take.at);
            self.events.info(news);
            let entry = self.entry(&definition.id());
            match take.at {
                Some(at) => entry.schedule(Scheduled { at, feed }),
                None => entry.feed = feed,
            }
        }
        match take.at {
            Some(_) => self.follow_schedule(),
            None => self.cue(&destinations, None),
        }
        Ok(destinations)
    }

    fn check_limits(&self, take: &Take, planned: &[Planned]) -> Result<()> {
        let new = planned.iter().filter(|one| !self.has(one.definition.id()));
        let scheduled: usize = self.entries.values().map(|one| one.scheduled.len()).sum();
        if self.entries.len() + new.count() > MAX_ROUTES {
            return Err(Error::Conflict(format!(
                "a node has at most {MAX_ROUTES} routes"
            )));
        } else if take.at.is_some() && scheduled + planned.len() > MAX_SCHEDULED {
            let why = format!("a node has at most {MAX_SCHEDULED} scheduled takes");
            return Err(Error::Conflict(why));
        }
        for source in planned.iter().flat_map(|one| one.feed.sources()) {
            let found = self.directory.locate(source.flow);
            let found = found.filter(|found| found.endpoint.is_some());
            if let Some(why) = found.and_then(|found| fetch::refusal(&self.settings, &found)) {
                let flow = source.flow;
                return Err(Error::Conflict(format!(
                    "flow {flow} cannot be fetched: {why}"
                )));
            }
        }
        Ok(())
    }

    /// Refuses new formats that cannot fit, before any destination is given up for them.
    fn check_space(&self, planned: &[Planned]) -> Result<()> {
        let Settings {
            domain, payload, ..
        } = &*self.settings;
        let bytes = |one| domain.space_needed(one, &fetch::writer_options(one, payload));
        let (mut needed, mut freed) = (0, 0);
        for Planned { definition, .. } in planned {
            if let Some(old) = self.entries.get(&definition.id())
                && old.definition.difference(definition).is_some()
            {
                needed += bytes(definition)?;
                freed += bytes(&old.definition)?;
            }
        }
        let free = domain.space_free().unwrap_or(u64::MAX);
        let room = free.saturating_add(freed + self.replicas.lock().demand().1);
        match needed > room {
            true => Err(Error::Conflict(format!(
                "the new format needs {needed} bytes, and the domain has room for {room}; \
                 enlarge its file system"
            ))),
            false => Ok(()),
        }
    }

    fn announcement(&self, definition: &Definition, feed: &Feed, at: Option<u64>) -> String {
        let mut names = feed.sources().map(|source| {
            let found = self.directory.locate(source.flow);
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
        let entry = self.entries.entry(id);
        let entry = entry.or_insert_with(|| Entry::new(definition.clone()));
        if entry.definition.difference(definition).is_some() {
            // Its readers must not take the new media for the old, even if the ring is the same.
            self.remove(id);
            self.entries.insert(id, Entry::new(definition.clone()));
        }
        if self.entries[&id].switch.is_err() {
            let started = self.start(definition);
            let outcome = started.as_ref().map(drop).map_err(Error::clone);
            let entry = self.entry(&id);
            entry.switch = started.map_err(|cause| cause.to_string());
            entry.cued.clear();
            outcome?;
            self.cue(&[id], None);
        }
        Ok(())
    }

    fn start(&self, definition: &Definition) -> Result<Switch> {
        let domain = &self.settings.domain;
        let options = fetch::writer_options(definition, &self.settings.payload);
        // Readers keep their handles while the node restarts.
        let is_on_host = options.chosen_payload().device_index().is_none();
        let options = options.exclusive(true).keep_on_release(is_on_host);
        if !domain.flow_path(definition.id()).exists() {
            let bytes = domain.space_needed(definition, &options)?;
            self.replicas.lock().make_room(bytes);
        }
        let writer = domain.writer(definition, &options)?;
        Switch::start(
            domain.clone(),
            definition.clone(),
            writer,
            self.events.clone(),
        )
        .map_err(|cause| Error::Unavailable(format!("cannot start a thread: {cause}")))
    }

    /// Removes a route and its flow, and gives its label.
    fn remove(&mut self, id: FlowId) -> String {
        let Some(Entry {
            definition, switch, ..
        }) = self.entries.remove(&id)
        else {
            return String::new();
        };
        if switch.map(drop).is_ok()
            && let Err(cause) = self.settings.domain.collect_flow(id)
        {
            self.events.warn(cause.to_string());
        }
        definition.label().into()
    }

    /// Gives the switches of these routes their feeds, or those scheduled `at` a time, as one take.
    fn cue(&mut self, destinations: &[FlowId], at: Option<u64>) {
        let mut members = Vec::new();
        for (_, entry) in (self.entries.iter_mut()).filter(|(id, _)| destinations.contains(id)) {
            let scheduled = entry.scheduled.iter().find(|take| Some(take.at) == at);
            let feed = scheduled.map_or(&entry.feed, |take| &take.feed).clone();
            if let Ok(switch) = &entry.switch {
                entry.cued.extend(at);
                members.push((&switch.shared, feed, frame_rate(&entry.definition)));
            }
        }
        let rates = members.iter().map(|(.., rate)| *rate);
        let Some(frames) = rates.max_by_key(|rate| rate.period()) else {
            return;
        };
        let feeds = members.iter().map(|(_, feed, _)| feed.clone()).collect();
        for ((switch, ..), cue) in members.iter().zip(Cue::group(feeds, frames, at)) {
            switch.cue(Some(cue), |old| old.at == at);
        }
    }

    /// Cues the takes whose time is near, and counts those whose time has come as taken.
    fn follow_schedule(&mut self) {
        let (now, mut near) = (time::now(), BTreeMap::<_, Vec<_>>::new());
        for (id, entry) in &mut self.entries {
            for take in &entry.scheduled {
                if take.at <= now + LEAD.as_nanos() as u64 && !entry.cued.contains(&take.at) {
                    near.entry(take.at).or_default().push(*id);
                }
            }
        }
        near.iter().for_each(|(at, ids)| self.cue(ids, Some(*at)));
        for entry in self.entries.values_mut() {
            for take in entry.scheduled.extract_if(.., |take| take.at <= now) {
                entry.cued.remove(&take.at);
                (entry.feed, self.is_saved) = (take.feed, false);
            }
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
            stopped.extend(fault.map(|fault| (entry.definition.clone(), fault)));
        }
        for (definition, before) in stopped {
            match self.prepare(&definition) {
                Ok(()) => {}
                Err(cause) if cause.to_string() == before => {}
                Err(cause) => (self.events).warn(format!("route {}: {cause}", definition.label())),
            }
        }
    }

    /// Finds what the settings name, and the flows that have taken over the names of ended sources.
    fn look_up_names(&mut self) {
        let (settings, directory) = (&self.settings, &self.directory);
        let has_ended = |flow| {
            directory
                .locate(flow)
                .is_none_or(|at| at.state > State::Stalled)
        };
        let is_lost = |source: &Source| source.name.is_some() && has_ended(source.flow);
        let any_is_lost = (self.entries.values()).any(|entry| entry.feed.sources().any(is_lost));
        if !any_is_lost && settings.pulled.is_empty() && !settings.pulls_all {
            return;
        }
        let network = directory.network();
        let flows = Vec::from_iter(network.flows.iter().map(Named::from));
        let named = (settings.pulled.iter()).flat_map(|name| names::all(name, &flows));
        let all = flows.iter().copied().filter(|_| settings.pulls_all);
        self.pulled = named.chain(all).map(|flow| (flow.id, None)).collect();

        for (id, entry) in &mut self.entries {
            let mut feed = entry.feed.clone();
            for source in feed.source.iter_mut().chain(&mut feed.backup) {
                if is_lost(source)
                    && let Some(flow) = successor(source, entry, &network)
                {
                    source.flow = flow;
                }
            }
            if feed != entry.feed && plan::check_for_loops(&[(*id, &feed)], true, &network).is_ok()
            {
                let label = entry.definition.label();
                (self.events).info(format!("route {label}: a source has a new flow"));
                for cue in entry.cues() {
                    let mut cued = cue.feed.lock();
                    if *cued == entry.feed {
                        cued.clone_from(&feed);
                    }
                }
                (entry.feed, self.is_saved) = (feed, false);
            }
        }
    }

    /// Does what is due.
    pub fn step(&mut self) {
        self.follow_schedule();
        let version = self.directory.version();
        if std::mem::replace(&mut self.looked_up, version) != version || !self.is_saved {
            self.look_up_names();
        }
        if self.retried_at.elapsed() >= RETRY {
            self.retried_at = Instant::now();
            self.restart();
            if !self.is_saved
                && let Err(cause) = self.file.begin().and_then(|save| self.save(save))
            {
                self.events.warn(cause.to_string());
                self.retried_at += 59 * RETRY;
            }
        }
        self.fetch();
    }

    fn fetch(&self) {
        let mut needed = self.pulled.clone();
        for cue in self.entries.values().flat_map(Entry::cues) {
            needed.extend(cue.feed.lock().sources().map(fetch::key));
        }
        self.replicas.lock().step(&needed);
    }

    fn save(&mut self, save: Save) -> Result<()> {
        let routes = self.entries.values().map(|entry| SavedRoute {
            definition: plan::to_value(&entry.definition),
            feed: entry.feed.clone(),
            scheduled: entry.scheduled.clone(),
        });
        let (routes, withheld) = (routes.collect(), self.withheld.clone());
        let saved = save.finish(&Contents { routes, withheld });
        self.is_saved = saved.is_ok();
        saved.map_err(|cause| Error::Unavailable(format!("it is done but not saved: {cause}")))
    }

    /// Stops every switch. The destinations stay for the next run, unless a setting says no.
    pub fn stop(&mut self) {
        if !self.is_saved {
            let _ = self.file.begin().and_then(|save| self.save(save));
        }
        if self.settings.remove_on_stop {
            Vec::from_iter(self.entries.keys().copied())
                .into_iter()
                .for_each(|id| drop(self.remove(id)));
        }
        self.entries.clear();
        self.file.close();
    }
}

impl Entry {
    fn new(definition: Definition) -> Self {
        Self {
            definition,
            feed: Feed::default(),
            scheduled: Vec::new(),
            cued: BTreeSet::new(),
            switch: Err(String::new()),
        }
    }

    /// The same route, not yet started.
    fn as_saved(&self) -> Self {
        Self {
            feed: self.feed.clone(),
            scheduled: self.scheduled.clone(),
            ..Self::new(self.definition.clone())
        }
    }

    /// The one on air, and those that are pending.
    fn cues(&self) -> Vec<Arc<Cue>> {
        let state = self.switch.iter().map(|switch| switch.shared.state.lock());
        let cues =
            state.flat_map(|state| [state.pending.clone(), Vec::from_iter(state.current.clone())]);
        cues.flatten().collect()
    }

    /// Adds a take, in place of any for the same time.
    fn schedule(&mut self, take: Scheduled) {
        self.cued.remove(&take.at);
        self.scheduled.retain(|old| old.at != take.at);
        self.scheduled.push(take);
        self.scheduled.sort_by_key(|take| take.at);
    }

    /// Drops the take that is scheduled `at` a time, or all.
    fn cancel(&mut self, at: Option<u64>) {
        let is_meant = |take: &mut Scheduled| at.is_none_or(|at| take.at == at);
        let dropped = Vec::from_iter(self.scheduled.extract_if(.., is_meant));
        let is_listed = |at| dropped.iter().any(|take| take.at == at);
        if let Ok(switch) = &self.switch {
            switch.shared.cue(None, |cue| cue.at.is_some_and(is_listed));
        }
        self.cued.retain(|&at| !is_listed(at));
    }

    fn describe(&self) -> Route {
        let status = match &self.switch {
            Ok(switch) => {
                let state = switch.shared.state.lock();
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
            destination: self.definition.id(),
            label: self.definition.label().into(),
            group_hints: self.definition.group_hints().into(),
            host: String::new(),
            feed: self.feed.clone(),
            scheduled: self.scheduled.clone(),
            status,
        }
    }
}

/// The flow that has taken over the name of a source that has ended. Only its own host counts: a
/// host that is cut off, or not yet listed, must not lose its place to a namesake elsewhere.
fn successor(source: &Source, entry: &Entry, network: &Network) -> Option<FlowId> {
    let is_candidate = |flow: &&Flow| {
        let is_other_input = |other: &Source| (other.flow, &other.via) == (flow.id, &source.via);
        Some(&flow.host) == source.host.as_ref()
            && flow.state <= State::Stalled
            && !entry.feed.sources().any(is_other_input)
    };
    let candidates = Vec::from_iter(network.flows.iter().filter(is_candidate));
    let named = Vec::from_iter(candidates.iter().copied().map(Named::from));
    let id = names::one(source.name.as_ref()?, &named).ok()?.id;
    let definition = candidates.iter().find(|flow| flow.id == id)?.parse().ok()?;
    (definition.difference(&entry.definition).is_none()).then_some(id)
}

fn ids<'a>(definitions: impl IntoIterator<Item = &'a Definition>) -> Vec<FlowId> {
    definitions.into_iter().map(Definition::id).collect()
}

/// Interlaced video switches between frames, not between the fields of one.
fn frame_rate(definition: &Definition) -> Rate {
    match *definition.media() {
        Media::Video { frame_rate, .. } => frame_rate,
        _ => definition.rate(),
    }
}
