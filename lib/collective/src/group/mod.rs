//! A group: ranks that have found each other.

mod builder;
mod calls;
mod launcher;
mod pieces;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use grainline::payload::Region;
use grainline::{Domain, Interrupt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use builder::GroupBuilder;

use crate::error::{Error, Result};
use crate::exchange::Exchange;
use crate::peers::{Peers, Settings};
use crate::registered_buffers::RegisteredBuffers;
use crate::spec::{Shape, Spec};
use crate::stop_cause::{StopCause, StopKind};
use crate::topology::Topology;

/// How many exchanges [`Group::cached`] keeps, and the room of the smallest, in bytes a block.
const CACHED: usize = 32;
const SMALLEST_CACHED: usize = 2048;
/// How often a subgroup that is forming looks for members that have gone.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// This rank's membership of a group. Clones share it.
///
/// Calls that are marked as collective must be made by all ranks, in the same order.
#[derive(Clone)]
pub struct Group {
    /// Each with what was asked for. The most recently used is last.
    cache: Arc<Mutex<Vec<(Spec, Exchange)>>>,
    pub(crate) registered: Arc<RegisteredBuffers>,
    pub(crate) peers: Arc<Peers>,
}

impl GroupBuilder {
    /// Waits until all ranks have joined.
    pub fn join(self) -> Result<Group> {
        Group::join(self.settings()?)
    }
}

impl Group {
    /// Prepares to join the group of this name: up to 64 letters, digits, `-`, `_` and `.`.
    pub fn builder(name: &str) -> GroupBuilder {
        GroupBuilder::new(name)
    }

    pub(crate) fn join(settings: Settings) -> Result<Self> {
        Peers::join(settings).map(Self::around)
    }

    fn around(peers: Peers) -> Self {
        Self {
            cache: Arc::default(),
            registered: Arc::default(),
            peers: Arc::new(peers),
        }
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.peers.settings.name
    }

    /// The group's epoch.
    pub fn epoch(&self) -> u64 {
        self.peers.settings.epoch
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.peers.settings.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.peers.settings.size
    }

    /// This rank's position among those of its node, which is a common choice of device.
    pub fn local_rank(&self) -> usize {
        self.peers.topology.local_rank(self.rank())
    }

    /// Which ranks share a node.
    pub fn topology(&self) -> &Topology {
        &self.peers.topology
    }

    /// The domain of this rank's node.
    pub fn domain(&self) -> &Domain {
        &self.peers.settings.domain
    }

    /// The limit on blocking calls.
    pub fn timeout(&self) -> Duration {
        self.peers.settings.timeout
    }

    /// Settings under which the same ranks meet again, apart from this group. Collective.
    pub(crate) fn side_settings(&self) -> Result<Settings> {
        let mut settings = self.peers.next_epoch(&Vec::from_iter(0..self.size()))?;
        settings.name += &format!("+{}", self.peers.setup.lock().next_exchange());
        Ok(settings)
    }

    /// Whether anything but this value uses the group.
    pub(crate) fn has_exchanges(&self) -> bool {
        Arc::strong_count(&self.peers) > 1
    }

    /// Gives back this rank's result if every rank has one. Collective.
    pub(crate) fn all_or_none<T>(&self, own: Result<T>) -> Result<T> {
        self.peers.all_or_none(&mut self.peers.setup.lock(), own)
    }

    /// Gives every rank a small value, or this rank's error. Collective.
    pub(crate) fn share<T: Serialize + DeserializeOwned>(&self, own: Result<T>) -> Result<Vec<T>> {
        self.peers.round(&mut self.peers.setup.lock(), own)
    }

    /// Fails on every rank unless all make the same request. Collective.
    pub(crate) fn agree(&self, request: Result<String>) -> Result<()> {
        self.peers.require_same(&self.share(request)?)
    }

    /// Makes an exchange. Collective.
    ///
    /// If the ranks' specifications differ, or one rank cannot make its flows, the call fails on
    /// all of them and the group can still be used.
    pub fn exchange(&self, spec: &Spec) -> Result<Exchange> {
        let exchange = Exchange::among(self, spec, &Vec::from_iter(0..self.size()))?;
        Ok(exchange.expect("every rank is a member"))
    }

    /// An exchange with room for this specification, made only if the group has none of about
    /// that size yet. Collective: call it for each step.
    ///
    /// The group keeps the 32 that were used last, each with room for a power of two of elements.
    /// To meet ranks that make a blocking call of the group, use [`Self::exchange_for_call`].
    pub fn cached(&self, spec: &Spec) -> Result<Exchange> {
        if let Some(known) = self.find_cached(spec)? {
            return Ok(known);
        }
        let mut cache = self.cache.lock();
        let number = self.peers.setup.lock().exchanges;
        let call = self.peers.begin_call(number, true)?;
        let spec = self.roomy(spec);
        let mut exchange = self.exchange(&spec)?;
        if cache.len() == CACHED {
            drop(cache.remove(0));
        }
        cache.push((spec, exchange.clone()));
        exchange.call = call;
        Ok(exchange)
    }

    /// `None` means that the exchange has yet to be made, and does not count as a call.
    fn find_cached(&self, spec: &Spec) -> Result<Option<Exchange>> {
        let (spec, mut cache) = (self.roomy(spec), self.cache.lock());
        let Some(position) = cache.iter().rposition(|(known, _)| *known == spec) else {
            return Ok(None);
        };
        let mut exchange = cache[position].1.clone();
        let may_not_wait = !spec.operation.waits_for_every_rank();
        exchange.call = self.peers.begin_call(exchange.number(), may_not_wait)?;
        cache[position..].rotate_left(1);
        Ok(Some(exchange))
    }

    /// The specification with room for a power of two of elements, if that is allowed.
    fn roomy(&self, spec: &Spec) -> Spec {
        let count = spec.max_count.max(SMALLEST_CACHED / spec.element.size());
        let roomy = Spec {
            max_count: count.checked_next_power_of_two().unwrap_or(count),
            ..spec.clone()
        };
        match spec.shape == Shape::Even && roomy.fits(self.size()) {
            true => roomy,
            false => spec.clone(),
        }
    }

    /// Lets steps write their results anywhere inside `buffer`; see [`Loan::output`](crate::Loan::output).
    ///
    /// # Safety
    ///
    /// The buffer stays valid until [`Self::deregister`] succeeds, or the group and everything
    /// made from it are dropped. While a step has part of it as its output, nobody else uses that part.
    pub unsafe fn register(&self, buffer: Region) -> Result<()> {
        self.registered.add(buffer)
    }

    /// Undoes the registration that starts where `buffer` does. Fails with
    /// [`Error::Busy`](crate::Error::Busy) while a step may still write there.
    pub fn deregister(&self, buffer: Region) -> Result<()> {
        self.registered.remove(buffer.address())
    }

    /// Ends the group's waits on every rank, now and later, with an error that names this one.
    pub fn abort(&self) {
        self.peers.give_up(StopKind::Aborted.of(self.rank()));
    }

    /// Forms the next epoch from some of this one's ranks, such as the survivors of a failure.
    /// Each of `members` calls this with the same list, and its new rank is its position in it.
    pub fn reform(&self, members: &[usize]) -> Result<Self> {
        self.peers.local.remove_dead_flows();
        Self::join(self.peers.next_epoch(members)?)
    }

    /// Forms another group from some of this one's ranks, such as a pair that sends to each other.
    /// Only `members` call this, with the same name and list. Both groups can then be used.
    pub fn subgroup(&self, name: &str, members: &[usize]) -> Result<Self> {
        builder::check_name(name)?;
        let closing = Interrupt::new();
        let settings = Settings {
            name: format!("{}+{}+{name}", self.name(), self.epoch()),
            epoch: 0,
            closing: closing.clone(),
            ..self.peers.next_epoch(members)?
        };
        // A member that is gone before it joins shows only in this group.
        let gone = || StopCause::first(members.iter().filter_map(|&r| self.peers.cause(r, true)));
        std::thread::scope(|scope| {
            let (joining, joined) = mpsc::channel::<()>();
            let watcher = scope.spawn(move || {
                while joined.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    if let Some(cause) = gone() {
                        closing.raise();
                        return Some(cause);
                    }
                }
                None
            });
            let group = Peers::join(settings);
            drop(joining);
            let cause = watcher.join().ok().flatten();
            let mut peers = group.map_err(|error| cause.map_or(error, Error::from))?;
            peers.settings.closing = Interrupt::new();
            Ok(Self::around(peers))
        })
    }
}
