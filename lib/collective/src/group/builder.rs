//! A rank's settings: what the program gives, then what the environment does.

use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use grainline::{Domain, Interrupt};
use grainline_fabric::{Hmem, LinkOptions, Provider};

use super::launcher::{self, Launch};
use crate::error::{Error, Result, require};
use crate::peers::{Identity, Settings, Venue};
use crate::spec::MAX_RANKS;

const MAX_NAME: usize = 64;
const MAX_TOKEN: usize = 1024;

#[derive(Clone)]
enum Token {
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
    place: Option<(usize, usize)>,
    epoch: Option<u64>,
    rendezvous: Option<String>,
    token: Option<Token>,
    no_auth: bool,
    timeout: Duration,
    interrupt: Interrupt,
    link: LinkOptions,
    provider: Option<Provider>,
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
    pub fn domain(self, path: impl AsRef<Path>) -> Self {
        Self {
            domain: Some(path.as_ref().into()),
            ..self
        }
    }

    /// This rank, and the number of ranks (`GRAINLINE_RANK` and `GRAINLINE_SIZE`, then the
    /// launcher's variables).
    pub fn rank(self, rank: usize, size: usize) -> Self {
        Self {
            place: Some((rank, size)),
            ..self
        }
    }

    /// Tells this group from an earlier one of the same name (`GRAINLINE_EPOCH`; 0).
    pub fn epoch(self, epoch: u64) -> Self {
        Self {
            epoch: Some(epoch),
            ..self
        }
    }

    /// The `HOST:PORT` at which rank 0 listens (`GRAINLINE_RENDEZVOUS`, then the launcher's
    /// variables). Without one, all ranks must share the domain.
    pub fn rendezvous(self, address: &str) -> Self {
        Self {
            rendezvous: Some(address.into()),
            ..self
        }
    }

    /// The secret that ranks show at the rendezvous. Any address but loopback needs one.
    pub fn token(self, token: &str) -> Self {
        Self {
            token: Some(Token::Text(token.into())),
            ..self
        }
    }

    /// Reads the token from a file, less a final newline (`GRAINLINE_TOKEN_FILE`).
    pub fn token_file(self, path: impl AsRef<Path>) -> Self {
        Self {
            token: Some(Token::File(path.as_ref().into())),
            ..self
        }
    }

    /// Lets anyone who reaches the rendezvous join (`GRAINLINE_NO_AUTH=1`).
    pub fn no_auth(self) -> Self {
        Self {
            no_auth: true,
            ..self
        }
    }

    /// The limit on joining, on making an exchange, and on blocking calls. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Ends the group's waits, within 10 ms, when it is raised.
    pub fn interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    /// The endpoints of each link between nodes (`GRAINLINE_LANES`; 1).
    pub fn lanes(self, lanes: usize) -> Self {
        Self {
            link: self.link.lanes(lanes),
            ..self
        }
    }

    /// Uses this provider between nodes, not the best that both have (`GRAINLINE_PROVIDER`).
    pub fn provider(self, provider: Provider) -> Self {
        Self {
            provider: Some(provider),
            ..self
        }
    }

    /// Whether device payloads must, may or must not go straight to the network adapter.
    pub fn hmem(self, hmem: Hmem) -> Self {
        Self {
            link: self.link.hmem(hmem),
            ..self
        }
    }

    /// The local address of the network that carries payloads, if that is not the one that
    /// leads to the rendezvous (`GRAINLINE_FABRIC_ADDRESS`).
    pub fn fabric_address(self, address: IpAddr) -> Self {
        Self {
            fabric_address: Some(address),
            ..self
        }
    }

    pub(super) fn settle(self) -> Result<Settings> {
        let name = self.name;
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        require!(
            (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(plain),
            "a group's name is 1 to {MAX_NAME} letters, digits, '-', '_' or '.', not {name:?}"
        );
        let Launch {
            rank,
            size,
            rendezvous,
            spread,
        } = match self.place {
            Some((rank, size)) => Launch {
                rank,
                size,
                rendezvous: None,
                spread: false,
            },
            None => launcher::detect(variable)?,
        };
        require!(
            (1..=MAX_RANKS).contains(&size),
            "a group has 1 to {MAX_RANKS} ranks, not {size}"
        );
        require!(
            rank < size,
            "there is no rank {rank} among {size}; ranks count from 0"
        );
        let rendezvous = self
            .rendezvous
            .or_else(|| variable("GRAINLINE_RENDEZVOUS"))
            .or(rendezvous);
        require!(
            rendezvous.is_some() || !spread,
            "the ranks are on several machines: set GRAINLINE_RENDEZVOUS to a HOST:PORT of rank 0"
        );
        let path_in = |name| {
            std::env::var_os(name)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
        };
        let Some(domain) = self
            .domain
            .or_else(|| path_in("GRAINLINE_DOMAIN"))
            .or_else(|| path_in("MXL_DOMAIN"))
        else {
            return Err(Error::Invalid(
                "no domain is given: set MXL_DOMAIN to a directory on tmpfs".into(),
            ));
        };
        let token = self
            .token
            .or_else(|| path_in("GRAINLINE_TOKEN_FILE").map(Token::File));
        let provider = self
            .provider
            .map_or_else(|| parsed("GRAINLINE_PROVIDER"), |given| Ok(Some(given)))?;
        Ok(Settings {
            identity: Identity {
                name,
                epoch: self.epoch.or(parsed("GRAINLINE_EPOCH")?).unwrap_or(0),
                rank,
                size,
            },
            domain: Domain::open(domain)?,
            token: token
                .filter(|_| rendezvous.is_some())
                .map(Token::read)
                .transpose()?,
            venue: rendezvous.filter(|_| size > 1).map(Venue::Address),
            no_auth: self.no_auth
                || variable("GRAINLINE_NO_AUTH").is_some_and(|value| value == "1"),
            timeout: self.timeout,
            interrupt: self.interrupt,
            link: provider.into_iter().fold(self.link, LinkOptions::provider),
            fabric_address: self.fabric_address.or(parsed("GRAINLINE_FABRIC_ADDRESS")?),
        })
    }
}

impl Token {
    fn read(self) -> Result<String> {
        let token = match self {
            Self::Text(text) => text,
            Self::File(path) => {
                let mut text = String::new();
                let read = std::fs::File::open(&path)
                    .and_then(|file| file.take(2 * MAX_TOKEN as u64).read_to_string(&mut text));
                read.map_err(Error::io(path))?;
                text.trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        require!(
            (1..=MAX_TOKEN).contains(&token.len()),
            "a token has 1 to {MAX_TOKEN} bytes"
        );
        Ok(token)
    }
}

fn variable(name: &str) -> Option<String> {
    let value = (!name.is_empty()).then(|| std::env::var(name).ok())?;
    value.filter(|value| !value.is_empty())
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse()
            .map_err(|error| Error::Invalid(format!("{name} is {text:?}: {error}")))
    };
    variable(name).map(parse).transpose()
}
