//! `grainline exchange`

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use grainline::FlowId;
use grainline_collective::{Error, Group, GroupBuilder, MediaSpec, Operation, Operator, Transport};
use grainline_media::units::parse_duration;

use crate::arguments::DomainArg;
use crate::{output, shutdown};

/// How often a change of contributors is reported, at most.
const REPORT_EVERY: Duration = Duration::from_millis(250);

/// Mix, tile or split flows together with other ranks
///
/// Runs one rank of a live exchange. Each grain or window is awaited until its deadline; then
/// silence, black or the last picture stands in. Video is cut and joined at whole lines, audio at
/// whole channels. Without --rank, the rank comes from mpirun, torchrun, Slurm or an Indexed Job.
/// A rank that was killed can be started again, and rejoins.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline exchange reduce --rank 0 --ranks 1 --input $MIC1 $MIC2 --output $MIX
  grainline exchange gather --rank 0 --ranks 2 --input $CAM1 --columns 2 --output $WALL
  grainline exchange gather --rank 1 --ranks 2 --input $CAM2 --columns 2")]
pub struct Args {
    /// What to do; the reductions take audio
    #[arg(value_name = "OP", value_parser = operations())]
    operation: Operation,
    #[command(flatten)]
    domain: DomainArg,
    /// This rank's flows to read, by id or name
    #[arg(short, long, value_name = "FLOW", num_args = 1..)]
    input: Vec<String>,
    /// The flow to write this rank's result to
    #[arg(short, long, value_name = "UUID")]
    output: Option<FlowId>,
    /// The output's label
    #[arg(long, requires = "output")]
    label: Option<String>,
    /// The rank that decides who was late, and that a gather or reduce goes to
    #[arg(long, value_name = "RANK", default_value_t = 0)]
    root: usize,
    /// How long after the end of its period a grain or window may come
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "60ms")]
    latency: Duration,
    /// What stands in for a missing grain or window
    #[arg(long, value_enum, default_value_t = Missing::Blank)]
    missing: Missing,
    /// Lay gathered pictures out in a grid this wide
    #[arg(long, value_name = "N", default_value_t = 1)]
    columns: usize,
    /// Samples in each step of audio [default: 10 ms of them]
    #[arg(long, value_name = "SAMPLES")]
    window: Option<usize>,
    /// How a reduction combines samples: sum, product, min or max
    #[arg(long, default_value = "sum")]
    operator: Operator,
    /// Stop after this many grains or windows
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    group: GroupArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The group")]
struct GroupArgs {
    /// The name by which the ranks find each other
    #[arg(long, alias = "group", default_value = "exchange")]
    name: String,
    /// This rank, from 0
    #[arg(long, requires = "ranks")]
    rank: Option<usize>,
    /// The number of ranks
    #[arg(long, value_name = "N", requires = "rank")]
    ranks: Option<usize>,
    /// Where rank 0 listens, if the ranks do not all share the domain
    #[arg(long, value_name = "HOST:PORT")]
    rendezvous: Option<String>,
    /// A file with the secret that ranks prove to each other
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Let anyone who reaches the rendezvous join
    #[arg(long, conflicts_with = "token_file")]
    no_auth: bool,
    /// Carry media between nodes in the clear with libfabric: tcp, verbs, shm, efa or auto
    /// [default: an encrypted stream]
    #[arg(long)]
    provider: Option<Transport>,
    /// Lanes in each link between nodes [default: as the load needs]
    #[arg(long, value_name = "N")]
    lanes: Option<usize>,
    /// An adapter for the provider to use, by name or address; may be repeated
    #[arg(long, value_name = "ADAPTER")]
    interface: Vec<String>,
    /// Mark media with this traffic class, from 0 to 63
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..64))]
    dscp: Option<u8>,
    /// The local address of the network that carries media
    #[arg(long, value_name = "IP")]
    fabric_address: Option<IpAddr>,
    /// How long to wait for the other ranks, and for a first input
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "30s")]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Missing {
    /// Black or silence
    Blank,
    /// The last that came
    Last,
}

fn operations() -> impl TypedValueParser<Value = Operation> {
    let names = [
        "broadcast",
        "scatter",
        "gather",
        "all-gather",
        "reduce",
        "all-reduce",
    ];
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Operation>())
}

impl GroupArgs {
    fn builder(&self) -> GroupBuilder {
        let mut builder = Group::builder(&self.name).timeout(self.timeout);
        if let (Some(rank), Some(ranks)) = (self.rank, self.ranks) {
            builder = builder.rank(rank, ranks);
        }
        if self.no_auth {
            builder = builder.no_auth();
        }
        builder = self
            .rendezvous
            .as_deref()
            .into_iter()
            .fold(builder, GroupBuilder::rendezvous);
        builder = self
            .token_file
            .iter()
            .fold(builder, GroupBuilder::token_file);
        builder = self
            .provider
            .into_iter()
            .fold(builder, GroupBuilder::provider);
        builder = self.interface.iter().fold(builder, GroupBuilder::interface);
        builder = self.dscp.into_iter().fold(builder, GroupBuilder::dscp);
        builder = self.lanes.into_iter().fold(builder, GroupBuilder::lanes);
        self.fabric_address
            .into_iter()
            .fold(builder, GroupBuilder::fabric_address)
    }
}

impl Args {
    fn spec(&self) -> Result<MediaSpec> {
        let mut spec = MediaSpec::new(self.operation)
            .root(self.root)
            .latency(self.latency);
        spec = spec.columns(self.columns).operator(self.operator);
        let domain = self.domain.open()?;
        for name in &self.input {
            spec = spec.input(grainline_node::names::find(&domain, name)?);
        }
        spec = self.output.into_iter().fold(spec, MediaSpec::output);
        spec = self
            .label
            .as_deref()
            .into_iter()
            .fold(spec, MediaSpec::label);
        spec = self.window.into_iter().fold(spec, MediaSpec::window);
        Ok(match self.missing {
            Missing::Blank => spec,
            Missing::Last => spec.repeat_last(),
        })
    }
}

#[derive(Default)]
struct Counts {
    steps: u64,
    incomplete: u64,
    lost: u64,
}

pub fn run(args: Args) -> Result<()> {
    let builder = args.group.builder().domain(args.domain.open()?.path());
    let mut counts = Counts::default();
    let outcome = exchange(
        &args,
        builder.interrupt(shutdown::interrupt()?),
        &mut counts,
    );
    if let Counts {
        steps: steps @ 1..,
        incomplete,
        lost,
    } = counts
    {
        output::note(format_args!(
            "steps: {steps}; with something missing: {incomplete}; lost: {lost}"
        ));
    }
    match outcome {
        Err(error) if matches!(error.downcast_ref(), Some(Error::Interrupted)) => Ok(()),
        Err(error) if matches!(error.downcast_ref(), Some(Error::PeerLeft { rank, .. }) if *rank == args.root) =>
        {
            output::note("the root has finished");
            Ok(())
        }
        other => other,
    }
}

/// Prints a line whenever the contributors, the missing inputs or the losses change.
fn exchange(args: &Args, builder: GroupBuilder, counts: &mut Counts) -> Result<()> {
    let mut rank = builder.media(&args.spec()?)?;
    let (mut shown, mut shown_at, mut skipped) = (String::new(), None, 0);
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        let step = rank.step()?;
        skipped += step.skipped;
        counts.steps += 1;
        counts.incomplete += u64::from(!step.is_complete);
        counts.lost = skipped + step.report.dropped();
        if shown_at.is_some_and(|at: Instant| at.elapsed() < REPORT_EVERY) {
            continue;
        }
        let mut state = format!("missing inputs: {}", list(rank.missing_inputs()));
        if args.output.is_some() {
            state = format!(
                "contributors: {}; {state}",
                list(step.report.contributors())
            );
        }
        state += &format!("; steps lost: {}", counts.lost);
        if state != shown {
            output::line(format_args!("index {}: {state}", step.index))?;
            (shown, shown_at) = (state, Some(Instant::now()));
        }
    }
    Ok(())
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    if items.is_empty() {
        "none".into()
    } else {
        items.join(" ")
    }
}
