//! How a writer wins its claim on a flow, by creating or joining it.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD};

use super::claim::Claim;
use super::create::Staging;
use super::directory::{FlowDirectory, TURN_PATIENCE, is_absent};
use super::lock::{DescriptorLock, retry};
use super::names;
use super::open::{OpenFlow, Ring, grain_folder};
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::info::{FlowInfo, Layout};
use crate::options::WriterOptions;
use crate::payload::{DeviceRing, Opener};
use crate::shm::mapping::Access;

/// How long other processes' creations, tests and deletions may hold up a new writer.
const JOIN_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Request<'a> {
    pub domain: &'a Path,
    pub definition: &'a Definition,
    pub options: &'a WriterOptions,
    pub plan: FlowInfo,
}

enum Outcome {
    Claimed(Box<(Claim, Ring)>),
    /// The domain changed under us, or we cleared the way.
    Again,
}

impl Request<'_> {
    pub(crate) fn claim(&self) -> Result<(Claim, Ring)> {
        let (id, on_device) = (self.plan.id, self.plan.device_index.is_some());
        if self.options.keep_on_release
            && on_device
            && matches!(self.plan.layout, Layout::Grains(_))
        {
            let reason = format!(
                "flow {id} cannot be kept on release, since device memory goes with its writer"
            );
            return Err(Error::Options { reason });
        }
        let writable = rustix::fs::Access::WRITE_OK | rustix::fs::Access::EXEC_OK;
        match rustix::fs::accessat(CWD, self.domain, writable, AtFlags::EACCESS)
            .map_err(io::Error::from)
        {
            Err(cause) if is_absent(&cause) => {
                return Err(Error::Domain {
                    path: self.domain.to_owned(),
                    cause,
                });
            }
            Err(cause) if cause.kind() != io::ErrorKind::Unsupported => {
                return Err(Error::ReadOnlyDomain {
                    flow: id,
                    domain: self.domain.to_owned(),
                    cause,
                });
            }
            _ => {}
        }
        let path = names::flow_path(self.domain, id);
        let start = Instant::now();
        loop {
            // Joining comes first because it needs no space.
            let outcome = match FlowDirectory::open(&path) {
                Ok(directory) => self.join(&directory)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => self.create(&path)?,
                Err(error) => return Err(Error::io("open", &path, error)),
            };
            match outcome {
                Outcome::Claimed(claimed) => return Ok(*claimed),
                Outcome::Again if start.elapsed() < JOIN_PATIENCE => {}
                Outcome::Again => {
                    let cause = io::Error::new(
                        io::ErrorKind::TimedOut,
                        "another process keeps it locked or changes it",
                    );
                    return Err(Error::io("join", &path, cause));
                }
            }
        }
    }

    fn create(&self, path: &Path) -> Result<Outcome> {
        let id = self.plan.id;
        let staging = Staging::new(self.domain, self.definition, &self.plan)?;
        let directory = &staging.directory;
        let mut device =
            match &self.plan.layout {
                Layout::Grains(layout) if self.plan.device_index.is_some() => Some(
                    DeviceRing::create(id, &self.options.payload, directory.path(), path, layout)?,
                ),
                _ => None,
            };
        let hidden = device
            .as_ref()
            .is_some_and(DeviceRing::hides_from_stock_readers);
        staging.write_ring(if hidden {
            names::HIDDEN_GRAINS
        } else {
            names::GRAINS
        })?;

        let staged = OpenFlow::open(directory, id, Access::Write)?;
        let ring = staged.ring(directory, Access::Write, |_| {
            device
                .take()
                .ok_or_else(|| Error::damaged(id, "its header changed while it was being created"))
        })?;
        let writer_lock = directory
            .lock_on(names::DATA)
            .map_err(|error| staging.failure(error))?;
        if !retry(JOIN_PATIENCE, || writer_lock.try_shared())
            .map_err(|error| staging.failure(error))?
        {
            return Ok(Outcome::Again);
        }
        let exclusive_lock = self.check_exclusion(directory, false)?;
        if !staging.publish(path)? {
            return Ok(Outcome::Again);
        }
        let flow = OpenFlow::at(path.to_owned(), staged.info, staged.header, staged.identity);
        Ok(self.claimed(flow, ring, true, writer_lock, exclusive_lock))
    }

    fn join(&self, directory: &FlowDirectory) -> Result<Outcome> {
        let path = directory.path();
        let lock_failure = |error| Error::io("lock", path, error);
        let _turn = directory.take_turn(TURN_PATIENCE);
        let (lock, live) = match directory.lock_out_writers() {
            Ok(Some(lock)) => (lock, false),
            Ok(None) => match directory.lock_on(names::DATA) {
                Ok(lock) if retry(TURN_PATIENCE, || lock.try_shared()).map_err(lock_failure)? => {
                    (lock, true)
                }
                Err(error) if !is_absent(&error) => return Err(lock_failure(error)),
                _ => return Ok(Outcome::Again),
            },
            Err(error) if is_absent(&error) => return clear(directory),
            Err(error) => return Err(lock_failure(error)),
        };
        // The lock may be on a file that its last writer has just deleted.
        if !directory.is_current() {
            return Ok(Outcome::Again);
        }
        let (flow, ring) = match self.open_existing(directory, live) {
            Ok(Some(opened)) => opened,
            Err(Error::NotFound { .. }) => return Ok(Outcome::Again),
            // The writer that we saw may have left since, or been only a test.
            Err(Error::Conflict { .. } | Error::Damaged { .. })
                if lock.try_exclusive().map_err(lock_failure)? =>
            {
                return clear(directory);
            }
            Err(error) => return Err(error),
            Ok(None) => return clear(directory),
        };
        let exclusive_lock = self.check_exclusion(directory, live)?;
        if !retry(TURN_PATIENCE, || lock.try_shared()).map_err(lock_failure)? || !flow.is_current()
        {
            return Ok(Outcome::Again);
        }
        // Stock readers compare this with what `stat` gives; it is stale in a domain that was copied.
        flow.header
            .fields()
            .inode
            .store(flow.identity.inode, Relaxed);
        Ok(self.claimed(flow, ring, false, lock, exclusive_lock))
    }

    /// `None` for a sound but writerless flow that is of no use to this writer.
    fn open_existing(
        &self,
        directory: &FlowDirectory,
        live: bool,
    ) -> Result<Option<(OpenFlow, Ring)>> {
        let id = self.plan.id;
        let flow = OpenFlow::open(directory, id, Access::Write)?;
        if flow.header.is_marked_deleted() {
            return Err(Error::damaged(id, "it is marked as deleted"));
        }
        let stored = directory
            .read_json(names::DEFINITION)
            .ok()
            .and_then(|json| Definition::parse(json).ok());
        if let Some(difference) = self.difference(&flow, stored.as_ref()) {
            return Err(Error::Conflict {
                flow: id,
                difference,
            });
        }
        let other_depth = self.options.sets_depth() && flow.info.layout != self.plan.layout;
        if !live && (flow.is_on_device() || stored.is_none() || other_depth) {
            return Ok(None);
        }
        let ring = flow.ring(directory, Access::Write, |layout| {
            DeviceRing::open(
                &flow.info,
                directory.descriptor(),
                directory.path(),
                layout,
                Opener::Writer,
            )
        })?;
        Ok(Some((flow, ring)))
    }

    /// What keeps this writer's media from fitting `flow`, whose definition is `stored`.
    fn difference(&self, flow: &OpenFlow, stored: Option<&Definition>) -> Option<String> {
        let differs = |held: String, wanted: String| {
            (held != wanted).then(|| format!("it has {held}, not {wanted}"))
        };
        let shape = |info: &FlowInfo| match info.layout {
            Layout::Samples(ring) => format!(
                "{} channels of {}-byte samples",
                ring.channels, ring.sample_size
            ),
            Layout::Grains(ring) => {
                let place = if info.device_index.is_some() {
                    "device"
                } else {
                    "host"
                };
                format!(
                    "{} slices of {:?} bytes in {place} memory",
                    ring.total_slices, ring.slice_sizes
                )
            }
        };
        let (held, wanted) = (&flow.info, &self.plan);
        (stored.and_then(|stored| {
            differs(
                stored.media().to_string(),
                self.definition.media().to_string(),
            )
        }))
        .or_else(|| differs(held.format.to_string(), wanted.format.to_string()))
        .or_else(|| {
            differs(
                format!("the rate {}", held.rate),
                format!("the rate {}", wanted.rate),
            )
        })
        .or_else(|| differs(shape(held), shape(wanted)))
    }

    /// Refuses a second writer where either is exclusive, and gives an exclusive writer its lock.
    fn check_exclusion(
        &self,
        directory: &FlowDirectory,
        live: bool,
    ) -> Result<Option<DescriptorLock>> {
        let name = grain_folder(directory)
            .map_or(names::CHANNELS.into(), |folder| names::slot_file(folder, 0));
        let failure = |error| Error::io("lock", &directory.path().join(&name), error);
        let lock = directory.lock_on(&name).map_err(failure)?;
        let admitted = match (self.options.exclusive, live) {
            (true, true) => Ok(false),
            (false, true) => lock.try_shared(),
            // A dying writer's locks go one by one, so this one may outlast the other by a moment.
            (true, false) => retry(TURN_PATIENCE, || lock.try_exclusive()),
            (false, false) => Ok(true),
        };
        if !admitted.map_err(failure)? {
            return Err(Error::Exclusive { flow: self.plan.id });
        }
        Ok(self.options.exclusive.then_some(lock))
    }

    fn claimed(
        &self,
        flow: OpenFlow,
        ring: Ring,
        created: bool,
        writer_lock: DescriptorLock,
        exclusive_lock: Option<DescriptorLock>,
    ) -> Outcome {
        let keep_on_release = self.options.keep_on_release.into();
        let claim = Claim {
            flow,
            created,
            keep_on_release,
            tracking: None,
            exclusive_lock,
            writer_lock,
        };
        Outcome::Claimed(Box::new((claim, ring)))
    }
}

/// Removes a flow that no writer holds, to make way for a new one.
fn clear(directory: &FlowDirectory) -> Result<Outcome> {
    if directory.is_current() {
        match directory.remove() {
            Err(error) if !is_absent(&error) => {
                return Err(Error::io("replace", directory.path(), error));
            }
            _ => {}
        }
    }
    Ok(Outcome::Again)
}
