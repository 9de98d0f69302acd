//! What rings need to know of a network.

use std::sync::Arc;

use grainline::payload::Region;

use super::targets::Targets;
use crate::{Hmem, Transport};

/// What a carrier calls registered memory in its own writes.
pub(crate) type Descriptor = u64;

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
    pub descriptor: Descriptor,
    pub key: u64,
    /// What the peer calls its first byte.
    pub remote_address: u64,
    /// Whatever undoes the registration when it is dropped.
    pub _owner: Option<Box<dyn Send + Sync>>,
}

/// A real network, or a simulated one.
pub(crate) trait Registrar {
    fn transport(&self) -> Transport;
    fn hmem(&self) -> Hmem;
    fn lanes(&self) -> usize;
    /// The longest write that the provider takes.
    fn max_write(&self) -> usize;

    /// Where lanes look up their targets, if the receiver does the writing.
    fn targets(&self) -> Option<&Arc<Targets>> {
        None
    }

    /// The error says why not.
    ///
    /// # Safety
    /// The memory stays mapped until the result is dropped and no write to or from it is under way.
    unsafe fn register(&self, region: Region, role: Role) -> Result<Registered, String>;
}

/// For a carrier whose threads move the bytes, and so need no registration.
pub(crate) struct CpuRegistrar {
    transport: Transport,
    hmem: Hmem,
    pub targets: Arc<Targets>,
}

impl CpuRegistrar {
    pub fn new(transport: Transport, hmem: Hmem) -> Self {
        Self {
            transport,
            hmem,
            targets: Arc::default(),
        }
    }
}

impl Registrar for CpuRegistrar {
    fn transport(&self) -> Transport {
        self.transport
    }

    fn hmem(&self) -> Hmem {
        self.hmem
    }

    /// Lanes come later. This many get buffers for a device flow, which few flows can fill.
    fn lanes(&self) -> usize {
        2
    }

    fn max_write(&self) -> usize {
        1 << 30
    }

    fn targets(&self) -> Option<&Arc<Targets>> {
        Some(&self.targets)
    }

    unsafe fn register(&self, region: Region, _: Role) -> Result<Registered, String> {
        if self.transport == Transport::Stream && region.location().is_some() {
            return Err("the stream encrypts in host memory, so name an RDMA provider".into());
        }
        Ok(Registered::default())
    }
}
