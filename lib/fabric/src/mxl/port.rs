//! An open interface with its queues: what a target and an initiator have in common.

use std::time::{Duration, Instant};

use grainline_ofi::{
    CompletionQueue, Domain, Endpoint, EndpointType, EventQueue, Fabric, Info, Query, Waiter, Wake,
    sys,
};

use super::buffer::Buffer;
use super::config::Config;
use super::error::{Error, Result};
use super::interface;
use crate::{Hmem, Provider};

/// How many writes with immediate data a connection can take before we look at its queue.
const RECEIVES: usize = 256;
const QUEUE_DEPTHS: (usize, usize) = (2048, 16384);
/// How long a working connection's events may go unread. Each look is a system call.
const EVENT_PERIOD: Duration = Duration::from_micros(500);
/// Sleeping and waking costs about as much as polling for this long.
const BRIEF: Duration = Duration::from_micros(80);

pub(super) struct Port {
    pub provider: Provider,
    pub hmem: Hmem,
    /// The `FI_ORDER_*` guarantee for writes, if any.
    order: u64,
    waiter: Waiter,
    /// When we ran out of work, and whether the last such pause was brief.
    idle_since: Option<Instant>,
    brief_pauses: bool,
    pub completions: CompletionQueue,
    /// Only connected providers have one.
    pub events: Option<EventQueue>,
    events_read: Instant,
    /// The body of a credit, and the buffer of every receive. Nobody reads it.
    pub scratch: Buffer,
    pub domain: Domain,
}

impl Port {
    /// A device flow gets an interface with `FI_HMEM` if there is one.
    pub fn open(config: &Config, service: Option<&str>, device_flow: bool) -> Result<Self> {
        interface::check_address(config)?;
        let Config { provider, node, .. } = config;
        let place = || {
            node.as_ref()
                .map_or(String::new(), |node| format!(" at {node:?}"))
        };
        let mut found = interface::find(config, service, false)?.ok_or_else(|| {
            Error::NoInterface(format!(
                "{provider} has no interface{}; mxl-fabrics-info lists them",
                place()
            ))
        })?;
        if config.hmem == Hmem::Require || (device_flow && config.hmem == Hmem::Prefer) {
            match interface::find(config, service, true)? {
                Some(with_hmem) if device_flow => found = with_hmem,
                None if config.hmem == Hmem::Require => {
                    return Err(Error::Incapable(format!(
                        "{provider}{} cannot reach device memory; without the demand for HMEM, device flows pass \
                         through host memory",
                        place()
                    )));
                }
                _ => {}
            }
        }
        let (info, order) = found;
        let fabric = Fabric::open(&info)?;
        let domain = Domain::open(&fabric, &info)?;
        let completions = CompletionQueue::open(
            &domain,
            config.queue_depth.clamp(QUEUE_DEPTHS.0, QUEUE_DEPTHS.1),
        )?;
        let events = (provider.endpoint_type() == EndpointType::Msg)
            .then(|| EventQueue::open(&fabric))
            .transpose()?;
        let mut waiter = Waiter::new(&fabric);
        waiter.add_completions(&completions);
        events.iter().for_each(|events| waiter.add_events(events));
        let scratch = Buffer::new(
            &domain,
            8,
            sys::FI_WRITE | sys::FI_REMOTE_WRITE | sys::FI_RECV,
        )?;
        Ok(Self {
            provider: *provider,
            hmem: config.hmem,
            order,
            waiter,
            idle_since: None,
            brief_pauses: false,
            completions,
            events,
            events_read: Instant::now(),
            scratch,
            domain,
        })
    }

    pub fn info(&self) -> &Info {
        self.domain.info()
    }

    /// Asks for interfaces that are like this one.
    pub fn query(&self) -> Query {
        interface::query(self.provider, self.info().caps() & sys::FI_HMEM != 0)
            .message_order(self.order)
    }

    /// Whether writes on one endpoint land in the order of their posting. `efa` sprays the packets
    /// of even one write over many paths.
    pub fn is_ordered(&self) -> bool {
        self.order != 0 && self.provider != Provider::Efa
    }

    /// Opens a connected endpoint, ready for writes with immediate data.
    pub fn connected(&self, info: &Info, events: &EventQueue, context: usize) -> Result<Endpoint> {
        let endpoint = Endpoint::connected(&self.domain, info, &self.completions, events)?;
        for _ in 0..RECEIVES.min(self.info().rx_size()) {
            self.post_receive(&endpoint, context)?;
        }
        Ok(endpoint)
    }

    /// Replaces the receive that a write with immediate data uses up on some providers.
    pub fn post_receive(&self, endpoint: &Endpoint, context: usize) -> Result<()> {
        if self.info().needs_receive_for_data() {
            // SAFETY: the owner of a port closes its endpoints first.
            unsafe { endpoint.receive(self.scratch.segment(0, 8), context) }?;
        }
        Ok(())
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

    /// Notes that there were completions.
    pub fn progressed(&mut self) {
        self.waiter.progressed();
        if let Some(since) = self.idle_since.take() {
            self.brief_pauses = since.elapsed() < BRIEF;
        }
    }

    /// Sleeps until there may be work, or until `deadline`. While pauses are brief it only yields,
    /// so a paced flow never polls and a back-to-back one never sleeps.
    pub fn wait(&mut self, deadline: Instant) -> Result<()> {
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        if self.brief_pauses && idle < BRIEF {
            std::thread::yield_now();
            return Ok(());
        }
        match self
            .waiter
            .wait(None, deadline.saturating_duration_since(Instant::now()))?
        {
            Wake::Interrupted => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }
}
