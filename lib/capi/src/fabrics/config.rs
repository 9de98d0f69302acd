//! The structure that names an interface, and the checks that both set-ups make of it.

use std::ffi::{c_char, c_int, c_uint};

use grainline_fabric::mxl::{Config, Error, can_block};
use grainline_fabric::{Hmem, Provider};

use crate::error::{Failure, Outcome};
use crate::pointer;
use crate::status::*;

pub const MXL_FABRICS_API_VERSION: c_int = 0;

pub type mxlFabricsProvider = c_uint;
pub const MXL_FABRICS_PROVIDER_ANY: mxlFabricsProvider = 0;
pub const MXL_FABRICS_PROVIDER_TCP: mxlFabricsProvider = 1;
pub const MXL_FABRICS_PROVIDER_VERBS: mxlFabricsProvider = 2;
pub const MXL_FABRICS_PROVIDER_EFA: mxlFabricsProvider = 3;
pub const MXL_FABRICS_PROVIDER_SHM: mxlFabricsProvider = 4;

pub const MXL_FABRICS_IFACE_CAP_BLOCKING_OPERATIONS: u64 = 1;
pub const MXL_FABRICS_IFACE_CAP_REMOTE_WRITE: u64 = 2;
pub const MXL_FABRICS_IFACE_CAP_SEND_RECEIVE: u64 = 4;
pub const MXL_FABRICS_IFACE_CAP_HMEM: u64 = 8;

#[repr(C)]
pub struct mxlFabricsEndpointAddress {
    pub node: *const c_char,
    pub service: *const c_char,
}

#[repr(C)]
pub struct mxlFabricsInterfaceCaps {
    pub version: c_int,
    pub flags: u64,
    pub maxMessageSize: u64,
}

#[repr(C)]
pub struct mxlFabricsInterfaceConfig {
    pub version: c_int,
    pub provider: mxlFabricsProvider,
    pub caps: mxlFabricsInterfaceCaps,
    pub address: mxlFabricsEndpointAddress,
    pub attr: *const c_char,
}

/// `None` stands for any.
pub fn provider_of(code: mxlFabricsProvider) -> Outcome<Option<Provider>> {
    match Provider::ALL.iter().find(|&&one| code_of(one) == code) {
        None if code != MXL_FABRICS_PROVIDER_ANY => {
            Err(Error::Invalid(format!("{code} is not a provider")).into())
        }
        found => Ok(found.copied()),
    }
}

pub fn code_of(provider: Provider) -> mxlFabricsProvider {
    match provider {
        Provider::Tcp => MXL_FABRICS_PROVIDER_TCP,
        Provider::Verbs => MXL_FABRICS_PROVIDER_VERBS,
        Provider::Efa => MXL_FABRICS_PROVIDER_EFA,
        Provider::Shm => MXL_FABRICS_PROVIDER_SHM,
        _ => MXL_FABRICS_PROVIDER_ANY,
    }
}

impl mxlFabricsInterfaceConfig {
    /// # Safety
    /// The node and the service are NULL or C strings.
    pub unsafe fn for_setup(&self) -> Outcome<Config> {
        let has = |flag| self.caps.flags & flag != 0;
        if !has(MXL_FABRICS_IFACE_CAP_REMOTE_WRITE) {
            let status = if has(MXL_FABRICS_IFACE_CAP_SEND_RECEIVE) {
                MXL_ERR_NO_FABRIC
            } else {
                MXL_ERR_INVALID_ARG
            };
            return Err(Failure::fixed(
                status,
                "`caps.flags` must have MXL_FABRICS_IFACE_CAP_REMOTE_WRITE",
            ));
        }
        let provider = provider_of(self.provider)?.ok_or(Failure::fixed(
            MXL_ERR_INVALID_STATE,
            "a set-up needs one provider; mxlFabricsGetInterfaces lists them",
        ))?;
        if has(MXL_FABRICS_IFACE_CAP_BLOCKING_OPERATIONS) && !can_block(provider)? {
            return Err(Failure::fixed(
                MXL_ERR_NO_FABRIC,
                "blocking operations on efa need libfabric 2.4 or later",
            ));
        }
        // SAFETY: passed on to the caller.
        let (node, service) = unsafe {
            (
                pointer::optional_text(self.address.node, "node")?,
                pointer::optional_text(self.address.service, "service")?,
            )
        };
        let hmem = if has(MXL_FABRICS_IFACE_CAP_HMEM) {
            Hmem::Require
        } else {
            Hmem::Prefer
        };
        Ok(Config::new(provider)
            .node(node.unwrap_or(""))
            .service(service.unwrap_or(""))
            .hmem(hmem))
    }
}
