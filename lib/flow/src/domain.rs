//! The directory that programs meet in.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::definition::Definition;
use crate::domain_options::DomainOptions;
use crate::error::{Error, Result, not_grains, not_samples};
use crate::follow::Follower;
use crate::grain::{GrainReader, GrainWriter};
use crate::id::FlowId;
use crate::interrupt::Interrupt;
use crate::media::Format;
use crate::node::NodeFolder;
use crate::reader::Reader;
use crate::reader::options::ReaderOptions;
use crate::samples::{SampleReader, SampleWriter};
use crate::status::FlowStatus;
use crate::store::directory::{FlowDirectory, is_absent};
use crate::store::garbage::{self, Collected};
use crate::store::{create, definition, names, open};
use crate::watch::{self, FlowWatch};
use crate::writer::Writer;
use crate::writer::join::Request;
use crate::writer::options::WriterOptions;
use crate::writer::read_tracker::ReadTracker;
use crate::writer::state::WriterState;
use crate::{json, os};

/// A directory of flows, best on a tmpfs. Clones are cheap, and readers and writers outlive it.
#[derive(Clone, Debug)]
pub struct Domain(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    path: PathBuf,
    options: Mutex<DomainOptions>,
    /// Kept from one writer to the next, because closing an inotify instance takes milliseconds.
    read_tracker: Mutex<Option<Arc<ReadTracker>>>,
}

impl std::panic::RefUnwindSafe for Inner {}

impl Domain {
    /// Opens an existing directory and reads its `options.json`, if it has one.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let given = path.as_ref();
        let unusable = |cause| Error::domain(given, cause);
        let path = std::fs::canonicalize(given).map_err(unusable)?;
        FlowDirectory::open(&path).map_err(unusable)?;
        let mut options = DomainOptions::default();
        options.history(&path);
        Ok(Self(Arc::new(Inner {
            path,
            options: Mutex::new(options),
            read_tracker: Mutex::default(),
        })))
    }

    /// The directory, with links resolved.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// How much media new rings keep unless their writer says otherwise: 200 ms, or what `options.json`
    /// sets at this moment.
    pub fn history(&self) -> Duration {
        self.0.options.lock().history(self.path())
    }

    /// Whether the directory is in memory (tmpfs or ramfs). Elsewhere every frame also goes to a disk.
    pub fn is_tmpfs(&self) -> Result<bool> {
        os::is_tmpfs(self.path()).map_err(|error| Error::io("examine", self.path(), error))
    }

    /// The directory that flow `id` has or would have.
    pub fn flow_path(&self, id: FlowId) -> PathBuf {
        names::flow_path(self.path(), id)
    }

    /// The file that says that flow `id` is a replica, and of what. Whoever fills the replica writes it.
    pub fn replica_marker_path(&self, id: FlowId) -> PathBuf {
        self.flow_path(id).join(names::REPLICA_MARKER)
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

    /// A flow's stored definition. If someone is saving it, this waits up to 200 ms.
    pub fn definition(&self, id: FlowId) -> Result<Definition> {
        Definition::parse(self.definition_bytes(id)?)
    }

    /// The stored definition of `known`'s flow, if it is valid and its text is no longer the same. It
    /// costs one small read, and never waits, so a long-lived program can ask often.
    pub fn edited_definition(&self, known: &Definition) -> Option<Definition> {
        let directory = FlowDirectory::open(&self.flow_path(known.id())).ok()?;
        let bytes = directory.read_json(names::DEFINITION).ok()?;
        let stored = (bytes != known.json().as_bytes())
            .then(|| Definition::parse(bytes))?
            .ok()?;
        (stored.id() == known.id() && stored.json() != known.json()).then_some(stored)
    }

    /// A flow's stored definition as its creator gave it, valid or not.
    pub fn definition_bytes(&self, id: FlowId) -> Result<Vec<u8>> {
        // Only for the sake of shims that fetch a flow when it is first looked up.
        let _ = open::find(self.path(), id);
        let bytes = FlowDirectory::open(&self.flow_path(id))
            .and_then(|directory| {
                definition::read(&directory, definition::SAVE_TIMEOUT, &Interrupt::new())
            })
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
        garbage::collect_all(self.path())
    }

    /// Removes one flow if it has no writer, and says whether it did.
    pub fn collect_flow(&self, id: FlowId) -> Result<bool> {
        garbage::collect_flow(&self.flow_path(id))
    }

    /// Creates the flow that `definition` describes, or joins it.
    ///
    /// A writerless flow with the same layout is joined and takes `definition`, and its readers carry
    /// on. With a writer it is [`Error::Exclusive`], unless `options` say to share or to stand by.
    /// One with another layout is [`Error::Conflict`] while it has a writer. Without one it is
    /// replaced, as is a damaged flow, a device flow, and one of another depth than `options` set.
    pub fn writer(&self, definition: &Definition, options: &WriterOptions) -> Result<Writer> {
        let plan = options.plan(definition, self.history())?;
        let (mut state, ring) = Request {
            domain: self.path(),
            definition,
            options,
            plan,
        }
        .open()?;
        if !state.created && !options.replica {
            // Hardly any flow has one, and a producer is not refused for one that stays.
            let _ = std::fs::remove_file(self.replica_marker_path(plan.id));
        }
        if plan.format != Format::Audio
            && let Err(error) = self.track_reads(&mut state)
        {
            tracing::warn!(
                "flow {}: its last read time will not move: inotify: {error}",
                plan.id
            );
        }
        Ok(Writer::new(state, ring))
    }

    /// The bytes of the domain's file system that [`writer`](Self::writer) takes for a new flow.
    pub fn space_needed(&self, definition: &Definition, options: &WriterOptions) -> Result<u64> {
        let plan = options.plan(definition, self.history())?;
        Ok(create::bytes_needed(definition, &plan))
    }

    /// The bytes that are free in the domain's file system, unless it states no size.
    pub fn space_free(&self) -> Option<u64> {
        create::free_bytes(self.path())
    }

    /// Keeps the header's last read time up to date for as long as the writer lasts.
    fn track_reads(&self, state: &mut WriterState) -> io::Result<()> {
        let (tracker, flow) = (ReadTracker::shared()?, &state.flow);
        state.tracking = Some(tracker.track(&flow.path.join(names::ACCESS), &flow.header)?);
        *self.0.read_tracker.lock() = Some(tracker);
        Ok(())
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
    ///
    /// If the host has a [node](crate::node) and another host has the flow, this waits up to 3 seconds
    /// for a replica.
    pub fn reader(&self, id: FlowId) -> Result<Reader> {
        self.reader_with(id, &ReaderOptions::new())
    }

    /// [`reader`](Self::reader) with options.
    pub fn reader_with(&self, id: FlowId, options: &ReaderOptions) -> Result<Reader> {
        Reader::open_or_fetch(self.path(), id, options)
    }

    /// [`reader`](Self::reader) for a video or data flow.
    pub fn grain_reader(&self, id: FlowId) -> Result<GrainReader> {
        self.reader(id)?.into_grains()
    }

    /// [`reader`](Self::reader) for an audio flow.
    pub fn sample_reader(&self, id: FlowId) -> Result<SampleReader> {
        self.reader(id)?.into_samples()
    }

    /// Asks the host's node, if there is one, to fetch flow `id` from another host. It does not wait.
    pub fn request(&self, id: FlowId) {
        NodeFolder::of(self.path()).request(id);
    }

    /// Reads flow `id` in order, whenever it exists.
    pub fn follow(&self, id: FlowId) -> Follower {
        Follower::new(self.path().to_owned(), id)
    }
}
