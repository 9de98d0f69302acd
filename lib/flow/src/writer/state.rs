//! What grain and sample writers have in common: their locks, their claims on parts of the ring,
//! and what their release does.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::options::WriterOptions;
use super::read_tracker::Tracking;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::os::FileLock;
use crate::shm::atomic::AtomicU64 as SharedU64;
use crate::store::definition;
use crate::store::directory::{FlowDirectory, LOCK_TIMEOUT, is_absent, remove_flow};
use crate::store::open::OpenFlow;
use crate::time;

/// Dropping a writer waits for no peer, beyond the moment that a test of the flow takes.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(100);
/// How often a writer asks whether its flow is still in the domain, in nanoseconds.
const REMOVAL_CHECK_INTERVAL: u64 = 200_000_000;

/// The locks by which other processes know of a writer.
#[derive(Debug)]
pub(super) struct Locks {
    /// An exclusive writer's, on the first payload file, which every joiner must share-lock.
    exclusive: Option<FileLock>,
    /// Shared, on `data`; and on the byte of that file that `id` names.
    data: FileLock,
    /// What this writer's claims hold. Never 0.
    id: u64,
}

impl Locks {
    pub(super) fn new(data: FileLock, exclusive: Option<FileLock>) -> io::Result<Self> {
        let id = uuid::Uuid::new_v4().as_u64_pair().1 >> 2 | 1;
        data.lock_byte(id)?;
        Ok(Self {
            exclusive,
            data,
            id,
        })
    }
}

#[derive(Debug)]
pub(crate) struct WriterState {
    pub flow: OpenFlow,
    pub created: bool,
    pub tracking: Option<Tracking>,
    keep_on_release: AtomicBool,
    next_removal_check: AtomicU64,
    locks: Locks,
}

impl WriterState {
    pub(super) fn new(
        flow: OpenFlow,
        created: bool,
        locks: Locks,
        options: &WriterOptions,
    ) -> Self {
        let intermittent = &flow.header.extension().intermittent;
        intermittent.store(options.intermittent.into(), Relaxed);
        let first_check = match options.outlive_removal || options.replica {
            true => u64::MAX,
            false => time::monotonic_coarse() + REMOVAL_CHECK_INTERVAL,
        };
        Self {
            flow,
            created,
            tracking: None,
            keep_on_release: options.keep_on_release.into(),
            next_removal_check: first_check.into(),
            locks,
        }
    }

    /// Makes this writer the `owner` of a slot or of the samples, unless another live writer is.
    /// Only a claim that is contested costs a system call.
    #[inline]
    pub(crate) fn claim(&self, owner: &SharedU64) -> bool {
        let take = |held| (!self.is_another_live_id(held)).then_some(self.locks.id);
        // Pairs with `release`, so that the last owner's writes come before ours.
        owner.fetch_update(Acquire, Relaxed, take).is_ok()
    }

    /// Notes this writer as the `last_writer` of what it has claimed.
    #[inline]
    pub(crate) fn record_as(&self, last_writer: &SharedU64) {
        // A store would take the cache line from every reader.
        if last_writer.load(Relaxed) != self.locks.id {
            last_writer.store(self.locks.id, Relaxed);
        }
    }

    /// Whether `last_writer` names another writer, which is still there.
    pub(crate) fn is_another_writer(&self, last_writer: &SharedU64) -> bool {
        self.is_another_live_id(last_writer.load(Relaxed))
    }

    #[inline]
    fn is_another_live_id(&self, id: u64) -> bool {
        id != 0 && id != self.locks.id && self.locks.data.is_byte_locked(id).unwrap_or(true)
    }

    /// Ends this writer's claim.
    #[inline]
    pub(crate) fn release(&self, owner: &SharedU64) {
        owner.store(0, Release);
    }

    /// The error for a claim that failed.
    #[cold]
    pub(crate) fn conflict(&self, index: u64) -> Error {
        Error::Conflict {
            flow: self.flow.info.id,
            difference: format!(
                "by another writer, which is filling or has committed index {index}"
            ),
        }
    }

    /// Fails once no new reader could get what is written.
    #[inline]
    pub(crate) fn check_reachable(&self) -> Result<()> {
        let now = time::monotonic_coarse();
        if now >= self.next_removal_check.load(Relaxed) {
            if !self.flow.is_current() {
                return Err(Error::Gone {
                    flow: self.flow.info.id,
                });
            }
            self.next_removal_check
                .store(now + REMOVAL_CHECK_INTERVAL, Relaxed);
        }
        self.flow.check_truncation()
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.locks.exclusive.is_some() && !self.locks.data.is_inherited()
    }

    pub(crate) fn set_keep_on_release(&self, keep: bool) {
        self.keep_on_release
            .store(keep && !self.flow.info.is_on_device(), Relaxed);
    }

    pub(crate) fn set_definition(&self, new: &Definition) -> Result<()> {
        let (flow, path) = (self.flow.info.id, &self.flow.path);
        let directory = FlowDirectory::open(path);
        if !self.flow.is_current() {
            return Err(Error::Gone { flow });
        }
        let failure = |error| Error::io("store a definition in", path, error);
        let directory = directory.map_err(failure)?;
        let _directory_lock = directory.lock_directory(LOCK_TIMEOUT);
        let stored = definition::read_now(&directory);
        let difference = super::join::difference(&self.flow.info, stored.as_ref(), new)
            .or_else(|| (new.id() != flow).then(|| format!("it is for flow {}", new.id())));
        match difference {
            Some(difference) => Err(Error::argument(format!(
                "flow {flow} cannot take that definition: {difference}"
            ))),
            None => definition::replace(&directory, new).map_err(failure),
        }
    }

    /// It needs no new descriptor, since a writer may be dropped for lack of them.
    fn remove_if_last(&self) -> io::Result<()> {
        let _directory_lock = (FlowDirectory::open(&self.flow.path).ok())
            .and_then(|directory| directory.lock_directory(RELEASE_TIMEOUT));
        // Someone may have removed our flow, and another writer made a new one under its name.
        if self.locks.data.try_exclusive()? && self.flow.is_current() {
            remove_flow(&self.flow.path, Some(&self.flow.header))?;
        }
        Ok(())
    }
}

impl Drop for WriterState {
    fn drop(&mut self) {
        self.tracking = None;
        if self.keep_on_release.load(Relaxed) || self.locks.data.is_inherited() {
            return;
        }
        match self.remove_if_last() {
            Err(error) if !is_absent(&error) => {
                tracing::warn!("cannot delete flow {}: {error}", self.flow.info.id)
            }
            _ => {}
        }
    }
}
