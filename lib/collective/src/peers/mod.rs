//! A rank's view of the others: who they are, and whether they live and agree.

mod call_log;
mod links;
mod local;
mod message;
mod network;
mod rank_file;
mod rendezvous;
mod rounds;
mod settings;

use parking_lot::Mutex;

pub(crate) use links::Links;
pub(crate) use rounds::Setup;
pub(crate) use settings::Settings;

use crate::error::{Error, Result, require};
use crate::stop_cause::{StopCause, StopKind};
use crate::topology::Topology;
use message::Message;
use network::{Network, Peer};
use rendezvous::Rendezvous;

pub(crate) struct Peers {
    pub settings: Settings,
    pub topology: Topology,
    /// The same on all ranks, and different for every group ever formed.
    pub id: String,
    /// How many processors each rank of this node has, rounded down.
    pub processors_for_each: usize,
    /// `None` if all ranks are on this node.
    network: Option<Network>,
    pub setup: Mutex<Setup>,
    pub local: local::LocalRanks,
}

impl Peers {
    pub fn join(settings: Settings) -> Result<Self> {
        let mut peers = Self {
            topology: Topology::from_hosts(&vec![(); settings.size]),
            local: local::LocalRanks::enter(&settings)?,
            id: String::new(),
            processors_for_each: 0,
            network: None,
            setup: Mutex::default(),
            settings,
        };
        peers.meet().map_err(|error| peers.fail(error))?;
        Ok(peers)
    }

    fn meet(&mut self) -> Result<()> {
        let (settings, deadline) = (&self.settings, &self.settings.deadline());
        if let Some(rendezvous) = Rendezvous::of(settings) {
            let network = self.network.insert(rendezvous.meet()?);
            let nodes: Vec<_> = network.members.iter().map(|member| member.node).collect();
            self.topology = Topology::from_hosts(&nodes);
            rendezvous.connect_other_nodes(network)?;
        }
        let neighbours = self.topology.neighbours(settings.rank);
        let check = || self.network.iter().try_for_each(Network::check);
        let digest = self.local.meet(settings, neighbours, deadline, check)?;
        self.processors_for_each = self.local.processors() / neighbours.len();
        if self.network.is_some() {
            // After this all ranks watch each other, so rank 0 need not hear from its neighbours.
            self.round(&mut self.setup.lock(), Ok(()))?;
            self.network.take_if(|_| neighbours.len() == settings.size);
        }
        self.id = digest.to_string();
        if let Some(network) = &mut self.network {
            (neighbours.iter()).for_each(|&rank| network.peers[rank] = None);
            self.id.clone_from(&network.id);
        }
        Ok(())
    }

    /// This rank's settings in a next epoch of `members`, which are ranks of this one.
    pub fn next_epoch(&self, members: &[usize]) -> Result<Settings> {
        let Settings { rank, size, .. } = self.settings;
        for (position, member) in members.iter().enumerate() {
            require!(*member < size, "there is no rank {member} among {size}");
            let is_new = !members[..position].contains(member);
            require!(is_new, "rank {member} is listed twice");
        }
        let position = members.iter().position(|&member| member == rank);
        require!(position.is_some(), "the list leaves out this rank, {rank}");
        let network = self.network.as_ref();
        Ok(Settings {
            rank: position.unwrap_or_default(),
            size: members.len(),
            epoch: self.settings.epoch.wrapping_add(1),
            rendezvous: network.map(|network| network.members[members[0]].address.into()),
            parent: self.id.clone(),
            listener: network.map(|network| network.listener.clone()),
            ..self.settings.clone()
        })
    }

    /// The session with `rank`, if that is on another node.
    pub fn remote(&self, rank: usize) -> Option<&Peer> {
        let peer = self.network.as_ref()?.peers[rank].as_ref();
        peer.filter(|_| self.local.file(rank).is_none())
    }

    /// Why a rank, which may be this one, is out of the group. A neighbour's death is seen only
    /// with `probe`, which costs a system call.
    pub fn cause(&self, rank: usize, probe: bool) -> Option<StopCause> {
        let (cause, calls) = match self.remote(rank) {
            Some(peer) => (peer.inbox.cause.get(), &peer.inbox.calls),
            None => (self.local.cause(rank, probe), &self.local.file(rank)?.calls),
        };
        let (own, mismatch) = (&self.local.own.calls, StopKind::Mismatch.of(rank));
        let blames_us = cause == Some(StopKind::Mismatch.of(self.settings.rank));
        if blames_us || own.contradicts(calls) || calls.contradicts(own) {
            self.give_up(mismatch);
            return Some(mismatch);
        }
        cause
    }

    /// Numbers a call of the group that goes to `exchange`, and shows it to the others.
    ///
    /// A step that waits for every rank learns of a different call from its wait. Any other must
    /// look at their logs, at the price of a cache miss for each.
    pub fn begin_call(&self, exchange: u64, may_not_wait: bool) -> Result<u32> {
        let call = self.local.own.calls.next_call();
        self.local.own.calls.record(call, exchange);
        if may_not_wait || self.local.own.cause.get().is_some() {
            self.check_calls()?;
        }
        Ok(call)
    }

    /// Fails if any two ranks are known to have made different calls.
    pub fn check_calls(&self) -> Result<()> {
        let mut causes = (0..self.settings.size).filter_map(|rank| self.cause(rank, false));
        let mismatch = causes.find(|cause| cause.kind == StopKind::Mismatch);
        mismatch.map_or(Ok(()), |cause| Err(cause.into()))
    }

    /// Call this now and then while waiting.
    pub fn report_long_call(&self) {
        let entry = self.local.own.calls.latest();
        (self.network.iter()).for_each(|network| network.report_long_call(entry));
    }

    /// Takes this rank out of the group, and tells the others why.
    pub fn give_up(&self, cause: StopCause) {
        if self.local.own.cause.set(cause)
            && let Some(network) = &self.network
        {
            // The call goes first, because it may show why this rank is stopping.
            network.send_to_all(&Message::Call(self.local.own.calls.latest()));
            network.send_to_all(&Message::Stopped(cause));
        }
    }

    /// Gives up because of `error`. Late ranks may only be waiting, so silent ones are named first.
    fn fail(&self, mut error: Error) -> Error {
        if let (Error::TimedOut { ranks }, Some(network)) = (&mut error, &self.network) {
            let is_silent = |&rank: &usize| network.peers[rank].iter().any(Peer::is_silent);
            let silent: Vec<_> = (0..self.settings.size).filter(is_silent).collect();
            if !silent.is_empty() {
                *ranks = silent;
            }
        }
        self.give_up(StopCause::of_error(&error, self.settings.rank));
        error
    }

    /// Tells those of `ranks` that are on other nodes that this one has stopped running an exchange.
    pub fn report_end(&self, ranks: &[usize], exchange: u64, cause: StopCause, completed: u64) {
        for peer in ranks.iter().filter_map(|&rank| self.remote(rank)) {
            peer.send(Message::Call(self.local.own.calls.latest()));
            peer.send(Message::Ended(exchange, cause, completed));
        }
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.give_up(StopKind::Left.of(self.settings.rank));
        self.local.remove_dead_flows();
    }
}
