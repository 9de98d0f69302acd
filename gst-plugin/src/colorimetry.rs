//! GStreamer's colorimetry to and from the `colorspace` and `transfer_characteristic` of NMOS.

use gst_video::{
    VideoColorMatrix, VideoColorPrimaries, VideoColorRange, VideoColorimetry, VideoTransferFunction,
};

/// The NMOS `colorspace` and `transfer_characteristic` nearest to `colorimetry`.
pub(crate) fn to_nmos(colorimetry: &VideoColorimetry) -> (&'static str, &'static str) {
    let transfer = match colorimetry.transfer() {
        VideoTransferFunction::Smpte2084 => "PQ",
        VideoTransferFunction::AribStdB67 => "HLG",
        VideoTransferFunction::Gamma10 => "LINEAR",
        _ => "SDR",
    };
    let colorspace = match (colorimetry.primaries(), colorimetry.matrix()) {
        (VideoColorPrimaries::Bt2020, _)
        | (VideoColorPrimaries::Unknown, VideoColorMatrix::Bt2020) => {
            if matches!(transfer, "PQ" | "HLG") {
                "BT2100"
            } else {
                "BT2020"
            }
        }
        (VideoColorPrimaries::Smpte170m | VideoColorPrimaries::Bt470bg, _)
        | (_, VideoColorMatrix::Bt601) => "BT601",
        _ => "BT709",
    };
    (colorspace, transfer)
}

/// The colorimetry of a flow, or `None` for a colorspace that says nothing GStreamer knows.
pub(crate) fn from_nmos(
    colorspace: &str,
    transfer: Option<&str>,
    rgb: bool,
) -> Option<VideoColorimetry> {
    let name = match colorspace {
        "BT601" => "bt601",
        "BT709" if rgb => "sRGB",
        "BT709" => "bt709",
        "BT2020" | "BT2100" => "bt2020",
        // The reference's sink stores GStreamer's own names.
        other if other.contains('\0') => return None,
        other => other,
    };
    let base: VideoColorimetry = name.parse().ok()?;
    let transfer = match transfer {
        Some("PQ") => VideoTransferFunction::Smpte2084,
        Some("HLG") => VideoTransferFunction::AribStdB67,
        Some("LINEAR") => VideoTransferFunction::Gamma10,
        _ => base.transfer(),
    };
    let (range, matrix) = match rgb {
        true => (VideoColorRange::Range0_255, VideoColorMatrix::Rgb),
        false => (base.range(), base.matrix()),
    };
    (base.primaries() != VideoColorPrimaries::Unknown || matrix != VideoColorMatrix::Unknown)
        .then(|| VideoColorimetry::new(range, matrix, transfer, base.primaries()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_broadcast_names_map_both_ways() {
        gst::init().unwrap();
        for (name, nmos) in [
            ("bt601", ("BT601", "SDR")),
            ("bt709", ("BT709", "SDR")),
            ("bt2020", ("BT2020", "SDR")),
            ("bt2100-pq", ("BT2100", "PQ")),
            ("bt2100-hlg", ("BT2100", "HLG")),
            ("sRGB", ("BT709", "SDR")),
        ] {
            assert_eq!(to_nmos(&name.parse().unwrap()), nmos);
            assert_eq!(
                from_nmos(nmos.0, Some(nmos.1), name == "sRGB")
                    .unwrap()
                    .to_string(),
                name
            );
        }
    }

    #[test]
    fn gstreamer_names_are_read_and_others_left_open() {
        gst::init().unwrap();
        for name in ["bt709", "bt2100-hlg", "1:4:7:1"] {
            assert_eq!(from_nmos(name, None, false).unwrap().to_string(), name);
        }
        for name in ["XYZ", "", "a\0b"] {
            assert_eq!(from_nmos(name, None, false), None);
        }
    }
}
