//! How initiators reach a target, and how credits reach them.

use grainline_ofi::{
    ConnectionRequest, Event, EventQueue, Listener, Write, is_grainline_address, sys,
};

use super::error::Result;
use super::guard_messages::{self as guard, Commit, Hello};
use super::local_interface::LocalInterface;
use crate::Provider;
use crate::carrier::ofi::{Lane, LaneEvent};

const LAST_READS: usize = 64;

/// What a connection step means for the target.
pub(super) enum Step {
    /// The initiator's connection is over; see [`Acceptor::close`].
    Left,
    /// Another initiator was turned away.
    Refused,
    Other,
}

/// Takes one initiator at a time. The listener stays open, so the port does not change.
pub(super) struct Acceptor {
    /// Each with its number. A datagram provider has one for all initiators, and no listener.
    lanes: Vec<(u8, Lane)>,
    listener: Option<Listener>,
    events: EventQueue,
    /// Of a guarded initiator.
    session: Option<u16>,
    can_reply: bool,
    is_broken: bool,
}

impl Acceptor {
    pub fn open(interface: &LocalInterface) -> Result<Self> {
        let (lanes, listener) = match interface.provider().is_datagram() {
            true => (vec![(0, interface.open_lane(interface.info())?)], None),
            false => (
                vec![],
                Some(Listener::open(interface.info(), &interface.events)?),
            ),
        };
        Ok(Self {
            lanes,
            can_reply: listener.is_some(),
            listener,
            events: interface.events.clone(),
            session: None,
            is_broken: false,
        })
    }

    pub fn address(&self) -> Result<Vec<u8>> {
        Ok(match &self.listener {
            Some(listener) => listener.address(),
            None => self.lanes[0].1.endpoint.address(),
        }?)
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().map(|(_, lane)| lane)
    }

    /// Passes on the immediate data of writes that have landed, and says whether anything happened.
    pub fn poll(&mut self, mut landed: impl FnMut(u32)) -> bool {
        let mut has_news = false;
        for (_, lane) in &mut self.lanes {
            let polled = lane.poll(|event| {
                if let LaneEvent::Landed(data) = event {
                    landed(data);
                }
                Ok(())
            });
            has_news |= polled.unwrap_or_else(|error| {
                tracing::debug!("an initiator's lane failed: {error}");
                self.is_broken = self.listener.is_some();
                false
            });
        }
        has_news
    }

    /// Handles one connection event, if there is one. `offered` is how many guarded lanes we take.
    pub fn step(
        &mut self,
        interface: &LocalInterface,
        id: u64,
        offered: u8,
    ) -> Result<Option<Step>> {
        if self.is_broken {
            return Ok(Some(Step::Left));
        }
        Ok(self.events.read()?.map(|event| match event {
            Event::Request(request) => self.answer(interface, request, id, offered),
            Event::Shutdown(endpoint) | Event::Failed(endpoint, _)
                if self.listener.is_some()
                    && self.lanes().any(|lane| lane.endpoint.id() == endpoint) =>
            {
                Step::Left
            }
            Event::Failed(_, error) if self.listener.is_none() => {
                tracing::warn!("{error}");
                Step::Other
            }
            _ => Step::Other,
        }))
    }

    fn answer(
        &mut self,
        interface: &LocalInterface,
        request: ConnectionRequest,
        id: u64,
        offered: u8,
    ) -> Step {
        let hello = Hello::decode(request.data());
        let is_welcome = hello.map_or(self.lanes.is_empty(), |hello| {
            let joins = self.session == Some(hello.session)
                && self.lanes.iter().all(|&(number, _)| number != hello.lane);
            hello.target == id as u32 && hello.lane < offered && (self.lanes.is_empty() || joins)
        });
        // A peer that gives up during either answer is no fault of the target's.
        if !is_welcome {
            let _ = self.listener.as_ref().map(|one| one.reject(request));
            return Step::Refused;
        }
        let accept = |lane: Lane| Ok(lane.endpoint.accept(&[0]).map(|()| lane)?);
        match interface.open_lane(request.info()).and_then(accept) {
            Ok(lane) => {
                self.lanes.push((hello.map_or(0, |hello| hello.lane), lane));
                self.session = hello.map(|hello| hello.session);
            }
            Err(error) => tracing::warn!("cannot accept an initiator: {error}"),
        }
        Step::Other
    }

    /// Closes the initiator's connections. None of its writes can land after this.
    pub fn close(&mut self) {
        self.is_broken = false;
        for (_, lane) in self.lanes.drain(..).filter(|_| self.listener.is_some()) {
            let _ = lane.endpoint.shutdown();
        }
    }

    /// On a datagram provider, sends credits to the endpoint at `address` from now on.
    pub fn reply_to(&mut self, interface: &LocalInterface, address: &[u8]) {
        if self.listener.is_none() {
            let warn = |error: &_| tracing::warn!("cannot answer an initiator: {error}");
            self.can_reply = (interface.provider() != Provider::Shm
                || is_grainline_address(address))
                && self.lanes[0].1.set_peer(address).inspect_err(warn).is_ok();
        }
    }

    /// Answers the session whose `first` commit is given. `false` means that the credit has to be sent again later.
    pub fn send_credit(&mut self, interface: &LocalInterface, first: &Commit, count: u64) -> bool {
        let lane = self.lanes.iter_mut().find(|(number, _)| *number == 0);
        let Some((_, lane)) = lane.filter(|_| self.can_reply) else {
            return true;
        };

        let write = Write {
            local: &[interface.credit.segment(0, 8)],
            remote_address: first.reply.address,
            key: first.reply.key,
            data: Some(guard::credit(first.token, count)),
            flags: sys::FI_INJECT_COMPLETE,
            context: 0,
        };
        // SAFETY: a target closes its acceptor before its fabric.
        unsafe { lane.write(write) }.unwrap_or(false)
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.close();
        let Some(listener) = &self.listener else {
            return;
        };
        // Closing a listener leaks the requests that it has not reported, each of which takes a few reads to surface.
        for _ in 0..LAST_READS {
            if let Ok(Some(Event::Request(request))) = self.events.read() {
                let _ = listener.reject(request);
            }
        }
    }
}
