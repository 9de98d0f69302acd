//! `grainline write`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use grainline::{Address, Definition, FlowId, Interlace, PixelFormat, Rate, WriterOptions};
use grainline_media::raw::{Input, Playout, unit_of};
use grainline_media::shorthand;
use grainline_media::units::{counted, parse_duration};
use serde_json::json;

use crate::arguments::{DomainArg, PayloadArgs};
use crate::{output, shutdown};

/// Play raw media, colour bars or a tone into a flow
///
/// Input is raw frames, or interleaved 32-bit floats for audio, and is paced at the flow's rate.
/// The flow's id is printed once the flow exists. The flow goes when its last writer ends.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("media").required(true),
    after_help = "Examples:
  grainline write --domain /dev/shm/mxl --video 1920x1080p50 --label 'Bars'
  grainline write --domain /dev/shm/mxl --video 1080p50 --input clip.v210 --loop --payload cuda
  ffmpeg -i talk.wav -f f32le -ac 2 -ar 48000 - | grainline write --audio 2x48000 --input -
  grainline write --domain /dev/shm/mxl --def flow.json"
)]
pub struct Args {
    #[command(flatten)]
    domain: DomainArg,

    /// Video such as 1920x1080p50, 720p59.94 or 1080i25
    #[arg(
        long,
        group = "media",
        value_name = "FORMAT",
        help_heading = "Media (choose one)"
    )]
    video: Option<String>,
    /// Audio as CHANNELSxRATE, such as 2x48000
    #[arg(
        long,
        group = "media",
        value_name = "FORMAT",
        help_heading = "Media (choose one)"
    )]
    audio: Option<String>,
    /// SMPTE ST 291 ancillary data at this rate
    #[arg(
        long,
        group = "media",
        value_name = "RATE",
        help_heading = "Media (choose one)"
    )]
    data: Option<Rate>,
    /// Opaque grains as BYTESxRATE, such as 65536x50
    #[arg(
        long,
        group = "media",
        value_name = "FORMAT",
        help_heading = "Media (choose one)"
    )]
    opaque: Option<String>,
    /// An NMOS flow definition
    #[arg(
        long,
        group = "media",
        value_name = "FLOW.json",
        help_heading = "Media (choose one)"
    )]
    def: Option<PathBuf>,

    /// Raw input, or - for standard input [default: colour bars or a tone]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Start the input file again at its end
    #[arg(long = "loop")]
    repeat: bool,
    /// Stop after this many frames, or samples of audio
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print the id, and a summary at the end, as lines of JSON
    #[arg(long)]
    json: bool,

    /// The flow's id [default: the definition's, or a random one]
    #[arg(long, value_name = "UUID", help_heading = "Flow")]
    id: Option<FlowId>,
    /// The flow's name for people
    #[arg(long, conflicts_with = "def", help_heading = "Flow")]
    label: Option<String>,
    /// The flow's group hint, such as 'Camera 1:Video'
    #[arg(
        long,
        conflicts_with = "def",
        value_name = "GROUP:ROLE",
        help_heading = "Flow"
    )]
    group: Option<String>,
    /// v210 (the default), v210a, nv12, p010 or rgba
    #[arg(
        long,
        conflicts_with = "def",
        value_name = "NAME",
        help_heading = "Flow"
    )]
    pixel_format: Option<PixelFormat>,
    /// The video's colour space [default: BT709]
    #[arg(long, conflicts_with = "def", value_name = "NAME", ignore_case = true, help_heading = "Flow",
        value_parser = ["BT601", "BT709", "BT2020", "BT2100"])]
    colorspace: Option<String>,
    /// Interlaced video starts with its bottom field
    #[arg(long, conflicts_with = "def", help_heading = "Flow")]
    bottom_field_first: bool,
    #[command(flatten)]
    payload: PayloadArgs,
    /// How much the ring keeps, such as 500ms [default: the domain's setting, or 200ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Flow")]
    history: Option<Duration>,
    /// Leave the flow in the domain at the end
    #[arg(long, help_heading = "Flow")]
    keep: bool,
    /// Refuse to share the flow with another writer
    #[arg(long, help_heading = "Flow")]
    exclusive: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (domain, addressed) = args.domain.open_with_flows(None)?;
    let id = match (args.id, &addressed[..]) {
        (id, []) | (id @ Some(_), _) => id,
        (None, &[id]) => Some(id),
        _ => bail!("the address names several flows; choose one with --id"),
    };
    let definition = args.definition(id)?;
    let options = args.options()?;
    let (id, unit) = (definition.id(), unit_of(definition.media()));
    // Opening a named pipe blocks. Until a flow exists, a signal may as well just end the process.
    let input = args
        .input
        .as_deref()
        .map(|path| Input::open(path, args.repeat));
    let input = input.transpose()?;
    let interrupt = shutdown::interrupt()?;

    let contested = domain.is_active(id).unwrap_or(false);
    let mut playout = Playout::create(&domain, &definition, &options, input)?;
    if contested {
        tracing::warn!("flow {id} has another writer, and the two will overwrite each other");
    }
    if let Ok(false) = domain.is_tmpfs() {
        tracing::warn!(
            "{:?} is not on a tmpfs, so the media also goes to a disk",
            domain.path()
        );
    }
    let media = shorthand::describe(&definition);
    let address = Address::new(domain.path(), [id]).to_string();
    // The media matters more than whether anybody reads these lines.
    if args.json {
        let _ = output::json(&json!({"id": id, "address": address, "media": media}));
    } else {
        let _ = output::line(id);
        output::note(format_args!("writing {media} to {address}"));
    }

    let played = playout.run(args.count, &interrupt);
    // Also after a short last frame: the whole ones before it have yet to reach replicas.
    if !args.keep {
        playout.linger(&interrupt);
    }
    let played = played?;
    if args.json {
        let (written, skipped) = (played.written, played.skipped);
        output::json(&json!({"id": id, "unit": unit, "written": written, "skipped": skipped}))?;
    } else {
        let written = counted(played.written, unit);
        let gaps = match played.skipped {
            0 => String::new(),
            skipped => format!(", with gaps of {}", counted(skipped, unit)),
        };
        output::note(format_args!("wrote {written}{gaps}"));
    }
    Ok(())
}

impl Args {
    fn definition(&self, id: Option<FlowId>) -> Result<Definition> {
        if let Some(path) = &self.def {
            let definition = Definition::read(path)?;
            let id = id.unwrap_or(definition.id());
            return Ok(definition.with_id(id));
        }
        let mut builder = match (&self.video, &self.audio, &self.opaque) {
            (Some(video), ..) => shorthand::video(video)?,
            (_, Some(audio), _) => shorthand::audio(audio)?,
            (.., Some(opaque)) => shorthand::opaque(opaque)?,
            _ => Definition::ancillary(self.data.context("no media was chosen")?),
        };
        if let Some(id) = id {
            builder = builder.id(id);
        }
        if let Some(label) = &self.label {
            builder = builder.label(label);
        }
        if let Some(hint) = &self.group {
            builder = builder.group_hint(hint);
        }
        if let Some(format) = self.pixel_format {
            builder = builder.pixel_format(format);
        }
        if let Some(name) = &self.colorspace {
            builder = builder.colorspace(name.to_ascii_uppercase());
        }
        if self.bottom_field_first {
            if !self
                .video
                .as_ref()
                .is_some_and(|video| video.contains(['i', 'I']))
            {
                bail!("--bottom-field-first needs interlaced video, such as --video 1080i25");
            }
            builder = builder.interlace(Interlace::BottomFieldFirst);
        }
        Ok(builder.build()?)
    }

    fn options(&self) -> Result<WriterOptions> {
        let options = WriterOptions::new()
            .payload(self.payload.choice()?)
            .keep_on_release(self.keep)
            .exclusive(self.exclusive);
        match self.history {
            Some(Duration::ZERO) => bail!("--history must be above zero"),
            Some(history) => Ok(options.history(history)),
            None => Ok(options),
        }
    }
}
