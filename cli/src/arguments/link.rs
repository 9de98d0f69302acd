//! How media travels between hosts, and how its replicas are kept.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use grainline_media::units::parse_duration;
use grainline_mirror::{Hmem, MediaOptions, PullOptions, Token, Transport};

use super::{AccessArgs, PayloadArgs, read_trust};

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
}

/// What a puller decides about its link.
#[derive(clap::Args)]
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
    pub fn options(&self, transport: &TransportArgs, token: Option<Token>) -> Result<PullOptions> {
        let usual = PullOptions::default();
        Ok(PullOptions {
            media: transport.options(),
            lanes: self.lanes,
            ports: self.ports.clone(),
            advertised: self.advertise,
            timeout: self.timeout.unwrap_or(usual.timeout),
            token,
            trust: read_trust(&self.tls_ca)?,
            ..usual
        })
    }
}

/// What `pull` and `node` both take.
#[derive(clap::Args)]
pub struct PullArgs {
    /// How long a replica outlives its source, or a node's its last reader, such as 5min [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Replicas")]
    grace: Option<Duration>,
    /// Remove the replicas at the end, and a node's destinations; its routes stay saved
    #[arg(long, help_heading = "Replicas")]
    remove_on_exit: bool,
    #[command(flatten)]
    payload: PayloadArgs,
    #[command(flatten)]
    transport: TransportArgs,
    #[command(flatten)]
    link: PullLinkArgs,
    #[command(flatten)]
    pub access: AccessArgs,
}

impl PullArgs {
    pub fn options(&self) -> Result<PullOptions> {
        let link = self.link.options(&self.transport, self.access.token()?)?;
        Ok(PullOptions {
            payload: self.payload.choice()?,
            grace: self.grace.unwrap_or(link.grace),
            remove_on_stop: self.remove_on_exit,
            ..link
        })
    }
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
