//! Passing a `-vmm` ring's descriptor from its writers to whoever may read the flow.
//!
//! Each writer listens on a Unix socket in the flow's `payload/` folder, which crosses container
//! boundaries with the domain's mount. It answers every connection with one message and hangs up,
//! so it never waits for a peer.

use std::fs::Metadata;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::manifest::FOLDER;
use crate::os::socket::{connect, listen};
use crate::os::thread::PollThread;
use crate::time::timespec;

/// The message is this, whose last byte is its version, then the memory's length in eight
/// little-endian bytes. A refusal has no descriptor attached.
const MAGIC: [u8; 8] = *b"GLVMMFD1";

/// How long a writer has to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// A descriptor for a ring's memory, and that memory's length.
#[derive(Debug)]
pub(super) struct RingDescriptor {
    pub fd: OwnedFd,
    pub len: u64,
}

/// Hands out a descriptor until dropped.
#[derive(Debug)]
pub(super) struct Server {
    thread: PollThread,
    socket: PathBuf,
}

impl Server {
    /// Listens in the flow at `directory`, which is or will become `published`.
    pub(super) fn start(
        descriptor: RingDescriptor,
        directory: &Path,
        published: &Path,
    ) -> io::Result<Self> {
        let name = format!("{:08x}.socket", uuid::Uuid::new_v4().as_fields().0);
        let socket = directory.join(FOLDER).join(&name);
        // Who gets an answer is decided by `may_read`.
        let listener = listen(&socket)?;
        let header = published.join("data");
        let serve = move |listener: &_| accept(listener, &descriptor, &header);
        Ok(Self {
            thread: PollThread::spawn("grainline-vmm", listener, serve)?,
            socket: published.join(FOLDER).join(name),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.thread.is_inherited() {
            // After the last writer, the socket has gone with the flow.
            let _ = std::fs::remove_file(&self.socket);
        }
    }
}

fn accept(listener: &UnixListener, descriptor: &RingDescriptor, header: &Path) {
    match listener.accept() {
        Ok((peer, _)) => {
            if let Err(error) = answer(&peer, descriptor, header) {
                tracing::debug!("could not answer a reader of {header:?}: {error}");
            }
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        // Out of descriptors, say. The peer stays queued, so trying at once would spin.
        Err(_) => std::thread::sleep(Duration::from_millis(50)),
    }
}

fn answer(peer: &UnixStream, descriptor: &RingDescriptor, header: &Path) -> io::Result<()> {
    let descriptors = [descriptor.fd.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if Identity::of(peer)?.may_read(&std::fs::metadata(header)?) {
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
    }
    let message = [MAGIC, descriptor.len.to_le_bytes()];
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    net::sendmsg(
        peer,
        &[IoSlice::new(message.as_flattened())],
        &mut control,
        flags,
    )?;
    Ok(())
}

struct Identity {
    user: u32,
    groups: Vec<u32>,
}

impl Identity {
    fn of(peer: &UnixStream) -> io::Result<Self> {
        // Rustix's credentials cannot hold the PID 0 of a peer in another namespace.
        let mut credentials = [0; 3];
        socket_option(peer, libc::SO_PEERCRED, &mut credentials)?;
        let [_process, user, group] = credentials;
        const MOST_GROUPS: usize = 65_536;
        let mut groups = vec![0; MOST_GROUPS];
        let count = socket_option(peer, libc::SO_PEERGROUPS, &mut groups).unwrap_or(0);
        groups.truncate(count);
        groups.push(group);
        Ok(Self { user, groups })
    }

    /// The kernel's rule for a file's mode.
    fn may_read(&self, file: &Metadata) -> bool {
        let class = match self.user {
            0 => return true,
            user if user == file.uid() => 0o400,
            _ if self.groups.contains(&file.gid()) => 0o040,
            _ => 0o004,
        };
        file.mode() & class != 0
    }
}

/// Reads an option that is an array of words, and gives their number.
fn socket_option(socket: &UnixStream, option: i32, words: &mut [u32]) -> io::Result<usize> {
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(words) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes.
    match unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            option,
            words.as_mut_ptr().cast(),
            &mut len,
        )
    } {
        0 => Ok(len as usize / size_of::<u32>()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Gets the descriptor from any writer of the flow at `directory`. `give_up` is asked while waiting.
pub(super) fn fetch(directory: &Path, give_up: &dyn Fn() -> bool) -> io::Result<RingDescriptor> {
    let mut failure = io::Error::other("no writer is listening");
    let mut asked = Vec::new();
    for entry in std::fs::read_dir(directory.join(FOLDER))? {
        let entry = entry?;
        if entry.file_type().is_ok_and(|kind| kind.is_socket()) {
            match connect(&entry.path()) {
                Ok(socket) => asked.push(socket),
                Err(error) => failure = error,
            }
        }
    }
    // All are asked at once, so that a frozen writer does not hide a live one.
    let start = Instant::now();
    while !asked.is_empty() {
        if start.elapsed() > ANSWER_TIMEOUT || give_up() {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "the writer does not answer; is it stopped?",
            ));
        }
        let mut waits: Vec<_> = asked
            .iter()
            .map(|socket| PollFd::new(socket, PollFlags::IN))
            .collect();
        match poll(&mut waits, Some(&timespec(50_000_000))) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if let Some(ready) = waits.iter().position(|wait| !wait.revents().is_empty()) {
            match receive(asked.swap_remove(ready).as_fd()) {
                Ok(descriptor) => return Ok(descriptor),
                Err(error) => failure = error,
            }
        }
    }
    Err(failure)
}

fn receive(socket: BorrowedFd) -> io::Result<RingDescriptor> {
    let mut message = [[0; 8]; 2];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(message.as_flattened_mut())];
    let received = net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    if received.bytes != size_of_val(&message) || message[0] != MAGIC {
        return Err(io::Error::other(
            "the writer hung up, or is of a later release",
        ));
    }
    let fd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    match fd {
        Some(fd) => Ok(RingDescriptor {
            fd,
            len: u64::from_le_bytes(message[1]),
        }),
        None if received.flags.contains(net::ReturnFlags::CTRUNC) => Err(Errno::MFILE.into()),
        None => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the writer refused, since the mode of the flow's `data` file does not let this user read it",
        )),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_the_first_class_that_fits_counts() {
        let file = tempfile::tempfile().unwrap();
        let allowed = |mode, group_matches: bool| {
            file.set_permissions(Permissions::from_mode(mode)).unwrap();
            let file = file.metadata().unwrap();
            let groups = vec![
                file.gid() + 1,
                file.gid() + if group_matches { 0 } else { 2 },
            ];
            Identity {
                user: file.uid() + 1,
                groups,
            }
            .may_read(&file)
        };
        assert!(allowed(0o644, false) && allowed(0o640, true));
        assert!(!allowed(0o640, false) && !allowed(0o604, true));
    }
}
