//! How the tools are told which domain and flow to look at.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use grainline::Address;

/// A domain and a flow, given by flags or by an address.
#[derive(clap::Args)]
pub(crate) struct Location {
    /// The domain's directory
    #[arg(short, long, value_name = "DIR")]
    domain: Option<PathBuf>,

    /// The flow's id
    #[arg(short, long, value_name = "ID")]
    flow: Option<String>,

    /// mxl:///DIR[?id=ID], which overrides --domain and --flow
    address: Vec<String>,
}

impl Location {
    /// The domain's path, and the flow's id as text.
    pub(crate) fn resolve(self) -> Result<(PathBuf, Option<String>)> {
        let (domain, flow) = match self.address.first() {
            Some(address) => {
                parse(address).map(|(domain, flow)| (Some(domain), flow.or(self.flow)))?
            }
            None => (self.domain, self.flow),
        };
        let domain =
            domain.context("Domain must be specified either via --domain or in the URI.")?;
        Ok((domain, flow.filter(|flow| !flow.is_empty())))
    }
}

fn parse(text: &str) -> Result<(PathBuf, Option<String>)> {
    let host = text
        .strip_prefix("mxl://")
        .and_then(|rest| rest.split(['/', '?']).next());
    ensure!(
        host.is_none_or(str::is_empty),
        "Authority/port not currently supported in MXL URI."
    );
    let address: Address = text.parse().context("Invalid MXL URI")?;
    Ok((
        address.domain,
        address.flows.first().map(ToString::to_string),
    ))
}
