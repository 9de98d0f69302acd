//! The control connections to the ranks of other nodes, and the thread that listens to them.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::wire::{Connection, Message, await_input};
use crate::cause::{Cause, CauseCell, Kind};
use crate::error::{Error, Result};
use crate::sync::lock;

const HEARTBEAT: Duration = Duration::from_millis(100);
/// A peer is lost when its kernel acknowledges nothing for this long. The kernel of a frozen
/// process still does, which is how frozen and cut off are told apart.
const UNACKNOWLEDGED_MS: u32 = 1200;
/// A peer that says nothing for this long is a suspect when a wait times out.
const SILENT: Duration = Duration::from_secs(1);

/// How a rank of another node stopped running one exchange.
#[derive(Default)]
pub(crate) struct Ending {
    pub cause: CauseCell,
    /// Set before the cause.
    pub completed: AtomicU64,
}

struct Line {
    connection: Connection,
    rounds: VecDeque<(String, String)>,
    heard: Instant,
}

struct Peer {
    line: Mutex<Line>,
    socket: Arc<TcpStream>,
    cause: CauseCell,
    mark: AtomicU64,
    closed: AtomicBool,
}

struct State {
    peers: Vec<Option<Peer>>,
    /// By exchange, then by rank.
    endings: Mutex<HashMap<u64, Weak<[Ending]>>>,
    mark: AtomicU64,
    stop: OwnedFd,
}

pub(crate) struct Mesh {
    state: Arc<State>,
    thread: Option<JoinHandle<()>>,
    rank: usize,
}

impl Mesh {
    pub(super) fn start(connections: Vec<Option<Connection>>, rank: usize) -> Result<Self> {
        let peer = |connection: Connection| {
            let socket = Arc::clone(&connection.stream);
            if let Err(error) =
                rustix::net::sockopt::set_tcp_user_timeout(&socket, UNACKNOWLEDGED_MS)
            {
                tracing::warn!("a rank that is cut off will show as late, not as lost: {error}");
            }
            let line = Mutex::new(Line {
                connection,
                rounds: VecDeque::new(),
                heard: Instant::now(),
            });
            Peer {
                line,
                socket,
                cause: CauseCell::default(),
                mark: 0.into(),
                closed: false.into(),
            }
        };
        let state = Arc::new(State {
            peers: connections
                .into_iter()
                .map(|connection| connection.map(peer))
                .collect(),
            endings: Mutex::default(),
            mark: 0.into(),
            stop: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .map_err(|error| Error::Thread(error.into()))?,
        });
        let shared = Arc::clone(&state);
        let thread =
            grainline::raw::spawn_without_signals("grainline-mesh", move || shared.listen());
        Ok(Self {
            state,
            thread: Some(thread.map_err(Error::Thread)?),
            rank,
        })
    }

    fn peer(&self, rank: usize) -> Option<&Peer> {
        self.state.peers[rank].as_ref()
    }

    pub(super) fn send(&self, rank: usize, message: &Message) {
        if let Some(peer) = self.peer(rank) {
            lock(&peer.line).connection.send(message);
        }
    }

    pub(super) fn leave(&self, cause: Cause) {
        (0..self.state.peers.len()).for_each(|rank| self.say_last(rank, &Message::Out(cause)));
    }

    /// The mark goes first, because it may show why this rank is stopping.
    fn say_last(&self, rank: usize, message: &Message) {
        self.send(
            rank,
            &Message::Heartbeat {
                mark: self.state.mark.load(Ordering::Relaxed),
            },
        );
        self.send(rank, message);
    }

    pub fn announce_end(&self, ranks: &[usize], exchange: u64, cause: Cause, completed: u64) {
        ranks.iter().for_each(|&rank| {
            self.say_last(
                rank,
                &Message::Ended {
                    exchange,
                    cause,
                    completed,
                },
            )
        });
    }

    /// Starts recording how ranks end an exchange, for as long as the result is kept.
    pub fn endings(&self, exchange: u64) -> Arc<[Ending]> {
        let endings: Arc<[Ending]> = self.state.peers.iter().map(|_| Ending::default()).collect();
        let mut watched = lock(&self.state.endings);
        watched.retain(|_, endings| endings.strong_count() > 0);
        watched.insert(exchange, Arc::downgrade(&endings));
        endings
    }

    pub(super) fn take_round(&self, rank: usize) -> Option<(String, String)> {
        lock(&self.peer(rank)?.line).rounds.pop_front()
    }

    pub(super) fn fate(&self, rank: usize) -> Option<Cause> {
        self.peer(rank)?.cause.get()
    }

    pub(super) fn set_mark(&self, mark: u64) {
        self.state.mark.store(mark, Ordering::Relaxed);
    }

    pub(super) fn mark(&self, rank: usize) -> Option<u64> {
        Some(self.peer(rank)?.mark.load(Ordering::Relaxed))
    }

    pub fn is_silent(&self, rank: usize) -> bool {
        self.peer(rank).is_some_and(|peer| {
            peer.cause.get().is_none() && lock(&peer.line).heard.elapsed() > SILENT
        })
    }

    /// The address by which `rank` reaches this one.
    pub(super) fn own_address(&self, rank: usize) -> Option<IpAddr> {
        Some(
            self.peer(rank)?
                .socket
                .local_addr()
                .ok()?
                .ip()
                .to_canonical(),
        )
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.leave(Kind::Left.of(self.rank));
        let _ = rustix::io::write(&self.state.stop, &1u64.to_ne_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl State {
    fn open_peers(&self) -> impl Iterator<Item = (usize, &Peer)> {
        let peers = self
            .peers
            .iter()
            .enumerate()
            .filter_map(|(rank, peer)| Some((rank, peer.as_ref()?)));
        peers.filter(|(_, peer)| !peer.closed.load(Ordering::Relaxed))
    }

    fn listen(&self) {
        // A beat at once reads what arrived together with the last message of the meeting.
        let mut last_beat = Instant::now() - HEARTBEAT;
        loop {
            let sockets = self
                .open_peers()
                .map(|(_, peer)| peer.socket.as_fd())
                .chain([self.stop.as_fd()]);
            let readable = await_input(sockets, HEARTBEAT.saturating_sub(last_beat.elapsed()));
            let beat = last_beat.elapsed() >= HEARTBEAT;
            if beat {
                last_beat = Instant::now();
            }
            if readable.last() == Some(&true) {
                return;
            }
            for ((rank, peer), _) in self
                .open_peers()
                .zip(readable)
                .filter(|(_, readable)| beat || *readable)
            {
                let mut line = lock(&peer.line);
                if self.read(rank, peer, &mut line).is_none() {
                    peer.cause.post(Kind::Lost.of(rank));
                    peer.closed.store(true, Ordering::Relaxed);
                } else if beat {
                    line.connection.send(&Message::Heartbeat {
                        mark: self.mark.load(Ordering::Relaxed),
                    });
                }
            }
        }
    }

    /// Handles all that a peer has said. `None` if the connection or the protocol is broken.
    fn read(&self, rank: usize, peer: &Peer, line: &mut Line) -> Option<()> {
        while let Some(message) = line.connection.receive().ok()? {
            line.heard = Instant::now();
            match message {
                Message::Heartbeat { mark } => peer.mark.store(mark, Ordering::Relaxed),
                // A peer cannot be more than one round ahead.
                Message::Round { note, private } if line.rounds.len() < 2 => {
                    line.rounds.push_back((note, private))
                }
                Message::Out(cause) => drop(peer.cause.post(cause)),
                Message::Ended {
                    exchange,
                    cause,
                    completed,
                } => {
                    if let Some(endings) =
                        lock(&self.endings).get(&exchange).and_then(Weak::upgrade)
                    {
                        endings[rank].completed.store(completed, Ordering::Relaxed);
                        endings[rank].cause.post(cause);
                    }
                }
                _ => return None,
            }
        }
        Some(())
    }
}
