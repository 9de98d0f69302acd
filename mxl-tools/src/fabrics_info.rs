//! `mxl-fabrics-info`.

use std::io::{self, Write};
use std::path::PathBuf;

use grainline::Domain;
use grainline::text::Printable;
use grainline_fabric::Provider;
use grainline_fabric::mxl::{Interface, interfaces};
use serde_json::Value;

/// Lists the network interfaces that can carry flows.
#[derive(clap::Parser)]
#[command(name = "mxl-fabrics-info")]
pub struct Args {
    /// A domain, which is only checked: the list does not depend on it
    #[arg(short, long)]
    domain: Option<PathBuf>,
    /// Only this provider's
    #[arg(short, long, default_value = "any", value_parser = ["any", "tcp", "verbs", "efa", "shm"])]
    provider: String,
    /// Only those with this address; for shm, the host's name
    #[arg(short, long)]
    node: Option<String>,
    /// Also show limits, capabilities and hardware
    #[arg(short, long)]
    verbose: bool,
}

/// Prints the list. An empty one is no failure.
pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    args.domain.map(Domain::open).transpose()?;
    let provider: Option<Provider> = args.provider.parse().ok();
    let node = args.node.as_deref().filter(|node| !node.is_empty());
    let found = interfaces(provider, node)?;
    if found.is_empty() {
        writeln!(io::stderr(), "No matching interfaces found.")?;
    }
    let providers = || found.chunk_by(|a, b| a.provider == b.provider);
    for (number, interface) in providers().flat_map(|group| group.iter().enumerate()) {
        write!(out, "interface {}-{number}", interface.provider)?;
        if args.verbose {
            describe(interface, out)?;
        } else {
            let device = interface
                .attributes
                .get("device_name")
                .and_then(Value::as_str);
            let [node, device] = [&interface.node, device.unwrap_or("<none>")].map(Printable);
            writeln!(out, " node {node} dev {device}")?;
        }
    }
    for group in providers().filter(|_| args.verbose) {
        let (count, provider) = (group.len(), group[0].provider);
        writeln!(
            io::stderr(),
            "Found [{count:>3}] interfaces for [{provider:>5}] provider."
        )?;
    }
    Ok(())
}

fn describe(interface: &Interface, out: &mut dyn Write) -> io::Result<()> {
    let blocking = if interface.blocking {
        "BLOCKING_OPERATIONS|"
    } else {
        ""
    };
    let hmem = if interface.hmem { "|HMEM" } else { "" };
    writeln!(out, "\n  provider:      {}", interface.provider)?;
    writeln!(out, "  node:          {}", Printable(&interface.node))?;
    writeln!(out, "  max message:   {} bytes", interface.max_message_size)?;
    writeln!(
        out,
        "  capabilities:  {blocking}REMOTE_WRITE|SEND_RECEIVE{hmem}"
    )?;
    writeln!(out, "  info:")?;
    let mut attributes: Vec<_> = interface.attributes.iter().collect();
    attributes.sort_by_key(|(key, _)| *key);
    for (key, value) in attributes {
        match (value.as_str(), value.as_f64()) {
            (Some(text), _) => writeln!(out, "    {key}: {}", Printable(text))?,
            (_, Some(speed)) if key == "link_speed" => {
                writeln!(out, "    {key}: {} gbit/s", speed / 1e9)?
            }
            _ => writeln!(out, "    {key}: {value}")?,
        }
    }
    Ok(())
}
