//! MXL's fabrics calls behind one interface: ours, and those of another library.

mod stock;

use std::time::{Duration, Instant};

use crate::harness::Parent;
use anyhow::{Result, ensure};
use grainline::{Domain, FlowId, GrainWriter};
use grainline_fabric::Provider;
use grainline_fabric::mxl::{self, Arrival, Config, Progress};
use serde::{Deserialize, Serialize};

use crate::fabric::ring::PATIENCE;
pub use stock::load;

const WAIT_MS: u16 = 100;

/// Whose fabrics calls both ends use.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Calls {
    Ours,
    /// Ours with the guard off, which make the same writes as the peer's.
    Unguarded,
    Peer,
}

pub trait Sending {
    fn transfer(&mut self, index: u64, slices: u16) -> Result<()>;
    /// Waits a little, and says whether everything has been delivered.
    fn progress(&mut self) -> Result<bool>;
}

trait Receiving {
    /// Waits a little, and commits a grain if one arrives.
    fn commit_next(&mut self) -> Result<Option<u64>>;
}

fn config(calls: Calls) -> Config {
    Config::new(Provider::Tcp)
        .node("127.0.0.1")
        .lanes(1)
        .guard(calls == Calls::Ours)
}

impl Sending for mxl::Initiator {
    fn transfer(&mut self, index: u64, slices: u16) -> Result<()> {
        Ok(self.transfer_grain(index, 0..slices)?)
    }

    fn progress(&mut self) -> Result<bool> {
        Ok(self.progress(Duration::from_millis(WAIT_MS.into()))? == Progress::Done)
    }
}

impl Receiving for (mxl::Target, &GrainWriter) {
    fn commit_next(&mut self) -> Result<Option<u64>> {
        let arrival = self.0.receive(Duration::from_millis(WAIT_MS.into()))?;
        let Some(Arrival::Grain { index, slices, .. }) = arrival else {
            return Ok(None);
        };
        ensure!(
            slices == self.1.layout().total_slices,
            "grain {index} was lost"
        );
        self.1.open(index)?.commit()?;
        Ok(Some(index))
    }
}

/// The worker's part: answers with its target information, and commits grains up to `last`.
pub fn receive(
    parent: &mut Parent,
    calls: Calls,
    domain: &Domain,
    ring: &GrainWriter,
    last: u64,
) -> Result<()> {
    let (mut end, info): (Box<dyn Receiving>, String) = match calls {
        Calls::Ours | Calls::Unguarded => {
            let target = mxl::Target::for_grains(ring, &config(calls))?;
            let info = target.info().to_json();
            (Box::new((target, ring)), info)
        }
        Calls::Peer => {
            let (target, info) =
                stock::End::target(domain.path(), domain.definition(ring.id())?.json())?;
            (Box::new(target), info)
        }
    };
    parent.send(&info)?;
    let started = Instant::now();
    while end.commit_next()? != Some(last) {
        ensure!(
            started.elapsed() < 4 * PATIENCE,
            "grain {last} never arrived"
        );
    }
    // The sender may still be waiting for its last acknowledgement, which closing could discard.
    parent.receive()
}

/// An initiator of `flow` that has been given the target with this information.
pub fn initiator(
    calls: Calls,
    domain: &Domain,
    flow: FlowId,
    target: &str,
) -> Result<Box<dyn Sending>> {
    Ok(match calls {
        Calls::Ours | Calls::Unguarded => {
            let mut initiator = mxl::Initiator::new(domain.reader(flow)?, &config(calls))?;
            initiator.add_target(&target.parse()?)?;
            Box::new(initiator)
        }
        Calls::Peer => Box::new(stock::End::initiator(domain.path(), flow, target)?),
    })
}
