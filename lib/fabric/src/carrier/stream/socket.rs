//! The options of a link's TCP connections, and what the kernel knows of their path.

use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use libc::{IPPROTO_TCP, SOL_SOCKET, c_int};
use rustix::net::sockopt;

/// Lets a far lane go on receiving while its next grain waits for what another lane has lost.
const RECEIVE_ROOM: c_int = 2 << 20;
/// From this round trip on, a path counts as far.
pub(super) const FAR: Duration = Duration::from_millis(2);
/// An idle lane shows itself this often, so that NAT and firewalls remember it.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// A lane may be stuck this much longer than the link's timeout, since TCP retries ever more slowly.
const STUCK_MARGIN: Duration = Duration::from_secs(10);
/// Longer than Linux holds an acknowledgement back.
const DELAYED_ACK_MS: u32 = 50;
/// `TC_PRIO_INTERACTIVE`, the highest that needs no privilege.
const URGENT: c_int = 6;

/// Every option here is an improvement that a link can do without, so failures are ignored.
pub(super) fn prepare(socket: &TcpStream, timeout: Duration) {
    limit_unsent(socket, 0);
    let _ = sockopt::set_socket_keepalive(socket, true);
    let _ = sockopt::set_tcp_keepidle(socket, KEEPALIVE);
    if let Ok(millis) = c_int::try_from(timeout.saturating_add(STUCK_MARGIN).as_millis()) {
        set(socket, IPPROTO_TCP, libc::TCP_USER_TIMEOUT, millis);
    }
    if TcpInfo::of(socket).is_some_and(|info| info.min_round_trip >= FAR) {
        // The kernel makes room for a low-water mark. Unlike `SO_RCVBUF`, that needs no privilege,
        // and the buffer can still grow.
        set(socket, SOL_SOCKET, libc::SO_RCVLOWAT, RECEIVE_ROOM);
        set(socket, SOL_SOCKET, libc::SO_RCVLOWAT, 1);
    }
}

/// Has the kernel take no more while about 20 ms at `rate` are unsent, or with a rate of 0 a fair
/// amount. What waits with us can still go another way or be dropped. The bytes in flight are apart
/// from this, and the kernel fits them to the round trip.
pub(super) fn limit_unsent(socket: &TcpStream, rate: u64) {
    let bytes = match rate {
        0 => 512 << 10,
        _ => (rate / 8 / 50).clamp(16 << 10, 512 << 10) as c_int,
    };
    set(socket, IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes);
}

/// BBR does not take stray losses for congestion. It pauses every ten seconds to measure the path,
/// so it is not for one that loses nothing.
pub(super) fn use_bbr(socket: &TcpStream) {
    let _ = sockopt::set_tcp_congestion(socket, "bbr");
}

pub(crate) fn set_dscp(socket: impl AsFd + Copy, dscp: u8) {
    // One of the two fits the socket, and a dual-stack socket needs both.
    let _ = sockopt::set_ip_tos(socket, dscp << 2);
    let _ = sockopt::set_ipv6_tclass(socket, u32::from(dscp) << 2);
}

/// Lets its packets overtake the lanes' in this host's queues. Setting a DSCP undoes it.
pub(super) fn set_urgent(socket: &TcpStream) {
    set(socket, SOL_SOCKET, libc::SO_PRIORITY, URGENT);
}

fn set(socket: &TcpStream, level: c_int, name: c_int, value: c_int) {
    let (address, len) = ((&raw const value).cast(), size_of::<c_int>() as _);
    // SAFETY: the value is as long as stated.
    unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, address, len) };
}

#[derive(Clone, Copy)]
pub(super) struct TcpInfo {
    pub bytes_acked: u64,
    pub retransmits: u32,
    pub min_round_trip: Duration,
    /// The smoothed round trip, less what the path's jitter explains.
    pub steady_round_trip: Duration,
    /// Whether bytes wait and the peer has room, yet nothing moves until a timer runs out.
    pub is_stalled: bool,
}

impl TcpInfo {
    pub fn of(socket: &TcpStream) -> Option<Self> {
        /// The start of `struct tcp_info` in `linux/tcp.h`; glibc's stops short of these fields.
        #[derive(Default)]
        #[repr(C)]
        struct Raw {
            _state_to_rcv_mss: [u32; 6],
            unacked: u32,
            _sacked_to_fackets: [u32; 4],
            last_data_sent: u32,
            _last_ack_sent_to_last_data_recv: [u32; 2],
            last_ack_recv: u32,
            _pmtu_to_rcv_ssthresh: [u32; 2],
            rtt: u32,
            rttvar: u32,
            _snd_ssthresh_to_rcv_space: [u32; 6],
            total_retrans: u32,
            _pacing_rates: [u64; 2],
            bytes_acked: u64,
            _bytes_received_to_segs_in: [u32; 4],
            notsent_bytes: u32,
            min_rtt: u32,
            _data_segs_in_to_rcv_ooopack: [u32; 19],
            /// Stays 0 before Linux 5.4.
            snd_wnd: u32,
        }
        let (mut raw, mut len) = (Raw::default(), size_of::<Raw>() as libc::socklen_t);
        let (fd, address) = (socket.as_raw_fd(), (&raw mut raw).cast());
        // SAFETY: the kernel writes at most `len` bytes, and any are valid.
        let status =
            unsafe { libc::getsockopt(fd, IPPROTO_TCP, libc::TCP_INFO, address, &mut len) };
        let micros = |count: u32| Duration::from_micros(count.into());
        (status == 0 && len as usize > std::mem::offset_of!(Raw, min_rtt)).then(|| Self {
            retransmits: raw.total_retrans,
            bytes_acked: raw.bytes_acked,
            min_round_trip: micros(raw.min_rtt.min(raw.rtt)),
            steady_round_trip: micros(raw.rtt).saturating_sub(2 * micros(raw.rttvar)),
            is_stalled: (raw.unacked > 0 || raw.notsent_bytes > 0)
                && raw.snd_wnd >= 16 << 10
                && raw.last_data_sent.min(raw.last_ack_recv) > DELAYED_ACK_MS,
        })
    }
}

#[test]
fn the_kernel_counts_what_the_peer_has_acknowledged() {
    use std::io::Write;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let before = TcpInfo::of(&socket).unwrap();
    assert!((Duration::from_micros(1)..Duration::from_secs(1)).contains(&before.min_round_trip));
    socket.write_all(&[0; 1234]).unwrap();
    grainline_test_support::eventually("the acknowledgement", || {
        TcpInfo::of(&socket).unwrap().bytes_acked == before.bytes_acked + 1234
    });
}
