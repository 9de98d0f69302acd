//! How initiators reach a target, and how credits reach them.

use std::sync::Arc;

use grainline_ofi::{
    ConnectionRequest, Endpoint, EndpointId, Event, EventQueue, Listener, Peer, Write, sys,
};

use super::datagram::Datagram;
use super::error::Result;
use super::guard::{Credit, Knock, Reply};
use super::port::Port;

/// The context of a credit. A receive's is the number of its connection.
const CREDIT: usize = usize::MAX;
const LAST_READS: usize = 64;

/// What a connection step means for the target.
pub(super) enum Step {
    /// The initiator's connection is over; see [`Door::close`].
    Left,
    /// Another initiator was turned away.
    Refused,
    Other,
}

pub(super) struct Lane {
    number: u8,
    context: usize,
    endpoint: Endpoint,
}

pub(super) enum Door {
    /// One initiator at a time. The listener stays open, so the port does not change.
    Connected {
        lanes: Vec<Lane>,
        /// Of a guarded initiator.
        session: Option<u16>,
        listener: Listener,
        events: EventQueue,
        connections: usize,
    },
    Datagram {
        own: Arc<Datagram>,
        sender: Option<Peer>,
        /// Keeps a sender in this process open for as long as we may write to it.
        neighbour: Option<Arc<Datagram>>,
    },
}

impl Door {
    /// `named` says whether the port was given a service.
    pub fn open(port: &Port, named: bool) -> Result<Self> {
        Ok(match &port.events {
            Some(events) => {
                let listener = Listener::open(port.domain.fabric(), port.info(), events)?;
                Self::Connected {
                    lanes: Vec::new(),
                    session: None,
                    listener,
                    events: events.clone(),
                    connections: 0,
                }
            }
            None => Self::Datagram {
                own: if named {
                    Datagram::named(port)
                } else {
                    Datagram::anonymous(port)
                }?,
                sender: None,
                neighbour: None,
            },
        })
    }

    pub fn address(&self) -> Result<Vec<u8>> {
        match self {
            Self::Connected { listener, .. } => Ok(listener.address()?),
            Self::Datagram { own, .. } => Ok(own.name.clone()),
        }
    }

    /// Handles one connection event, if there is one. `offered` is how many guarded lanes we take.
    pub fn step(&mut self, port: &Port, id: u64, offered: u8) -> Result<Option<Step>> {
        let Some(event) = port
            .events
            .as_ref()
            .map(|events| events.read())
            .transpose()?
            .flatten()
        else {
            return Ok(None);
        };
        Ok(Some(match event {
            Event::Request(request) => self.answer(port, request, id, offered),
            Event::Shutdown { endpoint } | Event::Failed { endpoint, .. }
                if self.owns(endpoint) =>
            {
                Step::Left
            }
            _ => Step::Other,
        }))
    }

    fn owns(&self, endpoint: EndpointId) -> bool {
        matches!(self, Self::Connected { lanes, .. } if lanes.iter().any(|lane| lane.endpoint.id() == endpoint))
    }

    fn answer(&mut self, port: &Port, request: ConnectionRequest, id: u64, offered: u8) -> Step {
        let Self::Connected {
            lanes,
            session,
            listener,
            events,
            connections,
        } = self
        else {
            return Step::Other;
        };
        let knock = Knock::decode(request.data());
        let welcome = match knock {
            None => lanes.is_empty(),
            Some(knock) => {
                let joins = *session == Some(knock.session)
                    && lanes.iter().all(|lane| lane.number != knock.lane);
                knock.target == id as u32 && knock.lane < offered && (lanes.is_empty() || joins)
            }
        };
        // A peer that gives up during either answer is no fault of the target's.
        if !welcome {
            let _ = listener.reject(request);
            return Step::Refused;
        }
        *connections += 1;
        let accepted = port
            .connected(request.info(), events, *connections)
            .and_then(|endpoint| {
                endpoint.accept(&[0])?;
                Ok(endpoint)
            });
        match accepted {
            Ok(endpoint) => {
                lanes.push(Lane {
                    number: knock.map_or(0, |knock| knock.lane),
                    context: *connections,
                    endpoint,
                });
                *session = knock.map(|knock| knock.session);
            }
            Err(error) => tracing::warn!("cannot accept an initiator: {error}"),
        }
        Step::Other
    }

    /// Closes the initiator's connections. None of its writes can land after this.
    pub fn close(&mut self) {
        if let Self::Connected { lanes, .. } = self {
            lanes
                .drain(..)
                .for_each(|lane| drop(lane.endpoint.shutdown()));
        }
    }

    pub fn replace_receive(&self, port: &Port, context: usize) {
        if let Self::Connected { lanes, .. } = self
            && let Some(lane) = lanes.iter().find(|lane| lane.context == context)
        {
            // It fails only on a broken connection, whose event follows.
            let _ = port.post_receive(&lane.endpoint, context);
        }
    }

    /// Sends credits to the endpoint `name` from now on.
    pub fn meet(&mut self, name: &[u8]) {
        if let Self::Datagram {
            own,
            sender,
            neighbour,
        } = self
        {
            *neighbour = Datagram::neighbour(name);
            *sender = own
                .peers
                .insert(name)
                .inspect_err(|error| tracing::warn!("cannot answer an initiator: {error}"))
                .ok();
        }
    }

    /// `false` means that the credit has to be sent again later.
    pub fn send_credit(&self, port: &Port, reply: &Reply, count: u64) -> bool {
        let (endpoint, peer) = match self {
            Self::Connected { lanes, .. } => (
                lanes
                    .iter()
                    .find(|lane| lane.number == 0)
                    .map(|lane| &lane.endpoint),
                Some(Peer::CONNECTED),
            ),
            Self::Datagram { own, sender, .. } => (Some(&own.endpoint), *sender),
        };
        let (Some(endpoint), Some(peer)) = (endpoint, peer) else {
            return true;
        };
        let write = Write {
            local: &[port.scratch.segment(0, 8)],
            peer,
            remote_address: reply.address,
            key: reply.key,
            data: Some(
                Credit {
                    token: reply.token,
                    count: count as u16,
                }
                .encode(),
            ),
            flags: sys::FI_INJECT_COMPLETE,
            context: CREDIT,
        };
        // SAFETY: a target closes its door before its port.
        unsafe { endpoint.write(&write) }.unwrap_or(false)
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.close();
        // Closing a listener leaks the requests that it has not reported, each of which takes a few reads to surface.
        if let Self::Connected {
            listener, events, ..
        } = self
        {
            for _ in 0..LAST_READS {
                if let Ok(Some(Event::Request(request))) = events.read() {
                    let _ = listener.reject(request);
                }
            }
        }
    }
}
