//! A media file: what it holds, and its decoded streams.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use grainline::{Colorimetry, Interlace, Interrupt};
use gst::prelude::*;
use gst::tags::ImageOrientation;
use gst_audio::AudioInfo;
use gst_video::{VideoFrameRef, VideoInfo};
use parking_lot::Mutex;

use crate::colour;
use crate::pipeline::{Pipeline, element, pad};
use crate::track::Track;

/// How long a file may take to show its first frame.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const JPEG: &[u8] = b"\xff\xd8";
const Y4M: &[u8] = b"YUV4";
const MATROSKA: &[u8] = b"\x1a\x45\xdf\xa3";
/// Their demuxers would fetch whatever addresses the file names.
const PLAYLISTS: [&str; 4] = [
    "application/x-hls",
    "application/dash+xml",
    "application/vnd.ms-sstr+xml",
    "application/sdp",
];

/// A file's first video stream, as decoded.
pub struct Video {
    pub info: VideoInfo,
    /// That of Y'CbCr, even for RGB.
    pub colorimetry: Colorimetry,
    pub interlace: Interlace,
    /// How it must be turned or mirrored, such as `rotate-90`.
    pub orientation: Option<String>,
    /// Whether any of its first frame is transparent.
    pub has_alpha: bool,
}

pub struct Contents {
    pub path: PathBuf,
    pub video: Option<Video>,
    pub audio: Vec<AudioInfo>,
    /// In seconds, as the file claims.
    pub duration: Option<f64>,
}

/// A file that is being decoded.
pub struct Decoder {
    pub pipeline: Pipeline,
    /// The demuxer moves its segment after the first frame, so only timestamps can be trusted.
    pub ignores_segments: bool,
    decodebin: gst::Element,
    _file: File,
}

impl Decoder {
    /// Gives the file's first video stream to the chain `video`, and its audio streams to `audio`.
    pub fn new(
        path: &Path,
        video: Option<Vec<gst::Element>>,
        audio: Vec<Vec<gst::Element>>,
    ) -> Result<Self> {
        // Opening a named pipe would block, and a file is read more than once.
        ensure!(
            path.metadata()?.is_file(),
            "it is not a regular file; for raw media from a pipe, use grainline write"
        );
        let file = File::open(path)?;
        let mut start = [0; 4];
        ensure!(file.read_at(&mut start, 0)? > 0, "it is empty");
        let source = element("filesrc")?;
        // The element takes only UTF-8. A real name is better, since its extension is a hint.
        let by_descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
        source.set_property("location", path.to_str().unwrap_or(&by_descriptor));
        let parser = match &start[..] {
            // It reads a photograph's orientation.
            start if start.starts_with(JPEG) => Some(element("jpegparse")?),
            // In GStreamer 1.28, decodebin can start this one before it is linked, and then hangs.
            Y4M => Some(element("y4mdec")?),
            _ => None,
        };
        // Streams can lie seconds apart in a file.
        let decodebin = element(
            "decodebin max-size-buffers=2000 max-size-bytes=64000000 max-size-time=10000000000",
        )?;
        decodebin.connect("autoplug-continue", false, |values| {
            let caps: gst::Caps = values[2].get().ok()?;
            Some((!PLAYLISTS.contains(&name(&caps))).into())
        });
        let pipeline = Pipeline::new();
        let front = [Some(source), parser, Some(decodebin.clone())];
        pipeline.chain(&Vec::from_iter(front.into_iter().flatten()))?;

        let mut inputs = Vec::new();
        let chains = video.iter().map(|chain| ("video/x-raw", chain));
        for (kind, chain) in chains.chain(audio.iter().map(|chain| ("audio/x-raw", chain))) {
            pipeline.chain(chain)?;
            inputs.extend(chain[0].static_pad("sink").map(|pad| (kind, pad)));
        }
        decodebin.connect_pad_added(move |_, pad| {
            let caps = pad.query_caps(None);
            let is_free =
                |(kind, input): &&(_, gst::Pad)| *kind == name(&caps) && !input.is_linked();
            if let Some((_, input)) = inputs.iter().find(is_free) {
                // If this fails, the stream stops with an error of its own.
                let _ = pad.link(input);
            }
        });
        Ok(Self {
            pipeline,
            ignores_segments: start == MATROSKA,
            decodebin,
            _file: file,
        })
    }
}

fn name(caps: &gst::Caps) -> &str {
    caps.structure(0).map_or("", |structure| structure.name())
}

/// What `decodebin` has said so far.
#[derive(Default)]
struct Found {
    streams: Option<Vec<gst::Caps>>,
    undecodable: Option<gst::Caps>,
}

impl Contents {
    pub fn of(path: &Path, interrupt: &Interrupt) -> Result<Self> {
        let mut track = Track::video(1)?;
        let sound = vec![element("fakesink sync=false async=false")?];
        let decoder = Decoder::new(path, Some(vec![track.element()]), vec![sound])?;
        let found = Arc::new(Mutex::new(Found::default()));
        let (streams, undecodable) = (found.clone(), found.clone());
        decoder.decodebin.connect_no_more_pads(move |decodebin| {
            let pads = decodebin.src_pads();
            streams.lock().streams = Some(pads.iter().filter_map(gst::Pad::current_caps).collect());
        });
        decoder
            .decodebin
            .connect("unknown-type", false, move |values| {
                let caps = values[2]
                    .get()
                    .ok()
                    .filter(|caps| package_for(name(caps)).is_some())?;
                undecodable.lock().undecodable = Some(caps);
                None
            });

        let began = Instant::now();
        let mut wait = |_| {
            ensure!(!interrupt.is_raised(), "interrupted");
            ensure!(
                began.elapsed() < PROBE_TIMEOUT,
                "it shows no picture or sound"
            );
            decoder.pipeline.poll(Duration::ZERO).map(|_| true)
        };
        let streams = decoder.pipeline.start(gst::State::Playing).and_then(|()| {
            loop {
                if let Some(streams) = found.lock().streams.take() {
                    break Ok(streams);
                }
                wait(began)?;
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        if let Some(caps) = &found.lock().undecodable {
            let (kind, package) = (name(caps), package_for(name(caps)).unwrap_or_default());
            bail!("GStreamer has nothing that decodes {kind}; install {package}");
        }
        let streams = streams?;
        let video = match streams.iter().any(|caps| name(caps) == "video/x-raw") {
            true => {
                track.next_start(&mut wait)?;
                let first = track.frame(f64::MAX, 1.0, &mut |_| Ok(false))?;
                let (first, _) = first.context("its video has no frame that can be decoded")?;
                Some(Video::of(&first, &track.element())?)
            }
            false => None,
        };
        let audio = streams.iter().filter(|caps| name(caps) == "audio/x-raw");
        let audio: Vec<_> = audio
            .map(|caps| AudioInfo::from_caps(caps))
            .collect::<Result<_, _>>()?;
        ensure!(
            video.is_some() || !audio.is_empty(),
            "it has neither video nor audio"
        );
        let duration = decoder.decodebin.query_duration::<gst::ClockTime>();
        Ok(Self {
            path: path.into(),
            video,
            audio,
            duration: duration.map(gst::ClockTime::seconds_f64),
        })
    }
}

impl Video {
    fn of(first: &gst::Sample, sink: &gst::Element) -> Result<Self> {
        let (caps, buffer) = first
            .caps()
            .zip(first.buffer())
            .context("its video has no format")?;
        let info = VideoInfo::from_caps(caps)?;
        let fields = caps.structure(0).context("its video has no format")?;
        let pad = pad(sink, "sink");
        let orientation = (0..)
            .map_while(|nth| pad.sticky_event::<gst::event::Tag>(nth))
            .find_map(|event| Some(event.tag().get::<ImageOrientation>()?.get().to_owned()));
        let given = gstmxl::colorimetry_of(fields);
        Ok(Self {
            colorimetry: match info.is_rgb() {
                true => colour::as_ycbcr(given),
                false => given,
            },
            has_alpha: info.has_alpha() && !is_opaque(buffer, &info)?,
            interlace: gstmxl::interlace_of(fields, Some(buffer)).unwrap_or_default(),
            orientation: orientation.filter(|name| name != "rotate-0"),
            info,
        })
    }

    /// Its width, height and pixel aspect once it is upright.
    pub fn shape(&self) -> (u32, u32, gst::Fraction) {
        let (info, turn) = (&self.info, self.orientation.as_deref().unwrap_or_default());
        match turn.ends_with("90") || turn.ends_with("270") {
            true => (
                info.height(),
                info.width(),
                gst::Fraction::from(1) / info.par(),
            ),
            false => (info.width(), info.height(), info.par()),
        }
    }
}

fn is_opaque(buffer: &gst::BufferRef, info: &VideoInfo) -> Result<bool> {
    let (width, height) = (info.width(), info.height());
    let rgba = VideoInfo::builder(gst_video::VideoFormat::Rgba, width, height)
        .fps(info.fps())
        .interlace_mode(info.interlace_mode())
        .build()?;
    let mut converted = gst::Buffer::with_size(rgba.size())?;
    let mut frame = VideoFrameRef::from_buffer_ref_writable(converted.make_mut(), &rgba)?;
    let source = VideoFrameRef::from_buffer_ref_readable(buffer, info)?;
    gst_video::VideoConverter::new(info, &rgba, None)?.frame_ref(&source, &mut frame);
    Ok(frame
        .plane_data(0)?
        .chunks(4)
        .all(|pixel| pixel[3] == u8::MAX))
}

/// The Debian package that reads `kind`, unless that is something like subtitles, which nobody misses.
fn package_for(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "video/quicktime" | "audio/x-m4a" | "video/x-matroska" | "audio/x-matroska"
        | "video/webm" | "video/x-msvideo" | "audio/x-wav" | "audio/x-rf64" | "image/png"
        | "image/jpeg" => "gstreamer1.0-plugins-good",
        "video/mpegts" | "application/mxf" => "gstreamer1.0-plugins-bad",
        _ if matches!(kind.split('/').next(), Some("video" | "audio" | "image")) => {
            "gstreamer1.0-libav and gstreamer1.0-plugins-bad"
        }
        _ => return None,
    })
}
