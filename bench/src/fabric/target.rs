//! The receiving process. It owns the replica, and takes it by whichever means it is told to.

use std::path::PathBuf;
use std::sync::Arc;

use crate::harness::{Parent, allocations};
use anyhow::{Result, bail};
use grainline::{Definition, Domain, Writer};
use grainline_fabric::{Offer, ReceiveOptions, Receiver, Transport};
use serde::{Deserialize, Serialize};

use crate::fabric::ring::{PATIENCE, Payloads, link_options, writer_options};
use crate::fabric::{bare, calls, footprint, socket};

pub const ROLE: &str = "target";

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub domain: PathBuf,
    pub definition: String,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    Socket(socket::Way),
    Bare {
        grains: u64,
    },
    /// Answered with an invitation. The link lasts until `Finish`.
    Link {
        provider: Transport,
        lanes: usize,
        offer: Offer,
    },
    /// Answered at once, and then with the allocations made until this grain had arrived.
    CountAllocations {
        until: u64,
    },
    /// Answered with target information. The target lasts until this grain, and a further message.
    Mxl {
        calls: calls::Calls,
        last: u64,
    },
    /// Ends a contender's turn, and checks what it moved.
    Finish,
}

pub fn serve(mut parent: Parent) -> Result<()> {
    let setup: Setup = parent.receive()?;
    let domain = Domain::open(&setup.domain)?;
    let replica =
        Arc::new(domain.writer(&Definition::parse(&setup.definition)?, &writer_options())?);
    let Writer::Grains(ring) = &*replica else {
        bail!("the flow has no grains")
    };
    let reader = domain.grain_reader(replica.id())?;
    parent.send(&())?;

    footprint::make_the_table_of_waiting_threads();
    let mut link = None;
    while let Some(job) = parent.receive_or_end()? {
        match job {
            Job::Socket(way) => socket::receive(&mut parent, way, Payloads(ring))?,
            Job::Bare { grains } => bare::receive(&mut parent, &Payloads(ring), grains)?,
            Job::Link {
                provider,
                lanes,
                offer,
            } => {
                let (receiver, invitation) =
                    Receiver::listen(&link_options(provider, lanes), &offer)?;
                link = Some((
                    receiver.add(replica.clone(), ReceiveOptions::new())?,
                    receiver,
                ));
                parent.send(&invitation)?;
            }
            Job::CountAllocations { until } => {
                parent.send(&())?;
                let (arrived, count) =
                    allocations::in_process(|| reader.get(until, 4 * PATIENCE).map(drop));
                arrived?;
                parent.send(&count)?;
            }
            Job::Mxl { calls, last } => calls::receive(&mut parent, calls, &domain, ring, last)?,
            Job::Finish => {
                drop(link.take());
                Payloads(ring).check_and_clear()?;
                parent.send(&())?;
            }
        }
    }
    Ok(())
}
