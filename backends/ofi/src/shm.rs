//! What endpoints of the `shm` provider need beyond those of other datagram providers.
//!
//! libfabric lists each endpoint of the process by name with a pointer to its memory, and uses that
//! pointer for a peer of that name. Closing an endpoint unmaps the memory and leaves the entry. So
//! no name is used twice, a closed endpoint is refused as a peer, and two endpoints that have met
//! keep each other mapped.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::{fs, str};

use parking_lot::Mutex;

use crate::endpoint::OpenEndpoint;
use crate::error::failure;
use crate::{Result, random_key, sys};

const SCHEME: &str = "fi_ns://";
const PREFIX: &str = "grainline-";

/// Every endpoint that this process has had, by the name of its file.
static ENDPOINTS: Mutex<BTreeMap<String, Weak<Local>>> = Mutex::new(BTreeMap::new());

/// An endpoint that its owner has not dropped.
pub(crate) struct Local {
    endpoint: Arc<OpenEndpoint>,
    file: String,
    /// The endpoints of this process that it has met.
    neighbours: Mutex<Vec<(Weak<Local>, Arc<OpenEndpoint>)>>,
}

/// A new address. The provider would make one from the process id, which containers have in common.
pub(crate) fn unique_address() -> String {
    format!("{SCHEME}{PREFIX}{:016x}\0", random_key())
}

/// The provider drops any scheme, and ends the name at its first NUL.
fn file_of(address: &[u8]) -> Option<&str> {
    let text = str::from_utf8(address.split(|&byte| byte == 0).next()?).ok()?;
    Some(text.split_once("://").map_or(text, |(_, file)| file))
}

/// Whether a `shm` address is of a Grainline endpoint. The provider opens and writes the file that
/// an address names, so a peer may not choose it freely.
pub fn is_grainline_address(address: &[u8]) -> bool {
    file_of(address).is_some_and(|file| file.starts_with(PREFIX) && !file.contains('/'))
}

impl Local {
    pub fn new(endpoint: Arc<OpenEndpoint>, address: &str) -> Arc<Self> {
        let local = Arc::new(Self {
            endpoint,
            file: file_of(address.as_bytes()).unwrap_or_default().to_owned(),
            neighbours: Mutex::default(),
        });
        let entry = (local.file.clone(), Arc::downgrade(&local));
        ENDPOINTS.lock().extend([entry]);
        local
    }

    /// Gives what libfabric is to be told in place of `address`.
    pub fn meet(self: &Arc<Self>, address: &[u8]) -> Result<Vec<u8>> {
        let known = file_of(address).and_then(|file| ENDPOINTS.lock().get(file).cloned());
        let Some(known) = known else {
            return Ok(address.to_vec());
        };
        let other = (known.upgrade()).ok_or_else(|| failure("fi_av_insert", sys::FI_ENOTCONN))?;
        for (one, other) in [(self, &other), (&other, self)] {
            let neighbour = (Arc::downgrade(other), other.endpoint.clone());
            one.neighbours.lock().push(neighbour);
        }
        // 2.6 sets up only half of a peer that it finds in its list, and crashes on a long message
        // from it. With a slash the name is not in the list, and still names the file.
        Ok(format!("{SCHEME}/{}\0", other.file).into())
    }

    pub fn has_lost_peer(&self) -> bool {
        let neighbours = self.neighbours.lock();
        neighbours.iter().any(|(one, _)| one.strong_count() == 0)
    }

    pub fn unlink(&self) {
        let _ = fs::remove_file(format!("/dev/shm/{}", self.file));
    }
}
