//! `grainline top`

use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::Interrupt;
use grainline::text::Printable;
use grainline_health::monitor::{Activity, Monitor};
use grainline_health::status::State;
use grainline_media::units::{counted, parse_duration};
use serde::Serialize;

use crate::arguments::{DomainOperand, NodeArgs};
use crate::flow_table::{Cells, NOTHING};
use crate::network_view::View;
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
        return watch(&args, |before| View::look(&client, before));
    }
    let (domain, selected) = args.domain.open()?;
    let title = Printable(domain.path().display()).to_string();
    let mut monitor = Monitor::new(domain, selected);
    watch(&args, |_| {
        let (title, flows) = (title.clone(), monitor.look()?);
        Ok(Local { title, flows })
    })
}

/// One update.
trait Update: Serialize {
    fn summary(&self) -> String;

    fn printed(&self) -> Vec<String>;

    /// The lines of a screen, each with its style. Troubled flows come first.
    fn shown(&mut self, whole_ids: bool) -> Vec<(&'static str, String)>;
}

fn watch<U: Update>(args: &Args, mut look: impl FnMut(Option<&U>) -> Result<U>) -> Result<()> {
    let interval = args.interval.max(SHORTEST_INTERVAL);
    let (interrupt, mut update) = (shutdown::interrupt()?, look(None)?);
    if !args.json
        && args.count.is_none()
        && let Some(screen) = Screen::open()?
    {
        while show(&screen, &mut update, interval, &interrupt)? {
            update = look(Some(&update))?;
        }
        return Ok(());
    }
    // Rates need two looks, and the first update should not keep anybody waiting.
    let mut pause = interval.min(Duration::from_millis(250));
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        if interrupt
            .sleep(std::mem::replace(&mut pause, interval))
            .is_err()
        {
            break;
        }
        update = look(Some(&update))?;
        if args.json {
            output::json(&update)?;
        } else {
            output::line(update.summary())?;
            update.printed().iter().try_for_each(output::line)?;
            output::line("")?;
        }
    }
    Ok(())
}

/// Shows one update for `interval`, and tells whether to carry on.
fn show(
    screen: &Screen,
    update: &mut impl Update,
    interval: Duration,
    interrupt: &Interrupt,
) -> Result<bool> {
    let (start, mut drawn) = (Instant::now(), None);
    while let Some(remaining) = interval.checked_sub(start.elapsed()) {
        let size = screen.size();
        if drawn.replace(size) != Some(size) {
            let summary = format!("{}  (q quits)", update.summary());
            let lines = update.shown(size.0 >= 130);
            let rows = lines.iter().map(|(style, line)| (*style, line.as_str()));
            screen.draw([("1", summary.as_str()), ("", "")].into_iter().chain(rows))?;
        }
        let key = screen.key(remaining.min(Duration::from_millis(100)));
        if matches!(key, Some(b'q' | b'Q')) || interrupt.is_raised() {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Update for View {
    fn summary(&self) -> String {
        self.summary()
    }

    fn printed(&self) -> Vec<String> {
        self.lines(true)
    }

    fn shown(&mut self, whole_ids: bool) -> Vec<(&'static str, String)> {
        use grainline_node::State;
        self.flows.sort_by_key(|flow| flow.state == State::Live);
        let colours = self.flows.iter().map(|flow| match flow.state {
            State::Live => "",
            State::Stalled => "33",
            _ => "31",
        });
        let links = styled(std::iter::repeat(""), self.link_lines());
        let space = Vec::from_iter(links.first().map(|_| ("", String::new())));
        [
            links,
            space,
            styled(colours, self.flow_lines(whole_ids, true)),
        ]
        .concat()
    }
}

/// The flows of one domain.
#[derive(Serialize)]
#[serde(transparent)]
struct Local {
    #[serde(skip)]
    title: String,
    flows: Vec<Activity>,
}

impl Update for Local {
    fn summary(&self) -> String {
        summary(&self.title, &self.flows)
    }

    fn printed(&self) -> Vec<String> {
        lines(&self.flows, true)
    }

    fn shown(&mut self, whole_ids: bool) -> Vec<(&'static str, String)> {
        (self.flows).sort_by_key(|activity| activity.flow.state == State::Live);
        let colours = self.flows.iter().map(|activity| match activity.flow.state {
            State::Live => "",
            State::Stalled => "33",
            State::Writerless | State::Damaged => "31",
            State::Gone => "2",
        });
        styled(colours, lines(&self.flows, whole_ids))
    }
}

/// A table's heading, and each further line with its colour.
fn styled(
    colours: impl Iterator<Item = &'static str>,
    lines: Vec<String>,
) -> Vec<(&'static str, String)> {
    ["7"].into_iter().chain(colours).zip(lines).collect()
}

fn summary(title: &str, flows: &[Activity]) -> String {
    let count = |state| {
        flows
            .iter()
            .filter(|activity| activity.flow.state == state)
            .count()
    };
    let present = counted((flows.len() - count(State::Gone)) as u64, "flow");
    let bits = flows.iter().filter_map(|activity| activity.bits_per_second);
    let megabits = bits.fold(0.0, |sum, bits| sum + bits / 1e6);
    format!(
        "{title}: {present}, {} live, {megabits:.1} Mbit/s",
        count(State::Live)
    )
}

fn lines(flows: &[Activity], whole_ids: bool) -> Vec<String> {
    let heading = [
        "ID", "STATE", "MEDIA", "RATE", "MBIT/S", "LATENCY", "LOST", "LABEL",
    ];
    let figure = |value: Option<f64>| match value {
        Some(value @ ..1000.0) => format!("{value:.1}"),
        Some(value) => format!("{value:.0}"),
        None => NOTHING.to_owned(),
    };
    let mut rows = vec![heading.map(String::from).to_vec()];
    rows.extend(flows.iter().map(|activity| {
        let (id, cells) = (activity.flow.id.to_string(), Cells::of(&activity.flow));
        vec![
            if whole_ids { id } else { id[..8].to_owned() },
            cells.state,
            cells.media,
            figure(activity.measured_rate),
            figure(activity.bits_per_second.map(|bits| bits / 1e6)),
            cells.latency,
            cells.lost,
            cells.label,
        ]
    }));
    table::aligned(&rows)
}
