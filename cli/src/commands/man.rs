//! `grainline man`

use std::path::PathBuf;

use anyhow::Context;

/// Print the manual page, or write every page into a directory
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline man | man -l -
  grainline man --output ~/.local/share/man/man1")]
pub struct Args {
    /// Write a page for each subcommand into this directory
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, grammar: clap::Command) -> anyhow::Result<()> {
    let Some(directory) = args.output else {
        return Ok(clap_mangen::Man::new(grammar).render(&mut std::io::stdout())?);
    };
    std::fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(grammar, &directory))
        .with_context(|| format!("cannot write the manual into {}", directory.display()))
}
