//! Building a flow out of sight and publishing it in one step.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FallocateFlags, RenameFlags};
use rustix::io::Errno;

use super::directory::{FileIdentity, FlowDirectory, LOCK_TIMEOUT, is_absent, remove_tree};
use super::names;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::info::{FlowInfo, GrainLayout, Layout};
use crate::os::file_lock::{FileLock, retry};
use crate::shm::header::{self, FlowHeader};
use crate::shm::mapping::{Access, Mapping};
use crate::shm::slot::{self, Slot};

const SHARED_FILE_MODE: u32 = 0o664;
pub(super) const PLAIN_FILE_MODE: u32 = 0o666;

/// A flow under construction. Unless it is published, dropping it leaves nothing behind.
pub(crate) struct Staging<'a> {
    pub directory: FlowDirectory,
    domain: &'a Path,
    info: &'a FlowInfo,
    needed: u64,
    /// Tells garbage collection that the builder is alive.
    _directory_lock: FileLock,
    // Last, so that it has the two descriptors above to work with when no others are left.
    cleanup: Cleanup,
}

/// The directory to remove, until it is published.
struct Cleanup(Option<PathBuf>);

impl<'a> Staging<'a> {
    /// Makes the directory with everything in it but the ring.
    pub(crate) fn new(
        domain: &'a Path,
        definition: &Definition,
        info: &'a FlowInfo,
    ) -> Result<Self> {
        let needed = bytes_needed(definition, info);
        // Asking first spares the machine from filling its memory only to fail.
        if free_bytes(domain).is_some_and(|available| available < needed) {
            return Err(no_space(domain, info, needed));
        }
        let (directory, lock) =
            make_directory(domain).map_err(|error| failure(domain, info, needed, error))?;
        let cleanup = Cleanup(Some(directory.path().to_owned()));
        let staging = Self {
            directory,
            domain,
            info,
            needed,
            cleanup,
            _directory_lock: lock,
        };
        staging
            .write_header(definition)
            .map_err(|error| staging.failure(error))?;
        Ok(staging)
    }

    pub(crate) fn failure(&self, error: io::Error) -> Error {
        failure(self.domain, self.info, self.needed, error)
    }

    fn write_header(&self, definition: &Definition) -> io::Result<()> {
        self.directory
            .create_file(names::DEFINITION, PLAIN_FILE_MODE)?
            .write_all(definition.json().as_bytes())?;
        let file = self.directory.create_file(names::DATA, SHARED_FILE_MODE)?;
        allocate(&file, header::EXTENDED_LEN)?;
        let inode = FileIdentity::of(&file.metadata()?).inode;
        FlowHeader::map(&file, header::EXTENDED_LEN as u64, Access::Write)?
            .initialize(self.info, inode);
        Ok(())
    }

    /// Leaves an empty marker, so that even its first reader knows that it holds a replica.
    pub(crate) fn mark_as_replica(&self) -> Result<()> {
        let made = (self.directory).create_file(names::REPLICA_MARKER, SHARED_FILE_MODE);
        made.map(drop).map_err(|error| self.failure(error))
    }

    /// Creates `channels`, or the grain files in `grain_folder`.
    pub(crate) fn write_ring(&self, grain_folder: &str) -> Result<()> {
        match &self.info.layout {
            Layout::Grains(layout) => self.write_slots(grain_folder, layout),
            Layout::Samples(layout) => (self
                .directory
                .create_file(names::CHANNELS, SHARED_FILE_MODE))
            .and_then(|file| allocate(&file, layout.byte_len())),
        }
        .map_err(|error| self.failure(error))
    }

    fn write_slots(&self, folder: &str, layout: &GrainLayout) -> io::Result<()> {
        self.directory.create_file(names::ACCESS, PLAIN_FILE_MODE)?;
        std::fs::create_dir(self.directory.path().join(folder))?;
        for number in 0..layout.slots {
            let file = self
                .directory
                .create_file(&names::slot_file(folder, number), SHARED_FILE_MODE)?;
            // A device flow's payload is a hole: it costs nothing, and a stock reader finds zeros there, not a fault.
            let len = match self.info.device_index {
                Some(_) => slot::PAYLOAD_OFFSET,
                None => slot::file_len(layout),
            };
            allocate(&file, len)?;
            slot::add_trailer(&file, layout)?;
            let header = Mapping::new(
                &file,
                slot::PAYLOAD_OFFSET,
                Access::Write,
                &Default::default(),
            )?;
            Slot::new(header, layout).write_geometry(layout);
        }
        Ok(())
    }

    /// Gives the directory its public name. `false` if another writer got there first.
    pub(crate) fn publish(mut self, path: &Path) -> Result<bool> {
        let staged = self.directory.path();
        std::fs::set_permissions(staged, Permissions::from_mode(0o755))
            .map_err(|error| self.failure(error))?;
        let renamed =
            match rustix::fs::renameat_with(CWD, staged, CWD, path, RenameFlags::NOREPLACE) {
                // Without the flag a rename still cannot replace a directory that has files in it.
                Err(Errno::INVAL | Errno::NOSYS) => rustix::fs::rename(staged, path),
                other => other,
            };
        match renamed {
            Ok(()) => Ok(self.cleanup.0.take().is_some()),
            Err(Errno::EXIST | Errno::NOTEMPTY) => Ok(false),
            Err(error) => Err(self.failure(error.into())),
        }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let Some(path) = &self.0
            && let Err(error) = remove_tree(path)
        {
            tracing::warn!("cannot remove the unfinished flow {path:?}: {error}");
        }
    }
}

fn make_directory(domain: &Path) -> io::Result<(FlowDirectory, FileLock)> {
    // Garbage collection can take the directory in the instant before it is locked.
    for _ in 0..16 {
        let path = domain.join(names::new_scratch_name());
        DirBuilder::new().mode(0o700).create(&path)?;
        let locked = FlowDirectory::open(&path).and_then(|directory| {
            let lock = directory.lock_on(".")?;
            let ours = retry(LOCK_TIMEOUT, || lock.try_exclusive())? && directory.is_current();
            Ok(ours.then_some((directory, lock)))
        });
        match locked {
            Ok(Some(locked)) => return Ok(locked),
            Err(error) if !is_absent(&error) => {
                let _ = std::fs::remove_dir(&path);
                return Err(error);
            }
            _ => {}
        }
    }
    Err(io::Error::other(
        "something keeps deleting the directory in which the flow is being built",
    ))
}

/// Reserves the memory now, so that a full file system is an error here and not SIGBUS later.
fn allocate(file: &File, len: usize) -> io::Result<()> {
    // An interrupted call undoes its work, so steps keep frequent signals from starving it.
    const STEP: usize = 1 << 20;
    for start in (0..len).step_by(STEP) {
        let len = STEP.min(len - start);
        match rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(file, FallocateFlags::empty(), start as u64, len as u64)
        }) {
            Err(Errno::OPNOTSUPP) => {
                std::os::unix::fs::FileExt::write_all_at(file, &vec![0; len], start as u64)?
            }
            other => other?,
        }
    }
    Ok(())
}

pub(crate) fn bytes_needed(definition: &Definition, info: &FlowInfo) -> u64 {
    let pages = |bytes: usize| bytes.next_multiple_of(rustix::param::page_size()) as u64;
    let ring = match &info.layout {
        Layout::Samples(layout) => pages(layout.byte_len()),
        Layout::Grains(layout) if info.device_index.is_some() => {
            u64::from(layout.slots) * pages(slot::PAYLOAD_OFFSET + slot::TRAILER_LEN)
        }
        Layout::Grains(layout) => u64::from(layout.slots) * pages(slot::file_len(layout)),
    };
    ring + pages(header::EXTENDED_LEN) + pages(definition.json().len())
}

/// `None` where the file system states no size, as ramfs does.
pub(crate) fn free_bytes(domain: &Path) -> Option<u64> {
    let space = rustix::fs::statvfs(domain).ok()?;
    (space.f_blocks > 0).then(|| space.f_bavail.saturating_mul(space.f_frsize))
}

fn no_space(domain: &Path, info: &FlowInfo, needed: u64) -> Error {
    Error::NoSpace {
        flow: info.id,
        domain: domain.to_owned(),
        needed,
        available: free_bytes(domain).unwrap_or(0),
    }
}

fn failure(domain: &Path, info: &FlowInfo, needed: u64, cause: io::Error) -> Error {
    use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    match cause.kind() {
        StorageFull | QuotaExceeded => no_space(domain, info, needed),
        PermissionDenied | ReadOnlyFilesystem => Error::ReadOnlyDomain {
            flow: info.id,
            domain: domain.to_owned(),
            cause,
        },
        _ => Error::io("create", &names::flow_path(domain, info.id), cause),
    }
}
