//! Arguments that several subcommands take.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result, bail};
use clap::ValueHint;
use grainline::{Address, Domain, FlowId, Payload, WaitPolicy};

/// `--domain`
#[derive(clap::Args)]
pub struct DomainArg {
    /// The domain: a directory, best on a tmpfs, or an mxl:// address
    #[arg(short, long, env = "MXL_DOMAIN", hide_env_values = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    domain: Option<OsString>,
}

impl DomainArg {
    pub fn open(&self) -> Result<Domain> {
        Ok(self.open_with_flows(None)?.0)
    }

    /// Opens `instead` if given, else `--domain`, and returns the flows that an address names.
    pub fn open_with_flows(&self, instead: Option<&OsStr>) -> Result<(Domain, Vec<FlowId>)> {
        let place = instead
            .or(self.domain.as_deref())
            .filter(|place| !place.is_empty());
        let place = place.context("no domain: pass --domain DIR or set MXL_DOMAIN")?;
        Ok(match address(place)? {
            Some(address) => (Domain::open(&address.domain)?, address.flows),
            None => (Domain::open(place)?, Vec::new()),
        })
    }
}

/// `--payload` and `--device`
#[derive(clap::Args)]
pub struct PayloadArgs {
    /// Where grains live: host, cuda, cuda-linear, cuda-vmm or another backend
    #[arg(
        long,
        value_name = "NAME",
        default_value = "host",
        help_heading = "Memory"
    )]
    payload: Payload,
    /// The device for a payload that is not host
    #[arg(long, value_name = "N", help_heading = "Memory")]
    device: Option<u32>,
}

impl PayloadArgs {
    pub fn choice(&self) -> Result<Payload> {
        if self.device.is_some() && self.payload == Payload::host() {
            bail!("--device needs a --payload such as cuda");
        }
        Ok(self.payload.clone().on_device(self.device.unwrap_or(0)))
    }
}

/// A domain that may also be given without `--domain`.
#[derive(clap::Args)]
pub struct DomainOperand {
    /// The domain, in place of --domain. An address that names flows selects them
    #[arg(value_name = "DIR|ADDRESS", value_hint = ValueHint::DirPath)]
    place: Option<OsString>,
    #[command(flatten)]
    domain: DomainArg,
}

impl DomainOperand {
    pub fn open(&self) -> Result<(Domain, Vec<FlowId>)> {
        self.domain.open_with_flows(self.place.as_deref())
    }
}

/// One flow: an id in `--domain`, or an address.
#[derive(clap::Args)]
pub struct FlowOperand {
    /// The flow's id, or an address such as 'mxl:///dev/shm/mxl?id=UUID'
    #[arg(value_name = "UUID|ADDRESS")]
    flow: OsString,
    #[command(flatten)]
    domain: DomainArg,
}

impl FlowOperand {
    pub fn open(&self) -> Result<(Domain, FlowId)> {
        let Some(address) = address(&self.flow)? else {
            let id = self.flow.to_string_lossy().parse()?;
            return Ok((self.domain.open()?, id));
        };
        match address.flows[..] {
            [id] => Ok((Domain::open(&address.domain)?, id)),
            ref flows => bail!(
                "{address} names {} flows; it needs one `?id=UUID`",
                flows.len()
            ),
        }
    }
}

/// `--wait`
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Wait {
    /// Sleep until woken
    Sleep,
    /// Sleep until just before the commit is due, then poll
    Paced,
    /// Poll, using a whole core
    Poll,
}

impl Wait {
    pub fn policy(self) -> WaitPolicy {
        match self {
            Self::Sleep => WaitPolicy::Sleep,
            Self::Paced => WaitPolicy::Paced,
            Self::Poll => WaitPolicy::Poll,
        }
    }
}

/// Applies a setting if it was given.
pub fn given<B, T>(builder: B, value: Option<T>, set: fn(B, T) -> B) -> B {
    value.into_iter().fold(builder, set)
}

fn address(text: &OsStr) -> Result<Option<Address>> {
    let text = text.to_string_lossy();
    let is_address = text
        .get(..4)
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case("mxl:"));
    Ok(is_address.then(|| text.parse()).transpose()?)
}
