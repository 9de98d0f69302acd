//! `mxl-info`: lists a domain's flows, describes one, or collects garbage.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use grainline::text::Printable;
use grainline::{Address, Domain, FlowId, Format, Layout, Reader};
use serde_json::{Map, Value};

use crate::Location;

const LONGEST_DOMAIN_DEFINITION: u64 = 1 << 20;

/// Lists the flows in a domain, or describes one.
#[derive(clap::Parser)]
#[command(name = "mxl-info")]
pub struct Args {
    #[command(flatten)]
    location: Location,

    /// List the flows, even if one is named
    #[arg(short, long)]
    list: bool,

    /// Delete the flows that have no writer
    #[arg(short, long)]
    garbage_collect: bool,
}

/// Runs the tool.
pub fn run(args: Args, out: &mut dyn Write) -> Result<()> {
    let (path, flow) = args.location.resolve()?;
    let domain = Domain::open(&path).context("Failed to create MXL instance")?;
    describe_domain(&path.join("domain_def.json"), out)?;
    match flow {
        _ if args.garbage_collect => collect_garbage(&domain),
        Some(flow) if !args.list => {
            let reader = crate::open_flow(&domain, &flow)?;
            describe_flow(&domain, &reader, out)
        }
        _ => list(&domain, &path, out),
    }
}

fn collect_garbage(domain: &Domain) -> Result<()> {
    let failures = domain.collect_garbage()?.failures;
    let failures: Vec<_> = failures.iter().map(ToString::to_string).collect();
    ensure!(
        failures.is_empty(),
        "Failed to garbage collect: {}",
        failures.join("; ")
    );
    Ok(())
}

fn describe_domain(file: &Path, out: &mut dyn Write) -> Result<()> {
    if !file.exists() {
        return Ok(());
    }
    ensure!(file.is_file(), "{file:?} is not a regular file.");
    let mut text = Vec::new();
    File::open(file)
        .and_then(|file| {
            file.take(LONGEST_DOMAIN_DEFINITION + 1)
                .read_to_end(&mut text)
        })
        .with_context(|| format!("Cannot read {file:?}"))?;
    ensure!(
        text.len() as u64 <= LONGEST_DOMAIN_DEFINITION,
        "{file:?} is larger than 1 MiB."
    );
    let definition =
        parse_object(&text).with_context(|| format!("{file:?} is not a JSON object"))?;

    writeln!(out, "Domain Definition:")?;
    for key in ["id", "label", "description"] {
        let value = match definition.get(key) {
            Some(Value::String(text)) => printable(text),
            Some(_) => warning("-- Invalid type --"),
            None => warning("-- Required field missing --"),
        };
        writeln!(out, "\t{key}: {value}")?;
    }
    Ok(writeln!(out)?)
}

fn parse_object(bytes: &[u8]) -> Result<Map<String, Value>> {
    Ok(serde_json::from_str(&grainline::text::decode(bytes)?)?)
}

fn list(domain: &Domain, path: &Path, out: &mut dyn Write) -> Result<()> {
    // Each flow's id, role and label, by group.
    let mut groups = BTreeMap::<String, Vec<(FlowId, String, String)>>::new();
    // In the directory's own order, as scripts have always had it.
    for entry in fs::read_dir(path).with_context(|| format!("Cannot list {path:?}"))? {
        let name = entry?.file_name();
        let id = name
            .to_str()
            .and_then(|name| name.strip_suffix(".mxl-flow"));
        let Some(Ok(id)) = id.map(str::parse) else {
            continue;
        };
        let text = domain.definition_bytes(id);
        let text = text.with_context(|| format!("Failed to get flow definition for flow id {id}"));
        let Ok(text) = text.inspect_err(crate::report) else {
            continue;
        };
        // A flow that breaks the rules is listed too: it is the one that someone is looking for.
        let definition = Value::Object(parse_object(&text).unwrap_or_default());
        let hint = definition["tags"]["urn:x-nmos:tag:grouphint/v1.0"][0]
            .as_str()
            .unwrap_or("");
        let (group, role) = hint.split_once(':').unwrap_or((hint, ""));
        let label = printable(definition["label"].as_str().unwrap_or("n/a"));
        let members = groups.entry(printable(group)).or_default();
        members.push((id, printable(role), label));
    }

    for (group, members) in groups {
        let group = or_warning(group, "Invalid group name (empty string)");
        let address = Address::new(path, members.iter().map(|&(id, ..)| id));
        writeln!(out, "{group}: {address}")?;
        for (id, role, label) in members {
            let role = or_warning(role, "MISSING ROLE");
            writeln!(out, "\t{role} : {id} - {label}")?;
        }
        writeln!(out)?;
    }
    Ok(writeln!(out)?)
}

fn describe_flow(domain: &Domain, reader: &Reader, out: &mut dyn Write) -> Result<()> {
    let (info, runtime) = (reader.info(), reader.runtime());
    let header = reader.header_bytes();
    let word = |offset: usize| u32::from_ne_bytes(header.as_chunks().0[offset / 4]);
    let format = match info.format {
        Format::Video => "Video",
        Format::Audio => "Audio",
        Format::Data => "Data",
        _ => "Unknown",
    };

    writeln!(out, "- Flow [{}]", info.id)?;
    field(out, "Version", word(0))?;
    field(out, "Struct size", word(4))?;
    field(out, "Format", format)?;
    field(out, "Grain/sample rate", info.rate)?;
    field(out, "Commit batch size", info.commit_batch)?;
    field(out, "Sync batch size", info.sync_batch)?;
    let location = if word(56) == 0 { "Host" } else { "Device" };
    field(out, "Payload Location", location)?;
    field(out, "Device Index", word(60).cast_signed())?;
    field(out, "Flags", format_args!("{:08x}", word(28)))?;
    let depth = match info.layout {
        Layout::Grains(ring) => {
            field(out, "Grain count", ring.slots)?;
            ring.slots
        }
        Layout::Samples(ring) => {
            field(out, "Channel count", ring.channels)?;
            field(out, "Buffer length", ring.ring_len)?;
            ring.ring_len
        }
    };
    writeln!(out)?;

    let head = runtime.head.unwrap_or(0);
    field(out, "Head index", head)?;
    if let Layout::Grains(_) = info.layout {
        field(out, "Last write time", runtime.last_write)?;
        field(out, "Last read time", runtime.last_read)?;
    }
    let now = grainline::time::now();
    let behind = i128::from(info.rate.index_at(now)) - i128::from(head);
    let age = |index| (i128::from(now) - i128::from(info.rate.time_of(index))) as f64 / 1e6;
    let (least, most) = (age(head.saturating_add(1)), age(head));
    let mut latency = format!("{behind}, [{least:.2} .. {most:.2}]");
    if !(0..=i128::from(depth)).contains(&behind) {
        latency = warning(&latency);
    }
    field(out, "Latency (grains, ms)", latency)?;
    Ok(field(out, "Active", domain.is_active(info.id)?)?)
}

fn field(out: &mut dyn Write, name: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "\t{name:>20}: {value}")
}

fn or_warning(text: String, if_empty: &str) -> String {
    match text.is_empty() {
        true => warning(if_empty),
        false => text,
    }
}

/// Red on a terminal.
fn warning(text: &str) -> String {
    let coloured = io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if coloured {
        format!("\x1b[31m{text}\x1b[0m")
    } else {
        text.to_owned()
    }
}

fn printable(text: &str) -> String {
    Printable(text).to_string()
}
