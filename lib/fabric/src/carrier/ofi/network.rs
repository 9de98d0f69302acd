//! An end's open adapters, and registration with them.

use grainline::payload::{ContextGuard, Device, Interface, Region};
use grainline_ofi::{Domain, Fabric, Info, random_key, sys};
use parking_lot::RwLock;

use super::keys::KeyUpdates;
use crate::registration::register;
use crate::staging::{Registered, Registrar, Role};
use crate::{Error, Hmem, Provider, Result, Transport};

pub(crate) struct Network {
    pub provider: Provider,
    hmem: Hmem,
    lanes: usize,
    /// Lanes take the adapters in turn.
    pub(super) adapters: usize,
    /// One for each adapter, or on `tcp` for each lane, since a domain's endpoints share one lock.
    domains: Vec<Domain>,
    /// Those whose memory has been registered.
    devices: RwLock<Vec<(Device, Role)>>,
    pub(super) key_updates: KeyUpdates,
}

impl Network {
    pub fn open(provider: Provider, adapters: &[Info], lanes: usize, hmem: Hmem) -> Result<Self> {
        let fabrics: Vec<_> =
            (adapters.iter().map(Fabric::open)).collect::<std::result::Result<_, _>>()?;
        let count = match provider {
            Provider::Tcp => lanes,
            _ => adapters.len(),
        };
        let domains = fabrics.iter().zip(adapters).cycle().take(count);
        let domains = domains.map(|(fabric, info)| Domain::open(fabric, info));
        Ok(Self {
            provider,
            hmem,
            lanes,
            adapters: adapters.len(),
            domains: domains.collect::<std::result::Result<_, _>>()?,
            devices: RwLock::default(),
            key_updates: KeyUpdates::default(),
        })
    }

    pub fn domain(&self, lane: usize) -> &Domain {
        &self.domains[lane % self.domains.len()]
    }

    pub fn info(&self) -> &Info {
        self.domains[0].info()
    }

    /// What a lane calls the memory that has `descriptor`.
    ///
    /// # Safety
    /// The descriptor is of a live registration with this network.
    pub(super) unsafe fn descriptor(&self, descriptor: u64, lane: usize) -> u64 {
        if self.adapters == 1 || descriptor == 0 {
            return descriptor;
        }
        // SAFETY: with several adapters it is the address of one descriptor for each domain.
        unsafe { *(descriptor as *const u64).add(lane % self.domains.len()) }
    }

    /// Datagram providers may copy device memory themselves, in the calling thread's context.
    pub fn enter_device(&self) -> Option<ContextGuard> {
        let devices = (self.provider != Provider::Verbs).then(|| self.devices.read())?;
        let is_cuda = |device: &Device| device.interface() == Interface::Cuda;
        devices
            .iter()
            .map(|&(one, _)| one)
            .find(is_cuda)?
            .enter()
            .ok()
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
        let limits = self.domains.iter().map(|one| one.info().max_message_size());
        limits.min().unwrap_or(0)
    }

    unsafe fn register(
        &self,
        region: Region,
        role: Role,
    ) -> std::result::Result<Registered, String> {
        let device = region.location();
        let is_host = device.is_none_or(|device| device.interface() == Interface::System);
        let wants_descriptors = self.info().mr_mode() & (sys::FI_MR_LOCAL | sys::FI_MR_HMEM) != 0;
        let access = match role {
            Role::Source if is_host && !wants_descriptors => return Ok(Registered::default()),
            Role::Source => sys::FI_WRITE,
            Role::Target => sys::FI_REMOTE_WRITE,
        };
        // `tcp` takes the key that it is given, so one serves for all its domains.
        let key = random_key();
        // SAFETY: the caller keeps the memory mapped.
        let regions =
            (self.domains.iter()).map(|one| unsafe { register(one, region, access, key) });
        let regions: Vec<_> = regions.collect::<std::result::Result<_, _>>()?;
        if let Some(used) = device.map(|device| (device, role))
            && !self.devices.read().contains(&used)
        {
            self.devices.write().push(used);
        }
        let (mut descriptor, mut key) = (regions[0].descriptor(), regions[0].key());
        let descriptors: Vec<_> = regions.iter().map(|one| one.descriptor()).collect();
        let mut announced = None;
        if self.adapters > 1 {
            descriptor = descriptors.as_ptr() as u64;
            if role == Role::Target {
                let keys = regions[..self.adapters].iter().map(|one| one.key());
                key = (announced.insert(self.key_updates.announce(keys.collect()))).handle;
            }
        }
        Ok(Registered {
            descriptor,
            key,
            remote_address: regions[0].remote_address(),
            _owner: Some(Box::new((regions, descriptors, announced))),
        })
    }
}
