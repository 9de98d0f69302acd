//! `grainline route`

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use grainline::{Definition, FlowId, time};
use grainline_media::units::{parse_duration, span};
use grainline_node::{Network, OnAir, Route, RouteSource, Take};

use crate::arguments::{DomainArg, FormatArgs, NodeArgs};
use crate::flow_table::NOTHING;
use crate::{output, table};

/// Fill a destination flow from a source on any host, and switch it cleanly to another
///
/// The destination's id never changes, and its readers keep their handles. Flows are given by id,
/// label, GROUP:ROLE or group; a group's video, audio and data switch at one instant. A new
/// destination is made in the source's format. It needs a `grainline node`.
#[derive(clap::Args)]
#[command(mut_group("format", |group| group.requires("create").conflicts_with("destination")))]
#[command(after_help = "Examples:
  grainline route Monitor 'Camera 1'
  grainline route Monitor 'Camera 2' --at +5s
  grainline route Programme 'Mixer A' --backup 'Mixer B'
  grainline route Programme Mixer@10.1.0.5:7440 --backup Mixer@10.2.0.5:7440
  grainline route --list")]
pub struct Args {
    /// The flow to fill: one of this node's routes, or a new name
    #[arg(required_unless_present = "action", requires = "source")]
    destination: Option<String>,
    /// The flow to fill it from. End it in @HOST:PORT to fetch it through that address
    source: Option<String>,
    /// A source that covers for the main one while that is dead, frozen, invalid or cut off
    #[arg(long, value_name = "SOURCE", requires = "source")]
    backup: Option<String>,
    /// How long the main source must be sound before it is on air again [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "backup")]
    return_after: Option<Duration>,
    /// Switch then: +DURATION, a UTC time such as 2027-01-31T18:00:00Z, or TAI SECONDS:NANOSECONDS
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "source")]
    at: Option<u64>,
    /// Give the destination the source's format if that differs; its readers must open it again
    #[arg(long, requires = "source")]
    replace: bool,
    /// Take an id that no host has yet, and wait for that flow
    #[arg(long, requires = "source")]
    allow_absent: bool,
    /// Print the routes as a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    domain: DomainArg,
    #[command(flatten)]
    action: Action,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    node: NodeArgs,
}

#[derive(clap::Args)]
#[group(id = "action", multiple = false, conflicts_with = "destination")]
#[command(next_help_heading = "In place of a switch")]
struct Action {
    /// List the routes of every host
    #[arg(long)]
    list: bool,
    /// Remove a route, and its flow
    #[arg(long, value_name = "DESTINATION")]
    remove: Option<String>,
    /// Drop a route's scheduled switches
    #[arg(long, value_name = "DESTINATION")]
    cancel: Option<String>,
    /// Leave a route without a source
    #[arg(long, value_name = "DESTINATION")]
    clear: Option<String>,
    /// Make a destination that has no source yet
    #[arg(long, value_name = "NAME", requires = "format")]
    create: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let client = args.node.client(|| args.domain.open())?;
    let action = &args.action;
    let routes = if let Some(name) = &action.remove {
        let removed = client.remove(name)?;
        if !args.json {
            return Ok(());
        }
        removed
    } else if let Some(name) = &action.cancel {
        client.cancel(name)?
    } else if let Some(name) = &action.clear {
        client.take(Take::nothing(name))?
    } else if let Some(name) = &action.create {
        client.create(&definition(&args.format, name)?)?
    } else if let Some((destination, source)) = args.destination.as_ref().zip(args.source) {
        let mut take = Take::new(destination, source);
        (take.backup, take.at) = (args.backup, args.at);
        (take.replace, take.allow_absent) = (args.replace, args.allow_absent);
        take.return_after_ms = args.return_after.map(|time| time.as_millis() as u64);
        client.take(take)?
    } else {
        client.network()?.routes
    };
    if args.json {
        return output::json(&routes);
    } else if routes.is_empty() {
        output::note("no routes; make one with `grainline route DESTINATION SOURCE`");
        return Ok(());
    }
    table::print(lines(&routes, &client.network()?))
}

fn definition(format: &FormatArgs, name: &str) -> Result<Definition> {
    if let Some(path) = &format.def {
        return Ok(Definition::read(path)?);
    }
    let builder = format.builder(None)?.label(name);
    let kind = builder.clone().build()?.media().format().to_string();
    let (group, role) = name.split_once(':').unwrap_or((name, &kind));
    let id = name.parse().unwrap_or_else(|_| FlowId::random());
    Ok(builder.id(id).group(group, role).build()?)
}

fn lines(routes: &[Route], network: &Network) -> Vec<String> {
    let name = |source: &Option<RouteSource>, fault: &Option<String>| {
        let Some(RouteSource {
            flow, via, name, ..
        }) = source
        else {
            return NOTHING.to_owned();
        };
        let found = network.flows.iter().find(|one| one.id == *flow);
        let name = found.map(|one| &one.label).or(name.as_ref());
        let name = name.map_or(flow.to_string(), String::clone);
        let name = via.iter().fold(name, |name, via| format!("{name}@{via}"));
        (fault.iter()).fold(name, |name, fault| format!("{name} ({fault})"))
    };
    let rows = routes.iter().map(|route| {
        let (feed, status) = (&route.feed, &route.status);
        let is_gone = (network.hosts.iter()).any(|host| host.name == route.host && host.is_gone);
        let on_air = match (&status.destination_fault, status.on_air) {
            _ if is_gone => "gone",
            (Some(fault), _) => fault,
            (_, OnAir::Main) => "main",
            (_, OnAir::Backup) => "backup",
            (_, OnAir::Nothing) => "nothing",
        };
        let next = route.scheduled.first().map(|take| {
            let wait = span(take.at.saturating_sub(time::now()) as f64 / 1e9);
            format!("{} in {wait}", name(&take.feed.source, &None))
        });
        vec![
            route.destination.to_string(),
            route.label.clone(),
            route.host.clone(),
            on_air.into(),
            name(&feed.source, &status.source_fault),
            name(&feed.backup, &status.backup_fault),
            next.unwrap_or(NOTHING.into()),
        ]
    });
    table::headed("ID,DESTINATION,HOST,ON AIR,SOURCE,BACKUP,NEXT", rows)
}

/// Gives a TAI time. One that has long passed is a slip, which would otherwise switch at once.
fn parse_time(text: &str) -> Result<u64, String> {
    const EXPECTED: &str = "expected +5s, 2027-01-31T18:00:00Z or TAI SECONDS:NANOSECONDS";
    let now = Duration::from_nanos(time::now());
    let at = if let Some(wait) = text.strip_prefix('+') {
        now + parse_duration(wait)?
    } else if let Ok(utc) = humantime::parse_rfc3339(text) {
        let offset = Duration::from_secs(time::tai_offset().max(0) as u64);
        utc.duration_since(UNIX_EPOCH).unwrap_or_default() + offset
    } else {
        let (seconds, nanoseconds) = text.split_once(':').ok_or(EXPECTED)?;
        match (seconds.parse(), nanoseconds.parse()) {
            (Ok(seconds), Ok(nanoseconds @ ..1_000_000_000)) => Duration::new(seconds, nanoseconds),
            _ => return Err(EXPECTED.into()),
        }
    };
    if now.saturating_sub(at) > Duration::from_secs(10) {
        return Err(format!("that time has passed; {EXPECTED}"));
    }
    u64::try_from(at.as_nanos()).map_err(|_| "that time is too far away".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_relative_utc_or_tai() {
        let offset = time::tai_offset() as u64 * 1_000_000_000;
        let utc = parse_time("2100-01-01T00:00:00.5Z");
        assert_eq!(utc, Ok(4_102_444_800_500_000_000 + offset));
        assert_eq!(parse_time("4102444800:7"), Ok(4_102_444_800_000_000_007));
        assert!(parse_time("+1h").unwrap() > time::now() + 3_000_000_000_000);
        for text in [
            "",
            "5",
            "18:00",
            "+",
            "2100-01-01 00:00:00",
            "99999999999999:0",
        ] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
