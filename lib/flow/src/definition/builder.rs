//! Definitions without typing JSON.

use serde_json::{Value, json};

use super::keys::{
    self, CHANNEL_LAYOUT_KEY, COLORIMETRY_KEY, GROUP_HINT_TAG, MAX_SIZE_KEY, PIXEL_ASPECT_KEY,
};
use super::parsed::Definition;
use super::{ChannelLayout, Colorimetry, Matrix, Range, Transfer};
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::json::Object;
use crate::media::{Format, Interlace, Media, PixelFormat};
use crate::rate::Rate;

/// A [`Definition`] in the making. Unless set, the id is random and the label describes the media.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the definition"]
pub struct DefinitionBuilder {
    media: Media,
    rate: Rate,
    id: Option<FlowId>,
    group_hints: Vec<String>,
    colorspace: Option<String>,
    range: Option<Range>,
    transfer: Option<Transfer>,
    /// Keys that are written as given, and checked with the rest when it is built.
    keys: Object,
    mistake: Option<String>,
}

impl Definition {
    /// Progressive, narrow-range v210 video with square pixels, unless the builder is told
    /// otherwise. It is BT.601 at 480, 486 and 576 lines, and else BT.709.
    pub fn video(width: u32, height: u32, frame_rate: Rate) -> DefinitionBuilder {
        let (pixel_format, interlace) = Default::default();
        DefinitionBuilder::new(
            Media::Video {
                width,
                height,
                pixel_format,
                interlace,
                frame_rate,
            },
            frame_rate,
        )
    }

    /// 32-bit floating-point audio.
    pub fn audio(channels: u32, sample_rate: Rate) -> DefinitionBuilder {
        DefinitionBuilder::new(
            Media::Audio {
                channels,
                bit_depth: 32,
            },
            sample_rate,
        )
    }

    /// SMPTE ST 291 ancillary data, one grain a frame.
    pub fn ancillary(rate: Rate) -> DefinitionBuilder {
        DefinitionBuilder::new(Media::Ancillary, rate)
    }

    /// Grains of any bytes, each of its own length up to `max_size`: coded frames or tensors.
    pub fn opaque(max_size: usize, rate: Rate) -> DefinitionBuilder {
        let max_size = u32::try_from(max_size).unwrap_or(u32::MAX);
        DefinitionBuilder::new(Media::Opaque { max_size }, rate)
    }
}

impl DefinitionBuilder {
    fn new(media: Media, rate: Rate) -> Self {
        Self {
            media,
            rate,
            id: None,
            group_hints: Vec::new(),
            colorspace: None,
            range: None,
            transfer: None,
            keys: Object::new(),
            mistake: None,
        }
    }

    /// Sets the flow's id.
    pub fn id(mut self, id: FlowId) -> Self {
        self.id = Some(id);
        self
    }

    /// Sets the name that tools show.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.keys.insert("label".into(), label.into().into());
        self
    }

    /// Sets the longer description.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.keys
            .insert("description".into(), description.into().into());
        self
    }

    /// Puts the flow in a group, such as a camera's video and audio, under a role.
    pub fn group(mut self, group: &str, role: &str) -> Self {
        if group.contains(':') || role.contains(':') {
            self.mistake = Some("the names of a group and a role cannot contain `:`".into());
        }
        self.group_hint(format!("{group}:{role}"))
    }

    /// Adds a whole group hint: `group:role` or `group:role:scope`.
    pub fn group_hint(mut self, hint: impl Into<String>) -> Self {
        self.group_hints.push(hint.into());
        self
    }

    /// Sets how a video flow stores its pixels.
    pub fn pixel_format(mut self, format: PixelFormat) -> Self {
        match &mut self.media {
            Media::Video { pixel_format, .. } => *pixel_format = format,
            _ => self.refuse("a pixel format"),
        }
        self
    }

    /// Makes each grain of a video flow a field. The height and rate stay those of a frame.
    pub fn interlace(mut self, mode: Interlace) -> Self {
        match &mut self.media {
            Media::Video { interlace, .. } => *interlace = mode,
            _ => self.refuse("interlacing"),
        }
        self
    }

    /// Sets a video flow's colour space by its NMOS name (`BT601`, `BT709`, `BT2020` or `BT2100`)
    /// or by GStreamer's. `colorspace` is written as [`Matrix::colorspace`] says.
    pub fn colorspace(mut self, name: impl Into<String>) -> Self {
        self.colorspace = Some(name.into());
        self.only_for(Format::Video, "a colour space")
    }

    /// Sets a video flow's range, matrix, transfer function and primaries at once.
    pub fn colorimetry(self, colorimetry: Colorimetry) -> Self {
        self.colorspace(colorimetry.to_string())
    }

    /// Sets which of a video flow's code values are black and white.
    pub fn range(mut self, range: Range) -> Self {
        self.range = Some(range);
        self.only_for(Format::Video, "a range")
    }

    /// Sets a video flow's transfer function.
    pub fn transfer(mut self, transfer: Transfer) -> Self {
        self.transfer = Some(transfer);
        self.only_for(Format::Video, "a transfer function")
    }

    /// Sets the shape of a video flow's pixels: 64 to 45 for 16:9 at 720×576.
    pub fn pixel_aspect(mut self, width: u32, height: u32) -> Self {
        self.keys.remove(PIXEL_ASPECT_KEY);
        if (width, height) != (1, 1) {
            let ratio = json!({ "numerator": width, "denominator": height });
            self.keys.insert(PIXEL_ASPECT_KEY.into(), ratio);
        }
        self.only_for(Format::Video, "a pixel aspect")
    }

    /// Sets which loudspeakers an audio flow's channels are for.
    pub fn channel_layout(mut self, layout: ChannelLayout) -> Self {
        self.keys
            .insert(CHANNEL_LAYOUT_KEY.into(), layout.to_string().into());
        self.only_for(Format::Audio, "a channel layout")
    }

    /// Sets an audio flow's sample size to 32 or 64 bits.
    pub fn bit_depth(mut self, bits: u32) -> Self {
        match &mut self.media {
            Media::Audio { bit_depth, .. } => *bit_depth = bits,
            _ => self.refuse("a bit depth"),
        }
        self
    }

    fn only_for(mut self, format: Format, setting: &str) -> Self {
        if self.media.format() != format {
            self.refuse(setting);
        }
        self
    }

    fn refuse(&mut self, setting: &str) {
        self.mistake = Some(format!("{setting} does not apply to {}", self.media));
    }

    /// Checks the settings and writes the definition, with every key that MXL's clients look for.
    pub fn build(self) -> Result<Definition> {
        if let Some(reason) = self.mistake {
            return Err(Error::Definition { reason });
        }
        let id = self.id.unwrap_or_else(FlowId::random);
        let label =
            (self.keys.get("label").cloned()).unwrap_or_else(|| self.media.to_string().into());
        let mut group_hints = self.group_hints.clone();
        if group_hints.is_empty() {
            group_hints.push(format!("{id}:{}", self.media.format()));
        }
        let mut object = json!({
            "id": id,
            "description": label,
            "label": label,
            "tags": { GROUP_HINT_TAG: group_hints },
            "parents": [],
            // An IS-04 Flow needs these three. The same settings still give the same text.
            "version": "0:0",
            "source_id": FlowId::from_name(&format!("source of {id}")),
            "device_id": FlowId::from_name(&format!("device of {id}")),
            "format": self.media.format().urn(),
            "media_type": self.media.media_type(),
        });
        let rate_key = if matches!(self.media, Media::Audio { .. }) {
            "sample_rate"
        } else {
            "grain_rate"
        };
        object[rate_key] =
            json!({ "numerator": self.rate.numerator(), "denominator": self.rate.denominator() });
        match self.media {
            Media::Video {
                width,
                height,
                pixel_format,
                interlace,
                ..
            } => {
                object["frame_width"] = width.into();
                object["frame_height"] = height.into();
                object["interlace_mode"] = interlace.to_string().into();
                self.write_colorimetry(&mut object, height, pixel_format);
                object["components"] = components(pixel_format, width, height);
            }
            Media::Audio {
                channels,
                bit_depth,
            } => {
                object["channel_count"] = channels.into();
                object["bit_depth"] = bit_depth.into();
            }
            Media::Ancillary => {}
            Media::Opaque { max_size } => object[MAX_SIZE_KEY] = max_size.into(),
        }
        for (key, value) in self.keys {
            object[key] = value;
        }
        Definition::parse(object.to_string())
    }

    fn write_colorimetry(&self, object: &mut Value, height: u32, format: PixelFormat) {
        let named = self
            .colorspace
            .as_deref()
            .map(|name| name.parse().or(Err(name)));
        let usual = Colorimetry::from(Matrix::for_height(height));
        let mut colorimetry =
            (named.and_then(Result::ok).unwrap_or(usual)).for_pixels(format == PixelFormat::Rgba);
        colorimetry = colorimetry
            .with_range(self.range.unwrap_or(colorimetry.range()))
            .with_transfer(self.transfer.unwrap_or(colorimetry.transfer()));
        object["colorspace"] = match named {
            Some(Err(unknown_name)) => unknown_name.into(),
            _ => colorimetry.matrix().colorspace().into(),
        };
        object["transfer_characteristic"] = colorimetry.transfer().to_string().into();
        object["component_range"] = colorimetry.range().to_string().into();
        let read_back = object
            .as_object()
            .map(|written| keys::colorimetry(written, height, format));
        if read_back != Some(Ok(colorimetry)) {
            object[COLORIMETRY_KEY] = colorimetry.to_string().into();
        }
    }
}

fn components(format: PixelFormat, width: u32, height: u32) -> Value {
    let (names, bit_depth): (&[&str], u32) = match format {
        PixelFormat::V210 | PixelFormat::P010 => (&["Y", "Cb", "Cr"], 10),
        PixelFormat::V210a => (&["Y", "Cb", "Cr", "A"], 10),
        PixelFormat::Nv12 => (&["Y", "Cb", "Cr"], 8),
        PixelFormat::Rgba => (&["R", "G", "B", "A"], 8),
    };
    let component = |&name| {
        let (width, height) = match name {
            "Cb" | "Cr" => (width.div_ceil(2), height / format.lines_per_slice()),
            _ => (width, height),
        };
        json!({ "name": name, "width": width, "height": height, "bit_depth": bit_depth })
    };
    names.iter().map(component).collect()
}
