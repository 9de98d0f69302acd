//! `grainline man`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Command;
use clap_mangen::Man;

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

pub fn run(args: Args, grammar: Command) -> anyhow::Result<()> {
    let mut grammar = grammar.disable_help_subcommand(true);
    grammar.build();
    let Some(directory) = args.output else {
        return Ok(render(&grammar, &mut io::stdout())?);
    };
    std::fs::create_dir_all(&directory)
        .and_then(|()| write_pages(&grammar, &directory))
        .with_context(|| format!("cannot write the manual into {directory:?}"))
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    let name = Man::new(command.clone()).get_filename();
    render(command, &mut std::fs::File::create(directory.join(name))?)?;
    let mut visible = command
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    visible.try_for_each(|command| write_pages(command, directory))
}

/// The generator would reflow the examples under the heading "EXTRA". Here each `Heading:` of the
/// closing help becomes a section whose lines stay as they are.
fn render(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let closing = command.get_after_long_help().or(command.get_after_help());
    let closing = closing.map(ToString::to_string).unwrap_or_default();
    Man::new(command.clone().after_help(None).after_long_help(None))
        .source(concat!("Grainline ", env!("CARGO_PKG_VERSION")))
        .render(out)?;
    for line in closing.lines() {
        match line.strip_suffix(':').filter(|_| !line.starts_with(' ')) {
            Some(heading) => writeln!(out, ".SH {}\n.nf", heading.to_uppercase())?,
            None => {
                let text = line.strip_prefix("  ").unwrap_or(line).replace('\\', r"\e");
                let text = text
                    .replace('-', r"\-")
                    .replace('\'', r"\(aq")
                    .replace('~', r"\(ti");
                let guard = if text.starts_with('.') { r"\&" } else { "" };
                writeln!(out, "{guard}{text}")?;
            }
        }
    }
    Ok(())
}
