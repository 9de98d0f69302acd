//! Arguments that the command shares with `grainline-gst`, which does its `play` and `record`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint;
use grainline::{Address, Domain, FlowId, Payload};
use grainline_media::units::parse_duration;

/// `--domain`
#[derive(clap::Args)]
pub struct DomainArg {
    /// The domain: a directory, best on a tmpfs, or an mxl:// address
    #[arg(short, long, env = "MXL_DOMAIN", hide_env_values = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    domain: Option<OsString>,
}

impl DomainArg {
    /// Opens the domain.
    pub fn open(&self) -> Result<Domain> {
        Ok(self.open_with_flows(None)?.0)
    }

    /// Opens `instead` if given, else `--domain`, and returns the flows that an address names.
    pub fn open_with_flows(&self, instead: Option<&OsStr>) -> Result<(Domain, Vec<FlowId>)> {
        let place = instead
            .or(self.domain.as_deref())
            .filter(|place| !place.is_empty());
        let place = place.context("no domain: pass --domain DIR or set MXL_DOMAIN")?;
        Ok(match address(place)? {
            Some(address) => (Domain::open(&address.domain)?, address.flows),
            None => (Domain::open(place)?, Vec::new()),
        })
    }
}

/// `--payload` and `--device`
#[derive(clap::Args)]
pub struct PayloadArgs {
    /// Where grains live: host, cuda, cuda-linear, cuda-vmm or another backend
    #[arg(
        long,
        value_name = "NAME",
        default_value = "host",
        help_heading = "Memory"
    )]
    payload: Payload,
    /// The device for a payload that is not host
    #[arg(long, value_name = "N", help_heading = "Memory")]
    pub device: Option<u32>,
}

impl PayloadArgs {
    /// The payload, on its device.
    pub fn choice(&self) -> Result<Payload> {
        if self.device.is_some() && self.payload == Payload::host() {
            bail!("--device needs a --payload such as cuda");
        }
        Ok(self.payload.clone().on_device(self.device.unwrap_or(0)))
    }
}

/// Play media files into a video and an audio flow
///
/// It plays whatever GStreamer can decode, such as MP4, MOV, MXF, MKV, TS, WAV, Y4M, PNG and JPEG.
/// The flows take their format from the first file, and their ids are printed, video first.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline play --domain /dev/shm/mxl clip.mp4
  grainline play --loop --group Studio --video 1080p50 --audio 2x48000 intro.mov talk.mkv logo.png")]
pub struct PlayArgs {
    /// The files, which play one after another
    #[arg(value_name = "FILE", required = true, value_hint = ValueHint::FilePath)]
    pub files: Vec<PathBuf>,
    /// Start again after the last file
    #[arg(long = "loop")]
    pub repeat: bool,
    /// Stop after this long, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = parse_length)]
    pub duration: Option<Duration>,
    /// The flows' group, from which their ids follow [default: the first file's name]
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// Convert video to a format such as 1920x1080p50 or 1080i25
    #[arg(long, value_name = "FORMAT")]
    pub video: Option<String>,
    /// Convert audio to CHANNELSxRATE, such as 2x48000
    #[arg(long, value_name = "FORMAT")]
    pub audio: Option<String>,
    /// The video flow's id, in place of the group's
    #[arg(long, value_name = "UUID")]
    pub video_id: Option<FlowId>,
    /// The audio flow's id, in place of the group's
    #[arg(long, value_name = "UUID")]
    pub audio_id: Option<FlowId>,
    /// Where the flows go.
    #[command(flatten)]
    pub domain: DomainArg,
    /// Where video lives.
    #[command(flatten)]
    pub payload: PayloadArgs,
}

/// Record flows to a file that players open
///
/// The flows start at one instant. Whatever is lost is counted, and replaced by black or silence.
/// The file stays playable if the recorder is killed. Each file's name is printed once it is finished.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline record --domain /dev/shm/mxl --group Studio --output show.mp4
  grainline record $VIDEO $AUDIO --output take.mov --codec v210 --duration 30s
  grainline record --group Studio --output day.mkv --segment 10min")]
pub struct RecordArgs {
    /// The flows' ids or labels, or an address such as 'mxl:///dev/shm/mxl?id=UUID&id=UUID'
    #[arg(value_name = "FLOW|ADDRESS", conflicts_with = "group")]
    flows: Vec<OsString>,
    /// Record the video and audio flows of this group
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// The file to write: .mp4, .mov, .mkv, .mxf, .ts or .wav
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    /// The video's codec
    #[arg(long, value_enum, default_value_t = Codec::H264)]
    pub codec: Codec,
    /// Stop after this long, such as 90s [default: at a signal]
    #[arg(long, value_name = "DURATION", value_parser = parse_length)]
    pub duration: Option<Duration>,
    /// Start a new, numbered file this often, such as 10min
    #[arg(long, value_name = "DURATION", value_parser = parse_length)]
    pub segment: Option<Duration>,
    /// Replace a file that exists
    #[arg(long)]
    pub overwrite: bool,
    /// Fail at the first loss
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    domain: DomainArg,
}

/// `--codec`
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Codec {
    /// H.264
    H264,
    /// ProRes 422, in .mov
    Prores,
    /// Uncompressed and bit-exact, in .mov
    V210,
    /// Lossless, in .mkv
    Ffv1,
}

impl RecordArgs {
    /// The domain, and the flows that are named, which `find` looks up. There are none with `--group`.
    pub fn flows(
        &self,
        find: impl Fn(&Domain, &str) -> Result<FlowId>,
    ) -> Result<(Domain, Vec<FlowId>)> {
        let (addresses, ids): (Vec<_>, Vec<_>) = self
            .flows
            .iter()
            .partition(|flow| !matches!(address(flow), Ok(None)));
        ensure!(
            addresses.len() < 2,
            "give one address; it can name several flows, as in ?id=UUID&id=UUID"
        );
        let (domain, mut flows) = self
            .domain
            .open_with_flows(addresses.first().map(|address| address.as_os_str()))?;
        for id in ids {
            flows.push(find(&domain, &id.to_string_lossy())?);
        }
        ensure!(
            self.group.is_some() || !flows.is_empty(),
            "name the flows to record, or their --group"
        );
        Ok((domain, flows))
    }
}

fn parse_length(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text)?;
    (!length.is_zero())
        .then_some(length)
        .ok_or_else(|| "it must be more than 0".into())
}

/// `text` as an address, if it starts like one.
pub fn address(text: &OsStr) -> Result<Option<Address>> {
    let text = text.to_string_lossy();
    let is_address = text
        .get(..4)
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case("mxl:"));
    Ok(is_address.then(|| text.parse()).transpose()?)
}
