//! The ring through libfabric's `tcp` provider with no protocol at all: writes with no
//! credit, check or commit.

use std::time::{Duration, Instant};

use crate::harness::{Parent, Worker};
use anyhow::{Context, Result, bail, ensure};
use grainline_ofi::{
    Completion, CompletionQueue, Domain, Endpoint, EndpointType, Event, EventQueue, Fabric,
    Listener, Memory, MemoryKind, Peer, Query, Segment, Waiter, Wake, Write, random_key, sys,
};
use serde::{Deserialize, Serialize};

use crate::fabric::ring::{AHEAD, PATIENCE, Payloads, SLOTS};

#[derive(Serialize, Deserialize)]
struct Target {
    address: Vec<u8>,
    /// The address and key of each slot.
    slots: Vec<(u64, u64)>,
}

struct Queues {
    domain: Domain,
    completions: CompletionQueue,
    events: EventQueue,
    waiter: Waiter,
}

impl Queues {
    fn open() -> Result<Self> {
        let query = Query::new("tcp", EndpointType::Msg)
            .caps(sys::FI_MSG | sys::FI_RMA)
            .source(Some("127.0.0.1"), Some("0"));
        let info = query
            .run()?
            .into_iter()
            .next()
            .context("libfabric has no tcp provider")?;
        let fabric = Fabric::open(&info)?;
        let domain = Domain::open(&fabric, &info)?;
        let (completions, events) = (
            CompletionQueue::open(&domain, 256)?,
            EventQueue::open(&domain)?,
        );
        let mut waiter = Waiter::default();
        waiter.add_completions(&completions);
        Ok(Self {
            domain,
            completions,
            events,
            waiter,
        })
    }

    fn next_event(&self) -> Result<Event> {
        let mut waiter = Waiter::default();
        waiter.add_events(&self.events);
        loop {
            if let Some(event) = self.events.read()? {
                return Ok(event);
            }
            ensure!(
                waiter.wait(None, PATIENCE)? != Wake::TimedOut,
                "the other process did not connect"
            );
        }
    }

    fn await_completion(&mut self) -> Result<()> {
        let mut completion = [Completion::default()];
        while self.completions.read(&mut completion)? == 0 {
            ensure!(
                self.waiter.wait(None, PATIENCE)? != Wake::TimedOut,
                "a write did not complete"
            );
        }
        Ok(())
    }
}

/// Sends a lap to warm up, and times the `grains` after it.
pub fn send(
    worker: &mut Worker,
    ring: &Payloads<'_>,
    grains: u64,
    piece: usize,
) -> Result<Duration> {
    let target: Target = worker.receive()?;
    let mut queues = Queues::open()?;
    let endpoint = Endpoint::open(queues.domain.info(), &queues.completions, &queues.events)?;
    endpoint.connect(&target.address, &[])?;
    ensure!(
        matches!(queues.next_event()?, Event::Connected(_)),
        "the connection failed"
    );

    let mut timed = Duration::ZERO;
    for count in [SLOTS.into(), grains] {
        let started = Instant::now();
        let mut outstanding = 0;
        for grain in 0..count {
            let (slot_address, key) = target.slots[grain as usize % target.slots.len()];
            for offset in (0..ring.grain_size()).step_by(piece) {
                let len = piece.min(ring.grain_size() - offset);
                let write = Write {
                    local: &[Segment {
                        address: ring.address(grain) as u64 + offset as u64,
                        len,
                        ..Segment::default()
                    }],
                    remote_address: slot_address + offset as u64,
                    key,
                    data: (offset + len == ring.grain_size()).then_some(grain as u32),
                    flags: sys::FI_INJECT_COMPLETE,
                    context: 1,
                };
                if outstanding == AHEAD {
                    queues.await_completion()?;
                    outstanding -= 1;
                }
                // SAFETY: the ring outlives the endpoint, and `tcp` needs no local registration.
                let is_posted = unsafe { endpoint.write(Peer::CONNECTED, &write) }?;
                ensure!(is_posted, "the transmit queue is full");
                outstanding += 1;
            }
        }
        (0..outstanding).try_for_each(|_| queues.await_completion())?;
        worker.receive::<()>()?;
        timed = started.elapsed();
    }
    Ok(timed)
}

/// Tells the parent when the first lap has landed, and the `grains` after it.
pub fn receive(parent: &mut Parent, ring: &Payloads<'_>, grains: u64) -> Result<()> {
    let mut queues = Queues::open()?;
    let register = |slot| {
        let memory = Memory {
            address: ring.address(slot) as u64,
            len: ring.grain_size(),
            kind: MemoryKind::Host,
        };
        // SAFETY: the ring outlives the regions and the endpoint.
        unsafe {
            queues
                .domain
                .register(&memory, sys::FI_REMOTE_WRITE, random_key())
        }
    };
    let regions = (0..SLOTS.into())
        .map(register)
        .collect::<grainline_ofi::Result<Vec<_>>>()?;
    let listener = Listener::open(queues.domain.info(), &queues.events)?;
    let slots = regions
        .iter()
        .map(|region| (region.remote_address(), region.key()))
        .collect();
    parent.send(&Target {
        address: listener.address()?,
        slots,
    })?;

    let Event::Request(request) = queues.next_event()? else {
        bail!("the connection failed")
    };
    let endpoint = Endpoint::open(request.info(), &queues.completions, &queues.events)?;
    endpoint.accept(&[])?;
    ensure!(
        matches!(queues.next_event()?, Event::Connected(_)),
        "the connection failed"
    );
    for count in [SLOTS.into(), grains] {
        (0..count).try_for_each(|_| queues.await_completion())?;
        parent.send(&())?;
    }
    Ok(())
}
