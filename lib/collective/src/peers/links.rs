//! The fabric links of a rank. They are made when first needed, and shared by its exchanges.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use grainline_fabric::{Invitation, LinkOptions, Offer, Receiver, Sender};

use super::settings::Settings;
use crate::error::Result;

pub(crate) struct Links {
    options: LinkOptions,
    offer: Option<Offer>,
    receivers: HashMap<usize, (Arc<Receiver>, Invitation)>,
    senders: HashMap<usize, Arc<Sender>>,
}

impl Links {
    pub(super) fn new(settings: &Settings) -> Self {
        // The mesh judges who is alive, and a frozen rank must not break its links.
        let options = settings
            .link
            .clone()
            .timeout(Duration::MAX)
            .connect_timeout(settings.timeout);
        Self {
            options,
            offer: None,
            receivers: HashMap::new(),
            senders: HashMap::new(),
        }
    }

    pub fn offer(&mut self) -> Result<Offer> {
        let offer = self
            .offer
            .take()
            .map_or_else(|| Offer::new(&self.options), Ok)?;
        Ok(self.offer.insert(offer).clone())
    }

    /// The link from `rank`, which listens at `address`.
    pub fn receiver(
        &mut self,
        rank: usize,
        address: Option<IpAddr>,
        offer: &Offer,
    ) -> Result<(Arc<Receiver>, Invitation)> {
        Ok(match self.receivers.entry(rank) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let options = address
                    .into_iter()
                    .fold(self.options.clone(), LinkOptions::bind);
                let (receiver, invitation) = Receiver::listen(&options, offer)?;
                new.insert((Arc::new(receiver), invitation)).clone()
            }
        })
    }

    /// The link to `rank`.
    pub fn sender(
        &mut self,
        rank: usize,
        address: Option<IpAddr>,
        invitation: &Invitation,
    ) -> Result<Arc<Sender>> {
        Ok(match self.senders.entry(rank) {
            Entry::Occupied(known) => Arc::clone(known.get()),
            Entry::Vacant(new) => {
                let options = address
                    .into_iter()
                    .fold(self.options.clone(), LinkOptions::bind);
                Arc::clone(new.insert(Arc::new(Sender::connect(&options, invitation)?)))
            }
        })
    }
}
