//! How many connections and requests each client address is allowed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::rate::{Bucket, Rate};
use crate::sync::lock;

pub(super) const MAX_CONNECTIONS: usize = 512;
pub(super) const MAX_CONNECTIONS_PER_CLIENT: usize = 128;
const REQUESTS: Rate = Rate {
    burst: 200,
    interval: Duration::from_millis(10),
};
/// Beyond this many addresses, those with nothing to remember are forgotten.
const CLIENTS_REMEMBERED: usize = 4096;

/// Kinds of request with separate allowances, so that a flood without the token starves neither
/// the holders of the token nor a health probe behind the same address.
#[derive(Debug, Clone, Copy)]
pub(super) enum Class {
    Probe,
    Authorized,
    Stranger,
}

#[derive(Debug, Default)]
struct Client {
    connections: usize,
    requests: [Bucket; 3],
}

#[derive(Debug, Default)]
struct Clients {
    connections: usize,
    by_address: HashMap<IpAddr, Client>,
}

/// The counts for one listening socket.
#[derive(Debug, Default, Clone)]
pub(super) struct Admission(Arc<Mutex<Clients>>);

impl Admission {
    /// Counts a connection until the pass is dropped; `None` past either limit.
    pub fn connect(&self, address: IpAddr, now: Instant) -> Option<Pass> {
        let clients = &mut *lock(&self.0);
        if clients.connections >= MAX_CONNECTIONS {
            return None;
        }
        if clients.by_address.len() >= CLIENTS_REMEMBERED {
            clients.by_address.retain(|_, client| {
                client.connections > 0 || !client.requests.iter().all(|bucket| bucket.is_full(now))
            });
        }
        let client = clients.by_address.entry(address).or_default();
        if client.connections >= MAX_CONNECTIONS_PER_CLIENT {
            return None;
        }
        client.connections += 1;
        clients.connections += 1;
        Some(Pass {
            admission: self.clone(),
            address,
        })
    }
}

/// One admitted connection.
#[derive(Debug)]
pub(super) struct Pass {
    admission: Admission,
    address: IpAddr,
}

impl Pass {
    /// Whether the client may make another request now.
    pub fn request(&self, class: Class, now: Instant) -> bool {
        lock(&self.admission.0)
            .by_address
            .get_mut(&self.address)
            .is_some_and(|client| client.requests[class as usize].take(REQUESTS, now))
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let clients = &mut *lock(&self.admission.0);
        clients.connections -= 1;
        if let Some(client) = clients.by_address.get_mut(&self.address) {
            client.connections -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(n: u32) -> IpAddr {
        IpAddr::from((0x0a00_0000 + n).to_be_bytes())
    }

    #[test]
    fn connections_are_limited_per_client_and_in_all() {
        let (admission, now) = (Admission::default(), Instant::now());
        let open = |n| {
            (0..1000)
                .filter_map(|_| admission.connect(client(n), now))
                .collect()
        };
        let mut held: Vec<Vec<Pass>> = (0..5).map(open).collect();
        assert_eq!(
            held.iter().map(Vec::len).collect::<Vec<_>>(),
            [128, 128, 128, 128, 0]
        );
        held[0].pop();
        assert_eq!(open(9).len(), 1);
    }

    #[test]
    fn strangers_do_not_use_up_the_allowance_of_others() {
        let (admission, now) = (Admission::default(), Instant::now());
        let pass = admission.connect(client(1), now).unwrap();
        assert_eq!(
            (0..1000)
                .filter(|_| pass.request(Class::Stranger, now))
                .count(),
            200
        );
        assert!(pass.request(Class::Authorized, now) && pass.request(Class::Probe, now));
        drop(pass);
        assert!(
            !admission
                .connect(client(1), now)
                .unwrap()
                .request(Class::Stranger, now)
        );
    }

    #[test]
    fn past_clients_are_forgotten() {
        let (admission, now) = (Admission::default(), Instant::now());
        for n in 0..20_000 {
            admission.connect(client(n), now).unwrap();
        }
        assert!(lock(&admission.0).by_address.len() <= CLIENTS_REMEMBERED);
    }
}
