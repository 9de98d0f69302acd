//! The puller's half of a session: dials a server, subscribes, and makes the link.

use std::net::{IpAddr, UdpSocket};
use std::time::{Duration, Instant};

use grainline_fabric::{LinkOptions, LinkState, Receiver, Transport};
use grainline_session::{Connection, Dialer, HEARTBEAT, Session};

use crate::catalog::Catalog;
use crate::messages::{Carrier, FromPuller, FromServer, SERVICE, SESSION_MARGIN, Subscription};
use crate::status::printable;

/// How long a wait lasts before the caller's other work gets a turn.
pub(super) const SLICE: Duration = Duration::from_millis(50);

/// Why there is no link.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The source is away or busy.
    #[error("{0}")]
    Transient(String),
    /// The two ends are set up in ways that do not fit.
    #[error("{0}")]
    Rejected(String),
    /// The server answers, but a link on this provider does not come up.
    #[error("{0} did not connect ({1})")]
    NotConnected(Transport, String),
}

impl From<grainline_session::Error> for Failure {
    fn from(cause: grainline_session::Error) -> Self {
        match cause {
            grainline_session::Error::Unavailable(why) => Self::Transient(why),
            other => Self::Rejected(other.to_string()),
        }
    }
}

impl From<grainline_fabric::Error> for Failure {
    fn from(cause: grainline_fabric::Error) -> Self {
        match cause {
            grainline_fabric::Error::System { .. } => Self::Transient(cause.to_string()),
            other => Self::Rejected(other.to_string()),
        }
    }
}

/// Called between the slices of a wait, which ends if it fails.
pub(crate) type Meanwhile<'a> = &'a mut dyn FnMut() -> Result<(), Failure>;

pub(crate) struct Client {
    pub dialer: Dialer,
    pub subscription: Subscription,
    /// Without the timeouts and the address, which each session adds.
    pub link: LinkOptions,
    pub advertised: Option<IpAddr>,
    /// Of the replicas' domain.
    pub identity: String,
}

/// A session whose link is up, and whose flows have been listed.
pub(crate) struct Link {
    pub receiver: Receiver,
    pub session: Session<FromServer, FromPuller>,
    pub listing: Listing,
    pub server_has_rdma: bool,
}

/// What a server has said of its flows.
#[derive(Default)]
pub(crate) struct Listing {
    pub catalog: Catalog,
    pub is_complete: bool,
}

impl Listing {
    pub fn apply(&mut self, message: FromServer) -> Result<(), Failure> {
        match message {
            FromServer::Flow { flow } => self.catalog.insert(flow).map_err(Failure::Transient)?,
            FromServer::Gone { id } => drop(self.catalog.remove(id)),
            FromServer::Listed => self.is_complete = true,
            FromServer::Busy { reason } | FromServer::LinkFailed { reason } => {
                return Err(Failure::Transient(server_says(&reason)));
            }
            FromServer::Welcome { .. } | FromServer::Unknown => {}
        }
        Ok(())
    }
}

impl Client {
    pub fn dial(&self, meanwhile: Meanwhile) -> Result<Connection, Failure> {
        let dial = self.dialer.dial(SERVICE)?;
        loop {
            match dial.wait(SLICE) {
                Some(outcome) => return Ok(outcome?),
                None => meanwhile()?,
            }
        }
    }

    pub fn subscribe(&self, connection: Connection, meanwhile: Meanwhile) -> Result<Link, Failure> {
        let Subscription {
            media,
            timeout,
            failed,
            ..
        } = &self.subscription;
        let address = self.advertised.filter(is_local);
        let options = self
            .link
            .clone()
            .bind(address.unwrap_or(connection.local.ip()));
        // A name may stand for several servers, and the link must reach this one.
        let dialer = self.dialer.clone().pinned(connection.peer);
        media.mark(&connection);
        let session = connection.into_session(Some(*timeout));
        session.send(FromPuller::Subscribe(self.subscription.clone()))?;

        let (carrier, server_has_rdma) = self.welcome(&session, meanwhile)?;
        let is_stream = matches!(carrier, Carrier::Stream(_));
        let options = self.subscription.with_timeouts(options, is_stream);
        let receiver = match carrier {
            Carrier::Stream(service) => Receiver::dial(&options, dialer, &service)?,
            Carrier::Libfabric { .. } if media.transport == Some(Transport::Stream) => {
                let why = "it offers only unencrypted providers";
                return Err(Failure::Rejected(why.into()));
            }
            Carrier::Libfabric { choice, offer } => {
                let options = (failed.iter().copied()).fold(options, LinkOptions::exclude);
                let (receiver, invitation) = Receiver::listen(&options.provider(choice), &offer)?;
                if invitation.provider() == Transport::Stream {
                    // The next session gets a stream that this end dials, and needs no open port.
                    let why = "the ends have no provider in common".into();
                    return Err(Failure::NotConnected(Transport::Auto, why));
                }
                session.send(FromPuller::Invite { invitation })?;
                receiver
            }
        };
        let mut link = Link {
            receiver,
            session,
            listing: Listing::default(),
            server_has_rdma,
        };
        link.wait_until_up(meanwhile)?;
        link.session.set_timeout(Some(*timeout + SESSION_MARGIN));
        Ok(link)
    }

    fn welcome(
        &self,
        session: &Session<FromServer, FromPuller>,
        meanwhile: Meanwhile,
    ) -> Result<(Carrier, bool), Failure> {
        loop {
            return match session.recv_timeout(SLICE)? {
                Some(FromServer::Welcome { domain, .. }) if domain == self.identity => {
                    let why = "its domain is both the source and the destination";
                    Err(Failure::Rejected(why.into()))
                }
                Some(FromServer::Welcome {
                    carrier, has_rdma, ..
                }) => Ok((carrier, has_rdma)),
                Some(FromServer::LinkFailed { reason }) => {
                    Err(Failure::Rejected(server_says(&reason)))
                }
                Some(FromServer::Busy { reason }) => Err(Failure::Transient(server_says(&reason))),
                _ => {
                    meanwhile()?;
                    continue;
                }
            };
        }
    }
}

impl Link {
    fn wait_until_up(&mut self, meanwhile: Meanwhile) -> Result<(), Failure> {
        let mut failed: Option<Instant> = None;
        loop {
            let link = self.receiver.status();
            let not_connected = |why| Err(Failure::NotConnected(link.provider, why));
            let wait = match &link.state {
                LinkState::Up if self.listing.is_complete => return Ok(()),
                // If the server died or the path was cut, the session ends or falls silent during
                // this wait, and the provider is not blamed.
                LinkState::Broken(why) => match failed.get_or_insert_with(Instant::now).elapsed() {
                    waited if waited < 2 * HEARTBEAT => SLICE,
                    _ if self.session.silent_for() > 2 * HEARTBEAT => {
                        return Err(Failure::Transient(why.clone()));
                    }
                    _ => return not_connected(why.clone()),
                },
                _ if self.listing.is_complete => {
                    let _ = self.receiver.wait_connected(SLICE);
                    Duration::ZERO
                }
                _ => SLICE,
            };
            match self.session.recv_timeout(wait)? {
                Some(FromServer::LinkFailed { reason }) => {
                    return not_connected(server_says(&reason));
                }
                Some(message) => self.listing.apply(message)?,
                None => {}
            }
            meanwhile()?;
        }
    }
}

fn server_says(reason: &str) -> String {
    format!("the server says: {}", printable(reason))
}

/// An advertised address of this host is one to listen on, such as that of a media network. Any
/// other is translated on the way here.
fn is_local(address: &IpAddr) -> bool {
    UdpSocket::bind((*address, 0)).is_ok()
}
