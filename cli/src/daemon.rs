//! What `node`, `serve`, `pull` and `canary replay` have in common.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use grainline::Interrupt;
use grainline_media::units::parse_duration;
use grainline_mirror::{
    ApiOptions, Hmem, MediaOptions, PullerBuilder, ServerBuilder, TlsIdentity, TlsTrust, Token,
    Transport,
};
use grainline_program::log;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{output, shutdown};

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
        Ok(self.token_file.as_ref().map(Token::from_file).transpose()?)
    }

    /// An option that was given, and that means nothing without --listen.
    pub fn needs_listen(&self) -> Option<&'static str> {
        let certificate = self.tls_cert.as_ref().map(|_| "--tls-cert");
        certificate.or(self
            .monitor_token_file
            .as_ref()
            .map(|_| "--monitor-token-file"))
    }

    /// Takes the token already read, since its file may be a pipe.
    pub fn api(&self, address: &str, token: Option<Token>) -> Result<ApiOptions> {
        let monitor_token = self.monitor_token_file.as_ref().map(Token::from_file);
        let mut api = ApiOptions::new(address).dropped_log_lines(log::dropped_lines);
        api = given(api, token, ApiOptions::token);
        api = given(api, monitor_token.transpose()?, ApiOptions::monitor_token);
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
    /// Send media NOT encrypted through libfabric: efa, verbs, tcp, shm, or auto for the first of
    /// these that both ends have. stream refuses that [default: as the other end says, or stream]
    #[arg(long, value_name = "NAME")]
    provider: Option<Transport>,
    /// An adapter for a provider to use, by name or address; may be repeated [default: the nearest]
    #[arg(long = "interface", value_name = "ADAPTER")]
    interfaces: Vec<String>,
    /// Whether the network touches GPU memory itself: require, prefer or off
    #[arg(long, value_name = "POLICY", default_value_t)]
    hmem: Hmem,
    /// Mark media with this traffic class, from 0 to 63
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..64))]
    dscp: Option<u8>,
    /// Pace each link to this many bits a second, such as 800M or 2.5G
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    max_rate: Option<u64>,
}

impl TransportArgs {
    pub fn options(&self) -> MediaOptions {
        let mut media = MediaOptions::default();
        media.transport = self.provider;
        media.interfaces.clone_from(&self.interfaces);
        media.hmem = self.hmem;
        media.dscp = self.dscp;
        media.max_rate = self.max_rate;
        media
    }

    pub fn apply(&self, server: ServerBuilder) -> ServerBuilder {
        server.media(self.options())
    }
}

/// What a puller decides about its link.
#[derive(Clone, clap::Args)]
pub struct PullLinkArgs {
    /// Fix the link's lanes, from 1 to 16 [default: GRAINLINE_LANES, or as the load needs]
    #[arg(long, value_name = "N", help_heading = "Link")]
    lanes: Option<usize>,
    /// For a provider: the address that the server sends media to [default: the one that it sees this host at]
    #[arg(long, value_name = "IP", help_heading = "Link")]
    advertise: Option<IpAddr>,
    /// For a provider: the ports on which media may arrive [default: any]
    #[arg(long, visible_alias = "port-range", value_name = "LOW-HIGH", value_parser = parse_ports, help_heading = "Link")]
    ports: Option<RangeInclusive<u16>>,
    /// How long either end may be silent before the link is made anew [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Link")]
    timeout: Option<Duration>,
    /// Require the server's certificate to come from an authority in this PEM file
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
        let (trust, link) = (self.trust()?, self.lanes_and_timeouts());
        Ok(move |puller: PullerBuilder| {
            let puller = link(puller.media(transport.options()));
            let puller = given(puller, trust.clone(), PullerBuilder::tls);
            given(puller, token.clone(), PullerBuilder::token)
        })
    }

    pub fn trust(&self) -> Result<Option<TlsTrust>> {
        Ok(self
            .tls_ca
            .as_ref()
            .map(TlsTrust::from_pem_file)
            .transpose()?)
    }

    pub fn lanes_and_timeouts(
        &self,
    ) -> impl Fn(PullerBuilder) -> PullerBuilder + Send + Sync + use<> {
        let link = self.clone();
        move |mut puller| {
            puller = given(puller, link.lanes, PullerBuilder::lanes);
            puller = given(puller, link.advertise, PullerBuilder::advertise);
            puller = given(puller, link.ports.clone(), PullerBuilder::ports);
            given(puller, link.timeout, PullerBuilder::timeout)
        }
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

/// A lower-case `b` may stand for bits; a capital one would be bytes, and is refused.
fn parse_rate(text: &str) -> Result<u64, &'static str> {
    let units = ["bit/s", "bit", "bps", "b/s"];
    let bare = units.iter().find_map(|unit| text.strip_suffix(unit));
    let bare = bare.unwrap_or(text).trim();
    let (number, prefix) = bare.split_at(bare.find(char::is_alphabetic).unwrap_or(bare.len()));
    let scale = match prefix {
        "" => 1.0,
        "k" | "K" => 1e3,
        "m" | "M" => 1e6,
        "g" | "G" => 1e9,
        _ => f64::NAN,
    };
    let rate = number.trim().parse::<f64>().map(|number| number * scale);
    let rate = rate.ok().filter(|rate| (1e5..=1e13).contains(rate));
    rate.map(|rate| rate as u64)
        .ok_or("expected bits a second from 100k up, such as 800M or 2.5Gbit/s")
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

#[cfg(test)]
mod tests {
    use super::parse_rate;

    #[test]
    fn rates_are_bits_a_second() {
        for text in [
            "2500000000",
            "2.5G",
            "2500M",
            "2.5 Gbit/s",
            "2.5gbit",
            "2500Mbps",
        ] {
            assert_eq!(parse_rate(text), Ok(2_500_000_000), "{text}");
        }
        for text in ["", "100", "100MB/s", "100MBps", "-1G", "1e9G", "NaN", "1X"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }
}
