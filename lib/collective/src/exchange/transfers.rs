//! An exchange's flows between nodes: what this rank sends, and what it receives for its node.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use grainline::ReaderOptions;
use grainline_fabric::{
    FlowState, Incoming, Outgoing, ReceiveOptions, Receiver, SendOptions, Sender,
};

use super::config::Config;
use super::control_files::{ControlFiles, Stamp};
use super::flows::{Flows, flow_id};
use super::state::State;
use super::waiting::Blocker;
use crate::error::Result;
use crate::peers::{Links, Peers};
use crate::plan::{INPUT, PHASES, Source};
use crate::stop_cause::ExchangeEnd;

/// From an input of this size, and with this many processors a rank, sending and receiving at the
/// same time is worth waking the senders' threads.
const SEND_APART_FROM: usize = 512 << 10;
const SEND_APART_PROCESSORS: usize = 4;

/// How far a step's grains have got on their way to other nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// The network has taken the input.
    InputSent,
    /// Every phase is in its replicas.
    AllDelivered,
}

struct Inbound {
    source: Source,
    flow: Incoming,
    granted: AtomicU64,
}

/// Empty if the exchange is on one node.
#[derive(Default)]
pub(super) struct Transfers {
    /// By phase: each of the route's receivers, and the flow to it.
    outbound: [Vec<(usize, Outgoing)>; PHASES],
    inbound: Vec<Inbound>,
    senders: Vec<Arc<Sender>>,
    receivers: Vec<Arc<Receiver>>,
    /// Whether the senders are left to their own threads, to work while the caller receives.
    sends_apart: bool,
    /// By member. Those on this node have none.
    pub endings: Vec<Option<Arc<ExchangeEnd>>>,
}

fn add_once<T>(links: &mut Vec<Arc<T>>, link: Arc<T>) {
    if !links.iter().any(|known| Arc::ptr_eq(known, &link)) {
        links.push(link);
    }
}

impl Transfers {
    pub fn new(
        peers: &Peers,
        links: &mut Links,
        config: &Config,
        flows: &Flows,
        control: &Arc<ControlFiles>,
    ) -> Result<Self> {
        let reader = |source| {
            let id = flow_id(peers, config.number, source);
            (peers.settings.domain).reader_with(id, &ReaderOptions::new().record_reads(false))
        };
        let ending = |&rank| Some(peers.remote(rank)?.inbox.ending(config.number));
        let mut transfers = Self {
            endings: config.members.iter().map(ending).collect(),
            sends_apart: peers.processors_for_each >= SEND_APART_PROCESSORS
                && config.routes.get(config.own(INPUT)).capacity >= SEND_APART_FROM,
            ..Self::default()
        };
        for &(source, ref replica) in &flows.replicas {
            let link = links.receiver(peers, config.members[source.rank])?;
            let (control, grains) = (Arc::clone(control), reader(source)?.into_grains()?);
            let options = ReceiveOptions::new()
                .lossless(0)
                .on_grain(move |step, len| {
                    let flags = grains.try_get(step).map_or(0, |grain| grain.flags());
                    control.publish(source, step, Stamp::of_grain(len, flags));
                });
            transfers.inbound.push(Inbound {
                source,
                flow: link.add(Arc::clone(replica), options)?,
                granted: 0.into(),
            });
            add_once(&mut transfers.receivers, link);
        }
        for source in (0..PHASES).map(|phase| config.own(phase)) {
            for &member in &config.routes.get(source).receivers {
                let link = links.sender(peers, config.members[member])?;
                let control = Arc::clone(control);
                let options =
                    (SendOptions::new().lossless()).on_delivered(move |_| control.notify());
                transfers.outbound[source.phase]
                    .push((member, link.add(reader(source)?, options)?));
                add_once(&mut transfers.senders, link);
            }
        }
        Ok(transfers)
    }

    pub fn is_empty(&self) -> bool {
        self.senders.is_empty() && self.receivers.is_empty()
    }

    /// Sends a committed step to each node. A broken link shows in [`Self::states`].
    pub fn send(&self, phase: usize, step: u64, ranges: &[Vec<Range<usize>>]) {
        if self.sends_apart {
            self.senders.iter().for_each(|link| link.rest());
        }
        for ((_, flow), ranges) in self.outbound[phase].iter().zip(ranges) {
            if let Err(error) = flow.send(step, ranges) {
                tracing::debug!("cannot send step {step}: {error}");
            }
        }
    }

    /// A receiver for which what this rank sends in a step has not come as far as `stage`.
    pub fn undelivered(&self, step: u64, stage: Stage) -> Option<usize> {
        let (phases, steps): (_, fn(&Outgoing) -> u64) = match stage {
            Stage::InputSent => (INPUT + 1, Outgoing::sent),
            Stage::AllDelivered => (PHASES, Outgoing::delivered),
        };
        // A receiver that completed the step has it all, even if it left before saying so.
        let has_completed =
            |ending: &Arc<ExchangeEnd>| ending.completed.load(Ordering::Relaxed) > step;
        (self.outbound[..phases].iter().flatten())
            .filter(|(_, flow)| steps(flow) <= step)
            .map(|&(member, _)| member)
            .find(|&member| !self.endings[member].iter().any(has_completed))
    }

    /// Passes on this node's releases. Is blocked if a consumer keeps `step` out of a replica.
    pub fn grant(&self, state: &State, step: u64) -> Result<(), Blocker> {
        let (mut admitted, depth) = (Ok(()), state.control.depth);
        for inbound in &self.inbound {
            let Some((released, slowest)) = state.releases(inbound.source).min() else {
                continue;
            };
            // Each credit is a message, so they go out only when the next step would lack one.
            let known = inbound.granted.load(Ordering::Relaxed);
            if known < released && known + depth <= state.started() {
                inbound.granted.store(released, Ordering::Relaxed);
                inbound.flow.release(released);
            }
            if released.saturating_add(depth) <= step {
                admitted = Err(Blocker::Unreleased(step, inbound.source, slowest));
            }
        }
        admitted
    }

    /// Runs the links on this thread for a moment. Returns whether anything moved.
    pub fn poll(&self) -> bool {
        let senders = self.senders.iter().filter(|_| !self.sends_apart);
        let sent = senders.fold(false, |moved, link| link.poll() | moved);
        (self.receivers.iter()).fold(sent, |moved, link| link.poll() | moved)
    }

    /// Hands the links back to their own threads.
    pub fn rest(&self) {
        self.senders.iter().for_each(|link| link.rest());
        self.receivers.iter().for_each(|link| link.rest());
    }

    /// Each flow's state, with the member at its other end.
    pub fn states(&self) -> impl Iterator<Item = (usize, FlowState)> {
        let outbound = self.outbound.iter().flatten();
        (outbound.map(|(member, flow)| (*member, flow.status().state)))
            .chain((self.inbound.iter()).map(|from| (from.source.rank, from.flow.status().state)))
    }
}
