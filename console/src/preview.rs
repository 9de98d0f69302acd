//! Pictures and audio levels, made on the host that has the flow and only when somebody asks.
//!
//! Its readers fetch nothing, keep no replica alive, and do not count as reads.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use grainline::os::spawn_without_signals;
use grainline::{
    Definition, Domain, FlowId, FlowState, Format, GrainReader, Reader, ReaderOptions,
    SampleReader, time,
};
use grainline_media::Thumbnail;
use jpeg_encoder::{ColorType, Encoder};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The name of [`service`] on a node.
pub const SERVICE: &str = "preview/1";

/// For a small picture and a large one: the greatest width and height, and the share of a core that
/// making them may take. The shares add up to under 1%.
const SIZES: [((u16, u16), f32); 2] = [((320, 180), 0.003), ((640, 360), 0.0065)];
/// A picture is used again for as long as its share of a core requires, within these bounds, so more
/// viewers cost little more than one. The page asks twice a second.
const LIFETIMES: [Duration; 2] = [Duration::from_millis(400), Duration::from_millis(900)];
const JPEG_QUALITY: u8 = 80;
const MAX_REQUESTS: usize = 64;
const MAX_CHANNELS: u32 = 64;
/// More than the page leaves between two looks, so that it misses no peak.
const PEAK_SECONDS: f64 = 0.15;
const SILENCE_DB: f32 = -120.0;
/// A reader keeps a deleted flow's memory in use, so it is closed when nobody has looked for this long.
const IDLE: Duration = Duration::from_secs(3);

/// One flow to look at.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Request {
    /// The flow.
    pub id: FlowId,
    /// Whether a picture is for a flow's own page, and not for the wall.
    #[serde(default)]
    pub large: bool,
}

/// What a look found.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Preview {
    /// A JPEG in Base64, and the time since its flow's last commit when it was made.
    Picture { jpeg: String, age_ms: u64 },
    /// Each channel's recent sample peak in dBFS, and the time since the last commit.
    Levels { peaks: Vec<f32>, age_ms: u64 },
    /// Why there is neither.
    Fault { error: String },
}

/// Answers a list of at most 64 [`Request`]s with a list of [`Preview`]s.
pub fn service() -> impl Fn(&Domain, &[FlowId], Value) -> Result<Value, String> + Send + Sync {
    let previews = Previews::default();
    move |domain, withheld, input| {
        let requests: Vec<_> = serde_json::from_value(input).map_err(|it| it.to_string())?;
        let answer = previews.answer(domain, withheld, &requests);
        Ok(json!(answer.map_err(|cause| cause.to_string())?))
    }
}

/// The flows that somebody looks at. While there are any, a thread closes the idle ones.
#[derive(Default)]
pub(crate) struct Previews(Arc<Mutex<Watchlist>>);

/// Each flow, with the time of the last look. Its own lock keeps a slow flow from delaying others.
type Watchlist = HashMap<FlowId, (Instant, Arc<Mutex<Option<Watched>>>)>;

struct Watched {
    reader: Reader,
    definition: Definition,
    /// The head at the last look, and the TAI time of that look.
    seen: (Option<u64>, u64),
    /// A TAI time since which the head has moved. A stock audio writer records no commit times.
    moved_since: u64,
    pictures: [Option<Picture>; 2],
}

struct Picture {
    jpeg: String,
    expires_at: Instant,
    /// In TAI.
    committed_at: u64,
}

impl Previews {
    pub fn answer(
        &self,
        domain: &Domain,
        withheld: &[FlowId],
        requests: &[Request],
    ) -> Result<Vec<Preview>> {
        ensure!(
            requests.len() <= MAX_REQUESTS,
            "a call takes at most {MAX_REQUESTS} flows"
        );
        let look = |request| {
            let fault = |cause: anyhow::Error| Preview::Fault {
                error: cause.to_string(),
            };
            self.look(domain, withheld, request).unwrap_or_else(fault)
        };
        Ok(requests.iter().map(look).collect())
    }

    fn look(&self, domain: &Domain, withheld: &[FlowId], request: &Request) -> Result<Preview> {
        ensure!(!withheld.contains(&request.id), "its host withholds it");
        let mut list = self.0.lock();
        if list.is_empty() {
            let list = Arc::downgrade(&self.0);
            spawn_without_signals("previews", move || close_idle(&list))?;
        }
        let place = list.remove(&request.id).map(|it| it.1).unwrap_or_default();
        list.insert(request.id, (Instant::now(), place.clone()));
        drop(list);

        let mut place = place.lock();
        let watched = match place.take().filter(|watched| !watched.reader.is_gone()) {
            Some(watched) => watched,
            None => Watched::open(domain, request.id)?,
        };
        place.insert(watched).look(request.large)
    }
}

fn close_idle(list: &Weak<Mutex<Watchlist>>) {
    loop {
        std::thread::sleep(IDLE / 3);
        let Some(list) = list.upgrade() else { return };
        let mut list = list.lock();
        list.retain(|_, (looked_at, _)| looked_at.elapsed() < IDLE);
        if list.is_empty() {
            return;
        }
    }
}

impl Watched {
    fn open(domain: &Domain, id: FlowId) -> Result<Self> {
        let status = domain.status(id)?;
        let definition = status.definition.context("its definition is not valid")?;
        let format = definition.media().format();
        ensure!(format != Format::Data, "data has no picture");
        // Importing a device's memory takes an answer from the writer, which may be frozen.
        ensure!(
            format == Format::Audio
                || status.info.device_index.is_none()
                || status.state == FlowState::Live,
            "it is on a GPU, and its writer has stopped"
        );
        let options = ReaderOptions::new().fetch(false).record_reads(false);
        let reader = domain.reader_with(id, &options)?;
        Ok(Self {
            // That of the status may be of a flow that has been replaced meanwhile.
            definition: reader.definition()?,
            seen: (reader.head(), time::now()),
            moved_since: 0,
            pictures: [None, None],
            reader,
        })
    }

    fn look(&mut self, large: bool) -> Result<Preview> {
        let (now, runtime) = (time::now(), self.reader.runtime());
        let (old_head, looked_at) = std::mem::replace(&mut self.seen, (runtime.head, now));
        if old_head != runtime.head {
            self.moved_since = looked_at;
        }
        let head = runtime.head.context("nothing has been written yet")?;
        let committed_at = runtime.last_write.max(self.moved_since);
        let age_ms = |since: u64| now.saturating_sub(since) / 1_000_000;
        let reader = match &self.reader {
            Reader::Grains(reader) => reader,
            Reader::Samples(reader) => {
                let (peaks, age_ms) = (peaks(reader, head)?, age_ms(committed_at));
                return Ok(Preview::Levels { peaks, age_ms });
            }
        };
        let kept = &mut self.pictures[usize::from(large)];
        let (began, (within, share)) = (Instant::now(), SIZES[usize::from(large)]);
        let picture = match kept.take_if(|old| began < old.expires_at) {
            Some(picture) => picture,
            None => {
                let jpeg = jpeg(reader, &self.definition, head, within)?;
                let lifetime = began.elapsed().div_f32(share);
                Picture {
                    jpeg,
                    expires_at: began + lifetime.clamp(LIFETIMES[0], LIFETIMES[1]),
                    committed_at,
                }
            }
        };
        let (jpeg, age_ms) = (picture.jpeg.clone(), age_ms(picture.committed_at));
        *kept = Some(picture);
        Ok(Preview::Picture { jpeg, age_ms })
    }
}

fn jpeg(
    reader: &GrainReader,
    definition: &Definition,
    head: u64,
    within: (u16, u16),
) -> Result<String> {
    // The head may still lack slices. Anything older than the grain before it would pass for live.
    let newest = [head, head.saturating_sub(1)].map(|index| reader.try_get(index));
    let grain = newest.into_iter().flatten().find(|it| it.is_complete());
    let grain = grain.context("its newest frames are incomplete or flagged invalid")?;
    let thumbnail = Thumbnail::of(&grain, definition, within);
    ensure!(
        thumbnail.is_ok() || grain.is_intact(),
        "its host is too busy to read a frame in time"
    );
    let Thumbnail {
        width,
        height,
        pixels,
    } = thumbnail?;
    let mut file = Vec::new();
    Encoder::new(&mut file, JPEG_QUALITY).encode(&pixels, width, height, ColorType::Rgba)?;
    Ok(BASE64_STANDARD.encode(file))
}

fn peaks(reader: &SampleReader, head: u64) -> Result<Vec<f32>> {
    let wanted = (reader.info().rate.per_second() * PEAK_SECONDS).ceil() as usize;
    // The oldest samples of a short ring would be overwritten as they are read.
    let count = wanted.min(reader.layout().max_window() * 3 / 4);
    let written = head.saturating_sub(reader.oldest().unwrap_or(head));
    let window = reader.try_get(head, count.min(written as usize))?;
    let mut samples = vec![0f32; window.len()];
    let peak = |channel| {
        window.copy_channel(channel, &mut samples)?;
        let peak = (samples.iter()).fold(0f32, |peak, sample| peak.max(sample.abs()));
        Ok((20.0 * peak.log10()).clamp(SILENCE_DB, -SILENCE_DB))
    };
    let channels = reader.layout().channels.min(MAX_CHANNELS);
    (0..channels).map(peak).collect()
}
