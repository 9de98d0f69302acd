//! A flow's payloads as the network sees them.

use std::ops::Range;

use grainline::payload::{MemoryKind, Region};
use grainline::{FlowId, GrainReader, GrainWriter};

use super::buffers::Buffers;
use super::registrar::{Destination, Registered, Registrar, Role};

use crate::status::{End, Path};
use crate::{Error, Hmem, Provider, Transport};

/// The longest write. It bounds how long a small flow waits behind a large one, and is the unit in
/// which copies overlap the wire. On `tcp`, longer writes are also slower.
pub(crate) const MAX_PIECE: usize = 512 << 10;
/// A lane takes no further write while it has this much in hand.
pub(crate) const BYTES_IN_FLIGHT: usize = 4 * MAX_PIECE;

/// Source bytes that the network can read once the fence is passed.
#[derive(Clone, Copy)]
pub(crate) struct Staged {
    pub source: Region,
    pub fence: u64,
    pub buffer: Option<usize>,
}

/// Where the network finds a grain.
pub(crate) struct Place {
    pub region: Region,
    pub destination: Destination,
    pub buffer: Option<usize>,
}

/// It must be dropped before the reader or writer that it was made from, and not while a write is
/// under way.
pub(crate) struct Ring {
    pub path: Path,
    role: Role,
    slots: Vec<Region>,
    /// Either each slot is registered, or buffers stand in for them.
    direct: Vec<Registered>,
    buffers: Option<Box<Buffers>>,
    max_write: usize,
}

impl Ring {
    pub fn for_source(reader: &GrainReader, registrar: &dyn Registrar) -> crate::Result<Self> {
        let slots = (0..reader.layout().slots).map(|slot| reader.payload_region(slot));
        // Enough to keep every lane busy while further pieces are copied.
        let count = registrar.capabilities().lanes * BYTES_IN_FLIGHT / MAX_PIECE + 4;
        let buffers = (count, reader.layout().grain_size.min(MAX_PIECE));
        Self::new(reader.id(), slots, buffers, Role::Source, registrar)
    }

    /// `window` is the most grains that are reserved at once.
    pub fn for_target(
        writer: &GrainWriter,
        window: u32,
        registrar: &dyn Registrar,
    ) -> crate::Result<Self> {
        let slots = (0..writer.layout().slots).map(|slot| writer.payload_region(slot));
        let buffers = (window as usize, writer.layout().grain_size);
        Self::new(writer.id(), slots, buffers, Role::Target, registrar)
    }

    /// Takes the best path that registering shows to work. `buffers` are the count and the length
    /// of those that a path may need.
    pub fn new(
        flow: FlowId,
        slots: impl Iterator<Item = grainline::Result<Region>>,
        buffers: (usize, usize),
        role: Role,
        registrar: &dyn Registrar,
    ) -> crate::Result<Self> {
        let slots: Vec<_> = slots.collect::<Result<_, _>>()?;
        let (device, carrier) = (slots[0].location(), registrar.capabilities());
        // Imported IPC memory cannot be registered, and `shm` copies memory that has no IPC handle
        // very slowly.
        let must_bounce = matches!(
            (slots[0].kind(), carrier.transport),
            (MemoryKind::Imported, Transport::Provider(_))
                | (MemoryKind::Vmm, Transport::Provider(Provider::Shm))
        );
        let on_device = [Path::DeviceDirect, Path::DeviceBounce, Path::PinnedStaging];
        let paths = match (device, carrier.hmem) {
            _ if carrier.transport == Transport::Local => &[Path::LocalCopy][..],
            (None, _) => &[Path::Direct, Path::HostBounce],
            (Some(_), Hmem::Off) => &[Path::PinnedStaging],
            (Some(_), Hmem::Prefer) => &on_device[must_bounce.into()..],
            (Some(_), Hmem::Require) => &on_device[must_bounce.into()..2],
        };
        let mut reason = String::new();
        for &path in paths {
            let route = if matches!(path, Path::Direct | Path::DeviceDirect | Path::LocalCopy) {
                // SAFETY: the ring is dropped before the flow's handle, and outlives its writes.
                let register = |&slot: &Region| unsafe { registrar.register(slot, role) };
                let direct: Result<_, _> = slots.iter().map(register).collect();
                direct.map(|direct| (direct, None))
            } else {
                let buffers = Buffers::new(path, device, buffers, role, registrar);
                buffers.map(|buffers| (Vec::new(), Some(Box::new(buffers))))
            };
            match route {
                Ok((direct, buffers)) => {
                    tracing::debug!(%flow, ?role, %path, refusal = reason, "chose a path");
                    let max_write = carrier.max_write;
                    return Ok(Self {
                        path,
                        role,
                        slots,
                        direct,
                        buffers,
                        max_write,
                    });
                }
                Err(refusal) => reason = refusal,
            }
        }
        Err(match (device, carrier.hmem) {
            (Some(_), Hmem::Require) => Error::HmemUnavailable { flow, reason },
            _ => Error::Unavailable(format!("cannot register flow {flow}: {reason}")),
        })
    }

    /// Audio has no ring here, since it travels in records.
    pub fn path_of(ring: Option<&Self>, registrar: &dyn Registrar) -> Path {
        match (ring, registrar.capabilities().transport) {
            (Some(ring), _) => ring.path,
            (None, Transport::Local) => Path::LocalCopy,
            (None, _) => Path::HostBounce,
        }
    }

    /// Whether the slots are host memory that is used as it is.
    pub fn is_plain_memory(&self) -> bool {
        !self.is_staged() && self.slots[0].location().is_none()
    }

    pub fn is_staged(&self) -> bool {
        self.buffers.is_some()
    }

    /// The longest piece. A local copy holds up no network, and is fastest in one go.
    pub fn max_piece(&self) -> usize {
        match self.path {
            Path::LocalCopy => self.max_write,
            _ => self.max_write.min(MAX_PIECE),
        }
    }

    pub fn pieces_in_a_grain(&self) -> usize {
        self.slots[0].len() / MAX_PIECE
    }

    /// Some bytes of a slot.
    pub fn part(&self, slot: u32, bytes: Range<usize>) -> Region {
        self.slots[slot as usize].slice(bytes.start, bytes.len())
    }

    /// The registration through which the network reaches a slot's grain.
    pub fn registered(&self, slot: u32) -> &Registered {
        match &self.buffers {
            Some(buffers) => &buffers.registered,
            None => &self.direct[slot as usize],
        }
    }

    /// At the source, makes at most [`MAX_PIECE`] bytes of a slot ready to be sent, unless every
    /// buffer is in use.
    pub fn stage(&mut self, slot: u32, bytes: Range<usize>) -> Result<Option<Staged>, End> {
        let (mut source, mut fence, mut buffer) = (self.part(slot, bytes), 0, None);
        if let Some(buffers) = &mut self.buffers {
            let Some(offset) = buffers.take() else {
                return Ok(None);
            };
            let copy = buffers.part(offset, source.len());
            // SAFETY: the slot outlives the ring, and the buffer is the ring's own.
            fence = unsafe { buffers.copy(copy, source) }?;
            (source, buffer) = (copy, Some(offset));
        }
        Ok(Some(Staged {
            source,
            fence,
            buffer,
        }))
    }

    /// At the target, finds a place for the grain that is lent in `slot`.
    pub fn reserve(&mut self, slot: u32) -> Place {
        let buffer = self.buffers.as_mut().map(|buffers| buffers.take());
        let buffer = buffer.map(|it| it.expect("there is a buffer for each grain of the window"));
        self.place(slot, buffer)
    }

    /// For MXL's wire, which names slots: each slot has its own buffer for good, and the payload
    /// takes that buffer's last pages.
    pub fn fixed_place(&self, slot: u32) -> Place {
        let pages = self.slots[0].len().next_multiple_of(4096);
        let buffers = self.buffers.as_ref();
        self.place(slot, buffers.map(|it| it.end_of(slot as usize) - pages))
    }

    fn place(&self, slot: u32, buffer: Option<usize>) -> Place {
        let (mut region, mut destination) =
            (self.slots[slot as usize], self.registered(slot).start);
        if let Some((buffers, offset)) = self.buffers.as_ref().zip(buffer) {
            region = buffers.part(offset, region.len());
            destination.address += offset as u64;
        }
        Place {
            region,
            destination,
            buffer,
        }
    }

    /// If `place` is a buffer, starts to copy bytes: to it from the slot at a source, and back at a target.
    pub fn transfer(&mut self, place: &Place, slot: u32, bytes: Range<usize>) -> Result<(), End> {
        let buffer = place.region.slice(bytes.start, bytes.len());
        let (to, from) = match self.role {
            Role::Source => (buffer, self.part(slot, bytes)),
            Role::Target => (self.part(slot, bytes), buffer),
        };
        // SAFETY: the slot outlives the ring, and the buffer is the ring's own.
        let copied = self.buffers.as_mut().map(|it| unsafe { it.copy(to, from) });
        copied.transpose().map(drop)
    }

    /// Transfers ranges of a slot through its [`fixed_place`](Self::fixed_place), and waits for that.
    pub fn transfer_now(
        &mut self,
        slot: u32,
        ranges: impl Iterator<Item = Range<usize>>,
    ) -> Result<(), End> {
        let place = self.fixed_place(slot);
        for bytes in ranges.filter(|bytes| !bytes.is_empty()) {
            self.transfer(&place, slot, bytes)?;
        }
        while !self.has_copied(None)? {
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Whether the copy with this fence has ended, or with `None`, every copy.
    pub fn has_copied(&mut self, fence: Option<u64>) -> Result<bool, End> {
        (self.buffers.as_mut()).map_or(Ok(true), |buffers| buffers.has_copied(fence))
    }

    /// Takes back the buffer of a [`Staged`] or a [`Place`].
    pub fn recycle(&mut self, buffer: Option<usize>) {
        if let Some((buffers, buffer)) = self.buffers.as_mut().zip(buffer) {
            buffers.recycle(buffer);
        }
    }
}
