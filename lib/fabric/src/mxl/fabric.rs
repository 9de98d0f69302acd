//! An open interface, and waiting on it: what a target and an initiator have in common.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline_ofi::{EventQueue, Info, Waiter, Wake, socket_address, socket_address_bytes, sys};

use super::config::Config;
use super::error::{Error, Result};
use super::interface;
use crate::carrier::ofi::{Buffer, Lane, LaneSize, Network, interfaces};
use crate::{Hmem, Provider};

/// How many writes with immediate data a connection can take before we look at its queue.
const RECEIVES: usize = 256;
const QUEUE_DEPTHS: (usize, usize) = (2048, 16384);
/// How long a working connection's events may go unread. Each look is a system call.
const EVENT_PERIOD: Duration = Duration::from_micros(500);
/// Sleeping and waking costs about as much as polling for this long.
const BRIEF: Duration = Duration::from_micros(80);

pub(super) struct Fabric {
    /// The `FI_ORDER_*` guarantee for writes, if any.
    order: u64,
    has_node: bool,
    lane_size: LaneSize,
    waiter: Waiter,
    /// When we ran out of work, and whether the last such pause was brief.
    idle_since: Option<Instant>,
    brief_pauses: bool,
    pub events: EventQueue,
    events_read: Instant,
    /// What a credit is written from and to. Nobody reads it.
    pub credit: Buffer,
    pub network: Arc<Network>,
}

impl Fabric {
    /// A device flow gets an interface with `FI_HMEM` if there is one.
    pub fn open(config: &Config, service: Option<&str>, is_device_flow: bool) -> Result<Self> {
        interface::check_address(config)?;
        let provider = config.provider;
        let place = (config.node.as_ref()).map_or(String::new(), |node| format!(" at {node:?}"));
        let find = |hmem| {
            interface::find(config, service, hmem)?.ok_or_else(|| {
                Error::NoInterface(format!(
                    "{provider} has no interface{place}; mxl-fabrics-info lists them"
                ))
            })
        };
        if config.hmem == Hmem::Require && !find(Hmem::Require)?.0.has_hmem() {
            return Err(Error::Incapable(format!(
                "{provider}{place} cannot reach device memory; without the demand for HMEM, device \
                 flows pass through host memory"
            )));
        }
        let (info, order) = find(if is_device_flow {
            config.hmem
        } else {
            Hmem::Off
        })?;
        let network = Arc::new(Network::open(provider, &[info], 1, config.hmem)?);
        let domain = network.domain(0);
        Ok(Self {
            order,
            has_node: config.node.is_some(),
            lane_size: LaneSize {
                message: 8,
                receives: if provider == Provider::Verbs {
                    RECEIVES
                } else {
                    0
                },
                completions: config.queue_depth.clamp(QUEUE_DEPTHS.0, QUEUE_DEPTHS.1),
            },
            waiter: Waiter::default(),
            idle_since: None,
            brief_pauses: false,
            events: EventQueue::open(domain)?,
            events_read: Instant::now(),
            credit: Buffer::new(domain, 8, sys::FI_WRITE | sys::FI_REMOTE_WRITE)?,
            network,
        })
    }

    pub fn provider(&self) -> Provider {
        self.network.provider
    }

    pub fn info(&self) -> &Info {
        self.network.info()
    }

    pub fn buffer(&self, bytes: usize, access: u64) -> Result<Buffer> {
        Ok(Buffer::new(self.network.domain(0), bytes, access)?)
    }

    /// Whether writes on one endpoint land in the order of their posting. `efa` sprays the packets
    /// of even one write over many paths.
    pub fn is_ordered(&self) -> bool {
        self.order != 0 && self.provider() != Provider::Efa
    }

    pub fn open_lane(&self, info: &Info) -> Result<Lane> {
        Ok(Lane::open(
            &self.network,
            0,
            info,
            &self.events,
            self.lane_size,
        )?)
    }

    /// This interface with the peer filled in, since `verbs` finds its route when an endpoint opens.
    pub fn toward(&self, address: &[u8]) -> Result<Option<Info>> {
        let own = self.info();
        let ip = socket_address(address);
        let format = ip.map_or(sys::FI_SOCKADDR_IB, |ip| socket_address_bytes(ip).0);
        // Registrations tie `verbs` to its device. `tcp` with no node may take any route.
        let is_bound = self.has_node || self.provider() == Provider::Verbs;
        let hmem = if own.has_hmem() {
            Hmem::Require
        } else {
            Hmem::Off
        };
        let found = interfaces(self.provider(), hmem, |query| {
            let query = query.message_order(self.order).destination(format, address);
            match is_bound {
                true => query.origin(own.source_address()),
                false => query,
            }
        })?;
        let same = (found.iter()).find(|info| info.domain_name() == own.domain_name());
        Ok(same.or(found.first()).cloned())
    }

    /// Whether it is time to read the events of connections that work.
    pub fn events_are_due(&mut self) -> bool {
        let now = Instant::now();
        let due = now - self.events_read >= EVENT_PERIOD;
        if due {
            self.events_read = now;
        }
        due
    }

    /// To be called when there were completions.
    pub fn progressed(&mut self) {
        self.waiter.progressed();
        if let Some(since) = self.idle_since.take() {
            self.brief_pauses = since.elapsed() < BRIEF;
        }
    }

    /// Sleeps until there may be work, or until `deadline`. While pauses are brief it only yields,
    /// so a paced flow never polls and a back-to-back one never sleeps.
    pub fn wait<'a>(
        &mut self,
        lanes: impl Iterator<Item = &'a Lane>,
        deadline: Instant,
    ) -> Result<()> {
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        if self.brief_pauses && idle < BRIEF {
            std::thread::yield_now();
            return Ok(());
        }
        self.waiter.add_events(&self.events);
        lanes.for_each(|lane| lane.add_to(&mut self.waiter));
        let wake = (self.waiter).wait(None, deadline.saturating_duration_since(Instant::now()));
        self.waiter.clear();
        match wake? {
            Wake::Interrupted => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }
}
