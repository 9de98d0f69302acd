//! Registering memory with a carrier, and what rings need to know of it.

use std::sync::Arc;

use grainline::payload::Region;
use serde::{Deserialize, Serialize};

use super::targets::Targets;
use crate::{Hmem, MAX_LANES, Transport};

/// What a peer calls a byte of our memory. Each adapter chooses its own key, so each lane has one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Destination {
    pub address: u64,
    pub keys: [u64; MAX_LANES],
}

impl Destination {
    /// Where the receiver does the writing, all lanes count as the first.
    pub fn of_key(key: u64) -> Self {
        let mut destination = Self::default();
        destination.keys[0] = key;
        destination
    }
}

/// What the network does with some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Reads it.
    Source,
    /// Writes to it, for a peer.
    Target,
}

/// Memory that every lane can use until this is dropped.
#[derive(Default)]
pub(crate) struct Registered {
    /// What each lane calls it in its own writes.
    pub descriptors: [u64; MAX_LANES],
    pub start: Destination,
    /// Whatever undoes the registration when it is dropped.
    pub _owner: Option<Box<dyn Send + Sync>>,
}

pub(crate) struct Capabilities {
    pub transport: Transport,
    pub hmem: Hmem,
    pub lanes: usize,
    /// The longest write that the carrier takes.
    pub max_write: usize,
    pub targets: Arc<Targets>,
}

impl Capabilities {
    /// Where lanes look up their targets, if the receiver does the writing.
    pub fn targets(&self) -> Option<&Arc<Targets>> {
        Some(&self.targets).filter(|_| self.transport.is_written_by_receiver())
    }
}

/// A real network, or a simulated one.
pub(crate) trait Registrar: Send + Sync {
    fn capabilities(&self) -> &Capabilities;

    /// The error says why not.
    ///
    /// # Safety
    /// The memory stays mapped until the result is dropped and no write to or from it is under way.
    unsafe fn register(&self, region: Region, role: Role) -> Result<Registered, String>;
}

/// For a carrier whose threads move the bytes, and so need no registration.
pub(crate) struct CpuRegistrar(pub Capabilities);

impl CpuRegistrar {
    pub fn new(transport: Transport, hmem: Hmem) -> Self {
        Self(Capabilities {
            transport,
            hmem,
            // Lanes come later. This many get buffers for a device flow, which few flows can fill.
            lanes: 2,
            max_write: 1 << 30,
            targets: Arc::default(),
        })
    }
}

impl Registrar for CpuRegistrar {
    fn capabilities(&self) -> &Capabilities {
        &self.0
    }

    unsafe fn register(&self, region: Region, _: Role) -> Result<Registered, String> {
        if self.0.transport == Transport::Stream && region.location().is_some() {
            return Err("the stream encrypts in host memory, so name an RDMA provider".into());
        }
        Ok(Registered::default())
    }
}
