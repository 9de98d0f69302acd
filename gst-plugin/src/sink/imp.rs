//! The sink's behaviour as an element.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use grainline::Interlace;
use gst::glib;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;

use super::draft::interlace_of;
use super::output::{Kind, Output};
use super::settings::{self, Settings};
use super::stats::Stats;
use crate::clock::{self, Timeline};
use crate::element::{Values, Warning, bad_format, failure, locked};
use crate::format;

static CAT: LazyLock<gst::DebugCategory> = LazyLock::new(|| {
    gst::DebugCategory::new("mxlsink", gst::DebugColorFlags::empty(), Some("MXL Sink"))
});

/// With a shorter ring than this, ordinary pipeline latency would count as far from now.
const NEAR_NOW: Duration = Duration::from_millis(200);

struct Running {
    settings: Settings,
    output: Option<Output>,
    /// Caps that leave the field order to the first frame.
    undecided: Option<gst::Caps>,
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
    timeline: Timeline,
    running: Mutex<Option<Running>>,
    stats: Mutex<Stats>,
    flawed: Warning,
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
        locked(&self.stats).add_to(&mut stats);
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
        clock::provided_by(self.obj().upcast_ref())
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
        self.parent_change_state(transition)
    }
}

impl BaseSinkImpl for MxlSink {
    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *locked(&self.running) = None;
        Ok(())
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> Option<gst::Caps> {
        let groups = settings::accepted_caps(self.obj().upcast_ref());
        let Some(filter) = filter.filter(|filter| !filter.is_any()) else {
            return Some(groups.into_iter().collect());
        };
        let mut matches = groups
            .iter()
            .map(|group| filter.intersect_with_mode(group, gst::CapsIntersectMode::First));
        Some(
            matches
                .find(|caps| !caps.is_empty())
                .unwrap_or_else(gst::Caps::new_empty),
        )
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Context(context)
                if context.context_type() == clock::CONTEXT_TYPE =>
            {
                self.timeline.answer(context)
            }
            // The base class wants every field of the template, which hand-written caps leave out.
            gst::QueryViewMut::AcceptCaps(accept) => {
                let groups = settings::accepted_caps(self.obj().upcast_ref());
                accept.set_result(
                    groups
                        .iter()
                        .any(|group| group.can_intersect(accept.caps())),
                );
                true
            }
            _ => BaseSinkImplExt::parent_query(self, query),
        }
    }

    fn set_caps(&self, caps: &gst::Caps) -> Result<(), gst::LoggableError> {
        // The next buffer stops the stream if this has failed.
        let _ = self.attempt(|running, notes| self.configure(running, caps, None, notes));
        Ok(())
    }

    fn propose_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        let (Some(caps), wants_pool) = query.get_owned() else {
            return Err(gst::loggable_error!(
                CAT,
                "the allocation query has no caps"
            ));
        };
        let Ok(info) = gst_video::VideoInfo::from_caps(&caps) else {
            return Ok(());
        };
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        let pool = match locked(&self.running)
            .as_ref()
            .and_then(|running| running.output.as_ref())
        {
            Some(Output {
                kind: Kind::Video(video),
                ..
            }) if !format::is_cuda(&caps) => video.pool(),
            _ => None,
        };
        if let Some((pool, size)) = pool.filter(|&(_, size)| size == info.size()) {
            let mut config = pool.config();
            config.set_params(Some(&caps), size as u32, 0, 0);
            if pool.set_config(config).is_ok() {
                query.add_allocation_pool(wants_pool.then_some(&pool), size as u32, 0, 0);
            }
        }
        Ok(())
    }

    fn prepare(&self, buffer: &gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        self.attempt(|running, notes| match running.undecided.take() {
            Some(caps) => self.configure(running, &caps, Some(buffer), notes),
            None => Ok(()),
        })
    }

    fn render(&self, buffer: &gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        let time = self.tai_time(buffer);
        self.attempt(|running, notes| {
            let time = time?;
            if let Some(definition) = running
                .output
                .take_if(Output::is_gone)
                .map(|gone| gone.definition)
            {
                running.output = Some(Output::open(&running.settings, definition)?);
                self.obj()
                    .sink_pad()
                    .push_event(gst::event::Reconfigure::new());
                notes.flaw = Some(format!(
                    "someone removed flow {}; it has been created again",
                    running.settings.id
                ));
            }
            let output = running
                .output
                .as_mut()
                .ok_or_else(|| bad_format("a buffer came before any caps"))?;
            let outcome = output
                .write(buffer, time, running.settings.index_offset)
                .map_err(failure)?;
            notes.flaw = outcome
                .count(&mut locked(&self.stats))
                .or(notes.flaw.take());
            let ahead = i128::from(time) - clock::tai_now();
            if ahead.unsigned_abs() > output.history.max(NEAR_NOW).as_nanos() {
                notes.ahead = Some(ahead as f64 / 1e9);
            }
            Ok(())
        })
    }
}

/// Warnings that wait until the sink's lock is released, because a bus handler may call back.
#[derive(Default)]
struct Notes {
    flaw: Option<String>,
    /// Seconds from now to the time written.
    ahead: Option<f64>,
}

impl MxlSink {
    /// Reads the properties. If none was set, an open flow is kept, so that its readers carry on.
    fn begin_stream(&self) -> Result<(), gst::ErrorMessage> {
        let changed = self.changed.swap(false, Ordering::Relaxed);
        let before = locked(&self.running).take();
        let output = before
            .filter(|before| !changed && !before.failed)
            .and_then(|before| before.output);
        let settings = Settings::of(self.obj().upcast_ref())?;
        self.timeline.join(self.obj().upcast_ref());
        *locked(&self.stats) = Stats::default();
        *locked(&self.running) = Some(Running {
            settings,
            inherited: output.is_some(),
            output,
            undecided: None,
            failed: false,
        });
        Ok(())
    }

    /// Does `work` on the running sink, then posts what came of it.
    fn attempt(
        &self,
        work: impl FnOnce(&mut Running, &mut Notes) -> Result<(), gst::ErrorMessage>,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let mut notes = Notes::default();
        let outcome = match locked(&self.running).as_mut() {
            None => return Err(gst::FlowError::Flushing),
            Some(running) if running.failed => return Err(gst::FlowError::Error),
            Some(running) => work(running, &mut notes).inspect_err(|_| running.failed = true),
        };
        if let Some(flaw) = notes.flaw {
            self.flawed.post(self.obj().upcast_ref(), flaw);
        }
        if let Some(ahead) = notes.ahead {
            let (side, remedy) = match ahead > 0.0 {
                true => ("ahead of", "set sync=true, or use a live source"),
                false => (
                    "behind",
                    "upstream is too slow, or its timestamps are not running time",
                ),
            };
            let text = format_args!(
                "writing far from now, {:.1} s {side} the clock, where readers do not look; {remedy}",
                ahead.abs()
            );
            self.far_from_now.post(self.obj().upcast_ref(), text);
        }
        outcome.map(|()| gst::FlowSuccess::Ok).map_err(|error| {
            self.post_error_message(error);
            gst::FlowError::Error
        })
    }

    /// Opens the flow for `caps`, or checks them against the flow that is open.
    fn configure(
        &self,
        running: &mut Running,
        caps: &gst::Caps,
        first: Option<&gst::BufferRef>,
        notes: &mut Notes,
    ) -> Result<(), gst::ErrorMessage> {
        let structure = caps
            .structure(0)
            .ok_or_else(|| bad_format("the caps are empty"))?;
        let Some(interlace) = interlace_of(structure, first) else {
            running.undecided = Some(caps.clone());
            return Ok(());
        };
        running.undecided = None;
        let settings = &running.settings;
        let define = |interlace| settings.definition(self.obj().upcast_ref(), structure, interlace);
        let definition = match define(interlace) {
            Err(_) if interlace != Interlace::Progressive => {
                let whole_frames = define(Interlace::Progressive)?;
                notes.flaw = Some("storing interlaced video as progressive: MXL has fields only at 25 and 29.97 frames a second, and an even height".into());
                whole_frames
            }
            definition => definition?,
        };

        if std::mem::take(&mut running.inherited) {
            running
                .output
                .take_if(|kept| format::caps_of(&kept.definition) != format::caps_of(&definition));
        }
        let Some(output) = &running.output else {
            if !settings.exclusive && settings.domain.is_active(settings.id).unwrap_or(false) {
                notes.flaw = Some(format!(
                    "flow {} already has a writer; joining it",
                    settings.id
                ));
            }
            running.output = Some(Output::open(settings, definition)?);
            gst::info!(CAT, imp = self, "writing {caps} to flow {}", settings.id);
            return Ok(());
        };
        let describe =
            |flow: &grainline::Definition| format!("{} at {}", flow.media(), flow.rate());
        let (old, new) = (describe(&output.definition), describe(&definition));
        if old != new {
            let advice = "put a converter and fixed caps before the sink, or restart it";
            return Err(bad_format(format_args!(
                "flow {} holds {old} and cannot change to {new}; {advice}",
                settings.id
            )));
        }
        if format::caps_of(&output.definition) != format::caps_of(&definition) {
            notes.flaw = Some(format!(
                "the colorimetry has changed, but flow {} goes on naming the first",
                settings.id
            ));
        }
        Ok(())
    }

    fn tai_time(&self, buffer: &gst::BufferRef) -> Result<u64, gst::ErrorMessage> {
        let pts = buffer.pts().ok_or_else(|| {
            bad_format("a buffer has no timestamp, so it has no place in the flow")
        })?;
        let segment = self.obj().segment();
        let running_time = segment
            .downcast_ref::<gst::ClockTime>()
            .and_then(|segment| segment.to_running_time_full(pts));
        let running_time = match running_time.unwrap_or(gst::Signed::Positive(pts)) {
            gst::Signed::Positive(time) => i128::from(time.nseconds()),
            gst::Signed::Negative(time) => -i128::from(time.nseconds()),
        };
        let time = self
            .timeline
            .origin(self.obj().upcast_ref(), || clock::tai_now() - running_time)
            + running_time;
        // Half the range leaves room for the index arithmetic that follows.
        i64::try_from(time)
            .ok()
            .and_then(|time| u64::try_from(time).ok())
            .ok_or_else(|| bad_format(format_args!("the timestamp {pts} is out of range")))
    }
}
