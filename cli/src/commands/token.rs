//! `grainline token`

use std::path::PathBuf;

use anyhow::Result;
use grainline_mirror::Token;

use crate::output;

/// Make a random token, for --token-file or --monitor-token-file
///
/// Only you can read the new file. A file that exists is left as it is.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline token token
  grainline token - | sudo install -m 640 -g grainline /dev/stdin /etc/grainline/token")]
pub struct Args {
    /// The file to make, or - for standard output
    file: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let token = Token::generate();
    if args.file.as_os_str() == "-" {
        Ok(output::line(token.expose())?)
    } else {
        Ok(token.save(&args.file)?)
    }
}
