//! An exchange's flows on the fabric: what this rank sends, and what it receives for its node.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use grainline::ReaderOptions;
use grainline_fabric::{
    FlowState, Incoming, LinkState, Outgoing, ReceiveOptions, Receiver, SendOptions, Sender,
};

use super::board::Board;
use super::flows::{Flows, flow_id};
use super::terms::Terms;
use crate::error::Result;
use crate::peers::{Ending, Peers};
use crate::plan::{INPUT, PHASES, Source};

/// How far a step's grains have got on their way to other nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// The network has taken the input.
    InputSent,
    /// Every phase is in its replicas.
    AllDelivered,
}

struct Outbound {
    keeper: usize,
    flow: Outgoing,
}

struct Inbound {
    source: Source,
    flow: Incoming,
    granted: AtomicU64,
}

pub(super) struct Remote {
    /// By phase, in the order of the route's keepers.
    outbound: [Vec<Outbound>; PHASES],
    inbound: Vec<Inbound>,
    senders: Vec<(usize, Arc<Sender>)>,
    receivers: Vec<(usize, Arc<Receiver>)>,
    /// By rank of the group.
    pub endings: Arc<[Ending]>,
}

/// The links that an exchange uses, with the member at the other end of each.
#[derive(Default)]
pub(super) struct Ends {
    pub senders: Vec<(usize, Arc<Sender>)>,
    pub receivers: Vec<(usize, Arc<Receiver>)>,
}

impl Remote {
    pub fn attach(
        peers: &Peers,
        terms: &Terms,
        flows: &Flows,
        board: &Arc<Board>,
        Ends { senders, receivers }: Ends,
        endings: Arc<[Ending]>,
    ) -> Result<Self> {
        let mut inbound = Vec::new();
        for (origin, receiver) in &receivers {
            for &(source, ref replica) in flows
                .replicas
                .iter()
                .filter(|(source, _)| source.rank == *origin)
            {
                let board = Arc::clone(board);
                let options = ReceiveOptions::new()
                    .lossless(0)
                    .on_grain(move |step, len| board.publish(source, step, len));
                inbound.push(Inbound {
                    source,
                    flow: receiver.add(Arc::clone(replica), options)?,
                    granted: 0.into(),
                });
            }
        }
        let mut outbound: [Vec<Outbound>; PHASES] = Default::default();
        for (phase, outbound) in outbound.iter_mut().enumerate() {
            let source = Source {
                rank: terms.me,
                phase,
            };
            let keepers = terms.routes.get(source).keepers.iter();
            for (keeper, sender) in
                keepers.filter_map(|keeper| senders.iter().find(|(rank, _)| rank == keeper))
            {
                let options = ReaderOptions::new().record_reads(false);
                let reader = peers
                    .node
                    .domain
                    .reader_with(flow_id(peers, terms.number, source), &options)?;
                let board = Arc::clone(board);
                let options = SendOptions::new()
                    .lossless()
                    .on_delivered(move |_| board.ring());
                outbound.push(Outbound {
                    keeper: *keeper,
                    flow: sender.add(reader, options)?,
                });
            }
        }
        Ok(Self {
            outbound,
            inbound,
            senders,
            receivers,
            endings,
        })
    }

    /// Sends a committed step to each node. A broken link shows in [`Self::broken`].
    pub fn send(&self, phase: usize, step: u64, ranges: &[Vec<Range<usize>>]) {
        for (outbound, ranges) in self.outbound[phase].iter().zip(ranges) {
            if let Err(error) = outbound.flow.send(step, ranges) {
                tracing::debug!("cannot send step {step}: {error}");
            }
        }
    }

    /// A keeper for which what this rank sends in a step has not come as far as `stage`.
    pub fn undelivered(&self, terms: &Terms, step: u64, stage: Stage) -> Option<usize> {
        // A keeper that completed the step has it all, even if it left before saying so.
        let completed = |keeper: usize| {
            self.endings[terms.members[keeper]]
                .completed
                .load(Ordering::Relaxed)
                > step
        };
        let (phases, steps): (_, fn(&Outgoing) -> u64) = match stage {
            Stage::InputSent => (INPUT + 1, Outgoing::sent),
            Stage::AllDelivered => (PHASES, Outgoing::delivered),
        };
        let mut all = self.outbound[..phases].iter().flatten();
        all.find(|outbound| steps(&outbound.flow) <= step && !completed(outbound.keeper))
            .map(|outbound| outbound.keeper)
    }

    /// Passes on this node's releases. Returns a flow and a consumer that keep `step` out, if any.
    pub fn grant(&self, terms: &Terms, board: &Board, step: u64) -> Option<(Source, usize)> {
        let mut lagging = None;
        for Inbound {
            source,
            flow,
            granted,
        } in &self.inbound
        {
            let consumers = terms.routes.local_consumers(*source, terms.me);
            let Some((released, slowest)) = consumers
                .map(|rank| (board.released(*source, rank).steps(), rank))
                .min()
            else {
                continue;
            };
            // Each credit is a message, so they go out only when the next step would lack one.
            let known = granted.load(Ordering::Relaxed);
            let in_flight = board.own().started.load(Ordering::Relaxed);
            if known < released && known + board.depth <= in_flight {
                granted.store(released, Ordering::Relaxed);
                flow.release(released);
            }
            if released.saturating_add(board.depth) <= step {
                lagging = Some((*source, slowest));
            }
        }
        lagging
    }

    /// Runs the links on this thread for a moment. Returns whether anything moved.
    pub fn poll(&self) -> bool {
        let sent = self
            .senders
            .iter()
            .fold(false, |moved, (_, sender)| sender.poll() | moved);
        self.receivers
            .iter()
            .fold(sent, |moved, (_, receiver)| receiver.poll() | moved)
    }

    /// Hands the links back to their own threads.
    pub fn rest(&self) {
        self.senders.iter().for_each(|(_, sender)| sender.rest());
        self.receivers
            .iter()
            .for_each(|(_, receiver)| receiver.rest());
    }

    /// The members whose link or flow has failed, and why.
    pub fn broken(&self) -> impl Iterator<Item = (usize, String)> {
        let senders = self
            .senders
            .iter()
            .map(|(rank, link)| (*rank, link.status().state));
        let receivers = self
            .receivers
            .iter()
            .map(|(rank, link)| (*rank, link.status().state));
        let links = senders
            .chain(receivers)
            .filter_map(|(rank, state)| match state {
                LinkState::Broken(reason) => Some((rank, reason)),
                _ => None,
            });
        let flows = self.flow_states().filter_map(|(rank, state)| match state {
            FlowState::Ended(end) => Some((rank, end.to_string())),
            _ => None,
        });
        links.chain(flows)
    }

    /// The members with which some flow has not been paired yet.
    pub fn unpaired(&self) -> impl Iterator<Item = usize> {
        self.flow_states()
            .filter(|(_, state)| matches!(state, FlowState::Waiting))
            .map(|(rank, _)| rank)
    }

    fn flow_states(&self) -> impl Iterator<Item = (usize, FlowState)> {
        let outbound = self
            .outbound
            .iter()
            .flatten()
            .map(|outbound| (outbound.keeper, outbound.flow.status().state));
        outbound.chain(
            self.inbound
                .iter()
                .map(|inbound| (inbound.source.rank, inbound.flow.status().state)),
        )
    }
}
