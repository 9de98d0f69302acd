//! Messages between the root and one other rank, which a sender drops rather than wait too long.
//!
//! Each way is a broadcast between the two, so it fails only if one of them does.

use std::time::Duration;

use grainline::payload::Element;

use crate::error::{Error, Result};
use crate::exchange::{Exchange, Outcome, Pending};
use crate::group::Group;
use crate::layout::Layout;
use crate::spec::{Operation, Spec};

/// The room for a header. It keeps the payload on a cache line.
const HEADER: usize = 64;

#[derive(Clone, Copy, Default)]
pub(super) struct Header {
    pub index: u64,
    /// How many messages the sender has dropped so far.
    dropped: u64,
    /// The ranks whose inputs are in the payload, as a bit set.
    pub contributors: u128,
    /// Whether the payload is to be used at all.
    has_payload: bool,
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

fn in_time<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::TimedOut { .. }) => Ok(None),
        other => other.map(Some),
    }
}

#[derive(Default)]
pub(crate) struct Channel {
    outgoing: Option<Exchange>,
    incoming: Option<Exchange>,
    pending: Option<Pending>,
    /// The first message that is not older than the last index asked for.
    newest: Option<(Header, Outcome)>,
    unsent: u64,
    /// The other end's count of dropped messages, as far as it is known here.
    pub(super) dropped: u64,
    /// If the channel has a group of its own, the live exchange's numbers for that group's ranks.
    pub own_group: Option<[usize; 2]>,
    /// Whether dropping it tells the other end to connect again, and not that this one has finished.
    pub aborts: bool,
}

impl Channel {
    /// Connects the root of `layout` with its `rank`, which in `group` are `root` and `other`.
    /// Collective. The rest of the group get `None`.
    pub fn open(
        group: &Group,
        (layout, rank): (Layout, usize),
        [root, other]: [usize; 2],
    ) -> Result<Option<Self>> {
        use Operation::*;
        let (operation, depth) = (layout.spec.operation, layout.spec.depth);
        let mut channel = Self::default();
        let mut connect = |from, to, len| -> Result<()> {
            let spec = Spec::new(Broadcast, Element::U8, HEADER + len).depth(depth);
            let end = match group.rank() == from {
                true => &mut channel.outgoing,
                false => &mut channel.incoming,
            };
            *end = Exchange::among(group, &spec, &[from, to])?;
            Ok(())
        };
        if !matches!(operation, Broadcast | Scatter) {
            connect(other, root, layout.input_len(rank))?;
        }
        if !matches!(operation, Gather | Reduce) {
            connect(root, other, layout.output_len(rank))?;
        }
        Ok([root, other].contains(&group.rank()).then_some(channel))
    }

    fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.outgoing.iter().chain(&self.incoming)
    }

    /// Whether this rank still takes part in the group.
    pub(super) fn is_in_group(&self) -> bool {
        self.exchanges().all(Exchange::is_in_group)
    }

    /// Does nothing if no messages go this way.
    pub(super) fn send(
        &mut self,
        index: u64,
        contributors: u128,
        payload: Option<&[u8]>,
        timeout: Duration,
    ) -> Result<()> {
        let Some(exchange) = &self.outgoing else {
            return Ok(());
        };
        let Some(mut loan) = in_time(exchange.loan(exchange.spec().max_count, timeout))? else {
            self.unsent += 1;
            return Ok(());
        };
        let header = Header {
            index,
            dropped: self.unsent,
            contributors,
            has_payload: payload.is_some(),
        };
        let bytes = loan.as_mut::<u8>()?;
        header.write(bytes);
        if let Some(payload) = payload {
            bytes[HEADER..].copy_from_slice(payload);
        }
        // On one node this completes the step. Otherwise the exchange's thread does.
        in_time(loan.start()?.wait(Duration::ZERO)).map(drop)
    }

    /// Waits for the message for `index`, passing over older ones, while any time is `left`.
    pub(super) fn seek(&mut self, index: u64, left: impl Fn() -> Duration) -> Result<()> {
        let Some(exchange) = &self.incoming else {
            return Ok(());
        };
        while (self.newest.as_ref()).is_none_or(|(header, _)| header.index < index) {
            self.newest = None;
            let count = exchange.spec().max_count;
            let pending = match &mut self.pending {
                Some(pending) => pending,
                none => none.insert(exchange.loan(count, Duration::ZERO)?.start()?),
            };
            let Some(outcome) = in_time(pending.wait(left()))? else {
                break;
            };
            let header = Header::read(outcome.part(0)?);
            (self.pending, self.dropped) = (None, header.dropped);
            self.newest = Some((header, outcome));
        }
        Ok(())
    }

    /// The message for `index`, if [`Self::seek`] has found it.
    pub(super) fn message(&self, index: u64) -> Option<(Header, Option<&[u8]>)> {
        let (header, outcome) = (self.newest.as_ref()).filter(|(at, _)| at.index == index)?;
        let payload = outcome.part::<u8>(0).ok().filter(|_| header.has_payload);
        Some((*header, payload.map(|bytes| &bytes[HEADER..])))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        (self.exchanges().filter(|_| self.aborts)).for_each(Exchange::abort);
    }
}
