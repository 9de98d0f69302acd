//! Bounds what connections that have shown no token can cost.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::RateLimit;

const MAX_CONNECTIONS: usize = 512;
const MAX_CONNECTIONS_PER_ADDRESS: usize = 128;
/// Each handshake costs the listener about a millisecond, and lets a stranger try one token.
const HANDSHAKE_BURST: u32 = 200;
const HANDSHAKE_INTERVAL: Duration = Duration::from_millis(10);
/// All addresses together may shake hands this many times as often as one.
const HANDSHAKE_SHARES: u32 = 4;

/// Oldest first.
type Open = Arc<Mutex<Vec<Arc<Place>>>>;

#[derive(Debug)]
struct Place {
    address: IpAddr,
    evicted: CancellationToken,
}

/// What a limit counts as one client: an IPv4 address, or an IPv6 /64, all of which one host can use.
pub fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
    }
}

/// The counts of one listener.
#[derive(Debug)]
pub(crate) struct Admission {
    open: Open,
    handshakes_by_address: RateLimit<IpAddr>,
    handshakes: RateLimit<()>,
}

impl Admission {
    pub fn new() -> Self {
        Self {
            open: Open::default(),
            handshakes_by_address: RateLimit::new(HANDSHAKE_BURST, HANDSHAKE_INTERVAL),
            handshakes: RateLimit::new(
                HANDSHAKE_BURST * HANDSHAKE_SHARES,
                HANDSHAKE_INTERVAL / HANDSHAKE_SHARES,
            ),
        }
    }

    /// Counts a connection until the permit is dropped. When all places are taken, it gets that of
    /// a client that holds more, or `None`.
    pub fn admit(&self, address: IpAddr) -> Option<Permit> {
        let mut open = self.open.lock();
        let held = open.iter().filter(|place| place.address == address);
        if held.count() >= MAX_CONNECTIONS_PER_ADDRESS {
            return None;
        }
        let evicted = CancellationToken::new();
        let place = Arc::new(Place { address, evicted });
        open.push(place.clone());
        if open.len() > MAX_CONNECTIONS {
            let victim = choose_victim(&open);
            open.remove(victim).evicted.cancel();
        }
        let open = self.open.clone();
        (!place.evicted.is_cancelled()).then(|| Permit { open, place })
    }

    /// Waits until the address may start a handshake.
    pub async fn pace(&self, address: IpAddr) {
        while !(self.handshakes_by_address.allows(&address) && self.handshakes.allows(&())) {
            tokio::time::sleep(5 * HANDSHAKE_INTERVAL).await;
        }
    }
}

/// The oldest place of the fullest address of the fullest network. Among equals it is the newcomer's,
/// which is the last, so that a crowd of honest peers does not cut each other's handshakes short.
fn choose_victim(open: &[Arc<Place>]) -> usize {
    let mut counts = HashMap::<_, usize>::new();
    let keys = |at: usize| [(network_of(open[at].address), 64), (open[at].address, 128)];
    (0..open.len())
        .flat_map(keys)
        .for_each(|key| *counts.entry(key).or_default() += 1);
    let oldest_last = (0..open.len() - 1).rev().chain([open.len() - 1]);
    (oldest_last.max_by_key(|&at| keys(at).map(|key| counts[&key]))).unwrap_or_default()
}

#[derive(Debug)]
pub(crate) struct Permit {
    open: Open,
    place: Arc<Place>,
}

impl Permit {
    /// Ends once the place has gone to another, and the connection is to be closed.
    pub fn evicted(&self) -> impl Future<Output = ()> + Send + use<> {
        self.place.evicted.clone().cancelled_owned()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        (self.open.lock()).retain(|place| !Arc::ptr_eq(place, &self.place));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn connections_are_limited_by_address_and_in_all() {
        let admission = Admission::new();
        let open = |n| {
            let address = IpAddr::from([10, 0, 0, n]);
            (0..1000).filter_map(|_| admission.admit(address)).collect()
        };
        let held: Vec<Vec<Permit>> = (0..5).map(open).collect();
        let kept = |permits: &Vec<Permit>| permits.iter().filter(|one| !is_evicted(one)).count();
        assert_eq!(held[0].len(), 128);
        assert_eq!(
            Vec::from_iter(held.iter().map(kept)),
            [102, 102, 103, 103, 102]
        );
        assert!(is_evicted(&held[0][0]) && !is_evicted(&held[0][127]));
        drop(held);
        assert!(admission.open.lock().is_empty());
    }

    #[test]
    fn the_addresses_of_one_ipv6_network_give_way_together() {
        let admission = Admission::new();
        let admit = |network, host| admission.admit([0xfd00, 0, 0, network, 0, 0, 0, host].into());
        let held: Vec<_> = (0..1000).filter_map(|host| admit(1, host)).collect();
        assert_eq!(held.len(), 512);
        let others: Vec<_> = (0..100).filter_map(|_| admit(2, 1)).collect();
        assert_eq!(others.len(), 100);
        assert!(held[..100].iter().all(is_evicted) && !others.iter().any(is_evicted));
    }

    fn is_evicted(permit: &Permit) -> bool {
        permit.place.evicted.is_cancelled()
    }

    #[tokio::test]
    async fn handshakes_past_the_burst_wait() {
        let (start, admission) = (Instant::now(), Admission::new());
        for _ in 0..HANDSHAKE_BURST + 21 {
            admission.pace([10, 0, 0, 1].into()).await;
        }
        assert!(start.elapsed() >= 20 * HANDSHAKE_INTERVAL);
    }
}
