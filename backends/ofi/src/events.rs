//! Event queues: the life of connections.

use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::completions::wait_object;
use crate::error::{check, failure, queued_failure};
use crate::handle::{Handle, dispatch, strerror};
use crate::{Domain, EndpointType, Error, Info, Result, sys};

/// The most private data that any provider carries in a connection event.
const MAX_PRIVATE_DATA: usize = 256;

/// Tells which endpoint an event is about. An id may be reused once its endpoint is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EndpointId(pub(crate) usize);

/// A step in the life of a connection.
pub enum Event {
    /// A peer wants to connect. Make an endpoint from it and accept, or reject it.
    Request(ConnectionRequest),
    /// The endpoint can transfer.
    Connected(EndpointId),
    /// The peer closed the connection, or it was lost.
    Shutdown(EndpointId),
    /// The connection was refused or failed. `efa` also reports here what concerns no one transfer,
    /// and names no endpoint.
    Failed(EndpointId, Error),
}

/// A peer's wish to connect.
pub struct ConnectionRequest {
    info: Info,
    data: Vec<u8>,
}

impl ConnectionRequest {
    /// What to open the accepting endpoint with, once.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// The peer's private data. `verbs` pads it with zeros.
    pub fn data(&self) -> &[u8] {
        &self.data
    }
}

/// Where listeners and endpoints report. Reading it also drives connection set-up.
#[derive(Clone)]
pub struct EventQueue(pub(crate) Arc<OpenQueue>);

pub(crate) struct OpenQueue {
    pub handle: Handle<sys::fid_eq>,
    pub descriptor: Option<c_int>,
    pub domain: Domain,
}

/// `fi_eq_cm_entry` with room for its private data.
#[repr(C)]
struct Entry {
    head: sys::fi_eq_cm_entry,
    data: [u8; MAX_PRIVATE_DATA],
}

impl EventQueue {
    /// Opens a queue on the domain's fabric, which can be slept on if the domain is for connected
    /// endpoints.
    pub fn open(domain: &Domain) -> Result<Self> {
        let raw = domain.fabric().0.get();
        let is_connected = domain.info().endpoint_type() == EndpointType::Msg;
        let mut attributes = sys::fi_eq_attr {
            size: 256,
            wait_obj: wait_object(is_connected),
            ..Default::default()
        };
        // SAFETY: the fabric is open, and the attributes outlive the call.
        let handle = unsafe {
            Handle::open("fi_eq_open", |out| {
                dispatch!(raw, ops.eq_open(raw, &mut attributes, out, ptr::null_mut()))
            })
        }?;
        let descriptor = is_connected.then(|| handle.wait_descriptor()).flatten();
        Ok(Self(Arc::new(OpenQueue {
            handle,
            descriptor,
            domain: domain.clone(),
        })))
    }

    /// The next event, if there is one. Never blocks.
    pub fn read(&self) -> Result<Option<Event>> {
        let raw = self.0.handle.get();
        loop {
            let mut kind = 0;
            let mut entry = Entry {
                head: Default::default(),
                data: [0; MAX_PRIVATE_DATA],
            };
            let (buffer, len) = ((&raw mut entry).cast(), size_of::<Entry>());
            // SAFETY: the queue is open, and the entry is as long as we say.
            let status = unsafe { dispatch!(raw, ops.read(raw, &mut kind, buffer, len, 0)) };
            match -status as i32 {
                sys::FI_EAGAIN | sys::FI_EINTR => return Ok(None),
                sys::FI_EAVAIL => return self.read_error(),
                _ => {}
            }
            let data_len =
                check("fi_eq_read", status)?.saturating_sub(size_of::<sys::fi_eq_cm_entry>());
            let endpoint = EndpointId(entry.head.fid as usize);
            return Ok(Some(match kind {
                sys::FI_CONNREQ => {
                    let info = NonNull::new(entry.head.info)
                        .ok_or_else(|| failure("fi_eq_read", sys::FI_EOTHER))?;
                    // SAFETY: the reader of a request owns its `fi_info`.
                    let info = unsafe { Info::adopt(self.0.domain.info().library(), info) };
                    let data = entry.data[..data_len.min(MAX_PRIVATE_DATA)].to_vec();
                    Event::Request(ConnectionRequest { info, data })
                }
                sys::FI_CONNECTED => Event::Connected(endpoint),
                sys::FI_SHUTDOWN => Event::Shutdown(endpoint),
                _ => continue,
            }));
        }
    }

    fn read_error(&self) -> Result<Option<Event>> {
        let raw = self.0.handle.get();
        let mut entry = sys::fi_eq_err_entry::default();
        // SAFETY: the queue is open. The entry's error data lasts until the next read.
        unsafe {
            let status = dispatch!(raw, ops.readerr(raw, &mut entry, 0));
            if -status as i32 == sys::FI_EAGAIN {
                return Ok(None);
            }
            check("fi_eq_readerr", status)?;
            let codes = (entry.err, entry.prov_errno);
            let error = queued_failure("the connection", codes, strerror!(raw, entry));
            Ok(Some(Event::Failed(EndpointId(entry.fid as usize), error)))
        }
    }
}
