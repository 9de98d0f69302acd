//! The source's behaviour as an element.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::thread::{self, ThreadId};

use grainline::Address;
use gst::glib;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_src::CreateSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use super::allocation;
use super::settings::{self, Settings};
use super::state::{CAT, State, Stats};
use super::task::Task;
use crate::properties::{Values, text};
use crate::{format, timeline};

#[derive(Default)]
pub struct MxlSrc {
    values: Values,
    state: Arc<State>,
    /// Locked by the streaming thread for as long as it waits.
    task: Mutex<Option<Task>>,
    /// The thread that is taking the element from playing to paused.
    pausing: Mutex<Option<ThreadId>>,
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
            "stats" => self.state.stats_property().to_value(),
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
        static TEMPLATES: LazyLock<[gst::PadTemplate; 1]> =
            LazyLock::new(|| [format::pad_template("src", gst::PadDirection::Src)]);
        &*TEMPLATES
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let pauses = transition == gst::StateChange::PlayingToPaused;
        *self.pausing.lock() = pauses.then(|| thread::current().id());
        let outcome = self.parent_change_state(transition);
        *self.pausing.lock() = None;
        outcome
    }

    fn provide_clock(&self) -> Option<gst::Clock> {
        timeline::provided_by(self.obj().upcast_ref())
    }

    fn set_context(&self, context: &gst::Context) {
        self.state.timeline.set_context(context);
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
            let reason = "cannot change the address of a source that has started";
            return Err(glib::Error::new(gst::URIError::BadState, reason));
        }
        let refuse = |reason: String| glib::Error::new(gst::URIError::BadUri, &reason);
        let address = (uri.parse::<Address>()).map_err(|error| refuse(error.to_string()))?;
        // A source has one pad, so of a group it reads the first flow.
        let Some(id) = address.flows.first() else {
            return Err(refuse(format!("{uri:?} names no flow: add ?id=UUID")));
        };
        let domain = address.domain.to_str().filter(|path| !path.contains('\0'));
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
        self.state.timeline.join(self.obj().upcast_ref());
        self.state.interrupt.clear();
        self.state.overwritten.store(0, Ordering::Relaxed);
        self.state.lateness.store(0, Ordering::Relaxed);
        *self.state.stats.lock() = Stats::default();
        *self.task.lock() = Some(Task::new(
            self.obj().upcast_ref(),
            settings,
            self.state.clone(),
        ));
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.task.lock() = None;
        *self.state.stream.lock() = None;
        self.state.stats.lock().attached = false;
        self.state.report_overwritten(self.obj().upcast_ref());
        Ok(())
    }

    /// In GStreamer 1.26, though not in 1.22, a pause also calls this, and `unlock_stop` only once `create` has
    /// returned. The task waits out a pause by itself, and would take that call for a flush.
    fn unlock(&self) -> Result<(), gst::ErrorMessage> {
        if *self.pausing.lock() != Some(thread::current().id()) {
            self.state.interrupt.raise();
        }
        Ok(())
    }

    fn unlock_stop(&self) -> Result<(), gst::ErrorMessage> {
        if self.state.interrupt.is_raised() {
            self.state.flushed.store(true, Ordering::Relaxed);
            self.state.interrupt.clear();
        }
        Ok(())
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> Option<gst::Caps> {
        let caps = self.state.stream().map_or_else(
            || settings::possible_caps(self.obj().upcast_ref()),
            |stream| stream.caps.clone(),
        );
        Some(filter.map_or(caps.clone(), |filter| {
            filter.intersect_with_mode(&caps, gst::CapsIntersectMode::First)
        }))
    }

    /// Without a flow there is nothing to agree on; attaching negotiates again.
    fn negotiate(&self) -> Result<(), gst::LoggableError> {
        let Some(stream) = self.state.stream() else {
            return Ok(());
        };
        let caps = stream
            .agreeable_caps(self.obj().src_pad())
            .ok_or_else(|| gst::loggable_error!(CAT, "downstream refuses {}", stream.caps))?;
        self.obj()
            .set_caps(&caps)
            .map_err(|_| gst::loggable_error!(CAT, "cannot set {caps}"))
    }

    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        allocation::decide(query, self.state.stream().as_deref(), self.obj().src_pad())
            .map_err(|reason| gst::loggable_error!(CAT, "{reason}"))
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        let gst::QueryViewMut::Latency(latency) = query.view_mut() else {
            return self.state.timeline.answer(query) || BaseSrcImplExt::parent_query(self, query);
        };
        let own = self.state.stream().map(|stream| stream.latency);
        let measured = self.state.lateness.load(Ordering::Relaxed);
        let late = gst::ClockTime::from_nseconds(measured.max(self.obj().property("latency")));
        latency.set(true, own.unwrap_or_default() + late, None);
        true
    }
}

impl PushSrcImpl for MxlSrc {
    fn create(&self, _: Option<&mut gst::BufferRef>) -> Result<CreateSuccess, gst::FlowError> {
        let mut task = self.task.lock();
        let task = task.as_mut().ok_or(gst::FlowError::Flushing)?;
        task.next_buffer().map(CreateSuccess::NewBuffer)
    }
}
