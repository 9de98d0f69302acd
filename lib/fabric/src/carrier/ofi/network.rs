//! A link's open interface, and registration with it.

use std::sync::OnceLock;

use grainline::payload::{ContextGuard, Device, Interface, Region};
use grainline_ofi::{Domain, Fabric, Info, random_key, sys};

use crate::registration::register;
use crate::staging::{Registered, Registrar, Role};
use crate::{Hmem, Provider, Result, Transport};

pub(crate) struct Network {
    provider: Provider,
    hmem: Hmem,
    lanes: usize,
    /// One for all lanes, except on `tcp`, where a domain's endpoints share one lock.
    domains: Vec<Domain>,
    /// The CUDA device whose memory is registered, if any.
    device: OnceLock<Device>,
}

impl Network {
    pub fn open(provider: Provider, info: &Info, lanes: usize, hmem: Hmem) -> Result<Self> {
        let fabric = Fabric::open(info)?;
        // With several domains, one key and no descriptor must serve for all.
        let is_plain = info.mr_mode() & (sys::FI_MR_PROV_KEY | sys::FI_MR_LOCAL) == 0;
        let count = if provider == Provider::Tcp && is_plain {
            lanes
        } else {
            1
        };
        let domains = (0..count)
            .map(|_| Domain::open(&fabric, info))
            .collect::<grainline_ofi::Result<_>>()?;
        Ok(Self {
            provider,
            hmem,
            lanes,
            domains,
            device: OnceLock::new(),
        })
    }

    pub fn domain(&self, lane: usize) -> &Domain {
        &self.domains[lane % self.domains.len()]
    }

    pub fn fabric(&self) -> &Fabric {
        self.domains[0].fabric()
    }

    /// Datagram providers may copy device memory themselves, in the calling thread's context.
    pub fn enter_device(&self) -> Option<ContextGuard> {
        self.device
            .get()
            .filter(|_| self.provider != Provider::Verbs)
            .and_then(|device| device.enter().ok())
    }
}

impl Registrar for Network {
    fn transport(&self) -> Transport {
        self.provider.into()
    }

    fn hmem(&self) -> Hmem {
        self.hmem
    }

    fn lanes(&self) -> usize {
        self.lanes
    }

    fn max_write(&self) -> usize {
        self.domains[0].info().max_message_size()
    }

    unsafe fn register(
        &self,
        region: Region,
        role: Role,
    ) -> std::result::Result<Registered, String> {
        let device = region
            .location()
            .filter(|device| device.interface() != Interface::System);
        let wants_descriptors =
            self.domains[0].info().mr_mode() & (sys::FI_MR_LOCAL | sys::FI_MR_HMEM) != 0;
        let access = match role {
            Role::Source if device.is_none() && !wants_descriptors => {
                return Ok(Registered::default());
            }
            Role::Source => sys::FI_WRITE,
            Role::Target => sys::FI_REMOTE_WRITE,
        };
        let key = random_key();
        // SAFETY: the caller keeps the memory mapped.
        let regions = self
            .domains
            .iter()
            .map(|domain| unsafe { register(domain, region, access, key) });
        let registered = Registered::new(regions.collect::<std::result::Result<_, _>>()?);
        if let Some(device) = device {
            self.device.get_or_init(|| device);
        }
        Ok(registered)
    }
}
