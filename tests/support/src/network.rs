//! Hosts as network namespaces, and a path between two that delays, loses and records packets.
//! All of it needs root.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::run;

/// A network namespace with no way out. It lasts as long as this value, or anything inside it.
#[derive(Debug)]
pub struct Host(File);

impl Host {
    /// One that has only loopback.
    pub fn new() -> Self {
        let make = || {
            // SAFETY: a new network namespace changes no descriptor table and no memory.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("a network namespace");
            Self::current()
        };
        let host = thread::spawn(make).join().expect("a network namespace");
        host.shell("ip link set lo up");
        host
    }

    /// Two that are joined, as 10.9.0.1 and 10.9.0.2, by interfaces named `wire`.
    pub fn pair() -> [Self; 2] {
        let hosts = [Self::new(), Self::new()];
        hosts[0].join(&hosts[1], "wire", "10.9.0");
        hosts
    }

    /// Gives each a veth interface `name`: this one with the address `network`.1, `other` with .2.
    pub fn join(&self, other: &Self, name: &str, network: &str) {
        let far = format!("/proc/{}/fd/{}", std::process::id(), other.0.as_raw_fd());
        self.shell(&format!(
            "ip link add {name} type veth peer name {name} netns {far}"
        ));
        self.set_up(name, network, 1);
        other.set_up(name, network, 2);
    }

    fn set_up(&self, name: &str, network: &str, number: u8) {
        self.shell(&format!(
            "ip address add {network}.{number}/24 dev {name} && ip link set {name} up"
        ));
    }

    fn current() -> Self {
        Self(File::open("/proc/thread-self/ns/net").expect("this thread's namespace"))
    }

    /// Does `work` on this host. Sockets, threads and processes that it makes stay there.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Return(Host);
        impl Drop for Return {
            fn drop(&mut self) {
                move_into_link_name_space(self.0.0.as_fd(), None).expect("leaving a namespace");
            }
        }
        let _return = Return(Self::current());
        move_into_link_name_space(self.0.as_fd(), None).expect("entering a namespace");
        work()
    }

    /// Runs a script, which must succeed, and gives its output.
    pub fn shell(&self, script: &str) -> String {
        let finished = self.run(|| run(Command::new("sh").args(["-c", script])));
        finished.success().text()
    }

    fn tunnel(&self, number: u8) -> File {
        const TUNSETIFF: Opcode = opcode::write::<i32>(b'T', 202);
        const IFF_TUN_AND_NO_PI: u16 = 0x1001;
        let mut request = [0u8; 40];
        request[..4].copy_from_slice(b"wire");
        request[16..18].copy_from_slice(&IFF_TUN_AND_NO_PI.to_ne_bytes());
        let device = self.run(|| File::options().read(true).write(true).open("/dev/net/tun"));
        let device = device.expect("/dev/net/tun");
        // SAFETY: `request` is a `struct ifreq` with a name and flags, which TUNSETIFF takes.
        unsafe { ioctl(&device, Updater::<TUNSETIFF, _>::new(&mut request)) }.expect("a tunnel");
        // A long queue, so that a busy machine adds no loss of its own.
        self.shell("ip link set wire txqueuelen 30000");
        self.set_up("wire", "10.9.0", number);
        device
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

/// What a [`Path`] does to the packets of each direction.
#[derive(Debug, Clone, Copy, Default)]
pub struct Impairment {
    /// The time there and back.
    pub round_trip: Duration,
    /// The share of packets that is lost, from 0 to 1.
    pub loss: f64,
}

/// Two hosts, as [`Host::pair`] gives them, whose packets go through this process. It needs no
/// `netem`, which some kernels lack.
#[derive(Debug)]
pub struct Path {
    /// 10.9.0.1 and 10.9.0.2.
    pub hosts: [Host; 2],
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Shared {
    is_closed: AtomicBool,
    impairment: Mutex<Impairment>,
    captured: Mutex<Option<Vec<Vec<u8>>>>,
}

impl Path {
    /// Makes the hosts, and starts to carry their packets.
    pub fn new(impairment: Impairment) -> Self {
        let (hosts, shared) = ([Host::new(), Host::new()], Arc::<Shared>::default());
        *shared.impairment.lock() = impairment;
        let ends = [hosts[0].tunnel(1), hosts[1].tunnel(2)].map(Arc::new);
        let mut threads = Vec::new();
        for side in [0, 1] {
            let (from, to, shared) = (ends[side].clone(), ends[1 - side].clone(), shared.clone());
            let (queue, queued) = mpsc::channel();
            threads.push(thread::spawn(move || {
                take(&from, side as u64, &shared, &queue);
            }));
            threads.push(thread::spawn(move || {
                for (due, packet) in queued {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    // An interface that is down refuses it.
                    let _ = (&*to).write(&packet);
                }
            }));
        }
        Self {
            hosts,
            shared,
            threads,
        }
    }

    /// Changes what it does to the packets from now on.
    pub fn impair(&self, change: impl FnOnce(&mut Impairment)) {
        change(&mut self.shared.impairment.lock());
    }

    /// The IP packets of both directions while `work` runs.
    pub fn capture(&self, work: impl FnOnce()) -> Vec<Vec<u8>> {
        *self.shared.captured.lock() = Some(Vec::new());
        work();
        self.shared.captured.lock().take().unwrap_or_default()
    }
}

fn take(mut from: &File, seed: u64, shared: &Shared, queue: &mpsc::Sender<(Instant, Vec<u8>)>) {
    let (mut buffer, mut count) = (vec![0; 1 << 16], 0);
    let patience = Timespec::try_from(Duration::from_millis(50)).expect("a short time");
    while !shared.is_closed.load(Relaxed) {
        if poll(&mut [PollFd::new(&from, PollFlags::IN)], Some(&patience)) != Ok(1) {
            continue;
        }
        let length = from.read(&mut buffer).expect("a packet");
        let packet = buffer[..length].to_vec();
        if let Some(captured) = &mut *shared.captured.lock() {
            captured.push(packet.clone());
        }
        count += 1;
        let impairment = *shared.impairment.lock();
        let draw = crate::pattern::mix(2 * count + seed);
        if draw as f64 >= impairment.loss * u64::MAX as f64 {
            let _ = queue.send((Instant::now() + impairment.round_trip / 2, packet));
        }
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Relaxed);
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn needs_root_a_path_delays_and_loses_as_asked() {
        let path = Path::new(Impairment {
            round_trip: Duration::from_millis(100),
            loss: 0.25,
        });
        let bind = |host: &Host| host.run(|| UdpSocket::bind("0.0.0.0:9").unwrap());
        let [near, far] = path.hosts.each_ref().map(bind);
        far.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        let (sent, mut delays) = (Instant::now(), Vec::new());
        let packets = path.capture(|| {
            for _ in 0..200 {
                near.send_to(b"hello", "10.9.0.2:9").unwrap();
            }
            while far.recv(&mut [0; 8]).is_ok() {
                delays.push(sent.elapsed());
            }
        });
        assert!((125..175).contains(&delays.len()), "{}", delays.len());
        assert!(delays[0] >= Duration::from_millis(50));
        let hellos = packets.iter().filter(|packet| packet.ends_with(b"hello"));
        assert_eq!(hellos.count(), 200);
    }
}
