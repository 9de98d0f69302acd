//! What libfabric offers on this host.

use std::net::IpAddr;

use grainline::payload::Device;
use grainline_ofi::{Domain, Fabric, Info, random_key, sys};

use crate::carrier::ofi::{interfaces, ip_of};
use crate::registration::register;
use crate::{Hmem, Provider, Result};

/// The installed libfabric and its interfaces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The release, such as `1.17`.
    pub version: String,
    /// Those that can carry a link, best provider first.
    pub interfaces: Vec<Interface>,
}

/// One interface of one provider.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Interface {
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
    let mut survey = Survey {
        version: grainline_ofi::version()?.to_string(),
        interfaces: Vec::new(),
    };
    for &provider in Provider::ALL {
        let [with_hmem, plain] = [Hmem::Require, Hmem::Off]
            .map(|hmem| interfaces(provider, hmem, |query| query).unwrap_or_default());
        for info in with_hmem.iter().chain(&plain) {
            let (name, address) = (info.domain_name().to_owned(), ip_of(info));
            if survey.interfaces.iter().any(|known| {
                (known.provider, &known.name, known.address) == (provider, &name, address)
            }) {
                continue;
            }
            let hmem_advertised = info.has_hmem();
            let hmem_registers = device
                .filter(|_| hmem_advertised)
                .map(|device| try_device(info, device).is_some());
            survey.interfaces.push(Interface {
                provider,
                name,
                address,
                hmem_advertised,
                hmem_registers,
            });
        }
    }
    Ok(survey)
}

fn try_device(info: &Info, device: Device) -> Option<()> {
    let buffer = device.alloc(2 << 20).ok()?;
    let domain = Domain::open(&Fabric::open(info).ok()?, info).ok()?;
    // SAFETY: the registration is dropped at once, before the buffer.
    unsafe {
        register(
            &domain,
            buffer.region(),
            sys::FI_WRITE | sys::FI_REMOTE_WRITE,
            random_key(),
        )
    }
    .ok()
    .map(drop)
}
