//! A target as an initiator sees it: checked against the flow, and with its layout recognised.

use grainline::{FlowInfo, GrainLayout, Layout, SampleLayout};
use grainline_ofi::{socket_address, sys};

use super::error::{Error, Result};
use super::guard::{COMMIT, COMMIT_MARK};
use super::target_info::{Document, Geometry, Mailbox, Remote, TargetInfo};
use super::wire::{HEADER, SAMPLES_HEADER};
use crate::{MAX_LANES, Provider};

/// The immediate data has 16 bits for a slot.
pub(super) const MAX_SLOTS: usize = 1 << 16;

pub(super) struct Destination {
    pub id: u64,
    pub address: Vec<u8>,
    regions: Vec<Remote>,
    /// Whether each slot has a header region and a payload region, as device flows do.
    pub split: bool,
    /// A word that a header must not bring back to the target, or 0.
    pub canary: u64,
    /// Present when both ends use the guard.
    pub mailbox: Option<Mailbox>,
    /// The most samples in a transfer; 0 for grains.
    pub max_samples: usize,
}

impl Destination {
    pub fn new(
        TargetInfo(document): &TargetInfo,
        flow: &FlowInfo,
        provider: Provider,
        guard: bool,
    ) -> Result<Self> {
        let refuse = |reason: String| {
            Error::Invalid(format!(
                "the target does not fit flow {}: {reason}",
                flow.id
            ))
        };
        check_address(document, provider).map_err(refuse)?;
        // Without its format, each write would land and never be reported.
        if document.notify.as_deref() == Some("send") && document.extension.is_none() {
            return Err(Error::Unsupported(
                "the target wants a message after each write (`\"notify\": \"send\"`), which \
                 Grainline cannot send; set it up for immediate data, or run it on Grainline"
                    .into(),
            ));
        }
        let ours = Geometry::from(flow.layout);
        if let Some(theirs) = document
            .extension
            .as_ref()
            .map(|extension| extension.geometry)
            && theirs != ours
        {
            return Err(refuse(format!(
                "it has {theirs}, and the flow has {ours}; give both the same definition"
            )));
        }
        let mut destination = Self {
            id: document.id,
            address: document.address.clone(),
            regions: document.regions.clone(),
            split: false,
            canary: document
                .extension
                .as_ref()
                .map_or(0, |extension| extension.canary),
            mailbox: document
                .extension
                .as_ref()
                .and_then(|extension| extension.mailbox)
                .filter(|_| guard),
            max_samples: 0,
        };
        match &flow.layout {
            Layout::Grains(layout) => {
                destination.split = is_split(document, layout).map_err(refuse)?
            }
            Layout::Samples(layout) => {
                destination.max_samples = max_samples(document, layout).map_err(refuse)?
            }
        }
        let max_slots = if destination.mailbox.is_some() {
            COMMIT_MARK as usize
        } else {
            MAX_SLOTS
        };
        if !(1..=max_slots).contains(&destination.slots()) {
            return Err(refuse(format!(
                "it has {} slots, and needs 1 to {max_slots}",
                destination.slots()
            )));
        }
        let sound = |mailbox: Mailbox| {
            (1..COMMIT_MARK).contains(&mailbox.entries.into())
                && mailbox.stride as usize >= COMMIT
                && (1..=MAX_LANES).contains(&mailbox.lanes.into())
        };
        if !destination.mailbox.is_none_or(sound) {
            return Err(refuse("its mailbox is out of range".into()));
        }
        Ok(destination)
    }

    /// Of grains, or of entries of samples.
    pub fn slots(&self) -> usize {
        self.regions.len() >> usize::from(self.split)
    }

    /// The address and key of a byte of a slot's grain file.
    pub fn locate(&self, slot: usize, offset: usize) -> (u64, u64) {
        let (region, offset) = match (self.split, offset.checked_sub(HEADER)) {
            (false, _) => (slot, offset),
            (true, None) => (2 * slot, offset),
            (true, Some(offset)) => (2 * slot + 1, offset),
        };
        let Remote { address, key, .. } = self.regions[region];
        (address.wrapping_add(offset as u64), key)
    }
}

fn check_address(document: &Document, provider: Provider) -> std::result::Result<(), String> {
    let address = &document.address;
    let usable = match (provider, document.address_format) {
        (
            Provider::Tcp | Provider::Verbs,
            sys::FI_SOCKADDR | sys::FI_SOCKADDR_IN | sys::FI_SOCKADDR_IN6 | sys::FI_SOCKADDR_IP,
        ) => socket_address(address).is_some(),
        (Provider::Verbs, sys::FI_SOCKADDR_IB) | (Provider::Efa, sys::FI_ADDR_EFA) => {
            (24..=256).contains(&address.len())
        }
        (Provider::Shm, sys::FI_ADDR_STR) => (2..=256).contains(&address.len()),
        _ => false,
    };
    usable.then_some(()).ok_or_else(|| {
        format!("{provider} cannot reach its address; use one provider at both ends")
    })
}

/// No key names the device layout, but no host region is as short as a header.
fn is_split(document: &Document, layout: &GrainLayout) -> std::result::Result<bool, String> {
    if document.bounce_buffer.is_some() {
        return Err("it takes audio".into());
    }
    let (header, payload) = (HEADER as u64, layout.grain_size as u64);
    let split = document
        .regions
        .first()
        .is_some_and(|region| region.len == header);
    let expected: &[u64] = if split {
        &[header, payload]
    } else {
        &[header + payload]
    };
    for slot in document.regions.chunks(expected.len()) {
        if !slot.iter().map(|region| &region.len).eq(expected) {
            let theirs = slot
                .iter()
                .fold(0u64, |sum, region| sum.saturating_add(region.len))
                .saturating_sub(header);
            return Err(format!(
                "its grains have {theirs} bytes, not {payload}; give both the same definition"
            ));
        }
    }
    Ok(split)
}

fn max_samples(document: &Document, layout: &SampleLayout) -> std::result::Result<usize, String> {
    let buffer = document
        .bounce_buffer
        .ok_or("it has no `bounceBufferInfo`, so it takes no audio")?;
    if buffer.entry_count != document.regions.len() as u64
        || document
            .regions
            .iter()
            .any(|region| region.len < buffer.entry_size)
    {
        return Err("its regions disagree with its `bounceBufferInfo`".into());
    }
    let frame = u64::from(layout.channels) * u64::from(layout.sample_size);
    match buffer.entry_size.saturating_sub(SAMPLES_HEADER as u64) {
        room if room > 0 && room % frame == 0 => {
            Ok(((room / frame) as usize).min(layout.max_window()))
        }
        room => Err(format!(
            "its entries of {room} bytes hold no whole number of {frame}-byte sample frames"
        )),
    }
}
