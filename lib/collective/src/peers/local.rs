//! The ranks that share this rank's domain: finding them, watching them, clearing up after them.
//!
//! Each rank writes an empty flow and keeps its control files in that flow's directory, so that
//! whatever collects a dead writer's flows collects everything.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use grainline::os::FileLock;
use grainline::{Definition, Domain, FlowId, Payload, Rate, Writer, WriterOptions};
use parking_lot::Mutex;
use rustix::fs::{FlockOperation, flock};
use uuid::Uuid;

use super::rank_file::RankFile;
use super::settings::Settings;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::shared_file::SharedFile;
use crate::stable_hash::stable_hash;
use crate::stop_cause::{StopCause, StopKind};

const RANK_FILE: &str = "collective.rank";

/// A value that is equal for ranks that see the same directory under the same kernel.
pub(super) fn node_of(domain: &Domain) -> Result<u64> {
    const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
    let boot = std::fs::read_to_string(BOOT_ID).map_err(Error::io(BOOT_ID))?;
    let directory = std::fs::metadata(domain.path()).map_err(Error::io(domain.path()))?;
    let identity = format!("{boot} {} {}", directory.dev(), directory.ino());
    Ok(stable_hash(identity.as_bytes()))
}

impl Settings {
    /// Makes one of the group's flows, with `slots` of `capacity` bytes.
    pub fn create_flow(
        &self,
        id: FlowId,
        role: &str,
        (slots, capacity): (usize, usize),
        payload: Payload,
    ) -> grainline::Result<Writer> {
        // Steps follow no clock, so the rate means nothing and a pause is no fault.
        let definition = Definition::opaque(capacity.max(1), Rate::hz(1))
            .id(id)
            .label(self.label_prefix() + role)
            .group(&self.name, role);
        let options = WriterOptions::new()
            .slots(slots as u32)
            .payload(payload)
            .exclusive(true)
            .intermittent(true)
            .outlive_removal(true);
        self.domain.writer(&definition.build()?, &options)
    }

    fn label_prefix(&self) -> String {
        format!("{} epoch {}: ", self.name, self.epoch)
    }

    /// Removes what dead ranks of this group left, which a rank alone on its node has to do itself
    /// when it is started again.
    fn remove_leftovers(&self) {
        let prefix = self.label_prefix();
        for id in self.domain.flows().unwrap_or_default() {
            if (self.domain.definition(id)).is_ok_and(|flow| flow.label().starts_with(&prefix)) {
                let _ = self.domain.collect_flow(id);
            }
        }
    }

    fn flow_of(&self, rank: usize) -> FlowId {
        let Self { name, epoch, .. } = self;
        FlowId::from_name(&format!("grainline-collective/1/{name}/{epoch}/{rank}"))
    }

    /// The directory that holds a rank's control files.
    pub fn directory_of(&self, rank: usize) -> PathBuf {
        self.domain.flow_path(self.flow_of(rank))
    }
}

struct Neighbour(SharedFile<RankFile>, File);

impl Neighbour {
    fn is_alive(&self) -> bool {
        // A shared lock, so that ranks that test at the same time do not see each other.
        let unlocked = flock(&self.1, FlockOperation::NonBlockingLockShared).is_ok();
        if unlocked {
            let _ = flock(&self.1, FlockOperation::Unlock);
        }
        !unlocked
    }
}

pub(crate) struct LocalRanks {
    domain: Domain,
    rank: usize,
    pub(super) own: SharedFile<RankFile>,
    /// By rank; `None` for this rank and for other nodes.
    neighbours: Vec<Option<Neighbour>>,
    /// Neighbours' flows, which are ours to remove if their writers die.
    watched: Mutex<Vec<(usize, FlowId)>>,
    _held: (FileLock, Writer),
}

impl LocalRanks {
    /// Makes this rank visible in the domain.
    pub fn enter(settings: &Settings) -> Result<Self> {
        let (rank, id) = (settings.rank, settings.flow_of(settings.rank));
        let taken = Error::Invalid(format!(
            "rank {rank} of group {} is already there in epoch {}; use another name or epoch",
            settings.name, settings.epoch
        ));
        if settings.directory_of(rank).exists() {
            remove_abandoned(&settings.domain, id);
            settings.remove_leftovers();
        }
        let flow = match settings.create_flow(id, &format!("rank {rank}"), (2, 0), Payload::host())
        {
            Err(grainline::Error::Exclusive { .. }) => return Err(taken),
            other => other?,
        };
        let path = settings.directory_of(rank).join(RANK_FILE);
        let own = SharedFile::<RankFile>::create(&path, 0)?;
        let lock = FileLock::open(&path).map_err(Error::io(&path))?;
        if !lock.try_exclusive().map_err(Error::io(&path))? {
            return Err(taken);
        }
        own.size.store(settings.size as u64, Relaxed);
        own.nonce.store(Uuid::new_v4().as_u64_pair().1, Relaxed);
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        for processor in (0..64 * own.processors.len()).filter(|&cpu| allowed.is_set(cpu)) {
            own.processors[processor / 64].fetch_or(1 << (processor % 64), Relaxed);
        }
        own.publish();
        Ok(Self {
            domain: settings.domain.clone(),
            rank,
            own,
            neighbours: (0..settings.size).map(|_| None).collect(),
            watched: Mutex::default(),
            _held: (lock, flow),
        })
    }

    /// Waits until all of `ranks` have found each other, and returns a value that is theirs alone.
    ///
    /// A file may be left from an earlier run, or belong to one that is still ending. Such a rank
    /// never shows a digest that has this rank's nonce in it, and is looked for again when it goes.
    /// `check` can end the wait, if there is another way to learn of a rank's death.
    pub fn meet(
        &mut self,
        settings: &Settings,
        ranks: &[usize],
        deadline: &Deadline,
        check: impl Fn() -> Result<()>,
    ) -> Result<u64> {
        let others = ranks.iter().copied().filter(|&rank| rank != settings.rank);
        (others.clone()).for_each(|rank| self.watch_flow(rank, settings.flow_of(rank)));
        let mut found = 0;
        loop {
            (others.clone()).try_for_each(|rank| self.look_for(settings, rank, found))?;
            let nonce = |&rank| Some(self.file(rank)?.nonce.load(Relaxed).to_le_bytes());
            let nonces: Option<Vec<_>> = ranks.iter().map(nonce).collect();
            found = nonces.map_or(0, |nonces| stable_hash(nonces.as_flattened()));
            // Pairs with the acquires below and in `look_for`.
            self.own.digest.store(found, Release);
            let is_late = |rank: &usize| match self.file(*rank) {
                Some(file) if found == 0 => file.joined.load(Relaxed) != 0,
                Some(file) => file.digest.load(Acquire) != found,
                None => true,
            };
            let late: Vec<_> = others.clone().filter(is_late).collect();
            if late.is_empty() {
                self.own.joined.store(1, Relaxed);
                return Ok(found);
            }
            check()?;
            deadline.pause(late)?;
        }
    }

    fn look_for(&mut self, settings: &Settings, rank: usize, digest: u64) -> Result<()> {
        // Liveness first: a rank that agrees and then leaves at once has still joined.
        let keep = |known: &Neighbour| {
            known.is_alive() || digest != 0 && known.0.digest.load(Acquire) == digest
        };
        if !self.neighbours[rank].as_ref().is_some_and(keep) {
            let found = SharedFile::open(&settings.directory_of(rank).join(RANK_FILE), 0)?;
            let found = found.map(|(shared, file)| Neighbour(shared, file));
            self.neighbours[rank] = found.filter(Neighbour::is_alive);
        }
        let joining = self
            .file(rank)
            .filter(|file| file.joined.load(Relaxed) == 0);
        match joining.map(|file| file.size.load(Relaxed)) {
            Some(size) if size != settings.size as u64 => {
                let detail = format!("it expects {size} ranks, and this one {}", settings.size);
                Err(Error::Mismatch { rank, detail })
            }
            _ => Ok(()),
        }
    }

    /// The file of a rank on this node, this one included.
    pub(super) fn file(&self, rank: usize) -> Option<&RankFile> {
        let neighbour = self.neighbours[rank].as_ref().map(|known| &*known.0);
        neighbour.or((rank == self.rank).then_some(&self.own))
    }

    /// Why a rank of this node is out of the group. Only with `probe`, a system call, is a death seen.
    pub(super) fn cause(&self, rank: usize, probe: bool) -> Option<StopCause> {
        let dead = probe && (self.neighbours[rank].iter()).any(|known| !known.is_alive());
        (self.file(rank)?.cause.get()).or(dead.then_some(StopKind::Lost.of(rank)))
    }

    /// How many processors this node's ranks have between them.
    pub(super) fn processors(&self) -> usize {
        let files = || (0..self.neighbours.len()).filter_map(|rank| self.file(rank));
        let union = |word: usize| files().fold(0, |all, f| all | f.processors[word].load(Relaxed));
        let words = (0..self.own.processors.len()).map(union);
        words.map(|word| word.count_ones() as usize).sum()
    }

    /// Takes on the removal of a neighbour's flow, should that rank die.
    pub fn watch_flow(&self, rank: usize, id: FlowId) {
        self.watched.lock().push((rank, id));
    }

    /// Removes the flows of dead neighbours, and forgets those that are gone.
    pub fn remove_dead_flows(&self) {
        self.watched.lock().retain(|&(rank, id)| {
            if !self.neighbours[rank].iter().any(Neighbour::is_alive) {
                remove_abandoned(&self.domain, id);
            }
            self.domain.flow_path(id).exists()
        });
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
