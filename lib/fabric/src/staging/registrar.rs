//! What rings need to know of a network.

use grainline::payload::Region;
use grainline_ofi::Descriptor;

use crate::{Hmem, Provider};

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
    _regions: Vec<grainline_ofi::Region>,
}

impl Registered {
    /// Takes one region for each domain, all with the same key.
    pub fn new(regions: Vec<grainline_ofi::Region>) -> Self {
        let first = &regions[0];
        Self {
            descriptor: first.descriptor(),
            key: first.key(),
            remote_address: first.remote_address(),
            _regions: regions,
        }
    }
}

/// A real network, or a simulated one.
pub(crate) trait Registrar {
    fn provider(&self) -> Provider;
    fn hmem(&self) -> Hmem;
    fn lanes(&self) -> usize;
    /// The longest write that the provider takes.
    fn max_write(&self) -> usize;

    /// The error says why not.
    ///
    /// # Safety
    /// The memory stays mapped until the result is dropped and no write to or from it is under way.
    unsafe fn register(&self, region: Region, role: Role) -> Result<Registered, String>;
}
