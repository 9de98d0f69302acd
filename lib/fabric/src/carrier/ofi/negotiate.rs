//! The two values that set up a link, and the choice of a provider.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::carrier::Connecting;
use super::connect::{Connection, Location};
use super::secret::Secret;
use super::{interfaces, ip_of};
use crate::carrier::Connector;
use crate::{Error, Hmem, LinkOptions, MAX_LANES, Provider, Result, Transport};

/// What libfabric has on a sending host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    /// Names, so that one that we do not know does no harm.
    providers: Vec<String>,
    /// The addresses of its `verbs` interfaces.
    #[serde(default)]
    rdma_addresses: Vec<IpAddr>,
    /// Equal for two processes that can use `shm` together.
    #[serde(default)]
    shm_scope: String,
}

impl Offer {
    /// Describes this host, leaving out the providers that `options` rule out.
    ///
    /// # Errors
    /// If libfabric is not installed, or has none of the providers allowed.
    pub fn new(options: &LinkOptions) -> Result<Self> {
        let mut offer = Self {
            providers: Vec::new(),
            rdma_addresses: Vec::new(),
            shm_scope: shm_scope()?,
        };
        let mut ruled_out = Vec::new();
        for &provider in Provider::ALL {
            // One provider that is out of order must not hide the others.
            let found = interfaces(provider, Hmem::Off, |query| query).unwrap_or_default();
            if found.is_empty() {
                continue;
            }
            if provider == Provider::Verbs {
                offer.rdma_addresses = found.iter().filter_map(ip_of).collect();
            }
            if options.allows(provider) {
                &mut offer.providers
            } else {
                &mut ruled_out
            }
            .push(provider.to_string());
        }
        if offer.providers.is_empty() {
            let wanted = match options.provider {
                Transport::Provider(provider) => format!("{provider} interface"),
                _ => "usable provider".into(),
            };
            return Err(Error::Unavailable(format!(
                "libfabric finds no {wanted} on this host; it has {}",
                list(&ruled_out)
            )));
        }
        Ok(offer)
    }

    /// The providers on offer, best first.
    pub fn providers(&self) -> impl Iterator<Item = Provider> + '_ {
        Provider::ALL
            .iter()
            .copied()
            .filter(|provider| self.providers.iter().any(|name| name == provider.as_str()))
    }
}

/// A receiver's permission for one sender to connect. It is a secret, which `Debug` does not show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    provider: Provider,
    lanes: usize,
    location: Location,
    secret: Secret,
}

impl Invitation {
    /// The provider that the receiver chose.
    pub fn provider(&self) -> Provider {
        self.provider
    }

    /// How many lanes the link has.
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// Where the sender will connect to, on `tcp` and `verbs`.
    pub fn address(&self) -> Option<SocketAddr> {
        if let Location::Listener(address) = self.location {
            Some(address)
        } else {
            None
        }
    }
}

/// Opens a receiver's end on the best provider that both hosts have and that opens.
pub(crate) fn listen(
    options: &LinkOptions,
    offer: &Offer,
) -> Result<(Box<dyn Connector>, Invitation)> {
    let (lanes, secret) = (options.lane_count()?, Secret::random());
    let ours = Offer::new(options)?;
    let mut failure = None;
    for provider in ours
        .providers()
        .filter(|&provider| offer.providers().any(|theirs| theirs == provider))
    {
        let address = match provider {
            Provider::Shm if ours.shm_scope != offer.shm_scope => Err(Error::Unavailable(
                "shm needs both ends on one host, with the same /dev/shm, process namespace, user and libfabric release".into(),
            )),
            Provider::Verbs => rdma_address(options, &ours.rdma_addresses, &offer.rdma_addresses),
            _ => Ok(options.bind),
        };
        match address
            .and_then(|address| Connection::listen(provider, address, lanes, secret, options))
        {
            Ok((connection, mut location)) => {
                if let Location::Listener(address) = &mut location {
                    advertise(address, options)?;
                }
                return Ok((
                    Box::new(Connecting {
                        connection,
                        spin: options.spin,
                    }),
                    Invitation {
                        provider,
                        lanes,
                        location,
                        secret,
                    },
                ));
            }
            Err(error) => failure = Some(error),
        }
        // Ports that are all taken are the operator's to mend, not a reason to poll shared memory.
        if provider == Provider::Tcp {
            break;
        }
    }
    Err(failure.unwrap_or_else(|| {
        let theirs: Vec<_> = offer
            .providers()
            .map(|provider| provider.to_string())
            .collect();
        Error::Unavailable(format!(
            "no provider in common: the sender offers {}, and the receiver {}",
            list(&theirs),
            list(&ours.providers)
        ))
    }))
}

/// Opens a sender's end.
pub(crate) fn connect(
    options: &LinkOptions,
    invitation: &Invitation,
) -> Result<Box<dyn Connector>> {
    let &Invitation {
        provider,
        lanes,
        ref location,
        secret,
    } = invitation;
    if !(1..=MAX_LANES).contains(&lanes) {
        return Err(Error::Invalid(format!(
            "the invitation asks for {lanes} lanes, and a link has from 1 to {MAX_LANES}"
        )));
    }
    if !options.allows(provider) {
        return Err(Error::Unavailable(format!(
            "the invitation is for {provider}, which this sender may not use"
        )));
    }
    let connection = Connection::connect(provider, location, lanes, secret, options)?;
    Ok(Box::new(Connecting {
        connection,
        spin: options.spin,
    }))
}

fn advertise(address: &mut SocketAddr, options: &LinkOptions) -> Result<()> {
    // An RDMA interface that was chosen in place of the bound address is reached by its own.
    if address.ip() == options.bind || Some(address.ip()) == options.advertise {
        address.set_ip(options.advertise.unwrap_or(options.bind));
    }
    if address.ip().is_unspecified() {
        return Err(Error::Invalid(format!(
            "a receiver that listens on {} needs an address to advertise",
            address.ip()
        )));
    }
    Ok(())
}

/// The local `verbs` interface to listen on. Control traffic often has a network of its own, so
/// unless the options name one, it is the one nearest to an interface of the sender's.
fn rdma_address(options: &LinkOptions, ours: &[IpAddr], theirs: &[IpAddr]) -> Result<IpAddr> {
    if let Some(&named) = ours
        .iter()
        .find(|&&address| address == options.bind || Some(address) == options.advertise)
    {
        return Ok(named);
    }
    let nearness = |one: IpAddr, other: IpAddr| match (one, other) {
        (IpAddr::V4(one), IpAddr::V4(other)) => {
            Some((one.to_bits() ^ other.to_bits()).leading_zeros() * 4)
        }
        // A link-local address means nothing without the peer's own name for the interface.
        (IpAddr::V6(one), IpAddr::V6(other)) if !one.is_unicast_link_local() => {
            Some((one.to_bits() ^ other.to_bits()).leading_zeros())
        }
        _ => None,
    };
    let pairs = ours.iter().flat_map(|&one| {
        theirs
            .iter()
            .filter_map(move |&other| Some((nearness(one, other)?, one)))
    });
    // Listening on loopback is a promise not to be reachable from elsewhere.
    let may_leave_bind = !options.bind.is_loopback() || options.provider == Provider::Verbs;
    let nearest = pairs
        .max()
        .filter(|_| may_leave_bind)
        .map(|(_, address)| address);
    nearest.ok_or_else(|| {
        Error::Unavailable(format!(
            "no verbs interface has the address {}, or one like the sender's",
            options.bind
        ))
    })
}

fn shm_scope() -> Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let identity = |path| fs::metadata(path).map_or((0, 0), |found| (found.dev(), found.ino()));
    let (files, processes, user) = (
        identity("/dev/shm"),
        identity("/proc/self/ns/pid"),
        rustix::process::geteuid().as_raw(),
    );
    let scope = format!(
        "{} {files:?} {processes:?} {user} {}",
        boot.trim(),
        grainline_ofi::version()?
    );
    Ok(grainline::FlowId::from_name(&scope).to_string())
}

fn list(names: &[String]) -> String {
    if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(options: &LinkOptions, ours: &[&str], theirs: &[&str]) -> Option<String> {
        let parse = |all: &[&str]| {
            all.iter()
                .map(|text| text.parse().unwrap())
                .collect::<Vec<_>>()
        };
        rdma_address(options, &parse(ours), &parse(theirs))
            .ok()
            .map(|address| address.to_string())
    }

    #[test]
    fn verbs_listens_on_the_named_interface_or_the_one_nearest_to_the_sender() {
        let (ours, theirs) = (["10.1.0.5", "10.2.0.5", "fe80::5"], ["10.2.0.9", "fe80::4"]);
        let on = |address: &str| LinkOptions::new().bind(address.parse().unwrap());
        assert_eq!(
            choose(&on("10.1.0.5"), &ours, &theirs).as_deref(),
            Some("10.1.0.5")
        );
        assert_eq!(
            choose(&on("192.168.0.5"), &ours, &theirs).as_deref(),
            Some("10.2.0.5")
        );
        assert_eq!(choose(&on("127.0.0.1"), &ours, &theirs), None);
        assert_eq!(
            choose(&on("127.0.0.1").provider(Provider::Verbs), &ours, &theirs).as_deref(),
            Some("10.2.0.5")
        );
    }
}
