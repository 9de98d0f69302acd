//! The sending end of a link, in a server or a local pull: gives it the flows that are asked for.

use std::collections::BTreeMap;

use grainline::{Domain, FlowId};
use grainline_fabric::{FlowState, Outgoing, SendOptions, Sender};
use grainline_session::ThrottledLog;

use crate::catalog::Catalog;
use crate::status::{DAMAGED, printable};
use crate::transfer_counters::TransferCounters;
use crate::{SourceState, TransferState, TransferStatus};

pub(crate) struct SentFlows {
    flows: BTreeMap<FlowId, Flow>,
    pub sender: Sender,
    domain: Domain,
    log: ThrottledLog,
}

struct Flow {
    counters: TransferCounters,
    transfer: Option<Outgoing>,
}

impl Flow {
    fn new(status: TransferStatus) -> Self {
        Self {
            counters: TransferCounters::continuing(status),
            transfer: None,
        }
    }

    /// Brings the counters up to date, and lets go of a transfer that has ended.
    fn observe(&mut self) {
        if let Some(status) = self.transfer.as_ref().map(Outgoing::status) {
            self.counters.observe(&status);
            (self.transfer).take_if(|_| matches!(status.state, FlowState::Ended(_)));
        }
    }
}

impl SentFlows {
    /// The counts go on from those of `earlier`.
    pub fn new(sender: Sender, domain: Domain, earlier: Vec<TransferStatus>) -> Self {
        let flows = earlier.into_iter().map(|flow| (flow.id, Flow::new(flow)));
        Self {
            flows: flows.collect(),
            sender,
            domain,
            log: ThrottledLog::with_burst(10),
        }
    }

    /// Answers the receiver's request for a flow.
    pub fn send(&mut self, id: FlowId, catalog: &Catalog) {
        let Some(source) = catalog.get(&id) else {
            return self.sender.refuse(id, "the source has no such flow");
        };
        let flow = (self.flows.entry(id)).or_insert_with(|| Flow::new(TransferStatus::new(id)));
        flow.observe();
        flow.transfer = None;
        let reader = source.reader(&self.domain).map_err(Into::into);
        match reader.and_then(|reader| {
            flow.counters.begin(reader.info().rate);
            self.sender.add(reader, SendOptions::new())
        }) {
            Ok(transfer) => flow.transfer = Some(transfer),
            Err(cause) => {
                let why = printable(&cause.to_string());
                self.sender.refuse(id, &why);
                if flow.counters.status.reason.as_ref() != Some(&why) {
                    self.log.warn(format!("cannot send flow {id}: {why}"));
                }
                flow.counters.set(TransferState::Refused, Some(&why));
            }
        }
    }

    /// Ends the transfer of a flow that is no longer offered.
    pub fn stop(&mut self, id: FlowId) {
        self.flows.remove(&id);
    }

    /// Lets go of transfers that have ended, and forgets those whose flows have left `catalog`.
    pub fn observe(&mut self, catalog: &Catalog) {
        self.flows.retain(|id, flow| {
            flow.observe();
            let Some(source) = catalog.get(id) else {
                return flow.transfer.is_some();
            };
            (flow.counters.status.label).clone_from(&source.summary.label);
            if source.summary.state == SourceState::Damaged {
                flow.counters.set(TransferState::Damaged, Some(DAMAGED));
            }
            true
        });
    }

    pub fn statuses(&self) -> Vec<TransferStatus> {
        let flows = self.flows.values();
        flows.map(|flow| flow.counters.status.clone()).collect()
    }
}
