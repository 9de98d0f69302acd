//! `grainline write`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use grainline::{
    Address, Colorimetry, Definition, DefinitionBuilder as Builder, Error, FlowId, Interlace,
    PixelFormat, Range, WriterOptions,
};
use grainline_media::raw::{Input, Playout, unit_of};
use grainline_media::shorthand;
use grainline_media::units::{counted, parse_duration};
use serde_json::json;

use crate::arguments::{DomainArg, FormatArgs, PayloadArgs, given};
use crate::{output, shutdown};

/// Play raw media, colour bars or a tone into a flow
///
/// Input is raw frames, or interleaved 32-bit floats for audio, and is paced at the flow's rate.
/// For MP4, WAV and other files, see `grainline play`.
/// The flow's id is printed once the flow exists. The flow goes when its last writer ends.
#[derive(clap::Args)]
#[command(mut_group("format", |group| group.required(true)))]
#[command(after_help = "Examples:
  grainline write --domain /dev/shm/mxl --video 1920x1080p50 --label 'Bars'
  grainline write --domain /dev/shm/mxl --video 1080p50 --input clip.v210 --loop --payload cuda
  ffmpeg -i talk.wav -f f32le -ac 2 -ar 48000 - | grainline write --audio 2x48000 --input -
  grainline write --domain /dev/shm/mxl --def flow.json")]
pub struct Args {
    #[command(flatten)]
    domain: DomainArg,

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
    #[command(flatten)]
    media: FormatArgs,
    #[command(flatten)]
    description: DescriptionArgs,
    #[command(flatten)]
    flow: FlowArgs,
}

#[derive(clap::Args)]
#[group(conflicts_with = "def")]
#[command(next_help_heading = "Definition (not with --def)")]
struct DescriptionArgs {
    /// The flow's name for people
    #[arg(long)]
    label: Option<String>,
    /// The flow's group hint, such as 'Camera 1:Video'
    #[arg(long, visible_alias = "group", value_name = "GROUP:ROLE")]
    group_hint: Option<String>,
    /// v210 (the default), v210a, nv12, p010 or rgba
    #[arg(long, value_name = "NAME")]
    pixel_format: Option<PixelFormat>,
    /// BT601, BT709, BT2020, BT2100-PQ or BT2100-HLG [default: BT601 for SD, else BT709]
    #[arg(long, value_name = "NAME")]
    colorspace: Option<Colorimetry>,
    /// narrow or full [default: narrow, or full for rgba]
    #[arg(long, value_name = "NAME")]
    range: Option<Range>,
    /// The picture's shape, such as 4:3 [default: 16:9 for SD, else square pixels]
    #[arg(long, value_name = "W:H", requires = "video")]
    aspect: Option<String>,
    /// Interlaced video starts with its bottom field
    #[arg(long)]
    bottom_field_first: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Flow")]
struct FlowArgs {
    /// The flow's id [default: the definition's, or a random one]
    #[arg(long, value_name = "UUID")]
    id: Option<FlowId>,
    /// How much the ring keeps, such as 500ms [default: the domain's setting, or 200ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    history: Option<Duration>,
    /// Leave the flow in the domain at the end
    #[arg(long)]
    keep: bool,
    /// If the flow has a writer, wait, and take over when that has gone
    #[arg(long)]
    standby: bool,
    /// If the flow has a writer, join it; each frame is then wholly one writer's
    #[arg(long, conflicts_with_all = ["standby", "exclusive"])]
    share: bool,
    /// Let no other writer join, not even with --share or through MXL's C calls
    #[arg(long)]
    exclusive: bool,
    #[command(flatten)]
    payload: PayloadArgs,
}

pub fn run(args: Args) -> Result<()> {
    let (domain, addressed) = args.domain.open_with_flows(None)?;
    let id = match (args.flow.id, &addressed[..]) {
        (id, []) | (id @ Some(_), _) => id,
        (None, &[id]) => Some(id),
        _ => bail!("the address names several flows; choose one with --id"),
    };
    let definition = args.definition(id)?;
    let options = args.flow.options()?;
    let (id, unit) = (definition.id(), unit_of(definition.media()));
    // Opening a named pipe blocks. Until a flow exists, a signal may as well just end the process.
    let input = (args.input.as_deref()).map(|path| Input::open(path, args.repeat));
    let input = input.transpose()?;
    let interrupt = shutdown::interrupt()?;

    if args.flow.standby && domain.is_active(id).unwrap_or(false) {
        output::note(format_args!("flow {id} has a writer; standing by"));
    }
    let options = options.interrupt(interrupt.clone());
    let mut playout = match Playout::create(&domain, &definition, options, input) {
        Err(_) if interrupt.is_raised() => return Ok(()),
        Err(error) if matches!(error.downcast_ref(), Some(Error::Exclusive { .. })) => bail!(
            "flow {id} already has a writer; stop it, use another --id, wait for it with \
             --standby, or join it with --share if neither writer is --exclusive"
        ),
        playout => playout?,
    };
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
    if !args.flow.keep {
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
        let (media, description) = (&self.media, &self.description);
        if let Some(path) = &media.def {
            return Ok(given(Definition::read(path)?, id, Definition::with_id));
        }
        let mut builder = media.builder(description.aspect.as_deref())?;
        builder = given(builder, id, Builder::id);
        builder = given(builder, description.label.clone(), Builder::label);
        builder = given(builder, description.group_hint.clone(), Builder::group_hint);
        builder = given(builder, description.pixel_format, Builder::pixel_format);
        builder = given(builder, description.colorspace, Builder::colorimetry);
        builder = given(builder, description.range, Builder::range);
        if description.bottom_field_first {
            let video = media.video.as_deref().unwrap_or_default();
            if !video.contains(['i', 'I']) {
                bail!("--bottom-field-first needs interlaced video, such as --video 1080i25");
            }
            builder = builder.interlace(Interlace::BottomFieldFirst);
        }
        Ok(builder.build()?)
    }
}

impl FlowArgs {
    fn options(&self) -> Result<WriterOptions> {
        let options = WriterOptions::new()
            .payload(self.payload.choice()?)
            .keep_on_release(self.keep)
            .standby(self.standby)
            .share(self.share)
            .exclusive(self.exclusive);
        match self.history {
            Some(Duration::ZERO) => bail!("--history must be above zero"),
            Some(history) => Ok(options.history(history)),
            None => Ok(options),
        }
    }
}
