//! The file that says a flow is a replica, and of what.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use grainline::{Domain, FlowId};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 * 1024;

/// Lets a restarted puller find the replicas that it left, and a server say where a flow has been.
///
/// A puller keeps the file locked while it is the flow's writer. Grainline's other writers remove
/// the file when they take the flow over; stock MXL's leave it, and only the lock tells.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Marker {
    version: u32,
    pub source: String,
    pub via: Vec<String>,
    #[serde(skip)]
    pub is_locked: bool,
}

impl Marker {
    pub fn read(domain: &Domain, id: FlowId) -> Option<Self> {
        let file = open(domain, id, OFlags::RDONLY).ok()?;
        let text = io::BufReader::new((&file).take(MAX_BYTES));
        let marker: Self = serde_json::from_reader(text).ok()?;
        (marker.version == VERSION).then(|| Self {
            is_locked: matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
            ..marker
        })
    }
}

/// The source that flow `id` was pulled from, if it is a replica.
pub fn replica_source(domain: &Domain, id: FlowId) -> Option<String> {
    Marker::read(domain, id).map(|marker| marker.source)
}

/// A puller's lock on a marker.
pub(crate) struct MarkerLock(File);

impl MarkerLock {
    pub fn take(domain: &Domain, id: FlowId) -> io::Result<Self> {
        let file = open(domain, id, OFlags::WRONLY | OFlags::CREATE)?;
        // A reader of the marker holds it for a moment.
        if file.try_lock().is_err() {
            std::thread::sleep(Duration::from_millis(10));
            file.try_lock()?;
        }
        Ok(Self(file))
    }

    /// An old marker is written over in place, so that a full file system cannot take its page.
    pub fn write(&self, source: &str, via: &[String]) -> io::Result<()> {
        let text = serde_json::to_vec(&Marker {
            version: VERSION,
            source: source.into(),
            via: via.into(),
            is_locked: true,
        })?;
        self.0.write_all_at(&text, 0)?;
        self.0.set_len(text.len() as u64)
    }
}

/// Others may write to the domain: neither a link nor a pipe in the marker's place is followed.
fn open(domain: &Domain, id: FlowId, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let path = domain.replica_marker_path(id);
    Ok(rustix::fs::open(path, flags, Mode::from(0o664))?.into())
}

#[test]
fn a_marker_of_the_first_release_is_read() {
    let directory = grainline_test_support::TempDomain::new();
    let (domain, id) = (Domain::open(&directory).unwrap(), FlowId::random());
    std::fs::create_dir(domain.flow_path(id)).unwrap();
    let text = r#"{"version":1,"source":"/dev/shm/studio","via":["ecc61c3a"]}"#;
    std::fs::write(domain.flow_path(id).join("grainline-replica.json"), text).unwrap();
    let marker = Marker::read(&domain, id).unwrap();
    assert_eq!(
        [marker.source, marker.via.concat()],
        ["/dev/shm/studio", "ecc61c3a"]
    );
}
