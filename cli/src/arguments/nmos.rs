//! The options of `grainline node` for broadcast controllers.

use anyhow::{Context, Result};
use grainline_nmos::{Nmos, NmosOptions, Origin, Registry, Subnet};
use grainline_node::Node;

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "NMOS")]
pub struct NmosArgs {
    /// Serve IS-04 and IS-05 to controllers here. Beyond loopback it needs --nmos-allow or --no-auth
    #[arg(long, value_name = "HOST:PORT")]
    nmos: Option<String>,
    /// Where controllers and registries may be, such as 10.1.0.0/16; may be repeated
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', requires = "nmos")]
    nmos_allow: Vec<Subnet>,
    /// A site whose pages may use NMOS from a browser, such as http://10.1.0.5:8010; may be repeated
    #[arg(long, value_name = "URL", requires = "nmos")]
    nmos_origin: Vec<Origin>,
    /// A registry; may be repeated, in order of preference [default: those that DNS-SD finds]
    #[arg(long, value_name = "HOST:PORT", requires = "nmos")]
    nmos_registry: Vec<Registry>,
}

impl NmosArgs {
    /// Starts NMOS if it was asked for. Its ids are kept beside the routes.
    pub fn start(self, node: &Node, no_auth: bool) -> Result<Option<Nmos>> {
        let Some(listen) = self.nmos else {
            return Ok(None);
        };
        let routes = (node.routes_file())
            .context("this user has no home to keep NMOS ids in; give --routes FILE")?;
        let mut options = NmosOptions::new(listen);
        options.allow = self.nmos_allow;
        options.no_auth = no_auth;
        options.origins = self.nmos_origin;
        options.registries = self.nmos_registry;
        let nmos = Nmos::start(node, routes.with_added_extension("nmos"), options)?;
        let _ = output::line(format_args!("NMOS on http://{}/x-nmos/", nmos.address()));
        Ok(Some(nmos))
    }
}
