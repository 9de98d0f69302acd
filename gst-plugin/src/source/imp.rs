//! The source's behaviour as an element.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use grainline::{Address, Interrupt};
use gst::glib;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_src::CreateSuccess;
use gst_base::subclass::prelude::*;

use super::allocation;
use super::buffers::{Buffers, Miss};
use super::reading::{Piece, Reading, Step};
use super::settings::{self, Settings};
use super::stats::Stats;
use super::stream::{Content, Stream};
use crate::clock::{self, Timeline};
use crate::element::{Values, Warning, bad_format, locked, text};
use crate::format;

static CAT: LazyLock<gst::DebugCategory> = LazyLock::new(|| {
    gst::DebugCategory::new("mxlsrc", gst::DebugColorFlags::empty(), Some("MXL Source"))
});

/// The streaming thread's own state.
struct Running {
    reading: Reading,
    buffers: Buffers,
    discont: bool,
    announced_wait: bool,
    /// Where the last buffer or gap ended, and the origin that it was stamped against.
    position: Option<(gst::ClockTime, i128)>,
}

#[derive(Default)]
pub struct MxlSrc {
    values: Values,
    timeline: Timeline,
    interrupt: Interrupt,
    /// A flush has ended, perhaps while the streaming thread was downstream and saw nothing of it.
    flushed: AtomicBool,
    running: Mutex<Option<Running>>,
    /// The flow last attached, for queries from any thread.
    stream: Mutex<Option<Arc<Stream>>>,
    stats: Mutex<Stats>,
    overwritten: Arc<AtomicU64>,
    held_too_long: Warning,
    malformed: Warning,
}

#[glib::object_subclass]
impl ObjectSubclass for MxlSrc {
    // The reference's name, from which elements get their default names.
    const NAME: &'static str = "GstRsMxlSrc";
    type Type = super::MxlSrc;
    type ParentType = gst_base::PushSrc;
    type Interfaces = (gst::URIHandler,);
}

impl ObjectImpl for MxlSrc {
    fn constructed(&self) {
        self.parent_constructed();
        self.obj().set_live(true);
        self.obj().set_format(gst::Format::Time);
    }

    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: LazyLock<Vec<glib::ParamSpec>> = LazyLock::new(settings::properties);
        &PROPERTIES
    }

    fn set_property(&self, _: usize, value: &glib::Value, spec: &glib::ParamSpec) {
        self.values.set(self.obj().upcast_ref(), spec, value);
    }

    fn property(&self, _: usize, spec: &glib::ParamSpec) -> glib::Value {
        match spec.name() {
            "stats" => {
                let overwritten = self.overwritten.load(Ordering::Relaxed);
                Stats {
                    overwritten,
                    ..*locked(&self.stats)
                }
                .to_structure()
                .to_value()
            }
            _ => self.values.get(spec),
        }
    }
}

impl GstObjectImpl for MxlSrc {}

impl ElementImpl for MxlSrc {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: LazyLock<gst::subclass::ElementMetadata> = LazyLock::new(|| {
            let description = "Reads video, audio or ancillary data from an MXL flow";
            gst::subclass::ElementMetadata::new(
                "MXL Source",
                "Source/Video",
                description,
                "Grainline",
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 1]> = LazyLock::new(|| {
            let (direction, presence) = (gst::PadDirection::Src, gst::PadPresence::Always);
            [
                gst::PadTemplate::new("src", direction, presence, &format::template_caps())
                    .expect("a valid template"),
            ]
        });
        &*TEMPLATES
    }

    fn provide_clock(&self) -> Option<gst::Clock> {
        self.obj()
            .property::<bool>("provide-clock")
            .then(clock::tai)
    }

    fn set_context(&self, context: &gst::Context) {
        self.timeline.set_context(context);
        self.parent_set_context(context);
    }
}

impl URIHandlerImpl for MxlSrc {
    const URI_TYPE: gst::URIType = gst::URIType::Src;

    fn protocols() -> &'static [&'static str] {
        &["mxl"]
    }

    fn uri(&self) -> Option<String> {
        let (.., id) = settings::named_flows(self.obj().upcast_ref()).pop()?;
        Some(Address::new(text(self.obj().upcast_ref(), "domain")?, [id.parse().ok()?]).to_string())
    }

    fn set_uri(&self, uri: &str) -> Result<(), glib::Error> {
        if self.obj().current_state() > gst::State::Ready {
            return Err(glib::Error::new(
                gst::URIError::BadState,
                "cannot change the address of a source that has started",
            ));
        }
        let refuse = |reason: String| glib::Error::new(gst::URIError::BadUri, &reason);
        let address: Address = uri
            .parse()
            .map_err(|error: grainline::Error| refuse(error.to_string()))?;
        // A source has one pad, so of a group it reads the first flow.
        let id = address
            .flows
            .first()
            .ok_or_else(|| refuse(format!("{uri:?} names no flow: add ?id=UUID")))?;
        let domain = address
            .domain
            .to_str()
            .filter(|domain| !domain.contains('\0'));
        let domain = domain.ok_or_else(|| refuse(format!("the domain in {uri:?} is not text")))?;
        for (property, kind) in settings::ID_PROPERTIES {
            self.obj()
                .set_property(property, kind.is_none().then(|| id.to_string()));
        }
        self.obj().set_property("domain", domain);
        Ok(())
    }
}

impl BaseSrcImpl for MxlSrc {
    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let settings = Settings::of(self.obj().upcast_ref())?;
        self.timeline.join(self.obj().upcast_ref());
        self.interrupt.clear();
        self.overwritten.store(0, Ordering::Relaxed);
        *locked(&self.stats) = Stats::default();
        *locked(&self.running) = Some(Running {
            buffers: Buffers::new(settings.zero_copy, self.overwritten.clone()),
            reading: Reading::new(settings, self.interrupt.clone()),
            discont: true,
            announced_wait: false,
            position: None,
        });
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *locked(&self.running) = None;
        *locked(&self.stream) = None;
        locked(&self.stats).attached = false;
        self.report_overwritten();
        Ok(())
    }

    fn unlock(&self) -> Result<(), gst::ErrorMessage> {
        self.interrupt.raise();
        Ok(())
    }

    fn unlock_stop(&self) -> Result<(), gst::ErrorMessage> {
        self.flushed.store(true, Ordering::Relaxed);
        self.interrupt.clear();
        Ok(())
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> Option<gst::Caps> {
        let caps = self.stream().map_or_else(
            || settings::possible_caps(self.obj().upcast_ref()),
            |stream| stream.caps.clone(),
        );
        Some(filter.map_or(caps.clone(), |filter| {
            filter.intersect_with_mode(&caps, gst::CapsIntersectMode::First)
        }))
    }

    /// Without a flow there is nothing to agree on; attaching negotiates again.
    fn negotiate(&self) -> Result<(), gst::LoggableError> {
        let Some(stream) = self.stream() else {
            return Ok(());
        };
        let caps = self
            .agreeable_caps(&stream)
            .ok_or_else(|| gst::loggable_error!(CAT, "downstream refuses {}", stream.caps))?;
        self.obj()
            .set_caps(&caps)
            .map_err(|_| gst::loggable_error!(CAT, "cannot set {caps}"))
    }

    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        allocation::decide(query, self.stream().as_deref(), self.obj().src_pad())
            .map_err(|reason| gst::loggable_error!(CAT, "{reason}"))
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Context(context)
                if context.context_type() == clock::CONTEXT_TYPE =>
            {
                self.timeline.answer(context)
            }
            gst::QueryViewMut::Latency(latency) => {
                let own = self
                    .stream()
                    .map_or(gst::ClockTime::ZERO, |stream| stream.latency);
                latency.set(
                    true,
                    own + gst::ClockTime::from_nseconds(self.obj().property("latency")),
                    None,
                );
                true
            }
            _ => BaseSrcImplExt::parent_query(self, query),
        }
    }
}

impl PushSrcImpl for MxlSrc {
    fn create(&self, _: Option<&mut gst::BufferRef>) -> Result<CreateSuccess, gst::FlowError> {
        let mut running = locked(&self.running);
        let running = running.as_mut().ok_or(gst::FlowError::Flushing)?;
        running.discont |= self.flushed.swap(false, Ordering::Relaxed);
        loop {
            self.report_overwritten();
            if let Some(buffer) = self.step(running).inspect_err(|_| running.discont = true)? {
                return Ok(CreateSuccess::NewBuffer(buffer));
            }
        }
    }
}

impl MxlSrc {
    fn stream(&self) -> Option<Arc<Stream>> {
        locked(&self.stream).clone()
    }

    fn fail(&self, error: gst::ErrorMessage) -> gst::FlowError {
        self.post_error_message(error);
        gst::FlowError::Error
    }

    fn step(&self, running: &mut Running) -> Result<Option<gst::Buffer>, gst::FlowError> {
        let step = running.reading.next().map_err(|error| self.fail(error))?;
        running.discont |= !matches!(step, Step::Media(..) | Step::Idle);
        match step {
            Step::Media(stream, piece) => return self.buffer(running, &stream, piece),
            Step::Attached(stream) => {
                running.announced_wait = false;
                self.attach(stream, &running.reading.settings)?;
            }
            Step::Absent => {
                locked(&self.stats).attached = false;
                if !std::mem::replace(&mut running.announced_wait, true) {
                    let Settings { id, domain, .. } = &running.reading.settings;
                    let text =
                        format!("Waiting for flow {id} to be created in {:?}", domain.path());
                    gst::element_imp_info!(
                        self,
                        gst::ResourceError::NotFound,
                        ("{text}"),
                        ["{text}"]
                    );
                }
            }
            Step::Invalid(stream, indices) => self.gap(running, &stream, indices)?,
            Step::Lost(count) => locked(&self.stats).lost += count,
            Step::Interrupted => return Err(gst::FlowError::Flushing),
            Step::Idle => {}
        }
        Ok(None)
    }

    fn attach(&self, stream: Arc<Stream>, settings: &Settings) -> Result<(), gst::FlowError> {
        gst::info!(
            CAT,
            imp = self,
            "attached to flow {}: {}",
            settings.id,
            stream.caps
        );
        *locked(&self.stream) = Some(stream.clone());
        let mut stats = locked(&self.stats);
        stats.attached = true;
        stats.attachments += 1;
        drop(stats);
        // This fails only without a bus.
        let _ = self
            .obj()
            .post_message(gst::message::Latency::builder().src(&*self.obj()).build());
        if self.obj().negotiate() {
            return Ok(());
        }
        // The base class tries again after the flush.
        if self.interrupt.is_raised()
            || self
                .obj()
                .src_pad()
                .pad_flags()
                .contains(gst::PadFlags::FLUSHING)
        {
            return Err(gst::FlowError::Flushing);
        }
        Err(self.fail(bad_format(format_args!(
            "downstream does not take what flow {} holds: {}",
            settings.id, stream.caps
        ))))
    }

    /// The first of the stream's caps that downstream takes, with what they leave open settled.
    fn agreeable_caps(&self, stream: &Stream) -> Option<gst::Caps> {
        let obj = self.obj();
        let mut offer = stream.caps.clone();
        // An element that takes anything, as filesink does, would not expect CUDA's padded rows.
        if format::is_cuda(&offer) && !format::names_cuda(&obj.src_pad().peer_query_caps(None)) {
            offer.make_mut().remove_structure(0);
        }
        let mut caps = offer.intersect_with_mode(
            &obj.src_pad().peer_query_caps(Some(&offer)),
            gst::CapsIntersectMode::First,
        );
        if caps.is_empty() {
            return None;
        }
        caps.truncate();
        let structure = caps.make_mut().structure_mut(0)?;
        if structure.has_field("pixel-aspect-ratio") {
            structure.fixate_field_nearest_fraction("pixel-aspect-ratio", (1, 1));
        }
        caps.fixate();
        Some(caps)
    }

    /// The running times of `indices`, unless they start too early to be part of this stream.
    fn stamp(
        &self,
        running: &mut Running,
        stream: &Stream,
        indices: &Range<u64>,
    ) -> Result<Option<Range<gst::ClockTime>>, gst::FlowError> {
        // A pause moves the base time, so the stamp must wait for its end.
        self.obj().wait_playing()?;
        let time_of = |index| i128::from(stream.rate.time_of(index));
        let origin = self
            .timeline
            .origin(self.obj().upcast_ref(), || time_of(indices.start));
        let running_time = |index| {
            i64::try_from(time_of(index) - origin)
                .ok()
                .and_then(|time| u64::try_from(time).ok())
        };
        let (Some(start), Some(end)) = (running_time(indices.start), running_time(indices.end))
        else {
            return Ok(None);
        };
        let times = gst::ClockTime::from_nseconds(start)..gst::ClockTime::from_nseconds(end);
        if let Some((position, _)) = running
            .position
            .filter(|&(_, stamped_against)| stamped_against != origin)
        {
            running.discont = true;
            // What was committed during a pause would repeat running time that has been played.
            if times.start < position {
                return Ok(None);
            }
        }
        running.position = Some((times.end, origin));
        Ok(Some(times))
    }

    fn buffer(
        &self,
        running: &mut Running,
        stream: &Stream,
        piece: Piece,
    ) -> Result<Option<gst::Buffer>, gst::FlowError> {
        let indices = piece.indices();
        let Some(times) = self.stamp(running, stream, &indices)? else {
            return Ok(None);
        };
        let mut buffer = match running
            .buffers
            .make(piece, stream, self.obj().buffer_pool())
        {
            Ok(buffer) => buffer,
            Err(Miss::Overwritten) => {
                locked(&self.stats).lost += indices.end - indices.start;
                running.discont = true;
                return Ok(None);
            }
            Err(Miss::Flow(error)) => return Err(error),
            Err(Miss::Failed(error)) => return Err(self.fail(error)),
        };
        if let Some(fault) = running.buffers.malformed.take() {
            self.malformed.post(
                self.obj().upcast_ref(),
                format_args!("dropped ancillary packets: {fault}"),
            );
        }

        let stamped = buffer.make_mut();
        stamped.set_pts(times.start);
        stamped.set_duration(match stream.content {
            Content::Audio { .. } => times.end - times.start,
            _ => stream.buffer_duration(),
        });
        stamped.set_offset(indices.start);
        stamped.set_offset_end(indices.end);
        if std::mem::take(&mut running.discont) {
            stamped.set_flags(gst::BufferFlags::DISCONT);
        }
        let mut stats = locked(&self.stats);
        stats.buffers += 1;
        stats.index = indices.start;
        Ok(Some(buffer))
    }

    /// Tells downstream that no buffer will come for the frames that `indices` touch.
    fn gap(
        &self,
        running: &mut Running,
        stream: &Stream,
        indices: Range<u64>,
    ) -> Result<(), gst::FlowError> {
        let mut stats = locked(&self.stats);
        stats.invalid = stats.invalid.saturating_add(indices.end - indices.start);
        drop(stats);
        let obj = self.obj();
        // The base class sends the segment with the first buffer, and a gap may not precede it.
        if obj
            .src_pad()
            .sticky_event::<gst::event::Segment>(0)
            .is_none()
        {
            return Ok(());
        }
        let covered = running.position.map(|(end, _)| end).unwrap_or_default();
        let whole = indices.start - indices.start % stream.step
            ..indices
                .end
                .checked_next_multiple_of(stream.step)
                .unwrap_or(u64::MAX);
        if let Some(times) = self
            .stamp(running, stream, &whole)?
            .filter(|times| times.end > covered)
        {
            // The two fields of a frame are reported one by one.
            let start = times.start.max(covered);
            obj.src_pad().push_event(
                gst::event::Gap::builder(start)
                    .duration(times.end - start)
                    .build(),
            );
        }
        Ok(())
    }

    fn report_overwritten(&self) {
        let count = self.overwritten.load(Ordering::Relaxed);
        if std::mem::replace(&mut locked(&self.stats).overwritten, count) < count {
            let text = format_args!(
                "downstream held a lent frame until it was overwritten ({count} so far); \
                 set zero-copy=false, hold frames for less time, or keep more history"
            );
            self.held_too_long.post(self.obj().upcast_ref(), text);
        }
    }
}
