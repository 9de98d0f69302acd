//! `grainline top`

use std::iter::{once, repeat};
use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::Interrupt;
use grainline::text::Printable;
use grainline_health::monitor::{Activity, Monitor};
use grainline_health::status::State;
use grainline_media::units::{counted, parse_duration};

use crate::arguments::{DomainOperand, NodeArgs};
use crate::flow_table::{self, Cells, figure};
use crate::network_view::NetworkView;
use crate::screen::Screen;
use crate::{output, shutdown, table};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

/// Watch the flows of a domain, or of every host, with their real rates
///
/// On a terminal the view updates in place, troubled flows come first, and q quits. Otherwise
/// each update is printed in turn.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline top --domain /dev/shm/mxl
  grainline top --network
  grainline top --json --interval 10s >> flows.jsonl")]
pub struct Args {
    #[command(flatten)]
    domain: DomainOperand,
    /// Watch the flows and links that the domain's node knows of
    #[arg(long)]
    network: bool,
    /// Time between updates, at least 50ms
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    interval: Duration,
    /// Print this many updates and end
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print each update as JSON on one line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeArgs,
}

pub fn run(args: Args) -> Result<()> {
    if args.network || args.node.is_given() {
        let client = args.node.client(|| Ok(args.domain.open()?.0))?;
        let (heading, mut before) = ("ID,HOST,STATE,MEDIA,RATE,LATENCY,LOST,LABEL", None);
        return watch(&args, heading, || {
            let view = NetworkView::look(&client, before.as_ref())?;
            let view = before.insert(view);
            Ok(Update {
                json: serde_json::to_value(&view)?,
                summary: view.summary(),
                printed: view.lines(heading),
                links: view.link_lines(),
                flows: view.cells(),
            })
        });
    }
    let (domain, selected) = args.domain.open()?;
    let title = Printable(domain.path().display()).to_string();
    let mut monitor = Monitor::new(domain, selected);
    let heading = "ID,STATE,MEDIA,RATE,MBIT/S,LATENCY,LOST,LABEL";
    watch(&args, heading, || {
        let all = monitor.look()?;
        let flows = Vec::from_iter(all.iter().map(|activity| Cells {
            rate: figure(activity.measured_rate),
            megabits: figure(activity.bits_per_second.map(|bits| bits / 1e6)),
            ..Cells::of(&activity.flow)
        }));
        Ok(Update {
            json: serde_json::to_value(&all)?,
            summary: summary(&title, &all),
            printed: flow_table::lines(heading, &flows, true),
            links: Vec::new(),
            flows,
        })
    })
}

/// One look, in each form in which it is shown.
struct Update {
    json: serde_json::Value,
    summary: String,
    printed: Vec<String>,
    /// These two make a screen.
    links: Vec<String>,
    flows: Vec<Cells>,
}

fn watch(args: &Args, heading: &str, mut look: impl FnMut() -> Result<Update>) -> Result<()> {
    let interval = args.interval.max(SHORTEST_INTERVAL);
    let (interrupt, mut update) = (shutdown::interrupt()?, look()?);
    if !args.json
        && args.count.is_none()
        && let Some(screen) = Screen::open()?
    {
        while show(&screen, heading, update, interval, &interrupt)? {
            update = look()?;
        }
        return Ok(());
    }
    // Rates need two looks, and the first update should not keep anybody waiting.
    let pauses = once(interval.min(Duration::from_millis(250))).chain(repeat(interval));
    for (_, pause) in (0..args.count.unwrap_or(u64::MAX)).zip(pauses) {
        if interrupt.sleep(pause).is_err() {
            break;
        }
        update = look()?;
        match args.json {
            true => output::json(&update.json)?,
            false => {
                table::print([vec![update.summary], update.printed, vec![String::new()]].concat())?
            }
        }
    }
    Ok(())
}

/// Shows one update for `interval`, troubled flows first, and tells whether to carry on.
fn show(
    screen: &Screen,
    heading: &str,
    mut update: Update,
    interval: Duration,
    interrupt: &Interrupt,
) -> Result<bool> {
    update.flows.sort_by_key(|flow| flow.state == "live");
    let (start, mut drawn) = (Instant::now(), None);
    while let Some(remaining) = interval.checked_sub(start.elapsed()) {
        let size = screen.size();
        if drawn.replace(size) != Some(size) {
            let summary = format!("{}  (q quits)", update.summary);
            let flows = flow_table::lines(heading, &update.flows, size.0 >= 130);
            let mut lines = vec![("1", summary.as_str()), ("", "")];
            lines.extend(styled(repeat(""), &update.links));
            lines.extend(update.links.first().map(|_| ("", "")));
            lines.extend(styled(update.flows.iter().map(colour), &flows));
            screen.draw(lines.into_iter())?;
        }
        let key = screen.key(remaining.min(Duration::from_millis(100)));
        if matches!(key, Some(b'q' | b'Q')) || interrupt.is_raised() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A flow that was removed is dim, but one whose host has gone is a fault.
fn colour(flow: &Cells) -> &str {
    match flow.state.as_str() {
        "live" => "",
        "stalled" => "33",
        "gone" if flow.host.is_empty() => "2",
        _ => "31",
    }
}

/// A table's heading, and each further line with its colour.
fn styled<'a>(
    colours: impl Iterator<Item = &'a str>,
    lines: &'a [String],
) -> Vec<(&'a str, &'a str)> {
    Vec::from_iter(
        once("7")
            .chain(colours)
            .zip(lines.iter().map(String::as_str)),
    )
}

fn summary(title: &str, flows: &[Activity]) -> String {
    let count = |state| flows.iter().filter(|one| one.flow.state == state).count();
    let present = counted((flows.len() - count(State::Gone)) as u64, "flow");
    let bits = flows.iter().filter_map(|activity| activity.bits_per_second);
    let (live, megabits) = (count(State::Live), bits.fold(0.0, |sum, b| sum + b / 1e6));
    format!("{title}: {present}, {live} live, {megabits:.1} Mbit/s")
}
