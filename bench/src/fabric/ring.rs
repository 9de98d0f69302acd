//! The ring that every contender moves: ten grains, each slot with bytes of its own.

use std::time::Duration;

use anyhow::{Result, ensure};
use grainline::{Definition, GrainWriter, Rate, WriterOptions};
use grainline_fabric::{LinkOptions, Transport};

pub const SLOTS: u32 = 10;
/// How many grains a sender may be ahead of its receiver.
pub const AHEAD: u64 = 5;
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The size of a link's writes.
pub const PIECE: usize = 512 << 10;

pub const HD: (u32, u32) = (1920, 1080);
pub const UHD: (u32, u32) = (3840, 2160);

pub fn definition((width, height): (u32, u32)) -> Result<Definition> {
    Ok(Definition::video(width, height, Rate::hz(50)).build()?)
}

pub fn writer_options() -> WriterOptions {
    WriterOptions::new().slots(SLOTS)
}

pub fn link_options(provider: Transport, lanes: usize) -> LinkOptions {
    LinkOptions::new()
        .provider(provider)
        .lanes(lanes)
        .timeout(PATIENCE)
        .connect_timeout(PATIENCE)
}

/// A ring's payloads, for contenders that know nothing of flows.
pub struct Payloads<'a>(pub &'a GrainWriter);

impl Payloads<'_> {
    pub fn grain_size(&self) -> usize {
        self.0.layout().grain_size
    }

    /// The payload that the grain with this number goes in.
    pub fn address(&self, grain: u64) -> *mut u8 {
        let (start, len) = self.0.slot_region(self.0.layout().slot_of(grain));
        start.wrapping_add(len - self.grain_size())
    }

    pub fn get(&mut self, grain: u64) -> &mut [u8] {
        // SAFETY: the payload is mapped writable while the writer lives. One contender runs at a
        // time, so nothing else writes to it.
        unsafe { std::slice::from_raw_parts_mut(self.address(grain), self.grain_size()) }
    }

    pub fn fill(&mut self) {
        for slot in 0..SLOTS.into() {
            self.get(slot)
                .chunks_mut(4096)
                .zip(0..)
                .for_each(|(page, number)| page.fill(page_byte(slot, number)));
        }
    }

    /// Fails unless this ring has what [`fill`](Self::fill) wrote, and clears it for the next contender.
    pub fn check_and_clear(&mut self) -> Result<()> {
        for slot in 0..SLOTS.into() {
            for (page, number) in self.get(slot).chunks_mut(4096).zip(0..) {
                ensure!(
                    *page == [page_byte(slot, number); 4096][..page.len()],
                    "slot {slot} arrived with wrong bytes"
                );
                page.fill(0);
            }
        }
        Ok(())
    }
}

/// Never 0.
fn page_byte(slot: u64, page: u64) -> u8 {
    ((slot * 37 + page) % 251 + 1) as u8
}
