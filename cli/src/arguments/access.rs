//! Tokens and certificates: whom a daemon admits, and how a command gets into another node.

use std::path::PathBuf;

use anyhow::Result;
use grainline::Domain;
use grainline_mirror::ApiOptions;
use grainline_node::Client;
use grainline_program::log;
use grainline_session::{Dialer, TlsIdentity, TlsTrust, Token};

use super::given;

pub fn read_token(file: &Option<PathBuf>) -> Result<Option<Token>> {
    Ok(file.as_ref().map(Token::from_file).transpose()?)
}

pub fn read_trust(file: &Option<PathBuf>) -> Result<Option<TlsTrust>> {
    Ok(file.as_ref().map(TlsTrust::from_pem_file).transpose()?)
}

/// Who may connect.
#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// A file with the secret that both ends share; `grainline token FILE` makes one
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A file with another secret, which opens only the status and the metrics on --listen
    #[arg(long, value_name = "FILE")]
    monitor_token_file: Option<PathBuf>,
    /// Allow --listen beyond loopback without a token; media is still encrypted
    #[arg(long, conflicts_with = "token_file")]
    pub no_auth: bool,
    /// Present this PEM certificate chain on --listen, and refuse plain HTTP
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl AccessArgs {
    pub fn token(&self) -> Result<Option<Token>> {
        read_token(&self.token_file)
    }

    /// An option that was given, and that means nothing without --listen.
    pub fn needs_listen(&self) -> Option<&'static str> {
        let certificate = self.tls_cert.as_ref().map(|_| "--tls-cert");
        certificate.or((self.monitor_token_file.as_ref()).map(|_| "--monitor-token-file"))
    }

    /// Takes the token already read, since its file may be a pipe.
    pub fn api(&self, address: &str, token: Option<Token>) -> Result<ApiOptions> {
        let monitor_token = read_token(&self.monitor_token_file)?;
        let mut api = ApiOptions::new(address).dropped_log_lines(log::dropped_lines);
        api = given(api, token, ApiOptions::token);
        api = given(api, monitor_token, ApiOptions::monitor_token);
        if self.no_auth {
            api = api.no_auth();
        }
        if let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            api = api.tls(TlsIdentity::from_pem_files(chain, key)?);
        }
        Ok(api)
    }
}

/// `--node`, and what it takes to be let in there.
#[derive(clap::Args)]
#[command(next_help_heading = "Another node")]
pub struct NodeArgs {
    /// Ask this node, in place of the domain's own
    #[arg(long, value_name = "HOST:PORT")]
    node: Option<grainline_session::HostPort>,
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
        let dialer = Dialer::new(address).token(read_token(&self.token_file)?);
        Ok(Client::remote(dialer.trust(read_trust(&self.tls_ca)?)))
    }
}
