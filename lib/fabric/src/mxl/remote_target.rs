//! A target as an initiator sees it: checked against the flow, and with its layout recognised.

use grainline::{FlowInfo, GrainLayout, Layout, SampleLayout};
use grainline_ofi::{socket_address, sys};

use super::error::{Error, Result};
use super::guard_messages::{COMMIT, COMMIT_MARK};
use super::target_info::{Document, Geometry, Mailbox, Notify, Remote, TargetInfo};
use super::wire::{HEADER, MAX_SLOTS, SAMPLES_HEADER};
use crate::{MAX_LANES, Provider};

pub(super) struct RemoteTarget {
    pub id: u64,
    pub address: Vec<u8>,
    pub wants_messages: bool,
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

impl RemoteTarget {
    pub fn new(
        TargetInfo(document): &TargetInfo,
        flow: &FlowInfo,
        provider: Provider,
        guard: bool,
    ) -> Result<Self> {
        let wants_messages = document.notify == Some(Notify::Send);
        if wants_messages && provider.is_datagram() {
            return Err(Error::Unsupported(format!(
                "the target wants a message after each write (`\"notify\": \"send\"`), which could overtake the write on {provider}; set it up for immediate data"
            )));
        }
        let extension = document.extension.as_ref();
        let mut target = Self {
            id: document.id,
            address: document.address.clone(),
            wants_messages,
            regions: document.regions.clone(),
            split: false,
            canary: extension.map_or(0, |extension| extension.canary),
            mailbox: extension.and_then(|it| it.mailbox).filter(|_| guard),
            max_samples: 0,
        };
        let fit = check_address(document, provider).and_then(|()| target.fit(document, flow));
        let refuse =
            |why| Error::Invalid(format!("the target does not fit flow {}: {why}", flow.id));
        fit.map(|()| target).map_err(refuse)
    }

    /// Recognises the layout of the regions. The error says why they cannot take the flow.
    fn fit(&mut self, document: &Document, flow: &FlowInfo) -> Result<(), String> {
        let ours = Geometry::from(flow.layout);
        let theirs = document.extension.as_ref().map_or(ours, |it| it.geometry);
        if theirs != ours {
            return Err(format!(
                "it has {theirs}, and the flow has {ours}; give both the same definition"
            ));
        }
        match &flow.layout {
            Layout::Grains(layout) => self.split = is_split(document, layout)?,
            Layout::Samples(layout) => self.max_samples = max_samples(document, layout)?,
        }
        let most = self.mailbox.map_or(MAX_SLOTS, |_| COMMIT_MARK as usize);
        if !(1..=most).contains(&self.slots()) {
            return Err(format!(
                "it has {} slots, and needs 1 to {most}",
                self.slots()
            ));
        }
        let sound = |mailbox: Mailbox| {
            (1..COMMIT_MARK).contains(&mailbox.entries.into())
                && mailbox.stride as usize >= COMMIT
                && (1..=MAX_LANES).contains(&mailbox.lanes.into())
        };
        match self.mailbox.is_none_or(sound) {
            true => Ok(()),
            false => Err("its mailbox is out of range".into()),
        }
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

fn check_address(document: &Document, provider: Provider) -> Result<(), String> {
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
fn is_split(document: &Document, layout: &GrainLayout) -> Result<bool, String> {
    if document.bounce_buffer.is_some() {
        return Err("it takes audio".into());
    }
    let (header, payload) = (HEADER as u64, layout.grain_size as u64);
    let split = document.regions.first().map(|region| region.len) == Some(header);
    let expected = match split {
        true => &[header, payload][..],
        false => &[header + payload],
    };
    for slot in document.regions.chunks(expected.len()) {
        let lengths = slot.iter().map(|region| region.len);
        if !lengths.clone().eq(expected.iter().copied()) {
            let theirs = lengths.fold(0, u64::saturating_add).saturating_sub(header);
            return Err(format!(
                "its grains have {theirs} bytes, not {payload}; give both the same definition"
            ));
        }
    }
    Ok(split)
}

fn max_samples(document: &Document, layout: &SampleLayout) -> Result<usize, String> {
    let buffer = document
        .bounce_buffer
        .ok_or("it has no `bounceBufferInfo`, so it takes no audio")?;
    let is_short = |region: &Remote| region.len < buffer.entry_size;
    let regions = &document.regions;
    if buffer.entry_count != regions.len() as u64 || regions.iter().any(is_short) {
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
