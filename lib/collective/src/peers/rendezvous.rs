//! How ranks on several nodes first meet.
//!
//! Everyone dials rank 0, which hands out the list of members. Each rank then connects to every
//! rank on another node, so that no failure has to be relayed by a rank that may be gone. Until
//! then rank 0 hears of each failure and passes it on.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use grainline_session::{self as session, Dialer, HostPort, ListenOptions, Listener};
use uuid::Uuid;

use super::local::node_of;
use super::message::{Hello, Member, Message, VERSION};
use super::network::{Network, Peer};
use super::settings::Settings;
use crate::deadline::Deadline;
use crate::error::{Error, Result, printable, require};

/// How many sessions may be open that have not said which rank they are.
const MAX_UNKNOWN: usize = 256;

pub(super) struct Rendezvous<'a> {
    settings: &'a Settings,
    address: &'a HostPort,
    deadline: Deadline,
}

impl Settings {
    /// Gives the rank one listener for several groups. Rank 0's is at the rendezvous.
    pub fn with_listener(mut self) -> Result<Self> {
        if let Some(rendezvous) = Rendezvous::of(&self).filter(|_| self.listener.is_none()) {
            // Payloads come to the same listener, maybe at another address.
            let ip = rendezvous.ip().filter(|_| self.fabric_address.is_none());
            rendezvous.check_guarded(ip)?;
            self.listener = Some(match self.rank {
                0 => rendezvous.listen(ip, rendezvous.address.port)?,
                _ => rendezvous.listen(ip.filter(IpAddr::is_loopback), 0)?,
            });
        }
        Ok(self)
    }
}

impl<'a> Rendezvous<'a> {
    pub fn of(settings: &'a Settings) -> Option<Self> {
        Some(Self {
            settings,
            address: settings.rendezvous.as_ref()?,
            deadline: settings.deadline(),
        })
    }

    fn check_guarded(&self, ip: Option<IpAddr>) -> Result<()> {
        let Settings { token, no_auth, .. } = self.settings;
        require!(
            ip.is_some_and(|ip| ip.is_loopback()) || token.is_some() || *no_auth,
            "the rendezvous at {} is open to other hosts: set GRAINLINE_TOKEN_FILE, or GRAINLINE_NO_AUTH=1 to let anyone join",
            self.address
        );
        Ok(())
    }

    /// Returns once all ranks have reached rank 0.
    pub fn meet(&self) -> Result<Network> {
        let settings = self.settings;
        let listener = settings.listener.clone().map(Ok).unwrap_or_else(|| {
            self.check_guarded(self.ip())?;
            let is_private = |ip: &IpAddr| ip.is_loopback() && settings.fabric_address.is_none();
            self.listen(self.ip().filter(is_private), 0)
        })?;
        let own = Hello {
            version: VERSION,
            rank: settings.rank,
            size: settings.size,
            encrypts_payloads: settings.uses_streams(),
            member: Member {
                node: node_of(&settings.domain)?,
                address: (Ipv4Addr::LOCALHOST, listener.address().port()).into(),
                fabric_address: settings.fabric_address,
            },
        };
        let Settings {
            name,
            epoch,
            parent,
            ..
        } = settings;
        let service = format!("collective/{name}/{epoch}/{parent}");
        match settings.rank {
            0 => self.admit_all(&own, &service, listener),
            _ => self.register(&own, &service, listener),
        }
    }

    fn ip(&self) -> Option<IpAddr> {
        match self.address.host.as_str() {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            host => host.parse().ok(),
        }
    }

    fn error(&self, reason: impl Display) -> Error {
        Error::Rendezvous {
            address: self.address.to_string(),
            reason: printable(reason),
        }
    }

    /// Listens on `ip`, or else on every address: a host's own name may lead to loopback there.
    fn listen(&self, ip: Option<IpAddr>, port: u16) -> Result<Listener> {
        let bind = |address: String| {
            let options = ListenOptions::new(address).token(self.settings.token.clone());
            Listener::bind(options.no_auth())
        };
        let bound = match ip {
            Some(ip) => bind(SocketAddr::new(ip, port).to_string()),
            None => bind(format!("[::]:{port}")).or_else(|_| bind(format!("0.0.0.0:{port}"))),
        };
        bound.map_err(|error| self.error(error))
    }

    fn admit_all(&self, own: &Hello, service: &str, listener: Listener) -> Result<Network> {
        let public = match self.settings.listener {
            Some(_) => listener.clone(),
            None => self.listen(self.ip(), self.address.port)?,
        };
        let (arrived, arrivals) = mpsc::channel();
        let _service = public.service(service, move |connection| drop(arrived.send(connection)));
        let mut members = vec![own.member; own.size];
        let mut joined: Vec<Option<Peer>> = members.iter().map(|_| None).collect();
        let (mut unknown, mut told) = (Vec::new(), Vec::new());
        loop {
            // A rank that went away may be started again.
            for peer in &mut joined {
                peer.take_if(|peer| peer.session.recv_timeout(Duration::ZERO).is_err());
            }
            unknown.extend(arrivals.try_iter().map(Peer::new));
            for peer in std::mem::take(&mut unknown) {
                match peer.session.recv_timeout(Duration::ZERO) {
                    Ok(None) => unknown.push(peer),
                    Ok(Some(Message::Hello(hello))) => match refusal(own, &hello, &joined) {
                        Some(reason) => peer.send(Message::Refused(reason)),
                        None => {
                            members[hello.rank] = seen_from(hello.member, &peer);
                            (joined[hello.rank], told) = (Some(peer), Vec::new());
                        }
                    },
                    _ => {}
                }
            }
            unknown.drain(..unknown.len().saturating_sub(MAX_UNKNOWN));
            let absent: Vec<_> = (1..own.size).filter(|&r| joined[r].is_none()).collect();
            if absent.is_empty() {
                break;
            }
            if std::mem::replace(&mut told, absent.clone()) != absent {
                (joined.iter().flatten()).for_each(|peer| peer.send(Message::Absent(told.clone())));
            }
            self.deadline.pause(absent)?;
        }
        let mut network = Network::new(Uuid::new_v4().simple().to_string(), members, listener);
        for (rank, peer) in (1..).zip(joined.into_iter().flatten()) {
            network.add(rank, peer);
        }
        network.send_to_all(&Message::Members(
            network.id.clone(),
            network.members.clone(),
        ));
        Ok(network)
    }

    /// Dials rank 0 until it answers with the members: it may start late, or start again.
    fn register(&self, own: &Hello, service: &str, listener: Listener) -> Result<Network> {
        loop {
            let first = self.dial(0, self.address.clone(), service, || Ok(()))?;
            first.send(Message::Hello(own.clone()));
            let mut absent = vec![0];
            while let Ok(message) = first.session.recv_timeout(Duration::ZERO) {
                match message.filter(|message| message.fits(own.size)) {
                    Some(Message::Members(id, mut members)) => {
                        for member in &mut members {
                            // The scope of a link-local address is this host's to give.
                            let (listed, mut address) = (member.address, first.address);
                            if !listed.ip().is_loopback() {
                                address.set_ip(listed.ip());
                            }
                            address.set_port(listed.port());
                            member.address = address;
                        }
                        let mut network = Network::new(id, members, listener);
                        network.add(0, first);
                        return Ok(network);
                    }
                    Some(Message::Absent(ranks)) => absent = ranks,
                    Some(Message::Refused(reason)) => return Err(self.error(reason)),
                    _ => self.deadline.pause(absent.clone())?,
                }
            }
            self.deadline.pause(absent)?;
        }
    }

    fn dial(
        &self,
        rank: usize,
        address: HostPort,
        service: &str,
        check: impl Fn() -> Result<()>,
    ) -> Result<Peer> {
        let dialer = Dialer::new(address.clone()).token(self.settings.token.clone());
        let (mut attempt, mut reason) = (None, String::from("no answer"));
        let (begun, mut due) = (Instant::now(), Duration::ZERO);
        loop {
            if attempt.is_none() && begun.elapsed() >= due {
                attempt = Some(dialer.dial(service).map_err(|error| self.error(error))?);
                due = begun.elapsed() + (begun.elapsed() / 4).min(session::RETRY);
            }
            match attempt.as_ref().and_then(|dial| dial.wait(Duration::ZERO)) {
                Some(Ok(connection)) => return Ok(Peer::new(connection)),
                Some(Err(session::Error::Unavailable(why))) => (attempt, reason) = (None, why),
                Some(Err(error)) => return Err(self.error(error)),
                None => {}
            }
            check()?;
            self.deadline
                .pause(vec![rank])
                .map_err(|error| match error {
                    Error::Interrupted => error,
                    _ if rank == 0 => self.error(format_args!("{error}: {reason}")),
                    _ => self.error(format_args!("{error} at {address}: {reason}")),
                })?;
        }
    }

    /// Dials the lower ranks on other nodes, and waits for the higher ones.
    pub fn connect_other_nodes(&self, network: &mut Network) -> Result<()> {
        let (own, id, members) = (self.settings.rank, &network.id, &network.members);
        let (lower, higher): (Vec<_>, Vec<_>) = (0..members.len())
            .filter(|&rank| members[rank].node != members[own].node)
            .filter(|&rank| network.peers[rank].is_none())
            .partition(|&rank| rank < own);
        let (arrived, arrivals) = mpsc::channel();
        let offer = |&rank: &usize| {
            let arrived = arrived.clone();
            let handler = move |connection| drop(arrived.send((rank, connection)));
            (network.listener).service(format!("{id}/control/{rank}"), handler)
        };
        let _services: Vec<_> = higher.iter().map(offer).collect();
        let service = format!("{id}/control/{own}");
        for rank in lower {
            let address = network.members[rank].address.into();
            network.add(
                rank,
                self.dial(rank, address, &service, || network.check())?,
            );
        }
        loop {
            for (rank, connection) in arrivals.try_iter() {
                network.add(rank, Peer::new(connection));
            }
            let mut absent = higher.clone();
            absent.retain(|&rank| network.peers[rank].is_none());
            if absent.is_empty() {
                return Ok(());
            }
            network.check()?;
            self.deadline.pause(absent)?;
        }
    }
}

/// Gives a member the address that its session comes from. Ranks on rank 0's host may come from
/// loopback, which tells the others to use rank 0's address.
fn seen_from(mut member: Member, peer: &Peer) -> Member {
    let port = member.address.port();
    member.address = match peer.address.ip().is_loopback() {
        true => peer.own_address,
        false => peer.address,
    };
    member.address.set_port(port);
    member
}

fn refusal(own: &Hello, hello: &Hello, joined: &[Option<Peer>]) -> Option<String> {
    let Hello { rank, size, .. } = *hello;
    Some(if hello.version != own.version {
        "rank 0 runs another release of Grainline; upgrade every rank to the same one".into()
    } else if size != own.size {
        format!("rank 0 expects {} ranks, not {size}", own.size)
    } else if rank == 0 || rank >= size || joined[rank].is_some() {
        format!("rank {rank} has already joined")
    } else if hello.encrypts_payloads != own.encrypts_payloads {
        "a provider carries payloads in the clear, so name one on every rank or on none".into()
    } else {
        return None;
    })
}
