//! Settings for a link, and for each flow on it.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use grainline::FlowId;
use grainline::payload::Device;

use crate::{Error, Event, Hmem, Result, Transport};

/// The most lanes that can be asked for.
pub const MAX_LANES: usize = 16;

/// A caller's function, or none.
pub(crate) struct Callback<F: ?Sized>(pub Option<Arc<F>>);

impl<F: ?Sized> Default for Callback<F> {
    fn default() -> Self {
        Self(None)
    }
}

impl<F: ?Sized> Clone for Callback<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: ?Sized> fmt::Debug for Callback<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "set" } else { "unset" })
    }
}

/// Settings for one end of a link.
#[derive(Clone, Debug)]
#[must_use]
pub struct LinkOptions {
    /// What the owner has chosen, if anything.
    pub(crate) named: Option<Transport>,
    pub(crate) excluded: Vec<Transport>,
    lanes: Option<usize>,
    pub(crate) bind: IpAddr,
    pub(crate) advertise: Option<IpAddr>,
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) interfaces: Vec<String>,
    pub(crate) near: Option<Device>,
    pub(crate) dscp: Option<u8>,
    pub(crate) max_rate: Option<u64>,
    pub(crate) hmem: Hmem,
    pub(crate) timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) is_replaceable: bool,
    pub(crate) spin: Duration,
    pub(crate) on_event: Callback<dyn Fn(Event) + Send + Sync>,
}

impl Default for LinkOptions {
    fn default() -> Self {
        Self {
            named: None,
            excluded: Vec::new(),
            lanes: None,
            bind: Ipv4Addr::LOCALHOST.into(),
            advertise: None,
            ports: 0..=0,
            interfaces: Vec::new(),
            near: None,
            dscp: None,
            max_rate: None,
            hmem: Hmem::default(),
            timeout: Duration::from_secs(1),
            connect_timeout: Duration::from_secs(5),
            is_replaceable: false,
            spin: Duration::ZERO,
            on_event: Callback::default(),
        }
    }
}

impl LinkOptions {
    /// The defaults: an encrypted stream, on loopback.
    pub fn new() -> Self {
        Self::default()
    }

    /// What carries the media. What is named at either end is used, or the link fails.
    /// [`Transport::Auto`] counts at the sender, which makes the offer.
    pub fn provider(self, provider: impl Into<Transport>) -> Self {
        Self {
            named: Some(provider.into()),
            ..self
        }
    }

    /// Leaves a provider out of the negotiation, say because a link on it did not connect.
    pub fn exclude(mut self, provider: impl Into<Transport>) -> Self {
        self.excluded.push(provider.into());
        self
    }

    /// Fixes the number of lanes, each with a thread; the receiver's wins. The default is
    /// `GRAINLINE_LANES`. With neither, lanes follow the load, and libfabric has one.
    pub fn lanes(self, lanes: usize) -> Self {
        Self {
            lanes: Some(lanes),
            ..self
        }
    }

    /// The local address that a receiver listens on. The default is 127.0.0.1.
    pub fn bind(self, address: IpAddr) -> Self {
        Self {
            bind: address.to_canonical(),
            ..self
        }
    }

    /// The address that the invitation names, where the sender cannot reach the bound one.
    pub fn advertise(self, address: IpAddr) -> Self {
        Self {
            advertise: Some(address.to_canonical()),
            ..self
        }
    }

    /// The ports that a receiver may listen on. A link takes one. By default the system chooses.
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        Self { ports, ..self }
    }

    /// Uses this RDMA adapter, given by name or address. Repeat it to use several.
    pub fn interface(mut self, interface: impl Into<String>) -> Self {
        self.interfaces.push(interface.into());
        self
    }

    /// Prefers the RDMA adapter nearest to this device.
    pub fn near(self, device: Device) -> Self {
        Self {
            near: Some(device),
            ..self
        }
    }

    /// Marks the link's packets with this code point, from 0 to 63. Either end can set it, and the
    /// sender's wins.
    pub fn dscp(self, dscp: u8) -> Self {
        Self {
            dscp: Some(dscp),
            ..self
        }
    }

    /// Paces the link to this many bits a second, packet headers included. Either end can set it,
    /// and the lower wins.
    pub fn max_rate(self, bits_per_second: u64) -> Self {
        Self {
            max_rate: Some(bits_per_second),
            ..self
        }
    }

    /// Whether the network reads and writes device memory itself.
    pub fn hmem(self, hmem: Hmem) -> Self {
        Self { hmem, ..self }
    }

    /// How long the peer may be silent before the link counts as broken. The default is 1 s.
    /// A live peer speaks ten times a second.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Tells a sender that a broken link is made anew at once. It then breaks after a short cut,
    /// where that is quicker than waiting for TCP to try again.
    pub fn replaceable(self) -> Self {
        Self {
            is_replaceable: true,
            ..self
        }
    }

    /// How long connecting may take. The default is 5 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self {
            connect_timeout,
            ..self
        }
    }

    /// How long the link's threads keep polling after their last work before they sleep. The
    /// default is not at all.
    pub fn spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// Calls `handler` for each event. It runs on the thread that drives the link, so it must not
    /// block.
    pub fn on_event(self, handler: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self {
            on_event: Callback(Some(Arc::new(handler))),
            ..self
        }
    }

    /// The number of lanes that a receiver with these options starts with.
    ///
    /// # Errors
    /// If the option or `GRAINLINE_LANES` is not a number from 1 to [`MAX_LANES`].
    pub fn lane_count(&self) -> Result<usize> {
        Ok(self.fixed_lanes()?.unwrap_or(1))
    }

    pub(crate) fn fixed_lanes(&self) -> Result<Option<usize>> {
        let (name, text) = match (self.lanes, env::var_os("GRAINLINE_LANES")) {
            (Some(lanes), _) => ("the number of lanes", lanes.to_string()),
            (None, Some(text)) if !text.is_empty() => {
                ("GRAINLINE_LANES", text.to_string_lossy().into_owned())
            }
            (None, _) => return Ok(None),
        };
        match text.trim().parse() {
            Ok(lanes @ 1..=MAX_LANES) => Ok(Some(lanes)),
            _ => Err(Error::Invalid(format!(
                "{name} must be from 1 to {MAX_LANES}, not {text:?}"
            ))),
        }
    }

    /// What [`provider`](Self::provider) was given, or the default.
    pub fn transport(&self) -> Transport {
        self.named.unwrap_or_default()
    }

    /// The address by which a sender reaches the bound one.
    pub(crate) fn advertised(&self) -> Result<IpAddr> {
        match self.advertise.unwrap_or(self.bind) {
            any if any.is_unspecified() => Err(Error::Invalid(format!(
                "a receiver that listens on {any} needs an address to advertise"
            ))),
            address => Ok(address),
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let fault = match (self.dscp, self.max_rate) {
            (Some(dscp @ 64..), _) => format!("a DSCP is from 0 to 63, not {dscp}"),
            (_, Some(0)) => "the maximum rate must be more than 0".into(),
            _ => return self.fixed_lanes().map(drop),
        };
        Err(Error::Invalid(fault))
    }

    pub(crate) fn allows(&self, transport: impl Into<Transport>) -> bool {
        match self.transport() {
            Transport::Provider(named) => transport.into() == named,
            _ => !self.excluded.contains(&transport.into()),
        }
    }
}

/// Settings for a flow at the sender.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SendOptions {
    pub(crate) channel: Option<FlowId>,
    pub(crate) lossless: bool,
    pub(crate) on_delivered: Callback<dyn Fn(u64) + Send + Sync>,
}

impl SendOptions {
    /// The defaults: follow the source's commits, and skip to live when behind.
    pub fn new() -> Self {
        Self::default()
    }

    /// The id that the receiver asks for, if it is not the source's own.
    pub fn channel(self, id: FlowId) -> Self {
        Self {
            channel: Some(id),
            ..self
        }
    }

    /// Sends the grains named to [`Outgoing::send`](crate::Outgoing::send), and skips none.
    pub fn lossless(self) -> Self {
        Self {
            lossless: true,
            ..self
        }
    }

    /// Calls `handler` when [`Outgoing::delivered`](crate::Outgoing::delivered) grows. It must not
    /// block.
    pub fn on_delivered(self, handler: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self {
            on_delivered: Callback(Some(Arc::new(handler))),
            ..self
        }
    }
}

/// Settings for a flow at the receiver.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReceiveOptions {
    pub(crate) channel: Option<FlowId>,
    pub(crate) from_oldest: bool,
    pub(crate) lossless_from: Option<u64>,
    pub(crate) on_grain: Callback<dyn Fn(u64, usize) + Send + Sync>,
}

impl ReceiveOptions {
    /// The defaults: carry on after the replica's head, or start at the source's if the replica is
    /// empty.
    pub fn new() -> Self {
        Self::default()
    }

    /// The id to ask the sender for, if it is not the replica's own.
    pub fn channel(self, id: FlowId) -> Self {
        Self {
            channel: Some(id),
            ..self
        }
    }

    /// Fills an empty replica from the oldest media that the source still has.
    pub fn from_oldest(self) -> Self {
        Self {
            from_oldest: true,
            ..self
        }
    }

    /// Takes every grain from `first_index` on, and overwrites none before
    /// [`Incoming::release`](crate::Incoming::release) allows it.
    pub fn lossless(self, first_index: u64) -> Self {
        Self {
            lossless_from: Some(first_index),
            ..self
        }
    }

    /// Calls `handler` with the index and length of each grain that is complete in the replica. It
    /// must not block.
    pub fn on_grain(self, handler: impl Fn(u64, usize) + Send + Sync + 'static) -> Self {
        Self {
            on_grain: Callback(Some(Arc::new(handler))),
            ..self
        }
    }
}
