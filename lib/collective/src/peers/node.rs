//! The ranks that share this rank's domain: finding them, watching them, clearing up after them.
//!
//! Each rank writes an empty flow and keeps its control files in that flow's directory, so that
//! whatever collects a dead writer's flows collects everything.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use grainline::raw::DescriptorLock;
use grainline::{Definition, Domain, FlowId, GrainWriter, Rate, WriterOptions};
use rustix::fs::{FlockOperation, flock};
use uuid::Uuid;

use super::card::Card;
use super::settings::Identity;
use crate::cause::{Cause, Kind};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::shared::Shared;
use crate::sync::lock;

const CARD: &str = "collective.rank";

/// A 64-bit digest that is the same in every build.
pub(super) fn digest(bytes: &[u8]) -> u64 {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, bytes).as_u64_pair().1
}

/// A value that is equal for ranks that see the same directory under the same kernel.
pub(super) fn host_of(domain: &Domain) -> Result<u64> {
    const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
    let boot = std::fs::read_to_string(BOOT_ID).map_err(Error::io(BOOT_ID))?;
    let directory = std::fs::metadata(domain.path()).map_err(Error::io(domain.path()))?;
    Ok(digest(
        format!("{boot} {} {}", directory.dev(), directory.ino()).as_bytes(),
    ))
}

/// The definition of one of a group's flows.
pub(crate) fn define(
    identity: &Identity,
    id: FlowId,
    role: &str,
    capacity: usize,
) -> Result<Definition> {
    let label = format!("{} epoch {}: {role}", identity.name, identity.epoch);
    // Steps follow no clock, so the rate means nothing.
    let definition = Definition::opaque(capacity.max(1), Rate::hz(1));
    Ok(definition
        .id(id)
        .label(&label)
        .group(&identity.name, role)
        .build()?)
}

struct Neighbour {
    card: Shared<Card>,
    file: File,
}

impl Neighbour {
    fn is_alive(&self) -> bool {
        // A shared lock, so that ranks that test at the same time do not see each other.
        let unlocked = flock(&self.file, FlockOperation::NonBlockingLockShared).is_ok();
        if unlocked {
            let _ = flock(&self.file, FlockOperation::Unlock);
        }
        !unlocked
    }
}

pub(crate) struct Node {
    pub domain: Domain,
    identity: Identity,
    own: Shared<Card>,
    /// By rank; `None` for this rank and for other nodes.
    neighbours: Vec<Option<Neighbour>>,
    /// Neighbours' flows, which are ours to remove if their writers die.
    estate: Mutex<Vec<(usize, FlowId)>>,
    _lock: DescriptorLock,
    _flow: GrainWriter,
}

impl Node {
    /// Makes this rank visible in the domain.
    pub fn enter(domain: Domain, identity: Identity) -> Result<Self> {
        let (rank, id) = (identity.rank, Self::flow_of(&identity, identity.rank));
        let definition = define(&identity, id, &format!("rank {rank}"), 0)?;
        let taken = || {
            let Identity { name, epoch, .. } = &identity;
            Error::Invalid(format!(
                "rank {rank} of group {name} is already there in epoch {epoch}; use another name or epoch"
            ))
        };
        remove_abandoned(&domain, id);
        let flow = match domain
            .grain_writer(&definition, &WriterOptions::new().slots(2).exclusive(true))
        {
            Err(grainline::Error::Exclusive { .. }) => return Err(taken()),
            other => other?,
        };
        let path = domain.flow_path(id).join(CARD);
        let own = Shared::<Card>::create(&path, 0)?;
        let lock = DescriptorLock::open(&path).map_err(Error::io(&path))?;
        if !lock.try_exclusive().map_err(Error::io(&path))? {
            return Err(taken());
        }
        own.size.store(identity.size as u64, Relaxed);
        own.nonce.store(Uuid::new_v4().as_u64_pair().1, Relaxed);
        if let Ok(allowed) = rustix::thread::sched_getaffinity(None) {
            for processor in
                (0..64 * own.processors.len()).filter(|&processor| allowed.is_set(processor))
            {
                own.processors[processor / 64].fetch_or(1 << (processor % 64), Relaxed);
            }
        }
        own.publish();
        let neighbours = (0..identity.size).map(|_| None).collect();
        Ok(Self {
            domain,
            identity,
            own,
            neighbours,
            estate: Mutex::default(),
            _lock: lock,
            _flow: flow,
        })
    }

    fn flow_of(identity: &Identity, rank: usize) -> FlowId {
        FlowId::from_name(&format!(
            "grainline-collective/1/{}/{}/{rank}",
            identity.name, identity.epoch
        ))
    }

    /// The directory that holds a rank's control files.
    pub fn directory(&self, rank: usize) -> PathBuf {
        self.domain.flow_path(Self::flow_of(&self.identity, rank))
    }

    /// Waits until all of `ranks` have found each other, and returns a value that is theirs alone.
    ///
    /// A card may be left from an earlier run, or belong to one that is still ending. Such a rank
    /// never shows a session that has this rank's nonce in it, and is looked for again when it goes.
    /// `check` can end the wait, if there is another way to learn of a rank's death.
    pub fn meet(
        &mut self,
        ranks: &[usize],
        deadline: &Deadline,
        mut check: impl FnMut() -> Result<()>,
    ) -> Result<u64> {
        let others: Vec<_> = ranks
            .iter()
            .copied()
            .filter(|&rank| rank != self.identity.rank)
            .collect();
        self.inherit(
            others
                .iter()
                .map(|&rank| (rank, Self::flow_of(&self.identity, rank))),
        );
        let mut session = 0;
        loop {
            for &rank in &others {
                self.look_for(rank, session)?;
            }
            let nonces = ranks
                .iter()
                .map(|&rank| Some(self.card(rank)?.nonce.load(Relaxed).to_le_bytes()));
            session = nonces
                .collect::<Option<Vec<_>>>()
                .map_or(0, |nonces| digest(nonces.as_flattened()));
            // Pairs with the acquires below and in `look_for`.
            self.own.session.store(session, Release);
            let is_late = |rank: &usize| match self.card(*rank) {
                Some(card) if session == 0 => card.joined.load(Relaxed) != 0,
                Some(card) => card.session.load(Acquire) != session,
                None => true,
            };
            let late: Vec<_> = others.iter().copied().filter(is_late).collect();
            if late.is_empty() {
                self.own.joined.store(1, Relaxed);
                return Ok(session);
            }
            check()?;
            deadline.nap(|| late)?;
        }
    }

    fn look_for(&mut self, rank: usize, session: u64) -> Result<()> {
        // Liveness first: a rank that agrees and then leaves at once has still joined.
        let keep = |known: &Neighbour| {
            known.is_alive() || session != 0 && known.card.session.load(Acquire) == session
        };
        if !self.neighbours[rank].as_ref().is_some_and(keep) {
            let found = Shared::<Card>::open(&self.directory(rank).join(CARD), 0)?;
            self.neighbours[rank] = found
                .map(|(card, file)| Neighbour { card, file })
                .filter(Neighbour::is_alive);
        }
        match self
            .card(rank)
            .map(|card| (card.size.load(Relaxed), card.joined.load(Relaxed)))
        {
            Some((size, 0)) if size != self.identity.size as u64 => {
                let detail = format!(
                    "it expects {size} ranks, and this one {}",
                    self.identity.size
                );
                Err(Error::Mismatch { rank, detail })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn own(&self) -> &Card {
        &self.own
    }

    /// The card of a rank on this node, this one included.
    pub(super) fn card(&self, rank: usize) -> Option<&Card> {
        if rank == self.identity.rank {
            return Some(&self.own);
        }
        self.neighbours[rank]
            .as_ref()
            .map(|neighbour| &*neighbour.card)
    }

    /// Why a rank of this node is out of the group. Only with `probe`, a system call, is a death seen.
    pub fn fate(&self, rank: usize, probe: bool) -> Option<Cause> {
        let dead = probe
            && self.neighbours[rank]
                .as_ref()
                .is_some_and(|neighbour| !neighbour.is_alive());
        self.card(rank)?
            .cause
            .get()
            .or(dead.then_some(Kind::Lost.of(rank)))
    }

    /// How many processors this node's ranks have between them.
    pub fn processors(&self) -> usize {
        let cards = || (0..self.identity.size).filter_map(|rank| self.card(rank));
        let union =
            |word: usize| cards().fold(0, |all, card| all | card.processors[word].load(Relaxed));
        (0..self.own.processors.len())
            .map(|word| union(word).count_ones() as usize)
            .sum()
    }

    /// Takes on the removal of neighbours' flows, should their ranks die.
    pub fn inherit(&self, flows: impl Iterator<Item = (usize, FlowId)>) {
        lock(&self.estate).extend(flows);
    }

    /// Removes the flows of dead neighbours, and forgets those that are gone.
    pub fn sweep(&self) {
        lock(&self.estate).retain(|&(rank, id)| {
            if !self.neighbours[rank]
                .as_ref()
                .is_some_and(Neighbour::is_alive)
            {
                remove_abandoned(&self.domain, id);
            }
            self.domain.flow_path(id).exists()
        });
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.own.cause.post(Kind::Left.of(self.identity.rank));
        self.sweep();
    }
}

/// Removes a flow unless it has a writer. A dying process drops its locks one by one, and other
/// survivors' tests look like a writer, so a refusal is tried again for a moment.
fn remove_abandoned(domain: &Domain, id: FlowId) {
    let begun = Instant::now();
    while domain.flow_path(id).exists()
        && matches!(domain.collect_flow(id), Ok(false))
        && begun.elapsed() < Duration::from_millis(20)
    {
        std::thread::sleep(Duration::from_millis(1));
    }
}
