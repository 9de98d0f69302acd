//! The sink's behaviour as an element.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use grainline::{Error, Interlace, Media};
use gst::glib;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use super::definition::interlace_of;
use super::negotiation;
use super::output::Output;
use super::report::{Report, Stats};
use super::settings::{self, Settings};
use crate::format;
use crate::messages::{Warning, bad_format, failure};
use crate::properties::Values;
use crate::timeline::{self, Timeline};

static CAT: LazyLock<gst::DebugCategory> = LazyLock::new(|| {
    gst::DebugCategory::new("mxlsink", gst::DebugColorFlags::empty(), Some("MXL Sink"))
});

/// With a shorter ring than this, ordinary pipeline latency would count as far from now.
const NEAR_NOW: Duration = Duration::from_millis(200);

struct Running {
    settings: Settings,
    output: Option<Output>,
    caps: Option<gst::Caps>,
    /// The caps leave the field order to the first frame.
    undecided: bool,
    /// Upstream could give narrow range if it were asked.
    narrow: bool,
    /// An error has been posted. Refusing the caps would bury it under `not-negotiated`.
    failed: bool,
    /// The flow was kept through READY, and gives way if the new stream has another format.
    inherited: bool,
}

#[derive(Default)]
pub struct MxlSink {
    values: Values,
    /// A property has been set since the settings were read.
    changed: AtomicBool,
    /// The next buffer is the first of a segment.
    new_segment: AtomicBool,
    timeline: Timeline,
    running: Mutex<Option<Running>>,
    stats: Mutex<Stats>,
    warning: Warning,
    far_from_now: Warning,
}

#[glib::object_subclass]
impl ObjectSubclass for MxlSink {
    // The reference's name, from which elements get their default names.
    const NAME: &'static str = "GstRsMxlSink";
    type Type = super::MxlSink;
    type ParentType = gst_base::BaseSink;
}

impl ObjectImpl for MxlSink {
    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: LazyLock<Vec<glib::ParamSpec>> = LazyLock::new(settings::properties);
        &PROPERTIES
    }

    fn set_property(&self, _: usize, value: &glib::Value, spec: &glib::ParamSpec) {
        self.values.set(self.obj().upcast_ref(), spec, value);
        self.changed.store(true, Ordering::Relaxed);
    }

    fn property(&self, _: usize, spec: &glib::ParamSpec) -> glib::Value {
        if spec.name() != "stats" {
            return self.values.get(spec);
        }
        let mut stats = self.obj().stats();
        self.stats.lock().add_to(&mut stats);
        stats.to_value()
    }
}

impl GstObjectImpl for MxlSink {}

impl ElementImpl for MxlSink {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: LazyLock<gst::subclass::ElementMetadata> = LazyLock::new(|| {
            let description = "Writes video, audio or ancillary data to an MXL flow";
            gst::subclass::ElementMetadata::new("MXL Sink", "Sink/Video", description, "Grainline")
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 1]> =
            LazyLock::new(|| [format::pad_template("sink", gst::PadDirection::Sink)]);
        &*TEMPLATES
    }

    fn provide_clock(&self) -> Option<gst::Clock> {
        timeline::provided_by(self.obj().upcast_ref())
    }

    fn set_context(&self, context: &gst::Context) {
        self.timeline.set_context(context);
        self.parent_set_context(context);
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        // The base class's `start` comes before READY, in which properties may still be set.
        if transition == gst::StateChange::ReadyToPaused
            && let Err(error) = self.begin_stream()
        {
            self.post_error_message(error);
            return Err(gst::StateChangeError);
        }
        let changed = self.parent_change_state(transition);
        if transition == gst::StateChange::PausedToReady {
            self.timeline.leave(self.obj().upcast_ref());
        }
        changed
    }
}

impl BaseSinkImpl for MxlSink {
    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.running.lock() = None;
        Ok(())
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> Option<gst::Caps> {
        let groups = negotiation::accepted_caps(self.obj().upcast_ref());
        let Some(filter) = filter.filter(|filter| !filter.is_any()) else {
            return Some(groups.into_iter().collect());
        };
        let common = |group| filter.intersect_with_mode(group, gst::CapsIntersectMode::First);
        let best = groups
            .iter()
            .map(|group| common(group))
            .find(|caps| !caps.is_empty());
        Some(best.unwrap_or_else(gst::Caps::new_empty))
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        let gst::QueryViewMut::AcceptCaps(accept) = query.view_mut() else {
            return self.timeline.answer(query) || BaseSinkImplExt::parent_query(self, query);
        };
        // The base class wants every field of the template, which hand-written caps leave out.
        let all = gst::Caps::from_iter(negotiation::accepted_caps(self.obj().upcast_ref()));
        accept.set_result(all.can_intersect(accept.caps()));
        true
    }

    fn set_caps(&self, caps: &gst::Caps) -> Result<(), gst::LoggableError> {
        if caps.iter().any(|caps| caps.has_name(format::VIDEO)) {
            self.timeline.align_with(self.obj().upcast_ref(), None);
        }
        let narrow = negotiation::could_be_narrow(self.obj().sink_pad(), caps);
        let relabelled = negotiation::refuse_relabelling(self.obj().sink_pad(), caps);
        // The next buffer stops the stream if this has failed.
        let _ = self.attempt(|running, report| {
            if running.settings.given.is_some() {
                relabelled?;
            }
            (running.caps, running.narrow) = (Some(caps.clone()), narrow);
            self.configure(running, None, report)
        });
        Ok(())
    }

    fn event(&self, event: gst::Event) -> bool {
        if event.type_() == gst::EventType::Segment {
            self.new_segment.store(true, Ordering::Relaxed);
        }
        self.parent_event(event)
    }

    fn propose_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        let (caps, wants_pool) = query.get_owned();
        let caps = caps.ok_or_else(|| gst::loggable_error!(CAT, "the query has no caps"))?;
        let Ok(info) = gst_video::VideoInfo::from_caps(&caps) else {
            return Ok(());
        };
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        let pool =
            (self.running.lock().as_ref()).and_then(|running| running.output.as_ref()?.pool());
        if let Some((pool, size)) =
            pool.filter(|&(_, size)| size == info.size() && !format::is_cuda(&caps))
        {
            let mut config = pool.config();
            config.set_params(Some(&caps), size as u32, 0, 0);
            if pool.set_config(config).is_ok() {
                query.add_allocation_pool(wants_pool.then_some(&pool), size as u32, 0, 0);
            }
        }
        Ok(())
    }

    /// This comes before the pipeline plays, so a file's sound finds its video's grid known.
    fn prepare(&self, buffer: &gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        let is_first = self.new_segment.swap(false, Ordering::Relaxed);
        let start = is_first.then(|| self.running_time(buffer)).flatten();
        self.attempt(|running, report| {
            if running.undecided {
                self.configure(running, Some(buffer), report)?;
            }
            if let Some((output, start)) = running.output.as_ref().zip(start)
                && let Media::Video { frame_rate, .. } = *output.definition.media()
            {
                (self.timeline).align_with(self.obj().upcast_ref(), Some((frame_rate, start)));
            }
            Ok(())
        })
    }

    fn render(&self, buffer: &gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        let due = self.running_time(buffer);
        let due = due.map(|time| self.timeline.due(self.obj().upcast_ref(), time));
        self.attempt(|running, report| {
            let due = due.ok_or("a buffer has no timestamp, so it has no place in the flow");
            let due = due.and_then(|due| due.ok_or("a buffer's timestamp is out of range"));
            let due = due.map_err(bad_format)?;
            let (Some(output), Some(caps)) = (&mut running.output, &running.caps) else {
                return Err(bad_format("a buffer came before any caps"));
            };
            let ahead = i128::from(due.tai) - timeline::tai_now();
            if ahead.unsigned_abs() > output.history.max(NEAR_NOW).as_nanos() {
                report.seconds_ahead = Some(ahead as f64 / 1e9);
            }
            let settings = &running.settings;
            match output.write(buffer, due, report) {
                Err(Error::Gone { .. } | Error::Damaged { .. }) => {}
                Err(error @ Error::Conflict { .. }) => {
                    report.discard(1, format!("dropped a buffer: {error}"));
                    return Ok(());
                }
                written => return written.map_err(failure),
            }
            let definition = output.definition.clone();
            // An exclusive writer must let go before another can come.
            running.output = None;
            let output = running.output.insert(Output::open(settings, definition)?);
            output.set_input(caps);
            report.renegotiate = true;
            report.warning = Some(format!(
                "someone removed or damaged flow {}; it has been created again",
                settings.id
            ));
            output.write(buffer, due, report).map_err(failure)
        })
    }
}

impl MxlSink {
    /// Reads the properties. If none was set, an open flow is kept, so that its readers carry on.
    fn begin_stream(&self) -> Result<(), gst::ErrorMessage> {
        let changed = self.changed.swap(false, Ordering::Relaxed);
        let before = self.running.lock().take();
        let output = before
            .filter(|before| !changed && !before.failed)
            .and_then(|before| before.output);
        let settings = Settings::of(self.obj().upcast_ref())?;
        self.timeline.join(self.obj().upcast_ref());
        *self.stats.lock() = Stats::default();
        *self.running.lock() = Some(Running {
            settings,
            inherited: output.is_some(),
            output,
            caps: None,
            undecided: false,
            narrow: false,
            failed: false,
        });
        Ok(())
    }

    /// Does `work` on the running sink, then posts what came of it.
    fn attempt(
        &self,
        work: impl FnOnce(&mut Running, &mut Report) -> Result<(), gst::ErrorMessage>,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let mut report = Report::default();
        let outcome = match self.running.lock().as_mut() {
            None => return Err(gst::FlowError::Flushing),
            Some(running) if running.failed => return Err(gst::FlowError::Error),
            Some(running) => work(running, &mut report).inspect_err(|_| running.failed = true),
        };
        self.stats.lock().add(report.stats);
        if report.renegotiate {
            // Upstream's pool is of the old flow.
            self.obj()
                .sink_pad()
                .push_event(gst::event::Reconfigure::new());
        }
        if let Some(warning) = report.warning {
            self.warning.post(&*self.obj(), warning);
        }
        if let Some(ahead) = report.seconds_ahead {
            let (side, seconds) = (if ahead > 0.0 { "ahead of" } else { "behind" }, ahead.abs());
            let remedy = match ahead > 0.0 {
                true => "set sync=true, or use a live source",
                false => "upstream is too slow, or its timestamps are not running time",
            };
            let text = format_args!(
                "writing far from now, {seconds:.1} s {side} the clock, where readers do not look; {remedy}"
            );
            self.far_from_now.post(&*self.obj(), text);
        }
        outcome.map(|()| gst::FlowSuccess::Ok).map_err(|error| {
            self.post_error_message(error);
            gst::FlowError::Error
        })
    }

    /// Opens the flow for the caps, or checks them against the flow that is open.
    fn configure(
        &self,
        running: &mut Running,
        first: Option<&gst::BufferRef>,
        report: &mut Report,
    ) -> Result<(), gst::ErrorMessage> {
        let (settings, output) = (&running.settings, &mut running.output);
        let empty = || bad_format("the caps are empty");
        let caps = running.caps.as_ref().ok_or_else(empty)?;
        let structure = caps.structure(0).ok_or_else(empty)?;
        let interlace = interlace_of(structure, first);
        running.undecided = interlace.is_none();
        let Some(interlace) = interlace else {
            return Ok(());
        };
        let sink = self.obj();
        let define = |scan| settings.definition(sink.upcast_ref(), structure, scan, running.narrow);
        let definition = match define(interlace) {
            Err(_) if interlace != Interlace::Progressive => {
                let whole_frames = define(Interlace::Progressive)?;
                report.warning = Some("storing interlaced video as progressive: MXL has fields only at 25 and 29.97 frames a second, and an even height".into());
                whole_frames
            }
            definition => definition?,
        };

        let id = settings.id;
        let inherited = std::mem::take(&mut running.inherited);
        if let Some(old) = output.as_ref().map(|output| &output.definition)
            && let Some(difference) = old.difference(&definition)
        {
            let describe =
                |flow: &grainline::Definition| format!("{} at {}", flow.media(), flow.rate());
            let (old, new) = (describe(old), describe(&definition));
            if old != new && !inherited {
                let advice = "put a converter and fixed caps before the sink, or restart it";
                return Err(bad_format(format_args!(
                    "flow {id} holds {old} and cannot change to {new}; {advice}"
                )));
            }
            // Under the old definition, readers would give the media the wrong meaning.
            report.warning =
                (!inherited).then(|| format!("flow {id} has been replaced: {difference}"));
            *output = None;
        }
        let output = match output {
            Some(output) => output,
            None => {
                if !settings.exclusive && settings.domain.is_active(id).unwrap_or(false) {
                    report.warning = Some(format!("flow {id} already has a writer; joining it"));
                }
                gst::info!(CAT, imp = self, "writing {caps} to flow {id}");
                output.insert(Output::open(settings, definition)?)
            }
        };
        output.set_input(caps);
        Ok(())
    }

    fn running_time(&self, buffer: &gst::BufferRef) -> Option<i128> {
        let pts = buffer.pts()?;
        let segment = self.obj().segment();
        let segment = segment.downcast_ref::<gst::ClockTime>();
        let time = segment.and_then(|segment| segment.to_running_time_full(pts));
        let time = time.unwrap_or(gst::Signed::Positive(pts));
        Some(i128::from(time.abs().nseconds()) * i128::from(time.signum()))
    }
}
