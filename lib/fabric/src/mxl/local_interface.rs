//! An open interface, and waiting on it: what a target and an initiator have in common.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::payload::Region;
use grainline::{FlowId, FlowInfo, GrainLayout};
use grainline_ofi::{
    EventQueue, Info, Query, Waiter, Wake, socket_address, socket_address_bytes, sys,
};

use super::config::Config;
use super::error::{Error, Result};
use super::interface_list::{ip_of, speaks_mxl};
use super::wire;
use crate::carrier::ofi::{Buffer, IMMEDIATE, Lane, LaneSize, Network, interfaces};
use crate::staging::{Ring, Role};
use crate::{Hmem, Provider};

/// How many writes with immediate data a connection can take before we look at its queue.
const RECEIVES: usize = 256;
const QUEUE_DEPTHS: (usize, usize) = (2048, 16384);
/// How long a working connection's events may go unread. Each look is a system call.
const EVENT_PERIOD: Duration = Duration::from_micros(500);
/// Sleeping and waking costs about as much as polling for this long.
const BRIEF: Duration = Duration::from_micros(80);

pub(super) struct LocalInterface {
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

impl LocalInterface {
    /// A device flow gets an interface with `FI_HMEM` if there is one.
    pub fn open(config: &Config, flow: &FlowInfo, role: Role) -> Result<Self> {
        wire::check(flow)?;
        check_address(config)?;
        let provider = config.provider;
        let place = (config.node.as_ref()).map_or(String::new(), |node| format!(" at {node:?}"));
        let find = |hmem| {
            let reason = format!("{provider} has no interface{place}; mxl-fabrics-info lists them");
            find(config, role, hmem)?.ok_or(Error::NoInterface(reason))
        };
        if config.hmem == Hmem::Require && !find(Hmem::Require)?.0.has_hmem() {
            return Err(Error::Incapable(format!(
                "{provider}{place} cannot reach device memory; without the demand for HMEM, device \
                 flows pass through host memory"
            )));
        }
        let (info, order) = find(flow.device_index.map_or(Hmem::Off, |_| config.hmem))?;
        let network = Arc::new(Network::open(provider, &[info], 1, config.hmem)?);
        let domain = network.domain(0);
        Ok(Self {
            order,
            has_node: config.node.is_some(),
            lane_size: LaneSize {
                message: IMMEDIATE,
                // Any initiator may announce its writes by messages.
                receives: match (provider, role) {
                    (Provider::Verbs, _) | (Provider::Tcp, Role::Target) => RECEIVES,
                    _ => 0,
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

    /// Registers a ring's payloads, by the same choice of paths as a link makes. Each buffer that
    /// stands in for a slot has room for a header before its payload.
    pub fn ring(
        &self,
        flow: FlowId,
        layout: &GrainLayout,
        role: Role,
        payload: impl Fn(u32) -> grainline::Result<Region>,
    ) -> Result<Ring> {
        let buffers = (layout.slots as usize, wire::HEADER + layout.grain_size);
        let slots = (0..layout.slots).map(payload);
        Ok(Ring::new(flow, slots, buffers, role, &*self.network)?)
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
        let lane = Lane::open(&self.network, 0, info, &self.events, self.lane_size);
        Ok(lane?)
    }

    /// This interface with the peer filled in, since `verbs` finds its route when an endpoint opens.
    pub fn toward(&self, address: &[u8]) -> Result<Option<Info>> {
        let own = self.info();
        let ip = socket_address(address);
        let format = ip.map_or(sys::FI_SOCKADDR_IB, |ip| socket_address_bytes(ip).0);
        // Registrations tie `verbs` to its device. `tcp` with no node may take any route.
        let is_bound = self.has_node || self.provider() == Provider::Verbs;
        let hmem = [Hmem::Off, Hmem::Require][usize::from(own.has_hmem())];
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

/// Waits are cut to a year, which `Instant` can always hold.
pub(super) fn deadline(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_secs(365 * 86_400))
}

/// The interface that a set-up names, and the order that it guarantees for writes.
fn find(config: &Config, role: Role, hmem: Hmem) -> Result<Option<(Info, u64)>> {
    let provider = config.provider;
    // A `shm` endpoint gets a name of its own, and an `efa` one its queue pair from the adapter.
    let node = config.node.as_deref().filter(|_| provider != Provider::Shm);
    let listens = role == Role::Target && !provider.is_datagram();
    let service = config.service.as_deref().filter(|_| listens);
    for order in [sys::FI_ORDER_RMA_WAW, sys::FI_ORDER_WAW, 0] {
        let refine = |query: Query| query.source(node, service).message_order(order);
        let found = interfaces(provider, hmem, refine)?;
        let best = found.iter().find(|info| speaks_mxl(provider, info));
        if let Some(info) = best.or(found.first()) {
            return Ok(Some((info.clone(), order)));
        }
    }
    Ok(None)
}

/// Refuses what would make libfabric look a name up, which can take a long time.
fn check_address(config: &Config) -> Result<()> {
    let is_port =
        |service: &str| config.provider == Provider::Efa || service.parse::<u16>().is_ok();
    Err(match (&config.node, &config.service) {
        _ if config.provider == Provider::Shm => return Ok(()),
        (None, Some(service)) => Error::Invalid(format!(
            "the service {service:?} needs a node to go with it"
        )),
        (Some(node), _) if ip_of(node).is_none() => {
            Error::Invalid(format!("the node {node:?} is not a numeric IP address"))
        }
        (_, Some(service)) if !is_port(service) => {
            Error::NoInterface(format!("the service {service:?} is not a port number"))
        }
        _ => return Ok(()),
    })
}
