//! Many nodes that find each other by mDNS, each with live flows that nobody fetches.

use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::{Definition, GrainWriter, Rate, WriterOptions, time};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::media::Repeating;
use super::site::{Lan, Site, is_root};
use crate::harness::usage::{monotonic_ns, own_memory_of};
use crate::harness::{Better, CpuMeter, Measurement, Options, Report, Samples, Target};

/// A node looks at a flow as often whatever its rate and size, so small, slow ones will do.
const RATE: Rate = Rate::hz(2);
const FLOWS_EACH: usize = 40;

fn create(site: &Site) -> Result<GrainWriter> {
    let definition = Definition::video(48, 2, RATE).build()?;
    let writer = site
        .domain
        .grain_writer(&definition, &WriterOptions::new())?;
    writer.open(RATE.current_index())?.commit()?;
    Ok(writer)
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    if !is_root() {
        report.skip("scale", "network namespaces need root");
        return Ok(());
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    let count = options.pick(50, 4);
    let lan = Lan::new(count);
    let mut sites: Vec<_> = (0..count)
        .map(|at| lan.site(at, None))
        .collect::<Result<_>>()?;
    let each = sites
        .iter()
        .flat_map(|site| (0..FLOWS_EACH).map(|_| create(site)));
    let writers: Vec<_> = each.collect::<Result<_>>()?;
    let (ids, began) = (
        Vec::from_iter(writers.iter().map(GrainWriter::id)),
        Instant::now(),
    );
    let _producer = Repeating::start(move || {
        let index = RATE.current_index() + 1;
        time::sleep_until(RATE.time_of(index));
        Ok((writers.iter()).try_for_each(|writer| writer.open(index)?.commit())?)
    });
    sites.iter_mut().try_for_each(|site| site.wait_for(&ids))?;
    let case = format!("{count} nodes, {} flows", ids.len());
    let (name, took) = (format!("{case}: all listed by all"), began.elapsed());
    report.add(Measurement::single(
        name,
        "s",
        Better::Lower,
        took.as_secs_f64(),
    ));

    std::thread::sleep(Duration::from_secs(options.pick(10, 1)));
    let meters = sites.iter().map(|site| CpuMeter::of(site.worker.id()));
    let meters: Vec<_> = meters.collect::<Result<_>>()?;
    std::thread::sleep(Duration::from_secs(options.pick(20, 2)));
    let (mut idle, mut memory, mut listed) = (Samples::new(), Samples::new(), Samples::new());
    for (meter, site) in meters.iter().zip(&sites) {
        idle.push(meter.percent()?);
        memory.push(own_memory_of(site.worker.id())? as f64 / 1e6);
    }

    for round in 0..options.rounds_or(10) {
        let definition = Definition::video(48, 2, RATE).build()?;
        (sites.iter_mut()).try_for_each(|site| site.watch_for(&[definition.id()]))?;
        let (began, options) = (monotonic_ns(), WriterOptions::new().intermittent(true));
        let _writer = sites[round % count].domain.writer(&definition, &options)?;
        let times: Vec<_> = sites
            .iter_mut()
            .map(Site::listed_at)
            .collect::<Result<_>>()?;
        listed.push((times.into_iter().max().unwrap_or(began) - began) as f64 / 1e9);
    }
    for (name, unit, samples, limit) in [
        ("a new flow is listed everywhere", "s", &listed, Some(1.0)),
        ("an idle node", "% of a core", &idle, Some(1.0)),
        ("a node's own memory", "MB", &memory, None),
    ] {
        let name = format!("{case}: {name}");
        report.add(Measurement::new(&name, unit, Better::Lower, samples));
        if let Some(limit) = limit {
            report.target(Target::at_most(
                format!("{name}, worst ({unit})"),
                samples.max(),
                limit,
            ));
        }
    }
    Ok(())
}
