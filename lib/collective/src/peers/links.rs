//! The links that carry a rank's payloads. They are made when first needed, and shared by its
//! exchanges.
//!
//! A stream goes where the control session does: the higher rank dials the lower one's listener.
//! A provider needs an offer and an invitation first. A round lies between `offer`, `receiver` and
//! `sender`, so each finds what the one before sent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use grainline::payload::Device;
use grainline_fabric::{LinkOptions, Offer, Receiver, Sender};
use grainline_session::Dialer;

use super::Peers;
use super::message::Message;
use super::network::{Network, Peer};
use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Links {
    offered: bool,
    near: Option<Device>,
    receivers: HashMap<usize, Arc<Receiver>>,
    senders: HashMap<usize, Arc<Sender>>,
}

fn unplanned(rank: usize) -> Error {
    let detail = "it has not planned the same links".into();
    Error::Mismatch { rank, detail }
}

fn session_with(peers: &Peers, rank: usize) -> Result<(&Network, &Peer)> {
    (peers.network.as_ref().zip(peers.remote(rank))).ok_or_else(|| unplanned(rank))
}

fn dialer(peers: &Peers, network: &Network, rank: usize) -> Dialer {
    let mut member = network.members[rank];
    (member.address).set_ip(member.fabric_address.unwrap_or(member.address.ip()));
    Dialer::new(member.address.into()).token(peers.settings.token.clone())
}

impl Links {
    fn options(&self, peers: &Peers, toward: Option<&Peer>) -> LinkOptions {
        let settings = &peers.settings;
        // The sessions judge who is alive, and a frozen rank must not break its links.
        let options = settings.link.clone().timeout(Duration::MAX);
        let options = self.near.into_iter().fold(options, LinkOptions::near);
        let address = (settings.fabric_address).or(toward.map(|peer| peer.own_address.ip()));
        (address.into_iter()).fold(options.connect_timeout(settings.timeout), LinkOptions::bind)
    }

    pub fn offer(&mut self, peers: &Peers, device: Option<Device>) -> Result<()> {
        self.near = self.near.or(device);
        if let Some(network) = &peers.network
            && !(peers.settings.uses_streams() || self.offered)
        {
            network.send_to_all(&Message::Offer(Offer::new(&self.options(peers, None))?));
            self.offered = true;
        }
        Ok(())
    }

    /// The link from `rank`.
    pub fn receiver(&mut self, peers: &Peers, rank: usize) -> Result<Arc<Receiver>> {
        if let Some(known) = self.receivers.get(&rank) {
            return Ok(Arc::clone(known));
        }
        let ((network, peer), own) = (session_with(peers, rank)?, peers.settings.rank);
        let options = self.options(peers, Some(peer));
        let service = format!("{}/link/{rank}/{own}", network.id);
        let receiver = Arc::new(if !peers.settings.uses_streams() {
            let offer = peer.inbox.offer.get().ok_or_else(|| unplanned(rank))?;
            let (receiver, invitation) = Receiver::listen(&options, offer)?;
            peer.send(Message::Invitation(invitation));
            receiver
        } else if own < rank {
            Receiver::accept(&options, &network.listener, &service)?
        } else {
            Receiver::dial(&options, dialer(peers, network, rank), &service)?
        });
        self.receivers.insert(rank, Arc::clone(&receiver));
        Ok(receiver)
    }

    /// The link to `rank`.
    pub fn sender(&mut self, peers: &Peers, rank: usize) -> Result<Arc<Sender>> {
        if let Some(known) = self.senders.get(&rank) {
            return Ok(Arc::clone(known));
        }
        let ((network, peer), own) = (session_with(peers, rank)?, peers.settings.rank);
        let options = self.options(peers, Some(peer));
        let service = format!("{}/link/{own}/{rank}", network.id);
        let sender = Arc::new(if !peers.settings.uses_streams() {
            let invitation = peer.inbox.invitation.get().ok_or_else(|| unplanned(rank))?;
            Sender::connect(&options, invitation)?
        } else if own < rank {
            Sender::accept(&options, &network.listener, &service)?
        } else {
            Sender::dial(&options, dialer(peers, network, rank), &service)?
        });
        self.senders.insert(rank, Arc::clone(&sender));
        Ok(sender)
    }
}
