//! The overwrite check of a grain that a stream reads.

use std::time::Duration;

use super::committed::Grain;
use crate::error::{Error, Result};
use crate::payload::{Stream, StreamMarker, poll};

/// An overwrite check that waits for a stream; see [`Grain::check_after`].
///
/// It looks at the slot when it is asked, so ask before the writer comes round again.
#[derive(Debug)]
#[must_use = "the check is made by `wait`"]
pub struct PendingCheck {
    grain: Grain,
    marker: StreamMarker,
}

impl Grain {
    /// Prepares to [`verify`](Self::verify) the grain once `stream` has done the work queued so far.
    pub fn check_after(&self, stream: &Stream) -> Result<PendingCheck> {
        let marker =
            StreamMarker::queue(stream).map_err(|error| Error::payload(self.flow(), error))?;
        Ok(PendingCheck {
            grain: self.clone(),
            marker,
        })
    }
}

impl PendingCheck {
    /// Whether the stream has got there, so that [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.marker.is_passed()
    }

    /// Waits for the stream, then fails with [`Error::Overwritten`] unless all that it read was the
    /// grain's own. After [`DeviceError::TimedOut`](crate::payload::DeviceError::TimedOut), which
    /// comes as [`Error::Device`], or the reader's [interrupt](crate::Interrupt), it can be called again.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let interrupt = &self.grain.source.state.interrupt;
        poll(timeout, |slow| {
            match self.is_ready() || interrupt.is_raised() {
                false if slow => self.marker.device().check_health().map(|()| false),
                over => Ok(over),
            }
        })?;
        if !self.is_ready() {
            return Err(Error::Interrupted);
        }
        self.grain.verify()
    }
}
