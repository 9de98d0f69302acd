//! A flow's payloads as the network sees them.

use std::ops::Range;

use grainline::payload::Region;
use grainline::{FlowId, GrainReader, GrainWriter};

use super::buffers::Buffers;
use super::registrar::{Descriptor, Registered, Registrar, Role};
use crate::registration::needs_device_bounce;
use crate::status::{End, Path};
use crate::{Error, Hmem, Transport};

/// The longest write. It bounds how long a small flow waits behind a large one, and is the unit in
/// which copies overlap the wire. On `tcp`, longer writes are also slower.
pub(crate) const MAX_PIECE: usize = 512 << 10;
/// A lane takes no further write while it has this much in hand.
pub(crate) const BYTES_IN_FLIGHT: usize = 4 * MAX_PIECE;

/// Source bytes that the network can read once the fence is passed.
pub(crate) struct Staged {
    pub source: Region,
    pub descriptor: Descriptor,
    pub fence: u64,
    pub buffer: Option<usize>,
}

/// Where a peer may write a grain.
pub(crate) struct Place {
    pub region: Region,
    pub address: u64,
    pub key: u64,
    pub buffer: Option<usize>,
}

enum Route {
    /// One registration for each slot.
    Direct(Vec<Registered>),
    Through(Box<Buffers>),
}

/// It must be dropped before the reader or writer that it was made from, and not while a write is
/// under way.
pub(crate) struct Ring {
    path: Path,
    route: Route,
    slots: Vec<Region>,
    max_write: usize,
}

impl Ring {
    pub fn for_source(reader: &GrainReader, registrar: &dyn Registrar) -> crate::Result<Self> {
        let layout = reader.layout();
        let slots = (0..layout.slots)
            .map(|slot| reader.payload_region(slot))
            .collect::<Result<_, _>>()?;
        // Enough to keep every lane busy while further pieces are copied.
        let count = registrar.lanes() * BYTES_IN_FLIGHT / MAX_PIECE + 4;
        Self::new(
            reader.id(),
            slots,
            (count, layout.grain_size.min(MAX_PIECE)),
            Role::Source,
            registrar,
        )
    }

    /// `window` is the most grains that are reserved at once.
    pub fn for_target(
        writer: &GrainWriter,
        window: usize,
        registrar: &dyn Registrar,
    ) -> crate::Result<Self> {
        let layout = writer.layout();
        let slots = (0..layout.slots)
            .map(|slot| writer.payload_region(slot))
            .collect::<Result<_, _>>()?;
        Self::new(
            writer.id(),
            slots,
            (window, layout.grain_size),
            Role::Target,
            registrar,
        )
    }

    /// Takes the best path that registering shows to work.
    fn new(
        flow: FlowId,
        slots: Vec<Region>,
        buffers: (usize, usize),
        role: Role,
        registrar: &dyn Registrar,
    ) -> crate::Result<Self> {
        let device = slots[0].location();
        let paths: &[Path] = match (device, registrar.hmem()) {
            _ if registrar.transport() == Transport::Local => &[Path::LocalCopy],
            (None, _) => &[Path::Direct, Path::HostBounce],
            (Some(_), Hmem::Off) => &[Path::PinnedStaging],
            (Some(_), Hmem::Prefer) => {
                &[Path::DeviceDirect, Path::DeviceBounce, Path::PinnedStaging]
            }
            (Some(_), Hmem::Require) => &[Path::DeviceDirect, Path::DeviceBounce],
        };
        let must_bounce = matches!(registrar.transport(), Transport::Provider(provider) if needs_device_bounce(slots[0].kind(), provider));
        let mut refusal = String::new();
        for &path in paths
            .iter()
            .filter(|&&path| path != Path::DeviceDirect || !must_bounce)
        {
            let route = if matches!(path, Path::Direct | Path::DeviceDirect | Path::LocalCopy) {
                // SAFETY: the ring is dropped before the flow's handle, and outlives its writes.
                let register = |&slot: &Region| unsafe { registrar.register(slot, role) };
                slots
                    .iter()
                    .map(register)
                    .collect::<Result<_, _>>()
                    .map(Route::Direct)
            } else {
                Buffers::new(path, device, buffers, role, registrar)
                    .map(Box::new)
                    .map(Route::Through)
            };
            match route {
                Ok(route) => {
                    tracing::debug!(%flow, ?role, %path, refusal, "chose a path");
                    return Ok(Self {
                        path,
                        route,
                        slots,
                        max_write: registrar.max_write(),
                    });
                }
                Err(reason) => refusal = reason,
            }
        }
        Err(if device.is_some() && registrar.hmem() == Hmem::Require {
            Error::HmemUnavailable {
                flow,
                reason: refusal,
            }
        } else {
            Error::Unavailable(format!("cannot register flow {flow}: {refusal}"))
        })
    }

    pub fn path(&self) -> Path {
        self.path
    }

    /// Whether the slots are host memory that is used as it is.
    pub fn is_plain_memory(&self) -> bool {
        !self.is_staged() && self.slots[0].location().is_none()
    }

    pub fn is_staged(&self) -> bool {
        matches!(self.route, Route::Through(_))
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

    /// At the source, makes at most [`MAX_PIECE`] bytes of a slot ready to be sent, unless every
    /// buffer is in use.
    pub(crate) fn stage(&mut self, slot: u32, bytes: Range<usize>) -> Result<Option<Staged>, End> {
        let source = self.part(slot, bytes.clone());
        match &mut self.route {
            Route::Direct(slots) => Ok(Some(Staged {
                source,
                descriptor: slots[slot as usize].descriptor,
                fence: 0,
                buffer: None,
            })),
            Route::Through(buffers) => {
                let Some(buffer) = buffers.take() else {
                    return Ok(None);
                };
                let copy = buffers.part(buffer, bytes.len());
                // SAFETY: the slot outlives the ring, and the buffer is the ring's own.
                let fence = unsafe { buffers.copy(copy, source) }?;
                Ok(Some(Staged {
                    source: copy,
                    descriptor: buffers.registered.descriptor,
                    fence,
                    buffer: Some(buffer),
                }))
            }
        }
    }

    /// At the target, finds a place for the grain that is lent in `slot`.
    pub(crate) fn reserve(&mut self, slot: u32) -> Place {
        let payload = self.slots[slot as usize];
        match &mut self.route {
            Route::Direct(slots) => {
                let &Registered {
                    remote_address,
                    key,
                    ..
                } = &slots[slot as usize];
                Place {
                    region: payload,
                    address: remote_address,
                    key,
                    buffer: None,
                }
            }
            Route::Through(buffers) => {
                let buffer = buffers
                    .take()
                    .expect("there is a buffer for each grain of the window");
                Place {
                    region: buffers.part(buffer, payload.len()),
                    address: buffers.registered.remote_address + buffer as u64,
                    key: buffers.registered.key,
                    buffer: Some(buffer),
                }
            }
        }
    }

    /// At the target, starts to move bytes that have landed at `place` on into their slot.
    pub(crate) fn unstage(
        &mut self,
        place: &Place,
        slot: u32,
        bytes: Range<usize>,
    ) -> Result<(), End> {
        if let (Route::Through(buffers), Some(buffer)) = (&mut self.route, place.buffer) {
            let (to, from) = (
                self.slots[slot as usize].slice(bytes.start, bytes.len()),
                buffers.part(buffer + bytes.start, bytes.len()),
            );
            // SAFETY: the slot outlives the ring, and the buffer is the ring's own.
            unsafe { buffers.copy(to, from) }?;
        }
        Ok(())
    }

    pub fn has_copied(&mut self, fence: u64) -> Result<bool, End> {
        self.buffers()
            .map_or(Ok(true), |buffers| buffers.has_copied(Some(fence)))
    }

    /// Whether no copy is under way.
    pub fn is_settled(&mut self) -> Result<bool, End> {
        self.buffers()
            .map_or(Ok(true), |buffers| buffers.has_copied(None))
    }

    /// Takes back the buffer of a [`Staged`] or a [`Place`].
    pub fn recycle(&mut self, buffer: Option<usize>) {
        if let Some((buffers, buffer)) = self.buffers().zip(buffer) {
            buffers.recycle(buffer);
        }
    }

    fn buffers(&mut self) -> Option<&mut Buffers> {
        if let Route::Through(buffers) = &mut self.route {
            Some(buffers)
        } else {
            None
        }
    }
}

/// For MXL's wire, which names slots: where there are buffers, each slot has its own for good.
impl Ring {
    /// A buffer starts with `headroom` bytes that are the caller's, in whole pages.
    pub fn slot_for_slot(
        flow: FlowId,
        slots: Vec<Region>,
        headroom: usize,
        role: Role,
        registrar: &dyn Registrar,
    ) -> crate::Result<Self> {
        let buffers = (slots.len(), headroom + slots[0].len());
        Self::new(flow, slots, buffers, role, registrar)
    }

    /// Where the network finds a slot's payload, and how far into its registration that is.
    pub fn exposed(&self, slot: u32) -> (Region, &Registered, usize) {
        let payload = self.slots[slot as usize];
        match &self.route {
            Route::Direct(slots) => (payload, &slots[slot as usize], 0),
            Route::Through(buffers) => {
                let offset = buffers.end_of(slot as usize) - payload.len().next_multiple_of(4096);
                (
                    buffers.part(offset, payload.len()),
                    &buffers.registered,
                    offset,
                )
            }
        }
    }

    /// Copies ranges of a slot to its buffer for a source, or back for a target, and waits for that.
    pub fn exchange(
        &mut self,
        slot: u32,
        ranges: impl Iterator<Item = Range<usize>>,
        role: Role,
    ) -> Result<(), End> {
        let (payload, buffer) = (self.slots[slot as usize], self.exposed(slot).0);
        let Some(buffers) = self.buffers() else {
            return Ok(());
        };
        let (to, from) = if role == Role::Source {
            (buffer, payload)
        } else {
            (payload, buffer)
        };
        for bytes in ranges.filter(|bytes| !bytes.is_empty()) {
            // SAFETY: the slot outlives the ring, and the buffer is the ring's own.
            unsafe {
                buffers.copy(
                    to.slice(bytes.start, bytes.len()),
                    from.slice(bytes.start, bytes.len()),
                )
            }?;
        }
        while !buffers.has_copied(None)? {
            std::thread::yield_now();
        }
        Ok(())
    }
}
