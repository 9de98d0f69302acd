//! The control messages between nodes: one line of JSON each, over TCP.

use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};

use crate::cause::Cause;

/// Ranks must agree on this. It also covers the plans and the notes of the rounds.
pub(super) const VERSION: u32 = 1;
/// The longest line from a peer that has not shown the token yet, and from one that has.
const STRANGER_LINE: usize = 8 << 10;
const MEMBER_LINE: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hello {
    pub version: u32,
    pub token: String,
    pub name: String,
    pub epoch: u64,
    pub rank: usize,
    pub size: usize,
    pub host: u64,
    pub port: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Seat {
    pub host: u64,
    pub address: SocketAddr,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Table {
    pub session: u64,
    /// Stands in for the token between members, and in the next epoch.
    pub secret: String,
    pub seats: Vec<Seat>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    Hello(Hello),
    Refused {
        reason: String,
        retry: bool,
    },
    /// The ranks that rank 0 has not heard from.
    Absent(Vec<usize>),
    Table(Table),
    /// To rank 0: the sender has joined. From rank 0: everyone has.
    Ready,
    Round {
        note: String,
        private: String,
    },
    /// The sender has stopped running an exchange, after this many steps.
    Ended {
        exchange: u64,
        cause: Cause,
        completed: u64,
    },
    /// The sender is out of the group.
    Out(Cause),
    Heartbeat {
        mark: u64,
    },
}

impl Message {
    /// Whether the ranks that it names are those of a group of `size`. A `Hello` is answered instead.
    fn fits(&self, size: usize) -> bool {
        match self {
            Self::Absent(ranks) => {
                ranks.is_sorted_by(|a, b| a < b) && ranks.last().is_some_and(|&last| last < size)
            }
            Self::Table(table) => table.seats.len() == size,
            Self::Ended { cause, .. } | Self::Out(cause) => cause.rank < size,
            _ => true,
        }
    }
}

/// Cuts a peer's bytes into messages.
pub(super) struct Inbox {
    unread: Vec<u8>,
    /// How many of those bytes are known to hold no line end.
    searched: usize,
    max_line: usize,
    group_size: usize,
}

impl Inbox {
    pub fn new(group_size: usize) -> Self {
        Self {
            unread: Vec::new(),
            searched: 0,
            max_line: STRANGER_LINE,
            group_size,
        }
    }

    pub fn trusted(self) -> Self {
        Self {
            max_line: MEMBER_LINE,
            ..self
        }
    }

    /// The next whole message, if it has arrived. The end of the stream is an error.
    pub fn receive(&mut self, mut stream: impl Read) -> io::Result<Option<Message>> {
        let refuse = |why: &str| Err(io::Error::new(ErrorKind::InvalidData, why));
        loop {
            let mut fresh = self.unread[self.searched..].iter();
            let end = fresh.position(|&byte| byte == b'\n');
            self.searched = end.map_or(self.unread.len(), |end| self.searched + end);
            if self.searched > self.max_line {
                return refuse("the peer's message is too long");
            }
            if end.is_some() {
                let end = std::mem::take(&mut self.searched);
                let message = serde_json::from_slice::<Message>(&self.unread[..end]);
                self.unread.drain(..=end);
                return match message {
                    Ok(message) if message.fits(self.group_size) => Ok(Some(message)),
                    // The parser's own message could quote a token.
                    _ => refuse("the peer is no rank of this version"),
                };
            }
            let mut chunk = [0; 4096];
            match stream.read(&mut chunk) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(len) => self.unread.extend_from_slice(&chunk[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// A socket that never blocks, with its unsent and unread bytes.
pub(super) struct Connection {
    pub stream: Arc<TcpStream>,
    inbox: Inbox,
    unsent: Vec<u8>,
}

impl Connection {
    pub fn new(stream: TcpStream, group_size: usize) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream: Arc::new(stream),
            inbox: Inbox::new(group_size),
            unsent: Vec::new(),
        })
    }

    pub fn trusted(self) -> Self {
        Self {
            inbox: self.inbox.trusted(),
            ..self
        }
    }

    /// Sends what the socket takes now. A failure shows at the next [`Self::receive`].
    pub fn send(&mut self, message: &Message) {
        if serde_json::to_writer(&mut self.unsent, message).is_ok() {
            self.unsent.push(b'\n');
        }
        self.flush();
    }

    pub fn flush(&mut self) {
        while !self.is_flushed() {
            match rustix::net::send(&self.stream, &self.unsent, SendFlags::NOSIGNAL) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => return,
                Err(_) => self.unsent.clear(),
            }
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    /// See [`Inbox::receive`].
    pub fn receive(&mut self) -> io::Result<Option<Message>> {
        self.inbox.receive(&*self.stream)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// Sleeps until one of `sockets` is readable, or for `timeout`. Says which are.
pub(super) fn await_input<'a>(
    sockets: impl Iterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> Vec<bool> {
    let mut sockets: Vec<_> = sockets
        .map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN))
        .collect();
    let polled = poll(&mut sockets, Timespec::try_from(timeout).ok().as_ref());
    if polled.is_err_and(|error| error != rustix::io::Errno::INTR) {
        // Out of memory, say. Every caller loops, and would spin.
        std::thread::sleep(timeout);
    }
    sockets
        .iter()
        .map(|socket| !socket.revents().is_empty())
        .collect()
}
