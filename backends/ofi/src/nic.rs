//! What a provider knows of the hardware behind an interface.

use crate::info::{Info, text};
use crate::sys;

/// A network card. A member is `None` where the provider does not say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nic<'a> {
    /// The operating system's name for it.
    pub name: Option<&'a str>,
    /// The vendor's number for the model.
    pub device_id: Option<&'a str>,
    /// The vendor's number.
    pub vendor_id: Option<&'a str>,
    /// The hardware's version.
    pub version: Option<&'a str>,
    /// The driver's name.
    pub driver: Option<&'a str>,
    /// The firmware's version.
    pub firmware: Option<&'a str>,
    /// `up`, `down` or `unknown`.
    pub link_state: Option<&'static str>,
    /// Bits a second.
    pub link_speed: Option<usize>,
    /// The link-level address.
    pub link_address: Option<&'a str>,
    /// Such as `Ethernet` or `InfiniBand`.
    pub link_type: Option<&'a str>,
    /// PCI domain, bus, device and function.
    pub pci_address: Option<[u16; 4]>,
}

impl Info {
    /// The hardware behind the interface.
    pub fn nic(&self) -> Nic<'_> {
        let mut found = Nic::default();
        // SAFETY: each pointer is null or belongs to the entry, and `bus_type` tags the union.
        unsafe {
            let known = |pointer| Some(text(pointer)).filter(|text| !text.is_empty());
            let Some(nic) = self.raw().nic.as_ref() else {
                return found;
            };
            if let Some(device) = nic.device_attr.as_ref() {
                found.name = known(device.name);
                found.device_id = known(device.device_id);
                found.vendor_id = known(device.vendor_id);
                found.version = known(device.device_version);
                found.driver = known(device.driver);
                found.firmware = known(device.firmware);
            }
            if let Some(link) = nic.link_attr.as_ref() {
                found.link_state = Some(match link.state {
                    sys::FI_LINK_UP => "up",
                    sys::FI_LINK_DOWN => "down",
                    _ => "unknown",
                });
                found.link_speed = Some(link.speed);
                found.link_address = known(link.address);
                found.link_type = known(link.network_type);
            }
            if let Some(bus) = nic
                .bus_attr
                .as_ref()
                .filter(|bus| bus.bus_type == sys::FI_BUS_PCI)
            {
                let pci = bus.attr.pci;
                found.pci_address = Some([
                    pci.domain_id,
                    pci.bus_id.into(),
                    pci.device_id.into(),
                    pci.function_id.into(),
                ]);
            }
        }
        found
    }
}
