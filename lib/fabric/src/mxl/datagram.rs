//! The endpoints of `shm` and `efa`, which have no connections.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use grainline_ofi::{AddressVector, Endpoint, Info, random_key};

use super::error::Result;
use super::port::Port;
use crate::Provider;

/// A datagram endpoint and its peers.
pub(super) struct Datagram {
    pub endpoint: Endpoint,
    pub peers: AddressVector,
    pub name: Vec<u8>,
}

/// `shm` gives endpoints of one process pointers into each other's memory, which closing one
/// unmaps. So each end has to know when its peer is such a neighbour, and whether it is still open.
static OPEN: Mutex<Vec<(Vec<u8>, Weak<Datagram>)>> = Mutex::new(Vec::new());

impl Datagram {
    /// An endpoint at the address that the port was opened with.
    pub fn named(port: &Port) -> Result<Arc<Self>> {
        Self::open(port, port.info())
    }

    /// An endpoint at an address of its own. `shm` would make that from the node or the process id,
    /// either of which another process that shares `/dev/shm` may have too.
    pub fn anonymous(port: &Port) -> Result<Arc<Self>> {
        let mut found = Vec::new();
        if port.provider == Provider::Shm {
            let name = format!("fi_ns://grainline-mxl-{:016x}", random_key());
            found = port.query().source(Some(&name), None).run()?;
        }
        Self::open(port, found.first().unwrap_or(port.info()))
    }

    fn open(port: &Port, info: &Info) -> Result<Arc<Self>> {
        let peers = AddressVector::open(&port.domain)?;
        let endpoint = Endpoint::datagram(&port.domain, info, &port.completions, &peers)?;
        let datagram = Arc::new(Self {
            name: endpoint.address()?,
            endpoint,
            peers,
        });
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, other)| other.strong_count() > 0);
        open.push((datagram.name.clone(), Arc::downgrade(&datagram)));
        Ok(datagram)
    }

    /// The endpoint of this process that has `name`.
    pub fn neighbour(name: &[u8]) -> Option<Arc<Self>> {
        let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.iter()
            .filter(|(other, _)| other == name)
            .find_map(|(_, datagram)| datagram.upgrade())
    }
}
