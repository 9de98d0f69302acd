//! Bounds what connections that have shown no token can cost.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::RateLimit;

const MAX_CONNECTIONS: usize = 512;
const MAX_CONNECTIONS_PER_ADDRESS: usize = 128;
/// Each handshake costs the listener about a millisecond, and lets a stranger try one token.
const HANDSHAKE_BURST: u32 = 200;
const HANDSHAKE_INTERVAL: Duration = Duration::from_millis(10);
/// All addresses together may shake hands this many times as often as one.
const HANDSHAKE_SHARES: u32 = 4;

type Counts = Arc<Mutex<HashMap<IpAddr, usize>>>;

/// The counts of one listener.
#[derive(Debug)]
pub(crate) struct Admission {
    open: Counts,
    handshakes_by_address: RateLimit<IpAddr>,
    handshakes: RateLimit<()>,
}

impl Admission {
    pub fn new() -> Self {
        Self {
            open: Counts::default(),
            handshakes_by_address: RateLimit::new(HANDSHAKE_BURST, HANDSHAKE_INTERVAL),
            handshakes: RateLimit::new(
                HANDSHAKE_BURST * HANDSHAKE_SHARES,
                HANDSHAKE_INTERVAL / HANDSHAKE_SHARES,
            ),
        }
    }

    /// Counts a connection until the permit is dropped; `None` past either limit.
    pub fn admit(&self, address: IpAddr) -> Option<Permit> {
        let mut open = self.open.lock();
        if open.values().sum::<usize>() >= MAX_CONNECTIONS
            || open.get(&address) >= Some(&MAX_CONNECTIONS_PER_ADDRESS)
        {
            return None;
        }
        *open.entry(address).or_default() += 1;
        let open = self.open.clone();
        Some(Permit { open, address })
    }

    /// Waits until the address may start a handshake.
    pub async fn pace(&self, address: IpAddr) {
        while !(self.handshakes_by_address.allows(&address) && self.handshakes.allows(&())) {
            tokio::time::sleep(5 * HANDSHAKE_INTERVAL).await;
        }
    }
}

#[derive(Debug)]
pub(crate) struct Permit {
    open: Counts,
    address: IpAddr,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut open = self.open.lock();
        if let Some(count @ 2..) = open.remove(&self.address) {
            open.insert(self.address, count - 1);
        }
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
        let mut held: Vec<Vec<Permit>> = (0..5).map(open).collect();
        let counts: Vec<_> = held.iter().map(Vec::len).collect();
        assert_eq!(counts, [128, 128, 128, 128, 0]);
        held[0].pop();
        assert_eq!(open(9).len(), 1);
        drop(held);
        assert!(admission.open.lock().is_empty());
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
