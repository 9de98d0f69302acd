//! A group: ranks that have found each other.

mod builder;
mod calls;
mod launcher;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use grainline::Domain;
use grainline::payload::Region;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use builder::GroupBuilder;

use crate::cause::Kind;
use crate::error::Result;
use crate::exchange::Exchange;
use crate::peers::{Peers, Settings};
use crate::registry::Registry;
use crate::spec::{Shape, Spec};
use crate::sync::lock;
use crate::topology::Topology;

/// How many exchanges [`Group::cached`] keeps, and the room of the smallest, in bytes a block.
const CACHED: usize = 32;
const SMALLEST_CACHED: usize = 2048;

/// This rank's membership of a group. Clones share it.
///
/// Calls that are marked as collective must be made by all ranks, in the same order.
#[derive(Clone)]
pub struct Group {
    /// The most recently used is last.
    cache: Arc<Mutex<Vec<Exchange>>>,
    registry: Arc<Registry>,
    peers: Arc<Peers>,
}

impl GroupBuilder {
    /// Waits until all ranks have joined.
    pub fn join(self) -> Result<Group> {
        Group::join(self.settle()?)
    }
}

impl Group {
    /// Prepares to join the group of this name: up to 64 letters, digits, `-`, `_` and `.`.
    pub fn builder(name: &str) -> GroupBuilder {
        GroupBuilder::new(name)
    }

    fn join(settings: Settings) -> Result<Self> {
        Ok(Self {
            cache: Arc::default(),
            registry: Arc::default(),
            peers: Arc::new(Peers::join(settings)?),
        })
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.peers.settings.identity.name
    }

    /// The group's epoch.
    pub fn epoch(&self) -> u64 {
        self.peers.settings.identity.epoch
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.peers.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.peers.topology.size()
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
        &self.peers.node.domain
    }

    /// The limit on blocking calls.
    pub fn timeout(&self) -> Duration {
        self.peers.settings.timeout
    }

    pub(crate) fn interrupt(&self) -> &grainline::Interrupt {
        &self.peers.settings.interrupt
    }

    /// Gives every rank a short note, or this rank's error. Collective.
    pub(crate) fn share<N: Serialize + DeserializeOwned>(&self, own: Result<N>) -> Result<Vec<N>> {
        let notes = self
            .peers
            .round(&mut self.peers.agenda(), own, |_| None::<()>)?;
        Ok(notes.into_iter().map(|(note, _)| note).collect())
    }

    /// Fails on every rank unless all have the same wish. Collective.
    pub(crate) fn agree(&self, wish: Result<String>) -> Result<()> {
        crate::peers::agree(self.rank(), self.share(wish)?.iter().map(String::as_str))
    }

    /// Makes an exchange. Collective.
    ///
    /// If the ranks' specifications differ, or one rank cannot make its flows, the call fails on
    /// all of them and the group can still be used.
    pub fn exchange(&self, spec: &Spec) -> Result<Exchange> {
        let exchange = self.exchange_among(spec, &(0..self.size()).collect::<Vec<_>>())?;
        Ok(exchange.expect("every rank is a member"))
    }

    pub(crate) fn exchange_among(
        &self,
        spec: &Spec,
        members: &[usize],
    ) -> Result<Option<Exchange>> {
        Exchange::among(&self.peers, &self.registry, spec, members)
    }

    /// An exchange with room for this specification, made only if the group has none of about
    /// that size yet. Collective: call it for each step.
    ///
    /// The group keeps the 32 that were used last, each with room for a power of two of elements.
    pub fn cached(&self, spec: &Spec) -> Result<Exchange> {
        let roomy = (spec.shape == Shape::Even).then(|| {
            let count = spec
                .max_count
                .max(SMALLEST_CACHED / spec.element.size())
                .checked_next_power_of_two()?;
            Some(Spec {
                max_count: count,
                ..spec.clone()
            })
            .filter(|roomy| roomy.fits(self.size()))
        });
        let roomy = roomy.flatten();
        let spec = roomy.as_ref().unwrap_or(spec);
        let mut cache = lock(&self.cache);
        let known = cache.iter().rposition(|exchange| exchange.spec() == spec);
        self.peers.mark(known.map_or_else(
            || self.peers.agenda().exchanges,
            |position| cache[position].number(),
        ));
        // A rank that only sends waits for nobody, and would not otherwise look.
        if let Some(cause) = (0..self.size()).find_map(|rank| self.peers.dissent(rank)) {
            return Err(cause.into());
        }
        let exchange = match known {
            Some(position) => cache.remove(position),
            None => self.exchange(spec)?,
        };
        if cache.len() == CACHED {
            cache.remove(0);
        }
        cache.push(exchange.clone());
        Ok(exchange)
    }

    /// Lets steps write their results anywhere inside `buffer`; see [`Loan::output`](crate::Loan::output).
    ///
    /// # Safety
    ///
    /// The buffer stays valid until [`Self::deregister`] succeeds, or the group and everything
    /// made from it are dropped. While a step has part of it as its output, nobody else uses that part.
    pub unsafe fn register(&self, buffer: Region) -> Result<()> {
        self.registry.add(buffer)
    }

    /// Undoes the registration that starts where `buffer` does. Fails with
    /// [`Error::Busy`](crate::Error::Busy) while a step may still write there.
    pub fn deregister(&self, buffer: Region) -> Result<()> {
        self.registry.remove(buffer.address())
    }

    /// Ends the group's waits on every rank, now and later, with an error that names this one.
    pub fn abort(&self) {
        self.peers.give_up(Kind::Aborted.of(self.rank()));
    }

    /// Forms the next epoch from some of this one's ranks, such as the survivors of a failure.
    /// Each of `members` calls this with the same list, and its new rank is its position in it.
    pub fn reform(&self, members: &[usize]) -> Result<Self> {
        self.peers.node.sweep();
        Self::join(self.peers.next_epoch(members)?)
    }
}
