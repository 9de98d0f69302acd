//! The format of a new flow, for `write` and `route --create`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use grainline::{Definition, DefinitionBuilder, Rate};
use grainline_media::shorthand;

#[derive(clap::Args)]
#[group(id = "format", multiple = false)]
#[command(next_help_heading = "Format of a new flow (choose one)")]
pub struct FormatArgs {
    /// Video such as 1920x1080p50, 720p59.94 or 1080i25
    #[arg(long, value_name = "FORMAT")]
    pub video: Option<String>,
    /// Audio as CHANNELSxRATE, such as 2x48000
    #[arg(long, value_name = "FORMAT")]
    audio: Option<String>,
    /// SMPTE ST 291 ancillary data at this rate
    #[arg(long, value_name = "RATE")]
    data: Option<Rate>,
    /// Opaque grains as BYTESxRATE, such as 65536x50
    #[arg(long, value_name = "FORMAT")]
    opaque: Option<String>,
    /// An NMOS flow definition, whose id and label are taken too
    #[arg(long, value_name = "FLOW.json")]
    pub def: Option<PathBuf>,
}

impl FormatArgs {
    /// For any choice but `--def`.
    pub fn builder(&self, aspect: Option<&str>) -> Result<DefinitionBuilder> {
        match (&self.video, &self.audio, &self.opaque) {
            (Some(video), ..) => shorthand::video_with_aspect(video, aspect),
            (_, Some(audio), _) => shorthand::audio(audio),
            (.., Some(opaque)) => shorthand::opaque(opaque),
            _ => (self.data.map(Definition::ancillary)).context("no format was chosen"),
        }
    }
}
