//! One write with immediate data, on each kind of endpoint.

use std::time::{Duration, Instant};

use grainline_ofi::*;

const CAPS: u64 = sys::FI_MSG | sys::FI_RMA;

struct Side {
    domain: Domain,
    completions: CompletionQueue,
    events: EventQueue,
}

impl Side {
    fn open(info: &Info) -> Self {
        let domain = Domain::open(&Fabric::open(info).unwrap(), info).unwrap();
        Self {
            completions: CompletionQueue::open(&domain, 64).unwrap(),
            events: EventQueue::open(&domain).unwrap(),
            domain,
        }
    }

    fn register(&self, bytes: &mut [u8], access: u64) -> Region {
        let memory = Memory {
            address: bytes.as_mut_ptr() as u64,
            len: bytes.len(),
            kind: MemoryKind::Host,
        };
        // SAFETY: the tests keep the bytes until the transfer is over.
        unsafe { self.domain.register(&memory, access, random_key()) }.unwrap()
    }

    fn completion(&self) -> Option<Completion> {
        let mut one = [Completion::default()];
        (self.completions.read(&mut one).unwrap() == 1).then_some(one[0])
    }
}

fn until<T>(mut step: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = step() {
            return value;
        }
        assert!(Instant::now() < deadline, "no progress");
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn write_arrives(from: &Side, endpoint: &Endpoint, peer: Peer, to: &Side) {
    let mut source: Vec<u8> = (0..300_000).map(|at| (at % 251) as u8).collect();
    let mut target = vec![0; source.len() + 16];
    let (local, remote) = (
        from.register(&mut source, sys::FI_WRITE),
        to.register(&mut target, sys::FI_REMOTE_WRITE),
    );
    let write = Write {
        local: &[Segment {
            address: source.as_ptr() as u64,
            len: source.len(),
            descriptor: local.descriptor(),
        }],
        remote_address: remote.remote_address() + 16,
        key: remote.key(),
        data: Some(0xdead_beef),
        flags: 0,
        context: 7,
    };
    let (mut posted, mut sent, mut landed) = (false, None, None);
    let (sent, landed) = until(|| {
        // SAFETY: the source outlives the completion.
        posted = posted || unsafe { endpoint.write(peer, &write) }.unwrap();
        sent = from.completion().or(sent);
        landed = to.completion().or(landed);
        sent.zip(landed)
    });
    assert_eq!((sent.context, landed.data), (7, 0xdead_beef));
    assert!(landed.is_remote_write() && !sent.is_remote_write());
    assert!(target[..16] == [0; 16] && target[16..] == source);
}

#[test]
fn tcp_connects_writes_and_sleeps() {
    let query = Query::new("tcp", EndpointType::Msg)
        .caps(CAPS)
        .source(Some("127.0.0.1"), Some("0"));
    let info = query.run().unwrap().remove(0);
    let (client, server) = (Side::open(&info), Side::open(&info));
    let (client_events, server_events) = (client.events.clone(), server.events.clone());
    let listener = Listener::open(&info, &server_events).unwrap();
    let endpoint = Endpoint::open(&info, &client.completions, &client_events).unwrap();
    endpoint
        .connect(&listener.address().unwrap(), b"hello")
        .unwrap();

    let (mut accepted, mut connected) = (None, 0);
    until(|| {
        for event in [&client_events, &server_events]
            .into_iter()
            .filter_map(|events| events.read().unwrap())
        {
            match event {
                Event::Request(request) => {
                    assert_eq!(request.data(), b"hello");
                    let endpoint =
                        Endpoint::open(request.info(), &server.completions, &server_events);
                    accepted.insert(endpoint.unwrap()).accept(&[]).unwrap();
                }
                Event::Connected(_) => connected += 1,
                _ => panic!("the connection failed"),
            }
        }
        (connected == 2).then_some(())
    });
    write_arrives(&client, &endpoint, Peer::CONNECTED, &server);

    let mut waiter = Waiter::default();
    waiter.add_completions(&server.completions);
    waiter.add_events(&server_events);
    until(|| {
        assert!(server.completion().is_none() && server_events.read().unwrap().is_none());
        (waiter.wait(None, Duration::from_millis(20)).unwrap() == Wake::TimedOut).then_some(())
    });
}

#[test]
fn shm_writes_and_refuses_device_memory_without_hmem() {
    let open = || {
        let info = Query::new("shm", EndpointType::Rdm)
            .caps(CAPS)
            .run()
            .unwrap()
            .remove(0);
        let side = Side::open(&info);
        (
            Endpoint::open(&info, &side.completions, &side.events).unwrap(),
            side,
        )
    };
    let ((endpoint, from), (other, to)) = (open(), open());
    let peer = endpoint.add_peer(&other.address().unwrap()).unwrap();
    write_arrives(&from, &endpoint, peer, &to);

    let memory = Memory {
        address: 4096,
        len: 4096,
        kind: MemoryKind::Cuda {
            device: 0,
            dma_buf: None,
        },
    };
    // SAFETY: the registration is refused.
    let refused = unsafe {
        to.domain
            .register(&memory, sys::FI_REMOTE_WRITE, random_key())
    };
    assert_eq!(
        refused.err().and_then(|error| error.code()),
        Some(sys::FI_ENOSYS)
    );
}
