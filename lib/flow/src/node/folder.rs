//! The node's sockets and its readers' locks.

use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::net::{SendFlags, send};

use super::fetch_messages::{Answer, MAGIC};
use crate::id::FlowId;
use crate::interrupt::Interrupt;
use crate::os::{FileLock, socket};
use crate::store::names;

/// How long a reader waits for a flow that the node has begun to fetch.
pub const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: u64 = 1024;

/// The node's folder in a domain.
#[derive(Clone, Debug)]
pub struct NodeFolder(PathBuf);

/// A node's sockets.
#[derive(Clone, Copy, Debug)]
pub enum Socket {
    /// Takes a reader's request, and gives an [`Answer`].
    Fetch,
    /// Takes commands.
    Control,
}

impl NodeFolder {
    /// That of the domain at `path`, whether or not it has a node.
    pub fn of(domain: &Path) -> Self {
        Self(domain.join(names::NODE))
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The empty file in which readers lock a byte.
    pub fn readers_path(&self) -> PathBuf {
        self.0.join("readers")
    }

    /// The path of a socket.
    pub fn socket_path(&self, socket: Socket) -> PathBuf {
        self.0.join(match socket {
            Socket::Fetch => "fetch",
            Socket::Control => "control",
        })
    }

    /// Listens, for everyone who can reach the domain. It does not block.
    pub fn listen(&self, which: Socket) -> io::Result<UnixListener> {
        socket::listen(&self.socket_path(which))
    }

    /// Connects. Neither that nor the stream blocks.
    pub fn connect(&self, which: Socket) -> io::Result<UnixStream> {
        socket::connect(&self.socket_path(which)).map(UnixStream::from)
    }

    /// Whether any reader holds the replica `id`. It says yes if it cannot tell.
    pub fn has_readers(&self, id: FlowId) -> bool {
        let file = FileLock::open(&self.readers_path());
        (file.and_then(|file| file.is_byte_locked(byte_of(id)))).unwrap_or(true)
    }

    /// Keeps the replica `id` for as long as the lock lasts.
    pub(crate) fn hold(&self, id: FlowId) -> Option<FileLock> {
        let file = FileLock::open(&self.readers_path()).ok()?;
        file.lock_byte(byte_of(id)).is_ok().then_some(file)
    }

    /// Asks for a flow, if there is a node. The answer need not be read.
    pub(crate) fn request(&self, id: FlowId) -> Option<UnixStream> {
        let node = self.connect(Socket::Fetch).ok()?;
        let request = [MAGIC, &id.to_bytes()].concat();
        send(&node, &request, SendFlags::NOSIGNAL).ok()?;
        Some(node)
    }

    /// Asks for a flow, and waits for the answer.
    pub(crate) fn ask(&self, id: FlowId, interrupt: &Interrupt) -> crate::Result<Answer> {
        let Some(node) = self.request(id) else {
            return Ok(Answer::Unknown);
        };
        let (began, mut node, mut bytes) = (Instant::now(), node.take(MAX_ANSWER_BYTES), vec![]);
        let is_early = |cause: io::Error| cause.kind() == io::ErrorKind::WouldBlock;
        while node.read_to_end(&mut bytes).is_err_and(is_early) {
            if began.elapsed() > ANSWER_TIMEOUT {
                return Ok(Answer::Refused("it does not answer".into()));
            }
            interrupt.sleep(Duration::from_micros(250))?;
        }
        Ok(Answer::parse(&bytes))
    }
}

/// Ids that people make up differ in a few digits, so they are scattered first.
fn byte_of(id: FlowId) -> u64 {
    u128::from_le_bytes(FlowId::from_name(&id.to_string()).to_bytes()) as u64 >> 2
}
