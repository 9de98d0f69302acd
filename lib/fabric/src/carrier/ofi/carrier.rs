//! libfabric as a link's carrier.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use grainline_ofi::Wake;

use super::connect::Connection;
use super::lane::LaneEvent;
use super::lanes::Lanes;
use super::worker::sleep;
use crate::carrier::{Carrier, Completion, Connector, Load, Piece, Waiter, Waker};
use crate::staging::Registrar;
use crate::{LinkStatus, Result};

pub(super) struct Connecting {
    pub connection: Connection,
    pub spin: Duration,
}

impl Connector for Connecting {
    fn registrar(&self) -> Arc<dyn Registrar + Send + Sync> {
        self.connection.network.clone()
    }

    fn describe(&self, status: &mut LinkStatus) {
        let network = &self.connection.network;
        (status.provider, status.lanes) = (network.transport(), network.lanes());
    }

    fn connect(
        self: Box<Self>,
        waker: &Arc<Waker>,
        time_left: &dyn Fn() -> Result<Duration>,
    ) -> Result<(Box<dyn Carrier>, Box<dyn Waiter>)> {
        let mut connection = self.connection;
        let mut waiter = connection.waiter();
        let mut lanes = loop {
            if let Some(lanes) = connection.step()? {
                break lanes;
            }
            // A datagram provider that turns a greeting down does not say when to try again.
            let pause = time_left()?.min(Duration::from_millis(20));
            sleep(&mut waiter, waker, pause)?;
        };
        let first = lanes.remove(0);
        let waiter = first.waiter();
        let lanes = Lanes::start(first, lanes, &connection.network, waker, self.spin)?;
        Ok((Box::new(Connected { lanes, connection }), Box::new(waiter)))
    }
}

struct Connected {
    lanes: Lanes,
    connection: Connection,
}

impl Carrier for Connected {
    fn send(&mut self, records: &[u8], _: bool) -> Result<bool> {
        let _context = self.connection.network.enter_device();
        self.lanes.send(records)
    }

    unsafe fn write(&mut self, next: &mut dyn FnMut() -> Option<Piece>) -> Result<bool> {
        let _context = self.connection.network.enter_device();
        // SAFETY: the caller's promise.
        unsafe { self.lanes.write_round(next) }
    }

    fn poll(&mut self, handle: &mut dyn FnMut(Completion<'_>) -> Result<()>) -> Result<bool> {
        let _context = self.connection.network.enter_device();
        self.lanes.poll(|event| match event {
            LaneEvent::Message(records) => {
                self.connection.settle();
                handle(Completion::Message(records))
            }
            LaneEvent::Left(piece) => handle(Completion::Sent(piece)),
            LaneEvent::Landed(ticket) => handle(Completion::Landed(ticket)),
        })
    }

    fn is_busy(&self) -> bool {
        self.lanes.is_busy()
    }

    fn retry_after(&self) -> Option<Duration> {
        self.lanes.retry_after()
    }

    fn check(&mut self, _: &mut LinkStatus) -> Result<()> {
        self.connection.check()
    }

    fn adapt(&mut self, _: &Load) -> usize {
        self.connection.network.lanes()
    }
}

impl Waiter for grainline_ofi::Waiter {
    fn wait(&mut self, waker: BorrowedFd<'_>, timeout: Duration) -> Result<bool> {
        Ok(self.wait(Some(waker), timeout)? == Wake::Descriptor)
    }

    fn progressed(&mut self) {
        self.progressed();
    }
}
