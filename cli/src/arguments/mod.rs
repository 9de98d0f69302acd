//! Arguments that several subcommands take.

mod access;
mod format;
mod link;
mod nmos;

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::ValueHint;
use grainline::{Domain, FlowId, WaitPolicy};
use grainline_node::{Error, names};
use grainline_program::arguments::address;

pub use access::{AccessArgs, NodeArgs, read_token, read_trust};
pub use format::FormatArgs;
pub use grainline_program::arguments::{DomainArg, PayloadArgs};
pub use link::{PullArgs, PullLinkArgs, TransportArgs};
pub use nmos::NmosArgs;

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

/// One flow: a name in `--domain`, or an address.
#[derive(clap::Args)]
pub struct FlowOperand {
    /// The flow's id, label, group or GROUP:ROLE, or an address such as 'mxl:///dev/shm/mxl?id=UUID'
    #[arg(value_name = "FLOW|ADDRESS")]
    flow: OsString,
    #[command(flatten)]
    domain: DomainArg,
}

impl FlowOperand {
    /// Waits for a flow to take the name, for ever if there is no `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<(Domain, FlowId)> {
        let (began, mut has_said) = (Instant::now(), false);
        loop {
            match self.open() {
                Err(cause)
                    if matches!(cause.downcast_ref(), Some(Error::NotFound(_)))
                        && !is_like_an_id(&self.flow.to_string_lossy())
                        && timeout.is_none_or(|timeout| began.elapsed() < timeout) =>
                {
                    if !std::mem::replace(&mut has_said, true) {
                        crate::output::note(format_args!("waiting: {cause}"));
                    }
                    std::thread::sleep(Duration::from_millis(100));
                }
                outcome => return outcome,
            }
        }
    }

    pub fn open(&self) -> Result<(Domain, FlowId)> {
        let Some(address) = address(&self.flow)? else {
            let domain = self.domain.open()?;
            let id = names::find(&domain, &self.flow.to_string_lossy())?;
            return Ok((domain, id));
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

/// Whether a name is more likely a mistyped id than a label that is worth waiting for.
pub fn is_like_an_id(name: &str) -> bool {
    let parts = Vec::from_iter(name.split('-'));
    parts.len() > 3 && parts[0].len() == 8 && u32::from_str_radix(parts[0], 16).is_ok()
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
