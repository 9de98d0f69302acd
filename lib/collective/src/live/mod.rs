//! The live policy: a step ends at its deadline, with whoever was there.
//!
//! Everything passes through the root, so that one rank decides who was late and all ranks that
//! get a result get the same one.

mod channel;
mod missing;
mod setup;

use std::time::{Duration, Instant};

pub(crate) use channel::Channel;
pub use missing::Missing;

use crate::error::{Error, Result, require};
use crate::fold::fold_slices;
use crate::layout::Layout;
use crate::scalar::{self, Scalar};
use crate::spec::{MAX_RANKS, Operation, Spec};

/// How a live step went on this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveReport {
    contributors: u128,
    dropped: u64,
}

impl LiveReport {
    /// The ranks whose inputs are in this rank's output, in ascending order. There are none if
    /// the rank gets no result, or if that did not come in time.
    pub fn contributors(&self) -> impl Iterator<Item = usize> + use<> {
        let contributors = self.contributors;
        (0..MAX_RANKS).filter(move |rank| contributors >> rank & 1 == 1)
    }

    /// How many blocks or results their senders have dropped so far, because this rank had
    /// fallen a whole ring behind.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

/// An exchange that carries on without the ranks that are late, frozen or dead; see
/// [`Group::live`](crate::Group::live).
pub struct LiveExchange {
    spec: Spec,
    pub(crate) missing: Missing,
    rank: usize,
    /// By the rank at the other end. A channel is closed when that rank has gone.
    pub(crate) channels: Vec<Option<Channel>>,
    last_index: Option<u64>,
    dropped: u64,
}

impl LiveExchange {
    /// One that has no channels yet.
    pub(crate) fn new(spec: Spec, missing: Missing, rank: usize, ranks: usize) -> Self {
        Self {
            spec,
            missing,
            rank,
            channels: (0..ranks).map(|_| None).collect(),
            last_index: None,
            dropped: 0,
        }
    }

    fn layout(&self) -> Result<Layout<'_>> {
        Layout::new(&self.spec, self.channels.len(), self.spec.max_count)
    }

    /// What the exchange does.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// The bytes that this rank gives in each step.
    pub fn input_len(&self) -> usize {
        self.layout()
            .map_or(0, |layout| layout.input_len(self.rank))
    }

    /// The bytes that this rank gets in each step.
    pub fn output_len(&self) -> usize {
        self.layout()
            .map_or(0, |layout| layout.output_len(self.rank))
    }

    /// Runs the step for `index`, which is higher than the last. Ranks are matched by index, and
    /// may skip any. `None` says that this rank has nothing to give.
    ///
    /// The root waits up to `timeout` for inputs, and the others for the result, so give them
    /// longer. A reduction leaves late ranks out; elsewhere the exchange's [`Missing`] stands in.
    pub fn step<T: Scalar>(
        &mut self,
        index: u64,
        input: Option<&[T]>,
        output: &mut [T],
        timeout: Duration,
    ) -> Result<LiveReport> {
        scalar::check::<T>(self.spec.element)?;
        let (input, output) = (input.map(scalar::bytes_of), scalar::bytes_of_mut(output));
        let (due_in, due_out) = (self.input_len(), self.output_len());
        require!(
            input.is_none_or(|input| input.len() == due_in),
            "this rank's input has {due_in} bytes"
        );
        require!(
            output.len() == due_out,
            "this rank's output has {due_out} bytes, not {}",
            output.len()
        );
        require!(
            self.last_index < Some(index),
            "index {index} does not come after the last step's"
        );
        self.last_index = Some(index);
        let begun = Instant::now();
        let left = || timeout.saturating_sub(begun.elapsed());
        let root = self.spec.root;
        let contributors = if self.rank == root {
            self.lead(index, input, output, left)?
        } else {
            self.on_channel(root, |channel| {
                channel.send(index, 0, input, left())?;
                channel.seek(index, left)
            })?;
            let message = self.channels[root]
                .as_ref()
                .and_then(|to| to.message(index));
            let (header, result) = message.unwrap_or_default();
            self.missing.put(output, result);
            header.contributors
        };
        Ok(LiveReport {
            contributors,
            dropped: self.dropped,
        })
    }

    /// Uses the channel to `rank`, and closes it if this rank can carry on without it.
    fn on_channel(
        &mut self,
        rank: usize,
        call: impl FnOnce(&mut Channel) -> Result<()>,
    ) -> Result<()> {
        use Error::*;
        let Some(channel) = &mut self.channels[rank] else {
            return Ok(());
        };
        let known = channel.dropped;
        let result = call(channel);
        self.dropped += channel.dropped.saturating_sub(known);
        let Err(error) = result else { return Ok(()) };
        let error = channel
            .own_group
            .iter()
            .fold(error, |error, ranks| error.renumbered(ranks));
        let root = self.spec.root;
        let carries_on = match error {
            Interrupted => false,
            PeerLeft { rank } if rank == root && self.rank != root => false,
            _ if channel.own_group.is_some() => true,
            _ if self.rank != root => false,
            // The other end passes on why it stopped, which may name a third rank, or the root
            // if it saw their link break first.
            PeerLost { .. } | PeerLeft { .. } | Stalled { .. } | Mismatch { .. }
                if channel.is_in_group() =>
            {
                true
            }
            _ => error.rank() == Some(rank),
        };
        if !carries_on {
            return Err(error);
        }
        match error {
            PeerLost { .. } | PeerLeft { .. } | Aborted { .. } if channel.own_group.is_some() => {
                tracing::warn!(
                    "rank {rank} has stopped or is cut off; carrying on until it is back"
                );
            }
            _ => tracing::warn!("carrying on without rank {rank}: {error}"),
        }
        self.channels[rank] = None;
        Ok(())
    }

    fn lead(
        &mut self,
        index: u64,
        own: Option<&[u8]>,
        output: &mut [u8],
        left: impl Fn() -> Duration + Copy,
    ) -> Result<u128> {
        use Operation::*;
        let ranks = 0..self.channels.len();
        for rank in ranks.clone() {
            self.on_channel(rank, |channel| channel.seek(index, left))?;
        }
        let (layout, missing) = (self.layout()?, &self.missing);
        let input_of = |rank: usize| match rank == self.rank {
            true => own,
            false => self.channels[rank].as_ref()?.message(index)?.1,
        };
        let present = || {
            ranks
                .clone()
                .filter_map(|rank| Some((rank, input_of(rank)?)))
        };
        let contributors = present().fold(0u128, |all, (rank, _)| all | 1 << rank);
        match self.spec.operation {
            Broadcast => missing.put(output, own),
            Scatter => missing.put(output, own.map(|own| &own[layout.block(self.rank)])),
            Gather | AllGather => {
                for rank in ranks.clone() {
                    missing.put(&mut output[layout.block(rank)], input_of(rank));
                }
            }
            _ if contributors == 0 => missing.cover(output),
            _ => {
                let inputs = present().map(|(_, input)| input);
                fold_slices(self.spec.element, self.spec.operator, output, inputs);
            }
        }
        for rank in ranks {
            let block = self.layout()?.block(rank);
            let result = match self.spec.operation {
                Scatter => own.map(|own| &own[block]),
                _ => Some(&*output).filter(|_| contributors != 0),
            };
            // The root waits for no reader.
            self.on_channel(rank, |to| {
                to.send(index, contributors, result, Duration::ZERO)
            })?;
        }
        Ok(contributors)
    }
}
