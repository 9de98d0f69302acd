//! Lanes that read, carry and place each write in halves, in any order.

use grainline::payload::Region;

use crate::protocol::{Piece, Receiving, Sending};
use crate::staging::{Capabilities, Destination, Registered, Registrar, Role, Targets};
use crate::{Hmem, Transport};

pub const LANES: usize = 4;
const WRITES_A_LANE: usize = 3;
/// Less than a grain, and no multiple of a slice.
const MAX_WRITE: usize = 500;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }
}

/// Names memory by its address in this process.
pub struct FakeRegistrar {
    /// Takes only whole pages, as bounce buffers are and the simulation's grains are not.
    pub refuses_rings: bool,
    pub capabilities: Capabilities,
}

impl FakeRegistrar {
    pub fn new(transport: Transport, refuses_rings: bool) -> Self {
        let capabilities = Capabilities {
            transport,
            hmem: Hmem::Off,
            lanes: LANES,
            max_write: MAX_WRITE,
            targets: Default::default(),
        };
        Self {
            refuses_rings,
            capabilities,
        }
    }
}

impl Registrar for FakeRegistrar {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    unsafe fn register(&self, region: Region, _: Role) -> Result<Registered, String> {
        if self.refuses_rings && !region.len().is_multiple_of(4096) {
            return Err("bad address".into());
        }
        Ok(Registered {
            start: Destination {
                address: region.address(),
                ..Destination::default()
            },
            ..Registered::default()
        })
    }
}

struct Write {
    piece: Piece,
    bytes: Vec<u8>,
    placed: usize,
    has_left: bool,
    has_landed: bool,
}

#[derive(Default)]
pub struct Network {
    lanes: [Vec<Write>; LANES],
    next: usize,
}

impl Network {
    pub fn has_room(&self) -> bool {
        self.lanes[self.next]
            .iter()
            .filter(|write| !write.has_left)
            .count()
            < WRITES_A_LANE
    }

    pub fn post(&mut self, piece: Piece) {
        assert!((1..=MAX_WRITE).contains(&piece.source.len()));
        self.lanes[self.next].push(Write {
            piece,
            bytes: Vec::new(),
            placed: 0,
            has_left: false,
            has_landed: false,
        });
        self.next = (self.next + 1) % LANES;
    }

    /// Takes any one of a lane's writes a step further.
    pub fn step(
        &mut self,
        lane: usize,
        random: &mut Random,
        sending: &mut Sending,
        receiving: &mut Receiving,
        targets: Option<&Targets>,
    ) {
        let writes = &mut self.lanes[lane];
        if writes.is_empty() {
            return;
        }
        let at = random.below(writes.len());
        // Such a lane is a connection, and one piece that waits holds up those behind it.
        let is_held_up = targets.is_some() && writes[..at].iter().any(|write| !write.has_landed);
        let write = &mut writes[at];
        let (local, read) = (write.piece.source, write.bytes.len());
        let half = |done: usize| {
            done..if done == 0 {
                local.len().div_ceil(2)
            } else {
                local.len()
            }
        };
        if read < local.len() {
            // SAFETY: the sender keeps a piece's bytes mapped until it has left.
            let source =
                unsafe { std::slice::from_raw_parts(local.address() as *const u8, local.len()) };
            write.bytes.extend_from_slice(&source[half(read)]);
        } else if !write.has_left && (write.has_landed || random.below(2) == 0) {
            write.has_left = true;
            sending.handle_sent(&write.piece);
        } else if is_held_up {
            return;
        } else if let Some(targets) = targets.filter(|_| write.placed < local.len()) {
            let (part, Some(target)) = (half(write.placed), targets.get(write.piece.key)) else {
                return;
            };
            let source = Region::host(write.bytes[part.clone()].as_ptr(), part.len());
            // SAFETY: the source is a slice.
            unsafe { target.write(write.piece.address + part.start as u64, source) }.unwrap();
            write.placed = part.end;
        } else if write.placed < local.len() {
            let part = half(write.placed);
            let target = (write.piece.address as *mut u8).wrapping_add(part.start);
            // SAFETY: the receiver keeps a lent place mapped until its writes have landed.
            unsafe {
                target.copy_from_nonoverlapping(write.bytes[part.clone()].as_ptr(), part.len())
            };
            write.placed = part.end;
        } else {
            write.has_landed = true;
            receiving.handle_landed(write.piece.ticket).unwrap();
        }
        writes.retain(|write| !write.has_left || !write.has_landed);
    }
}
