//! The file that says a flow is a replica, and of what.

use std::io::{self, Read, Write};

use grainline::raw::REPLICA_MARKER;
use grainline::{Domain, FlowId};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 * 1024;

/// Lets a restarted puller find the replicas that it left, and a server say where a flow has been.
/// Any other writer that takes the flow over removes it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Marker {
    version: u32,
    pub source: String,
    pub via: Vec<String>,
}

impl Marker {
    pub fn new(source: String, via: Vec<String>) -> Self {
        Self {
            version: VERSION,
            source,
            via,
        }
    }

    pub fn read(domain: &Domain, id: FlowId) -> Option<Self> {
        let file = open(domain, id, OFlags::RDONLY).ok()?;
        let marker: Self =
            serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES))).ok()?;
        (marker.version == VERSION).then_some(marker)
    }

    /// An old marker is written over in place, so that a full file system cannot take its page.
    pub fn write(&self, domain: &Domain, id: FlowId) -> io::Result<()> {
        let text = serde_json::to_vec(self)?;
        let mut file = open(domain, id, OFlags::WRONLY | OFlags::CREATE)?;
        file.write_all(&text)?;
        file.set_len(text.len() as u64)
    }
}

/// Others may write to the domain: neither a link nor a pipe in the marker's place is followed.
fn open(domain: &Domain, id: FlowId, access: OFlags) -> io::Result<std::fs::File> {
    let flags = access | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    Ok(rustix::fs::open(
        domain.flow_path(id).join(REPLICA_MARKER),
        flags,
        Mode::from(0o664),
    )?
    .into())
}
