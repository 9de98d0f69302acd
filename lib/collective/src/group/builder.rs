//! A rank's settings: what the program gives, then what the environment does.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use grainline::{Domain, Interrupt};
use grainline_fabric::{Hmem, LinkOptions, Transport};
use grainline_session::Token;

use super::launcher::{self, Launch};
use crate::error::{Error, Result, require};
use crate::peers::Settings;
use crate::spec::MAX_RANKS;

const MAX_NAME: usize = 64;

#[derive(Clone)]
enum TokenSource {
    Text(String),
    File(PathBuf),
}

/// How a rank joins a group; see [`Group::builder`](super::Group::builder).
///
/// What is not set here is read from the variable named with it.
#[derive(Clone)]
#[must_use]
pub struct GroupBuilder {
    name: String,
    domain: Option<PathBuf>,
    place: Option<Launch>,
    epoch: Option<u64>,
    rendezvous: Option<String>,
    token: Option<TokenSource>,
    no_auth: bool,
    timeout: Duration,
    interrupt: Interrupt,
    link: LinkOptions,
    provider: Option<Transport>,
    fabric_address: Option<IpAddr>,
}

impl GroupBuilder {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            domain: None,
            place: None,
            epoch: None,
            rendezvous: None,
            token: None,
            no_auth: false,
            timeout: Duration::from_secs(30),
            interrupt: Interrupt::new(),
            link: LinkOptions::new(),
            provider: None,
            fabric_address: None,
        }
    }

    /// The domain of this rank's node (`GRAINLINE_DOMAIN`, then `MXL_DOMAIN`).
    pub fn domain(mut self, path: impl AsRef<Path>) -> Self {
        self.domain = Some(path.as_ref().into());
        self
    }

    /// This rank, and the number of ranks (`GRAINLINE_RANK` and `GRAINLINE_SIZE`, then the
    /// launcher's variables).
    pub fn rank(mut self, rank: usize, size: usize) -> Self {
        self.place = Some(Launch {
            rank,
            size,
            ..Launch::default()
        });
        self
    }

    /// Tells this group from an earlier one of the same name (`GRAINLINE_EPOCH`; 0).
    pub fn epoch(mut self, epoch: u64) -> Self {
        self.epoch = Some(epoch);
        self
    }

    /// The `HOST:PORT` at which rank 0 listens (`GRAINLINE_RENDEZVOUS`, then the launcher's
    /// variables). Without one, or with an empty one, all ranks must share the domain.
    pub fn rendezvous(mut self, address: &str) -> Self {
        self.rendezvous = Some(address.into());
        self
    }

    /// The secret that ranks prove to each other. Any address but loopback needs one.
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(TokenSource::Text(token.into()));
        self
    }

    /// Reads the token from a file, less white space (`GRAINLINE_TOKEN_FILE`).
    pub fn token_file(mut self, path: impl AsRef<Path>) -> Self {
        self.token = Some(TokenSource::File(path.as_ref().into()));
        self
    }

    /// Lets anyone who reaches the rendezvous join (`GRAINLINE_NO_AUTH=1`).
    pub fn no_auth(mut self) -> Self {
        self.no_auth = true;
        self
    }

    /// The limit on joining, on making an exchange, and on blocking calls. The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Ends the group's waits, within 10 ms, when it is raised.
    pub fn interrupt(mut self, interrupt: Interrupt) -> Self {
        self.interrupt = interrupt;
        self
    }

    /// Fixes the lanes of each link between nodes (`GRAINLINE_LANES`).
    pub fn lanes(mut self, lanes: usize) -> Self {
        self.link = self.link.lanes(lanes);
        self
    }

    /// Carries payloads between nodes with this libfabric provider, or with [`Transport::Auto`]
    /// the best that both have, in the clear and not over TLS (`GRAINLINE_PROVIDER`).
    pub fn provider(mut self, provider: impl Into<Transport>) -> Self {
        self.provider = Some(provider.into());
        self
    }

    /// Has a provider use this adapter, given by name or address. Repeat it to use several. The
    /// default is the one nearest to the rank's device.
    pub fn interface(mut self, adapter: impl Into<String>) -> Self {
        self.link = self.link.interface(adapter);
        self
    }

    /// Marks payloads between nodes with this traffic class, from 0 to 63.
    pub fn dscp(mut self, dscp: u8) -> Self {
        self.link = self.link.dscp(dscp);
        self
    }

    /// Whether device payloads must, may or must not go straight to the network adapter.
    pub fn hmem(mut self, hmem: Hmem) -> Self {
        self.link = self.link.hmem(hmem);
        self
    }

    /// The local address of the network that carries payloads, if that is not the one that
    /// leads to the rendezvous (`GRAINLINE_FABRIC_ADDRESS`).
    pub fn fabric_address(mut self, address: IpAddr) -> Self {
        self.fabric_address = Some(address);
        self
    }

    pub(crate) fn settings(self) -> Result<Settings> {
        let name = self.name;
        check_name(&name)?;
        let launch = self.place.map_or_else(|| launcher::detect(variable), Ok)?;
        let Launch { rank, size, .. } = launch;
        require!(
            (1..=MAX_RANKS).contains(&size),
            "a group has 1 to {MAX_RANKS} ranks, not {size}"
        );
        require!(
            rank < size,
            "there is no rank {rank} among {size}; ranks count from 0"
        );
        let rendezvous =
            (self.rendezvous.or(variable("GRAINLINE_RENDEZVOUS"))).or(launch.rendezvous);
        require!(
            rendezvous.is_some() || !launch.spread,
            "the ranks are on several machines: set GRAINLINE_RENDEZVOUS to a HOST:PORT of rank 0"
        );
        let rendezvous = rendezvous.filter(|address| size > 1 && !address.is_empty());
        let domain = (self.domain.or(path_in("GRAINLINE_DOMAIN"))).or(path_in("MXL_DOMAIN"));
        let domain = domain.ok_or_else(|| {
            Error::Invalid("no domain is given: set MXL_DOMAIN to a directory on tmpfs".into())
        })?;
        let token = (self.token).or(path_in("GRAINLINE_TOKEN_FILE").map(TokenSource::File));
        let provider = self.provider.or(parsed("GRAINLINE_PROVIDER")?);
        Ok(Settings {
            name,
            epoch: self.epoch.or(parsed("GRAINLINE_EPOCH")?).unwrap_or(0),
            rank,
            size,
            domain: Domain::open(domain)?,
            token: match token.filter(|_| rendezvous.is_some()) {
                Some(TokenSource::Text(text)) => Some(Token::new(text)?),
                Some(TokenSource::File(path)) => Some(Token::from_file(path)?),
                None => None,
            },
            rendezvous: rendezvous.map(|address| address.parse()).transpose()?,
            parent: String::new(),
            listener: None,
            closing: Interrupt::new(),
            no_auth: self.no_auth || variable("GRAINLINE_NO_AUTH").as_deref() == Some("1"),
            timeout: self.timeout,
            interrupt: self.interrupt,
            link: provider.into_iter().fold(self.link, LinkOptions::provider),
            fabric_address: self.fabric_address.or(parsed("GRAINLINE_FABRIC_ADDRESS")?),
        })
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    require!(
        (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(plain),
        "a group's name is 1 to {MAX_NAME} letters, digits, '-', '_' or '.', not {name:?}"
    );
    Ok(())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn path_in(name: &str) -> Option<PathBuf> {
    (std::env::var_os(name).filter(|path| !path.is_empty())).map(PathBuf::from)
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse()
            .map_err(|error| Error::Invalid(format!("{name} is {text:?}: {error}")))
    };
    variable(name).map(parse).transpose()
}
