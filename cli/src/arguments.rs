//! Arguments that several subcommands take.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::ValueHint;
use grainline::{Domain, FlowId, WaitPolicy};
use grainline_node::{Client, names};
use grainline_program::arguments::address;
pub use grainline_program::arguments::{DomainArg, PayloadArgs};
use grainline_session::{Dialer, TlsTrust, Token};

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

/// `--node`, and what it takes to be let in there.
#[derive(clap::Args)]
#[command(next_help_heading = "Another node")]
pub struct NodeArgs {
    /// Ask this node, in place of the domain's own
    #[arg(long, value_name = "HOST:PORT")]
    node: Option<grainline_session::Address>,
    /// A file with the token of --node
    #[arg(long, value_name = "FILE", requires = "node")]
    token_file: Option<PathBuf>,
    /// Require the certificate of --node to come from an authority in this PEM file
    #[arg(long, value_name = "FILE", requires = "node")]
    tls_ca: Option<PathBuf>,
}

impl NodeArgs {
    pub fn is_given(&self) -> bool {
        self.node.is_some()
    }

    pub fn client(&self, domain: impl FnOnce() -> Result<Domain>) -> Result<Client> {
        let Some(address) = self.node.clone() else {
            return Ok(Client::local(&domain()?));
        };
        let token = self.token_file.as_ref().map(Token::from_file).transpose()?;
        let trust = self
            .tls_ca
            .as_ref()
            .map(TlsTrust::from_pem_file)
            .transpose()?;
        Ok(Client::remote(
            Dialer::new(address).token(token).trust(trust),
        ))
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
