//! `serve` and `pull` at ten times the usual load. No cost may grow much faster than the load.

use std::fs;
use std::time::{Duration, Instant};

use crate::harness::usage::own_memory_of;
use crate::harness::{Better, Measurement, Options, Report, Samples, Target, alternate_with};
use anyhow::Result;
use grainline::{Definition, Rate};
use grainline_mirror::Transport;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::rig::{Load, Rig};
use crate::fabric::ring::HD;

/// The larger load no longer fits the caches, so a unit of it may cost somewhat more.
const UNIT_COST: f64 = 1.5;
/// Frames a second, at which two cores carry each of the larger loads.
const PACE: Rate = Rate::hz(5);

/// What is measured of a load, with its unit, in the order of [`round`]'s figures.
const FIGURES: [(&str, &str); 5] = [
    ("one frame, from commit to arrival", "ms"),
    ("CPU of the server", "% of a core"),
    ("CPU of the pullers", "% of a core"),
    ("CPU of the server in a pause", "% of a core"),
    ("CPU of the pullers in a pause", "% of a core"),
];

type Gauge = fn(u32) -> Result<f64>;

/// What a process holds.
const GAUGES: [(&str, &str, Gauge); 4] = [
    ("own memory", "MB", |id| Ok(own_memory_of(id)? as f64 / 1e6)),
    ("descriptors", "open", |id| entries(id, "fd")),
    ("threads", "running", |id| entries(id, "task")),
    ("mappings", "held", |id| {
        Ok(fs::read_to_string(format!("/proc/{id}/maps"))?
            .lines()
            .count() as f64)
    }),
];

fn entries(process: u32, folder: &str) -> Result<f64> {
    Ok(fs::read_dir(format!("/proc/{process}/{folder}"))?.count() as f64)
}

/// Each writer holds descriptors for its locks, and the agents inherit the limit.
pub(super) fn raise_descriptor_limit() -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    raise_descriptor_limit()?;
    let small = |flows, pullers| Load {
        pullers,
        pace: PACE,
        ..Load::small(flows)
    };
    let video = |(width, height)| Load {
        media: Definition::video(width, height, Rate::hz(25)),
        ..small(1, 1)
    };
    let pictures = [("1080p", video(HD)), ("8K", video((7680, 4320)))];
    compare(&pictures, 16.0, options, report)?;
    let flows = [
        ("200 flows", small(200, 1)),
        ("2,000 flows", small(2000, 1)),
    ];
    compare(&flows, 10.0, options, report)?;
    let pullers = [("4 pullers", small(20, 4)), ("64 pullers", small(20, 64))];
    compare(&pullers, 16.0, options, report)
}

/// Measures a usual load beside one that is `growth` times as large.
fn compare(
    loads: &[(&str, Load); 2],
    growth: f64,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let mut rigs = Vec::new();
    for (_, load) in loads {
        let mut rig = Rig::new(load, "127.0.0.1", Transport::Stream, None)?;
        rig.send_checked_lap()?;
        rigs.push(rig);
    }
    let rounds = alternate_with(options.rounds_or(3), rigs.len(), |which| {
        round(&mut rigs[which], options)
    })?;

    let [usual, large] = [loads[0].0, loads[1].0];
    let mut steepest = 0.0f64;
    let mut add = |what: &str, unit: &str, costs: [Samples; 2]| {
        for (load, cost) in [usual, large].into_iter().zip(&costs) {
            let name = format!("{load}: {what}");
            report.add(Measurement::new(name, unit, Better::Lower, cost));
        }
        steepest = steepest.max(costs[1].ratio_to(&costs[0]));
    };
    let once = |figures: [f64; 2]| figures.map(|figure| Samples::from(vec![figure]));

    let set_up = [0, 1].map(|which| rigs[which].set_up.as_secs_f64());
    add("set-up", "s", once(set_up));
    for (at, (what, unit)) in FIGURES.into_iter().enumerate() {
        let of = |which: usize| Vec::from_iter(rounds[which].iter().map(|round| round[at]));
        add(what, unit, [0, 1].map(|which| of(which).into()));
    }
    for (what, unit, gauge) in GAUGES {
        let held = [rigs[0].gauge(gauge)?, rigs[1].gauge(gauge)?];
        for (at, end) in ["server", "pullers"].into_iter().enumerate() {
            let what = format!("{what} of the {end}");
            add(&what, unit, once(held.map(|ends| ends[at])));
        }
    }
    let name = format!("{large} / {usual}, {growth} times the load: the cost that grows most");
    report.target(Target::at_most(name, steepest, growth * UNIT_COST));
    for (load, rig) in [usual, large].into_iter().zip(&mut rigs) {
        let name = format!("{load}: grains lost");
        report.target(Target::at_most(name, rig.missing()? as f64, 0.0));
    }
    Ok(())
}

fn round(rig: &mut Rig, options: &Options) -> Result<[f64; FIGURES.len()]> {
    let frames = options.pick(8, 3);
    let [server, pullers] = rig.cost(|rig| rig.play(frames, false))?;
    let mut times = Samples::new();
    for _ in 0..frames {
        let started = Instant::now();
        rig.frame(|_| Ok(()))?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let [idle_server, idle_pullers] = rig.cost(|_| {
        std::thread::sleep(Duration::from_millis(options.pick(1000, 500)));
        Ok(())
    })?;
    Ok([times.median(), server, pullers, idle_server, idle_pullers])
}
