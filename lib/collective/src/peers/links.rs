//! The links that carry a rank's payloads. They are made when first needed, and shared by its
//! exchanges.
//!
//! A round lies between `offer`, `receiver` and `sender`, so each finds what the one before sent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use grainline_fabric::{LinkOptions, Offer, Receiver, Sender};

use super::Peers;
use super::message::Message;
use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Links {
    offered: bool,
    receivers: HashMap<usize, Arc<Receiver>>,
    senders: HashMap<usize, Arc<Sender>>,
}

fn options(peers: &Peers, rank: usize) -> LinkOptions {
    let settings = &peers.settings;
    // The sessions judge who is alive, and a frozen rank must not break its links.
    let options = settings.link.clone().timeout(Duration::MAX);
    let options = (settings.provider.into_iter()).fold(options, LinkOptions::provider);
    let toward = peers.remote(rank).map(|peer| peer.own_address.ip());
    (settings.fabric_address.or(toward).into_iter())
        .fold(options.connect_timeout(settings.timeout), LinkOptions::bind)
}

fn unplanned(rank: usize) -> Error {
    let detail = "it has not planned the same links".into();
    Error::Mismatch { rank, detail }
}

impl Links {
    pub fn offer(&mut self, peers: &Peers) -> Result<()> {
        if let Some(network) = peers.network.as_ref().filter(|_| !self.offered) {
            let offer = Offer::new(&options(peers, peers.settings.rank))?;
            network.send_to_all(&Message::Offer(offer));
            self.offered = true;
        }
        Ok(())
    }

    /// The link from `rank`.
    pub fn receiver(&mut self, peers: &Peers, rank: usize) -> Result<Arc<Receiver>> {
        if !self.receivers.contains_key(&rank) {
            let peer = peers.remote(rank).ok_or_else(|| unplanned(rank))?;
            let offer = peer.inbox.offer.get().ok_or_else(|| unplanned(rank))?;
            let (receiver, invitation) = Receiver::listen(&options(peers, rank), offer)?;
            peer.send(Message::Invitation(invitation));
            self.receivers.insert(rank, receiver.into());
        }
        Ok(Arc::clone(&self.receivers[&rank]))
    }

    /// The link to `rank`.
    pub fn sender(&mut self, peers: &Peers, rank: usize) -> Result<Arc<Sender>> {
        if !self.senders.contains_key(&rank) {
            let invitation = (peers.remote(rank)).and_then(|peer| peer.inbox.invitation.get());
            let invitation = invitation.ok_or_else(|| unplanned(rank))?;
            let sender = Sender::connect(&options(peers, rank), invitation)?;
            self.senders.insert(rank, sender.into());
        }
        Ok(Arc::clone(&self.senders[&rank]))
    }
}
