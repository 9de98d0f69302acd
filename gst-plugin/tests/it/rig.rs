//! Pipelines that a test drives one buffer at a time, so that no result depends on timing.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use grainline::{Definition, Domain, FlowId, GrainWriter, Rate, WriterOptions};
use grainline_test_support::{
    TempDomain, build_dir, eventually, eventually_some, pattern, shared_object,
};
use gst::ClockTime;
use gst::prelude::*;

pub const VIDEO: &str = "video/x-raw,format=v210,width=96,height=16,framerate=25/1";
pub const VIDEO_SIZE: usize = 256 * 16;
pub const FRAME_TIME: ClockTime = ClockTime::from_mseconds(40);
/// The first timestamp fed. Being after a reader's start, it is never skipped as too old.
pub const START: ClockTime = ClockTime::from_mseconds(120);

pub fn init() {
    static INIT: Once = Once::new();
    INIT.call_once(|| {
        gst::init().unwrap();
        gstmxl::register_built_in().unwrap();
        gst::glib::log_set_always_fatal(gst::glib::LogLevels::LEVEL_CRITICAL);
    });
}

/// A flow id in a domain of its own.
pub struct Flow {
    pub directory: TempDomain,
    pub id: FlowId,
}

impl Flow {
    /// At 25 frames a second, its ring has five slots.
    pub fn new() -> Self {
        init();
        Self {
            directory: TempDomain::new(),
            id: FlowId::random(),
        }
    }

    pub fn with_history(seconds: u64) -> Self {
        Self {
            directory: TempDomain::with_history(Duration::from_secs(seconds)),
            ..Self::new()
        }
    }

    pub fn domain(&self) -> Domain {
        Domain::open(self.directory.path()).unwrap()
    }

    /// The properties that name it.
    pub fn properties(&self) -> String {
        format!("domain={} flow-id={}", self.directory.arg(), self.id)
    }

    pub fn definition(&self) -> serde_json::Value {
        serde_json::from_str(self.domain().definition(self.id).unwrap().json()).unwrap()
    }

    pub fn grain(&self, index: u64) -> Vec<u8> {
        self.domain()
            .grain_reader(self.id)
            .unwrap()
            .try_get(index)
            .unwrap()
            .to_vec()
            .unwrap()
    }

    pub fn head(&self) -> u64 {
        eventually_some("a commit", || self.domain().reader(self.id).ok()?.head())
    }

    /// A writer of 25 v210 frames a second, and an index a little after now.
    pub fn video_writer(&self, width: u32) -> (GrainWriter, u64) {
        self.writer(Definition::video(width, 16, Rate::hz(25)))
    }

    pub fn writer(&self, definition: grainline::DefinitionBuilder) -> (GrainWriter, u64) {
        let definition = definition.id(self.id).build().unwrap();
        let writer = self
            .domain()
            .grain_writer(&definition, &WriterOptions::new())
            .unwrap();
        (writer, definition.rate().current_index() + 2)
    }

    pub fn source(&self, properties: &str) -> Pipeline {
        self.source_through(properties, "identity")
    }

    pub fn source_through(&self, properties: &str, middle: &str) -> Pipeline {
        let output = "appsink name=out sync=false enable-last-sample=false";
        Pipeline::play(&format!(
            "mxlsrc name=mxl {} {properties} ! {middle} ! {output}",
            self.properties()
        ))
    }

    pub fn sink(&self, properties: &str, caps: &str) -> Feeder {
        let sink = format!(
            "mxlsink name=mxl sync=false async=false {} {properties}",
            self.properties()
        );
        Feeder::new(Pipeline::play(&sink), "mxl", caps)
    }
}

/// Commits the pattern for `index`.
pub fn commit(writer: &GrainWriter, index: u64) {
    writer
        .write(index, &pattern::bytes(writer.layout().grain_size, 0, index))
        .unwrap();
}

pub fn buffer(bytes: &[u8], pts: ClockTime) -> gst::Buffer {
    let mut buffer = gst::Buffer::from_mut_slice(bytes.to_vec());
    buffer.make_mut().set_pts(pts);
    buffer
}

pub fn bytes(buffer: &gst::BufferRef) -> Vec<u8> {
    buffer.map_readable().unwrap().to_vec()
}

pub fn is_discont(buffer: &gst::BufferRef) -> bool {
    buffer.flags().contains(gst::BufferFlags::DISCONT)
}

/// Its element of interest is named `mxl`, and its appsink `out`.
pub struct Pipeline {
    pub pipeline: gst::Pipeline,
    messages: RefCell<Vec<gst::Message>>,
}

impl Pipeline {
    pub fn new(description: &str) -> Self {
        init();
        let element =
            gst::parse::launch_full(description, None, gst::ParseFlags::FATAL_ERRORS).unwrap();
        let pipeline = element.downcast().unwrap_or_else(|element| {
            let pipeline = gst::Pipeline::with_name("rig");
            pipeline.add(&element).unwrap();
            pipeline
        });
        Self {
            pipeline,
            messages: RefCell::default(),
        }
    }

    pub fn play(description: &str) -> Self {
        let pipeline = Self::new(description);
        pipeline.set_state(gst::State::Playing);
        pipeline
    }

    pub fn set_state(&self, state: gst::State) {
        assert!(
            self.pipeline.set_state(state).is_ok(),
            "{:?}",
            self.errors()
        );
    }

    pub fn element(&self, name: &str) -> gst::Element {
        self.pipeline.by_name(name).unwrap()
    }

    pub fn pad(&self, name: &str) -> gst::Pad {
        self.element("mxl").static_pad(name).unwrap()
    }

    pub fn stat(&self, name: &str) -> u64 {
        self.element("mxl")
            .property::<gst::Structure>("stats")
            .get(name)
            .unwrap()
    }

    pub fn wait_for_stat(&self, name: &str, value: u64) {
        eventually(&format!("{name} to reach {value}"), || {
            self.stat(name) >= value
        });
    }

    pub fn try_sample(&self, appsink: &str, timeout: ClockTime) -> Option<gst::Sample> {
        let sample = self
            .element(appsink)
            .downcast::<gst_app::AppSink>()
            .unwrap()
            .try_pull_sample(timeout);
        assert_eq!(self.errors(), [""; 0]);
        sample
    }

    pub fn sample_of(&self, appsink: &str) -> gst::Sample {
        eventually_some("a buffer", || {
            self.try_sample(appsink, ClockTime::from_mseconds(100))
        })
    }

    pub fn pull(&self) -> gst::Buffer {
        self.sample_of("out").buffer_owned().unwrap()
    }

    /// The caps that the source has set.
    pub fn caps(&self) -> gst::Structure {
        self.pad("src")
            .current_caps()
            .unwrap()
            .structure(0)
            .unwrap()
            .to_owned()
    }

    fn texts(&self, text: impl Fn(gst::MessageView) -> Option<String>) -> Vec<String> {
        let mut messages = self.messages.borrow_mut();
        messages.extend(self.pipeline.bus().unwrap().iter());
        messages
            .iter()
            .filter_map(|message| text(message.view()))
            .collect()
    }

    pub fn errors(&self) -> Vec<String> {
        self.texts(|message| match message {
            gst::MessageView::Error(error) => {
                Some(format!("{} ({:?})", error.error(), error.debug()))
            }
            _ => None,
        })
    }

    pub fn warnings(&self) -> Vec<String> {
        self.texts(|message| match message {
            gst::MessageView::Warning(warning) => Some(warning.error().to_string()),
            _ => None,
        })
    }

    pub fn wait_for_warning(&self, text: &str) {
        eventually(&format!("a warning of {text:?}"), || {
            self.warnings().iter().any(|warning| warning.contains(text))
        });
    }

    pub fn wait_for_end(&self) {
        eventually("the end of the stream", || {
            assert_eq!(self.errors(), [""; 0]);
            !self
                .texts(|message| matches!(message, gst::MessageView::Eos(_)).then(String::new))
                .is_empty()
        });
    }

    /// Checks that the first error says `text`, and that none blames negotiation.
    pub fn fails_with(self, text: &str) {
        let _ = self.pipeline.set_state(gst::State::Playing);
        let first = eventually_some("an error", || self.errors().into_iter().next());
        assert!(first.contains(text), "{first}");
        let _ = self.pipeline.state(ClockTime::ZERO);
        assert!(
            !self.errors().concat().contains("not-negotiated"),
            "{:?}",
            self.errors()
        );
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}

/// A bare pad in front of a sink. When a push returns, the buffer has been written.
pub struct Feeder {
    pub sink: Pipeline,
    pub pad: gst::Pad,
}

impl Feeder {
    pub fn new(sink: Pipeline, element: &str, caps: &str) -> Self {
        let pad = feed(&sink.element(element), caps);
        Self { sink, pad }
    }

    pub fn push(&self, buffer: gst::Buffer) {
        assert!(self.pad.push(buffer).is_ok(), "{:?}", self.sink.errors());
    }

    /// Pushes `bytes` as frame `number` at 25 a second, and gives the flow's head.
    pub fn push_frame(&self, number: u64, bytes: &[u8]) -> u64 {
        self.push(buffer(bytes, START + FRAME_TIME * number));
        self.sink.stat("index")
    }

    pub fn set_caps(&self, caps: &str) {
        assert!(
            self.pad
                .push_event(gst::event::Caps::new(&caps.parse().unwrap()))
        );
    }

    pub fn offered_pool(&self) -> Option<gst::BufferPool> {
        let mut query = gst::query::Allocation::new(self.pad.current_caps().as_ref(), true);
        assert!(self.pad.peer_query(&mut query));
        let pool = query.allocation_pools().next()?.0?;
        pool.set_active(true).unwrap();
        Some(pool)
    }
}

pub fn feed(sink: &gst::Element, caps: &str) -> gst::Pad {
    let pad = gst::Pad::builder(gst::PadDirection::Src).build();
    pad.set_active(true).unwrap();
    pad.link(&sink.static_pad("sink").unwrap()).unwrap();
    pad.push_event(gst::event::StreamStart::new("test"));
    assert!(pad.push_event(gst::event::Caps::new(&caps.parse().unwrap())));
    pad.push_event(gst::event::Segment::new(
        &gst::FormattedSegment::<ClockTime>::new(),
    ));
    pad
}

/// A command whose GStreamer finds the built `libgstmxl.so`.
pub fn with_plugin(program: impl AsRef<std::ffi::OsStr>) -> Command {
    // GStreamer would search all of the build directory, and load every shared object in it.
    let folder = build_dir().join("gst-test");
    static LINK: Once = Once::new();
    LINK.call_once(|| {
        std::fs::create_dir_all(&folder).unwrap();
        let _ = std::fs::remove_file(folder.join("libgstmxl.so"));
        std::os::unix::fs::symlink(shared_object("libgstmxl.so"), folder.join("libgstmxl.so"))
            .unwrap();
    });
    with_plugins_in(program, folder, "gst-test-registry.bin")
}

pub fn with_plugins_in(
    program: impl AsRef<std::ffi::OsStr>,
    folder: PathBuf,
    registry: &str,
) -> Command {
    let mut command = Command::new(program);
    command
        .env("GST_PLUGIN_PATH", folder)
        .env("GST_REGISTRY", build_dir().join(registry));
    command
        .env("G_DEBUG", "fatal-criticals")
        .env_remove("MXL_DOMAIN");
    command
}

/// Two ST 2038 packets: captions on line 9, and a time code with no user words on line 10.
pub const ANCILLARY: [u8; 21] = [
    0x02, 0x02, 0x40, 0x15, 0x61, 0x40, 0x50, 0x2a, 0x5a, 0x69, 0xd8, 0xff, // captions
    0x00, 0x02, 0x80, 0x02, 0x60, 0x98, 0x20, 0x0b, 0x03, // time code
];

/// Interleaved samples `range` of a pattern.
pub fn samples(channels: usize, range: std::ops::Range<u64>) -> Vec<u8> {
    range
        .flat_map(|index| {
            (0..channels).flat_map(move |channel| pattern::sample(0, channel, index).to_le_bytes())
        })
        .collect()
}

pub fn audio_caps(channels: usize) -> String {
    format!("audio/x-raw,format=F32LE,layout=interleaved,rate=48000,channels={channels}")
}

/// The time of `count` samples at 48 kHz.
pub fn sample_time(count: u64) -> ClockTime {
    ClockTime::SECOND * count / 48_000
}
