//! How a writer gets its flow: by creating it, joining it or replacing it.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD};

use super::state::{Locks, WriterState};
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::info::{FlowInfo, Layout};
use crate::media::Media;
use crate::os::file_lock::{FileLock, retry};
use crate::payload::{DeviceRing, Opener};
use crate::shm::mapping::Access;
use crate::store::create::Staging;
use crate::store::directory::{FlowDirectory, LOCK_TIMEOUT, is_absent};
use crate::store::open::{OpenFlow, Ring, grain_folder};
use crate::store::{definition, names};
use crate::writer::options::WriterOptions;

/// How long other processes' creations, tests and deletions may hold up a new writer.
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);

/// How often a standby asks whether the writer has gone.
const STANDBY_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct Request<'a> {
    pub domain: &'a Path,
    pub definition: &'a Definition,
    pub options: &'a WriterOptions,
    pub plan: FlowInfo,
}

/// `None` if the domain changed meanwhile, or we cleared the way: try again.
type Attempt = Result<Option<(WriterState, Ring)>>;

impl Request<'_> {
    pub(crate) fn open(&self) -> Result<(WriterState, Ring)> {
        loop {
            match self.open_now() {
                Err(Error::Exclusive { .. }) if self.options.standby => {
                    self.options.interrupt.sleep(STANDBY_INTERVAL)?
                }
                other => return other,
            }
        }
    }

    fn open_now(&self) -> Result<(WriterState, Ring)> {
        let id = self.plan.id;
        if self.options.keep_on_release && self.plan.is_on_device() {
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
                return Err(Error::domain(self.domain, cause));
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
                Some(opened) => return Ok(opened),
                None if start.elapsed() < JOIN_TIMEOUT => {}
                None => {
                    let cause = io::Error::new(
                        io::ErrorKind::TimedOut,
                        "another process keeps it locked or changes it",
                    );
                    return Err(Error::io("join", &path, cause));
                }
            }
        }
    }

    fn create(&self, path: &Path) -> Attempt {
        let id = self.plan.id;
        let staging = Staging::new(self.domain, self.definition, &self.plan)?;
        if self.options.replica {
            staging.mark_as_replica()?;
        }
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
        if !retry(JOIN_TIMEOUT, || writer_lock.try_shared())
            .map_err(|error| staging.failure(error))?
        {
            return Ok(None);
        }
        let locks = Locks::new(writer_lock, self.check_exclusion(directory, false)?)
            .map_err(|error| staging.failure(error))?;
        if !staging.publish(path)? {
            return Ok(None);
        }
        let state = WriterState::new(staged.moved_to(path), true, locks, self.options);
        Ok(Some((state, ring)))
    }

    fn join(&self, directory: &FlowDirectory) -> Attempt {
        let path = directory.path();
        let lock_failure = |error| Error::io("lock", path, error);
        let _directory_lock = directory.lock_directory(LOCK_TIMEOUT);
        let (lock, live) = match directory.lock_out_writers() {
            Ok(Some(lock)) => (lock, false),
            Ok(None) => match directory.lock_on(names::DATA) {
                Ok(lock) if retry(LOCK_TIMEOUT, || lock.try_shared()).map_err(lock_failure)? => {
                    (lock, true)
                }
                Err(error) if !is_absent(&error) => return Err(lock_failure(error)),
                _ => return Ok(None),
            },
            Err(error) if is_absent(&error) => return clear(directory),
            Err(error) => return Err(lock_failure(error)),
        };
        // The lock may be on a file that its last writer has just deleted.
        if !directory.is_current() {
            return Ok(None);
        }
        // The writer that we saw may have left since, or been only a test.
        let refuse = || match lock.try_exclusive().map_err(lock_failure)? {
            true => Ok(None),
            false => Err(Error::Exclusive { flow: self.plan.id }),
        };
        if live && self.options.standby {
            return refuse();
        }
        let stored = definition::read_now(directory);
        let (flow, ring) = match self.open_existing(directory, stored.as_ref(), live) {
            Ok(Some(opened)) => opened,
            Err(Error::NotFound { .. }) => return Ok(None),
            Err(Error::Conflict { .. } | Error::Damaged { .. })
                if lock.try_exclusive().map_err(lock_failure)? =>
            {
                return clear(directory);
            }
            Err(error) => return Err(error),
            Ok(None) => return clear(directory),
        };
        if live && (self.options.exclusive || !self.options.share) {
            return refuse();
        }
        let exclusive_lock = self.check_exclusion(directory, live)?;
        if !retry(LOCK_TIMEOUT, || lock.try_shared()).map_err(lock_failure)? || !flow.is_current() {
            return Ok(None);
        }
        // Stock readers compare this with what `stat` gives; it is stale in a domain that was copied.
        flow.header
            .fields()
            .inode
            .store(flow.identity.inode, Relaxed);
        if !live
            && stored.is_some_and(|stored| stored.json() != self.definition.json())
            && let Err(error) = definition::replace(directory, self.definition)
        {
            tracing::warn!(
                "flow {} keeps its last writer's definition: {error}",
                flow.info.id
            );
        }
        let locks = Locks::new(lock, exclusive_lock).map_err(lock_failure)?;
        Ok(Some((
            WriterState::new(flow, false, locks, self.options),
            ring,
        )))
    }

    /// `None` for a sound but writerless flow that is of no use to this writer.
    fn open_existing(
        &self,
        directory: &FlowDirectory,
        stored: Option<&Definition>,
        live: bool,
    ) -> Result<Option<(OpenFlow, Ring)>> {
        let id = self.plan.id;
        let flow = OpenFlow::open(directory, id, Access::Write)?;
        if flow.header.is_marked_deleted() {
            return Err(Error::damaged(id, "it is marked as deleted"));
        }
        let place = |on_device| if on_device { "device" } else { "host" };
        let (held, wanted) = (
            place(flow.info.is_on_device()),
            place(self.plan.is_on_device()),
        );
        let difference = difference(&flow.info, stored, self.definition)
            .or_else(|| (held != wanted).then(|| format!("it is in {held} memory, not {wanted}")));
        if let Some(difference) = difference {
            return Err(Error::Conflict {
                flow: id,
                difference: format!("with another layout ({difference})"),
            });
        }
        let other_depth = self.options.sets_depth() && flow.info.layout != self.plan.layout;
        if !live && (flow.info.is_on_device() || stored.is_none() || other_depth) {
            return Ok(None);
        }
        let ring = flow.ring(directory, Access::Write, |layout| {
            DeviceRing::open(&flow.info, directory, layout, Opener::Writer)
        })?;
        Ok(Some((flow, ring)))
    }

    /// Refuses to join an exclusive writer, and gives an exclusive writer its lock.
    fn check_exclusion(&self, directory: &FlowDirectory, live: bool) -> Result<Option<FileLock>> {
        let name = grain_folder(directory)
            .map_or(names::CHANNELS.into(), |folder| names::slot_file(folder, 0));
        let failure = |error| Error::io("lock", &directory.path().join(&name), error);
        let lock = directory.lock_on(&name).map_err(failure)?;
        let admitted = match (self.options.exclusive, live) {
            (_, true) => lock.try_shared(),
            // A dying writer's locks go one by one, so this one may outlast the other by a moment.
            (true, false) => retry(LOCK_TIMEOUT, || lock.try_exclusive()),
            (false, false) => Ok(true),
        };
        if !admitted.map_err(failure)? {
            return Err(Error::Exclusive { flow: self.plan.id });
        }
        Ok(self.options.exclusive.then_some(lock))
    }
}

/// What keeps the media of `wanted` from fitting the flow `held`, whose definition is `stored`.
pub(super) fn difference(
    held: &FlowInfo,
    stored: Option<&Definition>,
    wanted: &Definition,
) -> Option<String> {
    let differs = |held: String, wanted: String| {
        (held != wanted).then(|| format!("it has {held}, not {wanted}"))
    };
    let samples = |channels, bits| format!("{channels} channels of {bits}-bit samples");
    let slices = |(sizes, count): ([u32; 4], u16)| format!("{count} slices of {sizes:?} bytes");
    let held_shape = match held.layout {
        Layout::Samples(ring) => samples(ring.channels, ring.sample_size * 8),
        Layout::Grains(ring) => slices((ring.slice_sizes, ring.total_slices)),
    };
    let media = wanted.media();
    let wanted_shape = match *media {
        Media::Audio {
            channels,
            bit_depth,
            ..
        } => samples(channels, bit_depth),
        _ => slices(media.slicing()),
    };
    (stored.and_then(|stored| stored.difference(wanted)))
        .or_else(|| differs(held.format.to_string(), media.format().to_string()))
        .or_else(|| {
            differs(
                format!("the rate {}", held.rate),
                format!("the rate {}", wanted.rate()),
            )
        })
        .or_else(|| differs(held_shape, wanted_shape))
}

/// Removes a flow that no writer holds, to make way for a new one.
fn clear(directory: &FlowDirectory) -> Attempt {
    if directory.is_current() {
        match directory.remove() {
            Err(error) if !is_absent(&error) => {
                return Err(Error::io("replace", directory.path(), error));
            }
            _ => {}
        }
    }
    Ok(None)
}
