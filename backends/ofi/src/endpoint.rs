//! Listeners, endpoints and transfers.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use crate::address::{MAX_ADDRESS, padded};
use crate::error::{check, failure};
use crate::handle::{Handle, dispatch};
use crate::shm;
use crate::signals::preserving_handlers;
use crate::{
    CompletionQueue, ConnectionRequest, Domain, EndpointId, EventQueue, Info, Result, Version, sys,
};

/// The most local segments in a write, whatever the provider allows.
const MAX_SEGMENTS: usize = 2;

/// Waits for connections. They arrive as [`Event::Request`](crate::Event::Request).
pub struct Listener {
    handle: Handle<sys::fid_pep>,
    _info: Info,
    _events: EventQueue,
}

impl Listener {
    /// Listens on the source address of `info`.
    pub fn open(info: &Info, events: &EventQueue) -> Result<Self> {
        let raw = events.0.domain.fabric().0.get();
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
        Ok(Self {
            handle,
            _info: info.clone(),
            _events: events.clone(),
        })
    }

    /// The address that peers connect to.
    pub fn address(&self) -> Result<Vec<u8>> {
        let handle = &self.handle;
        // SAFETY: the listener is open, and `name` passes a buffer and its length.
        name(|buffer, len| unsafe {
            dispatch!(handle.get(), cm.getname(handle.fid(), buffer, len))
        })
    }

    /// Turns away a request that no endpoint was opened for.
    pub fn reject(&self, request: ConnectionRequest) -> Result<()> {
        let raw = self.handle.get();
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

/// The destination of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(sys::fi_addr_t);

impl Peer {
    /// The other end of a connected endpoint.
    pub const CONNECTED: Self = Self(sys::FI_ADDR_UNSPEC);
}

/// Local bytes inside a registered region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// The first byte.
    pub address: u64,
    /// The length in bytes.
    pub len: usize,
    /// The region's descriptor.
    pub descriptor: u64,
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
    /// The bytes, in at most two segments and at most [`Info::iov_limit`].
    pub local: &'a [Segment],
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
/// Dropping it abandons its outstanding operations. Its completion queue must not be read afterwards.
pub struct Endpoint(Arc<OpenEndpoint>, Option<Arc<shm::Local>>);

pub(crate) struct OpenEndpoint {
    handle: Handle<sys::fid_ep>,
    /// Only a datagram endpoint has an address vector.
    peers: Option<Handle<sys::fid_av>>,
    _queues: (CompletionQueue, EventQueue),
    _info: Info,
}

impl Endpoint {
    /// Opens an endpoint on the completion queue's domain. A connected one is to
    /// [`connect`](Self::connect), or, given the `info` of a request, to [`accept`](Self::accept).
    /// A datagram one is to [`add_peer`](Self::add_peer); on `shm` it gets an address of its own.
    ///
    /// Every kind gets the event queue, since `efa` aborts the process if it has none to report to.
    /// With `FI_HMEM` it fails on an `efa` that has no GPUDirect, and would copy with CUDA.
    pub fn open(info: &Info, completions: &CompletionQueue, events: &EventQueue) -> Result<Self> {
        let domain = &completions.0.domain;
        let is_datagram = info.endpoint_type() == crate::EndpointType::Rdm;
        let peers = is_datagram.then(|| address_vector(domain)).transpose()?;
        let shm_address = (info.provider() == "shm").then(shm::unique_address);
        let renamed = shm_address.as_ref().map(|own| info.at(own.as_bytes()));
        let info = &renamed.unwrap_or_else(|| Ok(info.clone()))?;
        let handle = match shm_address {
            // `shm` installs signal handlers with its first endpoint.
            Some(_) => preserving_handlers(|| create(domain, info)),
            None => create(domain, info),
        }?;
        handle.bind(&events.0.handle, 0)?;
        peers.iter().try_for_each(|peers| handle.bind(peers, 0))?;
        handle.bind(&completions.0.handle, sys::FI_TRANSMIT | sys::FI_RECV)?;
        forbid_cuda_calls(&handle, info)?;
        handle.enable()?;
        let open = Arc::new(OpenEndpoint {
            handle,
            peers,
            _queues: (completions.clone(), events.clone()),
            _info: info.clone(),
        });
        let local = shm_address.map(|address| shm::Local::new(open.clone(), &address));
        Ok(Self(open, local))
    }

    /// Whether a `shm` peer in this process has been dropped. Nothing else would tell.
    pub fn has_lost_peer(&self) -> bool {
        self.1.as_ref().is_some_and(|local| local.has_lost_peer())
    }

    /// Removes a `shm` endpoint's file, which a killed process would leave behind. Peers that have
    /// mapped it carry on, and no other can come.
    pub fn unlink(&self) {
        self.1.iter().for_each(|local| local.unlink());
    }

    /// Lets a datagram endpoint reach the one that has this address.
    pub fn add_peer(&self, address: &[u8]) -> Result<Peer> {
        const CALL: &str = "fi_av_insert";
        let peers = self.0.peers.as_ref();
        let raw = peers.ok_or_else(|| failure(CALL, sys::FI_ENOSYS))?.get();
        let respelt = self
            .1
            .as_ref()
            .map(|local| local.meet(address))
            .transpose()?;
        let address = respelt.as_deref().unwrap_or(address);
        let (padded, mut peer) = (padded(CALL, address)?, sys::FI_ADDR_UNSPEC);
        let (address, none) = (padded.as_ptr().cast(), ptr::null_mut());
        // SAFETY: the vector is open, and the address is padded and terminated.
        let inserted = unsafe { dispatch!(raw, ops.insert(raw, address, 1, &mut peer, 0, none)) };
        match check(CALL, inserted)? {
            1 => Ok(Peer(peer)),
            _ => Err(failure(CALL, sys::FI_EADDRNOTAVAIL)),
        }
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
    pub unsafe fn write(&self, peer: Peer, write: &Write<'_>) -> Result<bool> {
        if write.local.len() > MAX_SEGMENTS {
            return Err(failure("fi_writemsg", sys::FI_EINVAL));
        }
        let mut ranges = [Segment::default().range(); MAX_SEGMENTS];
        let mut descriptors = [ptr::null_mut(); MAX_SEGMENTS];
        for (at, segment) in write.local.iter().enumerate() {
            ranges[at] = segment.range();
            descriptors[at] = segment.descriptor as *mut c_void;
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
            addr: peer.0,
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
        let (bytes, len, context) = (segment.address as _, segment.len, context as _);
        let descriptor = segment.descriptor as _;
        // SAFETY: the endpoint is open, and the caller vouches for the bytes.
        posted("fi_send", unsafe {
            dispatch!(raw, msg.send(raw, bytes, len, descriptor, peer.0, context))
        })
    }

    /// Posts a buffer for a message from any peer. `false` means that the queue is full.
    ///
    /// # Safety
    /// The segment stays mapped, registered and otherwise unused until the receive completes or
    /// the endpoint closes.
    pub unsafe fn receive(&self, segment: Segment, context: usize) -> Result<bool> {
        let raw = self.0.handle.get();
        let (bytes, len, context) = (segment.address as _, segment.len, context as _);
        let (descriptor, anyone) = (segment.descriptor as _, sys::FI_ADDR_UNSPEC);
        // SAFETY: the endpoint is open, and the caller vouches for the buffer.
        posted("fi_recv", unsafe {
            dispatch!(raw, msg.recv(raw, bytes, len, descriptor, anyone, context))
        })
    }
}

fn create(domain: &Domain, info: &Info) -> Result<Handle<sys::fid_ep>> {
    let raw = domain.0.handle.get();
    // SAFETY: the domain is open, and `info` comes from libfabric.
    unsafe {
        Handle::open("fi_endpoint", |out| {
            dispatch!(raw, ops.endpoint(raw, info.as_ptr(), out, ptr::null_mut()))
        })
    }
}

fn address_vector(domain: &Domain) -> Result<Handle<sys::fid_av>> {
    let raw = domain.0.handle.get();
    let mut attributes = sys::fi_av_attr {
        type_: sys::FI_AV_TABLE,
        ..Default::default()
    };
    // SAFETY: the domain is open, and the attributes outlive the call.
    unsafe {
        Handle::open("fi_av_open", |out| {
            dispatch!(raw, ops.av_open(raw, &mut attributes, out, ptr::null_mut()))
        })
    }
}

/// Asked for the API of 1.20, `efa` calls CUDA on what it sends, which fails on `cuMemCreate` memory.
fn forbid_cuda_calls(endpoint: &Handle<sys::fid_ep>, info: &Info) -> Result<()> {
    if info.provider() != "efa" || !info.has_hmem() || info.library().version < Version::DMA_BUF {
        return Ok(());
    }
    let (level, option) = (sys::FI_OPT_ENDPOINT, sys::FI_OPT_CUDA_API_PERMITTED);
    let (fid, value) = (endpoint.fid(), ptr::from_ref(&false).cast());
    // SAFETY: the endpoint is open, and the option is one `bool`.
    check("fi_setopt", unsafe {
        dispatch!(endpoint.get(), ops.setopt(fid, level, option, value, 1))
    })
    .map(drop)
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
