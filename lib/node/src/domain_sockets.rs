//! The node's folder in its domain, and the readers and commands that come to its sockets.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use grainline::node::{Answer, NodeFolder, REQUEST_LEN, Socket, parse_request};
use grainline::os::FileLock;
use grainline::{Domain, FlowId, Interrupt};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Error, Result};

/// Readers that have connected and not yet asked, and how long each may take.
const MAX_WAITING: usize = 256;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_TIMEOUT: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

/// They go when it is dropped.
pub(crate) struct DomainSockets {
    folder: NodeFolder,
    fetch: UnixListener,
    control: UnixListener,
    _lock: FileLock,
}

impl DomainSockets {
    /// Fails if the domain has a node already.
    pub fn claim(domain: &Domain) -> Result<Self> {
        let folder = NodeFolder::of(domain.path());
        Self::set_up(&folder).map_err(|cause| {
            let path = folder.path();
            Error::Invalid(match cause.kind() {
                io::ErrorKind::WouldBlock => format!("{:?} has a node already", domain.path()),
                _ => format!(
                    "cannot use {path:?}: {cause}; a node must be able to write in its domain"
                ),
            })
        })
    }

    fn set_up(folder: &NodeFolder) -> io::Result<Self> {
        let path = folder.path();
        match fs::create_dir(path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            other => other?,
        }
        let lock = FileLock::open(path)?;
        if !lock.try_exclusive()? {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        check_owner(folder)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
        // An earlier node's file stays, with the locks that readers have in it.
        let readers = File::options()
            .append(true)
            .create(true)
            .open(folder.readers_path())?;
        readers.set_permissions(Permissions::from_mode(0o644))?;
        let _ = fs::remove_dir_all(path.join("paths"));
        let listen = |socket| {
            let _ = fs::remove_file(folder.socket_path(socket));
            folder.listen(socket)
        };
        Ok(Self {
            folder: folder.clone(),
            fetch: listen(Socket::Fetch)?,
            control: listen(Socket::Control)?,
            _lock: lock,
        })
    }

    /// Has [`serve`](Self::serve) look at its interrupt now.
    pub fn wake(&self) {
        let _ = self.folder.connect(Socket::Fetch);
    }

    /// Answers readers, and hands over the connections of commands, until `stop` is raised.
    pub fn serve(
        &self,
        stop: &Interrupt,
        ask: impl Fn(FlowId) -> Answer,
        command: impl Fn(UnixStream),
    ) {
        let mut waiting = Vec::<(UnixStream, Instant)>::new();
        while !stop.is_raised() {
            let listeners = [&self.fetch, &self.control].map(|one| PollFd::new(one, PollFlags::IN));
            let readers = waiting
                .iter()
                .map(|(one, _)| PollFd::new(one, PollFlags::IN));
            let _ = poll(
                &mut Vec::from_iter(readers.chain(listeners)),
                Some(&POLL_TIMEOUT),
            );
            accept(&self.control).into_iter().for_each(&command);
            waiting.extend(accept(&self.fetch).map(|reader| (reader, Instant::now())));
            waiting.retain_mut(|(reader, since)| {
                let mut request = [0; REQUEST_LEN];
                match reader.read(&mut request) {
                    Ok(len) => parse_request(&request[..len])
                        .map_or(Answer::Unknown, &ask)
                        .send(reader),
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                        return since.elapsed() < REQUEST_TIMEOUT;
                    }
                    Err(_) => {}
                }
                false
            });
            waiting.drain(..waiting.len().saturating_sub(MAX_WAITING));
        }
    }
}

/// Whoever has put a folder or a link of their own there could aim the node's writes at other files.
pub(crate) fn check_owner(folder: &NodeFolder) -> io::Result<()> {
    let found = fs::symlink_metadata(folder.path())?;
    match found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() {
        true => Ok(()),
        false => Err(io::Error::other(
            "it is not this user's folder, so remove it",
        )),
    }
}

fn accept(listener: &UnixListener) -> Option<UnixStream> {
    match listener.accept() {
        Ok((stream, _)) => stream.set_nonblocking(true).is_ok().then_some(stream),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => None,
        // Out of descriptors, say. The peer stays queued, so trying at once would spin.
        Err(_) => {
            std::thread::sleep(Duration::from_millis(50));
            None
        }
    }
}

impl Drop for DomainSockets {
    fn drop(&mut self) {
        for socket in [Socket::Fetch, Socket::Control] {
            let path = self.folder.socket_path(socket);
            let _ = check_owner(&self.folder).and_then(|()| fs::remove_file(path));
        }
    }
}
