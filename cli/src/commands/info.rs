//! `grainline info`

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail};
use grainline_health::status::{self, Details, FlowHealth, Ring};
use grainline_media::units::{size, span};

use crate::arguments::FlowOperand;
use crate::flow_table::Cells;
use crate::{output, table};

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
    // Has the node fetch a flow of another host.
    let _replica = (!domain.flow_path(id).exists()).then(|| domain.reader(id));
    if args.definition {
        let text = domain.definition_bytes(id)?;
        if std::io::stdout().is_terminal() {
            let text = grainline::text::decode(&text)?.replace('\t', "    ");
            return Ok(text.lines().try_for_each(output::line)?);
        }
        let mut stdout = std::io::stdout();
        return Ok(stdout.write_all(&text).and_then(|()| stdout.flush())?);
    }
    let flow = status::describe(&domain, id)?;
    if args.json {
        output::json(&flow)?;
    } else if let Some(details) = &flow.details {
        table::print(table::aligned(&rows(&flow, details)))?;
    }
    match flow.error {
        Some(damage) => bail!(damage),
        None => Ok(()),
    }
}

fn rows(flow: &FlowHealth, details: &Details) -> Vec<Vec<String>> {
    let ago = |time: u64| {
        let nanoseconds = i128::from(grainline::time::now()) - i128::from(time);
        format!("{} ago", span(nanoseconds as f64 / 1e9))
    };
    let (cells, mut rows) = (Cells::of(flow), Vec::new());
    let mut row = |name: &str, value: &str| {
        rows.extend((!value.is_empty()).then(|| vec![name.to_owned(), value.to_owned()]));
    };
    row("Id", &flow.id.to_string());
    row("Label", &details.label);
    if details.description != details.label {
        row("Description", &details.description);
    }
    row("Group", &details.group_hints.join(", "));
    row("Address", &flow.address);
    row("State", &cells.state);
    row("Media", &details.media);
    row("Media type", details.media_type);
    if let Some(picture) = &details.picture {
        row("Scan", &picture.interlace_mode);
        row("Colour space", picture.colorspace.as_deref().unwrap_or(""));
        row("Range", &picture.range);
        row("Pixel aspect", &picture.pixel_aspect);
    }
    row("Rate", &details.rate);
    let ring = match details.ring {
        Ring::Grains {
            slots,
            grain_size,
            slices,
        } => format!("{slots} grains of {grain_size} bytes in {slices} slices"),
        Ring::Samples {
            channels,
            ring_samples,
            ..
        } => format!("{channels} channels of {ring_samples} samples"),
    };
    row("Ring", &format!("{ring} ({})", size(details.ring_bytes)));
    row("History", &span(details.history_ms / 1e3));
    let device = details.device_index.map(|n| format!(" on device {n}"));
    row("Payload", &(cells.payload + &device.unwrap_or_default()));
    let head = details.head.map(|head| head.to_string());
    row("Head", head.as_deref().unwrap_or("nothing committed yet"));
    row("Latency", &cells.latency);
    row("Lost", &cells.lost);
    row("Last write", &ago(details.last_write_ns));
    if let Ring::Grains { .. } = details.ring {
        let read = ago(details.last_read_ns);
        row("Last read", &format!("{read} (or creation, if never read)"));
    }
    rows
}
