//! TLS over TCP: one control connection for records, and as many lanes as the load needs.

mod connect;
mod control;
mod lane;
mod socket;
mod tls;

use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use grainline_session::Connection;

use self::connect::Connections;
pub(crate) use self::connect::{Endpoint, Invitation};
use self::control::Control;
pub(super) use self::socket::set_dscp;
use self::socket::{FAR, TcpInfo};
use self::tls::Tls;
use super::lane_pool::{CORES, LanePool, lanes_for};
use super::{Carrier, Completion, Connector, Delivery, Load, Piece, TimeLeft};
use crate::protocol::MAX_CHOSEN_LANES;
use crate::staging::{CpuRegistrar, Role};
use crate::{Error, LinkOptions, LinkStatus, Result, Transport};

/// The bits in flight that a lane is planned for: half of what Linux's default limit on a socket's
/// buffers allows, so that a lane can catch up.
const LANE_WINDOW: f64 = 8e6;
/// The round trips that TCP may take to get up to speed.
const SLOW_START: u32 = 8;
/// The most that one measurement is believed, since it may have caught the start of a stall.
const MAX_SHORTFALL: f64 = 4.0;
/// A path is lossy once a connection has sent this many packets again.
const LOSSY: u32 = 3;
/// On a longer path, making a new link takes as long as TCP's wait after a short cut.
const REDIAL_ROUND_TRIP: Duration = Duration::from_millis(15);
/// How often to look whether a further lane has been dialled.
const DIAL_POLL: Duration = Duration::from_millis(2);

pub(crate) fn connector(endpoint: Endpoint, role: Role, options: &LinkOptions) -> Connector {
    let registrar = Arc::new(CpuRegistrar::new(Transport::Stream, options.hmem));
    let options = options.clone();
    Connector {
        role,
        registrar: registrar.clone(),
        status: LinkStatus::default(),
        connect: Box::new(move |waker, time_left| {
            endpoint.inbox.set_waker(waker);
            let carrier = StreamCarrier::connect(endpoint, role, registrar, &options, time_left)?;
            let waiter = carrier.control.socket.clone();
            Ok((Box::new(carrier), Box::new(waiter)))
        }),
    }
}

struct StreamCarrier {
    pool: LanePool,
    control: Control,
    /// Each lane's socket, and its acknowledged bytes when last measured.
    sockets: Vec<(Arc<TcpStream>, u64)>,
    connections: Connections,

    role: Role,
    registrar: Arc<CpuRegistrar>,
    timeout: Duration,
    wanted: usize,
    /// What each lane is set up to carry, in bits a second.
    lane_rate: u64,
    dscp: Option<u8>,
    is_replaceable: bool,
    was_silent: bool,
    is_lossy: bool,
    control_acked: u64,
    /// As last measured: the path's shortest round trip, and what it delivered.
    round_trip: Duration,
    delivery: Option<Delivery>,
}

impl StreamCarrier {
    fn connect(
        endpoint: Endpoint,
        role: Role,
        registrar: Arc<CpuRegistrar>,
        options: &LinkOptions,
        time_left: TimeLeft<'_>,
    ) -> Result<Self> {
        let (connection, mut lanes) = ({ endpoint.control }.wait(time_left)?, endpoint.lanes);
        // A name may stand for several servers.
        if let Connections::Dialled { dialer, .. } = &mut lanes {
            **dialer = dialer.clone().pinned(connection.peer);
        }
        let (tls, first) = (Tls::new(connection)?, lanes.wait(time_left)?);
        socket::prepare(&tls.socket, options.timeout);
        socket::set_urgent(&tls.socket);
        let mut carrier = Self {
            pool: LanePool::new(endpoint.inbox),
            round_trip: TcpInfo::of(&tls.socket).map_or(Duration::ZERO, |info| info.min_round_trip),
            control: Control::new(tls),
            sockets: Vec::new(),
            connections: lanes,
            role,
            registrar,
            timeout: options.timeout,
            wanted: 1,
            lane_rate: 0,
            dscp: None,
            is_replaceable: options.is_replaceable,
            was_silent: false,
            control_acked: 0,
            is_lossy: false,
            delivery: None,
        };
        carrier.add_lane(first)?;
        Ok(carrier)
    }

    fn add_lane(&mut self, connection: Connection) -> Result<()> {
        let (tls, targets) = (Tls::new(connection)?, self.registrar.0.targets.clone());
        socket::prepare(&tls.socket, self.timeout);
        self.dscp.inspect(|&dscp| set_dscp(&*tls.socket, dscp));
        if self.is_lossy {
            socket::use_bbr(&tls.socket);
        }
        self.sockets.push((tls.socket.clone(), 0));
        match self.role {
            Role::Source => self.pool.spawn(|work| lane::send(tls, work)),
            Role::Target => self
                .pool
                .spawn(move |work| lane::receive(tls, work, &targets)),
        }
    }

    fn all_sockets(&self) -> impl Iterator<Item = &TcpStream> {
        let lanes = self.sockets.iter().map(|(socket, _)| &**socket);
        lanes.chain([&*self.control.tls.socket])
    }

    /// Enough for the CPU's work and the bytes in flight, and more while they are all full though
    /// the path is not: that is the mark of a slow core, or of TCP slowed by losses.
    fn choose_lanes(&mut self, load: &Load) -> usize {
        let rate = load.target_rate();
        let in_flight = (rate as f64 * self.round_trip.as_secs_f64() / LANE_WINDOW).ceil() as usize;
        let mut wanted = self.wanted.max(lanes_for(rate)).max(in_flight);
        if let Some(delivery) = self.delivery
            && let Some((saturated_for, carried)) = self.pool.saturation()
            && saturated_for > SLOW_START * self.round_trip
            && carried > 0.0
        {
            // Lossless flows name no rate, and take what they can get.
            let shortfall = if rate == 0 {
                1.33
            } else {
                (rate as f64 / carried).min(MAX_SHORTFALL)
            };
            if shortfall > 1.05 && !delivery.is_queueing(carried) {
                let grown = (1.5 * shortfall * self.pool.len() as f64).ceil() as usize;
                let most = if self.round_trip < FAR { *CORES } else { grown };
                wanted = wanted.max(grown.min(most));
            }
        }
        wanted.min(MAX_CHOSEN_LANES)
    }
}

impl Carrier for StreamCarrier {
    fn send(&mut self, records: &[u8], more: bool) -> Result<bool> {
        self.control.send(records, more)
    }

    unsafe fn write(&mut self, next: &mut dyn FnMut(usize) -> Option<Piece>) -> Result<bool> {
        Ok(self.pool.write(next))
    }

    fn poll(&mut self, handle: &mut dyn FnMut(Completion<'_>) -> Result<()>) -> Result<bool> {
        while let Some(connection) = self.connections.next(Duration::ZERO) {
            match connection {
                Ok(connection) if self.pool.len() < MAX_CHOSEN_LANES => {
                    self.add_lane(connection)?
                }
                Ok(_) => {}
                Err(error) => tracing::debug!(%error, "a further lane did not connect"),
            }
        }
        // Taken first, so that the peer's last records come before the news that a lane has closed.
        let lanes = self.pool.inbox.drain(handle);
        Ok(self.control.poll(handle)? | lanes?)
    }

    fn is_busy(&self) -> bool {
        self.control.is_busy()
    }

    fn retry_after(&self) -> Option<Duration> {
        self.connections.is_dialling().then_some(DIAL_POLL)
    }

    fn check(&mut self, status: &mut LinkStatus) -> Result<()> {
        status.lanes = self.pool.len();
        // After a cut, TCP may wait as long again before it tries. A new link is quicker.
        let is_silent = !status.silent_for.is_zero();
        if std::mem::replace(&mut self.was_silent, is_silent)
            && !is_silent
            && self.is_replaceable
            && self.round_trip < REDIAL_ROUND_TRIP
            && self
                .all_sockets()
                .any(|socket| TcpInfo::of(socket).is_some_and(|info| info.is_stalled))
        {
            return Err(Error::Broken("the path was cut for a moment".into()));
        }
        (self.connections).request(self.wanted.saturating_sub(self.pool.len()))
    }

    fn measure(&mut self) -> Option<Delivery> {
        let control = TcpInfo::of(&self.control.tls.socket)?;
        let since = |last: &mut u64, info: TcpInfo| {
            info.bytes_acked
                .saturating_sub(std::mem::replace(last, info.bytes_acked))
        };
        let mut bytes = since(&mut self.control_acked, control);
        let (mut shortest, mut loaded) = (control.min_round_trip, None::<Duration>);
        let mut retransmits = control.retransmits;
        for (socket, acked) in &mut self.sockets {
            let info = TcpInfo::of(socket)?;
            let new = since(acked, info);
            (bytes, shortest) = (bytes + new, shortest.min(info.min_round_trip));
            retransmits = retransmits.max(info.retransmits);
            // A queue on the path delays every lane that is in use.
            let in_use = (new > 0).then_some(info.steady_round_trip);
            loaded = loaded.into_iter().chain(in_use).min();
        }
        // No lane has moved, which more lanes would not mend.
        if loaded.is_none() {
            self.pool.restart_measuring();
        }
        // Nearby, a loss costs TCP little.
        if !self.is_lossy && retransmits >= LOSSY && shortest >= FAR {
            self.is_lossy = true;
            self.all_sockets().for_each(socket::use_bbr);
        }
        self.round_trip = shortest;
        let delay = loaded.unwrap_or_default().saturating_sub(shortest * 5 / 4);
        self.delivery = Some(Delivery { bytes, delay });
        self.delivery
    }

    fn adapt(&mut self, load: &Load) -> usize {
        if let Some(dscp) = load.dscp
            && self.dscp.replace(dscp) != load.dscp
        {
            self.all_sockets().for_each(|one| set_dscp(one, dscp));
            socket::set_urgent(&self.control.tls.socket);
        }
        self.wanted = load.lanes.unwrap_or_else(|| self.choose_lanes(load));
        let lane_rate = load.target_rate() / self.pool.len() as u64;
        if std::mem::replace(&mut self.lane_rate, lane_rate) != lane_rate {
            (self.sockets.iter()).for_each(|(socket, _)| socket::limit_unsent(socket, lane_rate));
        }
        self.wanted
    }
}

impl Drop for StreamCarrier {
    fn drop(&mut self) {
        self.registrar.0.targets.close();
        for (socket, _) in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
