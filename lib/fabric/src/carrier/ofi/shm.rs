//! What the `shm` provider needs beyond any other datagram provider.

use std::fs;
use std::sync::{Arc, Weak};

use grainline_ofi::{Endpoint, random_key};

use super::secret::Secret;
use parking_lot::Mutex;

const SCHEME: &str = "fi_ns://";
const PREFIX: &str = "grainline-link-";

type Endpoints = Mutex<Vec<Endpoint>>;

/// The files in `/dev/shm` behind one end's endpoints.
pub(super) struct Files {
    names: Vec<String>,
    /// Shared with the link's other end if that is in this process. Such endpoints point into each
    /// other, so neither may close while the other is in use.
    endpoints: Arc<Endpoints>,
}

impl Files {
    pub fn new(lanes: usize, secret: Secret) -> Self {
        static OPEN: Mutex<Vec<(Secret, Weak<Endpoints>)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        open.retain(|(_, endpoints)| endpoints.strong_count() > 0);
        let other_end = open
            .iter()
            .find(|(other, _)| other.as_bytes() == secret.as_bytes());
        let endpoints = other_end
            .and_then(|(_, endpoints)| endpoints.upgrade())
            .unwrap_or_default();
        open.push((secret, Arc::downgrade(&endpoints)));
        // The provider would name them after the process id, which containers have in common.
        Self {
            names: (0..lanes)
                .map(|_| format!("{PREFIX}{:016x}", random_key()))
                .collect(),
            endpoints,
        }
    }

    /// What to ask libfabric for to get this lane's file.
    pub fn node(&self, lane: usize) -> String {
        format!("{SCHEME}{}", self.names[lane])
    }

    pub fn keep(&self, endpoint: &Endpoint) {
        self.endpoints.lock().push(endpoint.clone());
    }

    /// Removes the files, which a killed process would leave behind. The peer must have mapped them.
    pub fn unlink(&mut self) {
        for name in self.names.drain(..) {
            let _ = fs::remove_file(format!("/dev/shm/{name}"));
        }
    }
}

/// An address names a file that the provider opens and writes to, so a peer may not choose it freely.
pub(super) fn is_link_address(address: &[u8]) -> bool {
    let name = address
        .strip_prefix(SCHEME.as_bytes())
        .and_then(|name| name.strip_prefix(PREFIX.as_bytes()));
    let digits = name.and_then(|name| name.strip_suffix(b"\0"));
    digits.is_some_and(|digits| digits.len() == 16 && digits.iter().all(u8::is_ascii_hexdigit))
}
