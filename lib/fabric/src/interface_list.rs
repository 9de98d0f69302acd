//! What libfabric offers on this host.

use std::collections::HashSet;
use std::net::IpAddr;

use grainline::payload::Device;
use grainline_ofi::{Info, random_key, sys};

use crate::carrier::ofi::{all_interfaces, ip_of, open_domain, register};
use crate::{Provider, Result};

/// The installed libfabric and its interfaces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The release, such as `1.17`.
    pub version: String,
    /// Those that can carry a link, best provider first.
    pub interfaces: Vec<ProviderInterface>,
}

/// One interface of one provider.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProviderInterface {
    /// The provider.
    pub provider: Provider,
    /// The network interface or RDMA device.
    pub name: String,
    /// Its IP address, if it has one.
    pub address: Option<IpAddr>,
    /// Whether it claims to handle device memory. Some claim it falsely.
    pub hmem_advertised: bool,
    /// Whether registering device memory worked, if it was tried.
    pub hmem_registers: Option<bool>,
}

/// Lists this host's interfaces. Given a device, it tries those that advertise `FI_HMEM` on it.
///
/// # Errors
/// If libfabric is not installed.
pub fn survey(device: Option<Device>) -> Result<Survey> {
    let (version, mut interfaces) = (grainline_ofi::version()?.to_string(), Vec::new());
    for &provider in Provider::ALL {
        let mut listed = HashSet::new();
        for (info, twin) in all_interfaces(provider).unwrap_or_default() {
            let (name, address) = (info.domain_name().to_owned(), ip_of(&info));
            if listed.insert((name.clone(), address)) {
                interfaces.push(ProviderInterface {
                    provider,
                    name,
                    address,
                    hmem_advertised: twin.is_some(),
                    hmem_registers: twin.zip(device).map(|(twin, it)| registers(&twin, it)),
                });
            }
        }
    }
    Ok(Survey {
        version,
        interfaces,
    })
}

fn registers(info: &Info, device: Device) -> bool {
    let (Ok(buffer), Ok(domain)) = (device.alloc(2 << 20), open_domain(info)) else {
        return false;
    };
    let access = sys::FI_WRITE | sys::FI_REMOTE_WRITE;
    // SAFETY: the registration is dropped at once, before the buffer.
    unsafe { register(&domain, buffer.region(), access, random_key()) }.is_ok()
}
