//! `grainline info`

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail};
use grainline_health::status::{self, Details, Flow, Ring};
use grainline_media::units::{size, span};

use crate::arguments::FlowOperand;
use crate::{flow_table, output, table};

/// Describe one flow
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline info --domain /dev/shm/mxl $ID
  grainline info $ID --definition > flow.json")]
pub struct Args {
    #[command(flatten)]
    flow: FlowOperand,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// Print the flow's NMOS definition, as its writer gave it
    #[arg(long, conflicts_with = "json")]
    definition: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (domain, id) = args.flow.open()?;
    if args.definition {
        let text = domain.definition_bytes(id)?;
        if std::io::stdout().is_terminal() {
            let text = String::from_utf8_lossy(&text).replace('\t', "    ");
            return Ok(text.lines().try_for_each(output::line)?);
        }
        let mut stdout = std::io::stdout();
        return Ok(stdout.write_all(&text).and_then(|()| stdout.flush())?);
    }
    let flow = status::describe(&domain, id)?;
    if args.json {
        output::json(&flow)?;
    } else if let Some(details) = &flow.details {
        table::aligned(&rows(&flow, details))
            .iter()
            .try_for_each(output::line)?;
    }
    match flow.error {
        Some(damage) => bail!(damage),
        None => Ok(()),
    }
}

fn rows(flow: &Flow, details: &Details) -> Vec<Vec<String>> {
    let ago = |time: u64| {
        let nanoseconds = i128::from(grainline::time::now()) - i128::from(time);
        format!("{} ago", span(nanoseconds as f64 / 1e9))
    };
    let (ring, last_read) = match details.ring {
        Ring::Grains {
            slots,
            grain_size,
            slices,
        } => (
            format!("{slots} grains of {grain_size} bytes in {slices} slices"),
            format!("{} (or creation, if never read)", ago(details.last_read_ns)),
        ),
        Ring::Samples {
            channels,
            ring_samples,
            ..
        } => (
            format!("{channels} channels of {ring_samples} samples"),
            String::new(),
        ),
    };
    let picture = details.picture.as_ref();
    let device = details
        .device_index
        .map(|index| format!(" on device {index}"));
    let description = Some(&details.description).filter(|text| **text != details.label);
    let rows = [
        ("Id", flow.id.to_string()),
        ("Label", details.label.clone()),
        ("Description", description.cloned().unwrap_or_default()),
        ("Group", details.group_hints.join(", ")),
        ("Address", flow.address.clone()),
        ("State", flow_table::state(flow)),
        ("Media", details.media.clone()),
        (
            "Media type",
            details.media_type.unwrap_or_default().to_owned(),
        ),
        (
            "Scan",
            picture
                .map(|picture| picture.interlace_mode.clone())
                .unwrap_or_default(),
        ),
        (
            "Colour space",
            picture
                .and_then(|picture| picture.colorspace.clone())
                .unwrap_or_default(),
        ),
        ("Rate", details.rate.clone()),
        ("Ring", format!("{ring} ({})", size(details.ring_bytes))),
        ("History", span(details.history_ms / 1e3)),
        (
            "Payload",
            format!("{}{}", details.payload, device.unwrap_or_default()),
        ),
        (
            "Head",
            details
                .head
                .map_or("nothing committed yet".to_owned(), |head| head.to_string()),
        ),
        ("Latency", flow_table::latency(flow)),
        ("Lost", flow_table::lost(flow)),
        ("Last write", ago(details.last_write_ns)),
        ("Last read", last_read),
    ];
    let known = rows.into_iter().filter(|(_, value)| !value.is_empty());
    known
        .map(|(name, value)| vec![name.to_owned(), value])
        .collect()
}
