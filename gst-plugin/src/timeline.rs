//! How a pipeline's running time maps to TAI, which flows are indexed by.
//!
//! The MXL elements of a pipeline share the mapping through a context. So one index has one
//! timestamp on all of its flows, and when its video is moved onto the frame grid, all that it
//! writes moves along.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use grainline::Rate;
use gst::glib;
use gst::prelude::*;
use parking_lot::{Condvar, Mutex};

use crate::clock_map::ClockMap;

/// How long a sink waits, once, for another sink's first frame.
const FIRST_FRAME_TIMEOUT: Duration = Duration::from_millis(250);
/// Containers round timestamps to a millisecond.
const ROUNDING_NS: i128 = 1_000_000;

const CONTEXT_TYPE: &str = "application/x-mxl-clock-offset";
const CONTEXT_FIELD: &str = "offset";

/// The kernel's TAI clock as a pipeline clock. Against it the offset is zero and never drifts.
fn tai() -> gst::Clock {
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

/// From `time` to the nearest frame boundary.
fn to_grid(rate: Rate, time: i128) -> i128 {
    let time = time.clamp(0, i64::MAX.into());
    i128::from(rate.time_of(rate.index_at(time as u64))) - time
}

/// The video that a pipeline's sinks align with.
#[derive(Default)]
struct Grid {
    sink: glib::WeakRef<gst::Element>,
    /// Its rate, and the running time of one of its frames.
    frame: Option<(Rate, i128)>,
    /// What puts that frame on the grid. It is kept, so that drift does not change it.
    shift: Option<i128>,
    waited: bool,
}

#[derive(Default)]
struct State {
    /// With the clock and the base time that it was started for.
    map: Option<(glib::WeakRef<gst::Clock>, gst::ClockTime, ClockMap)>,
    grid: Grid,
}

impl State {
    /// Starts afresh after a pause, through which an audio clock stands still.
    fn map(&mut self, clock: &gst::Clock, base_time: gst::ClockTime) -> &ClockMap {
        let now = tai_now();
        (self.map).take_if(|(old, old_base, _)| *old != *clock || base_time > *old_base);
        let is_new = self.map.is_none();
        let start = || ClockMap::new(now, measure(clock));
        let (.., map) = (self.map).get_or_insert_with(|| (clock.downgrade(), base_time, start()));
        if map.update(now, || measure(clock)) || is_new {
            self.grid.shift = None;
        }
        map
    }
}

#[derive(Clone, Default, glib::Boxed)]
#[boxed_type(name = "GrainlineTimeline")]
struct Shared(Arc<(Mutex<State>, Condvar)>);

impl Shared {
    fn to_context(&self) -> gst::Context {
        let mut context = gst::Context::new(CONTEXT_TYPE, true);
        let fields = context.make_mut().structure_mut();
        fields.set(CONTEXT_FIELD, self.clone());
        context
    }
}

/// When a buffer is due, in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Due {
    pub(crate) tai: u64,
    /// TAI minus the pipeline's clock at that time. It changes as they drift.
    pub(crate) offset: i128,
}

/// One element's hold on its pipeline's mapping.
#[derive(Default)]
pub(crate) struct Timeline {
    shared: Mutex<Option<Shared>>,
    /// The TAI time of running time zero, where a pipeline runs without a clock.
    clockless_origin: Mutex<Option<i128>>,
}

impl Timeline {
    /// Finds the pipeline's timeline, or makes it: peers first, then the bins and the application.
    pub(crate) fn join(&self, element: &gst::Element) {
        *self.clockless_origin.lock() = None;
        let joined = || self.shared.lock().is_some();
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
            let need = gst::message::NeedContext::builder(CONTEXT_TYPE);
            let _ = element.post_message(need.src(element).build());
        }
        if !joined() {
            let context = Shared::default().to_context();
            element.set_context(&context);
            let have = gst::message::HaveContext::builder(context);
            let _ = element.post_message(have.src(element).build());
        }
    }

    pub(crate) fn set_context(&self, context: &gst::ContextRef) {
        if let Ok(shared) = context.structure().get(CONTEXT_FIELD) {
            *self.shared.lock() = Some(shared);
        }
    }

    /// Answers `query` if it is a peer's for the timeline.
    pub(crate) fn answer(&self, query: &mut gst::QueryRef) -> bool {
        if let gst::QueryViewMut::Context(query) = query.view_mut()
            && query.context_type() == CONTEXT_TYPE
            && let Some(shared) = &*self.shared.lock()
        {
            query.set_context(&shared.to_context());
            return true;
        }
        false
    }

    fn shared(&self) -> Arc<(Mutex<State>, Condvar)> {
        self.shared.lock().get_or_insert_default().0.clone()
    }

    /// The running time of the instant `tai`.
    pub(crate) fn running_time(&self, element: &gst::Element, tai: i128) -> i128 {
        let Some(clock) = element.clock() else {
            return tai - *self.clockless_origin.lock().get_or_insert(tai);
        };
        let base_time = element.base_time().unwrap_or_default();
        let offset = self.shared().0.lock().map(&clock, base_time).offset_at(tai);
        tai - offset - i128::from(base_time.nseconds())
    }

    /// The instant of `running_time`, and the clocks' offset then.
    pub(crate) fn tai(&self, element: &gst::Element, running_time: i128) -> (i128, i128) {
        let Some(clock) = element.clock() else {
            let mut origin = self.clockless_origin.lock();
            let origin = *origin.get_or_insert_with(|| tai_now() - running_time);
            return (origin + running_time, 0);
        };
        let base_time = element.base_time().unwrap_or_default();
        let time = running_time + i128::from(base_time.nseconds());
        let offset = (self.shared().0.lock().map(&clock, base_time)).offset_at_clock(time);
        (time + offset, offset)
    }

    /// Makes `sink`'s video the one to align with, unless there is one. Once it has a `frame`, that
    /// is its rate and the running time at which a segment starts.
    pub(crate) fn align_with(&self, sink: &gst::Element, frame: Option<(Rate, i128)>) {
        let (state, has_frame) = &*self.shared();
        let grid = &mut state.lock().grid;
        if grid.sink.upgrade().is_some_and(|other| other != *sink) {
            return;
        }
        grid.sink = sink.downgrade();
        let is_aligned = |(rate, time): (Rate, i128)| {
            grid.frame.is_some_and(|(old_rate, old_time)| {
                rate == old_rate && to_grid(rate, (time - old_time).abs()).abs() <= ROUNDING_NS
            })
        };
        if frame.is_some_and(|frame| !is_aligned(frame)) {
            (grid.frame, grid.shift) = (frame, None);
            has_frame.notify_all();
        }
    }

    /// Undoes [`Self::align_with`].
    pub(crate) fn leave(&self, sink: &gst::Element) {
        let (state, _) = &*self.shared();
        let grid = &mut state.lock().grid;
        if grid.sink == *sink {
            *grid = Grid::default();
        }
    }

    /// When `sink` should have written `running_time`, if that is a time that flows can hold.
    pub(crate) fn due(&self, sink: &gst::Element, running_time: i128) -> Option<Due> {
        let (tai, offset) = self.tai(sink, running_time);
        // Half the range leaves room for the index arithmetic that follows.
        let tai = u64::try_from(tai + self.shift(sink)).ok();
        let tai = tai.filter(|&tai| tai <= u64::MAX / 2)?;
        Some(Due { tai, offset })
    }

    fn shift(&self, sink: &gst::Element) -> i128 {
        let (state, has_frame) = &*self.shared();
        let mut locked = state.lock();
        if !locked.grid.waited && locked.grid.sink.upgrade().is_some() {
            // Live sound usually arrives before the first picture, and would have to jump.
            let lacks_frame = |state: &mut State| state.grid.frame.is_none();
            has_frame.wait_while_for(&mut locked, lacks_frame, FIRST_FRAME_TIMEOUT);
            locked.grid.waited = true;
        }
        let (None, Some((rate, time))) = (locked.grid.shift, locked.grid.frame) else {
            return locked.grid.shift.unwrap_or(0);
        };
        drop(locked);
        let shift = to_grid(rate, self.tai(sink, time).0);
        *state.lock().grid.shift.get_or_insert(shift)
    }
}
