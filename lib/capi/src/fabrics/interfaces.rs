//! The list of interfaces.

use std::ffi::CString;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{process, ptr};

use grainline_fabric::Provider;
use grainline_fabric::mxl::{Interface, interfaces};
use parking_lot::Mutex;

use super::config::*;
use super::failure::invalid;
use super::handles::{fabrics, mxlFabricsInstance};
use crate::error::guard;
use crate::pointer::{self, Out};
use crate::status::*;

#[repr(C)]
pub struct mxlFabricsInterfaceList {
    next: *mut mxlFabricsInterfaceList,
    interface: mxlFabricsInterfaceConfig,
}

/// Owns what C was given. Callers edit entries before a set-up, so nothing is read back from them.
struct Listing {
    entries: Vec<mxlFabricsInterfaceList>,
    _strings: Vec<[CString; 3]>,
}

// SAFETY: the pointers lead only into the listing's own heap memory.
unsafe impl Send for Listing {}

static LISTINGS: Mutex<Vec<Listing>> = Mutex::new(Vec::new());

impl Listing {
    fn new(found: &[Interface]) -> Self {
        let strings: Vec<_> = found.iter().map(strings).collect();
        let mut entries = Vec::<mxlFabricsInterfaceList>::with_capacity(found.len());
        for (at, (interface, [node, service, attributes])) in found.iter().zip(&strings).enumerate()
        {
            let flag = |flag, set| if set { flag } else { 0 };
            let flags = MXL_FABRICS_IFACE_CAP_REMOTE_WRITE
                | MXL_FABRICS_IFACE_CAP_SEND_RECEIVE
                | flag(
                    MXL_FABRICS_IFACE_CAP_BLOCKING_OPERATIONS,
                    interface.blocking,
                )
                | flag(MXL_FABRICS_IFACE_CAP_HMEM, interface.hmem);
            let next = if at + 1 < found.len() {
                entries.as_mut_ptr().wrapping_add(at + 1)
            } else {
                ptr::null_mut()
            };
            entries.push(mxlFabricsInterfaceList {
                next,
                interface: mxlFabricsInterfaceConfig {
                    version: MXL_FABRICS_API_VERSION,
                    provider: code_of(interface.provider),
                    caps: mxlFabricsInterfaceCaps {
                        version: MXL_FABRICS_API_VERSION,
                        flags,
                        maxMessageSize: interface.max_message_size as u64,
                    },
                    address: mxlFabricsEndpointAddress {
                        node: node.as_ptr(),
                        service: service.as_ptr(),
                    },
                    attr: attributes.as_ptr(),
                },
            });
        }
        Self {
            entries,
            _strings: strings,
        }
    }
}

fn strings(interface: &Interface) -> [CString; 3] {
    static LISTED: AtomicU32 = AtomicU32::new(0);
    // MXL's listings each suggest another service for `shm`.
    let service = match interface.provider {
        Provider::Shm => format!(
            "{}{:04}",
            process::id(),
            LISTED.fetch_add(1, Ordering::Relaxed)
        ),
        _ => String::new(),
    };
    let attributes = serde_json::Value::from(interface.attributes.clone()).to_string();
    [interface.node.clone(), service, attributes].map(|text| CString::new(text).unwrap_or_default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsGetInterfaces(
    in_instance: mxlFabricsInstance,
    in_query: *const mxlFabricsInterfaceConfig,
    out_list: *mut *mut mxlFabricsInterfaceList,
) -> mxlStatus {
    guard("mxlFabricsGetInterfaces", || {
        // SAFETY: the crate's contract for pointers.
        let (out, query) = unsafe { (Out::new(out_list, "out_list")?, in_query.as_ref()) };
        fabrics(in_instance)?;
        let provider = provider_of(query.map_or(MXL_FABRICS_PROVIDER_ANY, |query| query.provider))?;
        // SAFETY: the crate's contract for pointers.
        let node = unsafe {
            pointer::optional_text(
                query.map_or(ptr::null(), |query| query.address.node),
                "node",
            )
        }?;
        let found = interfaces(provider, node.filter(|node| !node.is_empty()))?;
        if found.is_empty() {
            out.write(ptr::null_mut());
        } else {
            let mut listing = Listing::new(&found);
            out.write(listing.entries.as_mut_ptr());
            LISTINGS.lock().push(listing);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsFreeInterfaceList(
    interfaceList: *mut mxlFabricsInterfaceList,
) -> mxlStatus {
    guard("mxlFabricsFreeInterfaceList", || {
        if !interfaceList.is_null() {
            let mut listings = LISTINGS.lock();
            let at = listings
                .iter()
                .position(|listing| listing.entries.as_ptr() == interfaceList);
            listings.swap_remove(at.ok_or(invalid("not the first entry of a live list"))?);
        }
        Ok(())
    })
}
