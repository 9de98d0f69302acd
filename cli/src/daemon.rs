//! What `serve` and `pull` have in common.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use grainline::Interrupt;
use grainline_mirror::{ApiOptions, Hmem, Provider, TlsIdentity, Token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{output, shutdown};

/// Who may use the control API.
#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// A file with the secret that both ends share
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Allow --listen beyond loopback without a token
    #[arg(long, conflicts_with = "token_file")]
    no_auth: bool,
    /// Answer on --listen with TLS, presenting this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl AccessArgs {
    pub fn token(&self) -> Result<Option<Token>> {
        Ok(self.token_file.as_ref().map(Token::from_file).transpose()?)
    }

    pub fn has_tls(&self) -> bool {
        self.tls_cert.is_some()
    }

    /// Takes the token already read, since its file may be a pipe.
    pub fn api(&self, address: &str, token: Option<Token>) -> Result<ApiOptions> {
        let mut api = ApiOptions::new(address);
        if let Some(token) = token {
            api = api.token(token);
        }
        if self.no_auth {
            api = api.no_auth();
        }
        if let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            api = api.tls(TlsIdentity::from_pem_files(chain, key)?);
        }
        Ok(api)
    }
}

/// How media travels.
#[derive(clap::Args)]
#[command(next_help_heading = "Link")]
pub struct TransportArgs {
    /// efa, verbs, tcp or shm [default: the first of these that both ends have]
    #[arg(long, value_name = "NAME")]
    pub provider: Option<Provider>,
    /// Whether the network touches GPU memory itself: require, prefer or off
    #[arg(long, value_name = "POLICY", default_value_t)]
    pub hmem: Hmem,
}

/// Readies the process for a long run with many flows; the interrupt says when to end.
pub fn prepare() -> Result<Interrupt> {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        // If this is refused, the limit that stays shows in the error of whatever runs into it.
        let _ = setrlimit(
            resource,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
    }
    shutdown::interrupt()
}

/// Says where the API is, then waits for a signal or for the work to give up.
pub fn wait(url: Option<&str>, interrupt: &Interrupt, is_finished: impl Fn() -> bool) {
    if let Some(url) = url {
        // The media matters more than whether anybody reads this line.
        let _ = output::line(format_args!("listening on {url}"));
    }
    while !is_finished() && interrupt.sleep(Duration::from_millis(250)).is_ok() {}
}
