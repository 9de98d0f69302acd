//! An open interface with its queues: what a target and an initiator have in common.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use grainline::payload;
use grainline_ofi::{
    AddressVector, CompletionQueue, Domain, Endpoint, EndpointType, EventQueue, Fabric, Info,
    Query, Region, Segment, Waiter, Wake, random_key, sys,
};
use memmap2::{MmapOptions, MmapRaw};

use super::config::Config;
use super::error::{Error, Result};
use super::interface;
use crate::registration::register;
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

/// A datagram endpoint and its peers.
pub(super) struct Datagram {
    pub endpoint: Endpoint,
    pub peers: AddressVector,
    pub name: Vec<u8>,
}

/// `shm` gives endpoints of one process pointers into each other's memory, which closing one
/// unmaps. So each end has to know when its peer is such a neighbour, and whether it is still open.
static OPEN: Mutex<Vec<(Vec<u8>, Weak<Datagram>)>> = Mutex::new(Vec::new());

impl Datagram {
    /// An endpoint at the address that the port was opened with.
    pub fn named(port: &Port) -> Result<Arc<Self>> {
        Self::open(port, port.info())
    }

    /// An endpoint at an address of its own. `shm` would make that from the node or the process id,
    /// either of which another process that shares `/dev/shm` may have too.
    pub fn anonymous(port: &Port) -> Result<Arc<Self>> {
        let mut found = Vec::new();
        if port.provider == Provider::Shm {
            let name = format!("fi_ns://grainline-mxl-{:016x}", random_key());
            found = port.query().source(Some(&name), None).run()?;
        }
        Self::open(port, found.first().unwrap_or(port.info()))
    }

    fn open(port: &Port, info: &Info) -> Result<Arc<Self>> {
        let peers = AddressVector::open(&port.domain)?;
        let endpoint = Endpoint::datagram(&port.domain, info, &port.completions, &peers)?;
        let datagram = Arc::new(Self {
            name: endpoint.address()?,
            endpoint,
            peers,
        });
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, other)| other.strong_count() > 0);
        open.push((datagram.name.clone(), Arc::downgrade(&datagram)));
        Ok(datagram)
    }

    /// The endpoint of this process that has `name`.
    pub fn neighbour(name: &[u8]) -> Option<Arc<Self>> {
        let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.iter()
            .filter(|(other, _)| other == name)
            .find_map(|(_, datagram)| datagram.upgrade())
    }
}

/// Registered host memory of our own. It is reached only through pointers, since a peer may write to it.
pub(super) struct Buffer {
    pub region: Region,
    memory: MmapRaw,
}

impl Buffer {
    pub fn new(domain: &Domain, bytes: usize, access: u64) -> Result<Self> {
        let memory = MmapOptions::new().len(bytes).map_anon().map_err(|error| {
            Error::Memory(format!(
                "cannot allocate {bytes} bytes for transfers: {error}"
            ))
        })?;
        let memory = MmapRaw::from(memory);
        // SAFETY: the region is dropped before the mapping.
        let region = unsafe { register_host(domain, memory.as_ptr(), bytes, access) }?;
        Ok(Self { region, memory })
    }

    /// Panics unless the bytes are inside the buffer.
    pub fn pointer(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset
                .checked_add(len)
                .is_some_and(|end| end <= self.memory.len())
        );
        self.memory.as_mut_ptr().wrapping_add(offset)
    }

    pub fn segment(&self, offset: usize, len: usize) -> Segment {
        Segment {
            address: self.pointer(offset, len) as u64,
            len,
            descriptor: self.region.descriptor(),
        }
    }

    pub fn load<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: `pointer` checks the range. A peer that writes meanwhile can only spoil the value.
        unsafe { self.pointer(offset, N).cast::<[u8; N]>().read() }
    }

    pub fn store(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `pointer` checks the range, to which no reference exists.
        unsafe {
            self.pointer(offset, bytes.len())
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    pub fn zero(&self, offset: usize, len: usize) {
        // SAFETY: as in `store`.
        unsafe { self.pointer(offset, len).write_bytes(0, len) }
    }
}

/// # Safety
/// The memory stays mapped while the region lives.
pub(super) unsafe fn register_host(
    domain: &Domain,
    start: *const u8,
    len: usize,
    access: u64,
) -> Result<Region> {
    // SAFETY: passed on to the caller.
    unsafe {
        register(
            domain,
            payload::Region::host(start, len),
            access,
            random_key(),
        )
    }
    .map_err(|reason| Error::Memory(format!("cannot register {len} bytes: {reason}")))
}
