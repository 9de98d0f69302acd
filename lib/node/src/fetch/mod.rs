//! Which flows of other hosts have replicas here: those that routes and settings need, and within
//! limits those that readers ask for. `grainline_mirror`'s pullers fill them.

mod pullers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::node::{Answer, FETCH_TIMEOUT, NodeFolder};
use grainline::{Definition, Domain, FlowId};
use grainline_mirror::{LinkStatus, replica_source};

use crate::context::Context;
use crate::host_table::Location;
use crate::names::{self, Named};
use crate::{RouteSource, State};
use pullers::{NAME_PREFIX, Origin, Pullers};

/// How often readers and free space are looked at.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a replica is remembered after its removal, which the domain's catalog shows late.
const SETTLING: Duration = Duration::from_secs(1);

/// A flow, and the address through which it must come, if one must.
pub(crate) type Key = (FlowId, Option<String>);

pub(crate) fn key(source: &RouteSource) -> Key {
    (source.flow, source.via.clone())
}

/// The directory that holds a replica. One that comes through a given address has a domain of its
/// own, since the same flow may come through another too.
pub(crate) fn place(domain: &Domain, via: Option<&str>) -> PathBuf {
    match via {
        Some(via) => (NodeFolder::of(domain.path()).path().join("paths"))
            .join(FlowId::from_name(via).to_string()),
        None => domain.path().into(),
    }
}

struct Replica {
    /// Whether a route or a setting needs it. Otherwise it counts as demand.
    is_needed: bool,
    asked_at: Instant,
    keep_until: Instant,
    has_readers: bool,
    bytes: u64,
    /// Since when it has been let go of.
    dropped_at: Option<Instant>,
    /// Whether the last check found a flow in its place that is no replica.
    is_suspect: bool,
}

impl Replica {
    fn new(bytes: u64, keep_for: Duration) -> Self {
        let now = Instant::now();
        Self {
            is_needed: false,
            asked_at: now,
            keep_until: now + keep_for,
            has_readers: false,
            bytes,
            dropped_at: None,
            is_suspect: false,
        }
    }

    fn is_demand(&self) -> bool {
        !self.is_needed && self.dropped_at.is_none()
    }
}

pub(crate) struct Replicas {
    context: Arc<Context>,
    replicas: BTreeMap<Key, Replica>,
    pullers: Pullers,
    checked_at: Instant,
    /// The flows whose refusal has been logged since the last replica was added.
    refused: BTreeSet<FlowId>,
    /// A version of the table of hosts, and the flows in it that the settings name.
    pulled: (u64, Vec<Key>),
}

impl Replicas {
    /// Takes over the replicas that an earlier run has left, since they may still have readers.
    pub fn new(context: Arc<Context>) -> crate::Result<Self> {
        let (domain, grace) = (&context.domain, context.options.pull.grace);
        let mut replicas = Self {
            context: context.clone(),
            replicas: BTreeMap::new(),
            pullers: Pullers::new(context.clone()),
            checked_at: Instant::now(),
            refused: BTreeSet::new(),
            pulled: Default::default(),
        };
        for id in (domain.flows()?.into_iter()).filter(|&id| is_ours(domain, id)) {
            let bytes = (domain.definition(id)).map_or(0, |found| replicas.space_for(&found));
            let replica = Replica::new(bytes, grace.max(FETCH_TIMEOUT));
            replicas.replicas.insert((id, None), replica);
        }
        Ok(replicas)
    }

    /// The flows of the domain that are this node's replicas.
    pub fn ids(&self) -> BTreeSet<FlowId> {
        let in_domain = self.replicas.keys().filter(|(_, via)| via.is_none());
        in_domain.map(|(id, _)| *id).collect()
    }

    pub fn links(&self) -> Vec<LinkStatus> {
        self.pullers.links()
    }

    /// Answers a reader.
    pub fn ask(&mut self, id: FlowId) -> Answer {
        let found = self.context.hosts.locate(id);
        let Some(found) = found.filter(|found| found.endpoint.is_some()) else {
            return Answer::Unknown;
        };
        if let Err(reason) = self.admit(id, &found) {
            if self.refused.insert(id) {
                let label = &found.flow.summary.label;
                (self.context.events).warn(format!("flow {id} ({label}) is not fetched: {reason}"));
            }
            return Answer::Refused(reason);
        }
        self.select();
        match found.state {
            State::Live => Answer::Live,
            _ => Answer::Quiet,
        }
    }

    fn admit(&mut self, id: FlowId, found: &Location) -> Result<(), String> {
        refusal(&self.context, found).map_or(Ok(()), Err)?;
        match found.state {
            State::Gone => return Err(format!("its host {} has gone", found.host)),
            State::Damaged => return Err(format!("it is damaged on {}", found.host)),
            _ => {}
        }
        let keep_for = self.context.options.pull.grace.max(FETCH_TIMEOUT);
        if let Some(replica) = self.replicas.get_mut(&(id, None))
            && replica.dropped_at.is_none()
        {
            (replica.keep_until, replica.has_readers) = (Instant::now() + keep_for, true);
            return Ok(());
        }
        let bytes = self.bytes_of(found);
        while let Some(limit) = self.limit_against(bytes) {
            if !self.evict_unread() {
                return Err(limit);
            }
        }
        self.refused.clear();
        (self.replicas).insert((id, None), Replica::new(bytes, keep_for));
        Ok(())
    }

    fn bytes_of(&self, found: &Location) -> u64 {
        Definition::parse(&found.flow.definition).map_or(0, |found| self.space_for(&found))
    }

    fn space_for(&self, definition: &Definition) -> u64 {
        let options = self.context.options.pull.writer_options(definition);
        (self.context.domain.space_needed(definition, &options)).unwrap_or(0)
    }

    /// The count and the bytes of the replicas that only readers want.
    pub fn demand(&self) -> (usize, u64) {
        let demand = self.replicas.values().filter(|one| one.is_demand());
        demand.fold((0, 0), |(count, bytes), one| (count + 1, bytes + one.bytes))
    }

    /// The free bytes, once the replicas that are coming and going have done so.
    fn free(&self) -> i128 {
        let domain = &self.context.domain;
        let pending = self.replicas.iter().map(|((id, via), replica)| {
            let exists = (place(domain, via.as_deref()).join(format!("{id}.mxl-flow"))).exists();
            i128::from(replica.bytes)
                * (i128::from(exists) - i128::from(replica.dropped_at.is_none()))
        });
        i128::from(domain.space_free().unwrap_or(u64::MAX)) + pending.sum::<i128>()
    }

    /// The limit that one more replica of demand would break. Demand leaves as much free as it takes.
    fn limit_against(&self, bytes: u64) -> Option<String> {
        let ((count, used), settings) = (self.demand(), &self.context.options);
        let megabytes = bytes.div_ceil(1_000_000);
        if count >= settings.max_replicas {
            Some(format!(
                "{count} flows are fetched already; raise --max-replicas"
            ))
        } else if settings.max_space.is_some_and(|most| used + bytes > most) {
            Some(format!(
                "its {megabytes} MB are more than --max-space has left"
            ))
        } else if i128::from(used + bytes) > self.free() - i128::from(bytes) {
            Some(format!(
                "its {megabytes} MB would leave too little for routes and local writers; \
                 enlarge the domain's file system"
            ))
        } else {
            None
        }
    }

    /// Drops a replica that only waits out its grace time, if there is one.
    fn evict_unread(&mut self) -> bool {
        let domain = &self.context.domain;
        let folder = NodeFolder::of(domain.path());
        let unread = self.replicas.iter_mut().find(|((id, _), one)| {
            one.is_demand()
                && !one.has_readers
                && one.asked_at.elapsed() > FETCH_TIMEOUT
                && !folder.has_readers(*id)
                && !was_read(domain, *id, SETTLING)
        });
        unread
            .map(|(_, one)| one.dropped_at = Some(Instant::now()))
            .is_some()
    }

    /// Drops one replica of demand: one without readers, or else the newest.
    fn evict(&mut self) -> bool {
        let demand = (self.replicas.iter_mut()).filter(|(_, one)| one.is_demand());
        let Some(((id, _), replica)) =
            demand.max_by_key(|(_, one)| (!one.has_readers, one.asked_at))
        else {
            return false;
        };
        replica.dropped_at = Some(Instant::now());
        if replica.has_readers {
            let why = "to leave space for routes and local writers";
            (self.context.events).warn(format!("the replica of {id} is removed {why}"));
        }
        true
    }

    /// Removes replicas of demand until `bytes` are free, or none is left.
    pub fn make_room(&mut self, bytes: u64) {
        while self.free() < bytes.into() && self.evict() {}
        // The space comes back only when the replicas' readers have let go of them too.
        let (began, domain) = (Instant::now(), self.context.domain.clone());
        while domain.space_free().is_some_and(|free| free < bytes)
            && self.replicas.values().any(|one| one.dropped_at.is_some())
            && began.elapsed() < SETTLING
        {
            self.select();
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Does what is due. `needed`: what routes need now.
    pub fn step(&mut self, mut needed: BTreeSet<Key>) {
        needed.extend(self.pulled().iter().cloned());
        let now = Instant::now();
        let mut has_grown = false;
        for key in &needed {
            if (self.replicas.get(key)).is_some_and(|one| one.dropped_at.is_none()) {
                continue;
            }
            let found = self.context.hosts.locate(key.0);
            if key.1.is_some() || found.as_ref().is_some_and(|found| self.may_fetch(found)) {
                let bytes = found.map_or(0, |found| self.bytes_of(&found));
                (self.replicas).insert(key.clone(), Replica::new(bytes, Duration::ZERO));
                has_grown = true;
            }
        }
        for (key, replica) in &mut self.replicas {
            replica.is_needed = needed.contains(key);
            if replica.is_needed {
                replica.keep_until = now + self.context.options.pull.grace;
            } else if key.1.is_some() {
                replica.dropped_at.get_or_insert(now);
            }
        }
        if has_grown || now - self.checked_at >= CHECK_INTERVAL {
            self.checked_at = now;
            self.check_readers(now);
            self.keep_within_limits();
            self.pullers.check();
        }
        self.select();
    }

    /// The flows that are fetched whether or not anybody reads them.
    fn pulled(&mut self) -> &[Key] {
        let Context { options, hosts, .. } = &*self.context;
        if (options.pulls_all || !options.pulled.is_empty()) && self.pulled.0 != hosts.version() {
            let network = hosts.network();
            let flows = Vec::from_iter(network.flows.iter().map(Named::from));
            let named = (options.pulled.iter()).flat_map(|name| names::all(name, &flows));
            let all = flows.iter().copied().filter(|_| options.pulls_all);
            let keys = named.chain(all).map(|flow| (flow.id, None));
            self.pulled = (network.version, keys.collect());
        }
        &self.pulled.1
    }

    fn may_fetch(&self, found: &Location) -> bool {
        found.endpoint.is_some() && refusal(&self.context, found).is_none()
    }

    fn check_readers(&mut self, now: Instant) {
        let (domain, grace) = (&self.context.domain, &self.context.options.pull.grace);
        let folder = NodeFolder::of(domain.path());
        for ((id, via), replica) in &mut self.replicas {
            if via.is_some() || replica.dropped_at.is_some() {
                continue;
            }
            // Twice, since a new replica gets its marker a moment after it appears.
            let is_suspect = domain.flow_path(*id).exists() && !is_ours(domain, *id);
            let is_taken_over = std::mem::replace(&mut replica.is_suspect, is_suspect)
                && is_suspect
                && domain.is_active(*id).unwrap_or(false);
            replica.has_readers = folder.has_readers(*id);
            if replica.has_readers {
                replica.keep_until = now + *grace + CHECK_INTERVAL;
            }
            let has_expired = !replica.is_needed && now > replica.keep_until;
            if is_taken_over || (has_expired && !was_read(domain, *id, CHECK_INTERVAL.max(*grace)))
            {
                replica.dropped_at = Some(now);
            }
        }
    }

    /// Demand gives way once others have taken half of the space that it left free.
    fn keep_within_limits(&mut self) {
        let options = &self.context.options;
        let (max_replicas, max_space) = (options.max_replicas, options.max_space);
        while let (count @ 1.., used) = self.demand()
            && (count > max_replicas
                || max_space.is_some_and(|most| used > most)
                || self.free() < (used / 2).into())
        {
            self.evict();
        }
    }

    /// Tells each puller what to fill, and removes the replicas that they have let go of.
    fn select(&mut self) {
        let mut wanted = Vec::new();
        for ((id, via), _) in (self.replicas.iter()).filter(|(_, one)| one.dropped_at.is_none()) {
            let origin = match via {
                Some(via) => Some(Origin::address(via)),
                None => (self.context.hosts.locate(*id))
                    .filter(|found| self.may_fetch(found))
                    .map(Origin::host),
            };
            wanted.extend(origin.map(|origin| (origin, *id)));
        }
        self.pullers.select(wanted);
        let domain = &self.context.domain;
        self.replicas.retain(|key, replica| {
            let Some(dropped_at) = &mut replica.dropped_at else {
                return true;
            };
            if remove(domain, key) {
                *dropped_at = Instant::now();
            }
            dropped_at.elapsed() < SETTLING
        });
    }

    /// Stops every puller. The replicas in the domain stay for the next run, unless a setting says no.
    pub fn stop(&mut self) {
        self.pullers.stop();
        for key in std::mem::take(&mut self.replicas).keys() {
            if self.context.options.pull.remove_on_stop || key.1.is_some() {
                remove(&self.context.domain, key);
            }
        }
    }
}

/// Why this node will not fetch a flow from its host, if it will not.
pub(crate) fn refusal(context: &Context, found: &Location) -> Option<String> {
    if found.is_withheld {
        Some(format!("{} withholds it from other hosts", found.host))
    } else if !context.allowed().includes(&found.flow.summary) {
        Some("it is in none of the groups of the node's --fetch-group".into())
    } else {
        None
    }
}

/// Stock MXL's readers hold no lock, and show only by their reads of grains.
fn was_read(domain: &Domain, id: FlowId, within: Duration) -> bool {
    domain.status(id).is_ok_and(|status| {
        let unread = grainline::time::now().saturating_sub(status.runtime.last_read);
        Duration::from_nanos(unread) < within
    })
}

fn is_ours(domain: &Domain, id: FlowId) -> bool {
    replica_source(domain, id).is_some_and(|source| source.starts_with(NAME_PREFIX))
}

/// Removes a replica if its puller has let go of it, and says whether there was one.
fn remove(domain: &Domain, (id, via): &Key) -> bool {
    let own = (via.as_ref()).map(|via| Domain::open(place(domain, Some(via))));
    let domain = own.as_ref().map_or(Ok(domain), Result::as_ref);
    domain.is_ok_and(|domain| is_ours(domain, *id) && domain.collect_flow(*id).is_ok())
}
