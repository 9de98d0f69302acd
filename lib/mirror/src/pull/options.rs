//! How replicas are fetched and kept: the settings that `pull` and a node both have.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use grainline::payload::Backend;
use grainline::{Definition, Format, Payload, WriterOptions};
use grainline_fabric::LinkOptions;

use crate::messages::TIMEOUTS;
use crate::{Error, MediaOptions, Result, TlsTrust, Token};

/// The settings of a [`Puller`](crate::Puller) that hold whatever its source.
#[derive(Debug, Clone)]
pub struct PullOptions {
    /// Where the replicas' grains live. Audio always stays in host memory.
    pub payload: Payload,
    /// How media travels.
    pub media: MediaOptions,
    /// Fixes the number of lanes, as `GRAINLINE_LANES` does. By default it follows the load.
    pub lanes: Option<usize>,
    /// For a libfabric provider, the ports on which media may arrive. By default any.
    pub ports: Option<RangeInclusive<u16>>,
    /// For a libfabric provider, the address that the server sends media to: one of this host's,
    /// or one that is translated to it. The default is this host's address in the session.
    pub advertised: Option<IpAddr>,
    /// How long either end may be silent before the link is made anew: 0.5 s to 10 minutes.
    /// The default is 1 s.
    pub timeout: Duration,
    /// How long a replica stays once its source flow is gone, writerless or out of reach. The
    /// default is 30 s.
    pub grace: Duration,
    /// Removes the replicas on stopping, instead of leaving them for the next run.
    pub remove_on_stop: bool,
    /// The token that the server has too.
    pub token: Option<Token>,
    /// Also requires the server to have a certificate from one of these authorities. An
    /// `https://` source alone requires one from the system's.
    pub trust: Option<TlsTrust>,
}

impl Default for PullOptions {
    fn default() -> Self {
        Self {
            payload: Payload::host(),
            media: MediaOptions::default(),
            lanes: None,
            ports: None,
            advertised: None,
            timeout: Duration::from_secs(1),
            grace: Duration::from_secs(30),
            remove_on_stop: false,
            token: None,
            trust: None,
        }
    }
}

impl PullOptions {
    /// Refuses settings that no puller would start with.
    pub fn check(&self) -> Result<()> {
        self.link_options().and_then(|_| self.media.check())
    }

    /// The options of a flow's only writer. One in host memory outlasts its writer, so that readers
    /// keep their handles over a restart.
    pub fn writer_options(&self, definition: &Definition) -> WriterOptions {
        // Only grains can live on a device, so that one --payload serves a mixed domain.
        let payload = match definition.media().format() {
            Format::Audio => Payload::host(),
            _ => self.payload.clone(),
        };
        let options = WriterOptions::new().keep_on_release(payload.device_index().is_none());
        options.exclusive(true).payload(payload)
    }

    pub(super) fn link_options(&self) -> Result<LinkOptions> {
        if !TIMEOUTS.contains(&self.timeout) {
            let why = "the timeout must be from 0.5 to 600 seconds";
            return Err(Error::Config(why.into()));
        }
        let mut link = self.media.link_options();
        link = self.lanes.into_iter().fold(link, LinkOptions::lanes);
        link = (self.ports.clone().into_iter()).fold(link, LinkOptions::ports);
        link = (self.advertised.into_iter()).fold(link, LinkOptions::advertise);
        // Looking for the device now refuses one that no replica could be made on.
        if let Some(ordinal) = self.payload.device_index() {
            let device = Backend::load(&self.payload.to_string()).and_then(|b| b.device(ordinal));
            link = link.near(device.map_err(grainline::Error::from)?);
        }
        link.lane_count()?;
        Ok(link)
    }
}
