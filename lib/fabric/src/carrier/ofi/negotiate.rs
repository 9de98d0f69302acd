//! The two values that set up a link, and the choice of a provider.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::adapters::{Adapter, Candidates, Pair, pair, share_a_network};
use super::carrier::connector;
use super::connect::{self, Location};
use super::handshake::Probe;
use super::secret::Secret;
use crate::carrier::Connector;
use crate::staging::Role;
use crate::{Error, LinkOptions, MAX_LANES, Provider, Result};

/// What libfabric has on a host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Offer {
    /// By the provider's name, so that one that we do not know does no harm.
    providers: BTreeMap<String, Candidates>,
    /// Why each other provider is left out.
    #[serde(skip)]
    absent: BTreeMap<String, String>,
    /// Equal for two processes that can use `shm` together.
    shm_scope: String,
}

impl Offer {
    /// Describes this host, leaving out the providers that `options` rule out.
    ///
    /// # Errors
    /// If libfabric is not installed, or has none of the providers allowed.
    pub fn new(options: &LinkOptions) -> Result<Self> {
        let mut offer = Self {
            shm_scope: shm_scope()?,
            ..Self::default()
        };
        for &provider in Provider::ALL.iter().filter(|&&one| options.allows(one)) {
            let name = provider.to_string();
            // One provider that is out of order must not hide the others.
            match Candidates::find(provider, options) {
                Ok(candidates) => drop(offer.providers.insert(name, candidates)),
                Err(error) => drop(offer.absent.insert(name, error.to_string())),
            }
        }
        if offer.providers.is_empty() {
            let reasons = list(offer.absent.values(), "every provider is excluded");
            return Err(Error::Unavailable(reasons));
        }
        Ok(offer)
    }

    /// Stands in for a sender that has not looked what it has: it is taken to have our providers.
    pub(crate) fn assumed(options: &LinkOptions) -> Result<Self> {
        let mut offer = Self::new(options)?;
        (offer.providers.values_mut()).for_each(|any| *any = Candidates::only(Adapter::default()));
        Ok(offer)
    }

    /// The providers on offer, best first.
    pub fn providers(&self) -> impl Iterator<Item = Provider> + '_ {
        let all = Provider::ALL.iter().copied();
        all.filter(|provider| self.providers.contains_key(provider.as_str()))
    }
}

/// A receiver's permission for one sender to connect. It is a secret, which `Debug` does not show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub provider: Provider,
    pub lanes: usize,
    pub(super) location: Location,
    /// The sender's adapter for each of the receiver's.
    pub(super) senders: Vec<Adapter>,
    pub(super) probes: Vec<Probe>,
    pub(super) secret: Secret,
    /// For the sender's status.
    passed_over: Vec<String>,
}

impl Invitation {
    /// Where the sender's first lane will connect to, on `tcp` and `verbs`.
    pub fn address(&self) -> Option<SocketAddr> {
        match &self.location {
            Location::Listeners(addresses) => addresses.first().copied(),
            Location::Endpoints(_) => None,
        }
    }
}

/// Opens a receiver's end on the best provider that both hosts have and that opens.
pub(crate) fn listen(options: &LinkOptions, offer: &Offer) -> Result<(Connector, Invitation)> {
    options.lane_count()?;
    let ours = Offer::new(options)?;
    let (mut failure, mut passed_over) = (None, Vec::new());
    for &provider in Provider::ALL {
        let name = provider.as_str();
        let reason = match (ours.providers.get(name), offer.providers.get(name)) {
            (Some(_), Some(_)) => match listen_on(provider, &ours, offer, options, &passed_over) {
                Ok(opened) => return Ok(opened),
                // Ports that are all taken are the operator's to mend, not a reason to poll shared memory.
                Err(error) if provider == Provider::Tcp => return Err(error),
                Err(error) => failure.insert(error).to_string(),
            },
            (Some(_), None) => "the sender does not offer it".into(),
            (None, _) if ours.absent.contains_key(name) => ours.absent[name].clone(),
            (None, _) => continue,
        };
        passed_over.push(format!("{provider}: {reason}"));
    }
    Err(failure.unwrap_or_else(|| {
        Error::Unavailable(format!(
            "no provider in common: the sender offers {}, and the receiver {}",
            list(offer.providers(), "none"),
            list(ours.providers(), "none")
        ))
    }))
}

fn listen_on(
    provider: Provider,
    ours: &Offer,
    offer: &Offer,
    options: &LinkOptions,
    passed_over: &[String],
) -> Result<(Connector, Invitation)> {
    if provider == Provider::Shm && ours.shm_scope != offer.shm_scope {
        return Err(Error::Unavailable(
            "shm needs both ends on one host, with the same /dev/shm, process namespace, user and libfabric release".into(),
        ));
    }
    let [here, there] = [ours, offer].map(|end| &end.providers[provider.as_str()]);
    let pairs = choose_adapters(provider, here.clone(), there, options)?;
    let (lanes, secret) = (options.lane_count()?.max(pairs.len()), Secret::random());
    let (connection, mut location) = connect::listen(provider, &pairs, lanes, secret, options)?;
    if let Location::Listeners(addresses) = &mut location {
        // An RDMA interface that was chosen in place of the bound address is reached by its own.
        for bound in addresses.iter_mut().filter(|one| one.ip() == options.bind) {
            bound.set_ip(options.advertised()?);
        }
    }
    let (receivers, senders): (Vec<_>, Vec<_>) =
        (pairs.iter().map(|pair| (&pair.receiver, &pair.sender))).unzip();
    let invitation = Invitation {
        provider,
        lanes,
        location,
        probes: connection.probes(),
        secret,
        passed_over: [passed_over, &there.passed_over(&senders)].concat(),
        senders: senders.into_iter().cloned().collect(),
    };
    let mut connector = connector(connection, Role::Target, options.spin);
    connector.status.passed_over = [passed_over, &here.passed_over(&receivers)].concat();
    Ok((connector, invitation))
}

fn choose_adapters(
    provider: Provider,
    mut ours: Candidates,
    theirs: &Candidates,
    options: &LinkOptions,
) -> Result<Vec<Pair>> {
    let is_bound = |adapter: &Adapter| {
        (adapter.address).is_some_and(|own| own == options.bind || Some(own) == options.advertise)
    };
    match provider {
        _ if ours.are_named => {}
        Provider::Tcp => ours = Candidates::only(Adapter::at(options.bind)),
        // Listening on loopback is a promise not to be reachable from elsewhere.
        Provider::Verbs if options.bind.is_loopback() && options.transport() != provider => {
            ours.adapters.retain(is_bound)
        }
        _ => {}
    }
    let pairs = pair(&ours, theirs, is_bound, share_a_network());
    if pairs.is_empty() {
        return Err(Error::Unavailable(format!(
            "no {provider} interface has the address {}, or one like the sender's",
            options.bind
        )));
    }
    Ok(pairs)
}

/// Opens a sender's end.
pub(crate) fn connect(options: &LinkOptions, invitation: &Invitation) -> Result<Connector> {
    let lanes = invitation.lanes;
    if !(1..=MAX_LANES).contains(&lanes) {
        return Err(Error::Invalid(format!(
            "the invitation asks for {lanes} lanes, and a link has from 1 to {MAX_LANES}"
        )));
    }

    let connection = connect::connect(invitation, options)?;
    let mut connector = connector(connection, Role::Source, options.spin);
    let printable = |line: &String| grainline::text::Printable(line.as_str()).to_string();
    connector.status.passed_over = invitation.passed_over.iter().map(printable).collect();
    Ok(connector)
}

fn shm_scope() -> Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let identity = |path| fs::metadata(path).map_or((0, 0), |found| (found.dev(), found.ino()));
    let (files, processes) = (identity("/dev/shm"), identity("/proc/self/ns/pid"));
    let (user, version) = (rustix::process::geteuid(), grainline_ofi::version()?);
    let scope = format!("{boot} {files:?} {processes:?} {} {version}", user.as_raw());
    Ok(grainline::FlowId::from_name(&scope).to_string())
}

fn list(items: impl Iterator<Item = impl ToString>, otherwise: &str) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    if items.is_empty() {
        return otherwise.into();
    }
    items.join(", ")
}
