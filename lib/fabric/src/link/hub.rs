//! What a link's handles and threads share, and the life of its own thread.

use std::collections::HashMap;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use grainline::FlowId;
use grainline_ofi::Waiter;

use super::engine::Engine;
use super::options::LinkOptions;
use super::side::{Command, Side};
use super::status::{End, Event, FlowState, LinkState, LinkStatus};
use super::tally::{Tally, lock};
use crate::carrier::Doorbell;
use crate::carrier::ofi::{Connection, Lanes, Network, sleep};
use crate::protocol::MAX_FLOWS;
use crate::staging::Registrar;
use crate::{Error, Result};

/// While the owner polls, the link's thread naps instead of waiting on the queues. It takes them
/// back when it has woken this often with no poll in between.
const OWNER_LEASE: u8 = 2;
const NAP: Duration = Duration::from_millis(2);
const CLOSED: &str = "the link was closed";

/// The engine while the link is up, and what its turns leave behind.
#[derive(Default)]
struct Seat {
    engine: Option<Engine>,
    commands: Vec<Command>,
    /// Why a turn on the owner's thread failed.
    failure: Option<Error>,
}

pub(crate) struct Hub {
    options: LinkOptions,
    network: Weak<Network>,
    status: Mutex<LinkStatus>,
    state_changed: Condvar,
    /// The flows that have a handle. `None` once the link is broken.
    flows: Mutex<Option<HashMap<FlowId, Arc<Tally>>>>,
    /// `None` once the link is broken.
    commands: Mutex<Option<Vec<Command>>>,
    seat: Mutex<Seat>,
    doorbell: Arc<Doorbell>,
    /// What is left of [`OWNER_LEASE`].
    owner_lease: AtomicU8,
    must_stop: AtomicBool,
}

impl Hub {
    pub fn new(network: &Arc<Network>, options: &LinkOptions) -> Result<Self> {
        let (provider, lanes) = (network.provider(), network.lanes());
        Ok(Self {
            options: options.clone(),
            network: Arc::downgrade(network),
            status: Mutex::new(LinkStatus {
                state: LinkState::Connecting,
                provider,
                lanes,
                round_trip: None,
                clock_offset_ns: None,
            }),
            state_changed: Condvar::new(),
            flows: Mutex::new(Some(HashMap::new())),
            commands: Mutex::new(Some(Vec::with_capacity(256))),
            seat: Mutex::new(Seat {
                commands: Vec::with_capacity(256),
                ..Seat::default()
            }),
            doorbell: Arc::new(Doorbell::new()?),
            owner_lease: AtomicU8::new(0),
            must_stop: AtomicBool::new(false),
        })
    }

    pub fn status(&self) -> LinkStatus {
        lock(&self.status).clone()
    }

    /// Waits while `goes_on`, and gives the state then.
    pub fn wait_while(&self, timeout: Duration, goes_on: impl Fn(&LinkState) -> bool) -> LinkState {
        let waited = self
            .state_changed
            .wait_timeout_while(lock(&self.status), timeout, |status| goes_on(&status.state));
        waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .state
            .clone()
    }

    /// The error for using a link that is broken, or about to be.
    pub fn broken(&self) -> Error {
        match self.wait_while(Duration::from_secs(1), |state| {
            !matches!(state, LinkState::Broken(_))
        }) {
            LinkState::Broken(reason) => Error::Broken(reason),
            _ => Error::Broken(CLOSED.into()),
        }
    }

    pub fn network(&self) -> Result<Arc<Network>> {
        self.network.upgrade().ok_or_else(|| self.broken())
    }

    /// Puts a flow on the link. `command` carries it to the engine.
    pub fn add(&self, tally: &Arc<Tally>, command: Command) -> Result<()> {
        let mut guard = lock(&self.flows);
        let Some(flows) = guard.as_mut() else {
            drop(guard);
            return Err(self.broken());
        };
        let flow = tally.flow;
        match flows.get(&flow).map(|other| other.status().state) {
            None if flows.len() >= MAX_FLOWS => {
                return Err(Error::Invalid(format!(
                    "a link carries at most {MAX_FLOWS} flows"
                )));
            }
            None | Some(FlowState::Ended(_)) => flows.insert(flow, tally.clone()),
            Some(_) => {
                return Err(Error::Invalid(format!(
                    "flow {flow} is already on this link"
                )));
            }
        };
        self.command([command]);
        Ok(())
    }

    pub fn remove(&self, tally: &Arc<Tally>) {
        if let Some(flows) = lock(&self.flows).as_mut()
            && flows
                .get(&tally.flow)
                .is_some_and(|known| Arc::ptr_eq(known, tally))
        {
            flows.remove(&tally.flow);
            self.command([Command::Remove(tally.clone())]);
        }
    }

    /// Leaves commands for the link's thread.
    pub fn command(&self, commands: impl IntoIterator<Item = Command>) {
        self.leave(commands);
        self.doorbell.ring();
    }

    fn leave(&self, commands: impl IntoIterator<Item = Command>) {
        if let Some(mailbox) = lock(&self.commands).as_mut() {
            mailbox.extend(commands);
        }
    }

    /// Acts on news about a flow on the calling thread, unless another is driving the link.
    pub fn touch_now(&self, flow: FlowId) {
        self.leave([Command::Touch(flow)]);
        let outcome = self.take_turn(|engine| {
            // The second step sees the write's completion, and sends the commit.
            let has_worked = engine.hurry()?;
            Ok(has_worked && engine.turn()?)
        });
        let is_left_over = outcome.is_none_or(|(has_worked, is_busy)| has_worked || is_busy);
        if outcome.is_none() || is_left_over && self.owner_lease.load(SeqCst) == 0 {
            self.doorbell.ring();
        }
    }

    pub fn poll(&self) -> bool {
        if self.owner_lease.load(SeqCst) != OWNER_LEASE {
            self.owner_lease.store(OWNER_LEASE, SeqCst);
        }
        self.take_turn(Engine::turn)
            .is_some_and(|(has_worked, _)| has_worked)
    }

    pub fn rest(&self) {
        self.owner_lease.store(0, SeqCst);
        self.doorbell.ring();
    }

    /// Takes a turn on the owner's thread. Says whether it did anything, and left anything begun.
    fn take_turn(&self, turn: impl FnOnce(&mut Engine) -> Result<bool>) -> Option<(bool, bool)> {
        let mut seat = self.seat.try_lock().ok()?;
        match self.turn(&mut seat, turn) {
            Ok(has_worked) => Some((has_worked, seat.engine.as_ref()?.is_busy())),
            Err(error) => {
                seat.failure = Some(error);
                self.rest();
                None
            }
        }
    }

    fn turn(
        &self,
        seat: &mut Seat,
        turn: impl FnOnce(&mut Engine) -> Result<bool>,
    ) -> Result<bool> {
        seat.failure.take().map_or(Ok(()), Err)?;
        let Some(engine) = &mut seat.engine else {
            return Ok(false);
        };
        if let Some(mailbox) = lock(&self.commands).as_mut() {
            mem::swap(mailbox, &mut seat.commands);
        }
        seat.commands
            .drain(..)
            .for_each(|command| engine.obey(command));
        let outcome = turn(engine);
        while let Some(event) = engine.next_event() {
            self.announce(event);
        }
        if let Some(clock) = engine.take_new_clock() {
            let mut status = lock(&self.status);
            (status.round_trip, status.clock_offset_ns) =
                (Some(clock.round_trip), Some(clock.offset_ns));
        }
        outcome
    }

    fn announce(&self, event: Event) {
        tracing::debug!(?event, "link event");
        if let Some(handler) = &self.options.on_event.0 {
            handler(event);
        }
    }

    fn set_state(&self, state: LinkState) {
        lock(&self.status).state = state;
        self.state_changed.notify_all();
    }

    pub fn stop(&self) {
        self.must_stop.store(true, SeqCst);
        self.rest();
    }

    /// The link's thread: connects, drives the link until it breaks or is stopped, and lets go.
    pub fn run(&self, connection: Connection, side: Side) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            self.connect(connection, side)
                .and_then(|waiter| self.drive(waiter))
        }));
        let reason = match outcome {
            Ok(Ok(())) => CLOSED.into(),
            Ok(Err(Error::Broken(reason))) => reason,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the link's thread panicked".into(),
        };
        // Everything is let go before anyone is told, so that a new link finds the slots free.
        let flows = lock(&self.flows).take();
        let left_over = (
            mem::take(&mut *lock(&self.seat)),
            lock(&self.commands).take(),
        );
        drop(left_over);
        self.set_state(LinkState::Broken(reason.clone()));
        for tally in flows.into_iter().flat_map(HashMap::into_values) {
            tally.end(End::Failed(format!("the link broke: {reason}")));
        }
        if !self.must_stop.load(SeqCst) {
            self.announce(Event::Broken { reason });
        }
    }

    fn connect(&self, mut connection: Connection, side: Side) -> Result<Waiter> {
        let (started, mut waiter) = (Instant::now(), connection.waiter());
        let mut lanes = loop {
            if let Some(lanes) = connection.step()? {
                break lanes;
            }
            let left = self
                .options
                .connect_timeout
                .saturating_sub(started.elapsed());
            if self.must_stop.load(SeqCst) {
                return Err(Error::Broken(CLOSED.into()));
            } else if left.is_zero() {
                let provider = connection.network.provider();
                return Err(Error::Broken(format!(
                    "no connection over {provider} within {:?}",
                    self.options.connect_timeout
                )));
            }
            // A datagram provider that turns a greeting down does not say when to try again.
            sleep(
                &mut waiter,
                &self.doorbell,
                left.min(Duration::from_millis(20)),
            )?;
        };
        let first = lanes.remove(0);
        let waiter = first.waiter();
        let lanes = Lanes::start(
            first,
            lanes,
            &connection.network,
            &self.doorbell,
            self.options.spin,
        )?;
        lock(&self.seat).engine = Some(Engine::new(lanes, connection, side, self.options.timeout));
        self.set_state(LinkState::Up);
        self.announce(Event::Connected);
        Ok(waiter)
    }

    fn drive(&self, mut waiter: Waiter) -> Result<()> {
        let (mut worked_at, mut no_queues) =
            (Instant::now(), Waiter::new(self.network()?.fabric()));
        loop {
            let must_stop = self.must_stop.load(SeqCst);
            let lease = self
                .owner_lease
                .update(SeqCst, SeqCst, |left| left.saturating_sub(1));
            let is_owner_polling = lease > 1;
            let mut seat = match self.seat.try_lock() {
                Ok(seat) => seat,
                // Queuing for the seat would cost the owner a wake-up, and then its next turns.
                Err(_) if is_owner_polling && !must_stop => {
                    sleep(&mut no_queues, &self.doorbell, NAP)?;
                    continue;
                }
                Err(_) => lock(&self.seat),
            };
            let has_worked = self.turn(&mut seat, Engine::turn)?;
            let Some(engine) = &mut seat.engine else {
                return Ok(());
            };
            if must_stop {
                engine.say_goodbye();
                return Ok(());
            }
            let patience = engine.patience();
            drop(seat);

            if is_owner_polling {
                sleep(&mut no_queues, &self.doorbell, NAP)?;
            } else if has_worked {
                waiter.progressed();
                worked_at = Instant::now();
            } else if worked_at.elapsed() >= self.options.spin {
                sleep(&mut waiter, &self.doorbell, patience)?;
            }
        }
    }
}
