//! What a running kernel needs to commit a grain, or to read one that is still growing.

use super::committed::Grain;
use super::loan::GrainLoan;
use crate::error::{Error, Result};
use crate::payload::{Bands, Device, KernelReader, KernelWriter, Region};

impl GrainLoan {
    /// The payload as kernels on `device` reach it. A host flow is registered, and reached over the bus.
    pub fn region_on(&mut self, device: Device) -> Result<Region> {
        let region = self.region()?;
        (self.writer.ring.reach(device, region)).map_err(|error| Error::payload(self.flow(), error))
    }

    /// Lets a kernel on `device` commit the grain as it goes, in `bands` of `parts` each.
    ///
    /// Launch the kernel with the handle, then call [`commit_on`](Self::commit_on) with its stream.
    /// Readers get each run of marked bands from the top at once, and never a slice that was not
    /// marked. If some are not when the kernel ends, [`flush`](crate::GrainWriter::flush) says so.
    /// Meanwhile a thread of the library polls, which takes a core.
    pub fn kernel_writer(
        &mut self,
        device: Device,
        bands: u32,
        parts: u32,
    ) -> Result<KernelWriter> {
        let (payload, slices) = (self.region_on(device)?, self.layout().total_slices.into());
        let bands = Bands::new(payload, slices, bands, parts)
            .map_err(|error| Error::payload(self.flow(), error))?;
        Ok(self.bands.insert(bands.into()).handle())
    }
}

impl Grain {
    /// The payload as kernels on `device` reach it. A host flow is registered, and reached over the bus.
    pub fn region_on(&self, device: Device) -> Result<Region> {
        (self.source.ring.reach(device, self.region()?))
            .map_err(|error| Error::payload(self.flow(), error))
    }

    /// Lets a kernel on `device` ask how many slices are valid, and whether the grain held. Keep
    /// the grain or its reader until the kernel has ended.
    pub fn kernel_reader(&self, device: Device) -> Result<KernelReader> {
        let (ring, payload) = (&self.source.ring, self.region_on(device)?);
        if ring.device.is_some() && ring.region(self.slot)?.address() != payload.address() {
            let cause = "its reader takes copies, which later slices do not reach";
            return Err(Error::payload(self.flow(), cause));
        }
        let [header, trailer] = ring.state_regions(self.slot).map(|region| match region {
            Some(region) => (ring.pin(device))
                .and_then(|()| device.map_host(region))
                .map(|mapped| mapped.address())
                .map_err(|error| Error::payload(self.flow(), error)),
            None => Ok(0),
        });
        Ok(KernelReader {
            payload: payload.address(),
            slices: self.layout().total_slices.into(),
            index: self.index(),
            stamp: self.stamp(),
            header: header?,
            trailer: trailer?,
        })
    }
}
