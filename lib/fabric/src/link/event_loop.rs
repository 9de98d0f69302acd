//! Takes turns at a link's connection: on its own thread, or on its owner's.

use std::collections::HashMap;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use grainline::FlowId;
use parking_lot::{Condvar, Mutex};

use super::connection::{Command, Connection};
use crate::carrier::{Connector, NoWaiter, Waiter, Waker};
use crate::protocol::{Counters, HEARTBEAT, MAX_FLOWS};
use crate::staging::Registrar;
use crate::{End, Error, Event, FlowState, LinkOptions, LinkState, LinkStatus, Result};

/// While the owner polls, the link's thread naps instead of waiting on the queues. It takes them
/// back when it has woken this often with no poll in between.
const OWNER_LEASE: u8 = 2;
const NAP: Duration = Duration::from_millis(2);
const CLOSED: &str = "the link was closed";

/// The connection while the link is up, and what its turns leave behind.
#[derive(Default)]
struct TurnState {
    connection: Option<Connection>,
    commands: Vec<Command>,
    /// Why a turn on the owner's thread failed.
    failure: Option<Error>,
}

pub(crate) struct EventLoop {
    options: LinkOptions,
    registrar: Weak<dyn Registrar>,
    /// With the time of its last update.
    status: Mutex<(LinkStatus, Instant)>,
    state_changed: Condvar,
    /// The flows that have a handle. `None` once the link is broken.
    flows: Mutex<Option<HashMap<FlowId, Arc<Counters>>>>,
    /// `None` once the link is broken.
    commands: Mutex<Option<Vec<Command>>>,
    driven: Mutex<TurnState>,
    waker: Arc<Waker>,
    /// What is left of [`OWNER_LEASE`].
    owner_lease: AtomicU8,
    must_stop: AtomicBool,
}

impl EventLoop {
    pub fn new(connector: &Connector, options: &LinkOptions) -> Result<Self> {
        let mut status = connector.status.clone();
        status.provider = connector.registrar.capabilities().transport;
        status.lanes = status.lanes.max(1);
        Ok(Self {
            options: options.clone(),
            registrar: Arc::downgrade(&connector.registrar),
            status: Mutex::new((status, Instant::now())),
            state_changed: Condvar::new(),
            flows: Mutex::new(Some(HashMap::new())),
            commands: Mutex::new(Some(Vec::with_capacity(256))),
            driven: Mutex::new(TurnState {
                commands: Vec::with_capacity(256),
                ..TurnState::default()
            }),
            waker: Arc::new(Waker::new()?),
            owner_lease: AtomicU8::new(0),
            must_stop: AtomicBool::new(false),
        })
    }

    pub fn status(&self) -> LinkStatus {
        let (mut status, updated_at) = self.status.lock().clone();
        if status.state == LinkState::Up {
            status.stuck_for = updated_at.elapsed().saturating_sub(2 * HEARTBEAT);
        }
        status
    }

    /// Waits while `goes_on`, and gives the state then.
    pub fn wait_while(&self, timeout: Duration, goes_on: impl Fn(&LinkState) -> bool) -> LinkState {
        let mut status = self.status.lock();
        let goes_on = |(status, _): &mut (LinkStatus, _)| goes_on(&status.state);
        (self.state_changed).wait_while_for(&mut status, goes_on, timeout);
        status.0.state.clone()
    }

    /// Gives the reason, if the link is broken within `timeout`.
    pub fn wait_broken(&self, timeout: Duration) -> Option<String> {
        match self.wait_while(timeout, |state| !matches!(state, LinkState::Broken(_))) {
            LinkState::Broken(reason) => Some(reason),
            _ => None,
        }
    }

    /// The error for using a link that is broken, or about to be.
    fn broken(&self) -> Error {
        let reason = self.wait_broken(Duration::from_secs(1));
        Error::Broken(reason.unwrap_or(CLOSED.into()))
    }

    pub fn registrar(&self) -> Result<Arc<dyn Registrar>> {
        self.registrar.upgrade().ok_or_else(|| self.broken())
    }

    /// Puts a flow on the link. `command` carries it to the connection.
    pub fn add(&self, counters: &Arc<Counters>, command: Command) -> Result<()> {
        let mut guard = self.flows.lock();
        let Some(flows) = guard.as_mut() else {
            drop(guard);
            return Err(self.broken());
        };
        let flow = counters.flow;
        let refusal = match flows.get(&flow).map(|other| other.status().state) {
            None if flows.len() >= MAX_FLOWS => format!("a link carries at most {MAX_FLOWS} flows"),
            None | Some(FlowState::Ended(_)) => {
                flows.insert(flow, counters.clone());
                self.command([command]);
                return Ok(());
            }
            Some(_) => format!("flow {flow} is already on this link"),
        };
        Err(Error::Invalid(refusal))
    }

    pub fn remove(&self, counters: &Arc<Counters>) {
        if let Some(flows) = self.flows.lock().as_mut()
            && let Some(known) = flows.get(&counters.flow)
            && Arc::ptr_eq(known, counters)
        {
            flows.remove(&counters.flow);
            self.command([Command::Remove(counters.clone())]);
        }
    }

    /// Leaves commands for the link's thread.
    pub fn command(&self, commands: impl IntoIterator<Item = Command>) {
        self.leave(commands);
        self.waker.wake();
    }

    fn leave(&self, commands: impl IntoIterator<Item = Command>) {
        if let Some(queue) = self.commands.lock().as_mut() {
            queue.extend(commands);
        }
    }

    /// Acts on news about flows on the calling thread, unless another is driving the link.
    pub fn touch(&self, flows: impl IntoIterator<Item = FlowId>) {
        self.leave(flows.into_iter().map(Command::Touch));
        let outcome = self.take_turn(|connection| {
            // The second step sees the write's completion, and sends the commit.
            let has_worked = connection.hurry()?;
            Ok(has_worked && connection.turn()?)
        });
        let is_left_over = outcome.is_none_or(|(has_worked, is_busy)| has_worked || is_busy);
        if outcome.is_none() || is_left_over && self.owner_lease.load(SeqCst) == 0 {
            self.waker.wake();
        }
    }

    pub fn poll(&self) -> bool {
        if self.owner_lease.load(SeqCst) != OWNER_LEASE {
            self.owner_lease.store(OWNER_LEASE, SeqCst);
        }
        self.take_turn(Connection::turn)
            .is_some_and(|(has_worked, _)| has_worked)
    }

    pub fn rest(&self) {
        self.owner_lease.store(0, SeqCst);
        self.waker.wake();
    }

    /// Takes a turn on the owner's thread. Says whether it did anything, and left anything begun.
    fn take_turn(
        &self,
        turn: impl FnOnce(&mut Connection) -> Result<bool>,
    ) -> Option<(bool, bool)> {
        let mut driven = self.driven.try_lock()?;
        match self.turn(&mut driven, turn) {
            Ok(has_worked) => Some((has_worked, driven.connection.as_ref()?.is_busy())),
            Err(error) => {
                driven.failure = Some(error);
                self.rest();
                None
            }
        }
    }

    fn turn(
        &self,
        driven: &mut TurnState,
        turn: impl FnOnce(&mut Connection) -> Result<bool>,
    ) -> Result<bool> {
        driven.failure.take().map_or(Ok(()), Err)?;
        let Some(connection) = &mut driven.connection else {
            return Ok(false);
        };
        if let Some(queue) = self.commands.lock().as_mut() {
            mem::swap(queue, &mut driven.commands);
        }
        driven
            .commands
            .drain(..)
            .for_each(|command| connection.apply(command));
        let outcome = turn(connection);
        if let Some(status) = connection.take_status() {
            let mut shown = self.status.lock();
            shown.0.update_from(status);
            shown.1 = Instant::now();
        }
        while let Some(event) = connection.next_event() {
            self.announce(event);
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
        let mut status = self.status.lock();
        (status.0.state, status.1) = (state, Instant::now());
        self.state_changed.notify_all();
    }

    pub fn stop(&self) {
        self.must_stop.store(true, SeqCst);
        self.rest();
    }

    /// The link's thread: connects, drives the link until it breaks or is stopped, and lets go.
    pub fn run(&self, connector: Connector) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.drive(self.connect(connector)?)));
        let reason = match outcome {
            Ok(Ok(())) => CLOSED.into(),
            Ok(Err(Error::Broken(reason))) => reason,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the link's thread panicked".into(),
        };
        // Everything is let go before anyone is told, so that a new link finds the slots free.
        let flows = self.flows.lock().take();
        let driven = mem::take(&mut *self.driven.lock());
        let commands = self.commands.lock().take();
        drop((driven, commands));
        self.set_state(LinkState::Broken(reason.clone()));
        for counters in flows.into_iter().flat_map(HashMap::into_values) {
            counters.end(End::Failed(format!("the link broke: {reason}")));
        }
        if !self.must_stop.load(SeqCst) {
            self.announce(Event::Broken { reason });
        }
    }

    fn connect(&self, connector: Connector) -> Result<Box<dyn Waiter>> {
        let (started, mut status, timeout) =
            (Instant::now(), self.status(), self.options.connect_timeout);
        let time_left = || match timeout.saturating_sub(started.elapsed()) {
            _ if self.must_stop.load(SeqCst) => Err(Error::Broken(CLOSED.into())),
            Duration::ZERO => Err(Error::Broken(format!(
                "no connection over {} within {timeout:?}",
                status.provider
            ))),
            left => Ok(left),
        };
        let (carrier, waiter) = (connector.connect)(&self.waker, &time_left)?;
        status.state = LinkState::Up;
        let capabilities = connector.registrar.capabilities();
        let connection =
            Connection::new(carrier, connector.role, capabilities, &self.options, status)?;
        self.driven.lock().connection = Some(connection);
        self.set_state(LinkState::Up);
        self.announce(Event::Connected);
        Ok(waiter)
    }

    fn sleep(&self, waiter: &mut dyn Waiter, timeout: Duration) -> Result<()> {
        self.waker.sleep_with(|waker| waiter.wait(waker, timeout))
    }

    fn drive(&self, mut waiter: Box<dyn Waiter>) -> Result<()> {
        let mut worked_at = Instant::now();
        loop {
            let must_stop = self.must_stop.load(SeqCst);
            let lease = self
                .owner_lease
                .update(SeqCst, SeqCst, |left| left.saturating_sub(1));
            let is_owner_polling = lease > 1;
            let mut driven = match self.driven.try_lock() {
                Some(driven) => driven,
                // Queuing for the connection would cost the owner a wake-up, and then its next turns.
                None if is_owner_polling && !must_stop => {
                    self.sleep(&mut NoWaiter, NAP)?;
                    continue;
                }
                None => self.driven.lock(),
            };
            let has_worked = self.turn(&mut driven, Connection::turn)?;
            let Some(connection) = &mut driven.connection else {
                return Ok(());
            };
            if must_stop {
                connection.say_goodbye();
                return Ok(());
            }
            let idle_time = connection.idle_time();
            drop(driven);

            if is_owner_polling {
                self.sleep(&mut NoWaiter, NAP)?;
            } else if has_worked {
                waiter.progressed();
                worked_at = Instant::now();
            } else if worked_at.elapsed() >= self.options.spin {
                self.sleep(&mut *waiter, idle_time)?;
            }
        }
    }
}
