//! A writer's choices, and the geometry that follows from them.

use std::time::Duration;

use serde_json::Value;

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::info::{FlowInfo, GrainLayout, Layout, SampleLayout};
use crate::interrupt::Interrupt;
use crate::json::{self, optional, within};
use crate::media::Media;
use crate::payload::Payload;
use crate::time::saturating_nanos;

/// Each slot is a mapping, and Linux gives a process 65,530 of those by default.
pub(crate) const MAX_SLOTS: u32 = 16_384;
const MIN_SLOTS: u32 = 2;
/// MXL rounds each channel's ring up to this many bytes.
const CHANNEL_ALIGNMENT: u128 = 4096;

const KEYS: [&str; 9] = [
    "maxCommitBatchSizeHint",
    "maxSyncBatchSizeHint",
    "grainline",
    "payload",
    "payloadLocation",
    "payloadBackend",
    "deviceIndex",
    "backend",
    "deviceUuid",
];
const OWN_KEYS: [&str; 5] = ["historyNs", "slots", "keepOnRelease", "share", "exclusive"];

/// How a writer creates and holds its flow. By default it refuses a flow that has a writer.
///
/// A writer that joins an existing flow keeps that flow's depth and hints.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WriterOptions {
    history: Option<Duration>,
    slots: Option<u32>,
    commit_batch: Option<u32>,
    sync_batch: Option<u32>,
    pub(crate) keep_on_release: bool,
    pub(crate) exclusive: bool,
    pub(crate) share: bool,
    pub(crate) standby: bool,
    pub(crate) interrupt: Interrupt,
    pub(crate) intermittent: bool,
    pub(crate) outlive_removal: bool,
    pub(crate) replica: bool,
    pub(crate) payload: Payload,
}

impl WriterOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How much media the ring keeps, in place of the domain's setting.
    pub fn history(mut self, history: Duration) -> Self {
        self.history = Some(history);
        self
    }

    /// The exact depth of a ring of grains, from 2 to 16,384. It wins over any history.
    pub fn slots(mut self, slots: u32) -> Self {
        self.slots = Some(slots);
        self
    }

    /// Leaves the flow in the domain when this writer is its last, so that readers keep their
    /// handles until the next writer joins. Garbage collection still removes it.
    pub fn keep_on_release(mut self, keep: bool) -> Self {
        self.keep_on_release = keep;
        self
    }

    /// Refuses a flow that has a writer, and keeps every other writer out, stock MXL's too.
    pub fn exclusive(mut self, exclusive: bool) -> Self {
        self.exclusive = exclusive;
        self
    }

    /// Joins a flow that has a writer, unless either is [`exclusive`](Self::exclusive). A slot, or an
    /// audio ring, is then on loan to one writer at a time. The other gets [`Error::Conflict`], as it
    /// does for media that the first has committed, and should go on with the next index.
    pub fn share(mut self, share: bool) -> Self {
        self.share = share;
        self
    }

    /// Waits while the flow has a writer, and takes over when that has gone. It wins over
    /// [`share`](Self::share).
    pub fn standby(mut self, standby: bool) -> Self {
        self.standby = standby;
        self
    }

    /// Lets `interrupt` end the wait of a [`standby`](Self::standby).
    pub fn interrupt(mut self, interrupt: Interrupt) -> Self {
        self.interrupt = interrupt;
        self
    }

    /// Says that commits come on demand and not at the flow's rate, so that it never counts as stalled.
    pub fn intermittent(mut self, intermittent: bool) -> Self {
        self.intermittent = intermittent;
        self
    }

    /// Goes on lending after someone has removed the flow from the domain, instead of failing with
    /// [`Error::Gone`].
    pub fn outlive_removal(mut self, outlive: bool) -> Self {
        self.outlive_removal = outlive;
        self
    }

    /// Keeps the [marker of a replica](crate::Domain::replica_marker_path), which any other writer
    /// removes when it takes the flow over. It implies [`outlive_removal`](Self::outlive_removal).
    pub fn replica(mut self) -> Self {
        self.replica = true;
        self
    }

    /// Tells readers the most slices or samples that one commit adds.
    pub fn commit_batch(mut self, size: u32) -> Self {
        self.commit_batch = Some(size);
        self
    }

    /// Tells readers and fabrics how many slices or samples to handle at once.
    pub fn sync_batch(mut self, size: u32) -> Self {
        self.sync_batch = Some(size);
        self
    }

    /// Where the grains' bytes live. Audio always stays in host memory.
    pub fn payload(mut self, payload: Payload) -> Self {
        self.payload = payload;
        self
    }

    /// Reads MXL's flow options. Empty text means the defaults, and an unknown key gets a warning.
    ///
    /// Grainline's own are in an object under `grainline`: `historyNs`, `slots`, `keepOnRelease`,
    /// `share` and `exclusive`.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self> {
        Self::new().with_json(json)
    }

    /// Changes the options that `json` names; see [`from_json`](Self::from_json).
    pub fn with_json(mut self, json: impl AsRef<[u8]>) -> Result<Self> {
        json::decode(json.as_ref())
            .and_then(|text| self.apply(&text))
            .map_err(|reason| Error::Options { reason })?;
        Ok(self)
    }

    fn apply(&mut self, text: &str) -> Result<(), String> {
        if text.is_empty() {
            return Ok(());
        }
        let object = json::object(text)?;
        json::warn_of_unknown_keys(&object, &KEYS, "the flow options");
        let count = |object, key| {
            optional(
                object,
                key,
                "a number from 1 up",
                within(1, u32::MAX.into()),
            )
            .map(|n| n.map(|n| n as u32))
        };
        self.commit_batch = count(&object, "maxCommitBatchSizeHint")?.or(self.commit_batch);
        self.sync_batch = count(&object, "maxSyncBatchSizeHint")?.or(self.sync_batch);
        let payload = Payload::from_options(&object)?;
        if payload.device_index().is_some() {
            self.payload = payload;
        }
        if let Some(ours) = optional(&object, "grainline", "an object", Value::as_object)? {
            json::warn_of_unknown_keys(ours, &OWN_KEYS, "the flow options' `grainline`");
            let switch = |key| optional(ours, key, "true or false", Value::as_bool);
            let history = optional(ours, "historyNs", "a number from 1 up", within(1, u64::MAX))?;
            self.history = history.map(Duration::from_nanos).or(self.history);
            self.slots = count(ours, "slots")?.or(self.slots);
            self.keep_on_release = switch("keepOnRelease")?.unwrap_or(self.keep_on_release);
            self.share = switch("share")?.unwrap_or(self.share);
            self.exclusive = switch("exclusive")?.unwrap_or(self.exclusive);
        }
        self.check_batches()
    }

    fn check_batches(&self) -> Result<(), String> {
        match (self.commit_batch, self.sync_batch) {
            (Some(0), _) | (_, Some(0)) => Err("a batch size must be at least 1".into()),
            (Some(commit), Some(sync)) if !sync.is_multiple_of(commit) => Err(format!(
                "the sync batch size {sync} must be a multiple of the commit batch size {commit}"
            )),
            _ => Ok(()),
        }
    }

    /// What [`payload`](Self::payload) or the JSON chose.
    pub fn chosen_payload(&self) -> &Payload {
        &self.payload
    }

    pub(crate) fn sets_depth(&self) -> bool {
        self.history.is_some() || self.slots.is_some()
    }

    /// The flow that these options would create for `definition`.
    pub(crate) fn plan(
        &self,
        definition: &Definition,
        domain_history: Duration,
    ) -> Result<FlowInfo> {
        let refuse = |reason| Error::Options {
            reason: format!("flow {}: {reason}", definition.id()),
        };
        self.check_batches().map_err(refuse)?;
        let layout = self
            .layout(definition, self.history.unwrap_or(domain_history))
            .map_err(refuse)?;
        let rate = definition.rate();
        let default_batch = match layout {
            Layout::Grains(grains) => grains.total_slices.into(),
            Layout::Samples(_) => rate.periods_in(10_000_000).max(1) as u32,
        };
        Ok(FlowInfo {
            id: definition.id(),
            format: definition.media().format(),
            rate,
            commit_batch: self.commit_batch.unwrap_or(default_batch),
            sync_batch: self.sync_batch.unwrap_or(default_batch),
            device_index: self.payload.device_index(),
            layout,
        })
    }

    fn layout(&self, definition: &Definition, history: Duration) -> Result<Layout, String> {
        let (rate, nanos) = (definition.rate(), u128::from(saturating_nanos(history)));
        if let Media::Audio {
            channels,
            bit_depth,
        } = *definition.media()
        {
            let sample_size = bit_depth / 8;
            // Twice the history, since only half the ring is readable.
            let ring_len = rate
                .periods_in(2 * nanos)
                .max(1)
                .next_multiple_of(CHANNEL_ALIGNMENT / u128::from(sample_size));
            // Stock readers multiply these two in 32 bits.
            if ring_len * u128::from(channels) > u32::MAX.into() {
                return Err(format!(
                    "{channels} channels of {ring_len} samples are over the limit of 2^32 samples a ring"
                ));
            }
            return Ok(Layout::Samples(SampleLayout {
                channels,
                ring_len: ring_len as u32,
                sample_size,
            }));
        }
        let slots = self
            .slots
            .map_or_else(|| rate.periods_in(nanos).max(MIN_SLOTS.into()), u128::from);
        if !(MIN_SLOTS.into()..=MAX_SLOTS.into()).contains(&slots) {
            return Err(format!(
                "the ring would have {slots} slots; it may have from {MIN_SLOTS} to {MAX_SLOTS}"
            ));
        }
        let (slice_sizes, total_slices) = definition.media().slicing();
        Ok(Layout::Grains(GrainLayout::new(
            slots as u32,
            slice_sizes,
            total_slices,
        )))
    }
}
