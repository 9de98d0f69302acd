//! A definition that has passed the rules, kept with its original text.

use std::fs::File;
use std::path::Path;

use serde_json::Value;

use super::{ChannelLayout, Colorimetry, keys};
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::info::GrainLayout;
use crate::json::{self, Object, required};
use crate::media::Media;
use crate::rate::Rate;

/// A valid description of a flow.
///
/// Build one with [`video`](Self::video), [`audio`](Self::audio), [`ancillary`](Self::ancillary)
/// or [`opaque`](Self::opaque), or [`parse`](Self::parse) an NMOS IS-04 Flow object.
///
/// ```
/// use grainline::{Definition, PixelFormat, Rate};
///
/// let key_and_fill = Definition::video(1920, 1080, Rate::hz(50))
///     .pixel_format(PixelFormat::V210a)
///     .label("Lower third")
///     .group("Graphics", "Video")
///     .build()?;
/// assert_eq!(Definition::parse(key_and_fill.json())?.label(), "Lower third");
/// assert_eq!(key_and_fill.grain_size(), Some(8_294_400));
/// # Ok::<(), grainline::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Definition {
    text: String,
    object: Object,
    id: FlowId,
    group_hints: Vec<String>,
    media: Media,
    rate: Rate,
    colorimetry: Option<Colorimetry>,
    pixel_aspect: (u32, u32),
    channel_layout: Option<ChannelLayout>,
}

impl Definition {
    /// Checks JSON text of at most 1 MiB and 64 levels. Keys that Grainline does not know are kept.
    /// UTF-16 after a byte-order mark becomes UTF-8.
    pub fn parse(json: impl AsRef<[u8]>) -> Result<Self> {
        Self::check(json.as_ref()).map_err(|reason| Error::Definition { reason })
    }

    /// Reads and checks a file, as [`parse`](Self::parse) does.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = File::open(path)
            .and_then(json::read_bounded)
            .map_err(|cause| Error::io("read", path, cause))?;
        Self::check(&bytes).map_err(|reason| Error::Definition {
            reason: format!("{path:?}: {reason}"),
        })
    }

    fn check(bytes: &[u8]) -> Result<Self, String> {
        let text = json::decode(bytes)?;
        let object = json::object(&text)?;
        let id = required(&object, "id", "a UUID", |value| {
            value.as_str()?.parse().ok()
        })?;
        required(&object, "label", "a string that is not empty", |value| {
            value.as_str().filter(|s| !s.is_empty())
        })?;
        let group_hints = keys::group_hints(&object)?;
        let (media, rate) = keys::media(&object)?;
        let (colorimetry, pixel_aspect) = match media {
            Media::Video {
                height,
                pixel_format,
                ..
            } => (
                Some(keys::colorimetry(&object, height, pixel_format)?),
                keys::pixel_aspect(&object)?,
            ),
            _ => (None, (1, 1)),
        };
        let channel_layout = match media {
            Media::Audio { channels, .. } => keys::channel_layout(&object, channels)?,
            _ => None,
        };
        Ok(Self {
            text: text.into_owned(),
            object,
            id,
            group_hints,
            media,
            rate,
            colorimetry,
            pixel_aspect,
            channel_layout,
        })
    }

    /// The same definition under another id. Its text is written anew unless the id is unchanged.
    pub fn with_id(mut self, id: FlowId) -> Self {
        if id != self.id {
            self.id = id;
            self.object.insert("id".into(), id.to_string().into());
            self.text = self.to_value().to_string();
        }
        self
    }

    /// The text as it was given, which is what a writer stores in `flow_def.json`.
    pub fn json(&self) -> &str {
        &self.text
    }

    /// The flow's id.
    pub fn id(&self) -> FlowId {
        self.id
    }

    /// The flow's name for people. Never empty.
    pub fn label(&self) -> &str {
        self.string("label").unwrap_or_default()
    }

    /// The flow's description, empty if it has none.
    pub fn description(&self) -> &str {
        self.string("description").unwrap_or_default()
    }

    /// A video flow's `colorspace` as written, such as `BT709`.
    pub fn colorspace(&self) -> Option<&str> {
        self.string("colorspace")
    }

    /// What a video flow's code values mean. Where the definition is silent, that is narrow range
    /// (full for RGBA), SDR and the [matrix of its height](super::Matrix::for_height).
    pub fn colorimetry(&self) -> Option<Colorimetry> {
        self.colorimetry
    }

    /// A pixel's width to its height, in lowest terms: `(64, 45)` for 16:9 at 720×576.
    pub fn pixel_aspect(&self) -> (u32, u32) {
        self.pixel_aspect
    }

    /// The loudspeakers of an audio flow's channels, if the definition names them. Otherwise one
    /// channel is mono and two are stereo.
    pub fn channel_layout(&self) -> Option<ChannelLayout> {
        self.channel_layout
    }

    /// Why readers who hold this definition would misread media that `other` describes, if they
    /// would. Ids, labels and groups do not count.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if let (Some(ours), Some(theirs)) = (self.colorimetry, other.colorimetry)
            && self.media == other.media
            && !ours.is_equivalent(theirs)
        {
            let describe = |one: Colorimetry| {
                let name = one.matrix().colorspace();
                format!("{name} {} in {} range ({one})", one.transfer(), one.range())
            };
            return Some(format!(
                "it has {}, not {}",
                describe(ours),
                describe(theirs)
            ));
        }
        let traits = |one: &Self| {
            let (width, height) = one.pixel_aspect;
            let layout = match (one.media, one.channel_layout) {
                (Media::Audio { channels: 1, .. }, _) => None,
                (Media::Audio { channels: 2, .. }, None) => Some(ChannelLayout::STEREO),
                (_, layout) => layout,
            };
            [
                one.media.to_string(),
                format!("the rate {}", one.rate),
                format!("the pixel aspect {width}:{height}"),
                layout.map_or("no channel layout".into(), |layout| {
                    format!("the channel layout {layout}")
                }),
            ]
        };
        let (ours, theirs) = std::iter::zip(traits(self), traits(other)).find(|(a, b)| a != b)?;
        Some(format!("it has {ours}, not {theirs}"))
    }

    /// The flow's group hints, each `group:role` or `group:role:scope`. There may be none.
    pub fn group_hints(&self) -> &[String] {
        &self.group_hints
    }

    /// What the flow carries.
    pub fn media(&self) -> &Media {
        &self.media
    }

    /// The rate of the ring's indices: samples for audio, fields for interlaced video, else grains.
    pub fn rate(&self) -> Rate {
        self.rate
    }

    /// The bytes in a whole grain, which is a field if the video is interlaced. Audio has none.
    pub fn grain_size(&self) -> Option<usize> {
        let (slice_sizes, slices) = self.media.slicing();
        (slices > 0).then(|| GrainLayout::new(0, slice_sizes, slices).grain_size)
    }

    /// The value of any key, as written.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.object.get(key)
    }

    /// Every key with its value, from which to make another definition.
    pub fn to_value(&self) -> Value {
        Value::Object(self.object.clone())
    }

    fn string(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }
}
