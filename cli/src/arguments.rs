//! Arguments that several subcommands take.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::ValueHint;
use grainline::{Domain, FlowId, WaitPolicy};
use grainline_program::arguments::address;
pub use grainline_program::arguments::{DomainArg, PayloadArgs};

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
