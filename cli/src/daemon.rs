//! What `serve`, `pull` and `canary replay` have in common.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use grainline::Interrupt;
use grainline_media::units::parse_duration;
use grainline_mirror::{
    ApiOptions, Hmem, Provider, PullerBuilder, ServerBuilder, TlsIdentity, TlsTrust, Token,
};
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

impl TransportArgs {
    pub fn apply(&self, server: ServerBuilder) -> ServerBuilder {
        given(
            server.hmem(self.hmem),
            self.provider,
            ServerBuilder::provider,
        )
    }
}

/// What a puller decides about its link.
#[derive(clap::Args)]
pub struct PullLinkArgs {
    /// Endpoints of the link, from 1 to 16 [default: GRAINLINE_LANES, or 1]
    #[arg(long, value_name = "N", help_heading = "Link")]
    lanes: Option<usize>,
    /// The address that the server sends media to [default: the one that it sees this host at]
    #[arg(long, value_name = "IP", help_heading = "Link")]
    advertise: Option<IpAddr>,
    /// The ports on which media may arrive; one is used [default: any]
    #[arg(long, visible_alias = "port-range", value_name = "LOW-HIGH", value_parser = parse_ports, help_heading = "Link")]
    ports: Option<RangeInclusive<u16>>,
    /// How long either end may be silent before the link is made anew [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Link")]
    timeout: Option<Duration>,
    /// Speak TLS to the server, and trust the PEM certificates in this file
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    tls_ca: Option<PathBuf>,
}

impl PullLinkArgs {
    /// Reads the files that are named, and gives what sets up a puller.
    pub fn settings(
        &self,
        transport: &TransportArgs,
        token: Option<Token>,
    ) -> Result<impl Fn(PullerBuilder) -> PullerBuilder + Send> {
        let trust = self
            .tls_ca
            .as_ref()
            .map(TlsTrust::from_pem_file)
            .transpose()?;
        Ok(move |puller: PullerBuilder| {
            let mut puller = puller.hmem(transport.hmem);
            puller = given(puller, transport.provider, PullerBuilder::provider);
            puller = given(puller, self.lanes, PullerBuilder::lanes);
            puller = given(puller, self.advertise, PullerBuilder::advertise);
            puller = given(puller, self.ports.clone(), PullerBuilder::ports);
            puller = given(puller, self.timeout, PullerBuilder::timeout);
            puller = given(puller, trust.clone(), PullerBuilder::tls);
            given(puller, token.clone(), PullerBuilder::token)
        })
    }
}

/// Applies a setting if it was given.
pub fn given<B, T>(builder: B, value: Option<T>, set: fn(B, T) -> B) -> B {
    value.into_iter().fold(builder, set)
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (low.parse(), high.parse()) {
        (Ok(low @ 1..), Ok(high)) if low <= high => Ok(low..=high),
        _ => Err("expected a port, or a range such as 7500-7599"),
    }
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
