//! What a recording's extension and codec call for: the muxer, and the elements before it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use grainline::{Definition, Interlace, Media, PixelFormat, Range, Transfer};
use grainline_program::arguments::Codec;
use gst::prelude::*;

use crate::colour;
use crate::pipeline::{element, filter};

/// The samples of silence that the AAC encoder puts first.
const AAC_PRIMING: u64 = 1024;
/// MOV and MP4 reserve about 8 MB of index for each hour, so a recording without end goes on in a new file.
const USUAL_MOVIE: Duration = Duration::from_secs(4 * 3600);
const LONGEST_MOVIE: Duration = Duration::from_secs(24 * 3600);
/// Readers of a WAV file that was never finished stop at 2 GiB.
const LARGEST_WAV: f64 = 2e9;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Mov,
    Mp4,
    Mkv,
    Mxf,
    Ts,
    Wav,
}

pub struct Container {
    kind: Kind,
    codec: Codec,
    /// How long a file lasts at most.
    pub length: Duration,
}

impl Container {
    pub fn new(path: &Path, codec: Codec, length: Option<Duration>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let kind = match extension.to_str() {
            Some("mov") => Kind::Mov,
            Some("mp4" | "m4a") => Kind::Mp4,
            Some("mkv") => Kind::Mkv,
            Some("mxf") => Kind::Mxf,
            Some("ts") => Kind::Ts,
            Some("wav") => Kind::Wav,
            _ => bail!(
                "{path:?} must end in .mov, .mp4, .mkv, .mxf, .ts or .wav; for raw media, use grainline read"
            ),
        };
        let length = match kind {
            Kind::Mov | Kind::Mp4 => length.unwrap_or(USUAL_MOVIE).min(LONGEST_MOVIE),
            _ => length.unwrap_or(Duration::MAX),
        };
        match codec {
            Codec::Ffv1 => ensure!(kind == Kind::Mkv, "that codec needs a .mkv file"),
            Codec::V210 | Codec::Prores => {
                ensure!(kind == Kind::Mov, "that codec needs a .mov file")
            }
            Codec::H264 => {}
        }
        Ok(Self {
            kind,
            codec,
            length,
        })
    }

    pub fn holds_video(&self) -> bool {
        self.kind != Kind::Wav
    }

    fn has_aac(&self) -> bool {
        matches!(self.kind, Kind::Mp4 | Kind::Ts)
    }

    /// How much later than the sound the picture must start, to stay in step with it.
    pub fn video_delay(&self, flows: &[Definition]) -> gst::ClockTime {
        let audio = flows
            .iter()
            .find(|flow| self.has_aac() && matches!(flow.media(), Media::Audio { .. }));
        gst::ClockTime::from_nseconds(audio.map_or(0, |flow| flow.rate().time_of(AAC_PRIMING)))
    }

    /// The muxer, and what follows it. Each writes a file that plays if it is never finished.
    pub fn muxer(&self, flows: &[Definition]) -> Result<Vec<gst::Element>> {
        let muxer = element(match self.kind {
            Kind::Mov => "qtmux",
            Kind::Mp4 => "mp4mux force-create-timecode-trak=true",
            Kind::Mkv => "matroskamux",
            Kind::Mxf => "mxfmux",
            Kind::Ts => "mpegtsmux",
            Kind::Wav => "wavenc",
        })?;
        if matches!(self.kind, Kind::Mov | Kind::Mp4) {
            // The index is saved again and again, in room that is reserved at the start. Fragments would
            // need none, but GStreamer 1.22 writes ones that cannot be read when samples are of equal size.
            let video = flows
                .iter()
                .filter(|flow| matches!(flow.media(), Media::Video { .. }));
            let frames = video
                .map(|flow| flow.rate().per_second())
                .fold(50.0, f64::max);
            let bytes = (150.0 + 8.0 * frames).min(10_000.0) as u32;
            let longest = self.length.as_nanos() as u64 + 5_000_000_000;
            muxer.set_property("reserved-bytes-per-sec", bytes);
            muxer.set_property("reserved-max-duration", longest);
            muxer.set_property("reserved-moov-update-period", 500_000_000u64);
            muxer.set_property("movie-timescale", 12_000u32);
        }
        if self.kind != Kind::Wav {
            return Ok(vec![muxer]);
        }
        let [flow] = flows else {
            bail!("a .wav file holds one audio flow; name one, or record to .mov or .mkv");
        };
        let Media::Audio { channels, .. } = *flow.media() else {
            bail!("a .wav file holds no video; record to .mov, .mp4 or .mkv");
        };
        let size = self.length.as_secs_f64() * flow.rate().per_second() * f64::from(channels) * 3.0;
        let header = if size < LARGEST_WAV {
            "audio/x-wav"
        } else {
            "audio/x-rf64"
        };
        Ok(vec![muxer, filter(gst::Structure::new_empty(header))?])
    }

    /// The elements between `flow`'s raw media and the muxer. They may change what its `caps` claim.
    pub fn encoder(&self, flow: &Definition, caps: &mut gst::Caps) -> Result<Vec<gst::Element>> {
        let mut chain = match *flow.media() {
            Media::Audio { channels, .. } => self.audio(channels, caps),
            _ => self.video(flow),
        }?;
        chain.push(element(
            "queue max-size-buffers=0 max-size-bytes=100000000",
        )?);
        Ok(chain)
    }

    fn audio(&self, channels: u32, caps: &mut gst::Caps) -> Result<Vec<gst::Element>> {
        let converter = element("audioconvert dithering=none")?;
        if self.has_aac() {
            ensure!(
                channels <= 6,
                "AAC holds 6 channels, not {channels}; record to .mov, .mkv or .mxf"
            );
            let encoder = element("avenc_aac")?;
            encoder.set_property("bitrate", 96_000 * channels as i32);
            return Ok(vec![converter, encoder, element("aacparse")?]);
        }
        let pcm = gst::Structure::builder("audio/x-raw")
            .field("channels", channels as i32)
            .field(
                "format",
                match self.kind {
                    Kind::Mkv => "F32LE",
                    _ => "S24LE",
                },
            );
        if self.kind == Kind::Mov && channels > 2 {
            ensure!(
                channels <= 16,
                "a .mov track holds 16 channels, not {channels}; record to .mkv or .wav"
            );
            // The muxer takes only channels without positions.
            caps.make_mut().set("channel-mask", gst::Bitmask::new(0));
        }
        Ok(vec![converter, filter(pcm.build())?])
    }

    fn video(&self, flow: &Definition) -> Result<Vec<gst::Element>> {
        let (
            Media::Video {
                width,
                height,
                pixel_format,
                interlace,
                frame_rate,
                ..
            },
            Some(given),
        ) = (*flow.media(), flow.colorimetry())
        else {
            bail!("flow {} is neither video nor audio", flow.id());
        };
        let is_interlaced = interlace != Interlace::Progressive;
        let format = match self.codec {
            Codec::V210 => "v210",
            Codec::H264 if width % 2 == 1 || height % if is_interlaced { 4 } else { 2 } != 0 => {
                "Y444_10LE"
            }
            Codec::H264 if self.kind == Kind::Mxf => "I422_10LE",
            Codec::H264 if given.transfer() == Transfer::Sdr => "I420",
            Codec::H264 => "I420_10LE",
            Codec::Prores | Codec::Ffv1 => "I422_10LE",
        };
        let mut chain = Vec::new();
        let mut colour = given;
        if pixel_format == PixelFormat::Rgba {
            colour = colour::as_ycbcr(given);
        } else if given.range() == Range::Full && matches!(self.codec, Codec::V210 | Codec::Prores)
        {
            // These are always narrow.
            chain.extend(colour::through_rgb()?);
            colour = given.with_range(Range::Narrow);
        }
        let raw = gst::Structure::builder("video/x-raw")
            .field("format", format)
            .field("colorimetry", gstmxl::colorimetry_name(colour));
        chain.extend([
            element("videoconvert dither=none")?,
            filter(raw.build())?,
            element("queue max-size-buffers=2 max-size-bytes=0")?,
        ]);
        match self.codec {
            Codec::V210 => {}
            Codec::Prores => {
                let encoder = element("avenc_prores threads=auto")?;
                colour::label_prores(&encoder, colour);
                chain.push(encoder);
            }
            Codec::Ffv1 => chain.push(element("avenc_ffv1 threads=auto")?),
            Codec::H264 => {
                // With no lookahead, little is lost when the recorder is killed.
                let encoder = element(
                    "x264enc speed-preset=superfast tune=zerolatency pass=qual quantizer=18 vbv-buf-capacity=0",
                )?;
                encoder.set_property("key-int-max", frame_rate.per_second().ceil() as u32);
                encoder.set_property("interlaced", is_interlaced);
                chain.push(encoder.clone());
                if self.kind == Kind::Ts {
                    // The parser puts the timecode into each picture's timing. In a byte stream it would damage that.
                    encoder.set_property("option-string", "pic-struct=1");
                    chain.push(element("capsfilter caps=video/x-h264,stream-format=avc")?);
                    chain.push(element(
                        "h264parse update-timecode=true config-interval=-1",
                    )?);
                } else {
                    chain.push(element("h264parse")?);
                }
                if self.kind == Kind::Mxf && is_interlaced {
                    // The muxer looks only for this field, which is older than `interlace-mode`.
                    chain.push(element("capssetter caps=video/x-h264,interlaced=true")?);
                }
            }
        }
        Ok(chain)
    }
}
