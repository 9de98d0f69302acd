//! A pipeline that the main thread starts and polls.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use grainline::Domain;
use gst::prelude::*;

pub use gstmxl::pipeline_parts::{element, filter, pad};

use crate::progress;

/// Stops when it is dropped.
pub struct Pipeline(gst::Pipeline);

impl std::ops::Deref for Pipeline {
    type Target = gst::Pipeline;

    fn deref(&self) -> &gst::Pipeline {
        &self.0
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        for sink in self.app_sinks() {
            sink.set_locked_state(false);
        }
        let _ = self.0.set_state(gst::State::Null);
    }
}

impl Pipeline {
    pub fn new() -> Self {
        Self(gst::Pipeline::new())
    }

    /// Adds `elements` and links them in order.
    pub fn chain(&self, elements: &[gst::Element]) -> Result<()> {
        gstmxl::pipeline_parts::chain(self, elements)
    }

    fn app_sinks(&self) -> impl Iterator<Item = gst::Element> {
        self.children()
            .into_iter()
            .filter(|element| element.is::<gst_app::AppSink>())
    }

    /// An element that refuses says why on the bus.
    pub fn start(&self, state: gst::State) -> Result<()> {
        // An appsink that is full cannot change state, so each plays from before any media comes.
        for sink in self.app_sinks() {
            sink.set_locked_state(true);
            sink.set_state(state)?;
        }
        let started = self.set_state(state);
        started
            .map(drop)
            .or_else(|error| self.poll(Duration::ZERO).and(Err(error.into())))
    }

    /// Prints warnings for up to `timeout`, fails at an error, and says whether all streams have ended.
    pub fn poll(&self, timeout: Duration) -> Result<bool> {
        let bus = self.bus().expect("a pipeline has a bus");
        let first = bus.timed_pop(gst::ClockTime::try_from(timeout)?);
        for message in first.into_iter().chain(bus.iter()) {
            match message.view() {
                gst::MessageView::Error(error) => {
                    gst::info!(gst::CAT_DEFAULT, "{:?}", error.debug());
                    return Err(anyhow!("{}", error.error().message().trim_end_matches('.')));
                }
                gst::MessageView::Warning(warning) => {
                    progress::note(format_args!("warning: {}", warning.error()))
                }
                gst::MessageView::Eos(_) => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }
}

/// `mxlsrc` or `mxlsink`, on the TAI clock.
pub fn mxl_element(description: &'static str, domain: &Domain) -> Result<gst::Element> {
    let (element, path) = (element(description)?, domain.path().to_str());
    element.set_property("domain", path.context("the domain's path is not UTF-8")?);
    element.set_property("provide-clock", true);
    Ok(element)
}

/// Lets `edit` change each of an element's buffers whose first bytes are `wanted`.
pub fn edit_output(
    element: &gst::Element,
    wanted: fn(&[u8; 16]) -> bool,
    edit: impl Fn(&mut [u8]) + Send + Sync + 'static,
) {
    pad(element, "src").add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        let mut head = [0; 16];
        if let Some(buffer) = info.buffer_mut()
            && buffer.size() >= head.len()
            && buffer.copy_to_slice(0, &mut head).is_ok()
            && wanted(&head)
            && let Ok(mut bytes) = buffer.make_mut().map_writable()
        {
            edit(&mut bytes);
        }
        gst::PadProbeReturn::Ok
    });
}
