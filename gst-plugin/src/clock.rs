//! How a pipeline's running time maps to TAI, which flows are indexed by.
//!
//! The MXL elements of a pipeline share one measured offset between the two clocks, through a
//! context, so that one index has one timestamp on all of its flows.

use std::sync::{Arc, LazyLock, Mutex};

use gst::glib;
use gst::prelude::*;

use crate::element::locked;

pub(crate) const CONTEXT_TYPE: &str = "application/x-mxl-clock-offset";
const CONTEXT_FIELD: &str = "offset";

/// The kernel's TAI clock as a pipeline clock. Against it the offset is zero and never drifts.
pub(crate) fn tai() -> gst::Clock {
    static CLOCK: LazyLock<gst::SystemClock> = LazyLock::new(|| {
        let clock: gst::SystemClock = glib::Object::builder()
            .property("name", "MxlTaiClock")
            .property("clock-type", gst::ClockType::Tai)
            .build();
        clock.set_object_flags(gst::ObjectFlags::MAY_BE_LEAKED);
        clock
    });
    CLOCK.clone().upcast()
}

/// The clock that an element offers its pipeline, if it was asked to.
pub(crate) fn provided_by(element: &gst::Element) -> Option<gst::Clock> {
    element.property::<bool>("provide-clock").then(tai)
}

pub(crate) fn tai_now() -> i128 {
    grainline::time::now().into()
}

/// TAI minus `clock`, from the tightest of a few bracketed readings.
fn measure(clock: &gst::Clock) -> i128 {
    if *clock == tai() {
        return 0;
    }
    let reading = |_| {
        let (before, time, after) = (tai_now(), clock.time().nseconds(), tai_now());
        (after - before, (before + after) / 2 - i128::from(time))
    };
    (0..3).map(reading).min().map_or(0, |(_, offset)| offset)
}

struct Measurement {
    clock: glib::WeakRef<gst::Clock>,
    base_time: gst::ClockTime,
    offset: i128,
}

#[derive(Clone, Default, glib::Boxed)]
#[boxed_type(name = "GrainlineClockOffset")]
struct SharedOffset(Arc<Mutex<Option<Measurement>>>);

impl SharedOffset {
    fn of(context: &gst::ContextRef) -> Option<Self> {
        (context.context_type() == CONTEXT_TYPE)
            .then(|| context.structure().get(CONTEXT_FIELD).ok())
            .flatten()
    }

    fn to_context(&self) -> gst::Context {
        let mut context = gst::Context::new(CONTEXT_TYPE, true);
        context
            .make_mut()
            .structure_mut()
            .set(CONTEXT_FIELD, self.clone());
        context
    }

    /// Measures again after a pause, through which an audio clock stands still.
    fn get(&self, clock: &gst::Clock, base_time: gst::ClockTime) -> i128 {
        let mut last = locked(&self.0);
        match &*last {
            Some(last) if last.clock == *clock && base_time <= last.base_time => last.offset,
            _ => {
                let offset = measure(clock);
                *last = Some(Measurement {
                    clock: clock.downgrade(),
                    base_time,
                    offset,
                });
                offset
            }
        }
    }
}

/// One element's hold on the shared offset.
#[derive(Default)]
pub(crate) struct Timeline {
    shared: Mutex<Option<SharedOffset>>,
    /// Stands in for the clock where a pipeline runs without one.
    clockless_origin: Mutex<Option<i128>>,
}

impl Timeline {
    /// Finds the pipeline's offset, or makes it: peers first, then the bins and the application.
    pub(crate) fn join(&self, element: &gst::Element) {
        *locked(&self.clockless_origin) = None;
        let joined = || locked(&self.shared).is_some();
        for pad in element.pads() {
            let mut query = gst::query::Context::new(CONTEXT_TYPE);
            if !joined()
                && pad.peer_query(&mut query)
                && let Some(context) = query.context_owned()
            {
                element.set_context(&context);
            }
        }
        // A post fails only where there is no bus, and so nobody to share with.
        if !joined() {
            let need = gst::message::NeedContext::builder(CONTEXT_TYPE)
                .src(element)
                .build();
            let _ = element.post_message(need);
        }
        if !joined() {
            let context = SharedOffset::default().to_context();
            element.set_context(&context);
            let _ = element.post_message(
                gst::message::HaveContext::builder(context)
                    .src(element)
                    .build(),
            );
        }
    }

    pub(crate) fn set_context(&self, context: &gst::ContextRef) {
        if let Some(shared) = SharedOffset::of(context) {
            *locked(&self.shared) = Some(shared);
        }
    }

    /// Answers a peer's query for the offset.
    pub(crate) fn answer(&self, query: &mut gst::query::Context) -> bool {
        locked(&self.shared)
            .as_ref()
            .map(|shared| query.set_context(&shared.to_context()))
            .is_some()
    }

    /// The TAI time, in nanoseconds, at which `element`'s running time was zero.
    ///
    /// Without a clock, it is whatever `fallback` gives the first time.
    pub(crate) fn origin(&self, element: &gst::Element, fallback: impl FnOnce() -> i128) -> i128 {
        let Some(clock) = element.clock() else {
            return *locked(&self.clockless_origin).get_or_insert_with(fallback);
        };
        let base_time = element.base_time().unwrap_or_default();
        let shared = locked(&self.shared).get_or_insert_default().clone();
        shared.get(&clock, base_time) + i128::from(base_time.nseconds())
    }
}
