//! Listeners, endpoints and transfers.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use crate::address::{MAX_ADDRESS, padded};
use crate::handle::{Handle, dispatch};
use crate::library::{check, failure};
use crate::signals::preserving_handlers;
use crate::{
    AddressVector, CompletionQueue, ConnectionRequest, Descriptor, Domain, EndpointId, EventQueue,
    Fabric, Info, Peer, Result, sys,
};

/// The most local segments in a write, whatever the provider allows.
const MAX_SEGMENTS: usize = 8;

/// Waits for connections. They arrive as [`Event::Request`](crate::Event::Request).
#[derive(Clone)]
pub struct Listener(Arc<OpenListener>);

struct OpenListener {
    handle: Handle<sys::fid_pep>,
    _info: Info,
    _events: EventQueue,
}

impl Listener {
    /// Listens on the source address of `info`.
    pub fn open(fabric: &Fabric, info: &Info, events: &EventQueue) -> Result<Self> {
        let raw = fabric.0.get();
        // SAFETY: the fabric is open, and `info` comes from libfabric.
        let handle: Handle<sys::fid_pep> = unsafe {
            Handle::open("fi_passive_ep", |out| {
                dispatch!(
                    raw,
                    ops.passive_ep(raw, info.as_ptr(), out, ptr::null_mut())
                )
            })
        }?;
        handle.bind(&events.0.handle, 0)?;
        // SAFETY: the listener is open and has its queue.
        check("fi_listen", unsafe {
            dispatch!(handle.get(), cm.listen(handle.get()))
        })?;
        Ok(Self(Arc::new(OpenListener {
            handle,
            _info: info.clone(),
            _events: events.clone(),
        })))
    }

    /// The address that peers connect to.
    pub fn address(&self) -> Result<Vec<u8>> {
        let handle = &self.0.handle;
        // SAFETY: the listener is open, and `name` passes a buffer and its length.
        name(|buffer, len| unsafe {
            dispatch!(handle.get(), cm.getname(handle.fid(), buffer, len))
        })
    }

    /// Turns away a request that no endpoint was opened for.
    pub fn reject(&self, request: ConnectionRequest) -> Result<()> {
        let raw = self.0.handle.get();
        // SAFETY: the listener is open, and the request is used up here.
        check("fi_reject", unsafe {
            dispatch!(
                raw,
                cm.reject(raw, request.info().raw().handle, ptr::null(), 0)
            )
        })
        .map(drop)
    }
}

fn name(get: impl FnOnce(*mut c_void, &mut usize) -> c_int) -> Result<Vec<u8>> {
    let mut address = vec![0u8; MAX_ADDRESS];
    let mut len = address.len();
    check("fi_getname", get(address.as_mut_ptr().cast(), &mut len))?;
    address.truncate(len);
    Ok(address)
}

/// Local bytes inside a registered region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// The first byte.
    pub address: u64,
    /// The length in bytes.
    pub len: usize,
    /// The region's descriptor.
    pub descriptor: Descriptor,
}

impl Segment {
    fn range(self) -> sys::iovec {
        sys::iovec {
            iov_base: self.address as *mut c_void,
            iov_len: self.len,
        }
    }
}

/// A write into a peer's registered memory.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    /// The bytes, in at most 8 segments and at most [`Info::iov_limit`].
    pub local: &'a [Segment],
    /// Whom to write to.
    pub peer: Peer,
    /// Where the bytes go, counted from [`Region::remote_address`](crate::Region::remote_address).
    pub remote_address: u64,
    /// The key of the peer's region.
    pub key: u64,
    /// Immediate data, which gives the peer a completion when the bytes have landed.
    pub data: Option<u32>,
    /// Further flags, such as `FI_DELIVERY_COMPLETE`.
    pub flags: u64,
    /// Comes back in the local completion.
    pub context: usize,
}

/// One end of a connection, or a source and sink of reliable datagrams.
///
/// Dropping the last clone closes it and abandons its outstanding operations.
#[derive(Clone)]
pub struct Endpoint(Arc<OpenEndpoint>);

struct OpenEndpoint {
    handle: Handle<sys::fid_ep>,
    _events: Option<EventQueue>,
    _peers: Option<AddressVector>,
    _completions: CompletionQueue,
    _info: Info,
}

impl Endpoint {
    /// Opens an endpoint that is to [`connect`](Self::connect), or, given the `info` of a
    /// request, to [`accept`](Self::accept).
    pub fn connected(
        domain: &Domain,
        info: &Info,
        completions: &CompletionQueue,
        events: &EventQueue,
    ) -> Result<Self> {
        Self::open(domain, info, completions, Some(events), None)
    }

    /// Opens an endpoint that reaches the peers in `peers`.
    pub fn datagram(
        domain: &Domain,
        info: &Info,
        completions: &CompletionQueue,
        peers: &AddressVector,
    ) -> Result<Self> {
        // The `shm` provider installs signal handlers with its first endpoint.
        preserving_handlers(|| Self::open(domain, info, completions, None, Some(peers)))
    }

    fn open(
        domain: &Domain,
        info: &Info,
        completions: &CompletionQueue,
        events: Option<&EventQueue>,
        peers: Option<&AddressVector>,
    ) -> Result<Self> {
        let raw = domain.0.handle.get();
        // SAFETY: the domain is open, and `info` comes from libfabric.
        let handle: Handle<sys::fid_ep> = unsafe {
            Handle::open("fi_endpoint", |out| {
                dispatch!(raw, ops.endpoint(raw, info.as_ptr(), out, ptr::null_mut()))
            })
        }?;
        if let Some(events) = events {
            handle.bind(&events.0.handle, 0)?;
        }
        if let Some(peers) = peers {
            handle.bind(&peers.0.handle, 0)?;
        }
        handle.bind(&completions.0.handle, sys::FI_TRANSMIT | sys::FI_RECV)?;
        handle.enable()?;
        Ok(Self(Arc::new(OpenEndpoint {
            handle,
            _events: events.cloned(),
            _peers: peers.cloned(),
            _completions: completions.clone(),
            _info: info.clone(),
        })))
    }

    /// What events call this endpoint.
    pub fn id(&self) -> EndpointId {
        EndpointId(self.0.handle.fid() as usize)
    }

    /// The address that peers know this endpoint by.
    pub fn address(&self) -> Result<Vec<u8>> {
        let handle = &self.0.handle;
        // SAFETY: the endpoint is open, and `name` passes a buffer and its length.
        name(|buffer, len| unsafe {
            dispatch!(handle.get(), cm.getname(handle.fid(), buffer, len))
        })
    }

    /// Starts to connect to a listener, presenting `data` (on `verbs`, at most 56 bytes).
    pub fn connect(&self, address: &[u8], data: &[u8]) -> Result<()> {
        let address = padded("fi_connect", address)?;
        let raw = self.0.handle.get();
        // SAFETY: the endpoint is open, the address is padded, and the data is copied.
        let status = unsafe {
            dispatch!(
                raw,
                cm.connect(raw, address.as_ptr().cast(), private(data), data.len())
            )
        };
        check("fi_connect", status).map(drop)
    }

    /// Accepts the request that the endpoint was opened for, answering with `data`.
    pub fn accept(&self, data: &[u8]) -> Result<()> {
        let raw = self.0.handle.get();
        // SAFETY: the endpoint is open, and the data is copied.
        check("fi_accept", unsafe {
            dispatch!(raw, cm.accept(raw, private(data), data.len()))
        })
        .map(drop)
    }

    /// Ends the connection and tells the peer.
    pub fn shutdown(&self) -> Result<()> {
        let raw = self.0.handle.get();
        // SAFETY: the endpoint is open.
        check("fi_shutdown", unsafe {
            dispatch!(raw, cm.shutdown(raw, 0))
        })
        .map(drop)
    }

    /// Posts a write. `false` means that the queue is full: read completions and try again.
    ///
    /// # Safety
    /// The segments stay mapped and registered until the write completes or the endpoint closes.
    pub unsafe fn write(&self, write: &Write<'_>) -> Result<bool> {
        if write.local.len() > MAX_SEGMENTS {
            return Err(failure("fi_writemsg", sys::FI_EINVAL));
        }
        let mut ranges = [Segment::default().range(); MAX_SEGMENTS];
        let mut descriptors = [ptr::null_mut(); MAX_SEGMENTS];
        for (at, segment) in write.local.iter().enumerate() {
            ranges[at] = segment.range();
            descriptors[at] = segment.descriptor.0 as *mut c_void;
        }
        let len = write.local.iter().map(|segment| segment.len).sum();
        let remote = sys::fi_rma_iov {
            addr: write.remote_address,
            len,
            key: write.key,
        };
        let message = sys::fi_msg_rma {
            msg_iov: ranges.as_ptr(),
            desc: descriptors.as_mut_ptr(),
            iov_count: write.local.len(),
            addr: write.peer.0,
            rma_iov: &remote,
            rma_iov_count: 1,
            context: write.context as *mut c_void,
            data: write.data.unwrap_or(0).into(),
        };
        let data_flag = if write.data.is_some() {
            sys::FI_REMOTE_CQ_DATA
        } else {
            0
        };
        let flags = write.flags | data_flag | sys::FI_COMPLETION;
        let raw = self.0.handle.get();
        // SAFETY: the provider copies the description, and the caller vouches for the bytes.
        posted("fi_writemsg", unsafe {
            dispatch!(raw, rma.writemsg(raw, &message, flags))
        })
    }

    /// Posts a message. `false` means that the queue is full.
    ///
    /// # Safety
    /// The segment stays mapped and registered until the send completes or the endpoint closes.
    pub unsafe fn send(&self, segment: Segment, peer: Peer, context: usize) -> Result<bool> {
        let raw = self.0.handle.get();
        let Segment {
            address,
            len,
            descriptor,
        } = segment;
        // SAFETY: the endpoint is open, and the caller vouches for the bytes.
        posted("fi_send", unsafe {
            dispatch!(
                raw,
                msg.send(
                    raw,
                    address as _,
                    len,
                    descriptor.0 as _,
                    peer.0,
                    context as _
                )
            )
        })
    }

    /// Posts a buffer for a message from any peer. `false` means that the queue is full.
    ///
    /// # Safety
    /// The segment stays mapped, registered and otherwise unused until the receive completes or
    /// the endpoint closes.
    pub unsafe fn receive(&self, segment: Segment, context: usize) -> Result<bool> {
        let raw = self.0.handle.get();
        let Segment {
            address,
            len,
            descriptor,
        } = segment;
        // SAFETY: the endpoint is open, and the caller vouches for the buffer.
        posted("fi_recv", unsafe {
            dispatch!(
                raw,
                msg.recv(
                    raw,
                    address as _,
                    len,
                    descriptor.0 as _,
                    sys::FI_ADDR_UNSPEC,
                    context as _
                )
            )
        })
    }
}

fn private(data: &[u8]) -> *const c_void {
    if data.is_empty() {
        ptr::null()
    } else {
        data.as_ptr().cast()
    }
}

fn posted(call: &'static str, status: isize) -> Result<bool> {
    if status == -sys::FI_EAGAIN as isize {
        return Ok(false);
    }
    check(call, status).map(|_| true)
}
