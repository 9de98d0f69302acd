//! One endpoint of a link, with its queue and its message buffers.

use std::collections::VecDeque;
use std::{ptr, slice};

use grainline::payload;
use grainline_ofi::{
    Completion, CompletionQueue, Domain, Endpoint, Peer, Region, Segment, Waiter, Write,
    describe_code, random_key, sys,
};
use memmap2::{MmapMut, MmapRaw};

use super::secret::Secret;
use crate::protocol::{MAX_MESSAGE, Piece};
use crate::registration::register;
use crate::{Error, Result};

/// The most writes that one lane has under way.
pub(super) const MAX_WRITES: usize = 64;
const RECEIVES: usize = 32;
const SENDS: usize = 16;
/// The first lane carries the records. The others only ever get a greeting.
const RECORD_MESSAGE: usize = Secret::LEN + MAX_MESSAGE;
const GREETING_MESSAGE: usize = 320;

/// An operation's context is its position among these, so that no context is 0.
const FIRST_RECEIVE: usize = 1;
const FIRST_SEND: usize = FIRST_RECEIVE + RECEIVES;
const FIRST_WRITE: usize = FIRST_SEND + SENDS;
const CONTEXTS: usize = FIRST_WRITE + MAX_WRITES;

pub(crate) enum LaneEvent<'a> {
    /// A message that began with the link's secret.
    Message(&'a [u8]),
    /// The network no longer reads the piece's local bytes.
    Left(Piece),
    /// The write with this ticket is in our memory.
    Landed(u32),
}

pub(crate) struct Lane {
    // Fields drop in this order: the endpoint lets go of the buffers before they are unmapped.
    endpoint: Option<Endpoint>,
    completions: CompletionQueue,
    region: Region,
    buffers: MmapRaw,
    domain: Domain,
    pub(super) peer: Peer,
    secret: Secret,
    message_len: usize,
    idle_receives: Vec<usize>,
    idle_sends: Vec<usize>,
    idle_writes: Vec<usize>,
    writes: [Option<Piece>; MAX_WRITES],
    /// Writes that the provider had no room for.
    backlog: VecDeque<Piece>,
}

impl Lane {
    pub(super) fn new(domain: &Domain, number: usize, secret: Secret) -> Result<Self> {
        let message_len = if number == 0 {
            RECORD_MESSAGE
        } else {
            GREETING_MESSAGE
        };
        let buffers = MmapMut::map_anon(FIRST_WRITE * message_len);
        let buffers = MmapRaw::from(buffers.map_err(|source| Error::System {
            action: "allocate message buffers",
            source,
        })?);
        let memory = payload::Region::host(buffers.as_ptr(), buffers.len());
        // SAFETY: the region is dropped before the buffers.
        let region = unsafe { register(domain, memory, sys::FI_SEND | sys::FI_RECV, random_key()) };
        Ok(Self {
            endpoint: None,
            region: region.map_err(Error::Unavailable)?,
            completions: CompletionQueue::open(domain, 1024)?,
            buffers,
            domain: domain.clone(),
            peer: Peer::CONNECTED,
            secret,
            message_len,
            idle_receives: (FIRST_RECEIVE..FIRST_SEND).collect(),
            idle_sends: (FIRST_SEND..FIRST_WRITE).collect(),
            idle_writes: (FIRST_WRITE..CONTEXTS).collect(),
            writes: [None; MAX_WRITES],
            backlog: VecDeque::with_capacity(MAX_WRITES),
        })
    }

    /// Gives the lane its endpoint, and posts its receives.
    pub(super) fn attach(
        &mut self,
        open: impl FnOnce(&Domain, &CompletionQueue) -> grainline_ofi::Result<Endpoint>,
    ) -> Result<Endpoint> {
        let endpoint = open(&self.domain, &self.completions)?;
        self.endpoint = Some(endpoint.clone());
        self.post_receives()?;
        Ok(endpoint)
    }

    pub(super) fn endpoint(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref()
    }

    pub(super) fn add_to(&self, waiter: &mut Waiter) {
        waiter.add_completions(&self.completions);
    }

    pub fn waiter(&self) -> Waiter {
        let mut waiter = Waiter::new(self.domain.fabric());
        self.add_to(&mut waiter);
        waiter
    }

    fn segment(&self, context: usize, len: usize) -> Segment {
        let address = self.buffers.as_mut_ptr() as u64 + (context * self.message_len) as u64;
        Segment {
            address,
            len,
            descriptor: self.region.descriptor(),
        }
    }

    /// Posts a message; `false` means that there is no room now.
    pub(super) fn send(&mut self, body: &[u8]) -> Result<bool> {
        let (Some(endpoint), Some(&context)) = (&self.endpoint, self.idle_sends.last()) else {
            return Ok(false);
        };
        let segment = self.segment(context, Secret::LEN + body.len());
        assert!(segment.len <= self.message_len);
        // SAFETY: the buffer is long enough, is idle, and is not used again until its send completes.
        let is_posted = unsafe {
            let buffer = segment.address as *mut u8;
            ptr::copy_nonoverlapping(self.secret.as_bytes().as_ptr(), buffer, Secret::LEN);
            ptr::copy_nonoverlapping(body.as_ptr(), buffer.add(Secret::LEN), body.len());
            endpoint.send(segment, self.peer, context)?
        };
        if is_posted {
            self.idle_sends.pop();
        }
        Ok(is_posted)
    }

    /// Whether something that we posted has yet to complete.
    pub(super) fn is_busy(&self) -> bool {
        self.idle_sends.len() < SENDS || self.idle_writes.len() < MAX_WRITES
    }

    /// Whether the provider turned something down, which no completion may ever prompt us to retry.
    pub(super) fn is_blocked(&self) -> bool {
        !self.backlog.is_empty() || !self.idle_receives.is_empty()
    }

    /// # Safety
    /// The piece's local bytes stay mapped and registered until it has left or the lane is dropped.
    pub(super) unsafe fn write(&mut self, piece: Piece) -> Result<()> {
        self.backlog.push_back(piece);
        self.post_writes()
    }

    fn post_writes(&mut self) -> Result<()> {
        while let (Some(endpoint), Some(piece), Some(&context)) = (
            &self.endpoint,
            self.backlog.front(),
            self.idle_writes.last(),
        ) {
            let write = Write {
                local: &[Segment {
                    address: piece.source.address(),
                    len: piece.source.len(),
                    descriptor: piece.descriptor,
                }],
                peer: self.peer,
                remote_address: piece.address,
                key: piece.key,
                data: Some(piece.ticket),
                // The receiver counts what lands, so we only need to know when the source is free.
                flags: sys::FI_INJECT_COMPLETE,
                context,
            };
            // SAFETY: the caller of `write` vouches for the bytes.
            if !unsafe { endpoint.write(&write) }? {
                break;
            }
            self.writes[context - FIRST_WRITE] = self.backlog.pop_front();
            self.idle_writes.pop();
        }
        Ok(())
    }

    fn post_receives(&mut self) -> Result<()> {
        while let (Some(endpoint), Some(&context)) = (&self.endpoint, self.idle_receives.last()) {
            // SAFETY: the buffer is idle, and is not looked at until its receive completes.
            if !unsafe { endpoint.receive(self.segment(context, self.message_len), context) }? {
                break;
            }
            self.idle_receives.pop();
        }
        Ok(())
    }

    /// Drives the provider, passes on at most `N` things that happened, and says if any did.
    pub(super) fn poll<const N: usize>(
        &mut self,
        mut handle: impl FnMut(LaneEvent<'_>) -> Result<()>,
    ) -> Result<bool> {
        let mut completions = [Completion::default(); N];
        let count = self.completions.read(&mut completions)?;
        for &Completion {
            context,
            flags,
            len,
            data,
            error,
        } in &completions[..count]
        {
            if let Some(code) = error {
                return Err(Error::Broken(match code {
                    sys::FI_ECANCELED | sys::FI_ENOTCONN | sys::FI_ECONNRESET => {
                        "the connection was closed".into()
                    }
                    _ => format!("a transfer failed: {}", describe_code(code)),
                }));
            }
            let is_landed =
                flags & sys::FI_REMOTE_CQ_DATA != 0 && flags & (sys::FI_WRITE | sys::FI_SEND) == 0;
            if is_landed {
                handle(LaneEvent::Landed(data as u32))?;
                // On `verbs` a landed write uses up a receive, and comes with its context.
                if !self.domain.info().needs_receive_for_data() {
                    continue;
                }
            }
            match context {
                FIRST_RECEIVE..FIRST_SEND => {
                    let segment = self.segment(
                        context,
                        if is_landed {
                            0
                        } else {
                            len.min(self.message_len)
                        },
                    );
                    // SAFETY: the receive has completed, so nothing writes to its buffer.
                    let message =
                        unsafe { slice::from_raw_parts(segment.address as *const u8, segment.len) };
                    if let Some(body) = self.secret.strip_from(message) {
                        handle(LaneEvent::Message(body))?;
                    }
                    self.idle_receives.push(context);
                }
                FIRST_SEND..FIRST_WRITE => self.idle_sends.push(context),
                FIRST_WRITE..CONTEXTS => {
                    if let Some(piece) = self.writes[context - FIRST_WRITE].take() {
                        self.idle_writes.push(context);
                        handle(LaneEvent::Left(piece))?;
                    }
                }
                _ => {}
            }
        }
        self.post_receives()?;
        self.post_writes()?;
        Ok(count > 0)
    }
}
