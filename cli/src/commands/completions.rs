//! `grainline completions`

use std::io::Write;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline completions bash > ~/.local/share/bash-completion/completions/grainline
  grainline completions fish > ~/.config/fish/completions/grainline.fish")]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut grammar: clap::Command) -> anyhow::Result<()> {
    // The generator panics on a write error, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut grammar, "grainline", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
