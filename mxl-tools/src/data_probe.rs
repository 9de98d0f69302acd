//! `mxl-data-probe`: prints the ancillary packets of a data flow.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use grainline::{Domain, Error, Format, Grain, Media};
use grainline_media::ancillary::{Packet, Packets};

use crate::Location;

/// Prints the RFC 8331 ancillary packets in a data flow, from its head on.
#[derive(clap::Parser)]
#[command(name = "mxl-data-probe")]
pub struct Args {
    #[command(flatten)]
    location: Location,

    /// How many grains to read
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,

    /// How long to wait for each grain
    #[arg(short, long, value_name = "MS", default_value_t = 1000)]
    timeout_ms: u64,
}

/// Runs the tool.
pub fn run(args: Args, out: &mut dyn Write) -> Result<()> {
    let (domain, flow) = args.location.resolve()?;
    let flow = flow
        .context("Flow id must be specified either via --flow or in the URI id query parameter.")?;
    let domain = Domain::open(domain).context("Failed to create MXL instance")?;
    let reader = crate::open_flow(&domain, &flow)?;
    ensure!(
        reader.info().format == Format::Data,
        "Flow is not a Data flow."
    );
    let reader = reader.into_grains()?;
    ensure!(
        matches!(reader.definition()?.media(), Media::Ancillary),
        "Flow is not a video/smpte291 flow."
    );

    let head = reader.head().unwrap_or(0);
    writeln!(out, "Reading Data flow {flow} from head index {head}")?;
    for index in head..=head.saturating_add(args.count - 1) {
        let read = reader
            .get(index, Duration::from_millis(args.timeout_ms))
            .and_then(|grain| {
                // An invalid grain's bytes are left from an older one.
                let bytes = (!grain.is_invalid()).then(|| grain.to_vec()).transpose()?;
                Ok((grain, bytes))
            });
        let (grain, bytes) = read
            .map_err(status_name)
            .with_context(|| format!("Failed to read grain {index}"))?;
        let parsed = bytes.as_deref().map(parse).transpose();
        let parsed = parsed.with_context(|| format!("Failed to parse grain {index}"))?;
        let (length, packets) = parsed.unwrap_or_default();
        print(&grain, length, &packets, out)?;
    }
    Ok(())
}

/// A grain's stated length and its packets. Padding, parity and checksums are not checked: a probe
/// should show a faulty stream too.
fn parse(grain: &[u8]) -> Result<(usize, Vec<Packet<'_>>)> {
    let packets = (Packets::of(grain).ok())
        .context("RFC-8331 Length field exceeds the available grain payload.")?;
    let length = packets.length();
    let packets = packets.enumerate().map(|(number, found)| {
        (found.ok().map(|(packet, _padding)| packet))
            .with_context(|| format!("ANC element {number} lies past the end of the data."))
    });
    Ok((length, packets.collect::<Result<_>>()?))
}

fn status_name(error: Error) -> anyhow::Error {
    anyhow::Error::msg(match error {
        Error::TooEarly { .. } => "MXL_ERR_OUT_OF_RANGE_TOO_EARLY",
        Error::TooLate { .. } | Error::Overwritten { .. } => "MXL_ERR_OUT_OF_RANGE_TOO_LATE",
        Error::Gone { .. } => "MXL_ERR_FLOW_INVALID",
        other => return other.into(),
    })
}

fn print(grain: &Grain, length: usize, packets: &[Packet], out: &mut dyn Write) -> Result<()> {
    let (valid, layout) = (grain.valid_slices(), grain.layout());
    writeln!(out, "Grain {}", grain.index())?;
    writeln!(out, "  flags: 0x{:X}", grain.flags())?;
    writeln!(out, "  grain size: {} bytes", layout.grain_size)?;
    writeln!(out, "  valid slices: {valid}/{}", layout.total_slices)?;
    writeln!(out, "  RFC-8331 length: {length} bytes")?;
    writeln!(out, "  ANC count: {}", packets.len())?;
    if packets.is_empty() {
        writeln!(out, "  No ANC elements")?;
    }
    for (number, packet) in packets.iter().enumerate() {
        let words = Vec::from_iter(packet.user_data().map(|word| format!("0x{word:02X}")));
        let [did, sdid] = packet.kind();
        let name = packet_name(did, sdid);
        writeln!(out, "  ANC element {number}")?;
        writeln!(out, "    line: {}", packet.line())?;
        writeln!(out, "    DID/SDID: 0x{did:02X}/0x{sdid:02X} - {name}")?;
        writeln!(out, "    DC: {}", words.len())?;
        match words.is_empty() {
            true => writeln!(out, "    UDW: <empty>")?,
            false => writeln!(out, "    UDW: {}", words.join(" "))?,
        }
    }
    Ok(())
}

fn packet_name(did: u8, sdid: u8) -> &'static str {
    match (did, sdid) {
        (0x41, 0x01) => "SMPTE ST 352 Video Payload ID",
        (0x41, 0x05) => "SMPTE ST 2016 Active Format Description",
        (0x41, 0x07) => "ANSI/SCTE 104 messages",
        (0x41, 0x08) => "SMPTE ST 2031 VBI data",
        (0x41, 0x0c) => "SMPTE ST 2108-1 HDR/WCG metadata",
        (0x43, 0x02) => "OP-47 Subtitling Distribution Packet",
        (0x43, 0x03) => "OP-47 VANC multipacket",
        (0x50, 0x01) => "Wide Screen Signaling",
        (0x60, 0x60) => "SMPTE ST 12-2 Ancillary Time Code",
        (0x61, 0x01) => "SMPTE ST 334 Caption Distribution Packet",
        (0x61, 0x02) => "SMPTE ST 334 CEA-608 closed captions",
        _ => "Unknown ancillary data",
    }
}
