//! An end's open adapters, and registration with them.

use grainline::payload::{ContextGuard, Device, Interface, Region};
use grainline_ofi::{Domain, Fabric, Info, random_key, sys};
use parking_lot::RwLock;

use super::registration::register;
use crate::staging::{Capabilities, Registered, Registrar, Role};
use crate::{Error, Hmem, Provider, Result};

pub(crate) struct Network {
    pub provider: Provider,
    capabilities: Capabilities,
    /// Lanes take the adapters in turn.
    pub(super) adapters: usize,
    /// One for each adapter, or on `tcp` for each lane, since a domain's endpoints share one lock.
    domains: Vec<Domain>,
    /// Those whose memory has been registered.
    devices: RwLock<Vec<(Device, Role)>>,
}

impl Network {
    pub fn open(provider: Provider, adapters: &[Info], lanes: usize, hmem: Hmem) -> Result<Self> {
        let fabrics: Vec<_> = (adapters.iter().map(Fabric::open)).collect::<Result<_, _>>()?;
        let count = match provider {
            Provider::Tcp => lanes,
            _ => adapters.len(),
        };
        let domains = fabrics.iter().zip(adapters).cycle().take(count);
        let domains = domains.map(|(fabric, info)| Domain::open(fabric, info));
        let max_write = adapters.iter().map(Info::max_message_size).min();
        Ok(Self {
            provider,
            capabilities: Capabilities {
                transport: provider.into(),
                hmem,
                lanes,
                max_write: max_write.unwrap_or(0),
                targets: Default::default(),
            },
            adapters: adapters.len(),
            domains: domains.collect::<Result<_, _>>()?,
            devices: RwLock::default(),
        })
    }

    pub fn domain(&self, lane: usize) -> &Domain {
        &self.domains[lane % self.domains.len()]
    }

    pub fn info(&self) -> &Info {
        self.domains[0].info()
    }

    /// Datagram providers may copy device memory themselves, in the calling thread's context.
    pub fn enter_device(&self) -> Option<ContextGuard> {
        let devices = (self.provider != Provider::Verbs).then(|| self.devices.read())?;
        let is_cuda = |device: &Device| device.interface() == Interface::Cuda;
        let device = devices.iter().map(|&(one, _)| one).find(is_cuda)?;
        device.enter().ok()
    }

    /// A completion says that a write has left the adapter, not that a GPU's kernels can see it.
    pub(super) fn flush_devices(&self) -> Result<()> {
        let devices = self.devices.read();
        let mut targets = devices.iter().filter(|(_, role)| *role == Role::Target);
        let flushed = targets.try_for_each(|(device, _)| device.flush_remote_writes());
        flushed.map_err(|error| Error::Broken(error.to_string()))
    }
}

impl Registrar for Network {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    unsafe fn register(&self, region: Region, role: Role) -> Result<Registered, String> {
        let device = region.location();
        let is_host = device.is_none_or(|device| device.interface() == Interface::System);
        let wants_descriptors = self.info().mr_mode() & (sys::FI_MR_LOCAL | sys::FI_MR_HMEM) != 0;
        let access = match role {
            Role::Source if is_host && !wants_descriptors => return Ok(Registered::default()),
            Role::Source => sys::FI_WRITE,
            Role::Target => sys::FI_REMOTE_WRITE,
        };

        // SAFETY: the caller keeps the memory mapped.
        let regions =
            (self.domains.iter()).map(|one| unsafe { register(one, region, access, random_key()) });
        let regions: Vec<_> = regions.collect::<Result<_, _>>()?;
        if let Some(used) = device.map(|device| (device, role))
            && !self.devices.read().contains(&used)
        {
            self.devices.write().push(used);
        }
        let mut registered = Registered::default();
        registered.start.address = regions[0].remote_address();
        for (lane, region) in (0..self.capabilities.lanes).zip(regions.iter().cycle()) {
            registered.descriptors[lane] = region.descriptor();
            registered.start.keys[lane] = region.key();
        }
        registered._owner = Some(Box::new(regions));
        Ok(registered)
    }
}
