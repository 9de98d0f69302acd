//! Gives one link the flows that its puller asks for. Runs on a thread of its own, since opening
//! and registering a ring blocks.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use grainline::FlowId;
use grainline_fabric::{Event, Invitation, LinkOptions, Outgoing, SendOptions, Sender};

use super::state::{Record, State};
use crate::catalog::quiet_after;
use crate::protocol::HEARTBEAT;
use crate::tally::{Progress, Stage, Tally, describe_link};
use crate::{TransferState, TransferStatus};

pub(super) enum Wake {
    Link(Event),
    Stop,
}

struct Flow {
    tally: Tally,
    outgoing: Option<Outgoing>,
    quiet: Duration,
}

impl Flow {
    fn new(status: TransferStatus) -> Self {
        Self {
            tally: Tally::continuing(status),
            outgoing: None,
            quiet: Duration::ZERO,
        }
    }

    /// Brings the tally up to date, and lets go of a transfer that has ended.
    fn observe(&mut self) {
        let Some(outgoing) = &self.outgoing else {
            return;
        };
        let progress = Progress::from(outgoing.status());
        self.tally.observe(&progress, self.quiet);
        if matches!(progress.stage, Stage::Over | Stage::Failed(_)) {
            self.outgoing = None;
        }
    }
}

/// Connects to the puller and sends until the link breaks or is stopped; returns why.
pub(super) fn feed(
    state: &State,
    record: &Record,
    options: &LinkOptions,
    invitation: &Invitation,
    wakes: &mpsc::Receiver<Wake>,
) -> String {
    let sender = match Sender::connect(options, invitation) {
        Ok(sender) => sender,
        Err(cause) => return cause.to_string(),
    };
    let mut flows: BTreeMap<_, _> = record
        .status()
        .flows
        .into_iter()
        .map(|status| (status.id, Flow::new(status)))
        .collect();
    let mut report_at = Instant::now();
    loop {
        match wakes.recv_timeout(report_at.saturating_duration_since(Instant::now())) {
            Ok(Wake::Link(Event::Connected)) => {
                let link = sender.status();
                record.up(link.provider.to_string(), link.lanes);
            }
            Ok(Wake::Link(Event::Requested { flow })) => send(state, &sender, &mut flows, flow),
            Ok(Wake::Link(Event::Ended { flow, .. })) => {
                flows.entry(flow).and_modify(Flow::observe);
            }
            Ok(Wake::Link(Event::Broken { reason })) => return reason,
            Ok(Wake::Stop) | Err(mpsc::RecvTimeoutError::Disconnected) => return "closed".into(),
            Ok(Wake::Link(_)) | Err(mpsc::RecvTimeoutError::Timeout) => {}
        }
        if report_at <= Instant::now() {
            report_at = Instant::now() + HEARTBEAT;
            flows.values_mut().for_each(Flow::observe);
            flows.retain(|id, flow| {
                flow.outgoing.is_some() || state.catalog.borrow().contains_key(id)
            });
            record.update(|link| {
                describe_link(&sender.status(), link);
                link.flows = flows
                    .values()
                    .map(|flow| flow.tally.status.clone())
                    .collect();
            });
        }
    }
}

fn send(state: &State, sender: &Sender, flows: &mut BTreeMap<FlowId, Flow>, id: FlowId) {
    let Some(source) = state.catalog.borrow().get(&id).cloned() else {
        return sender.refuse(id, "the source has no such flow");
    };
    let flow = flows
        .entry(id)
        .or_insert_with(|| Flow::new(TransferStatus::new(id)));
    flow.observe();
    flow.outgoing = None;
    flow.tally.settle();
    flow.tally.status.label.clone_from(&source.summary.label);

    let added = source
        .reader(&state.domain)
        .map_err(|cause| cause.to_string())
        .and_then(|reader| {
            flow.quiet = quiet_after(reader.info().rate);
            sender
                .add(reader, SendOptions::new())
                .map_err(|cause| cause.to_string())
        });
    match added {
        Ok(outgoing) => flow.outgoing = Some(outgoing),
        Err(why) => {
            sender.refuse(id, &why);
            if flow.tally.status.reason.as_ref() != Some(&why) {
                state.log.warn(format!("cannot send flow {id}: {why}"));
            }
            flow.tally.set(TransferState::Refused, Some(&why));
        }
    }
}
