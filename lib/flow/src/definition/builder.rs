//! Definitions without typing JSON.

use serde_json::{Value, json};

use super::parsed::Definition;
use super::rules::{GROUP_HINT_TAG, MAX_SIZE_KEY};
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::media::{Interlace, Media, PixelFormat};
use crate::rate::Rate;

/// A [`Definition`] in the making. Unless set, the id is random and the label describes the media.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the definition"]
pub struct DefinitionBuilder {
    media: Media,
    rate: Rate,
    id: Option<FlowId>,
    label: Option<String>,
    description: Option<String>,
    group_hints: Vec<String>,
    colorspace: Option<String>,
    mistake: Option<String>,
}

impl Definition {
    /// Progressive v210 video in BT.709, unless the builder is told otherwise.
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
            label: None,
            description: None,
            group_hints: Vec::new(),
            colorspace: None,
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
        self.label = Some(label.into());
        self
    }

    /// Sets the longer description.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.description = Some(description.into());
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

    /// Sets a video flow's colour space by its NMOS name: `BT601`, `BT709`, `BT2020` or `BT2100`.
    pub fn colorspace(mut self, name: impl Into<String>) -> Self {
        match self.media {
            Media::Video { .. } => self.colorspace = Some(name.into()),
            _ => self.refuse("a colour space"),
        }
        self
    }

    /// Sets an audio flow's sample size to 32 or 64 bits.
    pub fn bit_depth(mut self, bits: u32) -> Self {
        match &mut self.media {
            Media::Audio { bit_depth, .. } => *bit_depth = bits,
            _ => self.refuse("a bit depth"),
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
        let label = self.label.unwrap_or_else(|| self.media.to_string());
        let mut group_hints = self.group_hints;
        if group_hints.is_empty() {
            group_hints.push(format!("{id}:{}", self.media.format()));
        }
        let mut object = json!({
            "id": id,
            "description": self.description.as_ref().unwrap_or(&label),
            "label": label,
            "tags": { GROUP_HINT_TAG: group_hints },
            "parents": [],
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
                object["colorspace"] = self.colorspace.as_deref().unwrap_or("BT709").into();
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
        Definition::parse(object.to_string())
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
