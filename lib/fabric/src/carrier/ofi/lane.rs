//! An endpoint with its completion queue and its message buffers. It hides how providers differ.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;

use grainline_ofi::{
    Completion, CompletionQueue, Endpoint, EventQueue, Info, Peer, Waiter, Write, sys,
};

use super::buffer::Buffer;
use super::network::Network;
use crate::{Error, Provider, Result};

const SENDS: usize = 32;
/// The most completions that one poll reads.
const BATCH: usize = 32;
/// iWARP has no immediate data, so there a message of this length follows the write with it, in
/// little-endian order. MXL does the same, and calls it `"notify": "send"`.
pub(crate) const IMMEDIATE: usize = size_of::<u32>();
/// An operation's context is one more than the number of its buffer, or this and its caller's.
const WRITE: usize = 1 << 31;

#[derive(Clone, Copy)]
pub(crate) struct LaneSize {
    /// The longest message.
    pub message: usize,
    /// A sender that outruns them is made to back off, so 128 is few.
    pub receives: usize,
    pub completions: usize,
}

pub(crate) enum LaneEvent<'a> {
    /// Messages come in the order of their sending.
    Message(&'a [u8]),
    /// Our write with this context has completed.
    Written(usize),
    /// The peer's write with this immediate data is in our memory.
    Landed(u32),
}

pub(crate) struct Lane {
    // Fields drop in this order: the endpoint lets go of the buffers before they are unmapped.
    pub endpoint: Endpoint,
    completions: CompletionQueue,
    /// Those of sends, then those of receives.
    buffers: Buffer,
    network: Arc<Network>,
    peer: Peer,
    message_len: usize,
    /// Whether a message follows a write, in place of its immediate data.
    pub sends_data: bool,
    idle_sends: Vec<usize>,
    /// For each send that carries immediate data: the context of its write, and whether either of
    /// the two has completed.
    followed_writes: [Option<(usize, bool)>; SENDS],
    /// Such a send that the provider had no room for.
    unsent: Option<usize>,
    idle_receives: Vec<usize>,
    /// Messages fill receives in this order, but on `efa` they complete in any.
    posted_receives: VecDeque<usize>,
    /// For each buffer whose receive has completed, the length of its message.
    received: Vec<Option<usize>>,
}

impl Lane {
    /// Opens lane `number` with its receives posted.
    pub fn open(
        network: &Arc<Network>,
        number: usize,
        info: &Info,
        events: &EventQueue,
        size: LaneSize,
    ) -> Result<Self> {
        let domain = network.domain(number);
        let count = SENDS + size.receives.min(domain.info().rx_size());
        let buffers = Buffer::new(domain, count * size.message, sys::FI_SEND | sys::FI_RECV)?;
        let completions = CompletionQueue::open(domain, size.completions)?;
        let mut lane = Self {
            endpoint: Endpoint::open(info, &completions, events)?,
            completions,
            buffers,
            network: network.clone(),
            peer: Peer::CONNECTED,
            message_len: size.message,
            sends_data: domain.info().immediate_size() < IMMEDIATE,
            idle_sends: (0..SENDS).collect(),
            followed_writes: [None; SENDS],
            unsent: None,
            idle_receives: (SENDS..count).collect(),
            posted_receives: VecDeque::with_capacity(count),
            received: vec![None; count],
        };
        lane.post_pending()?;
        Ok(lane)
    }

    /// Sends a datagram lane's further transfers to the endpoint with this address.
    pub fn set_peer(&mut self, address: &[u8]) -> Result<()> {
        self.peer = self.endpoint.add_peer(address)?;
        Ok(())
    }

    pub fn add_to(&self, waiter: &mut Waiter) {
        waiter.add_completions(&self.completions);
    }

    /// Whether a send has yet to complete.
    pub fn is_sending(&self) -> bool {
        self.idle_sends.len() < SENDS
    }

    /// Whether the provider turned something down, which no completion may ever prompt us to retry.
    pub fn is_blocked(&self) -> bool {
        self.unsent.is_some() || !self.idle_receives.is_empty()
    }

    /// Posts `parts` as one message; `false` means that there is no room now.
    pub fn send(&mut self, parts: &[&[u8]]) -> Result<bool> {
        let Some(&buffer) = self.idle_sends.last() else {
            return Ok(false);
        };
        let mut len = 0;
        for part in parts {
            assert!(len + part.len() <= self.message_len);
            self.buffers.store(buffer * self.message_len + len, part);
            len += part.len();
        }
        let is_posted = self.post_send(buffer, len)?;
        if is_posted {
            self.idle_sends.pop();
        }
        Ok(is_posted)
    }

    fn post_send(&self, buffer: usize, len: usize) -> Result<bool> {
        let segment = self.buffers.segment(buffer * self.message_len, len);
        // SAFETY: the buffer is not used again until its send completes.
        Ok(unsafe { self.endpoint.send(segment, self.peer, buffer + 1) }?)
    }

    /// Posts a write, whose context is below 2³¹ - 1; `false` means that there is no room now.
    ///
    /// # Safety
    /// Its segments stay mapped and registered until it has completed or the lane is dropped.
    pub unsafe fn write(&mut self, write: Write<'_>) -> Result<bool> {
        let follower =
            (write.data.filter(|_| self.sends_data)).zip(self.idle_sends.last().copied());
        let needs_follower = write.data.is_some() && self.sends_data;
        if self.unsent.is_some() || (needs_follower && follower.is_none()) {
            return Ok(false);
        }
        let posted = Write {
            data: write.data.filter(|_| !self.sends_data),
            context: follower.map_or(WRITE | write.context, |(_, buffer)| buffer + 1),
            ..write
        };
        // SAFETY: the caller's promise.
        let is_posted = unsafe { self.endpoint.write(self.peer, &posted) }?;
        if let Some((data, buffer)) = follower.filter(|_| is_posted) {
            self.idle_sends.pop();
            (self.buffers).store(buffer * self.message_len, &data.to_le_bytes());
            self.followed_writes[buffer] = Some((write.context, false));
            self.unsent = Some(buffer);
            self.post_pending()?;
        }
        Ok(is_posted)
    }

    fn post_pending(&mut self) -> Result<()> {
        if let Some(buffer) = self.unsent
            && self.post_send(buffer, IMMEDIATE)?
        {
            self.unsent = None;
        }
        while let Some(&buffer) = self.idle_receives.last() {
            let segment = (self.buffers).segment(buffer * self.message_len, self.message_len);
            // SAFETY: the buffer is idle, and is not looked at until its receive completes.
            if !unsafe { self.endpoint.receive(segment, buffer + 1) }? {
                break;
            }
            self.posted_receives.extend(self.idle_receives.pop());
        }
        Ok(())
    }

    /// Drives the provider, passes on what has happened, and says if anything has.
    pub fn poll(&mut self, handle: impl FnMut(LaneEvent<'_>) -> Result<()>) -> Result<bool> {
        self.poll_at_most(usize::MAX, handle)
    }

    /// As [`poll`](Self::poll), but leaves further messages for a later call.
    pub fn poll_at_most(
        &mut self,
        mut messages: usize,
        mut handle: impl FnMut(LaneEvent<'_>) -> Result<()>,
    ) -> Result<bool> {
        let mut completions = [Completion::default(); BATCH];
        let count = self.completions.read(&mut completions);
        let completions = &completions[..count.map_err(|error| self.explain(error))?];
        let mut has_news = !completions.is_empty();
        // A lane that takes longer messages checks a secret in each, which this one could not have.
        let takes_data = self.sends_data || self.message_len == IMMEDIATE;
        let is_data =
            |one: &Completion| takes_data && one.flags & sys::FI_RECV != 0 && one.len == IMMEDIATE;
        if (completions.iter()).any(|one| one.is_remote_write() || is_data(one)) {
            self.network.flush_devices()?;
        }
        for completion in completions {
            let (buffer, mut len) = (completion.context.wrapping_sub(1), completion.len);
            if completion.is_remote_write() {
                handle(LaneEvent::Landed(completion.data as u32))?;
                // On `verbs` it has used up a receive, and comes with its context.
                if !self.network.info().needs_receive_for_data() {
                    continue;
                }
                len = 0;
            } else if is_data(completion) {
                let data = self.buffers.load(buffer * self.message_len);
                handle(LaneEvent::Landed(u32::from_le_bytes(data)))?;
                len = 0;
            }
            if buffer < SENDS {
                if let Some((_, is_half_done @ false)) = &mut self.followed_writes[buffer] {
                    *is_half_done = true;
                    continue;
                }
                self.idle_sends.push(buffer);
                if let Some((context, _)) = self.followed_writes[buffer].take() {
                    handle(LaneEvent::Written(context))?;
                }
            } else if let Some(received) = self.received.get_mut(buffer) {
                *received = Some(len.min(self.message_len));
            } else if (WRITE..2 * WRITE).contains(&completion.context) {
                handle(LaneEvent::Written(completion.context - WRITE))?;
            }
        }
        while messages > 0
            && let Some(&buffer) = self.posted_receives.front()
            && let Some(len) = self.received[buffer].take()
        {
            self.idle_receives.extend(self.posted_receives.pop_front());
            if len > 0 {
                let start = self.buffers.pointer(buffer * self.message_len, len);
                // SAFETY: the receive has completed, so nothing writes to its buffer.
                handle(LaneEvent::Message(unsafe {
                    slice::from_raw_parts(start, len)
                }))?;
                (messages, has_news) = (messages - 1, true);
            }
        }
        self.post_pending()?;
        Ok(has_news)
    }

    fn explain(&self, error: grainline_ofi::Error) -> Error {
        Error::Broken(match (error.code(), self.network.provider) {
            (Some(sys::FI_ECANCELED | sys::FI_ENOTCONN | sys::FI_ECONNRESET), _) => {
                "the connection was closed".into()
            }
            (_, Provider::Verbs) => format!("{error}; if the peer is up, {CHECK_THE_PATH}"),
            _ => error.to_string(),
        })
    }
}

pub(super) const CHECK_THE_PATH: &str =
    "check the MTU, the flow control of the traffic class, and the routes between the adapters";
