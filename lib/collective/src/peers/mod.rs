//! A rank's view of the others: who they are, and whether they live.

mod card;
mod door;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod links;
mod meeting;
mod mesh;
mod node;
mod rendezvous;
mod rounds;
mod settings;
mod wire;

use std::net::{IpAddr, TcpListener};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

pub(crate) use links::Links;
pub(crate) use mesh::Ending;
pub(crate) use node::define;
pub(crate) use rounds::{Agenda, agree};
pub(crate) use settings::{Identity, Settings, Venue};

use crate::cause::{Cause, Kind};
use crate::deadline::Deadline;
use crate::error::{Error, Result, require};
use crate::topology::Topology;

pub(crate) struct Peers {
    pub settings: Settings,
    pub topology: Topology,
    /// The same on all ranks, and different for every group ever formed.
    pub session: u64,
    /// Whether every rank of this node has a processor to spin on.
    pub may_spin: bool,
    /// `None` if all ranks are on this node.
    pub mesh: Option<mesh::Mesh>,
    next_venue: Option<(wire::Table, Arc<TcpListener>)>,
    agenda: Mutex<Agenda>,
    pub node: node::Node,
}

impl Peers {
    pub fn join(settings: Settings) -> Result<Self> {
        let Identity { rank, size, .. } = settings.identity;
        let deadline = Deadline::after(settings.timeout, &settings.interrupt);
        let mut node = node::Node::enter(settings.domain.clone(), settings.identity.clone())?;
        let mut topology = Topology::from_hosts(&vec![(); size]);
        let (mut mesh, mut next_venue) = (None, None);
        let local_session;
        if let Some(venue) = &settings.venue {
            let mut meeting = rendezvous::meet(
                &settings,
                venue,
                node::host_of(&settings.domain)?,
                &deadline,
            )?;
            topology = Topology::from_hosts(
                &meeting
                    .table
                    .seats
                    .iter()
                    .map(|seat| seat.host)
                    .collect::<Vec<_>>(),
            );
            local_session = (node.meet(topology.neighbours(rank), &deadline, || meeting.check()))
                .and_then(|session| meeting.conclude(&deadline).map(|()| session))
                .map_err(|error| meeting.give_up(error))?;
            if topology.nodes().len() > 1 {
                mesh = Some(mesh::Mesh::start(meeting.connections, rank)?);
                next_venue = Some((meeting.table, meeting.listener));
            }
        } else {
            local_session = node.meet(topology.neighbours(rank), &deadline, || Ok(()))?;
        }
        Ok(Self {
            session: next_venue
                .as_ref()
                .map_or(local_session, |(table, _)| table.session),
            may_spin: topology.neighbours(rank).len() <= node.processors(),
            agenda: Mutex::new(Agenda::new(&settings)),
            settings,
            topology,
            mesh,
            next_venue,
            node,
        })
    }

    pub fn rank(&self) -> usize {
        self.settings.identity.rank
    }

    /// This rank's settings in a next epoch of `members`, which are ranks of this one.
    pub fn next_epoch(&self, members: &[usize]) -> Result<Settings> {
        let mut settings = self.settings.clone();
        let Identity {
            epoch, rank, size, ..
        } = settings.identity;
        for (position, member) in members.iter().enumerate() {
            require!(*member < size, "there is no rank {member} among {size}");
            require!(
                !members[..position].contains(member),
                "rank {member} is listed twice"
            );
        }
        let position = members.iter().position(|&member| member == rank);
        settings.identity.rank = position
            .ok_or_else(|| Error::Invalid(format!("the list leaves out this rank, {rank}")))?;
        settings.identity.size = members.len();
        settings.identity.epoch = epoch.wrapping_add(1);
        settings.venue = None;
        if let Some((table, listener)) = &self.next_venue {
            let address = table.seats[members[0]].address;
            settings.venue = Some(Venue::LastEpoch {
                address,
                listener: Arc::clone(listener),
            });
            settings.token = Some(table.secret.clone());
        }
        Ok(settings)
    }

    /// Why a rank, which may be this one, is out of the group. A neighbour's death is seen only
    /// with `probe`, which costs a system call.
    pub fn fate(&self, rank: usize, probe: bool) -> Option<Cause> {
        self.node
            .fate(rank, probe)
            .or_else(|| self.mesh.as_ref()?.fate(rank))
    }

    /// Takes this rank out of the group, and tells the others why.
    pub fn give_up(&self, cause: Cause) {
        if self.node.own().cause.post(cause)
            && let Some(mesh) = &self.mesh
        {
            mesh.leave(cause);
        }
    }

    /// Counts a call of the group that goes to `exchange`, and shows it to the others. A mark is
    /// the count and a digest of every call's exchange, so a disagreement stays visible for good.
    pub fn mark(&self, exchange: u64) {
        let last = self.node.own().mark.load(Relaxed);
        let (calls, digest) = ((last >> 32) as u32, last as u32);
        let digest = (digest ^ exchange as u32)
            .wrapping_mul(0x0100_0193)
            .rotate_left(13);
        let mark = u64::from(calls.wrapping_add(1)) << 32 | u64::from(digest);
        self.node.own().set_mark(mark);
        if let Some(mesh) = &self.mesh {
            mesh.set_mark(mark);
        }
    }

    /// A mismatch, if `rank` has taken any call to another exchange than this rank did.
    /// Another node's marks come with its heartbeats, so they show a little later.
    pub fn dissent(&self, rank: usize) -> Option<Cause> {
        let own = self.node.own();
        let differs = match self.node.card(rank) {
            Some(card) => {
                own.contradicts(card.mark.load(SeqCst)) || card.contradicts(own.mark.load(Relaxed))
            }
            None => own.contradicts(self.mesh.as_ref()?.mark(rank)?),
        };
        differs.then_some(Kind::Mismatch.of(rank))
    }

    /// Where this rank's link with `rank` is bound.
    pub fn fabric_address(&self, rank: usize) -> Option<IpAddr> {
        self.settings
            .fabric_address
            .or_else(|| self.mesh.as_ref()?.own_address(rank))
    }
}
