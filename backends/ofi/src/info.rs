//! Finding interfaces: `fi_getinfo` and its results.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use crate::error::{check, failure};
use crate::library::{Library, library};
use crate::{Result, sys};

/// How an endpoint reaches its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointType {
    /// Connected to one peer (`FI_EP_MSG`).
    Msg,
    /// Reliable datagrams to any peer in an address vector (`FI_EP_RDM`).
    Rdm,
}

/// What an interface must offer.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    provider: String,
    endpoint_type: EndpointType,
    caps: u64,
    address_format: u32,
    message_order: u64,
    source: (Option<String>, Option<String>),
    destination: Option<Vec<u8>>,
    origin: Option<Vec<u8>>,
}

impl Query {
    /// Asks for the provider of this name itself, not for others layered over it.
    ///
    /// The caller promises to register all memory that it uses, to take keys and addresses from its
    /// regions, and to keep receives posted for writes with immediate data.
    pub fn new(provider: &str, endpoint_type: EndpointType) -> Self {
        Self {
            provider: provider.to_owned(),
            endpoint_type,
            caps: 0,
            address_format: sys::FI_FORMAT_UNSPEC,
            message_order: 0,
            source: (None, None),
            destination: None,
            origin: None,
        }
    }

    /// The capabilities needed.
    pub fn caps(self, caps: u64) -> Self {
        Self { caps, ..self }
    }

    /// Adds `FI_ORDER_*` guarantees that are needed.
    pub fn message_order(self, order: u64) -> Self {
        Self {
            message_order: self.message_order | order,
            ..self
        }
    }

    /// The local address to bind to.
    pub fn source(self, node: Option<&str>, service: Option<&str>) -> Self {
        // Unless it is told the format, `verbs` reads the node as IPv4.
        let is_ipv6 = node.is_some_and(|node| node.contains(':'));
        Self {
            source: (node.map(str::to_owned), service.map(str::to_owned)),
            address_format: match self.endpoint_type {
                EndpointType::Msg if is_ipv6 => sys::FI_SOCKADDR_IN6,
                _ => self.address_format,
            },
            ..self
        }
    }

    /// The peer that must be reachable.
    pub fn destination(self, address_format: u32, address: &[u8]) -> Self {
        Self {
            address_format,
            destination: Some(address.to_vec()),
            ..self
        }
    }

    /// The local address to reach the [`destination`](Self::destination) from, in the same format.
    /// With [`source`](Self::source), `verbs` would prepare to listen and forget the destination.
    pub fn origin(self, address: &[u8]) -> Self {
        Self {
            origin: Some(address.to_vec()),
            ..self
        }
    }

    /// The matching interfaces in libfabric's order of preference; none is not an error.
    pub fn run(&self) -> Result<Vec<Info>> {
        let library = library()?;
        let text =
            |text: &str| CString::new(text).map_err(|_| failure("fi_getinfo", sys::FI_EINVAL));
        let (node, service) = &self.source;
        let node = node.as_deref().map(text).transpose()?;
        let service = service.as_deref().map(text).transpose()?;
        let flags = if node.is_some() || service.is_some() {
            sys::FI_SOURCE
        } else {
            0
        };
        let pointer = |text: &Option<CString>| text.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let hints = self.hints(library, &text(&self.provider)?)?;

        let mut list = ptr::null_mut();
        // SAFETY: the strings and the hints outlive the call.
        let status = unsafe {
            let api = library.version.api();
            (library.getinfo)(
                api,
                pointer(&node),
                pointer(&service),
                flags,
                hints.as_ptr(),
                &mut list,
            )
        };
        if status == -sys::FI_ENODATA {
            return Ok(Vec::new());
        }
        check("fi_getinfo", status)?;

        let mut found = Vec::new();
        while let Some(entry) = NonNull::new(list) {
            // SAFETY: the list is ours. Once unlinked, each entry is freed on its own.
            unsafe {
                list = ptr::replace(&raw mut (*entry.as_ptr()).next, ptr::null_mut());
                found.push(Info::adopt(library, entry));
            }
        }
        found.retain(|info| info.provider().eq_ignore_ascii_case(&self.provider));
        Ok(found)
    }

    fn hints(&self, library: &'static Library, provider: &CStr) -> Result<Info> {
        let mut mr_mode =
            sys::FI_MR_LOCAL | sys::FI_MR_VIRT_ADDR | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY;
        if self.caps & sys::FI_HMEM != 0 {
            mr_mode |= sys::FI_MR_HMEM;
        }
        // SAFETY: `fi_dupinfo(NULL)` gives a zeroed entry with all its attribute structures.
        // `fi_freeinfo` frees the name and the address, so they come from the C allocator.
        unsafe {
            let entry = NonNull::new((library.dupinfo)(ptr::null()));
            let entry = entry.ok_or_else(|| failure("fi_dupinfo", sys::FI_ENOMEM))?;
            let hints = &mut *entry.as_ptr();
            hints.caps = self.caps;
            // `efa` refuses an endpoint that has this mode.
            if self.endpoint_type == EndpointType::Msg {
                hints.mode = sys::FI_RX_CQ_DATA;
            }
            hints.addr_format = self.address_format;
            (*hints.ep_attr).type_ = match self.endpoint_type {
                EndpointType::Msg => sys::FI_EP_MSG,
                EndpointType::Rdm => sys::FI_EP_RDM,
            };
            (*hints.tx_attr).msg_order = self.message_order;
            (*hints.rx_attr).msg_order = self.message_order;
            (*hints.domain_attr).mr_mode = mr_mode as i32;
            (*hints.domain_attr).threading = sys::FI_THREAD_SAFE;
            (*hints.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            (hints.dest_addr, hints.dest_addrlen) = c_address(self.destination.as_deref());
            (hints.src_addr, hints.src_addrlen) = c_address(self.origin.as_deref());
            Ok(Info::adopt(library, entry))
        }
    }
}

/// A copy of an address for `fi_freeinfo` to free, and its length.
fn c_address(address: Option<&[u8]>) -> (*mut c_void, usize) {
    let Some(address) = address else {
        return (ptr::null_mut(), 0);
    };
    // SAFETY: the copy goes to a new allocation that is long enough.
    unsafe {
        // Providers read a whole address of the format, whatever length they are told.
        let copy = libc::calloc(1, address.len() + size_of::<libc::sockaddr_storage>());
        if copy.is_null() {
            return (copy, 0);
        }
        ptr::copy_nonoverlapping(address.as_ptr(), copy.cast(), address.len());
        (copy, address.len())
    }
}

/// One interface of one provider.
#[derive(Clone)]
pub struct Info(Arc<Entry>);

struct Entry {
    library: &'static Library,
    raw: NonNull<sys::fi_info>,
}

// SAFETY: the entry is plain heap data that we only read.
unsafe impl Send for Entry {}
// SAFETY: as above.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: libfabric allocated the entry, and this is its only owner.
        unsafe { (self.library.freeinfo)(self.raw.as_ptr()) }
    }
}

/// Defines an accessor for a member of one of the attribute structures.
macro_rules! attribute {
    ($(#[$doc:meta])* $name:ident: $type:ty = $structure:ident.$member:ident) => {
        $(#[$doc])*
        pub fn $name(&self) -> $type {
            // SAFETY: libfabric fills in every attribute structure of a result.
            unsafe { (*self.raw().$structure).$member as $type }
        }
    };
}

impl Info {
    /// # Safety
    /// `raw` is a single entry that libfabric allocated and that nobody else frees.
    pub(crate) unsafe fn adopt(library: &'static Library, raw: NonNull<sys::fi_info>) -> Self {
        Self(Arc::new(Entry { library, raw }))
    }

    /// A copy with another local address.
    pub(crate) fn at(&self, address: &[u8]) -> Result<Self> {
        // SAFETY: the copy is ours, and its address comes from the C allocator.
        unsafe {
            let entry = NonNull::new((self.library().dupinfo)(self.as_ptr()));
            let mut entry = entry.ok_or_else(|| failure("fi_dupinfo", sys::FI_ENOMEM))?;
            let copy = entry.as_mut();
            libc::free(copy.src_addr);
            (copy.src_addr, copy.src_addrlen) = c_address(Some(address));
            Ok(Self::adopt(self.library(), entry))
        }
    }

    pub(crate) fn as_ptr(&self) -> *mut sys::fi_info {
        self.0.raw.as_ptr()
    }

    pub(crate) fn library(&self) -> &'static Library {
        self.0.library
    }

    pub(crate) fn raw(&self) -> &sys::fi_info {
        // SAFETY: the entry lives as long as `self`.
        unsafe { self.0.raw.as_ref() }
    }

    /// The provider's name.
    pub fn provider(&self) -> &str {
        // SAFETY: the attributes and their name belong to the entry.
        unsafe { text((*self.raw().fabric_attr).prov_name) }
    }

    /// The name of the network interface or device.
    pub fn domain_name(&self) -> &str {
        // SAFETY: the attributes and their name belong to the entry.
        unsafe { text((*self.raw().domain_attr).name) }
    }

    /// Whether it claims to reach device memory.
    pub fn has_hmem(&self) -> bool {
        self.raw().caps & sys::FI_HMEM != 0
    }

    /// The format of this interface's addresses.
    pub fn address_format(&self) -> u32 {
        self.raw().addr_format
    }

    /// The local address; empty if there is none yet.
    pub fn source_address(&self) -> &[u8] {
        // SAFETY: the address belongs to the entry.
        unsafe { bytes(self.raw().src_addr, self.raw().src_addrlen) }
    }

    /// The peer's address, as in a connection request; empty if there is none.
    pub fn destination_address(&self) -> &[u8] {
        // SAFETY: the address belongs to the entry.
        unsafe { bytes(self.raw().dest_addr, self.raw().dest_addrlen) }
    }

    /// The kind of endpoint.
    pub fn endpoint_type(&self) -> EndpointType {
        // SAFETY: libfabric fills in every attribute structure of a result.
        match unsafe { (*self.raw().ep_attr).type_ } {
            sys::FI_EP_MSG => EndpointType::Msg,
            _ => EndpointType::Rdm,
        }
    }

    /// Whether each write with immediate data uses up a posted receive (`FI_RX_CQ_DATA`).
    pub fn needs_receive_for_data(&self) -> bool {
        // SAFETY: libfabric fills in every attribute structure of a result.
        (self.raw().mode | unsafe { (*self.raw().rx_attr).mode }) & sys::FI_RX_CQ_DATA != 0
    }

    /// What the provider knows of the card behind the interface: a name and a text for each fact.
    pub fn card_facts(&self) -> Vec<(&'static str, &str)> {
        let mut texts = Vec::new();
        // SAFETY: each pointer is null or belongs to the entry.
        unsafe {
            let card = self.raw().nic.as_ref();
            if let Some(device) = card.and_then(|card| card.device_attr.as_ref()) {
                texts.extend([
                    ("device_name", text(device.name)),
                    ("device_id", text(device.device_id)),
                    ("device_vendor_id", text(device.vendor_id)),
                    ("device_version", text(device.device_version)),
                    ("device_driver", text(device.driver)),
                    ("device_firmware", text(device.firmware)),
                ]);
            }
            if let Some(link) = card.and_then(|card| card.link_attr.as_ref()) {
                let state = match link.state {
                    sys::FI_LINK_UP => "up",
                    sys::FI_LINK_DOWN => "down",
                    _ => "unknown",
                };
                texts.extend([
                    ("link_state", state),
                    ("link_address", text(link.address)),
                    ("link_type", text(link.network_type)),
                ]);
            }
        }
        texts.retain(|(_, text)| !text.is_empty());
        texts
    }

    /// The card's speed in bits a second.
    pub fn link_speed(&self) -> Option<usize> {
        // SAFETY: each pointer is null or belongs to the entry.
        Some(unsafe { self.raw().nic.as_ref()?.link_attr.as_ref() }?.speed)
    }

    /// The card's PCI domain, bus, device and function.
    pub fn pci_address(&self) -> Option<[u16; 4]> {
        // SAFETY: each pointer is null or belongs to the entry.
        let bus = unsafe { self.raw().nic.as_ref()?.bus_attr.as_ref() }?;
        let [bus_id, device, function] =
            [bus.attr.bus_id, bus.attr.device_id, bus.attr.function_id].map(u16::from);
        (bus.bus_type == sys::FI_BUS_PCI).then_some([bus.attr.domain_id, bus_id, device, function])
    }

    attribute!(/** The `FI_MR_*` rules that the caller must honour. */ mr_mode: u32 = domain_attr.mr_mode);
    attribute!(/** The bytes in a registration key. */ key_size: usize = domain_attr.mr_key_size);
    attribute!(/** The bytes of immediate data that a write can carry. iWARP has none. */ immediate_size: usize = domain_attr.cq_data_size);
    attribute!(/** How many completion queues the domain handles well. */ queue_count: usize = domain_attr.cq_cnt);
    attribute!(/** How many endpoints the domain handles well. */ endpoint_count: usize = domain_attr.ep_cnt);
    attribute!(/** How many registrations the domain handles well. */ region_count: usize = domain_attr.mr_cnt);
    attribute!(/** The `FI_PROTO_*` value. */ protocol: u32 = ep_attr.protocol);
    attribute!(/** The longest single transfer. */ max_message_size: usize = ep_attr.max_msg_size);
    attribute!(/** The most local segments in a transfer. */ iov_limit: usize = tx_attr.iov_limit);
    attribute!(/** The depth of the receive queue. */ rx_size: usize = rx_attr.size);
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char) -> &'a str {
    if pointer.is_null() {
        return "";
    }
    // SAFETY: the caller passes a C string that lives for 'a.
    unsafe { CStr::from_ptr(pointer) }
        .to_str()
        .unwrap_or_default()
}

unsafe fn bytes<'a>(pointer: *const c_void, len: usize) -> &'a [u8] {
    if pointer.is_null() {
        return &[];
    }
    // SAFETY: the caller passes `len` bytes that live for 'a.
    unsafe { slice::from_raw_parts(pointer.cast(), len) }
}
