//! Which differences of colour GStreamer's converters take care of, and what the others need.
//!
//! They convert a matrix, and the range along with it. Primaries they convert when asked. They
//! cannot map tones between SDR, HLG and PQ. What they do not convert, they relabel.

use anyhow::Result;
use grainline::{Colorimetry, Matrix, Range, Transfer};
use gst::prelude::*;
use gst_video::{VideoColorPrimaries, VideoColorimetry};

use crate::pipeline::{edit_output, element, pad};

fn for_gstreamer(colour: Colorimetry) -> VideoColorimetry {
    colour
        .to_string()
        .parse()
        .expect("it prints as GStreamer does")
}

/// Its primaries. Broadcasters take those of standard definition for BT.709's.
pub fn gamut(colour: Colorimetry) -> VideoColorPrimaries {
    use VideoColorPrimaries::{Bt470bg, Bt709, Ebu3213, Smpte170m, Smpte240m};
    match for_gstreamer(colour).primaries() {
        Bt470bg | Ebu3213 | Smpte170m | Smpte240m => Bt709,
        other => other,
    }
}

/// Whether the two differ in more than their matrix.
pub fn differs(one: Colorimetry, other: Colorimetry) -> bool {
    let meaning = |colour: Colorimetry| (colour.transfer(), colour.range(), gamut(colour));
    meaning(one) != meaning(other)
}

/// Narrow-range Y'CbCr with the primaries and the transfer function of RGB pictures.
pub fn as_ycbcr(rgb: Colorimetry) -> Colorimetry {
    let numbers = rgb.to_string();
    let primaries = numbers.rsplit(':').next().unwrap_or_default();
    let ycbcr = format!("2:0:0:{primaries}").parse::<Colorimetry>();
    ycbcr.unwrap_or(rgb).with_transfer(rgb.transfer())
}

/// The colour of a flow of `height` lines that plays pictures in `own`.
pub fn of_flow(own: Colorimetry, height: u32) -> Colorimetry {
    // Much equipment takes every large picture for BT.709, and NMOS names primaries by their matrix.
    let is_misread =
        (own.matrix() == Matrix::Bt601 && height > 576) || gamut(own) != gamut(own.matrix().into());
    let usual = match (own.transfer(), own.matrix()) {
        _ if !is_misread => own,
        (Transfer::Sdr, matrix) if matrix != Matrix::Bt2020 => Matrix::Bt709.into(),
        _ => Matrix::Bt2020.into(),
    };
    usual
        .with_range(Range::Narrow)
        .with_transfer(own.transfer())
}

/// A way round by RGB, after which a converter really changes the range.
pub fn through_rgb() -> Result<[gst::Element; 2]> {
    Ok([
        element("videoconvert dither=none n-threads=0")?,
        element("capsfilter caps=video/x-raw,format=ARGB64")?,
    ])
}

/// Stops the stream into `converter` with an error when its colour comes to differ from that of its first frame.
pub fn refuse_changes(converter: &gst::Element) {
    let first = std::sync::OnceLock::new();
    pad(converter, "sink").add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
        if let Some((caps, converter)) = pad.current_caps().zip(pad.parent_element())
            && let Some(colour) = caps.structure(0).map(gstmxl::colorimetry_of)
            && differs(colour, *first.get_or_init(|| colour))
        {
            let reason = "its range, primaries or transfer function change there; cut it in two";
            gst::element_error!(converter, gst::StreamError::Format, ("{reason}"));
            (info.flow_res, _) = (Err(gst::FlowError::Error), info.take_buffer());
            return gst::PadProbeReturn::Handled;
        }
        gst::PadProbeReturn::Ok
    });
}

/// Names `colour` in each ProRes frame's header. The encoder leaves it unknown, and FFmpeg then
/// ignores what the container says.
pub fn label_prores(encoder: &gst::Element, colour: Colorimetry) {
    let colour = for_gstreamer(colour);
    let codes = [
        colour.primaries().to_iso(),
        colour.transfer().to_iso(),
        colour.matrix().to_iso(),
    ];
    edit_output(
        encoder,
        |head| &head[4..8] == b"icpf",
        move |frame| {
            if let Some(header) = frame.get_mut(22..25) {
                header.copy_from_slice(&codes.map(|code| code as u8));
            }
        },
    );
}
