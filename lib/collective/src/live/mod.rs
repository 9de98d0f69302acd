//! The live policy: a step ends at its deadline, with whoever was there.
//!
//! Everything passes through the root, so that one rank decides who was late and all ranks that
//! get a result get the same one.

mod channel;
mod missing;
mod setup;

use std::time::Duration;

pub use missing::Missing;

use crate::error::{Error, Result, require};
use crate::exchange::Exchange;
use crate::fold::fold_slices;
use crate::layout::Layout;
use crate::scalar::{self, Scalar};
use crate::spec::{MAX_RANKS, Operation, Spec};
use channel::{ChannelReceiver, ChannelSender, SharedTimeout};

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
    missing: Missing,
    rank: usize,
    /// By the rank at the other end. The root closes a channel when that rank has gone.
    receivers: Vec<Option<ChannelReceiver>>,
    senders: Vec<Option<ChannelSender>>,
    last_index: Option<u64>,
    dropped: u64,
}

/// Closes the root's channel if its other end has gone.
fn survive<P: AsRef<Exchange>>(
    channel: &mut Option<P>,
    rank: usize,
    call: impl FnOnce(&mut P) -> Result<()>,
) -> Result<()> {
    let Some(open) = channel else { return Ok(()) };
    let result = call(open);
    // The other end passes on why it stopped, which may name a third rank, or the root if it saw
    // their link break first.
    let is_passed_on = |error: &Error| {
        matches!(
            error,
            Error::PeerLost { .. }
                | Error::PeerLeft { .. }
                | Error::Stalled { .. }
                | Error::Mismatch { .. }
        ) && open.as_ref().is_in_group()
    };
    match result {
        Err(error) if error.rank() == Some(rank) || is_passed_on(&error) => {
            tracing::warn!("carrying on without rank {rank}: {error}");
            *channel = None;
            Ok(())
        }
        other => other,
    }
}

impl LiveExchange {
    fn layout(&self) -> Result<Layout<'_>> {
        Layout::new(&self.spec, self.receivers.len(), self.spec.max_count)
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
        let timeout = SharedTimeout::new(timeout);
        let contributors = if self.rank == self.spec.root {
            self.lead(index, input, output, timeout)?
        } else {
            self.follow(index, input, output, timeout)?
        };
        // Kept from falling when a channel is closed.
        self.dropped = self.dropped.max(
            self.receivers
                .iter()
                .flatten()
                .map(|receiver| receiver.dropped)
                .sum(),
        );
        Ok(LiveReport {
            contributors,
            dropped: self.dropped,
        })
    }

    fn follow(
        &mut self,
        index: u64,
        input: Option<&[u8]>,
        output: &mut [u8],
        timeout: SharedTimeout,
    ) -> Result<u128> {
        if let Some(sender) = &mut self.senders[self.spec.root] {
            sender.send(index, 0, input, timeout)?;
        }
        let Some(receiver) = &mut self.receivers[self.spec.root] else {
            return Ok(0);
        };
        receiver.seek(index, timeout)?;
        let (header, result) = receiver.message(index).unwrap_or_default();
        self.missing.put(output, result);
        Ok(header.contributors)
    }

    fn lead(
        &mut self,
        index: u64,
        own: Option<&[u8]>,
        output: &mut [u8],
        timeout: SharedTimeout,
    ) -> Result<u128> {
        use Operation::*;
        for (rank, receiver) in self.receivers.iter_mut().enumerate() {
            survive(receiver, rank, |receiver| receiver.seek(index, timeout))?;
        }
        let layout = Layout::new(&self.spec, self.receivers.len(), self.spec.max_count)?;
        let input_of = |rank: usize| match &self.receivers[rank] {
            _ if rank == self.rank => own,
            Some(receiver) => receiver.message(index)?.1,
            None => None,
        };
        let present = || (0..layout.ranks).filter_map(|rank| Some((rank, input_of(rank)?)));
        let contributors = present().fold(0u128, |all, (rank, _)| all | 1 << rank);
        match self.spec.operation {
            Broadcast => self.missing.put(output, own),
            Scatter => self
                .missing
                .put(output, own.map(|own| &own[layout.block(self.rank)])),
            Gather | AllGather => {
                (0..layout.ranks).for_each(|rank| {
                    self.missing
                        .put(&mut output[layout.block(rank)], input_of(rank))
                });
            }
            _ if contributors == 0 => self.missing.cover(output),
            _ => {
                let inputs = present().map(|(_, input)| input);
                fold_slices(self.spec.element, self.spec.operator, output, inputs);
            }
        }
        for (rank, sender) in self.senders.iter_mut().enumerate() {
            let result = match self.spec.operation {
                Scatter => own.map(|own| &own[layout.block(rank)]),
                _ => Some(&*output).filter(|_| contributors != 0),
            };
            // The root waits for no reader.
            survive(sender, rank, |sender| {
                sender.send(
                    index,
                    contributors,
                    result,
                    SharedTimeout::new(Duration::ZERO),
                )
            })?;
        }
        Ok(contributors)
    }
}
