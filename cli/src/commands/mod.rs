//! One file a subcommand, each with its `Args` and `run`.

mod bench;
mod canary;
mod completions;
mod console;
mod demo;
mod doctor;
mod doctor_peer;
mod exchange;
mod gc;
mod info;
mod ls;
mod man;
mod node;
mod pull;
mod read;
mod route;
mod serve;
mod snapshot;
mod token;
mod top;
mod write;

use std::process::ExitCode;

use clap::CommandFactory;
use grainline_program::arguments::{PlayArgs, RecordArgs};
use tracing::level_filters::LevelFilter;

/// Move uncompressed video, audio and data between programs, GPUs and hosts
///
/// Flows live in a domain: a directory on a tmpfs that Grainline and MXL programs share.
#[derive(clap::Parser)]
#[command(
    name = "grainline",
    version,
    after_help = "Examples:
  grainline demo
  export MXL_DOMAIN=/dev/shm/mxl; mkdir -p $MXL_DOMAIN
  grainline write --video 1920x1080p50 &
  grainline ls

Environment:
  MXL_DOMAIN     the default for --domain
  MXL_LOG_LEVEL  trace, debug, info (the default), warn, error or off"
)]
pub struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process has one of these")]
enum Command {
    Play(PlayArgs),
    Record(RecordArgs),
    Write(write::Args),
    Read(read::Args),
    #[command(alias = "list")]
    Ls(ls::Args),
    Info(info::Args),
    Top(top::Args),
    Gc(gc::Args),
    Snapshot(snapshot::Args),
    Node(node::Args),
    Route(route::Args),
    Console(console::Args),
    Serve(serve::Args),
    Pull(pull::Args),
    Token(token::Args),
    Doctor(doctor::Args),
    Exchange(exchange::Args),
    Canary(canary::Args),
    Demo(demo::Args),
    Bench(bench::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl CommandLine {
    /// The level of logs unless `MXL_LOG_LEVEL` sets one.
    pub fn usual_log_level(&self) -> LevelFilter {
        match &self.command {
            Command::Canary(args) => args.usual_log_level(),
            _ => LevelFilter::INFO,
        }
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let outcome = match self.command {
            Command::Canary(args) => return canary::run(args),
            Command::Play(_) | Command::Record(_) => crate::external_programs::exec_gstreamer(),
            Command::Write(args) => write::run(args),
            Command::Read(args) => read::run(args),
            Command::Ls(args) => ls::run(args),
            Command::Info(args) => info::run(args),
            Command::Top(args) => top::run(args),
            Command::Gc(args) => gc::run(args),
            Command::Snapshot(args) => snapshot::run(args),
            Command::Node(args) => node::run(args),
            Command::Route(args) => route::run(args),
            Command::Console(args) => console::run(args),
            Command::Serve(args) => serve::run(args),
            Command::Pull(args) => pull::run(args),
            Command::Token(args) => token::run(args),
            Command::Doctor(args) => doctor::run(args),
            Command::Exchange(args) => exchange::run(args),
            Command::Demo(args) => demo::run(args),
            Command::Bench(args) => bench::run(args),
            Command::Completions(args) => completions::run(args, Self::command()),
            Command::Man(args) => man::run(args, Self::command()),
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subcommand_is_well_formed_and_shows_examples() {
        CommandLine::command().debug_assert();
        for command in CommandLine::command().get_subcommands() {
            let help = command.get_after_help().or(command.get_after_long_help());
            let help = help.map(ToString::to_string).unwrap_or_default();
            let example = format!("grainline {}", command.get_name());
            assert!(help.contains(&example), "`{example} --help` has no example");
        }
    }
}
