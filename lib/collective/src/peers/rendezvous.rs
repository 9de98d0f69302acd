//! How ranks on several nodes first meet.
//!
//! Everyone calls rank 0, which hands out a table of hosts and addresses. Each rank then connects
//! to every rank on another node, so that no failure has to be relayed by a rank that may be gone.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::door::Door;
use super::meeting::Meeting;
use super::settings::{Identity, Settings, Venue};
use super::wire::{Connection, Hello, Message, Seat, Table, VERSION, await_input};
use crate::deadline::Deadline;
use crate::error::{Error, Result, printable, require};

const CONNECT_ATTEMPT: Duration = Duration::from_secs(2);

struct Rendezvous<'a> {
    settings: &'a Settings,
    deadline: &'a Deadline<'a>,
    host: u64,
    address: String,
    /// The address's host part, unless that is a name.
    ip: Option<IpAddr>,
}

pub(super) fn meet(
    settings: &Settings,
    venue: &Venue,
    host: u64,
    deadline: &Deadline,
) -> Result<Meeting> {
    let address = match venue {
        Venue::Address(address) => address.clone(),
        Venue::LastEpoch { address, .. } => address.to_string(),
    };
    let port = address
        .rsplit_once(':')
        .and_then(|(_, port)| port.parse::<u16>().ok())
        .unwrap_or(0);
    require!(
        port != 0,
        "the rendezvous address {address:?} is not HOST:PORT"
    );
    let address = if address == format!("localhost:{port}") {
        format!("127.0.0.1:{port}")
    } else {
        address
    };
    let ip = address
        .parse::<SocketAddr>()
        .ok()
        .map(|address| address.ip());
    let rendezvous = Rendezvous {
        settings,
        deadline,
        host,
        address,
        ip,
    };
    require!(
        rendezvous.is_private() || settings.token.is_some() || settings.no_auth,
        "the rendezvous at {} is open to other hosts: set GRAINLINE_TOKEN_FILE, or GRAINLINE_NO_AUTH=1 to let anyone join",
        rendezvous.address
    );
    let mut meeting = match venue {
        _ if settings.identity.rank != 0 => rendezvous.attend()?,
        Venue::Address(_) => rendezvous.preside(&rendezvous.listen(ip, port)?)?,
        Venue::LastEpoch { listener, .. } => rendezvous.preside(listener)?,
    };
    (rendezvous.connect_the_rest(&mut meeting)).map_err(|error| meeting.give_up(error))?;
    Ok(meeting)
}

impl Rendezvous<'_> {
    fn is_private(&self) -> bool {
        self.ip.is_some_and(|ip| ip.is_loopback())
    }

    fn error(&self, reason: impl Display) -> Error {
        Error::Rendezvous {
            address: self.address.clone(),
            reason: printable(&reason.to_string()),
        }
    }

    /// Listens on `ip`, or else on every address.
    fn listen(&self, ip: Option<IpAddr>, port: u16) -> Result<TcpListener> {
        let anywhere = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
        let addresses: Vec<_> = ip.map_or(anywhere.to_vec(), |ip| vec![ip]);
        let addresses: Vec<_> = addresses
            .into_iter()
            .map(|ip| SocketAddr::new(ip, port))
            .collect();
        let listener = TcpListener::bind(&addresses[..])
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        listener.map_err(|error| self.error(format_args!("cannot listen: {error}")))
    }

    fn hello(&self, token: &str, listener: &TcpListener) -> Result<Message> {
        let identity = self.settings.identity.clone();
        Ok(Message::Hello(Hello {
            version: VERSION,
            token: token.into(),
            name: identity.name,
            epoch: identity.epoch,
            rank: identity.rank,
            size: identity.size,
            host: self.host,
            port: listener
                .local_addr()
                .map_err(|error| self.error(error))?
                .port(),
        }))
    }

    fn token(&self) -> &str {
        self.settings.token.as_deref().unwrap_or_default()
    }

    /// Ranks that could not be let in are not to blame for a timeout.
    fn keep_waiting(&self, door: &Door, absent: Vec<usize>) -> Result<()> {
        match (self.deadline.check(|| absent), &door.jam) {
            (Err(Error::TimedOut { .. }), Some(jam)) => Err(self.error(format_args!(
                "cannot accept a connection: {jam}; raise the limit of open files"
            ))),
            (outcome, _) => outcome,
        }
    }

    fn preside(&self, venue: &TcpListener) -> Result<Meeting> {
        let identity = &self.settings.identity;
        let failed = |error: io::Error| self.error(error);
        let listener = self.listen(Some(venue.local_addr().map_err(failed)?.ip()), 0)?;
        let mut seats = vec![
            Seat {
                host: self.host,
                address: listener.local_addr().map_err(failed)?
            };
            identity.size
        ];
        let mut connections: Vec<Option<Connection>> = (0..identity.size).map(|_| None).collect();
        let mut door = Door::new(venue, identity, self.token());
        loop {
            let arrivals = door.admit();
            let news = !arrivals.is_empty();
            // A rank that went away may be started again.
            for connection in &mut connections {
                connection.take_if(|connection| connection.receive().is_err());
            }
            for (hello, mut connection) in arrivals {
                if connections[hello.rank].is_some() {
                    let reason = format!("rank {} has already joined", hello.rank);
                    connection.send(&Message::Refused {
                        reason,
                        retry: false,
                    });
                } else if let Ok(peer) = connection.stream.peer_addr() {
                    let address = SocketAddr::new(peer.ip().to_canonical(), hello.port);
                    seats[hello.rank] = Seat {
                        host: hello.host,
                        address,
                    };
                    connections[hello.rank] = Some(connection);
                }
            }
            let absent: Vec<_> = (1..identity.size)
                .filter(|&rank| connections[rank].is_none())
                .collect();
            if absent.is_empty() {
                break;
            }
            for connection in connections.iter_mut().flatten().filter(|_| news) {
                connection.send(&Message::Absent(absent.clone()));
            }
            self.keep_waiting(&door, absent)?;
        }
        let secret = Uuid::new_v4().simple().to_string();
        let table = Table {
            session: Uuid::new_v4().as_u64_pair().1,
            secret,
            seats,
        };
        for (rank, connection) in connections.iter_mut().enumerate() {
            let Some(connection) = connection else {
                continue;
            };
            connection.send(&Message::Table(table.clone()));
            while !connection.is_flushed() {
                self.deadline.nap(|| vec![rank])?;
                connection.flush();
            }
        }
        Ok(Meeting::new(0, table, connections, listener))
    }

    fn dial(&self, address: impl ToSocketAddrs) -> io::Result<Connection> {
        let patience = self
            .deadline
            .left()
            .clamp(Duration::from_millis(1), CONNECT_ATTEMPT);
        let mut failure = io::Error::other("the name has no address");
        for address in address.to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, patience) {
                // A port that nobody listens on yet can be handed to our own end.
                Ok(stream) if stream.local_addr()? == address => {
                    failure = io::ErrorKind::ConnectionRefused.into()
                }
                Ok(stream) => {
                    return Ok(Connection::new(stream, self.settings.identity.size)?.trusted());
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Calls rank 0 until it answers with the table: it may start late, or start again.
    fn attend(&self) -> Result<Meeting> {
        let mut absent = Vec::new();
        loop {
            let attempt = self
                .dial(self.address.as_str())
                .map_err(|error| error.to_string());
            let reason = match attempt {
                Ok(connection) => match self.await_table(connection, &mut absent)? {
                    Ok(meeting) => return Ok(meeting),
                    Err(reason) => reason,
                },
                Err(reason) => reason,
            };
            match self.deadline.nap(|| absent.clone()) {
                Err(Error::TimedOut { ranks }) if ranks.is_empty() => {
                    return Err(self.error(format_args!("timed out waiting for rank 0: {reason}")));
                }
                other => other?,
            }
        }
    }

    /// The inner error is a reason to try again.
    fn await_table(
        &self,
        mut connection: Connection,
        absent: &mut Vec<usize>,
    ) -> Result<Result<Meeting, String>> {
        let Identity { rank, size, .. } = self.settings.identity;
        let (Ok(own), Ok(first)) = (
            connection.stream.local_addr(),
            connection.stream.peer_addr(),
        ) else {
            return Ok(Err("the connection was reset".into()));
        };
        // A host's own name may lead to loopback there, yet other hosts must reach this rank.
        let reachable = self.is_private() || !own.ip().is_loopback();
        let listener = self.listen(reachable.then_some(own.ip()), 0)?;
        connection.send(&self.hello(self.token(), &listener)?);
        let mut table = loop {
            match connection.receive() {
                Ok(Some(Message::Table(table))) if table.seats[rank].host == self.host => {
                    break table;
                }
                Ok(Some(Message::Absent(ranks))) => *absent = ranks,
                Ok(Some(Message::Refused {
                    reason,
                    retry: true,
                })) => return Ok(Err(reason)),
                Ok(Some(Message::Refused { reason, .. })) => return Err(self.error(reason)),
                Ok(Some(_)) => return Err(self.error("the peer is no rank of this version")),
                Ok(None) => {
                    self.deadline.check(|| {
                        if absent.is_empty() {
                            vec![0]
                        } else {
                            absent.clone()
                        }
                    })?;
                    connection.flush();
                    await_input([connection.as_fd()].into_iter(), Duration::from_millis(20));
                }
                Err(error) => return Ok(Err(error.to_string())),
            }
        };
        for (rank, seat) in table.seats.iter_mut().enumerate() {
            if rank == 0 || seat.address.ip().is_loopback() && !self.is_private() {
                seat.address.set_ip(first.ip());
            }
        }
        let mut connections: Vec<_> = (0..size).map(|_| None).collect();
        connections[0] = Some(connection);
        Ok(Ok(Meeting::new(rank, table, connections, listener)))
    }

    /// Calls the lower ranks on other nodes, and waits for the higher ones.
    fn connect_the_rest(&self, meeting: &mut Meeting) -> Result<()> {
        let (identity, secret) = (&self.settings.identity, meeting.table.secret.clone());
        let listener = Arc::clone(&meeting.listener);
        let remote: Vec<_> = (1..identity.size)
            .filter(|&rank| meeting.is_remote(rank))
            .collect();
        for &rank in remote.iter().filter(|&&rank| rank < identity.rank) {
            let address = meeting.table.seats[rank].address;
            let unreachable = |error| {
                self.error(format_args!(
                    "cannot reach rank {rank} at {address}: {error}"
                ))
            };
            let connection =
                meeting.connections[rank].insert(self.dial(address).map_err(unreachable)?);
            connection.send(&self.hello(&secret, &listener)?);
        }
        let mut door = Door::new(&listener, identity, &secret);
        loop {
            let mut absent = remote.clone();
            absent.retain(|&rank| meeting.connections[rank].is_none());
            if absent.is_empty() {
                return Ok(());
            }
            meeting.check()?;
            self.keep_waiting(&door, absent)?;
            for (hello, connection) in door.admit() {
                if remote.contains(&hello.rank) {
                    meeting.connections[hello.rank].get_or_insert(connection);
                }
            }
        }
    }
}
