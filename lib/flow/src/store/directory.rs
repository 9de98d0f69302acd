//! An open flow directory. Its files are reached through the descriptor, so that they all belong
//! to one flow even while the name is being given to another.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::names;
use crate::json;
use crate::os::file_lock::{FileLock, retry};
use crate::shm::header::{self, FlowHeader};
use crate::shm::mapping::Access;

/// How long to wait for a process that has the directory's lock. Past that it is taken to be frozen.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// Tells one file from another that later takes its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileIdentity {
    device: u64,
    pub inode: u64,
}

impl FileIdentity {
    pub(crate) fn of(metadata: &std::fs::Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }

    /// Goes through libc's `stat`, which preloaded shims hook to fetch a flow on first use.
    pub(crate) fn at(path: &CStr) -> io::Result<Self> {
        let mut stat = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: `path` is NUL-terminated and `stat` has room for the result.
        if unsafe { libc::stat(path.as_ptr(), stat.as_mut_ptr()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the call succeeded, so it filled `stat` in.
        let stat = unsafe { stat.assume_init() };
        Ok(Self {
            device: stat.st_dev,
            inode: stat.st_ino,
        })
    }
}

/// `path` lies in a domain that the kernel has resolved, so it holds no NUL.
pub(crate) fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

#[derive(Debug)]
pub(crate) struct FlowDirectory {
    descriptor: OwnedFd,
    path: PathBuf,
}

impl FlowDirectory {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let descriptor = rustix::fs::open(
            path,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Ok(Self {
            descriptor,
            path: path.to_owned(),
        })
    }

    pub(crate) fn descriptor(&self) -> std::os::fd::BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.descriptor)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the path still leads to this directory.
    pub(crate) fn is_current(&self) -> bool {
        match (
            rustix::fs::fstat(&self.descriptor),
            rustix::fs::stat(&self.path),
        ) {
            (Ok(held), Ok(named)) => (held.st_dev, held.st_ino) == (named.st_dev, named.st_ino),
            _ => false,
        }
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        rustix::fs::statat(&self.descriptor, name, AtFlags::empty()).is_ok()
    }

    /// Opens a regular file. Anything else in its place, a pipe say, is `InvalidData` and never blocks.
    pub(crate) fn file(&self, name: &str, access: Access) -> io::Result<(File, std::fs::Metadata)> {
        // A writer follows no link: whoever made the flow could aim one at the writer's own files.
        let mode = if access == Access::Write {
            OFlags::RDWR | OFlags::NOFOLLOW
        } else {
            OFlags::RDONLY
        };
        let flags = mode | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let irregular = || io::Error::new(io::ErrorKind::InvalidData, "it is not a regular file");
        let file = match rustix::fs::openat(&self.descriptor, name, flags, Mode::empty()) {
            Err(Errno::LOOP | Errno::ISDIR) => return Err(irregular()),
            other => File::from(other?),
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(irregular());
        }
        Ok((file, metadata))
    }

    pub(crate) fn read_json(&self, name: &str) -> io::Result<Vec<u8>> {
        json::read_bounded(self.file(name, Access::Read)?.0)
    }

    pub(crate) fn create_file(&self, name: &str, mode: u32) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.descriptor, name, flags, Mode::from_raw_mode(mode))?.into())
    }

    pub(crate) fn lock_on(&self, name: &str) -> io::Result<FileLock> {
        FileLock::open_at(&self.descriptor, name)
    }

    /// Waits for the right to test or change who holds the flow.
    ///
    /// Testing for a writer means locking `data` for a moment, which looks like a writer to anyone
    /// who tests at the same time. Grainline processes avoid that through a lock on the directory.
    /// Callers that must not fail go on without it, as stock MXL always does.
    pub(crate) fn lock_directory(&self, timeout: Duration) -> Option<FileLock> {
        let lock = self.lock_on(".").ok()?;
        retry(timeout, || lock.try_exclusive())
            .ok()?
            .then_some(lock)
    }

    /// Locks `data` against every writer, or gives `None` if one holds it.
    pub(crate) fn lock_out_writers(&self) -> io::Result<Option<FileLock>> {
        let lock = self.lock_on(names::DATA)?;
        // The second try gets past a stock test, which takes no lock.
        Ok((lock.try_exclusive()? || lock.try_exclusive()?).then_some(lock))
    }

    pub(crate) fn has_writer(&self) -> io::Result<bool> {
        let _directory_lock = self.lock_directory(LOCK_TIMEOUT);
        Ok(self.lock_out_writers()?.is_none())
    }

    /// [`remove_flow`] for a caller that has not mapped the header.
    pub(crate) fn remove(&self) -> io::Result<()> {
        let header = (self.file(names::DATA, Access::Write).ok())
            .filter(|(_, metadata)| metadata.len() >= header::STOCK_LEN as u64)
            .and_then(|(file, metadata)| {
                FlowHeader::map(&file, metadata.len(), Access::Write).ok()
            });
        remove_flow(&self.path, header.as_ref())
    }
}

/// Takes a flow out of the domain in one step, tells its readers, then deletes its files. The caller
/// has the directory's lock and has locked out writers.
pub(crate) fn remove_flow(path: &Path, header: Option<&FlowHeader>) -> io::Result<()> {
    // Renaming needs less permission than deleting, and would only hide what we cannot delete.
    rustix::fs::accessat(CWD, path, rustix::fs::Access::WRITE_OK, AtFlags::EACCESS)?;
    let aside = path.with_file_name(names::new_scratch_name());
    std::fs::rename(path, &aside)?;
    if let Some(header) = header.filter(|header| !header.is_truncated()) {
        header.mark_deleted();
    }
    remove_tree(&aside)
}

/// Someone else finishing the job first is no failure.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match std::fs::remove_dir_all(path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            remove_by_name(path).map_err(|_| error)
        }
        Err(error) if !is_absent(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Listing a directory takes a descriptor. With none left, a host flow's files go by their names.
fn remove_by_name(path: &Path) -> io::Result<()> {
    use names::{ACCESS, CHANNELS, DATA, DEFINITION, GRAINS, REPLICA_MARKER};
    let unlink = |name: &str| std::fs::remove_file(path.join(name)).is_ok();
    for name in [DEFINITION, DATA, ACCESS, CHANNELS, REPLICA_MARKER] {
        unlink(name);
    }
    // A link in the folder's place is unlinked, and not followed.
    if !unlink(GRAINS) {
        (0..).find(|&slot| !unlink(&names::slot_file(GRAINS, slot)));
        let _ = std::fs::remove_dir(path.join(GRAINS));
    }
    std::fs::remove_dir(path)
}
