//! The directory that programs meet in.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::follow::Follower;
use crate::grain::{GrainReader, GrainWriter};
use crate::handles::{Reader, Writer, not_grains, not_samples};
use crate::id::FlowId;
use crate::json;
use crate::media::Format;
use crate::options::WriterOptions;
use crate::reader_options::ReaderOptions;
use crate::samples::{SampleReader, SampleWriter};
use crate::status::FlowStatus;
use crate::store::claim::Claim;
use crate::store::collect::{self, Collected};
use crate::store::directory::{FlowDirectory, is_absent};
use crate::store::request::Request;
use crate::store::{ReadTracker, names, open};
use crate::thread::lock;
use crate::watch::{self, FlowWatch};

const HISTORY_KEY: &str = "urn:x-mxl:option:history_duration/v1.0";
const DEFAULT_HISTORY: Duration = Duration::from_millis(200);

/// A directory of flows, best on a tmpfs. Clones are cheap, and readers and writers outlive it.
#[derive(Clone, Debug)]
pub struct Domain(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    path: PathBuf,
    history: Duration,
    /// Kept from one writer to the next, because closing an inotify instance takes milliseconds.
    read_tracker: Mutex<Option<Arc<ReadTracker>>>,
}

impl Domain {
    /// Opens an existing directory and reads its `options.json`, if it has one.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let given = path.as_ref();
        let unusable = |cause| Error::Domain {
            path: given.to_owned(),
            cause,
        };
        let path = std::fs::canonicalize(given).map_err(unusable)?;
        let history =
            read_history(&FlowDirectory::open(&path).map_err(unusable)?).unwrap_or_else(|reason| {
                tracing::warn!("ignoring {:?}: {reason}", path.join(names::DOMAIN_OPTIONS));
                None
            });
        Ok(Self(Arc::new(Inner {
            path,
            history: history.unwrap_or(DEFAULT_HISTORY),
            read_tracker: Mutex::default(),
        })))
    }

    /// The directory, with links resolved.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// How much media new rings keep unless their writer says otherwise: 200 ms, or what `options.json` sets.
    pub fn history(&self) -> Duration {
        self.0.history
    }

    /// Whether the directory is in memory (tmpfs or ramfs). Elsewhere every frame also goes to a disk.
    pub fn is_tmpfs(&self) -> Result<bool> {
        is_tmpfs(self.path()).map_err(|error| Error::io("examine", self.path(), error))
    }

    /// The directory that flow `id` has or would have.
    pub fn flow_path(&self, id: FlowId) -> PathBuf {
        names::flow_path(self.path(), id)
    }

    /// The ids of all flows, with or without a writer, in order.
    pub fn flows(&self) -> Result<Vec<FlowId>> {
        Ok(watch::scan(self.path())?.into_keys().collect())
    }

    /// Reports flows as they come and go.
    pub fn watch(&self) -> FlowWatch {
        FlowWatch::new(self.path().to_owned())
    }

    /// Describes a flow without mapping its media, so it needs no GPU and counts as no read.
    pub fn status(&self, id: FlowId) -> Result<FlowStatus> {
        FlowStatus::read(self.path(), id)
    }

    /// Whether any process, this one included, is a writer of the flow.
    pub fn is_active(&self, id: FlowId) -> Result<bool> {
        let directory = open::find(self.path(), id)?;
        directory
            .has_writer()
            .map_err(|error| self.flow_error(id, "test", names::DATA, error))
    }

    /// A flow's stored definition.
    pub fn definition(&self, id: FlowId) -> Result<Definition> {
        Definition::parse(self.definition_bytes(id)?)
    }

    /// A flow's stored definition as its creator gave it, valid or not.
    pub fn definition_bytes(&self, id: FlowId) -> Result<Vec<u8>> {
        // Only for the sake of shims that fetch a flow when it is first looked up.
        let _ = open::find(self.path(), id);
        let bytes = FlowDirectory::open(&self.flow_path(id))
            .and_then(|directory| directory.read_json(names::DEFINITION))
            .map_err(|error| self.flow_error(id, "read", names::DEFINITION, error))?;
        if bytes.len() > json::MAX_BYTES {
            return Err(Error::damaged(
                id,
                "its definition is over the limit of 1 MiB",
            ));
        }
        Ok(bytes)
    }

    fn flow_error(&self, id: FlowId, action: &'static str, name: &str, error: io::Error) -> Error {
        let path = self.flow_path(id);
        if is_absent(&error) {
            open::not_found(id, &path)
        } else {
            Error::io(action, &path.join(name), error)
        }
    }

    /// Removes every flow that has no writer, whether or not it has readers, and what crashed writers left.
    pub fn collect_garbage(&self) -> Result<Collected> {
        collect::collect_all(self.path())
    }

    /// Removes one flow if it has no writer, and says whether it did.
    pub fn collect_flow(&self, id: FlowId) -> Result<bool> {
        collect::collect_flow(&self.flow_path(id))
    }

    /// Creates the flow that `definition` describes, or joins it.
    ///
    /// A flow with the same layout is joined, with or without a writer, and its readers carry on.
    /// One with another layout is [`Error::Conflict`] while it has a writer. Without one it is
    /// replaced, as is a damaged flow, a device flow, and one of another depth than `options` set.
    pub fn writer(&self, definition: &Definition, options: &WriterOptions) -> Result<Writer> {
        let plan = options.plan(definition, self.history())?;
        let (mut claim, ring) = Request {
            domain: self.path(),
            definition,
            options,
            plan,
        }
        .claim()?;
        if !claim.created && !options.replica {
            // Hardly any flow has one, and a producer is not refused for one that stays.
            let _ = std::fs::remove_file(self.flow_path(plan.id).join(names::REPLICA_MARKER));
        }
        if plan.format != Format::Audio
            && let Err(error) = self.track_reads(&mut claim)
        {
            tracing::warn!(
                "flow {}: its last read time will not move: inotify: {error}",
                plan.id
            );
        }
        Ok(Writer::new(claim, ring))
    }

    fn track_reads(&self, claim: &mut Claim) -> io::Result<()> {
        let tracker = ReadTracker::shared()?;
        claim.track_reads(lock(&self.0.read_tracker).insert(tracker))
    }

    /// [`writer`](Self::writer) for a video or data flow.
    pub fn grain_writer(
        &self,
        definition: &Definition,
        options: &WriterOptions,
    ) -> Result<GrainWriter> {
        match definition.media().format() {
            Format::Audio => Err(not_grains(definition.id())),
            _ => self.writer(definition, options)?.into_grains(),
        }
    }

    /// [`writer`](Self::writer) for an audio flow.
    pub fn sample_writer(
        &self,
        definition: &Definition,
        options: &WriterOptions,
    ) -> Result<SampleWriter> {
        match definition.media().format() {
            Format::Audio => self.writer(definition, options)?.into_samples(),
            _ => Err(not_samples(definition.id())),
        }
    }

    /// Opens a flow for reading. That needs no writer, and works on a read-only mount.
    pub fn reader(&self, id: FlowId) -> Result<Reader> {
        self.reader_with(id, &ReaderOptions::new())
    }

    /// [`reader`](Self::reader) with options.
    pub fn reader_with(&self, id: FlowId, options: &ReaderOptions) -> Result<Reader> {
        Reader::open(self.path(), id, options)
    }

    /// [`reader`](Self::reader) for a video or data flow.
    pub fn grain_reader(&self, id: FlowId) -> Result<GrainReader> {
        self.reader(id)?.into_grains()
    }

    /// [`reader`](Self::reader) for an audio flow.
    pub fn sample_reader(&self, id: FlowId) -> Result<SampleReader> {
        self.reader(id)?.into_samples()
    }

    /// Reads flow `id` in order, whenever it exists.
    pub fn follow(&self, id: FlowId) -> Follower {
        Follower::new(self.path().to_owned(), id)
    }
}

/// Whether `path` is on a tmpfs or ramfs.
pub fn is_tmpfs(path: &Path) -> io::Result<bool> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    Ok(matches!(
        rustix::fs::statfs(path)?.f_type as u32,
        TMPFS | RAMFS
    ))
}

fn read_history(domain: &FlowDirectory) -> Result<Option<Duration>, String> {
    let bytes = match domain.read_json(names::DOMAIN_OPTIONS) {
        Err(error) if is_absent(&error) => return Ok(None),
        other => other.map_err(|error| error.to_string())?,
    };
    let options = json::object(json::text(&bytes)?)?;
    let nanos = json::optional(
        &options,
        HISTORY_KEY,
        "a number of nanoseconds",
        json::within(0, u64::MAX),
    )?;
    if let Some(nanos @ ..1_000_000) = nanos {
        let path = domain.path().join(names::DOMAIN_OPTIONS);
        tracing::warn!("{path:?} sets a history of {nanos} nanoseconds; 200 ms is 200000000");
    }
    Ok(nanos.map(Duration::from_nanos))
}
