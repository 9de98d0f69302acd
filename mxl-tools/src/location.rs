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
    pub(crate) fn resolve(mut self) -> Result<(PathBuf, Option<String>)> {
        if let Some(text) = self.address.first() {
            let rest = text.strip_prefix("mxl://").unwrap_or_default();
            let has_no_host = rest.is_empty() || rest.starts_with(['/', '?']);
            ensure!(
                has_no_host,
                "Authority/port not currently supported in MXL URI."
            );
            let address: Address = text.parse().context("Invalid MXL URI")?;
            self.flow = address.flows.first().map(ToString::to_string).or(self.flow);
            self.domain = Some(address.domain);
        }
        let domain =
            (self.domain).context("Domain must be specified either via --domain or in the URI.")?;
        Ok((domain, self.flow.filter(|flow| !flow.is_empty())))
    }
}
