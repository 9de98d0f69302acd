//! Small flows in a fresh domain.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use grainline::{
    Definition, Domain, FlowId, GrainReader, GrainWriter, Rate, SampleReader, SampleWriter, Window,
    WriterOptions,
};
use grainline_test_support::{Process, TempDomain, pattern, role_command};

pub const ID: FlowId = FlowId::from_bytes([0x42; 16]);
/// The depth of a default ring at 25 Hz.
pub const SLOTS: u64 = 5;
pub const SLICES: u16 = 4;
pub const GRAIN_SIZE: usize = 1024;
/// The length of a default ring at 48 kHz.
pub const RING_LEN: u64 = 19_456;

/// Asserts that a call failed with the named variant, and gives the message.
macro_rules! fails {
    ($call:expr, $variant:ident) => {
        match $call {
            Err(error @ grainline::Error::$variant { .. }) => error.to_string(),
            other => panic!(
                "expected {}, got {:?}",
                stringify!($variant),
                other.map(drop)
            ),
        }
    };
}
pub(crate) use fails;

pub fn video() -> Definition {
    Definition::video(96, 4, Rate::hz(25))
        .id(ID)
        .build()
        .unwrap()
}

pub fn audio() -> Definition {
    Definition::audio(2, Rate::hz(48_000))
        .id(ID)
        .build()
        .unwrap()
}

pub fn sharing() -> WriterOptions {
    WriterOptions::new().share(true)
}

pub fn picture(index: u64) -> Vec<u8> {
    pattern::bytes(GRAIN_SIZE, 1, index)
}

pub fn commit(writer: &GrainWriter, indices: impl IntoIterator<Item = u64>) {
    for index in indices {
        writer.write(index, &picture(index)).unwrap();
    }
}

/// Stereo samples for `start..end`, interleaved.
pub fn sound(start: u64, end: u64) -> Vec<f32> {
    (start..end)
        .flat_map(|index| [0, 1].map(|channel| pattern::sample(1, channel, index)))
        .collect()
}

pub fn play(writer: &SampleWriter, start: u64, end: u64) {
    for from in (start..end).step_by(480) {
        let to = end.min(from + 480);
        writer.write_interleaved(to, &sound(from, to)).unwrap();
    }
}

pub fn heard(window: &Window) -> Vec<f32> {
    let mut samples = vec![f32::NAN; window.len() * 2];
    window.copy_interleaved(&mut samples).unwrap();
    samples
}

/// In a spawned process: says that it is ready, and waits for a line from the test.
pub fn ready() {
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

pub struct Fixture {
    pub domain: Domain,
    pub directory: TempDomain,
}

impl Fixture {
    pub fn new() -> Self {
        Self::in_directory(TempDomain::new())
    }

    pub fn in_directory(directory: TempDomain) -> Self {
        Self {
            domain: Domain::open(&directory).unwrap(),
            directory,
        }
    }

    /// Runs the calling test again as `role`, until it prints "ready".
    pub fn spawn(&self, role: &str) -> Process {
        let mut process = Process::spawn_with_stdin(&mut role_command(role, self.directory.arg()));
        process.wait_for_stdout("ready");
        process
    }

    pub fn video_writer(&self) -> GrainWriter {
        self.domain
            .grain_writer(&video(), &WriterOptions::new())
            .unwrap()
    }

    pub fn sharing_writer(&self) -> GrainWriter {
        self.domain.grain_writer(&video(), &sharing()).unwrap()
    }

    pub fn video(&self) -> (GrainWriter, GrainReader) {
        (self.video_writer(), self.domain.grain_reader(ID).unwrap())
    }

    pub fn audio(&self) -> (SampleWriter, SampleReader) {
        let writer = self
            .domain
            .sample_writer(&audio(), &WriterOptions::new())
            .unwrap();
        (writer, self.domain.sample_reader(ID).unwrap())
    }

    /// Leaves a flow with no writer, as a crash would.
    pub fn orphan(&self, definition: &Definition) {
        self.domain
            .writer(definition, &WriterOptions::new().keep_on_release(true))
            .unwrap();
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.domain.flow_path(ID).join(name)
    }

    /// Changes a flow's file behind the library's back, as another program could.
    pub fn poke(&self, name: &str, offset: u64, bytes: &[u8]) {
        OpenOptions::new()
            .write(true)
            .open(self.file(name))
            .unwrap()
            .write_all_at(bytes, offset)
            .unwrap();
    }

    pub fn peek<const N: usize>(&self, name: &str, offset: u64) -> [u8; N] {
        let mut bytes = [0; N];
        std::fs::File::open(self.file(name))
            .unwrap()
            .read_exact_at(&mut bytes, offset)
            .unwrap();
        bytes
    }

    pub fn truncate(&self, name: &str, len: u64) {
        OpenOptions::new()
            .write(true)
            .open(self.file(name))
            .unwrap()
            .set_len(len)
            .unwrap();
    }

    /// Puts a grain in its slot as stock MXL or a fabric does: no trailer, no head.
    pub fn place_grain(&self, index: u64, flags: u32, valid_slices: u16) {
        let name = format!("grains/data.{}", index % SLOTS);
        self.poke(&name, 8, &index.to_ne_bytes());
        self.poke(&name, 16, &flags.to_ne_bytes());
        self.poke(&name, 26, &valid_slices.to_ne_bytes());
        self.poke(&name, 8192, &picture(index));
    }

    pub fn set_head(&self, head: u64) {
        self.poke("data", 200, &head.to_ne_bytes());
    }
}
