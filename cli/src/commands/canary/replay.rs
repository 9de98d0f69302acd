//! `grainline canary replay`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ArgGroup;
use grainline_canary::report::Report;
use grainline_canary::{Destination, MAX_RUNS, Progress, Replay, Trace, Workload};
use grainline_media::units::{counted, parse_duration};
use grainline_mirror::{PullerBuilder, Source};

use super::tables;
use crate::arguments::{AccessArgs, DomainArg, PullLinkArgs, TransportArgs, Wait};
use crate::{daemon, output};

/// Play a trace with self-checking payloads, and report latency, losses and timing
///
/// The flows live in a hidden folder of the domain, apart from any others. Between two hosts, one
/// end plays with --listen, and the other checks and writes the report with --from.
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("route").args(["loopback", "listen", "from"])),
    group(ArgGroup::new("hosts").args(["listen", "from"])),
    group(ArgGroup::new("pulling").multiple(true).requires("route").conflicts_with("listen")
        .args(["lanes", "advertise", "ports", "timeout", "tls_ca"])),
    group(ArgGroup::new("serving").multiple(true).requires("listen").conflicts_with_all(["loopback", "from"])
        .args(["no_auth", "tls_cert"])),
    mut_arg("provider", |arg| arg.requires("route")),
    mut_arg("token_file", |arg| arg.requires("hosts")),
    // A replay's flows are in host memory.
    mut_arg("hmem", |arg| arg.hide(true)),
    after_help = "Examples:
  grainline canary replay show.trace --output local.json
  grainline canary replay show.trace --loopback --lanes 4 --first 10s --output short.json
  grainline canary replay show.trace --listen 0.0.0.0:7441 --token-file token      # on studio
  grainline canary replay --from studio:7441 --token-file token --output link.json # on the other host"
)]
pub struct Args {
    /// The trace to play
    #[arg(required_unless_present = "from", conflicts_with = "from")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    domain: DomainArg,
    /// Save the report, for `compare`
    #[arg(short, long, value_name = "FILE", conflicts_with = "listen")]
    output: Option<PathBuf>,
    /// How often to play it; `compare` needs at least 3
    #[arg(long, value_name = "N", default_value_t = 5, conflicts_with = "from",
        value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RUNS)))]
    runs: u32,
    /// Play only this much of the trace, such as 10s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "from")]
    first: Option<Duration>,
    /// How the readers wait for each commit
    #[arg(long, value_enum, default_value_t = Wait::Sleep, conflicts_with = "listen")]
    wait: Wait,
    /// What to call this configuration in a ranking [default: the hosts and the settings]
    #[arg(long, value_name = "TEXT", conflicts_with = "listen")]
    name: Option<String>,
    /// Print the report as JSON
    #[arg(long, conflicts_with = "listen")]
    json: bool,

    /// Go through a server and a puller on this host
    #[arg(long, help_heading = "Route")]
    loopback: bool,
    /// Play to the host that connects here. Beyond loopback it needs --token-file or --no-auth
    #[arg(long, value_name = "HOST:PORT", help_heading = "Route")]
    listen: Option<String>,
    /// Check what the host that listens there plays. It sends the trace too
    #[arg(long, value_name = "HOST:PORT", help_heading = "Route")]
    from: Option<String>,
    /// How long to wait for the other end
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1min", help_heading = "Route")]
    patience: Duration,

    #[command(flatten)]
    transport: TransportArgs,
    #[command(flatten)]
    link: PullLinkArgs,
    #[command(flatten)]
    access: AccessArgs,
}

pub fn run(args: Args) -> Result<()> {
    let destination = args.output.as_deref().map(Destination::new).transpose()?;
    let workload = args.trace.as_ref().map(|path| {
        let is_output = destination.as_ref().is_some_and(|output| output.is(path));
        ensure!(!is_output, "the report would replace the trace {path:?}");
        Workload::new(Trace::read(path)?, args.first, args.runs)
    });
    let workload = workload.transpose()?;
    let replay = Replay {
        domain: args.domain.open()?,
        wait: args.wait.policy(),
        name: args.name.clone(),
        patience: args.patience,
        interrupt: daemon::prepare()?,
        progress: &tell,
    };
    let report = match args.play(&replay, workload.as_ref()) {
        Ok(Some(report)) => report,
        Ok(None) => return Ok(()),
        Err(_) if replay.interrupt.is_raised() && args.listen.is_some() => return Ok(()),
        // An error, so that no script takes an older report for this replay's.
        Err(_) if replay.interrupt.is_raised() => {
            bail!("interrupted in the first run, so there is no report")
        }
        Err(error) => return Err(error),
    };
    // A full disk must not cost the printed report, nor a closed pipe the saved one or the status.
    let saved = destination.map_or(Ok(()), |destination| report.save(&destination));
    let printed = match args.json {
        true => output::json(&report),
        false => tables::report(&report),
    };
    saved?;
    let wrong = report.total(|medium| medium.wrong_bytes);
    ensure!(wrong == 0, "{} arrived", counted(wrong, "wrong byte"));
    match report.cut_short {
        Some(cause) if !replay.interrupt.is_raised() => bail!("the replay was cut short: {cause}"),
        _ => printed,
    }
}

impl Args {
    /// The end that only plays has no report.
    fn play(&self, replay: &Replay, workload: Option<&Workload>) -> Result<Option<Report>> {
        let token = self.access.token()?;
        let options = self.link.options(&self.transport, token.clone())?;
        let pull = |puller: PullerBuilder| puller.options(options.clone());
        match (workload, &self.listen) {
            (None, _) => {
                let source: Source = self.from.as_deref().unwrap_or_default().parse()?;
                output::note(format_args!("waiting for {source}"));
                replay.receive(&source, pull).map(Some)
            }
            (Some(workload), Some(address)) => {
                let api = self.access.api(address, token)?;
                replay.send(workload, |server| server.api(api).media(options.media))?;
                Ok(None)
            }
            (Some(workload), None) if self.loopback => replay.loopback(workload, pull).map(Some),
            (Some(workload), None) => replay.local(workload).map(Some),
        }
    }
}

fn tell(progress: Progress) {
    match progress {
        // The replay matters more than whether anybody reads this line.
        Progress::Listening(url) => drop(output::line(format_args!("listening on {url}"))),
        Progress::Playing(run, runs) => output::note(format_args!("playing run {run} of {runs}")),
        Progress::Checked(number, run) => output::note(format_args!(
            "run {number}: {}, {} lost",
            counted(run.total(|medium| medium.commits), "commit"),
            run.total(|medium| medium.lost),
        )),
    }
}
