//! Messages from one rank to one other, which the sender drops rather than wait too long.
//!
//! A channel is a broadcast between two ranks, so it fails only if one of those two does.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::exchange::{Exchange, Outcome, Pending};

/// The room for a header. It keeps the payload on a cache line.
pub(super) const HEADER: usize = 64;

#[derive(Clone, Copy, Default)]
pub(super) struct Header {
    pub index: u64,
    /// How many messages the sender has dropped so far.
    pub dropped: u64,
    /// The ranks whose inputs are in the payload, as a bit set.
    pub contributors: u128,
    /// Whether the payload is to be used at all.
    pub has_payload: bool,
}

impl Header {
    fn write(self, bytes: &mut [u8]) {
        bytes[..8].copy_from_slice(&self.index.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.dropped.to_le_bytes());
        bytes[16..32].copy_from_slice(&self.contributors.to_le_bytes());
        bytes[32] = self.has_payload.into();
    }

    fn read(bytes: &[u8]) -> Self {
        fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
            std::array::from_fn(|index| bytes[at + index])
        }
        Self {
            index: u64::from_le_bytes(field(bytes, 0)),
            dropped: u64::from_le_bytes(field(bytes, 8)),
            contributors: u128::from_le_bytes(field(bytes, 16)),
            has_payload: bytes[32] != 0,
        }
    }
}

/// A wait that several calls share.
#[derive(Clone, Copy)]
pub(super) struct SharedTimeout {
    begun: Instant,
    timeout: Duration,
}

impl SharedTimeout {
    pub fn new(timeout: Duration) -> Self {
        Self {
            begun: Instant::now(),
            timeout,
        }
    }

    fn left(self) -> Duration {
        self.timeout.saturating_sub(self.begun.elapsed())
    }
}

fn in_time<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::TimedOut { .. }) => Ok(None),
        other => other.map(Some),
    }
}

pub(super) struct ChannelSender {
    exchange: Exchange,
    dropped: u64,
}

impl AsRef<Exchange> for ChannelSender {
    fn as_ref(&self) -> &Exchange {
        &self.exchange
    }
}

impl ChannelSender {
    pub fn new(exchange: Exchange) -> Self {
        Self {
            exchange,
            dropped: 0,
        }
    }

    pub fn send(
        &mut self,
        index: u64,
        contributors: u128,
        payload: Option<&[u8]>,
        timeout: SharedTimeout,
    ) -> Result<()> {
        let Some(mut loan) = in_time(
            self.exchange
                .loan(self.exchange.spec().max_count(), timeout.left()),
        )?
        else {
            self.dropped += 1;
            return Ok(());
        };
        let (header, body) = loan.as_mut::<u8>()?.split_at_mut(HEADER);
        Header {
            index,
            dropped: self.dropped,
            contributors,
            has_payload: payload.is_some(),
        }
        .write(header);
        if let Some(payload) = payload {
            body.copy_from_slice(payload);
        }
        // On one node this completes the step. Otherwise the exchange's thread does.
        in_time(loan.start()?.wait(Duration::ZERO)).map(drop)
    }
}

pub(super) struct ChannelReceiver {
    exchange: Exchange,
    pending: Option<Pending>,
    /// The first message that is not older than the last index asked for.
    newest: Option<(Header, Outcome)>,
    /// The sender's count of dropped messages, as far as it is known here.
    pub dropped: u64,
}

impl AsRef<Exchange> for ChannelReceiver {
    fn as_ref(&self) -> &Exchange {
        &self.exchange
    }
}

impl ChannelReceiver {
    pub fn new(exchange: Exchange) -> Self {
        Self {
            exchange,
            pending: None,
            newest: None,
            dropped: 0,
        }
    }

    /// Waits for the message for `index`, passing over older ones.
    pub fn seek(&mut self, index: u64, timeout: SharedTimeout) -> Result<()> {
        while self
            .newest
            .as_ref()
            .is_none_or(|(header, _)| header.index < index)
        {
            self.newest = None;
            let pending = match &mut self.pending {
                Some(pending) => pending,
                none => none.insert(
                    self.exchange
                        .loan(self.exchange.spec().max_count(), Duration::ZERO)?
                        .start()?,
                ),
            };
            let Some(outcome) = in_time(pending.wait(timeout.left()))? else {
                break;
            };
            let header = Header::read(outcome.part(0)?);
            (self.pending, self.newest, self.dropped) =
                (None, Some((header, outcome)), header.dropped);
        }
        Ok(())
    }

    /// The message for `index`, if [`Self::seek`] has found it.
    pub fn message(&self, index: u64) -> Option<(Header, Option<&[u8]>)> {
        let (header, outcome) = self
            .newest
            .as_ref()
            .filter(|(header, _)| header.index == index)?;
        let payload = outcome.part::<u8>(0).ok().filter(|_| header.has_payload);
        Some((*header, payload.map(|bytes| &bytes[HEADER..])))
    }
}
